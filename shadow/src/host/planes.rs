//! The shadow planes as host memory.
//!
//! Untouched pages read as zero and cost nothing. So that large runs of ones cost nothing either,
//! they are left inaccessible, and the fault handler fills each chunk when it is first touched.

use super::faults;
use crate::layout::*;
use cpu::Cpu;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const CHUNK: u64 = 64 << 10;
pub(super) const HUGE_PAGE: u64 = 2 << 20;
/// Below this, writing a run costs less than the faults and system calls of remapping it.
pub const LARGE_RUN: u64 = 512 << 10;

#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Plane {
    V = V_PLANE,
    Origin = ORIGIN_PLANE,
    A = A_PLANE,
}

impl Plane {
    /// The host addresses of a range of the plane's bytes. The slack is for word-sized reads.
    #[inline(always)]
    fn locate(self, offset: u64, length: u64) -> Range<u64> {
        let (start, end) =
            if matches!(self, Plane::A) { (0, GUEST_END / 8 + 8) } else { (GUEST_START, GUEST_END + 8) };
        assert!(offset >= start && offset <= end && length <= end - offset, "outside the shadow plane");
        self as u64 + offset..self as u64 + offset + length
    }
}

/// The right to touch the planes and guest memory. A process has one.
pub struct Planes(());

impl Planes {
    /// Maps the planes, and returns them with the registers that live beside them.
    pub fn map() -> io::Result<(Planes, &'static mut Cpu)> {
        static MAPPED: AtomicBool = AtomicBool::new(false);
        if MAPPED.swap(true, Relaxed) {
            return Err(io::Error::other("a process can hold only one guest"));
        }
        super::reserve::reserve()?;
        faults::install();
        const {
            assert!(
                CPU + size_of::<Cpu>() as u64 <= V_PLANE + GUEST_START
                    && CPU.is_multiple_of(align_of::<Cpu>() as u64)
            )
        };
        // SAFETY: the place was just mapped, is aligned, and lies outside every plane's range.
        let cpu = unsafe {
            (CPU as *mut Cpu).write(Cpu::default());
            &mut *(CPU as *mut Cpu)
        };
        Ok((Planes(()), cpu))
    }

    #[inline(always)]
    pub fn slice(&self, plane: Plane, offset: u64, length: u64) -> &[u8] {
        // SAFETY: `locate` keeps the range inside the plane, which is always readable.
        unsafe {
            std::slice::from_raw_parts(plane.locate(offset, length).start as *const u8, length as usize)
        }
    }

    #[inline(always)]
    pub fn slice_mut(&mut self, plane: Plane, offset: u64, length: u64) -> &mut [u8] {
        // SAFETY: as in `slice`, and `self` is borrowed exclusively.
        unsafe {
            std::slice::from_raw_parts_mut(plane.locate(offset, length).start as *mut u8, length as usize)
        }
    }

    #[inline(always)]
    pub fn read<const N: usize>(&self, plane: Plane, offset: u64) -> [u8; N] {
        self.slice(plane, offset, N as u64).as_chunks().0[0]
    }

    #[inline(always)]
    pub fn write<const N: usize>(&mut self, plane: Plane, offset: u64, bytes: [u8; N]) {
        self.slice_mut(plane, offset, N as u64).copy_from_slice(&bytes);
    }

    #[inline]
    pub fn copy(&mut self, plane: Plane, to: u64, from: u64, length: u64) {
        let (to, from) = (plane.locate(to, length).start, plane.locate(from, length).start);
        // SAFETY: both ranges are inside the plane.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, length as usize) };
    }

    #[inline]
    pub fn fill_ones(&mut self, plane: Plane, offset: u64, length: u64) {
        if length < LARGE_RUN {
            return self.slice_mut(plane, offset, length).fill(0xff);
        }
        let whole = self.write_edges(plane, offset, length, CHUNK, |edge| edge.fill(0xff));
        if protect(whole.clone(), libc::PROT_NONE) {
            advise(whole.clone(), libc::MADV_DONTNEED);
            set_lazy(whole, true);
        } else {
            self.slice_mut(plane, offset, length).fill(0xff);
        }
    }

    /// Leaves pages that hold only zeros untouched.
    #[inline]
    pub fn fill_zeros(&mut self, plane: Plane, offset: u64, length: u64) {
        if length < LARGE_RUN {
            clear(self.slice_mut(plane, offset, length))
        } else {
            self.release(plane, offset, length)
        }
    }

    /// Zeroes the range and gives its pages back to the host.
    pub fn release(&mut self, plane: Plane, offset: u64, length: u64) {
        let range = plane.locate(offset, length);
        let chunks = inner(range.clone(), CHUNK);
        for edge in [range.start, range.end - 1].into_iter().filter(|edge| !chunks.contains(edge)) {
            back_lazy_chunk(edge);
        }
        if set_lazy(chunks.clone(), false) {
            assert!(
                protect(chunks, libc::PROT_READ | libc::PROT_WRITE),
                "too many mappings (vm.max_map_count)"
            );
        }
        let pages = self.write_edges(plane, offset, length, PAGE, clear);
        advise(pages, libc::MADV_DONTNEED);
    }

    /// Applies `write` to what lies outside whole units of the range, and returns those units.
    fn write_edges(
        &mut self,
        plane: Plane,
        offset: u64,
        length: u64,
        unit: u64,
        write: fn(&mut [u8]),
    ) -> Range<u64> {
        let range = plane.locate(offset, length);
        let whole = inner(range.clone(), unit);
        for edge in [range.start..whole.start, whole.end..range.end] {
            write(self.slice_mut(plane, edge.start - plane as u64, edge.end - edge.start));
        }
        whole
    }

    /// The end of the chunk that holds `offset`, and whether it is an untouched run of ones.
    pub fn chunk(&self, plane: Plane, offset: u64) -> (u64, bool) {
        let host = plane.locate(offset, 0).start;
        let (word, bit) = lazy_bit(host);
        (offset + (CHUNK - host % CHUNK), word.load(Relaxed) & bit != 0)
    }

    pub fn prefer_huge_pages(&mut self, plane: Plane, offset: u64, length: u64) {
        let range = plane.locate(offset, length);
        advise(range.start / PAGE * PAGE..range.end.next_multiple_of(HUGE_PAGE), libc::MADV_HUGEPAGE);
    }
}

#[inline]
fn clear(bytes: &mut [u8]) {
    for part in bytes.chunks_mut(PAGE as usize) {
        if part.iter().fold(0, |any, byte| any | byte) != 0 {
            part.fill(0);
        }
    }
}

/// The whole units inside `range`, or an empty range in it.
pub(super) fn inner(range: Range<u64>, unit: u64) -> Range<u64> {
    let start = range.start.next_multiple_of(unit).min(range.end);
    start..(range.end / unit * unit).max(start)
}

pub(super) fn advise(range: Range<u64>, advice: i32) {
    if !range.is_empty() {
        // SAFETY: callers pass pages of the planes, whose contents they mean to drop or to keep.
        unsafe { libc::madvise(range.start as _, (range.end - range.start) as usize, advice) };
    }
}

fn protect(range: Range<u64>, protection: i32) -> bool {
    // SAFETY: callers pass chunks of the planes, and the fault handler restores access.
    unsafe { libc::mprotect(range.start as _, (range.end - range.start) as usize, protection) == 0 }
}

fn lazy_bit(address: u64) -> (&'static AtomicU64, u64) {
    assert!(address < PLANES.end);
    let chunk = address / CHUNK;
    // SAFETY: the map is mapped for good, and has a bit for every chunk up to the end of the planes.
    (unsafe { AtomicU64::from_ptr((LAZY_MAP + chunk / 64 * 8) as *mut u64) }, 1 << (chunk % 64))
}

/// Returns whether any bit changed.
fn set_lazy(chunks: Range<u64>, lazy: bool) -> bool {
    let (mut at, mut changed) = (chunks.start, false);
    while at < chunks.end {
        let ((word, first), next) = (lazy_bit(at), ((at | (64 * CHUNK - 1)) + 1).min(chunks.end));
        let bits = (u64::MAX >> (64 - (next - at) / CHUNK)) * first;
        let (old, new) = (word.load(Relaxed), if lazy { bits } else { 0 });
        if old & bits != new {
            word.store(old & !bits | new, Relaxed);
            changed = true;
        }
        at = next;
    }
    changed
}

/// Fills the chunk at `address` if it is an untouched run of ones. Runs in the fault handler.
pub(super) fn back_lazy_chunk(address: u64) -> bool {
    let is_lazy = |address| {
        PLANES.contains(&address) && {
            let (word, bit) = lazy_bit(address);
            word.load(Relaxed) & bit != 0
        }
    };
    if !is_lazy(address) {
        return false;
    }
    let start = address / CHUNK * CHUNK;
    let mut chunks = start..start + CHUNK;
    // A block that has been filled for a huge page's length will probably go on being filled.
    let all = |range: Range<u64>, lazy| range.step_by(CHUNK as usize).all(|chunk| is_lazy(chunk) == lazy);
    let data = (start - V_PLANE.min(start)).next_multiple_of(HUGE_PAGE);
    if start.is_multiple_of(HUGE_PAGE)
        && HEAP.contains(&data)
        && all(start - HUGE_PAGE..start, false)
        && all(start..start + 2 * HUGE_PAGE, true)
    {
        chunks.end = start + HUGE_PAGE;
        [chunks.clone(), data..data + HUGE_PAGE]
            .into_iter()
            .for_each(|pages| advise(pages, libc::MADV_HUGEPAGE));
    }
    if !protect(chunks.clone(), libc::PROT_READ | libc::PROT_WRITE) {
        // The host allows no more mappings, but one that joins its neighbour needs none.
        while is_lazy(chunks.start - CHUNK) {
            chunks.start -= CHUNK;
        }
        if !protect(chunks.clone(), libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
    }
    // One call is cheaper than a fault for each page. Old kernels refuse it, and fault instead.
    advise(chunks.clone(), libc::MADV_POPULATE_WRITE);
    // SAFETY: the chunks are writable now, and already stood for ones.
    unsafe { std::ptr::write_bytes(chunks.start as *mut u8, 0xff, (chunks.end - chunks.start) as usize) };
    set_lazy(chunks, false);
    true
}
