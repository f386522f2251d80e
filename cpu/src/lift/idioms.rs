//! The tricks on a word's lowest set bit, as compilers spell them without BMI1.
//!
//! `x ^ (x - 1)`, `x & -x` and `~x & (x - 1)` do not depend on the bits above the lowest set one,
//! but a rule that takes its two operands apart cannot know that.

use super::Lifter;
use crate::Slot;
use crate::flags::FlagKind;
use crate::ir::{BinaryOp, Op, UnaryOp, Width};

/// How far back a block's operations are followed.
const REACH: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    None,
    Decrement,
    Negation,
    Inversion,
}

/// A value, as a change to what a slot held after so many of the block's operations.
type Derivation = (Change, (Slot, usize));

impl Lifter {
    /// Lifts `a op b` into the first operand, if that is one of the tricks.
    pub(super) fn lowest_bit_trick(&mut self, op: BinaryOp, a: Slot, b: Slot) -> bool {
        let width = self.width(0);
        if !matches!(op, BinaryOp::And | BinaryOp::Xor) || b == Slot::ZERO || self.is_memory(0) {
            return false;
        }
        let [of_a, of_b] = [a, b].map(|slot| self.derivation(slot, self.ops.len(), width));
        let ordered = [(a, of_a.0, of_b.0), (b, of_b.0, of_a.0)];
        let result = ordered.into_iter().filter(|_| of_a.1 == of_b.1).find_map(|(slot, own, other)| {
            Some(match (op, own, other) {
                (BinaryOp::Xor, Change::None, Change::Decrement) => {
                    self.unary(UnaryOp::MaskToLowest, width, slot)
                }
                (BinaryOp::And, Change::None, Change::Negation) => {
                    self.unary(UnaryOp::IsolateLowest, width, slot)
                }
                (BinaryOp::And, Change::Inversion, Change::Decrement) => {
                    let word = self.binary(BinaryOp::Xor, width, slot, -1);
                    let mask = self.unary(UnaryOp::MaskToLowest, width, word);
                    self.binary(BinaryOp::And, width, mask, slot)
                }
                _ => return None,
            })
        });
        let Some(result) = result else { return false };
        self.write_and(result, |this| this.set_flags(FlagKind::Logic, width, result, Slot::ZERO));
        true
    }

    /// Where the low `wanted` of a slot comes from, after the first `count` operations.
    fn derivation(&self, slot: Slot, count: usize, wanted: Width) -> Derivation {
        let first = self.ops.len().saturating_sub(REACH);
        let writes = |op: &Op| matches!(op, Op::Special(_)) || op.effects().1.has_scalar(slot);
        let Some(at) = (first..count).rfind(|&at| writes(&self.ops[at])) else {
            return (Change::None, (slot, first));
        };
        let step = match self.ops[at] {
            Op::Move { src, width, .. } => Some((Change::None, src, width)),
            Op::Address { width, address, .. }
                if address.index == Slot::ZERO && address.offset == u64::MAX =>
            {
                Some((Change::Decrement, address.base, width))
            }
            Op::Arithmetic { op, width, a, b, .. } | Op::Binary { op, width, a, b, .. } => {
                match (op, b.constant) {
                    (BinaryOp::Add, -1) | (BinaryOp::Sub, 1) => Some((Change::Decrement, a, width)),
                    (BinaryOp::Xor, -1) => Some((Change::Inversion, a, width)),
                    (BinaryOp::Sub, 0) if a == Slot::ZERO => Some((Change::Negation, b.slot, width)),
                    _ => None,
                }
            }
            _ => None,
        };
        match step.filter(|step| step.2 >= wanted).map(|step| (step.0, self.derivation(step.1, at, wanted))) {
            Some((change, (Change::None, root)) | (Change::None, (change, root))) => (change, root),
            _ => (Change::None, (slot, at + 1)),
        }
    }
}
