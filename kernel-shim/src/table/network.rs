//! Sockets.

use super::descriptors::{buffers, fills_buffers, reads_buffers, returned_after};
use super::prelude::*;
use crate::syscall::Effect;

const MESSAGE_SIZE: u64 = 56;
/// A `struct mmsghdr`: a message, and how many bytes of it were transferred.
const BATCH_ENTRY_SIZE: u64 = 64;
const MOST_MESSAGES: u64 = 1024;
const CONTROL_HEADER_SIZE: u64 = 16;
const PEER: Kind = Maybe(&Measured("addrlen"));

rows! {
    41 socket(domain: Int, type: Int, protocol: Int).opens();
    42 connect(sockfd: Fd, serv_addr: Custom(address), addrlen: Int).waits(OnDescriptor).does(|[_, address, ..]| Operation::Connect { address });
    43 accept(s: Fd, addr: PEER, addrlen: Ignored).waits(OnDescriptor).opens().does(|_| Operation::Serve);
    44 sendto(s: Fd, msg: In(Count("len", 1)), len: Long, flags: Int, to: Maybe(&Custom(address)), addrlen: Ignored).waits(When(may_block)).does(|[fd, address, length, flags, ..]| Operation::send(fd, Buffers::One { address, length }, flags));
    45 recvfrom(s: Fd, buf: Custom(received_bytes), len: Long, flags: Int, from: PEER, addrlen: Ignored).waits(When(may_block)).does(|[fd, address, length, flags, ..]| Operation::receive(fd, Buffers::One { address, length }, flags));
    46 sendmsg(s: Fd, msg: Custom(sent_message), flags: Int).waits(When(may_block)).does(|[fd, address, flags, ..]| Operation::send(fd, Buffers::Message { address }, flags));
    47 recvmsg(s: Fd, msg: Custom(received_message), flags: Int).waits(When(may_block)).does(|[fd, address, flags, ..]| Operation::receive(fd, Buffers::Message { address }, flags));
    48 shutdown(s: Fd, how: Int);
    49 bind(sockfd: Fd, my_addr: Custom(address), addrlen: Int);
    50 listen(s: Fd, backlog: Int).does(|_| Operation::Serve);
    51 getsockname(s: Fd, name: Measured("namelen"), namelen: Long);
    52 getpeername(s: Fd, name: Measured("namelen"), namelen: Long);
    53 socketpair(d: Int, type: Int, protocol: Int, sv: FdPair);
    54 setsockopt(s: Fd, level: Int, optname: Int, optval: Maybe(&Custom(option_value)), optlen: Int);
    55 getsockopt(s: Fd, level: Int, optname: Int, optval: Custom(stored_option), optlen: Long).does(option_operation);
    288 accept4(s: Fd, addr: PEER, addrlen: Ignored, flags: Int).waits(OnDescriptor).opens().does(|_| Operation::Serve);
    299 recvmmsg(s: Fd, mmsg: Custom(received_batch), vlen: Int, flags: Int, timeout: Maybe(&InOut(TIMESPEC))).waits(When(may_block)).does(|[_, address, ..]| Operation::ReceiveBatch { address });
    307 sendmmsg(s: Fd, mmsg: Custom(sent_batch), vlen: Int, flags: Int).waits(When(may_block)).does(|[_, address, count, ..]| Operation::SendBatch { address, count: (count as u32 as u64).min(MOST_MESSAGES) });
}

fn stored_option(call: &mut Syscall, name: &'static str, value: u64) {
    call.points_to(name, value, Measured("optlen"));
    // This option's length counts instructions.
    if (call.int(1), call.int(2)) == (libc::SOL_SOCKET, libc::SO_GET_FILTER) {
        let count = call.guest.memory.u32_at(call.args[4]).unwrap_or(0).min(libc::BPF_MAXINSNS as u32);
        let extent = Extent::Counted { address: call.args[4], unit: 8 };
        call.with_effect(Effect::OnlyDefines, |call| {
            call.may_write(name, value, 8 * u64::from(count), extent, ON_SUCCESS)
        });
    }
}

fn option_operation([_, level, option, value, ..]: [u64; 6]) -> Operation {
    match (level as i32, option as i32) {
        (libc::SOL_SOCKET, libc::SO_PEERCRED) => Operation::stores_ids(value, 0, 1),
        _ => Operation::Other,
    }
}

fn may_block(call: &mut Syscall) -> bool {
    call.count("flags") as i32 & libc::MSG_DONTWAIT == 0 && call.descriptor_may_block(call.int(0))
}

fn address(call: &mut Syscall, name: &'static str, address: u64) {
    call.uses_ignored("addrlen", Syscall::uses_int);
    reads_address(call, name, address, call.count("addrlen") as u32 as u64);
}

/// Checks the fields that the address's family has, and not its padding.
pub(super) fn reads_address(call: &mut Syscall, name: &str, address: u64, length: u64) {
    call.reads(format_args!("{name}.sa_family"), address, length.min(2));
    let Ok(&[low, high]) = call.guest.memory.bytes(address, length.min(2)) else { return };
    let fields: &[_] = match i32::from(u16::from_le_bytes([low, high])) {
        libc::AF_UNSPEC => &[],
        libc::AF_INET => &[("sin_port", 2, 2), ("sin_addr", 4, 4)],
        libc::AF_INET6 => {
            &[("sin6_port", 2, 2), ("sin6_flowinfo", 4, 4), ("sin6_addr", 8, 16), ("sin6_scope_id", 24, 4)]
        }
        libc::AF_NETLINK => &[("nl_pid", 4, 4), ("nl_groups", 8, 4)],
        libc::AF_PACKET => &[("sll_protocol", 2, 2), ("sll_ifindex", 4, 4)],
        libc::AF_CAN => &[("can_ifindex", 4, 4)],
        libc::AF_UNIX => {
            // An abstract name starts with a zero byte, and every byte of it counts.
            let (path, name) = (address + 2, format_args!("{name}.sun_path"));
            return match call.guest.memory.text_length(path) {
                Ok(0) => call.reads(name, path, length - 2),
                _ => call.reads_text_within(name, path, length - 2),
            };
        }
        _ => return call.reads(format_args!("{name}.sa_data"), address + 2, length - 2),
    };
    let given = fields.iter().take_while(|(_, offset, size)| offset + size <= length).count();
    call.reads_fields(name, address, &fields[..given]);
}

/// Checks a `struct sock_fprog`, and the filter that it points to.
pub(crate) fn reads_filter(call: &mut Syscall, name: &str, program: u64) {
    call.reads_fields(name, program, &[("len", 0, 2), ("filter", 8, 8)]);
    if let Ok([length, filter]) = call.guest.memory.words(program) {
        call.reads(format_args!("{name}.filter[]"), filter, 8 * (length & 0xffff));
    }
}

fn option_value(call: &mut Syscall, name: &'static str, value: u64) {
    const MULTICAST_GROUP_OPTIONS: [i32; 2] = [libc::MCAST_JOIN_GROUP, libc::MCAST_LEAVE_GROUP];
    let length = call.count("optlen");
    match (call.int(1), call.int(2)) {
        (libc::SOL_SOCKET, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_REUSEPORT_CBPF) => {
            reads_filter(call, name, value)
        }
        (libc::SOL_SOCKET, libc::SO_BINDTODEVICE)
        | (libc::IPPROTO_TCP, libc::TCP_CONGESTION | libc::TCP_ULP) => {
            call.reads_text_within(name, value, length);
        }
        (libc::IPPROTO_IP | libc::IPPROTO_IPV6, option) if MULTICAST_GROUP_OPTIONS.contains(&option) => {
            call.reads(name, value, length.min(4));
            reads_address(call, name, value.saturating_add(8), length.saturating_sub(8));
        }
        _ => call.reads(name, value, length),
    }
}

/// A `struct msghdr`.
#[derive(Default)]
struct Message {
    name: u64,
    name_length: u64,
    buffers: [u64; 2],
    control: u64,
    control_length: u64,
}

/// Checks the header itself. A length counts only beside a pointer, and the flags not at all.
fn message(call: &mut Syscall, header: u64) -> Message {
    let Ok([name, name_length, vector, count, control, control_length, _]) = call.guest.memory.words(header)
    else {
        call.reads("msg", header, MESSAGE_SIZE);
        return Message::default();
    };
    let fields =
        [("msg_name", 0, 8), ("msg_namelen", 8, if name == 0 { 0 } else { 4 }), ("msg_iovlen", 24, 8)];
    call.reads_fields("msg", header, &fields);
    call.reads_fields("msg", header, &[("msg_iov", 16, 8 * count.min(1)), ("msg_controllen", 40, 8)]);
    call.reads_fields("msg", header, &[("msg_control", 32, 8 * control_length.min(1))]);
    let name_length = if name == 0 { 0 } else { name_length as u32 as u64 };
    Message { name, name_length, buffers: [vector, count], control, control_length }
}

/// The address, length, level and type of each control message in a buffer.
fn control_messages(call: &Syscall, buffer: u64, length: u64) -> Vec<(u64, u64, [i32; 2])> {
    let (mut offset, mut found) = (0, Vec::new());
    while length.saturating_sub(offset) >= CONTROL_HEADER_SIZE {
        let address = buffer.saturating_add(offset);
        let [size, kind] = call.guest.memory.words(address).unwrap_or_default();
        found.push((
            address,
            size.clamp(CONTROL_HEADER_SIZE, length - offset),
            [kind as i32, (kind >> 32) as i32],
        ));
        if !(CONTROL_HEADER_SIZE..=(length - offset).min(i32::MAX as u64)).contains(&size) {
            break;
        }
        offset += size.next_multiple_of(8);
    }
    found
}

pub(super) fn sent_message(call: &mut Syscall, _: &'static str, header: u64) {
    let Message { name, name_length, buffers: [vector, count], control, control_length } =
        message(call, header);
    reads_address(call, "msg.msg_name", name, name_length);
    reads_buffers(call, "msg.msg_iov", vector, count);
    for (address, length, _) in control_messages(call, control, control_length) {
        call.reads("msg.msg_control", address, length);
    }
}

/// With `MSG_TRUNC`, TCP drops the bytes that it counts and never touches the buffer.
pub(super) fn discards(call: &mut Syscall, fd: i32, flags: i32) -> bool {
    // Where a recording does not say, a null buffer is the best evidence.
    let has_no_buffer = call.row.position("buf").is_some_and(|buffer| call.args[buffer] == 0);
    flags & (libc::MSG_TRUNC | libc::MSG_ERRQUEUE) == libc::MSG_TRUNC
        && call.kernel.host.is_plain_tcp(fd).unwrap_or(has_no_buffer)
}

fn call_discards(call: &mut Syscall) -> bool {
    discards(call, call.int(0), call.count("flags") as i32)
}

pub(super) fn receives(
    call: &mut Syscall,
    header: u64,
    discards: bool,
    when: Outcomes,
    extent: impl Fn(u64) -> Extent,
) {
    let Message { name, name_length, buffers: [vector, count], control, control_length } =
        message(call, header);
    let field = |offset| header.saturating_add(offset);
    call.may_write("msg", field(40), 12, Extent::Whole, when);
    if name_length > 0 {
        call.may_write("msg", field(8), 4, Extent::Whole, when);
        call.writes_measured("msg.msg_name", name, field(8), when);
    }
    if discards {
        buffers(call, "msg.msg_iov", vector, count).into_iter().for_each(|[address, _]| call.passes(address));
    } else {
        fills_buffers(call, "msg.msg_iov", [vector, count], when, extent);
    }
    if control != 0 {
        call.may_write(
            "msg.msg_control",
            control,
            control_length,
            Extent::Control { length: field(40) },
            when,
        );
    }
}

fn received_message(call: &mut Syscall, _: &'static str, header: u64) {
    let discards = call_discards(call);
    receives(call, header, discards, ON_SUCCESS, returned_after);
}

/// Calls `describe` with each entry of a batch, the address of its length, and when it is used.
fn batch(call: &mut Syscall, entries: u64, describe: impl Fn(&mut Syscall, u64, u64, Outcomes)) {
    for index in 0..call.count("vlen").min(MOST_MESSAGES) {
        let header = entries.saturating_add(BATCH_ENTRY_SIZE * index);
        let (length, when) = (header.saturating_add(MESSAGE_SIZE), Outcomes::AtLeast(index + 1));
        call.may_write("mmsg[].msg_len", length, 4, Extent::Whole, when);
        describe(call, header, length, when);
    }
}

fn sent_batch(call: &mut Syscall, name: &'static str, entries: u64) {
    batch(call, entries, |call, header, _, _| sent_message(call, name, header));
}

fn received_batch(call: &mut Syscall, _: &'static str, entries: u64) {
    let discards = call_discards(call);
    batch(call, entries, |call, header, address, when| {
        receives(call, header, discards, when, |skip| Extent::Stored { address, skip })
    });
}

pub(crate) fn note_received_descriptors(call: &mut Syscall, control: u64, length: u64) {
    for (address, length, kind) in control_messages(call, control, length) {
        if kind == [libc::SOL_SOCKET, libc::SCM_RIGHTS] {
            call.note_descriptors(address + CONTROL_HEADER_SIZE, length - CONTROL_HEADER_SIZE);
        }
    }
}

fn received_bytes(call: &mut Syscall, name: &'static str, buffer: u64) {
    if call_discards(call) {
        call.passes(buffer);
    } else {
        call.points_to(name, buffer, Filled(Count("len", 1)));
    }
}
