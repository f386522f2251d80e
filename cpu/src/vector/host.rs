//! The host's own instructions, for results that the architecture fixes on every processor, and for
//! measuring the estimates that it does not.
//!
//! Invariant: [`host_is_supported`] holds before anything else here runs, and the host's exceptions
//! stay masked.
#![allow(unsafe_code)]

use super::FloatTrap;
use crate::ir::{AesStep, BinaryOp, FloatOp, Number, Width};
use crate::{Cpu, flags};
use std::arch::asm;
use std::arch::x86_64::__m128i;

const ROUNDING_SHIFT: u32 = 13;
/// The controls that make zeros of denormal numbers.
pub const FLUSH_OPERANDS: u32 = 0x40;
pub const FLUSH_RESULTS: u32 = 0x8000;

pub fn host_is_supported() -> bool {
    use std::arch::is_x86_feature_detected as has;
    has!("avx2") && has!("bmi2") && has!("fma") && has!("f16c") && has!("aes") && has!("pclmulqdq")
}

fn read_mxcsr() -> u32 {
    let mut mxcsr = 0u32;
    // SAFETY: stores four bytes to a local.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mxcsr, options(nostack, preserves_flags)) };
    mxcsr
}

fn write_mxcsr(mxcsr: u32) {
    // SAFETY: exceptions stay masked, and callers restore the controls; see the invariant.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &(mxcsr & 0xffff | Cpu::MXCSR_MASKS), options(nostack, readonly)) };
}

/// Runs `compute` under the controls in `mxcsr`. If they mask every exception, the host must have
/// them already.
#[inline]
pub fn under_controls<T>(
    mxcsr: &mut u32,
    can_underflow: bool,
    compute: impl FnOnce() -> T,
) -> Result<T, FloatTrap> {
    let controls = *mxcsr & !Cpu::MXCSR_STICKY_FLAGS;
    // An unmasked underflow traps even if it is exact, and flushing flags the same results.
    let flush = if can_underflow { !controls << 4 & FLUSH_RESULTS } else { 0 };
    let saved =
        (!controls & Cpu::MXCSR_MASKS != 0).then(read_mxcsr).inspect(|_| write_mxcsr(controls | flush));
    let result = compute();
    let Some(saved) = saved else { return Ok(result) };
    let (mut raised, unmasked) = (read_mxcsr() & Cpu::MXCSR_STICKY_FLAGS, !controls >> 7);
    write_mxcsr(saved);
    // An exception in the operands traps before anything is computed, so nothing else is raised.
    const OF_OPERANDS: u32 = 7;
    if raised & unmasked & OF_OPERANDS != 0 {
        raised &= OF_OPERANDS;
    }
    *mxcsr |= raised;
    if raised & unmasked == 0 { Ok(result) } else { Err(FloatTrap) }
}

/// Runs `compute` under the controls in `mxcsr`, and gives the flags that it would have raised.
pub fn isolated<T>(mxcsr: u32, compute: impl FnOnce() -> T) -> (T, u32) {
    let saved = read_mxcsr();
    write_mxcsr(mxcsr & !Cpu::MXCSR_STICKY_FLAGS);
    let (result, raised) = (compute(), read_mxcsr() & Cpu::MXCSR_STICKY_FLAGS);
    write_mxcsr(saved);
    (result, raised)
}

/// The controls that are in force.
pub fn controls() -> u32 {
    read_mxcsr() & !Cpu::MXCSR_STICKY_FLAGS
}

pub fn raise(flags: u32) {
    if flags != 0 {
        write_mxcsr(read_mxcsr() | flags);
    }
}

pub fn with_rounding(mxcsr: u32, mode: u8) -> u32 {
    mxcsr & !(3 << ROUNDING_SHIFT) | u32::from(mode & 3) << ROUNDING_SHIFT
}

/// Runs an instruction on the XMM registers `{a}` and `{b}`, and gives `{a}`.
macro_rules! run {
    ($text:expr, $a:expr, $b:expr $(, $c:expr)?) => {{
        let mut a = $a;
        // SAFETY: the host has the instruction, and it touches only these registers and MXCSR.
        unsafe { asm!($text, a = inout(xmm_reg) a, b = in(xmm_reg) $b, $(c = in(xmm_reg) $c,)? options(nostack, nomem)) };
        a
    }};
}

/// Runs the single or the double form of a scalar instruction.
macro_rules! sized {
    ($width:expr, $name:literal, $operands:literal, $($value:expr),+) => {
        match $width {
            Width::W32 => run!(concat!($name, "ss ", $operands), $($value),+),
            _ => run!(concat!($name, "sd ", $operands), $($value),+),
        }
    };
}

#[inline]
pub fn arithmetic(op: FloatOp, width: Width, a: u64, b: u64) -> u64 {
    match op {
        FloatOp::Add => sized!(width, "add", "{a}, {b}", a, b),
        FloatOp::Sub => sized!(width, "sub", "{a}, {b}", a, b),
        FloatOp::Multiply => sized!(width, "mul", "{a}, {b}", a, b),
        FloatOp::Divide => sized!(width, "div", "{a}, {b}", a, b),
        FloatOp::Minimum => sized!(width, "min", "{a}, {b}", a, b),
        FloatOp::Maximum => sized!(width, "max", "{a}, {b}", a, b),
        _ => sized!(width, "sqrt", "{a}, {b}", a, b),
    }
}

/// `rsqrtss`, or else `rcpss`.
pub fn estimate(root: bool, operand: u32) -> u32 {
    if root { run!("rsqrtss {a}, {b}", 0u32, operand) } else { run!("rcpss {a}, {b}", 0u32, operand) }
}

/// The bits of all those `operands`, other than the first, whose estimate differs from the one before.
pub fn estimate_steps(root: bool, operands: std::ops::Range<u32>) -> u32 {
    use std::arch::x86_64::*;
    #[target_feature(enable = "avx2")]
    fn search(root: bool, operands: std::ops::Range<u32>) -> [u32; 8] {
        let estimates = |operands| {
            let operands = _mm256_castsi256_ps(operands);
            _mm256_castps_si256(if root { _mm256_rsqrt_ps(operands) } else { _mm256_rcp_ps(operands) })
        };
        let mut steps = _mm256_setzero_si256();
        for first in operands.step_by(8) {
            let earlier =
                _mm256_add_epi32(_mm256_set1_epi32(first as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            let later = _mm256_add_epi32(earlier, _mm256_set1_epi32(1));
            let is_level = _mm256_cmpeq_epi32(estimates(earlier), estimates(later));
            steps = _mm256_or_si256(steps, _mm256_andnot_si256(is_level, later));
        }
        // SAFETY: both types are 32 bytes of plain data.
        unsafe { std::mem::transmute(steps) }
    }
    // SAFETY: the host has AVX2; see the invariant.
    unsafe { search(root, operands) }.into_iter().fold(0, |all, lane| all | lane)
}

pub fn fused(width: Width, negate: bool, subtract: bool, [first, second, addend]: [u64; 3]) -> u64 {
    match (negate, subtract) {
        (false, false) => sized!(width, "vfmadd231", "{a}, {b}, {c}", addend, first, second),
        (false, true) => sized!(width, "vfmsub231", "{a}, {b}, {c}", addend, first, second),
        (true, false) => sized!(width, "vfnmadd231", "{a}, {b}, {c}", addend, first, second),
        (true, true) => sized!(width, "vfnmsub231", "{a}, {b}, {c}", addend, first, second),
    }
}

/// Runs `compute` with the rounding mode that an immediate names, keeping the flags raised.
pub fn rounding_by<T>(immediate: u8, compute: impl FnOnce() -> T) -> T {
    const BY_MXCSR: u8 = 4;
    if immediate & BY_MXCSR != 0 {
        return compute();
    }
    let saved = read_mxcsr();
    write_mxcsr(with_rounding(saved, immediate));
    let result = compute();
    write_mxcsr(saved | read_mxcsr() & Cpu::MXCSR_STICKY_FLAGS);
    result
}

pub fn round(width: Width, immediate: u8, value: u64) -> u64 {
    const NO_INEXACT: u8 = 8;
    rounding_by(immediate, || match immediate & NO_INEXACT {
        0 => sized!(width, "round", "{a}, {b}, 4", 0, value),
        _ => sized!(width, "round", "{a}, {b}, 12", 0, value),
    })
}

/// The elements of `b` that `pcmpestrm` finds, for a mode below 64.
pub fn match_strings(mode: u8, a: u128, b: u128, lengths: [usize; 2]) -> u64 {
    on_blocks(a, b, |a, b| {
        let found;
        // SAFETY: the jump is to one of 64 entries of 16 bytes, which touch only these registers.
        unsafe {
            asm!(
                "lea {table}, [rip + 2f]",
                "add {table}, {offset}",
                "jmp {table}",
                ".p2align 4",
                "2:",
                ".irp high, 0, 8, 16, 24, 32, 40, 48, 56",
                ".irp low, 0, 1, 2, 3, 4, 5, 6, 7",
                "pcmpestrm xmm1, xmm2, \\high + \\low",
                "jmp 3f",
                ".p2align 4",
                ".endr",
                ".endr",
                "3:",
                table = out(reg) _, offset = in(reg) usize::from(mode & 63) * 16,
                in("rax") lengths[0], in("rdx") lengths[1], in("xmm1") a, in("xmm2") b, out("xmm0") found,
                options(nostack, nomem, pure),
            )
        };
        found
    }) as u64
}

/// One of `pdep`, `pext` and `crc32`.
#[inline]
pub fn bit_operation(op: BinaryOp, width: Width, a: u64, b: u64) -> u64 {
    macro_rules! on_words {
($text:literal) => {{
let mut result = a;
// SAFETY: the host has the instruction, and it touches only these registers.
unsafe { asm!($text, inout(reg) result, in(reg) b, options(nostack, nomem, pure)) };
result
}};
}
    match (op, width) {
        (BinaryOp::Deposit, _) => on_words!("pdep {0}, {0}, {1}"),
        (BinaryOp::Extract, _) => on_words!("pext {0}, {0}, {1}"),
        (_, Width::W8) => on_words!("crc32 {:e}, {:l}"),
        (_, Width::W16) => on_words!("crc32 {:e}, {:x}"),
        (_, Width::W32) => on_words!("crc32 {:e}, {:e}"),
        (_, Width::W64) => on_words!("crc32 {}, {}"),
    }
}

/// ZF, PF and CF, as `comisd` leaves them.
pub fn order(width: Width, signalling: bool, a: u64, b: u64) -> u64 {
    macro_rules! flags_after {
        ($name:literal) => {{
            let ax: u64;
            // SAFETY: touches only these registers, the flags and MXCSR.
            unsafe { asm!(concat!($name, " {}, {}"), "lahf", in(xmm_reg) a, in(xmm_reg) b, out("rax") ax, options(nostack, nomem)) };
            ax >> 8 & (flags::ZERO | flags::PARITY | flags::CARRY)
        }};
    }
    match (width, signalling) {
        (Width::W32, false) => flags_after!("ucomiss"),
        (Width::W32, true) => flags_after!("comiss"),
        (_, false) => flags_after!("ucomisd"),
        (_, true) => flags_after!("comisd"),
    }
}

/// `immediate` is the rounding of a conversion to half precision.
pub fn convert(from: Number, to: Number, truncate: bool, immediate: u8, value: u64) -> u64 {
    use Number::*;
    macro_rules! between {
        ($text:literal, $to:ident, $from:ident) => {{
            let result: u64;
            // SAFETY: touches only these registers and MXCSR.
            unsafe { asm!($text, out($to) result, in($from) value, options(nostack, nomem)) };
            result
        }};
    }
    to.width().mask()
        & match (from, to, truncate) {
            (F32, F64, _) => between!("cvtss2sd {}, {}", xmm_reg, xmm_reg),
            (F64, F32, _) => between!("cvtsd2ss {}, {}", xmm_reg, xmm_reg),
            (I32, F32, _) => between!("cvtsi2ss {}, {:e}", xmm_reg, reg),
            (I32, F64, _) => between!("cvtsi2sd {}, {:e}", xmm_reg, reg),
            (I64, F32, _) => between!("cvtsi2ss {}, {}", xmm_reg, reg),
            (I64, F64, _) => between!("cvtsi2sd {}, {}", xmm_reg, reg),
            (F32, I32, false) => between!("cvtss2si {:e}, {}", reg, xmm_reg),
            (F32, I32, true) => between!("cvttss2si {:e}, {}", reg, xmm_reg),
            (F32, I64, false) => between!("cvtss2si {}, {}", reg, xmm_reg),
            (F32, I64, true) => between!("cvttss2si {}, {}", reg, xmm_reg),
            (F64, I32, false) => between!("cvtsd2si {:e}, {}", reg, xmm_reg),
            (F64, I32, true) => between!("cvttsd2si {:e}, {}", reg, xmm_reg),
            (F64, I64, false) => between!("cvtsd2si {}, {}", reg, xmm_reg),
            (F64, I64, true) => between!("cvttsd2si {}, {}", reg, xmm_reg),
            // These two convert four lanes, so the others must hold zeros.
            (F16, F32, _) => between!("vmovd {0}, {1:e}; vcvtph2ps {0}, {0}", xmm_reg, reg),
            (F32, F16, _) => {
                rounding_by(immediate, || between!("vmovd {0}, {1:e}; vcvtps2ph {0}, {0}, 4", xmm_reg, reg))
            }
            _ => unreachable!("no instruction converts {from:?} to {to:?}"),
        }
}

fn on_blocks(a: u128, b: u128, compute: impl FnOnce(__m128i, __m128i) -> __m128i) -> u128 {
    // SAFETY: both types are 16 bytes for which every bit pattern is valid.
    unsafe {
        std::mem::transmute(compute(
            std::mem::transmute::<u128, __m128i>(a),
            std::mem::transmute::<u128, __m128i>(b),
        ))
    }
}

pub fn carryless_multiply(a: u64, b: u64) -> u128 {
    on_blocks(a.into(), b.into(), |a, b| run!("pclmulqdq {a}, {b}, 0", a, b))
}

/// The last two steps take only `key`, and `constant` is the round constant of the last.
pub fn aes(step: AesStep, state: u128, key: u128, constant: u8) -> u128 {
    let result = on_blocks(state, key, |state, key| match step {
        AesStep::Encrypt => run!("aesenc {a}, {b}", state, key),
        AesStep::EncryptLast => run!("aesenclast {a}, {b}", state, key),
        AesStep::Decrypt => run!("aesdec {a}, {b}", state, key),
        AesStep::DecryptLast => run!("aesdeclast {a}, {b}", state, key),
        AesStep::InverseMix => run!("aesimc {a}, {b}", state, key),
        AesStep::KeyAssist => run!("aeskeygenassist {a}, {b}, 0", state, key),
    });
    if step == AesStep::KeyAssist { result ^ (u128::from(constant) * (1 << 96 | 1 << 32)) } else { result }
}
