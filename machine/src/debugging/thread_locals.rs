//! Finds a thread's copy of an object's thread-local variables.
//!
//! The dynamic loader has written the answer into the object's own relocations, so this needs none of
//! its private structures.

use cpu::Slot;
use cpu::ir::Width;
use loader::Object;

use super::Debuggee;

const R_X86_64_DTPMOD64: u32 = 16;
const R_X86_64_TPOFF64: u32 = 18;
/// The size of an `Elf64_Rela`, and of an `Elf64_Sym`.
const ENTRY: usize = 24;

fn word(bytes: &[u8; ENTRY], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

/// The type, address and offset in the block of each relocation for one of the object's own variables.
fn relocations(object: &Object) -> impl Iterator<Item = (u32, u64, u64)> {
    let [relocations, symbols] =
        [".rela.dyn", ".dynsym"].map(|name| object.section(name).unwrap_or_default().as_chunks().0);
    relocations.iter().filter_map(move |entry| {
        let (kind, number) = (word(entry, 1) as u32, word(entry, 1) >> 32);
        let is_defined = |symbol: &&[u8; ENTRY]| number == 0 || symbol[6..8] != [0, 0];
        let symbol = symbols.get(number as usize).filter(is_defined)?;
        Some((kind, word(entry, 0).wrapping_add(object.bias), word(symbol, 1).wrapping_add(word(entry, 2))))
    })
}

impl Debuggee {
    /// `module` is where a library starts, or the address of its link map. Any other means the program.
    pub fn thread_local_block(&self, thread: u32, module: u64) -> Option<u64> {
        let (objects, memory) =
            (&self.machine.checker.diagnostics.tracer.objects, &self.machine.guest.memory);
        let read = |address: u64| memory.read(address, Width::W64).ok();
        let pointer = Some(self.registers(thread)?.get(Slot::FS_BASE)).filter(|&pointer| pointer != 0)?;
        let libraries = self.program().libraries;
        let library = (libraries.iter().find(|library| library.start == module))
            .or_else(|| libraries.iter().find(|library| Some(library.bias) == read(module)));
        let Some(library) = library else {
            let is_program =
                |object: &&Object| libraries.iter().all(|library| library.start != object.range.start);
            return pointer.checked_sub(objects.iter().find(is_program)?.thread_locals_depth()?);
        };
        let is_glibc = objects.iter().any(|object| object.path().ends_with("libc.so.6"));
        relocations(objects.at(library.start)?).find_map(|(kind, address, offset)| match kind {
            R_X86_64_TPOFF64 => Some(pointer.wrapping_add(read(address)?).wrapping_sub(offset)),
            // The vector of blocks follows the thread pointer's own word. glibc keeps its length before it,
            // gives each entry two words, and allocates a block at its first use.
            R_X86_64_DTPMOD64 => {
                let (number, vector) = (read(address)?, read(pointer.wrapping_add(8))?);
                let is_listed = !is_glibc || number <= read(vector.wrapping_sub(16))?;
                let block = read(vector.wrapping_add(number.wrapping_mul(if is_glibc { 16 } else { 8 })));
                block.filter(|&block| is_listed && block != 0 && block != u64::MAX)
            }
            _ => None,
        })
    }
}
