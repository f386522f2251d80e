//! Switches threads between two given instructions, as a schedule of `explore` asks.
//!
//! The points are part of the guest model, so a replay switches at the same ones.

use std::collections::{BTreeSet, VecDeque};

use kernel_shim::Kernel;
use shadow::Guest;

use super::{Machine, Notice};
use crate::Preemption;

#[derive(Default)]
pub(crate) struct Preemptions {
    /// Only the first is armed.
    points: VecDeque<Preemption>,
    /// The engine has stopped at that point.
    pub is_reached: bool,
    /// The engine has one set of breakpoints, for both.
    debuggers_breakpoints: BTreeSet<u64>,
}

impl Preemptions {
    /// Whether to stop before the next instruction. `withheld` ticks have been kept from the engine.
    pub fn stops(&mut self, guest: &Guest, kernel: &Kernel, withheld: u64) -> bool {
        self.is_reached = self.points.front().is_some_and(|point| {
            point.pc == guest.cpu.rip
                && point.thread == kernel.threads().current_number()
                && point.event <= kernel.guest_event(guest.cpu.ticks_left + withheld)
        });
        self.is_reached
    }
}

impl Machine {
    pub(super) fn plan_preemptions(&mut self) {
        self.checker.preemptions.points =
            self.checker.diagnostics.options.guest_model.preemptions.clone().into();
        self.arm_breakpoints();
    }

    pub(crate) fn set_breakpoints(&mut self, addresses: BTreeSet<u64>) {
        self.checker.preemptions.debuggers_breakpoints = addresses;
        self.arm_breakpoints();
    }

    fn arm_breakpoints(&mut self) {
        let Preemptions { points, debuggers_breakpoints, .. } = &self.checker.preemptions;
        let next = points.front().map(|point| point.pc);
        self.engine.set_breakpoints(debuggers_breakpoints.iter().copied().chain(next).collect());
    }

    /// The thread will go on with a new block, as it does after a fault.
    pub(super) fn preempt(&mut self) {
        let Some(point) = self.checker.preemptions.points.pop_front() else { return };
        self.engine.pause = None;
        self.kernel.hold_running_thread(point.ticks);
        self.arm_breakpoints();
        self.checker.diagnostics.notify(Notice::Preempted);
    }
}
