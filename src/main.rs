//! The `shadowemu` command: reads the options and hands them to `replay` and `machine`.

mod arguments;
mod commands;
mod compatibility;
mod settings;
mod sources;
mod values;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;

use crate::arguments::Arguments;
use crate::commands::Command;
use crate::sources::CommandLine;

/// The Valgrind release whose options and reports we follow. Scripts compare this number.
const VALGRIND_VERSION: &str = "valgrind-3.27.1";

fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let own_name = words.next().unwrap_or_else(|| "shadowemu".into());
    let (message, status) = match start(&own_name, words.collect()) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Usage(message)) => (message, 1),
        Err(Failure::Run(error)) => (error.to_string(), error.exit_status()),
    };
    let _ = std::io::stderr().write_all(replay::message(&message).as_bytes());
    ExitCode::from(status)
}

enum Failure {
    Usage(String),
    Run(replay::Error),
}

impl From<String> for Failure {
    fn from(message: String) -> Failure {
        Failure::Usage(message)
    }
}

impl From<replay::Error> for Failure {
    fn from(error: replay::Error) -> Failure {
        Failure::Run(error)
    }
}

/// Returns only if there is no guest to run, or it cannot start.
fn start(own_name: &OsString, mut words: Vec<OsString>) -> Result<(), Failure> {
    let command = commands::split(&mut words)?;
    let line = sources::gather(words)?;
    let (arguments, matches) = arguments::parse(&line.options)?;
    if let Some(text) = information(&arguments, own_name) {
        // `shadowemu --help | head` is no failure.
        let _ = std::io::stdout().write_all(&text);
        return Ok(());
    }
    let record_to = match command {
        Command::Run => None,
        Command::Record(file) => file.or_else(|| line.command.first().map(commands::default_recording)),
        Command::Replay => return use_recording(own_name, line),
    };
    let how = replay::LiveRun {
        deterministic: arguments.deterministic,
        record_to,
        world: arguments.traced_world.clone(),
        recording: arguments.traced_recording.clone(),
    };
    match replay::run(settings::options(arguments, &matches, own_name, line)?, how)? {}
}

fn use_recording(own_name: &OsString, given: CommandLine) -> Result<(), Failure> {
    let [file] = &given.command[..] else {
        return Err(String::from("expected one recording\nusage: shadowemu replay [OPTIONS] FILE").into());
    };
    let recording = replay::Replay::open(file.as_ref())?;
    let inherited = commands::inherited(recording.options());
    let line =
        CommandLine { options: [&inherited[..], &given.options].concat(), command: recording.command() };
    let (arguments, matches) = arguments::parse(&line.options)?;
    commands::require_same_guest(&arguments::parse(&inherited)?.1, &matches)?;
    let mut options = settings::options(arguments, &matches, own_name, line)?;
    options.report.suppression_files.extend(recording.suppression_files());
    match recording.play(options)? {}
}

/// The text for an option that prints something in place of running a program.
fn information(arguments: &Arguments, own_name: &OsString) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    if arguments.help {
        text = Arguments::command().render_help().to_string().into();
    } else if arguments.version {
        let as_valgrind = Path::new(own_name).file_name().is_some_and(|name| name == "valgrind");
        let version =
            if as_valgrind { VALGRIND_VERSION } else { concat!("shadowemu ", env!("CARGO_PKG_VERSION")) };
        text = format!("{version}\n").into();
    } else if arguments.man_page {
        clap_mangen::Man::new(Arguments::command()).render(&mut text).ok()?;
    } else {
        clap_complete::generate(arguments.completions?, &mut Arguments::command(), "shadowemu", &mut text);
    }
    Some(text)
}
