//! The program's data as its source sees it: members, elements, and what pointers and containers lead to.

mod cpp;
mod expression;
mod nodes;
mod parts;
mod rust;

use std::ops::Range;
use std::rc::Rc;

use loader::{Kind, Member, Type, Variable};

pub use expression::{Expression, Spelling, Style};
pub use nodes::Nodes;
pub use parts::{Part, Probe, Reached};

use super::context::Context;

/// Something that the program could name: a variable, or a part or target of one.
#[derive(Clone)]
pub struct Object {
    pub expression: Expression,
    pub of_type: Type,
    pub home: Home,
    /// The variable that holds it, if no pointer comes between.
    pub variable: Option<&'static Variable>,
}

/// How an object's contents can be read.
#[derive(Clone)]
pub enum Home {
    Address(u64),
    /// The words that registers hold of it, by their offsets.
    Words(Vec<(u64, u64)>),
    Unknown,
}

/// A type as the user sees it. A standard library's inner members are left out.
#[derive(Default)]
pub struct Layout {
    pub fields: Vec<Field>,
    /// Bits that no field covers are padding.
    pub is_complete: bool,
    /// The fields share their bytes, and nothing says which is in use.
    pub is_union: bool,
    pub target: Option<Target>,
    pub nodes: Option<Nodes>,
}

pub struct Field {
    pub spelling: Spelling,
    pub of_type: Type,
    pub bits: Range<u64>,
    pub guard: Option<Guard>,
}

/// A variant's field exists only while a tag is, or is not, among some values.
#[derive(Clone)]
pub struct Guard {
    pub tag: Range<u64>,
    pub values: Vec<u64>,
    pub is_among: bool,
}

/// What a pointer, a reference or a contiguous container leads to.
#[derive(Clone, Copy)]
pub struct Target {
    /// The offset of the pointer in its holder.
    pub at: u64,
    /// The bytes between where it points and the first element.
    pub header: u64,
    pub of_type: Type,
    pub style: Style,
    pub extent: Extent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// A raw pointer, which may lead to one element or many, or be stale.
    Unknown,
    One,
    /// Elements fill the rest of the heap block.
    Block,
    /// Their number is at this offset in the holder.
    Length(u64),
}

impl Home {
    pub fn address(&self) -> Option<u64> {
        if let Self::Address(address) = *self { Some(address) } else { None }
    }

    fn moved(&self, offset: u64) -> Self {
        match self {
            Self::Address(address) => Self::Address(address.wrapping_add(offset)),
            Self::Words(words) => Self::Words(
                words.iter().filter_map(|&(at, word)| Some((at.checked_sub(offset)?, word))).collect(),
            ),
            Self::Unknown => Self::Unknown,
        }
    }
}

impl Object {
    pub fn of(variable: &'static Variable, home: Home) -> Self {
        Self {
            expression: Expression::variable(variable),
            of_type: variable.of_type,
            home,
            variable: Some(variable),
        }
    }

    pub fn field(&self, field: &Field) -> Self {
        let (expression, home) =
            (self.expression.field(field.spelling), self.home.moved(field.bits.start / 8));
        Self { expression, of_type: field.of_type, home, variable: self.variable }
    }

    /// An element of an array, counted through all of its dimensions.
    pub fn element(&self, element: Type, lengths: &[Option<u64>], mut index: u64) -> Option<Self> {
        let home = self.home.moved(index.checked_mul(element.size()?)?);
        let mut indexes = Vec::new();
        for &length in lengths.get(1..)?.iter().rev() {
            indexes.push(index.checked_rem(length?)?);
            index /= length?;
        }
        let expression =
            indexes.iter().rfold(self.expression.index(index), |outer, &inner| outer.index(inner));
        Some(Self { expression, of_type: element, home, variable: self.variable })
    }

    /// What it points to, given the pointer's value, or else the element with an index.
    pub fn target(&self, target: &Target, pointer: Option<u64>, index: Option<i64>) -> Self {
        let offset = index.unwrap_or(0).wrapping_mul(target.of_type.size().unwrap_or(0) as i64);
        let address = pointer.map(|pointer| pointer.wrapping_add(target.header).wrapping_add_signed(offset));
        Self {
            expression: self.expression.target(target.style, index),
            of_type: target.of_type,
            home: address.map_or(Home::Unknown, Home::Address),
            variable: None,
        }
    }
}

impl Field {
    fn new(spelling: Spelling, member: &Member) -> Self {
        Self { spelling, of_type: member.of_type, bits: member.bits.clone(), guard: None }
    }

    fn of(member: &Member) -> Self {
        Self::new(member.name.map_or(Spelling::Anonymous, Spelling::Member), member)
    }
}

impl Target {
    fn new(pointer: &Member, style: Style, extent: Extent) -> Option<Self> {
        Some(Self { at: pointer.offset(), header: 0, of_type: pointer.of_type.pointee()?, style, extent })
    }
}

impl From<Target> for Layout {
    fn from(target: Target) -> Self {
        Self { target: Some(target), ..Self::default() }
    }
}

impl From<Vec<Field>> for Layout {
    fn from(fields: Vec<Field>) -> Self {
        Self { fields, ..Self::default() }
    }
}

impl Layout {
    fn of(of_type: Type) -> Self {
        let known = if of_type.is_rust() { rust::layout(of_type) } else { cpp::layout(of_type) };
        known.unwrap_or_else(|| match of_type.is_standard() {
            true => Self::default(),
            false => Self::plain(of_type),
        })
    }

    fn plain(of_type: Type) -> Self {
        let (style, extent) = match of_type.kind() {
            Kind::Reference => (Style::Reference, Extent::One),
            _ => (Style::Pointer, Extent::Unknown),
        };
        Self {
            fields: of_type.members().iter().map(Field::of).collect(),
            is_complete: !of_type.has_unplaced_data(),
            is_union: of_type.kind() == Kind::Union,
            target: of_type.pointee().map(|of_type| Target { at: 0, header: 0, of_type, style, extent }),
            nodes: None,
        }
    }
}

/// The shallowest member, at any depth, with one of these names.
fn find(of_type: Type, names: &[&str]) -> Option<Member> {
    of_type.nested_members().find(|member| member.name.is_some_and(|name| names.contains(&name)))
}

/// A type's name without its template arguments.
fn template(of_type: Type) -> Option<&'static str> {
    of_type.own_name()?.split('<').next()
}

impl Context<'_> {
    pub fn layout(&self, of_type: Type) -> Rc<Layout> {
        self.cache.layouts.borrow_mut().entry(of_type).or_insert_with(|| Layout::of(of_type).into()).clone()
    }

    /// Up to eight bytes of an object, if they are known and defined.
    pub fn read_in(&self, object: &Object, offset: u64, size: u64) -> Option<u64> {
        match object.home.moved(offset) {
            Home::Address(address) => self.read(address, size),
            Home::Words(words) => words.iter().find(|&&(at, _)| at == 0 && size == 8).map(|&(_, word)| word),
            Home::Unknown => None,
        }
    }

    /// Whether an object has a field now. `None` if its tag cannot be read.
    pub fn has_field(&self, object: &Object, field: &Field) -> Option<bool> {
        let Some(Guard { tag, values, is_among }) = &field.guard else { return Some(true) };
        let value = self.read_in(object, tag.start / 8, (tag.end - tag.start) / 8)?;
        Some(values.contains(&value) == *is_among)
    }
}
