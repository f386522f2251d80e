//! The string comparisons of SSE4.2.

use super::{Vector, host};
use crate::flags;
use crate::ir::{StringOutput, Width};

/// `lengths` holds both explicit lengths; without it, strings end at their first zero.
pub fn compare(mode: u8, output: StringOutput, a: &Vector, b: &Vector, lengths: Option<&Vector>) -> Vector {
    let width = if mode & 1 == 0 { Width::W8 } else { Width::W16 };
    let count = 16 >> width as usize;
    let [a_length, b_length] = [(a, 0), (b, 1)].map(|(string, at)| match lengths {
        Some(lengths) => (lengths.lane(Width::W64, at) as i64).unsigned_abs().min(count as u64) as usize,
        None => (0..count).find(|&lane| string.lane(width, lane) == 0).unwrap_or(count),
    });
    let [a, b] = [a, b].map(|string| u128::from_le_bytes(string.0.as_chunks().0[0]));
    let found = host::match_strings(mode, a, b, [a_length, b_length]);
    let alternative = mode & 0x40 != 0;
    match output {
        StringOutput::Index if found == 0 => (count as u64).into(),
        StringOutput::Index => {
            u64::from(if alternative { found.ilog2() } else { found.trailing_zeros() }).into()
        }
        StringOutput::Mask if alternative => {
            Vector::from_lanes(width, count, |at| (found >> at & 1).wrapping_neg())
        }
        StringOutput::Mask => found.into(),
        StringOutput::Flags => {
            let set = [
                (found != 0, flags::CARRY),
                (b_length < count, flags::ZERO),
                (a_length < count, flags::SIGN),
                (found & 1 != 0, flags::OVERFLOW),
            ];
            set.into_iter().filter_map(|(set, flag)| set.then_some(flag)).sum::<u64>().into()
        }
    }
}
