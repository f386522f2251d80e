//! What happens between the guest's last instruction and the end of the process.

use cpu::Slot;
use kernel_shim::{Ending, signal_name, with_spare_descriptors};
use report::{FatalSignal, LeakListing, Verbosity};

use super::Notice;
use crate::diagnostics::leaks;
use crate::options::{HeapTree, LeakCheck, TrackFds};
use crate::run::Machine;
use crate::run::checker::Checker;

const UNCHECKED_HEAP: &str = "HEAP SUMMARY:
    The heap was not checked, because the program has no symbol for malloc.
    If it is a stripped static binary, check the unstripped one.

";

/// The signals with which timers, limits and test runners end a run that takes too long.
const TIMEOUT_SIGNALS: [i32; 6] =
    [libc::SIGALRM, libc::SIGVTALRM, libc::SIGPROF, libc::SIGXCPU, libc::SIGTERM, libc::SIGQUIT];

impl Checker {
    /// For a run that prints no heap summary, because it is quiet or ends in an exec.
    pub(crate) fn warn_of_unchecked_heap(&mut self) {
        if !self.interceptor.has_found_allocator() && !std::mem::replace(&mut self.has_warned_of_heap, true) {
            let program = self.diagnostics.options.command.first().cloned().unwrap_or_default();
            let text = format!(
                "WARNING: the heap of {} was not checked, because it has no symbol for malloc",
                program.display()
            );
            self.diagnostics.reporter.warn(&text, &[]);
        }
    }
}

impl Machine {
    pub fn end(&mut self, ending: Ending) -> ! {
        self.conclude(ending).carry_out()
    }

    /// Writes the last reports, and says how the emulator should end.
    pub fn conclude(&mut self, ending: Ending) -> Ending {
        let diagnostics = &mut self.checker.diagnostics;
        diagnostics.enter_thread(self.kernel.threads().current_number(), &self.guest);
        let open = self.kernel.finish(matches!(diagnostics.options.track_fds, TrackFds::Yes | TrackFds::All));
        // Symbols are read from files, and the guest may have used up its descriptors.
        with_spare_descriptors(|_| self.sum_up(ending, open));
        let diagnostics = &self.checker.diagnostics;
        diagnostics.notify(match ending {
            Ending::Exited(status) => {
                Notice::Exited { status: status as u8, errors: diagnostics.reporter.error_count() }
            }
            Ending::Killed(signal) => Notice::Killed { signal: signal.number },
        });
        let failure = diagnostics.options.error_exitcode.filter(|_| diagnostics.reporter.error_count() > 0);
        match (ending, failure) {
            (Ending::Exited(_), Some(status)) => Ending::Exited(status.into()),
            _ => ending,
        }
    }

    fn sum_up(&mut self, ending: Ending, open_descriptors: Vec<(i32, String)>) {
        if let Ending::Killed(signal) = ending {
            self.report_signal(signal);
        }
        let diagnostics = &mut self.checker.diagnostics;
        // The loader has named the library or the version that it lacks.
        if matches!(ending, Ending::Exited(1..))
            && self.checker.interceptor.is_in_dynamic_loader(self.guest.cpu.rip)
        {
            diagnostics.reporter.warn(
                "The dynamic loader gave up. --sysroot=DIR can supply another system's libraries.",
                &[],
            );
        }
        diagnostics.reporter.guest_ended();
        self.checker.descriptors.report_open(&self.guest, diagnostics, open_descriptors);
        self.report_heap(matches!(ending, Ending::Exited(_)));
        let diagnostics = &mut self.checker.diagnostics;
        if diagnostics.options.stats {
            diagnostics.reporter.warn(&self.engine.statistics().join("\n"), &[]);
        }
        if let Some(name) = &diagnostics.options.aids.dump_code {
            let address = name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
            let text = match address.or_else(|| diagnostics.tracer.function_named(name)) {
                Some(address) => self.engine.dump(&self.guest, address).join("\n"),
                None => format!("--dump-code: there is no function called {name}"),
            };
            diagnostics.reporter.warn(&text, &[]);
        }
        diagnostics.reporter.finish();
    }

    pub(crate) fn report_signal(&mut self, signal: kernel_shim::FatalSignal) {
        if self.kernel.is_deadlocked() && signal.number == libc::SIGKILL {
            return;
        }
        let (diagnostics, stack) = (&mut self.checker.diagnostics, self.guest.cpu.stack);
        let thread = diagnostics.process.thread;
        let fault = signal.is_fault.then(|| report::Fault {
            code: signal.code,
            event: fault_event(signal.number, signal.code),
            address: signal.address,
            overflowed_stack: (signal.is_stack_overflow && thread == 1).then(|| stack.end - stack.start),
        });
        let (name, stack) = (signal_name(signal.number).to_string(), diagnostics.stack(&self.guest));
        diagnostics.reporter.fatal_signal(&FatalSignal { thread, number: signal.number, name, fault, stack });
        let threads = self.kernel.threads();
        // `abort` sends its signal to one thread, and `timeout -s ABRT` to the process.
        let is_timeout = TIMEOUT_SIGNALS.contains(&signal.number)
            || signal.number == libc::SIGABRT && signal.code == libc::SI_USER;
        if is_timeout && threads.iter(self.guest.cpu).nth(1).is_some() && !self.kernel.is_deadlocked() {
            diagnostics.show_all_threads(&mut self.guest, threads);
        }
    }

    fn report_heap(&mut self, exited: bool) {
        if !self.checker.interceptor.has_found_allocator() && self.guest.memory.heap.usage().allocations == 0
        {
            return match self.checker.diagnostics.options.report.verbosity {
                Verbosity::Quiet => self.checker.warn_of_unchecked_heap(),
                _ => self.checker.diagnostics.reporter.inform(UNCHECKED_HEAP),
            };
        }
        let options = &self.checker.diagnostics.options;
        let (leaks, report) = (options.leaks.clone(), &options.report);
        let is_summary_read = report.verbosity > Verbosity::Quiet || report.json_file.is_some();
        if leaks.check != LeakCheck::Full && !is_summary_read && options.heap.tree == HeapTree::None {
            return;
        }
        if exited {
            self.free_libraries_memory();
            // No caller of `exit` can still have a use for these, so a pointer in one is stale.
            for register in [Slot::RAX, Slot::RDX, Slot::RSI, Slot::RDI, Slot::R8, Slot::R9, Slot::R10] {
                self.guest.cpu.set(register, 0);
            }
        }
        let diagnostics = &mut self.checker.diagnostics;
        if diagnostics.options.heap.tree != HeapTree::None {
            diagnostics.write_heap_tree(&self.guest, self.kernel.threads(), None);
        }
        diagnostics.reporter.heap_summary(&leaks::heap_summary(&self.guest));
        match leaks.check {
            LeakCheck::No => {}
            LeakCheck::Summary => {
                diagnostics.check_leaks(&self.guest, self.kernel.threads(), LeakListing::SummaryOnly)
            }
            LeakCheck::Full => diagnostics.check_leaks(&self.guest, self.kernel.threads(), LeakListing::All),
        }
        if let Some(pattern) = diagnostics.options.report.leak_tree_file.clone() {
            diagnostics.write_leak_tree(&self.guest, &pattern);
        }
    }
}

/// What a fault's `si_code` means, in the words that Valgrind's users know.
fn fault_event(signal: i32, code: i32) -> &'static str {
    match (signal, code) {
        (libc::SIGSEGV, 1) => "Access not within mapped region",
        (libc::SIGSEGV, 2) => "Bad permissions for mapped region",
        (libc::SIGSEGV, _) => "General Protection Fault",
        (libc::SIGBUS, libc::BUS_ADRALN) => "Invalid address alignment",
        (libc::SIGBUS, _) => "Non-existent physical address",
        (libc::SIGILL, _) => "Illegal opcode",
        (libc::SIGFPE, 1) => "Integer divide by zero",
        (libc::SIGFPE, _) => "Floating-point exception",
        _ => "Trap",
    }
}
