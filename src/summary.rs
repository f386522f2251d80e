//! `shadowemu summary`.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, ValueHint};
use replay::Replay;
use report::summary::{Baseline, Conclusion, History, RecordedRun, Summary};
use report::{Colour, ErrorFormat, SourceRoot};

use crate::values::{self, keyword};
use crate::{arguments, help};

/// Each history takes a replay or more, so a page has only the first few.
const MOST_HISTORIES: usize = 20;
/// The status of `replay --findings-only` if a recorded process exited as after a Rust panic.
pub const PANICKED: u8 = 3;

#[derive(Parser)]
#[command(term_width = 130, no_binary_name = true, args_override_self = true, disable_help_flag = true, mut_args = values::in_valgrind_style)]
pub struct SummaryArguments {
    /// Folders that --report-dir has filled, files from them, and recordings
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Show, and fail for, only the bugs that this earlier --json-file lacks
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    baseline: Option<PathBuf>,
    /// Leave out the bugs of system programs, such as sed
    #[arg(long)]
    ignore_system: bool,
    /// Also write JSON, which can be a later run's baseline
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    json_file: Option<PathBuf>,
    /// Also write SARIF 2.1.0
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    sarif_file: Option<PathBuf>,
    /// Also write a page that needs no other file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html_file: Option<PathBuf>,
    /// The checkout that source paths are relative to
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, default_value = ".")]
    source_root: PathBuf,
    /// gnu prints file:line:column: error: lines, for editors
    #[arg(long, value_parser = keyword(values::ERROR_FORMAT), default_value = "text")]
    error_format: ErrorFormat,
    /// Use colour; auto honours NO_COLOR
    #[arg(long, alias = "colour", value_parser = keyword(values::COLOUR), default_value = "auto")]
    color: Colour,
    /// Print only the totals
    #[arg(short, long)]
    quiet: bool,
    /// List every command that met a bug, and whole stacks
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Print the man page
    #[arg(long)]
    man_page: bool,
    /// Print this help
    #[arg(short, long)]
    help: bool,
}

/// Returns the exit status.
pub fn run(words: Vec<OsString>) -> Result<u8, String> {
    let explain = |error| arguments::explain(&error, &words, &SummaryArguments::command());
    let matches = SummaryArguments::command().try_get_matches_from(&words).map_err(explain)?;
    let given = SummaryArguments::from_arg_matches(&matches).map_err(explain)?;
    if given.help || given.man_page {
        print(&help::of_command("summary", given.man_page)?);
        return Ok(0);
    } else if given.paths.is_empty() {
        return Err("expected a folder or a recording\nusage: shadowemu summary [OPTIONS] PATH...".into());
    } else if !given.source_root.is_dir() {
        return Err(format!(
            "Bad option: --source-root={}\nit is not a directory",
            given.source_root.display()
        ));
    }
    let baseline = given.baseline.as_deref().map(Baseline::read).transpose()?;
    let (summary, recordings) = read(&given.paths);
    let problems = summary.problems.join("\n");
    if summary.is_empty() {
        let paths: Vec<_> = given.paths.iter().map(|path| path.display().to_string()).collect();
        let hint = format!("no findings in {}: no process has run with --report-dir there", paths.join(", "));
        return Err(if problems.is_empty() { hint } else { problems });
    }

    let mut conclusion = summary.conclude(baseline.as_ref(), !given.ignore_system);
    let root = SourceRoot::new(&given.source_root);
    let text = match given.error_format {
        ErrorFormat::Gnu => conclusion.to_gnu(),
        ErrorFormat::Text => {
            conclusion.to_text(given.color.applies_to(&std::io::stdout()), given.verbose > 0)
        }
    };
    print(
        if given.quiet { text.split_inclusive('\n').next_back().unwrap_or_default() } else { &text }
            .as_bytes(),
    );
    complain(&problems);
    write(given.json_file.as_deref(), || conclusion.to_json())?;
    write(given.sarif_file.as_deref(), || conclusion.to_sarif(&root))?;
    if given.html_file.is_some() {
        add_histories(&mut conclusion, &recordings);
    }
    write(given.html_file.as_deref(), || conclusion.to_html(&root))?;
    Ok(conclusion.has_failed().into())
}

/// Also returns the path of each of the summary's recordings.
fn read(paths: &[PathBuf]) -> (Summary, Vec<PathBuf>) {
    let (mut summary, mut recordings) = (Summary::default(), Vec::new());
    for recording in summary.add_paths(paths, Replay::SIGNATURE, None) {
        if let Err(problem) = replay_into(&mut summary, &recording) {
            summary.problems.push(problem);
        }
        recordings.resize(summary.recordings.len(), recording);
    }
    summary.skipped.iter().take(10).for_each(|file| complain(&format!("skipped: {file}")));
    if let more @ 1.. = summary.skipped.len().saturating_sub(10) {
        complain(&format!("skipped {more} more such files"));
    }
    (summary, recordings)
}

fn replay_into(summary: &mut Summary, path: &Path) -> Result<(), String> {
    let recording = Replay::open(path).map_err(|error| error.to_string())?;
    let failed = |cause: &dyn std::fmt::Display| format!("cannot replay all of {}: {cause}", path.display());
    let texts = |words: Vec<OsString>| words.iter().map(|word| word.to_string_lossy().into()).collect();
    summary.recordings.push(RecordedRun {
        path: path.display().to_string(),
        command: texts(recording.command()),
        date: recording.date(),
        processes: recording.processes().map(|(id, command)| (id, texts(command))).collect(),
        errors: Vec::new(),
        has_panicked: false,
    });
    let folder = tempfile::tempdir().map_err(|error| failed(&error))?;
    let replayed = run_self(
        &["replay", "--findings-only", "--report-dir=%q{SHADOWEMU_OUTPUT}"],
        path,
        None,
        folder.path(),
    );
    let index = summary.recordings.len() - 1;
    summary.add_paths(&[folder.path().into()], Replay::SIGNATURE, Some(index));
    if replayed.map_err(|cause| failed(&cause))? == PANICKED || summary.recordings[index].has_panicked {
        summary.add_panics(index, |number| why(path, number).ok());
    }
    Ok(())
}

fn why(recording: &Path, number: u64) -> Result<History, Box<dyn std::error::Error>> {
    let file = tempfile::NamedTempFile::new()?;
    run_self(
        &["why", &format!("--json-file={}", file.path().display())],
        recording,
        Some(number),
        file.path(),
    )?;
    Ok(History::from_json(&std::fs::read_to_string(file.path())?)?)
}

fn add_histories(conclusion: &mut Conclusion, recordings: &[PathBuf]) {
    for bug in conclusion.shown_mut().filter(|bug| !bug.recorded_as.is_empty()).take(MOST_HISTORIES) {
        let (recording, number) = (&recordings[bug.recorded_as[0].0], bug.recorded_as[0].1);
        let explain = |cause: &_| {
            complain(&format!(
                "the page lacks the history of error {number} of {}: {cause}",
                recording.display()
            ))
        };
        bug.history = why(recording, number).inspect_err(explain).ok();
    }
}

/// A replay takes over its process, so each runs in a child. `words` can name `output` as `%q{SHADOWEMU_OUTPUT}`.
fn run_self(words: &[&str], recording: &Path, number: Option<u64>, output: &Path) -> Result<u8, String> {
    let mut command = Command::new("/proc/self/exe");
    command.args(words).arg(Path::new(".").join(recording)).args(number.map(|number| number.to_string()));
    command.env("SHADOWEMU_OUTPUT", output).stdin(Stdio::null());
    let ended = command.output().map_err(|error| error.to_string())?;
    let said = String::from_utf8_lossy(&ended.stderr).replace("shadowemu: ", "");
    let status = [0, PANICKED].into_iter().find(|&status| ended.status.code() == Some(status.into()));
    status.ok_or_else(|| format!("{} ({})", said.trim(), ended.status))
}

fn write(path: Option<&Path>, contents: impl FnOnce() -> String) -> Result<(), String> {
    let Some(path) = path else { return Ok(()) };
    std::fs::write(path, contents()).map_err(|error| format!("cannot write to {}: {error}", path.display()))
}

/// `shadowemu summary DIR | head` is no failure.
fn print(text: &[u8]) {
    let _ = std::io::stdout().write_all(text);
}

fn complain(text: &str) {
    let _ = std::io::stderr().write_all(replay::message(text).as_bytes());
}
