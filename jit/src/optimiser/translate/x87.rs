//! The x87's instructions and the control words, which the host's own unit runs while it is lent.
//!
//! These change the unit in place, so the interpreter cannot repeat them. One that faults has had no
//! effect.

use super::{Translator, defined};
use crate::blocks::Hazards;
use crate::host::routines::Helper;
use crate::host::tables::{self, cpu_field, displacement};
use crate::optimiser::emit::{MemOperand, Word};
use crate::optimiser::registers::X87Location;
use cpu::flags::{CARRY, FlagKind, PARITY, ZERO};
use cpu::ir::BinaryOp::{And, Xor};
use cpu::ir::Width::{W8, W16, W32, W64};
use cpu::ir::{FloatStateOp, Part, Special, X87Format, X87Function, X87Kind, X87Op, X87Operand};
use cpu::{Cpu, Slot, X87};
use cranelift_codegen::ir::condcodes::IntCC;
use iced_x86::Code::{self, *};
use iced_x86::{Instruction, OpCodeOperandKind, OpKind, Register};
use shadow::rules::{Bits, scalar};

/// What processors disagree about is left to the interpreter.
pub fn has_inline_code(special: &Special) -> bool {
    use FloatStateOp::*;
    use X87Function::{Extract, Round, Scale, SquareRoot};
    match *special {
        Special::X87(X87Op { operand: X87Operand::Memory { format: X87Format::Decimal, .. }, .. }) => false,
        Special::X87(op) => match op.kind {
            X87Kind::Function(function) => matches!(function, SquareRoot | Round | Scale | Extract),
            kind => !matches!(kind, X87Kind::StoreUnlessEmpty | X87Kind::Free),
        },
        Special::FloatState { op, .. } => {
            matches!(op, StoreMxcsr | LoadMxcsr | StoreControl | LoadControl | StatusToAx | Wait)
        }
        Special::Mmx(_) => true,
        _ => false,
    }
}

/// An instruction of `form` whose variable register, if it has one, is ST(`position`).
fn on_registers(form: Code, position: u8) -> Instruction {
    let mut instruction = Instruction::default();
    instruction.set_code(form);
    for (operand, &kind) in (0..).zip(form.op_code().op_kinds()) {
        let position = if kind == OpCodeOperandKind::sti_opcode { position.into() } else { 0u32 };
        instruction.set_op_register(operand, Register::ST0 + position);
    }
    instruction
}

fn on_memory(form: Code) -> Instruction {
    let mut instruction = Instruction::default();
    instruction.set_code(form);
    instruction.set_op0_kind(OpKind::Memory);
    instruction
}

impl Translator<'_> {
    pub fn lower_float_unit(&mut self, special: Special) {
        use FloatStateOp::*;
        if !matches!(special, Special::Mmx(_) | Special::FloatState { op: StoreMxcsr | LoadMxcsr, .. }) {
            self.require_x87();
        }
        match special {
            Special::X87(op) => self.lower_x87(op),
            Special::Mmx(op) => self.lower_mmx(op),
            Special::FloatState { op: StoreMxcsr, address } => self.store_by(Stmxcsr_m32, address, 4),
            Special::FloatState { op: LoadMxcsr, address } => self.load_mxcsr(address),
            Special::FloatState { op: StoreControl, address } => self.store_by(Fnstcw_m2byte, address, 2),
            Special::FloatState { op: LoadControl, address } => {
                let address = self.address_in(address);
                let control = self.load_scalar(address, W16);
                let masks = Word::constant(X87::EXCEPTIONS.into());
                let masked = self.x.binary(And, W32, control.bits, masks);
                let unmasked = self.x.binary(Xor, W32, masked, masks);
                self.exit_if_irregular(unmasked);
                self.defer_guard(control.undefined);
                let place = self.x.place(address);
                self.change_unit(&[on_memory(Fldcw_m2byte)], place);
            }
            Special::FloatState { op: StatusToAx, .. } => {
                let status = self.ask_unit(&[on_memory(Fnstsw_m2byte)]);
                let old = self.read(Slot::RAX);
                let new = scalar::insert(&mut self.x, Part::Word, old, defined(status));
                self.write(Slot::RAX, new);
            }
            // Nothing is pending while every exception is masked.
            _ => {}
        }
    }

    /// Speculates that the new value masks every exception, and is valid.
    fn load_mxcsr(&mut self, address: Slot) {
        let address = self.address_in(address);
        let (mxcsr, masks) = (self.load_scalar(address, W32).bits, Word::constant(Cpu::MXCSR_MASKS.into()));
        let fixed = self.x.binary(
            And,
            W32,
            mxcsr,
            Word::constant((Cpu::MXCSR_MASKS | !cpu::xsave::MXCSR_MASK).into()),
        );
        let is_unusual = self.x.compare(IntCC::NotEqual, W32, fixed, masks);
        self.exit_if_irregular(is_unusual);
        self.commit();
        let place = (self.x.base, cpu_field(std::mem::offset_of!(Cpu, mxcsr)));
        self.x.store_bits(place, W32, mxcsr);
        self.x.host_effect(&[on_memory(Ldmxcsr_m32)], place, W16);
        self.state.ruled_out = self.state.ruled_out.with(Hazards::FLOAT_TRAPS);
    }

    fn require_x87(&mut self) {
        if std::mem::replace(&mut self.state.x87, X87Location::Host) == X87Location::Host {
            return;
        }
        self.ensure_deopt_point();
        let lent = self.x.load_field(displacement(tables::X87_LENT));
        let absent = self.x.with(Xor, lent, 1);
        let lend = |this: &mut Self| {
            this.x.call_helper(Helper::LendX87, &[]);
            let failed = this.x.helper_result(0);
            this.exit_if_irregular(failed);
        };
        self.rarely(absent, lend);
    }

    fn change_unit(&mut self, instructions: &[Instruction], place: MemOperand) {
        self.check_deferred();
        self.x.host_effect(instructions, place, if instructions.len() > 1 { W64 } else { W8 });
        self.commit();
    }

    /// Runs instructions that leave a word in their memory operand.
    fn ask_unit(&mut self, instructions: &[Instruction]) -> Word {
        let place = self.scratch_place(0);
        self.change_unit(instructions, place);
        self.x.load_extended(W16, place.0, place.1).into()
    }

    fn store_by(&mut self, form: Code, address: Slot, size: u64) {
        let address = self.address_in(address);
        // `stmxcsr` is longer than a byte's store.
        let room = if form == Stmxcsr_m32 { W16 } else { W8 };
        self.store_defined(address, size, |this, place| {
            if size > 8 {
                this.x.probe_last_byte(place, size);
            }
            this.x.host_effect(&[on_memory(form)], place, room)
        });
        self.commit();
    }

    fn lower_x87(&mut self, op: X87Op) {
        let position = match op.operand {
            X87Operand::Stack(position) => position,
            X87Operand::Constant(_) => 0,
            X87Operand::Memory { format, address } if matches!(op.kind, X87Kind::Store { .. }) => {
                return self.store_by(op.form, address, format.bytes() as u64);
            }
            X87Operand::Memory { format, address } => {
                let address = self.address_in(address);
                self.require_defined_memory(address, format.bytes() as u64);
                let place = self.x.place(address);
                return self.change_unit(&[on_memory(op.form)], place);
            }
        };
        let instruction = on_registers(op.form, position);
        match op.kind {
            X87Kind::Compare { to_flags: true, .. } => {
                let flags = self.ask_unit(&[instruction, Instruction::with(Pushfq), on_memory(Pop_rm64)]);
                // Only some processors clear C1 here.
                let turn = [Fincstp, Fdecstp].map(Instruction::with);
                self.change_unit(&turn, (self.x.base, 0));
                let flags = self.x.binary(And, W32, flags, Word::constant(ZERO | PARITY | CARRY));
                self.replace_flags(FlagKind::Explicit, W64, [flags, Word::ZERO, Word::ZERO].map(defined));
            }
            X87Kind::MoveIf(condition) => {
                let (holds, place) = (self.test_flags(condition), self.scratch_place(0));
                self.exit_if_irregular(holds.undefined);
                let byte = self.x.narrow(holds.bits, W8);
                self.x.store_at(byte, place, 0);
                let mut test = on_memory(Cmp_rm8_imm8);
                test.set_op1_kind(OpKind::Immediate8);
                self.change_unit(&[test, on_registers(Fcmovne_st0_sti, position)], place);
            }
            _ => self.change_unit(&[instruction], (self.x.base, 0)),
        }
    }
}
