//! Floating point while every exception is masked. The host's MXCSR holds the guest's controls, so
//! its own instructions give the guest's results and raise the guest's flags.

use super::VectorBuilder;
use crate::optimiser::emit::{Emitter, Word, type_of};
use crate::optimiser::emit::{float_lanes_of, float_of};
use cpu::flags::{Condition, PARITY, Test, ZERO};
use cpu::ir::{BinaryOp, FloatOp, Number, VectorKind, VectorOp, Width};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC};
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{ConstantData, InstBuilder, SourceLoc, Value};
use iced_x86::Code::{self, *};
use shadow::rules::Bits;

/// Rounding by MXCSR, with and without raising the inexact flag.
const ROUND: [u8; 2] = [0x4, 0xc];
const SIGNALLING_EQUAL: u8 = 0x10;

/// Two floats, neither a NaN, and the flags that comparing them gave.
#[derive(Clone, Copy)]
pub struct FloatComparison {
    operands: [Value; 2],
    pub flags: Word,
}

fn arithmetic_code(op: FloatOp, width: Width, scalar: bool) -> Option<Code> {
    #[rustfmt::skip]
    let forms = match op {
        FloatOp::Add => [VEX_Vaddps_xmm_xmm_xmmm128, VEX_Vaddpd_xmm_xmm_xmmm128, VEX_Vaddss_xmm_xmm_xmmm32, VEX_Vaddsd_xmm_xmm_xmmm64],
        FloatOp::Sub => [VEX_Vsubps_xmm_xmm_xmmm128, VEX_Vsubpd_xmm_xmm_xmmm128, VEX_Vsubss_xmm_xmm_xmmm32, VEX_Vsubsd_xmm_xmm_xmmm64],
        FloatOp::Multiply => [VEX_Vmulps_xmm_xmm_xmmm128, VEX_Vmulpd_xmm_xmm_xmmm128, VEX_Vmulss_xmm_xmm_xmmm32, VEX_Vmulsd_xmm_xmm_xmmm64],
        FloatOp::Divide => [VEX_Vdivps_xmm_xmm_xmmm128, VEX_Vdivpd_xmm_xmm_xmmm128, VEX_Vdivss_xmm_xmm_xmmm32, VEX_Vdivsd_xmm_xmm_xmmm64],
        FloatOp::Minimum => [VEX_Vminps_xmm_xmm_xmmm128, VEX_Vminpd_xmm_xmm_xmmm128, VEX_Vminss_xmm_xmm_xmmm32, VEX_Vminsd_xmm_xmm_xmmm64],
        FloatOp::Maximum => [VEX_Vmaxps_xmm_xmm_xmmm128, VEX_Vmaxpd_xmm_xmm_xmmm128, VEX_Vmaxss_xmm_xmm_xmmm32, VEX_Vmaxsd_xmm_xmm_xmmm64],
        FloatOp::SquareRoot => [VEX_Vsqrtps_xmm_xmmm128, VEX_Vsqrtpd_xmm_xmmm128, VEX_Vsqrtss_xmm_xmm_xmmm32, VEX_Vsqrtsd_xmm_xmm_xmmm64],
        FloatOp::Compare => [VEX_Vcmpps_xmm_xmm_xmmm128_imm8, VEX_Vcmppd_xmm_xmm_xmmm128_imm8, VEX_Vcmpss_xmm_xmm_xmmm32_imm8, VEX_Vcmpsd_xmm_xmm_xmmm64_imm8],
        FloatOp::Round => [VEX_Vroundps_xmm_xmmm128_imm8, VEX_Vroundpd_xmm_xmmm128_imm8, VEX_Vroundss_xmm_xmm_xmmm32_imm8, VEX_Vroundsd_xmm_xmm_xmmm64_imm8],
        FloatOp::SubAdd if width == Width::W32 => return Some(VEX_Vaddsubps_xmm_xmm_xmmm128),
        FloatOp::SubAdd => return Some(VEX_Vaddsubpd_xmm_xmm_xmmm128),
        _ => return None,
    };
    Some(forms[2 * usize::from(scalar) + usize::from(width == Width::W64)])
}

fn conversion_code(from: Number, to: Number, truncate: bool, scalar: bool) -> Option<Code> {
    use Number::*;
    Some(match (from, to, truncate, scalar) {
        (F32, F64, _, true) => VEX_Vcvtss2sd_xmm_xmm_xmmm32,
        (F64, F32, _, true) => VEX_Vcvtsd2ss_xmm_xmm_xmmm64,
        (_, _, _, true) => return None,
        (F32, F64, ..) => VEX_Vcvtps2pd_xmm_xmmm64,
        (F64, F32, ..) => VEX_Vcvtpd2ps_xmm_xmmm128,
        (F32, F16, ..) => VEX_Vcvtps2ph_xmmm64_xmm_imm8,
        (F16, F32, ..) => VEX_Vcvtph2ps_xmm_xmmm64,
        (I32, F32, ..) => VEX_Vcvtdq2ps_xmm_xmmm128,
        (I32, F64, ..) => VEX_Vcvtdq2pd_xmm_xmmm64,
        (F32, I32, false, _) => VEX_Vcvtps2dq_xmm_xmmm128,
        (F32, I32, true, _) => VEX_Vcvttps2dq_xmm_xmmm128,
        (F64, I32, false, _) => VEX_Vcvtpd2dq_xmm_xmmm128,
        (F64, I32, true, _) => VEX_Vcvttpd2dq_xmm_xmmm128,
        _ => return None,
    })
}

pub fn has_inline_code(op: &VectorOp) -> bool {
    use Number::*;
    match op.kind {
        VectorKind::Float { op: FloatOp::Fused { subtract, .. }, .. } => matches!(subtract, 0 | 3),
        VectorKind::Float { op: float_op, scalar } => arithmetic_code(float_op, op.lane, scalar).is_some(),
        VectorKind::Convert { from: I32 | I64, to: F32 | F64, scalar: true, .. } => !op.inputs[1].is_vector(),
        VectorKind::Convert { from: F32 | F64, to: I32 | I64, scalar: true, .. } => !op.dst.is_vector(),
        VectorKind::Convert { from, to, truncate, scalar } => {
            conversion_code(from, to, truncate, scalar).is_some()
        }
        _ => true,
    }
}

impl VectorBuilder<'_, '_> {
    fn float_instruction(&mut self, code: Code, operands: [Value; 2], immediate: Option<u8>) -> Value {
        let result = self.x.host_instruction(code, operands, immediate);
        self.x.raising_flags(result)
    }

    pub(super) fn with_first_float(&mut self, op: &VectorOp, first: Value) -> Value {
        let [others] = self.inputs(op, 0, float_lanes_of(op.lane));
        self.x.ins().insertlane(others, first, 0)
    }

    pub(super) fn lower_float(&mut self, op: &VectorOp) {
        match op.kind {
            VectorKind::Float { op: FloatOp::Fused { negate, subtract }, scalar } => {
                self.each_part(op, |this, part| this.fused(op, part, [negate, subtract != 0], scalar));
            }
            VectorKind::Float { op: float_op, scalar } => self.each_part(op, |this, part| {
                let code = arithmetic_code(float_op, op.lane, scalar).expect("it has inline code");
                let operands = this.inputs(op, part, I8X16);
                this.float_instruction(
                    code,
                    operands,
                    matches!(float_op, FloatOp::Compare | FloatOp::Round).then_some(op.immediate),
                )
            }),
            VectorKind::Convert { from, to, truncate, scalar } => {
                match conversion_code(from, to, truncate, scalar) {
                    Some(code) if scalar => self.each_part(op, |this, _| {
                        let operands = this.inputs(op, 0, I8X16);
                        this.float_instruction(code, operands, None)
                    }),
                    Some(code) => self.convert_lanes(op, code, from.width(), to.width()),
                    None if op.dst.is_vector() => self.each_part(op, |this, _| {
                        let word = this.scalar(op.inputs[1]);
                        let integer = this.x.narrow(word, from.width());
                        let float = this.x.ins().fcvt_from_sint(float_of(op.lane), integer);
                        this.x.raising_flags(float);
                        this.with_first_float(op, float)
                    }),
                    None => self.convert_to_integer(op, from.width(), truncate),
                }
            }
            _ => self.compare_floats(op),
        }
    }

    fn fused(&mut self, op: &VectorOp, part: usize, [negate, subtract]: [bool; 2], scalar: bool) -> Value {
        let inputs: [_; 3] = self.inputs(op, part, float_lanes_of(op.lane));
        let [mut a, b, mut c] = op
            .fused_order()
            .map(|at| if scalar { self.x.first_float(inputs[at], op.lane) } else { inputs[at] });
        // Cranelift folds both negations into the instruction, so a NaN keeps its sign.
        for (value, negated) in [(&mut a, negate), (&mut c, subtract)] {
            if negated {
                *value = self.x.ins().fneg(*value);
            }
        }
        // It prefers the NaN of its second factor, and the guest that of the first.
        let result = self.x.ins().fma(b, a, c);
        self.x.raising_flags(result);
        if scalar { self.with_first_float(op, result) } else { result }
    }

    fn convert_lanes(&mut self, op: &VectorOp, code: Code, from: Width, to: Width) {
        let convert = |this: &mut Self, start: usize| {
            let lanes = this.bytes_from(op.inputs[1], start);
            this.float_instruction(code, [lanes, lanes], (to == Width::W16).then_some(op.immediate))
        };
        self.each_part(op, |this, part| match (32 * part).checked_sub(op.bytes.into()) {
            _ if from <= to => convert(this, (16 * part) >> (to as usize - from as usize)),
            Some(_) => this.x.vector_constant([0; 16]),
            None if op.bytes == 16 => convert(this, 0),
            None => {
                let [low, high] = [0, 16].map(|half| convert(this, 32 * part + half));
                let low_halves =
                    this.x.cursor.func.dfg.immediates.push(ConstantData::from_iter((0..8).chain(16..24)));
                this.x.ins().shuffle(low, high, low_halves)
            }
        });
    }

    fn convert_to_integer(&mut self, op: &VectorOp, from: Width, truncate: bool) {
        let round = arithmetic_code(FloatOp::Round, from, true).expect("a float's width");
        let source = self.input(op.inputs[1], 0, I8X16);
        if self.escape.is_some() {
            // Just under the integer's limit, so that rounding cannot reach it.
            let format = cpu::vector::Format::of(from);
            let limit = format.power_of_two(op.lane.bits() as i64 - 1) - (1 << (format.fraction_bits - 20));
            let bits = self.x.lane_word(source, from, 0);
            let magnitude = self.x.with(BinaryOp::And, bits, from.sign_bit() - 1);
            let large = self.x.below(Word::constant(limit), magnitude);
            self.exit_if_irregular(large);
        } else {
            // Cranelift's conversion traps on a number out of range.
            let cause = self.irregular();
            let exit = self.side_exit(cause);
            self.x.cursor.set_srcloc(SourceLoc::new(exit));
        }
        let whole =
            if truncate { source } else { self.x.host_instruction(round, [source; 2], Some(ROUND[1])) };
        let whole = self.x.first_float(whole, from);
        let integer = self.x.ins().fcvt_to_sint(type_of(op.lane), whole);
        if !truncate {
            // Only a number in range is inexact.
            self.float_instruction(round, [source; 2], Some(ROUND[0]));
        }
        self.give_word(integer.into());
    }

    /// At first it speculates that neither is a NaN, so that each condition is one comparison.
    fn compare_floats(&mut self, op: &VectorOp) {
        let (vectors, meets_nans) = (self.inputs(op, 0, I8X16), self.profiled(self.node.profile.irregular));
        let [a, b] = vectors.map(|vector| self.x.first_float(vector, op.lane));

        let unordered = self.x.ins().fcmp(FloatCC::Unordered, a, b).into();
        if !meets_nans {
            self.exit_if_irregular(unordered);
        }
        let [below, equal] = [FloatCC::UnorderedOrLessThan, FloatCC::UnorderedOrEqual]
            .map(|code| self.x.ins().fcmp(code, a, b).into());
        let zero = self.x.binary(BinaryOp::ShiftLeft, Width::W8, equal, Word::constant(ZERO.ilog2().into()));
        let flags = self.x.binary(BinaryOp::Or, Width::W8, below, zero);
        if !meets_nans {
            self.comparison = Some(FloatComparison { operands: [a, b], flags });
            return self.give_word(flags);
        }
        let predicate =
            if op.kind == (VectorKind::FloatFlags { signalling: true }) { SIGNALLING_EQUAL } else { 0 };
        let compare = arithmetic_code(FloatOp::Compare, op.lane, true).expect("a float's width");
        self.float_instruction(compare, vectors, Some(predicate));
        let parity =
            self.x.binary(BinaryOp::ShiftLeft, Width::W8, unordered, Word::constant(PARITY.ilog2().into()));
        let flags = self.x.binary(BinaryOp::Or, Width::W8, flags, parity);
        self.give_word(flags);
    }
}

impl FloatComparison {
    /// A condition on the flags of a comparison, as 1 or 0.
    pub fn condition(self, x: &mut Emitter, Condition { test, negated }: Condition) -> Word {
        let code = match test {
            Test::Below => FloatCC::UnorderedOrLessThan,
            Test::BelowOrEqual => FloatCC::UnorderedOrLessThanOrEqual,
            Test::Equal | Test::LessOrEqual => FloatCC::UnorderedOrEqual,
            Test::Overflow | Test::Sign | Test::Parity | Test::Less => return Word::constant(negated.into()),
        };
        let [a, b] = self.operands;
        x.ins().fcmp(if negated { code.complement() } else { code }, a, b).into()
    }
}
