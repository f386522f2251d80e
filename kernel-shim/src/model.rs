//! The kernel's part of the guest model: the choices that a guest can observe. A recording holds
//! the values that it was made with, so the defaults here can be tuned.

use serde::{Deserialize, Serialize};
use shadow::layout::{GUEST_END, GUEST_START, HEAP, PAGE};
use std::ops::Range;

const GIB: u64 = 1 << 30;

/// Counts the changes to what the shim itself answers. Revision 0 has no vDSO, refuses more calls, and
/// offers every signal to the main thread first.
pub const REVISION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    /// Where a position-independent program goes.
    pub program_base: u64,
    /// Files go here while there is room: compiled code is smaller for addresses under 2 GiB.
    pub low_files: Range<u64>,
    pub brk_start: u64,
    pub stack_top: u64,
    /// The size of the main stack when its limit is higher, or absent.
    pub largest_stack: u64,
}

impl Default for Layout {
    fn default() -> Layout {
        Layout {
            program_base: 0x10_8000,
            low_files: 0x400_0000..GIB,
            brk_start: 4 * GIB,
            stack_top: 0xff0_0000_0000,
            largest_stack: 4 * GIB,
        }
    }
}

impl Layout {
    /// Everything else goes here, from the top down.
    pub(crate) fn general(&self) -> Range<u64> {
        HEAP.end..self.stack_top - self.largest_stack - GIB
    }

    pub fn is_valid(&self) -> bool {
        let Layout { program_base, ref low_files, brk_start, stack_top, largest_stack } = *self;
        let low = [GUEST_START, program_base, low_files.start, low_files.end, brk_start, HEAP.start];
        low.is_sorted()
            && [HEAP.end + GIB, stack_top.saturating_sub(largest_stack), stack_top, GUEST_END].is_sorted()
            && low.iter().chain(&[stack_top, largest_stack]).all(|address| address.is_multiple_of(PAGE))
    }
}

/// The lengths of time slices.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// The ticks in a slice: under a millisecond of compiled code.
    pub slice: u64,
    /// The same, for a thread that has computed alone for a while. Zero for no difference.
    #[serde(default)]
    pub lone_slice: u64,
    /// Long copies and fills end a slice as if they took a tick for so many bytes. Zero for never.
    pub bytes_per_tick: u64,
    /// Among several threads, a system call brings a slice this many ticks nearer to its end.
    #[serde(default)]
    pub ticks_per_syscall: u64,
    /// A seeded slice lasts from 2 ticks to under 2 doubled this often.
    pub seeded_doublings: u64,
    /// With a seed, the ticks in a program's first slice, which hides how long it took to start.
    /// Zero to treat it as any other, and to draw every slice from one sequence.
    pub first_slice: u64,
    /// Whether a deadlock kills the process, which would otherwise wait for a signal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ends_at_deadlock: bool,
}

impl Default for Schedule {
    fn default() -> Schedule {
        Schedule {
            slice: 50_000,
            lone_slice: 1_000_000,
            bytes_per_tick: 256,
            ticks_per_syscall: 400,
            seeded_doublings: 16,
            first_slice: 1_000_000,
            ends_at_deadlock: false,
        }
    }
}

impl Schedule {
    pub fn is_valid(&self) -> bool {
        (1..1 << 32).contains(&self.slice)
            && (1..32).contains(&self.seeded_doublings)
            && self.first_slice.max(self.lone_slice).max(self.ticks_per_syscall) < 1 << 32
    }
}
