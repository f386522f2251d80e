//! Small builders for operations that take several host instructions. Each accepts 128-bit values of
//! any type.

use super::{Emitter, Word, type_of};
use cpu::ir::{LaneOp, Width};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F32X4, F64, F64X2, I8X16, I64, I64X2};
use cranelift_codegen::ir::{ConstantData, Endianness, InstBuilder, MemFlagsData, Type, Value};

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

impl Emitter<'_> {
    pub fn vector_constant(&mut self, bytes: [u8; 16]) -> Value {
        let constant = self.cursor.func.dfg.constants.insert(ConstantData::from(&bytes[..]));
        self.ins().vconst(I64X2, constant)
    }

    /// The same bits as another 128-bit type.
    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        if self.value_type(value) == ty { value } else { self.recast(value, ty) }
    }

    pub fn recast(&mut self, value: Value, ty: Type) -> Value {
        self.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    /// A scalar in the low lane, and zeros above.
    pub fn vector_of_word(&mut self, word: Word) -> Value {
        let width = self.width_of(word).max(Width::W32);
        if word == Word::ZERO {
            return self.vector_constant([0; 16]);
        }
        if let Some(float) = self.as_float(word) {
            return self.ins().scalar_to_vector(float_lanes_of(width), float);
        }
        let value = self.narrow(word, width);
        self.ins().scalar_to_vector(lanes_of(width), value)
    }

    /// One lane. The first stays in a vector register until it is needed as an integer.
    pub fn lane_word(&mut self, vector: Value, width: Width, lane: usize) -> Word {
        let ty = if width >= Width::W32 && lane == 0 { float_lanes_of(width) } else { lanes_of(width) };
        let lanes = self.cast(vector, ty);
        self.ins().extractlane(lanes, lane as u8).into()
    }

    pub fn lanewise(&mut self, op: LaneOp, a: Value, b: Value) -> Value {
        let ins = self.ins();
        match op {
            LaneOp::And => ins.band(a, b),
            LaneOp::AndNot => ins.band_not(b, a),
            LaneOp::Or => ins.bor(a, b),
            LaneOp::Xor => ins.bxor(a, b),
            LaneOp::Add => ins.iadd(a, b),
            LaneOp::Sub => ins.isub(a, b),
            LaneOp::AddSaturating { signed: true } => ins.sadd_sat(a, b),
            LaneOp::AddSaturating { signed: false } => ins.uadd_sat(a, b),
            LaneOp::SubSaturating { signed: true } => ins.ssub_sat(a, b),
            LaneOp::SubSaturating { signed: false } => ins.usub_sat(a, b),
            LaneOp::Minimum { signed: true } => ins.smin(a, b),
            LaneOp::Minimum { signed: false } => ins.umin(a, b),
            LaneOp::Maximum { signed: true } => ins.smax(a, b),
            LaneOp::Maximum { signed: false } => ins.umax(a, b),
            LaneOp::Equal => ins.icmp(IntCC::Equal, a, b),
            LaneOp::Greater => ins.icmp(IntCC::SignedGreaterThan, a, b),
            LaneOp::Average => ins.avg_round(a, b),
            LaneOp::Multiply => ins.imul(a, b),
            _ => unreachable!("Cranelift has no {op:?}"),
        }
    }

    pub fn first_float(&mut self, vector: Value, width: Width) -> Value {
        let lanes = self.cast(vector, float_lanes_of(width));
        self.ins().extractlane(lanes, 0)
    }

    pub fn byte_constant(&mut self, byte_at: impl Fn(u8) -> u8) -> Value {
        let constant = self.vector_constant(std::array::from_fn(|at| byte_at(at as u8)));
        self.cast(constant, I8X16)
    }

    pub fn lane_constant(&mut self, width: Width, value: u64) -> Value {
        self.byte_constant(|at| (value >> (8 * (u64::from(at) % width.bytes()))) as u8)
    }

    pub fn on_lanes(&mut self, op: LaneOp, width: Width, a: Value, b: Value) -> Value {
        let [a, b] = [a, b].map(|value| self.cast(value, lanes_of(width)));
        self.lanewise(op, a, b)
    }

    pub fn with_constant(&mut self, op: LaneOp, width: Width, a: Value, b: u64) -> Value {
        let b = self.lane_constant(width, b);
        self.on_lanes(op, width, a, b)
    }

    /// The count is below the width.
    pub fn shift_by(&mut self, shift: LaneOp, width: Width, a: Value, count: u64) -> Value {
        let (a, count) = (self.cast(a, lanes_of(width)), self.ins().iconst(I64, count as i64));
        match shift {
            LaneOp::ShiftLeft => self.ins().ishl(a, count),
            LaneOp::ShiftRight => self.ins().ushr(a, count),
            _ => self.ins().sshr(a, count),
        }
    }

    /// All ones in each lane that is negative.
    pub fn negative_lanes(&mut self, width: Width, a: Value) -> Value {
        let zeros = self.vector_constant([0; 16]);
        self.on_lanes(LaneOp::Greater, width, zeros, a)
    }

    /// `a` in the lanes where `selector` is negative, and `b` in the others.
    pub fn blend(&mut self, width: Width, selector: Value, a: Value, b: Value) -> Value {
        // The host has no such instruction for words.
        let (selector, width) = if width == Width::W16 {
            (self.negative_lanes(width, selector), Width::W8)
        } else {
            (selector, width)
        };
        let [selector, a, b] = [selector, a, b].map(|value| self.cast(value, lanes_of(width)));
        self.ins().blendv(selector, a, b)
    }

    /// All ones in each lane that is zero.
    pub fn zero_lanes(&mut self, width: Width, a: Value) -> Value {
        self.with_constant(LaneOp::Equal, width, a, 0)
    }

    /// The low bits of a word, in every lane.
    pub fn splat(&mut self, width: Width, word: Word) -> Value {
        if let Some(constant) = word.as_constant() {
            return self.lane_constant(width, constant);
        }
        let lane = self.narrow(word, width);
        self.ins().splat(lanes_of(width), lane)
    }

    pub fn pick_bytes(&mut self, from: Value, source_of: impl Fn(u8) -> u8) -> Value {
        let (from, sources) = (self.cast(from, I8X16), self.byte_constant(source_of));
        self.ins().x86_pshufb(from, sources)
    }

    /// A function of the low four bits of each byte.
    pub fn map_nibbles(&mut self, a: Value, function: impl Fn(u8) -> u8) -> Value {
        let (table, nibbles) =
            (self.byte_constant(function), self.with_constant(LaneOp::And, Width::W8, a, 15));
        self.ins().x86_pshufb(table, nibbles)
    }

    /// 1 if any of the values has a set bit, else 0.
    pub fn any_set(&mut self, values: &[Value]) -> Word {
        let first = self.cast(values[0], I8X16);
        let all =
            values[1..].iter().fold(first, |all, &value| self.on_lanes(LaneOp::Or, Width::W8, all, value));
        self.ins().vany_true(all).into()
    }

    /// Each 16 bytes of a vector of `bytes`, with all ones in the lanes whose bits are set in `mask`.
    pub fn spread(&mut self, mask: Word, width: Width, bytes: u8) -> Vec<Value> {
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
}
