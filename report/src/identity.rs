//! Decides which reports are one bug, within a run and between builds.
//!
//! A bug has one line of the user's code: where its undefined value was created, where its leaked block
//! was allocated, or else where it was reported. Nothing here depends on a directory or an address.

use serde::{Deserialize, Serialize};

use crate::error::{AddressInfo, Error, ErrorKind, FatalSignal, OriginKind};
use crate::frame::{Frame, SourceLine, through_main};
use crate::paths;

/// A function with one of these in its name allocates for its caller.
const ALLOCATOR_WORDS: [&str; 8] =
    ["malloc", "calloc", "realloc", "zalloc", "memalign", "strdup", "strndup", "memdup"];
const ALLOCATOR_NAMES: [&str; 8] =
    ["alloc", "xalloc", "palloc", "allocate", "mem_alloc", "memalloc", "operator new", "operator new[]"];
const STANDARD_NAMESPACES: [&str; 5] = ["std::", "core::", "alloc::", "__gnu_cxx::", "__rust"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    /// A hash of the sort of bug, its function and its file's base name. It survives a rebuild.
    pub function: String,
    /// A hash of the line's text, if the source could be read. It survives a rebuild too.
    pub text: Option<String>,
    /// Orders the bugs of one function, and tells them apart within one build.
    pub position: u64,
}

impl Identity {
    pub(crate) fn of_error(error: &Error) -> Identity {
        match (&error.kind, &error.details.origin) {
            (_, Some(origin)) if origin.kind == OriginKind::Stack && !origin.stack.is_empty() => {
                // The stack is only the function's entry, so the variable tells its locals apart.
                let (mut frame, variable) = (own_frame(&origin.stack).clone(), origin.variable.as_ref());
                let declared = variable.and_then(|variable| variable.declared.as_ref());
                if let (Some(at), Some(declared)) = (&mut frame.source, declared) {
                    at.line = declared.line;
                }
                let name = variable.map_or("", |variable| base_variable(&variable.name));
                Identity::at(&format!("undefined {name}"), &frame, false)
            }
            (_, Some(origin)) if !origin.stack.is_empty() => {
                Identity::at("undefined", allocating_frame(&origin.stack), true)
            }
            (ErrorKind::Leak(_), _) => Identity::at("leak", allocating_frame(&error.stack), true),
            (ErrorKind::InvalidRead { .. } | ErrorKind::InvalidWrite { .. } | ErrorKind::InvalidJump, _) => {
                let place = error.details.address.as_ref().map(|address| &address.place);
                let is_freed = matches!(place, Some(AddressInfo::Block { freed: Some(_), .. }));
                Identity::at(if is_freed { "stale access" } else { "access" }, own_frame(&error.stack), false)
            }
            (kind, _) => Identity::at(kind.name(), own_frame(&error.stack), false),
        }
    }

    /// A segmentation fault is one bug with the invalid access that was reported just before it.
    pub(crate) fn of_signal(signal: &FatalSignal) -> Identity {
        let sort = if signal.number == libc::SIGSEGV { "access" } else { &signal.name };
        Identity::at(sort, own_frame(&signal.stack), false)
    }

    pub(crate) fn at(sort: &str, frame: &Frame, by_column: bool) -> Identity {
        let source = frame.source.as_ref().filter(|_| !frame.intercepted);
        let object = || frame.object.as_deref()?.rsplit('/').next()?.split(".so").next();
        let file = source.map(SourceLine::file).or_else(object).unwrap_or_default();
        let column = |at: &SourceLine| if by_column { u64::from(at.column as u16) } else { 0 };
        Identity {
            function: hash(format!("{sort}\0{}\0{file}", stable_name(frame)).as_bytes()),
            text: source.and_then(code_of).map(|code| hash(&code)),
            // A library's place in memory varies, but only by whole pages.
            position: source.map_or(frame.address & 0xfff, |at| u64::from(at.line) << 16 | column(at)),
        }
    }

    /// `ordinal` counts the earlier bugs that have the same function and text.
    pub(crate) fn fingerprint(&self, ordinal: usize) -> String {
        hash(format!("{} {} {ordinal}", self.function, self.text.as_deref().unwrap_or_default()).as_bytes())
    }
}

/// FNV-1a. Baselines store these, so the function must never change.
fn hash(bytes: &[u8]) -> String {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}

/// A line without its white space and its closing comment.
fn code_of(at: &SourceLine) -> Option<Vec<u8>> {
    let mut line = paths::lines(at.exact_path()).nth((at.line as usize).checked_sub(1)?)?;
    line.retain(|byte| !byte.is_ascii_whitespace());
    let comment = line.windows(2).position(|pair| pair == b"//" || pair == b"/*");
    line.truncate(comment.filter(|&start| start > 0).unwrap_or(line.len()));
    Some(line)
}

/// A function's name without its parameters and template arguments, and without a suffix such as `.isra.0`.
fn stable_name(frame: &Frame) -> String {
    let name = frame.function(true).unwrap_or_default().replace("(anonymous namespace)::", "");
    let mut depth = 0u32;
    let outside_brackets = name.chars().filter(|&letter| {
        depth += u32::from(letter == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(u32::from(letter == '>'));
        is_outside
    });
    let name: String = outside_brackets.take_while(|letter| !matches!(letter, '(' | '.' | '@')).collect();
    // A template's name starts with its result type.
    let start = name.find("operator").unwrap_or(name.len());
    name[name[..start].rfind(' ').map_or(0, |space| space + 1)..].into()
}

/// `packet` in `padding after packet.header[2].kind`.
fn base_variable(name: &str) -> &str {
    let name = name.trim_start_matches("padding after ").trim_start_matches(['*', '(']);
    name.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap_or_default()
}

impl Frame {
    /// Whether it is the user's code, and not that of the system, a package or shadowemu.
    pub(crate) fn is_own(&self) -> bool {
        let is_standard = || {
            let name = stable_name(self);
            STANDARD_NAMESPACES.iter().any(|namespace| name.starts_with(namespace))
        };
        !self.intercepted
            && self.object.as_deref().is_some_and(|path| !paths::is_system(path))
            && self.source.as_ref().is_none_or(|at| !paths::is_system(&at.path))
            && !is_standard()
    }
}

/// The innermost frame of the user's, or if there is none, the innermost outside the C library.
pub(crate) fn own_frame(stack: &[Frame]) -> &Frame {
    best_frame(stack, |_| true)
}

/// The same, passing over functions such as `xmalloc`.
pub(crate) fn allocating_frame(stack: &[Frame]) -> &Frame {
    best_frame(stack, |frame| {
        let name = stable_name(frame).to_lowercase();
        let name = name.rsplit("::").next().unwrap_or_default();
        !ALLOCATOR_NAMES.contains(&name) && !ALLOCATOR_WORDS.iter().any(|word| name.contains(word))
    })
}

fn best_frame(stack: &[Frame], is_eligible: impl Fn(&Frame) -> bool) -> &Frame {
    let is_libc = |frame: &Frame| frame.object.as_deref().is_some_and(|path| path.contains("/libc.so"));
    let preferences: [&dyn Fn(&Frame) -> bool; 4] = [
        &|frame| frame.source.is_some() && frame.is_own() && is_eligible(frame),
        &|frame| !frame.is_below_main() && frame.is_own() && is_eligible(frame),
        &|frame| !frame.intercepted && !is_libc(frame) && is_eligible(frame),
        &|frame| !frame.intercepted,
    ];
    let found =
        preferences.iter().find_map(|prefers| through_main(stack).iter().find(|frame| prefers(frame)));
    found.or(stack.first()).unwrap_or(&Frame::NO_STACK[0])
}
