//! The one vector operation that the compiler does not find by itself.

use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8};

/// A bit for each place at which the bytes are equal.
#[inline(always)]
pub fn equal_bytes(left: &[u8; 16], right: &[u8; 16]) -> u16 {
    // SAFETY: every x86-64 processor has SSE2, and both arrays are as long as a vector.
    unsafe {
        let [left, right] = [left, right].map(|bytes| _mm_loadu_si128(bytes.as_ptr().cast()));
        _mm_movemask_epi8(_mm_cmpeq_epi8(left, right)) as u16
    }
}
