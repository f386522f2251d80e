//! Vector instructions that Cranelift has no exact operation for.
//!
//! Its float operations may commute, choose another NaN or raise other flags than the guest's, and
//! it has no AES at all. So a shuffle with the same operands goes through register allocation, and
//! is then overwritten with the host's instruction.

use crate::compile::Lowering;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{ConstantData, InstBuilder, SourceLoc, Value};
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, Instruction, Mnemonic};

/// Source locations with this bit number a substitute, and the others a site.
pub const SUBSTITUTE: u32 = 1 << 30;
/// A segment prefix, which means nothing on an instruction with no memory operand.
const PADDING: u8 = 0x3e;

#[derive(Clone, Copy)]
pub struct Substitute {
    code: Code,
    immediate: Option<u8>,
}

impl Lowering<'_> {
    /// `code`, a 128-bit VEX instruction, on `a` and `b`. One with a single source takes `b`.
    pub fn host_instruction(&mut self, code: Code, [a, b]: [Value; 2], immediate: Option<u8>) -> Value {
        // A cast keeps loads and constants from becoming memory operands.
        let [a, b] = [a, b].map(|value| self.recast(value, I8X16));
        let site = self.x.cursor.srcloc();
        self.x.cursor.set_srcloc(SourceLoc::new(SUBSTITUTE | self.substitutes.len() as u32));
        self.substitutes.push(Substitute { code, immediate });
        let result = if immediate.is_some() {
            let down_by_one = self.x.cursor.func.dfg.immediates.push(ConstantData::from_iter(1..17));
            self.x.ins().shuffle(b, a, down_by_one)
        } else {
            self.x.ins().x86_pshufb(a, b)
        };
        self.x.cursor.set_srcloc(site);
        result
    }
}

impl Substitute {
    /// Overwrites the placeholder in `code`, which may also hold moves between registers.
    pub fn apply(self, code: &mut [u8]) {
        let wanted = if self.immediate.is_some() { Mnemonic::Vpalignr } else { Mnemonic::Vpshufb };
        let old =
            Decoder::new(64, code, DecoderOptions::NONE).into_iter().find(|old| old.mnemonic() == wanted);
        let old = old.expect("Cranelift lowers the placeholder to one instruction");
        let [dst, a, b] = [0, 1, 2].map(|operand| old.op_register(operand));
        let sources = self.code.op_code().op_count() - 1 - u32::from(self.immediate.is_some());
        let new = match (sources, self.immediate.map(u32::from)) {
            (1, None) => Instruction::with2(self.code, dst, b),
            (1, Some(immediate)) => Instruction::with3(self.code, dst, b, immediate),
            (_, None) => Instruction::with3(self.code, dst, a, b),
            (_, Some(immediate)) => Instruction::with4(self.code, dst, a, b, immediate),
        };
        let mut encoder = Encoder::new(64);
        let length = new.and_then(|new| encoder.encode(&new, 0)).expect("a VEX instruction on registers");
        let (padding, place) = code[old.ip() as usize..][..old.len()].split_at_mut(old.len() - length);
        padding.fill(PADDING);
        place.copy_from_slice(&encoder.take_buffer());
    }
}
