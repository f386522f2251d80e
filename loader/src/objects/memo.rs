//! Recognises a stack that has been walked before, by the few words that the walk depended on.
//!
//! Walks from one address form a trie of those words. Each walk lists its whole path, so the likeliest
//! one is checked without chasing a pointer, and a word that differs leads to the walk that has it.

use rustc_hash::FxHashMap;

use super::Objects;
use super::cfi::{Base, Offset};
use super::unwind::{Activation, Registers, StackMemory, place};

const HINTS: usize = 4096;
/// The memo is full at this size, which is 4 MiB.
const MAX_CLUES: usize = 1 << 18;
/// A full memo starts afresh after this many misses, which cost about ten times as much as filling it again.
const MISSES_WHEN_FULL: u32 = 1 << 18;
/// Until then it is not even asked, if this many misses come with few hits among them.
const TRIAL_MISSES: u32 = 1 << 12;

/// Where a value that steers the walk comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
#[repr(u8)]
enum Source {
    ReturnAddress,
    /// This and the registers are compared as distances from the stack pointer.
    SavedPointer,
    Rbp,
    Rbx,
}

#[derive(Clone, Copy)]
struct Clue {
    expected: u64,
    /// The same in every walk that agrees up to here.
    node: u32,
    /// Words above the stack pointer. A register's is beyond any walk's reach.
    word: u16,
    source: Source,
}

#[derive(Clone, Copy, Default)]
struct Walk {
    rip: u64,
    first_clue: u32,
    clues: u32,
    result: u32,
    /// How many words above the stack pointer hold its clues.
    reach: u16,
}

#[derive(Default)]
pub(super) struct Memo {
    /// The last walk from each place, by a hash of its registers and its first return address.
    hints: Vec<Walk>,
    by_rip: FxHashMap<u64, Walk>,
    branches: FxHashMap<(u32, u64), Walk>,
    clues: Vec<Clue>,
    /// Both count from when it became full.
    hits: u32,
    misses: u32,
}

/// The nearest known walk, and the first of its clues that did not fit.
#[derive(Clone, Copy)]
pub struct Miss(Option<(Walk, u32)>);

impl Clue {
    /// `words` are those from the stack pointer up, as far as they are known to be readable.
    #[inline(always)]
    fn find(self, registers: &Registers, words: &[[u8; 8]], memory: &impl StackMemory) -> Option<u64> {
        let found = match (words.get(usize::from(self.word)), self.source) {
            (Some(&word), _) => u64::from_le_bytes(word),
            (_, Source::Rbp) => registers.rbp,
            (_, Source::Rbx) => registers.rbx,
            _ => memory.word(registers.rsp.wrapping_add(8 * u64::from(self.word)))?,
        };
        Some(found.wrapping_sub(std::hint::select_unpredictable(
            self.source == Source::ReturnAddress,
            0,
            registers.rsp,
        )))
    }
}

impl Objects {
    /// What [`Objects::memorise`] was given for the stack that a walk from here would find.
    #[inline(always)]
    pub fn recall(&mut self, registers: &Registers, memory: &impl StackMemory) -> Result<u32, Miss> {
        let memo = &mut self.memo;
        if memo.misses >= TRIAL_MISSES && memo.hits < TRIAL_MISSES {
            return Err(Miss(None));
        }
        let key =
            registers.rip ^ registers.rsp.rotate_left(20) ^ memory.word(registers.rsp).unwrap_or(0) << 1;
        let hint = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HINTS.ilog2())) as usize;
        // An empty hint would pass for the stack of a call to address zero.
        let hinted = memo.hints.get(hint).filter(|walk| walk.rip == registers.rip && walk.rip != 0);
        let mut walk = *hinted.or_else(|| memo.by_rip.get(&registers.rip)).ok_or(Miss(None))?;
        let (words, mut checked) = (memory.words(registers.rsp, walk.reach.into()), 0);
        loop {
            let clues = &memo.clues[walk.first_clue as usize..][checked..walk.clues as usize];
            let differs = |clue: &Clue| clue.find(registers, words, memory) != Some(clue.expected);
            let Some(at) = clues.iter().position(differs) else { break };
            checked += at + 1;
            let found = clues[at].find(registers, words, memory);
            let other = found.and_then(|found| memo.branches.get(&(clues[at].node, found)));
            walk = *other.ok_or(Miss(Some((walk, checked as u32 - 1))))?;
        }
        memo.hints[hint] = walk;
        memo.hits = memo.hits.saturating_add(1);
        Ok(walk.result)
    }

    /// Call after a miss. Says whether to [memorise](Objects::memorise) the walk that follows it.
    pub fn has_room_to_memorise(&mut self) -> bool {
        let memo = &mut self.memo;
        if memo.clues.len() < MAX_CLUES {
            memo.hits = 0;
            return true;
        }
        memo.misses += 1;
        if memo.misses == MISSES_WHEN_FULL {
            *memo = Memo::default();
        }
        false
    }

    /// Keeps the result for the walk that followed a miss, and was limited to `depth` frames.
    pub fn memorise(&mut self, Miss(nearest): Miss, frames: &[Activation], depth: usize, result: u32) {
        let memo = &mut self.memo;
        let first_clue = memo.clues.len();
        let is_regular = add_clues(&mut memo.clues, frames, depth).is_some();
        let clues = (memo.clues.len() - first_clue) as u32;
        if !is_regular || nearest.is_some_and(|(_, at)| at >= clues) {
            return memo.clues.truncate(first_clue);
        }
        let reach = memo.clues[first_clue..].iter().map(|clue| clue.word.wrapping_add(1)).max().unwrap_or(0);
        let walk = Walk { rip: frames[0].registers.rip, first_clue: first_clue as u32, clues, result, reach };
        let Some((nearest, at)) = nearest else {
            memo.hints.resize(HINTS, Walk::default());
            memo.by_rip.insert(walk.rip, walk);
            return;
        };
        for shared in 0..=at as usize {
            memo.clues[first_clue + shared].node = memo.clues[nearest.first_clue as usize + shared].node;
        }
        for walk in [nearest, walk] {
            let clue = memo.clues[(walk.first_clue + at) as usize];
            memo.branches.insert((clue.node, clue.expected), walk);
        }
    }
}

/// Fails for a walk that rested on more than such clues: one that was guessed, went through a signal
/// frame or broke off.
fn add_clues(clues: &mut Vec<Clue>, frames: &[Activation], depth: usize) -> Option<()> {
    let (rsp, last) = (frames.first()?.registers.rsp, frames.last()?);
    if frames.len() < depth && last.rule?.return_address.is_some() {
        return None;
    }
    let mut add = |(source, address): (Source, u64), value: u64| {
        let offset = address.checked_sub(rsp).filter(|offset| offset % 8 == 0)?;
        let expected = if source == Source::ReturnAddress { value } else { value.wrapping_sub(rsp) };
        let word = if source < Source::Rbp { (offset / 8).try_into().ok()? } else { u16::MAX };
        clues.push(Clue { expected, node: clues.len() as u32, word, source });
        Some(())
    };
    // A saved register matters only once a frame is found through it.
    let mut unused = [Some((Source::Rbp, rsp)), Some((Source::Rbx, rsp))];
    for (frame, caller) in frames.iter().zip(&frames[1..]) {
        let (rule, own, cfa) =
            (frame.rule.filter(|rule| !rule.is_signal_frame)?, &frame.registers, caller.registers.rsp);
        let places = [Some(rule.cfa), rule.return_address, rule.rbp, rule.rbx];
        for (at, (base, value)) in [(Base::Rbp, own.rbp), (Base::Rbx, own.rbx)].into_iter().enumerate() {
            let is_used = places.iter().flatten().any(|&Offset(from, _)| from == base);
            unused[at].take_if(|_| is_used).map_or(Some(()), |source| add(source, value))?;
        }
        if rule.cfa_is_stored {
            add((Source::SavedPointer, place(rule.cfa, own, 0)), cfa)?;
        }
        add((Source::ReturnAddress, place(rule.return_address?, own, cfa)), caller.registers.rip)?;
        for (unused, saved) in unused.iter_mut().zip([rule.rbp, rule.rbx]) {
            *unused = saved.map(|saved| (Source::SavedPointer, place(saved, own, cfa))).or(*unused);
        }
    }
    Some(())
}
