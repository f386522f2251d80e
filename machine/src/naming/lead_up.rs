//! What the instructions just before a branch did with the value that it tests.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits};
use loader::Objects;
use shadow::Guest;

/// No compiler takes more instructions to get from a bit field to a branch on it.
const LONGEST: usize = 10;

/// The instructions of the function that holds `address`, up to that one.
pub(super) fn function_until<'a>(
    guest: &'a Guest,
    objects: &Objects,
    address: u64,
) -> Option<impl Iterator<Item = Instruction> + use<'a>> {
    let start = objects.at(address)?.symbol_at(address)?.address;
    let code = guest.memory.bytes(start, address - start).ok()?;
    Some(Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter())
}

/// The straight run of code that ends at the running instruction, latest first.
pub struct LeadUp(Vec<Instruction>);

impl LeadUp {
    pub fn of(guest: &Guest, objects: &Objects) -> Self {
        let code: Vec<_> = function_until(guest, objects, guest.cpu.rip).into_iter().flatten().collect();
        let falls_through = |at: &Instruction| {
            matches!(at.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        };
        Self(code.into_iter().rev().take(LONGEST).take_while(falls_through).collect())
    }

    /// Such a comparison leaves only flags, whose bits would mean nothing to the reader.
    pub fn compares_floats(&self) -> bool {
        use Mnemonic::*;
        self.0.iter().find(|at| sets_flags(at)).is_some_and(|at| {
            let scalar = [Comiss, Comisd, Ucomiss, Ucomisd, Vcomiss, Vcomisd, Vucomiss, Vucomisd];
            scalar.contains(&at.mnemonic()) || [Fcomi, Fcomip, Fucomi, Fucomip].contains(&at.mnemonic())
        })
    }

    /// Which bits of a load of `size` bytes were tested, if only moves, masks and shifts came between.
    pub fn tested_bits(&self, size: u64) -> Option<u64> {
        let mut code = self.0.iter().skip_while(|at| !sets_flags(at));
        let test = code.next()?;
        // The register that is being traced back, and the bits of it that matter.
        let (mut register, mut bits) = (test.op0_register(), width_mask(test));
        let mut code = std::iter::once((test, true)).chain(code.map(|at| (at, false)));
        while let Some((at, is_test)) = code.next() {
            let is_comparison = matches!(at.mnemonic(), Mnemonic::Test | Mnemonic::Cmp);
            if !is_test && (is_comparison || at.op0_register().full_register() != register.full_register()) {
                continue;
            }
            if is_high_byte(at) {
                // `test $1, %ah`, which is all that compilers do with those registers here.
                bits = at.try_immediate(1).ok().filter(|_| is_test && at.mnemonic() == Mnemonic::Test)? << 8
                    & 0xff00;
                continue;
            }
            let mut immediate = at.try_immediate(1).ok();
            if at.mnemonic() == Mnemonic::And && at.op1_kind() == OpKind::Memory {
                // The mask was put in the register first.
                let (set, _) =
                    code.find(|(at, _)| at.op0_register().full_register() == register.full_register())?;
                immediate = set.try_immediate(1).ok().filter(|_| set.mnemonic() == Mnemonic::Mov);
            }
            bits &= width_mask(at);
            bits = match (at.mnemonic(), immediate) {
                (Mnemonic::And | Mnemonic::Test, Some(mask)) => bits & mask,
                (Mnemonic::Test, None) if at.op0_register() == at.op1_register() => bits,
                (Mnemonic::Cmp, Some(_)) => bits,
                (Mnemonic::Shr | Mnemonic::Sar, Some(count @ ..64)) => bits << count & width_mask(at),
                (Mnemonic::Shl | Mnemonic::Sal, Some(count @ ..64)) => bits >> count,
                (Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx, None) => {
                    register = at.op1_register();
                    bits
                }
                _ => return None,
            };
            if at.op_kinds().any(|kind| kind == OpKind::Memory) {
                return (at.memory_size().size() as u64 == size).then_some(bits);
            }
        }
        None
    }
}

fn sets_flags(instruction: &Instruction) -> bool {
    instruction.rflags_modified() & (RflagsBits::ZF | RflagsBits::CF) != 0
}

fn is_high_byte(instruction: &Instruction) -> bool {
    (Register::AH..=Register::BH).contains(&instruction.op0_register())
}

/// The bits of the first operand.
fn width_mask(instruction: &Instruction) -> u64 {
    let size = match instruction.op0_kind() {
        OpKind::Memory => instruction.memory_size().size(),
        _ => instruction.op0_register().size(),
    };
    u64::MAX >> (64 - 8 * size.clamp(1, 8))
}
