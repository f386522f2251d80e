//! Write masks. A masked instruction is lifted like an unmasked one, and adapted when its last
//! operation is known: lanes that are masked off load nothing, raise nothing and store nothing.

use super::Lifter;
use crate::Slot;
use crate::ir::Width::{self, W32, W64};
use crate::ir::{
    BinaryOp, Extension, FloatFunction, FloatOp, LaneOp, MaskedAccess, MaskedMove, Op, Rounding, Shuffle,
    UnaryOp, VectorKind, VectorOp, first_lanes,
};

/// The width and the number of the lanes that a mask has bits for.
fn masked_lanes(op: &VectorOp) -> (Width, usize) {
    let count = match op.kind {
        VectorKind::Pack { .. } => return (Width::of_bytes(op.lane.bytes() as usize / 2), 2 * op.lanes()),
        VectorKind::Float { scalar: true, .. }
        | VectorKind::Convert { scalar: true, .. }
        | VectorKind::Shuffle(Shuffle::Insert) => 1,
        VectorKind::Convert { from, to, .. } => {
            usize::from(op.bytes) >> from.width().max(to.width()) as usize
        }
        VectorKind::Shuffle(Shuffle::TakePart(lanes)) => lanes.into(),
        VectorKind::Shuffle(Shuffle::Every(stride)) if op.inputs[1] == Slot::ZERO => {
            op.lanes() / usize::from(stride)
        }
        _ => op.lanes(),
    };
    (op.lane, count)
}

/// Whether each lane of the result needs only its own part of the memory operand.
fn keeps_lanes(op: &VectorOp, loaded: Slot) -> bool {
    use Extension::*;
    match op.kind {
        VectorKind::Move
        | VectorKind::Lanes(_)
        | VectorKind::Widen { .. }
        | VectorKind::Float { .. }
        | VectorKind::Convert { .. }
        | VectorKind::Shuffle(Shuffle::Broadcast | Shuffle::Repeat(_) | Shuffle::Insert) => true,
        VectorKind::ShiftAll(_) | VectorKind::Extension(Affine) => op.inputs[1] != loaded,
        VectorKind::Shuffle(Shuffle::Every(_)) => op.inputs[1] == Slot::ZERO,
        VectorKind::Extension(Multishift) => op.inputs[0] != loaded,
        VectorKind::Extension(extension) => !matches!(extension, Permute(_) | Conflicts | QuadDifferences),
        _ => false,
    }
}

impl Lifter {
    pub(in crate::lift::vector) fn write_mask(&self) -> Option<Slot> {
        self.instruction.has_op_mask().then(|| Slot::mask(self.instruction.op_mask().number()))
    }

    pub(in crate::lift::vector) fn involves_masks(&self) -> bool {
        self.instruction.has_op_mask() || self.instruction.op0_register().is_k()
    }

    /// [`Self::output`] for an instruction with a write mask, or with a mask as its result.
    pub(in crate::lift::vector) fn output_masked(&mut self, op: VectorOp) {
        if self.instruction.op0_register().is_k() {
            self.output_as_mask(op);
        } else {
            self.output_over(op, self.vector_register(0));
        }
    }

    /// Lanes that are masked off come from `kept`, unless the instruction zeroes them.
    pub(super) fn output_over(&mut self, op: VectorOp, kept: Slot) {
        let Some(mask) = self.write_mask() else { return self.output(op) };
        let op = self.confined(op, mask);
        self.write_lanes(op, mask, kept);
    }

    pub(super) fn write_lanes(&mut self, op: VectorOp, mask: Slot, kept: Slot) {
        let ((lane, count), result) = (masked_lanes(&op), self.result_of(op));
        if self.is_memory(0) {
            return self.move_lanes(MaskedAccess::Store, result, mask, lane);
        }
        let chosen = self.spread(mask, lane, count);
        let merge = match self.instruction.zeroing_masking() {
            true => self.operation(VectorKind::Lanes(LaneOp::And), lane, &[result, chosen]),
            false => self.operation(VectorKind::BlendBySign, lane, &[kept, result, chosen]),
        };
        self.emit(Op::Vector(VectorOp { dst: self.vector_register(0), bytes: size(lane, count), ..merge }));
    }

    fn output_as_mask(&mut self, op: VectorOp) {
        let (mask, (lane, count)) = (self.write_mask(), masked_lanes(&op));
        let op = mask.map_or(op, |mask| self.confined(op, mask));
        let lanes = self.result_of(op);
        let mut bits = self.in_scalar(self.operation(VectorKind::SignMask, lane, &[lanes]));
        if count == 1 {
            bits = self.binary(BinaryOp::And, W32, bits, 1);
        }
        if let Some(mask) = mask {
            bits = self.binary(BinaryOp::And, W64, bits, mask);
        }
        self.emit(Op::Move { dst: self.mask_register(0), src: bits, width: W64 });
    }

    fn result_of(&mut self, op: VectorOp) -> Slot {
        if op.kind == VectorKind::Move { op.inputs[0] } else { self.in_temporary(op) }
    }

    /// All ones in the lanes that `mask` selects, and in those after the first `count`.
    fn spread(&mut self, mut mask: Slot, lane: Width, count: usize) -> Slot {
        if count << (lane as usize) < 16 {
            mask = self.binary(BinaryOp::Or, W32, mask, !first_lanes(count) as i32);
        }
        let spread = self.operation(VectorKind::Extension(Extension::Spread), lane, &[mask]);
        self.in_temporary(VectorOp { bytes: size(lane, count), ..spread })
    }

    pub(super) fn first_bits(&mut self, mask: Slot, count: usize) -> Slot {
        let wanted = self.constant(first_lanes(count));
        self.binary(BinaryOp::And, W64, mask, wanted)
    }

    /// An access to the selected lanes of the memory operand.
    pub(in crate::lift::vector) fn move_lanes(
        &mut self,
        access: MaskedAccess,
        data: Slot,
        mask: Slot,
        lane: Width,
    ) {
        let (address, bytes, aligned) = (self.address_slot(), self.memory_bytes(), self.needs_alignment());
        self.emit(Op::Masked(MaskedMove { access, data, mask, address, lane, bytes, aligned }));
    }

    /// Keeps `op` and the operations before it from touching lanes that are masked off.
    fn confined(&mut self, op: VectorOp, mask: Slot) -> VectorOp {
        self.confine_load(&op, mask);
        if op.is_float() && op.rounding == Rounding::Dynamic {
            self.with_harmless_inputs(op, mask)
        } else {
            op
        }
    }

    fn confine_load(&mut self, last: &VectorOp, mut mask: Slot) {
        let first = self.starts.last().map_or(0, |start| start.first_op.into());
        let load = self.ops.iter().enumerate().skip(first).find_map(|(at, op)| match *op {
            Op::Load { dst, .. } | Op::VectorLoad { dst, .. } => Some((at, dst)),
            _ => None,
        });
        let Some((at, loaded)) = load else { return };
        let ((lane, count), bytes) = (masked_lanes(last), usize::from(self.memory_bytes()));
        let lanewise = keeps_lanes(last, loaded)
            && self.ops[at..].iter().all(|op| !matches!(op, Op::Vector(op) if !keeps_lanes(op, loaded)));
        let elements = match last.kind {
            _ if self.instruction.is_broadcast() => 1,
            _ if !lanewise => return,
            VectorKind::Shuffle(Shuffle::Broadcast | Shuffle::Repeat(_)) => bytes >> lane as usize,
            _ => count,
        };
        let later = self.ops.split_off(at);
        // An element that is repeated is loaded if any of its copies is selected.
        if elements < count {
            mask = self.first_bits(mask, count);
            if elements == 1 {
                let none = self.unary(UnaryOp::IsZero, W64, mask);
                mask = self.binary(BinaryOp::Xor, W32, none, 1);
            } else {
                for power in elements.ilog2()..count.ilog2() {
                    let above = self.binary(BinaryOp::ShiftRight, W32, mask, 1 << power);
                    mask = self.binary(BinaryOp::Or, W32, mask, above);
                }
            }
        }
        self.move_lanes(MaskedAccess::Operand, loaded, mask, Width::of_bytes(bytes / elements));
        self.ops.extend_from_slice(&later[1..]);
    }

    /// Gives the lanes that are masked off operands that raise no exception.
    fn with_harmless_inputs(&mut self, mut op: VectorOp, mask: Slot) -> VectorOp {
        let (lane, used, needs_nonzero) = match op.kind {
            VectorKind::Convert { from, .. } => (from.width(), 1..2, None),
            VectorKind::Float { op: float_op, .. } if float_op.is_unary() => (op.lane, 1..2, None),
            VectorKind::Float { op: FloatOp::Divide, .. } => (op.lane, 0..2, Some(1)),
            VectorKind::Float { op: FloatOp::Function(FloatFunction::FixUp), .. } => (op.lane, 0..1, Some(0)),
            VectorKind::Float { op: FloatOp::Fused { .. }, .. } => (op.lane, 0..3, None),
            _ => (op.lane, 0..2, None),
        };
        let count = masked_lanes(&op).1;
        let chosen = self.spread(mask, lane, count);
        for at in used {
            let harmless = if needs_nonzero == Some(at) {
                // 2.0, in either format.
                let two = self.splat(lane, lane.sign_bit() >> 1);
                self.operation(VectorKind::BlendBySign, lane, &[two, op.inputs[at], chosen])
            } else {
                self.operation(VectorKind::Lanes(LaneOp::And), lane, &[op.inputs[at], chosen])
            };
            op.inputs[at] = self.in_temporary(VectorOp { bytes: size(lane, count), ..harmless });
        }
        op
    }
}

fn size(lane: Width, count: usize) -> u8 {
    (count << lane as usize).max(16) as u8
}
