//! Times programs natively, under Valgrind and under shadowemu: `cargo bench --bench compare -- [NAME...]`.
//!
//! `$VALGRIND` names another Valgrind than the one on the path.

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

struct Workload {
    name: &'static str,
    /// A shell command, with the workloads' sources in `$SOURCES`.
    setup: &'static str,
    /// Words, separated by single spaces.
    run: &'static str,
}

const fn workload(name: &'static str, setup: &'static str, run: &'static str) -> Workload {
    Workload { name, setup, run }
}

const COMPUTING: &[Workload] = &[
    workload("gzip", ":", "gzip -nc prose"),
    workload("bzip2", ":", "bzip2 -c prose"),
    workload("xz", "head -c 1500000 prose >start", "xz -T1 -c start"),
    workload("sqlite", "cp $SOURCES/library.sql .", "sqlite3 -init library.sql :memory: .quit"),
    workload(
        "python",
        r#"head -c 3000000 prose | sed 's/ /","/g; s/.*/["&"]/' >lines"#,
        "/usr/bin/python3 -m json.tool --json-lines lines",
    ),
    workload("perl", ":", r"perl -ane $seen{$F[$_].$F[$_-1]}++for(1..$#F);END{print~~%seen} prose"),
    workload(
        "compiler",
        "g++ -E $SOURCES/routes.cpp >routes.ii && ln -sf $(g++ -print-prog-name=cc1plus) .",
        "./cc1plus -quiet -O2 -fpreprocessed routes.ii -o -",
    ),
    workload("c++", "g++ -O2 -g $SOURCES/routes.cpp -o routes", "./routes 24"),
    workload("c++-O0", "g++ -O0 -g $SOURCES/routes.cpp -o routes-debug", "./routes-debug 4"),
    workload("avx2", "gcc -O3 -g -march=x86-64-v3 $SOURCES/heat.c -o heat", "./heat"),
];

const STARTING: &[Workload] = &[
    workload("true", ":", "/bin/true"),
    workload("ls", ":", "ls -l /usr/include"),
    workload("python-start", ":", "/usr/bin/python3 -c __import__('argparse')"),
    workload("c++-start", "g++ -O0 -g $SOURCES/routes.cpp -o routes-debug", "./routes-debug 0"),
];

struct Measurement {
    seconds: f64,
    mebibytes: u64,
    output: (Option<i32>, Vec<u8>),
}

/// Six megabytes of words, with the few common ones and the many rare ones of real text.
fn prose() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<String> =
        (0..30_000).map(|_| (0..random.usize(2..10)).map(|_| random.char('a'..='p')).collect()).collect();
    let mut pick = || &words[(words.len() as f64).powf(random.f64()) as usize - 1];
    (1..=900_000).flat_map(|count| [pick().as_str(), if count % 12 == 0 { "\n" } else { " " }]).collect()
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

/// Prints a row, and gives Valgrind's time over ours.
fn compare(workload: &Workload, rounds: usize, folder: &Path) -> io::Result<f64> {
    let fail = |what: &str| Err(io::Error::other(format!("{}: {what}", workload.name)));
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/workloads");
    let mut setup = Command::new("sh");
    if !setup.args(["-c", workload.setup]).env("SOURCES", sources).current_dir(folder).status()?.success() {
        return fail("cannot be set up");
    }
    let valgrind = std::env::var("VALGRIND").unwrap_or("valgrind".into());
    let fastest = |checker: &[&str]| {
        let runs = (0..rounds).map(|_| measure(checker, workload, folder)).collect::<io::Result<Vec<_>>>()?;
        io::Result::Ok(
            runs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).expect("there is a round"),
        )
    };
    let (native, peer) = (fastest(&[])?, fastest(&[&valgrind])?);
    let ours = fastest(&[env!("CARGO_BIN_EXE_shadowemu"), "--error-exitcode=99"])?;
    if native.output.0 != Some(0) || peer.output != native.output {
        return fail("fails natively or under Valgrind; docs/performance.md lists what must be installed");
    }
    if ours.output != native.output {
        return fail("shadowemu changed the output or reported an error");
    }
    let (ratio, all) = (peer.seconds / ours.seconds, [native, peer, ours]);
    let seconds = all.each_ref().map(|run| format!("{:.2}", run.seconds)).join(" | ");
    let memory = all.each_ref().map(|run| run.mebibytes.to_string()).join(" / ");
    println!("| {} | {seconds} | {ratio:.1} | {memory} |", workload.name);
    Ok(ratio)
}

fn run() -> io::Result<()> {
    let names: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_known = |name: &&String| COMPUTING.iter().chain(STARTING).any(|workload| workload.name == *name);
    if let Some(name) = names.iter().find(|name| !is_known(name)) {
        return Err(io::Error::other(format!("no workload is called {name}")));
    }
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("prose"), prose())?;
    println!("| Workload | Native s | Valgrind s | shadowemu s | Speed-up | Peak MiB, same order |");
    println!("|{}", " --- |".repeat(6));
    for (suite, rounds) in [(COMPUTING, 1), (STARTING, 5)] {
        let chosen = suite
            .iter()
            .filter(|workload| names.is_empty() || names.iter().any(|name| name == workload.name));
        let ratios = chosen
            .map(|workload| compare(workload, rounds, folder.path()))
            .collect::<io::Result<Vec<_>>>()?;
        if ratios.len() > 1 {
            let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
            println!("| **Geometric mean** | | | | **{mean:.1}** | |");
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
