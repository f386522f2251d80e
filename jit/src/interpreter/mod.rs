//! The interpreter. It runs a block with no shadow work at all for as long as everything is
//! defined, and hands the rest of the block to the exact interpreter when something is not.

mod bounds;
mod defined;
mod exact;
mod float_state;
mod masked;
mod primitives;
mod segment;
mod special;
mod string;
mod x87;

pub use defined::{hand_over, run_while_defined, step};
pub use exact::{Executor, Interruption};
