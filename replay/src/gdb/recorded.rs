//! Serves gdb a replay, and starts gdb on one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::rc::Rc;

use machine::Notice;
use machine::debugging::{Hit, Moment, Order, Question};

use super::connection::Connection;
use super::{Acceptor, Inferior};
use crate::play::{self, Stage};
use crate::position::{Destination, Position};
use crate::progress::Progress;
use crate::recording::{Recording, StreamId};
use crate::timeline::{Observer, Query, Spacing, Stop, Timeline, encode};
use crate::why::Inquiry;
use crate::why::failures::{self, FailureKind};
use crate::{Error, raw};

/// gdb says a dozen things about the files that it fetches as it attaches, and none matters. It
/// announces a change of logging too, unless a script makes it.
const SILENCE: &str = "
define end-silence
  set logging enabled off
  set logging redirect off
  set logging file gdb.txt
end
set logging file /dev/null
set logging redirect on
set logging enabled on
";
/// `why` fits its answer into this many lines.
const HISTORY_ROOM: usize = 44;

/// Where in a recording to begin, and how.
pub struct Visit {
    pub position: Option<Destination>,
    /// The recorded id of the process, unless the position says.
    pub process: Option<u32>,
    pub first_error: u64,
    /// In bytes.
    pub checkpoint_memory: u64,
}

struct Session<'a> {
    stage: &'a mut Stage,
    timeline: Timeline,
    recording: Rc<Recording>,
    stream: StreamId,
    /// The failure at which the replay has stopped.
    failure: Option<FailureKind>,
    /// The latest error that was shown at its branch, and its report, which the replay has yet to make there.
    shown_at_branch: Option<u64>,
    held_report: String,
    /// What became of each process, once that has been asked.
    notices: Option<Vec<(StreamId, Notice)>>,
}

impl<'a> Session<'a> {
    /// Also returns the report of the failure at which it opens, if it does.
    fn open(stage: &'a mut Stage, visit: &Visit) -> Result<(Session<'a>, Option<String>), Error> {
        let (recording, memory) = (stage.recording.clone(), visit.checkpoint_memory);
        let (stream, timeline, failure) = if let Some(Destination::Error(number)) = visit.position {
            let found = failures::find(stage, number.get(), memory, Spacing::INTERACTIVE)?;
            (found.stream, found.timeline, Some(found.kind))
        } else {
            let stream = Self::chosen_stream(&recording, visit)?;
            (stream, Timeline::new(stage, stream, memory, Spacing::INTERACTIVE)?, None)
        };
        let (shown_at_branch, held_report, notices) = Default::default();
        let mut session =
            Session { stage, timeline, recording, stream, failure, shown_at_branch, held_report, notices };
        let report = failure.map(|kind| failures::report(&mut session.timeline, kind)).transpose()?;
        if failure.is_some() {
            session.timeline.printed_from = session.timeline.position().event + 1;
        }
        if let Some(FailureKind::Error(error)) = failure {
            session.show_at_branch(error, &mut |_| false)?;
        }
        match visit.position {
            Some(Destination::Moment(goal)) if !session.go_to(goal.moment)? => {
                Err(Error::Request(format!("the recording ends at {}, before {goal}", session.position())))
            }
            Some(Destination::Error(number)) => {
                Ok((session, report.map(|report| format!("Error {number}:\n{}\n\n", report.trim_end()))))
            }
            _ => Ok((session, None)),
        }
    }

    fn chosen_stream(recording: &Recording, visit: &Visit) -> Result<StreamId, Error> {
        let stream = match (visit.position, visit.process) {
            (Some(Destination::Moment(Position { stream: Some(stream), .. })), _) => {
                Some(stream).filter(|stream| recording.streams.contains_key(stream))
            }
            (_, Some(process)) => recording.last_stream_of(process),
            (_, None) => Some(recording.main_stream()),
        };
        stream.ok_or_else(|| {
            Error::Request(format!(
                "the recording has no such process. It has:\n{}",
                list_processes(recording, &[])
            ))
        })
    }

    /// An error that was held back is shown at its branch. Returns the hit there, if it was.
    fn show_at_branch(&mut self, error: u64, observer: &mut Observer<'_>) -> Result<Option<Hit>, Error> {
        let report = self.timeline.ask(Query::ReportOf(error))?;
        let hit = self.timeline.back_to_branch(error, observer)?;
        self.failure = Some(FailureKind::Error(hit.as_ref().and_then(|hit| hit.error).unwrap_or(error)));
        if hit.is_some() {
            (self.shown_at_branch, self.held_report) = (Some(error), report);
        }
        Ok(hit)
    }

    fn position(&self) -> Position {
        Position::new(&self.recording, self.stream, self.timeline.position())
    }

    /// False if the recording ends first.
    fn go_to(&mut self, goal: Moment) -> Result<bool, Error> {
        let mut progress = Progress::new();
        self.failure = None;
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

/// With the failures that the `notices` show, under the numbers that `why` and `debug` know errors by.
fn list_processes(recording: &Recording, notices: &[(StreamId, Notice)]) -> String {
    let (mut remarks, mut errors) = (BTreeMap::<StreamId, (Vec<String>, Vec<String>)>::new(), 0);
    for &(stream, notice) in notices {
        let (numbers, ends) = remarks.entry(stream).or_default();
        match notice {
            Notice::Error(_) => {
                errors += 1;
                numbers.push(errors.to_string());
            }
            Notice::Deadlock => ends.push("deadlocked".into()),
            Notice::Killed { signal } => ends.push(format!("died of {}", kernel_shim::signal_name(signal))),
            Notice::Exited { status: status @ 1.., .. } => ends.push(format!("exited with status {status}")),
            Notice::Exited { .. } | Notice::Preempted => {}
        }
    }
    let line = |(id, stream): (&StreamId, &crate::recording::Stream)| {
        let command: Vec<_> =
            stream.process.command.iter().map(|word| String::from_utf8_lossy(word)).collect();
        let (numbers, mut failures) = remarks.remove(id).unwrap_or_default();
        if !numbers.is_empty() {
            failures.insert(
                0,
                format!("error{} {}", if numbers.len() == 1 { "" } else { "s" }, numbers.join(", ")),
            );
        }
        let verdict =
            if failures.is_empty() { String::new() } else { format!("  [failed: {}]", failures.join("; ")) };
        format!(
            "  {id}:0.0  process {}  {}{verdict}\n",
            stream.process.id,
            report::printable(&command.join(" "))
        )
    };
    recording.streams.iter().map(line).collect()
}

impl Inferior for Session<'_> {
    fn ask(&self, query: Query) -> Result<Vec<u8>, Error> {
        match query {
            Query::ReportOf(number) if Some(number) == self.shown_at_branch => Ok(encode(&self.held_report)),
            query => self.timeline.ask_raw(query),
        }
    }

    fn go(&mut self, order: Order, is_backward: bool, gdb: &mut Connection) -> Result<Stop, Error> {
        let observer = &mut |_| gdb.is_interrupted();
        if !is_backward && let Some(stop) = self.timeline.run_call(&order, observer)? {
            return Ok(stop);
        }
        loop {
            let stop = if is_backward {
                self.timeline.backward(order.clone(), observer)?
            } else {
                self.timeline.forward(order.clone(), observer)?
            };
            self.failure = matches!(stop, Stop::Killed(_)).then_some(FailureKind::Signal);
            let Stop::Hit(Hit { error: Some(error), .. }) = stop else { return Ok(stop) };
            // One that was shown at its branch is passed over where it came to matter.
            if !is_backward && self.shown_at_branch.take() == Some(error) {
                if order.stepping.is_some() {
                    return Ok(Stop::Arrived);
                }
                continue;
            }
            let Some(hit) = self.show_at_branch(error, observer)? else { return Ok(stop) };
            return Ok(Stop::Hit(Hit { error: Some(error), ..hit }));
        }
    }

    fn monitor(&mut self, words: &[&str]) -> Result<Option<String>, Error> {
        Ok(Some(match *words {
            ["help"] => "why [ADDR [LEN]]\nwhen\ngoto MOMENT\nprocesses\ncheckpoints\n".into(),
            ["when"] => format!("Moment {}, in thread {}\n", self.position(), self.timeline.thread()),
            ["processes"] => {
                let notices =
                    self.notices.take().map_or_else(|| play::survey(self.stage, u64::MAX, |_| {}), Ok)?;
                list_processes(&self.recording, self.notices.insert(notices))
            }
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

    fn is_editable(&self) -> bool {
        false
    }

    /// gdb begins a call by writing registers, or below the stack pointer. The call then has a copy to itself.
    fn write(&mut self, query: Query) -> Result<bool, Error> {
        if let Query::WriteMemory(address, _) = query
            && !self.timeline.has_copy()
            && !self.timeline.ask(Query::IsBelowAStackPointer(address))?
        {
            return Ok(false);
        }
        self.timeline.make_copy()?;
        self.timeline.ask(query)
    }

    fn why(&mut self, question: Option<Question>) -> Result<String, Error> {
        let (recording, stream, failure) = (self.recording.clone(), self.stream, self.failure);
        let room =
            (self.stage.options.report.verbosity != report::Verbosity::Verbose).then_some(HISTORY_ROOM);
        self.timeline.excursion(|timeline| {
            let (moment, topic) = match (question, failure) {
                (Some(question), _) => {
                    // At an error the instruction has run, although gdb is shown the moment before it.
                    timeline.seek(timeline.position(), &mut |_| false)?;
                    (timeline.position(), failures::topic_of_question(timeline, question)?)
                }
                (None, Some(kind)) => failures::topic(timeline, kind)?,
                (None, None) => {
                    return Ok("The replay has not stopped at an error. Say why EXPRESSION.\n".into());
                }
            };
            Ok(Inquiry::new(timeline, recording, stream, moment).tell(topic, room)?.to_string())
        })
    }
}

pub fn serve_replay(stage: &mut Stage, visit: &Visit, acceptor: Acceptor) -> Result<(), Error> {
    let (mut session, _) = Session::open(stage, visit)?;
    let connection = acceptor.await_gdb(|text| eprint!("{}", crate::message(text)))?;
    connection
        .map(|connection| super::serve(&mut session, connection, visit.first_error, true))
        .transpose()
        .map(drop)
}

/// Runs gdb with these `arguments`, attached to the replay, and returns its exit status.
pub fn launch_gdb(stage: &mut Stage, visit: &Visit, arguments: &[OsString]) -> Result<u8, Error> {
    let (mut session, report) = Session::open(stage, visit)?;
    let _ = io::stdout().write_all(report.unwrap_or_default().as_bytes());
    if session.recording.streams.len() > 1 && visit.position.is_none() && visit.process.is_none() {
        eprint!("{}", crate::message("this is the first process; `monitor processes` lists the others"));
    }
    // Only its owner can enter the directory, and so reach the socket.
    let directory = tempfile::Builder::new()
        .prefix("shadowemu-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let (socket, commands) = (directory.path().join("socket"), directory.path().join("commands"));
    let listener = UnixListener::bind(&socket)?;
    std::fs::write(&commands, super::expressions::commands() + SILENCE)?;
    let mut attach = OsString::from("target remote ");
    attach.push(&socket);
    let mut command = Command::new("gdb");
    let script = [attach, "end-silence".into(), "frame".into()];
    command
        .args(["-q", "-x"])
        .arg(&commands)
        .args(script.into_iter().flat_map(|line| ["-ex".into(), line]))
        .args(arguments);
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
