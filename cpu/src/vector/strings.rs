//! The string comparisons of SSE4.2.

use super::Vector;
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
    let element = |string: &Vector, at| {
        if mode & 2 == 0 { string.lane(width, at) as i64 } else { width.sign_extend(string.lane(width, at)) }
    };
    let equal = |in_a, in_b| in_b < b_length && element(a, in_a) == element(b, in_b);
    let matches = |at: usize| match mode >> 2 & 3 {
        0 => (0..a_length).any(|in_a| equal(in_a, at)),
        1 => {
            at < b_length
                && (0..a_length / 2)
                    .any(|pair| (element(a, 2 * pair)..=element(a, 2 * pair + 1)).contains(&element(b, at)))
        }
        2 if at >= a_length => at >= b_length,
        2 => equal(at, at),
        _ => (0..a_length.min(count - at)).all(|in_a| equal(in_a, at + in_a)),
    };
    let negated = |at: usize| mode & 0x10 != 0 && (mode & 0x20 == 0 || at < b_length);
    let found: u64 = (0..count).map(|at| u64::from(matches(at) != negated(at)) << at).sum();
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
