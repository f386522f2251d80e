//! Bounds operations in a region. Whatever fails a check leaves for the interpreter.

use super::Translator;
use crate::host::tables::{cell_field, displacement};
use crate::optimiser::deopt::Cause;
use crate::optimiser::emit::{Emitter, MemOperand, Word};
use crate::optimiser::registers::KnownTag;
use crate::semantics::Backend;
use crate::tagging::{self, TagBackend};
use cpu::Slot;
use cpu::ir::{Address, BinaryOp, BoundsOp, Width};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData};
use shadow::layout::V_PLANE;
use shadow::rules::Bits;
use shadow::tags::{Entry, frame_entry};

/// Remembering more tags would only spill them.
const MOST_KNOWN: usize = 12;

fn place_of_cell(cell: u8) -> Word {
    Word::constant(V_PLANE.wrapping_add_signed(cell_field(cell).into()))
}

impl<'a> TagBackend for Translator<'a> {
    type Bits = Emitter<'a>;

    fn ops(&mut self) -> &mut Emitter<'a> {
        &mut self.x
    }

    fn slot_bits(&mut self, slot: Slot) -> Word {
        self.bits(slot)
    }

    fn locate(&mut self, address: Address) -> Word {
        self.address_bits(address)
    }

    fn peek(&mut self, address: Word, has_stored: bool) -> Word {
        if !has_stored {
            self.ensure_deopt_point();
        }
        let place = self.x.place(address);
        if has_stored { self.x.load_own(I64, place) } else { self.x.load_at(I64, place, 0) }.into()
    }

    fn cell(&mut self, cell: u8) -> Word {
        self.recall(place_of_cell(cell), |this| this.x.load_field(cell_field(cell)))
    }

    fn set_cell(&mut self, cell: u8, word: Word) {
        if self.state.read.contains(&Some((place_of_cell(cell), 8))) {
            self.commit();
        }
        self.remember(place_of_cell(cell), word, true);
        let value = self.x.wide(word);
        self.x.store_typed_field(cell_field(cell), value);
    }

    fn entry(&mut self, entry: Entry<Word>) -> Word {
        let place = self.place_of(entry);
        self.x.load_own(I64, place).into()
    }

    fn set_entry(&mut self, entry: Entry<Word>, word: Word) {
        self.check_deferred();
        let ((pointer, offset), value) = (self.place_of(entry), self.x.wide(word));
        self.x.ins().store(MemFlagsData::trusted(), value, pointer, offset);
    }

    fn frame_tag(&mut self, address: Word) -> Word {
        self.recall(address, |this| {
            let entry = frame_entry(&mut this.x, address);
            this.entry(entry)
        })
    }

    fn set_frame_tag(&mut self, address: Word, tag: Word) {
        // The tags of saved registers change without a store to the word, which would have done this.
        if self.state.read.contains(&Some((address, 8))) {
            self.commit();
        }
        let entry = frame_entry(&mut self.x, address);
        self.set_entry(entry, tag);
        // Another pointer could name the same word.
        self.state.tags.retain(|known| known.place.value.is_none() || known.place.value == address.value);
        self.remember(address, tag, true);
    }

    fn is_surely_zero(word: Word) -> bool {
        word == Word::ZERO
    }

    /// Most instructions only ever see pointers to the heap. Code that has not run has no profile to say so.
    fn needs_lock(&mut self, tag: Word) -> bool {
        let expects_tag = self.profiled(self.node.profile.variable_accesses) || self.node.exits == [0; 2];
        if !expects_tag {
            self.defer_guard(tag);
        }
        expects_tag
    }

    /// A comparison fuses with a branch, and anything else is cheaper to combine with other guards.
    fn suspect_if(&mut self, failed: Word) {
        if self.x.width_of(failed) == Width::W8 {
            self.exit_if(failed, Cause::Unexpected)
        } else {
            self.defer_guard(failed)
        }
    }
}

impl Translator<'_> {
    fn remember(&mut self, place: Word, word: Word, is_written: bool) {
        let state = &mut self.state;
        state.tags.retain(|known| known.place != place);
        if state.tags.len() == MOST_KNOWN {
            state.tags.remove(0);
        }
        let written_since = state.point.as_ref().filter(|_| is_written).map(|point| point.number);
        state.tags.push(KnownTag { place, word, written_since });
    }

    /// Notes the read, if a repeat from the last deoptimisation point would find what was there before it.
    fn recall(&mut self, place: Word, load: impl FnOnce(&mut Self) -> Word) -> Word {
        let known = self.state.tags.iter().copied().find(|known| known.place == place);
        let point = self.state.point.as_ref().map(|point| point.number);
        if point.is_none() || known.and_then(|known| known.written_since) != point {
            self.note_read(Some((place, 8)));
        }
        known.map(|known| known.word).unwrap_or_else(|| {
            let word = load(self);
            self.remember(place, word, false);
            word
        })
    }

    fn place_of(&mut self, Entry { table, index, shift }: Entry<Word>) -> MemOperand {
        let index = if index.value.is_some() { self.x.wide(index).into() } else { index };
        let (scaled, base) = (self.x.with(BinaryOp::ShiftLeft, index, shift.into()), self.x.base.into());
        self.x.place_in(base, scaled.plus(i64::from(displacement(table)) as u64))
    }

    pub fn lower_bounds_op(&mut self, op: &BoundsOp) {
        if matches!(op, BoundsOp::Check { .. } | BoundsOp::CheckIndex { .. }) {
            self.ensure_deopt_point();
        }
        tagging::run(self, op);
    }

    /// Most stores never go to the stack, and most others stay in their own frame. They only test that.
    pub fn lower_return_guard(&mut self, _: Slot, bytes: u8, address: Address) {
        self.ensure_deopt_point();
        let address = self.address_bits(address);
        if !self.profiled(self.node.profile.variable_accesses) {
            let top = self.bits(Slot::RSP);
            let (address, top) = (address.plus(top.offset.wrapping_neg()), Word { offset: 0, ..top });
            let is_above = self.x.compare(IntCC::UnsignedGreaterThanOrEqual, Width::W64, address, top);
            return self.exit_if(is_above, Cause::Unexpected);
        }
        if self.node.profile.stores_to_callers || self.escape.is_some() {
            return tagging::guard_return_addresses(self, address, bytes, |this, at| {
                this.x.load_shadow(at, 8)
            });
        }
        let known = self.node.return_slots.iter().find(|slot| slot.0 == self.instruction);
        let (base, above) = known.map_or((Slot::RSP, 0), |&(_, base, above)| (base, above));
        let (last, slot) = (address.plus(u64::from(bytes) - 1), self.bits(base).plus(above as u64));
        let (last, base) = (last.plus(slot.offset.wrapping_neg()), Word { offset: 0, ..slot });
        let height = self.x.binary(BinaryOp::Sub, Width::W64, last, base);
        let reaches = self.x.below(height, Word::constant(tagging::STACK_ABOVE + u64::from(bytes)));
        let node = self.node.number;
        self.exit_if(reaches, Cause::StoreToCaller { node });
    }
}
