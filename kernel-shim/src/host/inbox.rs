//! Catches host signals and holds them for the scheduler.
//!
//! The inbox has one place for each signal number. The handler leaves its signal blocked, so further
//! ones queue in the host's kernel until the scheduler has taken the first and set the mask again.
//! [`WAKE`] cannot be blocked, so the guest's own instances of it queue here.
#![allow(unsafe_code)]

use super::{Disposition, InheritedSignals, call, raw};
use crate::signal::{SignalInfo, SignalSet};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

/// Cuts a helper's call short. libc keeps this number to itself, for cancellation that we never use.
pub(super) const WAKE: i32 = 32;

/// The value that marks a timer's `WAKE` as ours. No guest address is this high.
pub(super) const OWN_TIMER: u64 = 0xffff_5a5a_5a5a_5a5a;

/// The signals that the emulator itself needs. They are caught whatever the guest asks.
pub(crate) const NEVER_BLOCKED: SignalSet =
    SignalSet::of_all(&shadow::faults::SIGNALS).union(SignalSet::of(WAKE));

const SA_RESTORER: u64 = 0x0400_0000;

/// The signals that the inbox holds.
pub(super) static ARRIVED: AtomicU64 = AtomicU64::new(0);
static INFO: [Slot; 64] = [const { Slot::new() }; _];
/// A ring of the guest's instances of [`WAKE`]. glibc's `SIGEV_THREAD` timers all use that signal.
static QUEUED: [Slot; 4096] = [const { Slot::new() }; _];
static QUEUED_HEAD: AtomicUsize = AtomicUsize::new(0);
static QUEUED_TAIL: AtomicUsize = AtomicUsize::new(0);
/// A futex word that changes with every signal and completion.
pub(super) static EVENT_COUNT: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// Set on a helper that listens: the word that stops its call.
    static HELPER_STOP: Cell<*const AtomicU64> = const { Cell::new(std::ptr::null()) };
    static HELPER_CAUGHT: Cell<Option<SignalInfo>> = const { Cell::new(None) };
}

/// A place for a signal. Its first word, the signal's number, is zero while it is empty.
struct Slot([AtomicU64; SignalInfo::WORDS]);

impl Slot {
    const fn new() -> Slot {
        Slot([const { AtomicU64::new(0) }; _])
    }

    fn fill(&self, info: SignalInfo) {
        self.0.iter().zip(info.0).rev().for_each(|(place, word)| place.store(word, Release));
    }

    fn is_full(&self) -> bool {
        self.0[0].load(SeqCst) != 0
    }

    fn take(&self) -> Option<SignalInfo> {
        let info = self.is_full().then(|| SignalInfo(self.0.each_ref().map(|word| word.load(Relaxed))));
        info.inspect(|_| self.0[0].store(0, Release))
    }
}

pub(super) fn notify() {
    EVENT_COUNT.fetch_add(1, Release);
    raw::wake(&EVENT_COUNT);
}

fn receive(info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: a `siginfo_t` is 128 bytes of plain data, aligned for words.
    let info = SignalInfo(unsafe { std::ptr::from_ref(info).cast::<[u64; SignalInfo::WORDS]>().read() });
    let signal = SignalSet::of(info.number());
    let is_own_wake = info.number() == WAKE
        && match info.code() {
            libc::SI_TKILL => raw::call(call!(SYS_getpid)) == Ok(info.sender() as u64),
            // Only `wake_on_input` gives the codes of `poll`.
            1..=6 => true,
            code => code == libc::SI_TIMER && info.0[3] == OWN_TIMER,
        };
    let (mut now_blocked, stop) = (signal & !NEVER_BLOCKED, HELPER_STOP.get());
    if info.number() != WAKE && !stop.is_null() {
        HELPER_CAUGHT.set(Some(info));
        // SAFETY: `catch_on_helper` borrows the word for as long as the pointer is set.
        unsafe { &*stop }.store(1, SeqCst);
        now_blocked = !SignalSet::of(WAKE);
    } else if !is_own_wake && let Some(slot) = free_slot(info.number()) {
        slot.fill(info);
        ARRIVED.fetch_or(signal.0, SeqCst);
        notify();
    }
    // SAFETY: the first word of a `sigset_t` holds signals 1 to 64.
    unsafe { *(&raw mut context.uc_sigmask).cast::<u64>() |= now_blocked.0 };
    raw::cancel_call(context);
}

fn free_slot(signal: i32) -> Option<&'static Slot> {
    if signal != WAKE {
        return (!SignalSet(ARRIVED.load(Acquire)).contains(signal)).then(|| &INFO[signal as usize - 1]);
    }
    let advance =
        |tail: usize| (tail.saturating_sub(QUEUED_HEAD.load(SeqCst)) < QUEUED.len()).then_some(tail + 1);
    QUEUED_TAIL.fetch_update(SeqCst, SeqCst, advance).ok().map(|tail| &QUEUED[tail % QUEUED.len()])
}

/// Does `work` under `mask`, and then goes back to the `usual` one. The first signal to come sets `stop`,
/// and is returned.
pub(super) fn catch_on_helper<T>(
    mask: SignalSet,
    usual: SignalSet,
    stop: &AtomicU64,
    work: impl FnOnce() -> T,
) -> (T, Option<SignalInfo>) {
    if mask == usual {
        return (work(), None);
    }
    HELPER_STOP.set(stop);
    set_mask(mask);
    let result = work();
    set_mask(usual);
    HELPER_STOP.set(std::ptr::null());
    (result, HELPER_CAUGHT.take())
}

extern "C" fn handle(_signal: i32, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    receive(info, context);
}

#[unsafe(naked)]
extern "C" fn return_from_handler() {
    std::arch::naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn);
}

/// The lowest signal in the inbox.
pub(super) fn take() -> Option<SignalInfo> {
    let number = SignalSet(ARRIVED.load(Acquire)).iter().next()?;
    if number != WAKE {
        let info = INFO[number as usize - 1].take();
        ARRIVED.fetch_and(!SignalSet::of(number).0, Release);
        return info;
    }
    let oldest = || &QUEUED[QUEUED_HEAD.load(SeqCst) % QUEUED.len()];
    ARRIVED.fetch_and(!SignalSet::of(WAKE).0, SeqCst);
    let info = oldest().take().inspect(|_| _ = QUEUED_HEAD.fetch_add(1, SeqCst));
    if oldest().is_full() {
        ARRIVED.fetch_or(SignalSet::of(WAKE).0, SeqCst);
    }
    info.or_else(take)
}

/// Drops what came for another process that had this memory.
pub(super) fn clear() {
    ARRIVED.store(0, Release);
    let tail = QUEUED_TAIL.load(SeqCst);
    (QUEUED_HEAD.swap(tail, SeqCst)..tail).for_each(|at| _ = QUEUED[at % QUEUED.len()].take());
}

/// Returns the old handler. libc's `sigaction` would refuse signals 32 and 33.
pub(super) fn swap_action(signal: i32, new: Option<&[u64; 4]>) -> u64 {
    let mut old = [0u64; 4];
    let new = new.map_or(std::ptr::null(), |new| new.as_ptr());
    let _ = raw::call(call!(SYS_rt_sigaction, signal, new, old.as_mut_ptr(), 8));
    old[0]
}

/// Returns whether the signal was ignored before.
pub(super) fn set_disposition(signal: i32, disposition: Disposition, flags: u64) -> bool {
    let handler = match disposition {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignore => libc::SIG_IGN,
        Disposition::Catch => handle as *const () as usize,
    };
    // With SA_RESTART the host rewinds exactly the calls that can be restarted, which `raw` notices.
    let flags = flags | (libc::SA_SIGINFO | libc::SA_RESTART) as u64 | SA_RESTORER;
    let action = [handler as u64, flags, return_from_handler as *const () as u64, (!NEVER_BLOCKED).0];
    swap_action(signal, Some(&action)) == libc::SIG_IGN as u64
}

/// Returns the old mask.
pub(super) fn set_mask(blocked: SignalSet) -> SignalSet {
    let mut old = 0u64;
    let _ = raw::call(call!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const blocked.0, &raw mut old, 8));
    SignalSet(old)
}

/// Leaves every signal blocked.
pub(super) fn adopt(caught: SignalSet) -> InheritedSignals {
    let blocked = set_mask(SignalSet::ALL);
    shadow::faults::on_sent_signal(receive);
    let mut ignored = SignalSet::EMPTY;
    for signal in (!SignalSet::of_all(&shadow::faults::SIGNALS)).iter() {
        let mut was_ignored = match caught.contains(signal) {
            true => set_disposition(signal, Disposition::Catch, 0),
            false => swap_action(signal, None) == libc::SIG_IGN as u64,
        };
        if signal == libc::SIGPIPE {
            was_ignored = super::inherited::pipe_was_ignored();
        }
        if was_ignored {
            ignored |= SignalSet::of(signal);
        }
    }
    for signal in (ignored & caught & !NEVER_BLOCKED).iter() {
        set_disposition(signal, Disposition::Ignore, 0);
    }
    InheritedSignals { blocked, ignored }
}
