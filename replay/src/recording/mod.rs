//! The recording's format, which docs/contributing/recording-format.md describes for other readers.
//!
//! Postcard numbers the variants of an enum in order, so new ones go at the end, and any other
//! change to these types needs a new [`FORMAT_VERSION`].

mod chunks;
mod events;
mod reader;

pub use chunks::{ChunkKind, SIGNATURE, encode, first_bytes};
pub use events::{Event, MemoryChange, StampedEvent, StoredEvent};
pub use reader::{ReadError, Recording, Stream};

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use kernel_shim::host::{self, Call, Completion};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

const FORMAT_VERSION: u32 = 2;
/// The keys of the files that hold the host's tables for `rcpps` and `rsqrtps`. No mapped file has these.
pub const ESTIMATE_KEYS: [u64; 2] = [0, 1];
/// The key of the file that holds the time at which the run began.
pub const DATE_KEY: u64 = u64::MAX;
/// Larger runs of bytes are split into pieces of this size.
pub const PIECE: usize = 256 << 10;

/// Numbers the programs of a process tree. A fork starts a stream, and so does an exec.
pub type StreamId = u64;

#[derive(Serialize, Deserialize)]
pub struct Preface {
    /// As JSON.
    pub guest_model: String,
    pub options: Vec<ByteBuf>,
    /// The text of each suppression file.
    pub suppressions: Vec<ByteBuf>,
    pub compares_memory: bool,
}

/// Part of a mapped file. Parts that hold only zeros are left out, except for the last.
#[derive(Serialize, Deserialize)]
pub struct FilePiece<'a> {
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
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

/// A call with the arguments that it uses.
#[derive(Serialize, Deserialize)]
pub struct CallNote {
    number: u64,
    arguments: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallResult {
    Result(u64),
    Error(i32),
    NotStarted,
    Restartable,
    InVforkParent {
        child: i32,
    },
    /// The thread has no helper to make the call.
    NoHelper,
    /// The call has no result yet, or never has one.
    Pending,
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
        CallNote {
            number: call.number,
            arguments: call.args[..count].iter().map(|&word| word as i64).collect(),
        }
    }

    /// Releases may disagree on how many parameters a call has.
    pub fn matches(&self, call: Call) -> bool {
        self.number == call.number
            && self.arguments.iter().zip(call.args).all(|(&noted, word)| noted as u64 == word)
    }
}

impl std::fmt::Display for CallNote {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = kernel_shim::describe_call(self.number).map_or("unknown", |(name, _)| name);
        let show = |&word: &i64| if word < 4096 { word.to_string() } else { format!("{word:#x}") };
        write!(out, "the call {name}({})", self.arguments.iter().map(show).collect::<Vec<_>>().join(", "))
    }
}

impl From<Completion> for CallResult {
    fn from(completion: Completion) -> CallResult {
        match completion {
            Completion::Returned(reply) => reply.into(),
            Completion::NotStarted => CallResult::NotStarted,
            Completion::Restartable => CallResult::Restartable,
            Completion::InVforkParent { child } => CallResult::InVforkParent { child },
        }
    }
}

impl From<Option<Completion>> for CallResult {
    fn from(completion: Option<Completion>) -> CallResult {
        completion.map_or(CallResult::Pending, CallResult::from)
    }
}

impl std::fmt::Display for CallResult {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            CallResult::Result(result) => write!(out, "returns {result}"),
            CallResult::Error(error) => write!(out, "fails with error {error}"),
            CallResult::NotStarted | CallResult::Restartable => out.write_str("is interrupted"),
            CallResult::InVforkParent { .. } | CallResult::NoHelper | CallResult::Pending => {
                out.write_str("does not return")
            }
        }
    }
}

impl From<host::Reply> for CallResult {
    fn from(reply: host::Reply) -> CallResult {
        reply.map_or_else(CallResult::Error, CallResult::Result)
    }
}

impl CallResult {
    pub fn completion(self) -> Completion {
        match self {
            CallResult::NotStarted => Completion::NotStarted,
            CallResult::Restartable => Completion::Restartable,
            CallResult::InVforkParent { child } => Completion::InVforkParent { child },
            _ => Completion::Returned(self.reply()),
        }
    }

    pub fn reply(self) -> host::Reply {
        match self {
            CallResult::Result(result) => Ok(result),
            CallResult::Pending => Ok(0),
            CallResult::Error(error) => Err(error.clamp(1, 4095)),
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
