//! The description of a system call. One row drives the checking of arguments, the marking of what
//! the kernel wrote, the choice of host thread, the recording, and the table in the manual.

use super::{Answer, Syscall};
use crate::host::{Operation, Timeout};

/// How long a buffer is.
#[derive(Clone, Copy)]
pub(crate) enum Size {
    Bytes(u64),
    /// As many items as the named parameter says, of so many bytes each.
    Count(&'static str, u64),
}

/// A member of a structure: its name, offset and size.
pub(crate) type Field = (&'static str, u64, u64);

/// Describes an irregular parameter, given its name and value.
pub(crate) type Describe = fn(&mut Syscall, &'static str, u64);

/// What the kernel does with a parameter.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// An integer of which 32 bits count.
    Int,
    /// An `Int` that names a process, a thread or a group.
    Pid,
    Long,
    Ignored,
    Fd,
    /// A descriptor, or a negative value with a meaning of its own such as `AT_FDCWD`.
    DirFd,
    /// A string with a terminator.
    Text,
    In(Size),
    /// A structure of which only these fields are read.
    Fields(&'static [Field]),
    Out(Size),
    InOut(Size),
    /// A buffer of which the result says how many items were written.
    Filled(Size),
    /// A buffer whose size is passed, and whose length is returned, in the integer that the named
    /// parameter points to.
    Measured(&'static str),
    /// Two new descriptors.
    FdPair,
    /// A pointer that may be null.
    Maybe(&'static Kind),
    /// A pointer to something irregular.
    Custom(Describe),
    /// A parameter whose very use depends on the others.
    Varies(Describe),
}

/// When a call may block.
#[derive(Clone, Copy)]
pub(crate) enum Waits {
    Never,
    Always,
    /// When its first parameter is a descriptor for which the other end sets the pace.
    OnDescriptor,
    When(fn(&mut Syscall) -> bool),
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Forward,
    /// A function answers it, perhaps with the host's help.
    Shim(fn(&mut Syscall) -> Answer),
    /// The same for a function that keeps no state in the shim. A replay does not run it.
    Stateless(fn(&mut Syscall) -> Answer),
    /// It fails with this error, for this reason.
    Refuse(i32, &'static str),
    /// It fails with `ENOSYS` and no warning, as on a kernel without it: programs expect that.
    Absent(#[cfg_attr(not(test), expect(unused, reason = "only the manual shows it"))] &'static str),
}

pub(crate) struct Row {
    pub number: u64,
    pub name: &'static str,
    pub parameters: &'static [(&'static str, Kind)],
    pub waits: Waits,
    pub action: Action,
    /// Whether the result is a new descriptor.
    pub opens: bool,
    pub operation: fn([u64; 6]) -> Operation,
    /// The error with which revision 0 of the guest model refuses it, if it does.
    pub legacy_error: Option<i32>,
    pub timeout: Option<fn([u64; 6]) -> Timeout>,
}

impl Row {
    pub const fn new(number: u64, name: &'static str, parameters: &'static [(&'static str, Kind)]) -> Row {
        Row {
            number,
            name,
            parameters,
            waits: Waits::Never,
            action: Action::Forward,
            opens: false,
            operation: |_| Operation::Other,
            legacy_error: None,
            timeout: None,
        }
    }

    pub const fn waits(self, waits: Waits) -> Row {
        Row { waits, ..self }
    }

    pub const fn by(self, handler: fn(&mut Syscall) -> Answer) -> Row {
        Row { action: Action::Shim(handler), ..self }
    }

    pub const fn stateless(self, handler: fn(&mut Syscall) -> Answer) -> Row {
        Row { action: Action::Stateless(handler), ..self }
    }

    pub const fn does(self, operation: fn([u64; 6]) -> Operation) -> Row {
        Row { operation, ..self }
    }

    pub const fn times_out(self, timeout: fn([u64; 6]) -> Timeout) -> Row {
        Row { timeout: Some(timeout), ..self }
    }

    pub const fn refused(self, error: i32, reason: &'static str) -> Row {
        Row { action: Action::Refuse(error, reason), ..self }
    }

    pub const fn once_refused(self, error: i32) -> Row {
        Row { legacy_error: Some(error), ..self }
    }

    pub const fn absent(self, reason: &'static str) -> Row {
        Row { action: Action::Absent(reason), ..self }
    }

    pub const fn opens(self) -> Row {
        Row { opens: true, ..self }
    }

    pub fn position(&self, parameter: &str) -> Option<usize> {
        self.parameters.iter().position(|(name, _)| *name == parameter)
    }
}

/// Defines `ROWS` from lines such as `3 close(fd: Fd).by(close);`.
macro_rules! rows {
    ($($number:literal $name:ident($($parameter:ident: $kind:expr),*) $(.$method:ident($($argument:expr),*))*;)*) => {
        pub(crate) static ROWS: &[$crate::syscall::Row] = &[$(
            $crate::syscall::Row::new($number, stringify!($name), &[$((stringify!($parameter), $kind)),*])
                $(.$method($($argument),*))*
        ),*];
    };
}
pub(crate) use rows;
