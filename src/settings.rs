//! Turns parsed arguments into the machine's options, settling those that bear on one another.

use std::ffi::{OsStr, OsString};

use clap::ArgMatches;
use machine::GuestModel;
use machine::options::{ChildOptions, DebugSearch, HeapOptions, LeakCheck, LeakOptions, Options, Traces};
use report::{Ancestry, Destination, LeakKind, LeakKinds, Verbosity};

use crate::arguments::Arguments;
use crate::sources::CommandLine;

pub fn options(
    given: Arguments,
    matches: &ArgMatches,
    own_name: &OsString,
    line: CommandLine,
) -> Result<Options, String> {
    if line.command.is_empty() {
        return Err(
            "no program to run\nusage: shadowemu [OPTIONS] PROGRAM [ARGS...]; --help lists the options"
                .into(),
        );
    }
    if given.track_origins == Some(true) && !given.undef_value_errors {
        return Err("Bad option: --track-origins=yes\nit has no effect with --undef-value-errors=no".into());
    }
    let report = report_options(&given, matches)?;
    let sysroot = given.sysroot.map(|directory| report.directory.join(directory));
    if let Some(directory) = sysroot.as_ref().filter(|directory| !directory.is_dir()) {
        return Err(format!("Bad option: --sysroot={}\nit is not a directory", directory.display()));
    }
    let mut guest_model = GuestModel::new(given.cpu, given.deterministic);
    if let Some(changes) = &given.guest_model {
        guest_model =
            guest_model.amended(changes).map_err(|cause| format!("Bad option: --guest-model\n{cause}"))?;
    }
    let patterns =
        |list: Option<String>| list.iter().flat_map(|list| list.split(',')).map(String::from).collect();
    Ok(Options {
        command: line.command,
        argument_zero: given.traced_name,
        tool_name: own_name.clone(),
        tool_arguments: line
            .options
            .into_iter()
            // The connection to gdb is this program's alone.
            .filter(|word| {
                ![&b"--traced-"[..], b"--gdb="].iter().any(|name| word.as_encoded_bytes().starts_with(name))
            })
            .collect(),
        heap: HeapOptions {
            redzone_size: given.redzone_size,
            alignment: given.alignment,
            freelist_volume: given.freelist_vol,
            malloc_fill: given.malloc_fill,
            free_fill: given.free_fill,
            show_mismatched_frees: given.show_mismatched_frees,
            show_realloc_size_zero: given.show_realloc_size_zero,
            realloc_zero_frees: given.realloc_zero_bytes_frees,
            tree: given.xtree_memory,
            tree_file: given.xtree_memory_file,
            replace_user_allocators: given
                .soname_synonyms
                .last()
                .is_none_or(|name| name != "nouserintercepts"),
        },
        leaks: LeakOptions {
            // Readers of the XML pass no `--leak-check`, yet expect leaks.
            check: if given.xml || given.xtree_leak { LeakCheck::Full } else { given.leak_check },
            resolution: given.leak_resolution,
            heuristics: given.leak_check_heuristics,
            run_libc_freeres: given.run_libc_freeres,
            run_cxx_freeres: given.run_cxx_freeres,
        },
        children: ChildOptions {
            trace: given.trace_children,
            follows_all: false,
            skip: patterns(given.trace_children_skip),
            skip_by_argument: patterns(given.trace_children_skip_by_arg),
        },
        engine: given.engine,
        cpu: given.cpu,
        // Zero means "leave the status alone", and the kernel keeps only the low byte of the rest.
        error_exitcode: given.error_exitcode.filter(|&code| code != 0).map(|code| code as u8),
        exit_on_first_error: given.exit_on_first_error,
        undef_value_errors: given.undef_value_errors,
        track_origins: given.track_origins.unwrap_or(given.undef_value_errors),
        harmless_branches: given.harmless_branches,
        partial_loads_ok: given.partial_loads_ok,
        bounds: given.bounds,
        ignore_ranges: given.ignore_ranges,
        ignore_below_stack_pointer: given.ignore_range_below_sp,
        track_fds: given.track_fds,
        renumber_fds_from: Some(given.modify_fds).filter(|&lowest| lowest != u32::MAX),
        required_symbols: given.require_text_symbol,
        read_inline_info: given.read_inline_info,
        merge_recursive_frames: given.merge_recursive_frames,
        trace: Traces {
            malloc: given.trace_malloc,
            syscalls: given.trace_syscalls,
            signals: given.trace_signals,
        },
        reconfigure,
        main_stack_size: given.main_stacksize.filter(|&size| size != 0),
        sysroot,
        debug_search: DebugSearch {
            directories: std::iter::once(given.debug_dir)
                .chain(given.extra_debuginfo_path)
                .map(|tree| report.directory.join(tree))
                .collect(),
            debuginfod: given.enable_debuginfod,
        },
        seed: given.seed.or(given.deterministic.then_some(0)),
        guest_model,
        is_checked: !given.traced_unchecked,
        stats: given.stats == Some(true),
        aids: machine::EngineAids {
            perf_map: given.perf_map == Some(true),
            dump_code: given.dump_code.clone(),
            max_regions: given.max_regions,
            lockstep: given.lockstep == Some(true),
        },
        report,
    })
}

/// The options that `VALGRIND_CLO_CHANGE` and `monitor v.clo` can change.
pub const CHANGEABLE: &[&str] = &[
    "-q",
    "--quiet",
    "-v",
    "--verbose",
    "-s",
    "--show-error-list",
    "--error-markers",
    "--time-stamp",
    "--show-below-main",
    "--merge-recursive-frames",
    "--suppressions",
    "--gen-suppressions",
    "--error-exitcode",
    "--exit-on-first-error",
    "--undef-value-errors",
    "--ignore-ranges",
    "--ignore-range-below-sp",
    "--show-mismatched-frees",
    "--show-realloc-size-zero",
    "--leak-check",
    "--show-leak-kinds",
    "--errors-for-leak-kinds",
    "--show-reachable",
    "--show-possibly-lost",
    "--leak-resolution",
    "--leak-check-heuristics",
    "--trace-children",
    "--child-silent-after-fork",
    "--trace-syscalls",
    "--trace-signals",
    "--stats",
];

pub fn reconfigure(old: &Options, word: &str) -> Result<Options, String> {
    let Some(word) = crate::compatibility::screen(word.into())? else { return Ok(old.clone()) };
    if !CHANGEABLE.contains(&word.to_string_lossy().split('=').next().unwrap_or_default()) {
        return Err(format!("Only these can change during a run: {}", CHANGEABLE.join(" ")));
    }
    // The program may have changed its directory since.
    let start = ["--traced-from=".as_ref(), old.report.directory.as_os_str()].join(OsStr::new(""));
    let line = CommandLine {
        options: [&old.tool_arguments[..], &[word, start]].concat(),
        command: old.command.clone(),
    };
    let (arguments, matches) = crate::arguments::parse(&line.options)?;
    options(arguments, &matches, &old.tool_name, line)
}

fn report_options(given: &Arguments, matches: &ArgMatches) -> Result<report::Options, String> {
    let verbosity = match given.verbose.cmp(&given.quiet) {
        std::cmp::Ordering::Less => Verbosity::Quiet,
        std::cmp::Ordering::Equal => Verbosity::Normal,
        std::cmp::Ordering::Greater => Verbosity::Verbose,
    };
    let xml = destination(&given.xml_file, given.xml_fd, &given.xml_socket).filter(|_| given.xml);
    if given.xml && xml.is_none() {
        return Err("Bad option: --xml=yes\nit needs --xml-file, --xml-fd or --xml-socket".into());
    }
    if given.traced_from.is_none() && !given.source_root.is_dir() {
        return Err(format!(
            "Bad option: --source-root={}\nit is not a directory",
            given.source_root.display()
        ));
    }
    if given.report_dir.as_ref().is_some_and(|name| name.is_empty()) {
        return Err("Bad option: --report-dir=\nit needs a folder's name".into());
    }
    let mut markers = given.error_markers.iter().flat_map(|markers| markers.splitn(2, ','));
    Ok(report::Options {
        log: destination(&given.log_file, given.log_fd, &given.log_socket)
            .unwrap_or(Destination::Descriptor(2)),
        xml,
        json_file: given.json_file.clone(),
        sarif_file: given.sarif_file.clone(),
        html_file: given.html_file.clone(),
        report_directory: given.report_dir.clone(),
        ancestry: match given.report_dir.is_some() || given.html_file.is_some() {
            true => given.traced_ancestry.clone().unwrap_or_else(Ancestry::of_first_process),
            false => Ancestry::default(),
        },
        source_root: given.source_root.clone(),
        error_format: given.error_format,
        leak_tree_file: given.xtree_leak.then(|| given.xtree_leak_file.clone()),
        xml_comment: given.xml_user_comment.clone(),
        directory: given.traced_from.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default(),
        continues_log: given.traced_from.is_some(),
        closes_xml: given.traced_closes_xml,
        verbosity,
        colour: given.color,
        time_stamp: given.time_stamp,
        demangle: given.demangle,
        show_below_main: given.show_below_main,
        fullpath_after: given.fullpath_after.clone(),
        error_markers: std::array::from_fn(|_| {
            markers.next().filter(|text| !text.is_empty()).map(String::from)
        }),
        show_error_list: given
            .show_error_list
            .unwrap_or(given.list_errors || verbosity == Verbosity::Verbose),
        error_limit: given.error_limit,
        num_callers: given.num_callers,
        suppression_files: given.suppressions.clone(),
        default_suppressions: given.default_suppressions,
        generate_suppressions: given.gen_suppressions,
        child_silent_after_fork: given.child_silent_after_fork,
        show_leak_kinds: shown_leak_kinds(given, matches),
        errors_for_leak_kinds: given.errors_for_leak_kinds,
    })
}

/// clap has kept only the last of the three.
fn destination(file: &Option<OsString>, fd: Option<i32>, socket: &Option<String>) -> Option<Destination> {
    let fd =
        fd.map(|fd| if fd < 0 { Destination::File("/dev/null".into()) } else { Destination::Descriptor(fd) });
    file.clone().map(Destination::File).or(fd).or(socket.clone().map(Destination::Socket))
}

/// Three options edit one set, in the order in which they were given.
fn shown_leak_kinds(given: &Arguments, matches: &ArgMatches) -> LeakKinds {
    type Edit<'a> = (&'a str, &'a dyn Fn(LeakKinds) -> Option<LeakKinds>);
    let mut edits: [Edit<'_>; 3] = [
        ("show_leak_kinds", &|_| given.show_leak_kinds),
        ("show_possibly_lost", &|kinds| Some(kinds.with(LeakKind::Possible, given.show_possibly_lost?))),
        ("show_reachable", &|kinds| {
            Some(if given.show_reachable? { LeakKinds::ALL } else { kinds.with(LeakKind::Reachable, false) })
        }),
    ];
    edits.sort_by_key(|(id, _)| matches.index_of(id));
    edits.iter().fold(LeakKinds::DEFAULT, |kinds, (_, edit)| edit(kinds).unwrap_or(kinds))
}
