//! The subcommands, and the options that a replay takes over from its recording.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, CommandFactory};

use crate::arguments::{self, Arguments};

#[derive(Clone, PartialEq, Eq)]
pub enum Command {
    Run,
    /// With the file that `-o` names.
    Record(Option<PathBuf>),
    Replay,
    Debug,
    Why,
    Explore(Option<PathBuf>),
}

/// The options that the guest can observe, so that a replay cannot change them.
pub const GUEST_VISIBLE: [&str; 13] = [
    "modify_fds",
    "realloc_zero_bytes_frees",
    "redzone_size",
    "alignment",
    "freelist_vol",
    "malloc_fill",
    "free_fill",
    "soname_synonyms",
    "main_stacksize",
    "sysroot",
    "cpu",
    "deterministic",
    "seed",
];
/// A replay does all the checking that it can, and these name files of the recording's machine.
const NOT_INHERITED: [&str; 7] = [
    "undef_value_errors",
    "track_origins",
    "suppressions",
    "debug_dir",
    "extra_debuginfo_path",
    "enable_debuginfod",
    "require_text_symbol",
];

pub fn is_option(word: &OsString) -> bool {
    word != "--" && word != "-" && word.as_bytes().starts_with(b"-")
}

/// The first word that is no option, which may be a subcommand.
pub fn name(words: &[OsString]) -> Option<(usize, String)> {
    words.iter().position(|word| !is_option(word)).map(|at| (at, words[at].to_string_lossy().into()))
}

/// Takes the subcommand out of `words`, and leaves the options before everything else.
pub fn split(words: &mut Vec<OsString>) -> Result<Command, String> {
    let first = words.iter().position(|word| !is_option(word));
    let command = match first.and_then(|first| words[first].to_str()) {
        Some("record") => Command::Record(None),
        Some("replay") => Command::Replay,
        Some("debug") => Command::Debug,
        Some("why") => Command::Why,
        Some("explore") => Command::Explore(None),
        _ => return Ok(Command::Run),
    };
    first.map(|first| words.remove(first));
    if command == Command::Record(None) {
        return take_output(words).map(Command::Record);
    } else if command == Command::Explore(None) {
        return take_output(words).map(Command::Explore);
    }
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words[..end].sort_by_key(|word| !is_option(word));
    Ok(command)
}

fn take_output(words: &mut Vec<OsString>) -> Result<Option<PathBuf>, String> {
    let (mut output, mut at) = (None, 0);
    while let Some(word) = words.get(at).filter(|word| is_option(word)) {
        let joined = word.as_bytes().strip_prefix(b"--output=").or(word.as_bytes().strip_prefix(b"-o"));
        match joined.map(|name| PathBuf::from(std::ffi::OsStr::from_bytes(name))) {
            None => at += 1,
            Some(_) if word == "-o" && at + 1 < words.len() => {
                output = words.drain(at..at + 2).next_back().map(PathBuf::from)
            }
            Some(name) if name.as_os_str().is_empty() => {
                return Err("Bad option: -o\nit needs a file name".into());
            }
            Some(name) => {
                words.remove(at);
                output = Some(name);
            }
        }
    }
    Ok(output)
}

/// `./server` is recorded in `server.trace`.
pub fn default_recording(program: &OsString) -> PathBuf {
    Path::new(Path::new(program).file_name().unwrap_or("shadowemu".as_ref())).with_added_extension("trace")
}

/// The recorded options that hold for a replay too, unless it is given others. Outputs never do,
/// so that a recording cannot name a file to write.
pub fn inherited(recorded: Vec<OsString>) -> Vec<OsString> {
    let definition = Arguments::command();
    let is_inherited = |word: &OsString| {
        let Ok((_, matches)) = arguments::parse(std::slice::from_ref(word)) else { return false };
        let is_given = |argument: &&clap::Arg| {
            matches.value_source(argument.get_id().as_str()) == Some(clap::parser::ValueSource::CommandLine)
        };
        definition.get_arguments().filter(is_given).all(|argument| {
            let id = argument.get_id().as_str();
            let is_about_reports =
                argument.get_help_heading().is_some_and(|heading| arguments::INHERITED.contains(&heading));
            GUEST_VISIBLE.contains(&id) || is_about_reports && !NOT_INHERITED.contains(&id)
        })
    };
    // All that a replay needs to know of a sysroot is that there was one.
    let localise =
        |word: OsString| if word.as_bytes().starts_with(b"--sysroot=") { "--sysroot=/".into() } else { word };
    recorded.into_iter().filter(is_inherited).map(localise).collect()
}

pub fn require_same_guest(recorded: &ArgMatches, given: &ArgMatches) -> Result<(), String> {
    let value = |matches: &ArgMatches, id| {
        matches.get_raw(id).map(|mut values| values.next_back().map(ToOwned::to_owned))
    };
    match GUEST_VISIBLE.into_iter().find(|id| value(recorded, id) != value(given, id)) {
        None => Ok(()),
        Some(id) => Err(format!(
            "Bad option: --{}\nthe program can observe it, so a replay keeps what was recorded",
            id.replace('_', "-")
        )),
    }
}
