//! Newer requests whose numbers do not say what they read and write.

use super::devices::query;
use crate::table::prelude::*;
use linux_raw_sys::general::{file_dedupe_range, file_dedupe_range_info};
use linux_raw_sys::ioctl::*;
use std::mem::offset_of;

macro_rules! requests {
    ($($kind:expr => $($name:ident)*;)*) => { &[$($(($name, stringify!($name), $kind),)*)*] };
}

/// It has the size of the first version of its structure.
const PIDFD_GET_INFO: u32 = 0xc040_ff0b;

pub(super) static REQUESTS: &[(u32, &str, Kind)] = requests! {
    Out(INT) => NS_GET_OWNER_UID IOCTL_VM_SOCKETS_GET_LOCAL_CID;
    In(Bytes(16)) => BLKSECDISCARD;
    Out(Bytes(772)) => KDGKBDIACR;
    Out(Bytes(8192)) => GIO_FONT;
    Custom(unicode_map) => GIO_UNIMAP;
    Custom(query::<0, 8, 64>) => PIDFD_GET_INFO;
    Custom(deduplication) => FIDEDUPERANGE;
    Custom(file_system_map) => FS_IOC_GETFSMAP;
    Custom(super::interfaces::query::<2>) => SIOCGIFPFLAGS;
    Custom(super::interfaces::set::<2>) => SIOCSIFPFLAGS;
    Custom(super::interfaces::set::<8>) => SIOCADDMULTI SIOCDELMULTI SIOCSIFHWBROADCAST;
    Custom(self_sized) => VFIO_GROUP_GET_STATUS VFIO_DEVICE_GET_INFO VFIO_DEVICE_GET_REGION_INFO VFIO_DEVICE_GET_IRQ_INFO
        VFIO_IOMMU_GET_INFO VFIO_DEVICE_FEATURE DFL_FPGA_PORT_GET_INFO DFL_FPGA_PORT_GET_REGION_INFO;
};

/// A structure that starts with its own size.
fn self_sized(call: &mut Syscall, name: &'static str, address: u64) {
    call.reads(name, address, 4);
    call.writes(name, address, call.guest.memory.u32_at(address).unwrap_or(0).into());
}

/// A `struct unimapdesc`.
fn unicode_map(call: &mut Syscall, name: &'static str, address: u64) {
    call.reads_fields(name, address, &[("entry_ct", 0, 2), ("entries", 8, 8)]);
    if let Ok([count, entries]) = call.guest.memory.words(address) {
        call.may_write(name, address, 2, Extent::Whole, Outcomes::SuccessOr(libc::ENOMEM));
        call.writes(name, entries, 4 * (count & 0xffff));
    }
}

fn deduplication(call: &mut Syscall, name: &'static str, range: u64) {
    let (header, entry) = (size_of::<file_dedupe_range>() as u64, size_of::<file_dedupe_range_info>() as u64);
    let count =
        call.guest.memory.u32_at(range.wrapping_add(offset_of!(file_dedupe_range, dest_count) as u64));
    let results = offset_of!(file_dedupe_range_info, bytes_deduped) as u64;
    call.reads(name, range, header);
    for index in 0..u64::from(count.unwrap_or(0) as u16) {
        let info = range + header + index * entry;
        call.reads(name, info, results);
        call.writes(name, info + results, 12);
    }
}

/// A `struct fsmap_head`, and the records after it.
fn file_system_map(call: &mut Syscall, name: &'static str, head: u64) {
    const HEAD_SIZE: u64 = 192;
    const RECORD_SIZE: u64 = 64;
    call.reads_fields(
        name,
        head,
        &[("fmh_iflags", 0, 4), ("fmh_count", 8, 4), ("fmh_keys", 16, HEAD_SIZE - 16)],
    );
    call.writes(name, head, HEAD_SIZE);
    if let Ok(count) = call.guest.memory.u32_at(head.wrapping_add(8)) {
        let extent = Extent::Counted { address: head + 12, unit: RECORD_SIZE };
        call.may_write(name, head + HEAD_SIZE, RECORD_SIZE * u64::from(count), extent, ON_SUCCESS);
    }
}
