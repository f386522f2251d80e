//! Goes from block to block.

use crate::blocks::BlockId;
use crate::interpret::{Executor, Interruption, run_while_defined};
use crate::{Engine, Hooks, Outcome, Stop};
use cpu::ir::{Exit, Trap, Width};
use cpu::{Origin, Slot, SlotSet};
use shadow::{Fault, Guest};

/// One call of [`Engine::run`].
pub struct Run<'a> {
    engine: &'a mut Engine,
    executor: Executor<'a>,
    stop: Option<Stop>,
}

/// Where control goes after a block.
enum Next {
    Block(BlockId),
    Stopped,
}

impl<'a> Run<'a> {
    pub fn new(engine: &'a mut Engine, guest: &'a mut Guest, hooks: &'a mut dyn Hooks) -> Run<'a> {
        let executor =
            Executor { guest, hooks, model: engine.options.model, met_undefined_memory: false, found: false };
        Run { engine, executor, stop: None }
    }

    pub fn until_stop(mut self) -> Stop {
        let mut next = self.find(self.executor.guest.cpu.rip);
        while let Next::Block(id) = next {
            next = match self.engine.blocks[id].hook {
                Some(hook) => self.run_hook(id, hook),
                None => self.run_block(id),
            };
        }
        self.stop.expect("a stop has a reason")
    }

    #[cold]
    fn stop(&mut self, pc: u64, stop: Stop) -> Next {
        self.executor.guest.cpu.rip = pc;
        self.stop = Some(stop);
        Next::Stopped
    }

    #[inline(always)]
    fn find(&mut self, pc: u64) -> Next {
        if !shadow::is_canonical(pc) {
            return self.stop(pc, Stop::Fault(Fault::Fetch { address: pc }));
        }
        Next::Block(self.engine.blocks.find(pc, &mut self.executor.guest.memory))
    }

    /// Counts a tick, and says whether the engine may go on to `pc`.
    #[inline(always)]
    fn tick(&mut self, pc: u64) -> bool {
        let left = &mut self.executor.guest.cpu.ticks_left;
        *left -= 1;
        if *left == 0 {
            self.stop(pc, Stop::OutOfTicks);
            return false;
        }
        true
    }

    fn run_hook(&mut self, id: BlockId, hook: u32) -> Next {
        let (guest, pc) = (&mut *self.executor.guest, self.engine.blocks[id].block.start);
        guest.cpu.rip = pc;
        let outcome = self.executor.hooks.intercept(guest, hook);
        let target = match outcome {
            Outcome::RunOriginal => return self.run_block(id),
            Outcome::Fault(fault) => return self.stop(pc, Stop::Fault(fault)),
            Outcome::Stop => return self.stop(self.executor.guest.cpu.rip, Stop::Requested),
            Outcome::Jump(target) => target,
            Outcome::Return | Outcome::ReturnAndStop => match pop_return_address(guest) {
                Ok(target) => target,
                Err(fault) => return self.stop(pc, Stop::Fault(fault)),
            },
        };
        let ticks_left = self.tick(target);
        if outcome == Outcome::ReturnAndStop {
            self.stop(target, Stop::Requested)
        } else if ticks_left {
            self.find(target)
        } else {
            Next::Stopped
        }
    }

    #[inline(always)]
    fn run_block(&mut self, id: BlockId) -> Next {
        let (entry, guest) = (&mut self.engine.blocks[id], &mut *self.executor.guest);
        entry.notes.undefined_on_entry |= guest.cpu.undefined;
        entry.notes.frame_size.observe(guest.cpu);
        let defined = (guest.cpu.undefined & entry.block.reads).is_empty();
        match if defined { run_while_defined(guest, &entry.block, &mut entry.notes) } else { Some(0) } {
            None => self.leave(id),
            Some(instruction) => self.finish_exactly(id, instruction),
        }
    }

    /// Runs a block from an instruction on in the exact interpreter, and notes what it meets.
    #[inline(never)]
    fn finish_exactly(&mut self, id: BlockId, first: usize) -> Next {
        let (entry, executor) = (&mut self.engine.blocks[id], &mut self.executor);
        let (block, notes) = (&entry.block, &mut entry.notes);
        let is_undefined = |executor: &Executor, slots: SlotSet| {
            !(executor.guest.cpu.undefined & slots & SlotSet::REGISTERS).is_empty()
        };
        for instruction in first..block.instructions.len() {
            let (pc, ops) = (block.address_of(instruction), &block.ops[block.ops_of(instruction)]);
            if is_undefined(executor, block.reads | block.writes)
                && ops.iter().any(|op| is_undefined(executor, op.effects().0))
            {
                notes.undefined_inputs |= 1 << instruction;
            }
            executor.guest.cpu.rip = pc;
            let result = executor.run_instruction(ops, block.start);
            notes.undefined_memory |= u64::from(executor.met_undefined_memory) << instruction;
            match result {
                Ok(()) => {}
                Err(Interruption::Fault(fault)) => return self.stop(pc, Stop::Fault(fault)),
                Err(Interruption::StaleCode | Interruption::Contended) => {
                    let stale = block.start..block.start + 1;
                    self.engine.discard_code(stale);
                    return self.find(pc);
                }
            }
        }
        if !(executor.guest.cpu.undefined & block.exit.reads()).is_empty() {
            notes.undefined_inputs |= 1 << block.last_instruction();
            match block.exit {
                Exit::Branch(condition, _) => executor.check_branch(condition),
                Exit::BranchIfSet(slot, _) => executor.require_decided(executor.guest.cpu.read(slot)),
                Exit::Return(slot) => executor.require_defined(executor.guest.cpu.read(slot)),
                _ => {}
            }
        }
        let requested = std::mem::take(&mut executor.found) && executor.hooks.stop_requested();
        match self.leave(id) {
            Next::Block(next) if requested => {
                self.stop(self.engine.blocks[next].block.start, Stop::Requested)
            }
            next => next,
        }
    }

    /// Takes the exit of a block whose operations have run.
    #[inline(always)]
    fn leave(&mut self, id: BlockId) -> Next {
        let (entry, cpu) = (&mut self.engine.blocks[id], &mut *self.executor.guest.cpu);
        let (taken, target) = match entry.block.exit {
            Exit::Branch(condition, target) => (condition.holds(cpu), target),
            Exit::BranchIfSet(slot, target) => (cpu.get(slot) != 0, target),
            Exit::Jump(target) | Exit::Call(target) => (true, target),
            Exit::IndirectJump(slot) | Exit::IndirectCall(slot) => {
                entry.exits[1] = entry.exits[1].saturating_add(1);
                let target = cpu.get(slot);
                return if self.tick(target) { self.find(target) } else { Next::Stopped };
            }
            Exit::Return(slot) => {
                entry.exits[1] = entry.exits[1].saturating_add(1);
                let target = cpu.get(slot);
                return self.find(target);
            }
            Exit::Syscall | Exit::ClientRequest | Exit::Trap(_) => return self.leave_engine(id),
        };
        let (edge, target) = (usize::from(taken), if taken { target } else { entry.block.end });
        entry.exits[edge] = entry.exits[edge].saturating_add(1);
        let hint = entry.successors[edge];
        if entry.block.ticks_towards(target) && !self.tick(target) {
            return Next::Stopped;
        }
        if self.engine.blocks[hint].block.start == target {
            return Next::Block(hint);
        }
        let next = self.find(target);
        if let Next::Block(found) = next {
            self.engine.blocks[id].successors[edge] = found;
        }
        next
    }

    #[cold]
    fn leave_engine(&mut self, id: BlockId) -> Next {
        let (block, cpu) = (&self.engine.blocks[id].block, &mut *self.executor.guest.cpu);
        let (start, own, next) = (block.start, block.address_of(block.last_instruction()), block.end);
        let (pc, stop) = match block.exit {
            Exit::Trap(Trap::InvalidOpcode) => (own, Stop::Fault(Fault::InvalidOpcode)),
            Exit::Trap(Trap::Unsupported) => (own, Stop::Fault(Fault::Unsupported)),
            Exit::Trap(Trap::Protection) => (own, Stop::Fault(Fault::Protection)),
            Exit::Trap(Trap::Breakpoint) => (next, Stop::Fault(Fault::Breakpoint)),
            Exit::Trap(Trap::Debug) => (next, Stop::Fault(Fault::Debug)),
            Exit::Trap(Trap::Fetch(address)) => {
                // The guest may yet map something there.
                self.engine.discard_code(start..start + 1);
                (own, Stop::Fault(Fault::Fetch { address }))
            }
            Exit::ClientRequest => (next, Stop::ClientRequest),
            _ => {
                cpu.set(Slot::RCX, next);
                cpu.set(Slot::R11, cpu.rflags());
                (next, Stop::Syscall)
            }
        };
        self.stop(pc, stop)
    }
}

/// Does what `ret` does, for an intercepted function.
#[inline]
fn pop_return_address(guest: &mut Guest) -> Result<u64, Fault> {
    let target = guest.memory.read(guest.cpu.get(Slot::RSP), Width::W64)?;
    let top = guest.move_stack(8, Origin::UNKNOWN);
    guest.cpu.set(Slot::RSP, top);
    guest.release_stack();
    Ok(target)
}
