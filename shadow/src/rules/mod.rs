//! Which bits of each operation's result are undefined.
//!
//! Defined inputs give a defined result, so the tiers call a rule only where undefined bits flow.
//! An *exact* rule marks a bit undefined only if some value of the undefined inputs changes it.

mod carries;
pub mod copies;
mod extension;
pub mod flags;
pub mod lanes;
pub mod scalar;
mod strings;
pub mod vector;
pub mod vector_origins;
pub mod x87;

use cpu::ir::{BinaryOp, UnaryOp, Width};

/// The operations that the rules for scalars and lanes are written in. The interpreter computes them
/// on integers, and the compiler emits them.
pub trait Bits {
    type Word: Copy;

    fn constant(&mut self, value: u64) -> Self::Word;
    fn binary(&mut self, op: BinaryOp, width: Width, a: Self::Word, b: Self::Word) -> Self::Word;
    fn unary(&mut self, op: UnaryOp, width: Width, a: Self::Word) -> Self::Word;
    /// 1 if `a < b` as unsigned numbers, else 0. On lanes, this and `IsZero` give all ones for 1.
    fn below(&mut self, a: Self::Word, b: Self::Word) -> Self::Word;
    /// `a` if the selector is not zero, else `b`.
    fn select(&mut self, selector: Self::Word, a: Self::Word, b: Self::Word) -> Self::Word;

    fn and(&mut self, a: Self::Word, b: Self::Word) -> Self::Word {
        self.binary(BinaryOp::And, Width::W64, a, b)
    }

    fn or(&mut self, a: Self::Word, b: Self::Word) -> Self::Word {
        self.binary(BinaryOp::Or, Width::W64, a, b)
    }

    fn xor(&mut self, a: Self::Word, b: Self::Word) -> Self::Word {
        self.binary(BinaryOp::Xor, Width::W64, a, b)
    }

    /// `a op constant`, 64 bits wide.
    fn with(&mut self, op: BinaryOp, a: Self::Word, constant: u64) -> Self::Word {
        let constant = self.constant(constant);
        self.binary(op, Width::W64, a, constant)
    }
}

/// [`Bits`] on plain integers.
pub struct Integers;

impl Bits for Integers {
    type Word = u64;

    #[inline(always)]
    fn constant(&mut self, value: u64) -> u64 {
        value
    }

    #[inline(always)]
    fn binary(&mut self, op: BinaryOp, width: Width, a: u64, b: u64) -> u64 {
        cpu::scalar::binary(op, width, a, b)
    }

    #[inline(always)]
    fn unary(&mut self, op: UnaryOp, width: Width, a: u64) -> u64 {
        cpu::scalar::unary(op, width, a)
    }

    #[inline(always)]
    fn below(&mut self, a: u64, b: u64) -> u64 {
        (a < b).into()
    }

    #[inline(always)]
    fn select(&mut self, selector: u64, a: u64, b: u64) -> u64 {
        if selector != 0 { a } else { b }
    }
}

/// A scalar, its undefined bits, and their [`cpu::OriginPair`].
#[derive(Clone, Copy, Debug)]
pub struct Shadowed<W> {
    pub bits: W,
    pub undefined: W,
    pub origins: W,
}

impl From<cpu::Value> for Shadowed<u64> {
    #[inline]
    fn from(value: cpu::Value) -> Self {
        Shadowed { bits: value.bits, undefined: value.undefined, origins: value.origins.0 }
    }
}

impl From<Shadowed<u64>> for cpu::Value {
    #[inline]
    fn from(value: Shadowed<u64>) -> Self {
        cpu::Value { bits: value.bits, undefined: value.undefined, origins: cpu::OriginPair(value.origins) }
    }
}
