//! Finds the running thread's local variables.
//!
//! Compilers give one slot to objects that are not in use together, even while both are in scope, and
//! the debug info leaves out temporaries. So a range that starts in a local and runs past its end may
//! belong to a larger object in the same slot. How much longer that could be is the local's *leeway*.

use std::cell::OnceCell;
use std::ops::Range;

use cpu::Slot;
use loader::{CodeAddress, FrameBase, FrameRule, FrameSlot, Function, Kind, Object, Objects, Type};
use rustc_hash::FxHashMap;
use shadow::Guest;
use shadow::layout::{RED_ZONE, STACK_REACH};

use super::folding::Doubts;
use super::prologue::{self, Depth};
use super::{Extent, Variable, frames};
use crate::unoptimised;
use crate::unwind::{GuestStack, registers};

/// Each question walks the stack, so variables of frames further out than this are not found.
pub(super) const DEEPEST_FRAME: usize = 32;
const STACK_ALIGNMENT: i64 = 16;
/// Without optimisation, gcc lets only objects of this size share a slot.
const LEAST_SHARED: i64 = 32;

/// A function's slots.
pub(super) struct Frame {
    function: &'static Function,
    base: Option<FrameBase>,
    pub slots: Vec<FrameSlot>,
    depth: OnceCell<Option<Depth>>,
}

/// A variable that is in scope at one instruction.
pub(super) struct Local {
    /// From the canonical frame address.
    offsets: Range<i64>,
    pub(super) variable: &'static loader::Variable,
    frame: &'static Frame,
    slot: &'static FrameSlot,
    /// An instruction at which it is in use.
    pub(super) pc: u64,
    pub(super) doubts: Doubts,
    leeway: OnceCell<u64>,
}

#[derive(Default)]
pub(super) struct Locals {
    /// By the number of the instruction's [`CodeAddress`].
    in_scope: FxHashMap<u64, &'static [Local]>,
    frames: FxHashMap<*const Function, &'static Frame>,
}

impl Locals {
    pub fn at(&mut self, guest: &Guest, objects: &Objects, frame: Holder, address: u64) -> Option<Extent> {
        let Holder { code, top, .. } = frame;
        let locals = match self.in_scope.get(&code.0) {
            Some(&locals) => locals,
            None => {
                let locals = objects.of(code).and_then(|object| self.read(guest, object, code.address()));
                *self.in_scope.entry(code.0).or_insert(locals.unwrap_or_default().leak())
            }
        };
        let holders =
            locals.iter().filter(|local| local.offsets.contains(&(address.wrapping_sub(top) as i64)));
        let local = holders.max_by_key(|local| local.offsets.end)?;
        let range = top.wrapping_add_signed(local.offsets.start)..top.wrapping_add_signed(local.offsets.end);
        Some(Extent { range, variable: Variable::Local(local) })
    }

    #[cold]
    fn read(&mut self, guest: &Guest, object: &Object, pc: u64) -> Option<Vec<Local>> {
        let function = object.has_ready_debug_info().then(|| object.function(pc))??;
        let frame = *self.frames.entry(function).or_insert_with(|| Local::frame_of(function));
        let base = match (frame.base?, object.frame_rule(pc)?) {
            (FrameBase::Cfa, _) => 0,
            (FrameBase::Rbp, FrameRule::FromRbp(depth)) => -depth,
            (FrameBase::Rsp, FrameRule::FromRsp(now)) => {
                match (*frame.depth.get_or_init(|| prologue::depth(guest, object, function)))? {
                    Depth::Steady => -now,
                    Depth::Fixed(depth) => -depth,
                }
            }
            _ => return None,
        };
        let local = |slot: &'static FrameSlot| {
            let variable =
                slot.variable.filter(|variable| variable.is_in_scope(pc.wrapping_sub(object.bias)))?;
            let offsets = base + slot.offsets.start..base + slot.offsets.end;
            Some(Local {
                offsets,
                variable,
                frame,
                slot,
                pc,
                doubts: Doubts::default(),
                leeway: OnceCell::new(),
            })
        };
        Some(frame.slots.iter().filter_map(local).collect())
    }
}

/// A frame that holds an address.
#[derive(Clone, Copy)]
pub(super) struct Holder {
    pub code: CodeAddress,
    /// The canonical address of the frame that it has called, or zero.
    pub bottom: u64,
    /// Its own.
    pub top: u64,
}

/// Whether an address may be in one of the running thread's frames.
#[inline(always)]
pub(super) fn may_be_in_frame(guest: &Guest, address: u64) -> bool {
    let (pointer, stack) = (guest.cpu.get(Slot::RSP), &guest.cpu.stack);
    let is_own = (stack.start..stack.end).contains(&pointer);
    let end = if is_own { stack.end } else { pointer.saturating_add(STACK_REACH) };
    (pointer.saturating_sub(RED_ZONE)..end).contains(&address)
}

/// The running thread's frame that holds `address`.
pub(super) fn frame_holding(
    guest: &Guest,
    objects: &mut Objects,
    address: u64,
    deepest: usize,
) -> Option<Holder> {
    may_be_in_frame(guest, address).then_some(())?;
    let (mut found, mut depth, mut bottom, memory) = (None, 0, 0, GuestStack(guest));
    let mut visit = |code, top: Option<u64>| {
        found = top.filter(|&top| address < top).map(|top| Holder { code, bottom, top });
        (depth, bottom) = (depth + 1, top.unwrap_or(0));
        top.is_some() && found.is_none() && depth < deepest
    };
    if !objects.unwind_plainly(registers(guest), &memory, &mut visit) {
        objects.unwind(registers(guest), &memory, |frame| {
            visit(frame.site, frame.frame_address.filter(|_| !frame.is_guessed()))
        });
    }
    found
}

impl Local {
    pub fn frame_of(function: &'static Function) -> &'static Frame {
        let (base, slots) = (function.frame_base(), function.frame_slots());
        Box::leak(Box::new(Frame { function, base, slots, depth: OnceCell::new() }))
    }

    /// The frame's slots count from `base`.
    pub fn new(
        frame: &'static Frame,
        slot: &'static FrameSlot,
        base: i64,
        pc: u64,
        doubts: Doubts,
    ) -> Option<&'static Local> {
        let offsets = base + slot.offsets.start..base + slot.offsets.end;
        Some(Box::leak(Box::new(Local {
            offsets,
            variable: slot.variable?,
            frame,
            slot,
            pc,
            doubts,
            leeway: OnceCell::new(),
        })))
    }

    pub fn size(&self) -> u64 {
        self.offsets.end.abs_diff(self.offsets.start)
    }

    pub fn function(&self) -> &'static Function {
        self.frame.function
    }

    /// Whether it lies at `start`, in the frame of the code at `pc` whose canonical address is `top`.
    pub fn is_at(&self, object: &Object, pc: u64, top: u64, start: u64) -> bool {
        top.wrapping_add_signed(self.offsets.start) == start
            && self.function().ranges.iter().any(|range| range.contains(&pc.wrapping_sub(object.bias)))
    }

    /// The slot at an offset from its start, by such offsets.
    pub fn neighbour(&self, offset: i64) -> Option<(Range<i64>, Option<Type>)> {
        let own = self.slot.offsets.start;
        let slot = self.frame.slots.iter().find(|slot| slot.offsets.contains(&own.saturating_add(offset)))?;
        Some((
            slot.offsets.start - own..slot.offsets.end - own,
            slot.variable.map(|variable| variable.of_type),
        ))
    }

    /// Rust's own library is optimised before it is instantiated, and so are the functions that get inlined.
    pub fn is_users(&self) -> bool {
        self.variable.inlining == 0
            && self
                .variable
                .source_path()
                .is_some_and(|path| !path.contains("/library/") && !path.contains("/.cargo/"))
    }

    /// rustc's variables may be parts of temporaries.
    pub fn is_own_object(&self) -> bool {
        let of_type = self.variable.of_type;
        !of_type.is_rust() || of_type.kind() == Kind::Array || !self.variable.is_parameter && self.is_users()
    }

    /// How many bytes after it may belong to another object that shares its slot.
    pub fn leeway(&self, guest: &Guest, objects: &Objects) -> u64 {
        *self.leeway.get_or_init(|| self.find_leeway(guest, objects).unwrap_or(u64::MAX))
    }

    fn find_leeway(&self, guest: &Guest, objects: &Objects) -> Option<u64> {
        let (object, function, of_type) = (objects.at(self.pc)?, self.frame.function, self.variable.of_type);
        let producer = object.producer(self.pc).unwrap_or_default();
        let is_gcc = producer.starts_with("GNU ");
        let is_optimised =
            frames::is_optimised(object, function, self.pc) || !unoptimised::is_at(guest, objects, self.pc);
        let is_plain = !is_optimised || !of_type.is_rust() && !self.slot.is_scalar;
        (is_plain && self.is_own_object()).then_some(())?;

        let own = &self.slot.offsets;
        let slots = || self.frame.slots.iter().filter(|slot| !(is_optimised && slot.is_scalar));
        let sharers = || slots().filter(|slot| slot.offsets.start < own.end && own.start < slot.offsets.end);
        sharers().all(|slot| slot.variable.is_some()).then_some(())?;
        let shared_end = sharers().map(|slot| slot.offsets.end).max()?;
        let is_outermost =
            function.ranges.first().is_some_and(|entry| self.variable.is_in_scope(entry.start));
        let may_share = is_optimised
            || is_gcc
                && (producer.contains("-fstack-protector")
                    || !is_outermost && own.end - own.start >= LEAST_SHARED);
        if !may_share {
            return Some((shared_end - own.end) as u64);
        }

        // Objects that share a slot start together, so a variable that starts later is in another.
        let base = self.offsets.start - own.start;
        let saved = -prologue::saved_bytes(guest, object, function);
        let next = slots()
            .map(|slot| slot.offsets.start)
            .filter(|&start| start >= shared_end)
            .map(|start| base + start);
        let limit = next.min().filter(|&next| next < saved).unwrap_or(saved);
        // If alignment explains the room up to there, a sharer could be hardly any larger. At the top
        // of the frame there may be a canary too.
        let aligned = (base + shared_end + STACK_ALIGNMENT - 1) & -STACK_ALIGNMENT;
        let is_padding = limit <= aligned + if limit == saved { STACK_ALIGNMENT } else { 0 };
        // C++ has many temporaries of about the size of its small classes.
        let is_text = of_type.array().is_some_and(|(element, _)| element.size() == Some(1));
        let has_no_sharer = is_padding && (function.is_c() || is_text) && self.is_declared(object);
        u64::try_from(if has_no_sharer { base + shared_end } else { limit } - self.offsets.end).ok()
    }

    /// Whether the instruction's source comes after the declaration. Before it the slot is free for temporaries.
    fn is_declared(&self, object: &Object) -> bool {
        let line =
            object.calls(self.pc).into_iter().rev().nth(self.variable.inlining).and_then(|call| call.line);
        line.zip(self.variable.line()).is_some_and(|(line, declared)| line.number >= declared)
    }
}
