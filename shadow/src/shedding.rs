//! Gives back shadow that says no more than an untouched page would, as a program's memory grows.

use crate::Memory;
use crate::host::peak_residence;
use crate::mappings::MappingKind;

/// Each round lets the process grow by this much, or by a quarter, before the next. A page that is
/// written again costs a fault, so all rounds together cost a few faults a page.
const LEAST_GROWTH: u64 = 32 << 20;
/// Smaller mappings are not worth a system call, and larger ones are mostly untouched reservations.
const MAPPING_SIZES: std::ops::RangeInclusive<u64> = 256 << 10..=16 << 30;

#[derive(Default)]
pub struct Shedding {
    last_peak: u64,
}

impl Shedding {
    /// Call this now and then. The guest cannot tell.
    pub fn poll(&mut self, memory: &mut Memory) {
        let peak = peak_residence();
        if peak < self.last_peak + LEAST_GROWTH.max(self.last_peak / 4) {
            return;
        }
        self.last_peak = peak;
        // Redzones keep the pages of small blocks in use.
        let worthwhile = memory.mappings.iter().filter(|mapping| {
            let has_redzones =
                mapping.kind == MappingKind::Heap && crate::heap::holds_small_blocks(mapping.start);
            mapping.is_writable() && MAPPING_SIZES.contains(&(mapping.end - mapping.start)) && !has_redzones
        });
        memory.planes.shed_defined_pages(worthwhile.map(|mapping| mapping.start..mapping.end));
    }
}
