//! Operations too irregular for the rest of the IR. Each may touch any register and any
//! memory. Its whole instruction runs in the exact interpreter, unless compiled code hands it to
//! the host's x87 unit.

use super::Width;
use crate::xsave::Environment;
use crate::{Slot, SlotSet};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Special {
    String(StringOp),
    X87(super::X87Op),
    Mmx(super::MmxOp),
    Segment(SegmentOp),
    /// Does nothing. It starts an instruction that would go wrong if it were begun a second time.
    Unrestartable,
    /// Stops at a value for RFLAGS that asks for single steps, which are not supported.
    RefuseSingleSteps {
        flags: Slot,
    },
    /// Starts an instruction at which a debugger may want to stop.
    Breakpoint,
    Cpuid,
    Xgetbv,
    FloatState {
        op: FloatStateOp,
        address: Slot,
    },
    /// `rdtsc`, or `rdtscp`, which also gives a processor number.
    Timestamp {
        with_processor: bool,
    },
    /// Puts 64 random bits in `dst`.
    Random {
        dst: Slot,
    },
    /// `cmpxchg8b` or `cmpxchg16b`, by the width of each half.
    CompareExchangePair {
        half: Width,
        address: Slot,
    },
    /// Raises a general protection fault unless `value` is a canonical address.
    RequireCanonical {
        value: Slot,
    },
    /// Faults as a load from `address` would, and checks nothing else.
    RequireMapped {
        address: Slot,
    },
    /// The same for a store.
    RequireWritable {
        address: Slot,
    },
}

impl Special {
    /// The slots read and written, for those that compiled code runs itself.
    pub(super) fn effects(&self) -> (SlotSet, SlotSet) {
        use super::{X87Kind, X87Op};
        let none = SlotSet::EMPTY;
        match *self {
            Special::X87(X87Op { kind: X87Kind::MoveIf(_), .. }) => (SlotSet::FLAGS, none),
            Special::X87(X87Op { kind: X87Kind::Compare { to_flags: true, .. }, .. }) => {
                (none, SlotSet::FLAGS)
            }
            Special::FloatState { op: FloatStateOp::StatusToAx, .. } => (Slot::RAX.into(), Slot::RAX.into()),
            Special::FloatState { op: FloatStateOp::StoreMxcsr, .. } => (Slot::FLOAT_MODE.into(), none),
            _ => (none, none),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct StringOp {
    pub kind: StringKind,
    pub width: Width,
    pub repeat: Repeat,
    /// The width of the count and of the two pointers.
    pub address_width: Width,
    /// The base of the source's segment.
    pub segment: Slot,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum StringKind {
    Move,
    Store,
    Load,
    Compare,
    Scan,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Repeat {
    Once,
    WhileEqual,
    WhileUnequal,
}

/// An operation on the floating-point units as a whole.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum FloatStateOp {
    /// `fxsave` and `fxrstor`.
    SaveLegacy,
    RestoreLegacy,
    /// `xsave` and `xrstor`.
    Save {
        compacted: bool,
    },
    Restore,
    StoreMxcsr,
    LoadMxcsr,
    /// The rest are the x87's.
    StoreControl,
    LoadControl,
    StoreStatus,
    StatusToAx,
    StoreEnvironment(Environment),
    LoadEnvironment(Environment),
    Initialise,
    ClearExceptions,
    Wait,
}

/// Segment registers are numbered as x86 encodes them.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum SegmentOp {
    Read {
        dst: Slot,
        register: u8,
    },
    Load {
        register: u8,
        selector: Slot,
    },
    /// Sets `found` to 1 or 0.
    Query {
        query: DescriptorQuery,
        selector: Slot,
        answer: Slot,
        found: Slot,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum DescriptorQuery {
    Rights,
    Limit,
    Readable,
    Writable,
}
