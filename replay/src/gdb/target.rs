//! gdbstub's view of the server: threads, registers, memory, traps and runs.

use gdbstub::common::{Signal, Tid};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::base::reverse_exec::{ReverseCont, ReverseContOps, ReverseStep, ReverseStepOps};
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::catch_syscalls::{CatchSyscalls, CatchSyscallsOps, SyscallNumbers};
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::ext::{auxv, exec_file, host_io, libraries};
use gdbstub::target::{Target, TargetError, TargetResult};
use machine::debugging::Watch;

use super::files::send_part;
use super::registers::{self, Amd64, Image};
use super::{Server, thread_id};
use crate::Error;
use crate::timeline::Query;

/// Each call of a replaced function copies the watched bytes, so there must not be too many.
const LONGEST_WATCH: u64 = 1 << 16;

/// Tells gdbstub that the server has these extensions.
macro_rules! supports {
    ($($method:ident: $($ops:ident)::+),* $(,)?) => {
        $(fn $method(&mut self) -> Option<$($ops)::+<'_, Self>> {
            Some(self)
        })*
    };
}
pub(super) use supports;

impl Target for Server<'_> {
    type Arch = Amd64;
    type Error = Error;

    fn base_ops(&mut self) -> BaseOps<'_, Amd64, Error> {
        BaseOps::MultiThread(self)
    }

    supports! {
        support_breakpoints: BreakpointsOps,
        support_monitor_cmd: MonitorCmdOps,
        support_catch_syscalls: CatchSyscallsOps,
        support_auxv: auxv::AuxvOps,
        support_exec_file: exec_file::ExecFileOps,
        support_host_io: host_io::HostIoOps,
        support_libraries_svr4: libraries::LibrariesSvr4Ops,
    }

    fn use_fork_stop_reason(&self) -> bool {
        false
    }

    fn use_vfork_stop_reason(&self) -> bool {
        false
    }

    fn use_vforkdone_stop_reason(&self) -> bool {
        false
    }
}

impl MultiThreadBase for Server<'_> {
    fn read_registers(&mut self, registers: &mut Image, thread: Tid) -> TargetResult<(), Self> {
        let image: Option<_> = self.ask(Query::Registers(thread.get() as u32)).map_err(TargetError::Fatal)?;
        registers.0 = image.ok_or(())?;
        if !self.reads_xml {
            registers.0.truncate(registers::undescribed_size());
        }
        Ok(())
    }

    fn write_registers(&mut self, Image(image): &Image, thread: Tid) -> TargetResult<(), Self> {
        let thread = thread.get() as u32;
        let is_written = !self.probes_registers(thread, image).map_err(TargetError::Fatal)?
            && self
                .inferior
                .write(Query::WriteRegisters(thread, image.clone()))
                .map_err(TargetError::Fatal)?;
        Ok(is_written.then_some(()).ok_or(())?)
    }

    fn read_addrs(&mut self, address: u64, data: &mut [u8], thread: Tid) -> TargetResult<usize, Self> {
        self.selected_thread = Some(thread.get() as u32);
        let bytes: Vec<u8> =
            self.ask(Query::ReadMemory(address, data.len() as u64)).map_err(TargetError::Fatal)?;
        if bytes.is_empty() {
            Err(TargetError::Errno(libc::EFAULT as u8))
        } else {
            Ok(send_part(&bytes, 0, usize::MAX, data))
        }
    }

    fn write_addrs(&mut self, address: u64, data: &[u8], _: Tid) -> TargetResult<(), Self> {
        // gdb probes for binary writes with an empty one.
        if data.is_empty() {
            return Ok(());
        }
        let is_written = !self.probes_memory(address, data.len() as u64)
            && self.inferior.write(Query::WriteMemory(address, data.into())).map_err(TargetError::Fatal)?;
        Ok(is_written.then_some(()).ok_or(())?)
    }

    fn list_active_threads(&mut self, visit: &mut dyn FnMut(Tid)) -> Result<(), Error> {
        self.threads()?.into_iter().for_each(|(number, _)| visit(thread_id(number)));
        Ok(())
    }

    supports! { support_resume: MultiThreadResumeOps, support_thread_extra_info: ThreadExtraInfoOps }
}

impl ThreadExtraInfo for Server<'_> {
    fn thread_extra_info(&self, thread: Tid, buffer: &mut [u8]) -> Result<usize, Error> {
        let name = self
            .threads()?
            .into_iter()
            .find(|(number, _)| thread_id(*number) == thread)
            .and_then(|(_, name)| name);
        Ok(send_part(report::printable(&name.unwrap_or_default()).as_bytes(), 0, usize::MAX, buffer))
    }
}

/// Signals reach the guest as they would without gdb, so those that it passes on are ignored.
impl MultiThreadResume for Server<'_> {
    fn resume(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), Error> {
        (self.order, self.continued) = Default::default();
        Ok(())
    }

    fn set_resume_action_continue(&mut self, thread: Tid, _: Option<Signal>) -> Result<(), Error> {
        self.continued.push(thread.get() as u32);
        Ok(())
    }

    supports! {
        support_single_step: MultiThreadSingleStepOps,
        support_range_step: MultiThreadRangeSteppingOps,
        support_scheduler_locking: MultiThreadSchedulerLockingOps,
    }

    fn support_reverse_step(&mut self) -> Option<ReverseStepOps<'_, Tid, Self>> {
        if self.inferior.is_replay() { Some(self) } else { None }
    }

    fn support_reverse_cont(&mut self) -> Option<ReverseContOps<'_, Tid, Self>> {
        if self.inferior.is_replay() { Some(self) } else { None }
    }
}

impl MultiThreadSingleStep for Server<'_> {
    fn set_resume_action_step(&mut self, thread: Tid, _: Option<Signal>) -> Result<(), Error> {
        self.set_resume_action_range_step(thread, 0, 0)
    }
}

impl MultiThreadRangeStepping for Server<'_> {
    fn set_resume_action_range_step(&mut self, thread: Tid, start: u64, end: u64) -> Result<(), Error> {
        self.order.stepping = Some((thread.get() as u32, start..end));
        Ok(())
    }
}

/// The other threads keep their turns, since a replay could not do without them, but gdb hears nothing.
impl MultiThreadSchedulerLocking for Server<'_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Error> {
        self.order.only_thread = match (&self.order.stepping, &self.continued[..]) {
            (Some((thread, _)), []) | (None, [thread]) => Some(*thread),
            _ => None,
        };
        Ok(())
    }
}

impl ReverseCont<Tid> for Server<'_> {
    fn reverse_cont(&mut self) -> Result<(), Error> {
        self.is_backward = true;
        Ok(())
    }
}

impl ReverseStep<Tid> for Server<'_> {
    fn reverse_step(&mut self, thread: Tid) -> Result<(), Error> {
        self.is_backward = true;
        self.set_resume_action_step(thread, None)
    }
}

impl Breakpoints for Server<'_> {
    supports! {
        support_sw_breakpoint: SwBreakpointOps,
        support_hw_breakpoint: HwBreakpointOps,
        support_hw_watchpoint: HwWatchpointOps,
    }
}

fn remove_one<T: PartialEq>(all: &mut Vec<T>, one: &T) -> bool {
    all.iter().position(|other| other == one).map(|at| all.remove(at)).is_some()
}

impl SwBreakpoint for Server<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.breakpoints.push(address);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(remove_one(&mut self.breakpoints, &address))
    }
}

impl HwBreakpoint for Server<'_> {
    fn add_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.add_sw_breakpoint(address, kind)
    }

    fn remove_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.remove_sw_breakpoint(address, kind)
    }
}

fn watch(address: u64, length: u64, kind: WatchKind) -> Watch {
    let (reads, writes) = (kind != WatchKind::Write, kind != WatchKind::Read);
    Watch { bytes: address..address.saturating_add(length), reads, writes, only_defining: false }
}

impl HwWatchpoint for Server<'_> {
    fn add_hw_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        self.traps.watches.extend((length <= LONGEST_WATCH).then(|| watch(address, length, kind)));
        Ok(length <= LONGEST_WATCH)
    }

    fn remove_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        // gdb takes its watchpoints out whenever it gives the user the prompt.
        self.unheeded_copy = None;
        Ok(remove_one(&mut self.traps.watches, &watch(address, length, kind)))
    }
}

impl CatchSyscalls for Server<'_> {
    fn enable_catch_syscalls(&mut self, filter: Option<SyscallNumbers<'_, u64>>) -> TargetResult<(), Self> {
        self.traps.syscalls = Some(filter.into_iter().flatten().collect());
        Ok(())
    }

    fn disable_catch_syscalls(&mut self) -> TargetResult<(), Self> {
        self.traps.syscalls = None;
        Ok(())
    }
}

impl MonitorCmd for Server<'_> {
    fn handle_monitor_cmd(&mut self, command: &[u8], mut out: ConsoleOutput<'_>) -> Result<(), Error> {
        for part in self.monitor(&String::from_utf8_lossy(command))?.as_bytes().chunks(1024) {
            out.write_raw(part);
            out.flush();
        }
        Ok(())
    }
}
