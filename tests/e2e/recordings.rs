//! `--deterministic`, `record` and `replay`, and what a recording means.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::workspace::{
    Outcome, SHADOWEMU, Workspace, assert_holds, assert_in_order, finish, tests_directory,
};

crate::trials! {
    a_seed_decides_the_whole_run,
    a_seed_ignores_the_environment,
    files_of_a_deterministic_run_repeat,
    plain_and_recorded_runs_share_their_schedule,
    format_1_keeps_its_guest_model,
    the_kept_recordings_replay,
    a_recording_outlives_changes_to_the_guest_model,
    a_recording_carries_its_processors_estimates,
    children_are_checked_only_as_asked,
    a_sparse_mapping_costs_only_its_data,
    a_run_may_outnumber_the_descriptors,
    a_container_may_forbid_the_optional_calls,
    a_file_size_limit_spares_the_program,
    what_cannot_be_recorded_is_said,
    a_replay_needs_and_touches_no_file,
    a_replay_may_check_more_but_not_change_the_guest,
    a_recording_does_not_grow_with_computation,
    a_cut_recording_replays_up_to_the_cut,
    a_full_disk_is_named,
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

fn a_seed_ignores_the_environment() {
    let workspace = Workspace::with_program("varying");
    let run = |seed: u32, variables: u32| {
        let mut command = workspace.command(SHADOWEMU);
        command.envs((0..variables).map(|number| (format!("UNREAD_{number}"), "some value")));
        finish(command.args(["-q", "--deterministic", &format!("--seed={seed}"), "./varying", "world"]))
    };
    (1..4).for_each(|seed| assert_eq!(run(seed, 0), run(seed, 40)));
}

fn files_of_a_deterministic_run_repeat() {
    let script = "mkdir new; echo > new/a; echo > new/b; echo >> old; stat -c '%i %y %z %n' new new/*; \
                  find new -newer new/a -name b -printf '%i newer\\n'; stat -c %y old; touch -d 2001-02-03 old; stat -c %y old";
    let run = || {
        let workspace = Workspace::new();
        workspace.write("old", "");
        workspace.run("env", ["TZ=UTC", SHADOWEMU, "-q", "--deterministic", "sh", "-c", script]).stdout
    };
    let first = run();
    assert_eq!(run(), first);
    assert_in_order(
        &first,
        &["5000000000001 2026-01-01 * new/a", "5000000000002 newer", "2026-01-01", "2001-02-03"],
    );
}

fn plain_and_recorded_runs_share_their_schedule() {
    let workspace = Workspace::with_program("varying");
    for options in ["-q", "-q --seed=5"] {
        let plain = workspace.check(&format!("{options} ./varying fill"));
        assert_eq!(workspace.check(&format!("record -o run {options} ./varying fill")).stdout, plain.stdout);
        assert_holds(&workspace.check("why run").stdout, &workspace.marked("varying.c", "after the fills"));
    }
}

/// If this fails, recordings of format 1 no longer mean what they did: see docs/contributing/recording-format.md.
fn format_1_keeps_its_guest_model() {
    let workspace = Workspace::with_freestanding("model");
    workspace.write("model.trace", kept("model-1.trace"));
    let cpuid = |model| {
        let printed =
            workspace.check(&format!("-q --undef-value-errors=no --cpu={model} ./model brief")).stdout;
        format!("{model} {}\n", printed.lines().last().unwrap())
    };
    let models = ["x86-64", "x86-64-v2", "x86-64-v4", "max"].map(cpuid).concat();
    for engine in ENGINES {
        assert_eq!(
            workspace.check(&format!("replay {engine} model.trace")).stdout + &models,
            kept_text("model-1.txt")
        );
    }
}

fn the_kept_recordings_replay() {
    let workspace = Workspace::new();
    for format in [1, 2] {
        workspace.write("tour.trace", kept(&format!("tour-{format}.trace")));
        for engine in ENGINES {
            let outcome = workspace.check(&format!("replay {engine} tour.trace"));
            outcome
                .assert_status("3")
                .assert_says("at 0x*: start (tour.c:49)")
                .assert_says("1 errors from 1 contexts");
            assert_eq!(outcome.stdout, kept_text(&format!("tour-{format}.txt")));
        }
        assert_holds(&workspace.check("why tour.trace").stdout, "tour.c:49");
    }
}

/// The recording is made as by an earlier release, which placed things otherwise and replaced fewer functions.
fn a_recording_outlives_changes_to_the_guest_model() {
    const EARLIER: &str = r#"--guest-model={
        "placement": {"gap_percent": 400, "smallest_stride": 128, "smallest_span": 32768, "big_block": 50},
        "layout": {"stack_top": 8796093022208},
        "schedule": {"slice": 30000},
        "cpuid": [[0, null, [1, 2, 3, 4]]],
        "replaced": ["malloc", "calloc", "realloc", "free", "memalign", "aligned_alloc"]
    }"#;
    let workspace = Workspace::with_freestanding("model");
    let today = workspace.check("-q --undef-value-errors=no ./model").stdout;
    let earlier =
        workspace.run(SHADOWEMU, ["record", "-q", "--undef-value-errors=no", EARLIER, "./model"]).stdout;
    for part in ["stack top", "cpuid", "second block", "blocks after churn", "not replaced", "forward_jump"] {
        let line = |text: &str| text.lines().find(|line| line.starts_with(part)).unwrap().to_owned();
        assert_ne!(line(&earlier), line(&today));
    }
    for engine in ENGINES {
        assert_eq!(
            workspace.check(&format!("replay {engine} model.trace")).assert_status("0").stdout,
            earlier
        );
    }
}

fn a_recording_carries_its_processors_estimates() {
    const HEADER: usize = 25;
    let workspace = Workspace::with_program("varying");
    let native = workspace.run("./varying", ["estimate"]);
    assert_eq!(workspace.check("record -q -o run ./varying estimate"), native);
    assert_eq!(workspace.check("replay run"), native);
    workspace.check("-q --deterministic ./varying estimate").assert_status(&(50_000 % 256).to_string());

    // Puts in the table of a processor for which every reciprocal from 1 to 2 is three quarters.
    let bytes = fs::read(workspace.path("run")).unwrap();
    let (mut changed, mut rest) = (bytes[..16].to_vec(), &bytes[16..]);
    while let Some(header) = rest.first_chunk::<HEADER>() {
        let chunk = rest
            .split_off(..HEADER + u32::from_le_bytes(header[9..13].try_into().unwrap()) as usize)
            .unwrap();
        if header[..9] != [2, 0, 0, 0, 0, 0, 0, 0, 0] {
            changed.extend(chunk);
            continue;
        }
        let piece = [&[0, 4][..], &0.75f32.to_le_bytes()].concat();
        let header =
            [&header[..9], [6, 6, crc32fast::hash(&piece)].map(u32::to_le_bytes).as_flattened()].concat();
        changed.extend([&header[..], &crc32fast::hash(&header).to_le_bytes(), &piece].concat());
    }
    workspace.write("other", changed);
    for engine in ENGINES {
        workspace
            .check(&format!("replay {engine} other"))
            .assert_status("125")
            .assert_says("actual: *exit_group(0x927c)");
    }
}

fn children_are_checked_only_as_asked() {
    const FINDING: &str = "write(buf) points to uninit";
    let workspace = Workspace::with_program("varying");
    let run = |options: &str| workspace.check(&format!("{options} -q --error-exitcode=1 ./varying spawn"));
    let plain = run("");
    for way in
        ["--deterministic", "record -o run --trace-children=yes --trace-children-skip=*/sh", "record -o run"]
    {
        assert_eq!(run(way), plain);
    }
    assert_eq!(workspace.check("replay run"), plain);
    workspace.check("replay --trace-children=yes run").assert_says(FINDING);
    assert_ne!(run("record -o run --trace-children=yes").assert_says(FINDING).stdout, plain.stdout);
    workspace.check("replay run").assert_says(FINDING);
    workspace
        .check("record -q -o run ./varying spawn gap")
        .assert_says("in ./varying: *unsupported instruction");
}

/// Reading the holes would outlast any test.
fn a_sparse_mapping_costs_only_its_data() {
    let workspace = Workspace::with_program("varying");
    let recorded = workspace.check("record -q -o run ./varying sparse");
    assert!(
        recorded.stdout.ends_with("= 3\n") && fs::metadata(workspace.path("run")).unwrap().len() < 8 << 20
    );
    assert_eq!(workspace.check("replay run"), recorded);
}

fn limited(workspace: &Workspace, limit: &str, words: &str) -> Outcome {
    workspace.run("sh", ["-c", &format!("ulimit {limit}; exec '{SHADOWEMU}' {words}")])
}

fn a_run_may_outnumber_the_descriptors() {
    let workspace = Workspace::with_program("varying");
    let recorded = limited(&workspace, "-n 64", "record -q -o run ./varying crowd 70");
    assert_eq!(recorded.stdout, "sum = 2415\n");
    assert_eq!(limited(&workspace, "-n 64", "replay run"), recorded);
}

fn a_container_may_forbid_the_optional_calls() {
    let workspace = Workspace::with_program("varying");
    let confined =
        |words: &str| workspace.run("./varying", ["confine", SHADOWEMU].into_iter().chain(words.split(' ')));
    for way in ["-q", "--deterministic"] {
        let recorded = confined(&format!("record {way} -q -o run ./varying crowd 5"));
        assert_eq!(recorded.stdout, "sum = 10\n");
        assert_eq!(confined("replay run"), recorded);
    }
}

fn a_file_size_limit_spares_the_program() {
    let workspace = Workspace::with_program("varying");
    let record = |limit| limited(&workspace, limit, "record -q -o run ./varying crowd 2");
    assert_eq!(record("-f 8").assert_status("0").assert_says("nothing is recorded").stdout, "sum = 1\n");
    // Room for the dynamic loader, which is stored before the program starts, but not for the C library.
    assert_eq!(
        record("-f 1200").assert_status("0").assert_says("the recording ends here").stdout,
        "sum = 1\n"
    );
    workspace.check("replay run").assert_status("125").assert_says("cut short");
    let recorded = workspace.check("record -q -o run ./varying limit");
    assert!(recorded.assert_silent().stdout.ends_with("= 1\n"));
    assert_eq!(workspace.check("replay run"), recorded);
}

fn what_cannot_be_recorded_is_said() {
    let workspace = Workspace::with_program("varying");
    workspace
        .check("record -q ./varying device")
        .assert_says("what socket:* puts in its mapping is not recorded");
    workspace.check("record -q ./varying device /dev/zero").assert_status("0").assert_silent();
    workspace.write("exit.s", ".globl _start\n_start: mov $1, %eax\nint $0x80\n");
    workspace.run("gcc", ["-m32", "-nostdlib", "-static", "exit.s", "-o", "narrow"]).assert_status("0");
    workspace.check("record -q env env ./narrow").assert_says("starts a program that cannot be recorded");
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
    let replayed = workspace.check("replay run --deterministic --error-exitcode=9 --leak-check=full");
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
    for format in [1, 2] {
        let (whole, printed) =
            (kept(&format!("tour-{format}.trace")), kept_text(&format!("tour-{format}.txt")));
        for length in (12..whole.len()).step_by(whole.len() / 40) {
            workspace.write("part", &whole[..length]);
            assert!(printed.starts_with(&workspace.check("replay part").assert_says("cut short").stdout));
        }
    }
}

fn a_full_disk_is_named() {
    let workspace = Workspace::with_program("varying");
    workspace.check("record -o /dev/full ./varying send").assert_status("1").assert_says("No space left");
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
    // The file changes behind the recorder's back, while the program waits at the gate.
    let script = format!(
        "mkfifo gate; {{ printf new 1<> input; }} > gate & exec '{SHADOWEMU}' record -q -o run ./varying rewrite"
    );
    let recorded = workspace.run("sh", ["-c", &script]);
    assert_eq!(recorded.assert_says("input changed while the program had it mapped").stdout, "new\n");
    let replayed = workspace.check("replay run");
    assert_holds(
        &replayed.assert_status("125").assert_says("expected: the call write(1, *").stderr,
        "actual: * of \"old",
    );
}
