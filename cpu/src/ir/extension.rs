//! The operations that AVX-512 and its contemporaries add. Their other instructions are lifted to
//! sequences of the older operations.

use super::Width;
use crate::{Slot, SlotSet};

/// As for [`super::VectorKind`], `a`, `b` and `c` are the inputs.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Extension {
    /// All ones in each lane whose bit is set in the low eight bytes of `a`.
    Spread,
    /// The bitwise function whose truth table is the immediate, indexed by `a << 2 | b << 1 | c`.
    Ternary,
    /// All ones where `a > b` as unsigned numbers.
    Above,
    Permute(Permutation),
    CountOnes,
    LeadingZeros,
    /// In each lane of `a`, a bit for each earlier lane that equals it.
    Conflicts,
    /// Half of the product of the lanes' low 52 bits.
    Multiply52 {
        high: bool,
    },
    /// The eight bits of `a`'s quadword, taken as a ring, from the position in each byte of `b`.
    Multishift,
    /// `vdbpsadbw`, after its shuffle of `b`.
    QuadDifferences,
    /// Arithmetic on bytes, in the field that AES uses.
    GaloisMultiply,
    GaloisInverse,
    /// Each byte of `a` times the bit matrix in `b`'s quadword, plus the immediate.
    Affine,
    Sha(ShaStep),
    /// Rounds each single of `a` to bfloat16, in the low half of its lane.
    ToBfloat,
    /// Each single of `c`, plus the products of both bfloat16 halves of `a` and `b`.
    DotBfloat,
}

/// A rearrangement that an operand controls.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Permutation {
    /// Lanes of `a` and then of `b`, numbered by the lanes of `c`.
    Pair,
    /// The lanes of `a` whose bits are set in `b`, moved together, and then zeros.
    Compress,
    /// The first lanes of `a`, moved to where bits are set in `b`, and zeros elsewhere.
    Expand,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum ShaStep {
    Sha1Rounds,
    Sha1NextE,
    Sha1Message1,
    Sha1Message2,
    Sha256Rounds,
    Sha256Message1,
    Sha256Message2,
}

/// Float operations that are computed in software. The immediate is the instruction's own.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum FloatFunction {
    Exponent,
    Mantissa,
    RoundScaled,
    /// What `RoundScaled` takes away.
    Reduce,
    /// All ones if the operand is of a class that the immediate names.
    Classify,
    Reciprocal14,
    ReciprocalRoot14,
    /// `a * 2^floor(b)`.
    Scale,
    Range,
    /// The entry of the table `b` for the class of `a`. One of the choices is `c`.
    FixUp,
}

/// Where a float operation takes its rounding mode from. All but `Dynamic` raise no exceptions.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Rounding {
    /// From MXCSR.
    Dynamic,
    /// From MXCSR too.
    Quiet,
    /// In the encoding of MXCSR's field.
    Fixed(u8),
}

/// A load or store of the lanes whose bits are set in the scalar `mask`. The others are no access at
/// all.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct MaskedMove {
    pub access: MaskedAccess,
    pub data: Slot,
    pub mask: Slot,
    pub address: Slot,
    pub lane: Width,
    /// The size with every lane selected, a power of two.
    pub bytes: u8,
    /// Whether the address must be a multiple of the size, if any lane is selected.
    pub aligned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum MaskedAccess {
    /// These two report an undefined bit of the mask, as the branch that it stands for. Lanes that
    /// are masked off load as zeros.
    Load,
    Store,
    /// A load that compilers also use as a blend. An undefined bit of the mask makes its lane
    /// undefined, and is reported only if that lane is not addressable. Lanes that are masked off
    /// load as anything defined.
    Operand,
}

impl MaskedMove {
    pub fn lanes(&self) -> usize {
        usize::from(self.bytes) >> self.lane as usize
    }

    pub(super) fn effects(&self) -> (SlotSet, SlotSet) {
        let reads = SlotSet::from(self.mask) | self.address.into();
        match self.access {
            MaskedAccess::Store => (reads | SlotSet::of(self.data, self.bytes), SlotSet::EMPTY),
            MaskedAccess::Load | MaskedAccess::Operand => (reads, self.data.into()),
        }
    }
}

/// Loads or stores each lane that `mask` selects at `base + (index << shift)`, and clears the mask.
/// A scalar mask has a bit for each lane, and a vector the sign of each.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Gather {
    pub scatter: bool,
    pub data: Slot,
    pub mask: Slot,
    pub base: Slot,
    /// The sum is cut to this width, and then added to `segment`.
    pub address_width: Width,
    pub segment: Slot,
    pub indices: Slot,
    pub index_width: Width,
    pub shift: u8,
    pub lane: Width,
    pub lanes: u8,
}

impl Gather {
    pub(super) fn effects(&self) -> (SlotSet, SlotSet) {
        let (bytes, indices) =
            (self.lanes << self.lane as u8, SlotSet::of(self.indices, self.lanes << self.index_width as u8));
        let reads = SlotSet::of(self.data, bytes)
            | SlotSet::of(self.mask, bytes)
            | indices
            | self.base.into()
            | self.segment.into();
        (reads, SlotSet::from(self.mask) | if self.scatter { SlotSet::EMPTY } else { self.data.into() })
    }
}

/// A mask of the first `count` lanes, for 0 to 64.
pub const fn first_lanes(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}
