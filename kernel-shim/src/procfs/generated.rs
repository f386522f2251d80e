//! The entries of `/proc/self` whose text must be the guest's. Each is a memory file, which is written
//! anew whenever it is read from its start.

use crate::Kernel;
use crate::host::{Call, FileStatus, Operation, call};
use crate::syscall::{Answer, Syscall};
use crate::threads::{State, Thread};
use crate::user_memory::{NANOSECONDS, to_bytes};
use rustc_hash::FxHashMap;
use shadow::mappings::{Mapping, MappingKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

pub(super) const NAMES: [&str; 7] = ["maps", "smaps", "cmdline", "environ", "auxv", "stat", "status"];
const LONGEST_STATUS: usize = 16 << 10;

/// By descriptor. Only code at the boundary uses these, so a replay has none.
pub(crate) type OpenFiles = FxHashMap<i32, Generated>;

#[derive(Clone)]
pub(crate) struct Generated {
    name: &'static str,
    /// The host's entry, with its terminator.
    path: Vec<u8>,
    /// The memory file's device and inode.
    identity: [u64; 2],
}

fn identity_of(call: &mut Syscall, fd: i32) -> Option<[u64; 2]> {
    let mut status = FileStatus([0; _]);
    call.kernel
        .host
        .probe(call!(SYS_fstat, fd, status.0.as_mut_ptr()))
        .ok()
        .map(|_| [status.device(), status.inode()])
}

/// Makes `fd`, which is open on the host's entry `name`, read as the guest's.
pub(super) fn replace(call: &mut Syscall, fd: i32, name: &'static str, flags: i32) -> Answer {
    let host = &mut *call.kernel.host;
    let path = if call.kernel.is_legacy { Vec::new() } else { [host.path_of(fd)?, vec![0]].concat() };
    let contents = contents(call, name, &path, fd)?;
    let host = &mut *call.kernel.host;
    host.call(call!(SYS_close, fd))?;
    let close_on_exec = if flags & libc::O_CLOEXEC != 0 { libc::MFD_CLOEXEC } else { 0 };
    let fd = host.call(call!(SYS_memfd_create, c"proc".as_ptr(), close_on_exec))? as i32;
    host.call(call!(SYS_pwrite64, fd, contents.as_ptr(), contents.len(), 0))?;
    if let Some(identity) = identity_of(call, fd) {
        call.kernel.identity.generated.insert(fd, Generated { name, path, identity });
    }
    Ok(fd as u64)
}

/// Call before the host makes `request`.
pub(crate) fn refresh(call: &mut Syscall, request: Call) {
    let files = &mut call.kernel.identity.generated;
    if files.is_empty() {
        return;
    }
    match request.operation() {
        Operation::Close { first, last } => files.retain(|&fd, _| !(first..=last).contains(&(fd as u32))),
        Operation::Read { fd, .. } => _ = rewrite(call, fd),
        _ => {}
    }
}

fn rewrite(call: &mut Syscall, fd: i32) -> Option<()> {
    // A copy of the descriptor is found too.
    let identity = identity_of(call, fd)?;
    let Generated { name, path, .. } =
        call.kernel.identity.generated.values().find(|file| file.identity == identity)?.clone();
    let offset =
        match call.row.position("offset").map(|at| call.args[at]).filter(|&offset| offset != u64::MAX) {
            Some(offset) => offset,
            None => call.kernel.host.call(call!(SYS_lseek, fd, 0, libc::SEEK_CUR)).ok()?,
        };
    (offset == 0).then_some(())?;
    let contents = crate::with_spare_descriptors(|_| {
        let source = call.kernel.host.call(call!(SYS_open, path.as_ptr(), libc::O_CLOEXEC)).ok()?;
        let contents = contents(call, name, &path, source as i32);
        let _ = call.kernel.host.call(call!(SYS_close, source));
        contents.ok()
    })?;
    call.kernel.host.call(call!(SYS_pwrite64, fd, contents.as_ptr(), contents.len(), 0)).ok()?;
    call.kernel.host.call(call!(SYS_ftruncate, fd, contents.len())).ok().map(drop)
}

/// `source` is open on the host's entry, which is at `path`.
fn contents(call: &mut Syscall, name: &str, path: &[u8], source: i32) -> Result<Vec<u8>, i32> {
    let (identity, memory) = (&call.kernel.identity, &call.guest.memory);
    let bytes =
        |range: &Range<u64>| memory.bytes(range.start, range.end - range.start).unwrap_or_default().to_vec();
    Ok(match name {
        "cmdline" => bytes(&identity.arguments),
        "environ" => bytes(&identity.environment),
        "auxv" => to_bytes(&identity.auxiliary_vector),
        "maps" | "smaps" => {
            memory.mappings.iter().flat_map(|mapping| describe(mapping, name == "smaps")).collect()
        }
        _ => {
            let mut text = vec![0; LONGEST_STATUS];
            let length =
                call.kernel.host.call(call!(SYS_read, source, text.as_mut_ptr(), text.len()))? as usize;
            call.kernel.host.wrote(&mut text[..length]);
            let (text, subject) = (String::from_utf8_lossy(&text[..length]), Subject::of(call.kernel, path));
            if name == "status" { subject.correct_status(&text) } else { subject.correct_stat(&text) }
                .into_bytes()
        }
    })
}

/// A main thread that has ended counts until the process does.
pub(super) fn thread_count(kernel: &Kernel) -> usize {
    let threads = &kernel.threads;
    threads.all().count() + usize::from(threads.get(threads.process).is_none() && !kernel.is_legacy)
}

/// What a `stat` or `status` file describes.
struct Subject<'a> {
    kernel: &'a Kernel,
    /// `None` if it has ended, or is not known.
    thread: Option<&'a Thread>,
    /// For a file under `task`, the CPU time of the thread that runs guest code.
    total_time: Option<u64>,
}

impl Subject<'_> {
    fn of<'a>(kernel: &'a mut Kernel, path: &[u8]) -> Subject<'a> {
        let path = String::from_utf8_lossy(path);
        let total_time = path.contains("/task/").then(|| kernel.host.now(libc::CLOCK_THREAD_CPUTIME_ID));
        let thread = path.rsplit('/').nth(1).and_then(|id| kernel.threads.get(id.parse().ok()?));
        Subject { kernel, thread, total_time }
    }

    /// A helper sleeps while its thread runs, and the emulator runs while the main thread sleeps.
    fn state(&self) -> Option<&'static str> {
        Some(if matches!(self.thread?.state, State::Waiting(_)) { "S (sleeping)" } else { "R (running)" })
    }

    fn correct_status(&self, text: &str) -> String {
        let thread = self.thread.unwrap_or(&self.kernel.threads.current);
        let signals = self.kernel.signal_status(thread).map(|(label, set)| (label, format!("{set:016x}")));
        let own: Vec<_> = (signals.into_iter())
            .chain([("Threads", thread_count(self.kernel).to_string())])
            .chain(self.state().map(|state| ("State", state.into())))
            .chain(thread.sandbox.mode().map(|mode| ("Seccomp", mode.to_string())))
            .chain(
                thread
                    .sandbox
                    .mode()
                    .map(|_| ("Seccomp_filters", thread.sandbox.filters().len().to_string())),
            )
            .collect();
        let correct = |line: &str| {
            let own = own.iter().find(|(label, _)| line.split(':').next() == Some(label));
            own.map_or(line.into(), |(label, value)| format!("{label}:\t{value}\n"))
        };
        text.split_inclusive('\n').map(correct).collect()
    }

    fn correct_stat(&self, text: &str) -> String {
        let (command, rest) = text.split_at(text.rfind(") ").map_or(0, |end| end + 2));
        let time = self
            .thread
            .zip(self.total_time)
            .map(|(thread, total)| self.kernel.threads.estimate_cpu_time(thread, total));
        let fields = rest.split(' ').zip(3..).map(|(field, number)| match (number, self.state(), time) {
            (3, Some(state), _) => state[..1].into(),
            (14, _, Some(time)) => (time / (NANOSECONDS / 100)).to_string(),
            (15, _, Some(_)) => "0".into(),
            (20, ..) => thread_count(self.kernel).to_string(),
            (28, ..) => self.kernel.identity.first_stack_pointer.to_string(),
            _ => field.into(),
        });
        command.to_owned() + &fields.collect::<Vec<_>>().join(" ")
    }
}

/// The contents of `/proc/self/maps`.
pub fn list_mappings(memory: &shadow::Memory) -> Vec<u8> {
    memory.mappings.iter().flat_map(|mapping| describe(mapping, false)).collect()
}

/// A mapping's line in `maps`, or its entry in `smaps`.
fn describe(mapping: &Mapping, with_size: bool) -> Vec<u8> {
    let (name, offset, device, inode) = match &mapping.kind {
        MappingKind::File { path, offset, device, inode } => {
            (path.as_os_str().as_bytes(), *offset, *device, *inode)
        }
        MappingKind::Stack => (&b"[stack]"[..], 0, 0, 0),
        MappingKind::Brk => (&b"[heap]"[..], 0, 0, 0),
        MappingKind::Anonymous | MappingKind::Heap => (&b""[..], 0, 0, 0),
    };
    let mut permissions: String = [(libc::PROT_READ, 'r'), (libc::PROT_WRITE, 'w'), (libc::PROT_EXEC, 'x')]
        .map(|(bit, letter)| if mapping.protection & bit != 0 { letter } else { '-' })
        .iter()
        .collect();
    permissions.push(if mapping.shared { 's' } else { 'p' });
    let (major, minor, Mapping { start, end, .. }) = (libc::major(device), libc::minor(device), mapping);
    let columns =
        format!("{start:08x}-{end:08x} {permissions} {offset:08x} {major:02x}:{minor:02x} {inode} ");
    let columns = if name.is_empty() { columns } else { format!("{columns:<73}") };
    let size =
        if with_size { format!("Size:           {:>8} kB\n", (end - start) >> 10) } else { String::new() };
    [columns.as_bytes(), name, b"\n", size.as_bytes()].concat()
}
