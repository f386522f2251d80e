//! MMX. Its registers are copied to scalars, on which most of SSE's rows then work unchanged.

use super::Lifter;
use crate::Slot;
use crate::ir::Shuffle::{self, *};
use crate::ir::Width::{self, *};
use crate::ir::{BinaryOp, Lookup, MmxOp, Number, Op, Special, VectorKind, VectorOp};
use iced_x86::Mnemonic;

impl Lifter {
    pub(super) fn is_mmx_register(&self, operand: u32) -> bool {
        self.instruction.op_register(operand).is_mm()
    }

    pub(super) fn is_mmx(&self) -> bool {
        (0..self.instruction.op_count()).any(|operand| self.is_mmx_register(operand))
    }

    /// One register always gets one temporary, so that self-cancelling idioms are seen.
    pub(super) fn read_mmx(&mut self, operand: u32) -> Slot {
        let register = self.instruction.op_register(operand).number();
        let dst = Slot::scalar(Slot::SCALARS - 1 - register);
        self.emit(Op::Special(Special::Mmx(MmxOp::Read { dst, register: register as u8 })));
        dst
    }

    pub(super) fn write_mmx(&mut self, src: Slot) {
        let register = self.instruction.op0_register().number() as u8;
        self.emit(Op::Special(Special::Mmx(MmxOp::Write { src, register })));
    }

    pub(super) fn lift_mmx(&mut self) -> bool {
        if self.is_mmx() {
            self.emit(Op::Special(Special::Mmx(MmxOp::Wait)));
        }
        let known = self.lift_mmx_only() || self.lift_vector_move() || self.lift_vector_integer();
        self.enter_mmx();
        known
    }

    /// The instructions that are more than the low half of one of SSE's.
    fn lift_mmx_only(&mut self) -> bool {
        use Mnemonic::*;
        let immediate = self.immediate();
        match self.instruction.mnemonic() {
            Movd => self.rearrange_one(Extract, W32, 0),
            Movq | Movntq | Movq2dq | Movdq2q => self.rearrange_one(Extract, W64, 0),
            Punpckhbw => self.interleave_high_halves(W8),
            Punpckhwd => self.interleave_high_halves(W16),
            Punpckhdq => self.interleave_high_halves(W32),
            Packsswb => self.with_joined_sources(VectorKind::Pack { signed: true }, W16),
            Packssdw => self.with_joined_sources(VectorKind::Pack { signed: true }, W32),
            Packuswb => self.with_joined_sources(VectorKind::Pack { signed: false }, W16),
            Pshufw => self.rearrange_one(LowWords, W16, immediate),
            Pinsrw => self.rearrange(Insert, W16, immediate & 3),
            Pextrw => self.rearrange_one(Extract, W16, immediate & 3),
            Palignr => {
                let [high, low] = self.sources();
                let both = self.joined([low, high]);
                self.output(self.operation(VectorKind::Shuffle(Align), W8, &[Slot::ZERO, both]));
            }
            Pshufb => {
                let ([table, numbers], used) = (self.sources(), self.constant(0x8787_8787_8787_8787));
                let numbers = self.binary(BinaryOp::And, W64, numbers, used);
                self.output(self.operation(VectorKind::Lookup(Lookup::Bytes), W8, &[table, numbers]));
            }
            Maskmovq => self.masked_store_of_bytes(8),
            Cvtpi2pd => self.convert(Number::I32, Number::F64, false),
            Cvtpd2pi => self.convert_to_mmx(Number::F64, false),
            Cvttpd2pi => self.convert_to_mmx(Number::F64, true),
            Cvtps2pi => self.convert_to_mmx(Number::F32, false),
            Cvttps2pi => self.convert_to_mmx(Number::F32, true),
            Cvtpi2ps => {
                let inputs = [self.input(0), self.convert_pair(Number::I32, Number::F32, false)];
                self.output(self.operation(VectorKind::Shuffle(Insert), W64, &inputs));
            }
            _ => return false,
        }
        true
    }

    /// Two quadwords as one vector.
    pub(super) fn joined(&mut self, halves: [Slot; 2]) -> Slot {
        self.in_temporary(self.operation(VectorKind::Shuffle(InterleaveLow), W64, &halves))
    }

    fn with_joined_sources(&mut self, kind: VectorKind, lane: Width) {
        let sources = self.sources();
        let both = self.joined(sources);
        self.output(self.operation(kind, lane, &[both]));
    }

    fn quadword(&self, source: Slot, number: u8) -> VectorOp {
        VectorOp {
            immediate: number,
            ..self.operation(VectorKind::Shuffle(Shuffle::Extract), W64, &[source])
        }
    }

    fn interleave_high_halves(&mut self, lane: Width) {
        let sources = self.sources();
        let all = self.in_temporary(self.operation(VectorKind::Shuffle(InterleaveLow), lane, &sources));
        self.output(self.quadword(all, 1));
    }

    fn convert_to_mmx(&mut self, from: Number, truncate: bool) {
        let pair = self.convert_pair(from, Number::I32, truncate);
        self.write_mmx(pair);
    }

    /// Converts the source's first two lanes. The others must raise no exception, and one that these
    /// two raise finds MMX entered already.
    fn convert_pair(&mut self, from: Number, to: Number, truncate: bool) -> Slot {
        let source = self.last_input();
        let pair = if from == Number::F64 { source } else { self.in_scalar(self.quadword(source, 0)) };
        self.enter_mmx();
        let kind = VectorKind::Convert { from, to, truncate, scalar: false };
        self.in_scalar(self.operation(kind, W32, &[Slot::ZERO, pair]))
    }

    fn enter_mmx(&mut self) {
        if self.is_mmx() {
            self.emit(Op::Special(Special::Mmx(MmxOp::Enter)));
        }
    }
}
