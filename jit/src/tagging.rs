//! What each bounds operation does, written once for the interpreters and the optimiser.

use cpu::Slot;
use cpu::ir::BinaryOp::*;
use cpu::ir::{Access, Address, BoundsOp, HANDED, LABEL_CELL, Object, Tag, TagPlace, UnaryOp, Width};
use shadow::rules::Bits;
use shadow::tags::{self, Entry, ID_SHIFT};

/// A store this far above the stack pointer may be to the stack.
pub const STACK_ABOVE: u64 = 16 << 20;
/// Nothing that has a tag lies below this address.
const SMALL: u64 = 4 << 20;

pub type Word<B> = <<B as TagBackend>::Bits as Bits>::Word;

pub trait TagBackend {
    type Bits: Bits;

    fn ops(&mut self) -> &mut Self::Bits;
    fn slot_bits(&mut self, slot: Slot) -> Word<Self>;
    fn locate(&mut self, address: Address) -> Word<Self>;
    /// A word that the instruction is about to touch, or `has_stored` already. Any value will do if it faults.
    fn peek(&mut self, address: Word<Self>, has_stored: bool) -> Word<Self>;
    fn cell(&mut self, cell: u8) -> Word<Self>;
    fn set_cell(&mut self, cell: u8, word: Word<Self>);
    fn entry(&mut self, entry: Entry<Word<Self>>) -> Word<Self>;
    fn set_entry(&mut self, entry: Entry<Word<Self>>, word: Word<Self>);
    fn frame_tag(&mut self, address: Word<Self>) -> Word<Self>;
    fn set_frame_tag(&mut self, address: Word<Self>, tag: Word<Self>);
    /// Whether a word is known to be zero before the code runs.
    fn is_surely_zero(_word: Word<Self>) -> bool {
        false
    }
    /// False if the back end has made sure that a checked pointer has no tag.
    fn needs_lock(&mut self, tag: Word<Self>) -> bool;
    /// The access is for the hooks to judge, unless `failed` is zero.
    fn suspect_if(&mut self, failed: Word<Self>);
}

#[inline(always)]
fn sum<B: TagBackend>(backend: &mut B, base: Slot, offset: u64) -> Word<B> {
    let base = backend.slot_bits(base);
    backend.ops().with(Add, base, offset)
}

#[inline(always)]
pub fn start_of<B: TagBackend>(backend: &mut B, object: Object) -> Word<B> {
    sum(backend, object.base, object.offset)
}

/// Gives the object at `start` a lock with this much room, and returns its tag.
#[inline(always)]
fn lock<B: TagBackend>(backend: &mut B, id: u32, start: Word<B>, room: Word<B>) -> Word<B> {
    let x = backend.ops();
    let low = x.with(And, start, Width::W32.mask());
    let (tag, entry) = (x.with(Or, low, u64::from(id) << ID_SHIFT), tags::lock_entry(x, low));
    let lock = x.binary(Add, Width::W64, tag, room);
    backend.set_entry(entry, lock);
    tag
}

/// `word` if `a` equals `b`, and otherwise zero.
#[inline(always)]
fn if_equal<X: Bits>(x: &mut X, [a, b]: [X::Word; 2], word: X::Word) -> X::Word {
    let (difference, zero) = (x.xor(a, b), x.constant(0));
    x.select(difference, zero, word)
}

#[inline(always)]
pub fn evaluate<B: TagBackend>(backend: &mut B, tag: Tag) -> Word<B> {
    match tag {
        Tag::None => backend.ops().constant(0),
        Tag::Of(object) => {
            let (start, size) = (start_of(backend, object), backend.ops().constant(object.size.into()));
            lock(backend, object.id, start, size)
        }
        Tag::In(TagPlace::Cell(cell)) => backend.cell(cell),
        Tag::In(TagPlace::Frame(base, offset)) => {
            let address = sum(backend, base, i64::from(offset) as u64);
            backend.frame_tag(address)
        }
        Tag::Handed { register, receiver } => {
            let (label, tag, x) = (backend.cell(LABEL_CELL), backend.cell(register), backend.ops());
            let (expected, mask) =
                (x.constant((receiver << 8 | 1 << register).into()), x.constant(!0xff | 1 << register));
            let differs = x.binary(Xor, Width::W32, label, expected);
            let (differs, zero) = (x.binary(And, Width::W32, differs, mask), x.constant(0));
            x.select(differs, zero, tag)
        }
    }
}

#[inline(always)]
pub fn run<B: TagBackend>(backend: &mut B, op: &BoundsOp) {
    match *op {
        BoundsOp::Check { access: Access { address, bytes, .. }, tag } => {
            let (address, tag) = (backend.locate(address), evaluate(backend, tag));
            if B::is_surely_zero(tag) || !backend.needs_lock(tag) {
                return;
            }
            let entry = tags::lock_entry(backend.ops(), tag);
            let (lock, x) = (backend.entry(entry), backend.ops());
            let (room, offset) =
                (x.binary(Sub, Width::W64, lock, tag), x.binary(Sub, Width::W32, address, tag));
            let left = x.binary(Sub, Width::W64, room, offset);
            let spare = x.with(Sub, left, bytes.into());
            let failed = x.with(ShiftRight, spare, tags::ROOM_BITS);
            backend.suspect_if(failed);
        }
        BoundsOp::CheckIndex { access: Access { address, bytes, .. }, object, .. } => {
            let (address, start, x) = (backend.locate(address), start_of(backend, object), backend.ops());
            let offset = x.binary(Sub, Width::W64, address, start);
            let failed = match object.size.checked_sub(bytes.into()).map(|last| x.constant(last.into())) {
                Some(last) => x.below(last, offset),
                None => x.constant(1),
            };
            backend.suspect_if(failed);
        }
        BoundsOp::Copy { to: TagPlace::Cell(cell), tag } => {
            let tag = evaluate(backend, tag);
            backend.set_cell(cell, tag);
        }
        BoundsOp::Copy { to: TagPlace::Frame(base, offset), tag } => {
            let (tag, address) = (evaluate(backend, tag), sum(backend, base, i64::from(offset) as u64));
            backend.set_frame_tag(address, tag);
        }
        BoundsOp::Load { cell, address } => {
            let address = backend.locate(address);
            let entries = tags::word_entries(backend.ops(), address);
            let (tag, pointer) = (backend.entry(entries[0]), backend.entry(entries[1]));
            let word = backend.peek(address, false);
            let tag = if_equal(backend.ops(), [word, pointer], tag);
            backend.set_cell(cell, tag);
        }
        BoundsOp::Store { address, tag } => {
            let address = backend.locate(address);
            let (entries, word) = (tags::word_entries(backend.ops(), address), evaluate(backend, tag));
            backend.set_entry(entries[0], word);
            if tag != Tag::None && !B::is_surely_zero(word) {
                let pointer = backend.peek(address, true);
                backend.set_entry(entries[1], pointer);
            }
        }
        BoundsOp::Sum { cell, terms: [a, b] } => {
            let mut result = backend.ops().constant(0);
            for ((_, tag), (other, _)) in [(a, b), (b, a)].into_iter().filter(|(own, _)| own.1 != Tag::None) {
                let (tag, biased, x) = (evaluate(backend, tag), sum(backend, other, SMALL), backend.ops());
                let limit = x.constant(2 * SMALL);
                let is_small = x.below(biased, limit);
                result = x.select(is_small, tag, result);
            }
            backend.set_cell(cell, result);
        }
        BoundsOp::Keep { cell, src } => {
            let size = backend.slot_bits(src);
            backend.set_cell(cell, size);
        }
        BoundsOp::Allocate { cell, start, size, padding, id } => {
            let (start, padded) = (backend.slot_bits(start), backend.cell(size));
            let size = backend.ops().with(Sub, padded, padding.into());
            let tag = lock(backend, id, start, size);
            backend.set_cell(cell, tag);
        }
        BoundsOp::End { object, returns } => {
            let (start, room) = (start_of(backend, object), if returns { 0 } else { u64::MAX });
            let room = backend.ops().constant(room);
            lock(backend, object.id, start, room);
        }
        BoundsOp::HandOver { receiver: (slot, constant), ref tags } => {
            // One register's tag may come from another's cell, so all are read first.
            let (mut words, mut valid) = ([backend.ops().constant(0); HANDED.len()], 0);
            for (cell, &tag) in tags.iter().enumerate() {
                words[cell] = evaluate(backend, tag);
                valid |= u64::from(tag != Tag::None && !B::is_surely_zero(words[cell])) << cell;
            }
            for (cell, word) in (0..).zip(words).filter(|(cell, _)| valid >> cell & 1 != 0) {
                backend.set_cell(cell, word);
            }
            let (receiver, x) = (sum(backend, slot, constant.into()), backend.ops());
            let shifted = x.with(ShiftLeft, receiver, 8);
            let label = if valid == 0 { x.constant(0) } else { x.with(Add, shifted, valid) };
            backend.set_cell(LABEL_CELL, label);
        }
    }
}

/// 1 if a store may be to the stack, else 0.
#[inline(always)]
fn is_above_stack_pointer<B: TagBackend>(backend: &mut B, address: Word<B>) -> Word<B> {
    let (pointer, x) = (backend.slot_bits(Slot::RSP), backend.ops());
    let (height, reach) = (x.binary(Sub, Width::W64, address, pointer), x.constant(STACK_ABOVE));
    x.below(height, reach)
}

/// Suspects a store to the stack that covers the first byte of what may be a return address.
#[inline(always)]
pub fn guard_return_addresses<B: TagBackend>(
    backend: &mut B,
    address: Word<B>,
    bytes: u8,
    shadow: impl Fn(&mut B, Word<B>) -> Word<B>,
) {
    let (mut is_covered, pointer) = (is_above_stack_pointer(backend, address), backend.slot_bits(Slot::RSP));
    let x = backend.ops();
    let rounded = x.with(Add, address, 7);
    let first = x.with(And, rounded, !7);
    if bytes < 8 {
        let (distance, size) = (x.binary(Sub, Width::W64, first, address), x.constant(bytes.into()));
        let reaches = x.below(distance, size);
        is_covered = x.binary(And, Width::W8, is_covered, reaches);
    }
    for skip in (0..bytes).step_by(8) {
        let own = backend.ops().with(Add, first, skip.into());
        let place = backend.ops().select(is_covered, own, pointer);
        let (undefined, word) = (shadow(backend, place), backend.peek(place, false));
        let (entry, bit) = tags::return_address_bit(backend.ops(), word);
        let (bits, x) = (backend.entry(entry), backend.ops());
        let is_known = x.binary(ShiftRight, Width::W64, bits, bit);
        let is_defined = x.unary(UnaryOp::IsZero, Width::W64, undefined);
        let is_plausible = x.binary(And, Width::W8, is_known, is_defined);
        let failed = x.binary(And, Width::W8, is_plausible, is_covered);
        backend.suspect_if(failed);
    }
}
