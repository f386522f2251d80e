//! Reads an unoptimised function's code and debug info, to say what each part of its frame is for.

use std::ops::Range;

use cpu::Slot;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use jit::bounds::{self, Frame, Variable};
use loader::{FrameBase, FrameRule, Function, Kind, Object};
use shadow::Memory;

use super::catalogue::LARGEST;
use super::folding::{Doubts, may_fold_index};
use super::locals::Local;
use super::prologue::{CALLEE_SAVED, allocation};
use crate::unoptimised;

/// A pointer into a nameless object is taken to reach this far down.
const REACH_BELOW: i64 = 64;

/// An instruction that forms an address in the frame. The offset is `None` if it takes several to say.
struct Taken {
    pc: u64,
    offset: Option<i64>,
}

/// `None` unless the function can be tracked. `number` gives each local whose address it takes a number.
pub(super) fn read(
    memory: &Memory,
    object: &Object,
    range: Range<u64>,
    mut number: impl FnMut(&'static Local) -> u32,
) -> Option<Frame> {
    let decoder = || {
        let bytes = memory.bytes(range.start, range.end.checked_sub(range.start)?).ok()?;
        Some(Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE))
    };
    let start: Vec<_> =
        decoder()?.into_iter().filter(|at| at.mnemonic() != Mnemonic::Endbr64).take(2).collect();
    let is_framed = unoptimised::has_frame_pointer(&start);
    // Optimised code mostly starts by saving registers, which spares it the rest.
    let saves =
        |at: &Instruction| at.mnemonic() == Mnemonic::Push && CALLEE_SAVED.contains(&at.op0_register());
    (is_framed || !start.iter().any(saves)).then_some(())?;
    unoptimised::is_in(memory, object, range.start).then_some(())?;
    let function = object.function(range.start)?;
    let is_whole =
        function.ranges.len() == 1 && function.ranges[0].start.wrapping_add(object.bias) == range.start;
    (is_whole && !function.has_nested_functions() && !is_optimised(object, function, range.start))
        .then_some(())?;

    let code: Vec<_> = decoder()?.into_iter().collect();
    let (register, depth) =
        if is_framed { (Register::RBP, 16) } else { (Register::RSP, steady_depth(object, &code)?) };
    let base = match (function.frame_base()?, is_framed) {
        (FrameBase::Cfa, _) => 0,
        (FrameBase::Rbp, true) | (FrameBase::Rsp, false) => -depth,
        _ => return None,
    };
    let slots = Local::frame_of(function);
    let offsets: Vec<_> =
        slots.slots.iter().map(|slot| base + slot.offsets.start..base + slot.offsets.end).collect();
    let taken: Vec<_> = code.iter().filter_map(|at| taken_by(at, register, depth)).collect();
    let takes_unknown = taken.iter().any(|taken| taken.offset.is_none());
    let nameless = nameless_objects(&offsets, &taken, takes_unknown);
    let mut frame = Frame {
        entry: range.start,
        register: if is_framed { Slot::RBP } else { Slot::RSP },
        locals: Vec::new(),
        numbers: Vec::new(),
        shared: nameless.clone(),
        scope_ends: Vec::new(),
        saved: if is_framed { saved_registers(&code) } else { Vec::new() },
        argument_words: function.most_argument_words.unwrap_or(6),
        result_words: result_words(function),
    };
    // Callers without a frame pointer store arguments as they do anything else of their own.
    if is_framed { &mut frame.shared } else { &mut frame.numbers }.push(0..i64::MAX);

    let scope_of = |variable: &loader::Variable| -> Vec<_> {
        let relocated =
            |range: &Range<u64>| range.start.wrapping_add(object.bias)..range.end.wrapping_add(object.bias);
        variable.scope().iter().map(relocated).collect()
    };
    let is_in_scope = |at: usize, pc: u64| {
        slots.slots[at].variable.is_some_and(|own| own.is_in_scope(pc.wrapping_sub(object.bias)))
    };
    // Where a destructor runs outside its variable's scope, the scopes around it end too soon.
    let mut untidy = Vec::new();
    for (at, (slot, own)) in slots.slots.iter().zip(&offsets).enumerate() {
        let kind = slot.variable.map(|variable| variable.of_type.kind());
        let is_number = matches!(
            kind,
            Some(Kind::Signed | Kind::Unsigned | Kind::Character | Kind::Float | Kind::Enumeration)
        );
        let uses: Vec<_> =
            taken.iter().filter(|taken| taken.offset.is_some_and(|offset| own.contains(&offset))).collect();
        let is_taken = !uses.is_empty() || takes_unknown && !slot.is_scalar;
        let overlapping = || {
            (0..offsets.len()).filter(|&other| {
                other != at && offsets[other].start < own.end && own.start < offsets[other].end
            })
        };
        if is_number && overlapping().next().is_none() {
            frame.numbers.push(own.clone());
        } else if is_taken {
            frame.shared.push(own.clone());
        }
        let size = (own.end - own.start) as u64;
        let Some(variable) = slot.variable.filter(|_| is_taken && size < LARGEST) else { continue };
        let scope = scope_of(variable);
        let Some(first) = scope.iter().map(|range| range.start).min() else { continue };
        let is_stray = |taken: &&Taken| {
            !is_in_scope(at, taken.pc) && !overlapping().any(|other| is_in_scope(other, taken.pc))
        };
        if uses.iter().any(|taken| taken.pc > first && is_stray(taken)) {
            untidy.push(first);
        }
        let pc = uses.iter().map(|taken| taken.pc).find(|&pc| is_in_scope(at, pc)).unwrap_or(first);
        let is_before =
            |(other, slot): (&Range<i64>, &loader::FrameSlot)| other.end == own.start && !slot.is_scalar;
        let follows_object = offsets.iter().zip(&slots.slots).any(is_before)
            || nameless.iter().any(|gap| gap.end == own.start);
        let is_folded = |taken: &&Taken| {
            may_fold_index(code[code.partition_point(|at| at.ip() < taken.pc)..].iter().copied())
        };
        let doubts = Doubts { follows_object, has_folded_index: uses.iter().any(is_folded) };
        let id = number(Local::new(slots, slot, base, pc, doubts)?);
        frame.locals.push(bounds::Local {
            variable: Variable { id, start: own.start as u64, size: size as u32 },
            scope,
            ends_with_scope: false,
        });
    }
    for local in &mut frame.locals {
        let holds = |pc: u64| local.scope.iter().any(|range| range.contains(&pc));
        let ends_with_scope = !holds(range.start) && !untidy.iter().any(|&pc| holds(pc));
        if ends_with_scope {
            frame.scope_ends.extend(scope_ends(&code, &local.scope).map(|pc| (pc, local.variable)));
        }
        local.ends_with_scope = ends_with_scope;
    }
    frame.scope_ends.sort_by_key(|(pc, variable)| (*pc, variable.id));
    frame.scope_ends.dedup();
    Some(frame)
}

/// gcc describes every function's calls, and clang only those of optimised ones.
pub(super) fn is_optimised(object: &Object, function: &Function, pc: u64) -> bool {
    if is_by_gcc(object, pc) { function.has_moving_variables() } else { function.describes_all_calls() }
}

pub(super) fn is_by_gcc(object: &Object, pc: u64) -> bool {
    object.producer(pc).is_some_and(|producer| producer.starts_with("GNU "))
}

/// How far the stack pointer is below the canonical frame address, if only the prologue lowers it.
fn steady_depth(object: &Object, code: &[Instruction]) -> Option<i64> {
    let lowers = |at: &Instruction| allocation(at).is_some() || at.mnemonic() == Mnemonic::Push;
    let Some(last) = code.iter().rposition(lowers) else { return Some(8) };
    // A large frame is probed in a loop, which is the only way back.
    let is_prologue = code[..last].iter().all(|at| !at.is_call_near() && !at.is_call_near_indirect())
        && (code[last].mnemonic() != Mnemonic::Push
            || code[..last].iter().all(|at| at.mnemonic() == Mnemonic::Push));
    match object.frame_rule(code[last].next_ip()).filter(|_| is_prologue)? {
        FrameRule::FromRsp(depth) => Some(depth),
        FrameRule::FromRbp(_) => None,
    }
}

fn taken_by(at: &Instruction, register: Register, depth: i64) -> Option<Taken> {
    let (pc, destination) = (at.ip(), at.op0_register());
    let is_operand = at.op_count() > 1 && at.op1_kind() == OpKind::Register && at.op1_register() == register;
    if matches!(destination, Register::RSP | Register::RBP) && at.op0_kind() == OpKind::Register {
        None
    } else if at.memory_base() == register
        && (at.mnemonic() == Mnemonic::Lea || at.memory_index() != Register::None)
    {
        Some(Taken { pc, offset: Some((at.memory_displacement64() as i64).wrapping_sub(depth)) })
    } else if is_operand && at.mnemonic() == Mnemonic::Mov && register == Register::RSP {
        Some(Taken { pc, offset: Some(-depth) })
    } else {
        (is_operand || at.memory_index() == register).then_some(Taken { pc, offset: None })
    }
}

/// The gaps between variables that an address is formed in.
fn nameless_objects(named: &[Range<i64>], taken: &[Taken], takes_unknown: bool) -> Vec<Range<i64>> {
    let mut starts: Vec<_> = taken.iter().filter_map(|taken| taken.offset).collect();
    if takes_unknown {
        starts.extend(named.iter().map(|range| range.end).chain([i64::from(i32::MIN)]));
    }
    starts.sort_unstable();
    starts.dedup();
    let gap = |start: i64| {
        let below = named.iter().map(|range| range.end).filter(|&end| end <= start).max();
        let above = named.iter().map(|range| range.start).filter(|&other| other > start).min();
        below.unwrap_or(i64::MIN).max(start.saturating_sub(REACH_BELOW))..above.unwrap_or(0)
    };
    let mut gaps: Vec<_> = starts
        .into_iter()
        .filter(|start| !named.iter().any(|range| range.contains(start)))
        .map(gap)
        .collect();
    gaps.dedup_by_key(|gap| gap.end);
    gaps
}

/// Those that are pushed after the frame pointer.
fn saved_registers(code: &[Instruction]) -> Vec<(Slot, i64)> {
    let after = code.iter().skip_while(|at| at.mnemonic() != Mnemonic::Mov).skip(1);
    let pushed =
        after.take_while(|at| at.mnemonic() == Mnemonic::Push && CALLEE_SAVED.contains(&at.op0_register()));
    pushed.zip(3..).map(|(at, words)| (Slot::general(at.op0_register().number()), -8 * words)).collect()
}

fn result_words(function: &Function) -> usize {
    match function.return_type() {
        Some(result) if result.is_record() => {
            if result.size() > Some(8) {
                2
            } else {
                1
            }
        }
        Some(result) => usize::from(matches!(result.kind(), Kind::Pointer | Kind::Reference)),
        None => 0,
    }
}

/// The instructions that can come next after a scope's. A jump out of it stands for its target, where
/// the many scopes of a `switch` would all end each time.
fn scope_ends(code: &[Instruction], scope: &[Range<u64>]) -> impl Iterator<Item = u64> {
    let position = |pc: u64| code.partition_point(|at| at.ip() < pc);
    let inside = scope
        .iter()
        .flat_map(move |range| code.get(position(range.start)..position(range.end)).unwrap_or_default());
    inside
        .flat_map(|at| {
            let outside = |pc: u64| scope.iter().all(|range| !range.contains(&pc)).then_some(pc);
            match at.flow_control() {
                FlowControl::UnconditionalBranch => [outside(at.near_branch_target()).map(|_| at.ip()), None],
                FlowControl::ConditionalBranch => [outside(at.near_branch_target()), outside(at.next_ip())],
                FlowControl::Return => [Some(at.ip()), None],
                FlowControl::IndirectBranch => [None; 2],
                _ => [outside(at.next_ip()), None],
            }
        })
        .flatten()
}
