//! What the architecture leaves to each processor, and so what a comparison with the host must allow.

use crate::emulated::Run;
use crate::program::Program;
use crate::state::*;
use crate::{inputs, native};
use cpu::{flags, x87};
use iced_x86::Mnemonic::{self, *};
use iced_x86::{
    Code, CpuidFeature, FlowControl, Instruction, OpCodeOperandKind, OpKind, Register, RflagsBits,
};
use std::ops::Range;

pub const X87_CODES: u32 = RflagsBits::C0 | RflagsBits::C1 | RflagsBits::C2 | RflagsBits::C3;

fn is_shift(mnemonic: Mnemonic) -> bool {
    matches!(mnemonic, Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd)
}

fn is_transcendental(mnemonic: Mnemonic) -> bool {
    matches!(mnemonic, Fsin | Fcos | Fsincos | Fptan | Fpatan | F2xm1 | Fyl2x | Fyl2xp1)
}

fn is_dot_product(mnemonic: Mnemonic) -> bool {
    matches!(mnemonic, Dpps | Dppd | Vdpps | Vdppd)
}

/// Whether Intel's processors may touch memory that is masked off, where the emulator does not.
fn faults_under_a_mask(instruction: &Instruction) -> bool {
    let mnemonic = instruction.mnemonic();
    instruction.op_mask() != Register::None
        && (instruction.is_broadcast()
            || matches!(mnemonic, Vpmaddwd | Vpmaddubsw)
            || format!("{mnemonic:?}").starts_with("Vextract"))
}

/// Whether it asks about the machine, rather than computes.
fn is_question(mnemonic: Mnemonic) -> bool {
    matches!(mnemonic, Cpuid | Xgetbv | Rdtsc | Rdtscp | Rdpid | Rdrand | Rdseed)
}

fn is_double_shift_of_word(form: Code) -> bool {
    matches!(form.mnemonic(), Shld | Shrd) && form.op_code().operand_size() == 16
}

/// Whether the host and the emulator give the form one result, from any values in its operands.
pub fn fits_a_sequence(form: Code) -> bool {
    let (mnemonic, table) = (form.mnemonic(), form.op_code());
    matches!(form.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        && !form.is_privileged()
        && !form.is_string_instruction()
        && !form.is_save_restore_instruction()
        && !table.op_kinds().iter().any(|kind| {
            matches!(kind, OpCodeOperandKind::seg_reg | OpCodeOperandKind::fs | OpCodeOperandKind::gs)
        })
        && !matches!(mnemonic, Lar | Lsl | Lss | Lfs | Lgs)
        && !(table.is_nop() || table.is_reserved_nop() || table.memory_size().size() > 64)
        && !(is_transcendental(mnemonic)
            || is_question(mnemonic)
            || is_dot_product(mnemonic)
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

/// The bit of MXCSR that only some processors obey here. With underflow unmasked, Intel's still flush
/// a tiny result of `vreduce`, and AMD's keep it.
pub fn ignorable_control(program: &Program, before: &State) -> Option<u64> {
    const FLUSH_RESULTS: u64 = 0x8000;
    const UNDERFLOW_MASK: u64 = 0x800;
    let reduces = |instruction: &Instruction| {
        matches!(instruction.mnemonic(), Vreduceps | Vreducepd | Vreducess | Vreducesd)
    };
    let is_disputed = before.word(MXCSR) & (FLUSH_RESULTS | UNDERFLOW_MASK) == FLUSH_RESULTS;
    (is_disputed && program.instructions.iter().any(reduces)).then_some(FLUSH_RESULTS)
}

/// iced's bits for the flags that are undefined after an instruction, given those that were.
pub fn undefined_flags_after(instruction: &Instruction, before: u32) -> u32 {
    let mnemonic = instruction.mnemonic();
    // `fcmov` writes C1 only when the stack underflows.
    let may_keep = is_shift(mnemonic)
        || matches!(mnemonic, Fcmovb | Fcmovbe | Fcmove | Fcmovu | Fcmovnb | Fcmovnbe | Fcmovne | Fcmovnu);
    let kept = if may_keep { before } else { before & !instruction.rflags_modified() };
    // A narrow operand can be shifted by more than its width.
    let is_narrow = instruction.memory_size().size() < 4;
    // Intel's manual has these clear C1, and processors keep it.
    let disputed = if matches!(mnemonic, Fcomi | Fcomip | Fucomi | Fucomip) { RflagsBits::C1 } else { 0 };
    // iced overlooks a rotation through the carry that comes full circle.
    let circled = if matches!(mnemonic, Rcl | Rcr) && is_narrow { RflagsBits::OF } else { 0 };
    kept | disputed
        | circled
        | instruction.rflags_undefined()
        | if matches!(mnemonic, Shl | Sal | Shr) && is_narrow { RflagsBits::CF } else { 0 }
}

fn shift_count(instruction: &Instruction, before: &State) -> u64 {
    let count = instruction.try_immediate(instruction.op_count() - 1).unwrap_or(before.general(Register::CL));
    count & if instruction.memory_size().size() == 8 { 63 } else { 31 }
}

fn undefined_flags(program: &Program, before: &State, ours: &Run) -> u32 {
    let first = &program.instructions[0];
    let instructions = program.instructions.iter().filter(|instruction| !program.is_blanked(instruction));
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
    let mut both = Reconciler { ours: &ours.state, theirs };
    both.allow_flags(undefined_flags(program, before, ours));
    if !native::has_wide_registers() {
        EXTENDED[1..].iter().for_each(|component| both.allow(component.1.clone()));
    }
    let at_fault =
        |instruction: &&Instruction| instruction.ip() == both.theirs.word(RIP).min(ours.state.word(RIP));
    let faulted = program.instructions.iter().find(at_fault);
    faulted.is_none_or(|instruction| both.allow_for_fault(instruction, ours.ending(), ending))
        && both.allow_for_form(program, before)
}

impl Reconciler<'_> {
    fn allow_for_fault(&mut self, instruction: &Instruction, ours: Ending, theirs: &mut Ending) -> bool {
        let (mnemonic, size) = (instruction.mnemonic(), instruction.memory_size().size());
        let in_parts = mnemonic == Enter
            || instruction.is_save_restore_instruction()
            || !size.is_power_of_two()
            || size > 64;
        // Any byte of an access in the page that faults may be named.
        if let (Some(a), Some(b)) = (ours.address, theirs.address)
            && (in_parts || a / PAGE as u64 == b / PAGE as u64)
        {
            theirs.address = ours.address;
        }
        // Some of AMD's processors want an offset canonical before FS or GS is added to it.
        let base = self.ours.address_part(instruction.segment_prefix(), 0, 0).unwrap_or(0);
        if theirs.address.is_none()
            && ours.address.is_some_and(|address| !shadow::is_canonical(address.wrapping_sub(base)))
        {
            theirs.address = ours.address;
        }
        if theirs.signal == libc::SIGBUS {
            theirs.signal = libc::SIGSEGV;
        }
        if in_parts && ours.signal == libc::SIGSEGV {
            self.allow(MEMORY..SIZE);
        }
        if theirs.signal == libc::SIGSEGV {
            if faults_under_a_mask(instruction) {
                theirs.address = ours.address;
                return ours.signal == libc::SIGSEGV;
            }
            // A bad value in an image and a bad page of it may be noticed in either order.
            if instruction.is_save_restore_instruction() {
                theirs.address = ours.address;
            }
            self.allow_for_unfinished(instruction);
        }
        const OUT_OF_RANGE: u64 = 0x18;
        let mxcsr = self.ours.word(MXCSR);
        match mnemonic {
            // Bytes that are masked off may fault, and a gather may stop at any lane.
            Maskmovq | Maskmovdqu | Vmaskmovdqu => return theirs.signal != libc::SIGSEGV,
            // Flags from the page that a test cannot write may ask for single steps.
            Popf | Popfq => return ours.signal != libc::SIGILL,
            // A bad selector and a bad stack may be noticed in either order.
            Retf | Iret | Iretd | Iretq => theirs.address = ours.address,
            // Intel's processors read only the selector's two bytes.
            Pop if instruction.op0_register().is_segment_register() => return ours.address.is_none(),
            // Intel's processors leave memory alone if an unmasked exception cancels the store.
            Fst | Fstp | Fist | Fistp | Fisttp | Fbstp if theirs.signal == libc::SIGTRAP => {
                return ours.signal != libc::SIGSEGV || self.theirs.word(X87_STATUS) & 0x80 == 0;
            }
            _ if instruction.is_vsib() => self.allow(XMM..MEMORY),
            // The store may fault before or after the conversion.
            Vcvtps2ph if theirs.signal == libc::SIGSEGV => return false,
            // Some of AMD's processors do not ask these for alignment.
            _ if instruction.cpuid_features() == [CpuidFeature::SHA]
                && ours == (Ending { signal: libc::SIGSEGV, address: None }) =>
            {
                return false;
            }
            // AMD's processors read four bytes, and touch an image even where nothing is asked for.
            Movsxd if size == 2 => return false,
            _ if instruction.is_save_restore_instruction() && ours.signal == libc::SIGTRAP => {
                return theirs.signal != libc::SIGSEGV;
            }
            // Either operand may fault first.
            Cmpsb | Cmpsw | Cmpsd | Cmpsq if instruction.is_string_instruction() => {
                theirs.address = ours.address
            }
            // These raise their exceptions in stages.
            _ if is_dot_product(mnemonic) => self.allow_bits(MXCSR, 0x3f),
            // The emulator counts every trapped overflow and underflow as inexact.
            _ if ours.signal == libc::SIGFPE && mxcsr & !(mxcsr >> 7) & OUT_OF_RANGE != 0 => {
                self.allow_bits(MXCSR, 0x20)
            }
            _ => {}
        }
        true
    }

    /// What Intel's processors have already changed, or not yet, when an access faults.
    fn allow_for_unfinished(&mut self, instruction: &Instruction) {
        if instruction.is_string_instruction() {
            self.allow_flags(instruction.rflags_written());
        } else if instruction.is_save_restore_instruction() {
            self.allow(IMAGE..MEMORY);
        } else if instruction.op0_kind() == OpKind::Memory && instruction.op1_register().is_mm() {
            self.allow(X87_STATUS..X87_STATUS + 2);
            self.allow(X87_STACK..XMM);
        }
    }

    fn allow_for_form(&mut self, program: &Program, before: &State) -> bool {
        let (instruction, uses) = (&program.instructions[0], &program.uses[0]);
        let stored = |range: Range<usize>| {
            let start = inputs::address_of(&uses.used_memory()[0], before);
            place_of(start).map_or(0..0, |place| place + range.start..place + range.end)
        };
        let size = instruction.memory_size().size();
        match instruction.mnemonic() {
            // The pointers to the last x87 instruction and its operand, and the mask of MXCSR's bits.
            Fxsave | Fxsave64 | Xsave | Xsave64 | Xsaveopt | Xsaveopt64 | Xsavec | Xsavec64 => {
                self.allow(stored(6..24));
                self.allow(stored(28..32));
            }
            Fnstenv | Fnsave => self.allow(stored(if matches!(size, 14 | 94) { 6..14 } else { 12..26 })),
            // Some processors write only the selector's two bytes.
            Push if instruction.op0_register().is_segment_register() => self.allow(stored(2..8)),
            // The manuals leave four bits of the rights undefined, and one limit numbers the processor.
            Lar | Lsl => self.allow_bits(
                before.places(instruction.op0_register())[0].start,
                if instruction.mnemonic() == Lar { 0xf_0000 } else { 0xf_ffff },
            ),
            mnemonic if is_question(mnemonic) => {
                for register in uses.used_registers().iter().map(|used| used.register()) {
                    let is_random = matches!(mnemonic, Rdrand | Rdseed);
                    self.allow(
                        before.places(if is_random { register } else { register.full_register32() })[0]
                            .clone(),
                    );
                }
                // The host may run out of entropy.
                self.allow_flags(instruction.rflags_written());
            }
            // Intel's processors extend 32-bit pointers even if a repeat takes no step.
            _ if instruction
                .op_kinds()
                .any(|kind| matches!(kind, OpKind::MemorySegESI | OpKind::MemoryESEDI)) =>
            {
                for register in [Register::RCX, Register::RSI, Register::RDI] {
                    if self.ours.general(register) == before.general(register) {
                        self.allow_bits(before.places(register)[0].start, !0 << 32);
                    }
                }
            }
            // Each lane of the result may get any of the operands' NaNs.
            mnemonic if is_dot_product(mnemonic) => {
                let bytes = instruction.memory_size().element_size();
                let is_nan = |bits: u128| match bytes {
                    4 => f32::from_bits(bits as u32).is_nan(),
                    _ => f64::from_bits(bits as u64).is_nan(),
                };
                for place in before.places(instruction.op0_register()).into_iter().flatten().step_by(bytes) {
                    if is_nan(self.ours.get(place, bytes)) && is_nan(self.theirs.get(place, bytes)) {
                        self.allow(place..place + bytes);
                    }
                }
            }
            mnemonic if is_transcendental(mnemonic) => {
                (0..2).for_each(|position| self.allow_error(X87_STACK + 16 * position, 10, 1));
                self.allow_flags(RflagsBits::C1);
                // At the ends of the range, the last place decides whether a result is inside.
                let at_edge = |position: usize| {
                    matches!(self.ours.word(X87_STACK + 16 * position) << 1, 0 | 0xffff_ffff_ffff_fffe)
                };
                let differing = (self.ours.word(X87_STATUS) ^ self.theirs.word(X87_STATUS)) as u16;
                return differing & (x87::OVERFLOW | x87::UNDERFLOW) == 0 || !(0..2).any(at_edge);
            }
            _ if is_double_shift_of_word(instruction.code()) => return shift_count(instruction, before) < 16,
            _ => {}
        }
        true
    }
}
