//! The arithmetic flags, computed only when something reads them.
//!
//! The flag slots hold the last flag-setting operation and its operands. Instructions that change
//! only some flags add a patch, so they never have to compute the flags that they keep.
//!
//! Flags that the manuals leave undefined get the values computed here, on every host.

use crate::ir::{BinaryOp, Width};
use crate::{Cpu, Slot, scalar};

pub const CARRY: u64 = 1;
pub const PARITY: u64 = 1 << 2;
pub const ADJUST: u64 = 1 << 4;
pub const ZERO: u64 = 1 << 6;
pub const SIGN: u64 = 1 << 7;
pub const TRAP: u64 = 1 << 8;
pub const DIRECTION: u64 = 1 << 10;
pub const OVERFLOW: u64 = 1 << 11;
pub const ARITHMETIC: u64 = CARRY | PARITY | ADJUST | ZERO | SIGN | OVERFLOW;
/// DF, NT, AC and ID: the other flags that a program can set and read back.
pub const CONTROL: u64 = DIRECTION | 1 << 14 | 1 << 18 | 1 << 21;
/// The reserved bit 1, and IF.
pub const ALWAYS_SET: u64 = 0x202;

/// The operation on the operands `a`, `b` and `carry` whose flags these are.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum FlagKind {
    /// `a` holds the flags at their places in RFLAGS.
    Explicit,
    Add,
    Sub,
    /// `a` is the result. Carry and overflow are clear.
    Logic,
    AddWithCarry,
    SubWithBorrow,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    MultiplySigned,
    MultiplyUnsigned,
}

impl FlagKind {
    /// The kind that [`crate::ir::Op::Arithmetic`] leaves.
    #[inline(always)]
    pub const fn of(op: BinaryOp) -> FlagKind {
        match op {
            BinaryOp::Add => FlagKind::Add,
            BinaryOp::Sub => FlagKind::Sub,
            BinaryOp::ShiftLeft => FlagKind::ShiftLeft,
            BinaryOp::ShiftRight => FlagKind::ShiftRight,
            BinaryOp::ShiftRightSigned => FlagKind::ShiftRightSigned,
            BinaryOp::Multiply => FlagKind::MultiplySigned,
            _ => FlagKind::Logic,
        }
    }

    /// How many of `a`, `b` and `carry` it uses. The slots of the others are stale.
    pub const fn operands(self) -> usize {
        match self {
            FlagKind::Explicit | FlagKind::Logic => 1,
            FlagKind::AddWithCarry | FlagKind::SubWithBorrow => 3,
            _ => 2,
        }
    }

    /// What makes the result from the operands, unless `a` is the result.
    pub const fn operation(self) -> Option<BinaryOp> {
        Some(match self {
            FlagKind::Explicit | FlagKind::Logic => return None,
            FlagKind::Add | FlagKind::AddWithCarry => BinaryOp::Add,
            FlagKind::Sub | FlagKind::SubWithBorrow => BinaryOp::Sub,
            FlagKind::ShiftLeft => BinaryOp::ShiftLeft,
            FlagKind::ShiftRight => BinaryOp::ShiftRight,
            FlagKind::ShiftRightSigned => BinaryOp::ShiftRightSigned,
            FlagKind::MultiplySigned | FlagKind::MultiplyUnsigned => BinaryOp::Multiply,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum FlagPatch {
    /// The source holds CF in bit 0 and OF in bit 1.
    CarryAndOverflow,
    /// The source is the result of `inc` or `dec`, which set every flag but CF.
    Increment(Width),
    Decrement(Width),
}

impl FlagPatch {
    /// Where the source is kept.
    pub const fn slot(self) -> Slot {
        if matches!(self, FlagPatch::CarryAndOverflow) { Slot::FLAG_PATCH } else { Slot::FLAG_STEPPED }
    }

    /// The bits of a recipe that the patch replaces, and their new value.
    #[inline]
    pub const fn recipe_bits(self) -> (u64, u64) {
        let step = Recipe::STEP | Recipe::OVERFLOW_PATCHED;
        match self {
            FlagPatch::CarryAndOverflow => (Recipe::PATCHED, Recipe::PATCHED),
            FlagPatch::Increment(width) => (step, Recipe::INCREMENT | (width as u64) << 10),
            FlagPatch::Decrement(width) => (step, Recipe::DECREMENT | (width as u64) << 10),
        }
    }
}

/// The contents of [`Slot::FLAG_RECIPE`]: a kind, its width, and the patches since.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Recipe(pub u64);

impl Recipe {
    pub const EXPLICIT: Recipe = Recipe::new(FlagKind::Explicit, Width::W8);
    pub const CARRY_PATCHED: u64 = 1 << 6;
    pub const OVERFLOW_PATCHED: u64 = 1 << 7;
    const PATCHED: u64 = Self::CARRY_PATCHED | Self::OVERFLOW_PATCHED;
    const INCREMENT: u64 = 1 << 8;
    const DECREMENT: u64 = 1 << 9;
    /// The bits that describe an `inc` or a `dec`.
    pub const STEP: u64 = 15 << 8;

    #[inline(always)]
    pub const fn new(kind: FlagKind, width: Width) -> Recipe {
        Recipe((kind as u64) << 2 | width as u64)
    }

    #[inline]
    pub const fn patched(self, patch: FlagPatch) -> Recipe {
        let (replaced, bits) = patch.recipe_bits();
        Recipe(self.0 & !replaced | bits)
    }

    #[inline]
    pub const fn kind(self) -> FlagKind {
        use FlagKind::*;
        match self.0 >> 2 & 15 {
            1 => Add,
            2 => Sub,
            3 => Logic,
            4 => AddWithCarry,
            5 => SubWithBorrow,
            6 => ShiftLeft,
            7 => ShiftRight,
            8 => ShiftRightSigned,
            9 => MultiplySigned,
            10 => MultiplyUnsigned,
            _ => Explicit,
        }
    }

    #[inline(always)]
    pub const fn width(self) -> Width {
        Width::ALL[self.0 as usize & 3]
    }

    /// The kind, addition or subtraction of one, and the width of an `inc` or `dec` patch.
    pub const fn step(self) -> Option<(FlagKind, Width)> {
        let width = Width::ALL[self.0 as usize >> 10 & 3];
        if self.0 & Self::INCREMENT != 0 {
            Some((FlagKind::Add, width))
        } else if self.0 & Self::DECREMENT != 0 {
            Some((FlagKind::Sub, width))
        } else {
            None
        }
    }

    /// The flags that come from [`Slot::FLAG_PATCH`].
    pub const fn patched_flags(self) -> u64 {
        self.0 >> 6 & CARRY | self.0 << 4 & OVERFLOW
    }

    /// The flags that come from [`Slot::FLAG_STEPPED`].
    pub const fn stepped_flags(self) -> u64 {
        if self.step().is_some() { ARITHMETIC & !CARRY & !self.patched_flags() } else { 0 }
    }
}

/// What a condition tests, in the order of x86's encoding.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Test {
    Overflow,
    Below,
    Equal,
    BelowOrEqual,
    Sign,
    Parity,
    Less,
    LessOrEqual,
}

impl Test {
    pub const ALL: [Test; 8] = {
        use Test::*;
        [Overflow, Below, Equal, BelowOrEqual, Sign, Parity, Less, LessOrEqual]
    };

    /// The flags that it reads.
    pub const fn flags(self) -> u64 {
        [OVERFLOW, CARRY, ZERO, CARRY | ZERO, SIGN, PARITY, SIGN | OVERFLOW, SIGN | OVERFLOW | ZERO]
            [self as usize]
    }

    #[inline]
    pub const fn holds(self, flags: u64) -> bool {
        // Folding OF onto SF turns the signed tests into tests for any set bit too.
        let read = flags & self.flags();
        if self as u8 >= Test::Less as u8 { (read ^ read >> 4) & SIGN | read & ZERO != 0 } else { read != 0 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Condition {
    pub test: Test,
    pub negated: bool,
}

impl From<Test> for Condition {
    fn from(test: Test) -> Condition {
        Condition { test, negated: false }
    }
}

impl Condition {
    #[inline(always)]
    pub fn holds(self, cpu: &Cpu) -> bool {
        let recipe = Recipe(cpu.get(Slot::FLAG_RECIPE));
        let is = |kind| recipe.0 >> 2 == kind as u64;
        let holds = if (is(FlagKind::Sub) | is(FlagKind::Logic)) & (self.test != Test::Parity) {
            // Nearly every branch follows `cmp` or `test`, and `test` acts as `cmp` with zero.
            // Computing all the answers is cheaper than mispredicting which one is wanted.
            let spare = 64 - recipe.width().bits();
            let a = cpu.get(Slot::FLAG_A) << spare;
            let b = cpu.get(Slot::FLAG_B) << spare & u64::from(is(FlagKind::Sub)).wrapping_neg();
            let (below, equal, less) = (u8::from(a < b), u8::from(a == b), u8::from((a as i64) < b as i64));
            let sign = (a.wrapping_sub(b) >> 63) as u8;
            let answers = ((sign ^ less) | (sign << 4)) + below * 0x0a + less * 0xc0 + equal * 0x8c;
            answers >> self.test as u8 & 1 != 0
        } else {
            self.test.holds(Lazy::of(cpu).evaluate())
        };
        holds != self.negated
    }
}

/// The contents of the flag slots.
#[derive(Clone, Copy, Debug)]
pub struct Lazy {
    pub recipe: Recipe,
    pub a: u64,
    pub b: u64,
    pub carry: u64,
    pub patch: u64,
    pub stepped: u64,
}

impl Lazy {
    #[inline]
    pub fn of(cpu: &Cpu) -> Lazy {
        Lazy {
            recipe: Recipe(cpu.get(Slot::FLAG_RECIPE)),
            a: cpu.get(Slot::FLAG_A),
            b: cpu.get(Slot::FLAG_B),
            carry: cpu.get(Slot::FLAG_CARRY_IN),
            patch: cpu.get(Slot::FLAG_PATCH),
            stepped: cpu.get(Slot::FLAG_STEPPED),
        }
    }

    #[inline(never)]
    pub fn evaluate(&self) -> u64 {
        let recipe = self.recipe;
        let mut flags = flags_of(recipe.kind(), recipe.width(), self.a, self.b, self.carry);
        if let Some((kind, width)) = recipe.step() {
            let before = self.stepped.wrapping_add(if kind == FlagKind::Add { u64::MAX } else { 1 });
            flags = flags & CARRY | flags_of(kind, width, before, 1, 0) & !CARRY;
        }
        flags & !recipe.patched_flags() | spread_patch(self.patch) & recipe.patched_flags()
    }
}

/// Moves the two bits of a [`FlagPatch::CarryAndOverflow`] to their places in RFLAGS.
pub const fn spread_patch(patch: u64) -> u64 {
    patch & CARRY | patch << 10 & OVERFLOW
}

/// The flags after an operation with no patches.
pub fn flags_of(kind: FlagKind, width: Width, a: u64, b: u64, carry_in: u64) -> u64 {
    if kind == FlagKind::Explicit {
        return a & ARITHMETIC;
    }
    let (a, b) = (a & width.mask(), b & width.mask());
    let top = |value: u64| value & width.sign_bit() != 0;
    let binary = |op, b| scalar::binary(op, width, a, b);
    let with_carry = matches!(kind, FlagKind::AddWithCarry | FlagKind::SubWithBorrow);
    let carry_in = if with_carry { carry_in & 1 } else { 0 };
    let last_count = b.wrapping_sub(1) & 63;
    let (result, carry, overflow, adjust) = match kind {
        FlagKind::Explicit | FlagKind::Logic => (a, false, false, 0),
        FlagKind::Add | FlagKind::AddWithCarry => {
            let sum = binary(BinaryOp::Add, b.wrapping_add(carry_in));
            (sum, top(a & b | (a | b) & !sum), top((a ^ sum) & (b ^ sum)), a ^ b ^ sum)
        }
        FlagKind::Sub | FlagKind::SubWithBorrow => {
            let rest = binary(BinaryOp::Sub, b.wrapping_add(carry_in));
            (rest, top(!a & b | (!a | b) & rest), top((a ^ b) & (a ^ rest)), a ^ b ^ rest)
        }
        FlagKind::ShiftLeft => {
            let (result, carry) = (binary(BinaryOp::ShiftLeft, b), top(a << last_count));
            (result, carry, carry != top(result), 0)
        }
        FlagKind::ShiftRight => (binary(BinaryOp::ShiftRight, b), a >> last_count & 1 != 0, top(a), 0),
        FlagKind::ShiftRightSigned => {
            (binary(BinaryOp::ShiftRightSigned, b), width.sign_extend(a) >> last_count & 1 != 0, false, 0)
        }
        FlagKind::MultiplySigned => {
            let low = binary(BinaryOp::Multiply, b);
            let lost = binary(BinaryOp::MultiplyHighSigned, b) != if top(low) { width.mask() } else { 0 };
            (low, lost, lost, 0)
        }
        FlagKind::MultiplyUnsigned => {
            let lost = binary(BinaryOp::MultiplyHigh, b) != 0;
            (binary(BinaryOp::Multiply, b), lost, lost, 0)
        }
    };
    let flag = |set: bool, flag: u64| if set { flag } else { 0 };
    flag(carry, CARRY)
        | flag((result as u8).count_ones().is_multiple_of(2), PARITY)
        | adjust & ADJUST
        | flag(result == 0, ZERO)
        | flag(top(result), SIGN)
        | flag(overflow, OVERFLOW)
}
