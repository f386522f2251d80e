//! Spares a call the trip to a helper thread and back, if the other end is ready.

use super::{Call, call, raw};

/// What came of making a call in a form that cannot wait.
pub(super) enum Attempt {
    Finished(u64),
    /// This call must follow, and so many bytes count towards its result.
    Remains(Call, u64),
}

/// A pending error must not be taken here, where it would be lost or raise a signal on the wrong thread.
fn is_ready(fd: u64, events: i16) -> bool {
    let mut request = libc::pollfd { fd: fd as i32, events, revents: 0 };
    raw::call(call!(SYS_poll, &raw mut request, 1, 0)).is_ok() && request.revents == events
}

/// Errors that only say "not now", or that the kernel lacks the form, are left to the real call.
pub(super) fn attempt(call: Call) -> Attempt {
    const AT_POSITION: u64 = u64::MAX;
    let [fd, buffer, length, ..] = call.args;
    let vector = [buffer, length];
    let with = |position: usize, value: u64| {
        let mut changed = call;
        changed.args[position] = value;
        changed
    };
    let without_waiting = |flags: usize| with(flags, call.args[flags] | libc::MSG_DONTWAIT as u64);
    let takes_any_length = |flags: usize| call.args[flags] as i32 & libc::MSG_WAITALL == 0;
    let transfer =
        |number| Call::new(number, [fd, vector.as_ptr() as u64, 1, AT_POSITION, 0, libc::RWF_NOWAIT as u64]);
    let (nonblocking, writes) = match call.number as i64 {
        libc::SYS_read if is_ready(fd, libc::POLLIN) => (transfer(libc::SYS_preadv2), false),
        libc::SYS_recvfrom if takes_any_length(3) && is_ready(fd, libc::POLLIN) => {
            (without_waiting(3), false)
        }
        libc::SYS_write if is_ready(fd, libc::POLLOUT) => (transfer(libc::SYS_pwritev2), true),
        libc::SYS_sendto if is_ready(fd, libc::POLLOUT) => (without_waiting(3), true),
        libc::SYS_poll => (with(2, 0), false),
        libc::SYS_epoll_wait => (with(3, 0), false),
        _ => return Attempt::Remains(call, 0),
    };
    let polls = matches!(call.number as i64, libc::SYS_poll | libc::SYS_epoll_wait);
    match raw::call(nonblocking) {
        Ok(done) if writes && done < length => {
            let mut rest = with(1, buffer + done);
            rest.args[2] -= done;
            Attempt::Remains(rest, done)
        }
        Ok(done) if done > 0 || !polls => Attempt::Finished(done),
        _ => Attempt::Remains(call, 0),
    }
}
