//! Where a variable is kept: DWARF's location lists, pieces and expressions.

use std::ops::Range;

use gimli::{AttributeValue, EvaluationResult, Expression, Location, Operation, Reader as _, Value};

use super::{Function, Variable};
use crate::StackMemory;
use crate::objects::debug_info::Reader;
use crate::objects::die::Die;

/// No compiler's location takes more steps, and a corrupt one may loop.
const LONGEST_EXPRESSION: u32 = 100;

/// What is known of a frame at one instruction.
#[derive(Clone, Copy)]
pub struct FrameState<'a> {
    pub function: Option<&'a Function>,
    /// The instruction's link-time address.
    pub linked: u64,
    pub bias: u64,
    /// The canonical frame address.
    pub address: Option<u64>,
    /// By DWARF's numbers: RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, then R8 to R15.
    pub register: &'a dyn Fn(u16) -> Option<u64>,
    /// Where the thread's copy of this object's thread-local variables starts.
    pub thread_locals: Option<u64>,
    pub memory: Option<&'a dyn StackMemory>,
}

/// Registers have DWARF's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Memory(u64),
    /// In a register, from bit `shift` up.
    Register {
        number: u16,
        shift: u32,
    },
    /// Not kept, but equal to a register plus a constant.
    Sum {
        number: u16,
        addend: i64,
    },
    /// Not kept, but equal to what a register held when the function was entered.
    EntryValue {
        number: u16,
    },
    /// Not kept, but known.
    Value(u64),
}

/// Some bits of a variable, and where they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub bits: Range<u64>,
    pub storage: Storage,
}

impl Piece {
    pub fn addresses(&self) -> Option<Range<u64>> {
        let Storage::Memory(start) = self.storage else { return None };
        Some(start..start.saturating_add((self.bits.end - self.bits.start).div_ceil(8)))
    }
}

impl Variable {
    /// The pieces that can be found at the frame's instruction.
    pub fn pieces(&self, frame: &FrameState<'_>) -> Vec<Piece> {
        let current = expressions(&self.entry, gimli::DW_AT_location, Some(frame.linked));
        current.into_iter().flat_map(|expression| self.split(expression, frame)).collect()
    }

    /// The pieces that it has at any instruction, as far as `frame` can place them.
    pub fn pieces_anywhere(&self, frame: &FrameState<'_>) -> Vec<Piece> {
        let all = expressions(&self.entry, gimli::DW_AT_location, None);
        all.into_iter().flat_map(|expression| self.split(expression, frame)).collect()
    }

    /// Whether it is in the same memory at every instruction.
    pub fn has_one_place(&self) -> bool {
        let location = self.entry.raw.attr_value(gimli::DW_AT_location);
        matches!(location, Some(AttributeValue::Exprloc(expression)) if in_register(&self.entry, expression).is_none())
    }

    /// That of its type, or for a variable-length array, what it is now.
    pub fn size(&self, frame: &FrameState<'_>) -> Option<u64> {
        self.of_type.size().or_else(|| {
            let (element, range) = self.of_type.single_dimension()?;
            let bound = |attribute| match range.target(attribute) {
                Some(variable) => match frame.locate(&variable, gimli::DW_AT_location)? {
                    Storage::Memory(address) => frame.memory?.word(address),
                    storage => frame.number(storage),
                },
                None => frame.number(frame.locate(&range, attribute)?),
            };
            let length =
                bound(gimli::DW_AT_count).or_else(|| bound(gimli::DW_AT_upper_bound)?.checked_add(1))?;
            length.checked_mul(element.size()?)
        })
    }

    fn split(&self, expression: Expression<Reader>, frame: &FrameState<'_>) -> Vec<Piece> {
        let (mut pieces, mut start) = (Vec::new(), 0u64);
        let (mut part, mut rest) = (expression.0, expression.0);
        while !rest.is_empty() {
            let length = part.len() - rest.len();
            match Operation::parse(&mut rest, self.entry.unit.encoding()) {
                Ok(Operation::Piece { size_in_bits, bit_offset }) => {
                    let bits = start..start.saturating_add(size_in_bits);
                    let storage = frame.storage(&self.entry, Expression(part.range_to(..length)));
                    (start, part) = (bits.end, rest);
                    let storage = storage.filter(|_| bit_offset.unwrap_or(0) == 0);
                    pieces.extend(storage.map(|storage| Piece { bits, storage }));
                }
                Ok(_) => {}
                Err(_) => return Vec::new(),
            }
        }
        if start == 0 {
            let whole = frame.storage(&self.entry, expression).zip(self.size(frame));
            pieces.extend(whole.map(|(storage, size)| Piece { bits: 0..size.saturating_mul(8), storage }));
        }
        pieces
    }
}

/// The expressions of an attribute that hold at a link-time address, or at any.
fn expressions(entry: &Die, attribute: gimli::DwAt, linked: Option<u64>) -> Vec<Expression<Reader>> {
    let list = match entry.raw.attr_value(attribute) {
        Some(AttributeValue::Exprloc(expression)) => return vec![expression],
        list => list.and_then(|list| entry.unit.attr_locations(list).ok()?),
    };
    let Some(mut list) = list else { return Vec::new() };
    let places = std::iter::from_fn(|| list.next().ok()?);
    let holds = |range: gimli::Range| linked.is_none_or(|linked| (range.begin..range.end).contains(&linked));
    places.filter(|place| holds(place.range)).map(|place| place.data).collect()
}

/// Recognises the expressions that stand for a register, whose value need not be known.
fn in_register(entry: &Die, expression: Expression<Reader>) -> Option<Storage> {
    let list = |expression: Expression<Reader>| {
        let mut operations = expression.operations(entry.unit.encoding());
        let operations = std::iter::from_fn(move || operations.next().ok()?);
        operations.filter(|operation| !matches!(operation, Operation::Convert { .. })).collect::<Vec<_>>()
    };
    match list(expression)[..] {
        [Operation::Register { register }] => Some(Storage::Register { number: register.0, shift: 0 }),
        [Operation::EntryValue { expression }, Operation::StackValue] => {
            match list(Expression(expression))[..] {
                [Operation::Register { register }] => Some(Storage::EntryValue { number: register.0 }),
                _ => None,
            }
        }
        [Operation::RegisterOffset { register, offset: 0, .. }, ref steps @ .., Operation::StackValue] => {
            let shift = steps.chunks(2).try_fold(0, |shift, step| match *step {
                [Operation::UnsignedConstant { value: count @ ..64 }, Operation::Shr | Operation::Shra] => {
                    Some(shift + count as u32).filter(|&shift| shift < 64)
                }
                [Operation::UnsignedConstant { value: 0xffff_ffff }, Operation::And] => Some(shift),
                _ => None,
            })?;
            Some(Storage::Register { number: register.0, shift })
        }
        [Operation::RegisterOffset { register, offset, .. }, Operation::StackValue] => {
            Some(Storage::Sum { number: register.0, addend: offset })
        }
        _ => None,
    }
}

impl FrameState<'_> {
    fn locate(&self, entry: &Die, attribute: gimli::DwAt) -> Option<Storage> {
        self.storage(entry, *expressions(entry, attribute, Some(self.linked)).first()?)
    }

    /// For an expression that computes a number rather than a place.
    fn number(&self, storage: Storage) -> Option<u64> {
        match storage {
            Storage::Memory(number) | Storage::Value(number) => Some(number),
            Storage::Register { number, shift } => Some((self.register)(number)? >> shift),
            Storage::Sum { number, addend } => Some((self.register)(number)?.wrapping_add_signed(addend)),
            Storage::EntryValue { .. } => None,
        }
    }

    fn frame_base(&self) -> Option<u64> {
        // Without the function, a corrupt frame base cannot refer to itself.
        let bare = FrameState { function: None, ..*self };
        bare.number(bare.locate(&self.function?.entry, gimli::DW_AT_frame_base)?)
    }

    fn storage(&self, entry: &Die, expression: Expression<Reader>) -> Option<Storage> {
        in_register(entry, expression).or_else(|| self.evaluate(entry, expression))
    }

    fn evaluate(&self, entry: &Die, expression: Expression<Reader>) -> Option<Storage> {
        let mut evaluation = expression.evaluation(entry.unit.encoding());
        evaluation.set_max_iterations(LONGEST_EXPRESSION);
        let mut step = evaluation.evaluate();
        loop {
            step = match step.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.memory?.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic((self.register)(register.0)?))
                }
                EvaluationResult::RequiresFrameBase => evaluation.resume_with_frame_base(self.frame_base()?),
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(self.address?)
                }
                EvaluationResult::RequiresTls(offset) => {
                    evaluation.resume_with_tls(self.thread_locals?.wrapping_add(offset))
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
        match evaluation.as_result() {
            [gimli::Piece { location: Location::Address { address }, .. }] => Some(Storage::Memory(*address)),
            [gimli::Piece { location: Location::Value { value }, .. }] => {
                value.to_u64(u64::MAX).ok().map(Storage::Value)
            }
            _ => None,
        }
    }
}
