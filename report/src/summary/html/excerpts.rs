//! The lines of source around a frame.

use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::{Escaped, Page};
use crate::frame::{Frame, SourceLine};
use crate::paths::{self, SourceRoot};

/// Debug info can name any file, and the page is for sharing, so only files like these are quoted.
const SOURCE_EXTENSIONS: &str = "c h cc cpp cxx c++ hh hpp hxx h++ inc inl ipp tcc def rs go s asm zig d m mm f f90 f95 adb ads pyx y l cu nim";
const LONGEST_LINE: usize = 240;

pub(super) struct Sources<'a> {
    root: &'a SourceRoot,
    files: FxHashMap<PathBuf, Vec<Vec<u8>>>,
}

impl<'a> Sources<'a> {
    pub fn new(root: &'a SourceRoot) -> Self {
        Self { root, files: FxHashMap::default() }
    }

    /// From the root, if the file is under it.
    pub fn shown_path(&self, frame: &Frame, at: &SourceLine) -> PathBuf {
        let path = at.exact_path();
        frame
            .is_own()
            .then(|| self.root.relative_or_moved(path))
            .flatten()
            .unwrap_or_else(|| paths::normalised(path))
    }

    fn lines(&mut self, frame: &Frame, at: &SourceLine) -> &[Vec<u8>] {
        let path = self.root.join(&self.shown_path(frame, at));
        self.files.entry(path).or_insert_with_key(|path| {
            let real = path.canonicalize().ok().filter(|real| is_source(real));
            real.map(|real| paths::lines(&real).collect()).unwrap_or_default()
        })
    }
}

fn is_source(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| SOURCE_EXTENSIONS.split(' ').any(|known| own.eq_ignore_ascii_case(known)))
}

impl Page<'_> {
    /// Writes a frame's line with `context` lines on each side, and says whether it could.
    pub(super) fn excerpt(&mut self, frame: &Frame, context: usize) -> Result<bool, fmt::Error> {
        let Some(at) = frame.source.as_ref().filter(|_| frame.is_own()) else { return Ok(false) };
        let (lines, marked) = (self.sources.lines(frame, at), at.line as usize);
        if !(1..=lines.len()).contains(&marked) {
            return Ok(false);
        }
        self.html += "<pre>";
        for number in marked.saturating_sub(context).max(1)..=lines.len().min(marked + context) {
            let line = lines[number - 1].trim_ascii_end();
            let text = String::from_utf8_lossy(&line[..line.len().min(LONGEST_LINE)]).replace('\t', "    ");
            let tag = if number == marked { "mark" } else { "span" };
            write!(self.html, "<{tag} data-line=\"{number}\">{}</{tag}>", Escaped(text))?;
        }
        self.html += "</pre>";
        Ok(true)
    }
}
