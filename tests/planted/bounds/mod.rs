//! Overruns of variables and uses of dead locals, with AddressSanitizer as the oracle.

mod shapes;

use std::collections::BTreeMap;

use libtest_mimic::Trial;

use crate::dice::Dice;
use crate::tools;
use crate::workspace::{ENGINES, SHADOWEMU, Workspace, finish, tests_directory};

/// The first few run by default.
const BUILDS: [&str; 8] = [
    "gcc -O0",
    "clang -O0",
    "gcc -O2",
    "clang -O2",
    "gcc -Og",
    "clang -Og",
    "g++ -O0 -fstack-protector-strong",
    "clang++ -O0 -no-pie -fno-pie",
];
const USUAL_BUILDS: usize = 4;
const USUAL_CASES: u64 = 48;
const LEAST_PERCENT_UNOPTIMISED: usize = 90;

pub fn trials(seed: u64, cases: Option<u64>) -> impl Iterator<Item = Trial> {
    let builds = BUILDS.into_iter().take(if cases.is_some() { BUILDS.len() } else { USUAL_BUILDS });
    builds.map(move |build| {
        let compiler = build.split_whitespace().take(1).collect();
        tools::trial(format!("bounds ({build})"), compiler, move || {
            judge(build, seed, cases.unwrap_or(USUAL_CASES))
        })
    })
}

/// What each case has written to standard error.
fn sections(stderr: &str, cases: usize) -> Vec<String> {
    let sections: Vec<_> = format!("\n{stderr}").split("\ncase ").skip(1).map(String::from).collect();
    assert_eq!(sections.len(), cases, "{stderr}");
    sections
}

/// The line that says where a reported access lies, without the address.
fn place(section: &str) -> Option<&str> {
    section
        .contains("== Invalid ")
        .then(|| section.split_once(" Address ")?.1.lines().next()?.split_once(" is "))?
        .map(|line| line.1)
}

fn judge(build: &str, seed: u64, cases: u64) {
    let (mut dice, workspace) = (Dice::new(seed), Workspace::new());
    let bugs: Vec<_> = (0..cases).map(|number| shapes::generate(&mut dice, number)).collect();
    let mut source: String = bugs.iter().map(|bug| &*bug.source).collect();
    source += "int main(int argc, char **argv) {\n";
    for (number, bug) in bugs.iter().enumerate() {
        let rounds = if bug.starts_threads { 1 } else { dice.pick([0, 0, 1, 200, 200, 20_000]) };
        source += &format!("run({number}, case{number}, {rounds}, argv);\n");
    }
    workspace.write("overruns.c", format!("#include \"prelude.h\"\n{source}}}\n"));
    let (compiler, flags) = build.split_once(' ').unwrap();
    let headers = format!("-I{}", tests_directory().join("planted/bounds").display());
    for extra in ["-o overruns", "-o oracle -fsanitize=address -fsanitize-address-use-after-scope"] {
        let line = format!("{flags} -g -w -pthread overruns.c {extra}");
        workspace.run(compiler, line.split(' ').chain([&*headers])).assert_status("0");
    }
    let mut oracle = workspace.command(workspace.path("oracle"));
    oracle
        .args(["1", "0"])
        .env("ASAN_OPTIONS", "detect_stack_use_after_return=1:symbolize=0:detect_leaks=0:print_legend=0");
    let oracle = sections(&finish(&mut oracle).stderr, bugs.len());

    let emulator = std::env::var_os("PLANTED_EMULATOR").unwrap_or(SHADOWEMU.into());
    let runs = ENGINES.map(|engine| {
        let run = |has_bugs| {
            let rounds = if engine == "auto" { u32::MAX } else { 2 };
            let line = format!("-q --exit-on-first-error=yes --error-exitcode=9 --engine={engine} ./overruns {has_bugs} {rounds}");
            workspace.run(&emulator, line.split(' '))
        };
        run(0).assert_status("0").assert_never_says("==");
        sections(&run(1).stderr, bugs.len())
    });
    let mut counts = BTreeMap::<_, [usize; 2]>::new();
    for (number, bug) in bugs.iter().enumerate() {
        let places = runs.each_ref().map(|run| place(&run[number]).filter(|place| place.contains(" bytes")));
        let names = places
            .map(|place| place.filter(|place| place.contains("declared at") || place.ends_with(" bytes)")));
        assert!(names.iter().all(|name| *name == names[0]), "the engines differ: {names:?}\n{}", bug.source);
        let is_own = |name: &str| name.contains(&format!("subject{number}")) || name.contains("from alloca");
        assert!(names[0].is_none_or(is_own), "another variable is blamed: {names:?}\n{}", bug.source);
        if oracle[number].contains("ERROR: AddressSanitizer") {
            let is_found = place(&runs[0][number]).is_some();
            if !is_found && std::env::var_os("PLANTED_SHOW_MISSED").is_some() {
                println!("{build} misses\n{}", bug.source);
            }
            for count in [bug.kind, "all"] {
                let [found, all] = counts.entry(count).or_default();
                (*found, *all) = (*found + usize::from(is_found), *all + 1);
            }
        }
    }
    println!("{build}: found, of those that AddressSanitizer finds: {counts:?}");
    let [found, all] = counts["all"];
    assert!(!build.contains("-O0") || 100 * found >= LEAST_PERCENT_UNOPTIMISED * all, "{counts:?}");
}
