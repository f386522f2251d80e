//! The heap's totals and the leak search, in the terms of reports.

use std::collections::BTreeMap;
use std::ops::Range;

use kernel_shim::Threads;
use report::{Amount, HeapSummary, LeakKind, LeakSearch, LossRecord};
use shadow::Guest;
use shadow::heap::StackId;
use shadow::leaks::{Heuristic, Reach, Tally};

use crate::options::LeakOptions;

pub fn heap_summary(guest: &Guest) -> HeapSummary {
    let usage = guest.memory.heap.usage();
    HeapSummary {
        in_use: Amount { bytes: usage.live_bytes(), blocks: usage.live_blocks() },
        allocations: usage.allocations,
        frees: usage.frees,
        bytes_allocated: usage.bytes_allocated,
    }
}

fn kind_of(reach: Reach) -> LeakKind {
    match reach {
        Reach::Reachable => LeakKind::Reachable,
        Reach::Possible => LeakKind::Possible,
        Reach::Indirect => LeakKind::Indirect,
        Reach::Definite => LeakKind::Definite,
    }
}

/// `visit` is shown each block, with its allocation stack.
pub fn search(
    guest: &Guest,
    threads: &Threads,
    options: &LeakOptions,
    mut visit: impl FnMut(Range<u64>, StackId, LeakKind),
) -> LeakSearch {
    let threads: Vec<_> = threads.iter(guest.cpu).map(|(_, cpu)| cpu).collect();
    let choice = |heuristic| match heuristic {
        Heuristic::StdString => ("stdstring", options.heuristics.std_string),
        Heuristic::Length64 => ("length64", options.heuristics.length64),
        Heuristic::NewArray => ("newarray", options.heuristics.new_array),
        Heuristic::MultipleInheritance => ("multipleinheritance", options.heuristics.multiple_inheritance),
    };
    let enabled: Vec<_> = Heuristic::ALL.into_iter().filter(|&heuristic| choice(heuristic).1).collect();
    let leaks = shadow::leaks::search(&guest.memory, &threads, &enabled, |block, stack, reach| {
        visit(block, stack, kind_of(reach))
    });

    let amount = |tally: Tally| Amount { bytes: tally.bytes, blocks: tally.blocks };
    let mut records = BTreeMap::new();
    for (stack, reach, tally) in leaks.groups {
        let kind = kind_of(reach);
        let mut frames = guest.memory.heap.stacks.frames(stack);
        frames.truncate(options.resolution);
        let empty = LossRecord { kind, direct: Amount::default(), indirect_bytes: 0, stack: stack.0 };
        let record = records.entry((frames, kind)).or_insert(empty);
        record.direct += amount(tally);
        record.indirect_bytes += tally.indirect_bytes;
    }
    let by_heuristic =
        Heuristic::ALL.into_iter().zip(leaks.by_heuristic).filter(|(_, tally)| tally.blocks != 0);
    LeakSearch {
        records: records.into_values().collect(),
        by_heuristic: by_heuristic.map(|(heuristic, tally)| (choice(heuristic).0, amount(tally))).collect(),
    }
}
