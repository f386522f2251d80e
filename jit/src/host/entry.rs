//! The ways into and out of compiled code.
//!
//! Invariant: compiled code runs only under [`enter`], whose `Run` is not otherwise in use until it
//! returns. So what compiled code calls may borrow that `Run`.

use crate::compile::StubAddresses;
use crate::dispatch::{Continuation, Run};

use std::cell::Cell;
use std::ops::Range;

/// The signal that interrupted compiled code, and where.
#[derive(Clone, Copy)]
pub struct Trap {
    pub host_pc: u64,
    /// A speculation failed. Otherwise, the guest's own access or division faulted.
    pub deliberate: bool,
}

thread_local! {
    static RUN: Cell<*mut ()> = const { Cell::new(std::ptr::null_mut()) };
    /// The start and end of compiled code, and the stub that resumes from it.
    static CODE: Cell<[u64; 3]> = const { Cell::new([0; 3]) };
    static TRAP: Cell<Option<Trap>> = const { Cell::new(None) };
}

/// Has traps in this range of code go on in the interpreter.
pub fn recover_traps_in(code: Range<u64>, stubs: StubAddresses) {
    shadow::faults::on_compiled_code_fault(recover);
    CODE.set([code.start, code.end, stubs.resume]);
}

/// Leaves the trapping function as a tail call to the resuming stub would.
fn recover(signal: i32, context: &mut libc::ucontext_t) -> bool {
    let ([start, end, resume], registers) = (CODE.get(), &mut context.uc_mcontext.gregs);
    let (host_pc, frame) = (registers[libc::REG_RIP as usize] as u64, registers[libc::REG_RBP as usize]);
    if !(start..end).contains(&host_pc) {
        return false;
    }
    TRAP.set(Some(Trap { host_pc, deliberate: signal == libc::SIGILL }));
    // SAFETY: compiled functions keep a frame pointer, which points at their caller's.
    registers[libc::REG_RBP as usize] = unsafe { (frame as *const i64).read() };
    registers[libc::REG_RSP as usize] = frame + 8;
    registers[libc::REG_RIP as usize] = resume as i64;
    true
}

/// Runs compiled code until the guest's frame returns, and gives the address returned to.
#[inline]
pub fn enter(run: &mut Run, stub: u64, Continuation { pc, code }: Continuation) -> u64 {
    let outer = RUN.replace(std::ptr::from_mut(run).cast());
    // SAFETY: the stub has this signature, and it and the code are current.
    let returned = unsafe { std::mem::transmute::<u64, extern "sysv64" fn(u64, u64) -> u64>(stub)(code, pc) };
    RUN.set(outer);
    returned
}

/// Lends the running `Run` to a function that compiled code has called.
#[inline(always)]
pub(super) fn with_run<T>(task: impl FnOnce(&mut Run) -> T) -> T {
    // SAFETY: see the invariant.
    task(unsafe { &mut *RUN.get().cast::<Run>() })
}

pub type Interpreter = extern "sysv64" fn(u64) -> Continuation;

pub extern "sysv64" fn interpret(pc: u64) -> Continuation {
    with_run(|run| run.arrive_from_compiled(pc))
}

/// `exit` is a region's number above that of one of its ways out, unless a trap led here.
pub extern "sysv64" fn resume(exit: u64) -> Continuation {
    with_run(|run| match TRAP.take() {
        Some(trap) => run.resume_from_trap(trap),
        None => run.resume_at((exit >> 32) as u32, exit as u32, true),
    })
}
