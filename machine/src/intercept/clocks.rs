//! The vDSO's clocks in a plain run, where nothing needs to know of a reading. Whatever is unusual about a
//! call is left to the vDSO's own code, whose system call checks and reports it.

use kernel_shim::host::read_clock;
use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME};

use super::call::{Call, Exit, Replacement, Returned};

pub(super) const CLOCKS: &[(&str, Replacement)] =
    &[("__vdso_clock_gettime", clock_gettime), ("__vdso_gettimeofday", gettimeofday)];

fn defined_arguments(call: &Call) -> Result<[u64; 2], Exit> {
    let [first, second] = [0, 1].map(|argument| call.unchecked(argument));
    if first.undefined | second.undefined == 0 { Ok([first.bits, second.bits]) } else { Err(Exit::Decline) }
}

/// Stores the seconds, and the rest in units of `unit` nanoseconds.
fn give_time(call: &mut Call, clock: i32, address: u64, unit: i64) -> Returned {
    let time = read_clock(clock).map_err(|_| Exit::Decline)?;
    if !call.guest.is_plainly_addressable(address, 16)
        || call.diagnostics.overrun(call.guest, address, 16).is_some()
    {
        return Err(Exit::Decline);
    }
    let words = [time.tv_sec, time.tv_nsec / unit].map(i64::to_le_bytes);
    call.guest
        .memory
        .bytes_mut(address, 16)
        .map_err(|_| Exit::Decline)?
        .copy_from_slice(words.as_flattened());
    call.guest.mark_initialised::<16>(address);
    Ok(0)
}

fn clock_gettime(call: &mut Call) -> Returned {
    let [clock, address] = defined_arguments(call)?;
    match clock as i32 {
        clock @ (CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW..=CLOCK_BOOTTIME) => {
            give_time(call, clock, address, 1)
        }
        _ => Err(Exit::Decline),
    }
}

fn gettimeofday(call: &mut Call) -> Returned {
    let [address, 0] = defined_arguments(call)? else { return Err(Exit::Decline) };
    give_time(call, CLOCK_REALTIME, address, 1000)
}
