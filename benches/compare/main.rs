//! Times programs natively, under Valgrind, under shadowemu and with the sanitizers:
//! `cargo bench --bench compare -- [NAME...]`.
//!
//! `$VALGRIND` and `$CLANG` name other programs than those on the path.

mod workloads;

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use workloads::{APART, CLIFFS, COMPUTING, STARTING, Workload};

const SANITIZERS: [&str; 2] = ["-fsanitize=address", "-fsanitize=memory -fsanitize-memory-track-origins"];
const FOUND_ERRORS: i32 = 99;

struct Measurement {
    seconds: f64,
    mebibytes: u64,
    output: (Option<i32>, Vec<u8>),
}

fn tool(variable: &str, default: &str) -> String {
    std::env::var(variable).unwrap_or(default.into())
}

fn measure(checker: &[&str], workload: &Workload, folder: &Path) -> io::Result<Measurement> {
    let started = Instant::now();
    let output = Command::new("/usr/bin/time")
        .args(["-qf", "%M", "-o", "peak"])
        .args(checker)
        .args(workload.run.split(' '))
        .current_dir(folder)
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .output()
        .map_err(|error| io::Error::other(format!("cannot run GNU time: {error}")))?;
    let seconds = started.elapsed().as_secs_f64();
    let kibibytes: u64 = fs::read_to_string(folder.join("peak"))?.trim().parse().map_err(io::Error::other)?;
    Ok(Measurement { seconds, mebibytes: kibibytes / 1024, output: (output.status.code(), output.stdout) })
}

/// Says whether it succeeded. A sanitizer's flags have clang do the compiling.
fn set_up(workload: &Workload, sanitizer: Option<&str>, folder: &Path) -> io::Result<bool> {
    let clang = tool("CLANG", "clang");
    let [c, cxx] = sanitizer.map_or(["gcc", "g++"].map(String::from), |flags| {
        [format!("{clang} {flags}"), format!("{clang} --driver-mode=g++ {flags}")]
    });
    let mut shell = Command::new("sh");
    shell.args(["-c", workload.setup]).env("CC", c).env("CXX", cxx).current_dir(folder);
    Ok(shell
        .env("SOURCES", Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/workloads"))
        .status()?
        .success())
}

/// Prints a row, and gives Valgrind's time over ours.
fn compare(workload: &Workload, rounds: usize, folder: &Path) -> io::Result<f64> {
    let fail = |what: &str| Err(io::Error::other(format!("{}: {what}", workload.name)));
    if !set_up(workload, None, folder)? {
        return fail("cannot be set up");
    }
    let fastest = |checker: &[&str]| {
        let runs = (0..rounds).map(|_| measure(checker, workload, folder)).collect::<io::Result<Vec<_>>>()?;
        io::Result::Ok(
            runs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).expect("there is a round"),
        )
    };
    let (native, peer) = (fastest(&[])?, fastest(&[&tool("VALGRIND", "valgrind")])?);
    let ours = fastest(&[env!("CARGO_BIN_EXE_shadowemu"), &format!("--error-exitcode={FOUND_ERRORS}")])?;
    if native.output.0 != Some(0) || peer.output.0 != Some(0) {
        return fail("fails natively or under Valgrind; docs/performance.md lists what must be installed");
    }
    let status = if workload.name.starts_with("bug-") { FOUND_ERRORS } else { 0 };
    if (ours.output.0, &ours.output.1) != (Some(status), &native.output.1) {
        return fail("shadowemu changed the output or gave the wrong verdict");
    }
    let mut sanitized = Vec::new();
    for flags in SANITIZERS {
        let run = (workload.is_built && set_up(workload, Some(flags), folder)?)
            .then(|| fastest(&[]))
            .transpose()?;
        // MemorySanitizer stops at a false report if the program uses a library that was built without it.
        let finished = run.filter(|run| run.output == native.output);
        sanitized.push(finished.map_or(String::new(), |run| format!("{:.2}", run.seconds)));
    }
    let (ratio, all) = (peer.seconds / ours.seconds, [native, peer, ours]);
    let seconds = all.each_ref().map(|run| format!("{:.2}", run.seconds)).join(" | ");
    let memory = all.each_ref().map(|run| run.mebibytes.to_string()).join(" / ");
    println!("| {} | {seconds} | {ratio:.1} | {memory} | {} |", workload.name, sanitized.join(" | "));
    Ok(ratio)
}

fn run() -> io::Result<()> {
    let names: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    fs::write(folder.join("prose"), workloads::prose())?;
    if !set_up(&CLIFFS, None, folder)? {
        return Err(io::Error::other(
            "cliffs cannot be set up; docs/performance.md lists what must be installed",
        ));
    }
    let patterns = String::from_utf8_lossy(&measure(&[], &CLIFFS, folder)?.output.1).into_owned();
    let commands: Vec<_> = patterns.lines().map(|name| (name, format!("{} {name}", CLIFFS.run))).collect();
    let cliffs: Vec<_> =
        commands.iter().map(|(name, run)| Workload { name, setup: ":", run, ..CLIFFS }).collect();

    let suites = [
        ("computing", COMPUTING, 1),
        ("computing", APART, 1),
        ("starting", STARTING, 5),
        ("cliffs", &cliffs, 1),
    ];
    let is_known = |name: &&String| {
        suites
            .iter()
            .any(|(suite, all, _)| suite == name || all.iter().any(|workload| workload.name == *name))
    };
    if let Some(name) = names.iter().find(|name| !is_known(name)) {
        return Err(io::Error::other(format!("no suite or workload is called {name}")));
    }
    println!(
        "| Workload | Native s | Valgrind s | shadowemu s | Speed-up | Peak MiB, same order | ASan s | MSan s |"
    );
    println!("|{}", " --- |".repeat(8));
    for (suite, all, rounds) in suites {
        let is_chosen = |workload: &&Workload| {
            names.is_empty() || names.iter().any(|name| name == suite || name == workload.name)
        };
        let ratios: Vec<_> = all
            .iter()
            .filter(is_chosen)
            .map(|workload| compare(workload, rounds, folder))
            .collect::<io::Result<_>>()?;
        if ratios.len() > 1 {
            let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
            println!("| **Geometric mean** | | | | **{mean:.1}** | | | |");
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
