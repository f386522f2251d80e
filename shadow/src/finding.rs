//! What checking finds, and the faults that the hardware would raise.

use cpu::Origin;

/// A bug in the guest, found at the instruction that `Cpu::rip` names.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Finding {
    InvalidAccess {
        address: u64,
        size: u64,
        write: bool,
    },
    /// A branch. `undefined` is the shadow of the value that was tested.
    UndefinedCondition {
        undefined: u64,
        origin: Origin,
    },
    /// A store, outside the stack, of bits that depend on a branch whose report was held back.
    Escape {
        origin: Origin,
    },
    /// An address or a jump target.
    UndefinedValue {
        size: u64,
        undefined: u64,
        origin: Origin,
    },
}

/// A processor exception.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Fault {
    /// A page is not mapped, or does not allow the access.
    Page {
        address: u64,
        write: bool,
        mapped: bool,
    },
    /// A mapped page has nothing behind it, as past the end of a file.
    Bus {
        address: u64,
        write: bool,
    },
    /// The instruction at this address cannot be fetched.
    Fetch {
        address: u64,
    },
    /// A privileged instruction, a misaligned vector, or an address that is not canonical.
    Protection,
    Divide,
    /// An SSE exception that MXCSR does not mask.
    VectorFloat,
    /// A pending x87 exception that the control word does not mask.
    X87Float,
    InvalidOpcode,
    /// An instruction that shadowemu does not know.
    Unsupported,
    /// `int3` and `int1`. Unlike the others, they leave RIP after the instruction.
    Breakpoint,
    Debug,
}

impl Fault {
    #[cold]
    pub(crate) fn outside_window(address: u64, write: bool) -> Fault {
        if is_canonical(address) { Fault::Page { address, write, mapped: false } } else { Fault::Protection }
    }
}

pub fn is_canonical(address: u64) -> bool {
    (address << 16) as i64 >> 16 == address as i64
}
