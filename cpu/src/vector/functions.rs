//! AVX-512's float functions and unsigned conversions, from integer arithmetic and the host's older
//! instructions. They run with the guest's controls in the host's MXCSR, and raise flags there.

use super::format::Format;
use super::{estimates, host};
use crate::ir::{FloatFunction, FloatOp, Number, Width};

// Flags of MXCSR.
pub const INVALID: u32 = 1;
pub const DENORMAL: u32 = 2;
const DIVIDE_BY_ZERO: u32 = 4;
pub const INEXACT: u32 = 32;
/// The bit of a rounding immediate that suppresses `INEXACT`.
const NO_INEXACT: u8 = 8;

pub fn evaluate(function: FloatFunction, width: Width, immediate: u8, operands: [u64; 3]) -> u64 {
    let ([a, b, c], format) = (operands, Format::of(width));
    let (first, second) = (format.operand(a), format.operand(b));
    match function {
        FloatFunction::Classify => u64::from(format.classes(second) & immediate != 0).wrapping_neg(),
        FloatFunction::Reciprocal14 => estimates::reciprocal(format, second),
        FloatFunction::ReciprocalRoot14 => estimates::reciprocal_root(format, second),
        FloatFunction::Scale => format.scale(first, second),
        FloatFunction::Range => format.range(immediate, first, second),
        FloatFunction::FixUp => format.fix_up(immediate, first, b, c),
        _ if format.is_nan(second) => format.first_nan([second; 2]),
        FloatFunction::Exponent => format.exponent(second),
        FloatFunction::Mantissa => format.mantissa(immediate, second),
        FloatFunction::RoundScaled => format.round_scaled(immediate, second),
        FloatFunction::Reduce => format.reduce(immediate, second),
    }
}

impl Format {
    fn number(self) -> Number {
        if self.width == Width::W32 { Number::F32 } else { Number::F64 }
    }

    /// What a value counts as under the "denormals are zeros" control.
    fn operand(self, value: u64) -> u64 {
        if self.is_denormal(value) && host::controls() & host::FLUSH_OPERANDS != 0 {
            self.sign(value)
        } else {
            value
        }
    }

    fn invalid(self) -> u64 {
        host::raise(INVALID);
        self.indefinite()
    }

    fn first_nan(self, [a, b]: [u64; 2]) -> u64 {
        if self.is_signalling(a) || self.is_signalling(b) {
            host::raise(INVALID);
        }
        self.quiet(if self.is_nan(a) { a } else { b })
    }

    fn note_denormal(self, value: u64) {
        if self.is_denormal(value) {
            host::raise(DENORMAL);
        }
    }

    /// The bits of `vfpclass`'s immediate that accept the value.
    pub fn classes(self, value: u64) -> u8 {
        let negative = u8::from(self.sign(value) != 0);
        match value {
            _ if self.is_signalling(value) => 0x80,
            _ if self.is_nan(value) => 1,
            _ if self.is_zero(value) => 2 << negative,
            _ if self.is_infinite(value) => 8 << negative,
            _ => u8::from(self.is_denormal(value)) << 5 | negative << 6,
        }
    }

    fn exponent(self, value: u64) -> u64 {
        if self.is_zero(value) {
            self.width.sign_bit() | self.infinity()
        } else if self.is_infinite(value) {
            self.infinity()
        } else {
            self.note_denormal(value);
            host::convert(Number::I64, self.number(), false, 0, self.split(value).0 as u64)
        }
    }

    /// The immediate's low two bits choose the interval, the next drops the sign, and the fourth
    /// refuses negative numbers.
    fn mantissa(self, immediate: u8, value: u64) -> u64 {
        let sign = if immediate & 4 == 0 { self.sign(value) } else { 0 };
        if immediate & 8 != 0 && self.sign(value) != 0 && !self.is_zero(value) {
            return self.invalid();
        }
        if self.is_zero(value) || self.is_infinite(value) {
            return sign | self.power_of_two(0);
        }
        self.note_denormal(value);
        let (exponent, fraction) = self.split(value);
        let halved = [false, exponent & 1 != 0, true, fraction >> (self.fraction_bits - 1) != 0];
        sign | self.power_of_two(-i64::from(halved[usize::from(immediate & 3)])) | fraction
    }

    /// Rounds to as many bits of fraction as the immediate's upper half says.
    fn round_scaled(self, immediate: u8, value: u64) -> u64 {
        if self.magnitude(value) >= self.power_of_two(self.fraction_bits.into()) {
            return value;
        }
        // A denormal number rounds the same way, scaled or not.
        let scale = |value: u64| {
            if value & self.infinity() == 0 { 0 } else { u64::from(immediate >> 4) << self.fraction_bits }
        };
        let rounded = host::round(self.width, immediate, value + scale(value)) & self.width.mask();
        rounded - scale(rounded)
    }

    fn reduce(self, immediate: u8, value: u64) -> u64 {
        if self.is_infinite(value) {
            return 0;
        }
        let rounded = self.round_scaled(immediate | NO_INEXACT, value);
        let (rest, raised) = host::isolated(host::controls(), || {
            host::rounding_by(immediate, || host::arithmetic(FloatOp::Sub, self.width, value, rounded))
        });
        if immediate & NO_INEXACT == 0 {
            host::raise(raised & INEXACT);
        }
        rest
    }

    fn scale(self, a: u64, b: u64) -> u64 {
        let shrinks = self.sign(b) != 0;
        if self.is_infinite(b) && self.is_nan(a) && !self.is_signalling(a) {
            return if shrinks { 0 } else { self.infinity() };
        }
        if self.is_nan(a) || self.is_nan(b) {
            return self.first_nan([a, b]);
        }
        if self.is_infinite(a) || self.is_zero(a) {
            return if self.is_infinite(b) && shrinks == self.is_infinite(a) { self.invalid() } else { a };
        }
        self.note_denormal(a);
        if self.is_infinite(b) {
            return self.sign(a) | if shrinks { 0 } else { self.infinity() };
        }
        const FLOOR: u8 = NO_INEXACT | 1;
        let bounded = self.sign(b) | self.magnitude(b).min(self.power_of_two(16));
        let steps =
            host::convert(self.number(), Number::I64, true, 0, host::round(self.width, FLOOR, bounded));
        // Two normal factors, so that the product is rounded only once.
        let (exponent, fraction) = self.split(a);
        let total = (exponent + steps as i64).clamp(2 - 2 * self.bias, 2 * self.bias);
        let scaled = self.sign(a) | self.power_of_two(total / 2) | fraction;
        host::arithmetic(FloatOp::Multiply, self.width, scaled, self.power_of_two(total - total / 2))
    }

    /// The immediate's bits choose the greater, compare magnitudes, and with two more set the sign.
    fn range(self, immediate: u8, a: u64, b: u64) -> u64 {
        if let Some(nan) = [a, b].into_iter().find(|&value| self.is_signalling(value)) {
            return self.first_nan([nan; 2]);
        }
        let rank = |value: u64| {
            let magnitude = self.magnitude(value) as i64;
            (
                if immediate & 2 == 0 { 0 } else { magnitude },
                if self.sign(value) == 0 { magnitude } else { !magnitude },
            )
        };
        let chosen = if self.is_nan(b) {
            a
        } else if self.is_nan(a) {
            b
        } else {
            [a, b].into_iter().for_each(|value| self.note_denormal(value));
            if (rank(a) <= rank(b)) == (immediate & 1 == 0) { a } else { b }
        };
        self.magnitude(chosen) | self.sign([a, chosen, 0, u64::MAX][usize::from(immediate >> 2 & 3)])
    }

    fn fix_up(self, immediate: u8, value: u64, table: u64, old: u64) -> u64 {
        let (minus, one, infinity) = (self.width.sign_bit(), self.power_of_two(0), self.infinity());
        // The entry of the table, and the bits of the immediate that raise each flag for it.
        let (entry, divides, invalid) = match value {
            _ if self.is_signalling(value) => (1, 0, 0x10),
            _ if self.is_nan(value) => (0, 0, 0),
            _ if self.is_zero(value) => (2, 1, 2),
            _ if value == one => (3, 4, 8),
            _ if value == minus | infinity => (4, 0, 0x20),
            _ if value == infinity => (5, 0, 0x80),
            _ if self.sign(value) != 0 => (6, 0, 0x40),
            _ => (7, 0, 0),
        };
        let raised = |bit: u8, flag: u32| if immediate & bit != 0 { flag } else { 0 };
        host::raise(raised(divides, DIVIDE_BY_ZERO) | raised(invalid, INVALID));
        let (ninety, right_angle) = match self.width {
            Width::W32 => (90f32.to_bits().into(), std::f32::consts::FRAC_PI_2.to_bits().into()),
            _ => (90f64.to_bits(), std::f64::consts::FRAC_PI_2.to_bits()),
        };
        let responses = [
            old,
            value,
            self.quiet(value | infinity),
            self.indefinite(),
            minus | infinity,
            infinity,
            self.sign(value) | infinity,
            minus,
            0,
            minus | one,
            one,
            self.power_of_two(-1),
            ninety,
            right_angle,
            infinity - 1,
            minus | (infinity - 1),
        ];
        responses[(table >> (4 * entry) & 15) as usize]
    }
}

pub fn from_unsigned(to: Number, value: u64) -> u64 {
    if value as i64 >= 0 {
        return host::convert(Number::I64, to, false, 0, value);
    }
    // The lowest bit is kept, since it bears on the rounding.
    let half = host::convert(Number::I64, to, false, 0, value >> 1 | value & 1);
    host::arithmetic(FloatOp::Add, to.width(), half, half)
}

/// What does not fit gives all ones.
pub fn to_unsigned(from: Number, to: Width, truncate: bool, value: u64) -> u64 {
    let (format, convert) =
        (Format::of(from.width()), || host::convert(from, Number::I64, truncate, 0, value));
    if value < format.power_of_two(to.bits() as i64 - 1) {
        return convert();
    }
    if to == Width::W64 && value < format.power_of_two(64) {
        return 1 << 63 | format.fraction(value) << (63 - format.fraction_bits);
    }
    let (result, raised) = host::isolated(host::controls(), convert);
    let fits = result <= to.mask() && result as i64 >= 0;
    host::raise(if fits { raised } else { INVALID });
    if fits { result } else { u64::MAX }
}
