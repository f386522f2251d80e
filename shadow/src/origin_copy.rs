//! Copies the origins of long ranges many words at a time.

use crate::Memory;
use crate::host::Plane;
use cpu::Origin;

const WORDS: usize = 16;
const GROUP: u64 = 4 * WORDS as u64;
/// A heap block's bytes have consecutive origins for this long.
const STRETCH: u64 = 4096;

impl Memory {
    /// Both ranges are in the window.
    pub(crate) fn copy_origins_in_bulk(&mut self, to: u64, from: u64, length: u64) {
        if length < STRETCH || self.journal.is_some() || to.abs_diff(from) < length + 4 {
            return self.copy_origins_in_groups(to, from, length);
        }
        let mut done = 0;
        while done < length {
            let (to, from) = (to + done, from + done);
            let offset = self.heap.live_block(from).map_or(0, |block| from - block.start);
            let words = (STRETCH - offset % STRETCH).min(length - done) & !3;
            let is_whole = words > 0 && to.is_multiple_of(4);
            let step = if is_whole { words } else { (4 - to % 4).min(length - done) };
            if !(is_whole && self.copy_stretch(to, from, step)) {
                self.copy_origins_in_groups(to, from, step);
            }
            done += step;
        }
    }

    /// Deals with whole words whose bytes are all defined, or all still where they were created.
    fn copy_stretch(&mut self, to: u64, from: u64, length: u64) -> bool {
        let stored = ((from & 3) + length).next_multiple_of(4);
        self.planes.first_nonzero_in_runs(Plane::V, from, length).is_none()
            || self.planes.first_nonzero_in_runs(Plane::Origin, from & !3, stored).is_none()
                && self.copy_implicit_origins(to, from, length)
    }

    /// Does nothing, and returns false, unless the source's numbers are consecutive.
    #[inline(always)]
    fn copy_implicit_origins(&mut self, to: u64, from: u64, length: u64) -> bool {
        let ends = [from, from + length - 1].map(|address| self.implicit_origin(address));
        let is_one_run = ends[0] != Origin::UNKNOWN && ends[1].0.wrapping_sub(ends[0].0) == length as u32 - 1;
        if is_one_run {
            self.set_rising_origins(to, length, ends[0]);
        }
        is_one_run
    }

    fn copy_origins_in_groups(&mut self, to: u64, from: u64, length: u64) {
        if length < 2 * GROUP || self.journal.is_some() {
            return self.copy_origins(to, from, length);
        }
        let (first, count) = (to / GROUP, (to % GROUP + length).div_ceil(GROUP));
        let backwards = to > from && to - from < length + 4;
        for step in 0..count {
            let group = GROUP * (first + if backwards { count - 1 - step } else { step });
            let (start, end) = (group.max(to), (group + GROUP).min(to + length));
            let source = from + (start - to);
            if end - start < GROUP || !self.copy_group(start, source) {
                self.copy_origins(start, source, end - start);
            }
        }
    }

    /// Does nothing, and returns false, if the words need looking at one by one.
    #[inline(always)]
    fn copy_group(&mut self, to: u64, from: u64) -> bool {
        if self.planes.read(Plane::V, from) == [0; GROUP as usize] {
            return true;
        }
        let stored: [u8; GROUP as usize] = self.planes.read(Plane::Origin, from & !3);
        let words: [u32; WORDS] = std::array::from_fn(|at| u32::from_le_bytes(stored.as_chunks().0[at]));
        let last = u32::from_le_bytes(self.planes.read(Plane::Origin, (from + GROUP - 1) & !3));
        let is_uniform = words == [last; WORDS];
        if is_uniform && last == 0 {
            return self.copy_implicit_origins(to, from, GROUP);
        }
        let are_stored =
            is_uniform || from.is_multiple_of(4) && words.iter().fold(true, |all, &word| all & (word != 0));
        if are_stored {
            let moved = words.map(|word| word.wrapping_add(from.wrapping_sub(to) as u32).to_le_bytes());
            self.planes.slice_mut(Plane::Origin, to, GROUP).copy_from_slice(moved.as_flattened());
        }
        are_stored
    }
}

#[cfg(test)]
mod tests {
    use crate::Guest;
    use crate::heap::{Family, Request, StackId};
    use cpu::Origin;

    const SIZE: u64 = 40_000;

    #[test]
    fn groups_give_the_origins_that_single_words_do() {
        let (mut guest, mut random) = (Guest::new().unwrap(), fastrand::Rng::with_seed(3));
        let (memory, request) = (
            &mut guest.memory,
            Request { size: SIZE, alignment: None, family: Family::Malloc, stack: StackId(1) },
        );
        for _ in 0..300 {
            let (seed, length) = (
                random.u64(..),
                if random.bool() { random.u64(128..3000) } else { random.u64(4000..20_000) },
            );
            let [to, from] =
                [(); 2].map(|()| random.u64(..SIZE - length) & if random.bool() { !3 } else { !0 });
            let [grouped, plain] = [true, false].map(|grouped| {
                let (block, mut random) =
                    (memory.allocate(&request).unwrap(), fastrand::Rng::with_seed(seed));
                for _ in 0..12 {
                    let (start, length) = (block + random.u64(..SIZE - 800), random.u64(..800));
                    match random.u8(..3) {
                        0 => memory.define(start, length),
                        1 => memory.set_origin(start, length, Origin(random.u32(1 << 20..1 << 30))),
                        _ => memory.set_rising_origins(start, length, Origin(random.u32(1 << 20..1 << 30))),
                    }
                }
                let undefined: Vec<u64> =
                    (0..length).filter(|at| memory.shadow(block + from + at, 1) != [0]).collect();
                if grouped {
                    memory.copy_origins_in_bulk(block + to, block + from, length);
                } else {
                    memory.copy_origins(block + to, block + from, length);
                }
                undefined.iter().map(|at| memory.origin_at(block + to + at)).collect::<Vec<_>>()
            });
            assert_eq!(grouped, plain, "{length} bytes from {from} to {to}");
        }
    }
}
