//! The syntax of option values.

use std::fmt::Display;
use std::ops::{Range, RangeInclusive};

use clap::Arg;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use machine::options::{EngineChoice, HarmlessBranches, HeapTree, LeakCheck, TrackFds};
use replay::Endpoint;
use report::{Colour, ErrorFormat};

type Keywords<T> = &'static [(&'static str, T)];

pub const NO_YES_ALL: Keywords<bool> = &[("no", false), ("yes", true), ("all", true)];
pub const TRACK_FDS: Keywords<TrackFds> =
    &[("no", TrackFds::No), ("bad", TrackFds::Bad), ("yes", TrackFds::Yes), ("all", TrackFds::All)];
/// The lowest descriptor that is renumbered.
pub const MODIFY_FDS: Keywords<u32> = &[("no", u32::MAX), ("yes", 3), ("high", 0)];
pub const HEAP_TREE: Keywords<HeapTree> =
    &[("none", HeapTree::None), ("allocs", HeapTree::Allocs), ("full", HeapTree::Full)];
pub const LEAK_CHECK: Keywords<LeakCheck> = &[
    ("no", LeakCheck::No),
    ("summary", LeakCheck::Summary),
    ("yes", LeakCheck::Full),
    ("full", LeakCheck::Full),
];
pub const LEAK_RESOLUTION: Keywords<usize> = &[("low", 2), ("med", 4), ("high", usize::MAX)];
pub const COLOUR: Keywords<Colour> =
    &[("auto", Colour::Auto), ("always", Colour::Always), ("never", Colour::Never)];
pub const ERROR_FORMAT: Keywords<ErrorFormat> = &[("text", ErrorFormat::Text), ("gnu", ErrorFormat::Gnu)];
pub const HARMLESS_BRANCHES: Keywords<HarmlessBranches> =
    &[("hide", HarmlessBranches::Hide), ("report", HarmlessBranches::Report)];
pub const ENGINE: Keywords<EngineChoice> =
    &[("auto", EngineChoice::Auto), ("interpreter", EngineChoice::Interpreter), ("jit", EngineChoice::Jit)];

/// Values follow `=`, and a choice of keywords shows as `yes|no`.
pub fn in_valgrind_style(argument: Arg) -> Arg {
    if argument.is_positional() || !argument.get_action().takes_values() {
        return argument;
    }
    let choices: Vec<_> =
        argument.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
    // A name that nobody chose is the field's own, in capitals.
    let is_named = argument
        .get_value_names()
        .is_some_and(|names| !names[0].eq_ignore_ascii_case(argument.get_id().as_str()));
    let argument = argument.require_equals(true).hide_possible_values(true);
    if is_named || choices.is_empty() { argument } else { argument.value_name(choices.join("|")) }
}

pub fn keyword<T: Copy + Send + Sync>(keywords: Keywords<T>) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(keywords.iter().map(|&(word, _)| word)).try_map(move |given| {
        keywords.iter().find(|(word, _)| *word == given).map(|&(_, value)| value).ok_or("unknown keyword")
    })
}

pub fn yes_no() -> impl TypedValueParser<Value = bool> {
    keyword(&[("yes", true), ("no", false)])
}

pub fn endpoint(text: &str) -> Result<Endpoint, &'static str> {
    if text == "stdio" {
        return Ok(Endpoint::Stdio);
    }
    let port = text.strip_prefix(':').unwrap_or(text).parse();
    port.map(Endpoint::Port).map_err(|_| "expected stdio, or a port from 0 to 65535")
}

/// A decimal or `0x` number within `bounds`.
pub fn number<T>(bounds: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone + Send + Sync
where
    T: TryFrom<i128> + PartialOrd + Display + Clone + Send + Sync,
{
    move |text| {
        let value = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| i128::from_str_radix(hex, 16));
        let value =
            value.ok().and_then(|value| T::try_from(value).ok()).filter(|value| bounds.contains(value));
        value.ok_or_else(|| format!("expected a number from {} to {}", bounds.start(), bounds.end()))
    }
}

pub fn alignment(text: &str) -> Result<u64, String> {
    let alignment = number(16..=4096u64)(text).ok().filter(|alignment| alignment.is_power_of_two());
    alignment.ok_or_else(|| "expected a power of two from 16 to 4096".into())
}

pub fn hex_byte(text: &str) -> Result<u8, &'static str> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    u8::from_str_radix(digits, 16).map_err(|_| "expected a byte in hex, such as 0xAB")
}

/// `0xFIRST-0xLAST`, with both ends included.
pub fn range(text: &str) -> Result<Range<u64>, &'static str> {
    if text.is_empty() {
        return Ok(0..0);
    }
    let address = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let ends = text.split_once('-').and_then(|(first, last)| address(first).zip(address(last)));
    let range = ends.filter(|(first, last)| first <= last).map(|(first, last)| first..last.saturating_add(1));
    range.ok_or("expected ranges such as 0x1000-0x1fff, low address first")
}

/// `FARTHEST-NEAREST`, in bytes below the stack pointer.
pub fn stack_depths(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let ends = text.split_once('-').and_then(|(far, near)| near.parse().ok().zip(far.parse().ok()));
    let depths = ends.map(|(near, far)| near..=far).filter(|depths| !depths.is_empty());
    depths.ok_or("expected two distances in bytes, the larger first, such as 8192-8189")
}

/// `:SONAME:FUNCTION`, where the first character is the separator.
pub fn required_symbol(text: &str) -> Result<(String, String), &'static str> {
    let mut characters = text.chars();
    let parts = characters.next().and_then(|separator| characters.as_str().split_once(separator));
    let parts = parts.filter(|(soname, function)| !soname.is_empty() && !function.is_empty());
    parts.map(|(soname, function)| (soname.into(), function.into())).ok_or("expected :SONAME:FUNCTION")
}

/// The library named by `somalloc=LIBRARY`.
pub fn synonym(text: &str) -> Result<String, &'static str> {
    text.strip_prefix("somalloc=")
        .or(text.is_empty().then_some(""))
        .map(String::from)
        .ok_or("expected somalloc=LIBRARY")
}
