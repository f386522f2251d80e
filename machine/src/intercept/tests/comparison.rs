//! Every string function against its plain version: the result, the reports and all of memory.

use std::ops::Range;

use cpu::{OriginPair, Value};
use fastrand::Rng;
use jit::Outcome;
use shadow::Fault;

use super::plain_strings::{Plain, Stop};
use super::reference::{Byte, Reference, Source, seeded};
use super::{Called, Caller, FUNCTIONS};

#[derive(Clone, Copy, PartialEq)]
enum Argument {
    Pointer,
    Count,
    /// A character to search for.
    Sought,
    /// A character to store.
    Filler,
}
use Argument::*;

/// The name of a function's narrow form, and the size of its characters.
fn narrow(name: &str) -> (String, u64) {
    if name == "rawmemchr" {
        return (name.into(), 1);
    }
    let narrow = name.replace("wmem", "mem").replace("wcs", "str").replace("wcp", "stp");
    let width = if narrow == name { 1 } else { 4 };
    (narrow, width)
}

fn signature(name: &str) -> &'static [Argument] {
    match name {
        "strlen" => &[Pointer],
        "strnlen" => &[Pointer, Count],
        "rawmemchr" | "strchr" | "strchrnul" | "strrchr" => &[Pointer, Sought],
        "memchr" | "memrchr" => &[Pointer, Sought, Count],
        "memset" => &[Pointer, Filler, Count],
        "__memset_chk" => &[Pointer, Filler, Count, Count],
        "strcmp" | "strcasecmp" | "strstr" | "strspn" | "strcspn" | "strpbrk" | "strcpy" | "stpcpy"
        | "strcat" => &[Pointer, Pointer],
        "strcasecmp_l" => &[Pointer, Pointer, Pointer],
        "strncasecmp_l" => &[Pointer, Pointer, Count, Pointer],
        "__memmove_chk" | "__memcpy_chk" | "__mempcpy_chk" | "__strncpy_chk" | "__stpncpy_chk" => {
            &[Pointer, Pointer, Count, Count]
        }
        _ => &[Pointer, Pointer, Count],
    }
}

/// Two strings that are much alike, in a window with a few undefined or unaddressable bytes.
struct Layout {
    starts: [u64; 2],
    lengths: [u64; 2],
}

impl Layout {
    fn random(random: &mut Rng, memory: &mut Reference, window: &Range<u64>, width: u64) -> Layout {
        let room = (window.end - window.start) / width;
        let length = random.u64(..room / 3) >> random.choice([0, 0, 0, 2, 4]).unwrap();
        let (shorter, few) = (random.u64(..=length), random.u64(..4));
        let lengths = [length, random.choice([length, length, shorter, few]).unwrap()];
        let last_start = |index: usize| window.end - width * (lengths[index] + 1);
        let first = match random.u8(..8) {
            0 => window.start,
            1 => last_start(0),
            _ => random.u64(window.start..=last_start(0)),
        };
        let second = match random.u8(..12) {
            0 => first,
            1 => first + width * (length + random.u64(..3)),
            2 => first + width * random.u64(..3) - width * (lengths[1] + 2),
            3 => last_start(1),
            _ => random.u64(window.start..=last_start(1)),
        };
        let starts = [first, second.clamp(window.start, last_start(1))];

        let source = Source::random(random);
        let undefined = |address, byte| Byte {
            undefined: 0xff,
            source: Some(source.after(address - window.start)),
            ..byte
        };
        let is_unwritten = random.bool();
        memory.update(window.clone(), |at, _| {
            if is_unwritten { undefined(at, Byte::defined(0)) } else { Byte::defined(0) }
        });
        for (start, length) in starts.into_iter().zip(lengths) {
            let mut text = vec![u32::from(b'a'); length as usize];
            text.push(0);
            for _ in 0..random.u8(..3) {
                text[random.usize(..=length as usize)] = letter(random, width) as u32;
            }
            let bytes = text.iter().flat_map(|letter| letter.to_le_bytes().into_iter().take(width as usize));
            memory.store(start, &bytes.map(Byte::defined).collect::<Vec<_>>());
        }
        for _ in 0..random.choice([0, 1, 1, 1, 2, 3]).unwrap() {
            let (start, length) = random.choice([(starts[0], lengths[0]), (starts[1], lengths[1])]).unwrap();
            let near_end = (start + width * length + random.u64(..3 * width)) - width;
            let anywhere = start + random.u64(..=width * length);
            let flaw = random.choice([start - 1, start, near_end, near_end, anywhere, anywhere]).unwrap();
            let flaw = flaw.clamp(window.start, window.end - 1);
            let (kind, bit) = (random.u8(..3), 1 << random.u8(..8));
            memory.update(flaw..flaw + 1, |address, byte| match kind {
                0 if byte.is_addressable => undefined(address, byte),
                1 if byte.is_addressable => Byte { undefined: bit, ..undefined(address, byte) },
                _ => byte.forbidden(),
            });
        }
        Layout { starts, lengths }
    }

    fn argument(&self, random: &mut Rng, kind: Argument, position: usize, width: u64) -> Value {
        let near =
            |random: &mut Rng| (random.choice(self.lengths).unwrap() + random.u64(..4)).saturating_sub(1);
        let bits = match kind {
            Pointer => self.starts[position % 2],
            Count if random.u8(..4) == 0 => random.u64(..=2 * self.lengths[0]),
            Count => near(random),
            // The rest of the register means nothing.
            Sought | Filler => letter(random, width) | random.u64(..) << (8 * width),
        };
        let is_undefined = random.u8(..if kind == Filler { 3 } else { 40 }) == 0;
        let undefined = if is_undefined { 1 << random.u8(..if kind == Count { 64 } else { 40 }) } else { 0 };
        let undefined = if is_undefined && kind == Filler && random.bool() { u64::MAX } else { undefined };
        Value { bits, undefined, origins: OriginPair::default() }
    }
}

fn letter(random: &mut Rng, width: u64) -> u64 {
    let letters = [0, 0x61, 0x62, 0x41, 0x01, 0x80, 0xe1, 0x6100, 0x8000_0061, 0x0100_0000];
    random.choice(&letters[..if width == 1 { 7 } else { 10 }]).copied().unwrap()
}

fn report<'a>(called: &'a Called, beginning: &str) -> Option<&'a (String, Option<u64>)> {
    called.reports.iter().find(|(headline, _)| headline.starts_with(beginning))
}

fn compare(caller: &mut Caller, memory: &mut Reference, random: &mut Rng, name: &str, window_size: u64) {
    let ((narrow, width), window) = (narrow(name), memory.window(random, window_size));
    let layout = Layout::random(random, memory, &window, width);
    memory.impose(&mut caller.guest.memory, window.clone());
    let kinds = signature(&narrow).iter().copied();
    let arguments: Vec<_> = kinds
        .clone()
        .zip(0..)
        .map(|(kind, position)| layout.argument(random, kind, position, width))
        .collect();
    let argument = |position: usize| arguments.get(position).copied().unwrap_or_default();
    let undefined_bits = |sought| {
        kinds
            .clone()
            .zip(&arguments)
            .filter(|&(kind, _)| kind == sought)
            .fold(0, |all, (_, value)| all | value.undefined)
    };

    let called = caller.call(name, &arguments);
    let mut plain = Plain::new(memory, width);
    let result =
        plain.call(&narrow, std::array::from_fn(|position| argument(position).bits), argument(1).undefined);
    let context = (name, &arguments, &called);
    assert_eq!(called.result.map(|result| result.bits), result.as_ref().ok().copied(), "{context:x?}");
    let end = window.end.max(plain.written_end) + 8;
    match result {
        Err(Stop::Overflow) => {
            assert!(matches!(called.outcome, Outcome::Fault(Fault::Protection)), "{context:x?}")
        }
        Err(Stop::Unmapped) => {
            let is_page_fault = matches!(called.outcome, Outcome::Fault(Fault::Page { .. }));
            assert!(is_page_fault && report(&called, "Invalid").is_some(), "{context:x?}");
            // How much was written before the fault is not specified.
            return memory.impose(
                &mut caller.guest.memory,
                window.start..end.next_multiple_of(4).min(memory.area.end),
            );
        }
        Ok(_) => {
            let undefined = u64::from(plain.is_order_undecided && !plain.is_undecided) << 31;
            assert_eq!(called.result.unwrap().undefined, undefined, "{context:x?}");
            let decides = undefined_bits(Count) != 0 || undefined_bits(Sought) << (64 - 8 * width) != 0;
            for (beginning, is_due) in [
                ("Conditional jump", plain.is_undecided || decides),
                ("Use of uninitialised value", undefined_bits(Pointer) != 0),
                ("Source and destination overlap", plain.overlaps),
            ] {
                assert_eq!(report(&called, beginning).is_some(), is_due, "{beginning}: {context:x?}");
            }
            for (verb, invalid) in [("read", &plain.invalid_reads), ("write", &plain.invalid_writes)] {
                let is_right = match report(&called, &format!("Invalid {verb} of size {width}")) {
                    Some((_, address)) => invalid.values().any(|&lowest| Some(lowest) == *address),
                    None => invalid.is_empty(),
                };
                assert!(is_right, "invalid {verb}s at {invalid:x?}: {context:x?}");
            }
        }
    }
    memory.assert_matches(&mut caller.guest.memory, window.start - 8..end, &context);
}

fn compare_all(names: impl Iterator<Item = &'static str>, window_sizes: &[u64], rounds: usize) {
    let (mut caller, mut random) = (Caller::new(), seeded());
    let mut memory = Reference::new(&mut caller.guest.memory);
    for name in names {
        for &size in window_sizes.iter().cycle().take(rounds) {
            compare(&mut caller, &mut memory, &mut random, name, size);
        }
    }
}

#[test]
fn on_short_strings() {
    compare_all(FUNCTIONS.iter().map(|&(name, _)| name), &[48, 128, 128, 448], 400);
}

#[test]
fn on_strings_that_span_pages() {
    compare_all(FUNCTIONS.iter().map(|&(name, _)| name), &[2400, 2400, 14_000], 12);
}

/// Long writes take care not to touch shadow that has no pages yet.
#[test]
fn on_long_buffers() {
    compare_all(["memmove", "memset"].into_iter(), &[600_000], 8);
}
