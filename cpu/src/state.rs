//! One thread's registers, with their shadows and origins.

use crate::flags::{self, Recipe};
use crate::ir::{Upper, Width};
use crate::{Lineage, Selection, Slot, SlotSet, Vector, X87};

/// Names the byte where undefined bits were created. `shadow` hands these out and explains them.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug)]
#[repr(transparent)]
pub struct Origin(pub u32);

impl Origin {
    pub const UNKNOWN: Origin = Origin(0);

    /// The origin of a neighbouring byte.
    #[inline(always)]
    pub const fn plus(self, bytes: i32) -> Origin {
        Origin(self.0.wrapping_add_signed(bytes))
    }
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

/// How many defined bytes come before the first undefined one of four. Zero if all are defined.
#[inline(always)]
fn leading_defined(undefined: u32) -> u32 {
    undefined.trailing_zeros() / 8 % 4
}

/// A vector with its shadow and origins.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
#[repr(C)]
pub struct VectorValue {
    pub bits: Vector,
    pub undefined: Vector,
    /// For each four bytes with undefined bits, the origin that the lowest has or would have.
    pub origins: [Origin; 16],
}

impl VectorValue {
    pub fn defined(bits: Vector) -> VectorValue {
        VectorValue { bits, ..Default::default() }
    }

    /// The origin of an undefined byte.
    #[inline]
    pub fn origin_at(&self, byte: usize) -> Origin {
        self.origins[byte / 4].plus(byte as i32 % 4)
    }

    /// Gives an undefined byte `origin`, and the others of its four the neighbouring numbers.
    #[inline]
    pub fn set_origin_at(&mut self, byte: usize, origin: Origin) {
        self.origins[byte / 4] = origin.plus(-(byte as i32 % 4));
    }

    /// The origin of the lowest undefined bit, if there is one.
    pub fn origin(&self) -> Option<Origin> {
        self.undefined.0.iter().position(|&byte| byte != 0).map(|byte| self.origin_at(byte))
    }

    #[inline]
    pub fn undefined_at(&self, byte: usize) -> bool {
        self.undefined.0[byte] != 0
    }

    /// The low eight bytes. A half that is defined repeats the other's origin.
    #[inline]
    pub fn low(&self) -> Value {
        let shadows = [0, 1].map(|half| self.undefined.lane(Width::W32, half) as u32);
        let [low, high] = [0, 1].map(|half| self.origins[half].plus(leading_defined(shadows[half]) as i32));
        let origins = match shadows {
            [0, _] => high.into(),
            [_, 0] => low.into(),
            _ => OriginPair::new(low, high),
        };
        Value { bits: self.bits.low(), undefined: self.undefined.low(), origins }
    }
}

impl From<Value> for VectorValue {
    #[inline]
    fn from(value: Value) -> VectorValue {
        let mut origins = [Origin::UNKNOWN; 16];
        for (half, origin) in value.origins.halves().into_iter().enumerate() {
            origins[half] = origin.plus(-(leading_defined((value.undefined >> (32 * half)) as u32) as i32));
        }
        VectorValue { bits: value.bits.into(), undefined: value.undefined.into(), origins }
    }
}

/// What is known of the running stack, and of the one that the thread was started on.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
#[repr(C)]
pub struct StackState {
    /// The lowest address under the stack pointer that may hold defined bytes, or zero if there is none.
    pub used_from: u64,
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
    pub mxcsr: u32,
    pub vectors: [Vector; Slot::VECTORS],
    pub vector_shadows: [Vector; Slot::VECTORS],
    pub vector_origins: [[Origin; 16]; Slot::VECTORS],
    pub lineage: Lineage,
    pub x87: X87,
    pub selectors: [u16; 6],
    /// Pointers' tags, on their way through a block or to the next; see [`crate::ir::BoundsOp`].
    pub tag_cells: [u64; crate::ir::CELLS],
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
            lineage: Lineage::default(),
            x87: X87::default(),
            selectors: crate::segments::FIRST_SELECTORS,
            tag_cells: [0; _],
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
                let serial = self.get(Slot::VECTOR_SERIAL).wrapping_add(Lineage::STEP);
                self.scalars[Slot::VECTOR_SERIAL.index()] = serial;
                self.lineage.serials[at][..usize::from(upper.extent(bytes) / 16)].fill(serial);
            }
        }
    }

    /// Moves one vector to another, and remembers that their undefined bits are the same ones.
    #[inline]
    pub fn copy_vector(&mut self, to: Slot, from: Slot, bytes: u8, upper: Upper) {
        let (serials, parts) = (self.serials(from), usize::from(bytes / 16));
        self.write_vector(to, &self.read_vector(from, bytes), bytes, upper);
        if !to.is_temporary() && to.is_vector() && !from.is_temporary() {
            self.lineage.serials[to.index()][..parts].copy_from_slice(&serials[..parts]);
        }
    }

    /// The serial number of each 16 bytes of a slot, or zero where it has none.
    pub fn serials(&self, slot: Slot) -> [u64; 4] {
        let marked = self.undefined_halves(slot);
        std::array::from_fn(|part| match marked >> (16 * part) & 1 {
            0 => 0,
            _ => self.lineage.serials[slot.index()][part],
        })
    }

    /// Remembers that the `written` bytes of a register were taken from two operands, as `bytes` says.
    pub fn note_selection(&mut self, to: Slot, written: u8, operands: [[u64; 4]; 2], bytes: [u64; 2]) {
        if self.undefined.vectors & SlotSet::of(to, written).vectors != 0 {
            let serial = self.get(Slot::VECTOR_SERIAL) | 1;
            self.lineage.serials[to.index()][..usize::from(written / 16)].fill(serial);
            self.lineage.selections[to.index()] = Selection { serial, operands, bytes };
        }
    }

    /// A bit for each byte in which two slots are equal, whatever their undefined bits are.
    #[inline]
    pub fn equal_bytes(&self, a: Slot, b: Slot) -> u64 {
        match self.undefined_halves(a) & self.undefined_halves(b) {
            0 => 0,
            both => self.lineage.equal_bytes(a.index(), b.index()) & both,
        }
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
        self.lineage.clone_from(&other.lineage);
        self.set(Slot::VECTOR_SERIAL, other.get(Slot::VECTOR_SERIAL));
        self.x87.clone_from(&other.x87);
        self.mxcsr = other.mxcsr;
    }
}
