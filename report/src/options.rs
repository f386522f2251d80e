//! What to report, and where to write it.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::leak::LeakKinds;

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

#[derive(Clone, Debug)]
pub struct Options {
    pub log: Destination,
    /// When set, errors go here and not to the log.
    pub xml: Option<Destination>,
    pub json_file: Option<OsString>,
    pub sarif_file: Option<OsString>,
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

impl Default for Options {
    fn default() -> Self {
        Self {
            log: Destination::Descriptor(2),
            xml: None,
            json_file: None,
            sarif_file: None,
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
