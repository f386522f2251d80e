//! Gathers this process's entries into chunks.
//!
//! The buffer is the thread's own, not the recorder's, so that it can be saved when the emulator
//! ends abruptly.

use std::cell::RefCell;
use std::os::fd::RawFd;
use std::rc::Rc;

use cpu::vector::vendor_estimates;
use kernel_shim::host::Stamp;

use super::descriptors::Status;
use super::tree::Member;
use crate::raw;
use crate::recording::{
    ChunkKind, ESTIMATE_KEYS, Event, FilePiece, MemoryChange, PIECE, Process, StampedEvent, StoredEvent,
    StreamId,
};

/// A turn is three steps and takes about 0.1 ms, so this is some hundredths of a second.
const FIRST_MARK: u64 = 1 << 10;

struct Log {
    member: Rc<Member>,
    stream: StreamId,
    buffer: Vec<u8>,
    now: Stamp,
    /// The guest event of the buffer's last entry, or zero.
    last_guest_event: u64,
    /// The steps since the last event.
    silence: u64,
    /// The steps since the last chunk.
    unsaved: u64,
    /// Whether the recording has each of the host's tables of estimates.
    has_estimates: [bool; 2],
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
    fn push(&mut self, event: Event) {
        let last_guest_event = std::mem::replace(&mut self.last_guest_event, self.now.guest_event);
        let entry = StoredEvent::new(StampedEvent { stamp: self.now, event }, last_guest_event);
        postcard::to_io(&entry, &mut self.buffer).expect("a vector takes any entry");
    }

    /// The mark lets a replay come this far without the next chunk, which may not be due yet.
    fn flush(&mut self) {
        if self.unsaved > 0 || !self.buffer.is_empty() {
            self.store_estimates();
            self.push(Event::Mark);
            self.member.append(ChunkKind::Entries, self.stream, &self.buffer);
            self.buffer.clear();
        }
        (self.unsaved, self.last_guest_event) = (0, 0);
    }

    fn store_estimates(&mut self) {
        for (root, is_stored) in [false, true].into_iter().zip(&mut self.has_estimates) {
            let Some(table) = vendor_estimates::table_in_use(root).filter(|_| !*is_stored) else { continue };
            let bytes: Vec<u8> = table.results().iter().flat_map(|result| result.to_le_bytes()).collect();
            for (offset, bytes) in (0..).step_by(PIECE).zip(bytes.chunks(PIECE)) {
                self.member.append_piece(ESTIMATE_KEYS[usize::from(root)], &FilePiece { offset, bytes });
            }
            *is_stored = true;
        }
    }
}

pub fn open(member: Rc<Member>, stream: StreamId, process: Process) {
    kernel_shim::host::on_abrupt_end(flush);
    report::around_writes(write_in_turn);
    // A forked child goes on from its parent's moment.
    let (now, has_estimates) =
        LOG.take().map(|parent| (parent.now, parent.has_estimates)).unwrap_or_default();
    let (buffer, last_guest_event, silence, unsaved, is_closed) = Default::default();
    LOG.set(Some(Log {
        member,
        stream,
        buffer,
        now,
        last_guest_event,
        silence,
        unsaved,
        has_estimates,
        is_closed,
    }));
    record(Event::Process(process));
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

pub fn record(event: Event) {
    with_open_log(|log| {
        log.push(event);
        log.silence = 0;
        if log.buffer.len() >= PIECE {
            log.flush();
        }
    });
}

pub fn change(change: MemoryChange) {
    record(Event::Memory(change));
}

/// Records what the guest's memory holds, as far as it can be read.
pub fn contents(address: u64, length: u64) {
    let end = address.saturating_add(length).min(shadow::layout::GUEST_END);
    for address in (address..end).step_by(PIECE) {
        let mut bytes = vec![0; (end - address).min(PIECE as u64) as usize];
        match raw::read(address, &mut bytes) {
            0 => return,
            read => bytes.truncate(read),
        }
        change(MemoryChange::Write { address, bytes: bytes.into() });
    }
}

/// A long computation is marked at growing intervals, so that `kill -9` loses an eighth of it at
/// most and its cost stays logarithmic.
pub fn advance_to(stamp: Stamp) {
    with_open_log(|log| {
        (log.now, log.silence, log.unsaved) = (stamp, log.silence + 1, log.unsaved + 1);
        if log.unsaved >= FIRST_MARK.max(log.silence / 8) {
            log.flush();
        }
    });
}

pub fn flush() {
    with_log(Log::flush);
}
