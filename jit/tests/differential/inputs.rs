//! Random states for a program to start from.

use crate::program::{COUNTER, POINTER, Program};
use crate::state::*;
use crate::values::{self, Kind, integer, one_in, pick};
use cpu::flags;
use fastrand::Rng;
use iced_x86::{FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register, UsedMemory};
use std::ops::Range;

/// The address that an access has in `state`, or for a gather, that of its first lane.
pub fn address_of(access: &UsedMemory, state: &State) -> u64 {
    access.virtual_address(0, |register, lane, bytes| state.address_part(register, lane, bytes)).unwrap_or(0)
}

/// The part of the page of data that an access covers.
pub fn places_of(access: &UsedMemory, state: &State) -> Range<usize> {
    let size = match access.memory_size().size() {
        size if size == 0 || access.vsib_size() != 0 => 64,
        size => size,
    };
    place_of(address_of(access, state)).map_or(0..0, |start| start..SIZE.min(start + size))
}

/// Where the values are kept that a program reads, besides flags and controls.
pub fn operands(program: &Program, state: &State) -> Vec<Range<usize>> {
    let is_read = |access| !matches!(access, OpAccess::Write | OpAccess::NoMemAccess);
    let mut places = Vec::new();
    for uses in &program.uses {
        let registers = uses.used_registers().iter().filter(|used| is_read(used.access()));
        places.extend(registers.flat_map(|used| state.places(used.register())));
        let memory = uses.used_memory().iter().filter(|used| is_read(used.access()));
        places.extend(memory.map(|access| places_of(access, state)));
    }
    places.retain(|place| !place.is_empty());
    places
}

struct Builder<'a> {
    state: State,
    rng: &'a mut Rng,
    theme: u64,
}

pub fn random_state(program: &Program, rng: &mut Rng) -> State {
    let mut builder = Builder { state: State::default(), theme: rng.u64(..), rng };
    builder.background(program.is_sequence());
    for (instruction, uses) in program.instructions.iter().zip(&program.uses).rev() {
        builder.registers(instruction, uses);
    }
    let first_stack_pointer = DATA + 2048 + 64 * builder.rng.u64(..3);
    builder.state.set_general(Register::RSP, first_stack_pointer);
    if program.is_sequence() {
        builder.state.set_general(POINTER, DATA + 2048);
        builder.state.set_general(COUNTER, builder.rng.u64(1..4));
    } else {
        builder.aim(&program.instructions[0], &program.uses[0]);
    }
    for (instruction, uses) in program.instructions.iter().zip(&program.uses).rev() {
        for access in uses.used_memory() {
            let kind = builder.kind_for(instruction);
            builder.fill(places_of(access, &builder.state), kind);
        }
    }
    if !program.is_sequence() {
        builder.suit(&program.instructions[0], &program.uses[0]);
    }
    builder.state
}

impl Builder<'_> {
    fn background(&mut self, mostly_default: bool) {
        let (state, rng) = (&mut self.state, &mut *self.rng);
        for range in
            EXTENDED.map(|component| component.1).into_iter().chain([0..FLAGS, XMM..XMM + 256, MEMORY..SIZE])
        {
            rng.fill(&mut state.0[range]);
        }
        let direction = if one_in(rng, 4) { flags::DIRECTION } else { 0 };
        state.set_word(FLAGS, rng.u64(..) & flags::ARITHMETIC | direction | flags::ALWAYS_SET);
        state.set_word(RIP, CODE);
        for base in [FS_BASE, GS_BASE] {
            state.set_word(base, 64 * rng.u64(..16));
        }
        // The default controls, other controls with every exception masked, or anything.
        let mode = if mostly_default && rng.bool() { 0 } else { rng.u32(..5) };
        let sticky = if rng.bool() { rng.u128(..0x40) } else { 0 };
        let (mxcsr, control) =
            (rng.u128(..0x1_0000) & !0x3f, pick(rng, &[0, 0x200, 0x300]) | rng.u128(..4) << 10 | 0x40);
        let (mxcsr, control) = match mode {
            0 | 1 => (0x1f80, 0x37f),
            2 | 3 => (mxcsr | 0x1f80, control | 0x3f),
            _ => (mxcsr, control | rng.u128(..0x40)),
        };
        state.set(MXCSR, 4, mxcsr | sticky);
        state.set(X87_CONTROL, 2, control);
        let flagged = if one_in(rng, 8) { sticky } else { sticky & control };
        let summary = if flagged & !control != 0 { 0x8080 } else { 0 };
        state.set(X87_STATUS, 2, rng.u128(..) & 0x7f00 | flagged | summary);
        let occupied = if one_in(rng, 6) { rng.u8(..) } else { pick(rng, &[0x7f, 0x7f, 0x1f]) };
        state.set(X87_TAGS, 1, occupied.rotate_left(state.x87_top() as u32).into());
        for position in 0..8 {
            state.set(X87_STACK + 16 * position, 10, values::EXTENDED.related_value(rng, self.theme));
        }
    }

    fn kind_for(&mut self, instruction: &Instruction) -> Kind {
        Kind::of(instruction.memory_size())
            .filter(|_| !one_in(self.rng, 6))
            .unwrap_or_else(|| Kind::random(self.rng))
    }

    fn fill(&mut self, places: Range<usize>, kind: Kind) {
        for place in places.clone().step_by(kind.bytes()) {
            self.state.set(
                place,
                kind.bytes().min(places.end - place),
                kind.related_value(self.rng, self.theme),
            );
        }
    }

    fn registers(&mut self, instruction: &Instruction, uses: &InstructionInfo) {
        for register in
            uses.used_registers().iter().map(|used| used.register()).filter(|register| !register.is_st())
        {
            let is_scalar = register.is_gpr() || register.is_k();
            let kind =
                if is_scalar { Kind::Integer { bytes: register.size() } } else { self.kind_for(instruction) };
            self.state.places(register).into_iter().for_each(|places| self.fill(places, kind));
        }
    }

    /// Points each access into the page of data, and now and then over one of its edges.
    fn aim(&mut self, instruction: &Instruction, uses: &InstructionInfo) {
        let small = |this: &mut Self, register: Register, range: Range<i64>| {
            this.state.set_general(register, this.rng.i64(range) as u64);
        };
        match instruction.mnemonic() {
            _ if instruction.is_string_instruction() => small(self, Register::RCX, 0..24),
            Mnemonic::Bt | Mnemonic::Btc | Mnemonic::Btr | Mnemonic::Bts
                if instruction.op0_kind() == OpKind::Memory && instruction.op1_register().is_gpr() =>
            {
                small(self, instruction.op1_register(), -300..300)
            }
            _ => {}
        }
        for access in uses.used_memory() {
            let (base, index) = (access.base(), access.index());
            if index.is_vector_register() {
                let lanes =
                    self.state.places(index).into_iter().flatten().step_by(access.vsib_size() as usize);
                lanes.for_each(|place| {
                    self.state.set(place, access.vsib_size() as usize, self.rng.i128(-24..24) as u128)
                });
            } else if index.is_gpr() && (!base.is_gpr() || self.rng.bool()) {
                self.state.set_general(index, 16 * self.rng.u64(..4));
            }
            let is_stack = base.full_register() == Register::RSP;
            let offset = match self.rng.u32(..32) {
                0 if !is_stack => continue,
                1 => self.rng.i64(-32..8),
                2 | 3 => PAGE as i64 - self.rng.i64(..40).rem_euclid(40),
                4..10 => self.rng.i64(256..1400),
                _ => 64 * self.rng.i64(4..20),
            };
            if base.is_gpr() {
                let distance = DATA.wrapping_add_signed(offset).wrapping_sub(address_of(access, &self.state));
                self.state.set_general(base, self.state.general(base.full_register()).wrapping_add(distance));
            }
        }
    }

    /// Most values would make these instructions fault, or leave the test.
    fn suit(&mut self, instruction: &Instruction, uses: &InstructionInfo) {
        use Mnemonic::*;
        let place = uses.used_memory().first().and_then(|access| place_of(address_of(access, &self.state)));
        let (state, rng) = (&mut self.state, &mut *self.rng);
        let mut change = |offset: usize, bytes: usize, change: &mut dyn FnMut(u128) -> u128| {
            if let Some(place) = place.map(|place| place + offset).filter(|place| place + bytes <= SIZE) {
                state.set(place, bytes, change(state.get(place, bytes)));
            }
        };
        // Bit 17 of MXCSR exists only on AMD's processors.
        let mxcsr = rng.u128(..0x1_0000) | u128::from(one_in(rng, 16)) << 20;
        let selector =
            pick(rng, &[0x2b, 0x2b, 0x33, 0x23, 0x7b, 0, 0x10]) ^ if rng.bool() { rng.u128(..8) } else { 0 };
        let is_near = instruction.is_jmp_near_indirect() || instruction.is_call_near_indirect();
        match instruction.mnemonic() {
            Ldmxcsr | Vldmxcsr => change(0, 4, &mut |_| mxcsr),
            Fxrstor | Fxrstor64 | Xrstor | Xrstor64 => {
                change(24, 4, &mut |_| mxcsr);
                (512..576).step_by(16).for_each(|offset| change(offset, 16, &mut |_| 0));
                let layout = if rng.bool() { 1 << 63 | pick(rng, &[7, 7, 6, 5, 3]) } else { 0 };
                change(512, 16, &mut |_| layout << 64 | rng.u128(..8));
            }
            Fbld => (0..rng.usize(..9) + 9).for_each(|byte| {
                change(byte % 9, 1, &mut |_| if byte < 9 { 16 * rng.u128(..10) + rng.u128(..10) } else { 0 })
            }),
            // No single steps, and no alignment checks.
            Popf | Popfq => {
                change(0, instruction.stack_pointer_increment() as usize, &mut |flags| flags & !0x4_0100)
            }
            Div | Idiv if rng.bool() => {
                let low = integer(rng, 7).wrapping_sub(rng.u64(..2) * 64);
                state.set_general(Register::RAX, if rng.bool() { low } else { rng.u64(..) });
                state.set_general(Register::RDX, pick(rng, &[0, 0, 1, u64::MAX]));
            }
            Cmpxchg8b | Cmpxchg16b if rng.bool() => {
                let half = instruction.memory_size().size() / 2;
                for (at, register) in [Register::RAX, Register::RDX].into_iter().enumerate() {
                    state.set(place.unwrap_or(MEMORY) + at * half, half, state.general(register).into());
                }
            }
            Retf | Iret | Iretd | Iretq | Jmp | Call
                if instruction.op0_kind() != OpKind::NearBranch64 && !is_near =>
            {
                let size = uses.used_memory()[0].memory_size().size();
                let size = if size.is_power_of_two() && instruction.op_count() == 0
                    || instruction.mnemonic() == Retf
                {
                    size
                } else {
                    size - 2
                };
                let words = [
                    LANDING,
                    pick(rng, &[0x33, 0x33, 0x33, 0x2b, 0]),
                    rng.u64(..) & !0x5_0100,
                    DATA,
                    pick(rng, &[0x2b, 0x2b, 0x33]),
                ];
                (0..5).for_each(|at| change(at * size, size, &mut |_| words[at].into()));
            }
            Lss | Lfs | Lgs => change(instruction.op0_register().size(), 2, &mut |_| selector),
            Mov | Pop | Lar | Lsl | Verr | Verw
                if instruction.op0_register().is_segment_register()
                    || !matches!(instruction.mnemonic(), Mov | Pop) =>
            {
                change(0, 2, &mut |_| selector);
                let source = instruction.op_register(instruction.op_count() - 1);
                if source.is_gpr() && source.full_register() != Register::RSP {
                    state.set_general(source, selector as u64);
                }
            }
            Xgetbv => state.set_general(Register::RCX, pick(rng, &[0, 1 << 32, 2])),
            _ if matches!(
                instruction.flow_control(),
                FlowControl::IndirectBranch | FlowControl::IndirectCall | FlowControl::Return
            ) =>
            {
                let target = pick(rng, &[LANDING, LANDING, LANDING, DATA]);
                change(0, 8, &mut |_| target.into());
                // The compiler may count on the dead stack that a call overwrites being undefined.
                let pushed = place_of(state.general(Register::RSP).wrapping_sub(8));
                if instruction.is_call_near_indirect()
                    && instruction.memory_base().full_register() != Register::RSP
                    && place.zip(pushed).is_some_and(|(place, pushed)| place.abs_diff(pushed) < 8)
                {
                    state.set_general(Register::RSP, state.general(Register::RSP) - 16);
                }
                if instruction.op0_register().is_gpr() && instruction.op0_register() != Register::RSP {
                    state.set_general(instruction.op0_register(), target);
                }
            }
            _ => {}
        }
        if matches!(
            instruction.mnemonic(),
            Xsave | Xsave64 | Xsaveopt | Xsaveopt64 | Xsavec | Xsavec64 | Xrstor | Xrstor64
        ) {
            state.0[0] &= 7;
            state.0[1..4].fill(0);
        }
    }
}
