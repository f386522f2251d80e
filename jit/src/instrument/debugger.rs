//! Adds breakpoints and tests for watched memory. A run without a debugger pays nothing for them.

use cpu::Slot;
use cpu::ir::{Address, Block, Op, Special};
use std::collections::BTreeSet;
use std::ops::Range;

#[derive(Default)]
pub struct DebuggerPass {
    pub breakpoints: BTreeSet<u64>,
    /// Whether loads, and whether stores, are preceded by [`Op::Watch`].
    pub instrumented: [bool; 2],
    pub watched: [Vec<Range<u64>>; 2],
    /// Instructions whose accesses need not be told of.
    pub unwatched: BTreeSet<u64>,
}

impl DebuggerPass {
    pub fn is_watching(&self) -> bool {
        self.instrumented != [false; 2]
    }

    #[inline]
    pub fn run(&self, block: &mut Block) {
        if self.is_watching() || !self.breakpoints.is_empty() {
            self.instrument(block);
        }
    }

    fn instrument(&self, block: &mut Block) {
        block.rewrite(|pc, own, ops| {
            if self.breakpoints.contains(&pc) {
                ops.push(Op::Special(Special::Breakpoint));
            }
            // These accesses are tested one by one, in the exact interpreter.
            let is_irregular = |op: &Op| {
                matches!(op, Op::Masked(_) | Op::Gather(_))
                    || matches!(op, Op::Special(Special::CompareExchangePair { .. } | Special::String(_)))
            };
            if self.is_watching() && own.iter().any(is_irregular) {
                ops.push(Op::Special(Special::Unrestartable));
            }
            let is_watched = !self.unwatched.contains(&pc);
            for &op in own {
                let wanted =
                    access_of(op).filter(|&(.., write)| is_watched && self.instrumented[usize::from(write)]);
                ops.extend(wanted.map(|(address, bytes, write)| Op::Watch { bytes, write, address }));
                ops.push(op);
            }
        });
    }
}

/// Special operations always run in the exact interpreter, which tells of their accesses itself.
fn access_of(mut op: Op) -> Option<(Address, u8, bool)> {
    match op {
        Op::Pop { .. } => Some((Address::at(Slot::RSP, 0), 8, false)),
        Op::Push { .. } => Some((Address::at(Slot::RSP, 8u64.wrapping_neg()), 8, true)),
        _ => op.access_mut().map(|(address, bytes, write)| (*address, bytes, write)),
    }
}
