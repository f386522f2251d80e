//! All that only recordings of format 1 need. Nothing writes that format any more.
//!
//! Its streams hold the answers to the shim's questions in the order in which they were asked, so
//! the shim must go on asking those. New ones stay out of the way by using `Host::probe`, or
//! `Host::fact` with an input of their own.

mod host;
mod model;

pub use host::Replayer;

use kernel_shim::host::SignalInfo;
use serde::Deserialize;
use serde_bytes::ByteBuf;

use crate::recording::{self, Backing, CallNote, CallResult, MemoryChange, Output, Process, Start, StreamId};

#[derive(Deserialize)]
struct Preface {
    guest_model: u32,
    options: Vec<ByteBuf>,
    suppressions: Vec<ByteBuf>,
}

pub fn preface(bytes: &[u8]) -> Option<recording::Preface> {
    let Preface { guest_model: 1, options, suppressions } = postcard::from_bytes(bytes).ok()? else {
        return None;
    };
    Some(recording::Preface {
        guest_model: model::for_options(&options),
        options,
        suppressions,
        compares_memory: false,
    })
}

/// What the first chunk of a stream starts with.
pub fn process(bytes: &[u8]) -> Option<Process> {
    let CountedRecord { record: Record::Process(process), .. } = postcard::from_bytes(bytes).ok()? else {
        return None;
    };
    Some(process)
}

/// A record, after so many questions to the host whose answer was "nothing has happened".
#[derive(Deserialize)]
struct CountedRecord {
    quiet: u64,
    record: Record,
}

#[derive(Deserialize)]
enum Record {
    /// The first record of a stream.
    Process(Process),
    /// Only carries its entry's count.
    Mark,
    Effect(Effect),
    Start(Start),
    Call {
        call: CallNote,
        outcome: CallResult,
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
    Started(CallResult),
    Signal {
        info: [u64; SignalInfo::WORDS],
        thread: Option<i32>,
    },
    Completed {
        thread: i32,
        outcome: CallResult,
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
}

/// A change that comes before the answer to the next question.
#[derive(Deserialize)]
enum Effect {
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

impl Effect {
    fn memory_change(self) -> Option<MemoryChange> {
        match self {
            Effect::Hidden { .. } => None,
            Effect::Resize { object, size } => Some(MemoryChange::Resize { object, size }),
            Effect::Clear { object, offset, length } => Some(MemoryChange::Clear { object, offset, length }),
            Effect::Patch { object, offset, bytes } => Some(MemoryChange::Patch { object, offset, bytes }),
        }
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
            Record::Mark | Record::Effect(_) | Record::Fact(_) => out.write_str("a question to the host"),
            Record::Started(_) | Record::Forking { .. } => out.write_str("a new thread or process"),
            Record::Replacing { .. } => out.write_str("an exec"),
            Record::Backing(_) => out.write_str("a new mapping"),
            Record::End { .. } => out.write_str("the end of the program"),
        }
    }
}
