//! The system calls that send, mask, await and return from signals.

use super::{Action, STOPPING, SignalInfo, SignalSet, UNBLOCKABLE};
use crate::host::{NEVER_BLOCKED, Notice, call};
use crate::syscall::{Answer, Detour, Syscall, fail, wait};
use crate::table::prelude::*;
use crate::threads::{Awaited, Tid};
use crate::user_memory::UserMemory;
use cpu::Slot;

const SET: Size = Bytes(8);
const INFO_SIZE: u64 = 128;
const SENT_INFO: Kind = Fields(&[("si_code", 8, 4), ("si_pid", 16, 4), ("si_uid", 20, 4)]);
const SA_RESTORER: u64 = 0x0400_0000;

rows! {
    13 rt_sigaction(signum: Int, act: Maybe(&Custom(action_fields)), oldact: Maybe(&Out(Bytes(32))), sigsetsize: Long).by(change_action);
    14 rt_sigprocmask(how: Int, set: Maybe(&In(SET)), oldset: Maybe(&Out(SET)), sigsetsize: Long).by(change_mask);
    15 rt_sigreturn().by(return_from_handler);
    34 pause().by(|_| wait(Awaited::Time, None));
    62 kill(pid: Pid, signal: Int).by(send_to_process).does(|args| Operation::signal(args[0], args[1]));
    127 rt_sigpending(set: Out(SET), sigsetsize: Long).stateless(list_pending);
    128 rt_sigtimedwait(set: In(SET), info: Maybe(&Custom(|call, name, info| call.may_write(name, info, INFO_SIZE, Extent::SignalInfo, ON_SUCCESS))), timeout: Maybe(&In(TIMESPEC)), sigsetsize: Long).waits(Always).by(await_signal).does(|args| Operation::Ids(IdCall::StoresSignal(args[1]))).times_out(|_| Timeout::relative(2, false));
    129 rt_sigqueueinfo(pid: Pid, sig: Int, uinfo: Custom(sent_info)).by(queue_to_process);
    130 rt_sigsuspend(mask: In(SET), size: Long).by(suspend);
    131 sigaltstack(ss: Maybe(&Custom(stack_fields)), oss: Maybe(&Out(Bytes(24)))).by(change_alternate_stack);
    200 tkill(tid: Pid, sig: Int).by(|call| send_to_thread(call, call.int(0), call.int(1), None)).does(|args| Operation::signal(args[0], args[1]));
    219 restart_syscall().by(|_| fail(libc::EINTR));
    234 tgkill(tgid: Pid, tid: Pid, sig: Int).by(|call| send_within(call, None)).does(|args| Operation::signal(args[0], args[2]));
    282 signalfd(fd: DirFd, sigmask: In(SET), sigsetsize: Long).by(make_descriptor).opens();
    289 signalfd4(fd: DirFd, sigmask: In(SET), sigsetsize: Long, flags: Int).by(make_descriptor).opens();
    297 rt_tgsigqueueinfo(tgid: Pid, tid: Pid, sig: Int, uinfo: Custom(sent_info)).by(queue_to_thread);
    424 pidfd_send_signal(pidfd: DirFd, sig: Int, info: Maybe(&Custom(sent_info)), flags: Int).does(|args| Operation::signal(args[0], args[1]));
}

fn action_fields(call: &mut Syscall, name: &'static str, action: u64) {
    let Ok([handler, flags]) = call.guest.memory.words(action) else { return call.reads(name, action, 32) };
    call.reads("act->sa_handler", action, 8);
    call.reads("act->sa_flags", action + 8, 4);
    if flags & SA_RESTORER != 0 {
        call.reads("act->sa_restorer", action + 16, 8);
    }
    // The mask applies only while a handler runs.
    if handler > libc::SIG_IGN as u64 {
        call.reads("act->sa_mask", action + 24, 8);
    }
}

fn stack_fields(call: &mut Syscall, name: &'static str, stack: u64) {
    let disables = call.guest.memory.u32_at(stack.wrapping_add(8)) == Ok(libc::SS_DISABLE as u32);
    let fields = [("ss_flags", 8, 4), ("ss_sp", 0, 8), ("ss_size", 16, 8)];
    call.reads_fields(name, stack, &fields[..if disables { 1 } else { 3 }]);
}

/// The value is a union that the kernel only passes on, so it may well be partly undefined.
fn sent_info(call: &mut Syscall, name: &'static str, info: u64) {
    call.points_to(name, info, SENT_INFO);
    let (signal, value) = (call.count("sig") as i32, info.wrapping_add(super::values::VALUE_OFFSET));
    call.kernel.signals.sent_values.note(&mut call.guest.memory, signal, value);
}

fn require_set_size(size: u64) -> Result<(), Detour> {
    if size == 8 { Ok(()) } else { fail(libc::EINVAL) }
}

fn change_action(call: &mut Syscall) -> Answer {
    let (signal, [_, new, old, size, ..]) = (call.int(0), call.args);
    require_set_size(size)?;
    if !SignalSet::ALL.contains(signal) || new != 0 && UNBLOCKABLE.contains(signal) {
        return fail(libc::EINVAL);
    }
    let previous = call.kernel.signals.action(signal);
    if new != 0 {
        let [handler, flags, restorer, mask] = call.guest.memory.words(new)?;
        let (flags, mask) = (flags as u32 as u64, SignalSet(mask) & !UNBLOCKABLE);
        call.kernel.set_action(signal, Action { handler, flags, restorer, mask });
    }
    if old != 0 {
        call.guest
            .memory
            .write_words(old, &[previous.handler, previous.flags, previous.restorer, previous.mask.0])?;
    }
    Ok(0)
}

fn change_mask(call: &mut Syscall) -> Answer {
    let [_, new, old, size, ..] = call.args;
    require_set_size(size)?;
    let previous = call.kernel.threads.current.signals.mask;
    if new != 0 {
        let set = SignalSet(call.guest.memory.u64_at(new)?);
        call.kernel.set_mask(match call.int(0) {
            libc::SIG_BLOCK => previous | set,
            libc::SIG_UNBLOCK => previous & !set,
            libc::SIG_SETMASK => set,
            _ => return fail(libc::EINVAL),
        });
    }
    if old != 0 {
        call.guest.memory.write_words(old, &[previous.0])?;
    }
    Ok(0)
}

fn return_from_handler(call: &mut Syscall) -> Answer {
    call.kernel.host.notice(Notice::HandlerReturned);
    let signals = &mut call.kernel.threads.current.signals;
    match signals.pop_frame(call.guest) {
        Ok(mask) => call.kernel.set_mask(mask),
        Err(_) => signals.fault = Some(SignalInfo::new(libc::SIGSEGV, libc::SI_KERNEL, 0)),
    }
    Err(Detour::Jumped)
}

fn list_pending(call: &mut Syscall) -> Answer {
    require_set_size(call.args[1])?;
    let [in_host] = call.kernel.host.query(|out| call!(SYS_rt_sigpending, out, 8))?;
    let pending = (SignalSet(in_host) | call.kernel.pending()) & call.kernel.threads.current.signals.mask;
    call.write_for_host(call.args[0], &pending.0.to_le_bytes())?;
    Ok(0)
}

/// Signals that wait here are taken at once. The host waits for the others, and one that comes here
/// in the meantime interrupts it, so that the call is made again.
fn await_signal(call: &mut Syscall) -> Answer {
    let [set, info, _, size, ..] = call.args;
    require_set_size(size)?;
    let wanted = SignalSet(call.guest.memory.u64_at(set)?) & !UNBLOCKABLE;
    if let Some(taken) = call.kernel.take_pending(wanted) {
        if info != 0 {
            call.guest.memory.write_words(info, &taken.padded())?;
            call.restore_signal_value(info);
        }
        return Ok(taken.number() as u64);
    }
    call.kernel.threads.current.signals.awaited = wanted;
    call.args[0] = call.keep((wanted & !NEVER_BLOCKED).0.to_le_bytes());
    call.forward()
}

/// Has the rest of the call run under the signal mask at `set`, if that is not null.
pub(crate) fn wait_under_mask(call: &mut Syscall, set: u64, size: u64) -> Result<(), Detour> {
    if set != 0 {
        if let Some(position) = call.row.position("sigsetsize").or(call.row.position("sigsz")) {
            call.uses_long(position, call.row.parameters[position].0);
        }
        require_set_size(size)?;
        let mask = SignalSet(call.guest.memory.u64_at(set)?);
        let signals = &mut call.kernel.threads.current.signals;
        signals.saved_mask = Some(signals.mask);
        call.kernel.set_mask(mask);
        call.kernel.update_host_mask();
        call.kernel.take_events();
    }
    if call.kernel.has_signal_to_take() { Err(Detour::Interrupted { restartable: false }) } else { Ok(()) }
}

fn suspend(call: &mut Syscall) -> Answer {
    call.guest.memory.u64_at(call.args[0])?;
    wait_under_mask(call, call.args[0], call.args[1])?;
    wait(Awaited::Time, None)
}

fn change_alternate_stack(call: &mut Syscall) -> Answer {
    let ([new, old, ..], pointer) = (call.args, call.guest.cpu.get(Slot::RSP));
    let stack = &mut call.kernel.threads.current.signals.alternate_stack;
    let previous = stack.to_words(pointer);
    if new != 0 {
        stack.change(call.guest.memory.words(new)?, pointer)?;
    }
    if old != 0 {
        call.guest.memory.write_words(old, &previous)?;
    }
    Ok(0)
}

fn make_descriptor(call: &mut Syscall) -> Answer {
    let fd = call.forward()?;
    call.kernel.signals.read_from_descriptors |= SignalSet(call.guest.memory.u64_at(call.args[1])?);
    call.kernel.signals.host_mask_is_stale = true;
    Ok(fd)
}

fn send_to_process(call: &mut Syscall) -> Answer {
    if call.int(0) == call.kernel.threads.process {
        call.kernel.submit_to_tracer();
    }
    call.forward()
}

/// Only the emulator's own thread may send the process a signal that claims to come from the kernel.
fn queue_to_process(call: &mut Syscall) -> Answer {
    if call.kernel.threads.get(call.int(0)).is_some() {
        call.args[0] = call.kernel.threads.process as u64;
    }
    call.forward()
}

fn queue_to_thread(call: &mut Syscall) -> Answer {
    let mut info = SignalInfo(call.guest.memory.words(call.args[3])?);
    info.0[0] = info.0[0] & !u64::from(u32::MAX) | call.int(2) as u32 as u64;
    send_within(call, Some(info))
}

/// For calls that start with a process, a thread and a signal.
fn send_within(call: &mut Syscall, info: Option<SignalInfo>) -> Answer {
    let (is_own, tid) = (call.int(0) == call.kernel.threads.process, call.int(1));
    match call.kernel.threads.get(tid) {
        _ if !is_own || tid <= 0 => call.forward(),
        Some(_) => send_to_thread(call, tid, call.int(2), info),
        None if tid == call.kernel.threads.process => Ok(0),
        None => fail(libc::ESRCH),
    }
}

fn send_to_thread(call: &mut Syscall, tid: Tid, signal: i32, info: Option<SignalInfo>) -> Answer {
    let kernel = &mut *call.kernel;
    let is_valid = SignalSet::ALL.contains(signal);
    // A tracer sees only the signals that pass through the host.
    let is_traced = tid == kernel.threads.process && kernel.submit_to_tracer();
    if kernel.threads.get(tid).is_none() || !is_valid || is_traced || UNBLOCKABLE.contains(signal) {
        return call.forward();
    }
    if signal == libc::SIGCONT {
        kernel.discard_pending(STOPPING);
    } else if STOPPING.contains(signal) {
        kernel.discard_pending(SignalSet::of(libc::SIGCONT));
    }
    let sender = kernel.host.input_call(Input::Credential(libc::AT_UID), call!(SYS_getuid))? << 32
        | kernel.threads.process as u64;
    kernel.post(tid, info.unwrap_or(SignalInfo::new(signal, libc::SI_TKILL, sender)));
    Ok(0)
}
