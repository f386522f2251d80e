//! Moves, arithmetic and exchanges on general registers.

use super::Lifter;
use super::operand::general;
use crate::Slot;
use crate::flags::{self, Condition, FlagKind, FlagPatch, Test};
use crate::ir::{Address, BinaryOp, Op, Operand, Part, Special, Width};
use iced_x86::{Code, Mnemonic, Register};

impl Lifter {
    pub(super) fn lift_integer(&mut self) -> bool {
        use Mnemonic::*;
        match self.instruction.mnemonic() {
            Mov if self.moves_system_register() => return false,
            Mov | Movnti | Movzx => self.zero_extending_move(),
            Movsx | Movsxd => {
                let (src, from, to) = (self.read(1), self.width(1), self.width(0));
                self.write_result(0, |dst| Op::SignExtend { dst, src, from, to });
            }
            Lea => self.load_address(),
            Add => self.arithmetic(BinaryOp::Add),
            Sub => self.arithmetic(BinaryOp::Sub),
            And => self.arithmetic(BinaryOp::And),
            Or => self.arithmetic(BinaryOp::Or),
            Xor => self.arithmetic(BinaryOp::Xor),
            Cmp => self.compare(BinaryOp::Sub),
            Test => self.compare(BinaryOp::And),
            Adc => self.with_carry(BinaryOp::Add, FlagKind::AddWithCarry),
            Sbb => self.with_carry(BinaryOp::Sub, FlagKind::SubWithBorrow),
            Adcx => self.add_chained(self::Test::Below),
            Adox => self.add_chained(self::Test::Overflow),
            Inc => self.step(BinaryOp::Add, FlagPatch::Increment),
            Dec => self.step(BinaryOp::Sub, FlagPatch::Decrement),
            Neg => {
                let value = self.read(0);
                self.write_with_flags(BinaryOp::Sub, Slot::ZERO, value.into());
            }
            Not => {
                let (a, width) = (self.read(0), self.width(0));
                self.write_result(0, |dst| Op::Binary { op: BinaryOp::Xor, width, dst, a, b: (-1).into() });
            }
            Imul if self.instruction.op_count() > 1 => {
                let last = self.instruction.op_count() - 1;
                let (a, b) = (self.read(last - 1), self.read_operand(last));
                self.write_with_flags(BinaryOp::Multiply, a, b);
            }
            Imul => self.widening_multiply(BinaryOp::MultiplyHighSigned, FlagKind::MultiplySigned),
            Mul => self.widening_multiply(BinaryOp::MultiplyHigh, FlagKind::MultiplyUnsigned),
            Mulx => {
                let (b, width) = (self.read(2), self.width(0));
                let low = self.binary(BinaryOp::Multiply, width, Slot::RDX, b);
                let high = self.binary(BinaryOp::MultiplyHigh, width, Slot::RDX, b);
                self.write(1, low);
                self.write(0, high);
            }
            Div => self.divide(false),
            Idiv => self.divide(true),
            Cbw => self.widen_accumulator(Width::W8, Width::W16),
            Cwde => self.widen_accumulator(Width::W16, Width::W32),
            Cdqe => self.widen_accumulator(Width::W32, Width::W64),
            Cwd => self.spread_sign(Width::W16),
            Cdq => self.spread_sign(Width::W32),
            Cqo => self.spread_sign(Width::W64),
            Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp | Setnp
            | Setl | Setge | Setle | Setg => {
                let holds = self.condition(self.own_condition());
                self.write(0, holds);
            }
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns | Cmovp
            | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg => {
                let (new, old) = (self.read(1), self.read(0));
                let holds = self.condition(self.own_condition());
                let chosen = self.select(holds, new, old);
                self.write(0, chosen);
            }
            Xchg => self.exchange(),
            Xadd => self.exchange_and_add(),
            Cmpxchg => self.compare_and_exchange(),
            Cmpxchg8b => self.compare_and_exchange_pair(Width::W32),
            Cmpxchg16b => self.compare_and_exchange_pair(Width::W64),
            Xlatb => {
                let index = self.copy(Width::W8, Slot::RAX);
                let entry = self.binary(
                    BinaryOp::Add,
                    Width::of_bytes(self.instruction.memory_base().size()),
                    Slot::RBX,
                    index,
                );
                let address = self.in_segment(Address::at(entry, 0));
                let byte = self.load(Width::W8, address);
                self.write_register(Register::AL, byte);
            }
            _ => return false,
        }
        true
    }

    /// The condition in the instruction's opcode.
    pub(super) fn own_condition(&self) -> Condition {
        let code = self.instruction.condition_code() as usize - iced_x86::ConditionCode::o as usize;
        Condition { test: Test::ALL[code / 2], negated: code % 2 == 1 }
    }

    fn moves_system_register(&self) -> bool {
        (0..2).any(|operand| self.is_register(operand) && !self.instruction.op_register(operand).is_gpr())
    }

    fn zero_extending_move(&mut self) {
        if self.is_memory(1) {
            let (address, width) = (self.address(), self.width(1));
            return self.write_result(0, |dst| Op::Load { dst, width, address });
        }
        if !self.is_register(1) && self.is_register(0) {
            let value = self.instruction.immediate(1) & self.width(0).mask();
            return self.write_result(0, |dst| Op::Constant { dst, value });
        }
        let src = self.read(1);
        self.saved_stack_pointer |= src == Slot::RSP;
        if self.instruction.mnemonic() == Mnemonic::Movzx {
            let width = self.width(1);
            self.write_result(0, |dst| Op::Move { dst, src, width });
        } else {
            self.write(0, src);
        }
    }

    fn load_address(&mut self) {
        let (address, width) = (self.effective_address(), self.width(0));
        if self.instruction.op0_register() == Register::RSP
            && address == Address::at(Slot::RSP, address.offset)
        {
            return self.move_stack(address.offset as i32);
        }
        // Doubling by a shift carries no undefined bit further than its neighbour.
        let doubles = address.base == address.index && address.shift == 0 && address.base != Slot::ZERO;
        let address = if doubles { Address { base: Slot::ZERO, shift: 1, ..address } } else { address };
        self.write_result(0, |dst| Op::Address { dst, width, address });
    }

    pub(super) fn move_stack(&mut self, by: i32) {
        self.popped |= by > 0;
        self.emit(Op::MoveStack { by });
    }

    /// The two operands of a subtraction or `xor`, which cancel if they are one register.
    fn cancelling_operands(&mut self, op: BinaryOp) -> (Slot, Operand) {
        if matches!(op, BinaryOp::Sub | BinaryOp::Xor) && self.same_register(0, 1) {
            (Slot::ZERO, 0.into())
        } else {
            (self.read(0), self.read_operand(1))
        }
    }

    fn arithmetic(&mut self, op: BinaryOp) {
        let (a, b) = self.cancelling_operands(op);
        let on_stack_pointer = a == Slot::RSP && self.width(0) == Width::W64 && b.slot == Slot::ZERO;
        let by = match op {
            BinaryOp::Add => Some(b.constant),
            BinaryOp::Sub => b.constant.checked_neg(),
            _ => None,
        };
        if let Some(by) = by.filter(|_| on_stack_pointer) {
            self.emit(Op::Arithmetic { op, width: Width::W64, dst: Slot::DISCARD, a, b });
            self.move_stack(by);
        } else if op == BinaryOp::Add && self.same_register(0, 1) {
            // A shift carries no undefined bit further than its neighbour.
            let width = self.width(0);
            let doubled = self.binary(BinaryOp::ShiftLeft, width, a, 1);
            self.set_flags(FlagKind::Add, width, a, a);
            self.write(0, doubled);
        } else if !self.lowest_bit_trick(op, a, b.slot) {
            self.write_with_flags(op, a, b);
        }
    }

    /// Writes `a op b` to the first operand, and sets the flags.
    pub(super) fn write_with_flags(&mut self, op: BinaryOp, a: Slot, b: Operand) {
        let width = self.width(0);
        if self.is_memory(0) {
            // The store can fault, so the flags come after it.
            let result = self.binary(op, width, a, b);
            self.write(0, result);
            self.emit(Op::Arithmetic { op, width, dst: Slot::DISCARD, a, b });
        } else {
            self.write_result(0, |dst| Op::Arithmetic { op, width, dst, a, b });
        }
    }

    fn compare(&mut self, op: BinaryOp) {
        let ((a, b), width) = (self.cancelling_operands(op), self.width(0));
        self.emit(Op::Arithmetic { op, width, dst: Slot::DISCARD, a, b });
    }

    /// Writes the first operand and sets the flags, in the order that keeps faults exact and the
    /// flags' operands intact.
    pub(super) fn write_and(&mut self, result: Slot, set_flags: impl FnOnce(&mut Self)) {
        if self.is_memory(0) {
            self.write(0, result);
            set_flags(self);
        } else {
            set_flags(self);
            self.write(0, result);
        }
    }

    fn with_carry(&mut self, op: BinaryOp, kind: FlagKind) {
        let cancels = op == BinaryOp::Sub && self.same_register(0, 1);
        let (a, b) = if cancels { (Slot::ZERO, Slot::ZERO) } else { (self.read(0), self.read(1)) };
        let (width, carry) = (self.width(0), self.condition(Test::Below));
        let partial = self.binary(op, width, a, b);
        let result = self.binary(op, width, partial, carry);
        self.write_and(result, |this| this.emit(Op::SetFlags { kind, width, a, b, carry }));
    }

    /// `adcx` and `adox`, which carry through one flag and keep the others.
    fn add_chained(&mut self, through: Test) {
        let (a, b, width) = (self.read(0), self.read(1), self.width(0));
        let (carry, overflow) = (self.condition(Test::Below), self.condition(Test::Overflow));
        let partial = self.binary(BinaryOp::Add, width, a, b);
        let sum =
            self.binary(BinaryOp::Add, width, partial, if through == Test::Below { carry } else { overflow });
        let (both, either) =
            (self.binary(BinaryOp::And, width, a, b), self.binary(BinaryOp::Or, width, a, b));
        let clear_in_sum = self.binary(BinaryOp::Xor, width, sum, -1);
        let passed_on = self.binary(BinaryOp::And, width, either, clear_in_sum);
        let carries = self.binary(BinaryOp::Or, width, both, passed_on);
        let out = self.top_bit(width, carries);
        if through == Test::Below {
            self.set_carry_and_overflow(out, overflow);
        } else {
            self.set_carry_and_overflow(carry, out);
        }
        self.write(0, sum);
    }

    pub(super) fn top_bit(&mut self, width: Width, value: Slot) -> Slot {
        self.binary(BinaryOp::ShiftRight, width, value, width.bits() as i32 - 1)
    }

    fn step(&mut self, op: BinaryOp, patch: fn(Width) -> FlagPatch) {
        let (a, width) = (self.read(0), self.width(0));
        let src = self.binary(op, width, a, 1);
        self.write_and(src, |this| this.emit(Op::PatchFlags { patch: patch(width), src }));
    }

    /// Writes a double-width result to rDX:rAX, or to AH:AL.
    fn write_pair(&mut self, width: Width, high: Slot, low: Slot) {
        self.write_slot(Slot::RAX, width, low);
        if width == Width::W8 {
            self.emit(Op::Insert { dst: Slot::RAX, src: high, part: Part::HighByte });
        } else {
            self.write_slot(Slot::RDX, width, high);
        }
    }

    fn widening_multiply(&mut self, high_half: BinaryOp, kind: FlagKind) {
        let (b, width) = (self.read(0), self.width(0));
        let low = self.binary(BinaryOp::Multiply, width, Slot::RAX, b);
        let high = self.binary(high_half, width, Slot::RAX, b);
        self.set_flags(kind, width, Slot::RAX, b);
        self.write_pair(width, high, low);
    }

    fn divide(&mut self, signed: bool) {
        let (divisor, width) = (self.read(0), self.width(0));
        let high = if width == Width::W8 { self.read_register(Register::AH) } else { Slot::RDX };
        let (quotient, remainder) = (self.temporary(), self.temporary());
        self.emit(Op::Divide { signed, width, quotient, remainder, high, low: Slot::RAX, divisor });
        self.write_pair(width, remainder, quotient);
    }

    fn widen_accumulator(&mut self, from: Width, to: Width) {
        let widened = self.compute(|dst| Op::SignExtend { dst, src: Slot::RAX, from, to });
        self.write_slot(Slot::RAX, to, widened);
    }

    fn spread_sign(&mut self, width: Width) {
        let signs = self.binary(BinaryOp::ShiftRightSigned, width, Slot::RAX, width.bits() as i32 - 1);
        self.write_slot(Slot::RDX, width, signs);
    }

    /// The operand in a temporary, safe from later writes to its register.
    fn read_copy(&mut self, operand: u32) -> Slot {
        let value = self.read(operand);
        if value.is_temporary() { value } else { self.copy(Width::W64, value) }
    }

    fn exchange(&mut self) {
        let (first, second) = (self.read_copy(0), self.read_copy(1));
        self.write(0, second);
        self.write(1, first);
    }

    fn exchange_and_add(&mut self) {
        let (old, addend, width) = (self.read_copy(0), self.read_copy(1), self.width(0));
        let sum = self.binary(BinaryOp::Add, width, old, addend);
        self.write(0, sum);
        if !self.same_register(0, 1) {
            self.write(1, old);
        }
        self.set_flags(FlagKind::Add, width, old, addend);
    }

    fn compare_and_exchange(&mut self) {
        let (found, new, width) = (self.read_copy(0), self.read(1), self.width(0));
        let expected = self.copy(Width::W64, Slot::RAX);
        let difference = self.binary(BinaryOp::Xor, width, found, expected);
        let equal = self.unary(crate::ir::UnaryOp::IsZero, width, difference);
        // A 32-bit register that is not written keeps its upper half.
        let narrow = width < Width::W32;
        let new = if narrow { new } else { self.copy(width, new) };
        let stored = self.select(equal, new, found);
        if narrow || self.is_memory(0) {
            self.write(0, stored);
        } else {
            self.write_slot(general(self.instruction.op0_register()), Width::W64, stored);
        }
        let loaded = self.copy(width, found);
        let accumulator = self.select(equal, Slot::RAX, loaded);
        self.write_slot(Slot::RAX, if narrow { width } else { Width::W64 }, accumulator);
        self.set_flags(FlagKind::Sub, width, expected, found);
    }

    fn compare_and_exchange_pair(&mut self, half: Width) {
        let address = self.address_slot();
        self.emit(Op::Special(Special::CompareExchangePair { half, address }));
    }

    /// Does what `popf` does with the low `width` of a value.
    pub(super) fn write_flags_register(&mut self, value: Slot, width: Width) {
        self.emit(Op::Special(Special::RefuseSingleSteps { flags: value }));
        let written = width.mask() & flags::CONTROL;
        let new = self.binary(BinaryOp::And, Width::W32, value, written as i32);
        self.change_control_flags(BinaryOp::And, (!written as i32).into());
        self.change_control_flags(BinaryOp::Or, new.into());
        self.set_explicit_flags(value);
    }

    fn change_control_flags(&mut self, op: BinaryOp, b: Operand) {
        self.emit(Op::Binary { op, width: Width::W32, dst: Slot::CONTROL_FLAGS, a: Slot::CONTROL_FLAGS, b });
    }

    /// The instructions that move flags to and from registers and the stack.
    pub(super) fn lift_flag_transfer(&mut self) -> bool {
        match self.instruction.code() {
            Code::Cld => self.change_control_flags(BinaryOp::And, (!flags::DIRECTION as i32).into()),
            Code::Std => self.change_control_flags(BinaryOp::Or, (flags::DIRECTION as i32).into()),
            code @ (Code::Clc | Code::Stc | Code::Cmc) => {
                let carry = match code {
                    Code::Cmc => self.condition(Condition { test: Test::Below, negated: true }),
                    _ => self.constant((code == Code::Stc).into()),
                };
                self.replace_flags(flags::CARRY, carry);
            }
            Code::Lahf => {
                let arithmetic = self.read_flags();
                let low = self.binary(BinaryOp::Or, Width::W8, arithmetic, flags::ALWAYS_SET as i32);
                self.write_register(Register::AH, low);
            }
            Code::Sahf => {
                let (high, which) = (self.read_register(Register::AH), flags::ARITHMETIC & 0xff);
                let new = self.binary(BinaryOp::And, Width::W8, high, which as i32);
                self.replace_flags(which, new);
            }
            Code::Pushfq | Code::Pushfw => {
                let arithmetic = self.read_flags();
                let others =
                    self.binary(BinaryOp::Or, Width::W32, Slot::CONTROL_FLAGS, flags::ALWAYS_SET as i32);
                let all = self.binary(BinaryOp::Or, Width::W32, arithmetic, others);
                self.push(all);
            }
            Code::Popfq | Code::Popfw => {
                let width = self.stack_width();
                let popped = self.load(width, Address::at(Slot::RSP, 0));
                self.write_flags_register(popped, width);
                self.move_stack(width.bytes() as i32);
            }
            _ => return false,
        }
        true
    }
}
