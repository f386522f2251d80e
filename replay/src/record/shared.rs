//! Records what others write to this process's mappings.
//!
//! Only one process of the tree that has shared mappings runs at a time. Before the turn passes, it
//! copies the pages that it has written, and announces them. The next one compares those pages with
//! its own copies, and records the differences. So each process can be replayed without the others.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use rustc_hash::FxHashMap;
use shadow::layout::PAGE;

use super::changes::Change;
use super::descriptors::{Descriptors, Status};
use super::log;
use super::tree::{self, Tree};
use super::watch::{EVERYWHERE, Kind, Watch};
use super::written::WriteTracker;
use crate::recording::{Backing, MemoryChange};

/// Stand-ins for the device numbers of memory that is in no file.
pub const ANONYMOUS: u64 = u64::MAX;
pub const SYSTEM_V: u64 = u64::MAX - 1;
pub const PROCESS: u64 = u64::MAX - 2;

pub struct SharedMemory {
    tree: &'static Tree,
    shared: Vec<Watch>,
    private: Vec<Watch>,
    tracker: Option<WriteTracker>,
    /// How many of the tree's changes have been looked at.
    seen: u64,
}

/// The number by which a recording knows a file, or any other memory that can be shared.
pub fn object_number(identity: [u64; 2]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(identity).max(1)
}

impl SharedMemory {
    pub fn new(tree: &'static Tree) -> SharedMemory {
        SharedMemory {
            tree,
            shared: Vec::new(),
            private: Vec::new(),
            tracker: None,
            seen: tree.changes.count(),
        }
    }

    /// Whether this process has no shared mappings, and so needs no turn.
    pub fn is_empty(&self) -> bool {
        self.shared.is_empty()
    }

    pub fn overlaps(&self, pages: &Range<u64>) -> bool {
        self.shared.iter().any(|watch| watch.overlaps(pages))
    }

    fn watches_of(&mut self, object: u64) -> impl Iterator<Item = &mut Watch> {
        self.shared.iter_mut().chain(&mut self.private).filter(move |watch| watch.object == object)
    }

    /// Whether the recording follows the changes to an object.
    pub fn follows(&mut self, object: u64) -> bool {
        self.watches_of(object)
            .any(|watch| !matches!(&watch.kind, Kind::Private(view) if view.frozen.is_some()))
    }

    /// Has the replay's private views of an object follow it from now on.
    fn thaw(&mut self, object: u64) {
        let mut keys = Vec::new();
        for watch in self.private.iter_mut().rev().filter(|watch| watch.object == object) {
            if let Kind::Private(view) = &mut watch.kind
                && let Some((key, size)) = view.frozen.take().filter(|(key, _)| !keys.contains(key))
            {
                log::change(MemoryChange::Thaw { object, key, size, is_current: !keys.is_empty() });
                keys.push(key);
            }
        }
    }

    /// Call once the mapping has been recorded, with the whole file as it is now.
    pub fn watch_private(&mut self, watch: Watch) {
        let (object, size) = (watch.object, watch.size);
        let is_changing = self.follows(object);
        self.tree.changes.note_mapped(object);
        self.private.push(watch);
        if is_changing {
            self.thaw(object);
            self.watches_of(object).for_each(|watch| watch.size = size);
        }
    }

    /// Starts to watch a shared mapping, and records what it holds. A regular file is read through
    /// its descriptor, since the pages may be protected or not yet in memory.
    pub fn watch_shared(&mut self, mut watch: Watch, file: Option<i32>) -> Backing {
        let (object, offset, length) = (watch.object, watch.offset, watch.pages.end - watch.pages.start);
        self.tree.changes.note_mapped(object);
        self.thaw(object);
        self.resize(object, watch.size);
        log::change(MemoryChange::Clear { object, offset, length });
        match file {
            Some(fd) => watch.read_file(fd, watch.offsets()),
            None if matches!(watch.kind, Kind::Anonymous) => {}
            None => drop(watch.update(&EVERYWHERE, true)),
        }
        self.tracker.get_or_insert_with(WriteTracker::new).track(&watch.pages);
        self.shared.push(watch);
        Backing::Shared { object, offset, length }
    }

    /// Call in a forked child.
    pub fn track_anew(&mut self) {
        self.tracker = None;
        for watch in &self.shared {
            self.tracker.get_or_insert_with(WriteTracker::new).track(&watch.pages);
        }
    }

    fn resize(&mut self, object: u64, size: u64) {
        log::change(MemoryChange::Resize { object, size });
        for watch in self.watches_of(object) {
            if std::mem::replace(&mut watch.size, size) > size {
                watch.copy.retain(|&offset, _| offset < size);
                if let Some(last) = watch.copy.get_mut(&(size / PAGE * PAGE)) {
                    last[(size % PAGE) as usize..].fill(0);
                }
            }
        }
    }

    /// Takes the watches of `gone` pages out, and returns the objects that they were of.
    fn remove(&mut self, gone: &Range<u64>) -> Vec<u64> {
        let mut objects = Vec::new();
        for watches in [&mut self.shared, &mut self.private] {
            for mut watch in watches.extract_if(.., |watch| watch.overlaps(gone)).collect::<Vec<_>>() {
                let rests = [watch.pages.start..gone.start, gone.end..watch.pages.end];
                watches.extend(rests.into_iter().filter_map(|pages| watch.split_off(pages)));
                if !matches!(&watch.kind, Kind::Private(view) if view.frozen.is_some()) {
                    objects.push(watch.object);
                }
            }
        }
        objects
    }

    fn release_unused(&mut self, objects: Vec<u64>) {
        for object in objects {
            if self.watches_of(object).next().is_none() {
                log::change(MemoryChange::Release { object });
            }
        }
    }

    pub fn forget(&mut self, gone: &Range<u64>) {
        let objects = self.remove(gone);
        self.release_unused(objects);
    }

    /// An empty `old` range asks for a second mapping of the same pages.
    pub fn remap(&mut self, old: Range<u64>, new: Range<u64>, keeps_old: bool, descriptors: &Descriptors) {
        let source = self.shared.iter().chain(&self.private).find(|watch| watch.pages.contains(&old.start));
        let moved = source.map(|watch| {
            let (offset, kept) = (watch.offsets_of(&old).start, watch.offsets_of(&old));
            let copy = watch.copy.iter().filter(|(offset, _)| kept.contains(offset));
            let copy = copy.map(|(&offset, page)| (offset, page.clone())).collect();
            Watch { pages: new.clone(), offset, copy, kind: watch.kind.clone(), ..*watch }
        });
        let mut objects = self.remove(&new);
        if !keeps_old && !old.is_empty() {
            objects.extend(self.remove(&old));
        }
        if let Some(mut watch) = moved {
            let added = watch.offset + (old.end - old.start)..watch.offsets().end;
            if let Kind::Private(view) = &watch.kind {
                view.window.borrow_mut().extend_to(added.end - view.window_offset);
                if view.frozen.is_none() {
                    watch.update(&added, true);
                }
                self.private.push(watch);
            } else {
                if !added.is_empty() {
                    log::change(MemoryChange::Clear {
                        object: watch.object,
                        offset: added.start,
                        length: added.end - added.start,
                    });
                }
                match descriptors.open_on(watch.object) {
                    Some(fd) => watch.read_file(fd, added),
                    // A page at a time, since a file's may not be in memory yet.
                    None => {
                        for offset in (added.start..added.end.min(watch.size)).step_by(PAGE as usize) {
                            watch.update(&(offset..offset + PAGE), true);
                        }
                    }
                }
                self.tracker.iter_mut().for_each(|tracker| tracker.track(&watch.pages));
                self.shared.push(watch);
            }
        }
        self.release_unused(objects);
    }

    /// Tells the other processes of a change that this one knows of already.
    fn announce(&mut self, change: &Change) {
        let is_up_to_date = self.seen == self.tree.changes.count();
        self.tree.changes.add(change);
        if is_up_to_date {
            self.seen = self.tree.changes.count();
        }
    }

    /// Copies and announces what this process has written through its mappings.
    pub fn publish_own_writes(&mut self) {
        self.publish(|_| true);
    }

    pub fn publish_writes_to(&mut self, object: u64) {
        self.publish(|other| other == object);
    }

    fn publish(&mut self, is_wanted: impl Fn(u64) -> bool) {
        let Some(mut tracker) = self.tracker.take() else { return };
        for index in 0..self.shared.len() {
            let (object, pages) = (self.shared[index].object, self.shared[index].pages.clone());
            if !is_wanted(object) {
                continue;
            }
            tracker.take_written(&pages, |run| {
                let bytes = self.shared[index].offsets_of(&run);
                let aliases = self.shared.iter_mut().filter(|watch| watch.object == object);
                if aliases.fold(false, |changed, watch| watch.update(&bytes, false) | changed) {
                    self.announce(&Change::Wrote { object, bytes });
                }
            });
        }
        self.tracker = Some(tracker);
    }

    /// Looks again at the given shared pages, which a call has changed or made readable.
    pub fn refresh(&mut self, pages: &Range<u64>) {
        let overlapping = self.shared.iter().filter(|watch| watch.overlaps(pages));
        for (object, bytes) in
            overlapping.map(|watch| (watch.object, watch.offsets_of(pages))).collect::<Vec<_>>()
        {
            self.tree.changes.add(&Change::Wrote { object, bytes });
        }
    }

    pub fn is_behind(&self) -> bool {
        self.seen != self.tree.changes.count()
    }

    /// Records the changes that have been announced. `memories` are the numbers for this process's own.
    pub fn catch_up(&mut self, memories: [u64; 2]) {
        let mut written = FxHashMap::<u64, Vec<Range<u64>>>::default();
        for change in self.tree.changes.take(&mut self.seen) {
            match change {
                Change::Wrote { object, bytes } if memories.contains(&object) => {
                    log::contents(bytes.start, bytes.end - bytes.start)
                }
                Change::Wrote { object, bytes } => written.entry(object).or_default().push(bytes),
                Change::Resized { object, size }
                    if self.watches_of(object).any(|watch| watch.size != size) =>
                {
                    self.thaw(object);
                    self.resize(object, size);
                }
                Change::Resized { .. } => {}
                Change::Unknown => self
                    .shared
                    .iter()
                    .for_each(|watch| written.entry(watch.object).or_default().push(EVERYWHERE)),
            }
        }
        for (object, mut ranges) in written {
            self.thaw(object);
            ranges.sort_unstable_by_key(|range| range.start);
            ranges.dedup_by(|next, last| {
                let is_joined = next.start <= last.end;
                last.end = if is_joined { last.end.max(next.end) } else { last.end };
                is_joined
            });
            for watch in self.watches_of(object) {
                for range in &ranges {
                    watch.update(range, true);
                }
            }
        }
    }

    /// Records what processes outside the recording have written, and names a mapping that had some.
    pub fn search_for_outsiders(&mut self, is_alone: bool) -> Option<String> {
        let mut found = None;
        for index in 0..self.shared.len() {
            if self.shared[index].is_due_for_search(is_alone) {
                if let Some(size) = self.shared[index].grown_size() {
                    self.resize(self.shared[index].object, size);
                }
                found = self.shared[index].search(is_alone).or(found);
            }
        }
        found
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
