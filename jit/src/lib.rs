//! Runs guest code, in tiers that the guest cannot tell apart.
//!
//! This is the only crate that names Cranelift. It knows nothing of Linux or of reports: system
//! calls stop the engine, and findings and replaced functions go to [`Hooks`].
//!
//! A module imports only from the rows below its own:
//!
//! | Module | Job |
//! | --- | --- |
//! | `runtime` | Goes from block to block, chooses the tier, and takes over from compiled code |
//! | `branches` | Proves branches on undefined bits harmless |
//! | `baseline`, `interpreter`, `optimiser` | The back ends, which run or translate checked IR |
//! | `blocks` | Lifts blocks, and keeps them with their profiles |
//! | `instrument`, `semantics`, `tagging` | The passes that make checked IR, and what each operation means |
//! | `host` | Code memory, the tables that generated code reads, and the host's float units |
//! | `hooks`, `options` | What the engine asks of its user |

mod baseline;
mod blocks;
mod branches;
mod hooks;
mod host;
mod instrument;
mod interpreter;
mod optimiser;
mod options;
mod runtime;
mod semantics;
mod tagging;

pub use hooks::{Hooks, Outcome, Stop};
pub use instrument::{CodeInfo, bounds};
pub use options::{EngineOptions, Tiers};
pub use runtime::{Engine, Pause};
