//! The ways into and out of generated code.
//!
//! Invariant: generated code runs only under [`enter`], whose `Run` is not otherwise in use until it
//! returns. So what generated code calls may borrow that `Run`.

use super::stubs;
use crate::blocks::BlockId;
use crate::runtime::dispatch::{Continuation, Run};
use shadow::Fault;
use std::cell::Cell;
use std::ops::Range;

/// The signal that interrupted generated code, and where.
#[derive(Clone, Copy)]
pub struct Trap {
    pub host_pc: u64,
    /// A speculation failed. Otherwise, the guest's own access or division faulted.
    pub deliberate: bool,
    /// That of an access.
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy)]
pub enum Code {
    Baseline,
    Regions,
}

thread_local! {
    static RUN: Cell<*mut ()> = const { Cell::new(std::ptr::null_mut()) };
    /// The start and end of each kind of code.
    static CODE: [Cell<(u64, u64)>; 2] = const { [Cell::new((0, 0)), Cell::new((0, 0))] };
    static TRAP: Cell<Option<Trap>> = const { Cell::new(None) };
}

/// Has traps in this range of code go on in the interpreter.
pub fn recover_traps_in(kind: Code, range: Range<u64>) {
    shadow::faults::on_compiled_code_fault(recover);
    CODE.with(|code| {
        // Dropped code may have been where this is.
        code.iter()
            .filter(|old| old.get().0 < range.end && range.start < old.get().1)
            .for_each(|old| old.set((0, 0)));
        code[kind as usize].set((range.start, range.end));
    });
}

/// Leaves the trapping function as a tail call to the right stub would.
fn recover(signal: i32, fault: Option<Fault>, context: &mut libc::ucontext_t) -> bool {
    let registers = &mut context.uc_mcontext.gregs;
    let host_pc = registers[libc::REG_RIP as usize] as u64;
    let is_in = |kind: Code| {
        let (start, end) = CODE.with(|code| code[kind as usize].get());
        (start..end).contains(&host_pc)
    };
    let stub: stubs::Stub = if is_in(Code::Baseline) {
        stubs::give_up
    } else if is_in(Code::Regions) {
        stubs::leave_trapped
    } else {
        return false;
    };
    TRAP.set(Some(Trap { host_pc, deliberate: signal == libc::SIGILL, fault }));
    registers[libc::REG_RIP as usize] = stubs::address(stub) as i64;
    true
}

/// Runs generated code until the guest's frame returns, and gives the address returned to.
#[inline]
pub(in crate::runtime) fn enter(run: &mut Run, Continuation { pc, code }: Continuation) -> u64 {
    let outer = RUN.replace(std::ptr::from_mut(run).cast());
    // SAFETY: a `Continuation` only ever names current code from the tiers, or a stub.
    let returned = unsafe { stubs::enter(pc, code) };
    RUN.set(outer);
    returned
}

/// Lends the running `Run` to a function that generated code has called.
#[inline(always)]
pub(super) fn with_run<T>(task: impl FnOnce(&mut Run) -> T) -> T {
    // SAFETY: see the invariant.
    task(unsafe { &mut *RUN.get().cast::<Run>() })
}

pub(super) extern "sysv64" fn interpret(pc: u64) -> Continuation {
    with_run(|run| run.arrive_from_compiled(pc))
}

pub(super) extern "sysv64" fn intercept(pc: u64, hook: u32) -> Continuation {
    with_run(|run| run.intercept_for_compiled(pc, hook))
}

pub(super) extern "sysv64" fn trapped_frame_bytes() -> u64 {
    let host_pc = TRAP.get().expect("a trap led here").host_pc;
    with_run(|run| {
        let tiering = &run.engine.tiering;
        tiering.regions[tiering.region_at(host_pc) as usize].deopts.frame_bytes.into()
    })
}

/// `exit` is a region's number above that of one of its side exits, unless a trap led here.
pub(super) extern "sysv64" fn resume(exit: u64) -> Continuation {
    with_run(|run| match TRAP.take() {
        Some(trap) => run.resume_from_trap(trap),
        None => run.resume_at((exit >> 32) as u32, exit as u32, true),
    })
}

pub(super) extern "sysv64" fn warm(pc: u64) -> Continuation {
    with_run(|run| run.heat_baseline(pc))
}

pub(super) extern "sysv64" fn give_up(block: u32, op: usize) -> Continuation {
    with_run(|run| run.resume_from_baseline(BlockId(block), op, TRAP.take().and_then(|trap| trap.fault)))
}

pub(super) extern "sysv64" fn step(block: u32, op: usize) -> bool {
    with_run(|run| run.step_for_baseline(BlockId(block), op))
}

pub(super) extern "sysv64" fn branch(block: u32) -> bool {
    with_run(|run| run.takes_branch(BlockId(block)))
}
