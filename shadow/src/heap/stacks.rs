//! Call stacks, stored once each.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

/// Names a stack in [`Stacks`]. The default one is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

#[derive(Default)]
pub struct Stacks {
    /// Every stack's addresses, end to end.
    addresses: Vec<u64>,
    /// Where each stack but the empty one ends in `addresses`.
    ends: Vec<usize>,
    /// A stack whose hash is taken goes under the next free number.
    by_hash: FxHashMap<u64, StackId>,
}

impl Stacks {
    /// `frames` are code addresses, innermost first.
    pub fn intern(&mut self, frames: &[u64]) -> StackId {
        let mut hash = FxBuildHasher.hash_one(frames);
        while let Some(&id) = self.by_hash.get(&hash) {
            if self.frames(id) == frames {
                return id;
            }
            hash = hash.wrapping_add(1);
        }
        self.addresses.extend_from_slice(frames);
        self.ends.push(self.addresses.len());
        let id = StackId(self.ends.len() as u32);
        self.by_hash.insert(hash, id);
        id
    }

    pub fn frames(&self, id: StackId) -> &[u64] {
        let end = |id: u32| id.checked_sub(1).map_or(0, |index| self.ends[index as usize]);
        &self.addresses[end(id.0.saturating_sub(1))..end(id.0)]
    }
}
