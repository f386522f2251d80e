//! Every operation of `Memory` on a range, at all lengths and alignments.

use std::ops::Range;

use fastrand::Rng;
use shadow::heap::Settings;
use shadow::layout::{GUEST_END, GUEST_START};
use shadow::{Fault, Memory};

use crate::reference::{Byte, Reference, Source, fresh_guest, range_within, seeded};

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Write,
    Define,
    Undefine,
    UndefineWithOneOrigin,
    UndefineWithRisingOrigins,
    Forbid,
    Allow,
    Reset,
    Copy,
    CopyShadow,
}
use Operation::*;

const OPERATIONS: [Operation; 14] = [
    Write,
    Define,
    Undefine,
    Undefine,
    UndefineWithOneOrigin,
    UndefineWithRisingOrigins,
    Forbid,
    Allow,
    Allow,
    Reset,
    Copy,
    Copy,
    Copy,
    CopyShadow,
];

/// Does one random thing to both memories, within aligned `bounds`, and says what it was.
pub fn step(
    memory: &mut Memory,
    reference: &mut Reference,
    random: &mut Rng,
    bounds: &Range<u64>,
) -> (Operation, Range<u64>, u64) {
    let (operation, mut range) = (random.choice(OPERATIONS).unwrap(), range_within(random, bounds));
    if matches!(operation, UndefineWithRisingOrigins | Reset) {
        // These are for frames and pages.
        range = range.start & !3..range.end & !3;
    }
    let (start, length, source) = (range.start, range.end - range.start, Source::random(random));
    let near = (start + random.u64(..=140)).saturating_sub(70).clamp(bounds.start, bounds.end - length);
    let from = if random.bool() { near } else { random.u64(bounds.start..=bounds.end - length) };
    let with_source =
        |byte: Byte, offset| Byte { source: byte.is_addressable.then(|| source.after(offset)), ..byte };
    match operation {
        Write => {
            let mut data = vec![0; length as usize];
            random.fill(&mut data);
            memory.write(start, &data).unwrap();
            reference.store(start, &data.into_iter().map(Byte::defined).collect::<Vec<_>>());
        }
        Define => {
            memory.define(start, length);
            reference.update(range.clone(), |_, byte| {
                if byte.is_addressable { Byte::defined(byte.data) } else { byte }
            });
        }
        Undefine | UndefineWithOneOrigin | UndefineWithRisingOrigins => {
            memory.undefine(start, length);
            reference.undefine(range.clone());
            let origin = source.number(memory);
            if matches!(operation, UndefineWithOneOrigin) {
                memory.set_origin(start, length, origin);
                reference.update(range.clone(), |address, byte| with_source(byte, address % 4));
            } else if matches!(operation, UndefineWithRisingOrigins) {
                memory.set_rising_origins(start, length, origin);
                reference.update(range.clone(), |address, byte| with_source(byte, address - start));
            }
            // The neighbours in the first and the last word share the range's origin.
            for edge in [start & !3..start, range.end..range.end.next_multiple_of(4)] {
                reference.update(edge, |_, byte| Byte { source: None, ..byte });
            }
        }
        Forbid => {
            memory.forbid(start, length);
            reference.update(range.clone(), |_, byte| byte.forbidden());
        }
        Allow => {
            memory.allow(start, length);
            reference.update(range.clone(), |_, byte| Byte { is_addressable: true, ..byte });
        }
        Reset => {
            memory.reset(start, length);
            reference.update(range.clone(), |_, byte| Byte::defined(byte.data));
        }
        Copy | CopyShadow => {
            let mut bytes = reference.slice(from..from + length).to_vec();
            if matches!(operation, Copy) {
                memory.copy(start, from, length).unwrap();
            } else {
                memory.copy_shadow(start, from, length);
                bytes
                    .iter_mut()
                    .zip(reference.slice(range.clone()))
                    .for_each(|(new, old)| new.data = old.data);
            }
            reference.store(start, &bytes);
        }
    }
    (operation, range, from)
}

fn assert_searches_match(memory: &Memory, reference: &Reference, range: Range<u64>) {
    let (start, length, bytes) = (range.start, range.end - range.start, reference.slice(range.clone()));
    let first =
        |is_sought: fn(&Byte) -> bool| bytes.iter().position(is_sought).map(|index| start + index as u64);
    let mut reached = start;
    for (part, is_untouched) in memory.parts(start, length) {
        assert!(part.start == reached && !part.is_empty(), "{part:x?} of {range:x?}");
        assert!(!is_untouched || reference.slice(part.clone()).iter().all(|byte| byte.undefined == 0xff));
        reached = part.end;
    }
    assert_eq!(reached, range.end);
    assert_eq!(memory.first_unaddressable(start, length), first(|byte| !byte.is_addressable), "{range:x?}");
    assert_eq!(memory.first_undefined(start, length), first(|byte| byte.undefined != 0), "{range:x?}");
}

#[test]
fn short_ranges_match() {
    let (memory, mut random) = (&mut fresh_guest(Settings::default()).memory, seeded());
    let mut reference = Reference::new(memory);
    for _ in 0..100 {
        let length = random.choice([96, 256, 704]).unwrap();
        let window = reference.window(&mut random, length);
        for _ in 0..60 {
            let done = step(memory, &mut reference, &mut random, &window);
            reference.assert_matches(memory, window.start - 72..window.end + 72, &done);
            assert_searches_match(memory, &reference, range_within(&mut random, &window));
        }
    }
}

/// Long runs of shadow are remapped, not written. Looking at them writes them, so it is done seldom.
#[test]
fn long_ranges_match() {
    let (memory, mut random) = (&mut fresh_guest(Settings::default()).memory, seeded());
    let mut reference = Reference::new(memory);
    let area = reference.area.clone();
    for _ in 0..6 {
        let done: Vec<_> = (0..10).map(|_| step(memory, &mut reference, &mut random, &area)).collect();
        assert_searches_match(memory, &reference, range_within(&mut random, &area));
        reference.assert_matches(memory, area.clone(), &done);
    }
}

#[test]
fn ranges_of_lazy_pages_match() {
    let mut random = seeded();
    for _ in 0..8 {
        let memory = &mut fresh_guest(Settings::default()).memory;
        let mut reference = Reference::in_medium_block(memory);
        let start = reference.area.start + 8 * random.u64(..100_000);
        let window = start..start + 400_000;
        let mut done = Vec::new();
        for _ in 0..12 {
            done.push(step(memory, &mut reference, &mut random, &window));
            assert_searches_match(memory, &reference, range_within(&mut random, &window));
        }
        reference.assert_matches(memory, window, &done);
    }
}

#[test]
fn shadow_moves_to_fresh_pages() {
    let (memory, mut random) = (&mut fresh_guest(Settings::default()).memory, seeded());
    let mut reference = Reference::new(memory);
    let (from, length) = (reference.area.start, 1 << 20);
    for _ in 0..6 {
        let done: Vec<_> =
            (0..4).map(|_| step(memory, &mut reference, &mut random, &(from..from + length))).collect();
        let target = from + length..from + 2 * length;
        memory.reset(target.start, length);
        memory.copy_shadow_to_fresh(target.start, from, length);
        let moved = reference.slice(from..from + length).iter().map(|&byte| Byte { data: 0, ..byte });
        reference.store(target.start, &moved.collect::<Vec<_>>());
        reference.assert_matches(memory, target, &done);
    }
}

#[test]
fn one_bad_byte_is_found_from_every_start_and_length() {
    let memory = &mut fresh_guest(Settings::default()).memory;
    let area = Reference::new(memory).area;
    for bad in area.start + 4090..area.start + 4098 {
        memory.forbid(bad, 1);
        for (start, length) in
            (bad - 200..bad + 9).flat_map(|start| (0..220).map(move |length| (start, length)))
        {
            let expected = (start..start + length).contains(&bad).then_some(bad);
            let found = [memory.first_unaddressable(start, length), memory.first_undefined(start, length)];
            assert_eq!(found, [expected; 2], "{length} bytes from {start:#x}");
        }
        memory.reset(bad, 1);
    }
}

#[test]
fn a_range_that_leaves_its_mapping_faults_and_changes_nothing() {
    let (memory, mut random) = (&mut fresh_guest(Settings::default()).memory, seeded());
    let reference = Reference::new(memory);
    let Range { start, end } = reference.area;
    for _ in 0..200 {
        let (inside, outside) = (random.u64(..9000), random.u64(1..20));
        let (length, ones) = (inside + outside, vec![1; (inside + outside) as usize]);
        for (first, address) in [(end - inside, end), (start - outside, start - outside)] {
            let fault = |write| Err(Fault::Page { address, write, mapped: false });
            assert_eq!(memory.bytes(first, length).map(drop), fault(false));
            assert_eq!(memory.write(first, &ones), fault(true));
            assert_eq!(memory.copy(start + 10_000, first, length), fault(false));
            assert_eq!(memory.copy(first, start + 10_000, length), fault(true));
        }
    }
    reference.assert_matches(memory, start..start + 20_000, &"faults");
    reference.assert_matches(memory, end - 20_000..end, &"faults");
}

#[test]
fn the_planes_end_with_the_window() {
    let memory = &mut fresh_guest(Settings::default()).memory;
    for (start, length, inside) in [
        (GUEST_START - 100, 170, GUEST_START..GUEST_START + 70),
        (GUEST_END - 70, 170, GUEST_END - 70..GUEST_END),
        (GUEST_END - 3, u64::MAX, GUEST_END - 3..GUEST_END),
    ] {
        memory.forbid(start, length);
        assert_eq!(memory.shadow(start, length), vec![0xff; inside.clone().count()]);
        assert_eq!(memory.first_unaddressable(start, length), Some(inside.start));
        assert_eq!(memory.first_undefined(start, length), Some(inside.start));
        assert!(memory.is_addressable(inside.start - 1) && memory.is_addressable(inside.end));
        assert!(!memory.is_addressable(inside.end - 1) && memory.bytes(start, length).is_err());
        // The window's first and last bytes can be copied from and to.
        let (elsewhere, count) = (GUEST_START + 4096, inside.end - inside.start);
        memory.copy_shadow(elsewhere, inside.start, count);
        memory.reset(start, length);
        assert_eq!(memory.first_undefined(start, length), None);
        memory.copy_shadow(inside.start, elsewhere, count);
        assert_eq!(memory.shadow(start, length), vec![0xff; count as usize]);
        memory.reset(start, length);
        memory.reset(elsewhere, count);
    }
    for (start, length) in [(0, 100), (GUEST_END, 100), (u64::MAX - 5, 100)] {
        memory.forbid(start, length);
        memory.copy_shadow(start, GUEST_START, length);
        memory.copy_shadow(GUEST_START, start, length);
        assert_eq!(memory.first_undefined(start, length).or(memory.first_unaddressable(start, length)), None);
    }
}
