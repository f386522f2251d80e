//! Flags. Where the operation that set them is known, a condition is one comparison.

use super::{Translator, defined};
use crate::host::routines::Helper;
use crate::optimiser::emit::Word;
use cpu::flags::*;
use cpu::ir::BinaryOp::*;
use cpu::ir::Width;
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use shadow::rules::{self, Bits, Shadowed, scalar};

impl Translator<'_> {
    pub fn replace_flags(&mut self, kind: FlagKind, width: Width, operands: [Shadowed<Word>; 3]) {
        // The slots that this kind ignores need not be stored.
        for slot in SlotSet::FLAGS.scalar_slots() {
            self.state.current[slot.index()] = self.state.stored[slot.index()];
        }
        self.state.mark_defined(SlotSet::FLAGS);
        self.set(Slot::FLAG_RECIPE, Word::constant(Recipe::new(kind, width).0));
        for (slot, operand) in
            [Slot::FLAG_A, Slot::FLAG_B, Slot::FLAG_CARRY_IN].into_iter().zip(operands).take(kind.operands())
        {
            // Flags ignore their operands' upper bits, and a whole register needs no store of its own.
            let (bits, undefined) =
                (self.x.uncut(operand.bits, width), self.x.truncate(operand.undefined, width));
            self.write(slot, Shadowed { bits, undefined, ..operand });
        }
        (self.state.flag_result, self.state.flag_patch) = (None, None);
    }

    /// A recipe that is right for the `wanted` flags, if one is known.
    fn known_recipe(&self, wanted: u64) -> Option<Recipe> {
        self.state.current[Slot::FLAG_RECIPE.index()].and_then(Word::as_constant).map(Recipe).or_else(|| {
            let patched = Recipe::EXPLICIT.patched(self.state.flag_patch?);
            Some(patched).filter(|patched| wanted & !(patched.patched_flags() | patched.stepped_flags()) == 0)
        })
    }

    fn flags_are_defined(&self) -> bool {
        (SlotSet::FLAGS & !self.state.defined).is_empty()
    }

    fn ask_interpreter(&mut self, helper: Helper, arguments: &[Word]) -> Shadowed<Word> {
        self.store_values(SlotSet::FLAGS);
        self.store_shadows(SlotSet::FLAGS, SlotSet::FLAGS);
        self.x.call_helper(helper, arguments);
        let [bits, undefined, origins] = [0, 1, 2].map(|number| self.x.helper_result(number));
        if self.flags_are_defined() { defined(bits) } else { Shadowed { bits, undefined, origins } }
    }

    pub fn all_flags(&mut self) -> Shadowed<Word> {
        let Some(recipe) = self.known_recipe(ARITHMETIC).filter(|_| self.flags_are_defined()) else {
            return self.ask_interpreter(Helper::ReadFlags, &[]);
        };
        defined([CARRY, PARITY, ADJUST, ZERO, SIGN, OVERFLOW].into_iter().fold(Word::ZERO, |all, flag| {
            let set = self.flag(recipe, flag);
            let placed = self.x.with(ShiftLeft, set, flag.ilog2().into());
            self.x.or(all, placed)
        }))
    }

    /// 1 or 0.
    pub fn test_flags(&mut self, condition: Condition) -> Shadowed<Word> {
        let recipe = self.known_recipe(condition.test.flags());
        if let Some(comparison) = self.float_comparison
            && recipe.is_some_and(|recipe| recipe.0 >> 2 == Recipe::EXPLICIT.0 >> 2)
            && self.state.current[Slot::FLAG_A.index()] == Some(comparison.flags)
        {
            return defined(comparison.condition(&mut self.x, condition));
        }
        if let Some(compared) = recipe.and_then(|recipe| self.comparison(recipe, condition)) {
            return compared;
        }
        let Some(recipe) = recipe.filter(|_| self.flags_are_defined()) else {
            let arguments = [condition.test as u64, condition.negated.into()].map(Word::constant);
            return self.ask_interpreter(Helper::Condition, &arguments);
        };
        let mut of =
            |flag| if condition.test.flags() & flag == 0 { Word::ZERO } else { self.flag(recipe, flag) };
        let [sign, overflow, carry, zero, parity] = [SIGN, OVERFLOW, CARRY, ZERO, PARITY].map(&mut of);
        let less = self.x.binary(Xor, Width::W8, sign, overflow);
        let holds =
            [carry, zero, parity].into_iter().fold(less, |any, flag| self.x.binary(Or, Width::W8, any, flag));
        defined(if condition.negated {
            self.x.compare(IntCC::Equal, Width::W8, holds, Word::ZERO)
        } else {
            holds
        })
    }

    /// The condition as a comparison of two operands, or of a result with zero.
    fn comparison(
        &mut self,
        recipe: Recipe,
        Condition { test, negated }: Condition,
    ) -> Option<Shadowed<Word>> {
        let (zero, of_result) = (defined(Word::ZERO), matches!(test, Test::Equal | Test::Sign));
        let unpatched = (recipe.patched_flags() | recipe.stepped_flags()) & test.flags() == 0;
        let mut code = match test {
            Test::Below => IntCC::UnsignedLessThan,
            Test::Equal => IntCC::Equal,
            Test::BelowOrEqual => IntCC::UnsignedLessThanOrEqual,
            Test::Sign | Test::Less => IntCC::SignedLessThan,
            Test::LessOrEqual => IntCC::SignedLessThanOrEqual,
            Test::Overflow | Test::Parity => return None,
        };
        let (width, a, b) = match (recipe.kind(), recipe.step()) {
            _ if !self.state.defined.has_scalar(Slot::FLAG_RECIPE) => return None,
            (_, Some((_, width))) if of_result => (width, self.read(Slot::FLAG_STEPPED), zero),
            _ if !unpatched => return None,
            (FlagKind::Logic, _) => (recipe.width(), self.read(Slot::FLAG_A), zero),
            (FlagKind::Sub, _) if test != Test::Sign => {
                (recipe.width(), self.read(Slot::FLAG_A), self.read(Slot::FLAG_B))
            }
            (FlagKind::Explicit, _) => return None,
            _ if of_result && self.flags_are_defined() => {
                (recipe.width(), defined(self.result(recipe)), zero)
            }
            _ => return None,
        };
        if negated {
            code = code.complement();
        }
        let bits = self.x.compare(code, width, a.bits, b.bits);
        if a.undefined == Word::ZERO && b.undefined == Word::ZERO {
            return Some(defined(bits));
        }
        let (undefined, origins) = rules::flags::comparison(&mut self.x, test, width, a, b)?;
        Some(scalar::truncate(&mut self.x, Width::W8, Shadowed { bits, undefined, origins }))
    }

    fn result(&mut self, recipe: Recipe) -> Word {
        let (kind, width) = (recipe.kind(), recipe.width());
        self.state.flag_result.unwrap_or_else(|| {
            let a = self.bits(Slot::FLAG_A);
            let Some(op) = kind.operation() else { return a };
            let b = self.bits(Slot::FLAG_B);
            let result = self.x.binary(op, width, a, b);
            let carry = if kind.operands() == 3 { self.bits(Slot::FLAG_CARRY_IN) } else { return result };
            self.x.binary(op, width, result, carry)
        })
    }

    fn bit(&mut self, word: Word, position: u64) -> Word {
        let width = self.x.width_of(word);
        let shifted = self.x.binary(ShiftRight, width, word, Word::constant(position));
        self.x.binary(And, Width::W8, shifted, Word::constant(1))
    }

    /// One flag as 1 or 0, as [`flags_of`] computes it.
    fn flag(&mut self, recipe: Recipe, flag: u64) -> Word {
        if recipe.patched_flags() & flag != 0 {
            let patch = self.bits(Slot::FLAG_PATCH);
            return self.bit(patch, (flag == OVERFLOW).into());
        }
        if let Some((kind, width)) = recipe.step().filter(|_| flag != CARRY) {
            let result = self.bits(Slot::FLAG_STEPPED);
            let before = result.plus(if kind == FlagKind::Add { u64::MAX } else { 1 });
            return self.flag_of(kind, width, [before, Word::constant(1), result], flag);
        }
        let (kind, a) = (recipe.kind(), self.bits(Slot::FLAG_A));
        if kind == FlagKind::Explicit {
            return self.bit(a, flag.ilog2().into());
        }
        let b = if kind.operands() > 1 { self.bits(Slot::FLAG_B) } else { Word::ZERO };
        let result = self.result(recipe);
        self.flag_of(kind, recipe.width(), [a, b, result], flag)
    }

    fn flag_of(&mut self, kind: FlagKind, width: Width, [a, b, result]: [Word; 3], flag: u64) -> Word {
        let (x, top, ones) = (&mut self.x, width.bits() - 1, Word::constant(u64::MAX));
        let (word, position) = match (flag, kind.operation()) {
            (ZERO, _) => return x.compare(IntCC::Equal, width, result, Word::ZERO),
            (SIGN, _) => (result, top),
            (PARITY, _) => {
                let low = x.truncate(result, Width::W8);
                (x.unary(cpu::ir::UnaryOp::CountOnes, Width::W32, low).plus(1), 0)
            }
            (CARRY, _) if kind == FlagKind::Add => {
                return x.compare(IntCC::UnsignedLessThan, width, result, a);
            }
            (CARRY, _) if kind == FlagKind::Sub => return x.compare(IntCC::UnsignedLessThan, width, a, b),
            (_, Some(op @ (Add | Sub))) => {
                let operands_differ = x.binary(Xor, width, a, b);
                let carried_in = x.binary(Xor, width, operands_differ, result);
                // Where the operands do not decide the carry out of a bit, it is the carry in.
                let passes_on =
                    if op == Add { operands_differ } else { x.binary(Xor, width, operands_differ, ones) };
                let b_differs = x.binary(Xor, width, b, carried_in);
                let corrections = x.binary(And, width, b_differs, passes_on);
                let carried_out = x.binary(Xor, width, b, corrections);
                match flag {
                    ADJUST => (carried_in, 4),
                    CARRY => (carried_out, top),
                    _ => (x.binary(Xor, width, carried_in, carried_out), top),
                }
            }
            (CARRY | OVERFLOW, Some(Multiply)) => {
                let signed = kind == FlagKind::MultiplySigned;
                let high = x.binary(if signed { MultiplyHighSigned } else { MultiplyHigh }, width, a, b);
                let extension = if signed {
                    x.binary(ShiftRightSigned, width, result, Word::constant(top))
                } else {
                    Word::ZERO
                };
                return x.compare(IntCC::NotEqual, width, high, extension);
            }
            (CARRY, Some(op)) => {
                (x.binary(op, width, a, b.plus(u64::MAX)), if op == ShiftLeft { top } else { 0 })
            }
            (OVERFLOW, Some(ShiftLeft)) => {
                let before_last = x.binary(ShiftLeft, width, a, b.plus(u64::MAX));
                (x.binary(Xor, width, before_last, result), top)
            }
            (OVERFLOW, Some(ShiftRight)) => (a, top),
            _ => return Word::ZERO,
        };
        self.bit(word, position)
    }
}
