//! Which thread takes a signal.

use super::SignalInfo;
use crate::Kernel;
use crate::threads::Tid;
use rustc_hash::FxHashMap;

/// Whom the signals of a POSIX timer go to.
#[derive(Clone, Copy)]
pub(crate) enum TimerTarget {
    Thread(Tid),
    /// The timer counts CPU time, and the thread that uses it is asked first.
    Running,
}

/// What the host cannot tell of a signal's destination.
#[derive(Default)]
pub(crate) struct Routes {
    /// By timer id.
    pub timers: FxHashMap<i32, TimerTarget>,
    /// The thread that made each child process.
    pub parents: FxHashMap<i32, Tid>,
    /// By signal, the thread whose own signal was last left with the host for a `signalfd` to read.
    pub(super) lenders: FxHashMap<i32, Tid>,
}

impl Kernel {
    /// `receiver` is the thread whose helper caught the signal, or whose call raised it.
    pub(crate) fn post_from_host(&mut self, info: SignalInfo, receiver: Option<Tid>) {
        self.signals.host_mask_is_stale = true;
        let wants =
            |tid: &Tid| self.threads.get(*tid).is_some_and(|thread| thread.signals.wants(info.number()));
        let willing = || {
            let first = self.first_choice(info, receiver).filter(|_| !self.is_legacy);
            let everyone = self.threads.all().map(|thread| thread.tid);
            first.into_iter().chain([self.threads.process]).chain(everyone).find(wants)
        };
        match self.only_recipient(info, receiver).or_else(willing) {
            Some(tid) => self.post(tid, info),
            None => self.signals.pending.push(info),
        }
    }

    /// The thread that a signal is aimed at, if it is not for the whole process.
    fn only_recipient(&self, info: SignalInfo, receiver: Option<Tid>) -> Option<Tid> {
        let (routes, main) = (&self.signals.routes, self.threads.process);
        match (info.timer().and_then(|timer| routes.timers.get(&timer)), info.code()) {
            _ if receiver.is_some() && matches!(info.number(), libc::SIGPIPE | libc::SIGXFSZ) => receiver,
            (Some(&TimerTarget::Thread(tid)), _) => Some(tid),
            (_, libc::SI_TKILL) if receiver.is_some() => receiver,
            (_, libc::SI_TKILL) if info.sender() == main => routes.lenders.get(&info.number()).copied(),
            (_, libc::SI_TKILL) if !self.is_legacy => Some(main),
            _ => None,
        }
    }

    /// The thread that Linux offers one of the process's signals to, ahead of the main one.
    fn first_choice(&self, info: SignalInfo, receiver: Option<Tid>) -> Option<Tid> {
        let routes = &self.signals.routes;
        match (info.number(), info.code(), info.timer().and_then(|timer| routes.timers.get(&timer))) {
            (libc::SIGPROF | libc::SIGVTALRM | libc::SIGXCPU, libc::SI_KERNEL, _)
            | (_, _, Some(TimerTarget::Running)) => Some(self.threads.current.tid),
            (libc::SIGCHLD, 1.., _) => routes.parents.get(&info.sender()).copied(),
            (libc::SIGALRM, libc::SI_KERNEL, _) | (_, libc::SI_USER | libc::SI_TIMER, _) => None,
            _ => receiver,
        }
    }

    /// Sends a signal to one of the guest's threads.
    pub(super) fn post(&mut self, tid: Tid, info: SignalInfo) {
        let (signal, is_ignored) = (info.number(), self.ignores(info.number()));
        let Some(thread) = self.threads.get_mut(tid).map(|thread| &mut thread.signals) else { return };
        if is_ignored && !thread.mask.contains(signal) || !self.is_legacy && thread.pending.add_overrun(info)
        {
            return;
        }
        thread.pending.push(info);
        if thread.wants(signal) {
            self.interrupt(tid);
        } else if self.signals.read_from_descriptors.contains(signal) {
            self.signals.host_mask_is_stale = true;
        }
    }

    /// The first process of a PID namespace takes only the signals that it has handlers for.
    pub(super) fn ignores(&self, signal: i32) -> bool {
        let action = self.signals.action(signal);
        action.ignores(signal) || action.is_default() && self.threads.process == 1 && !self.is_legacy
    }
}
