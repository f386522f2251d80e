//! AVX-512, and the extensions that came with it. An EVEX instruction that also exists with VEX uses
//! the same row; this module adds broadcast operands and embedded rounding, and `masking` the rest.

mod float;
mod halves;
mod integer;
mod mask_registers;
mod masking;
mod moves;
mod special_purpose;

use super::Lifter;
use crate::Slot;
use crate::ir::{Extension, LaneOp, Rounding, Shuffle, VectorKind, VectorOp, Width};
use iced_x86::{EncodingKind, RoundingControl};

impl Lifter {
    /// The rows that take precedence over those of SSE and AVX.
    pub(super) fn lift_evex(&mut self) -> bool {
        self.is_evex()
            && (self.lift_evex_move()
                || self.lift_evex_integer()
                || self.lift_evex_float()
                || self.lift_halves())
    }

    /// Newer instructions that do not need an EVEX prefix.
    pub(super) fn lift_extension(&mut self) -> bool {
        self.lift_mask_instruction() || self.lift_special_purpose()
    }

    pub(super) fn is_evex(&self) -> bool {
        self.instruction.encoding() == EncodingKind::EVEX
    }

    /// The vector length, which the operands do not always show when one is a broadcast.
    pub(super) fn encoded_bytes(&self) -> u8 {
        16 << self.instruction.op_code().l()
    }

    pub(super) fn broadcast_input(&mut self, operand: u32) -> Slot {
        let element = self.read(operand);
        self.intermediate(VectorKind::Shuffle(Shuffle::Broadcast), self.width(operand), &[element])
    }

    pub(super) fn rounding(&self) -> Rounding {
        match self.instruction.rounding_control() {
            RoundingControl::None if self.instruction.suppress_all_exceptions() => Rounding::Quiet,
            RoundingControl::None => Rounding::Dynamic,
            mode => Rounding::Fixed(mode as u8 - RoundingControl::RoundToNearest as u8),
        }
    }

    /// An intermediate result at the instruction's size.
    fn intermediate(&mut self, kind: VectorKind, lane: Width, inputs: &[Slot]) -> Slot {
        self.in_temporary(self.operation(kind, lane, inputs))
    }

    fn combine(&mut self, op: LaneOp, lane: Width, a: Slot, b: Slot) -> Slot {
        self.intermediate(VectorKind::Lanes(op), lane, &[a, b])
    }

    fn shifted(&mut self, op: LaneOp, lane: Width, a: Slot, count: u64) -> Slot {
        let count = self.constant(count);
        self.intermediate(VectorKind::ShiftAll(op), lane, &[a, count])
    }

    /// A constant in every lane.
    fn splat(&mut self, lane: Width, value: u64) -> Slot {
        let value = self.constant(value & lane.mask());
        self.intermediate(VectorKind::Shuffle(Shuffle::Broadcast), lane, &[value])
    }

    fn output_of(&mut self, kind: VectorKind, lane: Width, inputs: &[Slot]) {
        self.output(self.operation(kind, lane, inputs));
    }

    fn ternary(&self, table: u8, lane: Width, inputs: &[Slot]) -> VectorOp {
        VectorOp {
            immediate: table,
            ..self.operation(VectorKind::Extension(Extension::Ternary), lane, inputs)
        }
    }

    /// The destination and both sources, for instructions that read all three.
    fn three_sources(&mut self) -> [Slot; 3] {
        [0, 1, 2].map(|operand| self.input(operand))
    }

    fn has_immediate(&self) -> bool {
        self.last_operand() + 1 < self.instruction.op_count()
    }
}
