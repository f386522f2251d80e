//! `ioctl`. Old requests are listed; newer ones carry their direction and size in their number.

mod devices;
mod interfaces;
mod irregular;

use super::prelude::*;
use crate::syscall::Effect;
use interfaces::{query, set};
use shadow::layout::GUEST_END;

/// The kernel's `struct termios`, which is shorter than libc's.
const TERMIOS: Size = Bytes(36);
const NOTHING: Kind = Ignored;

rows! {
    16 ioctl(fd: Fd, request: Int, arg: Varies(argument)).waits(When(may_block)).by(control).does(operation);
}

macro_rules! requests {
    ($($kind:expr => $($name:ident)*;)*) => { &[$($((libc::$name as u32, stringify!($name), $kind),)*)*] };
}

static REQUESTS: &[(u32, &str, Kind)] = requests! {
    Out(TERMIOS) => TCGETS TIOCGLCKTRMIOS;
    In(TERMIOS) => TCSETS TCSETSW TCSETSF TIOCSLCKTRMIOS;
    Out(Bytes(18)) => TCGETA;
    In(Bytes(17)) => TCSETA TCSETAW TCSETAF;
    Out(Bytes(8)) => TIOCGWINSZ FIOQSIZE;
    In(Bytes(8)) => TIOCSWINSZ;
    In(Bytes(1)) => TIOCSTI;
    Out(INT) => TIOCGPGRP TIOCGSID TIOCOUTQ TIOCMGET TIOCGETD TIOCGSOFTCAR FIONREAD BLKSSZGET BLKPBSZGET BLKIOMIN BLKIOOPT SIOCOUTQNSD;
    In(INT) => TIOCSPGRP TIOCMSET TIOCMBIS TIOCMBIC TIOCSETD TIOCSSOFTCAR TIOCPKT FIONBIO FIOASYNC;
    // Their numbers say that they move a long, but they move an int.
    Out(INT) => FS_IOC_GETFLAGS FS_IOC_GETVERSION;
    In(INT) => FS_IOC_SETFLAGS FS_IOC_SETVERSION;
    Int => TCSBRK TCSBRKP TCXONC TCFLSH TIOCSCTTY TIOCGPTPEER FICLONE TUNSETPERSIST TUNSETOWNER TUNSETGROUP TUNSETOFFLOAD;
    NOTHING => TIOCNOTTY TIOCEXCL TIOCNXCL TIOCSBRK TIOCCBRK TIOCCONS FIOCLEX FIONCLEX;
    Custom(interfaces::list) => SIOCGIFCONF;
    Custom(interfaces::name_by_index) => SIOCGIFNAME;
    Custom(interfaces::create_tunnel) => TUNSETIFF;
    Custom(query::<2>) => SIOCGIFFLAGS;
    Custom(query::<4>) => SIOCGIFMETRIC SIOCGIFMTU SIOCGIFINDEX SIOCGIFTXQLEN;
    Custom(query::<16>) => SIOCGIFADDR SIOCGIFDSTADDR SIOCGIFBRDADDR SIOCGIFNETMASK SIOCGIFHWADDR;
    Custom(query::<24>) => SIOCGIFMAP;
    Custom(set::<2>) => SIOCSIFFLAGS;
    Custom(set::<4>) => SIOCSIFMTU SIOCSIFTXQLEN;
    Custom(set::<8>) => SIOCSIFHWADDR;
    Custom(interfaces::set_address) => SIOCSIFADDR SIOCSIFDSTADDR SIOCSIFBRDADDR SIOCSIFNETMASK;
    Out(Bytes(40)) => TUNGETIFF;
};

/// Requests that libc has no constant for.
static MORE_REQUESTS: &[(u32, &str, Kind)] = &[
    (0x0002, "FIGETBSZ", Out(INT)),
    (0x125e, "BLKROGET", Out(INT)),
    (0x1260, "BLKGETSIZE", Out(LONG)),
    (0x4b33, "KDGKBTYPE", Out(Bytes(1))),
    (0x8901, "FIOSETOWN", In(INT)),
    (0x8902, "SIOCSPGRP", In(INT)),
    (0x8903, "FIOGETOWN", Out(INT)),
    (0x8904, "SIOCGPGRP", Out(INT)),
    (0x8905, "SIOCATMARK", Out(INT)),
    (0x8906, "SIOCGSTAMP", Out(TIMESPEC)),
    (0x8907, "SIOCGSTAMPNS", Out(TIMESPEC)),
    (0xc020_660b, "FS_IOC_FIEMAP", Custom(file_extents)),
];

fn known(request: u32) -> Option<(&'static str, Kind)> {
    REQUESTS
        .iter()
        .chain(MORE_REQUESTS)
        .find(|(number, ..)| *number == request)
        .map(|&(_, name, kind)| (name, kind))
}

fn operation([_, request, argument, ..]: [u64; 6]) -> Operation {
    match known(request as u32) {
        Some(("TIOCSPGRP" | "FIOSETOWN" | "SIOCSPGRP", _)) => Operation::loads_id(argument, 0),
        Some(("TIOCGPGRP" | "TIOCGSID" | "FIOGETOWN" | "SIOCGPGRP", _)) => {
            Operation::stores_ids(argument, 0, 1)
        }
        _ => Operation::Other,
    }
}

fn control(call: &mut Syscall) -> Answer {
    use linux_raw_sys::ioctl::{NS_GET_PARENT, NS_GET_USERNS, TIOCGPTPEER};
    let request = call.args[1] as u32;
    if let Some(answer) = super::userfault::control(call, request) {
        return answer;
    }
    if [NS_GET_PARENT, NS_GET_USERNS, TIOCGPTPEER].contains(&request) && !call.kernel.is_legacy {
        return call.forward_as(false).inspect(|&fd| call.note_opened(fd as i32));
    }
    call.forward()
}

fn may_block(call: &mut Syscall) -> bool {
    let request = call.args[1] as u32;
    known(request).is_none() || [libc::TCSETSW, libc::TCSETSF, libc::TCSBRK].contains(&(request as _))
}

fn argument(call: &mut Syscall, name: &'static str, argument: u64) {
    const TO_KERNEL: u32 = 1;
    const FROM_KERNEL: u32 = 2;
    let request = call.args[1] as u32;
    if let Some(&(_, request_name, kind)) = devices::REQUESTS
        .iter()
        .chain(interfaces::REQUESTS)
        .chain(irregular::REQUESTS)
        .chain(super::userfault::REQUESTS)
        .find(|(number, ..)| *number == request)
    {
        call.uses_long(2, name);
        return call.with_effect(Effect::OnlyDefines, |call| call.points_to(request_name, argument, kind));
    }
    let size = Bytes((request >> 16 & 0x3fff).into());
    let (request_name, kind) = known(request).unwrap_or_else(|| match request >> 30 {
        0 => {
            call.may_fill(argument);
            // It may be a pointer, or only what the register last held, so the call must not simply fail.
            if (GUEST_END..1 << 47).contains(&argument) {
                call.args[2] = GUEST_END;
            }
            ("generic", NOTHING)
        }
        // Some drivers take a number where their request promises a pointer.
        TO_KERNEL if argument < shadow::layout::GUEST_START => ("generic", Int),
        TO_KERNEL => ("generic", In(size)),
        FROM_KERNEL => ("generic", Out(size)),
        _ => ("generic", InOut(size)),
    });
    match kind {
        Ignored => {}
        Int => call.uses_int(2, name),
        _ => call.uses_long(2, name),
    }
    call.points_to(request_name, argument, kind);
}

fn file_extents(call: &mut Syscall, name: &'static str, map: u64) {
    const EXTENT_SIZE: u64 = 56;
    call.reads_fields(
        name,
        map,
        &[("fm_start", 0, 8), ("fm_length", 8, 8), ("fm_flags", 16, 4), ("fm_extent_count", 24, 4)],
    );
    let count = call.guest.memory.u32_at(map.wrapping_add(24)).unwrap_or(0);
    call.writes(name, map, 32 + EXTENT_SIZE * u64::from(count));
}
