//! The engine's public face.

use super::debugging::Pause;
use super::dispatch::Run;
use super::statistics::{Activity, Statistics};
use super::tiering::Tiering;
use crate::blocks::Blocks;
use crate::branches::{Merges, ShortProofs};
use crate::host::{self, memory::Stack};
use crate::instrument::bounds::Variables;
use crate::{CodeInfo, EngineOptions, Hooks, Stop, Tiers};
use cpu::Slot;
use rustc_hash::FxHashMap;
use shadow::Guest;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Engine {
    pub(crate) options: EngineOptions,
    pub(crate) blocks: Blocks,
    pub(crate) merges: Merges,
    /// For each branch that was harmless last time, where its ways were equal.
    pub(crate) meeting_hints: FxHashMap<u64, [usize; 2]>,
    pub(crate) short_proofs: ShortProofs,
    pub(crate) tiering: Tiering,
    pub(crate) statistics: Statistics,
    /// While this is set, only [`Engine::step`] may go on.
    pub pause: Option<Pause>,
    stack: Option<Stack>,
    number: u64,
}

/// The engine whose code the tables point at. Only tests make more than one.
static TABLES_OWNER: AtomicU64 = AtomicU64::new(0);

impl Engine {
    pub fn new(mut options: EngineOptions) -> Engine {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let stack = (options.tiers != Tiers::Interpreter).then(|| Stack::new().ok()).flatten();
        if stack.is_none() {
            options.tiers = Tiers::Interpreter;
        }
        Engine {
            options,
            blocks: Blocks::new(options.max_block_instructions),
            merges: Merges::default(),
            meeting_hints: FxHashMap::default(),
            short_proofs: ShortProofs::default(),
            tiering: Tiering::new(&options),
            statistics: Statistics::new(&options),
            pause: None,
            stack,
            number: MADE.fetch_add(1, Relaxed),
        }
    }

    /// Runs from `Cpu::rip` until something needs attention, or `Cpu::ticks_left` reaches zero.
    pub fn run(&mut self, guest: &mut Guest, hooks: &mut dyn Hooks) -> Stop {
        if guest.cpu.ticks_left == 0 {
            Stop::OutOfTicks
        } else if self.options.lockstep {
            self.run_in_lockstep(guest, hooks)
        } else {
            self.run_freely(guest, hooks)
        }
    }

    pub(super) fn run_freely(&mut self, guest: &mut Guest, hooks: &mut dyn Hooks) -> Stop {
        self.begin_run(guest);
        let stop = match self.stack.take() {
            None => Run::new(self, guest, hooks).until_stop(),
            Some(mut stack) => {
                self.prepare_compiler(guest);
                let mut stop = Stop::Requested;
                stack.run(&mut || stop = Run::new(self, guest, hooks).until_stop());
                self.stack = Some(stack);
                stop
            }
        };
        self.end_run(guest);
        stop
    }

    pub(crate) fn begin_run(&mut self, guest: &mut Guest) {
        for range in guest.memory.mappings.take_stale_code() {
            self.discard_code(range);
        }
        if guest.cpu.get(Slot::RSP) != guest.cpu.stack.stopped_at {
            guest.arrive_on_stack(guest.cpu.get(Slot::RSP));
            // Tags that were being handed over are not for a signal's handler.
            guest.cpu.tag_cells[usize::from(cpu::ir::LABEL_CELL)] = 0;
        }
        self.adopt_stack_mode(guest);
        guest.prepare_inline_state();
        host::float_mode::adopt(guest.cpu.mxcsr);
        self.statistics.switch_to(Activity::Interpreting);
    }

    /// Has all code lifted again if the guest's stacks now need more work. No compiled code may be running.
    pub(crate) fn adopt_stack_mode(&mut self, guest: &Guest) {
        let passes = &mut self.blocks.passes;
        if (std::mem::replace(&mut passes.stack.mode, guest.stack_mode) != guest.stack_mode)
            | passes.bounds.take_outdated()
        {
            if guest.stack_mode != shadow::StackMode::Ordinary {
                self.statistics.unusual_stacks_since.get_or_insert(guest.cpu.rip);
            }
            self.discard_code(0..u64::MAX);
        }
    }

    pub(crate) fn end_run(&mut self, guest: &mut Guest) {
        host::float_mode::fold_flags(guest.cpu);
        host::x87_unit::reclaim(&mut guest.cpu.x87);
        host::float_mode::adopt(cpu::Cpu::DEFAULT_MXCSR);
        self.statistics.switch_to(Activity::Outside);
        guest.cpu.stack.stopped_at = guest.cpu.get(Slot::RSP);
    }

    fn prepare_compiler(&mut self, guest: &Guest) {
        if TABLES_OWNER.swap(self.number, Relaxed) != self.number && self.tiering.has_code() {
            self.drop_compiled_code();
        }
        self.tiering.origins = guest.memory.origins.enabled;
        self.tiering.poll(&mut self.blocks, &mut self.statistics);
    }

    pub(crate) fn drop_compiled_code(&mut self) {
        self.tiering.reset(&self.options, &mut self.blocks, &mut self.statistics);
    }

    /// Has [`Hooks::intercept`] called with `id` whenever a jump or call reaches `address`, which
    /// need not be mapped. It lasts until [`Engine::remove_intercepts`].
    pub fn intercept(&mut self, address: u64, id: u32) {
        self.discard_code(address..address + 1);
        self.blocks.hooks.insert(address, id);
    }

    /// Describes code that has not run yet. It lasts until [`Engine::remove_intercepts`].
    pub fn describe_code(&mut self, code: CodeInfo) {
        self.blocks.passes.stack.code.push(code);
    }

    /// Has code that is lifted from now on checked against these variables; see [`Hooks::judge`].
    pub fn check_bounds(&mut self, variables: Rc<RefCell<dyn Variables>>) {
        self.blocks.passes.bounds.variables = Some(variables);
    }

    pub fn remove_intercepts(&mut self, range: std::ops::Range<u64>) {
        self.blocks.passes.stack.code.retain(|code| code.range != range);
        let removed: Vec<u64> =
            self.blocks.hooks.extract_if(|address, _| range.contains(address)).map(|hook| hook.0).collect();
        for address in removed {
            self.discard_code(address..address + 1);
        }
    }

    /// Forgets what was lifted from a range. Changes to mappings and to code need no such call.
    pub fn discard_code(&mut self, range: std::ops::Range<u64>) {
        for block in self.blocks.overlapping(range) {
            self.tiering.invalidate(&mut self.blocks, block);
            self.blocks.remove(block);
        }
    }

    /// While held, [`Tiers::Jit`] interprets what has no code yet, so that tests can compile with a
    /// profile.
    pub fn hold_compiler(&mut self, held: bool) {
        self.options.tiers = if held { Tiers::Interpreter } else { Tiers::Jit };
    }

    /// Forgets what proofs of branches have left, for tests whose runs must not affect each other.
    pub fn forget_branches(&mut self) {
        self.merges = Merges::default();
        self.meeting_hints.clear();
    }

    /// For tests that compare the short proofs with the full ones.
    pub fn allow_short_proofs(&mut self, allowed: bool) {
        self.options.short_proofs = allowed;
    }

    /// Stops the compiler's thread, as a fork needs, until [`Engine::unpark`].
    pub fn park(&mut self) {
        self.tiering.park();
    }

    pub fn unpark(&mut self) {
        self.tiering.parked = false;
    }

    /// Lines that say where the time went.
    pub fn statistics(&self) -> Vec<String> {
        self.statistics.lines(&self.blocks)
    }
}
