//! The engine's public face.

use crate::blocks::Blocks;
use crate::dispatch::Run;
use crate::host;
use cpu::Slot;
use cpu::cpuid::Model;
use shadow::{Fault, Finding, Guest};

/// Which tiers run code.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub enum Tiers {
    /// Interpret, and compile what turns out to be hot in the background.
    #[default]
    Auto,
    Interpreter,
    /// Compile everything at its first use.
    Jit,
}

#[derive(Clone, Copy, Debug)]
pub struct EngineOptions {
    pub tiers: Tiers,
    pub model: Model,
    /// Time the tiers, for [`Engine::statistics`], and write a map of compiled code for `perf`.
    pub statistics: bool,
    /// When compiled code outgrows this, it is all dropped and compiled again as needed.
    pub code_cache_bytes: usize,
    /// Tests of single instructions lower this to 1.
    pub max_block_instructions: usize,
}

impl Default for EngineOptions {
    fn default() -> Self {
        EngineOptions {
            tiers: Tiers::default(),
            model: Model::default(),
            statistics: false,
            code_cache_bytes: 256 << 20,
            max_block_instructions: cpu::ir::Block::MAX_INSTRUCTIONS,
        }
    }
}

/// What the engine needs from its surroundings. In each call the registers are exact, and
/// `Cpu::rip` is the instruction or function concerned.
pub trait Hooks {
    fn finding(&mut self, guest: &mut Guest, finding: Finding);
    /// The guest has reached an address given to [`Engine::intercept`].
    fn intercept(&mut self, guest: &mut Guest, id: u32) -> Outcome;
    /// The value of `rdtsc`.
    fn timestamp(&mut self) -> u64;
    /// The value of `rdrand`.
    fn random(&mut self) -> u64;
    /// Asked after each finding. If so, the engine stops before the next block.
    fn stop_requested(&self) -> bool {
        false
    }
}

/// How an intercepted call goes on.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Outcome {
    /// The hook did the function's work, and the engine returns to the caller.
    Return,
    /// Run the guest's own code at this address.
    RunOriginal,
    /// Go on elsewhere, as a tail call does.
    Jump(u64),
    Fault(Fault),
    /// Return to the caller, then stop with [`Stop::Requested`].
    ReturnAndStop,
    /// Stop with [`Stop::Requested`], to go on at `Cpu::rip`.
    Stop,
}

/// Why the engine stopped. It goes on at `Cpu::rip` when it is run again.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Stop {
    /// RIP is past the instruction, and RCX and R11 hold what it leaves there.
    Syscall,
    /// RIP is past the marker.
    ClientRequest,
    OutOfTicks,
    /// RIP is the instruction, which has had no effect.
    Fault(Fault),
    Requested,
}

pub struct Engine {
    pub(crate) options: EngineOptions,
    pub(crate) blocks: Blocks,
}

impl Engine {
    pub fn new(options: EngineOptions) -> Engine {
        Engine { options, blocks: Blocks::new(options.max_block_instructions) }
    }

    /// Runs from `Cpu::rip` until something needs attention, or `Cpu::ticks_left` reaches zero.
    pub fn run(&mut self, guest: &mut Guest, hooks: &mut dyn Hooks) -> Stop {
        for range in guest.memory.mappings.take_stale_code() {
            self.discard_code(range);
        }
        if guest.cpu.ticks_left == 0 {
            return Stop::OutOfTicks;
        }
        if guest.cpu.get(Slot::RSP) != guest.cpu.stack.stopped_at {
            guest.forget_stack_use();
        }
        host::take_float_flags();
        let stop = Run::new(self, guest, hooks).until_stop();
        host::fold_float_flags(guest.cpu);
        guest.cpu.stack.stopped_at = guest.cpu.get(Slot::RSP);
        stop
    }

    /// Has [`Hooks::intercept`] called with `id` whenever a jump or call reaches `address`, which
    /// need not be mapped. It lasts until [`Engine::remove_intercepts`].
    pub fn intercept(&mut self, address: u64, id: u32) {
        self.discard_code(address..address + 1);
        self.blocks.hooks.insert(address, id);
    }

    pub fn remove_intercepts(&mut self, range: std::ops::Range<u64>) {
        let removed: Vec<u64> =
            self.blocks.hooks.extract_if(|address, _| range.contains(address)).map(|hook| hook.0).collect();
        for address in removed {
            self.discard_code(address..address + 1);
        }
    }

    /// Forgets what was lifted from a range. Changes to mappings and to code need no such call.
    pub fn discard_code(&mut self, range: std::ops::Range<u64>) {
        for block in self.blocks.overlapping(range) {
            self.blocks.remove(block);
        }
    }

    /// Stops the compiler's thread, as a fork needs. It starts again when there is work for it.
    pub fn park(&mut self) {}

    /// Lines that say where the time went.
    pub fn statistics(&self) -> Vec<String> {
        vec![format!("blocks lifted: {}", self.blocks.lifted)]
    }
}
