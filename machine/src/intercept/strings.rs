//! The `mem*`, `str*`, `wmem*` and `wcs*` functions. `W` is the size of a character.
//!
//! The C library's versions read whole vectors, past terminators and outside blocks. These depend
//! on exactly the bytes that the C standard says they do.

use cpu::Value;
use cpu::ir::Width;
use shadow::bytes::equal_bytes;
use shadow::layout::PAGE;

use super::access::unit;
use super::call::{Call, Exit, Replacement, Returned};
use super::search::{self, difference, last_position, position, position_or_end};

pub(super) const UNLIMITED: u64 = u64::MAX;

/// Where several names share an address, the first here is taken. That is why `memmove` precedes
/// `memcpy`: overlap is no error in a function that is both.
pub(super) const FUNCTIONS: &[(&str, Replacement)] = &[
    ("memmove", move_memory::<1>),
    ("memcpy", copy_memory::<1, false>),
    ("mempcpy", copy_memory::<1, true>),
    ("memset", set_memory::<1>),
    ("memcmp", compare::<1, false, true>),
    ("bcmp", compare::<1, false, true>),
    ("__memcmpeq", compare::<1, false, true>),
    ("memchr", find_in_memory::<1, true>),
    ("rawmemchr", find_in_memory::<1, false>),
    ("memrchr", find_last_in_memory),
    ("strlen", measure::<1, false>),
    ("strnlen", measure::<1, true>),
    ("strcmp", compare::<1, true, false>),
    ("strncmp", compare::<1, true, true>),
    ("strcasecmp", compare_folded::<false, false>),
    ("strncasecmp", compare_folded::<true, false>),
    ("strcasecmp_l", compare_folded::<false, true>),
    ("strncasecmp_l", compare_folded::<true, true>),
    ("strchr", find_in_string::<1, false>),
    ("strchrnul", find_in_string::<1, true>),
    ("strrchr", find_last_in_string::<1>),
    ("strstr", find_substring),
    ("strspn", |call| span(call, true)),
    ("strcspn", |call| span(call, false)),
    ("strpbrk", find_any),
    ("strcpy", copy_string::<1, false>),
    ("stpcpy", copy_string::<1, true>),
    ("strncpy", copy_padded::<1, false>),
    ("stpncpy", copy_padded::<1, true>),
    ("strcat", append::<1, false>),
    ("strncat", append::<1, true>),
    ("wmemmove", move_memory::<4>),
    ("wmemcpy", copy_memory::<4, false>),
    ("wmempcpy", copy_memory::<4, true>),
    ("wmemset", set_memory::<4>),
    ("wmemcmp", compare::<4, false, true>),
    ("wmemchr", find_in_memory::<4, true>),
    ("wcslen", measure::<4, false>),
    ("wcsnlen", measure::<4, true>),
    ("wcscmp", compare::<4, true, false>),
    ("wcsncmp", compare::<4, true, true>),
    ("wcschr", find_in_string::<4, false>),
    ("wcsrchr", find_last_in_string::<4>),
    ("wcscpy", copy_string::<4, false>),
    ("wcpcpy", copy_string::<4, true>),
    ("wcsncpy", copy_padded::<4, false>),
    ("wcpncpy", copy_padded::<4, true>),
    ("wcscat", append::<4, false>),
    ("wcsncat", append::<4, true>),
    ("__memmove_chk", |call| fortified(call, move_memory::<1>)),
    ("__memcpy_chk", |call| fortified(call, copy_memory::<1, false>)),
    ("__mempcpy_chk", |call| fortified(call, copy_memory::<1, true>)),
    ("__memset_chk", |call| fortified(call, set_memory::<1>)),
    ("__wmemset_chk", |call| fortified(call, set_memory::<4>)),
    ("__strncpy_chk", |call| fortified(call, copy_padded::<1, false>)),
    ("__stpncpy_chk", |call| fortified(call, copy_padded::<1, true>)),
    ("__strcpy_chk", |call| fortified_string(call, copy_string::<1, false>)),
    ("__stpcpy_chk", |call| fortified_string(call, copy_string::<1, true>)),
];

/// A `_FORTIFY_SOURCE` function whose fourth argument is the room for its third.
#[inline(always)]
fn fortified(call: &mut Call, plain: Replacement) -> Returned {
    if call.number(3) < call.unchecked(2).bits { Err(call.runtime.buffer_overflow()) } else { plain(call) }
}

fn fortified_string(call: &mut Call, plain: Replacement) -> Returned {
    let (from, room) = (call.unchecked(1).bits, call.number(2));
    let length = search::first::<1>(&call.guest.memory, from, room, |bytes| position::<1>(bytes, 0))?;
    if length == room { Err(call.runtime.buffer_overflow()) } else { plain(call) }
}

#[inline(always)]
fn limit<const BOUNDED: bool>(call: &mut Call, argument: usize) -> u64 {
    if BOUNDED { call.number(argument) } else { UNLIMITED }
}

/// See [`search::short`].
#[inline(always)]
fn short_search<const N: usize>(
    call: &mut Call,
    starts: [u64; N],
    limit: u64,
    stops: impl Fn([&[u8; 16]; N]) -> u16,
) -> Option<(u64, [u8; N])> {
    let found @ (index, _) = search::short(&call.guest.memory, starts, limit, stops)?;
    for start in starts {
        call.check_bounds::<1>(start, limit.min(index + 1), false);
    }
    Some(found)
}

/// The index of the first `sought` among `limit` characters, or else `limit`.
#[inline(always)]
pub(super) fn index_of<const W: usize>(call: &mut Call, start: u64, sought: u32, limit: u64) -> Returned {
    let stops = |[bytes]: [&_; 1]| equal_bytes(bytes, &[sought as u8; 16]);
    match (W == 1).then(|| short_search(call, [start], limit, stops)).flatten() {
        Some((index, _)) => Ok(index),
        None => general_index_of::<W>(call, start, sought, limit),
    }
}

#[inline(never)]
fn general_index_of<const W: usize>(call: &mut Call, start: u64, sought: u32, limit: u64) -> Returned {
    let index = search::first::<W>(&call.guest.memory, start, limit, |bytes| position::<W>(bytes, sought))?;
    call.check_searched::<W>(start, index + u64::from(index < limit), [sought]);
    Ok(index)
}

fn move_memory<const W: usize>(call: &mut Call) -> Returned {
    let (to, from, count) = (call.pointer(0), call.pointer(1), call.number(2));
    let length = count.saturating_mul(W as u64);
    call.check_bounds::<W>(to, length, true);
    call.copy::<W>(to, from, length)?;
    Ok(to)
}

fn copy_memory<const W: usize, const RETURNS_END: bool>(call: &mut Call) -> Returned {
    let (to, from, count) = (call.pointer(0), call.pointer(1), call.number(2));
    let length = count.saturating_mul(W as u64);
    // Compilers copy a struct that is assigned to itself with `memcpy`.
    if to != from || RETURNS_END {
        call.check_disjoint((to, length), (from, length), Some(count));
    }
    call.check_bounds::<W>(to, length, true);
    call.copy::<W>(to, from, length)?;
    Ok(if RETURNS_END { to + length } else { to })
}

fn set_memory<const W: usize>(call: &mut Call) -> Returned {
    let (to, value, count) = (call.pointer(0), call.unchecked(1), call.number(2));
    call.check_bounds::<W>(to, count.saturating_mul(W as u64), true);
    call.fill::<W>(to, count, value)?;
    Ok(to)
}

fn measure<const W: usize, const BOUNDED: bool>(call: &mut Call) -> Returned {
    let (start, limit) = (call.pointer(0), limit::<BOUNDED>(call, 1));
    index_of::<W>(call, start, 0, limit)
}

fn compare<const W: usize, const STRINGS: bool, const BOUNDED: bool>(call: &mut Call) -> Returned {
    let (left, right, limit) = (call.pointer(0), call.pointer(1), limit::<BOUNDED>(call, 2));
    let stops = |[left, right]: [&_; 2]| {
        !equal_bytes(left, right) | if STRINGS { equal_bytes(left, &[0; 16]) } else { 0 }
    };
    match (W == 1).then(|| short_search(call, [left, right], limit, stops)).flatten() {
        Some((_, [left, right])) => Ok(u32::from(left).wrapping_sub(right.into()).into()),
        None => general_compare::<W, STRINGS>(call, left, right, limit),
    }
}

#[inline(never)]
fn general_compare<const W: usize, const STRINGS: bool>(
    call: &mut Call,
    left: u64,
    right: u64,
    limit: u64,
) -> Returned {
    let stop = search::first_pair::<W>(&call.guest.memory, (left, right), limit, difference::<W, STRINGS>)?;
    let undecided = call.check_compared::<W, false>(left, right, stop.map_or(limit, |(index, ..)| index + 1));
    let (left, right) = stop.map_or((0, 0), |(_, left, right)| (left as i32, right as i32));
    let order = if W == 1 { left - right } else { left.cmp(&right) as i32 } as u32;
    undecided.map_or(Ok(order.into()), |origin| Err(Exit::UndefinedSign(order, origin)))
}

/// Compares strings by the lower case of the thread's locale, or of the one that is `GIVEN`.
fn compare_folded<const BOUNDED: bool, const GIVEN: bool>(call: &mut Call) -> Returned {
    let (left, right, limit) = (call.pointer(0), call.pointer(1), limit::<BOUNDED>(call, 2));
    let locale = GIVEN.then(|| call.pointer(2 + usize::from(BOUNDED)));
    let table = call.runtime.lower_case_table(call.guest, locale)?;
    let fold = |byte: u8| table.map_or(byte.to_ascii_lowercase(), |table| table[4 * usize::from(byte)]);
    let stop = search::first_pair::<1>(&call.guest.memory, (left, right), limit, |left, right| {
        left.iter().zip(right).position(|(&left, &right)| left == 0 || fold(left) != fold(right))
    })?;
    let order = stop.map_or(0, |(_, left, right)| i32::from(fold(left as u8)) - i32::from(fold(right as u8)));
    call.check_compared::<1, true>(left, right, stop.map_or(limit, |(index, ..)| index + 1));
    Ok(u64::from(order as u32))
}

fn find_in_memory<const W: usize, const BOUNDED: bool>(call: &mut Call) -> Returned {
    let (start, sought, limit) = (call.pointer(0), call.character::<W>(1), limit::<BOUNDED>(call, 2));
    let index = index_of::<W>(call, start, sought, limit)?;
    Ok(if index < limit { start + index * W as u64 } else { 0 })
}

fn find_last_in_memory(call: &mut Call) -> Returned {
    let (start, sought, length) = (call.pointer(0), call.character::<1>(1), call.number(2));
    let end = start.saturating_add(length);
    let (mut low, mut found) = (end, None);
    while found.is_none() && low > start {
        let high = low;
        low = ((high - 1) / PAGE * PAGE).max(start);
        found =
            last_position::<1>(call.guest.memory.bytes(low, high - low)?, sought).map(|at| low + at as u64);
    }
    let reached = found.unwrap_or(start);
    call.check_searched::<1>(reached, end - reached, [sought]);
    Ok(found.unwrap_or(0))
}

fn find_in_string<const W: usize, const OR_END: bool>(call: &mut Call) -> Returned {
    let (start, sought) = (call.pointer(0), call.character::<W>(1));
    let stops = |[bytes]: [&_; 1]| equal_bytes(bytes, &[sought as u8; 16]) | equal_bytes(bytes, &[0; 16]);
    if W == 1
        && let Some((index, [stop])) = short_search(call, [start], UNLIMITED, stops)
    {
        return Ok(if OR_END || stop == sought as u8 { start + index } else { 0 });
    }
    let index = search::first::<W>(&call.guest.memory, start, UNLIMITED, |bytes| {
        position_or_end::<W>(bytes, sought)
    })?;
    call.check_searched::<W>(start, index + 1, [sought, 0]);
    let stop = start + index * W as u64;
    Ok(if OR_END || unit::<W>(call.guest.memory.bytes(stop, W as u64)?) == sought { stop } else { 0 })
}

fn find_last_in_string<const W: usize>(call: &mut Call) -> Returned {
    let (start, sought) = (call.pointer(0), call.character::<W>(1));
    let count =
        search::first::<W>(&call.guest.memory, start, UNLIMITED, |bytes| position::<W>(bytes, 0))? + 1;
    call.check_searched::<W>(start, count, [sought, 0]);
    let found = last_position::<W>(call.guest.memory.bytes(start, count * W as u64)?, sought);
    Ok(found.map_or(0, |index| start + (index * W) as u64))
}

fn find_substring(call: &mut Call) -> Returned {
    let (start, needle) = (call.pointer(0), call.pointer(1));
    let needle_length = index_of::<1>(call, needle, 0, UNLIMITED)?;
    let memory = &call.guest.memory;
    let needle = memory.bytes(needle, needle_length)?;
    // The text is measured a piece at a time, or finding every match in it would take quadratic time.
    let (mut known, mut found) = (0, needle.is_empty().then_some(0));
    let mut has_ended = false;
    while found.is_none() && !has_ended {
        let piece = (PAGE - (start + known) % PAGE).min(known + 256);
        let length = search::first::<1>(memory, start + known, piece, |bytes| position::<1>(bytes, 0))?;
        let from = known.saturating_sub(needle_length);
        (known, has_ended) = (known + length, length < piece);
        found = memchr::memmem::find(memory.bytes(start + from, known - from)?, needle)
            .map(|at| from + at as u64);
    }
    let members = ByteSet::of(needle).with(0);
    call.check_searched::<1>(start, found.map_or(known + 1, |at| at + needle_length), members.iter());
    Ok(found.map_or(0, |at| start + at))
}

#[derive(Clone, Copy)]
struct ByteSet([u64; 4]);

impl ByteSet {
    fn of(bytes: &[u8]) -> ByteSet {
        bytes.iter().fold(ByteSet([0; 4]), |set, &byte| set.with(byte))
    }

    fn with(mut self, byte: u8) -> ByteSet {
        self.0[usize::from(byte / 64)] |= 1 << (byte % 64);
        self
    }

    fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 != 0
    }

    fn iter(self) -> impl Iterator<Item = u32> + Clone {
        (0..=u8::MAX).filter(move |&byte| self.has(byte)).map(u32::from)
    }
}

/// How many leading characters of a string are all `inside` a set, or all outside it.
fn span(call: &mut Call, inside: bool) -> Returned {
    let (start, members) = (call.pointer(0), call.pointer(1));
    let count = index_of::<1>(call, members, 0, UNLIMITED)?;
    let set = ByteSet::of(call.guest.memory.bytes(members, count + u64::from(!inside))?);
    let stop = |bytes: &[u8]| bytes.iter().position(|&byte| set.has(byte) != inside);
    let length = search::first::<1>(&call.guest.memory, start, UNLIMITED, stop)?;
    call.check_searched::<1>(start, length + 1, set.iter());
    Ok(length)
}

fn find_any(call: &mut Call) -> Returned {
    let stop = call.unchecked(0).bits.wrapping_add(span(call, false)?);
    Ok(if call.guest.memory.read(stop, Width::W8)? == 0 { 0 } else { stop })
}

fn copy_string<const W: usize, const RETURNS_END: bool>(call: &mut Call) -> Returned {
    let (to, from) = (call.pointer(0), call.pointer(1));
    let length = index_of::<W>(call, from, 0, UNLIMITED)? * W as u64;
    call.check_disjoint((to, length + W as u64), (from, length + W as u64), None);
    call.check_bounds::<W>(to, length + W as u64, true);
    call.copy::<W>(to, from, length + W as u64)?;
    Ok(if RETURNS_END { to + length } else { to })
}

fn copy_padded<const W: usize, const RETURNS_END: bool>(call: &mut Call) -> Returned {
    let (to, from, room) = (call.pointer(0), call.pointer(1), call.number(2));
    let count = index_of::<W>(call, from, 0, room)?;
    let (length, read) = (count * W as u64, room.min(count + 1) * W as u64);
    call.check_disjoint((to, room.saturating_mul(W as u64)), (from, read), Some(room));
    call.check_bounds::<W>(to, room.saturating_mul(W as u64), true);
    call.copy::<W>(to, from, length)?;
    call.fill::<W>(to + length, room - count, Value::defined(0))?;
    Ok(if RETURNS_END { to + length } else { to })
}

fn append<const W: usize, const BOUNDED: bool>(call: &mut Call) -> Returned {
    let (to, from, limit) = (call.pointer(0), call.pointer(1), limit::<BOUNDED>(call, 2));
    let kept = index_of::<W>(call, to, 0, UNLIMITED)? * W as u64;
    let count = index_of::<W>(call, from, 0, limit)?;
    let (length, read) = (count * W as u64, limit.min(count + 1) * W as u64);
    call.check_disjoint((to, kept + length + W as u64), (from, read), BOUNDED.then_some(limit));
    call.check_bounds::<W>(to, kept + length + W as u64, true);
    call.copy::<W>(to + kept, from, length)?;
    call.fill::<W>(to + kept + length, 1, Value::defined(0))?;
    Ok(to)
}
