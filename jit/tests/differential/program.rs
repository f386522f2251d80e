//! Random encodings of a form, and short sequences of them.

use crate::state::{CODE, DATA, LANDING};
use crate::values::{integer, one_in, pick};
use crate::{forms, undefined_results};
use fastrand::Rng;
use iced_x86::*;
use std::fmt;

/// In a sequence, these count the turns of its loop and point at its data.
pub const COUNTER: Register = Register::R14;
pub const POINTER: Register = Register::R15;
const NOP: u8 = 0x90;

#[derive(Clone, Default)]
pub struct Program {
    pub code: Vec<u8>,
    pub instructions: Vec<Instruction>,
    /// What each instruction reads and writes.
    pub uses: Vec<InstructionInfo>,
}

impl Program {
    pub fn single(form: Code, rng: &mut Rng) -> Program {
        let mut program = Program::default();
        let encoded =
            (0..1000).any(|_| program.push(Operands::new(rng, false).instruction(form), |_, _| true));
        assert!(encoded, "cannot encode {form:?}");
        program
    }

    pub fn end(&self) -> u64 {
        CODE + self.code.len() as u64
    }

    pub fn is_sequence(&self) -> bool {
        self.instructions.len() > 1
    }

    pub fn runs_on_host(&self) -> bool {
        self.instructions.iter().all(|instruction| forms::runs_on_host(instruction.code()))
    }

    fn bytes_of(instruction: &Instruction) -> std::ops::Range<usize> {
        (instruction.ip() - CODE) as usize..(instruction.next_ip() - CODE) as usize
    }

    pub fn is_blanked(&self, instruction: &Instruction) -> bool {
        self.is_sequence() && self.code[Self::bytes_of(instruction)].iter().all(|&byte| byte == NOP)
    }

    /// Blanks out instructions for as long as the attempt still fails.
    pub fn shrink(
        mut self,
        mut failure: String,
        mut attempt: impl FnMut(&Program) -> Result<(), String>,
    ) -> (Program, String) {
        let count = if self.is_sequence() { self.instructions.len() } else { 0 };
        for number in (0..count).chain(0..count) {
            let mut smaller = self.clone();
            smaller.code[Self::bytes_of(&self.instructions[number])].fill(NOP);
            // An unbalanced stack could make a loop of returns, which counts no ticks.
            let instruction = self.instructions[number];
            let moves_stack = instruction.is_stack_instruction()
                || [Register::RSP, Register::RBP].contains(&instruction.op0_register())
                || matches!(instruction.code(), Code::Jmp_rel32_64 | Code::Int3);
            // Without its count a loop would never end, and a wide first instruction tells the compiler
            // that the upper halves are in use.
            if !(number == 0 && is_wide(&instruction))
                && (!moves_stack || instruction.mnemonic() == Mnemonic::Call)
                && (instruction.mnemonic(), instruction.op0_register()) != (Mnemonic::Dec, COUNTER)
                && let Err(mismatch) = attempt(&smaller)
            {
                (self, failure) = (smaller, mismatch);
            }
        }
        (self, failure)
    }

    /// Adds the instruction if it has a valid encoding, and is accepted as that decodes.
    pub fn push(
        &mut self,
        wanted: Instruction,
        accept: impl Fn(&Instruction, &InstructionInfo) -> bool,
    ) -> bool {
        let mut encoder = Encoder::new(64);
        if encoder.encode(&wanted, self.end()).is_err() {
            return false;
        }
        let bytes = encoder.take_buffer();
        let decoded = Decoder::with_ip(64, &bytes, self.end(), DecoderOptions::NONE).decode();
        let uses = InstructionInfoFactory::new().info(&decoded).clone();
        let accepted = !decoded.is_invalid() && accept(&decoded, &uses);
        if accepted {
            self.code.extend(bytes);
            self.instructions.push(decoded);
            self.uses.push(uses);
        }
        accepted
    }
}

pub fn is_wide(instruction: &Instruction) -> bool {
    (0..instruction.op_count()).any(|operand| instruction.op_register(operand).is_zmm())
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.instructions.iter().try_for_each(|instruction| {
            let bytes = &self.code[Self::bytes_of(instruction)];
            if self.is_blanked(instruction) {
                return Ok(());
            }
            let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            writeln!(
                out,
                "{:3x}: {instruction}  ; {:?} {digits}",
                instruction.ip() % 4096,
                instruction.code()
            )
        })
    }
}

/// The forms that sequences are made of, by family.
pub struct Pool(pub Vec<Vec<Code>>);

impl Pool {
    pub fn new(forms: &[Code]) -> Pool {
        let mut families = vec![Vec::new(); 5];
        for &form in forms.iter().filter(|&&form| undefined_results::fits_a_sequence(form)) {
            let (name, text) = (format!("{form:?}"), form.op_code().instruction_string());
            let is = |names: &str| names.split(' ').any(|start| name.starts_with(start));
            families[match () {
                _ if is("F") || text.contains(" mm") => 0,
                _ if text.contains("mm") => 1,
                _ if is("J Set Cmov Adc Sbb") => 2,
                _ if is("Mov_ Movz Lea Add Sub Cmp_ Test And Xor Or Inc Dec Push_r64 Pop_r64") => 3,
                _ => 4,
            }]
            .push(form);
        }
        families.retain(|family| !family.is_empty());
        Pool(families)
    }

    /// No instruction reads a flag that an earlier one leaves undefined.
    pub fn sequence(&self, rng: &mut Rng) -> Program {
        let (mut program, length, loops) = (Program::default(), rng.usize(2..8), one_in(rng, 3));
        let (families, mut operands) =
            (&self.0[rng.usize(..self.0.len().min(3))..], Operands::new(rng, true));
        let mut undefined = if loops { RflagsBits::CF | undefined_results::X87_CODES } else { 0 };
        while program.instructions.len() < length {
            let family = &families[operands.rng.usize(..families.len())];
            let form = pick(operands.rng, family);
            let accept = |instruction: &Instruction, uses: &InstructionInfo| {
                let is_kept = |register: Register| {
                    [COUNTER, POINTER].contains(&register)
                        || register == Register::RSP && !instruction.is_stack_instruction()
                };
                let breaks = |used: &UsedRegister| {
                    !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                        && is_kept(used.register().full_register())
                };
                instruction.rflags_read() & undefined == 0 && !uses.used_registers().iter().any(breaks)
            };
            if program.push(operands.instruction(form), accept) {
                undefined = undefined_results::undefined_flags_after(
                    &program.instructions[program.instructions.len() - 1],
                    undefined,
                );
            }
        }
        if loops {
            for instruction in [
                Instruction::with1(Code::Dec_rm64, COUNTER),
                Instruction::with_branch(Code::Jne_rel8_64, CODE),
            ] {
                program.push(instruction.expect("the operands fit"), |_, _| true);
            }
        }
        program
    }
}

/// Chooses operands, often from a few registers, so that they coincide.
pub struct Operands<'a> {
    pub rng: &'a mut Rng,
    favourites: [u32; 3],
    in_sequence: bool,
}

impl<'a> Operands<'a> {
    pub fn new(rng: &'a mut Rng, in_sequence: bool) -> Self {
        Operands { favourites: [rng.u32(..3), rng.u32(..32), rng.u32(..32)], rng, in_sequence }
    }

    fn register(&mut self, first: Register, count: u32) -> Register {
        let is_free = one_in(self.rng, if self.in_sequence { 8 } else { 2 });
        let number = if is_free { self.rng.u32(..) } else { pick(self.rng, &self.favourites) } % count;
        // iced numbers AH to BH before SPL.
        let is_after_high_bytes = first == Register::AL && (number >= 4 || one_in(self.rng, 4));
        first + number + if is_after_high_bytes { 4 } else { 0 }
    }

    pub fn instruction(&mut self, form: Code) -> Instruction {
        let (table, mut instruction) = (form.op_code(), Instruction::default());
        instruction.set_code(form);
        let narrow = table.address_size() == 32 || table.address_size() == 0 && one_in(self.rng, 10);
        for (operand, &kind) in (0..).zip(table.op_kinds()) {
            self.operand(&mut instruction, operand, kind, narrow);
        }
        let in_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let rng = &mut *self.rng;
        if (in_memory || instruction.is_string_instruction()) && one_in(rng, 8) {
            instruction.set_segment_prefix(pick(rng, &[Register::FS, Register::GS, Register::DS]));
        }
        instruction.set_has_lock_prefix(table.can_use_lock_prefix() && in_memory && one_in(rng, 4));
        match rng.u32(..3) {
            0 => instruction.set_has_repe_prefix(table.can_use_rep_prefix()),
            1 => instruction.set_has_repne_prefix(table.can_use_repne_prefix()),
            _ => {}
        }
        if table.require_op_mask_register() || table.can_use_op_mask_register() && !one_in(rng, 3) {
            instruction.set_op_mask(Register::K0 + rng.u32(1..8));
            instruction.set_zeroing_masking(table.can_use_zeroing_masking() && rng.bool());
        }
        instruction.set_is_broadcast(table.can_broadcast() && in_memory && one_in(rng, 3));
        instruction
            .set_suppress_all_exceptions(table.can_suppress_all_exceptions() && !in_memory && one_in(rng, 3));
        if table.can_use_rounding_control() && !in_memory && rng.bool() {
            instruction
                .set_rounding_control(RoundingControl::try_from(rng.usize(1..5)).expect("there are four"));
        }
        undefined_results::limit_immediates(&mut instruction);
        instruction
    }

    fn operand(
        &mut self,
        instruction: &mut Instruction,
        operand: u32,
        kind: OpCodeOperandKind,
        narrow: bool,
    ) {
        use OpCodeOperandKind::*;
        let vectors = if instruction.encoding() == EncodingKind::EVEX { 32 } else { 16 };
        let may_be_memory = matches!(
            kind,
            r8_or_mem
                | r16_or_mem
                | r32_or_mem
                | r64_or_mem
                | mm_or_mem
                | xmm_or_mem
                | ymm_or_mem
                | zmm_or_mem
                | k_or_mem
        );
        let (first, count) = match kind {
            _ if may_be_memory && one_in(self.rng, 3) => return self.memory(instruction, operand, narrow),
            r8_or_mem | r8_reg | r8_opcode => (Register::AL, 16),
            r16_or_mem | r16_reg | r16_reg_mem | r16_rm | r16_opcode => (Register::AX, 16),
            r32_or_mem | r32_reg | r32_reg_mem | r32_rm | r32_opcode | r32_vvvv => (Register::EAX, 16),
            r64_or_mem | r64_reg | r64_reg_mem | r64_rm | r64_opcode | r64_vvvv => (Register::RAX, 16),
            mm_or_mem | mm_reg | mm_rm => (Register::MM0, 8),
            xmm_or_mem | xmm_reg | xmm_rm | xmm_vvvv | xmm_is4 => (Register::XMM0, vectors),
            ymm_or_mem | ymm_reg | ymm_rm | ymm_vvvv | ymm_is4 => (Register::YMM0, vectors),
            zmm_or_mem | zmm_reg | zmm_rm | zmm_vvvv => (Register::ZMM0, vectors),
            k_or_mem | k_reg | kp1_reg | k_rm | k_vvvv => (Register::K0, 8),
            sti_opcode => (Register::ST0, 8),
            seg_reg => (Register::ES, 6),
            cr_reg => (Register::CR0, 1),
            dr_reg => (Register::DR0, 4),
            st0 => (Register::ST0, 1),
            fs => (Register::FS, 1),
            gs => (Register::GS, 1),
            al => return instruction.set_op_register(operand, Register::AL),
            cl => (Register::CL, 1),
            ax => (Register::AX, 1),
            dx => (Register::DX, 1),
            eax => (Register::EAX, 1),
            rax => (Register::RAX, 1),
            _ => return self.other_operand(instruction, operand, kind, narrow),
        };
        instruction.set_op_register(operand, self.register(first, count));
    }

    fn other_operand(
        &mut self,
        instruction: &mut Instruction,
        operand: u32,
        kind: OpCodeOperandKind,
        narrow: bool,
    ) {
        use OpCodeOperandKind::*;
        let sized = |short, long| if narrow { short } else { long };
        let (op_kind, bits) = match kind {
            mem => return self.memory(instruction, operand, narrow),
            mem_vsib32x | mem_vsib64x => {
                return self.vector_memory(instruction, operand, Register::XMM0, narrow);
            }
            mem_vsib32y | mem_vsib64y => {
                return self.vector_memory(instruction, operand, Register::YMM0, narrow);
            }
            mem_vsib32z | mem_vsib64z => {
                return self.vector_memory(instruction, operand, Register::ZMM0, narrow);
            }
            mem_offs => {
                instruction.set_memory_displacement64(DATA + self.rng.u64(..3000));
                instruction.set_memory_displ_size(if narrow { 4 } else { 8 });
                (OpKind::Memory, 0)
            }
            seg_rBX_al => {
                instruction.set_memory_base(if narrow { Register::EBX } else { Register::RBX });
                instruction.set_memory_index(Register::AL);
                (OpKind::Memory, 0)
            }
            seg_rSI => (sized(OpKind::MemorySegESI, OpKind::MemorySegRSI), 0),
            seg_rDI => (sized(OpKind::MemorySegEDI, OpKind::MemorySegRDI), 0),
            es_rDI => (sized(OpKind::MemoryESEDI, OpKind::MemoryESRDI), 0),
            br64_1 | br64_4 => {
                instruction.set_near_branch64(LANDING);
                (OpKind::NearBranch64, 0)
            }
            imm8 if operand > 0
                && matches!(instruction.op_kind(operand - 1), OpKind::Immediate8 | OpKind::Immediate16) =>
            {
                (OpKind::Immediate8_2nd, 8)
            }
            imm8 | imm8_const_1 => (OpKind::Immediate8, 8),
            imm8sex16 => (OpKind::Immediate8to16, 8),
            imm8sex32 => (OpKind::Immediate8to32, 8),
            imm8sex64 => (OpKind::Immediate8to64, 8),
            imm16 => (OpKind::Immediate16, 16),
            imm32 => (OpKind::Immediate32, 32),
            imm32sex64 => (OpKind::Immediate32to64, 32),
            imm64 => (OpKind::Immediate64, 64),
            _ => panic!("{:?} has an operand of an unknown kind", instruction.code()),
        };
        instruction.set_op_kind(operand, op_kind);
        if bits > 0 {
            let value = if self.rng.bool() { integer(self.rng, bits) } else { self.rng.u64(..) };
            instruction.set_immediate_u64(operand, if kind == imm8_const_1 { 1 } else { value });
        }
    }

    fn memory(&mut self, instruction: &mut Instruction, operand: u32, narrow: bool) {
        let first = if narrow { Register::EAX } else { Register::RAX };
        let (base, index, choice) = (self.register(first, 16), self.register(first, 16), self.rng.u32(..8));
        let accesses = instruction.mnemonic() != Mnemonic::Lea;
        let (near, far) = (16 * self.rng.i64(-4..4), self.rng.i64(-8..8) << self.rng.u32(..24));
        let fixed = DATA as i64 + 2048 + near;
        let (base, index, displacement) = match choice {
            0 => (if narrow { Register::EIP } else { Register::RIP }, Register::None, fixed),
            _ if self.in_sequence && accesses => {
                let size =
                    instruction.code().op_code().memory_size().size().next_power_of_two().min(64) as i64;
                (pick(self.rng, &[POINTER, Register::RSP]), Register::None, near / 16 * size)
            }
            1 => (Register::None, index, fixed),
            2..=4 if base != index || !accesses => (base, index, pick(self.rng, &[0, near, far])),
            _ => (base, Register::None, pick(self.rng, &[0, near, far])),
        };
        instruction.set_op_kind(operand, OpKind::Memory);
        instruction.set_memory_base(base);
        instruction.set_memory_index(index);
        instruction.set_memory_index_scale(if index == Register::None { 1 } else { 1 << self.rng.u32(..4) });
        instruction.set_memory_displacement64(displacement as u64);
        let whole = if narrow { 4 } else { 8 };
        instruction.set_memory_displ_size(if displacement == fixed {
            whole
        } else {
            (displacement != 0).into()
        });
    }

    fn vector_memory(&mut self, instruction: &mut Instruction, operand: u32, first: Register, narrow: bool) {
        self.memory(instruction, operand, narrow);
        instruction.set_memory_index(self.register(first, 32));
        instruction.set_memory_index_scale(1 << self.rng.u32(..4));
    }
}
