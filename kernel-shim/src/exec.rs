//! `execve`. The new program runs natively, unless the observer has the emulator run it.

use crate::start::Program;
use crate::table::prelude::*;
use crate::user_memory::to_bytes;
use crate::{Kernel, host, procfs};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

rows! {
    59 execve(filename: Text, argv: Maybe(&Custom(strings)), envp: Maybe(&Custom(strings))).by(execve);
    322 execveat(dirfd: DirFd, filename: Text, argv: Maybe(&Custom(strings)), envp: Maybe(&Custom(strings)), flags: Int).by(execveat);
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
    let mut is_traced = false;
    if let Some(path) = target(call)
        && let Some(mut emulator_arguments) = call.observer.exec(&path, &arguments)
        // What the emulator cannot run, the host either runs or refuses with the right error.
        && is_runnable(call.kernel, &path, |program| !program.is_privileged())
    {
        emulator_arguments.splice(1..1, call.kernel.host.successor_options());
        let pointers: Vec<u64> =
            emulator_arguments.iter().map(|text| call.keep_text(text.as_bytes())).chain([0]).collect();
        let (path, arguments) = (call.keep_text(b"/proc/self/exe"), call.keep(to_bytes(&pointers)));
        call.args = [libc::AT_FDCWD as u64, path, arguments, call.args[3], 0, 0];
        is_traced = true;
    }
    call.kernel.hand_signals_to_host();
    call.kernel.take_events();
    if call.kernel.has_signal_to_take() {
        return Err(Detour::Restart);
    }
    if !is_traced
        && call.kernel.limits.are_set()
        && target(call).is_some_and(|path| is_runnable(call.kernel, &path, |_| true))
    {
        call.kernel.limits.impose(&mut *call.kernel.host);
    }
    call.call_inline(host::Call::new(libc::SYS_execveat, call.args))
}

fn is_runnable(kernel: &mut Kernel, path: &Path, accept: fn(Program) -> bool) -> bool {
    let sysroot = kernel.identity.sysroot.as_deref();
    kernel.host.fact(&mut || Program::open(path, Vec::new(), sysroot).is_ok_and(accept).into()) != 0
}

/// A path by which a new emulator could open the program.
fn target(call: &mut Syscall) -> Option<PathBuf> {
    let path = PathBuf::from(OsString::from_vec(procfs::path_argument(call, 1).ok()?));
    if path.is_absolute() || call.int(0) == libc::AT_FDCWD {
        // Without a slash it would be looked up in PATH.
        return Some(if path.components().count() == 1 && path.is_relative() {
            PathBuf::from(".").join(path)
        } else {
            path
        });
    }
    let base = PathBuf::from(OsString::from_vec(call.kernel.host.path_of(call.args[0] as i32).ok()?));
    Some(if path.as_os_str().is_empty() { base } else { base.join(path) })
}
