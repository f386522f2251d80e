//! The `shadowemu` command: reads the options and hands them to `machine`.

mod arguments;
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

/// The Valgrind release whose options and reports we follow. Scripts compare this number.
const VALGRIND_VERSION: &str = "valgrind-3.27.1";

fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let own_name = words.next().unwrap_or_else(|| "shadowemu".into());
    let (message, status) = match start(&own_name, words.collect()) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Usage(message)) => (message, 1),
        Err(Failure::Start(error)) => (error.to_string(), error.exit_status()),
    };
    for line in message.lines() {
        let _ = writeln!(std::io::stderr(), "shadowemu: {}", report::printable(line));
    }
    ExitCode::from(status)
}

enum Failure {
    Usage(String),
    Start(machine::StartError),
}

/// Returns only if there is no guest to run, or it cannot start.
fn start(own_name: &OsString, words: Vec<OsString>) -> Result<(), Failure> {
    let line = sources::gather(words).map_err(Failure::Usage)?;
    let (arguments, matches) = arguments::parse(&line.options).map_err(Failure::Usage)?;
    if let Some(text) = information(&arguments, own_name) {
        // `shadowemu --help | head` is no failure.
        let _ = std::io::stdout().write_all(&text);
        return Ok(());
    }
    let options = settings::options(arguments, &matches, own_name, line).map_err(Failure::Usage)?;
    Err(Failure::Start(machine::run(options)))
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
