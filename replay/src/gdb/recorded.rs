//! Serves gdb a replay, and starts gdb on one.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::rc::Rc;

use machine::debugging::{Debuggee, Hit, Moment, Order};

use super::connection::Connection;
use super::{Acceptor, Inferior};
use crate::play::Stage;
use crate::position::Position;
use crate::progress::Progress;
use crate::recording::{Recording, StreamId};
use crate::timeline::{Query, Spacing, Stop, Timeline, encode};
use crate::{Error, raw};

/// gdb cannot know that a monitor command has moved the program, so `goto` tells it to look again.
const GDB_COMMANDS: &str = "\
define goto
  monitor goto $arg0
  maintenance flush register-cache
  maintenance flush dcache
  sharedlibrary
  monitor when
  frame
end
document goto
Go to a moment of the recording, as `when` and `shadowemu why` print them.
end
define when
  monitor when
end
document when
Print the present moment of the recording.
end
";

/// Where in a recording to begin, and how.
pub struct Visit {
    pub position: Option<Position>,
    /// The recorded id of the process, unless the position says.
    pub process: Option<u32>,
    pub first_error: u64,
    /// In bytes.
    pub checkpoint_memory: u64,
}

struct Session {
    timeline: Timeline,
    recording: Rc<Recording>,
    stream: StreamId,
    /// The latest error that was shown at its branch, and its report, which the replay has yet to make there.
    shown_at_branch: Option<u64>,
    held_report: String,
}

impl Session {
    fn open(stage: &mut Stage, visit: &Visit) -> Result<Session, Error> {
        let recording = stage.recording.clone();
        let stream = match (visit.position.and_then(|position| position.stream), visit.process) {
            (Some(stream), _) => Some(stream).filter(|stream| recording.streams.contains_key(stream)),
            (None, Some(process)) => recording.last_stream_of(process),
            (None, None) => Some(recording.main_stream()),
        };
        let absent = || {
            Error::Request(format!(
                "the recording has no such process. It has:\n{}",
                list_processes(&recording)
            ))
        };
        let stream = stream.ok_or_else(absent)?;
        let mut session = Session {
            timeline: Timeline::new(stage, stream, visit.checkpoint_memory, Spacing::INTERACTIVE)?,
            recording,
            stream,
            shown_at_branch: None,
            held_report: String::new(),
        };
        if let Some(position) = visit.position
            && !session.go_to(position.moment)?
        {
            return Err(Error::Request(format!(
                "the recording ends at {}, before {position}",
                session.position()
            )));
        }
        Ok(session)
    }

    fn position(&self) -> Position {
        Position::new(&self.recording, self.stream, self.timeline.position())
    }

    /// False if the recording ends first.
    fn go_to(&mut self, goal: Moment) -> Result<bool, Error> {
        let mut progress = Progress::new();
        self.timeline.printed_from = self.timeline.printed_from.max(goal.event);
        let stop = self.timeline.seek(goal, &mut |now| {
            progress.show(format_args!(
                "replaying: {}%",
                100 * u128::from(now.event) / u128::from(goal.event.max(1))
            ));
            false
        });
        Ok(matches!(stop?, Stop::Arrived))
    }
}

fn list_processes(recording: &Recording) -> String {
    let line = |(id, stream): (&StreamId, &crate::recording::Stream)| {
        let command: Vec<_> =
            stream.process.command.iter().map(|word| String::from_utf8_lossy(word)).collect();
        format!("  {id}:0.0  process {}  {}\n", stream.process.id, report::printable(&command.join(" ")))
    };
    recording.streams.iter().map(line).collect()
}

impl Inferior for Session {
    fn ask(&self, query: Query) -> Result<Vec<u8>, Error> {
        match query {
            Query::ReportOf(number) if Some(number) == self.shown_at_branch => Ok(encode(&self.held_report)),
            query => self.timeline.ask_raw(query),
        }
    }

    fn go(&mut self, order: Order, is_backward: bool, gdb: &mut Connection) -> Result<Stop, Error> {
        let observer = &mut |_| gdb.is_interrupted();
        loop {
            let stop = if is_backward {
                self.timeline.backward(order.clone(), observer)?
            } else {
                self.timeline.forward(order.clone(), observer)?
            };
            // An error that was held back is shown at its branch, and then passed over where it came to matter.
            let Stop::Hit(Hit { error: Some(error), .. }) = stop else { return Ok(stop) };
            if !is_backward && self.shown_at_branch.take() == Some(error) {
                if order.stepping.is_some() {
                    return Ok(Stop::Arrived);
                }
                continue;
            }
            let report = self.timeline.ask(Query::ReportOf(error))?;
            let Some(hit) = self.timeline.back_to_branch(error, observer)? else { return Ok(stop) };
            (self.shown_at_branch, self.held_report) = (Some(error), report);
            return Ok(Stop::Hit(Hit { error: Some(error), ..hit }));
        }
    }

    fn monitor(&mut self, words: &[&str]) -> Result<Option<String>, Error> {
        Ok(Some(match *words {
            ["help"] => "when\ngoto MOMENT\nprocesses\ncheckpoints\n".into(),
            ["when"] => format!("Moment {}, in thread {}\n", self.position(), self.timeline.thread()),
            ["processes"] => list_processes(&self.recording),
            ["checkpoints"] => {
                let (count, bytes) = self.timeline.checkpoint_use();
                format!("{count} checkpoints take {} MiB\n", bytes >> 20)
            }
            ["goto", moment] => match moment.parse::<Position>() {
                Err(problem) => problem + "\n",
                Ok(goal) if goal.stream.is_some_and(|stream| stream != self.stream) => {
                    format!("That moment is another process's; open it with `shadowemu debug FILE {goal}`\n")
                }
                Ok(goal) if self.go_to(goal.moment)? => String::new(),
                Ok(_) => "The recording ends before that moment\n".into(),
            },
            ["v.info", "open_fds"] | ["v.clo", ..] => "That command is for live runs\n".into(),
            _ => return Ok(None),
        }))
    }

    fn is_replay(&self) -> bool {
        true
    }

    fn editable(&mut self) -> Option<&mut Debuggee> {
        None
    }
}

pub fn serve_replay(stage: &mut Stage, visit: &Visit, acceptor: Acceptor) -> Result<(), Error> {
    let mut session = Session::open(stage, visit)?;
    let connection = acceptor.await_gdb(|text| eprint!("{}", crate::message(text)))?;
    connection
        .map(|connection| super::serve(&mut session, connection, visit.first_error, true))
        .transpose()
        .map(drop)
}

/// Runs gdb with these `arguments`, attached to the replay, and returns its exit status.
pub fn launch_gdb(stage: &mut Stage, visit: &Visit, arguments: &[OsString]) -> Result<u8, Error> {
    let mut session = Session::open(stage, visit)?;
    if stage.recording.streams.len() > 1 && visit.position.is_none() && visit.process.is_none() {
        eprint!("{}", crate::message("this is the first process; `monitor processes` lists the others"));
    }
    // Only its owner can enter the directory, and so reach the socket.
    let directory = tempfile::Builder::new()
        .prefix("shadowemu-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let (socket, commands) = (directory.path().join("socket"), directory.path().join("commands"));
    let listener = UnixListener::bind(&socket)?;
    std::fs::write(&commands, GDB_COMMANDS)?;
    let mut attach = OsString::from("target remote ");
    attach.push(&socket);
    let mut command = Command::new("gdb");
    command.args(["-q", "-x"]).arg(&commands).arg("-ex").arg(attach).args(arguments);
    let mut gdb = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::Request("`debug` needs gdb, which is not in PATH".into()),
        _ => error.into(),
    })?;
    raw::ignore_signal(libc::SIGINT);
    while !raw::is_readable(&listener, 100) && gdb.try_wait().is_ok_and(|status| status.is_none()) {}
    let mut served = Ok(());
    if raw::is_readable(&listener, 0) {
        let (stream, _) = listener.accept()?;
        let connection = Connection::new(&stream, &stream)?;
        drop((stream, directory));
        served = super::serve(&mut session, connection, visit.first_error, true).map(drop);
    }
    drop(session);
    let status = gdb.wait()?;
    served.map(|()| status.code().map_or(crate::OWN_FAILURE as u8, |code| code as u8))
}
