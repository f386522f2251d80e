//! Follows undefined bits back to where they were created, and finds the writes beside them.

use std::ops::Range;

use machine::debugging::{
    Description, FrameTrap, Hit, Hop, Means, Moment, Order, Spot, Subject, TracedOrigin, Trail, Traps, Watch,
};
use rustc_hash::FxHashMap;

use super::Inquiry;
use super::story::{Act, Step};
use crate::Error;
use crate::timeline::{Query, STEPPED_EVENTS, Stop};

const TASK: &str = "following the bits back";
/// Traced stretches start at this many events, and grow while the trail runs out of them.
const SHORTEST_STRETCH: u64 = 256;
const GROWTH: u64 = 16;
/// Stepping through this many takes some seconds.
const LONGEST_STRETCH: u64 = 1 << 24;
const MOST_HOPS: usize = 1 << 22;
/// Neighbours are looked for within so many bytes on either side until there are so many, and then nearer.
const NEIGHBOURHOODS: [(u64, usize); 2] = [(256, 48), (16, 80)];
/// In a longer history, each instruction's first and last few moves stand for the rest.
const LONGEST_WHOLE: usize = 60;
const KEPT_AT_EACH_END: usize = 2;

/// What the search backwards has found.
#[derive(Default)]
struct History {
    /// Newest first.
    hops: Vec<Hop>,
    /// Where the bits were last read from.
    used: Option<Spot>,
    creation: Option<(Spot, Moment)>,
}

fn watching(bytes: Range<u64>, only_defining: bool) -> Traps {
    Traps { watches: vec![Watch { bytes, reads: false, writes: true, only_defining }], ..Traps::default() }
}

/// Keeps each instruction's first and last moves, each with the number left out before it.
fn abridge(hops: Vec<Hop>) -> Vec<(u64, Hop)> {
    let mut counts = FxHashMap::<u64, (usize, usize)>::default();
    hops.iter().for_each(|hop| counts.entry(hop.pc).or_default().1 += 1);
    let (is_whole, mut left_out) = (hops.len() <= LONGEST_WHOLE, 0);
    let kept = hops.into_iter().filter_map(|hop| {
        let (seen, all) = counts.entry(hop.pc).or_default();
        *seen += 1;
        let is_kept = is_whole || *seen <= KEPT_AT_EACH_END || *all - *seen < KEPT_AT_EACH_END;
        left_out += u64::from(!is_kept);
        is_kept.then(|| (std::mem::take(&mut left_out), hop))
    });
    kept.collect()
}

impl Inquiry<'_> {
    /// All that happened to the bits, oldest first.
    pub(super) fn follow_undefined(
        &mut self,
        subject: Subject,
        origin: &TracedOrigin,
    ) -> Result<Vec<Step>, Error> {
        let History { mut hops, used, creation } = self.follow_back(subject, origin)?;
        hops.reverse();
        let step = |moment, weight, act| Step { moment, weight, repeats: 0, act };
        let first = hops.first().map_or(self.moment, |hop| hop.read);
        let mut steps = vec![step(
            creation.map_or(first, |(_, moment)| moment),
            1000,
            Act::Creation(creation.map(|(spot, _)| spot)),
        )];
        // The object stays the same one for as long as only reallocation moves it.
        let mut home = creation;
        let mut moves = hops.iter().filter(|hop| hop.to.address != hop.from.address);
        while let Some((spot, since)) = home {
            let departure = moves.next();
            steps.extend(self.neighbours(spot, since..departure.map_or(self.moment, |hop| hop.read))?);
            home = departure.filter(|hop| hop.means == Means::Reallocation).map(|hop| (hop.to, hop.moment));
        }
        hops.retain(|hop| {
            hop.to.address != hop.from.address || steps.iter().all(|step| step.moment != hop.moment)
        });
        let (hops, mut left_out) = (abridge(hops), 0);
        // A step counts the repeats that come after it.
        for (index, &(before, hop)) in hops.iter().enumerate().rev() {
            let weight = if index == 0 || index + 1 == hops.len() { 750 } else { 600 };
            steps.push(Step {
                repeats: std::mem::replace(&mut left_out, before),
                ..step(hop.moment, weight, Act::Move(hop))
            });
        }
        steps.sort_by_key(|step| step.moment);
        steps.push(step(self.moment, 1000, Act::Use(used)));
        Ok(steps)
    }

    /// Traces ever longer stretches that end at `last`, until one shows where the subject came from.
    fn trace(
        &mut self,
        last: Moment,
        subject: Subject,
        origin: &TracedOrigin,
        events: &mut u64,
    ) -> Result<Trail, Error> {
        let mut has_shrunk = false;
        loop {
            let start = Moment::at_event(last.event.saturating_sub(*events));
            self.seek(TASK, start)?;
            let trail: Trail = self.timeline.ask(Query::Trace(last, subject, origin.clone()))?;
            if trail.has_overflowed && *events > 0 {
                (*events, has_shrunk) = (*events / GROWTH, true);
            } else if trail.earlier.is_some()
                || trail.has_overflowed
                || has_shrunk
                || start.event == 0
                || *events >= LONGEST_STRETCH
            {
                return Ok(trail);
            } else {
                *events = (*events * GROWTH).max(SHORTEST_STRETCH);
            }
        }
    }

    fn follow_back(&mut self, subject: Subject, origin: &TracedOrigin) -> Result<History, Error> {
        let (mut history, mut events, mut last) = (History::default(), SHORTEST_STRETCH, self.moment);
        let mut trail = match subject {
            Subject::Error(_) => self.trace(last, subject, origin, &mut events)?,
            Subject::Memory(spot) => Trail { earlier: Some((spot, last)), ..Trail::default() },
        };
        history.used = trail.hops.first().map(|hop| hop.to).or(trail.earlier.map(|(spot, _)| spot));
        loop {
            history.hops.append(&mut trail.hops);
            let Some((spot, read)) = trail.earlier.filter(|_| history.hops.len() < MOST_HOPS) else { break };
            let mut traps = watching(spot.address..spot.address + 1, false);
            traps.frames.extend(origin.frame.map(|(pc, reach)| FrameTrap {
                pc,
                thread: None,
                is_on_rbp: false,
                pointers: spot.address + 1..spot.address + 1 + reach,
            }));
            let order = Order { traps: Some(traps), ..Order::default() };
            match self
                .work(TASK, |timeline, observer| timeline.search(&order, read, STEPPED_EVENTS, observer))?
            {
                Some(Hit { touch: Some(touch), moment, .. }) if touch.carries => {
                    // Bits that are moved again and again are best followed in long stretches.
                    let is_busy = last.event - moment.event <= GROWTH * events;
                    events =
                        if is_busy { (events * 4).min(LONGEST_STRETCH / GROWTH) } else { SHORTEST_STRETCH };
                    last = moment;
                    trail = self.trace(last, Subject::Memory(spot), origin, &mut events)?;
                    trail.earlier.take_if(|_| trail.hops.is_empty());
                }
                hit => {
                    let creates = |hit: &Hit| hit.touch.as_ref().is_none_or(|touch| touch.leaves_undefined);
                    history.creation = hit.filter(creates).map(|hit| (spot, hit.moment));
                    break;
                }
            }
        }
        Ok(history)
    }

    /// The writes that defined bits near `spot`, after the instruction at the start of `stay`.
    fn neighbours(&mut self, spot: Spot, stay: Range<Moment>) -> Result<Vec<Step>, Error> {
        const TASK: &str = "looking for the neighbours";
        self.seek(TASK, stay.start.just_after())?;
        let block = self.timeline.ask::<Description>(Query::Describe(vec![spot]))?.spots.swap_remove(0).block;
        let (bounds, mut steps) = (block.unwrap_or(0..u64::MAX), Vec::new());
        for (reach, most) in NEIGHBOURHOODS {
            let near =
                bounds.start.max(spot.address.saturating_sub(reach))..bounds.end.min(spot.address + reach);
            let order =
                Order { traps: Some(watching(near, true)), until: Some(stay.end), ..Order::default() };
            while steps.len() < most {
                let stop = self.work(TASK, |timeline, observer| timeline.forward(order.clone(), observer))?;
                let Stop::Hit(Hit { touch, moment, .. }) = stop else { return Ok(steps) };
                let written =
                    touch.and_then(|touch| touch.defined).map(|(address, bits)| Spot { address, bits });
                steps.extend(written.map(|written| Step {
                    moment,
                    weight: 700,
                    repeats: 0,
                    act: Act::Neighbour { written, of: spot },
                }));
            }
        }
        Ok(steps)
    }
}
