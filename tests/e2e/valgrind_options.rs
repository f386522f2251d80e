//! Valgrind's less common options.

use crate::workspace::{Workspace, assert_holds, assert_in_order};

crate::trials! {
    no_option_of_memchecks_is_unknown needs ["valgrind"],
    values_that_ask_for_nothing_are_accepted,
    stacks_can_merge_recursion_and_omit_inlined_calls,
    realloc_to_zero_can_keep_its_block,
    calls_and_signals_are_traced,
    a_required_symbol_must_be_there,
    call_trees_add_up needs ["callgrind_annotate", "ms_print"],
}

fn no_option_of_memchecks_is_unknown() {
    let workspace = Workspace::new();
    let help = workspace.run("valgrind", ["--help-debug"]).stdout;
    let names = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split_once('='));
    let names: Vec<_> = names.map(|(name, _)| name).filter(|name| !name.contains(' ')).collect();
    assert!(names.len() > 100, "{help}");
    for name in names {
        workspace.check(&format!("--{name}=no --version")).assert_never_says("Unknown option");
    }
}

fn values_that_ask_for_nothing_are_accepted() {
    let workspace = Workspace::new();
    let options = "--xtree-leak=no --xtree-memory=none --vgdb-stop-at=none --modify-fds=no --db-attach=no \
                   --workaround-gcc296-bugs=no --soname-synonyms= --ignore-ranges= --trace-malloc=no";
    workspace.check(&format!("-q {options} true")).assert_status("0").assert_silent();
    assert_eq!(workspace.read_all("xt").len(), 0);
}

fn stacks_can_merge_recursion_and_omit_inlined_calls() {
    let workspace = Workspace::with_program("recursive");
    let check = |option| workspace.check(&format!("-q --leak-check=full {option} ./recursive"));
    let place = workspace.marked("recursive.c", "allocation");
    let merged = check("--merge-recursive-frames=1").stderr;
    let (_, leak) = merged.split_once("definitely lost").unwrap();
    assert_in_order(leak, &["malloc", &format!("inlined ({place})"), "descend", "descend", "main"]);
    assert_eq!(leak.matches("descend").count(), 2);
    check("--read-inline-info=no").assert_says(&format!("descend ({place})")).assert_never_says("inlined");
}

fn realloc_to_zero_can_keep_its_block() {
    let workspace = Workspace::with_program("recursive");
    workspace.check("./recursive").assert_status("0");
    workspace.check("record -o run --realloc-zero-bytes-frees=no ./recursive").assert_status("1");
    workspace.check("replay run").assert_status("1").assert_says("ERROR SUMMARY");
}

fn calls_and_signals_are_traced() {
    let workspace = Workspace::with_program("recursive");
    let log =
        workspace.check("-q --trace-malloc=yes --trace-syscalls=yes --trace-signals=yes ./recursive").stderr;
    assert_in_order(
        &log,
        &[
            "-- malloc(100) = 0x",
            "-- calloc(3,5) = 0x",
            "-- free(0x",
            "(234) sys_tgkill ( 0x*, 0x*, 0xa ) --> Success(0x0)",
            "signal 10 (SIGUSR1), code -6, reaches thread 1 at 0x*: handler 0x",
            "-- realloc(0x*,0) = 0x0",
        ],
    );
}

fn a_required_symbol_must_be_there() {
    let workspace = Workspace::with_program("recursive");
    let check = |wanted| workspace.check(&format!("--require-text-symbol={wanted} ./recursive"));
    for wanted in [":libc.so*:put?", ",NONE,descend", ":libabsent.so:anything"] {
        check(wanted).assert_status("0");
    }
    check(":libc.so*:descend").assert_status("1").assert_says("libc.so.6 has no function `descend`");
}

fn call_trees_add_up() {
    let workspace = Workspace::with_program("recursive");
    let options = "--xtree-memory=full --xtree-memory-file=heap --xtree-leak=yes --xtree-leak-file=leaks";
    let outcome = workspace.check(&format!("{options} --show-realloc-size-zero=no ./recursive"));
    outcome
        .assert_says("xtree leak report: */leaks")
        .assert_says("1 errors")
        .assert_never_says("loss record");
    assert_holds(&workspace.read("heap"), "totals: 115 2 144 7 29 5");
    assert_holds(&workspace.read("leaks"), "totals: 15 0 0 100 0 1 0 0 1");
    let annotated =
        workspace.run("callgrind_annotate", ["--inclusive=yes", "--auto=no", "--show=totB", "heap"]);
    assert_holds(&annotated.assert_silent().stdout, "44 (*%)*recursive.c:main");

    workspace.check("--xtree-memory=allocs --xtree-memory-file=heap.ms ./recursive");
    assert_holds(
        &workspace.run("ms_print", ["heap.ms"]).assert_silent().stdout,
        "(100B) 0x*: inlined (recursive.c:",
    );
}
