//! Control flow: joins, loops, calls, and the ways out of a region.
//!
//! A guest call is a host call, so that the host predicts its return. A region runs until the
//! guest's current frame returns, and gives its caller the address returned to. A caller that
//! expected another address passes it on upwards, which also unwinds the host's stack when the
//! engine stops.

use super::emit::Word;
use super::graph::{self, Loop};
use super::state::State;
use super::vector::x87::X87Place;
use super::{Arrival, Header, Lowering};
use crate::host::stubs;
use crate::host::tables::{self, displacement};
use crate::region::{Edge, ONCE};
use crate::site::Cause;
use cpu::flags::Condition;
use cpu::ir::{BinaryOp, Exit, Op, Width};
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, MemFlagsData, Value};
use shadow::layout::RED_ZONE;
use shadow::rules::{Bits, Shadowed};

/// Nodes that run less often than this are laid out after the others.
const COLD: u32 = ONCE / 32;

impl Lowering<'_> {
    /// Leaves the current block open, to be joined to the node when its turn comes.
    pub fn arrive_later(&mut self, node: usize) {
        let arrival = self.suspend();
        self.arrivals[node].push(arrival);
    }

    pub fn suspend(&mut self) -> Arrival {
        Arrival { block: self.x.current_block(), frequency: self.node.frequency, state: self.state.clone() }
    }

    pub fn resume(&mut self, arrival: Arrival) {
        self.x.switch_to(arrival.block);
        self.state = arrival.state;
    }

    /// Joins paths. What they agree on stays known, and the registers in `wanted` stay in host
    /// registers if the likeliest path has them there.
    pub fn join(&mut self, mut arrivals: Vec<Arrival>, wanted: SlotSet, cold: bool) {
        if arrivals.len() == 1 {
            return self.resume(arrivals.remove(0));
        }
        let (block, states) = (self.x.new_block(cold), arrivals.iter().map(|arrival| &arrival.state));
        let likeliest = arrivals.iter().max_by_key(|arrival| arrival.frequency).expect("there are several");
        let (first, frequency) = (&likeliest.state, likeliest.frequency);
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
            let cached = (wanted & SlotSet::GENERAL).has_scalar(slot) && first.current[at].is_some();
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
        let same_ticks =
            states.clone().all(|state| (state.ticks_left, state.ticks) == (first.ticks_left, first.ticks));
        if same_ticks {
            (joined.ticks_left, joined.ticks) = (first.ticks_left, first.ticks);
        }
        if states.clone().all(|state| state.x87 == first.x87) {
            joined.x87 = first.x87;
        }
        let same_base = states.clone().all(|state| state.base == first.base);
        for arrival in arrivals {
            self.resume(arrival);
            self.commit();
            if !same_ticks {
                self.store_ticks();
            }
            self.store_values(differing);
            self.store_shadows(SlotSet::REGISTERS, SlotSet::REGISTERS & !joined.defined);
            self.store_vectors();
            self.jump_with(block, &passed, false);
        }
        self.resume(Arrival { block, frequency, state: joined });
        if !same_base {
            self.state.base = self.x.base();
        }
    }

    fn jump_with(&mut self, block: Block, slots: &[Slot], ticks: bool) {
        let mut words: Vec<Word> = slots.iter().map(|&slot| self.bits(slot)).collect();
        words.extend(ticks.then(|| self.ticks_left()));
        let arguments: Vec<BlockArg> = words.into_iter().map(|word| self.x.wide(word).into()).collect();
        self.x.ins().jump(block, &arguments);
    }

    fn move_to(&mut self, node: usize) {
        (self.node, self.instruction) = (&self.region.nodes[node], 0);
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
        self.note_block_entered();
        // Knowing that what a loop writes is defined already saves clearing its bits in each round.
        let written = looped
            .filter(|looped| !looped.opaque)
            .map_or(SlotSet::EMPTY, |looped| looped.writes & SlotSet::REGISTERS);
        let expected = (live | written) & !self.node.notes.undefined_on_entry;
        if looped.is_some() || !(expected & graph::needs(self.node) & !self.state.defined).is_empty() {
            self.require_defined(expected);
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
        let Some(size) = self.node.notes.frame_size.known().filter(|_| useful) else { return };
        let (frame, expected) = (self.bits(Slot::RBP), self.bits(Slot::RSP).plus(size));
        if frame.value != expected.value {
            self.site();
            let differs = self.x.compare(IntCC::NotEqual, Width::W64, frame, expected);
            self.fail_if(differs, Cause::Unexpected);
            let at = Slot::RBP.index();
            self.state.current[at] = Some(expected);
            if self.state.stored[at] == Some(frame) {
                self.state.stored[at] = Some(expected);
            }
        }
    }

    fn begin_loop(&mut self, node: usize, looped: Loop) {
        let (live, block) = (self.graph.live[node], self.x.new_block(self.node.frequency < COLD));
        // With another way into the loop, no value from before it is at hand on every round.
        let unknown = looped.opaque || looped.has_side_entry;
        let changing = if unknown { SlotSet::REGISTERS } else { looped.writes | Slot::STACK_LOW.into() };
        let carried = if looped.opaque { SlotSet::EMPTY } else { looped.writes & looped.reads & live };
        let (passed, passes_ticks) =
            ((carried & SlotSet::GENERAL).scalar_slots().collect::<Vec<_>>(), !looped.opaque);
        self.flush_registers();
        if !unknown {
            self.bits(Slot::RSP);
        }
        self.jump_with(block, &passed, passes_ticks);
        self.x.switch_to(block);

        let kept = if looped.opaque { live } else { live | looped.writes };
        let defined = self.state.defined
            & (!changing | kept & !self.node.notes.undefined_on_entry)
            & SlotSet::REGISTERS;
        self.state.forget(changing & !SlotSet::from(Slot::ZERO));
        (self.state.defined, self.state.clear) =
            (defined | State::ALWAYS_DEFINED, defined | State::ALWAYS_DEFINED);
        self.state.shadows.clear();
        self.state.x87 = X87Place::Unknown;
        self.state.checked.clear();
        self.state.addressability = None;
        if looped.uses_red_zone {
            self.state.stack_used = self.state.stack_used.max(RED_ZONE);
        }
        for slot in &passed {
            let word = Some(self.x.parameter(block, I64).into());
            (self.state.current[slot.index()], self.state.stored[slot.index()]) = (word, word);
        }
        self.state.ticks_left = passes_ticks.then(|| self.x.parameter(block, I64).into());
        if unknown {
            self.state.base = self.x.base();
        }
        self.headers[node] =
            Some(Header { block, passed, passes_ticks, defined, stack_used: self.state.stack_used });
    }

    fn go_to_node(&mut self, node: usize) {
        let Some(header) = self.headers[node].clone() else { return self.arrive_later(node) };
        let from = (self.node, self.instruction);
        self.move_to(node);
        self.note_block_entered();
        self.require_defined(header.defined);
        self.flush_registers();
        if self.state.stack_used > header.stack_used {
            self.flush_stack_use();
        }
        self.jump_with(header.block, &header.passed, header.passes_ticks);
        (self.node, self.instruction) = from;
    }

    /// Goes on in the interpreter.
    fn leave_for_interpreter(&mut self, cause: Cause) {
        let exit = u64::from(self.number) << 32 | u64::from(self.way_out(cause));
        let [code, exit] =
            [stubs::address(stubs::resume), exit].map(|constant| self.x.wide(Word::constant(constant)));
        self.x.ins().return_call_indirect(self.stubs.tail_signature, code, &[exit]);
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
                let code = self.load_field(displacement(cell.field(tables::ARRIVAL)));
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
        self.state = State::unknown(self.x.base());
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
            self.x.ins().return_call_indirect(self.stubs.tail_signature, code, &[target]);
        }
    }

    /// Takes an edge whose tick, if it has one, is counted.
    fn take(&mut self, number: usize, target: u64) {
        match self.node.edges[number] {
            Edge::Node(node) => self.go_to_node(node),
            Edge::Cold => unreachable!("cold edges are guarded against"),
            linked => self.jump_out(linked, Word::constant(target)),
        }
    }

    fn follow(&mut self, number: usize, target: u64) {
        if matches!(self.node.edges[number], Edge::Cold) {
            return self.leave_for_interpreter(Cause::Unexpected);
        }
        if self.node.block.ticks_towards(target) {
            self.tick();
        }
        self.take(number, target);
    }

    /// `holds` gives 1 or 0: whether the branch is taken or, if its argument is set, is not.
    fn fork(&mut self, target: u64, holds: impl FnOnce(&mut Self, bool) -> Shadowed<Word>) {
        let (node, targets) = (self.node, [self.node.block.end, target]);
        let cold = node.edges.iter().position(|edge| matches!(edge, Edge::Cold));
        let holds = holds(self, cold == Some(0));
        let holds = self.decided(holds);
        if let Some(cold) = cold {
            self.fail_if(holds, Cause::Unexpected);
            return self.follow(1 - cold, targets[1 - cold]);
        }
        let frequencies = node.shares();
        let (taken, blocks) =
            (self.x.truth(holds), frequencies.map(|frequency| self.x.new_block(frequency < COLD)));
        self.x.ins().brif(taken, blocks[1], [], blocks[0], []);
        let state = self.state.clone();
        for (number, state) in [state.clone(), state].into_iter().enumerate() {
            self.resume(Arrival { block: blocks[number], frequency: 0, state });
            self.follow(number, targets[number]);
        }
    }

    /// A value that the exit depends on. The interpreter reports it if it has undefined bits.
    fn decided(&mut self, value: Shadowed<Word>) -> Word {
        self.doubt(value.undefined);
        value.bits
    }

    fn speculate_equal(&mut self, found: Word, expected: u64) {
        let differs = self.x.compare(IntCC::NotEqual, Width::W64, found, Word::constant(expected));
        self.fail_if(differs, Cause::Unexpected);
    }

    /// Counts the tick of an indirect jump or call, and gives its target.
    fn indirect_target(&mut self, slot: Slot) -> Word {
        let target = self.bits(slot);
        self.node.notes.target.predicted().inspect(|&predicted| self.speculate_equal(target, predicted));
        self.tick();
        self.node.notes.target.predicted().map_or(target, Word::constant)
    }

    pub fn lower_exit(&mut self) {
        let block = &self.node.block;
        self.begin_instruction(block.instructions.len());
        match block.exit {
            Exit::Jump(target) => self.follow(1, target),
            Exit::Branch(condition, target) => {
                if self.node.notes.undefined_inputs >> block.last_instruction() & 1 == 0 {
                    self.require_defined(SlotSet::FLAGS);
                }
                self.fork(target, |this, not| {
                    this.condition(Condition { negated: condition.negated != not, ..condition })
                });
            }
            Exit::BranchIfSet(slot, target) => self.fork(target, |this, not| {
                let set = this.read(slot);
                let bits = this.x.compare(
                    if not { IntCC::Equal } else { IntCC::NotEqual },
                    Width::W64,
                    set.bits,
                    Word::ZERO,
                );
                Shadowed { bits, ..set }
            }),
            Exit::IndirectJump(slot) => {
                let target = self.indirect_target(slot);
                match self.node.notes.target.predicted() {
                    Some(predicted) => self.take(1, predicted),
                    None => self.jump_out(Edge::Cold, target),
                }
            }
            Exit::Call(target) => {
                if block.ticks_towards(target) {
                    self.tick();
                }
                self.lower_call(Word::constant(target));
            }
            Exit::IndirectCall(slot) => {
                let target = self.indirect_target(slot);
                self.lower_call(target);
            }
            Exit::Return(slot) => self.lower_return(slot),
            Exit::Syscall | Exit::ClientRequest | Exit::Trap(_) => {
                self.commit();
                self.leave_for_interpreter(Cause::Planned);
            }
        }
    }

    fn lower_call(&mut self, target: Word) {
        if let Edge::Node(callee) = self.node.edges[1] {
            return self.go_to_node(callee);
        }
        self.call(self.node.edges[1], target, self.node.block.end);
        self.take(0, self.node.block.end);
    }

    fn lower_return(&mut self, slot: Slot) {
        let address = self.read(slot);
        let address = self.decided(address);
        if let Some(back) = self.node.returns_to {
            self.speculate_equal(address, self.region.nodes[back].block.start);
            self.go_to_node(back);
        } else {
            self.flush_registers();
            let address = self.x.wide(address);
            self.x.ins().return_(&[address]);
        }
    }
}
