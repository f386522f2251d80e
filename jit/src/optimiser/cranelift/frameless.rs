//! Takes RBP away from a region's frame, so that it can hold `V_PLANE` in all generated code.
//!
//! Recent processors forward a store to a load at no cost if both name the same base register and that
//! has not been written in between. Cranelift cannot address off a fixed register, and would load the base
//! anew after each call and join. With RBP, and with no frame pointer to push, recursion and threaded
//! dispatch take a third less time.

use super::substitute::overwrite;
use cranelift_codegen::ir::{MemFlagsData, TrapCode};
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, Register};

/// Has Cranelift list the instructions that access the engine's fields. None of them can fault.
pub const FIELD: TrapCode = TrapCode::unwrap_user(2);
/// Stands for the displacement zero, which needs a byte after RBP. No field is there.
const FOR_ZERO: i32 = 1;

/// `push rbp; mov rbp, rsp` and `mov rsp, rbp; pop rbp`. What replaces them keeps the stack aligned.
const PROLOGUE: [[u8; 4]; 2] = [[0x55, 0x48, 0x89, 0xe5], [0x48, 0x83, 0xec, 8]];
const EPILOGUE: [[u8; 4]; 2] = [[0x48, 0x89, 0xec, 0x5d], [0x48, 0x83, 0xc4, 8]];

/// The flags and the displacement for an access that [`rebase`] is to change.
pub fn field_access(displacement: i32) -> (MemFlagsData, i32) {
    (
        MemFlagsData::trusted().with_trap_code(Some(FIELD)),
        if displacement == 0 { FOR_ZERO } else { displacement },
    )
}

/// Has the access at the start of `code` use RBP.
pub fn rebase(code: &mut [u8], encoder: &mut Encoder) {
    let old = Decoder::new(64, code, DecoderOptions::NONE).decode();
    let mut new = old;
    new.set_memory_base(Register::RBP);
    if old.memory_displacement64() == FOR_ZERO as u64 {
        new.set_memory_displacement64(0);
    }
    overwrite(code, &old, [new], encoder);
}

fn replace(code: &mut [u8], [old, new]: [[u8; 4]; 2]) {
    assert_eq!(code[..4], old, "Cranelift makes its frames as it used to");
    code[..4].copy_from_slice(&new);
}

pub fn replace_prologue(function: &mut [u8]) {
    replace(function, PROLOGUE);
}

/// `code` is that of a return or a tail call. It has dropped the rest of the frame by then.
pub fn replace_epilogue(code: &mut [u8]) {
    let pop =
        Decoder::new(64, code, DecoderOptions::NONE).into_iter().find(|old| old.code() == Code::Pop_r64);
    let end = pop.expect("an exit pops the frame pointer").next_ip() as usize;
    replace(&mut code[end - 4..], EPILOGUE);
}
