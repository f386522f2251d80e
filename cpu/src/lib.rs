//! The emulated processor: its registers, the IR, what each operation computes, and the lifter
//! that turns x86-64 into that IR.
//!
//! This crate knows nothing of Linux or of guest memory. It stores shadows beside the registers,
//! but the rules that compute them live in `shadow`.

pub mod cpuid;
pub mod flags;
pub mod ir;
pub mod lift;
mod lineage;
pub mod scalar;
pub mod segments;
mod slot;
mod state;
pub mod vector;
pub mod x87;
pub mod xsave;

pub use lineage::{Lineage, Selection};
pub use slot::{Slot, SlotSet};
pub use state::{Cpu, Origin, OriginPair, StackState, Value, VectorValue};
pub use vector::Vector;
pub use x87::{X87, X87Value};
