//! The members of structs, classes, unions and Rust's enums.

use std::ops::Range;

use super::{Kind, Type};
use crate::objects::die::Die;

/// A record that seems to hold more members than this, nested ones included, may hold itself.
const MOST_NESTED: usize = 4096;

#[derive(Default)]
pub(super) struct Record {
    members: Vec<Member>,
    variants: Option<Variants>,
    arguments: Vec<Type>,
    has_unplaced_data: bool,
}

#[derive(Clone)]
pub struct Member {
    /// `None` for a base class or an anonymous member.
    pub name: Option<&'static str>,
    pub of_type: Type,
    pub bits: Range<u64>,
}

/// The variants of a Rust enum.
pub struct Variants {
    pub tag: Option<Member>,
    pub all: Vec<Variant>,
}

pub struct Variant {
    /// `None` for the variant that all other values of the tag stand for.
    pub tag: Option<u64>,
    /// A struct that covers the whole enum.
    pub contents: Member,
}

impl Type {
    fn record(self) -> &'static Record {
        self.0.record.get_or_init(|| {
            let entry = self.bare().filter(|_| self.is_record());
            entry.map(|entry| Record::parse(entry, self.kind())).unwrap_or_default()
        })
    }

    pub fn members(self) -> &'static [Member] {
        &self.record().members
    }

    pub fn variants(self) -> Option<&'static Variants> {
        self.record().variants.as_ref()
    }

    /// The types among a template's arguments.
    pub fn arguments(self) -> &'static [Type] {
        &self.record().arguments
    }

    /// Whether it has data that [`Type::members`] cannot place, such as a virtual base.
    pub fn has_unplaced_data(self) -> bool {
        self.record().has_unplaced_data
    }

    /// Its members, then theirs and so on, with their bits counted from its own start.
    pub fn nested_members(self) -> impl Iterator<Item = Member> {
        let mut waiting: std::collections::VecDeque<Member> = self.members().iter().cloned().collect();
        let all = std::iter::from_fn(move || {
            let outer = waiting.pop_front()?;
            let moved = |bit: u64| outer.bits.start.saturating_add(bit);
            let inner = outer.of_type.members().iter().take(MOST_NESTED.saturating_sub(waiting.len()));
            waiting.extend(
                inner.map(|inner| Member { bits: moved(inner.bits.start)..moved(inner.bits.end), ..*inner }),
            );
            Some(outer)
        });
        all.take(MOST_NESTED)
    }

    pub fn alignment(self) -> Option<u64> {
        let (mut waiting, mut widest) = (vec![self], 1);
        for _ in 0..MOST_NESTED {
            let Some(next) = waiting.pop() else {
                // A packed record is no whole number of its widest member.
                return self.size()?.is_multiple_of(widest).then_some(widest);
            };
            match (next.bare()?.number(gimli::DW_AT_alignment), next.array()) {
                (Some(stated), _) => widest = widest.max(stated),
                (None, Some((element, _))) => waiting.push(element),
                _ if next.is_gnu_string() => widest = widest.max(8),
                // Those that clang only declares are allocators, which are empty.
                _ if next.size().is_none() && next.is_standard() => {}
                _ if next.size().is_some() && next.is_record() => {
                    waiting.extend(next.members().iter().map(|member| member.of_type))
                }
                _ => widest = widest.max(next.size()?),
            }
        }
        None
    }

    /// Whether a record ends in an array that runs on past it: `data[]`, `data[0]` or `data[1]`.
    pub fn is_open_ended(self) -> bool {
        let last = self.members().last().and_then(|last| last.of_type.array());
        last.is_some_and(|(_, lengths)| lengths.first().copied().flatten().is_none_or(|length| length <= 1))
    }
}

impl Record {
    fn parse(entry: &Die, kind: Kind) -> Self {
        let mut record = Self::default();
        for child in entry.children() {
            match child.tag() {
                gimli::DW_TAG_member | gimli::DW_TAG_inheritance if !child.has(gimli::DW_AT_declaration) => {
                    let member = Member::parse(&child);
                    record.has_unplaced_data |=
                        member.as_ref().is_none_or(|member| member.of_type.size().is_none());
                    record.members.extend(member);
                }
                gimli::DW_TAG_variant_part => {
                    record.has_unplaced_data = true;
                    record.variants = Some(Variants::parse(&child));
                }
                gimli::DW_TAG_template_type_parameter => record.arguments.extend(Type::of(&child)),
                gimli::DW_TAG_GNU_template_parameter_pack => {
                    record.arguments.extend(child.children().iter().filter_map(Type::of));
                }
                _ => {}
            }
        }
        if kind != Kind::Union {
            trim_bases(&mut record.members);
        }
        record
    }
}

impl Member {
    fn parse(entry: &Die) -> Option<Self> {
        let of_type = Type::of(entry)?;
        // A virtual base is placed by an expression, and a union's members by nothing.
        let location = gimli::DW_AT_data_member_location;
        let start = if entry.has(location) { entry.number(location)?.checked_mul(8)? } else { 0 };
        let size = 8 * of_type.size().unwrap_or(0);
        let width = entry.number(gimli::DW_AT_bit_size).unwrap_or(size);
        // Before DWARF 5, a bit field counts from the top of its storage unit.
        let within = match entry.number(gimli::DW_AT_bit_offset) {
            Some(from_top) => size.checked_sub(from_top)?.checked_sub(width)?,
            None if entry.has(gimli::DW_AT_bit_offset) => return None,
            None => entry.number(gimli::DW_AT_data_bit_offset).unwrap_or(0),
        };
        let start = start.checked_add(within)?;
        let end = start.checked_add(width).filter(|&end| end < 1 << 51)?;
        let name = entry.name().filter(|_| entry.tag() == gimli::DW_TAG_member);
        Some(Self { name, of_type, bits: start..end })
    }

    pub fn offset(&self) -> u64 {
        self.bits.start / 8
    }
}

impl Variants {
    fn parse(part: &Die) -> Self {
        let variant = |entry: &Die| {
            let contents = entry.children().iter().find_map(Member::parse)?;
            let tag = entry.raw.attr_value(gimli::DW_AT_discr_value);
            let number =
                |tag: gimli::AttributeValue<_>| tag.udata_value().or(tag.sdata_value().map(|tag| tag as u64));
            Some(Variant { tag: tag.map_or(Some(None), |tag| number(tag).map(Some))?, contents })
        };
        let children = part.children();
        let all = children.iter().filter(|entry| entry.tag() == gimli::DW_TAG_variant).filter_map(variant);
        Self { tag: part.target(gimli::DW_AT_discr).as_ref().and_then(Member::parse), all: all.collect() }
    }
}

/// C++ puts members in the padding at the end of a base class, and on top of an empty one.
fn trim_bases(members: &mut [Member]) {
    for base in 0..members.len() {
        let Range { start, end } = members[base].bits;
        let is_empty = |other: &Member| end - start == 8 && (other.bits.end > end || other.name.is_some());
        let overlaps =
            |other: &&Member| other.bits.start > start || other.bits.start == start && is_empty(other);
        if members[base].name.is_none() {
            members[base].bits.end =
                members.iter().filter(overlaps).map(|other| other.bits.start).fold(end, u64::min);
        }
    }
}
