//! A program of more blocks than the engine keeps while they are cold.

use crate::{BLOCK, Silent, allocate, install};
use cpu::Slot;
use jit::{Engine, EngineOptions, Stop};
use shadow::{Fault, Guest};

const BLOCKS: u64 = 150_000;
const ROUNDS: u64 = 4;

pub fn cold_blocks_are_lifted_twice_at_most() {
    let mut guest = Guest::new().unwrap();
    // Each block is `inc rax; jnz next`. Every thousandth makes a system call, which stops the engine.
    let block = |number| if number % 1000 == 0 { &[0x0f, 0x05][..] } else { &[0x48, 0xff, 0xc0, 0x75, 0] };
    let code: Vec<u8> = (0..BLOCKS).flat_map(block).chain(&[0xcc]).copied().collect();
    let (start, stack) = (install(&mut guest, &code), allocate(&mut guest));
    let mut engine = Engine::new(EngineOptions::default());
    guest.cpu.set(Slot::RSP, stack + BLOCK);
    for _ in 0..ROUNDS {
        (guest.cpu.rip, guest.cpu.ticks_left) = (start, 1 << 20);
        let stop = std::iter::repeat_with(|| engine.run(&mut guest, &mut Silent))
            .find(|&stop| stop != Stop::Syscall);
        assert_eq!(stop, Some(Stop::Fault(Fault::Breakpoint)));
    }
    assert_eq!(guest.cpu.get(Slot::RAX), ROUNDS * (BLOCKS - BLOCKS / 1000));
    let statistics = engine.statistics().join("\n");
    let lifted: u64 = statistics.split("code: ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!((BLOCKS + 50_000..=2 * (BLOCKS + 1)).contains(&lifted), "{statistics}");
}
