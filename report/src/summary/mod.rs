//! `shadowemu summary`: merges the findings of many processes into distinct bugs.

mod baseline;
mod exports;
mod history;
mod html;
mod read;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub use baseline::Baseline;
pub use history::History;

use crate::finding::{Finding, severity};
use crate::frame::Frame;
use crate::identity::Identity;
use crate::journal::Ancestry;
use crate::paths;

/// What has been read so far.
#[derive(Default)]
pub struct Summary {
    bugs: FxHashMap<Identity, Bug>,
    coverage: Coverage,
    pub recordings: Vec<RecordedRun>,
    /// Input that could not be read, each with its cause. Any of these fails the summary.
    pub problems: Vec<String>,
    /// Files that were passed over.
    pub skipped: Vec<String>,
}

/// How much was checked.
#[derive(Default)]
struct Coverage {
    processes: u64,
    /// The commands of the processes that left no last record.
    unfinished: Vec<String>,
    /// By signal, the commands that it ended.
    killed: BTreeMap<String, Vec<String>>,
    /// The user's programs that an `exec` ran natively.
    unchecked: BTreeSet<String>,
    warnings: BTreeMap<String, u64>,
}

/// A recording, whose findings come from its replay.
pub struct RecordedRun {
    pub path: String,
    pub command: Vec<String>,
    /// In seconds since 1970.
    pub date: u64,
    /// The id and the command of each program, in the order in which they began.
    pub processes: Vec<(u32, Vec<String>)>,
    /// Filled in as its findings are read.
    pub errors: Vec<NumberedError>,
    /// A process ended as a Rust panic ends it.
    pub has_panicked: bool,
}

pub struct NumberedError {
    /// What ends a process is numbered after all errors, and otherwise they go by time.
    order: (bool, u64),
    pid: u32,
    identity: Identity,
    description: String,
}

/// A process, as far as it says which test was running.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Run {
    command: Vec<String>,
    ancestry: Ancestry,
}

pub struct Bug {
    /// One for each kind and line of report. Once concluded, the worst comes first.
    reports: Vec<Finding>,
    /// Repeats included.
    count: u64,
    processes: u64,
    /// The number of the latest process that met it.
    latest_process: u64,
    /// Each distinct command, with its parents.
    commands: BTreeSet<Command>,
    /// It has a frame in the user's code, or was met by a program of theirs.
    is_own: bool,
    is_error: bool,
    fingerprint: String,
    is_known: bool,
    /// The recording and the error's number in it, for each such error.
    pub recorded_as: Vec<(usize, u64)>,
    pub history: Option<History>,
}

/// The command that met a bug, and those that led to it, nearest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Command {
    line: String,
    parents: Vec<String>,
}

/// The distinct bugs, in order.
pub struct Conclusion {
    /// The user's own first, and then the worst first. Those in the baseline are here too.
    bugs: Vec<Bug>,
    /// How many of the baseline's bugs were not met, if there is a baseline.
    fixed: Option<usize>,
    /// How many bugs of the system's programs were left out.
    ignored: usize,
    coverage: Coverage,
    recordings: Vec<RecordedRun>,
    problems: Vec<String>,
}

impl Summary {
    pub fn is_empty(&self) -> bool {
        self.coverage.processes == 0
    }

    pub fn conclude(mut self, baseline: Option<&Baseline>, keeps_system_bugs: bool) -> Conclusion {
        for (index, recording) in self.recordings.iter_mut().enumerate() {
            recording.errors.sort_by_key(|error| error.order);
            for (number, error) in (1..).zip(&recording.errors) {
                self.bugs
                    .entry(error.identity.clone())
                    .and_modify(|bug| bug.recorded_as.push((index, number)));
            }
        }
        let mut bugs: Vec<_> = self.bugs.into_values().collect();
        for bug in &mut bugs {
            bug.reports.sort_by_cached_key(|report| (severity(&report.kind), place_of(report.frame())));
        }
        bugs.sort_by(|a, b| a.identity().cmp(b.identity()));
        let is_alike = |a: &Bug, b: &Bug| {
            (&a.identity().function, &a.identity().text) == (&b.identity().function, &b.identity().text)
        };
        for alike in bugs.chunk_by_mut(is_alike) {
            for (ordinal, bug) in alike.iter_mut().enumerate() {
                bug.fingerprint = bug.identity().fingerprint(ordinal);
            }
        }
        let fixed = baseline.map(|baseline| baseline.mark_known(&mut bugs));
        let ignored = bugs.extract_if(.., |bug| !bug.is_own && !keeps_system_bugs).count();
        bugs.sort_by_cached_key(|bug| {
            let first = bug.first();
            (
                !bug.is_own,
                !bug.is_error,
                severity(&first.kind),
                u64::MAX - bug.processes,
                place_of(first.frame()),
            )
        });
        Conclusion {
            bugs,
            fixed,
            ignored,
            coverage: self.coverage,
            recordings: self.recordings,
            problems: self.problems,
        }
    }
}

impl Conclusion {
    /// The bugs that are not in the baseline.
    fn shown(&self) -> impl Iterator<Item = &Bug> {
        self.bugs.iter().filter(|bug| !bug.is_known)
    }

    pub fn shown_mut(&mut self) -> impl Iterator<Item = &mut Bug> {
        self.bugs.iter_mut().filter(|bug| !bug.is_known)
    }

    pub fn has_failed(&self) -> bool {
        !self.problems.is_empty() || self.shown().any(|bug| bug.is_error)
    }

    /// The totals, in one sentence.
    fn verdict(&self) -> String {
        let (shown, system) = (self.shown().count(), self.shown().filter(|bug| !bug.is_own).count());
        let noun = if self.fixed.is_some() { "new bug" } else { "bug" };
        let mut parts = vec![format!(
            "{} in {}",
            counted(shown as u64, noun),
            counted(self.coverage.processes, "process")
        )];
        if system > 0 {
            parts.push(format!("{} in your code, {system} in system programs", shown - system));
        }
        if let Some(fixed) = self.fixed {
            parts.push(format!("{} known from the baseline, {fixed} fixed", self.bugs.len() - shown));
        }
        if self.ignored > 0 {
            parts.push(format!("{} in system programs ignored", self.ignored));
        }
        parts.join("; ")
    }

    /// All that makes the list of bugs less than complete.
    fn caveats(&self) -> Vec<String> {
        let Coverage { unfinished, killed, unchecked, warnings, .. } = &self.coverage;
        let some = |commands: &[String]| {
            let distinct: BTreeSet<_> = commands.iter().map(|command| format!("`{command}`")).collect();
            let more = if distinct.len() > 3 { ", ..." } else { "" };
            distinct.into_iter().take(3).collect::<Vec<_>>().join(", ") + more
        };
        let mut caveats = Vec::new();
        if !unfinished.is_empty() {
            let count = counted(unfinished.len() as u64, "process");
            caveats.push(format!(
                "{count} did not finish (killed, or still running), so leaks were not searched for: {}",
                some(unfinished)
            ));
        }
        for (signal, commands) in killed {
            caveats.push(format!(
                "{} died of {signal}: {}",
                counted(commands.len() as u64, "process"),
                some(commands)
            ));
        }
        if !unchecked.is_empty() {
            let (count, programs) =
                (counted(unchecked.len() as u64, "program"), Vec::from_iter(unchecked.iter().cloned()));
            caveats.push(format!(
                "{count} ran unchecked, as --trace-children or a skip list says: {}",
                some(&programs)
            ));
        }
        for (text, &count) in warnings {
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            caveats.push(format!("{} ({})", text.trim_start_matches("WARNING: "), counted(count, "time")));
        }
        caveats
    }
}

impl Bug {
    fn first(&self) -> &Finding {
        &self.reports[0]
    }

    fn identity(&self) -> &Identity {
        &self.first().identity
    }

    /// One report for each other line at which it was met.
    fn other_reports(&self) -> Vec<&Finding> {
        let mut seen = BTreeSet::new();
        self.reports.iter().filter(|report| seen.insert(place_of(report.frame()))).skip(1).collect()
    }

    fn other_places(&self) -> Vec<String> {
        let describe = |report: &Finding| match report.remarks.first().filter(|remark| remark.is_cause) {
            Some(cause) => format!("{}: {}", place_of(report.frame()), cause.text),
            None => place_of(report.frame()),
        };
        self.other_reports().into_iter().map(describe).collect()
    }

    fn frequency(&self) -> String {
        match self.count {
            1 => "once".into(),
            count => format!("{} in {}", counted(count, "time"), counted(self.processes, "process")),
        }
    }

    /// In the order in which a person would count them: `t 2` before `t 10`.
    fn commands(&self) -> Vec<&Command> {
        let mut commands: Vec<_> = self.commands.iter().collect();
        commands.sort_by_cached_key(|command| {
            let text: String =
                command.parents.iter().rev().chain([&command.line]).map(String::as_str).collect();
            let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
            runs.map(|run| (run[0].is_ascii_digit().then_some(run.len()), run.to_vec())).collect::<Vec<_>>()
        });
        commands
    }
}

impl Run {
    fn is_own(&self) -> bool {
        // A bare name was found on `PATH`.
        self.command.first().is_some_and(|program| program.contains('/') && !paths::is_system(program))
    }

    fn describe(&self) -> Command {
        let Ancestry { parents, launcher } = &self.ancestry;
        // A script that starts shadowemu names the test. A test runner or an interactive shell does not.
        let is_script =
            matches!(&launcher[..], [shell, script, ..] if shell.ends_with("sh") && !script.starts_with('-'));
        let parents = parents.iter().chain(is_script.then_some(launcher));
        Command {
            line: shell_line(&self.command),
            parents: parents.map(|parent| shell_line(parent)).collect(),
        }
    }
}

impl std::fmt::Display for Command {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.line)?;
        self.parents.iter().try_for_each(|parent| write!(out, "  <-  {parent}"))
    }
}

/// A command as it could be typed.
fn shell_line(words: &[String]) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./=:,+@%".contains(letter);
    let quoted = |word: &String| match word.chars().all(is_plain) && !word.is_empty() {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// A stack without the runtime or test harness that called the user's outermost frame.
fn without_harness(stack: &[Frame]) -> &[Frame] {
    stack.iter().rposition(Frame::is_own).map_or(stack, |outermost| &stack[..=outermost])
}

/// `decide (peer.c:15)`
fn place_of(frame: &Frame) -> String {
    let place = match (&frame.source, &frame.object) {
        _ if frame.intercepted => " (in shadowemu)".into(),
        (Some(at), _) => format!(" ({}:{})", at.file(), at.line),
        (None, Some(object)) => format!(" (in {object})"),
        (None, None) => String::new(),
    };
    format!("{}{place}", frame.function(true).unwrap_or("???"))
}

fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", crate::wording::grouped(count))
}

impl RecordedRun {
    /// `2026-03-01 14:05:09 UTC`
    fn date(&self) -> String {
        let is_leap =
            |year: u64| year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let (mut day, seconds) = ((self.date / 86_400).min(3_000_000), self.date % 86_400);
        let (mut year, mut month) = (1970, 0);
        loop {
            let length = [31, 28 + u64::from(is_leap(year)), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
            let Some(later) = day.checked_sub(length) else { break };
            (day, year, month) = (later, year + u64::from(month == 11), (month + 1) % 12);
        }
        let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
        format!("{year}-{:02}-{:02} {hours:02}:{minutes:02}:{:02} UTC", month + 1, day + 1, seconds % 60)
    }

    /// `shadowemu why run.trace 2`
    fn command_line(&self, subcommand: &str, argument: impl ToString) -> String {
        let path = if self.path.starts_with('-') { format!("./{}", self.path) } else { self.path.clone() };
        shell_line(&["shadowemu".into(), subcommand.into(), path, argument.to_string()])
    }
}
