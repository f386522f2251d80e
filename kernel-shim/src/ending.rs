//! How a process ends.

use crate::host::{self, Disposition, Host, call};
use crate::signal::SignalSet;
use crate::{Kernel, Observer};
use shadow::Guest;
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Killed(FatalSignal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FatalSignal {
    pub number: i32,
    /// `si_code`.
    pub code: i32,
    /// `si_addr`, for a fault.
    pub address: u64,
    /// Whether an instruction raised it, rather than a process or a timer.
    pub is_fault: bool,
    /// Whether the fault lies just past the end of the thread's stack.
    pub is_stack_overflow: bool,
}

static LAST_WORDS: OnceLock<fn()> = OnceLock::new();

/// Has `save` called when the emulator ends, since it may end without telling its [`Host`].
pub fn on_abrupt_end(save: fn()) {
    LAST_WORDS.get_or_init(|| save);
}

impl Ending {
    /// Ends the emulator's process in the same way.
    pub fn carry_out(self) -> ! {
        LAST_WORDS.get().inspect(|save| save());
        let mut host = host::Live::default();
        self.enact(&mut host);
        std::process::abort()
    }

    /// Returns only in the parent of a vfork child, with the child's process id.
    fn enact(self, host: &mut dyn Host) -> i32 {
        let status = match self {
            Ending::Exited(status) => status,
            Ending::Killed(FatalSignal { number, .. }) => {
                // A core file would hold the emulator and terabytes of shadow, not the guest.
                let no_core = [0u64; 2];
                let _ = host.call(call!(SYS_setrlimit, libc::RLIMIT_CORE, no_core.as_ptr()));
                host.set_disposition(number, Disposition::Default, 0);
                host.set_signal_mask(!SignalSet::of(number));
                let process = host.call(call!(SYS_getpid)).unwrap_or(0);
                if let Some(child) = host.call_last(call!(SYS_kill, process, number)) {
                    return child;
                }
                // The first process of a pid namespace cannot signal itself to death, but it can fault.
                host::provoke(number);
                128 + number
            }
        };
        host.call_last(call!(SYS_exit_group, status)).unwrap_or(0)
    }
}

impl Kernel {
    /// Ends the guest process. A vfork child ends here and now, since all that the caller would
    /// sum up belongs to its parent.
    pub(crate) fn end(&mut self, guest: &mut Guest, observer: &mut dyn Observer, ending: Ending) {
        if self.vfork_parents.is_empty() {
            self.kill_sharers(guest, observer);
            self.ending = Some(ending);
        } else {
            let child = ending.enact(&mut *self.host);
            self.resume_vfork_parent(guest, observer, child);
        }
    }
}
