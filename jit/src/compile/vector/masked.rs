//! Masked loads and stores, gathers and scatters.
//!
//! Loads read lanes that are masked off too, and if those fault, the interpreter takes over. Stores
//! send such lanes to scratch memory, because another process may be writing their real places.

use super::lanes_of;
use crate::compile::Lowering;
use crate::compile::emit::{Word, type_of};
use crate::site::Cause;
use cpu::Slot;
use cpu::ir::BinaryOp::{Add, And, Or, ShiftLeft, Sub};
use cpu::ir::Width::{W8, W64};
use cpu::ir::{Address, Gather, LaneOp, MaskedAccess, MaskedMove, UnaryOp, Upper, first_lanes};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use shadow::rules::Bits;

impl Lowering<'_> {
    pub fn lower_masked_move(&mut self, op: &MaskedMove) {
        let (address, mask, size) =
            (self.locate(Address::at(op.address, 0)), self.bits(op.mask), op.bytes.into());
        self.require_aligned(address, op.bytes, op.aligned);
        let chosen = self.spread(mask, op.lane, op.bytes);
        // Lanes that are masked off have their shadow ignored only once that has mattered.
        let undefined = if self.escape.is_none() {
            self.require_defined_memory(address, size);
            Word::ZERO
        } else {
            self.site();
            let place = self.shadow_place(address);
            let shadow = self.load_parts(place, op.bytes);
            let shadow = self.each_with(LaneOp::And, &chosen, &shadow);
            self.any_set(&shadow)
        };
        if op.access == MaskedAccess::Store {
            return self.store_lanes(op, address, &chosen, undefined);
        }
        self.doubt(undefined);
        self.note_read(Some((address, size)));
        let place = self.place(address);
        let mut parts = self.load_parts(place, op.bytes);
        if op.access == MaskedAccess::Load {
            parts = self.each_with(LaneOp::And, &chosen, &parts);
        }
        self.set_vector(op.data, &parts, Upper::Zero);
    }

    fn each_with(&mut self, op: LaneOp, a: &[Value], b: &[Value]) -> Vec<Value> {
        a.iter().zip(b).map(|(&a, &b)| self.on_lanes(op, W64, a, b)).collect()
    }

    /// `address` if the lane is selected, and else `spare`.
    fn if_selected(&mut self, mask: Word, lane: usize, address: Word, spare: Word) -> Word {
        let bit = self.x.binary(
            And,
            if lane < 31 { cpu::ir::Width::W32 } else { W64 },
            mask,
            Word::constant(1 << lane),
        );
        self.x.select(bit, address, spare)
    }

    /// `first_store` is not zero if a selected lane has undefined bits in memory.
    fn store_lanes(&mut self, op: &MaskedMove, address: Word, chosen: &[Value], first_store: Word) {
        let (mask, all) = (self.bits(op.mask), first_lanes(op.lanes()));
        self.settle_doubt();
        if first_store != Word::ZERO {
            // A branch must find it loaded.
            self.bits(Slot::RSP);
            let check = |this: &mut Self| {
                let known = this.state.addressability;
                this.require_addressable(address, op.bytes.into());
                this.state.addressability = known;
                []
            };
            self.branch(first_store, check, |_| []);
        }
        let (selected, scratch) = (self.x.with(And, mask, all), self.lane_scratch());
        let [start, scratch] = [address, scratch].map(|word| Word::from(self.x.wide(word)));
        // A store that faults in its last lane must not have written its first.
        let above = self.x.unary(UnaryOp::LeadingZeros, W64, selected);
        let above = self.x.with(ShiftLeft, above, op.lane as u64);
        let last = self.x.binary(Sub, W64, start.plus(64 * op.lane.bytes() - 1), above);
        let last = self.x.select(selected, last, scratch);
        let last = self.place(last);
        let byte = self.load_at(type_of(W8), last, 0);
        self.store_at(byte, last, 0);
        for lane in 0..op.lanes() {
            let target = self.if_selected(mask, lane, start, scratch);
            let (value, place) = (self.lane_value(op.data, op.lane, lane), self.place(target));
            self.store_at(value, place, lane as u64 * op.lane.bytes());
        }
        if first_store != Word::ZERO {
            let define = |this: &mut Self| {
                let place = this.shadow_place(address);
                let old = this.load_parts(place, op.bytes.max(16));
                let own = this.byte_constant(|at| if at < op.bytes { 0xff } else { 0 });
                let written = this.each_with(LaneOp::And, chosen, &[own; 4]);
                for (part, new) in (0..).zip(this.each_with(LaneOp::AndNot, &written, &old)) {
                    this.store_at(new, place, 16 * part);
                }
                []
            };
            self.branch(first_store, define, |_| []);
        }
        self.commit();
    }

    pub fn lower_gather(&mut self, op: &Gather) {
        let (base, count) = (self.locate(Address::at(op.base, 0)), usize::from(op.lanes));
        let bytes = (op.lanes << op.lane as u8).max(16);
        let mask =
            if op.mask.is_vector() { self.sign_mask(op.mask, op.lane, bytes) } else { self.bits(op.mask) };
        if op.scatter {
            // Earlier instructions must not be repeated once a lane is stored.
            self.commit();
        }
        self.site();
        self.note_read(None);
        // Lanes that are masked off read the instruction itself, which is sure to be mapped.
        let [base, harmless] = [base, Word::constant(self.pc())].map(|word| Word::from(self.x.wide(word)));
        let (mut addresses, mut undefined) = (Vec::new(), Word::ZERO);
        for lane in 0..count {
            let index = self.lane_value(op.indices, op.index_width, lane).into();
            let index = self.x.sign_extend(index, op.index_width, W64);
            let offset = self.x.with(ShiftLeft, index, op.shift.into());
            let address = self.x.binary(Add, W64, base, offset);
            let tested = self.if_selected(mask, lane, address, harmless);
            let shadow = self.load_shadow(tested, op.lane.bytes());
            undefined = self.x.binary(Or, op.lane, undefined, shadow);
            addresses.push(if op.scatter { address } else { tested });
        }
        let undefined = self.x.compare(IntCC::NotEqual, op.lane, undefined, Word::ZERO);
        self.fail_if(undefined, Cause::Unexpected);
        if op.scatter {
            self.scatter(op, mask, &addresses);
        } else {
            self.gather(op, mask, &addresses, bytes);
        }
        if op.mask.is_vector() {
            self.set_vector(op.mask, &[], Upper::Zero)
        } else {
            self.set(op.mask, Word::ZERO)
        }
    }

    /// After a fault the interpreter stores the earlier lanes again, to the same effect.
    fn scatter(&mut self, op: &Gather, mask: Word, addresses: &[Word]) {
        let scratch = self.lane_scratch();
        for (lane, &address) in addresses.iter().enumerate() {
            let target = self.if_selected(mask, lane, address, scratch);
            let (value, place) = (self.lane_value(op.data, op.lane, lane), self.place(target));
            self.store_at(value, place, 0);
        }
        self.commit();
    }

    fn gather(&mut self, op: &Gather, mask: Word, addresses: &[Word], bytes: u8) {
        // Lanes past the last are cleared, so they count as selected.
        let taken = self.x.with(Or, mask, !first_lanes(addresses.len()));
        let parts = self.spread(taken, op.lane, bytes).into_iter().enumerate().map(|(part, chosen)| {
            let loaded = self.part_from_lanes(op.lane, part, addresses.len(), |this, lane| {
                let place = this.place(addresses[lane]);
                this.load_at(type_of(op.lane), place, 0)
            });
            let old = self.input(op.data, part, lanes_of(op.lane));
            self.blend(op.lane, chosen, loaded, old)
        });
        let parts: Vec<_> = parts.collect();
        self.set_vector(op.data, &parts, Upper::Zero);
    }
}
