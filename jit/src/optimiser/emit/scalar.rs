//! Scalar operations, folding what is known.

use super::{Emitter, Word, type_of};
use crate::host::routines::Routine;
use crate::optimiser::cranelift::signature;
use cpu::ir::{BinaryOp, UnaryOp, Width};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, InstructionData, MemFlagsData, Opcode, Value};
use cranelift_codegen::isa::CallConv;
use shadow::rules::Bits;

/// Keeping more sums and extensions for reuse would spill them.
const MOST_RECENT: usize = 3;

impl Emitter<'_> {
    /// The narrowest width that is known to hold the word.
    pub fn width_of(&self, word: Word) -> Width {
        match word {
            Word { value: Some(value), offset: 0 } => {
                Width::of_bytes(self.value_type(value).bytes() as usize)
            }
            _ => Width::W64,
        }
    }

    /// The word's value, if that is held as a float in a vector register.
    pub fn as_float(&self, word: Word) -> Option<Value> {
        word.value.filter(|&value| word.offset == 0 && self.value_type(value).is_float())
    }

    /// The word's low bits as a value of that width.
    pub fn narrow(&mut self, word: Word, width: Width) -> Value {
        if word.value.is_none() || word.offset == 0 && self.width_of(word) >= width {
            return self.materialise(word, width);
        }
        let known = self.recent.iter().find(|known| (known.0, known.1) == (word, width));
        known.map(|known| known.2).unwrap_or_else(|| {
            let value = self.materialise(word, width);
            if self.recent.len() == MOST_RECENT {
                self.recent.remove(0);
            }
            self.recent.push((word, width, value));
            value
        })
    }

    fn materialise(&mut self, word: Word, width: Width) -> Value {
        let (ty, offset) = (type_of(width), (word.offset & width.mask()) as i64);
        let Some(mut value) = word.value else { return self.ins().iconst(ty, offset) };
        if self.value_type(value).bits() < ty.bits() {
            value = self.extensions[value].expand().unwrap_or(value);
        }
        let bits = self.value_type(value).bits();
        if self.value_type(value).is_float() {
            let integer = self.value_type(value).as_int();
            value = self.ins().bitcast(integer, MemFlagsData::new(), value);
        }
        if bits != ty.bits() {
            value =
                if bits < ty.bits() { self.ins().uextend(ty, value) } else { self.ins().ireduce(ty, value) };
        }
        if offset != 0 {
            let offset = self.ins().iconst(ty, offset);
            value = self.ins().iadd(value, offset);
        }
        value
    }

    pub fn wide(&mut self, word: Word) -> Value {
        self.narrow(word, Width::W64)
    }

    /// The word as a value that is zero if it is.
    pub fn truth(&mut self, word: Word) -> Value {
        self.narrow(word, self.width_of(word))
    }

    pub fn truncate(&mut self, word: Word, width: Width) -> Word {
        match word.as_constant() {
            Some(constant) => Word::constant(constant & width.mask()),
            None if self.width_of(word) <= width => word,
            None => self.narrow(word, width).into(),
        }
    }

    /// The value that a word of this width was cut from, or else the word.
    pub fn uncut(&self, word: Word, width: Width) -> Word {
        let dfg = &self.cursor.func.dfg;
        let made_by =
            word.value.filter(|_| self.width_of(word) == width).and_then(|value| dfg.value_def(value).inst());
        match made_by.map(|inst| dfg.insts[inst]) {
            Some(InstructionData::Unary { opcode: Opcode::Ireduce, arg }) if word.offset == 0 => arg.into(),
            _ => word,
        }
    }

    pub fn sign_extend(&mut self, word: Word, from: Width, to: Width) -> Word {
        match word.as_constant() {
            Some(constant) => Word::constant(from.sign_extend(constant) as u64 & to.mask()),
            None if from >= to => self.truncate(word, to),
            None => {
                let narrow = self.narrow(word, from);
                self.ins().sextend(type_of(to), narrow).into()
            }
        }
    }

    /// 1 or 0.
    pub fn compare(&mut self, condition: IntCC, width: Width, a: Word, b: Word) -> Word {
        let (a, b) = (self.narrow(a, width), self.narrow(b, width));
        self.ins().icmp(condition, a, b).into()
    }

    /// Results that need no instruction of their own.
    fn simplify(&mut self, op: BinaryOp, width: Width, a: Word, b: Word) -> Option<Word> {
        use BinaryOp::*;
        let constant = b.as_constant().map(|b| b & width.mask());
        let kept = match (op, constant) {
            (Add, Some(b)) => a.plus(b),
            (Sub, Some(b)) => a.plus(b.wrapping_neg()),
            (Sub, None) if a.value == b.value => Word::constant(a.offset.wrapping_sub(b.offset)),
            (And | Or, None) if a == b => a,
            (Xor, None) if a == b => Word::ZERO,
            (And | Multiply, Some(0)) => Word::ZERO,
            (Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft | RotateRight, Some(0)) => a,
            (ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft | RotateRight, _) if a == Word::ZERO => a,
            (ShiftRight, Some(count)) if count & 63 >= self.width_of(a).min(width).bits() => Word::ZERO,
            (ShiftLeft, Some(count)) if count & 63 >= width.bits() => Word::ZERO,
            (And, Some(mask)) => {
                let low = Width::ALL.into_iter().find(|low| low.mask() == mask)?;
                self.truncate(a, low)
            }
            _ => return None,
        };
        Some(self.truncate(kept, width))
    }

    fn shift(&mut self, op: BinaryOp, width: Width, a: Word, count: Word) -> Word {
        // Cranelift takes counts modulo the width, and ours may exceed it.
        let within = count.as_constant().is_some_and(|count| count & 63 < width.bits());
        let working = if within { width } else { Width::W64 };
        let a = match op {
            BinaryOp::ShiftRightSigned => self.sign_extend(a, width, working),
            BinaryOp::ShiftRight => self.truncate(a, width),
            _ => a,
        };
        let (a, count) = (self.narrow(a, working), self.narrow(count, Width::W32));
        let shifted = match op {
            BinaryOp::ShiftLeft => self.ins().ishl(a, count),
            BinaryOp::ShiftRight => self.ins().ushr(a, count),
            _ => self.ins().sshr(a, count),
        };
        self.truncate(shifted.into(), width)
    }

    fn binary_by_call(&mut self, op: BinaryOp, width: Width, a: Word, b: Word) -> Word {
        let signature = self.cursor.func.import_signature(signature(CallConv::SystemV, 4, 1));
        let function = self.routine(Routine::Binary);
        let [function, arguments @ ..] =
            [function, Word::constant(op as u64), Word::constant(width as u64), a, b]
                .map(|word| self.wide(word));
        let call = self.ins().call_indirect(signature, function, &arguments);
        self.cursor.func.dfg.first_result(call).into()
    }
}

impl Bits for Emitter<'_> {
    type Word = Word;

    fn constant(&mut self, value: u64) -> Word {
        Word::constant(value)
    }

    fn binary(&mut self, op: BinaryOp, width: Width, a: Word, b: Word) -> Word {
        use BinaryOp::*;
        if matches!(op, Deposit | Extract | Crc32) {
            return self.binary_by_call(op, width, a, b);
        }
        let commutes = matches!(op, Add | And | Or | Xor | Multiply);
        let (a, b) = match (a.as_constant(), b.as_constant()) {
            (Some(a), Some(b)) => return Word::constant(cpu::scalar::binary(op, width, a, b)),
            _ if op == Vouch => return self.truncate(a, width),
            (Some(_), None) if commutes => (b, a),
            _ => (a, b),
        };
        if let Some(simpler) = self.simplify(op, width, a, b) {
            return simpler;
        }
        if matches!(op, ShiftLeft | ShiftRight | ShiftRightSigned) {
            return self.shift(op, width, a, b);
        }
        let (a, b) = (self.narrow(a, width), self.narrow(b, width));
        let ins = self.ins();
        Word::from(match op {
            Add => ins.iadd(a, b),
            Sub => ins.isub(a, b),
            And => ins.band(a, b),
            Or => ins.bor(a, b),
            Xor => ins.bxor(a, b),
            Multiply => ins.imul(a, b),
            MultiplyHigh => ins.umulhi(a, b),
            MultiplyHighSigned => ins.smulhi(a, b),
            RotateLeft => ins.rotl(a, b),
            RotateRight => ins.rotr(a, b),
            ShiftLeft | ShiftRight | ShiftRightSigned | Deposit | Extract | Crc32 | Vouch => {
                unreachable!("{op:?} is not emitted here")
            }
        })
    }

    fn unary(&mut self, op: UnaryOp, width: Width, a: Word) -> Word {
        if let Some(a) = a.as_constant() {
            return Word::constant(cpu::scalar::unary(op, width, a));
        }
        let mut with_predecessor = |op| self.binary(op, width, a, a.plus(u64::MAX));
        match op {
            UnaryOp::ClearLowest => with_predecessor(BinaryOp::And),
            UnaryOp::MaskToLowest => with_predecessor(BinaryOp::Xor),
            UnaryOp::IsolateLowest => {
                let negated = self.binary(BinaryOp::Sub, width, Word::ZERO, a);
                self.binary(BinaryOp::And, width, a, negated)
            }
            UnaryOp::IsZero => self.compare(IntCC::Equal, width, a, Word::ZERO),
            UnaryOp::SwapBytes | UnaryOp::CountOnes | UnaryOp::LeadingZeros | UnaryOp::TrailingZeros => {
                let a = self.narrow(a, width);
                Word::from(match op {
                    UnaryOp::SwapBytes => self.ins().bswap(a),
                    UnaryOp::CountOnes => self.ins().popcnt(a),
                    UnaryOp::LeadingZeros => self.ins().clz(a),
                    _ => self.ins().ctz(a),
                })
            }
        }
    }

    fn below(&mut self, a: Word, b: Word) -> Word {
        match (a.as_constant(), b.as_constant()) {
            (Some(a), Some(b)) => Word::constant((a < b).into()),
            _ => self.compare(IntCC::UnsignedLessThan, Width::W64, a, b),
        }
    }

    fn select(&mut self, selector: Word, a: Word, b: Word) -> Word {
        match selector.as_constant() {
            Some(0) => b,
            Some(_) => a,
            None if a == b => a,
            None => {
                let width = self.width_of(a).max(self.width_of(b)).max(Width::W32);
                let (selector, a, b) = (self.truth(selector), self.narrow(a, width), self.narrow(b, width));
                self.ins().select(selector, a, b).into()
            }
        }
    }
}
