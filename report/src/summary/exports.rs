//! A summary as JSON, as SARIF, and in the editors' format.

use serde_json::{Value, json};

use super::baseline::{FORMAT, TOOL};
use super::{Bug, Conclusion, RecordedRun};
use crate::format::{gnu, printable, sarif};
use crate::paths::SourceRoot;

/// A message names this many commands.
const MOST_COMMANDS: usize = 10;

impl Conclusion {
    /// The baseline's bugs that were met again are included, so this can be the next baseline.
    pub fn to_json(&self) -> String {
        let bug = |bug: &Bug| {
            let commands =
                bug.commands().into_iter().map(|it| json!({ "command": it.line, "parents": it.parents }));
            json!({
                "fingerprint": bug.fingerprint,
                "identity": bug.identity(),
                "kind": bug.first().kind,
                "headline": bug.first().title(),
                "is_error": bug.is_error,
                "is_own": bug.is_own,
                "is_new": !bug.is_known,
                "count": bug.count,
                "processes": bug.processes,
                "commands": commands.collect::<Value>(),
                "reports": bug.reports,
            })
        };
        let recording = |run: &RecordedRun| {
            let processes =
                run.processes.iter().map(|(pid, command)| json!({ "pid": pid, "command": command }));
            let errors = (1..)
                .zip(&run.errors)
                .map(|(number, it)| json!({ "number": number, "pid": it.pid, "text": it.description }));
            json!({
                "path": run.path,
                "command": run.command,
                "date": run.date(),
                "processes": processes.collect::<Value>(),
                "errors": errors.collect::<Value>(),
            })
        };
        let document = json!({
            "tool": TOOL,
            "format": FORMAT,
            "version": env!("CARGO_PKG_VERSION"),
            "processes": self.coverage.processes,
            "fixed": self.fixed,
            "warnings": self.caveats(),
            "problems": self.problems,
            "recordings": self.recordings.iter().map(recording).collect::<Value>(),
            "bugs": self.bugs.iter().map(bug).collect::<Value>(),
        });
        format!("{document:#}\n")
    }

    pub fn to_sarif(&self, root: &SourceRoot) -> String {
        let results = self.shown().map(|bug| {
            let mut result = sarif::result(bug.first(), &bug.fingerprint, bug.program(), root);
            let text =
                format!("{}\n{}", result["message"]["text"].as_str().unwrap_or_default(), bug.sightings());
            result["message"]["text"] = text.into();
            result["occurrenceCount"] = bug.count.into();
            result["properties"] =
                json!({ "commands": bug.commands().iter().map(ToString::to_string).collect::<Value>() });
            result
        });
        sarif::document(&results.collect::<Vec<_>>())
    }

    pub fn to_gnu(&self) -> String {
        let mut text = String::new();
        for bug in self.shown() {
            text += &gnu::lines(bug.first(), bug.program());
            for other in bug.other_reports() {
                text +=
                    &gnu::line(other.frame(), bug.program(), "note", "the same bug is also reported here");
            }
            text += &gnu::line(bug.first().frame(), bug.program(), "note", &bug.sightings());
        }
        for line in self.caveats().iter().chain([&self.verdict()]) {
            text += &format!("shadowemu: {}\n", printable(line));
        }
        text
    }
}

impl Bug {
    fn program(&self) -> &str {
        self.commands.first().and_then(|command| command.line.split(' ').next()).unwrap_or("program")
    }

    /// How often it was met and by which tests, in one line.
    fn sightings(&self) -> String {
        let mut tests: Vec<_> = self.commands().iter().map(ToString::to_string).collect();
        let more = if tests.len() > MOST_COMMANDS { "; ..." } else { "" };
        tests.truncate(MOST_COMMANDS);
        format!("Seen {}: {}{more}", self.frequency(), tests.join("; "))
    }
}
