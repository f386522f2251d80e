//! Jumps, calls and the stack.

use super::Lifter;
use crate::Slot;
use crate::ir::{Address, BinaryOp, Exit, Op, Special, StackOp, StackWrite, UnaryOp, Width};
use iced_x86::{Code, Mnemonic, OpKind};

/// Four rotations of RDI that add up to nothing, then `xchg rbx, rbx`.
pub(super) const CLIENT_REQUEST: [u8; 19] =
    [0x48, 0xc1, 0xc7, 3, 0x48, 0xc1, 0xc7, 13, 0x48, 0xc1, 0xc7, 61, 0x48, 0xc1, 0xc7, 51, 0x48, 0x87, 0xdb];

/// Function wrappers use the same marker with RCX and RDX in place of RBX.
pub(super) fn is_client_request(code: &[u8]) -> bool {
    matches!(code.strip_prefix(&CLIENT_REQUEST[..18]), Some([0xdb | 0xc9 | 0xd2, ..]))
}

impl Lifter {
    pub(super) fn lift_control(&mut self) -> bool {
        use Mnemonic::*;
        let instruction = self.instruction;
        let target = instruction.near_branch_target();
        let direct = instruction.op0_kind() == OpKind::NearBranch64;
        let on_segment = instruction.op0_register().is_segment_register();
        match instruction.mnemonic() {
            _ if instruction.is_jcc_short_or_near() => {
                self.exit = Some(Exit::Branch(self.own_condition(), target))
            }
            Jmp if direct || instruction.is_jmp_near_indirect() => {
                let exit = if direct { Exit::Jump(target) } else { Exit::IndirectJump(self.jump_target()) };
                if self.popped {
                    self.emit(Op::Stack(StackOp::Release));
                }
                self.exit = Some(exit);
            }
            Call if direct || instruction.is_call_near_indirect() => {
                let exit = if direct { Exit::Call(target) } else { Exit::IndirectCall(self.jump_target()) };
                let src = self.constant(instruction.next_ip());
                self.emit(Op::Push { src });
                // A call to the next instruction only fetches its address.
                if exit != Exit::Call(instruction.next_ip()) {
                    self.emit(Op::Stack(StackOp::Release));
                    self.exit = Some(exit);
                }
            }
            Ret => {
                let is_jump = self.has_just_written_top_of_stack();
                if is_jump {
                    let src = self.load(Width::W64, Address::at(Slot::RSP, 0));
                    self.emit(Op::RequireDefined { src });
                }
                let target = self.compute(|dst| Op::Pop { dst });
                if instruction.op_count() == 1 {
                    self.move_stack(instruction.immediate16().into());
                }
                self.emit(Op::Stack(StackOp::Release));

                self.exit = Some(if is_jump { Exit::IndirectJump(target) } else { Exit::Return(target) });
            }
            Jrcxz | Jecxz => {
                let width = if instruction.mnemonic() == Jrcxz { Width::W64 } else { Width::W32 };
                self.exit = Some(Exit::BranchIfSet(self.unary(UnaryOp::IsZero, width, Slot::RCX), target));
            }
            Loop | Loope | Loopne => self.count_down(target),
            Push if !on_segment => {
                let value = self.read(0);
                self.push(value);
            }
            Pop if !on_segment => self.pop_operand(),
            Leave => {
                let width = if instruction.code() == Code::Leavew { Width::W16 } else { Width::W64 };
                let saved = self.load(width, Address::at(Slot::RBP, 0));
                let src = self.binary(BinaryOp::Add, Width::W64, Slot::RBP, width.bytes() as i32);
                self.emit(Op::SetStack { src, how: StackWrite::Frame });
                self.write_slot(Slot::RBP, width, saved);
                self.popped = true;
            }
            Enter => self.enter(),
            _ => return self.lift_flag_transfer(),
        }
        true
    }

    /// `push; ret` and retpolines are indirect jumps. They can close a loop, so they must tick.
    fn has_just_written_top_of_stack(&self) -> bool {
        match self.ops.last() {
            Some(Op::Push { .. }) => true,
            Some(Op::Store { address, .. }) => *address == Address::at(Slot::RSP, 0),
            _ => false,
        }
    }

    fn jump_target(&mut self) -> Slot {
        let target = self.read(0);
        self.emit(Op::RequireDefined { src: target });
        if target.is_temporary() { target } else { self.copy(Width::W64, target) }
    }

    fn count_down(&mut self, target: u64) {
        use Code::*;
        let narrow =
            matches!(self.instruction.code(), Loop_rel8_64_ECX | Loope_rel8_64_ECX | Loopne_rel8_64_ECX);
        let width = if narrow { Width::W32 } else { Width::W64 };
        self.emit(Op::Binary { op: BinaryOp::Sub, width, dst: Slot::RCX, a: Slot::RCX, b: 1.into() });
        let done = self.unary(UnaryOp::IsZero, width, Slot::RCX);
        let mut again = self.binary(BinaryOp::Xor, Width::W32, done, 1);
        if self.instruction.mnemonic() != Mnemonic::Loop {
            let holds = self.condition(self.own_condition());
            again = self.binary(BinaryOp::And, Width::W32, again, holds);
        }
        self.exit = Some(Exit::BranchIfSet(again, target));
    }

    /// The size of what the instruction pushes or pops.
    pub(super) fn stack_width(&self) -> Width {
        Width::of_bytes(self.instruction.stack_pointer_increment().unsigned_abs() as usize)
    }

    pub(super) fn push(&mut self, src: Slot) {
        if self.stack_width() == Width::W64 {
            self.emit(Op::Push { src });
        } else {
            self.emit(Op::Store { src, width: Width::W16, address: Address::at(Slot::RSP, -2i64 as u64) });
            self.move_stack(-2);
        }
    }

    pub(super) fn pop(&mut self) -> Slot {
        let width = self.stack_width();
        let value = self.load(width, Address::at(Slot::RSP, 0));
        self.move_stack(width.bytes() as i32);
        value
    }

    fn pop_operand(&mut self) {
        if let Some(dst) = self.direct_destination(0) {
            self.popped = true;
            self.emit(Op::Pop { dst });
        } else if self.is_register(0) && self.instruction.op0_register() == iced_x86::Register::RSP {
            let src = self.load(Width::W64, Address::at(Slot::RSP, 0));
            self.emit(Op::SetStack { src, how: StackWrite::Switch });
        } else if self.is_register(0) {
            let value = self.pop();
            self.write(0, value);
        } else {
            // The destination's address is computed as if the pop had happened.
            let width = self.stack_width();
            let src = self.load(width, Address::at(Slot::RSP, 0));
            let mut address = self.address();
            if self.instruction.memory_base().full_register() == iced_x86::Register::RSP {
                address.offset = address.offset.wrapping_add(width.bytes());
            }
            self.emit(Op::Store { src, width, address });
            self.move_stack(width.bytes() as i32);
        }
    }

    fn enter(&mut self) {
        self.forbid_restart();
        let width = if self.instruction.code() == Code::Enterw_imm16_imm8 { Width::W16 } else { Width::W64 };
        let (size, level) =
            (self.instruction.immediate16(), u64::from(self.instruction.immediate8_2nd() & 31));
        let below = |base, words: u64| Address::at(base, (words * width.bytes()).wrapping_neg());
        self.emit(Op::Store { src: Slot::RBP, width, address: below(Slot::RSP, 1) });
        let frame = self.compute(|dst| Op::Address { dst, width: Width::W64, address: below(Slot::RSP, 1) });
        let outer = self.temporary();
        for depth in 1..level {
            self.emit(Op::Load { dst: outer, width, address: below(Slot::RBP, depth) });
            self.emit(Op::Store { src: outer, width, address: below(frame, depth) });
        }
        if level > 0 {
            self.emit(Op::Store { src: frame, width, address: below(frame, level) });
        }
        let address =
            self.binary(BinaryOp::Sub, Width::W64, frame, (level * width.bytes()) as i32 + i32::from(size));
        self.emit(Op::Special(Special::RequireWritable { address }));
        self.write_slot(Slot::RBP, width, frame);
        self.move_stack(-(((level + 1) * width.bytes()) as i32));
        self.move_stack(-i32::from(size));
    }
}
