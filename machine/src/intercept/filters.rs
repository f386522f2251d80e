//! False-report filters: findings that particular code draws on purpose.
//!
//! Each applies only to that code. What it drops counts as suppressed, under its name.

use std::ops::Range;

use cpu::{Slot, Value};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use shadow::layout::PAGE;
use shadow::mappings::MappingKind;
use shadow::{Finding, Guest};

/// How far from a string the dynamic loader's vector loops read: four vectors of AVX2.
const LOADER_READ_AHEAD: u64 = 128;

#[derive(Default)]
pub(super) struct Filters {
    /// glibc's `ld.so`.
    pub dynamic_loaders: Vec<Range<u64>>,
    pub go_code: Vec<Range<u64>>,
    pub has_jvm: bool,
}

impl Filters {
    pub fn is_in_dynamic_loader(&self, address: u64) -> bool {
        self.dynamic_loaders.iter().any(|code| code.contains(&address))
    }

    pub fn name_for(&self, guest: &Guest, finding: Finding) -> Option<&'static str> {
        let rip = guest.cpu.rip;
        let Finding::InvalidAccess { address, size, write } = finding else {
            let is_branch = matches!(finding, Finding::UndefinedCondition { .. });
            return (is_branch && self.is_in_dynamic_loader(rip) && is_carry_of_zero_byte_test(guest))
                .then_some("dynamic-loader-zero-byte-test");
        };
        // Go finds a nil pointer by the fault, and turns that into a panic.
        if address < PAGE && self.go_code.iter().any(|code| code.contains(&rip)) {
            return Some("go-nil-check");
        }
        if !write && size >= 8 && self.is_in_dynamic_loader(rip) && reads_around_string(guest, address, size)
        {
            return Some("dynamic-loader-reads-around-string");
        }
        // Java's methods store there, so that an overflow comes at a known place.
        let is_generated =
            || guest.memory.mappings.at(rip).is_some_and(|code| code.kind == MappingKind::Anonymous);
        (self.has_jvm && write && is_generated() && probes_stack(guest, address)).then_some("jvm-stack-probe")
    }
}

fn running_instruction(guest: &Guest) -> Instruction {
    let code = guest.memory.bytes(guest.cpu.rip, 15).unwrap_or_default();
    Decoder::with_ip(64, code, guest.cpu.rip, DecoderOptions::NONE).decode()
}

/// Whether the instruction reaches a page or more below the stack pointer, by a constant.
fn probes_stack(guest: &Guest, address: u64) -> bool {
    let probe = running_instruction(guest);
    guest.depth_below_stack_pointer(address) >= PAGE
        && (probe.memory_base(), probe.memory_index()) == (Register::RSP, Register::None)
}

/// Older loaders test a word for a zero byte by adding -0x0101010101010101, and branching first on the
/// carry out of the top byte and then on the other carries. With a zero in a lower byte either one is
/// taken, which only the arithmetic shows.
fn is_carry_of_zero_byte_test(guest: &Guest) -> bool {
    let [a, b] = [Slot::FLAG_A, Slot::FLAG_B].map(|slot| guest.cpu.read(slot));
    let holds_zero = |word: Value| {
        (word.bits | word.undefined).to_le_bytes()[..word.undefined.trailing_zeros() as usize / 8]
            .contains(&0)
    };
    let is_magic = |word: Value| word.undefined == 0 && word.bits == 0x0101_0101_0101_0101u64.wrapping_neg();
    (is_magic(a) && holds_zero(b) || is_magic(b) && holds_zero(a))
        && running_instruction(guest).mnemonic() == Mnemonic::Jae
}

/// Whether the instruction loads a vector from beside a live block that holds a terminator. The
/// loader's string functions have no symbols to be replaced by.
fn reads_around_string(guest: &Guest, address: u64, size: u64) -> bool {
    let (memory, loaded) = (&guest.memory, running_instruction(guest).op0_register());
    let nearby =
        address.saturating_sub(LOADER_READ_AHEAD)..address.saturating_add(size.max(LOADER_READ_AHEAD));
    let mut blocks: Vec<_> = nearby.filter_map(|byte| memory.heap.live_block(byte)).collect();
    blocks.dedup_by_key(|block| block.start);
    let is_terminator = |byte| memory.shadowed_byte(byte) == shadow::ShadowedByte { bits: 0, undefined: 0 };
    (loaded.is_vector_register() || loaded.is_k())
        && blocks.iter().any(|block| (block.start..block.end()).rev().take(PAGE as usize).any(is_terminator))
}
