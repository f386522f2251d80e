//! Vector operands that are not independent, because some lanes of one are a copy of the other's.
//!
//! Without an unsigned comparison, compilers test `a <= b` as `min(a, b) == a`. And OpenSSL's GHASH
//! clears a register by an exclusive or with its copy.

use super::scalar::bounds;
use super::vector::lane_of;
use super::{Integers, Shadowed};
use cpu::VectorValue;
use cpu::ir::{LaneOp, VectorKind, VectorOp};

/// For a minimum or a maximum, a bit for each byte of the result that is certainly `a`'s, and the same for `b`.
pub fn chosen_bytes(op: &VectorOp, inputs: &[VectorValue; 3]) -> Option<[u64; 2]> {
    let (signed, takes_least) = match op.kind {
        VectorKind::Lanes(LaneOp::Minimum { signed }) => (signed, true),
        VectorKind::Lanes(LaneOp::Maximum { signed }) => (signed, false),
        _ => return None,
    };
    let (bias, size, mut chosen) = (if signed { op.lane.sign_bit() } else { 0 }, op.lane.bytes(), [0; 2]);
    for lane in 0..op.lanes() {
        let ranges = [0, 1].map(|input| {
            let value = lane_of(&inputs[input], op.lane, lane);
            bounds(&mut Integers, Shadowed { bits: value.bits ^ bias, ..value })
        });
        for (own, other) in [(0, 1), (1, 0)] {
            let (lower, higher) = if takes_least { (own, other) } else { (other, own) };
            if ranges[lower].1 <= ranges[higher].0 {
                chosen[own] |= ((1 << size) - 1) << (lane as u64 * size);
            }
        }
    }
    Some(chosen)
}

/// Defines the lanes of a result that are settled by the operands' having `equal_bytes`.
#[inline]
pub fn cancel(op: &VectorOp, equal_bytes: u64, result: &mut VectorValue) {
    use LaneOp::{AndNot, Equal, Greater, Sub, Xor};
    let size = match op.kind {
        _ if equal_bytes == 0 => return,
        VectorKind::Lanes(Xor | AndNot) => 1,
        VectorKind::Lanes(Sub | Equal | Greater) => op.lane.bytes() as usize,
        _ => return,
    };
    for (lane, undefined) in result.undefined.0.chunks_mut(size).enumerate() {
        if (equal_bytes >> (lane * size)).trailing_ones() as usize >= size {
            undefined.fill(0);
        }
    }
}
