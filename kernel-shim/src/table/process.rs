//! Identities, credentials, scheduling and other attributes of processes and threads.

use super::descriptors::{buffers, fills_buffers, reads_buffers, returned_after};
use super::prelude::*;
use crate::host::ThreadScope;
use crate::seccomp;
use cpu::Slot;

const ID: Kind = Out(INT);
const NAME_SIZE: u64 = 16;
const NO_SEGMENTS: &str = "the emulated processor has no descriptor tables";

fn own_thread(call: &mut Syscall) -> Answer {
    call.forward_as_thread(ThreadScope::Attributes)
}

fn credentials(call: &mut Syscall) -> Answer {
    call.forward_as_thread(ThreadScope::Credentials)
}

rows! {
    24 sched_yield().by(sched_yield);
    39 getpid().does(Operation::returns_id);
    102 getuid();
    104 getgid();
    105 setuid(uid: Int).by(credentials);
    106 setgid(gid: Int).by(credentials);
    107 geteuid();
    108 getegid();
    109 setpgid(pid: Pid, pgid: Pid);
    110 getppid().does(Operation::returns_id);
    111 getpgrp().does(Operation::returns_id);
    112 setsid().does(Operation::returns_id);
    113 setreuid(ruid: Int, euid: Int).by(credentials);
    114 setregid(rgid: Int, egid: Int).by(credentials);
    115 getgroups(size: Int, list: Filled(Count("size", 4)));
    116 setgroups(size: Int, list: In(Count("size", 4))).by(credentials);
    117 setresuid(ruid: Int, euid: Int, suid: Int).by(credentials);
    118 getresuid(ruid: ID, euid: ID, suid: ID);
    119 setresgid(rgid: Int, egid: Int, sgid: Int).by(credentials);
    120 getresgid(rgid: ID, egid: ID, sgid: ID);
    121 getpgid(pid: Pid).does(Operation::returns_id);
    122 setfsuid(uid: Int).by(credentials);
    123 setfsgid(gid: Int).by(credentials);
    124 getsid(pid: Pid).does(Operation::returns_id);
    125 capget(header: InOut(LONG), data: Maybe(&Custom(|call, name, data| call.writes(name, data, capabilities_size(call))))).does(|[header, ..]| Operation::loads_id(header, 4));
    126 capset(header: InOut(LONG), data: Custom(|call, name, data| call.reads(name, data, capabilities_size(call)))).by(credentials).does(|[header, ..]| Operation::loads_id(header, 4));
    135 personality(persona: Int).by(own_thread);
    140 getpriority(which: Int, who: Pid).by(own_thread);
    141 setpriority(which: Int, who: Pid, prio: Int).by(own_thread);
    142 sched_setparam(pid: Pid, p: In(INT)).by(own_thread);
    143 sched_getparam(pid: Pid, p: Out(INT)).by(own_thread);
    144 sched_setscheduler(pid: Pid, policy: Int, p: In(INT)).by(own_thread);
    145 sched_getscheduler(pid: Pid).by(own_thread);
    146 sched_get_priority_max(policy: Int);
    147 sched_get_priority_min(policy: Int);
    148 sched_rr_get_interval(pid: Pid, tp: Out(TIMESPEC)).by(own_thread);
    154 modify_ldt().refused(ENOSYS, NO_SEGMENTS);
    157 prctl(option: Int, arg2: Varies(control_arguments), arg3: Ignored, arg4: Ignored, arg5: Ignored).by(control);
    158 arch_prctl(option: Int, arg2: Long).by(control_segment_base);
    186 gettid().by(|call| Ok(call.kernel.threads.current.tid as u64));
    203 sched_setaffinity(pid: Pid, len: Int, mask: In(Count("len", 1))).by(pin);
    204 sched_getaffinity(pid: Pid, len: Int, mask: Filled(Count("len", 1))).by(own_thread);
    205 set_thread_area().refused(ENOSYS, NO_SEGMENTS);
    211 get_thread_area().refused(ENOSYS, NO_SEGMENTS);
    251 ioprio_set(which: Int, who: Pid, ioprio: Int).by(own_thread);
    252 ioprio_get(which: Int, who: Pid).by(own_thread);
    272 unshare(flags: Int).by(change_namespace);
    308 setns(fd: Fd, nstype: Int).by(change_namespace);
    309 getcpu(cpu: Maybe(&ID), node: Maybe(&ID)).by(find_processor).does(|_| Operation::Clock(ClockCall::GetCpu));
    310 process_vm_readv(pid: Pid, lvec: Custom(filled_locally), liovcnt: Long, rvec: Long, riovcnt: Long, flags: Long).by(copy_between_processes);
    311 process_vm_writev(pid: Pid, lvec: Custom(|call, name, vector| reads_buffers(call, name, vector, call.args[2])), liovcnt: Long, rvec: Long, riovcnt: Long, flags: Long).by(copy_between_processes).does(|[process, _, _, address, count, _]| Operation::WriteProcess { process: process as i32, targets: Buffers::Vector { address, count } });
    312 kcmp(pid1: Pid, pid2: Pid, type: Int, idx1: Varies(compared_files), idx2: Ignored);
    314 sched_setattr(pid: Pid, attr: In(Bytes(48)), flags: Int).by(own_thread);
    315 sched_getattr(pid: Pid, attr: Out(Count("size", 1)), size: Int, flags: Int).by(own_thread);
    334 rseq().absent("the host would restart the emulator's code, not the guest's");
    434 pidfd_open(pid: Pid, flags: Int).opens();
    438 pidfd_getfd(pidfd: Fd, targetfd: Int, flags: Int).opens();
    444 landlock_create_ruleset(attr: Maybe(&In(Count("size", 1))), size: Long, flags: Int);
    445 landlock_add_rule(ruleset_fd: Fd, rule_type: Int, rule_attr: In(Bytes(12)), flags: Int);
    446 landlock_restrict_self(ruleset_fd: Fd, flags: Int).by(|call| call.forward_as_thread(ThreadScope::Isolation));
}

fn sched_yield(call: &mut Syscall) -> Answer {
    call.guest.cpu.ticks_left = 0;
    if call.kernel.threads.ready.is_empty() { call.forward() } else { Ok(0) }
}

fn pin(call: &mut Syscall) -> Answer {
    call.kernel.threads.are_pinned = true;
    own_thread(call)
}

/// Allocators ask often, and any processor is a right answer for a thread that may run on all.
fn find_processor(call: &mut Syscall) -> Answer {
    if call.kernel.threads.are_pinned { own_thread(call) } else { call.forward() }
}

fn compared_files(call: &mut Syscall, _: &'static str, _: u64) {
    const KCMP_FILE: i32 = 0;
    if call.int(2) == KCMP_FILE {
        call.uses_ignored("idx1", Syscall::uses_int);
        call.uses_ignored("idx2", Syscall::uses_int);
    }
}

fn capabilities_size(call: &Syscall) -> u64 {
    const FIRST_VERSION: u32 = 0x1998_0330;
    if call.guest.memory.u32_at(call.args[0]) == Ok(FIRST_VERSION) { 12 } else { 24 }
}

/// Only a process with one thread may enter a user namespace, so the emulator's others must rest.
fn change_namespace(call: &mut Syscall) -> Answer {
    call.observer.before_fork();
    let answer = call.forward_as_thread(ThreadScope::Isolation);
    call.observer.after_fork(crate::Side::Parent);
    answer
}

fn filled_locally(call: &mut Syscall, name: &'static str, vector: u64) {
    fills_buffers(call, name, [vector, call.args[2]], ON_SUCCESS, returned_after);
}

/// The other process may be this one, and then its buffers must be the guest's.
fn copy_between_processes(call: &mut Syscall) -> Answer {
    let remote = buffers(call, "rvec", call.args[3], call.args[4]);
    if call.kernel.threads.get(call.int(0)).is_none() {
        return call.forward();
    }
    if remote.iter().any(|&[address, _]| address >= shadow::layout::GUEST_END) {
        return fail(libc::EFAULT);
    }
    let copied = call.forward()?;
    let mut left = if call.row.number as i64 == libc::SYS_process_vm_writev { copied } else { 0 };
    for [address, length] in remote {
        call.host_wrote(address, length.min(left));
        left = left.saturating_sub(length);
    }
    Ok(copied)
}

fn control_arguments(call: &mut Syscall, name: &'static str, argument: u64) {
    use libc::{
        PR_GET_CHILD_SUBREAPER, PR_GET_ENDIAN, PR_GET_FPEMU, PR_GET_FPEXC, PR_GET_PDEATHSIG, PR_GET_TSC,
    };
    match call.int(0) {
        libc::PR_SET_NAME => call.reads_text_within("set-name", argument, NAME_SIZE - 1),
        libc::PR_GET_NAME => call.writes("get-name", argument, NAME_SIZE),
        PR_GET_PDEATHSIG
        | PR_GET_CHILD_SUBREAPER
        | PR_GET_ENDIAN
        | PR_GET_FPEMU
        | PR_GET_FPEXC
        | PR_GET_TSC => {
            call.writes(name, argument, 4);
        }
        libc::PR_GET_TID_ADDRESS => call.writes(name, argument, 8),
        libc::PR_SET_PDEATHSIG | libc::PR_SET_DUMPABLE | libc::PR_SET_KEEPCAPS | libc::PR_SET_TIMERSLACK => {}
        libc::PR_SET_SECUREBITS | libc::PR_SET_TIMING | libc::PR_SET_PTRACER => {}
        // Linux refuses these unless their other arguments are zero.
        libc::PR_SET_NO_NEW_PRIVS
        | libc::PR_GET_NO_NEW_PRIVS
        | libc::PR_SET_THP_DISABLE
        | libc::PR_GET_THP_DISABLE
        | libc::PR_MCE_KILL
        | libc::PR_MCE_KILL_GET
        | libc::PR_CAP_AMBIENT
        | libc::PR_GET_SPECULATION_CTRL
        | libc::PR_SET_SPECULATION_CTRL => return call.uses_ints_up_to(5),
        libc::PR_SET_CHILD_SUBREAPER | libc::PR_CAPBSET_READ | libc::PR_CAPBSET_DROP => {}
        libc::PR_SET_SECCOMP if argument == libc::SECCOMP_MODE_FILTER.into() => {
            call.points_to("arg3", call.args[2], seccomp::PROGRAM)
        }
        _ => return call.may_change(argument),
    }
    call.uses_long(1, name);
}

fn control(call: &mut Syscall) -> Answer {
    const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    const PR_SET_MDWE: i32 = 65;
    const PR_GET_AUXV: i32 = 0x4155_5856;
    let [_, argument, size, ..] = call.args;
    match call.int(0) {
        libc::PR_SET_NAME => {
            own_thread(call)?;
            let (Ok(length) | Err(length)) = call.guest.memory.text_length(argument);
            let name = call.guest.memory.bytes(argument, length.min(NAME_SIZE - 1))?;
            call.kernel.threads.current.name = Some(String::from_utf8_lossy(name).into());
            Ok(0)
        }
        libc::PR_GET_TID_ADDRESS => Ok(call
            .guest
            .memory
            .write_words(argument, &[call.kernel.threads.current.clear_tid])
            .map(|()| 0)?),
        PR_GET_AUXV => {
            let vector = crate::user_memory::to_bytes(&call.kernel.identity.auxiliary_vector);
            call.guest.memory.write(argument, &vector[..vector.len().min(size as usize)])?;
            Ok(vector.len() as u64)
        }
        libc::PR_SET_SECCOMP => seccomp::set_mode(call),
        libc::PR_GET_SECCOMP => call.kernel.threads.current.sandbox.mode().map_or_else(|| call.forward(), Ok),
        PR_SET_SYSCALL_USER_DISPATCH => {
            call.refuse(libc::EINVAL, "the host would judge the emulator's own calls")
        }
        libc::PR_SET_MM | libc::PR_SET_TSC | PR_SET_MDWE => {
            call.refuse(libc::EINVAL, "this option would change the emulator itself")
        }
        // Names for anonymous mappings are an option of the kernel's, which callers do without.
        libc::PR_SET_VMA => fail(libc::EINVAL),
        _ => own_thread(call),
    }
}

fn control_segment_base(call: &mut Syscall) -> Answer {
    const ARCH_SET_GS: i32 = 0x1001;
    const ARCH_SET_FS: i32 = 0x1002;
    const ARCH_GET_FS: i32 = 0x1003;
    const ARCH_GET_GS: i32 = 0x1004;
    const ARCH_GET_CPUID: i32 = 0x1011;
    let (option, argument) = (call.int(0), call.args[1]);
    let base = if option == ARCH_SET_FS || option == ARCH_GET_FS { Slot::FS_BASE } else { Slot::GS_BASE };
    match option {
        ARCH_SET_FS | ARCH_SET_GS if argument >> 47 != 0 => return fail(libc::EPERM),
        ARCH_SET_FS | ARCH_SET_GS => call.guest.cpu.set(base, argument),
        ARCH_GET_FS | ARCH_GET_GS => {
            call.copies("addr", argument, 8);
            call.guest.memory.write_words(argument, &[call.guest.cpu.get(base)])?;
        }
        ARCH_GET_CPUID => return Ok(1),
        _ => return fail(libc::EINVAL),
    }
    Ok(0)
}
