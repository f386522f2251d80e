//! Finds, in the recording of a failed run, the two accesses that its schedule has put in a bad order.

use std::ops::Range;
use std::time::Duration;

use machine::debugging::{
    Access, Concern, Conflict, Description, FrameTrap, Moment, Order, SharingProfile, Spot, SpotSummary,
    Traps,
};

use super::runs::Evidence;
use crate::Error;
use crate::play::Stage;
use crate::position::Position;
use crate::timeline::{Query, Spacing, Stop, Timeline};
use crate::why::wording::{place, whereabouts};

const CHECKPOINT_MEMORY: u64 = 256 << 20;
/// The same instruction is looked at this often, for the time that it touches the right bytes.
const MOST_ARRIVALS: usize = 256;
const LONGEST_LISTING: Duration = Duration::from_secs(5);

struct Sighted {
    access: Access,
    moment: Moment,
    seen: Description,
}

/// The first time from `start` on that an access is about to be made to `address`.
fn locate(
    timeline: &mut Timeline,
    access: Access,
    address: u64,
    mut start: Moment,
) -> Result<Option<Sighted>, Error> {
    let frames = vec![FrameTrap {
        pc: access.pc,
        thread: Some(access.thread),
        is_on_rbp: false,
        pointers: 0..u64::MAX,
    }];
    let order = Order { traps: Some(Traps { frames, ..Traps::default() }), ..Order::default() };
    for _ in 0..MOST_ARRIVALS {
        timeline.seek(start, &mut |_| false)?;
        let Stop::Hit(hit) = timeline.forward(order.clone(), &mut |_| false)? else { break };
        let seen: Description = timeline.ask(Query::Describe(vec![Spot { address, bits: 1 }]))?;
        let touched: Vec<Range<u64>> = timeline.ask(Query::NextAccesses)?;
        if access.before != access.pc || touched.iter().any(|bytes| bytes.contains(&address)) {
            return Ok(Some(Sighted { access, moment: hit.moment, seen }));
        }
        start = hit.moment.just_after();
    }
    Ok(None)
}

/// `is_exact` says whether the second access's event is this run's.
fn locate_both(
    timeline: &mut Timeline,
    conflict: Conflict,
    is_exact: bool,
) -> Result<Option<([Sighted; 2], u64)>, Error> {
    let Conflict { first, second, address, .. } = conflict;
    let starts = [first.event, if is_exact { second.event } else { first.event }].map(Moment::at_event);
    let Some(first) = locate(timeline, first, address, starts[0])? else { return Ok(None) };
    Ok(locate(timeline, second, address, starts[1])?.map(|second| ([first, second], address)))
}

/// Lists the run's conflicts from the event `from` on.
fn conflicts(timeline: &mut Timeline, from: u64) -> Result<Vec<Conflict>, Error> {
    timeline.seek(Moment::at_event(from), &mut |_| false)?;
    Ok(timeline.ask::<SharingProfile>(Query::ProfileSharing(LONGEST_LISTING))?.conflicts)
}

pub fn describe(stage: &mut Stage, evidence: &Evidence) -> Result<String, Error> {
    let recording = stage.recording.clone();
    let stream = evidence
        .process
        .and_then(|process| recording.last_stream_of(process))
        .unwrap_or(recording.main_stream());
    let timeline = &mut Timeline::new(stage, stream, CHECKPOINT_MEMORY, Spacing::BATCH)?;
    timeline.printed_from = u64::MAX;
    let aim = evidence.schedule.aim.filter(|_| evidence.was_preempted);
    let mut found = None;
    // A thread that was held at a lock has most often been overtaken in the data that the lock guards.
    if let Some(aim) = aim.filter(|aim| aim.concern != Concern::UsersCode && !evidence.is_deadlock) {
        let is_overtaken = |conflict: &Conflict| {
            conflict.concern == Concern::UsersCode && conflict.second.thread == aim.first.thread
        };
        if let Some(conflict) = conflicts(timeline, aim.first.event)?.into_iter().find(is_overtaken) {
            found = locate_both(timeline, conflict, true)?
                .map(|pair| (pair, "the second by the thread that was held back", false));
        }
    }
    if let (None, Some(aim)) = (&found, aim) {
        found = locate_both(timeline, aim, false)?
            .map(|pair| (pair, "the first by the thread that was held back there", true));
    }
    if found.is_none() {
        let all = conflicts(timeline, aim.map_or(0, |aim| aim.first.event))?;
        let closest = all
            .into_iter()
            .rev()
            .min_by_key(|conflict| (conflict.concern, conflict.second.event - conflict.first.event));
        if let Some(conflict) = closest.filter(|conflict| conflict.concern < Concern::Library) {
            found = locate_both(timeline, conflict, true)?
                .map(|pair| (pair, "the closest together of those in the run", false));
        }
    }
    let Some(((pair, address), how, is_held)) = found else {
        return Ok("No two accesses were found that explain it.".into());
    };
    let named = pair.iter().map(|one| &one.seen.spots[0]).max_by_key(|spot| spot.name.is_some());
    let name = named
        .map(|spot| place(&SpotSummary { name: spot.outer_name.clone(), ..spot.clone() }, address))
        .unwrap_or_default();
    let mut text = format!("Two accesses to {name} conflict, {how}:\n");
    for (index, Sighted { access, moment, seen }) in pair.iter().enumerate() {
        let verb = if access.is_write { "write" } else { "read" };
        let (thread, position) = (access.thread, Position::new(&recording, stream, *moment));
        let act = if is_held && index == 0 { format!("comes to {verb}") } else { format!("{verb}s") };
        text += &format!("  Thread {thread} {act} {name}, at moment {position}\n");
        whereabouts(&seen.frames).iter().for_each(|frame| text += &format!("     {frame}\n"));
    }
    Ok(text)
}
