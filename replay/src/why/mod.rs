//! `shadowemu why`: the history of the undefined bits behind an error.
//!
//! It works backwards. A watchpoint finds the last write to where the bits were read from, and a
//! traced run of the stretch before that write says where they had been until then.

mod story;

use machine::debugging::{
    Conception, FrameTrap, Hit, Hop, Means, Moment, Order, Spot, Subject, Trail, Traps, Watch,
};

use crate::Error;
use crate::play::{self, Stage};
use crate::position::Position;
use crate::progress::Progress;
use crate::timeline::{Query, STEPPED_EVENTS, Spacing, Stop, Timeline};
use story::{Act, Step};

/// Traced stretches start at this many events, and grow while the trail runs out of them.
const SHORTEST_STRETCH: u64 = 256;
const GROWTH: u64 = 16;
/// Stepping through this many takes some seconds.
const LONGEST_STRETCH: u64 = 1 << 24;
const MOST_HOPS: usize = 1 << 22;
/// Neighbours are looked for within so many bytes on either side.
const NEIGHBOURHOOD: u64 = 256;
const MOST_NEIGHBOURS: usize = 64;

struct Inquiry {
    timeline: Timeline,
    progress: Progress,
    /// The error's.
    moment: Moment,
}

/// What the search backwards has found.
#[derive(Default)]
struct History {
    /// Newest first.
    hops: Vec<Hop>,
    /// Where the bits were last read from.
    used: Option<Spot>,
    birth: Option<(Spot, Moment)>,
}

/// The text that answers `shadowemu why FILE NUMBER`.
pub fn why(stage: &mut Stage, number: u64, checkpoint_memory: u64) -> Result<String, Error> {
    let (recording, mut progress) = (stage.recording.clone(), Progress::new());
    let too_few = |count| {
        let errors = if count == 1 { "1 error".into() } else { format!("{count} errors") };
        Error::Request(format!("there is no error {number}: the replay shows {errors}, leaks aside"))
    };
    let (stream, own_number) = if recording.streams.len() == 1 {
        (0, number)
    } else {
        let show =
            |share: f64| progress.show(format_args!("looking for error {number}: {:.0}%", 100.0 * share));
        play::find_error(stage, number, show)?.map_err(too_few)?
    };
    let mut timeline = Timeline::new(stage, stream, checkpoint_memory, Spacing::BATCH)?;
    timeline.printed_from = u64::MAX;
    let traps = Some(Traps { first_error: Some(own_number), ..Traps::default() });
    let stop = timeline.forward(Order { traps, ..Order::default() }, &mut |now| {
        progress.show(format_args!("replaying to error {number}: moment {}", now.event));
        false
    })?;
    let Stop::Hit(Hit { moment, .. }) = stop else {
        let shortfall = too_few(timeline.ask(Query::ErrorsShown)?);
        return Err(if let Stop::End(reason) = stop {
            Error::Replay(format!("{reason}\n{shortfall}"))
        } else {
            shortfall
        });
    };
    let report: String = timeline.ask(Query::ReportOf(own_number))?;
    let branch = timeline.back_to_branch(own_number, &mut |_| false)?;
    let (moment, own_number) =
        branch.and_then(|hit| Some((hit.moment, hit.error?))).unwrap_or((moment, own_number));
    let conception: Option<Conception> = timeline.ask(Query::Conception(own_number))?;
    let position = |moment| Position::new(&recording, stream, moment);
    let mut text = format!("Error {number}:\n{}\n\n", report.trim_end());
    if let Some(conception) = conception {
        let mut inquiry = Inquiry { timeline, progress, moment };
        let history = inquiry.follow_back(own_number, &conception)?;
        let steps = inquiry.steps(history)?;
        text += &story::tell(steps, &conception.cause, &position, &mut |step| inquiry.describe(step))?;
    } else {
        text +=
            &format!("There are no undefined bits to follow. The error's moment is {}.\n", position(moment));
    }
    Ok(text + "\n`shadowemu debug FILE MOMENT` opens gdb at a moment.\n")
}

fn watching(bytes: std::ops::Range<u64>, only_defining: bool) -> Traps {
    Traps { watches: vec![Watch { bytes, reads: false, writes: true, only_defining }], ..Traps::default() }
}

impl Inquiry {
    /// Lends the timeline, with an observer that shows `task`.
    fn work<T>(
        &mut self,
        task: &str,
        work: impl FnOnce(&mut Timeline, &mut dyn FnMut(Moment) -> bool) -> T,
    ) -> T {
        let Inquiry { timeline, progress, moment } = self;
        let mut observer = |now: Moment| {
            progress.show(format_args!("{task}: moment {} of {}", now.event, moment.event));
            false
        };
        observer(timeline.position());
        work(timeline, &mut observer)
    }

    /// Traces ever longer stretches that end at `last`, until one shows where the subject came from.
    fn trace(
        &mut self,
        last: Moment,
        subject: Subject,
        conception: &Conception,
        events: &mut u64,
    ) -> Result<Trail, Error> {
        let mut has_shrunk = false;
        loop {
            let start = Moment::at_event(last.event.saturating_sub(*events));
            self.work("following the bits back", |timeline, observer| timeline.seek(start, observer))?;
            let trail: Trail = self.timeline.ask(Query::Trace(last, subject, conception.clone()))?;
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

    fn follow_back(&mut self, error: u64, conception: &Conception) -> Result<History, Error> {
        let (mut history, mut events) = (History::default(), SHORTEST_STRETCH);
        let (mut last, mut subject) = (self.moment, Subject::Error(error));
        while history.hops.len() < MOST_HOPS {
            let Trail { hops, earlier, .. } = self.trace(last, subject, conception, &mut events)?;
            let has_hops = !hops.is_empty();
            history.used = history.used.or(hops.first().map(|hop| hop.to)).or(earlier.map(|(spot, _)| spot));
            history.hops.extend(hops);
            let Some((spot, read)) = earlier.filter(|_| has_hops || matches!(subject, Subject::Error(_)))
            else {
                break;
            };
            let mut traps = watching(spot.address..spot.address + 1, false);
            traps.frame = conception.frame.map(|(pc, reach)| FrameTrap {
                pc,
                stack_pointers: spot.address + 1..spot.address + 1 + reach,
            });
            let order = Order { traps: Some(traps), ..Order::default() };
            let found = self.work("following the bits back", |timeline, observer| {
                timeline.search(&order, read, STEPPED_EVENTS, observer)
            })?;
            match found {
                Some(Hit { touch: Some(touch), moment, .. }) if touch.carries => {
                    // Bits that are moved again and again are best followed in long stretches.
                    let is_busy = last.event - moment.event <= GROWTH * events;
                    events =
                        if is_busy { (events * 4).min(LONGEST_STRETCH / GROWTH) } else { SHORTEST_STRETCH };
                    (last, subject) = (moment, Subject::Memory(spot));
                }
                hit => {
                    let is_birth = |hit: &Hit| hit.touch.as_ref().is_none_or(|touch| touch.leaves_undefined);
                    history.birth = hit.filter(is_birth).map(|hit| (spot, hit.moment));
                    break;
                }
            }
        }
        Ok(history)
    }

    /// All that happened, oldest first.
    fn steps(&mut self, History { mut hops, used, birth }: History) -> Result<Vec<Step>, Error> {
        hops.reverse();
        let mut steps: Vec<_> =
            birth.map(|(spot, moment)| Step { moment, pc: 0, act: Act::Birth(spot) }).into_iter().collect();
        // The object stays the same one for as long as only reallocation moves it.
        let mut home = birth;
        let mut moves = hops.iter().filter(|hop| hop.to.address != hop.from.address);
        while let Some((spot, since)) = home {
            let departure = moves.next();
            steps.extend(self.neighbours(spot, since..departure.map_or(self.moment, |hop| hop.read))?);
            home = departure.filter(|hop| hop.means == Means::Reallocation).map(|hop| (hop.to, hop.moment));
        }
        let told: Vec<_> = steps.iter().map(|step| step.moment).collect();
        let hops =
            hops.into_iter().filter(|hop| hop.to.address != hop.from.address || !told.contains(&hop.moment));
        steps.extend(hops.map(|hop| Step { moment: hop.moment, pc: hop.pc, act: Act::Move(hop) }));
        steps.sort_by_key(|step| step.moment);
        steps.push(Step { moment: self.moment, pc: 0, act: Act::Use(used) });
        Ok(steps)
    }

    /// The writes that defined bits near `spot`, after the instruction at the start of `stay`.
    fn neighbours(&mut self, spot: Spot, stay: std::ops::Range<Moment>) -> Result<Vec<Step>, Error> {
        const TASK: &str = "looking for the neighbours";
        let after = Moment { steps: stay.start.steps + 1, ..stay.start };
        self.work(TASK, |timeline, observer| timeline.seek(after, observer))?;
        let block = self
            .timeline
            .ask::<machine::debugging::Description>(Query::Describe(vec![spot]))?
            .blocks
            .swap_remove(0);
        let bounds = block.unwrap_or(0..u64::MAX);
        let near = bounds.start.max(spot.address.saturating_sub(NEIGHBOURHOOD))
            ..bounds.end.min(spot.address + NEIGHBOURHOOD);
        let order = Order { traps: Some(watching(near, true)), until: Some(stay.end), ..Order::default() };
        let mut steps = Vec::new();
        while steps.len() < MOST_NEIGHBOURS
            && let Stop::Hit(Hit { touch, moment, pc, .. }) =
                self.work(TASK, |timeline, observer| timeline.forward(order.clone(), observer))?
        {
            let written = touch.and_then(|touch| touch.defined).map(|(address, bits)| Spot { address, bits });
            steps.extend(written.map(|written| Step {
                moment,
                pc,
                act: Act::Neighbour { written, of: spot },
            }));
        }
        Ok(steps)
    }

    fn describe(&mut self, step: &Step) -> Result<machine::debugging::Description, Error> {
        self.work("naming the steps", |timeline, observer| timeline.seek(step.moment, observer))?;
        self.timeline.ask(Query::Describe(step.act.spots()))
    }
}
