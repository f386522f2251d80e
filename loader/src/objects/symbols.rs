//! Symbol tables.

use goblin::elf::section_header::{SHN_UNDEF, SHT_DYNSYM, SHT_SYMTAB};
use goblin::elf::sym::{STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, STT_OBJECT};

use super::elf::{ElfFile, c_string};

pub(super) const ENTRY_SIZE: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// The address is that of a resolver, which returns the function's.
    IndirectFunction,
    Data,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    pub kind: SymbolKind,
    /// Global or weak.
    pub is_global: bool,
    /// In the dynamic symbol table.
    pub is_exported: bool,
    names: &'static [u8],
    name_offset: u32,
}

impl Symbol {
    /// Mangled, and perhaps with an `@VERSION`.
    pub fn name(&self) -> &'static [u8] {
        c_string(self.names, self.name_offset as usize)
    }

    /// The name's first three bytes, which cost less to read than its length. A shorter name's run on.
    #[inline]
    pub fn initials(&self) -> Option<[u8; 3]> {
        self.names.get(self.name_offset as usize..)?.first_chunk().copied()
    }

    /// Quicker than comparing with [`Symbol::name`].
    pub fn is_named(&self, name: &str) -> bool {
        let tail =
            self.names.get(self.name_offset as usize..).and_then(|text| text.strip_prefix(name.as_bytes()));
        tail.is_some_and(|tail| tail.first() == Some(&0))
    }

    /// Of several names for one address, the lowest rank is the one that a programmer would write.
    fn rank(&self) -> impl Ord {
        let name = self.name();
        (!self.is_global, name.iter().take_while(|&&byte| byte == b'_').count(), name.len(), name)
    }
}

/// The symbols that the file defines, at their link-time addresses.
pub(crate) fn defined_in(elf: &ElfFile) -> impl Iterator<Item = Symbol> {
    let tables = elf.sections.iter().filter(|section| matches!(section.sh_type, SHT_SYMTAB | SHT_DYNSYM));
    tables.flat_map(move |table| {
        let names =
            elf.sections.get(table.sh_link as usize).and_then(|names| elf.stored(names)).unwrap_or_default();
        let entries = elf.stored(table).unwrap_or_default().as_chunks::<ENTRY_SIZE>().0;
        entries.iter().filter_map(move |entry| {
            let [head, address, size] =
                std::array::from_fn(|word| u64::from_le_bytes(entry.as_chunks().0[word]));
            let (info, section) = ((head >> 32) as u8, (head >> 48) as usize);
            let kind = match info & 0xf {
                _ if section == SHN_UNDEF as usize => return None,
                STT_FUNC => SymbolKind::Function,
                // Hand-written assembly often gives its labels no type.
                STT_NOTYPE if elf.sections.get(section)?.is_executable() => SymbolKind::Function,
                STT_GNU_IFUNC => SymbolKind::IndirectFunction,
                STT_OBJECT => SymbolKind::Data,
                _ => return None,
            };
            let (is_global, is_exported) = (info >> 4 != STB_LOCAL, table.sh_type == SHT_DYNSYM);
            Some(Symbol { address, size, kind, is_global, is_exported, names, name_offset: head as u32 })
        })
    })
}

/// Symbols by address.
pub(crate) struct SymbolIndex(Vec<Symbol>);

impl SymbolIndex {
    pub fn new(symbols: impl Iterator<Item = Symbol>) -> Self {
        let mut symbols: Vec<_> = symbols.filter(|symbol| symbol.size > 0).collect();
        symbols.sort_unstable_by_key(|symbol| symbol.address);
        Self(symbols)
    }

    /// The symbol that covers `address`. One that only precedes it would be a wrong name.
    pub fn covering(&self, address: u64) -> Option<Symbol> {
        let before = &self.0[..self.0.partition_point(|symbol| symbol.address <= address)];
        let nearest = before.last()?.address;
        let aliases = before.iter().rev().take_while(|symbol| symbol.address == nearest);
        aliases.filter(|symbol| address - nearest < symbol.size).min_by_key(|symbol| symbol.rank()).copied()
    }
}
