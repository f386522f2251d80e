//! Suppression files: ours, Valgrind's, and broken ones.

use crate::workspace::{SHADOWEMU, Workspace};

crate::trials! {
    generated_suppressions_feed_back_in,
    valgrinds_suppressions_silence_us needs ["valgrind"],
    used_suppressions_are_counted,
    an_entry_can_name_the_origin,
    valgrinds_spellings_match_only_their_own_errors,
    any_line_ending_is_read,
    a_malformed_file_stops_the_run_before_it_starts,
}

/// Generates suppressions for some programs with `checker`, and expects them to silence shadowemu.
fn assert_silenced_by(checker: &str) {
    for name in ["buggy", "replaced", "threaded", "parameters"] {
        let workspace = Workspace::with_program(name);
        let log = workspace
            .run(checker, ["-q", "--leak-check=full", "--gen-suppressions=all", &format!("./{name}")])
            .stderr;
        let entries: Vec<_> = log.lines().filter(|line| !line.starts_with("==")).collect();
        assert!(entries.contains(&"{"), "{log}");
        workspace.write("generated", entries.join("\n"));
        let line = format!("-q --leak-check=full --error-exitcode=1 --suppressions=generated ./{name}");
        workspace.check(&line).assert_silent().assert_status("0");
    }
}

fn generated_suppressions_feed_back_in() {
    assert_silenced_by(SHADOWEMU);
}

fn valgrinds_suppressions_silence_us() {
    assert_silenced_by("valgrind");
}

fn used_suppressions_are_counted() {
    let workspace = Workspace::with_program("buggy");
    let entries = "{\r\n\tknown overrun \r\n\tMemcheck:Addr1\r\n\tsrc:buggy.c:19\r\n}\r\n\
                   {\nknown leak\nMemcheck:Leak\nobj:*vgpreload_memcheck*\n...\nfun:(below main)\n}";
    workspace.write("known", entries);
    workspace
        .check("-s --leak-check=full --suppressions=known ./buggy")
        .assert_says("used_suppression:      3 known overrun known:2")
        .assert_says("suppressed: 40 bytes in 1 blocks")
        .assert_says("ERROR SUMMARY: 1 errors from 1 contexts (suppressed: 4 from 2)");
}

fn an_entry_can_name_the_origin() {
    let workspace = Workspace::with_program("buggy");
    for (function, is_suppressed) in [("malloc", true), ("realloc", false)] {
        workspace.write("known", format!("{{\nborn\nMemcheck:Cond\nobj:*\norigin:\nfun:{function}\n}}\n"));
        let log = workspace.check("--suppressions=known ./buggy").stderr;
        assert_eq!(!log.contains("Conditional jump"), is_suppressed, "{log}");
    }
}

fn valgrinds_spellings_match_only_their_own_errors() {
    let workspace = Workspace::with_program("spellings");
    let entry = |lines: &str| format!("{{\nname\n{}\n}}\n", lines.replace(' ', "\n"));
    let entries = [
        "Memcheck:Addr16 fun:memmove fun:main",
        "Memcheck:Addr8 fun:memset fun:main",
        "Memcheck:Addr8 fun:main",
        "Memcheck:Param sendmsg(mmsg[0].msg_hdr.msg_iov[0]) ... fun:main",
        "Memcheck:BadSize fun:aligned_alloc",
        "CoreError:FdBadClose ... fun:main",
    ];
    workspace.write("known", entries.map(entry).concat());
    workspace
        .check("--track-fds=bad --suppressions=known ./spellings")
        .assert_says("Invalid write of size 1")
        .assert_says("Syscall param sendmsg(msg.msg_iov[0])")
        .assert_says("is already closed")
        .assert_says("ERROR SUMMARY: 3 errors from 3 contexts (suppressed: * from 4)");
}

fn any_line_ending_is_read() {
    let workspace = Workspace::with_program("buggy");
    for end in ["\n", "\r\n", "\r"] {
        workspace.write("known", "# ours\n{\noverrun\nMemcheck:Addr1\nfun:overrun\n}\n".replace('\n', end));
        workspace.write(".valgrindrc", "# ours\n--suppressions=known\n".replace('\n', end));
        workspace.check("./buggy").assert_says("(suppressed: 3 from 1)");
    }
}

fn a_malformed_file_stops_the_run_before_it_starts() {
    let workspace = Workspace::new();
    workspace.write("bad", "# first\n{\nname\nMemcheck:Cond\nfunction:main\n}\n");
    let outcome = workspace.check("--suppressions=bad echo ran");
    assert_eq!(outcome.assert_status("1").assert_says("in suppressions file \"bad\" near line 5").stdout, "");
}
