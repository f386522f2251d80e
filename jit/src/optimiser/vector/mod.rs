//! Computes vector operations on values, 16 bytes at a time. Float exceptions are masked here.

mod conversions;
mod estimates;
mod extension;
mod float;
mod integer;
mod permute;
mod rules;
mod shuffle;

pub use float::FloatComparison;
pub use rules::RuleEmitter;

use super::emit::{Emitter, Word, lanes_of};
use super::registers::Registers;
use crate::host::routines::Helper;
use cpu::Slot;
use cpu::ir::{Rounding, VectorKind, VectorOp, Width};
use cranelift_codegen::ir::types::I64X2;
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

fn has_inline_code(op: &VectorOp) -> bool {
    use VectorKind::*;
    match op.kind {
        // The host cannot suppress exceptions without AVX-512.
        _ if op.is_float() && op.rounding != Rounding::Dynamic => false,
        _ if op.needs_half_arithmetic() => false,
        _ if extension::has_inline_code(op)
            || conversions::has_inline_code(op)
            || estimates::is_of_root(op).is_some() =>
        {
            true
        }
        Move | Shuffle(_) | Widen { .. } | Pack { .. } | BlendBySign | SignMask | IsZero => true,
        Float { .. } | FloatFlags { .. } | Convert { .. } => float::has_inline_code(op),
        _ => integer::has_inline_code(op),
    }
}

/// An input or a result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    /// Extended with zeros.
    Scalar(Word),
    /// `None` is zero.
    Parts([Option<Value>; 4]),
}

impl Operand {
    pub const ZERO: Operand = Operand::Scalar(Word::ZERO);

    pub fn of_parts(parts: impl IntoIterator<Item = Option<Value>>) -> Operand {
        let mut parts = parts.into_iter();
        Operand::Parts(std::array::from_fn(|_| parts.next().flatten()))
    }

    pub fn is_zero(self) -> bool {
        self == Operand::ZERO || self == Operand::Parts([None; 4])
    }

    /// `None` is zero.
    pub fn part(self, x: &mut Emitter, part: usize) -> Option<Value> {
        match self {
            Operand::Scalar(word) => (part == 0 && word != Word::ZERO).then(|| x.vector_of_word(word)),
            Operand::Parts(parts) => parts[part],
        }
    }

    /// The low eight bytes.
    pub fn low(self, x: &mut Emitter) -> Word {
        match self {
            Operand::Scalar(word) => word,
            Operand::Parts([low, ..]) => low.map_or(Word::ZERO, |low| x.lane_word(low, Width::W64, 0)),
        }
    }
}

/// Builds one operation from the values of the slots that it names. It uses the registers only for guards.
pub struct VectorBuilder<'r, 'a> {
    registers: &'r mut Registers<'a>,
    inputs: [(Slot, Operand); 3],
    result: Operand,
    /// Set by a comparison of floats that has speculated against NaNs.
    pub comparison: Option<FloatComparison>,
}

impl<'a> Deref for VectorBuilder<'_, 'a> {
    type Target = Registers<'a>;

    fn deref(&self) -> &Registers<'a> {
        self.registers
    }
}

impl DerefMut for VectorBuilder<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.registers
    }
}

impl<'r, 'a> VectorBuilder<'r, 'a> {
    pub fn new(registers: &'r mut Registers<'a>, slots: [Slot; 3], values: [Operand; 3]) -> Self {
        let inputs = std::array::from_fn(|at| (slots[at], values[at]));
        VectorBuilder { registers, inputs, result: Operand::ZERO, comparison: None }
    }

    pub fn compute(&mut self, op: &VectorOp) -> Operand {
        match op.kind {
            _ if !has_inline_code(op) => self.compute_by_helper(op),
            VectorKind::Move => self.result = self.operand(op.inputs[0]),
            VectorKind::Shuffle(shuffle) => self.lower_shuffle(op, shuffle),
            _ if extension::has_inline_code(op) => self.lower_extension(op),
            _ if conversions::has_inline_code(op) => self.lower_conversion(op),
            _ if let Some(root) = estimates::is_of_root(op) => self.lower_estimate(op, root),
            _ if op.is_float() => self.lower_float(op),
            _ => self.lower_integer(op),
        }
        self.result
    }

    fn operand(&self, slot: Slot) -> Operand {
        self.inputs.iter().find(|input| input.0 == slot).map_or(Operand::ZERO, |input| input.1)
    }

    /// An input's low eight bytes.
    fn scalar(&mut self, slot: Slot) -> Word {
        self.operand(slot).low(&mut self.x)
    }

    /// Sixteen bytes of an input, as `ty`.
    pub fn input(&mut self, slot: Slot, part: usize, ty: Type) -> Value {
        let value =
            self.operand(slot).part(&mut self.x, part).unwrap_or_else(|| self.x.vector_constant([0; 16]));
        self.x.cast(value, ty)
    }

    fn give_word(&mut self, word: Word) {
        self.result = Operand::Scalar(word);
    }

    fn give_parts(&mut self, parts: &[Value]) {
        self.result = Operand::of_parts(parts.iter().copied().map(Some));
    }

    /// One lane of a slot, as an integer.
    pub fn lane_value(&mut self, slot: Slot, width: Width, lane: usize) -> Value {
        if !slot.is_vector() && lane == 0 {
            let word = self.scalar(slot);
            return self.x.narrow(word, width);
        }
        let per_part = 16 >> width as usize;
        let part = self.input(slot, lane / per_part, lanes_of(width));
        self.x.ins().extractlane(part, (lane % per_part) as u8)
    }

    /// Sixteen bytes of a vector that has `count` lanes, integers or floats, and zeros above them.
    pub fn part_from_lanes(
        &mut self,
        width: Width,
        part: usize,
        count: usize,
        mut value_of: impl FnMut(&mut Self, usize) -> Value,
    ) -> Value {
        let (per_part, zeros) = (16 >> width as usize, self.x.vector_constant([0; 16]));
        (part * per_part..count).take(per_part).fold(zeros, |lower, lane| {
            let value = value_of(self, lane);
            let ty = self.x.value_type(value).by(per_part as u32).expect("a valid vector type");
            let lower = self.x.cast(lower, ty);
            self.x.ins().insertlane(lower, value, (lane % per_part) as u8)
        })
    }

    /// The same 16 bytes of the first `N` inputs.
    pub fn inputs<const N: usize>(&mut self, op: &VectorOp, part: usize, ty: Type) -> [Value; N] {
        std::array::from_fn(|at| self.input(op.inputs[at], part, ty))
    }

    /// Computes each 16 bytes of the result.
    pub fn each_part(&mut self, op: &VectorOp, mut part_of: impl FnMut(&mut Self, usize) -> Value) {
        let parts: Vec<_> = (0..usize::from(op.bytes / 16)).map(|part| part_of(self, part)).collect();
        self.give_parts(&parts);
    }

    fn compute_by_helper(&mut self, op: &VectorOp) {
        let (kept, scratch) = (Arc::new(*op), self.x.lane_scratch());
        let place = self.x.place(scratch);
        for part in 0..usize::from(op.bytes / 16) {
            for (at, value) in (0..).zip(self.inputs::<3>(op, part, I64X2)) {
                self.x.store_at(value, place, 64 * at + 16 * part as u64);
            }
        }
        self.x.call_helper(Helper::Vector, &[Word::constant(Arc::as_ptr(&kept) as u64)]);
        self.deopts.vector_ops.push(kept);
        self.each_part(op, |this, part| this.x.load_at(I64X2, place, 16 * part as u64));
    }
}
