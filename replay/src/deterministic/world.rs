//! What the processes of a deterministic run share: the clock, the ids, and whose turn it is.
//!
//! Only the process whose turn it is runs, so nothing here races, except to take the turn from one
//! that has been killed.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};

use kernel_shim::Chance;
use kernel_shim::host::call;

use super::files::Files;
use crate::raw::system;
use crate::record::Status;

/// Virtual ids lie above Linux's highest, so that they are never taken for real ones.
pub const FIRST_ID: i32 = 5_000_000;
const IDS: usize = 1 << 20;
const SEATS: usize = 4096;
pub const NEVER: u64 = u64::MAX;
/// How often a waiting process looks whether the running one is still alive, in nanoseconds.
const VIGIL: u64 = 50_000_000;

#[repr(C)]
pub struct World {
    /// Nanoseconds since the run began.
    pub clock: AtomicU64,
    pub entropy: AtomicU64,
    /// Counts whatever might let a waiting call go on.
    changes: AtomicU64,
    /// Whether some process has connected or listened, so that outsiders may have something to say.
    pub is_networked: AtomicBool,
    /// Whether a signal may be waiting on some helper, where it is costly to look.
    pub signals_threads: AtomicBool,
    /// The device and inode of the first standard output and error.
    pub outputs: [[AtomicU64; 2]; 2],
    /// The real time that has gone by, waiting for them, since the clock last jumped.
    waited: AtomicU64,
    /// The seat of the running process.
    running: AtomicU32,
    /// A process that is on its way out. The next may not run until it has gone.
    leaving: AtomicI32,
    seats_used: AtomicU32,
    ids_used: AtomicU32,
    seats: [Seat; SEATS],
    /// The real id behind each virtual one.
    real_ids: [AtomicI32; IDS],
    pub(super) files: Files,
}

#[repr(C)]
pub struct Seat {
    /// The real id of its process. Zero if the seat is free, and negative until the id is known.
    pub process: AtomicI32,
    /// A futex word that changes when it is given the turn.
    bell: AtomicU32,
    /// It cannot go on before this time, unless the count of changes has left `seen`.
    idle_until: AtomicU64,
    seen: AtomicU64,
    awaits_host: AtomicBool,
    /// It waits for its vfork child, whatever happens.
    pub is_suspended: AtomicBool,
}

fn sleep_on(word: &AtomicU32, expected: u32, nanoseconds: u64) -> bool {
    let timeout = [0, nanoseconds];
    system(call!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, timeout.as_ptr()))
        != Err(libc::ETIMEDOUT)
}

fn pause(nanoseconds: u64) {
    sleep_on(&AtomicU32::new(0), 0, nanoseconds);
}

/// Waits until a dying process's descriptors are closed and its parent has been told.
pub fn await_death(process: i32) {
    kernel_shim::with_spare_descriptors(|_| {
        let flags = rustix::process::PidfdFlags::empty();
        let handle = rustix::process::Pid::from_raw(process).map(|id| rustix::process::pidfd_open(id, flags));
        while handle.iter().flatten().any(|handle| !crate::raw::is_readable(handle, -1)) {}
    });
    // Linux tells the parent under a lock that this call takes too.
    let _ = system(call!(SYS_waitid, libc::P_ALL, 0, 0, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT, 0));
}

impl World {
    pub fn now(&self) -> u64 {
        self.clock.load(SeqCst)
    }

    pub fn is_output(&self, status: &Status) -> bool {
        self.outputs.iter().any(|output| output.each_ref().map(|word| word.load(SeqCst)) == status.identity)
    }

    pub fn draw(&self) -> u64 {
        let mut chance = Chance(self.entropy.load(SeqCst));
        let drawn = chance.draw();
        self.entropy.store(chance.0, SeqCst);
        drawn
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
    }

    /// The next virtual id. Its real one is given by `bind_id`.
    pub fn new_id(&self) -> i32 {
        FIRST_ID + (self.ids_used.fetch_add(1, SeqCst) as usize % IDS) as i32
    }

    pub fn bind_id(&self, id: i32, real: i32) -> i32 {
        self.real_ids[(id - FIRST_ID) as usize].store(real, SeqCst);
        id
    }

    /// Negative ids, which name process groups, keep their sign. Any other number stays as it is.
    pub fn real_id(&self, id: i32) -> i32 {
        let place = self.real_ids.get((id.unsigned_abs() as usize).wrapping_sub(FIRST_ID as usize));
        place.map(|real| real.load(SeqCst)).filter(|&real| real != 0).map_or(id, |real| real * id.signum())
    }

    pub fn known_id(&self, real: i32) -> Option<i32> {
        let used = &self.real_ids[..(self.ids_used.load(SeqCst) as usize).min(IDS)];
        used.iter().rposition(|known| known.load(SeqCst) == real).map(|at| FIRST_ID + at as i32)
    }

    /// A process outside the run gets its id when it is first seen. A group's keeps its sign.
    pub fn virtual_id(&self, real: i32) -> i32 {
        match real {
            ..-1 if real > -FIRST_ID => -self.virtual_id(-real),
            2..FIRST_ID => self.known_id(real).unwrap_or_else(|| self.bind_id(self.new_id(), real)),
            _ => real,
        }
    }

    pub fn seat(&self, seat: usize) -> &Seat {
        &self.seats[seat % SEATS]
    }

    fn taken_seats(&self) -> impl Iterator<Item = (usize, &Seat)> + Clone {
        let used = self.seats[..self.seats_used.load(SeqCst) as usize].iter().enumerate();
        used.filter(|(_, seat)| seat.process.load(SeqCst) != 0)
    }

    pub fn take_seat(&self) -> Result<usize, i32> {
        let number = self.seats.iter().position(|seat| seat.process.load(SeqCst) == 0).ok_or(libc::EAGAIN)?;
        self.seats_used.fetch_max(number as u32 + 1, SeqCst);
        let seat = self.seat(number);
        seat.process.store(-1, SeqCst);
        seat.idle_until.store(0, SeqCst);
        seat.is_suspended.store(false, SeqCst);
        Ok(number)
    }

    /// Frees the seat of a process that has died, and says whether it had one.
    pub fn vacate(&self, process: i32) -> bool {
        let seat = self.taken_seats().find(|(_, seat)| seat.process.load(SeqCst) == process);
        seat.inspect(|(_, seat)| seat.process.store(0, SeqCst)).is_some()
    }

    /// Has `seat` run at once, where the host has already made it so.
    pub fn set_running(&self, seat: usize) {
        self.running.store(seat as u32, SeqCst);
    }

    fn hand_to(&self, number: usize) {
        self.set_running(number);
        let bell = &self.seat(number).bell;
        bell.fetch_add(1, SeqCst);
        let _ = system(call!(SYS_futex, bell.as_ptr(), libc::FUTEX_WAKE, 1));
    }

    /// The seats that could run, from the one after `own` round to `own` itself.
    fn rotation(&self, own: usize) -> impl Iterator<Item = (usize, &Seat)> {
        let seats = self.taken_seats().filter(|(_, seat)| !seat.is_suspended.load(SeqCst));
        seats
            .clone()
            .filter(move |&(number, _)| number > own)
            .chain(seats.filter(move |&(number, _)| number <= own))
    }

    fn next_ready(&self, own: usize) -> Option<usize> {
        let is_ready = |seat: &Seat| {
            seat.idle_until.load(SeqCst) <= self.now() || seat.seen.load(SeqCst) != self.changes()
        };
        self.rotation(own).find(|(_, seat)| is_ready(seat)).map(|(number, _)| number)
    }

    /// Lets each other process that can run have a turn.
    pub fn give_way(&self, own: usize) {
        if let Some(next) = self.next_ready(own).filter(|&next| next != own) {
            self.hand_to(next);
            self.await_turn(own);
        }
    }

    /// Gives way, with nothing to do before `deadline` unless something changes. If no process has
    /// anything to do, the clock jumps to the first deadline.
    pub fn idle(&self, own: usize, deadline: u64, awaits_host: bool) {
        const STEP: u64 = 1_000_000;
        let seat = self.seat(own);
        seat.idle_until.store(deadline, SeqCst);
        seat.seen.store(self.changes(), SeqCst);
        seat.awaits_host.store(awaits_host, SeqCst);
        if self.next_ready(own).is_none() {
            let first =
                self.rotation(own).map(|(_, seat)| seat.idle_until.load(SeqCst)).min().unwrap_or(NEVER);
            let outsiders_may_act = self.is_networked.load(SeqCst)
                && self.rotation(own).any(|(_, seat)| seat.awaits_host.load(SeqCst));
            if first == NEVER || outsiders_may_act && !self.has_waited_for(first, STEP) {
                pause(STEP);
                self.note_change();
            } else {
                self.waited.store(0, SeqCst);
                self.clock.fetch_max(first, SeqCst);
            }
        }
        self.give_way(own);
        seat.idle_until.store(0, SeqCst);
    }

    /// Counts a step of real waiting, and says whether there have been enough to reach `deadline`.
    fn has_waited_for(&self, deadline: u64, step: u64) -> bool {
        self.waited.fetch_add(step, SeqCst) >= deadline.saturating_sub(self.now())
    }

    /// Passes the turn on for good. With `dies`, the next process waits for this one's end.
    pub fn leave(&self, own: usize, dies: bool) {
        let process = self.seat(own).process.swap(0, SeqCst);
        self.leaving.store(if dies { process } else { 0 }, SeqCst);
        self.note_change();
        if let Some(next) = self.next_ready(own) {
            self.hand_to(next);
        }
    }

    pub fn await_turn(&self, own: usize) {
        let bell = &self.seat(own).bell;
        loop {
            let (rung, running) = (bell.load(SeqCst), self.running.load(SeqCst));
            if running as usize == own || !sleep_on(bell, rung, VIGIL) && self.usurp(running, own) {
                break;
            }
        }
        if let process @ 1.. = self.leaving.swap(0, SeqCst) {
            await_death(process);
        }
    }

    /// Takes the turn from a process that was killed or stopped while it had it.
    fn usurp(&self, running: u32, own: usize) -> bool {
        let seat = self.seat(running as usize);
        let process = seat.process.load(SeqCst);
        let state = if process < 0 { 'R' } else { crate::raw::state_of(process) };
        if !"ZXTt".contains(state)
            || self.running.compare_exchange(running, own as u32, SeqCst, SeqCst).is_err()
        {
            return false;
        }
        self.note_change();
        seat.idle_until.store(NEVER, SeqCst);
        seat.seen.store(self.changes(), SeqCst);
        if "ZX".contains(state) {
            seat.process.store(0, SeqCst);
        }
        true
    }
}
