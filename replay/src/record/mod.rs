//! Recording: a [`Host`](kernel_shim::host::Host) that logs another's answers.

mod calls;
mod descriptors;
mod door;
mod files;
mod log;
mod shared;
mod tree;

pub use descriptors::Status;
pub use tree::Tree;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{SystemTime, UNIX_EPOCH};

use kernel_shim::host::{Event, Hidden, Host};
use machine::Options;
use rustc_hash::FxHashSet;
use serde_bytes::ByteBuf;
use tempfile::TempPath;

use crate::recording::{self, ChunkKind, Clocks, GUEST_MODEL, Preface, Process, Source, StreamId, to_bytes};
use descriptors::Descriptors;
use shared::SharedMemory;
use tree::Member;

pub struct Recorder {
    inner: Box<dyn Host>,
    member: Rc<Member>,
    stream: StreamId,
    command: Vec<ByteBuf>,
    clocks: Clocks,
    hidden: Hidden,
    descriptors: Descriptors,
    /// Those of the processes that wait for their vfork child, innermost last.
    parents_descriptors: Vec<Descriptors>,
    shared: SharedMemory,
    /// How many shared mappings of no file there have been.
    anonymous_objects: u64,
    turn: Turn,
    /// Completions of calls that were made at once, in place of a helper.
    completed: VecDeque<Event>,
    /// The stream of the program that the coming exec starts, if it will be recorded.
    successor: Option<StreamId>,
    /// The files that are taken not to change, by path.
    steady: Vec<(Vec<u8>, Status)>,
    /// What has been warned of, or looked into.
    noted: FxHashSet<String>,
}

/// This process's right to run code that can see shared memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Held,
    Free,
    /// The inner host runs one process at a time already.
    Inherent,
}

/// A recording that takes its name only once the program has started.
pub struct Draft(Option<(TempPath, PathBuf)>);

impl Draft {
    fn create(path: &Path) -> io::Result<(File, Draft)> {
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Ok((File::options().append(true).open(path)?, Draft(None)));
        }
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let draft = tempfile::Builder::new().prefix(".shadowemu-").append(true).tempfile_in(directory);
        // The draft's name would only confuse.
        let (file, draft) = draft.map_err(|error| io::Error::from(error.kind()))?.into_parts();
        Ok((file, Draft(Some((draft, path)))))
    }

    pub fn publish(self) -> io::Result<()> {
        log::flush();
        self.0.map_or(Ok(()), |(draft, path)| Ok(draft.persist(path)?))
    }
}

impl Recorder {
    /// `is_serial` says whether `inner` runs one process at a time.
    pub fn create(
        path: &Path,
        options: &Options,
        inner: Box<dyn Host>,
        is_serial: bool,
    ) -> io::Result<(Recorder, Draft)> {
        let descriptors = Descriptors::with_outputs([(1, 1), (2, 2)]);
        let outputs = [1, 2].map(|fd| Status::of(fd).map(|status| status.identity).unwrap_or_default());
        let (mut file, draft) = Draft::create(path)?;
        let suppressions =
            options.report.suppression_files.iter().filter_map(|path| std::fs::read(path).ok());
        let preface = Preface {
            guest_model: GUEST_MODEL,
            options: options.tool_arguments.iter().map(to_bytes).collect(),
            suppressions: suppressions.map(ByteBuf::from).collect(),
        };
        let preface = postcard::to_stdvec(&preface).map_err(io::Error::other)?;
        file.write_all(
            &[recording::first_bytes(), recording::encode(ChunkKind::Preface, 0, &preface)].concat(),
        )?;

        let member = Member::found(&file)?;
        let words = member.tree.outputs.as_flattened().iter().zip(outputs.as_flattened());
        words.for_each(|(place, &word)| place.store(word, SeqCst));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        member.tree.began.store(now.as_secs().saturating_sub(1), SeqCst);
        Ok((Recorder::new(member, (0, Source::First), descriptors, options, inner, is_serial), draft))
    }

    /// Carries on after an exec. `numbers` come from [`Recorder::handover`].
    pub fn resume(
        numbers: &[i64],
        options: &Options,
        inner: Box<dyn Host>,
        is_serial: bool,
    ) -> io::Result<Recorder> {
        let &[recording, shared, messages, stream, predecessor, ref outputs @ ..] = numbers else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let outputs = outputs.as_chunks().0.iter().map(|&[fd, output]| (fd as i32, output as u8));
        let descriptors = Descriptors::with_outputs(outputs);
        let member = Member::join([recording, shared, messages].map(|fd| fd as i32))?;
        let place = (stream as StreamId, Source::Exec(predecessor as StreamId));
        Ok(Recorder::new(member, place, descriptors, options, inner, is_serial))
    }

    fn handover(&self, successor: StreamId) -> OsString {
        let outputs = self.descriptors.lasting_outputs().flat_map(|(fd, output)| [fd.into(), output.into()]);
        let numbers = self.member.descriptors().map(i64::from).into_iter();
        crate::handover_option(
            "recording",
            numbers.chain([successor as i64, self.stream as i64]).chain(outputs),
        )
    }

    fn new(
        member: Member,
        (stream, source): (StreamId, Source),
        descriptors: Descriptors,
        options: &Options,
        inner: Box<dyn Host>,
        is_serial: bool,
    ) -> Recorder {
        let mut recorder = Recorder {
            inner,
            member: Rc::new(member),
            stream,
            command: options.command.iter().map(to_bytes).collect(),
            clocks: Clocks::default(),
            hidden: Hidden::default(),
            descriptors,
            parents_descriptors: Vec::new(),
            shared: SharedMemory::default(),
            anonymous_objects: 0,
            turn: if is_serial { Turn::Inherent } else { Turn::Free },
            completed: VecDeque::new(),
            successor: None,
            steady: Vec::new(),
            noted: FxHashSet::default(),
        };
        recorder.open_stream(stream, source);
        recorder
    }

    fn open_stream(&mut self, stream: StreamId, source: Source) {
        self.stream = stream;
        let process = Process { id: std::process::id(), source, command: self.command.clone() };
        log::open(self.member.clone(), stream, process);
    }

    fn warn(&mut self, text: String) {
        if !self.noted.contains(&text) {
            self.member.say(&format!("warning: {text}"));
            self.noted.insert(text);
        }
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(64).all(|part| part.iter().fold(0, |any, byte| any | byte) == 0)
}
