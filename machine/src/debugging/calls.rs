//! Runs a function that a debugger calls where the kernel cannot go along: in a throwaway copy of a
//! replay, or after the signal that has ended the process.
//!
//! Only the calling thread runs, time stands still, and the only system calls are writes to the output.

use std::io::Write;

use cpu::{Cpu, Slot};
use jit::Stop;
use shadow::Fault;

use super::{Debuggee, Hit, RunResult};

/// The debugger is asked this often whether it wants control back.
const TICKS_PER_RUN: u64 = 50_000;

/// A thread that a debugger has sent elsewhere, and the instruction and stack pointers that it had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Excursion {
    thread: u32,
    home: [u64; 2],
}

pub(super) fn position(cpu: &Cpu) -> [u64; 2] {
    [cpu.rip, cpu.get(Slot::RSP)]
}

impl Debuggee {
    /// Cuts this process off from its recording for good, so that it may be changed.
    pub fn detach(&mut self) {
        self.is_detached = true;
        self.machine.checker.preemptions = Default::default();
    }

    pub fn is_in_call(&self) -> bool {
        self.excursion.is_some()
    }

    /// Call after a thread's registers have been edited, with its position `before`.
    pub(super) fn note_edit(&mut self, thread: u32, before: [u64; 2]) {
        if self.is_detached || self.machine.kernel.ending().is_some() {
            let excursion = self.excursion.unwrap_or(Excursion { thread, home: before });
            self.excursion =
                (self.registers(excursion.thread).map(position) != Some(excursion.home)).then_some(excursion);
        }
    }

    pub(super) fn advance_call(
        &mut self,
        Excursion { thread, .. }: Excursion,
        wants_control: &mut dyn FnMut() -> bool,
    ) -> RunResult {
        let is_other = thread != self.running_thread();
        let exchange = |debuggee: &mut Debuggee| {
            let machine = &mut debuggee.machine;
            machine
                .kernel
                .saved_registers(thread)
                .into_iter()
                .for_each(|saved| std::mem::swap(saved, machine.guest.cpu));
        };
        let pause = self.machine.engine.pause.take_if(|_| is_other);
        exchange(self);
        let (event, ticks_left) = (self.event, self.machine.guest.cpu.ticks_left);
        self.monitor.is_in_call = true;
        let result = self.run_call(thread, wants_control);
        self.monitor.is_in_call = false;
        (self.event, self.machine.guest.cpu.ticks_left) = (event, ticks_left);
        exchange(self);
        if is_other {
            self.machine.engine.pause = pause;
        }
        result
    }

    fn run_call(&mut self, thread: u32, wants_control: &mut dyn FnMut() -> bool) -> RunResult {
        self.monitor.is_armed = true;
        loop {
            let (pc, now) = (self.machine.guest.cpu.rip, self.now());
            let hit = Hit::new(now, true, thread, pc);
            let range = self
                .order
                .stepping
                .as_ref()
                .filter(|(stepped, _)| *stepped == thread)
                .map(|(_, range)| range);
            if self.has_moved && range.is_some_and(|range| !range.contains(&pc)) {
                return RunResult::Arrived;
            } else if (self.has_moved || range.is_none()) && self.monitor.breaks(&self.machine.guest, thread)
            {
                return RunResult::Hit(Hit { is_breakpoint: true, ..hit });
            }
            let must_step = range.is_some() || self.machine.engine.pause.is_some();
            (self.has_moved, self.machine.guest.cpu.ticks_left) = (true, TICKS_PER_RUN);
            self.machine.checker.diagnostics.snapshots.iter_mut().for_each(Vec::clear);
            match self.run_engine((!must_step).then_some(TICKS_PER_RUN)) {
                Some(Stop::Syscall) => self.answer_call(),
                // gdb's return address is on the stack, which cannot be executed.
                Some(Stop::Fault(Fault::Fetch { .. }))
                    if self.monitor.breaks(&self.machine.guest, thread) => {}
                Some(Stop::Fault(fault)) => return RunResult::Killed(signal_of(fault)),
                Some(Stop::OutOfTicks) | None if wants_control() => return RunResult::Unfinished,
                _ => {}
            }
            if let Some(hit) = self.monitor.conclude(hit, &mut self.machine).filter(|hit| hit.touch.is_some())
            {
                return RunResult::Hit(Hit { error: None, ..hit });
            }
        }
    }

    fn answer_call(&mut self) {
        let [number, descriptor, address, length] =
            [Slot::RAX, Slot::RDI, Slot::RSI, Slot::RDX].map(|slot| self.machine.guest.cpu.get(slot));
        let word = |address: u64| self.machine.guest.memory.read(address, cpu::ir::Width::W64).unwrap_or(0);
        let buffers = match (number as i64, descriptor) {
            (libc::SYS_write, 1 | 2) => Some(vec![[address, length]]),
            (libc::SYS_writev, 1 | 2) => Some(
                (0..length.min(1024))
                    .map(|index| [0, 8].map(|field| word(address.wrapping_add(16 * index + field))))
                    .collect(),
            ),
            _ => None,
        };
        let print = |buffers: Vec<[u64; 2]>| {
            let bytes: Vec<u8> =
                buffers.into_iter().flat_map(|[address, length]| self.read_memory(address, length)).collect();
            let mut output: Box<dyn Write> =
                if descriptor == 1 { Box::new(std::io::stdout()) } else { Box::new(std::io::stderr()) };
            let _ = output.write_all(&bytes).and_then(|()| output.flush());
            bytes.len() as u64
        };
        let result = buffers.map_or(-libc::ENOSYS as u64, print);
        self.machine.guest.cpu.set(Slot::RAX, result);
    }
}

fn signal_of(fault: Fault) -> i32 {
    match fault {
        Fault::Page { .. } | Fault::Fetch { .. } | Fault::Protection => libc::SIGSEGV,
        Fault::Bus { .. } => libc::SIGBUS,
        Fault::Divide | Fault::VectorFloat | Fault::X87Float => libc::SIGFPE,
        Fault::InvalidOpcode | Fault::Unsupported => libc::SIGILL,
        Fault::Breakpoint | Fault::Debug => libc::SIGTRAP,
    }
}
