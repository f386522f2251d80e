//! Library functions that run as the emulator's own code, over data and shadow together.
//!
//! They are found by symbol in each object as it is mapped, so static binaries and musl need nothing more.

mod access;
mod allocators;
mod bounds;
mod call;
mod clocks;
mod filters;
mod heap_tracing;
mod own_operators;
mod runtime;
mod scan_format;
mod search;
mod selection;
mod stdio;
mod stock_operators;
mod strings;
#[cfg(test)]
mod tests;
mod watched;
mod wrapping;

use cpu::Slot;
use jit::{CodeInfo, Engine, Outcome};
use loader::{Object, Symbol, SymbolKind};
use shadow::{Finding, Guest, UndoLog};

use crate::Options;
use crate::diagnostics::Diagnostics;
use call::{Call, Intercept, Replacement};
use filters::Filters;
use runtime::Runtime;
use selection::Survey;
pub use selection::replaceable_functions;
pub use wrapping::missing_symbol;

/// Longer writes take paths that change the host's mappings.
const LONGEST_TRIED_WRITE: u64 = 64 << 10;

#[derive(Default)]
pub struct Interceptor {
    /// By the number given to the engine.
    intercepts: Vec<Intercept>,
    runtime: Runtime,
    filters: Filters,
    /// Watching these costs each call some time, so it waits for an object whose variables are described.
    unwatched_stdio: Vec<(Object, Symbol, &'static str, Replacement)>,
}

impl Interceptor {
    /// Has the vDSO's clocks read straight from the host's. Call it before anything is mapped.
    pub fn read_clocks_directly(&mut self) {
        self.runtime.reads_clocks = true;
    }

    pub fn object_mapped(&mut self, engine: &mut Engine, diagnostics: &mut Diagnostics, object: &Object) {
        // Go has no uninitialised variables, and its collector reads frames' unused slots by design.
        let (go_code, functions, symbols) = (object.go_code(), object.clone(), object.clone());
        self.filters.go_code.extend(go_code.clone());
        engine.describe_code(CodeInfo {
            range: object.range.clone(),
            keeping_frames: go_code.unwrap_or_default(),
            function_at: Box::new(move |address| functions.function_at(address)),
            name_at: Box::new(move |address| {
                let name = String::from_utf8_lossy(symbols.symbol_at(address)?.name());
                Some(report::printable(&loader::demangle(&name).unwrap_or(name.into())).to_string())
            }),
        });
        let survey = Survey::of(object);
        if survey.is_dynamic_loader() {
            self.filters.dynamic_loaders.push(object.range.clone());
        }
        self.filters.has_jvm |= object.path().ends_with("libjvm.so");
        let Options { heap, guest_model, .. } = &diagnostics.options;
        for (mut intercept, kind) in survey.select(object, heap, &guest_model.replaced, &mut self.runtime) {
            if kind == SymbolKind::IndirectFunction {
                // The resolver answers with an address of this function's own, which tells `memcpy`
                // from `memmove` although the library runs the same code for both.
                self.install(engine, Intercept { run: |call| Ok(call.intercept.address + 1), ..intercept });
                intercept.address += 1;
            }
            self.install(engine, heap_tracing::traced_if_wanted(intercept, &diagnostics.options));
            if !intercept.is_only_watched {
                diagnostics.tracer.objects.replace(intercept.address, intercept.name);
            }
        }
        self.wrap(engine, diagnostics, object, &survey.wrappers);
        self.unwatched_stdio
            .extend(survey.stdio_functions().map(|(symbol, name, run)| (object.clone(), symbol, name, run)));
        if diagnostics.bounds.has_debug_info() {
            self.watch_stdio(engine, diagnostics);
        }
    }

    fn watch_stdio(&mut self, engine: &mut Engine, diagnostics: &Diagnostics) {
        for (object, symbol, name, run) in std::mem::take(&mut self.unwatched_stdio) {
            if diagnostics.tracer.objects.iter().any(|mapped| mapped.is(&object)) {
                let entry = Intercept {
                    address: symbol.address,
                    name,
                    run,
                    has_foreign_blocks: false,
                    is_only_watched: true,
                };
                self.install(engine, entry);
                for address in stdio::returns_of(&object, &symbol) {
                    self.install(engine, Intercept { address, run: stdio::close, ..entry });
                }
            }
        }
    }

    /// Whether the running thread is in a call of `stdio` whose writes are checked when it returns.
    pub fn will_check_on_return(&self, guest: &Guest, diagnostics: &Diagnostics) -> bool {
        self.runtime.stdio_calls.is_in_one(guest, diagnostics.process.thread)
    }

    fn install(&mut self, engine: &mut Engine, intercept: Intercept) {
        // A library that comes back to its old place takes its old numbers.
        let number = self
            .intercepts
            .iter()
            .position(|old| old.address == intercept.address)
            .unwrap_or(self.intercepts.len());
        self.intercepts.splice(number..self.intercepts.len().min(number + 1), [intercept]);
        engine.intercept(intercept.address, number as u32);
    }

    #[inline]
    pub fn call(&mut self, guest: &mut Guest, diagnostics: &mut Diagnostics, number: u32) -> Outcome {
        let intercept = &self.intercepts[number as usize];
        let mut call =
            Call { guest, diagnostics, runtime: &mut self.runtime, intercept, last_invalid: [None; 2] };
        match (intercept.run)(&mut call) {
            Ok(result) => {
                call.guest.cpu.set(Slot::RAX, result);
                Outcome::Return
            }
            Err(exit) => call.end_with(exit),
        }
    }

    /// Makes a call on a way that will be taken back, if it finds nothing and all that it writes is in `undo`.
    pub fn try_call(
        &mut self,
        guest: &mut Guest,
        diagnostics: &mut Diagnostics,
        number: u32,
        undo: &mut UndoLog,
    ) -> bool {
        let [start, count] = [Slot::RDI, Slot::RDX].map(|slot| guest.cpu.get(slot));
        let written = match self.intercepts[number as usize].name {
            "memcpy" | "memmove" | "mempcpy" | "memset" | "__memcpy_chk" | "__memmove_chk"
            | "__memset_chk" => count,
            "memcmp" | "bcmp" | "__memcmpeq" | "memchr" | "memrchr" | "strlen" | "strnlen" | "strcmp"
            | "strncmp" | "strchr" | "strchrnul" | "strrchr" | "strstr" | "strspn" | "strcspn"
            | "strpbrk" => 0,
            _ => return false,
        };
        if written > LONGEST_TRIED_WRITE
            || undo.before_access(&guest.memory, start..start.saturating_add(written), true).is_err()
        {
            return false;
        }
        diagnostics.trial = Some(false);
        let outcome = self.call(guest, diagnostics, number);
        self.take_bulk_bytes();
        diagnostics.trial.take() == Some(false) && outcome == Outcome::Return
    }

    /// The name of the filter that drops a finding, if it is a known idiom of correct code.
    pub fn filter_for(&self, guest: &Guest, finding: Finding) -> Option<&'static str> {
        self.filters.name_for(guest, finding)
    }

    /// The bytes that long copies and fills have written since this was last asked.
    #[inline]
    pub fn take_bulk_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.runtime.bulk_bytes)
    }

    pub fn is_in_dynamic_loader(&self, address: u64) -> bool {
        self.filters.is_in_dynamic_loader(address)
    }

    pub fn has_found_allocator(&self) -> bool {
        self.runtime.has_c_library || self.intercepts.iter().any(|intercept| intercept.name == "malloc")
    }
}
