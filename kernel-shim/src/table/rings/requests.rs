//! The memory that each request reads and writes, and matching completions to requests.

use rustc_hash::FxHashMap;

use crate::host::Reply;
use crate::syscall::Output;
use crate::table::descriptors::{fills_buffers, reads_buffers, returned_after};
use crate::table::network::{discards, reads_address, receives, sent_message};
use crate::table::prelude::*;

// A request's flags, in its first word.
const REGISTERED_FILE: u64 = 1 << 8;
/// The next request may read what this one writes, before either has completed.
const LINKED: u64 = 1 << 10 | 1 << 11;
const SELECTS_BUFFER: u64 = 1 << 13;
const SKIPS_COMPLETION: u64 = 1 << 14;

/// A result that defines all of a buffer.
const WHOLE: Reply = Ok(u64::MAX);

pub(super) struct Request {
    user_data: u64,
    outputs: Vec<Output>,
    completes: bool,
}

/// By `user_data`, how many requests have yet to complete, and the buffers that wait for a result.
#[derive(Default)]
pub(super) struct Pending(FxHashMap<u64, (u32, Vec<Output>)>);

impl Pending {
    pub fn submit(&mut self, call: &mut Syscall, request: Request) {
        if request.completes {
            let (count, outputs) = self.0.entry(request.user_data).or_default();
            *count += 1;
            outputs.extend(request.outputs);
            // Requests that share their `user_data` cannot be told apart.
            if *count > 1 {
                call.define_outputs_of(std::mem::take(outputs), WHOLE);
            }
        }
    }

    /// Takes the first two words of a completion.
    pub fn complete(&mut self, call: &mut Syscall, [user_data, result]: [u64; 2]) {
        const MORE_TO_COME: u64 = 2 << 32;
        let Some((count, outputs)) = self.0.get_mut(&user_data) else { return };
        let reply = u64::try_from(result as i32).map_err(|_| (result as i32).wrapping_neg());
        call.define_outputs_of(std::mem::take(outputs), reply);
        *count -= u32::from(result & MORE_TO_COME == 0);
        if *count == 0 {
            self.0.remove(&user_data);
        }
    }
}

/// Checks the memory that a request names, and notes what it may write.
pub(super) fn describe(call: &mut Syscall, entry: u64) -> Result<Request, Detour> {
    let [first, second_address, address, length, user_data] = call.guest.memory.words(entry)?;
    let flags = (length >> 32) as i32;
    let (opcode, fd, length) = (first as u8, first >> 32, length as u32 as u64);
    let discards =
        [10, 27].contains(&opcode) && first & REGISTERED_FILE == 0 && discards(call, fd as i32, flags);
    match opcode {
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
        // PROVIDE_BUFFERS, whose count is in the descriptor's place.
        31 => call.writes("sqe.buf", address, fd * length),
        _ => {}
    }
    let mut outputs = call.take_outputs();
    if first & (LINKED | SKIPS_COMPLETION) != 0 {
        call.define_outputs_of(std::mem::take(&mut outputs), WHOLE);
    }
    Ok(Request { user_data, outputs, completes: first & SKIPS_COMPLETION == 0 })
}
