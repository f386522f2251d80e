//! The rule for SSE4.2's string comparisons: the instruction's own steps, on answers that may be
//! unknown. What follows the end of a string or the first match never matters. It over-approximates
//! only in taking each comparison of two elements apart from the others.

use super::Integers;
use super::lanes::undecided;
use super::vector::{all_if, lane_of};
use cpu::flags::{self, Test};
use cpu::ir::{StringOutput, Width};
use cpu::{Vector, VectorValue};

/// Ordered so that `min` is "and", and `max` is "or".
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    No,
    Unknown,
    Yes,
}

use Answer::*;

impl Answer {
    fn of(holds: bool, undefined: u64) -> Answer {
        if undefined != 0 {
            Unknown
        } else if holds {
            Yes
        } else {
            No
        }
    }

    fn not(self) -> Answer {
        [Yes, Unknown, No][self as usize]
    }
}

fn any(answers: impl Iterator<Item = Answer>) -> Answer {
    answers.max().unwrap_or(No)
}

/// Whether each element lies before the end of its string.
fn validity(string: &VectorValue, width: Width, length: Option<super::Shadowed<u64>>) -> [Answer; 16] {
    let mut valid = Yes;
    std::array::from_fn(|at| {
        let element = lane_of(string, width, at);
        let has_set_bit = element.bits & !element.undefined != 0;
        valid = valid.min(match length {
            Some(length) => Answer::of((at as u64) < (length.bits as i64).unsigned_abs(), length.undefined),
            None => Answer::of(has_set_bit, if has_set_bit { 0 } else { element.undefined }),
        });
        valid
    })
}

pub(super) fn undefined_bits(
    mode: u8,
    output: StringOutput,
    explicit: bool,
    [a, b, lengths]: &[VectorValue; 3],
) -> Vector {
    let width = if mode & 1 == 0 { Width::W8 } else { Width::W16 };
    let count = 16 >> width as usize;
    let [in_a, in_b] = [(a, 0), (b, 1)]
        .map(|(string, at)| validity(string, width, explicit.then(|| lane_of(lengths, Width::W64, at))));
    let compare = |test, at_a: usize, at_b: usize| {
        let (a, b) = (lane_of(a, width, at_a), lane_of(b, width, at_b));
        let number = |bits: u64| if mode & 2 == 0 { bits as i64 } else { width.sign_extend(bits) };
        let holds = match test {
            Test::Equal => a.bits == b.bits,
            Test::Below | Test::Less => number(a.bits) < number(b.bits),
            _ => number(a.bits) <= number(b.bits),
        };
        Answer::of(
            holds,
            if a.undefined | b.undefined == 0 { 0 } else { undecided(&mut Integers, test, width, a, b) },
        )
    };
    let (below, at_most) =
        if mode & 2 == 0 { (Test::Below, Test::BelowOrEqual) } else { (Test::Less, Test::LessOrEqual) };
    let equal = |at_a, at_b: usize| compare(Test::Equal, at_a, at_b).min(in_a[at_a]).min(in_b[at_b]);
    let of_a = || (0..count).take_while(|&at| in_a[at] != No);
    let matches = |at: usize| match mode >> 2 & 3 {
        0 => any(of_a().map(|at_a| equal(at_a, at))),
        1 => any(of_a().skip(1).step_by(2).map(|high| {
            compare(at_most, high - 1, at).min(compare(below, high, at).not()).min(in_a[high]).min(in_b[at])
        })),
        2 => equal(at, at).max(in_a[at].max(in_b[at]).not()),
        _ => any(of_a().take(count - at).map(|at_a| in_a[at_a].min(equal(at_a, at + at_a).not()))).not(),
    };
    let found: [Answer; 16] = std::array::from_fn(|at| match mode >> 4 & 3 {
        _ if at >= count => No,
        1 => matches(at).not(),
        3 if in_b[at] == Yes => matches(at).not(),
        3 if in_b[at] == Unknown => Unknown,
        _ => matches(at),
    });
    let alternative = mode & 0x40 != 0;
    let unknown = |answer: Answer, bits: u64| all_if(answer == Unknown) & bits;
    match output {
        StringOutput::Index => {
            // The candidates are the possible matches up to the first certain one.
            let (mut in_some, mut in_all) = (0, usize::MAX);
            for at in (0..count).map(|at| if alternative { count - 1 - at } else { at }).chain([count]) {
                let answer = if at == count { Yes } else { found[at] };
                if answer != No {
                    (in_some, in_all) = (in_some | at, in_all & at);
                }
                if answer == Yes {
                    break;
                }
            }
            ((in_some ^ in_all) as u64).into()
        }
        StringOutput::Mask if alternative => {
            Vector::from_lanes(width, count, |at| unknown(found[at], u64::MAX))
        }
        StringOutput::Mask => (0..count).map(|at| unknown(found[at], 1 << at)).sum::<u64>().into(),
        StringOutput::Flags => (unknown(any(found.into_iter()), flags::CARRY)
            | unknown(in_b[count - 1], flags::ZERO)
            | unknown(in_a[count - 1], flags::SIGN)
            | unknown(found[0], flags::OVERFLOW))
        .into(),
    }
}
