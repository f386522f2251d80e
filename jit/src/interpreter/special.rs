//! Runs the irregular operations, or hands them to their family's module.

use super::Executor;
use crate::semantics::Backend;
use cpu::flags::{self, FlagKind};
use cpu::ir::{BinaryOp, Special, UnaryOp, Width};
use cpu::{Slot, Value};
use shadow::Fault;
use shadow::rules::{self, Integers, Shadowed, scalar};

impl Executor<'_> {
    pub(super) fn run_special(&mut self, special: Special) -> Result<(), Fault> {
        let cpu = &mut *self.guest.cpu;
        if matches!(special, Special::FloatState { .. } | Special::X87(_) | Special::Mmx(_)) {
            crate::host::x87_unit::reclaim(&mut cpu.x87);
        }
        match special {
            Special::String(op) => self.run_string(op)?,
            Special::FloatState { op, address } => self.run_float_state(op, address)?,
            Special::X87(op) => self.run_x87(op)?,
            Special::Mmx(op) => self.run_mmx(op)?,
            Special::Segment(op) => self.run_segment(op)?,
            Special::Cpuid => {
                let [leaf, subleaf] = [Slot::RAX, Slot::RCX].map(|slot| cpu.read(slot));
                let answer_for = |subleaf: u64| self.model.cpuid(leaf.bits as u32, subleaf as u32);
                // Most leaves ignore ECX, so programs leave anything in it.
                let culprit = if leaf.undefined as u32 == 0 && answer_for(0) != answer_for(u64::MAX) {
                    subleaf
                } else {
                    leaf
                };
                let (undefined, origins) = (
                    if culprit.undefined as u32 != 0 { Width::W32.mask() } else { 0 },
                    culprit.origin().into(),
                );
                for (slot, word) in
                    [Slot::RAX, Slot::RBX, Slot::RCX, Slot::RDX].into_iter().zip(answer_for(subleaf.bits))
                {
                    cpu.write(slot, Value { bits: word.into(), undefined, origins });
                }
            }
            Special::Xgetbv if cpu.get(Slot::RCX) as u32 != 0 => return Err(Fault::Protection),
            Special::Xgetbv => self.set_split(self.model.xcr0()),
            Special::Timestamp { with_processor } => {
                if with_processor {
                    cpu.set(Slot::RCX, 0);
                }
                let timestamp = self.hooks.timestamp();
                self.set_split(timestamp);
            }
            Special::Random { dst } => cpu.set(dst, self.hooks.random()),
            Special::CompareExchangePair { half, address } => {
                self.compare_and_exchange_pair(half, address)?
            }
            Special::RequireCanonical { value } if !shadow::is_canonical(cpu.get(value)) => {
                return Err(Fault::Protection);
            }
            Special::RefuseSingleSteps { flags } if cpu.get(flags) & flags::TRAP != 0 => {
                return Err(Fault::Unsupported);
            }
            Special::RequireCanonical { .. }
            | Special::RefuseSingleSteps { .. }
            | Special::Unrestartable
            | Special::Breakpoint => {}
            Special::RequireWritable { address } => {
                let address = cpu.get(address);
                self.guest.memory.compare_exchange(address, Width::W8, 0, 0)?;
            }
            Special::RequireMapped { address } => drop(self.guest.memory.read(cpu.get(address), Width::W8)?),
        }
        Ok(())
    }

    /// The address in a slot, reported if it has undefined bits.
    pub(super) fn address_in(&mut self, slot: Slot) -> u64 {
        let address = self.guest.cpu.read(slot);
        self.require_defined(address);
        address.bits
    }

    /// Puts a value in EDX:EAX.
    fn set_split(&mut self, value: u64) {
        self.guest.cpu.set(Slot::RAX, value & Width::W32.mask());
        self.guest.cpu.set(Slot::RDX, value >> 32);
    }

    fn compare_and_exchange_pair(&mut self, half: Width, address: Slot) -> Result<(), Fault> {
        let (x, address) = (&mut Integers, self.address_in(address));
        if half == Width::W64 && !address.is_multiple_of(16) {
            return Err(Fault::Protection);
        }
        // The instruction writes whether or not the values are equal.
        self.guest.memory.compare_exchange(address, Width::W64, 0, 0)?;
        let places = [(address, Slot::RAX, Slot::RBX), (address + half.bytes(), Slot::RDX, Slot::RCX)];
        let (found, equal, stored) = loop {
            let found = [self.load(places[0].0, half)?, self.load(places[1].0, half)?].map(Shadowed::from);
            let read = |slot| Shadowed::from(self.guest.cpu.read(slot));
            let [low, high] =
                [0, 1].map(|at| scalar::binary(x, BinaryOp::Xor, half, found[at], read(places[at].1)));
            let difference = scalar::binary(x, BinaryOp::Or, half, low, high);
            let equal = scalar::unary(x, UnaryOp::IsZero, half, difference);
            let stored = [0, 1].map(|at| scalar::select(x, equal, read(places[at].2), found[at]));
            self.announce(address, 2 * half.bytes(), true)?;
            // Another process may have got in since the loads.
            let [old, new] = [found, stored].map(|pair| pair.map(|value| value.bits & half.mask()));
            if self.guest.memory.exchange_pair(address, half, old, new)? {
                break (found, equal, stored);
            }
        };
        for (at, (address, expected, _)) in places.into_iter().enumerate() {
            self.finish_atomic_store(address, half, stored[at].into());
            let kept = Shadowed::from(self.guest.cpu.read(expected));
            self.guest.cpu.write(expected, scalar::select(x, equal, kept, found[at]).into());
        }
        let old = rules::flags::read(self.guest.cpu);
        let with_zero = |old: u64, zero: u64| (old & !flags::ZERO) | (zero * flags::ZERO);
        let origins = if equal.undefined != 0 { equal.origins } else { old.origins.0 };
        let new = Shadowed {
            bits: with_zero(old.bits, equal.bits),
            undefined: with_zero(old.undefined, equal.undefined),
            origins,
        };
        let zero = Value::defined(0).into();
        self.set_flags(FlagKind::Explicit, Width::W64, [new, zero, zero], None);
        Ok(())
    }
}
