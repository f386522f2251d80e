//! A file that is one document, and that the processes of a tree update in turn.
//!
//! It stays open from the start, so a program that gives up its rights can still write to it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::OpenError;
use crate::sink::{OutputContext, duplicate_above};

pub(super) struct Document {
    pattern: OsString,
    path: PathBuf,
    file: File,
    /// A pipe or a terminal cannot be read back or rewritten.
    pub is_regular: bool,
    has_failed: bool,
}

impl Document {
    /// The file is emptied first unless `keep` is set.
    pub fn open(pattern: &OsStr, context: &OutputContext, keep: bool) -> Result<Self, OpenError> {
        let path = context.expand(pattern)?;
        let is_regular = path.is_file() || !path.exists();
        let file = File::options().create(true).read(is_regular).write(true).truncate(!keep).open(&path);
        let file = file.and_then(|file| duplicate_above(file.as_raw_fd(), context.first_private_fd));
        let file = file.map_err(|source| OpenError::Output { what: path.display().to_string(), source })?;
        Ok(Self { pattern: pattern.into(), path, file, is_regular, has_failed: false })
    }

    /// In a forked child: moves to a new file if the name now expands differently, and says whether it did.
    pub fn reopen(&mut self, context: &OutputContext) -> Result<bool, OpenError> {
        let moves = context.expand(&self.pattern)? != self.path;
        if moves {
            *self = Self::open(&self.pattern, context, false)?;
        }
        Ok(moves)
    }

    /// `change` is given the file's last `tail` bytes, or all if it has fewer, and returns what takes their place.
    pub fn update(&mut self, tail: u64, change: impl FnOnce(&[u8]) -> Vec<u8>) {
        let written = if self.is_regular {
            self.lock(libc::F_LOCK);
            let written = self.replace_tail(tail, change);
            self.lock(libc::F_ULOCK);
            written
        } else {
            self.file.write_all(&change(&[]))
        };
        if let Err(error) = written
            && !std::mem::replace(&mut self.has_failed, true)
        {
            let _ = writeln!(io::stderr(), "shadowemu: cannot write to {}: {error}", self.path.display());
        }
    }

    fn replace_tail(&self, tail: u64, change: impl FnOnce(&[u8]) -> Vec<u8>) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        let start = length.saturating_sub(tail);
        let mut old = vec![0; (length - start) as usize];
        self.file.read_exact_at(&mut old, start)?;
        let new = change(&old);
        self.file.write_all_at(&new, start)?;
        self.file.set_len(start + new.len() as u64)
    }

    /// A `flock` would be shared with forked children, but this lock belongs to one process.
    #[allow(unsafe_code)]
    fn lock(&self, command: i32) {
        // SAFETY: `lockf` takes no pointers, and the descriptor is open.
        while unsafe { libc::lockf(self.file.as_raw_fd(), command, 0) } != 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
    }
}
