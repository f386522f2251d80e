//! Valgrind's suppression files: reading them, matching errors against them, and writing new entries.

mod index;
mod matching;
mod parse;

use std::fmt;
use std::path::Path;

use rustc_hash::FxHashMap;

use crate::OpenError;
use crate::error::ErrorKind;
use crate::format::printable;
use crate::frame::{BELOW_MAIN, Frame, FrameDetail, through_main};
use crate::leak::LeakKinds;
use crate::options::Options;
use index::Index;

const BUILT_IN: &str = "(built in)";
pub(crate) const GENERATED_NAME: &str = "insert_a_suppression_name_here";

pub(crate) struct Suppression {
    pub name: String,
    pub file: String,
    pub line: usize,
    pub uses: u64,
    /// As written after the tool's name: `Addr4`.
    kind: String,
    /// What `Param` and `FishyValue` entries name.
    argument: Option<String>,
    leak_kinds: LeakKinds,
    frames: Vec<FramePattern>,
    /// What the stack of the value's origin must match, if anything.
    origin: Vec<FramePattern>,
}

#[derive(Debug, PartialEq, Eq)]
enum FramePattern {
    AnyFrames,
    Function(String),
    Object(String),
    Source { file: String, line: Option<u32> },
}

pub(crate) struct Suppressions {
    entries: Vec<Suppression>,
    by_kind: FxHashMap<String, Index>,
    /// The positions of the entries that count for filters, by name.
    filters: FxHashMap<String, usize>,
}

impl Suppressions {
    pub fn load(options: &Options) -> Result<Self, OpenError> {
        let mut entries = Vec::new();
        for path in &options.suppression_files {
            entries.extend(read_file(path, options)?);
        }
        if options.default_suppressions {
            entries.extend(parse::entries(BUILT_IN, include_str!("default.supp"), usize::MAX)?);
        }
        Ok(Self { by_kind: Index::by_kind(&entries), entries, filters: FxHashMap::default() })
    }

    /// The earlier entries keep their indices.
    pub fn add_file(&mut self, path: &Path, options: &Options) -> Result<(), OpenError> {
        self.entries.extend(read_file(path, options)?);
        self.by_kind = Index::by_kind(&self.entries);
        Ok(())
    }

    /// The index of the first entry that covers the error. `stack` and `origin` are called only if one may. The
    /// built-in entries need only symbols, so a clean run reads no DWARF for them.
    pub fn find<'a>(
        &self,
        kind: &ErrorKind,
        stack: impl Fn(FrameDetail) -> &'a [Frame],
        origin: impl Fn() -> Option<&'a [Frame]>,
    ) -> Option<usize> {
        let (name, argument) = suppression_kind(kind);
        let other_names: &[&str] = match kind {
            // Valgrind's copies and fills go by words where they can, and ours report single bytes.
            ErrorKind::InvalidRead { .. } | ErrorKind::InvalidWrite { .. }
                if stack(FrameDetail::Symbols).first().is_some_and(|frame| frame.intercepted) =>
            {
                &["Addr1", "Addr2", "Addr4", "Addr8", "Addr16", "Addr32"]
            }
            ErrorKind::FdBadUse { is_second_close: true, .. } => &["FdBadUse"],
            ErrorKind::UnalignedSize { .. } | ErrorKind::UnsafeZeroSize => &["BadSize"],
            _ => &[],
        };
        let mut names = std::iter::once(name.as_str()).chain(other_names.iter().copied());
        names.find_map(|name| self.find_named(name.into(), argument.clone(), kind, &stack, &origin))
    }

    fn find_named<'a>(
        &self,
        name: String,
        argument: Option<String>,
        kind: &ErrorKind,
        stack: impl Fn(FrameDetail) -> &'a [Frame],
        origin: impl Fn() -> Option<&'a [Frame]>,
    ) -> Option<usize> {
        let candidates = self.by_kind.get(&name)?.candidates(|| stack(FrameDetail::Lines));
        candidates.into_iter().find(|&position| {
            let entry = &self.entries[position];
            let detail = if entry.file == BUILT_IN { FrameDetail::Symbols } else { FrameDetail::Lines };
            let is_about_it = match kind {
                ErrorKind::Leak(loss) => entry.leak_kinds.contains(loss.record.kind),
                _ => match (&entry.argument, &argument) {
                    (Some(pattern), Some(argument)) => matching::argument_matches(pattern, argument),
                    (pattern, argument) => pattern == argument,
                },
            };
            is_about_it
                && matching::stack_matches(&entry.frames, stack(detail))
                && (entry.origin.is_empty()
                    || origin().is_some_and(|born| matching::stack_matches(&entry.origin, born)))
        })
    }

    /// The index of an entry that matches nothing, and only counts what a filter drops.
    pub fn filter(&mut self, name: &str) -> usize {
        self.filters.get(name).copied().unwrap_or_else(|| {
            self.filters.insert(name.into(), self.entries.len());
            self.entries.push(Suppression {
                name: name.into(),
                file: BUILT_IN.into(),
                line: 0,
                uses: 0,
                kind: String::new(),
                argument: None,
                leak_kinds: LeakKinds::ALL,
                frames: Vec::new(),
                origin: Vec::new(),
            });
            self.entries.len() - 1
        })
    }

    pub fn count_use(&mut self, index: usize) {
        self.entries[index].uses += 1;
    }

    pub fn used(&self) -> Vec<&Suppression> {
        self.entries.iter().filter(|entry| entry.uses > 0).collect()
    }
}

fn read_file(path: &Path, options: &Options) -> Result<Vec<Suppression>, OpenError> {
    let file = path.display().to_string();
    match std::fs::read(options.directory.join(path)) {
        Ok(text) => parse::entries(&file, &String::from_utf8_lossy(&text), options.num_callers),
        Err(source) => Err(OpenError::UnreadableSuppressions { file, source }),
    }
}

/// The kind that a suppression for this error has, and the line that follows it.
fn suppression_kind(kind: &ErrorKind) -> (String, Option<String>) {
    let name = match kind {
        ErrorKind::InvalidRead { size } | ErrorKind::InvalidWrite { size } => {
            return (format!("Addr{size}"), None);
        }
        ErrorKind::UninitValue { size } => return (format!("Value{size}"), None),
        ErrorKind::SyscallParam { parameter, .. } => return ("Param".into(), Some(parameter.clone())),
        ErrorKind::FishyValue { function, argument, .. } => {
            return ("FishyValue".into(), Some(format!("{function}({argument})")));
        }
        ErrorKind::Leak(loss) => {
            return ("Leak".into(), Some(format!("match-leak-kinds: {}", loss.record.kind.keyword())));
        }
        ErrorKind::InvalidJump => "Jump",
        ErrorKind::UninitCondition => "Cond",
        ErrorKind::ClientCheck { .. } => "User",
        ErrorKind::InvalidFree | ErrorKind::MismatchedFree => "Free",
        ErrorKind::SizeMismatch { .. } => "SizeMismatch",
        ErrorKind::AlignmentMismatch { .. } => "AlignMismatch",
        ErrorKind::Overlap { .. } => "Overlap",
        ErrorKind::ReallocSizeZero => "ReallocZero",
        ErrorKind::InvalidAlignment { .. } | ErrorKind::UnalignedSize { .. } => "BadAlign",
        ErrorKind::UnsafeZeroSize => "UnsafeZeroSize",
        ErrorKind::InvalidMemPool => "Mempool",
        ErrorKind::FdNotClosed { .. } => "FdNotClosed",
        ErrorKind::FdBadUse { is_second_close: true, .. } => "FdBadClose",
        ErrorKind::FdBadUse { .. } => "FdBadUse",
    };
    (name.into(), None)
}

/// An entry that would suppress one error.
pub(crate) struct Generated {
    /// With the tool: `Memcheck:Addr4`.
    pub kind: String,
    pub extra: Option<String>,
    /// `fun` or `obj`, and the name.
    pub frames: Vec<(&'static str, String)>,
}

impl Generated {
    pub fn new(kind: &ErrorKind, stack: &[Frame]) -> Self {
        let is_core = matches!(kind, ErrorKind::FdNotClosed { .. } | ErrorKind::FdBadUse { .. });
        let (name, extra) = suppression_kind(kind);
        // A character that cannot be written on a line of its own still matches `?`.
        let pattern = |name: &str| name.replace(|c: char| printable(&c.to_string()).chars().count() > 1, "?");
        let frames = through_main(stack).iter().map(|frame| match (&frame.symbol, &frame.object) {
            _ if frame.is_below_main() => ("fun", BELOW_MAIN.into()),
            (Some(symbol), _) => ("fun", pattern(symbol)),
            (None, object) => ("obj", pattern(object.as_deref().unwrap_or("*"))),
        });
        let mut frames: Vec<_> = frames.collect();
        if frames.is_empty() {
            frames.push(("obj", "*".into()));
        }
        Self { kind: format!("{}:{name}", if is_core { "CoreError" } else { "Memcheck" }), extra, frames }
    }
}

impl fmt::Display for Generated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{{\n   <{GENERATED_NAME}>\n   {}", self.kind)?;
        self.extra.iter().try_for_each(|extra| writeln!(f, "   {extra}"))?;
        self.frames.iter().try_for_each(|(tag, name)| writeln!(f, "   {tag}:{name}"))?;
        writeln!(f, "}}")
    }
}
