//! Recording: a [`Host`](kernel_shim::host::Host) that logs what the guest sees of another.

mod bounce;
mod calls;
mod changes;
mod descriptors;
mod files;
mod host;
mod log;
mod mappings;
mod shared;
mod tree;
mod turns;
mod watch;
mod written;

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

use kernel_shim::host::{Call, Event, Host, Tid};
use machine::Options;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_bytes::ByteBuf;
use tempfile::TempPath;

use crate::checksums::Checksums;
use crate::recording::{self, CallResult, ChunkKind, Preface, Process, Source, StreamId, to_bytes};
use descriptors::Descriptors;
use shared::SharedMemory;
use tree::Member;
use turns::Turn;

pub struct Recorder {
    inner: Box<dyn Host>,
    member: Rc<Member>,
    stream: StreamId,
    command: Vec<ByteBuf>,
    /// The system call that the guest is making.
    call: Call,
    /// What has been recorded of it so far.
    outcome: Option<CallResult>,
    checksums: Checksums,
    /// The id by which the guest knows this process.
    process: i32,
    /// The head of each thread's list of robust locks.
    robust_lists: FxHashMap<Tid, u64>,
    descriptors: Descriptors,
    /// Those of the processes that wait for their vfork child, innermost last. `None` if it shares them.
    parents_descriptors: Vec<Option<Descriptors>>,
    /// Those of the sleeping children that share this memory.
    sharers_descriptors: FxHashMap<Tid, Descriptors>,
    shared: SharedMemory,
    turn: Turn,
    /// Completions of calls that were made at once, in place of a helper.
    completed: VecDeque<Event>,
    /// The buffers that helpers are reading into.
    bounces: FxHashMap<Tid, bounce::Bounce>,
    /// The stream of the program that the coming exec starts, if it will be recorded.
    successor: Option<StreamId>,
    /// The files that are taken not to change, by path.
    steady: FxHashMap<Vec<u8>, Status>,
    /// What has been warned of, or looked into.
    noted: FxHashSet<String>,
}

/// A program's place in a recording.
pub struct Beginning {
    member: Member,
    stream: StreamId,
    source: Source,
    descriptors: Descriptors,
}

/// A recording that takes its name only once the program has started.
pub struct Draft(Option<(TempPath, PathBuf)>);

impl Draft {
    pub fn create(path: &Path) -> io::Result<(File, Draft)> {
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

impl Beginning {
    pub fn create(path: &Path, options: &Options, compares_memory: bool) -> io::Result<(Beginning, Draft)> {
        let descriptors = Descriptors::with_outputs([(1, 1), (2, 2)]);
        let outputs = [1, 2].map(|fd| Status::of(fd).map(|status| status.identity).unwrap_or_default());
        let (mut file, draft) = Draft::create(path)?;
        let member = Member::found(&file)?;
        let suppressions =
            options.report.suppression_files.iter().filter_map(|path| std::fs::read(path).ok());
        let preface = Preface {
            guest_model: options.guest_model.to_json(),
            options: options.tool_arguments.iter().map(to_bytes).collect(),
            suppressions: suppressions.map(ByteBuf::from).collect(),
            compares_memory,
        };
        let preface = postcard::to_stdvec(&preface).map_err(io::Error::other)?;
        file.write_all(
            &[recording::first_bytes(), recording::encode(ChunkKind::Preface, 0, &preface)].concat(),
        )?;

        let words = member.tree.outputs.as_flattened().iter().zip(outputs.as_flattened());
        words.for_each(|(place, &word)| place.store(word, SeqCst));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        member.tree.began.store(now.as_secs().saturating_sub(1), SeqCst);
        member.tree.size_limit.store(crate::raw::soft_limit(libc::RLIMIT_FSIZE), SeqCst);
        member.tree.compares_memory.store(compares_memory, SeqCst);
        member.append_piece(
            recording::DATE_KEY,
            &recording::FilePiece { offset: 0, bytes: &now.as_secs().to_le_bytes() },
        );
        Ok((Beginning { member, stream: 0, source: Source::First, descriptors }, draft))
    }

    /// Carries on after an exec. `numbers` come from [`Recorder::handover`].
    pub fn resume(numbers: &[i64]) -> io::Result<Beginning> {
        let &[recording, shared, messages, stream, predecessor, ref outputs @ ..] = numbers else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let outputs = outputs.as_chunks().0.iter().map(|&[fd, output]| (fd as i32, output as u8));
        Ok(Beginning {
            descriptors: Descriptors::with_outputs(outputs),
            member: Member::join([recording, shared, messages].map(|fd| fd as i32))?,
            stream: stream as StreamId,
            source: Source::Exec(predecessor as StreamId),
        })
    }
}

impl Recorder {
    /// `is_serial` says whether `inner` runs one process at a time.
    pub fn new(beginning: Beginning, options: &Options, inner: Box<dyn Host>, is_serial: bool) -> Recorder {
        let Beginning { member, stream, source, descriptors } = beginning;
        let mut recorder = Recorder {
            inner,
            shared: SharedMemory::new(member.tree),
            member: Rc::new(member),
            stream,
            command: options.command.iter().map(to_bytes).collect(),
            call: Call::new(0, []),
            outcome: None,
            checksums: Checksums::default(),
            process: 0,
            robust_lists: FxHashMap::default(),
            descriptors,
            parents_descriptors: Vec::new(),
            sharers_descriptors: FxHashMap::default(),
            turn: Turn::new(is_serial),
            completed: VecDeque::new(),
            bounces: FxHashMap::default(),
            successor: None,
            steady: FxHashMap::default(),
            noted: FxHashSet::default(),
        };
        recorder.open_stream(stream, source);
        recorder
    }

    fn handover(&self, successor: StreamId) -> OsString {
        let outputs = self.descriptors.lasting_outputs().flat_map(|(fd, output)| [fd.into(), output.into()]);
        let numbers = self.member.descriptors().map(i64::from).into_iter();
        crate::handover_option(
            "recording",
            numbers.chain([successor as i64, self.stream as i64]).chain(outputs),
        )
    }

    fn open_stream(&mut self, stream: StreamId, source: Source) {
        self.stream = stream;
        self.process = self.inner.call(kernel_shim::host::call!(SYS_getpid)).unwrap_or(0) as i32;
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
