//! Runs guest code on the side: with no ticks, reports or system calls, and able to be taken back.

use super::difference::Difference;
use crate::blocks::{BlockId, Blocks};
use crate::host::float_mode;
use crate::interpreter::Executor;
use crate::{Hooks, Outcome};
use cpu::cpuid::Model;
use cpu::flags::Lazy;
use cpu::ir::{Exit, Op};
use cpu::{Cpu, Origin, Slot, SlotSet, X87};
use shadow::journal::Journal;
use shadow::{Finding, Guest, StackMode, UndoLog, rules};
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

/// A hash whose sums over sets do not collide by pattern.
fn mix(value: impl Hash) -> u64 {
    let product =
        u128::from(rustc_hash::FxBuildHasher.hash_one(value) ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// The state of a way when a block's operations have run, before its exit is taken.
#[derive(Clone, Copy)]
pub struct Point {
    /// The block's address and the stack pointer.
    pub step: (u64, u64),
    /// A hash of all that cannot be made undefined: the place in the code, the calls that lead to it, and controls.
    pub position: u64,
    /// A hash of what the way has found, and of each byte that it has stored outside the stack. Even a
    /// store that changes nothing counts, since compilers do not add one.
    pub effects: u64,
    /// How often the way has come back to the branch.
    pub rounds: u32,
    /// A hash of the registers that most often differ.
    pub registers: u64,
    /// The exit is a branch that undefined bits decide.
    pub is_undecided: bool,
    /// The block is a locked instruction's, so what follows depends on other threads.
    pub synchronises: bool,
}

/// A way that is being followed.
#[derive(Clone, Copy)]
pub struct Way {
    /// The block whose operations ran last.
    pub block: BlockId,
    /// Whether its branch is to go the other way.
    flips: bool,
    calls: u64,
    effects: u64,
    /// The address after the branch.
    branch: u64,
    rounds: u32,
}

pub struct Checkpoint {
    cpu: Box<Cpu>,
    pub entries: usize,
}

/// Takes the place of the engine's hooks.
#[derive(Default)]
pub struct Witness {
    /// A hash of them, which is zero if there were none.
    pub findings: u64,
    pub asked_host: bool,
}

impl Hooks for Witness {
    fn finding(&mut self, guest: &mut Guest, finding: Finding) {
        let address = if let Finding::InvalidAccess { address, .. } = finding { address } else { 0 };
        self.findings = self.findings.wrapping_add(mix((guest.cpu.rip, address)));
    }

    fn intercept(&mut self, _: &mut Guest, _: u32) -> Outcome {
        Outcome::Stop
    }

    fn timestamp(&mut self) -> u64 {
        self.asked_host = true;
        0
    }

    fn random(&mut self) -> u64 {
        self.timestamp()
    }
}

pub struct Trial<'a> {
    pub guest: &'a mut Guest,
    pub undo: UndoLog,
    /// Where the ways may differ.
    pub stack: Range<u64>,
    is_on_own_stack: bool,
    /// Whether any way may have changed the vector or x87 registers.
    has_used_vectors: bool,
    hooks: &'a mut dyn Hooks,
    blocks: &'a mut Blocks,
    model: Model,
    /// How many blocks have been run, and how many may be.
    cost: u32,
    budget: u32,
    // What is put back at the end.
    tracks_origins: bool,
    journal: Option<Box<Journal>>,
    stack_mode: StackMode,
}

impl<'a> Trial<'a> {
    pub fn new(
        guest: &'a mut Guest,
        hooks: &'a mut dyn Hooks,
        blocks: &'a mut Blocks,
        model: Model,
        budget: u32,
    ) -> Self {
        Trial {
            tracks_origins: std::mem::replace(&mut guest.memory.origins.enabled, false),
            journal: guest.memory.journal.take(),
            stack_mode: guest.stack_mode,
            stack: guest.stack_extent(),
            is_on_own_stack: guest.stack_floor(guest.cpu.get(Slot::RSP)).is_some(),
            undo: UndoLog::default(),
            has_used_vectors: false,
            cost: 0,
            budget,
            guest,
            hooks,
            blocks,
            model,
        }
    }

    /// Call once all has been taken back. Returns the number of blocks that were run.
    pub fn finish(self) -> u32 {
        (self.guest.memory.origins.enabled, self.guest.memory.journal) = (self.tracks_origins, self.journal);
        self.cost
    }

    pub fn is_over_budget(&self) -> bool {
        self.cost > self.budget
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { cpu: Box::new(self.guest.cpu.clone()), entries: self.undo.entries().len() }
    }

    pub fn roll_back(&mut self, checkpoint: &Checkpoint) {
        self.undo.roll_back(&mut self.guest.memory, checkpoint.entries);
        if self.has_used_vectors {
            self.guest.cpu.clone_from(&checkpoint.cpu);
        } else {
            self.guest.cpu.take_integer_state(&checkpoint.cpu);
        }
        self.guest.stack_mode = self.stack_mode;
        float_mode::adopt(self.guest.cpu.mxcsr);
    }

    /// The way that the branch at the end of `block` takes, or the other.
    pub fn way_from(&self, block: BlockId, flips: bool) -> Way {
        Way { block, flips, calls: 0, effects: 0, branch: self.blocks[block].block.end, rounds: 0 }
    }

    /// Takes the way's exit and runs the next block. `None` if a trial cannot do that.
    pub fn advance(&mut self, way: &mut Way) -> Option<Point> {
        let mut pc = self.exit_target(way)?;
        way.block = loop {
            self.cost += 1;
            let id = self.find(pc).filter(|_| !self.is_over_budget())?;
            match self.blocks[id].hook {
                Some(hook) => pc = self.run_replacement(way, id, hook)?,
                None => break id,
            }
        };
        let (block, mut witness) = (&self.blocks[way.block].block, Witness::default());
        self.has_used_vectors |= block.writes.vectors != 0
            || block.ops.iter().any(|op| matches!(op, Op::Vector(_) | Op::Special(_)));
        for instruction in 0..block.instructions.len() {
            let first = self.undo.entries().len();
            self.guest.cpu.rip = block.address_of(instruction);
            let mut executor = Executor::new(self.guest, &mut witness, self.model, true);
            executor.undo = Some(&mut self.undo);
            let ops = &block.ops[block.ops_of(instruction)];
            executor.run_instruction(ops, block.start).ok()?;
            way.effects = way.effects.wrapping_add(self.effects_since(first, ops));
        }
        way.effects = way.effects.wrapping_add(witness.findings);
        (!witness.asked_host).then(|| self.point(way))
    }

    fn exit_target(&self, way: &mut Way) -> Option<u64> {
        let (block, cpu) = (&self.blocks[way.block].block, &*self.guest.cpu);
        let target = block.target(cpu)?;
        match block.exit {
            Exit::Branch(_, taken) if std::mem::take(&mut way.flips) => Some(target ^ taken ^ block.end),
            Exit::Branch(..) => Some(target),
            exit => (cpu.undefined & exit.reads()).is_empty().then_some(target),
        }
    }

    fn find(&mut self, pc: u64) -> Option<BlockId> {
        // The block is kept for the guest, so its frames need their origins.
        self.guest.memory.origins.enabled = self.tracks_origins;
        let id = self.blocks.find_on_the_side(pc, &mut self.guest.memory);
        self.guest.memory.origins.enabled = false;
        id
    }

    /// Returns the address that the function returns to.
    fn run_replacement(&mut self, way: &mut Way, id: BlockId, hook: u32) -> Option<u64> {
        let (first, top) = (self.undo.entries().len(), self.guest.cpu.get(Slot::RSP));
        self.guest.cpu.rip = self.blocks[id].block.start;
        self.hooks.try_intercept(self.guest, hook, &mut self.undo).then_some(())?;
        way.effects = way.effects.wrapping_add(self.effects_since(first, &[]));
        let released = self.guest.used_below_stack_pointer().start..top.checked_add(8)?;
        self.undo.before_undefining(&self.guest.memory, released).ok()?;
        let target = self.guest.pop_return_address().ok()?;
        way.calls = way.calls.wrapping_sub(mix((target, top)));
        Some(target)
    }

    /// What the log's entries from `first` on, which `ops` made, add to the hash of effects.
    fn effects_since(&self, first: usize, ops: &[Op]) -> u64 {
        // A foreign stack may end anywhere, so there only the frame's own registers are taken to lead to it.
        let uses_frame = |op: &Op| op.effects().0.scalars & (Slot::RSP.bit() | Slot::RBP.bit()) != 0;
        let is_on_stack = |address: &u64| {
            self.stack.contains(address) && (self.is_on_own_stack || ops.iter().any(uses_frame))
        };
        let written = self.undo.entries()[first..].iter().map(|&(address, _)| address);
        let hash = |address| mix((address, self.guest.memory.shadowed_byte(address)));
        written.filter(|address| !is_on_stack(address)).map(hash).fold(0, u64::wrapping_add)
    }

    fn point(&self, way: &mut Way) -> Point {
        let (block, cpu) = (&self.blocks[way.block].block, &*self.guest.cpu);
        let (top, target) = (cpu.get(Slot::RSP), block.exit.target_slot().map(|slot| cpu.get(slot)));
        way.calls = match (block.exit, target) {
            (Exit::Call(_) | Exit::IndirectCall(_), _) => way.calls.wrapping_add(mix((block.end, top))),
            (Exit::Return(_), Some(target)) => way.calls.wrapping_sub(mix((target, top.wrapping_sub(8)))),
            _ => way.calls,
        };
        let general: [u64; 16] = std::array::from_fn(|number| cpu.get(Slot::general(number)));
        let vectors: [u64; 16] = std::array::from_fn(|number| cpu.vectors[number].low());
        let undefined = cpu.undefined & (SlotSet::GENERAL | SlotSet { scalars: 0, vectors: 0xffff });
        let rounds = way.rounds;
        way.rounds += u32::from(block.end == way.branch);
        Point {
            step: (block.start, top),
            position: mix((block.end, top, target, way.calls, controls(cpu))),
            effects: way.effects,
            rounds,
            registers: mix((general, vectors, undefined, Lazy::of(cpu).evaluate())),
            is_undecided: self.is_undecided(way.block),
            synchronises: block.ops.iter().any(|op| matches!(op, Op::StoreIfUnchanged { .. })),
        }
    }

    /// Whether a block ends in a branch that undefined bits decide now.
    pub fn is_undecided(&self, block: BlockId) -> bool {
        let cpu = &*self.guest.cpu;
        let Exit::Branch(condition, _) = self.blocks[block].block.exit else { return false };
        !(cpu.undefined & SlotSet::FLAGS).is_empty()
            && rules::flags::undecided_by(cpu, condition.test).is_some()
    }

    /// Makes bits undefined for the rest of the way, as [`super::Merges`] does for the guest.
    pub fn merge(&mut self, difference: &Difference) -> Option<()> {
        for &(address, _) in &difference.stack {
            self.undo.before_access(&self.guest.memory, address..address + 1, true).ok()?;
        }
        difference.apply(self.guest, Origin::UNKNOWN);
        Some(())
    }
}

/// A hash of the registers in which ways that meet must agree. Sticky exception flags have no shadow, here too.
fn controls(cpu: &Cpu) -> u64 {
    let scalars = [Slot::FS_BASE, Slot::GS_BASE, Slot::CONTROL_FLAGS]
        .map(|slot| (cpu.get(slot), cpu.read(slot).undefined));
    let x87 = &cpu.x87;
    let mxcsr = cpu.mxcsr & !Cpu::MXCSR_STICKY_FLAGS;
    mix((scalars, cpu.selectors, mxcsr, x87.control, x87.status & X87::TOP, x87.occupied))
}
