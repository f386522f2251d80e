//! What the compiler knows of the guest's registers at one point, and how it brings the copy in
//! memory up to date.
//!
//! At a site, each changed register is either stored or noted as a constant offset from one that
//! is. So most pushes, pointer steps and flags cost no store.

use super::Lowering;
use super::emit::Word;
use super::guard::{Anchor, Extent};
use super::vector::x87::X87Place;
use crate::host::tables::{cpu_field, vector_field};
use crate::site::Fixup;
use cpu::flags::FlagPatch;
use cpu::ir::{BinaryOp, UnaryOp, Width};
use cpu::{Cpu, Slot, SlotSet};
use cranelift_codegen::ir::types::{I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};

use shadow::rules::{Bits, Shadowed};
use smallvec::SmallVec;
use std::mem::offset_of;

const TICKS_LEFT: i32 = cpu_field(offset_of!(Cpu, ticks_left));
const UNDEFINED_SCALARS: i32 = cpu_field(offset_of!(Cpu, undefined.scalars));
const UNDEFINED_VECTORS: i32 = cpu_field(offset_of!(Cpu, undefined.vectors));

fn slot_field(array: usize, slot: Slot) -> i32 {
    cpu_field(array + 8 * slot.index())
}

/// The shadow of a scalar that may have undefined bits.
#[derive(Clone, Copy)]
pub struct LiveShadow {
    pub slot: Slot,
    pub undefined: Word,
    origins: Word,
    pub stored: bool,
}

/// Sixteen bytes of a vector register.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub slot: Slot,
    pub part: usize,
    /// `None` is zero.
    pub value: Option<Value>,
    pub stored: bool,
}

#[derive(Clone)]
pub struct State {
    /// Holds `V_PLANE`, from which the registers and the engine's tables are addressed too.
    pub base: Value,
    /// Each scalar's value, or `None` if it is only in memory.
    pub current: [Option<Word>; Slot::SCALARS],
    /// What memory holds, where that is known.
    pub stored: [Option<Word>; Slot::SCALARS],
    pub defined: SlotSet,
    /// Slots whose bit in `Cpu::undefined` is known to be clear.
    pub clear: SlotSet,
    /// A slot that is neither here nor in `defined` has its shadow in memory.
    pub shadows: Vec<LiveShadow>,
    pub chunks: Vec<Chunk>,
    /// Bytes below the stack pointer that may be defined, beyond what `Slot::STACK_LOW` says.
    pub stack_used: u64,
    /// Ranges of memory known to be defined.
    pub checked: Vec<Extent>,
    /// An address that is not below the stack pointer, and the A bits from there.
    pub addressability: Option<(Word, Word)>,
    pub anchor: Option<Anchor>,
    /// Not zero if a speculation since the anchor has failed.
    pub doubt: Word,
    /// The memory read since the anchor.
    pub read: SmallVec<[Option<Extent>; 4]>,
    /// What `Cpu::ticks_left` holds, and the ticks that have passed since.
    pub ticks_left: Option<Word>,
    pub ticks: u16,
    /// The result of the operation that set the flags, and the last patch to them.
    pub flag_result: Option<Word>,
    pub flag_patch: Option<FlagPatch>,
    pub x87: X87Place,
}

impl State {
    /// The slots that the interpreter never leaves undefined.
    pub const ALWAYS_DEFINED: SlotSet = SlotSet { scalars: Slot::RSP.bit() | Slot::ZERO.bit(), vectors: 0 };

    pub fn unknown(base: Value) -> State {
        let mut words = [None; Slot::SCALARS];
        words[Slot::ZERO.index()] = Some(Word::ZERO);
        State {
            base,
            current: words,
            stored: words,
            defined: Self::ALWAYS_DEFINED,
            clear: Self::ALWAYS_DEFINED,
            shadows: Vec::new(),
            chunks: Vec::new(),
            stack_used: 0,
            checked: Vec::new(),
            addressability: None,
            anchor: None,
            doubt: Word::ZERO,
            read: SmallVec::new(),
            ticks_left: None,
            ticks: 0,
            flag_result: None,
            flag_patch: None,
            x87: X87Place::Unknown,
        }
    }

    fn dirty(&self, slot: Slot) -> Option<Word> {
        self.current[slot.index()].filter(|&word| Some(word) != self.stored[slot.index()])
    }

    /// The slots whose bit in `Cpu::undefined` is yet to be cleared.
    pub fn stale(&self) -> SlotSet {
        self.defined & !self.clear
    }

    pub fn mark_defined(&mut self, slots: SlotSet) {
        self.defined |= slots;
        self.shadows.retain(|shadow| !slots.has_scalar(shadow.slot));
    }

    /// Drops what is known of slots that other code has written in memory.
    pub fn forget(&mut self, slots: SlotSet) {
        for slot in slots.scalar_slots() {
            (self.current[slot.index()], self.stored[slot.index()]) = (None, None);
        }
        self.defined &= !slots | Self::ALWAYS_DEFINED;
        self.clear &= !slots | Self::ALWAYS_DEFINED;
        self.shadows.retain(|shadow| !slots.has_scalar(shadow.slot));
        self.chunks.retain(|chunk| (slots & SlotSet::from(chunk.slot)).is_empty());
        if slots.has_scalar(Slot::FLAG_RECIPE) {
            (self.flag_result, self.flag_patch) = (None, None);
        }
    }

    /// How to find `word` in memory as it stands.
    fn fixup(&self, slot: Slot, word: Word, among: SlotSet) -> Option<Fixup> {
        (among | Slot::ZERO.into()).scalar_slots().find_map(|source| {
            let offset = word.distance_from(self.stored[source.index()]?)? as u64;
            Some(Fixup { slot, source, offset })
        })
    }
}

impl Lowering<'_> {
    pub fn load_field(&mut self, displacement: i32) -> Word {
        self.x.ins().load(I64, MemFlagsData::trusted(), self.state.base, displacement).into()
    }

    fn store_field(&mut self, displacement: i32, word: Word) {
        self.commit();
        let value = self.x.wide(word);
        self.x.ins().store(MemFlagsData::trusted(), value, self.state.base, displacement);
    }

    /// A scalar's bits.
    pub fn bits(&mut self, slot: Slot) -> Word {
        self.state.current[slot.index()].unwrap_or_else(|| {
            let word = self.load_field(slot_field(offset_of!(Cpu, scalars), slot));
            (self.state.current[slot.index()], self.state.stored[slot.index()]) = (Some(word), Some(word));
            if let Some(anchor) = self.state.anchor.as_mut().filter(|_| slot == Slot::RSP) {
                anchor.stack_pointer.get_or_insert(word);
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
                    self.load_field(slot_field(offset_of!(Cpu, scalar_shadows), slot)),
                );
                let origins = if self.region.origins {
                    self.load_field(slot_field(offset_of!(Cpu, scalar_origins), slot))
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
                let all = self.load_field(field);
                let width = if mask >> 32 == 0 { Width::W32 } else { Width::W64 };
                let some = self.x.binary(BinaryOp::And, width, all, Word::constant(mask));
                self.x.or(any, some)
            })
    }

    fn store_slot(&mut self, slot: Slot, word: Word) {
        self.store_field(slot_field(offset_of!(Cpu, scalars), slot), word);
        self.state.stored[slot.index()] = Some(word);
    }

    /// As `Guest::note_stack_used`.
    pub fn note_stack_used(&mut self, mut low: Word) {
        let field = slot_field(offset_of!(Cpu, scalars), Slot::STACK_LOW);
        if !self.state.defined.has_scalar(Slot::STACK_LOW) {
            let (marked, old) = (self.any_undefined(Slot::STACK_LOW.into()), self.load_field(field));
            let old = self.x.select(marked, old, low);
            let is_lower = self.x.below(old, low);
            low = self.x.select(is_lower, old, low);
        }
        self.store_field(field, low);
        let undefined = self.load_field(UNDEFINED_SCALARS);
        let undefined = self.x.with(BinaryOp::Or, undefined, Slot::STACK_LOW.bit());
        self.store_field(UNDEFINED_SCALARS, undefined);
        self.state.forget(Slot::STACK_LOW.into());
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
                let old = self.load_field(field);
                let kept = self.x.with(BinaryOp::And, old, !cleared);
                let new = self.x.or(kept, set);
                self.store_field(field, new);
            }
        }
    }

    /// Changes only `Cpu::undefined`, and not what is known of it.
    pub fn clear_undefined_vectors(&mut self, slots: SlotSet) {
        let old = self.load_field(UNDEFINED_VECTORS);
        let kept = self.x.with(BinaryOp::And, old, !slots.vectors);
        self.store_field(UNDEFINED_VECTORS, kept);
    }

    pub fn store_vectors(&mut self) {
        for at in 0..self.state.chunks.len() {
            let chunk = self.state.chunks[at];
            if !chunk.stored && !chunk.slot.is_temporary() {
                self.commit();
                let value = chunk.value.unwrap_or_else(|| self.vector_constant([0; 16]));
                self.x.ins().store(
                    MemFlagsData::trusted(),
                    value,
                    self.state.base,
                    chunk_field(chunk.slot, chunk.part),
                );
                self.state.chunks[at].stored = true;
            }
        }
    }

    /// Part of a vector, of whatever 128-bit type it was computed in.
    pub fn chunk(&mut self, slot: Slot, part: usize) -> Value {
        match self.state.chunks.iter().find(|chunk| chunk.slot == slot && chunk.part == part) {
            Some(Chunk { value: Some(value), .. }) => *value,
            Some(_) => self.vector_constant([0; 16]),
            None => {
                let value = self.x.ins().load(
                    I64X2,
                    MemFlagsData::trusted(),
                    self.state.base,
                    chunk_field(slot, part),
                );
                self.state.chunks.push(Chunk { slot, part, value: Some(value), stored: true });
                value
            }
        }
    }

    pub fn set_chunk(&mut self, slot: Slot, part: usize, value: Option<Value>) {
        let chunk = Chunk { slot, part, value, stored: false };
        match self.state.chunks.iter_mut().find(|chunk| chunk.slot == slot && chunk.part == part) {
            Some(old) if old.value == value => {}
            Some(old) => *old = chunk,
            None => self.state.chunks.push(chunk),
        }
    }

    pub fn ticks_left(&mut self) -> Word {
        let left = self.state.ticks_left.unwrap_or_else(|| self.load_field(TICKS_LEFT));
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
    pub fn store_for_site(&mut self, slots: SlotSet) -> Vec<Fixup> {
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

fn chunk_field(slot: Slot, part: usize) -> i32 {
    vector_field(slot) + 16 * part as i32
}
