//! Names, directories, attributes and file systems.

use super::prelude::*;
use crate::host::Flags;
use crate::procfs::{
    list_directory, look_up, open, open_flags, open_may_block, overwrite, read_link, status,
};

const STAT: Kind = Out(Bytes(144));
const STATFS: Kind = Out(Bytes(120));
const VALUE_IN: Kind = In(Count("size", 1));
const VALUE_OUT: Kind = Filled(Count("size", 1));
const OPTIONAL_TEXT: Kind = Maybe(&Text);
const CREAT_FLAGS: u64 = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64;

rows! {
    2 open(filename: Text, flags: Int, mode: Varies(creation_mode)).waits(When(open_may_block)).by(open).opens().does(|[path, flags, ..]| Operation::open(FileName::plain(path), flags));
    4 stat(file_name: Text, buf: STAT).stateless(look_up).does(|[_, address, ..]| Operation::Status { address });
    5 fstat(fd: Fd, buf: STAT).stateless(status).does(|[_, address, ..]| Operation::Status { address });
    6 lstat(file_name: Text, buf: STAT).stateless(status).does(|[_, address, ..]| Operation::Status { address });
    21 access(pathname: Text, mode: Int).stateless(look_up);
    76 truncate(path: Text, length: Long).stateless(overwrite).does(|[path, ..]| Operation::Truncate(FileName::plain(path)));
    78 getdents(fd: Fd, dirp: Filled(Count("count", 1)), count: Int);
    79 getcwd(buf: Filled(Count("size", 1)), size: Long);
    80 chdir(path: Text);
    81 fchdir(fd: Fd);
    82 rename(oldpath: Text, newpath: Text);
    83 mkdir(pathname: Text, mode: Int).does(create);
    84 rmdir(pathname: Text);
    85 creat(pathname: Text, mode: Int).waits(When(open_may_block)).stateless(overwrite).opens().does(|[path, ..]| Operation::open(FileName::plain(path), CREAT_FLAGS));
    86 link(oldpath: Text, newpath: Text);
    87 unlink(pathname: Text);
    88 symlink(oldpath: Text, newpath: Text).does(|[_, path, ..]| Operation::Create(FileName::plain(path)));
    89 readlink(path: Text, buf: Filled(Count("bufsiz", 1)), bufsiz: Int).stateless(read_link).does(|[path, buffer, capacity, ..]| Operation::ReadLink { name: FileName::plain(path), buffer, capacity });
    90 chmod(path: Text, mode: Int);
    91 fchmod(fildes: Fd, mode: Int);
    92 chown(path: Text, owner: Int, group: Int);
    93 fchown(fd: Fd, owner: Int, group: Int);
    94 lchown(path: Text, owner: Int, group: Int);
    95 umask(mask: Int);
    132 utime(filename: Text, buf: Maybe(&In(Bytes(16)))).does(touch);
    133 mknod(pathname: Text, mode: Int, dev: Int).does(create);
    136 ustat(dev: Int, ubuf: Out(Bytes(32)));
    137 statfs(path: Text, buf: STATFS);
    138 fstatfs(fd: Fd, buf: STATFS);
    155 pivot_root(new_root: Text, put_old: Text);
    161 chroot(path: Text);
    162 sync().does(|_| Operation::Sync);
    165 mount(source: OPTIONAL_TEXT, target: Text, type: OPTIONAL_TEXT, flags: Long, data: Maybe(&In(Bytes(1))));
    166 umount2(path: Text, flags: Int);
    179 quotactl(cmd: Int, special: OPTIONAL_TEXT, id: Int, addr: Varies(|call, name, address| quota(call, name, address, call.int(0)))).once_refused(ENOSYS);
    188 setxattr(path: Text, name: Text, value: VALUE_IN, size: Long, flags: Int);
    189 lsetxattr(path: Text, name: Text, value: VALUE_IN, size: Long, flags: Int);
    190 fsetxattr(fd: Fd, name: Text, value: VALUE_IN, size: Long, flags: Int);
    191 getxattr(path: Text, name: Text, value: VALUE_OUT, size: Long);
    192 lgetxattr(path: Text, name: Text, value: VALUE_OUT, size: Long);
    193 fgetxattr(fd: Fd, name: Text, value: VALUE_OUT, size: Long);
    194 listxattr(path: Text, list: VALUE_OUT, size: Long);
    195 llistxattr(path: Text, list: VALUE_OUT, size: Long);
    196 flistxattr(fd: Fd, list: VALUE_OUT, size: Long);
    197 removexattr(path: Text, name: Text);
    198 lremovexattr(path: Text, name: Text);
    199 fremovexattr(fd: Fd, name: Text);
    217 getdents64(fd: Fd, dirp: Filled(Count("count", 1)), count: Int).stateless(list_directory).does(|[fd, buffer, capacity, ..]| Operation::ListDirectory { fd: fd as i32, buffer, capacity });
    235 utimes(filename: Text, tvp: Maybe(&In(Bytes(32)))).does(touch);
    253 inotify_init().opens();
    254 inotify_add_watch(fd: Fd, path: Text, mask: Int);
    255 inotify_rm_watch(fd: Fd, wd: Int);
    257 openat(dfd: DirFd, pathname: Text, flags: Int, mode: Varies(creation_mode)).waits(When(open_may_block)).by(open).opens().does(|[directory, path, flags, ..]| Operation::open(FileName::at(directory, path), flags));
    258 mkdirat(dfd: DirFd, pathname: Text, mode: Int).does(create_at);
    259 mknodat(dfd: DirFd, pathname: Text, mode: Int, dev: Int).does(create_at);
    260 fchownat(dfd: DirFd, path: Text, owner: Int, group: Int, flags: Int);
    261 futimesat(dfd: DirFd, filename: OPTIONAL_TEXT, tvp: Maybe(&In(Bytes(32)))).does(touch_at);
    262 newfstatat(dfd: DirFd, file_name: Custom(path_or_nothing), buf: STAT, flags: Int).stateless(look_up).does(|[_, _, address, ..]| Operation::Status { address });
    263 unlinkat(dfd: DirFd, pathname: Text, flags: Int);
    264 renameat(olddfd: DirFd, oldpath: Text, newdfd: DirFd, newpath: Text);
    265 linkat(olddfd: DirFd, oldpath: Text, newdfd: DirFd, newpath: Text, flags: Int);
    266 symlinkat(oldpath: Text, newdfd: DirFd, newpath: Text).does(|[_, directory, path, ..]| Operation::Create(FileName::at(directory, path)));
    267 readlinkat(dfd: DirFd, path: Text, buf: Filled(Count("bufsiz", 1)), bufsiz: Int).stateless(read_link).does(|[directory, path, buffer, capacity, ..]| Operation::ReadLink { name: FileName::at(directory, path), buffer, capacity });
    268 fchmodat(dfd: DirFd, path: Text, mode: Int);
    269 faccessat(dfd: DirFd, pathname: Text, mode: Int).stateless(look_up);
    280 utimensat(dfd: DirFd, filename: OPTIONAL_TEXT, times: Maybe(&Custom(file_times)), flags: Int).does(touch_at);
    294 inotify_init1(flags: Int).opens();
    300 fanotify_init(flags: Int, event_f_flags: Int).opens();
    301 fanotify_mark(fanotify_fd: Fd, flags: Int, mask: Long, dfd: DirFd, pathname: OPTIONAL_TEXT);
    303 name_to_handle_at(dfd: DirFd, name: Text, handle: Custom(written_handle), mnt_id: Custom(mount_id), flags: Int);
    304 open_by_handle_at(mountdirfd: DirFd, handle: Custom(read_handle), flags: Int).opens();
    316 renameat2(olddfd: DirFd, oldpath: Text, newdfd: DirFd, newpath: Text, flags: Int);
    332 statx(dirfd: DirFd, filename: OPTIONAL_TEXT, flags: Int, mask: Int, buf: Custom(extended_status)).stateless(look_up).does(|args| Operation::ExtendedStatus { address: args[4] });
    428 open_tree(dfd: DirFd, filename: Text, flags: Int).opens();
    429 move_mount(from_dfd: DirFd, from_pathname: Text, to_dfd: DirFd, to_pathname: Text, flags: Int);
    430 fsopen(fs_name: Text, flags: Int).opens();
    431 fsconfig(fd: Fd, cmd: Int, key: OPTIONAL_TEXT, value: Maybe(&In(Bytes(1))), aux: Int);
    432 fsmount(fd: Fd, flags: Int, ms_flags: Int).opens();
    433 fspick(dfd: DirFd, path: Text, flags: Int).opens();
    437 openat2(dfd: DirFd, filename: Text, how: In(Count("size", 1)), size: Long).waits(When(open_may_block)).by(open).opens().does(|[directory, path, how, ..]| Operation::Open { name: FileName::at(directory, path), flags: Flags::StoredAt(how) });
    439 faccessat2(dfd: DirFd, pathname: Text, mode: Int, flags: Int).stateless(look_up);
    442 mount_setattr(dfd: DirFd, path: Text, flags: Int, attr: In(Count("size", 1)), size: Long);
    443 quotactl_fd(fd: Fd, cmd: Int, id: Int, addr: Varies(|call, name, address| quota(call, name, address, call.int(1)))).once_refused(ENOSYS);
    452 fchmodat2(dfd: DirFd, path: Text, mode: Int, flags: Int);
    457 statmount(req: In(Bytes(24)), buf: Out(Count("bufsize", 1)), bufsize: Long, flags: Int);
    458 listmount(req: In(Bytes(24)), mnt_ids: Filled(Count("nr_mnt_ids", 8)), nr_mnt_ids: Long, flags: Int);
    463 setxattrat(dfd: DirFd, path: OPTIONAL_TEXT, at_flags: Int, name: Text, args: Custom(attribute_in), size: Long);
    464 getxattrat(dfd: DirFd, path: OPTIONAL_TEXT, at_flags: Int, name: Text, args: Custom(attribute_out), size: Long);
    465 listxattrat(dfd: DirFd, path: OPTIONAL_TEXT, at_flags: Int, list: VALUE_OUT, size: Long);
    466 removexattrat(dfd: DirFd, path: OPTIONAL_TEXT, at_flags: Int, name: Text);
    467 open_tree_attr(dfd: DirFd, filename: Text, flags: Int, attr: Maybe(&In(Count("size", 1))), size: Long).opens();
    468 file_getattr(dfd: DirFd, filename: OPTIONAL_TEXT, attr: Out(Count("size", 1)), size: Long, at_flags: Int);
    469 file_setattr(dfd: DirFd, filename: OPTIONAL_TEXT, attr: In(Count("size", 1)), size: Long, at_flags: Int);
}

fn create([path, ..]: [u64; 6]) -> Operation {
    Operation::Create(FileName::plain(path))
}

fn create_at([directory, path, ..]: [u64; 6]) -> Operation {
    Operation::Create(FileName::at(directory, path))
}

fn touch([path, ..]: [u64; 6]) -> Operation {
    Operation::Touch(FileName::plain(path))
}

fn touch_at([directory, path, ..]: [u64; 6]) -> Operation {
    Operation::Touch(FileName::at(directory, path))
}

fn quota(call: &mut Syscall, name: &'static str, address: u64, command: i32) {
    const XFS: u32 = (b'X' as u32) << 8;
    let kind = match command as u32 >> 8 {
        // Q_QUOTAON, then Q_GETFMT, Q_GETINFO, Q_SETINFO, Q_GETQUOTA, Q_SETQUOTA and Q_GETNEXTQUOTA.
        0x80_0002 => OPTIONAL_TEXT,
        0x80_0004 => Out(INT),
        0x80_0005 => Out(Bytes(24)),
        0x80_0006 => Fields(&[("dqi_valid", 20, 4)]),
        0x80_0007 | 0x80_0009 => Out(Bytes(72)),
        0x80_0008 => Fields(&[("dqb_valid", 64, 4)]),
        // Q_XQUOTAON, Q_XQUOTAOFF and Q_XQUOTARM, then the quotas, and the two forms of statistics.
        other => match other ^ XFS {
            1 | 2 | 6 => In(INT),
            3 | 9 => Out(Bytes(112)),
            4 => Fields(&[("d_fieldmask", 2, 2)]),
            5 => Out(Bytes(80)),
            8 => Out(Bytes(160)),
            _ => return,
        },
    };
    call.uses_long(3, name);
    call.points_to(name, address, kind);
}

fn creation_mode(call: &mut Syscall, name: &'static str, _: u64) {
    if open_flags(call) & (libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY) != 0 {
        call.uses_int(call.row.parameters.len() - 1, name);
    }
}

/// Rust's standard library finds out whether `statx` exists by passing it null pointers.
fn extended_status(call: &mut Syscall, name: &'static str, status: u64) {
    if status != 0 || call.args[1] != 0 {
        call.writes(name, status, 256);
    }
}

fn path_or_nothing(call: &mut Syscall, name: &'static str, path: u64) {
    call.points_to(name, path, if call.has(3, libc::AT_EMPTY_PATH) { OPTIONAL_TEXT } else { Text });
}

/// The seconds are not used beside `UTIME_NOW` or `UTIME_OMIT`.
fn file_times(call: &mut Syscall, name: &'static str, times: u64) {
    for index in 0..2 {
        let time = times.saturating_add(16 * index);
        call.reads(format_args!("{name}[{index}].tv_nsec"), time.saturating_add(8), 8);
        if !matches!(call.guest.memory.words(time), Ok([_, nanoseconds]) if [libc::UTIME_NOW, libc::UTIME_OMIT].contains(&(nanoseconds as i64)))
        {
            call.reads(format_args!("{name}[{index}].tv_sec"), time, 8);
        }
    }
}

fn read_handle(call: &mut Syscall, name: &'static str, handle: u64) {
    call.reads(name, handle, 8 + u64::from(call.guest.memory.u32_at(handle).unwrap_or(0)));
}

/// A handle that is too small gets the size that it needs, and the call fails.
fn written_handle(call: &mut Syscall, name: &'static str, handle: u64) {
    call.reads(name, handle, 4);
    call.may_write(name, handle, 8, Extent::Whole, Outcomes::SuccessOr(libc::EOVERFLOW));
    call.writes_measured(name, handle.saturating_add(8), handle, ON_SUCCESS);
}

fn mount_id(call: &mut Syscall, name: &'static str, id: u64) {
    const AT_HANDLE_MNT_ID_UNIQUE: i32 = 1;
    let size = if call.has(4, AT_HANDLE_MNT_ID_UNIQUE) { 8 } else { 4 };
    call.may_write(name, id, size, Extent::Whole, Outcomes::SuccessOr(libc::EOVERFLOW));
}

/// The address and size of the value in a `struct xattr_args`.
fn attribute(call: &mut Syscall, name: &'static str, arguments: u64) -> (u64, Size) {
    call.reads(name, arguments, 16);
    let [value, size] = call.guest.memory.words(arguments).unwrap_or_default();
    (value, Bytes(size as u32 as u64))
}

fn attribute_in(call: &mut Syscall, name: &'static str, arguments: u64) {
    let (value, size) = attribute(call, name, arguments);
    call.points_to("args.value", value, In(size));
}

fn attribute_out(call: &mut Syscall, name: &'static str, arguments: u64) {
    let (value, size) = attribute(call, name, arguments);
    call.points_to("args.value", value, Filled(size));
}
