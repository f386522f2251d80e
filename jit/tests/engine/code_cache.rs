//! A program far larger than the code cache, which therefore fills up in the middle of nested calls.

use crate::{BLOCK, Silent, allocate, install};
use cpu::Slot;
use jit::{Engine, EngineOptions, Stop, Tiers};
use shadow::{Fault, Guest};

const FUNCTIONS: u32 = 600;
const ROUNDS: u64 = 3;

/// RBX times, calls a chain of functions. Each adds its number to RAX before its call and after it.
fn program() -> Vec<u8> {
    // call first; dec ebx; jnz start; int3
    let mut code = vec![0xe8, 5, 0, 0, 0, 0xff, 0xcb, 0x75, 0xf7, 0xcc];
    for number in 1..=FUNCTIONS {
        let add = [&[0x48, 0x05][..], &number.to_le_bytes()].concat();
        // add rax, number; call next; add rax, number; ret
        code.extend([&add[..], &[0xe8, 7, 0, 0, 0], &add, &[0xc3]].concat());
    }
    code.push(0xc3);
    code
}

pub fn a_full_cache_is_dropped_and_the_result_is_the_same() {
    let mut guest = Guest::new().unwrap();
    let (code, stack) = (install(&mut guest, &program()), allocate(&mut guest));

    for tiers in [Tiers::Jit, Tiers::Auto] {
        let options =
            EngineOptions { tiers, code_cache_bytes: 16 << 10, baseline_after: 0, ..Default::default() };
        let mut engine = Engine::new(options);
        (guest.cpu.rip, guest.cpu.ticks_left) = (code, 1 << 20);
        for (slot, value) in [(Slot::RAX, 0), (Slot::RBX, ROUNDS), (Slot::RSP, stack + BLOCK)] {
            guest.cpu.set(slot, value);
        }
        assert_eq!(engine.run(&mut guest, &mut Silent), Stop::Fault(Fault::Breakpoint));
        assert_eq!(guest.cpu.get(Slot::RAX), ROUNDS * u64::from(FUNCTIONS * (FUNCTIONS + 1)));
        assert_eq!(guest.cpu.ticks_left, (1 << 20) - (ROUNDS - 1));
        let statistics = engine.statistics().join("\n");
        assert!(statistics.contains(" flushes") && !statistics.contains(" 0 flushes"), "{statistics}");
    }
}
