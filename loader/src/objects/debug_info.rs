//! Finds an object's DWARF, wherever it is kept, and reads source lines from it.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{
    DebugInfoOffset, Dwarf, DwarfPackage, EndianSlice, LittleEndian, SectionId, Unit, UnitOffset, UnitRef,
};
use rustc_hash::FxHashMap;

use super::debug_files::DebugSearch;
use super::die::Die;
use super::elf::ElfFile;
use crate::variables::Parsed;

pub(crate) type Reader = EndianSlice<'static, LittleEndian>;

/// A function, perhaps inlined, and the place in it that an address belongs to.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// Mangled, if the function has a linkage name.
    pub function: Option<String>,
    /// For an inlined call, the bare name in the debug info, which is what suppressions use.
    pub inlined_as: Option<String>,
    pub line: Option<Line>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub path: String,
    /// The bytes of the path, if they are not UTF-8.
    pub path_bytes: Option<Vec<u8>>,
    pub number: u32,
    /// Zero if unknown.
    pub column: u32,
}

pub(crate) struct DebugInfo {
    context: Context<Reader>,
    pub sections: &'static Dwarf<Reader>,
    /// The object's own path, beside which split DWARF may lie.
    object: PathBuf,
    /// The units that other units refer into, by the address of their bytes.
    referred: RefCell<FxHashMap<usize, &'static Unit<Reader>>>,
    pub parsed: Parsed,
}

fn section(elf: &ElfFile, name: Option<&str>) -> Result<Reader, gimli::Error> {
    Ok(Reader::new(name.and_then(|name| elf.section(name)).unwrap_or_default(), LittleEndian))
}

fn dwarf(elf: &ElfFile) -> Option<Dwarf<Reader>> {
    // Nothing reads these, and inflating them takes time.
    let is_needed = |id: &SectionId| {
        !matches!(id, SectionId::DebugMacro | SectionId::DebugMacinfo | SectionId::DebugNames)
    };
    Dwarf::load(|id| section(elf, Some(id).filter(is_needed).map(SectionId::name))).ok()
}

impl DebugInfo {
    /// Reads the DWARF in `elf`, which is at `path` and describes `object`.
    pub fn read(elf: &ElfFile, path: &Path, object: &Path, search: &DebugSearch) -> Option<Self> {
        elf.header(".debug_info")?;
        let mut sections = dwarf(elf)?;
        if let Some(shared) = search.supplement(elf, path).as_ref().and_then(dwarf) {
            sections.set_sup(shared);
        }
        let sections = Arc::new(sections);
        Some(Self {
            context: Context::from_arc_dwarf(sections.clone()).ok()?,
            sections: Box::leak(Box::new(sections)),
            object: object.into(),
            referred: RefCell::default(),
            parsed: Parsed::default(),
        })
    }

    /// The calls at a link-time address, innermost first. All but the last are inlined.
    pub fn calls(&'static self, address: u64) -> Vec<Call> {
        let Ok(mut frames) = self.finish(self.context.find_frames(address)) else { return Vec::new() };
        let frames = std::iter::from_fn(|| frames.next().ok()?);
        let call = |frame: addr2line::Frame<'_, Reader>| Call {
            function: frame.function.map(|function| function.name.to_string_lossy().into()),
            inlined_as: frame.dw_die_offset.and_then(|offset| {
                let entry = Die::at(self, self.unit(address)?, offset)?;
                entry.name().filter(|_| entry.tag() == gimli::DW_TAG_inlined_subroutine).map(String::from)
            }),
            line: frame.location.and_then(|at| {
                let path = at.file?;
                let path_bytes = path
                    .contains(char::REPLACEMENT_CHARACTER)
                    .then(|| self.exact_path(address, path))
                    .flatten();
                Some(Line { path: path.into(), path_bytes, number: at.line?, column: at.column.unwrap_or(0) })
            }),
        };
        frames.map(call).collect()
    }

    /// `addr2line` gives paths as lossy UTF-8. This finds the bytes of each component again, in the unit at `address`.
    fn exact_path(&self, address: u64, path: &str) -> Option<Vec<u8>> {
        let unit = self.unit(address)?;
        let header = unit.line_program.as_ref()?.header();
        let files = header.file_names().iter().map(|file| file.path_name());
        let names = header.include_directories().iter().copied().chain(files);
        let names = names.filter_map(|name| unit.attr_string(name).ok()).chain(unit.comp_dir);
        let parts: Vec<_> = names.flat_map(|name| name.slice().split(|&byte| byte == b'/')).collect();
        let exact = |lossy: &str| {
            parts
                .iter()
                .find(|part| String::from_utf8_lossy(part) == lossy)
                .map_or(lossy.into(), |part| part.to_vec())
        };
        Some(path.split('/').map(exact).collect::<Vec<Vec<u8>>>().join(&b'/'))
    }

    /// The compilation unit whose code holds a link-time address.
    pub fn unit(&self, address: u64) -> Option<UnitRef<'_, Reader>> {
        self.finish(self.context.find_dwarf_and_unit(address))
    }

    /// The unit of `dwarf` that an offset lies in, and the offset within it.
    pub fn unit_holding<'a>(
        &self,
        dwarf: &'a Dwarf<Reader>,
        offset: DebugInfoOffset,
    ) -> Option<(UnitRef<'a, Reader>, UnitOffset)> {
        let mut headers = dwarf.units();
        let mut headers = std::iter::from_fn(|| headers.next().ok()?);
        let (within, header) = headers.find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
        let key = header.range_from(header.root_offset()..).ok()?.slice().as_ptr().addr();
        let known = self.referred.borrow().get(&key).copied();
        let unit = known.or_else(|| Some(Box::leak(Box::new(dwarf.unit(header).ok()?))))?;
        self.referred.borrow_mut().insert(key, unit);
        Some((UnitRef::new(dwarf, unit), within))
    }

    /// Carries a lookup through, loading the split DWARF that it asks for.
    fn finish<L: LookupContinuation<Buf = Reader>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup =
                        continuation.resume(self.dwo(&load).or_else(|| self.packaged(&load)).map(Arc::new));
                }
            }
        }
    }

    fn dwo(&self, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let path = |text: Reader| Path::new(OsStr::from_bytes(text.slice()));
        let name = path(load.path?);
        let built_at = load.comp_dir.map_or(Path::new(""), path).join(name);
        [built_at, self.object.with_file_name(name.file_name()?)].iter().find_map(|path| {
            let elf = ElfFile::open(path)?;
            let mut sections = Dwarf::load(|id| section(&elf, id.dwo_name())).ok()?;
            sections.make_dwo(&load.parent);
            let mut headers = sections.units();
            let mut units = std::iter::from_fn(|| sections.unit(headers.next().ok()??).ok());
            units.any(|unit| unit.dwo_id == Some(load.dwo_id)).then_some(sections)
        })
    }

    fn packaged(&self, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let elf = ElfFile::open(&self.object.with_added_extension("dwp"))?;
        let package =
            DwarfPackage::load(|id| section(&elf, id.dwo_name()), Reader::new(&[], LittleEndian)).ok()?;
        package.find_cu(load.dwo_id, &load.parent).ok()?
    }
}
