//! The guest's threads, and what each is doing.

use crate::signal::ThreadSignals;
use crate::syscall::{Answer, Suspended};
use cpu::Cpu;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub type Tid = i32;

/// What a thread is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// Its helper's call to complete.
    Helper,
    /// A wake at the futex where `futex` has queued it.
    Futex,
    /// To be handed a priority-inheritance lock.
    Lock,
    /// Nothing but its deadline, or a signal.
    Time,
    /// Its deadline, to make the call again.
    Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    pub awaited: Awaited,
    /// Nanoseconds on the monotonic clock.
    pub deadline: Option<u64>,
}

pub(crate) enum State {
    Runnable,
    Waiting(Wait),
    /// Runnable, once its system call has been given this answer.
    Woken(Answer),
    /// Gone, but still the current thread until another is switched in.
    Exited,
}

/// CPU time. Reading the host's clock at every switch would be slow, so it is shared out by ticks
/// when somebody asks.
#[derive(Default)]
struct Account {
    nanoseconds: u64,
    unsettled_ticks: u64,
}

pub(crate) struct Thread {
    pub tid: Tid,
    /// What reports call it.
    pub number: u32,
    pub name: Option<String>,
    /// Stale while the thread is the current one.
    pub cpu: Box<Cpu>,
    pub state: State,
    pub suspended: Option<Suspended>,
    pub signals: ThreadSignals,
    /// The word to clear and wake when the thread exits.
    pub clear_tid: u64,
    pub robust_list: u64,
    pub sandbox: crate::seccomp::Sandbox,
    cpu_time: Account,
}

impl Thread {
    pub fn new(tid: Tid, number: u32, cpu: &Cpu, signals: ThreadSignals) -> Thread {
        let (cpu, state) = (Box::new(cpu.clone()), State::Runnable);
        Thread {
            tid,
            number,
            name: None,
            cpu,
            state,
            suspended: None,
            signals,
            clear_tid: 0,
            robust_list: 0,
            sandbox: Default::default(),
            cpu_time: Account::default(),
        }
    }

    pub fn futex_duties(&self) -> crate::futex::Duties {
        crate::futex::Duties { tid: self.tid, clear_tid: self.clear_tid, robust_list: self.robust_list }
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::Exited)
    }
}

/// The threads of the guest process. The current one's registers are in `Guest::cpu`.
pub struct Threads {
    /// The process id, which is also the main thread's id.
    pub(crate) process: Tid,
    pub(crate) current: Thread,
    others: BTreeMap<Tid, Thread>,
    /// The threads that can run, in order. The current one is here only if it was woken.
    pub(crate) ready: VecDeque<Tid>,
    deadlines: BTreeSet<(u64, Tid)>,
    free_numbers: BTreeSet<u32>,
    highest_number: u32,
    /// Whether any of them has been given a set of processors.
    pub(crate) are_pinned: bool,
    pub(crate) tracing: crate::table::tracing::Tracing,
    cpu_time: Account,
}

impl Threads {
    pub(crate) fn new(main: Thread) -> Threads {
        Threads {
            process: main.tid,
            highest_number: main.number,
            current: main,
            others: BTreeMap::new(),
            ready: VecDeque::new(),
            deadlines: BTreeSet::new(),
            free_numbers: BTreeSet::new(),
            are_pinned: false,
            tracing: Default::default(),
            cpu_time: Account::default(),
        }
    }

    /// The running thread's number in reports. The first is 1, and numbers are reused.
    pub fn current_number(&self) -> u32 {
        self.current.number
    }

    /// The number and registers of every live thread, given those of the `running` one.
    pub fn iter<'a>(&'a self, running: &'a Cpu) -> impl Iterator<Item = (u32, &'a Cpu)> {
        let others = self.others.values().map(|thread| (thread.number, &*thread.cpu));
        std::iter::once((self.current.number, running)).chain(others)
    }

    /// The name that a thread gave itself.
    pub fn name(&self, number: u32) -> Option<&str> {
        self.all().find(|thread| thread.number == number)?.name.as_deref()
    }

    /// The live threads, the current one first.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Thread> {
        std::iter::once(&self.current).filter(|thread| thread.is_alive()).chain(self.others.values())
    }

    pub(crate) fn all_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        std::iter::once(&mut self.current).chain(self.others.values_mut())
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.others.is_empty()
    }

    pub(crate) fn get(&self, tid: Tid) -> Option<&Thread> {
        if tid == self.current.tid { Some(&self.current) } else { self.others.get(&tid) }
            .filter(|thread| thread.is_alive())
    }

    pub(crate) fn get_mut(&mut self, tid: Tid) -> Option<&mut Thread> {
        if tid == self.current.tid { Some(&mut self.current) } else { self.others.get_mut(&tid) }
            .filter(|thread| thread.is_alive())
    }

    /// Notes that the current thread has run for `ticks`.
    pub(crate) fn charge(&mut self, ticks: u64) {
        self.current.cpu_time.unsettled_ticks += ticks;
        self.cpu_time.unsettled_ticks += ticks;
    }

    /// A thread's part of the `total` CPU time that all have used.
    pub(crate) fn cpu_time(&mut self, tid: Tid, total: u64) -> u64 {
        self.charge(1);
        let settled =
            std::mem::replace(&mut self.cpu_time, Account { nanoseconds: total, unsettled_ticks: 0 });
        let elapsed = u128::from(total.saturating_sub(settled.nanoseconds));
        for account in self.all_mut().map(|thread| &mut thread.cpu_time) {
            let ticks = u128::from(std::mem::take(&mut account.unsettled_ticks));
            account.nanoseconds += (elapsed * ticks / u128::from(settled.unsettled_ticks)) as u64;
        }
        self.get(tid).map_or(0, |thread| thread.cpu_time.nanoseconds)
    }

    /// The same, without settling the accounts.
    pub(crate) fn estimate_cpu_time(&self, thread: &Thread, total: u64) -> u64 {
        let own = u128::from(thread.cpu_time.unsettled_ticks + u64::from(thread.tid == self.current.tid));
        let elapsed = u128::from(total.saturating_sub(self.cpu_time.nanoseconds));
        thread.cpu_time.nanoseconds + (elapsed * own / u128::from(self.cpu_time.unsettled_ticks + 1)) as u64
    }

    pub(crate) fn unused_number(&mut self) -> u32 {
        self.free_numbers.pop_first().unwrap_or_else(|| {
            self.highest_number += 1;
            self.highest_number
        })
    }

    pub(crate) fn free_number(&mut self, number: u32) {
        self.free_numbers.insert(number);
    }

    pub(crate) fn add(&mut self, thread: Thread) {
        self.ready.push_back(thread.tid);
        self.others.insert(thread.tid, thread);
    }

    pub(crate) fn suspend_current(&mut self, wait: Wait) {
        self.current.state = State::Waiting(wait);
        if let Some(deadline) = wait.deadline {
            self.deadlines.insert((deadline, self.current.tid));
        }
    }

    pub(crate) fn wait_of(&self, tid: Tid) -> Option<Wait> {
        match self.get(tid)?.state {
            State::Waiting(wait) => Some(wait),
            _ => None,
        }
    }

    /// Ends a thread's wait, with `answer` as the outcome of its system call.
    pub(crate) fn wake(&mut self, tid: Tid, answer: Answer) {
        let Some(wait) = self.wait_of(tid) else { return };
        if let Some(deadline) = wait.deadline {
            self.deadlines.remove(&(deadline, tid));
        }
        if let Some(thread) = self.get_mut(tid) {
            thread.state = State::Woken(answer);
            self.ready.push_back(tid);
        }
    }

    pub(crate) fn first_deadline(&self) -> Option<(u64, Tid)> {
        self.deadlines.first().copied()
    }

    /// Makes `tid` the current thread, whose registers are in `running`.
    pub(crate) fn switch_to(&mut self, tid: Tid, running: &mut Cpu) {
        let Some(next) = self.others.remove(&tid) else { return };
        let mut previous = std::mem::replace(&mut self.current, next);
        if previous.is_alive() {
            (*previous.cpu).clone_from(running);
            self.others.insert(previous.tid, previous);
        } else if previous.tid != self.process {
            self.free_numbers.insert(previous.number);
        }
        running.clone_from(&self.current.cpu);
    }
}
