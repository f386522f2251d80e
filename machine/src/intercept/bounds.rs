//! Checks the ranges of replaced functions against the variables that they lie in.

use cpu::Slot;
use shadow::layout::STACK_REACH;
use shadow::tags::{Reason, Suspect};

use super::call::Call;
use crate::bounds::{self, Violation};
use crate::diagnostics::Diagnostics;
use crate::diagnostics::overruns::access_kind;

/// A copy to the stack is taken for whole frames, which are being restored, if it brings this many bytes.
const LEAST_FRAMES: u64 = 128;

impl Call<'_> {
    /// Reports a range that leaves its variable, or covers a return address. Returns how many of its bytes
    /// come before that.
    #[inline(always)]
    pub(super) fn check_bounds<const W: usize>(&mut self, start: u64, length: u64, write: bool) -> u64 {
        if self.diagnostics.bounds.may_describe(start) && length > 0 {
            self.check_variable(start, length, W as u64, write)
        } else {
            length
        }
    }

    #[inline(never)]
    fn check_variable(&mut self, start: u64, length: u64, size: u64, write: bool) -> u64 {
        let (guest, Diagnostics { bounds, tracer, .. }) = (&*self.guest, &mut *self.diagnostics);
        let passes = match bounds::argument_tag(guest, start) {
            Some(tag) => bounds::admits(guest, tag, start, length),
            None => bounds.has_room(guest, &mut tracer.objects, start, length, write),
        };
        if passes { length } else { self.judge_range(start, length, size, write) }
    }

    #[inline(never)]
    fn judge_range(&mut self, start: u64, length: u64, size: u64, write: bool) -> u64 {
        let Some(violation) = self.violation(start, length, write) else { return length };
        let (address, thread) = (violation.address(), self.diagnostics.process.thread);
        let is_left_to_caller = write && self.runtime.stdio_calls.is_in_one(self.guest, thread);
        // Reading back the string that has just overrun its variable is the same bug.
        if let Violation::Variable { extent, death: None, .. } = &violation {
            let overwritten = &mut self.diagnostics.bounds.overwritten;
            if write {
                *overwritten = Some(extent.clone());
            } else if overwritten.take_if(|last| last.is(extent)).is_some() {
                self.last_invalid[0] = Some(address);
            }
        }
        // A string is read twice, to measure it and to copy it.
        if !is_left_to_caller && self.last_invalid[usize::from(write)].replace(address) != Some(address) {
            self.diagnostics.report_violation(self.guest, access_kind(size, write), violation, None);
        }
        address - start
    }

    #[inline(always)]
    fn violation(&mut self, start: u64, length: u64, write: bool) -> Option<Violation> {
        let (guest, diagnostics) = (&mut *self.guest, &mut *self.diagnostics);
        if let Some(tag) = bounds::argument_tag(guest, start).filter(|_| diagnostics.trial.is_none()) {
            let suspect = Suspect { address: start, size: length, write, reason: Reason::Tag(tag) };
            if let Ok(violation) = diagnostics.bounds.judge(guest, &mut diagnostics.tracer.objects, suspect) {
                return Some(violation);
            }
        }
        match (length > 1).then(|| diagnostics.overrun(guest, start, length)).flatten() {
            Some(extent) => Some(Violation::Variable { address: extent.range.end, extent, death: None }),
            None if write && is_on_stack(self, start) => bounds::covered_return_address(
                self.guest,
                &mut self.diagnostics.tracer.objects,
                start,
                length,
            ),
            None => None,
        }
    }

    /// For after a copy, which may have moved pointers.
    #[inline(always)]
    pub(super) fn copy_tags(&mut self, to: u64, from: u64, length: u64) {
        if length >= 8 && self.diagnostics.bounds.has_tags(self.guest) && self.diagnostics.trial.is_none() {
            self.guest.memory.copy_tags(to, from, length);
            if length >= LEAST_FRAMES && self.guest.stack_mode != shadow::StackMode::Ordinary {
                self.guest.memory.forget_frame_tags(to, length);
            }
        }
    }
}

fn is_on_stack(call: &Call, address: u64) -> bool {
    let (pointer, stack) = (call.guest.cpu.get(Slot::RSP), &call.guest.cpu.stack);
    address.wrapping_sub(pointer) < STACK_REACH && (stack.start..stack.end).contains(&address)
}
