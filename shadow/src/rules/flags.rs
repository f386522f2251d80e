//! The rules for flags and conditions. They work from the operands that the lazy flags keep, so a
//! comparison can be decided although single flags are not.

use super::carries::FlagSets;
use super::scalar::{self, bounds, either_origin, truncate};
use super::{Bits, Integers, Shadowed};
use cpu::flags::*;
use cpu::ir::{BinaryOp, UnaryOp, Width};
use cpu::{Cpu, Slot, SlotSet, Value};

/// Whether `test` after `cmp a, b` is undefined, as 1 or 0, and the origins. `test` and the logic
/// instructions act as a comparison of their result with zero. Exact. Gives `None` for overflow
/// and parity, which are not comparisons.
pub fn comparison<B: Bits>(
    x: &mut B,
    test: Test,
    width: Width,
    a: Shadowed<B::Word>,
    b: Shadowed<B::Word>,
) -> Option<(B::Word, B::Word)> {
    let (a, b) = (truncate(x, width, a), truncate(x, width, b));
    Some((comparison_shadow(x, test, width, a, b)?, either_origin(x, a, b)))
}

/// Not zero if undefined bits decide the comparison of operands that fit the width.
pub(super) fn comparison_shadow<B: Bits>(
    x: &mut B,
    test: Test,
    width: Width,
    a: Shadowed<B::Word>,
    b: Shadowed<B::Word>,
) -> Option<B::Word> {
    Some(match test {
        // One defined bit that differs decides. Compilers merge tests of neighbouring fields.
        Test::Equal => {
            let (bits, undefined) = (x.xor(a.bits, b.bits), x.or(a.undefined, b.undefined));
            let (least, greatest) = bounds(x, Shadowed { bits, undefined, ..a });
            let [possibly, certainly] = [least, greatest].map(|bound| x.unary(UnaryOp::IsZero, width, bound));
            x.xor(possibly, certainly)
        }
        // Decided when the extreme values agree. Compilers test a tag byte above an empty payload so.
        Test::Below | Test::BelowOrEqual | Test::Less | Test::LessOrEqual => {
            let bias = if matches!(test, Test::Less | Test::LessOrEqual) { width.sign_bit() } else { 0 };
            let ordered = if matches!(test, Test::Below | Test::Less) { [a, b] } else { [b, a] };
            let [(left_least, left_greatest), (right_least, right_greatest)] = ordered.map(|operand| {
                let bits = x.with(BinaryOp::Xor, operand.bits, bias);
                bounds(x, Shadowed { bits, ..operand })
            });
            let (possibly, certainly) =
                (x.below(left_least, right_greatest), x.below(left_greatest, right_least));
            x.xor(possibly, certainly)
        }
        Test::Sign => {
            let difference = scalar::binary_shadow(x, BinaryOp::Sub, width, a, b);
            x.with(BinaryOp::ShiftRight, difference, width.bits() - 1)
        }
        Test::Overflow | Test::Parity => return None,
    })
}

/// The undefined flags after an operation with no patches.
fn undefined_flags(
    kind: FlagKind,
    width: Width,
    a: Shadowed<u64>,
    b: Shadowed<u64>,
    carry: Shadowed<u64>,
) -> u64 {
    let x = &mut Integers;
    let flag = |set: bool, flag: u64| if set { flag } else { 0 };
    let top = |word: u64| word & width.sign_bit() != 0;
    let (result, others) = match kind {
        FlagKind::Explicit => return a.undefined & ARITHMETIC,
        FlagKind::Logic => (truncate(x, width, a), 0),
        FlagKind::Add | FlagKind::AddWithCarry | FlagKind::Sub | FlagKind::SubWithBorrow => {
            return possible_flags(kind, width, [a, b, carry]).map_or(ARITHMETIC, FlagSets::undefined);
        }
        FlagKind::ShiftLeft | FlagKind::ShiftRight | FlagKind::ShiftRightSigned if b.undefined == 0 => {
            let op = match kind {
                FlagKind::ShiftLeft => BinaryOp::ShiftLeft,
                FlagKind::ShiftRight => BinaryOp::ShiftRight,
                _ => BinaryOp::ShiftRightSigned,
            };
            let (result, moved) =
                (scalar::binary(x, op, width, a, b), flags_of(kind, width, a.undefined, b.bits, 0));
            let overflow = if op == BinaryOp::ShiftLeft {
                flag(moved & CARRY != 0 || top(result.undefined), OVERFLOW)
            } else {
                moved
            };
            (result, moved & CARRY | overflow & OVERFLOW)
        }
        FlagKind::ShiftLeft | FlagKind::ShiftRight | FlagKind::ShiftRightSigned => return ARITHMETIC,
        FlagKind::MultiplySigned | FlagKind::MultiplyUnsigned => {
            let any = (a.undefined | b.undefined) & width.mask() != 0;
            (scalar::binary(x, BinaryOp::Multiply, width, a, b), flag(any, CARRY | OVERFLOW))
        }
    };
    let zero = scalar::unary(x, UnaryOp::IsZero, width, result).undefined;
    others
        | flag(zero != 0, ZERO)
        | flag(top(result.undefined), SIGN)
        | flag(result.undefined & 0xff != 0, PARITY)
}

/// Exact. `None` for the kinds that neither add nor subtract.
fn possible_flags(kind: FlagKind, width: Width, operands: [Shadowed<u64>; 3]) -> Option<FlagSets> {
    let subtract = matches!(kind, FlagKind::Sub | FlagKind::SubWithBorrow);
    (subtract || matches!(kind, FlagKind::Add | FlagKind::AddWithCarry))
        .then(|| FlagSets::of(subtract, width, operands))
}

/// The operands that a recipe's kind uses. The slots of the others are stale.
fn operands(cpu: &Cpu, kind: FlagKind) -> [Shadowed<u64>; 3] {
    let used = kind.operands();
    let slots = [Slot::FLAG_A, Slot::FLAG_B, Slot::FLAG_CARRY_IN];
    std::array::from_fn(|at| cpu.read(if at < used { slots[at] } else { Slot::ZERO }).into())
}

/// The undefined flags among `wanted`, and the operand that makes the first of them so.
fn undefined_among(cpu: &Cpu, wanted: u64) -> (u64, Value) {
    let recipe = cpu.read(Slot::FLAG_RECIPE);
    if recipe.undefined != 0 {
        return (wanted, recipe);
    }
    let recipe = Recipe(recipe.bits);
    let (x, kind, patch, stepped) =
        (&mut Integers, recipe.kind(), cpu.read(Slot::FLAG_PATCH), cpu.read(Slot::FLAG_STEPPED));
    let [a, b, carry] = operands(cpu, kind);
    let width = if kind == FlagKind::Explicit { Width::W64 } else { recipe.width() };
    let culprit = [a, b, carry]
        .map(|operand| truncate(x, width, operand))
        .into_iter()
        .find(|operand| operand.undefined != 0);
    let from_base =
        undefined_flags(kind, width, a, b, carry) & !recipe.stepped_flags() & !recipe.patched_flags();
    let from_step = recipe.step().map_or(0, |(kind, width)| {
        // OF and AF each say whether the result, or its low four bits, have one particular value.
        let (overflowed, adjusted) =
            if kind == FlagKind::Add { (width.sign_bit(), 0) } else { (width.sign_bit() - 1, 15) };
        let could_be = |value: u64, mask: u64, flag: u64| {
            let undecided =
                stepped.undefined & mask != 0 && (stepped.bits ^ value) & mask & !stepped.undefined == 0;
            if undecided { flag } else { 0 }
        };
        undefined_flags(FlagKind::Logic, width, stepped.into(), b, carry)
            | could_be(overflowed, width.mask(), OVERFLOW)
            | could_be(adjusted, 15, ADJUST)
    });
    let sources = [
        (from_base, culprit.map_or(Value::default(), Value::from)),
        (from_step & recipe.stepped_flags(), stepped),
        (spread_patch(patch.undefined) & recipe.patched_flags(), patch),
    ];
    let culprit = sources
        .iter()
        .find(|(undefined, _)| undefined & wanted != 0)
        .map_or(Value::default(), |source| source.1);
    (sources.iter().fold(0, |all, (undefined, _)| all | undefined) & wanted, culprit)
}

/// The six arithmetic flags, each with its own shadow.
pub fn read(cpu: &Cpu) -> Value {
    if (cpu.undefined & SlotSet::FLAGS).is_empty() {
        return Value::defined(Lazy::of(cpu).evaluate());
    }
    let (undefined, culprit) = undefined_among(cpu, ARITHMETIC);
    Value { bits: Lazy::of(cpu).evaluate(), undefined, origins: culprit.origin().into() }
}

/// If undefined bits decide `test`, the operand that holds them.
#[inline(always)]
pub fn undecided_by(cpu: &Cpu, test: Test) -> Option<Value> {
    let recipe = cpu.read(Slot::FLAG_RECIPE);
    let (exact, recipe) = (recipe.undefined == 0, Recipe(recipe.bits));
    let is_plain = exact && (recipe.stepped_flags() | recipe.patched_flags()) & test.flags() == 0;
    if is_plain && matches!(recipe.kind(), FlagKind::Sub | FlagKind::Logic) {
        let operand = |slot| truncate(&mut Integers, recipe.width(), cpu.read(slot).into());
        let (a, b) = (
            operand(Slot::FLAG_A),
            operand(if recipe.kind() == FlagKind::Sub { Slot::FLAG_B } else { Slot::ZERO }),
        );
        if let Some(undefined) = comparison_shadow(&mut Integers, test, recipe.width(), a, b) {
            return (undefined != 0).then(|| if a.undefined != 0 { a } else { b }.into());
        }
    }
    undecided_by_flags(cpu, test, is_plain.then_some(recipe))
}

/// The same, for a test that is no comparison. `recipe` is given if it alone decides the test.
#[inline(never)]
fn undecided_by_flags(cpu: &Cpu, test: Test, recipe: Option<Recipe>) -> Option<Value> {
    if let Some(recipe) = recipe {
        let (kind, width) = (recipe.kind(), recipe.width());
        let all = operands(cpu, kind).map(|operand| truncate(&mut Integers, width, operand));
        let culprit = all.into_iter().find(|operand| operand.undefined != 0).map(Value::from);
        if let Some(possible) = possible_flags(kind, width, all) {
            let answers = possible.members().map(|flags| test.holds(flags));
            return culprit.filter(|_| answers.clone().min() != answers.max());
        }
    }
    let ((undefined, culprit), flags) = (undefined_among(cpu, test.flags()), Lazy::of(cpu).evaluate());
    let mut variations =
        std::iter::successors(Some(undefined), |&flipped| (flipped != 0).then(|| (flipped - 1) & undefined));
    variations.any(|flipped| test.holds(flags ^ flipped) != test.holds(flags)).then_some(culprit)
}
