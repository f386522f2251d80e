//! Which pages take up memory of their own.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::planes::{advise, inner};
use super::{Plane, Planes};
use crate::layout::PAGE;

const PAGE_MAP: &str = "/proc/self/pagemap";
// The bits of its entries.
const PRESENT_OR_SWAPPED: u64 = 3 << 62;
const OF_A_FILE: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

impl Planes {
    /// The parts of a private mapping that the guest may have written. The rest reads as zeros or
    /// as its file, and reading gigabytes of that would take long. Without `/proc`, this is all of it.
    pub fn written_pages(&self, range: Range<u64>) -> Vec<Range<u64>> {
        const WORTH_ASKING: u64 = 16 * PAGE;
        let is_copy = |entry| entry & PRESENT_OR_SWAPPED != 0 && entry & OF_A_FILE == 0;
        let ask = || pages_where(&File::open(PAGE_MAP).ok()?, range.clone(), is_copy);
        (range.end - range.start > WORTH_ASKING).then(ask).flatten().unwrap_or_else(|| vec![range])
    }

    /// The parts of a range whose V plane may hold anything but zeros, not counting lazy pages.
    pub fn written_shadow(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
        let guest = |host: u64| host - Plane::V as u64;
        self.written_pages(Plane::V.over(&range)).into_iter().map(move |run| guest(run.start)..guest(run.end))
    }

    /// Gives back the pages of the V plane that have become all zeros, and the pages of origins
    /// that are zeros or belong to defined bytes. Without `/proc`, it does nothing.
    pub fn reclaim_idle_pages(&mut self, plane: Plane, ranges: impl Iterator<Item = Range<u64>>) {
        let Ok(page_map) = File::open(PAGE_MAP) else { return };
        let is_zero = |plane, address| self.slice(plane, address, PAGE) == [0; PAGE as usize];
        for range in ranges {
            let pages = inner(plane as u64 + range.start..plane as u64 + range.end, PAGE);
            for run in pages_where(&page_map, pages, |entry| entry & EXCLUSIVE != 0).unwrap_or_default() {
                let mut idle = run.start;
                for page in run.clone().step_by(PAGE as usize) {
                    let address = page - plane as u64;
                    if !is_zero(plane, address) && !is_zero(Plane::V, address) {
                        advise(idle..page, libc::MADV_DONTNEED);
                        idle = page + PAGE;
                    }
                }
                advise(idle..run.end, libc::MADV_DONTNEED);
            }
        }
    }
}

/// The most bytes that the process has had in memory.
pub fn peak_residence() -> u64 {
    // SAFETY: all zeros is a valid `rusage`, which the call fills.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss as u64 * 1024
    }
}

/// The runs of pages whose entries in the page map pass a test.
fn pages_where(page_map: &File, range: Range<u64>, test: fn(u64) -> bool) -> Option<Vec<Range<u64>>> {
    const BATCH: u64 = 8192;
    let mut runs: Vec<Range<u64>> = Vec::new();
    let pages = range.start / PAGE..range.end.div_ceil(PAGE);
    for first in pages.clone().step_by(BATCH as usize) {
        let mut entries = vec![0; 8 * BATCH.min(pages.end - first) as usize];
        page_map.read_exact_at(&mut entries, 8 * first).ok()?;
        for (page, &entry) in (first..).zip(entries.as_chunks().0) {
            if test(u64::from_le_bytes(entry)) {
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
