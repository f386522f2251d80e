//! The subcommand `explore`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgMatches;
use replay::Exploration;

use crate::arguments::Arguments;
use crate::sources::CommandLine;
use crate::{Failure, commands, settings};

const DEFAULT_BUDGET: Duration = Duration::from_secs(20);
/// The options that `explore` takes for itself, or sets for each run.
const OWN_OPTIONS: [&str; 6] =
    ["--runs", "--seconds", "--jobs", "--seed", "--deterministic", "--guest-model"];

/// The other subcommands must not ignore a budget in silence.
pub fn refuse_budget(arguments: &Arguments) -> Result<(), String> {
    let given = [("--runs", arguments.runs), ("--seconds", arguments.seconds), ("--jobs", arguments.jobs)];
    match given.into_iter().find(|(_, value)| value.is_some()) {
        Some((option, _)) => Err(format!("Bad option: {option}\nit is for `shadowemu explore`")),
        None => Ok(()),
    }
}

pub fn carry_out(
    output: Option<PathBuf>,
    mut arguments: Arguments,
    matches: &ArgMatches,
    own_name: &OsString,
    line: CommandLine,
) -> Result<u8, Failure> {
    let Some(program) = line.command.first() else {
        return Err(String::from(
            "no program to run\nusage: shadowemu explore [-o FILE] [OPTIONS] PROGRAM [ARGS...]",
        )
        .into());
    };
    if arguments.gdb.is_some() || arguments.vgdb_error.is_some() || arguments.process.is_some() {
        return Err(String::from(
            "`explore` takes no options for gdb; `debug` opens the recording that it keeps",
        )
        .into());
    }
    let is_passed_on = |word: &&OsString| {
        let name = word.as_encoded_bytes().split(|&byte| byte == b'=').next();
        OWN_OPTIONS.iter().all(|own| name != Some(own.as_bytes()))
    };
    let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let exploration = Exploration {
        output: output.unwrap_or_else(|| commands::default_recording(program)),
        arguments: line.options.iter().filter(is_passed_on).cloned().collect(),
        runs: arguments.runs,
        time: arguments
            .seconds
            .map(Duration::from_secs)
            .or(arguments.runs.is_none().then_some(DEFAULT_BUDGET)),
        jobs: arguments.jobs.map_or_else(cores, |jobs| jobs as usize),
    };
    arguments.deterministic = true;
    Ok(replay::explore(settings::options(arguments, matches, own_name, line)?, &exploration)?)
}
