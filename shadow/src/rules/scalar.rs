//! The rules for scalar operations. Each returns the whole result: bits, shadow and origins.

use super::{Bits, Shadowed};
use cpu::ir::BinaryOp::{self, *};
use cpu::ir::Width::{self, W32, W64};
use cpu::ir::{Address, Part, UnaryOp};

type Value<B> = Shadowed<<B as Bits>::Word>;

/// The least and the greatest unsigned value that `a` could have.
pub(super) fn bounds<B: Bits>(x: &mut B, a: Value<B>) -> (B::Word, B::Word) {
    let greatest = x.or(a.bits, a.undefined);
    (x.xor(greatest, a.undefined), greatest)
}

/// `mask` if `any` has a set bit, else zero.
pub(super) fn all_if<B: Bits>(x: &mut B, any: B::Word, mask: u64) -> B::Word {
    let mask = x.constant(mask);
    x.select(any, mask, any)
}

/// The origin of `a`'s lowest undefined bit, in both halves. For results whose bits have moved.
fn first_origin<B: Bits>(x: &mut B, a: Value<B>) -> B::Word {
    let (low_undefined, high) = (x.with(And, a.undefined, W32.mask()), x.with(ShiftRight, a.origins, 32));
    let low = x.with(And, a.origins, W32.mask());
    let origin = x.select(low_undefined, low, high);
    x.with(Multiply, origin, 1 << 32 | 1)
}

/// Of two undefined operands the first gives the origin.
pub(super) fn either_origin<B: Bits>(x: &mut B, a: Value<B>, b: Value<B>) -> B::Word {
    let (undefined, origins) =
        (x.select(a.undefined, a.undefined, b.undefined), x.select(a.undefined, a.origins, b.origins));
    first_origin(x, Shadowed { undefined, origins, ..a })
}

/// Exact.
pub fn truncate<B: Bits>(x: &mut B, width: Width, a: Value<B>) -> Value<B> {
    Shadowed {
        bits: x.with(And, a.bits, width.mask()),
        undefined: x.with(And, a.undefined, width.mask()),
        ..a
    }
}

/// Exact.
pub fn sign_extend<B: Bits>(x: &mut B, from: Width, to: Width, a: Value<B>) -> Value<B> {
    let spare = x.constant(to.bits().saturating_sub(from.bits()));
    let [bits, undefined] = [a.bits, a.undefined].map(|word| {
        let raised = x.binary(ShiftLeft, to, word, spare);
        x.binary(ShiftRightSigned, to, raised, spare)
    });
    Shadowed { bits, undefined, origins: first_origin(x, a) }
}

/// Exact.
pub fn insert<B: Bits>(x: &mut B, part: Part, into: Value<B>, a: Value<B>) -> Value<B> {
    let (mask, shift) = part.mask_and_shift();
    let a = truncate(x, if part == Part::Word { Width::W16 } else { Width::W8 }, a);
    let [bits, undefined] = [(into.bits, a.bits), (into.undefined, a.undefined)].map(|(old, new)| {
        let (kept, placed) = (x.with(And, old, !mask), x.with(ShiftLeft, new, shift));
        x.or(kept, placed)
    });
    Shadowed { bits, undefined, origins: x.select(a.undefined, a.origins, into.origins) }
}

/// The undefined bits of `a op b`, whose operands fit the width.
pub(super) fn binary_shadow<B: Bits>(
    x: &mut B,
    op: BinaryOp,
    width: Width,
    a: Value<B>,
    b: Value<B>,
) -> B::Word {
    let ((a_least, a_greatest), (b_least, b_greatest)) = (bounds(x, a), bounds(x, b));
    let either = x.or(a.undefined, b.undefined);
    match op {
        // Exact: both are monotonic in every bit, so a defined 0 or 1 in one operand decides.
        And | Or => {
            let (least, greatest) =
                (x.binary(op, width, a_least, b_least), x.binary(op, width, a_greatest, b_greatest));
            x.xor(least, greatest)
        }
        Xor => either,
        // Exact: a carry is undefined where the two extreme results disagree about it.
        Add | Sub => {
            let (lowering, raising) = if op == Add { (b_least, b_greatest) } else { (b_greatest, b_least) };
            let (least, greatest) =
                (x.binary(op, width, a_least, lowering), x.binary(op, width, a_greatest, raising));
            let carries = x.xor(least, greatest);
            x.or(carries, either)
        }
        // Exact for a defined count or mask.
        ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft | RotateRight | Deposit | Extract => {
            let (moved, unknown) =
                (x.binary(op, width, a.undefined, b.bits), all_if(x, b.undefined, width.mask()));
            x.or(moved, unknown)
        }
        // Over-approximates: everything from the lowest bit that an undefined one can reach.
        Multiply => {
            let (from_a, from_b) =
                (x.binary(op, width, a.undefined, b_greatest), x.binary(op, width, b.undefined, a_greatest));
            let (reached, zero) = (x.or(from_a, from_b), x.constant(0));
            let above = x.binary(Sub, width, zero, reached);
            x.or(reached, above)
        }
        // Over-approximate: all or nothing.
        MultiplyHigh | MultiplyHighSigned => all_if(x, either, width.mask()),
        Vouch => {
            let vouched = x.and(a.undefined, b_least);
            x.xor(a.undefined, vouched)
        }
        Crc32 => all_if(x, either, W32.mask()),
    }
}

pub fn binary<B: Bits>(x: &mut B, op: BinaryOp, width: Width, a: Value<B>, b: Value<B>) -> Value<B> {
    let bits = x.binary(op, width, a.bits, b.bits);
    let (a, b) = (truncate(x, if op == Crc32 { W32 } else { width }, a), truncate(x, width, b));
    let undefined = binary_shadow(x, op, width, a, b);
    let origins = match op {
        // Masking a structure that was passed in a register keeps each member's origin.
        And | Or | Xor | Vouch => x.select(a.undefined, a.origins, b.origins),
        // And shifting drops the origins of the members shifted out.
        ShiftRight | ShiftRightSigned | RotateRight => {
            let ones = x.constant(u64::MAX);
            let surviving = x.binary(ShiftLeft, W64, ones, b.bits);
            let kept = x.and(a.undefined, surviving);
            let undefined = x.select(kept, kept, a.undefined);
            either_origin(x, Shadowed { undefined, ..a }, b)
        }
        _ => either_origin(x, a, b),
    };
    Shadowed { bits, undefined, origins }
}

/// Exact, unless the base and the index are one register.
pub fn address<B: Bits>(x: &mut B, address: Address, base: Value<B>, index: Value<B>) -> Value<B> {
    let zero = x.constant(0);
    let [shift, offset] = [address.shift.into(), address.offset].map(|value| Shadowed {
        bits: x.constant(value),
        undefined: zero,
        origins: zero,
    });
    let scaled = binary(x, ShiftLeft, W64, index, shift);
    let sum = binary(x, Add, W64, base, scaled);
    binary(x, Add, W64, sum, offset)
}

pub fn unary<B: Bits>(x: &mut B, op: UnaryOp, width: Width, a: Value<B>) -> Value<B> {
    let a = truncate(x, width, a);
    let (least, greatest) = bounds(x, a);
    let (of_least, of_greatest) = (x.unary(op, width, least), x.unary(op, width, greatest));
    let disagreement = x.xor(of_least, of_greatest);
    let undefined = match op {
        // Exact: every bit of the result is monotonic in the operand's bits.
        UnaryOp::IsZero | UnaryOp::SwapBytes | UnaryOp::ClearLowest | UnaryOp::MaskToLowest => disagreement,
        // Exact.
        UnaryOp::IsolateLowest => {
            let [possible, certain] = [(greatest, least), (least, greatest)].map(|(bit, lower)| {
                let none_lower = x.unary(UnaryOp::MaskToLowest, width, lower);
                x.and(bit, none_lower)
            });
            x.xor(possible, certain)
        }
        // Defined exactly when the count cannot change, as when the bits that a string scan left
        // undefined lie beyond the first match. Otherwise, the bits that the range of counts spans.
        UnaryOp::CountOnes | UnaryOp::LeadingZeros | UnaryOp::TrailingZeros => {
            [1, 2, 4].into_iter().fold(disagreement, |span, step| {
                let lower = x.with(ShiftRight, span, step);
                x.or(span, lower)
            })
        }
    };
    Shadowed { bits: x.unary(op, width, a.bits), undefined, origins: first_origin(x, a) }
}

/// Exact: under an undefined selector, bits on which both sides agree stay defined.
pub fn select<B: Bits>(x: &mut B, selector: Value<B>, a: Value<B>, b: Value<B>) -> Value<B> {
    let [bits, chosen, origins] = [(a.bits, b.bits), (a.undefined, b.undefined), (a.origins, b.origins)]
        .map(|(a, b)| x.select(selector.bits, a, b));
    let (differing, either) = (x.xor(a.bits, b.bits), x.or(a.undefined, b.undefined));
    let uncertain = x.or(differing, either);
    let undefined = x.select(selector.undefined, uncertain, chosen);
    Shadowed { bits, undefined, origins: x.select(selector.undefined, selector.origins, origins) }
}

/// The shadow and origins of a quotient and of a remainder. Over-approximates: all or nothing.
pub fn divide<B: Bits>(x: &mut B, width: Width, operands: [Value<B>; 3]) -> (B::Word, B::Word) {
    let [high, low, divisor] = operands.map(|operand| truncate(x, width, operand));
    let dividend = Shadowed {
        undefined: x.or(low.undefined, high.undefined),
        origins: either_origin(x, low, high),
        ..low
    };
    let any = x.or(dividend.undefined, divisor.undefined);
    (all_if(x, any, width.mask()), either_origin(x, dividend, divisor))
}
