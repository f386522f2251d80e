//! Checks the shadow rules by giving the undefined bits other values.

use crate::emulated::{Emulator, Run};
use crate::inputs;
use crate::program::{COUNTER, POINTER, Program};
use crate::results::show_inputs;
use crate::state::*;
use crate::values::{one_in, pick};
use cpu::flags;
use fastrand::Rng;
use iced_x86::{Mnemonic, OpKind, Register};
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
    let mut shadow = random_shadow(program, &before, rng);
    // The tag word, which sorts each register by its bits, has no shadow.
    if program
        .instructions
        .iter()
        .any(|instruction| matches!(instruction.mnemonic(), Mnemonic::Fnsave | Mnemonic::Fnstenv))
    {
        shadow.0[X87_STACK..XMM].fill(0);
    }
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
        // An angle that is out of range is not replaced by two results.
        if second.completed() && first.state.x87_top() == second.state.x87_top() && !wrong.is_zero() {
            let rows = [("first", &first.state), ("second", &second.state), ("undefined", &first.shadow)];
            return Err(show_inputs(program, &before, &shadow)
                + &table(differences(&before, &varied), &[("varied to", &varied)])
                + "  defined bits changed:\n"
                + &table(differences(&wrong, &State::default()), &rows));
        }
    }
    Ok(true)
}

/// How much docs/definedness.md promises of a rule.
#[derive(Clone, Copy, PartialEq)]
enum Exactness {
    Whole,
    /// The result, but not the flags.
    Result,
    Flags,
    /// The result, if the last operand is defined.
    GivenControl,
    /// The result, which is defined if it cannot change at all.
    Count,
}

/// Mnemonics, without any `V`. A `*` stands for any ending.
const EXACT: [(Exactness, &str); 5] = [
    (
        Exactness::Whole,
        "mov* xchg push pop bswap cbw cwd cwde cdq cdqe cqo lahf sahf not neg add sub cmp test* and* or* xor* set* cmov* \
         pand* por* pxor* paddb paddw paddd paddq psubb psubw psubd psubq pcmpeq* pcmpgt* ptest pmovmskb pmovsx* pmovzx* \
         punpck* unpck* shuf* pshufd pshufw pshufl* pshufh* perm2* palignr blend* pblend* broadcast* pbroadcast* insertp* \
         inserti* insertf* pinsr* extract* pextr* pack* pmin* pmax* fxch fchs fabs fcmov*",
    ),
    (Exactness::Result, "inc dec blsr blsi blsmsk"),
    (Exactness::Flags, "adc sbb"),
    (
        Exactness::GivenControl,
        "shl* sal shr* sar* rol ror* rcl rcr bt btc btr bts pdep pext psll* psrl* psra* pshufb permil*",
    ),
    (Exactness::Count, "bsf bsr tzcnt lzcnt popcnt"),
];

/// Two uses of one register count as apart, unless they cancel.
fn exactness(program: &Program) -> Option<Exactness> {
    let instruction = &program.instructions[0];
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let name = name.trim_start_matches('v');
    let fits =
        |pattern: &str| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
    let mut read: Vec<_> =
        (0..instruction.op_count()).map(|operand| instruction.op_register(operand).full_register()).collect();
    read.retain(|&register| register != Register::None);
    // The older blends take their selector from XMM0 without naming it.
    read.extend((name.contains("blendv") && instruction.op_count() == 2).then_some(Register::ZMM0));
    let repeats = (1..read.len()).any(|at| read[..at].contains(&read[at]));
    let cancels = "sub xor* cmp sbb pxor psub* pcmp* andn* pandn".split(' ').any(fits);
    EXACT.iter().find(|row| (cancels || !repeats) && row.1.split_whitespace().any(fits)).map(|row| row.0)
}

/// Tries every value of a few undefined bits.
pub fn undefined_bits_can_change(
    emulator: &mut Emulator,
    program: &Program,
    rng: &mut Rng,
) -> Result<bool, String> {
    let Some(exactness) = exactness(program) else { return Ok(false) };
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
    let instruction = &program.instructions[0];
    // An undefined bit of a mask makes all of a lane undefined if it decides whether that is loaded.
    if !program.uses[0].used_memory().is_empty() {
        shadow.0[before.places(instruction.op_mask())[0].clone()].fill(0);
    }
    if exactness == Exactness::GivenControl {
        let last = instruction.op_count() - 1;
        let in_memory = MEMORY..if instruction.op_kind(last) == OpKind::Memory { SIZE } else { MEMORY };
        before
            .places(instruction.op_register(last))
            .into_iter()
            .chain([in_memory])
            .for_each(|places| shadow.0[places].fill(0));
    }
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
    let is_variable = needless.0[..FLAGS] != first.shadow.0[..FLAGS];
    match exactness {
        Exactness::Whole => {}
        Exactness::Flags => {
            [0..FLAGS, MEMORY..SIZE].into_iter().for_each(|places| needless.0[places].fill(0))
        }
        Exactness::Count if is_variable => return Ok(true),
        Exactness::Result | Exactness::GivenControl | Exactness::Count => needless.set_word(FLAGS, 0),
    }
    if needless.is_zero() {
        return Ok(true);
    }
    let rows = [("result", &first.state), ("undefined", &first.shadow), ("needlessly", &needless)];
    Err(show_inputs(program, &before, &shadow) + &table(differences(&needless, &State::default()), &rows))
}
