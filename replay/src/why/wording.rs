//! Puts the steps of a history into words.

use std::ops::Range;

use machine::debugging::{
    Action, Description, Gap, Hop, Making, Means, Question, SliceStep, Spot, SpotSummary,
};

pub use super::story::whereabouts;

use super::Topic;
use super::story::{Act, Step, Told};
use crate::position::Position;

/// Finishes "The history of".
pub fn subject(question: &Question) -> &'static str {
    match question {
        Question::Pointer(_) | Question::Index(_) => "the address",
        Question::Divisor => "the divisor",
        Question::Jump => "the jump's target",
        Question::Decision => "the values that decided the last branch",
        Question::Arguments(numbers) if numbers.len() > 1 => "the arguments",
        Question::Arguments(_) | Question::ArgumentEqualTo(_) => "the argument",
        Question::Memory(_) | Question::Register { .. } => "the value",
    }
}

/// The variable or array element of which a name picks out a part.
fn object_of(name: &str) -> &str {
    let name = name.trim_start_matches("padding after ").trim_start_matches(['*', '(']);
    let parent = name.rfind(['.', '-', '[']).map_or(name, |last| &name[..last]);
    let end = parent.rfind(']').map(|at| at + 1).or(parent.find(['.', '-', ')']));
    &parent[..end.unwrap_or(parent.len())]
}

/// How far a write is from the undefined bits, if it is to the same object.
fn distance([written, own]: [Spot; 2], seen: &[SpotSummary]) -> Option<u64> {
    let is_same_object = match (&seen[0].name, &seen[1].name) {
        (Some(written), Some(own)) => {
            let rest = written.trim_start_matches(['*', '(']).strip_prefix(object_of(own));
            rest.is_some_and(|rest| {
                !rest.starts_with(|letter: char| letter.is_alphanumeric() || letter == '_')
            })
        }
        // The name that fits the write would fit the bits too, if they were in its object.
        (Some(_), None) => false,
        (None, _) => seen[0].block.is_some(),
    };
    // Optimised code may leave either without a name, and merges its writes to small members.
    let are_named = seen[0].name.is_some() && seen[1].name.is_some();
    let word = if are_named && seen[0].name != seen[1].name { 4 } else { 8 };
    if written.address / word == own.address / word && (is_same_object || !are_named) {
        return Some(0);
    }
    is_same_object.then(|| written.address.abs_diff(own.address))
}

/// The name of what lies at `address`, or else its place.
pub fn place(seen: &SpotSummary, address: u64) -> String {
    match (&seen.name, &seen.block) {
        (Some(name), _) => name.clone(),
        (None, Some(block)) => {
            format!("byte {} of a {}-byte block", address - block.start, block.end - block.start)
        }
        (None, None) if seen.is_on_stack => format!("the stack at {address:#x}"),
        (None, None) => format!("{address:#x}"),
    }
}

fn typed_place(seen: &SpotSummary, address: u64) -> String {
    let place = place(seen, address);
    seen.type_name.as_ref().map_or(place.clone(), |type_name| format!("{place} ({type_name})"))
}

/// Small numbers in decimal, and addresses and patterns in hex.
fn number((bits, size): (u64, u64)) -> String {
    let spare = 64 - 8 * size.clamp(1, 8);
    match (bits << spare) as i64 >> spare {
        signed @ -1_000_000..0 if size >= 4 => signed.to_string(),
        _ if bits <= 1_000_000 => bits.to_string(),
        _ => format!("{bits:#x}"),
    }
}

fn call_name(number: u64) -> String {
    kernel_shim::describe_call(number)
        .map_or_else(|| format!("system call {number}"), |(name, _)| format!("the system call {name}"))
}

fn list(seen: &[SpotSummary], ranges: &[Range<u64>]) -> String {
    let mut names: Vec<_> = seen.iter().zip(ranges).map(|(seen, bytes)| place(seen, bytes.start)).collect();
    names.dedup();
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}

fn gap(gap: Gap) -> &'static str {
    match gap {
        Gap::UnsupportedInstruction => "Lost here: this instruction's inputs cannot be followed",
        Gap::UnseenWrite => {
            "Lost here: the value was changed after this in a way that cannot be seen, as by another process"
        }
        Gap::Loop => {
            "Lost here: a loop keeps computing it from its last value, and earlier rounds were not followed"
        }
        Gap::TooLong => "Lost here: the history is too long to follow any further",
        Gap::TooWide => "Computed from more values than are followed",
    }
}

/// Its kind and its sentence.
fn value_sentence(step: &SliceStep, question: &Question, seen: &Description) -> (&'static str, String) {
    let (own, others) = seen.spots.split_at(usize::from(step.target.is_some()).min(seen.spots.len()));
    let target = own
        .first()
        .zip(step.target.as_ref())
        .map_or("memory".into(), |(seen, bytes)| typed_place(seen, bytes.start));
    let value = step.value.map(number);
    let (what, is) = (
        value.clone().unwrap_or("a value".into()),
        value.map(|value| format!(" ({value})")).unwrap_or_default(),
    );
    let sources = list(others, &step.sources);
    let from = match step.making {
        _ if sources.is_empty() => String::new(),
        Making::Computed => format!(", computed from {sources}"),
        _ => format!(", from {sources}"),
    };
    let function = seen.frames.first().map_or("", |frame| &frame.function);
    match step.action {
        Action::Use => {
            let use_of = match question {
                Question::Decision => return ("use", "The program gives up".into()),
                Question::Memory(_) | Question::Register { .. } => {
                    return ("use", format!("Now it is {what}"));
                }
                Question::Jump if sources.is_empty() => {
                    return ("use", "Arrives where there is no code".into());
                }
                Question::Jump => "Used as the target",
                Question::Divisor => "Used as the divisor",
                Question::Pointer(_) | Question::Index(_) => "Used for the address",
                Question::Arguments(_) | Question::ArgumentEqualTo(_) => "Passed",
            };
            ("use", format!("{use_of}{is}{from}"))
        }
        Action::Branch if *question == Question::Jump => ("branch", format!("Jumps to the target{from}")),
        Action::Branch if sources.is_empty() => ("branch", "The branch is taken".into()),
        Action::Branch => ("branch", format!("The branch is decided by {sources}")),
        Action::Store if step.making == Making::Constant => {
            ("constant", format!("Set {target} to the constant {what}"))
        }
        Action::Store => ("store", format!("Stored {what} in {target}{from}")),
        Action::Compute if sources.is_empty() => ("compute", format!("Computed {what}")),
        Action::Compute => ("compute", format!("Computed {what} from {sources}")),
        Action::Copy => ("copy", format!("Copied {what} to {target}{from}")),
        Action::Fill => ("fill", format!("Overwritten: {function} leaves {what} in {target}{from}")),
        Action::Move => ("move", format!("Moved from {sources} to a new block")),
        Action::Constant => ("constant", format!("The constant {what}")),
        Action::Address => match (seen.spots.first().and_then(|spot| spot.name.as_ref()), step.value) {
            (Some(name), Some((_, 8))) => ("address", format!("The address of {name}{is}")),
            _ => ("address", format!("The address of a local variable{is}")),
        },
        Action::ReadConstant => ("constant", format!("Read {what} from {target}, which is read-only")),
        Action::ReadUninitialised => ("uninitialised", "Read from uninitialised memory".into()),
        Action::Allocate { size } => {
            let sized = if sources.is_empty() { sources } else { format!(", with its size from {sources}") };
            ("allocate", format!("Allocated: a block of {size} bytes{is}{sized}"))
        }
        Action::Create { is_zeroed: true } => {
            ("allocate", "Allocated as zeros, and not written since".into())
        }
        Action::Create { is_zeroed: false } => ("allocate", "Allocated, and not written since".into()),
        Action::Free { size } => ("free", format!("Freed: the block of {size} bytes{is}")),
        Action::Return => ("return", format!("{function} returns {what}{from}")),
        Action::Input(call) => (
            "input",
            format!("Input: {} puts {what} in {target}", call.map_or("the kernel".into(), call_name)),
        ),
        Action::Map(call) => {
            ("input", format!("Mapped by {}, holding {what}, and not written since", call_name(call)))
        }
        Action::SystemCallResult(call) => ("input", format!("Input: {} returns {what}", call_name(call))),
        Action::Processor => ("input", format!("Input: the processor gives {what}")),
        Action::Initial => {
            ("initial", format!("The program starts with {what} in {target}, and nothing writes it"))
        }
        Action::Lost(Gap::TooWide) => ("compute", gap(Gap::TooWide).into()),
        Action::Lost(reason) => ("lost", gap(reason).into()),
    }
}

fn move_sentence(Hop { to, from, means, .. }: Hop, seen: &[SpotSummary]) -> (&'static str, String) {
    let (target, source) = (typed_place(&seen[0], to.address), place(&seen[1], from.address));
    match means {
        _ if to.address == from.address => ("store", format!("Stored back into {target}")),
        Means::Reallocation => ("move", format!("Moved from {source} to a new block")),
        Means::Push => ("store", format!("Pushed on the stack, from {source}")),
        Means::ReplacedFunction => ("copy", format!("Copied to {target}, from {source}")),
        Means::Instruction => ("store", format!("Stored in {target}, from {source}")),
    }
}

/// `None` for a step that would only be noise.
pub(super) fn tell(step: &Step, topic: &Topic, seen: Description, position: Position) -> Option<Told> {
    let (spots, mut apart) = (&seen.spots[..], None);
    let (kind, text) = match (&step.act, topic) {
        (Act::Creation(Some(_)), Topic::Undefined(_, origin)) => {
            ("create", format!("Created by {}", origin.cause))
        }
        (Act::Creation(None), Topic::Undefined(_, origin)) => (
            "lost",
            format!(
                "Created by {}; the steps from there up to this moment could not be followed",
                origin.cause
            ),
        ),
        (&Act::Neighbour { written, of }, _) => {
            apart = Some(distance([written, of], spots)?);
            ("neighbour", format!("Its neighbour {} is written", place(&spots[0], written.address)))
        }
        (Act::Move(Hop { means: Means::Push, .. }), _)
            if seen.frames.first().is_some_and(|frame| !frame.is_users) =>
        {
            return None;
        }
        (Act::Move(hop), _) => move_sentence(*hop, spots),
        (Act::Use(Some(spot)), Topic::Undefined(machine::debugging::Subject::Memory(_), _)) => {
            ("use", format!("Now in {}", typed_place(&spots[0], spot.address)))
        }
        (Act::Use(Some(spot)), _) => ("use", format!("Used, from {}", typed_place(&spots[0], spot.address))),
        (Act::Use(None), _) => ("use", "Used".into()),
        (Act::Indexing { address, terms }, _) => {
            let from = if terms.is_empty() {
                String::new()
            } else {
                format!(", at an address from {}", list(&spots[1..], terms))
            };
            ("load", format!("Read from {}{from}", place(&spots[0], *address)))
        }
        (Act::Value(step), Topic::Value(question)) => value_sentence(step, question, &seen),
        _ => return None,
    };
    let value = if let Act::Value(value) = &step.act { Some(value) } else { None };
    let is_placeless = matches!(step.act, Act::Creation(None))
        || value.is_some_and(|value| {
            matches!(value.action, Action::Initial | Action::Lost(Gap::Loop | Gap::TooLong))
        });
    // Unoptimised code keeps every argument and local in memory, and most of those stores only pass a value on.
    let is_local_copy =
        kind == "store" && spots[0].is_on_stack && value.is_none_or(|value| value.making == Making::Copied);
    Some(Told {
        position,
        kind,
        text,
        thread: Some(seen.thread).filter(|_| !is_placeless),
        variable: spots.first().and_then(|spot| spot.name.clone()),
        frames: if is_placeless { Vec::new() } else { seen.frames },
        value: value.and_then(|value| value.value).map(|(bits, _)| bits),
        weight: step.weight - if is_local_copy { 200 } else { 0 },
        repeats: step.repeats,
        distance: apart,
    })
}

#[cfg(test)]
mod tests {
    use super::{number, object_of};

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

    #[test]
    fn only_small_ints_and_longs_are_taken_to_be_negative() {
        let values = [(0xffff_fffb, 4), (0xffff_fffb, 8), (0xfb, 1), (u64::MAX, 8)];
        assert_eq!(values.map(number), ["-5", "0xfffffffb", "251", "-1"]);
    }
}
