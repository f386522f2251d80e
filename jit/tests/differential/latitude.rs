//! What the architecture leaves to each processor, and so what a comparison with the host must allow.

use crate::emulated::Run;
use crate::program::Program;
use crate::state::*;
use crate::{inputs, native};
use cpu::{flags, x87};
use iced_x86::Mnemonic::{self, *};
use iced_x86::{Code, FlowControl, Instruction, OpKind, Register, RflagsBits};
use std::ops::Range;

pub const X87_CODES: u32 = RflagsBits::C0 | RflagsBits::C1 | RflagsBits::C2 | RflagsBits::C3;

fn is_shift(mnemonic: Mnemonic) -> bool {
    matches!(mnemonic, Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd)
}

fn is_estimate(mnemonic: Mnemonic) -> bool {
    matches!(mnemonic, Rcpps | Rcpss | Rsqrtps | Rsqrtss | Vrcpps | Vrcpss | Vrsqrtps | Vrsqrtss)
}

fn is_transcendental(mnemonic: Mnemonic) -> bool {
    matches!(mnemonic, Fsin | Fcos | Fsincos | Fptan | Fpatan | F2xm1 | Fyl2x | Fyl2xp1)
}

/// Whether it asks about the machine, rather than computes.
fn is_question(mnemonic: Mnemonic) -> bool {
    matches!(mnemonic, Cpuid | Xgetbv | Rdtsc | Rdtscp | Rdpid | Rdrand | Rdseed)
}

fn is_double_shift_of_word(form: Code) -> bool {
    matches!(form.mnemonic(), Shld | Shrd) && form.op_code().operand_size() == 16
}

/// Whether every processor gives the form one result, from any values in its operands.
pub fn fits_a_sequence(form: Code) -> bool {
    let (mnemonic, table) = (form.mnemonic(), form.op_code());
    matches!(form.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        && !(form.is_privileged() || form.is_string_instruction() || form.is_save_restore_instruction())
        && !(table.is_nop() || table.is_reserved_nop() || table.memory_size().size() > 64)
        && !(is_estimate(mnemonic)
            || is_transcendental(mnemonic)
            || is_question(mnemonic)
            || is_double_shift_of_word(form))
        && !matches!(
            mnemonic,
            Popf | Popfq
                | Enter
                | Leave
                | Ldmxcsr
                | Vldmxcsr
                | Stmxcsr
                | Vstmxcsr
                | Fbld
                | Fnstenv
                | Fldenv
                | Fldcw
                | Fnstsw
                | Wrfsbase
                | Wrgsbase
        )
}

pub fn limit_immediates(instruction: &mut Instruction) {
    match instruction.mnemonic() {
        // A large frame would leave the page, and these two interrupts are Linux's business.
        Enter => instruction.set_immediate16(instruction.immediate16() & 0xff),
        Int if matches!(instruction.immediate8(), 4 | 0x80) => instruction.set_immediate8(3),
        _ => {}
    }
}

/// iced's bits for the flags that are undefined after an instruction, given those that were.
pub fn undefined_flags_after(instruction: &Instruction, before: u32) -> u32 {
    let mnemonic = instruction.mnemonic();
    let kept = if is_shift(mnemonic) { before } else { before & !instruction.rflags_modified() };
    // A narrow operand can be shifted by more than its width.
    let is_narrow = instruction.memory_size().size() < 4;
    kept | instruction.rflags_undefined()
        | if matches!(mnemonic, Shl | Sal | Shr) && is_narrow { RflagsBits::CF } else { 0 }
}

fn shift_count(instruction: &Instruction, before: &State) -> u64 {
    let count = instruction.try_immediate(instruction.op_count() - 1).unwrap_or(before.general(Register::CL));
    count & if instruction.memory_size().size() == 8 { 63 } else { 31 }
}

fn undefined_flags(program: &Program, before: &State, ours: &Run) -> u32 {
    let (first, instructions) = (&program.instructions[0], program.instructions.iter());
    if !program.is_sequence() && is_shift(first.mnemonic()) {
        return match shift_count(first, before) {
            0 => 0,
            1 => first.rflags_undefined() & RflagsBits::AF,
            count if count < 8 * first.memory_size().size() as u64 => first.rflags_undefined(),
            _ => undefined_flags_after(first, 0),
        };
    }
    if ours.state.word(RIP) == program.end() + 1 {
        instructions.fold(0, |undefined, instruction| undefined_flags_after(instruction, undefined))
    } else {
        instructions.fold(0, |undefined, instruction| undefined | undefined_flags_after(instruction, 0))
    }
}

/// The host's result, being brought into line with the emulator's.
struct Reconciler<'a> {
    ours: &'a State,
    theirs: &'a mut State,
}

impl Reconciler<'_> {
    fn allow(&mut self, places: Range<usize>) {
        let places = places.start.min(SIZE)..places.end.min(SIZE);
        self.theirs.0[places.clone()].copy_from_slice(&self.ours.0[places]);
    }

    fn allow_bits(&mut self, place: usize, bits: u64) {
        self.theirs.set_word(place, self.theirs.word(place) & !bits | self.ours.word(place) & bits);
    }

    fn allow_flags(&mut self, undefined: u32) {
        let rows = [
            (RflagsBits::OF, FLAGS, flags::OVERFLOW),
            (RflagsBits::SF, FLAGS, flags::SIGN),
            (RflagsBits::ZF, FLAGS, flags::ZERO),
            (RflagsBits::AF, FLAGS, flags::ADJUST),
            (RflagsBits::CF, FLAGS, flags::CARRY),
            (RflagsBits::PF, FLAGS, flags::PARITY),
            (RflagsBits::C0, X87_STATUS, x87::C0.into()),
            (RflagsBits::C1, X87_STATUS, x87::C1.into()),
            (RflagsBits::C2, X87_STATUS, x87::C2.into()),
            (RflagsBits::C3, X87_STATUS, x87::C3.into()),
        ];
        rows.into_iter()
            .filter(|row| undefined & row.0 != 0)
            .for_each(|(_, place, bits)| self.allow_bits(place, bits));
    }

    /// Allows two floats to differ by `steps` in their last place.
    fn allow_error(&mut self, place: usize, bytes: usize, steps: u128) {
        let ordered =
            |number: u128| if bytes == 10 { number >> 64 << 63 | number & ((1 << 63) - 1) } else { number };
        if ordered(self.ours.get(place, bytes)).abs_diff(ordered(self.theirs.get(place, bytes))) <= steps {
            self.allow(place..place + bytes);
        }
    }
}

/// Changes the host's result to the emulator's wherever both are allowed. False if anything is.
pub fn reconcile(
    program: &Program,
    before: &State,
    ours: &Run,
    theirs: &mut State,
    ending: &mut Ending,
) -> bool {
    let (instruction, mut both) = (&program.instructions[0], Reconciler { ours: &ours.state, theirs });
    both.allow_flags(undefined_flags(program, before, ours));
    if !native::has_wide_registers() {
        EXTENDED[1..].iter().for_each(|component| both.allow(component.1.clone()));
    }
    // Any byte of an access in the page that faults may be named.
    if ending.address.map(|address| address / PAGE as u64)
        == ours.ending().address.map(|address| address / PAGE as u64)
    {
        ending.address = ours.ending().address;
    }
    if ending.signal == libc::SIGBUS {
        ending.signal = libc::SIGSEGV;
    }
    let place =
        program.uses[0].used_memory().first().and_then(|access| place_of(inputs::address_of(access, before)));
    let mut allow_stored =
        |range: Range<usize>| place.map(|place| both.allow(place + range.start..place + range.end));
    let size = instruction.memory_size().size();
    match instruction.mnemonic() {
        // The pointers to the last x87 instruction and its operand, and the mask of MXCSR's bits.
        Fxsave | Fxsave64 | Xsave | Xsave64 | Xsaveopt | Xsaveopt64 | Xsavec | Xsavec64 => {
            drop([6..24, 28..32].map(allow_stored))
        }
        Fnstenv | Fnsave => drop(allow_stored(if matches!(size, 14 | 94) { 6..14 } else { 12..26 })),
        mnemonic if is_question(mnemonic) => {
            let written = program.uses[0].used_registers().iter().map(|used| used.register());
            for register in written.map(|register| {
                if register.is_gpr64() && mnemonic != Rdrand && mnemonic != Rdseed {
                    register.full_register32()
                } else {
                    register
                }
            }) {
                both.allow(before.places(register)[0].clone());
            }
            // The host may run out of entropy.
            both.allow_flags(instruction.rflags_written());
        }
        // A relative error of 1.5 in 2^12.
        mnemonic if is_estimate(mnemonic) => {
            let lanes = before.places(instruction.op0_register()).into_iter().flatten().step_by(4);
            lanes.take(size / 4).for_each(|place| both.allow_error(place, 4, 3 << 11));
        }
        mnemonic if is_transcendental(mnemonic) => {
            (0..8).for_each(|position| both.allow_error(X87_STACK + 16 * position, 10, 1));
            both.allow_flags(RflagsBits::C1);
        }
        _ if is_double_shift_of_word(instruction.code()) => return shift_count(instruction, before) < 16,
        _ => {}
    }
    if !ours.completed()
        && (instruction.is_save_restore_instruction()
            || size > 8 && !size.is_power_of_two()
            || instruction.mnemonic() == Enter)
        && instruction.op0_kind() != OpKind::Register
    {
        both.allow(MEMORY..SIZE);
    }
    true
}
