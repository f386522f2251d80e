//! Drops the blocks that ran a few times and then no more. In a compiler those are a third of all.

use super::{BlockId, Blocks};
use rustc_hash::FxHashSet;

/// How many blocks are lifted before the first sweep, which is 40 MiB of them, and between later ones.
const FIRST_SWEEP: u64 = 96 << 10;
const INTERVAL: u64 = 12 << 10;

pub struct Eviction {
    pub next_sweep: u64,
    /// The low bits of the addresses that have been evicted. None is twice, so none is lifted over and over.
    evicted: FxHashSet<u32>,
}

impl Default for Eviction {
    fn default() -> Eviction {
        Eviction { next_sweep: FIRST_SWEEP, evicted: FxHashSet::default() }
    }
}

impl Blocks {
    /// Removes the blocks without code that have not run since the last call.
    #[cold]
    pub(super) fn evict_cold_blocks(&mut self) {
        // Sweeps get rarer as they get longer.
        self.eviction.next_sweep = self.lifted + INTERVAL.max(self.entries.len() as u64 / 16);
        for id in (0..self.entries.len() as u32).map(BlockId) {
            let entry = &mut self.entries[id.0 as usize];
            if entry.tier.has_code() || entry.tier.is_compiled || !entry.is_current() {
                continue;
            }
            let runs = entry.runs().min(u8::MAX.into()) as u8;
            let is_idle = std::mem::replace(&mut entry.runs_at_sweep, runs) == runs && runs < u8::MAX;
            if is_idle && self.eviction.evicted.insert(entry.key as u32) {
                self.remove(id);
            }
        }
    }
}
