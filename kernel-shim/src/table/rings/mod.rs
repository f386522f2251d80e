//! io_uring. Requests are checked as they are submitted, and each completion defines what it counts.
//!
//! The guest sees new completions at the end of a system call or of a time slice.

mod mirror;
mod requests;

use std::path::Path;

use rustc_hash::FxHashMap;
use shadow::Guest;
use shadow::mappings::MappingKind;

use super::prelude::*;
use crate::address_space::MapRequest;
use crate::signal::calls::wait_under_mask;
use crate::{Kernel, Observer};
use mirror::Mirror;
use requests::Pending;

const PARAMETERS_SIZE: u64 = 120;
/// The offsets at which the submission ring, the completion ring and the requests are mapped.
const PARTS: [u64; 3] = [0, 0x800_0000, 0x1000_0000];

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

/// By device and inode.
pub(crate) type Rings = FxHashMap<(u64, u64), Ring>;

#[derive(Default)]
pub(crate) struct Ring {
    /// The kernel's `io_uring_params`.
    parameters: [u32; PARAMETERS_SIZE as usize / 4],
    /// In the order of [`PARTS`].
    parts: [Option<Mirror>; 3],
    pending: Pending,
}

/// The positions of words in `io_uring_params`. From `SubmissionHead` on, they hold offsets in a ring.
#[derive(Clone, Copy)]
enum Parameter {
    SubmissionEntries = 0,
    CompletionEntries = 1,
    Flags = 2,
    SubmissionHead = 10,
    SubmissionTail = 11,
    SubmissionFlags = 14,
    Dropped = 15,
    Indices = 16,
    CompletionHead = 20,
    CompletionTail = 21,
    Overflow = 24,
    Completions = 25,
    CompletionFlags = 26,
}
use Parameter::*;

impl Ring {
    /// Whether the kernel is done with every buffer that it was given.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    fn get(&self, parameter: Parameter) -> u64 {
        self.parameters[parameter as usize].into()
    }

    fn has(&self, flag: u32) -> bool {
        self.get(Flags) & u64::from(flag) != 0
    }

    /// Checks up to `wanted` new requests and hands them to the kernel's ring.
    fn stage(&self, call: &mut Syscall, wanted: u32) -> Result<Vec<requests::Request>, Detour> {
        let [Some(ring), _, Some(entries)] = &self.parts else { return Ok(Vec::new()) };
        let (count, size) = (self.get(SubmissionEntries), if self.has(LARGE_REQUESTS) { 128 } else { 64 });
        let head = ring.host_word(call, self.get(SubmissionHead))?;
        let tail = call.guest.memory.u32_at(ring.start + self.get(SubmissionTail))?;
        let mut staged = Vec::new();
        for step in 0..tail.wrapping_sub(head).min(wanted).min(count as u32) {
            let mut index = u64::from(head.wrapping_add(step)) % count;
            if !self.has(NO_INDEX_ARRAY) {
                let slot = self.get(Indices) + 4 * index;
                ring.push(&call.guest.memory, slot, 4)?;
                index = ring.host_word(call, slot)?.into();
            }
            // The kernel drops such a request, and stops there.
            if index >= count {
                break;
            }
            entries.push(&call.guest.memory, index * size, size)?;
            staged.push(requests::describe(call, entries.start + index * size)?);
        }
        call.require_tame()?;
        ring.push(&call.guest.memory, self.get(SubmissionTail), 4).map(|()| staged)
    }

    /// Tells the kernel what the guest has taken, and the guest what the kernel has done.
    fn exchange(&mut self, call: &mut Syscall) -> Result<(), Detour> {
        let [Some(submission), completion, _] = &self.parts else { return Ok(()) };
        let ring = completion.as_ref().unwrap_or(submission);
        for word in [SubmissionHead, SubmissionFlags, Dropped] {
            submission.pull(call, self.get(word), 4)?;
        }
        ring.pull(call, self.get(Overflow), 4)?;
        ring.push(&call.guest.memory, self.get(CompletionFlags), 4)?;
        ring.push(&call.guest.memory, self.get(CompletionHead), 4)?;
        let (count, size) = (self.get(CompletionEntries), if self.has(LARGE_COMPLETIONS) { 32 } else { 16 });
        let (tail, shown) =
            (ring.host_word(call, self.get(CompletionTail))?, ring.start + self.get(CompletionTail));
        for back in (1..=tail.wrapping_sub(call.guest.memory.u32_at(shown)?).min(count as u32)).rev() {
            let entry = self.get(Completions) + size * (u64::from(tail.wrapping_sub(back)) % count);
            ring.pull(call, entry, size)?;
            let words = call.guest.memory.words(ring.start + entry)?;
            self.pending.complete(call, words);
        }
        Ok(call.guest.memory.write_u32(shown, tail)?)
    }
}

impl Kernel {
    /// Brings the guest's rings into step with the kernel's.
    pub(crate) fn exchange_rings(&mut self, guest: &mut Guest, observer: &mut dyn Observer) {
        if self.rings.is_empty() {
            return;
        }
        let mut rings = std::mem::take(&mut self.rings);
        let mut call = Syscall::new(self, guest, observer, &ROWS[1], [0; 6]);
        rings.retain(|_, ring| {
            let unmapped =
                ring.parts.each_mut().map(|part| part.take_if(|part| !part.is_mapped(&call.guest.memory)));
            // A guest that protects its own ring merely sees no completions.
            ring.exchange(&mut call).ok();
            unmapped.iter().all(Option::is_none) || ring.parts.iter().any(Option::is_some)
        });
        self.rings = rings;
    }
}

/// The key of the ring that `fd` refers to, if it does.
fn ring_key(call: &mut Syscall, fd: i32) -> Option<(u64, u64)> {
    let identity = (!call.kernel.rings.is_empty()).then(|| call.kernel.host.file_identity(fd).ok())??;
    Some(identity.into()).filter(|key| call.kernel.rings.contains_key(key))
}

/// `None` unless the request maps a ring.
pub(super) fn map(call: &mut Syscall, request: MapRequest) -> Option<Answer> {
    let part = PARTS
        .iter()
        .position(|&offset| offset == request.offset && request.flags & libc::MAP_ANONYMOUS == 0)?;
    let key @ (device, inode) = ring_key(call, request.fd)?;
    let path = Path::new("anon_inode:[io_uring]").into();
    let mirror =
        Mirror::map(call, request, MappingKind::File { path, offset: request.offset, device, inode });
    Some(mirror.map(|mirror| call.kernel.rings.entry(key).or_default().parts[part].insert(mirror).start))
}

fn set_up(call: &mut Syscall) -> Answer {
    let parameters = call.args[1];
    let flags = call.guest.memory.u32_at(parameters + 8)?;
    if flags & HIDING != 0 {
        return call.refuse(libc::EINVAL, "a ring with these flags would hide its requests from the checks");
    }
    call.guest.memory.write_u32(parameters + 8, flags & !SINGLE_THREADED)?;
    let answer = call.forward();
    call.guest.memory.write_u32(parameters + 8, flags)?;
    let (words, _) = call.guest.memory.bytes(parameters, PARAMETERS_SIZE)?.as_chunks();
    let parameters = std::array::from_fn(|at| u32::from_le_bytes(words[at]));
    let identity = call.kernel.host.file_identity(answer? as i32)?;
    call.kernel.rings.insert(identity.into(), Ring { parameters, ..Ring::default() });
    answer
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
    let key = (call.args[1] as u32 > 0).then(|| ring_key(call, call.int(0))).flatten();
    let Some((key, mut ring)) = key.and_then(|key| call.kernel.rings.remove_entry(&key)) else {
        return call.forward();
    };
    // Submitting comes first, on its own, so that no completion can arrive before its request is known.
    let flags = call.args[3];
    call.args[3] &= !(GET_EVENTS as u64);
    let submitted = ring.stage(call, call.args[1] as u32).and_then(|staged| {
        let submitted = call.forward()?;
        staged.into_iter().take(submitted as usize).for_each(|request| ring.pending.submit(call, request));
        Ok(submitted)
    });
    call.kernel.rings.insert(key, ring);
    // The kernel does not wait after a short submission.
    if submitted? < u64::from(call.args[1] as u32) || call.args[3] == flags {
        return submitted;
    }
    (call.args[1], call.args[3], call.settled_result) = (0, flags, submitted.ok());
    call.forward()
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
    let kind = registration(call).unwrap_or(Ignored);
    if !matches!(kind, Ignored) {
        call.uses_long(2, name);
    }
    call.points_to(name, argument, kind);
}

/// The other operations fail as on an older kernel, which libraries expect.
fn register(call: &mut Syscall) -> Answer {
    if registration(call).is_some() {
        call.forward()
    } else {
        call.refuse(libc::EINVAL, "the operation is not modelled")
    }
}
