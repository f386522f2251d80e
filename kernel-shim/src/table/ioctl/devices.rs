//! Old requests of disks, consoles, serial lines and other devices, whose numbers give no size.

use crate::table::prelude::*;

pub(super) static REQUESTS: &[(u32, &str, Kind)] = &[
    (0x0001, "FIBMAP", InOut(INT)),
    (0x0301, "HDIO_GETGEO", Out(Bytes(16))),
    (0x030b, "HDIO_GET_DMA", Out(LONG)),
    (0x030d, "HDIO_GET_IDENTITY", Out(Bytes(512))),
    (0x125d, "BLKROSET", In(INT)),
    (0x1263, "BLKRAGET", Out(LONG)),
    (0x1265, "BLKFRAGET", Out(LONG)),
    (0x1267, "BLKSECTGET", Out(Bytes(2))),
    (0x1277, "BLKDISCARD", In(Bytes(16))),
    (0x127a, "BLKALIGNOFF", Out(INT)),
    (0x127c, "BLKDISCARDZEROES", Out(INT)),
    (0x127e, "BLKROTATIONAL", Out(Bytes(2))),
    (0x127f, "BLKZEROOUT", In(Bytes(16))),
    (0x2201, "SG_SET_TIMEOUT", In(INT)),
    (0x2203, "SG_EMULATED_HOST", Out(INT)),
    (0x2271, "SG_SET_COMMAND_Q", In(INT)),
    (0x2272, "SG_GET_RESERVED_SIZE", Out(INT)),
    (0x2275, "SG_SET_RESERVED_SIZE", In(INT)),
    (0x2276, "SG_GET_SCSI_ID", Out(Bytes(32))),
    (0x227f, "SG_GET_SG_TABLESIZE", Out(INT)),
    (0x2282, "SG_GET_VERSION_NUM", Out(INT)),
    (0x2285, "SG_IO", Custom(scsi_command)),
    (0x4600, "FBIOGET_VSCREENINFO", Out(Bytes(160))),
    (0x4601, "FBIOPUT_VSCREENINFO", InOut(Bytes(160))),
    (0x4602, "FBIOGET_FSCREENINFO", Out(Bytes(80))),
    (0x4606, "FBIOPAN_DISPLAY", InOut(Bytes(160))),
    (0x4b31, "KDGETLED", Out(Bytes(1))),
    (0x4b3b, "KDGETMODE", Out(INT)),
    (0x4b40, "GIO_SCRNMAP", Out(Bytes(256))),
    (0x4b41, "PIO_SCRNMAP", In(Bytes(256))),
    (0x4b44, "KDGKBMODE", Out(INT)),
    (0x4b46, "KDGKBENT", Custom(query::<0, 2, 4>)),
    (0x4b47, "KDSKBENT", In(INT)),
    (0x4b48, "KDGKBSENT", Custom(query::<0, 1, 513>)),
    (0x4b4c, "KDGETKEYCODE", Custom(query::<0, 4, 8>)),
    (0x4b4d, "KDSETKEYCODE", In(LONG)),
    (0x4b52, "KDKBDREP", InOut(LONG)),
    (0x4b62, "KDGKBMETA", Out(INT)),
    (0x4b64, "KDGKBLED", Out(Bytes(1))),
    (0x4b68, "PIO_UNIMAPCLR", In(Bytes(6))),
    (0x4b69, "GIO_UNISCRNMAP", Out(Bytes(512))),
    (0x4b6a, "PIO_UNISCRNMAP", In(Bytes(512))),
    (0x4b70, "GIO_CMAP", Out(Bytes(48))),
    (0x4b71, "PIO_CMAP", In(Bytes(48))),
    (
        0x4c02,
        "LOOP_SET_STATUS",
        Fields(&[("lo_offset", 32, 4), ("lo_encrypt_type", 36, 8), ("lo_flags", 44, 4)]),
    ),
    (0x4c03, "LOOP_GET_STATUS", Out(Bytes(168))),
    (
        0x4c04,
        "LOOP_SET_STATUS64",
        Fields(&[
            ("lo_offset", 24, 8),
            ("lo_sizelimit", 32, 8),
            ("lo_encrypt_type", 44, 8),
            ("lo_flags", 52, 4),
        ]),
    ),
    (0x4c05, "LOOP_GET_STATUS64", Out(Bytes(232))),
    (0x5303, "CDROMPLAYMSF", In(Bytes(6))),
    (0x5305, "CDROMREADTOCHDR", Out(Bytes(2))),
    (0x5306, "CDROMREADTOCENTRY", Custom(query::<0, 1, 12>)),
    (0x530b, "CDROMSUBCHNL", Custom(query::<0, 1, 16>)),
    (0x5310, "CDROMMULTISESSION", Custom(query::<5, 1, 8>)),
    (0x5311, "CDROM_GET_MCN", Out(Bytes(14))),
    (0x5313, "CDROMVOLREAD", Out(INT)),
    (0x5382, "SCSI_IOCTL_GET_IDLUN", Out(LONG)),
    (0x5386, "SCSI_IOCTL_GET_BUS_NUMBER", Out(INT)),
    (0x541c, "TIOCLINUX", In(Bytes(1))),
    (0x541e, "TIOCGSERIAL", Out(Bytes(72))),
    (0x541f, "TIOCSSERIAL", Fields(&[("type", 0, 4), ("port", 8, 26), ("closing_wait", 40, 2)])),
    (0x542e, "TIOCGRS485", Out(Bytes(32))),
    (0x542f, "TIOCSRS485", Custom(query::<0, 12, 32>)),
    (0x5459, "TIOCSERGETLSR", Out(INT)),
    (0x545d, "TIOCGICOUNT", Out(Bytes(80))),
    (0x5600, "VT_OPENQRY", Out(INT)),
    (0x5601, "VT_GETMODE", Out(LONG)),
    (0x5602, "VT_SETMODE", Fields(&[("mode", 0, 1), ("relsig", 2, 2), ("acqsig", 4, 2)])),
    (0x5603, "VT_GETSTATE", Out(Bytes(6))),
    (0x5609, "VT_RESIZE", In(INT)),
    (0x560a, "VT_RESIZEX", In(Bytes(12))),
];

/// A structure of `SIZE` bytes that the kernel fills, once it has read `LENGTH` of them from `START`.
pub(super) fn query<const START: u64, const LENGTH: u64, const SIZE: u64>(
    call: &mut Syscall,
    name: &'static str,
    address: u64,
) {
    call.reads(name, address.saturating_add(START), LENGTH);
    call.writes(name, address, SIZE);
}

/// A `struct sg_io_hdr`.
fn scsi_command(call: &mut Syscall, name: &'static str, header: u64) {
    const TO_DEVICE: i32 = -2;
    const FROM_DEVICE: [i32; 2] = [-3, -4];
    const STATUS: u64 = 64;
    const VERSION_3: u32 = b'S' as u32;
    call.reads(name, header, 4);
    let Ok([start, lengths, data, command, sense]) = call.guest.memory.words(header) else { return };
    if start as u32 != VERSION_3 {
        return;
    }
    let (direction, length, sense_length) = ((start >> 32) as i32, lengths >> 32, lengths >> 8 & 0xff);
    let fields = [("dxfer_direction", 4, 4), ("cmd_len", 8, 8), ("cmdp", 24, 8), ("timeout", 40, 8)];
    call.reads_fields(name, header, &fields);
    call.reads_fields(
        name,
        header,
        &[("dxferp", 16, 8 * length.min(1)), ("sbp", 32, 8 * sense_length.min(1))],
    );
    call.reads("SG_IO.cmdp", command, lengths & 0xff);
    call.writes(name, header + STATUS, 20);
    call.writes("SG_IO.sbp", sense, sense_length);
    let buffers = match lengths >> 16 & 0xffff {
        // With `SG_FLAG_MMAP_IO` there is no buffer.
        0 => Vec::from_iter((data != 0).then_some([data, length])),
        count => crate::table::descriptors::buffers(call, "SG_IO.dxferp", data, count),
    };
    for [address, length] in buffers {
        if direction == TO_DEVICE {
            call.reads("SG_IO.dxferp", address, length);
        } else if FROM_DEVICE.contains(&direction) {
            call.writes("SG_IO.dxferp", address, length);
        }
    }
}
