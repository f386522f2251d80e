//! The gdb server, for live runs and for replays.

mod connection;
mod expressions;
mod files;
mod live;
mod packets;
mod recorded;
pub mod registers;
mod target;

pub use connection::{Acceptor, Endpoint};
pub use live::{LiveDebugging, Reconfigure};
pub use recorded::{Visit, launch_gdb, serve_replay};

use gdbstub::common::{Signal, Tid};
use gdbstub::stub::state_machine::GdbStubStateMachine as State;
use gdbstub::stub::{DisconnectReason, GdbStub, MultiThreadStopReason as Reason};
use gdbstub::target::ext::base::reverse_exec::ReplayLogPosition;
use gdbstub::target::ext::breakpoints::WatchKind;
use gdbstub::target::ext::catch_syscalls::CatchSyscallPosition;
use machine::debugging::{Hit, Order, Question, Traps, keyword};
use serde::de::DeserializeOwned;

use crate::Error;
use crate::timeline::{Query, Stop, decode};
use connection::Connection;

/// Large packets make short work of sending gdb a library.
const PACKET_SIZE: usize = 1 << 16;
const COMMON_COMMANDS: &str = "members ADDR LEN\nv.set vgdb-error N\nv.kill\n";

/// The program behind the server.
trait Inferior {
    fn ask(&self, query: Query) -> Result<Vec<u8>, Error>;

    /// Fails with [`Error::Interrupted`] once `gdb` says so.
    fn go(&mut self, order: Order, is_backward: bool, gdb: &mut Connection) -> Result<Stop, Error>;

    /// Answers the monitor commands that are its own. `help` lists them.
    fn monitor(&mut self, words: &[&str]) -> Result<Option<String>, Error>;

    fn is_replay(&self) -> bool;

    /// Whether gdb may change the guest for good.
    fn is_editable(&self) -> bool;

    /// Carries out a query that writes, if that is allowed, and says whether it has.
    fn write(&mut self, query: Query) -> Result<bool, Error>;

    /// The history of a value, or else of the present error.
    fn why(&mut self, question: Option<Question>) -> Result<String, Error>;
}

/// How a session has ended.
#[derive(PartialEq, Eq)]
enum Parting {
    Detached,
    Killed,
    Finished,
}

struct Server<'a> {
    inferior: &'a mut dyn Inferior,
    traps: Traps,
    /// gdb may set several at one address.
    breakpoints: Vec<u64>,
    /// The run that gdb has asked for, but for its traps.
    order: Order,
    /// The threads that it names for continuing.
    continued: Vec<u32>,
    is_backward: bool,
    /// Whether gdb should be sent each report, having no other sight of the log.
    repeats_reports: bool,
    /// The thread that has just put undefined bits in watched bytes, until gdb stops for that.
    unheeded_copy: Option<Tid>,
    has_shown_fatal_signal: bool,
    wants_kill: bool,
    files: Vec<Option<Box<dyn AsRef<[u8]>>>>,
    is_at_syscall: bool,
    /// The last that gdb has asked for registers or memory of.
    selected_thread: Option<u32>,
    /// While present, gdb's writes are only noted here. See [`expressions`].
    probe: Option<Option<Question>>,
    /// A gdb without an XML parser knows only the registers up to the segment bases.
    reads_xml: bool,
    acknowledges: bool,
}

fn thread_id(number: u32) -> Tid {
    Tid::new(number as usize).unwrap_or(Tid::MIN)
}

/// gdb has numbers of its own for signals.
fn gdb_signal(number: i32) -> Signal {
    const CLASSIC: [u8; 32] = [
        143, 1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26,
        27, 28, 23, 32, 12,
    ];
    match number {
        32 => Signal::SIG32,
        33..=63 => Signal(Signal::SIG33.0 + (number - 33) as u8),
        64 => Signal::SIG64,
        _ => CLASSIC.get(number as usize).map_or(Signal::UNKNOWN, |&number| Signal(number)),
    }
}

fn protocol_error(error: impl std::fmt::Display) -> Error {
    Error::Replay(format!("the gdb server has failed: {error}"))
}

fn serve(
    inferior: &mut dyn Inferior,
    connection: Connection,
    first_error: u64,
    repeats_reports: bool,
) -> Result<Parting, Error> {
    let mut server = Server {
        inferior,
        traps: Traps { first_error: Some(first_error), ..Traps::default() },
        breakpoints: Vec::new(),
        order: Order::default(),
        continued: Vec::new(),
        is_backward: false,
        repeats_reports,
        unheeded_copy: None,
        has_shown_fatal_signal: false,
        wants_kill: false,
        files: Vec::new(),
        is_at_syscall: false,
        selected_thread: None,
        probe: None,
        reads_xml: true,
        acknowledges: true,
    };
    let stub =
        GdbStub::builder(connection).packet_buffer_size(PACKET_SIZE).build().map_err(protocol_error)?;
    let mut state = stub.run_state_machine(&mut server);
    let mut unread = std::collections::VecDeque::new();
    loop {
        state = match state {
            Err(error) if error.is_connection_error() => return Ok(Parting::Detached),
            Err(error) => return Err(protocol_error(error)),
            Ok(_) if server.wants_kill => return Ok(Parting::Killed),
            Ok(State::Idle(mut idle)) => match unread.pop_front() {
                Some(byte) => idle.incoming_data(&mut server, byte),
                None => {
                    let Some(packet) = idle.borrow_conn().read_packet() else { return Ok(Parting::Detached) };
                    if !server.intercept(&packet, idle.borrow_conn())? {
                        unread = packet.into();
                    }
                    Ok(State::Idle(idle))
                }
            },
            Ok(State::Running(mut running)) => {
                let reason = server.run(running.borrow_conn())?;
                running.report_stop(&mut server, reason)
            }
            Ok(State::CtrlCInterrupt(stopped)) => stopped.interrupt_handled(&mut server, None::<Reason<u64>>),
            Ok(State::Disconnected(mut gone)) => {
                return Ok(match gone.get_reason() {
                    DisconnectReason::Disconnect => Parting::Detached,
                    DisconnectReason::Kill => {
                        gone.borrow_conn().send_packet("OK").map(|()| Parting::Killed)?
                    }
                    DisconnectReason::TargetExited(_) | DisconnectReason::TargetTerminated(_) => {
                        Parting::Finished
                    }
                });
            }
        };
    }
}

impl Server<'_> {
    fn ask<T: DeserializeOwned>(&self, query: Query) -> Result<T, Error> {
        decode(&self.inferior.ask(query)?)
    }

    fn threads(&self) -> Result<Vec<(u32, Option<String>)>, Error> {
        self.ask(Query::Threads)
    }

    /// `wanted` if that thread is still there, or else the running one.
    fn live_thread(&self, wanted: Option<u32>) -> Result<Tid, Error> {
        let threads = self.threads()?;
        let found = threads.iter().find(|(number, _)| Some(*number) == wanted).or(threads.first());
        Ok(thread_id(found.map_or(1, |(number, _)| *number)))
    }

    fn run(&mut self, gdb: &mut Connection) -> Result<Reason<u64>, Error> {
        let traps = Traps { breakpoints: self.breakpoints.iter().copied().collect(), ..self.traps.clone() };
        let leaves_syscall_stop = self.is_at_syscall;
        let order = Order { traps: Some(traps), leaves_syscall_stop, ..std::mem::take(&mut self.order) };
        let stepped = order.stepping.as_ref().map(|(thread, _)| *thread);
        let is_backward = std::mem::take(&mut self.is_backward);
        // gdb goes on in silence if the value is the same, though this may be the very copy that is sought.
        if let Some(tid) = self.unheeded_copy.take().filter(|_| stepped.is_none()) {
            let _ = gdb.print("\nThe watched bytes keep their value here, but are given undefined bits.\n");
            return Ok(Reason::SignalWithThread { tid, signal: Signal::SIGTRAP });
        }
        let stop = match self.inferior.go(order, is_backward, gdb) {
            Err(Error::Interrupted) => {
                return Ok(Reason::SignalWithThread { tid: self.live_thread(None)?, signal: Signal::SIGINT });
            }
            stop => stop?,
        };
        // A call that gdb makes leaves the program where it was.
        let is_call: bool = self.ask(Query::IsInCall)?;
        let is_repeat = self.has_shown_fatal_signal && !is_call;
        if !is_call {
            self.has_shown_fatal_signal = matches!(stop, Stop::Killed(_));
            self.is_at_syscall = matches!(stop, Stop::Hit(Hit { syscall: Some(_), .. }));
        }
        let (tid, is_replay) = (self.live_thread(stepped)?, self.inferior.is_replay());
        let mut history_ends = |why: String| {
            let _ = gdb.print(&crate::message(&why));
            Reason::ReplayLog { tid: Some(tid), pos: ReplayLogPosition::End }
        };
        Ok(match stop {
            Stop::Arrived => Reason::SignalWithThread { tid, signal: Signal::SIGTRAP },
            Stop::Hit(hit) => self.explain(hit, gdb)?,
            Stop::Start => Reason::ReplayLog { tid: Some(tid), pos: ReplayLogPosition::Begin },
            Stop::Killed(signal) if !is_repeat => {
                Reason::SignalWithThread { tid: self.live_thread(None)?, signal: gdb_signal(signal) }
            }
            Stop::Killed(signal) if is_replay => {
                history_ends(format!("the program died here of {}", kernel_shim::signal_name(signal)))
            }
            Stop::Killed(signal) => Reason::Terminated(gdb_signal(signal)),
            Stop::Exited(status) if is_replay => {
                history_ends(format!("the program exited here with status {}", status as u8))
            }
            Stop::Exited(status) => Reason::Exited(status as u8),
            Stop::End(why) => history_ends(why),
        })
    }

    fn explain(&mut self, hit: Hit, gdb: &mut Connection) -> Result<Reason<u64>, Error> {
        let tid = self.live_thread(Some(hit.thread))?;
        let trap = Reason::SignalWithThread { tid, signal: Signal::SIGTRAP };
        if let Some(number) = hit.error {
            if self.repeats_reports {
                let report: String = self.ask(Query::ReportOf(number))?;
                let _ = gdb.print(&format!("\nError {number}:\n{}\n", report.trim_end()));
            }
            return Ok(trap);
        }
        if let Some(call) = hit.syscall {
            let position =
                if call.is_return { CatchSyscallPosition::Return } else { CatchSyscallPosition::Entry };
            return Ok(Reason::CatchSyscall { tid: Some(tid), number: call.number, position });
        }
        let Some(touch) = hit.touch else {
            return Ok(if hit.is_breakpoint { Reason::SwBreak(tid) } else { trap });
        };
        let kind = match (touch.watch.reads, touch.watch.writes) {
            (true, true) => WatchKind::ReadWrite,
            (true, false) => WatchKind::Read,
            (false, _) => WatchKind::Write,
        };
        self.unheeded_copy = Some(tid).filter(|_| kind == WatchKind::Write && touch.carries);
        Ok(Reason::Watch { tid, kind, addr: touch.watch.bytes.start })
    }

    fn monitor(&mut self, command: &str) -> Result<String, Error> {
        let words: Vec<_> = command.split_whitespace().collect();
        let is = |word, name| keyword(word, &[(name, ())]).is_some();
        let threshold = match words[..] {
            ["v.set", topic, number] if is(topic, "vgdb-error") => Some(number),
            ["v.clo", option] => option.strip_prefix("--vgdb-error="),
            _ => None,
        };
        if let Some(number) = threshold {
            let Ok(number) = number.parse() else { return Ok(format!("{number} is no number\n")) };
            let old = self.traps.first_error.replace(number).unwrap_or_default();
            return Ok(format!("vgdb-error value changed from {old} to {number}\n"));
        }
        match words[..] {
            ["v.kill"] => {
                self.wants_kill = true;
                return Ok("Ending the program\n".into());
            }
            [] | ["help", ..] => {
                let shared: Option<String> = self.ask(Query::Monitor("help".into()))?;
                let own = self.inferior.monitor(&["help"])?;
                return Ok([shared, Some(COMMON_COMMANDS.into()), own].into_iter().flatten().collect());
            }
            [name, ..] if is(name, "make_memory") && !self.inferior.is_editable() => {
                return Ok("A run that is being recorded or replayed cannot be changed\n".into());
            }
            _ => {}
        }
        if let Some(answer) = self.answer_about_value(&words)? {
            return Ok(answer);
        }
        let answer = match self.inferior.monitor(&words)? {
            None => self.ask(Query::Monitor(command.into()))?,
            own => own,
        };
        Ok(answer.unwrap_or_else(|| "Unknown command; `monitor help` lists those there are\n".into()))
    }
}
