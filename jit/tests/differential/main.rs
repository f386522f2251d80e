//! Runs every encoding form of every instruction on the host's processor and in both tiers, and
//! checks the shadow rules against what undefined bits can really change.
//!
//! docs/contributing/testing.md says how to choose forms, seeds and the length of a run.

mod emulated;
mod forms;
mod inputs;
mod native;
mod program;
mod results;
mod routines;
mod saved;
mod shadows;
mod state;
mod undefined_results;
mod values;

use emulated::Emulator;
use fastrand::Rng;
use jit::Tiers;
use libtest_mimic::{Arguments, Failed, Trial};
use program::Program;
use std::cell::RefCell;

/// Runs one program from one random state. `Ok(false)` means that nothing could be compared.
type Check = fn(&mut Emulator, &Program, &mut Rng) -> Result<bool, String>;

/// How many encodings of each form a round makes, or how many sequences or routines.
#[derive(Clone, Copy)]
enum Programs {
    Forms(u64),
    Sequences(u64),
    Routines(u64),
}

thread_local! {
    /// A process can hold only one guest.
    static EMULATOR: RefCell<Emulator> = RefCell::new(Emulator::new());
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    let Ok(text) = std::env::var(format!("DIFFERENTIAL_{name}")) else { return default };
    text.parse().unwrap_or_else(|_| panic!("DIFFERENTIAL_{name} is not valid"))
}

/// Each program has its own seed, so choosing fewer forms does not change the others' cases.
fn run(programs: Programs, states: u64, tiers: Tiers, check: Check) -> Result<(), Failed> {
    const SHOWN: usize = 12;
    let (seed, rounds, states) = (setting("SEED", 1u64), setting("ROUNDS", 1), setting("STATES", states));
    let (forms, mut failures, mut compared) =
        (forms::chosen(&setting("FORMS", String::new())), Vec::new(), 0u64);
    let groups: Vec<_> = match programs {
        Programs::Forms(count) => {
            forms.iter().map(|&form| (Some(form), form as u64, count * rounds)).collect()
        }
        Programs::Sequences(count) | Programs::Routines(count) => {
            (0..count * rounds).map(|number| (None, number, 1)).collect()
        }
    };
    let pool = program::Pool::new(&forms);
    EMULATOR.with_borrow_mut(|emulator| {
        emulator.compile_with(tiers);
        for (form, number, count) in groups.into_iter().filter(|group| group.1 >= setting("FIRST", 0)) {
            let rng = &mut Rng::with_seed(seed << 32 | number);
            let outcome = (0..count).try_for_each(|_| {
                let program = match form {
                    Some(form) => Program::single(form, rng),
                    None if matches!(programs, Programs::Routines(_)) => routines::generate(&pool, rng),
                    None => pool.sequence(rng),
                };
                let cases = rng.fork();
                let mut attempt = |program: &Program| {
                    emulator.install(program);
                    let rng = &mut cases.clone();
                    (0..states).try_for_each(|_| {
                        check(emulator, program, rng).map(|done| compared += u64::from(done))
                    })
                };
                attempt(&program).map_err(|mismatch| {
                    let (program, mismatch) = program.shrink(mismatch, attempt);
                    format!("Number {number}:\n{program}{mismatch}")
                })
            });
            failures.extend(outcome.err().map(|text| (form, text)));
        }
    });
    print!("{compared} executions with seed {seed}: ");
    if failures.is_empty() && compared == 0 {
        return Err("nothing was compared".into());
    }
    if failures.is_empty() {
        return Ok(());
    }
    let forms: Vec<_> = failures.iter().filter_map(|failure| failure.0).collect();
    let shown: Vec<_> =
        failures.iter().step_by(failures.len().div_ceil(SHOWN)).map(|failure| &*failure.1).collect();
    Err(format!("{}\n{} failed: {forms:?}", shown.join("\n"), failures.len()).into())
}

fn main() -> std::process::ExitCode {
    use Programs::{Forms, Routines, Sequences};
    let checks: [(&str, Programs, u64, Check); 11] = [
        ("host::forms", Forms(4), 12, results::all_three_agree),
        ("host::sequences", Sequences(3000), 4, results::matches_the_host),
        ("tiers::forms", Forms(1), 16, results::tiers_agree),
        ("tiers::sequences", Sequences(600), 12, results::tiers_agree),
        ("tiers::routines", Routines(400), 16, routines::tiers_agree),
        ("baseline::forms", Forms(2), 8, results::tiers_agree),
        ("baseline::sequences", Sequences(2000), 6, results::tiers_agree),
        ("baseline::routines", Routines(400), 8, routines::tiers_agree),
        ("soundness::forms", Forms(3), 4, shadows::defined_bits_never_change),
        ("soundness::sequences", Sequences(2000), 4, shadows::defined_bits_never_change),
        ("precision::forms", Forms(3), 4, shadows::undefined_bits_can_change),
    ];
    let mut trials = vec![
        Trial::test("completeness", forms::all_are_lifted),
        Trial::test("saved", || EMULATOR.with_borrow_mut(saved::results_are_unchanged)),
    ];
    trials.extend(checks.map(|(name, programs, states, check)| {
        let tiers = if name.starts_with("baseline") { Tiers::Auto } else { Tiers::Jit };
        Trial::test(name, move || run(programs, states, tiers, check))
    }));
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}
