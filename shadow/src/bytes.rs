//! Searches and fills of byte slices. Short ones take a few overlapping moves, with no loop or call.

pub use crate::host::equal_bytes;

#[inline(always)]
fn ends_are_zero<const N: usize>(bytes: &[u8]) -> bool {
    let (Some(first), Some(last)) = (bytes.first_chunk::<N>(), bytes.last_chunk::<N>()) else {
        return false;
    };
    union_of_words(first) | union_of_words(last) == 0
}

/// Zero only if all the bytes are. The compiler takes operations on byte arrays apart, a byte at a time.
#[inline(always)]
pub(crate) fn union_of_words<const N: usize>(bytes: &[u8; N]) -> u64 {
    let (words, rest) = bytes.as_chunks::<8>();
    let mut short = [0; 8];
    short[..rest.len()].copy_from_slice(rest);
    words.iter().fold(u64::from_ne_bytes(short), |union, &word| union | u64::from_ne_bytes(word))
}

#[inline(always)]
pub fn is_zero(bytes: &[u8]) -> bool {
    match bytes.len() {
        16..=32 => ends_are_zero::<16>(bytes),
        33..=64 => ends_are_zero::<32>(bytes),
        65.. => is_long_zero(bytes),
        8.. => ends_are_zero::<8>(bytes),
        4.. => ends_are_zero::<4>(bytes),
        length @ 1.. => bytes[0] | bytes[length / 2] | bytes[length - 1] == 0,
        0 => true,
    }
}

fn is_long_zero(bytes: &[u8]) -> bool {
    for block in bytes.as_chunks::<64>().0 {
        if !ends_are_zero::<32>(block) {
            return false;
        }
    }
    ends_are_zero::<32>(&bytes[bytes.len() - 64..])
}

pub(crate) fn is_filled_with(bytes: &[u8], fill: u8) -> bool {
    // Comparing a slice with itself, a byte further on, has the C library do the work with its widest vectors.
    bytes.split_first().is_none_or(|(&first, rest)| first == fill && *rest == bytes[..rest.len()])
}

/// The position of the first byte that is not zero.
#[inline]
pub(crate) fn first_nonzero(bytes: &[u8]) -> Option<usize> {
    let mut at =
        4096 * bytes.as_chunks::<4096>().0.iter().take_while(|page| is_filled_with(*page, 0)).count();
    at += 64 * bytes[at..].as_chunks::<64>().0.iter().take_while(|block| ends_are_zero::<32>(*block)).count();
    at += 8 * bytes[at..].as_chunks::<8>().0.iter().take_while(|word| **word == [0; 8]).count();
    bytes[at..].iter().position(|&byte| byte != 0).map(|rest| at + rest)
}

#[inline(always)]
pub fn fill_short(bytes: &mut [u8], fill: u8) {
    #[inline(always)]
    fn ends<const N: usize>(bytes: &mut [u8], fill: u8) {
        let last = bytes.len() - N;
        bytes[..N].copy_from_slice(&[fill; N]);
        bytes[last..].copy_from_slice(&[fill; N]);
    }
    match bytes.len() {
        16..=32 => ends::<16>(bytes, fill),
        33..=64 => ends::<32>(bytes, fill),
        65.. => bytes.fill(fill),
        8.. => ends::<8>(bytes, fill),
        4.. => ends::<4>(bytes, fill),
        length @ 1.. => [0, length / 2, length - 1].into_iter().for_each(|at| bytes[at] = fill),
        0 => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_every_length_counts() {
        for length in 0..200 {
            let mut bytes = [7; 202];
            fill_short(&mut bytes[1..=length], 0);
            assert!(bytes.iter().enumerate().all(|(at, &byte)| (byte == 0) == (1..=length).contains(&at)));
            let zeros = &mut bytes[1..=length];
            assert!(is_zero(zeros) && is_filled_with(zeros, 0) && first_nonzero(zeros).is_none());
            for at in 0..length {
                zeros[at] = 1;
                assert!(!is_zero(zeros) && !is_filled_with(zeros, 0) && first_nonzero(zeros) == Some(at));
                zeros[at] = 0;
            }
        }
    }
}
