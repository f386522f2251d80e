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
    debug_opens_at_an_error_in_its_process needs ["gdb"],
    debug_opens_quietly_at_an_overrun needs ["gdb"],
    why_takes_an_expression_and_leaves_the_replay_in_place needs ["gdb"],
    vprint_marks_undefined_members needs ["gdb"],
    a_replay_calls_functions_in_a_copy needs ["gdb"],
    a_crash_can_be_examined needs ["gdb"],
    system_calls_are_caught needs ["gdb"],
    read_only_pages_can_be_patched needs ["gdb"],
    a_gdb_without_xml_gets_the_registers_that_it_knows needs ["gdb"],
    a_gdb_that_tires_of_waiting_is_still_served,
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

fn debug_opens_at_an_error_in_its_process() {
    let workspace = recorded("crashes", "child");
    let used = workspace.marked("crashes.c", "use");
    let printed = debug(&workspace, "run error:1", "when; monitor processes; why");
    let forget = workspace.marked("crashes.c", "forget");
    let lines = [
        "Error 1:",
        "Invalid read",
        &format!("#0 *{used}"),
        "Moment 1:",
        "1:0.0 *[failed: error 1; died of SIGSEGV]",
        &forget,
    ];
    assert_in_order(&printed, &lines);
    assert!(!printed.contains("Reading") && printed.matches("failed").count() == 1, "{printed}");
    assert_in_order(
        &debug(&workspace, "run error:2", "print $_siginfo.si_signo"),
        &["(SIGSEGV)", &used, "$1 = 11"],
    );
    workspace.check("debug run error:3").assert_status("1").assert_says("there is no error 3");
    workspace.check("debug run error:first").assert_status("1").assert_says("`first` is no error's number");
}

/// Without `-batch`, as at a terminal.
fn debug_opens_quietly_at_an_overrun() {
    let workspace = recorded("overruns", "");
    let script = "echo 'print at' | \"$0\" debug run error:1 -- -nx 2>&1";
    let printed = workspace.run("sh", ["-c", script, SHADOWEMU]).stdout;
    let frame = format!("#0 *{}", workspace.marked("overruns.c", "store"));
    assert_in_order(&printed, &["is 0 bytes after counts (int[9])", &frame, "$1 = 9"]);
    assert!(!printed.contains("/dev/null") && !printed.contains("Reading"), "{printed}");
}

fn why_takes_an_expression_and_leaves_the_replay_in_place() {
    let workspace = recorded("crashes", "index");
    let script = "when; why queue[0 + 1].index; when; why $rax; why no_such_name; print job->index";
    let printed = debug(&workspace, "run error:1", script);
    let skip = workspace.marked("crashes.c", "skip");
    assert_in_order(
        &printed,
        &["oldest first", &skip, "Now it is 5", "oldest first", &skip, "No symbol", "$1 = 5"],
    );
    let moments: Vec<_> = printed.lines().filter(|line| line.starts_with("Moment")).collect();
    assert!(moments.len() == 2 && moments[0] == moments[1], "{printed}");

    let workspace = recorded("debugged", "return");
    let printed = debug(&workspace, "run error:1", "why kept.budget");
    assert_in_order(
        &printed,
        &["Created by a heap", &workspace.marked("debugged.c", "copy"), "Now in kept.budget"],
    );
}

fn vprint_marks_undefined_members() {
    let workspace = recorded("debugged", "return");
    let printed = debug(&workspace, "run error:1", "vprint kept; vprint kept.id");
    assert_in_order(&printed, &["$1 = {id = 7", "  kept.budget: undefined", "$2 = 7", "all defined"]);
    assert!(!printed.contains("kept.id:"), "{printed}");
}

fn a_replay_calls_functions_in_a_copy() {
    let workspace = recorded("crashes", "assert");
    let script = "break is_fair; continue; print depth; call finish(job); print depth; print (int)strlen(\"four\"); \
                  call (int)write(1, \"from gdb\\n\", 9); print (int)getpid(); call forget(0); continue; delete; \
                  reverse-continue; continue; print depth";
    let events = [
        "$1 = 3",
        "$2 = 4",
        "$3 = 4",
        "from gdb",
        "= -38",
        "SIGSEGV",
        "SIGSEGV",
        "No more reverse",
        "SIGABRT",
        "= 3",
    ];
    assert_in_order(&debug(&workspace, "run", script), &events);
}

fn a_crash_can_be_examined() {
    let workspace = Workspace::with_program("crashes");
    workspace.check("record -o run ./crashes null");
    let script = "continue; continue; print is_fair(job); print depth; print (int)close(-1) + *(int *)&errno; \
                  print $_siginfo.si_signo; info proc mappings; gcore core; continue";
    for (is_live, end) in [(false, "died here"), (true, "terminated")] {
        let printed = if is_live {
            live(&workspace, "./crashes null", script)
        } else {
            debug(&workspace, "run", script)
        };
        let events = [
            "SIGSEGV",
            "$1 = 1",
            "$2 = 4",
            "$3 = 37",
            "$4 = 11",
            "r-xp */crashes",
            "[stack]",
            "Saved corefile",
            end,
        ];
        assert_in_order(&printed, &events);
        let dumped = session(&workspace, &["gdb", "crashes", "core"], "backtrace; print job->share");
        assert_in_order(&dumped, &[&workspace.marked("crashes.c", "use"), "$1 = 10"]);
        std::fs::remove_file(workspace.path("core")).unwrap();
    }
}

fn system_calls_are_caught() {
    let workspace = Workspace::with_program("crashes");
    workspace.check("record -o run ./crashes divide");
    // By number, since the names are in files that not every gdb has.
    let script =
        "break receive; continue; catch syscall 0; continue; print $rdx; continue; print $rax; continue";
    let events = ["call to syscall", "$1 = 4", "returned from syscall", "$2 = 4", "SIGFPE"];
    assert_in_order(&live(&workspace, "./crashes divide", script), &events);
    let printed = debug(&workspace, "run", &format!("{script}; reverse-continue; reverse-continue"));
    assert_in_order(&printed, &[&events[..], &["returned from syscall", "call to syscall"]].concat());
}

fn read_only_pages_can_be_patched() {
    let workspace = Workspace::with_program("crashes");
    // The first byte of the function becomes a `ret`.
    let script = "break main; continue; set var *(unsigned char *)forget = 0xc3; continue";
    assert_holds(&live(&workspace, "./crashes null", script), "exited with code 012");
}

fn a_gdb_without_xml_gets_the_registers_that_it_knows() {
    let workspace = Workspace::with_program("crashes");
    let script = "maintenance packet qSupported:multiprocess+; maintenance packet g";
    let printed = live(&workspace, "./crashes null", script);
    let registers = printed.lines().rfind(|line| line.starts_with("received:")).unwrap();
    assert_eq!(registers.split('"').nth(1).unwrap().len(), 2 * 560, "{printed}");
}

fn a_gdb_that_tires_of_waiting_is_still_served() {
    let workspace = recorded("crashes", "null");
    let line = format!("printf -- '--$?#3f' | '{SHADOWEMU}' replay --gdb=stdio run");
    assert_holds(&workspace.run("sh", ["-c", &line]).assert_status("0").stdout, "$T05");
}
