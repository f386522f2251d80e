//! Turns x86-64 instructions into IR. Each family of instructions has a module.

mod bits;
mod control;
mod float_state;
mod idioms;
mod integer;
mod merge;
mod operand;
mod prologue;
mod segment;
mod system;
mod vector;
mod x87;

pub use prologue::push_reserves_room;

use crate::ir::{Block, Exit, InstructionStart, Op, Special, Trap, Width};
use crate::{Slot, SlotSet};
use iced_x86::{Decoder, DecoderError, DecoderOptions, Formatter, Instruction, IntelFormatter, Mnemonic};

/// The most bytes that one block spans, and so the most that [`Lifter::lift`] looks at.
pub const MAX_BLOCK_BYTES: usize = 15 * Block::MAX_INSTRUCTIONS + control::CLIENT_REQUEST.len();

#[derive(Clone, Copy, Debug)]
pub struct LiftOptions {
    pub max_instructions: usize,
    /// The code can be written while it is mapped, so the block must check it as it runs.
    pub volatile: bool,
}

impl Default for LiftOptions {
    fn default() -> Self {
        LiftOptions { max_instructions: Block::MAX_INSTRUCTIONS, volatile: false }
    }
}

/// Scratch space for lifting, and the instruction in hand.
#[derive(Default)]
pub struct Lifter {
    instruction: Instruction,
    ops: Vec<Op>,
    starts: Vec<InstructionStart>,
    exit: Option<Exit>,
    next_scalar: usize,
    next_vector: usize,
    /// An earlier instruction of this block freed stack space.
    popped: bool,
    /// An earlier instruction of this block copied the stack pointer.
    saved_stack_pointer: bool,
}

impl Lifter {
    /// Lifts the block at `start`. `code` holds the executable bytes from there on, and may be
    /// empty. Whatever cannot be run becomes a trap at the block's end.
    pub fn lift(&mut self, start: u64, code: &[u8], options: LiftOptions) -> Block {
        self.ops.clear();
        self.starts.clear();
        (self.exit, self.popped, self.saved_stack_pointer) = (None, false, false);
        let mut decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
        let mut length = 0;
        let exit = loop {
            let first_op = self.ops.len();
            self.starts.push(InstructionStart { offset: length as u16, first_op: first_op as u16 });
            if control::is_client_request(&code[length..]) {
                length += control::CLIENT_REQUEST.len();
                break Exit::ClientRequest;
            }
            decoder.decode_out(&mut self.instruction);
            if decoder.last_error() == DecoderError::NoMoreBytes {
                break Exit::Trap(Trap::Fetch(code.len() as u16));
            }
            length += self.instruction.len();
            (self.next_scalar, self.next_vector) = (Slot::DISCARD.index() + 1, Slot::VECTOR_REGISTERS);
            if self.instruction.is_invalid() || !self.lift_instruction() {
                self.ops.truncate(first_op);
                break Exit::Trap(Trap::Unsupported);
            }
            if self.instruction.has_lock_prefix() || self.instruction.mnemonic() == Mnemonic::Xchg {
                make_atomic(&mut self.ops[first_op..]);
            }
            if let Some(exit) = self.exit {
                break exit;
            }
            if self.starts.len() >= options.max_instructions {
                break Exit::Jump(self.instruction.next_ip());
            }
        };
        self.mark_merges();
        if options.volatile {
            self.insert_code_checks(&code[..length]);
        }
        self.finish(start, start.wrapping_add(length as u64), exit)
    }

    /// Each family returns whether the instruction is one of its own.
    fn lift_instruction(&mut self) -> bool {
        self.lift_integer()
            || self.lift_control()
            || self.lift_bits()
            || self.lift_vector()
            || self.lift_x87()
            || self.lift_float_state()
            || self.lift_segment()
            || self.lift_system()
    }

    /// Checks the code at the block's start, and the rest of it again after each store.
    fn insert_code_checks(&mut self, code: &[u8]) {
        let lifted = std::mem::take(&mut self.ops);
        let first_ops: Vec<usize> =
            self.starts.iter().map(|start| start.first_op.into()).chain([lifted.len()]).collect();
        let ops_of = |instruction: usize| &lifted[first_ops[instruction]..first_ops[instruction + 1]];
        let stores = |instruction| {
            ops_of(instruction).iter().any(|op| {
                matches!(
                    op,
                    Op::Store { .. }
                        | Op::StoreIfUnchanged { .. }
                        | Op::VectorStore { .. }
                        | Op::Masked(_)
                        | Op::Gather(_)
                        | Op::Push { .. }
                        | Op::Special(_)
                )
            })
        };
        let count = self.starts.len();
        for instruction in 0..count {
            self.starts[instruction].first_op = self.ops.len() as u16;
            if instruction == 0 || stores(instruction - 1) {
                let next_run = (instruction + 1..count).find(|&next| stores(next - 1));
                let end = next_run.map_or(code.len(), |next| self.starts[next].offset.into());
                self.check_code(code, self.starts[instruction].offset.into(), end);
            }
            self.ops.extend_from_slice(ops_of(instruction));
        }
    }

    fn check_code(&mut self, code: &[u8], start: usize, end: usize) {
        let Some(power) = (end - start).checked_ilog2() else { return };
        let bytes = 1 << power.min(3);
        for offset in (start..end).step_by(bytes).map(|offset| offset.min(end - bytes)) {
            let mut expected = [0; 8];
            expected[..bytes].copy_from_slice(&code[offset..][..bytes]);
            let (width, expected) = (Width::of_bytes(bytes), u64::from_le_bytes(expected));
            self.emit(Op::CheckCode { offset: offset as u16, width, expected });
        }
    }

    fn finish(&self, start: u64, end: u64, exit: Exit) -> Block {
        let (mut reads, mut writes) = (SlotSet::EMPTY, SlotSet::EMPTY);
        for (read, written) in self.ops.iter().map(Op::effects).chain([(exit.reads(), SlotSet::EMPTY)]) {
            reads |= read & !writes;
            writes |= written;
        }
        let (ops, instructions) = (self.ops.as_slice().into(), self.starts.as_slice().into());
        Block { start, end, ops, instructions, exit, reads: reads & SlotSet::REGISTERS, writes }
    }

    fn emit(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// Has the exact interpreter run the whole instruction.
    fn forbid_restart(&mut self) {
        let first_op = self.starts.last().map_or(0, |start| start.first_op.into());
        self.ops.insert(first_op, Op::Special(Special::Unrestartable));
    }

    fn trap(&mut self, trap: Trap) {
        self.exit = Some(Exit::Trap(trap));
    }

    fn temporary(&mut self) -> Slot {
        assert!(self.next_scalar < Slot::SCALARS, "{:?} needs too many temporaries", self.instruction.code());
        self.next_scalar += 1;
        Slot::scalar(self.next_scalar - 1)
    }
}

/// Only one thread runs at a time, but other processes can write shared memory between a load and a store.
fn make_atomic(ops: &mut [Op]) {
    let mut loaded = Slot::ZERO;
    for op in ops {
        match *op {
            Op::Load { dst, .. } => loaded = dst,
            Op::Store { src, width, address } => *op = Op::StoreIfUnchanged { src, loaded, width, address },
            _ => {}
        }
    }
}

/// The assembly text and the length of the instruction that `code` starts with, if it is one.
pub fn disassemble(address: u64, code: &[u8]) -> Option<(String, usize)> {
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    let mut text = String::new();
    IntelFormatter::new().format(&instruction, &mut text);
    (!instruction.is_invalid()).then(|| (text, instruction.len()))
}
