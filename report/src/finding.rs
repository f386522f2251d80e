//! An error in the form that outlives its process: worded, and with the identity of its bug.

use serde::{Deserialize, Serialize};

use crate::error::{AddressInfo, Error, ErrorKind, FatalSignal, ObjectMap};
use crate::frame::{Frame, Stack, through_main};
use crate::identity::{Identity, own_frame};
use crate::wording::remarks;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// The name of its kind, as in JSON.
    pub kind: String,
    pub headline: String,
    /// False for a leak of a kind that is shown but is no error.
    pub is_error: bool,
    pub thread: u32,
    pub identity: Identity,
    pub stack: Stack,
    pub remarks: Vec<OwnedRemark>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectMap>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<BlockAccess>,
}

/// A line that follows the stack, with a stack of its own unless that is empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnedRemark {
    pub text: String,
    pub stack: Stack,
    pub is_cause: bool,
}

/// An invalid access in or beside a heap block.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlockAccess {
    pub offset: i64,
    pub size: u64,
    pub block_size: u64,
    pub is_freed: bool,
}

/// Each kind, the worst first, with a line that describes it.
pub(crate) const KINDS: &[(&str, &str)] = &[
    ("InvalidWrite", "Write to memory that the program does not own"),
    ("InvalidFree", "Release of a pointer that is not a live block"),
    ("InvalidJump", "Jump to an address that holds no code"),
    ("InvalidRead", "Read of memory that the program does not own"),
    ("FatalSignal", "Fault that killed the program"),
    ("Panic", "Panic that ended the program"),
    ("Deadlock", "Threads that all wait, with none left to wake them"),
    ("UninitValue", "Uninitialised value used as an address"),
    ("UninitCondition", "Branch on an uninitialised value"),
    ("SyscallParam", "Uninitialised or invalid memory passed to the kernel"),
    ("ClientCheck", "Failure of the program's own memory check"),
    ("Overlap", "Copy between overlapping ranges"),
    ("MismatchedFree", "Release that does not match its allocator"),
    ("MismatchedAllocateDeallocateSize", "Release with the wrong size"),
    ("MismatchedAllocateDeallocateAlignment", "Release with the wrong alignment"),
    ("InvalidMemPool", "Request about an unknown memory pool"),
    ("FishyValue", "Allocation of a negative size"),
    ("FdBadUse", "Use of a descriptor that is not open"),
    ("InvalidAlignment", "Allocation with an invalid alignment"),
    ("InvalidSizeAndAlignment", "Allocation whose size is no multiple of its alignment"),
    ("InvalidSize", "Aligned allocation of no bytes"),
    ("ReallocSizeZero", "Reallocation to no bytes"),
    ("Leak_DefinitelyLost", "Block that nothing points to"),
    ("FdNotClosed", "Descriptor left open"),
    ("Leak_IndirectlyLost", "Block that only lost blocks point to"),
    ("Leak_PossiblyLost", "Block that is reached only through its interior"),
    ("Leak_StillReachable", "Block that was never freed"),
];

/// Lower is worse. A kind that is not listed counts as the worst.
pub(crate) fn severity(kind: &str) -> usize {
    KINDS.iter().position(|known| known.0 == kind).unwrap_or(0)
}

impl Finding {
    pub(crate) fn of_error(error: &Error, is_error: bool) -> Finding {
        let remarks = remarks(&error.details).into_iter().map(|remark| OwnedRemark {
            text: remark.text,
            stack: through_main(remark.stack).into(),
            is_cause: remark.is_cause,
        });
        let access = match (&error.kind, error.details.address.as_ref().map(|address| &address.place)) {
            (
                &(ErrorKind::InvalidRead { size } | ErrorKind::InvalidWrite { size }),
                Some(AddressInfo::Block { offset, size: block_size, freed, .. }),
            ) => Some(BlockAccess {
                offset: *offset,
                size,
                block_size: *block_size,
                is_freed: freed.is_some(),
            }),
            _ => None,
        };
        Finding {
            kind: error.kind.name().into(),
            headline: error.kind.headline(),
            is_error,
            thread: error.thread,
            identity: Identity::of_error(error),
            stack: through_main(&error.stack).into(),
            remarks: remarks.collect(),
            object: error.details.object.clone(),
            access,
        }
    }

    pub(crate) fn of_signal(signal: &FatalSignal) -> Finding {
        let fault = signal.fault.iter().map(|fault| OwnedRemark {
            text: format!("{} at address {:#x}", fault.event, fault.address),
            stack: Stack::new(),
            is_cause: true,
        });
        let headline = format!("Process terminating with signal {} ({})", signal.number, signal.name);
        Finding {
            thread: signal.thread,
            identity: Identity::of_signal(signal),
            remarks: fault.collect(),
            ..Finding::of_ending("FatalSignal", &headline, &signal.stack)
        }
    }

    pub(crate) fn of_deadlock(lines: &[(String, Stack)]) -> Finding {
        let (headline, threads) = lines.split_first().map_or(("", lines), |(first, rest)| (&first.0, rest));
        let remarks = threads.iter().map(|(text, stack)| OwnedRemark {
            text: text.clone(),
            stack: through_main(stack).into(),
            is_cause: false,
        });
        // The first thread often only waits for the others to end.
        let stack = threads.last().map_or(&[][..], |(_, stack)| stack);
        Finding { remarks: remarks.collect(), ..Finding::of_ending("Deadlock", headline, stack) }
    }

    /// A failure that is no memory error, but that the process did not get past.
    pub(crate) fn of_ending(kind: &str, headline: &str, stack: &[Frame]) -> Finding {
        Finding {
            kind: kind.into(),
            headline: headline.into(),
            is_error: true,
            thread: 0,
            identity: Identity::at(kind, own_frame(stack), false),
            stack: through_main(stack).into(),
            remarks: Vec::new(),
            object: None,
            access: None,
        }
    }

    /// The frame at which the user would start to look.
    pub(crate) fn frame(&self) -> &Frame {
        own_frame(&self.stack)
    }

    pub(crate) fn is_leak(&self) -> bool {
        self.kind.starts_with("Leak_")
    }

    /// The headline without what differs from run to run: a leak's place among the others.
    pub(crate) fn title(&self) -> &str {
        self.headline.split(" in loss record").next().unwrap_or_default()
    }

    /// The remark that best explains it in one line.
    pub(crate) fn cause(&self) -> Option<&str> {
        let cause = self.remarks.iter().find(|remark| remark.is_cause).or(self.remarks.first());
        cause.map(|remark| remark.text.as_str())
    }
}
