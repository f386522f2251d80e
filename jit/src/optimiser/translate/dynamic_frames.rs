//! Frames whose size varies, as with `alloca`. This is the fast path of `Guest::prepare_stack_write`
//! and `Guest::release_stack`, for short moves on a thread's own stack.

use super::Translator;
use super::shadows::RED_ZONE_HAS_ORIGINS;
use crate::host::tables::{USED_FROM, cpu_field};
use crate::optimiser::emit::Word;
use cpu::ir::BinaryOp::{And, Sub};
use cpu::ir::LaneOp;
use cpu::ir::Width::{W8, W32, W64};
use cpu::{Cpu, Slot};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::I64;
use shadow::inline::dynamic_frame_key;
use shadow::layout::{GUEST_START, ORIGIN_PLANE};
use shadow::rules::Bits;
use std::mem::offset_of;

/// For longer runs, the helpers' wider stores make up for the call.
const LONGEST_LOOP: u64 = 1024;

impl Translator<'_> {
    /// Not zero if [`Translator::for_each_chunk`] cannot cover the range.
    fn is_unfit_for_loop(&mut self, low: Word, top: Word) -> Word {
        let excess = self.x.binary(Sub, W64, top, low).plus(16u64.wrapping_neg());
        self.x.below(Word::constant(LONGEST_LOOP), excess)
    }

    /// Has `store` write each 16 bytes of a range. The last two may overlap.
    fn for_each_chunk(&mut self, low: Word, top: Word, store: impl Fn(&mut Self, Word)) {
        let (last, is_cold) = (top.plus(16u64.wrapping_neg()), self.x.is_cold());
        store(self, last);
        let ([first, last], [body, done]) =
            ([low, last].map(|word| self.x.wide(word)), [(); 2].map(|()| self.x.new_block(is_cold)));
        self.x.ins().jump(body, &[first.into()]);
        self.x.switch_to(body);
        let at = Word::from(self.x.parameter(body, I64));
        store(self, at);
        let next = self.x.wide(at.plus(16));
        let goes_on = self.x.below(next.into(), last.into());
        let goes_on = self.x.truth(goes_on);
        self.x.ins().brif(goes_on, body, &[next.into()], done, []);
        self.x.switch_to(done);
    }

    /// Moves the stack pointer to `new` in an ordinary stack's shadow, or else has `call` do it.
    pub fn resize_frame(&mut self, new: Word, call: impl FnOnce(&mut Self)) {
        let old = self.bits(Slot::RSP);
        let [start, end, suspended_at] =
            [offset_of!(Cpu, stack.start), offset_of!(Cpu, stack.end), offset_of!(Cpu, stack.suspended_at)]
                .map(|field| self.x.load_field(cpu_field(field)));
        let (used_from, descends) = (self.x.load_field(USED_FROM), self.x.below(new, old));
        let (low, top) = (self.x.select(descends, new, old), self.x.select(descends, old, new));
        let (origin, is_new) = self.stack_origin(Word::constant(dynamic_frame_key(self.pc())));
        let (is_unfit, x) = (self.is_unfit_for_loop(new, old), &mut self.x);
        let both = x.or(new, old);
        let misaligned = x.binary(And, W32, both, Word::constant(3));
        let hard_descent =
            [is_new, is_unfit, misaligned].into_iter().fold(used_from, |any, it| x.or(any, it));
        let hard_descent = x.select(descends, hard_descent, Word::ZERO);
        let reasons = [hard_descent, x.below(low, start), x.below(end, top), suspended_at];
        self.either(&reasons, call, |this| {
            let x = &mut this.x;
            let (ascends, is_lower) = (x.below(old, new), x.below(used_from.plus(u64::MAX), old));
            let lowest = x.select(is_lower, used_from, old);
            let used_from = x.select(ascends, lowest, used_from);
            let used_from = x.wide(used_from);
            x.store_typed_field(USED_FROM, used_from);
            if this.region.origins {
                this.rarely(descends, |this| this.give_origin(new, old, origin));
            }
        });
    }

    fn give_origin(&mut self, low: Word, top: Word, origin: Word) {
        let (origins, offsets) = (self.x.splat(W32, origin), self.x.vector_constant([0; 16]));
        let offsets = self.rising(offsets, 0);
        let origins = self.x.on_lanes(LaneOp::Sub, W32, origins, offsets);
        let plane = self.x.wide(Word::constant(ORIGIN_PLANE)).into();
        self.for_each_chunk(low, top, |this, at| {
            let address = this.x.splat(W32, at);
            let (stored, place) =
                (this.x.on_lanes(LaneOp::Sub, W32, origins, address), this.x.place_in(plane, at));
            this.x.store_at(stored, place, 0);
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
            this.for_each_chunk(used_from, top, |this, at| this.x.fill_shadow(at, 16, 0xff));
        });
    }
}
