//! The stack pointer. How much has been used below it is mostly known while compiling, so a
//! release is a few stores.

use super::Translator;
use super::shadows::RED_ZONE_HAS_ORIGINS;
use crate::blocks::Hazards;
use crate::host::routines::Helper;
use crate::host::tables::USED_FROM;
use crate::optimiser::deopt::Cause;
use crate::optimiser::emit::Word;
use crate::optimiser::region::Node;
use cpu::ir::{BinaryOp, Op, StackOp, StackWrite, Width};
use cpu::{Origin, Slot};
use shadow::StackMode;
use shadow::layout::{GUEST_END, GUEST_START, ORIGIN_PLANE};
use shadow::rules::Bits;

/// Longer runs of the stack's planes are filled by a helper.
const MAX_INLINE_FILL: u64 = 320;

impl Translator<'_> {
    pub fn shift_stack_pointer(&mut self, by: i64) {
        let new = self.bits(Slot::RSP).plus(by as u64);
        self.set(Slot::RSP, new);
        let state = &mut self.state;
        state.addressability.take_if(|_| by > 0);
        let used = state.stack_used.and_then(|used| used.checked_add_signed(by));
        // Only a release of something forgets the red zone's origins.
        state.stack_used =
            used.map(|used| used.min(u32::MAX.into())).or(state.has_red_zone_origins.then_some(0));
    }

    pub fn lower_stack_op(&mut self, op: StackOp) {
        match op {
            StackOp::MarkUsed => _ = self.state.stack_used.get_or_insert(0),
            StackOp::Release => self.release_stack(),
            StackOp::Undefine { offset, bytes } => self.undefine_stack(offset, bytes.into()),
            StackOp::Number { bytes, origin } => self.number_frame(bytes.into(), origin),
        }
    }

    /// Whether the stack's shadow can be filled inline.
    fn fills_inline(&self, size: u64) -> bool {
        size <= MAX_INLINE_FILL && self.node.stack_mode != StackMode::Fenced
    }

    fn number_frame(&mut self, size: u64, origin: Origin) {
        let (top, origin) = (self.bits(Slot::RSP), Word::constant(origin.0.into()));
        // A repeat would load other origins.
        self.check_deferred();
        if self.state.read.contains(&None) {
            self.commit();
        }
        let x = &mut self.x;
        if size > MAX_INLINE_FILL || !size.is_multiple_of(4) {
            return x.call_helper(Helper::NumberFrame, &[top, Word::constant(size), origin]);
        }
        let stored = x.binary(BinaryOp::Sub, Width::W32, origin, top);
        let value = if size >= 16 { x.splat(Width::W32, stored) } else { x.narrow(stored, Width::W32) };
        let plane = x.wide(Word::constant(ORIGIN_PLANE)).into();
        let place = x.place_in(plane, top);
        x.fill(place, size, value);
    }

    fn undefine_stack(&mut self, offset: i32, size: u64) {
        let start = self.bits(Slot::RSP).plus(i64::from(offset) as u64);
        // Below the window, the V plane holds the registers. A slot above the pointer was just pushed.
        if offset < 0 {
            let outside =
                self.x.below(Word::constant(GUEST_END - GUEST_START), start.plus(GUEST_START.wrapping_neg()));
            self.defer_guard(outside);
        }
        self.commit();
        if self.fills_inline(size) {
            self.x.fill_shadow(start, size, 0xff);
        } else {
            self.x.call_helper(Helper::UndefineStack, &[start, Word::constant(size)]);
        }
        self.state
            .checked
            .retain(|(other, _)| other.distance_from(start).is_some_and(|above| above >= size as i64));
    }

    pub fn lower_stack_write(&mut self, new: Word, how: StackWrite) {
        // This is all that `Guest::prepare_stack_write` does for the end of a frame of a known size.
        if let (Some(by @ 0..0x10_0000), StackWrite::Frame) = (new.distance_from(self.bits(Slot::RSP)), how) {
            self.lower_stack_op(StackOp::MarkUsed);
            return self.shift_stack_pointer(by);
        }
        // Pushes are not checked, so compiled code never runs with the stack outside the window.
        let outside = self.x.below(Word::constant(GUEST_END), new);
        self.exit_if(outside, Cause::Unexpected);
        self.commit();
        self.flush_stack_use();
        self.store_values(Slot::RSP.into());
        self.ensure_deopt_point();
        let pc = self.pc();
        let call = |this: &mut Self| {
            this.x.call_helper(Helper::SetStack, &[new, Word::constant(how as u64), Word::constant(pc)]);
            this.exit_if_helper_failed();
        };
        if how == StackWrite::Frame && self.node.stack_mode == StackMode::Ordinary {
            self.resize_frame(new, call);
        } else {
            call(self);
        }
        self.commit();
        self.forget_memory();
        self.set(Slot::RSP, new);
    }

    fn release_stack(&mut self) {
        let needs_helper = !self.fills_inline(self.state.stack_used.unwrap_or(0));
        if needs_helper {
            self.flush_stack_use();
        }
        let (top, used) = (self.bits(Slot::RSP), self.state.stack_used.take().unwrap_or(0));
        if std::mem::take(&mut self.state.has_red_zone_origins) {
            self.commit();
            let none = self.x.narrow(Word::ZERO, Width::W8);
            self.x.store_typed_field(RED_ZONE_HAS_ORIGINS, none);
        }
        if used > 0 {
            let low = top.plus(used.wrapping_neg());
            self.check_deferred();
            self.x.fill_shadow(low, used, 0xff);
            self.note_stack_written((low, used), false);
        }
        let may_be_marked = !self.state.ruled_out.has(Hazards::USED_STACK);
        if used > 0 || may_be_marked {
            // Another pointer could name the same bytes, but the ones above the stack pointer stay.
            self.state.checked.retain(|(start, _)| start.distance_from(top).is_some_and(|above| above >= 0));
        }
        if may_be_marked {
            self.commit();
            self.store_values(Slot::RSP.into());
            let call = |this: &mut Self| this.x.call_helper(Helper::ReleaseStack, &[]);
            if needs_helper {
                call(self);
            } else {
                let used_from = self.x.load_field(USED_FROM);
                let leaves_marks = |node: &Node| {
                    !node.profile.irregular.is_empty()
                        || node.block.ops.iter().any(|op| matches!(op, Op::SetStack { .. }))
                };
                let is_common = self.node.profile.hazards.has(Hazards::USED_STACK) || leaves_marks(self.node);
                match is_common {
                    true => self.rarely(used_from, |this| this.release_from(used_from, top, call)),
                    false => self.rarely(used_from, call),
                }
            }
            self.state.ruled_out = self.state.ruled_out.with(Hazards::USED_STACK);
        }
    }
}
