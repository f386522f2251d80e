//! The live blocks, numbered densely, for a leak search.

use super::arena::{Occupant, State};
use super::{Block, Heap, StackId};

/// A live block and its number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub(crate) number: usize,
    pub(crate) start: u64,
    pub(crate) size: u64,
    pub(crate) allocated: StackId,
}

/// A block that holds custom blocks is their allocator's store, and is left out.
pub(crate) struct Census<'a> {
    heap: &'a Heap,
    /// Disjoint and by address. They take the first numbers.
    custom: Vec<Block>,
    /// The number of each span's first slot, and then the end of all numbers.
    first_numbers: Vec<usize>,
}

impl<'a> Census<'a> {
    pub(crate) fn new(heap: &'a Heap) -> Census<'a> {
        let mut all: Vec<Block> = heap.custom.live().copied().collect();
        all.sort_by_key(|block| (block.start, std::cmp::Reverse(block.size)));
        let next_starts = all.iter().skip(1).map(|block| block.start).chain([u64::MAX]);
        let innermost = all.iter().zip(next_starts).filter(|(block, next)| block.end() <= *next);
        let custom: Vec<Block> = innermost.map(|(block, _)| *block).collect();
        let mut first_numbers = vec![custom.len()];
        for slots in heap.arena.slot_counts() {
            first_numbers.push(first_numbers[first_numbers.len() - 1] + slots);
        }
        Census { heap, custom, first_numbers }
    }

    /// Every member's number is below this.
    pub(crate) fn numbers(&self) -> usize {
        self.first_numbers[self.first_numbers.len() - 1]
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = Member> {
        self.custom_members().chain(self.heap.arena.live().filter_map(|block| self.placed_member(block)))
    }

    pub(crate) fn custom_members(&self) -> impl Iterator<Item = Member> {
        (0..self.custom.len()).map(|number| self.custom_member(number))
    }

    /// The member that `address` points into or, if it is empty, at.
    #[inline(always)]
    pub(crate) fn find(&self, address: u64) -> Option<Member> {
        let holds = |member: &Member| address - member.start < member.size.max(1);
        let custom = self.custom.partition_point(|block| block.start <= address).checked_sub(1);
        custom.map(|number| self.custom_member(number)).filter(holds).or_else(|| {
            let found = self.heap.arena.find(address).filter(|found| found.record.state == State::Live)?;
            self.placed_member(found).filter(holds)
        })
    }

    fn custom_member(&self, number: usize) -> Member {
        let Block { start, size, allocated, .. } = self.custom[number];
        Member { number, start, size, allocated }
    }

    #[inline(always)]
    fn placed_member(&self, Occupant { id, start, size, record }: Occupant) -> Option<Member> {
        let next_custom = self.custom.get(self.custom.partition_point(|block| block.start < start));
        let number = self.first_numbers[id.span()] + id.slot();
        let member = Member { number, start, size, allocated: record.allocated };
        next_custom.is_none_or(|custom| custom.start >= start + size).then_some(member)
    }
}
