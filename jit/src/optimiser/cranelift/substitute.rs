//! Host instructions that Cranelift has no exact operation for.
//!
//! Its float operations may commute, choose another NaN or raise other flags than the guest's, and
//! it has no AES or x87 at all. So a shuffle or a store with the same operands goes through register
//! allocation, and is then overwritten with the host's instruction.

use crate::host::tables::LinkSlot;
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
    /// Where it is to lead, if it is a direct call or tail call.
    pub link: Option<LinkSlot>,
}

pub enum Replacement {
    Vector {
        code: Code,
        immediate: Option<u8>,
    },
    Effect(Vec<Instruction>),
    /// The placeholder is a return or a tail call.
    Epilogue,
    /// It is a call, and stays.
    Nothing,
}

impl Substitute {
    /// Overwrites the placeholder in `code`, which may also hold moves between registers.
    pub fn apply(&self, code: &mut [u8], encoder: &mut Encoder) {
        let find = |code: &[u8], is_placeholder: &dyn Fn(&Instruction) -> bool| {
            let found = Decoder::new(64, code, DecoderOptions::NONE).into_iter().find(is_placeholder);
            found.expect("Cranelift lowers the placeholder to one instruction")
        };
        match self.replacement {
            Replacement::Vector { code: new, immediate } => {
                let mnemonic = if immediate.is_some() { Mnemonic::Vpalignr } else { Mnemonic::Vpshufb };
                let old = find(code, &|old| old.mnemonic() == mnemonic);
                overwrite(code, &old, [on_registers_of(&old, new, immediate)], encoder);
            }
            Replacement::Effect(ref all) => {
                let old = find(code, &|old| old.op0_kind() == OpKind::Memory && old.try_immediate(1).is_ok());
                overwrite(code, &old, all.iter().map(|&new| on_memory_of(&old, new)), encoder);
            }
            Replacement::Nothing => {}
            Replacement::Epilogue => super::frameless::replace_epilogue(code),
        }
    }
}

/// Puts instructions in the place of one that was decoded from `code`, and is at least as long.
pub(super) fn overwrite(
    code: &mut [u8],
    old: &Instruction,
    new: impl IntoIterator<Item = Instruction>,
    encoder: &mut Encoder,
) {
    new.into_iter().for_each(|new| _ = encoder.encode(&new, 0).expect("the operands fit"));
    let mut bytes = encoder.take_buffer();
    let (padding, place) = code[old.ip() as usize..][..old.len()].split_at_mut(old.len() - bytes.len());
    padding.fill(PADDING);
    place.copy_from_slice(&bytes);
    bytes.clear();
    encoder.set_buffer(bytes);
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
