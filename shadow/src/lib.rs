//! Guest memory with its shadow planes, the definedness rule of each IR operation, origins, and
//! the replaced heap.
//!
//! This crate finds bugs but never words them, and knows nothing of how code is run.

pub mod bytes;
mod declared_stacks;
mod finding;
mod guards;
mod guest;
pub mod heap;
mod host;
pub mod inline;
pub mod journal;
pub mod layout;
pub mod leaks;
pub mod mappings;
mod memory;
mod origin_copy;
mod origins;
mod range_set;
mod reclaim;
pub mod rules;
mod shared;
mod stack;
pub mod tags;
mod undo;

pub use finding::{Fault, Finding, is_canonical};
pub use guest::{Access, Guest};
pub use host::prefetch_at;
pub use host::{Allocator, faults};
pub use inline::Load;
pub use memory::Memory;
pub use origins::{BRANCH_ORIGINS, OriginSource, Origins, branch_of, branch_origin};
pub use reclaim::Reclaimer;
pub use stack::StackMode;
pub use undo::{ShadowedByte, UndoLog};
