//! Floating point with 128-bit significands, made of integer operations so that every host agrees.

use super::{C1, INEXACT, OVERFLOW, Outcome, SIGN, UNDERFLOW};
use std::ops::{Add, Div, Mul, Neg, Sub};

const BIAS: i32 = 0x3fff;
const INFINITE_EXPONENT: i32 = 0x7fff;

/// `significand / 2^127 * 2^exponent`. The significand is zero or has its top bit set.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Wide {
    pub negative: bool,
    pub exponent: i32,
    pub significand: u128,
}

/// The upper half of the product, short by at most two.
fn high_product(a: u128, b: u128) -> u128 {
    let [(a_high, a_low), (b_high, b_low)] = [a, b].map(|factor| (factor >> 64, u128::from(factor as u64)));
    a_high * b_high + ((a_high * b_low) >> 64) + ((a_low * b_high) >> 64)
}

impl Wide {
    pub const ONE: Wide = Wide::new(false, 0, 1 << 127);

    pub const fn new(negative: bool, exponent: i32, significand: u128) -> Wide {
        match significand.leading_zeros() {
            128 => Wide { negative, exponent: i32::MIN / 4, significand },
            spare => Wide { negative, exponent: exponent - spare as i32, significand: significand << spare },
        }
    }

    pub fn of_integer(integer: i32) -> Wide {
        Wide::new(integer < 0, 127, integer.unsigned_abs().into())
    }

    /// From a finite 80-bit number.
    pub fn of(number: u128) -> Wide {
        let exponent = (number >> 64) as i32 & INFINITE_EXPONENT;
        Wide::new(number & SIGN != 0, exponent.max(1) - BIAS, number << 64)
    }

    pub fn magnitude(self) -> Wide {
        Wide { negative: false, ..self }
    }

    pub fn exceeds(self, other: Wide) -> bool {
        (self.exponent, self.significand) > (other.exponent, other.significand)
    }

    pub const fn scaled(self, power: i32) -> Wide {
        Wide { exponent: self.exponent + power, ..self }
    }

    /// The sum of each coefficient times a power of `self`, which is less than one. Coefficients
    /// are multiples of 2^-127, and fall so that every partial sum lies between zero and two.
    pub fn polynomial(self, coefficients: impl DoubleEndedIterator<Item = u128>) -> Wide {
        let fraction = self.significand.unbounded_shr((-1 - self.exponent) as u32);
        let sum = coefficients.rfold(0, |sum, coefficient| {
            let rest = high_product(sum, fraction);
            if self.negative { coefficient - rest } else { coefficient + rest }
        });
        Wide::new(false, 0, sum)
    }

    /// The 80-bit number that `control` rounds this to. It always counts as inexact.
    pub fn rounded(self, control: u16) -> Outcome {
        /// Unmasked overflow and underflow bring the exponent back into range by this.
        const WRAP: i32 = 0x6000;
        let sign = if self.negative { SIGN } else { 0 };
        let outcome = |magnitude, status| Outcome { result: sign | magnitude, status, ..Outcome::default() };
        if self.significand == 0 {
            return outcome(0, 0);
        }
        let (exponent, status) = match self.exponent + BIAS {
            tiny @ ..1 => (tiny + if control & UNDERFLOW == 0 { WRAP } else { 0 }, INEXACT | UNDERFLOW),
            huge @ INFINITE_EXPONENT.. => {
                (huge - if control & OVERFLOW == 0 { WRAP } else { 0 }, INEXACT | OVERFLOW)
            }
            exponent => (exponent, INEXACT),
        };
        let lost = (1 - exponent).max(0) as u32;
        let kept = self.significand.unbounded_shr(lost);
        let kept = kept | u128::from(kept.unbounded_shl(lost) != self.significand);
        let (significand, rest) = (kept >> 64, kept as u64);
        let (to_nearest, outwards) =
            (control >> 10 & 3 == 0, control >> 10 & 3 == 2 - u16::from(self.negative));
        let up = if to_nearest { rest | significand as u64 & 1 > 1 << 63 } else { outwards && rest != 0 };
        // Without its integer bit, a significand carries straight into the exponent.
        let packed = ((exponent.max(1) as u128 - 1) << 63) + significand + u128::from(up);
        match packed >> 63 {
            0x7fff.. if to_nearest || outwards => outcome(0x7fff_8000 << 48, status | OVERFLOW | C1),
            0x7fff.. => outcome(0x7ffe << 64 | u128::from(u64::MAX), status),
            exponent => outcome(
                exponent << 64 | u128::from(exponent != 0) << 63 | packed & ((1 << 63) - 1),
                status | if up { C1 } else { 0 },
            ),
        }
    }
}

impl Neg for Wide {
    type Output = Wide;
    fn neg(self) -> Wide {
        Wide { negative: !self.negative, ..self }
    }
}

impl Add for Wide {
    type Output = Wide;
    fn add(self, other: Wide) -> Wide {
        let (large, small) = if other.exceeds(self) { (other, self) } else { (self, other) };
        let (a, b) = (large.significand >> 1, small.significand >> 1);
        let b = b.unbounded_shr(large.exponent.abs_diff(small.exponent));
        Wide::new(
            large.negative,
            large.exponent + 1,
            if large.negative == small.negative { a + b } else { a - b },
        )
    }
}

impl Sub for Wide {
    type Output = Wide;
    fn sub(self, other: Wide) -> Wide {
        self + -other
    }
}

impl Mul for Wide {
    type Output = Wide;
    fn mul(self, other: Wide) -> Wide {
        let product = high_product(self.significand, other.significand);
        Wide::new(self.negative != other.negative, self.exponent + other.exponent + 1, product)
    }
}

impl Div for Wide {
    type Output = Wide;
    /// A 64-bit reciprocal, and one step of Newton's method.
    fn div(self, divisor: Wide) -> Wide {
        let estimate =
            Wide::new(divisor.negative, 63 - divisor.exponent, (1 << 127) / (divisor.significand >> 64));
        self * (estimate + estimate * (Wide::ONE - divisor * estimate))
    }
}
