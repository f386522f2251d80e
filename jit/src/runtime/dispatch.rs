//! Goes from block to block, and into compiled code.

use super::host::entry;
use super::statistics::Activity;
use crate::blocks::{BlockId, CALL_HEAT, Compiled};
use crate::host::x87_unit;
use crate::interpreter::{Executor, Interruption, run_while_defined};
use crate::{Engine, Hooks, Outcome, Stop, Tiers};
use cpu::ir::{Exit, Trap};
use cpu::{Slot, SlotSet};
use shadow::layout::GUEST_END;
use shadow::{Fault, Finding, Guest};

/// One call of [`Engine::run`].
pub struct Run<'a> {
    pub engine: &'a mut Engine,
    pub executor: Executor<'a>,
    /// The host's stack is being emptied, to stop or else to go on at `Cpu::rip`.
    unwinding: bool,
    pub stop: Option<Stop>,
    stall: Stall,
}

/// Returns count no ticks, so overwritten return addresses can make a loop that time never interrupts.
#[derive(Default)]
struct Stall {
    ticks_left: u64,
    /// The returns since the last tick that no later one has gone below, lowest target first.
    targets: Vec<ReturnTarget>,
}

struct ReturnTarget {
    pc: u64,
    stack: u64,
    laps: u32,
}

impl Stall {
    /// Notes a return, and says how often it has closed a loop. Compiled code hides the
    /// returns that match their calls, so only those count that cannot: without a tick, a call is
    /// reached again only by way of a return to a lower address. So all tiers stop at the same lap.
    #[inline(always)]
    fn count_lap(&mut self, ticks_left: u64, pc: u64, stack: u64) -> u32 {
        if std::mem::replace(&mut self.ticks_left, ticks_left) != ticks_left {
            self.targets.clear();
        }
        while self.targets.pop_if(|last| last.pc > pc || last.pc == pc && last.stack < stack).is_some() {}
        match self.targets.last_mut() {
            Some(last) if last.pc == pc => {
                last.laps += 1;
                last.laps
            }
            _ => {
                self.targets.push(ReturnTarget { pc, stack, laps: 0 });
                0
            }
        }
    }
}

/// Where control goes after a block.
#[derive(Clone, Copy)]
pub enum Next {
    Block(BlockId),
    /// By a loop's back edge, an indirect jump or from compiled code: a place to start a region.
    Arrival(BlockId),
    Call(BlockId),
    Return(u64),
    Stopped,
}

impl Next {
    #[inline(always)]
    pub fn reached_by(self, way: fn(BlockId) -> Next) -> Next {
        if let Next::Block(id) = self { way(id) } else { self }
    }
}

/// The compiled code that goes on at `pc`. If there is none, the frame has returned to `pc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Continuation {
    pub pc: u64,
    pub code: u64,
}

/// No call returns here, since nothing can be mapped below it.
const UNWIND: Continuation = Continuation { pc: 0, code: 0 };

impl<'a> Run<'a> {
    pub fn new(engine: &'a mut Engine, guest: &'a mut Guest, hooks: &'a mut dyn Hooks) -> Run<'a> {
        let (model, is_watching) = (engine.options.model, engine.blocks.passes.debugger.is_watching());
        let executor = Executor::new(guest, hooks, model, is_watching);
        Run { engine, executor, unwinding: false, stop: None, stall: Stall::default() }
    }

    pub fn until_stop(mut self) -> Stop {
        let mut pc = self.executor.guest.cpu.rip;
        let mut has_returned = false;
        loop {
            self.engine.adopt_stack_mode(self.executor.guest);
            if self.engine.tiering.is_outdated(&self.engine.blocks) {
                self.engine.drop_compiled_code();
            }
            self.engine.blocks.recycle();
            let mut next = if has_returned { self.return_to(pc) } else { self.find(pc) };
            // Each switch between coroutines is a return that comes all the way here.
            while let Some(continuation) = self.region_for(next) {
                pc = self.enter(continuation);
                next = if self.unwinding { Next::Stopped } else { self.return_to(pc) };
            }
            let continuation = match next.reached_by(Next::Arrival) {
                Next::Arrival(id) if self.engine.merges.are_pending(self.executor.guest.cpu) => {
                    self.run_exactly(id)
                }
                next => self.run_frames(next, 0),
            };
            pc = if continuation.code == 0 { continuation.pc } else { self.enter(continuation) };
            if let Some(stop) = self.stop {
                return stop;
            }
            has_returned = !std::mem::take(&mut self.unwinding);
            if !has_returned {
                pc = self.executor.guest.cpu.rip;
            }
        }
    }

    /// The region that can take over at once.
    #[inline(always)]
    fn region_for(&self, next: Next) -> Option<Continuation> {
        let (Next::Block(id), engine, cpu) = (next, &*self.engine, &*self.executor.guest.cpu) else {
            return None;
        };
        let entry = &engine.blocks[id];
        let may_run = entry.tier.compiled == Compiled::Region
            && cpu.get(Slot::RSP) <= GUEST_END
            && !engine.tiering.is_outdated(&engine.blocks)
            && !engine.merges.are_pending(cpu);
        may_run.then(|| Continuation { pc: entry.key, code: entry.tier.link.code()[0] })
    }

    /// Runs one block in the exact interpreter.
    #[cold]
    fn run_exactly(&mut self, id: BlockId) -> Continuation {
        let next = match self.engine.blocks[id].hook {
            Some(hook) => self.run_hook(self.engine.blocks[id].block.start, hook),
            None => self.finish_exactly(id, 0),
        };
        self.address_of(next).map_or(UNWIND, |pc| Continuation { pc, code: 0 })
    }

    /// Runs compiled code until the current frame returns, and gives the address returned to.
    #[inline]
    fn enter(&mut self, continuation: Continuation) -> u64 {
        self.engine.statistics.switch_to(Activity::Compiled);
        let returned = entry::enter(self, continuation);
        self.engine.statistics.switch_to(Activity::Interpreting);
        returned
    }

    /// Interprets until the current frame and `frames` more have returned, or until compiled code
    /// can take over the last of them.
    pub fn run_frames(&mut self, mut next: Next, mut frames: u32) -> Continuation {
        while let Some(id) = self.step_into(&mut next, &mut frames) {
            let engine = &mut *self.engine;
            let entry = &engine.blocks[id];
            let is_warm = entry.hook.is_some() || entry.runs() >= engine.tiering.baseline_after;
            if !entry.tier.has_code() && is_warm {
                engine.tiering.make_baseline(&mut engine.blocks, id, &mut engine.statistics);
            }
            let entry = &engine.blocks[id];
            next = if let Some(hook) = entry.hook {
                let pc = entry.block.start;
                self.run_hook(pc, hook)
            } else if !entry.tier.has_code() && engine.options.tiers != Tiers::Jit {
                if !matches!(next, Next::Block(_)) {
                    let heat = if matches!(next, Next::Call(_)) { CALL_HEAT } else { 1 };
                    engine.tiering.heat(&mut engine.blocks, id, heat, &mut engine.statistics);
                }
                self.run_block(id)
            } else {
                match self.code_of(id, !matches!(next, Next::Block(_))) {
                    Err(next) => next,
                    Ok(continuation) if frames == 0 => return continuation,
                    Ok(continuation) => {
                        let returned = self.enter(continuation);
                        if self.unwinding { Next::Stopped } else { Next::Return(returned) }
                    }
                }
            };
        }
        if let Next::Return(pc) = next { Continuation { pc, code: 0 } } else { UNWIND }
    }

    /// The next block, unless the engine is stopping or the last of the frames has returned.
    #[inline(always)]
    pub fn step_into(&mut self, next: &mut Next, frames: &mut u32) -> Option<BlockId> {
        if let (Next::Return(pc), 1..) = (*next, *frames) {
            *frames -= 1;
            *next = self.return_to(pc);
        }
        match *next {
            Next::Block(id) | Next::Arrival(id) => Some(id),
            Next::Call(id) => {
                *frames += 1;
                self.engine.blocks[id].tier.called = true;
                Some(id)
            }
            Next::Return(_) | Next::Stopped => None,
        }
    }

    /// Runs a block whether or not it has compiled code.
    #[inline(never)]
    pub fn interpret(&mut self, id: BlockId) -> Next {
        match self.engine.blocks[id].hook {
            Some(hook) => self.run_hook(self.engine.blocks[id].block.start, hook),
            None => self.run_block(id),
        }
    }

    /// Runs the rest of a block.
    pub fn resume_block(&mut self, id: BlockId, instruction: usize) -> Next {
        let (entry, guest) = (&mut self.engine.blocks[id], &mut *self.executor.guest);
        if instruction == 0 {
            return self.interpret(id);
        }
        if instruction > entry.block.instructions.len() {
            return self.leave(id);
        }
        entry.profile.observe_float_mode(guest.cpu);
        let (block, undefined) = (&entry.block, guest.cpu.undefined & SlotSet::REGISTERS);
        if instruction == block.instructions.len() || !(undefined & (block.reads | block.writes)).is_empty() {
            return self.finish_exactly(id, instruction);
        }
        match run_while_defined(guest, block, block.ops_of(instruction).start, &mut entry.profile) {
            None => self.leave(id),
            Some(instruction) => self.finish_exactly(id, instruction),
        }
    }

    /// The block's compiled code, or else what comes after doing without.
    #[inline(never)]
    fn code_of(&mut self, id: BlockId, arrives: bool) -> Result<Continuation, Next> {
        let (engine, cpu) = (&mut *self.engine, &mut *self.executor.guest.cpu);
        let pc = engine.blocks[id].block.start;
        if engine.tiering.is_outdated(&engine.blocks) {
            return Err(self.unwind(pc));
        }
        if !engine.blocks[id].tier.has_code() {
            engine.tiering.compile_now(&mut engine.blocks, id, &mut engine.statistics);
        }
        if arrives && let [0, (1..)] = engine.blocks[id].tier.entries() {
            engine.tiering.add_arrival(&mut engine.blocks[id]);
        }
        match engine.blocks[id].tier.entries()[usize::from(!arrives)] {
            // Compiled pushes are not checked, so they must not meet a wild stack pointer.
            code @ 1.. if cpu.get(Slot::RSP) <= GUEST_END => Ok(Continuation { pc, code }),
            _ => Err(self.interpret(id)),
        }
    }

    /// Leaves all compiled code, and goes on at `pc`.
    #[cold]
    pub fn unwind(&mut self, pc: u64) -> Next {
        self.executor.guest.cpu.rip = pc;
        self.unwinding = true;
        Next::Stopped
    }

    #[cold]
    pub fn stop(&mut self, pc: u64, stop: Stop) -> Next {
        self.stop = Some(stop);
        self.unwind(pc)
    }

    #[inline(always)]
    pub fn find(&mut self, pc: u64) -> Next {
        if !shadow::is_canonical(pc) {
            return self.stop(pc, Stop::Fault(Fault::Fetch { address: pc }));
        }
        Next::Block(self.engine.blocks.find(pc, &mut self.executor.guest.memory))
    }

    /// As `find`, but an endless loop of returns stops with ticks left, so that signals get through.
    #[inline(always)]
    fn return_to(&mut self, pc: u64) -> Next {
        let cpu = &mut *self.executor.guest.cpu;
        if self.stall.count_lap(cpu.ticks_left, pc, cpu.get(Slot::RSP)) >= self.engine.options.max_laps {
            return self.stop(pc, Stop::OutOfTicks);
        }
        self.find(pc)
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

    #[inline(always)]
    pub fn run_hook(&mut self, pc: u64, hook: u32) -> Next {
        let guest = &mut *self.executor.guest;
        guest.cpu.rip = pc;
        self.engine.statistics.switch_to(Activity::Intercepted);
        let outcome = self.executor.hooks.intercept(guest, hook);
        self.engine.statistics.switch_to(Activity::Interpreting);
        if outcome != Outcome::Return {
            return self.leave_hook(pc, outcome);
        }
        match guest.pop_return_address() {
            Ok(target) if self.tick(target) => Next::Return(target),
            Ok(_) => Next::Stopped,
            Err(fault) => self.stop(pc, Stop::Fault(fault)),
        }
    }

    /// Goes on from a replaced function that has not returned.
    #[inline(never)]
    fn leave_hook(&mut self, pc: u64, outcome: Outcome) -> Next {
        let next = match outcome {
            Outcome::RunOriginal => match self.find(pc) {
                Next::Block(id) => self.finish_exactly(id, 0),
                stopped => stopped,
            },
            Outcome::Fault(fault) => self.stop(pc, Stop::Fault(fault)),
            Outcome::Stop => self.stop(self.executor.guest.cpu.rip, Stop::Requested),
            Outcome::Jump(target) if self.tick(target) => self.find(target),
            Outcome::Jump(_) | Outcome::Return => Next::Stopped,
        };
        next.reached_by(Next::Arrival)
    }

    #[inline(always)]
    fn run_block(&mut self, id: BlockId) -> Next {
        self.engine.blocks.prefetch_successor(id);
        let (entry, guest) = (&mut self.engine.blocks[id], &mut *self.executor.guest);
        entry.profile.observe_entry(guest.cpu);
        let defined = (guest.cpu.undefined & entry.block.reads).is_empty();
        match if defined { run_while_defined(guest, &entry.block, 0, &mut entry.profile) } else { Some(0) } {
            None => self.leave(id),
            Some(instruction) => self.finish_exactly(id, instruction),
        }
    }

    /// Runs a block from an instruction on in the exact interpreter, and notes what it meets.
    #[inline(never)]
    pub fn finish_exactly(&mut self, id: BlockId, first: usize) -> Next {
        let (entry, executor) = (&mut self.engine.blocks[id], &mut self.executor);
        let (block, profile) = (&entry.block, &mut entry.profile);
        let is_undefined = |executor: &Executor, slots: SlotSet| {
            !(executor.guest.cpu.undefined & slots & SlotSet::REGISTERS).is_empty()
        };
        for instruction in first..block.instructions.len() {
            let (pc, ops) = (block.address_of(instruction), &block.ops[block.ops_of(instruction)]);
            if is_undefined(executor, block.reads | block.writes)
                && ops.iter().any(|op| is_undefined(executor, op.effects().0))
            {
                profile.undefined_inputs.add(instruction);
            }
            executor.guest.cpu.rip = pc;
            entry.lane_numbers.observe(instruction, ops, executor.guest.cpu);
            let result = executor.run_instruction(ops, block.start);
            profile.undefined_memory.add_if(instruction, executor.met_undefined_memory);
            profile.variable_accesses.add_if(instruction, executor.has_accessed_variable);
            profile.reports.add_if(instruction, executor.has_reported);
            profile.observe_float_mode(executor.guest.cpu);
            match result {
                Ok(()) => {}
                Err(Interruption::Fault(fault)) => return self.stop(pc, Stop::Fault(fault)),
                Err(Interruption::Paused { has_run }) => {
                    let start = block.start;
                    return self.pause(start, pc, has_run);
                }
                Err(Interruption::StaleCode | Interruption::Contended) => {
                    let stale = block.start..block.start + 1;
                    self.engine.discard_code(stale);
                    return self.unwind(pc);
                }
            }
        }
        executor.guest.cpu.rip = block.address_of(block.last_instruction());
        if self.engine.merges.are_pending(executor.guest.cpu) {
            x87_unit::reclaim(&mut executor.guest.cpu.x87);
            for origin in self.engine.merges.advance(executor.guest, block.start) {
                executor.report(Finding::Escape { origin });
            }
        }
        if !(executor.guest.cpu.undefined & block.exit.reads()).is_empty() {
            profile.undefined_inputs.add(block.last_instruction());
            match block.exit {
                Exit::Branch(condition, _) => self.check_conditional_jump(id, condition),
                Exit::BranchIfSet(slot, _) => executor.require_decided(executor.guest.cpu.read(slot)),
                Exit::Return(slot) => executor.require_defined(executor.guest.cpu.read(slot)),
                _ => {}
            }
        }
        self.leave_if_interrupted(id).unwrap_or_else(|| self.leave(id))
    }

    /// If the checks of a block that has run call for the outermost loop, takes its exit and goes there.
    pub fn leave_if_interrupted(&mut self, id: BlockId) -> Option<Next> {
        let (is_requested, guest) = (self.executor.take_stop_request(), &*self.executor.guest);
        let must_unwind = guest.stack_mode != self.engine.blocks.passes.stack.mode
            || self.engine.merges.are_pending(guest.cpu);
        let next = (is_requested || must_unwind).then(|| self.leave(id))?;
        Some(match self.address_of(next) {
            Some(pc) if is_requested => self.stop(pc, Stop::Requested),
            Some(pc) => self.unwind(pc),
            None => next,
        })
    }

    pub fn address_of(&self, next: Next) -> Option<u64> {
        match next {
            Next::Block(id) | Next::Arrival(id) | Next::Call(id) => Some(self.engine.blocks[id].block.start),
            Next::Return(pc) => Some(pc),
            Next::Stopped => None,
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
                let (target, calls) = (cpu.get(slot), matches!(entry.block.exit, Exit::IndirectCall(_)));
                entry.profile.target.observe(target);
                let next = if self.tick(target) { self.find(target) } else { Next::Stopped };
                return if calls { next.reached_by(Next::Call) } else { next.reached_by(Next::Arrival) };
            }
            Exit::Return(slot) => {
                entry.exits[1] = entry.exits[1].saturating_add(1);
                return Next::Return(cpu.get(slot));
            }
            Exit::ClientRequest => {
                return self.make_request(id).unwrap_or_else(|| self.find(self.engine.blocks[id].block.end));
            }
            Exit::Syscall | Exit::Trap(_) => return self.leave_engine(id),
        };
        let (edge, target) = (usize::from(taken), if taken { target } else { entry.block.end });
        entry.exits[edge] = entry.exits[edge].saturating_add(1);
        let (mut next, calls) = (entry.successors[edge], matches!(entry.block.exit, Exit::Call(_)));
        let ticks = entry.block.ticks_towards(target);
        if ticks && !self.tick(target) {
            return Next::Stopped;
        }
        if self.engine.blocks[next].key != target {
            let Next::Block(found) = self.find(target) else { return Next::Stopped };
            (self.engine.blocks[id].successors[edge], next) = (found, found);
        }
        if calls {
            Next::Call(next)
        } else if ticks {
            Next::Arrival(next)
        } else {
            Next::Block(next)
        }
    }

    /// Makes the client request that ends a block. `None` if the next block can follow at once.
    #[inline(never)]
    pub fn make_request(&mut self, id: BlockId) -> Option<Next> {
        let (entry, executor) = (&mut self.engine.blocks[id], &mut self.executor);
        let next = entry.block.end;
        executor.guest.cpu.rip = next - 1;
        if !executor.hooks.answer_request(executor.guest) {
            return Some(self.stop(next, Stop::ClientRequest));
        }
        entry.exits[0] = entry.exits[0].saturating_add(1);
        (executor.guest.stack_mode != self.engine.blocks.passes.stack.mode).then(|| self.unwind(next))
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
            Exit::Trap(Trap::Fetch(offset)) => {
                let address = start.wrapping_add(offset.into());
                // The guest may yet map something there.
                self.engine.discard_code(start..start.saturating_add(1));
                (own, Stop::Fault(Fault::Fetch { address }))
            }
            _ => {
                cpu.set(Slot::RCX, next);
                cpu.set(Slot::R11, cpu.rflags());
                (next, Stop::Syscall)
            }
        };
        self.stop(pc, stop)
    }
}
