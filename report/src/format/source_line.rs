//! The source line and caret that a terminal shows under a stack.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use super::printable;
use crate::frame::SourceLine;

/// Debug info can name any path, so reading stops at a size that no source file has.
const LARGEST_SOURCE: u64 = 64 << 20;
/// Generated code can have lines that would fill the screen.
const LONGEST_LINE: usize = 240;

/// The line's text, and the screen column of the caret if the debug info gives one.
pub(super) fn excerpt(at: &SourceLine) -> Option<(String, Option<usize>)> {
    std::fs::metadata(&at.path).ok().filter(std::fs::Metadata::is_file)?;
    let reader = BufReader::new(File::open(&at.path).ok()?.take(LARGEST_SOURCE));
    let line = reader.split(b'\n').nth((at.line as usize).checked_sub(1)?)?.ok()?;
    let line = line.trim_ascii_end();
    let shown = |bytes: &[u8]| printable(&String::from_utf8_lossy(bytes).replace('\t', "    ")).into_owned();
    let before_caret = (at.column as usize).checked_sub(1).and_then(|column| line.get(..column));
    let caret = before_caret.map(|before| shown(before).chars().count());
    (!line.is_empty() && line.len() <= LONGEST_LINE).then(|| (shown(line), caret))
}
