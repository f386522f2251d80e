//! The processes that share memory take turns, so that each sees the others' writes only at moments
//! that it can record.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use kernel_shim::host::{Host, Operation, call};

use super::Recorder;
use super::changes::Change;
use super::shared::{PROCESS, object_number};
use super::tree::Lock;
use crate::raw::{self, system};

/// A process that computes keeps the turn for this many times as long as passing it on took.
const SWITCHES_PER_TURN: u32 = 10;
const LONGEST_TURN: Duration = Duration::from_millis(20);
/// A pause is given up after so many naps, in case the other process has died.
const MOST_NAPS: u32 = 10_000;
const NAP: Duration = Duration::from_micros(100);

/// This process's right to run code that can see shared memory.
pub struct Turn {
    is_held: bool,
    /// Whether the inner host runs one process at a time already.
    is_inherent: bool,
    /// When to pass it on, if another process wants it.
    due: Instant,
}

impl Turn {
    pub fn new(is_inherent: bool) -> Turn {
        Turn { is_held: false, is_inherent, due: Instant::now() }
    }

    /// A forked child has none of its parent's locks.
    pub fn lose(&mut self) {
        self.is_held = false;
    }
}

fn nap_while(condition: impl Fn() -> bool) {
    (0..MOST_NAPS).take_while(|_| condition()).for_each(|_| std::thread::sleep(NAP));
}

impl Recorder {
    /// False only if the call is sure to return at once.
    pub(super) fn may_wait(&mut self, operation: Operation) -> bool {
        let (fd, events) = match operation {
            Operation::Read { may_wait: false, .. } | Operation::Write { may_wait: false, .. } => {
                return false;
            }
            Operation::Read { fd, .. } => (fd, libc::POLLIN),
            Operation::Write { fd, .. } => (fd, libc::POLLOUT),
            Operation::Open { name, .. } => {
                let is_plain = || super::Status::named(name, 0).is_none_or(|status| !status.may_wait());
                return !self.shared.is_empty() && !self.member.is_alone() && !is_plain();
            }
            Operation::Control | Operation::Duplicate { .. } => return false,
            _ => return true,
        };
        if self.descriptor(fd).is_none_or(|known| !known.status.may_wait()) {
            return false;
        }
        if !self.shared.is_empty() {
            // A large write can wait although the first bytes fit.
            return system(call!(SYS_fcntl, fd, libc::F_GETFL))
                .is_ok_and(|flags| flags as i32 & libc::O_NONBLOCK == 0);
        }
        let mut entry = libc::pollfd { fd, events, revents: 0 };
        system(call!(SYS_poll, &raw mut entry, 1, 0)) != Ok(1)
    }

    /// Lets the other processes at the shared memory during `wait`, and records what they did.
    pub(super) fn stand_aside<T>(&mut self, wait: impl FnOnce(&mut dyn Host) -> T) -> T {
        let began = Instant::now();
        self.leave_turn();
        let leaving = began.elapsed();
        let result = wait(&mut *self.inner);
        if !self.shared.is_empty() {
            self.take_turn();
            let began = Instant::now();
            self.catch_up();
            let is_alone = self.member.is_alone();
            if let Some(name) = self.shared.search_for_outsiders(is_alone).filter(|_| is_alone) {
                self.warn_of_outsider(&name);
            }
            self.turn.due = began + ((leaving + began.elapsed()) * SWITCHES_PER_TURN).min(LONGEST_TURN);
        }
        result
    }

    /// The same for a wait that may be long. The log is saved first, but in nobody's turn.
    pub(super) fn rest<T>(&mut self, wait: impl FnOnce(&mut dyn Host) -> T) -> T {
        self.stand_aside(|host| {
            super::log::flush();
            wait(host)
        })
    }

    /// Call between the guest's time slices.
    pub(super) fn must_give_way(&self) -> bool {
        match self.turn {
            Turn { is_held: false, .. } => false,
            Turn { is_inherent: true, .. } => !self.member.is_alone(),
            Turn { due, .. } => self.member.tree.waiting.load(SeqCst) > 0 && Instant::now() >= due,
        }
    }

    pub(super) fn take_turn(&mut self) {
        // The locks of a vfork child would be its own, not those of the parent whose place it has.
        if self.turn.is_held || !self.parents_descriptors.is_empty() {
            return;
        }
        let (member, tree) = (&self.member, self.member.tree);
        if !self.turn.is_inherent {
            tree.waiting.fetch_add(1, SeqCst);
            member.set_lock(Lock::Gate, true);
            member.set_lock(Lock::Turn, true);
            member.set_lock(Lock::Gate, false);
            tree.waiting.fetch_sub(1, SeqCst);
        }
        // The last holder may have died before it could say what it wrote.
        if tree.is_turn_in_use.swap(true, SeqCst) || tree.has_robust_locks.load(SeqCst) {
            tree.changes.add(&Change::Unknown);
        }
        self.turn.is_held = true;
    }

    /// Announces all that this process has written.
    pub(super) fn settle_turn(&mut self) {
        self.shared.publish_own_writes();
        let holds_lock = |&head: &u64| raw::read_words(head).is_ok_and(|[first]| first != head);
        if !self.shared.is_empty() && self.robust_lists.values().any(holds_lock) {
            self.member.tree.has_robust_locks.store(true, SeqCst);
        }
        if self.turn.is_held {
            self.member.tree.is_turn_in_use.store(false, SeqCst);
        }
    }

    pub(super) fn leave_turn(&mut self) {
        self.settle_turn();
        // A child that shares this memory runs in its parent's turn.
        if self.parents_descriptors.is_empty()
            && std::mem::take(&mut self.turn.is_held)
            && !self.turn.is_inherent
        {
            self.member.set_lock(Lock::Turn, false);
        }
    }

    /// For a change that other processes may see, by one that need have no shared mappings itself.
    pub(super) fn in_turn<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.take_turn();
        let result = work(self);
        self.catch_up();
        if self.shared.is_empty() {
            self.leave_turn();
        }
        result
    }

    pub(super) fn catch_up(&mut self) {
        if self.shared.is_behind() {
            let ids = [std::process::id(), self.process as u32];
            self.shared.catch_up(ids.map(|id| object_number([PROCESS, id.into()])));
        }
    }

    /// Keeps another process from running guest code during `work`, which writes to its memory.
    pub(super) fn with_paused<T>(&mut self, process: i32, work: impl FnOnce(&mut Self) -> T) -> T {
        self.in_turn(|this| {
            let paused = &this.member.tree.paused;
            if !this.turn.is_inherent && process != this.process && !this.member.is_alone() {
                paused.store(process, SeqCst);
                nap_while(|| raw::state_of(process) == 'R');
            }
            let result = work(this);
            paused.store(0, SeqCst);
            result
        })
    }

    /// Call before guest code runs.
    pub(super) fn await_end_of_pause(&self) {
        nap_while(|| self.member.tree.paused.load(SeqCst) == self.process);
    }
}
