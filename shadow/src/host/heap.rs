//! The host's pages behind the replaced heap.

use std::ops::Range;

use super::planes::{HUGE_PAGE, advise, inner};
use super::{Plane, Planes, lazy};
use crate::bytes::is_filled_with;
use crate::layout::{HEAP, MEDIUM_BLOCKS, PAGE};

/// What each plane holds where there is no live block.
const VACANT: [(Plane, u8); 3] = [(Plane::V, 0xff), (Plane::A, 0xff), (Plane::Origin, 0)];
/// No more than this of a block's shadow is worth the system calls that would free it and back it again.
const KEPT_SHADOW: u64 = 4 * PAGE;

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

    /// Zeroes pages by freeing their memory. Fails if the program has locked them.
    pub fn discard_heap_pages(&mut self, pages: Range<u64>) -> bool {
        // SAFETY: as in `map_heap_pages`.
        unsafe { libc::madvise(pages.start as _, checked_length(&pages), libc::MADV_DONTNEED) == 0 }
    }

    /// Zeroes a range, and gives memory to none of its whole pages that have none.
    pub fn zero_heap_range(&mut self, range: Range<u64>) {
        const WORTH_ASKING: usize = 32;
        let pages = inner(range.clone(), PAGE);
        let mut residence = vec![1u8; checked_length(&pages) / PAGE as usize];
        if residence.len() >= WORTH_ASKING {
            // SAFETY: the vector has a byte for each page.
            unsafe { libc::mincore(pages.start as _, checked_length(&pages), residence.as_mut_ptr()) };
        }
        self.zero_by_writing(range.start..pages.start);
        let mut start = pages.start;
        for alike in residence.chunk_by(|one, next| (one ^ next) & 1 == 0) {
            let run = start..start + PAGE * alike.len() as u64;
            start = run.end;
            // A page that is not resident may be swapped out.
            if alike[0] & 1 != 0 || !self.discard_heap_pages(run.clone()) {
                run.step_by(PAGE as usize).for_each(|page| self.zero_by_writing(page..page + PAGE));
            }
        }
        self.zero_by_writing(pages.end..range.end);
    }

    fn zero_by_writing(&mut self, range: Range<u64>) {
        let length = range.end - range.start;
        if self.bytes(range.start, length).is_ok_and(|bytes| !is_filled_with(bytes, 0))
            && let Ok(bytes) = self.bytes_mut(range.start, length)
        {
            bytes.fill(0);
        }
    }

    /// Forbids the next part of the medium blocks' area, lazily.
    pub fn extend_medium_shadow(&mut self, part: Range<u64>) -> bool {
        // Lazy pages reach past both ends, where untouched ones would be taken for a busy neighbourhood.
        let rim = |address: u64| address.next_multiple_of(HUGE_PAGE) + HUGE_PAGE;
        let lead = if part.start == MEDIUM_BLOCKS.start { 3 * HUGE_PAGE } else { 0 };
        VACANT.into_iter().all(|(plane, fill)| {
            let shadow = plane.over(&part);
            lazy::defer(rim(shadow.start) - lead..rim(shadow.end), fill)
        })
    }

    /// Frees the memory of the shadow of a medium block that is no longer live, if it has much.
    pub fn trim_medium_shadow(&mut self, block: Range<u64>) {
        for (plane, fill) in VACANT {
            let pages = inner(plane.over(&(block.start.next_multiple_of(8)..block.end)), PAGE);
            if !pages.is_empty() && lazy::backed_bytes(pages.clone()) > KEPT_SHADOW {
                lazy::defer(pages, fill);
            }
        }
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
