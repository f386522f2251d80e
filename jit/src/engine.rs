//! The engine's public face.

use crate::blocks::Blocks;
use crate::branches::Merges;
use crate::debugging::Pause;
use crate::dispatch::Run;
use crate::frames::CodeInfo;
use crate::host::{self, memory::Stack};
use crate::statistics::{Activity, Statistics};
use crate::tiering::Tiering;
use cpu::cpuid::Model;
use cpu::{Origin, Slot, Value};
use rustc_hash::FxHashMap;
use shadow::{Fault, Finding, Guest, UndoLog};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Which tiers run code.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub enum Tiers {
    /// Interpret, make templates of warm blocks, and compile what is hot in the background.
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
    /// Time the tiers, for [`Engine::statistics`].
    pub statistics: bool,
    /// Name compiled code in `/tmp/perf-PID.map`, where `perf` looks.
    pub perf_map: bool,
    /// When regions or templates outgrow this, all are dropped and made again as needed.
    pub code_cache_bytes: usize,
    /// How often a block is interpreted before it gets a template. That costs as much as a dozen
    /// runs, and 200 bytes.
    pub template_after: u32,
    /// Tests of single instructions lower this to 1.
    pub max_block_instructions: usize,
}

impl Default for EngineOptions {
    fn default() -> Self {
        EngineOptions {
            tiers: Tiers::default(),
            model: Model::default(),
            statistics: false,
            perf_map: false,
            code_cache_bytes: 256 << 20,
            template_after: 32,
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
    /// How many blocks may be run on the two ways of a branch that the undefined bits of `tested` decide,
    /// to prove it harmless. With none it is reported at once.
    fn proof_budget(&mut self, _guest: &Guest, _tested: Value) -> u32 {
        0
    }
    /// Trying that has run `cost` blocks in vain. The finding follows.
    fn proof_failed(&mut self, _guest: &Guest, _cost: u32) {}
    /// Both ways came to the same.
    fn harmless_branch(&mut self) {}
    /// The ways leave some bits different. Returns the origin that they are to be undefined with.
    fn hold_branch(&mut self, _guest: &mut Guest, tested: Value) -> Origin {
        tested.origin()
    }
    /// Does the work of an intercepted function on one of those ways, if it has nothing to report and
    /// changes only what it has saved in `undo`.
    fn try_intercept(&mut self, _guest: &mut Guest, _id: u32, _undo: &mut UndoLog) -> bool {
        false
    }
    /// Asked after an instruction with a finding or a watched access. If so, the engine stops there.
    fn stop_requested(&self) -> bool {
        false
    }
    /// Whether to stop before an instruction given to [`Engine::set_breakpoints`].
    fn breakpoint(&mut self, _guest: &Guest) -> bool {
        false
    }
    /// Whether an access that is about to be made is watched; see [`Engine::watch`].
    fn access(&mut self, _guest: &Guest, _bytes: std::ops::Range<u64>, _write: bool) -> bool {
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
    pub(crate) merges: Merges,
    /// For each branch that was harmless last time, where its ways were equal.
    pub(crate) meeting_hints: FxHashMap<u64, [usize; 2]>,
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
            return Stop::OutOfTicks;
        }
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
        }
        self.adopt_stack_mode(guest);
        host::float_mode::adopt(guest.cpu.mxcsr());
        self.statistics.switch_to(Activity::Interpreting);
    }

    /// Has all code lifted again if the guest's stacks now need more work. No compiled code may be running.
    pub(crate) fn adopt_stack_mode(&mut self, guest: &Guest) {
        if std::mem::replace(&mut self.blocks.frames.mode, guest.stack_mode) != guest.stack_mode {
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
        self.blocks.frames.code.push(code);
    }

    pub fn remove_intercepts(&mut self, range: std::ops::Range<u64>) {
        self.blocks.frames.code.retain(|code| code.range != range);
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

    /// Stops the compiler's thread, as a fork needs, until [`Engine::unpark`].
    pub fn park(&mut self) {
        self.tiering.park();
    }

    pub fn unpark(&mut self) {
        self.tiering.parked = false;
    }

    /// Lines that say where the time went.
    pub fn statistics(&self) -> Vec<String> {
        self.statistics.lines(self.blocks.lifted)
    }
}
