//! Pages of the planes that stand for all ones or all zeros, and have no memory until they are touched.
//!
//! Such a page is inaccessible, and the fault handler backs it. So readers of the planes need not
//! know of them, while filling one again, with either value, only changes a bit in a map.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use super::planes::{HUGE_PAGE, Plane, advise};
use crate::layout::{HEAP, LAZY_MAP, MEDIUM_BLOCKS, PAGE, PLANES, V_PLANE};

/// What one word of the map covers.
const WORD: u64 = 64 * PAGE;
const ZONE: u64 = 1 << 30;
/// A fault backs this much, except among medium blocks, of which thousands may be barely touched.
const CHUNK: u64 = 64 << 10;
/// Each boundary between lazy and backed pages costs a host mapping, of which a process may have 65,530.
/// From this many, pages are made inaccessible by guard markers, which cost none. Linux has them since 6.13.
const MANY_BOUNDARIES: i64 = 12_000;
const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;
const MOST_BOUNDARIES: i64 = 32_000;
/// With that many and no markers, backed pages are joined to those before them, if they are no further away than this.
const LONGEST_BRIDGE: u64 = 16 << 20;

static USES_MARKERS: AtomicBool = AtomicBool::new(false);
static BOUNDARIES: AtomicI64 = AtomicI64::new(0);
/// A bit for each zone that has ever had a lazy page, so that the map of a vast reservation is not read.
static USED_ZONES: [AtomicU64; PLANES.end.div_ceil(64 * ZONE) as usize] = [const { AtomicU64::new(0) }; _];

/// For 64 pages, which are lazy, and which of those stand for ones.
#[repr(C)]
struct Word {
    lazy: AtomicU64,
    ones: AtomicU64,
}

#[inline(always)]
fn word(address: u64) -> &'static Word {
    assert!(address < PLANES.end + 2 * HUGE_PAGE);
    // SAFETY: the map is mapped for good, and reaches beyond the end of the planes.
    unsafe { &*(LAZY_MAP as *const Word).add((address / WORD) as usize) }
}

#[inline(always)]
fn zone_bit(address: u64) -> (&'static AtomicU64, u64) {
    (&USED_ZONES[(address / ZONE / 64) as usize], 1 << (address / ZONE % 64))
}

/// The words that cover whole pages, each with the bits of those pages.
fn words(pages: Range<u64>) -> impl Iterator<Item = (&'static Word, u64)> {
    (pages.start / WORD..pages.end.div_ceil(WORD)).map(move |index| {
        let below =
            |end: u64| !u64::MAX.unbounded_shl((end.saturating_sub(index * WORD).min(WORD) / PAGE) as u32);
        (word(index * WORD), below(pages.end) & !below(pages.start))
    })
}

/// The value of every byte in the page at `address`, if it is lazy.
#[inline(always)]
fn fill_at(address: u64) -> Option<u8> {
    let (word, bit) = (word(address), 1 << (address / PAGE % 64));
    (word.lazy.load(Relaxed) & bit != 0).then(|| if word.ones.load(Relaxed) & bit != 0 { 0xff } else { 0 })
}

/// Splits a range into runs of backed bytes, and runs of lazy ones with their value.
pub(super) fn runs(mut range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Option<u8>)> {
    std::iter::from_fn(move || {
        let fill = (!range.is_empty()).then(|| fill_at(range.start))?;
        let spread = |is_set: bool| if is_set { u64::MAX } else { 0 };
        let (lazy, ones) = (spread(fill.is_some()), spread(fill == Some(0xff)));
        let mut at = range.start;
        while at < range.end {
            let (zones, zone) = zone_bit(at);
            if fill.is_none() && zones.load(Relaxed) & zone == 0 {
                at = (at / ZONE + 1) * ZONE;
                continue;
            }
            let word = word(at);
            let others =
                (word.lazy.load(Relaxed) ^ lazy | word.ones.load(Relaxed) ^ ones) >> (at / PAGE % 64);
            if others != 0 {
                at = (at / PAGE + u64::from(others.trailing_zeros())) * PAGE;
                break;
            }
            at = (at / WORD + 1) * WORD;
        }
        let end = at.min(range.end);
        Some((std::mem::replace(&mut range.start, end)..end, fill))
    })
}

/// How many bytes of these whole pages are not lazy.
pub(super) fn backed_bytes(pages: Range<u64>) -> u64 {
    words(pages).map(|(word, bits)| PAGE * u64::from((bits & !word.lazy.load(Relaxed)).count_ones())).sum()
}

/// Gives whole pages that are lazy already another value.
pub(super) fn refill(pages: Range<u64>, fill: u8) {
    for (word, bits) in words(pages) {
        word.ones.store(word.ones.load(Relaxed) & !bits | if fill == 0 { 0 } else { bits }, Relaxed);
    }
}

fn boundaries_in(pages: Range<u64>) -> i64 {
    let mut before = word(pages.start - WORD).lazy.load(Relaxed);
    let changes = words(pages.start..pages.end + PAGE).map(|(word, bits)| {
        let lazy = word.lazy.load(Relaxed);
        i64::from(((lazy ^ (lazy << 1 | std::mem::replace(&mut before, lazy) >> 63)) & bits).count_ones())
    });
    changes.sum()
}

fn mark(pages: Range<u64>, fill: Option<u8>) {
    let before = boundaries_in(pages.clone());
    for (word, bits) in words(pages.clone()) {
        word.lazy.store(word.lazy.load(Relaxed) & !bits | if fill.is_some() { bits } else { 0 }, Relaxed);
    }
    refill(pages.clone(), fill.unwrap_or(0));
    BOUNDARIES.fetch_add(boundaries_in(pages) - before, Relaxed);
}

fn protect(pages: Range<u64>, protection: i32) -> bool {
    // SAFETY: callers pass pages of the planes, and the fault handler restores access.
    unsafe { libc::mprotect(pages.start as _, (pages.end - pages.start) as usize, protection) == 0 }
}

/// Makes pages inaccessible without a host mapping of their own, and frees their memory.
fn install_markers(pages: Range<u64>) -> bool {
    let is_done = advise(pages, MADV_GUARD_INSTALL);
    USES_MARKERS.fetch_or(is_done, Relaxed);
    is_done
}

fn make_accessible(pages: Range<u64>) -> bool {
    protect(pages.clone(), libc::PROT_READ | libc::PROT_WRITE)
        && (!USES_MARKERS.load(Relaxed) || advise(pages, MADV_GUARD_REMOVE))
}

/// Makes whole pages lazy, and frees their memory. Fails if the host allows no more mappings.
pub(super) fn defer(pages: Range<u64>, fill: u8) -> bool {
    let prefers_markers = USES_MARKERS.load(Relaxed) && is_medium(pages.start);
    if !(prefers_markers && install_markers(pages.clone())) {
        if !protect(pages.clone(), libc::PROT_NONE) {
            return false;
        }
        advise(pages.clone(), libc::MADV_DONTNEED);
    }
    for zone in pages.start / ZONE..pages.end.div_ceil(ZONE) {
        let (zones, bit) = zone_bit(zone * ZONE);
        zones.fetch_or(bit, Relaxed);
    }
    mark(pages, Some(fill));
    true
}

/// Makes whole pages ordinary untouched ones, which read as zeros.
pub(super) fn discard(pages: Range<u64>) {
    for (run, _) in runs(pages.clone()).filter(|(_, fill)| fill.is_some()) {
        assert!(make_accessible(run.clone()), "too many mappings (vm.max_map_count)");
        mark(run, None);
    }
    advise(pages, libc::MADV_DONTNEED);
}

/// Whether a host address is in the shadow of the medium blocks, where all three planes start lazy.
#[inline]
pub(super) fn is_medium(address: u64) -> bool {
    [Plane::V, Plane::A, Plane::Origin].into_iter().any(|plane| plane.over(&MEDIUM_BLOCKS).contains(&address))
}

/// What to back for a fault at `address`: more where much around it is in use, since a fault costs
/// as much as filling several pages.
fn window(address: u64) -> Range<u64> {
    let around = |size: u64| address / size * size..(address / size + 1) * size;
    let is_full = |start: u64, size: u64| backed_bytes(start..start + size) == size;
    if !is_medium(address) {
        // Here the shadow of unmapped memory counts as backed, so only steady progress is evidence.
        let huge = around(HUGE_PAGE);
        let is_being_filled = Plane::V.over(&HEAP).contains(&address)
            && address - huge.start < CHUNK
            && is_full(huge.start - HUGE_PAGE, HUGE_PAGE)
            && backed_bytes(huge.start..huge.end + HUGE_PAGE) == 0;
        return if is_being_filled { huge } else { around(CHUNK) };
    }
    let is_busy = |&(size, enough): &(u64, u64)| {
        let window = around(size);
        backed_bytes(window.clone()) >= enough
            || is_full(window.start - size, size)
            || is_full(window.end, size)
    };
    let sizes = [(HUGE_PAGE, HUGE_PAGE / 2), (WORD, WORD / 2), (CHUNK, CHUNK / 4)];
    around(sizes.into_iter().find(is_busy).map_or(PAGE, |(size, _)| size))
}

/// Where the lazy pages that end at `end` start, if that is within `reach`.
fn start_of_lazy(end: u64, reach: u64) -> Option<u64> {
    (0..reach / PAGE).map(|pages| end - pages * PAGE).find(|start| fill_at(start - PAGE).is_none())
}

/// Backs the page at `address` if it is lazy. Runs in the fault handler, which says whether the
/// fault came from the page's protection, rather than from a marker.
pub(super) fn back(address: u64, is_protected: bool) -> bool {
    if !PLANES.contains(&address) || fill_at(address).is_none() {
        return false;
    }
    let mut pages = window(address);
    if pages.end - pages.start == HUGE_PAGE && Plane::V.over(&HEAP).contains(&address) {
        let data = (pages.start - V_PLANE).next_multiple_of(HUGE_PAGE);
        advise(pages.clone(), libc::MADV_HUGEPAGE);
        advise(data..data + HUGE_PAGE, libc::MADV_HUGEPAGE);
    }
    let boundaries = BOUNDARIES.load(Relaxed);
    if is_protected
        && boundaries > MANY_BOUNDARIES
        && !switch_to_markers(address)
        && boundaries > MOST_BOUNDARIES
    {
        // Pages that join their neighbours need no mapping of their own.
        pages.start = start_of_lazy(pages.start, LONGEST_BRIDGE).unwrap_or(pages.start);
    }
    back_all(pages.clone())
        || start_of_lazy(pages.start, u64::MAX).is_some_and(|start| back_all(start..pages.end))
}

/// Puts markers in the lazy pages near `address`, so that they and those between them are one mapping.
fn switch_to_markers(address: u64) -> bool {
    let start = address / HUGE_PAGE * HUGE_PAGE;
    let mut lazy_runs = runs(start..start + HUGE_PAGE).filter(|(_, fill)| fill.is_some());
    lazy_runs.all(|(run, _)| install_markers(run.clone()) && protect(run, libc::PROT_READ | libc::PROT_WRITE))
}

fn back_all(pages: Range<u64>) -> bool {
    let lazy_runs = || runs(pages.clone()).filter_map(|(run, fill)| Some((run, fill?)));
    // A huge page needs all of its range to be accessible before any is touched.
    if !lazy_runs().all(|(run, _)| make_accessible(run)) {
        lazy_runs().for_each(|(run, _)| _ = protect(run, libc::PROT_NONE));
        return false;
    }
    for (run, fill) in lazy_runs() {
        if fill != 0 {
            // One call is cheaper than a fault for each page. Old kernels refuse it, and fault instead.
            if run.end - run.start > PAGE {
                advise(run.clone(), libc::MADV_POPULATE_WRITE);
            }
            // SAFETY: the pages are writable now, and already stood for this value.
            unsafe { std::ptr::write_bytes(run.start as *mut u8, fill, (run.end - run.start) as usize) };
        }
        mark(run, None);
    }
    true
}
