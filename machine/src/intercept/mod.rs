//! Library functions that run as the emulator's own code, over data and shadow together.
//!
//! They are found by symbol in each object as it is mapped, so static binaries and musl need nothing more.

mod access;
mod allocators;
mod call;
mod runtime;
mod search;
mod selection;
mod stock_operators;
mod strings;

use std::ops::Range;

use jit::{Engine, Outcome};
use loader::{Object, SymbolKind};
use shadow::{Fault, Finding, Guest};

use crate::diagnostics::Diagnostics;
use call::{Call, Exit, Site};
use runtime::Runtime;
use selection::Survey;

/// How far from a string the dynamic loader's vector loops read: four vectors of SSE2.
const LOADER_READ_AHEAD: u64 = 64;

#[derive(Default)]
pub struct Interceptor {
    /// By the number given to the engine.
    sites: Vec<Site>,
    runtime: Runtime,
    /// glibc's `ld.so`, whose string functions have no symbols to be replaced by.
    dynamic_loader: Range<u64>,
}

impl Interceptor {
    pub fn object_mapped(&mut self, engine: &mut Engine, diagnostics: &mut Diagnostics, object: &Object) {
        let survey = Survey::of(object);
        if survey.is_dynamic_loader() {
            self.dynamic_loader = object.range.clone();
            return;
        }
        for (mut site, kind) in survey.select(&diagnostics.options.heap, &mut self.runtime) {
            if kind == SymbolKind::IndirectFunction {
                // The resolver answers with an address of this function's own, which tells `memcpy`
                // from `memmove` although the library runs the same code for both.
                self.install(engine, Site { run: |call| Ok(call.site.address + 1), ..site });
                site.address += 1;
            }
            self.install(engine, site);
            diagnostics.tracer.objects.replace(site.address, site.name);
        }
    }

    fn install(&mut self, engine: &mut Engine, site: Site) {
        // A library that comes back to its old place takes its old numbers.
        let number =
            self.sites.iter().position(|old| old.address == site.address).unwrap_or(self.sites.len());
        self.sites.splice(number..self.sites.len().min(number + 1), [site]);
        engine.intercept(site.address, number as u32);
    }

    #[inline]
    pub fn call(&mut self, guest: &mut Guest, diagnostics: &mut Diagnostics, number: u32) -> Outcome {
        let site = &self.sites[number as usize];
        let mut call = Call { guest, diagnostics, runtime: &mut self.runtime, site, last_invalid: None };
        match (site.run)(&mut call) {
            Ok(result) => {
                call.guest.cpu.set(cpu::Slot::RAX, result);
                Outcome::Return
            }
            Err(Exit::Decline) => Outcome::RunOriginal,
            Err(Exit::Jump(target)) => Outcome::Jump(target),
            Err(Exit::Fault(fault)) => {
                if let (Fault::Page { address, write, mapped: false }, None) = (fault, call.last_invalid) {
                    diagnostics.finding(guest, Finding::InvalidAccess { address, size: 1, write });
                }
                Outcome::Fault(fault)
            }
        }
    }

    /// Whether a finding is only the dynamic loader reading whole vectors around a live string.
    pub fn excuses(&self, guest: &Guest, finding: Finding) -> bool {
        let Finding::InvalidAccess { address, size: size @ 8.., write: false } = finding else {
            return false;
        };
        let mut nearby =
            address.saturating_sub(LOADER_READ_AHEAD)..address.saturating_add(size.max(LOADER_READ_AHEAD));
        self.dynamic_loader.contains(&guest.cpu.rip)
            && loads_vector(guest)
            && nearby.any(|byte| guest.memory.heap.live_block(byte).is_some())
    }
}

fn loads_vector(guest: &Guest) -> bool {
    let code = guest.memory.bytes(guest.cpu.rip, 15).unwrap_or_default();
    iced_x86::Decoder::new(64, code, iced_x86::DecoderOptions::NONE).decode().op0_register().is_xmm()
}
