//! The transcendental functions, computed to about 110 bits and rounded once.

use super::wide::Wide;
use super::{C2, Class, DENORMAL, INEXACT, ONE, Outcome, X87};
use crate::ir::X87Function::{self, *};

const PI: Wide = Wide::new(false, 1, 0xc90f_daa2_2168_c234_c4c6_628b_80dc_1cd1);
const LN_2: Wide = Wide::new(false, -1, 0xb172_17f7_d1cf_79ab_c9e3_b398_03f2_f6af);
const LOG2_E: Wide = Wide::new(false, 0, 0xb8aa_3b29_5c17_f0bb_be87_fed0_691d_3e89);
const ROOT_2: Wide = Wide::new(false, 0, 0xb504_f334 << 96);
/// Processors reduce angles by a 66-bit pi. This is half of it, times 2^65.
const QUARTER_TURN: u128 = 0x3_243f_6a88_85a3_08d3;

/// The reciprocals of the factorials, and of the odd numbers, as multiples of 2^-127.
static COEFFICIENTS: ([u128; 32], [u128; 44]) = {
    let (mut factorials, mut odd, mut at) = ([1 << 127; 32], [1 << 127; 44], 1);
    while at < odd.len() {
        if at < factorials.len() {
            factorials[at] = factorials[at - 1] / at as u128;
        }
        odd[at] /= 2 * at as u128 + 1;
        at += 1;
    }
    (factorials, odd)
};

/// `None` for the other functions, and for operands whose results the architecture fixes.
pub fn evaluate(x87: &X87, function: X87Function, a: u128, b: u128) -> Option<Outcome> {
    let classes = [Class::of(a), Class::of(b)];
    if classes.iter().any(|class| !matches!(class, Class::Normal | Class::Denormal)) {
        return None;
    }
    let (x, y, rounded) = (Wide::of(a), Wide::of(b), |value: Wide| value.rounded(x87.control));
    // The manuals leave the result for such an operand undefined, and processors return it.
    let out_of_range = Outcome { result: a, status: INEXACT, ..Outcome::default() };
    let outcome = match function {
        SquareRoot | Round | Scale | Remainder | NearestRemainder | Extract => return None,
        Sine | Cosine | SineAndCosine | Tangent if x.exponent >= 63 => Outcome { status: C2, ..out_of_range },
        Sine => rounded(sine(x, 0)),
        Cosine => rounded(sine(x.magnitude(), 1)),
        SineAndCosine => {
            let (sine, cosine) = (rounded(sine(x, 0)), rounded(sine(x.magnitude(), 1)));
            Outcome {
                pushed: Some(cosine.result),
                status: sine.status & X87::EXCEPTIONS | cosine.status,
                ..sine
            }
        }
        Tangent => Outcome { pushed: Some(ONE), ..rounded(sine(x, 0) / sine(x.magnitude(), 1)) },
        Arctangent => rounded(angle(x, y)),
        PowerMinusOne if x.exceeds(Wide::ONE) => out_of_range,
        PowerMinusOne => rounded(power_minus_one(x)),
        Logarithm if x.negative || x == Wide::ONE => return None,
        Logarithm => rounded(y * logarithm(x)),
        LogarithmPlusOne if x.exponent < -2 => rounded(y * log_of_ratio(x / (x + Wide::of_integer(2)))),
        LogarithmPlusOne if x.negative && x.exponent >= 0 => out_of_range,
        LogarithmPlusOne => rounded(y * logarithm(x + Wide::ONE)),
    };
    Some(match classes.contains(&Class::Denormal) {
        true if x87.control & DENORMAL == 0 => Outcome { status: DENORMAL, ..Outcome::default() },
        true => Outcome { status: outcome.status | DENORMAL, ..outcome },
        false => outcome,
    })
}

/// The sine of `x`, below 2^63, after some quarter turns away from zero.
fn sine(x: Wide, quarter_turns: u128) -> Wide {
    let (turns, rest) = if x.exponent < -1 {
        (0, x.magnitude())
    } else {
        let scaled = x.significand >> (62 - x.exponent);
        let (turns, rest) = (scaled / QUARTER_TURN, scaled % QUARTER_TURN);
        let past_half = 2 * rest > QUARTER_TURN;
        (turns + u128::from(past_half), Wide::new(past_half, 62, rest.min(QUARTER_TURN - rest)))
    };
    let turns = turns + quarter_turns;
    let series = |first: usize| (-rest * rest).polynomial(COEFFICIENTS.0[first..].iter().copied().step_by(2));
    let value = if turns.is_multiple_of(2) { rest * series(1) } else { series(0) };
    if (turns & 2 != 0) != x.negative { -value } else { value }
}

fn power_minus_one(x: Wide) -> Wide {
    if x.magnitude() == Wide::ONE {
        return if x.negative { x.scaled(-1) } else { x };
    }
    let natural = x * LN_2;
    natural * natural.polynomial(COEFFICIENTS.0[1..].iter().copied())
}

/// The binary logarithm of `(1 + small) / (1 - small)`.
fn log_of_ratio(small: Wide) -> Wide {
    (small * (small * small).polynomial(COEFFICIENTS.1[..22].iter().copied()) * LOG2_E).scaled(1)
}

fn logarithm(x: Wide) -> Wide {
    let whole = x.exponent + i32::from(x.significand > ROOT_2.significand);
    let near_one = x.scaled(-whole);
    Wide::of_integer(whole) + log_of_ratio((near_one - Wide::ONE) / (near_one + Wide::ONE))
}

/// The angle of the point, from -pi to pi.
fn angle(x: Wide, y: Wide) -> Wide {
    let of_small = |small: Wide| small * (-small * small).polynomial(COEFFICIENTS.1.iter().copied());
    let steep = y.exceeds(x);
    let [short, long] = if steep { [x, y] } else { [y, x] }.map(Wide::magnitude);
    let in_octant = if (short + long).exceeds(long * ROOT_2) {
        PI.scaled(-2) + of_small((short - long) / (short + long))
    } else {
        of_small(short / long)
    };
    let in_quadrant = if steep { PI.scaled(-1) - in_octant } else { in_octant };
    Wide { negative: y.negative, ..if x.negative { PI - in_quadrant } else { in_quadrant } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::X87Format;

    /// Recordings travel between hosts only while these stay the same to the last bit. The values
    /// are mpmath's, rounded to nearest.
    #[test]
    fn results_are_correctly_rounded() {
        let rows: [(X87Function, f64, f64, u128); 9] = [
            (Sine, 100.0, 1.0, 0xbffe_81a1_2dbc_626d_c036),
            (Sine, -0.375, 1.0, 0xbffd_bb88_12ab_b210_9e91),
            (Cosine, 1099511627776.0, 1.0, 0xbffe_e9fc_2bbb_25e4_f5b2),
            (Tangent, 1.5, 1.0, 0x4002_e19f_6a85_c43b_bad3),
            (Arctangent, -3.0, 7.0, 0x3fff_fce3_591c_6321_a3df),
            (Arctangent, 9.0, -8.0, 0xbffe_ba05_3b81_1ded_47e7),
            (PowerMinusOne, -0.75, 1.0, 0xbffd_cf90_1f5c_e48e_ad21),
            (Logarithm, 10.0, 3.0, 0x4002_9f73_da38_d9d4_a83f),
            (LogarithmPlusOne, 9.094947017729282e-13, 5.0, 0x3fd9_e6d4_c9f3_b2aa_8286),
        ];
        let x87 = X87::default();
        for (function, a, b, expected) in rows {
            let [a, b] =
                [a, b].map(|operand| crate::x87::load(&x87, X87Format::F64, operand.to_bits().into()).result);
            assert_eq!(
                evaluate(&x87, function, a, b).map(|outcome| outcome.result),
                Some(expected),
                "{function:?}"
            );
        }
    }
}
