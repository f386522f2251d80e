//! Follows undefined bits from place to place, for a debugger.
//!
//! While it traces, each read of undefined bits gives them a *tag* in place of their origin. The
//! rules carry a tag through registers just as they carry an origin, so a later store can say which
//! read its bits came from. Tags stay in the planes, so a traced guest is fit for nothing else.

use crate::{Memory, OriginSource};
use cpu::Origin;
use rustc_hash::FxHashMap;
use std::ops::Range;

const FIRST_TAG: u32 = 0xc000_0000;
/// Tags lie this far apart, because the planes count an origin up and down within its word.
const SPACING: u32 = 64;
/// What the origin plane holds for a word whose bytes are in [`Journal::holders`].
const STORED: Origin = Origin(FIRST_TAG - SPACING / 2);
/// About 400 MB.
const MOST_ENTRIES: usize = 1 << 23;

/// A read of up to four bytes, from the first one that is undefined.
#[derive(Clone, Copy)]
pub struct Read {
    pub address: u64,
    pub undefined: [u8; 4],
    /// For each byte, the write that put it there, if that was traced.
    pub writes: [Option<u32>; 4],
}

/// The same for a write.
#[derive(Clone, Copy)]
pub struct Write {
    pub address: u64,
    pub undefined: [u8; 4],
    /// `None` if the bits were in a register when tracing began.
    pub read: Option<u32>,
}

#[derive(Default)]
pub struct Journal {
    pub watched: Vec<Range<u64>>,
    /// A watched byte that has been given undefined bits.
    pub carried: Option<u64>,
    /// While present, gathers what is defined or mapped anew, which is what the kernel writes.
    pub host_writes: Option<Vec<Range<u64>>>,
    /// Says which sources to trace.
    pub traced: Option<Box<dyn Fn(OriginSource) -> bool + Send>>,
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    /// The latest write of each byte.
    holders: FxHashMap<u64, u32>,
}

fn is_stored(origin: Origin) -> bool {
    (FIRST_TAG - SPACING..FIRST_TAG).contains(&origin.0)
}

fn leading_four(bytes: &[u8]) -> [u8; 4] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

impl Journal {
    /// The number of the read that gave a tag.
    pub fn read_of(&self, tag: Origin) -> Option<u32> {
        Some(tag.0.checked_sub(FIRST_TAG)? / SPACING).filter(|&read| (read as usize) < self.reads.len())
    }

    pub fn is_full(&self) -> bool {
        self.reads.len() + self.holders.len().max(self.writes.len()) >= MOST_ENTRIES
    }
}

impl Memory {
    #[inline(always)]
    pub(crate) fn journal_host_write(&mut self, address: u64, length: u64) {
        if let Some(writes) = self.journal.as_mut().and_then(|journal| journal.host_writes.as_mut()) {
            writes.push(address..address + length);
        }
    }

    fn is_traced(&self, origin: Origin) -> bool {
        let Some(journal) = self.journal.as_ref().filter(|journal| !journal.is_full()) else { return false };
        let is_chosen = |chosen: &(dyn Fn(OriginSource) -> bool + Send)| {
            self.origins.explain(origin).is_some_and(|(source, _)| chosen(source))
        };
        journal.traced.as_deref().is_some_and(|chosen| origin.0 >= FIRST_TAG - SPACING || is_chosen(chosen))
    }

    /// Does what [`Memory::set_origin`] does, for bytes that have just been filled with one value.
    pub fn spread_origin(&mut self, address: u64, length: u64, origin: Origin) {
        let mut stored = origin;
        if self.journal.is_some() {
            for at in (address..address + length).step_by(4) {
                stored = self.note_write(at, leading_four(self.shadow(at, address + length - at)), origin);
            }
        }
        self.set_origin(address, length, stored);
        self.remember_if_shared(address, length);
    }

    /// What a read at `address` gives in place of `origin`.
    #[inline(always)]
    pub(crate) fn journal_read(&mut self, address: u64, origin: Origin) -> Origin {
        if self.journal.is_some() { self.tag_read(address, origin) } else { origin }
    }

    #[cold]
    fn tag_read(&mut self, address: u64, origin: Origin) -> Origin {
        // A signal frame holds tags as registers do.
        let is_wanted = origin.0 < FIRST_TAG && self.is_traced(origin);
        let undefined = leading_four(self.shadow(address, 4 - address % 4));
        let Some(journal) = self.journal.as_mut().filter(|_| is_wanted) else { return origin };
        let holder =
            |at: usize| journal.holders.get(&(address + at as u64)).copied().filter(|_| is_stored(origin));
        let read = Read { address, undefined, writes: std::array::from_fn(holder) };
        journal.reads.push(read);
        Origin(FIRST_TAG + SPACING * journal.reads.len() as u32 - SPACING / 2)
    }

    /// What the origin plane takes in place of `origin`, when `undefined` is written at `address`.
    #[inline(always)]
    pub(crate) fn journal_write(&mut self, address: u64, undefined: &[u8], origin: Origin) -> Origin {
        if self.journal.is_some() {
            self.note_write(address, leading_four(undefined), origin)
        } else {
            origin
        }
    }

    #[cold]
    fn note_write(&mut self, address: u64, undefined: [u8; 4], origin: Origin) -> Origin {
        let is_traced = self.is_traced(origin);
        let Some(journal) = &mut self.journal else { return origin };
        let bytes = (address..).zip(undefined).filter(|&(_, bits)| bits != 0).map(|(byte, _)| byte);
        let watched = bytes.clone().find(|byte| journal.watched.iter().any(|range| range.contains(byte)));
        journal.carried = journal.carried.or(watched);
        if !is_traced {
            return origin;
        }
        let (number, read) = (journal.writes.len() as u32, journal.read_of(origin));
        journal.holders.extend(bytes.map(|byte| (byte, number)));
        journal.writes.push(Write { address, undefined, read });
        STORED
    }
}
