//! The host's memory, threads and floating-point units, as the tiers need them.
#![allow(unsafe_code)]

pub mod float_mode;
pub mod links;
pub mod memory;
pub mod routines;
pub mod tables;
pub mod x87_unit;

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

/// Nanoseconds on a clock that moves every few milliseconds, and costs almost nothing to read.
pub fn coarse_time() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Asks the kernel directly, since the standard library would also read several files.
pub fn has_one_core() -> bool {
    // SAFETY: all zeros is an empty set, and the size given is the set's.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&cores), &mut cores) == 0 && libc::CPU_COUNT(&cores) == 1
    }
}
