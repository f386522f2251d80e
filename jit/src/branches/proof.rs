//! Shows that the two ways of a branch meet, and works out how they differ there.
//!
//! Further undecided branches on the way not taken are proved in turn, and merged into it. Those on
//! the guest's own way need nothing here, since the guest will come to each of them.

use super::difference::{Difference, Snapshot};
use super::meeting::{Choice, Trace, choose};
use super::trial::{Checkpoint, Point, Trial, Way};
use crate::blocks::BlockId;

/// The ways are followed for this many blocks at first, and then eight times as far each time.
const FIRST_REACH: usize = 6;
const LONGEST_REACH: usize = FIRST_REACH << 15;
/// A loop whose count is undefined nests without end.
const DEEPEST_NESTING: u32 = 16;

pub struct Meeting {
    /// The [`Point::step`]s of the way that is taken, up to the meeting.
    pub path: Vec<(u64, u64)>,
    pub difference: Difference,
    /// The numbers of the two ways' points there.
    pub pair: [usize; 2],
}

impl Trial<'_> {
    /// For the branch that ends `block`. `None` if it must be reported. The guest is left as it was.
    ///
    /// `hint` is where the ways were equal last time. If they are again, no search is needed.
    pub fn prove(&mut self, block: BlockId, hint: Option<[usize; 2]>, depth: u32) -> Option<Meeting> {
        let start = self.checkpoint();
        if let Some(pair) = hint {
            let meeting = self.compare_at(block, &start, pair, depth);
            self.roll_back(&start);
            if meeting.as_ref().is_some_and(|meeting| meeting.difference.is_empty()) {
                return meeting;
            }
        }
        let meeting =
            self.find_meeting(block, &start).and_then(|pair| self.compare_at(block, &start, pair, depth));
        self.roll_back(&start);
        meeting
    }

    fn trace(&mut self, mut way: Way, reach: usize, start: &Checkpoint) -> Trace {
        let points: Vec<Point> = std::iter::from_fn(|| self.advance(&mut way)).take(reach).collect();
        self.roll_back(start);
        Trace { has_ended: points.len() < reach, points }
    }

    fn find_meeting(&mut self, block: BlockId, start: &Checkpoint) -> Option<[usize; 2]> {
        let (mut traces, mut reach) = (<[Trace; 2]>::default(), FIRST_REACH);
        while reach <= LONGEST_REACH {
            for (trace, flips) in traces.iter_mut().zip([false, true]).filter(|(trace, _)| !trace.has_ended) {
                *trace = self.trace(self.way_from(block, flips), reach, start);
            }
            match choose(&traces, reach > FIRST_REACH) {
                Choice::FollowFurther if !self.is_over_budget() => reach *= 8,
                Choice::Merge(pair) => return Some(pair),
                _ => break,
            }
        }
        None
    }

    fn compare_at(
        &mut self,
        block: BlockId,
        start: &Checkpoint,
        [own, other]: [usize; 2],
        depth: u32,
    ) -> Option<Meeting> {
        let (theirs, last) = self.follow_other_way(block, other, depth)?;
        let snapshot = Snapshot::take(self, start);
        self.roll_back(start);
        let mut way = self.way_from(block, false);
        let points: Option<Vec<Point>> = (0..=own + (last - other)).map(|_| self.advance(&mut way)).collect();
        let points = points?;
        points.last().filter(|ours| (ours.position, ours.effects) == (theirs.position, theirs.effects))?;
        let difference = snapshot.difference(self, start)?;
        Some(Meeting {
            path: points.iter().map(|point| point.step).collect(),
            difference,
            pair: [own, other],
        })
    }

    /// Goes to the point with the number `goal`, or further if a nested branch meets only there.
    fn follow_other_way(&mut self, block: BlockId, mut goal: usize, depth: u32) -> Option<(Point, usize)> {
        let (mut way, mut nested) = (self.way_from(block, true), Vec::<(usize, Difference)>::new());
        for at in 0.. {
            let mut point = self.advance(&mut way)?;
            for (_, difference) in nested.extract_if(.., |(due, _)| *due == at) {
                self.merge(&difference)?;
                point.is_undecided = self.is_undecided(way.block);
            }
            if at == goal {
                return Some((point, at));
            }
            if point.is_undecided {
                let Meeting { path, difference, .. } =
                    (depth < DEEPEST_NESTING).then(|| self.prove(way.block, None, depth + 1))??;
                if !difference.is_empty() {
                    goal = goal.max(at + path.len());
                    nested.push((at + path.len(), difference));
                }
            }
        }
        None
    }
}
