//! The variables that DWARF describes, and where they are kept.
//!
//! Only a variable that lies whole in one register or at one address is given. Anything more
//! intricate is left out, because a wrong name is worse than none.

mod types;

use gimli::{AttributeValue, EvaluationResult, Expression, Location, Piece, Value};

pub use types::{Part, Probe, Type};

use crate::objects::debug_info::Reader;
use crate::objects::entry::{DEEPEST, Entry};
use crate::{Line, Object, StackMemory, Symbol};

/// No compiler's location takes more steps, and a corrupt one may loop.
const LONGEST_EXPRESSION: u32 = 100;

/// What is known of a frame.
#[derive(Clone, Copy, Default)]
pub struct FrameState<'a> {
    /// The canonical frame address.
    pub address: Option<u64>,
    /// By DWARF's numbers: RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, then R8 to R15.
    pub registers: [Option<u64>; 16],
    /// Where the thread's copy of this object's thread-local variables starts.
    pub thread_locals: Option<u64>,
    pub memory: Option<&'a dyn StackMemory>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Memory(u64),
    /// It is in a register, with this value.
    Value(u64),
}

pub struct Variable<'a> {
    pub name: String,
    pub of_type: Type<'a>,
    pub storage: Storage,
    /// That of its type, or for a variable-length array, what it is now.
    pub size: Option<u64>,
    entry: Entry<'a>,
}

/// Which of a function's variables to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those that are in scope at the address, innermost first.
    Current,
    /// Those of every block, each in the first place in the frame that it ever has.
    WholeFunction,
}

struct Locator<'a> {
    frame: &'a FrameState<'a>,
    frame_base: Option<u64>,
    bias: u64,
    /// The link-time address for choosing among location lists.
    address: Option<u64>,
    /// Places a global that is only declared here.
    symbol: Option<Symbol>,
}

impl Object {
    /// The locals and parameters of the function that holds the code at `address`.
    pub fn locals(&self, address: u64, frame: &FrameState<'_>, scope: Scope) -> Vec<Variable<'_>> {
        let linked = address.wrapping_sub(self.bias);
        let Some(function) = self.unit_root(linked).and_then(|root| function_covering(&root, linked, 0))
        else {
            return Vec::new();
        };
        let mut locator =
            Locator { frame, frame_base: None, bias: self.bias, address: Some(linked), symbol: None };
        let base = locator.locate(&function, gimli::DW_AT_frame_base);
        locator.frame_base = base.map(Storage::number);
        locator.address = locator.address.filter(|_| scope == Scope::Current);
        let is_entered = |entry: &Entry<'_>| {
            matches!(entry.tag(), gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine)
                && (scope == Scope::WholeFunction || entry.covers(linked))
        };
        locator.collect(&function, &is_entered, 0)
    }

    /// The globals defined in the compilation unit that holds the code at `address`, and the one
    /// that is `symbol`, if the unit declares it.
    pub fn globals(&self, address: u64, frame: &FrameState<'_>, symbol: Option<Symbol>) -> Vec<Variable<'_>> {
        let locator = Locator { frame, frame_base: None, bias: self.bias, address: None, symbol };
        let root = self.unit_root(address.wrapping_sub(self.bias));
        root.map(|root| locator.collect(&root, &|entry| entry.tag() == gimli::DW_TAG_namespace, 0))
            .unwrap_or_default()
    }

    fn unit_root(&self, linked: u64) -> Option<Entry<'_>> {
        let info = self.debug_info()?;
        Entry::root(info, info.unit(linked)?)
    }
}

fn function_covering<'a>(parent: &Entry<'a>, address: u64, depth: usize) -> Option<Entry<'a>> {
    let children = parent.children();
    let direct =
        children.iter().find(|entry| entry.tag() == gimli::DW_TAG_subprogram && entry.covers(address));
    // Definitions nest in namespaces, in classes and, for lambdas, in other functions.
    let mut nested = children.iter().filter(|entry| entry.raw.has_children() && depth < DEEPEST);
    direct.cloned().or_else(|| nested.find_map(|entry| function_covering(entry, address, depth + 1)))
}

impl Locator<'_> {
    /// The variables in `scope` and in the scopes within it that `is_entered` accepts, those first.
    fn collect<'a>(
        &self,
        scope: &Entry<'a>,
        is_entered: &dyn Fn(&Entry<'a>) -> bool,
        depth: usize,
    ) -> Vec<Variable<'a>> {
        let children = scope.children();
        let inner = children.iter().filter(|entry| depth < DEEPEST && is_entered(entry));
        let inner = inner.flat_map(|entry| self.collect(entry, is_entered, depth + 1));
        let own = children
            .iter()
            .filter(|entry| matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter));
        let own = own.filter_map(|entry| {
            let storage = self.locate(entry, gimli::DW_AT_location).or_else(|| self.by_symbol(entry))?;
            let of_type = Type(entry.type_entry()?);
            let size = of_type.size().or_else(|| self.variable_size(&of_type));
            Some(Variable { name: entry.name()?, of_type, storage, size, entry: entry.clone() })
        });
        inner.chain(own).collect()
    }

    fn by_symbol(&self, entry: &Entry<'_>) -> Option<Storage> {
        let symbol = self.symbol.filter(|symbol| {
            symbol.is_global && entry.has(gimli::DW_AT_external) && !entry.has(gimli::DW_AT_linkage_name)
        })?;
        symbol.is_named(&entry.name()?).then_some(Storage::Memory(symbol.address))
    }

    /// The size of an array whose one length is worked out at run time.
    fn variable_size(&self, array: &Type<'_>) -> Option<u64> {
        let (element, ranges) = array.array()?;
        let [range] = &ranges[..] else { return None };
        let bound = |attribute| match range.target(attribute) {
            Some(variable) => match self.locate(&variable, gimli::DW_AT_location)? {
                Storage::Memory(address) => self.frame.memory?.word(address),
                Storage::Value(value) => Some(value),
            },
            None => self.locate(range, attribute).map(Storage::number),
        };
        let length = bound(gimli::DW_AT_count).or_else(|| bound(gimli::DW_AT_upper_bound)?.checked_add(1))?;
        length.checked_mul(element.size()?)
    }

    fn locate(&self, entry: &Entry<'_>, attribute: gimli::DwAt) -> Option<Storage> {
        let mut list = match entry.raw.attr_value(attribute)? {
            AttributeValue::Exprloc(expression) => return self.evaluate(entry, expression),
            list => entry.unit.attr_locations(list).ok()??,
        };
        let mut places = std::iter::from_fn(|| list.next().ok()?);
        match self.address {
            Some(address) => {
                let place = places.find(|place| (place.range.begin..place.range.end).contains(&address))?;
                self.evaluate(entry, place.data)
            }
            None => places
                .filter_map(|place| self.evaluate(entry, place.data))
                .find(|storage| matches!(storage, Storage::Memory(_))),
        }
    }

    fn evaluate(&self, entry: &Entry<'_>, expression: Expression<Reader>) -> Option<Storage> {
        let value_of = |register: gimli::Register| *self.frame.registers.get(usize::from(register.0))?;
        let mut evaluation = expression.evaluation(entry.unit.encoding());
        evaluation.set_max_iterations(LONGEST_EXPRESSION);
        let mut step = evaluation.evaluate();
        loop {
            step = match step.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.frame.memory?.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(value_of(register)?))
                }
                EvaluationResult::RequiresFrameBase => evaluation.resume_with_frame_base(self.frame_base?),
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(self.frame.address?)
                }
                EvaluationResult::RequiresTls(offset) => {
                    evaluation.resume_with_tls(self.frame.thread_locals?.wrapping_add(offset))
                }
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(self.bias))
                }
                EvaluationResult::RequiresIndexedAddress { index, relocate } => {
                    let bias = if relocate { self.bias } else { 0 };
                    evaluation.resume_with_indexed_address(entry.unit.address(index).ok()?.wrapping_add(bias))
                }
                _ => return None,
            };
        }
        let [Piece { size_in_bits: None, location, .. }] = evaluation.as_result() else { return None };
        match *location {
            Location::Address { address } => Some(Storage::Memory(address)),
            Location::Register { register } => value_of(register).map(Storage::Value),
            Location::Value { value } => value.to_u64(u64::MAX).ok().map(Storage::Value),
            _ => None,
        }
    }
}

impl Storage {
    /// For an expression that computes a number rather than a place.
    fn number(self) -> u64 {
        let (Storage::Memory(number) | Storage::Value(number)) = self;
        number
    }
}

impl Variable<'_> {
    /// Its file, by base name, and line.
    pub fn declared(&self) -> Option<Line> {
        let number = self.entry.holder(gimli::DW_AT_decl_line)?.number(gimli::DW_AT_decl_line)?;
        let holder = self.entry.holder(gimli::DW_AT_decl_file)?;
        let AttributeValue::FileIndex(index) = holder.raw.attr_value(gimli::DW_AT_decl_file)? else {
            return None;
        };
        let file = holder.unit.line_program.as_ref()?.header().file(index)?;
        let path = holder.unit.attr_string(file.path_name()).ok()?.to_string_lossy().into();
        Some(Line { path, number: number.try_into().ok()?, column: 0 })
    }
}
