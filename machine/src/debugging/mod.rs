//! Runs a machine for a debugger: up to a trap, or to a given moment.
//!
//! Time is counted in *events*. Each tick is one, and so is each system call, client request,
//! fault and preemption. Compiled code counts only those, so a [`Moment`] between two events is reached by stepping.

mod calls;
mod describe;
mod failures;
mod inspect;
mod provenance;
mod replaced;
mod sharing;
mod slice;
mod thread_locals;
mod traps;

pub use describe::{Description, FrameSummary, Spot, SpotSummary};
pub use inspect::{Library, Program};
pub use provenance::{Hop, Means, Subject, TracedOrigin, Trail};
pub use sharing::{Access, Concern, Conflict, SharingProfile};
pub use slice::{Action, Gap, Making, Question, Slice, SliceStep};
pub use traps::{FrameTrap, Hit, SyscallStop, Touch, Traps, Watch};

pub use crate::requests::keyword;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use cpu::Slot;
use jit::Stop;
use kernel_shim::Ending;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Machine;
use crate::diagnostics::ErrorSnapshot;
use crate::run::checker::{EngineHooks, KernelObserver};
use traps::TrapMonitor;

/// While stepping, the caller is asked only this often whether it wants control back.
const STEPS_BETWEEN_QUESTIONS: u32 = 1024;

const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// The time just before an instruction.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub event: u64,
    /// Instructions since the event.
    pub steps: u64,
}

impl Moment {
    pub fn at_event(event: u64) -> Moment {
        Moment { event, steps: 0 }
    }

    /// Later than this moment, and no later than the next.
    pub fn just_after(self) -> Moment {
        Moment { steps: self.steps + 1, ..self }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Order {
    /// `None` passes by those that are set. Unlike removing them, that recompiles nothing.
    pub traps: Option<Traps>,
    /// Only this thread sets traps off.
    pub only_thread: Option<u32>,
    pub until: Option<Moment>,
    /// Stops once this thread has run an instruction, and is about to run one outside the range.
    pub stepping: Option<(u32, Range<u64>)>,
    /// How many instructions to step through first, so that hits among them have exact moments.
    pub careful_steps: u64,
    /// Runs on to `until` whatever happens, and gives the last hit.
    pub wants_last: bool,
    /// The present stop at a system call has been reported already.
    pub leaves_syscall_stop: bool,
}

#[derive(Serialize, Deserialize)]
pub enum RunResult {
    /// The caller wanted control back. The order stands.
    Unfinished,
    Arrived,
    Hit(Hit),
    Exited(i32),
    Killed(i32),
}

pub struct Debuggee {
    pub machine: Machine,
    order: Order,
    monitor: TrapMonitor,
    event: u64,
    /// `None` after compiled code has stopped between events.
    steps: Option<u64>,
    /// The event in which the latest call to the host was made.
    host_event: Rc<Cell<u64>>,
    /// Whether the kernel has readied a thread.
    is_ready: bool,
    has_moved: bool,
    last_hit: Option<Hit>,
    /// After an error, its thread is shown as it was then, although the instruction has finished.
    shown: Option<ErrorSnapshot>,
    unedited: Vec<inspect::Unedited>,
    /// Each thread's latest system call. It `is_return` until the thread runs again.
    latest_calls: FxHashMap<u32, SyscallStop>,
    /// Whether the latest step ran its instruction, rather than faulting or being preempted.
    has_completed: bool,
    is_detached: bool,
    excursion: Option<calls::Excursion>,
}

impl Debuggee {
    /// `host_event` is kept up to date, for the machine's host to read.
    pub fn new(mut machine: Machine, host_event: Rc<Cell<u64>>) -> Debuggee {
        machine.checker.diagnostics.snapshots = Some(Vec::new());
        machine.guest.memory.journal = Some(Box::default());
        let (order, monitor, unedited) = Default::default();
        let mut debuggee = Debuggee {
            machine,
            order,
            monitor,
            event: 0,
            steps: Some(0),
            host_event,
            is_ready: false,
            has_moved: false,
            last_hit: None,
            shown: None,
            unedited,
            latest_calls: FxHashMap::default(),
            has_completed: true,
            is_detached: false,
            excursion: None,
        };
        while !debuggee.is_ready {
            debuggee.schedule();
        }
        debuggee
    }

    /// Runs the rest of the program with no debugger.
    pub fn release(mut self) -> ! {
        self.begin(Order { traps: Some(Traps::default()), ..Order::default() });
        while self.machine.engine.pause.is_some() {
            self.proceed(None);
        }
        (self.machine.checker.diagnostics.snapshots, self.machine.guest.memory.journal) = (None, None);
        self.machine.run()
    }

    /// The present, or the start of the event if the steps since are not known.
    pub fn now(&self) -> Moment {
        Moment { event: self.event, steps: self.steps.unwrap_or(0) }
    }

    pub fn running_thread(&self) -> u32 {
        self.machine.kernel.threads().current_number()
    }

    pub fn begin(&mut self, order: Order) {
        order.traps.iter().for_each(|traps| self.monitor.adopt(traps, &mut self.machine));
        // Showing the registers after an error's instruction is a step to the user.
        let shown = self.shown.take();
        self.has_moved =
            shown.zip(order.stepping.as_ref()).is_some_and(|(shown, (thread, _))| shown.thread == *thread);
        (self.order, self.last_hit) = (order, None);
    }

    /// Carries on with the order, until it is done or `wants_control` says so.
    pub fn advance(&mut self, wants_control: &mut dyn FnMut() -> bool) -> RunResult {
        if let Some(excursion) = self.excursion {
            return self.advance_call(excursion, wants_control);
        }
        let mut unasked = 0;
        loop {
            // A vfork child would take the debugger's half-finished conversation with it.
            let may_stop = !self.machine.kernel.is_in_vfork_child();
            if unasked >= STEPS_BETWEEN_QUESTIONS && self.steps.is_some() && may_stop {
                unasked = 0;
                if wants_control() {
                    return RunResult::Unfinished;
                }
            }
            if !self.is_ready {
                self.schedule();
                unasked = STEPS_BETWEEN_QUESTIONS;
                continue;
            }
            if let Some(outcome) = self.completion(may_stop) {
                return self.last_hit.take().map_or(outcome, RunResult::Hit);
            }
            let thread = self.running_thread();
            let is_stepped = self.order.stepping.as_ref().is_some_and(|(stepped, _)| *stepped == thread);
            self.monitor.is_armed = may_stop
                && self.order.traps.is_some()
                && self.order.only_thread.is_none_or(|only| only == thread);
            let may_break = self.has_moved || !is_stepped;
            let pc = self.machine.guest.cpu.rip;
            let (syscall, is_known) =
                (self.syscall_stop(thread), std::mem::take(&mut self.order.leaves_syscall_stop));
            let is_breakpoint = self.monitor.breaks(&self.machine.guest, thread);
            if may_break && (is_breakpoint || syscall.is_some() && !is_known) {
                let hit = Hit::new(self.now(), self.steps.is_some(), thread, pc);
                let hit = Hit { is_breakpoint: true, syscall: syscall.filter(|_| !is_known), ..hit };
                if let Some(hit) = self.note(hit) {
                    return RunResult::Hit(hit);
                }
            }
            let events = self.order.until.map_or(u64::MAX, |until| until.event - self.event);
            let must_step = is_stepped
                || syscall.is_some()
                || self.order.careful_steps > 0
                || self.steps != Some(0)
                || events == 0;
            unasked += if must_step { 1 } else { STEPS_BETWEEN_QUESTIONS };
            self.order.careful_steps = self.order.careful_steps.saturating_sub(1);
            self.has_moved |= is_stepped;
            if let Some(hit) = self.proceed((!must_step).then_some(events)).and_then(|hit| self.note(hit)) {
                let snapshots = self.machine.checker.diagnostics.snapshots.as_ref();
                self.shown =
                    snapshots.and_then(|all| all.iter().find(|one| Some(one.number) == hit.error).cloned());
                return RunResult::Hit(hit);
            }
        }
    }

    /// The caught system call that the running thread has just made, or is about to.
    fn syscall_stop(&self, thread: u32) -> Option<SyscallStop> {
        let guest = &self.machine.guest;
        let entry = || {
            let is_call = guest.memory.bytes(guest.cpu.rip, 2) == Ok(&SYSCALL);
            is_call.then(|| SyscallStop { number: guest.cpu.get(Slot::RAX), is_return: false })
        };
        let caught = self.monitor.caught_syscalls()?;
        let stop = self.latest_calls.get(&thread).copied().filter(|call| call.is_return).or_else(entry);
        stop.filter(|stop| caught.is_empty() || caught.contains(&stop.number))
    }

    /// Returns the hit if it ends the order.
    fn note(&mut self, hit: Hit) -> Option<Hit> {
        self.last_hit = Some(hit);
        self.last_hit.take_if(|_| !self.order.wants_last)
    }

    fn completion(&self, may_stop: bool) -> Option<RunResult> {
        let has_stepped = |(thread, range): &(u32, Range<u64>)| {
            let (threads, cpu) = (self.machine.kernel.threads(), &*self.machine.guest.cpu);
            let has_left = *thread == self.running_thread() && self.has_moved && !range.contains(&cpu.rip);
            has_left || threads.iter(cpu).all(|(number, _)| number != *thread)
        };
        match self.machine.kernel.ending() {
            _ if self.order.until.is_some_and(|until| self.now() >= until) => Some(RunResult::Arrived),
            Some(Ending::Exited(status)) => Some(RunResult::Exited(status)),
            Some(Ending::Killed(signal)) => Some(RunResult::Killed(signal.number)),
            None => (may_stop && self.order.stepping.as_ref().is_some_and(has_stepped))
                .then_some(RunResult::Arrived),
        }
    }

    fn schedule(&mut self) {
        let Machine { guest, engine, kernel, checker, .. } = &mut self.machine;
        self.is_ready = kernel.try_schedule(guest, &mut KernelObserver { checker, engine });
        checker.diagnostics.enter_thread(kernel.threads().current_number(), guest);
    }

    /// Runs one instruction, or else for at most so many events, and lets the kernel do what follows.
    fn proceed(&mut self, events: Option<u64>) -> Option<Hit> {
        let (before, thread) = (self.now(), self.running_thread());
        let is_exact = events.is_none() && self.steps.is_some();
        let pc = self.machine.guest.cpu.rip;
        self.machine.checker.diagnostics.snapshots.iter_mut().for_each(Vec::clear);
        self.host_event.set(self.event);
        self.latest_calls.entry(thread).and_modify(|call| call.is_return = false);
        let mut stop = self.run_engine(events);
        if stop == Some(Stop::Syscall) {
            let number = self.machine.guest.cpu.get(Slot::RAX);
            let is_caught = self
                .monitor
                .caught_syscalls()
                .is_some_and(|caught| caught.is_empty() || caught.contains(&number));
            if is_caught && events.is_some() {
                // The instruction has changed only registers that it will set again.
                self.machine.guest.cpu.rip -= SYSCALL.len() as u64;
                stop = Some(Stop::Requested);
            } else {
                self.latest_calls.insert(thread, SyscallStop { number, is_return: true });
            }
        }
        self.has_completed = !matches!(stop, Some(Stop::Fault(_) | Stop::Requested));
        let needs_kernel = stop.is_some_and(|stop| self.machine.is_event(stop));
        self.event += u64::from(needs_kernel);
        self.steps = match stop {
            _ if needs_kernel => Some(0),
            None if events.is_none() && self.event == before.event => self.steps.map(|steps| steps + 1),
            None | Some(Stop::Requested) if events.is_some() => None,
            _ => Some(0),
        };
        if needs_kernel || self.machine.kernel.is_slice_over(self.machine.guest.cpu) {
            self.host_event.set(self.event - 1);
            self.monitor.before_host(&mut self.machine.guest);
            if stop == Some(Stop::Syscall) {
                self.monitor.begin_kernel_work(&mut self.machine.guest);
            }
            self.machine.attend_to(stop.unwrap_or(Stop::OutOfTicks));
            self.monitor.end_kernel_work(&mut self.machine.guest, 0);
            self.monitor.begin_kernel_work(&mut self.machine.guest);
            // A replay never sleeps, and stops only where a thread is ready.
            self.schedule();
            while !self.is_ready && self.order.until.is_some() {
                self.schedule();
            }
            self.monitor.end_kernel_work(&mut self.machine.guest, 1);
            self.monitor.after_host(&mut self.machine.guest);
        }
        // One instruction can tick and then fault.
        let earliest = Moment::at_event(self.event.saturating_sub(2).max(before.event));
        let hit = Hit::new(if is_exact { before } else { earliest }, is_exact, thread, pc);
        self.monitor.conclude(hit, &mut self.machine)
    }

    fn run_engine(&mut self, events: Option<u64>) -> Option<Stop> {
        let Machine { guest, engine, kernel, checker, .. } = &mut self.machine;
        let has_run = engine.pause.is_some_and(|pause| pause.has_run);
        if events.is_none() && !has_run && checker.preemptions.stops(guest, kernel, 0) {
            return Some(Stop::Requested);
        }
        let ticks = guest.cpu.ticks_left;
        guest.cpu.ticks_left = ticks.min(events.unwrap_or(u64::MAX));
        let withheld = ticks - guest.cpu.ticks_left;
        let mut hooks = self.monitor.hooks(EngineHooks { checker, kernel }, withheld, events.is_none());
        let mut stop = if events.is_some() {
            Some(engine.run(guest, &mut hooks))
        } else {
            engine.step(guest, &mut hooks)
        };
        if engine.pause.is_some_and(|pause| pause.has_run) {
            stop = engine.step(guest, &mut hooks);
        }
        hooks.inner.settle_ticks(guest, stop);
        guest.cpu.ticks_left += hooks.withheld;
        self.event += ticks - guest.cpu.ticks_left;
        stop
    }
}
