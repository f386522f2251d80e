//! `shadowemu why`.

use crate::workspace::{Workspace, assert_holds, assert_in_order, holds};

crate::trials! {
    a_bit_field_is_followed_through_realloc_qsort_a_table_and_a_thread,
    stack_is_born_with_the_right_frame,
    a_long_history_is_abridged,
    errors_are_numbered_across_processes,
    a_run_that_stopped_at_its_first_error_can_be_asked,
    optimised_code_has_a_history_too,
    a_report_that_was_held_back_is_followed_from_its_branch,
    each_crash_is_followed_to_its_cause,
    a_pointer_that_waits_in_a_register_is_followed,
    the_index_of_an_overrun_is_followed,
    a_history_that_cannot_be_followed_says_so,
    fatal_signals_are_numbered_after_the_errors,
    a_panic_is_followed_from_its_branch needs ["rustc"],
    neighbours_are_folded_unless_verbose,
    the_steps_are_written_as_json,
}

/// The part of the answer that follows the report.
fn history(workspace: &Workspace, run: &str, question: &str) -> String {
    workspace.check(&format!("record -o run {run}"));
    let answer = workspace.check(&format!("why run {question}"));
    let text = &answer.assert_status("0").assert_silent().stdout;
    text.split_once("oldest first:").unwrap_or_else(|| panic!("{text}")).1.into()
}

fn a_bit_field_is_followed_through_realloc_qsort_a_table_and_a_thread() {
    let workspace = Workspace::with_program("journey");
    let at = |mark| workspace.marked("journey.c", mark);
    let told = history(&workspace, "./journey", "");
    let steps = [
        ["Created by a heap allocation", &at("allocate")],
        ["Its neighbour job->key is written", &at("key")],
        ["Its neighbour job->urgent is written", &at("urgent")],
        ["Its neighbour job->weight is written", &at("weight")],
        ["Moved from jobs[1].level to a new block", &at("grow")],
        ["from jobs[1].level", &at("sort")],
        ["Copied to jobs[1].level (unsigned int)", &at("sort")],
        ["Stored in entry->job.level (unsigned int), from job->level", &at("insert")],
        ["Copied to taken.level (unsigned int), from *, in thread 2", &at("take")],
        ["Used, from taken.level", &at("use")],
    ];
    assert_in_order(&told, steps.as_flattened());
    assert_eq!(told.matches("Its neighbour").count(), 4, "{told}");
    for engine in ["jit", "interpreter"] {
        assert_holds(
            &told,
            workspace.check(&format!("why --engine={engine} run")).stdout.lines().rev().nth(3).unwrap(),
        );
    }
}

fn stack_is_born_with_the_right_frame() {
    let workspace = Workspace::with_program("histories");
    let at = |mark| workspace.marked("histories.c", mark);
    let told = history(&workspace, "./histories stack", "1");
    let steps = [
        ["Created by a stack allocation", &at("frame")],
        ["Its neighbour local.width is written", &at("width")],
        ["Stored in options.depth (int), from local.depth", &at("hand over")],
        ["Stored in doubled (int), from options.depth", &at("double")],
    ];
    assert_in_order(&told, steps.as_flattened());
    assert_eq!(told.matches("Its neighbour").count(), 1, "{told}");
    let told = history(&workspace, "./histories leaf", "");
    assert_in_order(
        &told,
        &["Created by a stack allocation", &at("leaf"), "Stored in result (int)", &at("result")],
    );
}

fn a_long_history_is_abridged() {
    let workspace = Workspace::with_program("histories");
    let told = history(&workspace, "./histories loop", "");
    let steps = [
        "Created by a heap",
        "Stored in pair[0] (long int), from pair[1]",
        "29989 more",
        "Used, from pair[0]",
    ];
    assert_in_order(&told, &steps);
}

fn errors_are_numbered_across_processes() {
    let workspace = Workspace::with_program("histories");
    let told = history(&workspace, "./histories child", "2");
    let copy = workspace.marked("histories.c", "copy");
    assert_in_order(&told, &["1:*Created by a heap", "1:*Copied to copy[0]", &copy, "1:*Used", "at strlen"]);
    assert_in_order(
        &workspace.check("why run 1").stdout,
        &["Invalid free", "oldest first", "Allocated: a block", "Used for the address"],
    );
    workspace.check("why run 3").assert_status("1").assert_says("no error 3: the replay shows 2 errors");
    workspace.check("why run 0").assert_status("1").assert_says("they count from 1");
}

fn a_run_that_stopped_at_its_first_error_can_be_asked() {
    let workspace = Workspace::with_program("varying");
    let told = history(&workspace, "--exit-on-first-error=yes ./varying send", "");
    let send = workspace.marked("varying.c", "send");
    assert_in_order(
        &told,
        &["Created by a heap", "Its neighbour message[0]", "Used, from message[1]", &send],
    );
}

fn a_report_that_was_held_back_is_followed_from_its_branch() {
    let workspace = Workspace::with_program("tally");
    workspace.run("gcc", ["-g", "-O2", "-w", "tally.c", "-o", "tally"]).assert_status("0");
    let [allocate, branch] = ["allocate", "branch"].map(|mark| workspace.marked("tally.c", mark));
    let told = history(&workspace, "./tally", "");
    assert_in_order(&told, &["Created by a heap", &allocate, "Used, from job->ready", &branch]);
}

fn optimised_code_has_a_history_too() {
    let workspace = Workspace::with_program("journey");
    workspace.run("gcc", ["-g", "-O2", "-w", "journey.c", "-o", "journey"]).assert_status("0");
    let told = history(&workspace, "./journey", "");
    let lines =
        ["allocate", "grow", "sort", "insert", "take", "use"].map(|mark| workspace.marked("journey.c", mark));
    assert_in_order(&told, &lines.each_ref().map(String::as_str));
    assert!(!holds(&told, "could not be followed"), "{told}");
}

/// Builds `crashes.c` as `./crashes`.
fn crashes(level: &str) -> Workspace {
    let workspace = Workspace::with_program("crashes");
    let keeps_calls = ["-fno-builtin", "-fno-optimize-sibling-calls"];
    workspace
        .run("gcc", [&["-g", level, "-w", "crashes.c", "-o", "crashes"][..], &keeps_calls].concat())
        .assert_status("0");
    workspace
}

fn each_crash_is_followed_to_its_cause() {
    let causes: [(&str, &[&str]); 8] = [
        ("null", &["Set job->slots (int *) to the constant 0", "forget"]),
        ("same", &["memset leaves 0", "again"]),
        ("freed", &["Allocated: a block of 16 bytes", "slots", "Freed: the block of 16 bytes", "release"]),
        ("stray", &["Copied 0x656d61 to", "rename"]),
        ("index", &["Stored 5 in job->index", "skip"]),
        ("jump", &["the constant 4660", "unhook"]),
        ("divide", &["Input: the system call read puts 0", "receive"]),
        ("assert", &["Input: the system call read puts 77", "receive"]),
    ];
    for level in ["-O0", "-O2"] {
        let workspace = crashes(level);
        let at = |mark| workspace.marked("crashes.c", mark);
        for (how, cause) in causes {
            let told = history(&workspace, &format!("./crashes {how}"), "");
            let pairs = cause.chunks(2).flat_map(|pair| [pair[0].into(), at(pair[1])]);
            let journey = ["in thread 2".into(), at("relay"), "Moved from*in thread 1".into(), at("grow")];
            let last = at(match how {
                "assert" => "assert",
                "jump" => "call",
                _ => "use",
            });
            let steps: Vec<String> = pairs.chain(journey).chain([last]).collect();
            assert_in_order(&told, &steps.iter().map(String::as_str).collect::<Vec<_>>());
            assert!(told.lines().count() <= 54 && !holds(&told, "Lost here"), "{level} {how}: {told}");
            // The write that changed nothing is the last, so the one before it is no part of the history.
            assert!(how != "same" || !holds(&told, &at("forget")), "{told}");
        }
    }
}

fn a_pointer_that_waits_in_a_register_is_followed() {
    let workspace = crashes("-O2");
    let told = history(&workspace, "./crashes register", "");
    let [choose, held] = ["choose", "held"].map(|mark| workspace.marked("crashes.c", mark));
    assert_in_order(&told, &["The constant 0", &choose, "Used for the address", &held]);
}

fn the_index_of_an_overrun_is_followed() {
    let workspace = Workspace::with_program("overruns");
    let [index, store] = ["index", "store"].map(|mark| workspace.marked("overruns.c", mark));
    // An error can be named as `debug` takes it.
    let told = history(&workspace, "./overruns", "error:1");
    assert_in_order(&told, &["Stored 9 in last (int)", &index, "Used for the address", &store]);
}

fn a_history_that_cannot_be_followed_says_so() {
    let workspace = crashes("-O0");
    assert_holds(&history(&workspace, "./crashes unseen", ""), "Lost here: the value was changed");
    workspace.check("record -o run ./crashes terminated");
    assert_in_order(&workspace.check("why run").stdout, &["(SIGTERM)", "there is none to follow"]);
}

fn fatal_signals_are_numbered_after_the_errors() {
    let workspace = crashes("-O0");
    for how in ["null", "child"] {
        workspace.check(&format!("record -o run ./crashes {how}"));
        let forget = workspace.marked("crashes.c", "forget");
        assert_in_order(&workspace.check("why run 1").stdout, &["Invalid read of size 4", &forget]);
        assert_in_order(
            &workspace.check("why run 2").stdout,
            &["Error 2", "(SIGSEGV)", "oldest first", &forget],
        );
        workspace
            .check("why run 3")
            .assert_status("1")
            .assert_says("shows 1 error, leaks aside, and then 1 other");
    }
}

fn a_panic_is_followed_from_its_branch() {
    let workspace = Workspace::new();
    workspace.write("panics.rs", include_str!("../programs/panics.rs"));
    let [advance, index] = ["advance", "index"].map(|mark| workspace.marked("panics.rs", mark));
    for flags in [["-Copt-level=0", "-Cpanic=unwind"], ["-Copt-level=2", "-Cpanic=abort"]] {
        workspace.run("rustc", [&["-g", "panics.rs"][..], &flags].concat()).assert_status("0");
        let told = history(&workspace, "./panics", "");
        assert_in_order(&told, &["Stored 7 in*position", &advance, "The branch is", &index, "gives up"]);
    }
}

fn neighbours_are_folded_unless_verbose() {
    let workspace = Workspace::with_program("crowded");
    for level in ["-O0", "-O2"] {
        workspace.run("gcc", ["-g", level, "crowded.c", "-o", "crowded"]).assert_status("0");
        let told = history(&workspace, "./crowded", "");
        let [before, word, after] =
            ["before", "word", "after"].map(|mark| workspace.marked("crowded.c", mark));
        assert_in_order(&told, &[&before, &word, &after, "Left out: * neighbours. -v shows all."]);
        assert!(told.matches("Its neighbour").count() <= 4, "{told}");
        assert!(history(&workspace, "./crowded", "-v").matches("Its neighbour").count() > 20);
    }
}

fn the_steps_are_written_as_json() {
    let workspace = crashes("-O0");
    let told = history(&workspace, "./crashes null", "--json-file=steps");
    let objects = workspace.read_json_lines("steps");
    assert!(
        objects[0]["event"] == "failure" && holds(objects[0]["report"].as_str().unwrap(), "Invalid read")
    );
    let texts: Vec<_> = objects[1..].iter().map(|step| step["text"].as_str().unwrap()).collect();
    assert_in_order(&told, &texts);
    let cause = objects.iter().find(|step| step["variable"] == "job->slots").unwrap();
    let line = format!("crashes.c:{}", cause["stack"][0]["source"]["line"]);
    assert_eq!(
        (&cause["kind"], &cause["value"], line),
        (&"constant".into(), &"0x0".into(), workspace.marked("crashes.c", "forget"))
    );
    workspace
        .check("why --json-file=absent/steps run")
        .assert_status("1")
        .assert_says("cannot write to *absent/steps");
}
