//! Classic BPF, as far as seccomp allows it.

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_IMM, BPF_JMP, BPF_LD, BPF_LDX, BPF_LEN, BPF_MEM, BPF_MISC, BPF_RET, BPF_ST,
    BPF_STX, BPF_X,
};
use libc::{BPF_ADD, BPF_AND, BPF_DIV, BPF_LSH, BPF_MUL, BPF_NEG, BPF_OR, BPF_RSH, BPF_SUB, BPF_XOR};
use libc::{BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JSET};

const SCRATCH_WORDS: usize = 16;
const TO_ACCUMULATOR: u32 = 0x80;

/// A `struct seccomp_data`.
pub(super) type Data = [u32; 16];

#[derive(Clone, Copy)]
enum Operand {
    Constant(u32),
    Accumulator,
    Index,
    Scratch(usize),
    Data(usize),
}

#[derive(Clone, Copy)]
enum Instruction {
    Load(Operand),
    LoadIndex(Operand),
    Store(usize, Operand),
    /// `None` is a division by zero.
    Compute(fn(u32, u32) -> Option<u32>, Operand),
    /// Skips the first number of instructions if the test holds, and otherwise the second.
    Jump(fn(u32, u32) -> bool, Operand, [usize; 2]),
    Return(Operand),
}

/// Takes a `struct sock_filter`.
fn decode(word: u64) -> Option<Instruction> {
    use {Instruction::*, Operand::*};
    let (code, constant) = (u32::from(word as u16), (word >> 32) as u32);
    let (class, mode, operation) = (code & 7, code & !7, code & !15);
    let scratch = Some(constant as usize).filter(|&word| word < SCRATCH_WORDS);
    let (is_constant, skips) = (code & BPF_X == 0, [(word >> 16) as u8, (word >> 24) as u8].map(usize::from));
    let operand = if is_constant { Constant(constant) } else { Index };
    let loaded = match mode {
        BPF_IMM => Some(Constant(constant)),
        BPF_MEM => scratch.map(Scratch),
        BPF_LEN => Some(Constant(size_of::<self::Data>() as u32)),
        BPF_ABS if class == BPF_LD && constant % 4 == 0 && constant < 64 => {
            Some(Operand::Data(constant as usize / 4))
        }
        _ => None,
    };
    Some(match (class, mode) {
        (BPF_LD, _) => Load(loaded?),
        (BPF_LDX, _) => LoadIndex(loaded?),
        (BPF_ST, 0) => Store(scratch?, Accumulator),
        (BPF_STX, 0) => Store(scratch?, Index),
        (BPF_MISC, 0) => LoadIndex(Accumulator),
        (BPF_MISC, TO_ACCUMULATOR) => Load(Index),
        (BPF_RET, 0) => Return(operand),
        (BPF_RET, BPF_A) => Return(Accumulator),
        (BPF_JMP, BPF_JA) => Jump(|_, _| true, operand, [constant as usize; 2]),
        (BPF_JMP, _) => match operation {
            BPF_JEQ => Jump(|a, b| a == b, operand, skips),
            BPF_JGT => Jump(|a, b| a > b, operand, skips),
            BPF_JGE => Jump(|a, b| a >= b, operand, skips),
            BPF_JSET => Jump(|a, b| a & b != 0, operand, skips),
            _ => return None,
        },
        (BPF_ALU, BPF_NEG) => Compute(|a, _| Some(a.wrapping_neg()), operand),
        (BPF_ALU, _) => match operation {
            BPF_DIV if is_constant && constant == 0 => return None,
            BPF_LSH | BPF_RSH if is_constant && constant >= 32 => return None,
            BPF_ADD => Compute(|a, b| Some(a.wrapping_add(b)), operand),
            BPF_SUB => Compute(|a, b| Some(a.wrapping_sub(b)), operand),
            BPF_MUL => Compute(|a, b| Some(a.wrapping_mul(b)), operand),
            BPF_DIV => Compute(u32::checked_div, operand),
            BPF_AND => Compute(|a, b| Some(a & b), operand),
            BPF_OR => Compute(|a, b| Some(a | b), operand),
            BPF_XOR => Compute(|a, b| Some(a ^ b), operand),
            BPF_LSH => Compute(|a, b| Some(a.wrapping_shl(b)), operand),
            BPF_RSH => Compute(|a, b| Some(a.wrapping_shr(b)), operand),
            _ => return None,
        },
        _ => return None,
    })
}

/// A program that always returns, and reads only the scratch words that it has written.
pub(super) struct Program(Vec<Instruction>);

impl Program {
    pub fn new(code: &[u64]) -> Option<Program> {
        let instructions: Vec<Instruction> = code.iter().map(|&word| decode(word)).collect::<Option<_>>()?;
        // For each instruction, the scratch words that every jump to it has written.
        let (mut on_entry, mut written) = (vec![u16::MAX; code.len()], 0);
        for (at, instruction) in instructions.iter().enumerate() {
            written &= on_entry[at];
            match *instruction {
                Instruction::Store(word, _) => written |= 1 << word,
                Instruction::Load(Operand::Scratch(word))
                | Instruction::LoadIndex(Operand::Scratch(word))
                    if written >> word & 1 == 0 =>
                {
                    return None;
                }
                Instruction::Jump(_, _, skips) => {
                    for skip in skips {
                        *on_entry.get_mut(at + 1 + skip)? &= written;
                    }
                    written = u16::MAX;
                }
                _ => {}
            }
        }
        matches!(instructions.last()?, Instruction::Return(_)).then_some(Program(instructions))
    }

    pub fn run(&self, data: &Data) -> u32 {
        let (mut accumulator, mut index, mut scratch, mut at) = (0, 0, [0; SCRATCH_WORDS], 0);
        loop {
            let value = |operand| match operand {
                Operand::Constant(constant) => constant,
                Operand::Accumulator => accumulator,
                Operand::Index => index,
                Operand::Scratch(word) => scratch[word],
                Operand::Data(word) => data[word],
            };
            match self.0[at] {
                Instruction::Load(operand) => accumulator = value(operand),
                Instruction::LoadIndex(operand) => index = value(operand),
                Instruction::Store(word, operand) => scratch[word] = value(operand),
                Instruction::Compute(compute, operand) => match compute(accumulator, value(operand)) {
                    Some(result) => accumulator = result,
                    None => return 0,
                },
                Instruction::Jump(test, operand, skips) => {
                    at += skips[usize::from(!test(accumulator, value(operand)))]
                }
                Instruction::Return(operand) => return value(operand),
            }
            at += 1;
        }
    }
}
