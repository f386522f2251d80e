//! Reduces the call frame information at an address to one small rule.

use std::cell::OnceCell;

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, Encoding, Format, FrameDescriptionEntry,
    LittleEndian, Operation, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, X86_64,
};
use goblin::elf::program_header::PT_GNU_EH_FRAME;

use super::debug_info::Reader;
use super::elf::ElfFile;

/// What an address in a frame is counted from. Compilers use no other registers for this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    Rsp,
    Rbp,
    Rbx,
    /// The canonical frame address: the caller's stack pointer.
    Cfa,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offset(pub Base, pub i32);

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    pub cfa: Offset,
    /// The frame address is stored at `cfa`, as in a realigned frame.
    pub cfa_is_stored: bool,
    /// Where each is saved. The outermost frame has no return address.
    pub return_address: Option<Offset>,
    pub rbp: Option<Offset>,
    pub rbx: Option<Offset>,
    /// The caller was interrupted, so its address is exact and it may be on another stack.
    pub is_signal_frame: bool,
}

impl Rule {
    /// At a function's first instruction.
    pub const ENTRY: Rule = Rule {
        cfa: Offset(Base::Rsp, 8),
        cfa_is_stored: false,
        return_address: Some(Offset(Base::Cfa, -8)),
        rbp: None,
        rbx: None,
        is_signal_frame: false,
    };

    pub const FRAME_POINTER: Rule =
        Rule { cfa: Offset(Base::Rbp, 16), rbp: Some(Offset(Base::Cfa, -16)), ..Rule::ENTRY };

    /// After a signal handler has returned, RSP points at the kernel's `ucontext_t`.
    pub const SIGNAL: Rule = Rule {
        cfa: Offset(Base::Rsp, 160),
        cfa_is_stored: true,
        return_address: Some(Offset(Base::Rsp, 168)),
        rbp: Some(Offset(Base::Rsp, 120)),
        rbx: Some(Offset(Base::Rsp, 128)),
        is_signal_frame: true,
    };
}

/// A rule, and what only the naming of variables needs.
pub(crate) struct Row {
    pub rule: Rule,
    /// The link-time addresses that the row's entry covers.
    pub function: std::ops::Range<u64>,
    /// Where R12 to R15 are saved.
    pub high_registers: [Option<Offset>; 4],
}

type Fde = FrameDescriptionEntry<Reader>;

/// A section's entries by address, for files that come with no index.
struct Sorted<S>(S, BaseAddresses, Vec<Fde>);

#[derive(Default)]
pub(crate) struct FrameInfo {
    eh_frame: OnceCell<Option<Sorted<EhFrame<Reader>>>>,
    debug_frame: OnceCell<Option<Sorted<DebugFrame<Reader>>>>,
}

impl FrameInfo {
    /// The rule at a link-time address. `debug_file` is asked for only if `elf` has no rule.
    pub fn row<'a>(
        &self,
        elf: &'a ElfFile,
        debug_file: impl FnOnce() -> &'a ElfFile,
        address: u64,
    ) -> Option<Row> {
        let eh_frame = || {
            let header = elf.header(".eh_frame")?;
            let bases = BaseAddresses::default().set_eh_frame(header.sh_addr);
            Some(Sorted::new(EhFrame::new(elf.stored(header)?, LittleEndian), bases))
        };
        let debug_frame = || {
            let section = DebugFrame::new(debug_file().section(".debug_frame")?, LittleEndian);
            Some(Sorted::new(section, BaseAddresses::default()))
        };
        indexed_row(elf, address)
            .unwrap_or_else(|| self.eh_frame.get_or_init(eh_frame).as_ref()?.row(address))
            .or_else(|| self.debug_frame.get_or_init(debug_frame).as_ref()?.row(address))
    }
}

/// `None` if there is no usable index. Code that has no entry, such as `_init`, must not cause a sort of them all.
fn indexed_row(elf: &ElfFile, address: u64) -> Option<Option<Row>> {
    let segment = elf.segments.iter().find(|segment| segment.p_type == PT_GNU_EH_FRAME)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(segment.p_vaddr);
    let index = EhFrameHdr::new(elf.slice(segment.p_offset, segment.p_filesz)?, LittleEndian)
        .parse(&bases, 8)
        .ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let (section, bases) = (EhFrame::new(elf.loaded_from(start)?, LittleEndian), bases.set_eh_frame(start));
    match index.table()?.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset) {
        Ok(entry) => Some(reduce(&section, &bases, &entry, address)),
        Err(error) => (error == gimli::Error::NoUnwindInfoForAddress).then_some(None),
    }
}

impl<S: UnwindSection<Reader>> Sorted<S> {
    fn new(section: S, bases: BaseAddresses) -> Self {
        let mut found = Vec::new();
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let gimli::CieOrFde::Fde(partial) = entry {
                found.extend(partial.parse(S::cie_from_offset).ok());
            }
        }
        found.sort_unstable_by_key(Fde::initial_address);
        Self(section, bases, found)
    }

    fn row(&self, address: u64) -> Option<Row> {
        let Self(section, bases, entries) = self;
        let entry = entries[..entries.partition_point(|entry| entry.initial_address() <= address)].last()?;
        reduce(section, bases, entry, address)
    }
}

fn reduce<S: UnwindSection<Reader>>(
    section: &S,
    bases: &BaseAddresses,
    entry: &Fde,
    address: u64,
) -> Option<Row> {
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
    let (cfa, cfa_is_stored) = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => (from_register(*register, *offset)?, false),
        CfaRule::Expression(expression) => simple_expression(section, expression)?,
    };
    let saved = |register| match row.register(register)? {
        RegisterRule::Offset(offset) => Some(Offset(Base::Cfa, offset.try_into().ok()?)),
        RegisterRule::Expression(expression) => Some(simple_expression(section, &expression)?.0),
        _ => None,
    };
    let rule = Rule {
        cfa,
        cfa_is_stored,
        return_address: saved(X86_64::RA),
        rbp: saved(X86_64::RBP),
        rbx: saved(X86_64::RBX),
        is_signal_frame: entry.is_signal_trampoline(),
    };
    Some(Row {
        rule,
        function: entry.initial_address()..entry.end_address(),
        high_registers: [X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15].map(saved),
    })
}

fn from_register(register: Register, offset: i64) -> Option<Offset> {
    let base = match register {
        X86_64::RSP => Base::Rsp,
        X86_64::RBP => Base::Rbp,
        X86_64::RBX => Base::Rbx,
        _ => return None,
    };
    Some(Offset(base, offset.try_into().ok()?))
}

/// An expression of the form register plus offset, and whether that is then dereferenced.
fn simple_expression<S: UnwindSection<Reader>>(
    section: &S,
    expression: &UnwindExpression<usize>,
) -> Option<(Offset, bool)> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let [first, second, third] = std::array::from_fn(|_| operations.next().ok().flatten());
    match (first?, second, third) {
        (
            Operation::RegisterOffset { register, offset, .. },
            last @ (None | Some(Operation::Deref { .. })),
            None,
        ) => Some((from_register(register, offset)?, last.is_some())),
        _ => None,
    }
}
