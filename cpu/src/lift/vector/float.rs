//! Floating-point operations on vectors and on their first lanes.

use super::Lifter;
use crate::Slot;
use crate::ir::Number::{self, *};
use crate::ir::{FloatOp, VectorKind, VectorOp, Width};
use iced_x86::Mnemonic;

impl Lifter {
    pub(super) fn lift_vector_float(&mut self) -> bool {
        use Mnemonic::*;
        let packed = |op| VectorKind::Float { op, scalar: false };
        match self.instruction.mnemonic() {
            Addps | Vaddps | Addpd | Vaddpd | Addss | Vaddss | Addsd | Vaddsd => self.float(FloatOp::Add),
            Subps | Vsubps | Subpd | Vsubpd | Subss | Vsubss | Subsd | Vsubsd => self.float(FloatOp::Sub),
            Mulps | Vmulps | Mulpd | Vmulpd | Mulss | Vmulss | Mulsd | Vmulsd => {
                self.float(FloatOp::Multiply)
            }
            Divps | Vdivps | Divpd | Vdivpd | Divss | Vdivss | Divsd | Vdivsd => self.float(FloatOp::Divide),
            Minps | Vminps | Minpd | Vminpd | Minss | Vminss | Minsd | Vminsd => self.float(FloatOp::Minimum),
            Maxps | Vmaxps | Maxpd | Vmaxpd | Maxss | Vmaxss | Maxsd | Vmaxsd => self.float(FloatOp::Maximum),
            Sqrtps | Vsqrtps | Sqrtpd | Vsqrtpd | Sqrtss | Vsqrtss | Sqrtsd | Vsqrtsd => {
                self.float(FloatOp::SquareRoot)
            }
            Roundps | Vroundps | Roundpd | Vroundpd | Roundss | Vroundss | Roundsd | Vroundsd => {
                self.float(FloatOp::Round)
            }
            Rcpps | Vrcpps | Rcpss | Vrcpss => self.float(FloatOp::Reciprocal),
            Rsqrtps | Vrsqrtps | Rsqrtss | Vrsqrtss => self.float(FloatOp::ReciprocalRoot),
            Addsubps | Vaddsubps | Addsubpd | Vaddsubpd => self.float(FloatOp::SubAdd),
            Cmpsd if self.instruction.is_string_instruction() => return false,
            Cmpps | Vcmpps | Cmppd | Vcmppd | Cmpss | Vcmpss | Cmpsd | Vcmpsd => self.float(FloatOp::Compare),
            Vfmadd132ps | Vfmadd132pd | Vfmadd132ss | Vfmadd132sd => self.fused(false, 0b00, [1, 3, 2]),
            Vfmadd213ps | Vfmadd213pd | Vfmadd213ss | Vfmadd213sd => self.fused(false, 0b00, [2, 1, 3]),
            Vfmadd231ps | Vfmadd231pd | Vfmadd231ss | Vfmadd231sd => self.fused(false, 0b00, [2, 3, 1]),
            Vfmsub132ps | Vfmsub132pd | Vfmsub132ss | Vfmsub132sd => self.fused(false, 0b11, [1, 3, 2]),
            Vfmsub213ps | Vfmsub213pd | Vfmsub213ss | Vfmsub213sd => self.fused(false, 0b11, [2, 1, 3]),
            Vfmsub231ps | Vfmsub231pd | Vfmsub231ss | Vfmsub231sd => self.fused(false, 0b11, [2, 3, 1]),
            Vfnmadd132ps | Vfnmadd132pd | Vfnmadd132ss | Vfnmadd132sd => self.fused(true, 0b00, [1, 3, 2]),
            Vfnmadd213ps | Vfnmadd213pd | Vfnmadd213ss | Vfnmadd213sd => self.fused(true, 0b00, [2, 1, 3]),
            Vfnmadd231ps | Vfnmadd231pd | Vfnmadd231ss | Vfnmadd231sd => self.fused(true, 0b00, [2, 3, 1]),
            Vfnmsub132ps | Vfnmsub132pd | Vfnmsub132ss | Vfnmsub132sd => self.fused(true, 0b11, [1, 3, 2]),
            Vfnmsub213ps | Vfnmsub213pd | Vfnmsub213ss | Vfnmsub213sd => self.fused(true, 0b11, [2, 1, 3]),
            Vfnmsub231ps | Vfnmsub231pd | Vfnmsub231ss | Vfnmsub231sd => self.fused(true, 0b11, [2, 3, 1]),
            Vfmaddsub132ps | Vfmaddsub132pd => self.fused(false, 0b01, [1, 3, 2]),
            Vfmaddsub213ps | Vfmaddsub213pd => self.fused(false, 0b01, [2, 1, 3]),
            Vfmaddsub231ps | Vfmaddsub231pd => self.fused(false, 0b01, [2, 3, 1]),
            Vfmsubadd132ps | Vfmsubadd132pd => self.fused(false, 0b10, [1, 3, 2]),
            Vfmsubadd213ps | Vfmsubadd213pd => self.fused(false, 0b10, [2, 1, 3]),
            Vfmsubadd231ps | Vfmsubadd231pd => self.fused(false, 0b10, [2, 3, 1]),
            Cvtps2pd | Vcvtps2pd | Cvtss2sd | Vcvtss2sd => self.convert(F32, F64, false),
            Cvtpd2ps | Vcvtpd2ps | Cvtsd2ss | Vcvtsd2ss => self.convert(F64, F32, false),
            Cvtdq2ps | Vcvtdq2ps => self.convert(I32, F32, false),
            Cvtdq2pd | Vcvtdq2pd => self.convert(I32, F64, false),
            Cvtps2dq | Vcvtps2dq => self.convert(F32, I32, false),
            Cvttps2dq | Vcvttps2dq => self.convert(F32, I32, true),
            Cvtpd2dq | Vcvtpd2dq => self.convert(F64, I32, false),
            Cvttpd2dq | Vcvttpd2dq => self.convert(F64, I32, true),
            Vcvtph2ps => self.convert(F16, F32, false),
            Vcvtps2ph => self.convert(F32, F16, false),
            Cvtsi2ss | Vcvtsi2ss => self.convert(self.integer(self.last_operand()), F32, false),
            Cvtsi2sd | Vcvtsi2sd => self.convert(self.integer(self.last_operand()), F64, false),
            Cvtss2si | Vcvtss2si => self.convert(F32, self.integer(0), false),
            Cvttss2si | Vcvttss2si => self.convert(F32, self.integer(0), true),
            Cvtsd2si | Vcvtsd2si => self.convert(F64, self.integer(0), false),
            Cvttsd2si | Vcvttsd2si => self.convert(F64, self.integer(0), true),
            Haddps | Haddpd | Vhaddps | Vhaddpd => self.horizontal(packed(FloatOp::Add), self.float_lane()),
            Hsubps | Hsubpd | Vhsubps | Vhsubpd => self.horizontal(packed(FloatOp::Sub), self.float_lane()),
            Dpps | Dppd | Vdpps | Vdppd => self.with_two_sources(VectorKind::DotProduct, self.float_lane()),
            Comiss | Comisd | Vcomiss | Vcomisd => self.compare_floats(true),
            Ucomiss | Ucomisd | Vucomiss | Vucomisd => self.compare_floats(false),
            _ => return false,
        }
        true
    }

    /// iced describes the memory form of an instruction even when it has only registers.
    pub(super) fn float_lane(&self) -> Width {
        Width::of_bytes(self.instruction.memory_size().element_size())
    }

    pub(super) fn is_scalar(&self) -> bool {
        !self.instruction.memory_size().is_packed() && !self.instruction.is_broadcast()
    }

    pub(super) fn integer(&self, operand: u32) -> Number {
        if self.width(operand) == Width::W64 { I64 } else { I32 }
    }

    /// The inputs of an operation on one operand: what gives the other lanes, then the operand.
    pub(super) fn unary_sources(&mut self) -> [Slot; 2] {
        if self.is_scalar() && self.is_vector_register(0) {
            self.sources()
        } else {
            [Slot::ZERO, self.last_input()]
        }
    }

    pub(super) fn float(&mut self, op: FloatOp) {
        let sources = if op.is_unary() { self.unary_sources() } else { self.sources() };
        // Without VEX, a comparison has only eight predicates.
        let immediate = self.immediate() & if op == FloatOp::Compare && !self.is_vex() { 7 } else { 31 };
        let kind = VectorKind::Float { op, scalar: self.is_scalar() };
        self.output(VectorOp { immediate, ..self.operation(kind, self.float_lane(), &sources) });
    }

    /// `order` is the digits of the mnemonic.
    pub(super) fn fused(&mut self, negate: bool, subtract: u8, order: [u8; 3]) {
        let (inputs, immediate) = (
            [0, 1, 2].map(|operand| self.input(operand)),
            order.into_iter().fold(0, |all, digit| all << 2 | (digit - 1)),
        );
        let kind = VectorKind::Float { op: FloatOp::Fused { negate, subtract }, scalar: self.is_scalar() };
        self.output(VectorOp { immediate, ..self.operation(kind, self.float_lane(), &inputs) });
    }

    pub(super) fn convert(&mut self, from: Number, to: Number, truncate: bool) {
        let (sources, scalar) = (self.unary_sources(), self.is_scalar());
        self.output(self.operation(VectorKind::Convert { from, to, truncate, scalar }, to.width(), &sources));
    }

    pub(super) fn compare_floats(&mut self, signalling: bool) {
        let sources = self.sources();
        let flags = self.in_scalar(self.operation(
            VectorKind::FloatFlags { signalling },
            self.float_lane(),
            &sources,
        ));
        self.set_explicit_flags(flags);
    }
}
