//! Finds the files that hold debug info apart from their objects. One from another build is never used.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::debuginfod;
use super::elf::{ElfFile, c_string};

/// Where to look.
#[derive(Clone, Debug, Default)]
pub struct DebugSearch {
    /// Trees laid out as `/usr/lib/debug` is.
    pub directories: Vec<PathBuf>,
    /// Whether debuginfod's cache and servers are used.
    pub debuginfod: bool,
}

impl DebugSearch {
    /// The file that holds the debug info stripped from `elf`, which is at `path`.
    pub(super) fn separate_file(&self, elf: &ElfFile, path: &Path) -> Option<(PathBuf, ElfFile)> {
        let by_link = || {
            let link = elf.section(".gnu_debuglink")?;
            let (name, checksum) =
                (OsStr::from_bytes(c_string(link, 0)), u32::from_le_bytes(*link.last_chunk()?));
            let directory = path.parent()?;
            let relative = directory.strip_prefix("/").ok()?;
            let mirrors = self.directories.iter().map(|tree| tree.join(relative));
            [directory.into(), directory.join(".debug")].into_iter().chain(mirrors).find_map(|directory| {
                let path = directory.join(name);
                ElfFile::open(&path).filter(|found| found.checksum() == checksum).map(|found| (path, found))
            })
        };
        elf.build_id().and_then(|id| self.by_build_id(id)).or_else(by_link)
    }

    /// Fetches a debug file, and the supplement that it refers to.
    pub(super) fn download(&self, elf: &ElfFile) -> Option<(PathBuf, ElfFile)> {
        let id = elf.build_id().filter(|_| self.debuginfod)?;
        debuginfod::download(id);
        let (path, found) = self.by_build_id(id)?;
        if let Some((_, id)) = supplement_link(&found).filter(|_| self.supplement(&found, &path).is_none()) {
            debuginfod::download(id);
        }
        Some((path, found))
    }

    /// The file into which `dwz` moved what several objects share.
    pub(super) fn supplement(&self, elf: &ElfFile, path: &Path) -> Option<ElfFile> {
        let (name, id) = supplement_link(elf)?;
        let in_tree = name.strip_prefix("/usr/lib/debug").ok();
        let moved = self.directories.iter().filter_map(|tree| Some(tree.join(in_tree?)));
        let beside = path.canonicalize().ok().map(|path| path.with_file_name("").join(name));
        let named = moved.chain(beside).find_map(|path| with_build_id(id, path));
        named.or_else(|| self.by_build_id(id)).map(|(_, found)| found)
    }

    fn by_build_id(&self, id: &[u8]) -> Option<(PathBuf, ElfFile)> {
        let (first, rest) = id.split_first()?;
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        let installed =
            self.directories.iter().map(|tree| tree.join(format!(".build-id/{first:02x}/{rest}.debug")));
        let cached = if self.debuginfod { debuginfod::cached_paths(id) } else { Vec::new() };
        installed.chain(cached).find_map(|path| with_build_id(id, path))
    }
}

/// The name and the build id of a debug file's supplement.
fn supplement_link(elf: &ElfFile) -> Option<(&'static Path, &'static [u8])> {
    let link = elf.section(".gnu_debugaltlink")?;
    let name = c_string(link, 0);
    Some((Path::new(OsStr::from_bytes(name)), link.get(name.len() + 1..)?))
}

fn with_build_id(id: &[u8], path: PathBuf) -> Option<(PathBuf, ElfFile)> {
    ElfFile::open(&path).filter(|found| found.build_id() == Some(id)).map(|found| (path, found))
}
