//! Freed blocks that wait before their memory is reused, so that stale pointers are caught.

use std::collections::VecDeque;

use super::arena::{Arena, Occupant, SlotId};
use super::{Placement, StackId};

/// A block's record has gone cold while it waited, and is fetched this many blocks before it leaves.
const LOOK_AHEAD: usize = 8;

pub(super) struct Quarantine {
    small: VecDeque<(SlotId, StackId)>,
    big: VecDeque<(SlotId, StackId)>,
    volume: u64,
    limit: u64,
    placement: Placement,
}

impl Quarantine {
    pub(super) fn new(limit: u64, placement: Placement) -> Quarantine {
        Quarantine { small: VecDeque::new(), big: VecDeque::new(), volume: 0, limit, placement }
    }

    #[inline(always)]
    pub(super) fn admit(&mut self, block: &Occupant, freed: StackId) {
        self.volume += block.size.max(self.placement.least_charge);
        if block.size >= self.placement.big_block { &mut self.big } else { &mut self.small }
            .push_back((block.id, freed));
    }

    #[inline(always)]
    pub(super) fn is_overfull(&self) -> bool {
        self.volume > self.limit
    }

    /// How many bytes will leave at the next allocation, at least.
    pub(super) fn excess(&self) -> u64 {
        self.volume.saturating_sub(self.limit)
    }

    /// The next block to leave.
    #[inline(always)]
    pub(super) fn discharge(&mut self, arena: &Arena) -> Option<Occupant> {
        let (id, _) = self.big.pop_front().or_else(|| self.small.pop_front())?;
        self.small.get(LOOK_AHEAD).inspect(|&&(soon, _)| arena.prefetch(soon));
        let block = arena.get(id)?;
        self.volume -= block.size.max(self.placement.least_charge);
        Some(block)
    }

    /// Only reports ask this, so it searches, and blocks need no room for the answer.
    pub(super) fn freed_at(&self, id: SlotId) -> Option<StackId> {
        self.big.iter().chain(self.small.iter().rev()).find(|entry| entry.0 == id).map(|entry| entry.1)
    }
}
