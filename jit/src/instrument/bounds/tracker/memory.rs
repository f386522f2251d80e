//! Checks accesses, and moves tags with the words that are loaded and stored.

use super::super::values::{Formed, Source, Space, Value, beyond};
use super::Tracker;
use cpu::Slot;
use cpu::ir::{Access, Address, Anchor, BoundsOp, Op, Tag, TagPlace, Width};
use std::ops::Range;

/// What is known of a word of memory.
enum Word {
    Number,
    /// At this offset in the frame.
    Private(i64),
    Shared,
}

impl Tracker<'_> {
    pub(super) fn check(&mut self, mut op: Op) {
        let Some((&mut address, bytes, write)) = op.access_mut() else { return };
        let is_direct = address.index == Slot::ZERO
            && (address.base == Slot::ZERO || matches!(self.values.get(address.base), Value::Base(..)));
        if is_direct || self.variables.is_exempt(self.pc) {
            return;
        }
        let access = Access { address: beyond(address, 0), bytes, write };
        match self.address_value(address) {
            Value::Formed(Formed { space, variable, anchor: offset, offset: now, is_displacement }) => {
                let is_inside =
                    now.is_some_and(|now| (0..=i64::from(variable.size) - i64::from(bytes)).contains(&now));
                // Optimisers reach one global from another's address only by what they take for an index.
                let is_telling = self.frame.is_some() || offset == 0 && now.is_none();
                if let Some(object) = self.object(space, variable).filter(|_| !is_inside && is_telling) {
                    let anchor = Anchor { offset, is_displacement, may_count_down: self.subtracts };
                    self.add(BoundsOp::CheckIndex { access, object, anchor });
                }
            }
            value @ Value::Tagged(_) => {
                let tag = self.tag_of(value);
                self.add(BoundsOp::Check { access, tag });
            }
            _ => {}
        }
    }

    fn word_at(&self, address: Address) -> Word {
        let Some(frame) = self.frame else { return Word::Number };
        let Value::Base(Space::Frame, base) = self.values.get(address.base) else { return Word::Shared };
        let offset = base.wrapping_add(address.offset) as i64;
        let touches = |range: &Range<i64>| range.start < offset.saturating_add(8) && offset < range.end;
        if address.base != frame.register || address.index != Slot::ZERO {
            Word::Shared
        } else if frame.numbers.iter().any(touches) {
            Word::Number
        } else if frame.shared.iter().any(touches) {
            Word::Shared
        } else {
            Word::Private(offset)
        }
    }

    pub(super) fn load(&mut self, address: Address) -> Value {
        let (address, offset) = (beyond(address, 0), address.offset);
        match (address.base, address.index) {
            (Slot::FS_BASE, Slot::ZERO) if offset == 0 => return Value::Base(Space::Thread, 0),
            // Position-independent code finds globals through a table that is read-only by now.
            (Slot::ZERO, Slot::ZERO)
                if self.memory.mappings.at(offset).is_some_and(|at| !at.is_writable()) =>
            {
                let target = self.memory.read(offset, Width::W64).unwrap_or(0);
                return match self.form(Space::Absolute, target) {
                    Some(value @ Value::Formed(Formed { anchor: 0, .. })) => value,
                    _ => Value::Unknown,
                };
            }
            _ => {}
        }
        match self.word_at(address) {
            Word::Number if self.frame.is_none() => Value::Unknown,
            Word::Number => Value::Number,
            Word::Private(offset) => Value::Tagged(Source::Frame(offset)),
            Word::Shared => self.tagged_by(|cell| BoundsOp::Load { cell, address }),
        }
    }

    pub(super) fn after_store(&mut self, op: Op) {
        match op {
            Op::Store { src, width: Width::W64, address }
            | Op::StoreIfUnchanged { src, width: Width::W64, address, .. } => {
                let value = self.data(src);
                self.store(address, value);
            }
            Op::VectorStore { src, bytes, address } => {
                for word in 0..bytes / 8 {
                    let known = self.values.lanes(src).get(usize::from(word)).copied();
                    self.store(beyond(address, 8 * word), known.unwrap_or(Value::Unknown));
                }
            }
            // The others that are pushed are return addresses and saved registers.
            Op::Push { src } if self.pushes_argument(src) => {
                let value = self.data(src);
                let tag = self.tag_after_push(value);
                self.add(BoundsOp::Store { address: Address::at(Slot::RSP, 0), tag });
            }
            _ => {}
        }
    }

    fn pushes_argument(&self, src: Slot) -> bool {
        self.frame.is_some_and(|frame| frame.register == Slot::RBP)
            && !matches!(self.values.get(src), Value::Constant(_))
            && !matches!(self.values.get(Slot::RSP), Value::Base(_, offset) if self.is_saved_at(offset as i64 - 8))
    }

    fn is_saved_at(&self, offset: i64) -> bool {
        offset == -16 || self.frame.is_some_and(|frame| frame.saved.iter().any(|&(_, at)| at == offset))
    }

    /// The stack pointer has moved, so only the frame pointer reaches anything.
    fn tag_after_push(&mut self, value: Value) -> Tag {
        if matches!(self.values.get(Slot::RBP), Value::Base(..)) { self.tag_of(value) } else { Tag::None }
    }

    fn store(&mut self, address: Address, value: Value) {
        match self.word_at(address) {
            Word::Number => {}
            Word::Private(offset) => self.store_private(offset, value),
            // No tag is ever stored with a null pointer.
            Word::Shared if value == Value::Constant(0) => {}
            Word::Shared => {
                let tag = self.tag_of(value);
                self.add(BoundsOp::Store { address: beyond(address, 0), tag });
            }
        }
    }

    pub(super) fn store_private(&mut self, offset: i64, value: Value) {
        let old = Value::Tagged(Source::Frame(offset));
        let Some(to) = self.frame_place(offset).filter(|_| value != old) else { return };
        if self.values.all().any(|value| *value == old) {
            let kept = self.tagged_by(|cell| BoundsOp::Copy { to: TagPlace::Cell(cell), tag: Tag::In(to) });
            self.values.all().filter(|value| **value == old).for_each(|value| *value = kept);
        }
        let tag = self.tag_of(value);
        self.add(BoundsOp::Copy { to, tag });
    }
}
