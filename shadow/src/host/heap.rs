//! The host's pages behind the replaced heap.

use std::ops::Range;

use super::planes::{HUGE_PAGE, advise, inner};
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

    /// Backs the whole pages in a range of a live block, with huge ones where they fit.
    pub fn populate_heap_pages(&mut self, range: Range<u64>) {
        advise(inner(range.clone(), HUGE_PAGE), libc::MADV_HUGEPAGE);
        advise(inner(range, PAGE), libc::MADV_POPULATE_WRITE);
    }

    /// Fills whole pages of a plane at once. One call is cheaper than a fault for each page.
    pub fn fill_ones_now(&mut self, plane: Plane, offset: u64, length: u64) {
        advise(plane as u64 + offset..plane as u64 + offset + length, libc::MADV_POPULATE_WRITE);
        self.slice_mut(plane, offset, length).fill(0xff);
    }
}
