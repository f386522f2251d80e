//! The optimiser as a back end: the code for each primitive.

use super::Translator;
use crate::host::routines::Helper;
use crate::optimiser::deopt::Cause;
use crate::optimiser::emit::{Emitter, Word};
use crate::semantics::Backend;
use cpu::Slot;
use cpu::flags::{Condition, FlagKind, FlagPatch};
use cpu::ir::*;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use shadow::rules::{Bits, Shadowed};
use std::convert::Infallible;

type Value = Shadowed<Word>;
type Done<T = ()> = Result<T, Infallible>;

/// A primitive that a method of the translator emits.
macro_rules! emitted_by {
    ($($name:ident($($argument:ident: $type:ty),*) = $method:ident;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Done {
            self.$method($($argument),*);
            Ok(())
        }
    )*};
}

impl<'a> Backend for Translator<'a> {
    type Bits = Emitter<'a>;
    /// The interpreter takes over wherever an instruction does not complete.
    type Error = Infallible;

    emitted_by! {
        require_aligned(address: Word, bytes: u8) = exit_unless_aligned;
        store(address: Word, width: Width, value: Value) = store_scalar;
        store_if_unchanged(address: Word, width: Width, value: Value, loaded: Value) = store_atomically;
        store_pushed(address: Word, value: Value) = push_scalar;
        load_vector(dst: Slot, bytes: u8, upper: Upper, address: Word) = lower_vector_load;
        store_vector(src: Slot, bytes: u8, address: Word) = lower_vector_store;
        set_stack(new: Word, how: StackWrite) = lower_stack_write;
        change_stack(op: StackOp) = lower_stack_op;
        compute_vector(op: &VectorOp) = lower_vector;
        move_masked(op: &MaskedMove) = lower_masked_move;
        gather(op: &Gather) = lower_gather;
        special(op: Special) = lower_special;
        check_bounds(op: &BoundsOp) = lower_bounds_op;
        guard_returns(src: Slot, bytes: u8, address: Address) = lower_return_guard;
        check_code(offset: u16, width: Width, expected: u64) = compare_code;
    }

    fn x(&mut self) -> &mut Emitter<'a> {
        &mut self.x
    }

    fn is_defined(value: Value) -> bool {
        value.undefined == Word::ZERO
    }

    fn read(&mut self, slot: Slot) -> Value {
        self.registers.read(slot)
    }

    fn write(&mut self, slot: Slot, value: Value) {
        self.registers.write(slot, value);
    }

    fn address_bits(&mut self, address: Address) -> Word {
        let (base, index) = (self.bits(address.base), self.bits(address.index));
        // Constants stay outside the sum, where they become displacements.
        let offset = base.offset.wrapping_add(index.offset << address.shift).wrapping_add(address.offset);
        let parts = (Word { offset: 0, ..base }, Word { offset: 0, ..index }, address.shift);
        let sum = self.last_sum.filter(|last| last.0 == parts).map(|last| last.1).unwrap_or_else(|| {
            let scaled = self.x.with(BinaryOp::ShiftLeft, parts.1, address.shift.into());
            self.x.binary(BinaryOp::Add, Width::W64, parts.0, scaled)
        });
        self.last_sum = Some((parts, sum));
        sum.plus(offset)
    }

    fn sign_extend(&mut self, bits: Word, from: Width, to: Width) -> Word {
        self.x.sign_extend(bits, from, to)
    }

    /// Speculates that the high half only extends the low one. The host traps where the guest must.
    fn divide(&mut self, signed: bool, width: Width, [high, low, divisor]: [Word; 3]) -> Done<[Word; 2]> {
        if self.profiled(self.node.profile.irregular) {
            self.ensure_deopt_point();
            self.x.call_helper(Helper::Divide(signed), &[high, low, divisor, Word::constant(width as u64)]);
            let [failed, quotient, remainder] = [0, 1, 2].map(|number| self.x.helper_result(number));
            self.exit_if(failed, Cause::Unexpected);
            return Ok([quotient, remainder]);
        }
        let extension = if signed {
            self.x.binary(BinaryOp::ShiftRightSigned, width, low, Word::constant(width.bits() - 1))
        } else {
            Word::ZERO
        };
        if high != extension {
            let wide = self.x.compare(IntCC::NotEqual, width, high, extension);
            self.exit_if_irregular(wide);
        }
        self.ensure_deopt_point();
        let (a, b) = (self.x.narrow(low, width), self.x.narrow(divisor, width));
        let quotient = if signed { self.x.ins().sdiv(a, b) } else { self.x.ins().udiv(a, b) }.into();
        let whole = self.x.binary(BinaryOp::Multiply, width, quotient, divisor);
        Ok([quotient, self.x.binary(BinaryOp::Sub, width, low, whole)])
    }

    fn set_flags(&mut self, kind: FlagKind, width: Width, operands: [Value; 3], result: Option<Word>) {
        self.replace_flags(kind, width, operands);
        self.state.flag_result = result;
    }

    fn note_flags_changed(&mut self, patch: Option<FlagPatch>) {
        self.state.flag_patch = patch;
        self.state.flag_result.take_if(|_| patch.is_none());
    }

    fn read_flags(&mut self) -> Value {
        self.all_flags()
    }

    fn condition(&mut self, condition: Condition) -> Value {
        self.test_flags(condition)
    }

    /// The interpreter makes the report.
    fn require_defined(&mut self, value: Value) {
        self.defer_guard(value.undefined);
    }

    fn load(&mut self, address: Word, width: Width) -> Done<Value> {
        Ok(self.load_scalar(address, width))
    }

    fn move_stack(&mut self, by: i32) {
        self.shift_stack_pointer(by.into());
    }

    fn clear_upper_halves(&mut self) {
        self.registers.clear_upper_halves();
    }

    fn fence(&mut self) {
        self.x.ins().fence();
    }

    fn test_watch(&mut self, address: Address, bytes: u8, write: bool) {
        self.ensure_deopt_point();
        let address = self.address_bits(address);
        self.exit_if_watched(address, bytes, write);
    }
}
