//! `--error-format=gnu`: `file:line:column: error:` lines, as compilers write them and editors read them.

use std::path::Path;

use super::printable;
use crate::finding::Finding;
use crate::frame::Frame;
use crate::identity::allocating_frame;
use crate::paths::normalised;

/// One line for the finding, and a note for each of the user's callers and for each remark.
/// `program` is the place of a frame that names no file.
pub(crate) fn lines(finding: &Finding, program: &str) -> String {
    let frame = finding.frame();
    let inner = finding.stack.first().filter(|&first| !std::ptr::eq(first, frame));
    let inner = inner.and_then(|first| first.function(true)).map(|name| format!(", in {name}"));
    let cause = finding.cause().map(|cause| format!(": {cause}"));
    let text = [finding.title(), &inner.unwrap_or_default(), &cause.unwrap_or_default()].concat();
    let mut lines = line(frame, program, if finding.is_error { "error" } else { "warning" }, &text);

    let callers = finding.stack.iter().skip_while(|&other| !std::ptr::eq(other, frame)).skip(1);
    for caller in callers.filter(|caller| caller.is_own() && caller.source.is_some()) {
        lines += &line(
            caller,
            program,
            "note",
            &format!("called from {}", caller.function(true).unwrap_or("???")),
        );
    }
    let mut latest = frame;
    for remark in &finding.remarks {
        if !remark.stack.is_empty() {
            latest = allocating_frame(&remark.stack);
        } else if Some(remark.text.as_str()) == finding.cause() {
            continue;
        }
        lines += &line(latest, program, "note", &remark.text);
    }
    lines
}

pub(crate) fn line(frame: &Frame, program: &str, level: &str, text: &str) -> String {
    let (path, line, column) = match frame.source.as_ref().filter(|_| !frame.intercepted) {
        Some(at) => (at.path.as_str(), at.line, at.column),
        None => (frame.object.as_deref().unwrap_or(program), 1, 1),
    };
    let path = normalised(Path::new(path));
    let line = format!("{}:{}:{}: {level}: {text}", path.display(), line.max(1), column.max(1));
    printable(&line).into_owned() + "\n"
}
