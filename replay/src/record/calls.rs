//! What a call does beyond its result: output, mappings, and changes to shared memory.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use kernel_shim::host::{Call, Completion, Host, Live, call};
use shadow::layout::PAGE;

use super::descriptors::{Descriptor, Status};
use super::shared::{EVERYWHERE, object_number, outside_writer};
use super::tree::Lock;
use super::{Recorder, Turn, files, log};
use crate::raw::{self, system};
use crate::recording::{Backing, CallNote, Output, Record};

/// Stand-ins for the device numbers of memory that is in no file.
const ANONYMOUS: u64 = u64::MAX;
const SYSTEM_V: u64 = u64::MAX - 1;

/// How a call changes the file that it writes to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    /// It is given the bytes.
    Write,
    /// It takes them from another descriptor.
    Transfer,
    Size,
}

/// The descriptor of the file that a call changes.
fn changed_file(call: Call) -> Option<(i32, Change)> {
    use libc::{SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_sendmsg, SYS_sendto, SYS_write, SYS_writev};
    const WRITES: [i64; 7] =
        [SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_sendto, SYS_sendmsg];
    let (position, change) = match call.number as i64 {
        number if WRITES.contains(&number) => (0, Change::Write),
        libc::SYS_sendfile | libc::SYS_vmsplice => (0, Change::Transfer),
        libc::SYS_tee => (1, Change::Transfer),
        libc::SYS_splice | libc::SYS_copy_file_range => (2, Change::Transfer),
        libc::SYS_ftruncate | libc::SYS_fallocate => (0, Change::Size),
        _ => return None,
    };
    Some((call.args[position] as i32, change))
}

fn pages(start: u64, length: u64) -> Range<u64> {
    start..start + length.next_multiple_of(PAGE)
}

impl Recorder {
    fn descriptor(&mut self, fd: i32) -> Option<Descriptor> {
        self.descriptors.get(fd, self.member.tree)
    }

    pub(super) fn writes_output(&mut self, call: Call) -> bool {
        changed_file(call).and_then(|(fd, _)| self.descriptor(fd)?.output).is_some()
    }

    /// Makes a call by way of `make`, and records it.
    pub(super) fn perform(&mut self, call: Call, make: impl FnOnce(&mut Self) -> Completion) -> Completion {
        let changed = changed_file(call).and_then(|(fd, change)| Some((fd, change, self.descriptor(fd)?)));
        let mut output = None;
        let completion = match changed {
            // A replay could not print these bytes. Programs fall back on `write`.
            Some((_, Change::Transfer, Descriptor { output: Some(_), .. })) => {
                Completion::Returned(Err(libc::EINVAL))
            }
            Some((_, Change::Write, Descriptor { output: Some(stream), .. })) => {
                self.member.set_lock(Lock::Append, true);
                let completion = self.inner.call_blocking(call);
                let length = if let Completion::Returned(Ok(length)) = completion { length } else { 0 };
                output = Some(Output {
                    stream,
                    length,
                    checksum: crc32fast::hash(&raw::offered_bytes(call, length)),
                });
                completion
            }
            Some((fd, _, known)) if self.shared.holds(object_number(known.status.identity)) => {
                self.change_mapped_file(call, fd, known.status, make)
            }
            _ => self.perform_on_memory(call, make),
        };
        if let Completion::Returned(Ok(result)) = completion {
            self.descriptors.follow(call, result);
        }
        log::record(Record::Call { call: CallNote::of(call), outcome: completion.into(), output });
        if output.is_some() {
            log::flush();
            self.member.set_lock(Lock::Append, false);
        }
        completion
    }

    fn change_mapped_file(
        &mut self,
        call: Call,
        fd: i32,
        status: Status,
        make: impl FnOnce(&mut Self) -> Completion,
    ) -> Completion {
        let ([_, _, length, offset, ..], object) = (call.args, object_number(status.identity));
        let is_placed = call.number as i64 == libc::SYS_pwrite64;
        let within = if is_placed { offset..offset.saturating_add(length) } else { EVERYWHERE };
        self.shared.note_own_writes(Some(object), &within);
        let completion = make(self);
        self.shared.resize(object, Status::of(fd).unwrap_or(status).size);
        self.shared.record_changes(Some(object), &within);
        completion
    }

    fn perform_on_memory(&mut self, call: Call, make: impl FnOnce(&mut Self) -> Completion) -> Completion {
        let [address, length, third, ..] = call.args;
        match call.number as i64 {
            // The host would drop these pages at a moment of its own choosing.
            libc::SYS_madvise if third as i32 == libc::MADV_FREE => return Completion::Returned(Ok(0)),
            libc::SYS_mmap | libc::SYS_shmat | libc::SYS_mremap | libc::SYS_munmap | libc::SYS_shmdt => {}
            libc::SYS_mprotect if self.shared.overlaps(&pages(address, length)) => {
                return self.with_changes_recorded(make);
            }
            libc::SYS_futex if length as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAKE_OP => {
                return self.with_changes_recorded(make);
            }
            _ => return make(self),
        }
        let completion = make(self);
        let Completion::Returned(Ok(result)) = completion else { return completion };
        match call.number as i64 {
            libc::SYS_mmap => self.mapped(call, pages(result, length)),
            libc::SYS_shmat => self.attached(address, result),
            libc::SYS_mremap => self.shared.remap(pages(address, length), pages(result, third)),
            libc::SYS_munmap => self.shared.forget(pages(address, length)),
            _ => {
                let length = self.shared.detach(address);
                log::record(Record::Backing(Backing::Shared { object: 0, offset: 0, length }));
            }
        }
        completion
    }

    /// For a call that writes to shared memory, or may reveal some that could not be read.
    fn with_changes_recorded(&mut self, make: impl FnOnce(&mut Self) -> Completion) -> Completion {
        self.shared.note_own_writes(None, &EVERYWHERE);
        let completion = make(self);
        self.shared.record_changes(None, &EVERYWHERE);
        completion
    }

    fn mapped(&mut self, call: Call, pages: Range<u64>) {
        let (flags, fd, offset) = (call.args[3] as i32, call.args[4] as i32, call.args[5]);
        let is_shared = flags & libc::MAP_SHARED != 0;
        self.shared.forget(pages.clone());
        let status = (flags & libc::MAP_ANONYMOUS == 0).then(|| Status::of(fd)).flatten();
        let path =
            status.and_then(|_| <dyn Host>::path_of(&mut Live::default(), fd).ok()).unwrap_or_default();
        let name = String::from_utf8_lossy(&path).into_owned();
        let backing = match status.filter(|status| status.kind == libc::S_IFREG) {
            Some(status) if !is_shared || files::is_steady(fd, &status, &path) => {
                if self.steady.iter().all(|(known, _)| *known != path) {
                    self.steady.push((path.clone(), status));
                }
                files::store(&self.member, fd, &status, &path)
            }
            Some(status) => {
                self.take_turn();
                if self.noted.insert(name.clone()) && outside_writer(&status).is_some() {
                    self.warn_of_outsider(&name);
                }
                self.shared.watch(pages, [object_number(status.identity), offset], Some((fd, status)), name)
            }
            None if is_shared => {
                self.take_turn();
                self.anonymous_objects += 1;
                let object = object_number([ANONYMOUS, self.anonymous_objects]);
                self.shared.watch(pages, [object, 0], None, "shared memory".into())
            }
            None if status.is_some() => Backing::Zeros,
            None => return,
        };
        log::record(Record::Backing(backing));
    }

    fn attached(&mut self, segment: u64, start: u64) {
        let mut status = [0u64; 14];
        let _ = system(call!(SYS_shmctl, segment, libc::IPC_STAT, status.as_mut_ptr()));
        self.take_turn();
        let (object, name) = (object_number([SYSTEM_V, segment]), format!("shared segment {segment}"));
        log::record(Record::Backing(self.shared.watch(pages(start, status[6]), [object, 0], None, name)));
    }

    fn warn_of_outsider(&mut self, name: &str) {
        self.warn(format!(
            "a process outside the recording writes to {name}, which the program has mapped. \
             Writes that come while the program runs are not recorded, so a replay may diverge."
        ));
    }

    /// Says so if a file that was stored once has changed in place since.
    pub(super) fn check_steady_files(&mut self) {
        for (path, then) in std::mem::take(&mut self.steady) {
            let is_rewritten = |now: Status| now.identity == then.identity && now.changed != then.changed;
            let name = String::from_utf8_lossy(&path);
            let is_mapped =
                || std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains(&*name));
            if Status::at(&path).is_some_and(is_rewritten) && is_mapped() {
                self.warn(format!(
                    "{name} changed while the program had it mapped, so a replay may diverge."
                ));
            }
        }
    }

    /// False only if the call is sure to return at once.
    pub(super) fn may_wait(&mut self, call: Call) -> bool {
        let fd = call.args[0] as i32;
        let events = match call.number as i64 {
            libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg => libc::POLLIN,
            libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg => libc::POLLOUT,
            libc::SYS_open | libc::SYS_openat => return !self.shared.is_empty() && !self.member.is_alone(),
            libc::SYS_fcntl => return [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&(call.args[1] as i32)),
            _ => return true,
        };
        if self.descriptor(fd).is_none_or(|known| !known.status.may_wait()) {
            return false;
        }
        // A large write can wait although the first bytes fit.
        let mut entry = libc::pollfd { fd, events, revents: 0 };
        !self.shared.is_empty() || system(call!(SYS_poll, &raw mut entry, 1, 0)) != Ok(1)
    }

    /// Lets the other processes at the shared memory during `wait`, and records what they did.
    pub(super) fn stand_aside<T>(&mut self, wait: impl FnOnce(&mut dyn Host) -> T) -> T {
        // The locks of a vfork child would be its own, not those of the parent whose place it has.
        if self.shared.is_empty() || !self.parents_descriptors.is_empty() {
            self.leave_turn();
            return wait(&mut *self.inner);
        }
        self.shared.note_own_writes(None, &EVERYWHERE);
        self.leave_turn();
        let result = wait(&mut *self.inner);
        self.take_turn();
        if let Some(name) = self.shared.record_changes(None, &EVERYWHERE).filter(|_| self.member.is_alone()) {
            self.warn_of_outsider(&name);
        }
        result
    }

    pub(super) fn others_want_the_turn(&self) -> bool {
        match self.turn {
            Turn::Inherent => !self.member.is_alone(),
            _ => self.member.tree.waiting.load(SeqCst) > 0,
        }
    }

    pub(super) fn take_turn(&mut self) {
        if self.turn == Turn::Free && self.parents_descriptors.is_empty() {
            let (member, tree) = (&self.member, self.member.tree);
            tree.waiting.fetch_add(1, SeqCst);
            member.set_lock(Lock::Gate, true);
            member.set_lock(Lock::Turn, true);
            member.set_lock(Lock::Gate, false);
            tree.waiting.fetch_sub(1, SeqCst);
            self.turn = Turn::Held;
        }
    }

    pub(super) fn leave_turn(&mut self) {
        if self.turn == Turn::Held {
            self.member.set_lock(Lock::Turn, false);
            self.turn = Turn::Free;
        }
    }
}
