//! Deoptimisation points: the places from which the interpreter can take over from a region, and how
//! to make the registers exact at each.

use cpu::ir::Op;
use cpu::{Slot, SlotSet};
use shadow::Guest;
use std::num::NonZeroU32;

/// Why compiled code leaves, unless the reason is a fault.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Cause {
    /// The interpreter will meet, and note, what the code did not expect.
    Unexpected,
    /// This instruction needs more than its usual inline code.
    Irregular { node: u16, instruction: u8 },
    /// An access of this node's has straddled words of the origin plane.
    Misaligned { node: u16 },
    /// A store of this node's may be to a caller's frame.
    StoreToCaller { node: u16 },
    /// The engine stops at the exit, as for a system call.
    Planned,
    /// A helper has stopped the engine.
    Stopped,
}

/// A register that compiled code did not store, because it is another's stored value plus a constant.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed)]
pub struct Fixup {
    pub slot: Slot,
    pub source: Slot,
    pub offset: u64,
}

pub struct DeoptPoint {
    /// The node of the region.
    pub node: u16,
    /// The instruction to go on at. One past the last means the block's exit, and two past it that the
    /// exit has been checked already.
    pub instruction: u8,
    /// Inlined calls that have not returned.
    pub frames: u8,
    /// How many further blocks the code can have entered when it comes back here.
    pub span: u16,
    /// Ticks that have passed but are not yet counted in `Cpu::ticks_left`.
    pub ticks: u16,
    /// Its fixups end where the next point's start.
    pub first_fixup: u32,
    /// Which of [`DeoptTable::defined`] it has.
    pub defined: u16,
    /// One more than how far below the stack pointer the stack is yet to be marked as used, if at all.
    pub stack_used: Option<NonZeroU32>,
}

impl DeoptPoint {
    pub fn stack_used(&self) -> Option<u64> {
        self.stack_used.map(|used| u64::from(used.get()) - 1)
    }

    pub fn note_stack_used(&mut self, depth: Option<u64>) {
        let used = depth.map(|depth| NonZeroU32::MIN.saturating_add(depth.min(u32::MAX.into()) as u32));
        self.stack_used = self.stack_used.max(used);
    }
}

/// An instruction that compiled code has the interpreter run.
pub struct Interpreted {
    pub pc: u64,
    pub block: u64,
    pub ops: Box<[Op]>,
}

/// What the runtime keeps of a compiled region besides its code.
#[derive(Default)]
pub struct DeoptTable {
    pub points: Vec<DeoptPoint>,
    pub fixups: Vec<Fixup>,
    /// Sets of slots that are defined although `Cpu::undefined` may say otherwise. Most points share a few.
    pub defined: Vec<SlotSet>,
    /// A point and a cause for each side exit.
    pub exits: Vec<(u32, Cause)>,
    /// The offset in the code where each stretch that belongs to one side exit starts, in order.
    pub by_offset: Vec<(u32, u32)>,
    /// The length of the code, without the constants after it.
    pub text_bytes: u64,
    /// How much of the host's stack the code takes, under its return address.
    pub frame_bytes: u32,
    /// Compiled code holds pointers to these, so each has its own allocation.
    pub interpreted: Vec<std::sync::Arc<Interpreted>>,
    pub vector_ops: Vec<std::sync::Arc<cpu::ir::VectorOp>>,
}

impl DeoptTable {
    pub fn at_offset(&self, offset: u32) -> u32 {
        let after = self.by_offset.partition_point(|&(start, _)| start <= offset);
        self.by_offset[..after].last().expect("compiled code faults only at its points").1
    }

    /// Where the first stretch of code that belongs to a side exit starts.
    pub fn first_offset(&self, exit: u32) -> u32 {
        self.by_offset.iter().find(|stretch| stretch.1 == exit).map_or(0, |stretch| stretch.0)
    }

    /// The number of a set in `defined`, which gains it if need be.
    pub fn number_of(&mut self, defined: SlotSet) -> u16 {
        let known = self.defined.iter().rposition(|&known| known == defined);
        self.defined.extend(known.is_none().then_some(defined));
        known.unwrap_or(self.defined.len() - 1) as u16
    }

    pub fn make_exact(&self, number: u32, guest: &mut Guest) {
        let (point, next) = (&self.points[number as usize], self.points.get(number as usize + 1));
        let fixups = &self.fixups
            [point.first_fixup as usize..next.map_or(self.fixups.len(), |next| next.first_fixup as usize)];
        let values: smallvec::SmallVec<[u64; 16]> =
            fixups.iter().map(|fixup| guest.cpu.get(fixup.source).wrapping_add(fixup.offset)).collect();
        for (fixup, value) in fixups.iter().zip(values) {
            guest.cpu.scalars[fixup.slot.index()] = value;
        }
        guest.cpu.undefined &= !self.defined[usize::from(point.defined)];
        guest.cpu.ticks_left -= u64::from(point.ticks);
        if let Some(used) = point.stack_used() {
            guest.note_stack_used(guest.cpu.get(Slot::RSP).wrapping_sub(used));
        }
    }
}
