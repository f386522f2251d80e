//! Floating-point operations, a lane at a time.

use super::{Vector, functions, halves, host};
use crate::ir::{FloatFunction, FloatOp, Number, VectorKind, VectorOp, Width};

pub fn evaluate(op: &VectorOp, inputs: [&Vector; 3]) -> Vector {
    let ([a, b, _], width) = (inputs, op.lane);
    let merged = |width, first| {
        let mut result = *a;
        result.set_lane(width, 0, first);
        result
    };
    match op.kind {
        VectorKind::Float { op: float_op, scalar } => {
            let of_lane = |lane| {
                let operands = inputs.map(|input| input.lane(width, lane));
                if width != Width::W16 {
                    return lane_result(op, float_op, lane, operands);
                }
                let wide = VectorOp { lane: Width::W64, ..*op };
                halves::evaluate(float_op, op.immediate, operands, |doubles| {
                    lane_result(&wide, float_op, lane, doubles)
                })
            };
            if scalar { merged(width, of_lane(0)) } else { Vector::from_lanes(width, op.lanes(), of_lane) }
        }
        VectorKind::FloatFlags { signalling } if width == Width::W16 => {
            host::order(Width::W64, signalling, halves::widen(a.low()), halves::widen(b.low())).into()
        }
        VectorKind::FloatFlags { signalling } => host::order(width, signalling, a.low(), b.low()).into(),
        VectorKind::Convert { from, to, truncate, scalar } => {
            let of_lane = |lane| match (from, to, b.lane(from.width(), lane)) {
                (Number::F16, _, value) if to != Number::F32 => halves::to_number(to, truncate, value),
                (_, Number::F16, value) if from != Number::F32 => halves::from_number(from, value),
                (Number::U32 | Number::U64, _, value) => functions::from_unsigned(to, value),
                (_, Number::U32 | Number::U64, value) => {
                    functions::to_unsigned(from, to.width(), truncate, value)
                }
                (_, _, value) => host::convert(from, to, truncate, op.immediate, value),
            };
            let lanes = usize::from(op.bytes) >> from.width().max(to.width()) as usize;
            if scalar {
                merged(to.width(), of_lane(0))
            } else {
                Vector::from_lanes(to.width(), lanes, of_lane)
            }
        }
        _ => dot_product(op, a, b),
    }
}

const UNDERFLOW: u32 = 0x10;

/// False for the operations that give tiny results without an exception.
pub fn can_underflow(op: &VectorOp) -> bool {
    use FloatFunction::{Reciprocal14, Reduce};
    !matches!(op.kind, VectorKind::Float { op: FloatOp::Function(Reciprocal14 | Reduce), .. })
}

pub fn traps_on_tiny_halves(op: &VectorOp, mxcsr: u32) -> bool {
    mxcsr >> 7 & UNDERFLOW == 0
        && matches!(op.kind, VectorKind::Convert { from: Number::F32, to: Number::F16, scalar: false, .. })
}

/// Halves are never flushed, so the host does not flag those that are tiny but exact.
pub fn flag_tiny_halves(op: &VectorOp, halves: Vector) -> Vector {
    if (0..op.lanes() / 2).any(|lane| matches!(halves.lane(Width::W16, lane) & 0x7fff, 1..0x400)) {
        host::raise(UNDERFLOW);
    }
    halves
}

#[inline]
fn lane_result(op: &VectorOp, float_op: FloatOp, lane: usize, operands: [u64; 3]) -> u64 {
    let ([a, b, _], width) = (operands, op.lane);
    match float_op {
        FloatOp::SubAdd => {
            host::arithmetic(if lane.is_multiple_of(2) { FloatOp::Sub } else { FloatOp::Add }, width, a, b)
        }
        FloatOp::Compare => compare(op.immediate, width, a, b),
        FloatOp::Round => host::round(width, op.immediate, b),
        FloatOp::Reciprocal => older_estimate(FloatFunction::Reciprocal14, b),
        FloatOp::ReciprocalRoot => older_estimate(FloatFunction::ReciprocalRoot14, b),
        FloatOp::Fused { negate, subtract } => host::fused(
            width,
            negate,
            subtract >> (lane % 2) & 1 != 0,
            op.fused_order().map(|at| operands[at]),
        ),
        FloatOp::Function(function) => functions::evaluate(function, width, op.immediate, operands),
        _ => host::arithmetic(float_op, width, a, b),
    }
}

/// `rcpss` and `rsqrtss` differ between processors. The portable ones are AVX-512's estimates, except
/// that tiny operands and results always count as zero.
fn older_estimate(function: FloatFunction, value: u64) -> u64 {
    if let Some(table) = super::vendor_estimates::table(matches!(function, FloatFunction::ReciprocalRoot14)) {
        return table.estimate(value as u32).into();
    }
    let compute = || functions::evaluate(function, Width::W32, 0, [0, value, 0]);
    host::isolated(host::FLUSH_OPERANDS | host::FLUSH_RESULTS, compute).0
}

/// The outcomes that a predicate accepts: bit 0 greater, 1 less, 2 equal, 3 unordered.
pub fn accepted_orders(predicate: u8) -> u8 {
    let low = [0b0100, 0b0010, 0b0110, 0b1000, 0b1011, 0b1101, 0b1001, 0b0111][usize::from(predicate & 7)];
    low ^ (predicate & 8)
}

fn compare(predicate: u8, width: Width, a: u64, b: u64) -> u64 {
    use crate::flags::{CARRY, ZERO};
    let signalling = matches!(predicate & 3, 1 | 2) != (predicate & 16 != 0);
    let flags = host::order(width, signalling, a, b);
    let outcome = u8::from(flags & CARRY != 0) | u8::from(flags & ZERO != 0) << 1;
    u64::from(accepted_orders(predicate) >> outcome & 1).wrapping_neg()
}

fn dot_product(op: &VectorOp, a: &Vector, b: &Vector) -> Vector {
    let (width, per_block) = (op.lane, 16 >> op.lane as usize);
    let add = |a, b| host::arithmetic(FloatOp::Add, width, a, b);
    let mut result = Vector::ZERO;
    for first in (0..op.lanes()).step_by(per_block) {
        let product = |at: usize| match op.immediate >> (4 + at) & 1 {
            0 => 0,
            _ => host::arithmetic(
                FloatOp::Multiply,
                width,
                a.lane(width, first + at),
                b.lane(width, first + at),
            ),
        };
        let low = add(product(0), product(1));
        let sum = if per_block == 2 { low } else { add(low, add(product(2), product(3))) };
        (0..per_block)
            .filter(|at| op.immediate >> at & 1 != 0)
            .for_each(|at| result.set_lane(width, first + at, sum));
    }
    result
}
