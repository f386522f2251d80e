//! What stops a run under a debugger, and the hooks that watch for it.

use std::collections::BTreeSet;
use std::ops::Range;

use cpu::{Origin, Slot, Value};
use jit::{Hooks, Outcome};
use serde::{Deserialize, Serialize};
use shadow::tags::{Suspect, Verdict};
use shadow::{Finding, Guest, Memory, UndoLog};

use super::Moment;
use super::replaced::{Function, ReplacedCall};
use super::sharing::Sharing;
use crate::Machine;
use crate::diagnostics::FIRST_BRANCH_SNAPSHOT;
use crate::run::checker::{Checker, EngineHooks};

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traps {
    pub breakpoints: BTreeSet<u64>,
    pub watches: Vec<Watch>,
    /// The number of the first error to stop at, or of the one held branch.
    pub first_error: Option<u64>,
    pub frames: Vec<FrameTrap>,
    /// Any write to these bytes is a hit, even of the same value, and so is their allocation.
    pub written: Vec<Range<u64>>,
    /// So are the allocation and the release of the blocks that start here.
    pub blocks: Vec<u64>,
    /// The system calls to stop at, on the way in and out. An empty set means all.
    pub syscalls: Option<BTreeSet<u64>>,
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

/// A breakpoint that counts only while the stack pointer, or else RBP, is in a range.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameTrap {
    pub pc: u64,
    pub thread: Option<u32>,
    pub is_on_rbp: bool,
    pub pointers: Range<u64>,
}

impl FrameTrap {
    pub(super) fn is_met(&self, thread: u32, pc: u64, rsp: u64, rbp: u64) -> bool {
        self.pc == pc
            && self.thread.is_none_or(|own| own == thread)
            && self.pointers.contains(if self.is_on_rbp { &rbp } else { &rsp })
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SyscallStop {
    pub number: u64,
    pub is_return: bool,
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
    pub syscall: Option<SyscallStop>,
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
        Hit { moment, is_exact, thread, pc, is_breakpoint: false, error: None, touch: None, syscall: None }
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
    /// One of [`Traps::written`] or [`Traps::blocks`] has been hit.
    is_written: bool,
    /// By their numbers, the addresses and models of the replaced functions that have been called.
    functions: Vec<(u64, Option<Function>)>,
    /// Whether to keep the next two, for a log of each step.
    pub is_logging: bool,
    pub latest_call: Option<ReplacedCall>,
    /// What the kernel wrote for the thread that had run, and then for the one that it readied.
    pub kernel_writes: [Vec<Range<u64>>; 2],
    pub sharing: Option<Box<Sharing>>,
    /// A debugger's call is running, of which the host must know nothing.
    pub is_in_call: bool,
}

fn overlaps(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

impl TrapMonitor {
    pub fn adopt(&mut self, traps: &Traps, machine: &mut Machine) {
        if self.traps == *traps {
            return;
        }
        let frames = traps.frames.iter().map(|frame| frame.pc);
        machine.set_breakpoints(traps.breakpoints.iter().copied().chain(frames).collect());
        for write in [false, true] {
            let ranges = |traps: &Traps| -> Vec<_> {
                let chosen =
                    traps.watches.iter().filter(|watch| if write { watch.writes } else { watch.reads });
                let written = traps.written.iter().filter(|_| write);
                chosen.map(|watch| &watch.bytes).chain(written).cloned().collect()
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
        self.traps.frames.sort_by_key(|frame| frame.pc);
    }

    pub fn breaks(&self, guest: &Guest, thread: u32) -> bool {
        let (pc, frames) = (guest.cpu.rip, &self.traps.frames);
        let mut here =
            frames[frames.partition_point(|frame| frame.pc < pc)..].iter().take_while(|frame| frame.pc == pc);
        let is_met =
            |frame: &FrameTrap| frame.is_met(thread, pc, guest.cpu.get(Slot::RSP), guest.cpu.get(Slot::RBP));
        self.is_armed && (self.traps.breakpoints.contains(&pc) || here.any(is_met))
    }

    pub fn caught_syscalls(&self) -> Option<&BTreeSet<u64>> {
        self.traps.syscalls.as_ref().filter(|_| self.is_armed)
    }

    fn wants_writes(&self) -> bool {
        self.is_logging || self.is_armed && !(self.traps.written.is_empty() && self.traps.blocks.is_empty())
    }

    fn note_write(&mut self, bytes: &Range<u64>) {
        self.is_written |= self.is_armed && self.traps.written.iter().any(|watched| overlaps(watched, bytes));
    }

    fn begin_call(&mut self, guest: &Guest, checker: &Checker, id: u32) -> Option<ReplacedCall> {
        if !self.wants_writes() && self.sharing.is_none() {
            return None;
        }
        let (id, pc, objects) = (id as usize, guest.cpu.rip, &checker.diagnostics.tracer.objects);
        self.functions.resize(self.functions.len().max(id + 1), (0, None));
        if self.functions[id].0 != pc {
            self.functions[id] = (pc, objects.replacement(objects.site(pc)).map(Function::named));
        }
        self.functions[id].1.map(|function| ReplacedCall::begin(function, guest))
    }

    fn end_call(&mut self, guest: &Guest, mut call: ReplacedCall) {
        call.finish(guest);
        call.allocated.iter().chain([&call.written]).for_each(|bytes| self.note_write(bytes));
        let mut blocks = call.allocated.iter().chain(&call.freed);
        self.is_written |= self.is_armed && blocks.any(|block| self.traps.blocks.contains(&block.start));
        self.latest_call = Some(call).filter(|_| self.is_logging);
    }

    pub fn begin_kernel_work(&mut self, guest: &mut Guest) {
        guest
            .memory
            .journal
            .iter_mut()
            .for_each(|journal| journal.host_writes = self.wants_writes().then(Vec::new));
    }

    /// `part` is an index into [`Self::kernel_writes`].
    pub fn end_kernel_work(&mut self, guest: &mut Guest, part: usize) {
        let written =
            guest.memory.journal.as_mut().and_then(|journal| journal.host_writes.take()).unwrap_or_default();
        written.iter().for_each(|bytes| self.note_write(bytes));
        self.kernel_writes[part] = if self.is_logging { written } else { Vec::new() };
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
        (std::mem::take(&mut self.is_written) || touch.is_some() || error.is_some() || is_followed)
            .then_some(Hit { error, touch, ..hit })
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

impl DebugHooks<'_> {
    /// Tells the listing of shared accesses, if one is being made, of one at this moment.
    fn note_sharing(&mut self, guest: &Guest, note: impl FnOnce(&mut Sharing, u32, u64)) {
        let Some(mut sharing) = self.monitor.sharing.take() else { return };
        note(&mut sharing, self.thread(), self.event(guest));
        sharing.note_callers(guest, &mut self.inner.checker.diagnostics.tracer);
        self.monitor.sharing = Some(sharing);
    }

    fn thread(&self) -> u32 {
        self.inner.kernel.threads().current_number()
    }

    fn event(&self, guest: &Guest) -> u64 {
        self.inner.kernel.guest_event(guest.cpu.ticks_left + self.withheld)
    }
}

impl Hooks for DebugHooks<'_> {
    fn finding(&mut self, guest: &mut Guest, finding: Finding) {
        self.inner.finding(guest, finding);
    }

    fn intercept(&mut self, guest: &mut Guest, id: u32) -> Outcome {
        if !self.is_stepping && self.monitor.breaks(guest, self.thread()) {
            return Outcome::Stop;
        }
        let call = self.monitor.begin_call(guest, self.inner.checker, id);
        if let Some(call) = &call {
            self.note_sharing(guest, |sharing, thread, event| sharing.note_call(guest, thread, event, call));
        }
        self.monitor.before_host(guest);
        let outcome = self.inner.intercept(guest, id);
        call.filter(|_| outcome == Outcome::Return)
            .into_iter()
            .for_each(|call| self.monitor.end_call(guest, call));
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
        if self.monitor.is_in_call { 0 } else { self.inner.timestamp() }
    }

    fn random(&mut self) -> u64 {
        if self.monitor.is_in_call { 0 } else { self.inner.random() }
    }

    fn stop_requested(&self) -> bool {
        self.monitor.is_written
            || self.monitor.touched.is_some()
            || self.monitor.first_error(self.inner.checker).is_some()
    }

    fn breakpoint(&mut self, guest: &Guest) -> bool {
        let (thread, EngineHooks { checker, kernel }) = (self.thread(), &mut self.inner);
        !self.is_stepping
            && (self.monitor.breaks(guest, thread) || checker.preemptions.stops(guest, kernel, self.withheld))
    }

    fn access(&mut self, guest: &Guest, bytes: Range<u64>, write: bool) -> bool {
        self.note_sharing(guest, |sharing, thread, event| {
            sharing.note_instruction(guest, thread, event, bytes.clone(), write)
        });
        let monitor = &mut *self.monitor;
        if write {
            monitor.note_write(&bytes);
        }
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
        monitor.is_written || monitor.touched.is_some()
    }
}
