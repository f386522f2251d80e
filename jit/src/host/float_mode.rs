//! The host's MXCSR, which stands in for the guest's while the engine runs: it holds the guest's
//! rounding and flushing controls, and gathers the guest's sticky flags.
//!
//! Invariant: the host's exceptions stay masked. The engine does no floating point of its own, and
//! calls code that may through [`suspended`].

use cpu::Cpu;
use std::arch::asm;

#[inline]
fn read() -> u32 {
    let mut mxcsr = 0u32;
    // SAFETY: stores four bytes to a local.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mxcsr, options(nostack, preserves_flags)) };
    mxcsr
}

/// Gives the old value.
#[inline]
fn replace(mxcsr: u32) -> u32 {
    let (old, new) = (read(), mxcsr & 0xffff | Cpu::MXCSR_MASKS);
    if old != new {
        // SAFETY: see the invariant.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const new, options(nostack, readonly)) };
    }
    old
}

#[inline]
pub fn adopt(mxcsr: u32) {
    replace(mxcsr);
}

/// Adds the flags that have been raised to the guest's MXCSR.
#[inline]
pub fn fold_flags(cpu: &mut Cpu) {
    cpu.mxcsr |= read() & Cpu::MXCSR_STICKY_FLAGS;
}

/// Runs `task` under the default controls, and drops the flags that it raises.
pub fn suspended<T>(task: impl FnOnce() -> T) -> T {
    let guests = replace(Cpu::DEFAULT_MXCSR);
    let result = task();
    replace(guests);
    result
}
