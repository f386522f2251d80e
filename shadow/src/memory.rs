//! Guest memory and its three planes, by ranges of any size. Nothing here reports anything.
//!
//! Functions that change or search only the planes ignore what lies outside the guest's window.

use crate::declared_stacks::DeclaredStacks;
use crate::heap::Heap;
use crate::host::{LARGE_RUN, LONG_RUN, Plane, Planes};
use crate::host::{fill_falling, fill_words};
use crate::journal::Journal;
use crate::layout::{GUEST_END, GUEST_START, HEAP};
use crate::mappings::Mappings;
use crate::shared::SharedPages;
use crate::{Fault, Origins};
use cpu::Origin;
use cpu::ir::Width;
use std::ops::Range;

pub struct Memory {
    pub mappings: Mappings,
    pub heap: Heap,
    pub origins: Origins,
    /// Present only under a debugger.
    pub journal: Option<Box<Journal>>,
    /// Whether an aligned load may lie partly outside its block.
    pub partial_loads_ok: bool,
    pub(crate) planes: Planes,
    pub(crate) declared_stacks: DeclaredStacks,
    pub(crate) shared: SharedPages,
    /// Holds every byte that was ever forbidden, except by the replaced allocator.
    forbidden_hull: Range<u64>,
}

/// The start and length of the part of a range that is in the window.
#[inline(always)]
fn clamp(address: u64, length: u64) -> (u64, u64) {
    let start = address.clamp(GUEST_START, GUEST_END);
    (start, address.saturating_add(length).clamp(start, GUEST_END) - start)
}

impl Memory {
    pub(crate) fn new(planes: Planes) -> Memory {
        Memory {
            mappings: Mappings::default(),
            heap: Heap::default(),
            origins: Origins::default(),
            journal: None,
            partial_loads_ok: true,
            planes,
            declared_stacks: DeclaredStacks::default(),
            shared: SharedPages::default(),
            forbidden_hull: Range { start: GUEST_END, end: 0 },
        }
    }

    /// Guest bytes, whatever their shadow.
    #[inline(always)]
    pub fn bytes(&self, address: u64, length: u64) -> Result<&[u8], Fault> {
        self.planes.bytes(address, length)
    }

    /// The `N` bytes at `address` and their V plane, if they are readable and in one page.
    #[inline(always)]
    pub fn window<const N: usize>(&self, address: u64) -> Option<(&[u8; N], &[u8; N])> {
        self.planes.window(address)
    }

    /// Guest bytes to change. Their shadow stays as it is.
    #[inline(always)]
    pub fn bytes_mut(&mut self, address: u64, length: u64) -> Result<&mut [u8], Fault> {
        self.planes.bytes_mut(address, length)
    }

    /// A guest integer, whatever its shadow.
    #[inline(always)]
    pub fn read(&self, address: u64, width: Width) -> Result<u64, Fault> {
        self.planes.load(address, width)
    }

    /// Writes bytes and defines those that are addressable.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.bytes_mut(address, bytes.len() as u64)?.copy_from_slice(bytes);
        self.define(address, bytes.len() as u64);
        Ok(())
    }

    /// Stores `new` if memory holds `expected`, atomically, and returns what it held.
    pub fn compare_exchange(
        &mut self,
        address: u64,
        width: Width,
        expected: u64,
        new: u64,
    ) -> Result<u64, Fault> {
        self.planes.compare_exchange(address, width, expected, new)
    }

    /// The same for two neighbours, which must be aligned as one if they are words. Says whether it stored.
    pub fn exchange_pair(
        &mut self,
        address: u64,
        half: Width,
        expected: [u64; 2],
        new: [u64; 2],
    ) -> Result<bool, Fault> {
        let [expected, new] =
            [expected, new].map(|[low, high]| u128::from(high) << half.bits() | u128::from(low));
        match half {
            Width::W64 => self.planes.exchange_wide(address, expected, new),
            _ => {
                Ok(self.compare_exchange(address, Width::W64, expected as u64, new as u64)?
                    == expected as u64)
            }
        }
    }

    /// The V plane of a range, cut to the window.
    #[inline(always)]
    pub fn shadow(&self, address: u64, length: u64) -> &[u8] {
        let (address, length) = clamp(address, length);
        self.planes.slice(Plane::V, address, length)
    }

    /// The V plane to change. Unaddressable bytes must stay all ones.
    #[inline(always)]
    pub fn shadow_mut(&mut self, address: u64, length: u64) -> &mut [u8] {
        let (address, length) = clamp(address, length);
        self.planes.slice_mut(Plane::V, address, length)
    }

    /// Defines the addressable bytes of a range.
    #[inline]
    pub fn define(&mut self, address: u64, length: u64) {
        let (address, length) = clamp(address, length);
        self.journal_host_write(address, length);
        self.planes.fill_zeros(Plane::V, address, length);
        self.undefine_unaddressable(address, length);
    }

    /// Defines a range that is known to be addressable.
    #[inline]
    pub fn define_addressable(&mut self, address: u64, length: u64) {
        let (address, length) = clamp(address, length);
        self.planes.fill_zeros(Plane::V, address, length);
    }

    #[inline]
    fn undefine_unaddressable(&mut self, address: u64, length: u64) {
        let (mut at, end) = (address, address + length);
        while let Some(first) = self.first_unaddressable(at, end - at) {
            at = end.min(first + u64::from(self.a_bits(first).trailing_ones()));
            self.planes.fill_ones(Plane::V, first, at - first);
        }
    }

    /// Makes bytes undefined and created where they are. Their addressability stays.
    #[inline]
    pub fn undefine(&mut self, address: u64, length: u64) {
        let (address, length) = clamp(address, length);
        self.planes.fill_ones(Plane::V, address, length);
        self.clear_origins(address, length);
        self.remember_if_shared(address, length);
    }

    /// Forgets the origins stored for a range, so that its undefined bytes count as created there.
    #[inline(always)]
    pub fn clear_origins(&mut self, address: u64, length: u64) {
        if self.origins.enabled {
            let (address, length) = clamp(address, length);
            self.planes.fill_zeros(Plane::Origin, address & !3, ((address & 3) + length).next_multiple_of(4));
        }
    }

    /// Gives every undefined byte of a range the one `origin`.
    #[inline]
    pub fn set_origin(&mut self, address: u64, length: u64, origin: Origin) {
        let (address, length) = clamp(address, length);
        if self.origins.enabled {
            let (start, bytes) = (address & !3, ((address & 3) + length).next_multiple_of(4));
            fill_falling(
                self.planes.slice_mut(Plane::Origin, start, bytes),
                origin.0.wrapping_sub(start as u32),
            );
        }
    }

    /// Gives a range, from its first byte up, `origin` and the numbers after it.
    #[inline]
    pub fn set_rising_origins(&mut self, address: u64, length: u64, origin: Origin) {
        if origin == Origin::UNKNOWN || !self.origins.enabled {
            return self.clear_origins(address, length);
        }
        let stored = origin.0.wrapping_sub(address as u32);
        let (address, length) = clamp(address, length);
        fill_words(self.planes.slice_mut(Plane::Origin, address & !3, length & !3), stored);
    }

    /// Records that the undefined byte at `address` has `origin`, and its word's others likewise.
    #[inline(always)]
    pub(crate) fn store_origin(&mut self, address: u64, origin: Origin) {
        if self.origins.enabled {
            self.planes.write(
                Plane::Origin,
                address & !3,
                origin.0.wrapping_sub(address as u32).to_le_bytes(),
            );
        }
    }

    /// The origin of an undefined byte. On the running stack, prefer [`crate::Guest::origin_at`].
    #[inline(always)]
    pub fn origin_at(&mut self, address: u64) -> Origin {
        if !self.origins.enabled || !(GUEST_START..GUEST_END).contains(&address) {
            return Origin::UNKNOWN;
        }
        let origin = match u32::from_le_bytes(self.planes.read(Plane::Origin, address & !3)) {
            0 => self.store_implicit_origins(address),
            stored => Origin(stored.wrapping_add(address as u32)),
        };
        self.journal_read(address, origin)
    }

    pub(crate) fn has_stored_origin(&self, address: u64) -> bool {
        (GUEST_START..GUEST_END).contains(&address) && self.planes.read(Plane::Origin, address & !3) != [0; 4]
    }

    /// Works out the origin of a heap byte that has none stored. It is stored for the neighbours too,
    /// where compiled code finds it.
    #[inline(never)]
    fn store_implicit_origins(&mut self, address: u64) -> Origin {
        /// It divides the length of a run of origins.
        const GROUP: u64 = 256;
        let origin = self.implicit_origin(address);
        let block = self.heap.live_block(address).filter(|_| origin != Origin::UNKNOWN);
        if let Some(block) = block.filter(|block| block.start.is_multiple_of(4)) {
            let start = address - (address - block.start) % GROUP;
            let length = (block.end() - start).min(GROUP).next_multiple_of(4);
            let stored = origin.0.wrapping_sub(address as u32);
            for word in self.planes.slice_mut(Plane::Origin, start, length).as_chunks_mut().0 {
                *word = if *word == [0; 4] { stored.to_le_bytes() } else { *word };
            }
        }
        origin
    }

    /// Makes bytes unaddressable.
    #[inline]
    pub fn forbid(&mut self, address: u64, length: u64) {
        let (address, length) = clamp(address, length);
        let hull = &mut self.forbidden_hull;
        *hull = hull.start.min(address)..hull.end.max(address + length);
        self.forbid_in_heap(address, length);
    }

    /// For the replaced allocator, which forbids nothing in a live block.
    #[inline(always)]
    pub(crate) fn forbid_in_heap(&mut self, address: u64, length: u64) {
        self.planes.fill_ones(Plane::V, address, length);
        self.set_a_bits(address..address + length, true, Planes::fill_ones);
    }

    /// Makes bytes addressable. Those that were not are now undefined.
    #[inline(always)]
    pub fn allow(&mut self, address: u64, length: u64) {
        let (address, length) = clamp(address, length);
        self.set_a_bits(address..address + length, false, Planes::fill_zeros);
    }

    #[inline(always)]
    fn set_a_bits(&mut self, range: Range<u64>, set: bool, fill: fn(&mut Planes, Plane, u64, u64)) {
        if range.end - range.start <= 56 {
            return self.set_few_a_bits(range, set);
        }
        if range.end - range.start <= 2 * 56 && range.start.is_multiple_of(8) {
            // Whole words that do not overlap, so that the next change need not wait for these stores.
            let middle = range.end.min(range.start + 64);
            self.set_few_a_bits(range.start..middle, set);
            return self.set_few_a_bits(middle..range.end, set);
        }
        let (first, last) = (range.start.div_ceil(8), range.end / 8);
        for edge in [range.start..first * 8, last * 8..range.end].into_iter().filter(|edge| !edge.is_empty())
        {
            self.set_few_a_bits(edge, set);
        }
        fill(&mut self.planes, Plane::A, first, last - first);
    }

    #[inline(always)]
    fn set_few_a_bits(&mut self, Range { start, end }: Range<u64>, set: bool) {
        let bits = !u64::MAX.unbounded_shl((end - start) as u32) << (start % 8);
        let old = u64::from_le_bytes(self.planes.read(Plane::A, start / 8));
        let new = if set { old | bits } else { old & !bits };
        // Clearing leaves an untouched page so.
        if set || new != old {
            self.planes.write(Plane::A, start / 8, new.to_le_bytes());
        }
    }

    /// Returns a range to its first state, addressable and defined, and frees its shadow. For
    /// memory that is unmapped, mapped over or discarded.
    pub fn reset(&mut self, address: u64, length: u64) {
        let (address, length) = clamp(address, length);
        if length > 0 {
            self.journal_host_write(address, length);
            self.forget_shared(address, length);
            self.declared_stacks.forget(address..address + length);
            self.planes.release(Plane::V, address, length);
            self.planes.release(Plane::Origin, address & !3, length & !3);
            self.set_a_bits(address..address + length, false, Planes::release);
        }
    }

    /// Says that a range is about to be written from end to end. If it is fresh, that saves its faults.
    #[inline(always)]
    pub fn expect_writes(&mut self, address: u64, length: u64) {
        if length >= LARGE_RUN
            && HEAP.contains(&address)
            && length <= HEAP.end - address
            && self.parts(address + length / 2, 1).all(|(_, is_untouched)| is_untouched)
        {
            self.planes.populate_heap_pages(address..address + length);
        }
    }

    /// Asks the host for huge pages behind the V plane of a range.
    pub fn prefer_huge_shadow(&mut self, address: u64, length: u64) {
        let (address, length) = clamp(address, length);
        self.planes.prefer_huge_pages(Plane::V, address, length);
    }

    /// A bit for each of the 56 bytes from `address`, set if it is unaddressable.
    #[inline(always)]
    pub(crate) fn a_bits(&self, address: u64) -> u64 {
        u64::from_le_bytes(self.planes.read(Plane::A, address / 8)) >> (address % 8)
    }

    /// Only the A plane is asked: unmapped memory and the stack count as addressable here.
    #[inline]
    pub fn is_addressable(&self, address: u64) -> bool {
        address >= GUEST_END || self.a_bits(address) & 1 == 0
    }

    /// Only the A plane is asked, as in `is_addressable`.
    #[inline]
    pub fn first_unaddressable(&self, address: u64, length: u64) -> Option<u64> {
        let (address, length) = clamp(address, length);
        let at =
            if length > 56 { self.near_first_unaddressable(address..address + length)? } else { address };
        Some(at + u64::from(self.a_bits(at).trailing_zeros())).filter(|&found| found < address + length)
    }

    /// An address at most eight bytes before the first unaddressable one, unless it is plain that there is none.
    fn near_first_unaddressable(&self, range: Range<u64>) -> Option<u64> {
        // A program may offer a huge buffer to each `read`, and get few bytes or none.
        let hull = &self.forbidden_hull;
        if range.end - range.start >= LONG_RUN && (range.end <= hull.start || hull.end <= range.start) {
            let is_in_block = self.heap.live_block(range.start).is_some_and(|block| range.end <= block.end());
            if is_in_block || range.end <= HEAP.start || HEAP.end <= range.start {
                return None;
            }
        }
        if self.a_bits(range.start) & 0xff != 0 {
            return Some(range.start);
        }
        let first = range.start.div_ceil(8);
        Some(8 * self.planes.first_nonzero(Plane::A, first, range.end.div_ceil(8) - first)?)
    }

    /// The first byte with an undefined bit. Unaddressable bytes have them too.
    #[inline]
    pub fn first_undefined(&self, address: u64, length: u64) -> Option<u64> {
        let (address, length) = clamp(address, length);
        self.planes.first_nonzero(Plane::V, address, length)
    }

    /// Splits a range into parts, and says of each whether it is wholly undefined and untouched.
    /// Reading the shadow of such a part would make it take up memory.
    pub fn parts(&self, address: u64, length: u64) -> impl Iterator<Item = (Range<u64>, bool)> + use<> {
        let (address, length) = clamp(address, length);
        self.planes.runs(Plane::V, address, length).map(|(run, fill)| (run, fill == Some(0xff)))
    }

    /// Copies bytes with their shadows and origins, as `memmove` does.
    #[inline]
    pub fn copy(&mut self, to: u64, from: u64, length: u64) -> Result<(), Fault> {
        self.planes.copy_bytes(to, from, length)?;
        self.copy_shadow(to, from, length);
        Ok(())
    }

    /// Copies bytes alone, as `memmove` does. On a fault nothing is written.
    #[inline(always)]
    pub fn copy_data(&mut self, to: u64, from: u64, length: u64) -> Result<(), Fault> {
        self.planes.copy_bytes(to, from, length)
    }

    /// The fast path of `copy_data`. It also says whether the source and the target are defined.
    #[inline(always)]
    pub fn copy_short_data(&mut self, to: u64, from: u64, length: u64) -> Option<[bool; 2]> {
        self.planes.copy_short(to, from, length)
    }

    /// Copies shadows and origins. Unaddressable bytes of the target stay so.
    #[inline]
    pub fn copy_shadow(&mut self, to: u64, from: u64, length: u64) {
        let length = length.min(clamp(to, length).1).min(clamp(from, length).1);
        if to < GUEST_START || from < GUEST_START || length == 0 {
            return;
        }
        self.adopt_others_writes(from, length);
        let Some(first) = self.first_undefined(from, length) else { return self.define(to, length) };
        if self.origins.enabled {
            self.copy_origins_in_bulk(to + (first - from), first, length - (first - from));
        }
        if length < LONG_RUN || to.abs_diff(from) < length {
            self.planes.copy(Plane::V, to, from, length);
        } else {
            for (run, fill) in self.planes.runs(Plane::V, from, length) {
                let (to, length) = (to + (run.start - from), run.end - run.start);
                match fill {
                    None => self.planes.copy(Plane::V, to, run.start, length),
                    Some(0) => self.planes.fill_zeros(Plane::V, to, length),
                    // The target has origins of its own now, so it must not pass for untouched.
                    Some(fill) => self.planes.slice_mut(Plane::V, to, length).fill(fill),
                }
            }
        }
        self.remember_if_shared(to, length);
        self.undefine_unaddressable(to, length);
    }

    /// Copies shadows and origins to a range that has just been reset, at a cost that depends on how
    /// much of the source was ever undefined.
    pub fn copy_shadow_to_fresh(&mut self, to: u64, from: u64, length: u64) {
        let (from, length) = clamp(from, length);
        for (run, fill) in self.planes.runs(Plane::V, from, length) {
            let parts = if fill.is_some() { vec![run] } else { self.planes.written_shadow(run).collect() };
            for part in parts {
                self.copy_shadow(to + (part.start - from), part.start, part.end - part.start);
            }
        }
    }

    pub(crate) fn copy_origins(&mut self, to: u64, from: u64, length: u64) {
        let words = ((to & 3) + length).div_ceil(4);
        // Overlapping ranges are copied from the end that does not overwrite what is still needed.
        let backwards = to > from && to - from < length + 4;
        for step in 0..words {
            let word = (to & !3) + 4 * if backwards { words - 1 - step } else { step };
            let (start, end) = (word.max(to) - to, (word + 4).min(to + length) - to);
            let shadow = self.planes.slice(Plane::V, from + start, end - start);
            if let Some(at) = shadow.iter().position(|&byte| byte != 0) {
                let mut origin = self.origin_at(from + start + at as u64);
                if self.journal.is_some() {
                    let undefined = self.shadow(from + start, end - start)[at..].to_vec();
                    origin = self.journal_write(to + start + at as u64, &undefined, origin);
                }
                self.store_origin(to + start + at as u64, origin);
            }
        }
    }
}
