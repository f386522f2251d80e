//! SSE, AVX and AVX-512. This module fetches operands and writes results, and the others hold the rows.

mod evex;
mod float;
mod integer;
mod mmx;
mod moves;

use super::Lifter;
use crate::Slot;
use crate::ir::{Checks, Op, Upper, VectorKind, VectorOp, Width};
use iced_x86::{EncodingKind, Mnemonic, OpKind};

impl Lifter {
    pub(super) fn lift_vector(&mut self) -> bool {
        let instruction = &self.instruction;
        if self.is_mmx() || matches!(instruction.mnemonic(), Mnemonic::Cvtpi2ps | Mnemonic::Cvtpi2pd) {
            return self.lift_mmx();
        }
        let known_encoding =
            matches!(instruction.encoding(), EncodingKind::Legacy | EncodingKind::VEX | EncodingKind::EVEX);
        known_encoding
            && (self.lift_evex()
                || self.lift_vector_move()
                || self.lift_vector_integer()
                || self.lift_vector_float()
                || self.lift_extension())
    }

    pub(super) fn vector_temporary(&mut self) -> Slot {
        self.next_vector += 1;
        Slot::vector(self.next_vector - 1)
    }

    /// EVEX counts too.
    fn is_vex(&self) -> bool {
        self.instruction.encoding() != EncodingKind::Legacy
    }

    fn upper(&self) -> Upper {
        if self.is_vex() { Upper::Zero } else { Upper::Keep }
    }

    fn is_vector_register(&self, operand: u32) -> bool {
        self.instruction.op_register(operand).is_vector_register()
    }

    fn vector_register(&self, operand: u32) -> Slot {
        Slot::vector(self.instruction.op_register(operand).number())
    }

    fn memory_bytes(&self) -> u8 {
        self.instruction.memory_size().size() as u8
    }

    /// The size of the widest operand, and at least 16.
    fn vector_bytes(&self) -> u8 {
        if self.instruction.is_broadcast() {
            return self.encoded_bytes();
        }
        let registers = (0..self.instruction.op_count())
            .map(|operand| self.instruction.op_register(operand).size() as u8);
        registers.fold(self.memory_bytes().max(16), u8::max)
    }

    /// The last operand that is not an immediate.
    fn last_operand(&self) -> u32 {
        let last = self.instruction.op_count().saturating_sub(1);
        last - u32::from(self.instruction.op_kind(last) == OpKind::Immediate8)
    }

    fn immediate(&self) -> u8 {
        self.instruction.try_immediate(self.instruction.op_count().saturating_sub(1)).unwrap_or(0) as u8
    }

    fn needs_alignment(&self) -> bool {
        use Mnemonic::*;
        match self.instruction.mnemonic() {
            Vmovaps | Vmovapd | Vmovdqa | Vmovdqa32 | Vmovdqa64 | Vmovntps | Vmovntpd | Vmovntdq
            | Vmovntdqa => true,
            Movups | Movupd | Movdqu | Lddqu | Pcmpistri | Pcmpistrm | Pcmpestri | Pcmpestrm
            | Pcmpestri64 | Pcmpestrm64 => false,
            _ => !self.is_vex() && self.memory_bytes() == 16,
        }
    }

    fn load_vector(&mut self, dst: Slot, upper: Upper) {
        let address = self.address().checked(Checks::ALIGNED, self.needs_alignment());
        self.emit(Op::VectorLoad { dst, bytes: self.memory_bytes(), upper, address });
    }

    /// A vector register, a general register, or memory. Small operands come as scalars, which
    /// the tiers handle better when they hold undefined bits.
    fn input(&mut self, operand: u32) -> Slot {
        if self.is_vector_register(operand) {
            self.vector_register(operand)
        } else if self.is_mmx_register(operand) {
            self.read_mmx(operand)
        } else if self.is_memory(operand) && self.instruction.is_broadcast() {
            self.broadcast_input(operand)
        } else if self.is_memory(operand) && self.memory_bytes() > 8 {
            let loaded = self.vector_temporary();
            self.load_vector(loaded, Upper::Zero);
            loaded
        } else {
            self.read(operand)
        }
    }

    fn last_input(&mut self) -> Slot {
        self.input(self.last_operand())
    }

    /// The two sources. Without VEX, the first is also the destination.
    fn sources(&mut self) -> [Slot; 2] {
        [self.input(self.last_operand() - 1), self.last_input()]
    }

    /// An operation at the instruction's size and with its immediate, as yet with no destination.
    fn operation(&self, kind: VectorKind, lane: Width, inputs: &[Slot]) -> VectorOp {
        let inputs = std::array::from_fn(|at| inputs.get(at).copied().unwrap_or(Slot::ZERO));
        VectorOp {
            kind,
            lane,
            bytes: self.vector_bytes(),
            upper: Upper::Zero,
            dst: Slot::DISCARD,
            inputs,
            immediate: self.immediate(),
            rounding: self.rounding(),
        }
    }

    fn in_temporary(&mut self, op: VectorOp) -> Slot {
        let dst = self.vector_temporary();
        self.emit(Op::Vector(VectorOp { dst, ..op }));
        dst
    }

    fn in_scalar(&mut self, op: VectorOp) -> Slot {
        self.compute(|dst| Op::Vector(VectorOp { dst, ..op }))
    }

    /// Gives the result to the first operand, whatever that is.
    fn output(&mut self, op: VectorOp) {
        if self.involves_masks() {
            self.output_masked(op);
        } else if self.is_vector_register(0) {
            self.emit(Op::Vector(VectorOp { dst: self.vector_register(0), upper: self.upper(), ..op }));
        } else if self.is_memory(0) && self.memory_bytes() > 8 {
            let result = self.in_temporary(op);
            self.store_vector(result);
        } else {
            let result = self.in_scalar(op);
            if self.is_mmx_register(0) { self.write_mmx(result) } else { self.write(0, result) }
        }
    }

    fn store_vector(&mut self, src: Slot) {
        let address = self.address().checked(Checks::ALIGNED, self.needs_alignment());
        self.emit(Op::VectorStore { src, bytes: self.memory_bytes(), address });
    }

    fn with_two_sources(&mut self, kind: VectorKind, lane: Width) {
        let sources = self.sources();
        self.output(self.operation(kind, lane, &sources));
    }

    /// The one source is both `a` and `b`.
    fn with_one_source(&mut self, kind: VectorKind, lane: Width) {
        let source = self.last_input();
        self.output(self.operation(kind, lane, &[source, source]));
    }

    /// Applies `kind` to each pair of neighbouring lanes.
    fn horizontal(&mut self, kind: VectorKind, lane: Width) {
        use crate::ir::Shuffle::{Evens, Odds};
        let mut sources = self.sources();
        if self.is_mmx() {
            sources = [self.joined(sources), Slot::ZERO];
        }
        let halves = [Evens, Odds]
            .map(|half| self.in_temporary(self.operation(VectorKind::Shuffle(half), lane, &sources)));
        self.output(self.operation(kind, lane, &halves));
    }
}
