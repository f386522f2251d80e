//! Everything that the command line can set, as plain data.

pub use cpu::cpuid::Model;
pub use loader::DebugSearch;
use std::ffi::OsString;
use std::ops::{Range, RangeInclusive};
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
    /// Whether to look for overruns of variables.
    pub bounds: bool,
    pub harmless_branches: HarmlessBranches,
    /// Invalid accesses to these addresses are not reported.
    pub ignore_ranges: Vec<Range<u64>>,
    /// The same for those that lie these many bytes below the stack pointer.
    pub ignore_below_stack_pointer: Option<RangeInclusive<u64>>,
    pub track_fds: TrackFds,
    /// New descriptors from this number up get numbers that were not in use lately.
    pub renumber_fds_from: Option<u32>,
    /// Patterns for a soname, and for a function that such an object must have.
    pub required_symbols: Vec<(String, String)>,
    pub read_inline_info: bool,
    /// A cycle of up to this many frames appears once in a stack.
    pub merge_recursive_frames: usize,
    pub trace: Traces,
    /// The options with one more word of the command line, for the few that can change during a run.
    pub reconfigure: Reconfigure,
    pub main_stack_size: Option<u64>,
    /// A directory whose files stand in for the host's of the same absolute path.
    pub sysroot: Option<PathBuf>,
    /// Where separate debug files are looked for.
    pub debug_search: DebugSearch,
    pub stats: bool,
    pub aids: EngineAids,
    /// Varies the order and length of the threads' time slices.
    pub seed: Option<u64>,
    pub guest_model: GuestModel,
    /// False for a program that is emulated only so that it can be recorded, or run deterministically.
    pub is_checked: bool,
}

pub type Reconfigure = fn(&Options, &str) -> Result<Options, String>;

/// What is written to the log as it happens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traces {
    pub malloc: bool,
    pub syscalls: bool,
    pub signals: bool,
}

/// What `--xtree-memory` counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapTree {
    None,
    /// The blocks that are live.
    Allocs,
    /// Also all that were ever allocated and freed.
    Full,
}

impl Options {
    pub fn write_no_reports(&mut self) {
        let report = &mut self.report;
        (report.xml, report.json_file, report.sarif_file) = (None, None, None);
        report.log = report::Destination::File("/dev/null".into());
        (report.html_file, report.report_directory) = (None, None);
        (report.leak_tree_file, self.heap.tree) = (None, HeapTree::None);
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
    /// Whether `realloc(p, 0)` frees the block. `None` follows the C library.
    pub realloc_zero_frees: Option<bool>,
    pub tree: HeapTree,
    pub tree_file: OsString,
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

impl std::str::FromStr for Heuristics {
    type Err = String;

    fn from_str(list: &str) -> Result<Heuristics, String> {
        const NAMES: [&str; 4] = ["stdstring", "length64", "newarray", "multipleinheritance"];
        let chosen: Vec<_> = match list {
            "all" => NAMES.into(),
            "none" | "" => Vec::new(),
            _ => list.split(',').collect(),
        };
        if !chosen.iter().all(|name| NAMES.contains(name)) {
            return Err(format!("expected all, none, or some of {}", NAMES.join(",")));
        }
        let [std_string, length64, new_array, multiple_inheritance] =
            NAMES.map(|name| chosen.contains(&name));
        Ok(Heuristics { std_string, length64, new_array, multiple_inheritance })
    }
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

/// What to do about a branch on undefined bits when both of its paths have the same effect.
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
    #[serde(default)]
    pub kernel_revision: u32,
    pub placement: Placement,
    /// The library functions that run as the emulator's own code.
    pub replaced: Vec<String>,
    pub cpuid: cpuid::Table,
    /// Whether `rcpps` and `rsqrtps` are the same on every host.
    pub portable_estimates: bool,
    /// Whether function wrappers, `VALGRIND_NON_SIMD_CALL` and `VALGRIND_CLO_CHANGE` take effect.
    #[serde(default)]
    pub wraps_functions: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preemptions: Vec<Preemption>,
}

/// Stops `thread` the first time that it is about to run the instruction at `pc`, from `event` on.
/// Counting arrivals would not do, since a debugger or a failed guard may arrive twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preemption {
    pub thread: u32,
    pub pc: u64,
    pub event: u64,
    /// The thread is held back while the others run for at most this long, or until the next point.
    pub ticks: u64,
}

/// For finding a fault or a slow spot in shadowemu itself.
#[derive(Clone, Debug, Default)]
pub struct EngineAids {
    pub perf_map: bool,
    /// An address or a function whose code is listed at exit.
    pub dump_code: Option<String>,
    pub max_regions: Option<u64>,
    pub lockstep: bool,
}
