//! Checks a branch that undefined bits may decide: proves it harmless, holds its report back, or reports it.

use super::dispatch::Run;
use crate::blocks::BlockId;
use crate::branches::Trial;
use crate::host::{float_mode, x87_unit};
use cpu::flags::Condition;
use shadow::rules;

impl Run<'_> {
    /// Checks the conditional jump that ends a block, whose operations have run.
    pub fn check_conditional_jump(&mut self, id: BlockId, condition: Condition) {
        let (guest, hooks) = (&mut *self.executor.guest, &mut *self.executor.hooks);
        let Some(tested) = rules::flags::undecided_by(guest.cpu, condition.test) else { return };
        self.engine.blocks[id].profile.is_undecided = true;
        let budget = hooks.proof_budget(guest, tested);
        if budget == 0 {
            return self.executor.check_branch(condition);
        }
        let engine = &mut *self.engine;
        if engine.options.short_proofs && engine.short_proofs.prove(guest, &mut engine.blocks, id) {
            return hooks.harmless_branch();
        }
        float_mode::fold_flags(guest.cpu);
        x87_unit::reclaim(&mut guest.cpu.x87);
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
