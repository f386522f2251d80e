//! The baseline compiler: a fixed piece of host code for each operation of a warm block.
//!
//! Its code is the interpreter's fast path without the dispatch. It takes a fiftieth of Cranelift's
//! time to make, keeps the registers in memory, and goes on profiling for the optimiser. It handles
//! only defined values, and hands anything else to the interpreter.
//!
//! It is called as a region is. RBX holds `V_PLANE`, R12 the block's number, and R13's low byte that
//! of the last operation that could fail.

mod assembler;
mod exit;
mod operations;

use crate::blocks::{ARRIVAL_BYTES, BlockId, CALL_HEAT, CachedBlock};
use crate::host::memory::{CodeEditor, CodeMemory};
use crate::host::routines::{Linker, Routine};
use crate::host::tables::{self, LinkSlot, Tables, cpu_field, displacement, scalar_field};
use assembler::*;
use cpu::ir::Width;
use cpu::{Cpu, Slot, SlotSet};
use operations::Flags;
use std::mem::offset_of;
use std::ops::Range;

/// An operation's number must fit a byte, and so must that of the exit after the last.
pub const MAX_OPS: usize = 255;
/// The heat that a block gathers before it says so.
pub const HEAT_STEP: u32 = 256;

const UNDEFINED: i32 = cpu_field(offset_of!(Cpu, undefined));

/// Jumps to the runtime's routines, within reach of all baseline code.
#[derive(Clone, Copy)]
struct Routines {
    give_up: u64,
    step: u64,
    branch: u64,
    warm: u64,
    initialise: u64,
    number_frame: u64,
    release_stack: u64,
}

pub struct Baseline {
    memory: CodeMemory,
    pub editor: CodeEditor,
    asm: Assembler,
    routines: Routines,
}

struct Writer<'a> {
    asm: &'a mut Assembler,
    routines: Routines,
    tables: &'a mut Tables,
    entry: &'a CachedBlock,
    link: LinkSlot,
    flags: Flags,
    /// The slot that RAX holds.
    held: Option<Slot>,
}

fn slot(slot: Slot) -> Rm {
    Rm::At(BASE, scalar_field(slot))
}

fn table(address: u64) -> Rm {
    Rm::At(BASE, displacement(address))
}

impl Baseline {
    pub fn new(memory: CodeMemory, linker: Linker) -> Baseline {
        let mut asm = Assembler { origin: memory.range().start, code: Vec::new() };
        let mut reach = |routine| asm.far_jump(linker(routine));
        let routines = Routines {
            give_up: reach(Routine::GiveUp),
            step: reach(Routine::Step),
            branch: reach(Routine::Branch),
            warm: reach(Routine::Warm),
            initialise: reach(Routine::Initialise),
            number_frame: reach(Routine::NumberFrame),
            release_stack: reach(Routine::ReleaseStack),
        };
        let mut baseline = Baseline { editor: memory.editor(), memory, asm, routines };
        baseline.publish();
        baseline
    }

    /// `None` if the memory is full.
    pub fn make(&mut self, id: BlockId, entry: &CachedBlock, tables: &mut Tables) -> Option<Range<u64>> {
        let (asm, routines, link) = (&mut self.asm, self.routines, tables.link_slot(entry.block.start));
        let mut writer = Writer { asm, routines, tables, entry, link, flags: Flags::Unknown, held: None };
        writer.begin(id);
        entry.block.ops.iter().enumerate().for_each(|(at, op)| writer.operation(at, op));
        writer.mark_defined(entry.block.writes & SlotSet::REGISTERS);
        writer.exit();
        self.publish()
    }

    fn publish(&mut self) -> Option<Range<u64>> {
        let place = self.memory.set_aside(self.asm.code.len() as u64);
        if let Some(place) = &place {
            self.editor.edit(place.clone(), |bytes| bytes.copy_from_slice(&self.asm.code));
            self.asm.origin = place.end;
        }
        self.asm.code.clear();
        place
    }
}

impl Writer<'_> {
    fn begin(&mut self, id: BlockId) {
        let CachedBlock { block, profile, tier, .. } = self.entry;
        self.asm.constant(BASE, shadow::layout::V_PLANE);
        let heat = if tier.called { CALL_HEAT } else { 1 };
        self.asm.alu_constant(Alu::Add, Width::W8, table(self.link.field(tables::HEAT)), heat as i32);
        self.asm.jump_if(BELOW, self.routines.warm);
        debug_assert_eq!(self.asm.code.len() as u64, ARRIVAL_BYTES);

        // mov r12d, id
        self.asm.bytes(&[0x41, 0xbc]);
        self.asm.bytes(&id.0.to_le_bytes());
        self.mark(0);
        self.asm.load(Width::W32, RAX, Rm::At(BASE, UNDEFINED));
        self.asm.alu_into(Alu::Or, Width::W32, table(self.link.field(tables::UNDEFINED_ON_ENTRY)), RAX);
        self.require_defined(block.reads);
        // The interpreter must see it if the frame's size varies, or a region would rely on it.
        if let Some(size) = profile.frame_size.known().filter(|_| block.reads.has_scalar(Slot::RBP)) {
            self.asm.load(Width::W64, RAX, slot(Slot::RBP));
            self.asm.alu(Alu::Sub, Width::W64, RAX, slot(Slot::RSP));
            self.asm.alu_constant(Alu::Compare, Width::W64, Rm::Register(RAX), size as i32);
            self.give_up_if(NOT_EQUAL);
        }
    }

    fn require_defined(&mut self, slots: SlotSet) {
        let words = [slots.scalars, slots.scalars >> 32, slots.vectors, slots.vectors >> 32];
        for (offset, bits) in (UNDEFINED..).step_by(4).zip(words).filter(|&(_, bits)| bits as i32 != 0) {
            self.asm.test(Width::W32, Rm::At(BASE, offset), bits as i32);
            self.give_up_if(NOT_EQUAL);
        }
    }

    /// A narrower store would stall the next load of the whole word.
    fn mark_defined(&mut self, slots: SlotSet) {
        for (offset, bits) in [(UNDEFINED, slots.scalars), (UNDEFINED + 8, slots.vectors)] {
            match i32::try_from(!bits as i64) {
                Ok(-1) => {}
                Ok(kept) => self.asm.alu_constant(Alu::And, Width::W64, Rm::At(BASE, offset), kept),
                Err(_) => {
                    self.asm.constant(RDX, !bits);
                    self.asm.alu_into(Alu::And, Width::W64, Rm::At(BASE, offset), RDX);
                }
            }
        }
    }

    /// Names the operation that a fault or a failed test belongs to.
    fn mark(&mut self, op: usize) {
        // mov r13b, op
        self.asm.bytes(&[0x41, 0xb5, op as u8]);
    }

    fn give_up_if(&mut self, condition: u8) {
        self.asm.jump_if(condition, self.routines.give_up);
    }
}
