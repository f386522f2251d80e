//! The code that a block has, and how hot it is.

use crate::host::tables::LinkSlot;

/// Calls count for more, so that a function is compiled whole before its short loops are.
pub const CALL_HEAT: u32 = 3;

/// A block's standing with the compiler.
#[derive(Clone, Copy, Default)]
pub struct Tier {
    /// The region that starts here, or zero.
    pub code: u64,
    /// The block's baseline code, or zero.
    pub baseline: u64,
    pub baseline_bytes: u16,
    /// How far from there the code for arrivals is, which adds heat. Zero until there is any.
    pub arrival: i32,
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
    /// The best code for an arrival and for a continuation. Zero stands for none.
    #[inline(always)]
    pub fn entries(&self) -> [u64; 2] {
        match *self {
            Tier { code: 0, baseline, arrival: 0, .. } => [0, baseline],
            Tier { code: 0, baseline, arrival, .. } => {
                [baseline.wrapping_add_signed(arrival.into()), baseline]
            }
            Tier { code, .. } => [code; 2],
        }
    }

    #[inline(always)]
    pub fn has_code(&self) -> bool {
        self.code | self.baseline != 0
    }
}
