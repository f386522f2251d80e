//! What depends on the host's instruction set, and everything here that is unsafe.
#![allow(unsafe_code)]

use cpu::Cpu;
use std::arch::asm;

/// Reads and clears the sticky flags of the host's MXCSR.
///
/// Compiled floating point raises the guest's flags there, so while the engine runs they count as
/// the guest's.
#[inline]
pub fn take_float_flags() -> u32 {
    let mut mxcsr = 0u32;
    // SAFETY: stores four bytes to a local.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mxcsr, options(nostack, preserves_flags)) };
    let flags = mxcsr & Cpu::MXCSR_STICKY_FLAGS;
    if flags != 0 {
        mxcsr &= !flags;
        // SAFETY: the controls, which Rust's code relies on, stay as they were.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mxcsr, options(nostack, readonly)) };
    }
    flags
}

#[inline]
pub fn fold_float_flags(cpu: &mut Cpu) {
    cpu.set_mxcsr(cpu.mxcsr() | take_float_flags());
}
