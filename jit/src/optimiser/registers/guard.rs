//! Leaving a region when a speculation fails.
//!
//! The registers in memory are exact only at a *deoptimisation point*. Code runs on from there without
//! storing them for as long as running it again would do no harm, and on a fault or a failed guard the
//! interpreter does just that. So shadow tests need not branch one by one either: these *deferred
//! guards* are combined, and tested before the next store.

use super::{Extent, OpenPoint, Registers, covers};
use crate::blocks::Hazards;
use crate::host::tables::{USED_FROM, cpu_field};
use crate::optimiser::deopt::{Cause, DeoptPoint};
use crate::optimiser::emit::Word;
use cpu::ir::{BinaryOp, Width};
use cpu::{Cpu, Slot, SlotSet};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, SourceLoc, TrapCode};
use shadow::rules::Bits;
use smallvec::SmallVec;

/// Source locations tell traps apart, so one code does for all.
const LEAVE: TrapCode = TrapCode::unwrap_user(1);

impl Registers<'_> {
    /// Makes sure of a point to go back to. A new one is at the start of the current instruction,
    /// which must not have written a register yet.
    pub fn ensure_deopt_point(&mut self) {
        let exit = self.side_exit(Cause::Unexpected);
        self.x.cursor.set_srcloc(SourceLoc::new(exit));
    }

    /// The number by which the runtime finds the current point and `cause`.
    pub fn side_exit(&mut self, cause: Cause) -> u32 {
        if self.state.point.is_none() {
            self.state.point = Some(self.new_point());
        }
        let point = self.state.point.as_ref().expect("it was just made");
        let span = &mut self.deopts.points[point.number as usize].span;
        *span = (*span).max(point.blocks_since);
        if cause == Cause::Unexpected {
            return point.exit;
        }
        self.deopts.exits.push((point.number, cause));
        self.deopts.exits.len() as u32 - 1
    }

    fn new_point(&mut self) -> OpenPoint {
        let node = self.node;
        let at_exit = self.instruction >= node.block.instructions.len();
        let slots = if at_exit { SlotSet::REGISTERS | node.block.exit.reads() } else { SlotSet::REGISTERS };
        let (fixups, first) = (self.store_for_point(slots), self.deopts.fixups.len() as u32);
        self.deopts.fixups.extend(fixups);
        let (number, exit) = (self.deopts.points.len() as u32, self.deopts.exits.len() as u32);
        self.deopts.exits.push((number, Cause::Unexpected));
        let mut point = DeoptPoint {
            node: node.number,
            instruction: self.instruction as u8,
            frames: node.frames,
            span: 0,
            ticks: self.state.ticks,
            first_fixup: first,
            defined: self.deopts.number_of(self.state.stale() & slots),
            stack_used: None,
        };
        point.note_stack_used(self.state.stack_used);
        self.deopts.points.push(point);
        let stack_pointer = self.state.current[Slot::RSP.index()];
        let live_below =
            self.state.ruled_out.has(Hazards::USED_STACK).then(|| self.state.stack_used.unwrap_or(0));
        OpenPoint { number, exit, blocks_since: 0, stack_pointer, live_below, written: SmallVec::new() }
    }

    pub fn note_block_entered(&mut self) {
        if let Some(point) = &mut self.state.point {
            point.blocks_since += 1;
        }
    }

    fn trap_if(&mut self, failed: Word, cause: Cause) {
        let exit = self.side_exit(cause);
        self.x.cursor.set_srcloc(SourceLoc::new(exit));
        let failed = self.x.truth(failed);
        self.x.ins().trapnz(failed, LEAVE);
    }

    /// Leaves at once if `failed` is not zero.
    pub fn exit_if(&mut self, failed: Word, cause: Cause) {
        if failed == Word::ZERO {
            return;
        }
        // A trap takes no basic block, which makes it far cheaper to compile than a branch.
        let Some(escape) = self.escape else { return self.trap_if(failed, cause) };
        let (failed, next) = (self.x.truth(failed), self.x.new_block(false));
        self.x.ins().brif(failed, escape, [], next, []);
        self.x.switch_to(next);
        self.has_escaped = true;
    }

    /// The cause that has the current instruction compiled more carefully next time.
    pub fn irregular(&self) -> Cause {
        Cause::Irregular { node: self.node.number, instruction: self.instruction as u8 }
    }

    pub fn exit_if_irregular(&mut self, failed: Word) {
        self.exit_if(failed, self.irregular());
    }

    /// Leaves before the next store if `failed` is not zero. For what changes no value.
    pub fn defer_guard(&mut self, failed: Word) {
        if self.escape.is_some() {
            return self.exit_if(failed, Cause::Unexpected);
        }
        if failed != Word::ZERO {
            self.ensure_deopt_point();
            let (deferred, x) = (self.state.deferred, &mut self.x);
            let width = x.width_of(failed).max(x.width_of(deferred));
            self.state.deferred =
                if deferred == Word::ZERO { failed } else { x.binary(BinaryOp::Or, width, deferred, failed) };
        }
    }

    /// As `defer_guard`, for the shadow of more than 16 bytes.
    pub fn defer_wide_guard(&mut self, address: Word, size: u64) {
        self.state.deferred_lanes = Some(self.x.gather_shadow(self.state.deferred_lanes, address, size));
    }

    pub fn check_deferred(&mut self) {
        if let Some(lanes) = self.state.deferred_lanes.take() {
            let any = self.x.ins().vany_true(lanes);
            self.trap_if(any.into(), Cause::Unexpected);
        }
        let deferred = std::mem::replace(&mut self.state.deferred, Word::ZERO);
        if deferred != Word::ZERO {
            self.trap_if(deferred, Cause::Unexpected);
        }
    }

    /// For before anything after which there is no going back to the last point.
    pub fn commit(&mut self) {
        self.check_deferred();
        self.state.point = None;
    }

    /// Profile memory whose old contents a repeat would need. `None` could be anywhere.
    pub fn note_read(&mut self, read: Option<Extent>) {
        let written = self.state.point.iter().flat_map(|point| &point.written);
        if !read.is_some_and(|read| written.into_iter().any(|&written| covers(written, read))) {
            self.state.read.push(read);
        }
    }

    /// For after a write to the stack or to its shadow. The point lasts unless a repeat would read it.
    pub fn note_stack_written(&mut self, (address, size): Extent, defines: bool) {
        let Some(point) = &mut self.state.point else { return };
        let depth = point.stack_pointer.and_then(|top| top.distance_from(address));
        // What was read through another pointer was defined, and so not dead stack.
        let was_dead = depth.zip(point.live_below).is_some_and(|(depth, live)| depth >= (live + size) as i64);
        let is_apart = |read: &Option<Extent>| {
            read.is_some_and(|(start, length)| {
                start
                    .distance_from(address)
                    .map_or(was_dead, |at| at >= size as i64 || at + length as i64 <= 0)
            })
        };
        match depth {
            Some(depth) if self.state.read.iter().all(is_apart) => {
                // The repeat finds these bytes defined already, and would not note their use.
                self.deopts.points[point.number as usize]
                    .note_stack_used((depth > 0).then_some(depth as u64));
                point.written.retain(|_| defines);
                point.written.extend(defines.then_some((address, size)));
            }
            _ => self.commit(),
        }
    }

    /// Speculates that the slots are defined.
    pub fn require_defined(&mut self, slots: SlotSet) {
        let unknown = slots & !self.state.defined;
        if unknown.is_empty() {
            return;
        }
        self.ensure_deopt_point();
        // A shadow that was computed since the point is not in memory yet.
        let mut in_memory = unknown;
        for shadow in self.state.shadows.clone() {
            if !shadow.stored && unknown.has_scalar(shadow.slot) {
                self.defer_guard(shadow.undefined);
                in_memory &= !SlotSet::from(shadow.slot);
                self.state.clear &= !SlotSet::from(shadow.slot);
            }
        }
        let (failed, unstored) = self.unstored_undefined(unknown);
        self.defer_guard(failed);
        in_memory &= !unstored;
        self.state.clear &= !unstored;
        let failed = self.any_undefined(in_memory);
        self.defer_guard(failed);
        self.state.mark_defined(unknown);
        self.state.clear |= in_memory;
    }

    /// Speculates that the hazards are absent.
    pub fn rule_out(&mut self, hazards: Hazards) {
        let unknown = hazards.without(self.state.ruled_out);
        self.state.ruled_out = self.state.ruled_out.with(hazards);
        if unknown.has(Hazards::USED_STACK) {
            self.ensure_deopt_point();
            let used_from = self.x.load_field(USED_FROM);
            self.defer_guard(used_from);
            if let Some(point) = &mut self.state.point {
                point.live_below = Some(self.deopts.points[point.number as usize].stack_used().unwrap_or(0));
            }
        }
        if unknown.has(Hazards::FLOAT_TRAPS) {
            let mxcsr = self.x.load_typed_field(I32, cpu_field(std::mem::offset_of!(Cpu, mxcsr))).into();
            let masks = Word::constant(Cpu::MXCSR_MASKS.into());
            let masked = self.x.binary(BinaryOp::And, Width::W32, mxcsr, masks);
            let unmasked = self.x.compare(IntCC::NotEqual, Width::W32, masked, masks);
            // Under the wrong controls, an operation could raise a flag that a repeat would not.
            self.exit_if(unmasked, Cause::Unexpected);
        }
    }

    /// Counts a tick. The interpreter takes the last one of a slice.
    pub fn tick(&mut self) {
        self.ensure_deopt_point();
        self.state.ticks += 1;
        let (left, used) = (self.ticks_left(), Word::constant(self.state.ticks.into()));
        let too_few = self.x.compare(IntCC::UnsignedLessThanOrEqual, Width::W64, left, used);
        self.exit_if(too_few, Cause::Unexpected);
    }
}
