//! Drives a backward slice: searches for the last write to any of its strands, and logs the way there.

use machine::debugging::{Action, Gap, Moment, Order, Question, Slice, SliceStep};

use super::Inquiry;
use super::story::{Act, Step};
use crate::Error;
use crate::timeline::{Query, STEPPED_EVENTS};

const TASK: &str = "following the value back";
/// A logged stretch has from so many events to so many. The longest takes 100 MB, and a tenth of a second.
const SHORTEST_STRETCH: u64 = 64;
const LONGEST_STRETCH: u64 = 1 << 16;

/// A value that waits in memory for this many events is more likely a cause than a step of a computation.
const LONG_WAIT: u64 = 10_000;

/// Limits on the work. They are counts, not times, so that the answer is the same on every machine.
struct Budget {
    stretches: u32,
    logged_events: u64,
}

/// A value that a loop keeps changing is followed this far.
const FOR_LOOPS: Budget = Budget { stretches: 24, logged_events: 1 << 18 };
const IN_ALL: Budget = Budget { stretches: 200, logged_events: 1 << 21 };

impl Inquiry<'_> {
    /// All that led to the answer, oldest first.
    pub(super) fn follow_values(&mut self, question: &Question) -> Result<Vec<Step>, Error> {
        let slice = self.slice(self.moment, question)?;
        let mut steps = weigh(slice.steps, 0);
        if let Some((moment, address)) = slice.doubtful_load {
            let mut more = weigh(self.slice(moment, &Question::Index(address))?.steps, 1);
            if let [Step { act, weight, .. }, _, ..] = &mut more[..] {
                *weight = 450;
                if let Act::Value(load) = act {
                    *act = Act::Indexing { address, terms: load.sources.clone() };
                }
                steps.extend(more);
            }
        }
        // A step at the failing instruction itself comes before the use.
        steps.reverse();
        steps.sort_by_key(|step| step.moment);
        steps.dedup_by(|later, earlier| {
            let is_same = later.moment == earlier.moment
                && matches!((&later.act, &earlier.act), (Act::Value(one), Act::Value(other)) if one.action == other.action && one.target == other.target);
            if is_same {
                earlier.weight = earlier.weight.max(later.weight);
            }
            is_same
        });
        Ok(steps)
    }

    fn slice(&mut self, mut end: Moment, question: &Question) -> Result<Slice, Error> {
        self.seek(TASK, end)?;
        let mut slice: Slice = self.timeline.ask(Query::BeginSlice(question.clone()))?;
        let (mut events, mut spent) = (SHORTEST_STRETCH, Budget { stretches: 0, logged_events: 0 });
        while !slice.is_finished() {
            let hit = match slice.traps() {
                None => None,
                traps => {
                    let order = Order { traps, ..Order::default() };
                    Some(self.work(TASK, |timeline, observer| {
                        timeline.search(&order, end, STEPPED_EVENTS, observer)
                    })?)
                }
            };
            if end == Moment::default() || matches!(hit, Some(None)) {
                slice.reach_start();
                break;
            } else if let Some(Some(hit)) = hit {
                // Writes that come close together are best followed in long stretches.
                events = if end.event - hit.moment.event > 4 * events { SHORTEST_STRETCH } else { events };
                end = hit.moment.just_after();
            }
            let start = Moment::at_event(end.event.saturating_sub(events));
            self.seek(TASK, start)?;
            let start = self.timeline.position();
            slice = self.timeline.ask(Query::ExtendSlice(end, slice))?;
            spent = Budget { stretches: spent.stretches + 1, logged_events: spent.logged_events + events };
            (end, events) = (start, (4 * events).min(LONGEST_STRETCH));
            for (budget, only_loops) in [(FOR_LOOPS, true), (IN_ALL, false)] {
                if spent.stretches >= budget.stretches || spent.logged_events >= budget.logged_events {
                    slice.abandon(end, only_loops);
                }
            }
        }
        Ok(slice)
    }
}

/// Ranks the steps for a screen that cannot hold them all. Writes that were read much later count most,
/// then beginnings and the stores that first kept them. Each counts less for every fork between it and the failure.
fn weigh(steps: Vec<SliceStep>, earlier_forks: i32) -> Vec<Step> {
    let is_fed = |index| steps.iter().any(|step| step.feeds == Some(index));
    let keeps_beginning =
        |index| steps.iter().enumerate().any(|(own, step)| step.feeds == Some(index) && !is_fed(own));
    let has_waited = |step: &SliceStep| {
        let reader = step.feeds.and_then(|index| steps.get(index));
        step.target.is_some()
            && reader.is_some_and(|reader| reader.moment.event > step.moment.event + LONG_WAIT)
    };
    let weights: Vec<_> = (steps.iter().enumerate())
        .map(|(index, step)| match step.action {
            Action::Use | Action::Branch | Action::Free { .. } => 1000,
            Action::Lost(Gap::TooWide) => 400,
            Action::Constant | Action::Address | Action::ReadConstant if step.forks > 0 => 450,
            _ if has_waited(step) => 850,
            Action::Allocate { .. } | Action::Lost(_) => 750,
            _ if !is_fed(index) => 750,
            _ if keeps_beginning(index) => 650,
            Action::Compute => 500,
            _ => 600,
        })
        .collect();
    let step = |(step, weight): (SliceStep, i32)| Step {
        moment: step.moment,
        weight: weight - 50 * (i32::from(step.forks) + earlier_forks),
        repeats: step.repeats,
        act: Act::Value(step),
    };
    steps.into_iter().zip(weights).map(step).collect()
}
