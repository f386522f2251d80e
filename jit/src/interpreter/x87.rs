//! The x87's stack of registers: its faults, its shadows, and MMX's view of it.

use super::Executor;
use crate::semantics::Backend;
use cpu::flags::{self, FlagKind};
use cpu::ir::{MmxOp, Width, X87Format, X87Function, X87Kind, X87Op, X87Operand};
use cpu::x87::{self, C0, C1, C2, C3, Outcome, SIGN, UNORDERED};
use cpu::{Value, X87Value};
use shadow::Fault;
use shadow::rules::x87 as rules;

const INDEFINITE: X87Value = X87Value::defined(x87::INDEFINITE);

/// What an instruction does, unless an unmasked exception stops it.
#[derive(Default)]
struct Effect {
    /// New values for ST(0) and for the operand, and one to push.
    top: Option<X87Value>,
    operand: Option<X87Value>,
    pushed: Option<X87Value>,
    /// As in [`Outcome`].
    status: u16,
    codes: u16,
    /// The operand that decides the condition codes.
    culprit: X87Value,
}

impl Effect {
    fn of(outcome: Outcome, culprit: X87Value) -> Effect {
        Effect { status: outcome.status, codes: outcome.codes, culprit, ..Effect::default() }
    }

    fn with_result(self, result: X87Value, to_operand: bool) -> Effect {
        if to_operand {
            Effect { operand: Some(result), ..self }
        } else {
            Effect { top: Some(result), ..self }
        }
    }
}

impl Executor<'_> {
    pub(super) fn run_x87(&mut self, op: X87Op) -> Result<(), Fault> {
        if self.guest.cpu.x87.unmasked_exceptions() != 0 {
            return Err(Fault::X87Float);
        }
        let is_store = matches!(op.kind, X87Kind::Store { .. });
        let (mut address, mut format) = (0, X87Format::F80);
        let operand = match op.operand {
            X87Operand::Stack(_) | X87Operand::Constant(_) if is_store => Some(X87Value::default()),
            X87Operand::Stack(position) => self.guest.cpu.x87.get(position),
            X87Operand::Constant(constant) => {
                Some(X87Value::defined(x87::constant(&self.guest.cpu.x87, constant)))
            }
            X87Operand::Memory { format: stored, address: slot } => {
                (address, format) = (self.address_in(slot), stored);
                Some(if is_store { X87Value::default() } else { self.load_x87(address, format)? })
            }
        };
        let effect = self.x87_effect(op, format, operand);
        let stopping = match op.kind {
            // A denormal is loaded all the same.
            X87Kind::Load => x87::INVALID,
            X87Kind::Store { .. } => x87::INVALID | x87::OVERFLOW | x87::UNDERFLOW,
            _ => x87::INVALID | x87::DENORMAL | x87::ZERO_DIVIDE,
        };
        let stopped = effect.status & !self.guest.cpu.x87.control & stopping != 0;
        if let (X87Operand::Memory { .. }, Some(value)) = (op.operand, effect.operand) {
            if stopped {
                self.guest.memory.bytes_mut(address, format.bytes() as u64)?;
            } else {
                self.store_x87(address, format, value)?;
            }
        }
        self.set_x87_status(op, &effect);
        if !stopped {
            self.change_x87_stack(op, &effect);
        }
        Ok(())
    }

    fn load_x87(&mut self, address: u64, format: X87Format) -> Result<X87Value, Fault> {
        Ok(match format.bytes() {
            10 => (&self.load_bytes(address, 10)?).into(),
            bytes => self.load(address, Width::of_bytes(bytes))?.into(),
        })
    }

    fn store_x87(&mut self, address: u64, format: X87Format, value: X87Value) -> Result<(), Fault> {
        match format.bytes() {
            10 => self.store_bytes(address, 10, &value.into()),
            bytes => self.store(address, Width::of_bytes(bytes), value.low()),
        }
    }

    /// `operand` is `None` for an empty register.
    fn x87_effect(&self, op: X87Op, format: X87Format, operand: Option<X87Value>) -> Effect {
        let unit = &self.guest.cpu.x87;
        let top = if op.kind == X87Kind::Load { operand } else { unit.get(0) };
        let pushes =
            op.kind == X87Kind::Load || matches!(op.kind, X87Kind::Function(function) if function.pushes());
        let (a, b) = match (op.kind, top, operand) {
            (X87Kind::Free | X87Kind::Rotate(_), ..) => return Effect::default(),
            (X87Kind::StoreUnlessEmpty, ..) => return Effect { operand: top, ..Effect::default() },
            (X87Kind::Examine, ..) => {
                let number = unit.registers[unit.physical(0)];
                return Effect::of(x87::examine(number.bits, top.is_some()), number);
            }
            (_, Some(a), Some(b)) if !pushes || unit.get(7).is_none() => (a, b),
            _ => return self.x87_stack_fault(op, format, top, operand),
        };
        let (culprit, moved) = (rules::culprit(a, b), |value| Effect::default().with_result(value, false));
        let computed = |outcome: Outcome, to_operand| {
            let pushed = outcome.pushed.map(|bits| rules::computed(bits, culprit));
            Effect { pushed, ..Effect::of(outcome, culprit) }
                .with_result(rules::computed(outcome.result, culprit), to_operand)
        };
        match op.kind {
            X87Kind::Load if format == X87Format::F80 => Effect { pushed: Some(b), ..Effect::default() },
            X87Kind::Load => {
                let outcome = x87::load(unit, format, b.bits);
                Effect {
                    pushed: Some(rules::computed(outcome.result, b)),
                    status: outcome.status,
                    ..Effect::default()
                }
            }
            X87Kind::Store { .. } if format == X87Format::F80 => Effect::default().with_result(a, true),
            X87Kind::Store { truncate } => computed(x87::store(unit, format, truncate, a.bits), true),
            X87Kind::Arithmetic { op, to_operand } => {
                computed(x87::arithmetic(unit, op, a.bits, format, b.bits), to_operand)
            }
            X87Kind::Compare { quiet, .. } => {
                Effect::of(x87::compare(unit, quiet, a.bits, format, b.bits), culprit)
            }
            X87Kind::Function(function) => {
                computed(x87::function(unit, function, a.bits, b.bits), op.pops > 0)
            }
            X87Kind::Negate => moved(X87Value { bits: a.bits ^ SIGN, ..a }),
            X87Kind::Absolute => {
                moved(X87Value { bits: a.bits & !SIGN, undefined: a.undefined & !SIGN, ..a })
            }
            X87Kind::Exchange => moved(b).with_result(a, true),
            X87Kind::MoveIf(condition) => moved(rules::select(self.test_flags(condition), b, a)),
            X87Kind::Examine | X87Kind::StoreUnlessEmpty | X87Kind::Free | X87Kind::Rotate(_) => {
                Effect::default()
            }
        }
    }

    /// Reading an empty register or pushing onto a full one makes every result indefinite.
    #[cold]
    fn x87_stack_fault(
        &self,
        op: X87Op,
        format: X87Format,
        top: Option<X87Value>,
        operand: Option<X87Value>,
    ) -> Effect {
        let overflow = if top.and(operand).is_some() { C1 } else { 0 };
        let fault = Effect { status: x87::INVALID | x87::STACK_FAULT | overflow, ..Effect::default() };
        match op.kind {
            X87Kind::Load => Effect { pushed: Some(INDEFINITE), ..fault },
            X87Kind::Store { truncate } => {
                let stored = x87::store(&self.guest.cpu.x87, format, truncate, x87::INDEFINITE).result;
                fault.with_result(X87Value::defined(stored), true)
            }
            X87Kind::Compare { .. } => Effect { status: fault.status | UNORDERED, codes: UNORDERED, ..fault },
            X87Kind::Exchange => fault
                .with_result(operand.unwrap_or(INDEFINITE), false)
                .with_result(top.unwrap_or(INDEFINITE), true),
            X87Kind::Arithmetic { to_operand, .. } => fault.with_result(INDEFINITE, to_operand),
            X87Kind::Function(function) => {
                let codes =
                    x87::function(&self.guest.cpu.x87, function, x87::INDEFINITE, x87::INDEFINITE).codes;
                Effect { pushed: function.pushes().then_some(INDEFINITE), codes, ..fault }
                    .with_result(INDEFINITE, op.pops > 0)
            }
            _ => fault.with_result(INDEFINITE, false),
        }
    }

    fn set_x87_status(&mut self, op: X87Op, effect: &Effect) {
        let codes = match op.kind {
            X87Kind::MoveIf(_) if effect.status & x87::STACK_FAULT == 0 => 0,
            X87Kind::MoveIf(_) | X87Kind::Compare { to_flags: true, .. } => C1,
            _ => effect.codes | C1,
        };
        let mut undefined = match op.kind {
            _ if effect.culprit.undefined == 0 => 0,
            X87Kind::Examine => rules::examined(effect.culprit),
            X87Kind::Compare { .. } => UNORDERED,
            X87Kind::Function(X87Function::Remainder | X87Function::NearestRemainder) => x87::CONDITION_CODES,
            _ => codes,
        };
        if let X87Kind::Compare { to_flags: true, .. } = op.kind {
            const {
                assert!(
                    C0 as u64 >> 8 == flags::CARRY
                        && C2 as u64 >> 8 == flags::PARITY
                        && C3 as u64 >> 8 == flags::ZERO
                )
            };
            let [bits, shadow] = [effect.status, undefined].map(|word| u64::from((word & UNORDERED) >> 8));
            let (order, zero) =
                (Value { bits, undefined: shadow, origins: effect.culprit.origin.into() }, Value::defined(0));
            self.set_flags(FlagKind::Explicit, Width::W64, [order, zero, zero].map(Into::into), None);
            undefined = 0;
        }
        let unit = &mut self.guest.cpu.x87;
        unit.status = unit.status & !codes | effect.status & (codes | !x87::CONDITION_CODES);
        unit.status_undefined = unit.status_undefined & !codes | undefined;
        if undefined != 0 {
            unit.status_origin = effect.culprit.origin;
        }
    }

    fn change_x87_stack(&mut self, op: X87Op, effect: &Effect) {
        let unit = &mut self.guest.cpu.x87;
        if let Some(value) = effect.top {
            unit.set(0, value);
        }
        match (op.kind, op.operand, effect.operand) {
            (X87Kind::Rotate(by), ..) => unit.set_top(unit.top() + usize::from(by)),
            (X87Kind::Free, X87Operand::Stack(position), _) => unit.free(position),
            (_, X87Operand::Stack(position), Some(value)) => unit.set(position, value),
            _ => {}
        }
        if let Some(value) = effect.pushed {
            unit.set_top(unit.top() + 7);
            unit.set(0, value);
        }
        for _ in 0..op.pops {
            unit.free(0);
            unit.set_top(unit.top() + 1);
        }
    }

    pub(super) fn run_mmx(&mut self, op: MmxOp) -> Result<(), Fault> {
        let cpu = &mut *self.guest.cpu;
        match op {
            MmxOp::Read { dst, register } => cpu.write(dst, cpu.x87.registers[usize::from(register)].low()),
            MmxOp::Write { src, register } => {
                let value = X87Value::from(cpu.read(src));
                cpu.x87.registers[usize::from(register)] =
                    X87Value { bits: value.bits | 0xffff << 64, ..value };
            }
            MmxOp::Wait if cpu.x87.unmasked_exceptions() != 0 => return Err(Fault::X87Float),
            MmxOp::Wait => {}
            MmxOp::Enter | MmxOp::Leave => {
                cpu.x87.occupied = if op == MmxOp::Enter { u8::MAX } else { 0 };
                cpu.x87.set_top(0);
            }
        }
        Ok(())
    }
}
