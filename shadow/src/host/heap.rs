//! The host's pages behind the replaced heap.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::planes::advise;
use super::{Plane, Planes};
use crate::layout::{HEAP, PAGE};

fn checked_length(pages: &Range<u64>) -> usize {
    assert!(HEAP.start <= pages.start && pages.start <= pages.end && pages.end <= HEAP.end);
    (pages.end - pages.start) as usize
}

impl Planes {
    /// Maps fresh zeros. The host refuses what it would refuse to a native allocator.
    pub fn map_heap_pages(&mut self, pages: Range<u64>) -> bool {
        let (length, protection) = (checked_length(&pages), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the pages are the guest's, and no slice of them outlives a borrow of `self`.
        unsafe { libc::mmap(pages.start as _, length, protection, flags, -1, 0) != libc::MAP_FAILED }
    }

    pub fn unmap_heap_pages(&mut self, pages: Range<u64>) {
        // SAFETY: as in `map_heap_pages`.
        unsafe { libc::munmap(pages.start as _, checked_length(&pages)) };
    }

    pub fn prefer_huge_heap_pages(&mut self, pages: Range<u64>) {
        advise(pages, libc::MADV_HUGEPAGE);
    }

    /// Fills whole pages of a plane at once. One call is cheaper than a fault for each page.
    pub fn fill_ones_now(&mut self, plane: Plane, offset: u64, length: u64) {
        advise(plane as u64 + offset..plane as u64 + offset + length, libc::MADV_POPULATE_WRITE);
        self.slice_mut(plane, offset, length).fill(0xff);
    }

    /// The parts of a private mapping that the guest may have written. The rest reads as zeros or
    /// as its file, and reading gigabytes of that would take long. Without `/proc`, this is all of it.
    pub fn written_pages(&self, range: Range<u64>) -> Vec<Range<u64>> {
        const WORTH_ASKING: u64 = 16 * PAGE;
        let ask = || copied_pages(&File::open("/proc/self/pagemap").ok()?, range.clone());
        (range.end - range.start > WORTH_ASKING).then(ask).flatten().unwrap_or_else(|| vec![range])
    }
}

/// The runs of pages that are in memory or in swap, and are not a file's own pages.
fn copied_pages(page_map: &File, range: Range<u64>) -> Option<Vec<Range<u64>>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    const BATCH: u64 = 8192;
    let mut runs: Vec<Range<u64>> = Vec::new();
    let pages = range.start / PAGE..range.end.div_ceil(PAGE);
    for first in pages.clone().step_by(BATCH as usize) {
        let mut entries = vec![0; 8 * BATCH.min(pages.end - first) as usize];
        page_map.read_exact_at(&mut entries, 8 * first).ok()?;
        for (page, &entry) in (first..).zip(entries.as_chunks().0) {
            let entry = u64::from_le_bytes(entry);
            if entry & PRESENT_OR_SWAPPED != 0 && entry & OF_A_FILE == 0 {
                let part = (page * PAGE).max(range.start)..((page + 1) * PAGE).min(range.end);
                match runs.last_mut() {
                    Some(last) if last.end == part.start => last.end = part.end,
                    _ => runs.push(part),
                }
            }
        }
    }
    Some(runs)
}
