//! Builds a program, and judges it and its correct twin under each engine.

use std::path::Path;

use serde_json::Value;

use crate::case::Case;
use crate::program::Program;
use crate::workspace::{ENGINES, SHADOWEMU, Workspace, tests_directory};

const OPTIONS: [&str; 5] =
    ["--log-file=log", "--json-file=json", "--error-limit=no", "--leak-check=full", "--show-leak-kinds=all"];

/// More rounds would only take time in the interpreter, where nothing warms up, and in the twin,
/// whose calls the buggy run makes too.
const FEW_ROUNDS: u64 = 300;

pub fn judge(program: &Program, build: &str) {
    let workspace = Workspace::new();
    workspace.write("planted.c", &program.source);
    let (compiler, level) = build.split_once(' ').unwrap();
    let headers = format!("-I{}", tests_directory().join("planted").display());
    let flags = ["-g", "-w", "-mavx2", "-fno-builtin", "-pthread", "planted.c", "-o", "planted", "-lstdc++"];
    workspace.run(compiler, [&[level, &headers], &flags[..]].concat()).assert_status("0");
    let case = Case::read(&workspace.path("planted.c")).unwrap();

    let mut failures = String::new();
    for (engine, has_bugs) in ENGINES.into_iter().flat_map(|engine| [(engine, true), (engine, false)]) {
        let events = run(&workspace, program, engine, has_bugs);
        let problems = if has_bugs {
            [case.misplaced_reports(&events), repeats(&case, &events)].concat()
        } else {
            false_reports(&case, &events)
        };
        for (problem, line) in problems {
            failures += &format!("{engine}: {problem} at line {line}, {}", program.describe(line));
        }
    }
    if !failures.is_empty() {
        let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("planted-{}", program.seed));
        std::fs::copy(workspace.path("planted"), &kept).unwrap();
        std::fs::write(kept.with_extension("c"), &program.source).unwrap();
        panic!("{failures}The program is kept as {}, and its source beside it.", kept.display());
    }
}

fn run(workspace: &Workspace, program: &Program, engine: &str, has_bugs: bool) -> Vec<Value> {
    let emulator = std::env::var_os("PLANTED_EMULATOR").unwrap_or(SHADOWEMU.into());
    let most_rounds = if engine == "interpreter" || !has_bugs { FEW_ROUNDS } else { u64::MAX };
    let line = format!("--engine={engine} ./planted {} {most_rounds}", u8::from(has_bugs));
    let outcome = workspace.run(emulator, OPTIONS.into_iter().chain(line.split_whitespace()));
    let all_ran = format!("{} functions ran\n", program.plants.len());
    assert_eq!((&*outcome.status, &outcome.stdout), ("0", &all_ran), "{line}\n{}", workspace.read("log"));
    let events = workspace.read_json_lines("json");
    assert!(events.last().is_some_and(|last| last["event"] == "error_summary"), "{line}: no summary");
    events
}

fn errors(events: &[Value]) -> impl Iterator<Item = &Value> {
    events.iter().filter(|event| event["event"] == "error")
}

/// Each bug happens once, so a repeat is a report of one of the correct calls before it.
fn repeats(case: &Case, events: &[Value]) -> Vec<(String, u64)> {
    let counts = events.last().unwrap()["counts"].as_array().unwrap();
    let repeated = errors(events).filter_map(|error| {
        let count = &counts.iter().find(|count| count["id"] == error["id"] && count["count"] != 1)?["count"];
        Some((format!("{} {count} times", error["kind"]), case.own_line(&error["stack"])))
    });
    repeated.collect()
}

fn false_reports(case: &Case, events: &[Value]) -> Vec<(String, u64)> {
    errors(events)
        .map(|error| (format!("{} in the twin", error["kind"]), case.own_line(&error["stack"])))
        .collect()
}
