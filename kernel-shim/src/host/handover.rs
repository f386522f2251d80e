//! Starting the emulator afresh, for a traced exec or for a better layout.
//!
//! The emulator needs other resource limits than the guest has. So the guest's go from one emulator
//! to the next in a first argument, with the program's file if that has no lasting path, and its
//! seccomp filters.

use super::{call, raw, with_spare_descriptors};
use libc::{RLIMIT_AS, RLIMIT_DATA, RLIMIT_NOFILE, RLIMIT_STACK};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// A soft limit and a hard one.
pub(crate) type Limit = [u64; 2];

/// The shadow planes would break any limit on these, so the host is not told the guest's.
pub(crate) const WITHHELD: [u32; 2] = [RLIMIT_AS, RLIMIT_DATA];
/// These are the guest's on the host too, but for the moment of the exec.
const BORROWED: [u32; 2] = [RLIMIT_STACK, RLIMIT_NOFILE];
/// Under a huge stack limit, Linux maps our libraries where the planes belong.
const STARTING_STACK: std::ops::RangeInclusive<u64> = 8 << 20..=1 << 30;
const OPTION: &str = "--handover=";

#[derive(Default)]
struct Inherited {
    restarts: u64,
    /// The guest's, where they differ from the host's.
    withheld: [Option<Limit>; 2],
    program: Option<i32>,
    filters: Vec<u64>,
    arguments: Vec<OsString>,
    /// What `argv[0]` named before the guest could change directory.
    own_path: PathBuf,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

fn inherited() -> &'static Inherited {
    INHERITED.get_or_init(Inherited::default)
}

/// The host's limit on the emulator.
pub fn limit(resource: u32) -> Limit {
    let mut limit = [libc::RLIM_INFINITY; 2];
    let _ = raw::call(call!(SYS_prlimit64, 0, resource, 0, limit.as_mut_ptr()));
    limit
}

pub(super) fn set_soft_limit(resource: u32, soft: u64) {
    let [_, hard] = limit(resource);
    let _ = raw::call(call!(SYS_prlimit64, 0, resource, [soft.min(hard), hard].as_ptr(), 0));
}

/// Call first in `main`. Lifts the soft limits that would stop the emulator, and returns the
/// command line without what the last emulator added.
pub fn take_over() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let parse = |word: &OsString| -> Option<Vec<u64>> {
        let numbers = word.to_str()?.strip_prefix(OPTION)?.split(',').map(|number| number.parse().ok());
        numbers.collect()
    };
    let (numbers, mut filters) = (arguments.get(1).and_then(parse).unwrap_or_default(), Vec::new());
    let (mut restarts, mut program, mut guests) = (0, None, WITHHELD.map(limit));
    if let Some((&[count, file, stack, descriptors, ref limits @ ..], rest)) =
        numbers.split_first_chunk::<8>()
    {
        filters = rest.to_vec();
        arguments.remove(1);
        set_soft_limit(RLIMIT_STACK, stack);
        set_soft_limit(RLIMIT_NOFILE, descriptors);
        (restarts, program) = (count, i32::try_from(file).ok());
        guests.copy_from_slice(limits.as_chunks().0);
    }
    let withheld = [0, 1].map(|at| {
        set_soft_limit(WITHHELD[at], libc::RLIM_INFINITY);
        Some(guests[at]).filter(|&guests| guests != limit(WITHHELD[at]))
    });
    let own_path = arguments.first().and_then(|name| std::path::absolute(name).ok()).unwrap_or_default();
    INHERITED.get_or_init(|| Inherited {
        restarts,
        withheld,
        program,
        filters,
        arguments: arguments.clone(),
        own_path,
    });
    arguments
}

/// The limits that the guest starts with, where they are not the host's.
pub(crate) fn withheld_limits() -> [Option<Limit>; 2] {
    inherited().withheld
}

/// The guest's seccomp filters, as they were given to [`Handover::for_exec`].
pub(crate) fn filters() -> &'static [u64] {
    &inherited().filters
}

/// Hides the program's file, if one was handed over, and returns a path to it. Call it once.
pub(crate) fn take_program_file() -> Option<PathBuf> {
    let given = inherited().program?;
    // It is hidden only if it is opened inside `with_spare_descriptors`.
    let copy =
        with_spare_descriptors(|floor| raw::call(call!(SYS_fcntl, given, libc::F_DUPFD_CLOEXEC, floor)));
    let fd = copy.inspect(|_| close(given)).unwrap_or(given as u64);
    Some(format!("/proc/self/fd/{fd}").into())
}

fn close(fd: i32) {
    let _ = raw::call(call!(SYS_close, fd));
}

/// Numbers from `/proc/self/stat`, by the positions that its manual gives.
fn own_status<const N: usize>(positions: [usize; N]) -> Option<[u64; N]> {
    const FIRST_AFTER_NAME: usize = 3;
    let status = String::from_utf8_lossy(&std::fs::read("/proc/self/stat").ok()?).into_owned();
    let fields: Vec<&str> = status.rsplit_once(") ")?.1.split_whitespace().collect();
    let numbers = positions.iter().map(|position| fields.get(position - FIRST_AFTER_NAME)?.parse().ok());
    numbers.collect::<Option<Vec<u64>>>()?.try_into().ok()
}

/// Has `/proc/PID/cmdline` and `environ` show these parts of memory. It needs no privilege, but a kernel
/// with checkpoint and restore.
pub(super) fn show_command(arguments: Range<u64>, environment: Range<u64>) -> Option<()> {
    const SAME_EXECUTABLE: u64 = (u32::MAX as u64) << 32;
    let [code, code_end, data, data_end, heap, stack] = own_status([26, 27, 45, 46, 47, 28])?;
    let heap_end = raw::call(call!(SYS_brk, 0)).ok()?;
    let strings = [arguments.start, arguments.end, environment.start, environment.end];
    let map = [&[code, code_end, data, data_end, heap, heap_end, stack][..], &strings, &[0, SAME_EXECUTABLE]]
        .concat();
    raw::call(call!(SYS_prctl, libc::PR_SET_MM, libc::PR_SET_MM_MAP, map.as_ptr(), 8 * map.len()))
        .ok()
        .map(drop)
}

/// A path by which to exec the emulator. `/proc/self/exe` is another file if that was a loader.
pub fn own_executable() -> &'static Path {
    let is_ours = || {
        let [start, end] = own_status([26, 27])?;
        let code = start as usize..end as usize;
        // Linux shows 1 for both bounds where it hides them.
        Some(code.is_empty() || code.contains(&(own_executable as *const ()).addr()))
    };
    if is_ours() == Some(false) { &inherited().own_path } else { Path::new("/proc/self/exe") }
}

/// The process, made ready for an exec of the emulator. Dropping this undoes that.
pub(crate) struct Handover {
    borrowed: [u64; 2],
    program: Option<i32>,
    pub argument: OsString,
}

impl Handover {
    pub fn for_exec(
        withheld: [Option<Limit>; 2],
        program: Option<&Path>,
        filters: &[u64],
    ) -> io::Result<Handover> {
        let mut handover = Handover::borrow_limits();
        if let Some(path) = program {
            let (file, floor) = (File::open(path)?, super::Hidden::now().floor);
            let inheritable = |lowest| raw::call(call!(SYS_fcntl, file.as_raw_fd(), libc::F_DUPFD, lowest));
            let fd = inheritable(floor).or_else(|_| inheritable(3)).map_err(io::Error::from_raw_os_error)?;
            handover.program = Some(fd as i32);
        }
        handover.argument = handover.describe(0, withheld, filters);
        Ok(handover)
    }

    /// For a vfork parent, in which there is nothing to undo.
    pub fn forget(mut self) {
        self.argument = OsString::new();
        std::mem::forget(self);
    }

    fn borrow_limits() -> Handover {
        let borrowed = BORROWED.map(|resource| limit(resource)[0]);
        set_soft_limit(RLIMIT_STACK, borrowed[0].clamp(*STARTING_STACK.start(), *STARTING_STACK.end()));
        // Our own loader needs a descriptor, even if the guest has left none.
        set_soft_limit(RLIMIT_NOFILE, libc::RLIM_INFINITY);
        Handover { borrowed, program: None, argument: OsString::new() }
    }

    fn describe(&self, restarts: u64, withheld: [Option<Limit>; 2], filters: &[u64]) -> OsString {
        let limits = [0, 1].map(|at| withheld[at].unwrap_or_else(|| limit(WITHHELD[at])));
        let program = self.program.map_or(u64::MAX, |fd| fd as u64);
        let numbers = [[restarts, program], self.borrowed, limits[0], limits[1]];
        let numbers: Vec<_> = numbers.as_flattened().iter().chain(filters).map(u64::to_string).collect();
        format!("{OPTION}{}", numbers.join(",")).into()
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        BORROWED.into_iter().zip(self.borrowed).for_each(|(resource, soft)| set_soft_limit(resource, soft));
        self.program.into_iter().for_each(close);
    }
}

/// Starts the emulator again, so that Linux places it anew. Returns only if that cannot help.
pub fn restart() {
    const MOST_RESTARTS: u64 = 4;
    let Inherited { restarts: restarts @ ..MOST_RESTARTS, withheld, program, arguments, .. } = inherited()
    else {
        return;
    };
    let Some((name, rest)) = arguments.split_first() else { return };
    let mut handover = Handover::borrow_limits();
    handover.program = *program;
    let argument = handover.describe(restarts + 1, *withheld, filters());
    let terminate = |word: &OsStr| [word.as_bytes(), &[0]].concat();
    let words: Vec<_> = [name, &argument].into_iter().chain(rest).map(|word| terminate(word)).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    super::inherited::restore_for_exec();
    raw::exec(&terminate(own_executable().as_os_str()), &pointers);
}
