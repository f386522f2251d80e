//! The x87's loads, stores and arithmetic.

use super::Lifter;
use crate::flags::{Condition, Test};
use crate::ir::X87Arithmetic::{self, *};
use crate::ir::X87Function::{self, *};
use crate::ir::X87Kind::{self, *};
use crate::ir::{Op, Special, X87Constant, X87Format, X87Op, X87Operand};
use iced_x86::{MemorySize, Mnemonic, Register};

impl Lifter {
    pub(super) fn lift_x87(&mut self) -> bool {
        use Mnemonic as M;
        let compare = |quiet, to_flags| Compare { quiet, to_flags };
        let move_if = |test, negated| MoveIf(Condition { test, negated });
        match self.instruction.mnemonic() {
            M::Fld | M::Fild | M::Fbld => self.x87(Load, 0),
            M::Fldz => self.x87_constant(X87Constant::Zero),
            M::Fld1 => self.x87_constant(X87Constant::One),
            M::Fldpi => self.x87_constant(X87Constant::Pi),
            M::Fldl2t => self.x87_constant(X87Constant::Log2Of10),
            M::Fldl2e => self.x87_constant(X87Constant::Log2OfE),
            M::Fldlg2 => self.x87_constant(X87Constant::Log10Of2),
            M::Fldln2 => self.x87_constant(X87Constant::LnOf2),
            M::Fst | M::Fist => self.x87(Store { truncate: false }, 0),
            M::Fstp | M::Fistp | M::Fbstp => self.x87(Store { truncate: false }, 1),
            M::Fstpnce => self.x87(StoreUnlessEmpty, 1),
            M::Fisttp => self.x87(Store { truncate: true }, 1),

            M::Fadd | M::Fiadd => self.x87_arithmetic(Add, Add, 0),
            M::Fmul | M::Fimul => self.x87_arithmetic(Multiply, Multiply, 0),
            M::Fsub | M::Fisub => self.x87_arithmetic(Sub, SubReversed, 0),
            M::Fsubr | M::Fisubr => self.x87_arithmetic(SubReversed, Sub, 0),
            M::Fdiv | M::Fidiv => self.x87_arithmetic(Divide, DivideReversed, 0),
            M::Fdivr | M::Fidivr => self.x87_arithmetic(DivideReversed, Divide, 0),
            M::Faddp => self.x87_arithmetic(Add, Add, 1),
            M::Fmulp => self.x87_arithmetic(Multiply, Multiply, 1),
            M::Fsubp => self.x87_arithmetic(Sub, SubReversed, 1),
            M::Fsubrp => self.x87_arithmetic(SubReversed, Sub, 1),
            M::Fdivp => self.x87_arithmetic(Divide, DivideReversed, 1),
            M::Fdivrp => self.x87_arithmetic(DivideReversed, Divide, 1),

            M::Fcom | M::Ficom => self.x87(compare(false, false), 0),
            M::Fcomp | M::Ficomp => self.x87(compare(false, false), 1),
            M::Fcompp => self.x87_with(compare(false, false), X87Operand::Stack(1), 2),
            M::Fucom => self.x87(compare(true, false), 0),
            M::Fucomp => self.x87(compare(true, false), 1),
            M::Fucompp => self.x87_with(compare(true, false), X87Operand::Stack(1), 2),
            M::Fcomi => self.x87(compare(false, true), 0),
            M::Fcomip => self.x87(compare(false, true), 1),
            M::Fucomi => self.x87(compare(true, true), 0),
            M::Fucomip => self.x87(compare(true, true), 1),
            M::Ftst => self.x87_with(compare(false, false), X87Operand::Constant(X87Constant::Zero), 0),
            M::Fxam => self.x87(Examine, 0),

            M::Fchs => self.x87(Negate, 0),
            M::Fabs => self.x87(Absolute, 0),
            M::Fxch => self.x87(Exchange, 0),
            M::Ffree => self.x87(Free, 0),
            M::Ffreep => self.x87(Free, 1),
            M::Fincstp => self.x87(Rotate(1), 0),
            M::Fdecstp => self.x87(Rotate(7), 0),
            M::Fcmovb => self.x87(move_if(Test::Below, false), 0),
            M::Fcmovnb => self.x87(move_if(Test::Below, true), 0),
            M::Fcmove => self.x87(move_if(Test::Equal, false), 0),
            M::Fcmovne => self.x87(move_if(Test::Equal, true), 0),
            M::Fcmovbe => self.x87(move_if(Test::BelowOrEqual, false), 0),
            M::Fcmovnbe => self.x87(move_if(Test::BelowOrEqual, true), 0),
            M::Fcmovu => self.x87(move_if(Test::Parity, false), 0),
            M::Fcmovnu => self.x87(move_if(Test::Parity, true), 0),

            M::Fsqrt => self.x87(Function(SquareRoot), 0),
            M::Frndint => self.x87(Function(Round), 0),
            M::Fxtract => self.x87(Function(Extract), 0),
            M::Fsin => self.x87(Function(Sine), 0),
            M::Fcos => self.x87(Function(Cosine), 0),
            M::Fsincos => self.x87(Function(SineAndCosine), 0),
            M::Fptan => self.x87(Function(Tangent), 0),
            M::F2xm1 => self.x87(Function(PowerMinusOne), 0),
            M::Fscale => self.x87_function_of_two(Scale, 0),
            M::Fprem => self.x87_function_of_two(Remainder, 0),
            M::Fprem1 => self.x87_function_of_two(NearestRemainder, 0),
            M::Fpatan => self.x87_function_of_two(Arctangent, 1),
            M::Fyl2x => self.x87_function_of_two(Logarithm, 1),
            M::Fyl2xp1 => self.x87_function_of_two(LogarithmPlusOne, 1),
            _ => return false,
        }
        true
    }

    fn x87_with(&mut self, kind: X87Kind, operand: X87Operand, pops: u8) {
        self.emit(Op::Special(Special::X87(X87Op { kind, operand, pops, form: self.instruction.code() })));
    }

    /// With the instruction's own operand, or ST(0) if it has no other.
    fn x87(&mut self, kind: X87Kind, pops: u8) {
        let format = match self.instruction.memory_size() {
            MemorySize::Float32 => X87Format::F32,
            MemorySize::Float64 => X87Format::F64,
            MemorySize::Float80 => X87Format::F80,
            MemorySize::Int16 => X87Format::I16,
            MemorySize::Int32 => X87Format::I32,
            MemorySize::Int64 => X87Format::I64,
            MemorySize::Bcd => X87Format::Decimal,
            _ => {
                let position =
                    self.instruction.op0_register().number().max(self.instruction.op1_register().number());
                return self.x87_with(kind, X87Operand::Stack(position as u8), pops);
            }
        };
        let address = self.address_slot();
        self.x87_with(kind, X87Operand::Memory { format, address }, pops);
    }

    fn x87_constant(&mut self, constant: X87Constant) {
        self.x87_with(Load, X87Operand::Constant(constant), 0);
    }

    /// `mirrored` is the operation with its operands swapped, for when ST(0) comes second.
    fn x87_arithmetic(&mut self, op: X87Arithmetic, mirrored: X87Arithmetic, pops: u8) {
        let to_operand = self.instruction.op1_register() == Register::ST0;
        self.x87(Arithmetic { op: if to_operand { mirrored } else { op }, to_operand }, pops);
    }

    fn x87_function_of_two(&mut self, function: X87Function, pops: u8) {
        self.x87_with(Function(function), X87Operand::Stack(1), pops);
    }
}
