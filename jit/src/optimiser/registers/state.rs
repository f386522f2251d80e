//! What the compiler knows of the guest at one point in a region.

use crate::blocks::Hazards;
use crate::optimiser::deopt::Fixup;
use crate::optimiser::emit::Word;
use cpu::flags::FlagPatch;
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::Value;
use smallvec::SmallVec;

/// An address and a size.
pub type Extent = (Word, u64);

pub fn covers((start, length): Extent, (address, size): Extent) -> bool {
    address.distance_from(start).is_some_and(|at| at >= 0 && at as u64 + size <= length)
}

/// The deoptimisation point that the registers in memory still belong to.
#[derive(Clone)]
pub struct OpenPoint {
    pub number: u32,
    /// Its side exit for what was not expected.
    pub exit: u32,
    pub blocks_since: u16,
    /// `None` if it had not been loaded yet.
    pub stack_pointer: Option<Word>,
    /// How many bytes below it could be live, if that is known.
    pub live_below: Option<u64>,
    /// Stack that has been written since, as it would be again.
    pub written: SmallVec<[Extent; 4]>,
}

/// Where the guest's x87 registers are known to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum X87Location {
    Unknown,
    Host,
    /// With no exception pending.
    Memory,
    /// The same, and as an MMX instruction leaves them.
    Mmx,
}

/// The shadow of a scalar that may have undefined bits.
#[derive(Clone, Copy)]
pub struct LiveShadow {
    pub slot: Slot,
    pub undefined: Word,
    pub origins: Word,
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

/// The shadow and origins of sixteen bytes, as [`cpu::VectorValue`] keeps them.
#[derive(Clone, Copy)]
pub struct ChunkShadow {
    pub undefined: Value,
    pub origins: Value,
    /// See [`cpu::Lineage`].
    pub serial: Word,
    pub source: SerialSource,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SerialSource {
    /// This region gave it out, so no register in memory has it.
    New,
    /// The same, but to the result of a minimum or a maximum.
    Selection,
    Memory,
}

#[derive(Clone, Copy)]
pub struct LiveChunkShadow {
    pub slot: Slot,
    pub part: usize,
    /// `None` is defined.
    pub shadow: Option<ChunkShadow>,
    pub stored: bool,
}

/// The member of a set that stands for a part of a vector register.
pub fn half_of(slot: Slot, part: usize) -> SlotSet {
    if part == 0 { SlotSet::of(slot, 16) } else { SlotSet::from(slot) & !SlotSet::of(slot, 16) }
}

/// What a cell holds, or the tag of a word in a frame.
#[derive(Clone, Copy)]
pub struct KnownTag {
    pub place: Word,
    pub word: Word,
    /// The point since which it was written, if it was.
    pub written_since: Option<u32>,
}

#[derive(Clone)]
pub struct State {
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
    pub chunk_shadows: Vec<LiveChunkShadow>,
    /// The hazards that are known to be absent.
    pub ruled_out: Hazards,
    /// How far below the stack pointer the stack is marked as used, besides the mark in memory.
    pub stack_used: Option<u64>,
    /// Whether this region may have given the red zone origins since the stack was last released.
    pub has_red_zone_origins: bool,
    /// Ranges of memory known to be defined.
    pub checked: Vec<Extent>,
    pub tags: Vec<KnownTag>,
    /// An address that is not below the stack pointer, and the A bits from there.
    pub addressability: Option<(Word, Word)>,
    pub point: Option<OpenPoint>,
    /// Not zero if a deferred guard since the point has failed.
    pub deferred: Word,
    /// The same, for the shadows of wide accesses.
    pub deferred_lanes: Option<Value>,
    /// The memory read since the point.
    pub read: SmallVec<[Option<Extent>; 4]>,
    /// What `Cpu::ticks_left` holds, and the ticks that have passed since.
    pub ticks_left: Option<Word>,
    pub ticks: u16,
    /// The result of the operation that set the flags, and the last patch to them.
    pub flag_result: Option<Word>,
    pub flag_patch: Option<FlagPatch>,
    pub x87: X87Location,
}

impl State {
    pub fn unknown() -> State {
        let mut words = [None; Slot::SCALARS];
        words[Slot::ZERO.index()] = Some(Word::ZERO);
        State {
            current: words,
            stored: words,
            defined: SlotSet::ALWAYS_DEFINED,
            clear: SlotSet::ALWAYS_DEFINED,
            shadows: Vec::new(),
            chunks: Vec::new(),
            chunk_shadows: Vec::new(),
            ruled_out: Hazards::NONE,
            stack_used: None,
            has_red_zone_origins: false,
            checked: Vec::new(),
            tags: Vec::new(),
            addressability: None,
            point: None,
            deferred: Word::ZERO,
            deferred_lanes: None,
            read: SmallVec::new(),
            ticks_left: None,
            ticks: 0,
            flag_result: None,
            flag_patch: None,
            x87: X87Location::Unknown,
        }
    }

    pub fn dirty(&self, slot: Slot) -> Option<Word> {
        self.current[slot.index()].filter(|&word| Some(word) != self.stored[slot.index()])
    }

    /// The slots whose bit in `Cpu::undefined` is yet to be cleared.
    pub fn stale(&self) -> SlotSet {
        self.defined & !self.clear
    }

    pub fn mark_defined(&mut self, slots: SlotSet) {
        self.defined |= slots;
        self.shadows.retain(|shadow| !slots.has_scalar(shadow.slot));
        if slots.vectors != 0 {
            self.chunk_shadows.retain(|shadow| (slots & half_of(shadow.slot, shadow.part)).is_empty());
        }
    }

    /// Drops what is known of slots that other code has written in memory.
    pub fn forget(&mut self, slots: SlotSet) {
        for slot in slots.scalar_slots() {
            (self.current[slot.index()], self.stored[slot.index()]) = (None, None);
        }
        self.defined &= !slots | SlotSet::ALWAYS_DEFINED;
        self.clear &= !slots | SlotSet::ALWAYS_DEFINED;
        self.shadows.retain(|shadow| !slots.has_scalar(shadow.slot));
        self.chunks.retain(|chunk| (slots & SlotSet::from(chunk.slot)).is_empty());
        // Other code may have copied any of them, so nothing is known of their lineage any more.
        self.chunk_shadows.retain(|_| slots.vectors == 0);
        if slots.has_scalar(Slot::FLAG_RECIPE) {
            (self.flag_result, self.flag_patch) = (None, None);
        }
    }

    /// How to find `word` in memory as it stands.
    pub fn fixup(&self, slot: Slot, word: Word, among: SlotSet) -> Option<Fixup> {
        (among | Slot::ZERO.into()).scalar_slots().find_map(|source| {
            let offset = word.distance_from(self.stored[source.index()]?)? as u64;
            Some(Fixup { slot, source, offset })
        })
    }
}
