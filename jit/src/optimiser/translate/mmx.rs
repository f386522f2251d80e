//! MMX's registers, which compiled code keeps in memory.

use super::Translator;
use crate::host::routines::Helper;
use crate::host::tables::{self, cpu_field, displacement};
use crate::optimiser::emit::{MemOperand, Word};
use crate::optimiser::registers::X87Location;
use cpu::ir::BinaryOp::{And, Or, Xor};
use cpu::ir::MmxOp;
use cpu::ir::Width::{self, W8, W16, W64};
use cpu::{Cpu, X87, X87Value};
use cranelift_codegen::ir::types::{F64, I16, I64};
use shadow::rules::Bits;
use std::mem::offset_of;

const BITS: u64 = offset_of!(X87Value, bits) as u64;
const UNDEFINED: u64 = offset_of!(X87Value, undefined) as u64;

impl Translator<'_> {
    pub(super) fn lower_mmx(&mut self, op: MmxOp) {
        match op {
            MmxOp::Wait => self.require_mmx(),
            MmxOp::Read { dst, register } => {
                let place = self.mmx_register(register);
                let undefined = self.x.load_at(I64, place, UNDEFINED).into();
                self.exit_if_irregular(undefined);
                let bits = self.x.load_at(F64, place, BITS).into();
                self.set(dst, bits);
            }
            MmxOp::Write { src, register } => {
                let (value, (base, offset)) = (self.read(src), self.mmx_register(register));
                self.exit_if_irregular(value.undefined);
                self.commit();
                self.x.store_bits((base, offset + BITS as i32), W64, value.bits);
                self.x.store_bits((base, offset + BITS as i32 + 8), W16, Word::constant(0xffff));
                let zeros = self.x.vector_constant([0; 16]);
                self.x.store_at(zeros, (base, offset), UNDEFINED);
            }
            MmxOp::Enter if self.state.x87 == X87Location::Mmx => {}
            MmxOp::Enter | MmxOp::Leave => {
                let enters = op == MmxOp::Enter;
                self.commit();
                let status = self.x87_word(offset_of!(X87, status));
                let status = self.x.binary(And, W16, status, Word::constant((!X87::TOP).into()));
                self.set_x87_field(offset_of!(X87, status), W16, status);
                self.set_x87_field(
                    offset_of!(X87, occupied),
                    W8,
                    Word::constant(if enters { 0xff } else { 0 }),
                );
                self.state.x87 = if enters { X87Location::Mmx } else { X87Location::Memory };
            }
        }
    }

    fn x87_field(&self, offset: usize) -> MemOperand {
        (self.x.base, cpu_field(offset_of!(Cpu, x87) + offset))
    }

    fn x87_word(&mut self, offset: usize) -> Word {
        let place = self.x87_field(offset);
        self.x.load_at(I16, place, 0).into()
    }

    fn set_x87_field(&mut self, offset: usize, width: Width, value: Word) {
        let place = self.x87_field(offset);
        self.x.store_bits(place, width, value);
    }

    fn mmx_register(&self, register: u8) -> MemOperand {
        self.x87_field(offset_of!(X87, registers) + size_of::<X87Value>() * usize::from(register))
    }

    /// Speculates that no exception is pending.
    fn require_mmx(&mut self) {
        if matches!(self.state.x87, X87Location::Memory | X87Location::Mmx) {
            return;
        }
        let lent = self.x.load_field(displacement(tables::X87_LENT));
        self.rarely(lent, |this| this.x.call_helper(Helper::ReclaimX87, &[]));
        let [status, control] =
            [offset_of!(X87, status), offset_of!(X87, control)].map(|at| self.x87_word(at));
        let harmless = self.x.binary(Or, W16, control, Word::constant((!X87::EXCEPTIONS).into()));
        let unmasked = self.x.binary(Xor, W16, harmless, Word::constant(0xffff));
        let pending = self.x.binary(And, W16, status, unmasked);
        self.exit_if_irregular(pending);
        self.state.x87 = X87Location::Memory;
    }
}
