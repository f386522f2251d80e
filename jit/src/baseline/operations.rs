//! The code for each common operation. The interpreter's fast path runs the others.

use super::assembler::*;
use super::writer::{Writer, slot};
use crate::host::tables::{USED_FROM, WATCHED_SPAN, displacement, scalar_field, watched_sizes};
use cpu::flags::{Condition, FlagKind, FlagPatch, Recipe, Test};
use cpu::ir::Width::{self, *};
use cpu::ir::{Address, BinaryOp, Checks, Op, Operand, Part, StackOp, UnaryOp};
use cpu::{Slot, SlotSet};

pub const ACCUMULATOR: Rm = Rm::Register(RAX);
pub const DATA: Rm = Rm::At(RAX, 0);
pub const SHADOW: Rm = Rm::Indexed(RAX, BASE, 0, 0);

/// What last set the flags.
#[derive(Clone, Copy)]
pub enum Flags {
    Unknown,
    Arithmetic(FlagKind, Width),
    Stepped(Width),
}

fn alu_of(op: BinaryOp) -> Option<Alu> {
    [Alu::Add, Alu::Sub, Alu::And, Alu::Or, Alu::Xor].get(op as usize).copied()
}

fn has_inline_code(op: BinaryOp) -> bool {
    use BinaryOp::*;
    matches!(op, Add | Sub | And | Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned | Multiply | Vouch)
}

impl Writer<'_> {
    pub fn operation(&mut self, at: usize, op: &Op) {
        match *op {
            Op::Constant { dst, value } => {
                self.asm.constant(RAX, value);
                self.give(dst, W64);
            }
            Op::Move { dst, src, width } => {
                self.asm.load(width, RAX, self.source(src));
                self.give(dst, W64);
            }
            Op::SignExtend { dst, src, from, to } => {
                self.asm.load_signed(from, RAX, self.source(src));
                self.give(dst, to);
            }
            Op::Insert { dst, src, part } => {
                self.fetch(src);
                let place = Rm::At(BASE, scalar_field(dst) + i32::from(part == Part::HighByte));
                self.asm.store(if part == Part::Word { W16 } else { W8 }, place, RAX);
            }
            Op::Address { dst, width, address } => {
                self.address(address);
                self.give(dst, width);
            }
            Op::Load { dst, width, address } => {
                self.address(address);
                self.require_defined_memory(at, width);
                self.asm.load(width, RAX, DATA);
                self.give(dst, W64);
            }
            Op::Store { src, width, address } => self.store(at, src, width, address),
            Op::Arithmetic { op, width, dst, a, b } if has_inline_code(op) => {
                if self.are_flags_overwritten(at) {
                    self.compute(op, width, dst, a, b);
                } else {
                    self.arithmetic(op, width, dst, a, b);
                }
            }
            Op::Binary { op, width, dst, a, b } if has_inline_code(op) => self.compute(op, width, dst, a, b),
            Op::Binary { op: op @ (BinaryOp::RotateLeft | BinaryOp::RotateRight), width, dst, a, b } => {
                self.fetch_both(a, b);
                self.asm.sized(width, 0xd2, u8::from(op == BinaryOp::RotateRight), ACCUMULATOR);
                self.give(dst, width);
            }
            Op::Select { dst, selector, a, b } => {
                self.asm.alu_constant(Alu::Compare, W64, self.source(selector), 0);
                self.fetch(b);
                self.asm.move_if(NOT_EQUAL, RAX, slot(a));
                self.give(dst, W64);
            }
            Op::PatchFlags { patch, src } => self.patch_flags(patch, src),
            Op::Condition { dst, condition } => {
                let Some(code) = self.host_condition(condition) else { return self.step(at, op) };
                self.asm.set_if(code, RAX);
                self.give(dst, W8);
            }
            Op::Push { src } => {
                self.asm.load(W64, RCX, self.source(src));
                self.address(Address::at(Slot::RSP, 8u64.wrapping_neg()));
                self.store_to_stack(at, W64);
                self.give(Slot::RSP, W64);
            }
            Op::Pop { dst } => {
                self.fetch(Slot::RSP);
                self.require_defined_memory(at, W64);
                self.asm.load(W64, RCX, DATA);
                self.move_stack(8);
                self.asm.store(W64, slot(dst), RCX);
                self.held.take_if(|held| *held == dst);
            }
            Op::MoveStack { by } => {
                self.fetch(Slot::RSP);
                self.move_stack(by);
            }
            Op::Unary { op: UnaryOp::IsZero, width, dst, a } => {
                self.asm.alu_constant(Alu::Compare, width, self.source(a), 0);
                self.asm.set_if(EQUAL, RAX);
                self.give(dst, W8);
            }
            Op::Unary { op: UnaryOp::TrailingZeros, width: width @ (W32 | W64), dst, a } => {
                // tzcnt
                self.asm.prefixed(0xf3, width, 0x1bc, RAX, self.source(a));
                self.give(dst, W64);
            }
            Op::SetFlags { kind, width, a, b, carry } => {
                let operands = [a, b, carry].into_iter().zip([RAX, RCX, RDX]).take(kind.operands());
                operands.clone().for_each(|(src, register)| self.asm.load(W64, register, slot(src)));
                for ((_, register), dst) in operands.zip([Slot::FLAG_A, Slot::FLAG_B, Slot::FLAG_CARRY_IN]) {
                    self.asm.store(W64, slot(dst), register);
                }
                self.held = None;
                self.set_recipe(kind, width);
            }
            Op::VectorLoad { dst, bytes: 16, upper, address } => self.load_vector(at, dst, upper, address),
            Op::VectorStore { src, bytes: 16, address } => self.store_vector(at, src, address),
            Op::Vector(ref vector) if self.move_lanes(vector) => {}
            Op::Stack(op) => self.change_stack(at, op),
            Op::Watch { bytes, write, address } => {
                self.address(address);
                self.asm.alu_constant(Alu::And, W32, ACCUMULATOR, WATCHED_SPAN as i32 - 1);
                self.held = None;
                self.mark(at);
                let sizes = Rm::Indexed(BASE, RAX, 0, displacement(watched_sizes(write)));
                self.asm.test(W8, sizes, bytes.into());
                self.give_up_if(NOT_EQUAL);
            }
            Op::Bounds(op) => self.bounds_op(at, op),
            Op::GuardReturns { address, .. } => self.guard_return_addresses(at, op, address),
            Op::RequireDefined { .. } => {}
            Op::CheckCode { offset, width, expected } => {
                self.address(Address::at(Slot::ZERO, self.entry.block.start + u64::from(offset)));
                self.asm.constant(RCX, expected);
                self.mark(at);
                self.asm.alu(Alu::Compare, width, RCX, DATA);
                self.give_up_if(NOT_EQUAL);
            }
            _ => self.step(at, op),
        }
    }

    /// Has the interpreter's fast path run the operation.
    pub fn step(&mut self, at: usize, op: &Op) {
        self.mark(at);
        self.asm.call(self.routines.step);
        self.give_up_if(EQUAL);
        if !(op.effects().1 & SlotSet::FLAGS).is_empty() {
            self.flags = Flags::Unknown;
        }
        self.held = None;
    }

    pub fn source(&self, src: Slot) -> Rm {
        if self.held == Some(src) { ACCUMULATOR } else { slot(src) }
    }

    /// Puts a slot in RAX, which the caller may then change.
    fn fetch(&mut self, src: Slot) {
        if self.held.take() != Some(src) {
            self.asm.load(W64, RAX, slot(src));
        }
    }

    /// Puts the operands in RAX and RCX.
    fn fetch_both(&mut self, a: Slot, b: Operand) {
        match b.slot {
            Slot::ZERO => self.asm.constant(RCX, i64::from(b.constant) as u64),
            b => self.asm.load(W64, RCX, self.source(b)),
        }
        self.fetch(a);
    }

    /// Gives a slot the low bits of RAX.
    pub fn give(&mut self, dst: Slot, width: Width) {
        self.held = Some(dst).filter(|&dst| dst != Slot::DISCARD);
        if self.held.is_some() {
            if width != W64 {
                self.asm.load(width, RAX, ACCUMULATOR);
            }
            self.asm.store(W64, slot(dst), RAX);
        }
    }

    /// Puts an address in RAX.
    pub fn address(&mut self, Address { base, index, shift, offset, .. }: Address) {
        if index != Slot::ZERO {
            self.asm.load(W64, RDX, self.source(index));
        }
        let mut near = i32::try_from(offset as i64).unwrap_or(0);
        if base == Slot::ZERO || near == 0 && offset != 0 {
            self.asm.constant(RAX, offset);
            (self.held, near) = (None, 0);
            if base != Slot::ZERO {
                self.asm.alu(Alu::Add, W64, RAX, slot(base));
            }
        } else {
            self.fetch(base);
        }
        if index != Slot::ZERO {
            self.asm.instruction(W64, 0x8d, RAX, Rm::Indexed(RAX, RDX, shift, near));
        } else if near != 0 {
            self.asm.alu_constant(Alu::Add, W64, ACCUMULATOR, near);
        }
    }

    fn require_defined_memory(&mut self, at: usize, width: Width) {
        self.mark(at);
        self.asm.alu_constant(Alu::Compare, width, SHADOW, 0);
        self.give_up_if(NOT_EQUAL);
    }

    /// Stores RCX at RAX, and defines it.
    fn store_to_stack(&mut self, at: usize, width: Width) {
        self.mark(at);
        self.asm.store(width, DATA, RCX);
        self.asm.store_constant(width, SHADOW, 0);
    }

    fn store(&mut self, at: usize, src: Slot, width: Width, address: Address) {
        self.asm.load(W64, RCX, self.source(src));
        self.address(address);
        if !address.checks.has(Checks::ADDRESSABLE) {
            return self.store_to_stack(at, width);
        }
        // The interpreter must note the first store over undefined bytes.
        let is_noted = self.entry.profile.undefined_memory.has(self.entry.block.instruction_of(at));
        if is_noted {
            self.asm.constant(RDX, width as u64);
        }
        self.mark(at);
        self.asm.alu_constant(Alu::Compare, width, SHADOW, 0);
        let routine = if is_noted { self.routines.initialise } else { self.routines.step };
        self.store_unless_undefined(routine, |asm| asm.store(width, DATA, RCX));
    }

    /// Uses `store` if ZF is set, and otherwise the routine.
    pub fn store_unless_undefined(&mut self, routine: u64, store: impl FnOnce(&mut Assembler)) {
        let defined = self.asm.skip_if(EQUAL);
        self.asm.call(routine);
        let done = self.asm.skip_if(NOT_EQUAL);
        self.asm.jump(self.routines.give_up);
        self.asm.land(defined);
        store(self.asm);
        self.asm.land(done);
    }

    /// Combines RAX with RCX. The bits above the width are arbitrary.
    fn binary(&mut self, op: BinaryOp, width: Width) {
        if let Some(op) = alu_of(op) {
            return self.asm.alu(op, W64, RAX, Rm::Register(RCX));
        }
        let shift = match op {
            BinaryOp::Vouch => return,
            BinaryOp::ShiftLeft => 4,
            BinaryOp::ShiftRight => {
                self.asm.load(width, RAX, ACCUMULATOR);
                5
            }
            BinaryOp::ShiftRightSigned => {
                self.asm.load_signed(width, RAX, ACCUMULATOR);
                7
            }
            _ => return self.asm.instruction(W64, 0x1af, RAX, Rm::Register(RCX)),
        };
        self.asm.instruction(W64, 0xd3, shift, ACCUMULATOR);
    }

    fn compute(&mut self, op: BinaryOp, width: Width, dst: Slot, a: Slot, b: Operand) {
        match alu_of(op).filter(|_| b.slot == Slot::ZERO) {
            Some(op) => {
                self.fetch(a);
                self.asm.alu_constant(op, W64, ACCUMULATOR, b.constant);
            }
            None => {
                self.fetch_both(a, b);
                self.binary(op, width);
            }
        }
        self.give(dst, width);
    }

    /// Whether the flags of an operation are replaced before anything can read them, or can fail.
    fn are_flags_overwritten(&self, at: usize) -> bool {
        for op in &self.entry.block.ops[at + 1..] {
            let cannot_fail = match *op {
                Op::Arithmetic { op, .. } | Op::Binary { op, .. } => has_inline_code(op),
                Op::Constant { .. } | Op::Move { .. } | Op::SignExtend { .. } | Op::Insert { .. } => true,
                Op::Address { .. } | Op::MoveStack { .. } => true,
                _ => false,
            };
            if !cannot_fail || !(op.effects().0 & SlotSet::FLAGS).is_empty() {
                return false;
            }
            if matches!(op, Op::Arithmetic { .. }) {
                return true;
            }
        }
        false
    }

    fn arithmetic(&mut self, op: BinaryOp, width: Width, dst: Slot, a: Slot, b: Operand) {
        let kind = FlagKind::of(op);
        if kind == FlagKind::Logic
            && (a == b.slot && b.constant == 0 && op == BinaryOp::And && dst == Slot::DISCARD)
        {
            self.fetch(a);
        } else if kind == FlagKind::Logic {
            self.compute(op, width, dst, a, b);
        } else {
            self.fetch_both(a, b);
            self.asm.store(W64, slot(Slot::FLAG_A), RAX);
            self.asm.store(W64, slot(Slot::FLAG_B), RCX);
            if dst != Slot::DISCARD {
                self.binary(op, width);
                self.give(dst, width);
            }
        }
        if kind == FlagKind::Logic {
            self.asm.store(W64, slot(Slot::FLAG_A), RAX);
        }
        self.set_recipe(kind, width);
        if dst == Slot::DISCARD {
            self.held = Some(Slot::FLAG_A);
        }
    }

    fn set_recipe(&mut self, kind: FlagKind, width: Width) {
        self.asm.store_constant(W64, slot(Slot::FLAG_RECIPE), Recipe::new(kind, width).0 as i32);
        self.flags = Flags::Arithmetic(kind, width);
    }

    fn patch_flags(&mut self, patch: FlagPatch, src: Slot) {
        let (replaced, bits) = patch.recipe_bits();
        self.fetch(src);
        self.give(patch.slot(), W64);
        self.asm.alu_constant(Alu::And, W64, slot(Slot::FLAG_RECIPE), !replaced as i32);
        self.asm.alu_constant(Alu::Or, W64, slot(Slot::FLAG_RECIPE), bits as i32);
        self.flags = match patch {
            FlagPatch::Increment(width) | FlagPatch::Decrement(width) => Flags::Stepped(width),
            FlagPatch::CarryAndOverflow => Flags::Unknown,
        };
    }

    /// Repeats the operation that set the flags, if it is known, and gives the host's code for the condition.
    pub fn host_condition(&mut self, Condition { test, negated }: Condition) -> Option<u8> {
        match self.flags {
            Flags::Arithmetic(kind @ (FlagKind::Add | FlagKind::Sub), width) => {
                self.fetch(Slot::FLAG_A);
                let op = if kind == FlagKind::Add { Alu::Add } else { Alu::Compare };
                self.asm.alu(op, width, RAX, slot(Slot::FLAG_B));
            }
            Flags::Arithmetic(FlagKind::Logic, width) => {
                self.asm.alu_constant(Alu::Compare, width, self.source(Slot::FLAG_A), 0);
            }
            Flags::Stepped(width) if matches!(test, Test::Equal | Test::Sign) => {
                self.asm.alu_constant(Alu::Compare, width, self.source(Slot::FLAG_STEPPED), 0);
            }
            _ => return None,
        }
        Some((test as u8) << 1 | u8::from(negated))
    }

    /// Adds to the stack pointer, which is in RAX.
    fn move_stack(&mut self, by: i32) {
        self.asm.alu_constant(Alu::Add, W64, ACCUMULATOR, by);
        self.give(Slot::RSP, W64);
    }

    fn change_stack(&mut self, at: usize, op: StackOp) {
        let used_from = Rm::At(BASE, USED_FROM);
        match op {
            StackOp::MarkUsed => {
                self.fetch(Slot::RSP);
                self.asm.load(W64, RCX, used_from);
                self.asm.alu_constant(Alu::Sub, W64, Rm::Register(RCX), 1);
                self.asm.alu(Alu::Compare, W64, RCX, ACCUMULATOR);
                let is_lower = self.asm.skip_if(BELOW);
                self.asm.store(W64, used_from, RAX);
                self.asm.land(is_lower);
                self.held = Some(Slot::RSP);
            }
            StackOp::Release => {
                self.asm.alu_constant(Alu::Compare, W64, used_from, 0);
                let unused = self.asm.skip_if(EQUAL);
                self.asm.call(self.routines.release_stack);
                self.asm.land(unused);
                self.held = None;
            }
            StackOp::Number { bytes, origin } => {
                self.fetch(Slot::RSP);
                self.asm.constant(RCX, bytes.into());
                self.asm.constant(RDX, origin.0.into());
                self.asm.call(self.routines.number_frame);
            }
            StackOp::Undefine { .. } => self.step(at, &Op::Stack(op)),
        }
    }
}
