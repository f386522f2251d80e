//! Writes the code of a chain of blocks, and the tests at the start of each.

use super::assembler::*;
use super::operations::Flags;
use super::{LEAST_BYTES, MAX_CHAIN};
use crate::blocks::{BlockId, Blocks, CALL_HEAT, CachedBlock};
use crate::host::tables::{self, Link, LinkSlot, Tables, cpu_field, displacement, scalar_field};
use cpu::ir::Width;
use cpu::{Cpu, Slot, SlotSet};
use smallvec::SmallVec;
use std::mem::offset_of;
use std::ops::Range;

const UNDEFINED: i32 = cpu_field(offset_of!(Cpu, undefined));
/// A block with less heat is seldom arrived at, and gets its code for that when it needs it.
const ARRIVAL_HEAT: u32 = 8;

/// Jumps to the runtime's routines, within reach of all baseline code.
#[derive(Clone, Copy)]
pub struct Routines {
    pub give_up: u64,
    pub step: u64,
    pub branch: u64,
    pub warm: u64,
    pub initialise: u64,
    pub number_frame: u64,
    pub release_stack: u64,
    /// The routine itself.
    pub intercept: u64,
    /// Returns to the caller.
    pub pass_on: u64,
}

/// Where a block's code has been put.
pub struct Placed {
    pub link: LinkSlot,
    /// Zero if there is none.
    pub arrival: u64,
    pub code: Range<u64>,
}

pub type Links = SmallVec<[Link; 2 * MAX_CHAIN]>;

/// The less likely edge of a branch, which is written after the chain.
pub struct SideEdge {
    pub jump: Distant,
    pub from: usize,
    pub edge: usize,
    pub target: u64,
}

pub struct Writer<'a> {
    pub asm: &'a mut Assembler,
    pub routines: Routines,
    pub blocks: &'a Blocks,
    pub tables: &'a mut Tables,
    pub chain: &'a [BlockId],
    /// The current block's place in the chain.
    pub position: usize,
    pub entry: &'a CachedBlock,
    pub link: LinkSlot,
    pub flags: Flags,
    /// The slot that RAX holds.
    pub held: Option<Slot>,
    pub side_edges: SmallVec<[SideEdge; MAX_CHAIN]>,
    /// Jumps to places in the chain.
    pub jumps: SmallVec<[(Distant, usize); MAX_CHAIN]>,
    pub links: Links,
}

pub fn slot(slot: Slot) -> Rm {
    Rm::At(BASE, scalar_field(slot))
}

pub fn table(address: u64) -> Rm {
    Rm::At(BASE, displacement(address))
}

/// What only calls, back edges and jumps from regions run: it adds heat.
pub fn write_arrival(asm: &mut Assembler, routines: Routines, entry: &CachedBlock, link: LinkSlot) {
    let heat = if entry.tier.called { CALL_HEAT } else { 1 };
    asm.alu_constant(Alu::Add, Width::W8, table(link.field(tables::HEAT)), heat as i32);
    asm.jump_if(BELOW, routines.warm);
}

pub fn is_arrived_at(entry: &CachedBlock) -> bool {
    entry.tier.heat >= ARRIVAL_HEAT
}

impl<'a> Writer<'a> {
    pub fn write_chain(
        asm: &'a mut Assembler,
        routines: Routines,
        blocks: &'a Blocks,
        tables: &'a mut Tables,
        chain: &'a [BlockId],
    ) -> (SmallVec<[Placed; MAX_CHAIN]>, Links) {
        let mut writer = Writer {
            asm,
            routines,
            blocks,
            tables,
            chain,
            position: 0,
            entry: &blocks[BlockId::default()],
            link: LinkSlot::default(),
            flags: Flags::Unknown,
            held: None,
            side_edges: SmallVec::new(),
            jumps: SmallVec::new(),
            links: Links::new(),
        };
        let placed: SmallVec<[Placed; MAX_CHAIN]> =
            (0..chain.len()).map(|position| writer.write_block(position)).collect();
        for SideEdge { jump, from, edge, target } in std::mem::take(&mut writer.side_edges) {
            // Nothing follows these, so none may fall through.
            (writer.position, writer.entry, writer.link) =
                (chain.len(), &blocks[chain[from]], placed[from].link);
            let here = writer.asm.here();
            writer.asm.aim(jump, here);
            writer.follow(edge, target);
        }
        for (jump, position) in writer.jumps {
            writer.asm.aim(jump, placed[position].code.start);
        }
        (placed, writer.links)
    }

    fn write_block(&mut self, position: usize) -> Placed {
        let (id, arrival) = (self.chain[position], self.asm.here());
        let entry = &self.blocks[id];
        (self.position, self.entry, self.link) = (position, entry, self.tables.link_slot(entry.block.start));
        (self.flags, self.held) = (Flags::Unknown, None);
        if is_arrived_at(entry) {
            write_arrival(self.asm, self.routines, entry, self.link);
        }
        let (arrival, start) = (if is_arrived_at(entry) { arrival } else { 0 }, self.asm.here());
        self.begin(id);
        entry.block.ops.iter().enumerate().for_each(|(at, op)| self.operation(at, op));
        self.mark_defined(entry.block.writes & SlotSet::REGISTERS);
        self.asm.pad_to(start + LEAST_BYTES);
        self.exit();
        Placed { link: self.link, arrival, code: start..self.asm.here() }
    }

    fn begin(&mut self, id: BlockId) {
        let CachedBlock { block, profile, .. } = self.entry;
        // mov r13d, id << 8
        self.asm.bytes(&[0x41, 0xbd]);
        self.asm.bytes(&(id.0 << 8).to_le_bytes());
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

    /// EAX holds the first word of `Cpu::undefined`.
    fn require_defined(&mut self, slots: SlotSet) {
        let words = [slots.scalars, slots.scalars >> 32, slots.vectors, slots.vectors >> 32];
        for (offset, bits) in (UNDEFINED..).step_by(4).zip(words).filter(|&(_, bits)| bits as i32 != 0) {
            let place = if offset == UNDEFINED { Rm::Register(RAX) } else { Rm::At(BASE, offset) };
            self.asm.test(if bits as u32 <= 0xff { Width::W8 } else { Width::W32 }, place, bits as i32);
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
    pub fn mark(&mut self, op: usize) {
        // mov r13b, op
        self.asm.bytes(&[0x41, 0xb5, op as u8]);
    }

    pub fn give_up_if(&mut self, condition: u8) {
        self.asm.jump_if(condition, self.routines.give_up);
    }
}
