//! A summary as text.

use anstyle::Style;

use super::{Bug, Conclusion, RecordedRun, place_of, shell_line, without_harness};
use crate::format::printable;
use crate::format::text::{BAD, CAUSE, FAINT, GOOD, PLAIN, STRONG};
use crate::frame::Frame;

/// Longer lists are cut, unless all is asked for.
const LONGEST_LIST: usize = 25;

struct Writer {
    text: String,
    is_coloured: bool,
    lists_all: bool,
}

impl Conclusion {
    pub fn to_text(&self, is_coloured: bool, lists_all: bool) -> String {
        let mut out = Writer { text: String::new(), is_coloured, lists_all };
        self.recordings.iter().for_each(|recording| out.recording(recording));
        let mut is_own = true;
        for (number, bug) in (1..).zip(self.shown()) {
            if std::mem::replace(&mut is_own, bug.is_own) != bug.is_own {
                out.line(STRONG, "The rest are in system programs, with no frame in your code.");
                out.line(PLAIN, "");
            }
            out.bug(number, bug, &self.recordings);
        }
        self.caveats().iter().for_each(|caveat| out.line(CAUSE, &format!("Note: {caveat}")));
        out.line(if self.has_failed() { BAD } else { GOOD }, &format!("SUMMARY: {}", self.verdict()));
        out.text
    }
}

impl Writer {
    fn line(&mut self, style: Style, text: &str) {
        let style = if self.is_coloured { style } else { PLAIN };
        self.text += &format!("{style}{}{style:#}\n", printable(text));
    }

    fn list(&mut self, items: impl ExactSizeIterator<Item: std::fmt::Display>) {
        let longest = if self.lists_all { usize::MAX } else { LONGEST_LIST };
        let left_out = items.len().saturating_sub(longest);
        items.take(longest).for_each(|item| self.line(PLAIN, &format!("      {item}")));
        if left_out > 0 {
            self.line(FAINT, &format!("      and {left_out} more, which -v lists"));
        }
    }

    fn stack(&mut self, stack: &[Frame]) {
        let stack = if self.lists_all { stack } else { without_harness(stack) };
        for (depth, frame) in stack.iter().enumerate() {
            let style = if frame.is_own() { PLAIN } else { FAINT };
            self.line(style, &format!("      {} {}", if depth == 0 { "at" } else { "by" }, place_of(frame)));
        }
    }

    fn recording(&mut self, run: &RecordedRun) {
        self.line(STRONG, &format!("Recording {}", run.path));
        self.line(PLAIN, &format!("   Command: {}", shell_line(&run.command)));
        self.line(PLAIN, &format!("   Date: {}", run.date()));
        self.line(PLAIN, "   Processes:");
        self.list(run.processes.iter().map(|(id, command)| format!("{id}  {}", shell_line(command))));
        self.line(
            PLAIN,
            if run.errors.is_empty() {
                "   Errors: none"
            } else {
                "   Errors, by the numbers that `why` takes:"
            },
        );
        let errors = run.errors.iter().enumerate();
        self.list(
            errors.map(|(index, it)| format!("{}  {}, in process {}", index + 1, it.description, it.pid)),
        );
        self.line(PLAIN, "");
    }

    fn bug(&mut self, number: usize, bug: &Bug, recordings: &[RecordedRun]) {
        let finding = bug.first();
        let standing = if bug.is_error { "" } else { " (not counted as an error)" };
        self.line(BAD, &format!("Bug {number}: {}{standing}", finding.title()));
        self.stack(&finding.stack);
        for remark in &finding.remarks {
            self.line(if remark.is_cause { CAUSE } else { PLAIN }, &format!("   {}", remark.text));
            self.stack(&remark.stack);
        }
        let others = bug.other_places();
        if !others.is_empty() {
            self.line(PLAIN, "   Also reported at:");
            self.list(others.iter());
        }
        self.line(STRONG, &format!("   Seen {}:", bug.frequency()));
        self.list(bug.commands().iter());
        if let Some(&(recording, error)) = bug.recorded_as.first() {
            self.line(
                PLAIN,
                &format!("   Its history: {}", recordings[recording].command_line("why", error)),
            );
        }
        self.line(PLAIN, "");
    }
}
