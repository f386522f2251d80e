//! Requests about network interfaces, routes and neighbours.

use crate::syscall::Effect;
use crate::table::prelude::*;

/// A `struct ifreq` is a name and then a union.
const NAME_SIZE: u64 = 16;
const REQUEST_SIZE: u64 = 40;
const ADDRESS_SIZE: u64 = 16;

pub(super) static REQUESTS: &[(u32, &str, Kind)] = &[
    (0x890b, "SIOCADDRT", Custom(route)),
    (0x890c, "SIOCDELRT", Custom(route)),
    (0x891e, "SIOCSIFMETRIC", Custom(set::<4>)),
    (0x8923, "SIOCSIFNAME", Custom(rename)),
    (0x8946, "SIOCETHTOOL", Custom(ethtool)),
    (0x8947, "SIOCGMIIPHY", Custom(get::<0, 8>)),
    (0x8948, "SIOCGMIIREG", Custom(get::<4, 8>)),
    (0x8949, "SIOCSMIIREG", Custom(set::<6>)),
    (0x8953, "SIOCDARP", Custom(neighbour)),
    (0x8954, "SIOCGARP", Custom(neighbour)),
    (0x8955, "SIOCSARP", Custom(neighbour)),
    (0x8971, "SIOCSIFMAP", Custom(set::<21>)),
    (0x89b0, "SIOCSHWTSTAMP", Custom(|call, name, request| indirect(call, name, request, InOut(Bytes(12))))),
    (0x89b1, "SIOCGHWTSTAMP", Custom(|call, name, request| indirect(call, name, request, Out(Bytes(12))))),
    (0x8b01, "SIOCGIWNAME", Custom(get::<0, 16>)),
    (0x8b03, "SIOCGIWNWID", Custom(get::<0, 8>)),
    (0x8b05, "SIOCGIWFREQ", Custom(get::<0, 8>)),
    (0x8b07, "SIOCGIWMODE", Custom(get::<0, 4>)),
    (0x8b09, "SIOCGIWSENS", Custom(get::<0, 8>)),
    (0x8b15, "SIOCGIWAP", Custom(get::<0, 16>)),
    (0x8b21, "SIOCGIWRATE", Custom(get::<0, 8>)),
    (0x8b23, "SIOCGIWRTS", Custom(get::<0, 8>)),
    (0x8b25, "SIOCGIWFRAG", Custom(get::<0, 8>)),
    (0x8b27, "SIOCGIWTXPOW", Custom(get::<0, 8>)),
    (0x8b29, "SIOCGIWRETRY", Custom(get::<0, 8>)),
    (0x8b2d, "SIOCGIWPOWER", Custom(get::<0, 8>)),
];

fn union_of(request: u64) -> u64 {
    request.saturating_add(NAME_SIZE)
}

/// Reads the interface's name, and `SIZE` bytes of the union.
pub(super) fn set<const SIZE: u64>(call: &mut Syscall, name: &'static str, request: u64) {
    call.reads_text_within(name, request, NAME_SIZE);
    call.reads(name, union_of(request), SIZE);
}

fn get<const READ: u64, const WRITTEN: u64>(call: &mut Syscall, name: &'static str, request: u64) {
    set::<READ>(call, name, request);
    call.writes(name, union_of(request), WRITTEN);
}

/// The kernel copies the whole request back, but has filled in only `SIZE` bytes of the union.
pub(super) fn query<const SIZE: u64>(call: &mut Syscall, name: &'static str, request: u64) {
    set::<0>(call, name, request);
    call.with_effect(Effect::OnlyStores, |call| call.writes(name, request, REQUEST_SIZE));
    if call.guest.memory.first_unaddressable(request, REQUEST_SIZE).is_none()
        && call.guest.memory.bytes(request, REQUEST_SIZE).is_ok()
    {
        call.with_effect(Effect::OnlyDefines, |call| call.writes(name, union_of(request), SIZE));
    }
}

/// The kernel completes the name.
pub(super) fn create_tunnel(call: &mut Syscall, name: &'static str, request: u64) {
    set::<2>(call, name, request);
    call.writes(name, request, REQUEST_SIZE);
}

pub(super) fn set_address(call: &mut Syscall, name: &'static str, request: u64) {
    set::<2>(call, name, request);
    call.reads(name, union_of(request).saturating_add(4), 4);
}

fn rename(call: &mut Syscall, name: &'static str, request: u64) {
    set::<0>(call, name, request);
    call.reads_text_within(name, union_of(request), NAME_SIZE);
}

pub(super) fn name_by_index(call: &mut Syscall, name: &'static str, request: u64) {
    call.reads(name, union_of(request), 4);
    call.writes(name, request, NAME_SIZE);
}

pub(super) fn list(call: &mut Syscall, name: &'static str, list: u64) {
    call.reads(name, list.saturating_add(8), 8);
    call.writes(name, list, 4);
    if let Ok([_, buffer @ 1..=u64::MAX]) = call.guest.memory.words(list) {
        call.reads(name, list, 4);
        call.writes_measured(name, buffer, list, ON_SUCCESS);
    }
}

/// The union holds a pointer to the real argument.
fn indirect(call: &mut Syscall, name: &'static str, request: u64, kind: Kind) {
    set::<8>(call, name, request);
    if let Ok(argument) = call.guest.memory.u64_at(union_of(request)) {
        call.points_to(name, argument, kind);
    }
}

fn ethtool(call: &mut Syscall, name: &'static str, request: u64) {
    /// The queries whose answers have a fixed size: `ETHTOOL_GSET`, `GDRVINFO`, `GWOL`, `GMSGLVL`,
    /// `GLINK`, `GCOALESCE`, `GRINGPARAM`, `GPAUSEPARAM`, `GCHANNELS` and `GET_TS_INFO`.
    const ANSWERS: [(u32, u64); 10] = [
        (1, 44),
        (3, 196),
        (5, 20),
        (7, 8),
        (0xa, 8),
        (0xe, 92),
        (0x10, 36),
        (0x12, 16),
        (0x3c, 36),
        (0x41, 44),
    ];
    let command = |call: &mut Syscall, name, command| {
        call.reads(name, command, 4);
        let asked = call.guest.memory.u32_at(command);
        if let Some((_, size)) = ANSWERS.into_iter().find(|&(known, _)| asked == Ok(known)) {
            call.writes(name, command, size);
        }
    };
    indirect(call, name, request, Custom(command));
}

/// A `struct rtentry`. Other families than `AF_INET` have other structures.
fn route(call: &mut Syscall, name: &'static str, entry: u64) {
    let destination = entry.saturating_add(8);
    if call.guest.memory.u32_at(destination).is_ok_and(|family| family as u16 == libc::AF_INET as u16) {
        let fields = [
            ("rt_dst", 8, 2),
            ("rt_dst", 12, 4),
            ("rt_flags", 56, 2),
            ("rt_metric", 80, 2),
            ("rt_dev", 88, 8),
        ];
        call.reads_fields(name, entry, &fields);
    } else {
        call.reads(name, destination, 2);
    }
}

/// A `struct arpreq`.
fn neighbour(call: &mut Syscall, name: &'static str, request: u64) {
    const HARDWARE_ADDRESS: u64 = 16;
    call.reads_fields(name, request, &[("arp_pa", 0, 2), ("arp_pa", 4, 4), ("arp_flags", 32, 4)]);
    call.reads_text_within(name, request.saturating_add(52), NAME_SIZE);
    match name {
        "SIOCSARP" => call.reads_fields(name, request, &[("arp_ha", HARDWARE_ADDRESS, 8)]),
        "SIOCGARP" => call.writes(name, request.saturating_add(HARDWARE_ADDRESS), ADDRESS_SIZE + 4),
        _ => {}
    }
}
