//! Takes over from compiled code.

use super::dispatch::{Continuation, Next, Run};
use super::host::entry::Trap;
use super::statistics::Activity;
use crate::Stop;
use crate::baseline::HEAT_STEP;
use crate::blocks::{BlockId, CachedBlock};
use crate::host::tables::Tables;
use crate::interpreter::{Interruption, hand_over, step};
use crate::optimiser::{Cause, Interpreted};
use cpu::ir::{Exit, Op};
use shadow::Fault;

/// What the rest of a block adds to its heat when the interpreter takes it over. Vectors cost most there.
fn interpreting_heat(ops: &[Op]) -> u32 {
    let is_vector = |op: &&Op| matches!(op, Op::Vector(_) | Op::VectorLoad { .. } | Op::VectorStore { .. });
    2 * (u32::from(!ops.is_empty()) + ops.iter().take(16).filter(is_vector).count() as u32)
}

impl Run<'_> {
    /// Compiled code has called or jumped to an address for which it found no code.
    #[inline]
    pub fn arrive_from_compiled(&mut self, pc: u64) -> Continuation {
        self.engine.statistics.switch_to(Activity::Interpreting);
        let next = self.find(pc);
        if let Next::Block(id) = next
            && let [arrival @ (1..), _] = self.engine.blocks[id].tier.entries()
        {
            Tables::remember(pc, arrival);
        }
        self.run_for_compiled(next.reached_by(Next::Arrival), 0)
    }

    /// Compiled code has called or jumped to a replaced function.
    #[inline(always)]
    pub fn intercept_for_compiled(&mut self, pc: u64, hook: u32) -> Continuation {
        match self.run_hook(pc, hook) {
            Next::Return(pc) => {
                self.engine.statistics.switch_to(Activity::Compiled);
                Continuation { pc, code: 0 }
            }
            next => self.run_for_compiled(next, 0),
        }
    }

    #[inline(never)]
    fn run_for_compiled(&mut self, next: Next, frames: u32) -> Continuation {
        let continuation = self.run_frames(next, frames);
        self.engine.statistics.switch_to(Activity::Compiled);
        continuation
    }

    pub fn resume_from_trap(&mut self, trap: Trap) -> Continuation {
        let (region, exit) = self.engine.tiering.exit_at(trap);
        self.engine.statistics.traps += 1;
        self.executor.known_fault = trap.fault;
        self.resume_at(region, exit, trap.deliberate)
    }

    /// Unless the exit is `deliberate`, an instruction faulted, as it will in the interpreter.
    pub fn resume_at(&mut self, number: u32, exit: u32, deliberate: bool) -> Continuation {
        let (engine, guest) = (&mut *self.engine, &mut *self.executor.guest);
        engine.statistics.switch_to(Activity::Interpreting);
        let region = &engine.tiering.regions[number as usize];
        let (point, cause) = region.deopts.exits[exit as usize];
        region.deopts.make_exact(point, guest);
        let point = &region.deopts.points[point as usize];
        let (id, span, mut frames) =
            (region.blocks[usize::from(point.node)], point.span, point.frames.into());
        match cause {
            Cause::Stopped => return self.run_for_compiled(Next::Stopped, 0),
            Cause::Irregular { node, instruction } if deliberate => {
                engine.blocks[region.blocks[usize::from(node)]].profile.irregular.add(instruction.into());
            }
            Cause::Misaligned { node } if deliberate => {
                engine.blocks[region.blocks[usize::from(node)]].profile.is_misaligned = true;
            }
            Cause::StoreToCaller { node } if deliberate => {
                engine.blocks[region.blocks[usize::from(node)]].profile.stores_to_callers = true;
            }
            _ => {}
        }
        // Other compiled code could hide from the interpreter what it has to note.
        let instruction: usize = point.instruction.into();
        engine.statistics.count_exit(|| {
            engine.blocks[id].block.address_of(instruction.min(engine.blocks[id].block.last_instruction()))
        });
        // The fast path would only take the same fault once more.
        let has_faulted = !deliberate && instruction < engine.blocks[id].block.instructions.len();
        let mut next = if has_faulted {
            self.finish_exactly(id, instruction)
        } else {
            self.resume_block(id, instruction)
        };
        for _ in 0..span {
            let Some(id) = self.step_into(&mut next, &mut frames) else { break };
            let is_exact = !deliberate && self.engine.blocks[id].hook.is_none();
            next = if is_exact { self.finish_exactly(id, 0) } else { self.interpret(id) };
        }
        self.executor.known_fault = None;
        let engine = &mut *self.engine;
        if deliberate && cause != Cause::Planned && !matches!(next, Next::Stopped) {
            engine.tiering.guard_failed(&mut engine.blocks, number, &mut engine.statistics);
        }
        self.run_for_compiled(next, frames)
    }

    pub fn heat_baseline(&mut self, pc: u64) -> Continuation {
        let next = self.find(pc);
        if let Next::Block(id) = next {
            let engine = &mut *self.engine;
            engine.tiering.heat(&mut engine.blocks, id, HEAT_STEP, &mut engine.statistics);
        }
        self.run_for_compiled(next, 0)
    }

    /// Goes on with the instruction that `op` belongs to, or with the exit.
    pub fn resume_from_baseline(&mut self, id: BlockId, op: usize, fault: Option<Fault>) -> Continuation {
        self.engine.statistics.switch_to(Activity::Interpreting);
        self.engine.statistics.baseline_exits += 1;
        let assumptions =
            |entry: &CachedBlock| (entry.profile.frame_size.known(), entry.profile.target.predicted());
        let entry = &self.engine.blocks[id];
        let (assumed, instruction) =
            (assumptions(entry), hand_over(self.executor.guest.cpu, &entry.block, op));
        self.engine
            .statistics
            .count_exit(|| entry.block.address_of(instruction.min(entry.block.last_instruction())));
        let heat = interpreting_heat(entry.block.ops.get(op..).unwrap_or_default());
        self.executor.known_fault = fault;
        let next = if op == 0 && fault.is_none() {
            self.interpret(id)
        } else {
            self.finish_exactly(id, instruction)
        };
        self.executor.known_fault = None;
        self.heat_slow_block(id, heat);
        let entry = &mut self.engine.blocks[id];
        if assumptions(entry) != assumed {
            self.engine.tiering.drop_baseline(entry);
        }
        self.run_for_compiled(next, 0)
    }

    #[inline(always)]
    pub fn step_for_baseline(&mut self, id: BlockId, op: usize) -> bool {
        if matches!(self.engine.blocks[id].block.ops[op], Op::Vector(_)) {
            self.heat_slow_block(id, 1);
        }
        let CachedBlock { block, profile, .. } = &mut self.engine.blocks[id];
        step(self.executor.guest, &block.ops[op], block, op, profile)
    }

    /// What baseline code leaves to the interpreter is many times slower, and so worth a region sooner.
    #[inline(never)]
    fn heat_slow_block(&mut self, id: BlockId, heat: u32) {
        let engine = &mut *self.engine;
        if !engine.blocks[id].tier.is_compiled {
            engine.tiering.heat(&mut engine.blocks, id, heat, &mut engine.statistics);
        }
    }

    pub fn takes_branch(&self, id: BlockId) -> bool {
        matches!(self.engine.blocks[id].block.exit, Exit::Branch(condition, _) if condition.holds(self.executor.guest.cpu))
    }

    /// Checks the branch that ends a block, and says whether compiled code must give way.
    pub fn check_branch_for_compiled(&mut self, id: BlockId) -> bool {
        let block = &self.engine.blocks[id].block;
        let (Exit::Branch(condition, _), pc) = (block.exit, block.address_of(block.last_instruction()))
        else {
            return false;
        };
        self.executor.guest.cpu.rip = pc;
        self.engine.statistics.count_exit(|| pc);
        self.check_conditional_jump(id, condition);
        self.leave_if_interrupted(id).is_some()
    }

    /// Runs one instruction for compiled code, and says whether that must give way.
    pub fn interpret_for_compiled(&mut self, instruction: &Interpreted) -> bool {
        self.engine.statistics.interpreted_for_compiled += 1;
        self.engine.statistics.count_exit(|| instruction.pc);
        self.executor.guest.cpu.rip = instruction.pc;
        match self.executor.run_instruction(&instruction.ops, instruction.block) {
            Ok(()) => return false,
            Err(Interruption::Paused { has_run }) => self.pause(instruction.block, instruction.pc, has_run),
            Err(Interruption::Fault(fault)) => self.stop(instruction.pc, Stop::Fault(fault)),
            Err(Interruption::StaleCode | Interruption::Contended) => {
                self.engine.discard_code(instruction.block..instruction.block + 1);
                self.unwind(instruction.pc)
            }
        };
        true
    }
}
