//! The one door to the host. Results, time, entropy, signals and the order of completions all come
//! through [`Host`], so an implementation that logs its answers can replay a run.
//!
//! Every address in a [`Call`] must lie in the guest's window, or in a buffer that outlives the call.

mod descriptors;
mod helpers;
mod inbox;
mod live;
mod raw;

pub use descriptors::with_spare_descriptors;
pub(crate) use descriptors::{hidden_descriptors, is_hidden, visible_descriptor_limit};
pub(crate) use inbox::NEVER_BLOCKED;
pub(crate) use live::Live;

use crate::signal::{SignalInfo, SignalSet};
use crate::threads::Tid;

/// A system call for the host.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Call {
    pub number: u64,
    pub args: [u64; 6],
}

impl Call {
    pub fn new<const N: usize>(number: i64, args: [u64; N]) -> Call {
        Call { number: number as u64, args: std::array::from_fn(|at| args.get(at).copied().unwrap_or(0)) }
    }
}

/// `call!(SYS_close, fd)`
macro_rules! call {
    ($number:ident $(, $argument:expr)*) => {
        $crate::host::Call::new(libc::$number, [$($argument as u64),*])
    };
}
pub(crate) use call;

/// A call's result, or its error number.
pub(crate) type Reply = Result<u64, i32>;

/// How a call that may block came to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Completion {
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

pub(crate) enum Event {
    /// A signal came, for the process or for the thread whose call raised it.
    Signal {
        info: SignalInfo,
        thread: Option<Tid>,
    },
    Completed(Tid, Completion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposition {
    Default,
    Ignore,
    /// Turn the signal into an [`Event`].
    Catch,
}

/// What a process takes over from the program that ran before it.
pub(crate) struct InheritedSignals {
    pub blocked: SignalSet,
    pub ignored: SignalSet,
}

pub(crate) trait Host {
    /// Makes a call that does not block.
    fn call(&mut self, call: Call) -> Reply;

    /// Makes a call that may block, or that a vfork child may not come back from.
    fn call_blocking(&mut self, call: Call) -> Completion;

    /// Makes a call that should end the process. Only a vfork parent sees the child's process id.
    fn call_last(&mut self, call: Call) -> Option<i32>;

    /// Says that the latest call wrote `bytes`. Lengths are passed before the data they measure.
    fn wrote(&mut self, bytes: &mut [u8]);

    /// Nanoseconds on `clock`.
    fn now(&mut self, clock: i32) -> u64;

    /// Starts the helper that makes a new guest thread's blocking calls. Its id is that thread's.
    fn start_helper(&mut self) -> Result<Tid, i32>;

    fn end_helper(&mut self, thread: Tid);

    /// Starts a call on `thread`'s helper. An [`Event::Completed`] follows.
    fn submit(&mut self, thread: Tid, call: Call) -> Result<(), i32>;

    /// Cuts short the call submitted for `thread`.
    fn interrupt(&mut self, thread: Tid);

    /// Makes a call that does not block on `thread`'s helper, if it has one.
    fn call_on_helper(&mut self, thread: Tid, call: Call) -> Option<Reply>;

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

    /// The path by which `fd` was opened.
    pub fn path_of(&mut self, fd: i32) -> Result<Vec<u8>, i32> {
        self.link_target(libc::AT_FDCWD, format!("/proc/self/fd/{fd}\0").as_bytes())
    }
}

/// A `struct stat`.
pub(crate) struct FileStatus(pub [u64; 18]);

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
