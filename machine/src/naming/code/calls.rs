//! Where calls go, and what they do to their callers' registers.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind};

use super::flow::{Callees, written_by};
use super::{Point, Written, is_call};
use crate::naming::context::Context;

/// A longer function is taken to write every register that it may.
const LONGEST_EXAMINED: u64 = 2048;

impl Context<'_> {
    fn within_callee<R>(&self, examine: impl FnOnce() -> Option<R>) -> Option<R> {
        const DEEPEST: u32 = 3;
        let depth = self.callee_depth.replace(self.callee_depth.get() + 1);
        let result = (depth < DEEPEST).then(examine).flatten();
        self.callee_depth.set(depth);
        result
    }

    /// Whether a replaced function or a system call is what runs now.
    pub fn is_taking_arguments(&self) -> bool {
        let Some(now) = self.now(0).filter(|_| self.frames[0].is_running) else { return false };
        let near = &self.code(0).instructions[now.index.saturating_sub(1)..=now.index];
        self.frames[0].is_replaced
            || near.iter().any(|instruction| instruction.mnemonic() == Mnemonic::Syscall)
    }

    /// The function that a call goes to, past any stub in the PLT.
    pub fn callee(&self, call: &Instruction) -> Option<u64> {
        let through_table = |jump: &Instruction| {
            jump.is_ip_rel_memory_operand().then(|| self.read(jump.ip_rel_memory_address(), 8))?
        };
        if call.op0_kind() != OpKind::NearBranch64 {
            return through_table(call);
        }
        let target = call.near_branch64();
        let start = self.decode(target..target.wrapping_add(16));
        let first = start.iter().find(|instruction| instruction.mnemonic() != Mnemonic::Endbr64);
        let stub =
            first.filter(|jump| jump.mnemonic() == Mnemonic::Jmp && self.symbol_range(target).is_none());
        stub.map_or(Some(target), through_table)
    }

    /// The call that made a frame, and whether it is known to have gone straight to the frame's function.
    /// There is none after a tail call, which may have changed the arguments.
    pub fn caller(&self, frame: usize) -> Option<(Point, bool)> {
        let call = self.now(frame + 1).filter(|&call| is_call(&self.instruction(call)))?;
        match self.callee(&self.instruction(call)) {
            Some(callee) => (callee == self.code(frame).entry).then_some((call, true)),
            None => Some((call, false)),
        }
    }
}

impl Callees for Context<'_> {
    fn may_return(&self, call: &Instruction) -> bool {
        let Some(range) = self.callee(call).and_then(|callee| self.symbol_range(callee)) else { return true };
        let code = self.decode(range.clone());
        code.is_empty() || code.iter().any(|last| last.mnemonic() == Mnemonic::Ret || jumps_out(last, &range))
    }

    fn written(&self, call: &Instruction) -> Written {
        let callee = call.near_branch_target();
        // Until it is known, as in a recursion, a function may write anything.
        if let Some(&known) = self.cache.written.borrow().get(&self.objects.site(callee).0) {
            return known;
        }
        let remember = |written| self.cache.written.borrow_mut().insert(self.objects.site(callee).0, written);
        remember(!0);
        let examine = || {
            let range =
                self.symbol_range(callee).filter(|range| range.end - range.start <= LONGEST_EXAMINED)?;
            let (code, mut factory) = (self.decode(range.clone()), InstructionInfoFactory::new());
            let is_own = self.objects.replacement(self.objects.site(callee)).is_none();
            let is_closed = is_own && !code.is_empty() && !code.iter().any(|jump| jumps_out(jump, &range));
            is_closed.then(|| code.iter().fold(0, |all, one| all | written_by(one, &mut factory, self)))
        };
        let written = self.within_callee(examine).unwrap_or(!0);
        remember(written);
        written
    }
}

fn jumps_out(instruction: &Instruction, function: &Range<u64>) -> bool {
    match instruction.flow_control() {
        FlowControl::IndirectBranch => true,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            !function.contains(&instruction.near_branch64())
        }
        _ => false,
    }
}
