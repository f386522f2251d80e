//! Start-up and the run loop.

pub(crate) mod checker;
mod children;
mod clean_up;
mod ending;
mod guest_calls;
mod model;
mod own_faults;
pub(crate) mod preemption;
pub(crate) mod reserve;
mod sanitizers;
mod traces;

use std::ffi::OsString;

use jit::{Engine, EngineOptions, Stop, Tiers};
use kernel_shim::host::Host;
use kernel_shim::{Ending, Kernel, Launch, with_spare_descriptors};
use report::{ErrorKind, Invocation, Reporter, Verbosity};
use shadow::heap::{Heap, Settings};
use shadow::{Fault, Guest, Reclaimer};

use crate::options::{EngineChoice, LeakCheck, Options};
use crate::requests::Requests;
use checker::{Checker, EngineHooks, KernelObserver};
use guest_calls::{UNCHECKED_RETURN, UncheckedCalls};
use sanitizers::Sanitized;

/// Why the guest could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Reports(#[from] report::OpenError),
    #[error(transparent)]
    Host(#[from] reserve::HostError),
    #[error(transparent)]
    Sanitized(#[from] Sanitized),
    #[error(transparent)]
    Program(#[from] kernel_shim::StartError),
}

impl StartError {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Program(error) => error.exit_status() as u8,
            Self::Sanitized(_) => Sanitized::EXIT_STATUS,
            Self::Reports(_) | Self::Host(_) => 1,
        }
    }
}

/// What a process that directs this one may want to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Notice {
    /// The error with this number has been shown. Leaks have none.
    Error(u64),
    Deadlock,
    Preempted,
    /// The guest has called `exit`. `errors` counts leaks too.
    Exited {
        status: u8,
        errors: u64,
    },
    Killed {
        signal: i32,
    },
}

pub struct Machine {
    pub guest: Guest,
    pub engine: Engine,
    pub kernel: Kernel,
    pub(crate) checker: Checker,
    requests: Requests,
    unchecked_calls: UncheckedCalls,
    reclaimer: Reclaimer,
}

impl Machine {
    pub fn start(mut options: Options, mut guest: Guest, host: Box<dyn Host>) -> Result<Self, StartError> {
        if !options.is_checked {
            options.write_no_reports();
            (options.error_exitcode, options.leaks.check, options.track_origins) =
                (None, LeakCheck::No, false);
        }
        configure(&mut guest, &options);
        let mut engine = Engine::new(engine_options(&options));

        let launch = launch(&options);
        let invocation = Invocation {
            tool: texts(std::iter::once(&options.tool_name).chain(&options.tool_arguments)),
            command: texts(&options.command),
        };
        let in_force = format!("Options: {}", invocation.tool[1..].join(" "));
        let reporter =
            with_spare_descriptors(|floor| Reporter::open(options.report.clone(), invocation, floor))?;
        let mut checker = Checker::new(options, reporter);
        if host.is_live() && !checker.diagnostics.options.trace.syscalls {
            checker.interceptor.read_clocks_directly();
        }
        let kernel = Kernel::start(
            launch,
            host,
            &mut guest,
            &mut KernelObserver { checker: &mut checker, engine: &mut engine },
        )?;

        checker.sanitized.take().map_or(Ok(()), Err)?;

        let diagnostics = &mut checker.diagnostics;
        diagnostics.reporter.start();
        if diagnostics.options.report.verbosity == Verbosity::Verbose {
            diagnostics.reporter.inform(&in_force);
        }
        let mut machine = Self {
            guest,
            engine,
            kernel,
            checker,
            requests: Requests::default(),
            unchecked_calls: UncheckedCalls::default(),
            reclaimer: Reclaimer::default(),
        };
        machine.plan_preemptions();
        Ok(machine)
    }

    pub fn on_notice(&mut self, listener: impl Fn(Notice) + 'static) {
        self.checker.diagnostics.listener = Some(Box::new(listener));
    }

    /// Runs the guest, and ends this process in the way that the guest ends.
    pub fn run(mut self) -> ! {
        loop {
            let mut observer = KernelObserver { checker: &mut self.checker, engine: &mut self.engine };
            if let Some(ending) = self.kernel.schedule(&mut self.guest, &mut observer) {
                self.end(ending);
            }
            self.checker.diagnostics.enter_thread(self.kernel.threads().current_number(), &self.guest);
            let stop = self.run_engine();
            self.attend_to(stop);
        }
    }

    /// Whether a stop of the engine is a guest event, as a tick is.
    pub(crate) fn is_event(&self, stop: Stop) -> bool {
        matches!(stop, Stop::Syscall | Stop::ClientRequest | Stop::Fault(_))
            || self.checker.preemptions.is_reached
    }

    pub(crate) fn attend_to(&mut self, stop: Stop) {
        self.kernel.pause(self.guest.cpu, self.is_event(stop));
        match stop {
            Stop::Syscall => self.syscall(),
            Stop::ClientRequest => self.client_request(),
            Stop::Fault(fault) => self.fault(fault),
            Stop::OutOfTicks => self.reclaimer.poll(&mut self.guest.memory),
            Stop::Requested if std::mem::take(&mut self.checker.preemptions.is_reached) => self.preempt(),
            Stop::Requested => {}
        }
    }

    pub fn run_engine(&mut self) -> Stop {
        let is_traced = self.kernel.is_traced();
        let mut hooks = EngineHooks { checker: &mut self.checker, kernel: &mut self.kernel };
        let stop = loop {
            // A tracer would be told of the traps in compiled code.
            if !is_traced {
                break self.engine.run(&mut self.guest, &mut hooks);
            } else if let Some(stop) = self.engine.step(&mut self.guest, &mut hooks) {
                break stop;
            }
        };
        hooks.settle_ticks(&mut self.guest, Some(stop));
        stop
    }

    pub fn syscall(&mut self) {
        self.kernel.syscall(
            &mut self.guest,
            &mut KernelObserver { checker: &mut self.checker, engine: &mut self.engine },
        );
        if let Some(refusal) = self.checker.sanitized.take() {
            self.kernel.finish(false);
            self.checker.diagnostics.warn_of_failure(&format!("shadowemu: {refusal}"), &[]);
            Ending::Exited(Sanitized::EXIT_STATUS.into()).carry_out();
        }
    }

    fn client_request(&mut self) {
        if self.make_requested_call() {
            return;
        }
        // RIP is past the marker, perhaps on the next source line. Reports belong to the request's own.
        self.guest.cpu.rip -= 1;
        self.requests.answer(&mut self.guest, &mut self.checker.diagnostics, &mut self.kernel);
        self.guest.cpu.rip += 1;
    }

    fn fault(&mut self, fault: Fault) {
        if matches!(fault, Fault::Fetch { address: UNCHECKED_RETURN }) && self.return_from_unchecked_call() {
            return;
        }
        let mut observer = KernelObserver { checker: &mut self.checker, engine: &mut self.engine };
        if matches!(fault, Fault::Page { address, .. } if self.kernel.grow(&mut self.guest, &mut observer, address))
        {
            return;
        }
        let (guest, diagnostics) = (&mut self.guest, &mut self.checker.diagnostics);
        match fault {
            Fault::Fetch { address } if guest.memory.mappings.at(address).is_none() => {
                diagnostics.report_address(guest, ErrorKind::InvalidJump, address);
            }
            Fault::Unsupported => diagnostics.unsupported_instruction(guest),
            _ => {}
        }
        self.kernel.fault(guest, fault);
    }
}

fn configure(guest: &mut Guest, options: &Options) {
    options.guest_model.configure_processor();
    guest.memory.origins.enabled = options.track_origins;
    guest.memory.partial_loads_ok = options.partial_loads_ok;
    guest.memory.heap = Heap::new(Settings {
        redzone: options.heap.redzone_size,
        alignment: options.heap.alignment,
        quarantine: options.heap.freelist_volume,
        allocation_fill: options.heap.malloc_fill,
        free_fill: options.heap.free_fill,
        placement: options.guest_model.placement,
    });
}

fn engine_options(options: &Options) -> EngineOptions {
    let tiers = match options.engine {
        EngineChoice::Auto => Tiers::Auto,
        EngineChoice::Interpreter => Tiers::Interpreter,
        EngineChoice::Jit => Tiers::Jit,
    };
    EngineOptions {
        tiers,
        model: options.cpu,
        statistics: options.stats,
        perf_map: options.aids.perf_map,
        max_regions: options.aids.max_regions.unwrap_or(u64::MAX),
        lockstep: options.aids.lockstep,
        ..EngineOptions::default()
    }
}

fn launch(options: &Options) -> Launch {
    let program = options.command.first().cloned().unwrap_or_default();
    let name = options.argument_zero.clone().unwrap_or_else(|| program.clone());
    Launch {
        program,
        arguments: std::iter::once(name).chain(options.command.iter().skip(1).cloned()).collect(),
        environment: std::env::vars_os().map(|(name, value)| [name, value].join("=".as_ref())).collect(),
        main_stack_size: options.main_stack_size,
        sysroot: options.sysroot.clone(),
        model: options.cpu,
        seed: options.seed,
        renumbers_from: options.renumber_fds_from,
        layout: options.guest_model.layout.clone(),
        schedule: options.guest_model.schedule,
        revision: options.guest_model.kernel_revision,
    }
}

fn texts<'a>(words: impl IntoIterator<Item = &'a OsString>) -> Vec<String> {
    words.into_iter().map(|word| word.to_string_lossy().into()).collect()
}
