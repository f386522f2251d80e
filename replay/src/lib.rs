//! Runs that can be repeated: `--deterministic`, recording and replay, the gdb server, `why` and `explore`.
//!
//! The first three are implementations of the kernel shim's host interface. This crate words
//! no error report, and leaves the guest's every instruction and system call to `machine`.

mod checksums;
mod deterministic;
mod explore;
mod format1;
mod gdb;
mod link;
mod pages;
mod play;
mod position;
mod progress;
mod raw;
mod record;
mod recording;
mod timeline;
mod why;

pub use explore::{Exploration, explore};
pub use gdb::{Endpoint, LiveDebugging, Reconfigure, Visit};
pub use position::{Destination, Position};
pub use why::{Explanation, Story, Told};

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use kernel_shim::host::{Call, Completion, Event, Host, Input, Live, Operation, SignalInfo, Tid};
use machine::{Machine, Options};

use deterministic::Deterministic;
use gdb::Acceptor;
use play::Stage;
use record::Recorder;
use recording::{ReadError, Recording};

/// As `env` and `timeout` use it: the wrapper failed, rather than the program.
const OWN_FAILURE: i32 = 125;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Start(#[from] machine::StartError),
    #[error("cannot write the recording {}: {source}", path.display())]
    Unwritable { path: PathBuf, source: io::Error },
    #[error("{} {source}", path.display())]
    Unreadable { path: PathBuf, source: ReadError },
    /// A replay has begun, and cannot go on.
    #[error("{0}")]
    Replay(String),
    /// The recording does not hold what was asked for.
    #[error("{0}")]
    Request(String),
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Host(#[from] io::Error),
}

impl Error {
    pub fn exit_status(&self) -> u8 {
        match self {
            Error::Start(error) => error.exit_status(),
            Error::Unwritable { .. } | Error::Unreadable { .. } | Error::Request(_) => 1,
            Error::Replay(_) | Error::Interrupted | Error::Host(_) => OWN_FAILURE as u8,
        }
    }
}

/// How a program is run on this machine.
#[derive(Default)]
pub struct LiveRun {
    pub deterministic: bool,
    pub record_to: Option<PathBuf>,
    /// Has the replay check all of the guest's memory after each system call.
    pub compares_memory: bool,
    pub debugging: Option<LiveDebugging>,
    /// What the emulator before an exec has passed in `--traced-world` and `--traced-recording`.
    pub world: Vec<i64>,
    pub recording: Vec<i64>,
    /// The directory of the run of `explore` that this process belongs to.
    pub exploring: Option<PathBuf>,
}

/// Runs a program, and ends this process in the way that it ends.
pub fn run(mut options: Options, how: LiveRun) -> Result<Infallible, Error> {
    let guest = machine::reserve_guest()?;
    let acceptor = how.debugging.map(|debugging| Acceptor::open(debugging.endpoint)).transpose()?;
    let mut host: Box<dyn Host> = match (how.deterministic, &how.world[..]) {
        (false, _) => Box::new(Live::default()),
        (true, []) => Box::new(Deterministic::create(options.seed.unwrap_or_default())?),
        (true, numbers) => Box::new(Deterministic::resume(numbers)?),
    };
    // A program that ran natively would be out of reach.
    options.children.follows_all = how.deterministic || how.record_to.is_some() || !how.recording.is_empty();
    if how.exploring.is_some() {
        // The replay of a failed run writes the reports.
        options.write_no_reports();
        if how.record_to.is_some() {
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
                .map_err(io::Error::from)?;
        }
    }
    let unwritable = |source| Error::Unwritable { path: how.record_to.clone().unwrap_or_default(), source };
    let mut draft = None;
    if let Some(path) = &how.record_to {
        match record::Beginning::create(path, &options, how.compares_memory) {
            Ok((beginning, created)) => {
                (host, draft) =
                    (Box::new(Recorder::new(beginning, &options, host, how.deterministic)), Some(created))
            }
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                let text = format!("nothing is recorded, because {error}");
                let _ = io::stderr().write_all(message(&text).as_bytes());
                options.children.follows_all = how.deterministic;
            }
            Err(error) => return Err(unwritable(error)),
        }
    } else if !how.recording.is_empty() {
        host = Box::new(Recorder::new(
            record::Beginning::resume(&how.recording)?,
            &options,
            host,
            how.deterministic,
        ));
    }
    let machine = Machine::start(options, guest, host)?;
    draft.map(record::Draft::publish).transpose().map_err(unwritable)?;
    if let Some(directory) = how.exploring {
        explore::run_for_explorer(machine, directory);
    }
    match how.debugging.zip(acceptor) {
        Some((debugging, acceptor)) => {
            debugging.run(machine, acceptor, how.record_to.is_some() || !how.recording.is_empty())
        }
        None => machine.run(),
    }
}

/// A recording that has been checked.
pub struct Replay {
    recording: Rc<Recording>,
    /// The recorded suppression files.
    suppressions: Vec<File>,
}

impl Replay {
    /// How every recording begins.
    pub const SIGNATURE: &[u8] = recording::SIGNATURE;

    pub fn open(path: &Path) -> Result<Replay, Error> {
        let recording =
            Recording::open(path).map_err(|source| Error::Unreadable { path: path.into(), source })?;
        let restore = |text: &serde_bytes::ByteBuf| {
            raw::memory_file("suppressions").and_then(|mut file| file.write_all(text).map(|()| file))
        };
        let suppressions = recording.preface.suppressions.iter().map(restore).collect::<io::Result<_>>()?;
        Ok(Replay { recording: Rc::new(recording), suppressions })
    }

    /// The options that the run was recorded with.
    pub fn options(&self) -> Vec<OsString> {
        self.recording.preface.options.iter().cloned().map(recording::to_text).collect()
    }

    pub fn command(&self) -> Vec<OsString> {
        self.recording.streams[&0].process.command.iter().cloned().map(recording::to_text).collect()
    }

    /// The process id and the command of each program, and of each forked child.
    pub fn processes(&self) -> impl Iterator<Item = (u32, Vec<OsString>)> {
        let processes = self.recording.streams.values().map(|stream| &stream.process);
        processes
            .map(|process| (process.id, process.command.iter().cloned().map(recording::to_text).collect()))
    }

    /// When the run began, in seconds since 1970.
    pub fn date(&self) -> u64 {
        self.recording.date()
    }

    /// Replays the run with no output but that of `--report-dir`. Says whether a process exited as after a panic.
    pub fn write_findings(self, options: Options) -> Result<bool, Error> {
        let directory = options.report.report_directory.clone();
        let mut stage = self.silent_stage(options)?;
        stage.options.report.report_directory = directory;
        let is_panic =
            |notice| matches!(notice, machine::Notice::Exited { status: why::failures::PANIC_STATUS, .. });
        Ok(play::survey_all(&mut stage)?.into_iter().any(|(_, notice)| is_panic(notice)))
    }

    pub fn suppression_files(&self) -> impl Iterator<Item = PathBuf> {
        self.suppressions.iter().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()).into())
    }

    /// Replays the run, and ends this process in the way that the first recorded one ended.
    pub fn play(self, options: Options) -> Result<Infallible, Error> {
        play::replay_tree(&mut Stage::new(self.recording.clone(), options)?)?.carry_out()
    }

    /// Serves one session of gdb.
    pub fn serve(self, options: Options, visit: &Visit, endpoint: Endpoint) -> Result<(), Error> {
        let mut stage = self.silent_stage(options)?;
        gdb::serve_replay(&mut stage, visit, Acceptor::open(endpoint)?)
    }

    /// Runs gdb on the recording, and returns its exit status.
    pub fn debug(self, options: Options, visit: &Visit, gdb_arguments: &[OsString]) -> Result<u8, Error> {
        gdb::launch_gdb(&mut self.silent_stage(options)?, visit, gdb_arguments)
    }

    /// The history behind an error or another failure. They are numbered from 1.
    pub fn why(
        self,
        options: Options,
        error: NonZeroU64,
        checkpoint_memory: u64,
    ) -> Result<Explanation, Error> {
        let report = &options.report;
        let manner = why::Manner {
            is_verbose: report.verbosity == report::Verbosity::Verbose,
            json_file: report.json_file.as_ref().map(|file| report.directory.join(file)),
            checkpoint_memory,
        };
        why::why(&mut self.silent_stage(options)?, error.get(), &manner)
    }

    /// For a replay that goes over the same ground many times, and so must write no log.
    fn silent_stage(&self, mut options: Options) -> Result<Stage, Error> {
        options.write_no_reports();
        options.exit_on_first_error = false;
        Ok(Stage::new(self.recording.clone(), options)?)
    }
}

/// For a call that changes the guest's mappings, the input that holds its error.
fn mapping_error(call: Call, operation: Operation) -> Option<Input> {
    use Operation::{Advise, Attach, Map, Protect, Remap, Unmap};
    let [address, length, ..] = call.args;
    matches!(
        operation,
        Advise { .. } | Attach { .. } | Map { .. } | Protect { .. } | Remap { .. } | Unmap { .. }
    )
    .then_some(Input::MappingError { number: call.number, address, length })
}

/// The thread whose write has raised a signal, among the calls that were made in place of a helper.
fn raiser(info: SignalInfo, completed: &VecDeque<Event>) -> Option<Tid> {
    completed.iter().find_map(|event| match (info.number(), *event) {
        (libc::SIGPIPE, Event::Completed(thread, Completion::Returned(Err(libc::EPIPE))))
        | (libc::SIGXFSZ, Event::Completed(thread, Completion::Returned(Err(libc::EFBIG)))) => Some(thread),
        _ => None,
    })
}

fn handover_option(name: &str, numbers: impl IntoIterator<Item = i64>) -> OsString {
    let numbers: Vec<_> = numbers.into_iter().map(|number| number.to_string()).collect();
    format!("--traced-{name}={}", numbers.join(",")).into()
}

/// Lines of shadowemu's own, fit for a terminal.
pub fn message(text: &str) -> String {
    text.lines().map(|line| format!("shadowemu: {}\n", report::printable(line))).collect()
}
