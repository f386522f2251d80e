//! Gives a format 1 recording's answers, question by question.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use kernel_shim::StartError;
use kernel_shim::host::{
    Call, Completion, Disposition, Event, Hidden, Host, InheritedSignals, Input, Operation, Reply,
    SignalInfo, SignalSet, Start, ThreadScope, Tid, call,
};
use shadow::layout::GUEST_END;

use super::{CountedRecord, Effect, Record};
use crate::play::{Halt, Playback};
use crate::recording::{Backing, CallNote, CallResult, MemoryChange, PIECE};

pub struct Replayer {
    playback: Playback,
    entries: VecDeque<CountedRecord>,
    /// The last reading of each clock, from which the next is stored as a distance.
    clocks: [u64; 8],
    hidden: Hidden,
    /// The guest has ended, and only the libraries' clean-up is left, which is not recorded.
    has_ended: bool,
    /// See [`crate::play::Director::tolerate_cut`].
    is_cut: bool,
}

/// Takes the next record, which must match the pattern, and gives the expression.
macro_rules! expect {
    ($replayer:ident, $actual:expr, $pattern:pat $(if $guard:expr)? => $value:expr) => {
        match $replayer.answer(&$actual) {
            $pattern $(if $guard)? => $value,
            other => $replayer.playback.diverge(other, $actual),
        }
    };
}

impl Replayer {
    pub fn new(playback: Playback) -> Replayer {
        let (entries, clocks, hidden) = Default::default();
        Replayer { playback, entries, clocks, hidden, has_ended: false, is_cut: false }
    }

    /// The entry that answers the next question, after any effects that come first.
    fn upcoming(&mut self) -> Option<&mut CountedRecord> {
        use Record::{Mark, Process};
        loop {
            if self.entries.is_empty() {
                self.entries = self.playback.next_chunk()?.into();
                continue;
            }
            let is_passed = |entry: &mut CountedRecord| {
                entry.quiet == 0 && matches!(entry.record, Record::Effect(_) | Process(_) | Mark)
            };
            match self.entries.pop_front_if(is_passed).map(|entry| entry.record) {
                None => return self.entries.front_mut(),
                Some(Record::Effect(Effect::Hidden { floor, owned })) => {
                    self.hidden = Hidden { floor, owned }
                }
                Some(Record::Effect(effect)) => {
                    effect.memory_change().iter().for_each(|change| self.playback.change(change))
                }
                Some(Process(process)) => report::assume_process_id(process.id),
                Some(_) => {}
            }
        }
    }

    /// The answer to a question that may have none.
    fn poll(&mut self) -> Option<Record> {
        let is_cut = self.is_cut;
        match self.upcoming() {
            None if is_cut => None,
            None => self.playback.director.halt(Halt::Cut),
            Some(CountedRecord { quiet: quiet @ 1.., .. }) => {
                *quiet -= 1;
                None
            }
            Some(_) => self.entries.pop_front().map(|entry| entry.record),
        }
    }

    /// A question whose only answer is its effects.
    fn pass(&mut self) {
        if let Some(record) = self.poll() {
            self.playback.diverge(record, "the program runs on");
        }
    }

    /// The answer to a question that must have one. `actual` words the question.
    fn answer(&mut self, actual: &dyn std::fmt::Display) -> Record {
        if self.is_cut {
            self.playback.director.halt(Halt::Cut);
        }
        self.poll().unwrap_or_else(|| self.playback.diverge("the program runs on", actual))
    }

    fn repeat(&mut self, call: Call) -> CallResult {
        if !self.is_cut && self.upcoming().is_none() && self.playback.director.tolerate_cut() {
            self.is_cut = true;
            return CallResult::NotStarted;
        }
        // The emulator's own buffers are at other addresses in each run.
        let args = call.args.map(|word| if (GUEST_END..1 << 47).contains(&word) { u64::MAX } else { word });
        let note = CallNote::of(Call { args, ..call });
        let (backing, record) = match self.answer(&note) {
            Record::Backing(backing) => (Some(backing), self.answer(&note)),
            record => (None, record),
        };
        let (outcome, output) = match record {
            Record::Call { call: noted, outcome, output } if noted.matches(Call { args, ..call }) => {
                (outcome, output)
            }
            other => self.playback.diverge(other, note),
        };
        output.into_iter().for_each(|output| self.playback.print(call, output));
        match (outcome, call.operation(), backing) {
            (CallResult::Result(_), Operation::Detach { address }, Some(Backing::Shared { length, .. })) => {
                self.playback.change_mappings(call!(SYS_munmap, address, length), None)
            }
            (CallResult::Result(_), _, backing) => self.playback.change_mappings(call, backing),
            _ => {}
        }
        outcome
    }

    fn started(&mut self) -> CallResult {
        expect!(self, "a new thread or process", Record::Started(outcome) => outcome)
    }

    fn advance_clock(&mut self, clock: i32, advance: i64) -> u64 {
        let last = &mut self.clocks[clock as usize % 8];
        *last = last.wrapping_add_signed(advance);
        *last
    }

    fn exec(&mut self) -> CallResult {
        let successor = expect!(self, "an exec", Record::Replacing { successor } => successor);
        if self.upcoming().is_none() {
            self.playback.end_in_exec(successor);
        }
        self.started()
    }
}

impl Host for Replayer {
    fn begin(&mut self, _: &mut dyn FnMut() -> Result<Start, StartError>) -> Result<Start, StartError> {
        Ok(expect!(self, "the start of a program", Record::Start(start) => start.into()))
    }

    fn finish(&mut self, _wanted: bool) -> Vec<(i32, String)> {
        let open =
            expect!(self, "the end of the program", Record::End { open_descriptors } => open_descriptors);
        self.has_ended = true;
        open
    }

    fn fact(&mut self, input: Input, _: &mut dyn FnMut() -> u64) -> u64 {
        use Input::{CanFollow, Count, IsInSysroot, IsRunnable, RingError, RingWord};
        let was_asked =
            matches!(input, CanFollow | Count(_) | IsInSysroot | IsRunnable | RingError | RingWord(_));
        match (was_asked && !self.has_ended).then(|| self.poll()).flatten() {
            None => 0,
            Some(Record::Fact(fact)) => fact,
            Some(other) => self.playback.diverge(other, Record::Fact(0)),
        }
    }

    fn hidden(&mut self) -> Hidden {
        self.pass();
        self.hidden
    }

    fn contents_of(&self, path: &Path) -> Option<PathBuf> {
        self.playback.contents_of(path)
    }

    fn slice_ended(&mut self, _ticks: u64) {
        self.pass();
    }

    fn time_after(&mut self, deadline: u64) -> Option<u64> {
        match self.poll()? {
            Record::Time { clock: clock @ libc::CLOCK_MONOTONIC, advance } => {
                Some(self.advance_clock(clock, advance))
            }
            other => self.playback.diverge(other, format!("a wait until {deadline} ns")),
        }
    }

    fn call(&mut self, call: Call) -> Reply {
        // The libraries' clean-up unmaps memory, which may as well stay.
        if self.has_ended { Ok(0) } else { self.repeat(call).reply() }
    }

    fn probe(&mut self, _call: Call) -> Reply {
        Err(libc::ENOSYS)
    }

    fn call_blocking(&mut self, call: Call) -> Completion {
        if call.operation() == Operation::Exec { self.exec() } else { self.repeat(call) }.completion()
    }

    fn call_last(&mut self, call: Call) -> Option<i32> {
        if let CallResult::InVforkParent { child } = self.repeat(call) { Some(child) } else { None }
    }

    fn wrote(&mut self, bytes: &mut [u8]) {
        for piece in bytes.chunks_mut(PIECE) {
            let length = piece.len();
            let actual = std::fmt::from_fn(|out| write!(out, "{length} bytes from the kernel"));
            expect!(self, actual, Record::Wrote(bytes) if bytes.len() == length => piece.copy_from_slice(&bytes));
        }
    }

    fn patched(&mut self, address: u64, bytes: &[u8]) {
        self.playback.change(&MemoryChange::Write { address, bytes: bytes.to_vec().into() });
    }

    fn now(&mut self, wanted: i32) -> u64 {
        if self.has_ended {
            return self.clocks[wanted as usize % 8];
        }
        let actual = Record::Time { clock: wanted, advance: 0 };
        expect!(self, actual, Record::Time { clock, advance } if clock == wanted => self.advance_clock(clock, advance))
    }

    fn start_helper(&mut self) -> Result<Tid, i32> {
        self.started().reply().map(|thread| thread as Tid)
    }

    fn end_helper(&mut self, _thread: Tid) {}

    fn submit(&mut self, _thread: Tid, call: Call) -> Result<(), i32> {
        self.repeat(call);
        self.started().reply().map(drop)
    }

    fn interrupt(&mut self, _thread: Tid) {}

    /// A change of rights was made twice: on the emulator's thread, and on the helper.
    fn call_as_thread(&mut self, call: Call, scope: ThreadScope) -> Reply {
        self.call(call).inspect(|_| _ = (scope != ThreadScope::Attributes).then(|| self.repeat(call)))
    }

    fn register_robust_list(&mut self, _thread: Tid, _head: u64) {}

    fn next_event(&mut self) -> Option<Event> {
        Some(match self.poll()? {
            Record::Signal { info, thread } if SignalSet::ALL.contains(info[0] as i32) => {
                Event::Signal { info: SignalInfo(info), thread }
            }
            Record::Completed { thread, outcome } => Event::Completed(thread, outcome.completion()),
            other => self.playback.diverge(other, "the program runs on"),
        })
    }

    fn await_event(&mut self, _deadline: Option<u64>) {
        self.pass();
    }

    fn adopt_signals(&mut self, _caught: SignalSet) -> InheritedSignals {
        expect!(self, "the start of a program", Record::InheritedSignals { blocked, ignored } => {
            InheritedSignals { blocked: SignalSet(blocked), ignored: SignalSet(ignored) }
        })
    }

    fn set_disposition(&mut self, _signal: i32, _disposition: Disposition, _flags: u64) {}

    fn set_signal_mask(&mut self, _blocked: SignalSet) {}

    fn fork(&mut self, _flags: u64, _pidfd: u64) -> Reply {
        let child = expect!(self, "a fork", Record::Forking { child } => child);
        if self.playback.follow_fork(child) {
            self.entries.clear();
        }
        self.started().reply()
    }

    fn vfork(&mut self, _flags: u64, _pidfd: u64) -> Result<(), i32> {
        self.started().reply().map(drop)
    }
}
