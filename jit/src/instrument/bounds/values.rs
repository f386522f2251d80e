//! What is known of a register's value, as a block is read from its start.

use super::Variable;
use cpu::Slot;
use cpu::ir::{Address, Checks};

/// No variable lies below this.
pub const LEAST_ADDRESS: u64 = 0x1_0000;

/// Whatever an address is checked for, operations on tags go by its value alone.
pub fn beyond(address: Address, bytes: u8) -> Address {
    Address { offset: address.offset.wrapping_add(bytes.into()), checks: Checks::NONE, ..address }
}

/// What an address counts from.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Space {
    Absolute,
    /// The canonical frame address.
    Frame,
    Thread,
}

/// Where a tag is.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Source {
    Cell(u8),
    /// Beside this word of the frame.
    Frame(i64),
    Handed(u8),
}

/// An address that the block has formed in a variable, and has perhaps moved since.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Formed {
    pub space: Space,
    pub variable: Variable,
    /// The offset in the variable at first, and now if that is constant.
    pub anchor: u32,
    pub offset: Option<i64>,
    pub is_displacement: bool,
}

/// A size for `alloca` or a variable-length array. The cell holds it with `added` to it.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Padded {
    pub cell: u8,
    pub added: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Value {
    /// It may be a pointer, but has no tag.
    Unknown,
    Number,
    Constant(u64),
    /// The stack, frame or thread pointer, which belongs to no variable yet.
    Base(Space, u64),
    /// The frame pointer plus an index. The next constant that is added says which variable is meant.
    IndexedFrame(u64),
    Formed(Formed),
    Tagged(Source),
    /// A size that has been rounded up for the stack.
    Rounded(Padded),
    /// The stack pointer, lowered by such a size.
    Lowered(Padded),
}

impl Value {
    pub fn is_number(self) -> bool {
        matches!(self, Value::Number | Value::Constant(_) | Value::Rounded(_))
    }

    /// The same pointer, moved by a constant or by something else.
    pub fn moved(self, by: Option<i64>) -> Value {
        match (self, by) {
            (Value::Formed(formed), _) => {
                let offset = formed.offset.zip(by).map(|(offset, by)| offset.wrapping_add(by));
                Value::Formed(Formed { offset, ..formed })
            }
            (Value::Constant(value), Some(by)) => Value::Constant(value.wrapping_add_signed(by)),
            (Value::Lowered(_), Some(_)) | (Value::Tagged(_), _) => self,
            _ if self.is_number() => Value::Number,
            _ => Value::Unknown,
        }
    }
}

/// Each scalar's value, and those of the two low words of each vector.
pub struct Values {
    scalars: [Value; Slot::SCALARS],
    lanes: [[Value; 2]; Slot::VECTORS],
}

impl Values {
    pub fn unknown() -> Values {
        Values { scalars: [Value::Unknown; _], lanes: [[Value::Unknown; 2]; _] }
    }

    pub fn get(&self, slot: Slot) -> Value {
        match slot {
            Slot::ZERO => Value::Constant(0),
            Slot::FS_BASE => Value::Base(Space::Thread, 0),
            _ => self.scalars[slot.index()],
        }
    }

    pub fn set(&mut self, slot: Slot, value: Value) {
        self.scalars[slot.index()] = value;
    }

    pub fn lanes(&mut self, slot: Slot) -> &mut [Value; 2] {
        &mut self.lanes[slot.index()]
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Value> {
        self.scalars.iter_mut().chain(self.lanes.as_flattened_mut())
    }
}
