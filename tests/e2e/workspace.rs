//! A temporary directory in which a test builds and runs programs.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

pub const SHADOWEMU: &str = env!("CARGO_BIN_EXE_shadowemu");
pub const ENGINES: [&str; 3] = ["interpreter", "jit", "auto"];

/// Only turns a hang into a failure: no test should come near it.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Workspace(TempDir);

#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// The exit code, or `signal N`.
    pub status: String,
    pub stdout: String,
    pub stderr: String,
}

impl Workspace {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A workspace that holds `tests/programs/NAME.c`, and its build as `./NAME`.
    pub fn with_program(name: &str) -> Self {
        Self::with_build(name, &[])
    }

    /// The same for a program with no C library.
    pub fn with_freestanding(name: &str) -> Self {
        Self::with_build(name, &["-static", "-nostdlib", "-fno-builtin", "-fno-stack-protector"])
    }

    fn with_build(name: &str, flags: &[&str]) -> Self {
        let workspace = Self::new();
        let source = format!("{name}.c");
        let headers =
            ["programs", "guests"].map(|folder| format!("-I{}", tests_directory().join(folder).display()));
        workspace.write(&source, fs::read(tests_directory().join("programs").join(&source)).unwrap());
        workspace
            .run("gcc", [&["-g", "-w", &source, "-o", name, &headers[0], &headers[1]], flags].concat())
            .assert_status("0");
        workspace
    }

    /// `FILE:LINE` of the line of a source file here that ends with the comment `// MARK`.
    pub fn marked(&self, source: &str, mark: &str) -> String {
        let index = self.read(source).lines().position(|line| line.ends_with(&format!("// {mark}")));
        format!("{source}:{}", index.unwrap_or_else(|| panic!("no mark `{mark}`")) + 1)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8(fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}")))
            .unwrap()
    }

    pub fn read_json_lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The contents of the files whose names start with `prefix`, in the order of their names.
    pub fn read_all(&self, prefix: &str) -> Vec<String> {
        let names = fs::read_dir(self.0.path())
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
        names.sort();
        names.iter().map(|name| self.read(name)).collect()
    }

    /// A command that runs here, untouched by the developer's own Valgrind settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("HOME", self.path("home")).env_remove("VALGRIND_OPTS");
        command.env_remove("DEBUGINFOD_URLS");
        command
    }

    pub fn run(
        &self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Outcome {
        finish(self.command(program).args(arguments))
    }

    /// Runs shadowemu with the words of `line`.
    pub fn check(&self, line: &str) -> Outcome {
        self.run(SHADOWEMU, line.split_whitespace())
    }

    /// Makes a link to shadowemu named `valgrind`.
    pub fn valgrind_link(&self) -> PathBuf {
        std::os::unix::fs::symlink(SHADOWEMU, self.path("valgrind")).unwrap();
        self.path("valgrind")
    }
}

pub fn tests_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}

pub fn finish(command: &mut Command) -> Outcome {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let group = Pid::from_child(&child);
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    let Ok(output) = receiver.recv_timeout(PATIENCE) else {
        kill_process_group(group, Signal::KILL).unwrap();
        panic!("{command:?} did not end");
    };
    let signal = || format!("signal {}", output.status.signal().unwrap());
    Outcome {
        status: output.status.code().map_or_else(signal, |code| code.to_string()),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

/// Whether a line of `text` holds `pattern`, in which `*` and `?` are wildcards.
pub fn holds(text: &str, pattern: &str) -> bool {
    let pattern = wildmatch::WildMatch::new(&format!("*{pattern}*"));
    text.lines().any(|line| pattern.matches(line))
}

#[track_caller]
pub fn assert_holds(text: &str, pattern: &str) {
    assert!(holds(text, pattern), "no line holds `{pattern}` in:\n{text}");
}

/// Asserts that some lines of `text` hold the patterns, in this order.
#[track_caller]
pub fn assert_in_order(text: &str, patterns: &[&str]) {
    let mut lines = text.lines();
    for pattern in patterns {
        assert!(lines.any(|line| holds(line, pattern)), "no further line holds `{pattern}` in:\n{text}");
    }
}

impl Outcome {
    #[track_caller]
    pub fn assert_status(&self, expected: &str) -> &Self {
        assert_eq!(self.status, expected, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_says(&self, pattern: &str) -> &Self {
        assert_holds(&self.stderr, pattern);
        self
    }

    #[track_caller]
    pub fn assert_never_says(&self, pattern: &str) -> &Self {
        assert!(!holds(&self.stderr, pattern), "a line holds `{pattern}` in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_silent(&self) -> &Self {
        assert_eq!(self.stderr, "");
        self
    }
}
