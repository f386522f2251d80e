//! Numbers the objects that pointers can be tagged with, and tells the engine's pass of them.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use cpu::Slot;
use jit::bounds::{Code, Frame, Variable, Variables};
use loader::{FrameRule, Object};
use rustc_hash::{FxHashMap, FxHashSet};
use shadow::Memory;

use super::locals::Local;
use super::statics::Statics;
use super::{Extent, frames};

/// A lock has no room for more.
pub(super) const LARGEST: u64 = 1 << 30;

pub(super) enum Kind {
    Local(&'static Local),
    /// A thread's is given as if the thread pointer were zero.
    Static(Extent),
    /// `alloca` or a variable-length array, by the instruction that makes it.
    Allocated(u64),
}

pub(super) struct Entry {
    pub kind: Kind,
    /// See [`Variables::note_anchor`].
    pub anchors: Vec<u32>,
    /// The line and column of the last code in a local's scope.
    pub scope_end: OnceCell<Option<(u32, u32)>>,
}

struct Module {
    object: Object,
    /// What its code is, unless it is tracked.
    code: Code,
    has_debug_info: bool,
    stubs: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct Catalogue {
    pub(super) statics: Statics,
    modules: Vec<Module>,
    /// By the end of each function that has run, its start and its frame if it is tracked.
    functions: BTreeMap<u64, (u64, Option<&'static Frame>)>,
    entries: Vec<Entry>,
    /// By a static variable's address, or an allocating instruction's.
    numbers: FxHashMap<u64, u32>,
    pub(super) exempt: FxHashSet<u64>,
}

impl Module {
    /// The canonical frame address, as a register and a distance above it.
    fn frame_top_at(&self, pc: u64) -> Option<(Slot, i64)> {
        Some(match self.object.frame_rule(pc)? {
            FrameRule::FromRbp(depth) => (Slot::RBP, depth),
            FrameRule::FromRsp(depth) => (Slot::RSP, depth),
        })
    }
}

impl Catalogue {
    pub(super) fn add(&mut self, object: &Object, code: Code) {
        let has_debug_info = matches!(code, Code::WithSymbols) && object.has_ready_debug_info();
        let stubs =
            [".plt", ".plt.sec", ".plt.got"].into_iter().filter_map(|name| object.section_range(name));
        self.modules.push(Module { object: object.clone(), code, has_debug_info, stubs: stubs.collect() });
    }

    pub(super) fn remove(&mut self, object: &Object) {
        let is_elsewhere = |address: &u64| !object.range.contains(address);
        self.statics.remove(object);
        self.modules.retain(|module| !module.object.is(object));
        self.functions.retain(|_, (start, _)| is_elsewhere(start));
        self.numbers.retain(|address, _| is_elsewhere(address));
        self.exempt.retain(is_elsewhere);
    }

    pub(super) fn entry(&self, id: u32) -> Option<&Entry> {
        self.entries.get((id as usize).checked_sub(1)?)
    }

    fn numbered(&mut self, address: u64, kind: impl FnOnce() -> Kind) -> u32 {
        *self.numbers.entry(address).or_insert_with(|| number(&mut self.entries, kind()))
    }

    fn static_variable(&mut self, extent: Extent) -> Option<Variable> {
        let (start, size) = (extent.range.start, extent.range.end.wrapping_sub(extent.range.start));
        (size < LARGEST).then(|| Variable {
            id: self.numbered(start, || Kind::Static(extent)),
            start,
            size: size as u32,
        })
    }
}

fn number(entries: &mut Vec<Entry>, kind: Kind) -> u32 {
    entries.push(Entry { kind, anchors: Vec::new(), scope_end: OnceCell::new() });
    entries.len() as u32
}

impl Variables for Catalogue {
    fn code_at(&mut self, pc: u64, memory: &Memory) -> Code {
        let Some(module) = self.modules.iter().rfind(|module| module.object.range.contains(&pc)) else {
            return Code::WithoutSymbols;
        };
        if module.stubs.iter().any(|stubs| stubs.contains(&pc)) {
            return Code::Linker;
        }
        let tracked = || {
            let known = self.functions.range(pc + 1..).next().filter(|(_, (start, _))| *start <= pc);
            let frame = match known {
                Some((_, &(_, frame))) => frame,
                None => {
                    let code = module.object.function_at(pc)?;
                    let number = |local| number(&mut self.entries, Kind::Local(local));
                    let frame = frames::read(memory, &module.object, code.clone(), number);
                    self.functions
                        .entry(code.end)
                        .or_insert((code.start, frame.map(|frame| &*Box::leak(frame.into()))))
                        .1
                }
            }?;
            module.frame_top_at(pc).map(|(base, depth)| Code::Tracked { frame, base, depth })
        };
        module.has_debug_info.then(tracked).flatten().unwrap_or(module.code)
    }

    fn return_slot_at(&self, pc: u64) -> Option<(Slot, i64)> {
        let module = self.modules.iter().rfind(|module| module.object.range.contains(&pc))?;
        module.frame_top_at(pc).map(|(base, depth)| (base, depth - 8))
    }

    fn global_at(&mut self, address: u64) -> Option<Variable> {
        self.static_variable(self.statics.global_at(address)?)
    }

    fn thread_local_at(&mut self, offset: u64) -> Option<Variable> {
        self.static_variable(self.statics.thread_local_at(0, offset)?)
    }

    fn allocation_at(&mut self, pc: u64) -> u32 {
        self.numbered(pc, || Kind::Allocated(pc))
    }

    fn note_anchor(&mut self, id: u32, offset: u32) {
        let anchors = &mut self.entries[id as usize - 1].anchors;
        if let Err(at) = anchors.binary_search(&offset) {
            anchors.insert(at, offset);
        }
    }

    fn is_exempt(&self, pc: u64) -> bool {
        self.exempt.contains(&pc)
    }
}
