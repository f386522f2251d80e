//! The stacks that the program has given to `makecontext`.
//!
//! Other foreign stacks have no known lower end, so what lies below their stack pointer may be anything.

use std::collections::BTreeMap;
use std::ops::Range;

use cpu::Slot;

use crate::heap::Block;
use crate::layout::{RED_ZONE, STACK_REACH, in_window};
use crate::{Guest, Memory};

/// By the end of each, its start and the heap block that it lies in, if any. They never overlap.
#[derive(Default)]
pub(crate) struct DeclaredStacks(BTreeMap<u64, (u64, Option<Block>)>);

impl DeclaredStacks {
    /// Forgets those that have a byte in `range`.
    pub(crate) fn forget(&mut self, range: Range<u64>) {
        while let Some((&end, _)) =
            self.0.range(range.start + 1..).next().filter(|(_, (start, _))| *start < range.end)
        {
            self.0.remove(&end);
        }
    }
}

impl Memory {
    /// Takes a range for one stack, until it is freed, unmapped or overlapped by another.
    pub fn declare_stack(&mut self, start: u64, size: u64) {
        if size <= STACK_REACH && in_window(start, size) {
            self.declared_stacks.forget(start..start + size);
            self.declared_stacks.0.insert(start + size, (start, self.heap.live_block(start)));
        }
    }
}

impl Guest {
    /// If `address` is in a dead frame of the declared stack that is running, the lowest valid address.
    #[inline(never)]
    pub(crate) fn declared_stack_floor(&self, address: u64) -> Option<u64> {
        let pointer = self.cpu.get(Slot::RSP);
        let (_, &(start, block)) = self.memory.declared_stacks.0.range(pointer..).next()?;
        let floor = pointer.saturating_sub(RED_ZONE);
        // Dead frames are undefined. A defined byte means that the program keeps something there, such as a canary.
        let is_dead = (start..floor).contains(&address)
            && self.memory.heap.live_block(start) == block
            && self.memory.shadow(address, floor - address).iter().all(|&byte| byte == 0xff);
        is_dead.then_some(floor)
    }
}
