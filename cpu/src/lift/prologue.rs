//! LLVM makes room for eight bytes of locals with `push rax`, which is shorter than a subtraction.
//! What it pushes means nothing, so the slot is as unwritten as any new frame.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

/// Whether the `push rax` at `push` makes a function's whole frame, and the function goes on to use
/// that as a variable. `code` is the function's, from `start`.
pub fn push_reserves_room(start: u64, code: &[u8], push: u64) -> bool {
    let mut instructions = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
    // The slot's offset from RBP, if that is a frame pointer.
    let mut from_frame_pointer = None;
    for earlier in instructions.by_ref().take_while(|earlier| earlier.ip() != push) {
        match (earlier.mnemonic(), earlier.op0_register()) {
            (
                Mnemonic::Push,
                Register::RBX | Register::RBP | Register::R12 | Register::R13 | Register::R14 | Register::R15,
            ) => from_frame_pointer = from_frame_pointer.map(|offset| offset - 8),
            (Mnemonic::Mov, Register::RBP) if earlier.op1_register() == Register::RSP => {
                from_frame_pointer = Some(-8)
            }
            (Mnemonic::Push | Mnemonic::Call, _) | (_, Register::RSP) => return false,
            _ => {}
        }
    }
    // Assembly that saves RAX saves more at once, or exchanges it back.
    let mut later = instructions.peekable();
    later.peek().is_some_and(|next| next.mnemonic() != Mnemonic::Push && next.op0_register() != Register::RSP)
        && later
            .find(|later| uses_slot(later, from_frame_pointer))
            .is_some_and(|user| user.mnemonic() != Mnemonic::Xchg)
}

fn uses_slot(instruction: &Instruction, from_frame_pointer: Option<i64>) -> bool {
    if !instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
        return instruction.mnemonic() == Mnemonic::Mov && instruction.op1_register() == Register::RSP;
    }
    let slot = match instruction.memory_base() {
        Register::RSP => Some(0),
        Register::RBP => from_frame_pointer,
        _ => None,
    };
    slot.is_some_and(|slot| (slot..slot + 8).contains(&(instruction.memory_displacement64() as i64)))
}
