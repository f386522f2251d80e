//! Host instructions that Cranelift has no exact operation for.
//!
//! Its float operations may commute, choose another NaN or raise other flags than the guest's, and
//! it has no AES or x87 at all. So a shuffle or a store with the same operands goes through register
//! allocation, and is then overwritten with the host's instruction.

use cranelift_codegen::ir::SourceLoc;
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, Instruction, Mnemonic, OpKind};

/// Source locations with this bit number a substitute, and the others a side exit.
pub const SUBSTITUTE: u32 = 1 << 30;
/// A segment prefix, which means nothing in 64-bit code.
const PADDING: u8 = 0x3e;

pub struct Substitute {
    pub replacement: Replacement,
    /// The source location that it would have had.
    pub location: SourceLoc,
}

pub enum Replacement {
    Vector { code: Code, immediate: Option<u8> },
    Effect(Vec<Instruction>),
}

impl Substitute {
    /// Overwrites the placeholder in `code`, which may also hold moves between registers.
    pub fn apply(&self, code: &mut [u8]) {
        let is_placeholder = |old: &Instruction| match self.replacement {
            Replacement::Vector { immediate: Some(_), .. } => old.mnemonic() == Mnemonic::Vpalignr,
            Replacement::Vector { .. } => old.mnemonic() == Mnemonic::Vpshufb,
            Replacement::Effect(_) => old.op0_kind() == OpKind::Memory && old.try_immediate(1).is_ok(),
        };
        let old = Decoder::new(64, code, DecoderOptions::NONE).into_iter().find(is_placeholder);
        let old = old.expect("Cranelift lowers the placeholder to one instruction");
        let mut encoder = Encoder::new(64);
        let mut encode = |new: Instruction| {
            encoder.encode(&new, 0).expect("the operands fit");
        };
        match self.replacement {
            Replacement::Vector { code, immediate } => encode(on_registers_of(&old, code, immediate)),
            Replacement::Effect(ref all) => all.iter().for_each(|&new| encode(on_memory_of(&old, new))),
        }
        let new = encoder.take_buffer();
        let (padding, place) = code[old.ip() as usize..][..old.len()].split_at_mut(old.len() - new.len());
        padding.fill(PADDING);
        place.copy_from_slice(&new);
    }
}

fn on_registers_of(old: &Instruction, code: Code, immediate: Option<u8>) -> Instruction {
    let [dst, a, b] = [0, 1, 2].map(|operand| old.op_register(operand));
    let sources = code.op_code().op_count() - 1 - u32::from(immediate.is_some());
    let new = match (sources, immediate.map(u32::from)) {
        (1, None) => Instruction::with2(code, dst, b),
        (1, Some(immediate)) => Instruction::with3(code, dst, b, immediate),
        (_, None) => Instruction::with3(code, dst, a, b),
        (_, Some(immediate)) => Instruction::with4(code, dst, a, b, immediate),
    };
    new.expect("a VEX instruction on registers")
}

fn on_memory_of(old: &Instruction, mut new: Instruction) -> Instruction {
    new.set_memory_base(old.memory_base());
    new.set_memory_index(old.memory_index());
    new.set_memory_index_scale(old.memory_index_scale());
    new.set_memory_displacement64(old.memory_displacement64());
    new.set_memory_displ_size(old.memory_displ_size());
    new
}
