//! The host's own x87, for results that the architecture fixes on every processor.
//!
//! Invariant: outside `run!`, the host's stack is empty, its control word is the default one and
//! no exception is pending. Its sticky flags mean nothing.
#![allow(unsafe_code)]

use super::{Outcome, X87};
use crate::ir::{X87Arithmetic, X87Constant, X87Format, X87Function};
use std::arch::asm;

/// What `run!` exchanges with the host's unit.
#[repr(C)]
struct Frame {
    /// The top of the stack comes first.
    stack: [u128; 3],
    memory: u128,
    control: u16,
    default_control: u16,
}

/// What an instruction left.
struct Ran {
    frame: Frame,
    depth: usize,
    status: u16,
}

impl Ran {
    fn outcome(&self, result: u128) -> Outcome {
        Outcome { result, status: self.status, ..Outcome::default() }
    }

    fn top(&self) -> Outcome {
        self.outcome(self.frame.stack[0])
    }
}

/// Runs an instruction under the guest's control word, on a stack that holds `$stack`. `[rdx]` is
/// `$memory`. Clearing the sticky flags is slow, so those that the guest has too are left set.
macro_rules! run {
    ($x87:expr, $stack:expr, $memory:expr, $($text:expr),+) => {{
        let (x87, inputs): (&X87, &[u128]) = ($x87, &$stack);
        let stack = std::array::from_fn(|at| inputs.get(at).copied().unwrap_or(0));
        let mut frame = Frame { stack, memory: $memory, control: x87.control, default_control: X87::DEFAULT_CONTROL };
        let (status, depth): (u32, usize);
        // SAFETY: only `frame` is accessed: at most two registers are pushed, and an instruction
        // pushes one more. An unmasked exception is cleared before any instruction that would
        // deliver it, and the invariant is restored.
        unsafe {
            asm!(
                "fnstsw ax",
                "mov {before:e}, eax",
                "test eax, {unflagged:e}",
                "jz 2f",
                "fnclex",
                "2: cmp word ptr [rdx + 16], {default}",
                "je 3f",
                "fldcw [rdx + 16]",
                "3: sub rcx, 16",
                "jb 4f",
                "fld tbyte ptr [rdx + rcx - 48]",
                "jmp 3b",
                "4:",
                concat!($($text),+),
                "fnstsw ax",
                "test al, 0x80",
                "jz 5f",
                "fnclex",
                "5: cmp word ptr [rdx + 16], {default}",
                "je 6f",
                "fldcw [rdx + 18]",
                // The distance that the top has moved is the number of registers to pop.
                "6: mov ecx, eax",
                "shr ecx, 11",
                "shr {before:e}, 11",
                "sub {before:e}, ecx",
                "and {before:e}, 7",
                "mov ecx, {before:e}",
                "jz 8f",
                "7: fstp tbyte ptr [rdx - 48]",
                "add rdx, 16",
                "dec ecx",
                "jnz 7b",
                "8:",
                default = const X87::DEFAULT_CONTROL,
                unflagged = in(reg) u32::from(!x87.status & X87::EXCEPTIONS),
                before = out(reg) depth,
                inout("rdx") (&raw mut frame).byte_add(std::mem::offset_of!(Frame, memory)) => _,
                inout("rcx") 16 * inputs.len() => _,
                out("eax") status,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            )
        };
        Ran { frame, depth, status: status as u16 & (X87::EXCEPTIONS | super::CONDITION_CODES) }
    }};
}

const _: () =
    assert!(std::mem::offset_of!(Frame, memory) == 48 && std::mem::offset_of!(Frame, control) == 64);

/// Runs the form of an instruction for ST(0) and an operand in `$format`.
macro_rules! with_operand {
    ($name:literal, $register:literal, $x87:expr, $a:expr, $format:expr, $b:expr) => {
        match $format {
            X87Format::F32 => run!($x87, [$a], $b, $name, " dword ptr [rdx]"),
            X87Format::F64 => run!($x87, [$a], $b, $name, " qword ptr [rdx]"),
            // Integers load exactly.
            _ => run!($x87, [$a, load($x87, $format, $b).result], 0, $name, $register),
        }
        .top()
    };
}

/// Converts a number in `format`.
#[inline]
pub fn load(x87: &X87, format: X87Format, bits: u128) -> Outcome {
    match format {
        X87Format::F80 => return Outcome { result: bits, ..Outcome::default() },
        X87Format::F32 => run!(x87, [], bits, "fld dword ptr [rdx]"),
        X87Format::F64 => run!(x87, [], bits, "fld qword ptr [rdx]"),
        X87Format::I16 => run!(x87, [], bits, "fild word ptr [rdx]"),
        X87Format::I32 => run!(x87, [], bits, "fild dword ptr [rdx]"),
        X87Format::I64 => run!(x87, [], bits, "fild qword ptr [rdx]"),
        X87Format::Decimal => run!(x87, [], bits, "fbld tbyte ptr [rdx]"),
    }
    .top()
}

/// Converts a number to `format`.
pub fn store(x87: &X87, format: X87Format, truncate: bool, number: u128) -> Outcome {
    let ran = match (format, truncate) {
        (X87Format::F80, _) => return Outcome { result: number, ..Outcome::default() },
        (X87Format::F32, _) => run!(x87, [number], 0, "fstp dword ptr [rdx]"),
        (X87Format::F64, _) => run!(x87, [number], 0, "fstp qword ptr [rdx]"),
        (X87Format::I16, false) => run!(x87, [number], 0, "fistp word ptr [rdx]"),
        (X87Format::I32, false) => run!(x87, [number], 0, "fistp dword ptr [rdx]"),
        (X87Format::I64, false) => run!(x87, [number], 0, "fistp qword ptr [rdx]"),
        (X87Format::I16, true) => run!(x87, [number], 0, "fisttp word ptr [rdx]"),
        (X87Format::I32, true) => run!(x87, [number], 0, "fisttp dword ptr [rdx]"),
        (X87Format::I64, true) => run!(x87, [number], 0, "fisttp qword ptr [rdx]"),
        (X87Format::Decimal, _) => run!(x87, [number], 0, "fbstp tbyte ptr [rdx]"),
    };
    ran.outcome(ran.frame.memory)
}

/// A constant, rounded as the control word says.
pub fn constant(x87: &X87, constant: X87Constant) -> u128 {
    let ran = match constant {
        X87Constant::Zero => return 0,
        X87Constant::One => return super::ONE,
        X87Constant::Pi => run!(x87, [], 0, "fldpi"),
        X87Constant::Log2Of10 => run!(x87, [], 0, "fldl2t"),
        X87Constant::Log2OfE => run!(x87, [], 0, "fldl2e"),
        X87Constant::Log10Of2 => run!(x87, [], 0, "fldlg2"),
        X87Constant::LnOf2 => run!(x87, [], 0, "fldln2"),
    };
    ran.top().result
}

/// `a op b`, where `b` is in `format`.
pub fn arithmetic(x87: &X87, op: X87Arithmetic, a: u128, format: X87Format, b: u128) -> Outcome {
    match op {
        X87Arithmetic::Add => with_operand!("fadd", " st, st(1)", x87, a, format, b),
        X87Arithmetic::Multiply => with_operand!("fmul", " st, st(1)", x87, a, format, b),
        X87Arithmetic::Sub => with_operand!("fsub", " st, st(1)", x87, a, format, b),
        X87Arithmetic::SubReversed => with_operand!("fsubr", " st, st(1)", x87, a, format, b),
        X87Arithmetic::Divide => with_operand!("fdiv", " st, st(1)", x87, a, format, b),
        X87Arithmetic::DivideReversed => with_operand!("fdivr", " st, st(1)", x87, a, format, b),
    }
}

pub fn compare(x87: &X87, quiet: bool, a: u128, format: X87Format, b: u128) -> Outcome {
    if quiet {
        run!(x87, [a, b], 0, "fucom st(1)").top()
    } else {
        with_operand!("fcom", " st(1)", x87, a, format, b)
    }
}

/// The transcendental functions come here only with operands whose results the manuals tabulate.
pub fn function(x87: &X87, function: X87Function, a: u128, b: u128) -> Outcome {
    let ran = match function {
        X87Function::SquareRoot => run!(x87, [a], 0, "fsqrt"),
        X87Function::Round => run!(x87, [a], 0, "frndint"),
        X87Function::Scale => run!(x87, [a, b], 0, "fscale"),
        X87Function::Remainder => run!(x87, [a, b], 0, "fprem"),
        X87Function::NearestRemainder => run!(x87, [a, b], 0, "fprem1"),
        X87Function::Extract => run!(x87, [a], 0, "fxtract"),
        X87Function::Sine => run!(x87, [a], 0, "fsin"),
        X87Function::Cosine => run!(x87, [a], 0, "fcos"),
        X87Function::SineAndCosine => run!(x87, [a], 0, "fsincos"),
        X87Function::Tangent => run!(x87, [a], 0, "fptan"),
        X87Function::Arctangent => run!(x87, [a, b], 0, "fpatan"),
        X87Function::PowerMinusOne => run!(x87, [a], 0, "f2xm1"),
        X87Function::Logarithm => run!(x87, [a, b], 0, "fyl2x"),
        X87Function::LogarithmPlusOne => run!(x87, [a, b], 0, "fyl2xp1"),
    };
    let [top, below, _] = ran.frame.stack;
    if function.pushes() && ran.depth == 2 {
        Outcome { pushed: Some(top), ..ran.outcome(below) }
    } else {
        ran.top()
    }
}
