//! Allocation and release, with their effects on guest memory and its planes.

use std::ops::Range;

use cpu::Origin;

use super::arena::{DENSE, Occupant, State, Tier};
use super::{Block, Request, StackId};
use crate::bytes::fill_short;
use crate::host::Plane;
use crate::layout::PAGE;
use crate::mappings::{Mapping, MappingKind};
use crate::{Fault, Memory, OriginSource};

const HUGE_PAGE: u64 = 2 << 20;
/// While the dense area is smaller than a huge page, it grows by this much at a time.
const SMALL_STEP: u64 = 64 << 10;
/// An overrun of the last block is reported, and does not fault, for at least this far.
pub(super) const MARGIN: u64 = 32 << 10;
pub(super) const HEAP_PROTECTION: i32 = libc::PROT_READ | libc::PROT_WRITE;
/// When a block of this size moves, its untouched pages stay so, and take the new block for their origin.
const LEAST_SPARSE_MOVE: u64 = 1 << 20;

/// The pages of a large block's run that are mapped.
fn large_pages(run: Range<u64>, block_end: u64) -> Range<u64> {
    run.start..(block_end + MARGIN).next_multiple_of(PAGE).min(run.end)
}

impl Memory {
    /// A new block of undefined bytes, or `None` if there is no room.
    #[inline(always)]
    pub fn allocate(&mut self, request: &Request) -> Option<u64> {
        let start = self.place(request)?;
        if Tier::at(start) == Tier::Sparse {
            self.undefine(start, request.size);
        }
        if let Some(fill) = self.heap.settings.allocation_fill {
            self.fill_block(start, request.size, fill);
        }
        Some(start)
    }

    /// A new block of defined zeros.
    #[inline]
    pub fn allocate_zeroed(&mut self, request: &Request) -> Option<u64> {
        let start = self.place(request)?;
        match Tier::at(start) {
            Tier::Dense => {
                self.fill_block(start, request.size, 0);
                fill_short(self.shadow_mut(start, request.size), 0);
            }
            Tier::Medium => {
                self.planes.zero_heap_range(start..start + request.size);
                self.planes.fill_zeros(Plane::V, start, request.size);
            }
            Tier::Sparse => {}
        }
        Some(start)
    }

    /// Moves a live block's bytes, shadow and origins to a new block, and frees it. If there is no
    /// room, the old block stays.
    pub fn reallocate(&mut self, old: &Block, request: &Request) -> Option<u64> {
        let start = self.allocate(request)?;
        // A fault means that the program took away access to its block, and so loses the bytes.
        _ = self.move_contents(start, old, old.size.min(request.size));
        self.free(old.start, request.stack);
        Some(start)
    }

    fn move_contents(&mut self, to: u64, old: &Block, length: u64) -> Result<(), Fault> {
        if old.size < LEAST_SPARSE_MOVE {
            return self.copy(to, old.start, length);
        }
        let are_fresh_pages = [to, old.start].map(Tier::at) == [Tier::Sparse; 2];
        for (part, is_untouched) in self.parts(old.start, length) {
            let target = |address: u64| to + (address - old.start);
            if !is_untouched {
                self.expect_writes(target(part.start), part.end - part.start);
                self.copy(target(part.start), part.start, part.end - part.start)?;
            } else if !are_fresh_pages {
                // What a block holds must not depend on which of its shadow has been looked at.
                for from in part.clone().step_by(PAGE as usize) {
                    let length = PAGE.min(part.end - from);
                    if self.bytes(from, length)? != self.bytes(target(from), length)? {
                        self.copy_data(target(from), from, length)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Starts fetching what `free` will need, so that the cache misses overlap.
    #[inline(always)]
    pub fn prepare_to_free(&self, address: u64) {
        self.planes.prefetch_shadow(address);
        self.planes.prefetch_origins(address);
    }

    /// Puts the live block that starts at `address` in quarantine, and returns it.
    #[inline(always)]
    pub fn free(&mut self, address: u64, stack: StackId) -> Option<Block> {
        let heap = &mut self.heap;
        let found = heap.arena.find(address)?;
        if found.start != address || found.record.state != State::Live {
            return None;
        }
        heap.arena.quarantine(found.id);
        heap.quarantine.admit(&found, stack);
        heap.usage.count_free(found.size);
        if let Some(fill) = heap.settings.free_fill {
            self.fill_block(address, found.size, fill);
        }
        if Tier::at(address) == Tier::Medium {
            self.close_medium(address..address + found.size);
        }
        self.forbid_in_heap(address, found.size);
        self.clear_origins(address, found.size);
        Some(Block::of(&found))
    }

    /// The origin of an undefined heap byte that is still where it was created.
    #[inline(never)]
    pub(crate) fn implicit_origin(&mut self, address: u64) -> Origin {
        self.heap.live_block(address).map_or(Origin::UNKNOWN, |block| {
            let source = OriginSource::Heap { stack: block.allocated.0, size: block.size };
            self.origins.number(source, address - block.start)
        })
    }

    #[inline]
    pub(super) fn fill_block(&mut self, start: u64, size: u64, fill: u8) {
        if let Ok(bytes) = self.bytes_mut(start, size) {
            fill_short(bytes, fill);
        }
    }

    /// An addressable block. A large one is zeroed and defined, and any other is undefined.
    #[inline(always)]
    fn place(&mut self, request: &Request) -> Option<u64> {
        // Blocks leave now, not as others arrive, so that even a huge one waits for a while.
        while self.heap.quarantine.is_overfull() {
            let block = self.heap.quarantine.discharge(&self.heap.arena)?;
            if Tier::at(block.start) != Tier::Dense {
                self.retire(&block);
            }
            self.heap.arena.vacate(block.id);
        }
        let start = self.heap.arena.place(request, self.mappings.limit.is_some())?;
        if start + request.size + MARGIN > self.heap.prepared {
            self.back(start)?;
        }
        if Tier::at(start) == Tier::Dense {
            self.allow(start, request.size);
            // Quarantine has left this memory cold, and the next slots will probably be wanted.
            self.planes.prefetch_data_and_shadow(start + request.size + 192);
        }
        self.heap.usage.count_allocation(request.size);
        Some(start)
    }

    /// Gives a block that was just placed its memory, or takes it back.
    #[inline(never)]
    fn back(&mut self, start: u64) -> Option<()> {
        let block = self.heap.arena.find(start)?;
        let backed = match Tier::at(start) {
            Tier::Dense => self.grow_dense_area(),
            Tier::Medium => self.open_medium(&block),
            Tier::Sparse => self.map_large(&block),
        };
        if backed.is_none() {
            self.heap.arena.vacate(block.id);
        }
        backed
    }

    fn grow_dense_area(&mut self) -> Option<()> {
        while self.heap.prepared < self.heap.arena.dense_frontier() + MARGIN {
            let start = self.heap.prepared;
            let step = if start - DENSE.start < HUGE_PAGE { SMALL_STEP } else { HUGE_PAGE };
            self.map_heap_pages(start..start + step)?;
            if step == HUGE_PAGE {
                self.planes.prefer_huge_heap_pages(start..start + step);
                self.prefer_huge_shadow(start, step);
                // The A plane is an eighth of the size, so its huge pages pay only in a larger heap.
                if start - DENSE.start >= 8 * HUGE_PAGE {
                    self.planes.prefer_huge_pages(Plane::A, start / 8, step / 8);
                }
            }
            self.planes.fill_ones_now(Plane::V, start, step);
            self.planes.fill_ones_now(Plane::A, start / 8, step / 8);
            self.heap.prepared += step;
        }
        Some(())
    }

    fn map_large(&mut self, block: &Occupant) -> Option<()> {
        let end = block.start + block.size;
        let pages = large_pages(self.heap.arena.run(block.id), end);
        self.map_heap_pages(pages.clone())?;
        self.forbid_in_heap(pages.start, block.start - pages.start);
        self.forbid_in_heap(end, pages.end - end);
        Some(())
    }

    #[inline(never)]
    fn retire(&mut self, block: &Occupant) {
        if Tier::at(block.start) == Tier::Medium {
            self.retire_medium(block)
        } else {
            self.unmap_large(block)
        }
    }

    fn unmap_large(&mut self, block: &Occupant) {
        let pages = large_pages(self.heap.arena.run(block.id), block.start + block.size);
        self.planes.unmap_heap_pages(pages.clone());
        self.reset(pages.start, pages.end - pages.start);
        self.mappings.remove(pages);
    }

    pub(super) fn map_heap_pages(&mut self, pages: Range<u64>) -> Option<()> {
        let (protection, kind) = (HEAP_PROTECTION, MappingKind::Heap);
        let mapping = Mapping { start: pages.start, end: pages.end, protection, shared: false, kind };
        (self.mappings.have_room_for(&pages) && self.planes.map_heap_pages(pages))
            .then(|| self.mappings.insert(mapping))
    }
}
