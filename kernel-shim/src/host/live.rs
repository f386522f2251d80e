//! The real host.

use super::helpers::{Helpers, robust_list_call};
use super::{Call, Completion, Disposition, Event, Host, InheritedSignals, Reply, call, inbox, raw};
use crate::signal::SignalSet;
use crate::threads::Tid;
use crate::user_memory::NANOSECONDS;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Release};

#[derive(Default)]
pub struct Live {
    helpers: Helpers,
    /// The helpers of the vfork parents, which are threads of other processes.
    parents_helpers: Vec<Helpers>,
    /// The emulator thread's signal mask, if it is known.
    blocked: Option<SignalSet>,
    /// The timer that cuts attempts short, with the process that owns it.
    attempt_timer: Option<(u32, i32)>,
}

/// How long an attempt waits, in nanoseconds. Much less, and the signals would come faster than a
/// virtual machine handles them.
const ATTEMPT_PATIENCE: u64 = 50_000;

impl Live {
    /// Makes a call and interrupts it if it waits. Linux looks for signals only where it would
    /// sleep, so a call that can finish at once does.
    pub fn attempt(&mut self, call: Call) -> Completion {
        let process = std::process::id();
        let timer = self.attempt_timer.filter(|&(owner, _)| owner == process).map(|(_, timer)| timer);
        let Some(timer) = timer.or_else(|| Live::create_attempt_timer(process)) else {
            return self.call_blocking(call);
        };
        self.attempt_timer = Some((process, timer));
        let set_period =
            |period: u64| raw::call(call!(SYS_timer_settime, timer, 0, [0, period, 0, period].as_ptr(), 0));
        let _ = set_period(ATTEMPT_PATIENCE);
        let mut completion = Completion::NotStarted;
        while completion == Completion::NotStarted {
            completion = raw::call_unless(call, &AtomicU64::new(0));
        }
        // A vfork child's timer has gone with it.
        if !matches!(completion, Completion::InVforkParent { .. }) {
            let _ = set_period(0);
        }
        self.note_return_to_parent(completion)
    }

    fn create_attempt_timer(process: u32) -> Option<i32> {
        let how = (libc::SIGEV_THREAD_ID as u64) << 32 | inbox::WAKE as u64;
        let (event, mut timer) = ([inbox::OWN_TIMER, how, process.into(), 0, 0, 0, 0, 0], 0i32);
        raw::call(call!(SYS_timer_create, libc::CLOCK_MONOTONIC, event.as_ptr(), &raw mut timer)).ok()?;
        Some(timer)
    }

    /// Has input on `fd` cut short whatever call this thread waits in. The guest sees no signal.
    pub fn wake_on_input(fd: i32) -> Reply {
        const F_SETSIG: i32 = 10;
        const F_SETOWN_EX: i32 = 15;
        const F_OWNER_TID: i32 = 0;
        let owner = [F_OWNER_TID, raw::call(call!(SYS_gettid))? as i32];
        raw::call(call!(SYS_fcntl, fd, F_SETSIG, inbox::WAKE))?;
        raw::call(call!(SYS_fcntl, fd, F_SETOWN_EX, owner.as_ptr()))?;
        let flags = raw::call(call!(SYS_fcntl, fd, libc::F_GETFL))?;
        raw::call(call!(SYS_fcntl, fd, libc::F_SETFL, flags | libc::O_ASYNC as u64))
    }

    /// Whether `next_event` has this signal to give.
    pub fn has_caught(signal: i32) -> bool {
        SignalSet(inbox::ARRIVED.load(Acquire)).contains(signal)
    }

    /// Whether `next_event` has something to give.
    pub fn has_event(&self) -> bool {
        inbox::ARRIVED.load(Acquire) != 0 || self.helpers.has_events()
    }

    fn block_every_signal(&mut self) {
        self.set_signal_mask(SignalSet::ALL);
    }

    /// Call after a fork. A fault in guest memory would be fatal while its signal is blocked.
    fn allow_faults(&mut self) {
        self.set_signal_mask(!SignalSet::of_all(&shadow::faults::SIGNALS));
    }

    fn note_return_to_parent(&mut self, completion: Completion) -> Completion {
        if let Completion::InVforkParent { .. } = completion {
            self.helpers = self.parents_helpers.pop().unwrap_or_default();
            self.blocked = None;
            inbox::ARRIVED.store(0, Release);
            self.allow_faults();
        }
        completion
    }

    /// libc's `fork` cannot ask for a pidfd, but the child's id stays ours until we reap it.
    fn store_pidfd(child: u64, address: u64) {
        if let Ok(fd) = raw::call(call!(SYS_pidfd_open, child, 0)) {
            shadow::faults::copy_out(address, &(fd as i32).to_le_bytes());
        }
    }
}

impl Host for Live {
    fn finish(&mut self, wanted: bool) -> Vec<(i32, String)> {
        if wanted { super::descriptors::open_descriptors() } else { Vec::new() }
    }

    fn call(&mut self, call: Call) -> Reply {
        raw::call(call)
    }

    fn call_blocking(&mut self, call: Call) -> Completion {
        self.note_return_to_parent(raw::call_unless(call, &inbox::ARRIVED))
    }

    fn call_last(&mut self, call: Call) -> Option<i32> {
        loop {
            match self.note_return_to_parent(raw::call_unless(call, &AtomicU64::new(0))) {
                Completion::InVforkParent { child } => return Some(child),
                Completion::Returned(_) => return None,
                Completion::NotStarted | Completion::Restartable => {}
            }
        }
    }

    fn wrote(&mut self, _bytes: &mut [u8]) {}

    fn now(&mut self, clock: i32) -> u64 {
        raw::clock(clock).map_or(0, |time| time.tv_sec as u64 * NANOSECONDS + time.tv_nsec as u64)
    }

    fn timestamp(&mut self) -> u64 {
        raw::timestamp()
    }

    fn is_live(&self) -> bool {
        true
    }

    fn start_helper(&mut self) -> Result<Tid, i32> {
        self.helpers.start(None)
    }

    fn end_helper(&mut self, thread: Tid) {
        self.register_robust_list(thread, 0);
        self.helpers.end(thread);
    }

    fn submit(&mut self, thread: Tid, call: Call) -> Result<(), i32> {
        self.helpers.submit(thread, call)
    }

    fn interrupt(&mut self, thread: Tid) {
        self.helpers.interrupt(thread);
    }

    fn call_on_helper(&mut self, thread: Tid, call: Call) -> Option<Reply> {
        self.helpers.call(thread, call)
    }

    fn register_robust_list(&mut self, thread: Tid, head: u64) {
        if !self.helpers.tell(thread, robust_list_call(head)) {
            let _ = raw::call(robust_list_call(head));
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        let Some(info) = inbox::take() else { return self.helpers.next_event() };
        self.blocked = None;
        Some(Event::Signal { info, thread: None })
    }

    fn await_event(&mut self, deadline: Option<u64>) {
        let seen = inbox::EVENT_COUNT.load(Acquire);
        if !self.helpers.has_events() {
            let time = deadline.map(|deadline| [deadline / NANOSECONDS, deadline % NANOSECONDS]);
            let timeout = time.as_ref().map_or(0, |time| time.as_ptr() as u64);
            let operation = libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG;
            let wait = call!(SYS_futex, inbox::EVENT_COUNT.as_ptr(), operation, seen, timeout, 0, u32::MAX);
            raw::call_unless(wait, &inbox::ARRIVED);
        }
    }

    fn adopt_signals(&mut self, caught: SignalSet) -> InheritedSignals {
        self.blocked = None;
        inbox::adopt(caught)
    }

    fn set_disposition(&mut self, signal: i32, disposition: Disposition, flags: u64) {
        inbox::set_disposition(signal, disposition, flags);
    }

    fn set_signal_mask(&mut self, blocked: SignalSet) {
        // A signal that is still in the inbox stays blocked, or the next of its kind would be lost.
        let held = SignalSet(inbox::ARRIVED.load(Acquire)) & !inbox::NEVER_BLOCKED;
        if self.blocked.replace(blocked | held) != Some(blocked | held) {
            inbox::set_mask(blocked | held);
        }
    }

    fn fork(&mut self, flags: u64, pidfd: u64) -> Reply {
        self.block_every_signal();
        let wants_pidfd = flags & libc::CLONE_PIDFD as u64 != 0;
        let is_plain = flags & !(libc::CLONE_PIDFD as u64) == libc::SIGCHLD as u64;
        let child = if is_plain { raw::fork() } else { raw::call(call!(SYS_clone, flags, 0, pidfd)) };
        self.allow_faults();
        let child = child?;
        if child == 0 {
            // Their channels may have been in use by threads that the child does not have.
            std::mem::forget(std::mem::take(&mut self.helpers));
            std::mem::forget(std::mem::take(&mut self.parents_helpers));
            inbox::ARRIVED.store(0, Release);
        } else if is_plain && wants_pidfd {
            Live::store_pidfd(child, pidfd);
        }
        Ok(child)
    }

    fn vfork(&mut self, flags: u64, pidfd: u64) -> Result<(), i32> {
        self.block_every_signal();
        let started = raw::vfork(flags, pidfd);
        self.allow_faults();
        started?;
        self.parents_helpers.push(std::mem::take(&mut self.helpers));
        Ok(())
    }
}
