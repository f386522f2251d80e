//! Runs the engine on small pieces of machine code.

mod code_cache;
mod eviction;
mod snapshots;

use jit::{Hooks, Outcome};
use libtest_mimic::{Arguments, Trial};
use shadow::heap::{Family, Request, StackId};
use shadow::mappings::{Mapping, MappingKind};
use shadow::{Finding, Guest};
use std::process::{Command, ExitCode};

const BLOCK: u64 = 2 << 20;
/// Names the one test that a child process is to run.
const CHOSEN: &str = "ENGINE_TEST";

struct Silent;

impl Hooks for Silent {
    fn finding(&mut self, _: &mut Guest, finding: Finding) {
        panic!("{finding:?}");
    }

    fn intercept(&mut self, _: &mut Guest, _: u32) -> Outcome {
        Outcome::RunOriginal
    }

    fn timestamp(&mut self) -> u64 {
        0
    }

    fn random(&mut self) -> u64 {
        0
    }
}

/// A block of defined zeros.
fn allocate(guest: &mut Guest) -> u64 {
    let request = Request { size: BLOCK, alignment: Some(4096), family: Family::Malloc, stack: StackId(0) };
    guest.memory.allocate_zeroed(&request).unwrap()
}

/// Gives the code's address.
fn install(guest: &mut Guest, code: &[u8]) -> u64 {
    let start = allocate(guest);
    guest.memory.write(start, code).unwrap();
    let (protection, kind) = (libc::PROT_READ | libc::PROT_EXEC, MappingKind::Anonymous);
    guest.memory.mappings.insert(Mapping { start, end: start + BLOCK, protection, shared: false, kind });
    start
}

/// A process can hold only one guest, so each test gets its own.
fn in_own_process(name: &'static str) -> Trial {
    Trial::test(name, move || {
        let output = Command::new(std::env::current_exe()?).env(CHOSEN, name).output()?;
        output.status.success().then_some(()).ok_or_else(|| String::from_utf8_lossy(&output.stderr).into())
    })
}

fn main() -> ExitCode {
    let Ok(chosen) = std::env::var(CHOSEN) else {
        let names = snapshots::PATTERNS.iter().map(|pattern| pattern.0).chain(["full-cache", "eviction"]);
        return libtest_mimic::run(&Arguments::from_args(), names.map(in_own_process).collect()).exit_code();
    };
    match snapshots::PATTERNS.iter().find(|pattern| pattern.0 == chosen) {
        Some((name, body)) => snapshots::check(name, body),
        None if chosen == "eviction" => eviction::cold_blocks_are_lifted_twice_at_most(),
        None => code_cache::a_full_cache_is_dropped_and_the_result_is_the_same(),
    }
    ExitCode::SUCCESS
}
