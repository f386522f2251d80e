//! Files in memory that stand in for what the recorded program mapped.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use kernel_shim::host::{Call, call};
use rustc_hash::FxHashMap;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};

use super::Halt;
use crate::raw::{memory_file, system};
use crate::recording::{Backing, Effect, Recording, to_text};

const SHARED_NAME: &str = "shadowemu-shared";

#[derive(Default)]
pub struct Backings {
    /// By key.
    files: FxHashMap<u64, File>,
    /// The key of the file that was last mapped from each path.
    paths: FxHashMap<PathBuf, u64>,
    /// Shared memory, by the object's number.
    objects: FxHashMap<u64, File>,
    /// The pages that a fork gives the child as zeros. The host is not told, or checkpoints would
    /// lose them too.
    wiped_on_fork: Vec<Range<u64>>,
}

fn host(call: Call) -> io::Result<()> {
    system(call).map(drop).map_err(io::Error::from_raw_os_error)
}

impl Backings {
    fn object(&mut self, object: u64) -> io::Result<&File> {
        Ok(match self.objects.entry(object) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(memory_file(SHARED_NAME)?),
        })
    }

    pub fn change(&mut self, effect: &Effect) -> io::Result<()> {
        match *effect {
            Effect::Hidden { .. } => Ok(()),
            Effect::Resize { object, size } => self.object(object)?.set_len(size),
            Effect::Patch { object, offset, ref bytes } => self.object(object)?.write_all_at(bytes, offset),
            Effect::Clear { object, offset, length } => {
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                Ok(fallocate(self.object(object)?, punch, offset, length)?)
            }
        }
    }

    pub fn contents_of(&self, path: &Path) -> Option<PathBuf> {
        Some(format!("/proc/self/fd/{}", self.files.get(self.paths.get(path)?)?.as_raw_fd()).into())
    }

    fn file(&mut self, recording: &Recording, key: u64, size: u64) -> Result<i32, Halt> {
        if let Entry::Vacant(new) = self.files.entry(key) {
            let file = memory_file("shadowemu-file")?;
            if !recording.extract(key, size, &file)? {
                return Err(Halt::Cut);
            }
            new.insert(file);
        }
        Ok(self.files[&key].as_raw_fd())
    }

    /// Repeats a call that succeeded, if it changes the guest's mappings. No other call is made.
    pub fn repeat(
        &mut self,
        call: Call,
        backing: Option<Backing>,
        recording: &Recording,
    ) -> Result<(), Halt> {
        const KEPT_FLAGS: i32 = libc::MAP_FIXED | libc::MAP_NORESERVE;
        let [address, length, third, flags, _, offset] = call.args;
        let private = libc::MAP_PRIVATE | KEPT_FLAGS;
        let made = match (call.number as i64, backing) {
            (libc::SYS_mmap, Some(Backing::File { key, size, path })) => {
                let fd = self.file(recording, key, size)?;
                self.paths.extend(path.map(|path| (to_text(path).into(), key)));
                call!(SYS_mmap, address, length, third, private, fd, offset)
            }
            (libc::SYS_mmap, Some(Backing::Shared { object, offset, .. })) => {
                let fd = self.object(object)?.as_raw_fd();
                call!(SYS_mmap, address, length, third, libc::MAP_SHARED | KEPT_FLAGS, fd, offset)
            }
            (libc::SYS_mmap, _) => {
                let sharing =
                    if flags as i32 & libc::MAP_SHARED == 0 { libc::MAP_PRIVATE } else { libc::MAP_SHARED };
                call!(SYS_mmap, address, length, third, sharing | KEPT_FLAGS | libc::MAP_ANONYMOUS, -1i64, 0)
            }
            (libc::SYS_shmat, Some(Backing::Shared { object, length: size, .. }))
                if shadow::layout::in_window(length, size) =>
            {
                let write = if third as i32 & libc::SHM_RDONLY == 0 { libc::PROT_WRITE } else { 0 };
                let fd = self.object(object)?.as_raw_fd();
                call!(SYS_mmap, length, size, libc::PROT_READ | write, libc::MAP_SHARED | KEPT_FLAGS, fd, 0)
            }
            (libc::SYS_shmdt, Some(Backing::Shared { length, .. }))
                if shadow::layout::in_window(address, length) =>
            {
                call!(SYS_munmap, address, length)
            }
            (libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_mremap, _) => call,
            (libc::SYS_madvise, _) => return Ok(self.advise(address..address + length, third as i32)?),
            _ => return Ok(()),
        };
        if [libc::SYS_mmap, libc::SYS_munmap].contains(&(made.number as i64)) {
            self.keep_on_fork(made.args[0]..made.args[0] + made.args[1]);
        }
        Ok(host(made)?)
    }

    fn advise(&mut self, pages: Range<u64>, advice: i32) -> io::Result<()> {
        match advice {
            libc::MADV_WIPEONFORK => self.wiped_on_fork.push(pages),
            libc::MADV_KEEPONFORK => self.keep_on_fork(pages),
            libc::MADV_REMOVE => host(call!(SYS_madvise, pages.start, pages.end - pages.start, advice))?,
            libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED => {
                host(call!(SYS_madvise, pages.start, pages.end - pages.start, libc::MADV_DONTNEED))?
            }
            _ => {}
        }
        Ok(())
    }

    fn keep_on_fork(&mut self, kept: Range<u64>) {
        let rests = |wiped: Range<u64>| {
            [wiped.start..wiped.end.min(kept.start), wiped.start.max(kept.end)..wiped.end]
        };
        let wiped = std::mem::take(&mut self.wiped_on_fork);
        self.wiped_on_fork = wiped.into_iter().flat_map(rests).filter(|rest| !rest.is_empty()).collect();
    }

    /// Does to a child's memory what the recorded fork did.
    pub fn wipe_for_child(&mut self) -> io::Result<()> {
        self.wiped_on_fork.clone().into_iter().try_for_each(|pages| self.advise(pages, libc::MADV_DONTNEED))
    }

    /// Gives this process its own copy of the shared memory, after a fork.
    pub fn separate(&mut self) -> io::Result<()> {
        if self.objects.is_empty() {
            return Ok(());
        }
        let mut copies = FxHashMap::default();
        for file in self.objects.values_mut() {
            let copy = copy_of(file)?;
            copies.insert(file.metadata()?.ino().to_string(), copy.as_raw_fd());
            *file = copy;
        }
        let maps = String::from_utf8_lossy(&std::fs::read("/proc/self/maps")?).into_owned();
        let remappings = maps.lines().filter(|line| line.contains(SHARED_NAME));
        remappings.filter_map(|line| remapping(line, &copies)).try_for_each(host)
    }
}

/// Holes stay holes.
fn copy_of(file: &File) -> io::Result<File> {
    let (copy, mut at) = (memory_file(SHARED_NAME)?, 0);
    copy.set_len(file.metadata()?.len())?;
    while let Ok(start) = seek(file, SeekFrom::Data(at)) {
        let mut bytes = vec![0; (seek(file, SeekFrom::Hole(start))? - start).min(1 << 20) as usize];
        file.read_exact_at(&mut bytes, start)?;
        copy.write_all_at(&bytes, start)?;
        at = start + bytes.len() as u64;
    }
    Ok(copy)
}

/// The call that maps a copy in place of the mapping on a line of `/proc/self/maps`.
fn remapping(line: &str, copies: &FxHashMap<String, i32>) -> Option<Call> {
    let [start, end, rights, offset, _, inode] =
        *line.splitn(2, '-').flat_map(str::split_whitespace).collect::<Vec<_>>().first_chunk()?;
    let [start, end, offset] = [start, end, offset].map(|hex| u64::from_str_radix(hex, 16).ok());
    let allowed = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE)].into_iter();
    let protection: i32 = allowed.filter(|&(letter, _)| rights.contains(letter)).map(|(_, bit)| bit).sum();
    Some(call!(
        SYS_mmap,
        start?,
        end? - start?,
        protection,
        libc::MAP_SHARED | libc::MAP_FIXED,
        *copies.get(inode)?,
        offset?
    ))
}
