//! Reading, writing and controlling open files.

use super::prelude::*;
use crate::DescriptorEvent;

const MOST_BUFFERS: u64 = 1024;
const F_SETOWN_EX: i32 = 15;
const F_GETOWN_EX: i32 = 16;
const OFFSET: Kind = Maybe(&InOut(LONG));

rows! {
    0 read(fd: Fd, buf: Filled(Count("count", 1)), count: Long).waits(OnDescriptor).does(Operation::read);
    1 write(fd: Fd, buf: In(Count("count", 1)), count: Long).waits(OnDescriptor).by(crate::procfs::write).does(|args| Operation::write(args, None));
    3 close(fd: Fd).by(close).does(|[fd, ..]| Operation::Close { first: fd as u32, last: fd as u32 });
    8 lseek(fd: Fd, offset: Long, whence: Int);
    17 pread64(fd: Fd, buf: Filled(Count("count", 1)), count: Long, offset: Long).does(Operation::read);
    18 pwrite64(fd: Fd, buf: In(Count("count", 1)), count: Long, offset: Long).by(crate::procfs::write).does(|args| Operation::write(args, Some(args[3])));
    19 readv(fd: Fd, vector: Custom(scattered), count: Int).waits(OnDescriptor).does(Operation::read_vector);
    20 writev(fd: Fd, vector: Custom(gathered), count: Int).waits(OnDescriptor).does(|args| Operation::write_vector(args, u64::MAX));
    22 pipe(filedes: FdPair);
    32 dup(oldfd: Fd).opens().does(Operation::duplicate);
    33 dup2(oldfd: Fd, newfd: DirFd).opens().does(Operation::duplicate);
    40 sendfile(out_fd: Fd, in_fd: Fd, offset: OFFSET, count: Long).waits(OnDescriptor).does(|args| Operation::transfer(args[0], 0));
    72 fcntl(fd: Fd, cmd: Int, arg: Varies(control_argument)).waits(When(awaits_lock)).by(control).does(control_operation);
    73 flock(fd: Fd, operation: Int).waits(When(|call| !call.has(1, libc::LOCK_NB | libc::LOCK_UN)));
    74 fsync(fd: Fd).does(|_| Operation::Sync);
    75 fdatasync(fd: Fd).does(|_| Operation::Sync);
    77 ftruncate(fd: Fd, length: Long).does(|[fd, ..]| Operation::Resize { fd: fd as i32, start: 0, end: 0 });
    187 readahead(fd: Fd, offset: Long, count: Long);
    221 fadvise64(fd: Fd, offset: Long, len: Long, advice: Int);
    275 splice(fd_in: Fd, off_in: OFFSET, fd_out: Fd, off_out: OFFSET, len: Long, flags: Int).waits(Always).does(|args| Operation::transfer(args[2], args[3]));
    276 tee(fd_in: Fd, fd_out: Fd, len: Long, flags: Int).waits(Always).does(|args| Operation::transfer(args[1], 0));
    277 sync_file_range(fd: Fd, offset: Long, nbytes: Long, flags: Int).does(|_| Operation::Sync);
    278 vmsplice(fd: Fd, iov: Custom(spliced), count: Long, flags: Int).waits(Always).does(|args| Operation::transfer(args[0], 0));
    284 eventfd(count: Int).opens();
    285 fallocate(fd: Fd, mode: Int, offset: Long, len: Long).does(allocation);
    290 eventfd2(count: Int, flags: Int).opens();
    292 dup3(oldfd: Fd, newfd: DirFd, flags: Int).opens().does(Operation::duplicate);
    293 pipe2(filedes: FdPair, flags: Int);
    295 preadv(fd: Fd, vector: Custom(scattered), count: Int, offset: Long).does(Operation::read_vector);
    296 pwritev(fd: Fd, vector: Custom(gathered), count: Int, offset: Long).does(|args| Operation::write_vector(args, args[3]));
    306 syncfs(fd: Fd).does(|_| Operation::Sync);
    319 memfd_create(uname: Text, flags: Int).opens().does(|_| Operation::CreateUnnamed);
    326 copy_file_range(fd_in: Fd, off_in: OFFSET, fd_out: Fd, off_out: OFFSET, len: Long, flags: Int).does(|args| Operation::transfer(args[2], args[3]));
    327 preadv2(fd: Fd, vector: Custom(scattered), count: Int, offset: Long, offset_high: Ignored, flags: Int).waits(OnDescriptor).does(Operation::read_vector);
    328 pwritev2(fd: Fd, vector: Custom(gathered), count: Int, offset: Long, offset_high: Ignored, flags: Int).waits(OnDescriptor).does(|args| Operation::write_vector(args, args[3]));
    436 close_range(first: Int, last: Int, flags: Int).by(crate::procfs::close_range).does(closed_range);
    451 cachestat(fd: Fd, cstat_range: In(Bytes(16)), cstat: Out(Bytes(40)), flags: Int);
}

/// Checks an array of `iovec`s, and returns the address and length of each buffer.
pub(super) fn buffers(call: &mut Syscall, name: &str, vector: u64, count: u64) -> Vec<[u64; 2]> {
    let count = if count > MOST_BUFFERS { 0 } else { count };
    call.reads(name, vector, 16 * count);
    (0..count).map_while(|index| call.guest.memory.words(vector.wrapping_add(16 * index)).ok()).collect()
}

pub(super) fn reads_buffers(call: &mut Syscall, name: &str, vector: u64, count: u64) {
    for (index, [address, length]) in buffers(call, name, vector, count).into_iter().enumerate() {
        call.reads(format_args!("{name}[{index}]"), address, length);
    }
}

/// `extent` says how much is written to a buffer, given the size of those before it.
pub(super) fn fills_buffers(
    call: &mut Syscall,
    name: &str,
    [vector, count]: [u64; 2],
    when: Outcomes,
    extent: impl Fn(u64) -> Extent,
) {
    let mut before = 0u64;
    for (index, [address, length]) in buffers(call, name, vector, count).into_iter().enumerate() {
        call.may_write(format_args!("{name}[{index}]"), address, length, extent(before), when);
        before = before.saturating_add(length);
    }
}

pub(super) fn returned_after(skip: u64) -> Extent {
    Extent::Returned { unit: 1, skip }
}

fn gathered(call: &mut Syscall, name: &'static str, vector: u64) {
    reads_buffers(call, name, vector, call.count("count"));
}

fn scattered(call: &mut Syscall, name: &'static str, vector: u64) {
    fills_buffers(call, name, [vector, call.count("count")], ON_SUCCESS, returned_after);
}

/// The direction is that of the pipe's end.
fn spliced(call: &mut Syscall, name: &'static str, vector: u64) {
    match call
        .kernel
        .host
        .input_call(Input::FileFlags(call.args[0] as i32), call!(SYS_fcntl, call.args[0], libc::F_GETFL))
    {
        Ok(flags) if flags as i32 & libc::O_ACCMODE == libc::O_RDONLY => scattered(call, name, vector),
        _ => gathered(call, name, vector),
    }
}

fn close(call: &mut Syscall) -> Answer {
    let fd = call.int(0);
    let may_block = call.kernel.has_company()
        && call.kernel.host.fact(Input::Lingers(fd), &mut || crate::host::lingers(fd).into()) != 0;
    let answer = call.forward_as(may_block);
    // Linux frees the descriptor whatever interrupts the wait.
    call.settled_result = may_block.then_some(0);
    if answer != fail(libc::EBADF) {
        call.observer.descriptor(call.guest, DescriptorEvent::Closed(fd));
    }
    answer
}

fn closed_range([first, last, flags, ..]: [u64; 6]) -> Operation {
    match flags as u32 & libc::CLOSE_RANGE_CLOEXEC {
        0 => Operation::Close { first: first as u32, last: last as u32 },
        _ => Operation::Control,
    }
}

fn allocation([fd, mode, start, length, ..]: [u64; 6]) -> Operation {
    let has = |modes: i32| mode as i32 & modes != 0;
    let end = match () {
        _ if has(libc::FALLOC_FL_COLLAPSE_RANGE | libc::FALLOC_FL_INSERT_RANGE) => u64::MAX,
        _ if has(libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE) => start.saturating_add(length),
        _ => start,
    };
    Operation::Resize { fd: fd as i32, start, end }
}

fn control_operation(args: [u64; 6]) -> Operation {
    match args[1] as i32 {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => Operation::duplicate(args),
        libc::F_SETLKW | libc::F_OFD_SETLKW => Operation::Other,
        libc::F_SETOWN => Operation::Ids(IdCall::Takes(2)),
        libc::F_GETOWN => Operation::returns_id(args),
        F_SETOWN_EX => Operation::loads_id(args[2], 4),
        F_GETOWN_EX => Operation::stores_ids(args[2], 4, 1),
        libc::F_GETLK | libc::F_OFD_GETLK => Operation::stores_ids(args[2], 24, 1),
        _ => Operation::Control,
    }
}

fn awaits_lock(call: &mut Syscall) -> bool {
    [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&call.int(1))
}

fn control(call: &mut Syscall) -> Answer {
    let result = call.forward()?;
    if [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC].contains(&call.int(1)) {
        call.note_opened(result as i32);
    }
    Ok(result)
}

fn control_argument(call: &mut Syscall, name: &'static str, argument: u64) {
    use libc::{F_GET_SEALS, F_GETFD, F_GETFL, F_GETLEASE, F_GETOWN, F_GETPIPE_SZ};
    const F_GETSIG: i32 = 11;
    const F_GETOWNER_UIDS: i32 = 17;
    const F_CREATED_QUERY: i32 = 1028;
    const F_GET_RW_HINT: i32 = 1035;
    const F_SET_RW_HINT: i32 = 1036;
    const LOCK: [(&str, u64, u64); 5] =
        [("l_type", 0, 2), ("l_whence", 2, 2), ("l_start", 8, 8), ("l_len", 16, 8), ("l_pid", 24, 4)];
    let command = call.int(1);
    match command {
        F_GETFD | F_GETFL | F_GETOWN | F_GETSIG | F_GETLEASE | F_GETPIPE_SZ | F_GET_SEALS
        | F_CREATED_QUERY => return,
        libc::F_GETLK | libc::F_SETLK | libc::F_SETLKW => call.reads_fields("lock", argument, &LOCK[..4]),
        libc::F_OFD_GETLK | libc::F_OFD_SETLK | libc::F_OFD_SETLKW => {
            call.reads_fields("lock", argument, &LOCK)
        }
        F_SETOWN_EX | F_SET_RW_HINT => call.reads(name, argument, 8),
        F_GETOWN_EX | F_GETOWNER_UIDS | F_GET_RW_HINT => call.writes(name, argument, 8),
        _ => return call.uses_int(2, name),
    }
    call.uses_long(2, name);
    if command == libc::F_GETLK || command == libc::F_OFD_GETLK {
        call.writes("lock", argument, 28);
    }
}
