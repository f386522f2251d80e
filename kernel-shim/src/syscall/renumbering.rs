//! `--modify-fds`: gives each new descriptor a number that was not in use lately, so that a stale
//! copy of a closed one fails instead of reaching another file.

use super::{Answer, Syscall};
use crate::host::{Input, call};

/// Numbers count down from here, since `select` takes no higher ones.
const CEILING: u64 = libc::FD_SETSIZE as u64;

/// Calls whose number the caller chooses, or by whose number the shim knows the descriptor.
const EXEMPT: [i64; 7] = [
    libc::SYS_dup,
    libc::SYS_dup2,
    libc::SYS_dup3,
    libc::SYS_fcntl,
    libc::SYS_signalfd,
    libc::SYS_signalfd4,
    libc::SYS_io_uring_setup,
];

#[derive(Clone, Copy)]
pub(crate) struct Renumbering {
    /// Descriptors below this keep their numbers.
    lowest: u64,
    latest: u64,
}

impl Renumbering {
    pub fn from(lowest: u32) -> Renumbering {
        Renumbering { lowest: lowest.into(), latest: CEILING }
    }
}

impl Syscall<'_> {
    pub(super) fn renumber(&mut self, answer: Answer) -> Answer {
        let (Some(state), Ok(fd)) = (&mut self.kernel.renumbering, answer) else { return answer };
        if !self.row.opens || fd < state.lowest || EXEMPT.contains(&(self.row.number as i64)) {
            return answer;
        }
        let moved = self.kernel.host.input(Input::Renumbered(fd as i32), |host| {
            let is_closed_on_exec = host.call(call!(SYS_fcntl, fd, libc::F_GETFD))? != 0;
            let flags = if is_closed_on_exec { libc::O_CLOEXEC } else { 0 };
            let hidden = host.hidden();
            let mut candidates =
                (fd + 1..state.latest).rev().chain((state.latest.max(fd + 1)..CEILING).rev());
            // `dup3` refuses a number beyond the limit.
            let new = candidates.find(|&new| {
                new < hidden.floor as u64
                    && host.call(call!(SYS_fcntl, new, libc::F_GETFD)).is_err()
                    && host.call(call!(SYS_dup3, fd, new, flags)).is_ok()
            });
            let new = new.ok_or(libc::EMFILE)?;
            let _ = host.call(call!(SYS_close, fd));
            Ok([new])
        });
        moved.map_or(answer, |[new]| {
            state.latest = new;
            Ok(new)
        })
    }
}
