//! Paths that mean something else to the guest than to the host: its own entries in `/proc`, which
//! must describe the guest and not the emulator, and files that a sysroot stands in for.

mod generated;

pub use generated::list_mappings;
pub(crate) use generated::refresh;

use crate::DescriptorEvent;
use crate::host::{self, Input, Operation, call};
use crate::syscall::{Answer, Detour, Syscall, fail};
use crate::user_memory::UserMemory;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// Only libraries and what they load come from a sysroot; the user's own files stay the host's.
const SYSROOT_DIRECTORIES: [&str; 6] =
    ["/lib", "/lib64", "/usr", "/opt", "/etc/ld.so.cache", "/etc/ld-musl-x86_64.path"];
const MOST_LINKS: usize = 40;
/// How Linux ends the path of an open file that has no name, such as one from `memfd_create`.
pub(crate) const DELETED: &[u8] = b" (deleted)";

/// What `/proc` should say of the guest.
#[derive(Default)]
pub(crate) struct Identity {
    pub executable: PathBuf,
    /// Its device and inode.
    pub file: [u64; 2],
    pub vdso: Range<u64>,
    pub generated: generated::OpenFiles,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    pub auxiliary_vector: Vec<u64>,
    pub first_stack_pointer: u64,
    /// Whether the guest has opened its own `mem` for writing.
    pub may_write_own_memory: bool,
    pub sysroot: Option<PathBuf>,
}

/// The file at `path` as if `root` were `/`, if there is one. Absolute links stay inside `root`.
pub(crate) fn under_sysroot(root: &Path, path: &Path) -> Option<PathBuf> {
    let (mut inside, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut components = rest.components();
        let Some(first) = components.next() else { return Some(root.join(inside)) };
        let mut after = components.as_path().to_owned();
        match first {
            Component::RootDir => inside.clear(),
            Component::ParentDir => drop(inside.pop()),
            Component::Normal(name) => {
                let full = root.join(&inside).join(name);
                if !full.symlink_metadata().ok()?.is_symlink() {
                    inside.push(name);
                } else if links < MOST_LINKS {
                    (after, links) = (full.read_link().ok()?.join(after), links + 1);
                } else {
                    return None;
                }
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = after;
    }
}

/// The path in an argument, which may have been replaced already.
pub(crate) fn path_argument(call: &Syscall, position: usize) -> Result<Vec<u8>, Detour> {
    match call.kept_at(call.args[position]) {
        Some([text @ .., 0]) => Ok(text.to_vec()),
        _ => call.text(position),
    }
}

/// If `directory` is this process's in `/proc`, or one of its threads', what follows that.
fn within_own_directory<'a>(call: &Syscall, directory: &'a [u8]) -> Option<&'a str> {
    let after_id = |path: &'a str| {
        let (id, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let (id, threads) = (id.parse().ok()?, &call.kernel.threads);
        (id == threads.process || threads.get(id).is_some()).then_some(rest)
    };
    let rest = after_id(str::from_utf8(directory).ok()?.strip_prefix("/proc/")?)?;
    rest.strip_prefix("/task/").map_or(Some(rest), after_id)
}

/// Which of `names` a path leads to, if it is an entry of the guest's own directory in `/proc`.
fn own_entry(
    call: &mut Syscall,
    directory: i32,
    path: &[u8],
    names: &[&'static str],
) -> Option<&'static str> {
    let (parent, last) =
        path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1));
    let name = *names.iter().find(|name| name.as_bytes() == last)?;
    if parent == b"/proc/self/" {
        return Some(name);
    }
    let (host, parent) = (&mut *call.kernel.host, [parent, b".\0"].concat());
    let fd = host.call(call!(SYS_openat, directory, parent.as_ptr(), libc::O_PATH)).ok()?;
    let resolved = host.path_of(fd as i32);
    let _ = host.call(call!(SYS_close, fd));
    within_own_directory(call, &resolved.ok()?)?.is_empty().then_some(name)
}

/// The position of a call's path, and the directory that it is relative to.
fn path_of_call(call: &Syscall) -> (i32, usize) {
    match call.row.parameters {
        [(_, crate::syscall::Kind::DirFd), ..] => (call.int(0), 1),
        _ => (libc::AT_FDCWD, 0),
    }
}

/// Points a path argument at the file that the guest means by it.
pub(crate) fn redirect(call: &mut Syscall, directory: usize, position: usize) -> Result<(), Detour> {
    let directory = if directory == position { libc::AT_FDCWD } else { call.int(directory) };
    let Ok(path) = call.text(position) else { return Ok(()) };
    let as_path = Path::new(OsStr::from_bytes(&path));
    let replacement = if own_entry(call, directory, &path, &["exe"]).is_some() {
        call.kernel.identity.executable.clone()
    } else if let Ok(rest) = as_path.strip_prefix("/proc/thread-self") {
        Path::new(&format!("/proc/self/task/{}", call.kernel.threads.current.tid)).join(rest)
    } else if let Some(root) = &call.kernel.identity.sysroot
        && SYSROOT_DIRECTORIES.iter().any(|directory| as_path.starts_with(directory))
    {
        let mut found = None;
        let mut find = || under_sysroot(root, as_path).map(|path| found = Some(path)).is_some().into();
        match (call.kernel.host.fact(Input::IsInSysroot, &mut find) != 0).then(|| found.unwrap_or_default()) {
            Some(path) => path,
            // The host's cache would lead the sysroot's ld.so to the host's libraries.
            None if as_path.starts_with("/etc") => return fail(libc::ENOENT),
            None => return Ok(()),
        }
    } else {
        return Ok(());
    };
    call.args[position] = call.keep_text(replacement.as_os_str().as_bytes());
    Ok(())
}

/// For calls that look at a file through a path.
pub(crate) fn look_up(call: &mut Syscall) -> Answer {
    let keeps_links =
        call.row.position("flags").is_some_and(|flags| call.has(flags, libc::AT_SYMLINK_NOFOLLOW));
    if !keeps_links {
        redirect(call, 0, path_of_call(call).1)?;
    }
    status(call)
}

pub(crate) fn open(call: &mut Syscall) -> Answer {
    let mut is_own_memory = false;
    let answer = call.at_boundary(|call| open_on_host(call, &mut is_own_memory));
    let was_own_memory = call.kernel.host.fact(Input::OpensOwnMemory, &mut || is_own_memory.into()) != 0;
    call.kernel.identity.may_write_own_memory |= is_own_memory || was_own_memory;
    answer
}

fn open_on_host(call: &mut Syscall, is_own_memory: &mut bool) -> Answer {
    let (directory, position) = path_of_call(call);
    let flags = open_flags(call);
    if flags & (libc::O_ACCMODE | libc::O_PATH | libc::O_DIRECTORY) == libc::O_RDONLY
        && let Ok(path) = call.text(position)
        && let Some(name) = own_entry(call, directory, &path, &generated::NAMES)
    {
        redirect(call, 0, position)?;
        let fd = call.forward_as(false)? as i32;
        return generated::replace(call, fd, name, flags).inspect_err(|_| {
            let _ = call.kernel.host.call(call!(SYS_close, fd));
        });
    }
    if flags & libc::O_ACCMODE != libc::O_RDONLY
        && let Ok(path) = call.text(position)
    {
        *is_own_memory = own_entry(call, directory, &path, &["mem"]).is_some();
    }
    redirect(call, 0, position)?;
    let changes_it =
        flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0 && flags & (libc::O_EXCL | libc::O_PATH) == 0;
    if changes_it { overwrite(call) } else { call.forward() }
}

fn probe_status(call: &mut Syscall, directory: i32, path: u64) -> Option<host::FileStatus> {
    let mut status = host::FileStatus([0; _]);
    call.kernel
        .host
        .probe(call!(SYS_newfstatat, directory, path, status.0.as_mut_ptr(), 0))
        .ok()
        .map(|_| status)
}

/// For calls that change a file through a path. The host does not know that the program's is in use.
pub(crate) fn overwrite(call: &mut Syscall) -> Answer {
    let (directory, position) = path_of_call(call);
    let (path, program) = (call.args[position], call.kernel.identity.file);
    if probe_status(call, directory, path).is_some_and(|file| [file.device(), file.inode()] == program) {
        call.kernel.host.probe(call!(SYS_faccessat, directory, path, libc::W_OK))?;
        return fail(libc::ETXTBSY);
    }
    call.forward()
}

/// Forwards a call that may give a file's status. `/proc/self/task` has a link for each thread.
pub(crate) fn status(call: &mut Syscall) -> Answer {
    use linux_raw_sys::general::{stat, statx};
    use std::mem::offset_of;
    let result = call.forward()?;
    let (address, fields) = match call.host_call().operation() {
        Operation::Status { address } => {
            (address, [offset_of!(stat, st_mode), offset_of!(stat, st_ino), offset_of!(stat, st_nlink)])
        }
        Operation::ExtendedStatus { address } => {
            (address, [offset_of!(statx, stx_mode), offset_of!(statx, stx_ino), offset_of!(statx, stx_nlink)])
        }
        _ => return Ok(result),
    };
    let ([mode, inode, links], memory) = (fields.map(|offset| address + offset as u64), &call.guest.memory);
    let (is_alike, inode) = (memory.u32_at(mode)? & 0xffff == libc::S_IFDIR | 0o555, memory.u64_at(inode)?);
    if is_alike
        && probe_status(call, libc::AT_FDCWD, c"/proc/self/task".as_ptr() as u64)
            .is_some_and(|own| own.inode() == inode)
    {
        call.write_for_host(links, &(2 + generated::thread_count(call.kernel) as u32).to_le_bytes())?;
    }
    Ok(result)
}

/// `write` and `pwrite64`. Through `/proc/self/mem` they change memory, even code that is read-only.
pub(crate) fn write(call: &mut Syscall) -> Answer {
    let fd = call.int(0);
    let path = call.kernel.identity.may_write_own_memory.then(|| call.kernel.host.file_path(fd));
    if path.is_none_or(|path| within_own_directory(call, &path.unwrap_or_default()) != Some("/mem")) {
        return call.forward();
    }
    let address = match call.row.position("offset") {
        Some(offset) => call.args[offset],
        None => {
            call.kernel.host.input_call(Input::FilePosition(fd), call!(SYS_lseek, fd, 0, libc::SEEK_CUR))?
        }
    };
    if !shadow::layout::in_window(address, call.args[2]) {
        return fail(libc::EIO);
    }
    let length = call.forward()?;
    call.kernel.host.patched(address, call.guest.memory.bytes(call.args[1], length)?);
    call.guest.memory.copy_shadow(address, call.args[1], length);
    call.guest.memory.mappings.discard_contents(address..address + length);
    Ok(length)
}

pub(crate) fn open_flags(call: &Syscall) -> i32 {
    match call.row.position("flags") {
        Some(position) => call.int(position),
        None => call.guest.memory.u32_at(call.count("how")).map_or(libc::O_WRONLY, |flags| flags as i32),
    }
}

/// Opening a FIFO or a terminal line waits for its other end.
pub(crate) fn open_may_block(call: &mut Syscall) -> bool {
    let (directory, position) = path_of_call(call);
    let path = call.args[position];
    let status =
        call.kernel.host.query(|out| call!(SYS_newfstatat, directory, path, out, 0)).map(host::FileStatus);
    open_flags(call) & libc::O_NONBLOCK == 0
        && status.is_ok_and(|status| [libc::S_IFIFO, libc::S_IFCHR].contains(&status.kind()))
}

pub(crate) fn read_link(call: &mut Syscall) -> Answer {
    let (directory, position) = path_of_call(call);
    let (path, threads) = (call.text(position)?, &call.kernel.threads);
    let target = if path == b"/proc/thread-self" {
        format!("{}/task/{}", threads.process, threads.current.tid).into_bytes()
    } else if own_entry(call, directory, &path, &["exe"]).is_some() {
        call.kernel.identity.executable.as_os_str().as_bytes().to_vec()
    } else {
        return call.forward();
    };
    let capacity =
        usize::try_from(call.int(position + 2)).ok().filter(|&size| size > 0).ok_or(libc::EINVAL)?;
    let length = capacity.min(target.len());
    call.write_for_host(call.args[position + 1], &target[..length])?;
    Ok(length as u64)
}

/// `getdents64`, without the emulator's own descriptors and threads.
pub(crate) fn list_directory(call: &mut Syscall) -> Answer {
    let (buffer, outputs) = (call.args[1], call.row.parameters[1]);
    loop {
        let length = call.forward()?;
        let path = if length == 0 {
            Vec::new()
        } else {
            call.kernel.host.path_of(call.args[0] as i32).unwrap_or_default()
        };
        let (hidden, threads) = (call.kernel.host.hidden(), &call.kernel.threads);
        let is_hidden: &dyn Fn(i32) -> bool = match within_own_directory(call, &path) {
            Some("/fd" | "/fdinfo") => &|fd| hidden.contains(fd),
            Some("/task") => &|tid| tid != threads.process && threads.get(tid).is_none(),
            _ => return Ok(length),
        };
        let (mut entries, mut shown) = (call.guest.memory.bytes(buffer, length)?, Vec::new());
        while let [_, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, low, high, _, name @ ..] = entries {
            let (entry, rest) =
                entries.split_at(usize::from(u16::from_le_bytes([*low, *high])).clamp(19, entries.len()));
            let number = std::ffi::CStr::from_bytes_until_nul(name)
                .ok()
                .and_then(|name| name.to_str().ok()?.parse().ok());
            if !number.is_some_and(is_hidden) {
                shown.extend_from_slice(entry);
            }
            entries = rest;
        }
        if !shown.is_empty() {
            call.write_for_host(buffer, &shown)?;
            return Ok(shown.len() as u64);
        }
        call.points_to(outputs.0, buffer, outputs.1);
    }
}

/// `close_range`, around the emulator's own descriptors.
pub(crate) fn close_range(call: &mut Syscall) -> Answer {
    let (first, last, flags) = (call.args[0] as u32, call.args[1] as u32, call.args[2] as u32);
    if first > last {
        return fail(libc::EINVAL);
    }
    // The emulator's threads must go on sharing one table.
    let flags = flags & !libc::CLOSE_RANGE_UNSHARE;
    if flags & libc::CLOSE_RANGE_CLOEXEC == 0 {
        call.observer.descriptor(call.guest, DescriptorEvent::ClosedRange(first, last));
    }
    call.at_boundary(|call| close_around_hidden(call, first, last, flags))
}

fn close_around_hidden(call: &mut Syscall, mut first: u32, last: u32, flags: u32) -> Answer {
    for hidden in call.kernel.host.hidden().iter().map(|fd| fd as u32).filter(|&fd| fd <= last) {
        if first < hidden {
            call.kernel.host.call(call!(SYS_close_range, first, hidden - 1, flags))?;
        }
        first = first.max(hidden + 1);
    }
    if first <= last {
        call.kernel.host.call(call!(SYS_close_range, first, last, flags))?;
    }
    Ok(0)
}
