//! The code for some hot patterns is checked in, so that a change to it shows in a diff.
//!
//! With `UPDATE_SNAPSHOTS=1`, the files are written anew.

use crate::{BLOCK, Silent, allocate, install};
use cpu::Slot;
use jit::{Engine, EngineOptions, Stop, Tiers};
use shadow::{Fault, Guest};
use std::path::Path;

/// The body of a loop, whose listing is in its snapshot. RSI and RDI point at defined memory, RBX at
/// undefined memory, and R15 counts down.
pub const PATTERNS: &[(&str, &str)] = &[
    ("load", "488b46080fb6142e4801d0"),
    ("store", "44893f4883470801"),
    ("compare-and-branch", "41f6c70174044883c0034839d0480f4cd0"),
    ("leaf-call", "e802000000eb08538d580189d85bc3"),
    ("frame", "554889e54883ec20488945f8488b45f8c9"),
    ("dynamic-frame", "554889e5b8400000004829c4c6042401c9"),
    ("indirect-jump", "488d050b0000004489fa83e2014801d0ffe09090"),
    ("first-store", "4a8904fb"),
    ("undefined-scalar-copy", "488b0348894340"),
    ("undefined-vector-copy", "0f10030f114340"),
    ("undefined-lanes", "0f1003660ffe06"),
    ("vector-floats", "c5fc1006c4e27db84e20c5fc110f"),
    ("locked-add", "f00fc107"),
];

/// The emulator's own addresses change from run to run.
fn without_host_addresses(line: &str) -> String {
    match line.rsplit_once(',') {
        Some((start, number)) if number.len() == 13 && number.starts_with(['5', '6', '7']) => {
            format!("{start},HOST")
        }
        _ => line.into(),
    }
}

pub fn check(name: &str, body: &str) {
    let mut code: Vec<u8> =
        (0..body.len()).step_by(2).map(|at| u8::from_str_radix(&body[at..][..2], 16).unwrap()).collect();
    // sub r15d, 1; jnz start; int3
    code.extend([0x41, 0x83, 0xef, 0x01, 0x75, (code.len() as u8 + 6).wrapping_neg(), 0xcc]);
    let mut guest = Guest::new().unwrap();
    let start = install(&mut guest, &code);
    let [stack, defined, undefined] = [(); 3].map(|()| allocate(&mut guest));
    [undefined, stack].into_iter().for_each(|block| guest.memory.undefine(block, BLOCK));
    let top = stack + BLOCK - 64;
    (guest.cpu.stack.start, guest.cpu.stack.end, guest.cpu.stack.stopped_at) = (stack, stack + BLOCK, top);

    let mut engine = Engine::new(EngineOptions { tiers: Tiers::Jit, ..Default::default() });
    // The first run makes the profile, and the second compiles.
    for is_held in [true, false] {
        engine.hold_compiler(is_held);
        guest.memory.undefine(undefined, 4096);
        (guest.cpu.rip, guest.cpu.ticks_left) = (start, 1 << 20);
        let pointers =
            [(Slot::RSI, defined), (Slot::RDI, defined + 256), (Slot::RBX, undefined), (Slot::RSP, top)];
        pointers
            .into_iter()
            .chain([(Slot::general(15), 100)])
            .for_each(|(slot, value)| guest.cpu.set(slot, value));
        assert_eq!(engine.run(&mut guest, &mut Silent), Stop::Fault(Fault::Breakpoint));
    }
    let listing: String =
        engine.dump(&guest, start).iter().map(|line| without_host_addresses(line) + "\n").collect();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/engine/snapshots/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &listing).unwrap();
    }
    assert!(listing.contains("region 1,"), "nothing was compiled:\n{listing}");
    let is_same = std::fs::read_to_string(&path).is_ok_and(|saved| saved.lines().eq(listing.lines()));
    assert!(
        is_same,
        "{} would change, to this; set UPDATE_SNAPSHOTS=1 if it should:\n{listing}",
        path.display()
    );
}
