//! The shadow planes as host memory.
//!
//! Untouched pages read as zero and cost nothing. Long runs of ones cost nothing either: see `lazy`.

use super::{faults, lazy};
use crate::bytes::{fill_short, first_nonzero, is_filled_with, is_zero};
use crate::inline::InlineState;
use crate::layout::*;
use cpu::Cpu;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) const HUGE_PAGE: u64 = 2 << 20;
/// Below this, writing a run costs less than the faults and system calls of remapping it.
pub const LARGE_RUN: u64 = 512 << 10;
/// Shorter runs are read and written without asking whether their pages are lazy.
pub const LONG_RUN: u64 = 2 * PAGE;

#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Plane {
    V = V_PLANE,
    Origin = ORIGIN_PLANE,
    A = A_PLANE,
}

impl Plane {
    /// The host addresses of the shadow of some guest addresses.
    #[inline(always)]
    pub(super) fn over(self, guest: &Range<u64>) -> Range<u64> {
        let scale = if matches!(self, Plane::A) { 8 } else { 1 };
        self as u64 + guest.start / scale..self as u64 + guest.end / scale
    }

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
    pub fn inline(&self) -> &InlineState {
        const { assert!(INLINE_STATE + size_of::<InlineState>() as u64 <= CPU) };
        // SAFETY: the place is mapped for good and holds nothing else, and any bits are a valid value.
        unsafe { &*(INLINE_STATE as *const InlineState) }
    }

    #[inline(always)]
    pub fn inline_mut(&mut self) -> &mut InlineState {
        // SAFETY: as in `inline`, and `self` is borrowed exclusively.
        unsafe { &mut *(INLINE_STATE as *mut InlineState) }
    }

    #[inline(always)]
    pub fn tag_word(&self, address: u64) -> u64 {
        assert!((TAG_TABLES.start..TAG_TABLES.end - 8).contains(&address));
        // SAFETY: the tables are mapped for good and hold nothing else.
        unsafe { (address as *const u64).read_unaligned() }
    }

    #[inline(always)]
    pub fn set_tag_word(&mut self, address: u64, word: u64) {
        assert!((TAG_TABLES.start..TAG_TABLES.end - 8).contains(&address));
        // SAFETY: as in `tag_word`, and `self` is borrowed exclusively.
        unsafe { (address as *mut u64).write_unaligned(word) }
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

    #[inline(always)]
    pub fn fill_ones(&mut self, plane: Plane, offset: u64, length: u64) {
        if length < LONG_RUN {
            fill_short(self.slice_mut(plane, offset, length), 0xff)
        } else {
            self.fill_long(plane, offset, length, 0xff)
        }
    }

    /// Leaves pages that hold only zeros untouched.
    #[inline(always)]
    pub fn fill_zeros(&mut self, plane: Plane, offset: u64, length: u64) {
        if length >= LONG_RUN {
            self.fill_long(plane, offset, length, 0)
        } else if !is_zero(self.slice(plane, offset, length)) {
            fill_short(self.slice_mut(plane, offset, length), 0)
        }
    }

    #[inline(never)]
    fn fill_long(&mut self, plane: Plane, offset: u64, length: u64, fill: u8) {
        let range = plane.locate(offset, length);
        if length >= LARGE_RUN && !lazy::is_medium(range.start) {
            if fill == 0 {
                return self.release(plane, offset, length);
            }
            // A few pages, such as a reused stack has, are filled faster than they are freed and faulted in again.
            if lazy::backed_bytes(inner(range.clone(), PAGE)) > LARGE_RUN / 4 {
                lazy::defer(inner(range.clone(), PAGE), fill);
            }
        }
        self.fill_runs(plane, range, fill);
    }

    /// Makes no system call, unless part of a lazy page changes.
    fn fill_runs(&mut self, plane: Plane, range: Range<u64>, fill: u8) {
        for (run, old) in lazy::runs(range).filter(|&(_, old)| old != Some(fill)) {
            let whole = if old.is_some() { inner(run.clone(), PAGE) } else { run.end..run.end };
            if !whole.is_empty() {
                lazy::refill(whole.clone(), fill);
            }
            for part in [run.start..whole.start, whole.end..run.end] {
                let bytes = self.slice_mut(plane, part.start - plane as u64, part.end - part.start);
                // Reading a page costs less than writing it, and gives it no memory.
                let pages = bytes.chunks_mut(PAGE as usize);
                pages.filter(|page| !is_filled_with(page, fill)).for_each(|page| page.fill(fill));
            }
        }
    }

    /// Zeroes the range and gives its pages back to the host.
    pub fn release(&mut self, plane: Plane, offset: u64, length: u64) {
        let range = plane.locate(offset, length);
        let pages = inner(range.clone(), PAGE);
        for edge in [range.start..pages.start, pages.end..range.end] {
            self.fill_runs(plane, edge, 0);
        }
        lazy::discard(pages);
    }

    /// Splits a range into parts, and gives the value of those that are lazy.
    pub fn runs(
        &self,
        plane: Plane,
        offset: u64,
        length: u64,
    ) -> impl Iterator<Item = (Range<u64>, Option<u8>)> + use<> {
        lazy::runs(plane.locate(offset, length))
            .map(move |(run, fill)| (run.start - plane as u64..run.end - plane as u64, fill))
    }

    /// The offset of the first byte that is not zero.
    #[inline]
    pub fn first_nonzero(&self, plane: Plane, offset: u64, length: u64) -> Option<u64> {
        if length < LONG_RUN {
            first_nonzero(self.slice(plane, offset, length)).map(|at| offset + at as u64)
        } else {
            self.first_nonzero_in_runs(plane, offset, length)
        }
    }

    /// The same, without backing any lazy page however short the range.
    pub fn first_nonzero_in_runs(&self, plane: Plane, offset: u64, length: u64) -> Option<u64> {
        self.runs(plane, offset, length).find_map(|(run, fill)| match fill {
            None => first_nonzero(self.slice(plane, run.start, run.end - run.start))
                .map(|at| run.start + at as u64),
            Some(fill) => (fill != 0).then_some(run.start),
        })
    }

    pub fn prefer_huge_pages(&mut self, plane: Plane, offset: u64, length: u64) {
        let range = plane.locate(offset, length);
        advise(range.start / PAGE * PAGE..range.end.next_multiple_of(HUGE_PAGE), libc::MADV_HUGEPAGE);
    }
}

/// The whole units inside `range`, or an empty range in it.
pub(super) fn inner(range: Range<u64>, unit: u64) -> Range<u64> {
    let start = range.start.next_multiple_of(unit).min(range.end);
    start..(range.end / unit * unit).max(start)
}

pub(super) fn advise(range: Range<u64>, advice: i32) -> bool {
    // SAFETY: callers pass pages of the planes, whose contents they mean to drop or to keep.
    range.is_empty()
        || unsafe { libc::madvise(range.start as _, (range.end - range.start) as usize, advice) == 0 }
}
