//! The output formats. Each one is told of every [`Event`] and writes those that it has a form for.

pub(crate) mod call_tree;
mod document;
pub(crate) mod gnu;
pub(crate) mod json;
pub(crate) mod page;
pub(crate) mod report_dir;
pub(crate) mod sarif;
mod short_names;
mod source_line;
pub(crate) mod text;
pub(crate) mod xml;

use std::borrow::Cow;
use std::time::Duration;

use serde::Serialize;

use crate::OpenError;
use crate::error::{Error, FatalSignal};
use crate::frame::Frame;
use crate::leak::{Amount, HeapSummary, LeakTotals};
use crate::options::Options;
use crate::sink::OutputContext;
use crate::suppression::{Generated, Suppression};

pub(crate) trait Format {
    fn write(&mut self, event: &Event<'_>);

    /// In a forked child: follows `%p` to a new file, and says whether that file needs starting.
    fn forked(&mut self, context: &OutputContext) -> Result<bool, OpenError>;

    /// What a transcript has gathered.
    fn take_text(&mut self) -> String {
        String::new()
    }

    /// Whether it goes on in a child that `--child-silent-after-fork` silences.
    fn outlasts_silence(&self) -> bool {
        false
    }

    /// Whether this process has an XML document to close.
    fn closes_xml(&self) -> bool {
        false
    }
}

/// How shadowemu was started.
#[derive(Clone, Debug, Default)]
pub struct Invocation {
    /// shadowemu's own name and options.
    pub tool: Vec<String>,
    /// The program and its arguments.
    pub command: Vec<String>,
}

pub(crate) enum Event<'a> {
    Started(&'a Invocation),
    Error {
        id: usize,
        error: &'a Error,
        /// False for a leak of a kind that is shown but is no error.
        is_error: bool,
        suppression: Option<&'a Generated>,
    },
    /// A leak that is an error, but of a kind that the log does not show.
    UnlistedLeak(&'a Error),
    /// Something that shadowemu has to say, other than an error in the guest.
    Message {
        text: &'a str,
        stack: &'a [Frame],
    },
    /// A line of `--trace-malloc` and the like.
    Trace(&'a str),
    OptionsChanged(&'a Options),
    ClientMessage {
        thread: u32,
        text: &'a str,
        stack: &'a [Frame],
    },
    FatalSignal(&'a FatalSignal),
    /// A headline, and what each thread waits for. The log gets these as messages.
    Deadlock(&'a [(String, crate::Stack)]),
    /// The guest has run its last instruction. Leaks may follow.
    GuestEnded,
    HeapSummary(&'a HeapSummary),
    LeakSummary(&'a LeakSummary<'a>),
    /// An `exec` may be about to end this process's checking with no further event.
    Replacing {
        path: &'a str,
        is_checked: bool,
        by_vfork_child: bool,
        counts: &'a [(usize, u64)],
    },
    Finished(&'a Closing<'a>),
}

pub(crate) struct LeakSummary<'a> {
    pub totals: LeakTotals,
    pub previous: Option<LeakTotals>,
    pub by_heuristic: &'a [(&'static str, Amount)],
    pub records_listed: bool,
}

pub(crate) struct Closing<'a> {
    pub tally: Tally,
    /// Every unsuppressed context: its id and how often it occurred.
    pub counts: Vec<(usize, u64)>,
    /// The contexts to print again, with their counts.
    pub error_list: Vec<(u64, &'a Error)>,
    pub suppressions_used: Vec<&'a Suppression>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Tally {
    pub errors: u64,
    pub contexts: u64,
    pub suppressed_errors: u64,
    pub suppressed_contexts: u64,
    pub harmless_branches: u64,
}

/// `text` with the characters that could steer a terminal, start a false log line or break XML spelt out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Days, hours, minutes and seconds, as `00:00:00:00.378`.
fn clock(elapsed: Duration) -> String {
    let seconds = elapsed.as_secs();
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    format!("{days:02}:{hours:02}:{minutes:02}:{:02}.{:03}", seconds % 60, elapsed.subsec_millis())
}

pub(crate) const BANNER: &str = concat!("shadowemu ", env!("CARGO_PKG_VERSION"), ", a memory error detector");
