//! Turns what the engine, the kernel shim and the hooks find into reports.

pub mod branches;
pub mod context;
pub mod descriptors;
pub mod leaks;
pub mod overruns;
mod reconfigure;
pub mod threads;
pub mod tracer;
mod trees;
mod undefined;

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use kernel_shim::{Ending, Threads};
use report::{Details, ErrorKind, LeakListing, Reporter, Stack};
use rustc_hash::{FxHashMap, FxHashSet};
use shadow::heap::StackId;
use shadow::{Finding, Guest};

use crate::Options;
use crate::bounds::Bounds;
use branches::Branches;
use context::{ErrorContext, NamedBlock};
use tracer::Tracer;

pub struct Diagnostics {
    pub options: Options,
    pub reporter: Reporter,
    pub tracer: Tracer,
    pub process: ProcessContext,
    pub branches: Branches,
    pub bounds: Bounds,
    /// While a replaced function is only being tried, whether it has found anything.
    pub trial: Option<bool>,
    pub listener: Option<Box<dyn Fn(crate::Notice)>>,
    /// The report of the latest deadlock, for a debugger.
    pub deadlock: Option<String>,
    /// Under a debugger, the errors that the latest instruction has shown.
    pub snapshots: Option<Vec<ErrorSnapshot>>,
    /// For each thread that has switched its reports off, how many times it did.
    silenced: FxHashMap<u32, u32>,
    /// Ranges in which invalid accesses are ignored (true) or reported again (false). The last one wins.
    ignored: Vec<(Range<u64>, bool)>,
    /// The addresses of the unsupported instructions that have been named.
    unsupported: FxHashSet<u64>,
    heap_use: trees::HeapUse,
}

/// Snapshots with numbers from here up are not errors, but branches whose reports are being held.
pub const FIRST_BRANCH_SNAPSHOT: u64 = 1 << 62;

#[derive(Clone)]
pub struct ErrorSnapshot {
    pub number: u64,
    pub thread: u32,
    /// That of the undefined bits that it is about.
    pub origin: Option<cpu::Origin>,
    /// The number of its branch's own snapshot, if the report was held back.
    pub branch: Option<u64>,
    /// The registers as they were when it was found.
    pub cpu: Box<cpu::Cpu>,
}

/// What describes an address, beyond the guest's memory itself: threads and named blocks.
#[derive(Default)]
pub struct ProcessContext {
    /// The running thread.
    pub thread: u32,
    /// By the end of each stack, its start and the last thread that ran on it.
    pub stacks: BTreeMap<u64, (u64, u32)>,
    /// By handle.
    pub named_blocks: Vec<Option<NamedBlock>>,
}

impl Diagnostics {
    pub fn new(options: Options, reporter: Reporter) -> Self {
        Self {
            tracer: Tracer::new(&options),
            process: ProcessContext::default(),
            branches: Branches::default(),
            bounds: Bounds::default(),
            trial: None,
            listener: None,
            deadlock: None,
            snapshots: None,
            silenced: FxHashMap::default(),
            ignored: options.ignore_ranges.iter().map(|range| (range.clone(), true)).collect(),
            unsupported: FxHashSet::default(),
            heap_use: trees::HeapUse::new(),
            options,
            reporter,
        }
    }

    /// A new thread has its reports on, whatever the last one with its number did.
    pub fn start_thread(&mut self, thread: u32) {
        self.silenced.remove(&thread);
    }

    /// Call before `thread` runs.
    pub fn enter_thread(&mut self, thread: u32, guest: &Guest) {
        if std::mem::replace(&mut self.process.thread, thread) != thread {
            self.process.stacks.insert(guest.cpu.stack.end, (guest.cpu.stack.start, thread));
        }
    }

    /// The running thread's stack, kept for a later report.
    #[inline(always)]
    pub fn stack_id(&mut self, guest: &mut Guest) -> StackId {
        self.tracer.stack_id(guest, self.options.report.num_callers)
    }

    /// The running thread's stack, with symbols.
    pub fn stack(&mut self, guest: &Guest) -> Stack {
        let addresses = self.tracer.unwind(guest, self.options.report.num_callers).to_vec();
        self.tracer.frames(&addresses)
    }

    /// Reports an error of the running thread. `describe` runs only if the error is new and not suppressed.
    pub fn report(
        &mut self,
        guest: &mut Guest,
        kind: ErrorKind,
        describe: impl FnOnce(&mut ErrorContext<'_>) -> Details,
    ) {
        self.report_from(guest, None, kind, describe);
    }

    /// The same, with an `earlier` stack of the thread's in place of the present one.
    fn report_from(
        &mut self,
        guest: &mut Guest,
        earlier: Option<StackId>,
        kind: ErrorKind,
        describe: impl FnOnce(&mut ErrorContext<'_>) -> Details,
    ) {
        if let Some(has_found) = &mut self.trial {
            return *has_found = true;
        }
        if !self.is_wanted(&kind) {
            return;
        }
        // A stack that has been seen before is recalled without unwinding it.
        let stack = earlier.unwrap_or_else(|| self.stack_id(guest));
        let stacks = &guest.memory.heap.stacks;
        let innermost: [u64; report::CONTEXT_DEPTH] = stacks.innermost(stack);
        let Some(context) = self.reporter.admit(&kind, &innermost) else { return };
        let stack = self.tracer.frames(&stacks.frames(stack));
        let mut error = ErrorContext::new(guest, &mut self.tracer, &self.process);
        let is_shown =
            self.reporter.report(context, kind, self.process.thread, stack, || describe(&mut error));
        if is_shown {
            let origin = error.culprit;
            self.note_shown(guest, origin, None);
        }
    }

    /// As `report`, for undefined bits. If they depend on a held branch, the report is that branch's.
    pub fn report_undefined(
        &mut self,
        guest: &mut Guest,
        kind: ErrorKind,
        origin: cpu::Origin,
        describe: impl FnOnce(&mut ErrorContext<'_>) -> Details,
    ) {
        if self.trial.is_some() || !self.release_branch(guest, origin) {
            self.report(guest, kind, describe);
        }
    }

    pub fn notify(&self, notice: crate::Notice) {
        self.listener.iter().for_each(|listener| listener(notice));
    }

    pub fn note_shown(&mut self, guest: &Guest, origin: Option<cpu::Origin>, branch: Option<u64>) {
        let (number, thread) = (self.reporter.shown_count(), self.process.thread);
        if let Some(snapshots) = &mut self.snapshots {
            snapshots.push(ErrorSnapshot {
                number,
                thread,
                origin,
                branch,
                cpu: Box::new(guest.cpu.clone()),
            });
        }
        self.notify(crate::Notice::Error(number));
        if self.options.exit_on_first_error {
            self.reporter.inform("Stopping at the first error, as --exit-on-first-error=yes asks");
            self.reporter.guest_ended();
            self.reporter.finish();
            Ending::Exited(self.options.error_exitcode.map_or(1, i32::from)).carry_out();
        }
    }

    /// Reports an error that belongs to an earlier moment, such as the opening of a descriptor.
    pub fn report_at(&mut self, guest: &Guest, stack: StackId, kind: ErrorKind, details: Details) {
        let addresses = &guest.memory.heap.stacks.frames(stack);
        if let Some(context) = self.reporter.admit(&kind, addresses) {
            let stack = self.tracer.frames(addresses);
            self.reporter.report(context, kind, self.process.thread, stack, || details);
        }
    }

    /// Reports an error whose only detail is where `address` lies.
    pub fn report_address(&mut self, guest: &mut Guest, kind: ErrorKind, address: u64) {
        self.report(guest, kind, |error| Details {
            address: Some(error.address(address)),
            ..Details::default()
        });
    }

    pub fn finding(&mut self, guest: &mut Guest, finding: Finding) {
        match finding {
            Finding::InvalidAccess { address, size, write } => {
                let kind = overruns::access_kind(size, write);
                let depth = guest.cpu.get(cpu::Slot::RSP).wrapping_sub(address);
                let is_allowed_probe =
                    self.options.ignore_below_stack_pointer.as_ref().is_some_and(|depths| {
                        depths.contains(&depth) && depths.contains(&depth.wrapping_sub(size).wrapping_add(1))
                    });
                if !is_allowed_probe && !self.is_ignored(address) && !guest.overflows_stack(address) {
                    self.report_address(guest, kind, address);
                }
            }
            Finding::Escape { origin } => _ = self.release_branch(guest, origin),
            Finding::UndefinedCondition { undefined, origin } => {
                self.report_undefined(guest, ErrorKind::UninitCondition, origin, |error| {
                    error.undefined_value(undefined, origin)
                });
            }
            Finding::UndefinedValue { size, undefined, origin } => {
                self.report_undefined(guest, ErrorKind::UninitValue { size }, origin, |error| {
                    error.undefined_address(undefined, origin)
                });
            }
        }
    }

    /// Names the instruction at RIP, once: a program may probe for it in a loop.
    pub fn unsupported_instruction(&mut self, guest: &Guest) {
        let rip = guest.cpu.rip;
        if self.unsupported.insert(rip) {
            let code =
                (1..=15).rev().find_map(|length| guest.memory.bytes(rip, length).ok()).unwrap_or_default();
            let (name, length) =
                cpu::lift::disassemble(rip, code).unwrap_or(("(undecodable)".into(), code.len()));
            let bytes: Vec<_> = code[..length].iter().map(|byte| format!("{byte:02x}")).collect();
            let text =
                format!("WARNING: unsupported instruction `{name}` ({}); raising SIGILL", bytes.join(" "));
            let stack = self.stack(guest);
            self.warn_of_failure(&text, &stack);
        }
    }

    /// Says why the program cannot go on as it would natively, even if it has no log.
    pub fn warn_of_failure(&mut self, text: &str, stack: &[report::Frame]) {
        if self.options.is_checked {
            return self.reporter.warn(text, stack);
        }
        let name = self.options.command.first().map(|name| name.to_string_lossy()).unwrap_or_default();
        let line = format!("shadowemu: in {name}: {}", text.trim_start_matches("shadowemu: "));
        let _ = writeln!(std::io::stderr(), "{}", report::printable(&line));
    }

    pub fn check_leaks(&mut self, guest: &Guest, threads: &Threads, listing: LeakListing) {
        let search = leaks::search(guest, threads, &self.options.leaks, |_, _, _| {});
        let symbolise =
            |stack, detail| self.tracer.frames_with(&guest.memory.heap.stacks.frames(StackId(stack)), detail);
        self.reporter.report_leaks(search, listing, self.process.thread, symbolise);
    }

    /// Switches the running thread's reports off, or back on. These nest.
    pub fn silence_thread(&mut self, silent: bool) {
        let depth = self.silenced.entry(self.process.thread).or_default();
        *depth = depth.saturating_add_signed(if silent { 1 } else { -1 });
    }

    pub fn ignore_range(&mut self, range: Range<u64>, ignored: bool) {
        self.ignored.retain(|(older, _)| older.start < range.start || older.end > range.end);
        if ignored || self.ignored.iter().any(|(older, _)| older.start < range.end && range.start < older.end)
        {
            self.ignored.push((range, ignored));
        }
    }

    fn is_ignored(&self, address: u64) -> bool {
        self.ignored.iter().rfind(|(range, _)| range.contains(&address)).is_some_and(|&(_, ignored)| ignored)
    }

    pub fn is_wanted(&self, kind: &ErrorKind) -> bool {
        let is_silenced = self.silenced.get(&self.process.thread).is_some_and(|&depth| depth > 0);
        !is_silenced
            && self.options.is_checked
            && !self.reporter.has_given_up()
            && (self.options.undef_value_errors || !kind.is_about_undefined_bits())
    }
}
