//! The programs that are timed.

#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub name: &'a str,
    /// A shell command, with the workloads' sources in `$SOURCES`.
    pub setup: &'a str,
    /// Words, separated by single spaces.
    pub run: &'a str,
    /// Whether the set-up compiles it with `$CC` or `$CXX`, so that it can be built with a sanitizer too.
    pub is_built: bool,
}

const fn workload<'a>(name: &'a str, setup: &'a str, run: &'a str) -> Workload<'a> {
    Workload { name, setup, run, is_built: false }
}

const fn built<'a>(name: &'a str, setup: &'a str, run: &'a str) -> Workload<'a> {
    Workload { name, setup, run, is_built: true }
}

pub const COMPUTING: &[Workload] = &[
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
    built("c", "$CC -O2 -g $SOURCES/rewriter.c -o rewriter", "./rewriter"),
    built("c++", "$CXX -O2 -g $SOURCES/routes.cpp -o routes", "./routes 24"),
    built("c++-O0", "$CXX -O0 -g $SOURCES/routes.cpp -o routes-debug", "./routes-debug 4"),
];

/// Valgrind is so slow on this that it would flatter the mean.
pub const APART: &[Workload] =
    &[built("avx2", "$CC -O3 -g -march=x86-64-v3 $SOURCES/heat.c -o heat", "./heat")];

/// Each pattern that the program lists is a workload.
pub const CLIFFS: Workload =
    workload("cliffs", "g++ -O2 -g -std=c++17 $SOURCES/cliffs.cpp -o cliffs", "./cliffs");

pub const STARTING: &[Workload] = &[
    workload("true", ":", "/bin/true"),
    workload("ls", ":", "ls -l /usr/include"),
    workload("python-start", ":", "/usr/bin/python3 -c __import__('argparse')"),
    workload("c++-start", "g++ -O0 -g $SOURCES/routes.cpp -o routes-debug", "./routes-debug 0"),
];

/// Six megabytes of words, with the few common ones and the many rare ones of real text.
pub fn prose() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<String> =
        (0..30_000).map(|_| (0..random.usize(2..10)).map(|_| random.char('a'..='p')).collect()).collect();
    let mut pick = || &words[(words.len() as f64).powf(random.f64()) as usize - 1];
    (1..=900_000).flat_map(|count| [pick().as_str(), if count % 12 == 0 { "\n" } else { " " }]).collect()
}
