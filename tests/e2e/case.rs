//! A guest program's source file, and the expectation written in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

const DIRECTIVES: [&str; 11] = [
    "build",
    "link",
    "options",
    "args",
    "log",
    "not-log",
    "stdout",
    "status",
    "needs-cpu",
    "unfinished",
    "elsewhere",
];

/// Marks for secondary stacks, and where an error's JSON has each one.
const SECONDARY: [(&str, &str); 3] =
    [("origin", "/origin/stack"), ("allocated", "/address/allocated"), ("freed", "/address/freed")];

/// A kind of report, or of secondary stack, and its line in the guest's source.
pub type Mark = (String, u64);

pub struct Case {
    pub path: PathBuf,
    default_build: &'static str,
    text: String,
}

impl Case {
    /// `None` for a file that is no program, such as a header.
    pub fn read(path: &Path) -> Option<Self> {
        let default_build = match path.extension()?.to_str()? {
            "c" => "gcc -g",
            "cpp" => "g++ -g",
            "rs" => "rustc -g",
            "go" => "go build",
            _ => return None,
        };
        let case = Self { path: path.into(), default_build, text: std::fs::read_to_string(path).unwrap() };
        for (name, _) in case.directives() {
            assert!(DIRECTIVES.contains(&name), "{}: unknown directive `{name}`", path.display());
        }
        Some(case)
    }

    fn directives(&self) -> impl Iterator<Item = (&str, &str)> {
        let directives = self.text.lines().filter_map(|line| line.strip_prefix("//@"));
        directives
            .map(|line| line.split_once(':').unwrap_or((line, "")))
            .map(|(name, value)| (name.trim(), value.trim()))
    }

    pub fn values(&self, directive: &str) -> Vec<&str> {
        self.directives().filter(|&(name, _)| name == directive).map(|(_, value)| value).collect()
    }

    pub fn words(&self, directive: &str) -> Vec<&str> {
        self.values(directive).into_iter().flat_map(str::split_whitespace).collect()
    }

    pub fn builds(&self) -> Vec<&str> {
        let builds = self.values("build");
        if builds.is_empty() { vec![self.default_build] } else { builds }
    }

    pub fn marks(&self) -> BTreeSet<Mark> {
        let marked =
            self.text.lines().zip(1..).filter_map(|(line, number)| Some((line.split_once("//~")?.1, number)));
        marked
            .flat_map(|(kinds, number)| kinds.split(',').map(move |kind| (kind.trim().into(), number)))
            .chain(self.words("elsewhere").into_iter().map(|kind| (kind.into(), 0)))
            .collect()
    }

    /// The line of a stack's innermost frame in this file, or 0 if it has none.
    pub fn own_line(&self, stack: &Value) -> u64 {
        let file = self.path.file_name().unwrap();
        let mut sources = stack.as_array().unwrap().iter().filter_map(|frame| frame.get("source"));
        let own = sources.find(|at| Path::new(at["path"].as_str().unwrap()).ends_with(file));
        own.map_or(0, |at| at["line"].as_u64().unwrap())
    }

    /// Each way in which a run's JSON differs from the marks, with its line.
    pub fn misplaced_reports(&self, events: &[Value]) -> Vec<(String, u64)> {
        let (mut reports, mut secondary) = (BTreeSet::<Mark>::new(), BTreeSet::<Mark>::new());
        for error in events.iter().filter(|event| event["event"] == "error") {
            reports.insert((error["kind"].as_str().unwrap().into(), self.own_line(&error["stack"])));
            for (name, pointer) in SECONDARY {
                let stack = error.pointer(pointer).filter(|stack| stack.is_array());
                secondary.extend(stack.map(|stack| (name.into(), self.own_line(stack))));
            }
        }
        let marks = self.marks();
        let missed = marks.difference(&reports).filter(|mark| !secondary.contains(mark));
        let missed = missed.map(|(kind, line)| (format!("missed {kind}"), *line));
        missed
            .chain(reports.difference(&marks).map(|(kind, line)| (format!("unexpected {kind}"), *line)))
            .collect()
    }
}
