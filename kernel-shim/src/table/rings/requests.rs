//! The memory that each request reads and writes, and matching completions to requests.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::syscall::{Effect, Output};
use crate::table::deferred::{Deferred, WHOLE};
use crate::table::descriptors::{fills_buffers, reads_buffers, returned_after};
use crate::table::network::{discards, reads_address, receives, sent_message};
use crate::table::prelude::*;

// A request's flags, in its first word.
const REGISTERED_FILE: u64 = 1 << 8;
/// The next request may read what this one writes, before either has completed.
const LINKED: u64 = 1 << 10 | 1 << 11;
const SELECTS_BUFFER: u64 = 1 << 13;
const SKIPS_COMPLETION: u64 = 1 << 14;

const RECVMSG: u8 = 10;
const PROVIDE_BUFFERS: u8 = 31;

pub(super) struct Request {
    user_data: u64,
    outputs: Vec<Output>,
    /// What is left of outputs that were stored at submission.
    definitions: Vec<Output>,
    /// The buffers of those, which the kernel has yet to write.
    unwritten: Vec<Range<u64>>,
    provided: Option<Provided>,
    /// The group from which it takes a buffer.
    group: Option<u16>,
    completes: bool,
}

/// Buffers of one size that lie side by side, for requests to choose from.
struct Provided {
    group: u16,
    first_id: u16,
    count: u16,
    address: u64,
    size: u64,
}

/// The requests with one `user_data` that have yet to complete.
#[derive(Default)]
struct InFlight {
    count: u32,
    /// The buffers that wait for a result.
    outputs: Vec<Output>,
    definitions: Deferred,
    unwritten: Vec<Unwritten>,
    groups: Vec<u16>,
}

/// A buffer that may be written by any of several completions, with a hash of what a recording has of it.
struct Unwritten(Range<u64>, Option<u64>);

impl Unwritten {
    fn record(&mut self, call: &mut Syscall) {
        let (start, length) = (self.0.start, self.0.end - self.0.start);
        if call.kernel.host.is_recording() {
            let hash = call.guest.memory.bytes(start, length).ok().map(|bytes| FxBuildHasher.hash_one(bytes));
            if std::mem::replace(&mut self.1, hash) != hash {
                call.kernel.host.changed(start, length);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Pending {
    by_user_data: FxHashMap<u64, InFlight>,
    /// The buffers of requests that succeed in silence. A later completion tells the program of that.
    silent: Vec<Unwritten>,
    /// By group and id.
    provided: FxHashMap<(u16, u16), Range<u64>>,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.by_user_data.is_empty() && self.silent.is_empty()
    }

    pub fn submit(&mut self, call: &mut Syscall, request: Request) {
        if let Some(Provided { group, first_id, count, address, size }) = request.provided {
            for index in 0..count {
                let start = address.saturating_add(size * u64::from(index));
                self.provided
                    .insert((group, first_id.wrapping_add(index)), start..start.saturating_add(size));
            }
        }
        let unwritten = request.unwritten.into_iter().map(|range| Unwritten(range, None));
        if !request.completes {
            return self.silent.extend(unwritten);
        }
        let flight = self.by_user_data.entry(request.user_data).or_default();
        flight.count += 1;
        flight.outputs.extend(request.outputs);
        flight.definitions.add(call, request.definitions);
        flight.unwritten.extend(unwritten);
        flight.groups.extend(request.group.filter(|group| !flight.groups.contains(group)));
        // Requests that share their `user_data` cannot be told apart.
        if flight.count > 1 {
            flight.unwritten.extend(flight.outputs.iter().map(|output| Unwritten(output.range(), None)));
            let definitions = store_early(call, std::mem::take(&mut flight.outputs));
            flight.definitions.add(call, definitions);
        }
    }

    /// Takes the first two words of a completion.
    pub fn complete(&mut self, call: &mut Syscall, [user_data, result]: [u64; 2]) {
        const HAS_BUFFER: u64 = 1 << 32;
        const MORE_TO_COME: u64 = 2 << 32;
        self.silent.iter_mut().for_each(|buffer| buffer.record(call));
        let Some(flight) = self.by_user_data.get_mut(&user_data) else { return };
        let reply = u64::try_from(result as i32).map_err(|_| (result as i32).wrapping_neg());
        call.define_outputs_of(std::mem::take(&mut flight.outputs), reply);
        flight.definitions.define(call, reply);
        flight.unwritten.iter_mut().for_each(|buffer| buffer.record(call));
        for &group in flight.groups.iter().filter(|_| result & HAS_BUFFER != 0) {
            if let Some(buffer) = self.provided.get(&(group, (result >> 48) as u16)) {
                call.take_write(
                    buffer.start,
                    reply.unwrap_or(0).min(buffer.end - buffer.start),
                    Effect::OnlyDefines,
                );
            }
        }
        flight.count -= u32::from(result & MORE_TO_COME == 0);
        if flight.count == 0 {
            self.by_user_data.remove(&user_data);
        }
        if self.by_user_data.is_empty() {
            self.silent.clear();
        }
    }
}

/// Format 1 recordings hold these buffers from before they are written. Returns what defines them.
fn store_early(call: &mut Syscall, mut outputs: Vec<Output>) -> Vec<Output> {
    let definitions = outputs.iter_mut().filter_map(Output::split_off_definition).collect();
    call.define_outputs_of(outputs, WHOLE);
    definitions
}

/// For an output that format 1 recordings do not hold.
fn defines(call: &mut Syscall, name: &'static str, address: u64, kind: Kind) {
    call.with_effect(Effect::OnlyDefines, |call| call.points_to(name, address, kind));
}

/// Checks the memory that a request names, and notes what it may write.
pub(super) fn describe(call: &mut Syscall, entry: u64) -> Result<Request, Detour> {
    let [first, second_address, address, length, user_data, group] = call.guest.memory.words(entry)?;
    let flags = (length >> 32) as i32;
    let (opcode, fd, length) = (first as u8, first >> 32, length as u32 as u64);
    let discards =
        [10, 27].contains(&opcode) && first & REGISTERED_FILE == 0 && discards(call, fd as i32, flags);
    match opcode {
        RECVMSG if first & SELECTS_BUFFER != 0 => {
            let [name, ..] = call.guest.memory.words::<1>(address).unwrap_or_default();
            [address, name].into_iter().for_each(|written| call.may_change(written));
        }
        _ if first & SELECTS_BUFFER != 0 => {}
        27 if discards => call.passes(address),
        // READV, then WRITEV.
        1 => fills_buffers(call, "sqe.iov", [address, length], ON_SUCCESS, returned_after),
        2 => reads_buffers(call, "sqe.iov", address, length),
        // READ_FIXED, READ and RECV, then WRITE_FIXED, WRITE, SEND and SEND_ZC.
        4 | 22 | 27 => call.points_to("sqe.buf", address, Filled(Bytes(length))),
        5 | 23 | 26 | 47 => call.reads("sqe.buf", address, length),
        // SENDMSG and SENDMSG_ZC, then RECVMSG.
        9 | 48 => sent_message(call, "msg", address),
        10 => receives(call, address, discards, ON_SUCCESS, returned_after),
        // TIMEOUT and LINK_TIMEOUT.
        11 | 15 => call.reads("sqe.timeout", address, 16),
        // ACCEPT, then CONNECT and BIND.
        13 if address != 0 => {
            call.updates("sqe.addrlen", second_address, 4);
            call.writes_measured("sqe.addr", address, second_address, ON_SUCCESS);
        }
        16 | 56 => reads_address(call, "sqe.addr", address, second_address as u32 as u64),
        // OPENAT, OPENAT2, UNLINKAT and MKDIRAT, then RENAMEAT, SYMLINKAT and LINKAT, then STATX.
        18 | 28 | 36 | 37 => call.reads_text("sqe.path", address),
        35 | 38 | 39 => {
            [address, second_address].into_iter().for_each(|path| call.reads_text("sqe.path", path))
        }
        21 => {
            call.points_to("sqe.path", address, Maybe(&Text));
            call.writes("sqe.statx", second_address, 256);
        }
        // The count is in the descriptor's place.
        PROVIDE_BUFFERS => {
            call.with_effect(Effect::OnlyStores, |call| call.writes("sqe.buf", address, fd * length))
        }
        // FGETXATTR and GETXATTR.
        43 | 44 => defines(call, "sqe.value", second_address, Filled(Bytes(length))),
        // WAITID.
        50 if second_address != 0 => call.with_effect(Effect::OnlyDefines, |call| {
            crate::children::wait_info(call, "sqe.infop", second_address)
        }),
        // EPOLL_WAIT, READV_FIXED and PIPE.
        59 => call.with_effect(Effect::OnlyDefines, |call| {
            call.may_write(
                "sqe.events",
                address,
                12 * length,
                Extent::Returned { unit: 12, skip: 0 },
                ON_SUCCESS,
            )
        }),
        60 => call.with_effect(Effect::OnlyDefines, |call| {
            fills_buffers(call, "sqe.iov", [address, length], ON_SUCCESS, returned_after)
        }),
        62 => defines(call, "sqe.fds", address, FdPair),
        _ => [address, second_address].into_iter().for_each(|pointer| call.may_change(pointer)),
    }
    let (mut outputs, mut unwritten, group) = (call.take_outputs(), Vec::new(), group as u16);
    let mut definitions = Vec::new();
    if first & (LINKED | SKIPS_COMPLETION) != 0 {
        unwritten.extend(outputs.iter().map(Output::range).filter(|_| opcode != PROVIDE_BUFFERS));
        definitions = store_early(call, std::mem::take(&mut outputs));
    }
    if first & SKIPS_COMPLETION != 0 {
        // Nothing will say when it has succeeded.
        call.define_outputs_of(std::mem::take(&mut definitions), WHOLE);
    }
    if first & LINKED == 0 {
        call.promised.clear();
    } else {
        call.promised.extend(definitions.iter().map(Output::range));
    }
    let provided =
        Provided { group, first_id: second_address as u16, count: fd as u16, address, size: length };
    Ok(Request {
        user_data,
        outputs,
        definitions,
        unwritten,
        provided: Some(provided).filter(|_| opcode == PROVIDE_BUFFERS),
        group: Some(group).filter(|_| first & SELECTS_BUFFER != 0),
        completes: first & SKIPS_COMPLETION == 0,
    })
}
