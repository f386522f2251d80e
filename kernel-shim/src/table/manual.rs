//! Tests of the table as a whole, and the page of the manual that is made from it.

use super::{all_rows, row};
use crate::syscall::{Action, Kind, Row, Size, Waits};
use std::path::Path;

const INTRODUCTION: &str = "\
# System calls

Every x86-64 system call up to Linux 6.18, and what shadowemu does with it. This page is generated
from the rows in `kernel-shim`: `UPDATE_DOCS=1 cargo test -p shadowemu-kernel-shim` rewrites it.

- **host**: the arguments are checked, the host makes the call, and the bytes it wrote become defined.
- **shim**: the same checks, but shadowemu answers the call or adjusts it on the way.
- **may block**: among several threads, the call runs on a helper so that the others carry on.
- **refused**: the call fails, with a warning that gives the reason.
- **absent**: the call fails with `ENOSYS` and no warning, as it does on a kernel without it.

A number that is not listed fails with `ENOSYS` and a warning. [Processes](processes.md) has the rules
for what is checked.

| Number | Call | Handling |
| --- | --- | --- |
";

fn line(row: &Row) -> String {
    let blocks = if matches!(row.waits, Waits::Never) { "" } else { ", may block" };
    let handling = match row.action {
        Action::Forward => format!("host{blocks}"),
        Action::Shim(_) | Action::Stateless(_) => format!("shim{blocks}"),
        Action::Refuse(_, reason) => format!("refused: {reason}"),
        Action::Absent(reason) => format!("absent: {reason}"),
    };
    let parameters: Vec<&str> = row.parameters.iter().map(|(name, _)| *name).collect();
    let is_served = matches!(row.action, Action::Forward | Action::Shim(_) | Action::Stateless(_));
    let parameters = if is_served { format!("({})", parameters.join(", ")) } else { String::new() };
    format!("| {} | `{}{parameters}` | {handling} |\n", row.number, row.name)
}

#[test]
fn the_manual_matches_the_rows() {
    let page = INTRODUCTION.to_owned() + &(0..512).filter_map(row).map(line).collect::<String>();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/syscalls.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/syscalls.md is stale: set UPDATE_DOCS=1");
}

#[test]
fn every_number_has_exactly_one_row() {
    let mut numbers: Vec<u64> = all_rows().map(|row| row.number).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (0..=336).chain(424..=469).collect::<Vec<u64>>());
}

#[test]
fn rows_have_the_numbers_of_the_hosts_headers() {
    let Ok(header) = std::fs::read_to_string("/usr/include/x86_64-linux-gnu/asm/unistd_64.h") else {
        assert!(std::env::var_os("CI").is_none(), "the kernel's headers are not installed");
        return eprintln!("skipped: the kernel's headers are not installed");
    };
    for (name, number) in
        header.lines().filter_map(|line| line.strip_prefix("#define __NR_")?.split_once(' '))
    {
        assert_eq!(row(number.parse().unwrap()).map_or(name, |row| row.name), name);
    }
}

/// The parameter from which a buffer takes its size.
fn size_parameter(kind: &Kind) -> Option<&'static str> {
    match kind {
        Kind::In(size) | Kind::Out(size) | Kind::InOut(size) | Kind::Filled(size) => match size {
            Size::Count(name, _) => Some(name),
            Size::Bytes(_) => None,
        },
        Kind::Measured(name) => Some(name),
        Kind::Maybe(kind) => size_parameter(kind),
        _ => None,
    }
}

#[test]
fn sizes_name_parameters_of_their_own_row() {
    for row in all_rows() {
        for name in row.parameters.iter().filter_map(|(_, kind)| size_parameter(kind)) {
            assert!(row.position(name).is_some(), "{} has no parameter {name}", row.name);
        }
    }
}
