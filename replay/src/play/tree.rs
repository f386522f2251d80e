//! Replays a whole tree of processes. Each has a process of its own, and they take turns in the
//! order in which they wrote their chunks, which is also the order of their output.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use kernel_shim::{Ending, FatalSignal};
use machine::{Machine, Options};
use rustc_hash::FxHashMap;
use rustix::process::{Pid, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};
use shadow::Guest;

use super::{Director, Halt};
use crate::link::Link;
use crate::recording::{Recording, Source, StreamId};
use crate::{Error, OWN_FAILURE, raw};

/// What a replaying process says. It is told only how far it may go.
#[derive(Serialize, Deserialize)]
enum News {
    /// It needs a chunk beyond that.
    Waiting,
    /// It has forked, and passes the link to its child.
    Forked(StreamId),
    Cut,
    Failed(String),
}

struct Player {
    link: RefCell<Link>,
    /// The position of the first chunk that is not yet due.
    allowed: Cell<usize>,
    has_turn: Cell<bool>,
}

impl Director for Player {
    fn await_chunk(&self, position: usize) {
        let link = self.link.borrow();
        while position >= self.allowed.get() {
            if self.has_turn.replace(true) {
                let _ = link.send(&News::Waiting);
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
    links: FxHashMap<StreamId, Link>,
    /// The process that replays the latest program of the first recorded process.
    main: Option<(StreamId, i32)>,
    is_main_cut: bool,
}

impl Cast {
    /// Lets a stream run until it needs the chunk at `allowed` or a later one, or ends.
    fn play(&mut self, stream: StreamId, allowed: usize) -> Result<(), Error> {
        let Some(link) = self.links.remove(&stream) else { return Ok(()) };
        let _ = link.send(&allowed);
        while let Some((news, passed)) = link.receive_with() {
            match (news, passed) {
                (News::Waiting, _) => {
                    self.links.insert(stream, link);
                    break;
                }
                (News::Forked(child), Some(passed)) => {
                    passed.receive::<News>();
                    self.links.insert(child, passed);
                    let _ = link.send(&());
                }
                (News::Failed(text), _) => return Err(Error::Replay(text)),
                // Other processes may well have been killed by their parents.
                _ => self.is_main_cut |= self.main.is_some_and(|(main, _)| main == stream),
            }
        }
        Ok(())
    }
}

/// Returns how the first process ended. `prepare` is called in each process that starts a program.
pub fn replay_tree(
    recording: Rc<Recording>,
    options: Options,
    guest: Guest,
    prepare: impl FnOnce(&mut Machine),
) -> Result<Ending, Error> {
    let mut cast = Cast::default();
    let order: Vec<StreamId> = recording.order().collect();
    let mut position = 0;
    for turn in order.chunk_by(|a, b| a == b) {
        let (stream, first) = (turn[0], position);
        let crate::recording::Stream { process, chunks } = &recording.streams[&stream];
        position += turn.len();
        if chunks[0] == first && !matches!(process.source, Source::Fork(_)) {
            let (near, far) = Link::pair()?;
            let Some(child) = raw::fork()? else {
                drop((cast, near));
                let player = Rc::new(Player { link: far.into(), allowed: 0.into(), has_turn: false.into() });
                // A child that is not waited for would stay as a zombie.
                let _ = raw::system(kernel_shim::host::call!(
                    SYS_rt_sigaction,
                    libc::SIGCHLD,
                    [libc::SIG_IGN, 0, 0, 0].as_ptr(),
                    0,
                    8
                ));
                match super::start(recording.clone(), stream, options, guest, player.clone(), Rc::default()) {
                    Ok(mut machine) => {
                        prepare(&mut machine);
                        machine.run()
                    }
                    Err(error) => {
                        let _ = player.link.borrow().send(&News::Failed(error.to_string()));
                        Ending::Exited(OWN_FAILURE).carry_out()
                    }
                }
            };
            drop(far);
            cast.links.insert(stream, near);
            if process.id == recording.streams[&0].process.id {
                (cast.main, cast.is_main_cut) = (Some((stream, child)), false);
            }
            cast.play(stream, position)?;
            if !cast.links.contains_key(&stream) && cast.main != Some((stream, child)) {
                wait_for(child)?;
            }
        } else {
            cast.play(stream, position)?;
        }
    }
    if cast.is_main_cut {
        return Err(Error::Replay(Halt::Cut.to_string()));
    }
    Ok(wait_for(cast.main.map_or(0, |(_, process)| process))?)
}

fn wait_for(child: i32) -> io::Result<Ending> {
    let status = rustix::io::retry_on_intr(|| waitpid(Pid::from_raw(child), WaitOptions::empty()))?;
    let status = status.map(|(_, status)| status);
    Ok(match status.and_then(|status| status.terminating_signal()) {
        Some(number) => Ending::Killed(FatalSignal::from(kernel_shim::host::SignalInfo::new(number, 0, 0))),
        None => Ending::Exited(status.and_then(|status| status.exit_status()).unwrap_or(OWN_FAILURE)),
    })
}
