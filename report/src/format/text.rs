//! The log, in the shape of Valgrind's.

use std::time::Instant;

use anstyle::{AnsiColor, Style};

use super::{BANNER, Closing, Event, Format, LeakSummary, clock, gnu, printable, short_names, source_line};
use crate::OpenError;
use crate::error::{Error, ErrorKind, FatalSignal};
use crate::finding::Finding;
use crate::frame::{BELOW_MAIN, Frame, through_main};
use crate::leak::{HeapSummary, LeakKind};
use crate::options::{ErrorFormat, Options, Verbosity};
use crate::sink::{OutputContext, Sink};
use crate::wording::{amount, grouped, remarks};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const CAUSE: Style = AnsiColor::Yellow.on_default().bold();
const LOCATION: Style = AnsiColor::Cyan.on_default();

pub(crate) struct Text {
    /// `None` for a transcript, which stays in `pending` and has no prefixes.
    sink: Option<Sink>,
    options: Options,
    started: Instant,
    coloured: bool,
    shows_source: bool,
    is_terminal: bool,
    last_thread: u32,
    /// The lines of one event, which go out in one write so that processes do not interleave.
    pending: String,
    /// The guest's last message did not end its line.
    mid_line: bool,
    /// The leak search under way goes to `--xtree-leak-file`.
    has_leak_tree: bool,
}

impl Format for Text {
    fn write(&mut self, event: &Event<'_>) {
        let has_xml = self.options.xml.is_some();
        let chatty = self.options.verbosity > Verbosity::Quiet && !has_xml;
        match *event {
            Event::Message { text, stack } => {
                text.lines().for_each(|line| self.line(PLAIN, line));
                self.stack(stack);
            }
            Event::Trace(text) => self.trace(text),
            Event::OptionsChanged(options) => self.options = options.clone(),
            Event::FatalSignal(signal)
                if signal.fault.is_some() && self.options.error_format == ErrorFormat::Gnu =>
            {
                self.for_editors(&Finding::of_signal(signal))
            }
            Event::FatalSignal(signal) if chatty || signal.fault.is_some() => self.fatal_signal(signal),
            _ if has_xml => {}
            Event::Started(invocation) if chatty => {
                self.line(PLAIN, BANNER);
                self.line(PLAIN, &format!("Command: {}", invocation.command.join(" ")));
                self.blank();
            }
            Event::Error { error, .. } if self.has_leak_tree && matches!(error.kind, ErrorKind::Leak(_)) => {}
            Event::Error { error, is_error, suppression, .. } => {
                match self.options.error_format {
                    ErrorFormat::Text => self.error(error),
                    ErrorFormat::Gnu => self.for_editors(&Finding::of_error(error, is_error)),
                }
                self.pending += &suppression.map(ToString::to_string).unwrap_or_default();
            }
            Event::ClientMessage { text, stack, .. } => self.client_message(text, stack),
            Event::GuestEnded => {
                self.has_leak_tree = self.options.leak_tree_file.is_some();
                if chatty {
                    self.blank();
                }
            }
            Event::HeapSummary(summary) if chatty => self.heap_summary(summary),
            Event::LeakSummary(summary) if chatty => self.leak_summary(summary),
            Event::Finished(closing) if chatty || self.options.show_error_list => self.closing(closing),
            _ => {}
        }
        if let Some(sink) = &mut self.sink {
            sink.write(&std::mem::take(&mut self.pending));
        }
    }

    fn take_text(&mut self) -> String {
        std::mem::take(&mut self.pending)
    }

    fn forked(&mut self, context: &OutputContext) -> Result<bool, OpenError> {
        self.sink.as_mut().map_or(Ok(false), |sink| sink.reopen(context))
    }
}

impl Text {
    pub fn new(sink: Option<Sink>, options: &Options) -> Self {
        let is_terminal = sink.as_ref().is_some_and(Sink::is_terminal);
        let coloured = options.colour.applies(is_terminal);
        Self {
            sink,
            options: options.clone(),
            started: Instant::now(),
            coloured,
            shows_source: is_terminal || coloured,
            is_terminal,
            last_thread: 1,
            pending: String::new(),
            mid_line: false,
            has_leak_tree: false,
        }
    }

    fn span(&mut self, style: Style, text: &str) {
        let style = if self.coloured { style } else { PLAIN };
        self.pending += &format!("{style}{}{style:#}", printable(text));
    }

    fn prefix(&mut self, fence: &str) {
        if std::mem::take(&mut self.mid_line) {
            self.pending.push('\n');
        }
        if self.sink.is_none() {
            return;
        }
        let time = if self.options.time_stamp { clock(self.started.elapsed()) + " " } else { String::new() };
        self.span(FAINT, &format!("{fence}{time}{}{fence} ", crate::process_id()));
    }

    fn spans(&mut self, spans: &[(Style, &str)]) {
        self.prefix("==");
        spans.iter().for_each(|&(style, text)| self.span(style, text));
        self.pending.push('\n');
    }

    fn line(&mut self, style: Style, text: &str) {
        self.spans(&[(style, text)]);
    }

    fn for_editors(&mut self, finding: &Finding) {
        self.pending.extend(std::mem::take(&mut self.mid_line).then_some('\n'));
        self.pending += &gnu::lines(finding, "shadowemu");
    }

    fn trace(&mut self, text: &str) {
        self.prefix("--");
        self.span(PLAIN, text);
        self.pending.push('\n');
    }

    fn blank(&mut self) {
        self.spans(&[]);
    }

    fn marker(&mut self, which: usize) {
        if let Some(marker) = self.options.error_markers[which].clone() {
            self.line(PLAIN, &marker);
        }
    }

    fn error(&mut self, error: &Error) {
        self.marker(0);
        if std::mem::replace(&mut self.last_thread, error.thread) != error.thread {
            self.line(PLAIN, &format!("Thread {}:", error.thread));
        }
        self.line(BAD, &error.kind.headline());
        self.stack(&error.stack);
        self.source(&error.stack);
        for remark in remarks(&error.details) {
            self.spans(&[
                (PLAIN, " "),
                (if remark.is_cause { CAUSE } else { PLAIN }, &self.readable(&remark.text)),
            ]);
            self.stack(remark.stack);
        }
        self.blank();
        self.marker(1);
    }

    fn stack(&mut self, stack: &[Frame]) {
        let Options { show_below_main, demangle, .. } = self.options;
        let stack = if show_below_main { stack } else { through_main(stack) };
        for (depth, frame) in stack.iter().enumerate() {
            let lead = format!("   {} 0x{:X}: ", if depth == 0 { "at" } else { "by" }, frame.address);
            let name = match frame.function(demangle) {
                Some(_) if !show_below_main && frame.is_below_main() => BELOW_MAIN,
                name => name.unwrap_or("???"),
            };
            let (style, place) = match (&frame.source, &frame.object) {
                _ if frame.intercepted => (FAINT, " (in shadowemu)".into()),
                (Some(at), _) => {
                    (LOCATION, format!(" ({}:{})", self.shown_path(&at.path, at.file()), at.line))
                }
                (None, Some(object)) => (FAINT, format!(" (in {object})")),
                (None, None) => (PLAIN, String::new()),
            };
            self.spans(&[(FAINT, &lead), (STRONG, &self.readable(name)), (style, &place)]);
        }
    }

    fn readable(&self, text: &str) -> String {
        if self.is_terminal { short_names::shortened(text) } else { text.into() }
    }

    fn shown_path<'a>(&self, path: &'a str, file: &'a str) -> &'a str {
        let markers = &self.options.fullpath_after;
        let after_marker = markers.iter().find_map(|marker| Some(path.split_once(marker.as_str())?.1));
        after_marker.unwrap_or(if markers.is_empty() { file } else { path })
    }

    /// Shows the innermost line that is the user's own: system headers seldom hold the bug.
    fn source(&mut self, stack: &[Frame]) {
        let shows_source = self.shows_source;
        let lines = stack.iter().filter(|frame| shows_source && !frame.intercepted);
        let mut lines = lines
            .filter_map(|frame| frame.source.as_ref())
            .filter(|at| !at.path.starts_with("/usr/include/"));
        let Some((number, (text, caret))) = lines.find_map(|at| Some((at.line, source_line::excerpt(at)?)))
        else {
            return;
        };
        self.spans(&[(LOCATION, &format!("{number:>8} | ")), (PLAIN, &text)]);
        if let Some(caret) = caret {
            self.spans(&[(LOCATION, "         | "), (PLAIN, &" ".repeat(caret)), (BAD, "^")]);
        }
    }

    fn client_message(&mut self, text: &str, stack: &[Frame]) {
        for piece in text.split_inclusive('\n') {
            if !self.mid_line {
                self.prefix("**");
            }
            let line = piece.strip_suffix('\n');
            self.span(PLAIN, line.unwrap_or(piece));
            self.pending.extend(line.map(|_| '\n'));
            self.mid_line = line.is_none();
        }
        self.stack(stack);
    }

    fn fatal_signal(&mut self, FatalSignal { number, name, fault, stack, .. }: &FatalSignal) {
        self.blank();
        self.line(BAD, &format!("Process terminating with default action of signal {number} ({name})"));
        if let Some(fault) = fault {
            self.line(PLAIN, &format!(" {} at address 0x{:X}", fault.event, fault.address));
        }
        self.stack(stack);
        self.source(stack);
        if let Some(size) = fault.as_ref().and_then(|fault| fault.overflowed_stack) {
            self.line(
                CAUSE,
                &format!(
                    " The main thread overflowed its stack of {} bytes. You can enlarge the",
                    grouped(size)
                ),
            );
            // cargo-valgrind recognises a stack overflow by these exact words.
            self.line(CAUSE, " main thread stack using the --main-stacksize= flag.");
        }
    }

    fn heap_summary(&mut self, summary: &HeapSummary) {
        self.line(STRONG, "HEAP SUMMARY:");
        self.line(PLAIN, &format!("    in use at exit: {}", amount(summary.in_use, None)));
        let [allocations, frees, bytes] =
            [summary.allocations, summary.frees, summary.bytes_allocated].map(grouped);
        self.line(
            PLAIN,
            &format!("  total heap usage: {allocations} allocs, {frees} frees, {bytes} bytes allocated"),
        );
        self.blank();
    }

    fn leak_summary(&mut self, summary: &LeakSummary<'_>) {
        let LeakSummary { mut totals, mut previous, by_heuristic, records_listed } = *summary;
        if totals == Default::default() {
            self.line(PLAIN, "All heap blocks were freed -- no leaks are possible");
            return self.blank();
        }
        self.line(STRONG, "LEAK SUMMARY:");
        for kind in LeakKind::ALL {
            let before = previous.as_mut().map(|previous| *previous.of(kind));
            self.line(PLAIN, &format!("{:>18}: {}", kind.phrase(), amount(*totals.of(kind), before)));
        }
        for (index, (name, found)) in by_heuristic.iter().filter(|(_, found)| found.blocks > 0).enumerate() {
            if index == 0 {
                self.line(PLAIN, "                      of which reachable via heuristic:");
            }
            self.line(PLAIN, &format!("                        {name:<19}: {}", amount(*found, None)));
        }
        let suppressed = amount(totals.suppressed, previous.map(|previous| previous.suppressed));
        self.line(PLAIN, &format!("        suppressed: {suppressed}"));
        if !records_listed {
            self.line(PLAIN, "Add --leak-check=full to see where these blocks were allocated");
        } else if totals.reachable.blocks > 0 && !self.options.show_leak_kinds.contains(LeakKind::Reachable) {
            self.line(PLAIN, "Add --show-leak-kinds=all to list the blocks that are still reachable");
        }
        self.blank();
    }

    fn closing(&mut self, Closing { tally, error_list, suppressions_used, .. }: &Closing<'_>) {
        for (index, (count, error)) in error_list.iter().enumerate() {
            self.line(PLAIN, &format!("{count} errors in context {} of {}:", index + 1, tally.contexts));
            self.error(error);
        }
        if self.options.show_error_list && !suppressions_used.is_empty() {
            for used in suppressions_used {
                self.trace(&format!(
                    "used_suppression: {:>6} {} {}:{}",
                    used.uses, used.name, used.file, used.line
                ));
            }
            self.blank();
        }
        if tally.harmless_branches > 0 {
            let count = tally.harmless_branches;
            let text = format!(
                "Harmless branches on uninitialised values: {count} (--harmless-branches=report shows them)"
            );
            self.line(PLAIN, &text);
        }
        let summary = format!(
            "ERROR SUMMARY: {} errors from {} contexts (suppressed: {} from {})",
            tally.errors, tally.contexts, tally.suppressed_errors, tally.suppressed_contexts
        );
        self.line(if tally.errors == 0 { GOOD } else { BAD }, &summary);
    }
}
