//! Works out what the terms of an address were, from what registers and memory hold now.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::{Atom, Definition, Location, Point, Sum};
use crate::naming::context::Context;

fn is_extension(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Movsx | Mnemonic::Movsxd | Mnemonic::Movzx | Mnemonic::Cdqe)
}

impl Context<'_> {
    /// Memory is read again if need be, and may have changed, so the result wants checking.
    pub fn evaluate(&self, sum: &Sum) -> Option<u64> {
        sum.terms.iter().try_fold(sum.constant, |total, &(atom, multiple)| {
            Some(total.wrapping_add(self.value_of(atom)?.wrapping_mul(multiple as u64)))
        })
    }

    pub fn value_of(&self, atom: Atom) -> Option<u64> {
        if let Some(&known) = self.values.borrow().get(&atom) {
            return known;
        }
        let value = self.nested(|| self.held_value(atom).or_else(|| self.recomputed(atom)));
        self.values.borrow_mut().insert(atom, value);
        value
    }

    /// Solves for an atom from a register that still holds a sum of it alone.
    fn held_value(&self, atom: Atom) -> Option<u64> {
        let frame = atom.frame();
        let now = self.now(frame)?;
        (0..16).find_map(|number| {
            let (register, value) = (Register::RAX + number as u32, self.frames[frame].registers[number]?);
            if register != Register::RAX && self.is_clobbered(now, Location::Register(register)) {
                return None;
            }
            let Sum { constant, terms } = self.register_sum(now, register);
            let [(_, multiple)] = terms[..].try_into().ok().filter(|[(held, _)]: &[_; 1]| *held == atom)?;
            (value.wrapping_sub(constant) as i64).checked_div(multiple).map(|value| value as u64)
        })
    }

    fn recomputed(&self, atom: Atom) -> Option<u64> {
        let earlier = || self.evaluate(&self.earlier_sum(atom).filter(|&(_, is_certain)| is_certain)?.0);
        match atom {
            Atom::Loaded(load) => {
                let instruction = self.instruction(load);
                if Location::slot(&instruction).is_some_and(|slot| !self.is_kept(load, slot)) {
                    return earlier();
                }
                self.read(self.evaluate(&self.address_sum(load))?, instruction.memory_size().size() as u64)
            }
            Atom::Register { frame, register, definition: Definition::Instruction(index) } => {
                self.narrow_result(Point { frame, index }, register)
            }
            Atom::Register { .. } => earlier(),
            Atom::Trips { .. } => None,
        }
    }

    /// The result of an extension, or of arithmetic on 32 bits.
    fn narrow_result(&self, point: Point, register: Register) -> Option<u64> {
        let instruction = self.instruction(point);
        let (source, size) = match instruction.mnemonic() {
            Mnemonic::Cdqe => return Some(self.evaluate(&self.register_sum(point, register))? as i32 as u64),
            _ if instruction.op0_register().full_register() != register => return None,
            _ if !is_extension(&instruction) => (self.arithmetic(point)?, 4),
            _ if instruction.op1_kind() == OpKind::Memory => {
                (Atom::Loaded(point).into(), instruction.memory_size().size())
            }
            _ => (self.operand_sum(point, 1)?, instruction.op1_register().size()),
        };
        let spare = 64 - 8 * size.clamp(1, 8);
        let raised = self.evaluate(&source)? << spare;
        let is_signed = matches!(instruction.mnemonic(), Mnemonic::Movsx | Mnemonic::Movsxd);
        let extended = if is_signed { (raised as i64 >> spare) as u64 } else { raised >> spare };
        match instruction.op0_register().size() {
            8 => Some(extended),
            4 => Some((extended as u32).into()),
            _ => None,
        }
    }

    /// A call's arguments, and what was stored in those that are temporaries, such as an iterator.
    fn passed(&self, call: Point) -> impl Iterator<Item = Sum> {
        self.arguments(call).flat_map(move |argument| {
            let store = argument.as_constant().and_then(|address| self.store_to_variable(call, address, 8));
            store.and_then(|(store, _)| self.operand_sum(store, 1)).into_iter().chain([argument])
        })
    }

    /// The addresses that were read, and the values that were passed, on the way to `sums`.
    pub fn addresses_behind(&self, mut sums: Vec<Sum>) -> Vec<u64> {
        const MOST_ATOMS: usize = 48;
        let (mut addresses, mut seen) = (Vec::new(), Vec::new());
        while let Some(sum) = sums.pop() {
            addresses.extend(self.evaluate(&sum));
            for atom in sum.bases() {
                if seen.contains(&atom) || seen.len() == MOST_ATOMS {
                    continue;
                }
                seen.push(atom);
                addresses.extend(self.value_of(atom));
                sums.extend(self.earlier_sum(atom).map(|(earlier, _)| earlier));
                match atom {
                    Atom::Loaded(load) => sums.push(self.address_sum(load)),
                    Atom::Register { frame, register, definition: Definition::Merge(block) } => {
                        sums.extend(self.merged_sums(frame, register, block));
                    }
                    _ => sums.extend(self.call_behind(atom).into_iter().flat_map(|call| self.passed(call))),
                }
            }
        }
        addresses
    }
}
