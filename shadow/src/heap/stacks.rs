//! Call stacks, stored once each.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// Names a stack in [`Stacks`]. The default one is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

/// Empty if it holds the default stack.
#[derive(Clone, Copy, Default)]
struct Bucket {
    hash: u32,
    id: StackId,
}

#[derive(Default)]
pub struct Stacks {
    /// Every stack's addresses, end to end.
    addresses: Vec<u64>,
    /// Where each stack but the empty one ends in `addresses`.
    ends: Vec<usize>,
    /// A hash table with linear probing, which finds a new stack's place with one cache miss.
    table: Vec<Bucket>,
}

impl Stacks {
    /// `frames` are code addresses, innermost first.
    pub fn intern(&mut self, frames: &[u64]) -> StackId {
        if self.ends.len() * 3 >= self.table.len() * 2 {
            self.grow();
        }
        let hash = FxBuildHasher.hash_one(frames) as u32;
        let at = self.probe(hash, |bucket| bucket.hash == hash && self.frames(bucket.id) == frames);
        if self.table[at].id == StackId::default() {
            self.addresses.extend_from_slice(frames);
            self.ends.push(self.addresses.len());
            self.table[at] = Bucket { hash, id: StackId(self.ends.len() as u32) };
        }
        self.table[at].id
    }

    /// The first bucket for `hash` that is empty or the sought one.
    #[inline(always)]
    fn probe(&self, hash: u32, is_sought: impl Fn(Bucket) -> bool) -> usize {
        let mask = self.table.len() - 1;
        let mut at = hash as usize & mask;
        while self.table[at].id != StackId::default() && !is_sought(self.table[at]) {
            at = (at + 1) & mask;
        }
        at
    }

    fn grow(&mut self) {
        let old = std::mem::take(&mut self.table);
        let size = (2 * old.len()).max(256);
        self.table.resize(size, Bucket::default());
        for bucket in old.into_iter().filter(|bucket| bucket.id != StackId::default()) {
            let at = self.probe(bucket.hash, |_| false);
            self.table[at] = bucket;
        }
    }

    pub fn frames(&self, id: StackId) -> &[u64] {
        let end = |id: u32| id.checked_sub(1).map_or(0, |index| self.ends[index as usize]);
        &self.addresses[end(id.0.saturating_sub(1))..end(id.0)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stack_keeps_its_own_number_as_the_table_grows() {
        let (mut stacks, frames) =
            (Stacks::default(), |number: u64| vec![number / 3; 1 + number as usize % 3]);
        for _ in 0..2 {
            for number in 0..200_000 {
                let id = stacks.intern(&frames(number));
                assert_eq!((id, stacks.frames(id)), (StackId(number as u32 + 1), &frames(number)[..]));
            }
        }
    }
}
