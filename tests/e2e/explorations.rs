//! `shadowemu explore`.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::workspace::{SHADOWEMU, Workspace, assert_in_order, tests_directory};

crate::trials! {
    races_in_c_are_found,
    races_in_cpp_are_found needs ["g++"],
    races_in_rust_are_found needs ["rustc"],
    the_accesses_are_named_and_the_recording_fails_in_each_engine,
    a_program_that_a_script_starts_is_explored,
    a_failure_that_needs_no_schedule_says_so,
    nothing_found_leaves_the_file_alone,
    a_run_that_is_spoilt_by_the_last_is_no_finding,
    an_interruption_leaves_nothing_behind,
    bad_requests_are_refused,
}

/// Each bug must be found, and its correct twin must pass as many schedules as that took, and a few more.
fn find_each(compiler: &str, source: &str, bugs: &[(&str, &str)]) {
    let workspace = Workspace::new();
    workspace.write(source, std::fs::read(tests_directory().join("programs").join(source)).unwrap());
    workspace.run(compiler, ["-g", source, "-o", "races"]).assert_status("0");
    for (bug, failure) in bugs {
        let found = workspace.check(&format!("explore -q --runs=200 --jobs=1 ./races {bug}"));
        found.assert_status("1").assert_says(&format!("fail*: {failure}"));
        let schedule =
            found.stderr.split_once("shadowemu: schedule ").and_then(|(_, rest)| rest.split(' ').next());
        let runs = schedule.map_or(1, |number| number.parse::<u32>().unwrap()) + 2;
        let twin = workspace.check(&format!("explore -q --runs={runs} --jobs=1 ./races {bug} fixed"));
        twin.assert_status("0").assert_says(&format!("tried {runs} schedules*none fails"));
    }
}

const ABORTS: &str = "the program dies of SIGABRT";
const DEADLOCKS: &str = "the threads deadlock";

fn races_in_c_are_found() {
    let bugs = [
        ("lost_increment", ABORTS),
        ("split_update", ABORTS),
        ("shared_bits", ABORTS),
        ("cleared_pointer", "the program dies of SIGSEGV"),
        ("last_user_frees", "an error is reported"),
        ("used_before_set", "the program dies of SIGSEGV"),
        ("lost_wakeup", DEADLOCKS),
        ("crossed_transfers", DEADLOCKS),
        ("published_early", "the program dies of SIGFPE"),
        ("torn_pair", ABORTS),
    ];
    find_each("gcc", "races.c", &bugs);
}

fn races_in_cpp_are_found() {
    find_each(
        "g++",
        "races.cpp",
        &[("unguarded_push", ABORTS), ("destroyed_too_soon", ""), ("flag_before_value", ABORTS)],
    );
}

fn races_in_rust_are_found() {
    find_each(
        "rustc",
        "races.rs",
        &[("load_then_store", "the program panics"), ("opposite_locks", DEADLOCKS)],
    );
}

fn the_accesses_are_named_and_the_recording_fails_in_each_engine() {
    let workspace = Workspace::with_program("races");
    let increment = workspace.marked("races.c", "increment");
    let found = workspace.check("explore -q --runs=50 ./races lost_increment");
    let lines =
        ["hits == 2", "Two accesses to hits", "Thread 2", &increment, "Thread 3", &increment, "races.trace"];
    assert_in_order(&found.assert_status("1").stderr, &lines);
    for engine in ["interpreter", "jit"] {
        workspace
            .check(&format!("replay --engine={engine} races.trace"))
            .assert_status("signal 6")
            .assert_says("hits == 2");
    }
    assert_in_order(
        &workspace.check("why races.trace").stdout,
        &["Stored 1 in hits*in thread", &increment, "gives up"],
    );

    let found = workspace.check("explore -q --runs=50 -o stuck ./races crossed_transfers");
    found.assert_says("waits for the mutex *, which thread 3 holds");
    workspace.check("replay stuck").assert_status("signal 9").assert_says("deadlock");
    assert_in_order(
        &workspace.check("why stuck").stdout,
        &["deadlock", "which thread 2 holds", "none to follow"],
    );
}

fn a_program_that_a_script_starts_is_explored() {
    let workspace = Workspace::with_program("races");
    workspace.write("script", "read bug; echo passing; ./races $bug; exit $?");
    let line = format!("echo split_update | '{SHADOWEMU}' explore -q --runs=50 sh script");
    let found = workspace.run("sh", ["-c", &line]);
    found
        .assert_status("1")
        .assert_says("exits with status 134, where the first run's was 0")
        .assert_says("accesses to balance");
    assert_eq!(found.stdout, "passing\n");
}

fn a_failure_that_needs_no_schedule_says_so() {
    let workspace = Workspace::with_program("crashes");
    let found = workspace.check("explore -o found ./crashes freed");
    found.assert_status("1").assert_says("Invalid read").assert_says("no schedule is needed");
    workspace.check("replay found").assert_says("Invalid read");
}

fn nothing_found_leaves_the_file_alone() {
    let workspace = Workspace::with_program("races");
    workspace.write("earlier", "precious");
    workspace
        .check("explore --runs=4 -o earlier ./races torn_pair fixed")
        .assert_status("0")
        .assert_says("tried 4 schedules");
    let single = workspace.check("explore -o earlier echo hidden");
    single.assert_status("0").assert_says("tried 1 schedule*one thread");
    assert_eq!((single.stdout.as_str(), workspace.read("earlier").as_str()), ("", "precious"));
    assert!(workspace.read_all(".shadowemu").is_empty());
}

fn a_run_that_is_spoilt_by_the_last_is_no_finding() {
    let workspace = Workspace::new();
    workspace.write("script", "mkdir once; exit $?");
    workspace
        .check("explore sh script")
        .assert_status("125")
        .assert_says("depend on what earlier ones have left");
}

fn an_interruption_leaves_nothing_behind() {
    let workspace = Workspace::new();
    workspace.write("temporary/keep", "");
    workspace.write("script", "setsid sh -c 'echo > started; while :; do :; done' $0; :");
    let script = workspace.path("script");
    let mut command = workspace.command(SHADOWEMU);
    command.args(["explore", "--seconds=170", "sh"]).arg(&script).env("TMPDIR", workspace.path("temporary"));
    let mut explorer = command.stdin(Stdio::null()).spawn().unwrap();
    while !workspace.path("started").exists() {
        assert!(explorer.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    kill_process(Pid::from_child(&explorer), Signal::INT).unwrap();
    let status = explorer.wait().unwrap();
    let signal = std::os::unix::process::ExitStatusExt::signal(&status);
    assert_eq!(status.code().or(signal.map(|signal| 128 + signal)), Some(130));
    let commands = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
    assert_eq!(
        commands.filter(|line| String::from_utf8_lossy(line).contains(script.to_str().unwrap())).count(),
        0
    );
    assert_eq!(std::fs::read_dir(workspace.path("temporary")).unwrap().count(), 1);
}

fn bad_requests_are_refused() {
    let workspace = Workspace::new();
    workspace.check("explore").assert_status("1").assert_says("usage: shadowemu explore");
    workspace.check("explore ./absent").assert_status("125").assert_says("./absent");
    workspace
        .check("explore -o absent/file true")
        .assert_status("1")
        .assert_says("cannot write the recording");
    workspace.check("explore --runs=0 true").assert_status("1").assert_says("--runs");
    workspace.check("--seconds=5 true").assert_status("1").assert_says("it is for `shadowemu explore`");
}
