//! Numbers the failures of a recording, and goes to one: first the errors, then what ended processes.

use machine::Notice;
use machine::debugging::{Hit, Moment, Order, Question, Subject, Traps};

use super::Topic;
use crate::Error;
use crate::play::{self, Stage};
use crate::progress::Progress;
use crate::recording::StreamId;
use crate::timeline::{Query, Spacing, Stop, Timeline};

/// What a Rust program exits with when its main thread has panicked.
pub const PANIC_STATUS: u8 = 101;
const MOST_PANICS: usize = 100;

#[derive(Clone, Copy)]
pub enum FailureKind {
    /// With its number in its own process.
    Error(u64),
    Signal,
    Panic,
}

/// A replay that has stopped at a failure.
pub struct Found {
    pub stream: StreamId,
    pub timeline: Timeline,
    pub kind: FailureKind,
}

/// How the replay of one process has gone.
enum Reached {
    Failure(FailureKind),
    /// With its counts of errors and of other failures, and the reason if it was cut short.
    End {
        errors: u64,
        others: u64,
        reason: Option<String>,
    },
}

/// Goes to the process's own failure `number`. Unless `counts_errors`, its errors are left out.
fn run_to(timeline: &mut Timeline, number: u64, counts_errors: bool, task: &str) -> Result<Reached, Error> {
    let mut progress = Progress::new();
    let observer = &mut |now: Moment| {
        progress.show(format_args!("{task}: moment {}", now.event));
        false
    };
    let (entries, mut panics): (Vec<u64>, _) = (timeline.ask(Query::PanicEntries)?, Vec::new());
    let stop = loop {
        let breakpoints = entries.iter().copied().filter(|_| panics.len() < MOST_PANICS).collect();
        let traps = Traps { first_error: counts_errors.then_some(number), breakpoints, ..Traps::default() };
        match timeline.forward(Order { traps: Some(traps), ..Order::default() }, observer)? {
            Stop::Hit(Hit { is_breakpoint: true, moment, .. }) => {
                panics.push(moment);
                timeline.seek(moment.just_after(), observer)?;
            }
            Stop::Hit(_) => return Ok(Reached::Failure(FailureKind::Error(number))),
            stop => break stop,
        }
    };
    // A panic that was caught is a failure only if the process then ended as panics end it.
    let has_panicked = match stop {
        Stop::Exited(status) => status as u8 == PANIC_STATUS,
        _ => matches!(stop, Stop::Killed(libc::SIGABRT)),
    };
    panics.retain(|_| has_panicked);
    let errors = if counts_errors { timeline.ask(Query::ErrorsShown)? } else { 0 };
    let is_killed = matches!(stop, Stop::Killed(_));
    let index = number.checked_sub(errors + 1).map(|index| index as usize);
    Ok(match index.and_then(|index| panics.get(index)) {
        Some(&moment) => timeline.seek(moment, observer).map(|_| Reached::Failure(FailureKind::Panic))?,
        None if is_killed && index == Some(panics.len()) => Reached::Failure(FailureKind::Signal),
        None => {
            let reason = if let Stop::End(reason) = stop { Some(reason) } else { None };
            Reached::End { errors, others: panics.len() as u64 + u64::from(is_killed), reason }
        }
    })
}

/// Goes to the failure with this `number`, from 1. The program's output is not printed on the way.
pub fn find(
    stage: &mut Stage,
    number: u64,
    checkpoint_memory: u64,
    spacing: Spacing,
) -> Result<Found, Error> {
    let task = format!("replaying to error {number}");
    let (mut errors, mut others, mut cut) = (0, 0, None);
    let mut candidates = vec![(0, Some(number))];
    if stage.recording.streams.len() > 1 {
        let mut progress = Progress::new();
        let show =
            |share: f64| progress.show(format_args!("looking for error {number}: {:.0}%", 100.0 * share));
        let notices = play::survey(stage, number, show)?;
        let own_error = |&(stream, notice)| {
            if let Notice::Error(own) = notice { Some((stream, Some(own))) } else { None }
        };
        let ending = |&(stream, notice)| match notice {
            Notice::Killed { .. } | Notice::Exited { status: PANIC_STATUS, .. } => Some((stream, None)),
            _ => None,
        };
        errors = notices.iter().filter_map(own_error).count() as u64;
        candidates = match notices.iter().filter_map(own_error).nth(number as usize - 1) {
            Some(error) => vec![error],
            None => notices.iter().filter_map(ending).collect(),
        };
    }
    for (stream, own_error) in candidates {
        let mut timeline = Timeline::new(stage, stream, checkpoint_memory, spacing)?;
        timeline.printed_from = u64::MAX;
        let own_number = own_error.unwrap_or_else(|| number - errors - others);
        match run_to(&mut timeline, own_number, own_error.is_some(), &task)? {
            Reached::Failure(kind) => return Ok(Found { stream, timeline, kind }),
            Reached::End { errors: own, others: more, reason } => {
                (errors, others, cut) = (errors + own, others + more, reason)
            }
        }
    }
    let count = |count: u64, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let more =
        if others > 0 { format!(", and then {}", count(others, "other failure")) } else { String::new() };
    let shortfall =
        format!("there is no error {number}: the replay shows {}, leaks aside{more}", count(errors, "error"));
    Err(cut.map_or_else(
        || Error::Request(shortfall.clone()),
        |reason| Error::Replay(format!("{reason}\n{shortfall}")),
    ))
}

/// For the failure at which the timeline has stopped.
pub fn report(timeline: &mut Timeline, kind: FailureKind) -> Result<String, Error> {
    let report: String = match kind {
        FailureKind::Error(number) => timeline.ask(Query::ReportOf(number))?,
        FailureKind::Panic => timeline.ask(Query::ReportOfPanic)?,
        FailureKind::Signal => fatal_signal(timeline)?.0,
    };
    Ok(report.trim_start_matches('\n').into())
}

fn fatal_signal(timeline: &mut Timeline) -> Result<(String, Option<Question>), Error> {
    Ok(timeline.ask::<Option<_>>(Query::FatalSignal)?.unwrap_or_default())
}

/// The moment of the failure at which the timeline has stopped, and what to follow from there.
pub fn topic(timeline: &mut Timeline, kind: FailureKind) -> Result<(Moment, Topic), Error> {
    /// An instruction can tick and then fault, which makes two events.
    const LAST_EVENTS: u64 = 3;
    const NO_VALUE: &str = "No value of the program's led straight to this, so there is none to follow.";
    let now = timeline.position();
    match kind {
        FailureKind::Panic => Ok((now, Topic::Value(Question::Decision))),
        FailureKind::Signal => {
            let Some(question) = fatal_signal(timeline)?.1 else {
                return Ok((now, Topic::Nothing(NO_VALUE)));
            };
            let traps = Some(Traps { thread: Some(timeline.thread()), ..Traps::default() });
            let last =
                timeline.search(&Order { traps, ..Order::default() }, now, LAST_EVENTS, &mut |_| false)?;
            Ok(last.map_or((now, Topic::Nothing(NO_VALUE)), |hit| (hit.moment, Topic::Value(question))))
        }
        FailureKind::Error(number) => {
            if let Some(question) = timeline.ask(Query::QuestionOfError(number))? {
                return Ok((now, Topic::Value(question)));
            }
            let branch = timeline.back_to_branch(number, &mut |_| false)?;
            let (moment, number) =
                branch.and_then(|hit| Some((hit.moment, hit.error?))).unwrap_or((now, number));
            let origin = timeline.ask::<Option<_>>(Query::OriginOf(Subject::Error(number)))?;
            Ok((
                moment,
                origin.map_or(Topic::Nothing(NO_VALUE), |origin| {
                    Topic::Undefined(Subject::Error(number), origin)
                }),
            ))
        }
    }
}

/// What to follow for a question about the present, which may turn out to concern undefined bits.
pub fn topic_of_question(timeline: &mut Timeline, question: Question) -> Result<Topic, Error> {
    if let Question::Memory(bytes) = &question
        && let Some(spot) = timeline.ask(Query::UndefinedSpot(bytes.clone()))?
        && let Some(origin) = timeline.ask(Query::OriginOf(Subject::Memory(spot)))?
    {
        return Ok(Topic::Undefined(Subject::Memory(spot), origin));
    }
    Ok(Topic::Value(question))
}
