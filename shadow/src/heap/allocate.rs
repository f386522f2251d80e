//! Allocation and release, with their effects on guest memory and its planes.

use std::ops::Range;

use cpu::Origin;

use super::arena::{DENSE, Occupant, SPARSE, State};
use super::{Block, Request, StackId};
use crate::host::Plane;
use crate::layout::PAGE;
use crate::mappings::{Mapping, MappingKind};
use crate::{Memory, OriginSource};

const HUGE_PAGE: u64 = 2 << 20;
/// While the dense area is smaller than a huge page, it grows by this much at a time.
const SMALL_STEP: u64 = 64 << 10;
/// An overrun of the last block is reported, and does not fault, for at least this far.
const MARGIN: u64 = 32 << 10;

/// The pages of a large block's run that are mapped.
fn large_pages(run: Range<u64>, block_end: u64) -> Range<u64> {
    run.start..(block_end + MARGIN).next_multiple_of(PAGE).min(run.end)
}

impl Memory {
    /// A new block of undefined bytes, or `None` if there is no room.
    #[inline(always)]
    pub fn allocate(&mut self, request: &Request) -> Option<u64> {
        let start = self.place(request)?;
        if start >= SPARSE.start {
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
        if start < SPARSE.start {
            self.fill_block(start, request.size, 0);
            self.shadow_mut(start, request.size).fill(0);
        }
        Some(start)
    }

    /// Moves a live block's bytes, shadow and origins to a new block, and frees it. If there is no
    /// room, the old block stays.
    pub fn reallocate(&mut self, old: &Block, request: &Request) -> Option<u64> {
        let start = self.allocate(request)?;
        let kept = old.size.min(request.size);
        let mut moved = 0;
        while moved < kept {
            let (part, untouched) = self.parts(old.start + moved, kept - moved).next()?;
            // A fault means that the program took away access to its block, and so loses the bytes.
            if !untouched && self.copy(start + moved, part.start, part.end - part.start).is_err() {
                break;
            }
            moved = part.end - old.start;
        }
        self.free(old.start, request.stack);
        Some(start)
    }

    /// Starts fetching what `free` will need, so that the cache misses overlap.
    #[inline(always)]
    pub fn prepare_to_free(&self, address: u64) {
        self.planes.prefetch_shadow(address);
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
        self.forbid(address, found.size);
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

    pub(super) fn fill_block(&mut self, start: u64, size: u64, fill: u8) {
        if let Ok(bytes) = self.bytes_mut(start, size) {
            bytes.fill(fill);
        }
    }

    /// An addressable block. A large one is zeroed and defined, and any other is undefined.
    #[inline(always)]
    fn place(&mut self, request: &Request) -> Option<u64> {
        // Blocks leave now, not as others arrive, so that even a huge one waits for a while.
        while self.heap.quarantine.is_overfull() {
            let block = self.heap.quarantine.discharge(&self.heap.arena)?;
            if block.start >= SPARSE.start {
                self.unmap_large(&block);
            }
            self.heap.arena.vacate(block.id);
        }
        let start = self.heap.arena.place(request)?;
        if start + request.size + MARGIN > self.heap.prepared {
            self.back(start)?;
        }
        if start < SPARSE.start {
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
        let backed = if start < SPARSE.start { self.grow_dense_area() } else { self.map_large(&block) };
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
        self.forbid(pages.start, block.start - pages.start);
        self.forbid(end, pages.end - end);
        Some(())
    }

    fn unmap_large(&mut self, block: &Occupant) {
        let pages = large_pages(self.heap.arena.run(block.id), block.start + block.size);
        self.planes.unmap_heap_pages(pages.clone());
        self.reset(pages.start, pages.end - pages.start);
        self.mappings.remove(pages);
    }

    fn map_heap_pages(&mut self, pages: Range<u64>) -> Option<()> {
        let (protection, kind) = (libc::PROT_READ | libc::PROT_WRITE, MappingKind::Heap);
        let mapping = Mapping { start: pages.start, end: pages.end, protection, shared: false, kind };
        (self.mappings.have_room_for(&pages) && self.planes.map_heap_pages(pages))
            .then(|| self.mappings.insert(mapping))
    }
}
