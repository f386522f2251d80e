//! The operations that check an access against the object that its pointer came from.
//!
//! A *tag* names an object and where it starts. Registers have no tags of their own: within a block
//! it is known where each register's tag can be found, so only loads, stores and calls move one.

use super::Address;
use crate::{Slot, SlotSet};

/// The registers whose tags a block can hand to the next. The first six hold arguments.
pub const HANDED: [Slot; 7] = [Slot::RDI, Slot::RSI, Slot::RDX, Slot::RCX, Slot::R8, Slot::R9, Slot::RAX];
/// How many cells a thread has. The first hold the tags of [`HANDED`].
pub const CELLS: usize = 64;
/// The cell that says whom those are for, above a bit for each that is valid.
pub const LABEL_CELL: u8 = HANDED.len() as u8;
/// Stands in a label for whichever function is being called. Other blocks go by their address.
pub const TO_CALLEE: u32 = u32::MAX;

/// A variable, at `base + offset`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Object {
    pub base: Slot,
    pub offset: u64,
    pub size: u32,
    pub id: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum TagPlace {
    Cell(u8),
    /// Beside a word of the frame that only its own function touches, and only by this offset.
    Frame(Slot, i32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Tag {
    None,
    /// Making it marks the object as live.
    Of(Object),
    In(TagPlace),
    /// That of one of [`HANDED`], if it was meant for this receiver.
    Handed {
        register: u8,
        receiver: u32,
    },
}

/// How the address that an index was added to was formed. Compilers fold constants into it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Anchor {
    /// From the start of the object that it lies in.
    pub offset: u32,
    /// It is the displacement of the indexed operand.
    pub is_displacement: bool,
    /// The block subtracts, so the address may be meant as the end of the object before.
    pub may_count_down: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Access {
    pub address: Address,
    pub bytes: u8,
    pub write: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum BoundsOp {
    /// Precedes an access through a pointer from elsewhere.
    Check {
        access: Access,
        tag: Tag,
    },
    /// Precedes an access through an address that this block has formed.
    CheckIndex {
        access: Access,
        object: Object,
        anchor: Anchor,
    },
    Copy {
        to: TagPlace,
        tag: Tag,
    },
    /// Precedes the load of a word that any code may have written.
    Load {
        cell: u8,
        address: Address,
    },
    /// Follows the store of one.
    Store {
        address: Address,
        tag: Tag,
    },
    /// The tag of a sum is that of one term, if the other is too small to be a pointer.
    Sum {
        cell: u8,
        terms: [(Slot, Tag); 2],
    },
    /// Keeps a size for [`BoundsOp::Allocate`].
    Keep {
        cell: u8,
        src: Slot,
    },
    /// Makes a live object at `start`. The cell `size` holds its size plus `padding`.
    Allocate {
        cell: u8,
        start: Slot,
        size: u8,
        padding: u8,
        id: u32,
    },
    /// The object's scope ends, or its function `returns`.
    End {
        object: Object,
        returns: bool,
    },
    /// Ends a block. The receiver is the slot plus the constant.
    HandOver {
        receiver: (Slot, u32),
        tags: [Tag; HANDED.len()],
    },
}

impl BoundsOp {
    pub fn tags(&self) -> impl Iterator<Item = Tag> {
        let mut all = [Tag::None; HANDED.len()];
        match *self {
            Self::Check { tag, .. } | Self::Copy { tag, .. } | Self::Store { tag, .. } => all[0] = tag,
            Self::Sum { terms: [(_, a), (_, b)], .. } => (all[0], all[1]) = (a, b),
            Self::HandOver { tags, .. } => all = tags,
            Self::CheckIndex { object, .. } | Self::End { object, .. } => all[0] = Tag::Of(object),
            Self::Allocate { size, .. } => all[0] = Tag::In(TagPlace::Cell(size)),
            Self::Load { .. } | Self::Keep { .. } => {}
        }
        all.into_iter().filter(|&tag| tag != Tag::None)
    }

    /// It counts only addresses as read. The other slots' bits matter, but not whether they are defined.
    pub fn reads(&self) -> SlotSet {
        match *self {
            Self::Check { access: Access { address, .. }, .. }
            | Self::CheckIndex { access: Access { address, .. }, .. }
            | Self::Load { address, .. }
            | Self::Store { address, .. } => address.slots(),
            _ => SlotSet::EMPTY,
        }
    }
}
