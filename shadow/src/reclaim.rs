//! Gives back shadow that says no more than an untouched page would, as a program's memory grows.

use crate::Memory;
use crate::heap::holds_small_blocks;
use crate::host::{Plane, peak_residence};
use std::time::{Duration, Instant};

/// Asking for the process's size takes a system call.
const LEAST_INTERVAL: Duration = Duration::from_millis(3);
/// Each round lets the process grow by this much, or by an eighth, before the next. A page that is
/// written again costs a fault, so all rounds together cost a few faults a page.
const LEAST_GROWTH: u64 = 16 << 20;
/// Smaller mappings are not worth a system call, and larger ones are mostly untouched reservations.
const MAPPING_SIZES: std::ops::RangeInclusive<u64> = 256 << 10..=16 << 30;

#[derive(Default)]
pub struct Reclaimer {
    last_peak: u64,
    last_poll: Option<Instant>,
}

impl Reclaimer {
    /// Call this now and then. The guest cannot tell.
    pub fn poll(&mut self, memory: &mut Memory) {
        if self.last_poll.is_some_and(|last| last.elapsed() < LEAST_INTERVAL) {
            return;
        }
        self.last_poll = Some(Instant::now());
        let peak = peak_residence();
        if peak < self.last_peak + LEAST_GROWTH.max(self.last_peak / 8) {
            return;
        }
        self.last_peak = peak;
        let worthwhile = memory
            .mappings
            .iter()
            .filter(|mapping| mapping.is_writable())
            .map(|mapping| mapping.start..mapping.end)
            .filter(|range| MAPPING_SIZES.contains(&(range.end - range.start)));
        let worthwhile: Vec<_> = worthwhile.collect();
        memory.planes.reclaim_idle_pages(Plane::Origin, worthwhile.iter().cloned());
        // Redzones keep the V plane of small blocks in use.
        memory.planes.reclaim_idle_pages(
            Plane::V,
            worthwhile.into_iter().filter(|range| !holds_small_blocks(range.start)),
        );
    }
}
