//! Takes over from compiled code.

use crate::Stop;
use crate::blocks::FrameSize;
use crate::dispatch::{Continuation, Next, Run};
use crate::host::entry::Trap;
use crate::host::tables::Tables;
use crate::interpret::Interruption;
use crate::site::{Cause, Interpreted};
use crate::statistics::Activity;

impl Run<'_> {
    /// Compiled code has called or jumped to an address for which it found no code.
    #[inline]
    pub fn arrive_from_compiled(&mut self, pc: u64) -> Continuation {
        self.engine.statistics.switch_to(Activity::Interpreting);
        let next = match self.find(pc) {
            Next::Block(id) if self.engine.blocks[id].tier.code != 0 => {
                Tables::remember(pc, self.engine.blocks[id].tier.code);
                Next::Block(id)
            }
            Next::Block(id) => Next::Arrival(id),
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
        let (region, site) = self.engine.tiering.site_at(trap.host_pc);
        self.resume_at(region, site, trap.deliberate)
    }

    /// Unless the exit is `deliberate`, the instruction faulted, as it will in the interpreter.
    pub fn resume_at(&mut self, number: u32, site: u32, deliberate: bool) -> Continuation {
        let (engine, guest) = (&mut *self.engine, &mut *self.executor.guest);
        engine.statistics.switch_to(Activity::Interpreting);
        let region = &engine.tiering.regions[number as usize];
        let site = region.sites.sites[site as usize].clone();
        region.sites.make_exact(&site, guest);
        let id = region.blocks[usize::from(site.node)];
        let (notes, bit) = (&mut engine.blocks[id].notes, 1u64.unbounded_shl(site.instruction.into()));
        let cause = if deliberate { site.cause } else { Cause::Exact };
        match cause {
            Cause::Entry => notes.undefined_on_entry |= guest.cpu.undefined,
            Cause::Frame => notes.frame_size = FrameSize::VARIES,
            Cause::Memory => notes.undefined_memory |= bit,
            Cause::Irregular => notes.irregular |= bit,
            // The interpreter counts this tick again.
            Cause::OutOfTicks => guest.cpu.ticks_left = 1,
            Cause::Stopped => return self.run_for_compiled(Next::Stopped, 0),
            // It also notes undefined inputs and counts edges by itself.
            Cause::Inputs | Cause::ColdEdge | Cause::Exact => {}
        }
        let next = self.finish_exactly(id, site.instruction.into());
        let engine = &mut *self.engine;
        match cause {
            Cause::ColdEdge => {
                engine.tiering.cold_exit_taken(&mut engine.blocks, number, &mut engine.statistics)
            }
            Cause::Exact | Cause::OutOfTicks | Cause::Stopped => {}
            _ => engine.tiering.guard_failed(&mut engine.blocks, number, &mut engine.statistics),
        }
        self.run_for_compiled(next, site.frames.into())
    }

    /// Runs one instruction for compiled code, and says whether that must give way.
    pub fn interpret_for_compiled(&mut self, instruction: &Interpreted) -> bool {
        self.engine.statistics.interpreted_for_compiled += 1;
        self.executor.guest.cpu.rip = instruction.pc;
        match self.executor.run_instruction(&instruction.ops, instruction.block) {
            Ok(()) => match instruction.next {
                Some(next) if self.executor.take_stop_request() => self.stop(next, Stop::Requested),
                _ => return false,
            },
            Err(Interruption::Fault(fault)) => self.stop(instruction.pc, Stop::Fault(fault)),
            Err(Interruption::StaleCode | Interruption::Contended) => {
                self.engine.discard_code(instruction.block..instruction.block + 1);
                self.unwind(instruction.pc)
            }
        };
        true
    }
}
