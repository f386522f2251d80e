//! Starting on any host, refusing with the cause, and leaving nothing unchecked in silence.

use crate::workspace::{Outcome, SHADOWEMU, Workspace, tests_directory};

crate::trials! {
    it_starts_and_is_out_of_reach_wherever_it_is_loaded,
    it_starts_again_if_its_shadow_meets_its_stack,
    a_restart_changes_nothing_that_the_guest_inherits,
    soft_limits_are_the_guests_alone,
    limits_pass_through_a_traced_exec,
    a_hard_limit_is_named,
    the_legacy_layout_is_named needs ["setarch"],
    a_missing_proc_is_named needs ["unshare"],
    an_exec_is_followed_without_a_path_or_a_descriptor,
    an_exec_that_is_not_followed_is_said,
    an_unchecked_heap_is_said,
    a_sanitizers_build_is_refused needs ["-lasan", "-ltsan"],
}

const CHECK: &str = "\"$shadowemu\" -q --error-exitcode=9 --trace-children=yes";
const TIB: u64 = 1 << 40;
/// Just above the lowest, since the relocator's own heap may lie anywhere in the first gibibyte there.
const LOWEST_PROGRAM: u64 = 0x5555_5555_4000 + (2 << 30);

fn shell(workspace: &Workspace, script: &str) -> Outcome {
    crate::workspace::finish(workspace.command("sh").args(["-c", script]).env("shadowemu", SHADOWEMU))
}

fn with_relocator() -> Workspace {
    let (workspace, source) =
        (Workspace::with_program("hosted"), tests_directory().join("programs/relocate.c"));
    workspace
        .run("gcc", ["-w", "-static-pie", "-o", "relocate", source.to_str().unwrap()])
        .assert_status("0");
    workspace
}

/// The stack limit moves the libraries down, as 32 bits of randomness can.
fn it_starts_and_is_out_of_reach_wherever_it_is_loaded() {
    let workspace = with_relocator();
    for (program, stack) in [(0, 0), (2, 16), (4, 4), (8, 0), (9, 16), (11, 15), (16, 0), (16, 16)] {
        let (address, stack) = (LOWEST_PROGRAM + program * TIB, (stack * TIB / 1024).max(8192));
        let start = format!("ulimit -Ss {stack}; ./hosted no-personality ./relocate {address} {CHECK}");
        shell(&workspace, &format!("{start} ./hosted exec ./hosted")).assert_status("9");
        for engine in ["auto", "jit"] {
            let outcome = shell(&workspace, &format!("{start} --engine={engine} ./hosted wild"));
            assert_eq!(outcome.stdout, "many tried, 0 written\n", "{start}: {}", outcome.stderr);
        }
    }
}

fn it_starts_again_if_its_shadow_meets_its_stack() {
    const V_PLANE: u64 = 34 * TIB + TIB / 2;
    let start = format!("./relocate under:{} {CHECK}", V_PLANE + (4 << 20));
    let outcome = shell(&with_relocator(), &format!("{start} ./hosted wild"));
    assert_eq!(outcome.stdout, "many tried, 0 written\n", "{}", outcome.stderr);
}

fn a_restart_changes_nothing_that_the_guest_inherits() {
    let workspace = Workspace::new();
    let show = "sh -c 'ulimit -s; ulimit -Sv; ulimit -Sn; env | sort | cksum; grep SigIgn /proc/self/status | tail -c 5'";
    for setting in ["", "trap '' PIPE; ulimit -Sv 9000000; ulimit -Sn 100;"] {
        let script = format!("ulimit -Sn 200; {setting} ulimit -s unlimited &&");
        let run = |checker| shell(&workspace, &format!("{script} {checker} {show}"));
        assert_eq!(run(CHECK).assert_status("0"), &run(""));
    }
}

fn soft_limits_are_the_guests_alone() {
    let workspace = Workspace::with_program("hosted");
    for (option, value) in [("-Sv", 500_000), ("-Sd", 400_000), ("-Ss", 48), ("-Sn", 12)] {
        let under = |command: &str| shell(&workspace, &format!("ulimit {option} {value}; {command}"));
        under(&format!("{CHECK} ./hosted")).assert_status("9").assert_says("by *: main (hosted.c:");
        let show = format!("sh -c 'ulimit {option}; sh -c \"ulimit {option}\"'");
        for checker in [CHECK, "\"$shadowemu\" -q", "\"$shadowemu\" record -q -o run"] {
            assert_eq!(
                under(&format!("{checker} {show}")).stdout,
                format!("{value}\n{value}\n"),
                "{checker}"
            );
        }
        assert_eq!(workspace.check("replay -q run").stdout, format!("{value}\n{value}\n"));
    }
    for (mebibytes, status) in [(100, "0"), (600, "1")] {
        shell(&workspace, &format!("ulimit -Sv 500000; {CHECK} ./hosted allocate {mebibytes}"))
            .assert_status(status);
    }
}

fn limits_pass_through_a_traced_exec() {
    let workspace = Workspace::with_program("hosted");
    let limited = "ulimit -v 700000; ulimit -s 64; sh -c \"ulimit -Hv; ulimit -s\"; ./hosted";
    let outcome = shell(&workspace, &format!("{CHECK} sh -c '{limited}'"));
    assert_eq!(outcome.assert_status("9").stdout, "700000\n64\n");
}

fn a_hard_limit_is_named() {
    let workspace = Workspace::new();
    for option in ["v", "d"] {
        let outcome =
            shell(&workspace, &format!("ulimit -{option} 4000000; \"$shadowemu\" --version && {CHECK} true"));
        outcome.assert_status("1").assert_says(&format!("hard limit*`ulimit -H -{option}`) is 4000000 KiB"));
    }
}

fn the_legacy_layout_is_named() {
    let outcome = shell(&Workspace::new(), &format!("setarch -L {CHECK} true"));
    outcome.assert_status("1").assert_says("legacy*setarch -L").assert_never_says("ulimit");
}

fn a_missing_proc_is_named() {
    let script = format!("unshare -rm sh -c 'mount -t tmpfs none /proc && {CHECK} true'");
    shell(&Workspace::new(), &script).assert_status("1").assert_says("/proc must be mounted");
}

fn an_exec_is_followed_without_a_path_or_a_descriptor() {
    let workspace = Workspace::with_program("hosted");
    let headers = format!("-I{}", tests_directory().join("guests").display());
    workspace.run("gcc", ["-w", "-g", "-static", &headers, "hosted.c", "-o", "static"]).assert_status("0");
    for mode in ["memfd", "memfd-path", "deleted", "full", "lowered"] {
        for (checker, program) in [
            (CHECK, "hosted"),
            (CHECK, "static"),
            ("\"$shadowemu\" record -q --trace-children=yes --error-exitcode=9 -o run", "static"),
        ] {
            let script = format!("cp {program} copy; ulimit -n 64; {checker} ./hosted {mode} ./copy");
            shell(&workspace, &script)
                .assert_status("9")
                .assert_says("at *: main (hosted.c:")
                .assert_never_says("WARNING");
        }
        workspace.check("replay -q run").assert_says("at *: main (hosted.c:");
    }
    let outcome = shell(&workspace, &format!("{CHECK} ./hosted memfd /bin/ls /proc/self/fd"));
    assert_eq!(outcome.stdout, shell(&workspace, "./hosted memfd /bin/ls /proc/self/fd").stdout);
}

fn an_exec_that_is_not_followed_is_said() {
    let workspace = Workspace::with_program("hosted");
    workspace.write("exit.s", ".globl _start\n_start: mov $1, %eax\nmov $5, %ebx\nint $0x80\n");
    shell(&workspace, "as --32 exit.s -o exit.o && ld -m elf_i386 exit.o -o narrow").assert_status("0");
    shell(&workspace, &format!("{CHECK} ./hosted exec ./narrow"))
        .assert_says("./narrow runs unchecked, since*no x86-64");
    // Neither a failed search nor a file of the user's own is an obstacle.
    shell(&workspace, &format!("chmod u+s hosted; PATH=/nowhere:. {CHECK} ./hosted exec hosted"))
        .assert_status("9")
        .assert_never_says("WARNING");
}

fn an_unchecked_heap_is_said() {
    let workspace = Workspace::with_program("hosted");
    let headers = format!("-I{}", tests_directory().join("guests").display());
    workspace.run("gcc", ["-w", "-static", "-s", &headers, "hosted.c", "-o", "stripped"]).assert_status("0");
    for line in ["-q ./stripped", "-q ./stripped exec true", "./stripped exec true"] {
        let outcome = workspace.check(line);
        assert_eq!(outcome.stderr.matches("the heap of ./stripped was not checked").count(), 1, "{line}");
    }
}

fn a_sanitizers_build_is_refused() {
    let workspace = Workspace::with_program("hosted");
    workspace.write("empty.c", "int main(void) { return 0; }");
    for kind in ["address", "thread", "leak", "undefined"] {
        let option = format!("-fsanitize={kind}");
        workspace.run("gcc", [&option, "empty.c", "-o", "empty"]).assert_status("0");
        match kind {
            "undefined" => workspace.check("-q ./empty").assert_status("0").assert_silent(),
            _ => workspace.check("-q ./empty").assert_status("126").assert_says(&option),
        };
    }
    let stripped = ["-fsanitize=address", "-static-libasan", "-s", "empty.c", "-o", "empty"];
    workspace.run("gcc", stripped).assert_status("0");
    workspace.check("-q ./empty").assert_status("126").assert_says("-fsanitize=address");
    workspace
        .check("-q ./hosted reserve")
        .assert_status("1")
        .assert_says("mmap is refused*-fsanitize=address");
}
