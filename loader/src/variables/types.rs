//! Types: their kinds, sizes and elements.

use std::cell::OnceCell;
use std::hash::{Hash, Hasher};

use super::definitions::definition;
use super::records::Record;
use super::units::UnitIndex;
use crate::objects::die::{DEEPEST, Die};

/// libstdc++'s string, which clang only declares.
const STRING: &str = "basic_string<char, std::char_traits<char>, std::allocator<char> >";
const STRING_SIZE: u64 = 32;

/// Two are equal if they are the same entry.
#[derive(Clone, Copy)]
pub struct Type(pub(super) &'static Node);

pub(super) struct Node {
    pub written: Die,
    /// Without typedefs and qualifiers. `None` for `void`.
    bare: OnceCell<Option<Die>>,
    size: OnceCell<Option<u64>>,
    pub record: OnceCell<Record>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Signed,
    Unsigned,
    Character,
    Float,
    Enumeration,
    Pointer,
    /// One of C++'s. Rust's are pointers whose name starts with `&`.
    Reference,
    Array,
    Struct,
    Union,
    Other,
}

impl PartialEq for Type {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Type {}

impl Hash for Type {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

pub(super) fn is_alias(entry: &Die) -> bool {
    matches!(
        entry.tag(),
        gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type
    )
}

impl Type {
    /// The type of a variable, a member or a pointer's target.
    pub(super) fn of(entry: &Die) -> Option<Self> {
        entry.type_entry().as_ref().map(Self::new)
    }

    fn new(written: &Die) -> Self {
        Self(written.info.parsed.types.get_or_parse(written.key(), || {
            let (bare, size, record) = Default::default();
            Node { written: written.clone(), bare, size, record }
        }))
    }

    pub(super) fn bare(self) -> Option<&'static Die> {
        let find = || {
            let aliases = std::iter::successors(Some(self.0.written.clone()), Die::type_entry);
            let bare = aliases.take(DEEPEST).find(|entry| !is_alias(entry))?;
            // A string's layout is known without reading every unit.
            let is_string = bare.name() == Some(STRING);
            Some((!is_string).then(|| definition(&bare)).flatten().unwrap_or(bare))
        };
        self.0.bare.get_or_init(find).as_ref()
    }

    pub fn kind(self) -> Kind {
        let Some(entry) = self.bare() else { return Kind::Other };
        match (entry.tag(), entry.raw.attr_value(gimli::DW_AT_encoding)) {
            (gimli::DW_TAG_pointer_type, _) => Kind::Pointer,
            (gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type, _) => Kind::Reference,
            (gimli::DW_TAG_array_type, _) => Kind::Array,
            (gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type, _) => Kind::Struct,
            (gimli::DW_TAG_union_type, _) => Kind::Union,
            (gimli::DW_TAG_enumeration_type, _) => Kind::Enumeration,
            (_, Some(gimli::AttributeValue::Encoding(encoding))) => match encoding {
                gimli::DW_ATE_signed => Kind::Signed,
                gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_boolean => {
                    Kind::Unsigned
                }
                gimli::DW_ATE_signed_char => Kind::Character,
                gimli::DW_ATE_float => Kind::Float,
                _ => Kind::Other,
            },
            _ => Kind::Other,
        }
    }

    pub fn is_pointer(self) -> bool {
        matches!(self.kind(), Kind::Pointer | Kind::Reference)
    }

    pub fn is_record(self) -> bool {
        matches!(self.kind(), Kind::Struct | Kind::Union)
    }

    pub fn is_rust(self) -> bool {
        UnitIndex::of(&self.0.written).is_some_and(|unit| unit.is_rust)
    }

    /// Whether the standard library of C++ or Rust defines it.
    pub fn is_standard(self) -> bool {
        // gcc defines some classes outside the namespace in which it declares them.
        let declaration =
            self.bare().map(|entry| entry.target(gimli::DW_AT_specification).unwrap_or(entry.clone()));
        declaration.is_some_and(|entry| UnitIndex::of(&entry).is_some_and(|unit| unit.is_standard(&entry)))
    }

    /// The name under any typedefs, with template arguments but no namespace.
    pub fn own_name(self) -> Option<&'static str> {
        self.bare()?.name()
    }

    pub fn pointee(self) -> Option<Self> {
        Self::of(self.bare().filter(|_| self.is_pointer())?)
    }

    /// `None` for a type that is incomplete, or whose size is known only at run time.
    pub fn size(self) -> Option<u64> {
        *self.0.size.get_or_init(|| {
            let (mut current, mut count) = (self, 1u64);
            for _ in 0..DEEPEST {
                let Some((element, lengths)) = current.array() else {
                    // Sizes in bits, and their sums, must not overflow.
                    return current.own_size()?.checked_mul(count).filter(|&size| size < 1 << 48);
                };
                count = lengths.into_iter().try_fold(count, |count, length| count.checked_mul(length?))?;
                current = element;
            }
            None
        })
    }

    fn own_size(self) -> Option<u64> {
        (self.bare()?.number(gimli::DW_AT_byte_size))
            .or_else(|| self.is_pointer().then_some(8))
            .or_else(|| self.is_gnu_string().then_some(STRING_SIZE))
    }

    /// Whether it is libstdc++'s `std::string`: a pointer, a length, and room for a short text.
    pub fn is_gnu_string(self) -> bool {
        self.own_name() == Some(STRING)
            && self.is_standard()
            && self.bare().and_then(UnitIndex::of).is_some_and(UnitIndex::has_gnu_strings)
    }

    /// The type `char`, as this type's compilation unit describes it.
    pub fn character(self) -> Option<Self> {
        UnitIndex::of(self.bare()?)?.character.as_ref().map(Self::new)
    }

    /// An array's element type, and its lengths, outermost first.
    pub fn array(self) -> Option<(Self, Vec<Option<u64>>)> {
        let array = self.bare().filter(|_| self.kind() == Kind::Array)?;
        Some((Self::of(array)?, dimensions(array)))
    }

    /// The element type of an array of one dimension, and the entry for its length.
    pub(super) fn single_dimension(self) -> Option<(Self, Die)> {
        let array = self.bare().filter(|_| self.kind() == Kind::Array)?;
        let [range] = <[Die; 1]>::try_from(subranges(array)).ok()?;
        Some((Self::of(array)?, range))
    }

    pub fn enumerator(self, value: u64) -> Option<&'static str> {
        let children = self.bare()?.children();
        children.iter().find(|entry| entry.number(gimli::DW_AT_const_value) == Some(value))?.name()
    }
}

fn subranges(array: &Die) -> Vec<Die> {
    array.children().into_iter().filter(|entry| entry.tag() == gimli::DW_TAG_subrange_type).collect()
}

/// An array's lengths, outermost first.
pub(super) fn dimensions(array: &Die) -> Vec<Option<u64>> {
    let length = |range: &Die| {
        range.number(gimli::DW_AT_count).or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
    };
    subranges(array).iter().map(length).collect()
}
