//! Puts the history of some undefined bits into words.

use std::fmt::Write;

use machine::debugging::{Description, Hop, Means, Moment, Spot};
use report::printable;
use rustc_hash::FxHashMap;

use crate::Error;
use crate::position::Position;

/// In a longer history, each instruction's first and last few moves stand for the rest.
const LONGEST_WHOLE: usize = 60;
const KEPT_AT_EACH_END: usize = 2;

pub struct Step {
    pub moment: Moment,
    pub pc: u64,
    pub act: Act,
}

pub enum Act {
    Birth(Spot),
    Neighbour { written: Spot, of: Spot },
    Move(Hop),
    Use(Option<Spot>),
}

impl Act {
    pub fn spots(&self) -> Vec<Spot> {
        match *self {
            Act::Birth(spot) => vec![spot],
            Act::Neighbour { written, of } => vec![written, of],
            Act::Move(hop) => vec![hop.to, hop.from],
            Act::Use(spot) => spot.into_iter().collect(),
        }
    }
}

/// Gives each step that is worth telling, with the number of moves left out before it.
fn abridge(steps: Vec<Step>) -> Vec<(usize, Step)> {
    let is_move = |step: &Step| matches!(step.act, Act::Move(_));
    let mut counts = FxHashMap::<u64, (usize, usize)>::default();
    steps.iter().filter(|step| is_move(step)).for_each(|step| counts.entry(step.pc).or_default().1 += 1);
    let (is_whole, mut left_out) = (steps.len() <= LONGEST_WHOLE, 0);
    let kept = steps.into_iter().filter_map(|step| {
        let is_kept = counts.get_mut(&step.pc).filter(|_| is_move(&step)).is_none_or(|(seen, all)| {
            *seen += 1;
            *seen <= KEPT_AT_EACH_END || *all - *seen < KEPT_AT_EACH_END
        });
        left_out += usize::from(!is_kept && !is_whole);
        (is_kept || is_whole).then(|| (std::mem::take(&mut left_out), step))
    });
    kept.collect()
}

/// The variable or array element of which a name picks out a part.
fn object_of(name: &str) -> &str {
    let name = name.trim_start_matches("padding after ").trim_start_matches(['*', '(']);
    let parent = name.rfind(['.', '-', '[']).map_or(name, |last| &name[..last]);
    let end = parent.rfind(']').map(|at| at + 1).or(parent.find(['.', '-', ')']));
    &parent[..end.unwrap_or(parent.len())]
}

fn is_neighbour(seen: &Description) -> bool {
    match (&seen.names[0], &seen.names[1]) {
        (Some((written, _)), Some((own, _))) => {
            let rest = written.trim_start_matches(['*', '(']).strip_prefix(object_of(own));
            rest.is_some_and(|rest| {
                !rest.starts_with(|letter: char| letter.is_alphanumeric() || letter == '_')
            })
        }
        (Some(_), None) => false,
        (None, _) => seen.blocks[0].is_some(),
    }
}

/// The spot with this `index` among those that were described.
fn place(seen: &Description, index: usize, spot: Spot, with_type: bool) -> String {
    match (&seen.names[index], &seen.blocks[index]) {
        (Some((name, Some(type_name))), _) if with_type => format!("{name} ({type_name})"),
        (Some((name, _)), _) => name.clone(),
        (None, Some(block)) => {
            format!("byte {} of a {}-byte block", spot.address - block.start, block.end - block.start)
        }
        (None, None) if seen.stack.contains(&spot.address) => format!("the stack at {:#x}", spot.address),
        (None, None) => format!("{:#x}", spot.address),
    }
}

/// `None` for a step that would only be noise.
fn sentence(act: &Act, seen: &Description, cause: &str) -> Option<String> {
    Some(match *act {
        Act::Birth(_) => format!("Created by {cause}"),
        Act::Neighbour { written, .. } => is_neighbour(seen)
            .then(|| format!("Its neighbour {} is written", place(seen, 0, written, false)))?,
        Act::Move(Hop { means: Means::Push, .. })
            if seen.frames.first().is_some_and(|(.., is_own)| !is_own) =>
        {
            return None;
        }
        Act::Move(Hop { to, from, means, .. }) => {
            let (target, source) = (place(seen, 0, to, true), place(seen, 1, from, false));
            match means {
                _ if to.address == from.address => format!("Stored back into {target}"),
                Means::Reallocation => format!("Moved from {source} to a new block"),
                Means::Push => format!("Pushed on the stack, from {source}"),
                Means::ReplacedFunction => format!("Copied to {target}, from {source}"),
                Means::Instruction => format!("Stored in {target}, from {source}"),
            }
        }
        Act::Use(None) => "Used".into(),
        Act::Use(Some(spot)) => format!("Used, from {}", place(seen, 0, spot, true)),
    })
}

/// The innermost frame, and if that is a library's, the user's call into the library.
fn whereabouts(seen: &Description) -> Vec<String> {
    let own = seen.frames.iter().position(|&(.., is_own)| is_own).unwrap_or(0);
    let shown =
        seen.frames.iter().enumerate().filter(|&(depth, _)| depth == 0 || depth == own || depth + 1 == own);
    shown
        .map(|(depth, (function, line, _))| {
            format!("{} {function} ({line})", if depth == 0 { "at" } else { "by" })
        })
        .collect()
}

pub fn tell(
    steps: Vec<Step>,
    cause: &str,
    position: &dyn Fn(Moment) -> Position,
    describe: &mut dyn FnMut(&Step) -> Result<Description, Error>,
) -> Result<String, Error> {
    let steps = abridge(steps);
    let width = steps.iter().map(|(_, step)| position(step.moment).to_string().len()).max().unwrap_or(0);
    let mut text = String::from("The history of its undefined bits, oldest first:\n\n");
    let mut line = |label: &dyn std::fmt::Display, words: &str| {
        let _ = writeln!(text, "  {label:<width$}  {}", printable(words));
    };
    if !matches!(steps[0].1.act, Act::Birth(_)) {
        line(
            &"",
            &format!(
                "Created by {cause}, as the report says; the first steps from there could not be followed"
            ),
        );
    }
    let mut thread = 1;
    for (left_out, step) in &steps {
        if *left_out > 0 {
            line(&"", &format!("... {left_out} more by the same instructions ..."));
        }
        let seen = describe(step)?;
        let Some(sentence) = sentence(&step.act, &seen, cause) else { continue };
        let has_switched = std::mem::replace(&mut thread, seen.thread) != seen.thread;
        line(
            &position(step.moment),
            &if has_switched { format!("{sentence}, in thread {thread}") } else { sentence },
        );
        whereabouts(&seen).iter().for_each(|frame| line(&"", &format!("   {frame}")));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::object_of;

    #[test]
    fn an_object_is_a_variable_or_one_element_of_an_array_of_records() {
        for (name, object) in [
            ("peer->header.flags", "peer"),
            ("list->items[3].level", "list->items[3]"),
            ("digits[2]", "digits"),
            ("padding after packet.kind", "packet"),
            ("*item", "item"),
        ] {
            assert_eq!(object_of(name), object);
        }
    }
}
