//! The options. Parsing, `--help`, the completions and the man page all come from this one definition.

use std::ffi::OsString;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, ValueHint};
use machine::options::{EngineChoice, HarmlessBranches, HeapTree, Heuristics, LeakCheck, Model, TrackFds};
use replay::Endpoint;
use report::{Ancestry, Colour, ErrorFormat, LeakKinds};

use crate::compatibility;
use crate::values::{self, keyword, number, yes_no};

pub const USAGE: &str = "\
shadowemu [OPTIONS] PROGRAM [ARGS...]
       shadowemu COMMAND [OPTIONS] ...";

const CHECKS: &str = "Checks";
const LEAKS: &str = "Leaks";
const HEAP: &str = "Heap";
const REPORTS: &str = "Reports";
const OUTPUT: &str = "Output (file names expand %p, %n and %q{VAR})";
pub const PROCESS: &str = "Process";
pub const DEBUGGING: &str = "Debugging";
pub const EXPLORING: &str = "Exploring";
pub const GENERAL: &str = "General";
/// The groups that a replay takes over from its recording.
pub const INHERITED: [&str; 5] = [CHECKS, LEAKS, HEAP, REPORTS, PROCESS];

/// Finds uses of uninitialised memory, heap errors and leaks in unmodified x86-64 Linux programs
#[derive(Parser)]
#[command(
    name = "shadowemu",
    version,
    override_usage = USAGE,
    term_width = 130,
    no_binary_name = true,
    args_override_self = true,
    disable_help_flag = true,
    disable_version_flag = true,
    mut_args = values::in_valgrind_style,
)]
pub struct Arguments {
    /// Report uses of uninitialised values
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = CHECKS)]
    pub undef_value_errors: Flag,
    /// Say where they were created [default: yes]
    #[arg(long, value_parser = yes_no(), help_heading = CHECKS)]
    pub track_origins: Option<bool>,
    /// Branches on uninitialised values that cannot change what the program does
    #[arg(long, value_parser = keyword(values::HARMLESS_BRANCHES), default_value = "hide", help_heading = CHECKS)]
    pub harmless_branches: HarmlessBranches,
    /// Report library and system calls that overrun a local or global variable
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = CHECKS)]
    pub bounds: Flag,
    /// Allow aligned loads that end past a block
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = CHECKS)]
    pub partial_loads_ok: Flag,
    /// Allow any access to these addresses
    #[arg(long, value_name = "0xA-0xB,..", value_parser = values::range, value_delimiter = ',', help_heading = CHECKS)]
    pub ignore_ranges: Vec<Range<u64>>,
    /// Allow accesses from A down to B bytes below the stack pointer
    #[arg(long, value_name = "A-B", value_parser = values::stack_depths, help_heading = CHECKS)]
    pub ignore_range_below_sp: Option<RangeInclusive<u64>>,
    /// Report misused and unclosed descriptors
    #[arg(long, value_parser = keyword(values::TRACK_FDS), default_value = "no", help_heading = CHECKS)]
    pub track_fds: TrackFds,
    /// Avoid reusing descriptors' numbers; yes spares 0 to 2
    #[arg(long, value_parser = keyword(values::MODIFY_FDS), default_value = "no", help_heading = CHECKS)]
    pub modify_fds: u32,
    /// Stop if a matching library lacks the function
    #[arg(long, value_name = ":SONAME:FUNCTION", value_parser = values::required_symbol, help_heading = CHECKS)]
    pub require_text_symbol: Vec<(String, String)>,

    /// Search for leaks at exit
    #[arg(long, value_name = "no|summary|full", value_parser = keyword(values::LEAK_CHECK), default_value = "summary", help_heading = LEAKS)]
    pub leak_check: LeakCheck,
    /// all, none, or some of definite,indirect,possible,reachable
    #[arg(long, value_name = "KINDS", help_heading = LEAKS)]
    pub show_leak_kinds: Option<LeakKinds>,
    /// The kinds that count as errors
    #[arg(long, value_name = "KINDS", default_value = "definite,possible", help_heading = LEAKS)]
    pub errors_for_leak_kinds: LeakKinds,
    /// Show every kind of leak
    #[arg(long, value_parser = yes_no(), help_heading = LEAKS)]
    pub show_reachable: Option<bool>,
    /// Show possibly lost blocks
    #[arg(long, value_parser = yes_no(), help_heading = LEAKS)]
    pub show_possibly_lost: Option<bool>,
    /// Merge records by 2, 4 or all frames
    #[arg(long, value_parser = keyword(values::LEAK_RESOLUTION), default_value = "high", help_heading = LEAKS)]
    pub leak_resolution: usize,
    /// Interior pointers that keep a block alive
    #[arg(long, value_name = "LIST", default_value = "all", help_heading = LEAKS)]
    pub leak_check_heuristics: Heuristics,
    /// Let libc free its own memory at exit
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = LEAKS)]
    pub run_libc_freeres: Flag,
    /// The same for libstdc++
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = LEAKS)]
    pub run_cxx_freeres: Flag,

    /// Guard bytes around each block
    #[arg(long, value_name = "N", value_parser = number(0..=4096u64), default_value = "16", help_heading = HEAP)]
    pub redzone_size: u64,
    /// Least alignment of a block
    #[arg(long, value_name = "N", value_parser = values::alignment, default_value = "16", help_heading = HEAP)]
    pub alignment: u64,
    /// Freed bytes kept from reuse
    #[arg(long, value_name = "N", value_parser = number(0..=1u64 << 40), default_value = "20000000", help_heading = HEAP)]
    pub freelist_vol: u64,
    /// Fill new blocks with this byte
    #[arg(long, value_name = "HEX", value_parser = values::hex_byte, help_heading = HEAP)]
    pub malloc_fill: Option<u8>,
    /// Fill freed blocks with this byte
    #[arg(long, value_name = "HEX", value_parser = values::hex_byte, help_heading = HEAP)]
    pub free_fill: Option<u8>,
    /// Report free after new, and the like
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = HEAP)]
    pub show_mismatched_frees: Flag,
    /// Report realloc(p, 0)
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = HEAP)]
    pub show_realloc_size_zero: Flag,
    /// Whether realloc(p, 0) frees [default: as the C library does]
    #[arg(long, value_parser = yes_no(), help_heading = HEAP)]
    pub realloc_zero_bytes_frees: Option<bool>,
    /// somalloc=nouserintercepts replaces only libc's allocator
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::synonym, help_heading = HEAP)]
    pub soname_synonyms: Vec<String>,

    /// Print only errors
    #[arg(short, long, action = ArgAction::Count, help_heading = REPORTS)]
    pub quiet: u8,
    /// Also print the options in force, and what -s prints
    #[arg(short, long, action = ArgAction::Count, help_heading = REPORTS)]
    pub verbose: u8,
    /// Short for --show-error-list=yes
    #[arg(short = 's', overrides_with = "show_error_list", help_heading = REPORTS)]
    pub list_errors: bool,
    /// List errors and used suppressions at exit
    #[arg(long, value_name = "yes|no", value_parser = keyword(values::NO_YES_ALL), help_heading = REPORTS)]
    pub show_error_list: Option<bool>,
    /// Exit with N if there were errors
    #[arg(long, value_name = "N", value_parser = number(i64::from(i32::MIN)..=i64::from(i32::MAX)), allow_hyphen_values = true, help_heading = REPORTS)]
    pub error_exitcode: Option<i64>,
    /// Stop at the first error
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = REPORTS)]
    pub exit_on_first_error: Flag,
    /// Stop reporting after 1,000 distinct errors
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = REPORTS)]
    pub error_limit: Flag,
    /// Print these lines around each error
    #[arg(long, value_name = "BEGIN,END", help_heading = REPORTS)]
    pub error_markers: Option<String>,
    /// Depth of stack traces
    #[arg(long, value_name = "N", value_parser = number(2..=500usize), default_value = "12", help_heading = REPORTS)]
    pub num_callers: usize,
    /// Show source paths from after TEXT
    #[arg(long, value_name = "TEXT", help_heading = REPORTS)]
    pub fullpath_after: Vec<String>,
    /// Demangle C++ and Rust names
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = REPORTS)]
    pub demangle: Flag,
    /// Continue stack traces below main
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = REPORTS)]
    pub show_below_main: Flag,
    /// Show inlined calls as frames
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = REPORTS)]
    pub read_inline_info: Flag,
    /// Show a recursion of up to N frames once
    #[arg(long, value_name = "N", value_parser = number(0..=500usize), default_value = "0", help_heading = REPORTS)]
    pub merge_recursive_frames: usize,
    /// Where separate debug files are
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, default_value = "/usr/lib/debug", help_heading = REPORTS)]
    pub debug_dir: PathBuf,
    /// A second such directory
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = REPORTS)]
    pub extra_debuginfo_path: Option<PathBuf>,
    /// Use debuginfod's cache, and the servers in $DEBUGINFOD_URLS
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = REPORTS)]
    pub enable_debuginfod: Flag,
    /// Hide the errors that FILE describes
    #[arg(long, value_name = "FILE", help_heading = REPORTS)]
    pub suppressions: Vec<PathBuf>,
    /// Print a suppression after each error
    #[arg(long, value_name = "no|all", value_parser = keyword(values::NO_YES_ALL), default_value = "no", help_heading = REPORTS)]
    pub gen_suppressions: Flag,
    /// Use the built-in suppressions
    #[arg(long, value_parser = yes_no(), default_value = "yes", help_heading = REPORTS)]
    pub default_suppressions: Flag,

    /// Leave each process's findings in DIR, for `shadowemu summary`
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = OUTPUT)]
    pub report_dir: Option<OsString>,
    /// gnu logs errors as file:line:column: error: lines, for editors
    #[arg(long, value_parser = keyword(values::ERROR_FORMAT), default_value = "text", help_heading = OUTPUT)]
    pub error_format: ErrorFormat,
    /// Write the log to FILE
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, overrides_with_all = ["log_fd", "log_socket"], help_heading = OUTPUT)]
    pub log_file: Option<OsString>,
    /// Write the log to descriptor N [default: 2]
    #[arg(long, value_name = "N", value_parser = number(-1..=i32::MAX), allow_hyphen_values = true, overrides_with = "log_socket", help_heading = OUTPUT)]
    pub log_fd: Option<i32>,
    /// Send the log over TCP
    #[arg(long, value_name = "IP:PORT", help_heading = OUTPUT)]
    pub log_socket: Option<String>,
    /// Write errors as Valgrind's XML, to one of:
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = OUTPUT)]
    pub xml: Flag,
    /// A file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, overrides_with_all = ["xml_fd", "xml_socket"], help_heading = OUTPUT)]
    pub xml_file: Option<OsString>,
    /// A descriptor
    #[arg(long, value_name = "N", value_parser = number(0..=i32::MAX), overrides_with = "xml_socket", help_heading = OUTPUT)]
    pub xml_fd: Option<i32>,
    /// A TCP connection
    #[arg(long, value_name = "IP:PORT", help_heading = OUTPUT)]
    pub xml_socket: Option<String>,
    /// Copy TEXT into the XML
    #[arg(long, value_name = "TEXT", help_heading = OUTPUT)]
    pub xml_user_comment: Option<String>,
    /// Also write JSON, one object a line
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = OUTPUT)]
    pub json_file: Option<OsString>,
    /// Also write SARIF 2.1.0
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = OUTPUT)]
    pub sarif_file: Option<OsString>,
    /// Also write a page that needs no other file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = OUTPUT)]
    pub html_file: Option<OsString>,
    /// What source paths are relative to, in SARIF and HTML
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, default_value = ".", help_heading = OUTPUT)]
    pub source_root: PathBuf,
    /// Write the heap's use as a call tree, for KCachegrind
    #[arg(long, value_parser = keyword(values::HEAP_TREE), default_value = "none", help_heading = OUTPUT)]
    pub xtree_memory: HeapTree,
    /// Its file; a name that ends in .ms gets Massif's format
    #[arg(long, value_name = "FILE", default_value = "xtmemory.kcg.%p", help_heading = OUTPUT)]
    pub xtree_memory_file: OsString,
    /// Write the leaks as a call tree, and not to the log
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = OUTPUT)]
    pub xtree_leak: Flag,
    /// Its file
    #[arg(long, value_name = "FILE", default_value = "xtleak.kcg.%p", help_heading = OUTPUT)]
    pub xtree_leak_file: OsString,
    /// Log each call of the allocator
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = OUTPUT)]
    pub trace_malloc: Flag,
    /// Log each system call
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = OUTPUT)]
    pub trace_syscalls: Flag,
    /// Log each signal
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = OUTPUT)]
    pub trace_signals: Flag,
    /// Put the elapsed time on each line
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = OUTPUT)]
    pub time_stamp: Flag,
    /// Use colour; auto honours NO_COLOR
    #[arg(long, alias = "colour", value_parser = keyword(values::COLOUR), default_value = "auto", help_heading = OUTPUT)]
    pub color: Colour,

    /// Check the programs that exec starts; --report-dir turns this on
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = PROCESS)]
    pub trace_children: Flag,
    /// Except those with a matching path
    #[arg(long, value_name = "GLOBS", help_heading = PROCESS)]
    pub trace_children_skip: Option<String>,
    /// Or with a matching argument
    #[arg(long, value_name = "GLOBS", help_heading = PROCESS)]
    pub trace_children_skip_by_arg: Option<String>,
    /// Print nothing between fork and exec
    #[arg(long, value_parser = yes_no(), default_value = "no", help_heading = PROCESS)]
    pub child_silent_after_fork: Flag,
    /// Size of the main thread's stack, in bytes
    #[arg(long, value_name = "N", value_parser = number(0..=1u64 << 36), help_heading = PROCESS)]
    pub main_stacksize: Option<u64>,
    /// Take libraries from another system's files in DIR
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = PROCESS)]
    pub sysroot: Option<PathBuf>,
    /// Use a virtual clock, seeded entropy and fixed ids
    #[arg(long, help_heading = PROCESS)]
    pub deterministic: bool,
    /// Choose the schedule of threads, and that entropy
    #[arg(long, value_name = "N", value_parser = number(0..=u64::MAX), help_heading = PROCESS)]
    pub seed: Option<u64>,

    /// Serve gdb a live run or a replay; port 0 picks a free one
    #[arg(long, value_name = "stdio|PORT", value_parser = values::endpoint, help_heading = DEBUGGING)]
    pub gdb: Option<Endpoint>,
    /// Wait for gdb after N errors, and stop at each later one
    #[arg(long, value_name = "N", value_parser = number(0..=u64::MAX), help_heading = DEBUGGING)]
    pub vgdb_error: Option<u64>,
    /// The recorded process to debug [default: the first]
    #[arg(long, value_name = "PID", value_parser = number(1..=u32::MAX), help_heading = DEBUGGING)]
    pub process: Option<u32>,
    /// Memory for going backwards
    #[arg(long, value_name = "MIB", value_parser = number(0..=1u64 << 30), default_value = "1024", help_heading = DEBUGGING)]
    pub checkpoint_memory: u64,

    /// Stop `explore` after this long [default: 20, unless --runs is given]
    #[arg(long, value_name = "N", value_parser = number(1..=1u64 << 30), help_heading = EXPLORING)]
    pub seconds: Option<u64>,
    /// Stop `explore` after this many schedules
    #[arg(long, value_name = "N", value_parser = number(1..=1u64 << 40), help_heading = EXPLORING)]
    pub runs: Option<u64>,
    /// How many runs `explore` makes at a time [default: one for each core]
    #[arg(long, value_name = "N", value_parser = number(1..=1024u64), help_heading = EXPLORING)]
    pub jobs: Option<u64>,

    /// The only tool; for Valgrind's sake
    #[arg(long, value_name = "memcheck", value_parser = compatibility::tool, help_heading = GENERAL)]
    pub tool: Option<String>,
    /// The processor that cpuid advertises; newer instructions run all the same
    #[arg(long, value_parser = keyword(&Model::NAMES), default_value = "x86-64-v3", help_heading = GENERAL)]
    pub cpu: Model,
    /// Force one tier, for testing
    #[arg(long, value_parser = keyword(values::ENGINE), default_value = "auto", help_heading = GENERAL)]
    pub engine: EngineChoice,
    /// Print the emulator's counters at exit
    #[arg(long, value_parser = yes_no(), num_args = 0..=1, default_missing_value = "yes", help_heading = GENERAL)]
    pub stats: Option<bool>,
    /// Name compiled code for perf, in /tmp/perf-PID.map
    #[arg(long, value_parser = yes_no(), num_args = 0..=1, default_missing_value = "yes", help_heading = GENERAL, hide_short_help = true)]
    pub perf_map: Option<bool>,
    /// At exit, list the x86, checked IR and host code at a function or a 0x address
    #[arg(long, value_name = "PLACE", help_heading = GENERAL, hide_short_help = true)]
    pub dump_code: Option<String>,
    /// Compile no more than N regions, to find a wrong one by bisection
    #[arg(long, value_name = "N", help_heading = GENERAL, hide_short_help = true)]
    pub max_regions: Option<u64>,
    /// Compare compiled code with the interpreter as it runs, and stop at the first difference
    #[arg(long, value_parser = yes_no(), num_args = 0..=1, default_missing_value = "yes", help_heading = GENERAL, hide_short_help = true)]
    pub lockstep: Option<bool>,
    /// Print completions for bash, zsh or fish
    #[arg(long, value_name = "SHELL", help_heading = GENERAL)]
    pub completions: Option<clap_complete::Shell>,
    /// Print the man page
    #[arg(long, help_heading = GENERAL)]
    pub man_page: bool,
    /// Print the version
    #[arg(long, help_heading = GENERAL)]
    pub version: bool,
    /// List the options that can change during a run
    #[arg(long, help_heading = GENERAL)]
    pub help_dyn_options: bool,
    /// Print this help
    #[arg(short, long, alias = "help-debug", help_heading = GENERAL)]
    pub help: bool,

    /// Given by shadowemu to a traced child: the directory in which the first process started.
    #[arg(long, hide = true)]
    pub traced_from: Option<PathBuf>,
    /// Given to a traced child: the name that `exec` passed as `argv[0]`.
    #[arg(long, hide = true)]
    pub traced_name: Option<OsString>,
    /// Given to a traced child that must finish its predecessor's XML document.
    #[arg(long, hide = true)]
    pub traced_closes_xml: bool,
    /// Given to a child that is followed, but not checked.
    #[arg(long, hide = true)]
    pub traced_unchecked: bool,
    /// Given to a traced child: the commands that led to it.
    #[arg(long, hide = true)]
    pub traced_ancestry: Option<Ancestry>,
    /// Given by `summary` to a replay, which then prints nothing and exits with 0 unless it fails.
    #[arg(long, hide = true)]
    pub findings_only: bool,
    /// Given by `explore` to each process of a run: the directory for its notes.
    #[arg(long, hide = true)]
    pub exploring: Option<PathBuf>,
    /// For tests and `explore`: changes to the guest model, as a JSON object.
    #[arg(long, hide = true)]
    pub guest_model: Option<String>,
    /// For tests: has a recording's replay check all of the guest's memory after each system call.
    #[arg(long, hide = true)]
    pub compare_memory: bool,
    /// Given to a traced child in a deterministic run, and in a recorded one.
    #[arg(long, hide = true, value_delimiter = ',', allow_hyphen_values = true)]
    pub traced_world: Vec<i64>,
    #[arg(long, hide = true, value_delimiter = ',', allow_hyphen_values = true)]
    pub traced_recording: Vec<i64>,

    /// Never filled, since the command is split off before parsing. It makes shells complete commands.
    #[arg(hide = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub program: Vec<OsString>,
}

/// A `bool` that takes `=yes` or `=no`. clap would treat the plain type as a switch with no value.
pub type Flag = bool;

pub fn parse(options: &[OsString]) -> Result<(Arguments, ArgMatches), String> {
    let explain = |error: clap::Error| explain(&error, options, &Arguments::command());
    let matches = Arguments::command().try_get_matches_from(options).map_err(explain)?;
    Ok((Arguments::from_arg_matches(&matches).map_err(explain)?, matches))
}

pub fn explain(error: &clap::Error, options: &[OsString], definition: &clap::Command) -> String {
    let context = |kind| error.get(kind).map(ToString::to_string).filter(|text| !text.is_empty());
    let argument = context(ContextKind::InvalidArg).unwrap_or_default();
    let name = argument.split(['=', '[', ' ']).next().unwrap_or_default();
    match error.kind() {
        ErrorKind::UnknownArgument => {
            let mut words = options.iter().map(|word| word.to_string_lossy());
            let word = words.find(|word| word.split('=').next() == Some(name)).unwrap_or(name.into());
            let is_listed = |similar: &String| {
                let mut listed = definition.get_arguments().filter(|option| !option.is_hide_set());
                listed.any(|option| option.get_long() == similar.strip_prefix("--"))
            };
            let hint = context(ContextKind::SuggestedArg)
                .filter(is_listed)
                .map(|similar| format!("did you mean {similar}?"));
            format!("Unknown option: {word}\n{}", hint.as_deref().unwrap_or("--help lists the options"))
        }
        ErrorKind::NoEquals => format!("Bad option: {name} takes its value after `=`, as in {argument}"),
        ErrorKind::InvalidValue | ErrorKind::ValueValidation => {
            let value = context(ContextKind::InvalidValue).unwrap_or_default();
            let reason = std::error::Error::source(error).map(ToString::to_string);
            let choices =
                context(ContextKind::ValidValue).map(|choices| format!("expected one of: {choices}"));
            format!(
                "Bad option: {name}={value}\n{}",
                reason.or(choices).as_deref().unwrap_or("it needs a value")
            )
        }
        _ => {
            let text = error.to_string();
            format!("Bad option: {}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
        }
    }
}
