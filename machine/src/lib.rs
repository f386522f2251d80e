//! Joins the engine, the kernel shim and the loader into a checked run of one guest process.
//!
//! [`Machine`] is the interface. Library functions are replaced in `intercept`, client requests
//! are answered in `requests`, and everything that is found becomes a report in `diagnostics`.

mod branches;
mod checker;
mod children;
mod clean_up;
pub mod debugging;
mod descriptors;
mod diagnostics;
mod ending;
mod intercept;
mod leaks;
mod machine;
mod model;
mod naming;
pub mod options;
mod own_faults;
mod requests;
mod reserve;
mod sanitizers;
mod scene;
mod tracer;
mod undefined;

pub use kernel_shim::host::take_over;
pub use machine::Machine;
pub use model::GuestModel;
pub use options::Options;
pub use reserve::{on_own_stack, reserve_guest};

/// Why the guest could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Reports(#[from] report::OpenError),
    #[error(transparent)]
    Host(#[from] reserve::HostError),
    #[error(transparent)]
    Sanitized(#[from] sanitizers::Sanitized),
    #[error(transparent)]
    Program(#[from] kernel_shim::StartError),
}

impl StartError {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Program(error) => error.exit_status() as u8,
            Self::Sanitized(_) => sanitizers::Sanitized::EXIT_STATUS,
            Self::Reports(_) | Self::Host(_) => 1,
        }
    }
}
