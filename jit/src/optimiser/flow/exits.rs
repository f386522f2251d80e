//! Branches, calls, and the ways out of a region.
//!
//! A guest call is a host call, so that the host predicts its return. A region runs until the
//! guest's current frame returns, and gives its caller the address returned to. A caller that
//! expected another address passes it on upwards, which also unwinds the host's stack when the
//! engine stops.

use super::{COLD, RegionBuilder};
use crate::blocks::Hazards;
use crate::host::routines::{Helper, Routine};
use crate::host::tables::{self, displacement};
use crate::optimiser::deopt::Cause;
use crate::optimiser::emit::{Callee, Word};
use crate::optimiser::region::Edge;
use crate::optimiser::registers::State;
use cpu::flags::Condition;
use cpu::ir::{BinaryOp, Exit, Width};
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use shadow::rules::{Bits, Shadowed};

impl RegionBuilder<'_> {
    /// Goes on in the interpreter.
    fn leave_for_interpreter(&mut self, cause: Cause) {
        let exit = u64::from(self.number) << 32 | u64::from(self.side_exit(cause));
        let [code, exit] =
            [self.x.routine(Routine::Resume), Word::constant(exit)].map(|word| self.x.wide(word));
        self.x.tail_call(Callee::At(code), exit);
    }

    /// The host code for an address that is not known in advance.
    fn look_up(&mut self, target: Word) -> Value {
        let scaled =
            self.x.binary(BinaryOp::ShiftLeft, Width::W32, target, Word::constant(tables::TARGET_SHIFT));
        let offset = self.x.binary(BinaryOp::And, Width::W32, scaled, Word::constant(tables::TARGET_MASK));
        let entry = {
            let base = self.x.base.into();
            self.x.binary(BinaryOp::Add, Width::W64, base, offset)
        };
        let entry = self.x.wide(entry);
        let [address, code] = [0, 8].map(|field| {
            self.x.ins().load(I64, MemFlagsData::trusted(), entry, displacement(tables::TARGETS + field))
        });
        let (found, missing) = (
            self.x.compare(IntCC::Equal, Width::W64, address.into(), target),
            self.x.load_field(displacement(tables::INTERPRET)),
        );
        let code = self.x.select(found, code.into(), missing);
        self.x.wide(code)
    }

    /// The code and its argument for leaving the region, with everything stored.
    fn prepare_transfer(&mut self, edge: Edge, target: Word) -> (Callee, Value) {
        self.flush_registers();
        self.flush_stack_use();
        let code = match edge {
            Edge::Linked(link) => Callee::Linked(link),
            Edge::Node(_) | Edge::Cold => Callee::At(self.look_up(target)),
        };
        (code, self.x.wide(target))
    }

    /// Runs code elsewhere until it returns to `expected`.
    fn call(&mut self, edge: Edge, target: Word, expected: u64) {
        let (code, target) = self.prepare_transfer(edge, target);
        let (returned, is_cold) = (self.x.call_code(code, target), self.node.frequency < COLD);
        let elsewhere =
            self.x.compare(IntCC::NotEqual, Width::W64, returned.into(), Word::constant(expected));
        let (elsewhere, block, next) =
            (self.x.truth(elsewhere), self.x.current_block(), self.x.new_block(is_cold));
        let unwind = self.unwind_block.unwrap_or_else(|| {
            let unwind = self.x.new_block(true);
            self.x.switch_to(unwind);
            let address = self.x.parameter(unwind, I64);
            self.x.leave(address);
            unwind
        });
        self.unwind_block = Some(unwind);
        self.x.switch_to(block);
        self.x.ins().brif(elsewhere, unwind, &[returned.into()], next, []);
        self.x.switch_to(next);
        self.x.load_base();
        // Every return releases the stack.
        self.state = State { ruled_out: Hazards::USED_STACK, ..State::unknown() };
    }

    /// Jumps out of the region. From an inlined callee, the code there returns to the region.
    fn jump_out(&mut self, edge: Edge, target: Word) {
        if let Some(back) = self.node.returns_to {
            self.call(edge, target, self.region.nodes[back].block.start);
            self.go_to_node(back);
        } else {
            let (code, target) = self.prepare_transfer(edge, target);
            self.x.tail_call(code, target);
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
        let holds =
            if node.profile.is_undecided { self.checked_by_runtime(holds) } else { self.decided(holds) };
        if let Some(cold) = cold {
            self.exit_if(holds, Cause::Unexpected);
            return self.follow(1 - cold, targets[1 - cold]);
        }
        let frequencies = node.shares();
        let (taken, blocks) =
            (self.x.truth(holds), frequencies.map(|frequency| self.x.new_block(frequency < COLD)));
        self.x.ins().brif(taken, blocks[1], [], blocks[0], []);
        let arrival = self.suspend();
        for (number, mut arrival) in [arrival.clone(), arrival].into_iter().enumerate() {
            arrival.block = blocks[number];
            self.resume(arrival);
            self.follow(number, targets[number]);
        }
    }

    /// A value that the exit depends on. The interpreter reports it if it has undefined bits.
    fn decided(&mut self, value: Shadowed<Word>) -> Word {
        self.defer_guard(value.undefined);
        value.bits
    }

    /// A branch that undefined bits have decided before is checked without leaving the region.
    fn checked_by_runtime(&mut self, holds: Shadowed<Word>) -> Word {
        if holds.undefined == Word::ZERO {
            return holds.bits;
        }
        self.check_deferred();
        let (is_undecided, blocks) =
            (self.x.truth(holds.undefined), [true, false].map(|cold| self.x.new_block(cold)));
        self.x.ins().brif(is_undecided, blocks[0], [], blocks[1], []);
        let [mut undecided, mut decided] = [(); 2].map(|()| self.suspend());
        [undecided.block, decided.block] = blocks;
        self.resume(undecided);
        self.flush_stack_use();
        let block = Word::constant(self.node.id.0.into());
        self.call_runtime(Helper::CheckBranch, block, Some(SlotSet::FLAGS));
        let checked = self.suspend();
        self.join(vec![checked, decided], SlotSet::EMPTY, false);
        self.instruction += 1;
        holds.bits
    }

    fn speculate_equal(&mut self, found: Word, expected: u64) {
        let differs = self.x.compare(IntCC::NotEqual, Width::W64, found, Word::constant(expected));
        self.exit_if(differs, Cause::Unexpected);
    }

    /// Counts the tick of an indirect jump or call, and gives its target.
    fn indirect_target(&mut self, slot: Slot) -> Word {
        let target = self.bits(slot);
        self.node.profile.target.predicted().inspect(|&predicted| self.speculate_equal(target, predicted));
        self.tick();
        self.node.profile.target.predicted().map_or(target, Word::constant)
    }

    pub fn lower_exit(&mut self) {
        let block = &self.node.block;
        self.begin_instruction(block.instructions.len());
        match block.exit {
            Exit::Jump(target) => self.follow(1, target),
            Exit::Branch(condition, target) => {
                if !self.node.profile.undefined_inputs.has(block.last_instruction()) {
                    self.require_defined(SlotSet::FLAGS);
                }
                self.fork(target, |this, not| {
                    this.test_flags(Condition { negated: condition.negated != not, ..condition })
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
                match self.node.profile.target.predicted() {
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
            Exit::ClientRequest if !matches!(self.node.edges[0], Edge::Cold) => {
                self.flush_stack_use();
                self.forget_memory();
                let id = Word::constant(self.node.id.0.into());
                self.call_runtime(Helper::ClientRequest, id, Some(Slot::RDX.into()));
                self.take(0, block.end);
            }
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
            self.x.leave(address);
        }
    }
}
