//! Decides what to compile and when, and keeps the compiled regions.
//!
//! A block gains heat when the interpreter arrives at it by a call, a loop's back edge or an
//! indirect jump, or from compiled code. The hottest is compiled first. A region whose speculations
//! fail heats its own entry, and so is compiled again with what has been learnt.

use super::host::address_of;
use super::host::entry::{self, Code};
use super::statistics::Statistics;
use super::worker::{Finished, Job, Worker};
use crate::baseline::Baseline;
use crate::blocks::{BlockId, Blocks, CachedBlock, Compiled, Tier};
use crate::host::links::DirectLinks;
use crate::host::memory::CodeMemory;
use crate::host::routines::Routine;
use crate::host::tables::Tables;
use crate::optimiser::DeoptTable;
use crate::optimiser::ExitPatcher;
use crate::optimiser::{MAX_COPIED_INSTRUCTIONS, Planner, Region, fingerprint};
use crate::{EngineOptions, Tiers};
use rustc_hash::FxHashMap;
use shadow::layout::PAGE;
use std::ops::Range;

/// The heat at which a block is compiled, when that takes nothing from the guest, and when the
/// compiler shares its core. An instruction takes 7 µs to compile, and then 1 to 2 ns less to run.
const THRESHOLD: [u32; 2] = [2048, 8192];
/// At each of these sizes of a tier's code, its threshold becomes three times as high. That saves a large,
/// lukewarm program a tenth of its memory, and costs it little time.
const MUCH_BASELINE_CODE: &[u64] = &[3 << 20, 15 << 20];
const MUCH_REGION_CODE: &[u64] = &[4 << 20];
/// A failed guard costs about 1 µs.
const FAILURE_HEAT: u32 = 8;

/// Enough to keep the compiler busy, and few enough that the choices are fresh.
const MAX_IN_FLIGHT: usize = 4;

pub struct Installed {
    pub blocks: Box<[BlockId]>,
    pub deopts: DeoptTable,
    pc: u64,
    instructions: u32,
    /// Empty until it has been compiled.
    pub code: Range<u64>,
    valid: bool,
    fingerprint: u64,
    failures: u32,
    /// The number of failed guards from which they count as heat.
    patience: u32,
}

pub struct Tiering {
    tiers: Tiers,
    cache_bytes: usize,
    regions_left: u64,
    threshold: u32,
    /// How often a block is interpreted before it gets baseline code.
    pub baseline_after: u64,
    /// For baseline code and for regions, until each has a compiler.
    unused_memory: [Option<CodeMemory>; 2],
    baseline: Option<Baseline>,
    worker: Option<Worker>,
    patcher: Option<ExitPatcher>,

    tables: Tables,
    pub regions: Vec<Installed>,
    /// Region numbers, in the order of their code.
    by_code: Vec<u32>,
    /// The regions with a block that starts in each page.
    by_page: FxHashMap<u64, Vec<u32>>,
    /// Hot blocks, by the logarithm of their heat.
    hot: [Vec<BlockId>; 32],
    in_flight: usize,
    pub parked: bool,
    pub origins: bool,
    wide_vectors: bool,
    full: bool,
}

/// The factor for a threshold, when a tier has made `more` bytes after `before`.
fn step_up(before: u64, more: u64, limits: &[u64]) -> u64 {
    if limits.iter().any(|limit| (before..before + more).contains(limit)) { 3 } else { 1 }
}

impl Tiering {
    pub fn new(options: &EngineOptions) -> Tiering {
        Tiering {
            tiers: options.tiers,
            cache_bytes: options.code_cache_bytes,
            threshold: THRESHOLD[usize::from(crate::host::has_one_core())],
            worker: None,
            patcher: None,
            baseline_after: if options.tiers == Tiers::Auto {
                options.baseline_after.into()
            } else {
                u64::MAX
            },
            unused_memory: [None, None],
            baseline: None,
            tables: Tables::new(address_of(Routine::Interpret)),
            regions_left: options.max_regions,
            regions: Vec::new(),
            by_code: Vec::new(),
            by_page: FxHashMap::default(),
            hot: Default::default(),
            in_flight: 0,
            parked: false,
            origins: true,
            wide_vectors: false,
            full: false,
        }
    }

    pub fn has_code(&self) -> bool {
        self.worker.is_some() || self.baseline.is_some()
    }

    /// Whether the compiled code must be dropped before any more of it runs.
    #[inline]
    pub fn is_outdated(&self, blocks: &Blocks) -> bool {
        self.full || self.wide_vectors != blocks.wide_vectors
    }

    /// Drops all compiled code. None of it may be running.
    pub fn reset(&mut self, options: &EngineOptions, blocks: &mut Blocks, statistics: &mut Statistics) {
        statistics.cache_flushes += u64::from(self.full);
        blocks.entries().for_each(|entry| entry.tier = Tier::default());
        *self = Tiering {
            parked: self.parked,
            origins: self.origins,
            regions_left: self.regions_left,
            wide_vectors: blocks.wide_vectors,
            ..Tiering::new(options)
        };
    }

    pub fn park(&mut self) {
        self.parked = true;
        if let Some(worker) = &mut self.worker {
            worker.stop();
        }
    }

    #[inline(always)]
    pub fn heat(&mut self, blocks: &mut Blocks, id: BlockId, amount: u32, statistics: &mut Statistics) {
        let tier = &mut blocks[id].tier;
        let before = tier.heat;
        tier.heat = before.saturating_add(amount);
        // The highest set bit has moved.
        if before ^ tier.heat > before && tier.heat >= self.threshold && self.tiers == Tiers::Auto {
            self.hot[tier.heat.ilog2() as usize].push(id);
            self.poll(blocks, statistics);
        } else if self.in_flight > 0 && tier.heat % 8 < amount {
            self.poll(blocks, statistics);
        }
    }

    /// Installs finished code, and gives the compiler more to do.
    #[inline(never)]
    pub fn poll(&mut self, blocks: &mut Blocks, statistics: &mut Statistics) {
        self.install_finished(blocks, statistics);
        if self.parked {
            return;
        }
        while self.in_flight < MAX_IN_FLIGHT
            && let Some(id) = self.hottest(blocks)
        {
            self.submit(blocks, id, statistics);
        }
        if self.in_flight > 0 {
            self.start(true);
        }
    }

    fn start(&mut self, in_background: bool) {
        if let Some(worker) = &mut self.worker {
            worker.start(in_background);
        }
    }

    pub fn compile_now(&mut self, blocks: &mut Blocks, id: BlockId, statistics: &mut Statistics) {
        if !self.is_outdated(blocks) {
            self.submit(blocks, id, statistics);
            self.start(false);
            self.install_finished(blocks, statistics);
        }
    }

    fn hottest(&mut self, blocks: &Blocks) -> Option<BlockId> {
        self.hot.iter_mut().enumerate().rev().find_map(|(level, ids)| {
            let still_hot = |&id: &BlockId| {
                let entry = &blocks[id];
                entry.tier.heat >> level != 0
                    && entry.tier.in_flight == 0
                    && entry.hook.is_none()
                    && entry.is_current()
            };
            std::iter::from_fn(|| ids.pop()).find(still_hot)
        })
    }

    fn take_memory(&mut self, kind: Code) -> Option<CodeMemory> {
        if self.tables.direct.is_none() {
            let [mut first, second] = CodeMemory::pair(self.cache_bytes).ok()?;
            self.tables.direct = Some(DirectLinks::new(&mut first, address_of(Routine::Interpret))?);
            self.unused_memory = [Some(first), Some(second)];
        }
        let memory = self.unused_memory[kind as usize].take()?;
        entry::recover_traps_in(kind, memory.range());
        Some(memory)
    }

    fn submit(&mut self, blocks: &mut Blocks, id: BlockId, statistics: &mut Statistics) {
        if self.regions_left == 0 {
            return;
        }
        if self.worker.is_none() {
            // Without executable memory, the interpreter does everything.
            let Some(mut memory) = self.take_memory(Code::Regions) else {
                return self.tiers = Tiers::Interpreter;
            };
            self.patcher = memory
                .set_aside(self.cache_bytes as u64 / 512)
                .map(|room| ExitPatcher::new(memory.editor(), room, address_of(Routine::Resume)));
            self.worker = Some(Worker::new(memory));
        }
        let (tier, number, pc) = (blocks[id].tier, self.regions.len() as u32, blocks[id].block.start);
        let old = tier.region.checked_sub(1).map(|old| &mut self.regions[old as usize]);
        let nodes = Planner::plan(blocks, &mut self.tables, id, old.as_ref().map_or(&[], |old| &old.blocks));
        let fingerprint = fingerprint(&nodes);
        if let Some(old) =
            old.filter(|old| tier.compiled == Compiled::Region && old.fingerprint == fingerprint)
        {
            // Its guards fail for reports or for time slices, which no code can avoid.
            (old.patience, blocks[id].tier.heat) = (old.failures.saturating_mul(4), 0);
            return;
        }
        self.regions_left -= 1;
        self.full |= self.tables.is_full();
        statistics.recompiled += u64::from(tier.region != 0);
        for node in &nodes {
            let copies = &mut blocks[node.id].tier.copies;
            *copies = copies.saturating_add(u8::from(node.frames == 0 && tier.region == 0));
            let regions = self.by_page.entry(node.block.start / PAGE).or_default();
            if regions.last() != Some(&number) {
                regions.push(number);
            }
            let tier = &mut blocks[node.id].tier;
            (tier.in_flight, tier.is_compiled) = (tier.in_flight + u8::from(node.frames == 0), true);
        }
        let instructions = nodes.iter().map(|node| node.block.instructions.len() as u32).sum();
        let members = nodes.iter().map(|node| node.id).collect();
        self.regions.push(Installed {
            blocks: members,
            deopts: DeoptTable::default(),
            pc,
            instructions,
            code: 0..0,
            valid: true,
            fingerprint,
            failures: 0,
            patience: if self.tiers == Tiers::Jit { 0 } else { instructions },
        });
        if let Some(worker) = &mut self.worker {
            worker.submit(Job {
                number,
                name: statistics.perf_map.then(|| blocks.name_of(pc)),
                region: Region { nodes, origins: self.origins, wide_vectors: self.wide_vectors },
            });
            self.in_flight += 1;
        }
    }

    fn install_finished(&mut self, blocks: &mut Blocks, statistics: &mut Statistics) {
        while let Some(worker) = &self.worker
            && let Some(Finished { number, compiled, took }) = worker.take_finished()
        {
            self.in_flight -= 1;
            statistics.compiling += took;
            let region = &mut self.regions[number as usize];
            for &id in &region.blocks {
                // Whatever still gets hot with this region in place needs an entry of its own.
                let tier = &mut blocks[id].tier;
                if tier.in_flight > 0 {
                    (tier.in_flight, tier.heat) = (tier.in_flight - 1, 0);
                }
            }
            let Some(compiled) = compiled else {
                self.full = true;
                continue;
            };
            statistics.regions += 1;
            statistics.compiled_instructions += u64::from(region.instructions);
            self.threshold *=
                step_up(statistics.code_bytes, compiled.code.end - compiled.code.start, MUCH_REGION_CODE)
                    as u32;
            statistics.code_bytes += compiled.code.end - compiled.code.start;
            statistics.name_code(|| blocks.name_of(region.pc), &compiled.code);
            self.tables.add_links(compiled.links);
            (region.deopts, region.code) = (compiled.deopts, compiled.code);
            self.by_code.push(number);

            if region.valid {
                let (entry, start) = (&mut blocks[region.blocks[0]], region.code.start);
                entry.tier.is_long = region.instructions > MAX_COPIED_INSTRUCTIONS;
                self.drop_baseline(entry);
                let link = self.tables.link_slot(entry.block.start);
                (entry.tier.compiled, entry.tier.link, entry.tier.region) =
                    (Compiled::Region, link, number + 1);
                self.tables.link(link, entry.block.start, [start; 2]);
            }
        }
    }

    /// The number of the region whose code holds an address.
    pub fn region_at(&self, host_pc: u64) -> u32 {
        let after =
            self.by_code.partition_point(|&number| self.regions[number as usize].code.start <= host_pc);
        self.by_code[after - 1]
    }

    /// The region and the side exit that a trap belongs to.
    pub fn exit_at(&mut self, trap: entry::Trap) -> (u32, u32) {
        let number = self.region_at(trap.host_pc);
        let region = &self.regions[number as usize];
        let exit = region.deopts.at_offset((trap.host_pc - region.code.start) as u32);
        if let (true, Some(patcher)) = (trap.deliberate, &mut self.patcher) {
            patcher.add(
                region.code.start + u64::from(region.deopts.first_offset(exit))..trap.host_pc,
                u64::from(number) << 32 | u64::from(exit),
                region.deopts.frame_bytes,
            );
        }
        (number, exit)
    }

    /// Gives a reader the bytes of a block's baseline code, or of a region.
    pub fn read_code(&mut self, code: Range<u64>, is_region: bool, read: impl FnOnce(&mut [u8])) {
        let editor = match is_region {
            true => self.patcher.as_mut().map(|patcher| &mut patcher.editor),
            false => self.baseline.as_mut().map(|baseline| &mut baseline.editor),
        };
        if let Some(editor) = editor {
            editor.edit(code, read);
        }
    }

    pub fn is_installed(&self, blocks: &Blocks, number: u32) -> bool {
        let region = &self.regions[number as usize];
        let tier = &blocks[region.blocks[0]].tier;
        region.valid && tier.compiled == Compiled::Region && tier.region == number + 1
    }

    fn uninstall(&mut self, blocks: &mut Blocks, number: u32) {
        if self.is_installed(blocks, number) {
            let region = &self.regions[number as usize];
            let tier = &mut blocks[region.blocks[0]].tier;
            tier.compiled = Compiled::Nothing;
            self.tables.link(tier.link, region.pc, [0; 2]);
        }
    }

    #[inline(never)]
    pub fn make_baseline(&mut self, blocks: &mut Blocks, id: BlockId, statistics: &mut Statistics) {
        if self.baseline_after == u64::MAX {
            return;
        }
        if self.baseline.is_none() {
            // A replaced function alone is not worth the memory.
            if blocks[id].hook.is_some() {
                return;
            }
            let Some(memory) = self.take_memory(Code::Baseline) else {
                return self.baseline_after = u64::MAX;
            };
            statistics.name_code(|| "baseline code".into(), &memory.range());
            self.baseline = Some(Baseline::new(memory, address_of));
        }
        let Some(compiler) = &mut self.baseline else { return };
        let made = compiler.make(blocks, &mut self.tables, id, self.baseline_after * 3 / 4);
        let Some((count, bytes)) = made.filter(|_| !self.tables.is_full()) else { return self.full = true };
        self.baseline_after *= step_up(statistics.baseline_bytes, bytes, MUCH_BASELINE_CODE);
        statistics.baseline += count;
        statistics.baseline_bytes += bytes;
    }

    /// Lets calls and jumps from elsewhere reach a block's baseline code.
    pub fn add_arrival(&mut self, entry: &mut CachedBlock) {
        if let Some(compiler) = &mut self.baseline {
            self.full |= compiler.add_arrival(entry, &mut self.tables).is_none();
        }
    }

    pub fn drop_baseline(&mut self, entry: &mut CachedBlock) {
        entry.gather_observations();
        if let Some(compiler) = self.baseline.as_mut().filter(|_| entry.tier.compiled == Compiled::Baseline) {
            compiler.retire(entry, &mut self.tables);
        }
    }

    /// Drops the baseline code and the regions that hold a block whose code is gone.
    pub fn invalidate(&mut self, blocks: &mut Blocks, id: BlockId) {
        self.drop_baseline(&mut blocks[id]);
        let in_page = self.by_page.get_mut(&(blocks[id].block.start / PAGE));
        let holds = |number: &mut u32| self.regions[*number as usize].blocks.contains(&id);
        let holding: Vec<u32> =
            in_page.map(|regions| regions.extract_if(.., holds).collect()).unwrap_or_default();
        for number in holding {
            self.uninstall(blocks, number);
            self.regions[number as usize].valid = false;
        }
    }

    /// A region is compiled again once its failed guards have cost about as much as that will.
    pub fn guard_failed(&mut self, blocks: &mut Blocks, number: u32, statistics: &mut Statistics) {
        statistics.failed_guards += 1;
        let region = &mut self.regions[number as usize];
        region.failures = region.failures.saturating_add(1);
        let entry = region.blocks[0];
        if region.failures > region.patience && self.is_installed(blocks, number) {
            match self.tiers {
                Tiers::Jit => self.compile_now(blocks, entry, statistics),
                _ => self.heat(blocks, entry, FAILURE_HEAT, statistics),
            }
        }
    }
}
