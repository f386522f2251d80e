//! Joins the engine, the kernel shim and the loader into a checked run of one guest process.
//!
//! [`Machine`] is the interface. Library functions are replaced in `intercept`, client requests
//! are answered in `requests`, and everything that is found becomes a report in `diagnostics`.

mod checker;
mod children;
pub mod debugging;
mod descriptors;
mod diagnostics;
mod ending;
mod intercept;
mod leaks;
mod machine;
mod naming;
pub mod options;
mod own_faults;
mod requests;
mod scene;
mod tracer;
mod undefined;

pub use machine::{Machine, reserve_guest};
pub use options::Options;

/// Why the guest could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Reports(#[from] report::OpenError),
    #[error("cannot reserve address space for shadow memory (is `ulimit -v` set?): {0}")]
    AddressSpace(std::io::Error),
    #[error(transparent)]
    Program(#[from] kernel_shim::StartError),
}

impl StartError {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Program(error) => error.exit_status() as u8,
            Self::Reports(_) | Self::AddressSpace(_) => 1,
        }
    }
}
