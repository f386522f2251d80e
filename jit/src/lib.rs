//! Runs guest code, in tiers that the guest cannot tell apart.
//!
//! This is the only crate that names Cranelift. It knows nothing of Linux or of reports: system
//! calls stop the engine, and findings and replaced functions go to [`Hooks`].
//!
//! The modules are listed in layers, and each uses only those before it.

mod hooks;
mod options;

mod host;

mod instrument;
mod semantics;

mod blocks;

mod baseline;
mod interpreter;
mod optimiser;

mod branches;

mod runtime;

pub use hooks::{Hooks, Outcome, Stop};
pub use instrument::CodeInfo;
pub use options::{EngineOptions, Tiers};
pub use runtime::{Engine, Pause};
