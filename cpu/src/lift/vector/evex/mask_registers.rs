//! Operations on the mask registers, which are scalars like any other.

use super::Lifter;
use crate::ir::BinaryOp::{self, And, Or, ShiftLeft, ShiftRight, Xor};
use crate::ir::Width::{self, *};
use crate::ir::{Op, UnaryOp};
use crate::{Slot, flags};
use iced_x86::Mnemonic::{self, *};

#[derive(Clone, Copy)]
enum MaskOp {
    Move,
    Not,
    Binary(BinaryOp),
    AndNot,
    Equivalent,
    Shift(BinaryOp),
    /// Joins two masks of the width.
    Join,
    Test,
    TestUnion,
}

/// Each operation's mnemonics, from the narrowest.
const ROWS: [(MaskOp, &[Mnemonic]); 13] = [
    (MaskOp::Move, &[Kmovb, Kmovw, Kmovd, Kmovq]),
    (MaskOp::Not, &[Knotb, Knotw, Knotd, Knotq]),
    (MaskOp::Binary(And), &[Kandb, Kandw, Kandd, Kandq]),
    (MaskOp::Binary(Or), &[Korb, Korw, Kord, Korq]),
    (MaskOp::Binary(Xor), &[Kxorb, Kxorw, Kxord, Kxorq]),
    (MaskOp::Binary(BinaryOp::Add), &[Kaddb, Kaddw, Kaddd, Kaddq]),
    (MaskOp::AndNot, &[Kandnb, Kandnw, Kandnd, Kandnq]),
    (MaskOp::Equivalent, &[Kxnorb, Kxnorw, Kxnord, Kxnorq]),
    (MaskOp::Shift(ShiftLeft), &[Kshiftlb, Kshiftlw, Kshiftld, Kshiftlq]),
    (MaskOp::Shift(ShiftRight), &[Kshiftrb, Kshiftrw, Kshiftrd, Kshiftrq]),
    (MaskOp::Join, &[Kunpckbw, Kunpckwd, Kunpckdq]),
    (MaskOp::Test, &[Ktestb, Ktestw, Ktestd, Ktestq]),
    (MaskOp::TestUnion, &[Kortestb, Kortestw, Kortestd, Kortestq]),
];

impl Lifter {
    pub(super) fn mask_register(&self, operand: u32) -> Slot {
        Slot::mask(self.instruction.op_register(operand).number())
    }

    pub(super) fn lift_mask_instruction(&mut self) -> bool {
        let mnemonic = self.instruction.mnemonic();
        let row = ROWS.iter().find_map(|(op, names)| {
            names.iter().position(|&name| name == mnemonic).map(|at| (*op, Width::ALL[at]))
        });
        row.map(|(op, width)| self.mask_operation(op, width)).is_some()
    }

    fn mask_operation(&mut self, op: MaskOp, width: Width) {
        let last = self.last_operand();
        let a = self.mask_register(last - 1);
        let b = if self.instruction.op_register(last).is_k() {
            self.mask_register(last)
        } else {
            self.read(last)
        };
        // The result of these idioms is the same for any value, even an undefined one.
        let [left, right] = if self.same_register(last - 1, last) { [Slot::ZERO; 2] } else { [a, b] };
        let result = match op {
            MaskOp::Move => self.copy(width, b),
            MaskOp::Not => self.binary(Xor, width, b, -1),
            MaskOp::Binary(Xor) => self.binary(Xor, width, left, right),
            MaskOp::Binary(op) => self.binary(op, width, a, b),
            MaskOp::AndNot => self.only_in_second(width, left, right),
            MaskOp::Equivalent => {
                let differing = self.binary(Xor, width, left, right);
                self.binary(Xor, width, differing, -1)
            }
            MaskOp::Shift(_) if u64::from(self.immediate()) >= width.bits() => Slot::ZERO,
            MaskOp::Shift(op) => self.binary(op, width, b, i32::from(self.immediate())),
            MaskOp::Join => {
                let both = Width::of_bytes(2 * width.bytes() as usize);
                let (high, low) = (self.binary(ShiftLeft, both, a, width.bits() as i32), self.copy(width, b));
                self.binary(Or, both, high, low)
            }
            MaskOp::Test => {
                let tested = [self.binary(And, width, a, b), self.only_in_second(width, left, right)];
                return self.flag_zeros(width, tested);
            }
            MaskOp::TestUnion => {
                let union = self.binary(Or, width, a, b);
                let missing = self.binary(Xor, width, union, -1);
                return self.flag_zeros(width, [union, missing]);
            }
        };
        if self.instruction.op0_register().is_k() {
            self.emit(Op::Move { dst: self.mask_register(0), src: result, width: W64 });
        } else {
            self.write(0, result);
        }
    }

    fn only_in_second(&mut self, width: Width, a: Slot, b: Slot) -> Slot {
        let inverted = self.binary(Xor, width, a, -1);
        self.binary(And, width, inverted, b)
    }

    /// Sets ZF if the first value is zero and CF if the second is, and clears the other flags.
    fn flag_zeros(&mut self, width: Width, values: [Slot; 2]) {
        let [zero, carry] = values.map(|value| self.unary(UnaryOp::IsZero, width, value));
        let placed = self.binary(ShiftLeft, W32, zero, flags::ZERO.ilog2() as i32);
        let both = self.binary(Or, W32, placed, carry);
        self.set_explicit_flags(both);
    }
}
