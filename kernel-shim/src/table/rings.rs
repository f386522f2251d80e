//! io_uring. Requests are checked as they are submitted.
//!
//! A request that completes within the submitting call defines exactly what it wrote. The guest can
//! see a later completion without any call, so such a request's buffers are defined whole, at once.

use super::descriptors::{fills_buffers, reads_buffers, returned_after};
use super::network::{reads_address, received_message, sent_message};
use super::prelude::*;
use crate::signal::calls::wait_under_mask;
use crate::syscall::Output;
use rustc_hash::FxHashMap;
use shadow::mappings::MappingKind;

const PARAMETERS_SIZE: u64 = 120;
const COMPLETION_RING: u64 = 0x800_0000;
const REQUESTS: u64 = 0x1000_0000;

// Flags of `io_uring_setup`.
const LARGE_REQUESTS: u32 = 1 << 10;
const LARGE_COMPLETIONS: u32 = 1 << 11;
const NO_INDEX_ARRAY: u32 = 1 << 16;
/// Polling by the kernel, rings in the guest's own memory, rings without a descriptor, and whatever
/// is newer: each would hide requests from the shim.
const HIDING: u32 = 1 << 1 | 1 << 14 | 1 << 15 | !0 << 18;
/// Promises about which thread calls, which helpers would break. A ring works the same without them.
const SINGLE_THREADED: u32 = 1 << 8 | 1 << 9 | 1 << 12 | 1 << 13;

// Flags of `io_uring_enter`.
const GET_EVENTS: i32 = 1;
const EXTENDED_ARGUMENT: i32 = 8;

rows! {
    425 io_uring_setup(entries: Int, p: InOut(Bytes(PARAMETERS_SIZE))).by(set_up).opens();
    426 io_uring_enter(fd: Fd, to_submit: Int, min_complete: Int, flags: Int, sig: Maybe(&Custom(wait_argument)), sigsz: Ignored).waits(When(|call| call.has(3, GET_EVENTS))).by(enter);
    427 io_uring_register(fd: Fd, opcode: Int, arg: Varies(registered), nr_args: Int).by(register);
}

/// The kernel's `io_uring_params` for each ring, by inode.
pub(crate) type Rings = FxHashMap<u64, [u32; PARAMETERS_SIZE as usize / 4]>;

/// One of a ring's two queues, by the addresses of its parts.
struct Queue {
    head: u64,
    tail: u64,
    entries: u64,
    count: u32,
    entry_size: u64,
}

struct Ring {
    requests: Queue,
    /// The array through which the request queue's positions lead to entries.
    indices: Option<u64>,
    completions: Queue,
}

impl Queue {
    fn entry(&self, position: u32) -> u64 {
        self.entries + self.entry_size * u64::from(position % self.count.max(1))
    }
}

fn set_up(call: &mut Syscall) -> Answer {
    let parameters = call.args[1];
    let flags = call.guest.memory.u32_at(parameters + 8)?;
    if flags & HIDING != 0 {
        return fail(libc::EINVAL);
    }
    call.guest.memory.write_u32(parameters + 8, flags & !SINGLE_THREADED)?;
    let answer = call.forward();
    call.guest.memory.write_u32(parameters + 8, flags)?;
    let (words, _) = call.guest.memory.bytes(parameters, PARAMETERS_SIZE)?.as_chunks();
    let inode = call.kernel.host.status(answer? as i32)?.inode();
    call.kernel.rings.insert(inode, std::array::from_fn(|at| u32::from_le_bytes(words[at])));
    answer
}

/// Finds a ring in the guest's own mappings of it.
fn locate(call: &mut Syscall) -> Option<Ring> {
    let status = call.kernel.host.status(call.args[0] as i32).ok()?;
    let parameters = call.kernel.rings.get(&status.inode())?;
    let part = |wanted| {
        let is_part = |kind: &MappingKind| {
            matches!(*kind, MappingKind::File { offset, device, inode, .. }
                if (offset, device, inode) == (wanted, status.device(), status.inode()))
        };
        call.guest.memory.mappings.iter().find(|mapping| is_part(&mapping.kind)).map(|mapping| mapping.start)
    };
    let (submission, entries) = (part(0)?, part(REQUESTS)?);
    let completion = part(COMPLETION_RING).unwrap_or(submission);
    let (has, at) =
        (|flag| parameters[2] & flag != 0, |base: u64, word: usize| base + u64::from(parameters[word]));
    Some(Ring {
        requests: Queue {
            head: at(submission, 10),
            tail: at(submission, 11),
            entries,
            count: parameters[0],
            entry_size: if has(LARGE_REQUESTS) { 128 } else { 64 },
        },
        indices: (!has(NO_INDEX_ARRAY)).then(|| at(submission, 16)),
        completions: Queue {
            head: at(completion, 20),
            tail: at(completion, 21),
            entries: at(completion, 25),
            count: parameters[1],
            entry_size: if has(LARGE_COMPLETIONS) { 32 } else { 16 },
        },
    })
}

/// Checks the memory that a request names, and returns its `user_data` with what it may write.
fn describe_request(call: &mut Syscall, entry: u64) -> Result<(u64, Vec<Output>), Detour> {
    const SELECTS_BUFFER: u64 = 1 << 13;
    let [first, second_address, address, length, user_data] = call.guest.memory.words(entry)?;
    let (opcode, fd, length) = (first as u8, first >> 32, length as u32 as u64);
    match opcode {
        _ if first & SELECTS_BUFFER != 0 => {}
        // READV, then WRITEV.
        1 => fills_buffers(call, "sqe.iov", [address, length], ON_SUCCESS, returned_after),
        2 => reads_buffers(call, "sqe.iov", address, length),
        // READ_FIXED, READ and RECV, then WRITE_FIXED, WRITE, SEND and SEND_ZC.
        4 | 22 | 27 => call.points_to("sqe.buf", address, Filled(Bytes(length))),
        5 | 23 | 26 | 47 => call.reads("sqe.buf", address, length),
        // SENDMSG and SENDMSG_ZC, then RECVMSG.
        9 | 48 => sent_message(call, "msg", address),
        10 => received_message(call, "msg", address),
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
    Ok((user_data, call.take_outputs()))
}

fn wait_argument(call: &mut Syscall, name: &'static str, argument: u64) {
    if !call.has(3, EXTENDED_ARGUMENT) {
        return call.reads(name, argument, 8);
    }
    call.reads(name, argument, 24);
    let [mask, _, timeout] = call.guest.memory.words(argument).unwrap_or_default();
    call.points_to("arg.sigmask", mask, Maybe(&In(LONG)));
    call.points_to("arg.ts", timeout, Maybe(&In(TIMESPEC)));
}

/// Takes the signal mask out of the call's arguments, since it is the shim's to apply.
fn apply_mask(call: &mut Syscall) -> Result<(), Detour> {
    if !call.has(3, EXTENDED_ARGUMENT) || call.args[4] == 0 {
        let mask = std::mem::take(&mut call.args[4]);
        return wait_under_mask(call, mask, call.args[5]);
    }
    let [mask, sizes, timeout] = call.guest.memory.words(call.args[4])?;
    call.args[4] = call.keep(crate::user_memory::to_bytes(&[0, sizes, timeout]));
    wait_under_mask(call, mask, sizes as u32 as u64)
}

fn enter(call: &mut Syscall) -> Answer {
    apply_mask(call)?;
    let wanted = call.args[1] as u32;
    let Some(ring) = (wanted > 0).then(|| locate(call)).flatten() else { return call.forward() };
    let (memory, queue) = (&call.guest.memory, &ring.requests);
    let (head, seen) = (memory.u32_at(queue.head)?, memory.u32_at(ring.completions.tail)?);
    let mut requests = Vec::new();
    for step in 0..memory.u32_at(queue.tail)?.wrapping_sub(head).min(wanted).min(queue.count) {
        let position = head.wrapping_add(step) % queue.count;
        let index = ring.indices.map(|indices| call.guest.memory.u32_at(indices + 4 * u64::from(position)));
        requests.push(describe_request(call, queue.entry(index.unwrap_or(Ok(position))?))?);
    }
    call.require_tame()?;

    // Other threads could take completions while this one waits, so it then submits first.
    let (flags, waits_apart) = (call.args[3], !call.kernel.threads.is_alone() && call.has(3, GET_EVENTS));
    if waits_apart {
        call.args[3] &= !(GET_EVENTS as u64);
    }
    let submitted = call.forward()?;
    requests.truncate(submitted as usize);
    define_results(call, &ring.completions, seen, requests)?;
    if !waits_apart {
        return Ok(submitted);
    }
    (call.args[1], call.args[3], call.settled_result) =
        (0, flags, Some(submitted).filter(|&count| count > 0));
    call.forward()
}

/// `seen` is where the queue's tail was before the `requests` were submitted.
fn define_results(
    call: &mut Syscall,
    queue: &Queue,
    seen: u32,
    requests: Vec<(u64, Vec<Output>)>,
) -> Result<(), Detour> {
    let memory = &call.guest.memory;
    let (head, tail) = (memory.u32_at(queue.head)?, memory.u32_at(queue.tail)?);
    let fresh = tail.wrapping_sub(seen).min(tail.wrapping_sub(head)).min(queue.count);
    let mut results = FxHashMap::<u64, Vec<i32>>::default();
    for back in 1..=fresh {
        let [user_data, result] = memory.words(queue.entry(tail.wrapping_sub(back)))?;
        results.entry(user_data).or_default().push(result as i32);
    }
    let mut uses = FxHashMap::<u64, usize>::default();
    requests.iter().for_each(|(user_data, _)| *uses.entry(*user_data).or_default() += 1);
    for (user_data, outputs) in requests {
        // Requests that share their `user_data` cannot be told apart.
        let reply = match results.get(&user_data).map(Vec::as_slice) {
            Some(&[result]) if uses[&user_data] == 1 => {
                u64::try_from(result).map_err(|_| result.wrapping_neg())
            }
            _ => Ok(u64::MAX),
        };
        call.define_outputs_of(outputs, reply);
    }
    Ok(())
}

/// What `io_uring_register` does with its argument, for the operations that are modelled.
fn registration(call: &Syscall) -> Option<Kind> {
    Some(match call.int(1) {
        // Unregistering, personalities, and enabling the ring.
        1 | 3 | 5 | 9 | 10 | 12 | 18 => Ignored,
        0 => Custom(|call, name, vector| {
            drop(super::descriptors::buffers(call, name, vector, call.count("nr_args")))
        }),
        2 => In(Count("nr_args", 4)),
        4 | 7 => In(INT),
        // Updates and sparse tables of files and buffers.
        6 => In(Bytes(16)),
        11 => In(Count("nr_args", 16)),
        13..=17 => In(Count("nr_args", 1)),
        // The probe, then the limits on workers.
        8 => InOut(Bytes(16 + 8 * call.count("nr_args").min(256))),
        19 => InOut(LONG),
        24 => In(Bytes(64)),
        25 => In(Bytes(16)),
        _ => return None,
    })
}

fn registered(call: &mut Syscall, name: &'static str, argument: u64) {
    call.points_to(name, argument, registration(call).unwrap_or(Ignored));
}

/// The other operations fail as on an older kernel, which libraries expect.
fn register(call: &mut Syscall) -> Answer {
    if registration(call).is_some() { call.forward() } else { fail(libc::EINVAL) }
}
