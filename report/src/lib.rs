//! Errors as data, suppressions, the formats of a run's reports, and the summary of many runs.
//!
//! This crate knows nothing of the emulator: it is given addresses to count and symbolised
//! stacks to show. Text that comes from the guest is escaped here, for whichever form it enters.

mod error;
mod finding;
mod format;
mod frame;
mod identity;
mod journal;
mod leak;
mod options;
mod paths;
mod reporter;
mod sink;
pub mod summary;
mod suppression;
mod wording;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub use error::{
    Address, AddressInfo, Death, Details, Error, ErrorKind, FatalSignal, Fault, MemberMap, Note, ObjectMap,
    Origin, OriginExtent, OriginKind, ParameterProblem, StackPosition, StorageClass, UndefinedRange,
    Variable, VariableState,
};
pub use format::call_tree::CallTree;
pub use format::{Invocation, printable};
pub use frame::{Frame, FrameDetail, SourceLine, Stack};
pub use journal::Ancestry;
pub use leak::{
    Amount, HeapSummary, LeakKind, LeakKinds, LeakListing, LeakSearch, LeakTotals, Loss, LossRecord,
};
pub use options::{Colour, Destination, ErrorFormat, Options, Verbosity};
pub use paths::SourceRoot;
pub use reporter::{CONTEXT_DEPTH, NewContext, Reporter};
pub use sink::around_writes;

static ASSUMED_PROCESS_ID: AtomicU32 = AtomicU32::new(0);

/// Has reports and file names give `id` as this process's, as a replay's do.
pub fn assume_process_id(id: u32) {
    ASSUMED_PROCESS_ID.store(id, Relaxed);
}

/// This process's id, as reports give it.
pub fn process_id() -> u32 {
    Some(ASSUMED_PROCESS_ID.load(Relaxed)).filter(|&id| id != 0).unwrap_or_else(std::process::id)
}

/// Why the reports could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot write to {what}: {source}")]
    Output { what: String, source: std::io::Error },
    #[error("bad file name {pattern}: {problem}")]
    FileName { pattern: String, problem: String },
    #[error("cannot read suppressions file \"{file}\": {source}")]
    UnreadableSuppressions { file: String, source: std::io::Error },
    #[error("FATAL: in suppressions file \"{file}\" near line {line}: {problem}")]
    MalformedSuppressions { file: String, line: usize, problem: String },
}
