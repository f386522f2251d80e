//! What the engine and the kernel shim call back into.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use cpu::{Origin, Value};
use jit::{Engine, Hooks, Outcome, Stop};
use kernel_shim::host::{Completion, SignalInfo};
use kernel_shim::{
    BadParameter, DescriptorEvent, Ending, Kernel, Observer, Problem, Side, Threads, with_spare_descriptors,
};
use report::{ErrorKind, ParameterProblem, Reporter};
use shadow::mappings::{Mapping, MappingKind};
use shadow::tags::{Suspect, Verdict};
use shadow::{Finding, Guest, UndoLog};

use crate::Options;
use crate::diagnostics::Diagnostics;
use crate::diagnostics::branches::PROOF_BUDGET;
use crate::diagnostics::descriptors::Descriptors;
use crate::intercept::{Interceptor, missing_symbol};
use crate::requests;
use crate::run::sanitizers::Sanitized;
use crate::run::{children, traces};

pub struct Checker {
    pub diagnostics: Diagnostics,
    pub descriptors: Descriptors,
    pub interceptor: Interceptor,
    pub(crate) preemptions: super::preemption::Preemptions,
    /// Set when a sanitizer's runtime is mapped, which ends the run.
    pub sanitized: Option<Sanitized>,
    pub has_warned_of_heap: bool,
}

impl Checker {
    pub fn new(options: Options, reporter: Reporter) -> Self {
        Self {
            interceptor: Interceptor::default(),
            descriptors: Descriptors::default(),
            preemptions: Default::default(),
            sanitized: None,
            has_warned_of_heap: false,
            diagnostics: Diagnostics::new(options, reporter),
        }
    }
}

pub struct EngineHooks<'a> {
    pub checker: &'a mut Checker,
    pub kernel: &'a mut Kernel,
}

impl EngineHooks<'_> {
    /// Call when the engine has stopped. Its ticks are then one for each event that has passed.
    pub fn settle_ticks(&mut self, guest: &mut Guest, stop: Option<Stop>) {
        // Only an endless loop of returns stops with ticks left.
        if stop == Some(Stop::OutOfTicks) && guest.cpu.ticks_left > 0 {
            guest.cpu.ticks_left -= 1;
            self.kernel.cut_slice_short();
        }
        self.kernel.return_held_ticks(guest.cpu);
    }
}

impl Hooks for EngineHooks<'_> {
    fn finding(&mut self, guest: &mut Guest, finding: Finding) {
        let grows = matches!(finding, Finding::InvalidAccess { address, .. } if self.kernel.growth(guest, address).is_some());
        match self.checker.interceptor.filter_for(guest, finding) {
            _ if grows => {}
            Some(name) => self.checker.diagnostics.reporter.count_filtered(name, guest.cpu.rip),
            None => self.checker.diagnostics.finding(guest, finding),
        }
    }

    fn intercept(&mut self, guest: &mut Guest, id: u32) -> Outcome {
        let outcome = self.checker.interceptor.call(guest, &mut self.checker.diagnostics, id);
        if let bytes @ 1.. = self.checker.interceptor.take_bulk_bytes()
            && outcome == Outcome::Return
        {
            self.kernel.charge_bulk_work(guest.cpu, bytes);
        }
        outcome
    }

    fn judge(&mut self, guest: &mut Guest, suspect: Suspect) -> Verdict {
        self.checker.diagnostics.judge(guest, suspect)
    }

    fn proof_budget(&mut self, guest: &Guest, tested: Value) -> u32 {
        let finding = Finding::UndefinedCondition { undefined: tested.undefined, origin: tested.origin() };
        let is_filtered = self.checker.interceptor.filter_for(guest, finding).is_some();
        if !is_filtered && self.checker.diagnostics.may_be_harmless(guest, tested) { PROOF_BUDGET } else { 0 }
    }

    fn proof_failed(&mut self, guest: &Guest, cost: u32) {
        self.checker.diagnostics.branches.charge(guest.cpu.rip, cost);
    }

    fn harmless_branch(&mut self) {
        self.checker.diagnostics.reporter.count_harmless_branches(1);
    }

    fn hold_branch(&mut self, guest: &mut Guest, tested: Value) -> Origin {
        self.checker.diagnostics.hold_branch(guest, tested)
    }

    fn try_intercept(&mut self, guest: &mut Guest, id: u32, undo: &mut UndoLog) -> bool {
        self.checker.interceptor.try_call(guest, &mut self.checker.diagnostics, id, undo)
    }

    fn answer_request(&mut self, guest: &mut Guest) -> bool {
        // Elsewhere each request is an event, by which time is counted.
        self.kernel.is_live() && requests::answer_about_memory(guest, &mut self.checker.diagnostics)
    }

    fn breakpoint(&mut self, guest: &Guest) -> bool {
        self.checker.preemptions.stops(guest, self.kernel, 0)
    }

    fn timestamp(&mut self) -> u64 {
        self.kernel.timestamp()
    }

    fn random(&mut self) -> u64 {
        self.kernel.random()
    }
}

pub struct KernelObserver<'a> {
    pub checker: &'a mut Checker,
    pub engine: &'a mut Engine,
}

impl Observer for KernelObserver<'_> {
    fn bad_parameter(&mut self, guest: &mut Guest, threads: &Threads, bad: BadParameter) {
        let diagnostics = &mut self.checker.diagnostics;
        diagnostics.enter_thread(threads.current_number(), guest);
        let kind = |problem| ErrorKind::SyscallParam { parameter: bad.parameter, problem };
        match bad.problem {
            Problem::UndefinedValue(value) => diagnostics.report_undefined(
                guest,
                kind(ParameterProblem::ContainsUninitialised),
                value.origin(),
                |error| error.undefined_value(value.undefined, value.origin()),
            ),
            Problem::UndefinedMemory { address, buffer } => {
                let origin = guest.origin_at(address);
                diagnostics.report_undefined(
                    guest,
                    kind(ParameterProblem::PointsToUninitialised),
                    origin,
                    |error| error.undefined_buffer(buffer, address),
                );
            }
            Problem::Overrun { address, length } => {
                if let Some(extent) = diagnostics.overrun(guest, address, length) {
                    diagnostics.report_overrun(
                        guest,
                        kind(ParameterProblem::PointsToUnaddressable),
                        &extent,
                        None,
                    );
                }
            }
            Problem::Unaddressable { address } => {
                diagnostics.report_address(guest, kind(ParameterProblem::PointsToUnaddressable), address);
            }
        }
    }

    fn overruns_variable(&mut self, guest: &Guest, address: u64, length: u64) -> bool {
        let Checker { diagnostics, interceptor, .. } = self.checker;
        diagnostics.bounds.may_describe(address)
            && !diagnostics.bounds.has_room(guest, &mut diagnostics.tracer.objects, address, length, false)
            && diagnostics.overrun(guest, address, length).is_some()
            && !interceptor.will_check_on_return(guest, diagnostics)
    }

    fn warning(&mut self, guest: &Guest, message: &str) {
        let stack = self.checker.diagnostics.stack(guest);
        self.checker.diagnostics.reporter.warn(&format!("WARNING: {message}"), &stack);
    }

    fn mapped(&mut self, _: &mut Guest, mapping: &Mapping, contents: &Path) {
        let Checker { diagnostics, interceptor, sanitized, .. } = self.checker;
        if let MappingKind::File { path, offset, .. } = &mapping.kind
            && let Some(object) = diagnostics.tracer.objects.map_code(path, contents, *offset, mapping.start)
        {
            if let Some(problem) = missing_symbol(&object, &diagnostics.options.required_symbols) {
                diagnostics.warn_of_failure(&format!("shadowemu: {problem}"), &[]);
                Ending::Exited(1).carry_out();
            }
            *sanitized = sanitized.take().or_else(|| Sanitized::find(&object));
            if diagnostics.options.bounds && diagnostics.options.is_checked {
                diagnostics.bounds.add(&object, diagnostics.tracer.objects.iter().count() == 1);
                self.engine.check_bounds(diagnostics.bounds.catalogue.clone());
            }
            interceptor.object_mapped(self.engine, diagnostics, &object);
        }
    }

    fn unmapped(&mut self, _: &mut Guest, range: Range<u64>) {
        for object in self.checker.diagnostics.tracer.objects.unmap(&range) {
            self.checker.diagnostics.branches.forget_code(&object.range);
            self.checker.interceptor.object_unmapped(&object.range);
            self.checker.diagnostics.bounds.remove(&object);
            self.engine.remove_intercepts(object.range);
        }
    }

    fn descriptor(&mut self, guest: &mut Guest, event: DescriptorEvent) {
        self.checker.descriptors.note(guest, &mut self.checker.diagnostics, event);
    }

    fn syscall_ended(&mut self, guest: &Guest, thread: u32, number: u64, result: Option<Completion>) {
        if self.checker.diagnostics.options.trace.syscalls {
            self.checker.diagnostics.reporter.trace(&traces::syscall(guest, thread, number, result));
        }
    }

    fn signal_taken(&mut self, guest: &Guest, thread: u32, info: SignalInfo, handler: u64) {
        if self.checker.diagnostics.options.trace.signals {
            self.checker.diagnostics.reporter.trace(&traces::signal(guest, thread, info, handler));
        }
    }

    fn thread_started(&mut self, number: u32) {
        self.checker.diagnostics.start_thread(number);
    }

    fn standstill(&mut self, guest: &mut Guest, standstill: kernel_shim::Standstill) -> bool {
        with_spare_descriptors(|_| self.checker.diagnostics.report_deadlock(guest, standstill))
    }

    fn before_fork(&mut self) {
        self.engine.park();
    }

    fn after_fork(&mut self, side: Side) {
        self.engine.unpark();
        let reporter = &mut self.checker.diagnostics.reporter;
        reporter.count_fork();
        if side == Side::Child
            && let Err(error) = with_spare_descriptors(|_| reporter.enter_child())
        {
            // Carrying on would lose this child's reports without a trace.
            reporter.warn(&format!("shadowemu: {error}"), &[]);
            Ending::Exited(1).carry_out();
        }
    }

    fn exec(&mut self, path: &Path, arguments: &[OsString]) -> Option<Vec<OsString>> {
        self.checker.warn_of_unchecked_heap();
        let diagnostics = &mut self.checker.diagnostics;
        let is_checked =
            diagnostics.options.children.checks(path.as_os_str(), arguments.get(1..).unwrap_or_default());
        let closes_xml = diagnostics.reporter.before_exec(&path.to_string_lossy(), is_checked);
        children::traced_command(&diagnostics.options, path, arguments, closes_xml)
    }
}
