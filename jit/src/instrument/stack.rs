//! The stack's rules, as operations on its shadow beside each move of the stack pointer.

use cpu::ir::{Block, Op, StackOp};
use cpu::{Origin, Slot};
use shadow::layout::RED_ZONE;
use shadow::{Memory, OriginSource, StackMode};
use std::ops::Range;

/// A longer step down on a foreign stack would more likely spoil its neighbours than make a frame.
const LARGEST_CLAIM: u32 = 2 << 20;
/// How much of a function is searched for the use of a pushed slot.
const LONGEST_SEARCH: u64 = 16 << 10;

/// What is known of the code in one mapped file.
pub struct CodeInfo {
    pub range: Range<u64>,
    /// Code whose calls and returns leave the stack's shadow as it is.
    pub keeping_frames: Range<u64>,
    /// Gives the function that holds an address.
    pub function_at: Box<dyn Fn(u64) -> Option<Range<u64>>>,
    /// Gives that function's name, for profilers and statistics.
    pub name_at: Box<dyn Fn(u64) -> Option<String>>,
}

#[derive(Default)]
pub struct StackPass {
    pub code: Vec<CodeInfo>,
    /// The mode that all current blocks were lifted for.
    pub mode: StackMode,
}

impl StackPass {
    pub fn code_at(&self, address: u64) -> Option<&CodeInfo> {
        self.code.iter().find(|code| code.range.contains(&address))
    }

    /// Returns the mode that the block must be run in.
    pub fn run(&self, block: &mut Block, memory: &mut Memory) -> StackMode {
        if !block.reads.has_scalar(Slot::RSP) {
            return self.mode;
        }
        if block.ops.iter().any(|op| matches!(op, Op::MoveStack { .. } | Op::Pop { .. })) {
            follow_stack_pointer(block, memory);
        }
        let code = self.code_at(block.start);
        if code.is_some_and(|code| code.keeping_frames.contains(&block.start)) {
            block.rewrite(|_, ops, kept| {
                kept.extend(ops.iter().filter(|&&op| op != Op::Stack(StackOp::Release)))
            });
            undefine_below_call_of_c(block, memory);
            return StackMode::Ordinary;
        }
        if let Some(code) = code.filter(|_| block.ops.contains(&Op::Push { src: Slot::RAX })) {
            undefine_reserved_slot(block, memory, code);
        }
        if self.mode != StackMode::Ordinary {
            claim_new_stack(block);
        }
        self.mode
    }
}

/// The operation that gives a new frame its origins, if they are tracked.
fn number(pc: u64, bytes: u32, memory: &mut Memory) -> Option<Op> {
    let origin = memory.origins.number(OriginSource::Frame { pc, size: bytes.into() }, 0);
    (origin != Origin::UNKNOWN && bytes >= 4).then_some(Op::Stack(StackOp::Number { bytes, origin }))
}

/// Numbers the bytes of each new frame, and marks where each run of steps up begins.
fn follow_stack_pointer(block: &mut Block, memory: &mut Memory) {
    let mut is_rising = false;
    block.rewrite(|pc, ops, rewritten| {
        for &op in ops {
            let rises = matches!(op, Op::Pop { .. } | Op::MoveStack { by: 1.. });
            if rises && !is_rising {
                rewritten.push(Op::Stack(StackOp::MarkUsed));
            }
            if matches!(op, Op::Stack(_)) || op.effects().1.has_scalar(Slot::RSP) {
                is_rising = rises;
            }
            rewritten.push(op);
            if let Op::MoveStack { by: by @ ..0 } = op {
                rewritten.extend(number(pc, by.unsigned_abs(), memory));
            }
        }
    });
}

/// Go calls C on a system stack, where its own dead frames are still defined. Only that call aligns
/// the stack pointer and then moves an argument from RBX to RDI.
fn undefine_below_call_of_c(block: &mut Block, memory: &Memory) {
    const MARKS: [&[u8]; 2] = [&[0x48, 0x83, 0xe4, 0xf0], &[0x48, 0x89, 0xdf]];
    /// More than Go's scheduler and collector use, and less than any stack on which it calls C.
    const DEPTH: i32 = 8 << 10;
    let Some(push) = block.ops.iter().rposition(|op| matches!(op, Op::Push { .. })) else { return };
    let call = block.address_of(block.instruction_of(push));
    let code = memory.bytes(block.start, call.saturating_sub(block.start)).unwrap_or_default();
    if MARKS.iter().all(|mark| code.windows(mark.len()).any(|bytes| bytes == *mark)) {
        block.rewrite(|pc, ops, rewritten| {
            rewritten.extend(ops);
            if pc == call {
                rewritten.push(Op::Stack(StackOp::Undefine { offset: -DEPTH, bytes: DEPTH as u32 }));
            }
        });
    }
}

fn undefine_reserved_slot(block: &mut Block, memory: &mut Memory, code: &CodeInfo) {
    block.rewrite(|pc, ops, rewritten| {
        rewritten.extend(ops);
        if ops.last() == Some(&Op::Push { src: Slot::RAX })
            && let Some(Range { start, end }) = (code.function_at)(pc)
            && let Ok(function) = memory.bytes(start, end.saturating_sub(start).min(LONGEST_SEARCH))
            && cpu::lift::push_reserves_room(start, function, pc)
        {
            rewritten.push(Op::Stack(StackOp::Undefine { offset: 0, bytes: 8 }));
            rewritten.extend(number(pc, 8, memory));
        }
    });
}

/// Starts each run of steps down by making undefined what they will bring into the red zone.
fn claim_new_stack(block: &mut Block) {
    // The position of the run's claim.
    let mut claim = None;
    block.rewrite(|_, ops, rewritten| {
        let first = rewritten.len();
        rewritten.extend(ops);
        for op in ops.iter().filter(|op| op.effects().1.has_scalar(Slot::RSP)) {
            let step = match *op {
                Op::Push { .. } => 8,
                Op::MoveStack { by: by @ ..0 } if by.unsigned_abs() <= LARGEST_CLAIM => -by,
                _ => {
                    claim = None;
                    break;
                }
            };
            let at = *claim.get_or_insert_with(|| {
                let at = first + ops.iter().take_while(|op| matches!(op, Op::CheckCode { .. })).count();
                let offset = -(RED_ZONE as i32);
                rewritten.insert(at, Op::Stack(StackOp::Undefine { offset, bytes: 0 }));
                at
            });
            if let Op::Stack(StackOp::Undefine { offset, bytes }) = &mut rewritten[at] {
                (*offset, *bytes) = (*offset - step, *bytes + step as u32);
            }
        }
    });
}
