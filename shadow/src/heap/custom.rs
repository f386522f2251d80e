//! Blocks and memory pools that the program's own allocators describe in client requests.

use std::collections::{BTreeMap, VecDeque};

use super::arena::Arena;
use super::{Block, Family, StackId};
use crate::layout::in_window;
use crate::{Memory, OriginSource};

/// How many freed blocks are remembered, to describe stale pointers.
const FREED_REMEMBERED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolKind {
    pub redzone: u64,
    pub zeroed: bool,
    /// Freeing one of the pool's blocks frees the custom blocks inside it.
    pub auto_free: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolError {
    UnknownPool,
    UnknownBlock,
}

type Blocks = BTreeMap<u64, Block>;

#[derive(Default)]
struct Pool {
    kind: PoolKind,
    blocks: Blocks,
}

#[derive(Default)]
pub(super) struct CustomBlocks {
    unpooled: Blocks,
    pools: BTreeMap<u64, Pool>,
    /// Each with the heap block that it lay in, if any.
    freed: VecDeque<(Block, Option<Block>)>,
    widest_redzone: u64,
}

fn store_of(block: &Block, arena: &Arena) -> Option<Block> {
    arena.find(block.start).map(|store| Block::of(&store))
}

impl CustomBlocks {
    pub(super) fn live(&self) -> impl Iterator<Item = &Block> {
        self.unpooled.values().chain(self.pools.values().flat_map(|pool| pool.blocks.values()))
    }

    /// The nearest block. Of those that hold `address`, the innermost, and a live one first.
    /// A freed one counts only while its memory belongs to the same heap block as it did then.
    pub(super) fn describe(&self, address: u64, redzone: u64, arena: &Arena) -> Option<Block> {
        let is_near = |block: &&Block| block.distance(address) <= redzone.max(self.widest_redzone);
        let freed = self
            .freed
            .iter()
            .rev()
            .filter(|(block, store)| is_near(&block) && store_of(block, arena) == *store);
        let nearby = self.live().filter(is_near).chain(freed.map(|(block, _)| block));
        nearby.min_by_key(|block| (block.distance(address), block.freed.is_some(), block.size)).copied()
    }

    fn pool(&mut self, pool: u64) -> Result<&mut Pool, PoolError> {
        self.pools.get_mut(&pool).ok_or(PoolError::UnknownPool)
    }
}

impl Memory {
    /// Starts to track a block of a custom allocator. A null or impossible one is ignored.
    pub fn adopt_block(&mut self, start: u64, size: u64, redzone: u64, zeroed: bool, stack: StackId) {
        if let Some(block) = self.open_custom(start, size, redzone, zeroed, stack) {
            self.heap.usage.count_allocation(size);
            if let Some(replaced) = self.heap.custom.unpooled.insert(start, block) {
                self.heap.usage.count_free(replaced.size);
            }
        }
    }

    /// Ends a custom block. `None` if no live one starts there.
    pub fn disown_block(&mut self, start: u64, stack: StackId) -> Option<Block> {
        let block = self.heap.custom.unpooled.remove(&start)?;
        self.heap.usage.count_free(block.size);
        self.close_custom(block, stack);
        Some(block)
    }

    /// Resizes a custom block in place. False if there is none of that size, or `new` is zero.
    pub fn resize_block(&mut self, start: u64, old: u64, new: u64, redzone: u64, stack: StackId) -> bool {
        let block = self.heap.custom.unpooled.get_mut(&start);
        let Some(block) = block.filter(|block| block.size == old && new != 0 && in_window(start, new)) else {
            return false;
        };
        (block.size, block.allocated) = (new, stack);
        let block = *block;
        self.heap.usage.count_free(old);
        self.heap.usage.count_allocation(new);
        self.store_block_origins(&block, old);
        self.forbid(start + new, old.saturating_sub(new).saturating_add(redzone));
        true
    }

    /// Starts a pool, in place of any other at that address.
    pub fn create_pool(&mut self, pool: u64, kind: PoolKind) {
        self.heap.custom.pools.insert(pool, Pool { kind, blocks: Blocks::new() });
    }

    pub fn is_pooled(&self, block: &Block) -> bool {
        self.heap.custom.pools.values().any(|pool| pool.blocks.get(&block.start) == Some(block))
    }

    pub fn has_pool(&self, pool: u64) -> bool {
        self.heap.custom.pools.contains_key(&pool)
    }

    pub fn destroy_pool(&mut self, pool: u64, stack: StackId) -> Result<(), PoolError> {
        let pool = self.heap.custom.pools.remove(&pool).ok_or(PoolError::UnknownPool)?;
        for block in pool.blocks.into_values() {
            self.close_pooled(block, pool.kind, stack);
        }
        Ok(())
    }

    pub fn move_pool(&mut self, from: u64, to: u64) -> Result<(), PoolError> {
        let pool = self.heap.custom.pools.remove(&from).ok_or(PoolError::UnknownPool)?;
        self.heap.custom.pools.insert(to, pool);
        Ok(())
    }

    pub fn pool_allocate(
        &mut self,
        pool: u64,
        start: u64,
        size: u64,
        stack: StackId,
    ) -> Result<(), PoolError> {
        let kind = self.heap.custom.pool(pool)?.kind;
        if let Some(block) = self.open_custom(start, size, kind.redzone, kind.zeroed, stack) {
            self.heap.custom.pool(pool)?.blocks.insert(start, block);
        }
        Ok(())
    }

    pub fn pool_free(&mut self, pool: u64, start: u64, stack: StackId) -> Result<(), PoolError> {
        let pool = self.heap.custom.pool(pool)?;
        let (block, kind) = (pool.blocks.remove(&start).ok_or(PoolError::UnknownBlock)?, pool.kind);
        self.close_pooled(block, kind, stack);
        Ok(())
    }

    /// Frees whatever parts of the pool's blocks lie outside a range.
    pub fn trim_pool(&mut self, pool: u64, start: u64, size: u64, stack: StackId) -> Result<(), PoolError> {
        let kept = start..start.saturating_add(size);
        let Pool { kind, blocks } = self.heap.custom.pool(pool)?;
        let kind = *kind;
        let cut: Vec<_> =
            blocks.extract_if(.., |_, block| block.start < kept.start || block.end() > kept.end).collect();
        for (_, block) in cut {
            let (start, end) = (block.start.max(kept.start), block.end().min(kept.end));
            if start < end {
                self.forbid(block.start, start - block.start);
                self.forbid(end, block.end() - end);
                self.heap
                    .custom
                    .pool(pool)?
                    .blocks
                    .insert(start, Block { start, size: end - start, ..block });
            } else {
                self.close_pooled(block, kind, stack);
            }
        }
        Ok(())
    }

    /// Records that a pool's block moved or changed its size. The planes stay as they are.
    pub fn change_pooled(&mut self, pool: u64, from: u64, start: u64, size: u64) -> Result<(), PoolError> {
        let blocks = &mut self.heap.custom.pool(pool)?.blocks;
        let block = blocks.remove(&from).ok_or(PoolError::UnknownBlock)?;
        if in_window(start, size) {
            blocks.insert(start, Block { start, size, ..block });
        }
        Ok(())
    }

    fn open_custom(
        &mut self,
        start: u64,
        size: u64,
        redzone: u64,
        zeroed: bool,
        stack: StackId,
    ) -> Option<Block> {
        if !in_window(start, size) {
            return None;
        }
        let block =
            Block { start, size, alignment: None, family: Family::Custom, allocated: stack, freed: None };
        self.heap.custom.widest_redzone = self.heap.custom.widest_redzone.max(redzone);
        self.forbid(start.saturating_sub(redzone), redzone.min(start));
        self.forbid(start + size, redzone);
        if zeroed {
            self.allow(start, size);
            self.define(start, size);
        } else {
            self.store_block_origins(&block, 0);
        }
        Some(block)
    }

    /// Makes a block addressable and undefined from `offset` on. Its origins are stored, since no
    /// quick search leads from an address to a custom block.
    fn store_block_origins(&mut self, block: &Block, mut offset: u64) {
        const NUMBERED_TOGETHER: u64 = 4096;
        /// Beyond this, stored origins would make an untouched block take up memory.
        const LARGEST_NUMBERED: u64 = 16 << 20;
        let length = block.size.saturating_sub(offset);
        self.allow(block.start + offset, length);
        self.undefine(block.start + offset, length);
        while offset < block.size.min(LARGEST_NUMBERED) && self.origins.enabled {
            let end = (offset + 1).next_multiple_of(NUMBERED_TOGETHER).min(block.size);
            let origin = self
                .origins
                .number(OriginSource::Heap { stack: block.allocated.0, size: block.size }, offset);
            self.set_rising_origins(block.start + offset, (end - offset).next_multiple_of(4), origin);
            offset = end;
        }
    }

    fn close_pooled(&mut self, block: Block, kind: PoolKind, stack: StackId) {
        if kind.auto_free {
            let inside = self.heap.custom.unpooled.range(block.start..block.end());
            for start in inside.map(|(&start, _)| start).collect::<Vec<_>>() {
                self.disown_block(start, stack);
            }
        }
        self.close_custom(block, stack);
    }

    fn close_custom(&mut self, block: Block, stack: StackId) {
        self.forbid(block.start, block.size);
        let freed = &mut self.heap.custom.freed;
        if freed.len() == FREED_REMEMBERED {
            freed.pop_front();
        }
        freed.push_back((Block { freed: Some(stack), ..block }, store_of(&block, &self.heap.arena)));
    }
}
