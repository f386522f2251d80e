//! Pointer arithmetic, and the sizes of `alloca` and variable-length arrays. Anything else drops a tag.

use super::super::values::{Formed, Padded, Space, Value};
use super::Tracker;
use cpu::Slot;
use cpu::ir::{Address, BinaryOp, BoundsOp, Op, Operand, Tag, Width};

/// What is added to a size before it is rounded down to the stack's alignment.
const ROUNDING: i64 = 15;
/// gcc adds this too, if it aligns the block itself.
const ALIGNMENT_ROOM: i64 = 8;

impl Tracker<'_> {
    /// The value of an operand's address.
    pub(super) fn address_value(&mut self, Address { base, index, shift, offset, .. }: Address) -> Value {
        let (base, index) = if base == Slot::ZERO && shift == 0 { (index, base) } else { (base, index) };
        let [base_value, index_value] = [base, index].map(|slot| self.values.get(slot));
        let anchored = match (base_value, index_value) {
            (Value::Base(space, base), _) => Some(self.form(space, base.wrapping_add(offset))),
            (Value::IndexedFrame(base), _) => Some(self.form(Space::Frame, base.wrapping_add(offset))),
            (_, Value::Base(..) | Value::IndexedFrame(_)) => Some(None),
            _ => self.form(Space::Absolute, offset).map(Some),
        };
        let is_indexed = index != Slot::ZERO || !matches!(base_value, Value::Base(..) | Value::Constant(0));
        match anchored {
            Some(Some(Value::Formed(formed))) if is_indexed => {
                Value::Formed(Formed { offset: None, is_displacement: true, ..formed })
            }
            Some(value) => value.unwrap_or(Value::Unknown),
            None if index == Slot::ZERO && base == Slot::ZERO => Value::Unknown,
            None if index == Slot::ZERO => base_value.moved(Some(offset as i64)),
            None if shift > 0 => base_value.moved(None),
            None => self.sum(base, index).moved(Some(offset as i64)),
        }
    }

    fn sum(&mut self, a: Slot, b: Slot) -> Value {
        let [own, other] = [a, b].map(|slot| self.values.get(slot));
        match (own, other) {
            // gcc adds an index to the frame pointer, with part of the variable's offset before and the rest after.
            (_, Value::Base(Space::Frame, base))
                if self.frame.is_some_and(|frame| frame.register == b) && own.is_number() =>
            {
                let early =
                    self.displacement.filter(|&(slot, by)| slot == a && by < 0).map_or(0, |(_, by)| by);
                Value::IndexedFrame(base.wrapping_add_signed(early))
            }
            (Value::Base(..) | Value::IndexedFrame(_), _) | (_, Value::Base(..) | Value::IndexedFrame(_)) => {
                Value::Unknown
            }
            (pointer, Value::Constant(by)) | (Value::Constant(by), pointer) => pointer.moved(Some(by as i64)),
            (pointer, number) | (number, pointer) if number.is_number() => pointer.moved(None),
            // An address that is added to is the pointer, since no two pointers are added.
            (pointer @ Value::Formed(_), _) | (_, pointer @ Value::Formed(_)) => pointer.moved(None),
            _ => {
                let terms = [(a, self.tag_of(own)), (b, self.tag_of(other))];
                self.choose(terms)
            }
        }
    }

    fn choose(&mut self, terms: [(Slot, Tag); 2]) -> Value {
        if terms.iter().all(|&(_, tag)| tag == Tag::None) {
            return Value::Unknown;
        }
        self.tagged_by(|cell| BoundsOp::Sum { cell, terms })
    }

    pub(super) fn binary(&mut self, op: BinaryOp, a: Slot, b: Operand) -> Value {
        let own = self.values.get(a);
        let other = if b.slot == Slot::ZERO {
            Value::Constant(i64::from(b.constant) as u64)
        } else {
            self.values.get(b.slot)
        };
        match (op, own, other) {
            (BinaryOp::Add, _, _) if b.slot != Slot::ZERO => self.sum(a, b.slot),
            (BinaryOp::Add | BinaryOp::Sub, _, Value::Constant(by)) => {
                let by = if op == BinaryOp::Add { by } else { by.wrapping_neg() };
                match own {
                    Value::Base(Space::Thread, _) | Value::IndexedFrame(_) => {
                        self.address_value(Address::at(a, by))
                    }
                    _ => own.moved(Some(by as i64)),
                }
            }
            (BinaryOp::Sub, _, Value::Rounded(size)) => Value::Lowered(size),
            (BinaryOp::Sub, _, _) if other.is_number() => own.moved(None),
            (BinaryOp::Sub, _, Value::Formed(_)) => Value::Number,
            (BinaryOp::Sub, Value::Formed(_) | Value::Tagged(_), _) => {
                let terms = [(a, self.tag_of(own)), (b.slot, Tag::None)];
                self.choose(terms)
            }
            (BinaryOp::And, _, Value::Constant(mask))
                if mask == !15 && self.addends[a.index()] >= ROUNDING =>
            {
                self.round(a)
            }
            (BinaryOp::Multiply, Value::Rounded(_), Value::Constant(16)) => own,
            (BinaryOp::ShiftLeft | BinaryOp::ShiftRight, Value::Lowered(_), Value::Constant(_)) => own,
            (BinaryOp::Sub | BinaryOp::And | BinaryOp::Or | BinaryOp::Xor, _, _)
                if !own.is_number() || !other.is_number() =>
            {
                Value::Unknown
            }
            _ => Value::Number,
        }
    }

    pub(super) fn addend_of(&self, op: Op) -> i64 {
        let addend = |slot: Slot| if slot == Slot::ZERO { 0 } else { self.addends[slot.index()] };
        match op {
            Op::Constant { value, .. } => value as i64,
            Op::Move { src, width: Width::W64, .. } => addend(src),
            Op::Address { address, width: Width::W64, .. } => {
                addend(address.base).wrapping_add(address.offset as i64)
            }
            Op::Arithmetic { op: op @ (BinaryOp::Add | BinaryOp::Sub), width: Width::W64, a, b, .. } => {
                let term = addend(b.slot).wrapping_add(b.constant.into());
                addend(a).wrapping_add(if op == BinaryOp::Add { term } else { term.wrapping_neg() })
            }
            _ => 0,
        }
    }

    /// The result of rounding down a size that has been padded for it.
    pub(super) fn round(&mut self, src: Slot) -> Value {
        let added = self.addends[src.index()];
        let cell = (added >= ROUNDING).then(|| self.fill(|cell| BoundsOp::Keep { cell, src })).flatten();
        // This may be a pointer that is being aligned.
        cell.map_or(Value::Unknown, |cell| Value::Rounded(Padded { cell, added }))
    }

    /// clang lowers a copy of the stack pointer. gcc lowers the stack pointer, and then aligns a copy or adds zero to it.
    pub(super) fn allocate_after(&mut self, op: Op) {
        let copy = self.stack_copy.take();
        let (start, room) = match op {
            Op::Move { dst, src: Slot::RSP, .. } => return self.stack_copy = Some(dst),
            Op::Arithmetic { op: BinaryOp::Sub, dst, .. } if copy == Some(dst) && !dst.is_temporary() => {
                (dst, 0)
            }
            Op::Arithmetic { op: BinaryOp::ShiftLeft, dst, b, .. } => {
                (dst, if { b.constant } == 4 { ALIGNMENT_ROOM } else { 0 })
            }
            Op::Arithmetic { op: BinaryOp::Add, dst, b, .. } if b == 0.into() => (dst, 0),
            _ => return,
        };
        let Value::Lowered(Padded { cell: size, added }) = self.values.get(start) else { return };
        if copy != Some(start) && self.values.get(start) != self.values.get(Slot::RSP) {
            return;
        }
        let padding = if added >= ROUNDING + room { ROUNDING + room } else { ROUNDING } as u8;
        let id = self.variables.allocation_at(self.pc);
        let value = self.tagged_by(|cell| BoundsOp::Allocate { cell, start, size, padding, id });
        self.values.set(start, value);
        self.values.set(Slot::RSP, Value::Unknown);
    }
}
