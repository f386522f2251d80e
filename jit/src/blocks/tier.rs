//! The code that a block has, and how hot it is.

use crate::host::tables::LinkSlot;

/// Calls count for more, so that a function is compiled whole before its short loops are.
pub const CALL_HEAT: u32 = 3;

/// The best code that starts at a block.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Compiled {
    #[default]
    Nothing,
    Baseline,
    Region,
}

/// A block's standing with the compiler.
#[derive(Clone, Copy, Default)]
pub struct Tier {
    pub compiled: Compiled,
    /// Names the code, if there is any. Baseline code counts there too.
    pub link: LinkSlot,
    pub baseline_bytes: u16,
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
    /// Whether any region has held it.
    pub is_compiled: bool,
}

impl Tier {
    /// The best code for an arrival and for a continuation. Zero stands for none.
    #[inline(always)]
    pub fn entries(&self) -> [u64; 2] {
        if self.has_code() { self.link.code() } else { [0; 2] }
    }

    #[inline(always)]
    pub fn has_code(&self) -> bool {
        self.compiled != Compiled::Nothing
    }
}
