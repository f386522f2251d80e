//! Records what others write to this process's shared mappings.
//!
//! Only one process of the tree that has such mappings runs at a time. A copy is taken before the
//! turn passes, or before a call changes a mapped file, and the differences afterwards are
//! recorded. So each process can be replayed without the others.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use kernel_shim::host::call;
use rustc_hash::FxHashMap;
use shadow::layout::PAGE;

use super::descriptors::Status;
use super::{files, is_zero, log, tree};
use crate::raw::{self, system};
use crate::recording::{Backing, Effect};

/// Pages are read this many at a time.
const BATCH: u64 = 64;

#[derive(Clone)]
struct Watch {
    pages: Range<u64>,
    object: u64,
    /// The place in the object of the first page.
    offset: u64,
    /// How long the replay takes the object to be. Pages past its end raise SIGBUS.
    size: u64,
    /// By offset in the object. Absent pages hold zeros.
    copy: FxHashMap<u64, Box<[u8]>>,
    name: String,
}

#[derive(Default)]
pub struct SharedMemory {
    watches: Vec<Watch>,
}

/// The number by which a recording knows a file, or any other memory that can be shared.
pub fn object_number(identity: [u64; 2]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(identity)
}

impl Watch {
    fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + (self.pages.end - self.pages.start)
    }

    fn overlaps(&self, pages: &Range<u64>) -> bool {
        self.pages.start < pages.end && pages.start < self.pages.end
    }

    fn address(&self, offset: u64) -> u64 {
        self.pages.start + (offset - self.offset)
    }

    /// Brings the copy of a page up to date, and says whether it had changed.
    fn update_page(&mut self, offset: u64, page: &[u8], records: bool) -> bool {
        if self.copy.get(&offset).map_or_else(|| is_zero(page), |old| **old == *page) {
            return false;
        }
        let old = self.copy.entry(offset).or_insert_with(|| vec![0; page.len()].into());
        if records {
            let differs = |&at: &usize| old[at] != page[at];
            let first = (0..page.len()).find(differs).unwrap_or(0);
            let bytes = page[first..=(0..page.len()).rfind(differs).unwrap_or(0)].to_vec().into();
            log::effect(Effect::Patch { object: self.object, offset: offset + first as u64, bytes });
        }
        old.copy_from_slice(page);
        true
    }

    /// Another process may have extended the file.
    fn follow_growth(&mut self) {
        let (known, offsets) = (self.size.next_multiple_of(PAGE), self.offsets());
        let beyond = (known.max(offsets.start)..offsets.end).step_by(PAGE as usize);
        if let Some(last) = beyond.take_while(|&offset| raw::read(self.address(offset), &mut [0]) == 1).last()
        {
            self.size = last + PAGE;
            log::effect(Effect::Resize { object: self.object, size: self.size });
        }
    }

    /// Pages that are not in memory have not been written lately, and reading them would create them.
    fn update(&mut self, within: &Range<u64>, records: bool) -> bool {
        self.follow_growth();
        let start = self.offset.max(within.start / PAGE * PAGE);
        let end = self.offsets().end.min(within.end.min(self.size).next_multiple_of(PAGE)).max(start);
        let mut resident = vec![1u8; ((end - start) / PAGE) as usize];
        if end - start > BATCH * PAGE {
            let _ = system(call!(SYS_mincore, self.address(start), end - start, resident.as_mut_ptr()));
        }
        let mut buffer = vec![0; (end - start).min(BATCH * PAGE) as usize];
        let (mut next, mut changed) = (start, false);
        for run in resident.chunk_by(|a, b| a == b).flat_map(|run| run.chunks(BATCH as usize)) {
            let (offset, length) = (next, run.len() * PAGE as usize);
            next += length as u64;
            let length =
                if run[0] & 1 == 0 { 0 } else { raw::read(self.address(offset), &mut buffer[..length]) };
            for (offset, page) in
                (offset..).step_by(PAGE as usize).zip(buffer[..length].chunks(PAGE as usize))
            {
                changed |= self.update_page(offset, page, records);
            }
        }
        changed
    }

    fn part(&self, pages: Range<u64>) -> Option<Watch> {
        let offset = self.offset + (pages.start.checked_sub(self.pages.start)?);
        (!pages.is_empty()).then(|| Watch { pages, offset, ..self.clone() })
    }
}

pub const EVERYWHERE: Range<u64> = 0..u64::MAX - PAGE;

impl SharedMemory {
    pub fn is_empty(&self) -> bool {
        self.watches.is_empty()
    }

    pub fn overlaps(&self, pages: &Range<u64>) -> bool {
        self.watches.iter().any(|watch| watch.overlaps(pages))
    }

    pub fn holds(&self, object: u64) -> bool {
        self.watches.iter().any(|watch| watch.object == object)
    }

    /// Starts to watch new `pages`, and records what they hold. A regular `file` is read through
    /// its descriptor, since the pages may be protected or not yet in memory.
    pub fn watch(
        &mut self,
        pages: Range<u64>,
        [object, offset]: [u64; 2],
        file: Option<(i32, Status)>,
        name: String,
    ) -> Backing {
        let length = pages.end - pages.start;
        let largest =
            self.watches.iter().filter(|watch| watch.object == object).map(|watch| watch.size).max();
        let size = file.map_or((offset + length).max(largest.unwrap_or(0)), |(_, status)| status.size);
        self.resize(object, size);
        log::effect(Effect::Clear { object, offset, length });
        let mut watch = Watch { pages, object, offset, size, copy: FxHashMap::default(), name };
        if let Some((fd, _)) = file {
            let mut buffer = vec![0; (BATCH * PAGE) as usize];
            let end = watch.offsets().end.min(size.next_multiple_of(PAGE));
            for batch in (offset..end).step_by(buffer.len()) {
                let bytes = &mut buffer[..(end - batch).min(BATCH * PAGE) as usize];
                files::read_at(fd, batch, bytes);
                for (offset, page) in (batch..).step_by(PAGE as usize).zip(bytes.chunks(PAGE as usize)) {
                    watch.update_page(offset, page, true);
                }
            }
        } else {
            watch.update(&EVERYWHERE, true);
        }
        self.watches.push(watch);
        Backing::Shared { object, offset, length }
    }

    pub fn resize(&mut self, object: u64, size: u64) {
        log::effect(Effect::Resize { object, size });
        for watch in self.watches.iter_mut().filter(|watch| watch.object == object) {
            watch.size = size;
            watch.copy.retain(|&offset, _| offset < size);
        }
    }

    pub fn forget(&mut self, gone: Range<u64>) {
        for watch in self.watches.extract_if(.., |watch| watch.overlaps(&gone)).collect::<Vec<_>>() {
            let rests = [watch.pages.start..gone.start, gone.end..watch.pages.end];
            self.watches.extend(rests.into_iter().filter_map(|pages| watch.part(pages)));
        }
    }

    /// Forgets the mapping that starts at `address`, and returns its length.
    pub fn detach(&mut self, address: u64) -> u64 {
        let found = self.watches.iter().position(|watch| watch.pages.start == address);
        found.map_or(0, |at| self.watches.swap_remove(at).pages.end - address)
    }

    pub fn remap(&mut self, old: Range<u64>, new: Range<u64>) {
        let source = self.watches.iter().find(|watch| watch.pages.contains(&old.start));
        let moved = source.and_then(|watch| watch.part(old.start..watch.pages.end));
        let kept = old.end - old.start;
        self.forget(old);
        self.forget(new.clone());
        if let Some(moved) = moved {
            let mut watch = Watch { pages: new, ..moved };
            let added = watch.offset + kept..EVERYWHERE.end;
            watch.copy.retain(|offset, _| !added.contains(offset));
            // Reading brings the added pages into memory, where `update` looks.
            for offset in (added.start..watch.offsets().end).step_by(PAGE as usize) {
                raw::read(watch.address(offset), &mut [0]);
            }
            watch.update(&added, true);
            self.watches.push(watch);
        }
    }

    /// Takes in what this process has written itself, to all objects or to part of one.
    pub fn note_own_writes(&mut self, object: Option<u64>, within: &Range<u64>) {
        self.update(object, within, false);
    }

    /// Records the changes since `note_own_writes`, and names a mapping that had some.
    pub fn record_changes(&mut self, object: Option<u64>, within: &Range<u64>) -> Option<String> {
        self.update(object, within, true)
    }

    fn update(&mut self, object: Option<u64>, within: &Range<u64>, records: bool) -> Option<String> {
        let chosen =
            self.watches.iter_mut().filter(|watch| object.is_none_or(|object| object == watch.object));
        chosen.filter_map(|watch| watch.update(within, records).then(|| watch.name.clone())).last()
    }
}

/// A process that is not being recorded and can write to this file through a mapping.
pub fn outside_writer(status: &Status) -> Option<String> {
    let [device, inode] = status.identity;
    let identity = format!(" {:02x}:{:02x} {inode} ", libc::major(device), libc::minor(device));
    let writes = |process: &String| {
        let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap_or_default();
        !maps.contains(tree::NAME)
            && maps.lines().any(|line| line.contains(&identity) && line.contains(" rw-s "))
    };
    kernel_shim::with_spare_descriptors(|_| {
        let names =
            std::fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        names.filter(|name| name.parse::<u32>().is_ok()).find(writes)
    })
}
