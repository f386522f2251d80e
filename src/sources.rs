//! Gathers options from where Valgrind looks for them, and splits the guest's command from ours.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{arguments, commands, compatibility};

const RC_FILE: &str = ".valgrindrc";

pub struct CommandLine {
    /// From every source, weakest first, without the ones that have no effect.
    pub options: Vec<OsString>,
    /// The program and its arguments.
    pub command: Vec<OsString>,
}

pub fn gather(mut words: Vec<OsString>) -> Result<CommandLine, String> {
    let end = words.iter().position(|word| !commands::is_option(word));
    let mut command = words.split_off(end.unwrap_or(words.len()));
    if command.first().is_some_and(|word| word == "--") {
        command.remove(0);
    }

    // A traced child is given its parent's options in full.
    let stands_alone =
        |word: &OsString| word == "--command-line-only=yes" || word.as_bytes().starts_with(b"--traced-from=");
    let mut options = Vec::new();
    if !words.iter().any(stands_alone) {
        for (source, text) in defaults() {
            options.extend(options_in(&text).map_err(|problem| format!("{problem}\n(read from {source})"))?);
        }
    }
    options.extend(screened(words)?);
    Ok(CommandLine { options, command })
}

/// The name and text of each source of default options, weakest first.
fn defaults() -> Vec<(String, Vec<u8>)> {
    let home = std::env::var_os("HOME").map(PathBuf::from);
    let is_at_home = home.is_some() && home == std::env::current_dir().ok();
    let from_home = home.and_then(|home| read_rc_file(&home.join(RC_FILE)));
    let from_environment =
        std::env::var_os("VALGRIND_OPTS").map(|text| ("VALGRIND_OPTS".into(), text.into_vec()));
    let from_here = if is_at_home { None } else { read_rc_file(&Path::new(".").join(RC_FILE)) };
    [from_home, from_environment, from_here].into_iter().flatten().collect()
}

/// Options can name files to overwrite, so a file that someone else could have written is skipped.
fn read_rc_file(path: &Path) -> Option<(String, Vec<u8>)> {
    const WORLD_WRITABLE: u32 = 0o002;
    // A link that leads nowhere gets a notice too.
    path.symlink_metadata().ok()?;
    let text = fs::metadata(path).map_err(|error| error.to_string()).and_then(|metadata| {
        let is_ours = metadata.uid() == rustix::process::geteuid().as_raw();
        if metadata.is_file() && is_ours && metadata.mode() & WORLD_WRITABLE == 0 {
            fs::read(path).map_err(|error| error.to_string())
        } else {
            Err("it is world-writable, not a regular file, or not yours".into())
        }
    });
    let name = path.display().to_string();
    text.inspect_err(|reason| eprintln!("shadowemu: {name} was not read: {reason}"))
        .ok()
        .map(|text| (name, text))
}

fn options_in(text: &[u8]) -> Result<Vec<OsString>, String> {
    let mut words = split_words(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))?;
    if let Some(stray) = words.iter().find(|word| *word == "--" || !word.as_bytes().starts_with(b"-")) {
        return Err(format!("Unknown option: {}", stray.display()));
    }
    // As in Valgrind, only the command line chooses the tool.
    words.retain(|word| !word.as_bytes().starts_with(b"--tool="));
    let options = screened(words)?;
    arguments::parse(&options)?;
    Ok(options)
}

fn screened(words: Vec<OsString>) -> Result<Vec<OsString>, String> {
    words.into_iter().filter_map(|word| compatibility::screen(word).transpose()).collect()
}

/// Splits at white space. Quotes group words, and a word that starts with `#` comments out its line.
fn split_words(text: &[u8]) -> Result<Vec<OsString>, String> {
    let mut words = Vec::new();
    let mut bytes = text.iter().copied().peekable();
    while let Some(&first) = bytes.peek() {
        if first == b'#' {
            bytes.find(|byte| b"\n\r".contains(byte));
            continue;
        }
        let (mut word, mut quote) = (Vec::new(), None);
        for byte in bytes.by_ref() {
            match (quote, byte) {
                (None, b'"' | b'\'') => quote = Some(byte),
                (None, _) if byte.is_ascii_whitespace() => break,
                (Some(open), _) if byte == open => quote = None,
                _ => word.push(byte),
            }
        }
        if quote.is_some() {
            return Err(format!(
                "Bad option: {} has no closing quote",
                String::from_utf8_lossy(word.trim_ascii())
            ));
        }
        words.extend((!word.is_empty()).then(|| OsString::from_vec(word)));
    }
    Ok(words)
}
