//! What Rust's runtime changes before `main`, and the guest must find as it was.
#![allow(unsafe_code)]

use super::{Disposition, call, inbox, raw};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The runtime ignores SIGPIPE.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
/// It opens `/dev/null` on each standard descriptor that is closed.
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; _];

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(inbox::swap_action(libc::SIGPIPE, None) == libc::SIG_IGN as u64, Relaxed);
        for (fd, was_closed) in WAS_CLOSED.iter().enumerate() {
            was_closed.store(raw::call(call!(SYS_fcntl, fd, libc::F_GETFD)) == Err(libc::EBADF), Relaxed);
        }
    }
    note
};

pub(super) fn pipe_was_ignored() -> bool {
    PIPE_WAS_IGNORED.load(Relaxed)
}

pub(crate) fn closed_standard_descriptors() -> impl Iterator<Item = usize> {
    (0..WAS_CLOSED.len()).filter(|&fd| WAS_CLOSED[fd].load(Relaxed))
}

/// For an exec before the guest has started.
pub(super) fn restore_for_exec() {
    if !pipe_was_ignored() {
        inbox::set_disposition(libc::SIGPIPE, Disposition::Default, 0);
    }
    for fd in closed_standard_descriptors() {
        let _ = raw::call(call!(SYS_fcntl, fd, libc::F_SETFD, libc::FD_CLOEXEC));
    }
}
