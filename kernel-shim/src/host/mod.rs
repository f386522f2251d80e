//! The host interface. Results, time, entropy, signals and the order of completions all come through
//! [`Host`], so an implementation can record, replay or virtualise a run.
//!
//! Every address in a [`Call`] must lie in the guest's window, or in a buffer that outlives the call.

mod baton;
mod descriptors;
pub(crate) mod handover;
mod helper;
mod helpers;
mod inbox;
mod inherited;
mod live;
mod log;
mod nonblocking;
mod operation;
mod os_thread;
mod raw;
mod sockets;

pub use descriptors::{Hidden, with_spare_descriptors};
pub(crate) use descriptors::{as_file, highest_descriptor, lingers};
pub use handover::{limit, own_executable, restart, take_over};
pub(crate) use inbox::NEVER_BLOCKED;
pub(crate) use inherited::closed_standard_descriptors;
pub use live::Live;
pub use log::{EventLog, Input, Stamp};
pub use operation::{Buffers, ClockCall, FileName, Flags, IdCall, Operation, Timeout};
pub use raw::clock as read_clock;
pub(crate) use raw::provoke;

use crate::StartError;
pub use crate::ending::on_abrupt_end;
pub use crate::seccomp::Filter;
pub use crate::signal::{SignalInfo, SignalSet};
pub use crate::start::{Headers, Start};
pub use crate::threads::Tid;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// A system call for the host.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Call {
    pub number: u64,
    pub args: [u64; 6],
}

impl Call {
    pub fn new<const N: usize>(number: i64, args: [u64; N]) -> Call {
        Call { number: number as u64, args: std::array::from_fn(|at| args.get(at).copied().unwrap_or(0)) }
    }
}

/// `call!(SYS_close, fd)`
#[macro_export]
macro_rules! host_call {
    ($number:ident $(, $argument:expr)*) => {
        $crate::host::Call::new(libc::$number, [$($argument as u64),*])
    };
}
pub use host_call as call;

/// A call's result, or its error number.
pub type Reply = Result<u64, i32>;

/// How a call that may block came to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Returned(Reply),
    /// A signal came first.
    NotStarted,
    /// A signal came during a call that `SA_RESTART` restarts. The others return `EINTR`.
    Restartable,
    /// The caller was a vfork child and is gone. This is its parent.
    InVforkParent {
        child: i32,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A signal came, for the process or for the thread whose call raised it.
    Signal {
        info: SignalInfo,
        thread: Option<Tid>,
    },
    Completed(Tid, Completion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Default,
    Ignore,
    /// Turn the signal into an [`Event`].
    Catch,
}

/// What a call about the calling thread can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadScope {
    /// Nothing that its other calls depend on: its name, say, or its priority.
    Attributes,
    Credentials,
    /// Its namespaces, its sandbox, or what it shares with the other threads.
    Isolation,
}

/// What the host must know of the guest's threads. It gives no answer, so no recording holds it.
#[derive(Clone, Debug)]
pub enum Notice {
    /// The calls that follow are this thread's.
    Running(Tid),
    Mask(Tid, SignalSet),
    HandlerReturned,
    /// Where other processes should find the command line and the environment.
    Command {
        arguments: Range<u64>,
        environment: Range<u64>,
    },
    /// The coming exec must pass on these seccomp filters, oldest first.
    Filters(Vec<Filter>),
}

/// What a process takes over from the program that ran before it.
pub struct InheritedSignals {
    pub blocked: SignalSet,
    pub ignored: SignalSet,
}

pub trait Host {
    /// Says what to run. `find` looks for the program on this machine.
    fn begin(&mut self, find: &mut dyn FnMut() -> Result<Start, StartError>) -> Result<Start, StartError> {
        find()
    }

    /// The guest has ended. Returns what its open descriptors refer to, if that is `wanted`.
    fn finish(&mut self, wanted: bool) -> Vec<(i32, String)>;

    /// The recording that is being written or replayed, if it is one of the guest's events.
    fn log(&mut self) -> Option<&mut dyn EventLog> {
        None
    }

    /// An input that is found without this interface. Zero takes no room in a recording, and is also
    /// the answer of one that was made before the input was asked for.
    fn fact(&mut self, _input: Input, find: &mut dyn FnMut() -> u64) -> u64 {
        find()
    }

    fn hidden(&mut self) -> Hidden {
        Hidden::now()
    }

    /// Where the contents of the file that was last mapped from `path` can be read.
    fn contents_of(&self, path: &Path) -> Option<PathBuf> {
        Some(path.into())
    }

    /// Options for the emulator that the coming exec starts.
    fn successor_options(&mut self) -> Vec<OsString> {
        Vec::new()
    }

    /// A thread's time slice has ended after so many ticks.
    fn slice_ended(&mut self, _ticks: u64) {}

    /// The monotonic clock, if it has reached `deadline`.
    fn time_after(&mut self, deadline: u64) -> Option<u64> {
        Some(self.now(libc::CLOCK_MONOTONIC)).filter(|&now| now >= deadline)
    }

    /// Makes a call that does not block.
    fn call(&mut self, call: Call) -> Reply;

    /// Like `call`, for one that format 1 recordings do not hold: they list every other, in order.
    /// Use it for each call that is added to the shim.
    fn probe(&mut self, call: Call) -> Reply {
        self.call(call)
    }

    /// Makes a call that may block, or that a vfork child may not come back from.
    fn call_blocking(&mut self, call: Call) -> Completion;

    /// Makes a call that should end the process. Only a vfork parent sees the child's process id.
    fn call_last(&mut self, call: Call) -> Option<i32>;

    /// Says that the latest call wrote `bytes`. Lengths are passed before the data they measure.
    fn wrote(&mut self, bytes: &mut [u8]);

    /// Says that the latest call wrote `bytes` at `address`, whatever the protection there.
    fn patched(&mut self, _address: u64, _bytes: &[u8]) {}

    /// Nanoseconds on `clock`.
    fn now(&mut self, clock: i32) -> u64;

    /// What `rdtsc` reads.
    fn timestamp(&mut self) -> u64 {
        self.now(libc::CLOCK_MONOTONIC)
    }

    /// Whether this is the host itself, and not a recording or a deterministic run.
    fn is_live(&self) -> bool {
        false
    }

    /// Starts the helper that makes a new guest thread's blocking calls. Its id is that thread's.
    fn start_helper(&mut self) -> Result<Tid, i32>;

    fn end_helper(&mut self, thread: Tid);

    /// Starts a call on `thread`'s helper. An [`Event::Completed`] follows.
    fn submit(&mut self, thread: Tid, call: Call) -> Result<(), i32>;

    /// Cuts short the call submitted for `thread`.
    fn interrupt(&mut self, thread: Tid);

    /// Makes a call that does not block, on the host thread that has the running thread's attributes.
    fn call_as_thread(&mut self, call: Call, _scope: ThreadScope) -> Reply {
        self.call(call)
    }

    fn notice(&mut self, _notice: Notice) {}

    /// Has the host walk `thread`'s robust list if the process dies.
    fn register_robust_list(&mut self, thread: Tid, head: u64);

    fn next_event(&mut self) -> Option<Event>;

    /// Sleeps until there may be an event, or until `deadline` on the monotonic clock.
    fn await_event(&mut self, deadline: Option<u64>);

    /// Starts to catch `caught`, except for those that were ignored.
    fn adopt_signals(&mut self, caught: SignalSet) -> InheritedSignals;

    /// `flags` are the `SA_NOCLD*` ones.
    fn set_disposition(&mut self, signal: i32, disposition: Disposition, flags: u64);

    fn set_signal_mask(&mut self, blocked: SignalSet);

    /// `clone` without shared memory. `CLONE_PIDFD` stores to `pidfd`. The child has no helpers.
    fn fork(&mut self, flags: u64, pidfd: u64) -> Reply;

    /// `clone` with `CLONE_VM` and `CLONE_VFORK`. Success is returned to the child alone: the parent
    /// carries on from the child's last call.
    fn vfork(&mut self, flags: u64, pidfd: u64) -> Result<(), i32>;

    /// `clone` with `CLONE_VM` alone. The child sleeps, except after `enter_sharer`.
    fn start_sharer(&mut self, _flags: u64, _pidfd: u64) -> Reply {
        Err(libc::EINVAL)
    }

    /// Returns in that child, which is then like a vfork child. False if it has been killed.
    fn enter_sharer(&mut self, _child: Tid) -> bool {
        false
    }

    /// Puts the running child back to sleep, and returns in its parent.
    fn leave_sharer(&mut self, _child: Tid) {}
}

impl dyn Host + '_ {
    /// Makes a call that fills `N` words, at the address given to `call`.
    pub fn query<const N: usize>(&mut self, call: impl FnOnce(u64) -> Call) -> Result<[u64; N], i32> {
        let mut words = [[0u8; 8]; N];
        self.call(call(words.as_mut_ptr() as u64))?;
        self.wrote(words.as_flattened_mut());
        Ok(words.map(u64::from_le_bytes))
    }

    /// The status of an open file.
    pub fn status(&mut self, fd: i32) -> Result<FileStatus, i32> {
        self.query(|out| call!(SYS_fstat, fd, out)).map(FileStatus)
    }

    /// The target of the link at `path`, which must end in a zero byte.
    pub fn link_target(&mut self, directory: i32, path: &[u8]) -> Result<Vec<u8>, i32> {
        let mut target = vec![0; libc::PATH_MAX as usize];
        let length =
            self.call(call!(SYS_readlinkat, directory, path.as_ptr(), target.as_mut_ptr(), target.len()))?;
        target.truncate(length as usize);
        self.wrote(&mut target);
        Ok(target)
    }

    /// Whether `fd` is a TCP socket whose bytes no other layer, such as TLS, handles.
    pub fn is_plain_tcp(&mut self, fd: i32) -> Option<bool> {
        let option = |level: i32, name: i32| {
            let (mut value, mut length) = (0i32, 4u32);
            let _ = raw::call(call!(SYS_getsockopt, fd, level, name, &raw mut value, &raw mut length));
            value
        };
        let find = &mut || {
            1 + u64::from(
                option(libc::SOL_SOCKET, libc::SO_TYPE) == libc::SOCK_STREAM
                    && [libc::IPPROTO_TCP, libc::IPPROTO_MPTCP]
                        .contains(&option(libc::SOL_SOCKET, libc::SO_PROTOCOL))
                    && option(libc::IPPROTO_TCP, libc::TCP_ULP) == 0,
            )
        };
        self.fact(Input::IsPlainTcp(fd), find).checked_sub(1).map(|fact| fact != 0)
    }

    /// The path by which `fd` was opened.
    pub fn path_of(&mut self, fd: i32) -> Result<Vec<u8>, i32> {
        self.link_target(libc::AT_FDCWD, format!("/proc/thread-self/fd/{fd}\0").as_bytes())
    }
}

/// A `struct stat`.
pub struct FileStatus(pub [u64; 18]);

impl FileStatus {
    pub fn device(&self) -> u64 {
        self.0[0]
    }

    pub fn inode(&self) -> u64 {
        self.0[1]
    }

    /// The `S_IF*` bits.
    pub fn kind(&self) -> u32 {
        self.0[3] as u32 & libc::S_IFMT
    }
}
