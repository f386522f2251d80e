//! What a call does beyond its result: output, and changes to what processes have mapped.

use std::ops::Range;

use kernel_shim::host::{Buffers, Call, Completion, Operation, call};

use super::changes::Change;
use super::descriptors::{Descriptor, Status};
use super::shared::{PROCESS, object_number};
use super::{Recorder, log};
use crate::raw::{self, system};
use crate::recording::{Event, Output};

fn result_of(completion: Completion) -> Option<u64> {
    if let Completion::Returned(Ok(result)) = completion { Some(result) } else { None }
}

/// The bytes of a file that a call has changed, given its result.
fn changed_bytes(operation: Operation, result: u64) -> Range<u64> {
    let end = match operation {
        Operation::Resize { start, end, .. } => return start..end,
        Operation::Write { offset: Some(offset), .. } => Ok(offset + result),
        Operation::Transfer { offset: pointer @ 1.., .. } => raw::read_words(pointer).map(|[end]| end),
        Operation::Write { fd, .. } | Operation::Transfer { fd, .. } => {
            system(call!(SYS_lseek, fd, 0, libc::SEEK_CUR))
        }
        _ => Ok(0),
    };
    end.map_or(0..0, |end| end.saturating_sub(result)..end)
}

impl Recorder {
    pub(super) fn descriptor(&mut self, fd: i32) -> Option<Descriptor> {
        self.descriptors.get(fd, self.member.tree)
    }

    pub(super) fn writes_output(&mut self, call: Call) -> bool {
        match call.operation() {
            Operation::Write { fd, .. } | Operation::Transfer { fd, .. } => {
                self.descriptor(fd).is_some_and(|known| known.output.is_some())
            }
            _ => false,
        }
    }

    /// Makes a call by way of `make`, and records what a replay cannot work out from its result.
    pub(super) fn perform(&mut self, call: Call, make: impl FnOnce(&mut Self) -> Completion) -> Completion {
        let operation = call.operation();
        let completion = match operation {
            Operation::Write { fd, .. } | Operation::Transfer { fd, .. } | Operation::Resize { fd, .. } => {
                match (operation, self.descriptor(fd)) {
                    // A replay could not print these bytes. Programs fall back on `write`.
                    (Operation::Transfer { .. }, Some(Descriptor { output: Some(_), .. })) => {
                        Completion::Returned(Err(libc::EINVAL))
                    }
                    (Operation::Write { bytes, .. }, Some(Descriptor { output: Some(stream), .. })) => {
                        self.print(call, bytes, stream)
                    }
                    (_, Some(Descriptor { memory_of: Some(process), .. })) => {
                        self.write_to_process(process, make, |result| {
                            [changed_bytes(operation, result)].into()
                        })
                    }
                    (_, known) => {
                        self.change_file(operation, known.map(|known| known.status), || Status::of(fd), make)
                    }
                }
            }
            Operation::Truncate(name) => {
                self.change_file(operation, Status::named(name, 0), || Status::named(name, 0), make)
            }
            Operation::Open { name, flags } if raw::open_flags(flags) & libc::O_TRUNC != 0 => {
                self.change_file(operation, Status::named(name, 0), || Status::named(name, 0), make)
            }
            Operation::WriteProcess { process, targets } => {
                self.write_to_process(process, make, |mut left| {
                    let take = |[address, length]: [u64; 2]| {
                        let written = length.min(left);
                        left -= written;
                        address..address + written
                    };
                    raw::list(targets).into_iter().map(take).collect()
                })
            }
            _ => make(self),
        };
        // Linux frees a descriptor even if closing it fails.
        if let Some(result) =
            result_of(completion).or(matches!(operation, Operation::Close { .. }).then_some(0))
        {
            self.descriptors.follow(operation, result);
        }
        completion
    }

    fn print(&mut self, call: Call, bytes: Buffers, stream: u8) -> Completion {
        self.member.hold_append_lock(true);
        let completion = self.inner.call_blocking(call);
        let length = result_of(completion).unwrap_or(0);
        log::record(Event::Printed(Output {
            stream,
            length,
            checksum: crc32fast::hash(&raw::gather(bytes, length)),
        }));
        log::flush();
        self.member.hold_append_lock(false);
        completion
    }

    /// `status` looks at the file as it is at the time.
    fn change_file(
        &mut self,
        operation: Operation,
        file: Option<Status>,
        status: impl Fn() -> Option<Status>,
        make: impl FnOnce(&mut Self) -> Completion,
    ) -> Completion {
        let changes = &self.member.tree.changes;
        let object = file.filter(|file| file.kind == libc::S_IFREG).map(|file| object_number(file.identity));
        let Some(object) = object.filter(|&object| changes.may_be_mapped(object)) else { return make(self) };
        self.in_turn(|this| {
            // The call may undo a store, which a replay must not miss.
            this.shared.publish_writes_to(object);
            let size = || status().map_or(0, |status| status.size);
            let (before, completion, after) = (size(), make(this), size());
            if after != before {
                changes.add(&Change::Resized { object, size: after });
            }
            if let Some(result) = result_of(completion) {
                changes.add(&Change::Wrote { object, bytes: changed_bytes(operation, result) });
                // With `O_APPEND`, even a write that has an offset goes to the end.
                if matches!(operation, Operation::Write { .. }) && after == before + result {
                    changes.add(&Change::Wrote { object, bytes: before..after });
                }
            }
            completion
        })
    }

    /// `written` gives the addresses that the call has written, from its result.
    fn write_to_process(
        &mut self,
        process: i32,
        make: impl FnOnce(&mut Self) -> Completion,
        written: impl FnOnce(u64) -> Vec<Range<u64>>,
    ) -> Completion {
        self.with_paused(process, |this| {
            let (completion, object) = (make(this), object_number([PROCESS, process as u64]));
            for bytes in result_of(completion).map(written).unwrap_or_default() {
                this.member.tree.changes.add(&Change::Wrote { object, bytes });
            }
            completion
        })
    }
}
