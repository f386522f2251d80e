//! An ELF file, mapped for reading. Only its headers are parsed until something more is asked for.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::compression_header::{CompressionHeader, ELFCOMPRESS_ZLIB};
use goblin::elf::section_header::{SHF_COMPRESSED, SHT_NOBITS};
use goblin::elf::{Elf, ProgramHeader, SectionHeader, header};

const ELFCOMPRESS_ZSTD: u32 = 2;
const GNU_COMPRESSED: &[u8] = b".zdebug_";
/// A section that claims to inflate to more than this is taken for corrupt.
const LARGEST_SECTION: u64 = 4 << 30;

const X86_64: Ctx = Ctx { container: Container::Big, le: Endian::Little };

/// The bytes live as long as the process, because reports can name code that was unloaded long ago.
pub(crate) struct ElfFile {
    bytes: &'static [u8],
    pub segments: Vec<ProgramHeader>,
    pub sections: Vec<SectionHeader>,
    section_names: &'static [u8],
}

impl ElfFile {
    /// `None` unless `path` is a 64-bit ELF file. Bad section headers count as none.
    #[allow(unsafe_code)]
    pub fn open(path: &Path) -> Option<Self> {
        let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
        // SAFETY: the mapping is private and read-only, and every read of it is bounds-checked. Rewriting
        // a library while it is in use would break the guest too.
        let map = unsafe { memmap2::Mmap::map(&file) }.ok()?;
        let header = Elf::parse_header(&map)
            .ok()
            .filter(|found| found.e_ident[header::EI_CLASS] == header::ELFCLASS64)?;
        let bytes: &'static [u8] = Box::leak(Box::new(map));
        let segments = ProgramHeader::parse(bytes, header.e_phoff as usize, header.e_phnum.into(), X86_64);
        let sections = SectionHeader::parse(bytes, header.e_shoff as usize, header.e_shnum.into(), X86_64);
        let (segments, sections) = (segments.unwrap_or_default(), sections.unwrap_or_default());
        let mut elf = Self { bytes, segments, sections, section_names: &[] };
        let names = elf.sections.get(usize::from(header.e_shstrndx));
        elf.section_names = names.and_then(|names| elf.stored(names)).unwrap_or_default();
        Some(elf)
    }

    /// `.debug_info` and its kin are also found as `.zdebug_info`, which older GNU tools write.
    pub fn header(&self, name: &str) -> Option<&SectionHeader> {
        let compressed = name.strip_prefix(".debug_").map(str::as_bytes);
        self.sections.iter().find(|section| {
            let found = self.name(section);
            found == name.as_bytes()
                || compressed.is_some() && found.strip_prefix(GNU_COMPRESSED) == compressed
        })
    }

    fn name(&self, section: &SectionHeader) -> &[u8] {
        c_string(self.section_names, section.sh_name)
    }

    /// A section's bytes as they are in the file.
    pub fn stored(&self, section: &SectionHeader) -> Option<&'static [u8]> {
        self.slice(section.sh_offset, section.sh_size).filter(|_| section.sh_type != SHT_NOBITS)
    }

    pub fn slice(&self, offset: u64, length: u64) -> Option<&'static [u8]> {
        self.bytes.get(offset as usize..)?.get(..length as usize)
    }

    /// The file's bytes from a link-time address to the end of its segment.
    pub fn loaded_from(&self, address: u64) -> Option<&'static [u8]> {
        let loads =
            self.segments.iter().filter(|segment| segment.p_type == goblin::elf::program_header::PT_LOAD);
        let mut found = loads.filter_map(|segment| {
            self.slice(segment.p_offset, segment.p_filesz)?
                .get(address.checked_sub(segment.p_vaddr)? as usize..)
        });
        found.find(|bytes| !bytes.is_empty())
    }

    /// A section's contents, inflated if need be. Each call inflates again, so keep the result.
    pub fn section(&self, name: &str) -> Option<&'static [u8]> {
        let header = self.header(name)?;
        let stored = self.stored(header)?;
        let (method, size, packed) = if header.sh_flags & u64::from(SHF_COMPRESSED) != 0 {
            let compression = CompressionHeader::parse(stored, 0, X86_64).ok()?;
            (compression.ch_type, compression.ch_size, stored.get(CompressionHeader::size(X86_64)..)?)
        } else if self.name(header).starts_with(GNU_COMPRESSED) {
            let (size, packed) = stored.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            (ELFCOMPRESS_ZLIB, u64::from_be_bytes(*size), packed)
        } else {
            return Some(stored);
        };
        let inflated = match method {
            _ if size > LARGEST_SECTION => return None,
            ELFCOMPRESS_ZLIB => {
                miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(packed, size as usize).ok()?
            }
            ELFCOMPRESS_ZSTD => {
                let mut inflated = Vec::new();
                let decoder = ruzstd::decoding::StreamingDecoder::new(packed).ok()?;
                decoder.take(size).read_to_end(&mut inflated).ok()?;
                inflated
            }
            _ => return None,
        };
        Some(inflated.leak())
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        // A 12-byte note header and the owner's name, `GNU`, come first.
        self.section(".note.gnu.build-id")?.get(16..).filter(|id| id.len() >= 2)
    }

    pub fn checksum(&self) -> u32 {
        crc32fast::hash(self.bytes)
    }
}

/// The terminated string at `offset` in a table, or nothing if that is out of bounds.
pub(crate) fn c_string(table: &[u8], offset: usize) -> &[u8] {
    let text = table.get(offset..).and_then(|tail| std::ffi::CStr::from_bytes_until_nul(tail).ok());
    text.map_or(&[], |text| text.to_bytes())
}
