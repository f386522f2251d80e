//! Half-precision arithmetic and conversions, by way of doubles. A double has so many more digits that
//! rounding twice gives what rounding once would. Halves are never flushed to zero.

use super::format::Format;
use super::functions::{self, DENORMAL, INEXACT, INVALID};
use super::host::{self, FLUSH_OPERANDS, FLUSH_RESULTS};
use crate::ir::Number::{self, *};
use crate::ir::Width::{W16, W32, W64};
use crate::ir::{FloatFunction, FloatOp};

const TOWARDS_ZERO: u8 = 3;
const BY_MXCSR: u8 = 4;

pub fn widen(half: u64) -> u64 {
    host::convert(F32, F64, false, 0, host::convert(F16, F32, false, 0, half & W16.mask()))
}

/// The single in between is cut short, and made odd if that lost anything, so it rounds as the double would.
fn narrow(double: u64) -> u64 {
    let controls = host::controls() & !FLUSH_RESULTS;
    let cutting = host::with_rounding(controls, TOWARDS_ZERO);
    let (single, first) = host::isolated(cutting, || host::convert(F64, F32, false, 0, double));
    let single = single | u64::from(first & INEXACT != 0);
    let (half, second) =
        host::isolated(controls & !FLUSH_OPERANDS, || host::convert(F32, F16, false, BY_MXCSR, single));
    host::raise(first & (INVALID | DENORMAL) | second & !DENORMAL);
    half
}

/// `on_doubles` computes `op` from the widened operands.
pub fn evaluate(op: FloatOp, immediate: u8, operands: [u64; 3], on_doubles: impl Fn([u64; 3]) -> u64) -> u64 {
    let ([a, b, c], format) = (operands, Format::of(W16));
    let reciprocal = |double| narrow(host::arithmetic(FloatOp::Divide, W64, 1f64.to_bits(), double));
    let doubles = || {
        let used = if op.is_unary() { [0, b, 0] } else { [a, b, c] };
        if op != FloatOp::Round && used.iter().any(|&half| format.is_denormal(half)) {
            host::raise(DENORMAL);
        }
        used.map(widen)
    };
    // The estimates raise nothing.
    let estimate = |compute: &dyn Fn() -> u64| host::isolated(0, compute).0;
    match op {
        FloatOp::Function(FloatFunction::Classify) => {
            u64::from(format.classes(b) & immediate != 0).wrapping_neg()
        }
        FloatOp::Function(FloatFunction::Reciprocal14) => estimate(&|| reciprocal(widen(b))),
        FloatOp::Function(FloatFunction::ReciprocalRoot14) => {
            estimate(&|| reciprocal(host::arithmetic(FloatOp::SquareRoot, W64, 0, widen(b))))
        }
        FloatOp::Compare => on_doubles(doubles()),
        // These pass the second operand on as it is, even if it signals.
        FloatOp::Minimum | FloatOp::Maximum => {
            let doubles = doubles();
            if on_doubles(doubles) == doubles[1] { b } else { a }
        }
        _ => narrow(on_doubles(doubles())),
    }
}

pub fn from_number(from: Number, value: u64) -> u64 {
    narrow(match from {
        F32 => host::convert(F32, F64, false, 0, value & W32.mask()),
        F64 => value,
        U16 | U32 | U64 => functions::from_unsigned(F64, value),
        _ => host::convert(I64, F64, false, 0, from.width().sign_extend(value) as u64),
    })
}

pub fn to_number(to: Number, truncate: bool, half: u64) -> u64 {
    let double = widen(half);
    match to {
        F64 => double,
        U16 | U32 | U64 => functions::to_unsigned(F64, to.width(), truncate, double),
        I16 => {
            let convert = || host::convert(F64, I32, truncate, 0, double);
            let (integer, raised) = host::isolated(host::controls(), convert);
            let fits = i16::try_from(integer as i32).is_ok();
            host::raise(if fits { raised } else { INVALID });
            if fits { integer } else { W16.sign_bit() }
        }
        _ => host::convert(F64, to, truncate, 0, double),
    }
}
