//! Vector registers that carry partly undefined data from place to place, as compilers copy structs
//! with padding and Rust's enums. Their shadows stay in memory, and a helper moves them.

use super::Lowering;
use super::emit::Word;
use crate::host::helpers::Helper;
use cpu::ir::{Address, Op, Upper};
use cpu::{Slot, SlotSet};

impl Lowering<'_> {
    /// Lowers an instruction that has met undefined bits, if it only loads or stores a register.
    pub fn lower_copy(&mut self, ops: &[Op]) -> bool {
        match *ops {
            [Op::VectorLoad { dst, bytes: bytes @ 4.., upper, aligned, address }] if !dst.is_temporary() => {
                let address = self.locate_copy(address, Slot::RBP.into(), bytes, aligned);
                self.load_shadowed_vector(dst, bytes, upper, address);
            }
            [Op::VectorStore { src, bytes: bytes @ 4.., aligned, address }] if !src.is_temporary() => {
                self.store_vectors();
                self.store_shadows(SlotSet::EMPTY, SlotSet::of(src, bytes));
                let address = self.locate_copy(address, SlotSet::EMPTY, bytes, aligned);
                self.store_shadowed_vector(src, bytes, address);
            }
            _ => return false,
        }
        true
    }

    /// The helper will look at the stack pointer and the `others`.
    fn locate_copy(&mut self, address: Address, others: SlotSet, bytes: u8, aligned: bool) -> Word {
        self.store_values(others | Slot::RSP.into());
        self.site();
        self.require_defined(address.slots() & SlotSet::REGISTERS);
        let address = self.locate(address);
        self.require_aligned(address, bytes, aligned);
        address
    }

    fn copy_arguments(&self, address: Word, register: Slot, upper: Upper) -> [Word; 4] {
        let [pc, number, upper] = [self.pc(), register.index() as u64, upper as u64].map(Word::constant);
        [address, pc, number, upper]
    }

    fn load_shadowed_vector(&mut self, dst: Slot, bytes: u8, upper: Upper, address: Word) {
        self.site();
        let (undefined, place) = (self.load_shadow(address, bytes.into()), self.place(address));
        let (parts, written) = (self.load_parts(place, bytes), SlotSet::of(dst, upper.extent(bytes)));
        self.settle_doubt();
        let arguments = self.copy_arguments(address, dst, upper);
        let call = |this: &mut Self| {
            this.call_helper(Helper::LoadVector(bytes), &arguments);
            this.fail_if_helper_did();
            []
        };
        self.branch(undefined, call, |this| {
            this.clear_undefined_vectors(written);
            []
        });
        self.commit();
        self.set_vector(dst, &parts, upper);
        self.state.defined &= !written;
        self.state.clear &= !written;
    }

    fn store_shadowed_vector(&mut self, src: Slot, bytes: u8, address: Word) {
        (0..usize::from(bytes.div_ceil(16))).for_each(|part| _ = self.chunk(src, part));
        let undefined = self.any_undefined(SlotSet::of(src, bytes) & !self.state.defined);
        let helper = (Helper::StoreVector(bytes), &self.copy_arguments(address, src, Upper::Keep)[..]);
        self.store_carefully((address, bytes.into()), undefined, helper, |this, place| {
            this.write_vector_data(src, bytes, place)
        });
    }
}
