//! Vector operations, generic in lane and width.

use super::{Extension, FloatFunction, Rounding, Upper, Width};
use crate::{Slot, SlotSet};

/// `dst = kind(inputs)` over the low `bytes` bytes. Any operand may be a scalar slot: an input is
/// extended with zeros, and a result gives its low eight bytes. Unused inputs are [`Slot::ZERO`].
///
/// Below, `a`, `b` and `c` are the inputs, and a *block* is 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct VectorOp {
    pub kind: VectorKind,
    pub lane: Width,
    /// 16, 32 or 64.
    pub bytes: u8,
    pub upper: Upper,
    pub dst: Slot,
    pub inputs: [Slot; 3],
    pub immediate: u8,
    pub rounding: Rounding,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum VectorKind {
    Move,
    Lanes(LaneOp),
    /// One of the shifts of [`LaneOp`], every lane by the low eight bytes of `b`.
    ShiftAll(LaneOp),
    Shuffle(Shuffle),
    /// Extends the low lanes of `a` from this width.
    Widen {
        from: Width,
        signed: bool,
    },
    /// Narrows signed lanes to half their width with saturation: in each block, `a`'s, then `b`'s.
    Pack {
        signed: bool,
    },
    /// Lanes of `a`, numbered by the lanes of `b`.
    Lookup(Lookup),
    /// `b` where the lane of `c` is negative, else `a`.
    BlendBySign,
    /// The top bit of each lane of `a`, gathered in the low bits.
    SignMask,
    /// 1 if `a` is all zeros, else 0.
    IsZero,
    /// Operations with one operand take `b`. If `scalar`, only the first lane is computed, and the
    /// others are those of `a`.
    Float {
        op: FloatOp,
        scalar: bool,
    },
    /// ZF, PF and CF of comparing the first lanes of `a` and `b`.
    FloatFlags {
        signalling: bool,
    },
    /// Converts the lanes of `b` that fit, leaving zeros above them; or if `scalar`, as in `Float`.
    Convert {
        from: Number,
        to: Number,
        truncate: bool,
        scalar: bool,
    },
    DotProduct,
    MinimumPosition,
    SlidingDifferences,
    CarrylessMultiply,
    Aes(AesStep),
    /// SSE4.2's comparisons. If `explicit`, the first two quadwords of `c` are the lengths.
    CompareStrings {
        output: StringOutput,
        explicit: bool,
    },
    Extension(Extension),
}

/// `a op b` in each lane.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum LaneOp {
    And,
    /// `!a & b`.
    AndNot,
    Or,
    Xor,
    Add,
    Sub,
    AddSaturating {
        signed: bool,
    },
    SubSaturating {
        signed: bool,
    },
    Minimum {
        signed: bool,
    },
    Maximum {
        signed: bool,
    },
    /// These two give all ones or zero.
    Equal,
    Greater,
    Average,
    Multiply,
    MultiplyHigh {
        signed: bool,
    },
    MultiplyHighRounded,
    /// The full product of the lanes' low halves.
    MultiplyHalves {
        signed: bool,
    },
    /// The sum of the products of both signed halves.
    MultiplyAddWords,
    /// The same, saturated, of unsigned bytes of `a` and signed bytes of `b`.
    MultiplyAddBytes,
    SumOfDifferences,
    /// `a`, negated or cleared by the sign of `b`.
    ApplySign,
    /// Counts of the lane's width or more shift everything out.
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
}

/// A rearrangement that the operation and its immediate fix; see [`VectorOp::source`].
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Shuffle {
    InterleaveLow,
    InterleaveHigh,
    /// In each block, the even or the odd lanes of `a`, then those of `b`.
    Evens,
    Odds,
    /// In each block, the low half chosen from `a` and the high half from `b`, as `shufps` does.
    Choose,
    /// Rearranges four words of each block, and keeps the others.
    LowWords,
    HighWords,
    /// Each block of `a` above that of `b`, moved down by the immediate.
    Align,
    Blend,
    Broadcast,
    /// `a`, with the numbered lane replaced by the first of `b`.
    Insert,
    /// The numbered lane of `a`, and zeros.
    Extract,
    InsertFloat,
    /// Any four quadwords of `a`.
    Quadwords,
    /// Any two blocks of `a` and `b`, or zeros.
    Blocks,
    /// The low half of the blocks chosen from `a`, and the high half from `b`.
    ChooseBlocks,
    /// All of `a` above all of `b`, moved down by the immediate.
    Slide,
    /// These three divide the vector into parts of so many lanes. The first part of `a`, throughout.
    Repeat(u8),
    /// The numbered part of `a`, and zeros.
    TakePart(u8),
    /// `a`, with the numbered part replaced by the first of `b`.
    PutPart(u8),
    /// One in so many of the lanes of `a` and then of `b`, and zeros.
    Every(u8),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Lookup {
    /// In the same block; a negative number gives zero.
    Bytes,
    InBlock,
    Anywhere,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum FloatOp {
    Add,
    Sub,
    /// Subtracts in even lanes and adds in odd ones.
    SubAdd,
    Multiply,
    Divide,
    Minimum,
    Maximum,
    /// The immediate is the predicate.
    Compare,
    SquareRoot,
    Round,
    Reciprocal,
    ReciprocalRoot,
    /// The immediate's digits, in base four, number the two factors and the addend among the inputs.
    /// Bit 0 of `subtract` is for the even lanes, and bit 1 for the odd ones.
    Fused {
        negate: bool,
        subtract: u8,
    },
    Function(FloatFunction),
}

impl FloatOp {
    pub fn is_unary(self) -> bool {
        use FloatOp::*;
        match self {
            Function(function) => {
                !matches!(function, FloatFunction::Scale | FloatFunction::Range | FloatFunction::FixUp)
            }
            _ => matches!(self, SquareRoot | Round | Reciprocal | ReciprocalRoot),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Number {
    F16,
    F32,
    F64,
    I16,
    I32,
    I64,
    U16,
    U32,
    U64,
}

impl Number {
    pub fn width(self) -> Width {
        match self {
            Number::F16 | Number::I16 | Number::U16 => Width::W16,
            Number::F32 | Number::I32 | Number::U32 => Width::W32,
            Number::F64 | Number::I64 | Number::U64 => Width::W64,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum AesStep {
    Encrypt,
    EncryptLast,
    Decrypt,
    DecryptLast,
    InverseMix,
    KeyAssist,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum StringOutput {
    Index,
    Mask,
    Flags,
}

impl VectorOp {
    /// An operation on values, which names no registers.
    pub fn of(kind: VectorKind, lane: Width, bytes: u8, immediate: u8) -> VectorOp {
        let (dst, inputs) = (Slot::vector(0), [0, 1, 2].map(Slot::vector));
        VectorOp {
            kind,
            lane,
            bytes,
            upper: Upper::Zero,
            dst,
            inputs,
            immediate,
            rounding: Rounding::Dynamic,
        }
    }

    /// Whether MXCSR's controls bear on the result.
    #[inline]
    pub fn is_float(&self) -> bool {
        use VectorKind::*;
        matches!(self.kind, Float { .. } | FloatFlags { .. } | Convert { .. } | DotProduct)
    }

    /// Whether it is a float operation on halves, other than a conversion from or to singles.
    pub fn needs_half_arithmetic(&self) -> bool {
        match self.kind {
            VectorKind::Convert { from, to, .. } => {
                [from, to].contains(&Number::F16) && ![from, to].contains(&Number::F32)
            }
            _ => self.is_float() && self.lane == Width::W16,
        }
    }

    #[inline]
    pub fn lanes(&self) -> usize {
        usize::from(self.bytes) >> self.lane as usize
    }

    /// The register that says which lanes to take, if they may come from any block.
    #[inline]
    pub fn lane_numbers(&self) -> Option<Slot> {
        match self.kind {
            VectorKind::Lookup(Lookup::Anywhere) => Some(self.inputs[1]),
            VectorKind::Extension(Extension::Permute(super::Permutation::Pair)) => Some(self.inputs[2]),
            _ => None,
        }
    }

    /// Which inputs of a fused operation are the two factors and the addend.
    pub fn fused_order(&self) -> [usize; 3] {
        [4, 2, 0].map(|shift| usize::from(self.immediate >> shift & 3))
    }

    /// The input and the lane that a lane of a shuffle comes from, unless it is zero.
    #[inline(always)]
    pub fn source(&self, shuffle: Shuffle, lane: usize) -> Option<(usize, usize)> {
        let (per_block, immediate) = (16 >> self.lane as usize, usize::from(self.immediate));
        let (at, half) = (lane & (per_block - 1), per_block / 2);
        let (block, side, field) =
            (lane - at, usize::from(at >= half), |number: usize| immediate >> (2 * number) & 3);
        let part_start = |count: u8| immediate * usize::from(count) % self.lanes();
        Some(match shuffle {
            Shuffle::InterleaveLow => (at % 2, block + at / 2),
            Shuffle::InterleaveHigh => (at % 2, block + half + at / 2),
            Shuffle::Evens => (side, block + 2 * (at - side * half)),
            Shuffle::Odds => (side, block + 2 * (at - side * half) + 1),
            Shuffle::Choose if self.lane == Width::W64 => (side, block + (immediate >> lane & 1)),
            Shuffle::Choose => (side, block + field(at)),
            Shuffle::LowWords if side == 0 => (0, block + field(at)),
            Shuffle::HighWords if side == 1 => (0, block + 4 + field(at - 4)),
            Shuffle::LowWords | Shuffle::HighWords => (0, lane),
            Shuffle::Align => (1usize.checked_sub((at + immediate) / 16)?, block + (at + immediate) % 16),
            Shuffle::Blend => (immediate >> (lane % 8) & 1, lane),
            Shuffle::Broadcast => (0, 0),
            Shuffle::Insert if lane == immediate & (per_block - 1) => (1, 0),
            Shuffle::Extract => return (lane == 0).then_some((0, immediate & (per_block - 1))),
            Shuffle::InsertFloat if immediate >> lane & 1 != 0 => return None,
            Shuffle::InsertFloat if lane == field(2) => (1, field(3)),
            Shuffle::Insert | Shuffle::InsertFloat => (0, lane),
            Shuffle::Quadwords => (0, field(lane % 4) + lane / 4 * 4),
            Shuffle::Blocks => {
                let choice = immediate >> (4 * (lane / per_block));
                return (choice & 8 == 0).then_some((choice >> 1 & 1, (choice & 1) * per_block + at));
            }
            Shuffle::ChooseBlocks if self.bytes == 32 => {
                (lane / per_block, (immediate >> (lane / per_block) & 1) * per_block + at)
            }
            Shuffle::ChooseBlocks => (lane / per_block / 2, field(lane / per_block) * per_block + at),
            Shuffle::Slide => {
                let from = lane + immediate % self.lanes();
                (usize::from(from < self.lanes()), from % self.lanes())
            }
            Shuffle::Repeat(count) => (0, lane % usize::from(count)),
            Shuffle::TakePart(count) => return (lane < count.into()).then(|| (0, part_start(count) + lane)),
            Shuffle::PutPart(count) => match lane.checked_sub(part_start(count)) {
                Some(from) if from < count.into() => (1, from),
                _ => (0, lane),
            },
            Shuffle::Every(stride) => {
                let from = lane * usize::from(stride);
                return (from < 2 * self.lanes()).then(|| (from / self.lanes(), from % self.lanes()));
            }
        })
    }

    pub(super) fn reads(&self) -> SlotSet {
        self.inputs.iter().fold(SlotSet::EMPTY, |all, &input| all | SlotSet::of(input, self.bytes))
    }
}
