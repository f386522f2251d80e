//! Size classes. A class's stride is the distance between its blocks, redzone included.

/// Strides rise by this up to [`LINEAR_LIMIT`], and then in eight steps for each doubling.
const STEP: u64 = 16;
const LINEAR_LIMIT: u64 = 256;
pub(super) const LARGEST_STRIDE: u64 = 16 << 10;
pub(super) const COUNT: usize = of(LARGEST_STRIDE) + 1;

/// The first class whose stride is at least `bytes`, which is from 1 to [`LARGEST_STRIDE`].
#[inline(always)]
pub(super) const fn of(bytes: u64) -> usize {
    let last = bytes - 1;
    let shift = (last | (LINEAR_LIMIT / 2)).ilog2() - 3;
    ((shift - STEP.ilog2()) as u64 * 8 + (last >> shift)) as usize
}

pub(super) const fn stride(class: usize) -> u64 {
    let doublings = (class as u64 / 8).saturating_sub(1);
    ((class as u64 + 1 - doublings * 8) * STEP) << doublings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_first_class_that_holds_it() {
        for bytes in 1..=LARGEST_STRIDE {
            let class = of(bytes);
            assert!(stride(class) >= bytes && (class == 0 || stride(class - 1) < bytes), "{bytes}");
        }
    }

    /// The arena aligns a block by rounding its size alone.
    #[test]
    fn a_multiple_of_an_alignment_gets_an_aligned_stride() {
        for bytes in (16..=LARGEST_STRIDE).step_by(16) {
            assert!(stride(of(bytes)).trailing_zeros() >= bytes.trailing_zeros(), "{bytes}");
        }
    }
}
