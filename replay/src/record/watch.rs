//! One mapping whose contents others can change, and what the recording has of it.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use shadow::layout::PAGE;

use super::{files, log};
use crate::pages::{self, Window, is_zero};
use crate::raw;
use crate::recording::{MemoryChange, PIECE};

/// Beyond this many bytes, it pays to ask which pages are in memory.
const WORTH_ASKING: u64 = 64 * PAGE;
/// Changed bytes that lie closer than this are recorded together.
const PATCH_GRAIN: usize = 32;

pub const EVERYWHERE: Range<u64> = 0..u64::MAX - PAGE;

pub struct Watch {
    pub pages: Range<u64>,
    pub object: u64,
    /// The place in the object of the first page.
    pub offset: u64,
    /// How long the replay takes the object to be. Pages past its end raise SIGBUS.
    pub size: u64,
    /// For a shared mapping, by offset in the object. Absent pages hold zeros.
    pub copy: FxHashMap<u64, Box<[u8]>>,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    /// Shared memory that only the tree can reach.
    Anonymous,
    /// A shared mapping of a file or a segment.
    Named(Exposure),
    /// A view of a file that was stored whole. The pages that the guest has not written follow the file.
    Private(PrivateView),
}

/// When to look for the writes of processes outside the recording, which nobody announces.
#[derive(Clone)]
pub struct Exposure {
    pub name: String,
    pub has_outsider: bool,
    pub next_search: Instant,
    pub searches: u32,
}

impl Exposure {
    /// A small mapping is searched after each wait, and others take one part in this many of the time.
    const SEARCH_SHARE: u32 = 50;
    /// Processes that take turns each search, and all wait for that.
    const SEARCH_SHARE_IN_TURNS: u32 = 400;
    const LARGEST_ALWAYS_SEARCHED: u64 = 2 << 20;
    /// Processes that take turns wait very often. Among them a mapping counts as small only for so many
    /// searches, unless it is tiny.
    const MOST_EAGER_SEARCHES: u32 = 256;
    const LARGEST_TINY: u64 = 4 * PAGE;
    /// About what it takes to learn that a page is absent.
    const LEAST_COST: Duration = Duration::from_nanos(20);

    pub fn new(name: String, has_outsider: bool, length: u64) -> Exposure {
        let cost = Exposure::LEAST_COST * (length / PAGE).try_into().unwrap_or(u32::MAX);
        Exposure {
            name,
            has_outsider,
            next_search: Instant::now() + cost * Exposure::SEARCH_SHARE,
            searches: 0,
        }
    }
}

#[derive(Clone)]
pub struct PrivateView {
    /// Shows the file itself from `window_offset`, without the guest's own writes.
    pub window: Rc<RefCell<Window>>,
    pub window_offset: u64,
    /// The key and size of the stored file, until the recording has it as an object that can change.
    pub frozen: Option<(u64, u64)>,
}

impl Watch {
    pub fn is_shared(&self) -> bool {
        !matches!(self.kind, Kind::Private(_))
    }

    pub fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + (self.pages.end - self.pages.start)
    }

    pub fn overlaps(&self, pages: &Range<u64>) -> bool {
        self.pages.start < pages.end && pages.start < self.pages.end
    }

    /// The places in the object of those of `pages` that are this mapping's.
    pub fn offsets_of(&self, pages: &Range<u64>) -> Range<u64> {
        let offset =
            |address: u64| self.offset + (address.clamp(self.pages.start, self.pages.end) - self.pages.start);
        offset(pages.start)..offset(pages.end)
    }

    /// Where the object's bytes can be read.
    fn address(&self, offset: u64) -> u64 {
        match &self.kind {
            Kind::Private(view) => view.window.borrow().bytes().start + (offset - view.window_offset),
            _ => self.pages.start + (offset - self.offset),
        }
    }

    /// Takes the given pages out of this mapping.
    pub fn split_off(&mut self, pages: Range<u64>) -> Option<Watch> {
        let offsets = Some(self.offsets_of(&pages)).filter(|offsets| !offsets.is_empty())?;
        let copy = self.copy.extract_if(|offset, _| offsets.contains(offset)).collect();
        Some(Watch { pages, offset: offsets.start, copy, kind: self.kind.clone(), ..*self })
    }

    fn patch(&self, offset: u64, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.size.saturating_sub(offset) as usize)];
        if !bytes.is_empty() {
            log::change(MemoryChange::Patch { object: self.object, offset, bytes: bytes.to_vec().into() });
        }
    }

    /// Brings the copy of a page up to date, and says whether it had changed.
    pub fn update_page(&mut self, offset: u64, page: &[u8], records: bool) -> bool {
        if !self.is_shared() {
            self.patch(offset, page);
            return true;
        }
        let mut old = match self.copy.get_mut(&offset) {
            Some(old) if **old != *page => std::mem::take(old),
            None if !is_zero(page) => vec![0; PAGE as usize].into(),
            _ => return false,
        };
        if records {
            self.patch_differences(offset, &old, page);
        }
        old.copy_from_slice(page);
        self.copy.insert(offset, old);
        true
    }

    fn patch_differences(&self, offset: u64, old: &[u8], new: &[u8]) {
        let (old_grains, new_grains) = (old.as_chunks::<PATCH_GRAIN>().0, new.as_chunks::<PATCH_GRAIN>().0);
        let mut at = 0;
        while at < new_grains.len() {
            let first = at;
            while at < new_grains.len() && old_grains[at] != new_grains[at] {
                at += 1;
            }
            if at > first {
                self.patch(offset + (first * PATCH_GRAIN) as u64, new_grains[first..at].as_flattened());
            }
            at += 1;
        }
    }

    /// Looks at the pages that hold the bytes `within` the object, and says whether any had changed.
    /// Pages that are not in memory have not been written lately, and reading them would create them.
    pub fn update(&mut self, within: &Range<u64>, records: bool) -> bool {
        let start = self.offset.max(within.start / PAGE * PAGE);
        let end = self.offsets().end.min(within.end.min(self.size).next_multiple_of(PAGE));
        let mut offsets: Vec<u64> = Vec::new();
        if end.saturating_sub(start) <= WORTH_ASKING || !self.is_shared() {
            offsets.extend((start..end).step_by(PAGE as usize));
        } else {
            let first = self.address(start);
            let resident = pages::resident_pages(first..first + (end - start)).into_iter();
            offsets.extend(
                resident.flat_map(|run| run.step_by(PAGE as usize)).map(|address| address - first + start),
            );
            let is_gone =
                |offset: &u64| (start..end).contains(offset) && offsets.binary_search(offset).is_err();
            offsets.extend(self.copy.keys().copied().filter(is_gone).collect::<Vec<_>>());
        }
        let (mut page, mut changed) = ([0; PAGE as usize], false);
        for offset in offsets {
            changed |= raw::read(self.address(offset), &mut page) == page.len()
                && self.update_page(offset, &page, records);
        }
        changed
    }

    /// Records the data in part of the object, by way of a descriptor that is open on it.
    pub fn read_file(&mut self, fd: i32, within: Range<u64>) {
        let mut buffer = vec![0; PIECE];
        for run in pages::data_runs(fd, within.start..within.end.min(self.size)) {
            let run = run.start / PAGE * PAGE..run.end.next_multiple_of(PAGE);
            for batch in run.clone().step_by(PIECE) {
                let bytes = &mut buffer[..(run.end - batch).min(PIECE as u64) as usize];
                files::read_at(fd, batch, bytes);
                for (offset, page) in (batch..).step_by(PAGE as usize).zip(bytes.chunks(PAGE as usize)) {
                    self.update_page(offset, page, true);
                }
            }
        }
    }

    /// The size of the object, if a process outside the recording has extended it.
    pub fn grown_size(&self) -> Option<u64> {
        let exists = |page: u64| raw::read(self.address(page * PAGE), &mut [0]) == 1;
        let (mut present, mut absent) =
            (self.size.max(self.offset).div_ceil(PAGE), self.offsets().end / PAGE);
        if present >= absent || !exists(present) {
            return None;
        }
        while absent - present > 1 {
            let middle = present.midpoint(absent);
            *if exists(middle) { &mut present } else { &mut absent } = middle;
        }
        Some(absent * PAGE)
    }

    pub fn is_due_for_search(&self, is_alone: bool) -> bool {
        let Kind::Named(exposure) = &self.kind else { return false };
        let is_eager = is_alone || exposure.searches < Exposure::MOST_EAGER_SEARCHES;
        let largest = if is_eager { Exposure::LARGEST_ALWAYS_SEARCHED } else { Exposure::LARGEST_TINY };
        self.offsets().end.min(self.size).saturating_sub(self.offset) <= largest
            || exposure.has_outsider
            || Instant::now() >= exposure.next_search
    }

    /// Records what nobody has announced, and names the mapping if there was any.
    pub fn search(&mut self, is_alone: bool) -> Option<String> {
        let began = Instant::now();
        let has_changed = self.update(&EVERYWHERE, true);
        let Kind::Named(exposure) = &mut self.kind else { return None };
        let share = if is_alone { Exposure::SEARCH_SHARE } else { Exposure::SEARCH_SHARE_IN_TURNS };
        exposure.next_search = began + began.elapsed() * share;
        exposure.searches = exposure.searches.saturating_add(1);
        exposure.has_outsider |= has_changed;
        has_changed.then(|| exposure.name.clone())
    }
}
