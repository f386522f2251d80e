//! What the processes of a recorded tree share: the file, a few counters, and locks.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};

use kernel_shim::host::{call, limit};

use super::changes::Changes;
use super::descriptors::Status;
use crate::raw::{self, system};
use crate::recording::{ChunkKind, FilePiece, StreamId, encode};

const KNOWN_FILES: usize = 1 << 13;
/// The name of the tree's shared memory, by which its members can be told from other processes.
pub const NAME: &str = "shadowemu-recording";

#[repr(C)]
pub struct Tree {
    last_stream: AtomicU64,
    has_failed: AtomicBool,
    /// How many processes wait for the turn at shared memory.
    pub waiting: AtomicU32,
    /// Whether the holder of that turn may have written what it has not announced.
    pub is_turn_in_use: AtomicBool,
    /// Whether a process has held a robust lock, which Linux marks in silence when its holder dies.
    pub has_robust_locks: AtomicBool,
    /// A process that must not run guest code now, since another is writing to its memory.
    pub paused: AtomicI32,
    /// The limit on file sizes when the recording began.
    pub size_limit: AtomicU64,
    pub compares_memory: AtomicBool,
    /// How many shared mappings of no file there have been.
    pub anonymous_objects: AtomicU64,
    pub changes: Changes,
    /// The device and inode of the first standard output and error.
    pub outputs: [[AtomicU64; 2]; 2],
    /// Seconds since 1970.
    pub began: AtomicU64,
    /// A hash set of the keys of the files in the recording.
    files: [AtomicU64; KNOWN_FILES],
}

/// These are record locks, since Linux frees those when their holder is killed.
#[derive(Clone, Copy)]
pub enum Lock {
    /// Held while waiting for `Turn`, so that its holder cannot take it back at once.
    Gate,
    /// The right to run code that can see shared memory.
    Turn,
    /// The right to append to the recording, and to write the output that a chunk stands for.
    Append,
}

pub struct Member {
    recording: File,
    shared: File,
    pub tree: &'static Tree,
    /// Standard error as it was at the start, whatever the guest has done with it since.
    messages: Option<File>,
    holds_append_lock: Cell<bool>,
}

impl Tree {
    /// 1 or 2 if this is the first standard output or error.
    pub fn output_with(&self, status: &Status) -> Option<u8> {
        let is_null = status.kind == libc::S_IFCHR && status.device == libc::makedev(1, 3);
        let mut identities =
            self.outputs.iter().map(|output| output.each_ref().map(|word| word.load(SeqCst)));
        identities.position(|identity| identity == status.identity && !is_null).map(|at| at as u8 + 1)
    }
}

impl Member {
    pub fn found(recording: &File) -> io::Result<Member> {
        let shared = raw::hide(raw::memory_file(NAME)?)?;
        Member::new(raw::hide(recording)?, shared, raw::hide(io::stderr()).ok())
    }

    pub fn join([recording, shared, messages]: [i32; 3]) -> io::Result<Member> {
        Member::new(raw::inherit(recording)?, raw::inherit(shared)?, raw::inherit(messages).ok())
    }

    fn new(recording: File, shared: File, messages: Option<File>) -> io::Result<Member> {
        Ok(Member {
            recording,
            tree: raw::share(&shared)?,
            shared,
            messages,
            holds_append_lock: false.into(),
        })
    }

    pub fn descriptors(&self) -> [i32; 3] {
        [
            self.recording.as_raw_fd(),
            self.shared.as_raw_fd(),
            self.messages.as_ref().map_or(-1, File::as_raw_fd),
        ]
    }

    pub fn new_stream(&self) -> StreamId {
        self.tree.last_stream.fetch_add(1, SeqCst) + 1
    }

    /// Whether the first program is still the only one that there has been.
    pub fn is_alone(&self) -> bool {
        self.tree.last_stream.load(SeqCst) == 0
    }

    /// While it is held in this way, appending does not free it.
    pub fn hold_append_lock(&self, held: bool) {
        self.holds_append_lock.set(false);
        self.set_lock(Lock::Append, held);
        self.holds_append_lock.set(held);
    }

    pub fn set_lock(&self, lock: Lock, held: bool) {
        if (self.is_alone() || self.holds_append_lock.get()) && matches!(lock, Lock::Append) {
            return;
        }
        let l_type = if held { libc::F_WRLCK } else { libc::F_UNLCK } as i16;
        let range = libc::flock { l_type, l_whence: 0, l_start: lock as i64, l_len: 1, l_pid: 0 };
        while system(call!(SYS_fcntl, self.shared.as_raw_fd(), libc::F_SETLKW, &raw const range))
            == Err(libc::EINTR)
        {}
    }

    /// Appends a chunk, and frees [`Lock::Append`]. After a failure the program runs on unrecorded.
    pub fn append(&self, kind: ChunkKind, owner: u64, plain: &[u8]) {
        let chunk = encode(kind, owner, plain);
        self.set_lock(Lock::Append, true);
        if !self.tree.has_failed.load(SeqCst)
            && let Err(error) = self.write(&chunk)
        {
            self.tree.has_failed.store(true, SeqCst);
            self.say(&format!("the recording ends here, because it cannot be written: {error}"));
        }
        self.set_lock(Lock::Append, false);
    }

    /// A write past the limit on file sizes would raise a signal, which the guest would take for its
    /// own. A limit that the guest has set is meant for its own files, and is lifted if that is allowed.
    fn write(&self, chunk: &[u8]) -> io::Result<()> {
        let guests @ [soft, hard] = limit(libc::RLIMIT_FSIZE);
        let size = if soft == libc::RLIM_INFINITY {
            0
        } else {
            self.recording.metadata()?.len() + chunk.len() as u64
        };
        if size <= soft {
            return (&self.recording).write_all(chunk);
        }
        let set_limit = |limit: [u64; 2]| raw::must(call!(SYS_setrlimit, libc::RLIMIT_FSIZE, limit.as_ptr()));
        if size > self.tree.size_limit.load(SeqCst) || set_limit([size, hard.max(size)]).is_err() {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        (&self.recording).write_all(chunk).and(set_limit(guests))
    }

    pub fn append_piece(&self, key: u64, piece: &FilePiece<'_>) {
        self.append(
            ChunkKind::FilePiece,
            key,
            &postcard::to_stdvec(piece).expect("a vector takes any piece"),
        );
    }

    /// Whether the caller is the first to ask about this file, and so must store it.
    pub fn claim_file(&self, key: u64) -> bool {
        let places = (0..64).map(|step| &self.tree.files[(key as usize).wrapping_add(step) % KNOWN_FILES]);
        let mut found = places.map(|place| place.compare_exchange(0, key, SeqCst, SeqCst));
        found.find(|found| found.is_ok() || *found == Err(key)) != Some(Err(key))
    }

    pub fn say(&self, text: &str) {
        if let Some(mut messages) = self.messages.as_ref() {
            let _ = messages.write_all(crate::message(text).as_bytes());
        }
    }
}
