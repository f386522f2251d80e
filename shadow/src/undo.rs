//! Remembers bytes and their shadows before they change, so that a trial run can be taken back.
//!
//! Origins and A bits are not kept. A trial run switches origins off, and what would change an A bit
//! is refused.

use crate::{Fault, Memory};
use std::ops::Range;

/// The most bytes that one instruction or replaced function may change.
const LONGEST_WRITE: u64 = 1 << 20;
/// Keeps the log under 64 MiB.
const MOST_BYTES: usize = 1 << 22;
/// One `rep` instruction can make any number of reads.
const MOST_ACCESSES: u32 = 1 << 23;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct ShadowedByte {
    pub bits: u8,
    pub undefined: u8,
}

#[derive(Default)]
pub struct UndoLog {
    entries: Vec<(u64, ShadowedByte)>,
    accesses: u32,
}

impl Memory {
    /// A byte that cannot be read counts as zero.
    pub fn shadowed_byte(&self, address: u64) -> ShadowedByte {
        let bits = self.bytes(address, 1).map_or(0, |byte| byte[0]);
        ShadowedByte { bits, undefined: self.shadow(address, 1).first().copied().unwrap_or(0) }
    }
}

impl UndoLog {
    /// Each byte that was about to change, and what it held. Oldest first.
    pub fn entries(&self) -> &[(u64, ShadowedByte)] {
        &self.entries
    }

    /// Call before an access. An error means that it must not be made.
    pub fn before_access(&mut self, memory: &Memory, bytes: Range<u64>, write: bool) -> Result<(), Fault> {
        self.accesses += 1;
        // Another process could see a store to shared memory before it was taken back.
        let is_shared =
            || [bytes.start, bytes.end - 1].into_iter().any(|byte| memory.mappings.is_shared(byte));
        if self.accesses > MOST_ACCESSES || write && !bytes.is_empty() && is_shared() {
            return Err(Fault::Protection);
        }
        if write { self.save(memory, bytes, |_| true) } else { Ok(()) }
    }

    /// Call before bytes of the stack are made undefined.
    pub fn before_undefining(&mut self, memory: &Memory, bytes: Range<u64>) -> Result<(), Fault> {
        let length = bytes.end.saturating_sub(bytes.start);
        if length > LONGEST_WRITE || memory.first_unaddressable(bytes.start, length).is_some() {
            return Err(Fault::Protection);
        }
        self.save(memory, bytes, |undefined| undefined != 0xff)
    }

    fn save(&mut self, memory: &Memory, bytes: Range<u64>, changes: fn(u8) -> bool) -> Result<(), Fault> {
        let length = bytes.end.saturating_sub(bytes.start);
        if length > LONGEST_WRITE || self.entries.len() > MOST_BYTES {
            return Err(Fault::Protection);
        }
        let held = memory.bytes(bytes.start, length)?.iter().zip(memory.shadow(bytes.start, length));
        let held = held.map(|(&bits, &undefined)| ShadowedByte { bits, undefined });
        self.entries.extend(bytes.zip(held).filter(|(_, old)| changes(old.undefined)));
        Ok(())
    }

    /// Takes back all but the first `count` entries.
    pub fn roll_back(&mut self, memory: &mut Memory, count: usize) {
        for (address, old) in self.entries.drain(count..).rev() {
            if memory.shadowed_byte(address).bits != old.bits
                && let Ok(byte) = memory.bytes_mut(address, 1)
            {
                byte[0] = old.bits;
            }
            memory.shadow_mut(address, 1).fill(old.undefined);
        }
    }
}
