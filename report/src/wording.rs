//! The words for each error. Headlines keep Valgrind's spelling, because tools parse them.

use std::ops::Range;

use crate::error::{
    Address, AddressInfo, Details, ErrorKind, Origin, OriginKind, ParameterProblem, StackPosition, Variable,
    VariableState,
};
use crate::frame::Frame;
use crate::leak::{Amount, LeakKind, Loss};

/// A line that follows an error's stack, with the stack that belongs to it.
pub(crate) struct Remark<'a> {
    pub text: String,
    pub stack: &'a [Frame],
    /// It names the cause, so a terminal highlights it.
    pub is_cause: bool,
}

impl ErrorKind {
    pub(crate) fn headline(&self) -> String {
        match self {
            Self::InvalidRead { size } => format!("Invalid read of size {size}"),
            Self::InvalidWrite { size } => format!("Invalid write of size {size}"),
            Self::InvalidJump => "Jump to the invalid address stated on the next line".into(),
            Self::UninitCondition => "Conditional jump or move depends on uninitialised value(s)".into(),
            Self::UninitValue { size } => format!("Use of uninitialised value of size {size}"),
            Self::SyscallParam { parameter, problem } => {
                let problem = match problem {
                    ParameterProblem::ContainsUninitialised => "contains uninitialised",
                    ParameterProblem::PointsToUninitialised => "points to uninitialised",
                    ParameterProblem::PointsToUnaddressable => "points to unaddressable",
                };
                format!("Syscall param {parameter} {problem} byte(s)")
            }
            Self::ClientCheck { unaddressable } => {
                let problem = if *unaddressable { "Unaddressable" } else { "Uninitialised" };
                format!("{problem} byte(s) found during client check request")
            }
            Self::InvalidFree => "Invalid free() / delete / delete[] / realloc()".into(),
            Self::MismatchedFree => "Mismatched free() / delete / delete []".into(),
            Self::SizeMismatch { function, size } => format!("Mismatched {function} size value: {size}"),
            Self::AlignmentMismatch { function, allocated, freed } => {
                let [allocated, freed] = [allocated, freed]
                    .map(|alignment| alignment.map_or("default-aligned".into(), |value| value.to_string()));
                format!("Mismatched {function} alignment alloc value: {allocated} dealloc value: {freed}")
            }
            Self::Overlap { function, destination, source, length } => {
                let length = length.map(|length| format!(", {length}")).unwrap_or_default();
                format!("Source and destination overlap in {function}({destination:#x}, {source:#x}{length})")
            }
            Self::FishyValue { function, argument, value } => format!(
                "Argument '{argument}' of function {function} has a fishy (possibly negative) value: {value}"
            ),
            Self::ReallocSizeZero => "realloc() with size 0".into(),
            Self::InvalidAlignment { alignment, rule } => {
                format!("Invalid alignment value: {alignment} ({rule})")
            }
            Self::UnalignedSize { size, alignment } => format!(
                "Invalid size value: {size} alignment value: {alignment} (size should be a multiple of alignment)"
            ),
            Self::UnsafeZeroSize => "Unsafe allocation with size of zero is implementation-defined".into(),
            Self::InvalidMemPool => "Illegal memory pool address".into(),
            Self::FdNotClosed { description, .. } if description.starts_with("AF_") => {
                format!("Open {description}")
            }
            Self::FdNotClosed { fd, description } => format!("Open file descriptor {fd}: {description}"),
            Self::FdBadUse { fd, problem, .. } => format!("File descriptor {fd} {problem}"),
            Self::Leak(loss) => leak_headline(loss),
        }
    }

    /// The name of the kind in XML, which JSON and SARIF share.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::InvalidRead { .. } => "InvalidRead",
            Self::InvalidWrite { .. } => "InvalidWrite",
            Self::InvalidJump => "InvalidJump",
            Self::UninitCondition => "UninitCondition",
            Self::UninitValue { .. } => "UninitValue",
            Self::SyscallParam { .. } => "SyscallParam",
            Self::ClientCheck { .. } => "ClientCheck",
            Self::InvalidFree => "InvalidFree",
            Self::MismatchedFree => "MismatchedFree",
            Self::SizeMismatch { .. } => "MismatchedAllocateDeallocateSize",
            Self::AlignmentMismatch { .. } => "MismatchedAllocateDeallocateAlignment",
            Self::Overlap { .. } => "Overlap",
            Self::FishyValue { .. } => "FishyValue",
            Self::ReallocSizeZero => "ReallocSizeZero",
            Self::InvalidAlignment { .. } => "InvalidAlignment",
            Self::UnalignedSize { .. } => "InvalidSizeAndAlignment",
            Self::UnsafeZeroSize => "InvalidSize",
            Self::InvalidMemPool => "InvalidMemPool",
            Self::FdNotClosed { .. } => "FdNotClosed",
            Self::FdBadUse { .. } => "FdBadUse",
            Self::Leak(loss) => match loss.record.kind {
                LeakKind::Definite => "Leak_DefinitelyLost",
                LeakKind::Indirect => "Leak_IndirectlyLost",
                LeakKind::Possible => "Leak_PossiblyLost",
                LeakKind::Reachable => "Leak_StillReachable",
            },
        }
    }
}

impl LeakKind {
    pub(crate) fn phrase(self) -> &'static str {
        match self {
            Self::Definite => "definitely lost",
            Self::Indirect => "indirectly lost",
            Self::Possible => "possibly lost",
            Self::Reachable => "still reachable",
        }
    }
}

/// `1234567` as `1,234,567`.
pub(crate) fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A count, followed by its change if there is an earlier one to compare with.
fn counted(now: u64, before: Option<u64>) -> String {
    let change = before.map(|before| {
        format!(" ({}{})", if now < before { '-' } else { '+' }, grouped(now.abs_diff(before)))
    });
    grouped(now) + &change.unwrap_or_default()
}

pub(crate) fn amount(now: Amount, before: Option<Amount>) -> String {
    let bytes = counted(now.bytes, before.map(|before| before.bytes));
    format!("{bytes} bytes in {} blocks", counted(now.blocks, before.map(|before| before.blocks)))
}

fn leak_headline(&Loss { record, number, of, previous }: &Loss) -> String {
    let mut bytes = counted(record.total_bytes(), previous.map(|before| before.total_bytes()));
    if record.indirect_bytes > 0 {
        let direct = counted(record.direct.bytes, previous.map(|before| before.direct.bytes));
        let indirect = counted(record.indirect_bytes, previous.map(|before| before.indirect_bytes));
        bytes += &format!(" ({direct} direct, {indirect} indirect)");
    }
    let blocks = counted(record.direct.blocks, previous.map(|before| before.direct.blocks));
    let new = if previous.is_some_and(|before| before.direct.blocks == 0) { "new " } else { "" };
    let (number, of) = (grouped(number as u64), grouped(of as u64));
    format!(
        "{bytes} bytes in {blocks} blocks are {} in {new}loss record {number} of {of}",
        record.kind.phrase()
    )
}

/// Everything that follows an error's stack, in the order in which it is shown.
pub(crate) fn remarks(details: &Details) -> Vec<Remark<'_>> {
    let mut remarks = Remarks(Vec::new());
    let value = details.variable.iter().map(variable_sentence);
    let bits = details.undefined_bits.map(|bits| format!("undefined bits: {bits:#x}"));
    let value = value.chain(bits).collect::<Vec<_>>().join("; ");
    if !value.is_empty() {
        remarks.cause(value);
    }
    for range in &details.undefined_ranges {
        let name = range.variable.as_ref().map(|variable| format!(": {}", typed_name(variable)));
        remarks.cause(format!(
            "Undefined at {} of the buffer{}",
            byte_span(&range.bytes),
            name.unwrap_or_default()
        ));
    }
    if let Some(address) = &details.address {
        remarks.address(address);
    }
    if let Some(origin) = &details.origin {
        remarks.origin(origin);
    }
    for note in &details.notes {
        remarks.add(note.text.clone(), &note.stack);
    }
    remarks.0
}

struct Remarks<'a>(Vec<Remark<'a>>);

impl<'a> Remarks<'a> {
    fn add(&mut self, text: String, stack: &'a [Frame]) {
        self.0.push(Remark { text, stack, is_cause: false });
    }

    fn cause(&mut self, text: String) {
        self.0.push(Remark { text, stack: &[], is_cause: true });
    }

    fn address(&mut self, Address { address, place }: &'a Address) {
        let is = |place: String| format!("Address {address:#x} is {place}");
        match place {
            AddressInfo::Block { offset, size, allocated, freed: None } => {
                self.add(is(beside(*offset, *size, "block") + " alloc'd"), allocated);
            }
            AddressInfo::Block { offset, size, allocated, freed: Some(freed) } => {
                self.add(is(beside(*offset, *size, "block") + " free'd"), freed);
                self.add("Block was alloc'd at".into(), allocated);
            }
            AddressInfo::ClientBlock { offset, size, description, created } => {
                self.add(is(beside(*offset, *size, description) + " client-defined"), created);
            }
            AddressInfo::Variable { offset, size, name, type_name, declared, death, .. } => {
                let what = type_name.clone().unwrap_or_else(|| format!("{} bytes", grouped(*size)));
                let mut text = format!("{} {name} ({what})", distance(*offset, *size));
                text.extend(declared.as_ref().map(|at| format!(", declared at {}:{}", at.file(), at.line)));
                text.extend(death.as_ref().map(|death| match death {
                    crate::Death::ScopeEnded { line } => format!(", whose scope ended after line {line}"),
                    crate::Death::Returned { function } => {
                        format!(", after {} has returned", function.as_deref().unwrap_or("its function"))
                    }
                }));
                self.add(is(text), &[]);
            }
            AddressInfo::ReturnAddress { function } => {
                let function = function.as_deref().unwrap_or("a running function");
                self.add(is(format!("the return address of {function}")), &[]);
            }
            AddressInfo::Stack { thread, position } => {
                self.add(is(format!("on thread {thread}'s stack")), &[]);
                match position {
                    StackPosition::InFrame { number, function } => {
                        let name = function.function(true).unwrap_or("???");
                        let place =
                            function.source.as_ref().map(|at| format!(" ({}:{})", at.file(), at.line));
                        self.add(
                            format!("in frame #{number}, created by {name}{}", place.unwrap_or_default()),
                            &[],
                        );
                    }
                    StackPosition::BelowStackPointer { bytes } => {
                        self.add(format!("{bytes} bytes below stack pointer"), &[]);
                    }
                    StackPosition::Unknown => {}
                }
            }
            AddressInfo::Symbol { name, offset } => {
                self.add(is(format!("{offset} bytes inside data symbol \"{name}\"")), &[]);
            }
            AddressInfo::Mapping { permissions, file } => {
                let backing = file.as_ref().map_or("anonymous".into(), |file| format!("mapped file {file}"));
                self.add(is(format!("in a {permissions} {backing} segment")), &[]);
            }
            AddressInfo::Unknown => self.add(is("not stack'd, malloc'd or (recently) free'd".into()), &[]),
        }
    }

    fn origin(&mut self, origin: &'a Origin) {
        self.add(format!("Uninitialised value was created by {}", origin.kind.phrase()), &origin.stack);
        let variable = origin.variable.as_ref().map(|variable| {
            let declared =
                variable.declared.as_ref().map(|at| format!(", declared at {}:{}", at.file(), at.line));
            typed_name(variable) + &declared.unwrap_or_default()
        });
        let extent = origin.extent.as_ref().map(|extent| {
            format!("{} of that {}-byte block", byte_span(&extent.bytes), grouped(extent.block_size))
        });
        match (extent, variable) {
            (Some(extent), Some(variable)) => self.cause(format!("It is {extent}: {variable}")),
            (Some(what), None) | (None, Some(what)) => self.cause(format!("It is {what}")),
            (None, None) => {}
        }
    }
}

impl OriginKind {
    pub fn phrase(self) -> &'static str {
        match self {
            OriginKind::Heap => "a heap allocation",
            OriginKind::Stack => "a stack allocation",
            OriginKind::ClientRequest => "a client request",
        }
    }
}

fn beside(offset: i64, size: u64, noun: &str) -> String {
    format!("{} a {noun} of size {}", distance(offset, size), grouped(size))
}

fn distance(offset: i64, size: u64) -> String {
    let (distance, relation) = match u64::try_from(offset) {
        Err(_) => (offset.unsigned_abs(), "before"),
        Ok(offset) if offset < size => (offset, "inside"),
        Ok(offset) => (offset - size, "after"),
    };
    format!("{} bytes {relation}", grouped(distance))
}

fn byte_span(bytes: &Range<u64>) -> String {
    match bytes.end.saturating_sub(1) {
        last if last > bytes.start => format!("bytes {} to {last}", bytes.start),
        _ => format!("byte {}", bytes.start),
    }
}

fn typed_name(variable: &Variable) -> String {
    match &variable.type_name {
        Some(type_name) => format!("{} ({type_name})", variable.name),
        None => variable.name.clone(),
    }
}

fn variable_sentence(variable: &Variable) -> String {
    let state = match variable.state {
        VariableState::NeverWritten => "was never written",
        VariableState::HoldsUndefined => "holds an uninitialised value",
        VariableState::UninitialisedPointer => "is an uninitialised pointer",
    };
    format!("{} {state}", typed_name(variable))
}
