//! Clocks, sleeps and timers.

use super::prelude::*;
use crate::signal::routing::TimerTarget;
use crate::syscall::wait;
use crate::threads::{Awaited, Tid};
use crate::user_memory::NANOSECONDS;
use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_THREAD_CPUTIME_ID};

const INTERVAL: Size = Bytes(32);
const TIME_LEFT: Kind = Maybe(&Custom(time_left));
const EVENT_SIZE: u64 = 64;
/// The low bits of the id of a thread's CPU clock, above which is the inverse of the thread's id.
const THREAD_CLOCK_BITS: i32 = 6;

rows! {
    35 nanosleep(req: In(TIMESPEC), rem: TIME_LEFT).by(|call| sleep(call, CLOCK_MONOTONIC, false));
    36 getitimer(which: Int, value: Out(INTERVAL)).does(|_| Operation::Clock(ClockCall::GetInterval));
    37 alarm(seconds: Int).does(|_| Operation::Clock(ClockCall::Alarm));
    38 setitimer(which: Int, value: Maybe(&In(INTERVAL)), ovalue: Maybe(&Out(INTERVAL))).does(|_| Operation::Clock(ClockCall::SetInterval));
    96 gettimeofday(tv: Maybe(&Out(TIMESPEC)), tz: Maybe(&Out(LONG))).by(time_of_day).does(|_| Operation::Clock(ClockCall::TimeOfDay));
    98 getrusage(who: Int, usage: Out(Bytes(144))).by(resource_usage).does(|_| Operation::Clock(ClockCall::Usage));
    100 times(buf: Maybe(&Out(Bytes(32)))).does(|_| Operation::Clock(ClockCall::Times));
    159 adjtimex(buf: Custom(adjustment));
    164 settimeofday(tv: Maybe(&In(TIMESPEC)), tz: Maybe(&In(LONG)));
    201 time(t: Maybe(&Out(LONG))).does(|_| Operation::Clock(ClockCall::Time));
    222 timer_create(clockid: Int, evp: Maybe(&Custom(notification)), timerid: Out(INT)).by(create_timer).does(|_| Operation::Clock(ClockCall::CreateTimer));
    223 timer_settime(timerid: Int, flags: Int, value: In(INTERVAL), ovalue: Maybe(&Out(INTERVAL))).does(|_| Operation::Clock(ClockCall::SetTimer));
    224 timer_gettime(timerid: Int, value: Out(INTERVAL)).does(|_| Operation::Clock(ClockCall::GetTimer));
    225 timer_getoverrun(timerid: Int);
    226 timer_delete(timerid: Int).by(delete_timer).does(|_| Operation::Clock(ClockCall::DeleteTimer));
    227 clock_settime(clk_id: Int, tp: In(TIMESPEC));
    228 clock_gettime(clk_id: Int, tp: Out(TIMESPEC)).by(read_clock).does(|_| Operation::Clock(ClockCall::GetTime));
    229 clock_getres(clk_id: Int, res: Maybe(&Out(TIMESPEC))).does(|_| Operation::Clock(ClockCall::GetResolution));
    230 clock_nanosleep(clkid: Int, flags: Int, rqtp: In(TIMESPEC), rmtp: Varies(time_left_unless_absolute)).waits(Always).by(sleep_on_clock);
    283 timerfd_create(clockid: Int, flags: Int).opens().does(|_| Operation::Clock(ClockCall::CreateTimerFile));
    286 timerfd_settime(fd: Fd, flags: Int, new_value: In(INTERVAL), old_value: Maybe(&Out(INTERVAL))).does(|_| Operation::Clock(ClockCall::SetTimerFile));
    287 timerfd_gettime(fd: Fd, curr_value: Out(INTERVAL)).does(|_| Operation::Clock(ClockCall::GetTimerFile));
    305 clock_adjtime(clk_id: Int, buf: Custom(adjustment));
}

fn time_left(call: &mut Syscall, name: &'static str, time: u64) {
    call.may_write(name, time, 16, Extent::Whole, Outcomes::Interrupted);
}

fn time_left_unless_absolute(call: &mut Syscall, name: &'static str, time: u64) {
    if !call.has(1, libc::TIMER_ABSTIME) {
        call.uses_long(3, name);
        call.points_to(name, time, TIME_LEFT);
    }
}

/// Each bit of `modes` says that one more field is read.
fn adjustment(call: &mut Syscall, name: &'static str, timex: u64) {
    let modes = match call.guest.memory.u32_at(timex).unwrap_or(0) {
        // These are the two forms of `adjtime`.
        modes if modes & libc::ADJ_OFFSET_SS_READ == libc::ADJ_OFFSET_SS_READ => 0,
        modes if modes & libc::ADJ_OFFSET_SINGLESHOT == libc::ADJ_OFFSET_SINGLESHOT => libc::ADJ_OFFSET,
        modes if modes & libc::ADJ_TAI != 0 => modes | libc::ADJ_TIMECONST,
        modes => modes,
    };
    let fields = [
        ("offset", 8, 8),
        ("freq", 16, 8),
        ("maxerror", 24, 8),
        ("esterror", 32, 8),
        ("status", 40, 4),
        ("constant", 48, 8),
    ];
    call.reads_fields(name, timex, &[("modes", 0, 4)]);
    for (bit, field) in fields.into_iter().enumerate() {
        call.reads_fields(name, timex, &[field][..(modes >> bit & 1) as usize]);
    }
    if modes & libc::ADJ_TICK != 0 {
        call.reads_fields(name, timex, &[("tick", 88, 8)]);
    }
    if modes & libc::ADJ_SETOFFSET != 0 {
        call.reads_fields(name, timex, &[("time", 72, 16)]);
    }
    call.writes(name, timex, 208);
}

/// A `struct sigevent`. Its value is only passed on, and is a union of which half may be set.
pub(super) fn notification(call: &mut Syscall, name: &'static str, event: u64) {
    let fields = [("sigev_notify", 12, 4), ("sigev_signo", 8, 4), ("sigev_notify_thread_id", 16, 4)];
    let used = match call.guest.memory.u32_at(event.wrapping_add(12)).map(|how| how as i32) {
        Ok(libc::SIGEV_THREAD_ID) => 3,
        Ok(libc::SIGEV_NONE) | Err(_) => 1,
        Ok(_) => 2,
    };
    call.reads_fields(name, event, &fields[..used]);
    if let Ok(signal) = call.guest.memory.u32_at(event.wrapping_add(8)) {
        call.kernel.signals.sent_values.note(&mut call.guest.memory, signal as i32, event);
    }
}

fn sleep(call: &mut Syscall, clock: i32, is_absolute: bool) -> Answer {
    let time = call.guest.memory.duration(call.args[call.row.parameters.len() - 2])?;
    let deadline =
        if is_absolute { call.kernel.deadline_at(clock, time) } else { call.kernel.deadline_after(time) };
    wait(Awaited::Time, Some(deadline))
}

fn sleep_on_clock(call: &mut Syscall) -> Answer {
    match call.int(0) {
        clock @ (CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME) => {
            sleep(call, clock, call.has(1, libc::TIMER_ABSTIME))
        }
        _ => call.forward(),
    }
}

/// Tells a sleep that a signal has cut short how long it had left.
pub(crate) fn store_time_left(call: &mut Syscall, deadline: u64) {
    let address = match call.row.number as i64 {
        libc::SYS_nanosleep => call.args[1],
        _ if call.has(1, libc::TIMER_ABSTIME) => 0,
        _ => call.args[3],
    };
    if address != 0 {
        let left = deadline.saturating_sub(call.kernel.host.now(CLOCK_MONOTONIC));
        let _ = call.guest.memory.write_duration(address, left);
    }
}

/// The guest thread whose CPU time `clock` measures, if there is one.
fn clock_owner(call: &Syscall, clock: i32) -> Option<Tid> {
    let threads = &call.kernel.threads;
    match (clock, !(clock >> 3)) {
        (CLOCK_THREAD_CPUTIME_ID, _) => Some(threads.current.tid),
        _ if clock >= 0 || clock & 7 != THREAD_CLOCK_BITS => None,
        (_, 0) => Some(threads.current.tid),
        (_, tid) => threads.get(tid).map(|_| tid),
    }
}

fn cpu_time(call: &mut Syscall, tid: Tid) -> u64 {
    let total = call.kernel.host.now(CLOCK_THREAD_CPUTIME_ID);
    call.kernel.threads.cpu_time(tid, total)
}

fn read_clock(call: &mut Syscall) -> Answer {
    let now = match (call.int(0), clock_owner(call, call.int(0))) {
        (_, Some(tid)) => cpu_time(call, tid),
        (clock @ CLOCK_REALTIME..=CLOCK_BOOTTIME, _) => call.kernel.host.now(clock),
        _ => return call.forward(),
    };
    call.guest.memory.write_duration(call.args[1], now)?;
    Ok(0)
}

fn resource_usage(call: &mut Syscall) -> Answer {
    call.forward()?;
    if call.int(0) == libc::RUSAGE_THREAD {
        let used = cpu_time(call, call.kernel.threads.current.tid);
        call.guest
            .memory
            .write_words(call.args[1], &[used / NANOSECONDS, used % NANOSECONDS / 1000, 0, 0])?;
    }
    Ok(0)
}

fn time_of_day(call: &mut Syscall) -> Answer {
    let [time @ 1..=u64::MAX, 0, ..] = call.args else { return call.forward() };
    let now = call.kernel.host.now(CLOCK_REALTIME);
    call.guest.memory.write_words(time, &[now / NANOSECONDS, now % NANOSECONDS / 1000])?;
    Ok(0)
}

/// A timer for one thread signals the whole process on the host, and is routed by its id.
fn create_timer(call: &mut Syscall) -> Answer {
    if clock_owner(call, call.int(0)).is_some() {
        call.args[0] = CLOCK_THREAD_CPUTIME_ID as u64;
    }
    let [_, event, id, ..] = call.args;
    if event == 0 || call.guest.memory.u32_at(event + 12)? as i32 != libc::SIGEV_THREAD_ID {
        call.forward()?;
        if matches!(call.int(0), ..0 | libc::CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID) {
            call.kernel
                .signals
                .routes
                .timers
                .insert(call.guest.memory.u32_at(id)? as i32, TimerTarget::Running);
        }
        return Ok(0);
    }
    let tid = call.guest.memory.u32_at(event + 16)? as i32;
    call.kernel.threads.get(tid).ok_or(libc::EINVAL)?;
    let mut for_process = call.guest.memory.bytes(event, EVENT_SIZE)?.to_vec();
    for_process[12..16].copy_from_slice(&libc::SIGEV_SIGNAL.to_le_bytes());
    call.args[1] = call.keep(for_process);
    call.forward()?;
    call.kernel.signals.routes.timers.insert(call.guest.memory.u32_at(id)? as i32, TimerTarget::Thread(tid));
    Ok(0)
}

fn delete_timer(call: &mut Syscall) -> Answer {
    call.kernel.signals.routes.timers.remove(&(call.args[0] as i32));
    call.forward()
}
