//! Debug info that is kept apart from the program, damaged, or gone with its library.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use crate::workspace::{Outcome, SHADOWEMU, Workspace, finish};

crate::trials! {
    names_need_no_source_files,
    a_debug_link_is_followed_unless_it_is_stale,
    a_build_id_finds_its_file,
    debuginfod_is_asked_only_for_a_report needs ["debuginfod-find"],
    a_silent_debuginfod_server_is_given_up needs ["debuginfod-find"],
    old_compressed_sections_are_read,
    a_class_is_found_in_the_unit_that_defines_it needs ["g++"],
    dwz_supplements_are_read needs ["dwz"],
    damaged_debug_info_falls_back_to_symbols,
    an_unloaded_library_keeps_its_names,
}

fn run_script(workspace: &Workspace, script: &str) {
    workspace.run("sh", ["-ec", script]).assert_status("0");
}

#[track_caller]
fn assert_fully_named(outcome: Outcome) {
    outcome.assert_says("decide (buggy.c:15)").assert_says("peer->retry_budget (int) was never written");
}

fn names_need_no_source_files() {
    let workspace = Workspace::with_program("buggy");
    run_script(&workspace, "rm buggy.c");
    assert_fully_named(workspace.check("./buggy"));
}

fn a_debug_link_is_followed_unless_it_is_stale() {
    let workspace = Workspace::with_program("buggy");
    run_script(
        &workspace,
        "objcopy --only-keep-debug buggy info; objcopy --strip-all --add-gnu-debuglink=info buggy",
    );
    assert_fully_named(workspace.check("./buggy"));
    run_script(&workspace, "gcc -g -w -O1 buggy.c -o info");
    workspace.check("./buggy").assert_says("??? (in */buggy)").assert_never_says("buggy.c");
}

fn a_build_id_finds_its_file() {
    let workspace = Workspace::with_program("buggy");
    let script = "gcc -g -w buggy.c -o buggy -Wl,--build-id=0xabcdef01; mkdir -p debug/.build-id/ab
                  objcopy --only-keep-debug --compress-debug-sections buggy debug/.build-id/ab/cdef01.debug; strip buggy";
    run_script(&workspace, script);
    assert_fully_named(workspace.check("--debug-dir=debug ./buggy"));
}

/// A workspace with a stripped `./buggy`, which also exits with 3 if it sees a child that is not its own.
fn stripped_program() -> Workspace {
    let workspace = Workspace::with_program("buggy");
    let watch = "#include <signal.h>\n#include <sys/wait.h>\n#include <unistd.h>\nstatic void seen(int s) { _exit(3); }\n\
        __attribute__((constructor)) static void start(void) { signal(SIGCHLD, seen); }\n\
        __attribute__((destructor)) static void end(void) { if (waitpid(-1, 0, WNOHANG | __WALL) >= 0) _exit(3); }\n";
    workspace.write("watch.c", watch);
    let script = "gcc -g -w buggy.c watch.c -o buggy -Wl,--build-id=0xabcdef01
                  objcopy --only-keep-debug buggy info; strip buggy";
    run_script(&workspace, script);
    workspace
}

fn check_with_server(workspace: &Workspace, server: &TcpListener, seconds: &str, line: &str) -> Outcome {
    let mut command = workspace.command(SHADOWEMU);
    command.env("DEBUGINFOD_URLS", format!("http://{}", server.local_addr().unwrap())).env("no_proxy", "*");
    command.env("DEBUGINFOD_CACHE_PATH", workspace.path("cache")).env("DEBUGINFOD_MAXTIME", seconds);
    finish(command.args(line.split(' ')))
}

fn debuginfod_is_asked_only_for_a_report() {
    let (workspace, server) = (stripped_program(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (listener, file) = (server.try_clone().unwrap(), std::fs::read(workspace.path("info")).unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let is_known = request.contains("/buildid/abcdef01/debuginfo");
            let (status, body) = if is_known { ("200 OK", &file[..]) } else { ("404 Not Found", &[][..]) };
            _ = sender.send(is_known);
            let head =
                format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    let check = |line| check_with_server(&workspace, &server, "100", line);
    check("--leak-check=full ls").assert_status("0");
    check("--enable-debuginfod=no ./buggy").assert_never_says("buggy.c");
    assert_eq!(requests.try_iter().count(), 0);
    for expected in [1, 0] {
        let outcome = check("./buggy");
        outcome.assert_status("0");
        assert_fully_named(outcome);
        assert_eq!(requests.try_iter().filter(|&is_known| is_known).count(), expected);
    }
}

fn a_silent_debuginfod_server_is_given_up() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    check_with_server(&stripped_program(), &server, "1", "./buggy")
        .assert_status("0")
        .assert_says("debuginfod gave no file in 1 s")
        .assert_says("ERROR SUMMARY: 4 errors");
}

fn old_compressed_sections_are_read() {
    let workspace = Workspace::with_program("buggy");
    run_script(
        &workspace,
        "objcopy --compress-debug-sections=zlib-gnu buggy; readelf -SW buggy | grep -q zdebug_info",
    );
    assert_fully_named(workspace.check("./buggy"));
}

fn a_class_is_found_in_the_unit_that_defines_it() {
    let workspace = Workspace::new();
    let class = "namespace graph { struct Edge { virtual void visit(); int pool, depth; }; }\n";
    let other = "struct Edge { virtual void visit(); int other, wrong; };\nvoid Edge::visit() {}\n";
    workspace.write("edge.cpp", format!("{other}{class}void graph::Edge::visit() {{}}"));
    workspace.write(
        "main.cpp",
        format!("{class}int main() {{ auto *edge = new graph::Edge; if (edge->depth) edge->visit(); }}"),
    );
    run_script(&workspace, "g++ -g main.cpp edge.cpp -o edges");
    workspace.check("./edges").assert_says("edge->depth (int) was never written");
}

fn dwz_supplements_are_read() {
    let workspace = Workspace::with_program("buggy");
    run_script(&workspace, "cp buggy twin; dwz -m shared -M shared buggy twin");
    assert_fully_named(workspace.check("./buggy"));
}

fn damaged_debug_info_falls_back_to_symbols() {
    let workspace = Workspace::with_program("buggy");
    run_script(&workspace, "objcopy --update-section .debug_info=buggy.c buggy");
    workspace
        .check("./buggy")
        .assert_status("0")
        .assert_says("decide (in */buggy)")
        .assert_never_says("never written");
}

fn an_unloaded_library_keeps_its_names() {
    let workspace = Workspace::with_program("plugins");
    let script = "for name in first second; do
                      echo \"void *malloc(); void *make(void) { return malloc(8); }\" > $name.c
                      gcc -g -w -shared -fPIC $name.c -o $name.so
                  done";
    run_script(&workspace, script);
    let outcome = workspace.check("--leak-check=full --show-leak-kinds=all ./plugins ./first.so ./second.so");
    outcome.assert_says("make (first.c:1)").assert_says("make (second.c:1)");
}
