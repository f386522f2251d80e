//! The rules for one lane of a vector. The interpreter applies them lane by lane, and the compiler to
//! sixteen bytes at once.

use super::flags::comparison_shadow;
use super::scalar::{self, all_if, binary_shadow, bounds};
use super::{Bits, Integers, Shadowed};
use cpu::flags::Test;
use cpu::ir::BinaryOp::{self, And, Multiply, ShiftRight, Sub, Xor};
use cpu::ir::{LaneOp, UnaryOp, Width};

/// [`Bits`] on lanes of one width.
pub trait LaneBits: Bits {
    fn on_lanes(&mut self, op: LaneOp, width: Width, a: Self::Word, b: Self::Word) -> Self::Word;
}

impl LaneBits for Integers {
    #[inline(always)]
    fn on_lanes(&mut self, op: LaneOp, width: Width, a: u64, b: u64) -> u64 {
        cpu::vector::lane_result(op, width, a, b)
    }
}

/// Its origins mean nothing.
type Lane<B> = Shadowed<<B as Bits>::Word>;

/// A function of the same lane of three inputs, `a`, `b` and `c`.
#[derive(Clone, Copy)]
pub enum LaneRule {
    /// The undefined bits of `a op b`.
    Of(LaneOp),
    /// All ones if any input has undefined bits.
    Any,
    /// All ones if `a`, a lane's number, has undefined bits among these.
    Number(u64),
    /// The same for a byte's number, whose sign asks for a zero.
    ByteNumber,
    /// The undefined bits of `b` if `c` is negative, and else of `a`.
    Blend,
    /// The undefined bits of `a` once it is narrowed with saturation, in its low half.
    Pack {
        signed: bool,
    },
    /// All ones if the minimum or the maximum is certainly `a`.
    Chooses {
        least: bool,
        signed: bool,
    },
    /// Where the first undefined byte of `a` was taken from by the byte numbers in `b`: the numbers
    /// of the four bytes of that word, or how far the byte has moved within a word.
    SourceWord,
    SourceDistance,
}

#[inline]
pub fn apply<B: LaneBits>(x: &mut B, rule: LaneRule, width: Width, [a, b, c]: [Lane<B>; 3]) -> B::Word {
    let ones = width.mask();
    match rule {
        LaneRule::Of(op) => operation(x, op, width, a, b),
        LaneRule::Any => {
            let either = x.or(a.undefined, b.undefined);
            let any = x.or(either, c.undefined);
            all_if(x, any, ones)
        }
        LaneRule::Number(used) => {
            let unknown = x.with(And, a.undefined, used);
            all_if(x, unknown, ones)
        }
        LaneRule::ByteNumber => {
            let (least, zero) = (bounds(x, a).0, x.constant(0));
            let (gives_zero, unknown) = (x.with(And, least, 0x80), x.with(And, a.undefined, 0x8f));
            let unknown = x.select(gives_zero, zero, unknown);
            all_if(x, unknown, ones)
        }
        // Exact.
        LaneRule::Blend => {
            let [bits, undefined] = [c.bits, c.undefined].map(|word| x.with(And, word, width.sign_bit()));
            scalar::select(x, Shadowed { bits, undefined, ..c }, b, a).undefined
        }
        LaneRule::Pack { signed } => pack(x, a, width, signed),
        LaneRule::Chooses { least, signed } => {
            let [a, b] = [a, b].map(|lane| ascending(x, lane, width, least, signed));
            let (greatest, other_least) = (bounds(x, a).1, bounds(x, b).0);
            let (may_lose, zero, ones) = (x.below(other_least, greatest), x.constant(0), x.constant(ones));
            x.select(may_lose, zero, ones)
        }
        LaneRule::SourceWord | LaneRule::SourceDistance => {
            let none = x.constant(0);
            let found = (0..4).rev().fold(none, |later, byte: u64| {
                let (number, is_undefined) =
                    (x.with(ShiftRight, b.bits, 8 * byte), x.with(And, a.undefined, 0xff << (8 * byte)));
                let own = if matches!(rule, LaneRule::SourceWord) {
                    x.with(And, number, 12)
                } else {
                    let (within, byte) = (x.with(And, number, 3), x.constant(byte));
                    x.binary(Sub, width, within, byte)
                };
                x.select(is_undefined, own, later)
            });
            if matches!(rule, LaneRule::SourceDistance) {
                return found;
            }
            let repeated = x.with(Multiply, found, 0x0101_0101);
            x.with(BinaryOp::Or, repeated, 0x0302_0100)
        }
    }
}

/// All ones if undefined bits decide a comparison.
pub(super) fn undecided<B: Bits>(x: &mut B, test: Test, width: Width, a: Lane<B>, b: Lane<B>) -> B::Word {
    let is_undecided = comparison_shadow(x, test, width, a, b).expect("the test is a comparison");
    all_if(x, is_undecided, width.mask())
}

/// All the bits from the highest that is set, downwards.
fn smear<B: Bits>(x: &mut B, word: B::Word, width: Width) -> B::Word {
    (0..width.bits().ilog2()).fold(word, |bits, step| {
        let lower = x.with(ShiftRight, bits, 1 << step);
        x.or(bits, lower)
    })
}

/// A lane as an unsigned number, ordered so that the wanted extreme is the least.
fn ascending<B: Bits>(x: &mut B, lane: Lane<B>, width: Width, least: bool, signed: bool) -> Lane<B> {
    let flipped = if least { 0 } else { width.mask() } ^ if signed { width.sign_bit() } else { 0 };
    Shadowed { bits: x.with(Xor, lane.bits, flipped), ..lane }
}

#[inline]
fn operation<B: LaneBits>(x: &mut B, op: LaneOp, width: Width, a: Lane<B>, b: Lane<B>) -> B::Word {
    let (either, ones) = (x.or(a.undefined, b.undefined), width.mask());
    match op {
        // As exact as their scalar twins.
        LaneOp::And => binary_shadow(x, And, width, a, b),
        LaneOp::AndNot => {
            let bits = x.with(Xor, a.bits, ones);
            binary_shadow(x, And, width, Shadowed { bits, ..a }, b)
        }
        LaneOp::Or => binary_shadow(x, BinaryOp::Or, width, a, b),
        LaneOp::Xor => either,
        LaneOp::Add => binary_shadow(x, BinaryOp::Add, width, a, b),
        LaneOp::Sub => binary_shadow(x, Sub, width, a, b),
        LaneOp::Multiply => binary_shadow(x, Multiply, width, a, b),
        LaneOp::Equal => undecided(x, Test::Equal, width, a, b),
        LaneOp::Greater => undecided(x, Test::Less, width, b, a),
        LaneOp::ShiftLeft | LaneOp::ShiftRight | LaneOp::ShiftRightSigned => {
            let (moved, unknown) = (x.on_lanes(op, width, a.undefined, b.bits), all_if(x, b.undefined, ones));
            x.or(moved, unknown)
        }
        // String scans fold a terminator into undefined bytes with these.
        LaneOp::Minimum { signed } | LaneOp::Maximum { signed } => {
            let [a, b] =
                [a, b].map(|lane| ascending(x, lane, width, matches!(op, LaneOp::Minimum { .. }), signed));
            minimum(x, width, a, b)
        }
        // These are monotonic, so the bits above where the extreme results differ are defined.
        LaneOp::AddSaturating { signed: false }
        | LaneOp::SubSaturating { signed: false }
        | LaneOp::Average => {
            let (a, b) = (bounds(x, a), bounds(x, b));
            let b = if matches!(op, LaneOp::SubSaturating { .. }) { (b.1, b.0) } else { b };
            let (least, greatest) = (x.on_lanes(op, width, a.0, b.0), x.on_lanes(op, width, a.1, b.1));
            let differing = x.xor(least, greatest);
            smear(x, differing, width)
        }
        // The rest over-approximate: all or nothing, of the parts that they read.
        LaneOp::MultiplyHalves { .. } => {
            let read = x.with(And, either, Width::W32.mask());
            all_if(x, read, ones)
        }
        LaneOp::SumOfDifferences => all_if(x, either, 0x7ff),
        LaneOp::MultiplyAddWords | LaneOp::MultiplyAddBytes => {
            // Filters pad their coefficients with zeros, and read undefined samples under them.
            let (half, greatest) = (ones >> (width.bits() / 2), [a, b].map(|lane| bounds(x, lane).1));
            let [low, high] = [half, ones ^ half].map(|part| {
                let unknown = x.with(And, either, part);
                greatest.into_iter().fold(unknown, |unknown, factor| {
                    let factor = x.with(And, factor, part);
                    x.select(factor, unknown, factor)
                })
            });
            let any = x.or(low, high);
            all_if(x, any, ones)
        }
        LaneOp::AddSaturating { .. }
        | LaneOp::SubSaturating { .. }
        | LaneOp::MultiplyHigh { .. }
        | LaneOp::MultiplyHighRounded
        | LaneOp::ApplySign => all_if(x, either, ones),
    }
}

/// Exact: each operand gives those of its values that the other's greatest does not undercut.
fn minimum<B: Bits>(x: &mut B, width: Width, a: Lane<B>, b: Lane<B>) -> B::Word {
    let (of_a, of_b) = (bounds(x, a), bounds(x, b));
    let [(a_loses, from_a), (b_loses, from_b)] =
        [(a, of_a.0, of_b.1), (b, of_b.0, of_a.1)].map(|(lane, least, limit)| {
            let room = x.binary(Sub, width, limit, least);
            let reach = smear(x, room, width);
            (x.below(limit, least), x.and(lane.undefined, reach))
        });
    let (either, differing) = (x.or(from_a, from_b), x.xor(of_a.0, of_b.0));
    let both = x.or(either, differing);
    let unless_a_loses = x.select(b_loses, from_a, both);
    x.select(a_loses, from_b, unless_a_loses)
}

/// Exact: the result is one of the two limits, or a value that fits.
fn pack<B: Bits>(x: &mut B, lane: Lane<B>, width: Width, signed: bool) -> B::Word {
    let (half, sign) = (width.mask() >> (width.bits() / 2), width.sign_bit());
    let payload = if signed { half >> 1 } else { half };
    let floor = if signed { width.mask() ^ payload } else { 0 };
    let ordered = ascending(x, lane, width, true, true);
    let ((least, greatest), [zero, ones, lowest, highest]) =
        (bounds(x, ordered), [0, width.mask(), floor ^ sign, payload ^ sign].map(|value| x.constant(value)));
    let (kept, unknown) = (x.with(And, lane.bits, payload), x.with(And, lane.undefined, payload));
    let [positive, negative] = [0, floor].map(|upper| {
        let bits = x.with(Xor, lane.bits, upper);
        let certain = bounds(x, Shadowed { bits, ..lane }).0;
        let contrary = x.with(And, certain, width.mask() ^ payload);
        (x.unary(UnaryOp::IsZero, width, contrary), x.with(BinaryOp::Or, kept, upper), unknown)
    });
    let results = [
        (x.below(least, lowest), x.constant(floor), zero),
        (x.below(highest, greatest), x.constant(payload), zero),
        positive,
        negative,
    ];
    // The bits that some possible result may have set, and those that all must.
    let (may, must) =
        results.into_iter().fold((zero, ones), |(may, must), (is_possible, bits, undefined)| {
            let (least, greatest) = bounds(x, Shadowed { bits, undefined, ..lane });
            let (greatest, least) =
                (x.select(is_possible, greatest, zero), x.select(is_possible, least, ones));
            (x.or(may, greatest), x.and(must, least))
        });
    let differing = x.xor(may, must);
    x.with(And, differing, half)
}
