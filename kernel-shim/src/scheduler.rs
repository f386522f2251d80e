//! Decides which thread runs. One runs at a time, and its time slice ends when the thread waits or has used
//! its ticks.

use crate::host::{Event, Notice};
use crate::model::Schedule;
use crate::syscall::{Answer, Detour};
use crate::threads::{Awaited, State, Tid, Wait};
use crate::{Ending, Kernel, Observer};
use cpu::Cpu;
use shadow::Guest;

/// How often a program's first time slice can begin anew. Start-up needs a few times for each library.
const MOST_RENEWALS: u32 = 4096;
/// After so many whole slices with no signal and no company, a thread gets long ones. Each end of a slice
/// costs about 10 µs. A profiler's signals come more often than this, and so stay prompt.
const QUIET_SLICES: u32 = 64;

/// The order and length of time slices. They are part of what a recording means.
pub(crate) struct TimeSlices {
    schedule: Schedule,
    seed: Option<u64>,
    /// With a seed, both are drawn at random.
    chance: Option<Chance>,
    /// The ticks that the time slice in progress was given.
    granted: u64,
    /// What its work without ticks, such as long copies, counts as.
    bulk_ticks: u64,
    /// Whether it must end although it has ticks left.
    is_cut_short: bool,
    /// Its ticks that are kept from the engine, so that it stops.
    held_ticks: u64,
    quiet_slices: u32,
    has_begun: bool,
    renewals_left: u32,
    reseedings: u64,
}

/// SplitMix64. It is spelt out here because no release may change its sequence.
#[derive(Clone, Copy)]
pub struct Chance(pub u64);

impl Chance {
    pub fn draw(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}

impl TimeSlices {
    pub fn new(schedule: Schedule, seed: Option<u64>) -> TimeSlices {
        TimeSlices {
            schedule,
            seed,
            chance: seed.map(Chance),
            granted: 0,
            bulk_ticks: 0,
            is_cut_short: false,
            held_ticks: 0,
            quiet_slices: 0,
            has_begun: false,
            renewals_left: 0,
            reseedings: 0,
        }
    }

    /// Forgets the ticks that a seeded program's first time slice has used. C libraries search the
    /// environment as they start, and then call `set_tid_address` or `mprotect`, which call this.
    pub fn renew_first(&mut self, cpu: &mut Cpu) {
        if self.renewals_left > 0 {
            (self.renewals_left, cpu.ticks_left) = (self.renewals_left - 1, self.granted);
        }
    }

    /// Call as a lone thread gets company. What follows then does not depend on how long it ran alone.
    pub fn gain_company(&mut self, cpu: &mut Cpu) {
        if self.quiet_slices == QUIET_SLICES && self.chance.is_none() {
            let excess = cpu.ticks_left.saturating_sub(self.schedule.slice);
            (cpu.ticks_left, self.granted) = (cpu.ticks_left - excess, self.granted - excess);
        }
        self.end_quiet();
        if let Some(seed) = self.seed.filter(|_| self.schedule.first_slice > 0) {
            self.reseedings += 1;
            (self.chance, self.is_cut_short) = (Some(Chance(Chance(seed).draw() ^ self.reseedings)), true);
        }
    }

    /// Call for each system call that is made among several threads. One takes as long as many ticks.
    pub fn charge_syscall(&mut self) {
        if self.schedule.ticks_per_syscall > 0 {
            self.bulk_ticks += self.schedule.ticks_per_syscall;
            // A short seeded slice would otherwise always end at its first call.
            self.is_cut_short |= self.bulk_ticks >= self.granted.max(self.schedule.slice);
        }
    }

    /// Has the next slices be short ones.
    pub fn end_quiet(&mut self) {
        self.quiet_slices = 0;
    }

    pub fn end_early(&mut self) {
        self.is_cut_short = true;
    }

    pub fn ends_at_deadlock(&self) -> bool {
        self.schedule.ends_at_deadlock
    }

    /// Which of so many `ready` threads runs next. The lengths of seeded time slices are even on a
    /// logarithmic scale, so that both narrow and wide races get their chance.
    fn grant(&mut self, ready: usize) -> usize {
        (self.is_cut_short, self.renewals_left) = (false, 0);
        let Some(chance) = &mut self.chance else {
            let long = if self.quiet_slices == QUIET_SLICES { self.schedule.lone_slice } else { 0 };
            self.granted = self.schedule.slice.max(long);
            return 0;
        };
        if !std::mem::replace(&mut self.has_begun, true) && self.schedule.first_slice > 0 {
            (self.granted, self.renewals_left) = (self.schedule.first_slice, MOST_RENEWALS);
            return 0;
        }
        let least = 2 << (chance.draw() % self.schedule.seeded_doublings);
        self.granted = least + chance.draw() % least;
        (chance.draw() % ready as u64) as usize
    }
}

impl Kernel {
    /// Readies a thread to run in `guest.cpu`, with its signals delivered and ticks to spend. Sleeps
    /// while none can run. Once the process has ended, says how.
    pub fn schedule(&mut self, guest: &mut Guest, observer: &mut dyn Observer) -> Option<Ending> {
        while !self.try_schedule(guest, observer) {}
        self.ending
    }

    /// The same, but it sleeps at most once. False if it did, and must be called again.
    pub fn try_schedule(&mut self, guest: &mut Guest, observer: &mut dyn Observer) -> bool {
        self.pause(guest.cpu, false);
        while self.ending.is_none() && !self.ends_in_deadlock(guest, observer) {
            self.take_events();
            let is_runnable = matches!(self.threads.current.state, State::Runnable);
            if !is_runnable || self.is_slice_over(guest.cpu) {
                if self.switch_process(guest, observer) {
                    continue;
                }
                if !self.start_next_slice(guest, observer) {
                    self.update_host_mask();
                    if !self.pass_idle_turn() {
                        self.host.await_event(self.threads.first_deadline().map(|(deadline, _)| deadline));
                    }
                    return false;
                }
                self.note_busy_turn();
            }
            if self.deliver_signals(guest, observer) {
                self.standstill_verdict = None;
                self.exchange_rings(guest, observer);
                self.resume(guest);
                break;
            }
        }
        true
    }

    pub fn is_slice_over(&self, cpu: &Cpu) -> bool {
        cpu.ticks_left == 0 || self.slices.is_cut_short
    }

    /// Ends the time slice as if it had taken its full time.
    pub fn cut_slice_short(&mut self) {
        self.slices.bulk_ticks += self.slices.granted;
        self.slices.is_cut_short = true;
    }

    /// Notes a replaced function's long copy or fill, so that a loop of them does not hold up signals
    /// for minutes. If the time slice must end, the function's own tick stops the engine. The call still
    /// counts as one tick, which a debugger needs to find its place.
    pub fn charge_bulk_work(&mut self, cpu: &mut Cpu, bytes: u64) {
        let slices = &mut self.slices;
        slices.bulk_ticks += bytes.checked_div(slices.schedule.bytes_per_tick).unwrap_or(0);
        if slices.bulk_ticks >= slices.granted.max(1) {
            slices.is_cut_short = true;
            slices.held_ticks += std::mem::replace(&mut cpu.ticks_left, 1) - 1;
        }
    }

    /// Call when the engine has stopped, to undo what `charge_bulk_work` did to the count.
    pub fn return_held_ticks(&mut self, cpu: &mut Cpu) {
        cpu.ticks_left += std::mem::take(&mut self.slices.held_ticks);
    }

    /// Whether nothing that the running thread could be spinning on happens only between slices.
    fn awaits_nobody(&self, guest: &Guest) -> bool {
        self.threads.is_alone() && self.rings.is_empty() && guest.memory.mappings.shared_extent().is_empty()
    }

    /// False if no thread can run.
    fn start_next_slice(&mut self, guest: &mut Guest, observer: &mut dyn Observer) -> bool {
        let ticks = std::mem::take(&mut self.slices.granted).saturating_sub(guest.cpu.ticks_left)
            + std::mem::take(&mut self.slices.bulk_ticks);
        self.host.slice_ended(ticks);
        let is_quiet = guest.cpu.ticks_left == 0 && self.awaits_nobody(guest);
        self.slices.quiet_slices = if is_quiet { QUIET_SLICES.min(self.slices.quiet_slices + 1) } else { 0 };
        self.threads.charge(ticks);
        self.expire_deadlines();
        if matches!(self.threads.current.state, State::Runnable) {
            self.threads.ready.push_back(self.threads.current.tid);
        }
        let held = self.set_held_thread_aside(ticks);
        let ready = &mut self.threads.ready;
        let next = (!ready.is_empty()).then(|| ready.remove(self.slices.grant(ready.len()))).flatten();
        ready.extend(held);
        let Some(next) = next else { return false };
        self.threads.switch_to(next, guest.cpu);
        self.host.notice(Notice::Running(next));
        guest.cpu.ticks_left = self.slices.granted;
        self.step();
        if let State::Woken(answer) = std::mem::replace(&mut self.threads.current.state, State::Runnable) {
            self.resume_syscall(guest, observer, answer);
        }
        true
    }

    pub(crate) fn take_events(&mut self) {
        self.take_events_raised_by(None);
    }

    /// `writer` is a thread whose call has just failed in a way that raises a signal.
    pub(crate) fn take_events_raised_by(&mut self, writer: Option<Tid>) {
        while let Some(event) = self.host.next_event() {
            match event {
                Event::Signal { info, thread } => {
                    let from_write = matches!(info.number(), libc::SIGPIPE | libc::SIGXFSZ);
                    self.post_from_host(info, thread.or(writer.filter(|_| from_write)));
                }
                Event::Completed(tid, completion) => self.threads.wake(tid, completion.into()),
            }
        }
    }

    fn expire_deadlines(&mut self) {
        let Some((first, _)) = self.threads.first_deadline() else { return };
        let Some(now) = self.host.time_after(first) else { return };
        while let Some((_, tid)) = self.threads.first_deadline().filter(|&(deadline, _)| deadline <= now) {
            let answer = match self.threads.wait_of(tid).map(|wait| wait.awaited) {
                Some(Awaited::Time) => Ok(0),
                Some(Awaited::Retry) => Err(Detour::Restart),
                _ => Err(Detour::Error(libc::ETIMEDOUT)),
            };
            self.abandon_wait(tid, answer);
        }
    }

    /// Ends a thread's wait because it has a signal to take.
    pub(crate) fn interrupt(&mut self, tid: Tid) {
        let Some(Wait { awaited, deadline }) = self.threads.wait_of(tid) else { return };
        let detour = match awaited {
            Awaited::Helper => return self.host.interrupt(tid),
            Awaited::Futex => Detour::Interrupted { restartable: deadline.is_none() },
            Awaited::Time => Detour::Interrupted { restartable: false },
            Awaited::Lock | Awaited::Retry => Detour::Restart,
        };
        self.abandon_wait(tid, Err(detour));
    }

    fn abandon_wait(&mut self, tid: Tid, answer: Answer) {
        self.futexes.leave(tid);
        self.threads.wake(tid, answer);
    }

    /// The monotonic time at which `clock` will read `time`, or later.
    pub(crate) fn deadline_at(&mut self, clock: i32, time: u64) -> u64 {
        if clock == libc::CLOCK_MONOTONIC {
            return time;
        }
        let left = time.saturating_sub(self.host.now(clock));
        self.deadline_after(left)
    }

    pub(crate) fn deadline_after(&mut self, duration: u64) -> u64 {
        self.host.now(libc::CLOCK_MONOTONIC).saturating_add(duration).min(i64::MAX as u64)
    }
}
