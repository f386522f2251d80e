//! Vector operations, 16 bytes at a time. Inline code sees only defined inputs, and float
//! operations only the default MXCSR controls; the interpreter runs the rest.

use super::Lowering;
use super::emit::{Word, type_of};
use cpu::ir::{Upper, VectorKind, VectorOp, Width};
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::types::I64X2;
use cranelift_codegen::ir::{ConstantData, Endianness, InstBuilder, MemFlagsData, Type, Value};

pub fn has_inline_code(op: &VectorOp) -> bool {
    matches!(op.kind, VectorKind::Move)
}

/// The 128-bit type with integer lanes of a width.
pub fn lanes_of(width: Width) -> Type {
    type_of(width).by(16 / width.bytes() as u32).expect("a valid vector type")
}

impl Lowering<'_> {
    pub fn vector_constant(&mut self, bytes: [u8; 16]) -> Value {
        let constant = self.x.cursor.func.dfg.constants.insert(ConstantData::from(&bytes[..]));
        self.x.ins().vconst(I64X2, constant)
    }

    /// The same bits as another 128-bit type.
    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        if self.x.value_type(value) == ty {
            return value;
        }
        self.x.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    /// A scalar in the low lane, and zeros above.
    pub fn vector_of_word(&mut self, word: Word) -> Value {
        let width = self.x.width_of(word).max(Width::W32);
        let value = self.x.narrow(word, width);
        self.x.ins().scalar_to_vector(lanes_of(width), value)
    }

    pub fn low_word(&mut self, vector: Value, width: Width) -> Word {
        let lanes = self.cast(vector, lanes_of(width));
        self.x.ins().extractlane(lanes, 0).into()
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
            let word = self.low_word(parts[0], Width::W64);
            return self.set(dst, word);
        }
        let tracked = if self.region.wide_vectors { 4 } else { 2 };
        for part in 0..if upper == Upper::Zero { tracked } else { parts.len() } {
            self.set_chunk(dst, part, parts.get(part).copied());
        }
        self.state.mark_defined(SlotSet::of(dst, upper.extent(16 * parts.len() as u8)));
    }

    pub fn lower_vector(&mut self, op: &VectorOp) {
        let parts: Vec<_> =
            (0..usize::from(op.bytes / 16)).map(|part| self.input(op.inputs[0], part, I64X2)).collect();
        self.set_vector(op.dst, &parts, op.upper);
    }
}
