//! A failed guard traps. This patches it into a direct jump, so the next failure costs no signal.

use crate::host::memory::CodeEditor;
use iced_x86::{Decoder, DecoderOptions, Instruction};
use std::ops::Range;

/// `mov rdi, exit; add rsp, frame; mov rax, resume; jmp rax`.
const STUB_BYTES: u64 = 29;

pub struct ExitPatcher {
    pub editor: CodeEditor,
    room: Range<u64>,
    resume: u64,
}

impl ExitPatcher {
    /// `room` is executable memory within 2 GiB of all code, and `resume` the routine that exits lead to.
    pub fn new(editor: CodeEditor, room: Range<u64>, resume: u64) -> ExitPatcher {
        ExitPatcher { editor, room, resume }
    }

    /// Has the jump that leads to the trap at `code.end` resume at `exit`. `code` starts with an instruction.
    pub fn add(&mut self, code: Range<u64>, exit: u64, frame_bytes: u32) {
        let stub = self.room.start..self.room.start + STUB_BYTES;
        if stub.end > self.room.end {
            return;
        }
        let mut redirected = false;
        self.editor.edit(code.clone(), |bytes| {
            let leads_to_trap = |jump: &Instruction| jump.is_jcc_near() && jump.near_branch64() == code.end;
            let found =
                Decoder::with_ip(64, bytes, code.start, DecoderOptions::NONE).into_iter().find(leads_to_trap);
            if let Some(end) = found.map(|jump| jump.next_ip()) {
                let distance = stub.start.wrapping_sub(end) as u32;
                bytes[(end - code.start) as usize - 4..][..4].copy_from_slice(&distance.to_le_bytes());
                redirected = true;
            }
        });
        if redirected {
            let (exit, resume) = (exit.to_le_bytes(), self.resume.to_le_bytes());
            let frame = frame_bytes.to_le_bytes();
            let text = [
                &[0x48, 0xbf][..],
                &exit,
                &[0x48, 0x81, 0xc4],
                &frame,
                &[0x48, 0xb8],
                &resume,
                &[0xff, 0xe0],
            ]
            .concat();
            self.room.start = stub.end;
            self.editor.edit(stub, |bytes| bytes.copy_from_slice(&text));
        }
    }
}
