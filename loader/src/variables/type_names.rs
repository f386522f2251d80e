//! Spells types as declarations do.

use super::Type;
use super::types::dimensions;
use crate::objects::die::{DEEPEST, Die};

impl Type {
    pub fn name(self) -> Option<String> {
        type_name(&self.0.written, 0)
    }
}

fn type_name(entry: &Die, depth: usize) -> Option<String> {
    let inner = || match entry.type_entry() {
        _ if depth == DEEPEST => None,
        Some(inner) => type_name(&inner, depth + 1),
        None => Some("void".into()),
    };
    let followed_by = |mark: &str| {
        inner().map(|name| format!("{name}{}{mark}", if name.ends_with('*') { "" } else { " " }))
    };
    match (entry.name(), entry.tag()) {
        (Some(name), _) => Some(name.into()),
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
