//! The rules for vector operations. Undefined bits stay in their lane, and follow it when it moves.

use super::lanes::{self, LaneRule};
use super::{Integers, Shadowed, extension, strings, vector_origins};
use cpu::flags::{CARRY, PARITY, ZERO};
use cpu::ir::Width::{self, W64};
use cpu::ir::{AesStep, FloatOp, LaneOp, Lookup, Shuffle, VectorKind, VectorOp};
use cpu::vector::evaluate_integer;
use cpu::{Vector, VectorValue};

/// The operations that the rules for whole vectors are written in.
pub trait Vectors {
    type Vector: Copy;

    /// Eight bytes, and zeros above them.
    fn constant(&mut self, low: u64) -> Self::Vector;
    /// An integer operation.
    fn apply(&mut self, op: &VectorOp, inputs: [Self::Vector; 3]) -> Self::Vector;
    fn each_lane(
        &mut self,
        rule: LaneRule,
        width: Width,
        bytes: u8,
        inputs: [Shadowed<Self::Vector>; 3],
    ) -> Self::Vector;

    fn lanewise(
        &mut self,
        op: LaneOp,
        width: Width,
        bytes: u8,
        a: Self::Vector,
        b: Self::Vector,
    ) -> Self::Vector {
        self.apply(&VectorOp::of(VectorKind::Lanes(op), width, bytes, 0), [a, b, b])
    }
}

impl Vectors for Integers {
    type Vector = Vector;

    fn constant(&mut self, low: u64) -> Vector {
        low.into()
    }

    fn apply(&mut self, op: &VectorOp, inputs: [Vector; 3]) -> Vector {
        evaluate_integer(op, inputs.each_ref())
    }

    fn each_lane(
        &mut self,
        rule: LaneRule,
        width: Width,
        bytes: u8,
        inputs: [Shadowed<Vector>; 3],
    ) -> Vector {
        Vector::from_lanes(width, usize::from(bytes) >> width as usize, |lane| {
            let of = |input: &Shadowed<Vector>| Shadowed {
                bits: input.bits.lane(width, lane),
                undefined: input.undefined.lane(width, lane),
                origins: 0,
            };
            lanes::apply(self, rule, width, inputs.each_ref().map(of))
        })
    }
}

impl From<&VectorValue> for Shadowed<Vector> {
    fn from(value: &VectorValue) -> Self {
        let origins = Vector::from_lanes(Width::W32, 16, |word| value.origins[word].0.into());
        Shadowed { bits: value.bits, undefined: value.undefined, origins }
    }
}

#[inline(always)]
pub(super) fn lane_of(input: &VectorValue, width: Width, lane: usize) -> Shadowed<u64> {
    Shadowed { bits: input.bits.lane(width, lane), undefined: input.undefined.lane(width, lane), origins: 0 }
}

pub(super) fn all_if(undefined: bool) -> u64 {
    u64::from(undefined).wrapping_neg()
}

/// The result `bits` of `op` with its shadow and origins, when some input has undefined bits.
pub fn shadowed(op: &VectorOp, inputs: &[VectorValue; 3], bits: Vector) -> VectorValue {
    let operands = inputs.each_ref().map(Shadowed::from);
    let undefined =
        if has_common_rule(op) { common_rule(&mut Integers, op, operands) } else { rare_rule(op, inputs) };
    VectorValue { bits, undefined, origins: vector_origins::of(op, operands, &undefined) }
}

/// Whether [`common_rule`] covers the operation. The others are left to the interpreter.
pub fn has_common_rule(op: &VectorOp) -> bool {
    use VectorKind::*;
    match op.kind {
        DotProduct | MinimumPosition | SlidingDifferences | CompareStrings { .. } | Extension(_) => false,
        Lookup(self::Lookup::Anywhere) => op.lane >= Width::W32,
        _ => true,
    }
}

/// The undefined bits of the result.
pub fn common_rule<X: Vectors>(x: &mut X, op: &VectorOp, inputs: [Shadowed<X::Vector>; 3]) -> X::Vector {
    let ([a, b, c], width, bytes, zero) = (inputs, op.lane, op.bytes, x.constant(0));
    let none = Shadowed { bits: zero, undefined: zero, origins: zero };
    let shuffle = |x: &mut X, shuffle, width, immediate, a, b| {
        x.apply(&VectorOp::of(VectorKind::Shuffle(shuffle), width, bytes, immediate), [a, b, zero])
    };
    let any = |x: &mut X, width, input| x.each_lane(LaneRule::Any, width, bytes, [input, none, none]);
    let or = |x: &mut X, a, b| x.lanewise(LaneOp::Or, W64, bytes, a, b);
    match op.kind {
        // Exact: these only move bits.
        VectorKind::Move | VectorKind::Shuffle(_) | VectorKind::Widen { .. } | VectorKind::SignMask => {
            x.apply(op, [a.undefined, b.undefined, c.undefined])
        }
        VectorKind::Lanes(lane_op) => x.each_lane(LaneRule::Of(lane_op), width, bytes, inputs),
        // These two are exact for a defined count and for defined lane numbers.
        VectorKind::ShiftAll(_) => {
            let (moved, unknown) = (x.apply(op, [a.undefined, b.bits, zero]), any(x, W64, b));
            let unknown = shuffle(x, Shuffle::Broadcast, W64, 0, unknown, zero);
            or(x, moved, unknown)
        }
        VectorKind::Lookup(lookup) => {
            let rule = match (lookup, width) {
                (Lookup::Bytes, _) => LaneRule::ByteNumber,
                (Lookup::InBlock, W64) => LaneRule::Number(2),
                (Lookup::InBlock, _) => LaneRule::Number(3),
                (Lookup::Anywhere, _) => LaneRule::Number(op.lanes() as u64 - 1),
            };
            let moved = x.apply(op, [a.undefined, b.bits, zero]);
            let unknown = x.each_lane(rule, width, bytes, [b, none, none]);
            or(x, moved, unknown)
        }
        VectorKind::Pack { signed } => {
            let [a, b] =
                [a, b].map(|input| x.each_lane(LaneRule::Pack { signed }, width, bytes, [input, none, none]));
            shuffle(x, Shuffle::Evens, Width::of_bytes(width.bytes() as usize / 2), 0, a, b)
        }
        VectorKind::BlendBySign => x.each_lane(LaneRule::Blend, width, bytes, inputs),
        // Exact: one defined set bit decides.
        VectorKind::IsZero => {
            let certain = x.lanewise(LaneOp::AndNot, W64, bytes, a.undefined, a.bits);
            let [is_defined, may_be_zero] =
                [a.undefined, certain].map(|bits| x.apply(op, [bits, zero, zero]));
            x.lanewise(LaneOp::AndNot, W64, 16, is_defined, may_be_zero)
        }
        // The rest over-approximate: a result is all undefined if anything that it is made from is.
        VectorKind::Float { op: float_op, scalar } => {
            let is_constant =
                float_op == FloatOp::Compare && matches!(cpu::vector::accepted_orders(op.immediate), 0 | 15);
            let used = match () {
                _ if is_constant => [none; 3],
                _ if float_op.is_unary() => [b, none, none],
                _ => inputs,
            };
            let results = x.each_lane(LaneRule::Any, width, bytes, used);
            if scalar { shuffle(x, Shuffle::Insert, width, 0, a.undefined, results) } else { results }
        }
        VectorKind::FloatFlags { .. } => {
            let (unknown, flags) =
                (x.each_lane(LaneRule::Any, width, bytes, [a, b, none]), x.constant(ZERO | PARITY | CARRY));
            x.lanewise(LaneOp::And, W64, 16, unknown, flags)
        }
        VectorKind::Convert { from, to, scalar, .. } => {
            let (from, to) = (from.width(), to.width());
            let unknown = any(x, from, b);
            let results = if from < to {
                x.apply(
                    &VectorOp::of(VectorKind::Widen { from, signed: true }, to, bytes, 0),
                    [unknown, zero, zero],
                )
            } else if from > to && !scalar {
                shuffle(x, Shuffle::Every((from.bytes() / to.bytes()) as u8), to, 0, unknown, zero)
            } else {
                unknown
            };
            if scalar { shuffle(x, Shuffle::Insert, to, 0, a.undefined, results) } else { results }
        }
        VectorKind::CarrylessMultiply => {
            let [a, b] = [(a, 0), (b, 4)].map(|(factor, bit)| {
                let (unknown, half) = (any(x, W64, factor), (op.immediate >> bit & 1) * 0xff);
                shuffle(x, Shuffle::Choose, W64, half, unknown, unknown)
            });
            or(x, a, b)
        }
        // A round's key is only added at the end.
        VectorKind::Aes(step) => {
            let halves =
                any(x, W64, if matches!(step, AesStep::InverseMix | AesStep::KeyAssist) { b } else { a });
            let swapped = shuffle(x, Shuffle::Choose, W64, 0x55, halves, halves);
            let mixed = or(x, halves, swapped);
            or(x, mixed, b.undefined)
        }
        VectorKind::DotProduct
        | VectorKind::MinimumPosition
        | VectorKind::SlidingDifferences
        | VectorKind::CompareStrings { .. }
        | VectorKind::Extension(_) => unreachable!("{op:?} has no common rule"),
    }
}

/// Most of these over-approximate, as the last of the common rules do.
fn rare_rule(op: &VectorOp, inputs: &[VectorValue; 3]) -> Vector {
    let ([a, b, _], width) = (inputs, op.lane);
    let each_lane = |rule: &dyn Fn(usize) -> u64| Vector::from_lanes(width, op.lanes(), rule);
    let any_in_block = |input: &VectorValue, block: usize| input.undefined.blocks_in_use()[block];
    match op.kind {
        VectorKind::DotProduct => each_lane(&|lane| {
            let (per_block, chosen) = (16 >> width as usize, |bit: usize| op.immediate >> bit & 1 != 0);
            let is_undefined = |at: usize| {
                [a, b].iter().any(|input| input.undefined.lane(width, lane / per_block * per_block + at) != 0)
            };
            all_if(chosen(lane % per_block) && (0..per_block).any(|at| chosen(4 + at) && is_undefined(at)))
        }),
        VectorKind::MinimumPosition => (all_if(any_in_block(a, 0)) & 0x7_ffff).into(),
        VectorKind::SlidingDifferences => {
            each_lane(&|lane| all_if(any_in_block(a, lane / 8) || any_in_block(b, lane / 8)))
        }
        VectorKind::CompareStrings { output, explicit } => {
            strings::undefined_bits(op.immediate, output, explicit, inputs)
        }
        VectorKind::Extension(extension) => extension::undefined_bits(op, extension, inputs),
        // Only the origins of these are too irregular for compiled code.
        _ => common_rule(&mut Integers, op, inputs.each_ref().map(Shadowed::from)),
    }
}
