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
    assert_in_order(&workspace.check("why run 1").stdout, &["Invalid free", "no undefined bits to follow"]);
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
