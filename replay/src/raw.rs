//! This crate's unsafe code: memory that processes share, forks, and the buffers that calls name.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use kernel_shim::host::{Buffers, Call, Disposition, Flags, Host, Live, Reply, call, limit};
use kernel_shim::with_spare_descriptors;
use rustix::fs::{MemfdFlags, memfd_create};

/// # Safety
/// The type holds nothing but atomics, so that all zeros is valid and any process may write it.
pub unsafe trait Shareable: Sync {}

// SAFETY: it is a structure of atomics.
unsafe impl Shareable for crate::record::Tree {}
// SAFETY: it is a structure of atomics.
unsafe impl Shareable for crate::deterministic::World {}

pub fn memory_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MemfdFlags::CLOEXEC)?.into())
}

/// Maps `file` for good. An empty one is filled with zeros first.
pub fn share<T: Shareable>(file: &File) -> io::Result<&'static T> {
    if file.metadata()?.len() != size_of::<T>() as u64 {
        // Going past the limit would raise SIGXFSZ.
        if size_of::<T>() as u64 > soft_limit(libc::RLIMIT_FSIZE) {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                "the limit on file sizes (`ulimit -f`) is too low",
            ));
        }
        file.set_len(size_of::<T>() as u64)?;
    }
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let address =
        system(call!(SYS_mmap, 0, size_of::<T>(), protection, libc::MAP_SHARED, file.as_raw_fd(), 0));
    // SAFETY: the mapping is large enough, aligned to a page and never removed, and `T` is `Shareable`.
    Ok(unsafe { &*(address.map_err(io::Error::from_raw_os_error)? as *const T) })
}

/// A copy of `fd` that the guest cannot see and that outlives an exec.
pub fn hide(fd: impl AsFd) -> io::Result<File> {
    let copy = hide_until_exec(fd)?;
    rustix::io::fcntl_setfd(&copy, rustix::io::FdFlags::empty())?;
    Ok(copy.into())
}

pub fn hide_until_exec(fd: impl AsFd) -> io::Result<OwnedFd> {
    Ok(with_spare_descriptors(|floor| rustix::io::fcntl_dupfd_cloexec(fd, floor))?)
}

/// Takes over a descriptor that the emulator before an exec left open, and hides it again.
pub fn inherit(fd: RawFd) -> io::Result<File> {
    system(call!(SYS_fcntl, fd, libc::F_GETFD)).map_err(io::Error::from_raw_os_error)?;
    // SAFETY: it is open, and nothing in this process has opened it.
    hide(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// A call on the emulator's own behalf, which no recording sees.
pub fn system(call: Call) -> Reply {
    Live::default().call(call)
}

pub fn must(call: Call) -> io::Result<()> {
    system(call).map(drop).map_err(io::Error::from_raw_os_error)
}

/// Takes over the descriptor that a call returns.
pub fn open_by(call: Call) -> io::Result<OwnedFd> {
    let fd = system(call).map_err(io::Error::from_raw_os_error)?;
    // SAFETY: by the contract it is new.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub fn soft_limit(resource: u32) -> u64 {
    limit(resource)[0]
}

pub fn lift_soft_limit(resource: u32) {
    let _ = system(call!(SYS_setrlimit, resource, [limit(resource)[1]; 2].as_ptr()));
}

/// The child's id, or `None` in the child. The process must have no other thread at work.
pub fn fork() -> io::Result<Option<i32>> {
    // SAFETY: by the contract, no other thread holds a lock that the child could need.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        child => Ok(Some(child).filter(|&child| child != 0)),
    }
}

/// Copies as much from `address` as can be read, and says how much that was.
pub fn read(address: u64, buffer: &mut [u8]) -> usize {
    shadow::faults::copy_in(address, buffer)
}

pub fn read_words<const N: usize>(address: u64) -> Result<[u64; N], i32> {
    let mut words = [[0; 8]; N];
    let is_whole = read(address, words.as_flattened_mut()) == 8 * N;
    if is_whole { Ok(words.map(u64::from_le_bytes)) } else { Err(libc::EFAULT) }
}

/// Writes where a system call would, which is in guest memory or in a buffer lent to the call.
pub fn write(address: u64, bytes: &[u8]) -> Result<(), i32> {
    if shadow::faults::copy_out(address, bytes) == bytes.len() { Ok(()) } else { Err(libc::EFAULT) }
}

pub fn write_words(address: u64, words: &[u64]) -> Result<(), i32> {
    write(address, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
}

/// The address and length of each buffer.
pub fn list(buffers: Buffers) -> Vec<[u64; 2]> {
    match buffers {
        Buffers::One { address, length } => vec![[address, length]],
        Buffers::Vector { address, count } => (0..count.min(1024))
            .map_while(|index| read_words(address.wrapping_add(16 * index)).ok())
            .collect(),
        Buffers::Message { address } => read_words(address)
            .map_or(Vec::new(), |[_, _, address, count]| list(Buffers::Vector { address, count })),
    }
}

/// The first `length` bytes of `buffers`, or as many as can be read.
pub fn gather(buffers: Buffers, length: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    for [address, size] in list(buffers) {
        let before = bytes.len();
        // Linux writes under 2 GiB at a time.
        bytes.resize(before + size.min(length.min(1 << 31) - before as u64) as usize, 0);
        let got = read(address, &mut bytes[before..]);
        bytes.truncate(before + got);
    }
    bytes
}

/// Whether reading would return within so many milliseconds.
pub fn is_readable(fd: impl AsFd, milliseconds: i32) -> bool {
    let mut entry = libc::pollfd { fd: fd.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
    system(call!(SYS_poll, &raw mut entry, 1, milliseconds)) == Ok(1)
}

/// A file's bytes. Unlike an open file, they take no descriptor that a live guest could meet.
pub fn map_file(path: &std::path::Path) -> io::Result<memmap2::Mmap> {
    // SAFETY: the bytes are only copied out. Rewriting a library that is in use would break the guest too.
    with_spare_descriptors(|_| unsafe { memmap2::Mmap::map(&File::open(path)?) })
}

/// Has this process's children vanish when they end, with nobody to wait for them.
pub fn forget_children() {
    ignore_signal(libc::SIGCHLD);
}

pub fn ignore_signal(signal: i32) {
    Live::default().set_disposition(signal, Disposition::Ignore, 0);
}

/// The processor time that this thread has had, in its own code and in the kernel.
pub fn thread_times() -> [Duration; 2] {
    let mut usage = [0u64; size_of::<libc::rusage>() / 8];
    let _ = system(call!(SYS_getrusage, libc::RUSAGE_THREAD, usage.as_mut_ptr()));
    [0, 2].map(|at| Duration::from_secs(usage[at]) + Duration::from_micros(usage[at + 1]))
}

/// The letter by which `/proc` gives a process's state, or `X` if it has gone.
pub fn state_of(process: i32) -> char {
    let read = |_| std::fs::read(format!("/proc/{process}/stat")).unwrap_or_default();
    let text = with_spare_descriptors(read);
    text.rsplit(|&byte| byte == b')').next().and_then(|rest| rest.get(1)).map_or('X', |&letter| letter.into())
}

pub fn open_flags(flags: Flags) -> i32 {
    match flags {
        Flags::Given(flags) => flags,
        Flags::StoredAt(address) => read_words(address).map_or(0, |[flags]| flags as i32),
    }
}

/// Writes `bytes` to one buffer after another.
pub fn scatter(buffers: &[[u64; 2]], mut bytes: &[u8]) -> Result<(), i32> {
    buffers.iter().try_for_each(|&[address, size]| {
        write(address, bytes.split_off(..bytes.len().min(size as usize)).unwrap_or_default())
    })
}
