//! The source line and caret that a terminal shows under a stack.

use super::printable;
use crate::frame::SourceLine;

/// Generated code can have lines that would fill the screen.
const LONGEST_LINE: usize = 240;

/// The line's text, and the screen column of the caret if the debug info gives one.
pub(super) fn excerpt(at: &SourceLine) -> Option<(String, Option<usize>)> {
    let line = crate::paths::lines(at.exact_path()).nth((at.line as usize).checked_sub(1)?)?;
    let line = line.trim_ascii_end();
    let shown = |bytes: &[u8]| printable(&String::from_utf8_lossy(bytes).replace('\t', "    ")).into_owned();
    let before_caret = (at.column as usize).checked_sub(1).and_then(|column| line.get(..column));
    let caret = before_caret.map(|before| shown(before).chars().count());
    (!line.is_empty() && line.len() <= LONGEST_LINE).then(|| (shown(line), caret))
}
