//! What each vector operation computes.

use crate::ir::{Upper, VectorKind, VectorOp};

/// The bytes of a vector register, lowest first.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(C, align(16))]
pub struct Vector(pub [u8; 64]);

impl Vector {
    pub const ZERO: Vector = Vector([0; 64]);

    pub fn low(&self) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[0])
    }

    /// Takes the low `bytes` (16, 32 or 64) of `from`.
    #[inline]
    pub fn assign(&mut self, from: &Vector, bytes: u8, upper: Upper) {
        let (to, from) = (self.0.as_chunks_mut::<16>().0, from.0.as_chunks::<16>().0);
        to[0] = from[0];
        if upper == Upper::Zero {
            for part in 1..4 {
                to[part] = if part * 16 < usize::from(bytes) { from[part] } else { [0; 16] };
            }
        }
    }
}

impl Default for Vector {
    fn default() -> Vector {
        Vector::ZERO
    }
}

impl From<u64> for Vector {
    fn from(low: u64) -> Vector {
        let mut vector = Vector::ZERO;
        vector.0[..8].copy_from_slice(&low.to_le_bytes());
        vector
    }
}

/// An exception that MXCSR does not mask. The destination is not written.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct FloatTrap;

/// Computes `op`, and adds the flags that it raises to `mxcsr`. Scalar inputs come extended with
/// zeros. Bytes of the inputs and of the result beyond `op.bytes` mean nothing.
pub fn evaluate(op: &VectorOp, inputs: [&Vector; 3], _mxcsr: &mut u32) -> Result<Vector, FloatTrap> {
    Ok(match op.kind {
        VectorKind::Move => *inputs[0],
    })
}
