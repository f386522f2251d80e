//! Waiting for any of several descriptors.

use super::prelude::*;
use crate::host::Completion;
use crate::signal::calls::wait_under_mask;
use crate::syscall::Effect;

const SET: Kind = Maybe(&Custom(descriptor_set));
const TIME_LEFT: Kind = Maybe(&Custom(time_left));
const EVENTS: Kind = Filled(Count("maxevents", 12));
const MASK: Kind = Maybe(&In(LONG));
/// Linux refuses more than the limit on descriptors, which is at most this unless raised.
const MOST_POLLED: u64 = 1 << 20;

rows! {
    7 poll(ufds: Custom(poll_entries), nfds: Int, timeout: Int).waits(When(|call| must_wait(call, 2))).stateless(forward).times_out(|_| Timeout::Milliseconds(2));
    23 select(n: Int, readfds: SET, writefds: SET, exceptfds: SET, timeout: TIME_LEFT).waits(Always).times_out(|_| Timeout::Relative { position: 4, unit: 1000, is_updated: true });
    213 epoll_create(size: Int).opens();
    232 epoll_wait(epfd: Fd, events: EVENTS, maxevents: Int, timeout: Int).waits(When(|call| must_wait(call, 3))).stateless(forward).times_out(|_| Timeout::Milliseconds(3));
    233 epoll_ctl(epfd: Fd, op: Int, fd: Fd, event: Varies(registered_event));
    270 pselect6(n: Int, readfds: SET, writefds: SET, exceptfds: SET, timeout: TIME_LEFT, sig: Maybe(&Custom(mask_and_size))).waits(Always).by(under_indirect_mask).times_out(|_| Timeout::relative(4, true));
    271 ppoll(ufds: Custom(poll_entries), nfds: Int, tsp: TIME_LEFT, sigmask: MASK, sigsetsize: Ignored).waits(Always).by(|call| under_mask(call, 3)).times_out(|_| Timeout::relative(2, true));
    281 epoll_pwait(epfd: Fd, events: EVENTS, maxevents: Int, timeout: Int, sigmask: MASK, sigsetsize: Ignored).waits(When(|call| must_wait(call, 3))).by(|call| under_mask(call, 4)).times_out(|_| Timeout::Milliseconds(3));
    291 epoll_create1(flags: Int).opens();
    441 epoll_pwait2(epfd: Fd, events: EVENTS, maxevents: Int, timeout: Maybe(&In(TIMESPEC)), sigmask: MASK, sigsetsize: Ignored).waits(Always).by(|call| under_mask(call, 4)).times_out(|_| Timeout::relative(3, false));
}

/// A busy server mostly has something ready, and then a helper would only add two host switches.
fn must_wait(call: &mut Syscall, timeout: usize) -> bool {
    if call.int(timeout) == 0 {
        return false;
    }
    let mut epoll = libc::pollfd { fd: call.int(0), events: libc::POLLIN, revents: 0 };
    let probe = match call.row.number as i64 {
        libc::SYS_poll => call!(SYS_poll, call.args[0], call.args[1], 0),
        _ => call!(SYS_poll, &raw mut epoll, 1, 0),
    };
    let is_ready = call.kernel.host.call(probe).is_ok_and(|ready| ready > 0);
    if is_ready {
        call.args[timeout] = 0;
    }
    !is_ready
}

/// Another process can take the input between `must_wait` and the call, which must not time out then.
fn forward(call: &mut Syscall) -> Answer {
    let given = call.args;
    call.at_boundary(|call| match call.forward() {
        Ok(0) if call.args != given && !call.kernel.is_legacy => Err(Detour::Restart),
        answer => answer,
    })
}

fn poll_entries(call: &mut Syscall, name: &'static str, entries: u64) {
    for index in 0..call.count("nfds").min(MOST_POLLED) {
        let entry = entries.saturating_add(8 * index);
        call.reads(format_args!("{name}.fd"), entry, 4);
        let Ok(fd) = call.guest.memory.u32_at(entry) else { break };
        if fd as i32 >= 0 {
            call.reads(format_args!("{name}.events"), entry + 4, 2);
        }
        call.may_write(
            format_args!("{name}.revents"),
            entry + 6,
            2,
            Extent::Whole,
            Outcomes::SuccessOr(libc::EINTR),
        );
    }
}

/// Linux cuts `n` to the size of the descriptor table, so programs pass limits far above `FD_SETSIZE`.
/// The host's table is larger than the guest's would be.
fn cut_to_table(call: &mut Syscall) {
    if call.count("n") <= libc::FD_SETSIZE as u64 || call.kernel.is_legacy {
        return;
    }
    let kernel = &mut *call.kernel;
    if !std::mem::replace(&mut kernel.knows_inherited_descriptors, true) {
        let highest =
            kernel.host.fact(Input::HighestDescriptor, &mut || crate::host::highest_descriptor() as u64);
        kernel.highest_descriptor = kernel.highest_descriptor.max(highest as i32);
    }
    let table = (kernel.highest_descriptor as u64 + 1).next_power_of_two().max(libc::FD_SETSIZE as u64);
    call.args[0] = call.count("n").min(table);
}

/// Bits from `n` up mean nothing, but whole words are written back.
fn descriptor_set(call: &mut Syscall, name: &'static str, set: u64) {
    cut_to_table(call);
    let bits = call.count("n");
    let is_partial = call.guest.memory.first_undefined(set, bits / 8).is_some();
    let within = |table: u64| if is_partial { bits.min(table.max(libc::FD_SETSIZE as u64)) } else { bits };
    let (usual, used) = (within(0), within(call.kernel.highest_descriptor as u64 + 1));
    call.reads_bits(name, set, used);
    let [start, end] = [usual, used].map(|bits| bits.div_ceil(64) * 8);
    call.writes(name, set, start);
    call.with_effect(Effect::OnlyDefines, |call| call.writes(name, set.saturating_add(start), end - start));
}

fn time_left(call: &mut Syscall, name: &'static str, time: u64) {
    call.reads(name, time, 16);
    // The kernel does without the update if the time is in read-only memory.
    if call.guest.memory.mappings.at(time).is_some_and(|mapping| mapping.is_writable()) {
        call.may_write(name, time, 16, Extent::Whole, Outcomes::SuccessOr(libc::EINTR));
    }
}

/// The event's data is the program's own, and is often a union of which half is set.
fn registered_event(call: &mut Syscall, name: &'static str, event: u64) {
    if call.int(1) != libc::EPOLL_CTL_DEL {
        call.uses_long(3, name);
        call.reads(name, event, 4);
        if call.guest.memory.first_undefined(event, 4).is_none() && call.guest.memory.bytes(event, 4).is_ok()
        {
            call.copies(name, event, 12);
        }
    }
}

pub(super) fn mask_and_size(call: &mut Syscall, name: &'static str, pair: u64) {
    call.reads(name, pair, 16);
    if let Ok(mask) = call.guest.memory.u64_at(pair) {
        call.points_to("sig->ss", mask, MASK);
    }
}

/// For calls with a signal mask at `position` and its size next. The mask is the shim's to apply.
fn under_mask(call: &mut Syscall, position: usize) -> Answer {
    let mask = std::mem::take(&mut call.args[position]);
    forward_under(call, mask, call.args[position + 1])
}

/// For calls whose last argument points to a signal mask's address and size.
pub(super) fn under_indirect_mask(call: &mut Syscall) -> Answer {
    let pair = std::mem::take(&mut call.args[5]);
    let [mask, size] = if pair == 0 { [0, 0] } else { call.guest.memory.words(pair)? };
    forward_under(call, mask, size)
}

fn forward_under(call: &mut Syscall, mask: u64, size: u64) -> Answer {
    match wait_under_mask(call, mask, size) {
        Err(Detour::Interrupted { .. }) if !call.kernel.is_legacy => call.at_boundary(look_before_signal),
        outcome => outcome.and_then(|()| forward(call)),
    }
}

/// Linux reports what is ready, and takes a signal only where it would wait.
fn look_before_signal(call: &mut Syscall) -> Answer {
    let (mut request, no_time) = (call.host_call(), [0u64; 2]);
    let is_at_once = match request.timeout() {
        Some(Timeout::Milliseconds(position)) => std::mem::take(&mut request.args[position]) as i32 == 0,
        Some(Timeout::Relative { position, .. }) => {
            let given = std::mem::replace(&mut request.args[position], no_time.as_ptr() as u64);
            call.guest.memory.words(given) == Ok(no_time)
        }
        _ => false,
    };
    // An interrupted `select` leaves its sets alone.
    let sets = ["readfds", "writefds", "exceptfds"].map(|name| {
        let address = call.args[call.row.position(name)?];
        Some((address, call.guest.memory.bytes(address, call.count("n").div_ceil(64) * 8).ok()?.to_vec()))
    });
    let reply = match call.kernel.host.call(request) {
        Ok(0) if is_at_once && call.row.name.starts_with("epoll") => Ok(0),
        Ok(0) => {
            for (address, bytes) in sets.into_iter().flatten() {
                call.guest.memory.bytes_mut(address, bytes.len() as u64)?.copy_from_slice(&bytes);
            }
            Err(libc::EINTR)
        }
        reply => reply,
    };
    call.complete(Completion::Returned(reply))
}
