//! One DWARF entry, with references followed across units. Every walk has a bound, since a corrupt
//! file can hold cycles.

use std::borrow::Cow;
use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset, UnitRef};

use super::debug_info::{DebugInfo, Reader};

/// No real chain of typedefs, origins or nested scopes is longer.
pub(crate) const DEEPEST: usize = 48;

#[derive(Clone)]
pub(crate) struct Die {
    pub info: &'static DebugInfo,
    pub unit: UnitRef<'static, Reader>,
    pub raw: DebuggingInformationEntry<Reader>,
}

impl Die {
    pub fn root(info: &'static DebugInfo, unit: UnitRef<'static, Reader>) -> Option<Self> {
        Self::at(info, unit, unit.header.root_offset())
    }

    pub fn at(info: &'static DebugInfo, unit: UnitRef<'static, Reader>, offset: UnitOffset) -> Option<Self> {
        Some(Self { info, unit, raw: unit.entry(offset).ok()? })
    }

    pub fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub fn children(&self) -> Vec<Self> {
        let mut found = Vec::new();
        let mut tree = self.unit.entries_tree(Some(self.raw.offset())).ok();
        if let Some(mut children) = tree.as_mut().and_then(|tree| Some(tree.root().ok()?.children())) {
            while let Ok(Some(child)) = children.next() {
                found.push(Self { info: self.info, unit: self.unit, raw: child.entry().clone() });
            }
        }
        found
    }

    /// The entry that one of this entry's own attributes refers to.
    pub fn target(&self, name: DwAt) -> Option<Self> {
        let (dwarf, offset) = match self.raw.attr_value(name)? {
            AttributeValue::UnitRef(offset) => return Self::at(self.info, self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => (self.unit.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.unit.dwarf.sup()?, offset),
            _ => return None,
        };
        let (unit, offset) = self.info.unit_holding(dwarf, offset)?;
        Self::at(self.info, unit, offset)
    }

    /// This entry, or the abstract one or declaration behind it, whichever has the attribute.
    pub fn holder(&self, name: DwAt) -> Option<Self> {
        let behind = |entry: &Self| {
            entry.target(gimli::DW_AT_abstract_origin).or_else(|| entry.target(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), behind)
            .take(DEEPEST)
            .find(|entry| entry.raw.attr_value(name).is_some())
    }

    pub fn type_entry(&self) -> Option<Self> {
        self.holder(gimli::DW_AT_type)?.target(gimli::DW_AT_type)
    }

    pub fn name(&self) -> Option<&'static str> {
        let holder = self.holder(gimli::DW_AT_name)?;
        let text = holder.unit.attr_string(holder.raw.attr_value(gimli::DW_AT_name)?).ok()?;
        Some(match String::from_utf8_lossy(text.slice()) {
            Cow::Borrowed(name) => name,
            Cow::Owned(mended) => mended.leak(),
        })
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr_value(name)?.udata_value()
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.raw.attr_value(name).is_some()
    }

    /// The link-time addresses of the entry's code.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let Ok(mut ranges) = self.unit.die_ranges(&self.raw) else { return Vec::new() };
        std::iter::from_fn(|| ranges.next().ok()?).map(|range| range.begin..range.end).collect()
    }

    /// Tells the entry's unit from all others.
    pub fn unit_key(&self) -> usize {
        std::ptr::from_ref(self.unit.unit).addr()
    }

    /// Tells the entry from all others.
    pub fn key(&self) -> (usize, usize) {
        (self.unit_key(), self.raw.offset().0)
    }
}
