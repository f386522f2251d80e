//! The lane numbers that a block's permutations have been run with.
//!
//! Compilers keep constant ones in a register. Speculating on those turns a search of up to eight
//! 16-byte tables into a fixed shuffle or two.

use cpu::ir::Op;
use cpu::{Cpu, Vector};

/// A list, since nearly every block's is empty and should take little room.
#[derive(Clone, Default)]
pub struct LaneNumbers(Option<Box<Seen>>);

#[derive(Clone)]
struct Seen {
    instruction: usize,
    /// `None` if they have varied.
    numbers: Option<Vector>,
    others: LaneNumbers,
}

impl LaneNumbers {
    /// Call this before the instruction runs.
    #[inline]
    pub fn observe(&mut self, instruction: usize, ops: &[Op], cpu: &Cpu) {
        for op in ops {
            if let Op::Vector(op) = op
                && let Some(slot) = op.lane_numbers()
            {
                let mut numbers = cpu.vectors[slot.index()];
                numbers.0[usize::from(op.bytes)..].fill(0);
                self.note(instruction, numbers);
            }
        }
    }

    fn note(&mut self, instruction: usize, numbers: Vector) {
        match &mut self.0 {
            Some(seen) if seen.instruction == instruction => {
                _ = seen.numbers.take_if(|earlier| *earlier != numbers)
            }
            Some(seen) => seen.others.note(instruction, numbers),
            None => {
                self.0 =
                    Some(Box::new(Seen { instruction, numbers: Some(numbers), others: LaneNumbers(None) }))
            }
        }
    }

    pub fn constant_at(&self, instruction: usize) -> Option<Vector> {
        let seen = self.0.as_ref()?;
        if seen.instruction == instruction { seen.numbers } else { seen.others.constant_at(instruction) }
    }
}
