//! Finds global and thread-local variables.

use std::cell::OnceCell;
use std::ops::Range;

use cpu::Slot;
use loader::{FrameState, Object, Objects, StaticVariable, StaticVariables};
use shadow::Guest;

use super::{Extent, Variable};

struct Module {
    object: Object,
    /// The object's, at hand for searches.
    range: Range<u64>,
    variables: OnceCell<&'static StaticVariables>,
}

#[derive(Default)]
pub(super) struct Statics {
    /// Those that are mapped come first, by address. The others keep their variables for when they come back.
    modules: Vec<Module>,
    mapped: usize,
    /// The program, and how far below the thread pointer its variables start. Where a library's are,
    /// only the dynamic loader knows.
    thread_locals: Option<(Module, u64)>,
}

impl Module {
    fn new(object: &Object) -> Module {
        Module { object: object.clone(), range: object.range.clone(), variables: OnceCell::new() }
    }

    fn variables(&self) -> &'static StaticVariables {
        self.variables.get_or_init(|| Box::leak(Box::new(self.object.static_variables())))
    }
}

/// `base` is what the variables' ranges count from.
fn find(
    variables: &'static [StaticVariable],
    base: u64,
    address: u64,
    kind: fn(&'static StaticVariable) -> Variable,
) -> Option<Extent> {
    let offset = address.wrapping_sub(base);
    let found = variables[..variables.partition_point(|variable| variable.range.start <= offset)].last()?;
    let range = found.range.start.wrapping_add(base)..found.range.end.wrapping_add(base);
    found.range.contains(&offset).then(|| Extent { range, variable: kind(found) })
}

impl Statics {
    pub fn add(&mut self, object: &Object, is_program: bool) {
        let known = self.modules[self.mapped..].iter().position(|module| module.object.is(object));
        let module = known.map_or_else(|| Module::new(object), |at| self.modules.remove(self.mapped + at));
        let at = self.modules[..self.mapped]
            .partition_point(|other| other.object.range.start < object.range.start);
        self.modules.insert(at, module);
        self.mapped += 1;
        if is_program {
            self.thread_locals = object.thread_locals_depth().map(|depth| (Module::new(object), depth));
        }
    }

    pub fn remove(&mut self, object: &Object) {
        if let Some(at) = self.modules[..self.mapped].iter().position(|module| module.object.is(object)) {
            self.modules[at..].rotate_left(1);
            self.mapped -= 1;
        }
    }

    #[inline(always)]
    pub fn at(&self, guest: &Guest, address: u64) -> Option<Extent> {
        self.thread_local_at(guest.cpu.get(Slot::FS_BASE), address).or_else(|| self.global_at(address))
    }

    /// `thread` is the thread pointer.
    #[inline(always)]
    pub fn thread_local_at(&self, thread: u64, address: u64) -> Option<Extent> {
        let (program, depth) = self.thread_locals.as_ref()?;
        let start =
            Some(thread.wrapping_sub(*depth)).filter(|&start| address.wrapping_sub(start) < *depth)?;
        find(&program.variables().thread_local, start, address, Variable::ThreadLocal)
    }

    #[inline(always)]
    pub fn global_at(&self, address: u64) -> Option<Extent> {
        let mapped = &self.modules[..self.mapped];
        let module = mapped[..mapped.partition_point(|module| module.range.start <= address)].last()?;
        (address < module.range.end)
            .then(|| find(&module.variables().global, module.object.bias, address, Variable::Global))?
    }
}

/// What the debug info of some code says of a variable: its definition, or else a declaration of the same size.
pub(super) fn declaration(
    symbol: &StaticVariable,
    extent: &Extent,
    objects: &Objects,
    code: impl Iterator<Item = u64>,
) -> Option<&'static loader::Variable> {
    let mut declared = None;
    for (address, object) in code.filter_map(|address| Some((address, objects.at(address)?))) {
        if !object.has_ready_debug_info() {
            continue;
        }
        let is_program = objects.iter().next().is_some_and(|program| program.is(object));
        let has_thread_locals = is_program && matches!(extent.variable, Variable::ThreadLocal(_));
        let frame = FrameState {
            function: None,
            linked: address.wrapping_sub(object.bias),
            bias: object.bias,
            address: None,
            register: &|_| None,
            thread_locals: has_thread_locals.then(|| extent.range.start.wrapping_sub(symbol.range.start)),
            memory: None,
        };
        let own = object.function(address).into_iter().flat_map(|function| &function.variables);
        for variable in own.chain(object.globals(address)) {
            if variable.pieces(&frame).iter().any(|piece| piece.addresses().as_ref() == Some(&extent.range)) {
                return Some(variable);
            }
            if variable.is_external(symbol.name())
                && variable.of_type.size() == Some(extent.range.end - extent.range.start)
            {
                declared = declared.or(Some(variable));
            }
        }
    }
    declared
}
