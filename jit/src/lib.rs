//! Runs guest code, in tiers that the guest cannot tell apart: an interpreter, templates for warm
//! blocks, and regions of hot code compiled by Cranelift.
//!
//! This is the only crate that names Cranelift. It knows nothing of Linux or of reports: system
//! calls stop the engine, and findings and intercepted functions go to [`Hooks`].

mod blocks;
mod branches;
mod compile;
mod debugging;
mod dispatch;
mod engine;
mod frames;
mod host;
mod interpret;
mod lane_numbers;
mod region;
mod resume;
mod site;
mod statistics;
mod template;
mod tiering;
mod worker;

pub use debugging::Pause;
pub use engine::{Engine, EngineOptions, Hooks, Outcome, Stop, Tiers};
pub use frames::CodeInfo;
