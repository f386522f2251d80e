//! Compilers turn `(a & !mask) | (b & mask)` into `a ^ ((a ^ b) & mask)`. Under the mask `a` cancels
//! out, which no rule for one operation can see, so bits set in fresh memory would stay undefined.
//!
//! This pass finds the idiom within a block and vouches for those bits of `a` in both exclusive ors.
//! It changes shadows only, never values.

use super::Lifter;
use crate::Slot;
use crate::ir::{Address, BinaryOp, Op, Operand, Part, Width};

/// The last temporary, which the few operations of an `xor` never reach.
const VOUCHED: Slot = Slot::scalar(Slot::SCALARS - 1);

/// Equal numbers stand for values whose low bits are equal.
#[derive(Clone, Copy, PartialEq)]
enum Number {
    /// What a slot held on entry, or after a special operation.
    Unknown(usize),
    Constant(i32),
    /// The result of the operation at this index.
    Made(usize),
}

/// An address: its registers' numbers, shift and offset.
type Place = ([Number; 2], u8, u64);

struct Numbering {
    slots: [Number; Slot::SCALARS],
    /// The places read since the last store.
    loads: Vec<(Place, Number)>,
    /// Each `and` and `xor` so far: its index, and its operands.
    logic: Vec<(usize, BinaryOp, [Number; 2])>,
}

/// Vouch for the bits `mask` of one operand of the operation at `index`.
struct Mark {
    index: usize,
    operand: usize,
    mask: Operand,
}

fn as_logic(op: &Op) -> Option<(BinaryOp, Slot, Operand)> {
    match *op {
        Op::Arithmetic { op, a, b, .. } | Op::Binary { op, a, b, .. } => {
            matches!(op, BinaryOp::And | BinaryOp::Xor).then_some((op, a, b))
        }
        _ => None,
    }
}

impl Numbering {
    fn of(&self, Operand { slot, constant }: Operand) -> Number {
        if slot == Slot::ZERO { Number::Constant(constant) } else { self.slots[slot.index()] }
    }

    fn operands(&self, number: Number, wanted: BinaryOp) -> Option<(usize, [Number; 2])> {
        let made = self.logic.iter().find(|&&(index, op, _)| Number::Made(index) == number && op == wanted);
        made.map(|&(index, _, operands)| (index, operands))
    }

    /// A constant or a register that holds `number` now.
    fn holder(&self, number: Number) -> Option<Operand> {
        match number {
            Number::Constant(constant) => Some(constant.into()),
            _ => (0..16).map(Slot::general).find(|slot| self.slots[slot.index()] == number).map(Into::into),
        }
    }

    /// If `kept ^ masked` ends the idiom: the mark for its first `xor`, and its mask.
    fn merge(&self, kept: Number, masked: Number) -> Option<(Mark, Operand)> {
        let (_, [left, right]) = self.operands(masked, BinaryOp::And)?;
        [(left, right), (right, left)].into_iter().find_map(|(difference, mask)| {
            let (index, operands) = self.operands(difference, BinaryOp::Xor)?;
            let operand = operands.iter().position(|&operand| operand == kept)?;
            Some((Mark { index, operand, mask: (-1).into() }, self.holder(mask)?))
        })
    }

    fn loaded(&mut self, address: Address, index: usize) -> Number {
        let registers = [address.base, address.index].map(|slot| self.of(slot.into()));
        let place = (registers, address.shift, address.offset);
        let earlier = self.loads.iter().find(|(known, _)| *known == place).map(|&(_, number)| number);
        self.loads.push((place, earlier.unwrap_or(Number::Made(index))));
        earlier.unwrap_or(Number::Made(index))
    }

    fn step(&mut self, index: usize, op: &Op) {
        let copied = match *op {
            Op::Move { dst, src, .. }
            | Op::SignExtend { dst, src, .. }
            | Op::Insert { dst, src, part: Part::LowByte | Part::Word } => Some((dst, self.of(src.into()))),
            Op::Load { dst, address, .. } => Some((dst, self.loaded(address, index))),
            Op::Store { .. } | Op::StoreIfUnchanged { .. } | Op::VectorStore { .. } | Op::Push { .. } => {
                self.loads.clear();
                None
            }
            _ => None,
        };
        // A special operation does not say what it writes.
        let written = if matches!(op, Op::Special(_)) { u64::MAX } else { op.effects().1.scalars };
        for slot in (0..Slot::SCALARS).filter(|slot| written >> slot & 1 != 0) {
            self.slots[slot] = if written == u64::MAX {
                Number::Unknown((index + 1) * Slot::SCALARS + slot)
            } else {
                Number::Made(index)
            };
        }
        if let Some((dst, number)) = copied {
            self.slots[dst.index()] = number;
        }
    }
}

fn find_marks(ops: &[Op]) -> Vec<Mark> {
    let mut numbering =
        Numbering { slots: std::array::from_fn(Number::Unknown), loads: Vec::new(), logic: Vec::new() };
    let mut marks = Vec::new();
    for (index, op) in ops.iter().enumerate() {
        if let Some((kind, a, b)) = as_logic(op) {
            let operands = [numbering.of(a.into()), numbering.of(b)];
            let merge =
                |operand: usize| Some((operand, numbering.merge(operands[operand], operands[1 - operand])?));
            if kind == BinaryOp::Xor
                && let Some((operand, (first, mask))) = merge(0).or_else(|| merge(1))
                && !matches!(operands[operand], Number::Constant(_))
            {
                marks.extend([first, Mark { index, operand, mask }]);
            }
            numbering.logic.push((index, kind, operands));
        }
        numbering.step(index, op);
    }
    marks.sort_by_key(|mark| std::cmp::Reverse(mark.index));
    marks.dedup_by_key(|mark| mark.index);
    marks
}

impl Lifter {
    pub(super) fn mark_merges(&mut self) {
        let mut kinds = self.ops.iter().filter_map(as_logic).map(|(kind, ..)| kind);
        if ![BinaryOp::Xor, BinaryOp::And, BinaryOp::Xor]
            .into_iter()
            .all(|wanted| kinds.any(|kind| kind == wanted))
        {
            return;
        }
        for Mark { index, operand, mask } in find_marks(&self.ops) {
            let (Op::Arithmetic { a, b, .. } | Op::Binary { a, b, .. }) = &mut self.ops[index] else {
                continue;
            };
            let kept = if operand == 0 {
                std::mem::replace(a, VOUCHED)
            } else {
                std::mem::replace(b, VOUCHED.into()).slot
            };
            self.ops.insert(
                index,
                Op::Binary { op: BinaryOp::Vouch, width: Width::W64, dst: VOUCHED, a: kept, b: mask },
            );
            for later in self.starts.iter_mut().filter(|start| usize::from(start.first_op) > index) {
                later.first_op += 1;
            }
        }
    }
}
