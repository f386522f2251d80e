//! A summary as one page that needs no other file. All that comes from the program passes through [`Escaped`].

mod bytes;
mod excerpts;
mod timeline;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

use super::{Bug, Conclusion, RecordedRun, place_of, shell_line, without_harness};
use crate::format::{BANNER, printable};
use crate::frame::Frame;
use crate::paths::SourceRoot;
use excerpts::Sources;

const POLICY: &str =
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
/// Longer lists of commands and places are cut.
const LONGEST_LIST: usize = 200;
/// So many of a stack's frames show their source.
const MOST_EXCERPTS: usize = 2;

/// Text that is safe between tags and inside a quoted attribute.
struct Escaped<T>(T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(&self.0.to_string()).chars().try_for_each(|letter| match letter {
            '&' => out.write_str("&amp;"),
            '<' => out.write_str("&lt;"),
            '>' => out.write_str("&gt;"),
            '"' => out.write_str("&quot;"),
            _ => out.write_char(letter),
        })
    }
}

struct Page<'a> {
    html: String,
    sources: Sources<'a>,
}

impl Conclusion {
    pub fn to_html(&self, root: &SourceRoot) -> String {
        let mut page = Page { html: String::new(), sources: Sources::new(root) };
        page.whole(self).expect("a string takes any text");
        page.html
    }
}

/// The filter's name for a kind.
fn category(kind: &str) -> &'static str {
    match kind {
        "InvalidRead" | "InvalidWrite" | "InvalidJump" => "Invalid access",
        "FatalSignal" | "Panic" => "Crash",
        "Deadlock" => "Deadlock",
        "UninitValue" | "UninitCondition" => "Uninitialised",
        "SyscallParam" => "System call",
        _ if kind.starts_with("Leak_") => "Leak",
        _ if kind.starts_with("Fd") => "Descriptor",
        _ if kind.ends_with("Free") || kind.starts_with("Mismatched") => "Bad free",
        _ => "Other",
    }
}

impl Page<'_> {
    fn whole(&mut self, conclusion: &Conclusion) -> fmt::Result {
        let verdict = Escaped(conclusion.verdict());
        write!(
            self.html,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta name=\"generator\" content=\"{BANNER}\">\n<link rel=\"icon\" href=\"data:,\">\n\
             <title>shadowemu: {verdict}</title>\n<style>\n{}</style>\n\
             <header><p class=\"brand\">shadowemu</p><h1>{verdict}</h1>\n",
            include_str!("page.css"),
        )?;
        for caveat in conclusion.problems.iter().chain(&conclusion.caveats()) {
            writeln!(self.html, "<p class=\"caveat\">{}</p>", Escaped(caveat))?;
        }
        conclusion.recordings.iter().try_for_each(|recording| self.recording(recording))?;
        self.html += "</header>\n";
        self.filters(conclusion)?;
        self.html += "<main>\n";
        for (number, bug) in (1..).zip(conclusion.shown()) {
            self.bug(number, bug, &conclusion.recordings)?;
        }
        write!(self.html, "</main>\n<script>\n{}</script>\n", include_str!("page.js"))
    }

    fn recording(&mut self, run: &RecordedRun) -> fmt::Result {
        let (path, command, date) = (Escaped(&run.path), Escaped(shell_line(&run.command)), run.date());
        write!(
            self.html,
            "<details><summary>Recording <code>{path}</code> of <code>{command}</code>, {date}</summary>"
        )?;
        self.list(run.processes.iter().map(|(id, command)| format!("{id}  {}", shell_line(command))))?;
        writeln!(self.html, "</details>")
    }

    fn filters(&mut self, conclusion: &Conclusion) -> fmt::Result {
        let mut counts = BTreeMap::<_, usize>::new();
        conclusion.shown().for_each(|bug| *counts.entry(category(&bug.first().kind)).or_default() += 1);
        if counts.is_empty() {
            return Ok(());
        }
        self.html += "<nav aria-label=\"Filters\"><input id=\"search\" type=\"search\" aria-label=\"Filter by text\" \
                      placeholder=\"Filter by function, file, variable or test\">\
                      <select id=\"category\" aria-label=\"Filter by kind\"><option value=\"\">All kinds</option>";
        for (name, count) in counts {
            write!(self.html, "<option value=\"{name}\">{name} ({count})</option>")?;
        }
        self.html += "</select>";
        if conclusion.shown().any(|bug| !bug.is_own) {
            self.html += "<label><input id=\"own\" type=\"checkbox\"> Only my code</label>";
        }
        writeln!(
            self.html,
            "<output id=\"count\" aria-live=\"polite\"></output><span class=\"keys\"><kbd>/</kbd> filter \
             <kbd>j</kbd><kbd>k</kbd> move <kbd>Enter</kbd> open</span></nav>"
        )
    }

    fn bug(&mut self, number: usize, bug: &Bug, recordings: &[RecordedRun]) -> fmt::Result {
        let finding = bug.first();
        let category = category(&finding.kind);
        let cause = finding.cause().map(|cause| format!("<span class=\"cause\">{}</span>", Escaped(cause)));
        write!(
            self.html,
            "<details class=\"bug{}\" id=\"bug-{}\" data-category=\"{category}\"{}><summary>\
             <span class=\"number\">{number}</span><span class=\"kind\">{category}</span>\
             <span class=\"title\"><b>{}</b> <code>{}</code>{}</span><span class=\"seen\">{}{}</span></summary>\n<div>",
            if bug.is_own { "" } else { " system" },
            Escaped(&bug.fingerprint),
            if number == 1 { " open" } else { "" },
            Escaped(finding.title()),
            Escaped(place_of(finding.frame())),
            cause.unwrap_or_default(),
            bug.frequency(),
            if bug.is_own { "" } else { "<br>system program" },
        )?;
        self.stack(&finding.stack)?;
        for remark in &finding.remarks {
            let tag = if remark.stack.is_empty() { "p" } else { "h2" };
            writeln!(self.html, "<{tag}>{}</{tag}>", Escaped(&remark.text))?;
            self.stack(&remark.stack)?;
        }
        if let Some(object) = bug.reports.iter().find_map(|report| report.object.as_ref()) {
            self.object(object)?;
        }
        finding.access.iter().try_for_each(|access| self.access(access))?;
        if let Some(&(recording, error)) = bug.recorded_as.first() {
            self.html += "<h2>History</h2>";
            self.copyable(&recordings[recording].command_line("why", error))?;
            bug.history.iter().try_for_each(|history| self.timeline(history, &recordings[recording]))?;
        }
        let others = bug.other_places();
        if !others.is_empty() {
            self.html += "<h2>Also reported at</h2>";
            self.list(others.iter())?;
        }
        write!(self.html, "<h2>Seen {}</h2>", bug.frequency())?;
        self.list(bug.commands().iter())?;
        writeln!(
            self.html,
            "<p class=\"link\"><a href=\"#bug-{}\">Link to this bug</a></p></div></details>",
            Escaped(&bug.fingerprint)
        )
    }

    fn list(&mut self, items: impl ExactSizeIterator<Item: Display>) -> fmt::Result {
        let left_out = items.len().saturating_sub(LONGEST_LIST);
        self.html += "<ul>";
        items.take(LONGEST_LIST).try_for_each(|item| write!(self.html, "<li>{}</li>", Escaped(item)))?;
        if left_out > 0 {
            write!(self.html, "<li>and {left_out} more</li>")?;
        }
        writeln!(self.html, "</ul>")
    }

    fn copyable(&mut self, command: &str) -> fmt::Result {
        let command = Escaped(command);
        write!(
            self.html,
            "<p class=\"command\"><code>{command}</code><button aria-label=\"Copy {command}\">Copy</button></p>"
        )
    }

    fn stack(&mut self, stack: &[Frame]) -> fmt::Result {
        if stack.is_empty() {
            return Ok(());
        }
        self.html += "<ol class=\"stack\">";
        let mut excerpts = 0;
        for frame in without_harness(stack) {
            self.frame(frame)?;
            if excerpts < MOST_EXCERPTS && self.excerpt(frame, if excerpts == 0 { 3 } else { 1 })? {
                excerpts += 1;
            }
            self.html += "</li>";
        }
        writeln!(self.html, "</ol>")
    }

    /// Opens the frame's list item.
    fn frame(&mut self, frame: &Frame) -> fmt::Result {
        let place = match (&frame.source, &frame.object) {
            _ if frame.intercepted => "in shadowemu".into(),
            (Some(at), _) => format!("{}:{}", self.sources.shown_path(frame, at).display(), at.line),
            (None, object) => object.clone().unwrap_or_default(),
        };
        let (class, name) =
            (if frame.is_own() { "" } else { " class=\"library\"" }, frame.function(true).unwrap_or("???"));
        write!(self.html, "<li{class}><b>{}</b> <span>{}</span>", Escaped(name), Escaped(place))
    }
}
