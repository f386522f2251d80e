//! Notices when every thread waits on a futex that only another thread of the process could wake.

use crate::host::SignalInfo;
use crate::signal::SignalSet;
use crate::threads::{Awaited, Tid, Wait};
use crate::{Ending, Kernel, Observer};
use cpu::Cpu;
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP};
use shadow::Guest;

/// Only a running thread raises these. The last three are the C libraries' own.
const RAISED_BY_THREADS: SignalSet =
    SignalSet::of_all(&[SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGPIPE, SIGSYS, 32, 33, 34]);

pub struct BlockedThread {
    pub number: u32,
    pub id: Tid,
    pub cpu: Box<Cpu>,
    pub futex: u64,
    /// The futex that is woken when this thread exits.
    pub exit_futex: u64,
}

/// A process in which no thread can run, and none has a timeout.
pub struct Standstill {
    pub threads: Vec<BlockedThread>,
    /// A signal from outside would run a handler, which might wake one of them.
    pub has_handlers: bool,
}

impl Kernel {
    /// Whether the threads have been found deadlocked, and none has run since.
    pub fn is_deadlocked(&self) -> bool {
        self.standstill_verdict == Some(true)
    }

    /// Says whether a deadlock has ended the process. Call it before events are taken, since a replay
    /// has the signal that ends the wait at once.
    pub(crate) fn ends_in_deadlock(&mut self, guest: &mut Guest, observer: &mut dyn Observer) -> bool {
        if self.threads.ready.is_empty()
            && self.standstill_verdict.is_none()
            // Another process that has this memory could wake them.
            && self.thread_groups().nth(1).is_none()
            && let Some(standstill) = self.standstill(guest.cpu)
        {
            self.standstill_verdict = Some(observer.standstill(guest, standstill));
            if self.is_deadlocked() && self.slices.ends_at_deadlock() {
                self.end(guest, observer, Ending::Killed(SignalInfo::new(libc::SIGKILL, 0, 0).into()));
                return true;
            }
        }
        false
    }

    fn standstill(&self, running: &Cpu) -> Option<Standstill> {
        let is_blocked = |tid| {
            matches!(
                self.threads.wait_of(tid),
                Some(Wait { awaited: Awaited::Futex | Awaited::Lock, deadline: None })
            )
        };
        if self.threads.first_deadline().is_some() || !self.threads.all().all(|thread| is_blocked(thread.tid))
        {
            return None;
        }
        let threads = self.threads.all().map(|thread| {
            Some(BlockedThread {
                number: thread.number,
                id: thread.tid,
                cpu: Box::new(
                    if thread.tid == self.threads.current.tid { running } else { &thread.cpu }.clone(),
                ),
                futex: self.futexes.awaited_by(thread.tid)?,
                exit_futex: thread.clear_tid,
            })
        });
        let mut threads: Vec<_> = threads.collect::<Option<_>>()?;
        threads.sort_by_key(|thread| thread.number);
        threads.first()?;
        let [.., (_, caught)] = self.signal_status(&self.threads.current);
        Some(Standstill { threads, has_handlers: caught & !RAISED_BY_THREADS.0 != 0 })
    }
}
