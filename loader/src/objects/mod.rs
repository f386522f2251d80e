//! The ELF objects that the guest has mapped: their symbols, frames and source lines.
//!
//! Mapping an object reads only its headers. DWARF is read when a report first needs it, and a
//! corrupt part of a file counts as absent.

mod cfi;
mod debug_files;
pub(crate) mod debug_info;
mod debuginfod;
pub(crate) mod die;
mod elf;
mod memo;
mod statics;
mod symbols;
mod unwind;

use std::cell::OnceCell;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use goblin::elf::dynamic::{DT_SONAME, DT_STRTAB};
use goblin::elf::program_header::{PT_DYNAMIC, PT_INTERP, PT_LOAD, PT_TLS};
use goblin::elf::section_header::SHF_COMPRESSED;
use rustc_hash::FxHashMap;

pub use debug_files::DebugSearch;
pub use debug_info::{Call, Line};
pub use memo::Miss;
pub use statics::{StaticVariable, StaticVariables};
pub use symbols::{Symbol, SymbolKind};
pub use unwind::{Activation, Registers, StackMemory};

use cfi::{Base, FrameInfo, Offset, Row};
use debug_info::DebugInfo;
use elf::ElfFile;
use symbols::SymbolIndex;

const PAGE: u64 = 4096;
const ADDRESS_BITS: u32 = 48;

/// A code address that remembers which object was there, so it still has a name after `dlclose`.
/// The top bits hold the object's number plus one, or zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeAddress(pub u64);

impl CodeAddress {
    #[inline(always)]
    fn outside(address: u64) -> Self {
        Self(address & ((1 << ADDRESS_BITS) - 1))
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        Self::outside(self.0).0
    }
}

/// How far the canonical frame address lies above a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameRule {
    FromRsp(i64),
    FromRbp(i64),
}

/// What every mapping of one file shares.
struct ObjectFile {
    path: PathBuf,
    search: Rc<DebugSearch>,
    elf: ElfFile,
    frames: FrameInfo,
    local: OnceCell<DebugData>,
    /// Takes the place of `local`, if a report has needed debug info that only a server had.
    downloaded: OnceCell<Option<DebugData>>,
}

/// The names in an object and in its separate debug file, if it has one.
#[derive(Default)]
struct DebugData {
    separate: Option<(PathBuf, ElfFile)>,
    symbols: OnceCell<SymbolIndex>,
    debug_info: OnceCell<Option<&'static DebugInfo>>,
}

/// A file at the place where it is, or was, mapped. Its methods take and give run-time addresses.
#[derive(Clone)]
pub struct Object {
    file: Rc<ObjectFile>,
    /// Run-time address minus link-time address.
    pub bias: u64,
    pub range: Range<u64>,
}

pub struct Objects {
    search: Rc<DebugSearch>,
    /// By device, inode and time of change. `None` for a file that is no ELF object.
    files: FxHashMap<(u64, u64, i64, i64), Option<Rc<ObjectFile>>>,
    /// Every object so far, by number.
    numbered: Vec<Object>,
    /// The numbers of those that are mapped now, in the order in which they came.
    mapped: Vec<usize>,
    /// By code address.
    replaced: FxHashMap<u64, &'static str>,
    rules: unwind::Rules,
    memo: memo::Memo,
}

impl Objects {
    pub fn new(search: DebugSearch) -> Self {
        Self {
            search: search.into(),
            files: FxHashMap::default(),
            numbered: Vec::new(),
            mapped: Vec::new(),
            replaced: FxHashMap::default(),
            rules: unwind::Rules::default(),
            memo: memo::Memo::default(),
        }
    }

    /// Notes that `path`, from `offset` on, is mapped as code at `start`. Returns the object if that
    /// makes it a new one. The file is read from `contents`.
    pub fn map_code(&mut self, path: &Path, contents: &Path, offset: u64, start: u64) -> Option<Object> {
        let file = self.file(path, contents)?;
        let loads = || file.elf.segments.iter().filter(|segment| segment.p_type == PT_LOAD);
        let holds_offset = |segment: &&goblin::elf::ProgramHeader| {
            (segment.p_offset & !(PAGE - 1)..segment.p_offset.saturating_add(segment.p_filesz))
                .contains(&offset)
        };
        let code = loads().filter(holds_offset).find(|segment| segment.is_executable())?;
        let bias = start.wrapping_sub(code.p_vaddr.wrapping_sub(code.p_offset).wrapping_add(offset));
        let is_same = |object: &Object| Rc::ptr_eq(&object.file, &file) && object.bias == bias;
        if self.iter().any(is_same) {
            return None;
        }
        let low = loads().map(|segment| segment.p_vaddr).min()? & !(PAGE - 1);
        let high = loads().map(|segment| segment.p_vaddr.saturating_add(segment.p_memsz)).max()?;
        // A library that is opened again and again at one place keeps its number, and so its stacks.
        let number = self.numbered.iter().position(is_same).unwrap_or(self.numbered.len());
        if number == self.numbered.len() {
            self.numbered.push(Object { file, bias, range: low.wrapping_add(bias)..high.wrapping_add(bias) });
        }
        self.mapped.push(number);
        Some(self.numbered[number].clone())
    }

    /// Notes that `range` is gone. Returns the objects that have lost all of their code.
    pub fn unmap(&mut self, range: &Range<u64>) -> Vec<Object> {
        let covers = |code: Range<u64>| range.start <= code.start && code.end <= range.end;
        let gone = self.mapped.extract_if(.., |&mut number| self.numbered[number].code().all(covers));
        let gone: Vec<_> = gone.map(|number| self.numbered[number].clone()).collect();
        if !gone.is_empty() {
            self.rules.forget();
            self.forget_stacks();
        }
        gone
    }

    /// Empties the cache of stack traces.
    pub fn forget_stacks(&mut self) {
        self.memo = memo::Memo::default();
    }

    fn file(&mut self, path: &Path, contents: &Path) -> Option<Rc<ObjectFile>> {
        let metadata = contents.metadata().ok()?;
        let identity = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        let open = || {
            Some(Rc::new(ObjectFile {
                path: path.into(),
                search: self.search.clone(),
                elf: ElfFile::open(contents)?,
                frames: FrameInfo::default(),
                local: OnceCell::new(),
                downloaded: OnceCell::new(),
            }))
        };
        self.files.entry(identity).or_insert_with(open).clone()
    }

    /// The objects that are mapped now, the first to come first.
    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.mapped.iter().map(|&number| &self.numbered[number])
    }

    pub fn at(&self, address: u64) -> Option<&Object> {
        self.of(self.site(address))
    }

    pub fn site(&self, address: u64) -> CodeAddress {
        let number = self.mapped.iter().rfind(|&&number| self.numbered[number].range.contains(&address));
        let tag = number.and_then(|&number| u16::try_from(number + 1).ok()).unwrap_or(0);
        CodeAddress(CodeAddress::outside(address).0 | u64::from(tag) << ADDRESS_BITS)
    }

    /// The object that the address was in, even if it has gone.
    pub fn of(&self, site: CodeAddress) -> Option<&Object> {
        self.numbered.get(((site.0 >> ADDRESS_BITS) as usize).checked_sub(1)?)
    }

    /// Notes that the emulator runs its own `name` in place of the code at `address`.
    pub fn replace(&mut self, address: u64, name: &'static str) {
        self.replaced.insert(self.site(address).0, name);
    }

    pub fn replacement(&self, site: CodeAddress) -> Option<&'static str> {
        self.replaced.get(&site.0).copied()
    }
}

impl ObjectFile {
    fn debug_data(&self) -> &DebugData {
        let find = || {
            let is_stripped = self.elf.header(".debug_info").is_none();
            let separate = is_stripped.then(|| self.search.separate_file(&self.elf, &self.path)).flatten();
            DebugData { separate, ..DebugData::default() }
        };
        self.downloaded.get().and_then(Option::as_ref).unwrap_or_else(|| self.local.get_or_init(find))
    }

    /// The file with the DWARF and the full symbol table: a separate one, or else this.
    fn debug_file(&self) -> (&Path, &ElfFile) {
        self.debug_data().separate.as_ref().map_or((&self.path, &self.elf), |(path, elf)| (path, elf))
    }

    fn all_symbols(&self) -> impl Iterator<Item = Symbol> {
        let separate = Some(self.debug_file().1).filter(|elf| !std::ptr::eq(*elf, &self.elf));
        std::iter::once(&self.elf).chain(separate).flat_map(symbols::defined_in)
    }
}

impl Object {
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Whether both are one file at one place.
    pub fn is(&self, other: &Object) -> bool {
        Rc::ptr_eq(&self.file, &other.file) && self.bias == other.bias
    }

    /// A section's bytes as they are in the file.
    pub fn section(&self, name: &str) -> Option<&[u8]> {
        self.file.elf.stored(self.file.elf.header(name)?)
    }

    pub fn section_range(&self, name: &str) -> Option<Range<u64>> {
        let header = self.file.elf.header(name)?;
        let start = header.sh_addr.wrapping_add(self.bias);
        Some(start..start.saturating_add(header.sh_size))
    }

    /// The address of the dynamic section.
    pub fn dynamic(&self) -> Option<u64> {
        let segment = self.file.elf.segments.iter().find(|segment| segment.p_type == PT_DYNAMIC)?;
        Some(segment.p_vaddr.wrapping_add(self.bias))
    }

    pub fn soname(&self) -> Option<&[u8]> {
        let elf = &self.file.elf;
        let segment = elf.segments.iter().find(|segment| segment.p_type == PT_DYNAMIC)?;
        let entries = elf.slice(segment.p_offset, segment.p_filesz)?.as_chunks::<8>().0.as_chunks().0;
        let value = |tag| {
            let mut entries = entries.iter().map(|entry: &[_; 2]| entry.map(u64::from_le_bytes));
            entries.find(|entry| entry[0] == tag).map(|entry| entry[1])
        };
        Some(elf::c_string(elf.loaded_from(value(DT_STRTAB)?)?, value(DT_SONAME)? as usize))
    }

    /// The path by which a program names its dynamic loader.
    pub fn interpreter(&self) -> Option<&[u8]> {
        let segment = self.file.elf.segments.iter().find(|segment| segment.p_type == PT_INTERP)?;
        Some(elf::c_string(self.file.elf.slice(segment.p_offset, segment.p_filesz)?, 0))
    }

    fn code(&self) -> impl Iterator<Item = Range<u64>> {
        let segments = self
            .file
            .elf
            .segments
            .iter()
            .filter(|segment| segment.p_type == PT_LOAD && segment.is_executable());
        segments.map(|segment| {
            let start = segment.p_vaddr.wrapping_add(self.bias);
            start..start.wrapping_add(segment.p_filesz)
        })
    }

    fn relocated(&self, mut symbol: Symbol) -> Symbol {
        symbol.address = symbol.address.wrapping_add(self.bias);
        symbol
    }

    /// The symbols in the object's own file. An exported one may come twice.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        symbols::defined_in(&self.file.elf).map(|symbol| self.relocated(symbol))
    }

    /// The same, with those of its separate debug file.
    pub fn all_symbols(&self) -> impl Iterator<Item = Symbol> {
        self.file.all_symbols().map(|symbol| self.relocated(symbol))
    }

    /// What the Go compiler made, if anything.
    pub fn go_code(&self) -> Option<Range<u64>> {
        self.file.elf.header(".go.buildinfo")?;
        let address = |name| self.symbols().find(|symbol| symbol.is_named(name)).map(|symbol| symbol.address);
        let bounds = address("runtime.text").zip(address("runtime.etext"));
        Some(
            bounds
                .or_else(|| self.go_function_bounds())
                .map_or(self.range.clone(), |(start, end)| start..end),
        )
    }

    /// From Go's own table of functions, which stripping keeps. This is its layout since Go 1.18.
    fn go_function_bounds(&self) -> Option<(u64, u64)> {
        const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
        let elf = &self.file.elf;
        let table = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"))?;
        let word = |at: u64| Some(u64::from_le_bytes(*table.get(at as usize..)?.first_chunk()?));
        let (count, start, functions) = (word(8)?, word(24)?, word(64)?);
        // Each function's offset and data take 8 bytes, and the offset of their end comes last.
        let length = word(functions.checked_add(count.checked_mul(8)?)?)? as u32;
        let is_known = MAGICS.contains(&(word(0)? as u32)) && start != 0;
        is_known
            .then(|| start.wrapping_add(self.bias))
            .map(|start| (start, start.wrapping_add(length.into())))
    }

    /// How far below the thread pointer its thread-local variables start, if it is the main program.
    pub fn thread_locals_depth(&self) -> Option<u64> {
        let segment = self.file.elf.segments.iter().find(|segment| segment.p_type == PT_TLS)?;
        segment.p_memsz.checked_next_multiple_of(segment.p_align.max(1))
    }

    /// A symbol's bytes in the file. Empty if it has none there.
    pub fn contents(&self, symbol: &Symbol) -> &[u8] {
        self.contents_at(symbol.address..symbol.address.saturating_add(symbol.size))
    }

    pub fn contents_at(&self, range: Range<u64>) -> &[u8] {
        let rest = self.file.elf.loaded_from(range.start.wrapping_sub(self.bias));
        rest.and_then(|rest| rest.get(..range.end.checked_sub(range.start)? as usize)).unwrap_or_default()
    }

    /// The symbol that covers `address`, from the separate debug file too.
    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let index = self.file.debug_data().symbols.get_or_init(|| SymbolIndex::new(self.file.all_symbols()));
        index.covering(address.wrapping_sub(self.bias)).map(|symbol| self.relocated(symbol))
    }

    /// The calls at `address`, innermost first. All but the last are inlined. Empty without DWARF.
    pub fn calls(&self, address: u64) -> Vec<Call> {
        self.debug_info().map(|info| info.calls(address.wrapping_sub(self.bias))).unwrap_or_default()
    }

    /// Asks debuginfod for the debug info, once, if there is none here. This can take many seconds.
    pub fn download_debug_info(&self) {
        let file = &self.file;
        if file.debug_file().1.header(".debug_info").is_none() {
            let found = |separate| DebugData { separate: Some(separate), ..DebugData::default() };
            file.downloaded.get_or_init(|| file.search.download(&file.elf).map(found));
        }
    }

    /// The compiler of the code at `address`, as the debug info names it. gcc adds its options.
    pub fn producer(&self, address: u64) -> Option<String> {
        let unit = self.debug_info()?.unit(address.wrapping_sub(self.bias))?;
        let producer = unit.entry(unit.header.root_offset()).ok()?.attr_value(gimli::DW_AT_producer)?;
        Some(unit.attr_string(producer).ok()?.to_string_lossy().into())
    }

    /// Whether it has DWARF that a run without errors can afford to read: in its own file, and not much to inflate.
    pub fn has_ready_debug_info(&self) -> bool {
        const MOST_COMPRESSED: u64 = 1 << 20;
        self.file.elf.header(".debug_info").is_some_and(|section| {
            section.sh_flags & u64::from(SHF_COMPRESSED) == 0 || section.sh_size <= MOST_COMPRESSED
        })
    }

    pub(crate) fn debug_info(&self) -> Option<&'static DebugInfo> {
        let file = &self.file;
        let read = || {
            let (path, elf) = file.debug_file();
            DebugInfo::read(elf, path, &file.path, &file.search).map(|info| &*Box::leak(info.into()))
        };
        *file.debug_data().debug_info.get_or_init(read)
    }

    /// The function that holds `address`, by its call frame information, so stripped files have one too.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let function = self.row(address)?.function;
        Some(function.start.wrapping_add(self.bias)..function.end.wrapping_add(self.bias))
    }

    pub fn frame_rule(&self, address: u64) -> Option<FrameRule> {
        match self.row(address).map(|row| row.rule).filter(|rule| !rule.cfa_is_stored)?.cfa {
            Offset(Base::Rsp, offset) => Some(FrameRule::FromRsp(offset.into())),
            Offset(Base::Rbp, offset) => Some(FrameRule::FromRbp(offset.into())),
            _ => None,
        }
    }

    fn row(&self, address: u64) -> Option<Row> {
        self.file.frames.row(&self.file.elf, || self.file.debug_file().1, address.wrapping_sub(self.bias))
    }
}
