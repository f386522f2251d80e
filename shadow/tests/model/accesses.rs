//! The loads and stores that instructions make, and the shortcuts for defined ones.

use cpu::ir::Width;
use cpu::{Origin, OriginPair, Slot, Value, VectorValue};
use fastrand::Rng;
use shadow::heap::Settings;
use shadow::layout::RED_ZONE;
use shadow::{Access, Guest};

use crate::ranges::step;
use crate::reference::{Byte, Reference, Source, fresh_guest, seeded};

const SIZES: [u64; 12] = [1, 2, 4, 8, 1, 2, 4, 8, 10, 16, 32, 64];

fn width_of(size: u64) -> Option<Width> {
    [Width::W8, Width::W16, Width::W32, Width::W64].into_iter().find(|width| width.bytes() == size)
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// The first undefined byte of four, or else the first.
fn first_undefined(value: &VectorValue, lane: usize) -> usize {
    (4 * lane..4 * lane + 4).find(|&byte| value.undefined_at(byte)).unwrap_or(4 * lane)
}

fn check_load(guest: &mut Guest, reference: &Reference, address: u64, size: u64) {
    let bytes = reference.slice(address..address + size);
    let context = format!("{size} bytes at {address:#x}: {bytes:x?}");
    let bad = bytes.iter().rev().fold(0, |bad, byte| bad << 1 | u64::from(!byte.is_addressable));
    assert_eq!(guest.unaddressable_bytes(address, size), bad, "{context}");
    let may_be_partial =
        guest.memory.partial_loads_ok && ![1, 2, 10].contains(&size) && address.is_multiple_of(size);
    let is_valid = bad == 0 || may_be_partial && bytes.iter().any(|byte| byte.is_addressable);
    let data: Vec<_> = bytes.iter().map(|byte| byte.data).collect();
    let shadow: Vec<_> = bytes.iter().map(|byte| if is_valid { byte.undefined } else { 0 }).collect();
    let access = if is_valid { Access::Valid } else { Access::Invalid };

    let mut value = VectorValue::default();
    assert_eq!(guest.load_bytes(address, data.len(), &mut value), Ok(access), "{context}");
    assert_eq!(
        [&value.bits.0[..data.len()], &value.undefined.0[..data.len()]],
        [&data, &shadow],
        "{context}"
    );
    let first_origin = |lane| value.origin_at(first_undefined(&value, lane));
    let mut all_origins = vec![(0..16).map(first_origin).collect::<Vec<_>>()];
    if let Some(width) = width_of(size) {
        let (value, loaded) = guest.load(address, width).unwrap();
        assert_eq!((value.bits, value.undefined, loaded), (word(&data), word(&shadow), access), "{context}");
        let is_defined = bytes.iter().all(|byte| byte.undefined == 0);
        assert_eq!(guest.load_defined(address, width), is_defined.then_some(value.bits), "{context}");
        all_origins.push(vec![value.origins.low(), value.origins.high()]);
    }
    for (lane, origin) in all_origins.into_iter().flat_map(|origins| bytes.chunks(4).zip(origins)) {
        let source = lane.iter().find(|byte| byte.undefined != 0).and_then(|byte| byte.source);
        assert!(!is_valid || source.is_none_or(|source| source.is(&guest.memory, origin)), "{context}");
    }
}

fn store(guest: &mut Guest, reference: &mut Reference, random: &mut Rng, address: u64, size: u64) {
    let old = reference.slice(address..address + size);
    let (is_valid, was_defined) =
        (old.iter().all(|byte| byte.is_addressable), old.iter().all(|byte| byte.undefined == 0));
    let (mut bytes, mut origins, is_defined) = (Vec::new(), [Origin::UNKNOWN; 16], random.bool());
    // A lane's origin is that of its first undefined byte.
    for (lane, origin) in origins.iter_mut().enumerate().take(size.div_ceil(4) as usize) {
        let (source, mut first) = (Source::random(random), None);
        *origin = source.number(&mut guest.memory);
        for index in 0..(size - 4 * lane as u64).min(4) {
            let undefined = if is_defined { 0 } else { random.choice([0, 0, 0xff, 0x10]).unwrap() };
            let source = (undefined != 0).then(|| source.after(index - *first.get_or_insert(index)));
            bytes.push(Byte { undefined, source, ..Byte::defined(random.u8(..)) });
        }
    }
    let (data, shadow): (Vec<_>, Vec<_>) = bytes.iter().map(|byte| (byte.data, byte.undefined)).unzip();
    let access = if is_valid { Access::Valid } else { Access::Invalid };
    let value = || Value {
        bits: word(&data),
        undefined: word(&shadow),
        origins: OriginPair::new(origins[0], origins[1]),
    };
    let is_stored = match (width_of(size), random.u8(..4)) {
        (Some(width), 0) if is_defined => {
            assert_eq!(guest.overwrite_defined(address, width, value().bits), was_defined);
            was_defined
        }
        (Some(width), 1) if is_defined => {
            assert_eq!(guest.initialise(address, width, value().bits), is_valid);
            is_valid
        }
        (Some(width), 0..3) => {
            assert_eq!(guest.store(address, width, value()), Ok(access));
            true
        }
        _ => {
            let mut value = VectorValue::default();
            value.bits.0[..data.len()].copy_from_slice(&data);
            value.undefined.0[..data.len()].copy_from_slice(&shadow);
            (0..16).for_each(|lane| value.set_origin_at(first_undefined(&value, lane), origins[lane]));
            assert_eq!(guest.store_bytes(address, data.len(), &value), Ok(access));
            true
        }
    };
    if is_stored {
        reference.store(address, &bytes);
    }
}

#[test]
fn loads_and_stores_match() {
    let (guest, mut random) = (&mut *fresh_guest(Settings::default()), seeded());
    let mut reference = Reference::new(&mut guest.memory);
    for _ in 0..1500 {
        let window = reference.window(&mut random, 192);
        guest.memory.partial_loads_ok = random.u8(..4) != 0;
        for _ in 0..5 {
            step(&mut guest.memory, &mut reference, &mut random, &window);
        }
        for _ in 0..8 {
            let size = random.choice(SIZES).unwrap();
            let address = random.u64(window.start..=window.end - size);
            let address = if random.bool() { address } else { (address - address % size).max(window.start) };
            check_load(guest, &reference, address, size);
            store(guest, &mut reference, &mut random, address, size);
            reference.assert_matches(&mut guest.memory, address - 8..address + size + 8, &(address, size));
        }
    }
}

#[test]
fn an_access_faults_exactly_if_it_leaves_its_mapping() {
    let guest = &mut *fresh_guest(Settings::default());
    let end = Reference::new(&mut guest.memory).area.end;
    for (width, room) in
        SIZES.into_iter().filter_map(width_of).flat_map(|width| (0..10).map(move |room| (width, room)))
    {
        let (address, value) = (end - room, Value::defined(0));
        let completed = [
            guest.load(address, width).is_ok(),
            guest.load_defined(address, width).is_some(),
            guest.store(address, width, value).is_ok(),
            guest.overwrite_defined(address, width, 0),
            guest.initialise(address, width, 0),
            guest.memory.compare_exchange(address, width, 0, 0).is_ok(),
        ];
        assert_eq!(completed, [width.bytes() <= room; 6], "{width:?} with {room} bytes left");
    }
}

#[test]
fn the_stack_ends_below_its_red_zone() {
    let guest = &mut *fresh_guest(Settings::default());
    let area = Reference::new(&mut guest.memory).area;
    guest.memory.undefine(area.start, area.end - area.start);
    (guest.cpu.stack.start, guest.cpu.stack.end) = (area.start, area.end);
    let pointer = area.end - 1000;
    guest.cpu.set(Slot::RSP, pointer);
    for (depth, size) in (0..300).chain([4096, 1 << 20]).flat_map(|depth| SIZES.map(|size| (depth, size))) {
        let address = pointer - depth;
        let bad =
            (0..size).filter(|byte| address + byte < pointer - RED_ZONE).fold(0, |bad, byte| bad | 1 << byte);
        assert_eq!(guest.unaddressable_bytes(address, size), bad, "{size} bytes at depth {depth}");
        let access = guest.store_bytes(address, size as usize, &VectorValue::default()).unwrap();
        assert_eq!(access == Access::Valid, bad == 0, "{size} bytes at depth {depth}");
        // What was stored in the red zone is forgotten at the next call or return.
        guest.release_stack();
        assert!(guest.memory.shadow(address, depth.min(size)).iter().all(|&byte| byte == 0xff) || bad != 0);
        guest.memory.undefine(address, size);
    }
}
