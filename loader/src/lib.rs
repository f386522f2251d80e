//! Reads ELF files: symbols, call frames, source lines and variables.
//!
//! This crate knows nothing of the emulator's memory or of reports. No file may make it panic or
//! hang, and a name that cannot be established is left out.

mod demangle;
mod objects;
mod variables;

pub use demangle::{Redirection, demangle};
pub use objects::{
    Activation, Call, CodeAddress, DebugSearch, FrameRule, Line, Miss, Object, Objects, Registers,
    StackMemory, StaticVariable, StaticVariables, Symbol, SymbolKind,
};
pub use variables::{
    FrameBase, FrameSlot, FrameState, Function, Kind, Member, Piece, Storage, Type, Variable, Variant,
    Variants,
};
