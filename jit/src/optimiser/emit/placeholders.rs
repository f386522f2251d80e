//! Emits the placeholders that are overwritten with host instructions once the code is compiled.

use super::{Emitter, MemOperand, Word};
use crate::host::tables::LinkSlot;
use crate::optimiser::cranelift::substitute::{Replacement, SUBSTITUTE, Substitute};
use cpu::ir::Width;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{ConstantData, Inst, InstBuilder, SourceLoc, Value};
use iced_x86::{Code, Instruction};

/// Compiled code, or a routine that is entered as that is.
#[derive(Clone, Copy)]
pub enum Callee {
    At(Value),
    Linked(LinkSlot),
}

impl Emitter<'_> {
    fn placeholder<T>(&mut self, replacement: Replacement, emit: impl FnOnce(&mut Self) -> T) -> T {
        let location = self.cursor.srcloc();
        self.cursor.set_srcloc(SourceLoc::new(SUBSTITUTE | self.substitutes.len() as u32));
        self.substitutes.push(Substitute { replacement, location, link: None });
        let result = emit(self);
        self.cursor.set_srcloc(location);
        result
    }

    /// Gives the caller the address that the guest has returned to.
    pub fn leave(&mut self, address: Value) {
        self.placeholder(Replacement::Epilogue, |this| this.ins().return_(&[address]));
    }

    /// Gives the address that the guest has returned to.
    pub fn call_code(&mut self, code: Callee, argument: Value) -> Value {
        let imports = self.imports;
        let call = match code {
            Callee::At(code) => self.ins().call_indirect(imports.signature, code, &[argument]),
            Callee::Linked(link) => {
                self.linked(link, Replacement::Nothing, |this| this.ins().call(imports.linked, &[argument]))
            }
        };
        self.cursor.func.dfg.first_result(call)
    }

    pub fn tail_call(&mut self, code: Callee, argument: Value) {
        let imports = self.imports;
        match code {
            Callee::At(code) => self.placeholder(Replacement::Epilogue, |this| {
                this.ins().return_call_indirect(imports.tail_signature, code, &[argument])
            }),
            Callee::Linked(link) => self.linked(link, Replacement::Epilogue, |this| {
                this.ins().return_call(imports.tail_linked, &[argument])
            }),
        };
    }

    fn linked(
        &mut self,
        link: LinkSlot,
        replacement: Replacement,
        emit: impl FnOnce(&mut Self) -> Inst,
    ) -> Inst {
        let (number, inst) = (self.substitutes.len(), self.placeholder(replacement, emit));
        self.substitutes[number].link = Some(link);
        inst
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
