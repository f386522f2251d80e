//! Vector operands that are not independent, because some lanes of one are a copy of the other's.
//!
//! Without an unsigned comparison, compilers test `a <= b` as `min(a, b) == a`. And OpenSSL's GHASH
//! clears a register by an exclusive or with its copy. [`cpu::Lineage`] keeps track of the copies.

use super::Shadowed;
use super::lanes::LaneRule;
use super::vector::Vectors;
use cpu::VectorValue;
use cpu::ir::{LaneOp, VectorKind, VectorOp, Width};

/// For a minimum or a maximum, a bit for each byte of the result that is certainly `a`'s, and the same for `b`.
pub fn chosen_bytes<X: Vectors>(
    x: &mut X,
    op: &VectorOp,
    [a, b, c]: [Shadowed<X::Vector>; 3],
) -> Option<[X::Vector; 2]> {
    let rule = match op.kind {
        VectorKind::Lanes(LaneOp::Minimum { signed }) => LaneRule::Chooses { least: true, signed },
        VectorKind::Lanes(LaneOp::Maximum { signed }) => LaneRule::Chooses { least: false, signed },
        _ => return None,
    };
    Some([[a, b, c], [b, a, c]].map(|inputs| {
        let lanes = x.each_lane(rule, op.lane, op.bytes, inputs);
        x.apply(&VectorOp::of(VectorKind::SignMask, Width::W8, op.bytes, 0), [lanes; 3])
    }))
}

/// If equal operands settle the result, how many bytes of them must be equal at a time.
pub fn cancelling_size(op: &VectorOp) -> Option<usize> {
    use LaneOp::{AndNot, Equal, Greater, Sub, Xor};
    match op.kind {
        VectorKind::Lanes(Xor | AndNot) => Some(1),
        VectorKind::Lanes(Sub | Equal | Greater) => Some(op.lane.bytes() as usize),
        _ => None,
    }
}

/// Defines the lanes of a result that are settled by the operands' having `equal_bytes`.
#[inline]
pub fn cancel(op: &VectorOp, equal_bytes: u64, result: &mut VectorValue) {
    let Some(size) = cancelling_size(op).filter(|_| equal_bytes != 0) else { return };
    for (lane, undefined) in result.undefined.0.chunks_mut(size).enumerate() {
        if (equal_bytes >> (lane * size)).trailing_ones() as usize >= size {
            undefined.fill(0);
        }
    }
}
