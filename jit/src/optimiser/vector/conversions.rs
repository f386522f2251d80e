//! Conversions with unsigned or packed 64-bit integers, which AVX2 lacks.

use super::VectorBuilder;
use crate::optimiser::emit::Word;
use crate::optimiser::emit::{float_lanes_of, float_of};
use cpu::ir::Number::{self, *};
use cpu::ir::{VectorKind, VectorOp, Width};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32X4, I32X4, I64};
use cranelift_codegen::ir::{InstBuilder, Value};

pub fn has_inline_code(op: &VectorOp) -> bool {
    match op.kind {
        VectorKind::Convert { from: U32 | U64, .. }
        | VectorKind::Convert { from: Number::I64, scalar: false, .. } => true,
        VectorKind::Convert { to: U32 | U64, truncate, .. }
        | VectorKind::Convert { to: Number::I64, scalar: false, truncate, .. } => truncate,
        _ => false,
    }
}

impl VectorBuilder<'_, '_> {
    pub(super) fn lower_conversion(&mut self, op: &VectorOp) {
        let VectorKind::Convert { from, to, scalar, .. } = op.kind else {
            unreachable!("{op:?} is no conversion")
        };
        let count = if scalar { 1 } else { usize::from(op.bytes) >> from.width().max(to.width()) as usize };
        match (from, to) {
            (F32 | F64, _) => self.truncate_lanes(op, from.width(), to, count),
            _ if scalar => self.each_part(op, |this, _| {
                let float = this.lane_as_float(op, from, 0);
                this.with_first_float(op, float)
            }),
            (U32, F32) => self.each_part(op, |this, part| {
                let integers = this.input(op.inputs[1], part, I32X4);
                let floats = this.x.ins().fcvt_from_uint(F32X4, integers);
                this.x.raising_flags(floats)
            }),
            _ => self.each_part(op, |this, part| {
                this.part_from_lanes(op.lane, part, count, |this, lane| this.lane_as_float(op, from, lane))
            }),
        }
    }

    fn lane_as_float(&mut self, op: &VectorOp, from: Number, lane: usize) -> Value {
        let (integer, ty) = (self.lane_value(op.inputs[1], from.width(), lane), float_of(op.lane));
        let integer = self.x.wide(integer.into());
        let float = if from == U64 {
            self.x.ins().fcvt_from_uint(ty, integer)
        } else {
            self.x.ins().fcvt_from_sint(ty, integer)
        };
        self.x.raising_flags(float)
    }

    /// Speculates that each lane fits both the result and a signed quadword.
    fn truncate_lanes(&mut self, op: &VectorOp, from: Width, to: Number, count: usize) {
        let limit = (1u64 << if to == U32 { 32 } else { 63 }) as f64;
        let limit = if from == Width::W32 { (limit as f32).to_bits().into() } else { limit.to_bits() };
        let per_part = 16 >> from as usize;
        let outside: Vec<_> = (0..count.div_ceil(per_part))
            .map(|part| {
                let mut bits = self.input(op.inputs[1], part, crate::optimiser::emit::lanes_of(from));
                if to == Number::I64 {
                    bits = self.x.with_constant(cpu::ir::LaneOp::And, from, bits, !from.sign_bit());
                }
                let limits = self.x.lane_constant(from, limit);
                let limits = self.x.cast(limits, crate::optimiser::emit::lanes_of(from));
                let outside = self.x.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, bits, limits);
                if count >= per_part {
                    return outside;
                }
                let used = self.x.byte_constant(|at| u8::from(usize::from(at) < count << from as usize));
                self.x.on_lanes(cpu::ir::LaneOp::And, from, outside, used)
            })
            .collect();
        let outside = self.x.any_set(&outside);
        self.exit_if_irregular(outside);
        let lane_of = |this: &mut Self, lane: usize| {
            let floats = this.input(op.inputs[1], lane / per_part, float_lanes_of(from));
            let float = this.x.ins().extractlane(floats, (lane % per_part) as u8);
            let integer = this.x.ins().fcvt_to_sint(I64, float);
            this.x.narrow(Word::from(integer), op.lane)
        };
        if op.dst.is_vector() {
            self.each_part(op, |this, part| this.part_from_lanes(op.lane, part, count, lane_of));
        } else {
            let integer = lane_of(self, 0);
            self.give_word(integer.into());
        }
    }
}
