//! What stops a run under a debugger, and the hooks that watch for it.

use std::collections::BTreeSet;
use std::ops::Range;

use cpu::{Origin, Slot, Value};
use jit::{Hooks, Outcome};
use serde::{Deserialize, Serialize};
use shadow::tags::{Suspect, Verdict};
use shadow::{Finding, Guest, Memory, UndoLog};

use super::Moment;
use crate::Machine;
use crate::diagnostics::FIRST_BRANCH_SNAPSHOT;
use crate::run::checker::{Checker, EngineHooks};

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traps {
    pub breakpoints: BTreeSet<u64>,
    pub watches: Vec<Watch>,
    /// The number of the first error to stop at, or of the one held branch.
    pub first_error: Option<u64>,
    pub frame: Option<FrameTrap>,
    /// Every instruction of this thread is a hit.
    pub thread: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    pub bytes: Range<u64>,
    pub reads: bool,
    /// For a replaced function or the kernel, a write is a change to the bytes or to their shadow.
    pub writes: bool,
    /// Only writes that define bits count.
    pub only_defining: bool,
}

/// A breakpoint that counts only while the stack pointer is in a range.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameTrap {
    pub pc: u64,
    pub stack_pointers: Range<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Hit {
    /// The instruction's. Unless it `is_exact`, the hit is the first from this moment on.
    pub moment: Moment,
    pub is_exact: bool,
    pub thread: u32,
    /// Only known for an exact hit.
    pub pc: u64,
    /// If so, the instruction has not run. Otherwise it has.
    pub is_breakpoint: bool,
    pub error: Option<u64>,
    pub touch: Option<Touch>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Touch {
    pub watch: Watch,
    pub changes_data: bool,
    /// Undefined bits were written there.
    pub carries: bool,
    pub leaves_undefined: bool,
    /// The first byte in which bits were defined, and those bits from there on.
    pub defined: Option<(u64, u64)>,
}

impl Hit {
    pub(super) fn new(moment: Moment, is_exact: bool, thread: u32, pc: u64) -> Hit {
        Hit { moment, is_exact, thread, pc, is_breakpoint: false, error: None, touch: None }
    }
}

/// A copy of watched bytes, as far as they can be read.
#[derive(Default)]
struct Image {
    data: Vec<u8>,
    shadow: Vec<u8>,
    first_unaddressable: Option<u64>,
}

impl Image {
    fn parts<'a>(memory: &'a Memory, bytes: &Range<u64>) -> (&'a [u8], &'a [u8], Option<u64>) {
        let (start, length) = (bytes.start, bytes.end - bytes.start);
        let data = memory.mappings.at(start).and_then(|_| memory.bytes(start, length).ok());
        (data.unwrap_or_default(), memory.shadow(start, length), memory.first_unaddressable(start, length))
    }

    fn take(&mut self, memory: &Memory, bytes: &Range<u64>) {
        let (data, shadow, first_unaddressable) = Image::parts(memory, bytes);
        data.clone_into(&mut self.data);
        shadow.clone_into(&mut self.shadow);
        self.first_unaddressable = first_unaddressable;
    }

    fn is_current(&self, memory: &Memory, bytes: &Range<u64>) -> bool {
        Image::parts(memory, bytes) == (&self.data[..], &self.shadow[..], self.first_unaddressable)
    }

    fn compare(&self, memory: &Memory, watch: &Watch) -> Touch {
        let (data, shadow, _) = Image::parts(memory, &watch.bytes);
        let mut defined = self
            .shadow
            .iter()
            .zip(shadow)
            .map(|(before, now)| before & !now)
            .enumerate()
            .skip_while(|&(_, bits)| bits == 0)
            .peekable();
        let first = defined.peek().map(|&(offset, _)| watch.bytes.start + offset as u64);
        let bits =
            defined.take(8).zip((0..).step_by(8)).map(|((_, bits), shift)| u64::from(bits) << shift).sum();
        let carries = carried(memory).is_some_and(|byte| watch.bytes.contains(&byte));
        Touch {
            watch: watch.clone(),
            changes_data: data != self.data,
            carries,
            leaves_undefined: shadow.iter().any(|&byte| byte != 0),
            defined: first.map(|first| (first, bits)),
        }
    }
}

fn carried(memory: &Memory) -> Option<u64> {
    memory.journal.as_ref()?.carried
}

#[derive(Default)]
pub(super) struct TrapMonitor {
    traps: Traps,
    pub is_armed: bool,
    /// For each watch, what it held before the access.
    images: Vec<Image>,
    touched: Option<usize>,
}

impl TrapMonitor {
    pub fn adopt(&mut self, traps: &Traps, machine: &mut Machine) {
        if self.traps == *traps {
            return;
        }
        let frame = traps.frame.as_ref().map(|frame| frame.pc);
        machine.set_breakpoints(traps.breakpoints.iter().copied().chain(frame).collect());
        for write in [false, true] {
            let ranges = |traps: &Traps| -> Vec<_> {
                let chosen =
                    traps.watches.iter().filter(|watch| if write { watch.writes } else { watch.reads });
                chosen.map(|watch| watch.bytes.clone()).collect()
            };
            if ranges(traps) != ranges(&self.traps) {
                machine.engine.watch(write, ranges(traps));
            }
        }
        if let Some(journal) = &mut machine.guest.memory.journal {
            journal.watched = traps.watches.iter().map(|watch| watch.bytes.clone()).collect();
        }
        self.images.resize_with(traps.watches.len(), Image::default);
        self.traps = traps.clone();
    }

    pub fn breaks(&self, guest: &Guest) -> bool {
        let (pc, stack_pointer) = (guest.cpu.rip, guest.cpu.get(Slot::RSP));
        let makes_frame = |frame: &FrameTrap| frame.pc == pc && frame.stack_pointers.contains(&stack_pointer);
        self.is_armed
            && (self.traps.breakpoints.contains(&pc) || self.traps.frame.as_ref().is_some_and(makes_frame))
    }

    fn is_looking(&self) -> bool {
        self.is_armed && self.touched.is_none() && !self.images.is_empty()
    }

    /// Call before a replaced function or the kernel may write memory.
    pub fn before_host(&mut self, guest: &mut Guest) {
        if self.is_looking() {
            guest.memory.journal.iter_mut().for_each(|journal| journal.carried = None);
            for (image, watch) in self.images.iter_mut().zip(&self.traps.watches) {
                image.take(&guest.memory, &watch.bytes);
            }
        }
    }

    pub fn after_host(&mut self, guest: &mut Guest) {
        if self.is_looking() {
            let is_written = |(image, watch): (&Image, &Watch)| {
                let is_carried = carried(&guest.memory).is_some_and(|byte| watch.bytes.contains(&byte));
                watch.writes && (is_carried || !image.is_current(&guest.memory, &watch.bytes))
            };
            self.touched = self.images.iter().zip(&self.traps.watches).position(is_written);
        }
    }

    fn first_error(&self, checker: &Checker) -> Option<u64> {
        let first = self.traps.first_error.filter(|_| self.is_armed)?;
        checker
            .diagnostics
            .snapshots
            .iter()
            .flatten()
            .map(|snapshot| snapshot.number)
            .find(|&number| number == first || (first..FIRST_BRANCH_SNAPSHOT).contains(&number))
    }

    /// Fills in what the latest run has met, if anything.
    pub fn conclude(&mut self, hit: Hit, machine: &mut Machine) -> Option<Hit> {
        let memory = &mut machine.guest.memory;
        let touch = self.touched.take().map(|at| self.images[at].compare(memory, &self.traps.watches[at]));
        let touch = touch.filter(|touch| !touch.watch.only_defining || touch.defined.is_some());
        memory.journal.iter_mut().for_each(|journal| journal.carried = None);
        let error = self.first_error(&machine.checker);
        let is_followed = self.is_armed && self.traps.thread == Some(hit.thread);
        (touch.is_some() || error.is_some() || is_followed).then_some(Hit { error, touch, ..hit })
    }

    pub fn hooks<'a>(
        &'a mut self,
        inner: EngineHooks<'a>,
        withheld: u64,
        is_stepping: bool,
    ) -> DebugHooks<'a> {
        DebugHooks { inner, monitor: self, withheld, is_stepping }
    }
}

pub(super) struct DebugHooks<'a> {
    pub inner: EngineHooks<'a>,
    monitor: &'a mut TrapMonitor,
    /// Ticks of the thread's time slice that are kept from the engine, so that it stops early.
    pub withheld: u64,
    is_stepping: bool,
}

impl Hooks for DebugHooks<'_> {
    fn finding(&mut self, guest: &mut Guest, finding: Finding) {
        self.inner.finding(guest, finding);
    }

    fn intercept(&mut self, guest: &mut Guest, id: u32) -> Outcome {
        if !self.is_stepping && self.monitor.breaks(guest) {
            return Outcome::Stop;
        }
        self.monitor.before_host(guest);
        let outcome = self.inner.intercept(guest, id);
        self.monitor.after_host(guest);
        if self.stop_requested() {
            // The call's own tick then stops the engine.
            self.withheld += std::mem::replace(&mut guest.cpu.ticks_left, 1) - 1;
        }
        outcome
    }

    fn proof_budget(&mut self, guest: &Guest, tested: Value) -> u32 {
        self.inner.proof_budget(guest, tested)
    }

    fn proof_failed(&mut self, guest: &Guest, cost: u32) {
        self.inner.proof_failed(guest, cost);
    }

    fn harmless_branch(&mut self) {
        self.inner.harmless_branch();
    }

    fn hold_branch(&mut self, guest: &mut Guest, tested: Value) -> Origin {
        self.inner.hold_branch(guest, tested)
    }

    fn try_intercept(&mut self, guest: &mut Guest, id: u32, undo: &mut UndoLog) -> bool {
        self.inner.try_intercept(guest, id, undo)
    }

    fn judge(&mut self, guest: &mut Guest, suspect: Suspect) -> Verdict {
        self.inner.judge(guest, suspect)
    }

    fn timestamp(&mut self) -> u64 {
        self.inner.timestamp()
    }

    fn random(&mut self) -> u64 {
        self.inner.random()
    }

    fn stop_requested(&self) -> bool {
        self.monitor.touched.is_some() || self.monitor.first_error(self.inner.checker).is_some()
    }

    fn breakpoint(&mut self, guest: &Guest) -> bool {
        let EngineHooks { checker, kernel } = &mut self.inner;
        !self.is_stepping
            && (self.monitor.breaks(guest) || checker.preemptions.stops(guest, kernel, self.withheld))
    }

    fn access(&mut self, guest: &Guest, bytes: Range<u64>, write: bool) -> bool {
        let monitor = &mut *self.monitor;
        let is_touched = |watch: &Watch| {
            let (start, end) = (bytes.start.max(watch.bytes.start), bytes.end.min(watch.bytes.end));
            start < end
                && if write { watch.writes } else { watch.reads }
                && (!watch.only_defining || guest.memory.first_undefined(start, end - start).is_some())
        };
        if monitor.is_looking()
            && let Some(at) = monitor.traps.watches.iter().position(is_touched)
        {
            monitor.images[at].take(&guest.memory, &monitor.traps.watches[at].bytes);
            monitor.touched = Some(at);
        }
        monitor.touched.is_some()
    }
}
