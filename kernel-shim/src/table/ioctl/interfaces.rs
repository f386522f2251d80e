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
    indirect(call, name, request, Custom(ethtool_command));
}

/// Each answer has a fixed part. Some go on with an array, whose length is in that part.
fn ethtool_command(call: &mut Syscall, name: &'static str, command: u64) {
    /// For the arrays that the caller has sized by an earlier query.
    const LARGEST_ARRAY: u64 = 1 << 20;
    call.reads(name, command, 4);
    let Ok(number) = call.guest.memory.u32_at(command) else { return };
    let counted = |offset, unit| Some((LARGEST_ARRAY, Extent::Counted { address: command + offset, unit }));
    let (size, array) = match number {
        // GMSGLVL, GLINK, GRXCSUM, GTXCSUM, GSG, GTSO, GUFO, GGSO, GFLAGS, GPFLAGS and GGRO.
        0x7 | 0xa | 0x14 | 0x16 | 0x18 | 0x1e | 0x21 | 0x23 | 0x25 | 0x27 | 0x2b => (8, None),
        // GSET, GET_TS_INFO and GMODULEINFO, then GDRVINFO, GWOL, GCOALESCE, GPAUSEPARAM and GEEE.
        0x1 | 0x41 | 0x42 => (44, None),
        0x3 => (196, None),
        0x5 => (20, None),
        0xe => (92, None),
        0x12 => (16, None),
        0x44 => (40, None),
        // GRINGPARAM and GCHANNELS.
        0x10 | 0x3c => (36, None),
        // GREGS, GEEPROM and GMODULEEEPROM, GSTRINGS, GSTATS, and GPERMADDR.
        0x4 => (12, counted(8, 1)),
        0xb | 0x43 => (16, counted(12, 1)),
        0x1b => (12, counted(8, 32)),
        0x1d => (8, counted(4, 8)),
        0x20 => (8, counted(4, 1)),
        // GSSET_INFO has a word for each bit of its mask.
        0x37 => {
            let sets = call.guest.memory.u64_at(command + 8).unwrap_or(0).count_ones();
            (16, Some((4 * u64::from(sets), Extent::Whole)))
        }
        // GFEATURES has as many blocks as the caller has room for.
        0x3a => {
            let room = 16 * u64::from(call.guest.memory.u32_at(command + 4).unwrap_or(0));
            (8, Some((room, Extent::Counted { address: command + 4, unit: 16 })))
        }
        // GLINKSETTINGS has three masks, of a length that the first call negotiates.
        0x4c => {
            let words = call.guest.memory.u32_at(command + 12).map_or(0, |word| (word as i32 >> 24).max(0));
            (48, Some((12 * words as u64, Extent::Whole)))
        }
        _ => return call.may_fill(command),
    };
    call.writes(name, command, size);
    if let Some((most, extent)) = array {
        call.writes_unchecked(command + size, most, extent);
    }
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
