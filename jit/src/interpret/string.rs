//! `movs`, `stos`, `lods`, `cmps` and `scas`.

use super::Executor;
use cpu::flags::{self, Condition, FlagKind, Test};
use cpu::ir::{Part, Repeat, StringKind, StringOp, Width};
use cpu::{Slot, Value};
use shadow::Fault;
use shadow::layout::{STACK_REACH, in_window};
use shadow::rules::{Integers, scalar};

impl Executor<'_> {
    /// The registers are updated after each element, so a fault leaves the rest to do.
    pub(super) fn run_string(&mut self, op: StringOp) -> Result<(), Fault> {
        let narrow =
            |value: Value| Value::from(scalar::truncate(&mut Integers, op.address_width, value.into()));
        let count = if op.repeat == Repeat::Once {
            Value::defined(1)
        } else {
            narrow(self.guest.cpu.read(Slot::RCX))
        };
        self.require_decided(count);
        if count.bits == 0 {
            return Ok(());
        }
        for pointer in pointers(op.kind) {
            self.require_defined(narrow(self.guest.cpu.read(*pointer)));
        }
        if self.run_in_bulk(op, count.bits) {
            self.advance(op, count.bits);
            return Ok(());
        }
        let compares = matches!(op.kind, StringKind::Compare | StringKind::Scan) && op.repeat != Repeat::Once;
        let ends = Condition { test: Test::Equal, negated: op.repeat == Repeat::WhileEqual };
        for left in (0..count.bits).rev() {
            self.run_element(op)?;
            self.advance(op, 1);
            if compares && left > 0 {
                self.check_branch(ends);
                if ends.holds(self.guest.cpu) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn source_and_target(&self, op: StringOp) -> (u64, u64) {
        let [source, target] =
            [Slot::RSI, Slot::RDI].map(|slot| self.guest.cpu.get(slot) & op.address_width.mask());
        (source.wrapping_add(self.guest.cpu.get(op.segment)), target)
    }

    fn is_descending(&self) -> bool {
        self.guest.cpu.get(Slot::CONTROL_FLAGS) & flags::DIRECTION != 0
    }

    fn advance(&mut self, op: StringOp, elements: u64) {
        let bytes = elements * op.width.bytes();
        let step = if self.is_descending() { bytes.wrapping_neg() } else { bytes };
        let cpu = &mut *self.guest.cpu;
        let count = (op.repeat != Repeat::Once).then_some((Slot::RCX, elements.wrapping_neg()));
        for (slot, step) in pointers(op.kind).iter().map(|&slot| (slot, step)).chain(count) {
            cpu.set(slot, cpu.get(slot).wrapping_add(step) & op.address_width.mask());
        }
    }

    fn run_element(&mut self, op: StringOp) -> Result<(), Fault> {
        let ((source, target), width) = (self.source_and_target(op), op.width);
        let accumulator = self.guest.cpu.read(Slot::RAX);
        let value =
            if pointers(op.kind).contains(&Slot::RSI) { self.load(source, width)? } else { accumulator };
        match op.kind {
            StringKind::Move | StringKind::Store => self.store(target, width, value)?,
            StringKind::Load if width >= Width::W32 => self.guest.cpu.write(Slot::RAX, value),
            StringKind::Load => {
                let part = if width == Width::W8 { Part::LowByte } else { Part::Word };
                self.guest.cpu.write(
                    Slot::RAX,
                    scalar::insert(&mut Integers, part, accumulator.into(), value.into()).into(),
                );
            }
            StringKind::Compare | StringKind::Scan => {
                let other = self.load(target, width)?;
                self.set_flags(FlagKind::Sub, width, [value, other, Value::defined(0)].map(Into::into));
            }
        }
        Ok(())
    }

    /// Copies or fills all at once, if that has the same effect and nothing to report.
    fn run_in_bulk(&mut self, op: StringOp, count: u64) -> bool {
        let ((source, target), length) = (self.source_and_target(op), count.saturating_mul(op.width.bytes()));
        let ascending_copy_or_fill =
            matches!(op.kind, StringKind::Move | StringKind::Store) && !self.is_descending();
        let read = if op.kind == StringKind::Move { length } else { 0 };
        if ascending_copy_or_fill
            && self.announce(source, read, false).and(self.announce(target, length, true)).is_err()
        {
            return false;
        }
        let guest = &mut *self.guest;
        let plain = |address| {
            in_window(address, length)
                && guest.depth_below_stack_pointer(address) > STACK_REACH
                && guest.memory.bytes(address, length).is_ok()
                && guest.memory.first_unaddressable(address, length).is_none()
        };
        if !ascending_copy_or_fill || op.address_width != Width::W64 || !plain(target) {
            return false;
        }
        match op.kind {
            // Copying upwards onto the source repeats a pattern.
            StringKind::Move => {
                plain(source)
                    && target.wrapping_sub(source) >= length
                    && guest.memory.copy(target, source, length).is_ok()
            }
            StringKind::Store => {
                let (value, size) = (guest.cpu.read(Slot::RAX), op.width.bytes() as usize);
                let defined = value.undefined & op.width.mask() == 0;
                let (true, Ok(bytes)) = (defined, guest.memory.bytes_mut(target, length)) else {
                    return false;
                };
                let pattern = value.bits.to_le_bytes();
                if pattern[..size].iter().all(|&byte| byte == pattern[0]) {
                    bytes.fill(pattern[0]);
                } else {
                    bytes
                        .chunks_exact_mut(size)
                        .for_each(|element| element.copy_from_slice(&pattern[..size]));
                }
                guest.memory.define(target, length);
                true
            }
            StringKind::Load | StringKind::Compare | StringKind::Scan => false,
        }
    }
}

fn pointers(kind: StringKind) -> &'static [Slot] {
    match kind {
        StringKind::Move | StringKind::Compare => &[Slot::RSI, Slot::RDI],
        StringKind::Store | StringKind::Scan => &[Slot::RDI],
        StringKind::Load => &[Slot::RSI],
    }
}
