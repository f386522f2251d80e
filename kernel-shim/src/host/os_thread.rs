//! Host threads that allocate nothing as they start, and that can make a process on the emulator's behalf.
//!
//! A new process inherits from the host thread that calls `clone`, but must go on running the emulator.
//! So the emulator leaves its stack pointer in a [`Handoff`] and sleeps, and the child starts on that
//! stack, with the emulator's thread-local storage.
#![allow(unsafe_code)]

use super::{Reply, call, raw};
use memmap2::MmapMut;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::SeqCst};

/// This holds the thread-local storage too.
const STACK_SIZE: usize = 256 << 10;

/// What a thread runs.
pub(super) trait Body: Send + Sync {
    fn run(&self);
}

/// libc never frees or reuses a stack that it did not make, even in a forked child.
pub(super) struct Stack(MmapMut);

impl Stack {
    pub fn new() -> Result<Stack, i32> {
        MmapMut::map_anon(STACK_SIZE).map(Stack).map_err(|_| libc::EAGAIN)
    }
}

/// A thread that is dropped without being joined leaks its stack and its body.
pub(super) struct OsThread<B> {
    handle: libc::pthread_t,
    in_use: std::mem::ManuallyDrop<(Stack, Arc<B>)>,
}

impl<B: Body> OsThread<B> {
    /// The new thread has the caller's signal mask.
    pub fn spawn(mut stack: Stack, body: Arc<B>) -> Result<OsThread<B>, i32> {
        extern "C" fn start<B: Body>(body: *mut libc::c_void) -> *mut libc::c_void {
            // SAFETY: the `OsThread` keeps the body until the thread has been joined.
            unsafe { &*body.cast::<B>() }.run();
            std::ptr::null_mut()
        }
        let mut handle = 0;
        // SAFETY: the attributes are initialised before use, and the stack outlives the thread.
        let error = unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstack(&mut attributes, stack.0.as_mut_ptr().cast(), STACK_SIZE);
            libc::pthread_create(&mut handle, &attributes, start::<B>, Arc::as_ptr(&body).cast_mut().cast())
        };
        let in_use = || std::mem::ManuallyDrop::new((stack, body));
        if error == 0 { Ok(OsThread { handle, in_use: in_use() }) } else { Err(error) }
    }

    /// Its id, without waiting for it to run. Linux builds a thread's CPU clock id from it.
    pub fn id(&self) -> i32 {
        let mut clock = 0;
        // SAFETY: the thread has not been joined, and `clock` is valid for the write.
        unsafe { libc::pthread_getcpuclockid(self.handle, &mut clock) };
        !(clock >> 3)
    }

    /// Gives the thread back if it is still running and `waits` is false.
    pub fn join(self, waits: bool) -> Result<Stack, OsThread<B>> {
        let join = if waits { libc::pthread_join } else { libc::pthread_tryjoin_np };
        // SAFETY: only a join that consumes `self` succeeds, so this is the first to do so.
        match unsafe { join(self.handle, std::ptr::null_mut()) } {
            0 => Ok(std::mem::ManuallyDrop::into_inner(self.in_use).0),
            _ => Err(self),
        }
    }
}

std::arch::global_asm!(
    ".globl shadowemu_await_clone, shadowemu_clone_for",
    "shadowemu_await_clone:",
    "push rbx", "push rbp", "push r12", "push r13", "push r14", "push r15", "push rax",
    "stmxcsr [rsp]", "fnstcw [rsp + 4]",
    "mov rbx, rdi", "mov r9, rsi",
    "mov [rbx], rsp",
    "2: lea rdi, [rbx + 16]", "mov esi, {wait}", "xor edx, edx", "xor r10d, r10d",
    "mov eax, {futex}",
    "syscall",
    "cmp dword ptr [rbx + 16], 0",
    "je 2b",
    "mov rax, [rbx + 8]",
    "test r9, r9",
    "jz 3f",
    "test rax, rax",
    "jg shadowemu_resume_vfork_parent",
    "3: ldmxcsr [rsp]", "fldcw [rsp + 4]",
    "pop rcx", "pop r15", "pop r14", "pop r13", "pop r12", "pop rbp", "pop rbx",
    "ret",
    "shadowemu_clone_for:",
    "mov r8, rcx", "xor r10d, r10d",
    "mov eax, {clone}",
    "syscall",
    "test rax, rax",
    "jz 3b",
    "ret",
    wait = const libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG,
    futex = const libc::SYS_futex,
    clone = const libc::SYS_clone,
);

unsafe extern "C" {
    fn shadowemu_await_clone(handoff: &Handoff, resume_at: Option<&AtomicU64>) -> i64;
    fn shadowemu_clone_for(flags: u64, stack: u64, pidfd: u64, tls: u64) -> i64;
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Handoff {
    stack_pointer: AtomicU64,
    result: AtomicI64,
    is_done: AtomicU32,
    thread_pointer: AtomicU64,
}

impl Handoff {
    /// For the emulator, with every signal blocked. `ask` must have another thread call [`Handoff::serve`]
    /// with the same `flags`. Returns as `fork` does, or as [`raw::vfork`].
    pub fn request(&self, flags: u64, ask: impl FnOnce()) -> Reply {
        const ARCH_GET_FS: u64 = 0x1003;
        raw::call(call!(SYS_arch_prctl, ARCH_GET_FS, self.thread_pointer.as_ptr()))?;
        self.stack_pointer.store(0, SeqCst);
        self.is_done.store(0, SeqCst);
        ask();
        let is_vfork = flags & libc::CLONE_VM as u64 != 0;
        // SAFETY: the stub uses no stack while it sleeps, and a vfork parent never returns through it.
        raw::reply(raw::RESUME_AT.with(|at| unsafe { shadowemu_await_clone(self, is_vfork.then_some(at)) }))
    }

    /// For the thread that was asked.
    pub fn serve(&self, flags: u64, pidfd: u64) {
        while self.stack_pointer.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        let (stack, tls) = (self.stack_pointer.load(SeqCst), self.thread_pointer.load(SeqCst));
        // SAFETY: the emulator sleeps in `request` until `is_done`, so the child can take its place.
        let result = unsafe { shadowemu_clone_for(flags | libc::CLONE_SETTLS as u64, stack, pidfd, tls) };
        self.result.store(result, SeqCst);
        self.is_done.store(1, SeqCst);
        raw::wake(&self.is_done);
    }
}
