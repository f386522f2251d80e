//! `--xtree-*`: amounts by stack, in Callgrind's format or, for a name that ends in `.ms`, in Massif's.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{BANNER, printable};
use crate::frame::{Frame, Stack, through_main};

/// Amounts of several kinds, by the stack that they belong to.
pub struct CallTree {
    /// Each kind's short name, and what it counts.
    pub columns: &'static [(&'static str, &'static str)],
    pub rows: Vec<(Stack, Vec<u64>)>,
}

/// A function, its file and a line in it.
type Position = (String, String, u32);

fn position(frame: &Frame) -> Position {
    let source = frame.source.as_ref();
    let file = source.map(|at| at.path.as_str()).or(frame.object.as_deref());
    // A name that starts with a parenthesis would be read as the number of an earlier one.
    let name = |text: Option<&str>| printable(text.unwrap_or("???")).trim_start_matches('(').to_string();
    (name(frame.function(true)), name(file), source.map_or(0, |at| at.line))
}

impl CallTree {
    pub(crate) fn as_callgrind(&self, command: &str) -> String {
        // With no callee, the cost is the function's own.
        let mut edges = BTreeMap::<(Position, Option<Position>), Vec<u64>>::new();
        let mut totals = vec![0; self.columns.len()];
        let add = |sums: &mut [u64], amounts: &[u64]| {
            sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum = sum.saturating_add(*amount))
        };
        for (stack, amounts) in &self.rows {
            let mut callee = None;
            for frame in if stack.is_empty() { Frame::NO_STACK } else { through_main(stack) } {
                let edge = (position(frame), callee.replace(position(frame)));
                add(edges.entry(edge).or_insert_with(|| vec![0; amounts.len()]), amounts);
            }
            add(&mut totals, amounts);
        }

        let numbers = |amounts: &[u64]| amounts.iter().map(u64::to_string).collect::<Vec<_>>().join(" ");
        let mut text = format!(
            "# callgrind format\nversion: 1\ncreator: {BANNER}\npid: {}\ncmd: {}\n\npositions: line\n",
            crate::process_id(),
            printable(command)
        );
        for (name, meaning) in self.columns {
            _ = writeln!(text, "event: {name} : {meaning}");
        }
        let names: Vec<_> = self.columns.iter().map(|column| column.0).collect();
        _ = writeln!(text, "events: {}\n", names.join(" "));
        for (((function, file, line), callee), amounts) in &edges {
            _ = writeln!(text, "fl={file}\nfn={function}");
            if let Some((function, file, line)) = callee {
                _ = writeln!(text, "cfi={file}\ncfn={function}\ncalls=1 {line}");
            }
            _ = writeln!(text, "{line} {}", numbers(amounts));
        }
        text + &format!("\ntotals: {}\n", numbers(&totals))
    }

    /// Each column is one snapshot.
    pub(crate) fn as_massif(&self, command: &str) -> String {
        let mut text = format!("desc: {BANNER}\ncmd: {}\ntime_unit: ms\n", printable(command));
        for (column, (name, meaning)) in self.columns.iter().enumerate() {
            // The allocator itself is the root.
            let rows = self
                .rows
                .iter()
                .map(|(stack, amounts)| (through_main(stack).get(1..).unwrap_or_default(), amounts[column]));
            let rows: Vec<_> = rows.filter(|&(_, amount)| amount > 0).collect();
            _ = write!(
                text,
                "#-----------\nsnapshot={column}\n#-----------\ntime={column}\nmem_heap_B={}\n\
                 mem_heap_extra_B=0\nmem_stacks_B=0\nheap_tree=detailed\n",
                total(&rows)
            );
            write_node(&mut text, &format!("{name} : {meaning}"), &rows, 0);
        }
        text
    }
}

fn total(rows: &[(&[Frame], u64)]) -> u64 {
    rows.iter().fold(0, |sum, row| sum.saturating_add(row.1))
}

fn write_node(text: &mut String, label: &str, rows: &[(&[Frame], u64)], depth: usize) {
    let mut callers = BTreeMap::<_, Vec<_>>::new();
    for &(frames, amount) in rows {
        if let Some((caller, rest)) = frames.split_first() {
            callers.entry((caller.address, position(caller))).or_default().push((rest, amount));
        }
    }
    let mut callers: Vec<_> = callers.into_iter().collect();
    callers.sort_by_key(|(_, rows)| std::cmp::Reverse(total(rows)));
    _ = writeln!(text, "{:depth$}n{}: {} {label}", "", callers.len(), total(rows));
    for ((address, (function, path, line)), rows) in callers {
        let file = path.rsplit('/').next().unwrap_or_default();
        write_node(text, &format!("0x{address:X}: {function} ({file}:{line})"), &rows, depth + 1);
    }
}
