//! What each vector operation computes.

mod bfloat;
pub mod estimates;
mod extension;
mod float;
mod format;
mod functions;
mod galois;
mod halves;
mod host;
mod integer;
mod sha;
mod strings;
pub mod vendor_estimates;

pub use extension::{LOW_52_BITS, permuted_from, quads, rows_matched};
pub use float::accepted_orders;
pub use format::Format;
pub(crate) use host::bit_operation;
pub use host::host_is_supported;
pub use integer::{lane_result, saturate};

use crate::ir::{Lookup, Rounding, Shuffle, Upper, VectorKind, VectorOp, Width};

/// The bytes of a vector register, lowest first.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(C, align(16))]
pub struct Vector(pub [u8; 64]);

impl Vector {
    pub const ZERO: Vector = Vector([0; 64]);

    #[inline]
    pub fn low(&self) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[0])
    }

    #[inline(always)]
    pub fn lane(&self, width: Width, lane: usize) -> u64 {
        match width {
            Width::W8 => self.0[lane % 64].into(),
            Width::W16 => u16::from_le_bytes(self.0.as_chunks().0[lane % 32]).into(),
            Width::W32 => u32::from_le_bytes(self.0.as_chunks().0[lane % 16]).into(),
            Width::W64 => u64::from_le_bytes(self.0.as_chunks().0[lane % 8]),
        }
    }

    #[inline(always)]
    pub fn set_lane(&mut self, width: Width, lane: usize, value: u64) {
        match width {
            Width::W8 => self.0[lane % 64] = value as u8,
            Width::W16 => self.0.as_chunks_mut().0[lane % 32] = (value as u16).to_le_bytes(),
            Width::W32 => self.0.as_chunks_mut().0[lane % 16] = (value as u32).to_le_bytes(),
            Width::W64 => self.0.as_chunks_mut().0[lane % 8] = value.to_le_bytes(),
        }
    }

    /// A vector of `count` lanes, and zeros above them.
    #[inline(always)]
    pub fn from_lanes(width: Width, count: usize, mut value_of: impl FnMut(usize) -> u64) -> Vector {
        let mut vector = Vector::ZERO;
        for lane in 0..count {
            vector.set_lane(width, lane, value_of(lane));
        }
        vector
    }

    /// Whether any bit of each 16 bytes is set.
    #[inline(always)]
    pub fn blocks_in_use(&self) -> [bool; 4] {
        std::array::from_fn(|block| u128::from_le_bytes(self.0.as_chunks().0[block]) != 0)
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
    #[inline]
    fn from(low: u64) -> Vector {
        let mut vector = Vector::ZERO;
        vector.0.as_chunks_mut().0[0] = u128::from(low).to_le_bytes();
        vector
    }
}

/// An exception that MXCSR does not mask. The destination is not written.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct FloatTrap;

/// Computes `op`. If `mxcsr` masks every exception, the host's MXCSR must hold its controls, and gets
/// the flags that are raised. Otherwise they are added to `mxcsr`. Scalar inputs come extended with
/// zeros. Bytes of the inputs and of the result beyond `op.bytes` mean nothing.
#[inline]
pub fn evaluate(op: &VectorOp, inputs: [&Vector; 3], mxcsr: &mut u32) -> Result<Vector, FloatTrap> {
    if !op.is_float() {
        return Ok(evaluate_integer(op, inputs));
    }
    let compute = || float::evaluate(op, inputs);
    match op.rounding {
        Rounding::Dynamic if float::traps_on_tiny_halves(op, *mxcsr) => {
            host::under_controls(mxcsr, true, || float::flag_tiny_halves(op, compute()))
        }
        Rounding::Dynamic => host::under_controls(mxcsr, float::can_underflow(op), compute),
        Rounding::Quiet => Ok(host::isolated(*mxcsr, compute).0),
        Rounding::Fixed(mode) => Ok(host::isolated(host::with_rounding(*mxcsr, mode), compute).0),
    }
}

/// Computes an operation that MXCSR has no bearing on.
pub fn evaluate_integer(op: &VectorOp, inputs: [&Vector; 3]) -> Vector {
    // A copy for each width has no branch on it in any lane.
    match op.lane {
        Width::W8 => evaluate_lanes::<1>(op, inputs),
        Width::W16 => evaluate_lanes::<2>(op, inputs),
        Width::W32 => evaluate_lanes::<4>(op, inputs),
        Width::W64 => evaluate_lanes::<8>(op, inputs),
    }
}

fn evaluate_lanes<const SIZE: usize>(op: &VectorOp, inputs: [&Vector; 3]) -> Vector {
    let op = &VectorOp { lane: const { Width::of_bytes(SIZE) }, ..*op };
    let ([a, b, c], width, lanes) = (inputs, const { Width::of_bytes(SIZE) }, op.lanes());
    let is_negative = |vector: &Vector, lane| vector.lane(width, lane) & width.sign_bit() != 0;
    match op.kind {
        VectorKind::Move => *a,
        VectorKind::Lanes(lane_op) => integer::lane_by_lane::<SIZE>(lane_op, lanes, a, b),
        VectorKind::ShiftAll(shift) => integer::shift_all::<SIZE>(shift, a, b.low()),
        VectorKind::Shuffle(Shuffle::Align) => each_block(op, a, b, |high, low| {
            let shift = 8 * u32::from(op.immediate);
            match shift {
                0 => low,
                1..128 => low >> shift | high << (128 - shift),
                _ => high.checked_shr(shift - 128).unwrap_or(0),
            }
        }),
        VectorKind::Shuffle(shuffle) => Vector::from_lanes(width, lanes, |lane| {
            op.source(shuffle, lane).map_or(0, |(input, from)| inputs[input].lane(width, from))
        }),
        VectorKind::Widen { from, signed } => Vector::from_lanes(width, lanes, |lane| {
            if signed { from.sign_extend(a.lane(from, lane)) as u64 } else { a.lane(from, lane) }
        }),
        VectorKind::Pack { signed } => pack(op, |input, lane, half| {
            saturate(width.sign_extend(inputs[input].lane(width, lane)), half, signed)
        }),
        VectorKind::Lookup(lookup) => Vector::from_lanes(width, lanes, |lane| {
            let (number, within) = (b.lane(width, lane) as usize, (16 >> width as usize) - 1);
            match lookup {
                Lookup::Bytes if is_negative(b, lane) => 0,
                // `vpermilpd` takes its choice from bit 1.
                Lookup::Bytes | Lookup::InBlock => {
                    a.lane(width, lane & !within | number >> usize::from(width == Width::W64) & within)
                }
                Lookup::Anywhere => a.lane(width, number & (lanes - 1)),
            }
        }),
        VectorKind::BlendBySign => Vector::from_lanes(width, lanes, |lane| {
            if is_negative(c, lane) { b } else { a }.lane(width, lane)
        }),
        VectorKind::SignMask => {
            (0..lanes).map(|lane| u64::from(is_negative(a, lane)) << lane).sum::<u64>().into()
        }
        VectorKind::IsZero => u64::from((0..lanes).all(|lane| a.lane(width, lane) == 0)).into(),
        VectorKind::MinimumPosition => integer::minimum_position(a),
        VectorKind::SlidingDifferences => integer::sliding_differences(op, a, b),
        VectorKind::CarrylessMultiply => each_block(op, a, b, |a, b| {
            host::carryless_multiply(
                (a >> (64 * (op.immediate & 1))) as u64,
                (b >> (64 * (op.immediate >> 4 & 1))) as u64,
            )
        }),
        VectorKind::Aes(step) => each_block(op, a, b, |a, b| host::aes(step, a, b, op.immediate)),
        VectorKind::CompareStrings { output, explicit } => {
            strings::compare(op.immediate, output, a, b, explicit.then_some(c))
        }
        VectorKind::Extension(extension) => extension::evaluate(op, extension, inputs),
        VectorKind::Float { .. }
        | VectorKind::FloatFlags { .. }
        | VectorKind::Convert { .. }
        | VectorKind::DotProduct => {
            unreachable!("{op:?} needs MXCSR")
        }
    }
}

/// Builds the result of a pack from `narrow(input, lane, result's width)`.
pub fn pack(op: &VectorOp, narrow: impl Fn(usize, usize, Width) -> u64) -> Vector {
    let (half, per_block) = (Width::of_bytes(op.lane.bytes() as usize / 2), 16 >> op.lane as usize);
    Vector::from_lanes(half, 2 * op.lanes(), |lane| {
        narrow(lane / per_block % 2, lane / (2 * per_block) * per_block + lane % per_block, half)
    })
}

fn each_block(op: &VectorOp, a: &Vector, b: &Vector, compute: impl Fn(u128, u128) -> u128) -> Vector {
    let mut result = Vector::ZERO;
    for block in 0..usize::from(op.bytes / 16) {
        let [a, b] = [a, b].map(|input| u128::from_le_bytes(input.0.as_chunks().0[block]));
        result.0.as_chunks_mut().0[block] = compute(a, b).to_le_bytes();
    }
    result
}
