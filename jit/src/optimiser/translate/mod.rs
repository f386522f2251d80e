//! Translates the operations of one instruction, with as little shadow work as its profile allows.

mod bounds;
mod dynamic_frames;
mod flags;
mod masked;
mod memory;
mod mmx;
mod primitives;
mod shadows;
mod special;
mod stack;
mod strings;
mod vectors;
mod x87;

use super::deopt::{Cause, Interpreted};
use super::emit::Word;
use super::registers::{Registers, State, X87Location};
use super::vector::FloatComparison;
use crate::blocks::Hazards;
use crate::host::routines::Helper;
use crate::semantics;
use cpu::ir::{FloatStateOp, Op, Special, Width};
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::{BlockArg, InstBuilder, Value};
use shadow::StackMode;
use shadow::rules::Shadowed;
use smallvec::SmallVec;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

type Values = SmallVec<[Value; 4]>;
type Conditions = SmallVec<[Word; 6]>;

pub struct Translator<'a> {
    pub registers: Registers<'a>,
    plan: Plan,
    /// The instruction's last base, index and shift, and their sum.
    last_sum: Option<((Word, Word, u8), Word)>,
    float_comparison: Option<FloatComparison>,
}

/// How the current instruction is translated.
#[derive(Clone, Copy, Default)]
struct Plan {
    /// Its loads carry shadows and origins, and do not only test that there are none.
    loads_shadows: bool,
    /// What it loads goes to a vector register.
    loads_for_vector: bool,
    /// It has a use for its load in a whole register.
    loads_whole: bool,
}

impl<'a> Deref for Translator<'a> {
    type Target = Registers<'a>;

    fn deref(&self) -> &Registers<'a> {
        &self.registers
    }
}

impl DerefMut for Translator<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.registers
    }
}

fn defined(bits: Word) -> Shadowed<Word> {
    Shadowed { bits, undefined: Word::ZERO, origins: Word::ZERO }
}

fn has_inline_code(op: &Op) -> bool {
    match *op {
        Op::Divide { width, .. } => width >= Width::W32,
        Op::Gather(op) => op.segment == Slot::ZERO && op.address_width == Width::W64,
        Op::Special(ref special) => special::has_inline_code(special),
        _ => true,
    }
}

/// Whether the operation's inline code can carry undefined bits.
fn has_inline_shadows(op: &Op) -> bool {
    match op {
        Op::Vector(op) => vectors::has_inline_shadows(op),
        Op::Masked(_) | Op::Gather(_) | Op::Special(_) => false,
        _ => true,
    }
}

/// Whether the operation's inline code is right only while every float exception is masked.
pub fn needs_masked_floats(op: &Op) -> bool {
    match op {
        Op::Vector(op) => op.is_float(),
        _ => matches!(op, Op::Special(Special::FloatState { op: FloatStateOp::StoreMxcsr, .. })),
    }
}

fn effects(ops: &[Op]) -> (SlotSet, SlotSet) {
    let none = (SlotSet::EMPTY, SlotSet::EMPTY);
    let (reads, writes) = ops
        .iter()
        .map(Op::effects)
        .fold(none, |(reads, writes), (read, written)| (reads | read & !writes, writes | written));
    (reads & SlotSet::REGISTERS, writes & SlotSet::REGISTERS)
}

impl<'a> Translator<'a> {
    pub fn new(registers: Registers<'a>) -> Self {
        Translator { registers, plan: Plan::default(), last_sum: None, float_comparison: None }
    }

    pub fn begin_instruction(&mut self, instruction: usize) {
        (self.instruction, self.last_sum) = (instruction, None);
        if self.state.point.is_none() {
            self.state.read.clear();
        }
    }

    pub fn translate(&mut self, instruction: usize) {
        self.begin_instruction(instruction);
        self.state.stored[Slot::DISCARD.index()..].fill(None);
        self.state.chunk_shadows.retain(|shadow| !shadow.slot.is_temporary());
        let (block, profile) = (&self.node.block, &self.node.profile);
        let ops: &'a [Op] = &block.ops[block.ops_of(instruction)];
        let any = |test: fn(&Op) -> bool| ops.iter().any(test);
        // The exit's target would not survive the join, and the stack's mode could change.
        let may_be_interpreted = (instruction < block.last_instruction()
            || block.exit.reads() & !SlotSet::FLAGS == SlotSet::EMPTY)
            && !any(|op| matches!(op, Op::SetStack { .. } | Op::Stack(_) | Op::Push { .. }));
        if let [Op::Special(Special::String(op))] = *ops
            && let Some(size) = self.short_string_size(op).filter(|_| may_be_interpreted)
        {
            self.commit();
            return self.or_else_interpret(ops, |this| {
                this.require_defined(effects(ops).0);
                this.lower_short_string(op, size);
            });
        }
        if !ops.iter().all(has_inline_code) {
            if self.node.stack_mode == StackMode::Ordinary && any(|op| matches!(op, Op::SetStack { .. })) {
                // Only the interpreter's own loop can have all code lifted for another mode.
                self.commit();
                self.exit_if(Word::constant(1), Cause::Planned);
            }
            return self.interpret(ops);
        }
        let [has_undefined_inputs, meets_undefined_memory, is_irregular, has_reported] =
            [profile.undefined_inputs, profile.undefined_memory, profile.irregular, profile.reports]
                .map(|mask| self.profiled(mask));
        let carries_shadows = ops.iter().all(has_inline_shadows);
        let computes_vectors = any(|op| matches!(op, Op::Vector(_))) || !carries_shadows;
        self.plan = Plan {
            loads_shadows: meets_undefined_memory && carries_shadows,
            loads_for_vector: computes_vectors
                && !any(|op| matches!(op, Op::Special(Special::FloatState { .. }))),
            loads_whole: any(
                |op| matches!(op, Op::Load { dst, width, .. } if !dst.is_temporary() || *width < Width::W32),
            ) && !any(|op| matches!(op, Op::SignExtend { .. })),
        };
        let loses_shadows = !carries_shadows
            && (has_undefined_inputs || meets_undefined_memory && !ops.iter().any(special::only_stores));
        let translate = |this: &mut Self| {
            if !(has_undefined_inputs && carries_shadows) {
                this.require_defined(effects(ops).0);
            }
            if any(needs_masked_floats) {
                this.rule_out(Hazards::FLOAT_TRAPS);
            }
            for op in ops {
                let Ok(()) = semantics::run(this, op);
            }
        };
        if loses_shadows
            || computes_vectors && is_irregular
            || has_reported && may_be_interpreted
            || profile.hazards.has(Hazards::FLOAT_TRAPS) && any(needs_masked_floats)
        {
            self.or_else_interpret(ops, translate);
        } else {
            translate(self);
        }
    }

    /// Runs the inline code while its speculations hold, and the interpreter when they do not.
    fn or_else_interpret(&mut self, ops: &[Op], translate: impl FnOnce(&mut Self)) {
        self.check_deferred();
        self.ensure_deopt_point();
        let mut escape = self.suspend();
        (escape.block, escape.frequency) = (self.x.new_block(true), 0);
        (self.escape, self.has_escaped) = (Some(escape.block), false);
        translate(self);
        self.escape = None;
        if !self.has_escaped {
            return self.x.cursor.func.layout.remove_block(escape.block);
        }
        let inline = self.suspend();
        self.resume(escape);
        self.interpret(ops);
        let mut interpreted = self.suspend();
        interpreted.frequency = 0;
        self.join(vec![inline, interpreted], SlotSet::EMPTY, false);
    }

    /// Calls the interpreter for one instruction.
    fn interpret(&mut self, ops: &[Op]) {
        let interpreted =
            Arc::new(Interpreted { pc: self.pc(), block: self.node.block.start, ops: ops.into() });
        let (address, written) = (Word::constant(Arc::as_ptr(&interpreted) as u64), effects(ops).1);
        self.deopts.interpreted.push(interpreted);
        let is_opaque = ops.iter().any(Op::is_opaque);
        if is_opaque || written.has_scalar(Slot::RSP) {
            self.flush_stack_use();
            self.forget_memory();
        }
        let writes_memory = |op: &Op| {
            matches!(op, Op::Special(_) | Op::Masked(_) | Op::Gather(_)) || { *op }
                .access_mut()
                .is_some_and(|access| access.2)
        };
        if ops.iter().any(writes_memory) {
            self.forget_memory();
        }
        if ops.iter().any(|op| matches!(op, Op::Special(Special::FloatState { .. }))) {
            self.state.ruled_out = self.state.ruled_out.without(Hazards::FLOAT_TRAPS);
        }
        self.call_runtime(Helper::Interpret, address, (!is_opaque).then_some(written));
    }

    /// Calls a helper that sees exact registers, changes those `written` or else any, and may stop the engine.
    pub fn call_runtime(&mut self, helper: Helper, argument: Word, written: Option<SlotSet>) {
        self.flush_registers();
        self.x.call_helper(helper, &[argument]);
        match written {
            Some(written) if written.vectors != 0 => self.state.forget(written | Slot::VECTOR_SERIAL.into()),
            Some(written) => self.state.forget(written),
            None => self.state = State::unknown(),
        }
        self.state.x87 = X87Location::Unknown;
        self.state.tags.clear();
        let stopped = self.x.helper_result(0);
        self.exit_if(stopped, Cause::Stopped);
        self.commit();
    }

    fn exit_if_helper_failed(&mut self) {
        let failed = self.x.helper_result(0);
        self.exit_if(failed, Cause::Unexpected);
    }

    /// Runs `rare` out of line if any of `conditions` is not zero, and `usual` otherwise. Both give values of
    /// the same types, and must leave the state as it is.
    fn choose(
        &mut self,
        conditions: &[Word],
        rare: impl FnOnce(&mut Self) -> Values,
        usual: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let conditions: Conditions = conditions.iter().copied().filter(|&it| it != Word::ZERO).collect();
        let Some((&last, others)) = conditions.split_last() else { return usual(self) };
        let is_cold = self.x.is_cold();
        let blocks = [true, is_cold, is_cold].map(|cold| self.x.new_block(cold));
        // A branch fuses with its comparison, where combining them would take three instructions each.
        for &condition in others {
            let (condition, next) = (self.x.truth(condition), self.x.new_block(is_cold));
            self.x.ins().brif(condition, blocks[0], [], next, []);
            self.x.switch_to(next);
        }
        let last = self.x.truth(last);
        self.x.ins().brif(last, blocks[0], [], blocks[1], []);
        self.x.switch_to(blocks[0]);
        let values = rare(self);
        self.x.ins().jump(blocks[2], &values.iter().copied().map(BlockArg::from).collect::<Vec<_>>());
        self.x.switch_to(blocks[1]);
        let values = usual(self);
        self.x.ins().jump(blocks[2], &values.iter().copied().map(BlockArg::from).collect::<Vec<_>>());
        let x = &mut self.x;
        x.switch_to(blocks[2]);
        values.into_iter().map(|value| x.parameter(blocks[2], x.value_type(value))).collect()
    }

    /// As `choose`, with no values.
    fn either(&mut self, conditions: &[Word], rare: impl FnOnce(&mut Self), usual: impl FnOnce(&mut Self)) {
        fn alone<T>(task: impl FnOnce(&mut T)) -> impl FnOnce(&mut T) -> Values {
            |this| {
                task(this);
                Values::new()
            }
        }
        self.choose(conditions, alone(rare), alone(usual));
    }

    fn rarely(&mut self, condition: Word, rare: impl FnOnce(&mut Self)) {
        self.either(&[condition], rare, |_| {});
    }
}
