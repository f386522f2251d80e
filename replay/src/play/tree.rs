//! Replays a whole tree of processes. Each has a process of its own, and they take turns in the
//! order in which they wrote their chunks, which is also the order of their output.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use kernel_shim::{Ending, FatalSignal};
use machine::Notice;
use rustix::process::{Pid, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

use super::links::{Links, out_of_descriptors};
use super::{Director, Halt, Stage};
use crate::link::Link;
use crate::recording::{Source, Stream, StreamId};
use crate::{Error, OWN_FAILURE, raw};

/// What a replaying process says. It is told only how far it may go.
#[derive(Serialize, Deserialize)]
enum News {
    /// It needs a chunk beyond that.
    Waiting,
    /// It has forked, and passes the link to its child.
    Forked(StreamId),
    Notice(Notice),
    Cut,
    Failed(String),
}

struct Player {
    link: RefCell<Link>,
    /// The position of the first chunk that is not yet due.
    allowed: Cell<usize>,
    has_turn: Cell<bool>,
    is_silent: bool,
}

impl Player {
    /// Ends this process if nobody is listening.
    fn tell(&self, news: &News) {
        if self.link.borrow().send(news).is_err() {
            Ending::Exited(OWN_FAILURE).carry_out();
        }
    }
}

impl Director for Player {
    fn await_chunk(&self, position: usize) {
        let link = self.link.borrow();
        while position >= self.allowed.get() {
            if self.has_turn.replace(true) {
                self.tell(&News::Waiting);
            }
            self.allowed.set(link.receive().unwrap_or_else(|| Ending::Exited(OWN_FAILURE).carry_out()));
        }
    }

    fn fork(&self, child: StreamId) -> bool {
        let forked = Link::pair().and_then(|ends| Ok((raw::fork()?, ends)));
        let (process, (far, near)) = forked.unwrap_or_else(|error| self.halt(error.into()));
        if process.is_some() {
            drop(near);
            let _ = self.link.borrow().send_with(&News::Forked(child), Some(&far));
            // The child has the shared memory too, until it has made its copy.
            self.link.borrow().receive::<()>();
        } else {
            drop(far);
            self.link.replace(near);
            self.allowed.set(0);
            self.has_turn.set(true);
        }
        process.is_none()
    }

    fn wants_output(&self) -> bool {
        !self.is_silent
    }

    fn halt(&self, halt: Halt) -> ! {
        let _ = match halt {
            Halt::Replaced => Ok(()),
            Halt::Cut => self.link.borrow().send(&News::Cut),
            failure => self.link.borrow().send(&News::Failed(failure.to_string())),
        };
        Ending::Exited(0).carry_out()
    }
}

/// What the directing process knows.
#[derive(Default)]
struct Cast {
    links: Links,
    /// The process that replays the latest program of the first recorded process.
    main: Option<(StreamId, i32)>,
    is_main_cut: bool,
    /// How many errors to look for, in silence.
    sought: Option<u64>,
    errors: u64,
    notices: Vec<(StreamId, Notice)>,
}

impl Cast {
    fn has_found_error(&self) -> bool {
        self.sought.is_some_and(|sought| self.errors >= sought)
    }

    /// Lets a stream run until it needs the chunk at `allowed` or a later one, or ends.
    fn play(&mut self, stream: StreamId, allowed: usize) -> Result<(), Error> {
        let Some(link) = self.links.remove(stream)? else { return Ok(()) };
        let _ = link.send(&allowed);
        while !self.has_found_error()
            && let Some((news, passed)) = link.receive_with()
        {
            match (news, passed) {
                (News::Waiting, _) => {
                    self.links.insert(stream, link)?;
                    break;
                }
                (News::Forked(child), passed) => {
                    let passed = passed.ok_or_else(out_of_descriptors)?;
                    passed.receive::<News>();
                    self.links.insert(child, passed)?;
                    let _ = link.send(&());
                }
                (News::Notice(notice), _) => {
                    self.errors += u64::from(matches!(notice, Notice::Error(_)));
                    self.notices.push((stream, notice));
                }
                (News::Failed(text), _) => return Err(Error::Replay(text)),
                // Other processes may well have been killed by their parents.
                _ => self.is_main_cut |= self.main.is_some_and(|(main, _)| main == stream),
            }
        }
        Ok(())
    }

    /// `on_turn` is told the share of the recording that has been replayed.
    fn play_all(&mut self, stage: &mut Stage, mut on_turn: impl FnMut(f64)) -> Result<(), Error> {
        let recording = stage.recording.clone();
        let order: Vec<StreamId> = recording.order().collect();
        let mut position = 0;
        for turn in order.chunk_by(|a, b| a == b) {
            let (stream, first) = (turn[0], position);
            let Stream { process, chunks } = &recording.streams[&stream];
            on_turn(position as f64 / order.len() as f64);
            position += turn.len();
            let starts_program = chunks[0] == first && !matches!(process.source, Source::Fork(_));
            let child = starts_program.then(|| self.launch(stage, stream)).transpose()?;
            if process.id == recording.streams[&0].process.id
                && let Some(child) = child
            {
                (self.main, self.is_main_cut) = (Some((stream, child)), false);
            }
            self.play(stream, position)?;
            if self.has_found_error() {
                break;
            }
            let is_gone = |&child: &i32| !self.links.contains(stream) && self.main != Some((stream, child));
            child.filter(is_gone).map(wait_for).transpose()?;
        }
        Ok(())
    }

    fn launch(&mut self, stage: &mut Stage, stream: StreamId) -> io::Result<i32> {
        let (near, far) = Link::pair()?;
        if let Some(child) = raw::fork()? {
            drop(far);
            self.links.insert(stream, near)?;
            return Ok(child);
        }
        drop((std::mem::take(&mut self.links), near));
        raw::forget_children();
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        let is_silent = self.sought.is_some();
        let player =
            Rc::new(Player { link: far.into(), allowed: 0.into(), has_turn: false.into(), is_silent });
        let mut machine = super::start(stage, stream, player.clone(), Rc::default());
        if is_silent {
            machine.on_notice(move |notice| player.tell(&News::Notice(notice)));
        }
        machine.run()
    }
}

/// Returns how the first process ended.
pub fn replay_tree(stage: &mut Stage) -> Result<Ending, Error> {
    let mut cast = Cast::default();
    cast.play_all(stage, |_| {})?;
    if cast.is_main_cut {
        return Err(Error::Replay(Halt::Cut.to_string()));
    }
    Ok(wait_for(cast.main.map_or(0, |(_, process)| process))?)
}

/// Replays in silence until so many `errors` have been shown, and returns what became of each stream, in order.
pub fn survey(
    stage: &mut Stage,
    errors: u64,
    on_turn: impl FnMut(f64),
) -> Result<Vec<(StreamId, Notice)>, Error> {
    let mut cast = Cast { sought: Some(errors), ..Cast::default() };
    cast.play_all(stage, on_turn)?;
    Ok(cast.notices)
}

/// The same to the end, which a recording that was cut short does not reach.
pub fn survey_all(stage: &mut Stage) -> Result<Vec<(StreamId, Notice)>, Error> {
    let mut cast = Cast { sought: Some(u64::MAX), ..Cast::default() };
    cast.play_all(stage, |_| {})?;
    if cast.is_main_cut { Err(Error::Replay(Halt::Cut.to_string())) } else { Ok(cast.notices) }
}

fn wait_for(child: i32) -> io::Result<Ending> {
    let status = rustix::io::retry_on_intr(|| waitpid(Pid::from_raw(child), WaitOptions::empty()))?;
    let status = status.map(|(_, status)| status);
    Ok(match status.and_then(|status| status.terminating_signal()) {
        Some(number) => Ending::Killed(FatalSignal::from(kernel_shim::host::SignalInfo::new(number, 0, 0))),
        None => Ending::Exited(status.and_then(|status| status.exit_status()).unwrap_or(OWN_FAILURE)),
    })
}
