//! Passes the emulator to and fro between a process and a child that has its memory.
//!
//! Whichever has the baton runs on the emulator's stack. The other sleeps with every signal blocked, and
//! uses no stack. If the child ends, the parent returns from the child's last call, as after a vfork.
#![allow(unsafe_code)]

use super::{Reply, raw};
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::SeqCst};

const PARENT: u32 = 1;
const CHILD: u32 = 2;

#[repr(C)]
pub(super) struct Baton {
    /// A futex word, which Linux clears when the child leaves this memory.
    holder: AtomicU32,
    /// Zero once the new holder has taken it.
    stack_pointer: AtomicU64,
    child: AtomicI64,
}

std::arch::global_asm!(
    ".globl shadowemu_clone_asleep, shadowemu_pass_baton",
    "shadowemu_clone_asleep:",
    "mov r9, rdx", "mov r10, rdx", "mov rdx, rsi", "xor esi, esi",
    "mov eax, {clone}",
    "syscall",
    "test rax, rax",
    "jz 2f",
    "ret",
    // Nobody else would ever wake the child.
    "2: mov edi, {death_signal}", "mov esi, {kill}", "mov eax, {prctl}",
    "syscall",
    "mov ebp, {parent}",
    "jmp 3f",
    "shadowemu_pass_baton:",
    "push rbx", "push rbp", "push r12", "push r13", "push r14", "push r15", "push rax",
    "stmxcsr [rsp]", "fnstcw [rsp + 4]",
    "mov r9, rdi", "mov ebp, esi", "mov r12, rdx",
    "mov [r9 + 8], rsp",
    "mov eax, {parent} + {child}", "sub eax, ebp",
    "lock cmpxchg [r9], ebp",
    "jne 4f",
    "mov esi, {wake}", "mov edx, 1", "mov eax, {futex}",
    "syscall",
    "3: mov rdi, r9", "mov esi, {wait}", "mov edx, ebp", "xor r10d, r10d", "mov eax, {futex}",
    "syscall",
    "cmp [r9], ebp",
    "je 3b",
    "4: xor eax, eax",
    "xchg rax, [r9 + 8]",
    "test rax, rax",
    "jz 5f",
    "mov rsp, rax",
    "mov eax, [r9]",
    "ldmxcsr [rsp]", "fldcw [rsp + 4]",
    "pop rcx", "pop r15", "pop r14", "pop r13", "pop r12", "pop rbp", "pop rbx",
    "ret",
    "5: mov rax, [r9 + 16]", "mov r9, r12",
    "jmp shadowemu_resume_vfork_parent",
    parent = const PARENT,
    child = const CHILD,
    wait = const libc::FUTEX_WAIT,
    wake = const libc::FUTEX_WAKE,
    death_signal = const libc::PR_SET_PDEATHSIG,
    kill = const libc::SIGKILL,
    futex = const libc::SYS_futex,
    clone = const libc::SYS_clone,
    prctl = const libc::SYS_prctl,
);

unsafe extern "C" {
    fn shadowemu_clone_asleep(flags: u64, pidfd: u64, baton: &Baton) -> i64;
    fn shadowemu_pass_baton(baton: &Baton, to: u32, resume_at: &AtomicU64) -> u32;
}

/// Every signal must be blocked for each of these.
impl Baton {
    pub fn new() -> Box<Baton> {
        Box::new(Baton { holder: PARENT.into(), stack_pointer: 0.into(), child: 0.into() })
    }

    /// Starts the child, asleep. The baton must be kept for as long as that lives.
    pub fn start_child(&self, flags: u64, pidfd: u64) -> Reply {
        // SAFETY: the child touches nothing but the baton until it is passed that.
        let child = unsafe { shadowemu_clone_asleep(flags | libc::CLONE_CHILD_CLEARTID as u64, pidfd, self) };
        self.child.store(child, SeqCst);
        raw::reply(child)
    }

    fn pass(&self, to: u32) -> bool {
        // SAFETY: only one process at a time has the stack pointer, so Rust sees one thread of control.
        raw::RESUME_AT.with(|resume_at| unsafe { shadowemu_pass_baton(self, to, resume_at) }) == to
    }

    /// Returns in the child, or else false if that has gone.
    pub fn pass_to_child(&self) -> bool {
        self.pass(CHILD)
    }

    pub fn pass_to_parent(&self) {
        self.pass(PARENT);
    }
}
