//! The code that a block has, and how hot it is.

use crate::host::tables::LinkSlot;

/// Calls count for more, so that a function is compiled whole before its short loops are.
pub const CALL_HEAT: u32 = 3;
/// Baseline code starts with this much that only an arrival runs: it sets RBX and adds heat.
pub const ARRIVAL_BYTES: u64 = 23;

/// A block's standing with the compiler.
#[derive(Clone, Copy, Default)]
pub struct Tier {
    /// The region that starts here, or zero.
    pub code: u64,
    /// The block's baseline code, or zero.
    pub baseline: u64,
    pub baseline_bytes: u16,
    /// Where the baseline code counts.
    pub observer: LinkSlot,
    pub heat: u32,
    /// One more than the number of the last region that started here.
    pub region: u32,
    /// How many regions being compiled hold the block.
    pub in_flight: u8,
    pub called: bool,
    /// Whether the region that starts here is too long to be copied into others.
    pub is_long: bool,
    /// How many regions with other entries have held the block.
    pub copies: u8,
}

impl Tier {
    /// The best code for an arrival and for a continuation.
    #[inline(always)]
    pub fn entries(&self) -> Option<[u64; 2]> {
        match *self {
            Tier { code: 0, baseline: 0, .. } => None,
            Tier { code: 0, baseline, .. } => Some([baseline, baseline + ARRIVAL_BYTES]),
            Tier { code, .. } => Some([code; 2]),
        }
    }
}
