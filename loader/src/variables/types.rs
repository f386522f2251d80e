//! Types: their names and sizes, and which member or element lies at an offset.

use std::ops::Range;

use crate::objects::entry::{DEEPEST, Entry};

#[derive(Clone)]
pub struct Type<'a>(pub(super) Entry<'a>);

/// Some undefined bits in an object, to be named.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// The first undefined byte.
    pub offset: u64,
    /// The undefined bits from that byte on.
    pub bits: u64,
    /// The size of the access, which picks among a union's members.
    pub access: u64,
    /// How many bytes are being named. An array is named whole if they outrun one element.
    pub span: u64,
}

/// The smallest part of an object that holds all of a probe's bits.
#[derive(Clone)]
pub struct Part<'a> {
    /// What follows the object's name: `.header.flags[2]`.
    pub path: String,
    /// `None` for the padding after `path`.
    pub of_type: Option<Type<'a>>,
    /// In bits, from the start of the object.
    pub bits: Range<u64>,
}

struct Member<'a> {
    /// Empty for a base class or an anonymous member.
    path: String,
    of_type: Type<'a>,
    bits: Range<u64>,
}

impl Probe {
    fn touches(&self, bits: &Range<u64>) -> bool {
        (0..64).any(|bit| {
            self.bits >> bit & 1 != 0 && bits.contains(&self.offset.saturating_mul(8).saturating_add(bit))
        })
    }
}

impl<'a> Type<'a> {
    /// Without typedefs and qualifiers. `None` for `void`.
    fn bare(&self) -> Option<Entry<'a>> {
        let is_alias = |entry: &Entry<'_>| {
            use gimli::{
                DW_TAG_atomic_type, DW_TAG_const_type, DW_TAG_restrict_type, DW_TAG_typedef,
                DW_TAG_volatile_type,
            };
            [
                DW_TAG_typedef,
                DW_TAG_const_type,
                DW_TAG_volatile_type,
                DW_TAG_restrict_type,
                DW_TAG_atomic_type,
            ]
            .contains(&entry.tag())
        };
        std::iter::successors(Some(self.0.clone()), Entry::type_entry)
            .take(DEEPEST)
            .find(|entry| !is_alias(entry))
    }

    fn has_tag(&self, tags: &[gimli::DwTag]) -> bool {
        self.bare().is_some_and(|entry| tags.contains(&entry.tag()))
    }

    pub fn is_pointer(&self) -> bool {
        self.has_tag(&[gimli::DW_TAG_pointer_type]) || self.is_reference()
    }

    /// Whether what it points to is written with no `*` or `->`, as for C++'s and Rust's references.
    pub fn is_reference(&self) -> bool {
        self.has_tag(&[gimli::DW_TAG_reference_type, gimli::DW_TAG_rvalue_reference_type])
            || self.has_tag(&[gimli::DW_TAG_pointer_type])
                && self.0.name().is_some_and(|name| name.starts_with('&'))
    }

    pub fn is_record(&self) -> bool {
        self.has_tag(&[gimli::DW_TAG_structure_type, gimli::DW_TAG_class_type, gimli::DW_TAG_union_type])
    }

    pub fn pointee(&self) -> Option<Self> {
        self.bare().filter(|_| self.is_pointer())?.type_entry().map(Self)
    }

    /// `None` for a type that is incomplete, or whose size is known only at run time.
    pub fn size(&self) -> Option<u64> {
        let (mut current, mut count) = (self.clone(), 1u64);
        for _ in 0..DEEPEST {
            let entry = current.bare()?;
            if entry.tag() != gimli::DW_TAG_array_type {
                return entry
                    .number(gimli::DW_AT_byte_size)
                    .or(current.is_pointer().then_some(8))?
                    .checked_mul(count);
            }
            count =
                dimensions(&entry).into_iter().try_fold(count, |count, length| count.checked_mul(length?))?;
            current = Self(entry.type_entry()?);
        }
        None
    }

    /// An array's element type, and the entries for its lengths, outermost first.
    pub(super) fn array(&self) -> Option<(Self, Vec<Entry<'a>>)> {
        let array = self.bare().filter(|entry| entry.tag() == gimli::DW_TAG_array_type)?;
        Some((Self(array.type_entry()?), ranges(&array)))
    }

    /// The element type and length of an array of pointers.
    pub fn pointer_table(&self) -> Option<(Self, u64)> {
        let (element, ranges) = self.array().filter(|(element, _)| element.is_pointer())?;
        let [range] = &ranges[..] else { return None };
        Some((element, length(range)?))
    }

    /// Whether a record ends in an array that runs on past it: `data[]`, `data[0]` or `data[1]`.
    pub fn is_open_ended(&self) -> bool {
        let last = self.members().pop().and_then(|last| last.of_type.array());
        last.is_some_and(|(_, ranges)| ranges.first().and_then(length).is_none_or(|length| length <= 1))
    }

    pub fn name(&self) -> Option<String> {
        type_name(&self.0, 0)
    }

    fn members(&self) -> Vec<Member<'a>> {
        let member = |entry: Entry<'a>| {
            let is_field = entry.tag() == gimli::DW_TAG_member && !entry.has(gimli::DW_AT_declaration);
            let of_type =
                Self(entry.type_entry().filter(|_| is_field || entry.tag() == gimli::DW_TAG_inheritance)?);
            // A virtual base is placed by an expression, and a union's members by nothing.
            let location = gimli::DW_AT_data_member_location;
            let start = if entry.has(location) { entry.number(location)?.checked_mul(8)? } else { 0 };
            let size = of_type.size().unwrap_or(0).checked_mul(8)?;
            let width = entry.number(gimli::DW_AT_bit_size).unwrap_or(size);
            // Before DWARF 5, a bit field counts from the top of its storage unit.
            let within = match entry.number(gimli::DW_AT_bit_offset) {
                Some(from_top) => size.checked_sub(from_top)?.checked_sub(width)?,
                None if entry.has(gimli::DW_AT_bit_offset) => return None,
                None => entry.number(gimli::DW_AT_data_bit_offset).unwrap_or(0),
            };
            let start = start.checked_add(within)?;
            let path = entry.name().filter(|_| is_field).map(|name| format!(".{name}")).unwrap_or_default();
            Some(Member { path, of_type, bits: start..start.checked_add(width)? })
        };
        let entries = self.bare().filter(|_| self.is_record()).map(|entry| entry.children());
        let mut members: Vec<_> = entries.into_iter().flatten().filter_map(member).collect();
        if !self.has_tag(&[gimli::DW_TAG_union_type]) {
            trim_bases(&mut members);
        }
        members
    }

    /// The paths, offsets and types of the pointers, and arrays of them, among a record's members
    /// and their members.
    pub fn pointers(&self, depth: usize) -> Vec<(String, u64, Self)> {
        let members =
            self.members().into_iter().filter(|_| depth > 0 && !self.has_tag(&[gimli::DW_TAG_union_type]));
        let pointers = members.flat_map(|Member { path, of_type, bits }| {
            let inner = if of_type.is_pointer() || of_type.pointer_table().is_some() {
                vec![(String::new(), 0, of_type)]
            } else {
                of_type.pointers(depth - 1)
            };
            inner.into_iter().map(move |(rest, offset, pointer)| {
                (path.clone() + &rest, offset.saturating_add(bits.start / 8), pointer)
            })
        });
        pointers.collect()
    }

    /// `size` is that of the object, which an open-ended type does not tell. `None` if the probe
    /// lies outside it.
    pub fn part(&self, mut probe: Probe, size: u64) -> Option<Part<'a>> {
        if probe.offset >= size || size >= 1 << 56 {
            return None;
        }
        let mut part = Part { path: String::new(), of_type: Some(self.clone()), bits: 0..8 * size };
        // A base class or an anonymous member has no name of its own, so it cannot be the answer.
        let mut named = part.clone();
        for _ in 0..DEEPEST {
            let Some(outer) = part.of_type.as_ref() else { break };
            let room = part.bits.end - part.bits.start;
            let Some(inner) = outer.element(&probe).or_else(|| outer.member(&probe, room)) else { break };
            probe.offset = probe.offset.saturating_sub(inner.bits.start / 8);
            let start = part.bits.start;
            let bits = start.checked_add(inner.bits.start)?..start.checked_add(inner.bits.end)?;
            part = Part { path: part.path + &inner.path, bits, of_type: inner.of_type };
            if !inner.path.is_empty() {
                named = part.clone();
            }
        }
        Some(named)
    }

    fn element(&self, probe: &Probe) -> Option<Part<'a>> {
        let (element, ranges) = self.array()?;
        let size = element.size().filter(|&size| size >= probe.span.max(1))?;
        let (mut index, mut path) = (probe.offset / size, String::new());
        let start = (index * size).checked_mul(8)?;
        for length in ranges.get(1..)?.iter().rev().map(length) {
            path.insert_str(0, &format!("[{}]", index.checked_rem(length?)?));
            index /= length?;
        }
        let bits = start..start.checked_add(size.checked_mul(8)?)?;
        Some(Part { path: format!("[{index}]{path}"), of_type: Some(element), bits })
    }

    /// `None` if the bits belong to several members, or this is no record. It has `room` bits.
    fn member(&self, probe: &Probe, room: u64) -> Option<Part<'a>> {
        let mut members = self.members();
        if let Some(last) = members.last_mut()
            && room / 8 > self.size()?
            && self.is_open_ended()
        {
            last.bits.end = room.max(last.bits.start);
        }
        let mut touched: Vec<_> = members.iter().filter(|member| probe.touches(&member.bits)).collect();
        if touched.len() > 1 && self.has_tag(&[gimli::DW_TAG_union_type]) {
            touched.retain(|member| member.bits.end == 8 * probe.access);
            touched.first()?;
        }
        match touched[..] {
            [Member { path, of_type, bits }] => {
                Some(Part { path: path.clone(), of_type: Some(of_type.clone()), bits: bits.clone() })
            }
            [] => self.padding(&members, 8 * probe.offset + u64::from(probe.bits.trailing_zeros())),
            _ => None,
        }
    }

    fn padding(&self, members: &[Member<'a>], bit: u64) -> Option<Part<'a>> {
        // Bytes that belong to a virtual base, a Rust enum's variant or a member of unknown size are no padding.
        let holds_data = |entry: &&Entry<'_>| match entry.tag() {
            gimli::DW_TAG_member => !entry.has(gimli::DW_AT_declaration),
            tag => tag == gimli::DW_TAG_inheritance || tag == gimli::DW_TAG_variant_part,
        };
        let placed = members.iter().filter(|member| !member.bits.is_empty()).count();
        let is_all_placed = self.bare()?.children().iter().filter(holds_data).count() == placed;
        let before =
            members.iter().filter(|member| member.bits.end <= bit).max_by_key(|member| member.bits.end)?;
        let end = members
            .iter()
            .map(|member| member.bits.start)
            .filter(|&start| start > bit)
            .min()
            .or(self.size()?.checked_mul(8))?;
        (is_all_placed && !before.path.is_empty()).then(|| Part {
            path: before.path.clone(),
            of_type: None,
            bits: before.bits.end..end,
        })
    }
}

/// C++ puts members in the padding at the end of a base class, and on top of an empty one.
fn trim_bases(members: &mut [Member<'_>]) {
    for base in 0..members.len() {
        let Range { start, end } = members[base].bits;
        let is_empty =
            |other: &Member<'_>| end - start == 8 && (other.bits.end > end || !other.path.is_empty());
        let overlaps =
            |other: &&Member<'_>| other.bits.start > start || other.bits.start == start && is_empty(other);
        if members[base].path.is_empty() {
            members[base].bits.end =
                members.iter().filter(overlaps).map(|other| other.bits.start).fold(end, u64::min);
        }
    }
}

fn ranges<'a>(array: &Entry<'a>) -> Vec<Entry<'a>> {
    array.children().into_iter().filter(|entry| entry.tag() == gimli::DW_TAG_subrange_type).collect()
}

fn length(range: &Entry<'_>) -> Option<u64> {
    range.number(gimli::DW_AT_count).or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
}

/// An array's lengths, outermost first.
fn dimensions(array: &Entry<'_>) -> Vec<Option<u64>> {
    ranges(array).iter().map(length).collect()
}

fn type_name(entry: &Entry<'_>, depth: usize) -> Option<String> {
    let inner = || match entry.type_entry() {
        _ if depth == DEEPEST => None,
        Some(inner) => type_name(&inner, depth + 1),
        None => Some("void".into()),
    };
    let followed_by = |mark: &str| {
        inner().map(|name| format!("{name}{}{mark}", if name.ends_with('*') { "" } else { " " }))
    };
    match (entry.name(), entry.tag()) {
        (Some(name), _) => Some(name),
        (None, gimli::DW_TAG_pointer_type) => followed_by("*"),
        (None, gimli::DW_TAG_reference_type) => followed_by("&"),
        (None, gimli::DW_TAG_rvalue_reference_type) => followed_by("&&"),
        (None, gimli::DW_TAG_const_type)
            if entry.type_entry().is_some_and(|inner| inner.tag() == gimli::DW_TAG_pointer_type) =>
        {
            inner()
        }
        (None, gimli::DW_TAG_const_type) => Some(format!("const {}", inner()?)),
        (None, gimli::DW_TAG_volatile_type | gimli::DW_TAG_restrict_type | gimli::DW_TAG_atomic_type) => {
            inner()
        }
        (None, gimli::DW_TAG_array_type) => {
            let lengths = dimensions(entry)
                .into_iter()
                .map(|length| length.map_or("[]".into(), |length| format!("[{length}]")));
            Some(inner()? + &lengths.collect::<String>())
        }
        _ => None,
    }
}
