//! Names undefined bytes: by the variable that holds them, or by a typed pointer that leads to them.

mod lead_up;
mod pointers;

use std::ops::Range;

use cpu::Slot;
use iced_x86::{FlowControl, Mnemonic, Register};
use loader::{
    Activation, FrameRule, FrameState, Object, Objects, Part, Probe, Scope, Storage, Symbol, SymbolKind, Type,
};
use report::{Variable, VariableState};
use shadow::layout::RED_ZONE;
use shadow::{Birth, Guest};

use crate::tracer::{GuestStack, source_line};
pub use lead_up::LeadUp;

/// The registers in DWARF's order, by their numbers in instructions.
const DWARF_ORDER: [usize; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];
const RBX: usize = 3;
const RBP: usize = 6;
const RSP: usize = 7;
const R12: usize = 12;

/// How many of the innermost frames lend their globals and pointers to the search.
const SEARCHED_FRAMES: usize = 8;

/// The members through which libstdc++ and libc++ reach their contents, and what programs write.
const LIBRARY_PATHS: [(&str, &str); 12] = [
    ("._M_impl._M_start[", "["),
    ("._M_impl._M_start->", "[0]."),
    ("._M_t._M_t._M_head_impl", ""),
    ("._M_ptr", ""),
    ("._M_elems", ""),
    ("._M_payload._M_payload._M_value", ".value()"),
    (".__begin_[", "["),
    (".__begin_->", "[0]."),
    (".__ptr_.__value_", ""),
    (".__ptr_", ""),
    (".__elems_", ""),
    (".__val_", ".value()"),
];

pub struct Named {
    pub variable: Variable,
    pub is_pointer: bool,
    /// The bits of the named thing, as addresses times eight.
    pub bits: Range<u64>,
}

/// `start` is the address of the object that `part` belongs to.
fn named(name: String, part: Part<'_>, start: u64) -> Named {
    let name = LIBRARY_PATHS.iter().fold(name, |name, (path, written)| name.replace(path, written));
    let type_name = part.of_type.as_ref().and_then(Type::name);
    Named {
        variable: Variable { name, type_name, state: VariableState::HoldsUndefined, declared: None },
        is_pointer: part.of_type.is_some_and(|of_type| of_type.is_pointer()),
        bits: (8 * start).saturating_add(part.bits.start)..(8 * start).saturating_add(part.bits.end),
    }
}

fn named_part(expression: String, part: Part<'_>, start: u64) -> Named {
    named(
        if part.of_type.is_some() { expression } else { format!("padding after {expression}") },
        part,
        start,
    )
}

/// `probe.offset` is an address here, and throughout this module.
fn within(variable: &loader::Variable<'_>, probe: Probe) -> Option<Named> {
    let Storage::Memory(start) = variable.storage else { return None };
    let part =
        variable.of_type.part(Probe { offset: probe.offset.checked_sub(start)?, ..probe }, variable.size?)?;
    let mut found = named_part(variable.name.clone() + &part.path, part, start);
    found.variable.declared = variable.declared().map(source_line);
    Some(found)
}

/// A frame of the guest's own code.
struct Frame<'a> {
    object: &'a Object,
    address: u64,
    state: FrameState<'a>,
}

impl<'a> Frame<'a> {
    fn locals(&self) -> Vec<loader::Variable<'a>> {
        self.object.locals(self.address, &self.state, Scope::Current)
    }
}

/// Names the bytes that `probe` picks out, as the running thread's frames could refer to them.
pub fn in_memory(
    guest: &Guest,
    objects: &Objects,
    activations: &[Activation],
    probe: Probe,
    may_name: fn(&Object) -> bool,
) -> Option<Named> {
    let memory = GuestStack(&guest.memory);
    let frames = frames(guest, &memory, objects, activations);
    let owner =
        frames.iter().take_while(|frame| frame.state.address.is_some_and(|top| top <= probe.offset)).count();
    // Arguments passed in memory lie in the caller's frame, but it is the callee that names them.
    let holders = frames.get(owner).into_iter().chain(frames[..owner].last());
    let holders = holders.filter(|_| guest.stack_floor(probe.offset).is_some());
    let symbol = objects.at(probe.offset).and_then(|object| object.symbol_at(probe.offset));
    let symbol = symbol.filter(|symbol| symbol.kind == SymbolKind::Data);
    let in_scope = |frame: &Frame<'_>| {
        let mut variables = frame.locals();
        variables.extend(frame.object.globals(frame.address, &frame.state, symbol));
        let direct = variables.iter().find_map(|variable| within(variable, probe));
        direct.or_else(|| pointers::search(&guest.memory, &variables, probe))
    };
    (holders.flat_map(Frame::locals).find_map(|variable| within(&variable, probe)))
        .or_else(|| {
            frames.iter().filter(|frame| may_name(frame.object)).take(SEARCHED_FRAMES).find_map(in_scope)
        })
        .or_else(|| symbol.map(by_symbol))
}

fn by_symbol(symbol: Symbol) -> Named {
    let name = String::from_utf8_lossy(symbol.name());
    let whole = Part { path: String::new(), of_type: None, bits: 0..symbol.size.saturating_mul(8) };
    named(loader::demangle(&name).unwrap_or(name.into()), whole, symbol.address)
}

fn frames<'a>(
    guest: &Guest,
    memory: &'a GuestStack<'_>,
    objects: &'a Objects,
    activations: &[Activation],
) -> Vec<Frame<'a>> {
    let values = DWARF_ORDER.map(|number| guest.cpu.read(Slot::general(number)));
    let mut registers = values.map(|value| (value.undefined == 0).then_some(value.bits));
    let mut frames = Vec::new();
    for activation in activations {
        let known = activation.registers;
        [registers[RBX], registers[RBP], registers[RSP]] = [known.rbx, known.rbp, known.rsp].map(Some);
        let object = objects.of(activation.site).filter(|_| objects.replacement(activation.site).is_none());
        let program =
            objects.iter().next().filter(|program| program.range.contains(&activation.site.address()));
        let depth = program.and_then(Object::thread_locals_depth);
        let thread_locals = depth.map(|depth| guest.cpu.get(Slot::FS_BASE).wrapping_sub(depth));
        let state =
            FrameState { address: activation.frame_address, registers, thread_locals, memory: Some(memory) };
        frames.extend(object.map(|object| Frame { object, address: activation.site.address(), state }));
        let high = std::array::from_fn(|index| registers[R12 + index]);
        registers = Default::default();
        registers[R12..].copy_from_slice(&objects.callers_high_registers(activation, high, memory));
    }
    frames
}

/// Names the variable in which stack bytes were born. `probe.offset` is their offset in the birth.
pub fn at_birth(guest: &Guest, objects: &Objects, birth: Birth, probe: Probe) -> Option<Named> {
    /// The frame may be gone, so it is laid out again under an arbitrary frame address.
    const TOP: u64 = 1 << 46;
    let (Birth::Frame { pc, .. } | Birth::RedZone { pc, .. }) = birth else { return None };
    let object = objects.at(pc)?;
    let rule = object.frame_rule(pc)?;
    let depth = match (rule, birth) {
        (FrameRule::FromRsp(depth), _) => depth,
        (FrameRule::FromRbp(depth), Birth::RedZone { above_frame_pointer, .. }) => {
            depth - i64::from(above_frame_pointer?)
        }
        (FrameRule::FromRbp(_), _) => prologue_depth(lead_up::function_until(guest, objects, pc)?)?,
    };
    let before = TOP.checked_add_signed(-depth)?;
    let (rsp, born, scope) = match birth {
        Birth::Frame { size, .. } => (before - size, before - size, Scope::WholeFunction),
        _ => (before, before - RED_ZONE, Scope::Current),
    };
    let mut frame = FrameState { address: Some(TOP), ..FrameState::default() };
    frame.registers[RSP] = Some(rsp);
    if let FrameRule::FromRbp(depth) = rule {
        frame.registers[RBP] = TOP.checked_add_signed(-depth);
    }
    let locals = object.locals(pc, &frame, scope);
    let mut found =
        locals.iter().filter_map(|variable| within(variable, Probe { offset: born + probe.offset, ..probe }));
    // Blocks that do not overlap can share a slot, and nothing says which one was running.
    found.next().filter(|_| scope == Scope::Current || found.next().is_none())
}

/// How far the stack pointer is below the frame address after `code`, if that is a plain prologue.
fn prologue_depth(mut code: impl Iterator<Item = iced_x86::Instruction>) -> Option<i64> {
    code.try_fold(8, |depth, instruction| match instruction.mnemonic() {
        _ if instruction.flow_control() != FlowControl::Next => None,
        Mnemonic::Sub if instruction.op0_register() == Register::RSP => {
            Some(depth + instruction.try_immediate(1).ok()? as i64)
        }
        _ if instruction.op0_register() == Register::RSP => None,
        _ => Some(depth - i64::from(instruction.stack_pointer_increment())),
    })
}
