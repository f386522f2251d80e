//! Integer and bitwise operations on vectors.

use super::Lifter;
use crate::ir::LaneOp::{self, *};
use crate::ir::VectorKind::*;
use crate::ir::Width::{self, *};
use crate::ir::{AesStep, BinaryOp, Op, StringOutput, UnaryOp, VectorOp};
use crate::{Slot, flags};
use iced_x86::Mnemonic;

impl Lifter {
    pub(super) fn lift_vector_integer(&mut self) -> bool {
        use Mnemonic::*;
        // These hide the scalar instructions of the same names.
        use LaneOp::{Add, And, Or, Sub, Xor};
        match self.instruction.mnemonic() {
            Pand | Vpand | Andps | Vandps | Andpd | Vandpd => self.lanewise(And, W64),
            Pandn | Vpandn | Andnps | Vandnps | Andnpd | Vandnpd => self.lanewise(AndNot, W64),
            Por | Vpor | Orps | Vorps | Orpd | Vorpd => self.lanewise(Or, W64),
            Pxor | Vpxor | Xorps | Vxorps | Xorpd | Vxorpd => self.lanewise(Xor, W64),
            Paddb | Vpaddb => self.lanewise(Add, W8),
            Paddw | Vpaddw => self.lanewise(Add, W16),
            Paddd | Vpaddd => self.lanewise(Add, W32),
            Paddq | Vpaddq => self.lanewise(Add, W64),
            Psubb | Vpsubb => self.lanewise(Sub, W8),
            Psubw | Vpsubw => self.lanewise(Sub, W16),
            Psubd | Vpsubd => self.lanewise(Sub, W32),
            Psubq | Vpsubq => self.lanewise(Sub, W64),
            Paddsb | Vpaddsb => self.lanewise(AddSaturating { signed: true }, W8),
            Paddsw | Vpaddsw => self.lanewise(AddSaturating { signed: true }, W16),
            Paddusb | Vpaddusb => self.lanewise(AddSaturating { signed: false }, W8),
            Paddusw | Vpaddusw => self.lanewise(AddSaturating { signed: false }, W16),
            Psubsb | Vpsubsb => self.lanewise(SubSaturating { signed: true }, W8),
            Psubsw | Vpsubsw => self.lanewise(SubSaturating { signed: true }, W16),
            Psubusb | Vpsubusb => self.lanewise(SubSaturating { signed: false }, W8),
            Psubusw | Vpsubusw => self.lanewise(SubSaturating { signed: false }, W16),
            Pminsb | Vpminsb => self.lanewise(Minimum { signed: true }, W8),
            Pminsw | Vpminsw => self.lanewise(Minimum { signed: true }, W16),
            Pminsd | Vpminsd => self.lanewise(Minimum { signed: true }, W32),
            Pminub | Vpminub => self.lanewise(Minimum { signed: false }, W8),
            Pminuw | Vpminuw => self.lanewise(Minimum { signed: false }, W16),
            Pminud | Vpminud => self.lanewise(Minimum { signed: false }, W32),
            Pmaxsb | Vpmaxsb => self.lanewise(Maximum { signed: true }, W8),
            Pmaxsw | Vpmaxsw => self.lanewise(Maximum { signed: true }, W16),
            Pmaxsd | Vpmaxsd => self.lanewise(Maximum { signed: true }, W32),
            Pmaxub | Vpmaxub => self.lanewise(Maximum { signed: false }, W8),
            Pmaxuw | Vpmaxuw => self.lanewise(Maximum { signed: false }, W16),
            Pmaxud | Vpmaxud => self.lanewise(Maximum { signed: false }, W32),
            Pcmpeqb | Vpcmpeqb => self.lanewise(Equal, W8),
            Pcmpeqw | Vpcmpeqw => self.lanewise(Equal, W16),
            Pcmpeqd | Vpcmpeqd => self.lanewise(Equal, W32),
            Pcmpeqq | Vpcmpeqq => self.lanewise(Equal, W64),
            Pcmpgtb | Vpcmpgtb => self.lanewise(Greater, W8),
            Pcmpgtw | Vpcmpgtw => self.lanewise(Greater, W16),
            Pcmpgtd | Vpcmpgtd => self.lanewise(Greater, W32),
            Pcmpgtq | Vpcmpgtq => self.lanewise(Greater, W64),
            Pavgb | Vpavgb => self.lanewise(Average, W8),
            Pavgw | Vpavgw => self.lanewise(Average, W16),
            Pmullw | Vpmullw => self.lanewise(Multiply, W16),
            Pmulld | Vpmulld => self.lanewise(Multiply, W32),
            Psignb | Vpsignb => self.lanewise(ApplySign, W8),
            Psignw | Vpsignw => self.lanewise(ApplySign, W16),
            Psignd | Vpsignd => self.lanewise(ApplySign, W32),
            Pmulhw | Vpmulhw => self.lanewise(MultiplyHigh { signed: true }, W16),
            Pmulhuw | Vpmulhuw => self.lanewise(MultiplyHigh { signed: false }, W16),
            Pmulhrsw | Vpmulhrsw => self.lanewise(MultiplyHighRounded, W16),
            Pmuldq | Vpmuldq => self.lanewise(MultiplyHalves { signed: true }, W64),
            Pmuludq | Vpmuludq => self.lanewise(MultiplyHalves { signed: false }, W64),
            Pmaddwd | Vpmaddwd => self.lanewise(MultiplyAddWords, W32),
            Pmaddubsw | Vpmaddubsw => self.lanewise(MultiplyAddBytes, W16),
            Psadbw | Vpsadbw => self.lanewise(SumOfDifferences, W64),
            Vpsllvd => self.lanewise(ShiftLeft, W32),
            Vpsllvq => self.lanewise(ShiftLeft, W64),
            Vpsrlvd => self.lanewise(ShiftRight, W32),
            Vpsrlvq => self.lanewise(ShiftRight, W64),
            Vpsravd => self.lanewise(ShiftRightSigned, W32),
            Psllw | Vpsllw => self.shift_lanes(ShiftLeft, W16),
            Pslld | Vpslld => self.shift_lanes(ShiftLeft, W32),
            Psllq | Vpsllq => self.shift_lanes(ShiftLeft, W64),
            Psrlw | Vpsrlw => self.shift_lanes(ShiftRight, W16),
            Psrld | Vpsrld => self.shift_lanes(ShiftRight, W32),
            Psrlq | Vpsrlq => self.shift_lanes(ShiftRight, W64),
            Psraw | Vpsraw => self.shift_lanes(ShiftRightSigned, W16),
            Psrad | Vpsrad => self.shift_lanes(ShiftRightSigned, W32),
            Pabsb | Vpabsb => self.with_one_source(Lanes(ApplySign), W8),
            Pabsw | Vpabsw => self.with_one_source(Lanes(ApplySign), W16),
            Pabsd | Vpabsd => self.with_one_source(Lanes(ApplySign), W32),
            Pmovsxbw | Vpmovsxbw => self.with_one_source(Widen { from: W8, signed: true }, W16),
            Pmovsxbd | Vpmovsxbd => self.with_one_source(Widen { from: W8, signed: true }, W32),
            Pmovsxbq | Vpmovsxbq => self.with_one_source(Widen { from: W8, signed: true }, W64),
            Pmovsxwd | Vpmovsxwd => self.with_one_source(Widen { from: W16, signed: true }, W32),
            Pmovsxwq | Vpmovsxwq => self.with_one_source(Widen { from: W16, signed: true }, W64),
            Pmovsxdq | Vpmovsxdq => self.with_one_source(Widen { from: W32, signed: true }, W64),
            Pmovzxbw | Vpmovzxbw => self.with_one_source(Widen { from: W8, signed: false }, W16),
            Pmovzxbd | Vpmovzxbd => self.with_one_source(Widen { from: W8, signed: false }, W32),
            Pmovzxbq | Vpmovzxbq => self.with_one_source(Widen { from: W8, signed: false }, W64),
            Pmovzxwd | Vpmovzxwd => self.with_one_source(Widen { from: W16, signed: false }, W32),
            Pmovzxwq | Vpmovzxwq => self.with_one_source(Widen { from: W16, signed: false }, W64),
            Pmovzxdq | Vpmovzxdq => self.with_one_source(Widen { from: W32, signed: false }, W64),
            Phminposuw | Vphminposuw => self.with_one_source(MinimumPosition, W16),
            Aesimc | Vaesimc => self.with_one_source(Aes(AesStep::InverseMix), W64),
            Aeskeygenassist | Vaeskeygenassist => self.with_one_source(Aes(AesStep::KeyAssist), W64),
            Packsswb | Vpacksswb => self.with_two_sources(Pack { signed: true }, W16),
            Packssdw | Vpackssdw => self.with_two_sources(Pack { signed: true }, W32),
            Packuswb | Vpackuswb => self.with_two_sources(Pack { signed: false }, W16),
            Packusdw | Vpackusdw => self.with_two_sources(Pack { signed: false }, W32),
            Mpsadbw | Vmpsadbw => self.with_two_sources(SlidingDifferences, W16),
            Pclmulqdq | Vpclmulqdq => self.with_two_sources(CarrylessMultiply, W64),
            Aesenc | Vaesenc => self.with_two_sources(Aes(AesStep::Encrypt), W64),
            Aesenclast | Vaesenclast => self.with_two_sources(Aes(AesStep::EncryptLast), W64),
            Aesdec | Vaesdec => self.with_two_sources(Aes(AesStep::Decrypt), W64),
            Aesdeclast | Vaesdeclast => self.with_two_sources(Aes(AesStep::DecryptLast), W64),
            Phaddw | Vphaddw => self.horizontal(Lanes(Add), W16),
            Phaddd | Vphaddd => self.horizontal(Lanes(Add), W32),
            Phaddsw | Vphaddsw => self.horizontal(Lanes(AddSaturating { signed: true }), W16),
            Phsubw | Vphsubw => self.horizontal(Lanes(Sub), W16),
            Phsubd | Vphsubd => self.horizontal(Lanes(Sub), W32),
            Phsubsw | Vphsubsw => self.horizontal(Lanes(SubSaturating { signed: true }), W16),
            Pcmpistri | Vpcmpistri => self.compare_strings(StringOutput::Index, None),
            Pcmpistrm | Vpcmpistrm => self.compare_strings(StringOutput::Mask, None),
            Pcmpestri | Vpcmpestri => self.compare_strings(StringOutput::Index, Some(W32)),
            Pcmpestrm | Vpcmpestrm => self.compare_strings(StringOutput::Mask, Some(W32)),
            Pcmpestri64 | Vpcmpestri64 => self.compare_strings(StringOutput::Index, Some(W64)),
            Pcmpestrm64 | Vpcmpestrm64 => self.compare_strings(StringOutput::Mask, Some(W64)),
            Ptest | Vptest => self.test_vectors(None),
            Vtestps => self.test_vectors(Some(W32)),
            Vtestpd => self.test_vectors(Some(W64)),
            _ => return false,
        }
        true
    }

    pub(super) fn lanewise(&mut self, op: LaneOp, lane: Width) {
        let mut sources = self.sources();
        // The result is the same for any value, so it must not depend on an undefined one.
        if sources[0] == sources[1]
            && matches!(op, AndNot | Xor | Sub | SubSaturating { .. } | Equal | Greater | SumOfDifferences)
        {
            sources = [Slot::ZERO; 2];
        }
        let kind = if sources[0] == Slot::ZERO && op != Equal { Move } else { Lanes(op) };
        self.output(self.operation(kind, lane, &sources));
    }

    pub(super) fn shift_lanes(&mut self, op: LaneOp, lane: Width) {
        let by_immediate = self.last_operand() + 1 < self.instruction.op_count();
        let sources = if by_immediate {
            [self.last_input(), self.constant(self.immediate().into())]
        } else {
            self.sources()
        };
        self.output(self.operation(ShiftAll(op), lane, &sources));
    }

    /// Tests every bit, or only the signs of lanes.
    fn test_vectors(&mut self, signs: Option<Width>) {
        let sources = self.sources();
        let [zero, carry] = [And, AndNot].map(|op| {
            let inputs = if op == AndNot && sources[0] == sources[1] { [Slot::ZERO; 2] } else { sources };
            let bits = self.in_temporary(self.operation(Lanes(op), W64, &inputs));
            let Some(lane) = signs else { return self.in_scalar(self.operation(IsZero, W64, &[bits])) };
            let mask = self.in_scalar(self.operation(SignMask, lane, &[bits]));
            self.unary(UnaryOp::IsZero, W32, mask)
        });
        let placed = self.binary(BinaryOp::ShiftLeft, W32, zero, flags::ZERO.ilog2() as i32);
        let both = self.binary(BinaryOp::Or, W32, placed, carry);
        self.set_explicit_flags(both);
    }

    fn compare_strings(&mut self, output: StringOutput, length_width: Option<Width>) {
        let ([a, b], explicit) = (self.sources(), length_width.is_some());
        let lengths = length_width.map_or(Slot::ZERO, |from| {
            let both = [Slot::RAX, Slot::RDX]
                .map(|src| self.compute(|dst| Op::SignExtend { dst, src, from, to: W64 }));
            self.in_temporary(self.operation(Shuffle(crate::ir::Shuffle::InterleaveLow), W64, &both))
        });
        let [result, flags] = [output, StringOutput::Flags]
            .map(|output| self.operation(CompareStrings { output, explicit }, W8, &[a, b, lengths]));
        let flags = self.in_scalar(flags);
        let dst = if output == StringOutput::Index { Slot::RCX } else { Slot::vector(0) };
        self.emit(Op::Vector(VectorOp { dst, upper: self.upper(), ..result }));
        self.set_explicit_flags(flags);
    }
}
