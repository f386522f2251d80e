//! Keeps one runnable thread off the processor, so that the others overtake it. Any kernel may do
//! that, so a correct program cannot be harmed by it.

use crate::Kernel;
use crate::threads::{Awaited, Tid};

/// The others may sleep for this many nanoseconds meanwhile. A sleep is a common way to hide a race.
const LONGEST_SLEEP: u64 = 1_100_000_000;
/// A thread that spins on `sched_yield` uses few ticks, so each time slice counts as at least these.
const LEAST_SLICE: u64 = 500;

pub(crate) struct Hold {
    thread: Tid,
    /// How long the others may yet run. They may be spinning on a lock that it holds.
    ticks_left: u64,
    /// On the monotonic clock.
    until: u64,
}

impl Kernel {
    /// Ends the running thread's time slice, and holds it back until the others wait or have run for
    /// `ticks`. This releases the thread that was held before.
    pub fn hold_running_thread(&mut self, ticks: u64) {
        let until = self.deadline_after(LONGEST_SLEEP);
        self.hold = Some(Hold { thread: self.threads.current.tid, ticks_left: ticks, until });
        self.slices.end_early();
    }

    /// Takes the held thread out of the ready queue, unless the slice of `ticks` has ended the hold.
    pub(crate) fn set_held_thread_aside(&mut self, ticks: u64) -> Option<Tid> {
        let mut hold = self.hold.take()?;
        hold.ticks_left = hold.ticks_left.checked_sub(ticks.max(LEAST_SLICE))?;
        let threads = &mut self.threads;
        let position = threads.ready.iter().position(|&thread| thread == hold.thread)?;
        // Timed waits for other threads are not left to expire, since programs take that for a failure.
        let is_sleeper_due = threads.first_deadline().is_some_and(|(deadline, thread)| {
            deadline <= hold.until
                && threads.wait_of(thread).is_some_and(|wait| wait.awaited == Awaited::Time)
        });
        self.hold = (threads.ready.len() > 1 || is_sleeper_due).then_some(hold);
        self.hold.as_ref().and_then(|_| threads.ready.remove(position))
    }
}
