//! What the operations of AVX-512 and its contemporaries compute, floats apart.

use super::{Vector, bfloat, galois, sha};
use crate::ir::{Extension, Permutation, UnaryOp, VectorOp, Width, first_lanes};
use crate::scalar::unary;

pub const LOW_52_BITS: u64 = (1 << 52) - 1;

pub fn evaluate(op: &VectorOp, extension: Extension, inputs: [&Vector; 3]) -> Vector {
    let ([a, b, c], width, lanes) = (inputs, op.lane, op.lanes());
    macro_rules! each_lane {
        (|$lane:ident| $value:expr) => {
            Vector::from_lanes(width, lanes, |$lane| $value)
        };
    }
    let (of_a, of_b) = (|lane| a.lane(width, lane), |lane| b.lane(width, lane));
    match extension {
        Extension::Spread => each_lane!(|lane| (a.low() >> lane & 1).wrapping_neg()),
        Extension::Ternary => Vector::from_lanes(Width::W64, usize::from(op.bytes / 8), |lane| {
            rows_matched(
                op.immediate,
                inputs.map(|input| input.lane(Width::W64, lane)).map(|bits| [!bits, bits]),
            )
        }),
        Extension::Above => each_lane!(|lane| u64::from(of_a(lane) > of_b(lane)).wrapping_neg()),
        Extension::Permute(permutation) => each_lane!(|lane| {
            permuted_from(op, permutation, inputs, lane)
                .map_or(0, |(input, from)| inputs[input].lane(width, from))
        }),
        Extension::CountOnes => each_lane!(|lane| unary(UnaryOp::CountOnes, width, of_a(lane))),
        Extension::LeadingZeros => each_lane!(|lane| unary(UnaryOp::LeadingZeros, width, of_a(lane))),
        Extension::Conflicts => each_lane!(|lane| (0..lane)
            .map(|earlier| u64::from(of_a(earlier) == of_a(lane)) << earlier)
            .sum()),
        Extension::Multiply52 { high } => each_lane!(|lane| {
            let product = u128::from(of_a(lane) & LOW_52_BITS) * u128::from(of_b(lane) & LOW_52_BITS);
            (product >> if high { 52 } else { 0 }) as u64 & LOW_52_BITS
        }),
        Extension::Multishift => {
            each_lane!(|lane| a.lane(Width::W64, lane / 8).rotate_right(of_b(lane) as u32))
        }
        Extension::QuadDifferences => each_lane!(|lane| {
            let [a, b] = quads(lane, [a, b]);
            a.iter().zip(b).map(|(a, b)| u64::from(a.abs_diff(*b))).sum()
        }),
        Extension::GaloisMultiply => each_lane!(|lane| galois::multiply(a.0[lane], b.0[lane]).into()),
        Extension::GaloisInverse => each_lane!(|lane| galois::inverse(a.0[lane]).into()),
        Extension::Affine => each_lane!(|lane| (galois::transform(b.lane(Width::W64, lane / 8), a.0[lane])
            ^ op.immediate)
            .into()),
        Extension::Sha(step) => sha::evaluate(step, op.immediate, inputs),
        Extension::ToBfloat => each_lane!(|lane| bfloat::round(of_a(lane))),
        Extension::DotBfloat => bfloat::dot_products(lanes, a, b, c),
    }
}

/// The bits at which the inputs match some row that is set in a truth table. Each input comes as the
/// bits that count as zero, and those that count as one.
#[inline]
pub fn rows_matched(table: u8, [a, b, c]: [[u64; 2]; 3]) -> u64 {
    (0..8)
        .filter(|row| table >> row & 1 != 0)
        .fold(0, |any, row| any | a[row >> 2] & b[row >> 1 & 1] & c[row & 1])
}

/// The input and the lane that a lane of a permutation comes from, unless it is zero.
#[inline]
pub fn permuted_from(
    op: &VectorOp,
    permutation: Permutation,
    [_, b, c]: [&Vector; 3],
    lane: usize,
) -> Option<(usize, usize)> {
    let (lanes, mask) = (op.lanes(), b.low() & first_lanes(op.lanes()));
    match permutation {
        Permutation::Pair => {
            let number = c.lane(op.lane, lane) as usize;
            Some((usize::from(number & lanes != 0), number & (lanes - 1)))
        }
        Permutation::Compress => {
            let left = (0..lane).fold(mask, |left, _| left & left.wrapping_sub(1));
            (left != 0).then_some((0, left.trailing_zeros() as usize))
        }
        Permutation::Expand => {
            (mask >> lane & 1 != 0).then_some((0, (mask & first_lanes(lane)).count_ones() as usize))
        }
    }
}

/// The bytes that a lane of [`Extension::QuadDifferences`] compares.
pub fn quads(lane: usize, [a, b]: [&Vector; 2]) -> [&[u8]; 2] {
    [&a.0[lane / 2 * 4..][..4], &b.0[lane / 4 * 8 + lane % 4..][..4]]
}
