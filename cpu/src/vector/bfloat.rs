//! The bfloat16 format: the upper half of a single. Whatever MXCSR says, its instructions round to
//! nearest, take tiny numbers for zero, and raise nothing.

use super::format::Format;
use super::{Vector, host};
use crate::ir::Width::W32;

pub fn round(single: u64) -> u64 {
    let format = Format::of(W32);
    let adjusted = if format.is_nan(single) {
        format.quiet(single)
    } else if format.is_denormal(single) {
        format.sign(single)
    } else {
        single + 0x7fff + (single >> 16 & 1)
    };
    adjusted >> 16
}

pub fn dot_products(lanes: usize, a: &Vector, b: &Vector, sums: &Vector) -> Vector {
    let of_lane = |lane| {
        [0, 16].into_iter().fold(sums.lane(W32, lane), |sum, shift| {
            let [a, b] = [a, b].map(|pairs| pairs.lane(W32, lane) << shift & 0xffff_0000);
            host::fused(W32, false, false, [a, b, sum])
        })
    };
    host::isolated(host::FLUSH_RESULTS | host::FLUSH_OPERANDS, || Vector::from_lanes(W32, lanes, of_lane)).0
}
