//! Real gdb, on live runs and on replays.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::workspace::{SHADOWEMU, Workspace, assert_holds, assert_in_order};

crate::trials! {
    a_reverse_watchpoint_finds_the_copy needs ["gdb"],
    breakpoints_and_watchpoints_work_both_ways_in_each_engine needs ["gdb"],
    a_replay_shows_a_report_that_was_held_back_at_its_branch needs ["gdb"],
    steps_back_undo_steps_forward needs ["gdb"],
    debug_opens_the_moments_that_why_prints needs ["gdb"],
    a_replay_stops_at_its_ends_and_cannot_be_changed needs ["gdb"],
    a_live_run_stops_at_errors_and_can_be_changed needs ["gdb"],
    monitor_commands_answer needs ["gdb"],
    vgdb_error_waits_on_a_port needs ["gdb"],
    a_waiting_guest_can_be_interrupted needs ["gdb"],
}

/// Runs `command` with gdb's options for a script of `commands`, and gives all that is printed.
fn session(workspace: &Workspace, command: &[&str], commands: &str) -> String {
    let script = commands.split(';').flat_map(|line| ["-ex", line.trim()]);
    let words = ["-c", "exec \"$@\" 2>&1", "sh"].into_iter().chain(command.iter().copied());
    workspace.run("sh", words.chain(["-nx", "-batch"]).chain(script)).stdout
}

fn debug(workspace: &Workspace, words: &str, commands: &str) -> String {
    let command: Vec<_> = [SHADOWEMU, "debug"].into_iter().chain(words.split(' ')).chain(["--"]).collect();
    session(workspace, &command, commands)
}

fn live(workspace: &Workspace, words: &str, commands: &str) -> String {
    session(workspace, &["gdb"], &format!("target remote | '{SHADOWEMU}' --gdb=stdio {words}; {commands}"))
}

/// The binary is gone, so its symbols must come from the recording.
fn recorded(program: &str, argument: &str) -> Workspace {
    let workspace = Workspace::with_program(program);
    workspace.check(&format!("record -o run ./{program} {argument}"));
    std::fs::remove_file(workspace.path(program)).unwrap();
    workspace
}

fn a_reverse_watchpoint_finds_the_copy() {
    let workspace = recorded("debugged", "return");
    let [used, copy] = ["use", "copy"].map(|mark| workspace.marked("debugged.c", mark));
    let printed = debug(
        &workspace,
        "run",
        "continue; backtrace; watch kept.budget; reverse-continue; backtrace; print *peer",
    );
    let error = "kept.budget (int) holds an uninitialised value";
    assert_in_order(
        &printed,
        &[
            error,
            "SIGTRAP",
            &format!("#0 *{used}"),
            "given undefined bits",
            &format!("#0 *{copy}"),
            "{id = 7,",
        ],
    );

    let workspace = recorded("journey", "");
    let printed = debug(&workspace, "run", "continue; watch -l taken; reverse-continue; backtrace");
    assert_in_order(
        &printed,
        &["Old value = {key = 5", &format!("#? *{}", workspace.marked("journey.c", "take"))],
    );
}

fn breakpoints_and_watchpoints_work_both_ways_in_each_engine() {
    let workspace = recorded("debugged", "return");
    let script = "break reach; continue; when; continue; info threads; reverse-continue; when; delete; \
                  watch milestone; continue; continue; continue; when; reverse-continue; reverse-continue; delete; \
                  rwatch total; continue; when; delete; break twice if number == 199990; reverse-continue; when";
    let moments = ["interpreter", "jit", "auto"].map(|engine| {
        let printed = debug(&workspace, &format!("--engine={engine} --checkpoint-memory=1 run"), script);
        let stops = [
            "reach (round=100000)",
            "reach (round=200000)",
            "Thread 1.1",
            "Thread 1.2",
            "reach (round=100000)",
            "New value = 100000",
            "New value = 200000",
            "New value = 300000",
            "New value = 200000",
            "New value = 100000",
            "Value = 40000200000",
            "twice (number=199990)",
        ];
        assert_in_order(&printed, &stops);
        printed.lines().filter(|line| line.starts_with("Moment")).map(String::from).collect::<Vec<_>>()
    });
    assert!(moments[0].len() == 5 && moments[0][0] == moments[0][1], "{moments:?}");
    assert!(moments.iter().all(|seen| *seen == moments[0]), "{moments:?}");
}

fn a_replay_shows_a_report_that_was_held_back_at_its_branch() {
    let workspace = Workspace::with_program("tally");
    workspace.run("gcc", ["-g", "-O2", "-w", "tally.c", "-o", "tally"]).assert_status("0");
    workspace.check("record -o run ./tally");
    let [branch, used] = ["branch", "use"].map(|mark| workspace.marked("tally.c", mark));
    let (top, caller) = (format!("#0 *{branch}"), format!("#1 *{used}"));
    let printed = debug(&workspace, "run", "continue; backtrace; continue; reverse-continue; backtrace");
    assert_in_order(
        &printed,
        &["Error 1", "came to matter", &top, &caller, "exited here", "Error 1", &top, &caller],
    );
}

fn steps_back_undo_steps_forward() {
    let workspace = recorded("debugged", "return");
    let walk = |step: &str| format!("{step}; print/x {{(long)$pc, (long)$sp, $rax, (long)$rbp}};").repeat(40);
    let script = format!(
        "break main; continue; delete; {} {} next; next; reverse-next; frame",
        walk("stepi"),
        walk("reverse-stepi")
    );
    let printed = debug(&workspace, "run", &script);
    let states: Vec<_> = printed
        .lines()
        .filter_map(|line| line.strip_prefix('$')?.split_once(" = "))
        .map(|(_, state)| state)
        .collect();
    assert!(states.len() == 80 && states[..39].iter().eq(states[40..79].iter().rev()), "{printed}");
    assert_holds(printed.lines().rev().take(3).collect::<String>().as_str(), "peer->id = 7;");
}

fn debug_opens_the_moments_that_why_prints() {
    let workspace = recorded("histories", "child");
    let told = workspace.check("why run 2").stdout;
    let moment =
        |step| told.lines().rfind(|line| line.contains(step)).unwrap().split_whitespace().next().unwrap();
    let printed = debug(
        &workspace,
        &format!("run {}", moment("Copied")),
        &format!("backtrace; goto {}; backtrace", moment("Created")),
    );
    let [copy, text] = ["copy", "text"].map(|mark| format!("#? *{}", workspace.marked("histories.c", mark)));
    assert_in_order(&printed, &[&copy, &format!("Moment {}", moment("Created")), &text]);
    workspace.check("debug run 99999999.0").assert_status("1").assert_says("the recording ends at");
    workspace.check("debug run soon").assert_status("1").assert_says("`soon` is no moment");
    workspace
        .check("debug --process=1 run")
        .assert_status("1")
        .assert_says("1:0.0  process * ./histories child");
}

fn a_replay_stops_at_its_ends_and_cannot_be_changed() {
    let workspace = recorded("debugged", "abort");
    let script = "monitor v.set vgdb-error 9; continue; backtrace; info sharedlibrary; continue; set var total = 1; \
                  monitor make_memory defined 4096; reverse-continue; when; continue";
    let printed = debug(&workspace, "run", script);
    let events = [
        "total 160000400000",
        "SIGABRT",
        "in main",
        "Yes*libm.so",
        "died here of SIGABRT",
        "Cannot access memory",
        "cannot be changed",
        "No more reverse-execution history",
        "Moment 0.0",
        "SIGABRT",
    ];
    assert_in_order(&printed, &events);
    assert_eq!(printed.matches("total 160000400000").count(), 1);

    let workspace = recorded("varying", "die");
    assert_in_order(
        &debug(&workspace, "run", "continue; backtrace"),
        &["last words", "cut short", "in main"],
    );
}

fn a_live_run_stops_at_errors_and_can_be_changed() {
    let workspace = Workspace::with_program("debugged");
    let [used, stale] = ["use", "stale"].map(|mark| format!("#0 *{}", workspace.marked("debugged.c", mark)));
    let script = "watch milestone; continue; delete; continue; backtrace; print twice(21); set var total = 5; \
                  print $ymm15.v4_int64; print $k1; print $st0; print $fs_base != 0; next; frame; continue; backtrace; continue";
    let printed = live(&workspace, "--error-exitcode=3 ./debugged return", script);
    let events = [
        "New value = 100000",
        "SIGTRAP",
        &used,
        "= 42",
        "$4 = 0",
        "$5 = 1",
        "printf(",
        "SIGTRAP",
        &stale,
        "exited with code 03",
    ];
    assert_in_order(&printed, &events);
    ["total 5", "ERROR SUMMARY: 2 errors"].iter().for_each(|line| assert_holds(&printed, line));
}

fn monitor_commands_answer() {
    let workspace = Workspace::with_program("debugged");
    let script = "continue; eval \"monitor xb %p 16\", &kept; eval \"monitor get_vbits %p 20\", peer; \
                  eval \"monitor check_memory defined %p 16\", &kept; eval \"monitor make_memory defined %p 16\", &kept; \
                  eval \"monitor ch d %p 16\", &kept; eval \"monitor who_points_at %p\", anchor; \
                  eval \"monitor v.info location %p\", anchor + 3; monitor v.info last_error; monitor v.info n_errs_found; \
                  set var anchor = 0; monitor leak_check full definiteleak any; monitor leak_check reachable any limited 1; \
                  monitor block_list 2; monitor v.info open_fds; monitor v.clo --leak-check=full; monitor v.clo --alignment=32; \
                  monitor xb; monitor frobnicate; monitor v.set vgdb-error 5; continue";
    let printed = live(&workspace, "--log-file=log ./debugged return", script);
    let answers = [
        "00      00      00",
        "0x07    0x00",
        "ff      ff      ff",
        "00000000 00000000 ffffffff ffffffff ________",
        "4 bytes unaddressable",
        "len 16 not defined",
        "kept.budget",
        "len 16 defined",
        "inside data symbol \"anchor\"",
        "3 bytes inside a block of size 40",
        "Conditional jump",
        "n_errs_found 1",
        "40 bytes in 1 blocks are definitely lost",
        "LEAK SUMMARY",
        "still reachable in loss record",
        "LEAK SUMMARY",
        "blocks of loss record 2",
        "0x*[*]",
        "descriptor 0: /dev/null",
        "Only these can change",
        "usage: xb ADDR",
        "Unknown command",
        "exited normally",
    ];
    assert_in_order(&printed, &answers);
    assert_eq!(printed.matches("are still reachable in loss record").count(), 1, "{printed}");
    assert_holds(&workspace.read("log"), "40 bytes in 1 blocks are definitely lost");
}

/// Starts shadowemu, and reads its log up to the command for attaching.
fn await_invitation(workspace: &Workspace, line: &str) -> (std::process::Child, String) {
    let mut command = workspace.command(SHADOWEMU);
    let mut guest =
        command.args(line.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(guest.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let attach = log.find_map(|line| Some(line.split_once("gdb -ex '")?.1.trim_end_matches('\'').to_owned()));
    (guest, attach.unwrap())
}

fn vgdb_error_waits_on_a_port() {
    let workspace = Workspace::with_program("debugged");
    let (mut guest, attach) =
        await_invitation(&workspace, "-q --vgdb=yes --vgdb-error=2 --error-exitcode=4 ./debugged return");
    assert!(attach.starts_with("target remote 127.0.0.1:"), "{attach}");
    let printed =
        session(&workspace, &["gdb"], &format!("{attach}; backtrace; monitor v.info last_error; detach"));
    assert_in_order(
        &printed,
        &[&format!("#0 *{}", workspace.marked("debugged.c", "stale")), "Invalid read of size 8"],
    );
    assert_eq!(guest.wait().unwrap().code(), Some(4));
    workspace.check("-q --vgdb-error=3 ./debugged return").assert_status("0").assert_never_says("gdb");
}

fn a_waiting_guest_can_be_interrupted() {
    let workspace = Workspace::with_program("debugged");
    let (mut guest, attach) =
        await_invitation(&workspace, "-q --undef-value-errors=no --gdb=0 ./debugged wait");
    let script = [&attach, "continue", "backtrace", "kill"].into_iter().flat_map(|line| ["-ex", line]);
    let mut command = workspace.command("gdb");
    let gdb = command
        .args(["-nx", "-batch"])
        .args(script)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    guest.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    while !std::fs::read_to_string(format!("/proc/{}/stat", guest.id())).unwrap().contains(") S ") {
        std::thread::yield_now();
    }
    kill_process(Pid::from_child(&gdb), Signal::INT).unwrap();
    let printed = String::from_utf8(gdb.wait_with_output().unwrap().stdout).unwrap();
    assert_in_order(&printed, &["SIGINT", "pause", "in main", "killed"]);
    assert_eq!(guest.wait().unwrap().code(), None);
}
