//! End-to-end tests: the guest programs in `tests/guests`, the command line, and Valgrind's clients.
//!
//! `cargo test --release --test e2e -- FILTER` runs those whose name holds `FILTER`.
//! docs/testing.md describes the format of a guest.

mod case;
mod clients;
mod command_line;
mod debug_files;
mod debugger;
mod guests;
mod histories;
mod hosts;
mod models;
mod outputs;
mod recordings;
mod suppressions;
mod workspace;

use libtest_mimic::{Arguments, Trial};

/// Makes a trial of each function, named after its module.
macro_rules! trials {
    ($($test:ident $(needs $tools:expr)?),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("e2e::");
            vec![$(crate::trial(format!("{module}::{}", stringify!($test)), [&["gcc"][..], $(&$tools)?].concat(), $test)),*]
        }
    };
}
pub(crate) use trials;

/// A test that needs outside `tools`. Without one of them it shows as ignored, except in CI, where it fails.
fn trial(name: String, tools: Vec<&str>, test: impl FnOnce() + Send + 'static) -> Trial {
    let missing = tools.into_iter().find(|tool| !is_installed(tool)).map(|tool| format!("needs {tool}"));
    let is_skipped = missing.is_some() && std::env::var_os("CI").is_none();
    let kind = missing.clone().unwrap_or_default();
    let run = move || missing.map_or(Ok(()), |missing| Err(missing.into())).map(|()| test());
    Trial::test(name, run).with_kind(kind).with_ignored_flag(is_skipped)
}

/// `tool` is a program, or a library written as `-lNAME`.
fn is_installed(tool: &str) -> bool {
    if let Some(library) = tool.strip_prefix("-l") {
        let search =
            std::process::Command::new("gcc").arg(format!("-print-file-name=lib{library}.so")).output();
        return search.is_ok_and(|found| found.stdout.starts_with(b"/"));
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(tool).exists())
}

fn main() -> std::process::ExitCode {
    let trials = [
        command_line::trials(),
        hosts::trials(),
        models::trials(),
        outputs::trials(),
        suppressions::trials(),
        debug_files::trials(),
        clients::trials(),
        recordings::trials(),
        debugger::trials(),
        histories::trials(),
        guests::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit_code()
}
