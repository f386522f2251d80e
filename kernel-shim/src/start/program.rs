//! Finds the ELF file behind a command, and reads what is needed to map it.

use super::StartError;
use crate::host::{Host, Live, call};
use goblin::elf::header::{self, header64};
use goblin::elf::program_header::{self, program_header64};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

pub(super) type Segment = program_header::ProgramHeader;

/// Linux reads this much of a script's first line.
const FIRST_LINE_LIMIT: usize = 256;
const MOST_NESTED_SCRIPTS: usize = 4;
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// As much of an open ELF file as is needed to map it.
#[derive(Clone)]
pub struct Headers {
    pub fd: i32,
    pub size: u64,
    /// The file's first bytes.
    pub start: Vec<u8>,
    /// The program headers, or nothing if they cannot be read.
    pub table: Vec<u8>,
}

pub(crate) struct Elf {
    pub(super) headers: Headers,
    pub(super) header: header64::Header,
    pub(super) segments: Vec<Segment>,
}

/// A program after its `#!` lines have been followed.
pub(crate) struct Program {
    pub(super) main: OpenElf,
    pub(super) interpreter: Option<OpenElf>,
    pub(super) arguments: Vec<OsString>,
}

pub(super) struct OpenElf {
    pub path: PathBuf,
    pub elf: Elf,
    file: File,
}

fn is_executable(path: &Path) -> bool {
    let path = [path.as_os_str().as_bytes(), &[0]].concat();
    Live::default().call(call!(SYS_access, path.as_ptr(), libc::X_OK)).is_ok()
}

/// The file that a shell would run for `command`.
pub(super) fn search(command: &OsStr, path_variable: Option<&OsStr>) -> Result<PathBuf, StartError> {
    if command.as_bytes().contains(&b'/') {
        return Ok(command.into());
    }
    let directories = std::env::split_paths(path_variable.unwrap_or(DEFAULT_PATH.as_ref()));
    let mut files =
        directories.map(|directory| directory.join(command)).filter(|path| path.is_file()).peekable();
    let first = files.peek().cloned();
    let found = files.find(|path| is_executable(path)).or(first);
    found.ok_or_else(|| StartError::NotFound { path: command.into(), cause: "command not found".into() })
}

fn unusable(path: &Path, cause: impl ToString) -> StartError {
    StartError::Unusable { path: path.into(), cause: cause.to_string() }
}

/// Opens a program, and returns it with its first bytes.
fn open(path: &Path) -> Result<(File, Vec<u8>), StartError> {
    let failure = |error: std::io::Error| {
        let text = error.to_string();
        let cause = text.split(" (os error").next().unwrap_or_default();
        match error.kind() {
            ErrorKind::NotFound => StartError::NotFound { path: path.into(), cause: cause.into() },
            _ => unusable(path, cause),
        }
    };
    match std::fs::metadata(path).map_err(failure)? {
        status if status.is_dir() => return Err(unusable(path, "is a directory")),
        status if !status.is_file() => return Err(unusable(path, "is not a regular file")),
        _ if !is_executable(path) => return Err(unusable(path, "Permission denied (it is not executable)")),
        _ => {}
    }
    let (file, mut start) = (File::open(path).map_err(failure)?, vec![0; FIRST_LINE_LIMIT]);
    let length = file.read_at(&mut start, 0).map_err(failure)?;
    start.truncate(length);
    Ok((file, start))
}

/// The interpreter on a script's first line, and its one optional argument.
fn shebang(start: &[u8]) -> Option<Vec<OsString>> {
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n' || byte == 0).next()?;
    let words = line.trim_ascii_start().splitn(2, |byte| b" \t".contains(byte));
    let words = words.enumerate().map(|(at, word)| if at == 0 { word } else { word.trim_ascii() });
    let words: Vec<OsString> =
        words.filter(|word| !word.is_empty()).map(|word| OsStr::from_bytes(word).into()).collect();
    (!words.is_empty()).then_some(words)
}

impl Elf {
    pub(super) fn parse(path: &Path, headers: Headers) -> Result<Elf, StartError> {
        let Headers { start, table, size, .. } = &headers;
        let (start, size) = (start.as_slice(), *size);
        let refuse = |cause: &str| Err(unusable(path, cause));
        let header = match start {
            [] => return refuse("is an empty file"),
            _ if !start.starts_with(header::ELFMAG) => {
                return refuse("is neither an ELF file nor a #! script");
            }
            [_, _, _, _, header::ELFCLASS32, ..] => {
                return refuse("is a 32-bit ELF file; only x86-64 is supported");
            }
            _ if start.len() < header64::SIZEOF_EHDR => return refuse("is a truncated ELF file"),
            _ => header64::Header::parse(start).map_err(|error| unusable(path, error))?,
        };
        if header.e_machine != header::EM_X86_64 {
            let machine = header::machine_to_str(header.e_machine);
            return refuse(&format!(
                "is built for another architecture ({machine}); only x86-64 is supported"
            ));
        }
        if ![header::ET_EXEC, header::ET_DYN].contains(&header.e_type) {
            return refuse("is an ELF file, but not a program");
        }
        if table.len() != table_size(&header) {
            return refuse("is a truncated ELF file");
        }
        let context =
            goblin::container::Ctx::new(goblin::container::Container::Big, goblin::container::Endian::Little);
        let segments = Segment::parse(table, 0, header.e_phnum.into(), context)
            .map_err(|error| unusable(path, error))?;
        let elf = Elf { headers, header, segments };
        if elf
            .loaded()
            .any(|segment| segment.p_filesz > 0 && segment.p_offset.saturating_add(segment.p_filesz) > size)
        {
            return refuse("is a truncated ELF file");
        }
        let is_malformed = |segment: &Segment| {
            segment.p_filesz > segment.p_memsz
                || segment.p_vaddr.saturating_add(segment.p_memsz) > shadow::layout::GUEST_END
        };
        if elf.loaded().next().is_none() || elf.loaded().any(is_malformed) {
            return refuse("is an ELF file with missing or malformed segments");
        }
        Ok(elf)
    }

    pub(super) fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments
            .iter()
            .filter(|segment| segment.p_type == program_header::PT_LOAD && segment.p_memsz > 0)
    }

    pub(super) fn segment(&self, kind: u32) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.p_type == kind)
    }
}

fn table_size(header: &header64::Header) -> usize {
    usize::from(header.e_phnum) * program_header64::SIZEOF_PHDR
}

impl OpenElf {
    fn read(path: &Path, file: File, start: Vec<u8>) -> Result<OpenElf, StartError> {
        let header = Some(&start).filter(|start| start.len() >= header64::SIZEOF_EHDR);
        let table = header.and_then(|start| header64::Header::parse(start).ok()).and_then(|header| {
            let mut table = vec![0; table_size(&header)];
            file.read_exact_at(&mut table, header.e_phoff).ok().map(|()| table)
        });
        let size = file.metadata().map_or(0, |status| status.len());
        let headers = Headers { fd: file.as_raw_fd(), size, start, table: table.unwrap_or_default() };
        Ok(OpenElf { path: path.into(), elf: Elf::parse(path, headers)?, file })
    }

    fn open_interpreter(&self, sysroot: Option<&Path>) -> Result<Option<OpenElf>, StartError> {
        let Some(segment) = self.elf.segment(program_header::PT_INTERP) else { return Ok(None) };
        let mut name = vec![0; segment.p_filesz.min(libc::PATH_MAX as u64) as usize];
        self.file
            .read_exact_at(&mut name, segment.p_offset)
            .map_err(|_| unusable(&self.path, "is a truncated ELF file"))?;
        let name = Path::new(OsStr::from_bytes(name.split(|&byte| byte == 0).next().unwrap_or_default()));
        let path =
            sysroot.and_then(|root| crate::procfs::under_sysroot(root, name)).unwrap_or_else(|| name.into());
        let elf = open(&path).and_then(|(file, start)| OpenElf::read(&path, file, start));
        elf.map(Some).map_err(|error| match error {
            StartError::NotFound { path, .. } => StartError::NotFound {
                path: self.path.clone(),
                cause: format!(
                    "its loader {} is missing; --sysroot=DIR can supply another system's",
                    path.display()
                ),
            },
            error => error.into_interpreter_error(&self.path),
        })
    }
}

impl Program {
    /// `path` is the program's name, and `contents` is where it can be read.
    pub(crate) fn open(
        path: &Path,
        contents: &Path,
        mut arguments: Vec<OsString>,
        sysroot: Option<&Path>,
    ) -> Result<Program, StartError> {
        let (mut name, mut current) = (path.to_owned(), contents.to_owned());
        for depth in 0..=MOST_NESTED_SCRIPTS {
            let explain =
                |error: StartError| if depth == 0 { error } else { error.into_interpreter_error(path) };
            let (file, start) = open(&current).map_err(explain)?;
            let Some(mut words) = shebang(&start) else {
                let main = OpenElf::read(&current, file, start).map_err(explain)?;
                return Ok(Program { interpreter: main.open_interpreter(sysroot)?, main, arguments });
            };
            words.push(name.into());
            current = words[0].clone().into();
            name = current.clone();
            arguments.splice(..arguments.len().min(1), words);
        }
        Err(unusable(path, "has too many levels of #! interpreters"))
    }

    /// Whether running it would change the process's user or group.
    pub(crate) fn is_privileged(&self) -> bool {
        self.main.file.metadata().is_ok_and(|status| {
            let changes =
                |bit, id: u32, own| status.mode() & bit != 0 && Live::default().call(own) != Ok(id.into());
            changes(libc::S_ISUID, status.uid(), call!(SYS_geteuid))
                || changes(libc::S_ISGID, status.gid(), call!(SYS_getegid))
        })
    }

    /// Whether the host might run `path`, which the emulator cannot: it is unreadable, or an ELF
    /// file for another processor.
    pub(crate) fn is_foreign(path: &Path) -> bool {
        const MACHINE: usize = 18;
        match open(path) {
            Ok((_, start)) => {
                let machine = start.get(MACHINE..MACHINE + 2).filter(|_| start.starts_with(header::ELFMAG));
                machine.is_some_and(|machine| {
                    start[header::EI_CLASS] != header::ELFCLASS64
                        || machine != header::EM_X86_64.to_le_bytes()
                })
            }
            Err(_) => Program::may_run(path),
        }
    }

    pub(crate) fn may_run(path: &Path) -> bool {
        path.is_file() && is_executable(path)
    }

    /// Whether the emulator should be able to run `path`, as far as can be told without a descriptor.
    pub(crate) fn looks_ordinary(path: &Path) -> bool {
        let is_plain = |status: std::fs::Metadata| {
            status.is_file() && status.mode() & (libc::S_ISUID | libc::S_ISGID) == 0
        };
        path.metadata().is_ok_and(is_plain) && is_executable(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_line_gives_an_interpreter_and_at_most_one_argument() {
        assert_eq!(shebang(b"#! /bin/awk  -f -v x \nBEGIN").unwrap(), ["/bin/awk", "-f -v x"]);
        assert_eq!(shebang(b"#!/bin/sh\n").unwrap(), ["/bin/sh"]);
        assert_eq!(shebang(b"#!  \n/bin/sh"), None);
    }
}
