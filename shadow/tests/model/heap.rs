//! The heap, against a list of blocks: only live bytes are addressable, and freed blocks wait.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use shadow::heap::{Block, Family, Placement, Request, Settings, StackId, Usage};
use shadow::{Memory, OriginSource};

use crate::reference::{fresh_guest, seeded};

/// Blocks of this size leave the quarantine first.
const BIG: u64 = 1_000_000;

/// A live block's bytes, with `None` for those that are undefined.
type Contents = Vec<Option<u8>>;

struct Model {
    settings: Settings,
    live: BTreeMap<u64, (Block, Contents)>,
    quarantine: VecDeque<Block>,
    usage: Usage,
}

fn is_forbidden(memory: &Memory, address: u64) -> bool {
    memory.mappings.at(address).is_none()
        || !memory.is_addressable(address) && memory.shadow(address, 1) == [0xff]
}

/// Every offset of a small block, and the ends and a sample of a large one.
fn offsets(size: u64) -> impl Iterator<Item = u64> {
    let middle = size.min(100)..size.saturating_sub(100).max(size.min(100));
    (0..middle.start).chain(middle.clone().step_by(1 + size as usize / 97)).chain(middle.end..size)
}

impl Model {
    fn request(&self, random: &mut Rng, stack: u32) -> Request {
        let size = match random.u8(..100) {
            0 => random.choice([BIG, 1 << 20, 2 << 20]).unwrap() + random.u64(..80) - 40,
            1..15 => (64 << random.u32(..11)) + random.u64(..80) - 40,
            _ => random.u64(..130),
        };
        let alignment = (random.u8(..8) == 0).then(|| 1 << random.u32(..22));
        let family = random.choice([Family::Malloc, Family::New, Family::NewArray]).unwrap();
        Request { size, alignment, family, stack: StackId(stack) }
    }

    fn allocated(&mut self, start: u64, request: &Request, contents: Contents) {
        while self.quarantine.iter().map(|block| block.size.max(16)).sum::<u64>() > self.settings.quarantine {
            self.quarantine.remove(self.quarantine.iter().position(|block| block.size >= BIG).unwrap_or(0));
        }
        let Request { size, alignment, family, stack } = *request;
        assert_eq!(start % alignment.unwrap_or(1).max(self.settings.alignment), 0);
        let redzone = self.settings.redzone;
        let reach = |size: u64| match size {
            ..=448 => redzone.max(size.min(64)),
            _ => redzone.max((size / 32).clamp(128, 2048)),
        };
        for other in self.live.values().map(|(block, _)| block).chain(&self.quarantine) {
            assert!(
                other.end() + reach(other.size) <= start || start + size + reach(size) <= other.start,
                "{other:x?}"
            );
        }
        self.live.insert(
            start,
            (Block { start, size, alignment, family, allocated: stack, freed: None }, contents),
        );
        (self.usage.allocations, self.usage.bytes_allocated) =
            (self.usage.allocations + 1, self.usage.bytes_allocated + size);
    }

    fn freed(&mut self, start: u64, stack: StackId) {
        let (block, _) = self.live.remove(&start).unwrap();
        self.quarantine.push_back(Block { freed: Some(stack), ..block });
        (self.usage.frees, self.usage.bytes_freed) =
            (self.usage.frees + 1, self.usage.bytes_freed + block.size);
    }

    fn check_live(&self, memory: &Memory, start: u64) {
        let (block, contents) = &self.live[&start];
        for offset in offsets(block.size) {
            let (address, expected) = (start + offset, contents[offset as usize]);
            assert!(memory.is_addressable(address), "byte {offset} of {block:x?}");
            let (data, shadow) = (memory.bytes(address, 1).unwrap()[0], memory.shadow(address, 1)[0]);
            let expected =
                expected.map_or((self.settings.allocation_fill.unwrap_or(data), 0xff), |data| (data, 0));
            assert_eq!((data, shadow), expected, "byte {offset} of {block:x?}");
            assert_eq!(memory.heap.live_block(address), Some(*block));
        }
        assert_eq!(memory.heap.live_block(start), Some(*block));
        assert_eq!(memory.first_unaddressable(start, block.size), None);
        assert_eq!(memory.first_unaddressable(start, block.size + 1), Some(block.end()));
        for address in
            (start - self.settings.redzone..start).chain(block.end()..block.end() + self.settings.redzone)
        {
            assert!(is_forbidden(memory, address), "{address:#x} beside {block:x?}");
            assert!(address == start || memory.heap.live_block(address).is_none());
        }
        for address in [start - 1, start, block.end()] {
            assert_eq!(memory.heap.describe(address), Some(*block), "{address:#x}");
        }
    }

    fn check_freed(&self, memory: &mut Memory, block: Block) {
        for address in offsets(block.size).map(|offset| block.start + offset) {
            assert!(is_forbidden(memory, address) && memory.heap.live_block(address).is_none(), "{block:x?}");
            assert!(self.settings.free_fill.is_none_or(|fill| memory.bytes(address, 1) == Ok(&[fill])));
        }
        assert_eq!(memory.heap.describe(block.start + block.size / 2), Some(block));
        assert_eq!(memory.free(block.start, StackId(0)), None);
    }

    /// Frees every block and pushes it out of the quarantine. No large block's pages stay mapped.
    fn drain(&self, memory: &mut Memory) {
        self.live.keys().for_each(|&start| assert!(memory.free(start, StackId(0)).is_some()));
        let request = Request { size: 100_000, alignment: None, family: Family::Malloc, stack: StackId(0) };
        for _ in 0..=1 + self.settings.quarantine / request.size {
            let start = memory.allocate(&request).unwrap();
            memory.free(start, request.stack);
        }
        assert_eq!(
            memory.mappings.iter().count(),
            1 + usize::from(self.settings.placement.medium_block.is_some())
        );
    }

    fn step(&mut self, memory: &mut Memory, random: &mut Rng, number: u32) {
        let (request, chosen) = (self.request(random, number), random.choice(self.live.keys().copied()));
        let blank = |byte| vec![byte; request.size as usize];
        // The heap grows and shrinks in turn.
        let start = match (random.u32(..10) + number / 400 % 2 * 3, chosen) {
            (0..3, _) | (_, None) => {
                let start = memory.allocate(&request).unwrap();
                self.allocated(start, &request, blank(None));
                if let Some(offset) = random.u64(..).checked_rem(request.size) {
                    let (origin, size) = (memory.origin_at(start + offset), request.size);
                    assert_eq!(
                        memory.origins.explain(origin),
                        Some((OriginSource::Heap { stack: number, size }, Some(offset)))
                    );
                }
                start
            }
            (3..5, _) => {
                let start = memory.allocate_zeroed(&request).unwrap();
                self.allocated(start, &request, blank(Some(0)));
                start
            }
            (5, Some(old)) => {
                let (block, mut contents) = self.live[&old].clone();
                contents.resize(request.size as usize, None);
                let start = memory.reallocate(&block, &request).unwrap();
                self.allocated(start, &request, contents);
                self.freed(old, request.stack);
                start
            }
            (6 | 7, Some(start)) => {
                let contents = &mut self.live.get_mut(&start).unwrap().1;
                let first = random.usize(..=contents.len());
                let (length, byte) = (random.usize(..=contents.len() - first), random.u8(1..));
                contents[first..first + length].fill(Some(byte));
                memory.write(start + first as u64, &vec![byte; length]).unwrap();
                start
            }
            (_, Some(start)) => {
                self.check_live(memory, start);
                assert_eq!(memory.free(start + 1, request.stack), None);
                assert_eq!(memory.free(start, request.stack), Some(self.live[&start].0));
                self.freed(start, request.stack);
                return self.check_freed(memory, *self.quarantine.back().unwrap());
            }
        };
        self.check_live(memory, start);
        // The next to leave shows whether any has left early.
        if let Some(&oldest) = self.quarantine.front() {
            self.check_freed(memory, oldest);
        }
        let usage = memory.heap.usage();
        assert_eq!((usage, usage.live_blocks()), (self.usage, self.live.len() as u64));
        assert_eq!(usage.live_bytes(), self.live.values().map(|(block, _)| block.size).sum());
    }
}

#[test]
fn blocks_match() {
    let (usual, mut random) = (Settings::default(), seeded());
    for settings in [
        Settings { quarantine: 3000, ..usual },
        Settings { quarantine: 2_500_000, ..usual },
        Settings {
            quarantine: 3000,
            placement: Placement { idle_limit: 0, large_block: 2 << 20, ..usual.placement },
            ..usual
        },
        Settings {
            quarantine: 2_500_000,
            placement: Placement { medium_block: None, large_block: 1 << 20, ..usual.placement },
            ..usual
        },
        Settings {
            quarantine: 0,
            redzone: 100,
            alignment: 64,
            allocation_fill: Some(3),
            free_fill: Some(5),
            ..usual
        },
    ] {
        let memory = &mut fresh_guest(settings).memory;
        let mut model =
            Model { settings, live: BTreeMap::new(), quarantine: VecDeque::new(), usage: Usage::default() };
        (0..1600).for_each(|number| model.step(memory, &mut random, number));
        model.drain(memory);
    }
}
