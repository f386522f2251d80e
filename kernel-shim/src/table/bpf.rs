//! `bpf`. Its request is a union, and the offsets here are those of `union bpf_attr` and of the
//! structures that describe objects.

use super::prelude::*;

const MAP_CREATE: i32 = 0;
const MAP_LOOKUP_ELEM: i32 = 1;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const MAP_GET_NEXT_KEY: i32 = 4;
const PROG_LOAD: i32 = 5;
const OBJ_PIN: i32 = 6;
const OBJ_GET: i32 = 7;
const PROG_TEST_RUN: i32 = 10;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const PROG_QUERY: i32 = 16;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const BTF_LOAD: i32 = 18;
const TASK_FD_QUERY: i32 = 20;
const MAP_LOOKUP_AND_DELETE_ELEM: i32 = 21;
const MAP_LOOKUP_BATCH: i32 = 24;
const MAP_LOOKUP_AND_DELETE_BATCH: i32 = 25;
const MAP_UPDATE_BATCH: i32 = 26;
const MAP_DELETE_BATCH: i32 = 27;
const TOKEN_CREATE: i32 = 36;
/// The commands that return a descriptor. The numbers find an object by its id, or make a link, a
/// handle on statistics, or an iterator.
const OPENING: [i32; 13] =
    [MAP_CREATE, PROG_LOAD, OBJ_GET, RAW_TRACEPOINT_OPEN, BTF_LOAD, TOKEN_CREATE, 13, 14, 19, 30, 28, 32, 33];

rows! {
    321 bpf(cmd: Int, attr: Custom(describe), size: Int).by(forward).once_refused(ENOSYS);
}

/// A structure of which the caller may have given only the start. The rest counts as zeros.
#[derive(Clone, Copy)]
struct Record {
    address: u64,
    size: u64,
}

impl Record {
    fn int(self, call: &Syscall, offset: u64) -> u64 {
        let field = Some(self.address.wrapping_add(offset)).filter(|_| offset + 4 <= self.size);
        field.and_then(|field| call.guest.memory.u32_at(field).ok()).unwrap_or(0).into()
    }

    fn pointer(self, call: &Syscall, offset: u64) -> u64 {
        self.int(call, offset) | self.int(call, offset + 4) << 32
    }

    /// Describes what the pointer at `offset` points to, unless it is null.
    fn leads_to(self, call: &mut Syscall, name: &'static str, offset: u64, kind: Kind) {
        if let pointer @ 1.. = self.pointer(call, offset) {
            call.points_to(name, pointer, kind);
        }
    }

    /// An array that the kernel fills. The integer at `count` is its room, and then its length.
    fn fills(self, call: &mut Syscall, name: &'static str, offset: u64, count: u64, unit: u64) {
        let extent = Extent::Counted { address: self.address.wrapping_add(count), unit };
        if let pointer @ 1.. = self.pointer(call, offset) {
            // A batch that reaches the end of its map fails, but has results.
            let (room, when) =
                (self.int(call, count).saturating_mul(unit), Outcomes::SuccessOr(libc::ENOENT));
            call.may_write(name, pointer, room, extent, when);
        }
    }

    /// The verifier's log, which says why a call has failed.
    fn logs(self, call: &mut Syscall, offset: u64, size: u64) {
        if let pointer @ 1.. = self.pointer(call, offset) {
            call.may_write("attr->log_buf", pointer, self.int(call, size), Extent::Text, Outcomes::Always);
        }
    }
}

fn possible_processors() -> u64 {
    let list = crate::with_spare_descriptors(|_| std::fs::read_to_string("/sys/devices/system/cpu/possible"));
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (last.parse::<u64>().ok()? + 1).checked_sub(first.parse().ok()?)
    };
    list.unwrap_or_default().trim().split(',').filter_map(count).sum::<u64>().max(1)
}

/// The sizes of a map's keys and values, as the calls move them.
fn map_sizes(call: &mut Syscall, fd: u64) -> [u64; 2] {
    const PER_PROCESSOR: [u32; 4] = [5, 6, 10, 21];
    let sizes = call.kernel.host.input(Input::MapSizes(fd as i32), |host| {
        let mut info = [0u32; 4];
        let mut request = [fd | (size_of_val(&info) as u64) << 32, info.as_mut_ptr() as u64];
        host.probe(call!(SYS_bpf, OBJ_GET_INFO_BY_FD, request.as_mut_ptr(), size_of_val(&request)))?;
        let [_, _, key, value] = info.map(u64::from);
        Ok([
            key,
            if PER_PROCESSOR.contains(&info[0]) {
                value.next_multiple_of(8) * possible_processors()
            } else {
                value
            },
        ])
    });
    sizes.unwrap_or_default()
}

fn describe(call: &mut Syscall, name: &'static str, address: u64) {
    let (command, request) =
        (call.int(0), Record { address, size: call.count("size").min(shadow::layout::PAGE) });
    if matches!(command, MAP_LOOKUP_ELEM..=MAP_GET_NEXT_KEY | MAP_LOOKUP_AND_DELETE_ELEM) {
        // Padding follows the descriptor.
        call.reads(name, address, request.size.min(4));
        call.reads(name, address.saturating_add(8), request.size.saturating_sub(8));
        return element(call, command, request);
    }
    call.reads(name, address, request.size);
    call.may_change_up_to(address, request.size);
    let array = |call: &Syscall, count, unit: u64| In(Bytes(request.int(call, count).saturating_mul(unit)));
    match command {
        PROG_LOAD => {
            request.leads_to(call, "attr->insns", 8, array(call, 4, 8));
            request.leads_to(call, "attr->license", 16, Text);
            request.leads_to(call, "attr->func_info", 80, array(call, 88, request.int(call, 76)));
            request.leads_to(call, "attr->line_info", 96, array(call, 104, request.int(call, 92)));
            request.logs(call, 32, 28);
        }
        OBJ_PIN | OBJ_GET | RAW_TRACEPOINT_OPEN => request.leads_to(call, "attr->pathname", 0, Text),
        PROG_TEST_RUN => {
            request.leads_to(call, "attr->data_in", 16, array(call, 8, 1));
            request.leads_to(call, "attr->ctx_in", 48, array(call, 40, 1));
            for (pointer, size) in [(24, 12), (56, 44)] {
                // A size of zero sets no limit.
                let (buffer, extent) = (
                    request.pointer(call, pointer),
                    Extent::Stored { address: address.wrapping_add(size), skip: 0 },
                );
                call.passes(buffer);
                match request.int(call, size) {
                    0 => call.writes_unchecked(buffer, u16::MAX.into(), extent),
                    _ => request.fills(call, "attr->data_out", pointer, size, 1),
                }
            }
        }
        OBJ_GET_INFO_BY_FD => information(call, request),
        PROG_QUERY => {
            for offset in [16, 32, 40, 48] {
                request.fills(call, "attr->prog_ids", offset, 24, 4);
            }
        }
        BTF_LOAD => {
            request.leads_to(call, "attr->btf", 0, array(call, 16, 1));
            request.logs(call, 8, 20);
        }
        TASK_FD_QUERY => request.leads_to(call, "attr->buf", 16, Out(Bytes(request.int(call, 12)))),
        MAP_LOOKUP_BATCH | MAP_LOOKUP_AND_DELETE_BATCH => {
            let [key, value] = map_sizes(call, request.int(call, 36));
            request.leads_to(call, "attr->in_batch", 0, In(Bytes(key.min(4))));
            let (next, when) = (request.pointer(call, 8), Outcomes::SuccessOr(libc::ENOENT));
            call.may_write(
                "attr->out_batch",
                next,
                if next == 0 { 0 } else { key.min(4) },
                Extent::Whole,
                when,
            );
            request.fills(call, "attr->keys", 16, 32, key);
            request.fills(call, "attr->values", 24, 32, value);
        }
        MAP_UPDATE_BATCH | MAP_DELETE_BATCH => {
            let [key, value] = map_sizes(call, request.int(call, 36));
            request.leads_to(call, "attr->keys", 16, array(call, 32, key));
            request.leads_to(
                call,
                "attr->values",
                24,
                array(call, 32, value * u64::from(command == MAP_UPDATE_BATCH)),
            );
        }
        _ => {}
    }
}

fn element(call: &mut Syscall, command: i32, request: Record) {
    let [key, value] = map_sizes(call, request.int(call, 0)).map(Bytes);
    request.leads_to(call, "attr->key", 8, In(key));
    match command {
        MAP_UPDATE_ELEM => request.leads_to(call, "attr->value", 16, In(value)),
        MAP_GET_NEXT_KEY => request.leads_to(call, "attr->next_key", 16, Out(key)),
        MAP_DELETE_ELEM => {}
        _ => request.leads_to(call, "attr->value", 16, Out(value)),
    }
}

/// The descriptions of programs and of type information point to arrays, which the kernel fills too.
fn information(call: &mut Syscall, request: Record) {
    let info = Record { address: request.pointer(call, 8), size: request.int(call, 4) };
    request.fills(call, "attr->info", 8, 4, 1);
    let int = |offset| info.int(call, offset);
    let program = [
        (24, 16, 1),
        (32, 20, 1),
        (56, 52, 4),
        (112, 104, 8),
        (120, 108, 4),
        (136, 144, int(132)),
        (152, 148, int(172)),
        (160, 168, int(176)),
        (184, 180, 8),
    ];
    let fd = request.int(call, 0) as i32;
    let arrays: &[_] = match &call.kernel.host.file_path(fd).unwrap_or_default()[..] {
        b"anon_inode:bpf-prog" => &program,
        b"anon_inode:btf" => &[(0, 8, 1), (16, 24, 1)],
        _ => &[],
    };
    arrays.iter().for_each(|&(offset, count, unit)| info.fills(call, "attr->info[]", offset, count, unit));
}

fn forward(call: &mut Syscall) -> Answer {
    let command = call.int(0);
    if command > TOKEN_CREATE {
        return call.refuse(libc::EINVAL, "the command is not modelled");
    }
    let result = call.forward()?;
    if OPENING.contains(&command) {
        call.note_opened(result as i32);
    }
    Ok(result)
}
