//! The parts of Linux that are not the same under `record`, or that a guest cannot set up for itself.

use crate::workspace::{ENGINES, SHADOWEMU, Workspace};

crate::trials! {
    a_traced_child_runs_natively_from_its_exec,
    missing_pages_are_filled_with_their_shadows,
    closed_standard_descriptors_stay_closed,
}

fn a_traced_child_runs_natively_from_its_exec() {
    let workspace = Workspace::with_program("tracer");
    let native = workspace.run("./tracer", [""; 0]).stdout;
    for engine in ENGINES {
        let outcome = workspace.check(&format!("-q --trace-children=yes --engine={engine} ./tracer"));
        assert_eq!(outcome.assert_says("/bin/sh runs unchecked, since its parent traces it").stdout, native);
    }
    workspace.check("record -q -o run ./tracer").assert_says("a program that cannot be recorded");
    assert_eq!(workspace.check("replay run").stdout, native);
}

fn missing_pages_are_filled_with_their_shadows() {
    let workspace = Workspace::with_program("missing_pages");
    let native = workspace.run("./missing_pages", [""; 0]).stdout;
    let outcome = workspace.check("./missing_pages");
    assert_eq!(outcome.stdout, native);
    // Containers often forbid the call.
    outcome.assert_says(if native == "x\n" { "ERROR SUMMARY: 1 errors" } else { "ERROR SUMMARY: 0 errors" });
    let recorded = workspace.check("record -q -o run ./missing_pages");
    assert_eq!(recorded.assert_says("userfaultfd is refused: a recording cannot hold").stdout, "ENOSYS\n");
}

fn closed_standard_descriptors_stay_closed() {
    for mode in ["", "--deterministic", "record -o run"] {
        let script = format!(
            "\"$0\" {mode} -q sh -c 'test -e /dev/stdin || test -e /dev/stderr || echo closed' <&- 2>&-"
        );
        assert_eq!(Workspace::new().run("sh", ["-c", &script, SHADOWEMU]).stdout, "closed\n", "{mode}");
    }
}
