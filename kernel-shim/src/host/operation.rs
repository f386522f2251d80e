//! What a system call does beyond its result and its buffers, as its row says.

use super::Call;
use crate::syscall::{Kind, Row};

/// What those who record or virtualise a call must know of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Other,
    /// `may_wait` is false if the call's own flags forbid that.
    Read {
        fd: i32,
        bytes: Buffers,
        may_wait: bool,
    },
    /// Without an offset, it writes at the descriptor's position.
    Write {
        fd: i32,
        bytes: Buffers,
        offset: Option<u64>,
        may_wait: bool,
    },
    /// These two take an array of `mmsghdr`s.
    ReceiveBatch {
        address: u64,
    },
    SendBatch {
        address: u64,
        count: u64,
    },
    Connect {
        address: u64,
    },
    /// Listens for connections, or accepts one.
    Serve,
    /// Stores a `struct stat`.
    Status {
        address: u64,
    },
    /// Stores a `struct statx`.
    ExtendedStatus {
        address: u64,
    },
    ListDirectory {
        fd: i32,
        buffer: u64,
        capacity: u64,
    },
    ReadLink {
        name: FileName,
        buffer: u64,
        capacity: u64,
    },
    /// Tells of the time or the machine's state, or sets a timer.
    Clock(ClockCall),
    /// Passes the ids of processes, threads or groups, other than in a parameter of its own.
    Ids(IdCall),
    /// Writes bytes that come from another descriptor. `offset` is a pointer, which may be null.
    Transfer {
        fd: i32,
        offset: u64,
    },
    /// May change a file's size, and the bytes from `start` to `end`.
    Resize {
        fd: i32,
        start: u64,
        end: u64,
    },
    Truncate(FileName),
    Open {
        name: FileName,
        flags: Flags,
    },
    /// Makes a new file, which it does not open.
    Create(FileName),
    /// Sets a file's times.
    Touch(FileName),
    /// Its result is a descriptor for a new file with no name.
    CreateUnnamed,
    Close {
        first: u32,
        last: u32,
    },
    Duplicate {
        fd: i32,
    },
    /// Waits for a disk, and no signal interrupts it.
    Sync,
    /// Controls a descriptor without waiting.
    Control,
    Signal {
        process: i32,
        signal: i32,
    },
    Exec,
    /// Writes to the memory of a process.
    WriteProcess {
        process: i32,
        targets: Buffers,
    },
    Map {
        address: u64,
        length: u64,
        protection: i32,
        flags: i32,
        fd: i32,
        offset: u64,
    },
    Attach {
        segment: i32,
        address: u64,
        is_writable: bool,
    },
    Detach {
        address: u64,
    },
    Unmap {
        address: u64,
        length: u64,
    },
    /// The result is the new address.
    Remap {
        address: u64,
        length: u64,
        new_length: u64,
        keeps_old: bool,
    },
    Protect {
        address: u64,
        length: u64,
    },
    Advise {
        address: u64,
        length: u64,
        advice: i32,
    },
}

/// Each takes the arguments of the system call with the like name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockCall {
    GetRandom,
    GetTime,
    GetResolution,
    TimeOfDay,
    Time,
    Times,
    Usage,
    SystemInfo,
    GetCpu,
    Alarm,
    SetInterval,
    GetInterval,
    CreateTimer,
    SetTimer,
    GetTimer,
    DeleteTimer,
    CreateTimerFile,
    SetTimerFile,
    GetTimerFile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdCall {
    Returns,
    /// The argument at this position is one.
    Takes(usize),
    /// Reads one from this address.
    Loads(u64),
    /// Writes so many, side by side.
    Stores {
        address: u64,
        count: u64,
    },
    /// Waits for a child, and gives its id at `address` or else as the result. `usage` is a `struct rusage`.
    Reaps {
        address: Option<u64>,
        usage: u64,
    },
    /// Writes a `siginfo_t`.
    StoresSignal(u64),
}

/// Where a call keeps its timeout.
#[derive(Clone, Copy)]
pub enum Timeout {
    Milliseconds(usize),
    /// A pointer to seconds and a fraction in `unit`s. With `is_updated`, the time left is stored.
    Relative {
        position: usize,
        unit: u64,
        is_updated: bool,
    },
    Absolute {
        position: usize,
        clock: i32,
    },
    /// An option of the socket in the first argument.
    Socket(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffers {
    One {
        address: u64,
        length: u64,
    },
    /// An array of `iovec`s.
    Vector {
        address: u64,
        count: u64,
    },
    /// Those of a `msghdr`.
    Message {
        address: u64,
    },
}

/// The address of a path, and the directory that it is relative to. A null path means the latter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileName {
    pub directory: i32,
    pub path: u64,
}

/// The `O_*` flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flags {
    Given(i32),
    StoredAt(u64),
}

impl Call {
    fn row(self) -> Option<&'static Row> {
        crate::table::row(self.number.try_into().ok()?)
    }

    fn kinds(self) -> impl Iterator<Item = (usize, Kind)> {
        self.row().into_iter().flat_map(|row| row.parameters.iter().map(|&(_, kind)| kind).enumerate())
    }

    pub fn operation(self) -> Operation {
        self.row().map_or(Operation::Other, |row| (row.operation)(self.args))
    }

    pub fn timeout(self) -> Option<Timeout> {
        match self.operation() {
            Operation::Read { .. } | Operation::Serve => Some(Timeout::Socket(libc::SO_RCVTIMEO)),
            Operation::Write { .. } => Some(Timeout::Socket(libc::SO_SNDTIMEO)),
            _ => self.row()?.timeout.map(|timeout| timeout(self.args)),
        }
    }

    /// Whether it aims a signal at a thread, now or when a descriptor is ready.
    pub fn may_signal_one_thread(self) -> bool {
        match self.number as i64 {
            libc::SYS_fcntl => self.args[1] as u32 == linux_raw_sys::general::F_SETOWN_EX,
            number => [libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_tgsigqueueinfo].contains(&number),
        }
    }

    /// The positions of the arguments that name a process, a thread or a group.
    pub fn id_arguments(self) -> impl Iterator<Item = usize> {
        let varying = if let Operation::Ids(IdCall::Takes(position)) = self.operation() {
            Some(position)
        } else {
            None
        };
        self.kinds()
            .filter(|(_, kind)| matches!(kind, Kind::Pid))
            .map(|(position, _)| position)
            .chain(varying)
    }

    /// The position of the first argument that may be a path.
    pub fn path_argument(self) -> Option<usize> {
        self.kinds().find_map(|(position, kind)| match kind {
            Kind::Text => Some(position),
            Kind::DirFd
                if matches!(self.kinds().nth(position + 1)?.1, Kind::Custom(_) | Kind::Maybe(Kind::Text)) =>
            {
                Some(position + 1)
            }
            _ => None,
        })
    }
}

impl Timeout {
    pub(crate) fn relative(position: usize, is_updated: bool) -> Timeout {
        Timeout::Relative { position, unit: 1, is_updated }
    }
}

/// These take the arguments of the calls whose rows name them.
impl Operation {
    pub(crate) fn read([fd, address, length, ..]: [u64; 6]) -> Operation {
        Operation::Read { fd: fd as i32, bytes: Buffers::One { address, length }, may_wait: true }
    }

    pub(crate) fn read_vector([fd, address, count, ..]: [u64; 6]) -> Operation {
        Operation::Read { fd: fd as i32, bytes: Buffers::Vector { address, count }, may_wait: true }
    }

    pub(crate) fn write([fd, address, length, ..]: [u64; 6], offset: Option<u64>) -> Operation {
        Operation::Write { fd: fd as i32, bytes: Buffers::One { address, length }, offset, may_wait: true }
    }

    /// An offset of -1 means the descriptor's position.
    pub(crate) fn write_vector([fd, address, count, ..]: [u64; 6], offset: u64) -> Operation {
        let offset = Some(offset).filter(|&offset| offset != u64::MAX);
        Operation::Write { fd: fd as i32, bytes: Buffers::Vector { address, count }, offset, may_wait: true }
    }

    pub(crate) fn receive(fd: u64, bytes: Buffers, flags: u64) -> Operation {
        Operation::Read { fd: fd as i32, bytes, may_wait: flags as i32 & libc::MSG_DONTWAIT == 0 }
    }

    pub(crate) fn send(fd: u64, bytes: Buffers, flags: u64) -> Operation {
        Operation::Write {
            fd: fd as i32,
            bytes,
            offset: None,
            may_wait: flags as i32 & libc::MSG_DONTWAIT == 0,
        }
    }

    pub(crate) fn returns_id(_: [u64; 6]) -> Operation {
        Operation::Ids(IdCall::Returns)
    }

    pub(crate) fn loads_id(structure: u64, offset: u64) -> Operation {
        Operation::Ids(IdCall::Loads(structure.wrapping_add(offset)))
    }

    pub(crate) fn stores_ids(structure: u64, offset: u64, count: u64) -> Operation {
        Operation::Ids(IdCall::Stores { address: structure.wrapping_add(offset), count })
    }

    pub(crate) fn transfer(fd: u64, offset: u64) -> Operation {
        Operation::Transfer { fd: fd as i32, offset }
    }

    pub(crate) fn duplicate([fd, ..]: [u64; 6]) -> Operation {
        Operation::Duplicate { fd: fd as i32 }
    }

    pub(crate) fn signal(process: u64, signal: u64) -> Operation {
        Operation::Signal { process: process as i32, signal: signal as i32 }
    }

    pub(crate) fn open(name: FileName, flags: u64) -> Operation {
        Operation::Open { name, flags: Flags::Given(flags as i32) }
    }
}

impl FileName {
    pub(crate) fn at(directory: u64, path: u64) -> FileName {
        FileName { directory: directory as i32, path }
    }

    pub(crate) fn plain(path: u64) -> FileName {
        FileName { directory: libc::AT_FDCWD, path }
    }
}
