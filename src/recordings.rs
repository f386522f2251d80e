//! The subcommands that read a recording: `replay`, `debug` and `why`.

use std::ffi::OsString;
use std::io::Write;
use std::num::NonZeroU64;

use replay::{Replay, Visit};

use crate::commands::{self, Command};
use crate::sources::CommandLine;
use crate::{Failure, arguments, settings};

/// Returns an exit status, unless a replay ends this process as the recorded one ended.
pub fn carry_out(command: Command, own_name: &OsString, mut given: CommandLine) -> Result<u8, Failure> {
    // Every replay gives the same run already.
    given.options.retain(|option| option != "--deterministic");
    let mut parts = given.command.splitn(2, |word| word == "--" && command == Command::Debug);
    let (words, gdb_arguments) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let (usage, takes_more) = match command {
        Command::Debug => ("debug [OPTIONS] FILE [MOMENT | error:N] [-- GDB_ARGS]", true),
        Command::Why => ("why [OPTIONS] FILE [N]", true),
        _ => ("replay [OPTIONS] FILE", arguments::parse(&given.options)?.0.gdb.is_some()),
    };
    let (file, more) = match words {
        [file] => (file, None),
        [file, more] if takes_more => (file, Some(more.to_string_lossy())),
        _ => return Err(format!("expected one recording\nusage: shadowemu {usage}").into()),
    };

    let recording = Replay::open(file.as_ref())?;
    let inherited = commands::inherited(recording.options());
    let line =
        CommandLine { options: [&inherited[..], &given.options].concat(), command: recording.command() };
    let (arguments, matches) = arguments::parse(&line.options)?;
    commands::require_same_guest(&arguments::parse(&inherited)?.1, &matches)?;
    let endpoint = arguments.gdb.or(arguments.vgdb_error.map(|_| replay::Endpoint::Port(0)));
    let mut visit = Visit {
        position: None,
        process: arguments.process,
        first_error: arguments.vgdb_error.unwrap_or(1),
        checkpoint_memory: arguments.checkpoint_memory << 20,
    };
    let findings_only = arguments.findings_only;
    let mut options = settings::options(arguments, &matches, own_name, line)?;
    options.report.suppression_files.extend(recording.suppression_files());

    if findings_only {
        let has_panicked = recording.write_findings(options)?;
        return Ok(if has_panicked { crate::summary::PANICKED } else { 0 });
    }
    if command == Command::Why {
        let number = more.map_or(Ok(NonZeroU64::MIN), |text| {
            let text = text.trim();
            replay::Destination::error_number(text.strip_prefix("error:").unwrap_or(text))
        })?;
        if !options.track_origins {
            return Err(String::from("`why` follows origins, so they cannot be switched off").into());
        }
        // `shadowemu why FILE | head` is no failure.
        let _ = std::io::stdout()
            .write_all(recording.why(options, number, visit.checkpoint_memory)?.to_string().as_bytes());
        return Ok(0);
    }
    visit.position = more.map(|text| text.parse()).transpose()?;
    match endpoint {
        _ if command == Command::Debug => Ok(recording.debug(options, &visit, gdb_arguments)?),
        Some(endpoint) => Ok(recording.serve(options, &visit, endpoint).map(|()| 0)?),
        None if visit.process.is_some() => {
            Err(String::from("Bad option: --process\nit needs --gdb, or `debug`").into())
        }
        None => match recording.play(options)? {},
    }
}
