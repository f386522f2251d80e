//! `futex_waitv` and the calls that came with it.

use super::{ANY, Waiter, is_shared};
use crate::syscall::wait;
use crate::table::prelude::*;
use crate::threads::Awaited;
use libc::{EAGAIN, EINVAL};
use linux_raw_sys::general::{FUTEX_WAITV_MAX, FUTEX2_PRIVATE, FUTEX2_SIZE_U32, futex_waitv};

const ENTRY_SIZE: u64 = size_of::<futex_waitv>() as u64;
const TIMEOUT: Kind = Maybe(&In(TIMESPEC));

rows! {
    449 futex_waitv(waiters: Custom(|call, name, list| describe(call, name, list, call.count("nr_futexes"))), nr_futexes: Int, flags: Int, timeout: TIMEOUT, clockid: Varies(clock)).by(wait_on_any).times_out(|args| Timeout::Absolute { position: 3, clock: args[4] as i32 }).once_refused(ENOSYS);
    454 futex_wake(uaddr: Long, mask: Long, nr: Int, flags: Int).by(wake).once_refused(ENOSYS);
    455 futex_wait(uaddr: In(INT), val: Long, mask: Long, flags: Int, timeout: TIMEOUT, clockid: Varies(clock)).by(wait_on_one).times_out(|args| Timeout::Absolute { position: 4, clock: args[5] as i32 }).once_refused(ENOSYS);
    456 futex_requeue(waiters: In(Bytes(2 * ENTRY_SIZE)), flags: Int, nr_wake: Int, nr_requeue: Int).by(requeue).once_refused(ENOSYS);
}

struct Futex {
    address: u64,
    expected: u32,
    /// Whether it is the host's to keep.
    is_shared: bool,
}

impl Futex {
    fn new(call: &Syscall, address: u64, expected: u64, flags: u64) -> Result<Futex, Detour> {
        if flags & !u64::from(FUTEX2_PRIVATE) != FUTEX2_SIZE_U32.into() || !address.is_multiple_of(4) {
            return fail(EINVAL);
        }
        let is_shared = flags & u64::from(FUTEX2_PRIVATE) == 0 && is_shared(&call.guest.memory, address);
        Ok(Futex { address, expected: expected.try_into().map_err(|_| EINVAL)?, is_shared })
    }

    fn listed(call: &Syscall, index: u64) -> Result<Futex, Detour> {
        let [expected, address, flags] =
            call.guest.memory.words(call.args[0].wrapping_add(index * ENTRY_SIZE))?;
        Futex::new(call, address, expected, flags)
    }
}

fn describe(call: &mut Syscall, name: &'static str, list: u64, count: u64) {
    let count = if count > FUTEX_WAITV_MAX.into() { 0 } else { count };
    call.reads(name, list, count * ENTRY_SIZE);
    for index in 0..count {
        if let Ok(futex) = Futex::listed(call, index) {
            call.reads("waiters[].uaddr", futex.address, 4);
        }
    }
}

fn clock(call: &mut Syscall, name: &'static str, _: u64) {
    if call.count("timeout") != 0 {
        call.uses_ignored(name, Syscall::uses_int);
    }
}

fn bitset(mask: u64) -> Result<u32, Detour> {
    Ok(u32::try_from(mask).ok().filter(|&mask| mask != 0).ok_or(EINVAL)?)
}

/// Whether the host has all of `futexes`, or none.
fn are_shared(call: &mut Syscall, futexes: &[Futex]) -> Result<bool, Detour> {
    if futexes.iter().any(|futex| futex.is_shared != futexes[0].is_shared) {
        call.refuse(ENOSYS, "one call cannot take futexes in both private and shared memory")?;
    }
    Ok(futexes[0].is_shared)
}

fn sleep(call: &mut Syscall, futexes: &[Futex], bitset: u32) -> Answer {
    if are_shared(call, futexes)? {
        return call.forward_as(true);
    }
    let deadline = match (call.count("timeout"), call.count("clockid") as i32) {
        (0, _) => None,
        (time, clock @ (libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC)) => {
            Some(call.kernel.deadline_at(clock, call.guest.memory.duration(time)?))
        }
        _ => return fail(EINVAL),
    };
    for futex in futexes {
        if call.guest.memory.u32_at(futex.address)? != futex.expected {
            return fail(EAGAIN);
        }
    }
    let tid = call.kernel.threads.current.tid;
    for (futex, index) in futexes.iter().zip(0..) {
        call.kernel.futexes.join(futex.address, Waiter { tid, bitset, index });
    }
    wait(Awaited::Futex, deadline)
}

fn wait_on_any(call: &mut Syscall) -> Answer {
    let count = call.count("nr_futexes");
    if call.int(2) != 0 || call.args[0] == 0 || !(1..=FUTEX_WAITV_MAX.into()).contains(&count) {
        return fail(EINVAL);
    }
    let futexes = (0..count).map(|index| Futex::listed(call, index)).collect::<Result<Vec<_>, _>>()?;
    sleep(call, &futexes, ANY)
}

fn wait_on_one(call: &mut Syscall) -> Answer {
    let [address, expected, mask, flags, ..] = call.args;
    sleep(call, &[Futex::new(call, address, expected, flags as u32 as u64)?], bitset(mask)?)
}

fn wake(call: &mut Syscall) -> Answer {
    let futex = Futex::new(call, call.args[0], 0, call.args[3] as u32 as u64)?;
    if futex.is_shared {
        return call.forward();
    }
    Ok(call.kernel.wake_queued(futex.address, call.count("nr"), bitset(call.args[1])?))
}

fn requeue(call: &mut Syscall) -> Answer {
    let pair @ [from, to] = &[Futex::listed(call, 0)?, Futex::listed(call, 1)?];
    let (0, Ok(wakes), Ok(moves)) = (call.int(1), u64::try_from(call.int(2)), usize::try_from(call.int(3)))
    else {
        return fail(EINVAL);
    };
    if are_shared(call, pair)? {
        return call.forward();
    } else if call.guest.memory.u32_at(from.address)? != from.expected {
        return fail(EAGAIN);
    }
    Ok(call.kernel.wake_queued(from.address, wakes, ANY)
        + call.kernel.futexes.transfer(from.address, to.address, moves))
}
