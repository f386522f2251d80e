//! Emits the placeholders that are overwritten with host instructions once the code is compiled.

use super::{Emitter, MemOperand, Word};
use crate::optimiser::cranelift::substitute::{Replacement, SUBSTITUTE, Substitute};
use cpu::ir::Width;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{ConstantData, InstBuilder, SourceLoc, Value};
use iced_x86::{Code, Instruction};

impl Emitter<'_> {
    fn placeholder<T>(&mut self, replacement: Replacement, emit: impl FnOnce(&mut Self) -> T) -> T {
        let location = self.cursor.srcloc();
        self.cursor.set_srcloc(SourceLoc::new(SUBSTITUTE | self.substitutes.len() as u32));
        self.substitutes.push(Substitute { replacement, location });
        let result = emit(self);
        self.cursor.set_srcloc(location);
        result
    }

    /// Gives the caller the address that the guest has returned to.
    pub fn leave(&mut self, address: Value) {
        self.placeholder(Replacement::Epilogue, |this| this.ins().return_(&[address]));
    }

    pub fn tail_call(&mut self, code: Value, argument: Value) {
        let signature = self.imports.tail_signature;
        self.placeholder(Replacement::Epilogue, |this| {
            this.ins().return_call_indirect(signature, code, &[argument])
        });
    }

    /// `code`, a 128-bit VEX instruction, on `a` and `b`. One with a single source takes `b`.
    pub fn host_instruction(&mut self, code: Code, [a, b]: [Value; 2], immediate: Option<u8>) -> Value {
        // A cast keeps loads and constants from becoming memory operands.
        let [a, b] = [a, b].map(|value| self.recast(value, I8X16));
        self.placeholder(Replacement::Vector { code, immediate }, |this| {
            if immediate.is_none() {
                return this.ins().x86_pshufb(a, b);
            }
            let down_by_one = this.cursor.func.dfg.immediates.push(ConstantData::from_iter(1..17));
            this.ins().shuffle(b, a, down_by_one)
        })
    }

    /// Instructions that touch no register of Cranelift's, and whose memory operand is `place`. They
    /// must be no longer than the store of a constant of the width `room`.
    pub fn host_effect(&mut self, instructions: &[Instruction], place: MemOperand, room: Width) {
        let zero = self.narrow(Word::ZERO, room);
        self.placeholder(Replacement::Effect(instructions.to_vec()), |this| this.store_at(zero, place, 0));
    }
}
