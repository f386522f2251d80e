//! `--report-dir` and `shadowemu summary`.

use std::fs;

use serde_json::{Value, json};

use crate::workspace::{Outcome, SHADOWEMU, Workspace, assert_holds, assert_in_order, holds};

crate::trials! {
    reports_with_one_origin_are_one_bug,
    a_ctest_suite_with_wrappers_gives_its_three_bugs needs ["cmake", "ctest", "make"],
    own_programs_come_before_system_tools,
    killed_and_unprivileged_processes_lose_nothing,
    a_vfork_child_writes_in_its_parents_journal,
    what_ran_unchecked_is_named,
    a_baseline_survives_moves_and_catches_new_bugs,
    bad_input_is_named_and_fails,
    suppression_and_option_files_are_never_ignored_in_silence,
    a_recording_is_described_and_its_errors_numbered,
    a_recorded_panic_or_deadlock_is_a_bug needs ["rustc"],
    sarif_locates_every_result,
    editors_read_the_gnu_format needs ["vim"],
    the_page_filters_and_keeps_text_as_text needs ["chromium"],
    a_run_can_write_the_page_itself,
}

/// Runs `./suite` once for each comma-separated list of arguments.
fn run_tests(workspace: &Workspace, folder: &str, tests: &str) {
    for test in tests.split(',') {
        workspace.check(&format!("-q --leak-check=full --report-dir={folder} ./suite {test}"));
    }
}

fn shell(workspace: &Workspace, script: &str) -> Outcome {
    workspace.run("sh", ["-ec", script, SHADOWEMU])
}

fn read_json(workspace: &Workspace, name: &str) -> Value {
    serde_json::from_str(&workspace.read(name)).unwrap()
}

fn reports_with_one_origin_are_one_bug() {
    let workspace = Workspace::with_program("suite");
    run_tests(&workspace, "reports", "leak,length 10,length 9,tag,counter locals,overrun,clean");
    let outcome = workspace.check("summary --json-file=all reports");
    assert_in_order(
        &outcome.assert_status("1").assert_silent().stdout,
        &[
            "Bug 1: Invalid write of size 1",
            "Seen 3 times in 1 process:",
            "Bug 2: Use of uninitialised value of size 8",
            "by message_new (suite.c:26)",
            "Also reported at:",
            "test_length (suite.c:34): message->header.length (int) was never written",
            "Seen 3 times in 3 processes:",
            "./suite length 9",
            "./suite length 10",
            "./suite tag",
            "*counter (int) was never written",
            "first (int) was never written",
            "second (int) was never written",
            "Bug 6: 5 bytes in 1 blocks are definitely lost",
            "SUMMARY: 6 bugs in 7 processes",
        ],
    );
    let object = &read_json(&workspace, "all")["bugs"][1]["reports"][1]["object"];
    let member = |it: &Value| json!([it["name"], it["bytes"]["start"], it["undefined_bytes"]]);
    assert_eq!(
        object["members"].as_array().unwrap().iter().map(member).collect::<Value>(),
        json!([
            ["message->header.kind", 0, 0],
            [null, 1, 3],
            ["message->header.length", 4, 4],
            ["message->sequence", 8, 0],
            ["message->tag", 16, 4],
            [null, 20, 4]
        ])
    );
    assert_eq!(object["used"], 4);

    run_tests(&workspace, "clean", "clean");
    assert_eq!(workspace.check("summary clean").assert_status("0").stdout, "SUMMARY: 0 bugs in 1 process\n");
}

fn a_ctest_suite_with_wrappers_gives_its_three_bugs() {
    let workspace = Workspace::with_program("suite");
    let tests = [("a", "length"), ("b", "tag overrun"), ("c", "leak overrun"), ("d", "clean")];
    let mut lists = String::from(
        "cmake_minimum_required(VERSION 3.16)\nproject(p C)\ninclude(CTest)\nadd_executable(suite suite.c)\n",
    );
    for (name, arguments) in tests {
        workspace.write(&format!("{name}.test"), format!("#!/bin/sh\n./suite {arguments} | sed s/a/b/\n"));
        lists += &format!("add_test({name} ${{CMAKE_SOURCE_DIR}}/{name}.test)\n");
    }
    workspace.write("CMakeLists.txt", lists);
    // As in docs/ci.md.
    let script = r#"chmod +x *.test
        cmake -B build -DCMAKE_BUILD_TYPE=Debug -DMEMORYCHECK_TYPE=Valgrind -DMEMORYCHECK_COMMAND="$0" \
            -DMEMORYCHECK_COMMAND_OPTIONS="-q --leak-check=full --report-dir=$PWD/reports"
        cmake --build build
        (cd build && ctest -j2 -T memcheck)"#;
    shell(&workspace, script).assert_status("0");
    let outcome = workspace.check("summary --ignore-system --json-file=all reports");
    assert_holds(&outcome.assert_status("1").stdout, "./suite tag overrun  <-  */b.test");
    let tests_of = |bug: &Value| {
        let test = |it: &Value| it["parents"][0].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        bug["commands"].as_array().unwrap().iter().map(test).collect::<Vec<_>>().join(" ")
    };
    let found: Vec<_> =
        read_json(&workspace, "all")["bugs"].as_array().unwrap().iter().map(tests_of).collect();
    assert_eq!(found, ["b.test c.test", "a.test b.test", "c.test"]);
}

fn own_programs_come_before_system_tools() {
    let workspace = Workspace::with_program("suite");
    let options =
        "-q --leak-check=full --errors-for-leak-kinds=all --show-leak-kinds=none --report-dir=reports";
    shell(&workspace, &format!("\"$0\" {options} sh -c 'echo | sed s/a/b/; ./suite leak'")).assert_silent();
    let text = workspace.check("summary reports").stdout;
    assert_in_order(
        &text,
        &[
            "Bug 1: 5 bytes",
            "./suite leak  <-  sh -c",
            "The rest are in system programs",
            "sed s/a/b/",
            "1 in your code",
        ],
    );
    assert_holds(
        &workspace.check("summary -q --ignore-system reports").stdout,
        "SUMMARY: 1 bug in * in system programs ignored",
    );
}

fn killed_and_unprivileged_processes_lose_nothing() {
    let workspace = Workspace::with_program("suite");
    let line = "-q --child-silent-after-fork=yes --report-dir=reports ./suite overrun fork counter kill";
    workspace.check(line).assert_never_says("counter");
    let text = workspace.check("summary reports").stdout;
    assert_in_order(
        &text,
        &["Seen 3 times in 1 process", "counter", "Note: 1 process did not finish", "2 bugs in 2 processes"],
    );

    let script = r#""$0" -q --report-dir=dropped --sarif-file=sarif ./suite drop overrun fork counter kill; chmod 700 "$PWD""#;
    shell(&workspace, script).assert_never_says("cannot");
    assert_holds(&workspace.check("summary dropped").stdout, "2 bugs in 2 processes");
    assert_eq!(read_json(&workspace, "sarif")["runs"][0]["results"].as_array().unwrap().len(), 2);
}

fn a_vfork_child_writes_in_its_parents_journal() {
    let workspace = Workspace::with_program("suite");
    workspace.check("--report-dir=reports --html-file=page ./suite counter spawn");
    let outcome = workspace.check("summary reports");
    assert_in_order(
        &outcome.assert_silent().stdout,
        &["./suite overrun  <-  ./suite", "2 bugs in 2 processes"],
    );
    assert!(!holds(&outcome.stdout, "Note") && !workspace.read("page").contains("<p class=\"caveat"));

    workspace.check("--report-dir=killed ./suite spawn kill");
    assert_holds(&workspace.check("summary killed").stdout, "1 process did not finish");
}

fn what_ran_unchecked_is_named() {
    let workspace = Workspace::with_program("suite");
    shell(&workspace, r#""$0" -q --report-dir=reports --trace-children=no sh -c './suite overrun; true'"#);
    run_tests(&workspace, "reports", "abort");
    let text = workspace.check("summary reports").stdout;
    assert_in_order(
        &text,
        &["1 process died of SIGABRT: `./suite abort`", "1 program ran unchecked*`./suite`", "0 bugs"],
    );
}

fn a_baseline_survives_moves_and_catches_new_bugs() {
    let workspace = Workspace::with_program("suite");
    run_tests(&workspace, "old", "length overrun leak counter");
    workspace.check("summary --json-file=known old").assert_status("1");
    let compare = |folder| workspace.check(&format!("summary --baseline=known --json-file=next {folder}"));
    let fingerprints = |name| {
        let bugs = read_json(&workspace, name)["bugs"].as_array().unwrap().clone();
        bugs.iter().map(|bug| bug["fingerprint"].to_string()).collect::<Vec<_>>()
    };

    // Another directory, other lines and other indentation.
    workspace.write("moved/suite.c", workspace.read("suite.c").replace('\n', "\n\n").replace("    ", "\t"));
    shell(&workspace, "rm suite.c; cd moved; gcc -g -w -fstack-protector-all suite.c -o ../suite")
        .assert_status("0");
    run_tests(&workspace, "same", "counter leak overrun length");
    assert_holds(
        &compare("same").assert_status("0").stdout,
        "0 new bugs in 1 process; 4 known from the baseline, 0 fixed",
    );
    assert_eq!(fingerprints("known"), fingerprints("next"));

    // A leak that was shown, but was no error, does not excuse one that is.
    workspace.check("--leak-check=full --errors-for-leak-kinds=none --report-dir=lenient ./suite leak");
    workspace.check("summary --json-file=shown lenient").assert_status("0");
    run_tests(&workspace, "strict", "leak");
    workspace.check("summary --baseline=shown strict").assert_status("1");

    // The second overrun is in the same function as the first.
    for (folder, change) in [("worse", "true"), ("sourceless", "rm moved/suite.c")] {
        shell(&workspace, change);
        run_tests(&workspace, folder, "tag worse");
        let outcome = compare(folder);
        assert_holds(
            &outcome.assert_status("1").stdout,
            "1 new bug in 1 process; 2 known from the baseline, 2 fixed",
        );
        assert!(holds(&outcome.stdout, "1 bytes after a block") && !holds(&outcome.stdout, "uninitialised"));
    }
}

fn bad_input_is_named_and_fails() {
    let workspace = Workspace::with_program("suite");
    run_tests(&workspace, "good", "clean");
    run_tests(&workspace, "buggy", "overrun counter");
    workspace.check("summary --json-file=known good").assert_status("0");
    let path = fs::read_dir(workspace.path("buggy")).unwrap().next().unwrap().unwrap().path();
    let (journal, known) = (fs::read_to_string(path).unwrap(), workspace.read("known"));
    fs::create_dir(workspace.path("empty")).unwrap();
    workspace.write("cut/a.findings", &journal[..journal.find("UninitCondition").unwrap()]);
    workspace.write("blank/a.findings", "");
    workspace.write("damaged/a.findings", journal.replacen("\"stack\"", "\"stuck\"", 1));
    workspace.write("newer/a.findings", journal.replace("\"format\":1", "\"format\":2"));
    workspace.write("known.newer", known.replace(env!("CARGO_PKG_VERSION"), "99.0.0"));
    workspace.write("known.cut", &known[..20]);
    workspace.write("known.foreign", "{}");
    for (line, cause) in [
        ("", "expected a folder"),
        ("good missing", "cannot read missing: No such file"),
        ("empty", "no findings in empty"),
        ("good suite.c", "suite.c is not a findings file"),
        ("good cut", "cut/a.findings is half-written*line 3"),
        ("good blank", "blank/a.findings is empty"),
        ("good damaged", "damaged/a.findings is damaged at line 2"),
        ("good newer", "newer/a.findings was written by a newer shadowemu"),
        ("--baseline=missing good", "the baseline missing cannot be read"),
        ("--baseline=known.newer good", "from a newer shadowemu (99.0.0)"),
        ("--baseline=known.cut good", "half-written"),
        ("--baseline=known.foreign good", "was not written by"),
        ("--html-file=missing/page good", "cannot write to missing/page"),
        ("--source-root=missing good", "not a directory"),
        ("--basline=known good", "did you mean --baseline?"),
    ] {
        workspace.check(&format!("summary {line}")).assert_status("1").assert_says(cause);
    }
    assert_holds(&workspace.check("summary cut").stdout, "Invalid write");
    workspace.write("good/notes.txt", "hello");
    let twice = workspace.check("summary good good");
    assert_holds(&twice.assert_status("0").assert_says("skipped: good/notes.txt").stdout, "in 1 process");
}

fn suppression_and_option_files_are_never_ignored_in_silence() {
    let workspace = Workspace::with_program("suite");
    workspace.write("typed", "# known\r{\r name\r memcheck: Addr1\r fun: test_overrun \r}\r");
    workspace.write(".valgrindrc", "# shared\r--suppressions=typed\r");
    workspace.check("-q ./suite overrun").assert_silent();
    shell(&workspace, "ln -sf missing .valgrindrc");
    workspace.check("-q ./suite").assert_says(".valgrindrc was not read: No such file");
}

fn a_recording_is_described_and_its_errors_numbered() {
    let workspace = Workspace::with_program("suite");
    let script = r#"mkdir runs; "$0" record -o runs/one --trace-children=yes sh -c './suite counter; ./suite overrun length; echo out'
                    touch -d 2001-01-01 runs/one; date -u +%Y"#;
    let year = shell(&workspace, script).stdout.lines().last().unwrap().to_owned();
    let outcome = workspace.check("summary runs");
    assert_in_order(
        &outcome.assert_status("1").assert_silent().stdout,
        &[
            "Recording runs/one",
            "Command: sh -c './suite counter;",
            &format!("Date: {year}-??-?? ??:??:?? UTC"),
            "  ./suite counter",
            "1  Conditional jump*, at test_counter",
            "2  Invalid write of size 1, at test_overrun",
            "3  Conditional jump*, at test_length",
            "./suite overrun length  <-  sh -c",
            "Its history: shadowemu why runs/one 2",
        ],
    );
    assert!(!outcome.stdout.lines().any(|line| line == "out"));
    assert_holds(&workspace.check("why runs/one 3").stdout, "at *test_length");

    workspace.check("summary --html-file=page runs").assert_silent();
    assert_holds(
        &workspace.read("page"),
        "class=\"step\"*<mark data-line=\"34\">*shadowemu debug runs/one *.*",
    );

    let whole = fs::read(workspace.path("runs/one")).unwrap();
    fs::write(workspace.path("cut"), &whole[..whole.len() - 1]).unwrap();
    workspace.check("summary cut").assert_status("1").assert_says("cannot replay all of cut: *cut short");
}

fn a_recorded_panic_or_deadlock_is_a_bug() {
    let workspace = Workspace::with_program("suite");
    workspace.write("panics.rs", include_str!("../programs/panics.rs"));
    let panic = format!("1  A thread panicked, at *{}", workspace.marked("panics.rs", "index"));
    for (strategy, last) in
        [("-Cpanic=unwind", "1 bug in"), ("-Cpanic=abort", "2  Process terminating*SIGABRT")]
    {
        workspace.run("rustc", ["-g", strategy, "panics.rs"]).assert_status("0");
        // Printing a backtrace would make the replays long.
        shell(&workspace, r#"RUST_BACKTRACE=0 "$0" record ./panics"#);
        assert_in_order(&workspace.check("summary panics.trace").assert_status("1").stdout, &[&panic, last]);
    }

    workspace.check("record --report-dir=reports ./suite deadlock");
    let outcome = workspace.check("summary suite.trace");
    assert_in_order(
        &outcome.assert_status("1").stdout,
        &["1  The program is in a deadlock", "1 bug in 1 process"],
    );
    assert_holds(&workspace.check("summary reports").stdout, "Note: `./suite deadlock` was in a deadlock");
}

fn sarif_locates_every_result() {
    let workspace = Workspace::with_program("suite");
    let script = r#"odd=$(printf 'a b\351'); mkdir "$odd" build; mv suite.c "$odd"; cd build
        gcc -g -w "../$odd/suite.c" -o ../suite; gcc -w -s "../$odd/suite.c" -o bare
        "$0" -q --report-dir=../reports --sarif-file=../live --source-root=.. ../suite overrun overrun
        "$0" -q --report-dir=../reports ./bare counter
        "$0" summary --sarif-file=../merged --source-root=.. ../reports"#;
    shell(&workspace, script).assert_status("1");
    let results = |name| read_json(&workspace, name)["runs"][0]["results"].as_array().unwrap().clone();
    let place = |result: &Value| {
        let place = &result["locations"][0]["physicalLocation"];
        json!([place["artifactLocation"]["uri"], place["region"]["startLine"]])
    };
    let (live, merged) = (results("live"), results("merged"));
    assert_eq!(
        merged.iter().map(place).collect::<Value>(),
        json!([["a%20b%E9/suite.c", 64], ["build/bare", 1]])
    );
    assert_eq!(
        (place(&live[0]), &live[0]["partialFingerprints"]),
        (place(&merged[0]), &merged[0]["partialFingerprints"])
    );
    assert_holds(
        merged[0]["message"]["text"].as_str().unwrap(),
        "Seen 6 times in 1 process: ../suite overrun overrun",
    );
}

fn editors_read_the_gnu_format() {
    let workspace = Workspace::with_program("suite");
    workspace.check("--error-format=gnu --log-file=live --report-dir=reports ./suite overrun");
    workspace.write("merged", workspace.check("summary --error-format=gnu reports").stdout);
    let save = "call writefile(map(filter(getqflist(), 'v:val.valid'), 'bufname(v:val.bufnr).\":\".v:val.lnum.v:val.text'), 'list')";
    for log in ["live", "merged"] {
        workspace.run("vim", ["-es", "-u", "NONE", "-c", &format!("cgetfile {log}"), "-c", save, "-c", "qa"]);
        let overrun = workspace.marked("suite.c", "overrun");
        assert_in_order(
            &workspace.read("list"),
            &[
                &format!("{overrun} error: Invalid write of size 1: Address * is 0 bytes after"),
                "suite.c:86 note: called from main",
                "suite.c:62 note: Address",
            ],
        );
    }
}

/// The page's elements once its script has run.
fn rendered(workspace: &Workspace, page: &str, fragment: &str) -> String {
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --user-data-dir=browser --dump-dom";
    let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
    let address = format!("file://{}#{fragment}", workspace.path(page).display());
    let words = flags.split(' ').chain(as_root).chain(["--host-resolver-rules=MAP * ~NOTFOUND", &address]);
    workspace.run("chromium", words).assert_status("0").stdout.clone()
}

fn the_page_filters_and_keeps_text_as_text() {
    let workspace = Workspace::with_program("suite");
    run_tests(&workspace, "reports", "length <img/src=x>,overrun,leak");
    workspace.check("summary --html-file=page.html reports");
    let page = workspace.read("page.html");
    assert!(!page.contains("http:") && !page.contains("https:") && page.contains("default-src 'none'"));
    let dom = rendered(&workspace, "page.html", "filter=header.LENGTH");
    assert_holds(&dom, "1 of 3 shown");
    assert_holds(&dom, "<mark data-line=\"34\">*// &lt;script&gt;alert(\"&amp;\")&lt;/script&gt;</mark>");
    assert_holds(&dom, "./suite length '&lt;img/src=x&gt;'");
    assert_holds(
        &dom,
        "<tr class=\"used\"><td>4</td><td>message-&gt;header.length</td><td>int</td><td><i class=\"cell undefined\"",
    );
    assert_eq!((dom.matches("<script").count(), dom.matches("<img").count()), (1, 0));
}

fn a_run_can_write_the_page_itself() {
    let workspace = Workspace::with_program("suite");
    workspace.check("--html-file=page ./suite overrun </script> fork counter");
    let page = workspace.read("page");
    assert_in_order(&page, &["<h1>2 bugs", "test_overrun (suite.c:64)", "test_counter (suite.c:47)"]);
    assert_eq!(page.matches("</script>").count(), 2);
}
