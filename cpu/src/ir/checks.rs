//! The parts of the IR that instrumentation adds to what was lifted.

use crate::Origin;
use std::fmt;

/// What is tested before an access is made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Checks(u8);

impl Checks {
    pub const NONE: Checks = Checks(0);
    /// Faults unless the address is a multiple of the size. The lifter sets this one.
    pub const ALIGNED: Checks = Checks(1);
    /// Reports undefined bits in the address.
    pub const POINTER: Checks = Checks(2);
    /// Reports bytes that are not addressable.
    pub const ADDRESSABLE: Checks = Checks(4);

    #[inline(always)]
    pub const fn has(self, check: Checks) -> bool {
        self.0 & check.0 != 0
    }

    #[inline(always)]
    pub const fn with(self, check: Checks, is_wanted: bool) -> Checks {
        Checks(self.0 | if is_wanted { check.0 } else { 0 })
    }
}

impl fmt::Debug for Checks {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names =
            [(Self::ALIGNED, "aligned"), (Self::POINTER, "pointer"), (Self::ADDRESSABLE, "addressable")];
        names.iter().filter(|(check, _)| self.has(*check)).try_for_each(|(_, name)| write!(out, " !{name}"))
    }
}

/// A change to the stack's shadow. Offsets count from the stack pointer.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum StackOp {
    /// Notes that the bytes from the stack pointer up may stay defined when it moves above them.
    MarkUsed,
    /// Makes undefined all that was noted as used and is now below the stack pointer.
    Release,
    Undefine {
        offset: i32,
        bytes: u32,
    },
    /// Gives the bytes from the stack pointer up `origin` and the numbers after it.
    Number {
        bytes: u32,
        origin: Origin,
    },
}
