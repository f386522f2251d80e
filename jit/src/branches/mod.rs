//! Branches on undefined bits. Optimisers make them in correct programs: they swap the operands of
//! `&&`, and hoist tests out of loops. So before one is reported, both of its ways are tried.
//!
//! 1. `trial` runs each way on the side and takes it back, noting where it has been.
//! 2. `meeting` finds a place that both reach with the same effects on memory outside the stack.
//!    Without one the branch is reported at once.
//! 3. `difference` compares the registers and the stack there. If they are equal, it was harmless.
//! 4. Otherwise its report is held back, and `merge` makes what differs undefined when the guest gets
//!    there. Dead values are never used. A use of any other releases the report.
//!
//! `proof` joins the first three. Nothing here depends on the tier or on the time slice.

mod difference;
mod meeting;
mod merge;
mod proof;
mod trial;

pub use merge::Merges;

use crate::blocks::BlockId;
use crate::dispatch::Run;
use crate::host::{float_mode, x87_unit};
use cpu::flags::Condition;
use shadow::rules;
use trial::Trial;

impl Run<'_> {
    /// Checks the conditional jump that ends a block, whose operations have run.
    pub fn check_conditional_jump(&mut self, id: BlockId, condition: Condition) {
        let (guest, hooks) = (&mut *self.executor.guest, &mut *self.executor.hooks);
        let Some(tested) = rules::flags::undecided_by(guest.cpu, condition.test) else { return };
        float_mode::fold_flags(guest.cpu);
        x87_unit::reclaim(&mut guest.cpu.x87);
        let budget = float_mode::suspended(|| hooks.proof_budget(guest, tested));
        if budget == 0 {
            return self.executor.check_branch(condition);
        }
        let pc = guest.cpu.rip;
        let hint = self.engine.meeting_hints.remove(&pc);
        let mut trial = Trial::new(guest, hooks, &mut self.engine.blocks, self.executor.model, budget);
        let meeting = trial.prove(id, hint, 0);
        let cost = trial.finish();
        match meeting {
            None => {
                hooks.proof_failed(guest, cost);
                self.executor.check_branch(condition);
            }
            Some(meeting) if meeting.difference.is_empty() => {
                self.engine.meeting_hints.insert(pc, meeting.pair);
                hooks.harmless_branch();
            }
            Some(meeting) => {
                let origin = float_mode::suspended(|| hooks.hold_branch(guest, tested));
                self.engine.merges.expect(guest.cpu, meeting, origin);
                // A debugger may be looking for this branch.
                self.executor.found = true;
            }
        }
    }
}
