//! The exact interpreter as a back end: each primitive, carried out at once.

use super::defined::address_bits;
use super::{Executor, Interruption};
use crate::semantics::Backend;
use cpu::flags::{Condition, FlagKind, Recipe};
use cpu::ir::*;
use cpu::{Slot, SlotSet, VectorValue};
use shadow::layout::RED_ZONE;
use shadow::rules::{self, Integers, Shadowed, scalar};
use shadow::{Fault, Guest, StackMode};
use std::sync::atomic::{Ordering, fence};

type Done<T = ()> = Result<T, Interruption>;

impl Backend for Executor<'_> {
    type Bits = Integers;
    type Error = Interruption;

    #[inline(always)]
    fn x(&mut self) -> &mut Integers {
        &mut self.integers
    }

    #[inline(always)]
    fn is_defined(value: Shadowed<u64>) -> bool {
        value.undefined == 0
    }

    #[inline(always)]
    fn read(&mut self, slot: Slot) -> Shadowed<u64> {
        self.guest.cpu.read(slot).into()
    }

    #[inline(always)]
    fn write(&mut self, slot: Slot, value: Shadowed<u64>) {
        self.guest.cpu.write(slot, value.into());
    }

    #[inline(always)]
    fn address_bits(&mut self, address: Address) -> u64 {
        address_bits(self.guest.cpu, address)
    }

    fn sign_extend(&mut self, bits: u64, from: Width, to: Width) -> u64 {
        from.sign_extend(bits) as u64 & to.mask()
    }

    fn divide(&mut self, signed: bool, width: Width, [high, low, divisor]: [u64; 3]) -> Done<[u64; 2]> {
        Ok(cpu::scalar::divide(signed, width, high, low, divisor).ok_or(Fault::Divide)?.into())
    }

    fn set_flags(&mut self, kind: FlagKind, width: Width, operands: [Shadowed<u64>; 3], _: Option<u64>) {
        self.guest.cpu.undefined &= !SlotSet::FLAGS;
        self.guest.cpu.set(Slot::FLAG_RECIPE, Recipe::new(kind, width).0);
        for (slot, operand) in [Slot::FLAG_A, Slot::FLAG_B, Slot::FLAG_CARRY_IN].into_iter().zip(operands) {
            self.write(slot, scalar::truncate(&mut Integers, width, operand));
        }
    }

    fn read_flags(&mut self) -> Shadowed<u64> {
        rules::flags::read(self.guest.cpu).into()
    }

    fn condition(&mut self, condition: Condition) -> Shadowed<u64> {
        self.test_flags(condition).into()
    }

    #[inline(always)]
    fn require_defined(&mut self, value: Shadowed<u64>) {
        Executor::require_defined(self, value.into());
    }

    fn require_aligned(&mut self, address: u64, bytes: u8) -> Done {
        if address.is_multiple_of(bytes.into()) { Ok(()) } else { Err(Fault::Protection.into()) }
    }

    #[inline(always)]
    fn load(&mut self, address: u64, width: Width) -> Done<Shadowed<u64>> {
        Ok(Executor::load(self, address, width)?.into())
    }

    #[inline(always)]
    fn store(&mut self, address: u64, width: Width, value: Shadowed<u64>) -> Done {
        Ok(Executor::store(self, address, width, value.into())?)
    }

    fn store_if_unchanged(
        &mut self,
        address: u64,
        width: Width,
        value: Shadowed<u64>,
        loaded: Shadowed<u64>,
    ) -> Done {
        self.announce(address, width.bytes(), true)?;
        if self.guest.memory.compare_exchange(address, width, loaded.bits, value.bits)? != loaded.bits {
            return Err(Interruption::Contended);
        }
        self.finish_atomic_store(address, width, value.into());
        Ok(())
    }

    fn store_pushed(&mut self, address: u64, value: Shadowed<u64>) -> Done {
        self.announce(address, 8, true)?;
        Ok(self.guest.push(address, value.into()).map_err(|fault| self.faulted(fault, address, 8, true))?)
    }

    fn load_vector(&mut self, dst: Slot, bytes: u8, upper: Upper, address: u64) -> Done {
        // Structs are copied so, padding and all, and a known size makes that much faster.
        let value =
            if bytes == 16 { self.load_bytes(address, 16) } else { self.load_bytes(address, bytes.into()) };
        self.guest.cpu.write_vector(dst, &value?, bytes.max(16), upper);
        Ok(())
    }

    fn store_vector(&mut self, src: Slot, bytes: u8, address: u64) -> Done {
        let value = self.guest.cpu.read_vector(src, bytes);
        Ok(if bytes == 16 {
            self.store_bytes(address, 16, &value)
        } else {
            self.store_bytes(address, bytes.into(), &value)
        }?)
    }

    #[inline(always)]
    fn move_stack(&mut self, by: i32) {
        self.guest.cpu.set(Slot::RSP, self.guest.cpu.get(Slot::RSP).wrapping_add_signed(by.into()));
    }

    fn set_stack(&mut self, new: u64, how: StackWrite) -> Done {
        if self.guest.stack_mode != StackMode::Ordinary && how == StackWrite::Frame {
            let red_zone = |pointer: u64| pointer.saturating_sub(RED_ZONE);
            self.announce_undefining(|guest| red_zone(new)..red_zone(guest.cpu.get(Slot::RSP)))?;
        }
        self.guest.prepare_stack_write(new, how);
        self.guest.cpu.set(Slot::RSP, new);
        Ok(())
    }

    fn change_stack(&mut self, op: StackOp) -> Done {
        match op {
            StackOp::Release => self.announce_undefining(Guest::used_below_stack_pointer)?,
            StackOp::Undefine { offset, bytes } => self.announce_undefining(|guest| {
                let start = guest.cpu.get(Slot::RSP).wrapping_add_signed(offset.into());
                start..start.saturating_add(bytes.into())
            })?,
            StackOp::MarkUsed | StackOp::Number { .. } => {}
        }
        self.guest.change_stack(op);
        Ok(())
    }

    #[inline(never)]
    fn compute_vector(&mut self, op: &VectorOp) -> Done {
        let cpu = &mut *self.guest.cpu;
        let [a, b, c] = op.inputs;
        if matches!(op.kind, VectorKind::Move) && a.is_vector() {
            cpu.copy_vector(op.dst, a, op.bytes, op.upper);
            return Ok(());
        }
        // Mapping the array would copy each value several times.
        let inputs =
            [cpu.read_vector(a, op.bytes), cpu.read_vector(b, op.bytes), cpu.read_vector(c, op.bytes)];
        let bits =
            cpu::vector::evaluate(op, [&inputs[0].bits, &inputs[1].bits, &inputs[2].bits], &mut cpu.mxcsr)
                .map_err(|_| Fault::VectorFloat)?;
        if inputs.iter().all(|input| !input.undefined.blocks_in_use().contains(&true)) {
            cpu.write_vector(op.dst, &VectorValue::defined(bits), op.bytes, op.upper);
            return Ok(());
        }
        let (mut value, serials) =
            (rules::vector::shadowed(op, &inputs, bits), [cpu.serials(a), cpu.serials(b)]);
        rules::copies::cancel(op, cpu.equal_bytes(a, b), &mut value);
        cpu.write_vector(op.dst, &value, op.bytes, op.upper);
        if let Some(chosen) =
            rules::copies::chosen_bytes(&mut Integers, op, inputs.each_ref().map(Into::into))
        {
            cpu.note_selection(op.dst, op.bytes, serials, chosen.map(|bytes| bytes.low()));
        }
        Ok(())
    }

    fn clear_upper_halves(&mut self) {
        self.guest.cpu.clear_upper_halves();
    }

    fn move_masked(&mut self, op: &MaskedMove) -> Done {
        Ok(self.run_masked_move(*op)?)
    }

    fn gather(&mut self, op: &Gather) -> Done {
        Ok(self.run_gather(*op)?)
    }

    fn special(&mut self, op: Special) -> Done {
        if op == Special::Breakpoint && self.hooks.breakpoint(self.guest) {
            return Err(Interruption::Paused { has_run: false });
        }
        Ok(self.run_special(op)?)
    }

    fn check_bounds(&mut self, op: &BoundsOp) -> Done {
        self.run_bounds_op(op)
    }

    fn guard_returns(&mut self, src: Slot, bytes: u8, address: Address) -> Done {
        self.guard_store(src, bytes, address)
    }

    fn fence(&mut self) {
        fence(Ordering::SeqCst);
    }

    fn check_code(&mut self, offset: u16, width: Width, expected: u64) -> Done {
        let found = self.guest.memory.read(self.block + u64::from(offset), width);
        if found == Ok(expected) { Ok(()) } else { Err(Interruption::StaleCode) }
    }

    /// Each access tells the hooks of itself.
    fn test_watch(&mut self, _: Address, _: u8, _: bool) {}
}
