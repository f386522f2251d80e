//! Where blocks lie. This is bookkeeping only: it never touches guest memory.
//!
//! A span is a run of pages cut into equal slots. A block starts at its slot's start, and the rest
//! of the slot is the redzone both after it and before the next. A block too big for any size class
//! has a span to itself. Placement depends only on the sequence of requests.

use std::collections::BTreeSet;
use std::ops::Range;

use super::runs::Runs;
use super::{AREA, Family, Placement, Request, StackId, classes};
use crate::layout::{MEDIUM_BLOCKS, PAGE};

/// Spans lie densely here, so that huge pages can back them. Their memory is kept for reuse.
pub(super) const DENSE: Range<u64> = AREA.start..AREA.start + (120 << 30);
/// Large blocks lie here, each in memory of its own that goes back to the host.
pub(super) const SPARSE: Range<u64> = DENSE.end..MEDIUM_BLOCKS.start - (1 << 30);
const SPARSE_UNIT: u64 = 2 << 20;

/// While the address space is limited, blocks count as large from this size, so that freeing them makes room.
const LARGE_UNDER_LIMIT: u64 = 1 << 20;

/// The part of the heap's area that a block lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tier {
    Dense,
    Sparse,
    Medium,
}

impl Tier {
    #[inline(always)]
    pub(super) fn at(address: u64) -> Tier {
        match address {
            _ if address < SPARSE.start => Tier::Dense,
            _ if address < SPARSE.end => Tier::Sparse,
            _ => Tier::Medium,
        }
    }
}

pub(super) const MOST_SLOTS: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Vacant,
    Live,
    Quarantined,
}

/// All that is kept for a block, in eight bytes.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub(super) struct Record {
    pub(super) allocated: StackId,
    /// Added to the span's `size_base`.
    size: u16,
    pub(super) state: State,
    /// The family in the low two bits, and above them one more than the log of the alignment.
    kind: u8,
}

impl Record {
    #[inline(always)]
    fn new(request: &Request, size: u16) -> Record {
        let alignment = request.alignment.map_or(0, |alignment| alignment.trailing_zeros() as u8 + 1);
        let kind = request.family as u8 | alignment << 2;
        Record { allocated: request.stack, size, state: State::Live, kind }
    }

    #[inline(always)]
    pub(super) fn family(self) -> Family {
        [Family::Malloc, Family::New, Family::NewArray, Family::Custom][usize::from(self.kind & 3)]
    }

    #[inline(always)]
    pub(super) fn alignment(self) -> Option<u64> {
        (self.kind >> 2).checked_sub(1).map(|log| 1 << log)
    }
}

/// Names a slot by its span and its place there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SlotId(u32);

impl SlotId {
    #[inline(always)]
    fn new(span: u32, slot: usize) -> SlotId {
        SlotId(span * MOST_SLOTS as u32 + slot as u32)
    }

    #[inline(always)]
    pub(super) fn span(self) -> usize {
        self.0 as usize / MOST_SLOTS
    }

    #[inline(always)]
    pub(super) fn slot(self) -> usize {
        self.0 as usize % MOST_SLOTS
    }
}

/// A slot that holds a block, live or quarantined.
#[derive(Clone, Copy)]
pub(super) struct Occupant {
    pub(super) id: SlotId,
    pub(super) start: u64,
    pub(super) size: u64,
    pub(super) record: Record,
}

#[derive(Default)]
#[repr(C, align(64))]
struct Span {
    /// The address of the first slot.
    start: u64,
    /// Where its slots' records start in the arena's table.
    first_record: usize,
    slots: u32,
    size_base: u64,
    /// Zero, like `reciprocal`, in a span of one block.
    stride: u32,
    /// 2³² / `stride`, rounded up, which divides offsets within a span exactly.
    reciprocal: u32,
    run: Range<u64>,
    vacancies: u32,
    vacant: [u64; MOST_SLOTS / 64],
}

impl Span {
    /// A span is reused only with this many vacancies, so that blocks allocated one after the other
    /// share cache lines and pages.
    #[inline(always)]
    fn reuse_threshold(&self) -> u32 {
        self.slots.div_ceil(4)
    }
}

#[derive(Default)]
struct Class {
    /// Vacant slots taken out of `span`'s bitmap, counted from `first_slot`.
    at_hand: u64,
    span: u32,
    first_slot: u32,
    /// Other spans worth reusing, by address.
    reusable: BTreeSet<(u64, u32)>,
}

pub(super) struct Arena {
    /// The first is empty, and owns whatever nobody else does.
    spans: Vec<Span>,
    unused_spans: Vec<u32>,
    /// Each span has a power of two of these.
    records: Vec<Record>,
    /// Where unused runs of records start, by the log of their length.
    unused_records: [Vec<usize>; MOST_SLOTS.ilog2() as usize + 1],
    classes: [Class; classes::COUNT],
    /// By tier.
    runs: [Runs; 3],
    /// The least distance between two blocks.
    gap: u64,
    least_alignment: u64,
    placement: Placement,
}

impl Arena {
    pub(super) fn new(gap: u64, least_alignment: u64, placement: Placement) -> Arena {
        Arena {
            spans: vec![Span::default()],
            unused_spans: Vec::new(),
            records: Vec::new(),
            unused_records: Default::default(),
            classes: std::array::from_fn(|_| Class::default()),
            runs: [
                Runs::new(DENSE.start..DENSE.end - SPARSE_UNIT, PAGE.ilog2()),
                Runs::new(SPARSE, SPARSE_UNIT.ilog2()),
                Runs::new(MEDIUM_BLOCKS.start..MEDIUM_BLOCKS.end - 4 * SPARSE_UNIT, PAGE.ilog2()),
            ],
            gap,
            least_alignment,
            placement,
        }
    }

    pub(super) fn dense_frontier(&self) -> u64 {
        self.runs[Tier::Dense as usize].frontier()
    }

    #[inline(always)]
    fn gap_after(&self, request: &Request) -> u64 {
        let least = self.gap.max(request.size.min(self.placement.matching_gap));
        if request.size > 192 && self.placement.growing_gap {
            least.max(grown_gap(request.size))
        } else {
            least
        }
    }

    /// Finds room for a block and records it as live. `is_limited` says that `RLIMIT_AS` is set.
    #[inline(always)]
    pub(super) fn place(&mut self, request: &Request, is_limited: bool) -> Option<u64> {
        let alignment = request.alignment.unwrap_or(0).max(self.least_alignment);
        if request.size > classes::LARGEST_STRIDE || alignment > PAGE {
            return self.place_alone(request, alignment, is_limited);
        }
        let room = ((request.size + self.gap_after(request)).max(self.placement.smallest_stride) + alignment
            - 1)
            & !(alignment - 1);
        if room > classes::LARGEST_STRIDE {
            return self.place_alone(request, alignment, is_limited);
        }
        let index = classes::of(room);
        if self.classes[index].at_hand == 0 {
            self.restock(index)?;
        }
        let class = &mut self.classes[index];
        let slot = class.first_slot + class.at_hand.trailing_zeros();
        class.at_hand &= class.at_hand - 1;
        let span = &self.spans[class.span as usize];
        self.records[span.first_record + slot as usize] = Record::new(request, request.size as u16);
        Some(span.start + u64::from(slot * span.stride))
    }

    #[inline(never)]
    fn restock(&mut self, index: usize) -> Option<()> {
        let mut id = self.classes[index].span;
        let current = &self.spans[id as usize];
        let ahead = current.vacant.iter().skip(self.classes[index].first_slot as usize / 64 + 1);
        let mut word = self.classes[index].first_slot as usize / 64 + 1;
        if ahead.fold(0, |any, bits| any | bits) == 0 {
            word = 0;
            if current.vacancies < current.reuse_threshold().max(1) {
                id = match self.classes[index].reusable.pop_first() {
                    Some((_, id)) => id,
                    None => self.new_span(classes::stride(index))?,
                };
            }
        }
        let span = &mut self.spans[id as usize];
        word += span.vacant[word..].iter().position(|&bits| bits != 0)?;
        let class = &mut self.classes[index];
        (class.span, class.first_slot) = (id, word as u32 * 64);
        class.at_hand = std::mem::take(&mut span.vacant[word]);
        span.vacancies -= class.at_hand.count_ones();
        Some(())
    }

    fn new_span(&mut self, stride: u64) -> Option<u32> {
        let (id, run) = self.claim((stride * 4).max(self.placement.smallest_span), Tier::Dense)?;
        let slots = ((run.end - run.start) / stride) as usize;
        let ones = |count: usize| u64::MAX.unbounded_shr(64 - count.min(64) as u32);
        self.spans[id as usize] = Span {
            start: run.start,
            first_record: self.claim_records(slots),
            slots: slots as u32,
            size_base: 0,
            stride: stride as u32,
            reciprocal: (1u64 << 32).div_ceil(stride) as u32,
            run,
            vacancies: slots as u32,
            vacant: std::array::from_fn(|word| ones(slots.saturating_sub(word * 64))),
        };
        Some(id)
    }

    #[inline(never)]
    fn place_alone(&mut self, request: &Request, alignment: u64, is_limited: bool) -> Option<u64> {
        let (Placement { medium_block, large_block, .. }, size) =
            (self.placement, request.size.max(alignment));
        let tier = match medium_block {
            _ if size >= large_block => Tier::Sparse,
            Some(_) if is_limited && size >= LARGE_UNDER_LIMIT => Tier::Sparse,
            Some(least) if size >= least && !is_limited => Tier::Medium,
            _ => Tier::Dense,
        };
        let large = tier != Tier::Dense;
        // A large block has no neighbour to lend it a redzone. Its lead varies so that several
        // arrays walked in step do not fall into the same cache sets.
        let lead = if large { (self.gap + request.size % 61 * 64).next_multiple_of(64) } else { 0 };
        let slack = if large || alignment > PAGE { alignment } else { 0 };
        let (id, run) =
            self.claim(request.size.checked_add(slack)?.checked_add(lead + self.gap_after(request))?, tier)?;
        let start = (run.start + lead).next_multiple_of(alignment);
        let first_record = self.claim_records(1);
        self.records[first_record] = Record::new(request, 0);
        self.spans[id as usize] =
            Span { start, first_record, slots: 1, size_base: request.size, run, ..Span::default() };
        Some(start)
    }

    /// They are all vacant.
    fn claim_records(&mut self, slots: usize) -> usize {
        let count = slots.next_power_of_two();
        self.unused_records[count.ilog2() as usize].pop().unwrap_or_else(|| {
            self.records.resize(self.records.len() + count, Record::default());
            self.records.len() - count
        })
    }

    #[inline(always)]
    fn record_index(&self, id: SlotId) -> usize {
        self.spans[id.span()].first_record + id.slot()
    }

    fn claim(&mut self, bytes: u64, tier: Tier) -> Option<(u32, Range<u64>)> {
        let id = self.unused_spans.last().copied().unwrap_or(self.spans.len() as u32);
        let run = self.runs[tier as usize].claim(bytes, id)?;
        if self.unused_spans.pop().is_none() {
            self.spans.push(Span::default());
        }
        Some((id, run))
    }

    #[inline(always)]
    fn owner(&self, address: u64) -> Option<u32> {
        let [dense, sparse, medium] = &self.runs;
        dense.owner(address).or_else(|| medium.owner(address)).or_else(|| sparse.owner(address))
    }

    /// Where the next slot after the one that holds `address` starts, whether or not it has a block.
    pub(super) fn next_start(&self, address: u64) -> Option<u64> {
        let span = &self.spans[self.owner(address)? as usize];
        let Some(offset) = address.checked_sub(span.start) else { return Some(span.start) };
        match offset.checked_div(span.stride.into()).map(|slot| slot + 1) {
            Some(next) if next < span.slots.into() => Some(span.start + next * u64::from(span.stride)),
            _ => Some(self.spans[self.owner(span.run.end)? as usize].start),
        }
    }

    /// The block whose slot holds `address`, which may lie past the block's end.
    #[inline(always)]
    pub(super) fn find(&self, address: u64) -> Option<Occupant> {
        let id = self.owner(address)?;
        let span = &self.spans[id as usize];
        let slot = ((address.checked_sub(span.start)? * u64::from(span.reciprocal)) >> 32) as usize;
        self.occupant(id, slot)
    }

    #[inline(always)]
    fn occupant(&self, id: u32, slot: usize) -> Option<Occupant> {
        let span = &self.spans[id as usize];
        let record = (slot < span.slots as usize)
            .then(|| self.records[span.first_record + slot])
            .filter(|record| record.state != State::Vacant)?;
        let start = span.start + slot as u64 * u64::from(span.stride);
        let size = span.size_base + u64::from(record.size);
        Some(Occupant { id: SlotId::new(id, slot), start, size, record })
    }

    #[inline(always)]
    pub(super) fn get(&self, id: SlotId) -> Option<Occupant> {
        self.occupant(id.span() as u32, id.slot())
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, id: SlotId) {
        crate::host::prefetch(&self.records[self.record_index(id)]);
    }

    /// The pages set aside for a block's span.
    pub(super) fn run(&self, id: SlotId) -> Range<u64> {
        self.spans[id.span()].run.clone()
    }

    #[inline(always)]
    pub(super) fn quarantine(&mut self, id: SlotId) {
        let index = self.record_index(id);
        self.records[index].state = State::Quarantined;
    }

    /// Makes a slot free for reuse.
    #[inline(always)]
    pub(super) fn vacate(&mut self, id: SlotId) {
        let span = &mut self.spans[id.span()];
        self.records[span.first_record + id.slot()].state = State::Vacant;
        span.vacant[id.slot() / 64] |= 1 << (id.slot() % 64);
        span.vacancies += 1;
        if span.vacancies == span.reuse_threshold() || span.vacancies == span.slots {
            self.offer(id.span() as u32);
        }
    }

    /// Lets its class reuse a span or, if it is empty, any class reuse its pages.
    #[inline(never)]
    fn offer(&mut self, id: u32) {
        let span = &self.spans[id as usize];
        if span.stride != 0 {
            let class = &mut self.classes[classes::of(span.stride.into())];
            if class.span == id {
                return;
            }
            if span.vacancies < span.slots {
                class.reusable.insert((span.start, id));
                return;
            }
            class.reusable.remove(&(span.start, id));
        }
        let Span { run, first_record, slots, .. } = std::mem::take(&mut self.spans[id as usize]);
        self.unused_records[slots.next_power_of_two().ilog2() as usize].push(first_record);
        self.runs[Tier::at(run.start) as usize].give_back(run);
        self.unused_spans.push(id);
    }

    /// How many slots each span has.
    pub(super) fn slot_counts(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().map(|span| span.slots as usize)
    }

    /// Every live block, by address.
    pub(super) fn live(&self) -> impl Iterator<Item = Occupant> {
        let mut ids: Vec<u32> = (0..self.spans.len() as u32).collect();
        ids.sort_unstable_by_key(|&id| self.spans[id as usize].start);
        ids.into_iter()
            .flat_map(move |id| {
                (0..self.spans[id as usize].slots as usize).filter_map(move |slot| self.occupant(id, slot))
            })
            .filter(|block| block.record.state == State::Live)
    }
}

/// AddressSanitizer adds a redzone that grows with the block, and rounds the sum up to one of four
/// steps in each doubling. Blocks that have pages of their own get a sixteenth, within limits.
#[inline]
fn grown_gap(size: u64) -> u64 {
    if size > 128 << 10 {
        return (size / 16).clamp(2 * PAGE, 16 * PAGE);
    }
    let room =
        size + if size <= 448 { 64 } else { ((size + 1024).next_power_of_two() / 32).clamp(128, 2048) };
    room.next_multiple_of(1 << (room.ilog2() - 2)) - size
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const GAP: u64 = 24;

    fn request(size: u64, alignment: Option<u64>) -> Request {
        Request { size, alignment, family: Family::NewArray, stack: StackId(size as u32) }
    }

    #[test]
    fn random_blocks_are_aligned_apart_and_found() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut arena, mut ends, mut starts) =
            (Arena::new(GAP, 16, Placement::default()), BTreeMap::new(), Vec::new());
        for step in 0..60_000 {
            // The heap grows and shrinks in turn, so that spans are made, emptied and reused.
            if !starts.is_empty() && random.u32(..4) < 1 + step / 10_000 % 2 * 2 {
                let start = starts.swap_remove(random.usize(..starts.len()));
                ends.remove(&start);
                arena.vacate(arena.find(start).unwrap().id);
                assert!(arena.find(start).is_none());
                continue;
            }
            let bits = if random.bool() { 6 } else { random.u32(..27) };
            let size = random.u64(..1 << bits);
            let alignment = (random.u8(..8) == 0).then(|| 1 << random.u32(..23));
            let start = arena.place(&request(size, alignment), false).unwrap();
            assert_eq!(start % alignment.unwrap_or(1).max(16), 0);
            assert!(ends.range(..=start).next_back().is_none_or(|(_, end)| end + GAP <= start));
            assert!(ends.range(start..).next().is_none_or(|(next, _)| start + size + GAP <= *next));
            let found = arena.find(start + random.u64(..=size)).unwrap();
            assert_eq!((found.start, found.size, found.record.alignment()), (start, size, alignment));
            assert_eq!((found.record.family(), found.record.allocated.0), (Family::NewArray, size as u32));
            ends.insert(start, start + size);
            starts.push(start);
        }
        assert!(arena.live().map(|block| block.start).eq(ends.into_keys()));
    }

    #[test]
    fn one_size_class_reuses_the_pages_of_another() {
        let mut arena = Arena::new(GAP, 16, Placement::default());
        for size in (16..1000).step_by(40) {
            let starts: Vec<_> =
                (0..(1 << 20) / (size + GAP)).map(|_| arena.place(&request(size, None), false)).collect();
            starts.into_iter().for_each(|start| arena.vacate(arena.find(start.unwrap()).unwrap().id));
        }
        assert!(arena.dense_frontier() - DENSE.start < 2 << 20);
    }

    #[test]
    fn impossible_requests_fail() {
        let mut arena = Arena::new(GAP, 16, Placement::default());
        for (size, alignment) in
            [(u64::MAX, None), (1 << 40, None), (1, Some(1 << 62)), (1 << 63, Some(1 << 63))]
        {
            assert_eq!(arena.place(&request(size, alignment), false), None);
        }
    }
}
