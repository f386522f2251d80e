//! The stack pointer. How much has been used below it is mostly known while compiling, so a
//! release is a few stores.

use super::Lowering;
use super::emit::Word;
use crate::host::helpers::Helper;
use crate::site::Cause;
use cpu::ir::{BinaryOp, StackWrite, Width};
use cpu::{Origin, Slot};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::I32X4;
use shadow::StackMode;
use shadow::layout::{GUEST_END, GUEST_START, ORIGIN_PLANE};
use shadow::rules::{Bits, Shadowed};

/// Longer runs of the stack's planes are filled by a helper.
const MAX_INLINE_FILL: u64 = 320;

impl Lowering<'_> {
    fn shift_stack_pointer(&mut self, by: i64) {
        let new = self.bits(Slot::RSP).plus(by as u64);
        self.state.addressability.take_if(|_| by > 0);
        self.set(Slot::RSP, new);
        self.state.stack_used = self.state.stack_used.saturating_add_signed(by).min(u32::MAX.into());
    }

    pub fn push(&mut self, src: Slot) {
        let (top, value) = (self.bits(Slot::RSP).plus(8u64.wrapping_neg()), self.read(src));
        self.store_pushed(top, value);
        self.shift_stack_pointer(-8);
    }

    pub fn pop(&mut self) -> Shadowed<Word> {
        let top = self.bits(Slot::RSP);
        let value = self.load(top, Width::W64);
        self.shift_stack_pointer(8);
        value
    }

    pub fn move_stack(&mut self, by: i32, origin: Origin) {
        self.shift_stack_pointer(by.into());
        let top = self.bits(Slot::RSP);
        self.number_frame(top, by.unsigned_abs().into(), origin);
    }

    fn number_frame(&mut self, top: Word, size: u64, origin: Origin) {
        if origin == Origin::UNKNOWN || size < 4 {
            return;
        }
        let origin = Word::constant(origin.0.into());
        // A repeat would load other origins.
        self.settle_doubt();
        if self.state.read.contains(&None) {
            self.commit();
        }
        if size > MAX_INLINE_FILL || !size.is_multiple_of(4) {
            return self.call_helper(Helper::NumberFrame, &[top, Word::constant(size), origin]);
        }
        let stored = self.x.binary(BinaryOp::Sub, Width::W32, origin, top);
        let mut value = self.x.narrow(stored, Width::W32);
        if size >= 16 {
            value = self.x.ins().splat(I32X4, value);
        }
        let plane = self.x.wide(Word::constant(ORIGIN_PLANE)).into();
        let place = self.place_in(plane, top);
        self.fill(place, size, value);
    }

    pub fn undefine_stack(&mut self, offset: i32, size: u64, origin: Origin) {
        let start = self.bits(Slot::RSP).plus(i64::from(offset) as u64);
        // Below the window, the V plane holds the registers. A slot above the pointer was just pushed.
        if offset < 0 {
            let outside =
                self.x.below(Word::constant(GUEST_END - GUEST_START), start.plus(GUEST_START.wrapping_neg()));
            self.doubt(outside);
        }
        self.commit();
        if size > MAX_INLINE_FILL || self.node.notes.stack_mode == StackMode::Fenced {
            self.call_helper(Helper::UndefineStack, &[start, Word::constant(size)]);
        } else {
            self.fill_shadow(start, size, 0xff);
        }
        self.state
            .checked
            .retain(|(other, _)| other.distance_from(start).is_some_and(|above| above >= size as i64));
        self.number_frame(start, size, origin);
    }

    pub fn set_stack(&mut self, src: Slot, how: StackWrite) {
        let (new, old) = (self.read(src), self.bits(Slot::RSP));
        self.doubt(new.undefined);
        if let (Some(by @ 0..0x10_0000), StackWrite::Frame) = (new.bits.distance_from(old), how) {
            return self.shift_stack_pointer(by);
        }
        // Pushes are not checked, so compiled code never runs with the stack outside the window.
        let outside = self.x.below(Word::constant(GUEST_END), new.bits);
        self.fail_if(outside, Cause::Unexpected);
        self.commit();
        self.flush_stack_use();
        self.store_values(Slot::RSP.into());
        self.site();
        self.call_helper(
            Helper::SetStack,
            &[new.bits, Word::constant(how as u64), Word::constant(self.pc())],
        );
        self.fail_if_helper_did();
        self.commit();
        self.forget_memory();
        self.set(Slot::RSP, new.bits);
    }

    /// Moves what is known of the stack's use into `Slot::STACK_LOW`.
    pub fn flush_stack_use(&mut self) {
        if self.state.stack_used > 0 {
            self.commit();
            let low = self.bits(Slot::RSP).plus(std::mem::take(&mut self.state.stack_used).wrapping_neg());
            self.note_stack_used(low);
        }
    }

    pub fn release_stack(&mut self) {
        let needs_helper =
            self.state.stack_used > MAX_INLINE_FILL || self.node.notes.stack_mode == StackMode::Fenced;
        if needs_helper {
            self.flush_stack_use();
        }
        let (top, used) = (self.bits(Slot::RSP), std::mem::take(&mut self.state.stack_used));
        if used > 0 {
            let low = top.plus(used.wrapping_neg());
            self.settle_doubt();
            self.fill_shadow(low, used, 0xff);
            self.note_stack_written((low, used), false);
        }
        let known_unused = self.state.defined.has_scalar(Slot::STACK_LOW);
        if used > 0 || !known_unused {
            // Another pointer could name the same bytes, but the ones above the stack pointer stay.
            self.state.checked.retain(|(start, _)| start.distance_from(top).is_some_and(|above| above >= 0));
        }
        if !known_unused {
            self.commit();
            self.store_values(Slot::RSP.into());
            let call = |this: &mut Self| {
                this.call_helper(Helper::ReleaseStack, &[]);
                []
            };
            if needs_helper {
                call(self);
            } else {
                let marked = self.any_undefined(Slot::STACK_LOW.into());
                self.branch(marked, call, |_| []);
            }
            self.state.defined |= Slot::STACK_LOW.into();
            self.state.clear |= Slot::STACK_LOW.into();
        }
    }
}
