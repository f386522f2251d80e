//! Lists what the engine has made of the code at an address.

use super::Engine;
use crate::blocks::{BlockId, Compiled};
use cpu::lift::disassemble;
use shadow::Guest;
use std::ops::Range;

/// `code` starts at `address`. Gives each instruction's address and text.
fn instructions(address: u64, code: &[u8]) -> Vec<(u64, String)> {
    let mut at = 0;
    let next = || {
        let (text, length) = disassemble(address + at as u64, &code[at..])?;
        at += length;
        Some((address + (at - length) as u64, text))
    };
    std::iter::from_fn(next).collect()
}

impl Engine {
    /// The x86 instructions and the checked IR of each block that holds `address`, and then its host code.
    pub fn dump(&mut self, guest: &Guest, address: u64) -> Vec<String> {
        let (mut lines, ids) = (Vec::new(), self.blocks.overlapping(address..address.saturating_add(1)));
        for &id in &ids {
            self.dump_block(guest, id, &mut lines);
            let tier = self.blocks[id].tier;
            if tier.compiled == Compiled::Baseline {
                let [_, start] = tier.entries();
                lines.push("baseline code:".into());
                self.dump_host_code(start..start + u64::from(tier.baseline_bytes), false, &mut lines);
            }
        }
        for number in 0..self.tiering.regions.len() {
            let region = &self.tiering.regions[number];
            if self.tiering.is_installed(&self.blocks, number as u32)
                && region.blocks.iter().any(|id| ids.contains(id))
            {
                let starts: Vec<_> =
                    region.blocks.iter().map(|&id| format!("{:#x}", self.blocks[id].block.start)).collect();
                lines.push(format!("region {}, of the blocks at {}:", number + 1, starts.join(", ")));
                self.dump_host_code(
                    region.code.start..region.code.start + region.deopts.text_bytes,
                    true,
                    &mut lines,
                );
            }
        }
        if ids.is_empty() {
            lines.push(format!("no code at {address:#x} has run"));
        }
        lines
    }

    fn dump_block(&self, guest: &Guest, id: BlockId, lines: &mut Vec<String>) {
        let block = &self.blocks[id].block;
        lines.push(format!("block {}:", self.blocks.name_of(block.start)));
        for instruction in 0..block.instructions.len() {
            let pc = block.address_of(instruction);
            let code = guest.memory.bytes(pc, block.end.saturating_sub(pc)).unwrap_or_default();
            lines.push(format!("  {pc:#x}  {}", disassemble(pc, code).unwrap_or_default().0));
            lines.extend(block.ops[block.ops_of(instruction)].iter().map(|op| format!("      {op:?}")));
        }
        lines.push(format!("      {:x?}", block.exit));
    }

    fn dump_host_code(&mut self, code: Range<u64>, is_region: bool, lines: &mut Vec<String>) {
        self.tiering.read_code(code, is_region, |bytes| {
            lines.extend(instructions(0, bytes).into_iter().map(|(at, text)| format!("  {at:4x}  {text}")));
        });
    }
}
