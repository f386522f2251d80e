//! Small builders for operations that take several host instructions. Each accepts 128-bit values of
//! any type.

use super::lanes_of;
use crate::compile::Lowering;
use crate::compile::emit::Word;
use crate::host::tables::{self, displacement};
use cpu::Slot;
use cpu::ir::{LaneOp, Width};
use cranelift_codegen::ir::types::{I8X16, I64};
use cranelift_codegen::ir::{InstBuilder, Value};

impl Lowering<'_> {
    pub(super) fn byte_constant(&mut self, byte_at: impl Fn(u8) -> u8) -> Value {
        let constant = self.vector_constant(std::array::from_fn(|at| byte_at(at as u8)));
        self.cast(constant, I8X16)
    }

    pub(super) fn lane_constant(&mut self, width: Width, value: u64) -> Value {
        self.byte_constant(|at| (value >> (8 * (u64::from(at) % width.bytes()))) as u8)
    }

    pub(super) fn on_lanes(&mut self, op: LaneOp, width: Width, a: Value, b: Value) -> Value {
        let [a, b] = [a, b].map(|value| self.cast(value, lanes_of(width)));
        self.lanewise(op, a, b)
    }

    pub(super) fn with_constant(&mut self, op: LaneOp, width: Width, a: Value, b: u64) -> Value {
        let b = self.lane_constant(width, b);
        self.on_lanes(op, width, a, b)
    }

    /// The count is below the width.
    pub(super) fn shift_by(&mut self, shift: LaneOp, width: Width, a: Value, count: u64) -> Value {
        let (a, count) = (self.cast(a, lanes_of(width)), self.x.ins().iconst(I64, count as i64));
        match shift {
            LaneOp::ShiftLeft => self.x.ins().ishl(a, count),
            LaneOp::ShiftRight => self.x.ins().ushr(a, count),
            _ => self.x.ins().sshr(a, count),
        }
    }

    /// All ones in each lane that is negative.
    pub(super) fn negative_lanes(&mut self, width: Width, a: Value) -> Value {
        let zeros = self.vector_constant([0; 16]);
        self.on_lanes(LaneOp::Greater, width, zeros, a)
    }

    /// `a` in the lanes where `selector` is negative, and `b` in the others.
    pub(super) fn blend(&mut self, width: Width, selector: Value, a: Value, b: Value) -> Value {
        // The host has no such instruction for words.
        let (selector, width) = if width == Width::W16 {
            (self.negative_lanes(width, selector), Width::W8)
        } else {
            (selector, width)
        };
        let [selector, a, b] = [selector, a, b].map(|value| self.cast(value, lanes_of(width)));
        self.x.ins().blendv(selector, a, b)
    }

    pub(super) fn pick_bytes(&mut self, from: Value, source_of: impl Fn(u8) -> u8) -> Value {
        let (from, sources) = (self.cast(from, I8X16), self.byte_constant(source_of));
        self.x.ins().x86_pshufb(from, sources)
    }

    /// A function of the low four bits of each byte.
    pub(super) fn map_nibbles(&mut self, a: Value, function: impl Fn(u8) -> u8) -> Value {
        let (table, nibbles) =
            (self.byte_constant(function), self.with_constant(LaneOp::And, Width::W8, a, 15));
        self.x.ins().x86_pshufb(table, nibbles)
    }

    /// 1 if any of the values has a set bit, else 0.
    pub(super) fn any_set(&mut self, values: &[Value]) -> Word {
        let first = self.cast(values[0], I8X16);
        let all =
            values[1..].iter().fold(first, |all, &value| self.on_lanes(LaneOp::Or, Width::W8, all, value));
        self.x.ins().vany_true(all).into()
    }

    /// Each 16 bytes of a vector of `bytes`, with all ones in the lanes whose bits are set in `mask`.
    pub(super) fn spread(&mut self, mask: Word, width: Width, bytes: u8) -> Vec<Value> {
        let (mask, mut repeated) = (self.vector_of_word(mask), None);
        let part_of = |part: u8| {
            let lane_at = |at: u8| (16 * part + at) >> width as u8;
            // Neighbouring parts with wide lanes need the same byte of the mask.
            let (_, holders) = match repeated {
                Some((byte, holders)) if byte == lane_at(0) / 8 => (byte, holders),
                _ => *repeated.insert((lane_at(0) / 8, self.pick_bytes(mask, |at| lane_at(at) / 8))),
            };
            let bits = self.byte_constant(|at| 1 << (lane_at(at) % 8));
            let own = self.on_lanes(LaneOp::And, Width::W8, holders, bits);
            self.on_lanes(LaneOp::Equal, Width::W8, own, bits)
        };
        (0..bytes.div_ceil(16)).map(part_of).collect()
    }

    /// One lane of a slot, as an integer.
    pub(super) fn lane_value(&mut self, slot: Slot, width: Width, lane: usize) -> Value {
        if !slot.is_vector() && lane == 0 {
            let word = self.bits(slot);
            return self.x.narrow(word, width);
        }
        let per_part = 16 >> width as usize;
        let part = self.input(slot, lane / per_part, lanes_of(width));
        self.x.ins().extractlane(part, (lane % per_part) as u8)
    }

    /// Sixteen bytes of a vector that has `count` lanes, integers or floats, and zeros above them.
    pub(super) fn part_from_lanes(
        &mut self,
        width: Width,
        part: usize,
        count: usize,
        mut value_of: impl FnMut(&mut Self, usize) -> Value,
    ) -> Value {
        let (per_part, zeros) = (16 >> width as usize, self.vector_constant([0; 16]));
        (part * per_part..count).take(per_part).fold(zeros, |lower, lane| {
            let value = value_of(self, lane);
            let ty = self.x.value_type(value).by(per_part as u32).expect("a valid vector type");
            let lower = self.cast(lower, ty);
            self.x.ins().insertlane(lower, value, (lane % per_part) as u8)
        })
    }

    /// The address of room for three vectors, which holds nothing between operations.
    pub(super) fn lane_scratch(&self) -> Word {
        Word::from(self.state.base).plus(i64::from(displacement(tables::LANE_SCRATCH)) as u64)
    }
}
