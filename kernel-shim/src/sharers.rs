//! Children that `CLONE_VM` gives this memory, but that are neither threads nor vfork children.
//!
//! One emulator serves them all, so the parent and each *sharer* run a time slice by turns. While a sharer
//! runs, it counts as a vfork child.

use std::collections::VecDeque;

use shadow::Guest;

use crate::children::{Process, Waiter};
use crate::host::call;
use crate::syscall::Answer;
use crate::threads::{Threads, Tid};
use crate::{Kernel, Observer, Side};

/// How long the parent sleeps when nobody can run, in nanoseconds. A sleeping sharer takes no signals.
const NAP: u64 = 2_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Sharer {
    pub id: Tid,
    /// Its thread's number in reports.
    pub number: u32,
    pub shares_handlers: bool,
}

#[derive(Default)]
pub(crate) struct Sharers {
    sleeping: VecDeque<(Sharer, Process)>,
    /// Whether the running process has been offered a time slice since it was switched in.
    has_had_turn: bool,
    /// How many turns in a row have found nothing to run.
    idle_turns: usize,
}

impl Kernel {
    fn running_sharer(&self) -> Option<Sharer> {
        match self.vfork_parents.last()?.waiter {
            Waiter::Sharing(sharer) => Some(sharer),
            Waiter::Vfork(_) => None,
        }
    }

    fn takes_turns(&self) -> bool {
        if self.vfork_parents.is_empty() {
            !self.sharers.sleeping.is_empty()
        } else {
            self.running_sharer().is_some()
        }
    }

    /// Whether a call that blocks would hold up other guest code.
    pub(crate) fn has_company(&self) -> bool {
        !self.threads.is_alone() || self.takes_turns()
    }

    /// The threads of each process that has this memory.
    pub(crate) fn thread_groups(&mut self) -> impl Iterator<Item = &mut Threads> {
        let sleeping = self.sharers.sleeping.iter_mut().map(|(_, process)| process);
        let others = self.vfork_parents.iter_mut().map(|parent| &mut parent.process).chain(sleeping);
        std::iter::once(&mut self.threads).chain(others.map(|process| &mut process.threads))
    }

    /// Ends the wait of a thread of any of them.
    pub(crate) fn wake_anywhere(&mut self, tid: Tid, answer: Answer) {
        self.thread_groups().for_each(|threads| threads.wake(tid, answer));
    }

    /// Call between time slices. True if another process may now be the running one.
    pub(crate) fn switch_process(&mut self, guest: &mut Guest, observer: &mut dyn Observer) -> bool {
        if !self.takes_turns() || !std::mem::replace(&mut self.sharers.has_had_turn, true) {
            return false;
        }
        self.step();
        self.empty_inbox();
        if let Some(sharer) = self.running_sharer()
            && let Some(parent) = self.vfork_parents.pop()
        {
            self.host.leave_sharer(sharer.id);
            let child = self.exchange(guest, sharer, parent.process);
            self.sharers.sleeping.push_back((sharer, child));
        } else if let Some((sharer, child)) = self.sharers.sleeping.pop_front() {
            observer.before_fork();
            if self.host.enter_sharer(sharer.id) {
                let process = self.exchange(guest, sharer, child);
                self.vfork_parents.push(crate::children::Parent { process, waiter: Waiter::Sharing(sharer) });
            } else {
                let parent = self.swap_process(guest.cpu, child);
                self.bury_sharer(guest, observer, sharer, parent);
            }
        }
        self.sharers.has_had_turn = false;
        self.step();
        true
    }

    /// Switches `next` in, to begin a new time slice, and returns the process that was running.
    fn exchange(&mut self, guest: &mut Guest, sharer: Sharer, mut next: Process) -> Process {
        next.cpu.ticks_left = guest.cpu.ticks_left;
        let previous = self.swap_process(guest.cpu, next);
        if sharer.shares_handlers {
            self.signals.copy_actions(&previous.signals);
        }
        self.signals.host_mask_is_stale = true;
        self.cut_slice_short();
        previous
    }

    /// The running process is a sharer that has gone.
    pub(crate) fn bury_sharer(
        &mut self,
        guest: &mut Guest,
        observer: &mut dyn Observer,
        sharer: Sharer,
        parent: Process,
    ) {
        let child = self.exchange(guest, sharer, parent).threads.current;
        self.futexes.leave(child.tid);
        self.release_futexes(&mut guest.memory, child.futex_duties());
        self.threads.free_number(sharer.number);
        observer.after_fork(Side::Parent);
    }

    /// Call when no thread of the running process can run. False if that is the only process.
    pub(crate) fn pass_idle_turn(&mut self) -> bool {
        if !self.takes_turns() {
            return false;
        }
        self.step();
        self.sharers.idle_turns += 1;
        if self.vfork_parents.is_empty() && self.sharers.idle_turns > 2 * self.sharers.sleeping.len() {
            self.sharers.idle_turns = 0;
            if !self.host.log().is_some_and(|log| log.is_replay()) {
                let deadline = self.host.now(libc::CLOCK_MONOTONIC) + NAP;
                self.host.await_event(Some(deadline));
            }
        }
        true
    }

    pub(crate) fn note_busy_turn(&mut self) {
        self.sharers.idle_turns = 0;
    }

    pub(crate) fn has_sleeping_sharers(&self) -> bool {
        self.vfork_parents.is_empty() && !self.sharers.sleeping.is_empty()
    }

    /// Call as the parent ends or execs, which leaves no emulator to run them.
    pub(crate) fn kill_sharers(&mut self, guest: &Guest, observer: &mut dyn Observer) {
        for id in self.sharers.sleeping.iter().map(|(sharer, _)| sharer.id).collect::<Vec<_>>() {
            let message =
                "a child that shares this process's memory is killed, since it cannot run without it";
            self.warn(guest, observer, message.into());
            let _ = self.host.probe(call!(SYS_kill, id, libc::SIGKILL));
        }
    }
}
