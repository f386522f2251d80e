//! What the kernel tells the rest of the emulator.

use crate::{Standstill, Threads};
use shadow::Guest;
use shadow::mappings::Mapping;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

/// A bug in a system call's argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadParameter {
    /// The call and its parameter, as in `write(buf)`.
    pub parameter: String,
    pub problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    UndefinedValue(cpu::Value),
    /// `address` is the first undefined byte of the `buffer` that the kernel reads.
    UndefinedMemory {
        address: u64,
        buffer: Range<u64>,
    },
    Unaddressable {
        address: u64,
    },
    /// See [`Observer::overruns_variable`].
    Overrun {
        address: u64,
        length: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DescriptorEvent {
    Opened(i32),
    Closed(i32),
    /// Whatever was open from the first to the last.
    ClosedRange(u32, u32),
    /// A call was given this descriptor, which is not open.
    Invalid(i32),
}

/// Which of the two processes carries on after a fork.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Parent,
    Child,
}

pub trait Observer {
    fn bad_parameter(&mut self, guest: &mut Guest, threads: &Threads, bad: BadParameter);

    /// Whether a buffer starts in one of the program's variables and runs past its end.
    fn overruns_variable(&mut self, guest: &Guest, address: u64, length: u64) -> bool;

    /// The guest asked for something that shadowemu does not support.
    fn warning(&mut self, guest: &Guest, message: &str);

    /// Part of a file was mapped as code, or made executable. The file can be read at `contents`.
    fn mapped(&mut self, guest: &mut Guest, mapping: &Mapping, contents: &Path);

    /// Part of a file was unmapped, or mapped over.
    fn unmapped(&mut self, guest: &mut Guest, range: Range<u64>);

    fn descriptor(&mut self, guest: &mut Guest, event: DescriptorEvent);

    /// A call has ended, or with no `result` it waits or does not return. Its arguments are still in the registers.
    fn syscall_ended(
        &mut self,
        guest: &Guest,
        thread: u32,
        number: u64,
        result: Option<crate::host::Completion>,
    );

    /// A thread is about to act on a signal. `handler` may be `SIG_DFL` or `SIG_IGN`.
    fn signal_taken(&mut self, guest: &Guest, thread: u32, info: crate::host::SignalInfo, handler: u64);

    /// A new thread has taken this number, which an earlier one may have had.
    fn thread_started(&mut self, number: u32);

    /// Every thread waits for another. Returns whether that is a deadlock.
    fn standstill(&mut self, guest: &mut Guest, standstill: Standstill) -> bool;

    /// The emulator's other threads must come to rest, and none may start until `after_fork`.
    ///
    /// A vfork child runs in the parent's memory, this observer included, and gets no `after_fork`.
    /// The parent's comes once the child has called exec or ended.
    fn before_fork(&mut self);

    fn after_fork(&mut self, side: Side);

    /// The guest is about to exec `path`. To check the new program too, return the emulator's whole
    /// argument vector for it. The exec may still fail, and may be a vfork child's.
    fn exec(&mut self, path: &Path, arguments: &[OsString]) -> Option<Vec<OsString>>;
}
