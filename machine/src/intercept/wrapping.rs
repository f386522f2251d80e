//! Functions of the guest that run in place of others: `I_WRAP_SONAME_FNNAME_*` and `I_REPLACE_SONAME_FNNAME_*`.
//!
//! A call of the target jumps to the wrapper. The wrapper asks for the target's address, and then
//! makes a call that bypasses the redirection once.

use std::ops::Range;

use cpu::Slot;
use jit::Engine;
use loader::{Object, Redirection, Symbol, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::Interceptor;
use super::call::{Call, Exit, Intercept, Replacement, Returned};
use crate::diagnostics::Diagnostics;

/// The one form that releases without function wrapping honoured.
const PLAIN_REPLACEMENT: &[u8] = b"_vgr00000ZU_";

#[derive(Default)]
pub(super) struct Wrappers {
    /// What the mapped objects ask for, with the address of each one's function.
    requests: Vec<(Redirection, u64)>,
    /// By the target's address.
    targets: FxHashMap<u64, Target>,
    /// For each thread, the stack pointer and the target of each wrapper that may still be running.
    entered: FxHashMap<u32, Vec<(u64, u64)>>,
    /// The target and the stack pointer of each bypassing call that has yet to arrive.
    bypasses: FxHashSet<(u64, u64)>,
}

#[derive(Clone, Copy)]
struct Target {
    /// `None` once the wrapper's library is unloaded.
    wrapper: Option<u64>,
    /// What a bypassing call does. The target may be a function that the emulator replaces.
    original: Replacement,
}

fn redirect(call: &mut Call) -> Returned {
    let (address, pointer) = (call.intercept.address, call.guest.cpu.get(Slot::RSP));
    let wrappers = &mut call.runtime.wrappers;
    let Some(&Target { wrapper, original }) = wrappers.targets.get(&address) else {
        return Err(Exit::Decline);
    };
    match wrapper {
        Some(wrapper) if !wrappers.bypasses.remove(&(address, pointer)) => {
            let entered = wrappers.entered.entry(call.diagnostics.process.thread).or_default();
            while entered.pop_if(|&mut (frame, _)| frame <= pointer).is_some() {}
            entered.push((pointer, address));
            Err(Exit::Jump(wrapper))
        }
        _ => original(call),
    }
}

impl Interceptor {
    /// Applies the new object's `wrappers` to every object, and the earlier ones to the new object.
    pub(super) fn wrap(
        &mut self,
        engine: &mut Engine,
        diagnostics: &mut Diagnostics,
        new: &Object,
        wrappers: &[Symbol],
    ) {
        let is_complete = diagnostics.options.guest_model.wraps_functions;
        let wrappers =
            wrappers.iter().filter(|symbol| is_complete || symbol.name().starts_with(PLAIN_REPLACEMENT));
        let own: Vec<_> =
            wrappers.filter_map(|symbol| Some((Redirection::of(symbol.name())?, symbol.address))).collect();
        if own.is_empty() && self.runtime.wrappers.requests.is_empty() {
            return;
        }
        let mut found = Vec::new();
        for object in diagnostics.tracer.objects.iter() {
            let is_new = object.range == new.range;
            let earlier = self.runtime.wrappers.requests.iter().filter(|_| is_new);
            let soname = soname(object);
            for (request, wrapper) in earlier.chain(&own) {
                // PHP gives `NONE` for a function beside its replacement, even when it is built as a library.
                let is_beside = !request.is_wrapper && object.range.contains(wrapper);
                if is_beside || is_complete && WildMatch::new(&request.soname).matches(&soname) {
                    let targets = functions_matching(object.symbols(), &request.function);
                    found.extend(targets.map(|target| (target, *wrapper)));
                }
            }
        }
        for (target, wrapper) in found {
            self.add_target(engine, diagnostics, target, wrapper);
        }
        if is_complete {
            self.runtime.wrappers.requests.extend(own);
        }
    }

    fn add_target(
        &mut self,
        engine: &mut Engine,
        diagnostics: &mut Diagnostics,
        target: Symbol,
        wrapper: u64,
    ) {
        // Our resolver of an indirect function answers with the address after its own.
        let is_indirect = target.kind == SymbolKind::IndirectFunction;
        let address = target.address + u64::from(is_indirect);
        let existing = self.intercepts.iter().find(|intercept| intercept.address == address).copied();
        if is_indirect && existing.is_none() {
            let name = String::from_utf8_lossy(target.name());
            let text = format!("WARNING: {name} is not wrapped, because it is an indirect function (ifunc)");
            return diagnostics.reporter.warn(&text, &[]);
        }
        let run = |_: &mut Call| Err(Exit::Decline);
        let plain = Intercept { address, name: "", run, has_foreign_blocks: false, is_only_watched: false };
        let existing = existing.unwrap_or(plain);
        let entry = self.runtime.wrappers.targets.entry(address);
        entry.or_insert(Target { wrapper: None, original: existing.run }).wrapper.get_or_insert(wrapper);
        self.install(engine, Intercept { run: redirect, ..existing });
    }

    pub fn object_unmapped(&mut self, range: &Range<u64>) {
        let Wrappers { requests, targets, .. } = &mut self.runtime.wrappers;
        requests.retain(|(_, wrapper)| !range.contains(wrapper));
        for (address, _) in targets.extract_if(|address, _| range.contains(address)) {
            let stale = self.intercepts.iter_mut().filter(|intercept| intercept.address == address);
            stale.for_each(|intercept| intercept.run = |_| Err(Exit::Decline));
        }
        targets.values_mut().for_each(|target| _ = target.wrapper.take_if(|wrapper| range.contains(wrapper)));
    }

    /// The target of the innermost wrapper that `thread` is in, or zero.
    pub fn wrapped_function(&mut self, thread: u32, stack_pointer: u64) -> u64 {
        let entered = self.runtime.wrappers.entered.entry(thread).or_default();
        while entered.len() > 1 && entered.pop_if(|&mut (frame, _)| frame < stack_pointer).is_some() {}
        entered.last().map_or(0, |&(_, target)| target)
    }

    /// Lets the call that arrives at `target` with this stack pointer run the function itself.
    pub fn bypass_wrapper(&mut self, target: u64, stack_pointer: u64) {
        if self.runtime.wrappers.targets.get(&target).is_some_and(|target| target.wrapper.is_some()) {
            self.runtime.wrappers.bypasses.insert((target, stack_pointer));
        }
    }
}

fn soname(object: &Object) -> String {
    String::from_utf8_lossy(object.soname().unwrap_or(b"NONE")).into()
}

fn functions_matching(symbols: impl Iterator<Item = Symbol>, pattern: &str) -> impl Iterator<Item = Symbol> {
    let pattern = WildMatch::new(pattern);
    symbols.filter(move |symbol| {
        let name = String::from_utf8_lossy(symbol.name());
        symbol.kind != SymbolKind::Data
            && (pattern.matches(&name) || name.split_once('@').is_some_and(|(name, _)| pattern.matches(name)))
            && Redirection::of(symbol.name()).is_none()
    })
}

/// For `--require-text-symbol`: what `object` lacks, if anything.
pub fn missing_symbol(object: &Object, required: &[(String, String)]) -> Option<String> {
    let mut applicable =
        required.iter().filter(|(pattern, _)| WildMatch::new(pattern).matches(&soname(object)));
    let (_, function) = applicable
        .find(|(_, function)| functions_matching(object.all_symbols(), function).next().is_none())?;
    Some(format!(
        "{} has no function `{function}`, which --require-text-symbol asks for",
        object.path().display()
    ))
}
