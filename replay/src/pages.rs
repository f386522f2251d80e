//! Which parts of files and mappings hold anything, and views of files for the emulator's own use.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use kernel_shim::host::call;
use shadow::layout::PAGE;

use crate::raw::system;

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(64).all(|part| part.iter().fold(0, |any, byte| any | byte) == 0)
}

/// A view of part of a file, which shows its changes and takes no descriptor. Use `raw::read` on it.
pub struct Window {
    start: u64,
    length: u64,
}

impl Window {
    pub fn new(fd: RawFd, offset: u64, length: u64) -> io::Result<Window> {
        // A shared view would keep the file from being sealed.
        let start = system(call!(SYS_mmap, 0, length, libc::PROT_READ, libc::MAP_PRIVATE, fd, offset));
        Ok(Window { start: start.map_err(io::Error::from_raw_os_error)?, length })
    }

    pub fn bytes(&self) -> Range<u64> {
        self.start..self.start + self.length
    }

    pub fn extend_to(&mut self, length: u64) {
        if length > self.length
            && let Ok(start) =
                system(call!(SYS_mremap, self.start, self.length, length, libc::MREMAP_MAYMOVE))
        {
            (self.start, self.length) = (start, length);
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let _ = system(call!(SYS_munmap, self.start, self.length));
    }
}

/// The parts of `range` that are no holes in a file. It leaves the descriptor's position as it was.
pub fn data_runs(fd: RawFd, range: Range<u64>) -> Vec<Range<u64>> {
    let seek = |offset: u64, whence: i32| system(call!(SYS_lseek, fd, offset, whence));
    let Ok(position) = seek(0, libc::SEEK_CUR) else { return vec![range] };
    let (mut runs, mut at) = (Vec::new(), range.start);
    while at < range.end {
        let start = match seek(at, libc::SEEK_DATA) {
            Err(libc::ENXIO) => break,
            found => found.unwrap_or(at),
        };
        at = seek(start, libc::SEEK_HOLE).ok().filter(|&end| end > start).unwrap_or(range.end).min(range.end);
        runs.extend(Some(start..at).filter(|run| !run.is_empty()));
    }
    let _ = seek(position, libc::SEEK_SET);
    runs
}

fn add_page(runs: &mut Vec<Range<u64>>, address: u64) {
    match runs.last_mut() {
        Some(last) if last.end == address => last.end += PAGE,
        _ => runs.push(address..address + PAGE),
    }
}

/// The runs of mapped `pages` that are in memory, for this process or any other.
pub fn resident_pages(pages: Range<u64>) -> Vec<Range<u64>> {
    const BATCH: u64 = 1 << 30;
    let mut runs = Vec::new();
    for start in pages.clone().step_by(BATCH as usize) {
        let length = BATCH.min(pages.end - start);
        let mut states = vec![1u8; length.div_ceil(PAGE) as usize];
        let _ = system(call!(SYS_mincore, start, length, states.as_mut_ptr()));
        let found = (start..).step_by(PAGE as usize).zip(states).filter(|(_, state)| state & 1 != 0);
        found.for_each(|(address, _)| add_page(&mut runs, address));
    }
    runs
}

pub const PAGE_MAP: &str = "/proc/self/pagemap";
// The bits of its entries.
pub const PRESENT_OR_SWAPPED: u64 = 3 << 62;
pub const OF_A_FILE: u64 = 1 << 61;

/// The runs of `pages` whose entries in the page map pass a test.
pub fn pages_where(page_map: &File, pages: Range<u64>, test: fn(u64) -> bool) -> io::Result<Vec<Range<u64>>> {
    const BATCH: u64 = 8192 * PAGE;
    let mut runs = Vec::new();
    for start in pages.clone().step_by(BATCH as usize) {
        let mut entries = vec![[0; 8]; (BATCH.min(pages.end - start) / PAGE) as usize];
        page_map.read_exact_at(entries.as_flattened_mut(), start / PAGE * 8)?;
        let found = (start..)
            .step_by(PAGE as usize)
            .zip(entries)
            .filter(|&(_, entry)| test(u64::from_le_bytes(entry)));
        found.for_each(|(address, _)| add_page(&mut runs, address));
    }
    Ok(runs)
}
