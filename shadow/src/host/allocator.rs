//! The allocator for the emulator's own memory: the C library's, on huge pages.
//!
//! A large program's blocks, profiles and tables are read at random, and in a VM each TLB miss is a long walk.

use super::planes::{HUGE_PAGE, advise, inner};
use crate::layout::PAGE;
use std::alloc::{GlobalAlloc, Layout, System};

/// From this size an allocation gets a mapping of its own, so that it can grow without leaving a hole.
const LARGE: usize = 1 << 20;

pub struct Allocator;

impl Allocator {
    /// Has small allocations come from huge pages. Call it early.
    pub fn prepare() {
        /// It takes no memory until it is used. What comes after it has small pages.
        const ROOM: i32 = 256 << 20;
        /// Every run uses this much, and one call backs it faster than a fault for each page.
        const LEAST_USED: u64 = 1 << 20;
        // SAFETY: these change only how far the heap grows, and ask where it ends.
        let heap = unsafe {
            let start = libc::sbrk(0) as u64;
            #[cfg(target_env = "gnu")]
            libc::mallopt(libc::M_TOP_PAD, ROOM);
            // Under the C library's own threshold for a mapping, and more than its first heap has left.
            let growth = [(); 2].map(|()| std::hint::black_box(libc::malloc(100 << 10)));
            growth.into_iter().for_each(|block| libc::free(block));
            start..libc::sbrk(0) as u64
        };
        let pages = inner(heap, PAGE);
        advise(pages.clone(), libc::MADV_HUGEPAGE);
        advise(pages.start..pages.end.min(pages.start + LEAST_USED), libc::MADV_POPULATE_WRITE);
    }
}

fn is_large(size: usize, layout: Layout) -> bool {
    size >= LARGE && layout.align() <= PAGE as usize
}

/// Gives null if the host has refused.
fn with_huge_pages(mapping: *mut libc::c_void, size: usize) -> *mut u8 {
    if mapping == libc::MAP_FAILED {
        return std::ptr::null_mut();
    }
    // In a smaller table, the unused part of its last huge page would be too great a share.
    if size as u64 >= 4 * HUGE_PAGE {
        advise(mapping as u64..mapping as u64 + size as u64, libc::MADV_HUGEPAGE);
    }
    mapping.cast()
}

fn map(size: usize) -> *mut u8 {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
    with_huge_pages(unsafe { libc::mmap(std::ptr::null_mut(), size, protection, flags, -1, 0) }, size)
}

// SAFETY: an allocation's layout alone says whether it is the C library's or a mapping.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        if is_large(layout.size(), layout) { map(layout.size()) } else { unsafe { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_large(layout.size(), layout) {
            return map(layout.size());
        }
        // SAFETY: as in `alloc`.
        unsafe { System.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller owns the allocation, and is done with it.
        unsafe {
            if is_large(layout.size(), layout) {
                libc::munmap(start.cast(), layout.size());
            } else {
                System.dealloc(start, layout);
            }
        }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller owns the allocation, and promises that the new size makes a valid layout.
        unsafe {
            match (is_large(layout.size(), layout), is_large(size, layout)) {
                (false, false) => System.realloc(start, layout, size),
                (true, true) => with_huge_pages(
                    libc::mremap(start.cast(), layout.size(), size, libc::MREMAP_MAYMOVE),
                    size,
                ),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(start, size.min(layout.size()));
                        self.dealloc(start, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contents_survive_every_kind_of_move() {
        let mut layout = Layout::from_size_align(100, 64).unwrap();
        // SAFETY: each allocation is used within its size, and given back with its layout.
        unsafe {
            let mut start = Allocator.alloc(layout);
            start.write_bytes(7, layout.size());
            for size in [5000, LARGE, 9 * LARGE + 1, LARGE + 5, LARGE - 1, 10] {
                start = Allocator.realloc(start, layout, size);
                let kept = std::slice::from_raw_parts(start, size.min(layout.size()));
                assert!(kept.iter().all(|&byte| byte == 7) && start.addr().is_multiple_of(64), "{size}");
                layout = Layout::from_size_align(size, 64).unwrap();
                start.write_bytes(7, size);
            }
            Allocator.dealloc(start, layout);
        }
    }
}
