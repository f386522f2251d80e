//! `--deterministic`: a [`Host`] whose time, entropy and ids follow from a seed, and on which one
//! process runs at a time.

mod files;
mod ids;
mod time;
mod waiting;
mod world;

pub use world::World;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;

use kernel_shim::host::{
    Call, Completion, Disposition, Event, Host, InheritedSignals, Live, Notice, Operation, Reply, SignalSet,
    ThreadScope, Tid,
};

use crate::raw;
use crate::record::Status;
use time::{TimerId, Timers, UPTIME};
use waiting::Waiting;
use world::NEVER;

/// A tick is a dozen instructions or so.
const NANOSECONDS_PER_TICK: u64 = 4;
/// Calls that wait for outsiders are attempted again after this many turns, whatever has changed.
const TURNS_BETWEEN_ATTEMPTS: u64 = 256;

pub struct Deterministic {
    live: Live,
    file: File,
    world: &'static World,
    seat: usize,
    timers: Timers,
    /// The calls of the threads that wait, by thread.
    waiting: BTreeMap<Tid, Waiting>,
    completed: VecDeque<Event>,
    /// The world's count of changes when those calls were last attempted.
    seen: u64,
    turns: u64,
    /// What the processes that wait for their vfork child had, innermost last.
    parents: Vec<Process>,
    /// What the sleeping children that share this memory have.
    sharers: BTreeMap<Tid, Process>,
    /// Whether the coming exec starts the emulator again.
    has_successor: bool,
    /// The head of each thread's list of robust locks.
    robust_lists: BTreeMap<Tid, u64>,
}

#[derive(Default)]
struct Process {
    seat: usize,
    timers: Timers,
    waiting: BTreeMap<Tid, Waiting>,
    completed: VecDeque<Event>,
}

impl Deterministic {
    pub fn create(seed: u64) -> io::Result<Deterministic> {
        let outputs = [1, 2].map(|fd| Status::of(fd).map(|status| status.identity).unwrap_or_default());
        let mut host = Deterministic::new(raw::hide(raw::memory_file("shadowemu-world")?)?, 0)?;
        let world = host.world;
        world.entropy.store(!seed, SeqCst);
        world.files.begin();
        world
            .outputs
            .as_flattened()
            .iter()
            .zip(outputs.as_flattened())
            .for_each(|(place, &word)| place.store(word, SeqCst));
        let seat = world.take_seat().map_err(io::Error::from_raw_os_error)?;
        host.sit(seat, world.new_id());
        Ok(host)
    }

    /// Carries on after an exec. `numbers` come from `successor_options`.
    pub fn resume(numbers: &[i64]) -> io::Result<Deterministic> {
        let &[fd, seat, due, period] = numbers else { return Err(io::ErrorKind::InvalidInput.into()) };
        let mut host = Deterministic::new(raw::inherit(fd as i32)?, seat as usize)?;
        let alarm = host.timers.0.entry(TimerId::Interval(libc::ITIMER_REAL)).or_default();
        (alarm.due, alarm.period) = (due as u64, period as u64);
        Ok(host)
    }

    fn new(file: File, seat: usize) -> io::Result<Deterministic> {
        let (timers, waiting, completed, parents) = Default::default();
        let world = raw::share(&file)?;
        Ok(Deterministic {
            live: Live::without_listeners(),
            file,
            world,
            seat,
            timers,
            waiting,
            completed,
            seen: 0,
            turns: 0,
            parents,
            sharers: BTreeMap::new(),
            has_successor: false,
            robust_lists: BTreeMap::new(),
        })
    }

    /// Makes this a new process, and returns what the old one had.
    fn sit(&mut self, seat: usize, id: i32) -> Process {
        // In a new PID namespace, /proc still has the id by which the others know this process.
        let own = std::process::id() as i32;
        let outer =
            std::fs::read_link("/proc/self").ok().and_then(|id| id.to_str()?.parse().ok()).unwrap_or(own);
        self.world.bind_id(id, if own == 1 { outer } else { own });
        self.world.seat(seat).process.store(outer, SeqCst);
        self.swap(Process { seat, ..Process::default() })
    }

    fn swap(&mut self, next: Process) -> Process {
        Process {
            seat: std::mem::replace(&mut self.seat, next.seat),
            timers: std::mem::replace(&mut self.timers, next.timers),
            waiting: std::mem::replace(&mut self.waiting, next.waiting),
            completed: std::mem::replace(&mut self.completed, next.completed),
        }
    }

    /// Gives the turn to a process that has this memory too.
    fn switch_to(&mut self, next: Process) -> Process {
        self.world.seat(self.seat).is_suspended.store(true, SeqCst);
        self.world.seat(next.seat).is_suspended.store(false, SeqCst);
        self.world.set_running(next.seat);
        // Its calls may not have been attempted since the latest change.
        self.seen = self.world.changes().wrapping_sub(1);
        self.swap(next)
    }

    /// Waits until the vfork child has died or become a new emulator, and returns its virtual id.
    fn return_to_parent(&mut self, child: i32) -> i32 {
        let (world, child_seat) = (self.world, self.seat);
        if let Some(parent) = self.parents.pop() {
            self.swap(parent);
        }
        let goes_on = std::mem::take(&mut self.has_successor);
        world.seat(self.seat).is_suspended.store(false, SeqCst);
        if goes_on {
            // The child has the turn, and passes it on when it has started.
            world.await_turn(self.seat);
        } else {
            world.set_running(self.seat);
            if world.seat(child_seat).process.swap(0, SeqCst) != 0 {
                world::await_death(child);
            }
        }
        world.note_change();
        world.virtual_id(child)
    }

    fn exec(&mut self, call: Call) -> Completion {
        // A program that runs natively leaves the others to themselves.
        let seat = self.world.seat(self.seat);
        let own = if self.has_successor { None } else { Some(seat.process.swap(0, SeqCst)) };
        // The new program may pass the turn on before the parent is awake to say so.
        let parent = self.parents.last().map(|parent| &self.world.seat(parent.seat).is_suspended);
        parent.inspect(|is_suspended| is_suspended.store(false, SeqCst));
        match self.live.call_blocking(call) {
            Completion::InVforkParent { child } => {
                Completion::InVforkParent { child: self.return_to_parent(child) }
            }
            failure => {
                parent.inspect(|is_suspended| is_suspended.store(true, SeqCst));
                own.inspect(|&own| seat.process.store(own, SeqCst));
                self.has_successor = false;
                failure
            }
        }
    }

    /// Whether a call is made as it is: it cannot wait, or it waits for the reader of our output.
    fn is_direct(&self, call: Call) -> bool {
        match call.operation() {
            Operation::Read { fd, .. } => Status::of(fd).is_none_or(|status| !status.may_wait()),
            Operation::Write { fd, .. } => {
                Status::of(fd).is_none_or(|status| !status.may_wait() || self.world.is_output(&status))
            }
            _ => false,
        }
    }

    /// Makes a call if it can end now, and otherwise returns it.
    fn begin_call(&mut self, call: Call) -> Result<Completion, Box<Waiting>> {
        self.note_network(call);
        if self.is_direct(call) {
            return Ok(Completion::Returned(self.call(call)));
        }
        if let Some(reply) = self.answer_virtually(call) {
            return Ok(Completion::Returned(reply));
        }
        let mut waiting = Box::new(Waiting::new(self.live.running_thread(), call, self.world));
        self.attempt(&mut waiting).ok_or(waiting)
    }

    fn attempt(&mut self, waiting: &mut Waiting) -> Option<Completion> {
        Some(match waiting.attempt(&mut self.live, self.world)? {
            Completion::InVforkParent { child } => {
                Completion::InVforkParent { child: self.return_to_parent(child) }
            }
            completion => completion,
        })
    }

    /// The C library tries a few local sockets that are seldom there, which is no sign of outsiders.
    fn note_network(&self, call: Call) {
        let is_networked = match call.operation() {
            Operation::Connect { address } => {
                let mut family = [0; 2];
                raw::read(address, &mut family);
                i32::from(u16::from_le_bytes(family)) != libc::AF_UNIX
            }
            operation => operation == Operation::Serve,
        };
        if is_networked {
            self.world.is_networked.store(true, SeqCst);
        }
    }

    fn attempt_waiting_calls(&mut self) {
        let (world, has_changed) = (self.world, self.seen != self.world.changes());
        self.seen = world.changes();
        self.waiting.retain(|&thread, waiting| {
            let is_worth_it = has_changed || waiting.deadline <= world.now();
            let completion = is_worth_it.then(|| waiting.attempt(&mut self.live, world)).flatten();
            completion
                .map(|completion| self.completed.push_back(Event::Completed(thread, completion)))
                .is_none()
        });
    }
}

impl Host for Deterministic {
    fn finish(&mut self, wanted: bool) -> Vec<(i32, String)> {
        self.robust_lists.iter().for_each(|(&thread, &head)| self.world.to_real_owners(thread, head));
        self.world.leave(self.seat, true);
        self.live.finish(wanted)
    }

    fn successor_options(&mut self) -> Vec<OsString> {
        self.has_successor = true;
        let alarm = self.timers.0.get(&TimerId::Interval(libc::ITIMER_REAL)).copied().unwrap_or_default();
        let numbers = [self.file.as_raw_fd().into(), self.seat as i64, alarm.due as i64, alarm.period as i64];
        vec![crate::handover_option("world", numbers)]
    }

    fn slice_ended(&mut self, ticks: u64) {
        self.world.clock.fetch_add(ticks * NANOSECONDS_PER_TICK, SeqCst);
        self.turns += 1;
        if self.turns.is_multiple_of(TURNS_BETWEEN_ATTEMPTS) {
            self.world.note_change();
        }
        if ticks > 0 {
            self.world.give_way(self.seat);
        }
        self.timers.fire(self.world);
        self.attempt_waiting_calls();
        if self.world.signals_threads.load(SeqCst) {
            self.live.collect_thread_signals();
        }
    }

    fn time_after(&mut self, deadline: u64) -> Option<u64> {
        Some(UPTIME + self.world.now()).filter(|&now| now >= deadline)
    }

    fn call(&mut self, call: Call) -> Reply {
        if let Some(reply) = self.answer_virtually(call) {
            return reply;
        }
        self.note_network(call);
        if call.may_signal_one_thread() {
            self.world.signals_threads.store(true, SeqCst);
        }
        let real = self.world.to_real(call);
        let reply = self.world.with_real_ids(call, || self.live.call(real.call));
        self.world.note_change();
        if let Operation::Signal { process, signal } = real.call.operation() {
            if signal == libc::SIGKILL && self.world.vacate(process) {
                world::await_death(process);
            }
            // It may have stopped this process, which loses its turn then.
            self.world.await_turn(self.seat);
        }
        self.world.to_virtual(&real, reply)
    }

    fn call_blocking(&mut self, call: Call) -> Completion {
        if call.operation() == Operation::Exec {
            return self.exec(call);
        }
        let mut waiting = match self.begin_call(call) {
            Ok(completion) => return completion,
            Err(waiting) => waiting,
        };
        while !self.live.has_event() {
            self.world.idle(self.seat, waiting.deadline.min(self.timers.first_due()), true);
            self.timers.fire(self.world);
            if let Some(completion) = self.attempt(&mut waiting) {
                return completion;
            }
        }
        waiting.interrupt(self.world)
    }

    fn call_last(&mut self, call: Call) -> Option<i32> {
        self.has_successor = false;
        let child = self.live.call_last(self.world.to_real(call).call)?;
        Some(self.return_to_parent(child))
    }

    fn wrote(&mut self, _bytes: &mut [u8]) {}

    fn now(&mut self, clock: i32) -> u64 {
        self.world.read_clock(clock)
    }

    fn start_helper(&mut self) -> Result<Tid, i32> {
        self.live.start_helper().map(|real| self.world.bind_id(self.world.new_id(), real))
    }

    fn end_helper(&mut self, thread: Tid) {
        self.robust_lists.remove(&thread);
        self.live.end_helper(self.world.real_id(thread));
    }

    fn submit(&mut self, thread: Tid, call: Call) -> Result<(), i32> {
        match self.begin_call(call) {
            Ok(completion) => self.completed.push_back(Event::Completed(thread, completion)),
            Err(waiting) => drop(self.waiting.insert(thread, *waiting)),
        }
        Ok(())
    }

    fn interrupt(&mut self, thread: Tid) {
        if let Some(waiting) = self.waiting.remove(&thread) {
            self.completed.push_back(Event::Completed(thread, waiting.interrupt(self.world)));
        }
    }

    fn call_as_thread(&mut self, call: Call, scope: ThreadScope) -> Reply {
        if let Some(reply) = self.answer_virtually(call) {
            return reply;
        }
        let (world, real) = (self.world, self.world.to_real(call));
        let reply = world.with_real_ids(call, || self.live.call_as_thread(real.call, scope));
        world.note_change();
        world.to_virtual(&real, reply)
    }

    fn notice(&mut self, notice: Notice) {
        self.live.notice(match notice {
            Notice::Running(thread) => Notice::Running(self.world.real_id(thread)),
            Notice::Mask(thread, mask) => Notice::Mask(self.world.real_id(thread), mask),
            // Virtual timers are never too fast.
            Notice::HandlerReturned => return,
            other => other,
        });
    }

    fn register_robust_list(&mut self, thread: Tid, head: u64) {
        self.robust_lists.insert(thread, head);
        self.live.register_robust_list(self.world.real_id(thread), head);
    }

    fn next_event(&mut self) -> Option<Event> {
        self.timers.fire(self.world);
        match self.live.next_event() {
            Some(Event::Signal { info, thread }) => {
                let receiver = thread.map(|thread| self.world.virtual_id(thread));
                let thread = receiver.or_else(|| crate::raiser(info, &self.completed));
                Some(Event::Signal { info: self.world.to_virtual_signal(info), thread })
            }
            _ => self.completed.pop_front(),
        }
    }

    fn await_event(&mut self, deadline: Option<u64>) {
        let is_settled = self.waiting.is_empty() || self.seen == self.world.changes();
        if self.completed.is_empty() && !self.live.has_event() && is_settled {
            let own = deadline.map_or(NEVER, |deadline| deadline.saturating_sub(UPTIME));
            let deadlines = self.waiting.values().map(|waiting| waiting.deadline);
            let first = deadlines.fold(own.min(self.timers.first_due()), u64::min);
            self.world.idle(self.seat, first, !self.waiting.is_empty());
        }
    }

    fn adopt_signals(&mut self, caught: SignalSet) -> InheritedSignals {
        self.live.adopt_signals(caught)
    }

    fn set_disposition(&mut self, signal: i32, disposition: Disposition, flags: u64) {
        self.live.set_disposition(signal, disposition, flags);
    }

    fn set_signal_mask(&mut self, blocked: SignalSet) {
        self.live.set_signal_mask(blocked);
    }

    fn fork(&mut self, flags: u64, pidfd: u64) -> Reply {
        let (world, seat, id) = (self.world, self.world.take_seat()?, self.world.new_id());
        let child =
            self.live.fork(flags, pidfd).inspect_err(|_| world.seat(seat).process.store(0, SeqCst))? as i32;
        if child == 0 {
            world.await_turn(seat);
            self.sit(seat, id);
            self.parents.clear();
            self.sharers.clear();
            self.robust_lists.clear();
            return Ok(0);
        }
        world.seat(seat).process.store(child, SeqCst);
        Ok(world.bind_id(id, child) as u64)
    }

    fn vfork(&mut self, flags: u64, pidfd: u64) -> Result<(), i32> {
        let (world, seat) = (self.world, self.world.take_seat()?);
        self.live.vfork(flags, pidfd).inspect_err(|_| world.seat(seat).process.store(0, SeqCst))?;
        let parent = self.sit(seat, world.new_id());
        world.seat(parent.seat).is_suspended.store(true, SeqCst);
        world.set_running(seat);
        self.parents.push(parent);
        Ok(())
    }

    fn start_sharer(&mut self, flags: u64, pidfd: u64) -> Reply {
        let (world, seat) = (self.world, self.world.take_seat()?);
        let started = self.live.start_sharer(flags, pidfd);
        world.seat(seat).process.store(started.unwrap_or(0) as i32, SeqCst);
        world.seat(seat).is_suspended.store(true, SeqCst);
        let child = world.bind_id(world.new_id(), started? as i32);
        self.sharers.insert(child, Process { seat, ..Process::default() });
        Ok(child as u64)
    }

    fn enter_sharer(&mut self, child: Tid) -> bool {
        let (own, real) = (self.sharers.remove(&child), self.world.real_id(child));
        let Some(own) = own.filter(|_| self.live.enter_sharer(real)) else {
            self.world.vacate(real);
            self.world.note_change();
            return false;
        };
        let parent = self.switch_to(own);
        self.parents.push(parent);
        true
    }

    fn leave_sharer(&mut self, child: Tid) {
        self.live.leave_sharer(self.world.real_id(child));
        if let Some(parent) = self.parents.pop() {
            let own = self.switch_to(parent);
            self.sharers.insert(child, own);
        }
    }
}
