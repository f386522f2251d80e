//! The blocks lifted so far, and what the interpreter has learnt about each.

mod eviction;
mod lane_numbers;
mod profile;
mod tier;

pub use lane_numbers::LaneNumbers;
pub use profile::{Hazards, Instructions, Profile};
pub use tier::{CALL_HEAT, Compiled, Tier};

use crate::instrument::Passes;
use cpu::ir::{Block, Exit, Op, Trap};
use cpu::lift::{LiftOptions, Lifter, MAX_BLOCK_BYTES};
use rustc_hash::FxHashMap;
use shadow::layout::PAGE;
use shadow::{Memory, StackMode};
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, Range};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Default)]
pub struct BlockId(pub u32);

pub struct CachedBlock {
    /// The block's address for as long as its code exists.
    pub key: u64,
    pub tier: Tier,
    pub block: Block,
    pub stack_mode: StackMode,
    /// Whether it may read or write registers that it does not name.
    pub is_opaque: bool,
    pub profile: Profile,
    pub lane_numbers: LaneNumbers,
    /// How often the interpreter has fallen through the exit, and how often taken it.
    pub exits: [u32; 2],
    /// The blocks that those two last led to. They are hints, checked by address.
    pub successors: [BlockId; 2],
    pub hook: Option<u32>,
    /// How often it had run when cold blocks were last evicted.
    runs_at_sweep: u8,
}

/// No block starts here, since the address is not canonical and faults before it is fetched.
const REMOVED: u64 = 1 << 63;
const RECENT: usize = 1 << 14;
/// Blocks are listed by the span of this size that they start in.
const SPAN: u64 = PAGE;

pub struct Blocks {
    entries: Vec<CachedBlock>,
    free: Vec<BlockId>,
    /// Removed, but compiled code that is still on the stack may need them.
    retired: Vec<BlockId>,
    by_address: FxHashMap<u64, BlockId>,
    recent: Box<[BlockId; RECENT]>,
    by_span: BTreeMap<u64, Vec<BlockId>>,
    lifter: Lifter,
    max_instructions: usize,
    pub hooks: FxHashMap<u64, u32>,
    pub passes: Passes,
    pub lifted: u64,
    pub removed: u64,
    eviction: eviction::Eviction,
    /// Whether any block has written a vector register above bit 255.
    pub wide_vectors: bool,
}

impl Blocks {
    pub fn new(max_instructions: usize) -> Blocks {
        let mut lifter = Lifter::default();
        // The default id must name an entry, so that hints can be checked without a second test.
        let placeholder = CachedBlock::new(lifter.lift(REMOVED, &[], LiftOptions::default()), None);
        Blocks {
            entries: vec![placeholder],
            free: Vec::new(),
            retired: Vec::new(),
            by_address: FxHashMap::default(),
            recent: Box::new([BlockId::default(); RECENT]),
            by_span: BTreeMap::new(),
            lifter,
            max_instructions,
            hooks: FxHashMap::default(),
            passes: Passes::default(),
            lifted: 0,
            removed: 0,
            eviction: Default::default(),
            wide_vectors: false,
        }
    }

    /// The block at `address`, which is canonical, lifting it if need be.
    #[inline(always)]
    pub fn find(&mut self, address: u64, memory: &mut Memory) -> BlockId {
        let at = (address ^ address >> 14) as usize % RECENT;
        if self[self.recent[at]].key != address {
            self.recent[at] = self.existing(address).unwrap_or_else(|| self.lift(address, memory));
        }
        self.recent[at]
    }

    /// As `find`, for code that the guest may never run. `None` if it cannot be fetched.
    #[inline(always)]
    pub fn find_on_the_side(&mut self, address: u64, memory: &mut Memory) -> Option<BlockId> {
        let id = shadow::is_canonical(address).then(|| self.find(address, memory))?;
        if matches!(self[id].block.exit, Exit::Trap(Trap::Fetch(_))) && self[id].hook.is_none() {
            // The guest may yet map something there.
            self.remove(id);
            return None;
        }
        Some(id)
    }

    /// Code that is interpreted has mostly left the caches since it last ran.
    #[inline(always)]
    pub fn prefetch_successor(&self, id: BlockId) {
        let entry = &self[id];
        let next = entry.successors[usize::from(entry.exits[1] > entry.exits[0])];
        let start = self.entries.as_ptr().wrapping_add(next.0 as usize) as u64;
        (0..size_of::<CachedBlock>() as u64)
            .step_by(64)
            .for_each(|offset| shadow::prefetch_at(start + offset));
        // Blocks are lifted in the order in which they first run.
        let after = entry.block.ops.as_ptr_range().end as u64;
        [0, 64, 128].into_iter().for_each(|offset| shadow::prefetch_at(after + offset));
    }

    #[inline(never)]
    pub fn existing(&self, address: u64) -> Option<BlockId> {
        self.by_address.get(&address).copied()
    }

    #[inline(never)]
    fn lift(&mut self, address: u64, memory: &mut Memory) -> BlockId {
        let (code, volatile) = executable_bytes(memory, address);
        let mut lift =
            |max_instructions| self.lifter.lift(address, code, LiftOptions { max_instructions, volatile });
        let mut block = lift(self.max_instructions);
        // A return instruction with a hook is a block of its own.
        if let (Exit::Return(_), last @ 1..) = (block.exit, block.instructions.len() - 1)
            && self.hooks.contains_key(&block.address_of(last))
        {
            block = lift(last);
        }
        let stack_mode = self.passes.run(&mut block, memory);
        self.wide_vectors |= block.ops.iter().any(is_wide);
        let mut entry = CachedBlock::new(block, self.hooks.get(&address).copied());
        entry.stack_mode = stack_mode;
        let id = if let Some(id) = self.free.pop() {
            self[id] = entry;
            id
        } else {
            self.entries.push(entry);
            BlockId(self.entries.len() as u32 - 1)
        };
        self.by_address.insert(address, id);
        self.by_span.entry(address / SPAN).or_default().push(id);
        self.lifted += 1;
        id
    }

    pub fn overlapping(&self, range: Range<u64>) -> Vec<BlockId> {
        let spans = range.start.saturating_sub(MAX_BLOCK_BYTES as u64) / SPAN..=range.end / SPAN;
        let touches = |block: &Block| block.start < range.end && range.start < block.end.max(block.start + 1);
        self.by_span
            .range(spans)
            .flat_map(|(_, ids)| ids)
            .copied()
            .filter(|&id| touches(&self[id].block))
            .collect()
    }

    pub fn remove(&mut self, id: BlockId) {
        let start = std::mem::replace(&mut self[id].key, REMOVED);
        self.by_address.remove(&start);
        self.by_span.entry(start / SPAN).or_default().retain(|&other| other != id);
        self.retired.push(id);
        self.removed += 1;
    }

    /// Lets removed blocks' numbers be used again. No compiled code may be running.
    #[inline]
    pub fn recycle(&mut self) {
        if self.lifted >= self.eviction.next_sweep {
            self.evict_cold_blocks();
        }
        self.free.append(&mut self.retired);
    }

    /// The function that holds an address, or else the address.
    pub fn name_of(&self, address: u64) -> String {
        let name = self.passes.stack.code_at(address).and_then(|code| (code.name_at)(address));
        name.map_or_else(|| format!("{address:#x}"), |name| format!("{name} at {address:#x}"))
    }

    pub fn entries(&mut self) -> impl Iterator<Item = &mut CachedBlock> {
        self.entries.iter_mut()
    }
}

impl CachedBlock {
    fn new(block: Block, hook: Option<u32>) -> CachedBlock {
        CachedBlock {
            key: block.start,
            tier: Tier::default(),
            is_opaque: block.ops.iter().any(Op::is_opaque),
            block,
            stack_mode: StackMode::default(),
            profile: Profile::default(),
            lane_numbers: LaneNumbers::default(),
            exits: [0; 2],
            successors: Default::default(),
            hook,
            runs_at_sweep: u8::MAX,
        }
    }

    /// Takes over what the block's baseline code has observed.
    pub fn gather_observations(&mut self) {
        if self.tier.compiled == Compiled::Baseline {
            let link = self.tier.link;
            let (exits, undefined) = link.observations();
            link.forget_observations();
            self.exits = [0, 1].map(|edge| self.exits[edge].saturating_add(exits[edge]));
            self.profile.undefined_on_entry.scalars |= undefined;
        }
    }

    #[inline(always)]
    pub fn runs(&self) -> u64 {
        u64::from(self.exits[0]) + u64::from(self.exits[1])
    }

    pub fn is_current(&self) -> bool {
        self.key != REMOVED
    }
}

impl Index<BlockId> for Blocks {
    type Output = CachedBlock;

    #[inline(always)]
    fn index(&self, id: BlockId) -> &CachedBlock {
        &self.entries[id.0 as usize]
    }
}

impl IndexMut<BlockId> for Blocks {
    #[inline(always)]
    fn index_mut(&mut self, id: BlockId) -> &mut CachedBlock {
        &mut self.entries[id.0 as usize]
    }
}

/// As many executable bytes from `address` as a block can span, and whether any can change while
/// they stay mapped.
pub fn executable_bytes(memory: &Memory, address: u64) -> (&[u8], bool) {
    let (mut end, mut volatile) = (address, false);
    while end - address < MAX_BLOCK_BYTES as u64
        && let Some(mapping) = memory.mappings.at(end).filter(|mapping| mapping.is_executable())
        && memory.bytes(end, 1).is_ok()
    {
        volatile |= mapping.is_writable() || mapping.shared;
        end = (end | (PAGE - 1)) + 1;
    }
    (memory.bytes(address, (end - address).min(MAX_BLOCK_BYTES as u64)).unwrap_or_default(), volatile)
}

fn is_wide(op: &Op) -> bool {
    match op {
        Op::VectorLoad { bytes, .. } => *bytes > 32,
        Op::Vector(op) => op.bytes > 32,
        Op::Masked(op) => op.bytes > 32,
        Op::Gather(op) => op.lanes << op.lane as u8 > 32,
        _ => false,
    }
}
