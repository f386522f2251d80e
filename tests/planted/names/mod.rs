//! Programs in C, C++ and Rust in which each function uses one unwritten value whose names are known.
//!
//! A case puts together a random record, a *route* by which the function gets at one, and a *use* of
//! one of its members. A report may give any name that is true of the value, or none.

mod c;
mod cpp;
mod program;
mod records;
mod rust;
mod score;

use libtest_mimic::Trial;

use crate::tools;
use program::{Language, Program};
use score::Score;

const CASES_IN_QUICK_RUN: u64 = 80;
const CASES_IN_LONG_RUN: u64 = 250;

/// Each compiler, its optimisation, and the percentage of reports that must be named.
const BUILDS: [(&Language, &str, u64); 10] = [
    (&c::LANGUAGE, "gcc -O0", 95),
    (&c::LANGUAGE, "clang -O0", 95),
    (&cpp::LANGUAGE, "g++ -std=c++17 -O0", 95),
    (&cpp::LANGUAGE, "clang++ -std=c++17 -O0", 95),
    (&rust::LANGUAGE, "rustc --edition=2021 -Copt-level=0", 95),
    (&c::LANGUAGE, "gcc -O2", 80),
    (&c::LANGUAGE, "clang -O2", 80),
    (&cpp::LANGUAGE, "g++ -std=c++17 -O2", 80),
    (&cpp::LANGUAGE, "clang++ -std=c++17 -O2", 80),
    (&rust::LANGUAGE, "rustc --edition=2021 -Copt-level=2", 80),
];

/// One trial for each build. `total` is the number of cases in them all.
pub fn trials(first_seed: u64, total: Option<u64>) -> impl Iterator<Item = Trial> {
    let (programs, cases) = match total {
        Some(total) => (total.div_ceil(BUILDS.len() as u64 * CASES_IN_LONG_RUN), CASES_IN_LONG_RUN),
        None => (1, CASES_IN_QUICK_RUN),
    };
    BUILDS.into_iter().map(move |(language, build, least_named)| {
        let compiler = build.split_whitespace().take(1).collect();
        tools::trial(format!("names ({build})"), compiler, move || {
            let mut score = Score::default();
            for seed in first_seed..first_seed + programs {
                score.add(&Program::generate(language, seed, cases), build);
            }
            score.check(build, least_named);
        })
    })
}
