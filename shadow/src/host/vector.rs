//! The vector operations that the compiler does not find by itself.

use std::arch::x86_64::*;

/// A bit for each place at which the bytes are equal.
#[inline(always)]
pub fn equal_bytes(left: &[u8; 16], right: &[u8; 16]) -> u16 {
    // SAFETY: every x86-64 processor has SSE2, and both arrays are as long as a vector.
    unsafe {
        let [left, right] = [left, right].map(|bytes| _mm_loadu_si128(bytes.as_ptr().cast()));
        _mm_movemask_epi8(_mm_cmpeq_epi8(left, right)) as u16
    }
}

/// Fills whole words with one number.
#[inline(always)]
pub fn fill_words(bytes: &mut [u8], word: u32) {
    fill_stepping::<0>(bytes, word);
}

/// Fills whole words with `first` minus each one's offset in bytes.
#[inline(always)]
pub fn fill_falling(bytes: &mut [u8], first: u32) {
    fill_stepping::<1>(bytes, first);
}

#[inline(always)]
fn fill_stepping<const FALL: i32>(bytes: &mut [u8], first: u32) {
    if bytes.len() >= 32 && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { fill_widely::<FALL>(bytes, first) };
    }
    for (number, word) in (0..).zip(bytes.as_chunks_mut().0) {
        *word = first.wrapping_sub(4 * number * FALL as u32).to_le_bytes();
    }
}

/// For 32 bytes or more. The last store overlaps the others, so there is no remainder to loop over.
#[target_feature(enable = "avx2")]
fn fill_widely<const FALL: i32>(bytes: &mut [u8], first: u32) {
    let offsets = _mm256_mullo_epi32(_mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28), _mm256_set1_epi32(FALL));
    let at_start = _mm256_sub_epi32(_mm256_set1_epi32(first as i32), offsets);
    let store = |chunk: &mut [u8; 32], offset: usize| {
        let words = _mm256_sub_epi32(at_start, _mm256_set1_epi32((offset as i32).wrapping_mul(FALL)));
        // SAFETY: the chunk is as long as a vector.
        unsafe { _mm256_storeu_si256(chunk.as_mut_ptr().cast(), words) };
    };
    let length = bytes.len() & !3;
    bytes.as_chunks_mut().0.iter_mut().enumerate().for_each(|(number, chunk)| store(chunk, 32 * number));
    if let Some(last) = bytes[..length].last_chunk_mut() {
        store(last, length - 32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_fills_match_plain_ones_at_every_length() {
        for length in 0..200 {
            let (mut same, mut falling) = ([0; 204], [0; 204]);
            fill_words(&mut same[..length], 9);
            fill_falling(&mut falling[..length], 9);
            for (offset, (same, falling)) in (0..).step_by(4).zip(same.chunks(4).zip(falling.chunks(4))) {
                let expected =
                    if offset + 4 <= length { [9, 9u32.wrapping_sub(offset as u32)] } else { [0; 2] };
                assert_eq!([same, falling], expected.map(u32::to_le_bytes), "{offset} of {length}");
            }
        }
    }
}
