//! Chooses the values that a slice starts from.

use std::ops::Range;

use cpu::Slot;
use cpu::ir::{Address, Exit, Op, Special, StringKind, X87Op, X87Operand};
use report::Frame;
use serde::{Deserialize, Serialize};

use super::dataflow::{Bytes, terms};
use super::log::{Facts, FramePosition, Log, Record, Work};
use super::{Action, Slice, Sought, Strand};
use crate::debugging::Debuggee;
use crate::debugging::describe::is_users_own;
use crate::debugging::replaced::{ARGUMENTS, Function};
use crate::naming::is_outside_runtime;

const SYSTEM_CALL_ARGUMENTS: [Slot; 6] = [Slot::RDI, Slot::RSI, Slot::RDX, Slot::R10, Slot::R8, Slot::R9];
/// Parts of the names of the functions through which a program that has decided to fail does so.
const FAILING_FUNCTIONS: [&str; 17] = [
    "__assert",
    "__libc_message",
    "__libc_fatal",
    "_chk_fail",
    "__fortify_fail",
    "pthread_kill",
    "__cxa_",
    "terminate",
    "std::__throw_",
    "__glibcxx_assert_fail",
    "core::panicking::",
    "std::panicking::",
    "std::rt::begin_panic",
    "__rust_end_short_backtrace",
    "rust_begin_unwind",
    "abort_internal",
    "std::process::abort",
];

/// What is to be explained about the next instruction.
#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub enum Question {
    /// The pointer by which it comes to this address, and the block there. `None` for an invalid pointer.
    Pointer(Option<u64>),
    /// The same, for a load that is valid.
    Index(u64),
    Divisor,
    /// The target of its jump, or of the jump that has led to it.
    Jump,
    /// The branch that has led the program to give up.
    Decision,
    /// These arguments of a replaced function or a system call.
    Arguments(Vec<usize>),
    ArgumentEqualTo(u64),
    Memory(Range<u64>),
    /// A thread's general or vector register, by its number, and the offset of the bytes in it.
    Register {
        thread: u32,
        number: u8,
        is_vector: bool,
        offset: u64,
    },
}

/// The bytes that an operation accesses, and the address that it gets them by.
fn access(op: &Op, facts: &Facts) -> Vec<(Range<u64>, Address)> {
    let at = |start: u64, length: u64, address| (start..start.saturating_add(length), address);
    match *op {
        Op::Load { width, address, .. }
        | Op::Store { width, address, .. }
        | Op::StoreIfUnchanged { width, address, .. } => {
            vec![at(facts.a, width.bytes(), address)]
        }
        Op::VectorLoad { bytes, address, .. } | Op::VectorStore { bytes, address, .. } => {
            vec![at(facts.a, bytes.into(), address)]
        }
        Op::Masked(moved) => vec![at(facts.a, moved.bytes.into(), Address::at(moved.address, 0))],
        Op::Special(Special::String(op)) => {
            let with_count = |base| Address { index: Slot::RCX, ..Address::at(base, 0) };
            let (target, source) = (with_count(Slot::RDI), with_count(Slot::RSI));
            let length = facts.result.unwrap_or(0);
            match op.kind {
                StringKind::Store | StringKind::Scan => vec![at(facts.a, length, target)],
                StringKind::Load => vec![at(facts.b, length, source)],
                StringKind::Move | StringKind::Compare => {
                    vec![at(facts.b, length, source), at(facts.a, length, target)]
                }
            }
        }
        Op::Special(
            Special::X87(X87Op { operand: X87Operand::Memory { address, .. }, .. })
            | Special::FloatState { address, .. }
            | Special::CompareExchangePair { address, .. },
        ) => vec![at(facts.a, 16, Address::at(address, 0))],
        _ => Vec::new(),
    }
}

fn is_failing_function(frame: &Frame) -> bool {
    let name = frame.demangled.as_ref().or(frame.symbol.as_ref()).map_or("", String::as_str);
    let is_rusts = ["core::", "std::", "alloc::"].iter().any(|start| name.starts_with(start));
    let is_described = frame.source.is_some() && is_users_own(frame);
    !is_described
        && (["abort", "raise", "gsignal"].contains(&name)
            || FAILING_FUNCTIONS.iter().any(|part| name.contains(part))
            || is_rusts && ["_fail", "panic", "_error", "_overflow"].iter().any(|part| name.contains(part)))
}

impl Debuggee {
    /// Starts a slice at the next instruction.
    pub fn begin_slice(&mut self, question: &Question) -> Slice {
        let mut log = Log::default();
        let (moment, frame) = (self.now(), FramePosition::of(&self.machine.guest));
        let record = Record {
            moment,
            thread: self.running_thread(),
            frame,
            work: log.instruction(&self.machine.guest),
        };
        let floor = if *question == Question::Decision { self.deciding_frame() } else { 0 };
        let Work::Instruction(code, first) = &record.work else { return Slice::default() };
        let mut walker = self.walker(Slice::default(), &log);
        let root = Strand {
            sought: Sought::Jump,
            thread: record.thread,
            step: 0,
            forks: 0,
            is_attributed: false,
            passed: Vec::new(),
            progress: moment.event,
            holder: frame,
            loaded: None,
            is_verdict: *question == Question::Decision,
            interrupted: None,
        };
        let line = walker.line(frame.pc);
        walker.slice.add(&root, moment, Action::Use, None, line);
        let (cpu, ops) = (&*self.machine.guest.cpu, &code.lifted.ops);
        let register = |slot: Slot| Bytes::register(slot, 8, Some(cpu.get(slot)));
        let function = self.replaced_function();
        let arguments = if function.is_some() { &ARGUMENTS[..] } else { &SYSTEM_CALL_ARGUMENTS[..] };
        let is_call = function.is_some() || code.lifted.exit == Exit::Syscall;
        let (wanted, before) = match *question {
            Question::Pointer(address) if is_call => {
                (self.pointer_argument(function, address).into_iter().map(register).collect(), 0)
            }
            Question::Pointer(address) => self.address_terms(ops, &log.facts, address, true),
            Question::Index(address) => self.address_terms(ops, &log.facts, Some(address), false),
            Question::Divisor => {
                let divisor =
                    ops.iter().zip(&log.facts).enumerate().find_map(|(index, (op, facts))| match *op {
                        // Any other divisor faults only if the quotient is too large.
                        Op::Divide { width, divisor, low, .. } => {
                            let dividend = (facts.b & width.mask() != 0).then_some((low, facts.a));
                            let operands = [(divisor, facts.b)].into_iter().chain(dividend);
                            Some((
                                operands
                                    .map(|(slot, value)| Bytes::register(slot, width.bytes(), Some(value)))
                                    .collect(),
                                index,
                            ))
                        }
                        _ => None,
                    });
                divisor.unwrap_or_default()
            }
            Question::Jump if code.lifted.exit.target_slot().is_some() => {
                walker.take_exit(root, &record, None);
                return walker.slice;
            }
            Question::Jump | Question::Decision => {
                let sought = if *question == Question::Jump {
                    Sought::Jump
                } else {
                    Sought::Branch { floor, callees: 0 }
                };
                walker.slice.strands.push(Strand { sought, ..root });
                return walker.slice;
            }
            Question::Arguments(ref numbers) => (
                numbers.iter().filter_map(|&number| arguments.get(number)).copied().map(register).collect(),
                0,
            ),
            Question::ArgumentEqualTo(value) => (
                arguments
                    .iter()
                    .copied()
                    .filter(|&slot| cpu.get(slot) == value)
                    .take(1)
                    .map(register)
                    .collect(),
                0,
            ),
            Question::Memory(ref bytes) => {
                let held = self.read_memory(bytes.start, (bytes.end - bytes.start).min(8));
                let value = held.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
                (vec![Bytes::memory(bytes.clone(), Some(value))], 0)
            }
            Question::Register { thread, number, is_vector, offset } => {
                let number = usize::from(number);
                let slot = if is_vector {
                    Slot::vector(number % Slot::VECTOR_REGISTERS)
                } else {
                    Slot::general(number)
                };
                let value = self
                    .registers(thread)
                    .filter(|_| !is_vector)
                    .map(|cpu| cpu.get(slot) >> (8 * (offset % 8)));
                let bytes = Bytes::register(slot, 8 - offset % 8, value).moved(Some(slot), offset);
                walker.slice.steps[0].value = bytes.value.map(|value| (value, bytes.length));
                walker.slice.strands.push(Strand { sought: Sought::Write(bytes), thread, ..root });
                return walker.slice;
            }
        };
        let mut sources = Vec::new();
        for bytes in wanted {
            let flow = walker.invert(&record, code, *first, vec![bytes], before);
            sources.extend(flow.map_or(vec![bytes], |flow| flow.sources));
        }
        if let [only] = sources[..] {
            walker.slice.steps[0].value = only.value.map(|value| (value, only.length));
        }
        walker.spread(root.clone(), &record, sources, false);
        if let Question::Pointer(Some(address)) = *question
            && let Some(block) = self.machine.guest.memory.heap.describe(address)
        {
            let follows_size =
                block.freed.is_none() && function != Some(Function::Free) && address >= block.start;
            walker
                .slice
                .strands
                .push(Strand { sought: Sought::Block { start: block.start, follows_size }, ..root });
        }
        walker.slice
    }

    /// The terms of the access to `address`, or to an invalid one, and the index of its operation.
    fn address_terms(
        &self,
        ops: &[Op],
        facts: &[Facts],
        address: Option<u64>,
        is_invalid: bool,
    ) -> (Vec<Bytes>, usize) {
        let all = ops.iter().zip(facts).enumerate();
        let mut accesses: Vec<_> = all
            .flat_map(|(index, (op, facts))| access(op, facts).into_iter().map(move |access| (index, access)))
            .collect();
        let is_it = |bytes: &Range<u64>| {
            address.map_or(!shadow::is_canonical(bytes.start), |address| bytes.contains(&address))
        };
        accesses.sort_by_key(|(_, (bytes, _))| !is_it(bytes));
        let Some(&(index, (_, address))) = accesses.first() else { return Default::default() };
        let (cpu, objects) = (&*self.machine.guest.cpu, &self.machine.checker.diagnostics.tracer.objects);
        let value = |slot: Slot| (!slot.is_temporary()).then(|| cpu.get(slot));
        let rule = objects.at(cpu.rip).and_then(|object| object.frame_rule(cpu.rip));
        // A frame pointer that has left the stack has been overwritten.
        let is_frame = matches!(rule, Some(loader::FrameRule::FromRbp(_)))
            && (!is_invalid || (cpu.stack.start..cpu.stack.end).contains(&cpu.get(Slot::RBP)));
        let mut terms = terms(address, [address.base, address.index].map(value));
        terms.retain(|term| term.slot() != Some(Slot::RSP) && !(is_frame && term.slot() == Some(Slot::RBP)));
        (terms, index)
    }

    /// The argument that points nearest below `address`, and the length if that is what has gone too far.
    fn pointer_argument(&self, function: Option<Function>, address: Option<u64>) -> Vec<Slot> {
        let cpu = &*self.machine.guest.cpu;
        let pointers = match function {
            None => &SYSTEM_CALL_ARGUMENTS[..],
            Some(
                Function::Copy { .. }
                | Function::CopyString { .. }
                | Function::Compare { .. }
                | Function::Search
                | Function::Other,
            ) => &ARGUMENTS[..2],
            Some(_) => &ARGUMENTS[..1],
        };
        let distance = |slot: Slot| match address {
            Some(address) => address
                .checked_sub(cpu.get(slot))
                .filter(|&distance| function.is_some() || distance < 1 << 31),
            None => (!shadow::is_canonical(cpu.get(slot))).then_some(0),
        };
        let Some((distance, pointer)) = pointers
            .iter()
            .filter_map(|&slot| Some((distance(slot)?, slot)))
            .min_by_key(|&(distance, _)| distance)
        else {
            return Vec::new();
        };
        let has_length = matches!(
            function,
            Some(
                Function::Copy { .. }
                    | Function::Fill { .. }
                    | Function::CopyString { is_bounded: true, .. }
                    | Function::Compare { is_bounded: true, .. }
            )
        );
        [pointer].into_iter().chain((has_length && distance > 0).then_some(Slot::RDX)).collect()
    }

    /// The stack pointer of the innermost frame that is not merely carrying out a failure.
    fn deciding_frame(&mut self) -> u64 {
        let (guest, tracer) = (&self.machine.guest, &mut self.machine.checker.diagnostics.tracer);
        let frames = tracer.activations(guest);
        let mut deciding = 0;
        for (depth, activation) in frames.iter().enumerate() {
            let function = tracer.frames(&[activation.site.0]).pop().unwrap_or_default();
            if is_failing_function(&function)
                || tracer.objects.of(activation.site).is_some_and(|object| !is_outside_runtime(object))
            {
                deciding = depth + 1;
            } else if is_users_own(&function) && (function.source.is_some() || deciding > 0)
                || depth > deciding + 4
            {
                break;
            }
        }
        frames.get(deciding).or(frames.first()).map_or(0, |frame| frame.registers.rsp)
    }

    /// The bytes that the next instruction reads or writes, apart from those that it pushes or pops.
    pub fn next_accesses(&self) -> Vec<Range<u64>> {
        let mut log = Log::default();
        let Work::Instruction(code, _) = log.instruction(&self.machine.guest) else { return Vec::new() };
        code.lifted
            .ops
            .iter()
            .zip(&log.facts)
            .flat_map(|(op, facts)| access(op, facts))
            .map(|(bytes, _)| bytes)
            .collect()
    }
}
