//! Counts errors, applies suppressions and limits, and hands what remains to the formats.

mod on_demand;
mod trees;

use std::cell::{LazyCell, OnceCell};
use std::hash::BuildHasher;
use std::mem::{Discriminant, discriminant};
use std::os::fd::RawFd;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::OpenError;
use crate::error::{Details, Error, ErrorKind, FatalSignal};
use crate::format::json::Json;
use crate::format::page::Page;
use crate::format::report_dir::ReportDirectory;
use crate::format::sarif::Sarif;
use crate::format::text::Text;
use crate::format::xml::Xml;
use crate::format::{Closing, Event, Format, Invocation, LeakSummary, Tally};
use crate::frame::{Frame, FrameDetail, Stack};
use crate::leak::{HeapSummary, LeakKind, LeakListing, LeakSearch, LeakTotals, Loss, LossRank, LossRecord};
use crate::options::{Destination, Options, Verbosity};
use crate::sink::{OutputContext, Sink};
use crate::suppression::{Generated, Suppressions};

/// Errors of one kind whose stacks agree in this many innermost frames are repeats of one context.
pub const CONTEXT_DEPTH: usize = 4;

/// Valgrind's limits, so that a CI job stops collecting where it used to.
const MOST_CONTEXTS: u64 = 1000;
const MOST_ERRORS: u64 = 10_000_000;

#[derive(PartialEq, Eq, Hash)]
struct ContextKey {
    kind: Discriminant<ErrorKind>,
    /// A hash of the parts of the kind that tell contexts apart.
    variant: u64,
    frames: [u64; CONTEXT_DEPTH],
}

/// Shows that an error is the first of its context. [`Reporter::report`] requires one.
pub struct NewContext(ContextKey);

enum Verdict {
    /// An index into `shown`.
    Shown(usize),
    /// An index into the suppressions.
    Suppressed(usize),
}

struct Shown {
    id: usize,
    count: u64,
    error: Error,
}

pub struct Reporter {
    options: Options,
    invocation: Invocation,
    output: OutputContext,
    formats: Vec<Box<dyn Format>>,
    suppressions: Suppressions,
    /// A `vfork` child shares the reporter, and is known by having another id.
    pid: u32,
    contexts: FxHashMap<ContextKey, Verdict>,
    /// The instructions whose findings a filter has dropped.
    filtered: FxHashSet<u64>,
    shown: Vec<Shown>,
    tally: Tally,
    next_id: usize,
    limit_reached: bool,
    /// Loss records that rank below this are not shown.
    least_shown_loss: LossRank,
    last_leak_totals: LeakTotals,
    last_loss_records: FxHashMap<(LeakKind, u32), LossRecord>,
    last_unsuppressed: Vec<LossRecord>,
}

impl Reporter {
    /// Reads the suppressions and opens every output, on descriptors from `first_private_fd` up.
    pub fn open(
        options: Options,
        invocation: Invocation,
        first_private_fd: RawFd,
    ) -> Result<Self, OpenError> {
        let suppressions = Suppressions::load(&options)?;
        let output = OutputContext { directory: options.directory.clone(), first_private_fd, sequence: 1 };
        let keep = options.continues_log;
        let mut formats: Vec<Box<dyn Format>> =
            vec![Box::new(Text::new(Some(Sink::open(&options.log, &output, keep)?), &options))];
        if let Some(destination) = &options.xml {
            formats.push(Box::new(Xml::open(destination, &output, &options)?));
        }
        if let Some(pattern) = &options.json_file {
            formats.push(Box::new(Json(Sink::open(&Destination::File(pattern.clone()), &output, keep)?)));
        }
        let program = invocation.command.first().map_or("", String::as_str);
        if let Some(pattern) = &options.sarif_file {
            formats.push(Box::new(Sarif::open(pattern, program, &options, &output)?));
        }
        if let Some(pattern) = &options.html_file {
            formats.push(Box::new(Page::open(pattern, &options, &output)?));
        }
        if let Some(pattern) = &options.report_directory {
            // It goes first, so that an error which has been seen in the log is on disk too.
            formats.insert(0, Box::new(ReportDirectory::open(pattern, program, &options.ancestry, &output)?));
        }
        Ok(Self {
            options,
            invocation,
            output,
            formats,
            suppressions,
            pid: crate::process_id(),
            contexts: FxHashMap::default(),
            filtered: FxHashSet::default(),
            shown: Vec::new(),
            tally: Tally::default(),
            next_id: 0,
            limit_reached: false,
            least_shown_loss: LossRank::default(),
            last_leak_totals: LeakTotals::default(),
            last_loss_records: FxHashMap::default(),
            last_unsuppressed: Vec::new(),
        })
    }

    /// Writes the banner.
    pub fn start(&mut self) {
        emit(&mut self.formats, &Event::Started(&self.invocation));
    }

    /// Whether errors are no longer counted, because there were too many.
    pub fn has_given_up(&self) -> bool {
        self.limit_reached
    }

    /// Counts the error if it repeats an earlier one, which needs no symbols and no memory.
    /// `addresses` is its stack, of which [`CONTEXT_DEPTH`] frames are enough.
    pub fn admit(&mut self, kind: &ErrorKind, addresses: &[u64]) -> Option<NewContext> {
        if self.options.error_limit
            && (self.tally.contexts >= MOST_CONTEXTS || self.tally.errors >= MOST_ERRORS)
        {
            if !std::mem::replace(&mut self.limit_reached, true) {
                let text = "Too many errors: the rest are not counted. Add --error-limit=no to see them all.";
                self.warn(text, &[]);
            }
            return None;
        }
        let variant = match kind {
            ErrorKind::InvalidRead { size }
            | ErrorKind::InvalidWrite { size }
            | ErrorKind::UninitValue { size } => *size,
            ErrorKind::SyscallParam { parameter, problem } => FxBuildHasher.hash_one((parameter, problem)),
            ErrorKind::ClientCheck { unaddressable } => u64::from(*unaddressable),
            ErrorKind::FishyValue { argument, .. } => FxBuildHasher.hash_one(argument),
            ErrorKind::FdNotClosed { fd, .. } => FxBuildHasher.hash_one(fd),
            _ => 0,
        };
        let frames = std::array::from_fn(|depth| addresses.get(depth).copied().unwrap_or(0));
        let key = ContextKey { kind: discriminant(kind), variant, frames };
        match self.contexts.get(&key) {
            None => return Some(NewContext(key)),
            Some(&Verdict::Shown(index)) => {
                self.shown[index].count += 1;
                self.tally.errors += 1;
            }
            Some(&Verdict::Suppressed(index)) => {
                self.suppressions.count_use(index);
                self.tally.suppressed_errors += 1;
            }
        }
        None
    }

    /// Shows the first error of a context unless it is suppressed, and says whether it did.
    /// `details` is called only for an error that is shown, or whose origin a suppression asks for.
    pub fn report(
        &mut self,
        NewContext(key): NewContext,
        kind: ErrorKind,
        thread: u32,
        stack: Stack,
        details: impl FnOnce() -> Details,
    ) -> bool {
        let details = LazyCell::new(details);
        let origin = || details.origin.as_ref().map(|origin| origin.stack.as_slice());
        if let Some(index) = self.suppressions.find(&kind, |_| &stack, origin) {
            self.count_suppressed(index, true);
            self.contexts.insert(key, Verdict::Suppressed(index));
            return false;
        }
        let error = Error { kind, thread, stack, details: details.clone() };
        let id = self.show(&error, true);
        self.contexts.insert(key, Verdict::Shown(self.shown.len()));
        self.shown.push(Shown { id, count: 1, error });
        self.count_context();
        true
    }

    /// Counts as suppressed what the filter `name` has dropped at the instruction `pc`.
    pub fn count_filtered(&mut self, name: &str, pc: u64) {
        let index = self.suppressions.filter(name);
        self.suppressions.count_use(index);
        self.tally.suppressed_errors += 1;
        self.tally.suppressed_contexts += u64::from(self.filtered.insert(pc));
    }

    /// A negative `change` takes back a branch that has come to matter after all.
    pub fn count_harmless_branches(&mut self, change: i64) {
        self.tally.harmless_branches = self.tally.harmless_branches.saturating_add_signed(change);
    }

    /// Sorts, numbers, suppresses, shows and sums the records of a leak search. `symbolise` turns
    /// a record's stack number into its frames.
    pub fn report_leaks(
        &mut self,
        LeakSearch { mut records, by_heuristic }: LeakSearch,
        listing: LeakListing,
        thread: u32,
        symbolise: impl Fn(u32, FrameDetail) -> Stack,
    ) -> LeakTotals {
        if listing == LeakListing::Changed {
            records.extend(self.emptied_records(&records));
        }
        records.sort_unstable_by_key(LossRecord::rank);
        self.last_unsuppressed.clear();
        let mut totals = LeakTotals::default();
        for (index, &record) in records.iter().enumerate() {
            let before = self.last_loss_records.get(&(record.kind, record.stack)).copied();
            let previous = listing.compares().then(|| before.unwrap_or(record.emptied()));
            let kind = ErrorKind::Leak(Loss { record, number: index + 1, of: records.len(), previous });
            let is_listed = listing.includes(&record, before.as_ref());
            let is_error = is_listed && self.options.errors_for_leak_kinds.contains(record.kind);
            let stacks = [OnceCell::new(), OnceCell::new()];
            let frames =
                |detail| stacks[detail as usize].get_or_init(|| symbolise(record.stack, detail)).as_slice();
            if let Some(index) = self.suppressions.find(&kind, frames, || None) {
                self.count_suppressed(index, is_error);
                totals.suppressed += record.direct;
                continue;
            }
            *totals.of(record.kind) += record.direct;
            self.last_unsuppressed.push(record);
            let error = || Error {
                kind,
                thread,
                stack: frames(FrameDetail::Lines).to_vec(),
                details: Details::default(),
            };
            if is_listed
                && self.options.show_leak_kinds.contains(record.kind)
                && record.rank() >= self.least_shown_loss
            {
                self.show(&error(), is_error);
            } else if is_error && self.options.keeps_findings() {
                self.emit(&Event::UnlistedLeak(&error()));
            }
            if is_error {
                self.count_context();
            }
        }
        self.last_loss_records =
            records.into_iter().map(|record| ((record.kind, record.stack), record)).collect();
        let previous =
            Some(std::mem::replace(&mut self.last_leak_totals, totals)).filter(|_| listing.compares());
        let records_listed = listing != LeakListing::SummaryOnly;
        self.emit(&Event::LeakSummary(&LeakSummary {
            totals,
            previous,
            by_heuristic: &by_heuristic,
            records_listed,
        }));
        totals
    }

    /// The records of the search before that have no blocks among `records`, with their amounts at zero.
    fn emptied_records(&self, records: &[LossRecord]) -> Vec<LossRecord> {
        let present: FxHashSet<_> = records.iter().map(|record| (record.kind, record.stack)).collect();
        let gone = self
            .last_loss_records
            .iter()
            .filter(|(key, old)| old.direct.blocks > 0 && !present.contains(key));
        gone.map(|(_, old)| old.emptied()).collect()
    }

    pub fn last_leak_totals(&self) -> LeakTotals {
        self.last_leak_totals
    }

    /// Unsuppressed errors so far, repeats included.
    pub fn error_count(&self) -> u64 {
        self.tally.errors
    }

    /// Says something that the user must see, even under `-q`. `stack` may be empty.
    pub fn warn(&mut self, text: &str, stack: &[Frame]) {
        self.emit(&Event::Message { text, stack });
    }

    /// Says something unless `-q` is given.
    pub fn inform(&mut self, text: &str) {
        if self.options.verbosity > Verbosity::Quiet {
            self.warn(text, &[]);
        }
    }

    /// A line of `--trace-malloc` and the like.
    pub fn trace(&mut self, text: &str) {
        self.emit(&Event::Trace(text));
    }

    /// Takes over those of `new` that can change during a run.
    pub fn change_options(&mut self, new: &Options) -> Result<(), OpenError> {
        let old = &mut self.options;
        for path in &new.suppression_files {
            if !old.suppression_files.contains(path) {
                self.suppressions.add_file(path, old)?;
                old.suppression_files.push(path.clone());
            }
        }
        (old.show_leak_kinds, old.errors_for_leak_kinds) = (new.show_leak_kinds, new.errors_for_leak_kinds);
        (old.verbosity, old.time_stamp) = (new.verbosity, new.time_stamp);
        (old.show_below_main, old.show_error_list) = (new.show_below_main, new.show_error_list);
        old.error_markers = new.error_markers.clone();
        old.generate_suppressions = new.generate_suppressions;
        old.child_silent_after_fork = new.child_silent_after_fork;
        emit(&mut self.formats, &Event::OptionsChanged(old));
        Ok(())
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Text that the guest asked to have in the log.
    pub fn client_message(&mut self, thread: u32, text: &str, stack: &[Frame]) {
        self.emit(&Event::ClientMessage { thread, text, stack });
    }

    pub fn fatal_signal(&mut self, signal: &FatalSignal) {
        self.emit(&Event::FatalSignal(signal));
    }

    /// Keeps a deadlock's report for `summary`: a headline, and what each thread waits for.
    pub fn keep_deadlock(&mut self, lines: &[(String, Stack)]) {
        self.emit(&Event::Deadlock(lines));
    }

    /// Call when the guest has stopped for good, before the heap summary and the last leak search.
    pub fn guest_ended(&mut self) {
        self.emit(&Event::GuestEnded);
    }

    pub fn heap_summary(&mut self, summary: &HeapSummary) {
        self.emit(&Event::HeapSummary(summary));
    }

    /// Call before an `exec`, after which nothing more may be written. Returns the value of
    /// [`Options::closes_xml`] for a traced successor.
    pub fn before_exec(&mut self, path: &str, is_checked: bool) -> bool {
        let (counts, by_vfork_child) = (self.counts(), crate::process_id() != self.pid);
        self.emit(&Event::Replacing { path, is_checked, by_vfork_child, counts: &counts });
        self.formats.iter().any(|format| format.closes_xml())
    }

    /// Call on both sides of a fork.
    pub fn count_fork(&mut self) {
        self.output.sequence += 1;
    }

    /// In a forked child: falls silent if asked to, or moves to the child's own files.
    pub fn enter_child(&mut self) -> Result<(), OpenError> {
        self.pid = crate::process_id();
        if self.options.child_silent_after_fork {
            self.formats.retain(|format| format.outlasts_silence());
        }
        for format in &mut self.formats {
            if format.forked(&self.output)? {
                format.write(&Event::Started(&self.invocation));
            }
        }
        Ok(())
    }

    /// Writes the error summary and closes the documents.
    pub fn finish(&mut self) {
        let listed = self
            .shown
            .iter()
            .filter(|_| self.options.show_error_list)
            .map(|shown| (shown.count, &shown.error));
        let mut error_list: Vec<_> = listed.collect();
        error_list.sort_by_key(|&(count, _)| count);
        let closing = Closing {
            tally: self.tally,
            counts: self.counts(),
            error_list,
            suppressions_used: self.suppressions.used(),
        };
        emit(&mut self.formats, &Event::Finished(&closing));
    }

    fn show(&mut self, error: &Error, is_error: bool) -> usize {
        let id = self.next_id;
        self.next_id += 1;
        let suppression =
            self.options.generate_suppressions.then(|| Generated::new(&error.kind, &error.stack));
        self.emit(&Event::Error { id, error, is_error, suppression: suppression.as_ref() });
        id
    }

    /// Each error's id, and how often it has occurred.
    fn counts(&self) -> Vec<(usize, u64)> {
        self.shown.iter().map(|shown| (shown.id, shown.count)).collect()
    }

    fn count_context(&mut self) {
        self.tally.errors += 1;
        self.tally.contexts += 1;
    }

    fn count_suppressed(&mut self, suppression: usize, is_error: bool) {
        self.suppressions.count_use(suppression);
        self.tally.suppressed_errors += u64::from(is_error);
        self.tally.suppressed_contexts += u64::from(is_error);
    }

    fn emit(&mut self, event: &Event<'_>) {
        emit(&mut self.formats, event);
    }
}

fn emit(formats: &mut [Box<dyn Format>], event: &Event<'_>) {
    formats.iter_mut().for_each(|format| format.write(event));
}
