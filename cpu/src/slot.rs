//! Names for the registers and temporaries that IR operations read and write.

use std::fmt;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Not};

/// A 64-bit scalar (numbers 0 to 63) or a 512-bit vector (64 and up).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Slot(u8);

impl Slot {
    pub const RAX: Slot = Slot(0);
    pub const RCX: Slot = Slot(1);
    pub const RDX: Slot = Slot(2);
    pub const RBX: Slot = Slot(3);
    pub const RSP: Slot = Slot(4);
    pub const RBP: Slot = Slot(5);
    pub const RSI: Slot = Slot(6);
    pub const RDI: Slot = Slot(7);
    pub const R8: Slot = Slot(8);
    pub const R9: Slot = Slot(9);
    pub const R10: Slot = Slot(10);
    pub const R11: Slot = Slot(11);
    pub const R12: Slot = Slot(12);
    pub const R13: Slot = Slot(13);
    pub const R14: Slot = Slot(14);
    pub const R15: Slot = Slot(15);

    /// The six slots from here hold the lazy flags; see [`crate::flags`].
    pub const FLAG_RECIPE: Slot = Slot(16);
    pub const FLAG_A: Slot = Slot(17);
    pub const FLAG_B: Slot = Slot(18);
    pub const FLAG_CARRY_IN: Slot = Slot(19);
    pub const FLAG_PATCH: Slot = Slot(20);
    pub const FLAG_STEPPED: Slot = Slot(21);

    /// The last serial number that was given to a vector; see [`crate::Lineage`].
    pub const VECTOR_SERIAL: Slot = Slot(22);
    pub const FS_BASE: Slot = Slot(32);
    pub const GS_BASE: Slot = Slot(33);
    /// The writable bits of RFLAGS other than the six arithmetic flags, such as DF.
    pub const CONTROL_FLAGS: Slot = Slot(34);
    /// Always a defined zero. It also stands for an absent operand.
    pub const ZERO: Slot = Slot(35);
    /// Takes results that nothing reads.
    pub const DISCARD: Slot = Slot(36);

    pub const SCALARS: usize = 64;
    pub const VECTOR_REGISTERS: usize = 32;
    pub const VECTORS: usize = 48;
    const FIRST_MASK: u8 = 24;
    const FIRST_TEMPORARY: u8 = Self::DISCARD.0;

    /// A general register by its encoding.
    pub const fn general(number: usize) -> Slot {
        Slot(number as u8 & 15)
    }

    /// An AVX-512 mask register.
    pub const fn mask(number: usize) -> Slot {
        Slot(Self::FIRST_MASK + (number as u8 & 7))
    }

    pub const fn scalar(index: usize) -> Slot {
        Slot(index as u8 & 63)
    }

    /// A vector register, or from 32 up a vector temporary.
    #[inline]
    pub const fn vector(number: usize) -> Slot {
        assert!(number < Self::VECTORS);
        Slot(64 + number as u8)
    }

    pub const fn is_vector(self) -> bool {
        self.0 >= 64
    }

    /// Temporaries hold nothing between instructions.
    pub const fn is_temporary(self) -> bool {
        self.index() >= if self.is_vector() { Self::VECTOR_REGISTERS } else { Self::FIRST_TEMPORARY as usize }
    }

    /// The position among the scalars or among the vectors.
    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize & 63
    }

    /// A scalar's bit in [`SlotSet::scalars`].
    #[inline(always)]
    pub const fn bit(self) -> u64 {
        1 << self.index()
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const NAMES: &str = "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 flag_recipe flag_a flag_b \
            flag_carry_in flag_patch flag_stepped vector_serial spare k0 k1 k2 k3 k4 k5 k6 k7 fs_base gs_base \
            control_flags 0 _";
        match (self.index(), self.is_vector()) {
            (number, true) if self.is_temporary() => write!(out, "vt{}", number - Self::VECTOR_REGISTERS),
            (number, true) => write!(out, "v{number}"),
            (number, false) => match NAMES.split(' ').nth(number) {
                Some(name) => out.write_str(name),
                None => write!(out, "t{}", number - Self::DISCARD.index() - 1),
            },
        }
    }
}

/// A set of scalars and of vector register parts. Vector temporaries are never members.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug)]
#[repr(C)]
pub struct SlotSet {
    pub scalars: u64,
    /// Bit `n` is the low 16 bytes of register `n`, and bit `32 + n` the rest of it.
    pub vectors: u64,
}

impl SlotSet {
    pub const EMPTY: SlotSet = SlotSet { scalars: 0, vectors: 0 };
    pub const GENERAL: SlotSet = SlotSet { scalars: 0xffff, vectors: 0 };
    pub const FLAGS: SlotSet = SlotSet { scalars: 0x3f << Slot::FLAG_RECIPE.0, vectors: 0 };
    /// What lies above 16 bytes in the first 16 vector registers.
    pub const UPPER_HALVES: SlotSet = SlotSet { scalars: 0, vectors: 0xffff << 32 };
    /// A stack pointer with undefined bits is reported once, where it is set.
    pub const ALWAYS_DEFINED: SlotSet =
        SlotSet { scalars: Slot::RSP.bit() | Slot::ZERO.bit() | Slot::VECTOR_SERIAL.bit(), vectors: 0 };
    /// Everything that outlives an instruction.
    pub const REGISTERS: SlotSet = SlotSet { scalars: (1 << Slot::ZERO.0) - 1, vectors: !0 };

    #[inline]
    pub fn scalars(slots: &[Slot]) -> SlotSet {
        SlotSet { scalars: slots.iter().fold(0, |all, slot| all | slot.bit()), vectors: 0 }
    }

    /// The parts of `slot` that its low `bytes` bytes touch.
    #[inline]
    pub const fn of(slot: Slot, bytes: u8) -> SlotSet {
        if !slot.is_vector() {
            SlotSet { scalars: slot.bit(), vectors: 0 }
        } else if slot.is_temporary() {
            Self::EMPTY
        } else {
            SlotSet { scalars: 0, vectors: (if bytes > 16 { 1 << 32 | 1 } else { 1 }) << slot.index() }
        }
    }

    #[inline]
    pub const fn is_empty(self) -> bool {
        self.scalars | self.vectors == 0
    }

    #[inline]
    pub const fn has_scalar(self, slot: Slot) -> bool {
        self.scalars & slot.bit() != 0
    }

    pub fn scalar_slots(self) -> impl Iterator<Item = Slot> {
        let mut left = self.scalars;
        std::iter::from_fn(move || {
            let slot = (left != 0).then(|| Slot::scalar(left.trailing_zeros() as usize));
            left &= left.wrapping_sub(1);
            slot
        })
    }
}

impl From<Slot> for SlotSet {
    #[inline]
    fn from(slot: Slot) -> SlotSet {
        SlotSet::of(slot, 64)
    }
}

impl BitOr for SlotSet {
    type Output = SlotSet;
    #[inline]
    fn bitor(self, other: SlotSet) -> SlotSet {
        SlotSet { scalars: self.scalars | other.scalars, vectors: self.vectors | other.vectors }
    }
}

impl BitAnd for SlotSet {
    type Output = SlotSet;
    #[inline]
    fn bitand(self, other: SlotSet) -> SlotSet {
        SlotSet { scalars: self.scalars & other.scalars, vectors: self.vectors & other.vectors }
    }
}

impl Not for SlotSet {
    type Output = SlotSet;
    #[inline]
    fn not(self) -> SlotSet {
        SlotSet { scalars: !self.scalars, vectors: !self.vectors }
    }
}

impl BitOrAssign for SlotSet {
    #[inline]
    fn bitor_assign(&mut self, other: SlotSet) {
        *self = *self | other;
    }
}

impl BitAndAssign for SlotSet {
    #[inline]
    fn bitand_assign(&mut self, other: SlotSet) {
        *self = *self & other;
    }
}
