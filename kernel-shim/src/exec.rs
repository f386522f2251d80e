//! `execve`. The new program runs natively, unless the observer has the emulator run it.

use crate::host::handover::{Handover, own_executable};
use crate::start::Program;
use crate::table::prelude::*;
use crate::table::tracing::Tracing;
use crate::user_memory::to_bytes;
use crate::{Kernel, StartError, host, procfs, with_spare_descriptors};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

rows! {
    59 execve(filename: Text, argv: Maybe(&Custom(strings)), envp: Maybe(&Custom(strings))).by(execve).does(|_| Operation::Exec);
    322 execveat(dirfd: DirFd, filename: Text, argv: Maybe(&Custom(strings)), envp: Maybe(&Custom(strings)), flags: Int).by(execveat).does(|_| Operation::Exec);
}

/// The pointers before the null one, or before the first that cannot be read.
fn pointers(call: &Syscall, array: u64) -> Vec<u64> {
    let words = (array..u64::MAX).step_by(8).map_while(|address| call.guest.memory.u64_at(address).ok());
    words.take_while(|&pointer| pointer != 0).collect()
}

fn strings(call: &mut Syscall, name: &'static str, array: u64) {
    let pointers = pointers(call, array);
    call.reads(name, array, 8 * (pointers.len() as u64 + 1));
    for (index, pointer) in pointers.into_iter().enumerate() {
        call.reads_text(
            format_args!("{name}[{}]", if index == 0 && name == "argv" { "0" } else { "i" }),
            pointer,
        );
    }
}

fn execve(call: &mut Syscall) -> Answer {
    let [path, arguments, environment, ..] = call.args;
    call.args = [libc::AT_FDCWD as u64, path, arguments, environment, 0, 0];
    execveat(call)
}

fn execveat(call: &mut Syscall) -> Answer {
    procfs::redirect(call, 0, 1)?;
    let as_string = |pointer| Ok(OsStr::from_bytes(call.guest.memory.text(pointer)?).to_owned());
    let arguments =
        pointers(call, call.args[2]).into_iter().map(as_string).collect::<Result<Vec<_>, Detour>>()?;
    let mut successor = None;
    call.kernel.submit_to_tracer();
    if call.kernel.has_sleeping_sharers() && will_run(call) {
        call.kernel.kill_sharers(call.guest, call.observer);
    }
    if let Some(target) = target(call)
        && let Some(mut emulator_arguments) = call.observer.exec(&target.name, &arguments)
        && can_follow(call, &target, &mut successor)
    {
        emulator_arguments.splice(1..1, call.kernel.host.successor_options());
        emulator_arguments.splice(1..1, successor.iter().map(|(handover, _)| handover.argument.clone()));
        let pointers: Vec<u64> =
            emulator_arguments.iter().map(|text| call.keep_text(text.as_bytes())).chain([0]).collect();
        let emulator = successor.as_ref().map_or(Path::new(""), |&(_, emulator)| emulator);
        let (path, arguments) =
            (call.keep_text(emulator.as_os_str().as_bytes()), call.keep(to_bytes(&pointers)));
        call.args = [libc::AT_FDCWD as u64, path, arguments, call.args[3], 0, 0];
        return exec_emulator(call, &target.name, successor);
    }
    hand_over_signals(call.kernel)?;
    // A failed exec would leave the emulator under limits that it cannot live with.
    if call.kernel.limits.are_set() && will_run(call) {
        call.kernel.limits.impose(&mut *call.kernel.host);
    }
    let filters = call.kernel.threads.current.sandbox.filters();
    // The emulator could not go on under the filters if the exec failed.
    if filters.is_empty() || target(call).is_none_or(|target| !Program::may_run(&target.contents)) {
        return call.call_inline(host::Call::new(libc::SYS_execveat, call.args));
    }
    call.kernel.host.notice(host::Notice::Filters(filters));
    let [_, path, arguments, environment, ..] = call.args;
    call.call_inline(match call.row.number as i64 {
        libc::SYS_execve => call!(SYS_execve, path, arguments, environment),
        _ => call.host_call(),
    })
}

fn will_run(call: &mut Syscall) -> bool {
    let Some(target) = target(call) else { return false };
    let sysroot = call.kernel.identity.sysroot.as_deref();
    let opens = &mut || with_spare_descriptors(|_| target.open(sysroot).is_ok()).into();
    call.kernel.host.fact(Input::IsRunnable, opens) != 0
}

/// What an exec of the emulator needs, with the emulator's path. A replay has none.
type Successor = Option<(Handover, &'static Path)>;

fn exec_emulator(call: &mut Syscall, name: &Path, successor: Successor) -> Answer {
    hand_over_signals(call.kernel)?;
    let answer = call.call_inline(host::Call::new(libc::SYS_execveat, call.args));
    match answer {
        // This is a vfork parent, whose limits and descriptors the child has not changed.
        Err(Detour::Jumped) => successor.into_iter().for_each(|(handover, _)| handover.forget()),
        Err(Detour::Error(error)) if ![libc::E2BIG, libc::EFAULT].contains(&error) => {
            let cause = match error {
                libc::ENOENT => "/proc or shadowemu's libraries are out of the program's reach".into(),
                _ => std::io::Error::from_raw_os_error(error).to_string(),
            };
            let message =
                format!("the exec of {} fails, since shadowemu cannot start itself: {cause}", name.display());
            call.kernel.warn(call.guest, call.observer, message);
        }
        _ => {}
    }
    answer
}

fn hand_over_signals(kernel: &mut Kernel) -> Result<(), Detour> {
    kernel.hand_signals_to_host();
    kernel.take_events();
    if kernel.has_signal_to_take() { Err(Detour::Restart) } else { Ok(()) }
}

/// Why a program that should be checked is not. Recordings hold these numbers.
#[derive(Clone, Copy)]
enum Obstacle {
    /// The host will refuse it too, with the right error.
    Unrunnable = 0,
    Privileged = 1,
    Foreign = 2,
    NoDescriptor = 3,
    Traced = 4,
}

const OBSTACLES: [(Obstacle, &str); 4] = [
    (Obstacle::Traced, "its parent traces it"),
    (Obstacle::Privileged, "it is set-user-ID or set-group-ID"),
    (Obstacle::Foreign, "it cannot be read, or is no x86-64 program"),
    (Obstacle::NoDescriptor, "no descriptor is left by which to hand it over"),
];

/// Makes ready for the emulator to run `target`, or else warns if the host will.
fn can_follow(call: &mut Syscall, target: &Target, successor: &mut Successor) -> bool {
    let Kernel { host, identity, limits, threads, .. } = &mut *call.kernel;
    let mut obstacle = Obstacle::Unrunnable;
    let prepare = &mut || {
        let prepared =
            with_spare_descriptors(|_| target.inspect(identity.sysroot.as_deref())).and_then(|emulator| {
                if threads.tracing != Tracing::Off {
                    return Err(Obstacle::Traced);
                }
                let file = Some(&*target.contents).filter(|_| !target.has_lasting_name());
                Ok((
                    Handover::for_exec(limits.0, file, &threads.current.sandbox.to_words())
                        .map_err(|_| Obstacle::NoDescriptor)?,
                    emulator,
                ))
            });
        *successor = prepared.map_err(|found| obstacle = found).ok();
        successor.is_some().into()
    };
    if host.fact(Input::CanFollow, prepare) != 0 {
        return true;
    }
    let obstacle = host.fact(Input::Obstacle, &mut || obstacle as u64);
    if let Some((_, reason)) = OBSTACLES.iter().find(|&&(known, _)| known as u64 == obstacle) {
        let message = format!("{} runs unchecked, since {reason}", target.name.display());
        call.kernel.warn(call.guest, call.observer, message);
    }
    false
}

/// The file that an exec names.
struct Target {
    /// What the new program is called.
    name: PathBuf,
    /// Where it can be read until the exec.
    contents: PathBuf,
}

impl Target {
    fn open(&self, sysroot: Option<&Path>) -> Result<Program, StartError> {
        Program::open(&self.name, &self.contents, Vec::new(), sysroot)
    }

    /// Returns the emulator's path, if that can run the file.
    fn inspect(&self, sysroot: Option<&Path>) -> Result<&'static Path, Obstacle> {
        // A program and its loader are open at once.
        let lacks_descriptors = || {
            [0; 2]
                .map(|_| File::open("/"))
                .iter()
                .any(|file| file.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EMFILE)))
        };
        match self.open(sysroot) {
            Ok(program) if program.is_privileged() => return Err(Obstacle::Privileged),
            Ok(_) => {}
            Err(_) if lacks_descriptors() && Program::looks_ordinary(&self.contents) => {}
            Err(_) if Program::is_foreign(&self.contents) => return Err(Obstacle::Foreign),
            Err(_) => return Err(Obstacle::Unrunnable),
        }
        Ok(own_executable())
    }

    /// Whether the next emulator will find the file by its name. The exec may close a descriptor in that.
    fn has_lasting_name(&self) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|status| (status.dev(), status.ino()));
        !["/proc", "/dev/fd"].iter().any(|directory| self.name.starts_with(directory))
            && identity(&self.name) == identity(&self.contents)
    }
}

fn target(call: &mut Syscall) -> Option<Target> {
    let path = PathBuf::from(OsString::from_vec(procfs::path_argument(call, 1).ok()?));
    let directory = call.int(0);
    if path.is_absolute() || directory == libc::AT_FDCWD {
        // Without a slash it would be looked up in PATH.
        let is_bare = path.components().count() == 1 && path.is_relative();
        let name = if is_bare { PathBuf::from(".").join(path) } else { path };
        return Some(Target { contents: name.clone(), name });
    }
    let mut base = call.kernel.host.file_path(directory).ok()?;
    if base.ends_with(procfs::DELETED) {
        base = format!("/dev/fd/{directory}").into();
    }
    let [name, contents] = [OsString::from_vec(base), format!("/proc/self/fd/{directory}").into()]
        .map(|base| if path.as_os_str().is_empty() { base.into() } else { Path::new(&base).join(&path) });
    Some(Target { name, contents })
}
