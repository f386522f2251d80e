//! Gathers this process's entries into chunks.
//!
//! The buffer is the thread's own, not the recorder's, so that it can be saved when the emulator
//! ends abruptly.

use std::cell::RefCell;
use std::os::fd::RawFd;
use std::rc::Rc;

use super::descriptors::Status;
use super::tree::Member;
use crate::recording::{ChunkKind, Effect, Entry, PIECE, Process, Record, StreamId};

/// A turn is one to three questions and takes about 0.1 ms, so this is some hundredths of a second.
const FIRST_MARK: u64 = 1 << 10;

struct Log {
    member: Rc<Member>,
    stream: StreamId,
    buffer: Vec<u8>,
    quiet: u64,
    /// The quiet questions since the last record, whether they have been saved or not.
    silence: u64,
    /// The quiet questions since the last chunk.
    unsaved: u64,
    /// The guest has ended, and only its last reports are to come.
    is_closed: bool,
}

thread_local! {
    static LOG: RefCell<Option<Log>> = const { RefCell::new(None) };
}

fn with_log(work: impl FnOnce(&mut Log)) {
    LOG.with(|log| log.try_borrow_mut().ok()?.as_mut().map(work));
}

impl Log {
    fn push(&mut self, record: Record) {
        let entry = Entry { quiet: std::mem::take(&mut self.quiet), record };
        postcard::to_io(&entry, &mut self.buffer).expect("a vector takes any entry");
    }

    fn flush(&mut self) {
        if self.quiet > 0 {
            self.push(Record::Mark);
        }
        if !self.buffer.is_empty() {
            self.member.append(ChunkKind::Entries, self.stream, &self.buffer);
            self.buffer.clear();
        }
        self.unsaved = 0;
    }
}

pub fn open(member: Rc<Member>, stream: StreamId, process: Process) {
    kernel_shim::host::on_abrupt_end(flush);
    report::around_writes(write_in_turn);
    LOG.set(Some(Log {
        member,
        stream,
        buffer: Vec::new(),
        quiet: 0,
        silence: 0,
        unsaved: 0,
        is_closed: false,
    }));
    record(Record::Process(process));
}

/// The last chunk waits for the summaries, or for the end of the process.
pub fn close() {
    with_log(|log| log.is_closed = true);
}

/// Writes a report along with a chunk, since a replay's processes take turns in the order of their chunks.
fn write_in_turn(fd: RawFd, write: &mut dyn FnMut()) {
    let member = LOG.with_borrow(|log| Some(log.as_ref()?.member.clone()));
    // A pipe's reader could be a recorded process, which must not be kept waiting for the lock.
    let is_safe = |member: &Rc<Member>| {
        Status::of(fd).is_some_and(|status| !status.may_wait() || member.tree.output_with(&status).is_some())
    };
    let Some(member) = member.filter(is_safe) else { return write() };
    member.hold_append_lock(true);
    flush();
    write();
    with_log(|log| member.hold_append_lock(log.is_closed));
}

fn with_open_log(work: impl FnOnce(&mut Log)) {
    with_log(|log| {
        if !log.is_closed {
            work(log);
        }
    });
}

pub fn record(record: Record) {
    with_open_log(|log| {
        log.push(record);
        log.silence = 0;
        if log.buffer.len() >= PIECE {
            log.flush();
        }
    });
}

pub fn effect(effect: Effect) {
    record(Record::Effect(effect));
}

/// Counts a question to which nothing is the answer. A long computation is marked at growing
/// intervals, so that `kill -9` loses an eighth of it at most and its cost stays logarithmic.
pub fn quiet() {
    with_open_log(|log| {
        (log.quiet, log.silence, log.unsaved) = (log.quiet + 1, log.silence + 1, log.unsaved + 1);
        if log.unsaved >= FIRST_MARK.max(log.silence / 8) {
            log.flush();
        }
    });
}

pub fn flush() {
    with_log(Log::flush);
}
