//! Catches host signals and holds them for the scheduler.
//!
//! The inbox has one place for each signal number. The handler leaves its signal blocked, so further
//! ones queue in the host's kernel until the scheduler has taken the first and set the mask again.
#![allow(unsafe_code)]

use super::{Disposition, InheritedSignals, call, raw};
use crate::signal::{SignalInfo, SignalSet};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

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
static INFO: [[AtomicU64; SignalInfo::WORDS]; 64] = [const { [const { AtomicU64::new(0) }; _] }; _];
/// A futex word that changes with every signal and completion.
pub(super) static EVENT_COUNT: AtomicU32 = AtomicU32::new(0);

/// Rust's runtime ignores SIGPIPE before `main`, so what was inherited is noted earlier still.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITED_PIPE: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(swap_action(libc::SIGPIPE, None) == libc::SIG_IGN as u64, Relaxed);
    }
    note
};

/// For an exec before the guest has started.
pub(super) fn restore_inherited_pipe_action() {
    if !PIPE_WAS_IGNORED.load(Relaxed) {
        set_disposition(libc::SIGPIPE, Disposition::Default, 0);
    }
}

pub(super) fn notify() {
    EVENT_COUNT.fetch_add(1, Release);
    let _ = raw::call(call!(SYS_futex, EVENT_COUNT.as_ptr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1));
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
    if !is_own_wake && ARRIVED.load(Acquire) & signal.0 == 0 {
        for (place, word) in INFO[info.number() as usize - 1].iter().zip(info.0) {
            place.store(word, Relaxed);
        }
        ARRIVED.fetch_or(signal.0, Release);
        notify();
    }
    // SAFETY: the first word of a `sigset_t` holds signals 1 to 64.
    unsafe { *(&raw mut context.uc_sigmask).cast::<u64>() |= (signal & !NEVER_BLOCKED).0 };
    raw::cancel_call(context);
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
    let info = SignalInfo(INFO[number as usize - 1].each_ref().map(|word| word.load(Relaxed)));
    ARRIVED.fetch_and(!SignalSet::of(number).0, Release);
    Some(info)
}

/// Returns the old handler. libc's `sigaction` would refuse signals 32 and 33.
fn swap_action(signal: i32, new: Option<&[u64; 4]>) -> u64 {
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
            was_ignored = PIPE_WAS_IGNORED.load(Relaxed);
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
