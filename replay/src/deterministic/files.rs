//! Virtual times for the files that a run changes, and virtual inode numbers for those that it creates.

use std::hash::BuildHasher;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use kernel_shim::host::Operation;
use libc::{CLOCK_REALTIME, stat, statx};
use rustc_hash::FxBuildHasher;

use super::World;
use super::time::{SECOND, origin};
use crate::raw;
use crate::record::Status;

const CAPACITY: usize = 1 << 17;
const MOST_PROBES: usize = 256;
/// Far above the numbers that file systems hand out.
const FIRST_INODE: u64 = 5_000_000_000_000;

/// A hash table by device and inode. Only the process whose turn it is uses it.
#[repr(C)]
pub struct Files {
    /// The real time at which the run began.
    began: AtomicU64,
    inodes_used: AtomicU64,
    /// The latest virtual time that a change was given. The next gets a later one.
    latest: AtomicU64,
    table: [File; CAPACITY],
}

#[repr(C)]
struct File {
    identity: [AtomicU64; 2],
    /// Zero if it keeps its real number.
    inode: AtomicU64,
    born: AtomicU64,
    modified: Time,
    changed: Time,
}

/// A virtual time, and the real one that it stands for.
#[repr(C)]
struct Time {
    real: AtomicU64,
    shown: AtomicU64,
}

impl Time {
    fn set(&self, real: u64, shown: u64) {
        self.real.store(real, SeqCst);
        self.shown.store(shown, SeqCst);
    }

    /// A change that no call has announced, such as a directory's, happens when it is first seen.
    fn show(&self, real: u64, now: u64) -> u64 {
        if self.real.load(SeqCst) != real {
            self.set(real, now.max(self.shown.load(SeqCst) + 1));
        }
        self.shown.load(SeqCst)
    }
}

fn real_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as u64)
}

fn nanoseconds([seconds, fraction]: [u64; 2]) -> u64 {
    seconds.saturating_mul(SECOND).saturating_add(fraction as u32 as u64)
}

impl Files {
    pub fn begin(&self) {
        self.began.store(real_now(), SeqCst);
    }

    /// The file's entry, or else a free one, unless the table is full.
    fn slot(&self, identity: [u64; 2]) -> Option<(&File, bool)> {
        let first = FxBuildHasher.hash_one(identity) as usize % CAPACITY;
        let slots = (0..MOST_PROBES).map(|probe| &self.table[(first + probe) % CAPACITY]);
        slots.map(|file| (file, file.identity.each_ref().map(|word| word.load(SeqCst)))).find_map(
            |(file, found)| [identity, [0; 2]].contains(&found).then_some((file, found == identity)),
        )
    }

    fn find(&self, identity: [u64; 2]) -> Option<&File> {
        self.slot(identity).filter(|&(_, is_known)| is_known).map(|(file, _)| file)
    }

    fn enter(&self, identity: [u64; 2]) -> Option<&File> {
        let (file, _) = self.slot(identity)?;
        file.identity.iter().zip(identity).for_each(|(place, word)| place.store(word, SeqCst));
        Some(file)
    }

    fn number(&self, file: &File) {
        file.inode.store(FIRST_INODE + self.inodes_used.fetch_add(1, SeqCst), SeqCst);
    }

    pub fn inode(&self, identity: [u64; 2]) -> u64 {
        self.find(identity)
            .map(|file| file.inode.load(SeqCst))
            .filter(|&inode| inode != 0)
            .unwrap_or(identity[1])
    }

    /// A pipe gets its number when that is first asked for.
    pub fn inode_of_pipe(&self, identity: [u64; 2]) -> u64 {
        self.enter(identity).filter(|file| file.inode.load(SeqCst) == 0).inspect(|file| self.number(file));
        self.inode(identity)
    }

    fn note_change(&self, status: Option<Status>, is_new: bool, now: u64) {
        let status = status.filter(|status| is_new || !status.may_wait());
        let Some((status, file)) = status.and_then(|status| Some((status, self.enter(status.identity)?)))
        else {
            return;
        };
        let now = now.max(self.latest.load(SeqCst) + 1);
        self.latest.store(now, SeqCst);
        file.modified.set(nanoseconds(status.modified), now);
        file.changed.set(nanoseconds(status.changed), now);
        if is_new {
            self.number(file);
            file.born.store(now, SeqCst);
        }
    }

    /// Corrects a status structure, given the addresses of its inode number and of its times of access,
    /// modification, change and birth.
    fn disguise(&self, device: u64, kind: u32, inode_at: u64, times_at: &[u64], now: u64) -> Option<()> {
        let identity = [device, raw::read_words::<1>(inode_at).ok()?[0]];
        let inode = if kind & libc::S_IFMT == libc::S_IFIFO {
            self.inode_of_pipe(identity)
        } else {
            self.inode(identity)
        };
        raw::write_words(inode_at, &[inode]).ok()?;
        let real = |at: usize| Some(nanoseconds(raw::read_words(*times_at.get(at)?).ok()?));
        let (began, [real_modified, real_changed]) = (self.began.load(SeqCst), [real(1)?, real(2)?]);
        let file = if real_changed >= began { self.enter(identity) } else { self.find(identity) }?;
        let now = now.max(self.latest.load(SeqCst));
        let (modified, changed) =
            (file.modified.show(real_modified, now), file.changed.show(real_changed, now));
        // A file's clock is coarse, and a time that the program has set itself stays.
        let during_run = began - SECOND / 50..real_now() + SECOND;
        let born = file.born.load(SeqCst).max(origin(CLOCK_REALTIME));
        for (at, shown) in [modified, modified, changed, born].into_iter().enumerate() {
            if real(at).is_some_and(|real| during_run.contains(&real)) {
                raw::write_words(times_at[at], &[shown / SECOND, shown % SECOND]).ok()?;
            }
        }
        Some(())
    }
}

impl World {
    /// Follows a call that has succeeded. It `creates` the file if it opens one that was not there.
    pub(super) fn follow_files(&self, operation: Operation, creates: bool, result: u64) {
        let (files, now) = (&self.files, origin(CLOCK_REALTIME) + self.now());
        let word =
            |address: u64, offset: usize| raw::read_words(address + offset as u64).map_or(0, |[word]| word);
        match operation {
            Operation::Write { fd, .. } | Operation::Transfer { fd, .. } | Operation::Resize { fd, .. } => {
                let status = Status::of(fd).filter(|status| !self.is_output(status));
                files.note_change(status, false, now)
            }
            Operation::Open { flags, .. } if creates || raw::open_flags(flags) & libc::O_TRUNC != 0 => {
                files.note_change(Status::of(result as i32), creates, now)
            }
            Operation::CreateUnnamed => files.note_change(Status::of(result as i32), true, now),
            Operation::Create(name) => {
                files.note_change(Status::named(name, libc::AT_SYMLINK_NOFOLLOW), true, now)
            }
            Operation::Touch(name) | Operation::Truncate(name) => {
                files.note_change(Status::named(name, 0), false, now)
            }
            Operation::Status { address } => {
                let times =
                    [offset_of!(stat, st_atime), offset_of!(stat, st_mtime), offset_of!(stat, st_ctime)];
                let (device, kind) =
                    (word(address, offset_of!(stat, st_dev)), word(address, offset_of!(stat, st_mode)));
                let inode_at = address + offset_of!(stat, st_ino) as u64;
                files.disguise(device, kind as u32, inode_at, &times.map(|at| address + at as u64), now);
            }
            Operation::ExtendedStatus { address } => {
                let times = [
                    offset_of!(statx, stx_atime),
                    offset_of!(statx, stx_mtime),
                    offset_of!(statx, stx_ctime),
                    offset_of!(statx, stx_btime),
                ];
                let (device, kind) = (
                    word(address, offset_of!(statx, stx_dev_major)),
                    word(address, offset_of!(statx, stx_mode)),
                );
                let (device, inode_at) = (
                    libc::makedev(device as u32, (device >> 32) as u32),
                    address + offset_of!(statx, stx_ino) as u64,
                );
                files.disguise(device, kind as u32, inode_at, &times.map(|at| address + at as u64), now);
            }
            _ => {}
        }
    }
}
