//! What the recorder knows of the guest's descriptors. Above all, which ones lead to the first
//! standard output and error, since a replay prints what is written there.

use kernel_shim::host::{Call, FileName, Host, Live, Operation, call};
use rustc_hash::FxHashMap;

use super::shared::object_number;
use super::tree::Tree;
use crate::raw::system;

/// The parts of a `struct stat` that matter here.
#[derive(Clone, Copy, Hash)]
pub struct Status {
    /// The device and the inode.
    pub identity: [u64; 2],
    pub kind: u32,
    /// For a device file, its number.
    pub device: u64,
    pub size: u64,
    /// Whether it takes less room than its size, as one with holes does.
    pub is_sparse: bool,
    /// The seconds and nanoseconds of the last change.
    pub changed: [u64; 2],
    /// The same for its contents.
    pub modified: [u64; 2],
}

impl Status {
    pub fn of(fd: i32) -> Option<Status> {
        Status::by(|out| call!(SYS_fstat, fd, out))
    }

    pub fn at(path: &[u8]) -> Option<Status> {
        let path = [path, &[0]].concat();
        Status::by(|out| call!(SYS_stat, path.as_ptr(), out))
    }

    /// `flags` are those of `fstatat`.
    pub fn named(FileName { directory, path }: FileName, flags: i32) -> Option<Status> {
        let path = if path == 0 { c"".as_ptr() as u64 } else { path };
        Status::by(|out| call!(SYS_newfstatat, directory, path, out, flags | libc::AT_EMPTY_PATH))
    }

    fn by(call: impl FnOnce(u64) -> Call) -> Option<Status> {
        let mut words = [0u64; 18];
        system(call(words.as_mut_ptr() as u64)).ok()?;
        let (identity, kind) = ([words[0], words[1]], words[3] as u32 & libc::S_IFMT);
        Some(Status {
            identity,
            kind,
            device: words[5],
            size: words[6],
            is_sparse: words[8].saturating_mul(512) < words[6],
            changed: [words[13], words[14]],
            modified: [words[11], words[12]],
        })
    }

    /// Whether a call on it can wait for another process.
    pub fn may_wait(&self) -> bool {
        ![libc::S_IFREG, libc::S_IFDIR, libc::S_IFBLK].contains(&self.kind)
    }
}

#[derive(Clone, Copy)]
pub struct Descriptor {
    pub status: Status,
    /// 1 or 2 if it leads to the first standard output or error.
    pub output: Option<u8>,
    /// The process whose `/proc/PID/mem` it is.
    pub memory_of: Option<i32>,
}

#[derive(Clone, Default)]
pub struct Descriptors(FxHashMap<i32, Descriptor>);

impl Descriptors {
    /// Takes pairs of a descriptor and its output. Those that an exec has closed are left out.
    pub fn with_outputs(outputs: impl IntoIterator<Item = (i32, u8)>) -> Descriptors {
        let open = |(fd, output)| {
            Some((fd, Descriptor { status: Status::of(fd)?, output: Some(output), memory_of: None }))
        };
        Descriptors(outputs.into_iter().filter_map(open).collect())
    }

    /// The descriptors that lead to an output and stay open in an exec.
    pub fn lasting_outputs(&self) -> impl Iterator<Item = (i32, u8)> {
        let outputs = self.0.iter().filter_map(|(&fd, known)| Some((fd, known.output?)));
        outputs.filter(|&(fd, _)| system(call!(SYS_fcntl, fd, libc::F_GETFD)) == Ok(0))
    }

    /// One that is no copy of an output can still be the same file, as `/dev/stdout` is.
    pub fn get(&mut self, fd: i32, tree: &Tree) -> Option<Descriptor> {
        if let Some(known) = self.0.get(&fd) {
            return Some(*known);
        }
        let status = Status::of(fd)?;
        Some(*self.0.entry(fd).or_insert(Descriptor {
            status,
            output: tree.output_with(&status),
            memory_of: owner_of_memory(fd, &status),
        }))
    }

    /// A descriptor by which an object can be read, among those that the guest has used.
    pub fn open_on(&self, object: u64) -> Option<i32> {
        let can_read = |fd: i32| {
            system(call!(SYS_fcntl, fd, libc::F_GETFL))
                .is_ok_and(|flags| flags as i32 & (libc::O_WRONLY | libc::O_DIRECT) == 0)
        };
        self.0
            .iter()
            .find(|&(&fd, known)| object_number(known.status.identity) == object && can_read(fd))
            .map(|(&fd, _)| fd)
    }

    /// Follows a call that has succeeded.
    pub fn follow(&mut self, operation: Operation, result: u64) {
        match operation {
            Operation::Close { first, last } if first == last => drop(self.0.remove(&(first as i32))),
            Operation::Close { first, last } => {
                self.0.retain(|&fd, _| !(first..=last).contains(&(fd as u32)))
            }
            Operation::Duplicate { fd } => {
                match self.0.get(&fd).copied() {
                    Some(known) => self.0.insert(result as i32, known),
                    None => self.0.remove(&(result as i32)),
                };
            }
            _ => {}
        }
    }
}

/// The process whose memory a descriptor leads to, if it does.
fn owner_of_memory(fd: i32, status: &Status) -> Option<i32> {
    let is_possible =
        status.kind == libc::S_IFREG && status.size == 0 && libc::major(status.identity[0]) == 0;
    let path = is_possible.then(|| <dyn Host>::path_of(&mut Live::default(), fd).ok())??;
    str::from_utf8(&path).ok()?.strip_prefix("/proc/")?.strip_suffix("/mem")?.split('/').next()?.parse().ok()
}
