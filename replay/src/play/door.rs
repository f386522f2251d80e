//! The replayer's side of each question to the host. It mirrors `record::door`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use kernel_shim::StartError;
use kernel_shim::host::{
    Call, Completion, Disposition, Event, Hidden, Host, InheritedSignals, Reply, SignalInfo, SignalSet,
    Start, Tid, call,
};

use super::{Halt, Replayer};
use crate::raw::{self, system};
use crate::recording::{CallNote, Entry, Outcome, Output, PIECE, Record};

/// Takes the next record, which must match the pattern, and gives the expression.
macro_rules! expect {
    ($replayer:ident, $actual:expr, $pattern:pat $(if $guard:expr)? => $value:expr) => {
        match $replayer.answer(&$actual) {
            $pattern $(if $guard)? => $value,
            other => $replayer.diverge(other, $actual),
        }
    };
}

/// A reader that has gone away is no reason for the replay to differ.
fn print(stream: u8, mut bytes: &[u8]) {
    let fd = if stream == 1 { libc::STDOUT_FILENO } else { libc::STDERR_FILENO };
    while !bytes.is_empty() {
        match system(call!(SYS_write, fd, bytes.as_ptr(), bytes.len())) {
            Ok(written) => bytes = &bytes[written as usize..],
            Err(libc::EINTR | libc::EAGAIN) => {
                let mut entry = libc::pollfd { fd, events: libc::POLLOUT, revents: 0 };
                let _ = system(call!(SYS_poll, &raw mut entry, 1, -1i64));
            }
            Err(_) => return,
        }
    }
}

impl Replayer {
    fn repeat(&mut self, call: Call) -> Outcome {
        if !self.is_cut && self.upcoming().is_none() && self.director.tolerate_cut() {
            self.is_cut = true;
            return Outcome::NotStarted;
        }
        let note = CallNote::of(call);
        let (backing, record) = match self.answer(&note) {
            Record::Backing(backing) => (Some(backing), self.answer(&note)),
            record => (None, record),
        };
        let (outcome, output) = match record {
            Record::Call { call, outcome, output } if call == note => (outcome, output),
            other => self.diverge(other, note),
        };
        if let Some(Output { stream, length, checksum }) = output {
            let bytes = raw::offered_bytes(call, length);
            if crc32fast::hash(&bytes) != checksum {
                let start = bytes[..bytes.len().min(60)].escape_ascii();
                self.diverge(format!("{note} of other bytes"), format!("{note} of \"{start}\""));
            }
            if self.director.wants_output() {
                print(stream, &bytes);
            }
        }
        if let Outcome::Result(_) = outcome {
            let repeated = self.backings.borrow_mut().repeat(call, backing, &self.recording);
            self.or_halt(repeated);
        }
        outcome
    }

    fn started(&mut self) -> Outcome {
        expect!(self, "a new thread or process", Record::Started(outcome) => outcome)
    }

    fn advance_clock(&mut self, clock: i32, advance: i64) -> u64 {
        let last = self.clocks.last(clock);
        *last = last.wrapping_add_signed(advance);
        *last
    }

    fn exec(&mut self) -> Outcome {
        let successor = expect!(self, "an exec", Record::Replacing { successor } => successor);
        if self.upcoming().is_none() {
            let goes_on = successor.is_some_and(|successor| self.recording.streams.contains_key(&successor));
            self.director.halt(if goes_on { Halt::Replaced } else { Halt::Cut });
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

    fn fact(&mut self, _: &mut dyn FnMut() -> u64) -> u64 {
        match (!self.has_ended).then(|| self.poll()).flatten() {
            None => 0,
            Some(Record::Fact(fact)) => fact,
            Some(other) => self.diverge(other, Record::Fact(0)),
        }
    }

    fn optional_fact(&mut self, _: &mut dyn FnMut() -> u64) -> Option<u64> {
        let Some(&mut Entry { quiet: 0, record: Record::OptionalFact(fact) }) = self.upcoming() else {
            return None;
        };
        self.entries.pop_front();
        Some(fact)
    }

    fn hidden(&mut self) -> Hidden {
        self.pass();
        self.hidden
    }

    fn contents_of(&self, path: &Path) -> Option<PathBuf> {
        self.backings.borrow().contents_of(path)
    }

    fn turn_ended(&mut self, _ticks: u64) {
        self.pass();
    }

    fn time_after(&mut self, deadline: u64) -> Option<u64> {
        match self.poll()? {
            Record::Time { clock: clock @ libc::CLOCK_MONOTONIC, advance } => {
                Some(self.advance_clock(clock, advance))
            }
            other => self.diverge(other, format!("a wait until {deadline} ns")),
        }
    }

    fn call(&mut self, call: Call) -> Reply {
        // The libraries' clean-up unmaps memory, which may as well stay.
        if self.has_ended { Ok(0) } else { self.repeat(call).reply() }
    }

    fn call_blocking(&mut self, call: Call) -> Completion {
        if call.number as i64 == libc::SYS_execveat { self.exec() } else { self.repeat(call) }.completion()
    }

    fn call_last(&mut self, call: Call) -> Option<i32> {
        if let Outcome::InVforkParent { child } = self.repeat(call) { Some(child) } else { None }
    }

    fn wrote(&mut self, bytes: &mut [u8]) {
        for piece in bytes.chunks_mut(PIECE) {
            let length = piece.len();
            let actual = std::fmt::from_fn(|out| write!(out, "{length} bytes from the kernel"));
            expect!(self, actual, Record::Wrote(bytes) if bytes.len() == length => piece.copy_from_slice(&bytes));
        }
    }

    fn patched(&mut self, address: u64, bytes: &[u8]) {
        let memory = File::options().write(true).open("/proc/self/mem");
        self.or_halt(memory.and_then(|memory| memory.write_all_at(bytes, address)));
    }

    fn now(&mut self, wanted: i32) -> u64 {
        if self.has_ended {
            return *self.clocks.last(wanted);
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

    fn call_on_helper(&mut self, _thread: Tid, call: Call) -> Option<Reply> {
        Some(self.repeat(call)).filter(|outcome| !matches!(outcome, Outcome::NoHelper)).map(Outcome::reply)
    }

    fn register_robust_list(&mut self, _thread: Tid, _head: u64) {}

    fn next_event(&mut self) -> Option<Event> {
        Some(match self.poll()? {
            Record::Signal { info, thread } if SignalSet::ALL.contains(info[0] as i32) => {
                Event::Signal { info: SignalInfo(info), thread }
            }
            Record::Completed { thread, outcome } => Event::Completed(thread, outcome.completion()),
            other => self.diverge(other, "the program runs on"),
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
        if self.recording.streams.contains_key(&child) && self.director.fork(child) {
            (self.stream, self.chunks_read) = (child, 0);
            self.entries.clear();
            let mut backings = self.backings.borrow_mut();
            let separated = backings.separate().and_then(|()| backings.wipe_for_child());
            drop(backings);
            self.or_halt(separated);
        }
        self.started().reply()
    }

    fn vfork(&mut self, _flags: u64, _pidfd: u64) -> Result<(), i32> {
        self.started().reply().map(drop)
    }
}
