//! One thread's registers, with their shadows and origins.

use crate::flags::{self, Recipe};
use crate::ir::Upper;
use crate::{Slot, SlotSet, Vector, X87};

/// Names the byte where undefined bits were born. `shadow` hands these out and explains them.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug)]
#[repr(transparent)]
pub struct Origin(pub u32);

impl Origin {
    pub const UNKNOWN: Origin = Origin(0);
}

/// The origins of the first undefined byte in a scalar's low half and in its high half.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
#[repr(transparent)]
pub struct OriginPair(pub u64);

impl OriginPair {
    pub fn new(low: Origin, high: Origin) -> Self {
        OriginPair(u64::from(high.0) << 32 | u64::from(low.0))
    }

    pub fn low(self) -> Origin {
        Origin(self.0 as u32)
    }

    pub fn high(self) -> Origin {
        Origin((self.0 >> 32) as u32)
    }

    pub fn halves(self) -> [Origin; 2] {
        [self.low(), self.high()]
    }
}

impl From<Origin> for OriginPair {
    fn from(origin: Origin) -> Self {
        OriginPair::new(origin, origin)
    }
}

/// A scalar with its shadow.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Value {
    pub bits: u64,
    /// A set bit was never written.
    pub undefined: u64,
    pub origins: OriginPair,
}

impl Value {
    pub const fn defined(bits: u64) -> Value {
        Value { bits, undefined: 0, origins: OriginPair(0) }
    }

    /// The origin of the lowest undefined bit.
    pub fn origin(self) -> Origin {
        if self.undefined as u32 != 0 { self.origins.low() } else { self.origins.high() }
    }
}

/// A vector with its shadow, and the origin of the first undefined byte in each four.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct VectorValue {
    pub bits: Vector,
    pub undefined: Vector,
    pub origins: [Origin; 16],
}

impl VectorValue {
    pub fn defined(bits: Vector) -> VectorValue {
        VectorValue { bits, ..Default::default() }
    }

    /// The origin of the lowest undefined bit, if there is one.
    pub fn origin(&self) -> Option<Origin> {
        self.undefined.0.iter().position(|&byte| byte != 0).map(|byte| self.origins[byte / 4])
    }

    #[inline]
    pub fn undefined_at(&self, byte: usize) -> bool {
        self.undefined.0[byte] != 0
    }

    /// The low eight bytes.
    pub fn low(&self) -> Value {
        let origins = OriginPair::new(self.origins[0], self.origins[1]);
        Value { bits: self.bits.low(), undefined: self.undefined.low(), origins }
    }
}

impl From<Value> for VectorValue {
    #[inline]
    fn from(value: Value) -> VectorValue {
        let mut origins = [value.origins.high(); 16];
        origins[0] = value.origins.low();
        VectorValue { bits: value.bits.into(), undefined: value.undefined.into(), origins }
    }
}

/// What is known of the stack that a thread was started on.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
#[repr(C)]
pub struct StackState {
    pub start: u64,
    pub end: u64,
    /// Frames from here up may be live although the stack pointer is above them, because the
    /// thread switched to a coroutine's stack that lies inside this one. Zero if it never did.
    pub suspended_at: u64,
    /// The stack pointer when the thread last switched away from these frames, or zero.
    pub left_at: u64,
    /// The stack pointer when the engine last stopped, to tell whether the kernel has moved it.
    pub stopped_at: u64,
    /// Whether the origin plane under the red zone was written by the running function.
    pub red_zone_has_origins: bool,
}

/// A thread's registers. Compiled code addresses the fields, hottest first, by offset.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct Cpu {
    /// The slots that hold undefined bits. Shadows and origins of the others are stale.
    pub undefined: SlotSet,
    /// Ticks left before the engine stops; see `docs/internals.md` for what a tick is.
    pub ticks_left: u64,
    pub scalars: [u64; Slot::SCALARS],
    pub scalar_shadows: [u64; Slot::SCALARS],
    pub scalar_origins: [OriginPair; Slot::SCALARS],
    pub rip: u64,
    pub stack: StackState,
    mxcsr: u32,
    pub vectors: [Vector; Slot::VECTORS],
    pub vector_shadows: [Vector; Slot::VECTORS],
    pub vector_origins: [[Origin; 16]; Slot::VECTORS],
    /// For each register, up to two others that it is partly a copy of, and a bit for each such byte.
    /// Code that writes defined values does not keep these up, so they count only while both are undefined.
    copied_from: [[Slot; 2]; Slot::VECTOR_REGISTERS],
    copied_bytes: [[u64; 2]; Slot::VECTOR_REGISTERS],
    pub x87: X87,
    pub selectors: [u16; 6],
}

impl Default for Cpu {
    /// The state in which Linux starts a program.
    fn default() -> Cpu {
        Cpu {
            undefined: SlotSet::EMPTY,
            ticks_left: 0,
            scalars: [0; _],
            scalar_shadows: [0; _],
            scalar_origins: [OriginPair(0); _],
            rip: 0,
            stack: StackState::default(),
            mxcsr: Cpu::DEFAULT_MXCSR,
            vectors: [Vector::ZERO; _],
            vector_shadows: [Vector::ZERO; _],
            vector_origins: [[Origin::UNKNOWN; _]; _],
            copied_from: [[Slot::ZERO; 2]; _],
            copied_bytes: [[0; 2]; _],
            x87: X87::default(),
            selectors: crate::segments::FIRST_SELECTORS,
        }
    }
}

impl Cpu {
    pub const DEFAULT_MXCSR: u32 = 0x1f80;
    pub const MXCSR_MASKS: u32 = 0x1f80;
    pub const MXCSR_STICKY_FLAGS: u32 = 0x3f;

    /// A scalar's bits, whatever its shadow.
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> u64 {
        self.scalars[slot.index()]
    }

    /// Gives a scalar a defined value.
    #[inline(always)]
    pub fn set(&mut self, slot: Slot, bits: u64) {
        self.scalars[slot.index()] = bits;
        // Clearing one known bit would be a byte's store, which stalls the next load of the word.
        if self.undefined.has_scalar(slot) {
            self.undefined.scalars &= !slot.bit();
        }
    }

    #[inline]
    pub fn read(&self, slot: Slot) -> Value {
        let at = slot.index();
        if self.undefined.has_scalar(slot) {
            Value {
                bits: self.scalars[at],
                undefined: self.scalar_shadows[at],
                origins: self.scalar_origins[at],
            }
        } else {
            Value::defined(self.scalars[at])
        }
    }

    #[inline]
    pub fn write(&mut self, slot: Slot, value: Value) {
        self.set(slot, value.bits);
        if value.undefined != 0 {
            self.undefined.scalars |= slot.bit();
            self.scalar_shadows[slot.index()] = value.undefined;
            self.scalar_origins[slot.index()] = value.origins;
        }
    }

    /// The low `bytes` bytes of a vector, with a defined zero shadow above them, or a scalar
    /// extended with zeros.
    #[inline(always)]
    pub fn read_vector(&self, slot: Slot, bytes: u8) -> VectorValue {
        if !slot.is_vector() {
            return self.read(slot).into();
        }
        let at = slot.index();
        let mut undefined = Vector::ZERO;
        for (block, part) in undefined.0.as_chunks_mut::<16>().0.iter_mut().enumerate() {
            let is_marked = self.undefined.vectors >> (at % 32 + 32 * block.min(1)) & 1 != 0;
            if 16 * block < usize::from(bytes) && (is_marked || slot.is_temporary()) {
                *part = self.vector_shadows[at].0.as_chunks().0[block];
            }
        }
        if bytes < 16 {
            undefined.0[usize::from(bytes)..16].fill(0);
        }
        VectorValue { bits: self.vectors[at], undefined, origins: self.vector_origins[at] }
    }

    /// Writes the low `bytes` (16, 32 or 64) of a vector, or the low eight bytes to a scalar.
    /// [`Upper::Keep`] goes with 16 bytes only.
    #[inline(always)]
    pub fn write_vector(&mut self, slot: Slot, value: &VectorValue, bytes: u8, upper: Upper) {
        if !slot.is_vector() {
            return self.write(slot, value.low());
        }
        let at = slot.index();
        self.vectors[at].assign(&value.bits, bytes, upper);
        self.vector_shadows[at].assign(&value.undefined, bytes, upper);
        let origins = self.vector_origins[at].as_chunks_mut::<4>().0;
        for block in (0..4).filter(|block| 16 * block < usize::from(bytes)) {
            origins[block] = value.origins.as_chunks().0[block];
        }
        if !slot.is_temporary() {
            let used = value.undefined.blocks_in_use();
            let rest = used[1] & (bytes > 16) | (used[2] | used[3]) & (bytes > 32);
            self.undefined &= !SlotSet::of(slot, upper.extent(bytes));
            self.undefined.vectors |= (u64::from(used[0]) | u64::from(rest) << 32) << at;
            if used[0] | rest {
                let sources = self.copied_from.as_flattened_mut().iter_mut();
                sources.for_each(|source| *source = if *source == slot { Slot::ZERO } else { *source });
                self.copied_from[at] = [Slot::ZERO; 2];
            }
        }
    }

    /// Moves one vector to another, and remembers that their undefined bits are the same ones.
    #[inline]
    pub fn copy_vector(&mut self, to: Slot, from: Slot, bytes: u8, upper: Upper) {
        self.write_vector(to, &self.read_vector(from, bytes), bytes, upper);
        self.note_copies(to, [(from, u64::MAX >> (64 - bytes)), (Slot::ZERO, 0)], bytes);
    }

    /// Remembers that the `bytes` just written to a slot are those of other registers, where the masks say.
    #[inline]
    pub fn note_copies(&mut self, to: Slot, copies: [(Slot, u64); 2], bytes: u8) {
        if self.undefined.vectors & SlotSet::of(to, bytes).vectors != 0 {
            self.copied_from[to.index()] = copies.map(|(from, _)| if from == to { Slot::ZERO } else { from });
            self.copied_bytes[to.index()] = copies.map(|(_, mask)| mask);
        }
    }

    /// A register that a slot is partly a copy of, and the mask of those bytes.
    pub fn original_of(&self, slot: Slot) -> (Slot, u64) {
        let original = self.copied_from.get(slot.index()).map_or(Slot::ZERO, |sources| sources[0]);
        (original, self.equal_bytes(slot, original))
    }

    /// A bit for each byte in which two slots are equal, whatever their undefined bits are.
    #[inline]
    pub fn equal_bytes(&self, a: Slot, b: Slot) -> u64 {
        let both = self.undefined_halves(a) & self.undefined_halves(b);
        if both == 0 {
            return 0;
        }
        let copied = |to: Slot, from: Slot| {
            let copies = self.copied_from[to.index()].into_iter().zip(self.copied_bytes[to.index()]);
            copies.filter(|&(source, _)| source == from).fold(0, |all, (_, mask)| all | mask)
        };
        (copied(a, b) | copied(b, a)) & both
    }

    /// A bit for each byte in those parts of a register that hold undefined bits.
    #[inline]
    fn undefined_halves(&self, slot: Slot) -> u64 {
        let marks = (self.undefined & slot.into()).vectors;
        (if marks as u32 != 0 { 0xffff } else { 0 }) | if marks >> 32 != 0 { !0xffff } else { 0 }
    }

    #[inline]
    pub fn clear_upper_halves(&mut self) {
        self.vectors[..16].iter_mut().for_each(|vector| vector.0[16..].fill(0));
        self.undefined &= !SlotSet::UPPER_HALVES;
    }

    /// RFLAGS as `pushf` gives it.
    pub fn rflags(&self) -> u64 {
        flags::Lazy::of(self).evaluate() | self.get(Slot::CONTROL_FLAGS) | flags::ALWAYS_SET
    }

    /// Sets RFLAGS as `popf` does.
    pub fn set_rflags(&mut self, value: Value) {
        self.undefined &= !SlotSet::FLAGS;
        self.set(Slot::FLAG_RECIPE, Recipe::EXPLICIT.0);
        let arithmetic = flags::ARITHMETIC;
        self.write(
            Slot::FLAG_A,
            Value { bits: value.bits & arithmetic, undefined: value.undefined & arithmetic, ..value },
        );
        self.set(Slot::CONTROL_FLAGS, value.bits & flags::CONTROL);
    }

    /// Copies all but what `xsave` saves, which is far larger.
    pub fn take_integer_state(&mut self, other: &Cpu) {
        (self.undefined.scalars, self.ticks_left, self.rip) =
            (other.undefined.scalars, other.ticks_left, other.rip);
        (self.scalars, self.scalar_shadows, self.scalar_origins) =
            (other.scalars, other.scalar_shadows, other.scalar_origins);
        (self.stack, self.selectors) = (other.stack, other.selectors);
    }

    /// Copies what `xsave` saves.
    pub fn take_float_state(&mut self, other: &Cpu) {
        (self.vectors, self.vector_shadows) = (other.vectors, other.vector_shadows);
        (self.vector_origins, self.undefined.vectors) = (other.vector_origins, other.undefined.vectors);
        (0..8).map(Slot::mask).for_each(|mask| self.write(mask, other.read(mask)));
        (self.copied_from, self.copied_bytes) = (other.copied_from, other.copied_bytes);
        self.x87.clone_from(&other.x87);
        self.set_mxcsr(other.mxcsr);
    }

    pub fn mxcsr(&self) -> u32 {
        self.mxcsr
    }

    pub fn set_mxcsr(&mut self, mxcsr: u32) {
        self.mxcsr = mxcsr;
        self.undefined.scalars &= !Slot::FLOAT_MODE.bit();
        if mxcsr & Self::MXCSR_MASKS != Self::MXCSR_MASKS {
            self.undefined.scalars |= Slot::FLOAT_MODE.bit();
        }
    }
}
