//! Guest memory as a plain array of bytes, each with its own shadow. It is too simple to be wrong,
//! so tests give it and the real memory the same operations, and compare the two.

use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cpu::Origin;
use fastrand::Rng;
use shadow::heap::{Family, Heap, Placement, Request, Settings, StackId};
use shadow::layout::PAGE;
use shadow::{Guest, Memory, OriginSource};

/// The process's one guest, with no memory and a new heap.
pub fn fresh_guest(settings: Settings) -> MutexGuard<'static, Guest> {
    static GUEST: LazyLock<Mutex<Guest>> = LazyLock::new(|| Mutex::new(Guest::new().unwrap()));
    let mut guest = GUEST.lock().unwrap_or_else(PoisonError::into_inner);
    *guest.cpu = cpu::Cpu::default();
    let memory = &mut guest.memory;
    for mapping in memory.mappings.remove(0..u64::MAX) {
        memory.reset(mapping.start, mapping.end - mapping.start);
    }
    (memory.heap, memory.origins, memory.partial_loads_ok) = (Heap::new(settings), Default::default(), true);
    guest
}

/// `MODEL_SEED` makes other choices.
pub fn seeded() -> Rng {
    Rng::with_seed(
        std::env::var("MODEL_SEED").map_or(0, |seed| seed.parse().expect("MODEL_SEED is a number")),
    )
}

/// Where an undefined byte was created: in the area's heap block, which is 0, or in a made-up frame.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Source {
    frame: u8,
    offset: u32,
}

const AREA_SIZE: u64 = 2 << 20;

impl Source {
    pub fn random(random: &mut Rng) -> Source {
        Source { frame: random.u8(1..4), offset: random.u32(..1000) }
    }

    pub fn after(self, bytes: u64) -> Source {
        Source { offset: self.offset + bytes as u32, ..self }
    }

    fn source(self) -> OriginSource {
        match self.frame {
            0 => OriginSource::Heap { stack: 0, size: AREA_SIZE },
            frame => OriginSource::Frame { pc: frame.into(), size: 2 * AREA_SIZE },
        }
    }

    pub fn number(self, memory: &mut Memory) -> Origin {
        memory.origins.number(self.source(), self.offset.into())
    }

    pub fn is(self, memory: &Memory, origin: Origin) -> bool {
        memory.origins.explain(origin) == Some((self.source(), Some(self.offset.into())))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Byte {
    pub data: u8,
    pub undefined: u8,
    pub is_addressable: bool,
    /// `None` if the byte is defined, or if any origin would do.
    pub source: Option<Source>,
}

impl Byte {
    pub const fn defined(data: u8) -> Byte {
        Byte { data, undefined: 0, is_addressable: true, source: None }
    }

    pub const fn forbidden(self) -> Byte {
        Byte { data: self.data, undefined: 0xff, is_addressable: false, source: None }
    }
}

fn allocate_area(memory: &mut Memory) -> u64 {
    let request = Request { size: AREA_SIZE, alignment: None, family: Family::Malloc, stack: StackId(0) };
    memory.allocate(&request).unwrap()
}

/// One mapping, with none next to it.
pub struct Reference {
    pub area: Range<u64>,
    block: Range<u64>,
    bytes: Vec<Byte>,
}

impl Reference {
    /// Takes the pages of a large heap block, and makes them all addressable and defined.
    pub fn new(memory: &mut Memory) -> Reference {
        let placement = Placement { large_block: AREA_SIZE, ..Placement::default() };
        memory.heap = Heap::new(Settings { placement, ..Settings::default() });
        let start = allocate_area(memory);
        let area = memory.mappings.at(start).unwrap().range();
        memory.reset(area.start, area.end - area.start);
        let bytes = vec![Byte::defined(0); (area.end - area.start) as usize];
        Reference { area, block: start..start + AREA_SIZE, bytes }
    }

    /// Takes a block of medium size, whose shadow is lazy in every plane, and defines it.
    #[allow(dead_code, reason = "the replaced functions' tests share this file")]
    pub fn in_medium_block(memory: &mut Memory) -> Reference {
        let start = allocate_area(memory);
        memory.define(start, AREA_SIZE);
        memory.bytes_mut(start, AREA_SIZE).unwrap().fill(0);
        let area = start..start + AREA_SIZE;
        Reference { block: area.clone(), area, bytes: vec![Byte::defined(0); AREA_SIZE as usize] }
    }

    /// `length` bytes at either end of the area, or across a page's edge.
    pub fn window(&self, random: &mut Rng, length: u64) -> Range<u64> {
        let start = match random.u8(..8) {
            0 => self.area.start,
            1 => self.area.end - length,
            _ => self.area.start + PAGE * random.u64(16..500) - random.u64(..length / 8) * 8,
        };
        start..start + length
    }

    /// `None` if the byte is not mapped.
    pub fn get(&self, address: u64) -> Option<Byte> {
        self.bytes.get(address.wrapping_sub(self.area.start) as usize).copied()
    }

    pub fn slice(&self, range: Range<u64>) -> &[Byte] {
        &self.bytes[(range.start - self.area.start) as usize..(range.end - self.area.start) as usize]
    }

    /// Replaces each byte of a range, given its address.
    pub fn update(&mut self, range: Range<u64>, mut change: impl FnMut(u64, Byte) -> Byte) {
        for address in range.clone() {
            let byte = &mut self.bytes[(address - self.area.start) as usize];
            *byte = change(address, *byte);
        }
        self.blur_mixed_words(range);
    }

    /// Stores bytes, as an instruction does. Those that are unaddressable take only the data.
    pub fn store(&mut self, start: u64, bytes: &[Byte]) {
        self.update(start..start + bytes.len() as u64, |address, old| {
            let new = Byte { is_addressable: true, ..bytes[(address - start) as usize] };
            if old.is_addressable { new } else { new.forbidden() }
        });
    }

    /// Makes bytes undefined, and created where they are.
    pub fn undefine(&mut self, range: Range<u64>) {
        let block = self.block.clone();
        self.update(range, |address, byte| {
            let source = (byte.is_addressable && block.contains(&address))
                .then(|| Source { frame: 0, offset: (address - block.start) as u32 });
            Byte { undefined: 0xff, source, ..byte }
        });
    }

    /// An aligned word has room for one origin, so it is exact only if its undefined bytes were created side by side.
    fn blur_mixed_words(&mut self, range: Range<u64>) {
        let (first, end) = ((range.start - self.area.start) / 4, (range.end - self.area.start).div_ceil(4));
        for word in &mut self.bytes.as_chunks_mut::<4>().0[first as usize..end as usize] {
            let undefined = word.iter().zip(0..).filter(|(byte, _)| byte.undefined != 0);
            let mut ends = undefined.map(|(byte, index)| byte.source.map(|source| source.after(4 - index)));
            if ends.next().is_some_and(|first| ends.any(|other| other != first)) {
                word.iter_mut().for_each(|byte| byte.source = None);
            }
        }
    }

    /// Makes the real bytes of an aligned range what they are here.
    pub fn impose(&self, memory: &mut Memory, range: Range<u64>) {
        let (start, length, bytes) = (range.start, range.end - range.start, self.slice(range));
        memory.allow(start, length);
        let data: Vec<_> = bytes.iter().map(|byte| byte.data).collect();
        memory.write(start, &data).unwrap();
        for (address, byte) in (start..).zip(bytes).filter(|(_, byte)| byte.undefined != 0) {
            memory.shadow_mut(address, 1)[0] = byte.undefined;
            if !byte.is_addressable {
                memory.forbid(address, 1);
            } else if let Some(source) = byte.source {
                let origin = source.number(memory);
                memory.set_origin(address, 1, Origin(origin.0 - address as u32 % 4));
            }
        }
    }

    /// Compares a range, as far as it lies in the area.
    #[track_caller]
    pub fn assert_matches(&self, memory: &mut Memory, range: Range<u64>, context: &dyn std::fmt::Debug) {
        let range = range.start.max(self.area.start)..range.end.min(self.area.end);
        let (start, length) = (range.start, range.end - range.start);
        let (data, shadow) =
            (memory.bytes(start, length).unwrap().to_vec(), memory.shadow(start, length).to_vec());
        for (index, (address, expected)) in (start..).zip(self.slice(range)).enumerate() {
            let source = expected.source.filter(|source| {
                let origin = memory.origin_at(address);
                source.is(memory, origin)
            });
            let is_addressable = memory.is_addressable(address);
            let real = Byte { data: data[index], undefined: shadow[index], is_addressable, source };
            assert_eq!(real, *expected, "at {address:#x}, after {context:x?}");
        }
    }
}

/// A range inside `bounds`. Short ones are as likely as long ones.
pub fn range_within(random: &mut Rng, bounds: &Range<u64>) -> Range<u64> {
    let room = bounds.end - bounds.start;
    let longest = if random.bool() { room } else { room.min(2 << random.u32(..room.ilog2())) };
    let length = random.u64(..=longest);
    let start = match random.u8(..8) {
        0 => bounds.start,
        1 => bounds.end - length,
        _ => bounds.start + random.u64(..=room - length),
    };
    start..start + length
}
