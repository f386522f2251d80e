//! The x87 unit: its registers, and what its operations compute. Numbers are 80-bit patterns.
//!
//! The host computes what the architecture fixes. The transcendental functions, which differ
//! between processors, are computed here.

mod host;
mod state;
mod transcendental;
mod wide;

pub use host::{arithmetic, constant, load, store};
pub use state::{X87, X87Value};

use crate::ir::{X87Format, X87Function};

// The bits of the status word.
pub const INVALID: u16 = 1;
pub const DENORMAL: u16 = 2;
pub const ZERO_DIVIDE: u16 = 4;
pub const OVERFLOW: u16 = 8;
pub const UNDERFLOW: u16 = 0x10;
pub const INEXACT: u16 = 0x20;
pub const STACK_FAULT: u16 = 0x40;
pub const C0: u16 = 0x100;
pub const C1: u16 = 0x200;
pub const C2: u16 = 0x400;
pub const C3: u16 = 0x4000;
pub const CONDITION_CODES: u16 = C0 | C1 | C2 | C3;
pub const UNORDERED: u16 = C0 | C2 | C3;

pub const SIGN: u128 = 1 << 79;
/// The NaN that invalid operations give.
pub const INDEFINITE: u128 = 0xffff_c000_0000_0000_0000;
const ONE: u128 = 0x3fff_8000_0000_0000_0000;

/// What an operation gives.
#[derive(Clone, Copy, Default, Debug)]
pub struct Outcome {
    pub result: u128,
    pub pushed: Option<u128>,
    /// Exceptions and condition codes. Exceptions that were flagged before may be among them.
    pub status: u16,
    /// The condition codes that it sets besides C1. The others keep their values.
    pub codes: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Class {
    Unsupported,
    NotANumber,
    Normal,
    Infinite,
    Zero,
    Denormal,
}

impl Class {
    fn of(number: u128) -> Class {
        const INTEGER_BIT: u64 = 1 << 63;
        match ((number >> 64) as u16 & 0x7fff, number as u64) {
            (0, 0) => Class::Zero,
            (0, _) => Class::Denormal,
            (_, ..INTEGER_BIT) => Class::Unsupported,
            (0x7fff, INTEGER_BIT) => Class::Infinite,
            (0x7fff, _) => Class::NotANumber,
            _ => Class::Normal,
        }
    }
}

/// `fxam`.
pub fn examine(number: u128, occupied: bool) -> Outcome {
    let class = match Class::of(number) {
        _ if !occupied => C3 | C0,
        Class::Unsupported => 0,
        Class::NotANumber => C0,
        Class::Normal => C2,
        Class::Infinite => C2 | C0,
        Class::Zero => C3,
        Class::Denormal => C3 | C2,
    };
    Outcome {
        status: class | if number & SIGN != 0 { C1 } else { 0 },
        codes: UNORDERED,
        ..Outcome::default()
    }
}

/// Compares `a` with `b`, which is in `format`.
pub fn compare(x87: &X87, quiet: bool, a: u128, format: X87Format, b: u128) -> Outcome {
    let outcome = host::compare(x87, quiet, a, format, b);
    Outcome { status: outcome.status & !C1, codes: UNORDERED, ..outcome }
}

/// A function of ST(0), which is `a`, and of ST(1).
pub fn function(x87: &X87, function: X87Function, a: u128, b: u128) -> Outcome {
    use X87Function::*;
    let outcome =
        transcendental::evaluate(x87, function, a, b).unwrap_or_else(|| host::function(x87, function, a, b));
    match function {
        Remainder | NearestRemainder => {
            let has_quotient = outcome.status & !x87.control & DENORMAL == 0
                && matches!(Class::of(a), Class::Normal | Class::Denormal | Class::Zero)
                && matches!(Class::of(b), Class::Normal | Class::Denormal | Class::Infinite);
            match outcome.status & C2 {
                _ if !has_quotient => {
                    Outcome { status: outcome.status & !CONDITION_CODES, codes: C2, ..outcome }
                }
                0 => Outcome { codes: UNORDERED, ..outcome },
                _ => Outcome { status: outcome.status & !(C0 | C1 | C3), codes: UNORDERED, ..outcome },
            }
        }
        Sine | Cosine | SineAndCosine | Tangent => {
            let too_large = Class::of(a) == Class::Normal && outcome.status & C2 != 0;
            Outcome { status: outcome.status & if too_large { !C1 } else { !C2 }, codes: C2, ..outcome }
        }
        _ => outcome,
    }
}
