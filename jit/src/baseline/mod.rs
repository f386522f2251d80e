//! The baseline compiler: a fixed piece of host code for each operation of a warm block.
//!
//! Its code is the interpreter's fast path without the dispatch. It takes a fiftieth of Cranelift's
//! time to make, keeps the registers in memory, and goes on profiling for the optimiser. It handles
//! only defined values, and hands anything else to the interpreter.
//!
//! Blocks that got warm together are laid out as a chain, and fall or jump straight into each other.
//! So when a block's code is dropped, its start becomes a jump through its link slot.
//!
//! The code is called as a region is. R13 holds the block's number, above a byte for the last operation
//! that could fail.

mod assembler;
mod bounds;
mod exit;
mod operations;
mod vectors;
mod writer;

use crate::blocks::{BlockId, Blocks, CachedBlock, Compiled};
use crate::host::memory::{CodeEditor, CodeMemory};
use crate::host::routines::{Linker, Routine};
use crate::host::tables::{self, Tables};
use assembler::{Assembler, RDI, RSI};
use cpu::ir::Exit;
use smallvec::SmallVec;
use writer::{Routines, Writer, table, write_arrival};

/// An operation's number must fit a byte, and so must that of the exit after the last.
const MAX_OPS: usize = 255;
const MAX_BLOCK_ID: u32 = u32::MAX >> 8;
const MAX_CHAIN: usize = 32;
/// The heat that a block gathers before it says so.
pub const HEAT_STEP: u32 = 256;
/// Room for the jump that [`Baseline::retire`] writes.
const LEAST_BYTES: u64 = 16;

pub struct Baseline {
    memory: CodeMemory,
    pub editor: CodeEditor,
    asm: Assembler,
    routines: Routines,
}

/// `first`, and the blocks after it that have no code and have run `least_runs` times, likeliest first.
fn chain_from(blocks: &Blocks, first: BlockId, least_runs: u64) -> SmallVec<[BlockId; MAX_CHAIN]> {
    let (mut chain, mut pending) = (SmallVec::new(), SmallVec::<[BlockId; MAX_CHAIN]>::from_slice(&[first]));
    while let Some(id) = pending.pop().filter(|_| chain.len() < MAX_CHAIN) {
        let entry = &blocks[id];
        let fits = entry.block.ops.len() <= MAX_OPS && id.0 <= MAX_BLOCK_ID && entry.hook.is_none();
        if !fits || entry.tier.has_code() || entry.runs() < least_runs || chain.contains(&id) {
            continue;
        }
        chain.push(id);
        let likely = usize::from(entry.exits[1] > entry.exits[0]);
        for edge in [1 - likely, likely] {
            pending.extend(successor(blocks, entry, edge));
        }
    }
    chain
}

/// The block that an edge leads to without a tick, if that is known. After a call, it is the one returned to.
fn successor(blocks: &Blocks, entry: &CachedBlock, edge: usize) -> Option<BlockId> {
    let address = match (entry.block.exit, edge) {
        (Exit::Call(_) | Exit::IndirectCall(_), 0) => return blocks.existing(entry.block.end),
        (Exit::Branch(..) | Exit::BranchIfSet(..), 0) => entry.block.end,
        (Exit::Branch(_, target) | Exit::BranchIfSet(_, target) | Exit::Jump(target), 1) => target,
        _ => return None,
    };
    let may_follow = entry.exits[edge] > 0 && !entry.block.ticks_towards(address);
    Some(entry.successors[edge]).filter(|&hint| may_follow && blocks[hint].key == address)
}

impl Baseline {
    pub fn new(memory: CodeMemory, linker: Linker) -> Baseline {
        let mut asm = Assembler { origin: memory.first_free(), code: Vec::new() };
        let mut reach = |routine| asm.far_jump(linker(routine));
        let routines = Routines {
            give_up: reach(Routine::GiveUp),
            step: reach(Routine::Step),
            branch: reach(Routine::Branch),
            warm: reach(Routine::Warm),
            initialise: reach(Routine::Initialise),
            number_frame: reach(Routine::NumberFrame),
            release_stack: reach(Routine::ReleaseStack),
            intercept: linker(Routine::Intercept),
            pass_on: asm.here(),
        };
        asm.bytes(&[exit::RETURN]);
        let mut baseline = Baseline { editor: memory.editor(), memory, asm, routines };
        baseline.publish();
        baseline
    }

    /// Gives code to a block and to the warm ones after it. Says to how many, and how many bytes that
    /// took, unless the memory is full.
    pub fn make(
        &mut self,
        blocks: &mut Blocks,
        tables: &mut Tables,
        first: BlockId,
        least_runs: u64,
    ) -> Option<(u64, u64)> {
        let start = self.asm.origin;
        if let Some(hook) = blocks[first].hook {
            return self.make_thunk(&mut blocks[first], tables, hook).map(|()| (0, self.asm.origin - start));
        }
        let chain = chain_from(blocks, first, least_runs);
        let (placed, links) = Writer::write_chain(&mut self.asm, self.routines, blocks, tables, &chain);
        self.publish()?;
        for (&id, placed) in chain.iter().zip(placed) {
            let entry = &mut blocks[id];
            placed.link.forget_observations();
            (entry.tier.compiled, entry.tier.link) = (Compiled::Baseline, placed.link);
            entry.tier.baseline_bytes = (placed.code.end - placed.code.start) as u16;
            tables.link(placed.link, entry.block.start, [placed.arrival, placed.code.start]);
        }
        tables.add_links(links);
        Some((chain.len() as u64, self.asm.origin - start))
    }

    /// The code of a replaced function only names it.
    fn make_thunk(&mut self, entry: &mut CachedBlock, tables: &mut Tables, hook: u32) -> Option<()> {
        let start = self.asm.here();
        self.asm.constant(RSI, hook.into());
        self.asm.far_jump(self.routines.intercept);
        self.publish()?;
        (entry.tier.compiled, entry.tier.link) = (Compiled::Baseline, tables.link_slot(entry.block.start));
        tables.link(entry.tier.link, entry.block.start, [start; 2]);
        Some(())
    }

    /// `None` if the memory is full.
    pub fn add_arrival(&mut self, entry: &mut CachedBlock, tables: &mut Tables) -> Option<()> {
        let (start, [_, continuation]) = (self.asm.here(), entry.tier.entries());
        write_arrival(&mut self.asm, self.routines, entry, entry.tier.link);
        self.asm.jump(continuation);
        self.publish()?;
        tables.link(entry.tier.link, entry.block.start, [start, continuation]);
        Some(())
    }

    /// Drops a block's code, and sends whatever still leads there to the code that its link slot names.
    pub fn retire(&mut self, entry: &mut CachedBlock, tables: &mut Tables) {
        let [_, start] = entry.tier.entries();
        entry.tier.compiled = Compiled::Nothing;
        tables.link(entry.tier.link, entry.block.start, [0; 2]);
        self.asm.constant(RDI, entry.block.start);
        self.asm.jump_through(table(entry.tier.link.field(tables::CONTINUATION)));
        self.editor.edit(start..start + LEAST_BYTES, |bytes| {
            bytes[..self.asm.code.len()].copy_from_slice(&self.asm.code)
        });
        self.asm.code.clear();
    }

    fn publish(&mut self) -> Option<()> {
        let place = self.memory.set_aside(self.asm.code.len() as u64);
        if let Some(place) = &place {
            self.editor.edit(place.clone(), |bytes| bytes.copy_from_slice(&self.asm.code));
            self.asm.origin = place.end;
        }
        self.asm.code.clear();
        place.map(drop)
    }
}
