//! Replaying: a [`Host`](kernel_shim::host::Host) that gives a recording's answers.
//!
//! It makes no call on the host but to map memory and to print the program's output.

mod backings;
mod door;
mod tree;

pub use backings::Backings;
pub use tree::{find_error, replay_tree};

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use kernel_shim::host::Hidden;
use machine::{Machine, Options};
use shadow::Guest;

use crate::recording::{Clocks, Effect, Entry, ReadError, Record, Recording, Source, StreamId, to_text};

/// Why a program's replay stops before its end.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("the recording was cut short here, before the program had ended")]
    Cut,
    #[error("the program went on as another, by exec")]
    Replaced,
    #[error("the replay has diverged from the recording\n  expected: {expected}\n  actual:   {actual}")]
    Diverged { expected: String, actual: String },
    #[error("the recording {0}")]
    Unreadable(#[from] ReadError),
    #[error("the recorded memory cannot be rebuilt: {0}")]
    Host(#[from] io::Error),
    #[error(transparent)]
    Start(#[from] machine::StartError),
}

/// What a replaying process answers to.
pub trait Director {
    /// Waits until the chunk at this position in the recording is due.
    fn await_chunk(&self, position: usize);

    /// The recorded process forks. Returns whether the caller goes on as the child.
    fn fork(&self, child: StreamId) -> bool;

    /// Whether what the program writes now should be printed.
    fn wants_output(&self) -> bool;

    /// The recording ends before the call that is being made. Returns whether to let the call be
    /// interrupted, so that errors in its arguments can be looked at. The next call halts.
    fn tolerate_cut(&self) -> bool {
        false
    }

    fn halt(&self, halt: Halt) -> !;
}

struct Replayer {
    recording: Rc<Recording>,
    director: Rc<dyn Director>,
    backings: Rc<RefCell<Backings>>,
    stream: StreamId,
    /// How many of the stream's chunks have been read.
    chunks_read: usize,
    entries: VecDeque<Entry>,
    clocks: Clocks,
    hidden: Hidden,
    /// The guest has ended, and only the libraries' clean-up is left, which is not recorded.
    has_ended: bool,
    /// See [`Director::tolerate_cut`].
    is_cut: bool,
}

/// What each replaying process starts from. The directing process runs no guest, and forks them.
pub struct Stage {
    pub recording: Rc<Recording>,
    pub options: Options,
    /// Empty in the directing process, and taken by each of the others.
    guest: Option<Guest>,
}

impl Stage {
    pub fn new(recording: Rc<Recording>, options: Options) -> Result<Stage, machine::StartError> {
        Ok(Stage { recording, options, guest: Some(machine::reserve_guest()?) })
    }
}

/// Starts the replay of a stream that begins with a program, not with a fork. Call it once in a process.
pub fn start(
    stage: &mut Stage,
    stream: StreamId,
    director: Rc<dyn Director>,
    backings: Rc<RefCell<Backings>>,
) -> Machine {
    let (recording, mut options) = (stage.recording.clone(), stage.options.clone());
    let guest = stage.guest.take().expect("a process replays one program");
    let process = &recording.streams[&stream].process;
    report::assume_process_id(process.id);
    options.command = process.command.iter().cloned().map(to_text).collect();
    if process.source != Source::First {
        options.report.continues_log = true;
        options.report.closes_xml = process.id == recording.streams[&0].process.id;
    }
    crate::follow_every_exec(&mut options);
    let (entries, clocks, hidden) = Default::default();
    let replayer = Replayer {
        recording,
        director: director.clone(),
        backings,
        stream,
        chunks_read: 0,
        entries,
        clocks,
        hidden,
        has_ended: false,
        is_cut: false,
    };
    Machine::start(options, guest, Box::new(replayer)).unwrap_or_else(|error| director.halt(error.into()))
}

impl Replayer {
    fn or_halt<T>(&self, result: Result<T, impl Into<Halt>>) -> T {
        result.unwrap_or_else(|halt| self.director.halt(halt.into()))
    }

    fn diverge(&self, expected: impl ToString, actual: impl ToString) -> ! {
        self.director.halt(Halt::Diverged { expected: expected.to_string(), actual: actual.to_string() })
    }

    /// The entry that answers the next question, after any effects that come first.
    fn upcoming(&mut self) -> Option<&mut Entry> {
        loop {
            match self.entries.front() {
                None => {
                    let position = *self.recording.streams[&self.stream].chunks.get(self.chunks_read)?;
                    self.director.await_chunk(position);
                    self.entries = self.or_halt(self.recording.entries(position)).into();
                    self.chunks_read += 1;
                    continue;
                }
                Some(Entry { quiet: 0, record: Record::Effect(Effect::Hidden { floor, owned }) }) => {
                    self.hidden = Hidden { floor: *floor, owned: *owned };
                }
                Some(Entry { quiet: 0, record: Record::Effect(effect) }) => {
                    let changed = self.backings.borrow_mut().change(effect);
                    self.or_halt(changed);
                }
                Some(Entry { quiet: 0, record: Record::Process(process) }) => {
                    report::assume_process_id(process.id)
                }
                Some(Entry { quiet: 0, record: Record::Mark }) => {}
                Some(_) => return self.entries.front_mut(),
            }
            self.entries.pop_front();
        }
    }

    /// The answer to a question that may have none.
    fn poll(&mut self) -> Option<Record> {
        let is_cut = self.is_cut;
        match self.upcoming() {
            None if is_cut => None,
            None => self.director.halt(Halt::Cut),
            Some(Entry { quiet: quiet @ 1.., .. }) => {
                *quiet -= 1;
                None
            }
            Some(_) => self.entries.pop_front().map(|entry| entry.record),
        }
    }

    /// A question whose only answer is its effects.
    fn pass(&mut self) {
        if let Some(record) = self.poll() {
            self.diverge(record, "the program runs on");
        }
    }

    /// The answer to a question that must have one. `actual` words the question.
    fn answer(&mut self, actual: &dyn std::fmt::Display) -> Record {
        if self.is_cut {
            self.director.halt(Halt::Cut);
        }
        self.poll().unwrap_or_else(|| self.diverge("the program runs on", actual))
    }
}
