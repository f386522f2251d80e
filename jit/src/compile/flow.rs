//! Control flow: joins, loops, calls, and the ways out of a region.
//!
//! A guest call is a host call, so that the host predicts its return. A region runs until the
//! guest's current frame returns, and gives its caller the address returned to. A caller that
//! expected another address passes it on upwards, which also unwinds the host's stack when the
//! engine stops.

use super::emit::Word;
use super::graph::{self, Loop};
use super::state::{State, cpu_field, displacement};
use super::{Arrival, Header, Lowering};
use crate::host::tables;
use crate::region::{Edge, ONCE};
use crate::site::Cause;
use cpu::ir::{BinaryOp, Exit, Op, Width};
use cpu::{Cpu, Slot, SlotSet};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, MemFlagsData, Value};
use shadow::layout::{RED_ZONE, V_PLANE};
use shadow::rules::Bits;
use std::mem::offset_of;

const GENERAL_REGISTERS: SlotSet = SlotSet { scalars: 0xffff, vectors: 0 };
/// Nodes that run less often than this are laid out after the others.
const COLD: u32 = ONCE / 32;

impl Lowering<'_> {
    pub fn load_base(&mut self) -> Value {
        self.x.ins().iconst(I64, V_PLANE as i64)
    }

    /// Leaves the current block open, to be joined to the node when its turn comes.
    pub fn arrive_later(&mut self, node: usize) {
        let arrival = self.suspend();
        self.arrivals[node].push(arrival);
    }

    pub fn suspend(&mut self) -> Arrival {
        Arrival { block: self.x.current_block(), state: self.state.clone() }
    }

    pub fn resume(&mut self, arrival: Arrival) {
        self.x.switch_to(arrival.block);
        (self.state, self.checkpoint) = (arrival.state, None);
    }

    /// Joins paths. What they agree on stays known, and the registers in `wanted` stay in host
    /// registers if every path has them there.
    pub fn join(&mut self, mut arrivals: Vec<Arrival>, wanted: SlotSet, cold: bool) {
        if arrivals.len() == 1 {
            return self.resume(arrivals.remove(0));
        }
        let (block, states) = (self.x.new_block(cold), arrivals.iter().map(|arrival| &arrival.state));
        let first = &arrivals[0].state;
        let (mut joined, mut differing, mut passed) =
            (State::unknown(first.base), SlotSet::EMPTY, Vec::new());
        for slot in SlotSet::REGISTERS.scalar_slots() {
            let at = slot.index();
            let same_value = states.clone().all(|state| state.current[at] == first.current[at]);
            if same_value && states.clone().all(|state| state.stored[at] == first.stored[at]) {
                (joined.current[at], joined.stored[at]) = (first.current[at], first.stored[at]);
                continue;
            }
            differing |= slot.into();
            let cached = (wanted & GENERAL_REGISTERS).has_scalar(slot)
                && states.clone().all(|state| state.current[at].is_some());
            let word = if same_value {
                first.current[at]
            } else {
                passed.extend(cached.then_some(slot));
                cached.then(|| self.x.parameter(block, I64).into())
            };
            (joined.current[at], joined.stored[at]) = (word, word);
        }
        joined.defined =
            states.clone().fold(SlotSet::REGISTERS | State::ALWAYS_DEFINED, |all, state| all & state.defined);
        joined.clear = states.clone().fold(joined.defined, |all, state| all & state.clear);
        joined.stack_used = states.clone().map(|state| state.stack_used).max().unwrap_or(0);
        joined.checked = first
            .checked
            .iter()
            .copied()
            .filter(|range| states.clone().all(|state| state.checked.contains(range)))
            .collect();
        let same_base = states.clone().all(|state| state.base == first.base);
        for arrival in arrivals {
            self.resume(arrival);
            self.store_values(differing);
            self.store_shadows(SlotSet::REGISTERS, SlotSet::REGISTERS & !joined.defined);
            self.store_vectors();
            self.jump_with(block, &passed);
        }
        self.resume(Arrival { block, state: joined });
        if !same_base {
            self.state.base = self.load_base();
        }
    }

    fn jump_with(&mut self, block: Block, slots: &[Slot]) {
        let arguments: Vec<BlockArg> = slots
            .iter()
            .map(|&slot| {
                let word = self.bits(slot);
                self.x.wide(word).into()
            })
            .collect();
        self.x.ins().jump(block, &arguments);
    }

    fn move_to(&mut self, node: usize) {
        (self.node, self.instruction, self.checkpoint) = (&self.region.nodes[node], 0, None);
    }

    /// Starts a node, unless nothing leads to it.
    pub fn enter(&mut self, node: usize) -> bool {
        let (arrivals, live, looped) =
            (std::mem::take(&mut self.arrivals[node]), self.graph.live[node], self.graph.loops[node]);
        if arrivals.is_empty() {
            return false;
        }
        self.move_to(node);
        self.join(arrivals, live, self.node.frequency < COLD);
        // Knowing that what a loop writes is defined already saves clearing its bits in each round.
        let written = looped
            .filter(|looped| !looped.opaque)
            .map_or(SlotSet::EMPTY, |looped| looped.writes & SlotSet::REGISTERS);
        let expected = (live | written) & !self.node.notes.undefined_on_entry;
        if looped.is_some() || !(expected & graph::needs(self.node) & !self.state.defined).is_empty() {
            self.require_defined(expected, Cause::Entry);
        }
        if let Some(looped) = looped {
            self.relate_frame_pointer(!looped.opaque);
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
        let Some(size) = self.node.notes.frame_size.known().filter(|_| useful) else { return };
        let (frame, expected) = (self.bits(Slot::RBP), self.bits(Slot::RSP).plus(size));
        if frame.value != expected.value {
            self.store_values(Slot::RBP.into());
            let differs = self.x.compare(IntCC::NotEqual, Width::W64, frame, expected);
            self.fail_if(differs, Cause::Frame);
            (self.state.current[Slot::RBP.index()], self.state.stored[Slot::RBP.index()]) =
                (Some(expected), Some(expected));
            self.checkpoint = None;
        }
    }

    fn begin_loop(&mut self, node: usize, looped: Loop) {
        let (live, block) = (self.graph.live[node], self.x.new_block(self.node.frequency < COLD));
        let changing =
            if looped.opaque { SlotSet::REGISTERS } else { looped.writes | Slot::STACK_LOW.into() };
        let passed: Vec<Slot> = if looped.opaque {
            Vec::new()
        } else {
            (changing & live & GENERAL_REGISTERS).scalar_slots().collect()
        };
        self.flush_registers();
        self.bits(Slot::RSP);
        self.jump_with(block, &passed);
        self.x.switch_to(block);

        let kept = if looped.opaque { live } else { live | looped.writes };
        let defined = self.state.defined
            & (!changing | kept & !self.node.notes.undefined_on_entry)
            & SlotSet::REGISTERS;
        self.state.forget(changing & !SlotSet::from(Slot::ZERO));
        (self.state.defined, self.state.clear) =
            (defined | State::ALWAYS_DEFINED, defined | State::ALWAYS_DEFINED);
        self.state.shadows.clear();
        self.state.checked.clear();
        if looped.uses_red_zone {
            self.state.stack_used = self.state.stack_used.max(RED_ZONE);
        }
        for slot in &passed {
            let word = Some(self.x.parameter(block, I64).into());
            (self.state.current[slot.index()], self.state.stored[slot.index()]) = (word, word);
        }
        if looped.opaque {
            self.state.base = self.load_base();
        }
        self.checkpoint = None;
        self.headers[node] = Some(Header { block, passed, defined, stack_used: self.state.stack_used });
    }

    fn go_to_node(&mut self, node: usize) {
        let Some(header) = self.headers[node].clone() else { return self.arrive_later(node) };
        let from = (self.node, self.instruction);
        self.move_to(node);
        self.require_defined(header.defined, Cause::Entry);
        self.flush_registers();
        if self.state.stack_used > header.stack_used {
            self.flush_stack_use();
        }
        self.jump_with(header.block, &header.passed);
        (self.node, self.instruction, self.checkpoint) = (from.0, from.1, None);
    }

    /// Counts a tick on the way to the exit's target.
    fn tick(&mut self) {
        let cause = Cause::OutOfTicks;
        self.site(cause);
        let field = cpu_field(offset_of!(Cpu, ticks_left));
        let left = self.load_field(field).plus(u64::MAX);
        let left = self.x.wide(left).into();
        self.store_field(field, left);
        let none_left = self.x.compare(IntCC::Equal, Width::W64, left, Word::ZERO);
        self.fail_if(none_left, cause);
    }

    /// Goes on in the interpreter, from the current instruction.
    fn leave_for_interpreter(&mut self, cause: Cause) {
        let site = u64::from(self.number) << 32 | u64::from(self.site(cause));
        let (site, block) = (self.x.wide(Word::constant(site)), self.x.current_block());
        let resume = *self.resume_block.get_or_insert_with(|| {
            let resume = self.x.new_block(true);
            self.x.switch_to(resume);
            let site = self.x.parameter(resume, I64);
            self.x.ins().return_call(self.stubs.resume, &[site]);
            resume
        });
        self.x.switch_to(block);
        self.x.ins().jump(resume, &[site.into()]);
    }

    /// The host code for an address that is not known in advance.
    fn look_up(&mut self, target: Word) -> Value {
        let scaled =
            self.x.binary(BinaryOp::ShiftLeft, Width::W32, target, Word::constant(tables::TARGET_SHIFT));
        let offset = self.x.binary(BinaryOp::And, Width::W32, scaled, Word::constant(tables::TARGET_MASK));
        let entry = self.x.binary(BinaryOp::Add, Width::W64, self.state.base.into(), offset);
        let entry = self.x.wide(entry);
        let [address, code] = [0, 8].map(|field| {
            self.x.ins().load(I64, MemFlagsData::trusted(), entry, displacement(tables::TARGETS + field))
        });
        let (found, missing) = (
            self.x.compare(IntCC::Equal, Width::W64, address.into(), target),
            self.load_field(displacement(tables::INTERPRET)),
        );
        let code = self.x.select(found, code.into(), missing);
        self.x.wide(code)
    }

    /// The code and its argument for leaving the region, with everything stored.
    fn prepare_transfer(&mut self, edge: Edge, target: Word) -> (Value, Value) {
        self.flush_registers();
        self.flush_stack_use();
        let code = match edge {
            Edge::Linked(cell) => {
                let code = self.load_field(displacement(cell.address()));
                self.x.wide(code)
            }
            Edge::Node(_) | Edge::Cold => self.look_up(target),
        };
        (code, self.x.wide(target))
    }

    /// Runs code elsewhere until it returns to `expected`.
    fn call(&mut self, edge: Edge, target: Word, expected: u64) {
        let (code, target) = self.prepare_transfer(edge, target);
        let call = self.x.ins().call_indirect(self.stubs.signature, code, &[target]);
        let returned = self.x.cursor.func.dfg.first_result(call);
        let elsewhere =
            self.x.compare(IntCC::NotEqual, Width::W64, returned.into(), Word::constant(expected));
        let (elsewhere, block, next) =
            (self.x.truth(elsewhere), self.x.current_block(), self.x.new_block(self.node.frequency < COLD));
        let unwind = *self.unwind_block.get_or_insert_with(|| {
            let unwind = self.x.new_block(true);
            self.x.switch_to(unwind);
            let address = self.x.parameter(unwind, I64);
            self.x.ins().return_(&[address]);
            unwind
        });
        self.x.switch_to(block);
        self.x.ins().brif(elsewhere, unwind, &[returned.into()], next, []);
        self.x.switch_to(next);
        // Nothing may stay in a host register across a call: a trap does not restore them.
        (self.state, self.checkpoint) = (State::unknown(self.load_base()), None);
        self.state.defined |= Slot::STACK_LOW.into();
        self.state.clear |= Slot::STACK_LOW.into();
    }

    /// Jumps out of the region. From an inlined callee, the code there returns to the region.
    fn jump_out(&mut self, edge: Edge, target: Word) {
        if let Some(back) = self.node.returns_to {
            self.call(edge, target, self.region.nodes[back].block.start);
            self.go_to_node(back);
        } else {
            let (code, target) = self.prepare_transfer(edge, target);
            self.x.ins().return_call_indirect(self.stubs.signature, code, &[target]);
        }
    }

    fn follow(&mut self, number: usize, target: u64) {
        let edge = self.node.edges[number];
        if self.node.block.ticks_towards(target) && !matches!(edge, Edge::Cold) {
            self.tick();
        }
        match edge {
            Edge::Node(node) => self.go_to_node(node),
            Edge::Cold => self.leave_for_interpreter(Cause::ColdEdge),
            linked => self.jump_out(linked, Word::constant(target)),
        }
    }

    fn fork(&mut self, taken: Word, target: u64) {
        let (node, taken) = (self.node, self.x.truth(taken));
        let blocks = node.edges.map(|edge| match edge {
            Edge::Node(next) => {
                self.x.new_block(self.region.nodes[next].frequency.min(node.frequency) < COLD)
            }
            Edge::Linked(_) => self.x.new_block(node.frequency < COLD),
            Edge::Cold => self.x.new_block(true),
        });
        self.x.ins().brif(taken, blocks[1], [], blocks[0], []);
        let state = self.state.clone();
        for (number, address) in [node.block.end, target].into_iter().enumerate() {
            self.resume(Arrival { block: blocks[number], state: state.clone() });
            self.follow(number, address);
        }
    }

    /// A value that the exit depends on. The interpreter reports it if it has undefined bits.
    fn decided(&mut self, value: shadow::rules::Shadowed<Word>) -> Word {
        self.fail_if(value.undefined, Cause::Exact);
        value.bits
    }

    pub fn lower_exit(&mut self) {
        let block = &self.node.block;
        (self.instruction, self.checkpoint) = (block.instructions.len(), None);
        match block.exit {
            Exit::Jump(target) => self.follow(1, target),
            Exit::Branch(condition, target) => {
                if self.node.notes.undefined_inputs >> block.last_instruction() & 1 == 0 {
                    self.require_defined(SlotSet::FLAGS, Cause::Inputs);
                }
                let holds = self.condition(condition);
                let taken = self.decided(holds);
                self.fork(taken, target);
            }
            Exit::BranchIfSet(slot, target) => {
                let set = self.read(slot);
                let taken = self.decided(set);
                self.fork(taken, target);
            }
            Exit::IndirectJump(slot) => {
                let target = self.bits(slot);
                self.tick();
                self.jump_out(Edge::Cold, target);
            }
            Exit::Call(target) if matches!(self.node.edges[1], Edge::Node(_)) => self.follow(1, target),
            Exit::Call(target) => self.lower_call(Word::constant(target), block.ticks_towards(target)),
            Exit::IndirectCall(slot) => {
                let target = self.bits(slot);
                self.lower_call(target, true);
            }
            Exit::Return(slot) => self.lower_return(slot),
            Exit::Syscall | Exit::ClientRequest | Exit::Trap(_) => self.leave_for_interpreter(Cause::Exact),
        }
    }

    fn lower_call(&mut self, target: Word, ticks: bool) {
        if ticks {
            self.tick();
        }
        self.call(self.node.edges[1], target, self.node.block.end);
        self.follow(0, self.node.block.end);
    }

    fn lower_return(&mut self, slot: Slot) {
        let address = self.read(slot);
        let address = self.decided(address);
        if let Some(back) = self.node.returns_to {
            let elsewhere = self.x.compare(
                IntCC::NotEqual,
                Width::W64,
                address,
                Word::constant(self.region.nodes[back].block.start),
            );
            self.fail_if(elsewhere, Cause::Exact);
            self.go_to_node(back);
        } else {
            self.flush_registers();
            let address = self.x.wide(address);
            self.x.ins().return_(&[address]);
        }
    }
}
