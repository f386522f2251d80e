//! Takes the strands of a slice back through a log.

use std::hash::BuildHasher;
use std::ops::Range;

use cpu::ir::Exit;
use cpu::{Slot, SlotSet};
use loader::{FrameRule, Objects};
use rustc_hash::{FxBuildHasher, FxHashMap};
use shadow::Memory;
use shadow::mappings::MappingKind;

use super::dataflow::{Beginning, Bytes, FLAGS, Flow, Inverter};
use super::log::{Instruction, KernelWork, Log, Record, Work};
use super::{Action, Gap, MOST_FORKS, MOST_STRANDS, Making, Slice, Sought, Strand, registers};
use crate::debugging::replaced::{ARGUMENTS, Function, ReplacedCall};
use crate::debugging::{Debuggee, Moment};
use crate::naming::is_outside_runtime;

/// A register that nothing has written for this many events is searched for with breakpoints.
const LONG_IDLE: u64 = 2048;

pub struct Walker<'a> {
    pub slice: Slice,
    pub log: &'a Log,
    pub objects: &'a Objects,
    pub memory: &'a Memory,
    pub lines: FxHashMap<u64, Option<u64>>,
}

impl Debuggee {
    /// Runs until `end`, and takes the slice from there back to the present.
    pub fn extend_slice(&mut self, end: Moment, slice: Slice) -> Slice {
        let (start, log) = (self.now(), self.log_until(end));
        let mut walker = self.walker(slice, &log);
        for record in log.records.iter().rev() {
            if walker.slice.is_finished() {
                break;
            }
            walker.pass(record);
        }
        let Walker { mut slice, objects, memory, .. } = walker;
        for strand in
            slice.strands.iter_mut().filter(|strand| strand.progress.saturating_sub(start.event) >= LONG_IDLE)
        {
            if let Sought::Write(bytes) = strand.sought
                && let Some(slot) = bytes.slot()
                && let Some(traps) =
                    registers::writes_in_frame(objects, memory, strand.holder, strand.thread, slot)
            {
                strand.sought = Sought::DistantWrite(bytes, traps);
            }
        }
        slice
    }

    pub(super) fn walker<'a>(&'a self, slice: Slice, log: &'a Log) -> Walker<'a> {
        let (objects, memory) =
            (&self.machine.checker.diagnostics.tracer.objects, &self.machine.guest.memory);
        Walker { slice, log, objects, memory, lines: FxHashMap::default() }
    }
}

fn argument(call: &ReplacedCall, number: usize) -> Bytes {
    Bytes::register(ARGUMENTS[number], 8, Some(call.arguments[number]))
}

fn size(block: &Range<u64>) -> u64 {
    block.end - block.start
}

impl Walker<'_> {
    fn pass(&mut self, record: &Record) {
        // Strands that this record gives rise to are added behind those that have yet to pass it.
        let (mut index, mut left) = (0, self.slice.strands.len());
        while left > 0 {
            left -= 1;
            if self.may_concern(index, record) {
                let strand = self.slice.strands.remove(index);
                self.follow(strand, record);
            } else {
                index += 1;
            }
        }
    }

    fn may_concern(&mut self, index: usize, record: &Record) -> bool {
        let strand = &mut self.slice.strands[index];
        let is_own = strand.thread == record.thread;
        if let Sought::DistantWrite(bytes, traps) = &strand.sought {
            let frame = record.frame;
            if !traps.iter().any(|trap| trap.is_met(record.thread, frame.pc, frame.rsp, frame.rbp)) {
                return false;
            }
            (strand.sought, strand.progress, strand.holder) =
                (Sought::Write(*bytes), record.moment.event, frame);
        }
        let Work::Instruction(code, _) = &record.work else { return true };
        match strand.sought {
            Sought::Write(bytes) => match bytes.slot() {
                None => code.has_other_effects,
                Some(_) if !is_own => false,
                Some(slot) => {
                    if record.frame.rsp > strand.holder.rsp {
                        strand.holder = record.frame;
                    }
                    let slots = if slot == FLAGS { SlotSet::FLAGS } else { slot.into() };
                    code.has_other_effects || !(code.lifted.writes & slots).is_empty()
                }
            },
            Sought::Branch { .. } | Sought::Jump => is_own,
            Sought::Block { .. } | Sought::DistantWrite(..) => false,
        }
    }

    fn keep(&mut self, strand: Strand) {
        let is_same = |other: &Strand| {
            let is_memory = matches!(strand.sought, Sought::Write(bytes) if bytes.slot().is_none());
            other.sought == strand.sought && (is_memory || other.thread == strand.thread)
        };
        match self.slice.strands.iter_mut().find(|other| is_same(other)) {
            Some(other) => other.forks = other.forks.min(strand.forks),
            None => self.slice.strands.push(strand),
        }
    }

    fn follow(&mut self, mut strand: Strand, record: &Record) {
        let is_own = strand.thread == record.thread;
        match (&record.work, &mut strand.sought) {
            (Work::Instruction(code, first), &mut Sought::Write(bytes)) => {
                match self.invert(record, code, *first, vec![bytes], usize::MAX) {
                    Some(flow) => self.take_flow(strand, record, flow),
                    None => self.slice.strands.push(strand),
                }
            }
            (Work::Instruction(code, _), Sought::Branch { floor, callees }) => {
                if record.frame.rsp >= *floor {
                    let has_arrived = std::mem::take(floor) > 0;
                    match code.lifted.exit {
                        Exit::Return(_) => *callees += 1,
                        Exit::Call(_) | Exit::IndirectCall(_) if !has_arrived => {
                            *callees = callees.saturating_sub(1)
                        }
                        Exit::Branch(..) | Exit::BranchIfSet(..) | Exit::IndirectJump(_) if *callees == 0 => {
                            return self.take_exit(strand, record, Some(Action::Branch));
                        }
                        _ => {}
                    }
                }
                self.slice.strands.push(strand);
            }
            (Work::Instruction(code, _), Sought::Jump) if code.lifted.exit.target_slot().is_some() => {
                self.take_exit(strand, record, Some(Action::Branch))
            }
            (Work::Replaced(_), Sought::Branch { floor: 0, callees }) if is_own => {
                *callees += 1;
                self.slice.strands.push(strand);
            }
            (Work::Replaced(call), &mut Sought::Write(bytes)) => match bytes.slot() {
                None => self.through_replaced_write(strand, record, &call.0, bytes),
                Some(Slot::RAX) if is_own => self.through_replaced_result(strand, record, call, bytes),
                Some(_) => self.slice.strands.push(strand),
            },
            (Work::Replaced(call), &mut Sought::Block { start, follows_size }) => {
                self.through_allocator(strand, record, &call.0, start, follows_size)
            }
            (Work::Kernel(work), &mut Sought::Write(bytes)) => {
                self.through_kernel(strand, record, work, bytes)
            }
            _ => self.slice.strands.push(strand),
        }
    }

    pub fn invert(
        &self,
        record: &Record,
        code: &Instruction,
        first: usize,
        wanted: Vec<Bytes>,
        count: usize,
    ) -> Option<Flow> {
        let pc = record.frame.pc;
        let has_frame_pointer = &|| {
            matches!(
                self.objects.at(pc).and_then(|object| object.frame_rule(pc)),
                Some(FrameRule::FromRbp(_))
            )
        };
        Inverter { ops: &code.lifted.ops, facts: &self.log.facts[first..], has_frame_pointer }
            .invert(wanted, count)
    }

    /// The C library's lines are not looked up, which would take long and mean little.
    pub fn line(&mut self, pc: u64) -> Option<u64> {
        *self.lines.entry(pc).or_insert_with(|| {
            let line = self
                .objects
                .at(pc)
                .filter(|object| is_outside_runtime(object))?
                .calls(pc)
                .into_iter()
                .next()?
                .line?;
            Some(FxBuildHasher.hash_one((line.path, line.number)))
        })
    }

    /// Makes a step for the strand to feed. An instruction in a loop keeps its newest and its oldest.
    fn advance(&mut self, strand: &mut Strand, record: &Record, action: Action, bytes: Option<Bytes>) {
        let pc = record.frame.pc;
        let line = self.line(pc);
        let mut step = self.slice.add(strand, record.moment, action, bytes, line);
        // A replaced function's callers are told apart by their frames.
        let key = if matches!(record.work, Work::Replaced(_)) { pc ^ record.frame.rsp << 16 } else { pc };
        match strand.passed.iter_mut().find(|(passed, ..)| *passed == key) {
            None => strand.passed.push((key, 1, step)),
            Some((_, count @ 1, latest)) => (*count, *latest) = (2, step),
            Some((_, count, latest)) => {
                *count += 1;
                let feeds = self.slice.steps[*latest].feeds;
                self.slice.steps.swap_remove(*latest);
                step = *latest;
                (self.slice.steps[step].repeats, self.slice.steps[step].feeds) = (*count - 2, feeds);
            }
        }
        (strand.step, strand.is_attributed) = (step, false);
    }

    /// Follows what decides where a branch, or an indirect jump, goes.
    pub fn take_exit(&mut self, mut strand: Strand, record: &Record, action: Option<Action>) {
        let Work::Instruction(code, first) = &record.work else { return };
        action.into_iter().for_each(|action| self.advance(&mut strand, record, action, None));
        let tested = match code.lifted.exit {
            Exit::BranchIfSet(slot, _) => Bytes::register(slot, 8, None),
            exit => exit.target_slot().map_or(Bytes::flags(), |slot| Bytes::register(slot, 8, None)),
        };
        let flow = self.invert(record, code, *first, vec![tested], usize::MAX);
        self.spread(strand, record, flow.map_or(vec![tested], |flow| flow.sources), false);
    }

    fn take_flow(&mut self, mut strand: Strand, record: &Record, flow: Flow) {
        let Flow { sources, written, rest, is_computed, beginning, is_spill } = flow;
        let is_store = written.is_some_and(|bytes| bytes.slot().is_none());
        // The upper bytes of a register are cleared before a narrow write.
        self.keep_rest(&strand, rest.filter(|rest| is_store || rest.value.is_some_and(|value| value != 0)));
        let failure = match beginning {
            Some(Beginning::Contradiction) => Some(Gap::UnseenWrite),
            Some(Beginning::Opaque) if sources.is_empty() => Some(Gap::UnsupportedInstruction),
            _ => None,
        };
        if let Some(gap) = failure {
            return self.advance(&mut strand, record, Action::Lost(gap), written);
        }
        let line = self.line(record.frame.pc);
        let is_same_line = line.is_some() && line == self.slice.steps[strand.step].line;
        let is_flags = written.is_some_and(|bytes| bytes.slot() == Some(FLAGS));
        if is_store && (!is_spill || sources.is_empty()) {
            self.advance(&mut strand, record, Action::Store, written);
            strand.is_verdict &= record.frame.rsp.abs_diff(written.map_or(0, |bytes| bytes.start)) < 1 << 16;
        } else if is_computed && !is_same_line && !is_flags && line.is_some() && !sources.is_empty() {
            self.advance(&mut strand, record, Action::Compute, written);
        }
        let step = &mut self.slice.steps[strand.step];
        if is_computed && !is_flags && !strand.is_attributed {
            step.making = Making::Computed;
        }
        if !sources.is_empty() {
            return self.spread(strand, record, sources, is_spill);
        }
        let action = match beginning {
            Some(Beginning::Address) => Action::Address,
            Some(Beginning::Processor) => Action::Processor,
            Some(Beginning::Uninitialised) => Action::ReadUninitialised,
            _ => Action::Constant,
        };
        if action != Action::Constant || !(is_store || is_same_line && !strand.is_attributed) {
            self.advance(
                &mut strand,
                record,
                action.clone(),
                written.map(|bytes| bytes.moved(Some(Slot::RAX), 0)),
            );
        } else if step.making == Making::Copied && step.sources.is_empty() {
            step.making = Making::Constant;
        }
        // As in `if (!is_valid(x)) abort();`, where the branches of `is_valid` choose its result.
        if action == Action::Constant && strand.is_verdict && strand.forks == 0 {
            let sought = Sought::Branch { floor: 0, callees: 0 };
            self.keep(Strand { sought, thread: record.thread, forks: 1, is_verdict: false, ..strand });
        }
    }

    /// Follows on its own the part of the bytes that a write has left alone.
    fn keep_rest(&mut self, strand: &Strand, rest: Option<Bytes>) {
        if let Some(rest) =
            rest.filter(|_| strand.forks < MOST_FORKS && self.slice.strands.len() + 1 < MOST_STRANDS)
        {
            self.keep(Strand { sought: Sought::Write(rest), forks: strand.forks + 1, ..strand.clone() });
        }
    }

    /// Goes on with the inputs of the record's instruction.
    pub fn spread(&mut self, mut strand: Strand, record: &Record, sources: Vec<Bytes>, is_spill: bool) {
        let is_fork = sources.len() > 1;
        strand.forks += u8::from(is_fork);
        if strand.forks > MOST_FORKS || is_fork && self.slice.strands.len() + sources.len() > MOST_STRANDS {
            let line = self.line(record.frame.pc);
            self.slice.add(&strand, record.moment, Action::Lost(Gap::TooWide), None, line);
            return;
        }
        strand.thread = record.thread;
        if !is_spill {
            (strand.progress, strand.holder) = (record.moment.event, record.frame);
        }
        for source in sources {
            let mut next = Strand { sought: Sought::Write(source), ..strand.clone() };
            if source.slot().is_none() && !is_spill {
                if !std::mem::replace(&mut next.is_attributed, true) {
                    self.slice.steps[next.step].sources.push(source.range());
                }
                if matches!(record.work, Work::Instruction(..)) {
                    next.loaded = Some((record.moment, source.start));
                }
                let mapping = self.memory.mappings.at(source.start);
                if mapping.is_some_and(|mapping| {
                    matches!(mapping.kind, MappingKind::File { .. })
                        && !mapping.is_writable()
                        && !mapping.shared
                }) {
                    self.advance(&mut next, record, Action::ReadConstant, Some(source));
                    continue;
                }
            }
            self.keep(next);
        }
    }

    fn through_replaced_write(
        &mut self,
        mut strand: Strand,
        record: &Record,
        call: &ReplacedCall,
        bytes: Bytes,
    ) {
        let Some((written, rest)) = bytes.split(&call.written) else {
            let is_zeroed = matches!(call.function, Function::Allocate { is_zeroed: true, .. });
            return match call.allocated.as_ref().and_then(|block| bytes.split(block)) {
                Some((inside, _)) => {
                    self.advance(&mut strand, record, Action::Create { is_zeroed }, Some(inside))
                }
                None => self.slice.strands.push(strand),
            };
        };
        self.keep_rest(&strand, rest);
        strand.is_verdict = false;
        let offset = written.start - call.written.start;
        let copied = call.written.start..call.written.start + size(&call.copied);
        let (action, source) = match (call.function, written.split(&copied)) {
            (Function::AllocateInto, _) => (Action::Allocate { size: call.arguments[2] }, None),
            (Function::Fill { unit }, _) => {
                let character = Bytes::register(Slot::RSI, unit, Some(call.arguments[1]));
                (Action::Fill, Some(character))
            }
            (function, Some((part, _))) => {
                let action = if function == Function::Reallocate { Action::Move } else { Action::Copy };
                (action, Some(part.moved(None, call.copied.start + offset)))
            }
            (_, None) => (Action::Fill, None),
        };
        self.advance(&mut strand, record, action, Some(written));
        // What the caller loads into the argument is on the caller's line.
        self.slice.steps[strand.step].line = self.callers_line(record);
        self.spread(strand, record, source.into_iter().collect(), false);
    }

    fn callers_line(&mut self, record: &Record) -> Option<u64> {
        let earlier =
            &self.log.records[..self.log.records.partition_point(|other| other.moment < record.moment)];
        let call = earlier
            .iter()
            .rev()
            .take(8)
            .find(|other| other.thread == record.thread && other.frame.rsp > record.frame.rsp)?;
        self.line(call.frame.pc)
    }

    fn through_replaced_result(
        &mut self,
        mut strand: Strand,
        record: &Record,
        (call, deciding): &(ReplacedCall, Vec<Range<u64>>),
        bytes: Bytes,
    ) {
        let sources = match (call.function, &call.allocated) {
            (Function::Allocate { .. } | Function::Reallocate, Some(block)) => {
                return self.advance(
                    &mut strand,
                    record,
                    Action::Allocate { size: size(block) },
                    Some(bytes),
                );
            }
            (Function::Copy { .. } | Function::CopyString { .. } | Function::Fill { .. }, _)
                if call.result == call.arguments[0] =>
            {
                return self.spread(strand, record, vec![bytes.moved(Some(Slot::RDI), bytes.start)], false);
            }
            (Function::Copy { .. } | Function::CopyString { .. } | Function::Search, _)
                if call.result != 0 =>
            {
                vec![argument(call, 0)]
            }
            (Function::Allocate { size, .. }, None) => vec![argument(call, size)],
            (Function::Reallocate, None) => vec![argument(call, 1)],
            _ => deciding.iter().map(|character| Bytes::memory(character.clone(), None)).collect(),
        };
        self.advance(&mut strand, record, Action::Return, Some(bytes));
        self.spread(strand, record, sources, false);
    }

    fn through_allocator(
        &mut self,
        mut strand: Strand,
        record: &Record,
        call: &ReplacedCall,
        start: u64,
        follows_size: bool,
    ) {
        let own = |block: &Option<Range<u64>>| block.as_ref().filter(|block| block.start == start).map(size);
        let pointer = Some(Bytes::register(Slot::RAX, 8, Some(start)));
        if let Some(size) = own(&call.allocated) {
            self.advance(&mut strand, record, Action::Allocate { size }, pointer);
            self.slice.steps[strand.step].line = self.callers_line(record);
            let sizes = match call.function {
                _ if !follows_size => vec![],
                Function::Allocate { is_zeroed: true, .. } if call.arguments[0] != size => vec![0, 1],
                Function::Allocate { size, .. } => vec![size],
                Function::AllocateInto => vec![2],
                _ => vec![1],
            };
            strand.forks = 1;
            return self.spread(
                strand,
                record,
                sizes.into_iter().map(|number| argument(call, number)).collect(),
                false,
            );
        } else if let Some(size) = own(&call.freed) {
            self.advance(&mut strand, record, Action::Free { size }, pointer);
        }
        self.slice.strands.push(strand);
    }

    fn through_kernel(&mut self, mut strand: Strand, record: &Record, work: &KernelWork, bytes: Bytes) {
        let call =
            work.call.filter(|_| work.is_entry && strand.thread == record.thread).map(|number| number as i64);
        match (bytes.slot(), call) {
            (None, _) => {
                match (work.written.iter().find_map(|range| bytes.split(range)), strand.interrupted.take()) {
                    (None, interrupted) => strand.interrupted = interrupted,
                    (Some(_), Some(register)) => strand.sought = Sought::Write(register),
                    (Some((written, rest)), None) => {
                        self.keep_rest(&strand, rest);
                        let action = match work.call.map(|number| number as i64) {
                            Some(
                                number @ (libc::SYS_mmap
                                | libc::SYS_mremap
                                | libc::SYS_brk
                                | libc::SYS_madvise
                                | libc::SYS_shmat),
                            ) => Action::Map(number as u64),
                            _ => Action::Input(work.call),
                        };
                        return self.advance(&mut strand, record, action, Some(written));
                    }
                }
            }
            (Some(slot), Some(libc::SYS_rt_sigreturn)) => {
                match registers::saved_by_signal(slot, record.frame.rsp) {
                    Some(address) => {
                        (strand.sought, strand.interrupted) =
                            (Sought::Write(bytes.moved(None, address + bytes.start)), Some(bytes))
                    }
                    None => {
                        return self.advance(
                            &mut strand,
                            record,
                            Action::Lost(Gap::UnsupportedInstruction),
                            None,
                        );
                    }
                }
            }
            (Some(Slot::RAX), Some(number)) => {
                return self.advance(
                    &mut strand,
                    record,
                    Action::SystemCallResult(number as u64),
                    Some(bytes),
                );
            }
            // A new thread starts with its parent's registers.
            (Some(_), _) if work.new_thread == Some(strand.thread) => {
                (strand.thread, strand.holder) = (record.thread, record.frame)
            }
            _ => {}
        }
        self.slice.strands.push(strand);
    }
}
