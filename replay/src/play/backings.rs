//! Files in memory that stand in for what the recorded program mapped.
//!
//! A program can map more than a process may have open. So a stored file is closed when others have
//! been mapped since, and read from the recording again if need be, and a surplus object is kept
//! only as a mapping.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use kernel_shim::host::{Call, Operation, call};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
use rustc_hash::FxHashMap;
use rustix::fs::{FallocateFlags, fallocate};
use shadow::layout::{PAGE, in_window};

use super::Halt;
use super::views::View;
use crate::pages::{self, Window};
use crate::raw::{self, memory_file, must};
use crate::recording::{Backing, MemoryChange, Recording, to_text};

const MOST_OPEN_FILES: usize = 8;
/// Open objects take at most one in this many of the descriptors that a process may have.
const DESCRIPTORS_PER_OBJECT: u64 = 4;

#[derive(Default)]
pub struct Backings {
    /// Stored files with their keys, the latest last.
    files: VecDeque<(u64, File)>,
    /// The key and size of the file that was last mapped from each path.
    paths: FxHashMap<PathBuf, (u64, u64)>,
    /// By number.
    objects: FxHashMap<u64, File>,
    closed_objects: FxHashMap<u64, Option<Window>>,
}

fn file_name(key: u64) -> String {
    format!("shadowemu-file-{key:x}")
}

fn object_name(object: u64) -> String {
    format!("shadowemu-shared-{object:x}")
}

fn clear(file: &File, offset: u64, length: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length)?)
}

/// Holes stay holes.
fn copy(from: &File, to: &File) -> io::Result<()> {
    let size = from.metadata()?.len();
    to.set_len(size)?;
    let mut buffer = vec![0; size.min(1 << 20) as usize];
    for run in pages::data_runs(from.as_raw_fd(), 0..size) {
        for start in run.clone().step_by(1 << 20) {
            let bytes = &mut buffer[..(run.end - start).min(1 << 20) as usize];
            from.read_exact_at(bytes, start)?;
            to.write_all_at(bytes, start)?;
        }
    }
    Ok(())
}

/// Makes a new file for an object that was closed, whose contents `window` shows.
fn reopen(object: u64, window: Option<Window>, views: &[View]) -> io::Result<File> {
    let (file, mut page) = (memory_file(&object_name(object))?, [0; PAGE as usize]);
    if let Some(pages) = window.as_ref().map(Window::bytes) {
        file.set_len(pages.end - pages.start)?;
        for address in pages.clone().step_by(PAGE as usize) {
            let bytes = &mut page[..(pages.end - address).min(PAGE) as usize];
            if raw::read(address, bytes) > 0 && !pages::is_zero(bytes) {
                file.write_all_at(bytes, address - pages.start)?;
            }
        }
    }
    move_views(views, &object_name(object), &file).map(|()| file)
}

fn move_views(views: &[View], name: &str, file: &File) -> io::Result<()> {
    views.iter().filter(|view| view.file_name == name).try_for_each(|view| view.move_to(file))
}

impl Backings {
    fn make_room(&mut self) -> io::Result<()> {
        let is_full =
            self.objects.len() as u64 >= raw::soft_limit(libc::RLIMIT_NOFILE) / DESCRIPTORS_PER_OBJECT;
        if let Some((object, file)) = self.objects.extract_if(|_, _| is_full).next() {
            let size = file.metadata()?.len();
            let window = (size > 0).then(|| Window::new(file.as_raw_fd(), 0, size)).transpose()?;
            self.closed_objects.insert(object, window);
        }
        Ok(())
    }

    fn object(&mut self, object: u64) -> io::Result<&File> {
        if !self.objects.contains_key(&object) {
            self.make_room()?;
            let file = match self.closed_objects.remove(&object) {
                Some(window) => reopen(object, window, &View::all()?)?,
                None => memory_file(&object_name(object))?,
            };
            self.objects.insert(object, file);
        }
        Ok(&self.objects[&object])
    }

    fn file(&mut self, recording: &Recording, key: u64, size: u64) -> Result<&File, Halt> {
        let open =
            self.files.iter().position(|(known, _)| *known == key).and_then(|at| self.files.remove(at));
        let file = match open {
            Some((_, file)) => file,
            None => {
                let file = memory_file(&file_name(key))?;
                recording.extract(key, size, &file)?.then_some(file).ok_or(Halt::Cut)?
            }
        };
        self.files.drain(..self.files.len().saturating_sub(MOST_OPEN_FILES - 1));
        self.files.push_back((key, file));
        Ok(&self.files[self.files.len() - 1].1)
    }

    pub fn change(&mut self, change: &MemoryChange, recording: &Recording) -> Result<(), Halt> {
        match *change {
            MemoryChange::Write { address, ref bytes } if !in_window(address, bytes.len() as u64) => {
                return Err(io::Error::from_raw_os_error(libc::EFAULT).into());
            }
            // A write through `/proc/PID/mem` ignores the page's protection.
            MemoryChange::Write { address, ref bytes } => raw::write(address, bytes).or_else(|_| {
                File::options().write(true).open("/proc/self/mem")?.write_all_at(bytes, address)
            })?,
            MemoryChange::Resize { object, size } => self.object(object)?.set_len(size)?,
            MemoryChange::Patch { object, offset, ref bytes } => {
                self.object(object)?.write_all_at(bytes, offset)?
            }
            MemoryChange::Clear { object, offset, length } => clear(self.object(object)?, offset, length)?,
            MemoryChange::Thaw { object, key, size, is_current } => {
                if !is_current {
                    let stored = self.file(recording, key, size)?.try_clone()?;
                    let file = self.object(object)?;
                    clear(file, 0, size.max(1))?;
                    copy(&stored, file)?;
                }
                move_views(&View::all()?, &file_name(key), self.object(object)?)?;
            }
            MemoryChange::Release { object } => {
                drop((self.objects.remove(&object), self.closed_objects.remove(&object)))
            }
        }
        Ok(())
    }

    /// The path holds until other files are mapped.
    pub fn contents_of(&mut self, path: &Path, recording: &Recording) -> Option<PathBuf> {
        let &(key, size) = self.paths.get(path)?;
        Some(format!("/proc/self/fd/{}", self.file(recording, key, size).ok()?.as_raw_fd()).into())
    }

    /// Repeats a call that succeeded, if it changes the guest's mappings. No other call is made.
    pub fn repeat(
        &mut self,
        call: Call,
        backing: Option<Backing>,
        recording: &Recording,
    ) -> Result<(), Halt> {
        let map = |address: u64, length: u64, protection: i32, flags: i32, fd: i32, offset: u64| {
            call!(SYS_mmap, address, length, protection, flags | MAP_FIXED | MAP_NORESERVE, fd, offset)
        };
        let made = match (call.operation(), backing) {
            (
                Operation::Map { address, length, protection, offset, .. },
                Some(Backing::File { key, size, path }),
            ) => {
                self.paths.extend(path.map(|path| (to_text(path).into(), (key, size))));
                map(
                    address,
                    length,
                    protection,
                    MAP_PRIVATE,
                    self.file(recording, key, size)?.as_raw_fd(),
                    offset,
                )
            }
            (
                Operation::Map { address, length, protection, .. },
                Some(Backing::Shared { object, offset, .. }),
            ) => map(address, length, protection, MAP_SHARED, self.object(object)?.as_raw_fd(), offset),
            (Operation::Map { address, length, protection, flags, .. }, _) => {
                let sharing = if flags & MAP_SHARED == 0 { MAP_PRIVATE } else { MAP_SHARED };
                map(address, length, protection, sharing | MAP_ANONYMOUS, -1, 0)
            }
            (
                Operation::Attach { address, is_writable, .. },
                Some(Backing::Shared { object, length, .. }),
            ) if in_window(address, length) => {
                let protection = libc::PROT_READ | if is_writable { libc::PROT_WRITE } else { 0 };
                map(address, length, protection, MAP_SHARED, self.object(object)?.as_raw_fd(), 0)
            }
            (Operation::Unmap { address, length }, _) if in_window(address, length) => call,
            (
                Operation::Protect { .. }
                | Operation::Remap { .. }
                | Operation::Advise { advice: libc::MADV_REMOVE, .. },
                _,
            ) => call,
            (
                Operation::Advise {
                    address,
                    length,
                    advice: libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED,
                },
                _,
            ) => {
                call!(SYS_madvise, address, length, libc::MADV_DONTNEED)
            }
            _ => return Ok(()),
        };
        Ok(must(made)?)
    }

    /// Gives this process its own copy of each object, after a fork.
    pub fn separate(&mut self) -> io::Result<()> {
        if self.objects.is_empty() && self.closed_objects.is_empty() {
            return Ok(());
        }
        let views = View::all()?;
        for (&object, file) in &mut self.objects {
            let own = memory_file(&object_name(object))?;
            copy(file, &own)?;
            move_views(&views, &object_name(object), &own)?;
            *file = own;
        }
        for (object, window) in std::mem::take(&mut self.closed_objects) {
            self.make_room()?;
            self.objects.insert(object, reopen(object, window, &views)?);
        }
        Ok(())
    }
}
