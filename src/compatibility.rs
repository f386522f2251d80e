//! Valgrind's options that have no counterpart here: those that are harmless to ignore, and those that are not.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use wildmatch::WildMatch;

/// They tune Valgrind's own machinery, or ask for what shadowemu always does.
const IGNORED: &[&str] = &[
    "allow-mismatched-debuginfo",
    "aspace-minaddr",
    "avg-transtab-entry-size",
    "command-line-only",
    "core-redzone-size",
    "debug-dump",
    "dsymutil",
    "dump-error",
    "expensive-definedness-checks",
    "fair-sched",
    "freelist-big-blocks",
    "input-fd",
    "keep-debuginfo",
    "keep-stacktraces",
    "kernel-variant",
    "max-guard-pages",
    "max-stackframe",
    "max-threads",
    "num-transtab-sectors",
    "profile-flags",
    "profile-heap",
    "profile-interval",
    "progress-interval",
    "px-default",
    "px-file-backed",
    "read-var-info",
    "resync-filter",
    "sanity-level",
    "scheduling-quantum",
    "show-emwarns",
    "sigill-diagnostics",
    "sim-hints",
    "smc-check",
    "sym-offsets",
    "trace-cfi",
    "trace-flags",
    "trace-not*",
    "trace-redir",
    "trace-sched",
    "trace-symtab*",
    "unw-stack-scan-*",
    "valgrind-stacksize",
    "vex-*",
    "vgdb",
    "vgdb-poll",
    "vgdb-prefix",
    "vgdb-shadow-registers",
    "wait-for-gdb",
    "xtree-compress-strings",
];

/// Whole words that mean the same as another, or ask for nothing.
const SYNONYMS: &[(&str, Option<&str>)] = &[
    ("-d", None),
    ("--db-attach=no", None),
    ("--debuginfo-server=", None),
    ("--vgdb-stop-at=", None),
    ("--vgdb-stop-at=none", None),
    ("--vgdb-stop-at=valgrindabexit", None),
    ("--vgdb-stop-at=startup", Some("--vgdb-error=0")),
    ("--workaround-gcc296-bugs=no", None),
    ("--workaround-gcc296-bugs=yes", Some("--ignore-range-below-sp=1024-1")),
];

/// Ignoring these would leave the user waiting for something that never comes.
const REFUSED: &[(&[&str], &str)] = &[
    (&["vgdb-stop-at", "db-attach", "db-command"], "use --vgdb-error or --gdb, and set breakpoints in gdb"),
    (&["workaround-gcc296-bugs"], "expected yes or no"),
    (&["logfile", "logfile-fd", "logsocket", "log-file-exactly"], "use --log-file, --log-fd or --log-socket"),
    (&["debuginfo-server"], "use --debug-dir, or a debuginfod server in DEBUGINFOD_URLS"),
    (
        &[
            "history-level",
            "track-lockorders",
            "free-is-write",
            "check-stack-var",
            "heap",
            "stacks",
            "pages-as-heap",
            "time-unit",
            "cache-sim",
            "branch-sim",
            "dump-instr",
            "collect-*",
            "instr-atstart",
            "*grind-out-file",
            "massif-out-file",
            "dhat-out-file",
        ],
        "it belongs to another Valgrind tool, and shadowemu replaces only memcheck",
    ),
];

/// The option as clap should see it, or `None` if it has no effect.
pub fn screen(word: OsString) -> Result<Option<OsString>, String> {
    if let Some(option) = word.as_bytes().strip_prefix(b"--memcheck:") {
        return screen(OsString::from_vec([b"--", option].concat()));
    }
    if let Some((_, meaning)) = SYNONYMS.iter().find(|(known, _)| word == *known) {
        return Ok(meaning.map(OsString::from));
    }
    let text = word.to_string_lossy();
    let Some(name) = text.split('=').next().and_then(|name| name.strip_prefix("--")) else {
        return Ok(Some(word));
    };
    let is_among = |patterns: &[&str]| patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name));
    let is_for_another_tool = name.contains(':');
    if is_for_another_tool || is_among(IGNORED) {
        return Ok(None);
    }
    match REFUSED.iter().find(|(patterns, _)| is_among(patterns)) {
        Some((_, reason)) => Err(format!("Unsupported option: {text}\n{reason}")),
        None => Ok(Some(word)),
    }
}

pub fn tool(name: &str) -> Result<String, &'static str> {
    (name == "memcheck").then(|| name.into()).ok_or("shadowemu replaces only Valgrind's memcheck tool")
}
