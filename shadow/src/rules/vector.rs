//! The rules for vector operations. Undefined bits stay in their lane, and follow it when it moves.

use super::scalar::{self, bounds};
use super::{Integers, Shadowed, extension, flags, strings};
use cpu::flags::{CARRY, PARITY, Test, ZERO};
use cpu::ir::{AesStep, BinaryOp, Extension, FloatOp, LaneOp, Lookup, VectorKind, VectorOp, Width};
use cpu::vector::{evaluate_integer, lane_result, pack, permuted_from};
use cpu::{Origin, Vector, VectorValue};

type Lane = Shadowed<u64>;

#[inline(always)]
pub(super) fn lane_of(input: &VectorValue, width: Width, lane: usize) -> Lane {
    Shadowed { bits: input.bits.lane(width, lane), undefined: input.undefined.lane(width, lane), origins: 0 }
}

pub(super) fn all_if(undefined: bool) -> u64 {
    u64::from(undefined).wrapping_neg()
}

/// The result `bits` of `op` with its shadow and origins, when some input has undefined bits.
#[inline]
pub fn shadowed(op: &VectorOp, inputs: &[VectorValue; 3], bits: Vector) -> VectorValue {
    let undefined = undefined_bits(op, inputs);
    if let VectorKind::Lanes(_) | VectorKind::ShiftAll(_) = op.kind
        && let Some(origins) = origins_in_place(inputs, &undefined)
    {
        return VectorValue { bits, undefined, origins };
    }
    let mut origins = [Origin::UNKNOWN; 16];
    for (word, origin) in origins.iter_mut().enumerate().take(usize::from(op.bytes / 4)) {
        let shadow = undefined.lane(Width::W32, word);
        if shadow != 0 && 4 * (word as u64) < replaced_bytes(op) {
            *origin = inputs[1].origin().unwrap_or_default();
        } else if shadow != 0 {
            *origin = origin_of(op, inputs, 4 * word + shadow.trailing_zeros() as usize / 8);
        }
    }
    VectorValue { bits, undefined, origins }
}

/// How many bytes of `a` a scalar operation on `b` alone replaces. What they held gives no origin.
fn replaced_bytes(op: &VectorOp) -> u64 {
    match op.kind {
        VectorKind::Convert { to, scalar: true, .. } => to.width().bytes(),
        VectorKind::Float { op: float_op, scalar: true } if float_op.is_unary() => op.lane.bytes(),
        _ => 0,
    }
}

/// What `origin_of` gives, all at once, in the usual case: wherever a word of the result is undefined,
/// it starts with an undefined byte, and so does the same word of an operand.
#[inline]
fn origins_in_place([a, b, _]: &[VectorValue; 3], undefined: &Vector) -> Option<[Origin; 16]> {
    let word = |vector: &Vector, at: usize| u32::from_le_bytes(vector.0.as_chunks().0[at]);
    // Masks in place of conditions let rustc vectorise this.
    let if_zero = |word: u32| u32::from(word == 0).wrapping_neg();
    let (mut origins, mut unusual) = ([Origin::UNKNOWN; 16], 0);
    for (at, origin) in origins.iter_mut().enumerate() {
        let (result, in_a, in_b) = (word(undefined, at), word(&a.undefined, at), word(&b.undefined, at));
        unusual |= result & (if_zero(result & 0xff) | if_zero((in_a | in_b) & 0xff));
        let takes_b = if_zero(in_a & 0xff);
        *origin = Origin(a.origins[at].0 & !takes_b | b.origins[at].0 & takes_b);
    }
    (unusual == 0).then_some(origins)
}

/// The input and the lane that a lane of the result is a copy of.
#[inline]
fn moved_from(op: &VectorOp, inputs: &[VectorValue; 3], lane: usize) -> Option<(usize, usize)> {
    let bits @ [_, b, c] = [&inputs[0].bits, &inputs[1].bits, &inputs[2].bits];
    match op.kind {
        VectorKind::Shuffle(shuffle) => op.source(shuffle, lane),
        VectorKind::BlendBySign => Some((usize::from(c.lane(op.lane, lane) & op.lane.sign_bit() != 0), lane)),
        VectorKind::Lookup(Lookup::Anywhere) => Some((0, b.lane(op.lane, lane) as usize % op.lanes())),
        VectorKind::Extension(Extension::Permute(permutation)) => permuted_from(op, permutation, bits, lane),
        _ => None,
    }
}

/// The origin of the byte that was moved here, or else of the first input that is undefined
/// in the same lane, or anywhere.
#[inline]
fn origin_of(op: &VectorOp, inputs: &[VectorValue; 3], byte: usize) -> Origin {
    let size = op.lane.bytes() as usize;
    let at = |input: &VectorValue, byte: usize| {
        let first = input.undefined.lane(Width::W32, byte / 4).trailing_zeros() as usize / 8;
        let origin = input.origins[byte / 4];
        if origin == Origin::UNKNOWN { origin } else { Origin(origin.0 + (byte % 4 - first) as u32) }
    };
    if let Some((input, lane)) = moved_from(op, inputs, byte / size)
        && inputs[input].undefined_at(lane * size + byte % size)
    {
        return at(&inputs[input], lane * size + byte % size);
    }
    let in_lane = |input| {
        (byte / size * size..)
            .take(size)
            .find(|&byte| VectorValue::undefined_at(input, byte))
            .map(|byte| at(input, byte))
    };
    if let Some(input) = inputs.iter().find(|input| input.undefined_at(byte)) {
        return at(input, byte);
    }
    inputs
        .iter()
        .find_map(in_lane)
        .or_else(|| inputs.iter().find_map(VectorValue::origin))
        .unwrap_or_default()
}

fn undefined_bits(op: &VectorOp, inputs: &[VectorValue; 3]) -> Vector {
    let ([a, b, c], width, lanes) = (inputs, op.lane, op.lanes());
    let each_lane = |rule: &dyn Fn(usize) -> u64| Vector::from_lanes(width, lanes, rule);
    let any_in = |input: &VectorValue, start: usize, length: usize| {
        input.undefined.0[start..][..length].iter().any(|&byte| byte != 0)
    };
    let merged = |width, first: u64| {
        let mut undefined = a.undefined;
        undefined.set_lane(width, 0, first);
        undefined
    };
    match op.kind {
        // Exact: these only move bits.
        VectorKind::Move | VectorKind::Shuffle(_) | VectorKind::Widen { .. } | VectorKind::SignMask => {
            evaluate_integer(op, [&a.undefined, &b.undefined, &c.undefined])
        }
        VectorKind::Lanes(LaneOp::Xor) => {
            Vector(std::array::from_fn(|at| a.undefined.0[at] | b.undefined.0[at]))
        }
        VectorKind::ShiftAll(_) if b.undefined.low() == 0 => {
            evaluate_integer(op, [&a.undefined, &b.bits, &c.bits])
        }
        VectorKind::Lanes(LaneOp::Add | LaneOp::Sub) if width <= Width::W32 && are_whole_words(a, b) => {
            Vector(std::array::from_fn(|at| a.undefined.0[at] | b.undefined.0[at]))
        }
        VectorKind::Lanes(lane_op) => {
            each_lane(&|lane| lane_rule(lane_op, width, lane_of(a, width, lane), lane_of(b, width, lane)))
        }
        VectorKind::ShiftAll(shift) => {
            each_lane(&|lane| lane_rule(shift, width, lane_of(a, width, lane), lane_of(b, Width::W64, 0)))
        }
        VectorKind::Pack { signed } => {
            pack(op, |input, lane, half| pack_rule(lane_of(&inputs[input], width, lane), width, half, signed))
        }
        // Exact for defined lane numbers.
        VectorKind::Lookup(lookup) => {
            let moved = evaluate_integer(op, [&a.undefined, &b.bits, &c.bits]);
            each_lane(&|lane| {
                let number = lane_of(b, width, lane);
                let used = match (lookup, width) {
                    (Lookup::Bytes, _) if number.bits & !number.undefined & 0x80 != 0 => 0,
                    (Lookup::Bytes, _) => 0x8f,
                    (Lookup::InBlock, Width::W64) => 2,
                    (Lookup::InBlock, _) => 3,
                    (Lookup::Anywhere, _) => lanes as u64 - 1,
                };
                moved.lane(width, lane) | all_if(number.undefined & used != 0)
            })
        }
        // Exact.
        VectorKind::BlendBySign => each_lane(&|lane| {
            let [a, b, c] = inputs.each_ref().map(|input| lane_of(input, width, lane));
            let sign = Shadowed {
                bits: c.bits & width.sign_bit(),
                undefined: c.undefined & width.sign_bit(),
                origins: 0,
            };
            scalar::select(&mut Integers, sign, b, a).undefined
        }),
        // Exact: one defined set bit decides.
        VectorKind::IsZero => {
            let decided =
                (0..lanes).map(|lane| lane_of(a, width, lane)).any(|lane| lane.bits & !lane.undefined != 0);
            u64::from(!decided && any_in(a, 0, op.bytes.into())).into()
        }
        // The rest over-approximate: a result is all undefined if anything that it is made from is.
        VectorKind::Float { op: float_op, scalar } => {
            let used = if float_op.is_unary() { &inputs[1..2] } else { &inputs[..] };
            let constant =
                float_op == FloatOp::Compare && matches!(cpu::vector::accepted_orders(op.immediate), 0 | 15);
            let rule =
                |lane| all_if(!constant && used.iter().any(|input| input.undefined.lane(width, lane) != 0));
            if scalar { merged(width, rule(0)) } else { each_lane(&rule) }
        }
        VectorKind::FloatFlags { .. } => {
            (all_if(a.undefined.lane(width, 0) | b.undefined.lane(width, 0) != 0) & (ZERO | PARITY | CARRY))
                .into()
        }
        VectorKind::Convert { from, to, scalar, .. } => {
            let rule = |lane| all_if(b.undefined.lane(from.width(), lane) != 0);
            let lanes = usize::from(op.bytes) >> from.width().max(to.width()) as usize;
            if scalar { merged(to.width(), rule(0)) } else { Vector::from_lanes(to.width(), lanes, rule) }
        }
        VectorKind::DotProduct => each_lane(&|lane| {
            let (per_block, chosen) = (16 >> width as usize, |bit: usize| op.immediate >> bit & 1 != 0);
            let is_undefined = |at: usize| {
                [a, b].iter().any(|input| input.undefined.lane(width, lane / per_block * per_block + at) != 0)
            };
            all_if(chosen(lane % per_block) && (0..per_block).any(|at| chosen(4 + at) && is_undefined(at)))
        }),
        VectorKind::MinimumPosition => (all_if(any_in(a, 0, 16)) & 0x7_ffff).into(),
        VectorKind::CarrylessMultiply => each_lane(&|lane| {
            let half = |input: &VectorValue, bit: u8| {
                input.undefined.lane(width, lane & !1 | usize::from(op.immediate >> bit & 1))
            };
            all_if(half(a, 0) | half(b, 4) != 0)
        }),
        // A round's key is only added at the end.
        VectorKind::Aes(step) => each_lane(&|lane| {
            let mixed = if matches!(step, AesStep::InverseMix | AesStep::KeyAssist) { b } else { a };
            all_if(any_in(mixed, lane / 2 * 16, 16)) | b.undefined.lane(width, lane)
        }),
        VectorKind::SlidingDifferences => {
            each_lane(&|lane| all_if(any_in(a, lane / 8 * 16, 16) || any_in(b, lane / 8 * 16, 16)))
        }
        VectorKind::CompareStrings { output, explicit } => {
            strings::undefined_bits(op.immediate, output, explicit, inputs)
        }
        VectorKind::Extension(extension) => extension::undefined_bits(op, extension, inputs),
    }
}

/// Whether each four bytes are all defined in both operands, or all undefined in one.
#[inline]
fn are_whole_words(a: &VectorValue, b: &VectorValue) -> bool {
    let words = a.undefined.0.as_chunks().0.iter().zip(b.undefined.0.as_chunks().0);
    words.fold(true, |all, (&a, &b)| {
        let (a, b) = (u32::from_le_bytes(a), u32::from_le_bytes(b));
        all & ((a | b == 0) | (a == u32::MAX) | (b == u32::MAX))
    })
}

/// The bits that can differ among the values from `least` to `greatest`.
fn span(least: u64, greatest: u64) -> u64 {
    u64::MAX.checked_shr((least ^ greatest).leading_zeros()).unwrap_or(0)
}

/// The extremes of a lane, as unsigned numbers in the order of the lane's own.
fn ordered_bounds(lane: Lane, width: Width, signed: bool) -> (u64, u64) {
    bounds(&mut Integers, Shadowed { bits: lane.bits ^ if signed { width.sign_bit() } else { 0 }, ..lane })
}

/// All ones if undefined bits decide a comparison.
pub(super) fn undecided(test: Test, width: Width, a: Lane, b: Lane) -> u64 {
    all_if(flags::comparison(&mut Integers, test, width, a, b).is_none_or(|(undefined, _)| undefined != 0))
}

fn lane_rule(op: LaneOp, width: Width, a: Lane, b: Lane) -> u64 {
    let like = |op, a, b| scalar::binary(&mut Integers, op, width, a, b).undefined;
    match op {
        _ if a.undefined | b.undefined == 0 => 0,
        // As exact as their scalar twins.
        LaneOp::And => like(BinaryOp::And, a, b),
        LaneOp::AndNot => like(BinaryOp::And, Shadowed { bits: !a.bits, ..a }, b),
        LaneOp::Or => like(BinaryOp::Or, a, b),
        LaneOp::Xor => like(BinaryOp::Xor, a, b),
        LaneOp::Add => like(BinaryOp::Add, a, b),
        LaneOp::Sub => like(BinaryOp::Sub, a, b),
        LaneOp::Multiply => like(BinaryOp::Multiply, a, b),
        LaneOp::Equal => undecided(Test::Equal, width, a, b),
        LaneOp::Greater => undecided(Test::Less, width, b, a),
        LaneOp::ShiftLeft | LaneOp::ShiftRight | LaneOp::ShiftRightSigned => {
            lane_result(op, width, a.undefined, b.bits) | all_if(b.undefined != 0)
        }
        // String scans fold a terminator into undefined bytes with these.
        LaneOp::Minimum { signed } | LaneOp::Maximum { signed } => {
            let reversal = if matches!(op, LaneOp::Maximum { .. }) { width.mask() } else { 0 };
            let [a, b] = [a, b].map(|lane| Shadowed {
                bits: lane.bits ^ reversal ^ if signed { width.sign_bit() } else { 0 },
                ..lane
            });
            minimum_rule(a, b)
        }
        // These are monotonic, so the bits above where the extreme results differ are defined.
        LaneOp::AddSaturating { signed: false }
        | LaneOp::SubSaturating { signed: false }
        | LaneOp::Average => {
            let (a, b) = (bounds(&mut Integers, a), bounds(&mut Integers, b));
            let b = if matches!(op, LaneOp::SubSaturating { .. }) { (b.1, b.0) } else { b };
            span(lane_result(op, width, a.0, b.0), lane_result(op, width, a.1, b.1))
        }
        // The rest over-approximate: all or nothing, of the parts that they read.
        LaneOp::MultiplyHalves { .. } => all_if((a.undefined | b.undefined) & Width::W32.mask() != 0),
        LaneOp::SumOfDifferences => 0x7ff,
        LaneOp::MultiplyAddWords | LaneOp::MultiplyAddBytes => {
            // Filters pad their coefficients with zeros, and read undefined samples under them.
            let half = width.mask() >> (width.bits() / 2);
            all_if([half, !half].into_iter().any(|part| {
                let is_zero = |lane: Lane| (lane.bits | lane.undefined) & part == 0;
                (a.undefined | b.undefined) & part != 0 && !is_zero(a) && !is_zero(b)
            }))
        }
        LaneOp::AddSaturating { .. }
        | LaneOp::SubSaturating { .. }
        | LaneOp::MultiplyHigh { .. }
        | LaneOp::MultiplyHighRounded
        | LaneOp::ApplySign => u64::MAX,
    }
}

/// The values of two lanes together: the bits in which any of them differ are undefined.
fn either(a: Lane, b: Lane) -> Lane {
    Shadowed { undefined: a.undefined | b.undefined | a.bits ^ b.bits, ..a }
}

/// Exact: each operand gives those of its values that the other's greatest does not undercut.
fn minimum_rule(a: Lane, b: Lane) -> u64 {
    let kept = [(a, b), (b, a)].into_iter().filter_map(|(lane, other)| {
        let least = lane.bits & !lane.undefined;
        let room = (other.bits | other.undefined).checked_sub(least)?;
        Some(Shadowed { bits: least, undefined: lane.undefined & span(0, room), ..lane })
    });
    kept.reduce(either).map_or(0, |result| result.undefined)
}

/// Exact: the result is one of the two limits, or a value that fits.
fn pack_rule(lane: Lane, width: Width, half: Width, signed: bool) -> u64 {
    let (least, greatest) = ordered_bounds(lane, width, true);
    let [least, greatest] = [least, greatest].map(|bound| width.sign_extend(bound ^ width.sign_bit()));
    let payload = if signed { half.sign_bit() - 1 } else { half.mask() };
    let floor = if signed { !payload } else { 0 };
    let can_extend = |upper: u64| (lane.bits ^ upper) & !lane.undefined & width.mask() & !payload == 0;
    let results = [
        (least < floor as i64, floor, 0),
        (greatest > payload as i64, payload, 0),
        (can_extend(0), lane.bits & payload, lane.undefined & payload),
        (can_extend(floor), lane.bits & payload | floor, lane.undefined & payload),
    ];
    let possible = results.into_iter().filter(|result| result.0);
    possible
        .map(|(_, bits, undefined)| Shadowed { bits, undefined, ..lane })
        .reduce(either)
        .map_or(0, |result| result.undefined)
}
