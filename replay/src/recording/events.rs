//! The events of a stream: what a program saw of the world, and when.

use kernel_shim::host::{Input, SignalInfo, Stamp};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Backing, CallNote, CallResult, Output, Process, Start, StreamId};

pub struct StampedEvent {
    pub stamp: Stamp,
    pub event: Event,
}

#[derive(Serialize, Deserialize)]
pub struct StoredEvent {
    /// Since the chunk's entry before, or since zero.
    guest_events: u64,
    /// One more than the step, so that the last is zero.
    step: u32,
    thread: u32,
    pub event: Event,
}

impl StoredEvent {
    pub fn new(StampedEvent { stamp, event }: StampedEvent, last_guest_event: u64) -> StoredEvent {
        StoredEvent {
            guest_events: stamp.guest_event - last_guest_event,
            step: stamp.step.wrapping_add(1),
            thread: stamp.thread,
            event,
        }
    }

    pub fn after(self, last_guest_event: u64) -> StampedEvent {
        let StoredEvent { guest_events, step, thread, event } = self;
        StampedEvent {
            stamp: Stamp {
                guest_event: last_guest_event.saturating_add(guest_events),
                step: step.wrapping_sub(1),
                thread,
            },
            event,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// The first event of a stream.
    Process(Process),
    /// The program has come this far.
    Mark,
    Memory(MemoryChange),
    /// The value lacks the zeros at its end.
    Input {
        input: Input,
        length: u32,
        value: Result<ByteBuf, i32>,
    },
    /// What the guest has mapped at an address, unless that is private and anonymous.
    Mapped {
        address: u64,
        backing: Backing,
    },
    /// The start and checksum of each mapping, in the test mode that compares memory.
    Checksums(Vec<(u64, u32)>),
    Start(Start),
    InheritedSignals {
        blocked: u64,
        ignored: u64,
    },
    /// The current system call has printed.
    Printed(Output),
    Syscall {
        call: CallNote,
        outcome: CallResult,
    },
    Signal {
        info: [u64; SignalInfo::WORDS],
        thread: Option<i32>,
    },
    Completed {
        thread: i32,
        outcome: CallResult,
    },
    /// The monotonic clock has reached this time, which ends a wait.
    Timeout(u64),
    /// The outcome of starting a thread or a process, or of a vfork child's end.
    Started(CallResult),
    /// A fork is about to be made. It failed if the child's stream is absent.
    Forking {
        child: StreamId,
    },
    /// An exec is about to be made. It succeeded if the stream ends here.
    Replacing {
        successor: Option<StreamId>,
    },
    End {
        open_descriptors: Vec<(i32, String)>,
    },
}

/// A change to memory that the guest's own code did not make. An object is what can be mapped and
/// can change: shared memory, or a file.
#[derive(Serialize, Deserialize)]
pub enum MemoryChange {
    Write {
        address: u64,
        bytes: ByteBuf,
    },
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
    /// A file that was stored whole is changing. Its private views become views of the object, which
    /// takes the stored contents unless it `is_current`.
    Thaw {
        object: u64,
        key: u64,
        size: u64,
        is_current: bool,
    },
    /// Nothing maps the object any more.
    Release {
        object: u64,
    },
}

impl Event {
    /// Whether a replay must ask for it, at its moment and in its turn. It passes by the others.
    pub fn must_be_taken(&self) -> bool {
        use Event::*;
        !matches!(self, Process(_) | Mark | Memory(_) | Input { .. } | Mapped { .. } | Checksums(_))
    }
}

impl std::fmt::Display for Event {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Event::Syscall { call, outcome } => return write!(out, "{call} {outcome}"),
            Event::Printed(output) => return write!(out, "{} bytes of output", output.length),
            Event::Signal { info, .. } => return write!(out, "{}", kernel_shim::signal_name(info[0] as i32)),
            Event::Completed { thread, .. } => return write!(out, "the end of a call by thread {thread}"),
            Event::Process(_) | Event::Start(_) | Event::InheritedSignals { .. } => "the start of a program",
            Event::Mark | Event::Checksums(_) => "the program runs on",
            Event::Memory(_) => "a change to memory",
            Event::Input { .. } => "a question to the host",
            Event::Mapped { .. } => "a new mapping",
            Event::Timeout(_) => "the end of a timed wait",
            Event::Started(_) | Event::Forking { .. } => "a new thread or process",
            Event::Replacing { .. } => "an exec",
            Event::End { .. } => "the end of the program",
        })
    }
}
