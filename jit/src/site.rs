//! The places from which the interpreter can take over from compiled code, and how to make the
//! registers exact at each.

use cpu::ir::Op;
use cpu::{Slot, SlotSet};
use shadow::Guest;
use std::ops::Range;

/// Why compiled code leaves, unless the reason is a fault.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Cause {
    /// The interpreter will meet, and note, what the code did not expect.
    Unexpected,
    /// This instruction needs more than its usual inline code.
    Irregular { node: u16, instruction: u8 },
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

pub struct Site {
    /// The node of the region.
    pub node: u16,
    /// The instruction to go on at. One past the last means the block's exit.
    pub instruction: u8,
    /// Inlined calls that have not returned.
    pub frames: u8,
    /// How many further blocks the code can have entered when it comes back here.
    pub span: u16,
    /// Ticks that have passed but are not yet counted in `Cpu::ticks_left`.
    pub ticks: u16,
    pub fixups: Range<u32>,
    /// Slots that are defined although `Cpu::undefined` may say otherwise.
    pub defined: SlotSet,
    /// Bytes below the stack pointer that have been used.
    pub stack_used: u32,
}

/// An instruction that compiled code has the interpreter run.
pub struct Interpreted {
    pub pc: u64,
    pub block: u64,
    pub ops: Box<[Op]>,
}

/// What the runtime keeps of a compiled region's sites.
#[derive(Default)]
pub struct Sites {
    pub sites: Vec<Site>,
    pub fixups: Vec<Fixup>,
    /// A site and a cause for each way out.
    pub exits: Vec<(u32, Cause)>,
    /// The offset in the code where each stretch that belongs to one way out starts, in order.
    pub by_offset: Vec<(u32, u32)>,
    /// Compiled code holds pointers to these, so each has its own allocation.
    pub interpreted: Vec<std::sync::Arc<Interpreted>>,
    pub vector_ops: Vec<std::sync::Arc<cpu::ir::VectorOp>>,
}

impl Sites {
    pub fn at_offset(&self, offset: u32) -> u32 {
        let after = self.by_offset.partition_point(|&(start, _)| start <= offset);
        self.by_offset[..after].last().expect("compiled code faults only at its sites").1
    }

    pub fn make_exact(&self, site: &Site, guest: &mut Guest) {
        let fixups = &self.fixups[site.fixups.start as usize..site.fixups.end as usize];
        let values: smallvec::SmallVec<[u64; 16]> =
            fixups.iter().map(|fixup| guest.cpu.get(fixup.source).wrapping_add(fixup.offset)).collect();
        for (fixup, value) in fixups.iter().zip(values) {
            guest.cpu.scalars[fixup.slot.index()] = value;
        }
        guest.cpu.undefined &= !site.defined;
        guest.cpu.ticks_left -= u64::from(site.ticks);
        if site.stack_used > 0 {
            guest.note_stack_used(guest.cpu.get(Slot::RSP).wrapping_sub(site.stack_used.into()));
        }
    }
}
