//! Integer operations on lanes.

use super::VectorBuilder;
use crate::optimiser::emit::lanes_of;
use crate::optimiser::emit::{Word, type_of};
use cpu::Slot;
use cpu::ir::Width::{self, *};
use cpu::ir::{AesStep, BinaryOp, LaneOp, Lookup, VectorKind, VectorOp};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I8X16;
use iced_x86::Code::{self, *};
use shadow::rules::Bits;

/// The host's instruction for each 16 bytes, where Cranelift has no operation.
pub(super) fn host_code(op: &VectorOp) -> Option<Code> {
    use LaneOp::*;
    use VectorKind::{Aes, CarrylessMultiply, Lanes, MinimumPosition, ShiftAll};
    Some(match (op.kind, op.lane) {
        (Lanes(MultiplyHigh { signed: true }), W16) => VEX_Vpmulhw_xmm_xmm_xmmm128,
        (Lanes(MultiplyHigh { signed: false }), W16) => VEX_Vpmulhuw_xmm_xmm_xmmm128,
        (Lanes(MultiplyHighRounded), W16) => VEX_Vpmulhrsw_xmm_xmm_xmmm128,
        (Lanes(MultiplyHalves { signed: true }), W64) => VEX_Vpmuldq_xmm_xmm_xmmm128,
        (Lanes(MultiplyHalves { signed: false }), W64) => VEX_Vpmuludq_xmm_xmm_xmmm128,
        (Lanes(MultiplyAddWords), W32) => VEX_Vpmaddwd_xmm_xmm_xmmm128,
        (Lanes(MultiplyAddBytes), W16) => VEX_Vpmaddubsw_xmm_xmm_xmmm128,
        (Lanes(SumOfDifferences), W64) => VEX_Vpsadbw_xmm_xmm_xmmm128,
        (Lanes(ApplySign), W8) => VEX_Vpsignb_xmm_xmm_xmmm128,
        (Lanes(ApplySign), W16) => VEX_Vpsignw_xmm_xmm_xmmm128,
        (Lanes(ApplySign), W32) => VEX_Vpsignd_xmm_xmm_xmmm128,
        (Lanes(ShiftLeft), W32) => VEX_Vpsllvd_xmm_xmm_xmmm128,
        (Lanes(ShiftLeft), W64) => VEX_Vpsllvq_xmm_xmm_xmmm128,
        (Lanes(ShiftRight), W32) => VEX_Vpsrlvd_xmm_xmm_xmmm128,
        (Lanes(ShiftRight), W64) => VEX_Vpsrlvq_xmm_xmm_xmmm128,
        (Lanes(ShiftRightSigned), W32) => VEX_Vpsravd_xmm_xmm_xmmm128,
        (ShiftAll(ShiftLeft), W16) => VEX_Vpsllw_xmm_xmm_xmmm128,
        (ShiftAll(ShiftLeft), W32) => VEX_Vpslld_xmm_xmm_xmmm128,
        (ShiftAll(ShiftLeft), W64) => VEX_Vpsllq_xmm_xmm_xmmm128,
        (ShiftAll(ShiftRight), W16) => VEX_Vpsrlw_xmm_xmm_xmmm128,
        (ShiftAll(ShiftRight), W32) => VEX_Vpsrld_xmm_xmm_xmmm128,
        (ShiftAll(ShiftRight), W64) => VEX_Vpsrlq_xmm_xmm_xmmm128,
        (ShiftAll(ShiftRightSigned), W16) => VEX_Vpsraw_xmm_xmm_xmmm128,
        (ShiftAll(ShiftRightSigned), W32) => VEX_Vpsrad_xmm_xmm_xmmm128,
        (VectorKind::Lookup(Lookup::InBlock), W32) => VEX_Vpermilps_xmm_xmm_xmmm128,
        (VectorKind::Lookup(Lookup::InBlock), W64) => VEX_Vpermilpd_xmm_xmm_xmmm128,
        (MinimumPosition, _) => VEX_Vphminposuw_xmm_xmmm128,
        (CarrylessMultiply, _) => VEX_Vpclmulqdq_xmm_xmm_xmmm128_imm8,
        (Aes(AesStep::Encrypt), _) => VEX_Vaesenc_xmm_xmm_xmmm128,
        (Aes(AesStep::EncryptLast), _) => VEX_Vaesenclast_xmm_xmm_xmmm128,
        (Aes(AesStep::Decrypt), _) => VEX_Vaesdec_xmm_xmm_xmmm128,
        (Aes(AesStep::DecryptLast), _) => VEX_Vaesdeclast_xmm_xmm_xmmm128,
        _ => return None,
    })
}

pub fn has_inline_code(op: &VectorOp) -> bool {
    use LaneOp::*;
    host_code(op).is_some()
        || match op.kind {
            VectorKind::Lanes(
                And | AndNot | Or | Xor | Add | Sub | Minimum { .. } | Maximum { .. } | Equal | Greater,
            ) => true,
            VectorKind::Lanes(AddSaturating { .. } | SubSaturating { .. } | Average) => op.lane <= W16,
            VectorKind::Lanes(Multiply) => op.lane >= W16,
            VectorKind::Lookup(Lookup::Bytes) => true,
            _ => false,
        }
}

impl VectorBuilder<'_, '_> {
    pub(super) fn lower_integer(&mut self, op: &VectorOp) {
        let (ty, parts) = (lanes_of(op.lane), usize::from(op.bytes / 16));
        match (op.kind, host_code(op)) {
            (VectorKind::ShiftAll(shift), Some(code)) => self.shift_all(op, shift, code),
            (kind, Some(code)) => self.each_part(op, |this, part| {
                let operands = this.inputs(op, part, I8X16);
                this.x.host_instruction(
                    code,
                    operands,
                    (kind == VectorKind::CarrylessMultiply).then_some(op.immediate),
                )
            }),
            (VectorKind::Lanes(lane_op), _) => self.each_part(op, |this, part| {
                let [a, b] = this.inputs(op, part, ty);
                this.x.lanewise(lane_op, a, b)
            }),
            (VectorKind::Widen { from, signed }, _) => self.each_part(op, |this, part| {
                let low = this.bytes_from(op.inputs[0], (16 * part) >> (op.lane as usize - from as usize));
                (from as usize..op.lane as usize).fold(this.x.cast(low, lanes_of(from)), |narrow, _| {
                    if signed { this.x.ins().swiden_low(narrow) } else { this.x.ins().uwiden_low(narrow) }
                })
            }),
            (VectorKind::Pack { signed }, _) => self.each_part(op, |this, part| {
                let [a, b] = this.inputs(op, part, ty);
                if signed { this.x.ins().snarrow(a, b) } else { this.x.ins().unarrow(a, b) }
            }),
            (VectorKind::Lookup(Lookup::Bytes), _) => self.each_part(op, |this, part| {
                let [table, numbers] = this.inputs(op, part, ty);
                this.x.ins().x86_pshufb(table, numbers)
            }),
            (VectorKind::BlendBySign, _) => self.each_part(op, |this, part| {
                let [a, b, selector] = this.inputs(op, part, ty);
                this.x.blend(op.lane, selector, b, a)
            }),
            (VectorKind::SignMask, _) => {
                let mask = self.sign_mask(op.inputs[0], op.lane, op.bytes);
                self.give_word(mask);
            }
            (VectorKind::IsZero, _) => {
                let parts: Vec<_> = (0..parts).map(|part| self.input(op.inputs[0], part, I8X16)).collect();
                let any = self.x.any_set(&parts);
                let none = self.x.compare(IntCC::Equal, W8, any, Word::ZERO);
                self.give_word(none);
            }
            (kind, _) => unreachable!("{kind:?} has no inline code"),
        }
    }

    pub fn sign_mask(&mut self, slot: Slot, lane: Width, bytes: u8) -> Word {
        let width = if bytes >> lane as u8 > 32 { W64 } else { W32 };
        (0..usize::from(bytes / 16)).fold(Word::ZERO, |lower, part| {
            let lanes = self.input(slot, part, lanes_of(lane));
            let signs = self.x.ins().vhigh_bits(type_of(width), lanes).into();
            let placed = self.x.binary(
                BinaryOp::ShiftLeft,
                width,
                signs,
                Word::constant(16 * part as u64 / lane.bytes()),
            );
            self.x.binary(BinaryOp::Or, width, lower, placed)
        })
    }

    fn shift_all(&mut self, op: &VectorOp, shift: LaneOp, code: Code) {
        let constant = (!op.inputs[1].is_vector()).then(|| self.scalar(op.inputs[1]).as_constant()).flatten();
        self.each_part(op, |this, part| {
            let [a] = this.inputs(op, part, lanes_of(op.lane));
            let Some(count) = constant.filter(|&count| count < op.lane.bits()) else {
                let count = this.input(op.inputs[1], 0, I8X16);
                return this.x.host_instruction(code, [a, count], None);
            };
            this.x.shift_by(shift, op.lane, a, count)
        });
    }
}
