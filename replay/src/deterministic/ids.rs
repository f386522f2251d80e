//! Turns the virtual process and thread ids in a call into real ones, and back in its results.

use std::ffi::CStr;

use kernel_shim::host::{Call, Host, Live, Reply, SignalInfo};
use libc::*;

use super::World;
use crate::raw;

/// The positions of a call's arguments that are ids.
fn id_arguments(call: Call) -> &'static [usize] {
    const FIRST_IS_ID: [i64; 24] = [
        libc::SYS_kill,
        libc::SYS_tkill,
        libc::SYS_wait4,
        libc::SYS_getpgid,
        libc::SYS_getsid,
        libc::SYS_rt_sigqueueinfo,
        libc::SYS_prlimit64,
        libc::SYS_pidfd_open,
        libc::SYS_sched_setparam,
        libc::SYS_sched_getparam,
        libc::SYS_sched_setscheduler,
        libc::SYS_sched_getscheduler,
        libc::SYS_sched_rr_get_interval,
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_getaffinity,
        libc::SYS_sched_setattr,
        libc::SYS_sched_getattr,
        libc::SYS_process_vm_readv,
        libc::SYS_process_vm_writev,
        libc::SYS_get_robust_list,
        libc::SYS_migrate_pages,
        libc::SYS_move_pages,
        libc::SYS_ptrace,
        libc::SYS_perf_event_open,
    ];
    match call.number as i64 {
        number if FIRST_IS_ID.contains(&number) => &[0],
        libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo | libc::SYS_setpgid | libc::SYS_kcmp => &[0, 1],
        libc::SYS_waitid
        | libc::SYS_getpriority
        | libc::SYS_setpriority
        | libc::SYS_ioprio_get
        | libc::SYS_ioprio_set => &[1],
        libc::SYS_fcntl if call.args[1] as i32 == F_SETOWN => &[2],
        _ => &[],
    }
}

fn path_argument(call: Call) -> Option<usize> {
    match call.number as i64 {
        libc::SYS_open
        | libc::SYS_stat
        | libc::SYS_lstat
        | libc::SYS_access
        | libc::SYS_readlink
        | libc::SYS_chdir => Some(0),
        libc::SYS_openat
        | libc::SYS_newfstatat
        | libc::SYS_statx
        | libc::SYS_faccessat
        | libc::SYS_faccessat2
        | libc::SYS_readlinkat => Some(1),
        _ => None,
    }
}

/// A path under `/proc` with each id replaced, or `None` for any other path.
fn with_ids(path: &[u8], replace: impl Fn(i32) -> i32) -> Option<Vec<u8>> {
    let parts: Vec<&str> =
        str::from_utf8(path).ok().filter(|path| path.starts_with("/proc/"))?.split('/').collect();
    let replaced =
        parts.iter().zip(std::iter::once(&"").chain(&parts)).map(|(part, before)| match part.parse() {
            Ok(id) if ["proc", "task"].contains(before) => replace(id).to_string(),
            _ => part.to_string(),
        });
    Some(replaced.collect::<Vec<_>>().join("/").into_bytes())
}

/// A call as the host must see it.
pub struct RealCall {
    pub call: Call,
    /// Holds what a pointer in `call` was turned to.
    _buffer: Option<Vec<u8>>,
}

fn update_id(address: u64, change: impl FnOnce(i32) -> i32) {
    let mut id = [0; 4];
    if raw::read(address, &mut id) == id.len() {
        let _ = raw::write(address, &change(i32::from_le_bytes(id)).to_le_bytes());
    }
}

impl World {
    pub(super) fn to_real(&self, mut call: Call) -> RealCall {
        for &position in id_arguments(call) {
            call.args[position] = self.real_id(call.args[position] as i32) as u64;
        }
        let mut text = [0; 256];
        let replaced = if call.number as i64 == libc::SYS_ioctl && call.args[1] == TIOCSPGRP {
            let id = (raw::read(call.args[2], &mut text[..4]) == 4)
                .then(|| i32::from_le_bytes(text.as_chunks().0[0]));
            id.map(|id| (2, self.real_id(id).to_le_bytes().to_vec()))
        } else {
            path_argument(call).and_then(|position| {
                raw::read(call.args[position], &mut text);
                let path = CStr::from_bytes_until_nul(&text).ok()?.to_bytes();
                Some((position, [with_ids(path, |id| self.real_id(id))?, vec![0]].concat()))
            })
        };
        let buffer = replaced.map(|(position, buffer)| {
            call.args[position] = buffer.as_ptr() as u64;
            buffer
        });
        RealCall { call, _buffer: buffer }
    }

    /// The times that a child has used are left out too.
    pub(super) fn to_virtual_signal(&self, mut info: SignalInfo) -> SignalInfo {
        let is_from_child = info.number() == SIGCHLD && info.code() > 0;
        if is_from_child || [SI_USER, SI_TKILL, SI_QUEUE].contains(&info.code()) {
            info.0[2] = info.0[2] & !u64::from(u32::MAX) | self.virtual_id(info.sender()) as u32 as u64;
        }
        if is_from_child {
            info.0[4..].fill(0);
        }
        info
    }

    pub(super) fn to_virtual(&self, call: Call, reply: Reply) -> Reply {
        let (result, args) = (reply?, call.args);
        let virtual_id = |id| self.virtual_id(id);
        match call.number as i64 {
            libc::SYS_getpid
            | libc::SYS_getppid
            | libc::SYS_getpgrp
            | libc::SYS_getpgid
            | libc::SYS_getsid
            | libc::SYS_setsid => {
                return Ok(virtual_id(result as i32) as u64);
            }
            libc::SYS_wait4 if result != 0 => {
                let _ = raw::write(args[3], &[0; size_of::<rusage>()]);
                return Ok(virtual_id(result as i32) as u64);
            }
            libc::SYS_waitid => update_id(args[2].wrapping_add(16), virtual_id),
            libc::SYS_ioctl if args[1] == TIOCGPGRP || args[1] == TIOCGSID => update_id(args[2], virtual_id),
            libc::SYS_getsockopt
                if [args[1], args[2]].map(|word| word as i32) == [SOL_SOCKET, SO_PEERCRED] =>
            {
                update_id(args[3], virtual_id)
            }
            libc::SYS_rt_sigtimedwait => {
                if let Ok(words) = raw::read_words(args[1]) {
                    raw::write_words(args[1], &self.to_virtual_signal(SignalInfo(words)).0)?;
                }
            }
            libc::SYS_getdents64 => return Ok(self.to_virtual_listing(call, result)),
            libc::SYS_readlink => return Ok(self.to_virtual_link(args[0], [args[1], args[2]], result)),
            libc::SYS_readlinkat => return Ok(self.to_virtual_link(args[1], [args[2], args[3]], result)),
            _ => {}
        }
        Ok(result)
    }

    /// Renames the entries of a `/proc/PID/task` directory.
    fn to_virtual_listing(&self, call: Call, length: u64) -> u64 {
        const NAME_AT: usize = 19;
        let [fd, buffer, capacity, ..] = call.args;
        let path = <dyn Host>::path_of(&mut Live::default(), fd as i32).unwrap_or_default();
        if !path.starts_with(b"/proc/") || !path.ends_with(b"/task") {
            return length;
        }
        let (mut listing, mut renamed) = (vec![0; length as usize], Vec::new());
        raw::read(buffer, &mut listing);
        let mut rest = &listing[..];
        while let Some(&[ref place @ .., low, high, kind]) = rest.first_chunk::<NAME_AT>() {
            let (entry, after) =
                rest.split_at(usize::from(u16::from_le_bytes([low, high])).clamp(NAME_AT, rest.len()));
            let name = CStr::from_bytes_until_nul(&entry[NAME_AT..]).unwrap_or_default().to_string_lossy();
            let name =
                name.parse().ok().and_then(|id| self.known_id(id)).map_or(name.into(), |id| id.to_string());
            let (start, size) = (renamed.len(), (NAME_AT + name.len() + 1).next_multiple_of(8));
            renamed.extend([place, &(size as u16).to_le_bytes()[..], &[kind], name.as_bytes()].concat());
            renamed.resize(start + size, 0);
            rest = after;
        }
        overwrite([buffer, capacity], &renamed).unwrap_or(length)
    }

    fn to_virtual_link(&self, path: u64, [buffer, capacity]: [u64; 2], length: u64) -> u64 {
        const OWN_DIRECTORY: &[u8] = b"/proc/self\0";
        let (mut name, mut target) = ([0; OWN_DIRECTORY.len()], vec![0; length as usize]);
        raw::read(path, &mut name);
        raw::read(buffer, &mut target);
        let replaced = match name == OWN_DIRECTORY {
            true => Some(self.virtual_id(std::process::id() as i32).to_string().into_bytes()),
            false => with_ids(&target, |id| self.known_id(id).unwrap_or(id)),
        };
        replaced.and_then(|text| overwrite([buffer, capacity], &text)).unwrap_or(length)
    }
}

/// Returns the new length, if the bytes fit.
fn overwrite([buffer, capacity]: [u64; 2], bytes: &[u8]) -> Option<u64> {
    Some(bytes.len() as u64).filter(|&length| length <= capacity && raw::write(buffer, bytes).is_ok())
}
