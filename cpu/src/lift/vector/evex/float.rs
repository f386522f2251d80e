//! Floating-point operations that only EVEX has.

use super::Lifter;
use crate::ir::FloatFunction::{self, *};
use crate::ir::Number::{self, *};
use crate::ir::Width::{W16, W32, W64};
use crate::ir::{Extension, FloatOp, Shuffle, VectorKind};
use iced_x86::Mnemonic;

impl Lifter {
    pub(super) fn lift_evex_float(&mut self) -> bool {
        use Mnemonic::*;
        match self.instruction.mnemonic() {
            Vgetexpps | Vgetexppd | Vgetexpss | Vgetexpsd => self.function(Exponent),
            Vgetmantps | Vgetmantpd | Vgetmantss | Vgetmantsd => self.function(Mantissa),
            // With no bits of fraction kept, it is the plain rounding that `floor` compiles to.
            Vrndscaleps | Vrndscalepd | Vrndscaless | Vrndscalesd => match self.immediate() >> 4 {
                0 => self.float(FloatOp::Round),
                _ => self.function(RoundScaled),
            },
            Vreduceps | Vreducepd | Vreducess | Vreducesd => self.function(Reduce),
            Vfpclassps | Vfpclasspd | Vfpclassss | Vfpclasssd => self.function(Classify),
            Vrcp14ps | Vrcp14pd | Vrcp14ss | Vrcp14sd => self.function(Reciprocal14),
            Vrsqrt14ps | Vrsqrt14pd | Vrsqrt14ss | Vrsqrt14sd => self.function(ReciprocalRoot14),
            Vscalefps | Vscalefpd | Vscalefss | Vscalefsd => self.function(Scale),
            Vrangeps | Vrangepd | Vrangess | Vrangesd => self.function(Range),
            Vfixupimmps | Vfixupimmpd | Vfixupimmss | Vfixupimmsd => self.function(FixUp),

            Vcvtudq2ps => self.convert(U32, F32, false),
            Vcvtudq2pd => self.convert(U32, F64, false),
            Vcvtqq2ps => self.convert(I64, F32, false),
            Vcvtqq2pd => self.convert(I64, F64, false),
            Vcvtuqq2ps => self.convert(U64, F32, false),
            Vcvtuqq2pd => self.convert(U64, F64, false),
            Vcvtps2udq => self.convert(F32, U32, false),
            Vcvttps2udq => self.convert(F32, U32, true),
            Vcvtpd2udq => self.convert(F64, U32, false),
            Vcvttpd2udq => self.convert(F64, U32, true),
            Vcvtps2qq => self.convert(F32, I64, false),
            Vcvttps2qq => self.convert(F32, I64, true),
            Vcvtpd2qq => self.convert(F64, I64, false),
            Vcvttpd2qq => self.convert(F64, I64, true),
            Vcvtps2uqq => self.convert(F32, U64, false),
            Vcvttps2uqq => self.convert(F32, U64, true),
            Vcvtpd2uqq => self.convert(F64, U64, false),
            Vcvttpd2uqq => self.convert(F64, U64, true),
            Vcvtusi2ss => self.convert(self.unsigned(2), F32, false),
            Vcvtusi2sd => self.convert(self.unsigned(2), F64, false),
            Vcvtss2usi => self.convert(F32, self.unsigned(0), false),
            Vcvttss2usi => self.convert(F32, self.unsigned(0), true),
            Vcvtsd2usi => self.convert(F64, self.unsigned(0), false),
            Vcvttsd2usi => self.convert(F64, self.unsigned(0), true),

            Vcvtne2ps2bf16 => self.round_to_bfloat(&[2, 1]),
            Vdpbf16ps => {
                let [sum, a, b] = self.three_sources();
                self.output_of(VectorKind::Extension(Extension::DotBfloat), W32, &[a, b, sum]);
            }
            _ => return false,
        }
        true
    }

    pub(super) fn unsigned(&self, operand: u32) -> Number {
        if self.width(operand) == W64 { U64 } else { U32 }
    }

    pub(super) fn function(&mut self, function: FloatFunction) {
        let op = FloatOp::Function(function);
        let [a, b] = if op.is_unary() { self.unary_sources() } else { self.sources() };
        let inputs = [a, b, self.vector_register(0)];
        let kind = VectorKind::Float { op, scalar: self.is_scalar() };
        self.output_of(kind, self.float_lane(), &inputs[..if function == FixUp { 3 } else { 2 }]);
    }

    /// The operands fill the result from its first lane.
    pub(super) fn round_to_bfloat(&mut self, operands: &[u32]) {
        let rounded = operands.iter().map(|&operand| {
            let singles = self.input(operand);
            self.intermediate(VectorKind::Extension(Extension::ToBfloat), W32, &[singles])
        });
        let rounded: Vec<_> = rounded.collect();
        self.output_of(VectorKind::Shuffle(Shuffle::Every(2)), W16, &rounded);
    }
}
