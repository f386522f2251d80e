//! What the replay of a stream does whatever its format: reading chunks, printing, mapping and forking.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use kernel_shim::host::{Call, Operation, call};
use serde::de::DeserializeOwned;

use super::{Backings, Director, Halt};
use crate::raw::{self, system};
use crate::recording::{Backing, CallNote, MemoryChange, Output, Recording, StreamId};

pub struct Playback {
    pub recording: Rc<Recording>,
    pub director: Rc<dyn Director>,
    backings: Rc<RefCell<Backings>>,
    stream: StreamId,
    /// How many of the stream's chunks have been read.
    chunks_read: usize,
}

/// A reader that has gone away is no reason for the replay to differ.
fn write_output(stream: u8, mut bytes: &[u8]) {
    let fd = if stream == 1 { libc::STDOUT_FILENO } else { libc::STDERR_FILENO };
    while !bytes.is_empty() {
        match system(call!(SYS_write, fd, bytes.as_ptr(), bytes.len())) {
            Ok(written) => bytes = &bytes[written as usize..],
            Err(libc::EINTR | libc::EAGAIN) => {
                let mut entry = libc::pollfd { fd, events: libc::POLLOUT, revents: 0 };
                let _ = system(call!(SYS_poll, &raw mut entry, 1, -1i64));
            }
            Err(_) => return,
        }
    }
}

impl Playback {
    pub fn new(
        recording: Rc<Recording>,
        director: Rc<dyn Director>,
        backings: Rc<RefCell<Backings>>,
        stream: StreamId,
    ) -> Playback {
        Playback { recording, director, backings, stream, chunks_read: 0 }
    }

    fn or_halt<T>(&self, result: Result<T, impl Into<Halt>>) -> T {
        result.unwrap_or_else(|halt| self.director.halt(halt.into()))
    }

    pub fn diverge(&self, expected: impl ToString, actual: impl ToString) -> ! {
        self.director.halt(Halt::Diverged { expected: expected.to_string(), actual: actual.to_string() })
    }

    /// Waits until the stream's next chunk is due, if there is one, and returns its entries.
    pub fn next_chunk<T: DeserializeOwned>(&mut self) -> Option<Vec<T>> {
        let position = *self.recording.streams[&self.stream].chunks.get(self.chunks_read)?;
        self.director.await_chunk(position);
        self.chunks_read += 1;
        Some(self.or_halt(self.recording.entries(position)))
    }

    pub fn change(&self, change: &MemoryChange) {
        self.or_halt(self.backings.borrow_mut().change(change, &self.recording));
    }

    /// Repeats a call that succeeded, if it changes the guest's mappings.
    pub fn change_mappings(&self, call: Call, backing: Option<Backing>) {
        self.or_halt(self.backings.borrow_mut().repeat(call, backing, &self.recording));
    }

    pub fn contents_of(&self, path: &Path) -> Option<PathBuf> {
        self.backings.borrow_mut().contents_of(path, &self.recording)
    }

    /// Prints what a call writes, which must be what it wrote in the recording.
    pub fn print(&self, call: Call, Output { stream, length, checksum }: Output) {
        let bytes = match call.operation() {
            Operation::Write { bytes, .. } => raw::gather(bytes, length),
            _ => Vec::new(),
        };
        if crc32fast::hash(&bytes) != checksum {
            let (note, start) = (CallNote::of(call), bytes[..bytes.len().min(60)].escape_ascii());
            self.diverge(format!("{note} of other bytes"), format!("{note} of \"{start}\""));
        }
        if self.director.wants_output() {
            write_output(stream, &bytes);
        }
    }

    /// The recorded process forks. Says whether the caller goes on as the child, with its stream.
    pub fn follow_fork(&mut self, child: StreamId) -> bool {
        let is_child = self.recording.streams.contains_key(&child) && self.director.fork(child);
        if is_child {
            (self.stream, self.chunks_read) = (child, 0);
            self.or_halt(self.backings.borrow_mut().separate());
        }
        is_child
    }

    /// For a stream that ends at an exec.
    pub fn end_in_exec(&self, successor: Option<StreamId>) -> ! {
        let goes_on = successor.is_some_and(|successor| self.recording.streams.contains_key(&successor));
        self.director.halt(if goes_on { Halt::Replaced } else { Halt::Cut })
    }
}
