//! The aids for finding a fault in the engine.

use crate::workspace::{Workspace, assert_in_order};

crate::trials! {
    a_dump_lists_each_stage_of_a_function,
    a_limit_on_regions_is_kept,
    the_tiers_agree_in_lockstep,
    statistics_name_where_compiled_code_is_left,
    only_a_switch_of_stacks_makes_frames_cost_more,
    the_perf_map_names_guest_functions,
}

fn a_dump_lists_each_stage_of_a_function() {
    let workspace = Workspace::with_program("warm");
    let outcome = workspace.check("-q --engine=jit --dump-code=mix ./warm");
    assert_in_order(
        &outcome.assert_status("0").stderr,
        &["block mix at 0x", "push", "Push {", "region ", "mov "],
    );
    workspace.check("-q --dump-code=0x10 ./warm").assert_says("no code at 0x10 has run");
}

fn a_limit_on_regions_is_kept() {
    let workspace = Workspace::with_program("warm");
    let limited = workspace.check("--engine=jit --stats --max-regions=3 ./warm");
    limited.assert_status("0").assert_says(" in 3 regions");
    assert_eq!(limited.stdout, workspace.check("./warm").stdout);
}

fn the_tiers_agree_in_lockstep() {
    let workspace = Workspace::with_program("warm");
    let expected = workspace.check("./warm").stdout;
    for engine in ["auto", "jit"] {
        let outcome = workspace.check(&format!("-q --lockstep --engine={engine} ./warm"));
        assert_eq!(outcome.assert_status("0").assert_silent().stdout, expected);
    }
}

fn statistics_name_where_compiled_code_is_left() {
    Workspace::with_program("warm")
        .check("--engine=jit --stats ./warm")
        .assert_says(" times in identify at 0x");
}

fn only_a_switch_of_stacks_makes_frames_cost_more() {
    let workspace = Workspace::with_program("frames");
    workspace.check("--stats ./frames").assert_status("0").assert_never_says("frames cost more");
    workspace.check("--stats ./frames switch").assert_status("0").assert_says("frames cost more since");
}

fn the_perf_map_names_guest_functions() {
    let outcome = Workspace::with_program("warm").check("--engine=jit --perf-map ./warm");
    let path = format!("/tmp/perf-{}.map", outcome.stderr.split("==").nth(1).unwrap());
    let map = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(map.lines().any(|line| line.contains(" mix at 0x")), "{map}");
}
