//! The optimising tier: compiles a region of hot blocks with Cranelift.
//!
//! Its code speculates that whatever the interpreter has only seen defined stays so. There it tests
//! the shadow and nothing more. Shadows and origins are computed only where undefined bits have been
//! met, by the same rules that the interpreter uses.
//!
//! The modules are listed in layers, and each uses only those before it.

mod cranelift;
mod deopt;
mod region;

mod emit;

mod registers;

mod vector;

mod translate;

mod flow;

mod compiler;

pub use compiler::{Compiled, Compiler};
pub use cranelift::ExitPatcher;
pub use deopt::{Cause, DeoptTable, Interpreted};
pub use region::{MAX_COPIED_INSTRUCTIONS, Planner, Region, fingerprint};
