//! Call stacks, stored once each.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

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
    /// Every stack, end to end. A frame is its distance from the one before, in seven bits a byte.
    bytes: Vec<u8>,
    /// Where each stack but the empty one ends in `bytes`.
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
        // Packing hides some of the wait for the bucket.
        crate::host::prefetch(&self.table[hash as usize & (self.table.len() - 1)]);
        let start = self.bytes.len();
        pack(frames, &mut self.bytes);
        let at =
            self.probe(hash, |bucket| bucket.hash == hash && *self.packed(bucket.id) == self.bytes[start..]);
        if self.table[at].id == StackId::default() {
            self.ends.push(self.bytes.len());
            self.table[at] = Bucket { hash, id: StackId(self.ends.len() as u32) };
        } else {
            self.bytes.truncate(start);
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

    fn packed(&self, id: StackId) -> &[u8] {
        let end = |id: u32| id.checked_sub(1).map_or(0, |index| self.ends[index as usize]);
        &self.bytes[end(id.0.saturating_sub(1))..end(id.0)]
    }

    pub fn frames(&self, id: StackId) -> SmallVec<[u64; 16]> {
        unpack(self.packed(id)).collect()
    }

    /// Zeros stand for the frames that the stack lacks.
    #[inline]
    pub fn innermost<const N: usize>(&self, id: StackId) -> [u64; N] {
        let mut frames = unpack(self.packed(id));
        std::array::from_fn(|_| frames.next().unwrap_or(0))
    }
}

#[inline]
fn unpack(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let (mut bytes, mut last) = (bytes.iter(), 0u64);
    std::iter::from_fn(move || {
        let (mut folded, mut shift, mut byte) = (0, 0, 0x80);
        while byte >= 0x80 {
            byte = *bytes.next()?;
            folded |= u64::from(byte & 0x7f) << shift;
            shift += 7;
        }
        last = last.wrapping_add((folded >> 1) ^ (folded & 1).wrapping_neg());
        Some(last)
    })
}

fn pack(frames: &[u64], bytes: &mut Vec<u8>) {
    let mut last = 0;
    for &frame in frames {
        let distance = frame.wrapping_sub(std::mem::replace(&mut last, frame)) as i64;
        // The sign goes to the lowest bit.
        let mut folded = (distance << 1 ^ distance >> 63) as u64;
        while folded >= 0x80 {
            bytes.push(folded as u8 | 0x80);
            folded >>= 7;
        }
        bytes.push(folded as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stack_keeps_its_own_number_as_the_table_grows() {
        let (mut stacks, frames) = (Stacks::default(), |number: u64| {
            [number / 3, !number << 40, 0][..1 + number as usize % 3].to_vec()
        });
        for _ in 0..2 {
            for number in 0..200_000 {
                let id = stacks.intern(&frames(number));
                assert_eq!((id, stacks.frames(id).to_vec()), (StackId(number as u32 + 1), frames(number)));
            }
        }
    }
}
