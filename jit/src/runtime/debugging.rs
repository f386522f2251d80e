//! What a debugger needs: single steps, breakpoints and watched memory.
//!
//! Steps keep to the blocks that a free run would take, since an instruction's meaning can depend on
//! those before it in its block.

use super::dispatch::{Next, Run};
use crate::host::tables;
use crate::interpreter::Interruption;
use crate::{Engine, Hooks, Stop};
use shadow::Guest;
use std::collections::BTreeSet;
use std::ops::Range;

/// The engine has stopped at `Cpu::rip`, inside the block that starts at `block`.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Pause {
    block: u64,
    /// The instruction's operations have run, and only moving on from it is left.
    pub has_run: bool,
}

impl Engine {
    /// Has [`Hooks::breakpoint`] asked before the instructions at these addresses, and no others.
    pub fn set_breakpoints(&mut self, addresses: BTreeSet<u64>) {
        let old = std::mem::replace(&mut self.blocks.passes.debugger.breakpoints, addresses);
        let changed = &old ^ &self.blocks.passes.debugger.breakpoints;
        self.discard_instructions(changed);
    }

    /// Lets the instructions at these addresses, and no others, run without a test for watched memory.
    pub fn set_unwatched(&mut self, addresses: BTreeSet<u64>) {
        let old = std::mem::replace(&mut self.blocks.passes.debugger.unwatched, addresses);
        let changed = &old ^ &self.blocks.passes.debugger.unwatched;
        self.discard_instructions(changed);
    }

    fn discard_instructions(&mut self, addresses: BTreeSet<u64>) {
        for address in addresses {
            self.discard_code(address..address.saturating_add(1));
        }
    }

    /// Has [`Hooks::access`] told of every instruction that reads these ranges, or that writes them.
    /// The first call of each kind drops all code; later ones are cheap.
    pub fn watch(&mut self, write: bool, ranges: Vec<Range<u64>>) {
        let traps = &mut self.blocks.passes.debugger;
        let watched = &mut traps.watched[usize::from(write)];
        if *watched != ranges {
            tables::set_watched(write, &ranges);
            *watched = ranges;
        }
        if !std::mem::replace(&mut traps.instrumented[usize::from(write)], true) {
            self.discard_code(0..u64::MAX);
        }
    }

    /// Runs one instruction, or one intercepted call.
    pub fn step(&mut self, guest: &mut Guest, hooks: &mut dyn Hooks) -> Option<Stop> {
        self.begin_run(guest);
        self.blocks.recycle();
        let mut run = Run::new(self, guest, hooks);
        run.step();
        let stop = run.stop;
        self.end_run(guest);
        stop.filter(|&stop| stop != Stop::Requested)
    }
}

impl Run<'_> {
    #[cold]
    pub fn pause(&mut self, block: u64, pc: u64, has_run: bool) -> Next {
        self.engine.pause = Some(Pause { block, has_run });
        self.stop(pc, Stop::Requested)
    }

    fn step(&mut self) {
        let pc = self.executor.guest.cpu.rip;
        let pause = self.engine.pause.take();
        let Next::Block(id) = self.find(pause.map_or(pc, |pause| pause.block)) else { return };
        let entry = &self.engine.blocks[id];
        let (block, count) = (&entry.block, entry.block.instructions.len());
        let start = block.start;
        // The code may have been rewritten around the pause.
        let Some(instruction) = (0..count).find(|&at| block.address_of(at) == pc) else { return self.step() };
        if let (Some(hook), None) = (entry.hook, pause) {
            let next = self.run_hook(self.engine.blocks[id].block.start, hook);
            return self.settle_at(next);
        }
        let ops = if pause.is_some_and(|pause| pause.has_run) {
            &[]
        } else {
            &block.ops[block.ops_of(instruction)]
        };
        match self.executor.run_instruction(ops, start) {
            Err(Interruption::Fault(fault)) => drop(self.stop(pc, Stop::Fault(fault))),
            Err(Interruption::StaleCode | Interruption::Contended) => {
                self.engine.discard_code(start..start + 1);
                self.step();
            }
            Ok(()) | Err(Interruption::Paused { .. }) if instruction + 1 < count => {
                let following = block.address_of(instruction + 1);
                self.pause(start, following, false);
            }
            Ok(()) | Err(Interruption::Paused { .. }) => {
                let next = self.finish_exactly(id, count);
                self.settle_at(next);
            }
        }
    }

    fn settle_at(&mut self, next: Next) {
        if let Some(pc) = self.address_of(next) {
            self.executor.guest.cpu.rip = pc;
        }
    }
}
