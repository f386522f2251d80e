//! Keeps the direct calls and jumps between pieces of code aimed at the best code for their targets.
//!
//! A large program's branches do not fit the processor's predictor. A direct one then costs a few cycles,
//! and an indirect one a cache miss and a pipeline flush.

use super::memory::{CodeEditor, CodeMemory};

/// `jmp [rip]`, which the address follows.
const FAR_JUMP: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];

/// A call or jump with a 32-bit distance.
#[derive(Clone, Copy)]
struct Site {
    /// Where it ends, from the start of the code's memory.
    end: u32,
    /// One more than the number of the site before it with the same target.
    previous: u32,
}

pub struct DirectLinks {
    editor: CodeEditor,
    /// The start of the code's memory, where a jump leads to the interpreter.
    start: u64,
    sites: Vec<Site>,
    /// For each target, one more than the number of its last site.
    last: Vec<u32>,
}

impl DirectLinks {
    /// `memory` is unused, and all code will lie within 2 GiB after its start.
    pub fn new(memory: &mut CodeMemory, interpret: u64) -> Option<DirectLinks> {
        let (jump, mut editor) = ([&FAR_JUMP[..], &interpret.to_le_bytes()].concat(), memory.editor());
        let place = memory.set_aside(jump.len() as u64)?;
        editor.edit(place.clone(), |bytes| bytes.copy_from_slice(&jump));
        Some(DirectLinks { editor, start: place.start, sites: Vec::new(), last: Vec::new() })
    }

    /// Aims the instruction that ends at `end` at a target, whose code is now `code`.
    pub fn add(&mut self, end: u64, target: usize, code: u64) {
        self.last.resize(self.last.len().max(target + 1), 0);
        let site = Site { end: (end - self.start) as u32, previous: self.last[target] };
        self.sites.push(site);
        self.last[target] = self.sites.len() as u32;
        self.aim(site, code);
    }

    /// Gives a target other code.
    pub fn redirect(&mut self, target: usize, code: u64) {
        let mut number = self.last.get(target).copied().unwrap_or(0);
        while let Some(site) = number.checked_sub(1).map(|at| self.sites[at as usize]) {
            self.aim(site, code);
            number = site.previous;
        }
    }

    /// Zero leads to the interpreter.
    fn aim(&mut self, site: Site, code: u64) {
        let (end, code) = (self.start + u64::from(site.end), if code == 0 { self.start } else { code });
        let distance = i32::try_from(code.wrapping_sub(end) as i64).expect("all code is within reach");
        self.editor.edit(end - 4..end, |bytes| bytes.copy_from_slice(&distance.to_le_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirecting_a_target_moves_its_own_sites_and_no_others() {
        let [mut memory, _] = CodeMemory::pair(1 << 16).unwrap();
        let mut links = DirectLinks::new(&mut memory, 0x1234).unwrap();
        let code = memory.set_aside(64).unwrap().start;
        let ends = [code + 5, code + 10, code + 15];
        for (end, target) in ends.into_iter().zip([7, 2, 7]) {
            links.add(end, target, code + 32);
        }
        let mut editor = memory.editor();
        let mut aims = || {
            ends.map(|end| {
                let mut distance = [0; 4];
                editor.edit(end - 4..end, |bytes| distance.copy_from_slice(bytes));
                end.wrapping_add_signed(i32::from_le_bytes(distance).into())
            })
        };
        links.redirect(7, code + 48);
        links.redirect(100, code);
        assert_eq!(aims(), [code + 48, code + 32, code + 48]);
        links.redirect(2, 0);
        assert_eq!(aims(), [code + 48, links.start, code + 48]);
    }
}
