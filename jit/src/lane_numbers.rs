//! The lane numbers that a block's permutations have been run with.
//!
//! Compilers keep constant ones in a register. Speculating on those turns a search of up to eight
//! 16-byte tables into a fixed shuffle or two.

use cpu::ir::Op;
use cpu::{Cpu, Vector};

/// For each instruction that has run, its numbers unless they have varied.
#[derive(Clone, Default)]
pub struct LaneNumbers(Vec<(usize, Option<Vector>)>);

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
                match self.0.iter_mut().find(|seen| seen.0 == instruction) {
                    Some((_, seen)) => *seen = seen.filter(|&earlier| earlier == numbers),
                    None => self.0.push((instruction, Some(numbers))),
                }
            }
        }
    }

    pub fn constant_at(&self, instruction: usize) -> Option<Vector> {
        self.0.iter().find(|seen| seen.0 == instruction)?.1
    }
}
