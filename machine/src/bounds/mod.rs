//! Which variable an address belongs to, and whether an access outside it is surely wrong.
//!
//! Variables have no redzones, so this rests on symbols and debug info. Where those leave any doubt,
//! there is no answer. Nothing is read from a file until an address in it, or in its frames, is asked about.

mod catalogue;
mod folding;
mod frames;
mod lifetimes;
mod locals;
mod prologue;
mod rooms;
mod statics;
mod verdicts;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, Instruction, Register};
use jit::bounds::Code;
use loader::{Object, Objects, StaticVariable};
use report::{AddressInfo, Death, StorageClass};
use shadow::Guest;
use shadow::layout::{HEAP, PAGE};

use crate::naming::source_line;
use catalogue::Catalogue;
use locals::{DEEPEST_FRAME, Local, Locals, frame_holding, may_be_in_frame};
use rooms::Rooms;
pub use verdicts::{Violation, admits, argument_tag, covered_return_address};

/// A variable, where it is now.
#[derive(Clone)]
pub struct Extent {
    pub range: Range<u64>,
    variable: Variable,
}

#[derive(Clone, Copy)]
enum Variable {
    Local(&'static Local),
    Global(&'static StaticVariable),
    ThreadLocal(&'static StaticVariable),
    /// By the instruction that made it.
    Allocated(u64),
}

#[derive(Default)]
pub struct Bounds {
    pub catalogue: Rc<RefCell<Catalogue>>,
    locals: Locals,
    rooms: Rooms,
    is_on: bool,
    /// The last variable that a call has been reported to write past.
    pub overwritten: Option<Extent>,
    /// Whether any object has had symbols to go by.
    has_variables: bool,
    has_debug_info: bool,
}

impl Bounds {
    /// Until an object has been added, there are no answers.
    pub fn add(&mut self, object: &Object, is_program: bool) {
        let mut catalogue = self.catalogue.borrow_mut();
        // Go's linker has symbols of its own kinds, and its stacks move.
        let code = match object.soname() {
            _ if object.section(".go.buildinfo").is_some() => Code::Unchecked,
            Some(name) if name.starts_with(b"ld-linux") => Code::Linker,
            _ if object.has_symbol_table() => Code::WithSymbols,
            _ => Code::WithoutSymbols,
        };
        catalogue.add(object, code);
        self.is_on = true;
        if matches!(code, Code::WithSymbols) {
            catalogue.statics.add(object, is_program);
            self.has_variables = true;
            self.has_debug_info |= object.has_ready_debug_info();
        }
    }

    pub fn remove(&mut self, object: &Object) {
        self.catalogue.borrow_mut().remove(object);
        self.rooms.clear();
    }

    pub fn has_debug_info(&self) -> bool {
        self.has_debug_info
    }

    /// A quick test that rules out most addresses.
    #[inline(always)]
    pub fn may_describe(&self, address: u64) -> bool {
        self.is_on && !HEAP.contains(&address)
    }

    #[inline(always)]
    pub fn has_tags(&self, guest: &Guest) -> bool {
        self.has_debug_info && guest.memory.room(0) != 0
    }

    /// The global, or the running thread's local or thread-local variable, that holds `address`.
    pub fn variable_at(&mut self, guest: &Guest, objects: &mut Objects, address: u64) -> Option<Extent> {
        if !self.has_variables || !self.may_describe(address) {
            return None;
        }
        let local = || {
            let frame =
                self.has_debug_info.then(|| frame_holding(guest, objects, address, DEEPEST_FRAME))??;
            self.locals.at(guest, objects, frame, address)
        };
        self.catalogue.borrow().statics.at(guest, address).or_else(local)
    }

    /// A quick test that most ranges pass. One that does neither leaves a variable nor writes a return address.
    #[inline(always)]
    pub fn has_room(
        &mut self,
        guest: &Guest,
        objects: &mut Objects,
        start: u64,
        length: u64,
        write: bool,
    ) -> bool {
        if (write || self.has_debug_info) && may_be_in_frame(guest, start) {
            return self.rooms.admit(guest, start, length)
                || self.measure_room(guest, objects, start, length);
        }
        let variable = self.has_variables.then(|| self.catalogue.borrow().statics.at(guest, start)).flatten();
        variable.is_none_or(|variable| length <= variable.range.end - start)
    }

    #[inline(never)]
    fn measure_room(&mut self, guest: &Guest, objects: &mut Objects, start: u64, length: u64) -> bool {
        let Some(frame) = frame_holding(guest, objects, start, DEEPEST_FRAME) else { return false };
        // A stack that lies in a global ends with that, wherever its frames are.
        if self.catalogue.borrow().statics.at(guest, start).is_some() {
            return false;
        }
        let local = self.has_debug_info.then(|| self.locals.at(guest, objects, frame, start)).flatten();
        let end = local.map(|variable| variable.range.end);
        self.rooms.note(guest, frame, start, end);
        self.rooms.admit(guest, start, length)
    }

    /// The variable that holds `start`, if `length` bytes from there overrun it.
    pub fn overrun(
        &mut self,
        guest: &Guest,
        objects: &mut Objects,
        start: u64,
        length: u64,
    ) -> Option<Extent> {
        // Whole pages are taken for their own sake, whatever is in them.
        if (start | length).is_multiple_of(PAGE) {
            return None;
        }
        let extent = self.variable_at(guest, objects, start)?;
        extent.is_overrun_by(start.saturating_add(length), guest, objects).then_some(extent)
    }
}

impl Extent {
    pub fn is(&self, other: &Extent) -> bool {
        self.range == other.range
            && match (self.variable, other.variable) {
                (Variable::Local(own), Variable::Local(other)) => std::ptr::eq(own.variable, other.variable),
                _ => true,
            }
    }

    /// Whether a range that starts inside the variable cannot rightly go on to `end`.
    pub fn is_overrun_by(&self, end: u64, guest: &Guest, objects: &Objects) -> bool {
        end > self.range.end
            && match self.variable {
                Variable::Local(local) => end - self.range.end > local.leeway(guest, objects),
                Variable::Global(_) | Variable::ThreadLocal(_) | Variable::Allocated(_) => true,
            }
    }

    /// Says where `address` lies. `code` holds addresses whose debug info may declare a global.
    pub fn describe(
        &self,
        address: u64,
        death: Option<Death>,
        objects: &Objects,
        code: impl Iterator<Item = u64>,
    ) -> AddressInfo {
        let (storage, described, symbol) = match self.variable {
            Variable::Local(local) => (StorageClass::Local, Some(local.variable), None),
            Variable::Global(symbol) => (StorageClass::Global, None, Some(symbol)),
            Variable::ThreadLocal(symbol) => (StorageClass::ThreadLocal, None, Some(symbol)),
            Variable::Allocated(pc) => (StorageClass::Allocated, variable_length_array(objects, pc), None),
        };
        let described = described.or_else(|| statics::declaration(symbol?, self, objects, code));
        let symbol_name = || {
            let name = String::from_utf8_lossy(symbol?.name());
            Some(loader::demangle(&name).unwrap_or(name.into()))
        };
        AddressInfo::Variable {
            offset: address.wrapping_sub(self.range.start) as i64,
            size: self.range.end - self.range.start,
            name: described
                .map(|variable| variable.name.into())
                .or_else(symbol_name)
                .unwrap_or("a block from alloca".into()),
            type_name: described
                .filter(|_| storage != StorageClass::Allocated)
                .and_then(|variable| variable.of_type.name()),
            storage,
            declared: described.and_then(|variable| variable.declared()).map(source_line),
            death,
        }
    }
}

/// The one that the instruction at `pc` makes, if its line makes nothing else.
fn variable_length_array(objects: &Objects, pc: u64) -> Option<&'static loader::Variable> {
    let object = objects.at(pc)?;
    let line_of = |pc| Some(object.calls(pc).into_iter().next()?.line?.number);
    let (line, function) = (line_of(pc)?, object.function_at(pc)?);
    let code =
        Decoder::with_ip(64, object.contents_at(function.clone()), function.start, DecoderOptions::NONE);
    let sets_stack =
        |at: &Instruction| at.op0_register() == Register::RSP && at.op1_register() != Register::None;
    (code.into_iter().filter(|at| sets_stack(at) && line_of(at.ip()) == Some(line)).count() == 1)
        .then_some(())?;
    let varies = |variable: &&loader::Variable| {
        variable.of_type.array().is_some() && variable.of_type.size().is_none()
    };
    let mut arrays =
        object.function(pc)?.variables.iter().filter(varies).filter(|array| array.line() == Some(line));
    arrays.next().filter(|_| arrays.next().is_none())
}
