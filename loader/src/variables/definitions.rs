//! Finds the definition of a C++ class that a compilation unit only declares.
//!
//! Compilers describe a class only in the unit that holds its vtable or its constructor. C++ allows one
//! definition for each name, so any unit's will do.

use std::cell::OnceCell;

use gimli::{DebugInfoOffset, UnitRef};
use rustc_hash::FxHashMap;

use crate::objects::debug_info::Reader;
use crate::objects::die::Die;

/// Only this much of `.debug_info` is indexed, which takes about a second.
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Definitions(OnceCell<Index>);

#[derive(Default)]
struct Index {
    declared: FxHashMap<DebugInfoOffset, String>,
    defined: FxHashMap<String, DebugInfoOffset>,
}

/// The definition of a class, if `entry` only declares it.
pub(super) fn definition(entry: &Die) -> Option<Die> {
    let dwarf = entry.unit.dwarf;
    let is_declaration = is_class(entry.tag()) && entry.has(gimli::DW_AT_declaration);
    Die::root(entry.info, entry.unit).filter(|root| is_declaration && is_cpp(&root.raw))?;
    // Split and supplementary files have offsets of their own.
    let own = Some(entry.info.sections).filter(|&own| std::ptr::eq(own, dwarf))?;
    let index = entry.info.parsed.definitions.0.get_or_init(|| Index::new(own));
    let name = index.declared.get(&entry.raw.offset().to_debug_info_offset(&entry.unit.header)?)?;
    let (unit, offset) = entry.info.unit_holding(dwarf, *index.defined.get(name)?)?;
    Die::at(entry.info, unit, offset)
}

fn is_class(tag: gimli::DwTag) -> bool {
    matches!(tag, gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type)
}

fn is_cpp(root: &gimli::DebuggingInformationEntry<Reader>) -> bool {
    use gimli::{
        DW_LANG_C_plus_plus, DW_LANG_C_plus_plus_03, DW_LANG_C_plus_plus_11, DW_LANG_C_plus_plus_14,
    };
    let versions =
        [DW_LANG_C_plus_plus, DW_LANG_C_plus_plus_03, DW_LANG_C_plus_plus_11, DW_LANG_C_plus_plus_14];
    matches!(root.attr_value(gimli::DW_AT_language), Some(gimli::AttributeValue::Language(language)) if versions.contains(&language))
}

impl Index {
    fn new(dwarf: &gimli::Dwarf<Reader>) -> Self {
        let (mut index, mut headers, mut bytes) = (Self::default(), dwarf.units(), 0);
        while let Some(header) = headers.next().ok().flatten().filter(|_| bytes < MOST_BYTES) {
            bytes += header.length_including_self();
            if let Ok(unit) = dwarf.unit(header) {
                index.add(unit.unit_ref(dwarf));
            }
        }
        index
    }

    fn add(&mut self, unit: UnitRef<'_, Reader>) -> Option<()> {
        let mut entries = unit.entries();
        entries.next_dfs().ok()?.filter(|root| is_cpp(root))?;
        // The qualified names of the enclosing scopes, as far in as those have any.
        let mut scopes = vec![String::new()];
        while let Some(entry) = entries.next_dfs().ok()? {
            let depth = usize::try_from(entry.depth()).ok()?;
            scopes.truncate(depth);
            let is_scope =
                scopes.len() == depth && (is_class(entry.tag()) || entry.tag() == gimli::DW_TAG_namespace);
            let Some(name) = entry.attr_value(gimli::DW_AT_name).filter(|_| is_scope) else { continue };
            let name = format!("{}::{}", scopes.last()?, unit.attr_string(name).ok()?.to_string_lossy());
            let offset = entry.offset().to_debug_info_offset(&unit.header)?;
            if entry.attr_value(gimli::DW_AT_declaration).is_some() {
                self.declared.insert(offset, name.clone());
            } else if is_class(entry.tag()) && !self.defined.contains_key(&name) {
                self.defined.insert(name.clone(), offset);
            }
            scopes.push(name);
        }
        Some(())
    }
}
