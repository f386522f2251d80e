//! The reporter, driven with made-up errors.

use report::{
    Amount, Destination, Details, ErrorKind, Frame, Invocation, LeakKind, LeakListing, LeakSearch,
    LossRecord, OpenError, Options, Reporter, SourceLine, Stack, Verbosity,
};
use tempfile::TempDir;

struct Run {
    directory: TempDir,
    reporter: Reporter,
}

impl Run {
    fn new(suppressions: &str) -> Result<Self, OpenError> {
        let directory = TempDir::new().unwrap();
        std::fs::write(directory.path().join("known"), suppressions).unwrap();
        let options = Options {
            log: Destination::File("log".into()),
            directory: directory.path().into(),
            suppression_files: vec!["known".into()],
            verbosity: Verbosity::Normal,
            ..Options::default()
        };
        Ok(Self { reporter: Reporter::open(options, Invocation::default(), 3)?, directory })
    }

    /// Whether the error was shown.
    fn error(&mut self, kind: ErrorKind, stack: Stack) -> bool {
        let addresses: Vec<_> = stack.iter().map(|frame| frame.address).collect();
        let context = self.reporter.admit(&kind, &addresses);
        context.is_some_and(|context| self.reporter.report(context, kind, 1, stack, Details::default))
    }

    /// The log's lines without their `==PID== `.
    fn lines(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.directory.path().join("log")).unwrap();
        log.lines().map(|line| line.split_once("== ").unwrap().1.into()).collect()
    }
}

/// A stack of these symbols. One that starts with `!` is intercepted, and `?` has no symbol.
fn stack(symbols: &str) -> Stack {
    let frame = |(symbol, line): (&str, u32)| Frame {
        address: 0xA000 + u64::from(line),
        object: Some("/bin/app".into()),
        symbol: (symbol != "?").then(|| symbol.trim_start_matches('!').into()),
        demangled: None,
        object_bytes: None,
        inlined_as: (symbol == "_ZN5alloc5alloc5alloc17h0E").then(|| "alloc".into()),
        source: Some(SourceLine { path: "/src/app.c".into(), line, ..SourceLine::default() }),
        intercepted: symbol.starts_with('!'),
    };
    symbols.split(' ').zip(1..).map(frame).collect()
}

#[test]
fn repeats_are_counted_but_printed_once() {
    let mut run = Run::new("").unwrap();
    let kind = ErrorKind::InvalidRead { size: 4 };
    assert!(run.error(kind.clone(), stack("!strlen main _start")));
    assert!((1..1_000_000).all(|_| run.reporter.admit(&kind, &[0xA001, 0xA002, 0xA003]).is_none()));
    assert!(run.reporter.admit(&ErrorKind::InvalidRead { size: 8 }, &[0xA001, 0xA002, 0xA003]).is_some());
    run.reporter.finish();
    assert_eq!(
        run.lines(),
        [
            "Invalid read of size 4",
            "   at 0xA001: strlen (in shadowemu)",
            "   by 0xA002: main (app.c:2)",
            "",
            "ERROR SUMMARY: 1000000 errors from 1 contexts (suppressed: 0 from 0)",
        ]
    );
}

#[test]
fn collection_stops_at_the_limit() {
    let mut run = Run::new("").unwrap();
    let shown = (0..1100)
        .filter(|&address| run.error(ErrorKind::InvalidFree, vec![Frame { address, ..Frame::default() }]));
    assert_eq!(shown.count(), 1000);
    assert!(run.lines().last().unwrap().contains("--error-limit=no"));
}

#[test]
fn frame_patterns_match_as_in_valgrind() {
    for (patterns, symbols, matches) in [
        ("fun:a fun:b", "a b c", true),
        ("fun:b", "a b", false),
        ("fun:a fun:b fun:c", "a b", false),
        ("... fun:b fun:c", "a b b c", true),
        ("fun:a ... fun:b ... fun:a", "a b c", false),
        ("fun:a ...", "a", true),
        ("fun:re?d_*", "read_all", true),
        ("fun:read", "read_all", false),
        ("obj:/bin/* fun:*", "? ?", true),
        ("src:app.c src:*.c:2", "a b", true),
        ("src:app.c:2", "a b", false),
        ("fun:main fun:(below_main)", "main __libc_start_call_main", true),
        ("obj:*vgpreload_memcheck* fun:a", "!malloc a", true),
        ("obj:*vgpreload_memcheck*", "malloc", false),
        ("src:vg_replace_malloc.c:431", "!malloc", true),
        ("fun:memmove", "!memcpy", true),
        ("fun:memcpy@@GLIBC_2.14", "!memmove", true),
        ("fun:memalign", "!aligned_alloc", true),
        ("fun:calloc", "!malloc", false),
        ("fun:_Znam fun:a", "!malloc _Znwm _Znam a", true),
        ("fun:malloc fun:alloc", "!malloc _ZN5alloc5alloc5alloc17h0E", true),
    ] {
        let frames = patterns.replace(' ', "\n").replace("below_main", "below main");
        let mut run = Run::new(&format!("{{\nname\nHelgrind,Memcheck:Cond\n{frames}\n}}\n")).unwrap();
        assert_eq!(
            !run.error(ErrorKind::UninitCondition, stack(symbols)),
            matches,
            "{patterns} on {symbols}"
        );
        assert!(run.error(ErrorKind::InvalidFree, stack(symbols)), "a suppression covers one kind");
    }
}

#[test]
fn malformed_suppressions_name_their_line() {
    for (text, expected) in [
        ("fun:main", 1),
        ("\n{\nname\nMemcheck:Cond\nfun:main\n", 2),
        ("{\nname\nMemcheck:Cond\nfun:main\n{\nname\nMemcheck:Cond\nfun:main\n}", 1),
        ("{\nname\n}", 3),
        ("{\nname\nCond\nfun:main\n}", 3),
        ("{\nname\nMemcheck:Condition\nfun:main\n}", 3),
        ("{\nname\nMemcheck:Cond\n...\n}", 3),
        ("{\nname\nMemcheck:Leak\nmatch-leak-kinds: lost\nfun:main\n}", 4),
        ("{\nname\nMemcheck:Param\nwrite(buf)\nmain\n}", 5),
    ] {
        let error = Run::new(text).err();
        assert!(
            matches!(error, Some(OpenError::MalformedSuppressions { line, .. }) if line == expected),
            "{text}: {error:?}"
        );
    }
    assert!(Run::new("{\nanother tool's\nHelgrind:Race\nanything\n}").is_ok());
}

#[test]
fn loss_records_are_numbered_among_all_and_can_show_changes() {
    let mut run = Run::new("").unwrap();
    let record = |kind, bytes, indirect_bytes, stack| LossRecord {
        kind,
        direct: Amount { bytes, blocks: 1 },
        indirect_bytes,
        stack,
    };
    let mut records = vec![record(LeakKind::Definite, 16, 1500, 1), record(LeakKind::Indirect, 1500, 0, 2)];
    for listing in [LeakListing::All, LeakListing::Increased] {
        let search = LeakSearch { records: records.clone(), by_heuristic: Vec::new() };
        run.reporter.report_leaks(search, listing, 1, |_, _| Vec::new());
        records.push(record(LeakKind::Possible, 8, 0, 3));
    }
    let lines = run.lines();
    assert_eq!(
        lines
            .iter()
            .filter(|line| line.contains("loss record") || line.contains("possibly"))
            .collect::<Vec<_>>(),
        [
            "1,516 (16 direct, 1,500 indirect) bytes in 1 blocks are definitely lost in loss record 2 of 2",
            "     possibly lost: 0 bytes in 0 blocks",
            "8 (+8) bytes in 1 (+1) blocks are possibly lost in new loss record 1 of 3",
            "     possibly lost: 8 (+8) bytes in 1 (+1) blocks",
        ]
    );
    assert_eq!(run.reporter.error_count(), 2);
}
