//! Frames whose size varies, as with `alloca`. This is the fast path of `Guest::prepare_stack_write`
//! and `Guest::release_stack`, for short moves on a thread's own stack.

use super::Translator;
use super::shadows::RED_ZONE_HAS_ORIGINS;
use crate::host::tables::{USED_FROM, cpu_field};
use crate::optimiser::emit::Word;
use cpu::ir::BinaryOp::{Add, And, Sub};
use cpu::ir::LaneOp;
use cpu::ir::Width::{W8, W32, W64};
use cpu::{Cpu, Slot};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use shadow::inline::dynamic_frame_key;
use shadow::layout::{GUEST_START, ORIGIN_PLANE};
use shadow::rules::Bits;
use std::mem::offset_of;

/// For longer runs, the helpers' wider stores make up for the call.
const LONGEST_LOOP: u64 = 1024;

impl Translator<'_> {
    /// Not zero if [`Translator::fill_range`] cannot cover the range.
    fn is_unfit_for_loop(&mut self, low: Word, top: Word) -> Word {
        let excess = self.x.binary(Sub, W64, top, low).plus(16u64.wrapping_neg());
        self.x.below(Word::constant(LONGEST_LOOP), excess)
    }

    /// Fills a range of a plane, 16 bytes at a time. Each address gets `value_at` it, which must fall by
    /// `step` in each lane from one 16 bytes to the next. The last two may overlap.
    fn fill_range(
        &mut self,
        plane: Word,
        [low, top]: [Word; 2],
        step: Option<Value>,
        value_at: impl Fn(&mut Self, Word) -> Value,
    ) {
        let (last, is_cold) = (top.plus(16u64.wrapping_neg()), self.x.is_cold());
        let (last_value, first_value, x) = (value_at(self, last), value_at(self, low), &mut self.x);
        let [first, last] = [low, last].map(|address| {
            let place = x.binary(Add, W64, plane, address);
            x.wide(place)
        });
        x.store_at(last_value, (last, 0), 0);
        let [body, done] = [(); 2].map(|()| x.new_block(is_cold));
        x.ins().jump(body, &[first.into(), first_value.into()]);
        x.switch_to(body);
        let (mut at, mut value) = (x.parameter(body, I64), x.parameter(body, x.value_type(first_value)));
        x.store_at(value, (at, 0), 0);
        at = x.wide(Word::from(at).plus(16));
        value = step.map_or(value, |step| x.ins().isub(value, step));
        let goes_on = x.below(at.into(), last.into());
        let goes_on = x.truth(goes_on);
        x.ins().brif(goes_on, body, &[at.into(), value.into()], done, []);
        x.switch_to(done);
    }

    /// Moves the stack pointer to `new` in an ordinary stack's shadow, or else has `call` do it.
    pub fn resize_frame(&mut self, new: Word, call: impl Fn(&mut Self)) {
        let old = self.bits(Slot::RSP);
        let descends = self.x.below(new, old);
        let is_cold = self.x.is_cold();
        let [down, up, done] = [(); 3].map(|()| self.x.new_block(is_cold));
        let descends = self.x.truth(descends);
        self.x.ins().brif(descends, down, [], up, []);
        self.x.switch_to(down);
        self.grow_frame(new, old, &call);
        self.x.ins().jump(done, []);
        self.x.switch_to(up);
        self.shrink_frame(old, new, &call);
        self.x.ins().jump(done, []);
        self.x.switch_to(done);
    }

    /// Each is not zero if the range is not plainly on the thread's own stack.
    fn leaves_own_stack(&mut self, low: Word, top: Word) -> [Word; 3] {
        let [start, end, suspended_at] =
            [offset_of!(Cpu, stack.start), offset_of!(Cpu, stack.end), offset_of!(Cpu, stack.suspended_at)]
                .map(|field| self.x.load_field(cpu_field(field)));
        [self.x.below(low, start), self.x.below(end, top), suspended_at]
    }

    fn grow_frame(&mut self, low: Word, top: Word, call: impl FnOnce(&mut Self)) {
        let [below, above, suspended_at] = self.leaves_own_stack(low, top);
        let (origin, is_new) = self.stack_origin(Word::constant(dynamic_frame_key(self.pc())));
        let (is_unfit, x) = (self.is_unfit_for_loop(low, top), &mut self.x);
        let (both, used_from) = (x.or(low, top), x.load_field(USED_FROM));
        let misaligned = x.binary(And, W32, both, Word::constant(3));
        self.either(&[below, above, suspended_at, is_new, is_unfit, misaligned, used_from], call, |this| {
            if this.region.origins {
                this.give_origin(low, top, origin);
            }
        });
    }

    fn shrink_frame(&mut self, low: Word, top: Word, call: impl FnOnce(&mut Self)) {
        let reasons = self.leaves_own_stack(low, top);
        self.either(&reasons, call, |this| {
            let x = &mut this.x;
            let used_from = x.load_field(USED_FROM);
            let (moves, is_lower) = (x.below(low, top), x.below(used_from.plus(u64::MAX), low));
            let lowest = x.select(is_lower, used_from, low);
            let used_from = x.select(moves, lowest, used_from);
            let used_from = x.wide(used_from);
            x.store_typed_field(USED_FROM, used_from);
        });
    }

    fn give_origin(&mut self, low: Word, top: Word, origin: Word) {
        let step = self.x.splat(W32, Word::constant(16));
        self.fill_range(Word::constant(ORIGIN_PLANE), [low, top], Some(step), |this, at| {
            let (first, zeros) = (this.x.binary(Sub, W32, origin, at), this.x.vector_constant([0; 16]));
            let (first, offsets) = (this.x.splat(W32, first), this.rising(zeros, 0));
            this.x.on_lanes(LaneOp::Sub, W32, first, offsets)
        });
    }

    /// Makes the stack undefined from `used_from` up to `top`, or else has `call` do it.
    pub fn release_from(&mut self, used_from: Word, top: Word, call: impl FnOnce(&mut Self)) {
        let (is_unfit, is_outside) =
            (self.is_unfit_for_loop(used_from, top), self.x.below(used_from, Word::constant(GUEST_START)));
        self.either(&[is_unfit, is_outside], call, |this| {
            let [no_address, no_origins] = [W64, W8].map(|width| this.x.narrow(Word::ZERO, width));
            this.x.store_typed_field(USED_FROM, no_address);
            this.x.store_typed_field(RED_ZONE_HAS_ORIGINS, no_origins);
            this.fill_range(this.x.base.into(), [used_from, top], None, |this, _| {
                this.x.vector_constant([0xff; 16])
            });
        });
    }
}
