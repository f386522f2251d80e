//! The leak search: which live blocks can still be reached, and through what.
//!
//! Only aligned, defined words count as pointers. Each block is read at most twice and pending
//! blocks wait in a list, so the time is linear in the heap and depth does not matter.

mod heuristics;
mod scan;

pub use heuristics::Heuristic;

use std::ops::Range;

use cpu::{Cpu, Slot};
use rustc_hash::FxHashMap;

use crate::Memory;
use crate::heap::{Census, Member, StackId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    /// A chain of pointers to blocks' starts leads to it.
    Reachable,
    /// Every chain that leads to it has a pointer into a block's interior.
    Possible,
    /// Only lost blocks point to it.
    Indirect,
    /// Nothing points to it, or it was chosen to stand for a lost cycle.
    Definite,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub blocks: u64,
    pub bytes: u64,
    /// The bytes that are lost through these blocks.
    pub indirect_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Leaks {
    /// By allocation stack, in a fixed order.
    pub groups: Vec<(StackId, Reach, Tally)>,
    /// The blocks that are reachable only thanks to each of [`Heuristic::ALL`].
    pub by_heuristic: [Tally; Heuristic::ALL.len()],
}

/// What is known of a block. Until a pointer to it is seen, it is lost.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Unseen,
    Indirect,
    Possible,
    ByHeuristic(Heuristic),
    Reachable,
}

struct Search<'a> {
    memory: &'a Memory,
    census: &'a Census<'a>,
    heuristics: &'a [Heuristic],
    marks: Vec<Mark>,
    /// Blocks whose words are still to be read. Reachable ones go first, which saves second readings.
    pending: Vec<Member>,
    pending_possible: Vec<Member>,
}

/// Searches from the threads' registers and stacks, and from all other memory outside the heap.
/// `visit` is shown each block, with its allocation stack.
pub fn search(
    memory: &Memory,
    threads: &[&Cpu],
    heuristics: &[Heuristic],
    visit: impl FnMut(Range<u64>, StackId, Reach),
) -> Leaks {
    let census = &Census::new(&memory.heap);
    if census.members().next().is_none() {
        return Leaks::default();
    }
    let marks = vec![Mark::Unseen; census.numbers()];
    let mut search =
        Search { memory, census, heuristics, marks, pending: Vec::new(), pending_possible: Vec::new() };
    for cpu in threads {
        let registers = (0..16).map(Slot::general).chain([Slot::FS_BASE, Slot::GS_BASE]);
        for value in registers.map(|slot| cpu.read(slot)).filter(|value| value.undefined == 0) {
            search.follow(value.bits, true);
        }
    }
    for root in scan::roots(memory, census, threads) {
        scan::words(memory, root, |word| search.follow(word, true));
    }
    search.spread();
    let lost_through = search.gather_lost();
    search.tally(&lost_through, visit)
}

/// Visits the address and the value of each word that points into `target`, wherever a search looks.
pub fn pointers_into(memory: &Memory, threads: &[&Cpu], target: Range<u64>, mut visit: impl FnMut(u64, u64)) {
    let census = Census::new(&memory.heap);
    let blocks = census.members().map(|block| block.start..block.start + block.size);
    for range in scan::roots(memory, &census, threads).into_iter().chain(blocks) {
        scan::placed_words(memory, range, |address, word| {
            if target.contains(&word) {
                visit(address, word);
            }
        });
    }
}

impl Search<'_> {
    /// Takes note of a word that lies in memory which is reachable, if `certain`, or else possibly so.
    #[inline(always)]
    fn follow(&mut self, word: u64, certain: bool) {
        let Some(block) = self.census.find(word) else { return };
        let old = self.marks[block.number];
        let new = match old {
            Mark::Reachable => return,
            _ if certain && word == block.start => Mark::Reachable,
            Mark::ByHeuristic(_) => return,
            _ if certain => heuristics::matching(self.memory, self.heuristics, &block, word)
                .map_or(Mark::Possible, Mark::ByHeuristic),
            _ => Mark::Possible,
        };
        self.marks[block.number] = new;
        match (old, new) {
            (Mark::ByHeuristic(_), _) | (Mark::Possible, Mark::Possible) => {}
            (_, Mark::Possible) => self.pending_possible.push(block),
            _ => self.pending.push(block),
        }
    }

    fn spread(&mut self) {
        while let Some(block) = self.pending.pop() {
            scan::words(self.memory, block.start..block.start + block.size, |word| self.follow(word, true));
        }
        while let Some(block) = self.pending_possible.pop() {
            if self.marks[block.number] == Mark::Possible {
                scan::words(self.memory, block.start..block.start + block.size, |word| {
                    self.follow(word, false)
                });
            }
        }
    }

    /// Marks the lost blocks that other lost blocks lead to. Returns, by the number of each block
    /// that stays definitely lost, how many bytes hang from it.
    fn gather_lost(&mut self) -> FxHashMap<usize, u64> {
        let mut lost_through = FxHashMap::default();
        for head in self.census.members() {
            if self.marks[head.number] != Mark::Unseen {
                continue;
            }
            let mut bytes = 0;
            self.pending.push(head);
            while let Some(block) = self.pending.pop() {
                scan::words(self.memory, block.start..block.start + block.size, |word| {
                    let Some(next) = self.census.find(word) else { return };
                    if next.number != head.number && self.marks[next.number] == Mark::Unseen {
                        self.marks[next.number] = Mark::Indirect;
                        bytes += next.size;
                        // An earlier head has gathered all that it leads to.
                        match lost_through.remove(&next.number) {
                            Some(gathered) => bytes += gathered,
                            None => self.pending.push(next),
                        }
                    }
                });
            }
            if bytes != 0 {
                lost_through.insert(head.number, bytes);
            }
        }
        lost_through
    }

    fn tally(
        &self,
        lost_through: &FxHashMap<usize, u64>,
        mut visit: impl FnMut(Range<u64>, StackId, Reach),
    ) -> Leaks {
        let mut leaks = Leaks::default();
        let mut groups = FxHashMap::<_, Tally>::default();
        for block in self.census.members() {
            let count = |tally: &mut Tally| {
                (tally.blocks, tally.bytes) = (tally.blocks + 1, tally.bytes + block.size)
            };
            let reach = match self.marks[block.number] {
                Mark::Unseen => Reach::Definite,
                Mark::Indirect => Reach::Indirect,
                Mark::Possible => Reach::Possible,
                Mark::Reachable => Reach::Reachable,
                Mark::ByHeuristic(heuristic) => {
                    count(&mut leaks.by_heuristic[heuristic as usize]);
                    Reach::Reachable
                }
            };
            visit(block.start..block.start + block.size, block.allocated, reach);
            let group = groups.entry((block.allocated, reach)).or_default();
            count(group);
            if reach == Reach::Definite {
                group.indirect_bytes += lost_through.get(&block.number).unwrap_or(&0);
            }
        }
        leaks.groups = groups.into_iter().map(|((stack, reach), tally)| (stack, reach, tally)).collect();
        leaks.groups.sort_unstable_by_key(|&(stack, reach, _)| (stack, reach));
        leaks
    }
}
