//! The checkpoints of a replay. They are dense near the present and sparse far from it, so that a
//! short way back is quick however few of them the memory allows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use machine::debugging::Moment;

use super::worker::{Effort, Worker};

/// The first, and a few near the present, are kept whatever they cost.
const FEWEST: usize = 4;
const MOST: usize = 256;
/// Measuring takes at most one part in this many of the time.
const MEASURING_SHARE: u32 = 25;

/// The running time between checkpoints. Within these bounds, it is a multiple of what one costs.
#[derive(Clone, Copy)]
pub struct Spacing {
    least: Duration,
    most: Duration,
    costs: u32,
}

impl Spacing {
    /// A step back runs through one gap, and should take well under a second.
    pub const INTERACTIVE: Spacing =
        Spacing { least: Duration::from_millis(100), most: Duration::from_millis(400), costs: 3 };
    pub const BATCH: Spacing =
        Spacing { least: Duration::from_millis(100), most: Duration::from_secs(5), costs: 10 };

    pub(super) fn is_due(self, since_last: Effort) -> bool {
        since_last.running >= (since_last.in_kernel * self.costs).clamp(self.least, self.most)
    }
}

pub struct Checkpoints {
    by_moment: BTreeMap<Moment, Worker>,
    /// The bytes that they may add to those of the running worker.
    budget: u64,
    /// How many fit, by the last measurement.
    capacity: usize,
    next_measurement: Instant,
}

impl Checkpoints {
    pub fn new(first: Worker, budget: u64) -> Checkpoints {
        let by_moment = BTreeMap::from([(Moment::default(), first)]);
        Checkpoints { by_moment, budget, capacity: FEWEST, next_measurement: Instant::now() }
    }

    /// The latest that is not after `moment`.
    pub fn at_or_before(&self, moment: Moment) -> (Moment, &Worker) {
        let (&found, worker) = self.by_moment.range(..=moment).next_back().expect("the first is kept");
        (found, worker)
    }

    pub fn before(&self, moment: Moment) -> Option<Moment> {
        self.by_moment.range(..moment).next_back().map(|(&found, _)| found)
    }

    pub fn count(&self) -> usize {
        self.by_moment.len()
    }

    /// What they add to the memory of the `running` worker.
    pub fn bytes(&self, running: &Worker) -> u64 {
        let [resident, share] = running.memory();
        (share + self.by_moment.values().map(|worker| worker.memory()[1]).sum::<u64>())
            .saturating_sub(resident)
    }

    pub fn add(&mut self, now: Moment, checkpoint: Worker, running: &Worker) {
        let started = Instant::now();
        self.by_moment.insert(now, checkpoint);
        if self.count() > FEWEST && started >= self.next_measurement {
            // The newest shares all of its memory as yet, but will cost as much as the others.
            let each = self.bytes(running) / (self.count() as u64 - 1);
            self.capacity = ((self.budget / each.max(1)) as usize).clamp(FEWEST, MOST).min(2 * self.count());
            self.next_measurement = started + started.elapsed() * MEASURING_SHARE;
        }
        while self.count() > self.capacity {
            let moments: Vec<_> = self.by_moment.keys().copied().collect();
            self.by_moment.remove(&moments[least_missed(&moments, now)]);
        }
    }
}

/// The position of the one whose loss leaves the smallest gap for its distance from the present.
fn least_missed(moments: &[Moment], now: Moment) -> usize {
    let loss = |&at: &usize| {
        let gap = moments.get(at + 1).unwrap_or(&moments[at]).event - moments[at - 1].event;
        (gap + 1) as f64 / moments[at].event.abs_diff(now.event) as f64
    };
    (1..moments.len()).min_by(|a, b| loss(a).total_cmp(&loss(b))).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_stay_in_proportion_to_their_distance_from_the_present() {
        let mut moments = vec![Moment::default()];
        for now in (1..=10_000).map(Moment::at_event) {
            moments.push(now);
            if moments.len() > 24 {
                moments.remove(least_missed(&moments, now));
            }
            assert_eq!((moments[0], moments[moments.len() - 1]), (Moment::default(), now));
            for pair in moments.windows(2) {
                assert!(pair[1].event - pair[0].event <= 2 * (now.event - pair[1].event) + 1, "{moments:?}");
            }
        }
    }
}
