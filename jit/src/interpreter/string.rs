//! `movs`, `stos`, `lods`, `cmps` and `scas`.

use super::Executor;
use crate::semantics::Backend;
use cpu::flags::{self, Condition, FlagKind, Test};
use cpu::ir::{Part, Repeat, StringKind, StringOp, Width};
use cpu::{Slot, Value};
use shadow::Fault;
use shadow::layout::{PAGE, RED_ZONE, in_window};
use shadow::rules::{Integers, scalar};
use std::ops::Range;

/// For each width, the factor that fills a word with a value.
const REPEATERS: [u64; 4] = [0x0101_0101_0101_0101, 0x0001_0001_0001_0001, 0x1_0000_0001, 1];
/// A search usually ends long before its count does.
const SEARCHED_AT_ONCE: u64 = 256;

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
        for pointer in op.kind.pointers() {
            self.require_defined(narrow(self.guest.cpu.read(*pointer)));
        }
        let compares = matches!(op.kind, StringKind::Compare | StringKind::Scan) && op.repeat != Repeat::Once;
        let ends = Condition { test: Test::Equal, negated: op.repeat == Repeat::WhileEqual };
        let (mut left, mut tries_bulk) = (count.bits, true);
        while left > 0 {
            let handled = if tries_bulk { self.run_in_bulk(op, left) } else { 0 };
            if handled > 0 {
                self.advance(op, handled);
            }
            (left, tries_bulk) = (left - handled, handled > 0);
            if left == 0 {
                break;
            }
            self.run_element(op)?;
            self.advance(op, 1);
            left -= 1;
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
        for (slot, step) in op.kind.pointers().iter().map(|&slot| (slot, step)).chain(count) {
            cpu.set(slot, cpu.get(slot).wrapping_add(step) & op.address_width.mask());
        }
    }

    fn run_element(&mut self, op: StringOp) -> Result<(), Fault> {
        let ((source, target), width) = (self.source_and_target(op), op.width);
        let accumulator = self.guest.cpu.read(Slot::RAX);
        let value =
            if op.kind.pointers().contains(&Slot::RSI) { self.load(source, width)? } else { accumulator };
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
                self.set_flags(FlagKind::Sub, width, [value, other, Value::defined(0)].map(Into::into), None);
            }
        }
        Ok(())
    }

    /// Whether a range may be accessed with nothing to report.
    fn is_plain(&self, Range { start, end }: Range<u64>) -> bool {
        let (guest, length) = (&*self.guest, end.wrapping_sub(start));
        in_window(start, length)
            && guest.stack_floor(start).is_none_or(|floor| floor <= start)
            && guest.memory.bytes(start, length).is_ok()
            && guest.memory.first_unaddressable(start, length).is_none()
    }

    /// Whether a range can be read, and is all defined. Then it is addressable too.
    fn is_defined(&self, Range { start, end }: Range<u64>) -> bool {
        let (memory, length) = (&self.guest.memory, end.wrapping_sub(start));
        memory.bytes(start, length).is_ok() && memory.first_undefined(start, length).is_none()
    }

    /// The bytes of `count` elements, from the one at `address` in the direction of travel.
    fn span(&self, op: StringOp, address: u64, count: u64) -> Range<u64> {
        let length = count.saturating_mul(op.width.bytes());
        let start = if self.is_descending() {
            address.wrapping_add(op.width.bytes()).wrapping_sub(length)
        } else {
            address
        };
        start..start.wrapping_add(length)
    }

    /// Handles up to `count` elements at once, if that has the same effect and nothing to report.
    /// Returns how many it has handled.
    fn run_in_bulk(&mut self, op: StringOp, count: u64) -> u64 {
        let (source, target) = self.source_and_target(op);
        match op.kind {
            _ if op.address_width != Width::W64 => 0,
            StringKind::Move | StringKind::Store => {
                let (from, to) = (self.span(op, source, count), self.span(op, target, count));
                let from = (op.kind == StringKind::Move).then_some(from);
                if self.write_in_bulk(op, from, to).is_some() { count } else { 0 }
            }
            // The last element is left for the plain path, which sets the registers.
            _ if self.is_watching => 0,
            _ => self.skip_in_bulk(op, [source, target], (count - 1).min(SEARCHED_AT_ONCE)).unwrap_or(0),
        }
    }

    fn write_in_bulk(&mut self, op: StringOp, from: Option<Range<u64>>, to: Range<u64>) -> Option<()> {
        let length = to.end.wrapping_sub(to.start);
        let (value, size) = (self.guest.cpu.read(Slot::RAX), op.width.bytes() as usize);
        let is_defined = match &from {
            Some(from) => self.is_defined(from.clone()),
            None => value.undefined & op.width.mask() == 0,
        };
        let was_defined = self.is_defined(to.clone());
        self.met_undefined_memory |= !was_defined;
        (was_defined || self.is_plain(to.clone())).then_some(())?;
        (is_defined || from.clone().is_some_and(|from| self.is_plain(from))).then_some(())?;
        // Undefined bits in the red zone have origins of their own kind.
        let touches_red_zone =
            |range: &Range<u64>| self.guest.depth_below_stack_pointer(range.start) <= RED_ZONE;
        let is_in_red_zone = touches_red_zone(&to);
        let is_simple = from.as_ref().is_some_and(|from| !touches_red_zone(from) && !is_in_red_zone);
        // A target just ahead of its source repeats a pattern.
        let period = from.as_ref().map_or(u64::MAX, |from| {
            let (ahead, behind) = if self.is_descending() { (from, &to) } else { (&to, from) };
            ahead.start.wrapping_sub(behind.start).wrapping_sub(1).saturating_add(1)
        });
        if period < length && (!is_defined || period < size as u64) || !is_defined && !is_simple {
            return None;
        }
        if let Some(from) = &from {
            self.announce(from.start, length, false).ok()?;
        }
        self.announce(to.start, length, true).ok()?;
        let (is_descending, memory) = (self.is_descending(), &mut self.guest.memory);
        let bytes = memory.bytes_mut(to.start, length).ok()?;
        match from {
            Some(from) if !is_defined => memory.copy(to.start, from.start, length).ok()?,
            Some(from) if period >= length => memory.copy_data(to.start, from.start, length).ok()?,
            Some(from) => {
                let mut done = 0;
                while done < length {
                    // What has been written so far, with the pattern before it, can be copied whole.
                    let part = (length - done).min(done + period);
                    let (to, from) = match is_descending {
                        true => (to.end - done - part, from.end - part),
                        false => (to.start + done, from.start),
                    };
                    memory.copy_data(to, from, part).ok()?;
                    done += part;
                }
            }
            None => {
                let repeated = (value.bits & op.width.mask()) * REPEATERS[op.width as usize];
                let (words, rest) = bytes.as_chunks_mut();
                words.fill(repeated.to_le_bytes());
                rest.copy_from_slice(&repeated.to_le_bytes()[..rest.len()]);
            }
        }
        if is_defined && !was_defined {
            memory.define_addressable(to.start, length);
        }
        if is_in_red_zone && !was_defined {
            self.guest.note_stack_used(to.start);
        }
        Some(())
    }

    /// How many of the next `count` elements are defined, and do not end a load, a comparison or a scan.
    fn skip_in_bulk(&self, op: StringOp, [source, target]: [u64; 2], count: u64) -> Option<u64> {
        let (memory, size, accumulator) =
            (&self.guest.memory, op.width.bytes() as usize, self.guest.cpu.read(Slot::RAX));
        let defined_at = |address: u64| {
            // The plain path meets the end of a mapping or of a block.
            let room =
                if self.is_descending() { address % PAGE + size as u64 } else { PAGE - address % PAGE };
            let span = self.span(op, address, count.min(room / size as u64));
            let bytes = memory.bytes(span.start, span.end.wrapping_sub(span.start)).ok()?;
            let shadow = memory.shadow(span.start, bytes.len() as u64);
            Some(match (memory.first_undefined(span.start, bytes.len() as u64), self.is_descending()) {
                (None, _) => bytes,
                (Some(first), false) => &bytes[..(first - span.start) as usize / size * size],
                (Some(_), true) => {
                    &bytes[(shadow.iter().rposition(|&byte| byte != 0)? + 1).next_multiple_of(size)..]
                }
            })
        };
        let (pattern, goes_on) = (accumulator.bits.to_le_bytes(), op.repeat == Repeat::WhileEqual);
        let (left, right) = match op.kind {
            // The last that can be read must reach the accumulator, in case the one after it faults.
            StringKind::Load => return ((defined_at(source)?.len() / size) as u64).checked_sub(1),
            StringKind::Scan if accumulator.undefined & op.width.mask() != 0 => return None,
            StringKind::Scan => (None, defined_at(target)?),
            _ => (Some(defined_at(source)?), defined_at(target)?),
        };
        if size == 1 && left.is_none() && !self.is_descending() {
            return Some(right.iter().take_while(|&&byte| (byte == pattern[0]) == goes_on).count() as u64);
        }
        let count = left.map_or(right.len(), |left| left.len().min(right.len())) / size;
        let element = |bytes: &[u8], number: usize| {
            let start = if self.is_descending() { bytes.len() - size * (number + 1) } else { size * number };
            bytes[start..][..size].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        let expected = |number| left.map_or(element(&pattern[..size], 0), |left| element(left, number));
        Some((0..count).take_while(|&number| (element(right, number) == expected(number)) == goes_on).count()
            as u64)
    }
}
