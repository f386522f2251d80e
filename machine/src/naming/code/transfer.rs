//! For one instruction, which bits of its inputs give chosen bits of its result.

use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, MemorySize, Mnemonic, OpKind, Register};

use super::flow::reads;
use super::{Bits, Location, Point, low_bits};
use crate::naming::context::Context;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    /// A full register, or the x87's.
    Register(Location),
    Memory,
    Flags(ConditionCode),
}

pub type Input = (Operand, Bits);

pub fn is_move(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic, Mov | Movzx | Movsx | Movsxd | Movaps | Movups | Movapd | Movupd | Movdqa | Movdqu)
        || matches!(mnemonic, Vmovaps | Vmovups | Vmovapd | Vmovupd | Vmovdqa | Vmovdqu)
        || matches!(mnemonic, Movd | Movq | Movss | Movsd | Vmovd | Vmovq | Vmovss | Vmovsd)
}

/// These take the rest of their result from a register whose contents do not matter.
fn converts_scalar(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic, Cvtsi2ss | Cvtsi2sd | Cvtss2sd | Cvtsd2ss | Sqrtss | Sqrtsd)
        || matches!(mnemonic, Vcvtsi2ss | Vcvtsi2sd | Vcvtss2sd | Vcvtsd2ss | Vsqrtss | Vsqrtsd)
}

pub fn compares_floats(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic, Comiss | Comisd | Ucomiss | Ucomisd | Vcomiss | Vcomisd | Vucomiss | Vucomisd)
        || matches!(mnemonic, Fcomi | Fcomip | Fucomi | Fucomip)
}

/// Whether the instruction's memory operand is one floating-point number.
pub fn reads_float(instruction: &Instruction) -> bool {
    matches!(instruction.memory_size(), MemorySize::Float32 | MemorySize::Float80)
        // Compilers also copy any eight bytes with `movsd`.
        || instruction.memory_size() == MemorySize::Float64 && !is_move(instruction.mnemonic())
}

/// Whether only one of an instruction's inputs reaches its result.
pub fn selects(instruction: &Instruction) -> bool {
    instruction.condition_code() != ConditionCode::None && instruction.op_count() == 2
}

/// The bits that an operand has. Scalar instructions use only the start of a vector register.
pub fn width(instruction: &Instruction, number: u32) -> u32 {
    let (register, scalar) = (instruction.op_register(number), instruction.memory_size().size());
    let bytes = match instruction.op_kind(number) {
        OpKind::Register if !register.is_vector_register() => register.size(),
        OpKind::Register if matches!(instruction.mnemonic(), Mnemonic::Movq | Mnemonic::Vmovq) => 8,
        _ if scalar == 0 => 16,
        _ => scalar,
    };
    8 * bytes.clamp(1, 16) as u32
}

/// Where a register starts in the full one.
pub fn position(register: Register) -> i32 {
    if (Register::AH..=Register::BH).contains(&register) { 8 } else { 0 }
}

/// Some bits of an operand. Immediates give nothing.
fn input(instruction: &Instruction, number: u32, bits: Bits) -> Option<Input> {
    let register = instruction.op_register(number);
    match instruction.op_kind(number) {
        OpKind::Memory => Some((Operand::Memory, bits)),
        OpKind::Register => {
            Some((Operand::Register(Location::of(register)), bits.copied(position(register), !0)))
        }
        _ => None,
    }
}

/// The bits of `width` that can decide a comparison with a constant.
fn deciding_bits(condition: ConditionCode, constant: u64, width: u32) -> u128 {
    use ConditionCode::*;
    let ignored = match condition {
        b | ae | l | ge => constant.trailing_zeros(),
        be | a | le | g => constant.trailing_ones(),
        s | ns if constant == 0 => width,
        _ => 0,
    };
    low_bits(width) & !low_bits(ignored.min(width - 1))
}

impl Context<'_> {
    fn constant(&self, point: Point, number: u32) -> Option<u64> {
        self.operand_sum(point, number)?.as_constant()
    }

    /// The inputs that decide `condition`, which the instruction's flags are tested for. `compared` is
    /// the shadow of what it compared, if that is known.
    pub(super) fn flag_inputs(
        &self,
        point: Point,
        condition: ConditionCode,
        bits: Bits,
        compared: Option<u64>,
    ) -> Vec<Input> {
        use ConditionCode::{e, ne, ns, s};
        let instruction = self.instruction(point);
        let size = width(&instruction, 0);
        let mut result = bits.computed(low_bits(size));
        result.shadow = compared.map(|undefined| (low_bits(size), undefined.into()));
        match (instruction.mnemonic(), instruction.op_count()) {
            (Mnemonic::Cmp, _) => {
                let compared = |number: u32| match (self.constant(point, 1 - number), number) {
                    (Some(constant), 0) => {
                        Bits { tested: deciding_bits(condition, constant, size), ..result }
                    }
                    (Some(constant), _) => {
                        Bits { tested: deciding_bits(mirrored(condition), constant, size), ..result }
                    }
                    (None, _) => result.computed(low_bits(size)),
                };
                (0..2).filter_map(|number| input(&instruction, number, compared(number))).collect()
            }
            (Mnemonic::Bt, _) => {
                let bit = self.constant(point, 1).map(|bit| 1 << (bit % u64::from(size)));
                let only = bit.map(|bit| input(&instruction, 0, bits.computed(bit)));
                only.map_or_else(|| self.all_inputs(point, bits), Vec::from_iter)
            }
            (Mnemonic::Test | Mnemonic::And | Mnemonic::Or | Mnemonic::Xor, _) => {
                let tested = if matches!(condition, s | ns) { 1 << (size - 1) } else { result.tested };
                self.inputs(point, Bits { tested, ..result })
            }
            (Mnemonic::Shr | Mnemonic::Sar | Mnemonic::Shl | Mnemonic::Sal, 2)
                if matches!(condition, e | ne) =>
            {
                self.inputs(point, result)
            }
            _ => self.all_inputs(point, bits),
        }
    }

    /// The inputs that give `bits` of the instruction's first operand.
    pub(super) fn inputs(&self, point: Point, bits: Bits) -> Vec<Input> {
        let modelled = self.copied_inputs(point, bits).or_else(|| self.combined_inputs(point, bits));
        modelled.unwrap_or_else(|| self.all_inputs(point, bits))
    }

    /// For instructions that only move bits about.
    fn copied_inputs(&self, point: Point, bits: Bits) -> Option<Vec<Input>> {
        use Mnemonic::*;
        let instruction = self.instruction(point);
        let accumulator =
            |size: u32| Some(vec![(Operand::Register(Location::of(Register::RAX)), bits.extended(size))]);
        let (last, size) = (instruction.op_count().saturating_sub(1), width(&instruction, 0));
        let count = || Some(self.constant(point, last)? as u32 % size.max(32)).filter(|&count| count < size);
        let shifted = last.saturating_sub(1);
        let (number, bits) = match instruction.mnemonic() {
            Cbw => return accumulator(8),
            Cwde => return accumulator(16),
            Cdqe => return accumulator(32),
            Movsx | Movsxd => (1, bits.extended(width(&instruction, 1))),
            mnemonic if is_move(mnemonic) => {
                (last, bits.copied(0, low_bits(width(&instruction, last).min(size))))
            }
            Shr | Shrx => (shifted, bits.copied(count()? as i32, low_bits(size))),
            Sar | Sarx => (shifted, bits.extended(size - count()?).copied(count()? as i32, low_bits(size))),
            Shl | Sal | Shlx => (shifted, bits.copied(-(count()? as i32), low_bits(size))),
            Add if instruction.op0_register() == instruction.op1_register() => (0, bits.copied(-1, !0)),
            _ => self.lane_input(&instruction, bits)?,
        };
        Some(input(&instruction, number, bits).into_iter().collect())
    }

    /// For the shuffles by which compilers take one member from a vector register.
    fn lane_input(&self, instruction: &Instruction, bits: Bits) -> Option<(u32, Bits)> {
        use Mnemonic::*;
        let lane = bits.tested.trailing_zeros() as i32 / 32;
        let last = instruction.op_count().checked_sub(1)?;
        let immediate = || instruction.try_immediate(last).ok().map(|immediate| immediate as i32 & 0xff);
        let is_in_lane = |size: i32| bits.tested >> (32 * lane).min(127) >> size == 0;
        let chosen = || Some(32 * ((immediate()? >> (2 * lane) & 3) - lane)).filter(|_| is_in_lane(32));
        let (number, shift) = match instruction.mnemonic() {
            Pshufd | Vpshufd | Vpermilps => (1, chosen()?),
            Shufps | Vshufps => (if lane < 2 { last.checked_sub(2)? } else { last - 1 }, chosen()?),
            Movshdup | Vmovshdup if is_in_lane(32) => (1, 32 * (1 - lane % 2)),
            Movhlps | Vmovhlps if bits.tested >> 64 == 0 => (last, 64),
            Unpckhpd | Vunpckhpd | Punpckhqdq | Vpunpckhqdq if bits.tested >> 64 == 0 => (last - 1, 64),
            Psrldq | Vpsrldq => (last - 1, 8 * immediate()?.min(15)),
            Pextrb | Vpextrb => return Some((1, bits.copied(0, 0xff).copied(8 * (immediate()? & 15), !0))),
            Pextrw | Vpextrw => return Some((1, bits.copied(0, 0xffff).copied(16 * (immediate()? & 7), !0))),
            Pextrd | Vpextrd | Extractps | Vextractps => (1, 32 * (immediate()? & 3)),
            Pextrq | Vpextrq => (1, 64 * (immediate()? & 1)),
            _ => return None,
        };
        Some((number, bits.copied(shift, !0)))
    }

    /// For logic and arithmetic.
    fn combined_inputs(&self, point: Point, bits: Bits) -> Option<Vec<Input>> {
        use Mnemonic::*;
        let instruction = self.instruction(point);
        let size = width(&instruction, 0);
        let is_twice = instruction.op_count() == 2
            && instruction.op0_kind() == OpKind::Register
            && instruction.op0_register() == instruction.op1_register();
        let each = |of: &dyn Fn(u32) -> Bits| {
            (0..instruction.op_count()).filter_map(|number| input(&instruction, number, of(number))).collect()
        };
        let masked = |number: u32, flip: u64| match self.constant(point, 1 - number) {
            Some(mask) => bits.copied(0, u128::from(mask ^ flip) & low_bits(size)),
            None => bits.computed(bits.tested),
        };
        let carried = bits.computed(low_bits(128 - bits.tested.leading_zeros()));
        let flags = (Operand::Flags(instruction.condition_code()), bits.computed(1));
        Some(match instruction.mnemonic() {
            Xor | Sub | Pxor | Xorps | Xorpd if is_twice => Vec::new(),
            Sbb if is_twice => vec![(Operand::Flags(ConditionCode::b), bits.computed(1))],
            And | Test | Or if is_twice => input(&instruction, 0, bits).into_iter().collect(),
            And | Test => each(&|number| masked(number, 0)),
            Or => each(&|number| masked(number, u64::MAX)),
            Xor | Not => each(&|_| bits.computed(bits.tested)),
            Add | Sub | Inc | Dec | Neg => each(&|_| carried),
            Lea => address_inputs(&instruction, bits, carried),
            _ if selects(&instruction) => [vec![flags], each(&|_| bits.computed(bits.tested))].concat(),
            _ if instruction.condition_code() != ConditionCode::None => vec![flags],
            mnemonic if converts_scalar(mnemonic) => {
                let last = instruction.op_count() - 1;
                input(&instruction, last, bits.computed(low_bits(width(&instruction, last))))
                    .into_iter()
                    .collect()
            }
            _ => return None,
        })
    }

    /// All that the instruction reads, other than to form an address.
    pub(super) fn all_inputs(&self, point: Point, bits: Bits) -> Vec<Input> {
        let (instruction, mut factory) = (self.instruction(point), InstructionInfoFactory::new());
        let info = factory.info(&instruction);
        let explicit = (0..instruction.op_count()).filter(|&number| reads(info.op_access(number)));
        let whole =
            |number| input(&instruction, number, bits.computed(low_bits(width(&instruction, number))));
        let mut inputs: Vec<_> = explicit.filter_map(whole).collect();
        let addressing = [instruction.memory_base(), instruction.memory_index(), Register::RSP];
        for register in
            info.used_registers().iter().filter(|used| reads(used.access())).map(|used| used.register())
        {
            let operand = Operand::Register(Location::of(register));
            let is_data = !register.is_segment_register() && !addressing.contains(&register);
            if is_data && inputs.iter().all(|(known, _)| *known != operand) {
                inputs.push((operand, bits.computed(low_bits(8 * register.size() as u32))));
            }
        }
        if instruction.rflags_read() != 0 {
            inputs.push((Operand::Flags(ConditionCode::None), bits.computed(1)));
        }
        inputs
    }
}

/// For `lea`, which compilers also shift with.
fn address_inputs(instruction: &Instruction, bits: Bits, carried: Bits) -> Vec<Input> {
    let (base, index, scale) =
        (instruction.memory_base(), instruction.memory_index(), instruction.memory_index_scale());
    let register = |register| Operand::Register(Location::of(register));
    let factor = if base == index { scale + 1 } else { scale };
    let is_shift = [Register::None, index].contains(&base) && instruction.memory_displacement64() == 0;
    if is_shift && index.is_gpr() && factor.is_power_of_two() {
        return vec![(register(index), bits.copied(-(factor.ilog2() as i32), !0))];
    }
    let used = [Some(base), Some(index).filter(|&index| index != base)].into_iter().flatten();
    used.filter(|used| used.is_gpr()).map(|used| (register(used), carried)).collect()
}

/// The condition with its operands swapped.
fn mirrored(condition: ConditionCode) -> ConditionCode {
    use ConditionCode::*;
    let pairs = [(b, a), (ae, be), (l, g), (ge, le)];
    let swapped = pairs.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]);
    swapped.into_iter().find(|&(from, _)| from == condition).map_or(e, |(_, to)| to)
}
