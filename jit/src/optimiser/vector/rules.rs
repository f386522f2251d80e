//! Emits the definedness rules for vectors, folding the operands that are known to be defined.

use super::{Operand, VectorBuilder};
use crate::optimiser::emit::{Emitter, Word, lanes_of};
use crate::optimiser::registers::Registers;
use cpu::Slot;
use cpu::ir::Width::{self, W8, W32, W64};
use cpu::ir::{BinaryOp, LaneOp, UnaryOp, VectorKind, VectorOp};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, Value};
use shadow::rules::lanes::{self, LaneBits, LaneRule};
use shadow::rules::vector::Vectors;
use shadow::rules::vector_origins::{self, Source, Sources};
use shadow::rules::{Bits, Shadowed};

pub struct RuleEmitter<'r, 'a>(pub &'r mut Registers<'a>);

impl Vectors for RuleEmitter<'_, '_> {
    type Vector = Operand;

    fn constant(&mut self, low: u64) -> Operand {
        Operand::Scalar(Word::constant(low))
    }

    fn apply(&mut self, op: &VectorOp, inputs: [Operand; 3]) -> Operand {
        use VectorKind::*;
        let [a, b, _] = inputs;
        match (op.kind, a.is_zero(), b.is_zero()) {
            (Lanes(LaneOp::Or | LaneOp::Add | LaneOp::AndNot), true, _) => return b,
            (Lanes(LaneOp::Or | LaneOp::Add), _, true) => return a,
            (Lanes(LaneOp::And) | ShiftAll(_) | Lookup(_) | Widen { .. } | SignMask, true, _)
            | (Shuffle(_) | BlendBySign, true, true) => return Operand::ZERO,
            _ => {}
        }
        let slots = std::array::from_fn(|at| match inputs[at] {
            input if input.is_zero() => Slot::ZERO,
            Operand::Scalar(_) => Slot::general(at),
            Operand::Parts(_) => Slot::vector(at),
        });
        VectorBuilder::new(self.0, slots, inputs).compute(&VectorOp { inputs: slots, ..*op })
    }

    fn each_lane(
        &mut self,
        rule: LaneRule,
        width: Width,
        bytes: u8,
        inputs: [Shadowed<Operand>; 3],
    ) -> Operand {
        Operand::of_parts((0..usize::from(bytes / 16)).map(|part| {
            let mut lanes = LaneEmitter { registers: self.0, width };
            let mut of =
                |operand: Operand| operand.part(&mut lanes.registers.x, part).map_or(ZEROS, Lanes::Value);
            let inputs = inputs.map(|input| Shadowed {
                bits: of(input.bits),
                undefined: of(input.undefined),
                origins: ZEROS,
            });
            Some(lanes::apply(&mut lanes, rule, width, inputs))
                .filter(|&result| result != ZEROS)
                .map(|result| lanes.value(result))
        }))
    }
}

impl RuleEmitter<'_, '_> {
    /// The origins of a result, in the parts where it may be `undefined`.
    pub fn origins(&mut self, op: &VectorOp, inputs: [Shadowed<Operand>; 3], undefined: Operand) -> Operand {
        let inputs = vector_origins::arrange(self, op, inputs);
        let may_be_undefined = |operand: Operand, word: usize| match operand {
            Operand::Scalar(bits) => bits != Word::ZERO && word < 2,
            Operand::Parts(parts) => parts[word / 4].is_some(),
        };
        Operand::of_parts((0..usize::from(op.bytes / 16)).map(|part| {
            let sources = std::array::from_fn(|at| {
                let mut sources = vector_origins::sources(op, 4 * part + at);
                sources.retain(|source| may_be_undefined(inputs[source.input].undefined, source.word));
                sources
            });
            may_be_undefined(undefined, 4 * part).then(|| self.choose_origins(inputs, &sources))
        }))
    }

    /// Starts each word with its last source, and lets each earlier one that is undefined replace it.
    fn choose_origins(&mut self, inputs: [Shadowed<Operand>; 3], sources: &[Sources; 4]) -> Value {
        let mut chosen = None;
        for rank in (0..sources.iter().map(Sources::len).max().unwrap_or(0).max(1)).rev() {
            let column = sources.each_ref().map(|sources| sources.get(rank).or(sources.last()).copied());
            let mut origins = self.gather(inputs.map(|input| input.origins), column);
            if column.iter().flatten().any(|source| source.distance != 0) {
                let distances =
                    self.words(column.map(|source| source.map_or(0, |source| source.distance as u32)));
                origins = self.0.x.on_lanes(LaneOp::Add, W32, origins, distances);
            }
            if let Some(later) = chosen {
                let mut undefined = self.gather(inputs.map(|input| input.undefined), column);
                if column.iter().flatten().any(|source| source.mask != u32::MAX) {
                    let masks = self.words(column.map(|source| source.map_or(0, |source| source.mask)));
                    undefined = self.0.x.on_lanes(LaneOp::And, W32, undefined, masks);
                }
                let is_defined = self.0.x.zero_lanes(W32, undefined);
                origins = self.0.x.blend(W32, is_defined, later, origins);
            }
            chosen = Some(origins);
        }
        chosen.expect("there was a rank")
    }

    fn words(&mut self, words: [u32; 4]) -> Value {
        self.0.x.byte_constant(|at| words[usize::from(at / 4)].to_le_bytes()[usize::from(at % 4)])
    }

    /// A word with no source takes whatever costs least.
    fn gather(&mut self, inputs: [Operand; 3], column: [Option<Source>; 4]) -> Value {
        let (slots, any) = ([0, 1, 2].map(Slot::vector), column.into_iter().flatten().next());
        VectorBuilder::new(self.0, slots, inputs).gather_bytes(std::array::from_fn(|at| {
            let source =
                column[at / 4].or(any.map(|any| Source { word: any.word / 4 * 4 + at / 4, ..any }))?;
            Some((slots[source.input], 4 * source.word + at % 4))
        }))
    }

    /// The origin of a vector's first undefined byte.
    pub fn first_origin(&mut self, input: Shadowed<Operand>, bytes: u8) -> Word {
        let none = Shadowed { bits: Operand::ZERO, undefined: Operand::ZERO, origins: Operand::ZERO };
        let undefined = self.each_lane(LaneRule::Any, W8, bytes, [input, none, none]);
        let mask = self.apply(&VectorOp::of(VectorKind::SignMask, W8, bytes, 0), [undefined; 3]);
        let (x, parts) = (&mut self.0.x, usize::from(bytes / 16));
        let (mask, scratch) = (mask.low(x), x.lane_scratch());
        let place = x.place(scratch);
        for part in 0..parts {
            input.origins.part(x, part).inspect(|&origins| x.store_at(origins, place, 16 * part as u64));
        }
        let first = x.unary(UnaryOp::TrailingZeros, W64, mask);
        let (word, within) = (x.with(BinaryOp::And, first, !3), x.with(BinaryOp::And, first, 3));
        let place = x.place_in(word, scratch);
        let origin = x.load_at(I32, place, 0).into();
        x.binary(BinaryOp::Add, W32, origin, within)
    }
}

/// Sixteen bytes of lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lanes {
    Constant(u64),
    Value(Value),
    /// Each lane is all ones or zero.
    Mask(Value),
}

const ZEROS: Lanes = Lanes::Constant(0);

/// Every operation is on lanes of this one width.
struct LaneEmitter<'r, 'a> {
    registers: &'r mut Registers<'a>,
    width: Width,
}

impl LaneEmitter<'_, '_> {
    fn value(&mut self, lanes: Lanes) -> Value {
        let (x, width): (&mut Emitter, _) = (&mut self.registers.x, self.width);
        let value = match lanes {
            Lanes::Constant(constant) => x.lane_constant(width, constant),
            Lanes::Value(value) | Lanes::Mask(value) => value,
        };
        x.cast(value, lanes_of(width))
    }

    fn compare(&mut self, condition: IntCC, a: Lanes, b: Lanes) -> Lanes {
        let (a, b) = (self.value(a), self.value(b));
        Lanes::Mask(self.registers.x.ins().icmp(condition, a, b))
    }
}

impl Bits for LaneEmitter<'_, '_> {
    type Word = Lanes;

    fn constant(&mut self, value: u64) -> Lanes {
        Lanes::Constant(value & self.width.mask())
    }

    fn binary(&mut self, op: BinaryOp, _: Width, a: Lanes, b: Lanes) -> Lanes {
        use BinaryOp::*;
        let (width, ones) = (self.width, Lanes::Constant(self.width.mask()));
        let lane_op = match (op, a, b) {
            (_, Lanes::Constant(a), Lanes::Constant(b)) => {
                return Lanes::Constant(cpu::scalar::binary(op, width, a, b));
            }
            (And | Multiply, ZEROS, _) | (And | Multiply, _, ZEROS) => return ZEROS,
            (Add | Or | Xor, ZEROS, other) | (Add | Sub | Or | Xor | ShiftRight, other, ZEROS) => {
                return other;
            }
            (And, other, mask) | (And, mask, other) if mask == ones => return other,
            (Xor | Sub, ..) if a == b => return ZEROS,
            (And | Or, ..) if a == b => return a,
            (ShiftRight, _, Lanes::Constant(count)) => {
                let a = self.value(a);
                return Lanes::Value(self.registers.x.shift_by(LaneOp::ShiftRight, width, a, count));
            }
            (And, ..) => LaneOp::And,
            (Or, ..) => LaneOp::Or,
            (Xor, ..) => LaneOp::Xor,
            (Add, ..) => LaneOp::Add,
            (Sub, ..) => LaneOp::Sub,
            (Multiply, ..) => LaneOp::Multiply,
            _ => unreachable!("no rule for lanes uses {op:?}"),
        };
        let are_masks = matches!((op, a, b), (And | Or | Xor, Lanes::Mask(_), Lanes::Mask(_)));
        let (a, b) = (self.value(a), self.value(b));
        (if are_masks { Lanes::Mask } else { Lanes::Value })(self.registers.x.lanewise(lane_op, a, b))
    }

    fn unary(&mut self, op: UnaryOp, _: Width, a: Lanes) -> Lanes {
        assert_eq!(op, UnaryOp::IsZero, "no rule for lanes uses another");
        self.compare(IntCC::Equal, a, ZEROS)
    }

    fn below(&mut self, a: Lanes, b: Lanes) -> Lanes {
        self.compare(IntCC::UnsignedLessThan, a, b)
    }

    fn select(&mut self, selector: Lanes, a: Lanes, b: Lanes) -> Lanes {
        let (width, ones) = (self.width, Lanes::Constant(self.width.mask()));
        let b = if b == selector { ZEROS } else { b };
        let (mask, a, b) = match selector {
            Lanes::Constant(constant) => return if constant == 0 { b } else { a },
            _ if a == b => return a,
            Lanes::Mask(_) => (selector, a, b),
            Lanes::Value(_) => (self.compare(IntCC::Equal, selector, ZEROS), b, a),
        };
        match (a, b) {
            (_, ZEROS) => self.binary(BinaryOp::And, width, mask, a),
            (ZEROS, _) => {
                let [mask, kept] = [mask, b].map(|lanes| self.value(lanes));
                (if b == ones { Lanes::Mask } else { Lanes::Value })(self.registers.x.lanewise(
                    LaneOp::AndNot,
                    mask,
                    kept,
                ))
            }
            _ => {
                let [mask, a, b] = [mask, a, b].map(|lanes| self.value(lanes));
                Lanes::Value(self.registers.x.blend(W8, mask, a, b))
            }
        }
    }
}

impl LaneBits for LaneEmitter<'_, '_> {
    fn on_lanes(&mut self, op: LaneOp, width: Width, a: Lanes, b: Lanes) -> Lanes {
        let [a, b] = [a, b].map(|lanes| Operand::of_parts([Some(self.value(lanes))]));
        let result = RuleEmitter(self.registers).lanewise(op, width, 16, a, b);
        result.part(&mut self.registers.x, 0).map_or(ZEROS, Lanes::Value)
    }
}
