//! The reports of a run's failures, and what `why` should ask about each.

use kernel_shim::Ending;
use loader::SymbolKind;
use report::ErrorKind;

use super::{Debuggee, Question};

impl Debuggee {
    /// For an error that has been shown, unless it is about undefined bits.
    pub fn question_of_error(&self, number: u64) -> Option<Question> {
        let error = self.machine.checker.diagnostics.reporter.shown_error(number)?;
        Some(match (&error.kind, &error.details.address) {
            (kind, _) if kind.is_about_undefined_bits() => return None,
            (ErrorKind::InvalidJump, _) => Question::Jump,
            (ErrorKind::Overlap { length, .. }, _) => {
                Question::Arguments((0..2 + usize::from(length.is_some())).collect())
            }
            (ErrorKind::FishyValue { value, .. }, _) => Question::ArgumentEqualTo(*value as u64),
            (ErrorKind::InvalidAlignment { alignment, .. }, _) => Question::ArgumentEqualTo(*alignment),
            (ErrorKind::UnalignedSize { size, .. }, _) => Question::ArgumentEqualTo(*size),
            (ErrorKind::UnsafeZeroSize, _) => Question::ArgumentEqualTo(0),
            (ErrorKind::ClientCheck { .. } | ErrorKind::InvalidMemPool, _) => return None,
            (_, Some(address)) => Question::Pointer(Some(address.address)),
            (_, None) => Question::Arguments(vec![0]),
        })
    }

    /// The report of the signal that has ended the process, and the question about its last instruction.
    /// There is none if the signal came from outside.
    pub fn fatal_signal(&mut self) -> Option<(String, Option<Question>)> {
        let Some(Ending::Killed(signal)) = self.machine.kernel.ending() else { return None };
        let diagnostics = &mut self.machine.checker.diagnostics;
        let deadlock = diagnostics.deadlock.clone().filter(|_| self.machine.kernel.is_deadlocked());
        let outputs = diagnostics.reporter.begin_transcript();
        self.machine.report_signal(signal);
        let report =
            deadlock.unwrap_or_default() + &self.machine.checker.diagnostics.reporter.end_transcript(outputs);
        let (pc, memory) = (self.machine.guest.cpu.rip, &self.machine.guest.memory);
        let is_in_code = memory.mappings.at(pc).is_some_and(|mapping| mapping.is_executable());
        let question = match signal.number {
            libc::SIGABRT | libc::SIGTRAP | libc::SIGILL if signal.code == libc::SI_TKILL => {
                Some(Question::Decision)
            }
            _ if !signal.is_fault || signal.is_stack_overflow => None,
            _ if !is_in_code => Some(Question::Jump),
            libc::SIGFPE => Some(Question::Divisor),
            libc::SIGILL | libc::SIGTRAP => Some(Question::Decision),
            _ => Some(Question::Pointer(Some(signal.address).filter(|_| signal.code != libc::SI_KERNEL))),
        };
        Some((report, question))
    }

    /// Linux's `siginfo_t` for the signal that has ended the process, or else for a debugger's trap.
    pub fn signal_info(&self) -> Vec<u8> {
        let (number, code, address) = match self.machine.kernel.ending() {
            Some(Ending::Killed(signal)) => (signal.number, signal.code, signal.address),
            _ => (libc::SIGTRAP, libc::SI_KERNEL, 0),
        };
        let mut info = [number, 0, code, 0].map(i32::to_le_bytes).concat();
        info.extend(address.to_le_bytes());
        info.resize(size_of::<libc::siginfo_t>(), 0);
        info
    }

    /// The functions with which Rust's standard library starts a panic, before it prints the message.
    pub fn panic_entries(&self) -> Vec<u64> {
        let symbols =
            self.machine.checker.diagnostics.tracer.objects.iter().flat_map(|object| object.symbols());
        let is_entry = |symbol: &loader::Symbol| {
            symbol.kind == SymbolKind::Function
                && memchr::memmem::find(symbol.name(), b"panic_with_hook").is_some()
                && loader::demangle(&String::from_utf8_lossy(symbol.name()))
                    .is_some_and(|name| name.starts_with("std::panicking::") && !name.contains('{'))
        };
        symbols.filter(is_entry).map(|symbol| symbol.address).collect()
    }

    /// The report of a panic that is about to start.
    pub fn report_of_panic(&mut self) -> String {
        let headline = format!("Thread {} panicked", self.running_thread());
        let diagnostics = &mut self.machine.checker.diagnostics;
        let stack = diagnostics.stack(&self.machine.guest);
        let is_entry = |frame: &report::Frame| {
            frame.demangled.as_ref().is_some_and(|name| name.starts_with("core::panicking::"))
        };
        let first = stack.iter().rposition(is_entry).unwrap_or(0);
        let outputs = diagnostics.reporter.begin_transcript();
        diagnostics.reporter.warn(&headline, &stack[first..]);
        diagnostics.reporter.end_transcript(outputs)
    }
}
