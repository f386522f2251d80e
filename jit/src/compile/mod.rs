//! Lowers a region to Cranelift's IR, with the shadow fused in.
//!
//! Compiled code speculates that whatever the interpreter has only seen defined stays so. There it
//! tests the shadow and nothing more. Shadows and origins are computed only where undefined bits
//! have been met, by the same rules that the interpreter uses.

mod backend;
mod copies;
mod emit;
mod flags;
mod flow;
mod graph;
mod guard;
mod helper;
mod instruction;
mod liveness;
mod memory;
mod stack;
mod state;
mod vector;

pub use backend::{Compiled, Compiler};
pub use memory::FRAME_REACH;

use crate::region::{Node, Region};
use crate::site::Sites;
use cpu::{Slot, SlotSet};

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, FuncRef, Function, SigRef, Value};
use emit::{Emitter, Word};
use graph::Graph;
use state::State;
use vector::{float::FloatComparison, substitute::Substitute};

/// What a region's function imports.
#[derive(Clone, Copy)]
struct Stubs {
    /// That of every region: it takes its own guest address, and returns the one returned to.
    signature: SigRef,
    tail_signature: SigRef,

    helper_signature: SigRef,
    /// Calls a helper, and keeps every register.
    helper: FuncRef,
}

/// An unfinished block on the way to a node.
struct Arrival {
    block: Block,
    frequency: u32,
    state: State,
}

/// What the edges back to a loop's start must supply.
#[derive(Clone)]
struct Header {
    block: Block,
    passed: Vec<Slot>,
    passes_ticks: bool,
    defined: SlotSet,
    stack_used: u64,
}

struct Lowering<'a> {
    x: Emitter<'a>,
    region: &'a Region,
    number: u32,
    graph: &'a Graph,
    stubs: Stubs,
    sites: Sites,
    arrivals: Vec<Vec<Arrival>>,
    headers: Vec<Option<Header>>,

    unwind_block: Option<Block>,

    node: &'a Node,
    instruction: usize,
    state: State,

    /// Where failed speculations go in place of a trap, and whether any does.
    escape: Option<Block>,
    escaped: bool,
    /// The instruction's last base, index and shift, and their sum.
    last_sum: Option<((Word, Word, u8), Word)>,
    loads_for_vector: bool,
    /// Whether the instruction has a use for its load in a whole register.
    loads_whole: bool,
    float_comparison: Option<FloatComparison>,
    substitutes: Vec<Substitute>,
    /// Results of float operations, whose flags the guest can see.
    flag_raisers: Vec<Value>,
}

/// Fills `function` with the code of the region that the runtime knows by `number`.
fn lower(function: &mut Function, region: &Region, number: u32, stubs: Stubs) -> (Sites, Vec<Substitute>) {
    let (mut x, graph) = (Emitter::new(function), Graph::of(&region.nodes));
    let entry = x.new_block(false);
    x.parameter(entry, I64);
    x.switch_to(entry);
    let state = State::unknown(x.base());
    let mut lowering = Lowering {
        x,
        region,
        number,
        graph: &graph,
        stubs,
        sites: Sites::default(),
        arrivals: region.nodes.iter().map(|_| Vec::new()).collect(),
        headers: vec![None; region.nodes.len()],

        unwind_block: None,
        node: &region.nodes[0],
        instruction: 0,
        state,

        escape: None,
        escaped: false,
        last_sum: None,
        loads_for_vector: false,
        loads_whole: false,
        float_comparison: None,
        substitutes: Vec::new(),
        flag_raisers: Vec::new(),
    };
    lowering.arrive_later(0);
    for &node in &graph.order {
        if lowering.enter(node) {
            (0..lowering.node.block.instructions.len())
                .for_each(|instruction| lowering.lower_instruction(instruction));
            lowering.lower_exit();
        }
    }
    lowering.keep_flag_raisers();
    (lowering.sites, lowering.substitutes)
}
