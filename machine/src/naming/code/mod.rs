//! Reads the guest's machine code backwards, to learn where a value or an address came from.

mod addresses;
mod bits;
mod calls;
mod evaluation;
mod flow;
mod slice;
mod transfer;

pub use addresses::{Atom, Sum};
pub use bits::{Bits, low_bits};
pub use flow::{Code, Definition, Location, Written, decode, is_call};
pub use slice::{Load, Source, Usage};
pub use transfer::reads_float;

use iced_x86::Register;

/// The registers that pass integer arguments, in order.
pub const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

/// The moment just before an instruction last ran in a live frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Point {
    /// From the innermost.
    pub frame: usize,
    /// In the frame's [`Code`].
    pub index: usize,
}
