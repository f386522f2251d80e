//! A log of each instruction in a stretch of the run, with the addresses and values that it used.

use std::ops::Range;
use std::rc::Rc;

use cpu::ir::{Address, Block, Exit, Op, Operand, Special, Width};
use cpu::lift::{LiftOptions, Lifter, MAX_BLOCK_BYTES};
use cpu::{Slot, flags, scalar};
use rustc_hash::FxHashMap;
use shadow::layout::PAGE;
use shadow::{Guest, Memory};

use crate::debugging::replaced::{Function, ReplacedCall};
use crate::debugging::{Debuggee, Moment, Order};

/// The values of one operation, where they are known.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// The first operand, or the address of an access.
    pub a: u64,
    /// The second operand, or the undefined bits that a load gets.
    pub b: u64,
    /// What is written.
    pub result: Option<u64>,
}

pub struct Instruction {
    /// A block of this one instruction.
    pub lifted: Block,
    /// Whether it may write more than the registers that its block declares.
    pub has_other_effects: bool,
    bytes: Vec<u8>,
}

pub enum Work {
    /// With the position of its first operation's facts.
    Instruction(Rc<Instruction>, usize),
    /// With the characters that decided its result.
    Replaced(Box<(ReplacedCall, Vec<Range<u64>>)>),
    Kernel(Box<KernelWork>),
}

/// What the kernel has done for a thread after an instruction.
pub struct KernelWork {
    /// The thread's latest system call.
    pub call: Option<u64>,
    /// The instruction was that call.
    pub is_entry: bool,
    pub written: Vec<Range<u64>>,
    pub new_thread: Option<u32>,
}

pub struct Record {
    pub moment: Moment,
    pub thread: u32,
    pub frame: FramePosition,
    pub work: Work,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct FramePosition {
    pub pc: u64,
    pub rsp: u64,
    pub rbp: u64,
}

impl FramePosition {
    pub fn of(guest: &Guest) -> FramePosition {
        FramePosition { pc: guest.cpu.rip, rsp: guest.cpu.get(Slot::RSP), rbp: guest.cpu.get(Slot::RBP) }
    }
}

#[derive(Default)]
pub struct Log {
    pub records: Vec<Record>,
    pub facts: Vec<Facts>,
    lifter: Lifter,
    code: FxHashMap<u64, Rc<Instruction>>,
}

/// Lifts the one instruction at `pc`.
pub fn lift(lifter: &mut Lifter, memory: &Memory, pc: u64) -> Instruction {
    let lengths = [MAX_BLOCK_BYTES.min(32) as u64, PAGE - pc % PAGE];
    let is_code = memory.mappings.at(pc).is_some_and(|mapping| mapping.is_executable());
    let code = lengths.into_iter().filter(|_| is_code).find_map(|length| memory.bytes(pc, length).ok());
    let code = code.unwrap_or_default();
    let lifted = lifter.lift(pc, code, LiftOptions { max_instructions: 1, ..LiftOptions::default() });
    let has_other_effects = lifted.ops.iter().any(|op| {
        use Op::*;
        matches!(op, Store { .. } | StoreIfUnchanged { .. } | VectorStore { .. } | Push { .. })
            || matches!(op, Masked(_) | Gather(_) | Special(_))
    });
    Instruction { bytes: code[..lifted.end.wrapping_sub(pc) as usize].into(), lifted, has_other_effects }
}

/// Works out an instruction's scalars ahead of the engine.
struct Evaluator<'a> {
    guest: &'a Guest,
    /// The slots that the instruction has written so far, and those of them whose values are not known.
    written: u64,
    unknown: u64,
    values: [u64; Slot::SCALARS],
}

impl Evaluator<'_> {
    fn get(&self, slot: Slot) -> Option<u64> {
        match slot {
            _ if slot.is_vector() || self.unknown & slot.bit() != 0 => None,
            _ if self.written & slot.bit() != 0 => Some(self.values[slot.index()]),
            _ => Some(self.guest.cpu.get(slot)),
        }
    }

    fn operand(&self, Operand { slot, constant }: Operand) -> Option<u64> {
        Some(self.get(slot)?.wrapping_add_signed(constant.into()))
    }

    fn address(&self, Address { base, index, shift, offset, .. }: Address) -> Option<u64> {
        Some(self.get(base)?.wrapping_add(self.get(index)? << shift).wrapping_add(offset))
    }

    fn load(&self, address: Option<u64>, width: Width) -> [Option<u64>; 3] {
        let memory = &self.guest.memory;
        let mapped = address.filter(|&address| memory.mappings.at(address).is_some());
        let undefined = mapped
            .filter(|&address| self.guest.unaddressable_bytes(address, width.bytes()) == 0)
            .map(|address| {
                memory.shadow(address, width.bytes()).iter().rfold(0, |all, &bits| all << 8 | u64::from(bits))
            });
        [address, undefined, mapped.and_then(|address| memory.read(address, width).ok())]
    }

    fn evaluate(&mut self, op: &Op) -> Facts {
        let stack = self.get(Slot::RSP);
        let one = |a: Option<u64>, result: &dyn Fn(u64) -> u64| [a, None, a.map(result)];
        let (dst, [a, b, result]) = match *op {
            Op::Constant { dst, value } => (Some(dst), [None, None, Some(value)]),
            Op::Move { dst, src, width } => (Some(dst), one(self.get(src), &|a| a & width.mask())),
            Op::SignExtend { dst, src, from, to } => {
                (Some(dst), one(self.get(src), &|a| from.sign_extend(a) as u64 & to.mask()))
            }
            Op::Insert { dst, src, part } => {
                let ((mask, shift), new) = (part.mask_and_shift(), self.get(src));
                (
                    Some(dst),
                    [new, None, self.get(dst).zip(new).map(|(old, new)| old & !mask | new << shift & mask)],
                )
            }
            Op::Address { dst, width, address } => {
                let sum = self.address(address).map(|sum| sum & width.mask());
                (Some(dst), [self.get(address.base), self.get(address.index), sum])
            }
            Op::Load { dst, width, address } => (Some(dst), self.load(self.address(address), width)),
            Op::Pop { dst } => (Some(dst), self.load(stack, Width::W64)),
            Op::Store { src, address, .. } | Op::StoreIfUnchanged { src, address, .. } => {
                (None, [self.address(address), None, self.get(src)])
            }
            Op::Push { src } => (None, [stack.map(|top| top.wrapping_sub(8)), None, self.get(src)]),
            Op::Arithmetic { op, width, dst, a, b } | Op::Binary { op, width, dst, a, b } => {
                let (a, b) = (self.get(a), self.operand(b));
                (Some(dst), [a, b, a.zip(b).map(|(a, b)| scalar::binary(op, width, a, b))])
            }
            Op::Unary { op, width, dst, a } => {
                (Some(dst), one(self.get(a), &|a| scalar::unary(op, width, a)))
            }
            Op::Divide { low, divisor, .. } => (None, [self.get(low), self.get(divisor), None]),
            Op::SetFlags { a, b, .. } => (None, [self.get(a), self.get(b), None]),
            Op::Select { dst, selector, a, b } => {
                let selector = self.get(selector);
                (
                    Some(dst),
                    [selector, None, selector.and_then(|which| self.get(if which != 0 { a } else { b }))],
                )
            }
            Op::Condition { dst, condition } if self.written & cpu::SlotSet::FLAGS.scalars == 0 => {
                (Some(dst), [None, None, Some(condition.holds(self.guest.cpu).into())])
            }
            Op::VectorLoad { address, .. } | Op::VectorStore { address, .. } => {
                (None, [self.address(address), None, None])
            }
            Op::Masked(moved) => (None, [self.get(moved.address), None, self.get(moved.mask)]),
            Op::Special(special) => (None, self.evaluate_special(special)),
            _ => (None, [None; 3]),
        };
        let written = op.effects().1.scalars;
        (self.written, self.unknown) = (self.written | written, self.unknown | written);
        if let Some((dst, value)) = dst.zip(result) {
            (self.values[dst.index()], self.unknown) = (value, self.unknown & !dst.bit());
        }
        Facts { a: a.unwrap_or(0), b: b.unwrap_or(0), result }
    }

    /// For a string instruction, the lowest addresses of its target and its source, and their length.
    fn evaluate_special(&self, special: Special) -> [Option<u64>; 3] {
        use cpu::ir::{Repeat, X87Op, X87Operand};
        match special {
            Special::String(op) => {
                let cpu = &self.guest.cpu;
                let count = if op.repeat == Repeat::Once { 1 } else { cpu.get(Slot::RCX) };
                let length = count.saturating_mul(op.width.bytes());
                let descends = cpu.get(Slot::CONTROL_FLAGS) & flags::DIRECTION != 0;
                let below = if descends { length.saturating_sub(op.width.bytes()) } else { 0 };
                let lowest = |slot| Some(cpu.get(slot).wrapping_sub(below));
                [lowest(Slot::RDI), lowest(Slot::RSI), Some(length)]
            }
            Special::X87(X87Op { operand: X87Operand::Memory { address, .. }, .. })
            | Special::FloatState { address, .. }
            | Special::CompareExchangePair { address, .. } => [self.get(address), None, None],
            _ => [None; 3],
        }
    }
}

impl Log {
    /// Notes what the next instruction will do.
    pub fn instruction(&mut self, guest: &Guest) -> Work {
        let (pc, memory) = (guest.cpu.rip, &guest.memory);
        let is_current = |known: &&Rc<Instruction>| {
            !known.bytes.is_empty() && memory.bytes(pc, known.bytes.len() as u64) == Ok(&known.bytes)
        };
        let instruction = self.code.get(&pc).filter(is_current).cloned().unwrap_or_else(|| {
            let lifted = Rc::new(lift(&mut self.lifter, memory, pc));
            self.code.insert(pc, lifted.clone());
            lifted
        });
        let (first, mut evaluator) =
            (self.facts.len(), Evaluator { guest, written: 0, unknown: 0, values: [0; Slot::SCALARS] });
        self.facts.extend(instruction.lifted.ops.iter().map(|op| evaluator.evaluate(op)));
        Work::Instruction(instruction, first)
    }
}

impl Debuggee {
    /// The replaced function whose first instruction is the next.
    pub(super) fn replaced_function(&self) -> Option<Function> {
        let (objects, pc) = (&self.machine.checker.diagnostics.tracer.objects, self.machine.guest.cpu.rip);
        objects.replacement(objects.site(pc)).map(Function::named)
    }

    /// Steps until `end`.
    pub(super) fn log_until(&mut self, end: Moment) -> Log {
        self.begin(Order { until: Some(end), ..Order::default() });
        let mut log = Log::default();
        self.monitor.is_logging = true;
        while self.now() < end && self.machine.kernel.ending().is_none() {
            let (moment, thread, frame) =
                (self.now(), self.running_thread(), FramePosition::of(&self.machine.guest));
            let mut work = log.instruction(&self.machine.guest);
            let is_call = matches!(&work, Work::Instruction(code, _) if code.lifted.exit == Exit::Syscall);
            let threads_before = is_call.then(|| self.threads());
            self.proceed(None);
            if let Some(call) = self.monitor.latest_call.take() {
                let deciding = call.deciding_characters(&self.machine.guest.memory);
                work = Work::Replaced(Box::new((call, deciding)));
            }
            if self.has_completed {
                log.records.push(Record { moment, thread, frame, work });
            }
            let new_thread = threads_before.and_then(|before| {
                self.threads()
                    .into_iter()
                    .map(|(number, _)| number)
                    .find(|new| before.iter().all(|(old, _)| old != new))
            });
            let [own, resumed] = std::mem::take(&mut self.monitor.kernel_writes);
            let kernel = |thread, is_entry, written, new_thread| {
                // A signal's frame is no part of a call.
                let is_after_call = self.registers(thread).is_some_and(|cpu| cpu.get(Slot::RCX) == cpu.rip);
                let call = self
                    .latest_calls
                    .get(&thread)
                    .filter(|_| is_entry || is_after_call)
                    .map(|call| call.number);
                Work::Kernel(Box::new(KernelWork { call, is_entry, written, new_thread }))
            };
            if is_call && self.has_completed || !own.is_empty() {
                log.records.push(Record {
                    moment,
                    thread,
                    frame,
                    work: kernel(thread, is_call, own, new_thread),
                });
            }
            // A call that has waited, or a signal, is the business of the thread that runs next.
            if !resumed.is_empty() {
                let (moment, thread, frame) =
                    (self.now(), self.running_thread(), FramePosition::of(&self.machine.guest));
                log.records.push(Record {
                    moment,
                    thread,
                    frame,
                    work: kernel(thread, false, resumed, None),
                });
            }
        }
        self.monitor.is_logging = false;
        log
    }
}
