//! Vector operations, 16 bytes at a time. Compiled code sees only defined inputs, and float
//! operations only masked exceptions; the interpreter runs the rest.

mod conversions;
mod estimates;
mod extension;
pub mod float;
mod integer;
mod lanes;
mod masked;
mod mmx;
mod permute;
mod shuffle;
pub mod substitute;
pub mod x87;

use super::Lowering;
use super::emit::{Word, type_of};
use crate::host::helpers::Helper;
use cpu::ir::{Rounding, Upper, VectorKind, VectorOp, Width};
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::types::{F32, F32X4, F64, F64X2, I64X2};
use cranelift_codegen::ir::{ConstantData, Endianness, InstBuilder, MemFlagsData, Type, Value};
use std::sync::Arc;

fn has_inline_code(op: &VectorOp) -> bool {
    use VectorKind::*;
    match op.kind {
        // The host cannot suppress exceptions without AVX-512.
        _ if op.is_float() && op.rounding != Rounding::Dynamic => false,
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

/// The 128-bit type with integer lanes of a width.
pub fn lanes_of(width: Width) -> Type {
    type_of(width).by(16 / width.bytes() as u32).expect("a valid vector type")
}

pub fn float_of(width: Width) -> Type {
    if width == Width::W32 { F32 } else { F64 }
}

pub fn float_lanes_of(width: Width) -> Type {
    if width == Width::W32 { F32X4 } else { F64X2 }
}

impl Lowering<'_> {
    pub fn vector_constant(&mut self, bytes: [u8; 16]) -> Value {
        let constant = self.x.cursor.func.dfg.constants.insert(ConstantData::from(&bytes[..]));
        self.x.ins().vconst(I64X2, constant)
    }

    /// The same bits as another 128-bit type.
    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        if self.x.value_type(value) == ty { value } else { self.recast(value, ty) }
    }

    fn recast(&mut self, value: Value, ty: Type) -> Value {
        self.x.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    /// A scalar in the low lane, and zeros above.
    pub fn vector_of_word(&mut self, word: Word) -> Value {
        let width = self.x.width_of(word).max(Width::W32);
        if word == Word::ZERO {
            return self.vector_constant([0; 16]);
        }
        if let Some(float) = self.x.as_float(word) {
            return self.x.ins().scalar_to_vector(float_lanes_of(width), float);
        }
        let value = self.x.narrow(word, width);
        self.x.ins().scalar_to_vector(lanes_of(width), value)
    }

    /// One lane. The first stays in a vector register until it is needed as an integer.
    pub fn lane_word(&mut self, vector: Value, width: Width, lane: usize) -> Word {
        let ty = if width >= Width::W32 && lane == 0 { float_lanes_of(width) } else { lanes_of(width) };
        let lanes = self.cast(vector, ty);
        self.x.ins().extractlane(lanes, lane as u8).into()
    }

    /// Sixteen bytes of an input, as `ty`.
    pub fn input(&mut self, slot: Slot, part: usize, ty: Type) -> Value {
        let value = match (slot.is_vector(), part) {
            (true, _) => self.chunk(slot, part),
            (false, 0) if slot != Slot::ZERO => {
                let word = self.bits(slot);
                self.vector_of_word(word)
            }
            (false, _) => self.vector_constant([0; 16]),
        };
        self.cast(value, ty)
    }

    /// Gives a vector a defined value, or a scalar its low eight bytes.
    pub fn set_vector(&mut self, dst: Slot, parts: &[Value], upper: Upper) {
        if !dst.is_vector() {
            let word = self.lane_word(parts[0], Width::W64, 0);
            return self.set(dst, word);
        }

        for part in 0..if upper == Upper::Zero { self.tracked_parts() } else { parts.len() } {
            self.set_chunk(dst, part, parts.get(part).copied());
        }
        self.state.mark_defined(SlotSet::of(dst, upper.extent(16 * parts.len() as u8)));
    }

    /// Gives a vector or a scalar a word, extended with zeros.
    fn set_from_word(&mut self, op: &VectorOp, word: Word) {
        if op.dst.is_vector() {
            let low = self.vector_of_word(word);
            self.set_vector(op.dst, &[low], op.upper);
        } else {
            self.set(op.dst, word);
        }
    }

    /// The same 16 bytes of the first `N` inputs.
    pub fn inputs<const N: usize>(&mut self, op: &VectorOp, part: usize, ty: Type) -> [Value; N] {
        std::array::from_fn(|at| self.input(op.inputs[at], part, ty))
    }

    /// Computes each 16 bytes of the result.
    pub fn each_part(&mut self, op: &VectorOp, mut part_of: impl FnMut(&mut Self, usize) -> Value) {
        let parts: Vec<_> = (0..usize::from(op.bytes / 16)).map(|part| part_of(self, part)).collect();
        self.set_vector(op.dst, &parts, op.upper);
    }

    fn compute_by_helper(&mut self, op: &VectorOp) {
        let (kept, scratch) = (Arc::new(*op), self.lane_scratch());
        let place = self.place(scratch);
        for part in 0..usize::from(op.bytes / 16) {
            for (at, value) in (0..).zip(self.inputs::<3>(op, part, I64X2)) {
                self.store_at(value, place, 64 * at + 16 * part as u64);
            }
        }
        self.call_helper(Helper::Vector, &[Word::constant(Arc::as_ptr(&kept) as u64)]);
        self.sites.vector_ops.push(kept);
        self.each_part(op, |this, part| this.load_at(I64X2, place, 16 * part as u64));
    }

    pub fn clear_upper_halves(&mut self) {
        for slot in (0..16).map(Slot::vector) {
            (1..self.tracked_parts()).for_each(|part| self.set_chunk(slot, part, None));
        }
        self.state.mark_defined(SlotSet::UPPER_HALVES);
    }

    fn tracked_parts(&self) -> usize {
        if self.region.wide_vectors { 4 } else { 2 }
    }

    pub fn lower_vector(&mut self, op: &VectorOp) {
        match op.kind {
            _ if !has_inline_code(op) => self.compute_by_helper(op),
            VectorKind::Move => self.each_part(op, |this, part| this.input(op.inputs[0], part, I64X2)),
            VectorKind::Shuffle(shuffle) => self.lower_shuffle(op, shuffle),
            _ if extension::has_inline_code(op) => self.lower_extension(op),
            _ if conversions::has_inline_code(op) => self.lower_conversion(op),
            _ if let Some(root) = estimates::is_of_root(op) => self.lower_estimate(op, root),
            _ if op.is_float() => self.lower_float(op),
            _ => self.lower_integer(op),
        }
    }
}
