//! The vDSO. Each of its functions only makes the system call, since time must come through the host
//! interface. A plain run answers most clock readings before that. Its bytes are part of the guest model.

use crate::address_space::MapRequest;
use crate::host::{self, call};
use crate::syscall::Detour;
use crate::{Kernel, Observer};
use goblin::elf::{dynamic::*, header::*, program_header::*, section_header::*, sym};
use shadow::Guest;
use shadow::layout::PAGE;
use shadow::mappings::MappingKind;
use std::ops::Range;
use std::path::Path;

const FUNCTIONS: [(&str, i64); 5] = [
    ("clock_gettime", libc::SYS_clock_gettime),
    ("gettimeofday", libc::SYS_gettimeofday),
    ("time", libc::SYS_time),
    ("clock_getres", libc::SYS_clock_getres),
    ("getcpu", libc::SYS_getcpu),
];
const FUNCTION_SIZE: u64 = 8;
const NAME: &str = "linux-vdso.so.1";
const VERSION: &str = "LINUX_2.6";

// Where each part lies in the page.
const SEGMENTS: u64 = 0x40;
const HASH: u64 = 0x100;
const SYMBOLS: u64 = 0x140;
const SYMBOL_VERSIONS: u64 = 0x260;
const VERSIONS: u64 = 0x280;
const DYNAMIC: u64 = 0x2c0;
const FRAME_INDEX: u64 = 0x380;
const FRAMES: u64 = 0x3a0;
const CODE: u64 = 0x400;
const STRINGS: u64 = 0x440;
const SECTIONS: u64 = 0x600;

/// Little-endian fields, each a value and its size in bytes.
fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, size)| value.to_le_bytes().into_iter().take(size)).collect()
}

fn words(size: usize, words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    fields(&words.into_iter().map(|word| (word, size)).collect::<Vec<_>>())
}

/// The System V hash of a name.
fn hash(name: &str) -> u64 {
    name.bytes().fold(0, |hash, byte| {
        let hash = (hash << 4) + u64::from(byte);
        (hash ^ (hash & 0xf000_0000) >> 24) & 0x0fff_ffff
    })
}

struct Strings(Vec<u8>);

impl Strings {
    fn add(&mut self, text: &str) -> u64 {
        let offset = self.0.len() as u64;
        self.0.extend(text.bytes().chain([0]));
        offset
    }
}

/// One rule covers all the code: the return address is on top of the stack.
fn frames(code_size: u64) -> (Vec<u8>, Vec<u8>) {
    const COMMON: [u8; 24] =
        [20, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0];
    const ENCODINGS: u64 = 0x3b03_1b01;
    let entry = FRAMES + COMMON.len() as u64;
    let index = words(4, [ENCODINGS, FRAMES - (FRAME_INDEX + 4), 1, CODE - FRAME_INDEX, entry - FRAME_INDEX]);
    let rest = words(4, [20, entry + 4 - FRAMES, CODE - (entry + 8), code_size, 0, 0, 0]);
    (index, [&COMMON[..], &rest].concat())
}

fn image() -> Vec<u8> {
    const CODE_SECTION: u64 = 1;
    const STRINGS_SECTION: u64 = 2;
    let mut strings = Strings(vec![0]);
    let (mut code, mut symbols) = (Vec::new(), vec![0; sym::sym64::SIZEOF_SYM]);
    for (name, number) in FUNCTIONS {
        let (address, prefixed) = (CODE + code.len() as u64, strings.add(&format!("__vdso_{name}")));
        // `mov eax, number; syscall; ret`
        code.extend(fields(&[(0xb8, 1), (number as u64, 4), (0x050f, 2), (0xc3, 1)]));
        for (name, binding) in
            [(prefixed, sym::STB_GLOBAL), (prefixed + "__vdso_".len() as u64, sym::STB_WEAK)]
        {
            let info = (binding << 4 | sym::STT_FUNC).into();
            symbols.extend(fields(&[
                (name, 4),
                (info, 2),
                (CODE_SECTION, 2),
                (address, 8),
                (FUNCTION_SIZE, 8),
            ]));
        }
    }
    let count = 1 + 2 * FUNCTIONS.len() as u64;
    // One bucket, which chains from the last symbol to the first.
    let table = words(4, [1, count, count - 1, 0].into_iter().chain(0..count - 1));
    let (name, version) = (strings.add(NAME), strings.add(VERSION));
    let define = |flags, index, text, offset, next| {
        [words(2, [1, flags, index, 1]), words(4, [hash(text), 20, next, offset, 0])].concat()
    };
    let versions = [define(1, 1, NAME, name, 28), define(0, 2, VERSION, version, 0)].concat();
    let (frame_index, frames) = frames(code.len() as u64);

    let names = [".text", ".dynstr", ".dynsym", ".dynamic", ".eh_frame"].map(|name| strings.add(name));
    let Strings(strings) = strings;
    let dynamic = [
        [DT_SONAME, name],
        [DT_HASH, HASH],
        [DT_STRTAB, STRINGS],
        [DT_STRSZ, strings.len() as u64],
        [DT_SYMTAB, SYMBOLS],
        [DT_SYMENT, sym::sym64::SIZEOF_SYM as u64],
        [DT_VERSYM, SYMBOL_VERSIONS],
        [DT_VERDEF, VERSIONS],
        [DT_VERDEFNUM, 2],
        [DT_NULL, 0],
    ];
    let dynamic = words(8, dynamic.concat());
    let section = |at: usize, kind: u32, flags: u32, start, bytes: &[u8], entry_size: u64| {
        let link = if entry_size == 0 { 0 } else { STRINGS_SECTION };
        let place = words(8, [(SHF_ALLOC | flags).into(), start, start, bytes.len() as u64]);
        let local_symbols = (kind == SHT_DYNSYM).into();
        [
            words(4, [names[at], kind.into()]),
            place,
            words(4, [link, local_symbols]),
            words(8, [8, entry_size]),
        ]
        .concat()
    };
    let sections = [
        vec![0; section_header64::SIZEOF_SHDR],
        section(0, SHT_PROGBITS, SHF_EXECINSTR, CODE, &code, 0),
        section(1, SHT_STRTAB, 0, STRINGS, &strings, 0),
        section(2, SHT_DYNSYM, 0, SYMBOLS, &symbols, sym::sym64::SIZEOF_SYM as u64),
        section(3, SHT_DYNAMIC, 0, DYNAMIC, &dynamic, 16),
        section(4, SHT_PROGBITS, 0, FRAMES, &frames, 0),
    ];
    let segment = |kind: u32, flags: u32, start, size: usize, alignment| {
        let size = size as u64;
        [words(4, [kind.into(), flags.into()]), words(8, [start, start, start, size, size, alignment])]
            .concat()
    };
    let segments = [
        segment(PT_LOAD, PF_R | PF_X, 0, SECTIONS as usize, PAGE),
        segment(PT_DYNAMIC, PF_R, DYNAMIC, dynamic.len(), 8),
        segment(PT_GNU_EH_FRAME, PF_R, FRAME_INDEX, frame_index.len(), 4),
    ];
    let sizes = [
        header64::SIZEOF_EHDR,
        program_header64::SIZEOF_PHDR,
        segments.len(),
        section_header64::SIZEOF_SHDR,
        sections.len(),
    ];
    let header = [
        [&ELFMAG[..], &[ELFCLASS64, ELFDATA2LSB, EV_CURRENT], &[0; 9]].concat(),
        fields(&[
            (ET_DYN.into(), 2),
            (EM_X86_64.into(), 2),
            (1, 4),
            (0, 8),
            (SEGMENTS, 8),
            (SECTIONS, 8),
            (0, 4),
        ]),
        words(2, sizes.map(|size| size as u64).into_iter().chain([STRINGS_SECTION])),
    ];
    let parts = [
        (0, header.concat()),
        (SEGMENTS, segments.concat()),
        (HASH, table),
        (SYMBOLS, symbols),
        (SYMBOL_VERSIONS, words(2, (0..count).map(|index| 2 * index.min(1)))),
        (VERSIONS, versions),
        (DYNAMIC, dynamic),
        (FRAME_INDEX, frame_index),
        (FRAMES, frames),
        (CODE, code),
        (STRINGS, strings),
        (SECTIONS, sections.concat()),
    ];
    parts.into_iter().fold(Vec::new(), |mut image, (offset, bytes)| {
        assert!(image.len() as u64 <= offset, "the parts of the vDSO overlap");
        image.resize(offset as usize, 0);
        [image, bytes].concat()
    })
}

/// Maps the vDSO where a library would go.
pub(super) fn load(
    kernel: &mut Kernel,
    guest: &mut Guest,
    observer: &mut dyn Observer,
) -> Result<Range<u64>, Detour> {
    let (image, mut mapper) = (image(), kernel.mapper(guest, observer));
    let request = MapRequest::anonymous(
        mapper.place_file(PAGE)?,
        PAGE,
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_FIXED,
    );
    let kind = MappingKind::File { path: Path::new("[vdso]").into(), offset: 0, device: 0, inode: 0 };
    let start = mapper.map_as(request, kind)?;
    guest.memory.write(start, &image)?;
    kernel.host.call(call!(SYS_mprotect, start, PAGE, libc::PROT_READ))?;
    guest.memory.mappings.protect(start..start + PAGE, libc::PROT_READ | libc::PROT_EXEC);
    if let Some(mapping) = guest.memory.mappings.at(start).cloned() {
        host::as_file(&image, |contents| observer.mapped(guest, &mapping, contents));
    }
    Ok(start..start + PAGE)
}
