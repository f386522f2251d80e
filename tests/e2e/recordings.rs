//! `--deterministic`, `record` and `replay`, and what a recording means.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::workspace::{SHADOWEMU, Workspace, assert_holds, tests_directory};

crate::trials! {
    a_seed_decides_the_whole_run,
    the_guest_model_is_version_1,
    the_kept_version_1_recording_replays,
    a_replay_needs_and_touches_no_file,
    a_replay_may_check_more_but_not_change_the_guest,
    a_recording_does_not_grow_with_computation,
    a_cut_recording_replays_up_to_the_cut,
    a_full_disk_spares_the_program,
    bad_recordings_are_refused_with_the_cause,
    a_failed_start_spares_the_old_recording,
    divergence_shows_both_events,
}

const ENGINES: [&str; 3] = ["--engine=interpreter", "--engine=jit", "--engine=auto"];

fn kept(name: &str) -> Vec<u8> {
    fs::read(tests_directory().join("recordings").join(name)).unwrap()
}

fn kept_text(name: &str) -> String {
    String::from_utf8(kept(name)).unwrap()
}

fn a_seed_decides_the_whole_run() {
    let workspace = Workspace::with_program("varying");
    let run = |options: &str| {
        let outcome = workspace.check(&format!("-q --deterministic {options} ./varying world"));
        outcome.assert_status("0").assert_silent().stdout.lines().map(String::from).collect::<Vec<_>>()
    };
    let first = run("--seed=1");
    assert_eq!(first[0], "day 20455, process 5000000");
    ENGINES.iter().for_each(|engine| assert_eq!(run(&format!("--seed=1 {engine}")), first));
    let second = run("--seed=2");
    assert!(second[0] == first[0] && second[1] != first[1] && second[2] != first[2], "{first:?} {second:?}");
}

/// If this fails, older recordings no longer mean what they did: see docs/recording-format.md.
fn the_guest_model_is_version_1() {
    let workspace = Workspace::with_freestanding("model");
    for engine in ENGINES {
        let run =
            |words: String| workspace.check(&format!("-q --undef-value-errors=no {engine} {words}")).stdout;
        let cpuid = |model| {
            format!("{model} {}\n", run(format!("--cpu={model} ./model brief")).lines().last().unwrap())
        };
        let models = ["x86-64", "x86-64-v2", "x86-64-v4", "max"].map(cpuid).concat();
        assert_eq!(run("./model".into()) + &models, kept_text("model-1.txt"));
    }
}

fn the_kept_version_1_recording_replays() {
    let workspace = Workspace::new();
    workspace.write("tour.trace", kept("tour-1.trace"));
    for engine in ENGINES {
        let outcome = workspace.check(&format!("replay {engine} tour.trace"));
        outcome
            .assert_status("3")
            .assert_says("at 0x*: start (tour.c:49)")
            .assert_says("1 errors from 1 contexts");
        assert_eq!(outcome.stdout, kept_text("tour-1.txt"));
    }
}

fn a_replay_needs_and_touches_no_file() {
    let workspace = Workspace::with_program("varying");
    workspace.write("input", "first\n");
    let recorded = workspace.check("record ./varying files");
    assert_eq!(recorded.stdout, "unlink(\"input\") = 0\nfirst\n");
    assert_eq!(fs::metadata(workspace.path("varying.trace")).unwrap().permissions().mode() & 0o777, 0o600);
    ["varying", "output"].iter().for_each(|name| fs::remove_file(workspace.path(name)).unwrap());
    workspace.write("input", "second\n");
    assert_eq!(workspace.check("replay varying.trace"), recorded);
    assert!(workspace.read("input") == "second\n" && !workspace.path("output").exists());
}

fn a_replay_may_check_more_but_not_change_the_guest() {
    let workspace = Workspace::with_program("varying");
    workspace
        .check("record -q --undef-value-errors=no -o run ./varying send")
        .assert_status("0")
        .assert_silent();
    let replayed = workspace.check("replay run --error-exitcode=9 --leak-check=full");
    replayed.assert_status("9").assert_says("write(buf) points to uninit").assert_says("definitely lost");
    workspace
        .check("replay --redzone-size=64 run")
        .assert_status("1")
        .assert_says("the program can observe it");
}

fn a_recording_does_not_grow_with_computation() {
    let workspace = Workspace::with_program("varying");
    let size = |rounds| {
        workspace.check(&format!("record -o run ./varying compute {rounds}")).assert_status("0");
        fs::metadata(workspace.path("run")).unwrap().len()
    };
    let (short, long) = (size(1), size(200));
    assert!(long < short + 1000, "{short} and {long} bytes");
}

fn a_cut_recording_replays_up_to_the_cut() {
    let workspace = Workspace::with_program("varying");
    workspace.check("record -o killed ./varying die").assert_status("signal 9");
    assert_eq!(
        workspace.check("replay killed").assert_status("125").assert_says("cut short").stdout,
        "last words\n"
    );
    let (whole, printed) = (kept("tour-1.trace"), kept_text("tour-1.txt"));
    for length in (12..whole.len()).step_by(whole.len() / 40) {
        workspace.write("part", &whole[..length]);
        assert!(printed.starts_with(&workspace.check("replay part").assert_says("cut short").stdout));
    }
}

fn a_full_disk_spares_the_program() {
    let workspace = Workspace::with_program("varying");
    workspace.check("record -o /dev/full ./varying send").assert_status("1").assert_says("No space left");
    // Room for the dynamic loader, which is stored before the program starts, but not for the C library.
    let limited = format!("trap '' XFSZ; ulimit -f 1200; exec '{SHADOWEMU}' record -o run ./varying send");
    workspace.run("sh", ["-c", &limited]).assert_status("0").assert_says("the recording ends here");
    workspace.check("replay run").assert_status("125").assert_says("cut short");
}

fn bad_recordings_are_refused_with_the_cause() {
    let (workspace, whole) = (Workspace::new(), kept("tour-1.trace"));
    let refusal = |bytes: &[u8], cause: &str| {
        workspace.write("bad", bytes);
        for command in ["replay", "why", "debug"] {
            assert_eq!(
                workspace.check(&format!("{command} bad")).assert_status("1").assert_says(cause).stdout,
                ""
            );
        }
    };
    let changed = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    refusal(b"", "is not a shadowemu recording");
    refusal(b"#!/bin/sh\necho this is some script\n", "is not a shadowemu recording");
    refusal(&changed(12), "needs a newer shadowemu: its format is version 3");
    (16..whole.len()).step_by(whole.len() / 20).for_each(|at| refusal(&changed(at), "is corrupt: * at byte"));
    workspace.check("replay .").assert_status("1").assert_says("is not a regular file");
    workspace.check("replay absent").assert_status("1").assert_says("No such file");
}

fn a_failed_start_spares_the_old_recording() {
    let workspace = Workspace::new();
    workspace.write("run", "precious");
    workspace.check("record -o run ./absent").assert_status("127");
    workspace.check("record -o run --suppressions=absent true").assert_status("1");
    assert_eq!(workspace.read_all(""), ["precious"]);
}

fn divergence_shows_both_events() {
    let workspace = Workspace::with_program("varying");
    workspace.write("input", "old\n");
    let recorded = workspace.check("record -o run ./varying rewrite");
    assert_eq!(recorded.assert_says("input changed while the program had it mapped").stdout, "new\n");
    let replayed = workspace.check("replay run");
    assert_holds(
        &replayed.assert_status("125").assert_says("expected: the call write(1, *").stderr,
        "actual: * of \"old",
    );
}
