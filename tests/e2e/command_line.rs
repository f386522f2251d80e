//! Options, their sources, exit statuses, and bad input to all of them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::workspace::{SHADOWEMU, Workspace, assert_holds, finish, holds};

crate::trials! {
    a_quiet_clean_run_prints_nothing,
    the_guest_keeps_its_arguments_and_status,
    the_version_follows_the_name_of_the_link,
    help_completions_and_man_page_list_the_options,
    each_subcommand_has_its_own_help,
    bad_options_are_refused_with_a_reason,
    tuning_options_are_ignored,
    a_full_disk_is_mentioned,
    programs_that_cannot_run_give_the_shells_statuses,
    later_sources_of_options_win,
    rc_files_may_come_from_any_editor,
    a_bad_default_names_its_source,
    a_world_writable_rc_file_is_skipped,
    errors_set_the_exit_code_only_when_asked,
    the_first_error_can_end_the_run,
    a_crash_is_reported_and_then_repeated,
    leak_kinds_are_shown_and_counted_apart,
    children_are_traced_on_request,
    a_sysroot_supplies_the_loader_and_libraries,
}

fn a_quiet_clean_run_prints_nothing() {
    Workspace::new().check("-q true").assert_status("0").assert_silent();
}

fn the_guest_keeps_its_arguments_and_status() {
    let script = "echo \"$@\"; exit 7";
    let outcome = Workspace::new().run(SHADOWEMU, ["-q", "--", "sh", "-c", script, "sh", "--help", "-q"]);
    assert_eq!(outcome.assert_status("7").stdout, "--help -q\n");
}

fn the_version_follows_the_name_of_the_link() {
    let workspace = Workspace::new();
    assert_eq!(workspace.check("--version").stdout, concat!("shadowemu ", env!("CARGO_PKG_VERSION"), "\n"));
    assert_eq!(
        workspace.run(workspace.valgrind_link(), ["--tool=memcheck", "--version"]).stdout,
        "valgrind-3.27.1\n"
    );
}

fn help_completions_and_man_page_list_the_options() {
    let workspace = Workspace::new();
    for line in ["--help", "--completions=bash", "--completions=zsh", "--completions=fish", "--man-page"] {
        assert_holds(&workspace.check(line).assert_status("0").stdout, "leak*check");
    }
    let help = workspace.check("--help").stdout;
    assert!(help.contains("--tool") && help.lines().count() <= 150, "{help}");
}

fn each_subcommand_has_its_own_help() {
    let workspace = Workspace::new();
    let overview = workspace.check("help").stdout;
    for (name, own, foreign) in [
        ("summary", "--baseline", "--leak-check"),
        ("record", "--output", "--baseline"),
        ("replay", "--leak-check", "--redzone-size"),
        ("debug", "--process", "--leak-check"),
        ("why", "--checkpoint-memory", "--xml"),
        ("explore", "--seconds", "--xml"),
    ] {
        assert_holds(&overview, &format!("  {name} "));
        let help = workspace.check(&format!("{name} --help")).assert_status("0").stdout.clone();
        assert_holds(&help, &format!("Usage: shadowemu {name} "));
        assert!(help.contains(own) && !help.contains(foreign), "{help}");
        assert_eq!(workspace.check(&format!("help {name}")).stdout, help);
        assert_holds(
            &workspace.check(&format!("{name} --man-page")).stdout,
            &format!(".TH shadowemu-{name} 1"),
        );
    }
    workspace.check("help nothing").assert_status("1").assert_says("there is no command `nothing`");
}

fn bad_options_are_refused_with_a_reason() {
    let workspace = Workspace::new();
    for (line, reason) in [
        ("", "no program"),
        ("--leak-chek=full true", "did you mean --leak-check?"),
        ("--frobnicate=1 true", "Unknown option: --frobnicate=1"),
        ("--leak-check full true", "takes its value after `=`"),
        ("--leak-check=ful true", "expected one of: no, summary, yes, full"),
        ("--num-callers=1 true", "from 2 to 500"),
        ("--alignment=24 true", "power of two"),
        ("--show-leak-kinds=lost true", "`lost` is no leak kind"),
        ("--ignore-ranges=0x20-0x10 true", "low address first"),
        ("--tool=helgrind --help", "only Valgrind's memcheck"),
        ("--vgdb-stop-at=exit true", "Unsupported option"),
        ("--ignore-range-below-sp=1-8 true", "the larger first"),
        ("--require-text-symbol=:libc* true", "expected :SONAME:FUNCTION"),
        ("--logfile=x true", "use --log-file"),
        ("--xml=yes true", "needs --xml-file"),
        ("--track-origins=yes --undef-value-errors=no true", "no effect"),
        ("--log-file=missing/log true", "cannot write to *missing/log"),
        ("--log-file=%q{SHADOWEMU_UNSET} true", "SHADOWEMU_UNSET is not set"),
        ("--log-file=%z true", "`%` must be followed"),
        ("--sysroot=missing true", "not a directory"),
        ("--log-fd=77 true", "cannot write to descriptor 77"),
        ("--suppressions=missing true", "cannot read suppressions file"),
    ] {
        workspace.check(line).assert_status("1").assert_says(reason);
    }
}

fn a_full_disk_is_mentioned() {
    let outcome = Workspace::new().check("--log-file=/dev/full true");
    assert_eq!(outcome.assert_says("cannot write to /dev/full: No space").stderr.lines().count(), 1);
}

fn tuning_options_are_ignored() {
    let line = "--memcheck:quiet --helgrind:history-level=none --smc-check=all --vgdb=no --max-stackframe=16000000 \
                --vex-iropt-register-updates=allregs-at-mem-access --read-var-info=no --input-fd=4 true";
    Workspace::new().check(line).assert_status("0").assert_silent();
}

fn programs_that_cannot_run_give_the_shells_statuses() {
    let workspace = Workspace::with_program("buggy");
    let elf = fs::read(workspace.path("buggy")).unwrap();
    let patched = |offset: usize, byte: u8| [&elf[..offset], &[byte], &elf[offset + 1..]].concat();
    let files = [
        ("empty", vec![]),
        ("truncated", elf[..100].into()),
        ("narrow", patched(4, 1)),
        ("arm", patched(18, 183)),
    ];
    for (name, content) in files {
        workspace.write(name, content);
        fs::set_permissions(workspace.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    let unrunnable =
        ["./buggy.c", "/", "./empty", "./truncated", "./narrow", "./arm"].map(|name| (name, "126"));
    for (program, status) in [("./missing", "127"), ("no-such-command", "127")].into_iter().chain(unrunnable)
    {
        let outcome = workspace.check(program);
        assert_eq!(
            outcome.assert_status(status).assert_says(program).stderr.lines().count(),
            1,
            "{outcome:?}"
        );
    }
}

fn later_sources_of_options_win() {
    let workspace = Workspace::with_program("buggy");
    let status = |variable: &str, arguments: &[&str]| {
        finish(workspace.command(SHADOWEMU).env("VALGRIND_OPTS", variable).args(arguments).arg("./buggy"))
            .status
    };
    workspace.write("home/.valgrindrc", "--error-exitcode=11");
    assert_eq!(status("", &[]), "11");
    assert_eq!(status("--tool=drd --error-exitcode=12 \"--log-file=a b\"", &[]), "12");
    assert_holds(&workspace.read("a b"), "ERROR SUMMARY");
    workspace.write(".valgrindrc", "--error-exitcode=13");
    assert_eq!(status("--error-exitcode=12", &[]), "13");
    assert_eq!(status("--error-exitcode=12", &["--error-exitcode=14"]), "14");
}

fn rc_files_may_come_from_any_editor() {
    let workspace = Workspace::new();
    workspace.write(".valgrindrc", "\u{feff}# for CI\r\n\t--num-callers=5  \r\n\r\n--quiet");
    workspace.check("true").assert_status("0").assert_silent();
}

fn a_bad_default_names_its_source() {
    let workspace = Workspace::new();
    workspace.write(".valgrindrc", "--num-caller=5");
    workspace
        .check("true")
        .assert_status("1")
        .assert_says("--num-callers?")
        .assert_says("read from ./.valgrindrc");
}

fn a_world_writable_rc_file_is_skipped() {
    let workspace = Workspace::new();
    workspace.write(".valgrindrc", "--quiet");
    fs::set_permissions(workspace.path(".valgrindrc"), Permissions::from_mode(0o666)).unwrap();
    workspace.check("true").assert_says(".valgrindrc was not read").assert_says("ERROR SUMMARY");
}

fn errors_set_the_exit_code_only_when_asked() {
    let workspace = Workspace::with_program("buggy");
    workspace.check("./buggy").assert_status("0").assert_says("ERROR SUMMARY: 4 errors from 2 contexts");
    workspace.check("--error-exitcode=42 ./buggy").assert_status("42");
    workspace.check("--error-exitcode=42 false").assert_status("1");
    workspace.check("--undef-value-errors=no ./buggy").assert_says("ERROR SUMMARY: 3 errors from 1 contexts");
}

fn the_first_error_can_end_the_run() {
    let outcome =
        Workspace::with_program("buggy").check("--exit-on-first-error=yes --error-exitcode=9 ./buggy");
    outcome.assert_status("9").assert_says("Conditional jump").assert_never_says("Invalid write");
    assert_eq!(outcome.stdout, "");
}

fn a_crash_is_reported_and_then_repeated() {
    Workspace::with_program("buggy")
        .check("--error-exitcode=9 ./buggy crash")
        .assert_status("signal 11")
        .assert_says("Process terminating with default action of signal 11 (SIGSEGV)")
        .assert_says(" Access not within mapped region at address 0x10")
        .assert_says("ERROR SUMMARY");
}

fn leak_kinds_are_shown_and_counted_apart() {
    let workspace = Workspace::with_program("buggy");
    for (options, is_shown, errors) in [
        ("", false, 4),
        ("--leak-check=yes", true, 5),
        ("--leak-check=full --show-leak-kinds=none", false, 5),
        ("--leak-check=full --show-leak-kinds=none --show-reachable=yes", true, 5),
        ("--leak-check=full --show-reachable=yes --show-leak-kinds=none", false, 5),
        ("--leak-check=full --errors-for-leak-kinds=none", true, 4),
    ] {
        let outcome = workspace.check(&format!("{options} ./buggy"));
        outcome
            .assert_says("definitely lost: 40 bytes in 1 blocks")
            .assert_says(&format!("SUMMARY: {errors} errors"));
        assert_eq!(holds(&outcome.stderr, "40 bytes in 1 blocks are definitely lost"), is_shown, "{options}");
    }
}

fn children_are_traced_on_request() {
    let workspace = Workspace::with_program("buggy");
    for (options, is_traced) in [
        (&[][..], false),
        (&["--trace-children=yes"], true),
        (&["--trace-children=yes", "--trace-children-skip=*/other,*/bug?y"], false),
        (&["--trace-children=yes", "--trace-children-skip-by-arg=mark*"], false),
    ] {
        let script = ["-q", "--log-file=log", "sh", "-c", "mkdir -p away; cd away; ../buggy marker; true"];
        assert_eq!(workspace.run(SHADOWEMU, [options, &script].concat()).stdout, "done\n");
        assert_eq!(holds(&workspace.read("log"), "Invalid write"), is_traced, "{options:?}");
    }
}

fn a_sysroot_supplies_the_loader_and_libraries() {
    let workspace = Workspace::new();
    workspace.write("answer.c", "int answer(void) { return 42; }");
    workspace.write("main.c", "int answer(void); int main(void) { return answer(); }");
    let script = "mkdir -p root/usr/lib root/lib64 root/opt && cp /lib64/ld-linux-x86-64.so.2 root/opt/loader &&
        ln -s /opt/loader root/lib64/other-ld.so && gcc -shared answer.c -o root/opt/answer &&
        ln -s /opt/answer root/usr/lib/libanswer.so && cp root/opt/answer libanswer.so &&
        gcc main.c -L. -lanswer -o plain && gcc main.c -L. -lanswer -Wl,--dynamic-linker=/lib64/other-ld.so -o other";
    workspace.run("sh", ["-c", script]).assert_status("0");
    workspace.check("-q ./other").assert_status("127").assert_says("/lib64/other-ld.so*--sysroot");
    workspace.check("-q ./plain").assert_status("127").assert_says("libanswer.so").assert_says("--sysroot");
    workspace.check("-q --sysroot=root ./other").assert_silent().assert_status("42");
}
