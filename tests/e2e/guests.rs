//! Builds each guest in `tests/guests`, runs it under each engine, and judges it by its own expectation.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use libtest_mimic::Trial;

use crate::case::Case;
use crate::workspace::{ENGINES, Outcome, SHADOWEMU, Workspace, finish, holds, tests_directory};

/// The guests that have most to do with the host also run in these two ways. Of the others, the
/// first build is replayed.
const REPEATING: [&str; 2] = ["replay", "deterministic"];
const HOST_TOPICS: [&str; 8] =
    ["children", "languages", "mappings", "repeating", "requests", "signals", "syscalls", "threads"];

/// One way to build a case. The engines share the binary and its native run.
struct Build {
    case: Arc<Case>,
    command: String,
    binary: OnceLock<(Workspace, PathBuf)>,
    native: OnceLock<Outcome>,
}

pub fn trials() -> Vec<Trial> {
    let entries =
        |directory: PathBuf| std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let root = tests_directory().join("guests");
    let paths: BTreeSet<_> = entries(root.clone()).filter(|topic| topic.is_dir()).flat_map(entries).collect();
    let host_cpu = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let mut trials = Vec::new();
    for case in paths.iter().filter_map(|path| Case::read(path)).map(Arc::new) {
        let file = case.path.strip_prefix(&root).unwrap().display();
        let lacked = case
            .words("needs-cpu")
            .into_iter()
            .find(|needed| !host_cpu.split_whitespace().any(|has| has == *needed));
        for (index, command) in case.builds().into_iter().enumerate() {
            let (binary, native) = (OnceLock::new(), OnceLock::new());
            let build = Arc::new(Build { case: case.clone(), command: command.into(), binary, native });
            let uses_host = HOST_TOPICS.iter().any(|topic| case.path.starts_with(root.join(topic)));
            let repeating = REPEATING.into_iter().filter(|&way| uses_host || way == "replay" && index == 0);
            for engine in ENGINES.into_iter().chain(repeating) {
                let build = build.clone();
                let words = || command.split_whitespace();
                let tools = words().take(1).chain(words().filter(|word| word.starts_with("-l"))).collect();
                let trial =
                    crate::trial(format!("{file} ({command}) {engine}"), tools, move || build.judge(engine));
                trials.push(match lacked {
                    Some(feature) => trial.with_kind(format!("host lacks {feature}")).with_ignored_flag(true),
                    None => trial,
                });
            }
        }
    }
    trials
}

impl Build {
    fn binary(&self) -> &PathBuf {
        let compile = || {
            let workspace = Workspace::new();
            let binary = workspace.path(self.case.path.file_stem().unwrap());
            let mut words = self.command.split_whitespace();
            let mut compiler = Command::new(words.next().unwrap());
            // Split DWARF is written to the working directory.
            compiler.current_dir(workspace.path(""));
            compiler.args(words).arg("-o").arg(&binary).arg(&self.case.path).args(self.case.words("link"));
            finish(&mut compiler).assert_status("0");
            (workspace, binary)
        };
        &self.binary.get_or_init(compile).1
    }

    fn native(&self) -> &Outcome {
        self.native.get_or_init(|| Workspace::new().run(self.binary(), self.case.words("args")))
    }

    /// `way` is one of [`ENGINES`] or [`REPEATING`].
    fn run(&self, workspace: &Workspace, way: &str) -> Outcome {
        const OUTPUTS: [&str; 2] = ["--log-file=log", "--json-file=json"];
        let run_with = |words: &[&str]| {
            let mut command = workspace.command(SHADOWEMU);
            command.args(words).args(OUTPUTS).args(self.case.words("options"));
            finish(command.arg(self.binary()).args(self.case.words("args")))
        };
        match way {
            "deterministic" => run_with(&["--deterministic"]),
            "replay" => {
                let (recorded, log) =
                    (run_with(&["record", "--compare-memory", "-o", "trace"]), workspace.read("log"));
                let words = [&["replay", "--engine=jit", "trace"], &OUTPUTS[..], &self.case.words("options")];
                let replayed = workspace.run(SHADOWEMU, words.concat());
                assert_eq!(replayed, recorded);
                assert_eq!(workspace.read("log"), log);
                replayed
            }
            engine => run_with(&[&format!("--engine={engine}")]),
        }
    }

    fn judge(&self, way: &str) {
        let workspace = Workspace::new();
        let outcome = self.run(&workspace, way);
        let log = workspace.read("log");
        let misplaced = self.case.misplaced_reports(&workspace.read_json_lines("json"));
        let mut problems: Vec<_> =
            misplaced.into_iter().map(|(problem, line)| format!("{problem} at line {line}")).collect();
        problems.extend(self.misworded_log(&log));
        problems.extend(self.wrong_behaviour(&outcome));
        assert!(problems.is_empty(), "{}\n--- log\n{log}--- stderr\n{}", problems.join("\n"), outcome.stderr);
    }

    fn misworded_log(&self, log: &str) -> Vec<String> {
        let mut wanted = self.case.values("log");
        if self.case.values("unfinished").is_empty() {
            wanted.push("ERROR SUMMARY");
        }
        let lacking =
            wanted.into_iter().filter(|text| !holds(log, text)).map(|text| format!("the log lacks `{text}`"));
        let unwanted = self.case.values("not-log").into_iter().filter(|text| holds(log, text));
        lacking.chain(unwanted.map(|text| format!("the log holds `{text}`"))).collect()
    }

    /// A correct program behaves as it does natively, unless the case says how it behaves.
    fn wrong_behaviour(&self, outcome: &Outcome) -> Vec<String> {
        let (lines, status) = (self.case.values("stdout"), self.case.values("status"));
        let is_native = lines.is_empty() && status.is_empty() && self.case.marks().is_empty();
        let (stdout, status) = if is_native {
            (Some(self.native().stdout.clone()), Some(self.native().status.as_str()))
        } else {
            ((!lines.is_empty()).then(|| lines.join("\n") + "\n"), status.first().copied())
        };
        let stdout = stdout.filter(|expected| *expected != outcome.stdout);
        let stdout = stdout.map(|expected| format!("printed:\n{}in place of:\n{expected}", outcome.stdout));
        let status = status.filter(|expected| *expected != outcome.status);
        stdout
            .into_iter()
            .chain(status.map(|expected| format!("status {}, not {expected}", outcome.status)))
            .collect()
    }
}
