//! The rules for vector operations.

use cpu::ir::VectorOp;
use cpu::{Origin, Vector, VectorValue};

/// The result `bits` of `op` with its shadow and origins, when some input has undefined bits.
/// Over-approximates: all or nothing.
pub fn shadowed(_op: &VectorOp, inputs: &[VectorValue; 3], bits: Vector) -> VectorValue {
    let origin = inputs.iter().find_map(VectorValue::origin).unwrap_or(Origin::UNKNOWN);
    VectorValue { bits, undefined: Vector([0xff; 64]), origins: [origin; 16] }
}
