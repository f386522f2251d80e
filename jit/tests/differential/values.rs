//! Random numbers that favour the boundaries of each type.

use fastrand::Rng;
use iced_x86::MemorySize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Integer { bytes: usize },
    Float { bytes: usize, exponent_bits: u32 },
}

pub const EXTENDED: Kind = Kind::Float { bytes: 10, exponent_bits: 15 };
const HALF: Kind = Kind::Float { bytes: 2, exponent_bits: 5 };
const SINGLE: Kind = Kind::Float { bytes: 4, exponent_bits: 8 };
const DOUBLE: Kind = Kind::Float { bytes: 8, exponent_bits: 11 };

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

impl Kind {
    pub fn random(rng: &mut Rng) -> Kind {
        let integer = Kind::Integer { bytes: 1 << rng.u32(..4) };
        pick(rng, &[integer, integer, integer, integer, HALF, SINGLE, DOUBLE])
    }

    pub fn of(operand: MemorySize) -> Option<Kind> {
        Some(match operand.element_type() {
            MemorySize::Float16 => HALF,
            MemorySize::Float32 => SINGLE,
            MemorySize::Float64 => DOUBLE,
            MemorySize::Float80 => EXTENDED,
            element if matches!(element.size(), 1 | 2 | 4 | 8) => Kind::Integer { bytes: element.size() },
            _ => return None,
        })
    }

    pub fn bytes(self) -> usize {
        let (Kind::Integer { bytes } | Kind::Float { bytes, .. }) = self;
        bytes
    }

    /// Half the values come from a few that `theme` fixes, so that operands are often equal.
    pub fn related_value(self, rng: &mut Rng, theme: u64) -> u128 {
        if rng.bool() {
            return self.value(rng);
        }
        let nearby = if one_in(rng, 4) { 1 << rng.usize(..8 * self.bytes()) } else { 0 };
        self.value(&mut Rng::with_seed(theme ^ rng.u64(..2))) ^ nearby
    }

    pub fn value(self, rng: &mut Rng) -> u128 {
        match self {
            Kind::Integer { bytes } => integer(rng, 8 * bytes as u32).into(),
            EXTENDED => {
                let packed = float(rng, 15, 63);
                let integer_bit = (packed >> 63 & 0x7fff != 0) != one_in(rng, 32);
                packed >> 63 << 64 | u128::from(integer_bit) << 63 | packed & ((1 << 63) - 1)
            }
            Kind::Float { bytes, exponent_bits } => {
                float(rng, exponent_bits, 8 * bytes as u32 - 1 - exponent_bits)
            }
        }
    }
}

pub fn integer(rng: &mut Rng, bits: u32) -> u64 {
    let value = match rng.u32(..8) {
        0 => rng.u64(..2),
        1 => rng.u64(..20),
        2 => rng.u64(..70),
        3 => (1u64 << rng.u32(..bits)).wrapping_sub(rng.u64(..2)),
        4 => (1u64 << ((8 << rng.u32(..4)).min(bits) - 1)).wrapping_sub(rng.u64(..2)),
        5 => rng.u64(..) >> rng.u32(..64),
        _ => rng.u64(..),
    };
    (if one_in(rng, 4) { !value } else { value }) & u64::MAX >> (64 - bits)
}

fn float(rng: &mut Rng, exponent_bits: u32, fraction_bits: u32) -> u128 {
    let (greatest, bias) = ((1i32 << exponent_bits) - 1, (1 << (exponent_bits - 1)) - 1);
    // The edges of the integers and of the narrower floats.
    let edges = [7, 14, 15, 23, 30, 31, 52, 59, 62, 63, 127, 1023, -14, -24, -126, -149, -1022, -1074];
    let exponent = match rng.u32(..10) {
        0 => 0,
        1 => greatest,
        2 => pick(rng, &[1, 2, greatest - 1, bias / 2, bias + bias / 2]),
        3 => bias + pick(rng, &edges) + rng.i32(-1..=1),
        4 => rng.i32(..=greatest) & greatest,
        5 => bias + rng.i32(-70..70),
        _ => bias + rng.i32(-3..5),
    };
    let fraction = match rng.u32(..6) {
        0 | 1 => 0,
        2 => integer(rng, fraction_bits),
        3 => rng.u64(..) << rng.u32(..fraction_bits),
        _ => rng.u64(..),
    };
    let sign_and_exponent = u128::from(rng.bool()) << exponent_bits | exponent.clamp(0, greatest) as u128;
    sign_and_exponent << fraction_bits | u128::from(fraction) & ((1 << fraction_bits) - 1)
}
