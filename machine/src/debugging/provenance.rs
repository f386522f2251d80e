//! Where undefined bits have come from: the pieces of which `why` builds their history.

use std::hash::BuildHasher;

use cpu::ir::Width;
use report::OriginKind;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use shadow::OriginSource;
use shadow::journal::Journal;
use shadow::layout::RED_ZONE;

use super::{Debuggee, Moment, Order, Spot};

/// How far below the stack pointer `alloca` is taken to reach.
const LARGEST_DYNAMIC_FRAME: u64 = 256 << 10;
/// Room for the registers that a function pushes before it uses its red zone.
const PUSHED: u64 = 64;

/// How the bits behind an error were created.
#[derive(Clone, Serialize, Deserialize)]
pub struct TracedOrigin {
    /// Tells this source from others, in every process that replays the run.
    key: u64,
    /// As in "created by a heap allocation".
    pub cause: String,
    /// For stack, the instruction that makes the frame and how far down that reaches.
    pub frame: Option<(u64, u64)>,
}

/// What to follow back from the end of a traced stretch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Subject {
    Error(u64),
    Memory(Spot),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Means {
    Instruction,
    /// Saving a register on the stack.
    Push,
    ReplacedFunction,
    Reallocation,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hop {
    pub moment: Moment,
    pub pc: u64,
    pub means: Means,
    pub to: Spot,
    pub from: Spot,
    /// When `from` was read.
    pub read: Moment,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Trail {
    /// Newest first.
    pub hops: Vec<Hop>,
    /// Where the bits were before those, and a moment when they were there. `None` if they were in
    /// a register when the stretch began, or cannot be followed.
    pub earlier: Option<(Spot, Moment)>,
    /// The stretch moved more bits than can be remembered.
    pub has_overflowed: bool,
}

/// The journal's lengths once an instruction had run.
struct Stamp {
    reads: usize,
    writes: usize,
    moment: Moment,
    pc: u64,
}

fn key_of(source: OriginSource) -> u64 {
    // Bytes in the red zone are numbered anew by each instruction that reads them.
    FxBuildHasher.hash_one(Some(source).filter(|source| !matches!(source, OriginSource::RedZone { .. })))
}

fn spot(address: u64, undefined: &[u8]) -> Spot {
    Spot { address, bits: undefined.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)) }
}

impl Debuggee {
    fn origin_of_error(&self, number: u64) -> Option<cpu::Origin> {
        let mut snapshots = self.machine.checker.diagnostics.snapshots.iter().flatten();
        snapshots.find(|snapshot| snapshot.number == number)?.origin
    }

    /// If the latest instruction has shown an error that was held back, the number to find its branch by.
    pub fn held_branch(&self, number: u64) -> Option<u64> {
        let mut snapshots = self.machine.checker.diagnostics.snapshots.iter().flatten();
        snapshots.find(|snapshot| snapshot.number == number)?.branch
    }

    /// For an error that the latest instruction has shown, or for undefined bits in memory.
    pub fn origin_of(&mut self, subject: Subject) -> Option<TracedOrigin> {
        let origin = match subject {
            Subject::Error(number) => self.origin_of_error(number)?,
            Subject::Memory(spot) => self.machine.guest.origin_at(spot.address),
        };
        let (source, _) = self.machine.guest.memory.origins.explain(origin)?;
        let objects = &self.machine.checker.diagnostics.tracer.objects;
        let frame = match source {
            OriginSource::Frame { pc, size } => Some((pc, size)),
            OriginSource::DynamicFrame { pc } => Some((pc, LARGEST_DYNAMIC_FRAME)),
            OriginSource::RedZone { pc, .. } => objects
                .at(pc)
                .and_then(|object| object.symbol_at(pc))
                .map(|function| (function.address, RED_ZONE + PUSHED)),
            OriginSource::Heap { .. } | OriginSource::Request { .. } => None,
        };
        let cause = match source {
            OriginSource::Heap { .. } => OriginKind::Heap,
            OriginSource::Request { .. } => OriginKind::ClientRequest,
            OriginSource::Frame { .. } | OriginSource::DynamicFrame { .. } | OriginSource::RedZone { .. } => {
                OriginKind::Stack
            }
        };
        Some(TracedOrigin { key: key_of(source), cause: cause.phrase().into(), frame })
    }

    /// The first undefined bits among `bytes`, if those are addressable.
    pub fn undefined_spot(&self, bytes: std::ops::Range<u64>) -> Option<Spot> {
        let memory = &self.machine.guest.memory;
        let first = memory.first_undefined(bytes.start, bytes.end - bytes.start)?;
        memory
            .is_addressable(first)
            .then(|| spot(first, memory.shadow(first, (bytes.end - first).min(4 - first % 4))))
    }

    fn journal(&mut self) -> &mut Journal {
        self.machine.guest.memory.journal.get_or_insert_default()
    }

    /// Steps up to and through the instruction at `last`, and follows `subject` back as far as the
    /// present. It spoils the origins, so the guest must not be run any further.
    pub fn trace(&mut self, last: Moment, subject: Subject, TracedOrigin { key, .. }: TracedOrigin) -> Trail {
        self.begin(Order { until: Some(last), ..Order::default() });
        self.journal().traced = Some(Box::new(move |source| key_of(source) == key));
        let mut stamps: Vec<Stamp> = Vec::new();
        while self.now() <= last && self.machine.kernel.ending().is_none() && !self.journal().is_full() {
            let (moment, pc) = (self.now(), self.machine.guest.cpu.rip);
            self.proceed(None);
            let (reads, writes) = (self.journal().reads.len(), self.journal().writes.len());
            if stamps.last().map_or((0, 0), |stamp| (stamp.reads, stamp.writes)) != (reads, writes) {
                stamps.push(Stamp { reads, writes, moment, pc });
            }
        }
        let (tag, wanted) = match subject {
            Subject::Error(number) => (self.origin_of_error(number), None),
            Subject::Memory(spot) => (Some(self.machine.guest.origin_at(spot.address)), Some(spot)),
        };
        let journal = std::mem::take(self.journal());
        let first = tag.and_then(|tag| journal.read_of(tag)).filter(|_| !journal.is_full());
        let trail = first.map(|read| self.follow(&journal, &stamps, (read, wanted), last));
        Trail { has_overflowed: journal.is_full(), ..trail.unwrap_or_default() }
    }

    fn follow(
        &self,
        journal: &Journal,
        stamps: &[Stamp],
        (first, wanted): (u32, Option<Spot>),
        last: Moment,
    ) -> Trail {
        let read_at = |read: u32| {
            stamps
                .get(stamps.partition_point(|stamp| stamp.reads <= read as usize))
                .map_or(last, |stamp| stamp.moment)
        };
        let read = journal.reads[first as usize];
        let mut place = wanted
            .filter(|wanted| wanted.address == read.address)
            .unwrap_or(spot(read.address, &read.undefined));
        let (mut hops, mut moment, mut writer) = (Vec::new(), read_at(first), read.writes[0]);
        while let Some(number) = writer {
            let write = journal.writes[number as usize];
            let Some(source) = write.read else { break };
            let (read, offset) = (journal.reads[source as usize], (place.address - write.address) as usize);
            // Bits that have only been copied keep their place in the value.
            let kept =
                read.undefined.get(offset).filter(|&&bits| bits & place.bits as u8 == place.bits as u8);
            let (offset, from) = match kept {
                Some(_) => (offset, Spot { address: read.address + offset as u64, ..place }),
                None => (0, spot(read.address, &read.undefined)),
            };
            let stamp = &stamps[stamps.partition_point(|stamp| stamp.writes <= number as usize)];
            let (pc, means) = (stamp.pc, self.means(stamp.pc));
            hops.push(Hop { moment: stamp.moment, pc, means, to: place, from, read: read_at(source) });
            (place, moment, writer) = (from, read_at(source), read.writes[offset]);
        }
        // A write whose source was not traced is found again by the search that goes on from here.
        let is_stuck = hops.is_empty() && writer.is_some() && wanted.is_some();
        Trail { hops, earlier: (!is_stuck).then_some((place, moment)), has_overflowed: false }
    }

    fn means(&self, pc: u64) -> Means {
        let objects = &self.machine.checker.diagnostics.tracer.objects;
        let opcode = self.machine.guest.memory.read(pc, Width::W16).map(u64::to_le_bytes);
        match (objects.replacement(objects.site(pc)), opcode) {
            (Some(name), _) if name.contains("realloc") || name.ends_with("rallocx") => Means::Reallocation,
            (Some(_), _) => Means::ReplacedFunction,
            (None, Ok([0x50..=0x57, ..] | [0x41, 0x50..=0x57, ..])) => Means::Push,
            (None, _) => Means::Instruction,
        }
    }
}
