//! The tables that say which object a pointer came from, and whether that object still lives.
//!
//! A tag is an object's number above the low half of its address, or zero. The tables are indexed by part
//! of an address, so entries can collide. That loses a tag or a lock, and whoever judges a
//! [`Suspect`] must allow for it.

use crate::Memory;
use crate::inline::HASH_FACTOR;
use crate::layout::TAG_TABLES;
use crate::rules::{Bits, Integers};
use cpu::ir::BinaryOp::*;
use cpu::ir::{Anchor, Width};

/// The gap above the address makes the locks of different objects differ by more than any size.
pub const ID_SHIFT: u64 = 35;
/// Any object's room fits this many bits.
pub const ROOM_BITS: u64 = 33;
/// The room that lets any access pass. Untagged pointers have it.
pub const UNLIMITED: u64 = (1 << 32) + 64;

/// The odd distances keep a word and its tag apart in the processor's cache and store buffer.
pub const FRAMES: u64 = TAG_TABLES.start + 0xcc0;
pub const FRAME_SPAN: u64 = 1 << 30;
pub const LOCKS: u64 = FRAMES + FRAME_SPAN + 0x1_0680;
pub const LOCK_SPAN: u64 = 1 << 24;
pub const WORDS: u64 = LOCKS + 8 * LOCK_SPAN + 0x1_0500;
/// A longer span would keep tags on the heap for longer, but spill from the processor's cache.
pub const WORD_SPAN_BITS: u64 = 19;
const RETURN_ADDRESSES: u64 = WORDS + (32 << WORD_SPAN_BITS);
const HASH_BITS: u64 = 20;
const _: () = assert!(RETURN_ADDRESSES + (1 << HASH_BITS) <= TAG_TABLES.end);

/// A word of a table: its start, and an index that is shifted left.
#[derive(Clone, Copy)]
pub struct Entry<W> {
    pub table: u64,
    pub index: W,
    pub shift: u8,
}

fn low<X: Bits>(x: &mut X, op: cpu::ir::BinaryOp, word: X::Word, constant: u64) -> X::Word {
    let constant = x.constant(constant);
    x.binary(op, Width::W32, word, constant)
}

/// The tag of a word that is private to a frame.
#[inline(always)]
pub fn frame_entry<X: Bits>(x: &mut X, address: X::Word) -> Entry<X::Word> {
    Entry { table: FRAMES, index: low(x, And, address, FRAME_SPAN - 1), shift: 0 }
}

/// A live object's lock is its tag plus its size. After its function has returned the lock is its tag,
/// and after its scope has ended, one less.
#[inline(always)]
pub fn lock_entry<X: Bits>(x: &mut X, tag: X::Word) -> Entry<X::Word> {
    Entry { table: LOCKS, index: low(x, And, tag, LOCK_SPAN - 1), shift: 3 }
}

/// The tag of any other word, and the pointer that it was stored with. It counts only while the word still
/// holds that. Each TiB has a table of its own, so that filling the heap does not wipe out the stack's tags.
#[inline(always)]
pub fn word_entries<X: Bits>(x: &mut X, address: X::Word) -> [Entry<X::Word>; 2] {
    let high = x.with(ShiftRight, address, 40 - WORD_SPAN_BITS);
    let area = low(x, And, high, 15 << WORD_SPAN_BITS);
    let within = low(x, And, address, (1 << WORD_SPAN_BITS) - 8);
    let index = x.binary(Or, Width::W32, area, within);
    [Entry { table: WORDS, index, shift: 1 }, Entry { table: WORDS + 8, index, shift: 1 }]
}

/// The word, and the number of the bit in it, that is set if a lifted call may return to `target`.
#[inline(always)]
pub fn return_address_bit<X: Bits>(x: &mut X, target: X::Word) -> (Entry<X::Word>, X::Word) {
    let product = low(x, Multiply, target, HASH_FACTOR.into());
    let hash = low(x, ShiftRight, product, 32 - HASH_BITS);
    (Entry { table: RETURN_ADDRESSES, index: low(x, ShiftRight, hash, 6), shift: 3 }, low(x, And, hash, 63))
}

/// An access that an inline check could not pass. It may yet be right.
#[derive(Clone, Copy, Debug)]
pub struct Suspect {
    pub address: u64,
    pub size: u64,
    pub write: bool,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug)]
pub enum Reason {
    /// The lock of the pointer's tag does not admit it.
    Tag(u64),
    /// It is outside the object that was indexed.
    Index { id: u32, start: u64, anchor: Anchor },
    /// It covers what may be a return address.
    ReturnAddress,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Verdict {
    Innocent,
    /// The instruction is not to be checked any more, so it must be lifted again.
    Exempt,
    Guilty,
}

impl Memory {
    #[inline(always)]
    pub fn tag_word(&self, Entry { table, index, shift }: Entry<u64>) -> u64 {
        self.planes.tag_word(table + (index << shift))
    }

    #[inline(always)]
    pub fn set_tag_word(&mut self, Entry { table, index, shift }: Entry<u64>, word: u64) {
        self.planes.set_tag_word(table + (index << shift), word);
    }

    /// The lock of a tag, minus the tag.
    pub fn room(&self, tag: u64) -> u64 {
        self.tag_word(lock_entry(&mut Integers, tag)).wrapping_sub(tag)
    }

    pub fn set_room(&mut self, tag: u64, room: u64) {
        self.set_tag_word(lock_entry(&mut Integers, tag), tag.wrapping_add(room));
    }

    pub fn note_return_address(&mut self, target: u64) {
        let (entry, bit) = return_address_bit(&mut Integers, target);
        // Zero is the commonest word of all.
        if entry.index | bit != 0 {
            self.set_tag_word(entry, self.tag_word(entry) | 1 << bit);
        }
    }

    /// Whether an aligned word is defined, and holds what may be a return address.
    #[inline]
    pub fn may_hold_return_address(&self, address: u64) -> bool {
        self.read(address, Width::W64).is_ok_and(|word| {
            let (entry, bit) = return_address_bit(&mut Integers, word);
            self.tag_word(entry) >> bit & 1 != 0 && self.first_undefined(address, 8).is_none()
        })
    }

    /// Moves tags with the words of a copy. A long one carries only the first.
    pub fn copy_tags(&mut self, to: u64, from: u64, length: u64) {
        const LONGEST: u64 = 16 << 10;
        let words = length.min(LONGEST) / 8;
        for step in 0..words {
            let offset = 8 * if to > from { words - 1 - step } else { step };
            let (source, target) =
                (word_entries(&mut Integers, from + offset), word_entries(&mut Integers, to + offset));
            let tag = self.tag_word(source[0]);
            if tag | self.tag_word(target[0]) != 0 {
                self.set_tag_word(target[0], tag);
                self.set_tag_word(target[1], self.tag_word(source[1]));
            }
        }
    }

    /// For frames that were written by other code than their own, as when a coroutine's are restored.
    pub fn forget_frame_tags(&mut self, start: u64, length: u64) {
        for address in (start & !7..start + length).step_by(8) {
            let entry = frame_entry(&mut Integers, address);
            if self.tag_word(entry) != 0 {
                self.set_tag_word(entry, 0);
            }
        }
    }
}
