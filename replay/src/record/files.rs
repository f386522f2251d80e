//! Stores each mapped file once.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::SeqCst;

use kernel_shim::host::call;

use super::descriptors::Status;
use super::tree::Member;
use crate::pages;
use crate::raw::system;
use crate::recording::{FilePiece, PIECE};

/// Mapping a file of the system's, or a larger one than this, for reading is taken as a promise
/// that it will not change. Other shared mappings are watched, which costs their size.
const LARGEST_WATCHED: u64 = 16 << 20;
const SYSTEM_DIRECTORIES: [&[u8]; 4] = [b"/usr/", b"/lib", b"/opt/", b"/etc/"];

/// Fills `buffer` from a file. What cannot be read counts as zeros.
pub fn read_at(fd: i32, offset: u64, buffer: &mut [u8]) {
    let mut done = 0;
    while let rest @ [_, ..] = &mut buffer[done..] {
        match system(call!(SYS_pread64, fd, rest.as_mut_ptr(), rest.len(), offset + done as u64)) {
            Ok(count @ 1..) => done += count as usize,
            Err(libc::EINTR) => {}
            _ => return rest.fill(0),
        }
    }
}

pub fn is_steady(fd: i32, status: &Status, path: &[u8]) -> bool {
    let access = system(call!(SYS_fcntl, fd, libc::F_GETFL)).map(|flags| flags as i32 & libc::O_ACCMODE);
    let is_large =
        status.size > LARGEST_WATCHED && !path.starts_with(b"/dev/") && !path.starts_with(b"/memfd:");
    access == Ok(libc::O_RDONLY) && (is_large || is_of_the_system(path))
}

pub fn is_of_the_system(path: &[u8]) -> bool {
    SYSTEM_DIRECTORIES.iter().any(|start| path.starts_with(start))
}

/// Visits the pieces that hold data, and the last one.
fn each_piece(fd: i32, status: &Status, mut visit: impl FnMut(FilePiece<'_>)) {
    let (size, piece) = (status.size, PIECE as u64);
    let mut runs = if status.is_sparse { pages::data_runs(fd, 0..size) } else { Vec::new() };
    runs.push(if status.is_sparse { size.saturating_sub(1) } else { 0 }..size);
    let mut offsets: Vec<u64> =
        runs.into_iter().flat_map(|run| (run.start / piece * piece..run.end).step_by(PIECE)).collect();
    offsets.dedup();
    let mut buffer = vec![0; size.min(PIECE as u64) as usize];
    for offset in offsets {
        let bytes = &mut buffer[..(size - offset).min(PIECE as u64) as usize];
        read_at(fd, offset, bytes);
        if offset + bytes.len() as u64 == size || !pages::is_zero(bytes) {
            visit(FilePiece { offset, bytes });
        }
    }
}

/// Returns the file's key.
pub fn store(member: &Member, fd: i32, status: &Status) -> u64 {
    // Time stamps are too coarse to tell apart the versions of a file that is being rewritten.
    let mut contents = crc32fast::Hasher::new();
    if status.changed[0] >= member.tree.began.load(SeqCst) {
        each_piece(fd, status, |piece| {
            contents.update(&piece.offset.to_le_bytes());
            contents.update(piece.bytes);
        });
    }
    // The lowest keys are those of the estimates.
    let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((status, contents.finalize())).max(2);
    if member.claim_file(key) {
        each_piece(fd, status, |piece| member.append_piece(key, &piece));
    }
    key
}
