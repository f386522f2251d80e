//! System calls that libc cannot make for us.
//!
//! A blocking call must not start once a signal has come. So a stub tests a flag and then makes the
//! call, and a handler that finds the thread between those two points sends it to an exit instead.
//!
//! A vfork child runs the emulator on its parent's stack. The stub leaves its stack pointer where
//! the parent can find it, and the parent returns from the child's last call in the child's place.
//! Rust sees one thread of control throughout.
#![allow(unsafe_code)]

use super::{Call, Completion, Reply};
use std::sync::atomic::{AtomicU32, AtomicU64};

std::arch::global_asm!(
    ".globl shadowemu_blocking_call, shadowemu_call_window, shadowemu_call_made",
    ".globl shadowemu_call_not_started, shadowemu_call_restartable, shadowemu_vfork",
    ".globl shadowemu_resume_vfork_parent",
    "shadowemu_blocking_call:",
    "push rbx", "push rbp", "push r12", "push r13", "push r14", "push r15",
    "mov rbp, rsi",
    "mov rbx, rdx",
    "mov [rbx], rsp",
    "mov rax, [rdi]", "mov rsi, [rdi + 16]", "mov rdx, [rdi + 24]", "mov r10, [rdi + 32]",
    "mov r8, [rdi + 40]", "mov r9, [rdi + 48]", "mov rdi, [rdi + 8]",
    // `syscall` sets RCX, which tells a call that the host rewound from one not yet made.
    "xor ecx, ecx",
    "shadowemu_call_window:",
    "cmp qword ptr [rbp], 0",
    "jne shadowemu_call_not_started",
    "syscall",
    "shadowemu_call_made:",
    "xor edx, edx",
    "2: mov qword ptr [rbx], 0",
    "pop r15", "pop r14", "pop r13", "pop r12", "pop rbp", "pop rbx",
    "ret",
    "shadowemu_call_not_started:",
    "mov edx, 1",
    "jmp 2b",
    "shadowemu_call_restartable:",
    "mov edx, 2",
    "jmp 2b",
    "shadowemu_vfork:",
    "mov r9, rdx", "mov rdx, rsi", "xor esi, esi",
    "mov eax, {clone}",
    "syscall",
    "test rax, rax",
    "jg shadowemu_resume_vfork_parent",
    "ret",
    "shadowemu_resume_vfork_parent:",
    "mov rbx, r9",
    "cmp qword ptr [rbx], 0",
    "je 4f",
    "mov rsp, [rbx]",
    "mov edx, 3",
    "jmp 2b",
    "4: and rsp, -16",
    "call {abandon}",
    clone = const libc::SYS_clone,
    abandon = sym abandon,
);

#[repr(C)]
struct StubExit {
    result: i64,
    how: u64,
}

unsafe extern "C" {
    fn shadowemu_blocking_call(call: &Call, stop: &AtomicU64, resume_at: &AtomicU64) -> StubExit;
    fn shadowemu_vfork(flags: u64, pidfd: u64, resume_at: &AtomicU64) -> i64;
    fn shadowemu_call_window();
    fn shadowemu_call_made();
    fn shadowemu_call_not_started();
    fn shadowemu_call_restartable();
}

thread_local! {
    /// The stack pointer of the blocking call in progress, or zero.
    pub(super) static RESUME_AT: AtomicU64 = const { AtomicU64::new(0) };
}

/// The child died in the middle of the emulator's code, so their memory is in no known state.
extern "C" fn abandon() -> ! {
    let message = "shadowemu: cannot go on: a vfork child was killed while it shared our memory\n";
    let _ = call(super::call!(SYS_write, 2, message.as_ptr(), message.len()));
    loop {
        let _ = call(super::call!(SYS_exit_group, 128 + libc::SIGKILL));
    }
}

pub(super) fn reply(result: i64) -> Reply {
    if (-4095..0).contains(&result) { Err(-result as i32) } else { Ok(result as u64) }
}

/// Async-signal-safe, and leaves `errno` alone.
pub(super) fn call(Call { number, args }: Call) -> Reply {
    let result: u64;
    // SAFETY: by this module's contract the call reaches only guest memory and buffers lent to it.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    reply(result as i64)
}

/// Makes `call` unless `stop` is not zero.
pub(super) fn call_unless(call: Call, stop: &AtomicU64) -> Completion {
    // SAFETY: as for `call`; the stub keeps to the C calling convention on each of its exits.
    let exit = RESUME_AT.with(|resume_at| unsafe { shadowemu_blocking_call(&call, stop, resume_at) });
    match exit.how {
        0 => Completion::Returned(reply(exit.result)),
        1 => Completion::NotStarted,
        2 => Completion::Restartable,
        _ => Completion::InVforkParent { child: exit.result as i32 },
    }
}

/// For signal handlers: keeps the interrupted code from entering or re-entering a blocking call.
pub(super) fn cancel_call(context: &mut libc::ucontext_t) {
    let address = |label: unsafe extern "C" fn()| label as usize as i64;
    let registers = &mut context.uc_mcontext.gregs;
    let window = address(shadowemu_call_window)..address(shadowemu_call_made);
    if window.contains(&registers[libc::REG_RIP as usize]) {
        let was_rewound = registers[libc::REG_RCX as usize] == window.end;
        registers[libc::REG_RIP as usize] =
            address(if was_rewound { shadowemu_call_restartable } else { shadowemu_call_not_started });
    }
}

/// Every signal must be blocked, since the parent wakes with a stale stack pointer.
pub(super) fn vfork(flags: u64, pidfd: u64) -> Reply {
    // SAFETY: the parent never returns through this call, so the child is free to reuse its frames.
    reply(RESUME_AT.with(|resume_at| unsafe { shadowemu_vfork(flags, pidfd, resume_at) }))
}

/// libc's `fork`, which leaves its allocator usable in the child.
pub(super) fn fork() -> Reply {
    // SAFETY: the caller has brought the other threads to rest, or forgets what they own.
    let child = unsafe { libc::fork() };
    u64::try_from(child).map_err(|_| std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EAGAIN))
}

/// Returns only on failure. `path` and `arguments` must have their terminators.
pub(super) fn exec(path: &[u8], arguments: &[*const u8]) {
    // SAFETY: the call only reads, and the kernel checks each pointer.
    unsafe { libc::execv(path.as_ptr().cast(), arguments.as_ptr().cast()) };
}

/// Reads a clock through the vDSO.
pub fn clock(clock: i32) -> Result<libc::timespec, i32> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    if unsafe { libc::clock_gettime(clock, &mut time) } == 0 { Ok(time) } else { Err(libc::EINVAL) }
}

/// The call that sleeps while `word` holds `seen`, for at most `patience`, which must outlive the call.
pub(super) fn sleep_call(word: &AtomicU32, seen: u32, patience: Option<&[u64; 2]>) -> Call {
    let patience = patience.map_or(std::ptr::null(), |time| time.as_ptr());
    super::call!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, seen, patience)
}

/// Wakes a thread that sleeps on `word`.
pub(super) fn wake(word: &AtomicU32) {
    let _ = call(super::call!(SYS_futex, word.as_ptr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1));
}

/// Has the processor raise `signal`, if it is one that an instruction can.
pub(crate) fn provoke(signal: i32) {
    // SAFETY: each instruction faults before it changes anything, and the caller has no handler left.
    unsafe {
        match signal {
            libc::SIGSEGV => std::arch::asm!("hlt", options(nostack)),
            libc::SIGILL => std::arch::asm!("ud2", options(nostack)),
            libc::SIGTRAP => std::arch::asm!("int3", options(nostack)),
            libc::SIGFPE => {
                std::arch::asm!("div {0:e}", in(reg) 0, out("eax") _, out("edx") _, options(nostack))
            }
            _ => {}
        }
    }
}

pub fn timestamp() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}
