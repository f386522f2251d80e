//! The machine as a whole, its administration, and numbers that Linux no longer serves.

use super::prelude::*;
use crate::host::ThreadScope;

const REMOVED: &str = "Linux has removed it, or never had it";
const NO_PORTS: &str = "the emulated processor has no I/O ports";
const NO_KERNELS: &str = "loading a kernel is not modelled";

rows! {
    63 uname(buf: Out(Bytes(390)));
    99 sysinfo(info: Out(Bytes(112))).does(|_| Operation::Clock(ClockCall::SystemInfo));
    103 syslog(type: Int, bufp: Varies(kernel_log), len: Int).waits(Always);
    134 uselib().absent(REMOVED);
    139 sysfs(option: Int, arg1: Varies(file_system_query), arg2: Ignored).once_refused(ENOSYS);
    153 vhangup();
    156 _sysctl().absent(REMOVED);
    163 acct(filename: Maybe(&Text));
    167 swapon(path: Text, swapflags: Int);
    168 swapoff(path: Text);
    169 reboot(magic1: Int, magic2: Int, cmd: Int, arg: Ignored);
    170 sethostname(name: In(Count("len", 1)), len: Int);
    171 setdomainname(name: In(Count("len", 1)), len: Int);
    172 iopl().refused(libc::EPERM, NO_PORTS);
    173 ioperm().refused(libc::EPERM, NO_PORTS);
    174 create_module().absent(REMOVED);
    175 init_module(umod: In(Count("len", 1)), len: Long, uargs: Text);
    176 delete_module(name_user: Text, flags: Int);
    177 get_kernel_syms().absent(REMOVED);
    178 query_module().absent(REMOVED);
    180 nfsservctl().absent(REMOVED);
    181 getpmsg().absent(REMOVED);
    182 putpmsg().absent(REMOVED);
    183 afs_syscall().absent(REMOVED);
    184 tuxcall().absent(REMOVED);
    185 security().absent(REMOVED);
    212 lookup_dcookie().absent(REMOVED);
    214 epoll_ctl_old().absent(REMOVED);
    215 epoll_wait_old().absent(REMOVED);
    236 vserver().absent(REMOVED);
    246 kexec_load().refused(ENOSYS, NO_KERNELS);
    248 add_key(type: Text, description: Maybe(&Text), payload: Maybe(&In(Count("plen", 1))), plen: Long, keyring: Int);
    249 request_key(type: Text, description: Text, callout_info: Maybe(&Text), keyring: Int).waits(Always);
    250 keyctl(option: Int, arg2: Varies(key_request), arg3: Ignored, arg4: Ignored, arg5: Ignored);
    298 perf_event_open().refused(libc::ENOENT, "the counters would measure the emulator");
    313 finit_module(fd: Fd, params: Text, flags: Int);
    318 getrandom(buf: Filled(Count("count", 1)), count: Long, flags: Int).does(|_| Operation::Clock(ClockCall::GetRandom));
    320 kexec_file_load().refused(ENOSYS, NO_KERNELS);
    335 uretprobe().absent("only the kernel's own trampolines may make it");
    336 uprobe().absent("only the kernel's own trampolines may make it");
    459 lsm_get_self_attr(attr: Int, ctx: Maybe(&Custom(security_contexts)), size: Custom(needed_size), flags: Int).once_refused(ENOSYS);
    460 lsm_set_self_attr(attr: Int, ctx: In(Count("size", 1)), size: Int, flags: Int).by(|call| call.forward_as_thread(ThreadScope::Isolation)).once_refused(ENOSYS);
    461 lsm_list_modules(ids: Maybe(&Custom(|call, name, ids| call.writes_measured(name, ids, call.args[1], ON_SUCCESS))), size: Custom(needed_size), flags: Int).once_refused(ENOSYS);
}

fn file_system_query(call: &mut Syscall, name: &'static str, argument: u64) {
    const LONGEST_NAME: u64 = 64;
    match call.int(0) {
        1 => call.reads_text(name, argument),
        2 => {
            call.passes(call.args[2]);
            call.writes_unchecked(call.args[2], LONGEST_NAME, Extent::Text);
        }
        _ => {}
    }
}

fn needed_size(call: &mut Syscall, name: &'static str, size: u64) {
    call.reads(name, size, 4);
    call.may_write(name, size, 4, Extent::Whole, Outcomes::SuccessOr(libc::E2BIG));
}

fn security_contexts(call: &mut Syscall, name: &'static str, contexts: u64) {
    call.writes_measured(name, contexts, call.args[2], ON_SUCCESS);
}

fn kernel_log(call: &mut Syscall, name: &'static str, buffer: u64) {
    const READING: std::ops::RangeInclusive<i32> = 2..=4;
    if READING.contains(&call.int(0)) {
        call.uses_long(1, name);
        call.points_to(name, buffer, Filled(Count("len", 1)));
    }
}

fn key_request(call: &mut Syscall, name: &'static str, argument: u64) {
    /// By operation, the number of its last argument.
    const LAST_ARGUMENTS: [usize; 18] = [3, 2, 4, 2, 4, 3, 4, 2, 3, 3, 5, 4, 5, 4, 2, 3, 2, 4];
    call.uses_ints_up_to(LAST_ARGUMENTS.get(call.int(0) as usize).copied().unwrap_or(1));
    let [_, _, third, fourth, ..] = call.args;
    match call.int(0) as u32 {
        libc::KEYCTL_JOIN_SESSION_KEYRING => call.points_to(name, argument, Maybe(&Text)),
        libc::KEYCTL_UPDATE | libc::KEYCTL_INSTANTIATE if third != 0 => call.reads("arg3", third, fourth),
        libc::KEYCTL_DESCRIBE | libc::KEYCTL_READ | libc::KEYCTL_GET_SECURITY if third != 0 => {
            call.points_to("arg3", third, Filled(Bytes(fourth)));
        }
        libc::KEYCTL_SEARCH => {
            call.reads_text("arg3", third);
            call.reads_text("arg4", fourth);
        }
        _ => {}
    }
}
