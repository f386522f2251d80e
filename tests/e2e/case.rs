//! A guest program's source file, and the expectation written in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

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
}
