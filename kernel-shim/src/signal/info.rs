//! Signal numbers, sets of them, and what comes with a signal.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not};

/// Bit `n - 1` stands for signal `n`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct SignalSet(pub u64);

impl SignalSet {
    pub const EMPTY: SignalSet = SignalSet(0);
    pub const ALL: SignalSet = SignalSet(u64::MAX);

    /// Empty if `signal` is no signal's number.
    pub const fn of(signal: i32) -> SignalSet {
        SignalSet(if signal >= 1 && signal <= 64 { 1 << (signal - 1) } else { 0 })
    }

    pub const fn of_all(signals: &[i32]) -> SignalSet {
        match signals {
            [] => SignalSet::EMPTY,
            [first, rest @ ..] => SignalSet::of(*first).union(SignalSet::of_all(rest)),
        }
    }

    pub const fn union(self, other: SignalSet) -> SignalSet {
        SignalSet(self.0 | other.0)
    }

    pub fn contains(self, signal: i32) -> bool {
        self.0 & SignalSet::of(signal).0 != 0
    }

    /// The members, lowest first.
    pub fn iter(mut self) -> impl Iterator<Item = i32> {
        std::iter::from_fn(move || {
            let lowest = (self.0 != 0).then(|| self.0.trailing_zeros() as i32 + 1)?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }
}

impl BitOr for SignalSet {
    type Output = SignalSet;
    fn bitor(self, other: SignalSet) -> SignalSet {
        self.union(other)
    }
}

impl BitOrAssign for SignalSet {
    fn bitor_assign(&mut self, other: SignalSet) {
        self.0 |= other.0;
    }
}

impl BitAnd for SignalSet {
    type Output = SignalSet;
    fn bitand(self, other: SignalSet) -> SignalSet {
        SignalSet(self.0 & other.0)
    }
}

impl Not for SignalSet {
    type Output = SignalSet;
    fn not(self) -> SignalSet {
        SignalSet(!self.0)
    }
}

/// The part of a `siginfo_t` that Linux keeps. The rest is always zero.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct SignalInfo(pub [u64; SignalInfo::WORDS]);

impl SignalInfo {
    pub const WORDS: usize = 6;

    /// `first` is the union's first word: a fault's address, or a sender's process and user ids.
    pub fn new(signal: i32, code: i32, first: u64) -> SignalInfo {
        SignalInfo([signal as u64, code as u32 as u64, first, 0, 0, 0])
    }

    pub fn number(&self) -> i32 {
        self.0[0] as i32
    }

    pub fn code(&self) -> i32 {
        self.0[1] as i32
    }

    pub fn sender(&self) -> i32 {
        self.0[2] as i32
    }

    pub fn address(&self) -> u64 {
        self.0[2]
    }

    /// The id of the timer that sent it, if one did.
    pub fn timer(&self) -> Option<i32> {
        (self.code() == libc::SI_TIMER).then_some(self.0[2] as i32)
    }

    /// Whether a timer of any kind sent it.
    pub fn is_from_timer(&self) -> bool {
        let is_alarm = matches!(self.number(), libc::SIGALRM | libc::SIGVTALRM | libc::SIGPROF);
        self.timer().is_some() || is_alarm && self.code() == libc::SI_KERNEL
    }

    /// The whole `siginfo_t`.
    pub fn padded(&self) -> [u64; 16] {
        std::array::from_fn(|word| self.0.get(word).copied().unwrap_or(0))
    }
}

/// A name such as `SIGSEGV`. Real-time signals count from `SIGRT0`, which is 32.
pub fn signal_name(signal: i32) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
        CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    match NAMES.split(' ').nth((signal as usize).wrapping_sub(1)) {
        Some(name) => format!("SIG{name}"),
        None => format!("SIGRT{}", signal - super::FIRST_REAL_TIME),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_have_their_names() {
        let names = [libc::SIGHUP, libc::SIGSEGV, libc::SIGCHLD, libc::SIGSYS, 34].map(signal_name);
        assert_eq!(names, ["SIGHUP", "SIGSEGV", "SIGCHLD", "SIGSYS", "SIGRT2"]);
    }

    #[test]
    fn sets_hold_the_first_and_last_signal_and_nothing_else() {
        assert_eq!(SignalSet::of_all(&[64, 0, 1, 65, -3]).iter().collect::<Vec<_>>(), [1, 64]);
    }
}
