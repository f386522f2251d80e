//! Calls the replaced functions directly, and compares what they do with a plain model.

mod allocation;
mod comparison;
mod edges;
mod plain_strings;
#[allow(dead_code, reason = "shared with the tests of `shadow`")]
#[path = "../../../../shadow/tests/model/reference.rs"]
mod reference;

use std::sync::MutexGuard;

use cpu::{Slot, Value};
use jit::Outcome;
use report::{Invocation, Reporter};
use shadow::Guest;
use shadow::heap::Settings;

use super::Interceptor;
use super::allocators::{C_FUNCTIONS, EXTENSIONS, OPERATORS};
use super::call::{ARGUMENTS, Intercept};
use super::strings::FUNCTIONS;
use crate::diagnostics::Diagnostics;
use crate::options::*;

struct Caller {
    guest: MutexGuard<'static, Guest>,
    diagnostics: Diagnostics,
    interceptor: Interceptor,
}

#[derive(Debug)]
struct Called {
    outcome: Outcome,
    /// `None` unless the function returned.
    result: Option<Value>,
    /// Each one's headline, and its address if it has one.
    reports: Vec<(String, Option<u64>)>,
}

impl Caller {
    fn new() -> Caller {
        let options = options();
        let invocation = Invocation { tool: Vec::new(), command: Vec::new() };
        let reporter = Reporter::open(options.report.clone(), invocation, 100).unwrap();
        let mut interceptor = Interceptor::default();
        let functions = [C_FUNCTIONS, EXTENSIONS, OPERATORS, FUNCTIONS].into_iter().flatten();
        interceptor.intercepts = functions
            .map(|&(name, run)| Intercept {
                address: 0,
                name,
                run,
                has_foreign_blocks: false,
                is_only_watched: false,
            })
            .collect();
        interceptor.runtime.is_glibc = true;
        let guest = reference::fresh_guest(Settings::default());
        Caller { guest, diagnostics: Diagnostics::new(options, reporter), interceptor }
    }

    fn call(&mut self, name: &str, arguments: &[Value]) -> Called {
        let number = self.interceptor.intercepts.iter().position(|intercept| intercept.name == name).unwrap();
        // A function may not look at the registers after its own arguments.
        let unset = std::iter::repeat(Value { bits: 0x5555_5555, undefined: u64::MAX, ..Value::default() });
        for (slot, value) in ARGUMENTS.into_iter().zip(arguments.iter().copied().chain(unset)) {
            self.guest.cpu.write(slot, value);
        }
        // Reports from one place would count as repeats.
        self.guest.cpu.rip += 1;
        let diverted = self.diagnostics.reporter.begin_transcript();
        let outcome = self.interceptor.call(&mut self.guest, &mut self.diagnostics, number as u32);
        let reports = reports_in(&self.diagnostics.reporter.end_transcript(diverted));
        let result = matches!(outcome, Outcome::Return).then(|| self.guest.cpu.read(Slot::RAX));
        Called { outcome, result, reports }
    }
}

fn reports_in(transcript: &str) -> Vec<(String, Option<u64>)> {
    let mut reports = Vec::<(String, _)>::new();
    for line in transcript.lines() {
        if let Some(rest) = line.strip_prefix(" Address 0x") {
            reports.last_mut().unwrap().1 = u64::from_str_radix(rest.split(' ').next().unwrap(), 16).ok();
        } else if line.starts_with(char::is_alphabetic) && !line.starts_with("Thread") {
            reports.push((line.into(), None));
        }
    }
    reports
}

fn options() -> Options {
    Options {
        command: Vec::new(),
        argument_zero: None,
        tool_name: Default::default(),
        tool_arguments: Vec::new(),
        report: report::Options { error_limit: false, default_suppressions: false, ..Default::default() },
        heap: HeapOptions {
            redzone_size: 16,
            alignment: 16,
            freelist_volume: 0,
            malloc_fill: None,
            free_fill: None,
            show_mismatched_frees: true,
            show_realloc_size_zero: true,
            realloc_zero_frees: None,
            tree: HeapTree::None,
            tree_file: Default::default(),
            replace_user_allocators: true,
        },
        leaks: LeakOptions {
            check: LeakCheck::No,
            resolution: 0,
            heuristics: Heuristics {
                std_string: false,
                length64: false,
                new_array: false,
                multiple_inheritance: false,
            },
            run_libc_freeres: false,
            run_cxx_freeres: false,
        },
        children: ChildOptions::default(),
        engine: EngineChoice::Interpreter,
        cpu: Model::default(),
        error_exitcode: None,
        exit_on_first_error: false,
        undef_value_errors: true,
        track_origins: true,
        harmless_branches: crate::options::HarmlessBranches::Hide,
        partial_loads_ok: true,
        bounds: true,
        ignore_ranges: Vec::new(),
        track_fds: TrackFds::No,
        main_stack_size: None,
        sysroot: None,
        debug_search: Default::default(),
        ignore_below_stack_pointer: None,
        renumber_fds_from: None,
        required_symbols: Vec::new(),
        read_inline_info: true,
        merge_recursive_frames: 0,
        trace: Traces::default(),
        reconfigure: |options, _| Ok(options.clone()),
        stats: false,
        aids: Default::default(),
        seed: None,
        guest_model: crate::GuestModel::new(Default::default(), false),
        is_checked: true,
    }
}
