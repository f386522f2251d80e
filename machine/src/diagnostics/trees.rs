//! `--xtree-memory` and `--xtree-leak`: the heap's use by stack.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use kernel_shim::Threads;
use report::CallTree;
use shadow::Guest;
use shadow::heap::{StackId, Usage};

use super::{Diagnostics, leaks};
use crate::options::HeapTree;

const COLUMNS: &[(&str, &str)] = &[
    ("curB", "bytes in use"),
    ("curBk", "blocks in use"),
    ("totB", "bytes allocated"),
    ("totBk", "blocks allocated"),
    ("totFdB", "bytes freed"),
    ("totFdBk", "blocks freed"),
];

/// By stack, the amounts of each of the columns. Those in use are filled in when a tree is written.
pub type HeapUse = BTreeMap<u32, [u64; COLUMNS.len()]>;

impl Diagnostics {
    /// Charges to the running thread's stack what was allocated and freed since `before`.
    pub fn count_heap_use(&mut self, guest: &mut Guest, before: Usage) {
        let amounts =
            |usage: Usage| [usage.bytes_allocated, usage.allocations, usage.bytes_freed, usage.frees];
        let now = guest.memory.heap.usage();
        if self.options.heap.tree == HeapTree::Full && now != before {
            let stack = self.stack_id(guest);
            let sums = &mut self.heap_use.entry(stack.0).or_default()[2..];
            for ((sum, now), before) in sums.iter_mut().zip(amounts(now)).zip(amounts(before)) {
                *sum = sum.saturating_add(now.wrapping_sub(before));
            }
        }
    }

    /// With no `pattern`, the file is the one that the options name.
    pub fn write_heap_tree(&mut self, guest: &Guest, threads: &Threads, pattern: Option<&OsStr>) {
        let mut by_stack = self.heap_use.clone();
        leaks::search(guest, threads, &self.options.leaks, |block, stack, _| {
            let [bytes, blocks, ..] = by_stack.entry(stack.0).or_default();
            (*bytes, *blocks) = (bytes.saturating_add(block.end - block.start), *blocks + 1);
        });
        let width = if self.options.heap.tree == HeapTree::Full { COLUMNS.len() } else { 2 };
        let rows = by_stack.into_iter().map(|(stack, amounts)| {
            (self.tracer.frames(&guest.memory.heap.stacks.frames(StackId(stack))), amounts[..width].to_vec())
        });
        let tree = CallTree { columns: &COLUMNS[..width], rows: rows.collect() };
        self.reporter.write_tree("memory", pattern.unwrap_or(&self.options.heap.tree_file), &tree);
    }

    pub fn write_leak_tree(&mut self, guest: &Guest, pattern: &OsStr) {
        let symbolise = |stack| self.tracer.frames(&guest.memory.heap.stacks.frames(StackId(stack)));
        self.reporter.write_leak_tree(pattern, symbolise);
    }
}
