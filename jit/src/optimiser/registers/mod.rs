//! Keeps the guest's registers in host registers, and brings the copy in memory up to date.
//!
//! At a deoptimisation point, each changed register is either stored or noted as a constant offset
//! from one that is. So most pushes, pointer steps and flags cost no store.

mod guard;
mod join;
mod state;
mod vectors;

pub use join::Arrival;
pub use state::*;

use super::deopt::{DeoptTable, Fixup};
use super::emit::{Emitter, Word};
use super::region::{Node, Region};
use crate::blocks::{Hazards, Instructions};
use crate::host::tables::{USED_FROM, cpu_field};
use cpu::ir::{BinaryOp, UnaryOp, Width};
use cpu::{Cpu, Slot, SlotSet};
use cranelift_codegen::ir::Block;
use shadow::rules::{Bits, Shadowed};
use std::mem::offset_of;

const TICKS_LEFT: i32 = cpu_field(offset_of!(Cpu, ticks_left));
const UNDEFINED_SCALARS: i32 = cpu_field(offset_of!(Cpu, undefined.scalars));
const UNDEFINED_VECTORS: i32 = cpu_field(offset_of!(Cpu, undefined.vectors));

fn slot_field(array: usize, slot: Slot) -> i32 {
    cpu_field(array + 8 * slot.index())
}

/// The guest's registers at the instruction that is being compiled.
pub struct Registers<'a> {
    pub x: Emitter<'a>,
    pub region: &'a Region,
    pub node: &'a Node,
    /// As in a [`super::deopt::DeoptPoint`].
    pub instruction: usize,
    pub state: State,
    pub deopts: DeoptTable,
    /// Where failed guards go in place of a side exit, and whether any does.
    pub escape: Option<Block>,
    pub has_escaped: bool,
}

impl<'a> Registers<'a> {
    pub fn new(x: Emitter<'a>, region: &'a Region) -> Self {
        let (node, state, deopts) = (&region.nodes[0], State::unknown(), DeoptTable::default());
        Registers { x, region, node, instruction: 0, state, deopts, escape: None, has_escaped: false }
    }

    /// Whether a set in the node's profile has the current instruction.
    pub fn profiled(&self, instructions: Instructions) -> bool {
        instructions.has(self.instruction)
    }

    pub fn pc(&self) -> u64 {
        self.node.block.address_of(self.instruction)
    }

    fn store_field(&mut self, displacement: i32, word: Word) {
        self.commit();
        let value = self.x.wide(word);
        self.x.store_typed_field(displacement, value);
    }

    /// A scalar's bits.
    pub fn bits(&mut self, slot: Slot) -> Word {
        self.state.current[slot.index()].unwrap_or_else(|| {
            let word = self.x.load_field(slot_field(offset_of!(Cpu, scalars), slot));
            (self.state.current[slot.index()], self.state.stored[slot.index()]) = (Some(word), Some(word));
            if let Some(point) = self.state.point.as_mut().filter(|_| slot == Slot::RSP) {
                point.stack_pointer.get_or_insert(word);
            }
            word
        })
    }

    /// Gives a scalar a defined value.
    pub fn set(&mut self, slot: Slot, bits: Word) {
        self.state.current[slot.index()] = Some(bits);
        self.state.mark_defined(slot.into());
    }

    pub fn read(&mut self, slot: Slot) -> Shadowed<Word> {
        let bits = self.bits(slot);
        if self.state.defined.has_scalar(slot) {
            return Shadowed { bits, undefined: Word::ZERO, origins: Word::ZERO };
        }
        let LiveShadow { undefined, origins, .. } =
            self.state.shadows.iter().copied().find(|shadow| shadow.slot == slot).unwrap_or_else(|| {
                let (set, shadow) = (
                    self.any_undefined(slot.into()),
                    self.x.load_field(slot_field(offset_of!(Cpu, scalar_shadows), slot)),
                );
                let origins = if self.region.origins {
                    self.x.load_field(slot_field(offset_of!(Cpu, scalar_origins), slot))
                } else {
                    Word::ZERO
                };
                let shadow = LiveShadow {
                    slot,
                    undefined: self.x.select(set, shadow, Word::ZERO),
                    origins,
                    stored: true,
                };
                self.state.shadows.push(shadow);
                shadow
            });
        Shadowed { bits, undefined, origins }
    }

    pub fn write(&mut self, slot: Slot, Shadowed { bits, undefined, origins }: Shadowed<Word>) {
        self.set(slot, bits);
        if undefined != Word::ZERO {
            self.state.defined &= !SlotSet::from(slot);
            self.state.shadows.push(LiveShadow { slot, undefined, origins, stored: false });
        }
    }

    /// Not zero if `Cpu::undefined` holds any of the slots.
    pub fn any_undefined(&mut self, slots: SlotSet) -> Word {
        [(UNDEFINED_SCALARS, slots.scalars), (UNDEFINED_VECTORS, slots.vectors)]
            .into_iter()
            .filter(|&(_, mask)| mask != 0)
            .fold(Word::ZERO, |any, (field, mask)| {
                let all = self.x.load_field(field);
                let width = if mask >> 32 == 0 { Width::W32 } else { Width::W64 };
                let some = self.x.binary(BinaryOp::And, width, all, Word::constant(mask));
                self.x.or(any, some)
            })
    }

    fn store_slot(&mut self, slot: Slot, word: Word) {
        self.store_field(slot_field(offset_of!(Cpu, scalars), slot), word);
        self.state.stored[slot.index()] = Some(word);
    }

    /// Moves what is known of the stack's use into memory, as `Guest::note_stack_used` would.
    pub fn flush_stack_use(&mut self) {
        let has_origins = std::mem::take(&mut self.state.has_red_zone_origins);
        let Some(used) = self.state.stack_used.take().filter(|&used| used > 0 || has_origins) else { return };
        self.commit();
        let mut low = self.bits(Slot::RSP).plus(used.wrapping_neg());
        if !self.state.ruled_out.has(Hazards::USED_STACK) {
            let old = self.x.load_field(USED_FROM);
            let is_lower = self.x.below(old.plus(u64::MAX), low);
            low = self.x.select(is_lower, old, low);
        }
        self.store_field(USED_FROM, low);
        self.state.ruled_out = self.state.ruled_out.without(Hazards::USED_STACK);
    }

    /// Stores the values of those among `slots` that have changed.
    pub fn store_values(&mut self, slots: SlotSet) {
        for slot in slots.scalar_slots() {
            if let Some(word) = self.state.dirty(slot) {
                self.store_slot(slot, word);
            }
        }
    }

    /// Stores the shadows of `slots`, and clears the bits of `defined` in `Cpu::undefined`.
    pub fn store_shadows(&mut self, slots: SlotSet, defined: SlotSet) {
        let (mut cleared, mut set) = (self.state.stale() & defined, Word::ZERO);
        self.state.clear |= cleared;
        for at in 0..self.state.shadows.len() {
            let LiveShadow { slot, undefined, origins, stored } = self.state.shadows[at];
            if !stored && slots.has_scalar(slot) {
                self.store_field(slot_field(offset_of!(Cpu, scalar_shadows), slot), undefined);
                if self.region.origins {
                    self.store_field(slot_field(offset_of!(Cpu, scalar_origins), slot), origins);
                }
                let is_zero = self.x.unary(UnaryOp::IsZero, self.x.width_of(undefined), undefined);
                let bit = self.x.select(is_zero, Word::ZERO, Word::constant(slot.bit()));
                set = self.x.or(set, bit);
                cleared |= slot.into();
                self.state.clear &= !SlotSet::from(slot);
                self.state.shadows[at].stored = true;
            }
        }
        for (field, cleared, set) in
            [(UNDEFINED_SCALARS, cleared.scalars, set), (UNDEFINED_VECTORS, cleared.vectors, Word::ZERO)]
        {
            if cleared != 0 {
                let old = self.x.load_field(field);
                let kept = self.x.with(BinaryOp::And, old, !cleared);
                let new = self.x.or(kept, set);
                self.store_field(field, new);
            }
        }
    }

    pub fn ticks_left(&mut self) -> Word {
        let left = self.state.ticks_left.unwrap_or_else(|| self.x.load_field(TICKS_LEFT));
        *self.state.ticks_left.insert(left)
    }

    pub fn store_ticks(&mut self) {
        if self.state.ticks > 0 {
            let left = self.ticks_left().plus(u64::from(self.state.ticks).wrapping_neg());
            self.commit();
            let left = self.x.wide(left).into();
            self.store_field(TICKS_LEFT, left);
            (self.state.ticks_left, self.state.ticks) = (Some(left), 0);
        }
    }

    /// Makes the registers in memory exact.
    pub fn flush_registers(&mut self) {
        self.commit();
        self.store_ticks();
        self.store_values(SlotSet::REGISTERS);
        self.store_shadows(SlotSet::REGISTERS, SlotSet::REGISTERS);
        self.store_vectors();
    }

    /// Stores only what the returned fixups cannot recover.
    pub fn store_for_point(&mut self, slots: SlotSet) -> Vec<Fixup> {
        self.store_shadows(slots, SlotSet::EMPTY);
        self.store_vectors();
        // Each store can take away what another slot would have been recovered from.
        'stored: loop {
            let mut fixups = Vec::new();
            for slot in slots.scalar_slots() {
                let Some(word) = self.state.dirty(slot) else { continue };
                let Some(fixup) = self.state.fixup(slot, word, SlotSet::REGISTERS) else {
                    self.store_slot(slot, word);
                    continue 'stored;
                };
                fixups.push(fixup);
            }
            return fixups;
        }
    }
}
