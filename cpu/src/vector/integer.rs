//! Integer arithmetic on lanes.

use super::Vector;
use crate::ir::{BinaryOp, LaneOp, VectorOp, Width};
use crate::scalar::binary;

/// The nearest value that a lane can hold.
pub fn saturate(value: i64, width: Width, signed: bool) -> u64 {
    let (least, greatest) = if signed {
        (-(width.sign_bit() as i64), width.sign_bit() as i64 - 1)
    } else {
        (0, width.mask() as i64)
    };
    value.clamp(least, greatest) as u64 & width.mask()
}

/// One lane of a result, from operands extended with zeros. Bits above the lane mean nothing.
#[inline(always)]
pub fn lane_result(op: LaneOp, width: Width, a: u64, b: u64) -> u64 {
    let number = |value: u64, signed: bool| if signed { width.sign_extend(value) } else { value as i64 };
    let less = |a: u64, b: u64, signed: bool| if signed { number(a, true) < number(b, true) } else { a < b };
    let part = |value: u64, of: Width, at: u64| of.sign_extend(value >> (at * of.bits()));
    match op {
        LaneOp::And => a & b,
        LaneOp::AndNot => !a & b,
        LaneOp::Or => a | b,
        LaneOp::Xor => a ^ b,
        LaneOp::Add => a.wrapping_add(b),
        LaneOp::Sub => a.wrapping_sub(b),
        LaneOp::AddSaturating { signed } => saturate(number(a, signed) + number(b, signed), width, signed),
        LaneOp::SubSaturating { signed } => saturate(number(a, signed) - number(b, signed), width, signed),
        LaneOp::Minimum { signed } => [b, a][usize::from(less(a, b, signed))],
        LaneOp::Maximum { signed } => [a, b][usize::from(less(a, b, signed))],
        LaneOp::Equal => u64::from(a == b).wrapping_neg(),
        LaneOp::Greater => u64::from(less(b, a, true)).wrapping_neg(),
        LaneOp::Average => (a + b).div_ceil(2),
        LaneOp::Multiply => a.wrapping_mul(b),
        LaneOp::MultiplyHigh { signed } => ((number(a, signed) * number(b, signed)) >> width.bits()) as u64,
        LaneOp::MultiplyHighRounded => ((number(a, true) * number(b, true) + 0x4000) >> 15) as u64,
        LaneOp::MultiplyHalves { signed: true } => (part(a, Width::W32, 0) * part(b, Width::W32, 0)) as u64,
        LaneOp::MultiplyHalves { signed: false } => u64::from(a as u32) * u64::from(b as u32),
        LaneOp::MultiplyAddWords => {
            (0..2).map(|at| part(a, Width::W16, at) * part(b, Width::W16, at)).sum::<i64>() as u64
        }
        LaneOp::MultiplyAddBytes => saturate(
            (0..2).map(|at| (a >> (8 * at) & 0xff) as i64 * part(b, Width::W8, at)).sum(),
            width,
            true,
        ),
        LaneOp::SumOfDifferences => {
            a.to_le_bytes().into_iter().zip(b.to_le_bytes()).map(|(a, b)| u64::from(a.abs_diff(b))).sum()
        }
        LaneOp::ApplySign => a.wrapping_mul(number(b, true).signum() as u64),
        LaneOp::ShiftLeft | LaneOp::ShiftRight if b >= width.bits() => 0,
        LaneOp::ShiftLeft => a << b,
        LaneOp::ShiftRight => a >> b,
        LaneOp::ShiftRightSigned => binary(BinaryOp::ShiftRightSigned, width, a, b.min(63)),
    }
}

/// Fills the whole register, in a loop of constant length that rustc vectorises.
#[inline(always)]
fn every_lane<const SIZE: usize>(op: LaneOp, a: &Vector, second: impl Fn(Width, usize) -> u64) -> Vector {
    let width = const { Width::of_bytes(SIZE) };
    let mut result = Vector::ZERO;
    for lane in 0..64 / SIZE {
        result.set_lane(width, lane, lane_result(op, width, a.lane(width, lane), second(width, lane)));
    }
    result
}

#[inline(always)]
pub fn lane_by_lane<const SIZE: usize>(op: LaneOp, lanes: usize, a: &Vector, b: &Vector) -> Vector {
    let (width, second) = (const { Width::of_bytes(SIZE) }, |width, lane| b.lane(width, lane));
    // The common operations get a loop each.
    match op {
        LaneOp::And => every_lane::<8>(LaneOp::And, a, second),
        LaneOp::AndNot => every_lane::<8>(LaneOp::AndNot, a, second),
        LaneOp::Or => every_lane::<8>(LaneOp::Or, a, second),
        LaneOp::Xor => every_lane::<8>(LaneOp::Xor, a, second),
        LaneOp::Add => every_lane::<SIZE>(LaneOp::Add, a, second),
        LaneOp::Sub => every_lane::<SIZE>(LaneOp::Sub, a, second),
        LaneOp::Equal => every_lane::<SIZE>(LaneOp::Equal, a, second),
        _ => Vector::from_lanes(width, lanes, |lane| {
            lane_result(op, width, a.lane(width, lane), second(width, lane))
        }),
    }
}

#[inline(always)]
pub fn shift_all<const SIZE: usize>(shift: LaneOp, a: &Vector, count: u64) -> Vector {
    match shift {
        LaneOp::ShiftLeft => every_lane::<SIZE>(LaneOp::ShiftLeft, a, |_, _| count),
        LaneOp::ShiftRight => every_lane::<SIZE>(LaneOp::ShiftRight, a, |_, _| count),
        _ => every_lane::<SIZE>(shift, a, |_, _| count),
    }
}

/// `phminposuw`.
pub fn minimum_position(a: &Vector) -> Vector {
    let (least, position) =
        (0..8).map(|lane| (a.lane(Width::W16, lane), lane as u64)).min().unwrap_or_default();
    (position << 16 | least).into()
}

/// `mpsadbw`.
pub fn sliding_differences(op: &VectorOp, a: &Vector, b: &Vector) -> Vector {
    Vector::from_lanes(Width::W16, usize::from(op.bytes / 2), |lane| {
        let (start, choice) = (lane / 8 * 16, usize::from(op.immediate) >> (lane / 8 * 3));
        let (window, pattern) =
            (&a.0[start + (choice & 4) + lane % 8..][..4], &b.0[start + (choice & 3) * 4..][..4]);
        window.iter().zip(pattern).map(|(a, b)| u64::from(a.abs_diff(*b))).sum()
    })
}
