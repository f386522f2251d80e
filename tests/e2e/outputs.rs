//! Where the log goes, and the text, XML, JSON and SARIF that go there.

use std::ffi::OsStr;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use crate::workspace::{SHADOWEMU, Workspace, assert_holds, finish, holds};

crate::trials! {
    the_log_outlives_the_guests_descriptors,
    each_process_can_have_a_log,
    a_forked_child_can_be_silenced,
    text_options_change_the_log,
    colour_brings_the_source_line,
    only_a_terminal_gets_short_names needs ["g++", "script"],
    xml_has_the_order_that_readers_expect,
    xml_goes_over_a_socket,
    xml_is_one_document_for_a_process_tree,
    json_has_names_bits_and_origins,
    sarif_points_into_the_project,
    every_format_names_the_variable_of_an_overrun,
    hostile_names_stay_text,
}

fn the_log_outlives_the_guests_descriptors() {
    let workspace = Workspace::with_program("buggy");
    workspace.check("./buggy close-all").assert_says("ERROR SUMMARY");
    workspace.run("sh", ["-c", "\"$0\" --log-fd=5 ./buggy close-all 5>five", SHADOWEMU]).assert_silent();
    assert_holds(&workspace.read("five"), "ERROR SUMMARY");
}

fn each_process_can_have_a_log() {
    let workspace = Workspace::with_program("buggy");
    finish(workspace.command(SHADOWEMU).env("JOB", "nightly").args([
        "--log-file=%q{JOB}%%.%p",
        "./buggy",
        "fork",
    ]));
    let logs = workspace.read_all("nightly%.");
    assert_eq!(logs.iter().filter(|log| holds(log, "ERROR SUMMARY")).count(), 2);
    assert_eq!(logs.iter().filter(|log| holds(log, "1 bytes before a block")).count(), 1);
}

fn a_forked_child_can_be_silenced() {
    let outcome = Workspace::with_program("buggy").check("--child-silent-after-fork=yes ./buggy fork");
    assert_eq!(outcome.assert_never_says("before a block").stderr.matches("ERROR SUMMARY").count(), 1);
}

fn text_options_change_the_log() {
    let workspace = Workspace::with_program("buggy");
    for (options, line) in [
        ("--error-markers=BEGIN,END", "== END"),
        ("--time-stamp=yes", "==00:00:0?:??.??? *== Invalid write"),
        ("--fullpath-after=", "decide (/*/buggy.c:15)"),
        ("--show-below-main=yes", "by 0x*: __libc_start_main"),
        ("-q -s", "3 errors in context 2 of 2:"),
        ("-v", "Options: -v"),
    ] {
        workspace.check(&format!("{options} ./buggy")).assert_says(line);
        workspace.check("./buggy").assert_never_says(line);
    }
}

fn colour_brings_the_source_line() {
    let workspace = Workspace::with_program("buggy");
    let source = "if (peer->retry_budget > 0)";
    workspace.check("--color=always ./buggy").assert_says(source).assert_says("\x1b[31m^");
    workspace.check("./buggy").assert_never_says(source).assert_never_says("\x1b");
}

/// The text of each element named `name`.
fn xml_texts(xml: &str, name: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(xml).unwrap_or_else(|error| panic!("{error}:\n{xml}"));
    let elements = document.descendants().filter(|node| node.has_tag_name(name));
    elements.map(|element| element.text().unwrap_or_default().into()).collect()
}

fn only_a_terminal_gets_short_names() {
    let workspace = Workspace::new();
    let source = "#include <string>\n#include <vector>\n
        void scan(std::vector<std::string> *) { delete (new int + 1); }\nint main() { scan(nullptr); }";
    workspace.write("scan.cpp", source);
    workspace.run("g++", ["-w", "scan.cpp", "-o", "scan"]).assert_status("0");
    workspace
        .check("--color=always ./scan")
        .assert_says("scan(std::vector<std::__cxx11::basic_string<char, ");
    let on_terminal = workspace.run("script", ["-qec", &format!("'{SHADOWEMU}' ./scan"), "/dev/null"]);
    assert_holds(&on_terminal.stdout, "scan(std::vector<std::string>*)");
}

fn xml_has_the_order_that_readers_expect() {
    let workspace = Workspace::with_program("buggy");
    workspace
        .check("--xml=yes --xml-file=xml --gen-suppressions=all --leak-check=no ./buggy")
        .assert_silent();
    let xml = workspace.read("xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let parts = document
        .root_element()
        .children()
        .filter(|node| node.is_element())
        .map(|node| node.tag_name().name());
    assert_eq!(
        parts.collect::<Vec<_>>().join(" "),
        "protocolversion protocoltool preamble pid ppid tool args status error error status error errorcounts suppcounts"
    );
    assert_eq!(xml_texts(&xml, "protocolversion"), ["4"]);
    assert_eq!(xml_texts(&xml, "kind"), ["UninitCondition", "InvalidWrite", "Leak_DefinitelyLost"]);
    assert_eq!(xml_texts(&xml, "leakedbytes"), ["40"]);
    assert_eq!(xml_texts(&xml, "count"), ["1", "3"]);
    assert_eq!(xml_texts(&xml, "skind"), ["Memcheck:Cond", "Memcheck:Addr1", "Memcheck:Leak"]);
}

fn xml_goes_over_a_socket() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("--xml=yes --xml-socket={} ./buggy crash", listener.local_addr().unwrap());
    Workspace::with_program("buggy").check(&line).assert_status("signal 11");
    let mut xml = String::new();
    listener.accept().unwrap().0.read_to_string(&mut xml).unwrap();
    assert_eq!(xml_texts(&xml, "signame"), ["SIGSEGV"]);
}

fn xml_is_one_document_for_a_process_tree() {
    let workspace = Workspace::with_program("buggy");
    workspace.check("--xml=yes --xml-file=xml --trace-children=yes env ./buggy fork");
    let kinds = xml_texts(&workspace.read("xml"), "kind");
    assert_eq!(kinds.iter().filter(|kind| *kind == "InvalidWrite").count(), 2);
}

fn json_has_names_bits_and_origins() {
    let workspace = Workspace::with_program("buggy");
    workspace.check("--json-file=json ./buggy");
    let events = workspace.read_json_lines("json");
    let names: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(names, ["start", "error", "error", "heap_summary", "leak_summary", "error_summary"]);
    assert_eq!(events[1]["variable"]["name"], "peer->retry_budget");
    assert_eq!(events[1]["undefined_bits"], "0xffffffff");
    assert_eq!(
        events[1]["origin"]["extent"],
        json!({ "bytes": { "start": 8, "end": 12 }, "block_size": 16 })
    );
    assert_eq!(events[2]["address"]["offset"], 8);
    assert_eq!(events[5]["counts"][1], json!({ "id": 1, "count": 3 }));
}

fn sarif_points_into_the_project() {
    let workspace = Workspace::with_program("buggy");
    workspace.check("--sarif-file=sarif ./buggy fork");
    let document: Value = serde_json::from_str(&workspace.read("sarif")).unwrap();
    let results = document["runs"][0]["results"].as_array().unwrap();
    assert_eq!(results.len(), 3, "the parent's two errors and the child's one");
    let branch = results.iter().find(|result| result["ruleId"] == "UninitCondition").unwrap();
    let place = &branch["locations"][0]["physicalLocation"];
    assert_eq!(
        (&place["artifactLocation"]["uri"], &place["region"]["startLine"]),
        (&json!("buggy.c"), &json!(15))
    );
    assert_eq!(branch["relatedLocations"][0]["physicalLocation"]["region"]["startLine"], 27);
}

fn every_format_names_the_variable_of_an_overrun() {
    let workspace = Workspace::with_program("overruns");
    workspace
        .check("--xml=yes --xml-file=xml --json-file=json --sarif-file=sarif --html-file=html ./overruns");
    let gnu = workspace.check("--error-format=gnu ./overruns").stderr;
    let [counts, gone] = ["counts", "gone"].map(|mark| workspace.marked("overruns.c", mark));
    for text in ["xml", "sarif", "html"].map(|name| workspace.read(name)).into_iter().chain([gnu]) {
        assert_holds(&text, &format!("is 0 bytes after counts (int[9]), declared at {counts}"));
        assert_holds(&text, &format!("inside gone (int), declared at {gone}, after escape has returned"));
    }
    assert_eq!(xml_texts(&workspace.read("xml"), "kind"), ["InvalidWrite", "InvalidRead"]);
    let events = workspace.read_json_lines("json");
    let [overrun, dead] = [1, 2].map(|line| &events[line]["address"]);
    assert_eq!([&overrun["name"], &overrun["offset"]], [&json!("counts"), &json!(36)]);
    assert_eq!(dead["death"], json!({"returned": {"function": "escape"}}));
}

fn hostile_names_stay_text() {
    let workspace = Workspace::with_program("buggy");
    let name = OsStr::from_bytes(b"./a<b&\"c\x1b[2J\n]]>\xff");
    workspace.run("strip", [OsStr::new("buggy"), OsStr::new("-o"), name]).assert_status("0");
    let check = |options: &str| workspace.run(SHADOWEMU, options.split(' ').map(OsStr::new).chain([name]));

    let outcome = check("--json-file=json --sarif-file=sarif");
    assert!(outcome.assert_never_says("\x1b").stderr.lines().all(|line| line.starts_with("==")));
    assert_eq!(workspace.read_json_lines("json")[0]["command"][0], *name.to_string_lossy());
    serde_json::from_str::<Value>(&workspace.read("sarif")).unwrap();

    check("--xml=yes --xml-file=xml --gen-suppressions=all");
    assert_holds(&xml_texts(&workspace.read("xml"), "obj")[0], "a<b&\"c");
}
