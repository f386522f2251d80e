//! Takes over from compiled code.

use crate::Stop;

use crate::blocks::{BlockId, Entry};
use crate::dispatch::{Continuation, Next, Run};
use crate::host::entry::Trap;
use crate::host::tables::Tables;
use crate::interpret::{Interruption, hand_over, step};
use crate::site::{Cause, Interpreted};
use crate::statistics::Activity;
use crate::template::HEAT_STEP;
use cpu::ir::Exit;

impl Run<'_> {
    /// Compiled code has called or jumped to an address for which it found no code.
    #[inline]
    pub fn arrive_from_compiled(&mut self, pc: u64) -> Continuation {
        self.engine.statistics.switch_to(Activity::Interpreting);
        let next = match self.find(pc) {
            Next::Block(id) => match self.engine.blocks[id] {
                Entry { hook: Some(hook), .. } => match self.run_hook(id, hook) {
                    Next::Return(pc) => {
                        self.engine.statistics.switch_to(Activity::Compiled);
                        return Continuation { pc, code: 0 };
                    }
                    next => next,
                },
                Entry { tier, .. } => {
                    tier.entries().inspect(|&[arrival, _]| Tables::remember(pc, arrival));
                    Next::Arrival(id)
                }
            },
            next => next,
        };
        self.run_for_compiled(next, 0)
    }

    #[inline(always)]
    fn run_for_compiled(&mut self, next: Next, frames: u32) -> Continuation {
        let continuation = self.run_frames(next, frames);
        self.engine.statistics.switch_to(Activity::Compiled);
        continuation
    }

    pub fn resume_from_trap(&mut self, trap: Trap) -> Continuation {
        let (region, exit) = self.engine.tiering.exit_at(trap);
        self.engine.statistics.traps += 1;
        self.resume_at(region, exit, trap.deliberate)
    }

    /// Unless the exit is `deliberate`, an instruction faulted, as it will in the interpreter.
    pub fn resume_at(&mut self, number: u32, exit: u32, deliberate: bool) -> Continuation {
        let (engine, guest) = (&mut *self.engine, &mut *self.executor.guest);
        engine.statistics.switch_to(Activity::Interpreting);
        let region = &engine.tiering.regions[number as usize];
        let (site, cause) = region.sites.exits[exit as usize];
        let site = &region.sites.sites[site as usize];
        region.sites.make_exact(site, guest);
        let (id, span, mut frames) = (region.blocks[usize::from(site.node)], site.span, site.frames.into());
        match cause {
            Cause::Stopped => return self.run_for_compiled(Next::Stopped, 0),
            Cause::Irregular { node, instruction } if deliberate => {
                engine.blocks[region.blocks[usize::from(node)]].notes.irregular |= 1 << instruction;
            }
            _ => {}
        }
        // Other compiled code could hide from the interpreter what it has to note.
        let instruction = site.instruction.into();
        let mut next = self.resume_block(id, instruction);
        for _ in 0..span {
            let Some(id) = self.step_into(&mut next, &mut frames) else { break };
            next = self.interpret(id);
        }
        let engine = &mut *self.engine;
        if deliberate && cause != Cause::Planned && !matches!(next, Next::Stopped) {
            engine.tiering.guard_failed(&mut engine.blocks, number, &mut engine.statistics);
        }
        self.run_for_compiled(next, frames)
    }

    pub fn heat_template(&mut self, pc: u64) -> Continuation {
        let next = self.find(pc);
        if let Next::Block(id) = next {
            let engine = &mut *self.engine;
            engine.tiering.heat(&mut engine.blocks, id, HEAT_STEP, &mut engine.statistics);
        }
        self.run_for_compiled(next, 0)
    }

    /// Goes on with the instruction that `op` belongs to, or with the exit.
    pub fn resume_from_template(&mut self, id: BlockId, op: usize) -> Continuation {
        self.engine.statistics.switch_to(Activity::Interpreting);
        self.engine.statistics.templates_left += 1;
        let assumptions = |entry: &Entry| (entry.notes.frame_size.known(), entry.notes.target.predicted());
        let entry = &self.engine.blocks[id];
        let (assumed, instruction) =
            (assumptions(entry), hand_over(self.executor.guest.cpu, &entry.block, op));
        let next = if op == 0 { self.interpret(id) } else { self.finish_exactly(id, instruction) };
        let entry = &mut self.engine.blocks[id];
        if assumptions(entry) != assumed {
            self.engine.tiering.drop_template(entry);
        }
        self.run_for_compiled(next, 0)
    }

    #[inline(always)]
    pub fn step_for_template(&mut self, id: BlockId, op: usize) -> bool {
        let Entry { block, notes, .. } = &mut self.engine.blocks[id];
        step(self.executor.guest, &block.ops[op], block, op, notes)
    }

    pub fn takes_branch(&self, id: BlockId) -> bool {
        matches!(self.engine.blocks[id].block.exit, Exit::Branch(condition, _) if condition.holds(self.executor.guest.cpu))
    }

    /// Runs one instruction for compiled code, and says whether that must give way.
    pub fn interpret_for_compiled(&mut self, instruction: &Interpreted) -> bool {
        self.engine.statistics.interpreted_for_compiled += 1;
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
