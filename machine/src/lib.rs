//! Joins the engine, the kernel shim and the loader into a checked run of one guest process.
//!
//! [`Machine`] is the interface. A module imports only from the rows below its own:
//!
//! | Module | Job |
//! | --- | --- |
//! | `debugging` | Runs a machine for a debugger |
//! | `run` | Start-up, the run loop, the callbacks of the engine and the kernel shim, and the exit |
//! | `intercept`, `requests` | Replaced library functions, and client requests |
//! | `diagnostics` | Turns all that is found into reports |
//! | `bounds` | Finds the variable that an address belongs to, and judges accesses outside it |
//! | `naming` | Names values as the program's source would |
//! | `options`, `unwind`, `unoptimised` | Settings as plain data, the unwinder's view of the guest, and how code was compiled |

mod bounds;
pub mod debugging;
mod diagnostics;
mod intercept;
mod naming;
pub mod options;
mod requests;
mod run;
mod unoptimised;
mod unwind;

pub use kernel_shim::host::take_over;
pub use options::{EngineAids, GuestModel, Options, Preemption};
pub use run::reserve::{on_own_stack, reserve_guest};
pub use run::{Machine, Notice, StartError};
pub use shadow::Allocator;
