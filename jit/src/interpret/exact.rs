//! The exact interpreter: the meaning of every operation, with shadows, findings and faults.

use super::defined::address_bits;
use crate::Hooks;
use crate::host::{float_mode, x87_unit};
use cpu::cpuid::Model;
use cpu::flags::{Condition, FlagKind, Recipe};
use cpu::ir::{Address, BinaryOp, Op, Operand, Special, StackWrite, Upper, VectorKind, VectorOp, Width};
use cpu::{Origin, Slot, SlotSet, Value, VectorValue};
use shadow::layout::RED_ZONE;
use shadow::rules::{self, Integers, Shadowed, scalar};
use shadow::{Access, Fault, Finding, Guest, StackMode, UndoLog};
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

/// Why an instruction did not complete.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Interruption {
    Fault(Fault),
    /// The code is no longer what was lifted.
    StaleCode,
    /// Another process got between the load and the store of a locked instruction.
    Contended,
    /// A debugger has stopped the engine, before the instruction's operations or after them.
    Paused {
        has_run: bool,
    },
}

impl From<Fault> for Interruption {
    fn from(fault: Fault) -> Self {
        Interruption::Fault(fault)
    }
}

/// Runs instructions one at a time.
pub struct Executor<'a> {
    pub guest: &'a mut Guest,
    pub hooks: &'a mut dyn Hooks,
    pub model: Model,
    /// Whether the hooks, or else `undo`, are told of accesses.
    pub is_watching: bool,
    /// Present in a trial run. An access that it refuses is a fault.
    pub undo: Option<&'a mut UndoLog>,
    /// Whether the last instruction accessed memory with undefined bits.
    pub met_undefined_memory: bool,
    /// Whether anything has been reported, or anything watched has been accessed.
    pub found: bool,
}

impl<'a> Executor<'a> {
    pub fn new(guest: &'a mut Guest, hooks: &'a mut dyn Hooks, model: Model, is_watching: bool) -> Self {
        Executor { guest, hooks, model, is_watching, undo: None, met_undefined_memory: false, found: false }
    }

    /// Runs the operations of the instruction at `Cpu::rip`, in the block that starts at `block`.
    pub fn run_instruction(&mut self, ops: &[Op], block: u64) -> Result<(), Interruption> {
        self.met_undefined_memory = false;
        loop {
            match ops.iter().try_for_each(|op| self.step(op, block)) {
                Err(Interruption::Contended) => {}
                Ok(()) if self.take_stop_request() => return Err(Interruption::Paused { has_run: true }),
                done => return done,
            }
        }
    }

    #[cold]
    pub fn report(&mut self, finding: Finding) {
        // Writing a report may do floating point of its own.
        float_mode::fold_flags(self.guest.cpu);
        x87_unit::reclaim(&mut self.guest.cpu.x87);
        float_mode::suspended(|| self.hooks.finding(self.guest, finding));
        self.found = true;
    }

    /// Whether a finding since the last call has asked the engine to stop.
    #[inline]
    pub fn take_stop_request(&mut self) -> bool {
        std::mem::take(&mut self.found) && self.hooks.stop_requested()
    }

    /// Reports a value that forms an address or a jump target, if it has undefined bits.
    #[inline]
    pub fn require_defined(&mut self, value: Value) {
        if value.undefined != 0 {
            self.report(Finding::UndefinedValue {
                size: 8,
                undefined: value.undefined,
                origin: value.origin(),
            });
        }
    }

    /// Reports a value that decides what runs next, if it has undefined bits.
    #[inline]
    pub fn require_decided(&mut self, value: Value) {
        if value.undefined != 0 {
            self.report(Finding::UndefinedCondition { undefined: value.undefined, origin: value.origin() });
        }
    }

    /// Reports a branch that undefined bits decide. The flags then count as defined, so that the
    /// next branch on them is not reported too.
    pub fn check_branch(&mut self, condition: Condition) {
        if let Some(culprit) = rules::flags::undecided_by(self.guest.cpu, condition.test) {
            self.report(Finding::UndefinedCondition {
                undefined: culprit.undefined,
                origin: culprit.origin(),
            });
            self.guest.cpu.undefined &= !SlotSet::FLAGS;
        }
    }

    #[inline]
    fn check_access(&mut self, access: Access, address: u64, size: u64, write: bool) {
        if access == Access::Invalid {
            self.report(Finding::InvalidAccess { address, size, write });
        }
    }

    #[inline]
    pub(super) fn note_memory(&mut self, address: u64, size: u64) {
        self.met_undefined_memory |= self.guest.memory.first_undefined(address, size).is_some();
    }

    #[inline(always)]
    pub(super) fn announce(&mut self, address: u64, size: u64, write: bool) -> Result<(), Fault> {
        if self.is_watching {
            let bytes = address..address.saturating_add(size);
            match &mut self.undo {
                Some(undo) => undo.before_access(&self.guest.memory, bytes, write)?,
                None => self.found |= self.hooks.access(self.guest, bytes, write),
            }
        }
        Ok(())
    }

    /// Call before stack may be made undefined.
    #[inline(always)]
    fn announce_undefining(&mut self, bytes: impl FnOnce(&Guest) -> Range<u64>) -> Result<(), Fault> {
        self.undo
            .as_mut()
            .map_or(Ok(()), |undo| undo.before_undefining(&self.guest.memory, bytes(self.guest)))
    }

    /// What a branch decided counts as used once it is stored outside the stack.
    #[inline(always)]
    fn check_escape(&mut self, address: u64, undefined: &[u8], origins: &[Origin]) {
        if let Some(origin) =
            self.guest.escaping_branch(address, undefined, origins).filter(|_| self.undo.is_none())
        {
            self.report(Finding::Escape { origin });
        }
    }

    /// A load by the instruction, checked and reported.
    #[inline]
    pub(super) fn load(&mut self, address: u64, width: Width) -> Result<Value, Fault> {
        self.announce(address, width.bytes(), false)?;
        let (value, access) = self
            .guest
            .load(address, width)
            .map_err(|fault| self.faulted(fault, address, width.bytes(), false))?;
        self.met_undefined_memory |= value.undefined != 0 || access == Access::Invalid;
        self.check_access(access, address, width.bytes(), false);
        Ok(value)
    }

    #[inline]
    pub(super) fn store(&mut self, address: u64, width: Width, value: Value) -> Result<(), Fault> {
        self.announce(address, width.bytes(), true)?;
        self.note_memory(address, width.bytes());
        self.check_escape(address, &(value.undefined & width.mask()).to_le_bytes(), &value.origins.halves());
        let access = self
            .guest
            .store(address, width, value)
            .map_err(|fault| self.faulted(fault, address, width.bytes(), true))?;
        self.check_access(access, address, width.bytes(), true);
        Ok(())
    }

    /// Loads up to 64 bytes, checked and reported. The rest of the result is a defined zero.
    #[inline(always)]
    pub(super) fn load_bytes(&mut self, address: u64, bytes: usize) -> Result<VectorValue, Fault> {
        let (mut value, size) = (VectorValue::default(), bytes as u64);
        self.announce(address, size, false)?;
        self.note_memory(address, size);
        let loaded = self.guest.load_bytes(
            address,
            &mut value.bits.0[..bytes],
            &mut value.undefined.0[..bytes],
            &mut value.origins,
        );
        let access = loaded.map_err(|fault| self.faulted(fault, address, size, false))?;
        self.check_access(access, address, size, false);
        Ok(value)
    }

    /// Stores the low `bytes` of a value, checked and reported.
    #[inline(always)]
    pub(super) fn store_bytes(
        &mut self,
        address: u64,
        bytes: usize,
        value: &VectorValue,
    ) -> Result<(), Fault> {
        let size = bytes as u64;
        self.announce(address, size, true)?;
        self.check_escape(address, &value.undefined.0[..bytes], &value.origins);
        self.note_memory(address, size);
        let stored = self.guest.store_bytes(
            address,
            &value.bits.0[..bytes],
            &value.undefined.0[..bytes],
            &value.origins,
        );
        let access = stored.map_err(|fault| self.faulted(fault, address, size, true))?;
        self.check_access(access, address, size, true);
        Ok(())
    }

    /// An access to unmapped memory is a bug even if the guest survives it. Protected pages are
    /// not reported, since programs use their faults on purpose.
    #[cold]
    fn faulted(&mut self, fault: Fault, address: u64, size: u64, write: bool) -> Fault {
        if matches!(fault, Fault::Page { mapped: false, .. } | Fault::Protection) {
            self.report(Finding::InvalidAccess { address, size, write });
        }
        fault
    }

    #[inline(always)]
    fn read(&self, slot: Slot) -> Shadowed<u64> {
        self.guest.cpu.read(slot).into()
    }

    #[inline(always)]
    fn operand(&self, operand: Operand) -> Shadowed<u64> {
        let value = self.read(operand.slot);
        Shadowed { bits: value.bits.wrapping_add_signed(operand.constant.into()), ..value }
    }

    #[inline(always)]
    fn write(&mut self, slot: Slot, value: impl Into<Value>) {
        self.guest.cpu.write(slot, value.into());
    }

    fn sum(&self, address: Address) -> Shadowed<u64> {
        if (self.guest.cpu.undefined & address.slots()).is_empty() {
            return Value::defined(address_bits(self.guest.cpu, address)).into();
        }
        scalar::address(&mut Integers, address, self.read(address.base), self.read(address.index))
    }

    /// The address of an access, reported if it has undefined bits.
    #[inline]
    fn locate(&mut self, address: Address) -> u64 {
        let sum = self.sum(address);
        self.require_defined(sum.into());
        sum.bits
    }

    fn locate_vector(&mut self, address: Address, bytes: u8, aligned: bool) -> Result<u64, Fault> {
        let address = self.locate(address);
        if aligned && !address.is_multiple_of(bytes.into()) { Err(Fault::Protection) } else { Ok(address) }
    }

    #[inline]
    fn binary(op: BinaryOp, width: Width, a: Shadowed<u64>, b: Shadowed<u64>) -> Shadowed<u64> {
        if a.undefined | b.undefined == 0 {
            Value::defined(cpu::scalar::binary(op, width, a.bits, b.bits)).into()
        } else {
            scalar::binary(&mut Integers, op, width, a, b)
        }
    }

    pub(super) fn set_flags(&mut self, kind: FlagKind, width: Width, operands: [Shadowed<u64>; 3]) {
        self.guest.cpu.undefined &= !SlotSet::FLAGS;
        self.guest.cpu.set(Slot::FLAG_RECIPE, Recipe::new(kind, width).0);
        for (slot, operand) in [Slot::FLAG_A, Slot::FLAG_B, Slot::FLAG_CARRY_IN].into_iter().zip(operands) {
            self.write(slot, scalar::truncate(&mut Integers, width, operand));
        }
    }

    fn flags_are_defined(&self) -> bool {
        (self.guest.cpu.undefined & SlotSet::FLAGS).is_empty()
    }

    /// A condition as 1 or 0, with its shadow.
    pub fn condition(&self, condition: Condition) -> Value {
        let bits = condition.holds(self.guest.cpu).into();
        match (!self.flags_are_defined())
            .then(|| rules::flags::undecided_by(self.guest.cpu, condition.test))
            .flatten()
        {
            Some(culprit) => Value { bits, undefined: 1, origins: culprit.origin().into() },
            None => Value::defined(bits),
        }
    }

    /// A stack pointer with undefined bits is reported once, where it is set.
    fn set_stack_pointer(&mut self, pointer: u64) {
        self.guest.cpu.set(Slot::RSP, pointer);
    }

    fn step(&mut self, op: &Op, block: u64) -> Result<(), Interruption> {
        let (x, zero) = (&mut Integers, Shadowed::from(Value::defined(0)));
        match *op {
            Op::Constant { dst, value } => self.guest.cpu.set(dst, value),
            Op::Move { dst, src, width } => self.write(dst, scalar::truncate(x, width, self.read(src))),
            Op::SignExtend { dst, src, from, to } => {
                self.write(dst, scalar::sign_extend(x, from, to, self.read(src)))
            }
            Op::Insert { dst, src, part } => {
                self.write(dst, scalar::insert(x, part, self.read(dst), self.read(src)))
            }
            Op::Address { dst, width, address } => {
                self.write(dst, scalar::truncate(x, width, self.sum(address)))
            }
            Op::Load { dst, width, address } => {
                let address = self.locate(address);
                let value = self.load(address, width)?;
                self.write(dst, value);
            }
            Op::Store { src, width, address } => {
                let address = self.locate(address);
                self.store(address, width, self.guest.cpu.read(src))?;
            }
            Op::StoreIfUnchanged { src, loaded, width, address } => {
                let (address, value, loaded) =
                    (self.locate(address), self.guest.cpu.read(src), self.guest.cpu.get(loaded));
                self.announce(address, width.bytes(), true)?;
                if self.guest.memory.compare_exchange(address, width, loaded, value.bits)? != loaded {
                    return Err(Interruption::Contended);
                }
                let access = self.guest.mark_stored(address, width, value);
                self.check_access(access, address, width.bytes(), true);
            }
            Op::Arithmetic { op, width, dst, a, b } => {
                let (a, b, kind) = (self.read(a), self.operand(b), FlagKind::of(op));
                let result = Self::binary(op, width, a, b);
                self.set_flags(
                    kind,
                    width,
                    if kind == FlagKind::Logic { [result, zero, zero] } else { [a, b, zero] },
                );
                self.write(dst, result);
            }
            Op::Binary { op, width, dst, a, b } => {
                self.write(dst, Self::binary(op, width, self.read(a), self.operand(b)))
            }
            Op::Unary { op, width, dst, a } => self.write(dst, scalar::unary(x, op, width, self.read(a))),
            Op::Divide { signed, width, quotient, remainder, high, low, divisor } => {
                let operands = [high, low, divisor].map(|slot| self.read(slot));
                let [high, low, divisor] = operands.map(|operand| operand.bits);
                let results = cpu::scalar::divide(signed, width, high, low, divisor).ok_or(Fault::Divide)?;
                let (undefined, origins) = scalar::divide(x, width, operands);
                self.write(quotient, Shadowed { bits: results.0, undefined, origins });
                self.write(remainder, Shadowed { bits: results.1, undefined, origins });
            }
            Op::Select { dst, selector, a, b } => {
                self.write(dst, scalar::select(x, self.read(selector), self.read(a), self.read(b)))
            }
            Op::SetFlags { kind, width, a, b, carry } => {
                self.set_flags(kind, width, [a, b, carry].map(|slot| self.read(slot)))
            }
            Op::PatchFlags { patch, src } => {
                let recipe = self.read(Slot::FLAG_RECIPE);
                self.write(patch.slot(), self.read(src));
                self.write(
                    Slot::FLAG_RECIPE,
                    Shadowed { bits: Recipe(recipe.bits).patched(patch).0, ..recipe },
                );
            }
            Op::ReadFlags { dst } => self.write(dst, rules::flags::read(self.guest.cpu)),
            Op::Condition { dst, condition } => self.write(dst, self.condition(condition)),
            Op::Push { src } => {
                let (top, value) = (self.guest.cpu.get(Slot::RSP).wrapping_sub(8), self.guest.cpu.read(src));
                self.announce(top, 8, true)?;
                self.guest.push(top, value).map_err(|fault| self.faulted(fault, top, 8, true))?;
                self.set_stack_pointer(top);
            }
            Op::Pop { dst } => {
                let value = self.load(self.guest.cpu.get(Slot::RSP), Width::W64)?;
                let top = self.guest.move_stack(8, Origin::UNKNOWN);
                self.set_stack_pointer(top);
                self.write(dst, value);
            }
            Op::MoveStack { by, origin } => {
                let top = self.guest.move_stack(by, origin);
                self.set_stack_pointer(top);
            }
            Op::SetStack { src, how } => {
                let new = self.guest.cpu.read(src);
                self.require_defined(new);
                if self.guest.stack_mode != StackMode::Ordinary && how == StackWrite::Frame {
                    let red_zone = |pointer: u64| pointer.saturating_sub(RED_ZONE);
                    self.announce_undefining(|guest| red_zone(new.bits)..red_zone(guest.cpu.get(Slot::RSP)))?;
                }
                self.guest.prepare_stack_write(new.bits, how);
                self.set_stack_pointer(new.bits);
            }
            Op::ReleaseStack => {
                self.announce_undefining(Guest::used_below_stack_pointer)?;
                self.guest.release_stack();
            }
            Op::UndefineStack { offset, bytes, origin } => {
                let start = self.guest.cpu.get(Slot::RSP).wrapping_add_signed(offset.into());
                self.announce_undefining(|_| start..start.saturating_add(bytes.into()))?;
                self.guest.undefine_stack(start, bytes.into(), origin);
            }
            Op::Fence => fence(Ordering::SeqCst),
            Op::RequireDefined { src } => self.require_defined(self.guest.cpu.read(src)),
            Op::CheckCode { offset, width, expected } => {
                if self.guest.memory.read(block + u64::from(offset), width) != Ok(expected) {
                    return Err(Interruption::StaleCode);
                }
            }
            Op::VectorLoad { dst, bytes, upper, aligned, address } => {
                let address = self.locate_vector(address, bytes, aligned)?;
                // Structs are copied so, padding and all, and a known size makes that much faster.
                if bytes == 16 {
                    self.load_vector(dst, 16, upper, address)?
                } else {
                    self.load_vector(dst, bytes, upper, address)?
                }
            }
            Op::VectorStore { src, bytes, aligned, address } => {
                let address = self.locate_vector(address, bytes, aligned)?;
                if bytes == 16 {
                    self.store_vector(src, 16, address)?
                } else {
                    self.store_vector(src, bytes, address)?
                }
            }
            Op::Vector(ref op) => self.compute_vector(op)?,
            Op::ClearUpperHalves => self.guest.cpu.clear_upper_halves(),
            Op::Masked(op) => self.run_masked_move(op)?,
            Op::Gather(op) => self.run_gather(op)?,
            Op::Watch { .. } => {}
            Op::Special(Special::Breakpoint) if self.hooks.breakpoint(self.guest) => {
                return Err(Interruption::Paused { has_run: false });
            }
            Op::Special(special) => self.run_special(special)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn load_vector(&mut self, dst: Slot, bytes: u8, upper: Upper, address: u64) -> Result<(), Fault> {
        let value = self.load_bytes(address, bytes.into())?;
        self.guest.cpu.write_vector(dst, &value, bytes.max(16), upper);
        Ok(())
    }

    #[inline(always)]
    fn store_vector(&mut self, src: Slot, bytes: u8, address: u64) -> Result<(), Fault> {
        self.store_bytes(address, bytes.into(), &self.guest.cpu.read_vector(src, bytes))
    }

    #[inline(never)]
    fn compute_vector(&mut self, op: &VectorOp) -> Result<(), Fault> {
        let cpu = &mut *self.guest.cpu;
        let [a, b, c] = op.inputs;
        if matches!(op.kind, VectorKind::Move) && a.is_vector() {
            cpu.copy_vector(op.dst, a, op.bytes, op.upper);
            return Ok(());
        }
        // Mapping the array would copy each value several times.
        let inputs =
            [cpu.read_vector(a, op.bytes), cpu.read_vector(b, op.bytes), cpu.read_vector(c, op.bytes)];
        let mut mxcsr = cpu.mxcsr();
        let result =
            cpu::vector::evaluate(op, [&inputs[0].bits, &inputs[1].bits, &inputs[2].bits], &mut mxcsr);
        cpu.set_mxcsr(mxcsr);
        let bits = result.map_err(|_| Fault::VectorFloat)?;
        let defined = inputs.iter().all(|input| !input.undefined.blocks_in_use().contains(&true));
        if defined {
            cpu.write_vector(op.dst, &VectorValue::defined(bits), op.bytes, op.upper);
            return Ok(());
        }
        let mut value = rules::vector::shadowed(op, &inputs, bits);
        rules::copies::cancel(op, cpu.equal_bytes(a, b), &mut value);
        // An operand that is about to be overwritten lives on in the register that it was copied from.
        let lasting = |slot, chosen: u64| {
            let (holder, held) = if slot == op.dst { cpu.original_of(slot) } else { (slot, u64::MAX) };
            (holder, held & chosen)
        };
        let copies =
            rules::copies::chosen_bytes(op, &inputs).map(|[of_a, of_b]| [lasting(a, of_a), lasting(b, of_b)]);
        cpu.write_vector(op.dst, &value, op.bytes, op.upper);
        if let Some(copies) = copies {
            cpu.note_copies(op.dst, copies, op.bytes);
        }
        Ok(())
    }
}
