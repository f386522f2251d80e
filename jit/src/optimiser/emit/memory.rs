//! Plain loads and stores, of guest memory, its planes and the engine's tables.

use super::{Emitter, Word, float_of, type_of};
use crate::host::tables::{self, displacement};
use crate::optimiser::cranelift::frameless::field_access;
use cpu::ir::BinaryOp::Add;
use cpu::ir::Width;
use cranelift_codegen::ir::types::{I8X16, I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Type, Value};
use shadow::rules::Bits;
use smallvec::SmallVec;

/// A pointer and a displacement.
pub type MemOperand = (Value, i32);

/// Only integers are forwarded faster by way of RBP.
fn access_to_field(ty: Type, displacement: i32) -> (MemFlagsData, i32) {
    if ty.is_int() { field_access(displacement) } else { (MemFlagsData::trusted(), displacement) }
}

impl Emitter<'_> {
    pub fn place(&mut self, address: Word) -> MemOperand {
        // The margin is for the later parts of a wide access.
        match (address.value, i32::try_from(address.offset as i64)) {
            (Some(value), Ok(offset @ ..0x7fff_0000)) => (self.wide(value.into()), offset),
            _ => (self.wide(address), 0),
        }
    }

    /// Where a plane at a fixed distance from the data has the address.
    pub fn place_in(&mut self, plane: Word, address: Word) -> MemOperand {
        let sum = self.binary(Add, Width::W64, plane, Word { offset: 0, ..address });
        self.place(sum.plus(address.offset))
    }

    pub fn shadow_place(&mut self, address: Word) -> MemOperand {
        self.place_in(self.base.into(), address)
    }

    pub fn load_at(&mut self, ty: Type, (pointer, offset): MemOperand, skip: u64) -> Value {
        self.ins().load(ty, MemFlagsData::new(), pointer, offset + skip as i32)
    }

    pub fn store_at(&mut self, value: Value, (pointer, offset): MemOperand, skip: u64) {
        self.ins().store(MemFlagsData::new(), value, pointer, offset + skip as i32);
    }

    /// Stores a value of 16 bytes, or its first 1, 2, 4 or 8, as often as it takes to fill `size`.
    pub fn fill(&mut self, place: MemOperand, size: u64, value: Value) {
        let unit = u64::from(self.value_type(value).bytes());
        for skip in (0..size).step_by(unit as usize) {
            self.store_at(value, place, skip.min(size - unit));
        }
    }

    pub fn fill_shadow(&mut self, address: Word, size: u64, byte: u8) {
        let value = if size >= 16 {
            self.vector_constant([byte; 16])
        } else {
            self.narrow(Word::constant(u64::from_le_bytes([byte; 8])), Width::of_bytes(1 << size.ilog2()))
        };
        let place = self.shadow_place(address);
        self.fill(place, size, value);
    }

    /// The shadow of up to eight bytes. For more, something that is zero if the shadow is.
    pub fn load_shadow(&mut self, address: Word, size: u64) -> Word {
        if size > 16 {
            let lanes = self.gather_shadow(None, address, size);
            return self.ins().vany_true(lanes).into();
        }
        let place = self.shadow_place(address);
        if size < 4 {
            return self.load_extended(Width::of_bytes(size as usize), place.0, place.1).into();
        }
        let low = self.load_at(type_of(Width::of_bytes(size.min(8) as usize)), place, 0);
        if size <= 8 {
            return low.into();
        }
        let high = self.load_at(I64, place, size - 8);
        self.ins().bor(low, high).into()
    }

    /// A vector that is zero if `before` and the shadow of 16 bytes or more are.
    pub fn gather_shadow(&mut self, before: Option<Value>, address: Word, size: u64) -> Value {
        let place = self.shadow_place(address);
        let all = (0..size).step_by(16).fold(before, |before, skip| {
            let part = self.load_at(I8X16, place, skip.min(size - 16));
            Some(before.map_or(part, |before| self.ins().bor(before, part)))
        });
        all.expect("there is a part")
    }

    pub fn store_bits(&mut self, place: MemOperand, width: Width, bits: Word) {
        let float = self.as_float(bits).filter(|_| self.width_of(bits) == width);
        let value = float.unwrap_or_else(|| self.narrow(bits, width));
        self.store_at(value, place, 0);
    }

    /// A store that faults in its last part must not have written its first.
    pub fn probe_last_byte(&mut self, place: MemOperand, size: u64) {
        let last = self.load_at(type_of(Width::W8), place, size - 1);
        self.store_at(last, place, size - 1);
    }

    pub fn load_field(&mut self, displacement: i32) -> Word {
        self.load_typed_field(I64, displacement).into()
    }

    /// The address of room for three vectors, which holds nothing between operations.
    pub fn lane_scratch(&self) -> Word {
        Word::from(self.base).plus(i64::from(displacement(tables::LANE_SCRATCH)) as u64)
    }

    /// Loads into a whole register, so that extending the value later is free.
    pub fn load_extended(&mut self, width: Width, pointer: Value, offset: i32) -> Value {
        let (flags, ins) = (MemFlagsData::new(), self.ins());
        let wide = match width {
            Width::W8 => ins.uload8(I64, flags, pointer, offset),
            Width::W16 => ins.uload16(I64, flags, pointer, offset),
            Width::W32 => ins.uload32(flags, pointer, offset),
            Width::W64 => return ins.load(I64, flags, pointer, offset),
        };
        let narrow = self.ins().ireduce(type_of(width), wide);
        self.extensions[narrow] = wide.into();
        narrow
    }

    /// Each 16 bytes, with zeros after fewer.
    pub fn load_parts(&mut self, place: MemOperand, bytes: u8) -> SmallVec<[Value; 4]> {
        if bytes < 16 {
            let width = Width::of_bytes(bytes.into());
            let word = self.load_at(if bytes < 4 { type_of(width) } else { float_of(width) }, place, 0);
            smallvec::smallvec![self.vector_of_word(word.into())]
        } else {
            (0..bytes).step_by(16).map(|skip| self.load_at(I64X2, place, skip.into())).collect()
        }
    }

    pub fn store_parts(&mut self, place: MemOperand, bytes: u8, parts: &[Value]) {
        if bytes < 16 {
            let width = Width::of_bytes(bytes.into());
            let word = self.lane_word(parts[0], width, 0);
            return self.store_bits(place, width, word);
        }
        (0..).zip(parts).for_each(|(part, &value)| self.store_at(value, place, 16 * part));
    }

    /// A field of another type than a word.
    pub fn load_typed_field(&mut self, ty: Type, displacement: i32) -> Value {
        let (base, (flags, displacement)) = (self.base, access_to_field(ty, displacement));
        self.ins().load(ty, flags, base, displacement)
    }

    /// From the emulator's own memory, where a load cannot fault and is dropped if nothing needs it.
    pub fn load_own(&mut self, ty: Type, (pointer, offset): MemOperand) -> Value {
        self.ins().load(ty, MemFlagsData::trusted(), pointer, offset)
    }

    pub fn store_typed_field(&mut self, displacement: i32, value: Value) {
        let (base, (flags, displacement)) =
            (self.base, access_to_field(self.value_type(value), displacement));
        self.ins().store(flags, value, base, displacement);
    }
}
