//! Spares a guard that has failed once the signal that it would take to fail again.

use super::memory::CodeEditor;
use super::stubs;
use std::ops::Range;

/// `mov rdi, exit; leave; mov rax, resume; jmp rax`.
const STUB_BYTES: u64 = 23;
/// A conditional jump with a 32-bit distance.
const JUMP_BYTES: usize = 6;

pub struct Shortcuts {
    editor: CodeEditor,
    room: Range<u64>,
}

fn distance(from: u64, to: u64) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_le_bytes()
}

impl Shortcuts {
    /// `room` is executable memory within 2 GiB of all code.
    pub fn new(editor: CodeEditor, room: Range<u64>) -> Shortcuts {
        Shortcuts { editor, room }
    }

    /// Has the jump in `code` that leads to the trap at `code.end` resume at `exit`.
    pub fn add(&mut self, code: Range<u64>, exit: u64) {
        let stub = self.room.start..self.room.start + STUB_BYTES;
        if stub.end > self.room.end {
            return;
        }
        let mut redirected = false;
        self.editor.edit(code.clone(), |bytes| {
            let leads_to_trap = |&(end, jump): &(u64, &[u8])| {
                jump[0] == 0x0f && jump[1] >> 4 == 8 && jump[2..] == distance(end, code.end)
            };
            let found = (code.start + JUMP_BYTES as u64..).zip(bytes.windows(JUMP_BYTES)).find(leads_to_trap);
            if let Some((end, _)) = found {
                bytes[(end - code.start) as usize - 4..][..4].copy_from_slice(&distance(end, stub.start));
                redirected = true;
            }
        });
        if redirected {
            let text = [
                &[0x48, 0xbf][..],
                &exit.to_le_bytes(),
                &[0xc9, 0x48, 0xb8],
                &stubs::address(stubs::resume).to_le_bytes(),
                &[0xff, 0xe0],
            ]
            .concat();
            self.room.start = stub.end;
            self.editor.edit(stub, |bytes| bytes.copy_from_slice(&text));
        }
    }
}
