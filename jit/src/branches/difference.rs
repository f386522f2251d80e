//! The bits that depend on which way a branch went.

use super::trial::{Checkpoint, Trial};
use cpu::x87::CONDITION_CODES;
use cpu::{Cpu, Origin, Slot, SlotSet, Value, Vector};
use rustc_hash::FxHashMap;
use shadow::{Guest, ShadowedByte, rules};
use std::ops::{BitAnd, BitOr, BitXor, Not};

/// Bits that are defined on the guest's own way, and are undefined or have other values on the other.
#[derive(Default)]
pub struct Difference {
    scalars: Vec<(Slot, u64)>,
    flags: u64,
    vectors: Vec<(Slot, Vector)>,
    x87_registers: [u128; 8],
    x87_conditions: u16,
    pub stack: Vec<(u64, u8)>,
}

/// How the way not taken arrived.
pub struct Snapshot {
    cpu: Box<Cpu>,
    /// The bytes that it changed.
    bytes: FxHashMap<u64, ShadowedByte>,
}

/// Each side is its bits and its undefined bits.
pub(super) fn differing_bits<T>(own: (T, T), other: (T, T)) -> T
where
    T: BitXor<Output = T> + BitOr<Output = T> + BitAnd<Output = T> + Not<Output = T>,
{
    ((own.0 ^ other.0) | other.1) & !own.1
}

fn differing(own: Value, other: Value) -> u64 {
    differing_bits((own.bits, own.undefined), (other.bits, other.undefined))
}

fn differing_flags(own: &Cpu, other: &Cpu) -> u64 {
    // Working out undefined flags is slow, and equal operands need none of it.
    let is_same = |slot| own.read(slot) == other.read(slot);
    if SlotSet::FLAGS.scalar_slots().all(is_same) {
        0
    } else {
        differing(rules::flags::read(own), rules::flags::read(other))
    }
}

impl Snapshot {
    pub fn take(trial: &Trial, start: &Checkpoint) -> Snapshot {
        let changed = trial.undo.entries()[start.entries..].iter();
        Snapshot {
            cpu: Box::new(trial.guest.cpu.clone()),
            bytes: changed
                .map(|&(address, _)| (address, trial.guest.memory.shadowed_byte(address)))
                .collect(),
        }
    }

    /// Compares with the way that the trial has just followed. `None` if they differ outside the stack.
    pub fn difference(mut self, trial: &Trial, start: &Checkpoint) -> Option<Difference> {
        let mut difference = Difference::of_registers(trial.guest.cpu, &self.cpu);
        // What only the guest's way changed is still as it was on the other.
        for &(address, old) in &trial.undo.entries()[start.entries..] {
            self.bytes.entry(address).or_insert(old);
        }
        for (address, other) in self.bytes {
            let own = trial.guest.memory.shadowed_byte(address);
            let bits = differing_bits((own.bits, own.undefined), (other.bits, other.undefined));
            if bits != 0 {
                trial.stack.contains(&address).then_some(())?;
                difference.stack.push((address, bits));
            }
        }
        difference.stack.sort_unstable();
        Some(difference)
    }
}

impl Difference {
    fn of_registers(own: &Cpu, other: &Cpu) -> Difference {
        let scalars = (0..16).map(Slot::general).chain((0..8).map(Slot::mask));
        let scalars = scalars.map(|slot| (slot, differing(own.read(slot), other.read(slot))));
        let may_differ = |&number: &usize| {
            own.vectors[number] != other.vectors[number]
                || !(other.undefined & Slot::vector(number).into()).is_empty()
        };
        let vectors = (0..Slot::VECTOR_REGISTERS).filter(may_differ).map(Slot::vector).map(|slot| {
            let [own, other] = [own, other].map(|cpu| cpu.read_vector(slot, 64));
            let byte = |at: usize| {
                differing_bits(
                    (own.bits.0[at], own.undefined.0[at]),
                    (other.bits.0[at], other.undefined.0[at]),
                )
            };
            (slot, Vector(std::array::from_fn(byte)))
        });
        Difference {
            scalars: scalars.filter(|&(_, bits)| bits != 0).collect(),
            flags: differing_flags(own, other),
            vectors: vectors.filter(|(_, bits)| *bits != Vector::ZERO).collect(),
            x87_registers: std::array::from_fn(|number| {
                let [own, other] = [own, other].map(|cpu| cpu.x87.registers[number]);
                differing_bits((own.bits, own.undefined), (other.bits, other.undefined))
            }),
            x87_conditions: differing(own.x87.status_word(), other.x87.status_word()) as u16
                & CONDITION_CODES,
            stack: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.scalars.is_empty()
            && self.flags == 0
            && self.vectors.is_empty()
            && self.x87_registers == [0; 8]
            && self.x87_conditions == 0
            && self.stack.is_empty()
    }

    /// Makes the bits undefined. A value that has undefined bits already keeps its origin.
    pub fn apply(&self, guest: &mut Guest, origin: Origin) {
        let cpu = &mut *guest.cpu;
        let with_bits = |old: Value, bits: u64| {
            let origins = if old.undefined == 0 { origin.into() } else { old.origin().into() };
            Value { bits: old.bits, undefined: old.undefined | bits, origins }
        };
        for &(slot, bits) in &self.scalars {
            cpu.write(slot, with_bits(cpu.read(slot), bits));
        }
        if self.flags != 0 {
            let flags = Value { bits: cpu.rflags(), ..rules::flags::read(cpu) };
            cpu.set_rflags(with_bits(flags, self.flags));
        }
        for (slot, bits) in &self.vectors {
            let mut value = cpu.read_vector(*slot, 64);
            for (lane, undefined) in value.undefined.0.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                if *undefined == [0; 4] {
                    value.origins[lane] = origin;
                }
                *undefined = std::array::from_fn(|at| undefined[at] | bits.0[4 * lane + at]);
            }
            cpu.write_vector(*slot, &value, 64, cpu::ir::Upper::Zero);
        }
        for (register, bits) in cpu.x87.registers.iter_mut().zip(self.x87_registers) {
            if register.undefined == 0 {
                register.origin = origin;
            }
            register.undefined |= bits;
        }
        if self.x87_conditions != 0 {
            cpu.x87.set_status_word(with_bits(cpu.x87.status_word(), self.x87_conditions.into()));
        }
        for &(address, bits) in &self.stack {
            guest.add_undefined_bits(address, bits, origin);
        }
    }
}
