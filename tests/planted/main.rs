//! Generated programs whose verdicts are known by construction. docs/contributing/testing.md describes them.
//!
//! Each function of a program takes `bad`, and is correct if that is 0 and holds one bug if it is 1.
//! So one binary is both the buggy program and its correct twin, and the bug runs in code that
//! correct calls have made hot.

mod bounds;
mod bugs;
#[allow(dead_code, reason = "shared with e2e")]
#[path = "../e2e/case.rs"]
mod case;
mod dice;
mod names;
mod program;
#[path = "../e2e/tools.rs"]
mod tools;
mod verdict;
#[allow(dead_code, reason = "shared with e2e")]
#[path = "../e2e/workspace.rs"]
mod workspace;

use libtest_mimic::Arguments;

use program::{BUGS_PER_PROGRAM, Program};

const BUILDS: [&str; 4] = ["gcc -O0", "gcc -O2", "clang -O0", "clang -O2"];

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} is `{value}`, which is not a number")))
}

fn main() -> std::process::ExitCode {
    let first = setting("PLANTED_SEED").unwrap_or(0);
    let programs =
        setting("PLANTED_BUGS").map_or(BUILDS.len() as u64, |bugs| bugs.div_ceil(BUGS_PER_PROGRAM));
    let trials = (first..first + programs).map(|seed| {
        // The seed alone decides the program and its build, so that a failure can be run by itself.
        let build = BUILDS[seed as usize % BUILDS.len()];
        let compiler = build.split_whitespace().take(1).collect();
        tools::trial(format!("seed {seed} ({build}, {BUGS_PER_PROGRAM} bugs)"), compiler, move || {
            verdict::judge(&Program::generate(seed), build)
        })
    });
    let trials = trials.chain(names::trials(first, setting("PLANTED_NAMES")));
    let trials = trials.chain(bounds::trials(first, setting("PLANTED_BOUNDS")));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
