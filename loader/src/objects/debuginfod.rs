//! Debug files from debuginfod: the cache that its clients share, and `debuginfod-find` to fill it.

use std::ffi::c_void;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const DEFAULT_TIME_LIMIT: u64 = 60;
const HELPER_STACK: usize = 256 << 10;

/// A server that has run out of time once is not asked again.
static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where a client may have left the debug file with this build id.
pub(super) fn cached_paths(id: &[u8]) -> Vec<PathBuf> {
    let home = |name| variable("HOME").map(|home| home.join(name));
    let caches = match variable("DEBUGINFOD_CACHE_PATH") {
        Some(cache) => vec![Some(cache)],
        None => vec![
            home(".debuginfod_client_cache"),
            variable("XDG_CACHE_HOME").or(home(".cache")).map(|caches| caches.join("debuginfod_client")),
        ],
    };
    caches.into_iter().flatten().map(|cache| cache.join(hex(id)).join("debuginfo")).collect()
}

/// Asks the servers in `DEBUGINFOD_URLS`, if any, to put the file in the cache.
pub(super) fn download(id: &[u8]) {
    if variable("DEBUGINFOD_URLS").is_none() || HAS_TIMED_OUT.load(Relaxed) {
        return;
    }
    let seconds = std::env::var("DEBUGINFOD_MAXTIME").ok().and_then(|text| text.parse().ok());
    let limit = Duration::from_secs(seconds.filter(|&seconds| seconds > 0).unwrap_or(DEFAULT_TIME_LIMIT));
    let mut command = Command::new("debuginfod-find");
    command.args(["debuginfo", &hex(id)]).env_remove("DEBUGINFOD_MAXTIME");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    in_unseen_process(&mut || {
        let (Ok(mut child), started) = (command.spawn(), Instant::now()) else { return };
        while child.try_wait().is_ok_and(|status| status.is_none()) {
            if started.elapsed() > limit {
                HAS_TIMED_OUT.store(true, Relaxed);
                _ = child.kill();
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    if HAS_TIMED_OUT.load(Relaxed) {
        let _ = writeln!(
            std::io::stderr(),
            "shadowemu: debuginfod gave no file in {} s, and is not asked again; DEBUGINFOD_MAXTIME sets this limit",
            limit.as_secs()
        );
    }
}

/// Runs `work` in a child that shares this memory, and waits for it. The guest shares our process, so
/// a plain child would send it `SIGCHLD` and could be reaped by its `wait`. This one has no exit signal,
/// which rules out both, and whatever it starts is its own child.
#[allow(unsafe_code)]
fn in_unseen_process(mut work: &mut dyn FnMut()) {
    extern "C" fn enter(work: *mut c_void) -> i32 {
        // SAFETY: the child has its own copies of the descriptors and the signal actions, and `work`
        // points to the argument of the suspended caller.
        unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            (*work.cast::<&mut dyn FnMut()>())();
        }
        0
    }
    let mut stack = vec![0u128; HELPER_STACK / size_of::<u128>()];
    let set_mask = |new: u64| {
        let mut old = 0u64;
        // SAFETY: both sets are as long as the call is told.
        unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const new, &raw mut old, 8)
        };
        old
    };
    let mask = set_mask(u64::MAX);
    // SAFETY: `CLONE_VFORK` suspends this thread until the child has ended, so the child has sole use of
    // the stack, of `work` and of this thread's locals. With signals blocked, it runs none of our handlers.
    unsafe {
        let (top, flags) = (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK);
        let child = libc::clone(enter, top.cast(), flags, (&raw mut work).cast());
        if child > 0 {
            libc::waitpid(child, std::ptr::null_mut(), libc::__WCLONE);
        }
    }
    set_mask(mask);
}
