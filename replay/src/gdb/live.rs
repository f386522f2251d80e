//! Serves gdb from within the process that runs the guest.

use std::cell::RefCell;
use std::rc::Rc;

use kernel_shim::host::{Host, Live, SignalInfo};
use kernel_shim::{Ending, with_spare_descriptors};
use machine::debugging::{Debuggee, Order, Question, RunResult, Traps, keyword};
use machine::{Machine, Options};

use super::connection::Connection;
use super::{Acceptor, Endpoint, Inferior, Parting};
use crate::Error;
use crate::timeline::{Query, Stop, decode};

/// Gives the options that result from one more word on the command line.
pub type Reconfigure = fn(&Options, &str) -> Result<Options, String>;

#[derive(Clone, Copy)]
pub struct LiveDebugging {
    pub endpoint: Endpoint,
    /// How many errors to wait for. Forked children wait too, if this is given.
    pub after_errors: Option<u64>,
    pub reconfigure: Reconfigure,
}

struct Session {
    debuggee: RefCell<Debuggee>,
    process: u32,
    is_recorded: bool,
    reconfigure: Reconfigure,
    has_stopped_at_signal: bool,
    /// Set once the last reports have been written.
    conclusion: Option<Ending>,
}

impl LiveDebugging {
    /// Runs the guest, and ends this process in the way that the guest ends.
    pub fn run(self, machine: Machine, acceptor: Acceptor, is_recorded: bool) -> ! {
        let mut session = Session {
            debuggee: Debuggee::new(machine, Rc::default()).into(),
            process: std::process::id(),
            is_recorded,
            reconfigure: self.reconfigure,
            has_stopped_at_signal: false,
            conclusion: None,
        };
        let mut parting = session.host_gdb(acceptor, self.after_errors.unwrap_or(0));
        while session.is_forked_child()
            && let Some(after_errors) = self.after_errors
        {
            session.process = std::process::id();
            let acceptor = Acceptor::open(Endpoint::Port(0)).map_err(Error::from);
            parting = acceptor.and_then(|acceptor| session.host_gdb(acceptor, after_errors.max(1)));
        }
        // The guest may use the connection's descriptors again.
        with_spare_descriptors(|_| {});
        let is_child = session.is_forked_child();
        let mut debuggee = session.debuggee.into_inner();
        match (parting, session.conclusion) {
            (_, Some(ending)) => ending.carry_out(),
            (Ok(Parting::Killed), _) => {
                Ending::Killed(SignalInfo::new(libc::SIGKILL, 0, 0).into()).carry_out()
            }
            (Err(error), _) if !is_child => {
                debuggee.say(&format!("{error}; the program runs on without gdb"))
            }
            _ => {}
        }
        debuggee.release()
    }
}

impl Session {
    fn is_forked_child(&self) -> bool {
        std::process::id() != self.process
    }

    /// `None` if the run was interrupted, or if this is now a child of the process that began it.
    fn advance(&mut self, order: Order, mut is_interrupted: impl FnMut() -> bool) -> Option<RunResult> {
        let (debuggee, process) = (self.debuggee.get_mut(), self.process);
        debuggee.begin(order);
        let outcome = debuggee.advance(&mut || std::process::id() != process || is_interrupted());
        Some(outcome).filter(|outcome| !matches!(outcome, RunResult::Unfinished) && !self.is_forked_child())
    }

    fn host_gdb(&mut self, acceptor: Acceptor, after_errors: u64) -> Result<Parting, Error> {
        let traps = Some(Traps { first_error: Some(after_errors), ..Traps::default() });
        if after_errors > 0
            && !matches!(self.advance(Order { traps, ..Order::default() }, || false), Some(RunResult::Hit(_)))
        {
            return Ok(Parting::Detached);
        }
        let shares_terminal = matches!(acceptor, Acceptor::Open(_));
        let Some(connection) = acceptor.await_gdb(|text| self.debuggee.get_mut().say(text))? else {
            return Ok(Parting::Detached);
        };
        connection.wake_on_input()?;
        super::serve(self, connection, after_errors, !shares_terminal)
    }

    fn change_option(&mut self, word: &str) -> Result<(), String> {
        let debuggee = self.debuggee.get_mut();
        (self.reconfigure)(debuggee.options(), word).and_then(|options| debuggee.change_options(options))
    }
}

impl Inferior for Session {
    fn ask(&self, query: Query) -> Result<Vec<u8>, Error> {
        Ok(query.answer(&mut self.debuggee.borrow_mut()))
    }

    fn go(&mut self, order: Order, _: bool, gdb: &mut Connection) -> Result<Stop, Error> {
        let Some(outcome) = self.advance(order, || gdb.is_interrupted()) else {
            let left = || Error::Replay("a forked child has left gdb to its parent".into());
            return Err(if self.is_forked_child() { left() } else { Error::Interrupted });
        };
        let is_fatal = matches!(outcome, RunResult::Killed(_)) && !self.debuggee.get_mut().is_in_call();
        let machine = &mut self.debuggee.get_mut().machine;
        // gdb is shown a fatal signal first, and the death when it goes on.
        if matches!(outcome, RunResult::Exited(_))
            || is_fatal && std::mem::replace(&mut self.has_stopped_at_signal, true)
        {
            self.conclusion = machine.kernel.ending().map(|ending| machine.conclude(ending));
        }
        Ok(match (outcome, self.conclusion) {
            (_, Some(Ending::Exited(status))) | (RunResult::Exited(status), _) => Stop::Exited(status),
            (RunResult::Killed(signal), _) => Stop::Killed(signal),
            (RunResult::Hit(hit), _) => Stop::Hit(hit),
            (RunResult::Arrived | RunResult::Unfinished, _) => Stop::Arrived,
        })
    }

    fn monitor(&mut self, words: &[&str]) -> Result<Option<String>, Error> {
        Ok(Some(match *words {
            ["help"] => "v.info open_fds\nv.clo OPTION..\n".into(),
            ["v.info", topic] if keyword(topic, &[("open_fds", ())]).is_some() => {
                let line = |(fd, target): (i32, String)| {
                    format!("Open file descriptor {fd}: {}\n", report::printable(&target))
                };
                Live::default().finish(true).into_iter().map(line).collect()
            }
            ["v.clo", ref options @ ..] => options
                .iter()
                .try_for_each(|word| self.change_option(word))
                .err()
                .map_or(String::new(), |problem| problem + "\n"),
            _ => return Ok(None),
        }))
    }

    fn is_replay(&self) -> bool {
        false
    }

    fn is_editable(&self) -> bool {
        !self.is_recorded
    }

    fn write(&mut self, query: Query) -> Result<bool, Error> {
        Ok(self.is_editable() && decode(&self.ask(query)?)?)
    }

    fn why(&mut self, _: Option<Question>) -> Result<String, Error> {
        Ok("A history needs a recording: use `shadowemu record`, and then `shadowemu debug`\n".into())
    }
}
