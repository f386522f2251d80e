//! `--html-file` in a run. The page holds the journals that it was drawn from, so each process of a tree
//! that has something to add can draw it again.

use std::ffi::OsStr;

use super::document::Document;
use super::{Event, Format};
use crate::OpenError;
use crate::journal::{self, Ancestry};
use crate::options::Options;
use crate::paths::SourceRoot;
use crate::sink::OutputContext;
use crate::summary::Summary;

const JOURNAL_START: &str = "<script type=\"application/jsonl\">\n";
const JOURNAL_END: &str = "</script>\n";

pub(crate) struct Page {
    document: Document,
    root: SourceRoot,
    pid: u32,
    ancestry: Ancestry,
    start: String,
    /// The lines since the page was last drawn.
    pending: String,
    /// The page is empty, or lacks a finding of this process.
    is_outdated: bool,
}

impl Format for Page {
    fn write(&mut self, event: &Event<'_>) {
        let Some(line) = journal::line_for(event, self.pid, &self.ancestry) else { return };
        match event {
            Event::Started(_) => (self.start, self.pending) = (line, String::new()),
            Event::Replacing { by_vfork_child: true, .. } => self.pending += &line,
            Event::Replacing { .. } | Event::Finished(_) if self.is_outdated => self.draw(&line),
            Event::Replacing { .. } | Event::Finished(_) => {}
            _ => {
                self.pending += &line;
                self.is_outdated = true;
            }
        }
    }

    fn forked(&mut self, context: &OutputContext) -> Result<bool, OpenError> {
        self.pid = crate::process_id();
        self.is_outdated = self.document.reopen(context)?;
        Ok(true)
    }
}

impl Page {
    pub fn open(pattern: &OsStr, options: &Options, context: &OutputContext) -> Result<Self, OpenError> {
        Ok(Self {
            document: Document::open(pattern, context, options.continues_log)?,
            root: options.source_root(),
            pid: crate::process_id(),
            ancestry: options.ancestry.clone(),
            start: String::new(),
            pending: String::new(),
            is_outdated: true,
        })
    }

    fn draw(&mut self, last_line: &str) {
        // In JSON a `<` can only be inside a string, where this spelling means the same.
        let own =
            [&self.start, &std::mem::take(&mut self.pending), last_line].concat().replace('<', "\\u003c");
        self.document.update(u64::MAX, |page| {
            let page = String::from_utf8_lossy(page);
            let earlier =
                page.rsplit_once(JOURNAL_START).map_or("", |(_, rest)| rest.trim_end_matches(JOURNAL_END));
            let (journals, mut summary) = ([earlier, &own].concat(), Summary::default());
            summary.add_journal("the page".as_ref(), journals.as_bytes(), None);
            let page = summary.conclude(None, true).to_html(&self.root);
            [&page, JOURNAL_START, &journals, JOURNAL_END].concat().into()
        });
        self.is_outdated = false;
    }
}
