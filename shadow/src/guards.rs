//! Keeps the emulator's own memory out of a wild pointer's reach, wherever Linux has put it.
//!
//! Compiled code reads `V_PLANE` above an address before it writes there. From [`SHADOWLESS`] up
//! that is beyond user space. Below, it must be a guard: a mapping that allows no access.

use std::ops::Range;

use crate::layout::{PAGE, RESERVED_END, TIB, V_PLANE};

/// Linux maps nothing from here up, even with five-level paging, unless a hint asks for it.
pub const USER_END: u64 = (1 << 47) - PAGE;
const SHADOWLESS: u64 = USER_END - V_PLANE;
/// How far the emulator's mappings may grow down, and its `brk` heap up. `malloc` uses `mmap` beyond that.
const ROOM: u64 = TIB;

/// Where the emulator's own memory lies.
pub struct Placement {
    /// In ascending order, and under [`USER_END`].
    pub mappings: Vec<Range<u64>>,
    pub program_break: u64,
    /// Where `mmap` would put a page.
    pub next_mapping: u64,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// The pages that hold the V plane's bytes for `range`.
fn shadow_of(range: &Range<u64>) -> Range<u64> {
    (range.start + V_PLANE) / PAGE * PAGE..(range.end + V_PLANE).next_multiple_of(PAGE).min(USER_END)
}

impl Placement {
    /// The guards to map, or `None` if something is in the way of them or of the planes.
    pub fn guards(&self) -> Option<Vec<Range<u64>>> {
        let lowest = self.mappings.first().map_or(USER_END, |first| first.start).min(self.program_break);
        if lowest < RESERVED_END || self.next_mapping < SHADOWLESS + ROOM {
            return None;
        }
        let mut wanted: Vec<_> = self.mappings.iter().map(shadow_of).collect();
        if self.program_break < SHADOWLESS {
            let heap = self.room_for_heap();
            let fence = heap.end..heap.end + PAGE;
            wanted.extend(self.is_free(&fence).then_some(fence));
            wanted.extend((!heap.is_empty()).then(|| shadow_of(&heap)));
        }
        wanted.retain(|guard| !guard.is_empty());
        wanted.sort_by_key(|guard| guard.start);
        wanted.dedup_by(|next, guard| {
            let joins = next.start <= guard.end;
            if joins {
                guard.end = guard.end.max(next.end);
            }
            joins
        });
        wanted.iter().all(|guard| self.is_free(guard)).then_some(wanted)
    }

    fn is_free(&self, range: &Range<u64>) -> bool {
        !self.mappings.iter().any(|mapping| overlap(mapping, range))
    }

    /// The pages that the heap may yet take: those whose shadow is free.
    fn room_for_heap(&self) -> Range<u64> {
        let start = self.program_break.next_multiple_of(PAGE);
        let shadow = shadow_of(&(start..start + ROOM));
        let obstacle = self.mappings.iter().find(|mapping| overlap(mapping, &shadow));
        start..obstacle.map_or(start + ROOM, |mapping| ((mapping.start - V_PLANE) / PAGE * PAGE).max(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::{GUEST_END, RESERVED};

    const MIB: u64 = 1 << 20;
    const GIB: u64 = 1 << 30;
    /// Two thirds of user space.
    const PROGRAM_BASE: u64 = 0x5555_5555_4000;

    /// A start as x86-64 Linux makes it. `random` picks a number of pages below a size in bytes.
    fn placed_by_linux(bits: u32, stack_limit: u64, mut random: impl FnMut(u64) -> u64) -> Placement {
        let program = PROGRAM_BASE + random(PAGE << bits);
        let heap = program + 16 * MIB + random(GIB);
        let stack = USER_END - random(16 * GIB);
        let libraries = USER_END - (stack_limit + 16 * GIB + MIB) - random(PAGE << bits);
        let next_mapping = libraries - 12 * MIB;
        let mappings = vec![
            program..program + 16 * MIB,
            heap..heap + MIB,
            next_mapping + PAGE..libraries,
            stack - 9 * MIB..stack,
        ];
        Placement { mappings, program_break: heap + MIB - 8, next_mapping }
    }

    fn assert_protected(placement: &Placement, guards: &[Range<u64>]) {
        let planes = RESERVED.into_iter().filter(|(_, accessible)| *accessible).map(|(range, _)| range);
        let closed = RESERVED.into_iter().filter(|(_, accessible)| !accessible).map(|(range, _)| range);
        let closed: Vec<_> = closed.chain(guards.iter().cloned()).collect();
        let is_stop = |range: &&Range<u64>| range.end > placement.program_break.next_multiple_of(PAGE);
        let stops = placement.mappings.iter().chain(guards).filter(is_stop);
        let heap =
            placement.program_break.next_multiple_of(PAGE)..stops.map(|stop| stop.start).min().unwrap();
        let later = placement.next_mapping - ROOM..placement.next_mapping;
        for own in placement.mappings.iter().cloned().chain(planes).chain([heap, later]) {
            let shadow = own.start + V_PLANE..(own.end + V_PLANE).min(USER_END);
            let is_guarded =
                closed.iter().any(|guard| guard.start <= shadow.start && shadow.end <= guard.end);
            assert!(shadow.is_empty() || is_guarded, "{own:x?} is exposed by {guards:x?}");
        }
        for (at, guard) in guards.iter().enumerate() {
            assert!(placement.is_free(guard) && guards[..at].iter().all(|other| !overlap(guard, other)));
        }
    }

    #[test]
    fn the_fixed_areas_lie_apart_between_the_guest_and_any_program() {
        assert!(RESERVED.windows(2).all(|pair| pair[0].0.end <= pair[1].0.start));
        assert!(GUEST_END + 4 * GIB < RESERVED[0].0.start);
        assert!(RESERVED.iter().all(|(range, _)| range.end <= RESERVED_END.min(PROGRAM_BASE)));
    }

    #[test]
    fn every_random_start_is_protected() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (bits, stack_limit) in (28..=32).flat_map(|bits| [0, 8 * MIB, TIB].map(|limit| (bits, limit))) {
            for _ in 0..2000 {
                let placement = placed_by_linux(bits, stack_limit, |size| match rng.u8(..8) {
                    0 => 0,
                    1 => size - PAGE,
                    _ => rng.u64(..size / PAGE) * PAGE,
                });
                assert_protected(&placement, &placement.guards().expect("there is room"));
            }
        }
    }

    /// A few starts in a million, at 32 bits. The emulator then starts again.
    #[test]
    fn only_a_shadow_that_meets_the_libraries_or_the_stack_is_refused() {
        let (mut rng, mut refused) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let mut placement = placed_by_linux(32, 8 * MIB, |size| rng.u64(..size / PAGE) * PAGE);
            let target = placement.mappings[rng.usize(2..4)].start - V_PLANE;
            let program = target / PAGE * PAGE - 48 * MIB + rng.u64(..64 * MIB / PAGE) * PAGE;
            if program < PROGRAM_BASE {
                continue;
            }
            let own = program..program + 17 * MIB;
            placement.mappings.splice(..2, [own.start..own.end - MIB, own.end - MIB..own.end]);
            placement.program_break = own.end;
            let guards = placement.guards();
            assert_eq!(guards.is_some(), placement.is_free(&shadow_of(&own)));
            refused += u32::from(guards.inspect(|guards| assert_protected(&placement, guards)).is_none());
        }
        assert!((1000..10_000).contains(&refused), "{refused}");
    }

    #[test]
    fn libraries_that_lie_too_low_are_refused() {
        // An unlimited stack, the legacy layout, and a limit that leaves no room to grow.
        for base in [21 * TIB, 43 * TIB, 94 * TIB] {
            let mut placement = placed_by_linux(28, USER_END - base - 17 * GIB, |_| 0);
            placement.mappings.sort_by_key(|mapping| mapping.start);
            assert_eq!(placement.guards(), None);
        }
    }
}
