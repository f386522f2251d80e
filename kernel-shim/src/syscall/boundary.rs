//! The guest's boundary: where a recording takes the host's place.

use super::{Answer, Detour, Syscall, wait};
use crate::Kernel;
use crate::host::Completion;
use crate::threads::Awaited;

pub(super) fn outcome_of(answer: Answer) -> Option<Completion> {
    Some(match answer {
        Ok(result) => Completion::Returned(Ok(result)),
        Err(Detour::Error(error)) => Completion::Returned(Err(error)),
        Err(Detour::Interrupted { restartable: false }) => Completion::Returned(Err(libc::EINTR)),
        Err(Detour::Interrupted { restartable: true }) => Completion::Restartable,
        Err(Detour::Restart) => Completion::NotStarted,
        Err(Detour::InVforkParent { child }) => Completion::InVforkParent { child },
        Err(Detour::Wait(_) | Detour::Jumped) => return None,
    })
}

impl Kernel {
    pub(super) fn leave_syscall(&mut self, answer: Answer) {
        if let Some(log) = self.host.log() {
            log.leave_syscall(outcome_of(answer));
        }
        self.step();
    }
}

impl Syscall<'_> {
    /// Has `work` get the answer from the host. A recording keeps only that answer and the bytes
    /// that changed, and a replay does not run `work`, so it may ask the host whatever it likes. It
    /// must leave the shim's state alone, and write to guest memory only through `write_for_host`.
    pub fn at_boundary(&mut self, work: impl FnOnce(&mut Self) -> Answer) -> Answer {
        if self.is_at_boundary {
            return work(self);
        }
        let answer = match self.kernel.host.log().and_then(|log| log.recall_outcome()) {
            Some(Some(completion)) => self.complete(completion),
            Some(None) => wait(Awaited::Helper, None),
            None => {
                self.is_at_boundary = true;
                let answer = work(self);
                self.is_at_boundary = false;
                if let Some(log) = self.kernel.host.log() {
                    log.remember_outcome(outcome_of(answer));
                }
                answer
            }
        };
        match answer {
            Err(Detour::InVforkParent { child }) => {
                self.kernel.resume_vfork_parent(self.guest, self.observer, child);
                return Err(Detour::Jumped);
            }
            Err(Detour::Error(libc::EPIPE | libc::EFBIG)) => {
                self.kernel.take_events_raised_by(Some(self.kernel.threads.current.tid));
            }
            _ => {}
        }
        answer
    }

    /// Writes to one of the row's output buffers, in the host's place.
    pub fn write_for_host(&mut self, address: u64, bytes: &[u8]) -> Result<(), Detour> {
        self.guest.memory.write(address, bytes)?;
        self.kernel.host.changed(address, bytes.len() as u64);
        Ok(())
    }
}
