//! Everything that the command line can set, as plain data.

pub use cpu::cpuid::Model;
use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use cpu::cpuid;
use kernel_shim::model::{Layout, Schedule};
use serde::{Deserialize, Serialize};
use shadow::heap::Placement;

#[derive(Clone, Debug)]
pub struct Options {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The guest's `argv[0]`, where it is not the program's name.
    pub argument_zero: Option<OsString>,
    /// The name that shadowemu was started by.
    pub tool_name: OsString,
    /// The options that reproduce these ones in a traced child.
    pub tool_arguments: Vec<OsString>,
    pub report: report::Options,
    pub heap: HeapOptions,
    pub leaks: LeakOptions,
    pub children: ChildOptions,
    pub engine: EngineChoice,
    pub cpu: Model,
    pub error_exitcode: Option<u8>,
    pub exit_on_first_error: bool,
    pub undef_value_errors: bool,
    pub track_origins: bool,
    pub partial_loads_ok: bool,
    pub harmless_branches: HarmlessBranches,
    /// Invalid accesses to these addresses are not reported.
    pub ignore_ranges: Vec<Range<u64>>,
    pub track_fds: TrackFds,
    pub main_stack_size: Option<u64>,
    /// A directory whose files stand in for the host's of the same absolute path.
    pub sysroot: Option<PathBuf>,
    /// Where separate debug files are looked for.
    pub debug_directory: PathBuf,
    pub stats: bool,
    pub perf_map: bool,
    /// Varies the order and length of the threads' turns.
    pub seed: Option<u64>,
    pub guest_model: GuestModel,
    /// False for a program that is emulated only so that it can be recorded, or run deterministically.
    pub is_checked: bool,
}

impl Options {
    pub fn write_no_reports(&mut self) {
        let report = &mut self.report;
        (report.xml, report.json_file, report.sarif_file) = (None, None, None);
        report.log = report::Destination::File("/dev/null".into());
    }
}

#[derive(Clone, Debug)]
pub struct HeapOptions {
    pub redzone_size: u64,
    pub alignment: u64,
    /// How many freed bytes wait in quarantine.
    pub freelist_volume: u64,
    pub malloc_fill: Option<u8>,
    pub free_fill: Option<u8>,
    pub show_mismatched_frees: bool,
    pub show_realloc_size_zero: bool,
    /// Whether allocators outside the C and C++ libraries are replaced too.
    pub replace_user_allocators: bool,
}

#[derive(Clone, Debug)]
pub struct LeakOptions {
    pub check: LeakCheck,
    /// How many frames two allocation stacks must share to share a loss record.
    pub resolution: usize,
    pub heuristics: Heuristics,
    pub run_libc_freeres: bool,
    pub run_cxx_freeres: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeakCheck {
    No,
    Summary,
    Full,
}

/// The interior pointers that count as pointing to a block's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heuristics {
    pub std_string: bool,
    pub length64: bool,
    pub new_array: bool,
    pub multiple_inheritance: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ChildOptions {
    pub trace: bool,
    /// Whether the programs that are not checked are emulated all the same.
    pub follows_all: bool,
    /// Wildcard patterns for programs that are not checked all the same.
    pub skip: Vec<String>,
    /// The same, matched against each argument.
    pub skip_by_argument: Vec<String>,
}

/// What becomes of a branch on undefined bits whose ways come to the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HarmlessBranches {
    Hide,
    Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineChoice {
    Auto,
    Interpreter,
    Jit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackFds {
    No,
    /// Only uses of descriptors that are not open.
    Bad,
    /// Also those that the program opened and left open.
    Yes,
    /// Inherited ones too.
    All,
}

/// The choices of the emulator's own that a guest can observe.
///
/// A recording holds the model that it was made with, as JSON. So a default can be tuned, or a
/// function replaced, and older recordings still replay. A new field needs `#[serde(default)]`, with
/// a default that means the old behaviour.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuestModel {
    pub layout: Layout,
    pub schedule: Schedule,
    pub placement: Placement,
    /// The library functions that run as the emulator's own code.
    pub replaced: Vec<String>,
    pub cpuid: cpuid::Table,
    /// Whether `rcpps` and `rsqrtps` are the same on every host.
    pub portable_estimates: bool,
}
