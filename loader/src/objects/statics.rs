//! Where an object's variables of static and thread storage lie, by its symbol table.

use std::ops::Range;

use goblin::elf::sym::{STT_NOTYPE, STT_OBJECT, STT_TLS};

use super::Object;
use super::elf::c_string;
use super::symbols::ENTRY_SIZE;

/// Where compilers put variables. Any other section may be a table that the linker has put together.
const ORDINARY_SECTIONS: [&str; 9] =
    [".data", ".bss", ".rodata", ".data.rel.ro", ".tdata", ".tbss", ".ldata", ".lbss", ".lrodata"];

#[derive(Clone, Debug)]
pub struct StaticVariable {
    /// Link-time addresses or, for a thread's variable, offsets in the object's block of them.
    pub range: Range<u64>,
    names: &'static [u8],
    name_offset: u32,
}

impl StaticVariable {
    /// Mangled.
    pub fn name(&self) -> &'static [u8] {
        c_string(self.names, self.name_offset as usize)
    }
}

/// Each list is by address, and its variables are disjoint.
#[derive(Default)]
pub struct StaticVariables {
    pub global: Vec<StaticVariable>,
    pub thread_local: Vec<StaticVariable>,
}

impl Object {
    pub fn has_symbol_table(&self) -> bool {
        self.file.elf.header(".symtab").is_some()
    }

    /// The variables whose extent is beyond doubt.
    pub fn static_variables(&self) -> StaticVariables {
        let (elf, mut found) = (&self.file.elf, StaticVariables::default());
        let Some(table) = elf.header(".symtab") else { return found };
        let names =
            elf.sections.get(table.sh_link as usize).and_then(|names| elf.stored(names)).unwrap_or_default();
        let ordinary: Vec<_> = ORDINARY_SECTIONS
            .into_iter()
            .filter_map(|name| elf.sections.element_offset(elf.header(name)?))
            .collect();
        let mut labels = Vec::new();
        for entry in elf.stored(table).unwrap_or_default().as_chunks::<ENTRY_SIZE>().0 {
            let [head, start, size] =
                std::array::from_fn(|word| u64::from_le_bytes(entry.as_chunks().0[word]));
            let variable =
                StaticVariable { range: start..start.saturating_add(size), names, name_offset: head as u32 };
            match (head >> 32) as u8 & 0xf {
                STT_NOTYPE => labels.push(start),
                STT_OBJECT if size == 0 => labels.push(start),
                _ if size == 0 || !ordinary.contains(&((head >> 48) as usize)) => {}
                STT_OBJECT => found.global.push(variable),
                STT_TLS => found.thread_local.push(variable),
                _ => {}
            }
        }
        keep_outermost(&mut found.global);
        keep_outermost(&mut found.thread_local);
        // A label such as `__bss_start` stands for more than the variable that it happens to precede.
        labels.sort_unstable();
        found.global.retain(|variable| labels.binary_search(&variable.range.start).is_err());
        found
    }
}

/// Of symbols that overlap, only the first stays, and it reaches as far as any of them.
fn keep_outermost(variables: &mut Vec<StaticVariable>) {
    variables
        .sort_unstable_by_key(|variable| (variable.range.start, !variable.range.end, variable.name_offset));
    variables.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
        }
        overlaps
    });
}
