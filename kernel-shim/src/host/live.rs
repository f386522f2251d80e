//! The real host.

use super::baton::Baton;
use super::helper::DEAF;
use super::helpers::Helpers;
use super::{Call, Completion, Disposition, Event, Host, InheritedSignals, Reply, call, inbox, raw};
use super::{Filter, Notice, Operation, ThreadScope};
use crate::signal::SignalSet;
use crate::threads::Tid;
use crate::user_memory::NANOSECONDS;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Live {
    helpers: Helpers,
    /// The helpers of the vfork parents, which are threads of other processes.
    parents_helpers: Vec<Helpers>,
    /// The children that share this memory, each with its helpers while it sleeps.
    sharers: FxHashMap<Tid, (Box<Baton>, Helpers)>,
    /// The emulator thread's signal mask, if it is known.
    blocked: Option<SignalSet>,
    /// The timer that cuts attempts short, by the process that owns it.
    attempt_timers: FxHashMap<Tid, i32>,
    /// The timers' signals whose handlers may be running, innermost last, and when each was taken.
    timer_signals: Vec<(i32, Instant)>,
    /// Timers' signals that stay blocked until this time. A fast timer would otherwise starve the
    /// program, whose handler takes far longer than it does natively.
    postponed: Option<(SignalSet, Instant)>,
    /// The mask that the shim last asked for.
    wanted_mask: SignalSet,
    filters_for_exec: Vec<Filter>,
}

const LONGEST_POSTPONEMENT: Duration = Duration::from_millis(1);
/// These concern the thread that takes signals or runs guest code, whichever guest thread asks.
const EMULATORS_OWN_CALLS: [i64; 4] =
    [libc::SYS_rt_sigqueueinfo, libc::SYS_rt_sigpending, libc::SYS_timer_create, libc::SYS_getrusage];

/// How long an attempt waits, in nanoseconds. Much less, and the signals would come faster than a
/// virtual machine handles them.
const ATTEMPT_PATIENCE: u64 = 50_000;

fn create_attempt_timer(thread: u32) -> Option<i32> {
    let how = (libc::SIGEV_THREAD_ID as u64) << 32 | inbox::WAKE as u64;
    let (event, mut timer) = ([inbox::OWN_TIMER, how, thread.into(), 0, 0, 0, 0, 0], 0i32);
    raw::call(call!(SYS_timer_create, libc::CLOCK_MONOTONIC, event.as_ptr(), &raw mut timer)).ok()?;
    Some(timer)
}

fn attempt_under(timer: i32, call: Call) -> Completion {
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
    completion
}

impl Live {
    /// A host on which a signal from outside reaches one thread only through `collect_thread_signals`.
    pub fn without_listeners() -> Live {
        let mut live = Live::default();
        live.helpers.are_deaf = true;
        live
    }

    pub fn collect_thread_signals(&self) {
        self.helpers.collect_signals();
    }

    pub fn running_thread(&self) -> Tid {
        self.helpers.running()
    }

    /// Makes a call of `thread`'s and interrupts it if it waits. Linux looks for signals only where it
    /// would sleep, so a call that can finish at once does.
    pub fn attempt(&mut self, thread: Tid, call: Call) -> Completion {
        if let Some(helper) = self.helpers.diverged_of(thread) {
            return helper.call(move |helper| {
                let timer = create_attempt_timer(helper.host_id.load(Acquire) as u32);
                let completion = timer.map_or(Completion::NotStarted, |timer| attempt_under(timer, call));
                timer.map(|timer| raw::call(call!(SYS_timer_delete, timer)));
                helper.collect_signal_of(completion);
                completion
            });
        }
        let process = std::process::id();
        let timer = self.attempt_timers.get(&(process as Tid)).copied();
        let Some(timer) = timer.or_else(|| create_attempt_timer(process)) else {
            self.end_postponement();
            return self.call_blocking(call);
        };
        self.attempt_timers.insert(process as Tid, timer);
        // A process that has just been switched in still blocks the timer's signal.
        if self.wanted_mask.contains(inbox::WAKE) {
            self.set_signal_mask(self.wanted_mask & DEAF);
        }
        self.note_return_to_parent(attempt_under(timer, call))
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
        self.postponed = None;
        self.set_signal_mask(SignalSet::ALL);
    }

    /// Call after a fork. A fault in guest memory would be fatal while its signal is blocked.
    fn allow_faults(&mut self) {
        self.set_signal_mask(!SignalSet::of_all(&shadow::faults::SIGNALS));
    }

    fn forget_child(&mut self, child: Tid) {
        self.sharers.remove(&child);
        self.attempt_timers.remove(&child);
    }

    fn note_return_to_parent(&mut self, completion: Completion) -> Completion {
        if let Completion::InVforkParent { child } = completion {
            self.forget_child(child);
            self.helpers = self.parents_helpers.pop().unwrap_or_default();
            self.blocked = None;
            self.postponed = None;
            inbox::clear();
            self.allow_faults();
        }
        completion
    }

    fn end_postponement(&mut self) {
        if self.postponed.take().is_some() {
            self.set_signal_mask(self.wanted_mask);
        }
    }

    /// Whether a postponed signal would keep a blocking call from starting, and may still be put off.
    fn is_postponing(&self) -> bool {
        let Some((signals, until)) = self.postponed else { return false };
        let mut pending = SignalSet::EMPTY;
        let _ = raw::call(call!(SYS_rt_sigpending, &raw mut pending.0, 8));
        pending & signals & !self.wanted_mask != SignalSet::EMPTY
            && Instant::now() < until
            && !self.has_event()
    }

    /// The new program inherits from the host thread that makes the call.
    fn exec(&mut self, call: Call) -> Completion {
        self.end_postponement();
        if self.sharers.contains_key(&(std::process::id() as Tid)) {
            // The new program can outlive its parent.
            let _ = raw::call(call!(SYS_prctl, libc::PR_SET_PDEATHSIG, 0));
        }
        let filters = std::mem::take(&mut self.filters_for_exec);
        let exec = move |stop: &AtomicU64| {
            if filters.is_empty() || stop.load(Acquire) != 0 {
                return raw::call_unless(call, stop);
            }
            // There is no going back from here. The filters stay allocated, as they may forbid `munmap`.
            match filters.leak().iter().try_for_each(|filter| filter.install(raw::call).map(drop)) {
                Ok(()) => raw::call_unless(call, &AtomicU64::new(0)),
                Err(error) => Completion::Returned(Err(error)),
            }
        };
        match self.helpers.own() {
            Some(helper) => helper.call_blocking(self.wanted_mask, exec),
            None => self.note_return_to_parent(exec(&inbox::ARRIVED)),
        }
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
        if self.postponed.is_some() && matches!(call.operation(), Operation::Signal { .. }) {
            self.end_postponement();
        }
        match self.helpers.diverged().filter(|_| !EMULATORS_OWN_CALLS.contains(&(call.number as i64))) {
            Some(helper) => helper.call(move |helper| {
                let reply = raw::call(call);
                helper.collect_signal_of(Completion::Returned(reply));
                reply
            }),
            None => raw::call(call),
        }
    }

    fn call_blocking(&mut self, call: Call) -> Completion {
        if call.operation() == Operation::Exec {
            return self.exec(call);
        }
        if let Some(helper) = self.helpers.diverged().cloned() {
            self.end_postponement();
            let mask = (self.wanted_mask | inbox::NEVER_BLOCKED) & DEAF;
            return helper.call_blocking(mask, move |stop| raw::call_unless(call, stop));
        }
        if self.is_postponing() {
            let completion = self.attempt(self.running_thread(), call);
            if matches!(completion, Completion::Restartable | Completion::Returned(Err(libc::EINTR))) {
                self.end_postponement();
            }
            return completion;
        }
        self.end_postponement();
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
        self.helpers.start()
    }

    fn end_helper(&mut self, thread: Tid) {
        self.helpers.end(thread);
    }

    fn submit(&mut self, thread: Tid, call: Call) -> Result<(), i32> {
        self.helpers.submit(thread, call)
    }

    fn interrupt(&mut self, thread: Tid) {
        self.helpers.interrupt(thread);
    }

    fn call_as_thread(&mut self, call: Call, scope: ThreadScope) -> Reply {
        self.helpers.call_as_thread(call, scope)
    }

    fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Running(thread) => self.helpers.switch_to(thread),
            Notice::Mask(thread, mask) => self.helpers.set_mask(thread, mask),
            Notice::HandlerReturned => {
                if let Some((signal, taken)) = self.timer_signals.pop() {
                    let now = Instant::now();
                    let (others, until) = self.postponed.unwrap_or((SignalSet::EMPTY, now));
                    let delay = (2 * (now - taken)).min(LONGEST_POSTPONEMENT);
                    self.postponed = Some((others | SignalSet::of(signal), until.max(now + delay)));
                }
            }
            Notice::Command { arguments, environment } => {
                _ = super::handover::show_command(arguments, environment)
            }
            Notice::Filters(filters) => self.filters_for_exec = filters,
        }
    }

    fn register_robust_list(&mut self, thread: Tid, head: u64) {
        self.helpers.set_robust_list(thread, head);
    }

    fn next_event(&mut self) -> Option<Event> {
        if self.postponed.is_some_and(|(_, until)| Instant::now() >= until) {
            self.end_postponement();
        }
        let Some(info) = inbox::take() else { return self.helpers.next_event() };
        self.blocked = None;
        if info.is_from_timer() {
            self.timer_signals.retain(|&(signal, _)| signal != info.number());
            self.timer_signals.push((info.number(), Instant::now()));
        }
        Some(Event::Signal { info, thread: None })
    }

    fn await_event(&mut self, deadline: Option<u64>) {
        self.end_postponement();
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
        self.wanted_mask = blocked;
        let postponed = self.postponed.map_or(SignalSet::EMPTY, |(signals, _)| signals);
        // A signal that is still in the inbox stays blocked, or the next of its kind would be lost.
        let held = (SignalSet(inbox::ARRIVED.load(Acquire)) | postponed) & !inbox::NEVER_BLOCKED;
        if self.blocked.replace(blocked | held) != Some(blocked | held) {
            inbox::set_mask(blocked | held);
        }
    }

    fn fork(&mut self, flags: u64, pidfd: u64) -> Reply {
        self.block_every_signal();
        let wants_pidfd = flags & libc::CLONE_PIDFD as u64 != 0;
        let is_plain =
            flags & !(libc::CLONE_PIDFD as u64) == libc::SIGCHLD as u64 && self.helpers.own().is_none();
        let make = || if is_plain { raw::fork() } else { raw::call(call!(SYS_clone, flags, 0, pidfd)) };
        let child = self.helpers.clone_process(flags, pidfd, make);
        if child == Ok(0) {
            inbox::clear();
            self.attempt_timers.clear();
        }
        self.allow_faults();
        let child = child?;
        if child == 0 {
            // Their locks may be held by threads that the child does not have.
            let own = self.helpers.for_child();
            std::mem::forget(std::mem::replace(&mut self.helpers, own));
            std::mem::forget((std::mem::take(&mut self.parents_helpers), std::mem::take(&mut self.sharers)));
        } else if is_plain && wants_pidfd {
            Live::store_pidfd(child, pidfd);
        }
        Ok(child)
    }

    fn vfork(&mut self, flags: u64, pidfd: u64) -> Result<(), i32> {
        self.block_every_signal();
        let started = self.helpers.clone_process(flags, pidfd, || raw::vfork(flags, pidfd));
        self.allow_faults();
        started?;
        let own = self.helpers.for_child();
        self.parents_helpers.push(std::mem::replace(&mut self.helpers, own));
        Ok(())
    }

    fn start_sharer(&mut self, flags: u64, pidfd: u64) -> Reply {
        // The child would get the main thread's credentials and namespaces.
        if self.helpers.diverged().is_some() {
            return Err(libc::EINVAL);
        }
        let baton = Baton::new();
        self.block_every_signal();
        let child = baton.start_child(flags, pidfd);
        self.allow_faults();
        self.sharers.insert(child? as Tid, (baton, self.helpers.for_child()));
        child
    }

    fn enter_sharer(&mut self, child: Tid) -> bool {
        self.block_every_signal();
        let entered = self.sharers.get_mut(&child).filter(|(baton, _)| baton.pass_to_child());
        let own = entered.map(|(_, helpers)| std::mem::replace(&mut self.helpers, std::mem::take(helpers)));
        self.allow_faults();
        own.map(|own| self.parents_helpers.push(own)).ok_or_else(|| self.forget_child(child)).is_ok()
    }

    fn leave_sharer(&mut self, child: Tid) {
        self.block_every_signal();
        if let Some((baton, helpers)) = self.sharers.get_mut(&child) {
            *helpers = std::mem::replace(&mut self.helpers, self.parents_helpers.pop().unwrap_or_default());
            baton.pass_to_parent();
        }
        self.allow_faults();
    }
}
