//! Matches stacks against frame patterns, including those written for Valgrind's replacement functions.

use wildmatch::WildMatch;

use super::FramePattern;
use crate::frame::{BELOW_MAIN, Frame};

/// Where Valgrind's replacement functions live, which existing suppressions may name.
const PRELOAD_LIBRARY: &str = "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so";
const PRELOAD_SOURCES: [&str; 2] = ["vg_replace_malloc.c", "vg_replace_strmem.c"];

/// What Valgrind calls an inlined function whose name is in another compilation unit.
const UNNAMED_INLINE: &str = "UnknownInlinedFun";

/// Functions that Valgrind may show under one another's names.
const SYNONYMS: [&[&str]; 10] = [
    &["memcpy", "memmove"],
    &["memcmp", "bcmp", "memcmp_sse4_1", "memcmpeq"],
    &["strchr", "index"],
    &["strrchr", "rindex"],
    &["strcasecmp", "strcasecmp_l"],
    &["strncasecmp", "strncasecmp_l"],
    &["memalign", "aligned_alloc"],
    &["free", "cfree"],
    &["_Znwm", "__builtin_new"],
    &["_Znam", "__builtin_vec_new"],
];

const PARAMETER_SYNONYMS: &[(&str, &str)] = &[
    ("[...]", "[*]"),
    ("_in)", ")"),
    ("_out)", ")"),
    ("pathname", "filename"),
    ("dirfd", "dfd"),
    ("(tolen)", "(addrlen)"),
    ("(fromlen)", "(addrlen)"),
    ("(utimes)", "(times)"),
    ("(nsoops)", "(nsops)"),
    ("(msgytp)", "(msgtyp)"),
    ("sched_setattr(p)", "sched_setattr(attr)"),
    ("sched_getattr(p)", "sched_getattr(attr)"),
    ("adjtimex(timex", "adjtimex(buf"),
];

/// Whether `patterns` match the innermost frames of `stack`.
pub(super) fn stack_matches(patterns: &[FramePattern], stack: &[Frame]) -> bool {
    let stack = if stack.is_empty() { Frame::NO_STACK } else { stack };
    prefix_matches(patterns, stack)
        || as_replaced_operator(stack).is_some_and(|stack| prefix_matches(patterns, &stack))
}

pub(super) fn argument_matches(pattern: &str, argument: &str) -> bool {
    wildcard_matches(&unified(pattern), &unified(argument))
}

/// One spelling for the names that Valgrind's versions and shadowemu give to a parameter.
fn unified(name: &str) -> String {
    // Valgrind writes `sendmsg(mmsg[2].msg_hdr.msg_name)` for a message of `sendmmsg`.
    let in_batch =
        name.split_once("msg(mmsg[").and_then(|(call, rest)| Some((call, rest.split_once(']')?.1)));
    let name = match in_batch {
        Some((call, field)) if field.starts_with(".msg_hdr") => format!("{call}mmsg(msg{}", &field[8..]),
        Some((call, field)) => format!("{call}msg(mmsg[]{field}"),
        None => name.into(),
    };
    PARAMETER_SYNONYMS.iter().fold(name, |name, (other, usual)| name.replace(other, usual))
}

/// Valgrind replaces `new` and `delete` whole, so its stacks have no `malloc` or `free` beneath them.
fn as_replaced_operator(stack: &[Frame]) -> Option<Vec<Frame>> {
    let is_operator = |frame: &&Frame| {
        let symbol = frame.symbol.as_deref().unwrap_or_default();
        ["_Znw", "_Zna", "_Zdl", "_Zda"].iter().any(|operator| symbol.starts_with(operator))
    };
    let operators = stack[1..].iter().take_while(is_operator).count();
    (stack[0].intercepted && operators > 0).then(|| {
        let mut stack = stack[operators..].to_vec();
        stack[0].intercepted = true;
        stack
    })
}

/// Only the latest `...` is ever retried, which is enough, and keeps the time quadratic at worst.
fn prefix_matches(patterns: &[FramePattern], stack: &[Frame]) -> bool {
    let (mut pattern, mut depth) = (0, 0);
    let mut retry = None;
    while let Some(next) = patterns.get(pattern) {
        if *next == FramePattern::AnyFrames {
            pattern += 1;
            retry = Some((pattern, depth));
        } else if stack.get(depth).is_some_and(|frame| frame_matches(next, frame)) {
            (pattern, depth) = (pattern + 1, depth + 1);
        } else if let Some((after_gap, gap_end)) = retry.filter(|&(_, gap_end)| gap_end < stack.len()) {
            (pattern, depth) = (after_gap, gap_end + 1);
            retry = Some((pattern, depth));
        } else {
            return false;
        }
    }
    true
}

fn frame_matches(pattern: &FramePattern, frame: &Frame) -> bool {
    match pattern {
        FramePattern::AnyFrames => true,
        FramePattern::Function(pattern) => {
            let (pattern, symbol) =
                (unversioned(pattern), unversioned(frame.symbol.as_deref().unwrap_or("???")));
            wildcard_matches(pattern, symbol)
                || frame.is_below_main() && wildcard_matches(pattern, BELOW_MAIN)
                // Valgrind refuses `clone3`, so its threads start in `clone`.
                || symbol == "clone3" && wildcard_matches(pattern, "clone")
                || frame.intercepted && replacement_matches(pattern, symbol)
                || frame
                    .inlined_as
                    .as_deref()
                    .is_some_and(|name| pattern == UNNAMED_INLINE || wildcard_matches(pattern, name))
        }
        FramePattern::Object(pattern) => {
            wildcard_matches(pattern, frame.object.as_deref().unwrap_or("???"))
                || frame.intercepted
                    && (pattern.contains("vgpreload") || wildcard_matches(pattern, PRELOAD_LIBRARY))
        }
        FramePattern::Source { file, .. } if frame.intercepted => {
            PRELOAD_SOURCES.iter().any(|source| wildcard_matches(file, source))
        }
        FramePattern::Source { file, line } => frame
            .source
            .as_ref()
            .is_some_and(|at| wildcard_matches(file, at.file()) && line.is_none_or(|line| line == at.line)),
    }
}

/// Pieces of text that each occur in the [`texts`] of any frame that matches, or else in an [alias](aliases).
pub(super) fn required_text(pattern: &FramePattern) -> impl Iterator<Item = &str> {
    let text = match pattern {
        FramePattern::Function(pattern) => plain(unversioned(pattern)),
        FramePattern::Object(pattern) if !pattern.contains("vgpreload") => pattern,
        FramePattern::Source { file, .. } => file,
        FramePattern::Object(_) | FramePattern::AnyFrames => "",
    };
    text.split(['*', '?'])
}

pub(super) fn texts(frame: &Frame) -> impl Iterator<Item = &str> {
    let file = frame.source.as_ref().map(|source| source.file());
    [frame.symbol.as_deref(), frame.inlined_as.as_deref(), frame.object.as_deref(), file]
        .into_iter()
        .flatten()
}

/// The names that a frame may answer to, other than its own.
pub(super) fn aliases() -> impl Iterator<Item = &'static str> {
    let synonyms = SYNONYMS.into_iter().flatten().copied();
    [BELOW_MAIN, UNNAMED_INLINE, PRELOAD_LIBRARY].into_iter().chain(PRELOAD_SOURCES).chain(synonyms)
}

/// Whether a symbol shows as `name@@GLIBC_2.34` depends on the table that it came from.
fn unversioned(name: &str) -> &str {
    name.split('@').next().unwrap_or(name)
}

/// `__GI_memcpy` and `__strlen_sse2` are among the names of replacements.
fn plain(name: &str) -> &str {
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    let name = name.split("_sse2").next().unwrap_or(name);
    name.strip_prefix("__").filter(|name| !name.starts_with("builtin")).unwrap_or(name)
}

fn replacement_matches(pattern: &str, symbol: &str) -> bool {
    let (pattern, symbol) = (plain(pattern), plain(symbol));
    let synonyms = SYNONYMS.into_iter().find(|names| names.contains(&symbol)).unwrap_or_default();
    synonyms.iter().chain([&symbol]).any(|name| wildcard_matches(pattern, name))
}

fn wildcard_matches(pattern: &str, text: &str) -> bool {
    if pattern.contains(['*', '?']) { WildMatch::new(pattern).matches(text) } else { pattern == text }
}
