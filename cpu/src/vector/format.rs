//! The fields of halves, singles and doubles, for operations that are computed on their bits.

use crate::ir::Width;

#[derive(Clone, Copy)]
pub struct Format {
    pub width: Width,
    pub fraction_bits: u32,
    pub bias: i64,
}

impl Format {
    pub fn of(width: Width) -> Format {
        let (fraction_bits, bias) = match width {
            Width::W16 => (10, 15),
            Width::W32 => (23, 127),
            _ => (52, 1023),
        };
        Format { width, fraction_bits, bias }
    }

    pub fn sign(self, value: u64) -> u64 {
        value & self.width.sign_bit()
    }

    pub fn magnitude(self, value: u64) -> u64 {
        value & (self.width.sign_bit() - 1)
    }

    pub fn fraction(self, value: u64) -> u64 {
        value & ((1 << self.fraction_bits) - 1)
    }

    /// For exponents of normal numbers.
    pub fn power_of_two(self, exponent: i64) -> u64 {
        ((exponent + self.bias) as u64) << self.fraction_bits
    }

    pub fn infinity(self) -> u64 {
        self.power_of_two(self.bias + 1)
    }

    pub fn quiet(self, nan: u64) -> u64 {
        nan | 1 << (self.fraction_bits - 1)
    }

    /// The result of an invalid operation.
    pub fn indefinite(self) -> u64 {
        self.quiet(self.width.sign_bit() | self.infinity())
    }

    pub fn is_nan(self, value: u64) -> bool {
        self.magnitude(value) > self.infinity()
    }

    pub fn is_signalling(self, value: u64) -> bool {
        self.is_nan(value) && self.quiet(value) != value
    }

    pub fn is_infinite(self, value: u64) -> bool {
        self.magnitude(value) == self.infinity()
    }

    pub fn is_zero(self, value: u64) -> bool {
        self.magnitude(value) == 0
    }

    pub fn is_denormal(self, value: u64) -> bool {
        !self.is_zero(value) && value & self.infinity() == 0
    }

    /// The exponent and the fraction of a number that is not zero, with a denormal one normalised.
    pub fn split(self, value: u64) -> (i64, u64) {
        let magnitude = self.magnitude(value);
        let shift = self.fraction_bits.saturating_sub(magnitude.ilog2());
        let field = (magnitude >> self.fraction_bits).max(1) as i64;
        (field - self.bias - i64::from(shift), self.fraction(magnitude << shift))
    }
}
