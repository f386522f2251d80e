//! Fits a history on one screen.

use std::cmp::Reverse;

use super::story::{Act, Step, Story, Told};

/// Naming a step means going to its moment, so only this many are named.
const MOST_NAMED: usize = 48;
const MOST_NEIGHBOURS: usize = 3;
const MOST_IN_SAME_WORD: usize = 4;

/// Drops the steps that have no chance of being shown, and says how many they were.
pub fn preselect(steps: &mut Vec<Step>) -> usize {
    let mut ranked: Vec<_> =
        (0..steps.len()).filter(|&index| !matches!(steps[index].act, Act::Neighbour { .. })).collect();
    ranked.sort_by_key(|&index| Reverse(steps[index].weight));
    let (dropped, mut indexes) = (ranked.get(MOST_NAMED..).unwrap_or_default(), 0..);
    steps.retain(|_| indexes.next().is_some_and(|index| !dropped.contains(&index)));
    dropped.len()
}

fn users_line(step: &Told) -> Option<&(String, u32)> {
    step.frames.iter().find(|frame| frame.is_users)?.source.as_ref()
}

/// Whether a library does it for reasons of its own. `memset` and its like do as they are told.
fn is_librarys(step: &Told) -> bool {
    !step.frames.iter().find(|frame| !frame.is_replaced).is_some_and(|frame| frame.is_users)
}

/// Keeps the writes to the same word, and the user's nearest others, one for each line.
fn fold_neighbours(story: &mut Story) {
    let steps = &story.steps;
    let mut ranked: Vec<_> = (0..steps.len()).filter(|&index| steps[index].distance.is_some()).collect();
    ranked.sort_by_key(|&index| {
        (steps[index].distance != Some(0), is_librarys(&steps[index]), steps[index].distance)
    });
    let mut kept: Vec<usize> = Vec::new();
    for &index in &ranked {
        let (step, in_word) =
            (&steps[index], kept.iter().filter(|&&other| steps[other].distance == Some(0)).count());
        let is_wanted = match step.distance {
            Some(0) => in_word < MOST_IN_SAME_WORD,
            _ if is_librarys(step) => kept.is_empty(),
            _ => {
                kept.len() - in_word < MOST_NEIGHBOURS
                    && kept.iter().all(|&other| users_line(&steps[other]) != users_line(step))
            }
        };
        kept.extend(is_wanted.then_some(index));
    }
    story.neighbours_left_out = ranked.len() - kept.len();
    let mut indexes = 0..;
    story
        .steps
        .retain(|step| indexes.next().is_some_and(|index| step.distance.is_none() || kept.contains(&index)));
}

/// Leaves out the lightest steps until the rest take at most `room` lines.
pub fn fit(story: &mut Story, room: usize) {
    fold_neighbours(story);
    while story.steps.iter().map(|step| 1 + step.details().len()).sum::<usize>() > room
        && story.steps.len() > 2
    {
        let steps = &story.steps;
        let weight = |index: usize| {
            let (step, previous) = (&steps[index], &steps[index - 1]);
            let is_told = steps[..index]
                .iter()
                .any(|other| users_line(other).is_some() && users_line(other) == users_line(step));
            step.weight + 100 * i32::from(step.thread != previous.thread)
                - 120 * i32::from(is_told)
                - 100 * i32::from(is_librarys(step))
        };
        // The oldest has no step before it to be compared with.
        let lightest = (0..steps.len() - 1)
            .rev()
            .min_by_key(|&index| if index == 0 { steps[0].weight } else { weight(index) });
        story.steps.remove(lightest.unwrap_or(0));
        story.left_out += 1;
    }
}

/// Cuts the stacks of a report that is longer than `room` lines down to their innermost frames.
pub fn shorten_stacks(report: &str, room: usize) -> String {
    let lines: Vec<_> = report.lines().collect();
    let is_caller = |line: &str| line.trim_start().starts_with("by 0x");
    let keeping = |callers: usize| {
        let runs = lines.chunk_by(|one, next| is_caller(one) && is_caller(next));
        let shortened = runs.flat_map(|run| {
            let kept = if run.len() > callers + 1 { callers } else { run.len() };
            let rest = (kept < run.len()).then(|| format!("   ... {} more frames", run.len() - kept));
            run[..kept].iter().map(|line| line.to_string()).chain(rest)
        });
        shortened.collect::<Vec<_>>()
    };
    let fitting = (3..=lines.len()).rev().map(keeping).find(|lines| lines.len() <= room);
    fitting.unwrap_or_else(|| keeping(3)).join("\n")
}

#[cfg(test)]
mod tests {
    use super::shorten_stacks;

    #[test]
    fn only_a_long_report_loses_its_outer_frames() {
        let stack = format!("   at 0x1: inner\n{}", "   by 0x2: outer\n".repeat(9));
        let report = format!("Invalid read\n{stack} Address 0x0\n{stack}");
        assert_eq!(shorten_stacks(&report, 22), report.trim_end());
        let short = shorten_stacks(&report, 14);
        assert_eq!((short.lines().count(), short.matches("... 5 more frames").count()), (14, 2));
    }
}
