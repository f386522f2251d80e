//! A quick proof for the commonest harmless branch: its ways meet within a few instructions that only
//! compute, and whatever they leave different is overwritten soon after. It takes a fiftieth of the
//! full proof's time, and leaves to that whatever it cannot show.
//!
//! The ways run on the guest's own scalars, which are put back afterwards. Nothing else is written.

use super::script::{Script, Step};
use crate::blocks::{BlockId, Blocks, Profile};
use crate::interpreter::step;
use cpu::flags::{self, FlagPatch};
use cpu::ir::{Exit, Op};
use cpu::{Slot, SlotSet};
use rustc_hash::FxHashMap;
use shadow::Guest;

/// How many instructions each way may run before they meet.
const LONGEST_WAY: usize = 24;
/// How many times as many may pass after that, before the differences are overwritten.
const LOOKAHEAD: usize = 8;

/// The scalars that are not temporaries.
type Scalars = [u64; Slot::ZERO.index()];

#[inline(always)]
fn scalars(guest: &Guest) -> Scalars {
    guest.cpu.scalars.as_chunks().0[0]
}

#[inline(always)]
fn restore(guest: &mut Guest, scalars: &Scalars) {
    guest.cpu.scalars.as_chunks_mut().0[0] = *scalars;
}

/// Some scalar slots, and some of the arithmetic flags.
#[derive(Clone, Copy, Default)]
struct Marks {
    slots: u64,
    flags: u64,
}

impl Marks {
    fn is_empty(self) -> bool {
        self.slots | self.flags == 0
    }

    /// Whether an operation with these effects reads anything that is marked.
    #[inline(always)]
    fn are_read(self, op: &Op, reads: SlotSet) -> bool {
        let flags = match *op {
            Op::Condition { condition, .. } => condition.test.flags(),
            Op::PatchFlags { .. } => 0,
            _ if reads.scalars & SlotSet::FLAGS.scalars != 0 => flags::ARITHMETIC,
            _ => 0,
        };
        self.slots & reads.scalars | self.flags & flags != 0
    }

    fn decide(self, exit: Exit) -> bool {
        match exit {
            Exit::Branch(condition, _) => self.flags & condition.test.flags() != 0,
            _ => self.slots & exit.reads().scalars != 0,
        }
    }

    /// Marks what an operation writes, or unmarks it.
    #[inline(always)]
    fn write(&mut self, op: &Op, writes: SlotSet, is_marked: bool) {
        let flags = match *op {
            Op::PatchFlags { patch: FlagPatch::CarryAndOverflow, .. } => flags::CARRY | flags::OVERFLOW,
            Op::PatchFlags { .. } => flags::ARITHMETIC & !flags::CARRY,
            _ if writes.scalars & SlotSet::FLAGS.scalars != 0 => flags::ARITHMETIC,
            _ => 0,
        };
        let slots = writes.scalars & !SlotSet::FLAGS.scalars;
        if is_marked {
            (self.slots, self.flags) = (self.slots | slots, self.flags | flags);
        } else {
            (self.slots, self.flags) = (self.slots & !slots, self.flags & !flags);
        }
    }
}

/// A way that is being followed.
#[derive(Clone, Copy)]
struct Way {
    block: BlockId,
    instruction: usize,
    /// What has undefined bits, or could not be worked out.
    unknown: Marks,
    written: Marks,
    /// A store has been skipped, so loads would be wrong.
    has_stored: bool,
}

/// What is kept for one way of a branch being the guest's own.
#[derive(Default)]
struct Known {
    /// The instruction at which the ways last met.
    meeting: Option<u64>,
    script: Option<Script>,
    /// How many times running the script has not held.
    misses: u32,
}

#[derive(Default)]
pub struct ShortProofs {
    /// By the branch's block, and whether the guest takes it.
    known: FxHashMap<(BlockId, bool), Known>,
    /// [`Blocks::removed`], when all the blocks that are named here were current.
    generation: u64,
}

struct Prover<'a> {
    guest: &'a mut Guest,
    blocks: &'a mut Blocks,
    start: Scalars,
    /// Present while the proof is being written down.
    script: Option<Script>,
}

impl ShortProofs {
    /// For the branch that ends a block, whose operations have run.
    pub fn prove(&mut self, guest: &mut Guest, blocks: &mut Blocks, id: BlockId) -> bool {
        let (Exit::Branch(condition, target), end) = (blocks[id].block.exit, blocks[id].block.end) else {
            return false;
        };
        if std::mem::replace(&mut self.generation, blocks.removed) != blocks.removed {
            self.known.clear();
        }
        let is_taken = condition.holds(guest.cpu);
        let known = self.known.entry((id, is_taken)).or_default();
        if known.script.as_mut().is_some_and(|script| script.holds(guest, blocks, id)) {
            known.misses = 0;
            return true;
        }
        known.prove_afresh(guest, blocks, if is_taken { [target, end] } else { [end, target] })
    }
}

impl Known {
    #[inline(never)]
    fn prove_afresh(&mut self, guest: &mut Guest, blocks: &mut Blocks, targets: [u64; 2]) -> bool {
        // One miss is usual, as at a loop's end, and a branch that has no script should not keep trying.
        self.misses = self.misses.saturating_add(1);
        let writes_script = self.misses > 1 && self.misses.is_power_of_two();
        let mut prover = Prover { start: scalars(guest), guest, blocks, script: None };
        let compare = |prover: &mut Prover, meeting| {
            prover.script = writes_script.then(Script::default);
            prover.compare_at(targets, meeting)
        };
        let is_harmless = self.meeting.and_then(|meeting| compare(&mut prover, meeting)).or_else(|| {
            prover.script = None;
            self.meeting = prover.find_meeting(targets);
            compare(&mut prover, self.meeting?)
        }) == Some(true);
        restore(prover.guest, &prover.start);
        if let Some(mut script) = prover.script.filter(|_| is_harmless) {
            script.undefined = guest.cpu.undefined.scalars;
            script.prune(blocks);
            self.script = Some(script);
        }
        is_harmless
    }
}

impl Prover<'_> {
    #[inline(always)]
    fn note(script: &mut Option<Script>, step: Step) {
        if let Some(script) = script {
            script.steps.push(step);
        }
    }

    #[inline(always)]
    fn block_at(&mut self, pc: u64) -> Option<BlockId> {
        self.blocks.find_on_the_side(pc, &mut self.guest.memory).filter(|&id| self.blocks[id].hook.is_none())
    }

    fn begin(&mut self, pc: u64) -> Option<Way> {
        restore(self.guest, &self.start);
        let unknown = Marks {
            slots: self.guest.cpu.undefined.scalars & !SlotSet::FLAGS.scalars,
            flags: flags::ARITHMETIC,
        };
        Some(Way {
            block: self.block_at(pc)?,
            instruction: 0,
            unknown,
            written: Marks::default(),
            has_stored: false,
        })
    }

    fn pc_of(&self, way: &Way) -> u64 {
        self.blocks[way.block].block.address_of(way.instruction)
    }

    /// Runs one instruction. `differing` is given once the ways have met, and must not be read. Before
    /// that, everything must be worked out, and nothing stored.
    #[inline(always)]
    fn advance(&mut self, way: &mut Way, mut differing: Option<&mut Marks>) -> Option<()> {
        let block = &self.blocks[way.block].block;
        for op in &block.ops[block.ops_of(way.instruction)] {
            let (reads, writes) = op.effects();
            let is_known = !way.unknown.are_read(op, reads)
                && match *op {
                    Op::Special(_)
                    | Op::CheckCode { .. }
                    | Op::SetStack { .. }
                    | Op::Masked(_)
                    | Op::Gather(_) => return None,
                    Op::Stack(_) | Op::Watch { .. } | Op::Bounds(_) | Op::GuardReturns { .. } => continue,
                    Op::Store { .. }
                    | Op::StoreIfUnchanged { .. }
                    | Op::VectorStore { .. }
                    | Op::Push { .. } => false,
                    Op::VectorLoad { .. } | Op::Vector(_) | Op::ClearUpperHalves => false,
                    Op::Load { .. } | Op::Pop { .. } if way.has_stored => false,
                    _ => step(self.guest, op, block, 0, &mut Profile::default()),
                };
            if is_known {
                let can_fail = matches!(op, Op::Load { .. } | Op::Pop { .. } | Op::Divide { .. });
                Self::note(
                    &mut self.script,
                    Step::Run { op: *op, is_required: can_fail && differing.is_none() },
                );
            }
            match &mut differing {
                Some(differing) if !differing.are_read(op, reads) => differing.write(op, writes, false),
                None if is_known => way.written.write(op, writes, true),
                _ => return None,
            }
            way.unknown.write(op, writes, !is_known);
            way.has_stored |= !is_known && (writes.is_empty() || matches!(op, Op::Push { .. }));
        }
        way.instruction += 1;
        if way.instruction == block.instructions.len() {
            (!way.unknown.decide(block.exit) && !differing.is_some_and(|marks| marks.decide(block.exit)))
                .then_some(())?;
            let target = block.target(self.guest.cpu)?;
            if !matches!(block.exit, Exit::Jump(_) | Exit::Call(_)) {
                Self::note(&mut self.script, Step::Leave { block: way.block, target });
            }
            (way.block, way.instruction) = (self.block_at(target)?, 0);
        }
        Some(())
    }

    /// The first instruction of one way that the other comes to as well.
    #[cold]
    fn find_meeting(&mut self, targets: [u64; 2]) -> Option<u64> {
        let [own, other] = targets.map(|target| {
            let (mut way, mut passed) = (self.begin(target), Vec::new());
            while let Some(way) = way.as_mut().filter(|_| passed.len() < LONGEST_WAY) {
                passed.push(self.pc_of(way));
                if self.advance(way, None).is_none() {
                    break;
                }
            }
            passed
        });
        own.into_iter().find(|pc| other.contains(pc))
    }

    #[inline(always)]
    fn follow(&mut self, target: u64, meeting: u64) -> Option<Way> {
        let mut way = self.begin(target)?;
        for _ in 0..LONGEST_WAY {
            if self.pc_of(&way) == meeting {
                return Some(way);
            }
            self.advance(&mut way, None)?;
        }
        None
    }

    /// Whether all that differs at the meeting is overwritten. `None` if the ways do not get there.
    fn compare_at(&mut self, [own, other]: [u64; 2], meeting: u64) -> Option<bool> {
        let (theirs, their_scalars) = (self.follow(other, meeting)?, scalars(self.guest));
        Self::note(&mut self.script, Step::Turn);
        let (mut way, cpu) = (self.follow(own, meeting)?, &*self.guest.cpu);
        Self::note(&mut self.script, Step::Meet);
        let mut differing = Marks { slots: 0, flags: way.written.flags | theirs.written.flags };
        let written =
            SlotSet { scalars: way.written.slots | theirs.written.slots, vectors: 0 } & SlotSet::REGISTERS;
        for slot in written.scalar_slots() {
            let [ours, others] = [way, theirs]
                .map(|way| if way.unknown.slots & slot.bit() == 0 { 0 } else { cpu.read(slot).undefined });
            let bits = super::difference::differing_bits(
                (cpu.get(slot), ours),
                (their_scalars[slot.index()], others),
            );
            differing.slots |= if bits == 0 { 0 } else { slot.bit() };
            // A script compares only whole, defined, general registers.
            let is_comparable =
                (way.unknown.slots | theirs.unknown.slots | !SlotSet::GENERAL.scalars) & slot.bit() == 0;
            match &mut self.script {
                Some(script) if bits == 0 && is_comparable => script.equal |= slot.into(),
                _ if bits == 0 => self.script = None,
                _ => {}
            }
        }
        if differing.slots & !(SlotSet::GENERAL.scalars & !Slot::RSP.bit()) != 0 {
            return Some(false);
        }
        for _ in 0..LOOKAHEAD * LONGEST_WAY {
            if differing.is_empty() || way.instruction == 0 && self.overwrites(way.block, differing) {
                return Some(true);
            }
            if self.advance(&mut way, Some(&mut differing)).is_none() {
                break;
            }
        }
        Some(differing.is_empty())
    }

    /// Whether the marks are sure to be overwritten from a block on, without running anything.
    fn overwrites(&mut self, mut id: BlockId, marks: Marks) -> bool {
        let mut left = marks.slots | if marks.flags == 0 { 0 } else { SlotSet::FLAGS.scalars };
        for _ in 0..LOOKAHEAD {
            let block = &self.blocks[id].block;
            if block.reads.scalars & left != 0 || self.blocks[id].is_opaque {
                return false;
            }
            left &= !block.writes.scalars;
            let (1.., Exit::Jump(target) | Exit::Call(target)) = (left, block.exit) else { break };
            let Some(next) = self.block_at(target) else { break };
            id = next;
        }
        left == 0
    }
}
