//! Checks the shadow rules by giving the undefined bits other values.

use crate::emulated::{Emulator, Run};
use crate::inputs;
use crate::program::{COUNTER, POINTER, Program};
use crate::results::show_inputs;
use crate::state::*;
use crate::values::{one_in, pick};
use cpu::flags;
use fastrand::Rng;
use iced_x86::Register;
use jit::Tiers;

/// Undefined bits in what the program reads, and in some of what it only writes.
pub fn random_shadow(program: &Program, state: &State, rng: &mut Rng) -> State {
    let (mut shadow, mut places) = (State::default(), inputs::operands(program, state));
    let used = program.uses.iter().flat_map(|uses| uses.used_registers());
    places.extend(
        used.flat_map(|used| state.places(used.register().full_register())).filter(|_| one_in(rng, 4)),
    );
    let accessed = program.uses.iter().flat_map(|uses| uses.used_memory());
    places.extend(accessed.map(|access| inputs::places_of(access, state)).filter(|_| one_in(rng, 2)));
    let rarity = if program.is_sequence() { rng.u32(2..8) } else { 2 };
    for places in places.into_iter().filter(|places| !places.is_empty()) {
        let (from, bytes) = (rng.usize(..places.len()), &mut shadow.0[places]);
        match rng.u32(..6) {
            _ if !one_in(rng, rarity) => {}
            0 => bytes.fill(0xff),
            1 => bytes[from..].fill(0xff),
            2 => bytes[from] = rng.u8(..),
            3 => bytes.iter_mut().for_each(|byte| *byte = rng.u8(..) & rng.u8(..) & rng.u8(..)),
            _ => bytes[from] |= 1 << rng.u32(..8),
        }
    }
    if one_in(rng, 3) {
        shadow.set_word(FLAGS, rng.u64(..) & flags::ARITHMETIC);
        shadow.set(X87_STATUS, 2, (rng.u16(..) & cpu::x87::CONDITION_CODES).into());
    }
    if !one_in(rng, 8) {
        define_addresses(program, state, &mut shadow);
    }
    shadow.set_general(Register::RSP, 0);
    shadow
}

fn define_addresses(program: &Program, state: &State, shadow: &mut State) {
    let accesses = program.uses.iter().flat_map(|uses| uses.used_memory());
    let kept = [COUNTER, POINTER].into_iter().filter(|_| program.is_sequence());
    for register in accesses.flat_map(|access| [access.base(), access.index()]).chain(kept) {
        state.places(register).into_iter().for_each(|places| shadow.0[places].fill(0));
    }
}

/// A run that nothing was reported in, unless it was or it faulted.
fn quiet_run(emulator: &mut Emulator, state: &State, shadow: &State) -> Option<Run> {
    Some(emulator.run(Tiers::Interpreter, state, shadow))
        .filter(|run| run.completed() && run.findings.is_empty())
}

/// The bits in which two results differ. The sticky exception flags have no shadow.
fn changes(a: &Run, b: &Run) -> State {
    let mut changed = a.state.combined(&b.state, |a, b| a ^ b);
    changed.0[MXCSR] &= !0x3f;
    changed.0[X87_STATUS] = 0;
    changed
}

/// Unmasked exceptions would let undefined bits decide whether there is a result at all.
fn masked_state(program: &Program, rng: &mut Rng) -> State {
    let mut state = inputs::random_state(program, rng);
    state.set(MXCSR, 2, state.get(MXCSR, 2) | 0x1f80);
    state.0[X87_CONTROL] |= 0x3f;
    state.set(X87_STATUS, 2, state.get(X87_STATUS, 2) & !0x8080);
    state
}

pub fn defined_bits_never_change(
    emulator: &mut Emulator,
    program: &Program,
    rng: &mut Rng,
) -> Result<bool, String> {
    let before = masked_state(program, rng);
    let shadow = random_shadow(program, &before, rng);
    let Some(first) = quiet_run(emulator, &before, &shadow) else { return Ok(false) };
    for variation in 0..5 {
        let mut noise = State::default();
        match variation {
            0 => {}
            1 => noise.0.fill(0xff),
            _ => rng.fill(&mut noise.0[..]),
        }
        let flipped = before.combined(&noise, |a, b| a ^ b).combined(&shadow, |a, b| a & b);
        let varied = before.combined(&flipped, |a, b| a ^ b);
        let second = emulator.run(Tiers::Interpreter, &varied, &shadow);
        let wrong =
            changes(&first, &second).combined(&first.shadow, |changed, undefined| changed & !undefined);
        if second.completed() && !wrong.is_zero() {
            let rows = [("first", &first.state), ("second", &second.state), ("undefined", &first.shadow)];
            return Err(show_inputs(program, &before, &shadow)
                + &table(differences(&before, &varied), &[("varied to", &varied)])
                + "  defined bits changed:\n"
                + &table(differences(&wrong, &State::default()), &rows));
        }
    }
    Ok(true)
}

/// The starts of the mnemonics whose results docs/definedness.md calls exact, without any `V`.
const EXACT: &str = "\
    Mov Lea Xchg Push Pop Bswap Cbw Cwd Cdq Cqo Lahf Sahf Not Neg Add Sub Adc Sbb Inc Dec Cmp Test And Or Xor Set Cmov \
    Blsr Blsi Blsmsk Shl Sal Shr Sar Rol Ror Rcl Rcr Bt Pdep Pext \
    Pand Por Pxor Padd Psub Pcmpeq Pcmpgt Ptest Test Pmov Psll Psrl Psra Punpck Unpck Shuf Pshuf Perm Palignr Blend Pblend \
    Broadcast Pbroadcast Insert Pinsr Extract Pack Pmin Pmax Fxch Fchs Fabs Fcmov";

fn is_exact(program: &Program) -> bool {
    let name = format!("{:?}", program.instructions[0].mnemonic()).to_lowercase();
    EXACT.split(' ').any(|start| name.trim_start_matches('v').starts_with(&start.to_lowercase()))
}

/// Tries every value of a few undefined bits.
pub fn undefined_bits_can_change(
    emulator: &mut Emulator,
    program: &Program,
    rng: &mut Rng,
) -> Result<bool, String> {
    if !is_exact(program) {
        return Ok(false);
    }
    let (before, mut shadow) = (masked_state(program, rng), State::default());
    let mut places: Vec<usize> = inputs::operands(program, &before).into_iter().flatten().collect();
    places.push(FLAGS);
    let near = pick(rng, &places);
    for _ in 0..rng.u32(1..5) {
        let place = if rng.bool() { near } else { pick(rng, &places) };
        shadow.0[place] |= 1 << rng.u32(..8) & if place == FLAGS { flags::ARITHMETIC as u8 } else { 0xff };
    }
    define_addresses(program, &before, &mut shadow);
    shadow.set_general(Register::RSP, 0);
    let Some(first) = quiet_run(emulator, &before, &shadow) else { return Ok(false) };
    let undefined = differences(&shadow, &State::default()).collect::<Vec<_>>();
    let bits: Vec<_> = undefined
        .iter()
        .flat_map(|&place| (0..8).map(move |bit| (place, 1 << bit)))
        .filter(|&(place, bit)| shadow.0[place] & bit != 0)
        .collect();
    let mut needless = first.shadow.clone();
    for values in 1..1 << bits.len() {
        let mut varied = before.clone();
        (0..bits.len()).filter(|at| values >> at & 1 != 0).for_each(|at| varied.0[bits[at].0] ^= bits[at].1);
        let second = emulator.run(Tiers::Interpreter, &varied, &shadow);
        needless = needless.combined(&changes(&first, &second), |undefined, changed| undefined & !changed);
    }
    if needless.is_zero() {
        return Ok(true);
    }
    let rows = [("result", &first.state), ("undefined", &first.shadow), ("needlessly", &needless)];
    Err(show_inputs(program, &before, &shadow) + &table(differences(&needless, &State::default()), &rows))
}
