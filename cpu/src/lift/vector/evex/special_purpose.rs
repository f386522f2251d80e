//! VNNI, IFMA, rounding to BF16, GFNI, SHA and SSE4a, in each of their encodings.

use super::Lifter;
use crate::Slot;
use crate::ir::LaneOp::{self, *};
use crate::ir::VectorKind::{self, Lanes};
use crate::ir::Width::{self, *};
use crate::ir::{BinaryOp, Extension, ShaStep, Shuffle, VectorOp};
use iced_x86::Mnemonic;

const SATURATING: LaneOp = AddSaturating { signed: true };
/// The shifts that widen the upper half of a lane.
const SIGNED: LaneOp = ShiftRightSigned;
const UNSIGNED: LaneOp = ShiftRight;

impl Lifter {
    pub(super) fn lift_special_purpose(&mut self) -> bool {
        use Mnemonic::*;
        let extension = VectorKind::Extension;
        match self.instruction.mnemonic() {
            Vpdpbusd => self.accumulate_bytes(LaneOp::Add, [UNSIGNED, SIGNED]),
            Vpdpbusds => self.accumulate_bytes(SATURATING, [UNSIGNED, SIGNED]),
            Vpdpbsud => self.accumulate_bytes(LaneOp::Add, [SIGNED, UNSIGNED]),
            Vpdpbsuds => self.accumulate_bytes(SATURATING, [SIGNED, UNSIGNED]),
            Vpdpbssd => self.accumulate_bytes(LaneOp::Add, [SIGNED, SIGNED]),
            Vpdpbssds => self.accumulate_bytes(SATURATING, [SIGNED, SIGNED]),
            Vpdpbuud => self.accumulate_bytes(LaneOp::Add, [UNSIGNED, UNSIGNED]),
            Vpdpwsud => self.accumulate_mixed_words([SIGNED, UNSIGNED]),
            Vpdpwusd => self.accumulate_mixed_words([UNSIGNED, SIGNED]),
            Vpdpwuud => self.accumulate_mixed_words([UNSIGNED, UNSIGNED]),
            Vpmadd52luq => self.accumulate_product(false),
            Vpmadd52huq => self.accumulate_product(true),
            Vpdpwssd => self.accumulate_words(false),
            Vpdpwssds => self.accumulate_words(true),
            Gf2p8mulb | Vgf2p8mulb => self.with_two_sources(extension(Extension::GaloisMultiply), W8),
            Gf2p8affineqb | Vgf2p8affineqb => self.with_two_sources(extension(Extension::Affine), W8),
            Gf2p8affineinvqb | Vgf2p8affineinvqb => {
                let [bytes, matrices] = self.sources();
                let inverses = self.intermediate(extension(Extension::GaloisInverse), W8, &[bytes]);
                self.output_of(extension(Extension::Affine), W8, &[inverses, matrices]);
            }
            Vcvtneps2bf16 => self.round_to_bfloat(&[1]),
            Sha1rnds4 => self.sha(ShaStep::Sha1Rounds),
            Sha1nexte => self.sha(ShaStep::Sha1NextE),
            Sha1msg1 => self.sha(ShaStep::Sha1Message1),
            Sha1msg2 => self.sha(ShaStep::Sha1Message2),
            Sha256rnds2 => self.sha(ShaStep::Sha256Rounds),
            Sha256msg1 => self.sha(ShaStep::Sha256Message1),
            Sha256msg2 => self.sha(ShaStep::Sha256Message2),
            Movntss | Movntsd => self.move_whole(),
            Extrq => self.extract_bits(),
            Insertq => self.insert_bits(),
            _ => return false,
        }
        true
    }

    /// Adds to the destination what `multiply` makes of the even halves of each `lane` of the sources, and
    /// of the odd ones.
    fn accumulate_halves(&mut self, add: LaneOp, multiply: LaneOp, lane: Width, widen: [LaneOp; 2]) {
        let ([sum, a, b], half) = (self.three_sources(), lane.bits() / 2);
        let even = [a, b].map(|source| self.shifted(ShiftLeft, lane, source, half));
        let [even, odd] = [even, [a, b]].map(|sources| {
            let [a, b] = [0, 1].map(|at| self.shifted(widen[at], lane, sources[at], half));
            self.combine(multiply, W32, a, b)
        });
        let products = self.combine(Add, W32, even, odd);
        self.output_of(Lanes(add), W32, &[sum, products]);
    }

    fn accumulate_bytes(&mut self, add: LaneOp, widen: [LaneOp; 2]) {
        self.accumulate_halves(add, MultiplyAddWords, W16, widen);
    }

    fn accumulate_mixed_words(&mut self, widen: [LaneOp; 2]) {
        self.accumulate_halves(Add, Multiply, W32, widen);
    }

    fn accumulate_product(&mut self, high: bool) {
        let [sum, a, b] = self.three_sources();
        let product = self.intermediate(VectorKind::Extension(Extension::Multiply52 { high }), W64, &[a, b]);
        self.output_of(Lanes(Add), W64, &[sum, product]);
    }

    fn accumulate_words(&mut self, saturating: bool) {
        let [sum, a, b] = self.three_sources();
        let products = self.combine(MultiplyAddWords, W32, a, b);
        if !saturating {
            return self.output_of(Lanes(Add), W32, &[sum, products]);
        }
        // The products add up to at most 2^31, which wraps. That one is added as 2^31 - 1, and 1.
        let wrapped = self.splat(W32, W32.sign_bit());
        let minus_one = self.combine(Equal, W32, products, wrapped);
        let most = self.combine(Add, W32, products, minus_one);
        let nearly = self.combine(SATURATING, W32, sum, most);
        self.output_of(Lanes(SubSaturating { signed: true }), W32, &[nearly, minus_one]);
    }

    fn sha(&mut self, step: ShaStep) {
        let [a, b] = self.sources();
        let words = if step == ShaStep::Sha256Rounds { Slot::vector(0) } else { Slot::ZERO };
        self.output_of(VectorKind::Extension(Extension::Sha(step)), W32, &[a, b, words]);
    }

    fn half_of(&mut self, operand: u32, immediate: u8) -> Slot {
        let extract =
            self.operation(VectorKind::Shuffle(Shuffle::Extract), W64, &[self.vector_register(operand)]);
        self.in_scalar(VectorOp { immediate, ..extract })
    }

    /// A mask of a field's length, and its position: from two immediates, or else from the first two
    /// bytes of a quadword of the source. A length of zero means 64.
    fn field(&mut self, quadword: u8) -> (Slot, Slot) {
        let control = if self.instruction.op_count() > 2 {
            self.constant(
                u64::from(self.instruction.immediate8_2nd()) << 8 | u64::from(self.instruction.immediate8()),
            )
        } else {
            self.half_of(1, quadword)
        };
        let counts = [
            self.binary(BinaryOp::Sub, W8, Slot::ZERO, control),
            self.binary(BinaryOp::ShiftRight, W16, control, 8),
        ];
        let [spare, position] = counts.map(|count| self.binary(BinaryOp::And, W32, count, 63));
        let ones = self.constant(u64::MAX);
        (self.binary(BinaryOp::ShiftRight, W64, ones, spare), position)
    }

    /// The manual leaves the upper half of these two results undefined. Zen processors clear it.
    fn extract_bits(&mut self) {
        let ((mask, position), whole) = (self.field(0), self.half_of(0, 0));
        let lowered = self.binary(BinaryOp::ShiftRight, W64, whole, position);
        let field = self.binary(BinaryOp::And, W64, lowered, mask);
        self.output_of(VectorKind::Move, W64, &[field]);
    }

    fn insert_bits(&mut self) {
        let ((mask, position), old, new) = (self.field(1), self.half_of(0, 0), self.half_of(1, 0));
        let [mask, new] = [mask, new].map(|value| self.binary(BinaryOp::ShiftLeft, W64, value, position));
        const SECOND_IF_FIRST_ELSE_THIRD: u8 = 0xca;
        self.output(self.ternary(SECOND_IF_FIRST_ELSE_THIRD, W64, &[mask, new, old]));
    }
}
