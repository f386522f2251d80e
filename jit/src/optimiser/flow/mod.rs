//! Builds a region's function node by node, with its joins and loops.

mod exits;
mod graph;

use super::cranelift::substitute::Substitute;
use super::deopt::{Cause, DeoptTable};
use super::emit::{Emitter, Imports};
use super::region::{ONCE, Region};
use super::registers::{Arrival, Registers, X87Location};
use super::translate::Translator;
use crate::blocks::Hazards;
use cpu::ir::{Op, Width};
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Function};
use graph::{Graph, Loop};
use shadow::layout::RED_ZONE;
use std::ops::{Deref, DerefMut};

/// Nodes that run less often than this are laid out after the others.
const COLD: u32 = ONCE / 32;

/// What the edges back to a loop's start must supply.
#[derive(Clone)]
struct Header {
    block: Block,
    passed: Vec<Slot>,
    passes_ticks: bool,
    defined: SlotSet,
    ruled_out: Hazards,
    stack_used: Option<u64>,
    has_red_zone_origins: bool,
}

struct RegionBuilder<'a> {
    translator: Translator<'a>,
    /// The runtime knows the region by this.
    number: u32,
    graph: &'a Graph,
    arrivals: Vec<Vec<Arrival>>,
    headers: Vec<Option<Header>>,
    unwind_block: Option<Block>,
}

impl<'a> Deref for RegionBuilder<'a> {
    type Target = Translator<'a>;

    fn deref(&self) -> &Translator<'a> {
        &self.translator
    }
}

impl DerefMut for RegionBuilder<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.translator
    }
}

/// Fills `function` with the code of a region.
pub fn build(
    function: &mut Function,
    region: &Region,
    number: u32,
    imports: Imports,
) -> (DeoptTable, Vec<Substitute>) {
    let graph = Graph::of(&region.nodes);
    let mut builder = RegionBuilder {
        translator: Translator::new(Registers::new(Emitter::new(function, imports), region)),
        number,
        graph: &graph,
        arrivals: vec![Vec::new(); region.nodes.len()],
        headers: vec![None; region.nodes.len()],
        unwind_block: None,
    };
    builder.arrive_later(0);
    for &node in &graph.order {
        if builder.enter(node) {
            (0..builder.node.block.instructions.len()).for_each(|instruction| builder.translate(instruction));
            builder.lower_exit();
        }
    }
    let Registers { mut x, deopts, .. } = builder.translator.registers;
    x.remove_dead_code();
    (deopts, x.substitutes)
}

impl RegionBuilder<'_> {
    /// Leaves the current block open, to be joined to the node when its turn comes.
    fn arrive_later(&mut self, node: usize) {
        let arrival = self.suspend();
        self.arrivals[node].push(arrival);
    }

    fn move_to(&mut self, node: usize) {
        (self.node, self.instruction) = (&self.region.nodes[node], 0);
    }

    /// Starts a node, unless nothing leads to it.
    fn enter(&mut self, node: usize) -> bool {
        let (arrivals, live, looped) =
            (std::mem::take(&mut self.arrivals[node]), self.graph.live[node], self.graph.loops[node]);
        if arrivals.is_empty() {
            return false;
        }
        self.move_to(node);
        let is_cold = self.node.frequency < COLD;
        self.join(arrivals, live, is_cold);
        self.note_block_entered();
        // Knowing that what is to be written is defined already saves clearing its bits in `Cpu::undefined`.
        let written = looped
            .filter(|looped| !looped.opaque)
            .map_or(SlotSet::EMPTY, |looped| looped.writes & SlotSet::REGISTERS);
        let unseen = self
            .state
            .shadows
            .iter()
            .fold(self.graph.written[node], |all, shadow| all & !SlotSet::from(shadow.slot));
        let expected = (live | written | unseen) & !self.node.profile.undefined_on_entry;
        let absent = self.graph.hazards[node].without(self.node.profile.hazards);
        if looped.is_some()
            || !(expected & self.node.block.reads & !self.state.defined).is_empty()
            || absent.without(self.state.ruled_out).has(graph::hazards_of(self.node))
        {
            self.require_defined(expected);
            // The test for float traps cannot be deferred, so it waits for a loop or for its first need.
            self.rule_out(if looped.is_some() { absent } else { absent.among(Hazards::USED_STACK) });
        }
        if let Some(looped) = looped {
            self.relate_frame_pointer(!looped.opaque && !looped.has_side_entry);
            self.begin_loop(node, looped);
        }
        self.relate_frame_pointer(true);
        true
    }

    /// Speculates on the frame's size, so that accesses through RBP are known to be to the stack.
    fn relate_frame_pointer(&mut self, worthwhile: bool) {
        let block = &self.node.block;
        let through_frame_pointer = |op: &Op| match *op {
            Op::Store { address, .. } | Op::VectorStore { address, .. } => {
                address.base == Slot::RBP && (address.offset as i64) < 0
            }
            Op::SetStack { .. } => true,
            _ => false,
        };
        let useful = worthwhile
            && (block.reads & self.state.defined).has_scalar(Slot::RBP)
            && block.ops.iter().any(through_frame_pointer);
        let Some(size) = self.node.profile.frame_size.known().filter(|_| useful) else { return };
        let (frame, expected) = (self.bits(Slot::RBP), self.bits(Slot::RSP).plus(size));
        if frame.value != expected.value {
            self.ensure_deopt_point();
            let differs = self.x.compare(IntCC::NotEqual, Width::W64, frame, expected);
            self.exit_if(differs, Cause::Unexpected);
            let at = Slot::RBP.index();
            self.state.current[at] = Some(expected);
            if self.state.stored[at] == Some(frame) {
                self.state.stored[at] = Some(expected);
            }
        }
    }

    fn begin_loop(&mut self, node: usize, looped: Loop) {
        let is_cold = self.node.frequency < COLD;
        let (live, block) = (self.graph.live[node], self.x.new_block(is_cold));
        // With another way into the loop, no value from before it is at hand on every round.
        let unknown = looped.opaque || looped.has_side_entry;
        let changing = if unknown { SlotSet::REGISTERS } else { looped.writes | Slot::VECTOR_SERIAL.into() };
        let carried = if looped.opaque { SlotSet::EMPTY } else { looped.writes & looped.reads & live };
        let (passed, passes_ticks) =
            ((carried & SlotSet::GENERAL).scalar_slots().collect::<Vec<_>>(), !looped.opaque);
        self.flush_registers();
        if !unknown {
            self.bits(Slot::RSP);
        }
        self.jump_with(block, &passed, passes_ticks);
        self.x.switch_to(block);

        let kept = live | if looped.opaque { self.graph.written[node] } else { looped.writes };
        let defined = self.state.defined
            & (!changing | kept & !self.node.profile.undefined_on_entry)
            & SlotSet::REGISTERS;
        self.state.forget(changing & !SlotSet::from(Slot::ZERO));
        (self.state.defined, self.state.clear) =
            (defined | SlotSet::ALWAYS_DEFINED, defined | SlotSet::ALWAYS_DEFINED);
        let ruled_out =
            self.state.ruled_out.among(self.graph.hazards[node]).without(self.node.profile.hazards);
        self.state.ruled_out = ruled_out;
        self.state.shadows.clear();
        self.state.chunk_shadows.clear();
        self.state.x87 = X87Location::Unknown;
        self.state.checked.clear();
        self.state.tags.clear();
        self.state.addressability = None;
        if looped.uses_red_zone {
            self.state.stack_used = self.state.stack_used.max(Some(RED_ZONE));
            self.state.has_red_zone_origins |= looped.stores_undefined;
        }
        for slot in &passed {
            let word = Some(self.x.parameter(block, I64).into());
            (self.state.current[slot.index()], self.state.stored[slot.index()]) = (word, word);
        }
        self.state.ticks_left = passes_ticks.then(|| self.x.parameter(block, I64).into());
        if unknown {
            self.x.load_base();
        }
        let (stack_used, has_red_zone_origins) = (self.state.stack_used, self.state.has_red_zone_origins);
        self.headers[node] = Some(Header {
            block,
            passed,
            passes_ticks,
            defined,
            ruled_out,
            stack_used,
            has_red_zone_origins,
        });
    }

    fn go_to_node(&mut self, node: usize) {
        let Some(header) = self.headers[node].clone() else { return self.arrive_later(node) };
        let from = (self.node, self.instruction);
        self.move_to(node);
        self.note_block_entered();
        if self.state.stack_used > header.stack_used
            || self.state.has_red_zone_origins && !header.has_red_zone_origins
        {
            self.flush_stack_use();
        }
        self.require_defined(header.defined);
        self.rule_out(header.ruled_out);
        self.flush_registers();
        self.jump_with(header.block, &header.passed, header.passes_ticks);
        (self.node, self.instruction) = from;
    }
}
