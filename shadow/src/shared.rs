//! Undefined bytes in shared mappings, which another process may overwrite at any time.
//!
//! Its stores cannot be seen, only their effect. So the values of such bytes are remembered, and a run
//! of them counts as written once any of them has another value. The whole run does, because a store
//! often leaves some bytes as they were: the upper ones of a small number, or a string's terminator.

use crate::Memory;
use crate::layout::PAGE;
use rustc_hash::FxHashMap;

/// A run is followed this far on either side of a read.
const REACH: u64 = 256;
/// Remembering a longer range would make an untouched mapping take up memory.
const LONGEST_REMEMBERED: u64 = 16 << 20;

/// By page number, what the page's undefined bytes held when they became so.
pub(crate) type SharedPages = FxHashMap<u64, Box<[u8; PAGE as usize]>>;

impl Memory {
    /// Call when bytes have been made undefined, with their data in place.
    #[inline(always)]
    pub(crate) fn remember_if_shared(&mut self, address: u64, length: u64) {
        if self.mappings.is_shared(address) {
            self.remember(address, length);
        }
    }

    #[cold]
    fn remember(&mut self, address: u64, length: u64) {
        if length > LONGEST_REMEMBERED {
            return self.forget_shared(address, length);
        }
        for page in address / PAGE..(address + length).div_ceil(PAGE) {
            let Ok(data) = self.planes.bytes(page * PAGE, PAGE) else { continue };
            let kept = self.shared.entry(page).or_insert_with(|| Box::new(data.as_chunks().0[0]));
            let [start, end] =
                [address, address + length].map(|at| at.saturating_sub(page * PAGE).min(PAGE) as usize);
            kept[start..end].copy_from_slice(&data[start..end]);
        }
    }

    /// The first page of a range to which this process has copied bytes that are still undefined.
    pub fn first_undefined_shared_page(&mut self, range: std::ops::Range<u64>) -> Option<u64> {
        let mut pages: Vec<_> =
            self.shared.keys().map(|page| page * PAGE).filter(|page| range.contains(page)).collect();
        pages.sort_unstable();
        pages.into_iter().find(|&page| {
            self.adopt_others_writes(page, PAGE);
            self.first_undefined(page, PAGE.min(range.end - page)).is_some()
        })
    }

    pub(crate) fn forget_shared(&mut self, address: u64, length: u64) {
        let pages = address / PAGE..(address + length).div_ceil(PAGE);
        if pages.end - pages.start < self.shared.len() as u64 {
            pages.for_each(|page| drop(self.shared.remove(&page)));
        } else {
            self.shared.retain(|page, _| !pages.contains(page));
        }
    }

    /// Call before reading a range's shadow for the guest. Defines what others have written since, and
    /// says whether there was any.
    #[inline(always)]
    pub fn adopt_others_writes(&mut self, address: u64, length: u64) -> bool {
        !self.shared.is_empty()
            && self.mappings.is_shared(address)
            && self.define_changed_runs(address, address.saturating_add(length))
    }

    #[cold]
    fn define_changed_runs(&mut self, mut at: u64, end: u64) -> bool {
        let mut has_defined = false;
        while let Some(first) = self.first_undefined(at, end.saturating_sub(at)) {
            let is_kept = |&byte: &u64| {
                self.shared.contains_key(&(byte / PAGE))
                    && self.shadow(byte, 1) != [0]
                    && self.is_addressable(byte)
            };
            let start =
                (first.saturating_sub(REACH)..first).rev().take_while(is_kept).last().unwrap_or(first);
            at = (first..end.saturating_add(REACH)).take_while(is_kept).last().unwrap_or(first) + 1;
            let has_changed = |byte: u64| {
                let kept = self.shared.get(&(byte / PAGE)).map(|page| [page[(byte % PAGE) as usize]]);
                kept.zip(self.bytes(byte, 1).ok()).is_some_and(|(kept, now)| kept != now)
            };
            if (start..at).any(has_changed) {
                self.define(start, at - start);
                has_defined = true;
            }
        }
        has_defined
    }
}
