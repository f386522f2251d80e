//! Chooses where two ways are merged, from the points that each has passed.
//!
//! Any point that they share with equal effects would be sound. A later one is better: by then most
//! differences have been overwritten or cancelled, or else have shown that they matter.

use super::trial::Point;
use rustc_hash::FxHashMap;

/// How many blocks the ways are followed side by side, once they have met.
const LOOKAHEAD: usize = 24;
/// How often they may part again.
const MOST_PARTINGS: usize = 8;

#[derive(Default)]
pub struct Trace {
    pub points: Vec<Point>,
    /// The way cannot be followed beyond its last point.
    pub has_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Choice {
    /// The numbers of a point in each trace.
    Merge([usize; 2]),
    /// The branch matters, or cannot be shown not to.
    Report,
    FollowFurther,
}

/// The pair of points with equal keys that takes the fewest steps to reach, from `starts` on.
fn nearest(traces: &[Trace; 2], starts: [usize; 2], key: impl Fn(&Point) -> [u64; 3]) -> Option<[usize; 2]> {
    let [first, second] = [0, 1].map(|way| traces[way].points.iter().map(&key).enumerate().skip(starts[way]));
    let earliest: FxHashMap<_, _> = first.rev().map(|(at, key)| (key, at)).collect();
    second.filter_map(|(at, key)| Some([*earliest.get(&key)?, at])).min_by_key(|pair| pair[0] + pair[1])
}

/// Unless the traces `are_long`, ways that pass one place with different effects may yet match a round later.
pub fn choose(traces: &[Trace; 2], are_long: bool) -> Choice {
    let agree = |pair: &[usize; 2]| {
        let [own, other] = [0, 1].map(|way| traces[way].points[pair[way]]);
        (own.position, own.effects) == (other.position, other.effects)
    };
    // In a loop the ways pass the same places in every round. Equal registers tell which rounds match.
    if let Some(equal) = nearest(traces, [0, 0], |point| [point.position, point.effects, point.registers]) {
        let earlier = (0..=equal[0].min(equal[1])).map(|back| equal.map(|at| at - back));
        let met = earlier.take_while(agree).last().unwrap_or(equal);
        return side_by_side(traces, met, usize::MAX).unwrap_or(Choice::Merge(equal));
    }
    let mut starts = [0, 0];
    for _ in 0..MOST_PARTINGS {
        let met = nearest(traces, starts, |point| [point.position, point.effects, point.rounds.into()])
            .or_else(|| nearest(traces, starts, |point| [point.position, point.effects, 0]));
        let Some(met) = met else {
            let is_hopeless = traces.iter().all(|trace| trace.has_ended)
                || traces.iter().any(|trace| trace.points.is_empty())
                || are_long
                    && nearest(traces, starts, |point| [point.position, point.rounds.into(), 0]).is_some();
            return if is_hopeless { Choice::Report } else { Choice::FollowFurther };
        };
        match side_by_side(traces, met, LOOKAHEAD) {
            Ok(choice) => return choice,
            Err(parted) => starts = parted,
        }
    }
    Choice::Report
}

/// Follows ways that have met. An error gives the first points at which they are apart again.
fn side_by_side(traces: &[Trace; 2], met: [usize; 2], lookahead: usize) -> Result<Choice, [usize; 2]> {
    let mut pair = met;
    loop {
        let [own, other] = [0, 1].map(|way| traces[way].points[pair[way]]);
        if own.effects != other.effects {
            return Ok(Choice::Report);
        }
        let following = pair.map(|at| at + 1);
        let next = [0, 1].map(|way| traces[way].points.get(following[way]));
        // The next undecided branch must find the differences undefined, since its other way may use them.
        let must_merge =
            own.is_undecided || other.is_undecided || next[0].is_some_and(|next| next.synchronises);
        if must_merge || own.registers == other.registers || pair[0] - met[0] >= lookahead {
            return Ok(Choice::Merge(pair));
        }
        if [0, 1].into_iter().any(|way| next[way].is_none() && !traces[way].has_ended) {
            return Ok(Choice::FollowFurther);
        }
        match next.map(|next| next.map(|point| point.position)) {
            [own, other] if own != other => return Err(following),
            [None, _] => return Ok(Choice::Merge(pair)),
            _ => pair = following,
        }
    }
}
