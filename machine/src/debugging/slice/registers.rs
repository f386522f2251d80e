//! Finds the last write to a register without stepping, by breakpoints in the function that owns it.
//!
//! This counts on callees to preserve what the ABI says they do. The walk checks the value that it finds.

use cpu::Slot;
use cpu::ir::Exit;
use cpu::lift::Lifter;
use loader::{FrameRule, Objects};
use shadow::Memory;

use super::dataflow::writes_register;
use super::log::{FramePosition, lift};
use crate::debugging::FrameTrap;

const CALLEE_SAVED: [Slot; 6] = [Slot::RBX, Slot::RBP, Slot::R12, Slot::R13, Slot::R14, Slot::R15];

/// Traps at the entry of the `holder` frame, and wherever that frame may change `slot`.
pub fn writes_in_frame(
    objects: &Objects,
    memory: &Memory,
    holder: FramePosition,
    thread: u32,
    slot: Slot,
) -> Option<Vec<FrameTrap>> {
    let object = objects.at(holder.pc)?;
    let top = match object.frame_rule(holder.pc)? {
        FrameRule::FromRsp(offset) => holder.rsp.wrapping_add_signed(offset),
        FrameRule::FromRbp(offset) => holder.rbp.wrapping_add_signed(offset),
    };
    let moved = |address: u64| address.wrapping_add(object.bias);
    let parts = match object.function(holder.pc) {
        Some(function) => function.ranges.iter().map(|range| moved(range.start)..moved(range.end)).collect(),
        None => vec![object.function_at(holder.pc)?],
    };
    let (mut lifter, mut addresses) = (Lifter::default(), Vec::new());
    for part in parts {
        let mut pc = part.start;
        addresses.push(pc);
        while pc < part.end {
            let code = lift(&mut lifter, memory, pc).lifted;
            if code.end <= pc {
                return None;
            } else if code.ops.iter().any(|op| writes_register(op, slot)) || code.exit == Exit::Syscall {
                addresses.push(pc);
            } else if matches!(code.exit, Exit::Call(_) | Exit::IndirectCall(_))
                && !CALLEE_SAVED.contains(&slot)
            {
                addresses.extend(Some(code.end).filter(|&next| next < part.end));
            }
            pc = code.end;
        }
    }
    let trap = |pc| {
        let (is_on_rbp, offset) = match object.frame_rule(pc)? {
            FrameRule::FromRsp(offset) => (false, offset),
            FrameRule::FromRbp(offset) => (true, offset),
        };
        let pointer = top.wrapping_add_signed(-offset);
        Some(FrameTrap { pc, thread: Some(thread), is_on_rbp, pointers: pointer..pointer.saturating_add(1) })
    };
    addresses.into_iter().map(trap).collect()
}

/// Where a signal's frame holds a general register, given the stack pointer of `rt_sigreturn`.
pub fn saved_by_signal(slot: Slot, stack_pointer: u64) -> Option<u64> {
    use libc::*;
    let by_encoding = [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9, REG_R10,
        REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ];
    let position = *by_encoding.get(slot.index()).filter(|_| !slot.is_vector())?;
    Some(stack_pointer + std::mem::offset_of!(ucontext_t, uc_mcontext.gregs) as u64 + 8 * position as u64)
}
