//! What happens where blocks, scopes and calls begin and end.

use super::super::Frame;
use super::super::values::{Source, Space, Value};
use super::{Step, Tracker};
use cpu::Slot;
use cpu::ir::{Block, BoundsOp, Exit, HANDED, Op, TO_CALLEE, Tag};

const RESULTS: [Slot; 2] = [Slot::RAX, Slot::RDX];

impl Tracker<'_> {
    fn is_entry(&self) -> bool {
        self.frame.is_some_and(|frame| frame.entry == self.start)
    }

    /// The name that tags for this block are labelled with.
    pub(super) fn receiver(&self) -> u32 {
        if self.is_entry() { TO_CALLEE } else { self.start as u32 }
    }

    pub(super) fn receive(&mut self, frame: &Frame) {
        let count = if self.is_entry() { frame.argument_words.min(HANDED.len() - 1) } else { HANDED.len() };
        for (register, &slot) in (0..).zip(&HANDED[..count]) {
            self.values.set(slot, Value::Tagged(Source::Handed(register)));
        }
        for &(slot, offset) in frame.saved.iter().filter(|_| frame.entry != self.start) {
            self.values.set(slot, Value::Tagged(Source::Frame(offset)));
        }
    }

    /// `exit` is the block's, if this is its last instruction.
    pub(super) fn end_lifetimes(&mut self, exit: Option<Exit>) {
        let Some(frame) = self.frame else { return };
        let returns = matches!(exit, Some(Exit::Return(_)));
        let later = &frame.scope_ends[frame.scope_ends.partition_point(|&(pc, _)| pc < self.pc)..];
        let mut ending: Vec<_> = later.iter().take_while(|end| end.0 == self.pc).map(|end| end.1).collect();
        if returns {
            self.values.set(Slot::RSP, Value::Base(Space::Frame, 8u64.wrapping_neg()));
            ending.extend(
                frame.locals.iter().filter(|local| !local.ends_with_scope).map(|local| local.variable),
            );
        }
        for variable in ending {
            let Some(object) = self.object(Space::Frame, variable) else { continue };
            // Making a tag marks its object as live, so that must come first.
            for slot in RESULTS {
                if matches!(self.values.get(slot), Value::Formed(formed) if formed.variable == variable) {
                    let tag = self.tag_of(self.values.get(slot));
                    let kept =
                        self.tagged_by(|cell| BoundsOp::Copy { to: cpu::ir::TagPlace::Cell(cell), tag });
                    self.values.set(slot, kept);
                }
            }
            self.add(BoundsOp::End { object, returns });
        }
    }

    /// The registers that outlive calls keep their tags in the frame.
    pub(super) fn keep_saved_tags(&mut self, ops: &[Op]) {
        let Some(frame) = self.frame.filter(|_| !matches!(ops, [.., Op::Pop { .. }])) else { return };
        for &(slot, offset) in &frame.saved {
            if ops.iter().any(|op| op.effects().1.has_scalar(slot)) {
                let value = self.data(slot);
                self.store_private(offset, value);
            }
        }
    }

    /// Passes on the tags of the registers that the next block may want.
    pub(super) fn hand_over(&mut self, block: &Block) {
        let Some(frame) = self.frame else { return };
        let (is_entry, passed_on) = (self.is_entry(), self.passed_on);
        // Only rustc leaves its own arguments in their registers for a callee.
        let is_argument = |slot: Slot| {
            slot != Slot::RAX
                && (is_entry && frame.register == Slot::RSP || block.writes.has_scalar(slot))
                && passed_on & slot.bit() == 0
        };
        let is_result = |slot| RESULTS[..frame.result_words].contains(&slot);
        // A conditional expression leaves its value in a register, just before it jumps.
        let before_jump =
            block.last_instruction().checked_sub(1).map_or(&[][..], |at| &block.ops[block.ops_of(at)]);
        let is_fresh = |slot| before_jump.iter().any(|op: &Op| op.effects().1.has_scalar(slot));
        let (receiver, is_wanted): (_, &dyn Fn(Slot) -> bool) = match block.exit {
            Exit::Call(_) | Exit::IndirectCall(_) => ((Slot::ZERO, TO_CALLEE), &is_argument),
            Exit::Return(target) => ((target, 0), &is_result),
            Exit::Jump(target) if target == block.end => {
                ((Slot::ZERO, target as u32), &|slot| block.writes.has_scalar(slot))
            }
            Exit::Jump(target) => ((Slot::ZERO, target as u32), &is_fresh),
            _ => ((Slot::ZERO, 0), &|_| false),
        };
        let tags =
            HANDED.map(|slot| if is_wanted(slot) { self.tag_of(self.values.get(slot)) } else { Tag::None });
        // A block may be reached again by an edge that hands it nothing.
        let receives = |step: &Step| matches!(step, Step::Added(op) if op.tags().any(|tag| matches!(tag, Tag::Handed { .. })));
        if receiver.1 == TO_CALLEE || tags != [Tag::None; _] || !is_entry && self.steps.iter().any(receives) {
            self.add(BoundsOp::HandOver { receiver, tags });
        }
    }
}
