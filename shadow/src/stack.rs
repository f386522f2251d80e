//! The stack's shadow.
//!
//! At every call and return, everything below the stack pointer is undefined, so a new frame needs
//! only its origins. In between, popped bytes keep their state, because code may still read them
//! in the red zone; [`cpu::StackState::used_from`] remembers how far down they reach. That holds of
//! itself only on the stack that a thread starts on; see [`StackMode`] for the others.

use crate::host::Plane;
use crate::inline::{StackOrigin, dynamic_frame_key, red_zone_key, stack_origin_index};
use crate::layout::{FRAME_REACH, HEAP, PAGE, RED_ZONE, STACK_REACH, in_window};
use crate::{Fault, Guest, OriginSource};
use cpu::ir::{StackOp, StackWrite, Width};
use cpu::{Origin, Slot};
use std::ops::Range;

/// On a stack of unknown extent, a longer move of the stack pointer frees nothing.
const LARGEST_FOREIGN_FRAME: u64 = 256 << 10;

/// What a program has done with its stacks. Each mode makes frames dearer than the one before, so
/// the engine adds its work only once it is needed.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum StackMode {
    /// Unused stack is undefined already, and all that is near the stack pointer is addressable.
    #[default]
    Ordinary,
    /// Code has run on memory that was something else before, as coroutines do. Bytes are made
    /// undefined as they enter the red zone, and stores to frames are checked.
    Foreign,
    /// A client request has made part of a stack unaddressable, which must end with its frame.
    Fenced,
}

impl StackMode {
    /// Whether a store at this distance above the stack pointer is to the stack, and so needs no test.
    pub fn proves_addressable(self, above: i64) -> bool {
        self == StackMode::Ordinary && Self::is_in_frame(above)
    }

    pub fn is_in_frame(above: i64) -> bool {
        (-(RED_ZONE as i64)..FRAME_REACH as i64).contains(&above)
    }
}

impl Guest {
    /// How far `address` is below the stack pointer, from 1. Huge if it is not below it.
    #[inline(always)]
    pub fn depth_below_stack_pointer(&self, address: u64) -> u64 {
        self.cpu.get(Slot::RSP).wrapping_sub(address).wrapping_sub(1).saturating_add(1)
    }

    #[inline(always)]
    pub(crate) fn on_own_stack(&self, address: u64) -> bool {
        (self.cpu.stack.start..=self.cpu.stack.end).contains(&address)
    }

    /// If `address` is on the thread's own stack while that is in use, or in a dead frame of a
    /// running coroutine, the lowest valid address.
    #[inline]
    pub fn stack_floor(&self, address: u64) -> Option<u64> {
        let (stack, pointer) = (&self.cpu.stack, self.cpu.get(Slot::RSP));
        if !self.on_own_stack(pointer) {
            return self.declared_stack_floor(address);
        }
        if !self.on_own_stack(address) || address == stack.end {
            return None;
        }
        let live = if stack.suspended_at == 0 { pointer } else { pointer.min(stack.suspended_at) };
        Some(if pointer.saturating_sub(address) > STACK_REACH { 0 } else { live.saturating_sub(RED_ZONE) })
    }

    /// Whether `address` is a proper place for the running function, but the stack has run out.
    pub fn overflows_stack(&self, address: u64) -> bool {
        (self.cpu.get(Slot::RSP).saturating_sub(RED_ZONE)..self.cpu.stack.start).contains(&address)
            && self.cpu.stack.start - address <= STACK_REACH
            && self.memory.mappings.at(address).is_none()
    }

    /// The origin of an undefined byte.
    #[inline(always)]
    pub fn origin_at(&mut self, address: u64) -> Origin {
        let depth = self.depth_below_stack_pointer(address);
        if depth > RED_ZONE { self.memory.origin_at(address) } else { self.red_zone_origin(address, depth) }
    }

    #[inline(never)]
    fn red_zone_origin(&mut self, address: u64, depth: u64) -> Origin {
        if self.cpu.stack.red_zone_has_origins && self.memory.has_stored_origin(address) {
            return self.memory.origin_at(address);
        }
        let (pc, above) = (self.cpu.rip, self.cpu.get(Slot::RSP).wrapping_sub(self.cpu.get(Slot::RBP)));
        let source = OriginSource::RedZone { pc, above_frame_pointer: (above as i64).try_into().ok() };
        let mut origin = self.memory.origins.number(source, 0);
        if origin != Origin::UNKNOWN {
            let record = StackOrigin { key: red_zone_key(pc, above), origin };
            self.memory.planes.inline_mut().stack_origins[stack_origin_index(pc)] = record;
            origin = origin.plus((RED_ZONE - depth) as i32);
        }
        self.memory.journal_read(address, origin)
    }

    pub(crate) fn note_red_zone_store(&mut self, address: u64, undefined: bool) {
        self.note_stack_used(address);
        if undefined && !std::mem::replace(&mut self.cpu.stack.red_zone_has_origins, true) {
            // What the plane holds there belongs to frames that are gone.
            self.memory.clear_origins(self.cpu.get(Slot::RSP).wrapping_sub(RED_ZONE), RED_ZONE);
        }
    }

    /// Remembers that bytes from `address` up to the stack pointer may be defined.
    #[inline(always)]
    pub fn note_stack_used(&mut self, address: u64) {
        let low = &mut self.cpu.stack.used_from;
        // Zero wraps round to the greatest address.
        if low.wrapping_sub(1) >= address {
            *low = address;
        }
    }

    /// The running stack. The ends of a foreign one are a guess.
    pub fn stack_extent(&self) -> Range<u64> {
        let (stack, pointer) = (&self.cpu.stack, self.cpu.get(Slot::RSP));
        if self.on_own_stack(pointer) {
            return stack.start..stack.end;
        }
        let guess = pointer.saturating_sub(8 * PAGE)..pointer.saturating_add(PAGE);
        let block = self.memory.heap.live_block(pointer);
        block.map_or(guess, |block| block.start..block.end())
    }

    /// What [`Guest::release_stack`] would make undefined.
    pub fn used_below_stack_pointer(&self) -> Range<u64> {
        let (low, pointer) = (self.cpu.stack.used_from, self.cpu.get(Slot::RSP));
        let is_used = low != 0 && pointer.wrapping_sub(low) <= STACK_REACH;
        (if is_used { low } else { pointer })..pointer
    }

    /// Makes what was used below the stack pointer undefined.
    #[inline(always)]
    pub fn release_stack(&mut self) {
        let low = self.cpu.stack.used_from;
        if low == 0 {
            return;
        }
        let length = self.cpu.get(Slot::RSP).wrapping_sub(low);
        self.forget_stack_use();
        if self.stack_mode == StackMode::Fenced && length <= STACK_REACH {
            self.memory.allow(low, length);
        }
        if (8..=64).contains(&length) && in_window(low, 64) {
            // Few stores of a known size beat a call.
            let shadow = self.memory.planes.slice_mut(Plane::V, low, length);
            let last = shadow.len() - 8;
            (0..8).for_each(|word| shadow[last.min(8 * word)..][..8].fill(0xff));
        } else if length <= STACK_REACH && in_window(low, length) {
            self.memory.planes.fill_ones(Plane::V, low, length);
        }
    }

    /// Makes bytes undefined that are part of the stack from now on.
    #[inline]
    pub fn undefine_stack(&mut self, address: u64, length: u64) {
        if !in_window(address, length) {
            return;
        }
        self.memory.planes.fill_ones(Plane::V, address, length);
        if self.stack_mode == StackMode::Fenced {
            self.memory.allow(address, length);
        }
    }

    /// Pops a return address, and releases the stack.
    #[inline(always)]
    pub fn pop_return_address(&mut self) -> Result<u64, Fault> {
        let top = self.cpu.get(Slot::RSP);
        let target = self.memory.read(top, Width::W64)?;
        self.cpu.scalars[Slot::RSP.index()] = top + 8;
        self.memory.planes.write(Plane::V, top, [0xff; 8]);
        self.cpu.stack.red_zone_has_origins = false;
        if self.cpu.stack.used_from != 0 {
            self.release_out_of_line();
        }
        Ok(target)
    }

    #[inline(never)]
    fn release_out_of_line(&mut self) {
        self.release_stack();
    }

    /// Drops what is known of the bytes below the stack pointer, which is about to change stacks.
    #[inline(always)]
    pub fn forget_stack_use(&mut self) {
        self.cpu.stack.used_from = 0;
        self.cpu.stack.red_zone_has_origins = false;
    }

    #[inline(always)]
    pub fn change_stack(&mut self, op: StackOp) {
        let top = self.cpu.get(Slot::RSP);
        match op {
            StackOp::MarkUsed => self.note_stack_used(top),
            StackOp::Release => self.release_stack(),
            StackOp::Undefine { offset, bytes } => {
                self.undefine_stack(top.wrapping_add_signed(offset.into()), bytes.into())
            }
            StackOp::Number { bytes, origin } => self.memory.set_rising_origins(top, bytes.into(), origin),
        }
    }

    /// Whether a stack pointer is outside the thread's own frames.
    #[inline(always)]
    fn is_foreign(&self, pointer: u64) -> bool {
        let suspended_at = self.cpu.stack.suspended_at;
        !self.on_own_stack(pointer) || suspended_at != 0 && pointer > suspended_at
    }

    /// Whether this write of the stack pointer may end [`StackMode::Ordinary`].
    #[inline(always)]
    pub fn may_raise_stack_mode(&self, new: u64, how: StackWrite) -> bool {
        let climbs = how == StackWrite::Switch && new.saturating_sub(RED_ZONE) > self.cpu.get(Slot::RSP);
        self.stack_mode == StackMode::Ordinary && (climbs || self.is_foreign(new))
    }

    /// Call when the stack pointer has been given a value that says nothing of what lies below it.
    pub fn arrive_on_stack(&mut self, pointer: u64) {
        self.forget_stack_use();
        let (is_foreign, red_zone) = (self.is_foreign(pointer), pointer.wrapping_sub(RED_ZONE));
        // A thread's own stack can be a heap block, with redzones in reach of its frames.
        if is_foreign || HEAP.contains(&pointer) {
            self.stack_mode = self.stack_mode.max(StackMode::Foreign);
        }
        if is_foreign && in_window(red_zone, RED_ZONE) {
            self.note_stack_used(red_zone);
        }
    }

    /// Keeps what a client request has done to the red zone until the function returns, and no longer.
    pub fn adopt_red_zone(&mut self) {
        self.note_red_zone_store(self.cpu.get(Slot::RSP).saturating_sub(RED_ZONE), true);
    }

    /// Does the shadow's part of giving the stack pointer a new value at `Cpu::rip`.
    #[inline(always)]
    pub fn prepare_stack_write(&mut self, new: u64, how: StackWrite) {
        let (old, stack) = (self.cpu.get(Slot::RSP), &self.cpu.stack);
        let is_ordinary_frame = how == StackWrite::Frame
            && self.stack_mode == StackMode::Ordinary
            && stack.start <= old.min(new)
            && old.max(new) <= stack.end;
        if is_ordinary_frame && new > old {
            self.note_stack_used(old);
        } else if is_ordinary_frame && stack.used_from == 0 {
            // With nothing used below the stack pointer, all of the new frame is undefined.
            self.give_dynamic_origin(old, (old - new).min(LARGEST_FOREIGN_FRAME));
        } else {
            self.prepare_any_stack_write(old, new, how);
        }
    }

    #[inline(never)]
    fn prepare_any_stack_write(&mut self, old: u64, new: u64, how: StackWrite) {
        let (distance, own) = (old.abs_diff(new), self.on_own_stack(old));
        let same_stack = match own {
            true => self.on_own_stack(new),
            false => how == StackWrite::Frame && self.on_one_foreign_stack(old.min(new), distance),
        };
        let frees = match how {
            StackWrite::Frame => true,
            StackWrite::Restore => own && self.cpu.stack.suspended_at == 0,
            StackWrite::Switch => false,
        };
        if same_stack && new <= old && (how == StackWrite::Frame || !self.is_foreign(new)) {
            if how == StackWrite::Frame && self.stack_mode != StackMode::Ordinary {
                self.undefine_stack(new.wrapping_sub(RED_ZONE), distance);
            }
            self.number_dynamic_frame(new, old);
        } else if same_stack && frees {
            self.note_stack_used(old);
        } else {
            if own && (same_stack || how == StackWrite::Switch) {
                // The frames left behind stay live, and a coroutine may run above them.
                self.cpu.stack.left_at = old;
            }
            let stack = self.cpu.stack;
            if self.on_own_stack(new)
                && stack.left_at != 0
                && new > stack.left_at + RED_ZONE
                && how == StackWrite::Switch
            {
                self.cpu.stack.suspended_at = if stack.suspended_at == 0 {
                    stack.left_at
                } else {
                    stack.suspended_at.min(stack.left_at)
                };
            }
            self.arrive_on_stack(new);
        }
    }

    fn on_one_foreign_stack(&self, low: u64, length: u64) -> bool {
        length <= LARGEST_FOREIGN_FRAME
            && self.memory.mappings.at(low).is_some_and(|mapping| low + length <= mapping.end)
            && self.memory.first_unaddressable(low, length).is_none()
            && !self.on_own_stack(low + length)
    }

    /// Gives an origin to the undefined bytes just under `old`. If the move was really a switch
    /// to a lower stack, defined bytes end the run before it reaches anything live.
    fn number_dynamic_frame(&mut self, new: u64, old: u64) {
        if self.memory.origins.enabled && new < old {
            let reach = (old - new).min(LARGEST_FOREIGN_FRAME);
            let shadow = self.memory.shadow(old - reach, reach);
            let whole = 16
                * shadow.as_rchunks::<16>().1.iter().rev().take_while(|bytes| **bytes == [0xff; 16]).count();
            let length =
                (whole + shadow.iter().rev().skip(whole).take_while(|&&byte| byte == 0xff).count()) as u64;
            self.give_dynamic_origin(old, length);
        }
    }

    #[inline(always)]
    fn give_dynamic_origin(&mut self, end: u64, length: u64) {
        if length > 0 {
            let pc = self.cpu.rip;
            let origin = self.memory.origins.number(OriginSource::DynamicFrame { pc }, 0);
            self.memory.planes.inline_mut().stack_origins[stack_origin_index(pc)] =
                StackOrigin { key: dynamic_frame_key(pc), origin };
            self.memory.set_origin(end - length, length, origin);
        }
    }
}
