//! The storage that a function's variables have at fixed places in its frame.

use std::ops::Range;

use gimli::{AttributeValue, Operation};

use super::types::is_alias;
use super::{Function, Kind, Type, Variable};
use crate::objects::debug_info::Reader;
use crate::objects::die::{DEEPEST, Die};

/// What the offsets of a function's slots count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameBase {
    /// The canonical frame address.
    Cfa,
    Rbp,
    /// The stack pointer as the prologue leaves it.
    Rsp,
}

#[derive(Clone)]
pub struct FrameSlot {
    pub offsets: Range<i64>,
    /// `None` for an object that has no name, or may be longer.
    pub variable: Option<&'static Variable>,
    /// Optimisers say of a scalar that it is wherever its value is, which may be inside another object.
    pub is_scalar: bool,
}

/// The first few operations of an attribute that is one expression.
fn operations(entry: &Die, attribute: gimli::DwAt) -> Option<Vec<Operation<Reader>>> {
    let AttributeValue::Exprloc(expression) = entry.raw.attr_value(attribute)? else { return None };
    let mut operations = expression.operations(entry.unit.encoding());
    std::iter::from_fn(|| operations.next().transpose()).take(3).collect::<Result<_, _>>().ok()
}

/// Whether the size of a variable's type is in another unit, which it would take long to find.
fn is_only_declared(variable: &Die) -> bool {
    let mut types = std::iter::successors(variable.type_entry(), Die::type_entry).take(DEEPEST);
    types
        .find(|entry| !is_alias(entry) && entry.tag() != gimli::DW_TAG_array_type)
        .is_none_or(|element| element.has(gimli::DW_AT_declaration))
}

/// A variable that names a Rust function takes no room, but rustc describes it as a pointer.
fn may_be_function_item(of_type: Type) -> bool {
    let is_function = |target: Type| target.kind() == Kind::Other && target.size().is_none();
    of_type.is_rust() && of_type.pointee().is_some_and(is_function)
}

fn slot(entry: &Die, variable: Option<&'static Variable>) -> Option<FrameSlot> {
    let (start, member) = match operations(entry, gimli::DW_AT_location)?[..] {
        [Operation::FrameOffset { offset }] => (offset, None),
        // A structured binding or a closure's capture, which is part of a nameless object.
        [Operation::FrameOffset { offset }, Operation::PlusConstant { value }] => (offset, Some(value)),
        _ => return None,
    };
    let of_type = Type::of(entry).filter(|_| !is_only_declared(entry));
    if of_type.is_some_and(may_be_function_item) {
        return None;
    }
    let size = of_type.and_then(Type::size);
    let length = i32::try_from(size.unwrap_or(1).checked_add(member.unwrap_or(0))?)
        .ok()
        .filter(|&length| length > 0)?;
    let start = i64::from(i32::try_from(start).ok()?);
    Some(FrameSlot {
        offsets: start..start + i64::from(length),
        variable: variable.filter(|_| size.is_some() && member.is_none()),
        is_scalar: member.is_none()
            && of_type.is_some_and(|of_type| !of_type.is_record() && of_type.kind() != Kind::Array),
    })
}

impl Function {
    pub fn frame_base(&self) -> Option<FrameBase> {
        match operations(&self.entry, gimli::DW_AT_frame_base)?[..] {
            [Operation::CallFrameCFA] => Some(FrameBase::Cfa),
            [Operation::Register { register: gimli::X86_64::RBP }] => Some(FrameBase::Rbp),
            [Operation::Register { register: gimli::X86_64::RSP }] => Some(FrameBase::Rsp),
            _ => None,
        }
    }

    /// Those of every block and inlined call, so some may overlap.
    pub fn frame_slots(&'static self) -> Vec<FrameSlot> {
        let named = self.variables.iter().filter_map(|variable| slot(&variable.entry, Some(variable)));
        named.chain(self.unnamed.iter().filter_map(|entry| slot(entry, None))).collect()
    }

    /// clang says so only of optimised functions.
    pub fn describes_all_calls(&self) -> bool {
        self.entry.has(gimli::DW_AT_call_all_calls) || self.entry.has(gimli::DW_AT_GNU_all_call_sites)
    }

    /// gcc's do so only when it optimises.
    pub fn has_moving_variables(&self) -> bool {
        let mut locations =
            self.variables.iter().filter_map(|variable| variable.entry.raw.attr_value(gimli::DW_AT_location));
        locations.any(|location| !matches!(location, AttributeValue::Exprloc(_) | AttributeValue::Block(_)))
    }

    /// GNU C's reach its variables through one pointer.
    pub fn has_nested_functions(&self) -> bool {
        fn holds_one(scope: &Die, depth: usize) -> bool {
            scope.children().iter().any(|child| match child.tag() {
                gimli::DW_TAG_subprogram => !child.has(gimli::DW_AT_declaration),
                tag => tag == gimli::DW_TAG_lexical_block && depth < DEEPEST && holds_one(child, depth + 1),
            })
        }
        self.is_c() && holds_one(&self.entry, 0)
    }

    pub fn is_c(&self) -> bool {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
        let language = Die::root(self.entry.info, self.entry.unit)
            .and_then(|root| root.raw.attr_value(gimli::DW_AT_language));
        matches!(
            language,
            Some(AttributeValue::Language(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17))
        )
    }
}
