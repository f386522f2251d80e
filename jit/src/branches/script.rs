//! What a short proof rested on, kept so that a hot branch is proved again in a few steps.

use crate::blocks::{BlockId, Blocks, Profile};
use crate::interpreter::step;
use cpu::ir::Op;
use cpu::{Slot, SlotSet};
use shadow::Guest;

#[derive(Clone, Copy)]
pub enum Step {
    /// An operation whose result is known. If it is required, the proof needs it to succeed even if
    /// nothing uses that result.
    Run { op: Op, is_required: bool },
    /// The block's exit must lead here.
    Leave { block: BlockId, target: u64 },
    /// The way not taken has come to the meeting, and the guest's own begins.
    Turn,
    /// That has come there too.
    Meet,
}

/// The steps of a proof, in the order in which they were taken.
#[derive(Default)]
pub struct Script {
    /// The scalars that may have undefined bits.
    pub undefined: u64,
    /// The written slots that must be equal where the ways meet.
    pub equal: SlotSet,
    pub steps: Vec<Step>,
    /// The registers that the steps write, each with room for its old value.
    saved: Vec<(Slot, u64)>,
}

impl Script {
    /// Drops the operations that nothing depends on.
    pub fn prune(&mut self, blocks: &Blocks) {
        let (mut needed, mut written) = (SlotSet::EMPTY, SlotSet::EMPTY);
        self.steps.reverse();
        self.steps.retain(|step| {
            match *step {
                Step::Run { op, is_required } => {
                    let (reads, writes) = op.effects();
                    if !is_required && (writes & needed).is_empty() {
                        return false;
                    }
                    (needed, written) = (needed & !writes | reads, written | writes);
                }
                Step::Leave { block, .. } => needed |= blocks[block].block.exit.reads(),
                Step::Meet => needed |= self.equal,
                Step::Turn => needed = self.equal,
            }
            true
        });
        self.steps.reverse();
        self.saved = (written & SlotSet::REGISTERS).scalar_slots().map(|slot| (slot, 0)).collect();
    }

    /// Whether the proof holds again. The guest is left as it was.
    #[inline(always)]
    pub fn holds(&mut self, guest: &mut Guest, blocks: &Blocks, branch: BlockId) -> bool {
        if guest.cpu.undefined.scalars & !(self.undefined | SlotSet::FLAGS.scalars) != 0 {
            return false;
        }
        self.saved.iter_mut().for_each(|(slot, value)| *value = guest.cpu.get(*slot));
        let restore = |guest: &mut Guest| {
            self.saved.iter().for_each(|&(slot, value)| guest.cpu.scalars[slot.index()] = value)
        };
        let (mut theirs, mut profile) = ([0; 16], Profile::default());
        let holds = self.steps.iter().all(|next| match next {
            Step::Run { op, .. } => step(guest, op, &blocks[branch].block, 0, &mut profile),
            &Step::Leave { block, target } => blocks[block].block.target(guest.cpu) == Some(target),
            Step::Turn => {
                self.equal.scalar_slots().for_each(|slot| theirs[slot.index() % 16] = guest.cpu.get(slot));
                restore(guest);
                true
            }
            Step::Meet => {
                self.equal.scalar_slots().all(|slot| theirs[slot.index() % 16] == guest.cpu.get(slot))
            }
        });
        restore(guest);
        holds
    }
}
