//! Compilers may test the operands of `&&` and `||` in either order, so a branch on undefined bits
//! can come before the defined test that makes it irrelevant. Both ways then lead to the same place,
//! with nothing done in between. This module finds that out by trying both.

use super::Executor;
use super::defined::address_bits;
use crate::blocks::executable_bytes;
use cpu::flags::Condition;
use cpu::ir::{Block, Exit, Op};
use cpu::lift::{LiftOptions, Lifter};
use cpu::{Slot, SlotSet, Value};
use shadow::rules;

/// Enough for a chain of four tests, each with a load and a mask.
const LONGEST_PATH: usize = 16;
const MOST_PATHS: usize = 6;

/// The general registers and the flags.
type Registers = [Value; Slot::STACK_LOW.index()];

/// A place that a path came to.
#[derive(Clone)]
struct Visit {
    address: u64,
    general: [Value; 16],
    /// The registers that were written and not read since, so not just for the sake of a test.
    results: u64,
    has_branched_again: bool,
}

struct Explorer<'a, 'b> {
    executor: &'a mut Executor<'b>,
    lifter: Lifter,
    paths: Vec<Vec<Visit>>,
}

impl Executor<'_> {
    /// Checks the branch that ends a block, whose two `ways` are its target and the next instruction.
    pub fn check_exit(&mut self, condition: Condition, ways: [u64; 2]) {
        let is_undecided = self.condition(condition).undefined != 0;
        if is_undecided
            && !(Explorer { executor: self, lifter: Lifter::default(), paths: Vec::new() }).rejoins(ways)
        {
            self.check_branch(condition);
        }
    }
}

impl Explorer<'_, '_> {
    fn rejoins(&mut self, ways: [u64; 2]) -> bool {
        let undefined = self.executor.guest.cpu.undefined;
        self.fork(&[], ways, 0, false);
        self.executor.guest.cpu.undefined = undefined;
        let paths = std::mem::take(&mut self.paths);
        let arrivals = |address| {
            let visits = paths.iter().map(|path| path.iter().find(|visit| visit.address == address));
            visits.collect::<Option<Vec<_>>>()
        };
        let Some(arrivals) = paths[0].iter().find_map(|visit| arrivals(visit.address)) else { return false };
        let differs = |&number: &usize| {
            let held = |visit: &Visit| (visit.general[number].bits, visit.general[number].undefined);
            arrivals.iter().any(|visit| held(visit) != held(arrivals[0]))
        };
        let differing = (0..16).filter(differs).fold(0, |set, number| set | Slot::general(number).bit());
        let needed = self.lift(arrivals[0].address, Block::MAX_INSTRUCTIONS).reads.scalars;
        arrivals.iter().any(|visit| visit.has_branched_again)
            && arrivals.iter().all(|visit| differing & (visit.results | needed) == 0)
    }

    /// Follows both `ways`, and leaves the registers as they were.
    fn fork(&mut self, before: &[Visit], ways: [u64; 2], results: u64, has_branched_again: bool) {
        let saved: Registers = std::array::from_fn(|index| self.executor.guest.cpu.read(Slot::scalar(index)));
        for address in ways {
            self.follow(before.to_vec(), address, results, has_branched_again);
            for (index, &value) in saved.iter().enumerate() {
                self.executor.guest.cpu.write(Slot::scalar(index), value);
            }
        }
    }

    fn follow(
        &mut self,
        mut path: Vec<Visit>,
        mut address: u64,
        mut results: u64,
        mut has_branched_again: bool,
    ) {
        while path.len() < LONGEST_PATH {
            let general = std::array::from_fn(|number| self.executor.guest.cpu.read(Slot::general(number)));
            path.push(Visit { address, general, results, has_branched_again });
            let instruction = self.lift(address, 1);
            if !instruction.ops.iter().all(|op| self.run_if_harmless(op)) {
                break;
            }
            let tests = instruction.writes.scalars & SlotSet::FLAGS.scalars != 0;
            results =
                results & !instruction.reads.scalars | if tests { 0 } else { instruction.writes.scalars };
            let cpu = &*self.executor.guest.cpu;
            address = match instruction.exit {
                Exit::Jump(target) => target,
                Exit::Branch(condition, target) => {
                    has_branched_again = true;
                    match rules::flags::undecided_by(cpu, condition.test) {
                        None if condition.holds(cpu) => target,
                        None => instruction.end,
                        Some(_) if self.paths.len() >= MOST_PATHS => break,
                        Some(_) => return self.fork(&path, [target, instruction.end], results, true),
                    }
                }
                _ => break,
            };
        }
        self.paths.push(path);
    }

    fn lift(&mut self, address: u64, max_instructions: usize) -> Block {
        let (code, _) = executable_bytes(&self.executor.guest.memory, address);
        self.lifter.lift(address, code, LiftOptions { max_instructions, volatile: false })
    }

    /// Runs an operation if it changes only scalars and can draw no report.
    fn run_if_harmless(&mut self, op: &Op) -> bool {
        let guest = &*self.executor.guest;
        let is_harmless = match *op {
            Op::Load { address, width, .. } => {
                let at = address_bits(guest.cpu, address);
                (guest.cpu.undefined & address.slots()).is_empty()
                    && guest.memory.read(at, width).is_ok()
                    && guest.unaddressable_bytes(at, width.bytes()) == 0
            }
            Op::Constant { .. }
            | Op::Move { .. }
            | Op::SignExtend { .. }
            | Op::Insert { .. }
            | Op::Address { .. }
            | Op::Arithmetic { .. }
            | Op::Binary { .. }
            | Op::Condition { .. } => true,
            _ => false,
        };
        // Only these are put back afterwards.
        let restored = SlotSet::FLAGS.scalars | 0xffff | !SlotSet::REGISTERS.scalars;
        is_harmless
            && op.effects().1.scalars & !restored == 0
            && self.executor.run_instruction(std::slice::from_ref(op), 0).is_ok()
    }
}
