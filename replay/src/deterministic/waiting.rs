//! Calls that wait. None is left waiting in the host, where real time would decide when it goes on.
//! Each is attempted, and attempted again whenever something has changed.

use kernel_shim::host::{Buffers, Call, Completion, Live, Operation, Tid, Timeout, call};
use libc::*;

use super::ids::RealCall;
use super::time::{SECOND, origin, read_time, time_words};
use super::world::{NEVER, World};
use crate::raw::{self, system};

pub struct Waiting {
    /// The real id of the thread that waits.
    thread: Tid,
    real: RealCall,
    timeout: Option<Timeout>,
    /// On the world's clock.
    pub deadline: u64,
    /// What a large write has written so far.
    written: u64,
    /// How it ends if a signal comes.
    interrupted: Completion,
}

impl Waiting {
    pub fn new(thread: Tid, call: Call, world: &World) -> Waiting {
        let timeout = call.timeout();
        let after = |duration: u64| world.now().saturating_add(duration);
        let deadline = timeout.and_then(|timeout| match timeout {
            Timeout::Milliseconds(position) => {
                u64::try_from(call.args[position] as i32).ok().map(|time| after(time * (SECOND / 1000)))
            }
            Timeout::Relative { position, unit, .. } => read_time(call.args[position], unit).ok().map(after),
            Timeout::Absolute { position, clock } => {
                read_time(call.args[position], 1).ok().map(|time| time.saturating_sub(origin(clock)))
            }
            Timeout::Socket(option) => {
                let (mut time, mut size) = ([0u64; 2], 16u32);
                system(call!(
                    SYS_getsockopt,
                    call.args[0],
                    SOL_SOCKET,
                    option,
                    time.as_mut_ptr(),
                    &raw mut size
                ))
                .ok()?;
                Some(time[0].saturating_mul(SECOND).saturating_add(time[1] * 1000))
                    .filter(|&time| time != 0)
                    .map(after)
            }
        });
        let timeout = timeout.filter(|_| deadline.is_some());
        let (real, deadline) = (world.to_real(call), deadline.unwrap_or(NEVER));
        Waiting { thread, real, timeout, deadline, written: 0, interrupted: Completion::NotStarted }
    }

    /// `None` if the call must go on waiting.
    pub fn attempt(&mut self, live: &mut Live, world: &World) -> Option<Completion> {
        let (mut call, is_due, no_time) = (self.real.call, self.deadline <= world.now(), [0u64; 2]);
        match self.timeout {
            Some(Timeout::Milliseconds(position)) => call.args[position] = if is_due { 0 } else { u64::MAX },
            Some(Timeout::Relative { position, .. } | Timeout::Absolute { position, .. }) => {
                call.args[position] = if is_due { no_time.as_ptr() as u64 } else { 0 };
            }
            Some(Timeout::Socket(_)) | None => {}
        }
        // The attempt cuts a large write short, but the program may count on all of it being written.
        let is_plain_write = matches!(
            call.operation(),
            Operation::Write { bytes: Buffers::One { .. }, offset: None, may_wait: true, .. }
        ) && system(call!(SYS_fcntl, call.args[0], F_GETFL))
            .is_ok_and(|flags| flags as i32 & O_NONBLOCK == 0);
        (call.args[1], call.args[2]) =
            (call.args[1].wrapping_add(self.written), call.args[2].wrapping_sub(self.written));
        let reply = match world.with_real_ids(call, || live.attempt(self.thread, call)) {
            Completion::Returned(Ok(count @ 1..)) if is_plain_write && count < call.args[2] => {
                world.note_change();
                self.written += count;
                return None;
            }
            Completion::Returned(reply) if reply != Err(EINTR) => reply,
            returned @ Completion::InVforkParent { .. } => return Some(returned),
            _ if is_due => Err(EAGAIN),
            interrupted => {
                self.interrupted = interrupted;
                return None;
            }
        };
        world.note_change();
        Some(self.end(Completion::Returned(world.to_virtual(&self.real, reply)), world))
    }

    pub fn interrupt(&self, world: &World) -> Completion {
        let is_timed = self.timeout.is_some();
        self.end(if is_timed { Completion::Returned(Err(EINTR)) } else { self.interrupted }, world)
    }

    fn end(&self, completion: Completion, world: &World) -> Completion {
        if let Some(Timeout::Relative { position, unit, is_updated: true }) = self.timeout {
            let left = time_words(self.deadline.saturating_sub(world.now()), unit);
            let _ = raw::write_words(self.real.call.args[position], &left);
        }
        match completion {
            Completion::Returned(Ok(count)) => Completion::Returned(Ok(self.written + count)),
            _ if self.written > 0 => Completion::Returned(Ok(self.written)),
            _ => completion,
        }
    }
}
