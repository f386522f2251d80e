//! Hands out runs of equal units of address space, and knows who owns each unit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The owner of units that are in no run.
pub(super) const NOBODY: u32 = 0;

pub(super) struct Runs {
    area: Range<u64>,
    unit_shift: u32,
    /// One entry for each unit that was ever in a run.
    owners: Vec<u32>,
    /// The gaps between runs, as length by first unit. Neighbouring gaps are merged.
    gaps: BTreeMap<u32, u32>,
    gaps_by_length: BTreeSet<(u32, u32)>,
}

impl Runs {
    /// The area's first unit stays empty, so that the first block has a redzone before it.
    pub(super) fn new(area: Range<u64>, unit_shift: u32) -> Runs {
        Runs {
            area,
            unit_shift,
            owners: vec![NOBODY],
            gaps: BTreeMap::new(),
            gaps_by_length: BTreeSet::new(),
        }
    }

    #[inline(always)]
    pub(super) fn owner(&self, address: u64) -> Option<u32> {
        self.owners.get((address.wrapping_sub(self.area.start) >> self.unit_shift) as usize).copied()
    }

    /// No run has ever reached beyond this address.
    pub(super) fn frontier(&self) -> u64 {
        self.address(self.owners.len())
    }

    /// The best fitting gap, or else new space.
    pub(super) fn claim(&mut self, bytes: u64, owner: u32) -> Option<Range<u64>> {
        let units = u32::try_from(bytes.div_ceil(1 << self.unit_shift)).ok()?;
        let first = match self.gaps_by_length.range((units, 0)..).next() {
            Some(&(length, first)) => {
                self.remove_gap(first, length);
                if length > units {
                    self.add_gap(first + units, length - units);
                }
                first
            }
            None => self.extend(units)?,
        };
        let units = first as usize..(first + units) as usize;
        self.owners[units.clone()].fill(owner);
        Some(self.address(units.start)..self.address(units.end))
    }

    pub(super) fn give_back(&mut self, run: Range<u64>) {
        let unit = |address: u64| ((address - self.area.start) >> self.unit_shift) as u32;
        let (mut first, mut end) = (unit(run.start), unit(run.end));
        self.owners[first as usize..end as usize].fill(NOBODY);
        if let Some(&length) = self.gaps.get(&end) {
            self.remove_gap(end, length);
            end += length;
        }
        if let Some(before) = self.take_gap_ending_at(first) {
            first = before;
        }
        self.add_gap(first, end - first);
    }

    fn extend(&mut self, units: u32) -> Option<u32> {
        let known = self.owners.len();
        if self.address(known + units as usize) >= self.area.end {
            return None;
        }
        let first = self.take_gap_ending_at(known as u32).unwrap_or(known as u32);
        self.owners.resize((first + units) as usize, NOBODY);
        Some(first)
    }

    fn take_gap_ending_at(&mut self, end: u32) -> Option<u32> {
        let (&first, &length) = self.gaps.range(..end).next_back()?;
        (first + length == end).then(|| {
            self.remove_gap(first, length);
            first
        })
    }

    fn address(&self, unit: usize) -> u64 {
        self.area.start + ((unit as u64) << self.unit_shift)
    }

    fn add_gap(&mut self, first: u32, length: u32) {
        self.gaps.insert(first, length);
        self.gaps_by_length.insert((length, first));
    }

    fn remove_gap(&mut self, first: u32, length: u32) {
        self.gaps.remove(&first);
        self.gaps_by_length.remove(&(length, first));
    }
}
