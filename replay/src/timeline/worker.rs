//! A process that replays one recorded process on request. A checkpoint is one that is left asleep.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kernel_shim::Ending;
use machine::debugging::{Debuggee, Moment, Order, RunResult};
use rustix::process::{Pid, WaitOptions, waitpgid};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Query;
use crate::link::Link;
use crate::play::{self, Backings, Director, Halt, Stage};
use crate::recording::StreamId;
use crate::{Error, raw};

/// A run comes back this often, for checkpoints, progress and interruptions.
const SLICE: Duration = Duration::from_millis(25);

thread_local! {
    /// The process group of the workers. The director reaps those that outlive their parents.
    static GROUP: Cell<Option<Pid>> = const { Cell::new(None) };
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Ask(Query),
    /// Begins an order, or goes on with the last. Output from before an event is not printed.
    Run(Option<Order>, u64),
    /// The copy answers on the link that comes with this.
    Fork,
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    Started(i32),
    Answer(ByteBuf),
    /// With the present, the running thread, and the time that it took.
    Ran(RunResult, Moment, u32, Effort),
    /// The worker has ended, because the recording does not let it finish this event.
    Halted(u64, String),
}

/// Processor time. That in the kernel mostly goes on forking, and on copying pages afterwards.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Effort {
    pub running: Duration,
    pub in_kernel: Duration,
}

/// The director's handle. The process ends when it is dropped.
pub struct Worker {
    link: Link,
    process: i32,
}

impl Worker {
    pub fn launch(stage: &mut Stage, stream: StreamId) -> Result<Worker, Error> {
        let (near, far) = Link::pair()?;
        if let Some(first) = raw::fork()? {
            drop(far);
            GROUP.set(Pid::from_raw(first));
            return Worker::greet(near);
        }
        drop(near);
        // Out of reach of the terminal's Ctrl-C, and of its checks on who may write.
        let _ = rustix::process::setsid();
        raw::forget_children();
        let (host_event, printed_from, cut_at) = Default::default();
        let lineage = stage.recording.lineage(stream);
        let servant = Rc::new(Servant { link: far.into(), lineage, host_event, printed_from, cut_at });
        let backings = Rc::new(RefCell::new(Backings::default()));
        let mut machine = play::start(stage, servant.lineage[0], servant.clone(), backings.clone());
        // Otherwise each search would begin by dropping the code that its checkpoint has compiled.
        machine.engine.watch(true, Vec::new());
        servant.serve(Debuggee::new(machine, servant.host_event.clone()), &backings)
    }

    fn greet(link: Link) -> Result<Worker, Error> {
        match link.receive() {
            Some(Response::Started(process)) => Ok(Worker { link, process }),
            other => Err(failure(other)),
        }
    }

    pub fn fork(&self) -> Result<Worker, Error> {
        while GROUP.get().is_some_and(|group| matches!(waitpgid(group, WaitOptions::NOHANG), Ok(Some(_)))) {}
        let (near, far) = Link::pair()?;
        self.link.send_with(&Request::Fork, Some(&far))?;
        drop(far);
        Worker::greet(near)
    }

    pub fn request(&self, request: &Request) -> Option<Response> {
        self.link.send(request).ok().and_then(|()| self.link.receive())
    }

    /// The bytes that it has in memory, and its fair share of them.
    pub fn memory(&self) -> [u64; 2] {
        let text =
            std::fs::read_to_string(format!("/proc/{}/smaps_rollup", self.process)).unwrap_or_default();
        let kibibytes = |label| text.split_once(label)?.1.split_whitespace().next()?.parse::<u64>().ok();
        ["\nRss:", "\nPss:"].map(|label| kibibytes(label).unwrap_or(0) << 10)
    }
}

/// Why a worker has not answered as it should.
pub fn failure(response: Option<Response>) -> Error {
    match response {
        Some(Response::Halted(_, reason)) => Error::Replay(reason),
        _ => Error::Host(io::Error::other("a replaying process has died, perhaps for lack of memory")),
    }
}

/// The worker's side.
struct Servant {
    link: RefCell<Link>,
    lineage: Vec<StreamId>,
    host_event: Rc<Cell<u64>>,
    printed_from: Cell<u64>,
    /// The event of a call that the recording ends before.
    cut_at: Cell<Option<u64>>,
}

impl Director for Servant {
    fn await_chunk(&self, _position: usize) {}

    fn fork(&self, child: StreamId) -> bool {
        self.lineage.contains(&child)
    }

    fn wants_output(&self) -> bool {
        self.host_event.get() >= self.printed_from.get()
    }

    fn tolerate_cut(&self) -> bool {
        self.cut_at.set(Some(self.host_event.get()));
        true
    }

    fn halt(&self, halt: Halt) -> ! {
        self.respond(&Response::Halted(self.cut_at.get().unwrap_or(self.host_event.get()), halt.to_string()));
        Ending::Exited(0).carry_out()
    }
}

impl Servant {
    fn respond(&self, response: &Response) {
        let _ = self.link.borrow().send(response);
    }

    fn serve(&self, mut debuggee: Debuggee, backings: &RefCell<Backings>) -> ! {
        self.respond(&Response::Started(std::process::id() as i32));
        let mut counted = [Duration::ZERO; 2];
        loop {
            let request = self.link.borrow().receive_with();
            match request {
                Some((Request::Ask(query), _)) => {
                    self.respond(&Response::Answer(query.answer(&mut debuggee).into()))
                }
                Some((Request::Run(order, printed_from), _)) => {
                    self.printed_from.set(printed_from);
                    order.into_iter().for_each(|order| debuggee.begin(order));
                    let outcome = self.run(&mut debuggee);
                    let [running, in_kernel] = raw::thread_times();
                    let before = std::mem::replace(&mut counted, [running, in_kernel]);
                    let effort = Effort {
                        running: running.saturating_sub(before[0]),
                        in_kernel: in_kernel.saturating_sub(before[1]),
                    };
                    self.respond(&Response::Ran(outcome, debuggee.now(), debuggee.running_thread(), effort));
                }
                Some((Request::Fork, Some(link))) => {
                    debuggee.machine.engine.park();
                    if matches!(raw::fork(), Ok(None)) {
                        self.link.replace(link);
                        counted = [Duration::ZERO; 2];
                        backings.borrow_mut().separate().unwrap_or_else(|error| self.halt(error.into()));
                        self.respond(&Response::Started(std::process::id() as i32));
                    }
                }
                _ => Ending::Exited(0).carry_out(),
            }
        }
    }

    fn run(&self, debuggee: &mut Debuggee) -> RunResult {
        debuggee.machine.engine.unpark();
        let started = Instant::now();
        let outcome = debuggee.advance(&mut || started.elapsed() >= SLICE || self.cut_at.get().is_some());
        match (self.cut_at.get(), &outcome) {
            (Some(cut), RunResult::Hit(hit)) if hit.error.is_some() && hit.moment.event <= cut => outcome,
            (Some(_), _) => self.halt(Halt::Cut),
            (None, _) => outcome,
        }
    }
}
