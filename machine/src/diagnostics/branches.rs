//! Which branches on undefined bits may be proved harmless, and the reports that are held back meanwhile.

use std::collections::VecDeque;

use cpu::{Origin, Value};
use report::{Details, ErrorKind, Note};
use rustc_hash::FxHashMap;
use shadow::heap::StackId;
use shadow::{Guest, OriginSource, branch_of, branch_origin};

use crate::diagnostics::context::ErrorContext;
use crate::diagnostics::{Diagnostics, ErrorSnapshot, FIRST_BRANCH_SNAPSHOT};
use crate::options::HarmlessBranches;
use crate::unoptimised;

/// The most blocks that one proof may run, all ways and repeats together: about a fifth of a second.
pub const PROOF_BUDGET: u32 = 1 << 20;
/// Once proofs at one instruction have run this many blocks in vain, its branches are just reported.
const CREDIT: u32 = PROOF_BUDGET / 2;
/// The least that a report takes from the credit.
const REPORT_COST: u32 = CREDIT / 64;
/// Naming a variable takes far longer than a proof, and nearly all held reports are never shown.
const MOST_NAMED: u32 = 64;
/// Bits that outlive this many later branches are reported where they are used.
const MOST_HELD: usize = 1 << 18;

struct Held {
    stack: StackId,
    pc: u64,
    thread: u32,
    tested: Value,
    details: Option<Box<Details>>,
    is_released: bool,
}

#[derive(Default)]
pub struct Branches {
    /// What is left of each instruction's credit.
    credit: FxHashMap<u64, u32>,
    held: VecDeque<Held>,
    /// How many have been held in all.
    count: u64,
    named: FxHashMap<StackId, u32>,
    /// Whether the program has marked any memory as undefined itself.
    pub has_marked: bool,
}

impl Branches {
    pub fn charge(&mut self, pc: u64, cost: u32) {
        if let Some(credit) = self.credit.get_mut(&pc) {
            *credit = credit.saturating_sub(cost.max(REPORT_COST));
        }
    }

    /// Call when code is unmapped.
    pub fn forget_code(&mut self, code: &std::ops::Range<u64>) {
        self.credit.retain(|pc, _| !code.contains(pc));
    }

    /// The number of the held branch that an origin names.
    fn number_of(&self, origin: Origin) -> Option<u64> {
        let (wanted, last) = (branch_of(origin)?, self.count.checked_sub(1)?);
        let back = branch_of(branch_origin(last.wrapping_sub(wanted.into())))?;
        (back < self.held.len() as u32).then(|| last - u64::from(back))
    }
}

impl Diagnostics {
    pub fn may_be_harmless(&mut self, guest: &Guest, tested: Value) -> bool {
        // Constant-time tests mark their secrets as undefined, and any branch on those leaks.
        let is_marked = self.branches.has_marked
            && match guest.memory.origins.explain(tested.origin()) {
                Some((source, _)) => matches!(source, OriginSource::Request { .. }),
                None => branch_of(tested.origin()).is_none(),
            };
        if self.options.harmless_branches == HarmlessBranches::Report
            || is_marked
            || !self.is_wanted(&ErrorKind::UninitCondition)
        {
            return false;
        }
        let (pc, objects) = (guest.cpu.rip, &self.tracer.objects);
        // Unoptimised code branches only where its source does.
        let first_credit = || if unoptimised::is_at(guest, objects, pc) { 0 } else { CREDIT };
        *self.branches.credit.entry(pc).or_insert_with(first_credit) > 0
    }

    /// Keeps the report of the running branch. Returns the origin whose use is to release it.
    pub fn hold_branch(&mut self, guest: &mut Guest, tested: Value) -> Origin {
        if self.branches.number_of(tested.origin()).is_some() {
            return tested.origin();
        }
        self.reporter.count_harmless_branches(1);
        if !guest.memory.origins.enabled {
            return Origin::UNKNOWN;
        }
        let (stack, thread) = (self.stack_id(guest), self.process.thread);
        let named = self.branches.named.entry(stack).or_default();
        *named = named.saturating_add(1);
        let details = (*named <= MOST_NAMED).then(|| {
            let mut error = ErrorContext::new(guest, &mut self.tracer, &self.process);
            Box::new(error.undefined_value(tested.undefined, tested.origin()))
        });
        let (number, branches) = (self.branches.count, &mut self.branches);
        if branches.held.len() == MOST_HELD {
            branches.held.pop_front();
        }
        branches.held.push_back(Held {
            stack,
            pc: guest.cpu.rip,
            thread,
            tested,
            details,
            is_released: false,
        });
        branches.count += 1;
        if let Some(snapshots) = &mut self.snapshots {
            // Only the latest can be the one that a debugger is looking for.
            snapshots.retain(|snapshot| snapshot.number < FIRST_BRANCH_SNAPSHOT);
            let (number, origin, cpu) =
                (FIRST_BRANCH_SNAPSHOT + number, Some(tested.origin()), Box::new(guest.cpu.clone()));
            snapshots.push(ErrorSnapshot { number, thread, origin, branch: None, cpu });
        }
        branch_origin(number)
    }

    /// If bits of this origin depend on a held branch, reports that, and returns true.
    pub fn release_branch(&mut self, guest: &mut Guest, origin: Origin) -> bool {
        let Some(number) = self.branches.number_of(origin) else { return false };
        let at = self.branches.held.len() - (self.branches.count - number) as usize;
        if !self.is_wanted(&ErrorKind::UninitCondition) {
            return true;
        }
        let held = &mut self.branches.held[at];
        let Held { stack, pc, thread, tested, .. } = *held;
        let details = held.details.take();
        if !std::mem::replace(&mut held.is_released, true) {
            self.reporter.count_harmless_branches(-1);
        }
        self.branches.charge(pc, 0);
        let sites = &guest.memory.heap.stacks.frames(stack);
        let Some(context) = self.reporter.admit(&ErrorKind::UninitCondition, sites) else { return true };
        let (frames, used) = (self.tracer.frames(sites), self.stack(guest));
        let mut error = ErrorContext::new(guest, &mut self.tracer, &self.process);
        let is_shown = self.reporter.report(context, ErrorKind::UninitCondition, thread, frames, || {
            let mut details = details.map_or_else(|| error.origin_only(tested.origin()), |details| *details);
            details.notes.push(Note { text: "Which way it went came to matter".into(), stack: used });
            details
        });
        if is_shown {
            self.note_shown(guest, None, Some(FIRST_BRANCH_SNAPSHOT + number));
        }
        true
    }
}
