//! End-to-end tests: the guest programs in `tests/guests`, the command line, and Valgrind's clients.
//!
//! `cargo test --release --test e2e -- FILTER` runs those whose name holds `FILTER`.
//! docs/contributing/testing.md describes the format of a guest.

mod case;
mod clients;
mod command_line;
mod debug_files;
mod debugger;
mod engine;
mod explorations;
mod guests;
mod histories;
mod hosts;
mod kernel;
mod layers;
mod models;
mod outputs;
mod recordings;
mod summary;
mod suppressions;
mod tools;
mod valgrind_options;
mod workspace;

use libtest_mimic::Arguments;
use tools::trial;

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

fn main() -> std::process::ExitCode {
    let trials = [
        command_line::trials(),
        valgrind_options::trials(),
        engine::trials(),
        layers::trials(),
        hosts::trials(),
        kernel::trials(),
        models::trials(),
        outputs::trials(),
        summary::trials(),
        suppressions::trials(),
        debug_files::trials(),
        clients::trials(),
        recordings::trials(),
        debugger::trials(),
        histories::trials(),
        explorations::trials(),
        guests::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit_code()
}
