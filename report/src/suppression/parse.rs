//! Reads suppression files. Entries for Valgrind's other tools are skipped.

use super::{FramePattern, Suppression};
use crate::OpenError;
use crate::leak::LeakKinds;

const PLAIN_KINDS: [&str; 16] = [
    "Cond",
    "Free",
    "Overlap",
    "Jump",
    "User",
    "Mempool",
    "ReallocZero",
    "BadAlign",
    "BadSize",
    "UnsafeZeroSize",
    "SizeMismatch",
    "AlignMismatch",
    "CoreMem",
    "FdNotClosed",
    "FdBadUse",
    "FdBadClose",
];

/// A line's number and its trimmed text.
type Line<'a> = (usize, &'a str);
/// A line's number and what is wrong there.
type Problem = (usize, String);

/// The entries of `text`. Frame lines beyond `depth` are dropped, since no stack is deeper.
pub(super) fn entries(file: &str, text: &str, depth: usize) -> Result<Vec<Suppression>, OpenError> {
    let malformed = |(line, problem)| OpenError::MalformedSuppressions { file: file.into(), line, problem };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
    let lines: Vec<Line<'_>> = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).collect();
    let mut entries = Vec::new();
    for block in lines.split_inclusive(|&(_, line)| line == "}") {
        entries.extend(entry(file, block, depth).map_err(malformed)?);
    }
    Ok(entries)
}

fn entry(file: &str, block: &[Line<'_>], depth: usize) -> Result<Option<Suppression>, Problem> {
    let (start, opening) = block[0];
    if opening != "{" {
        return Err((start, "expected `{` on a line of its own".into()));
    }
    let (name, (kind_line, kind), mut body) = match block {
        [_, (_, name), kind, body @ .., (_, "}")] if !block[1..].iter().any(|&(_, line)| line == "{") => {
            (name, *kind, body)
        }
        [_, (end, "}")] | [_, _, (end, "}")] => {
            return Err((*end, "expected a name, a kind and frames before `}`".into()));
        }
        _ => return Err((start, "this entry has no closing `}`".into())),
    };
    let Some((tools, kind)) = kind.split_once(':') else {
        return Err((kind_line, "expected a tool and a kind, such as `Memcheck:Cond`".into()));
    };
    if !tools.split(',').any(|tool| matches!(&*tool.trim().to_lowercase(), "memcheck" | "coreerror")) {
        return Ok(None);
    }

    let kind = if kind.trim() == "Value0" { "Cond" } else { kind.trim() };
    let (mut argument, mut leak_kinds) = (None, LeakKinds::ALL);
    match (kind, body) {
        ("Param" | "FishyValue", [(_, named), rest @ ..]) => {
            (argument, body) = (Some(named.to_string()), rest)
        }
        ("Leak", [(number, first), rest @ ..]) => {
            if let Some(list) = first.strip_prefix("match-leak-kinds:") {
                (leak_kinds, body) = (list.parse().map_err(|problem| (*number, problem))?, rest);
            }
        }
        ("Param" | "FishyValue" | "Leak", []) => {}
        _ if PLAIN_KINDS.contains(&kind) || is_sized_kind(kind) => {}
        _ => return Err((kind_line, format!("unknown suppression type `{kind}`"))),
    }

    let patterns = |after: usize, lines: &[Line<'_>]| {
        let mut frames = lines.iter().map(frame_pattern).collect::<Result<Vec<_>, _>>()?;
        if frames.iter().all(|frame| *frame == FramePattern::AnyFrames) {
            return Err((after, "expected at least one `fun:`, `obj:` or `src:` line".into()));
        }
        frames.truncate(depth);
        Ok(frames)
    };
    let (frames, origin) = match body.iter().position(|&(_, line)| line == "origin:") {
        Some(at) => (patterns(kind_line, &body[..at])?, patterns(body[at].0, &body[at + 1..])?),
        None => (patterns(kind_line, body)?, Vec::new()),
    };
    Ok(Some(Suppression {
        name: name.to_string(),
        file: file.into(),
        line: block[1].0,
        uses: 0,
        kind: kind.into(),
        argument,
        leak_kinds,
        frames,
        origin,
    }))
}

fn is_sized_kind(kind: &str) -> bool {
    let size = kind.strip_prefix("Addr").or_else(|| kind.strip_prefix("Value"));
    size.is_some_and(|size| size.parse::<std::num::NonZeroU64>().is_ok())
}

fn frame_pattern(&(number, line): &Line<'_>) -> Result<FramePattern, Problem> {
    match line.split_once(':').map(|(sort, pattern)| (sort.trim(), pattern.trim())) {
        None if line == "..." => Ok(FramePattern::AnyFrames),
        Some(("fun", name)) => Ok(FramePattern::Function(name.into())),
        Some(("obj", path)) => Ok(FramePattern::Object(path.into())),
        Some(("src", place)) => {
            let numbered = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
            let (file, line) = numbered.map_or((place, None), |(file, line)| (file, Some(line)));
            Ok(FramePattern::Source { file: file.into(), line })
        }
        _ => Err((number, "expected `fun:`, `obj:`, `src:`, `...` or `}`".into())),
    }
}
