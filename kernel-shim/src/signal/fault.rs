//! The signal that Linux raises for each processor exception.

use super::{Exception, SignalInfo};
use crate::{FatalSignal, Kernel};
use cpu::{Cpu, Slot};
use libc::{SI_KERNEL, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use shadow::layout::PAGE;
use shadow::{Fault, Guest};

const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;
const ILL_ILLOPN: i32 = 2;
const FPE_INTDIV: i32 = 1;

// The bits of a page fault's error code.
const PRESENT: u64 = 1;
const WRITE: u64 = 2;
const USER: u64 = 4;
const FETCH: u64 = 16;

/// The `si_code` for a set of unmasked exception flags, which x87 and SSE number alike.
fn float_code(flags: u32) -> i32 {
    // Invalid, divide by zero, overflow, underflow or denormal, inexact.
    let by_priority = [(0x01, 7), (0x04, 3), (0x08, 4), (0x12, 5), (0x20, 6)];
    by_priority.iter().find(|(bits, _)| flags & bits != 0).map_or(0, |&(_, code)| code)
}

impl Kernel {
    /// Raises the signal for a fault at `guest.cpu.rip`. The next `schedule` acts on it.
    pub fn fault(&mut self, guest: &mut Guest, fault: Fault) {
        let (rip, mxcsr) = (guest.cpu.rip, guest.cpu.mxcsr);
        let trap = |number| Exception { number, error: 0, address: 0 };
        let page_fault = |address, access| {
            let mapping = guest.memory.mappings.at(address);
            let present = if mapping.is_some_and(|mapping| mapping.is_readable()) { PRESENT } else { 0 };
            let code = if mapping.is_some() { SEGV_ACCERR } else { SEGV_MAPERR };
            (SIGSEGV, code, address, Exception { number: 14, error: USER | present | access, address })
        };
        let (signal, code, address, exception) = match fault {
            Fault::Page { address, write, .. } => page_fault(address, if write { WRITE } else { 0 }),
            Fault::Fetch { address } if shadow::is_canonical(address) => page_fault(address, FETCH),
            Fault::Bus { address, write } => {
                let error = USER | if write { WRITE } else { 0 };
                (SIGBUS, libc::BUS_ADRERR, address, Exception { number: 14, error, address })
            }
            Fault::Protection | Fault::Fetch { .. } => (SIGSEGV, SI_KERNEL, 0, trap(13)),
            Fault::Divide => (SIGFPE, FPE_INTDIV, rip, trap(0)),
            Fault::VectorFloat => (SIGFPE, float_code(mxcsr & !(mxcsr >> 7)), rip, trap(19)),
            Fault::X87Float => {
                (SIGFPE, float_code(guest.cpu.x87.unmasked_exceptions().into()), rip, trap(16))
            }
            Fault::InvalidOpcode | Fault::Unsupported => (SIGILL, ILL_ILLOPN, rip, trap(6)),
            Fault::Breakpoint => (SIGTRAP, SI_KERNEL, 0, trap(3)),
            Fault::Debug => (SIGTRAP, libc::TRAP_BRKPT, rip, trap(1)),
        };
        let signals = &mut self.threads.current.signals;
        signals.fault = Some(SignalInfo::new(signal, code, address));
        signals.last_exception = exception;
    }
}

pub(super) fn describe_fatal(cpu: &Cpu, info: SignalInfo, is_fault: bool) -> FatalSignal {
    if !is_fault {
        return info.into();
    }
    // A thread's stack includes its guard pages, and one large frame can step far past the end.
    let (address, pointer) = (info.address(), cpu.get(Slot::RSP));
    let past_the_end = pointer.saturating_sub(PAGE)..cpu.stack.start + 16 * PAGE;
    let is_stack_overflow = info.number() == SIGSEGV && past_the_end.contains(&address);
    FatalSignal { address, is_fault, is_stack_overflow, ..info.into() }
}
