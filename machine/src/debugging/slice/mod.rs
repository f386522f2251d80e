//! A backward slice: the instructions that made a value, found by following it back through the run.
//!
//! Each strand of the slice is a few bytes of a register or of memory. The caller finds the last write to
//! any of them with [`Slice::traps`], and has the stretch before that logged and walked backwards.
//! Every write is checked against the value that was read later, so a gap is noticed, not papered over.

mod dataflow;
mod log;
mod registers;
mod subject;
mod walk;

pub(super) use log::lift;
pub use subject::Question;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{FrameTrap, Moment, Traps};
use dataflow::Bytes;
use log::FramePosition;

/// A strand that has been through this many computations with several inputs ends at the next.
const MOST_FORKS: u8 = 5;
const MOST_STRANDS: usize = 12;

#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub enum Action {
    /// The failure itself, or the moment that was asked about.
    Use,
    Branch,
    Store,
    Compute,
    Copy,
    Fill,
    /// `realloc` has moved the bytes.
    Move,
    Constant,
    /// Takes the address of a local or thread-local variable.
    Address,
    /// A read of memory that cannot be written.
    ReadConstant,
    ReadUninitialised,
    /// Makes the block that the pointer is to, or that the access is in.
    Allocate {
        size: u64,
    },
    /// Makes the block that holds the bytes, which nothing has written since.
    Create {
        is_zeroed: bool,
    },
    Free {
        size: u64,
    },
    /// The result of a replaced function.
    Return,
    /// These three have the number of a system call.
    Input(Option<u64>),
    Map(u64),
    SystemCallResult(u64),
    /// `rdtsc`, `cpuid` and their like.
    Processor,
    /// The bytes have not been written since the program was loaded.
    Initial,
    Lost(Gap),
}

/// Why a strand goes no further.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub enum Gap {
    UnsupportedInstruction,
    /// The last write that was found did not give the value.
    UnseenWrite,
    Loop,
    TooLong,
    TooWide,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub enum Making {
    Copied,
    Computed,
    Constant,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SliceStep {
    pub moment: Moment,
    pub action: Action,
    /// How many computations with several inputs lie between it and the failure.
    pub forks: u8,
    /// The value and its size in bytes.
    pub value: Option<(u64, u64)>,
    pub target: Option<Range<u64>>,
    /// The memory that the value was loaded from, since the step before.
    pub sources: Vec<Range<u64>>,
    pub making: Making,
    /// How often the same instruction did the same between this step and the one that it feeds.
    pub repeats: u64,
    /// The index of the later step that uses its value.
    pub feeds: Option<usize>,
    /// The hash of its source file and line, in the program's own code.
    line: Option<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Sought {
    Write(Bytes),
    /// The same for a register that has been left alone for long. These are its function's writes to it.
    DistantWrite(Bytes, Vec<FrameTrap>),
    /// The release and the allocation of the block that starts here.
    Block {
        start: u64,
        follows_size: bool,
    },
    /// The last branch of a frame whose stack pointer is at least `floor`, or of its callers.
    Branch {
        floor: u64,
        callees: u32,
    },
    /// The last indirect jump, call or return.
    Jump,
}

#[derive(Clone, Serialize, Deserialize)]
struct Strand {
    sought: Sought,
    /// For all but memory and blocks.
    thread: u32,
    /// The index of the step that it feeds.
    step: usize,
    forks: u8,
    /// Whether that step has been told where this strand was loaded from.
    is_attributed: bool,
    /// The instructions that have made steps: how often, and the index of the latest step.
    passed: Vec<(u64, u64, usize)>,
    /// When the strand last made progress, and the outermost frame that has had it in a register since.
    progress: u64,
    holder: FramePosition,
    /// When it was last loaded from memory, and from where.
    loaded: Option<(Moment, u64)>,
    /// Whether a constant that it ends in is to be explained by the branch that chose it.
    is_verdict: bool,
    /// It is a register that a signal's frame holds.
    interrupted: Option<Bytes>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Slice {
    /// Newest first, within each strand.
    pub steps: Vec<SliceStep>,
    strands: Vec<Strand>,
    /// A load of the main strand that got a value which nothing had written. Its address may be the bug.
    pub doubtful_load: Option<(Moment, u64)>,
}

impl Strand {
    fn is_looping(&self) -> bool {
        self.passed.iter().any(|&(_, count, _)| count > 2)
    }
}

impl Slice {
    pub fn is_finished(&self) -> bool {
        self.strands.is_empty()
    }

    /// What finds the next write to any strand. `None` if only a log can show that.
    pub fn traps(&self) -> Option<Traps> {
        let mut traps = Traps::default();
        for strand in &self.strands {
            match &strand.sought {
                Sought::Write(bytes) if bytes.slot().is_none() => traps.written.push(bytes.range()),
                Sought::DistantWrite(_, frames) => traps.frames.extend(frames.iter().cloned()),
                Sought::Block { start, .. } => traps.blocks.push(*start),
                Sought::Write(_) | Sought::Branch { .. } | Sought::Jump => return None,
            }
        }
        Some(traps)
    }

    /// Ends the strands, since nothing earlier in the run writes them.
    pub fn reach_start(&mut self) {
        for strand in std::mem::take(&mut self.strands) {
            let action = match strand.sought {
                Sought::Block { .. } => continue,
                Sought::Write(bytes) if bytes.slot().is_none() => Action::Initial,
                _ => Action::Lost(Gap::UnseenWrite),
            };
            self.end(&strand, Moment::default(), action);
        }
    }

    /// Gives up at `moment` the strands that go round a loop, or else all of them.
    pub fn abandon(&mut self, moment: Moment, only_loops: bool) {
        let dropped: Vec<_> =
            self.strands.extract_if(.., |strand| !only_loops || strand.is_looping()).collect();
        for strand in dropped {
            self.end(
                &strand,
                moment,
                Action::Lost(if strand.is_looping() { Gap::Loop } else { Gap::TooLong }),
            );
        }
    }

    fn end(&mut self, strand: &Strand, moment: Moment, action: Action) {
        let bytes = if let Sought::Write(bytes) = strand.sought { Some(bytes) } else { None };
        self.add(strand, moment, action, bytes, None);
    }

    /// Adds a step that the strand's step uses, and returns its index.
    fn add(
        &mut self,
        strand: &Strand,
        moment: Moment,
        action: Action,
        bytes: Option<Bytes>,
        line: Option<u64>,
    ) -> usize {
        let is_default = matches!(
            action,
            Action::Initial | Action::Create { is_zeroed: true } | Action::Map(_) | Action::ReadConstant
        );
        if is_default && strand.forks == 0 {
            self.doubtful_load = self.doubtful_load.or(strand.loaded);
        }
        self.steps.push(SliceStep {
            moment,
            action,
            forks: strand.forks,
            value: bytes.and_then(|bytes| Some((bytes.value?, bytes.length))),
            target: bytes.filter(|bytes| bytes.slot().is_none()).map(Bytes::range),
            sources: Vec::new(),
            making: Making::Copied,
            repeats: 0,
            feeds: Some(strand.step).filter(|&step| step < self.steps.len()),
            line,
        });
        self.steps.len() - 1
    }
}
