//! Operations too irregular for the rest of the IR. Each may touch any memory, and makes its own checks.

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
    pub(super) fn is_opaque(&self) -> bool {
        use FloatStateOp::{Restore, RestoreLegacy, Save, SaveLegacy};
        match self {
            Special::FloatState { op, .. } => {
                matches!(op, SaveLegacy | RestoreLegacy | Save { .. } | Restore)
            }
            Special::Segment(_) | Special::Unrestartable | Special::Breakpoint => true,
            _ => false,
        }
    }

    /// The slots read and written. One that is not always written counts as read too.
    pub(super) fn effects(&self) -> (SlotSet, SlotSet) {
        use super::{X87Kind, X87Op};
        let (none, flags, set) = (SlotSet::EMPTY, SlotSet::FLAGS, SlotSet::scalars);
        let split = set(&[Slot::RAX, Slot::RDX]);
        match *self {
            Special::X87(X87Op { kind: X87Kind::MoveIf(_), .. }) => (flags, none),
            Special::X87(X87Op { kind: X87Kind::Compare { to_flags: true, .. }, .. }) => (none, flags),
            Special::FloatState { op: FloatStateOp::StatusToAx, .. } => (Slot::RAX.into(), Slot::RAX.into()),
            Special::String(op) => {
                let stepped = set(op.kind.pointers()) | Slot::RCX.into();
                let (read, written) = match op.kind {
                    StringKind::Move => (none, stepped),
                    StringKind::Store => (Slot::RAX.into(), stepped),
                    StringKind::Load => (none, stepped | Slot::RAX.into()),
                    StringKind::Compare => (none, stepped | flags),
                    StringKind::Scan => (Slot::RAX.into(), stepped | flags),
                };
                (read | written | set(&[Slot::CONTROL_FLAGS, op.segment]), written)
            }
            Special::Cpuid => (set(&[Slot::RAX, Slot::RCX]), split | set(&[Slot::RBX, Slot::RCX])),
            Special::Xgetbv => (Slot::RCX.into(), split),
            Special::Timestamp { with_processor: false } => (none, split),
            Special::Timestamp { with_processor: true } => (none, split | Slot::RCX.into()),
            Special::Random { dst } => (none, dst.into()),
            Special::CompareExchangePair { address, .. } => {
                (split | flags | set(&[Slot::RBX, Slot::RCX, address]), split | flags)
            }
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

impl StringKind {
    /// The registers that point at its elements.
    pub fn pointers(self) -> &'static [Slot] {
        match self {
            StringKind::Move | StringKind::Compare => &[Slot::RSI, Slot::RDI],
            StringKind::Store | StringKind::Scan => &[Slot::RDI],
            StringKind::Load => &[Slot::RSI],
        }
    }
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
