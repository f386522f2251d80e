//! What to report, and where to write it.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;

use crate::journal::Ancestry;
use crate::leak::LeakKinds;
use crate::paths::SourceRoot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Descriptor(i32),
    /// A file name in which `%p`, `%q{VAR}`, `%n` and `%%` are expanded.
    File(OsString),
    /// `HOST:PORT`, or `HOST` alone for port 1500.
    Socket(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    /// On a terminal, unless `NO_COLOR` is set.
    Auto,
    Always,
    Never,
}

impl Colour {
    pub fn applies_to(self, output: &impl IsTerminal) -> bool {
        self.applies(output.is_terminal())
    }

    pub(crate) fn applies(self, is_terminal: bool) -> bool {
        let wants_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        self == Colour::Always || self == Colour::Auto && is_terminal && !wants_plain
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorFormat {
    Text,
    /// `file:line:column: error:` lines.
    Gnu,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub log: Destination,
    /// When set, errors go here and not to the log.
    pub xml: Option<Destination>,
    pub json_file: Option<OsString>,
    pub sarif_file: Option<OsString>,
    pub html_file: Option<OsString>,
    pub report_directory: Option<OsString>,
    pub ancestry: Ancestry,
    /// What source paths are relative to, in SARIF and HTML. It is itself relative to `directory`.
    pub source_root: PathBuf,
    pub error_format: ErrorFormat,
    /// Where the last leak search is written as a call tree. The log then leaves its records out.
    pub leak_tree_file: Option<OsString>,
    /// Copied into the XML document as it is.
    pub xml_comment: Option<String>,
    /// What relative file names are relative to, whatever the guest does to its own directory.
    pub directory: PathBuf,
    /// This process is the traced `exec` of one that has already started the log.
    pub continues_log: bool,
    /// With `continues_log`: the XML document so far is this process's own, not its parent's.
    pub closes_xml: bool,
    pub verbosity: Verbosity,
    pub colour: Colour,
    pub time_stamp: bool,
    pub demangle: bool,
    pub show_below_main: bool,
    /// Show the part of a source path that follows the first of these that it contains.
    pub fullpath_after: Vec<String>,
    /// Lines to print before and after each error.
    pub error_markers: [Option<String>; 2],
    pub show_error_list: bool,
    pub error_limit: bool,
    pub num_callers: usize,
    pub suppression_files: Vec<PathBuf>,
    pub default_suppressions: bool,
    pub generate_suppressions: bool,
    pub child_silent_after_fork: bool,
    pub show_leak_kinds: LeakKinds,
    pub errors_for_leak_kinds: LeakKinds,
}

impl Options {
    /// Whether some output names each process's ancestors and draws objects.
    pub fn keeps_findings(&self) -> bool {
        self.report_directory.is_some() || self.html_file.is_some()
    }

    pub(crate) fn source_root(&self) -> SourceRoot {
        SourceRoot::new(&self.directory.join(&self.source_root))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            log: Destination::Descriptor(2),
            xml: None,
            json_file: None,
            sarif_file: None,
            html_file: None,
            report_directory: None,
            ancestry: Ancestry::default(),
            source_root: ".".into(),
            error_format: ErrorFormat::Text,
            leak_tree_file: None,
            xml_comment: None,
            directory: PathBuf::new(),
            continues_log: false,
            closes_xml: false,
            verbosity: Verbosity::Normal,
            colour: Colour::Auto,
            time_stamp: false,
            demangle: true,
            show_below_main: false,
            fullpath_after: Vec::new(),
            error_markers: [None, None],
            show_error_list: false,
            error_limit: true,
            num_callers: 12,
            suppression_files: Vec::new(),
            default_suppressions: true,
            generate_suppressions: false,
            child_silent_after_fork: false,
            show_leak_kinds: LeakKinds::DEFAULT,
            errors_for_leak_kinds: LeakKinds::DEFAULT,
        }
    }
}
