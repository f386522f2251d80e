//! Replaying: a [`Host`](kernel_shim::host::Host) that gives a recording's answers.
//!
//! It makes no call on the host but to map memory and to print the program's output.

mod backings;
mod events;
mod host;
mod links;
mod playback;
mod tree;
mod views;

pub use backings::Backings;
pub use playback::Playback;
pub use tree::{replay_tree, survey, survey_all};

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use cpu::vector::vendor_estimates;
use kernel_shim::host::Host;
use machine::{Machine, Options};
use shadow::Guest;

use crate::recording::{ReadError, Recording, Source, StreamId, to_text};
use crate::{format1, raw};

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

/// What each replaying process starts from. The directing process runs no guest, and forks them.
pub struct Stage {
    pub recording: Rc<Recording>,
    pub options: Options,
    /// Empty in the directing process, and taken by each of the others.
    guest: Option<Guest>,
}

impl Stage {
    pub fn new(recording: Rc<Recording>, options: Options) -> Result<Stage, machine::StartError> {
        let guest = Some(machine::reserve_guest()?);
        // Files in memory stand in for all that was mapped, and each live process takes a descriptor.
        [libc::RLIMIT_NOFILE, libc::RLIMIT_FSIZE].into_iter().for_each(raw::lift_soft_limit);
        raw::ignore_signal(libc::SIGXFSZ);
        Ok(Stage { recording, options, guest })
    }

    /// Whether the options have a program checked. Format 1 checked every one.
    fn checks(&self, stream: StreamId) -> bool {
        let parent = |stream: &StreamId| match self.recording.streams[stream].process.source {
            Source::First => None,
            Source::Fork(parent) | Source::Exec(parent) => Some(parent),
        };
        let processes = std::iter::successors(Some(stream), parent)
            .map(|stream| &self.recording.streams[&stream].process);
        self.recording.format == 1
            || processes.filter(|process| matches!(process.source, Source::Exec(_))).all(|process| {
                let command: Vec<_> = process.command.iter().cloned().map(to_text).collect();
                command.split_first().is_some_and(|(path, rest)| self.options.children.checks(path, rest))
            })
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
    // Whoever started the replay is no parent of the recorded program.
    options.report.ancestry = report::Ancestry::default();
    for ancestor in recording.programs_before(stream).into_iter().rev() {
        let words = ancestor.command.iter().map(|word| String::from_utf8_lossy(word).into());
        options.report.ancestry = options.report.ancestry.through(&words.collect::<Vec<_>>());
    }
    if process.source != Source::First {
        options.report.continues_log = true;
        options.report.closes_xml = process.id == recording.streams[&0].process.id;
    }
    (options.children.follows_all, options.is_checked) = (true, stage.checks(stream));
    options.guest_model = recording.guest_model.clone();
    for root in [false, true] {
        let table = recording.estimates(root).unwrap_or_else(|error| director.halt(error.into()));
        table.into_iter().for_each(vendor_estimates::install);
    }
    let playback = Playback::new(recording.clone(), director.clone(), backings, stream);
    let host: Box<dyn Host> = match recording.format {
        1 => Box::new(format1::Replayer::new(playback)),
        _ => Box::new(host::Replayer::new(playback)),
    };
    Machine::start(options, guest, host).unwrap_or_else(|error| director.halt(error.into()))
}
