//! Compares whole runs: the interpreter's with the host's, and the compiler's with the interpreter's.

use crate::emulated::{Emulator, Run};
use crate::program::{Program, is_wide};
use crate::state::*;
use crate::values::one_in;
use crate::{inputs, native, shadows, undefined_results};
use fastrand::Rng;

use jit::Tiers;
use shadow::Finding;

/// What the program read.
pub fn show_inputs(program: &Program, state: &State, shadow: &State) -> String {
    let operands = inputs::operands(program, state).into_iter().flatten();
    let shown = [("was", state), ("undefined", shadow)];
    table([FLAGS, MXCSR, X87_CONTROL, X87_STATUS, X87_TAGS].into_iter(), &shown[..1])
        + &table(
            operands.chain((shadow.word(FLAGS) != 0).then_some(FLAGS)),
            &shown[..if shadow.is_zero() { 1 } else { 2 }],
        )
}

/// Whether the run stayed clear of the emulator's own memory, which only the host could reach.
fn stayed_in_window(run: &Run) -> bool {
    run.ending().address.is_none_or(|address| {
        address < shadow::layout::GUEST_END || address >> 63 != 0 && shadow::is_canonical(address)
    })
}

/// The host, the interpreter and the compiler, from one state.
pub fn all_three_agree(emulator: &mut Emulator, program: &Program, rng: &mut Rng) -> Result<bool, String> {
    if !program.runs_on_host() {
        return Ok(false);
    }
    let (mut before, defined) = (inputs::random_state(program, rng), State::default());
    if !is_wide(&program.instructions[0]) {
        before.clear_above_256_bits();
    }
    let interpreted = compare_tiers(emulator, program, &before, &defined)?;
    compare_with_host(emulator, program, &before, &interpreted)
}

pub fn matches_the_host(emulator: &mut Emulator, program: &Program, rng: &mut Rng) -> Result<bool, String> {
    let before = inputs::random_state(program, rng);
    let interpreted = emulator.run(Tiers::Interpreter, &before, &State::default());
    compare_with_host(emulator, program, &before, &interpreted)
}

/// Where the host may ignore a control, it must give the emulator's result either with it or without.
fn compare_with_host(
    emulator: &mut Emulator,
    program: &Program,
    before: &State,
    ours: &Run,
) -> Result<bool, String> {
    compare_run_with_host(program, before, ours).or_else(|mismatch| {
        let Some(control) = undefined_results::ignorable_control(program, before) else {
            return Err(mismatch);
        };
        let mut cleared = before.clone();
        cleared.set_word(MXCSR, before.word(MXCSR) & !control);
        let mut other = emulator.run(Tiers::Interpreter, &cleared, &State::default());
        other.state.set_word(MXCSR, other.state.word(MXCSR) | control);
        compare_run_with_host(program, before, &other).map_err(|_| mismatch)
    })
}

fn compare_run_with_host(program: &Program, before: &State, ours: &Run) -> Result<bool, String> {
    let defined = State::default();
    if !program.runs_on_host() || !stayed_in_window(ours) {
        return Ok(false);
    }
    let (mut theirs, mut ending) = native::run(before);
    if !undefined_results::reconcile(program, before, ours, &mut theirs, &mut ending) {
        return Ok(false);
    }
    let mismatch = if ours.state != theirs || ours.ending() != ending {
        let rows =
            table(differences(&ours.state, &theirs), &[("host", &theirs), ("interpreter", &ours.state)]);
        format!("  host: {ending:x?}; interpreter: {:x?}\n{rows}", ours.stop)
    } else if !program.is_sequence()
        && (ours.shadow.0[..MEMORY] != [0; MEMORY]
            || ours.findings.iter().any(|found| !matches!(found.1, Finding::InvalidAccess { .. })))
    {
        format!(
            "  undefined bits from none: {:x?}\n{}",
            ours.findings,
            table(differences(&ours.shadow, &defined), &[("shadow", &ours.shadow)])
        )
    } else {
        return Ok(true);
    };
    Err(show_inputs(program, before, &defined) + &mismatch)
}

/// Undefined bits come and go between runs of one program, so that its guards fail and it is
/// compiled again with shadow code.
pub fn tiers_agree(emulator: &mut Emulator, program: &Program, rng: &mut Rng) -> Result<bool, String> {
    let before = inputs::random_state(program, rng);
    let shadow =
        if one_in(rng, 3) { State::default() } else { shadows::random_shadow(program, &before, rng) };
    tiers_agree_from(emulator, program, before, shadow)
}

pub fn tiers_agree_from(
    emulator: &mut Emulator,
    program: &Program,
    mut before: State,
    mut shadow: State,
) -> Result<bool, String> {
    // The compiler counts on the upper halves being zero until it meets an instruction that could
    // fill them.
    let first = &program.instructions[0];
    if !is_wide(first) || program.is_sequence() && !first.op0_register().is_zmm() {
        [&mut before, &mut shadow].into_iter().for_each(State::clear_above_256_bits);
    }
    compare_tiers(emulator, program, &before, &shadow).map(|_| true)
}

fn compare_tiers(
    emulator: &mut Emulator,
    program: &Program,
    before: &State,
    shadow: &State,
) -> Result<Run, String> {
    let expected = emulator.run(Tiers::Interpreter, before, shadow);
    let found = emulator.run(Tiers::Jit, before, shadow);
    if found == expected {
        return Ok(expected);
    }
    // A full proof compares the ways at the ends of blocks, so it fails if they meet in one that faults.
    let has_faulted = matches!(expected.stop, jit::Stop::Fault(fault) if fault != shadow::Fault::Breakpoint);
    if has_faulted && found == emulator.interpret_with_short_proofs(before, shadow) {
        return Ok(found);
    }
    let summary = |run: &Run, other: &Run| {
        let origins: Vec<_> =
            run.origins.iter().filter(|origin| !other.origins.contains(origin)).take(4).collect();
        let shared = run.findings.iter().zip(&other.findings).take_while(|(a, b)| a == b).count();
        format!(
            "{:x?} after {} ticks, finding {shared} {:x?}, own origins {origins:x?}",
            run.stop,
            run.ticks,
            run.findings.get(shared)
        )
    };
    Err(format!(
        "{}  interpreter: {}\n  compiler: {}\n{}{}",
        show_inputs(program, before, shadow),
        summary(&expected, &found),
        summary(&found, &expected),
        table(
            differences(&expected.state, &found.state),
            &[("interpreter", &expected.state), ("compiler", &found.state)]
        ),
        table(
            differences(&expected.shadow, &found.shadow),
            &[("shadow (int)", &expected.shadow), ("shadow (jit)", &found.shadow)]
        ),
    ))
}
