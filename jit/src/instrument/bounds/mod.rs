//! Checks accesses against the bounds and lifetimes of variables, and guards return addresses.
//!
//! Unoptimised code with debug info is *tracked*: its pointers carry tags through memory and calls. Other
//! code checks only what one block shows, and once any code is tracked, erases the tags that it overwrites.

mod frame;
mod returns;
mod tracker;
mod values;

pub use frame::{Code, Frame, Local, Variable, Variables};

use cpu::Slot;
use cpu::ir::{Address, Block, BoundsOp, Exit, HANDED, Op, Tag, Width};
use rustc_hash::FxHashSet;
use shadow::Memory;
use std::cell::RefCell;
use std::rc::Rc;
use tracker::Tracker;

#[derive(Default)]
pub struct BoundsPass {
    /// Without this, the pass does nothing.
    pub variables: Option<Rc<RefCell<dyn Variables>>>,
    has_tracked_code: bool,
    /// Blocks that were lifted before the first tracked one are still in use.
    has_outdated_code: bool,
    operations: Operations,
}

/// They are too large for the IR to hold, and few are distinct.
#[derive(Default)]
struct Operations(FxHashSet<&'static BoundsOp>);

impl Operations {
    fn intern(&mut self, op: BoundsOp) -> Op {
        Op::Bounds(self.0.get(&op).copied().unwrap_or_else(|| {
            let op = &*Box::leak(Box::new(op));
            self.0.insert(op);
            op
        }))
    }
}

const HAND_OVER_NOTHING: BoundsOp =
    BoundsOp::HandOver { receiver: (Slot::ZERO, 0), tags: [Tag::None; HANDED.len()] };

impl BoundsPass {
    /// Whether all code must be lifted again, now that some is tracked.
    pub fn take_outdated(&mut self) -> bool {
        std::mem::take(&mut self.has_outdated_code)
    }

    /// See [`Variables::return_slot_at`].
    pub fn return_slot_at(&self, pc: u64) -> Option<(Slot, i64)> {
        self.variables.as_ref()?.borrow().return_slot_at(pc)
    }

    pub fn run(&mut self, block: &mut Block, memory: &mut Memory) {
        let Some(variables) = &self.variables else { return };
        let variables = &mut *variables.borrow_mut();
        let code = variables.code_at(block.start, memory);
        if matches!(block.exit, Exit::Call(_) | Exit::IndirectCall(_)) {
            memory.note_return_address(block.end);
        }
        if matches!(code, Code::Tracked { .. }) && !std::mem::replace(&mut self.has_tracked_code, true) {
            // A check that always fails leads to the engine's outermost loop, where code can be dropped.
            let fails = Op::CheckCode { offset: 0, width: Width::W8, expected: u64::MAX };
            self.has_outdated_code = true;
            memory.set_room(0, shadow::tags::UNLIMITED);
            return block.rewrite(|_, ops, rewritten| rewritten.extend([fails].iter().chain(ops)));
        }
        if !matches!(code, Code::Unchecked) {
            returns::guard(block);
        }
        match code {
            Code::Tracked { frame, base, depth } => {
                Tracker::new(block, variables, memory, Some((frame, base, depth)))
                    .run(block, &mut self.operations);
                return;
            }
            Code::WithSymbols if may_index_global(block) => {
                Tracker::new(block, variables, memory, None).run(block, &mut self.operations);
            }
            _ => {}
        }
        if self.has_tracked_code && !matches!(code, Code::Linker) {
            erase_tags(block, &mut self.operations);
        }
    }
}

fn may_index_global(block: &Block) -> bool {
    let is_absolute =
        |address: &Address| address.base == Slot::ZERO && address.offset >= values::LEAST_ADDRESS;
    let accesses = || block.ops.iter().filter_map(|op| { *op }.access_mut().map(|access| *access.0));
    let forms_address = block.ops.iter().any(|op| match op {
        Op::Address { address, .. } => is_absolute(address),
        Op::Constant { dst, value } => !dst.is_temporary() && *value >= values::LEAST_ADDRESS,
        _ => false,
    });
    accesses().any(|address| match address.base {
        Slot::ZERO => is_absolute(&address) && address.index != Slot::ZERO,
        Slot::RSP => false,
        _ => forms_address || address.offset as i64 >= values::LEAST_ADDRESS as i64,
    })
}

/// A tag counts only while its word holds the same pointer. But untracked code may store that very pointer
/// again, when another object lies there.
fn erase_tags(block: &mut Block, operations: &mut Operations) {
    let last = block.address_of(block.last_instruction());
    let may_call =
        matches!(block.exit, Exit::Call(_) | Exit::IndirectCall(_) | Exit::Jump(_) | Exit::IndirectJump(_));
    let mut is_prologue = true;
    block.rewrite(|pc, ops, rewritten| {
        is_prologue &= matches!(ops, [] | [Op::Push { .. }] | [Op::Move { src: Slot::RSP, .. }]);
        for &op in ops {
            rewritten.push(op);
            let (address, words) = match op {
                Op::Store { src: Slot::ZERO, .. } => continue,
                Op::Store { width: Width::W64, address, .. } => (address, 1),
                Op::StoreIfUnchanged { width: Width::W64, address, .. } => (address, 1),
                Op::VectorStore { bytes: bytes @ ..=32, address, .. } => (address, bytes / 8),
                Op::Push { src } if !is_prologue && !src.is_temporary() => (Address::at(Slot::RSP, 0), 1),
                _ => continue,
            };
            let erase = |word| BoundsOp::Store { address: values::beyond(address, 8 * word), tag: Tag::None };
            rewritten.extend((0..words).map(|word| operations.intern(erase(word))));
        }
        if pc == last && may_call {
            rewritten.push(operations.intern(HAND_OVER_NOTHING));
        }
    });
}
