//! Chooses a tier for each block, and passes control between the tiers.

mod debugging;
mod dispatch;
mod dump;
mod engine;
mod host;
mod lockstep;
mod resume;
mod statistics;
mod tiering;
mod undecided;
mod worker;

pub use debugging::Pause;
pub use engine::Engine;
