//! The memory behind medium blocks, which lie side by side in one mapping.
//!
//! Their shadow is lazy, so allocating and freeing one costs as much as the pages that it has used,
//! and seldom a system call. When its data goes back to the host depends only on the sequence of
//! requests, since a program can see what a new block holds.

use std::ops::Range;

use super::allocate::{HEAP_PROTECTION, MARGIN};
use super::arena::Occupant;
use crate::Memory;
use crate::layout::MEDIUM_BLOCKS;
use crate::mappings::MappingKind;

const GROWTH: u64 = 4 << 20;

pub(super) struct MediumArea {
    /// The area is mapped, and its unused part forbidden, up to here.
    prepared: u64,
    /// Roughly how many unused bytes have kept their memory.
    idle: u64,
}

impl Default for MediumArea {
    fn default() -> MediumArea {
        MediumArea { prepared: MEDIUM_BLOCKS.start, idle: 0 }
    }
}

impl Memory {
    /// Makes a block that was just placed addressable.
    pub(super) fn open_medium(&mut self, block: &Occupant) -> Option<()> {
        let (run, prepared) = (self.heap.arena.run(block.id), self.heap.medium.prepared);
        if run.end + MARGIN > prepared {
            let end = (run.end + MARGIN).next_multiple_of(GROWTH);
            self.map_heap_pages(prepared..end)?;
            self.planes.extend_medium_shadow(prepared..end).then_some(())?;
            self.heap.medium.prepared = end;
        }
        self.heap.medium.idle = self.heap.medium.idle.saturating_sub(run.end - run.start);
        self.allow(block.start, block.size);
        Some(())
    }

    /// A program that allocates and frees one big buffer in turn should not fault it in each time.
    fn idle_limit(&self, block: &Range<u64>) -> u64 {
        self.heap.settings.placement.idle_limit.max(2 * (block.end - block.start))
    }

    /// Call before a freed block is forbidden. One that cannot keep its memory need not have its shadow written.
    #[inline(never)]
    pub(super) fn close_medium(&mut self, block: Range<u64>) {
        if self.heap.quarantine.excess() > self.idle_limit(&block) {
            self.planes.trim_medium_shadow(block);
        }
    }

    /// For a block that leaves the quarantine.
    pub(super) fn retire_medium(&mut self, block: &Occupant) {
        let run = self.heap.arena.run(block.id);
        self.declared_stacks.forget(run.clone());
        // A native allocator would unmap the block, so programs free it with their guard pages in place.
        let is_intact = self.mappings.at(run.start).is_some_and(|mapping| {
            mapping.end >= run.end
                && mapping.kind == MappingKind::Heap
                && mapping.protection == HEAP_PROTECTION
        });
        let idle = self.heap.medium.idle + (run.end - run.start);
        if is_intact && idle <= self.idle_limit(&run) {
            return self.heap.medium.idle = idle;
        }
        if !(is_intact && self.planes.discard_heap_pages(run.clone())) {
            self.map_heap_pages(run.clone());
        }
        self.planes.trim_medium_shadow(run);
    }
}
