//! The steps of a history, and their layout as text.

use std::ops::Range;

use machine::debugging::{Action, FrameSummary, Hop, Moment, SliceStep, Spot};
use report::printable;

use crate::position::Position;

pub struct Step {
    pub moment: Moment,
    pub act: Act,
    /// Lighter steps are the first to be left out.
    pub weight: i32,
    /// How many more of the same, not listed, follow it.
    pub repeats: u64,
}

pub enum Act {
    /// These four are about undefined bits. `None` if the trail was lost before the creation.
    Creation(Option<Spot>),
    Neighbour {
        written: Spot,
        of: Spot,
    },
    Move(Hop),
    Use(Option<Spot>),
    Value(SliceStep),
    /// A load that got a default value, and the memory that its address came from.
    Indexing {
        address: u64,
        terms: Vec<Range<u64>>,
    },
}

impl Act {
    /// What its wording needs names for: the target first, if it has one.
    pub fn spots(&self) -> Vec<Spot> {
        match self {
            Act::Creation(spot) | Act::Use(spot) => spot.iter().copied().collect(),
            Act::Neighbour { written, of } => vec![*written, *of],
            Act::Move(hop) => vec![hop.to, hop.from],
            Act::Value(SliceStep { action: Action::Address, value: Some((address, 8)), .. }) => {
                vec![Spot { address: *address, bits: 1 }]
            }
            Act::Value(step) => step.target.iter().chain(&step.sources).cloned().map(Spot::from).collect(),
            Act::Indexing { address, terms } => [Spot { address: *address, bits: 1 }]
                .into_iter()
                .chain(terms.iter().cloned().map(Spot::from))
                .collect(),
        }
    }
}

/// A step in words.
pub struct Told {
    pub position: Position,
    /// A word for programs to match on.
    pub kind: &'static str,
    pub text: String,
    /// The thread and its stack, unless the step is no instruction's.
    pub thread: Option<u32>,
    pub frames: Vec<FrameSummary>,
    pub variable: Option<String>,
    pub value: Option<u64>,
    pub weight: i32,
    pub repeats: u64,
    /// For a neighbour, how many bytes away it is. Zero in the same word.
    pub distance: Option<u64>,
}

pub struct Story {
    pub heading: String,
    pub steps: Vec<Told>,
    pub left_out: usize,
    pub neighbours_left_out: usize,
}

/// The innermost frame, and if that is a library's, the user's call into the library.
pub fn whereabouts(frames: &[FrameSummary]) -> Vec<String> {
    let own = frames.iter().position(|frame| frame.is_users).unwrap_or(0);
    let shown =
        frames.iter().enumerate().filter(|&(depth, _)| depth == 0 || depth == own || depth + 1 == own);
    shown.map(|(depth, frame)| format!("{} {frame}", if depth == 0 { "at" } else { "by" })).collect()
}

impl Told {
    /// The lines below its first.
    pub fn details(&self) -> Vec<String> {
        let mut lines: Vec<_> =
            whereabouts(&self.frames).into_iter().map(|frame| format!("   {frame}")).collect();
        // Each of these is told by the call that made it, so the caller's own caller is worth a line.
        if matches!(self.kind, "free" | "allocate")
            && let Some(own) = self.frames.iter().position(|frame| frame.is_users)
        {
            lines.extend(
                self.frames.get(own + 1).filter(|frame| frame.is_users).map(|frame| format!("   by {frame}")),
            );
        }
        lines.extend(
            (self.repeats > 0).then(|| format!("... {} more by the same instructions ...", self.repeats)),
        );
        lines
    }
}

impl Story {
    pub fn empty(heading: String) -> Story {
        Story { heading, steps: Vec::new(), left_out: 0, neighbours_left_out: 0 }
    }
}

impl std::fmt::Display for Story {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(out, "{}{}", self.heading, if self.steps.is_empty() { "" } else { "\n" })?;
        let width = self.steps.iter().map(|step| step.position.to_string().len()).max().unwrap_or(0);
        let mut thread = 1;
        for step in &self.steps {
            let switch = step.thread.filter(|&own| std::mem::replace(&mut thread, own) != own);
            let switch = switch.map(|thread| format!(", in thread {thread}")).unwrap_or_default();
            writeln!(out, "  {:<width$}  {}{switch}", step.position, printable(&step.text))?;
            step.details()
                .iter()
                .try_for_each(|line| writeln!(out, "  {:width$}  {}", "", printable(line)))?;
        }
        let counts = [(self.neighbours_left_out, "neighbour"), (self.left_out, "lesser step")];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let words: Vec<_> = counts
            .map(|(count, what)| format!("{count} {what}{}", if *count == 1 { "" } else { "s" }))
            .collect();
        if words.is_empty() {
            Ok(())
        } else {
            writeln!(out, "\nLeft out: {}. -v shows all.", words.join(" and "))
        }
    }
}
