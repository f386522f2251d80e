//! Signals: which are pending, which thread takes each, and what it does about it.
//!
//! The host's dispositions mirror the guest's, and the host's mask holds the signals that every guest
//! thread blocks. So those stay pending in the host, where `signalfd`, `sigtimedwait` and `exec` find
//! them. The rest come in as events and wait here.

pub(crate) mod calls;
mod fault;
mod float_state;
mod frame;
mod info;
pub(crate) mod routing;
pub(crate) mod values;

pub use info::{SignalInfo, SignalSet, signal_name};

use crate::host::{Disposition, Host, NEVER_BLOCKED, Notice, call};
use crate::threads::Thread;
use crate::{Ending, FatalSignal, Kernel, Observer};
use cpu::{Cpu, Slot};
use frame::{AlternateStack, Exception, FrameNote};
use shadow::Guest;
use std::collections::VecDeque;

const UNBLOCKABLE: SignalSet = SignalSet::of_all(&[libc::SIGKILL, libc::SIGSTOP]);
const IGNORED_BY_DEFAULT: SignalSet =
    SignalSet::of_all(&[libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH]);
const STOPPING: SignalSet = SignalSet::of_all(&[libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]);
/// The signals that the host must not act on by default: the emulator has its last words to say.
const FATAL_BY_DEFAULT: SignalSet = SignalSet(!(UNBLOCKABLE.0 | IGNORED_BY_DEFAULT.0 | STOPPING.0));
const FIRST_REAL_TIME: i32 = 32;
const SYSCALL_LENGTH: u64 = 2;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: SignalSet,
}

impl Action {
    const IGNORE: Action =
        Action { handler: libc::SIG_IGN as u64, flags: 0, restorer: 0, mask: SignalSet::EMPTY };

    fn has(&self, flag: i32) -> bool {
        self.flags & flag as u32 as u64 != 0
    }

    fn is_default(&self) -> bool {
        self.handler == libc::SIG_DFL as u64
    }

    fn ignores(&self, signal: i32) -> bool {
        self.handler == Action::IGNORE.handler || self.is_default() && IGNORED_BY_DEFAULT.contains(signal)
    }
}

#[derive(Default)]
struct Pending {
    set: SignalSet,
    queue: VecDeque<SignalInfo>,
}

impl Pending {
    fn push(&mut self, info: SignalInfo) {
        if info.number() >= FIRST_REAL_TIME || !self.set.contains(info.number()) {
            self.set |= SignalSet::of(info.number());
            self.queue.push_back(info);
        }
    }

    /// Counts an expiry in the timer's signal that is already waiting, if there is one.
    fn add_overrun(&mut self, info: SignalInfo) -> bool {
        let Some(timer) = info.timer() else { return false };
        let Some(waiting) = self.queue.iter_mut().find(|waiting| waiting.timer() == Some(timer)) else {
            return false;
        };
        let overruns = ((waiting.0[2] >> 32) + (info.0[2] >> 32) + 1).min(i32::MAX as u64);
        waiting.0[2] = overruns << 32 | u64::from(timer as u32);
        true
    }

    /// The oldest instance of the lowest signal in `wanted`.
    fn take(&mut self, wanted: SignalSet) -> Option<SignalInfo> {
        let number = (self.set & wanted).iter().next()?;
        let info = self.queue.remove(self.queue.iter().position(|info| info.number() == number)?);
        if self.queue.iter().all(|info| info.number() != number) {
            self.set = self.set & !SignalSet::of(number);
        }
        info
    }

    fn discard(&mut self, signals: SignalSet) {
        self.set = self.set & !signals;
        self.queue.retain(|info| !signals.contains(info.number()));
    }
}

/// What becomes of a system call that a signal cut short, if a handler runs. If none does, the
/// call is made again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interruption {
    Restart,
    RestartIfAsked,
    Fail,
}

#[derive(Default)]
pub(crate) struct ThreadSignals {
    mask: SignalSet,
    /// The mask to go back to after a call that waits under another, as `ppoll` does.
    saved_mask: Option<SignalSet>,
    /// The signals that its `sigtimedwait` is waiting for.
    awaited: SignalSet,
    pending: Pending,
    /// A signal that its latest instruction raised.
    fault: Option<SignalInfo>,
    last_exception: Exception,
    interruption: Option<Interruption>,
    alternate_stack: AlternateStack,
    frames: Vec<FrameNote>,
}

impl ThreadSignals {
    pub fn for_new_thread(&self) -> ThreadSignals {
        ThreadSignals { mask: self.mask, ..Default::default() }
    }

    pub fn for_new_process(&self) -> ThreadSignals {
        ThreadSignals {
            alternate_stack: self.alternate_stack,
            frames: self.frames.clone(),
            ..self.for_new_thread()
        }
    }

    fn wants(&self, signal: i32) -> bool {
        (!self.mask | self.awaited).contains(signal)
    }
}

impl Thread {
    pub fn mask_notice(&self) -> Notice {
        Notice::Mask(self.tid, self.signals.mask)
    }
}

pub(crate) struct ProcessSignals {
    actions: [Action; 64],
    /// Signals for the process that came in while no thread wanted them.
    pending: Pending,
    /// The signals that any `signalfd` was made for.
    read_from_descriptors: SignalSet,
    pub routes: routing::Routes,
    pub sent_values: values::SentValues,
    pub host_mask_is_stale: bool,
}

impl ProcessSignals {
    fn with(actions: [Action; 64], read_from_descriptors: SignalSet) -> ProcessSignals {
        let (pending, routes) = Default::default();
        ProcessSignals {
            actions,
            pending,
            read_from_descriptors,
            routes,
            sent_values: Default::default(),
            host_mask_is_stale: true,
        }
    }

    /// The state of a new program and of its first thread.
    pub fn inherit(host: &mut dyn Host) -> (ProcessSignals, ThreadSignals) {
        let inherited = host.adopt_signals(FATAL_BY_DEFAULT);
        let action =
            |at| if inherited.ignored.contains(at as i32 + 1) { Action::IGNORE } else { Action::default() };
        let process = ProcessSignals::with(std::array::from_fn(action), SignalSet::EMPTY);
        (process, ThreadSignals { mask: inherited.blocked, ..Default::default() })
    }

    pub fn for_new_process(&self) -> ProcessSignals {
        ProcessSignals::with(self.actions, self.read_from_descriptors)
    }

    pub fn copy_actions(&mut self, other: &ProcessSignals) {
        self.actions = other.actions;
    }

    fn action(&self, signal: i32) -> Action {
        self.actions[signal as usize - 1]
    }
}

impl Kernel {
    fn set_action(&mut self, signal: i32, action: Action) {
        self.signals.actions[signal as usize - 1] = action;
        if action.ignores(signal) {
            self.discard_pending(SignalSet::of(signal));
        }
        let disposition = match action.handler as usize {
            libc::SIG_IGN => Disposition::Ignore,
            libc::SIG_DFL if !FATAL_BY_DEFAULT.contains(signal) => Disposition::Default,
            _ => Disposition::Catch,
        };
        if !NEVER_BLOCKED.contains(signal) {
            let flags = action.flags & (libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT) as u64;
            self.host.set_disposition(signal, disposition, flags);
        }
    }

    /// The signals that are blocked, ignored and caught, by their labels in `/proc/self/status`.
    pub(crate) fn signal_status(&self, thread: &Thread) -> [(&'static str, u64); 3] {
        let those = |is_wanted: fn(u64) -> bool| {
            let signals =
                SignalSet::ALL.iter().filter(|&signal| is_wanted(self.signals.action(signal).handler));
            signals.fold(0, |set, signal| set | SignalSet::of(signal).0)
        };
        [
            ("SigBlk", thread.signals.mask.0),
            ("SigIgn", those(|handler| handler == Action::IGNORE.handler)),
            ("SigCgt", those(|handler| handler > Action::IGNORE.handler)),
        ]
    }

    /// For `CLONE_CLEAR_SIGHAND`.
    pub(crate) fn clear_signal_handlers(&mut self) {
        for signal in SignalSet::ALL.iter() {
            if self.signals.action(signal).handler > Action::IGNORE.handler {
                self.set_action(signal, Action::default());
            }
        }
    }

    fn discard_pending(&mut self, signals: SignalSet) {
        self.signals.pending.discard(signals);
        self.threads.all_mut().for_each(|thread| thread.signals.pending.discard(signals));
    }

    fn set_mask(&mut self, mask: SignalSet) {
        self.threads.current.signals.mask = mask & !UNBLOCKABLE;
        self.announce_mask();
    }

    /// Call when the current thread's mask has changed, or it is a new process's.
    pub(crate) fn announce_mask(&mut self) {
        self.signals.host_mask_is_stale = true;
        self.host.notice(self.threads.current.mask_notice());
    }

    /// Raises a signal that can be neither blocked nor ignored.
    pub(crate) fn force_signal(&mut self, info: SignalInfo) {
        self.threads.current.signals.fault = Some(info);
    }

    fn blocked_by_every_thread(&self) -> SignalSet {
        let mut blocked = !NEVER_BLOCKED;
        for thread in self.threads.all() {
            blocked = blocked & thread.signals.mask;
            if blocked == SignalSet::EMPTY {
                break;
            }
        }
        blocked
    }

    /// True if the mask may have changed, in which case signals may have come in.
    pub(crate) fn update_host_mask(&mut self) -> bool {
        let was_stale = std::mem::take(&mut self.signals.host_mask_is_stale);
        if was_stale {
            let blocked = self.blocked_by_every_thread();
            self.host.set_signal_mask(blocked);
            // Only the host can show a signal to a `signalfd`, and only as the whole process's.
            let readable = blocked & self.signals.read_from_descriptors;
            for thread in self.threads.all_mut().take_while(|_| readable != SignalSet::EMPTY) {
                while let Some(info) = thread.signals.pending.take(readable) {
                    self.signals.routes.lenders.insert(info.number(), thread.tid);
                    self.signals.pending.push(info);
                }
            }
            self.return_to_host(readable);
        }
        was_stale
    }

    /// Makes those of `signals` that wait here wait in the host instead, which must be blocking them.
    fn return_to_host(&mut self, signals: SignalSet) {
        while let Some(info) = self.take_pending(signals) {
            self.step();
            let whole = info.padded();
            let _ = self.host.call(call!(
                SYS_rt_sigqueueinfo,
                self.threads.process,
                info.number(),
                whole.as_ptr()
            ));
        }
    }

    /// Leaves the host with the current thread's mask and pending signals, for `exec` to pass on.
    pub(crate) fn hand_signals_to_host(&mut self) {
        let mask = self.threads.current.signals.mask;
        self.host.set_signal_mask(mask);
        self.return_to_host(mask & !NEVER_BLOCKED);
        self.signals.host_mask_is_stale = true;
    }

    fn take_pending(&mut self, wanted: SignalSet) -> Option<SignalInfo> {
        self.threads.current.signals.pending.take(wanted).or_else(|| self.signals.pending.take(wanted))
    }

    /// The signals that wait here for the current thread.
    fn pending(&self) -> SignalSet {
        self.threads.current.signals.pending.set | self.signals.pending.set
    }

    pub(crate) fn has_signal_to_take(&self) -> bool {
        self.pending() & !self.threads.current.signals.mask != SignalSet::EMPTY
    }

    fn end_temporary_mask(&mut self) {
        let signals = &mut self.threads.current.signals;
        signals.awaited = SignalSet::EMPTY;
        if let Some(mask) = signals.saved_mask.take() {
            self.set_mask(mask);
        }
    }

    pub(crate) fn return_from_syscall(&mut self, cpu: &mut Cpu, result: u64) {
        cpu.set(Slot::RAX, result);
        self.end_temporary_mask();
    }

    /// Leaves the current call's number in RAX until `deliver_signals` decides what becomes of it.
    pub(crate) fn interrupt_syscall(&mut self, interruption: Interruption) {
        let signals = &mut self.threads.current.signals;
        // A signal that only the call's own mask lets in must be seen to interrupt that call.
        signals.interruption =
            Some(if signals.saved_mask.is_some() { Interruption::Fail } else { interruption });
    }

    /// Acts on the current thread's signals. True if it is then ready to run; if not, ask again.
    pub(crate) fn deliver_signals(&mut self, guest: &mut Guest, observer: &mut dyn Observer) -> bool {
        loop {
            let (fault, mask) =
                (self.threads.current.signals.fault.take(), self.threads.current.signals.mask);
            let Some(info) = fault.or_else(|| self.take_pending(!mask)) else { break };
            self.step();
            self.slices.end_quiet();
            let (signal, action) = (info.number(), self.signals.action(info.number()));
            observer.signal_taken(guest, self.threads.current.number, info, action.handler);
            let is_refused = mask.contains(signal) || self.ignores(signal);
            if is_refused && fault.is_none() {
                continue;
            } else if is_refused || action.is_default() && FATAL_BY_DEFAULT.contains(signal) {
                let fatal = fault::describe_fatal(guest.cpu, info, fault.is_some());
                self.end(guest, observer, Ending::Killed(fatal));
                return false;
            } else if action.is_default() && STOPPING.contains(signal) {
                self.update_host_mask();
                let _ = self.host.call(call!(SYS_kill, self.threads.process, signal));
            } else {
                self.run_handler(guest, info, action);
            }
        }
        if self.threads.current.signals.interruption.take().is_some() {
            guest.cpu.rip -= SYSCALL_LENGTH;
            self.end_temporary_mask();
            self.step();
        }
        !self.update_host_mask()
    }

    fn run_handler(&mut self, guest: &mut Guest, info: SignalInfo, action: Action) {
        let (signal, signals) = (info.number(), &mut self.threads.current.signals);
        match signals.interruption.take() {
            Some(Interruption::Restart) => guest.cpu.rip -= SYSCALL_LENGTH,
            Some(Interruption::RestartIfAsked) if action.has(libc::SA_RESTART) => {
                guest.cpu.rip -= SYSCALL_LENGTH
            }
            Some(_) => guest.cpu.set(Slot::RAX, -libc::EINTR as u64),
            None => {}
        }
        signals.awaited = SignalSet::EMPTY;
        let mask_after = signals.saved_mask.take().unwrap_or(signals.mask);
        if signals.push_frame(guest, info, action, mask_after, self.model.xcr0()).is_err() {
            signals.fault = Some(SignalInfo::new(libc::SIGSEGV, libc::SI_KERNEL, guest.cpu.get(Slot::RSP)));
            if signal == libc::SIGSEGV {
                self.set_action(signal, Action::default());
            }
            return self.set_mask(mask_after);
        }
        // The handler's second argument.
        self.signals.sent_values.restore(&mut guest.memory, self.threads.process, guest.cpu.get(Slot::RSI));
        let signals = &mut self.threads.current.signals;
        let itself = if action.has(libc::SA_NODEFER) { SignalSet::EMPTY } else { SignalSet::of(signal) };
        let mask = signals.mask | action.mask | itself;
        self.set_mask(mask);
        if action.has(libc::SA_RESETHAND) {
            self.set_action(signal, Action { handler: libc::SIG_DFL as u64, ..action });
        }
    }
}

impl From<SignalInfo> for FatalSignal {
    fn from(info: SignalInfo) -> FatalSignal {
        FatalSignal {
            number: info.number(),
            code: info.code(),
            address: 0,
            is_fault: false,
            is_stack_overflow: false,
        }
    }
}
