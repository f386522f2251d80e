//! Decides how each instruction is compiled, and lowers the operations that only compute.

use super::emit::{Emitter, Word};
use super::state::State;
use super::vector::x87;
use super::{Arrival, Lowering};
use crate::host::helpers::Helper;
use crate::site::{Cause, Interpreted};
use cpu::ir::{BinaryOp, Op, Operand, Width};
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use shadow::StackMode;
use shadow::rules::{Bits, Shadowed, scalar};
use std::sync::Arc;

pub fn defined(bits: Word) -> Shadowed<Word> {
    Shadowed { bits, undefined: Word::ZERO, origins: Word::ZERO }
}

fn has_inline_code(op: &Op) -> bool {
    match *op {
        Op::Divide { width, .. } => width >= Width::W32,

        Op::Gather(op) => op.segment == Slot::ZERO && op.address_width == Width::W64,
        Op::Special(ref special) => x87::has_inline_code(special),
        _ => true,
    }
}

/// Whether the operation may change any register.
pub fn is_opaque(op: &Op) -> bool {
    matches!(op, Op::Special(_)) && !has_inline_code(op)
}

fn moves_lanes(op: &Op) -> bool {
    matches!(op, Op::Masked(_) | Op::Gather(_))
}

fn effects(ops: &[Op]) -> (SlotSet, SlotSet) {
    let none = (SlotSet::EMPTY, SlotSet::EMPTY);
    let (reads, writes) = ops
        .iter()
        .map(Op::effects)
        .fold(none, |(reads, writes), (read, written)| (reads | read & !writes, writes | written));
    (reads & SlotSet::REGISTERS, writes & SlotSet::REGISTERS)
}

impl<'a> Lowering<'a> {
    /// Whether a mask of the node's notes has the current instruction's bit.
    pub fn noted(&self, mask: u64) -> bool {
        mask >> self.instruction & 1 != 0
    }

    pub fn pc(&self) -> u64 {
        self.node.block.address_of(self.instruction)
    }

    pub fn begin_instruction(&mut self, instruction: usize) {
        (self.instruction, self.last_sum) = (instruction, None);
        if self.state.anchor.is_none() {
            self.state.read.clear();
        }
    }

    pub fn lower_instruction(&mut self, instruction: usize) {
        self.begin_instruction(instruction);
        self.state.stored[Slot::DISCARD.index()..].fill(None);
        let (block, notes) = (&self.node.block, self.node.notes);
        let ops: &'a [Op] = &block.ops[block.ops_of(instruction)];
        let any = |test: fn(&Op) -> bool| ops.iter().any(test);
        let (undefined_inputs, irregular) = (self.noted(notes.undefined_inputs), self.noted(notes.irregular));
        if !ops.iter().all(has_inline_code) {
            if notes.stack_mode == StackMode::Ordinary && any(|op| matches!(op, Op::SetStack { .. })) {
                // Only the interpreter's own loop can have all code lifted for another mode.
                self.commit();
                self.fail_if(Word::constant(1), Cause::Planned);
            }
            return self.interpret(ops);
        }
        let by_lanes = any(moves_lanes);
        let loads_undefined = self.noted(notes.undefined_memory)
            && (by_lanes
                || any(|op| matches!(op, Op::Load { .. } | Op::VectorLoad { .. }))
                || any(|op| matches!(op, Op::Special(special) if x87::is_load(special))));
        // Shadows of vectors are never computed inline.
        let on_vectors = by_lanes
            || any(|op| {
                matches!(op, Op::Vector(_) | Op::VectorLoad { .. } | Op::VectorStore { .. } | Op::Special(_))
            });
        self.loads_for_vector = on_vectors;
        self.loads_whole =
            any(|op| matches!(op, Op::Load { dst, width, .. } if !dst.is_temporary() || *width < Width::W32))
                && !any(|op| matches!(op, Op::SignExtend { .. }));
        if on_vectors && (undefined_inputs || loads_undefined || irregular) {
            if !self.lower_copy(ops) {
                self.lower_or_interpret(ops);
            }
            return;
        }
        if !undefined_inputs {
            self.require_defined(effects(ops).0);
        }
        ops.iter().for_each(|op| self.lower(op));
    }

    /// Runs the inline code while its speculations hold, and the interpreter when they do not.
    fn lower_or_interpret(&mut self, ops: &[Op]) {
        self.settle_doubt();
        self.site();
        let escape = Arrival { block: self.x.new_block(true), frequency: 0, state: self.state.clone() };
        (self.escape, self.escaped) = (Some(escape.block), false);
        self.require_defined(effects(ops).0);
        ops.iter().for_each(|op| self.lower(op));
        self.escape = None;
        if !self.escaped {
            return self.x.cursor.func.layout.remove_block(escape.block);
        }
        let inline = self.suspend();
        self.resume(escape);
        self.interpret(ops);
        let interpreted = self.suspend();
        self.join(vec![inline, interpreted], SlotSet::EMPTY, false);
    }

    /// Calls the interpreter for one instruction.
    fn interpret(&mut self, ops: &[Op]) {
        let interpreted =
            Arc::new(Interpreted { pc: self.pc(), block: self.node.block.start, ops: ops.into() });
        self.flush_registers();
        self.call_helper(Helper::Interpret, &[Word::constant(Arc::as_ptr(&interpreted) as u64)]);
        self.sites.interpreted.push(interpreted);
        self.state.x87 = x87::X87Place::Unknown;
        if ops.iter().any(is_opaque) {
            self.state = State { stack_used: self.state.stack_used, ..State::unknown(self.state.base) };
        } else {
            self.state.forget(effects(ops).1);
        }
        if ops.iter().any(|op| {
            matches!(op, Op::Store { .. } | Op::VectorStore { .. } | Op::Special(_)) || moves_lanes(op)
        }) {
            self.forget_memory();
        }
        let stopped = self.helper_result(0);
        self.fail_if(stopped, Cause::Stopped);
        self.commit();
    }

    fn operand(&mut self, operand: Operand) -> Shadowed<Word> {
        let value = self.read(operand.slot);
        Shadowed { bits: value.bits.plus(i64::from(operand.constant) as u64), ..value }
    }

    fn binary(&mut self, op: BinaryOp, width: Width, a: Shadowed<Word>, b: Shadowed<Word>) -> Shadowed<Word> {
        if a.undefined == Word::ZERO && b.undefined == Word::ZERO {
            defined(self.x.binary(op, width, a.bits, b.bits))
        } else {
            scalar::binary(&mut self.x, op, width, a, b)
        }
    }

    /// Applies `rule` if the operand may have undefined bits, and else the cheaper `plain`.
    fn unary(
        &mut self,
        a: Slot,
        plain: impl FnOnce(&mut Emitter<'a>, Word) -> Word,
        rule: impl FnOnce(&mut Emitter<'a>, Shadowed<Word>) -> Shadowed<Word>,
    ) -> Shadowed<Word> {
        let a = self.read(a);
        if a.undefined == Word::ZERO { defined(plain(&mut self.x, a.bits)) } else { rule(&mut self.x, a) }
    }

    fn lower(&mut self, op: &Op) {
        let (dst, value) = match *op {
            Op::Constant { dst, value } => (dst, defined(Word::constant(value))),
            Op::Move { dst, src, width } => {
                let value = self.read(src);
                (dst, scalar::truncate(&mut self.x, width, value))
            }
            Op::SignExtend { dst, src, from, to } => (
                dst,
                self.unary(
                    src,
                    |x, a| x.sign_extend(a, from, to),
                    |x, a| scalar::sign_extend(x, from, to, a),
                ),
            ),
            Op::Insert { dst, src, part } => {
                let (into, value) = (self.read(dst), self.read(src));
                (dst, scalar::insert(&mut self.x, part, into, value))
            }
            Op::Address { dst, width, address } => {
                let sum = self.sum(address);
                (dst, scalar::truncate(&mut self.x, width, sum))
            }
            Op::Load { dst, width, address } => {
                let address = self.locate(address);
                (dst, self.load(address, width))
            }
            Op::Store { src, width, address } => {
                let (address, value) = (self.locate(address), self.read(src));
                return self.store(address, width, value);
            }
            Op::StoreIfUnchanged { src, loaded, width, address } => {
                let (address, value, loaded) = (self.locate(address), self.read(src), self.read(loaded));
                return self.store_if_unchanged(address, width, value, loaded);
            }
            Op::Arithmetic { op, width, dst, a, b } => {
                let (a, b) = (self.read(a), self.operand(b));
                let result = self.binary(op, width, a, b);
                self.set_arithmetic_flags(op, width, a, b, result);
                (dst, result)
            }
            Op::Binary { op, width, dst, a, b } => {
                let (a, b) = (self.read(a), self.operand(b));
                (dst, self.binary(op, width, a, b))
            }
            Op::Unary { op, width, dst, a } => {
                (dst, self.unary(a, |x, a| x.unary(op, width, a), |x, a| scalar::unary(x, op, width, a)))
            }
            Op::Divide { signed, width, quotient, remainder, high, low, divisor } => {
                let operands = [high, low, divisor].map(|slot| self.read(slot));
                let results = self.divide(signed, width, operands.map(|operand| operand.bits));
                let (undefined, origins) = scalar::divide(&mut self.x, width, operands);
                self.write(quotient, Shadowed { bits: results.0, undefined, origins });
                (remainder, Shadowed { bits: results.1, undefined, origins })
            }
            Op::Select { dst, selector, a, b } => {
                // A shift by zero brings back the earlier flags.
                if dst == Slot::FLAG_RECIPE {
                    (self.state.flag_result, self.state.flag_patch) = (None, None);
                }
                let [selector, a, b] = [selector, a, b].map(|slot| self.read(slot));
                (dst, scalar::select(&mut self.x, selector, a, b))
            }
            Op::SetFlags { kind, width, a, b, carry } => {
                let operands = [a, b, carry].map(|slot| self.read(slot));
                return self.set_flags(kind, width, operands);
            }
            Op::PatchFlags { patch, src } => return self.patch_flags(patch, src),
            Op::ReadFlags { dst } => (dst, self.read_flags()),
            Op::Condition { dst, condition } => (dst, self.condition(condition)),
            Op::Push { src } => return self.push(src),
            Op::Pop { dst } => (dst, self.pop()),
            Op::MoveStack { by, origin } => return self.move_stack(by, origin),
            Op::SetStack { src, how } => return self.set_stack(src, how),
            Op::ReleaseStack => return self.release_stack(),
            Op::UndefineStack { offset, bytes, origin } => {
                return self.undefine_stack(offset, bytes.into(), origin);
            }
            Op::Fence => {
                self.x.ins().fence();
                return;
            }
            Op::RequireDefined { src } => {
                let undefined = self.read(src).undefined;
                return self.doubt(undefined);
            }
            Op::Watch { bytes, write, address } => return self.test_watch(address, bytes, write),
            Op::CheckCode { offset, width, expected } => return self.check_code(offset, width, expected),
            Op::VectorLoad { dst, bytes, upper, aligned, address } => {
                let address = self.locate(address);
                return self.load_vector(dst, bytes, upper, aligned, address);
            }
            Op::VectorStore { src, bytes, aligned, address } => {
                let address = self.locate(address);
                return self.store_vector(src, bytes, aligned, address);
            }
            Op::Vector(ref op) => return self.lower_vector(op),
            Op::Masked(ref op) => return self.lower_masked_move(op),
            Op::Gather(ref op) => return self.lower_gather(op),
            Op::Special(special) => return self.lower_special(special),
            Op::ClearUpperHalves => return self.clear_upper_halves(),
        };
        self.write(dst, value);
    }

    /// Speculates that the high half only extends the low one. The host traps where the guest must.
    fn divide(&mut self, signed: bool, width: Width, [high, low, divisor]: [Word; 3]) -> (Word, Word) {
        if self.noted(self.node.notes.irregular) {
            self.site();
            self.call_helper(Helper::Divide(signed), &[high, low, divisor, Word::constant(width as u64)]);
            let [failed, quotient, remainder] = [0, 1, 2].map(|number| self.helper_result(number));
            self.fail_if(failed, Cause::Unexpected);
            return (quotient, remainder);
        }
        let extension = if signed {
            self.x.binary(BinaryOp::ShiftRightSigned, width, low, Word::constant(width.bits() - 1))
        } else {
            Word::ZERO
        };
        if high != extension {
            let wide = self.x.compare(IntCC::NotEqual, width, high, extension);
            self.fail_if(wide, self.irregular());
        }
        self.site();
        let (a, b) = (self.x.narrow(low, width), self.x.narrow(divisor, width));
        let quotient = if signed { self.x.ins().sdiv(a, b) } else { self.x.ins().udiv(a, b) }.into();
        let whole = self.x.binary(BinaryOp::Multiply, width, quotient, divisor);
        (quotient, self.x.binary(BinaryOp::Sub, width, low, whole))
    }
}
