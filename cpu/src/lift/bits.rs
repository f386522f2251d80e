//! Shifts, rotates, bit tests, bit scans and BMI.

use super::Lifter;
use crate::flags::{FlagKind, Test};
use crate::ir::BinaryOp::{self, *};
use crate::ir::Width::{self, W8, W32, W64};
use crate::ir::{Address, Op, Operand, UnaryOp};
use crate::{Slot, SlotSet};
use iced_x86::Mnemonic;

fn count_mask(width: Width) -> i32 {
    if width == W64 { 63 } else { 31 }
}

impl Lifter {
    pub(super) fn lift_bits(&mut self) -> bool {
        use Mnemonic as M;
        match self.instruction.mnemonic() {
            M::Shl | M::Sal => self.shift(ShiftLeft),
            M::Shr => self.shift(ShiftRight),
            M::Sar => self.shift(ShiftRightSigned),
            M::Rol => self.rotate(RotateLeft),
            M::Ror => self.rotate(RotateRight),
            M::Rcl => self.rotate_through_carry(true),
            M::Rcr => self.rotate_through_carry(false),
            M::Shld => self.double_shift(ShiftLeft, ShiftRight),
            M::Shrd => self.double_shift(ShiftRight, ShiftLeft),
            M::Shlx => self.flagless_shift(ShiftLeft),
            M::Shrx => self.flagless_shift(ShiftRight),
            M::Sarx => self.flagless_shift(ShiftRightSigned),
            M::Rorx => self.flagless_shift(RotateRight),
            M::Bt => self.bit_test(None),
            M::Bts => self.bit_test(Some(Or)),
            M::Btr => self.bit_test(Some(And)),
            M::Btc => self.bit_test(Some(Xor)),
            M::Bsf => self.bit_scan(UnaryOp::TrailingZeros),
            M::Bsr => self.bit_scan(UnaryOp::LeadingZeros),
            M::Tzcnt => self.unary_with_flags(UnaryOp::TrailingZeros, false),
            M::Lzcnt => self.unary_with_flags(UnaryOp::LeadingZeros, false),
            M::Blsr => self.unary_with_flags(UnaryOp::ClearLowest, false),
            M::Blsmsk => self.unary_with_flags(UnaryOp::MaskToLowest, false),
            M::Blsi => self.unary_with_flags(UnaryOp::IsolateLowest, true),
            M::Popcnt => {
                let (a, width) = (self.read(1), self.width(0));
                let is_zero = self.unary(UnaryOp::IsZero, width, a);
                let flags = self.binary(ShiftLeft, W32, is_zero, crate::flags::ZERO.ilog2() as i32);
                self.set_explicit_flags(flags);
                self.write_result(0, |dst| Op::Unary { op: UnaryOp::CountOnes, width, dst, a });
            }
            // The manuals leave a 16-bit swap undefined; processors clear the register.
            M::Bswap if self.width(0) == Width::W16 => self.write(0, Slot::ZERO),
            M::Bswap | M::Movbe => {
                let (a, width) = (self.read(self.instruction.op_count() - 1), self.width(0));
                self.write_result(0, |dst| Op::Unary { op: UnaryOp::SwapBytes, width, dst, a });
            }
            M::Andn => {
                let inverted = if self.same_register(1, 2) {
                    Slot::ZERO
                } else {
                    let a = self.read(1);
                    self.binary(Xor, W64, a, -1)
                };
                let b = self.read(2);
                if !self.lowest_bit_trick(And, inverted, b) {
                    self.write_with_flags(And, inverted, b.into());
                }
            }
            M::Bextr => self.extract_field(),
            M::Bzhi => self.clear_high_bits(),
            M::Pdep => self.flagless(Deposit, 1, self.width(0)),
            M::Pext => self.flagless(Extract, 1, self.width(0)),
            M::Crc32 => self.flagless(Crc32, 0, self.width(1)),
            _ => return false,
        }
        true
    }

    fn flagless(&mut self, op: BinaryOp, first: u32, width: Width) {
        let (a, b) = (self.read(first), self.read(first + 1).into());
        self.write_result(0, |dst| Op::Binary { op, width, dst, a, b });
    }

    fn count(&mut self, operand: u32) -> Operand {
        let (count, mask) = (self.read_operand(operand), count_mask(self.width(0)));
        if count.slot == Slot::ZERO {
            (count.constant & mask).into()
        } else {
            self.binary(And, W32, count.slot, mask).into()
        }
    }

    fn slot_of(&mut self, operand: Operand) -> Slot {
        if operand.slot == Slot::ZERO {
            self.constant(i64::from(operand.constant) as u64)
        } else {
            operand.slot
        }
    }

    fn flagless_shift(&mut self, op: BinaryOp) {
        let (a, b, width) = (self.read(1), self.count(2), self.width(0));
        self.write_result(0, |dst| Op::Binary { op, width, dst, a, b });
    }

    /// Writes a shift's result. A count of zero keeps the flags, so `set_flags`, which changes
    /// only the values in `changed`, is then undone.
    fn write_shifted(
        &mut self,
        result: Slot,
        count: Operand,
        changed: &[Slot],
        set_flags: impl FnOnce(&mut Self),
    ) {
        self.write_and(result, |this| {
            if count.slot == Slot::ZERO {
                if count.constant != 0 {
                    set_flags(this);
                }
                return;
            }
            let selector = this.unary(UnaryOp::IsZero, W32, count.slot);
            // Setting flags defines the slots that it leaves alone, so those are copied back too.
            let before: Vec<_> =
                SlotSet::FLAGS.scalar_slots().map(|slot| (slot, this.copy(W64, slot))).collect();
            set_flags(this);
            for (dst, old) in before {
                this.emit(if changed.contains(&dst) {
                    Op::Select { dst, selector, a: old, b: dst }
                } else {
                    Op::Move { dst, src: old, width: W64 }
                });
            }
        });
    }

    fn shift(&mut self, op: BinaryOp) {
        let (a, count, width) = (self.read(0), self.count(1), self.width(0));
        if count.constant != 0 {
            return self.write_with_flags(op, a, count);
        }
        let result = self.binary(op, width, a, count);
        let changed = [Slot::FLAG_RECIPE, Slot::FLAG_A, Slot::FLAG_B];
        self.write_shifted(result, count, &changed, |this| {
            this.emit(Op::Arithmetic { op, width, dst: Slot::DISCARD, a, b: count })
        });
    }

    /// Writes a rotate's result. OF is `top` xor the result's top bit.
    fn write_rotated(&mut self, result: Slot, count: Operand, carry: Slot, top: Slot) {
        let sign = self.top_bit(self.width(0), result);
        let overflow = self.binary(Xor, W32, sign, top);
        let changed = [Slot::FLAG_RECIPE, Slot::FLAG_PATCH];
        self.write_shifted(result, count, &changed, |this| this.set_carry_and_overflow(carry, overflow));
    }

    fn bit(&mut self, width: Width, value: Slot, position: impl Into<Operand>) -> Slot {
        let shifted = self.binary(ShiftRight, width, value, position);
        self.binary(And, W32, shifted, 1)
    }

    fn rotate(&mut self, op: BinaryOp) {
        let (a, count, width) = (self.read(0), self.count(1), self.width(0));
        let result = self.binary(op, width, a, count);
        if op == RotateLeft {
            let carry = self.binary(And, W32, result, 1);
            self.write_rotated(result, count, carry, carry);
        } else {
            let (carry, second) =
                (self.top_bit(width, result), self.bit(width, result, width.bits() as i32 - 2));
            self.write_rotated(result, count, carry, second);
        }
    }

    /// Rotates the value and CF together, as a number one bit wider.
    fn rotate_through_carry(&mut self, left: bool) {
        let (a, count, width) = (self.read(0), self.count(1), self.width(0));
        let (old_carry, bits) = (self.condition(Test::Below), width.bits() as i32);
        let mut steps = self.slot_of(count);
        if width < W32 {
            let (divisor, remainder, quotient) =
                (self.constant(width.bits() + 1), self.temporary(), Slot::DISCARD);
            self.emit(Op::Divide {
                signed: false,
                width: W32,
                quotient,
                remainder,
                high: Slot::ZERO,
                low: steps,
                divisor,
            });
            steps = remainder;
        }
        // The first step is taken apart, so that no shift needs a count of 64.
        let (forth, back) = if left { (ShiftLeft, ShiftRight) } else { (ShiftRight, ShiftLeft) };
        let update =
            |this: &mut Self, op, dst, b: Operand| this.emit(Op::Binary { op, width, dst, a: dst, b });
        let result = self.binary(forth, width, a, 1);
        let entering = self.binary(ShiftLeft, width, old_carry, if left { 0 } else { bits - 1 });
        update(self, Or, result, entering.into());
        let rest = self.binary(Sub, W32, steps, 1);
        update(self, forth, result, rest.into());
        let distance = self.binary(Xor, W32, rest, bits - 1);
        let carry = self.binary(back, width, a, distance);
        let wrapped = self.binary(back, width, carry, 1);
        update(self, Or, result, wrapped.into());
        update(self, if left { And } else { ShiftRight }, carry, if left { 1 } else { bits - 1 }.into());
        let selector = self.unary(UnaryOp::IsZero, W32, steps);
        self.emit(Op::Select { dst: result, selector, a, b: result });
        self.emit(Op::Select { dst: carry, selector, a: old_carry, b: carry });
        if !left {
            self.emit(Op::Binary { op: ShiftRight, width, dst: rest, a: result, b: (bits - 2).into() });
            update(self, And, rest, 1.into());
        }
        self.write_rotated(result, count, carry, if left { carry } else { rest });
    }

    fn double_shift(&mut self, forth: BinaryOp, back: BinaryOp) {
        let (a, filler, count, width) = (self.read(0), self.read(1), self.count(2), self.width(0));
        let last = width.bits() as i32 - 1;
        let (fill_count, last_count): (Operand, Operand) = if count.slot == Slot::ZERO {
            ((count.constant ^ last).into(), ((count.constant - 1) & 63).into())
        } else {
            (self.binary(Xor, W32, count.slot, last).into(), self.binary(Sub, W32, count.slot, 1).into())
        };
        let (kept, nudged) = (self.binary(forth, width, a, count), self.binary(back, width, filler, 1));
        let filled = self.binary(back, width, nudged, fill_count);
        let result = self.binary(Or, width, kept, filled);
        let leaving = self.binary(forth, width, a, last_count);
        let carry =
            if forth == ShiftLeft { self.top_bit(width, leaving) } else { self.binary(And, W32, leaving, 1) };
        let changes = self.binary(Xor, width, a, result);
        let overflow = self.top_bit(width, changes);
        self.write_shifted(
            result,
            count,
            &[Slot::FLAG_RECIPE, Slot::FLAG_A, Slot::FLAG_B, Slot::FLAG_PATCH],
            |this| {
                this.set_flags(FlagKind::Logic, width, result, Slot::ZERO);
                this.set_carry_and_overflow(carry, overflow);
            },
        );
    }

    fn bit_test(&mut self, change: Option<BinaryOp>) {
        let (width, number) = (self.width(0), self.read(1));
        let mut address = self.is_memory(0).then(|| self.effective_address());
        if let Some(address) = address.as_mut().filter(|_| self.is_register(1)) {
            // A register numbers bits from the operand on, in both directions.
            let signed = self.compute(|dst| Op::SignExtend { dst, src: number, from: width, to: W64 });
            let index = self.binary(ShiftRightSigned, W64, signed, width.bits().ilog2() as i32);
            let base = self.compute(|dst| Op::Address { dst, width: W64, address: *address });
            *address = Address { index, shift: width as u8, ..Address::at(base, 0) };
            if self.has_narrow_address() {
                *address = self.narrowed(*address);
            }
        }
        let address = address.map(|address| self.in_segment(address));
        let value = match address {
            Some(address) => self.load(width, address),
            None => self.read(0),
        };
        let position = self.binary(And, W32, number, width.bits() as i32 - 1);
        let carry = self.bit(width, value, position);
        if let Some(op) = change {
            let one = self.constant(if op == And { !1 } else { 1 });
            let mask = self.binary(RotateLeft, width, one, position);
            let src = self.binary(op, width, value, mask);
            match address {
                Some(address) => self.emit(Op::Store { src, width, address }),
                None => self.write(0, src),
            }
        }
        self.set_carry_and_overflow(carry, Slot::ZERO);
    }

    /// `bsf` and `bsr` leave the whole destination alone if the source is zero.
    fn bit_scan(&mut self, op: UnaryOp) {
        let (a, old, width) = (self.read(1), self.read(0), self.width(0));
        let mut position = self.unary(op, width, a);
        if op == UnaryOp::LeadingZeros {
            position = self.binary(Xor, width, position, width.bits() as i32 - 1);
        }
        let is_zero = self.unary(UnaryOp::IsZero, width, a);
        let result = self.select(is_zero, old, position);
        self.set_flags(FlagKind::Logic, width, a, Slot::ZERO);
        self.write_slot(old, if width == W32 { W64 } else { width }, result);
    }

    /// ZF and SF follow the result, and CF says whether the source is zero, or is not.
    fn unary_with_flags(&mut self, op: UnaryOp, carry_if_nonzero: bool) {
        let (a, width) = (self.read(1), self.width(0));
        let result = self.unary(op, width, a);
        let is_zero = self.unary(UnaryOp::IsZero, width, a);
        let carry = if carry_if_nonzero { self.binary(Xor, W32, is_zero, 1) } else { is_zero };
        self.set_flags(FlagKind::Logic, width, result, Slot::ZERO);
        self.set_carry_and_overflow(carry, Slot::ZERO);
        self.write(0, result);
    }

    /// Whether the byte `count` is below the width.
    fn is_within(&mut self, width: Width, count: Slot) -> Slot {
        let excess = self.binary(And, W8, count, -(width.bits() as i32));
        self.unary(UnaryOp::IsZero, W8, excess)
    }

    /// The low `count` bits of `value`, and whether that byte is below the width.
    fn low_bits(&mut self, width: Width, value: Slot, count: Slot) -> (Slot, Slot) {
        let (within, ones) = (self.is_within(width, count), self.constant(u64::MAX));
        let count = self.binary(And, W32, count, count_mask(width));
        let high = self.binary(ShiftLeft, width, ones, count);
        let low = self.binary(Xor, width, high, -1);
        let mask = self.select(within, low, ones);
        (self.binary(And, width, value, mask), within)
    }

    fn extract_field(&mut self) {
        let (a, control, width) = (self.read(1), self.read(2), self.width(0));
        let (within, start) =
            (self.is_within(width, control), self.binary(And, W32, control, count_mask(width)));
        let shifted = self.binary(ShiftRight, width, a, start);
        let rest = self.select(within, shifted, Slot::ZERO);
        let length = self.binary(ShiftRight, Width::W16, control, 8);
        let (field, _) = self.low_bits(width, rest, length);
        self.write_with_flags(Or, field, 0.into());
    }

    fn clear_high_bits(&mut self) {
        let (a, count, width) = (self.read(1), self.read(2), self.width(0));
        let (result, within) = self.low_bits(width, a, count);
        let carry = self.binary(Xor, W32, within, 1);
        self.write_with_flags(Or, result, 0.into());
        self.set_carry_and_overflow(carry, Slot::ZERO);
    }
}
