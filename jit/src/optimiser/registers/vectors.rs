//! Vector registers and their shadows, sixteen bytes at a time.

use super::{Chunk, ChunkShadow, LiveChunkShadow, Registers, SerialSource, UNDEFINED_VECTORS, half_of};
use crate::host::tables::{self, cpu_field, displacement, vector_field};
use crate::optimiser::emit::Word;
use cpu::ir::{BinaryOp, Upper};
use cpu::{Cpu, Lineage, Slot, SlotSet};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::{I64, I64X2};
use shadow::rules::Bits;
use smallvec::SmallVec;
use std::mem::offset_of;

fn chunk_field(slot: Slot, part: usize) -> i32 {
    vector_field(slot) + 16 * part as i32
}

/// Those of the shadow, the origins and the serial number.
fn shadow_fields(slot: Slot, part: usize) -> [i32; 3] {
    let chunk = 4 * slot.index() + part;
    [
        offset_of!(Cpu, vector_shadows) + 16 * chunk,
        offset_of!(Cpu, vector_origins) + 16 * chunk,
        offset_of!(Cpu, lineage.serials) + 8 * chunk,
    ]
    .map(cpu_field)
}

impl Registers<'_> {
    /// How many parts of a register can be other than zero.
    pub fn tracked_parts(&self) -> usize {
        if self.region.wide_vectors { 4 } else { 2 }
    }

    /// Part of a vector, of whatever 128-bit type it was computed in. `None` is zero.
    pub fn chunk(&mut self, slot: Slot, part: usize) -> Option<Value> {
        if let Some(chunk) = self.state.chunks.iter().find(|chunk| (chunk.slot, chunk.part) == (slot, part)) {
            return chunk.value;
        }
        let value = Some(self.x.load_typed_field(I64X2, chunk_field(slot, part)));
        self.state.chunks.push(Chunk { slot, part, value, stored: true });
        value
    }

    fn set_chunk(&mut self, slot: Slot, part: usize, value: Option<Value>) {
        let chunk = Chunk { slot, part, value, stored: false };
        match self.state.chunks.iter_mut().find(|chunk| (chunk.slot, chunk.part) == (slot, part)) {
            Some(old) if old.value == value => {}
            Some(old) => *old = chunk,
            None => self.state.chunks.push(chunk),
        }
    }

    /// Gives a vector a defined value.
    pub fn set_vector(&mut self, dst: Slot, parts: &[Option<Value>], upper: Upper) {
        for part in 0..if upper == Upper::Zero { self.tracked_parts() } else { 1 } {
            self.set_chunk(dst, part, parts.get(part).copied().flatten());
        }
        self.state.mark_defined(SlotSet::of(dst, upper.extent(16)));
        self.state
            .chunk_shadows
            .retain(|shadow| shadow.slot != dst || upper == Upper::Keep && shadow.part > 0);
    }

    pub fn clear_upper_halves(&mut self) {
        for slot in (0..16).map(Slot::vector) {
            (1..self.tracked_parts()).for_each(|part| self.set_chunk(slot, part, None));
        }
        self.state.mark_defined(SlotSet::UPPER_HALVES);
    }

    /// `None` if the part is known to be defined.
    pub fn chunk_shadow(&mut self, slot: Slot, part: usize) -> Option<ChunkShadow> {
        if let Some(live) =
            self.state.chunk_shadows.iter().find(|live| (live.slot, live.part) == (slot, part))
        {
            return live.shadow;
        }
        let half = half_of(slot, part);
        if (half & !self.state.defined).is_empty() {
            return None;
        }
        // What a register's shadow holds is stale unless it is marked.
        let ([undefined, origins, serial], is_marked) = (shadow_fields(slot, part), self.any_undefined(half));
        let [undefined, serial] = [undefined, serial].map(|field| {
            let [own, zeros] = [field, displacement(tables::ZEROS)].map(|field| Word::constant(field as u64));
            let offset = self.x.select(is_marked, own, zeros);
            self.x.place_in(self.x.base.into(), offset)
        });
        let shadow = Some(ChunkShadow {
            undefined: self.x.load_own(I64X2, undefined),
            origins: self.x.load_typed_field(I64X2, origins),
            serial: self.x.load_own(I64, serial).into(),
            source: SerialSource::Memory,
        });
        self.state.chunk_shadows.push(LiveChunkShadow { slot, part, shadow, stored: true });
        shadow
    }

    /// A serial number that no value has had. Temporaries need none.
    pub fn next_serial(&mut self, dst: Slot) -> Word {
        if dst.is_temporary() {
            return Word::ZERO;
        }
        let serial = self.bits(Slot::VECTOR_SERIAL).plus(Lineage::STEP);
        self.set(Slot::VECTOR_SERIAL, serial);
        serial
    }

    /// Adds shadows to a vector that has just been set.
    pub fn set_chunk_shadows(&mut self, slot: Slot, shadows: &[Option<ChunkShadow>]) {
        let shadow_of = |part: usize| shadows.get(part).copied().flatten();
        for parts in [0..1, 1..self.tracked_parts()] {
            if parts.clone().any(|part| shadow_of(part).is_some()) {
                self.state.defined &= !half_of(slot, parts.start);
                let live =
                    parts.map(|part| LiveChunkShadow { slot, part, shadow: shadow_of(part), stored: false });
                self.state.chunk_shadows.extend(live);
            }
        }
    }

    /// Not zero if any of the slots has undefined bits that are not in memory yet. Also gives those slots.
    pub(super) fn unstored_undefined(&mut self, slots: SlotSet) -> (Word, SlotSet) {
        let (mut halves, mut shadows) = (SlotSet::EMPTY, SmallVec::<[Value; 4]>::new());
        for live in self.state.chunk_shadows.iter().filter(|live| !live.stored) {
            let half = half_of(live.slot, live.part) & slots;
            halves |= half;
            shadows.extend(live.shadow.filter(|_| !half.is_empty()).map(|shadow| shadow.undefined));
        }
        (if shadows.is_empty() { Word::ZERO } else { self.x.any_set(&shadows) }, halves)
    }

    /// Stores the values and the shadows that have changed.
    pub fn store_vectors(&mut self) {
        for at in 0..self.state.chunks.len() {
            let chunk = self.state.chunks[at];
            if !chunk.stored && !chunk.slot.is_temporary() {
                self.commit();
                let value = chunk.value.unwrap_or_else(|| self.x.vector_constant([0; 16]));
                self.x.store_typed_field(chunk_field(chunk.slot, chunk.part), value);
                self.state.chunks[at].stored = true;
            }
        }
        let (mut cleared, mut marks) = (0, Word::ZERO);
        for at in 0..self.state.chunk_shadows.len() {
            let LiveChunkShadow { slot, part, shadow, stored } = self.state.chunk_shadows[at];
            if stored || slot.is_temporary() {
                continue;
            }
            self.commit();
            let ([undefined, origins, serial], half) = (shadow_fields(slot, part), half_of(slot, part));
            let value = shadow.map_or_else(|| self.x.vector_constant([0; 16]), |shadow| shadow.undefined);
            self.x.store_typed_field(undefined, value);
            self.store_field(serial, shadow.map_or(Word::ZERO, |shadow| shadow.serial));
            if let Some(shadow) = shadow {
                if self.region.origins {
                    self.x.store_typed_field(origins, shadow.origins);
                }
                let any = self.x.any_set(&[value]);
                let mark = self.x.with(BinaryOp::ShiftLeft, any, half.vectors.trailing_zeros().into());
                marks = self.x.or(marks, mark);
            }
            cleared |= half.vectors;
            self.state.clear &= !half;
            self.state.chunk_shadows[at].stored = true;
        }
        if cleared != 0 {
            let old = self.x.load_field(UNDEFINED_VECTORS);
            let kept = self.x.with(BinaryOp::And, old, !cleared);
            let new = self.x.or(kept, marks);
            self.store_field(UNDEFINED_VECTORS, new);
        }
    }
}
