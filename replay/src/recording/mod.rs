//! The recording's format, which docs/recording-format.md describes for other readers.
//!
//! Postcard numbers the variants of an enum in order, so new ones go at the end, and any other
//! change to these types needs a new [`FORMAT_VERSION`].

mod chunks;
mod reader;

pub use chunks::{ChunkKind, encode, first_bytes};
pub use reader::{ReadError, Recording, Stream};

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use kernel_shim::host::{self, Call, Completion, SignalInfo};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shadow::layout::GUEST_END;

const FORMAT_VERSION: u32 = 1;
/// The version of all that a guest can observe of the emulator; see docs/recording-format.md.
pub const GUEST_MODEL: u32 = 1;
/// Larger runs of bytes are split into pieces of this size.
pub const PIECE: usize = 256 << 10;

/// Numbers the programs of a process tree. A fork starts a stream, and so does an exec.
pub type StreamId = u64;

#[derive(Serialize, Deserialize)]
pub struct Preface {
    pub guest_model: u32,
    pub options: Vec<ByteBuf>,
    /// The text of each suppression file.
    pub suppressions: Vec<ByteBuf>,
}

/// Part of a mapped file. Parts that hold only zeros are left out, except for the last.
#[derive(Serialize, Deserialize)]
pub struct FilePiece<'a> {
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
}

/// A record, after so many questions to the host whose answer was "nothing has happened".
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub quiet: u64,
    pub record: Record,
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    /// The first record of a stream.
    Process(Process),
    /// Only carries its entry's count.
    Mark,
    Effect(Effect),
    Start(Start),
    Call {
        call: CallNote,
        outcome: Outcome,
        output: Option<Output>,
    },
    Wrote(ByteBuf),
    /// The distance from the clock's last reading, modulo 2^64.
    Time {
        clock: i32,
        advance: i64,
    },
    /// A fact of zero is a quiet question.
    Fact(u64),
    /// The outcome of starting a thread or a process.
    Started(Outcome),
    Signal {
        info: [u64; SignalInfo::WORDS],
        thread: Option<i32>,
    },
    Completed {
        thread: i32,
        outcome: Outcome,
    },
    InheritedSignals {
        blocked: u64,
        ignored: u64,
    },
    /// A fork is about to be made. It failed if the child's stream is absent.
    Forking {
        child: StreamId,
    },
    /// An exec is about to be made. It succeeded if the stream ends here.
    Replacing {
        successor: Option<StreamId>,
    },
    /// What the next call, an `mmap` or `shmat`, has mapped.
    Backing(Backing),
    End {
        open_descriptors: Vec<(i32, String)>,
    },
    OptionalFact(u64),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Process {
    pub id: u32,
    pub source: Source,
    pub command: Vec<ByteBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    First,
    Fork(StreamId),
    Exec(StreamId),
}

/// A change that comes before the answer to the next question.
#[derive(Serialize, Deserialize)]
pub enum Effect {
    Hidden {
        floor: i32,
        owned: u32,
    },
    /// These three change shared memory.
    Resize {
        object: u64,
        size: u64,
    },
    Clear {
        object: u64,
        offset: u64,
        length: u64,
    },
    Patch {
        object: u64,
        offset: u64,
        bytes: ByteBuf,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Backing {
    /// `path` is present if symbols were read from there.
    File {
        key: u64,
        size: u64,
        path: Option<ByteBuf>,
    },
    Shared {
        object: u64,
        offset: u64,
        length: u64,
    },
    Zeros,
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    path: ByteBuf,
    executable: ByteBuf,
    arguments: Vec<ByteBuf>,
    environment: Vec<ByteBuf>,
    program: Headers,
    interpreter: Option<Headers>,
}

#[derive(Serialize, Deserialize)]
struct Headers {
    fd: i32,
    size: u64,
    start: ByteBuf,
    table: ByteBuf,
}

/// A call, as far as it is the same in every run.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct CallNote {
    number: u64,
    arguments: Vec<i64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Outcome {
    Result(u64),
    Error(i32),
    NotStarted,
    Restartable,
    InVforkParent {
        child: i32,
    },
    /// The thread has no helper to make the call.
    NoHelper,
    /// A helper has begun the call.
    Submitted,
}

/// Bytes that a call wrote to the standard output (1) or error (2) that the recording began with.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Output {
    pub stream: u8,
    pub length: u64,
    pub checksum: u32,
}

impl CallNote {
    pub fn of(call: Call) -> CallNote {
        let count = kernel_shim::describe_call(call.number).map_or(0, |(_, count)| count);
        // The emulator's own buffers are at other addresses in each run.
        let steady = |&word: &u64| if (GUEST_END..1 << 47).contains(&word) { -1 } else { word as i64 };
        CallNote { number: call.number, arguments: call.args[..count].iter().map(steady).collect() }
    }
}

impl std::fmt::Display for CallNote {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = kernel_shim::describe_call(self.number).map_or("unknown", |(name, _)| name);
        let show = |&word: &i64| if word < 4096 { word.to_string() } else { format!("{word:#x}") };
        write!(out, "the call {name}({})", self.arguments.iter().map(show).collect::<Vec<_>>().join(", "))
    }
}

impl std::fmt::Display for Record {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Record::Call { call, .. } => call.fmt(out),
            Record::Wrote(bytes) => write!(out, "{} bytes from the kernel", bytes.len()),
            Record::Time { clock, .. } => write!(out, "a reading of clock {clock}"),
            Record::Signal { info, .. } => write!(out, "{}", kernel_shim::signal_name(info[0] as i32)),
            Record::Completed { thread, .. } => write!(out, "the end of a call by thread {thread}"),
            Record::Process(_) | Record::Start(_) | Record::InheritedSignals { .. } => {
                out.write_str("the start of a program")
            }
            Record::Mark | Record::Effect(_) | Record::Fact(_) | Record::OptionalFact(_) => {
                out.write_str("a question to the host")
            }
            Record::Started(_) | Record::Forking { .. } => out.write_str("a new thread or process"),
            Record::Replacing { .. } => out.write_str("an exec"),
            Record::Backing(_) => out.write_str("a new mapping"),
            Record::End { .. } => out.write_str("the end of the program"),
        }
    }
}

impl From<Completion> for Outcome {
    fn from(completion: Completion) -> Outcome {
        match completion {
            Completion::Returned(reply) => reply.into(),
            Completion::NotStarted => Outcome::NotStarted,
            Completion::Restartable => Outcome::Restartable,
            Completion::InVforkParent { child } => Outcome::InVforkParent { child },
        }
    }
}

impl From<host::Reply> for Outcome {
    fn from(reply: host::Reply) -> Outcome {
        reply.map_or_else(Outcome::Error, Outcome::Result)
    }
}

impl Outcome {
    pub fn completion(self) -> Completion {
        match self {
            Outcome::NotStarted => Completion::NotStarted,
            Outcome::Restartable => Completion::Restartable,
            Outcome::InVforkParent { child } => Completion::InVforkParent { child },
            _ => Completion::Returned(self.reply()),
        }
    }

    pub fn reply(self) -> host::Reply {
        match self {
            Outcome::Result(result) => Ok(result),
            Outcome::Submitted => Ok(0),
            Outcome::Error(error) => Err(error.clamp(1, 4095)),
            _ => Err(libc::EINTR),
        }
    }
}

pub fn to_bytes(text: impl AsRef<std::ffi::OsStr>) -> ByteBuf {
    ByteBuf::from(text.as_ref().as_bytes())
}

pub fn to_text(bytes: ByteBuf) -> OsString {
    OsString::from_vec(bytes.into_vec())
}

impl From<host::Start> for Start {
    fn from(start: host::Start) -> Start {
        let headers = |host::Headers { fd, size, start, table }| Headers {
            fd,
            size,
            start: start.into(),
            table: table.into(),
        };
        Start {
            path: to_bytes(start.path),
            executable: to_bytes(start.executable),
            arguments: start.arguments.into_iter().map(to_bytes).collect(),
            environment: start.environment.into_iter().map(to_bytes).collect(),
            program: headers(start.program),
            interpreter: start.interpreter.map(headers),
        }
    }
}

impl From<Start> for host::Start {
    fn from(start: Start) -> host::Start {
        let headers = |stored: Headers| host::Headers {
            fd: stored.fd,
            size: stored.size,
            start: stored.start.into_vec(),
            table: stored.table.into_vec(),
        };
        host::Start {
            path: to_text(start.path).into(),
            executable: to_text(start.executable).into(),
            arguments: start.arguments.into_iter().map(to_text).collect(),
            environment: start.environment.into_iter().map(to_text).collect(),
            program: headers(start.program),
            interpreter: start.interpreter.map(headers),
        }
    }
}

/// The last reading of each clock, from which the next is stored as a distance.
#[derive(Default)]
pub struct Clocks([u64; 8]);

impl Clocks {
    pub fn last(&mut self, clock: i32) -> &mut u64 {
        &mut self.0[clock as usize % 8]
    }
}
