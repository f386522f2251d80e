//! The functions and variables that DWARF describes. Each is parsed once, when it is first asked for.

mod definitions;
mod locations;
mod records;
mod slots;
mod type_names;
mod types;
mod units;

use std::cell::RefCell;
use std::hash::Hash;
use std::ops::Range;

use gimli::AttributeValue;
use rustc_hash::FxHashMap;

pub use locations::{FrameState, Piece, Storage};
pub use records::{Member, Variant, Variants};
pub use slots::{FrameBase, FrameSlot};
pub use types::{Kind, Type};

use crate::objects::die::{DEEPEST, Die};
use crate::{Line, Object, Symbol};
use units::UnitIndex;

/// What has been parsed of an object's DWARF, by entry or by unit.
#[derive(Default)]
pub(crate) struct Parsed {
    units: Table<usize, UnitIndex>,
    functions: Table<(usize, usize), Function>,
    types: Table<(usize, usize), types::Node>,
    definitions: definitions::Definitions,
}

struct Table<K, V: 'static>(RefCell<FxHashMap<K, &'static V>>);

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Hash + Eq, V> Table<K, V> {
    fn get_or_parse(&self, key: K, parse: impl FnOnce() -> V) -> &'static V {
        let known = self.0.borrow().get(&key).copied();
        known.unwrap_or_else(|| {
            let parsed = &*Box::leak(Box::new(parse()));
            self.0.borrow_mut().insert(key, parsed);
            parsed
        })
    }
}

pub struct Function {
    entry: Die,
    /// Its code at link-time addresses, the part with the entry point first.
    pub ranges: &'static [Range<u64>],
    /// Those of every block and inlined call. Inner scopes come first, and in each the last declared.
    pub variables: Vec<Variable>,
    /// Variables that the compiler has made up, such as the object behind structured bindings.
    unnamed: Vec<Die>,
    /// No more general registers than this hold its arguments. `None` if their number varies.
    pub most_argument_words: Option<usize>,
}

pub struct Variable {
    pub name: &'static str,
    pub of_type: Type,
    /// How many inlined calls enclose it.
    pub inlining: usize,
    pub is_parameter: bool,
    /// The link-time addresses of its block. Empty for a global.
    scope: &'static [Range<u64>],
    entry: Die,
}

impl Object {
    /// The function that holds the code at `address`.
    pub fn function(&self, address: u64) -> Option<&'static Function> {
        let linked = address.wrapping_sub(self.bias);
        let entry = self.unit_index(linked)?.function(linked)?;
        Some(entry.info.parsed.functions.get_or_parse(entry.key(), || Function::parse(&entry)))
    }

    /// The globals that the compilation unit of the code at `address` defines or declares.
    pub fn globals(&self, address: u64) -> &'static [Variable] {
        self.unit_index(address.wrapping_sub(self.bias)).map_or(&[], UnitIndex::globals)
    }

    fn unit_index(&self, linked: u64) -> Option<&'static UnitIndex> {
        let info = self.debug_info()?;
        UnitIndex::of(&Die::root(info, info.unit(linked)?)?)
    }
}

impl Function {
    fn parse(entry: &Die) -> Self {
        let mut function = Self {
            entry: entry.clone(),
            ranges: entry.ranges().leak(),
            variables: Vec::new(),
            unnamed: Vec::new(),
            most_argument_words: argument_words(entry),
        };
        function.add_scope(entry, function.ranges, 0, 0);
        function
    }

    fn add_scope(&mut self, scope: &Die, ranges: &'static [Range<u64>], inlining: usize, depth: usize) {
        let children = scope.children();
        for child in children.iter().filter(|_| depth < DEEPEST) {
            let is_call = child.tag() == gimli::DW_TAG_inlined_subroutine;
            if is_call || child.tag() == gimli::DW_TAG_lexical_block {
                self.add_scope(child, child.ranges().leak(), inlining + usize::from(is_call), depth + 1);
            }
        }
        let is_variable =
            |entry: &&Die| matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter);
        self.unnamed
            .extend(children.iter().filter(is_variable).filter(|entry| entry.name().is_none()).cloned());
        let first = self.variables.len();
        self.variables
            .extend(children.iter().rev().filter_map(|entry| Variable::parse(entry, ranges, inlining)));
        // Optimisers do not keep the order of the source.
        self.variables[first..].sort_by_cached_key(|variable| std::cmp::Reverse(variable.line()));
    }

    pub fn name(&self) -> Option<&'static str> {
        self.entry.name()
    }

    pub fn return_type(&self) -> Option<Type> {
        Type::of(&self.entry)
    }
}

fn argument_words(function: &Die) -> Option<usize> {
    let words = |entry: &Die| match entry.tag() {
        gimli::DW_TAG_unspecified_parameters | gimli::DW_TAG_GNU_formal_parameter_pack => None,
        gimli::DW_TAG_formal_parameter => Some(if Type::of(entry)?.size()? > 8 { 2 } else { 1 }),
        _ => Some(0),
    };
    // A record is returned through a pointer that comes first.
    let result = usize::from(Type::of(function).is_some_and(Type::is_record));
    Some(result + function.children().iter().map(words).sum::<Option<usize>>()?)
}

impl Variable {
    fn parse(entry: &Die, scope: &'static [Range<u64>], inlining: usize) -> Option<Self> {
        let is_parameter = entry.tag() == gimli::DW_TAG_formal_parameter;
        let name = (is_parameter || entry.tag() == gimli::DW_TAG_variable).then(|| entry.name())??;
        Some(Self { name, of_type: Type::of(entry)?, inlining, is_parameter, scope, entry: entry.clone() })
    }

    /// The link-time addresses of its block.
    pub fn scope(&self) -> &'static [Range<u64>] {
        self.scope
    }

    /// Whether its block holds the code at a link-time address.
    pub fn is_in_scope(&self, linked: u64) -> bool {
        self.scope.iter().any(|range| range.contains(&linked))
    }

    /// Whether this declares a global that is defined elsewhere, as `symbol`.
    pub fn declares(&self, symbol: &Symbol) -> bool {
        symbol.is_global && symbol.is_named(self.name) && self.is_external(self.name.as_bytes())
    }

    /// Whether the linker knows it by this name.
    pub fn is_external(&self, symbol: &[u8]) -> bool {
        self.name.as_bytes() == symbol
            && self.entry.has(gimli::DW_AT_external)
            && !self.entry.has(gimli::DW_AT_linkage_name)
    }

    pub fn line(&self) -> Option<u32> {
        self.entry.holder(gimli::DW_AT_decl_line)?.number(gimli::DW_AT_decl_line)?.try_into().ok()
    }

    /// The directory and the name of its file, as the debug info gives them.
    fn file(&self) -> Option<[Option<String>; 2]> {
        let holder = self.entry.holder(gimli::DW_AT_decl_file)?;
        let AttributeValue::FileIndex(index) = holder.raw.attr_value(gimli::DW_AT_decl_file)? else {
            return None;
        };
        let header = holder.unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let text = |part| Some(holder.unit.attr_string(part?).ok()?.to_string_lossy().into());
        Some([file.directory(header), Some(file.path_name())].map(text))
    }

    pub fn source_path(&self) -> Option<String> {
        let [directory, name] = self.file()?;
        Some(format!("{}/{}", directory.unwrap_or_default(), name?))
    }

    /// Its file, by base name, and line.
    pub fn declared(&self) -> Option<Line> {
        let [_, name] = self.file()?;
        Some(Line { path: name?, path_bytes: None, number: self.line()?, column: 0 })
    }
}
