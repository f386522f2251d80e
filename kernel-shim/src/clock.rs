//! Keeps the guest's time, by which a recording places its events.

use crate::Kernel;
use crate::host::Stamp;
use crate::threads::{Awaited, State, Wait};
use cpu::Cpu;
use shadow::Guest;

#[derive(Default)]
pub(crate) struct Clock {
    stamp: Stamp,
    /// While guest code runs, the ticks that it had left when it began.
    ticks_left: Option<u64>,
    has_trapped: bool,
}

impl Kernel {
    /// Call when guest code has stopped. A system call, a client request or a fault is a trap.
    pub fn pause(&mut self, cpu: &Cpu, is_trap: bool) {
        let clock = &mut self.clock;
        let events = clock.ticks_left.take().map_or(0, |left| left - cpu.ticks_left) + u64::from(is_trap);
        if events > 0 {
            (clock.stamp.guest_event, clock.has_trapped) = (clock.stamp.guest_event + events, is_trap);
            self.set_step(0);
        }
    }

    /// The guest events so far, given the ticks that the running thread has left.
    pub fn guest_event(&self, ticks_left: u64) -> u64 {
        self.clock.stamp.guest_event + self.clock.ticks_left.map_or(0, |left| left.saturating_sub(ticks_left))
    }

    /// Call after each thing that would turn out otherwise if a signal or a completion came before it.
    pub(crate) fn step(&mut self) {
        self.set_step(self.clock.stamp.step.saturating_add(1));
    }

    /// Call when guest code is about to run.
    pub(crate) fn resume(&mut self, guest: &Guest) {
        self.clock.ticks_left = Some(guest.cpu.ticks_left);
        self.set_step(Stamp::RUNNING);
        let is_in_host = |state: &State| {
            matches!(state, State::Waiting(Wait { awaited: Awaited::Helper, .. }) | State::Woken(_))
        };
        if std::mem::take(&mut self.clock.has_trapped)
            && self.host.log().is_some_and(|log| log.compares_memory())
            && self.rings.values().all(|ring| ring.is_idle())
            && self.aio.values().all(|context| context.is_idle())
            && !self.thread_groups().any(|threads| threads.all().any(|thread| is_in_host(&thread.state)))
            && let Some(log) = self.host.log()
        {
            log.compare_memory(&guest.memory.mappings);
        }
    }

    fn set_step(&mut self, step: u32) {
        let stamp = &mut self.clock.stamp;
        (stamp.step, stamp.thread) = (step, self.threads.current.number);
        if let Some(log) = self.host.log() {
            log.advance_to(*stamp);
        }
    }
}
