//! The `shadowemu` command: reads the options and hands them to `replay` and `machine`.

mod arguments;
mod commands;
mod compatibility;
mod explore;
mod help;
mod recordings;
mod settings;
mod sources;
mod summary;
mod values;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use crate::arguments::Arguments;
use crate::commands::Command;

/// The Valgrind release whose options and reports we follow. Scripts compare this number.
const VALGRIND_VERSION: &str = "valgrind-3.27.1";

#[global_allocator]
static ALLOCATOR: machine::Allocator = machine::Allocator;

fn main() -> ExitCode {
    machine::Allocator::prepare();
    let mut words = machine::take_over().into_iter();
    let own_name = words.next().unwrap_or_else(|| "shadowemu".into());
    let (message, status) = match machine::on_own_stack(|| start(&own_name, words.collect())) {
        Ok(status) => return ExitCode::from(status),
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

/// Returns an exit status, unless a guest runs and ends this process.
fn start(own_name: &OsString, mut words: Vec<OsString>) -> Result<u8, Failure> {
    let (position, name) = commands::name(&words).unwrap_or_default();
    if name == "summary" {
        words.remove(position);
        return Ok(summary::run(words)?);
    } else if name == "help" {
        let topic = words.get(position + 1).filter(|word| !commands::is_option(word) && *word != "help");
        let text =
            topic.map_or(Ok(help::overview()), |topic| help::of_command(&topic.to_string_lossy(), false))?;
        let _ = std::io::stdout().write_all(&text);
        return Ok(0);
    }
    let command = commands::split(&mut words)?;
    let mut line = sources::gather(words)?;
    // A folder of findings is for a whole tree of processes. A replay keeps what was recorded.
    let is_live = !matches!(command, Command::Replay | Command::Debug | Command::Why);
    let has =
        |option: &str| line.options.iter().any(|word| word.as_encoded_bytes().starts_with(option.as_bytes()));
    if is_live && has("--report-dir=") && !has("--trace-children=") {
        line.options.push("--trace-children=yes".into());
    }
    let (arguments, matches) = arguments::parse(&line.options)?;
    if let Some(text) = information(&arguments, own_name, if command == Command::Run { "" } else { &name }) {
        // `shadowemu --help | head` is no failure.
        let _ = std::io::stdout().write_all(&text);
        return Ok(0);
    }
    if !matches!(command, Command::Explore(_)) {
        explore::refuse_budget(&arguments)?;
    }
    let record_to = match command {
        Command::Explore(file) => return explore::carry_out(file, arguments, &matches, own_name, line),
        Command::Run => None,
        Command::Record(file) => file.or_else(|| line.command.first().map(commands::default_recording)),
        Command::Replay | Command::Debug | Command::Why => {
            return recordings::carry_out(command, own_name, line);
        }
    };
    if arguments.process.is_some() {
        return Err(
            String::from("Bad option: --process\nit chooses among the processes of a recording").into()
        );
    }
    let endpoint = arguments.gdb.or(arguments.vgdb_error.map(|_| replay::Endpoint::Port(0)));
    let (after_errors, reconfigure) = (arguments.vgdb_error, settings::reconfigure);
    let how = replay::LiveRun {
        debugging: endpoint.map(|endpoint| replay::LiveDebugging { endpoint, after_errors, reconfigure }),
        deterministic: arguments.deterministic,
        record_to,
        compares_memory: arguments.compare_memory,
        exploring: arguments.exploring.clone(),
        world: arguments.traced_world.clone(),
        recording: arguments.traced_recording.clone(),
    };
    match replay::run(settings::options(arguments, &matches, own_name, line)?, how)? {}
}

/// The text for an option that prints something in place of running a program.
fn information(arguments: &Arguments, own_name: &OsString, subcommand: &str) -> Option<Vec<u8>> {
    if arguments.help {
        help::of_command(subcommand, false).ok()
    } else if arguments.help_dyn_options {
        Some(format!("{}\n", settings::CHANGEABLE.join("\n")).into())
    } else if arguments.version {
        let as_valgrind = Path::new(own_name).file_name().is_some_and(|name| name == "valgrind");
        let version =
            if as_valgrind { VALGRIND_VERSION } else { concat!("shadowemu ", env!("CARGO_PKG_VERSION")) };
        Some(format!("{version}\n").into())
    } else if arguments.man_page {
        help::of_command(subcommand, true).ok()
    } else {
        arguments.completions.map(help::completions)
    }
}
