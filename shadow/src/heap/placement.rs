//! The numbers that decide where blocks go, and when freed ones are used again. A guest can observe
//! them, so a recording holds the ones that it was made with.

use serde::{Deserialize, Serialize};

use super::arena::MOST_SLOTS;
use super::classes::LARGEST_STRIDE;
use crate::layout::PAGE;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    /// The least distance between two blocks, in percent of the redzone. Neighbours share their
    /// redzone, and the excess tells an underrun from an overrun.
    pub gap_percent: u64,
    /// The gap after a block is as long as the block too, up to this many bytes. Then an element
    /// past the end of an array of structs does not reach the next block.
    #[serde(default)]
    pub matching_gap: u64,
    /// Beyond that the gap goes on growing with the block, to at least what AddressSanitizer leaves.
    #[serde(default)]
    pub growing_gap: bool,
    pub smallest_stride: u64,
    pub smallest_span: u64,
    /// From this size a block takes up only the pages that it touches, if it is not a large one.
    #[serde(default)]
    pub medium_block: Option<u64>,
    /// How many bytes of medium blocks keep their contents after they have left quarantine, at least.
    #[serde(default)]
    pub idle_limit: u64,
    /// From this size a block has a mapping of its own, which goes back to the host.
    pub large_block: u64,
    /// From this size a block leaves quarantine first: it would push out thousands of small ones.
    pub big_block: u64,
    /// What a tiny block counts as in quarantine, which bounds the number of blocks.
    pub least_charge: u64,
}

impl Default for Placement {
    fn default() -> Placement {
        Placement {
            gap_percent: 150,
            matching_gap: 64,
            growing_gap: true,
            smallest_stride: 32,
            smallest_span: 16 << 10,
            medium_block: Some(LARGEST_STRIDE + 1),
            idle_limit: 4 << 20,
            large_block: 32 << 20,
            big_block: 1_000_000,
            least_charge: 16,
        }
    }
}

impl Placement {
    pub fn is_valid(&self) -> bool {
        (100..=1000).contains(&self.gap_percent)
            && self.matching_gap <= PAGE
            && (16..=PAGE).contains(&self.smallest_stride)
            && (PAGE..=(self.smallest_stride * MOST_SLOTS as u64).min(64 << 10)).contains(&self.smallest_span)
            && self.smallest_span.is_multiple_of(PAGE)
            && (64 << 10..=1 << 30).contains(&self.large_block)
            && self.medium_block.is_none_or(|size| size > LARGEST_STRIDE)
            && self.least_charge <= PAGE
    }
}
