//! What went wrong in the guest, as data. [`crate::wording`] puts it into words.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::frame::{SourceLine, Stack};
use crate::leak::Loss;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    /// Threads are numbered from 1.
    pub thread: u32,
    pub stack: Stack,
    pub details: Details,
}

/// What is known beyond the headline and the stack. Anything uncertain is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Details {
    /// The variable whose undefined value was used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variable: Option<Variable>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "crate::format::json::optional_hex")]
    pub undefined_bits: Option<u64>,
    /// The undefined parts of a buffer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undefined_ranges: Vec<UndefinedRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// Other events that bear on the error, such as where a descriptor was closed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
    /// The object that holds the undefined bits. Only the HTML report shows it.
    #[serde(skip)]
    pub object: Option<ObjectMap>,
}

/// An object's members, and which of its bits are undefined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectMap {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub size: u64,
    /// The offset of the first undefined byte that mattered.
    pub used: u64,
    /// In order. Of a large object, only those near that byte.
    pub members: Vec<MemberMap>,
    /// In hex, the undefined bits of each byte from the offset `shadow_start` on.
    pub shadow: String,
    pub shadow_start: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberMap {
    /// `None` for padding.
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub bytes: Range<u64>,
    pub undefined_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    InvalidRead {
        size: u64,
    },
    InvalidWrite {
        size: u64,
    },
    InvalidJump,
    UninitCondition,
    UninitValue {
        size: u64,
    },
    /// `parameter` is written as in suppressions: `write(buf)`.
    SyscallParam {
        parameter: String,
        problem: ParameterProblem,
    },
    ClientCheck {
        unaddressable: bool,
    },
    InvalidFree,
    MismatchedFree,
    /// `function` is the allocator pair, `new/delete` or `new[]/delete[]`, or a sized free's name.
    SizeMismatch {
        function: &'static str,
        size: u64,
    },
    /// An alignment is `None` where the default one was used.
    AlignmentMismatch {
        function: &'static str,
        allocated: Option<u64>,
        freed: Option<u64>,
    },
    Overlap {
        function: &'static str,
        destination: u64,
        source: u64,
        length: Option<u64>,
    },
    FishyValue {
        function: &'static str,
        argument: &'static str,
        value: i64,
    },
    ReallocSizeZero,
    /// `rule` finishes the headline: `should be power of 2`.
    InvalidAlignment {
        alignment: u64,
        rule: &'static str,
    },
    /// An `aligned_alloc` size that the alignment does not divide.
    UnalignedSize {
        size: u64,
        alignment: u64,
    },
    UnsafeZeroSize,
    InvalidMemPool,
    /// `description` is the file's path, or the like of `pipe:[12]` or `AF_UNIX socket 3: /run/bus`.
    FdNotClosed {
        fd: i32,
        description: String,
    },
    /// `problem` finishes the headline: `is already closed`.
    FdBadUse {
        fd: i32,
        problem: String,
        is_second_close: bool,
    },
    Leak(Loss),
}

impl ErrorKind {
    /// Whether `--undef-value-errors=no` hides it.
    pub fn is_about_undefined_bits(&self) -> bool {
        match self {
            Self::UninitCondition | Self::UninitValue { .. } => true,
            Self::SyscallParam { problem, .. } => *problem != ParameterProblem::PointsToUnaddressable,
            Self::ClientCheck { unaddressable } => !unaddressable,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ParameterProblem {
    ContainsUninitialised,
    PointsToUninitialised,
    PointsToUnaddressable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Variable {
    /// As the program would write it (`peer->retry_budget`), or a phrase: ``padding after `kind` ``.
    pub name: String,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
    pub state: VariableState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared: Option<SourceLine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum VariableState {
    /// The undefined bits were created in this variable.
    NeverWritten,
    /// The undefined bits may have been copied or computed from somewhere else.
    HoldsUndefined,
    /// The variable is a pointer, and it was dereferenced or called.
    UninitialisedPointer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct UndefinedRange {
    /// Offsets from the start of the buffer.
    pub bytes: Range<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variable: Option<Variable>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Address {
    #[serde(serialize_with = "crate::format::json::hex")]
    pub address: u64,
    #[serde(flatten)]
    pub place: AddressInfo,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "place", rename_all = "snake_case")]
pub enum AddressInfo {
    /// In or beside a heap block. `offset` is from the block's start.
    Block {
        offset: i64,
        size: u64,
        allocated: Stack,
        freed: Option<Stack>,
    },
    /// In or beside a block that the program described in a client request.
    ClientBlock {
        offset: i64,
        size: u64,
        description: String,
        created: Stack,
    },
    /// Outside a variable, or in one that has died. `offset` is from its start.
    Variable {
        offset: i64,
        size: u64,
        name: String,
        #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
        type_name: Option<String>,
        storage: StorageClass,
        #[serde(skip_serializing_if = "Option::is_none")]
        declared: Option<SourceLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        death: Option<Death>,
    },
    /// Where a running function will find its way back.
    ReturnAddress {
        #[serde(skip_serializing_if = "Option::is_none")]
        function: Option<String>,
    },
    Stack {
        thread: u32,
        position: StackPosition,
    },
    Symbol {
        name: String,
        offset: u64,
    },
    /// `permissions` is written as in `/proc/self/maps`: `r-x`.
    Mapping {
        permissions: String,
        file: Option<String>,
    },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StorageClass {
    Local,
    Global,
    ThreadLocal,
    /// By `alloca`, or for a variable-length array.
    Allocated,
}

/// How a local variable has come to its end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Death {
    /// `line` is the last in the scope that has code.
    ScopeEnded {
        line: u32,
    },
    Returned {
        function: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StackPosition {
    InFrame { number: usize, function: crate::Frame },
    BelowStackPointer { bytes: u64 },
    Unknown,
}

/// Where undefined bits were created.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Origin {
    pub kind: OriginKind,
    pub stack: Stack,
    /// Which bytes of the block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extent: Option<OriginExtent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variable: Option<Variable>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OriginKind {
    Heap,
    Stack,
    ClientRequest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OriginExtent {
    pub bytes: Range<u64>,
    pub block_size: u64,
}

/// A line of explanation and, unless it is empty, a stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    pub text: String,
    pub stack: Stack,
}

/// The signal that ends the guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FatalSignal {
    pub thread: u32,
    pub number: i32,
    /// `SIGSEGV`
    pub name: String,
    /// Set if the guest's own instruction raised the signal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    pub stack: Stack,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub code: i32,
    /// `Access not within mapped region`
    pub event: &'static str,
    #[serde(serialize_with = "crate::format::json::hex")]
    pub address: u64,
    /// The size of the main thread's stack, if the fault is an overflow of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overflowed_stack: Option<u64>,
}
