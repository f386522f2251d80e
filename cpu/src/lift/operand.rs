//! Reading and writing an instruction's scalar operands, and small builders for operations.

use super::Lifter;
use crate::Slot;
use crate::flags::{Condition, FlagKind, FlagPatch};
use crate::ir::{Address, BinaryOp, Checks, Op, Operand, Part, StackWrite, UnaryOp, Width};
use iced_x86::{Mnemonic, OpKind, Register};

/// The slot of a general register of any width. Anything else, such as no register, is zero.
pub(super) fn general(register: Register) -> Slot {
    if register.is_gpr() { Slot::general(register.full_register().number()) } else { Slot::ZERO }
}

fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
}

impl Lifter {
    pub(super) fn is_register(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Register
    }

    pub(super) fn is_memory(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Memory
    }

    pub(super) fn same_register(&self, a: u32, b: u32) -> bool {
        self.is_register(a)
            && self.is_register(b)
            && self.instruction.op_register(a) == self.instruction.op_register(b)
    }

    /// The width of a general register or scalar memory operand.
    pub(super) fn width(&self, operand: u32) -> Width {
        Width::of_bytes(if self.is_register(operand) {
            self.instruction.op_register(operand).size()
        } else {
            self.instruction.memory_size().size()
        })
    }

    /// The base of the memory operand's segment.
    pub(super) fn segment(&self) -> Slot {
        match self.instruction.segment_prefix() {
            Register::FS => Slot::FS_BASE,
            Register::GS => Slot::GS_BASE,
            _ => Slot::ZERO,
        }
    }

    /// The memory operand's offset in its segment.
    pub(super) fn effective_address(&mut self) -> Address {
        let instruction = &self.instruction;
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        // iced has added RIP to the displacement already.
        self.wrapped(Address {
            base: general(base),
            index: general(index),
            shift: instruction.memory_index_scale().trailing_zeros() as u8,
            offset: instruction.memory_displacement64(),
            checks: Checks::NONE,
        })
    }

    /// Cuts an address to 32 bits if the instruction's registers are that wide.
    pub(super) fn wrapped(&mut self, address: Address) -> Address {
        if self.instruction.memory_base().is_gpr32() || self.instruction.memory_index().is_gpr32() {
            self.narrowed(address)
        } else {
            address
        }
    }

    /// Whether the memory operand has the address-size prefix.
    pub(super) fn has_narrow_address(&self) -> bool {
        match (self.instruction.memory_base(), self.instruction.memory_index()) {
            (Register::None, Register::None) => self.instruction.memory_displ_size() == 4,
            (base, index) => base.size() == 4 || index.size() == 4,
        }
    }

    pub(super) fn narrowed(&mut self, address: Address) -> Address {
        Address::at(self.compute(|dst| Op::Address { dst, width: Width::W32, address }), 0)
    }

    /// The memory operand's address.
    pub(super) fn address(&mut self) -> Address {
        let address = self.effective_address();
        self.in_segment(address)
    }

    pub(super) fn in_segment(&mut self, address: Address) -> Address {
        match self.segment() {
            Slot::ZERO => address,
            segment if address.base == Slot::ZERO => Address { base: segment, ..address },
            segment => {
                Address { base: self.binary(BinaryOp::Add, Width::W64, address.base, segment), ..address }
            }
        }
    }

    /// The memory operand's address in a temporary.
    pub(super) fn address_slot(&mut self) -> Slot {
        let address = self.address();
        self.compute(|dst| Op::Address { dst, width: Width::W64, address })
    }

    /// A slot whose low bits are the operand. It may be the register itself, upper bits and all.
    pub(super) fn read(&mut self, operand: u32) -> Slot {
        match self.instruction.op_kind(operand) {
            OpKind::Register => self.read_register(self.instruction.op_register(operand)),
            OpKind::Memory => {
                let address = self.address();
                self.load(self.width(operand), address)
            }
            _ => self.constant(self.instruction.immediate(operand)),
        }
    }

    pub(super) fn read_register(&mut self, register: Register) -> Slot {
        if is_high_byte(register) {
            self.binary(BinaryOp::ShiftRight, Width::W16, general(register), 8)
        } else {
            general(register)
        }
    }

    /// Like `read`, but keeps an immediate of up to 32 bits in the operation.
    pub(super) fn read_operand(&mut self, operand: u32) -> Operand {
        match self.instruction.try_immediate(operand) {
            Ok(value) => (value as i32).into(),
            Err(_) => self.read(operand).into(),
        }
    }

    pub(super) fn write(&mut self, operand: u32, src: Slot) {
        if self.is_register(operand) {
            self.write_register(self.instruction.op_register(operand), src);
        } else {
            let address = self.address();
            self.emit(Op::Store { src, width: self.width(operand), address });
        }
    }

    pub(super) fn write_register(&mut self, register: Register, src: Slot) {
        if is_high_byte(register) {
            self.emit(Op::Insert { dst: general(register), src, part: Part::HighByte });
        } else {
            self.write_slot(general(register), Width::of_bytes(register.size()), src);
        }
    }

    /// Writes the low part of a general register as x86 does: only 32 bits clear the rest.
    pub(super) fn write_slot(&mut self, register: Slot, width: Width, src: Slot) {
        let dst = if register == Slot::RSP { self.copy(Width::W64, Slot::RSP) } else { register };
        self.emit(match width {
            Width::W8 => Op::Insert { dst, src, part: Part::LowByte },
            Width::W16 => Op::Insert { dst, src, part: Part::Word },
            Width::W32 | Width::W64 => Op::Move { dst, src, width },
        });
        if register == Slot::RSP {
            // The new pointer is checked only after any other register has been written.
            if !matches!(
                self.instruction.mnemonic(),
                Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Add | Mnemonic::Sub | Mnemonic::And
            ) {
                self.forbid_restart();
            }
            self.emit(Op::SetStack { src: dst, how: self.stack_write() });
        }
    }

    fn stack_write(&self) -> StackWrite {
        let instruction = &self.instruction;
        let source = match instruction.mnemonic() {
            Mnemonic::Lea => instruction.memory_base(),
            Mnemonic::Mov if self.is_register(1) => instruction.op1_register(),
            // Compilers keep the stack pointer in a frame slot while a variable-length array lives.
            Mnemonic::Mov if instruction.memory_base() == Register::RBP => return StackWrite::Restore,
            Mnemonic::Mov | Mnemonic::Xchg | Mnemonic::Pop => return StackWrite::Switch,
            _ => Register::RSP,
        };
        match source {
            Register::RSP => StackWrite::Frame,
            Register::RBP if self.keeps_frame_pointer() => StackWrite::Frame,
            _ if source.is_gpr64() && self.holds_lowered_stack_pointer(general(source)) => StackWrite::Frame,
            _ if self.saved_stack_pointer && !self.has_made_dynamic_frame() => StackWrite::Switch,
            Register::RBP => StackWrite::Frame,
            _ => StackWrite::Restore,
        }
    }

    /// Whether RBP is as this block found it, or as its prologue set it. The block may be a whole function.
    fn keeps_frame_pointer(&self) -> bool {
        let last_write = self.ops.iter().rfind(|op| op.effects().1.has_scalar(Slot::RBP));
        last_write.is_none_or(|op| matches!(op, Op::Move { src: Slot::RSP, .. }))
    }

    /// Whether this block has lowered the stack pointer by a computed size. Its copies of the stack
    /// pointer are then for `alloca` or a variable-length array, and not for a switch of stacks.
    fn has_made_dynamic_frame(&self) -> bool {
        let mut ops = self.ops.iter();
        ops.any(|op| matches!(op, Op::Arithmetic { op: BinaryOp::Sub, .. }))
            && ops.any(|op| matches!(op, Op::SetStack { how: StackWrite::Frame, .. }))
    }

    /// Whether this block has copied the stack pointer to `slot` and subtracted from the copy, as
    /// LLVM does for `alloca`.
    fn holds_lowered_stack_pointer(&self, mut slot: Slot) -> bool {
        let mut is_lowered = false;
        for op in self.ops.iter().rev() {
            let written = op.effects().1;
            match *op {
                Op::Special(_) | Op::SetStack { .. } => return false,
                _ if !written.has_scalar(slot) => {}
                Op::Move { src: Slot::RSP, .. } => return is_lowered,
                Op::Move { src, .. } => slot = src,
                Op::Arithmetic { op: BinaryOp::Sub | BinaryOp::And, a, .. } => (slot, is_lowered) = (a, true),
                _ => return false,
            }
        }
        false
    }

    /// The register, if an operation of the operand's width can write it directly.
    pub(super) fn direct_destination(&self, operand: u32) -> Option<Slot> {
        let register = self.instruction.op_register(operand);
        let whole = self.is_register(operand) && (register.is_gpr64() || register.is_gpr32());
        Some(general(register)).filter(|&slot| whole && slot != Slot::RSP)
    }

    /// Gives the operand the result of an operation that is no wider than the operand.
    pub(super) fn write_result(&mut self, operand: u32, op: impl FnOnce(Slot) -> Op) {
        if let Some(dst) = self.direct_destination(operand) {
            self.emit(op(dst));
        } else {
            let result = self.compute(op);
            self.write(operand, result);
        }
    }

    /// Emits an operation whose result goes to a new temporary.
    pub(super) fn compute(&mut self, op: impl FnOnce(Slot) -> Op) -> Slot {
        let dst = self.temporary();
        self.emit(op(dst));
        dst
    }

    pub(super) fn constant(&mut self, value: u64) -> Slot {
        if value == 0 { Slot::ZERO } else { self.compute(|dst| Op::Constant { dst, value }) }
    }

    pub(super) fn copy(&mut self, width: Width, src: Slot) -> Slot {
        self.compute(|dst| Op::Move { dst, src, width })
    }

    pub(super) fn load(&mut self, width: Width, address: Address) -> Slot {
        self.compute(|dst| Op::Load { dst, width, address })
    }

    pub(super) fn binary(&mut self, op: BinaryOp, width: Width, a: Slot, b: impl Into<Operand>) -> Slot {
        self.compute(|dst| Op::Binary { op, width, dst, a, b: b.into() })
    }

    pub(super) fn unary(&mut self, op: UnaryOp, width: Width, a: Slot) -> Slot {
        self.compute(|dst| Op::Unary { op, width, dst, a })
    }

    pub(super) fn select(&mut self, selector: Slot, a: Slot, b: Slot) -> Slot {
        self.compute(|dst| Op::Select { dst, selector, a, b })
    }

    pub(super) fn condition(&mut self, condition: impl Into<Condition>) -> Slot {
        self.compute(|dst| Op::Condition { dst, condition: condition.into() })
    }

    pub(super) fn read_flags(&mut self) -> Slot {
        self.compute(|dst| Op::ReadFlags { dst })
    }

    pub(super) fn set_flags(&mut self, kind: FlagKind, width: Width, a: Slot, b: Slot) {
        self.emit(Op::SetFlags { kind, width, a, b, carry: Slot::ZERO });
    }

    /// Takes all six arithmetic flags from their places in `flags`.
    pub(super) fn set_explicit_flags(&mut self, flags: Slot) {
        self.set_flags(FlagKind::Explicit, Width::W64, flags, Slot::ZERO);
    }

    /// Takes the flags in `which` from `flags`, which holds no others, and keeps the rest.
    pub(super) fn replace_flags(&mut self, which: u64, flags: Slot) {
        let old = self.read_flags();
        let kept = self.binary(BinaryOp::And, Width::W32, old, !which as i32);
        let all = self.binary(BinaryOp::Or, Width::W32, kept, flags);
        self.set_explicit_flags(all);
    }

    /// Sets CF and OF from slots that hold 1 or 0.
    pub(super) fn set_carry_and_overflow(&mut self, carry: Slot, overflow: Slot) {
        let src = if overflow == Slot::ZERO {
            carry
        } else {
            let shifted = self.binary(BinaryOp::ShiftLeft, Width::W32, overflow, 1);
            self.binary(BinaryOp::Or, Width::W32, carry, shifted)
        };
        self.emit(Op::PatchFlags { patch: FlagPatch::CarryAndOverflow, src });
    }
}
