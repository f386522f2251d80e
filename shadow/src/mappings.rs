//! Which pages the guest has mapped, and as what. This is bookkeeping only: whoever changes the
//! host's mappings records the change here.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::layout::HEAP;
use crate::range_set::{Direction, RangeSet};

/// What backs a mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MappingKind {
    Anonymous,
    /// `offset` is the position in the file of the mapping's first byte.
    File {
        path: Arc<Path>,
        offset: u64,
        device: u64,
        inode: u64,
    },
    /// The main thread's stack.
    Stack,
    Brk,
    /// The arena of the replaced allocator.
    Heap,
}

/// A run of pages that share one protection and one backing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// `PROT_*` bits, as the guest asked for them.
    pub protection: i32,
    pub shared: bool,
    pub kind: MappingKind,
}

impl Mapping {
    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    /// x86 cannot forbid reads of a page that may be written or executed.
    pub fn is_readable(&self) -> bool {
        self.protection != libc::PROT_NONE
    }

    pub fn is_writable(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    pub fn is_executable(&self) -> bool {
        self.protection & libc::PROT_EXEC != 0
    }

    /// The part of this mapping that lies inside `range`, which must overlap it.
    pub fn clipped(&self, range: &Range<u64>) -> Mapping {
        let mut part = self.clone();
        part.start = self.start.max(range.start);
        part.end = self.end.min(range.end);
        if let MappingKind::File { offset, .. } = &mut part.kind {
            *offset = offset.wrapping_add(part.start - self.start);
        }
        part
    }

    /// Linux counts only the used part of the stack towards `RLIMIT_AS`.
    fn counted_bytes(&self) -> u64 {
        if self.kind == MappingKind::Stack { 0 } else { self.end - self.start }
    }

    /// Whether `next` carries on where this mapping ends, so that the two are one.
    fn continues_into(&self, next: &Mapping) -> bool {
        let is_shared_anonymous = self.shared && self.kind == MappingKind::Anonymous;
        let joined = Mapping { end: next.end, ..self.clone() };
        self.end == next.start && !is_shared_anonymous && joined.clipped(&next.range()) == *next
    }
}

/// The guest's mappings. They never overlap, and like neighbours are merged as Linux merges them.
pub struct Mappings {
    by_start: BTreeMap<u64, Mapping>,
    unmapped: RangeSet,
    /// The bytes that count towards `limit`.
    counted: u64,
    stale_code: Vec<Range<u64>>,
    shared_extent: Range<u64>,
    /// The most bytes that may be mapped, if the guest has set `RLIMIT_AS`.
    pub limit: Option<u64>,
}

impl Default for Mappings {
    fn default() -> Mappings {
        Mappings {
            by_start: BTreeMap::new(),
            unmapped: RangeSet::of(0..u64::MAX),
            counted: 0,
            stale_code: Vec::new(),
            shared_extent: 0..0,
            limit: None,
        }
    }
}

impl Mappings {
    pub fn at(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=address).next_back()?;
        (address < mapping.end).then_some(mapping)
    }

    /// Whether others can write the byte too.
    #[inline]
    pub fn is_shared(&self, address: u64) -> bool {
        self.shared_extent.contains(&address)
            && !HEAP.contains(&address)
            && self.at(address).is_some_and(|mapping| mapping.shared)
    }

    /// Covers every shared, writable mapping that there has been.
    pub fn shared_extent(&self) -> Range<u64> {
        self.shared_extent.clone()
    }

    /// Every mapping, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Mapping> {
        self.by_start.values()
    }

    /// The mappings that have a byte in `range`, whole and lowest first.
    pub fn overlapping(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = &Mapping> {
        let starts = match self.at(range.start) {
            _ if range.is_empty() => 0..0,
            Some(first) => first.start..range.end,
            None => range,
        };
        self.by_start.range(starts).map(|(_, mapping)| mapping)
    }

    /// Where the run of mappings that starts at `range.start` and satisfies `accept` ends, at most
    /// `range.end`.
    pub fn extent(&self, range: Range<u64>, accept: impl Fn(&Mapping) -> bool) -> u64 {
        let mut reached = range.start;
        while reached < range.end {
            match self.at(reached) {
                Some(mapping) if accept(mapping) => reached = mapping.end.min(range.end),
                _ => break,
            }
        }
        reached
    }

    /// The lowest address in `area` at which `length` bytes are unmapped.
    pub fn lowest_gap(&self, area: Range<u64>, length: u64) -> Option<u64> {
        self.unmapped.find(&area, length, Direction::Upwards, &|gap| Some(gap.start))
    }

    /// The highest such address that is a multiple of `alignment`.
    pub fn highest_gap(&self, area: Range<u64>, length: u64, alignment: u64) -> Option<u64> {
        let fit = |gap: Range<u64>| {
            Some((gap.end - length) / alignment * alignment).filter(|&start| start >= gap.start)
        };
        self.unmapped.find(&area, length, Direction::Downwards, &fit)
    }

    /// Whether mapping `range` would keep within the limit.
    pub fn have_room_for(&self, range: &Range<u64>) -> bool {
        self.limit.is_none_or(|limit| {
            let replaced =
                self.overlapping(range.clone()).map(|mapping| mapping.clipped(range).counted_bytes());
            self.counted - replaced.sum::<u64>() + (range.end - range.start) <= limit
        })
    }

    /// Adds `mapping` in place of whatever it covers.
    pub fn insert(&mut self, mut mapping: Mapping) {
        if mapping.range().is_empty() {
            return;
        }
        if mapping.shared && mapping.is_writable() {
            let old = if self.shared_extent.is_empty() { mapping.range() } else { self.shared_extent() };
            self.shared_extent = old.start.min(mapping.start)..old.end.max(mapping.end);
        }
        self.remove(mapping.range());
        self.unmapped.set(mapping.range(), false);
        self.counted += mapping.counted_bytes();
        if let Some(next) = self.by_start.get(&mapping.end).filter(|next| mapping.continues_into(next)) {
            let next = next.range();
            self.by_start.remove(&next.start);
            mapping.end = next.end;
        }
        match self.by_start.range_mut(..mapping.start).next_back() {
            Some((_, previous)) if previous.continues_into(&mapping) => previous.end = mapping.end,
            _ => drop(self.by_start.insert(mapping.start, mapping)),
        }
    }

    /// Forgets `range`, and returns the parts of mappings that lay inside it.
    pub fn remove(&mut self, range: Range<u64>) -> Vec<Mapping> {
        self.discard_contents(range.clone());
        let touched: Vec<Mapping> = self.overlapping(range.clone()).cloned().collect();
        for mapping in &touched {
            self.by_start.remove(&mapping.start);
            for rest in [mapping.start..range.start, range.end..mapping.end] {
                if !rest.is_empty() {
                    self.by_start.insert(rest.start, mapping.clipped(&rest));
                }
            }
        }
        let parts: Vec<Mapping> = touched.iter().map(|mapping| mapping.clipped(&range)).collect();
        self.counted -= parts.iter().map(Mapping::counted_bytes).sum::<u64>();
        if !parts.is_empty() {
            self.unmapped.set(range, true);
        }
        parts
    }

    /// Changes the protection of whatever is mapped in `range`.
    pub fn protect(&mut self, range: Range<u64>, protection: i32) {
        let changed: Vec<Mapping> = self
            .overlapping(range.clone())
            .filter(|mapping| mapping.protection != protection)
            .map(|mapping| Mapping { protection, ..mapping.clipped(&range) })
            .collect();
        for mapping in changed {
            self.insert(mapping);
        }
    }

    /// Notes that the bytes of `range` changed by other means than a guest store.
    pub fn discard_contents(&mut self, range: Range<u64>) {
        let code: Vec<Range<u64>> = self
            .overlapping(range.clone())
            .filter(|mapping| mapping.is_executable())
            .map(|mapping| mapping.clipped(&range).range())
            .collect();
        self.stale_code.extend(code);
    }

    /// The executable ranges that were removed, replaced, reprotected or discarded since the last call.
    pub fn take_stale_code(&mut self) -> Vec<Range<u64>> {
        std::mem::take(&mut self.stale_code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use libc::{PROT_EXEC, PROT_READ};

    fn file(range: Range<u64>, offset: u64, protection: i32) -> Mapping {
        let kind = MappingKind::File { path: Path::new("/lib.so").into(), offset, device: 1, inode: 2 };
        Mapping { start: range.start, end: range.end, protection, shared: false, kind }
    }

    #[test]
    fn protecting_a_part_splits_and_restoring_it_merges() {
        let mut mappings = Mappings::default();
        mappings.insert(file(0x1000..0x4000, 0, PROT_READ));
        mappings.protect(0x2000..0x3000, 0);
        let expected = [
            file(0x1000..0x2000, 0, PROT_READ),
            file(0x2000..0x3000, 0x1000, 0),
            file(0x3000..0x4000, 0x2000, PROT_READ),
        ];
        assert!(mappings.iter().eq(&expected));
        assert_eq!(mappings.extent(0x1800..0x4000, Mapping::is_readable), 0x2000);
        mappings.protect(0x2000..0x3000, PROT_READ);
        assert!(mappings.iter().eq(&[file(0x1000..0x4000, 0, PROT_READ)]));
    }

    #[test]
    fn only_executable_pages_become_stale_code() {
        let mut mappings = Mappings::default();
        mappings.insert(file(0x1000..0x3000, 0, PROT_READ | PROT_EXEC));
        mappings.insert(file(0x3000..0x5000, 0x2000, PROT_READ));
        assert!(mappings.take_stale_code().is_empty());
        mappings.remove(0x2000..0x4000);
        assert_eq!(mappings.take_stale_code().pop(), Some(0x2000..0x3000));
        assert!(mappings.take_stale_code().is_empty());
        assert!(mappings.at(0x2000).is_none());
        assert_eq!(mappings.overlapping(0x1fff..0x4001).count(), 2);
    }
}
