//! Findings in correct code: idioms of compilers, and library code that has no symbols to replace it by.

use std::ops::Range;

use cpu::{Slot, Value};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use shadow::layout::PAGE;
use shadow::{Finding, Guest};

/// How far from a string the dynamic loader's vector loops read: four vectors of AVX2.
const LOADER_READ_AHEAD: u64 = 128;

#[derive(Default)]
pub(super) struct Excuses {
    /// glibc's `ld.so`.
    pub dynamic_loader: Range<u64>,
    pub go_code: Vec<Range<u64>>,
}

impl Excuses {
    pub fn cover(&self, guest: &Guest, finding: Finding) -> bool {
        let rip = guest.cpu.rip;
        match finding {
            // Go finds a nil pointer by the fault, and turns that into a panic.
            Finding::InvalidAccess { address: ..PAGE, .. } => {
                self.go_code.iter().any(|code| code.contains(&rip))
            }
            Finding::InvalidAccess { address, size: size @ 8.., write: false } => {
                self.dynamic_loader.contains(&rip) && reads_around_string(guest, address, size)
                    || probes_stack(guest, address)
            }
            Finding::InvalidAccess { address, .. } => probes_stack(guest, address),
            Finding::UndefinedCondition { .. } => {
                is_carry_of_zero_byte_test(guest) || is_shortcut_after_terminator(guest)
            }
            _ => false,
        }
    }
}

fn decode(guest: &Guest, address: u64, length: u64) -> impl Iterator<Item = Instruction> {
    let code = guest.memory.bytes(address, length).unwrap_or_default();
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

/// The JVM and `-fstack-check` touch whole pages below the stack pointer, to overflow early if at all.
fn probes_stack(guest: &Guest, address: u64) -> bool {
    guest.depth_below_stack_pointer(address) >= PAGE
        && decode(guest, guest.cpu.rip, 15).next().is_some_and(|probe| {
            (probe.memory_base(), probe.memory_index()) == (Register::RSP, Register::None)
                && (probe.memory_displacement64() as i64) < 0
        })
}

/// Whether the instruction loads a vector from beside a live block.
fn reads_around_string(guest: &Guest, address: u64, size: u64) -> bool {
    let mut nearby =
        address.saturating_sub(LOADER_READ_AHEAD)..address.saturating_add(size.max(LOADER_READ_AHEAD));
    decode(guest, guest.cpu.rip, 15)
        .next()
        .is_some_and(|load| load.op0_register().is_vector_register() || load.op0_register().is_k())
        && nearby.any(|byte| guest.memory.heap.live_block(byte).is_some())
}

/// A word is tested for a zero byte by adding -0x0101010101010101, and branching first on the carry
/// out of the top byte and then on the other carries. With a zero in a lower byte, either one is taken.
fn is_carry_of_zero_byte_test(guest: &Guest) -> bool {
    let [a, b] = [Slot::FLAG_A, Slot::FLAG_B].map(|slot| guest.cpu.read(slot));
    let holds_zero = |word: Value| {
        (word.bits | word.undefined).to_le_bytes()[..word.undefined.trailing_zeros() as usize / 8]
            .contains(&0)
    };
    let is_magic = |word: Value| word.undefined == 0 && word.bits == 0x0101_0101_0101_0101u64.wrapping_neg();
    (is_magic(a) && holds_zero(b) || is_magic(b) && holds_zero(a))
        && decode(guest, guest.cpu.rip, 6).next().is_some_and(|branch| branch.mnemonic() == Mnemonic::Jae)
}

/// Once glibc's `strrchr` has found a terminator in its vectors, it asks whether they hold any match
/// at all, even after the terminator. That only saves work: the path for "yes" masks those off and
/// asks again, and that second branch is checked.
fn is_shortcut_after_terminator(guest: &Guest) -> bool {
    let takes_mask = |at: &Instruction| matches!(at.mnemonic(), Mnemonic::Pmovmskb | Mnemonic::Vpmovmskb);
    let tests = |at: &Instruction, mask: &Instruction| {
        takes_mask(mask)
            && at.mnemonic() == Mnemonic::Test
            && [at.op0_register(), at.op1_register()] == [mask.op0_register(); 2]
    };
    // The five instructions before the branch take this many bytes, by their registers and their jump.
    (14..=22).any(|length| {
        let before: Vec<_> = decode(guest, guest.cpu.rip.wrapping_sub(length), length).collect();
        let [terminators, first, branch, matches, second] = &before[..] else { return false };
        tests(first, terminators) && branch.mnemonic() == Mnemonic::Je && tests(second, matches) && {
            let found = guest.cpu.read(Slot::general(terminators.op0_register().number()));
            terminators.op0_register() != matches.op0_register() && found.bits & !found.undefined != 0
        }
    })
}
