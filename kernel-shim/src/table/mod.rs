//! A row for every x86-64 system call. Rows for threads, signals and futexes are with their code.

pub(crate) mod aio;
mod bpf;
mod deferred;
mod descriptors;
mod files;
mod ioctl;
mod ipc;
pub(crate) mod limits;
#[cfg(test)]
mod manual;
mod memory;
pub(crate) mod network;
mod polling;
mod process;
pub(crate) mod rings;
mod system;
pub(crate) mod time;
pub(crate) mod tracing;
mod userfault;

use crate::syscall::Row;
use std::sync::LazyLock;

/// What rows and their functions are written with.
pub(crate) mod prelude {
    pub(crate) use crate::host::{Buffers, ClockCall, FileName, IdCall, Input, Operation, Timeout, call};
    pub(crate) use crate::syscall::{
        Answer, Detour, Extent, Kind, ON_SUCCESS, Outcomes, Size, Syscall, fail, rows,
    };
    pub(crate) use crate::syscall::{Kind::*, Size::*, Waits::*};
    pub(crate) use crate::user_memory::UserMemory;
    pub(crate) use libc::ENOSYS;

    pub(crate) const INT: Size = Bytes(4);
    pub(crate) const LONG: Size = Bytes(8);
    pub(crate) const TIMESPEC: Size = Bytes(16);
}

fn all_rows() -> impl Iterator<Item = &'static Row> {
    let own =
        [descriptors::ROWS, files::ROWS, ioctl::ROWS, ipc::ROWS, limits::ROWS, memory::ROWS, network::ROWS];
    let more = [aio::ROWS, polling::ROWS, process::ROWS, rings::ROWS, system::ROWS, time::ROWS];
    let others = [crate::children::ROWS, crate::exec::ROWS, crate::futex::ROWS, crate::signal::calls::ROWS];
    let special =
        [bpf::ROWS, crate::futex::futex2::ROWS, crate::seccomp::ROWS, tracing::ROWS, userfault::ROWS];
    own.into_iter().chain(more).chain(others).chain(special).flatten()
}

/// The name of a system call, and how many parameters it has.
pub fn describe_call(number: u64) -> Option<(&'static str, usize)> {
    row(number.try_into().ok()?).map(|row| (row.name, row.parameters.len()))
}

pub(crate) fn row(number: u32) -> Option<&'static Row> {
    static BY_NUMBER: LazyLock<[Option<&Row>; 512]> = LazyLock::new(|| {
        let mut rows = [None; _];
        all_rows().for_each(|row| rows[row.number as usize] = Some(row));
        rows
    });
    *BY_NUMBER.get(number as usize)?
}
