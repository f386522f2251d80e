//! The allocator that replaces the guest's, and the blocks that custom allocators describe.
//!
//! Everything in the heap's area that is not inside a live block is unaddressable or unmapped. The
//! records lie outside the guest's window, so no guest bug can damage them. [`Heap`] answers
//! questions; what changes the heap changes the planes too, and so is a method of [`crate::Memory`].

mod allocate;
mod arena;
mod census;
mod classes;
mod custom;
mod medium;
mod placement;
mod quarantine;
mod runs;
mod stacks;

pub(crate) use census::{Census, Member};
pub use custom::{PoolError, PoolKind};
pub use placement::Placement;
pub use stacks::{StackId, Stacks};

use crate::layout::HEAP as AREA;
use arena::{Arena, Occupant, State};
use custom::CustomBlocks;
use medium::MediumArea;
use quarantine::Quarantine;

pub(crate) fn holds_small_blocks(address: u64) -> bool {
    arena::DENSE.contains(&address)
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The least number of unaddressable bytes on each side of a block, up to 4096.
    pub redzone: u64,
    /// The least alignment: a power of two from 16 to 4096.
    pub alignment: u64,
    /// How many freed bytes wait before they are reused.
    pub quarantine: u64,
    pub allocation_fill: Option<u8>,
    pub free_fill: Option<u8>,
    pub placement: Placement,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            redzone: 16,
            alignment: 16,
            quarantine: 20_000_000,
            allocation_fill: None,
            free_fill: None,
            placement: Placement::default(),
        }
    }
}

/// Allocators whose blocks must be released by the same family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Malloc,
    New,
    NewArray,
    /// The program's own allocator, known through client requests.
    Custom,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub size: u64,
    /// A power of two, if the caller asked for one.
    pub alignment: Option<u64>,
    pub family: Family,
    pub stack: StackId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub start: u64,
    pub size: u64,
    pub alignment: Option<u64>,
    pub family: Family,
    pub allocated: StackId,
    pub freed: Option<StackId>,
}

impl Block {
    #[inline(always)]
    fn of(occupant: &Occupant) -> Block {
        let Occupant { start, size, record, .. } = *occupant;
        let (alignment, family) = (record.alignment(), record.family());
        Block { start, size, alignment, family, allocated: record.allocated, freed: None }
    }

    pub fn end(&self) -> u64 {
        self.start + self.size
    }

    /// Zero inside the block, and one for the byte on either side of it.
    fn distance(&self, address: u64) -> u64 {
        self.start.saturating_sub(address).max(address.saturating_add(1).saturating_sub(self.end()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub allocations: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
}

impl Usage {
    pub fn live_blocks(&self) -> u64 {
        self.allocations - self.frees
    }

    pub fn live_bytes(&self) -> u64 {
        self.bytes_allocated.wrapping_sub(self.bytes_freed)
    }

    #[inline(always)]
    fn count_allocation(&mut self, size: u64) {
        self.allocations += 1;
        self.bytes_allocated = self.bytes_allocated.wrapping_add(size);
    }

    #[inline(always)]
    fn count_free(&mut self, size: u64) {
        self.frees += 1;
        self.bytes_freed = self.bytes_freed.wrapping_add(size);
    }
}

pub struct Heap {
    pub stacks: Stacks,
    settings: Settings,
    arena: Arena,
    quarantine: Quarantine,
    custom: CustomBlocks,
    usage: Usage,
    /// The dense area is mapped, and its unused part forbidden, up to here.
    prepared: u64,
    medium: MediumArea,
}

impl Default for Heap {
    fn default() -> Heap {
        Heap::new(Settings::default())
    }
}

impl Heap {
    /// An empty heap. Put it in [`crate::Memory::heap`] before the first allocation.
    pub fn new(settings: Settings) -> Heap {
        let gap = settings.redzone.max(8) * settings.placement.gap_percent / 100;
        Heap {
            stacks: Stacks::default(),
            settings,
            arena: Arena::new(gap, settings.alignment.max(16), settings.placement),
            quarantine: Quarantine::new(settings.quarantine, settings.placement),
            custom: CustomBlocks::default(),
            usage: Usage::default(),
            prepared: arena::DENSE.start,
            medium: MediumArea::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The replaced allocator's live block that holds `address` or, if it is empty, starts there.
    #[inline(always)]
    pub fn live_block(&self, address: u64) -> Option<Block> {
        let found = self.arena.find(address)?;
        (found.record.state == State::Live && address - found.start < found.size.max(1))
            .then(|| Block::of(&found))
    }

    /// The block, live or freed, that `address` lies in or beside. This is slow.
    pub fn describe(&self, address: u64) -> Option<Block> {
        let redzone = self.settings.redzone.max(8);
        let reach = 4 * redzone;
        let nearby = (address.saturating_sub(reach)..=address.saturating_add(reach)).step_by(8);
        // A wide gap may be nearer to the block after it.
        let nearby = nearby.chain(self.arena.next_start(address));
        let placed = nearby.filter_map(|address| self.arena.find(address)).min_by_key(|found| {
            // Overruns are commoner and longer than underruns.
            Block::of(found).distance(address) * if address < found.start { 2 } else { 1 }
        });
        let placed = placed.map(|found| {
            let is_freed = found.record.state == State::Quarantined;
            Block {
                freed: is_freed.then(|| self.quarantine.freed_at(found.id)).flatten(),
                ..Block::of(&found)
            }
        });
        self.custom.describe(address, redzone, &self.arena).or(placed)
    }
}
