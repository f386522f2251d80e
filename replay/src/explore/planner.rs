//! Chooses the next schedule.
//!
//! A conflict between an access `a` and another thread's later `b` gives three: hold the first thread just
//! before `a`; do that, and then hold the second just after `b`; or hold the first just after `a`.

use std::collections::BTreeMap;
use std::time::Duration;

use kernel_shim::Chance;
use machine::Preemption;
use machine::debugging::{Access, Concern, Conflict};
use rustc_hash::{FxHashMap, FxHashSet};

use super::runs::Finished;

/// The others get at least this many ticks to overtake a thread: some milliseconds.
const SHORTEST_HOLD: u64 = 1 << 20;
const MOST_POINTS: usize = 4;
const MOST_QUEUED: usize = 1 << 16;
/// Of this many schedules, one is a new seed, and one may list shared accesses again.
const ROUND: u64 = 8;

#[derive(Clone)]
pub struct Schedule {
    pub seed: u64,
    pub points: Vec<Preemption>,
    /// What its last points are aimed at.
    pub aim: Option<Conflict>,
    /// The event from which the run lists shared accesses, if it does.
    pub profile_from: Option<u64>,
}

impl Schedule {
    fn plain(seed: u64) -> Schedule {
        Schedule { seed, points: Vec::new(), aim: None, profile_from: None }
    }

    pub fn without_profile(&self) -> Schedule {
        Schedule { profile_from: None, ..self.clone() }
    }
}

pub struct Planner {
    first_seed: u64,
    chance: Chance,
    count: u64,
    /// By rank, and then by age.
    queue: BTreeMap<(u32, usize), Schedule>,
    known: FxHashSet<(u64, Vec<[u64; 3]>)>,
    /// How often each way of separating two instructions has been queued.
    familiarity: FxHashMap<(u64, u64, usize), u32>,
    /// Schedules that have passed, and that a further point can be added to.
    passed: Vec<Schedule>,
    /// Where the first schedule's listing ran out of time.
    unlisted_from: Option<u64>,
    time_listing: Duration,
    time_in_all: Duration,
}

impl Planner {
    pub fn new(first_seed: u64) -> Planner {
        let (queue, known, familiarity, passed, time_listing, time_in_all) = Default::default();
        let chance = Chance(first_seed);
        Planner {
            first_seed,
            chance,
            count: 0,
            queue,
            known,
            familiarity,
            passed,
            unlisted_from: None,
            time_listing,
            time_in_all,
        }
    }

    pub fn next_schedule(&mut self) -> Schedule {
        self.count += 1;
        let new_seed = Schedule::plain(self.first_seed.wrapping_add(self.count));
        let may_list = self.time_listing * 3 < self.time_in_all;
        match self.count % ROUND {
            _ if self.count == 1 => Schedule { profile_from: Some(0), ..Schedule::plain(self.first_seed) },
            0 => new_seed,
            turn if self.queue.is_empty() || turn == ROUND - 1 && may_list => self.next_listing(new_seed),
            _ => self.queue.pop_first().map_or(new_seed, |(_, schedule)| schedule),
        }
    }

    /// Another order of events takes other paths, and so shares other bytes.
    fn next_listing(&mut self, new_seed: Schedule) -> Schedule {
        if let Some(event) = self.unlisted_from.take() {
            return Schedule { profile_from: Some(event), ..Schedule::plain(self.first_seed) };
        }
        let draw = self.chance.draw() as usize;
        let schedule = if draw.is_multiple_of(2) || self.passed.is_empty() {
            new_seed
        } else {
            self.passed.swap_remove(draw / 2 % self.passed.len())
        };
        Schedule { profile_from: Some(schedule.points.last().map_or(0, |point| point.event)), ..schedule }
    }

    pub fn learn(&mut self, run: &Finished) {
        let schedule = &run.schedule;
        self.time_in_all += run.duration;
        if schedule.profile_from.is_some() {
            self.time_listing += run.duration;
        } else if (1..MOST_POINTS).contains(&schedule.points.len())
            && schedule.aim.is_some_and(|aim| aim.concern < Concern::Runtime)
        {
            self.passed.push(schedule.clone());
        }
        for profile in run.profiles() {
            if schedule.seed == self.first_seed && schedule.points.is_empty() {
                self.unlisted_from = self.unlisted_from.or(profile.cut_at);
            }
            let mut conflicts = profile.conflicts.clone();
            conflicts.sort_by_key(|conflict| (conflict.concern, conflict.repeat));
            conflicts.into_iter().for_each(|conflict| self.aim_at(conflict, schedule));
        }
    }

    fn aim_at(&mut self, conflict: Conflict, base: &Schedule) {
        let Conflict { first, second, concern, .. } = conflict;
        let ticks = SHORTEST_HOLD.max(2 * (second.event - first.event));
        let stop = |access: Access, pc, event| Preemption { thread: access.thread, pc, event, ticks };
        // The call of a replaced function may have been an event of its own.
        let before =
            stop(first, first.before, first.event.saturating_sub(u64::from(first.before != first.pc)));
        let ways = [
            vec![before],
            vec![before, stop(second, second.after, first.event)],
            vec![stop(first, first.after, first.event)],
        ];
        for (way, added) in ways.into_iter().enumerate() {
            let points = [&base.points[..], &added].concat();
            let identity = points.iter().map(|point| [point.thread.into(), point.pc, point.event]).collect();
            if self.queue.len() >= MOST_QUEUED || !self.known.insert((base.seed, identity)) {
                continue;
            }
            let familiarity = self.familiarity.entry((first.after, second.after, way)).or_default();
            let remoteness = match concern {
                Concern::UsersCode => 0,
                Concern::UsersData => 1,
                Concern::Runtime => 8,
                Concern::Library => 12,
            };
            // A library's few instructions serve all of the program's locks.
            let staleness = if concern == Concern::UsersData { *familiarity / 2 } else { 2 * *familiarity };
            *familiarity += 1;
            let rank = remoteness + staleness + way as u32 / 2;
            let schedule = Schedule { seed: base.seed, points, aim: Some(conflict), profile_from: None };
            self.queue.insert((rank, self.known.len()), schedule);
        }
    }
}
