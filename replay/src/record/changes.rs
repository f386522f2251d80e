//! How the processes of a tree tell each other what they have written, so that each has only those
//! places to look at.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const CAPACITY: u64 = 1 << 14;
const FILTER_WORDS: usize = 1 << 10;

/// A ring of the latest changes. Only the holder of the turn adds to it.
#[repr(C)]
pub struct Changes {
    count: AtomicU64,
    ring: [[AtomicU64; 3]; CAPACITY as usize],
    /// A bit for each object that any process has mapped, which other objects may share.
    mapped: [AtomicU64; FILTER_WORDS],
}

#[derive(Clone)]
pub enum Change {
    /// To an object, or to the memory of a process.
    Wrote {
        object: u64,
        bytes: Range<u64>,
    },
    Resized {
        object: u64,
        size: u64,
    },
    /// Anything may have changed.
    Unknown,
}

impl Changes {
    pub fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    pub fn add(&self, change: &Change) {
        let words = match *change {
            Change::Wrote { ref bytes, .. } if bytes.is_empty() => return,
            Change::Wrote { object, ref bytes } => [object, bytes.start, bytes.end],
            Change::Resized { object, size } => [object, size, 0],
            Change::Unknown => [0; 3],
        };
        let places = &self.ring[(self.count() % CAPACITY) as usize];
        places.iter().zip(words).for_each(|(place, word)| place.store(word, SeqCst));
        self.count.fetch_add(1, SeqCst);
    }

    /// The changes after the first `seen`, which it brings up to date.
    pub fn take(&self, seen: &mut u64) -> Vec<Change> {
        let (first, count) = (*seen, self.count());
        let read = |number: u64| match self.ring[(number % CAPACITY) as usize]
            .each_ref()
            .map(|word| word.load(SeqCst))
        {
            [0, ..] => Change::Unknown,
            [object, size, 0] => Change::Resized { object, size },
            [object, start, end] => Change::Wrote { object, bytes: start..end },
        };
        *seen = count;
        let mut changes: Vec<_> = (first.max(count.saturating_sub(CAPACITY))..count).map(read).collect();
        changes.extend((self.count() - first >= CAPACITY).then_some(Change::Unknown));
        changes
    }

    fn filter_bit(&self, object: u64) -> (&AtomicU64, u64) {
        (&self.mapped[(object >> 6) as usize % FILTER_WORDS], 1 << (object % 64))
    }

    pub fn note_mapped(&self, object: u64) {
        let (word, bit) = self.filter_bit(object);
        word.fetch_or(bit, SeqCst);
    }

    pub fn may_be_mapped(&self, object: u64) -> bool {
        let (word, bit) = self.filter_bit(object);
        word.load(SeqCst) & bit != 0
    }
}
