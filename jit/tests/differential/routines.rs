//! Random functions with frames, loops, branches and calls, whose loads and stores overlap.
//!
//! Compiled code runs ahead of its last exact state, and the interpreter repeats that stretch when a
//! guard fails or an access faults. These programs are for what that can get wrong.

use crate::emulated::Emulator;
use crate::program::{COUNTER, Operands, POINTER, Pool, Program};
use crate::state::*;
use crate::values::{one_in, pick};
use crate::{inputs, results};
use fastrand::Rng;
use iced_x86::Code::{self, *};
use iced_x86::Register::{self, R10, R11, R12, R13, RAX, RBP, RBX, RCX, RDX, RSI, RSP};
use iced_x86::{FlowControl, IcedError, Instruction, InstructionInfo, MemoryOperand, OpAccess, OpKind};
use shadow::StackMode;

/// A second pointer, which may name the stack, or the same bytes as `POINTER`.
const ALIAS: Register = R13;
/// For the outer and the inner loop.
const COUNTERS: [Register; 2] = [COUNTER, R12];
/// What only the statements here write.
const KEPT: [Register; 6] = [RSP, RBP, R12, ALIAS, COUNTER, POINTER];
const FREE: [Register; 5] = [RAX, RCX, RDX, RBX, RSI];

#[rustfmt::skip]
const MOVES: &[Code] = &[
    Mov_r64_rm64, Mov_rm64_r64, Mov_r32_rm32, Mov_rm32_r32, Mov_rm8_r8, Mov_rm16_r16, Movzx_r32_rm8, Movzx_r32_rm16,
    Movsxd_r64_rm32, Mov_rm64_imm32, Mov_rm32_imm32, Mov_rm8_imm8, Add_rm64_r64, Add_r32_rm32, Add_rm32_imm8,
    Cmp_rm64_imm8, Test_rm8_r8, Xor_r32_rm32, And_rm64_imm8, Lea_r64_m, Movups_xmm_xmmm128, Movups_xmmm128_xmm,
    Movsd_xmm_xmmm64, Movsd_xmmm64_xmm, Addsd_xmm_xmmm64, VEX_Vmovdqu_ymm_ymmm256, VEX_Vmovdqu_ymmm256_ymm,
];
const BRANCHES: [Code; 8] = [
    Je_rel32_64,
    Jne_rel32_64,
    Jb_rel32_64,
    Ja_rel32_64,
    Jl_rel32_64,
    Jle_rel32_64,
    Js_rel32_64,
    Jp_rel32_64,
];

struct Writer<'a> {
    program: Program,
    operands: Operands<'a>,
    /// The kinds of instruction that this routine is made of, besides `MOVES`.
    families: Vec<&'a [Code]>,
    functions: Vec<u64>,
    /// How many bytes the current function has on the stack.
    frame: i64,
    has_frame_pointer: bool,
    loops: usize,
}

/// Each function can call those before it, and the program calls the last.
pub fn generate(pool: &Pool, rng: &mut Rng) -> Program {
    let families = pool.0.iter().filter(|_| one_in(rng, 3)).map(Vec::as_slice).collect();
    let (count, operands) = (rng.usize(1..5), Operands::new(rng, true));
    let mut writer = Writer {
        program: Program::default(),
        operands,
        families,
        functions: Vec::new(),
        frame: 0,
        has_frame_pointer: false,
        loops: 0,
    };
    let entry = writer.branch_ahead(Call_rel32_64);
    writer.emit(Ok(Instruction::with(Int3)));
    for number in 1..=count {
        if number == count {
            writer.land(entry);
        }
        writer.function();
    }
    writer.program
}

impl Writer<'_> {
    fn rng(&mut self) -> &mut Rng {
        self.operands.rng
    }

    fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        assert!(self.program.push(instruction.expect("the operands fit"), |_, _| true));
    }

    fn branch_ahead(&mut self, form: Code) -> usize {
        self.emit(Instruction::with_branch(form, CODE));
        self.program.instructions.len() - 1
    }

    /// Points an earlier branch here.
    fn land(&mut self, branch: usize) {
        let (here, branch) = (self.program.end(), &mut self.program.instructions[branch]);
        branch.set_near_branch64(here);
        let distance = (here - branch.next_ip()) as u32;
        self.program.code[(branch.next_ip() - CODE) as usize - 4..][..4]
            .copy_from_slice(&distance.to_le_bytes());
    }

    fn function(&mut self) {
        let start = self.program.end();
        if one_in(self.rng(), 3) {
            self.emit(Instruction::with1(Push_r64, RBP));
            self.emit(Instruction::with2(Mov_r64_rm64, RBP, RSP));
            let size = 16 * self.rng().i32(0..4);
            self.emit(Instruction::with2(Sub_rm64_imm8, RSP, size));
            (self.frame, self.has_frame_pointer) = (size.into(), true);
            self.statements(2);
            self.emit(Ok(Instruction::with(Leaveq)));
            (self.frame, self.has_frame_pointer) = (0, false);
        } else {
            self.statements(2);
        }
        match self.functions.last().copied().filter(|_| one_in(self.operands.rng, 6)) {
            Some(callee) => self.emit(Instruction::with_branch(Jmp_rel32_64, callee)),
            None => self.emit(Ok(Instruction::with(Retnq))),
        }
        self.functions.push(start);
    }

    fn statements(&mut self, depth: u32) {
        for _ in 0..self.rng().u32(1..4 + depth) {
            let has_room = depth > 0 && self.program.code.len() < PAGE / 2;
            match self.rng().u32(..20) {
                0 | 1 if has_room => self.choice(depth - 1),
                2 | 3 if has_room && self.loops < COUNTERS.len() => self.repetition(depth - 1),
                4..8 if has_room => self.with_stack(depth - 1),
                8..11 if !self.functions.is_empty() => self.call(),
                11 => self.move_pointer(),
                _ => self.operation(),
            }
        }
    }

    fn choice(&mut self, depth: u32) {
        let (register, condition) = (pick(self.rng(), &FREE), pick(self.rng(), &BRANCHES));
        // Flags from nowhere in particular, a fair test, or one that seldom changes.
        match self.rng().u32(..3) {
            0 => {}
            1 => self.emit(Instruction::with2(Test_rm64_imm32, register, 1)),
            _ => self.emit(Instruction::with2(Cmp_rm64_imm8, register, 1)),
        }
        let mut skip = self.branch_ahead(condition);
        self.statements(depth);
        if self.rng().bool() {
            let over = self.branch_ahead(Jmp_rel32_64);
            self.land(std::mem::replace(&mut skip, over));
            self.statements(depth);
        }
        self.land(skip);
    }

    /// It ends whatever a callee does to the counter.
    fn repetition(&mut self, depth: u32) {
        let side_entry = one_in(self.rng(), 6).then(|| self.branch_ahead(Js_rel32_64));
        let (start, counter) = (self.program.end(), COUNTERS[self.loops]);
        self.loops += 1;
        self.statements(depth);
        self.loops -= 1;
        side_entry.into_iter().for_each(|branch| self.land(branch));
        self.emit(Instruction::with2(Sub_rm64_imm8, counter, 1));
        self.emit(Instruction::with_branch(Jg_rel32_64, start));
        let turns = self.rng().i32(1..5);
        self.emit(Instruction::with2(Mov_rm64_imm32, counter, turns));
    }

    fn with_stack(&mut self, depth: u32) {
        let (pushes, size) = (self.rng().bool(), pick(self.rng(), &[8, 16, 24, 40, 72, 136, 400]));
        let [pushed, popped] = [(); 2].map(|()| pick(self.rng(), &FREE));
        let size = if pushes { 8 } else { size };
        self.emit(match pushes {
            true => Instruction::with1(Push_r64, pushed),
            false => Instruction::with2(Sub_rm64_imm32, RSP, size),
        });
        self.frame += i64::from(size);
        self.statements(depth);
        self.frame -= i64::from(size);
        let pops = size == 8 && !one_in(self.rng(), 4);
        self.emit(match pops {
            true => Instruction::with1(Pop_r64, popped),
            false => Instruction::with2(Add_rm64_imm32, RSP, size),
        });
    }

    fn call(&mut self) {
        let [callee, other] = [(); 2].map(|()| pick(self.operands.rng, &self.functions));
        if !one_in(self.rng(), 3) {
            return self.emit(Instruction::with_branch(Call_rel32_64, callee));
        }
        self.emit(Instruction::with2(Mov_r64_imm64, R10, callee));
        self.emit(Instruction::with2(Mov_r64_imm64, R11, other));
        self.emit(Instruction::with2(Cmove_r64_rm64, R10, R11));
        self.emit(Instruction::with1(Call_rm64, R10));
    }

    fn move_pointer(&mut self) {
        let (base, displacement) = self.place(8);
        self.emit(Instruction::with2(Lea_r64_m, ALIAS, MemoryOperand::with_base_displ(base, displacement)));
    }

    /// One of a few places, so that accesses often meet.
    fn place(&mut self, size: i64) -> (Register, i64) {
        let (frame, has_frame_pointer, rng) = (self.frame, self.has_frame_pointer, &mut *self.operands.rng);
        let skew = if one_in(rng, 8) { rng.i64(1..8) } else { 0 };
        let steps = size.max(4) * rng.i64(0..3) + skew;
        match rng.u32(..8) {
            0 | 1 => (POINTER, steps),
            2 | 3 => (ALIAS, steps - size),
            4 | 5 if has_frame_pointer => (RBP, -size - steps),
            6 => (RSP, -size - steps),
            _ => (RSP, steps.min(frame - size)),
        }
    }

    fn operation(&mut self) {
        let is_move = self.families.is_empty() || self.rng().bool();
        let family = if is_move { MOVES } else { pick(self.operands.rng, &self.families) };
        let (form, wants_memory) = (pick(self.rng(), family), !one_in(self.rng(), 3));
        let in_memory = |instruction: &Instruction| instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let mut instruction = self.operands.instruction(form);
        for _ in 0..if wants_memory { 6 } else { 0 } {
            instruction = if in_memory(&instruction) { instruction } else { self.operands.instruction(form) };
        }
        if in_memory(&instruction) && !instruction.is_vsib() {
            let (base, displacement) = self.place(instruction.memory_size().size().max(1) as i64);
            let is_indexed = base == POINTER && one_in(self.rng(), 3);
            instruction.set_segment_prefix(Register::None);
            instruction.set_memory_base(base);
            instruction.set_memory_index(if is_indexed { COUNTER } else { Register::None });
            instruction.set_memory_index_scale(if is_indexed { 8 } else { 1 });
            instruction.set_memory_displacement64(displacement as u64);
            instruction.set_memory_displ_size(1);
        }
        self.program.push(instruction, |instruction: &Instruction, uses: &InstructionInfo| {
            instruction.flow_control() == FlowControl::Next
                && uses.used_registers().iter().all(|used| {
                    matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                        || !KEPT.contains(&used.register().full_register())
                })
        });
    }
}

/// Most runs are uneventful, so that the compiler comes to speculate and the others surprise it.
fn random_start(program: &Program, rng: &mut Rng) -> (State, State) {
    let (mut state, mut shadow) = (inputs::random_state(program, rng), State::default());
    let top = STACK_END - 256;
    let block = match rng.u32(..12) {
        0 => FORBIDDEN.start - rng.u64(..48),
        1 => DATA + PAGE as u64 - 8 * rng.u64(..8),
        _ => STACK_END + 256,
    };
    let alias = pick(rng, &[block, block, block + 8, block + 4, STACK_END + 512, top + 128]);
    for (register, value) in [(RSP, top), (RBP, top + 128), (POINTER, block), (ALIAS, alias)] {
        state.set_general(register, value);
    }
    COUNTERS.into_iter().for_each(|counter| state.set_general(counter, rng.u64(1..5)));
    if !one_in(rng, 8) {
        state.set(MXCSR, 2, state.get(MXCSR, 2) | 0x1f80);
        state.0[X87_CONTROL] |= 0x3f;
    }
    for _ in 0..pick(rng, &[0, 0, 0, 1, 2, 6]) {
        let place = match rng.u32(..4) {
            0 => 8 * pick(rng, &FREE).number(),
            1 => XMM + 16 * rng.usize(..3) + rng.usize(..8),
            _ => place_of(pick(rng, &[block, alias]) - 8 + rng.u64(..32)).unwrap_or(0).min(SIZE - 8),
        };
        shadow.set(place, 8, pick(rng, &[u64::MAX, u64::MAX, u64::MAX << 32, 0xff00, 0x10]).into());
    }
    shadow.0[MEMORY..][..(top - DATA) as usize].fill(0xff);
    (state, shadow)
}

pub fn tiers_agree(emulator: &mut Emulator, program: &Program, rng: &mut Rng) -> Result<bool, String> {
    if !emulator.has_stack {
        emulator.stack_mode =
            pick(rng, &[StackMode::Ordinary, StackMode::Ordinary, StackMode::Foreign, StackMode::Fenced]);
    }
    // Code that is compiled after it has run has inlined calls, and leaves out what has not run.
    if !std::mem::replace(&mut emulator.has_stack, true) && !one_in(rng, 4) {
        emulator.hold_compiler(true);
        for _ in 0..rng.u32(1..6) {
            let (state, shadow) = random_start(program, rng);
            results::tiers_agree_from(emulator, program, state, shadow)?;
        }
        emulator.hold_compiler(false);
    }
    let (state, shadow) = random_start(program, rng);
    results::tiers_agree_from(emulator, program, state, shadow)
}
