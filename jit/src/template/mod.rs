//! Warm blocks, as a fixed piece of host code for each operation.
//!
//! A template is the interpreter's fast path without the dispatch. It takes a fiftieth of Cranelift's
//! time to make, keeps the registers in memory, and goes on counting for the regions to come. It
//! handles only defined values, and hands anything else to the interpreter.
//!
//! Templates are called as regions are. RBX holds `V_PLANE`, R12 the block's number, and R13's low
//! byte that of the last operation that could fail.

mod assembler;
mod exit;
mod operations;

use crate::blocks::{BlockId, Entry};
use crate::host::memory::{CodeEditor, CodeMemory};
use crate::host::stubs;
use crate::host::tables::{self, Cell, Tables, cpu_field, displacement, scalar_field};
use assembler::*;
use cpu::ir::Width;
use cpu::{Cpu, Slot, SlotSet};
use operations::Flags;
use std::mem::offset_of;
use std::ops::Range;

/// An operation's number must fit a byte, and so must that of the exit after the last.
pub const MAX_OPS: usize = 255;
/// The heat that a template gathers before it says so.
pub const HEAT_STEP: u32 = 256;
/// The code that only an arrival runs: it sets RBX and adds heat.
pub const ARRIVAL_BYTES: u64 = 23;

const UNDEFINED: i32 = cpu_field(offset_of!(Cpu, undefined));

/// Jumps to the stubs, within reach of all templates.
#[derive(Clone, Copy)]
struct Routines {
    give_up: u64,
    step: u64,
    branch: u64,
    warm: u64,
}

pub struct Templates {
    memory: CodeMemory,
    editor: CodeEditor,
    asm: Assembler,
    routines: Routines,
}

struct Writer<'a> {
    asm: &'a mut Assembler,
    routines: Routines,
    tables: &'a mut Tables,
    entry: &'a Entry,
    cell: Cell,
    flags: Flags,
    /// The slot that RAX holds.
    held: Option<Slot>,
    /// `Slot::STACK_LOW` is known to be set, and not above the stack pointer.
    stack_noted: bool,
}

fn slot(slot: Slot) -> Place {
    Place::At(BASE, scalar_field(slot))
}

fn table(address: u64) -> Place {
    Place::At(BASE, displacement(address))
}

impl Templates {
    pub fn new(memory: CodeMemory) -> Templates {
        let mut asm = Assembler { origin: memory.range().start, code: Vec::new() };
        let [give_up, step, branch, warm] = [stubs::give_up, stubs::step, stubs::branch, stubs::warm]
            .map(|stub| asm.far_jump(stubs::address(stub)));
        let mut templates = Templates {
            editor: memory.editor(),
            memory,
            asm,
            routines: Routines { give_up, step, branch, warm },
        };
        templates.publish();
        templates
    }

    /// `None` if the memory is full.
    pub fn make(&mut self, id: BlockId, entry: &Entry, tables: &mut Tables) -> Option<Range<u64>> {
        let (asm, routines, cell) = (&mut self.asm, self.routines, tables.cell(entry.block.start));
        let mut writer = Writer {
            asm,
            routines,
            tables,
            entry,
            cell,
            flags: Flags::Unknown,
            held: None,
            stack_noted: false,
        };
        writer.begin(id);
        entry.block.ops.iter().enumerate().for_each(|(at, op)| writer.operation(at, op));
        writer.each_word(entry.block.writes & SlotSet::REGISTERS, |this, place, bits| {
            this.asm.alu_constant(Alu::And, Width::W32, place, !bits);
        });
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
        let Entry { block, notes, tier, .. } = self.entry;
        self.asm.constant(BASE, shadow::layout::V_PLANE);
        let heat = if tier.called { crate::tiering::CALL_HEAT } else { 1 };
        self.asm.alu_constant(Alu::Add, Width::W8, table(self.cell.field(tables::HEAT)), heat as i32);
        self.asm.jump_if(BELOW, self.routines.warm);
        debug_assert_eq!(self.asm.code.len() as u64, ARRIVAL_BYTES);

        // mov r12d, id
        self.asm.bytes(&[0x41, 0xbc]);
        self.asm.bytes(&id.0.to_le_bytes());
        self.mark(0);
        self.asm.load(Width::W32, RAX, Place::At(BASE, UNDEFINED));
        self.asm.sized(Width::W32, 0x08, RAX, table(self.cell.field(tables::UNDEFINED_ON_ENTRY)));
        self.each_word(block.reads, |this, place, bits| {
            this.asm.test(Width::W32, place, bits);
            this.give_up_if(NOT_EQUAL);
        });
        // The interpreter must see it if the frame's size varies, or a region would rely on it.
        if let Some(size) = notes.frame_size.known().filter(|_| block.reads.has_scalar(Slot::RBP)) {
            self.asm.load(Width::W64, RAX, slot(Slot::RBP));
            self.asm.alu(Alu::Sub, Width::W64, RAX, slot(Slot::RSP));
            self.asm.alu_constant(Alu::Compare, Width::W64, Place::Register(RAX), size as i32);
            self.give_up_if(NOT_EQUAL);
        }
    }

    /// Visits the 32-bit words of `Cpu::undefined` that hold any of the slots.
    fn each_word(&mut self, slots: SlotSet, visit: impl Fn(&mut Self, Place, i32)) {
        let words = [slots.scalars, slots.scalars >> 32, slots.vectors, slots.vectors >> 32];
        for (offset, bits) in (UNDEFINED..).step_by(4).zip(words).filter(|&(_, bits)| bits as i32 != 0) {
            visit(self, Place::At(BASE, offset), bits as i32);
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
