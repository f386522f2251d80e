//! The part of AVX-512 FP16 that compilers emit for `_Float16`.

use super::Lifter;
use crate::ir::FloatFunction::{Classify, Reciprocal14, ReciprocalRoot14};
use crate::ir::Number::{self, *};
use crate::ir::{FloatOp, VectorKind, VectorOp};
use iced_x86::Mnemonic;

/// The immediate with which `vcvtps2ph` rounds as MXCSR says.
const BY_MXCSR: u8 = 4;

impl Lifter {
    pub(super) fn lift_halves(&mut self) -> bool {
        use Mnemonic::*;
        match self.instruction.mnemonic() {
            Vaddph | Vaddsh => self.float(FloatOp::Add),
            Vsubph | Vsubsh => self.float(FloatOp::Sub),
            Vmulph | Vmulsh => self.float(FloatOp::Multiply),
            Vdivph | Vdivsh => self.float(FloatOp::Divide),
            Vminph | Vminsh => self.float(FloatOp::Minimum),
            Vmaxph | Vmaxsh => self.float(FloatOp::Maximum),
            Vsqrtph | Vsqrtsh => self.float(FloatOp::SquareRoot),
            Vcmpph | Vcmpsh => self.float(FloatOp::Compare),
            Vrndscaleph | Vrndscalesh if self.immediate() >> 4 == 0 => self.float(FloatOp::Round),
            Vrcpph | Vrcpsh => self.function(Reciprocal14),
            Vrsqrtph | Vrsqrtsh => self.function(ReciprocalRoot14),
            Vfpclassph | Vfpclasssh => self.function(Classify),
            Vcomish => self.compare_floats(true),
            Vucomish => self.compare_floats(false),

            Vfmadd132ph | Vfmadd132sh => self.fused(false, 0b00, [1, 3, 2]),
            Vfmadd213ph | Vfmadd213sh => self.fused(false, 0b00, [2, 1, 3]),
            Vfmadd231ph | Vfmadd231sh => self.fused(false, 0b00, [2, 3, 1]),
            Vfmsub132ph | Vfmsub132sh => self.fused(false, 0b11, [1, 3, 2]),
            Vfmsub213ph | Vfmsub213sh => self.fused(false, 0b11, [2, 1, 3]),
            Vfmsub231ph | Vfmsub231sh => self.fused(false, 0b11, [2, 3, 1]),
            Vfnmadd132ph | Vfnmadd132sh => self.fused(true, 0b00, [1, 3, 2]),
            Vfnmadd213ph | Vfnmadd213sh => self.fused(true, 0b00, [2, 1, 3]),
            Vfnmadd231ph | Vfnmadd231sh => self.fused(true, 0b00, [2, 3, 1]),
            Vfnmsub132ph | Vfnmsub132sh => self.fused(true, 0b11, [1, 3, 2]),
            Vfnmsub213ph | Vfnmsub213sh => self.fused(true, 0b11, [2, 1, 3]),
            Vfnmsub231ph | Vfnmsub231sh => self.fused(true, 0b11, [2, 3, 1]),
            Vfmaddsub132ph => self.fused(false, 0b01, [1, 3, 2]),
            Vfmaddsub213ph => self.fused(false, 0b01, [2, 1, 3]),
            Vfmaddsub231ph => self.fused(false, 0b01, [2, 3, 1]),
            Vfmsubadd132ph => self.fused(false, 0b10, [1, 3, 2]),
            Vfmsubadd213ph => self.fused(false, 0b10, [2, 1, 3]),
            Vfmsubadd231ph => self.fused(false, 0b10, [2, 3, 1]),

            Vcvtps2phx | Vcvtss2sh => self.convert_to_halves(F32),
            Vcvtpd2ph | Vcvtsd2sh => self.convert_to_halves(F64),
            Vcvtw2ph => self.convert_to_halves(I16),
            Vcvtuw2ph => self.convert_to_halves(U16),
            Vcvtdq2ph => self.convert_to_halves(I32),
            Vcvtudq2ph => self.convert_to_halves(U32),
            Vcvtqq2ph => self.convert_to_halves(I64),
            Vcvtuqq2ph => self.convert_to_halves(U64),
            Vcvtsi2sh => self.convert_to_halves(self.integer(2)),
            Vcvtusi2sh => self.convert_to_halves(self.unsigned(2)),
            Vcvtph2psx | Vcvtsh2ss => self.convert(F16, F32, false),
            Vcvtph2pd | Vcvtsh2sd => self.convert(F16, F64, false),
            Vcvtph2w => self.convert(F16, I16, false),
            Vcvttph2w => self.convert(F16, I16, true),
            Vcvtph2uw => self.convert(F16, U16, false),
            Vcvttph2uw => self.convert(F16, U16, true),
            Vcvtph2dq => self.convert(F16, I32, false),
            Vcvttph2dq => self.convert(F16, I32, true),
            Vcvtph2udq => self.convert(F16, U32, false),
            Vcvttph2udq => self.convert(F16, U32, true),
            Vcvtph2qq => self.convert(F16, I64, false),
            Vcvttph2qq => self.convert(F16, I64, true),
            Vcvtph2uqq => self.convert(F16, U64, false),
            Vcvttph2uqq => self.convert(F16, U64, true),
            Vcvtsh2si => self.convert(F16, self.integer(0), false),
            Vcvttsh2si => self.convert(F16, self.integer(0), true),
            Vcvtsh2usi => self.convert(F16, self.unsigned(0), false),
            Vcvttsh2usi => self.convert(F16, self.unsigned(0), true),
            _ => return false,
        }
        true
    }

    fn convert_to_halves(&mut self, from: Number) {
        let (sources, scalar) = (self.unary_sources(), self.is_scalar());
        let kind = VectorKind::Convert { from, to: F16, truncate: false, scalar };
        self.output(VectorOp { immediate: BY_MXCSR, ..self.operation(kind, F16.width(), &sources) });
    }
}
