//! What a recording holds of a run: only what the guest saw, placed in the guest's own time.
//!
//! The shim's other questions to the host are in no recording, so they can change freely. A replay
//! answers them with `ENOSYS`. If the guest depends on an answer, ask for it as an [`Input`], or
//! inside `Syscall::at_boundary`.

use super::{Call, Completion, Host, Reply};
use crate::user_memory::{to_bytes, to_words};
use serde::{Deserialize, Serialize};
use shadow::mappings::Mappings;

/// A point in the guest's time, which is the same in every run of a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The ticks, system calls, client requests and faults so far.
    pub guest_event: u64,
    /// What the kernel has done since: each system call ended, time slice begun and signal acted on.
    pub step: u32,
    /// The number of the current thread.
    pub thread: u32,
}

impl Stamp {
    /// The last step of each guest event, in which guest code runs.
    pub const RUNNING: u32 = u32::MAX;

    pub fn order(self, other: Stamp) -> std::cmp::Ordering {
        (self.guest_event, self.step).cmp(&(other.guest_event, other.step))
    }
}

/// Names a value from outside that the guest depends on. Recordings number these in order, so new
/// ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Clock(i32),
    Random,
    ProcessId,
    /// A user or group id, by its key in the auxiliary vector.
    Credential(u64),
    Limit(u32),
    /// Whether the host accepts a new limit.
    NewLimit,
    /// A part of a limit that the program starts with, but the host is not told of.
    WithheldLimit(u8, u8),
    /// The device and inode behind a descriptor.
    FileIdentity(i32),
    FilePath(i32),
    FilePosition(i32),
    FileFlags(i32),
    IsOpen(i32),
    IsPlainTcp(i32),
    OpensOwnMemory,
    SegmentSize,
    SemaphoreCount,
    /// The error of a call that changes mappings. One that succeeds is not recorded.
    MappingError {
        number: u64,
        address: u64,
        length: u64,
    },
    /// How many bytes such a call had changed when it failed.
    AppliedLength,
    RingError,
    /// The bits that have changed in the word of an io_uring at this address.
    RingWord(u64),
    IsInSysroot,
    /// Whether the emulator can follow an exec, why not, and whether the host can run the program.
    CanFollow,
    Obstacle,
    IsRunnable,
    /// A count that a client request stores at this address, or returns if that is zero.
    Count(u64),
    /// Whether Linux AIO is supported.
    HasAio,
    /// The number that `--modify-fds` gives to a new descriptor.
    Renumbered(i32),
    /// The seccomp filters that the program starts with.
    Filters,
    /// Whether the running thread may add one.
    MayFilter,
    /// The highest descriptor that is open.
    HighestDescriptor,
    /// The sizes of the keys and values in a BPF map.
    MapSizes(i32),
    /// Whether closing a socket waits for its data to be sent.
    Lingers(i32),
    /// Whether a tracee runs under shadowemu.
    IsEmulated,
    /// Whether a child that shares this memory was killed as it slept.
    SharerIsGone,
    /// The id that reports give, once another process that has this memory is running.
    ReportedId,
}

/// The recording of a run, as it is written or read. The `recall` methods answer only in a replay.
pub trait EventLog {
    fn is_replay(&self) -> bool;

    /// The guest's time has moved on.
    fn advance_to(&mut self, stamp: Stamp);

    fn enter_syscall(&mut self, call: Call);

    /// `None` stands for a call that has no result yet, or never has one.
    fn leave_syscall(&mut self, outcome: Option<Completion>);

    /// Writes to guest memory what the host did, and gives its answer to the current system call.
    fn recall_outcome(&mut self) -> Option<Option<Completion>> {
        None
    }

    fn remember_outcome(&mut self, _outcome: Option<Completion>) {}

    fn recall(&mut self, _input: Input) -> Option<Result<Vec<u8>, i32>> {
        None
    }

    fn remember(&mut self, _input: Input, _value: Result<&[u8], i32>) {}

    /// The host may have changed these bytes of guest memory, beyond those given to [`Host::wrote`].
    fn changed(&mut self, address: u64, length: u64);

    /// Whether this is the test mode in which a replay checks all of the guest's memory.
    fn compares_memory(&self) -> bool;

    /// Guest code is about to run after a system call, and no other call is writing to its memory.
    fn compare_memory(&mut self, mappings: &Mappings);
}

impl dyn Host + '_ {
    pub(crate) fn is_recording(&mut self) -> bool {
        self.log().is_some_and(|log| !log.is_replay())
    }

    pub(crate) fn changed(&mut self, address: u64, length: u64) {
        if let Some(log) = self.log() {
            log.changed(address, length);
        }
    }

    /// Gets a value by way of `find`, or from the recording if that has it.
    pub(crate) fn input_bytes(
        &mut self,
        input: Input,
        find: impl FnOnce(&mut Self) -> Result<Vec<u8>, i32>,
    ) -> Result<Vec<u8>, i32> {
        if let Some(value) = self.log().and_then(|log| log.recall(input)) {
            return value;
        }
        let value = find(self);
        if let Some(log) = self.log() {
            log.remember(input, value.as_deref().map_err(|&error| error));
        }
        value
    }

    pub(crate) fn input<const N: usize>(
        &mut self,
        input: Input,
        find: impl FnOnce(&mut Self) -> Result<[u64; N], i32>,
    ) -> Result<[u64; N], i32> {
        self.input_bytes(input, |host| find(host).map(|words| to_bytes(&words))).map(|bytes| to_words(&bytes))
    }

    /// An input that is the result of one call.
    pub(crate) fn input_call(&mut self, input: Input, call: Call) -> Reply {
        self.input(input, |host| host.call(call).map(|result| [result])).map(|[result]| result)
    }

    pub(crate) fn file_identity(&mut self, fd: i32) -> Result<[u64; 2], i32> {
        self.input(Input::FileIdentity(fd), |host| host.status(fd).map(|file| [file.device(), file.inode()]))
    }

    pub(crate) fn file_path(&mut self, fd: i32) -> Result<Vec<u8>, i32> {
        self.input_bytes(Input::FilePath(fd), |host| host.path_of(fd))
    }
}
