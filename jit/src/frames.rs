//! Completes the stack operations of a newly lifted block, with what the lifter cannot know.

use cpu::ir::{Block, Op};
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
}

#[derive(Default)]
pub struct Frames {
    pub code: Vec<CodeInfo>,
    /// The mode that all current blocks were lifted for.
    pub mode: StackMode,
}

impl Frames {
    /// Returns the mode that the block must be run in.
    pub fn complete(&self, block: &mut Block, memory: &mut Memory) -> StackMode {
        number_frames(block, memory);
        let Some(first) = block.ops.iter().position(|op| op.effects().0.has_scalar(Slot::RSP)) else {
            return self.mode;
        };
        let code = self.code.iter().find(|code| code.range.contains(&block.start));
        if code.is_some_and(|code| code.keeping_frames.contains(&block.start)) {
            let releases = block.ops.iter_mut().filter(|op| matches!(op, Op::ReleaseStack));
            releases.for_each(|op| *op = Op::MoveStack { by: 0, origin: Origin::UNKNOWN });
            undefine_below_call_of_c(block, memory);
            return StackMode::Ordinary;
        }
        if let Some(code) = code.filter(|_| block.ops[first..].contains(&Op::Push { src: Slot::RAX })) {
            undefine_reserved_slot(block, memory, code);
        }
        if self.mode != StackMode::Ordinary {
            claim_new_stack(block);
        }
        self.mode
    }
}

/// Gives each instruction that allocates a frame the origins of its bytes.
fn number_frames(block: &mut Block, memory: &mut Memory) {
    for at in 0..block.ops.len() {
        if let Op::MoveStack { by: by @ ..0, .. } = block.ops[at] {
            let source = OriginSource::Frame {
                pc: block.address_of(block.instruction_of(at)),
                size: by.unsigned_abs().into(),
            };
            block.ops[at] = Op::MoveStack { by, origin: memory.origins.number(source, 0) };
        }
    }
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
                rewritten.push(Op::UndefineStack {
                    offset: -DEPTH,
                    bytes: DEPTH as u32,
                    origin: Origin::UNKNOWN,
                });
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
            let origin = memory.origins.number(OriginSource::Frame { pc, size: 8 }, 0);
            rewritten.push(Op::UndefineStack { offset: 0, bytes: 8, origin });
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
                Op::MoveStack { by: by @ ..0, .. } if by.unsigned_abs() <= LARGEST_CLAIM => -by,
                _ => {
                    claim = None;
                    break;
                }
            };
            let at = *claim.get_or_insert_with(|| {
                let at = first + ops.iter().take_while(|op| matches!(op, Op::CheckCode { .. })).count();
                let offset = -(RED_ZONE as i32);
                rewritten.insert(at, Op::UndefineStack { offset, bytes: 0, origin: Origin::UNKNOWN });
                at
            });
            if let Op::UndefineStack { offset, bytes, .. } = &mut rewritten[at] {
                (*offset, *bytes) = (*offset - step, *bytes + step as u32);
            }
        }
    });
}
