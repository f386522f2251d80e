//! Checked reads and writes for the replaced functions.
//!
//! A function first works out its result from the bytes alone, and then has the bytes that decided
//! it checked. Each buffer draws at most one report of each kind in a call, at its first bad byte.

use std::ops::Range;

use cpu::{Origin, Value};
use report::ErrorKind;
use shadow::bytes::{fill_short, is_zero};
use shadow::{Fault, Finding};

use super::call::Call;

/// Longer ranges look for untouched shadow, which need not be read, and shorten the thread's time slice.
const LONG: u64 = 64 << 10;

/// A character of `W` bytes.
#[inline(always)]
pub(super) fn unit<const W: usize>(bytes: &[u8]) -> u32 {
    bytes[..W].iter().rev().fold(0, |unit, &byte| unit << 8 | u32::from(byte))
}

/// A character and its shadow. One that is unaddressable or unreadable counts as defined.
fn shadowed_unit<const W: usize>(call: &Call, address: u64) -> (u32, u32) {
    let memory = &call.guest.memory;
    let Ok(bytes) = memory.bytes(address, W as u64) else { return (0, 0) };
    let is_valid = call.guest.unaddressable_bytes(address, W as u64) == 0;
    (unit::<W>(bytes), if is_valid { unit::<W>(memory.shadow(address, W as u64)) } else { 0 })
}

impl Call<'_> {
    #[inline(always)]
    fn is_defined(&self, address: u64, length: u64) -> bool {
        let memory = &self.guest.memory;
        if length <= LONG {
            is_zero(memory.shadow(address, length))
        } else {
            memory.first_undefined(address, length).is_none()
        }
    }

    /// Checks `count` characters that were each compared with every one of `sought`.
    #[inline(always)]
    pub(super) fn check_searched<const W: usize>(
        &mut self,
        start: u64,
        count: u64,
        sought: impl IntoIterator<Item = u32> + Clone,
    ) {
        let count = self.check_bounds::<W>(start, count * W as u64, false) / W as u64;
        if !self.is_defined(start, count * W as u64) {
            self.report_undecided::<W>(start, count, |_, _, bits, undefined| {
                sought.clone().into_iter().any(|value| (bits ^ value) & !undefined == 0)
            });
        }
    }

    /// Checks `count` pairs of characters that were compared. Defined bits that differ make a pair
    /// unequal, unless its characters were `FOLDED` first. If undefined bits decide no more than the
    /// order of the last pair, that draws no report yet, and their origin is returned.
    #[inline(always)]
    pub(super) fn check_compared<const W: usize, const FOLDED: bool>(
        &mut self,
        left: u64,
        right: u64,
        count: u64,
    ) -> Option<Origin> {
        let [own, other] = [left, right].map(|start| self.check_bounds::<W>(start, count * W as u64, false));
        let count = own.min(other) / W as u64;
        if self.is_defined(left, count * W as u64) & self.is_defined(right, count * W as u64) {
            return None;
        }
        self.guest.memory.adopt_others_writes(right, count * W as u64);
        let mut reported = false;
        for (own, other) in [(left, right), (right, left)] {
            reported |= self.report_undecided::<W>(own, count, |call, offset, bits, undefined| {
                let (other_bits, other_undefined) = shadowed_unit::<W>(call, other + offset);
                !reported && (FOLDED || (bits ^ other_bits) & !(undefined | other_undefined) == 0)
            });
        }
        if reported {
            None
        } else {
            self.undecided_order::<W>([left, right].map(|start| start + (count - 1) * W as u64))
        }
    }

    /// The origin of undefined bits that could make either of two characters the greater.
    #[cold]
    fn undecided_order<const W: usize>(&mut self, addresses: [u64; 2]) -> Option<Origin> {
        // Wide characters are signed.
        let sign = if W == 1 { 0 } else { 1 << 31 };
        let pair = addresses.map(|address| shadowed_unit::<W>(self, address));
        let [left, right] =
            pair.map(|(bits, undefined)| (bits ^ sign) & !undefined..=(bits ^ sign) | undefined);
        let (address, (_, undefined)) =
            addresses.into_iter().zip(pair).max_by_key(|(_, (_, undefined))| *undefined)?;
        (undefined != 0 && left.start() <= right.end() && right.start() <= left.end())
            .then(|| self.guest.loaded_origin(address, W as u64, undefined.trailing_zeros() as usize / 8))
    }

    /// Reports the first character with undefined bits that `matters`, given its offset, bits and
    /// shadow, and says whether there was one. Reports the first unaddressable byte too.
    #[cold]
    fn report_undecided<const W: usize>(
        &mut self,
        start: u64,
        count: u64,
        matters: impl Fn(&Call, u64, u32, u32) -> bool,
    ) -> bool {
        let length = count * W as u64;
        self.guest.memory.adopt_others_writes(start, length);
        let undecided = (0..length).step_by(W).find_map(|offset| {
            let (bits, undefined) = shadowed_unit::<W>(self, start + offset);
            (undefined != 0 && matters(self, offset, bits, undefined)).then_some((start + offset, undefined))
        });
        if let Some((address, undefined)) = undecided {
            let origin = self.guest.loaded_origin(address, W as u64, undefined.trailing_zeros() as usize / 8);
            self.report_condition(undefined.into(), origin);
        }
        self.check_addressable::<W>(start, length, false);
        undecided.is_some()
    }

    /// Reports the first byte that may not be touched, and says whether all may.
    #[inline(always)]
    fn check_addressable<const W: usize>(&mut self, start: u64, length: u64, write: bool) -> bool {
        let is_dead_stack = length != 0 && self.guest.stack_floor(start).is_some_and(|floor| start < floor);
        let bad =
            if is_dead_stack { Some(start) } else { self.guest.memory.first_unaddressable(start, length) };
        if let Some(address) = bad {
            self.report_invalid(address - (address - start) % W as u64, W as u64, write);
        }
        bad.is_none()
    }

    #[cold]
    fn report_invalid(&mut self, address: u64, size: u64, write: bool) {
        // A string is read twice, to measure it and to copy it.
        if self.last_invalid[usize::from(write)].replace(address) != Some(address) {
            self.diagnostics.finding(self.guest, Finding::InvalidAccess { address, size, write });
        }
    }

    /// Copies as `memmove` does, with shadows and origins. Here and in `fill`, the target's bounds are the caller's to check.
    #[inline(always)]
    pub(super) fn copy<const W: usize>(&mut self, to: u64, from: u64, length: u64) -> Result<(), Fault> {
        let readable = self.check_bounds::<W>(from, length, false);
        let [is_source_defined, is_target_defined] = match self.guest.memory.copy_short_data(to, from, length)
        {
            Some(are_defined) => are_defined,
            None => self.copy_long_data::<W>(to, from, length)?,
        };
        self.copy_tags(to, from, length);
        if !is_source_defined {
            self.copy_undefined::<W>(to, from, length, readable);
        } else if !is_target_defined {
            self.initialise::<W>(to, length);
        }
        Ok(())
    }

    #[inline(never)]
    fn copy_long_data<const W: usize>(
        &mut self,
        to: u64,
        from: u64,
        length: u64,
    ) -> Result<[bool; 2], Fault> {
        self.guest.memory.expect_writes(to, length);
        if let Err(fault) = self.guest.memory.copy_data(to, from, length) {
            return Err(self.overrun::<W>(fault, length, [(from, false), (to, true)]));
        }
        let is_source_defined = self.is_defined(from, length);
        Ok([is_source_defined, is_source_defined && length <= LONG && self.is_defined(to, length)])
    }

    /// Only `readable` bytes lie in the source's variable.
    #[inline(never)]
    fn copy_undefined<const W: usize>(&mut self, to: u64, from: u64, length: u64, readable: u64) {
        let is_readable = self.check_addressable::<W>(from, length, false);
        let is_writable = self.check_addressable::<W>(to, length, true);
        self.weigh(length);
        self.guest.memory.copy_shadow(to, from, length);
        if !is_readable {
            // The invalid read was reported, and what it gave should draw no more reports.
            for offset in 0..length {
                if self.guest.unaddressable_bytes(from + offset, 1) != 0 {
                    self.guest.memory.define(to + offset, 1);
                }
            }
        }
        if !is_writable {
            self.undefine_dead_stack(to..to + length);
        }
        // What an overrun has read should draw no more reports.
        if readable < length {
            self.define_written::<W>(to + readable, length - readable);
        }
    }

    /// Writes `count` copies of a character.
    #[inline(always)]
    pub(super) fn fill<const W: usize>(&mut self, start: u64, count: u64, value: Value) -> Result<(), Fault> {
        let length = count.saturating_mul(W as u64);
        let pattern = |bits: u64| std::array::from_fn::<u8, W, _>(|byte| (bits >> (8 * byte)) as u8);
        self.guest.memory.expect_writes(start, length);
        match self.guest.memory.bytes_mut(start, length) {
            Ok(bytes) if W == 1 => fill_short(bytes, value.bits as u8),
            Ok(bytes) => bytes.as_chunks_mut().0.fill(pattern(value.bits)),
            Err(fault) => return Err(self.overrun::<W>(fault, length, [(start, true)])),
        }
        if pattern(value.undefined) == [0; W] || length == 0 {
            self.define_written::<W>(start, length);
        } else {
            self.fill_undefined(start, length, pattern(value.undefined), value.origin());
        }
        Ok(())
    }

    #[cold]
    fn fill_undefined<const W: usize>(&mut self, start: u64, length: u64, pattern: [u8; W], origin: Origin) {
        let is_valid = self.check_addressable::<W>(start, length, true);
        self.guest.memory.undefine(start, length);
        self.guest.memory.shadow_mut(start, length).as_chunks_mut().0.fill(pattern);
        self.guest.memory.spread_origin(start, length, origin);
        for address in (start..start + length).take_while(|_| !is_valid) {
            if self.guest.unaddressable_bytes(address, 1) != 0 {
                self.guest.memory.shadow_mut(address, 1).fill(0xff);
            }
        }
    }

    /// Stores a defined integer that the caller asked for by its address.
    pub(super) fn store<const N: usize>(&mut self, address: u64, bytes: [u8; N]) -> Result<(), Fault> {
        self.check_bounds::<N>(address, N as u64, true);
        self.guest.memory.bytes_mut(address, N as u64)?.copy_from_slice(&bytes);
        self.define_written::<N>(address, N as u64);
        Ok(())
    }

    #[inline(always)]
    fn define_written<const W: usize>(&mut self, start: u64, length: u64) {
        if length > LONG || !self.is_defined(start, length) {
            self.initialise::<W>(start, length);
        }
    }

    /// Defines bytes that have been written, and may not all have been addressable.
    #[inline(never)]
    fn initialise<const W: usize>(&mut self, start: u64, length: u64) {
        let is_valid = self.check_addressable::<W>(start, length, true);
        if is_valid && length <= LONG {
            return fill_short(self.guest.memory.shadow_mut(start, length), 0);
        }
        self.weigh(length);
        self.guest.memory.define(start, length);
        if !is_valid {
            self.undefine_dead_stack(start..start + length);
        }
    }

    /// Shortens the thread's turn by about the time that writing `length` bytes takes.
    fn weigh(&mut self, length: u64) {
        self.runtime.bulk_bytes += length;
    }

    fn undefine_dead_stack(&mut self, written: Range<u64>) {
        if let Some(floor) = self.guest.stack_floor(written.start) {
            self.guest.memory.undefine(written.start, floor.min(written.end).saturating_sub(written.start));
        }
    }

    /// A wild length runs through redzones before it faults, and the first of those says more.
    #[cold]
    fn overrun<const W: usize>(
        &mut self,
        fault: Fault,
        length: u64,
        buffers: impl IntoIterator<Item = (u64, bool)>,
    ) -> Fault {
        for (start, write) in buffers {
            if let Some(block) = self.guest.memory.heap.live_block(start) {
                let length = length.min(block.end() + 1 - start);
                self.check_addressable::<W>(start, length, write);
            }
        }
        fault
    }

    /// Reports two buffers that share a byte. `length` is the argument to show, if there is one.
    #[inline(always)]
    pub(super) fn check_disjoint(&mut self, to: (u64, u64), from: (u64, u64), length: Option<u64>) {
        let holds = |(start, length): (u64, u64), address: u64| address.wrapping_sub(start) < length;
        if (holds(to, from.0) || holds(from, to.0)) && to.1 != 0 && from.1 != 0 {
            let kind = ErrorKind::Overlap {
                function: self.intercept.name,
                destination: to.0,
                source: from.0,
                length,
            };
            self.report(kind);
        }
    }
}
