//! What depends on the host's instruction set, and everything here that is unsafe.
#![allow(unsafe_code)]

pub mod entry;
pub mod helpers;
pub mod memory;
pub mod shortcuts;
pub mod stubs;
pub mod tables;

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

/// Runs code that may do floating point of its own while the host's flags are the guest's.
pub fn keeping_float_flags<T>(task: impl FnOnce() -> T) -> T {
    let mxcsr = Cpu::DEFAULT_MXCSR | take_float_flags();
    let result = task();
    // SAFETY: the controls are the default ones, which Rust's code relies on.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mxcsr, options(nostack, readonly)) };
    result
}

#[inline]
pub fn fold_float_flags(cpu: &mut Cpu) {
    cpu.set_mxcsr(cpu.mxcsr() | take_float_flags());
}

/// Starts a thread that none of the guest's signals can be delivered to.
pub fn spawn_without_signals<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<T>> {
    // The C library's own call would leave out the signals that it reserves.
    let swap_mask = |new: u64| {
        let mut old = 0u64;
        // SAFETY: both pointers are to masks of the size given.
        unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const new, &raw mut old, 8)
        };
        old
    };
    let old = swap_mask(u64::MAX);
    let thread = std::thread::Builder::new().stack_size(16 << 20).spawn(move || {
        swap_mask(u64::MAX);
        body()
    });
    swap_mask(old);
    thread
}

/// Asks the kernel directly, since the standard library would also read several files.
pub fn has_one_core() -> bool {
    // SAFETY: all zeros is an empty set, and the size given is the set's.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&cores), &mut cores) == 0 && libc::CPU_COUNT(&cores) == 1
    }
}
