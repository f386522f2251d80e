//! Where pointers may lie, and reading them.

use std::ops::Range;

use cpu::{Cpu, Slot};

use crate::Memory;
use crate::heap::Census;
use crate::layout::{PAGE, RED_ZONE};
use crate::mappings::{Mapping, MappingKind};

/// The memory that keeps blocks reachable: all but the heap, custom blocks and dead stack.
pub(super) fn roots(memory: &Memory, census: &Census, threads: &[&Cpu]) -> Vec<Range<u64>> {
    let dead_stacks = threads.iter().filter_map(|cpu| {
        let (stack, pointer) = (&cpu.stack, cpu.get(Slot::RSP));
        let live = if stack.suspended_at == 0 { pointer } else { pointer.min(stack.suspended_at) };
        (stack.start..stack.end).contains(&pointer).then(|| stack.start..live.saturating_sub(RED_ZONE))
    });
    let custom = census.custom_members().map(|block| block.start..block.start + block.size);
    let mut holes: Vec<_> = dead_stacks.chain(custom).filter(|hole| !hole.is_empty()).collect();
    holes.sort_unstable_by_key(|hole| hole.start);
    let mut holes = holes.into_iter().peekable();

    let mut roots = Vec::new();
    for mapping in memory.mappings.iter().filter(|mapping| may_hold_pointers(mapping)) {
        let mut start = mapping.start;
        while let Some(hole) = holes.peek().filter(|hole| hole.start < mapping.end) {
            roots.push(start..hole.start);
            start = start.max(hole.end);
            if hole.end > mapping.end {
                break;
            }
            holes.next();
        }
        roots.push(start..mapping.end);
    }
    let written = |root: Range<u64>| match memory.mappings.at(root.start) {
        Some(mapping) if !mapping.shared => memory.planes.written_pages(root),
        _ => vec![root],
    };
    roots.into_iter().filter(|root| !root.is_empty()).flat_map(written).collect()
}

fn may_hold_pointers(mapping: &Mapping) -> bool {
    let is_file = matches!(mapping.kind, MappingKind::File { .. });
    let is_constant = is_file && !mapping.is_writable() && (mapping.shared || mapping.is_executable());
    // Reading a device can have effects.
    let is_device = matches!(&mapping.kind, MappingKind::File { path, .. }
        if path.starts_with("/dev") && !path.starts_with("/dev/shm") && !path.starts_with("/dev/zero"));
    mapping.is_readable() && mapping.kind != MappingKind::Heap && !is_constant && !is_device
}

/// Visits the aligned words of `range` that are readable, defined and not zero.
#[inline(always)]
pub(super) fn words(memory: &Memory, range: Range<u64>, mut visit: impl FnMut(u64)) {
    placed_words(memory, range, |_, word| visit(word));
}

/// The same, with the address of each before it.
#[inline(always)]
pub(super) fn placed_words(memory: &Memory, range: Range<u64>, mut visit: impl FnMut(u64, u64)) {
    let start = range.start.next_multiple_of(8);
    for (part, untouched) in memory.parts(start, range.end.saturating_sub(start)) {
        let mut at = if untouched { part.end } else { part.start };
        while at < part.end {
            let length = (PAGE - at % PAGE).min(part.end - at);
            let (words, _) = memory.bytes(at, length).unwrap_or_default().as_chunks::<8>();
            for (index, (word, shadow)) in
                words.iter().zip(memory.shadow(at, length).as_chunks::<8>().0).enumerate()
            {
                if *word != [0; 8] && *shadow == [0; 8] {
                    visit(at + 8 * index as u64, u64::from_le_bytes(*word));
                }
            }
            at += length;
        }
    }
}
