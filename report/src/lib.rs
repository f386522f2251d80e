//! Errors as data, suppressions, and the text, XML, JSON and SARIF forms of a run's reports.
//!
//! This crate knows nothing of the emulator: it is given addresses to count and symbolised
//! stacks to show. Text that comes from the guest is escaped here, for whichever form it enters.

mod error;
mod frame;
mod json;
mod leak;
mod options;

pub use error::{
    Address, Details, Error, ErrorKind, FatalSignal, Fault, Note, Origin, OriginExtent, OriginKind,
    ParameterProblem, Place, StackPosition, UndefinedRange, Variable, VariableState,
};
pub use frame::{Frame, SourceLine, Stack};
pub use leak::{
    Amount, HeapSummary, LeakKind, LeakKinds, LeakListing, LeakSearch, LeakTotals, Loss, LossRecord,
};
pub use options::{Colour, Destination, Options, Verbosity};
