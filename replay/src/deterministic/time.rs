//! The virtual clocks and timers, and the other answers that would tell of the real machine.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use kernel_shim::host::{Buffers, Call, ClockCall, Operation, Reply, SignalInfo, call};
use libc::*;

use super::world::NEVER;
use super::{Deterministic, World};
use crate::raw::{self, system};

pub const SECOND: u64 = 1_000_000_000;
/// Midnight on 1 January 2026, UTC.
const EPOCH: u64 = 1_767_225_600 * SECOND;
/// How long the machine seems to have been up when the run begins.
pub const UPTIME: u64 = 1000 * SECOND;
/// A reading takes time, so that a loop that watches the clock ends.
const READING: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerId {
    /// One of `setitimer`'s three.
    Interval(i32),
    Posix(i32),
    Descriptor(i32),
}

#[derive(Clone, Copy, Default)]
pub struct Timer {
    clock: i32,
    /// What it raises. Signal 0 stands for none.
    signal: i32,
    value: u64,
    /// On the world's clock. Zero if it is not set.
    pub due: u64,
    pub period: u64,
}

#[derive(Default)]
pub struct Timers(pub BTreeMap<TimerId, Timer>);

/// What `clock` reads when the run begins.
pub fn origin(clock: i32) -> u64 {
    match clock {
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => EPOCH,
        ..0 | CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID => 0,
        _ => UPTIME,
    }
}

/// Reads seconds and a fraction in `unit`s of nanoseconds.
pub fn read_time(address: u64, unit: u64) -> Result<u64, i32> {
    let [seconds, fraction] = raw::read_words(address)?;
    if (seconds as i64) < 0 || fraction >= SECOND / unit {
        return Err(EINVAL);
    }
    Ok(seconds.saturating_mul(SECOND).saturating_add(fraction * unit).min(i64::MAX as u64))
}

pub fn time_words(time: u64, unit: u64) -> [u64; 2] {
    [time / SECOND, time % SECOND / unit]
}

/// A null pointer asks for nothing.
fn write_optional(address: u64, words: &[u64]) -> Reply {
    if address == 0 { Ok(0) } else { raw::write_words(address, words).map(|()| 0) }
}

impl World {
    pub(super) fn read_clock(&self, clock: i32) -> u64 {
        origin(clock) + self.clock.fetch_add(READING, SeqCst)
    }

    fn fill_with_chance(&self, address: u64, length: u64) -> Reply {
        let length = length.min(1 << 25) as usize;
        let bytes: Vec<u8> =
            std::iter::repeat_with(|| self.draw().to_le_bytes()).take(length.div_ceil(8)).flatten().collect();
        raw::write(address, &bytes[..length]).map(|()| length as u64)
    }
}

impl Timers {
    pub fn first_due(&self) -> u64 {
        self.0.values().map(|timer| timer.due).filter(|&due| due != 0).min().unwrap_or(NEVER)
    }

    /// The host raises the signals, so that blocked ones wait where the guest looks for them.
    pub fn fire(&mut self, world: &World) {
        let now = world.now();
        for (&id, timer) in self.0.iter_mut().filter(|(_, timer)| (1..=now).contains(&timer.due)) {
            let periods = (now - timer.due).checked_div(timer.period);
            timer.due = periods.map_or(0, |periods| timer.due.saturating_add((periods + 1) * timer.period));
            world.note_change();
            let mut info = match id {
                TimerId::Interval(which) => {
                    SignalInfo::new([SIGALRM, SIGVTALRM, SIGPROF][which as usize], SI_KERNEL, 0)
                }
                TimerId::Posix(id) => {
                    SignalInfo::new(timer.signal, SI_TIMER, periods.unwrap_or(0) << 32 | id as u64)
                }
                TimerId::Descriptor(fd) => {
                    let mut entry = pollfd { fd, events: POLLIN, revents: 0 };
                    let is_set =
                        system(call!(SYS_timerfd_settime, fd, 0, [0u64, 0, 0, 1].as_ptr(), 0)).is_ok();
                    while is_set && system(call!(SYS_poll, &raw mut entry, 1, -1i64)) == Err(EINTR) {}
                    continue;
                }
            };
            info.0[3] = timer.value;
            let _ =
                system(call!(SYS_rt_sigqueueinfo, std::process::id(), info.number(), info.padded().as_ptr()));
        }
    }
}

impl Deterministic {
    /// Reads a timer's setting to `old`, and gives it the one at `new`. Either may be null.
    fn exchange_setting(&mut self, id: TimerId, is_absolute: bool, new: u64, old: u64) -> Reply {
        let unit = if matches!(id, TimerId::Interval(_)) { 1000 } else { 1 };
        let now = self.world.now();
        if let TimerId::Interval(0..=2) = id {
            self.timers.0.entry(id).or_default();
        }
        let timer = self.timers.0.get_mut(&id).ok_or(EINVAL)?;
        let left = if timer.due == 0 { 0 } else { timer.due.saturating_sub(now).max(unit) };
        let before = [time_words(timer.period, unit), time_words(left, unit)];
        if new != 0 {
            let (period, time) = (read_time(new, unit)?, read_time(new.wrapping_add(16), unit)?);
            let due = if is_absolute { time.saturating_sub(origin(timer.clock)) } else { now + time };
            (timer.period, timer.due) = (period, if time == 0 { 0 } else { due.max(1) });
            if let TimerId::Descriptor(fd) = id {
                system(call!(SYS_timerfd_settime, fd, 0, [0u64; 4].as_ptr(), 0))?;
            }
        }
        write_optional(old, before.as_flattened())
    }

    /// The host only gives the timer its id, and checks the request.
    fn create_timer(&mut self, call: Call) -> Reply {
        let [clock, event, place, ..] = call.args;
        system(call!(SYS_timer_create, CLOCK_MONOTONIC, event, place))?;
        let mut id = [0; 4];
        raw::read(place, &mut id);
        let id = i32::from_le_bytes(id);
        let [value, how] = if event == 0 { [id as u64, SIGALRM as u64] } else { raw::read_words(event)? };
        let signal = if (how >> 32) as i32 == SIGEV_NONE { 0 } else { how as i32 };
        self.timers
            .0
            .insert(TimerId::Posix(id), Timer { clock: clock as i32, signal, value, ..Timer::default() });
        Ok(0)
    }

    fn alarm(&mut self, seconds: u64) -> u64 {
        let (timer, now) =
            (self.timers.0.entry(TimerId::Interval(ITIMER_REAL)).or_default(), self.world.now());
        let left = timer.due.saturating_sub(now).div_ceil(SECOND);
        (timer.due, timer.period) = (if seconds == 0 { 0 } else { now + seconds * SECOND }, 0);
        left
    }

    /// Answers a call that asks for the time, for entropy or for the machine's load.
    pub(super) fn answer_virtually(&mut self, call: Call) -> Option<Reply> {
        let ([first, second, third, fourth, ..], world) = (call.args, self.world);
        let (number, is_absolute) = (first as i32, second as i32 & TIMER_ABSTIME != 0);
        let is_random_device = || {
            let status = crate::record::Status::of(number).filter(|status| status.kind == S_IFCHR);
            status.is_some_and(|status| [makedev(1, 8), makedev(1, 9)].contains(&status.device))
        };
        let clock_call = match call.operation() {
            Operation::Clock(clock_call) => clock_call,
            Operation::Read { bytes: Buffers::One { address, length }, .. } if is_random_device() => {
                return Some(world.fill_with_chance(address, length));
            }
            Operation::Close { first, last } => {
                self.timers.0.retain(
                    |id, _| !matches!(*id, TimerId::Descriptor(fd) if (first..=last).contains(&(fd as u32))),
                );
                return None;
            }
            _ => return None,
        };
        Some(match clock_call {
            // A process's CPU clock has the process's id in its own.
            ClockCall::GetResolution if number < 0 => write_optional(second, &[0, 1]),
            ClockCall::GetRandom => world.fill_with_chance(first, second),
            ClockCall::GetTime if number <= CLOCK_TAI => {
                write_optional(second, &time_words(world.read_clock(number), 1))
            }
            ClockCall::TimeOfDay => {
                write_optional(first, &time_words(world.read_clock(CLOCK_REALTIME), 1000))
                    .and_then(|_| write_optional(second, &[0]))
            }
            ClockCall::Time => {
                let seconds = world.read_clock(CLOCK_REALTIME) / SECOND;
                write_optional(first, &[seconds]).map(|_| seconds)
            }
            ClockCall::Times => {
                let hundredths = world.read_clock(CLOCK_PROCESS_CPUTIME_ID) / (SECOND / 100);
                write_optional(first, &[hundredths, 0, 0, 0]).map(|_| UPTIME / (SECOND / 100) + hundredths)
            }
            ClockCall::Usage => {
                let mut usage = [0; size_of::<rusage>() / 8];
                usage[..2].copy_from_slice(&time_words(world.read_clock(CLOCK_PROCESS_CPUTIME_ID), 1000));
                raw::write_words(second, &usage).map(|()| 0)
            }
            ClockCall::SystemInfo => system(call).and_then(|_| {
                let [.., total] = raw::read_words::<5>(first)?;
                let uptime = world.read_clock(CLOCK_BOOTTIME) / SECOND;
                write_optional(first, &[uptime, 0, 0, 0, total, total / 2, 0, 0, 0, 0, 1])
            }),
            ClockCall::GetCpu => [first, second]
                .into_iter()
                .filter(|&place| place != 0)
                .try_for_each(|place| raw::write(place, &[0; 4]))
                .map(|()| 0),
            ClockCall::Alarm => Ok(self.alarm(number as u32 as u64)),
            ClockCall::SetInterval => self.exchange_setting(TimerId::Interval(number), false, second, third),
            ClockCall::GetInterval => self.exchange_setting(TimerId::Interval(number), false, 0, second),
            ClockCall::CreateTimer => self.create_timer(call),
            ClockCall::SetTimer => self.exchange_setting(TimerId::Posix(number), is_absolute, third, fourth),
            ClockCall::GetTimer => self.exchange_setting(TimerId::Posix(number), false, 0, second),
            ClockCall::DeleteTimer => {
                self.timers.0.remove(&TimerId::Posix(number)).ok_or(EINVAL).and_then(|_| system(call))
            }
            ClockCall::CreateTimerFile => system(call).inspect(|&fd| {
                self.timers
                    .0
                    .insert(TimerId::Descriptor(fd as i32), Timer { clock: number, ..Timer::default() });
            }),
            ClockCall::SetTimerFile if self.timers.0.contains_key(&TimerId::Descriptor(number)) => {
                self.exchange_setting(TimerId::Descriptor(number), is_absolute, third, fourth)
            }
            ClockCall::GetTimerFile if self.timers.0.contains_key(&TimerId::Descriptor(number)) => {
                self.exchange_setting(TimerId::Descriptor(number), false, 0, second)
            }
            _ => return None,
        })
    }
}
