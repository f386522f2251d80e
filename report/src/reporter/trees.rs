//! Writes the files of `--xtree-leak` and `--xtree-memory`.

use std::ffi::OsStr;

use super::Reporter;
use crate::format::call_tree::CallTree;
use crate::frame::Stack;
use crate::leak::LeakKind;

const LEAK_COLUMNS: &[(&str, &str)] = &[
    ("RB", "bytes still reachable"),
    ("PB", "bytes possibly lost"),
    ("IB", "bytes indirectly lost"),
    ("DB", "bytes definitely lost, with those lost through them"),
    ("DIB", "bytes lost through definitely lost blocks"),
    ("RBk", "blocks still reachable"),
    ("PBk", "blocks possibly lost"),
    ("IBk", "blocks indirectly lost"),
    ("DBk", "blocks definitely lost"),
];

impl Reporter {
    /// Writes the unsuppressed records of the latest leak search.
    pub fn write_leak_tree(&mut self, pattern: &OsStr, symbolise: impl Fn(u32) -> Stack) {
        let rows = self.last_unsuppressed.iter().map(|record| {
            let (mut amounts, column) = (vec![0; LEAK_COLUMNS.len()], record.kind as usize);
            amounts[column] = record.total_bytes();
            amounts[4] = if record.kind == LeakKind::Definite { record.indirect_bytes } else { 0 };
            amounts[5 + column] = record.direct.blocks;
            (symbolise(record.stack), amounts)
        });
        self.write_tree("leak", pattern, &CallTree { columns: LEAK_COLUMNS, rows: rows.collect() });
    }

    /// Says where the file is, or why there is none.
    pub fn write_tree(&mut self, subject: &str, pattern: &OsStr, tree: &CallTree) {
        let command = self.invocation.command.join(" ");
        let written = self.output.expand(pattern).and_then(|path| {
            let is_massif = path.extension().is_some_and(|extension| extension == "ms");
            let text = if is_massif { tree.as_massif(&command) } else { tree.as_callgrind(&command) };
            let what = path.display().to_string();
            std::fs::write(&path, text)
                .map(|()| path)
                .map_err(|source| crate::OpenError::Output { what, source })
        });
        match written {
            Ok(path) => self.inform(&format!("xtree {subject} report: {}", path.display())),
            Err(error) => self.warn(&format!("WARNING: {error}"), &[]),
        }
    }
}
