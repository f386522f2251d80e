//! Vector operations, generic in lane and width.

use super::{Upper, Width};
use crate::{Slot, SlotSet};

/// `dst = kind(inputs)` over the low `bytes` bytes. Any operand may be a scalar slot: an input is
/// extended with zeros, and a result gives its low eight bytes. Unused inputs are [`Slot::ZERO`].
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct VectorOp {
    pub kind: VectorKind,
    pub lane: Width,
    /// 16, 32 or 64.
    pub bytes: u8,
    pub upper: Upper,
    pub dst: Slot,
    pub inputs: [Slot; 3],
    pub immediate: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum VectorKind {
    Move,
}

impl VectorOp {
    /// Whether MXCSR's controls bear on the result.
    pub fn is_float(&self) -> bool {
        match self.kind {
            VectorKind::Move => false,
        }
    }

    pub(super) fn reads(&self) -> SlotSet {
        let mode = if self.is_float() { Slot::FLOAT_MODE.into() } else { SlotSet::EMPTY };
        self.inputs.iter().fold(mode, |all, &input| all | SlotSet::of(input, self.bytes))
    }
}
