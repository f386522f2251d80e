//! How the engine is set up.

use cpu::cpuid::Model;

/// Which tiers run code.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub enum Tiers {
    /// Interpret, give warm blocks baseline code, and optimise what is hot in the background.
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
    /// Time the tiers and count the exits from compiled code, for [`crate::Engine::statistics`].
    pub statistics: bool,
    /// Name compiled code in `/tmp/perf-PID.map`, where `perf` looks.
    pub perf_map: bool,
    /// When either kind of compiled code outgrows this, all is dropped and made again as needed.
    /// It is at most 1 GiB.
    pub code_cache_bytes: usize,
    /// How often a block is interpreted before it gets baseline code. That costs as much as a dozen
    /// runs, and 200 bytes.
    pub baseline_after: u32,
    /// Tests of single instructions lower this to 1.
    pub max_block_instructions: usize,
    /// Tests switch the quick proof of harmless branches off, to compare it with the full one.
    pub short_proofs: bool,
    /// A loop that only returns close ends its time slice after so many laps. Recordings depend on it.
    pub max_laps: u32,
    /// No more regions than this are compiled, so that a wrong one can be found by bisection.
    pub max_regions: u64,
    /// Run each stretch of code in the interpreter first, and panic if the other tiers differ from it.
    pub lockstep: bool,
}

impl Default for EngineOptions {
    fn default() -> Self {
        EngineOptions {
            tiers: Tiers::default(),
            model: Model::default(),
            statistics: false,
            perf_map: false,
            code_cache_bytes: 256 << 20,
            baseline_after: 11,
            max_block_instructions: cpu::ir::Block::MAX_INSTRUCTIONS,
            short_proofs: true,
            max_laps: 1 << 22,
            max_regions: u64::MAX,
            lockstep: false,
        }
    }
}
