//! Names undefined bytes: by the variable that holds them, or by a typed pointer that leads to them.

use std::collections::VecDeque;
use std::ops::Range;

use cpu::Slot;
use cpu::ir::Width;
use loader::{
    Activation, FrameRule, FrameState, Object, Objects, Part, Probe, Scope, Storage, Symbol, SymbolKind, Type,
};
use report::{Variable, VariableState};
use shadow::layout::RED_ZONE;
use shadow::{Birth, Guest};

use crate::tracer::{GuestStack, source_line};

/// The registers in DWARF's order, by their numbers in instructions.
const DWARF_ORDER: [usize; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];
const RBX: usize = 3;
const RBP: usize = 6;
const RSP: usize = 7;
const R12: usize = 12;

/// How far the search through pointers goes: frames, pointers in all, and records within records.
const SEARCHED_FRAMES: usize = 8;
const SEARCHED_POINTERS: usize = 400;
const SEARCHED_NESTING: usize = 4;
/// A longer chain than `a->b->c->d` would not be how the program reached the bytes.
const LONGEST_CHAIN: usize = 3;

pub struct Named {
    pub variable: Variable,
    pub is_pointer: bool,
    /// The bits of the named thing, as addresses times eight.
    pub bits: Range<u64>,
}

/// A pointer that the program could follow now.
struct Lead<'a> {
    expression: String,
    of_type: Type<'a>,
    value: u64,
    chain: usize,
}

/// `start` is the address of the object that `part` belongs to.
fn named(name: String, part: Part<'_>, start: u64) -> Named {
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
    let part = variable.of_type.part(Probe { offset: probe.offset.checked_sub(start)?, ..probe })?;
    let mut found = named_part(variable.name.clone() + &part.path, part, start);
    found.variable.declared = variable.declared().map(source_line);
    Some(found)
}

/// A frame of the guest's own code.
struct Frame<'a> {
    object: &'a Object,
    address: u64,
    state: FrameState,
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
) -> Option<Named> {
    let frames = frames(guest, objects, activations);
    let owner =
        frames.iter().take_while(|frame| frame.state.address.is_some_and(|top| top <= probe.offset)).count();
    // Arguments passed in memory lie in the caller's frame, but it is the callee that names them.
    let holders = frames.get(owner).into_iter().chain(frames[..owner].last());
    let holders = holders.filter(|_| guest.stack_floor(probe.offset).is_some());
    let symbol = objects.at(probe.offset).and_then(|object| object.symbol_at(probe.offset));
    let symbol = symbol.filter(|symbol| symbol.kind == SymbolKind::Data);
    let in_scope = |frame: &Frame<'_>| {
        let mut variables = frame.locals();
        variables.extend(frame.object.globals(frame.address, symbol));
        let direct = variables.iter().find_map(|variable| within(variable, probe));
        direct.or_else(|| through_pointers(guest, &variables, probe))
    };
    (holders.flat_map(Frame::locals).find_map(|variable| within(&variable, probe)))
        .or_else(|| frames.iter().take(SEARCHED_FRAMES).find_map(in_scope))
        .or_else(|| symbol.map(by_symbol))
}

fn by_symbol(symbol: Symbol) -> Named {
    let name = String::from_utf8_lossy(symbol.name());
    let whole = Part { path: String::new(), of_type: None, bits: 0..symbol.size.saturating_mul(8) };
    named(loader::demangle(&name).unwrap_or(name.into()), whole, symbol.address)
}

fn frames<'a>(guest: &Guest, objects: &'a Objects, activations: &[Activation]) -> Vec<Frame<'a>> {
    let values = DWARF_ORDER.map(|number| guest.cpu.read(Slot::general(number)));
    let mut registers = values.map(|value| (value.undefined == 0).then_some(value.bits));
    let mut frames = Vec::new();
    for activation in activations {
        let known = activation.registers;
        [registers[RBX], registers[RBP], registers[RSP]] = [known.rbx, known.rbp, known.rsp].map(Some);
        let state = FrameState { address: activation.frame_address, registers };
        let object = objects.of(activation.site).filter(|_| objects.replacement(activation.site).is_none());
        frames.extend(object.map(|object| Frame { object, address: activation.site.address(), state }));
        let high = std::array::from_fn(|index| registers[R12 + index]);
        registers = Default::default();
        registers[R12..].copy_from_slice(&objects.callers_high_registers(
            activation,
            high,
            &GuestStack(&guest.memory),
        ));
    }
    frames
}

/// Searches breadth first, so the shortest expression wins, and a member wins over an index.
fn through_pointers(guest: &Guest, variables: &[loader::Variable<'_>], probe: Probe) -> Option<Named> {
    let memory = &guest.memory;
    let stored = |address| {
        memory.read(address, Width::W64).ok().filter(|_| memory.first_undefined(address, 8).is_none())
    };
    let mut leads = VecDeque::new();
    for loader::Variable { name, of_type, storage, .. } in variables {
        let lead = |value| Lead { expression: name.clone(), of_type: of_type.clone(), value, chain: 1 };
        match *storage {
            Storage::Value(value) if of_type.is_pointer() => leads.push_back(lead(value)),
            Storage::Memory(address) if of_type.is_pointer() => leads.extend(stored(address).map(lead)),
            Storage::Memory(address) => {
                leads.extend(member_leads(of_type, address, &|path| format!("{name}{path}"), 1, &stored))
            }
            Storage::Value(_) => {}
        }
    }
    let mut by_index = None;
    for _ in 0..SEARCHED_POINTERS {
        let Some(lead) = leads.pop_front().filter(|lead| by_index.is_none() || lead.chain == 1) else {
            break;
        };
        let Some(pointee) = lead.of_type.pointee() else { continue };
        match lead.reach(guest, &pointee, probe) {
            Some((found, true)) => return Some(found),
            Some((found, false)) => by_index = by_index.or(Some(found)),
            None if lead.chain < LONGEST_CHAIN => {
                leads.extend(member_leads(
                    &pointee,
                    lead.value,
                    &|path| lead.member(path),
                    lead.chain + 1,
                    &stored,
                ));
            }
            None => {}
        }
    }
    by_index
}

fn member_leads<'a>(
    record: &Type<'a>,
    start: u64,
    spell: &dyn Fn(&str) -> String,
    chain: usize,
    stored: &dyn Fn(u64) -> Option<u64>,
) -> Vec<Lead<'a>> {
    let lead = |(path, offset, of_type): (String, u64, _)| {
        Some(Lead { value: stored(start.wrapping_add(offset))?, expression: spell(&path), of_type, chain })
    };
    record.pointers(SEARCHED_NESTING).into_iter().filter_map(lead).collect()
}

impl Lead<'_> {
    fn member(&self, path: &str) -> String {
        match path.strip_prefix('.') {
            _ if self.of_type.is_reference() => format!("{}{path}", self.expression),
            Some(member) => format!("{}->{member}", self.expression),
            None if path.is_empty() => format!("*{}", self.expression),
            None => format!("(*{}){path}", self.expression),
        }
    }

    /// The name, and whether it is a member of the very record pointed to.
    fn reach(&self, guest: &Guest, pointee: &Type<'_>, probe: Probe) -> Option<(Named, bool)> {
        let (distance, size) = (probe.offset.checked_sub(self.value)?, pointee.size()?);
        let index = distance.checked_div(size)?;
        let start = self.value + index * size;
        let block = guest.memory.heap.live_block(probe.offset).filter(|block| block.start <= self.value);
        // A block that is no whole number of records is one record and a tail, not an array.
        let is_array = !self.of_type.is_reference()
            && block.is_some_and(|block| {
                block.size > size
                    && (block.end() - self.value).is_multiple_of(size)
                    && start + size <= block.end()
            });
        let is_too_narrow = size < probe.access.min(4) || size < probe.span;
        if index > 0 && !is_array || is_too_narrow && !pointee.is_record() {
            return None;
        }
        let part = pointee.part(Probe { offset: distance % size, ..probe })?;
        let is_member = index == 0 && pointee.is_record();
        let expression = if is_member || !is_array {
            self.member(&part.path)
        } else {
            format!("{}[{index}]{}", self.expression, part.path)
        };
        Some((named_part(expression, part, start), is_member))
    }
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
        (FrameRule::FromRbp(_), _) => {
            let start = object.symbol_at(pc)?.address;
            prologue_depth(guest.memory.bytes(start, pc - start).ok()?)?
        }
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
fn prologue_depth(mut code: &[u8]) -> Option<i64> {
    let mut depth = 8;
    loop {
        (code, depth) = match code {
            [] => return Some(depth),
            // `endbr64`, and `mov %rsp, %rbp`
            [0xf3, 0x0f, 0x1e, 0xfa, rest @ ..] | [0x48, 0x89, 0xe5, rest @ ..] => (rest, depth),
            // `push`
            [0x50..=0x57, rest @ ..] | [0x41, 0x50..=0x57, rest @ ..] => (rest, depth + 8),
            _ => return None,
        };
    }
}
