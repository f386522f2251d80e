//! Digests of the results that a processor with the newer extensions agreed with, for hosts that
//! lack them. docs/contributing/testing.md says how to refresh them.

use crate::emulated::Emulator;
use crate::program::Program;
use crate::state::State;
use crate::{forms, inputs, results};
use fastrand::Rng;
use iced_x86::Code;
use jit::Tiers;
use libtest_mimic::Failed;
use std::collections::BTreeMap;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/differential/saved.txt");
/// Ends the line of a mnemonic that the host could not run when it was saved.
const UNCONFIRMED: &str = " unconfirmed";
const ENCODINGS: usize = 4;
const STATES: usize = 4;

/// FNV-1a on words, with a rotation so that high bits reach the low ones.
fn absorb(digest: u64, word: u64) -> u64 {
    (digest ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29)
}

/// While `saving`, every case is also compared with the host.
fn absorb_form(emulator: &mut Emulator, form: Code, mut digest: u64, saving: bool) -> Result<u64, String> {
    let rng = &mut Rng::with_seed(form as u64);
    for _ in 0..ENCODINGS {
        let program = Program::single(form, rng);
        emulator.install(&program);
        for _ in 0..STATES {
            let cases = &mut rng.fork();
            if saving {
                results::matches_the_host(emulator, &program, &mut cases.clone())
                    .map_err(|mismatch| format!("{program}{mismatch}"))?;
            }
            let run =
                emulator.run(Tiers::Interpreter, &inputs::random_state(&program, cases), &State::default());
            let words = run.state.0.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
            digest = words.chain([run.ending().signal as u64]).fold(digest, absorb);
        }
    }
    Ok(digest)
}

pub fn results_are_unchanged(emulator: &mut Emulator) -> Result<(), Failed> {
    let (saving, text) = (crate::setting("SAVE", false), std::fs::read_to_string(PATH)?);
    let saved: BTreeMap<&str, &str> = text.lines().filter_map(|line| line.split_once(' ')).collect();
    // A line for each mnemonic of each encoding, such as `EVEX_Vaddps`.
    let mut groups = BTreeMap::<String, Vec<Code>>::new();
    for form in forms::chosen("").into_iter().filter(|&form| forms::is_vector_extension(form)) {
        groups.entry(format!("{:?}_{:?}", form.encoding(), form.mnemonic())).or_default().push(form);
    }
    let (mut lines, mut changed, mut unconfirmed) = (String::new(), Vec::new(), Vec::new());
    let mut mismatches = String::new();
    for (name, group) in &groups {
        let digest =
            match group.iter().try_fold(0, |digest, &form| absorb_form(emulator, form, digest, saving)) {
                Ok(digest) => format!("{:08x}", digest as u32),
                Err(mismatch) => {
                    mismatches += &mismatch;
                    continue;
                }
            };
        let old = saved.get(name.as_str()).copied().unwrap_or_default();
        changed.extend((old.trim_end_matches(UNCONFIRMED) != digest).then_some(name));
        let is_confirmed = old == digest || saving && group.iter().all(|&form| forms::runs_on_host(form));
        unconfirmed.extend((!is_confirmed).then_some(name));
        lines += &format!("{name} {digest}{}\n", if is_confirmed { "" } else { UNCONFIRMED });
    }
    print!("{} mnemonics, of which no processor has confirmed {unconfirmed:?}: ", groups.len());
    if saving {
        std::fs::write(PATH, lines)?;
        return if mismatches.is_empty() { Ok(()) } else { Err(mismatches.into()) };
    }
    if changed.is_empty() {
        return Ok(());
    }
    Err(format!("{} results differ from saved.txt: {changed:?}\nIf the inputs were meant to change, run with DIFFERENTIAL_SAVE=true.", changed.len()).into())
}
