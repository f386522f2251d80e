//! Searches of guest memory that look at the bytes alone. They go a page at a time, so they fault
//! only where a loop over single characters would.

use shadow::bytes::equal_bytes;
use shadow::layout::PAGE;
use shadow::{Fault, Memory};

use super::access::unit;

/// The common case of a search in `N` strings side by side: it ends within 64 bytes, which are all defined.
/// Returns the index of the first of `limit` bytes for which `stops` sets a bit, with those bytes, or else `limit`.
#[inline(always)]
pub(super) fn short<const N: usize>(
    memory: &Memory,
    starts: [u64; N],
    limit: u64,
    stops: impl Fn([&[u8; 16]; N]) -> u16,
) -> Option<(u64, [u8; N])> {
    let mut done = 0;
    while done < limit.min(64) {
        let (mut windows, mut defined) = ([&[0; 16]; N], u16::MAX);
        for (window, start) in windows.iter_mut().zip(starts) {
            let (bytes, shadow) = memory.window(start + done)?;
            (*window, defined) = (bytes, defined & equal_bytes(shadow, &[0; 16]));
        }
        let wanted = !(u32::MAX << (limit - done).min(16)) as u16;
        let found = stops(windows) & wanted;
        if !defined & wanted & (found ^ found.wrapping_sub(1)) != 0 {
            return None;
        }
        if found != 0 {
            let index = found.trailing_zeros() as usize;
            return Some((done + index as u64, windows.map(|bytes| bytes[index])));
        }
        done += 16;
    }
    (done >= limit).then_some((limit, [0; N]))
}

/// How many of `left` characters from `address` can be read without entering another page.
#[inline(always)]
fn within_page<const W: usize>(address: u64, left: u64) -> u64 {
    ((PAGE - address % PAGE) / W as u64).max(1).min(left)
}

/// The index of the first of `limit` characters that `find` picks, or else `limit`.
#[inline(always)]
pub(super) fn first<const W: usize>(
    memory: &Memory,
    start: u64,
    limit: u64,
    find: impl Fn(&[u8]) -> Option<usize>,
) -> Result<u64, Fault> {
    let mut done = 0;
    while done < limit {
        let address = start + done * W as u64;
        let count = within_page::<W>(address, limit - done);
        if let Some(index) = find(memory.bytes(address, count * W as u64)?) {
            return Ok(done + index as u64);
        }
        done += count;
    }
    Ok(limit)
}

#[inline(always)]
pub(super) fn position<const W: usize>(bytes: &[u8], sought: u32) -> Option<usize> {
    if W == 1 {
        memchr::memchr(sought as u8, bytes)
    } else {
        units::<W>(bytes).position(|unit| unit == sought)
    }
}

#[inline(always)]
pub(super) fn position_or_end<const W: usize>(bytes: &[u8], sought: u32) -> Option<usize> {
    if W == 1 {
        memchr::memchr2(sought as u8, 0, bytes)
    } else {
        units::<W>(bytes).position(|unit| unit == sought || unit == 0)
    }
}

#[inline(always)]
pub(super) fn last_position<const W: usize>(bytes: &[u8], sought: u32) -> Option<usize> {
    if W == 1 {
        memchr::memrchr(sought as u8, bytes)
    } else {
        units::<W>(bytes).rposition(|unit| unit == sought)
    }
}

#[inline(always)]
pub(super) fn units<const W: usize>(
    bytes: &[u8],
) -> impl DoubleEndedIterator<Item = u32> + ExactSizeIterator {
    bytes.as_chunks::<W>().0.iter().map(|bytes| unit::<W>(bytes))
}

/// The first of `limit` pairs of characters that `find` picks, with its index.
#[inline(always)]
pub(super) fn first_pair<const W: usize>(
    memory: &Memory,
    (left, right): (u64, u64),
    limit: u64,
    find: impl Fn(&[u8], &[u8]) -> Option<usize>,
) -> Result<Option<(u64, u32, u32)>, Fault> {
    let mut done = 0;
    while done < limit {
        let (left, right) = (left + done * W as u64, right + done * W as u64);
        let count = within_page::<W>(left, within_page::<W>(right, limit - done));
        let (left, right) = (memory.bytes(left, count * W as u64)?, memory.bytes(right, count * W as u64)?);
        if let Some(index) = find(left, right) {
            return Ok(Some((
                done + index as u64,
                unit::<W>(&left[index * W..]),
                unit::<W>(&right[index * W..]),
            )));
        }
        done += count;
    }
    Ok(None)
}

/// The first character at which two equally long buffers differ or, if they are `STRINGS`, end.
#[inline(always)]
pub(super) fn difference<const W: usize, const STRINGS: bool>(left: &[u8], right: &[u8]) -> Option<usize> {
    let lowest_bits = u64::MAX / (u64::MAX >> (64 - 8 * W));
    let mut at = 0;
    if !STRINGS && left.len() > 64 {
        let blocks = left.as_chunks::<32>().0.iter().zip(right.as_chunks::<32>().0);
        at = 32 * blocks.take_while(|(left, right)| left == right).count();
    }
    while let (Some(&left), Some(&right)) = (left[at..].first_chunk(), right[at..].first_chunk()) {
        let (left, right) = (u64::from_le_bytes(left), u64::from_le_bytes(right));
        // The lowest bit that this sets is the top bit of the first zero character.
        let ends = left.wrapping_sub(lowest_bits) & !left & lowest_bits << (8 * W - 1);
        let stops = left ^ right | if STRINGS { ends } else { 0 };
        if stops != 0 {
            return Some((at + stops.trailing_zeros() as usize / 8) / W);
        }
        at += 8;
    }
    let mut rest = units::<W>(&left[at..]).zip(units::<W>(&right[at..]));
    rest.position(|(left, right)| left != right || (STRINGS && left == 0)).map(|index| at / W + index)
}
