//! The order of a region's nodes, its loops, and which registers each node needs.

use crate::blocks::Hazards;
use crate::optimiser::region::{Edge, Node};
use crate::optimiser::translate::needs_masked_floats;
use cpu::ir::{Exit, Op, StackOp};
use cpu::{Slot, SlotSet};
use smallvec::SmallVec;

/// A way from one node to another.
#[derive(Clone, Copy)]
struct Path {
    to: usize,
    /// Code outside the region runs on the way, and may change any register.
    through_call: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Loop {
    pub reads: SlotSet,
    pub writes: SlotSet,
    /// Anything may be written.
    pub opaque: bool,
    pub uses_red_zone: bool,
    pub stores_undefined: bool,
    /// There is a way in that avoids the header.
    pub has_side_entry: bool,
}

pub struct Graph {
    /// Reverse postorder, so only a loop's edges go backwards.
    pub order: Vec<usize>,
    /// The slots that may be read, from each node on, before they are written or the region is left.
    pub live: Vec<SlotSet>,
    /// The scalars that may be written on the same stretch.
    pub written: Vec<SlotSet>,
    /// The hazards that matter there.
    pub hazards: Vec<Hazards>,
    /// The loop that each node heads.
    pub loops: Vec<Option<Loop>>,
}

fn paths(node: &Node) -> SmallVec<[Path; 2]> {
    let returning = |through_call| node.returns_to.map(|to| Path { to, through_call });
    let along = |edge, through_call| match edge {
        Edge::Node(to) => Some(Path { to, through_call }),
        Edge::Linked(_) => returning(true),
        Edge::Cold => None,
    };
    let both = match (node.profile.expected_exit(&node.block), node.edges) {
        (Exit::Call(_), [_, Edge::Node(to)]) => [Some(Path { to, through_call: false }), None],
        (Exit::Call(_) | Exit::IndirectCall(_), [back, _]) => [along(back, true), None],
        (Exit::IndirectJump(_), _) => [returning(true), None],
        (Exit::Return(_), _) => [returning(false), None],
        (_, edges) => edges.map(|edge| along(edge, false)),
    };
    both.into_iter().flatten().collect()
}

fn visit(node: usize, paths: &[SmallVec<[Path; 2]>], seen: &mut [bool], postorder: &mut Vec<usize>) {
    if !std::mem::replace(&mut seen[node], true) {
        paths[node].iter().for_each(|path| visit(path.to, paths, seen, postorder));
        postorder.push(node);
    }
}

/// The hazards that would make a node's own code slower.
pub fn hazards_of(node: &Node) -> Hazards {
    node.block.ops.iter().fold(Hazards::NONE, |all, op| match op {
        Op::Stack(StackOp::Release) => all.with(Hazards::USED_STACK),
        _ if needs_masked_floats(op) => all.with(Hazards::FLOAT_TRAPS),
        _ => all,
    })
}

fn uses_red_zone(node: &Node) -> bool {
    node.block.ops.iter().any(|op| match *op {
        Op::Store { address, .. } | Op::VectorStore { address, .. } if address.index == Slot::ZERO => {
            let base = match address.base {
                Slot::RSP => Some(0),
                Slot::RBP => node.profile.frame_size.known(),
                _ => None,
            };
            base.is_some_and(|base| (base.wrapping_add(address.offset) as i64) < 0)
        }
        _ => false,
    })
}

impl Graph {
    pub fn of(nodes: &[Node]) -> Graph {
        let paths: Vec<_> = nodes.iter().map(paths).collect();
        let mut order = Vec::new();
        visit(0, &paths, &mut vec![false; nodes.len()], &mut order);

        let mut live: Vec<_> = nodes.iter().map(|node| node.block.reads).collect();
        let mut hazards: Vec<_> = nodes.iter().map(hazards_of).collect();
        let scalars = SlotSet::GENERAL | SlotSet::FLAGS;
        let mut written: Vec<_> = nodes.iter().map(|node| node.block.writes & scalars).collect();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &node in &order {
                let later = paths[node]
                    .iter()
                    .filter(|path| !path.through_call)
                    .fold(SlotSet::EMPTY, |all, path| all | live[path.to]);
                let all = live[node] | later & !nodes[node].block.writes;
                changed |= std::mem::replace(&mut live[node], all) != all;
                let onward = paths[node].iter().filter(|path| !path.through_call);
                let all = onward.clone().fold(written[node], |all, path| all | written[path.to]);
                changed |= std::mem::replace(&mut written[node], all) != all;
                let all = onward.fold(hazards[node], |all, path| all.with(hazards[path.to]));
                changed |= std::mem::replace(&mut hazards[node], all) != all;
            }
        }

        order.reverse();
        let (mut position, mut sources) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
        for (at, &node) in order.iter().enumerate() {
            position[node] = at;
            paths[node].iter().for_each(|path| sources[path.to].push((node, path.through_call)));
        }
        let loops = (0..nodes.len()).map(|header| find_loop(nodes, header, &position, &sources)).collect();
        Graph { order, live, written, hazards, loops }
    }
}

/// Walks back from the edges that return to `header`.
fn find_loop(
    nodes: &[Node],
    header: usize,
    position: &[usize],
    sources: &[Vec<(usize, bool)>],
) -> Option<Loop> {
    let mut pending: Vec<_> =
        sources[header].iter().copied().filter(|&(from, _)| position[from] >= position[header]).collect();
    pending.first()?;
    let (mut found, mut seen) = (Loop::default(), vec![false; nodes.len()]);
    while let Some((node, through_call)) = pending.pop() {
        found.opaque |= through_call;
        if position[node] < position[header] {
            found.has_side_entry = true;
            continue;
        }
        if !std::mem::replace(&mut seen[node], true) {
            found.writes |= nodes[node].block.writes;
            if nodes[node].block.exit == Exit::ClientRequest {
                found.writes |= Slot::RDX.into();
            }
            found.reads |= nodes[node].block.reads;
            found.opaque |= nodes[node].block.ops.iter().any(Op::is_opaque);
            found.uses_red_zone |= uses_red_zone(&nodes[node]);
            found.stores_undefined |= !nodes[node].profile.undefined_inputs.is_empty();
            pending.extend(sources[node].iter().filter(|_| node != header));
        }
    }
    Some(found)
}
