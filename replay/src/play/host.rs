//! The host of a replay. It answers from the recording's events, whatever else the shim asks.

use std::path::{Path, PathBuf};

use kernel_shim::StartError;
use kernel_shim::host::{
    self, Call, Completion, Disposition, EventLog, Hidden, Host, InheritedSignals, Input, Operation, Reply,
    SignalInfo, SignalSet, Stamp, Start, Tid,
};
use shadow::mappings::Mappings;

use super::Playback;
use super::events::Events;
use crate::checksums::Checksums;
use crate::recording::{CallNote, CallResult, Event, PIECE};

pub struct Replayer {
    events: Events,
    /// The system call that the guest is making.
    call: Call,
    /// What the recording has said of it so far.
    outcome: Option<CallResult>,
    checksums: Checksums,
}

/// Takes the event that matches the pattern, if it is due, and gives the expression.
macro_rules! take {
    ($replayer:ident, $pattern:pat $(if $guard:expr)? => $value:expr) => {{
        #[allow(unused_variables)]
        let taken = $replayer.events.take(|event| matches!(event, $pattern $(if $guard)?));
        if let Some($pattern) = taken { Some($value) } else { None }
    }};
}

impl Replayer {
    pub fn new(playback: Playback) -> Replayer {
        Replayer {
            events: Events::new(playback),
            call: Call::new(0, []),
            outcome: None,
            checksums: Checksums::default(),
        }
    }

    fn started(&mut self) -> CallResult {
        take!(self, Event::Started(outcome) => outcome)
            .unwrap_or_else(|| self.events.diverge("a new thread or process"))
    }

    fn word(&mut self, input: Input) -> Option<u64> {
        Some(u64::from_le_bytes(*self.recall(input)?.ok()?.first_chunk()?))
    }
}

impl EventLog for Replayer {
    fn is_replay(&self) -> bool {
        true
    }

    fn advance_to(&mut self, stamp: Stamp) {
        self.events.advance_to(stamp);
    }

    fn enter_syscall(&mut self, call: Call) {
        (self.call, self.outcome) = (call, None);
    }

    fn leave_syscall(&mut self, outcome: Option<Completion>) {
        let (actual, result) = (self.call, CallResult::from(outcome));
        if self.outcome != Some(result)
            && !self.events.is_past_end
            && take!(self, Event::Syscall { call, outcome } if call.matches(actual) && *outcome == result => drop((call, outcome))).is_none()
        {
            self.events.diverge(format_args!("{} {result}", CallNote::of(actual)));
        }
    }

    fn recall_outcome(&mut self) -> Option<Option<Completion>> {
        let actual = self.call;
        if let Some(output) = take!(self, Event::Printed(output) => output) {
            self.events.playback.print(actual, output);
        }
        if let Some(successor) = take!(self, Event::Replacing { successor } => successor)
            && self.events.is_exhausted()
        {
            self.events.playback.end_in_exec(successor);
        }
        let outcome = match take!(self, Event::Syscall { call, outcome } if call.matches(actual) => (call, outcome))
        {
            Some((_, outcome)) => outcome,
            None if !self.events.is_past_end
                && self.events.is_exhausted()
                && self.events.playback.director.tolerate_cut() =>
            {
                self.events.is_past_end = true;
                CallResult::NotStarted
            }
            None => self.events.diverge(CallNote::of(actual)),
        };
        self.outcome = Some(outcome);
        Some((outcome != CallResult::Pending).then(|| outcome.completion()))
    }

    fn recall(&mut self, wanted: Input) -> Option<Result<Vec<u8>, i32>> {
        let (_, length, value) =
            take!(self, Event::Input { input, length, value } if *input == wanted => (input, length, value))?;
        let mut bytes = match value {
            Ok(bytes) => bytes.into_vec(),
            Err(error) => return Some(Err(error.clamp(1, 4095))),
        };
        bytes.resize((length as usize).min(PIECE), 0);
        Some(Ok(bytes))
    }

    fn changed(&mut self, _address: u64, _length: u64) {
        self.events.catch_up();
    }

    fn compares_memory(&self) -> bool {
        self.events.playback.recording.preface.compares_memory
    }

    fn compare_memory(&mut self, mappings: &Mappings) {
        let Some(recorded) = take!(self, Event::Checksums(recorded) => recorded) else { return };
        let actual = self.checksums.of_memory(mappings);
        let missing =
            |from: &[(u64, u32)], all: &[(u64, u32)]| all.iter().copied().find(|one| !from.contains(one));
        if let Some((start, _)) = missing(&recorded, &actual).or(missing(&actual, &recorded)) {
            let place = format!("in the mapping at {start:#x} after {}", CallNote::of(self.call));
            self.events.playback.diverge(format!("the recorded bytes {place}"), "other bytes");
        }
    }
}

impl Host for Replayer {
    fn log(&mut self) -> Option<&mut dyn EventLog> {
        Some(self)
    }

    fn begin(&mut self, _: &mut dyn FnMut() -> Result<Start, StartError>) -> Result<Start, StartError> {
        Ok(take!(self, Event::Start(start) => start.into())
            .unwrap_or_else(|| self.events.diverge("the start of a program")))
    }

    fn finish(&mut self, _wanted: bool) -> Vec<(i32, String)> {
        let open = take!(self, Event::End { open_descriptors } => open_descriptors);
        let open = open.unwrap_or_else(|| self.events.diverge("the end of the program"));
        // Only the libraries' clean-up is left, which is not recorded.
        self.events.is_past_end = true;
        open
    }

    fn fact(&mut self, input: Input, _: &mut dyn FnMut() -> u64) -> u64 {
        self.word(input).unwrap_or(0)
    }

    fn hidden(&mut self) -> Hidden {
        Hidden::default()
    }

    fn contents_of(&self, path: &Path) -> Option<PathBuf> {
        self.events.playback.contents_of(path)
    }

    fn time_after(&mut self, _deadline: u64) -> Option<u64> {
        take!(self, Event::Timeout(now) => now)
    }

    fn call(&mut self, call: Call) -> Reply {
        let operation = call.operation();
        let input = crate::mapping_error(call, operation).ok_or(libc::ENOSYS)?;
        self.recall(input).transpose()?;
        let backed = match operation {
            Operation::Map { flags, .. }
                if flags & (libc::MAP_SHARED | libc::MAP_ANONYMOUS) == libc::MAP_ANONYMOUS =>
            {
                None
            }
            Operation::Map { address, .. } | Operation::Attach { address, .. } => Some(address),
            _ => None,
        };
        let backing = backed.map(|wanted| {
            let found =
                take!(self, Event::Mapped { address, backing } if *address == wanted => (address, backing));
            found.unwrap_or_else(|| self.events.diverge(CallNote::of(call))).1
        });
        self.events.playback.change_mappings(call, backing);
        Ok(0)
    }

    fn call_blocking(&mut self, call: Call) -> Completion {
        Completion::Returned(self.call(call))
    }

    fn call_last(&mut self, _call: Call) -> Option<i32> {
        if let CallResult::InVforkParent { child } = self.started() { Some(child) } else { None }
    }

    fn wrote(&mut self, _bytes: &mut [u8]) {
        self.events.catch_up();
    }

    fn now(&mut self, clock: i32) -> u64 {
        match self.word(Input::Clock(clock)) {
            None if !self.events.is_past_end => {
                self.events.diverge(format_args!("a reading of clock {clock}"))
            }
            time => time.unwrap_or(0),
        }
    }

    fn start_helper(&mut self) -> Result<Tid, i32> {
        self.started().reply().map(|thread| thread as Tid)
    }

    fn end_helper(&mut self, _thread: Tid) {}

    fn submit(&mut self, _thread: Tid, _call: Call) -> Result<(), i32> {
        Err(libc::ENOSYS)
    }

    fn interrupt(&mut self, _thread: Tid) {}

    fn register_robust_list(&mut self, _thread: Tid, _head: u64) {}

    fn next_event(&mut self) -> Option<host::Event> {
        match self.events.take(is_arrival)? {
            Event::Signal { info, thread } => Some(host::Event::Signal { info: SignalInfo(info), thread }),
            Event::Completed { thread, outcome } => {
                Some(host::Event::Completed(thread, outcome.completion()))
            }
            _ => None,
        }
    }

    /// Whatever ends the wait belongs to this moment, so there is nothing to sleep for.
    fn await_event(&mut self, deadline: Option<u64>) {
        let ends_wait =
            |event: &Event| is_arrival(event) || matches!(event, Event::Timeout(_)) && deadline.is_some();
        if self.events.position(ends_wait).is_none() {
            self.events.diverge("every thread waits");
        }
    }

    fn adopt_signals(&mut self, _caught: SignalSet) -> InheritedSignals {
        let sets =
            take!(self, Event::InheritedSignals { blocked, ignored } => [blocked, ignored].map(SignalSet));
        let [blocked, ignored] = sets.unwrap_or_else(|| self.events.diverge("the start of a program"));
        InheritedSignals { blocked, ignored }
    }

    fn set_disposition(&mut self, _signal: i32, _disposition: Disposition, _flags: u64) {}

    fn set_signal_mask(&mut self, _blocked: SignalSet) {}

    fn fork(&mut self, _flags: u64, _pidfd: u64) -> Reply {
        let child =
            take!(self, Event::Forking { child } => child).unwrap_or_else(|| self.events.diverge("a fork"));
        if self.events.playback.follow_fork(child) {
            self.events.forget_rest();
        }
        self.started().reply()
    }

    fn vfork(&mut self, _flags: u64, _pidfd: u64) -> Result<(), i32> {
        self.started().reply().map(drop)
    }

    fn start_sharer(&mut self, _flags: u64, _pidfd: u64) -> Reply {
        self.started().reply()
    }

    fn enter_sharer(&mut self, _child: Tid) -> bool {
        self.word(Input::SharerIsGone).is_none()
    }
}

fn is_arrival(event: &Event) -> bool {
    match event {
        Event::Signal { info, .. } => SignalSet::ALL.contains(info[0] as i32),
        _ => matches!(event, Event::Completed { .. }),
    }
}
