//! Leaving compiled code when a speculation fails.
//!
//! The registers in memory are exact only at a *site*. Code runs on from there without storing them
//! for as long as running it again would do no harm, and on a fault or a failed guard the
//! interpreter does just that. So shadow tests need not branch one by one either: they gather in a
//! *doubt*, which is tested before the next store.

use super::Lowering;
use super::emit::Word;
use crate::site::{Cause, Site};
use cpu::ir::{BinaryOp, Width};
use cpu::{Slot, SlotSet};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, SourceLoc, TrapCode};
use shadow::rules::Bits;
use smallvec::SmallVec;

/// Source locations tell traps apart, so one code does for all.
const LEAVE: TrapCode = TrapCode::unwrap_user(1);

/// An address and a size.
pub type Extent = (Word, u64);

pub fn covers((start, length): Extent, (address, size): Extent) -> bool {
    address.distance_from(start).is_some_and(|at| at >= 0 && at as u64 + size <= length)
}

/// The site that the registers in memory still belong to.
#[derive(Clone)]
pub struct Anchor {
    site: u32,
    /// Its way out for [`Cause::Unexpected`].
    exit: u32,
    blocks_since: u16,
    /// `None` if it had not been loaded yet.
    pub stack_pointer: Option<Word>,
    /// How many bytes below it could be live, if that is known.
    live_below: Option<u64>,
    /// Stack that has been written since, as it would be again.
    written: SmallVec<[Extent; 4]>,
}

impl Lowering<'_> {
    /// Makes sure of a site to go back to. A new one is at the start of the current instruction,
    /// which must not have written a register yet.
    pub fn site(&mut self) {
        let exit = self.way_out(Cause::Unexpected);
        self.x.cursor.set_srcloc(SourceLoc::new(exit));
    }

    /// The number by which the runtime finds the current site and `cause`.
    pub fn way_out(&mut self, cause: Cause) -> u32 {
        if self.state.anchor.is_none() {
            self.state.anchor = Some(self.new_anchor());
        }
        let anchor = self.state.anchor.as_ref().expect("it was just made");
        let site = &mut self.sites.sites[anchor.site as usize];
        site.span = site.span.max(anchor.blocks_since);
        if cause == Cause::Unexpected {
            return anchor.exit;
        }
        self.sites.exits.push((anchor.site, cause));
        self.sites.exits.len() as u32 - 1
    }

    fn new_anchor(&mut self) -> Anchor {
        let node = self.node;
        let at_exit = self.instruction == node.block.instructions.len();
        let slots = if at_exit { SlotSet::REGISTERS | node.block.exit.reads() } else { SlotSet::REGISTERS };
        let (fixups, first) = (self.store_for_site(slots), self.sites.fixups.len() as u32);
        self.sites.fixups.extend(fixups);
        let (site, exit) = (self.sites.sites.len() as u32, self.sites.exits.len() as u32);
        self.sites.exits.push((site, Cause::Unexpected));
        self.sites.sites.push(Site {
            node: node.number,
            instruction: self.instruction as u8,
            frames: node.frames,
            span: 0,
            ticks: self.state.ticks,
            fixups: first..self.sites.fixups.len() as u32,
            defined: self.state.stale() & slots,
            stack_used: self.state.stack_used as u32,
        });
        let stack_pointer = self.state.current[Slot::RSP.index()];
        let live_below = self.state.defined.has_scalar(Slot::STACK_LOW).then_some(self.state.stack_used);
        Anchor { site, exit, blocks_since: 0, stack_pointer, live_below, written: SmallVec::new() }
    }

    pub fn note_block_entered(&mut self) {
        if let Some(anchor) = &mut self.state.anchor {
            anchor.blocks_since += 1;
        }
    }

    fn trap_if(&mut self, failed: Word, cause: Cause) {
        let exit = self.way_out(cause);
        self.x.cursor.set_srcloc(SourceLoc::new(exit));
        let failed = self.x.truth(failed);
        self.x.ins().trapnz(failed, LEAVE);
    }

    /// Leaves at once if `failed` is not zero.
    pub fn fail_if(&mut self, failed: Word, cause: Cause) {
        if failed == Word::ZERO {
            return;
        }
        // A trap takes no basic block, which makes it far cheaper to compile than a branch.
        let Some(escape) = self.escape else { return self.trap_if(failed, cause) };
        let (failed, next) = (self.x.truth(failed), self.x.new_block(false));
        self.x.ins().brif(failed, escape, [], next, []);
        self.x.switch_to(next);
        self.escaped = true;
    }

    /// The cause that has the current instruction compiled more carefully next time.
    pub fn irregular(&self) -> Cause {
        Cause::Irregular { node: self.node.number, instruction: self.instruction as u8 }
    }

    /// Leaves before the next store if `failed` is not zero. For what changes no value.
    pub fn doubt(&mut self, failed: Word) {
        if self.escape.is_some() {
            return self.fail_if(failed, Cause::Unexpected);
        }
        if failed != Word::ZERO {
            self.site();
            let (doubt, x) = (self.state.doubt, &mut self.x);
            let width = x.width_of(failed).max(x.width_of(doubt));
            self.state.doubt =
                if doubt == Word::ZERO { failed } else { x.binary(BinaryOp::Or, width, doubt, failed) };
        }
    }

    pub fn settle_doubt(&mut self) {
        let doubt = std::mem::replace(&mut self.state.doubt, Word::ZERO);
        if doubt != Word::ZERO {
            self.trap_if(doubt, Cause::Unexpected);
        }
    }

    /// For before anything after which there is no going back to the last site.
    pub fn commit(&mut self) {
        self.settle_doubt();
        self.state.anchor = None;
    }

    /// Notes memory whose old contents a repeat would need. `None` could be anywhere.
    pub fn note_read(&mut self, read: Option<Extent>) {
        let written = self.state.anchor.iter().flat_map(|anchor| &anchor.written);
        if !read.is_some_and(|read| written.into_iter().any(|&written| covers(written, read))) {
            self.state.read.push(read);
        }
    }

    /// For after a write to the stack or to its shadow. The site lasts unless a repeat would read it.
    pub fn note_stack_written(&mut self, (address, size): Extent, defines: bool) {
        let Some(anchor) = &mut self.state.anchor else { return };
        let depth = anchor.stack_pointer.and_then(|top| top.distance_from(address));
        // What was read through another pointer was defined, and so not dead stack.
        let was_dead =
            depth.zip(anchor.live_below).is_some_and(|(depth, live)| depth >= (live + size) as i64);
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
                let used = &mut self.sites.sites[anchor.site as usize].stack_used;
                *used = depth.clamp((*used).into(), u32::MAX.into()) as u32;
                anchor.written.retain(|_| defines);
                anchor.written.extend(defines.then_some((address, size)));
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
        self.site();
        // A shadow that was computed since the site is not in memory yet.
        let mut in_memory = unknown;
        for shadow in self.state.shadows.clone() {
            if !shadow.stored && unknown.has_scalar(shadow.slot) {
                self.doubt(shadow.undefined);
                in_memory &= !SlotSet::from(shadow.slot);
                self.state.clear &= !SlotSet::from(shadow.slot);
            }
        }
        let failed = self.any_undefined(in_memory);
        self.doubt(failed);
        self.state.mark_defined(unknown);
        self.state.clear |= in_memory;
        if let Some(anchor) = self.state.anchor.as_mut().filter(|_| unknown.has_scalar(Slot::STACK_LOW)) {
            anchor.live_below = Some(self.sites.sites[anchor.site as usize].stack_used.into());
        }
        if unknown.has_scalar(Slot::FLOAT_MODE) {
            // Under the wrong controls, an operation could raise a flag that a repeat would not.
            self.settle_doubt();
        }
    }

    /// Counts a tick. The interpreter takes the last one of a slice.
    pub fn tick(&mut self) {
        self.site();
        self.state.ticks += 1;
        let (left, used) = (self.ticks_left(), Word::constant(self.state.ticks.into()));
        let too_few = self.x.compare(IntCC::UnsignedLessThanOrEqual, Width::W64, left, used);
        self.fail_if(too_few, Cause::Unexpected);
    }
}
