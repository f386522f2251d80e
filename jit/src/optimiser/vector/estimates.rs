//! The estimates of reciprocals and their roots, which `-ffast-math` puts in place of divisions and roots.

use super::VectorBuilder;
use crate::optimiser::emit::Word;
use crate::optimiser::emit::lanes_of;
use cpu::ir::LaneOp::*;
use cpu::ir::Width::W32;
use cpu::ir::{BinaryOp, FloatFunction, FloatOp, VectorKind, VectorOp};
use cpu::vector::vendor_estimates::{self, Table};
use cpu::vector::{Format, estimates};
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, Value};
use shadow::rules::Bits;

/// Whether the operation estimates the reciprocal of a root, if it estimates anything.
pub fn is_of_root(op: &VectorOp) -> Option<bool> {
    match op.kind {
        VectorKind::Float {
            op: FloatOp::Reciprocal | FloatOp::Function(FloatFunction::Reciprocal14),
            ..
        } => Some(false),
        VectorKind::Float {
            op: FloatOp::ReciprocalRoot | FloatOp::Function(FloatFunction::ReciprocalRoot14),
            ..
        } => Some(true),
        _ => None,
    }
}

impl VectorBuilder<'_, '_> {
    /// Speculates that each operand is a zero, or is normal and has a normal result.
    pub(super) fn lower_estimate(&mut self, op: &VectorOp, root: bool) {
        let (format, width) = (Format::of(op.lane), op.lane);
        let scalar = matches!(op.kind, VectorKind::Float { scalar: true, .. });
        let is_vendors =
            matches!(op.kind, VectorKind::Float { op: FloatOp::Reciprocal | FloatOp::ReciprocalRoot, .. });
        let table = is_vendors.then(|| vendor_estimates::table(root)).flatten();
        let (least, limit) = (
            format.power_of_two(1 - format.bias),
            format.power_of_two(format.bias - if root { -1 } else { 1 + i64::from(table.is_some()) }),
        );
        let (mut results, mut unusual) = (Vec::new(), Vec::new());
        for part in 0..usize::from(op.bytes / 16) {
            let mut operands = self.input(op.inputs[1], part, lanes_of(width));
            if scalar {
                operands = self.x.pick_bytes(operands, |at| at % width.bytes() as u8);
            }
            let magnitudes = self.x.with_constant(And, width, operands, !width.sign_bit());
            let zero = self.x.with_constant(Equal, width, magnitudes, 0);
            let tested = if root { operands } else { magnitudes };
            let [large, huge] =
                [least, limit].map(|bound| self.x.with_constant(Greater, width, tested, bound - 1));
            let normal = self.x.on_lanes(AndNot, width, huge, large);
            unusual.push(self.x.on_lanes(Equal, width, normal, zero));
            let estimate = match table {
                Some(table) => self.look_up_estimate(table, format, root, magnitudes),
                None => self.estimate(format, root, magnitudes),
            };
            let infinity = self.x.lane_constant(width, format.infinity());

            let (result, signs) = (
                self.x.blend(width, zero, infinity, estimate),
                self.x.on_lanes(Xor, width, operands, magnitudes),
            );
            results.push(self.x.on_lanes(Or, width, result, signs));
        }
        let unusual = self.x.any_set(&unusual);
        self.exit_if_irregular(unusual);
        if scalar {
            let first = self.x.first_float(results[0], width);
            results[0] = self.with_first_float(op, first);
        }
        self.give_parts(&results);
    }

    fn look_up_estimate(
        &mut self,
        table: &'static Table,
        format: Format,
        root: bool,
        operands: Value,
    ) -> Value {
        let fraction_bits = u64::from(format.fraction_bits);
        let distances = self.x.with_constant(Sub, W32, operands, format.power_of_two(0));
        let indices = self.x.shift_by(ShiftRight, W32, distances, table.ignored_bits().into());
        let indices = self.x.with_constant(And, W32, indices, table.results().len() as u64 - 1);
        let offsets = self.x.shift_by(ShiftLeft, W32, indices, 2);
        let results = self.x.wide(Word::constant(table.results().as_ptr() as u64)).into();
        let unscaled = self.part_from_lanes(W32, 0, 4, |this, lane| {
            let offset = this.x.ins().extractlane(offsets, lane as u8).into();
            let place = this.x.place_in(results, offset);
            let result = this.x.load_at(I32, place, 0).into();
            this.x.narrow(result, W32)
        });
        let scales = self.x.shift_by(ShiftRightSigned, W32, distances, fraction_bits + u64::from(root));
        let scales = self.x.shift_by(ShiftLeft, W32, scales, fraction_bits);
        self.x.on_lanes(Sub, W32, unscaled, scales)
    }

    fn estimate(&mut self, format: Format, root: bool, operands: Value) -> Value {
        let (width, fraction_bits, root_bit) =
            (format.width, u64::from(format.fraction_bits), u64::from(root));
        // A root's position starts with whether the exponent is odd, which is where its field is even.
        let shifted = self.x.with_constant(Add, width, operands, root_bit << fraction_bits);
        let positions = self.x.shift_by(ShiftRight, width, shifted, fraction_bits + root_bit - 16);
        let table = self.x.wide(Word::constant(estimates::segments(root).as_ptr() as u64)).into();
        let segments = self.part_from_lanes(width, 0, 16 >> width as usize, |this, lane| {
            let position = this.x.ins().extractlane(positions, lane as u8).into();
            let offset = this.x.with(BinaryOp::ShiftRight, position, 8);
            let offset = this.x.with(BinaryOp::And, offset, 63 << 2);
            let place = this.x.place_in(table, offset);
            let segment = this.x.load_at(I32, place, 0).into();
            this.x.narrow(segment, width)
        });
        let [slopes, steps] =
            [segments, positions].map(|value| self.x.with_constant(And, width, value, 1023));
        let (starts, falls) =
            (self.x.on_lanes(Xor, width, segments, slopes), self.x.on_lanes(Multiply, W32, slopes, steps));
        let starts = self.x.shift_by(ShiftRight, width, starts, 3);
        let heights = self.x.on_lanes(Sub, width, starts, falls);
        let heights = self.x.shift_by(ShiftRight, width, heights, 9);
        let significands = self.x.shift_by(ShiftLeft, width, heights, fraction_bits - 16);
        // Powers of two, or of four, have exact results.
        let fractions = self.x.with_constant(And, width, shifted, (1 << (fraction_bits + root_bit)) - 1);
        let (exact, two) = (
            self.x.with_constant(Equal, width, fractions, 0),
            self.x.lane_constant(width, 2 << fraction_bits),
        );

        let significands = self.x.blend(width, exact, two, significands);
        // The significand's leading bit adds one to the exponent.
        let bias = format.bias as u64;
        let top = self.x.lane_constant(width, if root { bias + bias / 2 - 1 } else { 2 * bias - 2 });
        let exponents = self.x.shift_by(ShiftRight, width, shifted, fraction_bits + root_bit);
        let exponents = self.x.on_lanes(Sub, width, top, exponents);
        let exponents = self.x.shift_by(ShiftLeft, width, exponents, fraction_bits);
        self.x.on_lanes(Add, width, exponents, significands)
    }
}
