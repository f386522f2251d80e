//! `ptrace`, of programs that run natively. A tracer of the emulator would see its registers and its
//! faults, not its guest's.

use super::prelude::*;
use crate::Kernel;
use crate::host::{FileStatus, ThreadScope};
use libc::*;

const PTRACE_ARCH_PRCTL: u32 = 30;
const PTRACE_SINGLEBLOCK: u32 = 33;
const REGISTERS: Size = Bytes(size_of::<user_regs_struct>() as u64);
const FLOAT_REGISTERS: Size = Bytes(size_of::<user_fpregs_struct>() as u64);
const SIGNAL_INFO: u64 = size_of::<siginfo_t>() as u64;

rows! {
    101 ptrace(request: Int, pid: Pid, addr: Ignored, data: Varies(describe)).by(trace).once_refused(EPERM);
}

/// Whether the process has asked for its parent to trace it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Tracing {
    #[default]
    Off,
    /// The host is told only when the process signals itself or calls `exec`.
    Requested,
    On,
}

impl Kernel {
    /// Call before what a tracer would expect to see. True if there is one.
    pub(crate) fn submit_to_tracer(&mut self) -> bool {
        if self.threads.tracing == Tracing::Requested {
            self.threads.tracing = Tracing::On;
            let _ = self.host.call_as_thread(call!(SYS_ptrace, PTRACE_TRACEME), ThreadScope::Attributes);
        }
        self.is_traced()
    }

    /// Whether the host stops this process for its parent at every signal.
    pub fn is_traced(&self) -> bool {
        self.threads.tracing == Tracing::On
    }
}

/// What a request does with `data`, if it is modelled.
fn data_kind(call: &Syscall) -> Option<Kind> {
    Some(match call.int(0) as u32 {
        PTRACE_TRACEME | PTRACE_KILL | PTRACE_ATTACH | PTRACE_INTERRUPT | PTRACE_LISTEN => Ignored,
        PTRACE_POKETEXT | PTRACE_POKEDATA | PTRACE_POKEUSER | PTRACE_SETOPTIONS | PTRACE_SEIZE => Long,
        PTRACE_CONT | PTRACE_SYSCALL | PTRACE_DETACH | PTRACE_SYSEMU => Long,
        PTRACE_SINGLESTEP | PTRACE_SYSEMU_SINGLESTEP | PTRACE_SINGLEBLOCK => Long,
        PTRACE_PEEKTEXT | PTRACE_PEEKDATA | PTRACE_PEEKUSER | PTRACE_GETEVENTMSG | PTRACE_GETSIGMASK => {
            Out(LONG)
        }
        PTRACE_SETSIGMASK => In(LONG),
        PTRACE_GETREGS => Out(REGISTERS),
        PTRACE_SETREGS => In(REGISTERS),
        PTRACE_GETFPREGS => Out(FLOAT_REGISTERS),
        PTRACE_SETFPREGS => In(FLOAT_REGISTERS),
        PTRACE_GETSIGINFO => Out(Bytes(SIGNAL_INFO)),
        PTRACE_SETSIGINFO => Fields(&[("si_signo", 0, 4), ("si_code", 8, 4)]),
        PTRACE_GETREGSET | PTRACE_SETREGSET => Custom(register_set),
        PTRACE_PEEKSIGINFO => Custom(queued_signals),
        PTRACE_GET_SYSCALL_INFO | PTRACE_GET_RSEQ_CONFIGURATION => Filled(Bytes(call.args[2])),
        PTRACE_ARCH_PRCTL => Custom(segment_base),
        _ => return None,
    })
}

fn describe(call: &mut Syscall, name: &'static str, data: u64) {
    if let Some(kind) = data_kind(call).filter(|kind| !matches!(kind, Ignored)) {
        call.uses_long(3, name);
        call.points_to(name, data, kind);
    }
}

fn register_set(call: &mut Syscall, name: &'static str, vector: u64) {
    call.updates(name, vector, 16);
    match call.guest.memory.words(vector) {
        Ok([buffer, _]) if call.int(0) as u32 == PTRACE_GETREGSET => {
            call.writes_measured("data.iov_base", buffer, vector + 8, ON_SUCCESS)
        }
        Ok([buffer, length]) => call.reads("data.iov_base", buffer, length),
        Err(_) => {}
    }
}

fn queued_signals(call: &mut Syscall, name: &'static str, infos: u64) {
    call.reads("addr", call.args[2], 16);
    let count =
        call.guest.memory.u32_at(call.args[2].wrapping_add(12)).map_or(0, |count| (count as i32).max(0));
    let extent = Extent::Returned { unit: SIGNAL_INFO, skip: 0 };
    call.may_write(name, infos, count as u64 * SIGNAL_INFO, extent, ON_SUCCESS);
}

fn segment_base(call: &mut Syscall, _: &'static str, operation: u64) {
    const GET_FS_AND_GS: [u64; 2] = [0x1003, 0x1004];
    if GET_FS_AND_GS.contains(&operation) {
        call.writes("addr", call.args[2], 8);
    }
}

fn is_emulated(call: &mut Syscall, process: i32) -> bool {
    let mut program_of = |process: &dyn std::fmt::Display| {
        let (path, mut status) = (format!("/proc/{process}/exe\0"), FileStatus([0; _]));
        call.kernel.host.probe(call!(SYS_stat, path.as_ptr(), status.0.as_mut_ptr())).ok()?;
        Some([status.device(), status.inode()])
    };
    program_of(&process).is_some_and(|program| Some(program) == program_of(&"self"))
}

fn trace(call: &mut Syscall) -> Answer {
    let request = call.int(0) as u32;
    let needs_native_tracee = [
        PTRACE_ATTACH,
        PTRACE_SEIZE,
        PTRACE_PEEKUSER,
        PTRACE_POKEUSER,
        PTRACE_GETREGS,
        PTRACE_SETREGS,
        PTRACE_GETFPREGS,
        PTRACE_SETFPREGS,
        PTRACE_GETREGSET,
        PTRACE_SETREGSET,
        PTRACE_SINGLESTEP,
        PTRACE_SINGLEBLOCK,
        PTRACE_SYSCALL,
    ];
    match request {
        PTRACE_TRACEME if call.kernel.threads.tracing != Tracing::Off => return fail(EPERM),
        PTRACE_TRACEME => {
            call.kernel.threads.tracing = Tracing::Requested;
            return Ok(0);
        }
        _ if data_kind(call).is_none() => return call.refuse(EIO, "the request is not modelled"),
        _ => {}
    }
    if needs_native_tracee.contains(&request) {
        let found = is_emulated(call, call.int(1));
        if call.kernel.host.fact(Input::IsEmulated, &mut || found.into()) != 0 {
            let reason = "the tracee runs under shadowemu, whose own registers and calls it would show";
            match request {
                PTRACE_ATTACH | PTRACE_SEIZE => return call.refuse(EPERM, reason),
                // Tracers follow a child in these ways up to its `exec`, and ignore what they see.
                PTRACE_SYSCALL | PTRACE_PEEKUSER | PTRACE_GETREGS | PTRACE_GETREGSET => {
                    let message =
                        "ptrace shows shadowemu's own registers and calls until the tracee calls exec";
                    call.kernel.warn(call.guest, call.observer, message.into());
                }
                _ => return call.refuse(EIO, reason),
            }
        }
    }
    call.forward_as_thread(ThreadScope::Attributes)
}
