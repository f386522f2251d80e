//! Branches on undefined bits. Optimisers make them in correct programs: they swap the operands of
//! `&&`, and hoist tests out of loops. So before one is reported, both of its ways are tried.
//!
//! 1. `trial` runs each way on the side and takes it back, noting where it has been.
//! 2. `meeting` finds a place that both reach with the same effects on memory outside the stack.
//!    Without one the branch is reported at once.
//! 3. `difference` compares the registers and the stack there. If they are equal, it was harmless.
//! 4. Otherwise its report is held back, and `merge` makes what differs undefined when the guest gets
//!    there. Dead values are never used. A use of any other releases the report.
//!
//! `proof` joins the first three, and `short` spares the simplest branches all of them.
//! Nothing here depends on the tier or on the time slice.

mod difference;
mod meeting;
mod merge;
mod proof;
mod script;
mod short;
mod trial;

pub use merge::Merges;
pub use short::ShortProofs;
pub use trial::{Trial, Witness};
