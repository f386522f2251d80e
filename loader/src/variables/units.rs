//! Indexes a compilation unit: its functions, its globals, and which entries are a standard library's.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::UnitOffset;

use super::Variable;
use crate::objects::die::{DEEPEST, Die};

/// The outermost namespaces of the standard libraries.
const CPP_NAMESPACES: [&str; 2] = ["std", "__gnu_cxx"];
const RUST_NAMESPACES: [&str; 4] = ["std", "core", "alloc", "hashbrown"];

pub(super) struct UnitIndex {
    root: Die,
    pub is_rust: bool,
    outermost: Vec<Die>,
    /// The offsets of the entries in those namespaces.
    standard: Vec<Range<usize>>,
    /// The type `char`.
    pub character: Option<Die>,
    has_gnu_strings: OnceCell<bool>,
    /// By address.
    functions: OnceCell<Vec<(Range<u64>, UnitOffset)>>,
    globals: OnceCell<Vec<Variable>>,
}

impl UnitIndex {
    /// That of the unit that holds `entry`.
    pub fn of(entry: &Die) -> Option<&'static Self> {
        let root = Die::root(entry.info, entry.unit)?;
        Some(entry.info.parsed.units.get_or_parse(entry.unit_key(), || Self::parse(root)))
    }

    fn parse(root: Die) -> Self {
        let language = root.raw.attr_value(gimli::DW_AT_language);
        let is_rust = language == Some(gimli::AttributeValue::Language(gimli::DW_LANG_Rust));
        let namespaces: &[&str] = if is_rust { &RUST_NAMESPACES } else { &CPP_NAMESPACES };
        let mut outermost = root.children();
        let ends = outermost.iter().skip(1).map(|next| next.raw.offset().0).chain([usize::MAX]);
        let standard = outermost.iter().zip(ends).filter(|(entry, _)| {
            entry.tag() == gimli::DW_TAG_namespace
                && entry.name().is_some_and(|name| namespaces.contains(&name))
        });
        let standard = standard.map(|(entry, end)| entry.raw.offset().0..end).collect();
        let is_character =
            |entry: &&Die| entry.tag() == gimli::DW_TAG_base_type && entry.name() == Some("char");
        let character = outermost.iter().find(is_character).cloned();
        outermost.retain(may_hold_globals);
        let (has_gnu_strings, functions, globals) = Default::default();
        Self { root, is_rust, outermost, standard, character, has_gnu_strings, functions, globals }
    }

    /// Whether `std::string` is that of libstdc++ since C++11.
    pub fn has_gnu_strings(&self) -> bool {
        let mut inner = self.outermost.iter().filter(|entry| self.is_standard(entry)).flat_map(Die::children);
        *self.has_gnu_strings.get_or_init(|| inner.any(|entry| entry.name() == Some("__cxx11")))
    }

    pub fn is_standard(&self, entry: &Die) -> bool {
        let offset = entry.raw.offset().0;
        let before = &self.standard[..self.standard.partition_point(|range| range.start <= offset)];
        before.last().is_some_and(|range| offset < range.end)
    }

    pub fn function(&self, linked: u64) -> Option<Die> {
        let functions = self.functions.get_or_init(|| self.list_functions());
        let (range, offset) =
            functions[..functions.partition_point(|(range, _)| range.start <= linked)].last()?;
        range.contains(&linked).then(|| Die::at(self.root.info, self.root.unit, *offset))?
    }

    /// Definitions nest in namespaces, in classes and, for lambdas, in other functions.
    fn list_functions(&self) -> Vec<(Range<u64>, UnitOffset)> {
        let (mut found, mut entries) = (Vec::new(), self.root.unit.entries());
        while let Ok(Some(raw)) = entries.next_dfs() {
            if raw.tag() == gimli::DW_TAG_subprogram {
                let entry = Die { raw: raw.clone(), ..self.root };
                // The linker leaves the functions that it discards at address zero.
                let kept = entry.ranges().into_iter().filter(|range| range.start != 0);
                found.extend(kept.map(|range| (range, raw.offset())));
            }
        }
        found.sort_by_key(|(range, _)| range.start);
        found
    }

    pub fn globals(&self) -> &[Variable] {
        self.globals.get_or_init(|| {
            let mut found = Vec::new();
            self.add_globals(&self.outermost, 0, &mut found);
            found
        })
    }

    fn add_globals(&self, entries: &[Die], depth: usize, found: &mut Vec<Variable>) {
        for entry in entries.iter().filter(|entry| may_hold_globals(entry) && !self.is_standard(entry)) {
            if entry.tag() == gimli::DW_TAG_variable {
                found.extend(Variable::parse(entry, &[], 0));
            } else if depth < DEEPEST {
                self.add_globals(&entry.children(), depth + 1, found);
            }
        }
    }
}

fn may_hold_globals(entry: &Die) -> bool {
    matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_namespace)
}
