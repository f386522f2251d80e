//! Chooses the blocks that are compiled together, from the interpreter's counts.

use crate::blocks::{BlockId, Blocks, CachedBlock, Compiled, LaneNumbers, Profile};
use crate::host::tables::{LinkSlot, Tables};
use cpu::Slot;
use cpu::ir::{Block, Exit, Op, StackWrite};
use rustc_hash::{FxBuildHasher, FxHashMap};
use shadow::StackMode;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

/// Register allocation grows faster than linearly, and a region is compiled again when it fails.
const MAX_INSTRUCTIONS: usize = 500;
/// Code that other regions hold already is compiled again only if it is this short, or has been
/// copied less often than this. Otherwise it gets an entry of its own.
pub const MAX_COPIED_INSTRUCTIONS: u32 = 60;
const MAX_COPIES: u8 = 2;
/// A callee is inlined if all that has run of it is no longer than this.
const MAX_INLINED_INSTRUCTIONS: usize = 24;
const MAX_INLINED_FRAMES: u8 = 3;
/// An edge is left out if it was taken less often than this, and less than once in so many times.
const RARE: (u32, u32) = (16, 128);

/// Where an exit leads.
#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Node(usize),
    /// Out of the region, to whatever code the slot names.
    Linked(LinkSlot),
    /// To the interpreter, in as little code as possible.
    Cold,
}

pub struct Node {
    pub number: u16,
    pub id: BlockId,
    pub block: Block,
    pub stack_mode: StackMode,
    pub profile: Profile,
    pub lane_numbers: LaneNumbers,
    /// Where the function's return address lies, at each instruction that stores to its own frame.
    pub return_slots: Vec<(usize, Slot, i64)>,
    /// The fall-through or the return from a call, then the target.
    pub edges: [Edge; 2],
    /// The estimated number of runs for each time that the region is entered.
    pub frequency: u32,
    pub exits: [u32; 2],
    /// How many inlined calls lead here, and the node that the innermost returns to.
    pub frames: u8,
    pub returns_to: Option<usize>,
}

impl Node {
    /// The frequency of each edge.
    pub fn shares(&self) -> [u32; 2] {
        let total = u64::from(self.exits[0]) + u64::from(self.exits[1]);
        self.exits.map(|taken| (u64::from(self.frequency) * (u64::from(taken) + 1) / (total + 1)) as u32)
    }
}

/// Differs between two plans if compiling the second could be better.
pub fn fingerprint(nodes: &[Node]) -> u64 {
    let hash = |node: &Node| {
        FxBuildHasher.hash_one((node.id, node.profile, node.edges.map(|edge| matches!(edge, Edge::Cold))))
    };
    nodes.iter().map(hash).fold(0, u64::wrapping_add)
}

/// All that the compiler needs. The first node is the entry.
pub struct Region {
    pub nodes: Vec<Node>,
    pub origins: bool,
    /// Whether any vector register can have bits set above 256.
    pub wide_vectors: bool,
}

/// The frequency of the entry.
pub const ONCE: u32 = 1 << 20;

/// Whether an edge of a block has been taken often enough to be compiled.
fn is_warm(entry: &CachedBlock, edge: usize) -> bool {
    let (taken, total) = (entry.exits[edge], entry.exits[0].saturating_add(entry.exits[1]));
    // Code that is compiled before it has run has no counts.
    total == 0 || taken >= RARE.0 || taken > 0 && taken * RARE.1 >= total
}

/// The address of the block after each edge, where the code names it.
fn targets(CachedBlock { block, profile, .. }: &CachedBlock) -> [Option<u64>; 2] {
    match profile.expected_exit(block) {
        Exit::Branch(_, target) | Exit::BranchIfSet(_, target) | Exit::Call(target) => {
            [Some(block.end), Some(target)]
        }
        Exit::Jump(target) => [None, Some(target)],
        Exit::IndirectCall(_) | Exit::ClientRequest => [Some(block.end), None],
        _ => [None, None],
    }
}

pub struct Planner<'a> {
    blocks: &'a mut Blocks,
    tables: &'a mut Tables,
    /// The blocks of the region that this one is to replace.
    replaced: &'a [BlockId],
    nodes: Vec<Node>,
    included: FxHashMap<(BlockId, Option<usize>), usize>,
    unexplored: BinaryHeap<(u32, usize)>,
    instructions: usize,
}

impl<'a> Planner<'a> {
    pub fn plan(
        blocks: &'a mut Blocks,
        tables: &'a mut Tables,
        entry: BlockId,
        replaced: &'a [BlockId],
    ) -> Vec<Node> {
        let mut planner = Planner {
            blocks,
            tables,
            replaced,
            nodes: Vec::new(),
            included: FxHashMap::default(),
            unexplored: BinaryHeap::new(),
            instructions: 0,
        };
        planner.blocks[entry].gather_observations();
        planner.add(entry, ONCE, 0, None);
        while let Some((_, node)) = planner.unexplored.pop() {
            planner.explore(node);
        }
        planner.nodes
    }

    fn add(&mut self, id: BlockId, frequency: u32, frames: u8, returns_to: Option<usize>) -> usize {
        let (entry, node) = (&self.blocks[id], self.nodes.len());
        let block = entry.block.clone();
        self.instructions += block.instructions.len();
        let variable_accesses =
            (0..block.instructions.len()).filter(|&at| entry.profile.variable_accesses.has(at));
        let return_slot = |at| {
            self.blocks
                .passes
                .bounds
                .return_slot_at(block.address_of(at))
                .map(|(base, above)| (at, base, above))
        };
        let return_slots = variable_accesses.filter_map(return_slot).collect();
        self.nodes.push(Node {
            number: node as u16,
            id,
            block,
            stack_mode: entry.stack_mode,
            profile: entry.profile,
            lane_numbers: entry.lane_numbers.clone(),
            return_slots,
            edges: [Edge::Cold; 2],
            frequency,
            exits: entry.exits,
            frames,
            returns_to,
        });
        self.included.insert((id, returns_to), node);
        self.unexplored.push((frequency, node));
        node
    }

    fn compilable(&mut self, address: u64) -> Option<BlockId> {
        let id = self.blocks.existing(address).filter(|&id| self.blocks[id].hook.is_none())?;
        self.blocks[id].gather_observations();
        Some(id)
    }

    fn explore(&mut self, node: usize) {
        let entry = &self.blocks[self.nodes[node].id];
        let ([next, target], frequency) = (targets(entry), self.nodes[node].frequency);
        if matches!(entry.block.exit, Exit::Call(_) | Exit::IndirectCall(_)) {
            let back = next.map_or(Edge::Cold, |next| self.follow(node, next, frequency));
            let callee = target.map_or(Edge::Cold, |target| self.call(node, target, back));
            self.nodes[node].edges = [back, callee];
            return;
        }
        let (shares, warm) = (self.nodes[node].shares(), [0, 1].map(|edge| is_warm(entry, edge)));
        for (edge, address) in [next, target].into_iter().enumerate() {
            if let Some(address) = address.filter(|_| warm[edge]) {
                self.nodes[node].edges[edge] = self.follow(node, address, shares[edge]);
            }
        }
    }

    fn follow(&mut self, from: usize, address: u64, frequency: u32) -> Edge {
        let Node { frames, returns_to, .. } = self.nodes[from];
        let Some(id) = self.compilable(address) else { return Edge::Linked(self.tables.link_slot(address)) };
        if let Some(&node) = self.included.get(&(id, returns_to)) {
            self.nodes[node].frequency = self.nodes[node].frequency.max(frequency);
            return Edge::Node(node);
        }
        let tier = &self.blocks[id].tier;
        let elsewhere = if tier.compiled == Compiled::Region {
            // Another function is reached by a jump only as a tail call.
            tier.called || tier.is_long
        } else {
            tier.copies >= MAX_COPIES && !self.replaced.contains(&id)
        };
        let closes_loop = address <= self.nodes[from].block.start && self.replaced.contains(&id);
        // Flags from another region would have to be worked out by a helper.
        let reads_flags =
            self.blocks[id].block.reads.has_scalar(Slot::FLAG_A) && self.instructions < 2 * MAX_INSTRUCTIONS;
        if frames == 0 && !reads_flags && (self.instructions >= MAX_INSTRUCTIONS || elsewhere && !closes_loop)
        {
            return Edge::Linked(self.tables.link_slot(address));
        }
        Edge::Node(self.add(id, frequency, frames, returns_to))
    }

    fn call(&mut self, from: usize, target: u64, back: Edge) -> Edge {
        let Node { frames, frequency, .. } = self.nodes[from];
        if let (Edge::Node(back), Some(callee)) = (back, self.compilable(target))
            && frames < MAX_INLINED_FRAMES
            && self.instructions < MAX_INSTRUCTIONS
            && self.is_small(callee)
        {
            let known = self.included.get(&(callee, Some(back))).copied();
            return Edge::Node(known.unwrap_or_else(|| self.add(callee, frequency, frames + 1, Some(back))));
        }
        Edge::Linked(self.tables.link_slot(target))
    }

    fn is_small(&mut self, function: BlockId) -> bool {
        let (mut seen, mut instructions, mut at) = (vec![function], 0, 0);
        while let Some(entry) = seen.get(at).map(|&id| &self.blocks[id]) {
            instructions += entry.block.instructions.len();
            // After a switch of stacks, the return is to another caller.
            let switches = |op: &Op| matches!(op, Op::SetStack { how: StackWrite::Switch, .. });
            if instructions > MAX_INLINED_INSTRUCTIONS || entry.block.ops.iter().any(switches) {
                return false;
            }
            let calls = matches!(entry.block.exit, Exit::Call(_) | Exit::IndirectCall(_));
            let followed = [0, 1].map(|edge| if calls { edge == 0 } else { is_warm(entry, edge) });
            for (address, followed) in targets(entry).into_iter().zip(followed) {
                let next = address.filter(|_| followed).and_then(|address| self.compilable(address));
                seen.extend(next.filter(|next| !seen.contains(next)));
            }
            at += 1;
        }
        true
    }
}
