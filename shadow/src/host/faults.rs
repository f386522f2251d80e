//! The host's handler for the signals that faults raise.

pub use super::access::{copy_in, copy_out};
use super::{access, lazy};
use crate::Fault;
use libc::{c_int, c_void, siginfo_t, ucontext_t};
use std::cell::Cell;
use std::sync::OnceLock;

/// The signals handled here. They must never be blocked on the thread that runs the guest.
pub const SIGNALS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

const SEGV_ACCERR: c_int = 2;

/// Is given the signal, the fault if it is one of memory, and the context.
type Recovery = fn(c_int, Option<Fault>, &mut ucontext_t) -> bool;

static RECOVER_COMPILED: OnceLock<Recovery> = OnceLock::new();
static FORWARD_SENT: OnceLock<fn(&siginfo_t, &mut ucontext_t)> = OnceLock::new();

thread_local! {
    static LAST: Cell<Fault> = const { Cell::new(Fault::Protection) };
}

/// Has `recover` look at each fault first. It returns whether it took one.
pub fn on_compiled_code_fault(recover: Recovery) {
    RECOVER_COMPILED.get_or_init(|| recover);
}

/// Has `forward` take these signals when a process sent them. It runs in a signal handler.
pub fn on_sent_signal(forward: fn(&siginfo_t, &mut ucontext_t)) {
    FORWARD_SENT.get_or_init(|| forward);
}

#[cold]
pub(super) fn last() -> Fault {
    LAST.get()
}

/// Installs the handler, again if something else has replaced it.
pub fn install() {
    for signal in SIGNALS {
        // SAFETY: all zeros is a valid `sigaction`, and `handle` has the SA_SIGINFO signature.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid pointers, and the address is plain data for any signal.
    let (info, address, context) =
        unsafe { (&*info, (*info).si_addr() as u64, &mut *context.cast::<ucontext_t>()) };
    if info.si_code <= 0 {
        if let Some(forward) = FORWARD_SENT.get() {
            return forward(info, context);
        }
        return restore_default(signal, true);
    }
    if signal == libc::SIGSEGV && lazy::back(address, info.si_code == SEGV_ACCERR) {
        return;
    }
    const WRITE_BIT: i64 = 2;
    let write = context.uc_mcontext.gregs[libc::REG_ERR as usize] & WRITE_BIT != 0;
    let fault = match signal {
        libc::SIGBUS => Fault::Bus { address, write },
        _ => Fault::Page { address, write, mapped: info.si_code == SEGV_ACCERR },
    };
    let of_memory = matches!(signal, libc::SIGSEGV | libc::SIGBUS).then_some(fault);
    if RECOVER_COMPILED.get().is_some_and(|recover| recover(signal, of_memory, context)) {
        return;
    }
    let registers = &mut context.uc_mcontext.gregs;
    let pc = registers[libc::REG_RIP as usize] as u64;
    if let Some(resume) = access::resume_address(pc) {
        LAST.set(fault);
        registers[libc::REG_RIP as usize] = resume as i64;
        registers[libc::REG_R11 as usize] = 1;
    } else {
        eprintln!(
            "shadowemu: internal error: signal {signal} at host address {pc:#x}, accessing {address:#x}"
        );
        restore_default(signal, false);
    }
}

fn restore_default(signal: c_int, raise: bool) {
    // SAFETY: both calls are async-signal-safe and take no pointers.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        if raise {
            libc::raise(signal);
        }
    }
}
