//! What compiled code shares with this crate, so that it can move undefined bits without calling it.

use cpu::Origin;

/// 2^32 divided by the golden ratio. The top bits of a product are a hash.
pub const HASH_FACTOR: u32 = 0x9e37_79b9;
pub const LOAD_BITS: u32 = 10;
const STACK_ORIGINS: usize = 256;

/// Sixteen bytes of a load that met undefined bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LoadRecord {
    /// That of the whole load.
    pub address: u64,
    /// The load's number, above a byte that holds its size.
    pub order: u64,
    /// As in [`cpu::VectorValue`], and unknown where the bytes were defined.
    pub origins: [Origin; 4],
}

/// The first origin of the red zone that one instruction has read, or the origin of the frames that it makes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct StackOrigin {
    /// See [`red_zone_key`] and [`dynamic_frame_key`].
    pub key: u64,
    pub origin: Origin,
}

/// It starts as zeros, at [`crate::layout::INLINE_STATE`].
#[repr(C)]
pub struct InlineState {
    /// Undefined bits in this range must be left to this crate, since the memory may be shared with
    /// other processes or traced by a debugger.
    pub watched_start: u64,
    pub watched_length: u64,
    /// [`LoadRecord::order`] of the last load, without its size.
    pub last_load: u64,
    /// By [`load_index`].
    pub loads: [LoadRecord; 1 << LOAD_BITS],
    /// By [`stack_origin_index`].
    pub stack_origins: [StackOrigin; STACK_ORIGINS],
}

/// Where the `part`th 16 bytes of a load at `address` are recorded.
#[inline(always)]
pub fn load_index(address: u64, part: usize) -> usize {
    ((address as u32).wrapping_mul(HASH_FACTOR) >> (32 - LOAD_BITS)) as usize ^ part
}

pub fn stack_origin_index(pc: u64) -> usize {
    pc as usize % STACK_ORIGINS
}

/// The instruction, and the stack pointer minus RBP plus 2^15 if that fits 16 bits, or else 2^16.
pub fn red_zone_key(pc: u64, above_frame_pointer: u64) -> u64 {
    (pc << 17) + above_frame_pointer.wrapping_add(1 << 15).min(1 << 16)
}

/// For an instruction that moves the stack pointer by a varying amount. No red zone has this key.
pub fn dynamic_frame_key(pc: u64) -> u64 {
    (pc << 17) + (1 << 16) + 1
}

/// A load of undefined bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Load {
    pub address: u64,
    pub size: u32,
}

impl InlineState {
    /// Remembers a load, so that a report can name the place that its bits came from.
    #[inline(always)]
    pub(crate) fn record_load(&mut self, address: u64, size: u64, origins: &[Origin]) {
        self.last_load += 1 << 8;
        for (part, &origins) in origins.as_chunks().0.iter().enumerate().take(size.div_ceil(16) as usize) {
            self.loads[load_index(address, part)] =
                LoadRecord { address, order: self.last_load | size, origins };
        }
    }

    /// The latest load of bits with this origin whose address is wanted, if it is still remembered.
    pub(crate) fn last_load(&self, origin: Origin, is_wanted: impl Fn(u64) -> bool) -> Option<Load> {
        let size_of = |record: &LoadRecord| u32::from(record.order as u8);
        let holds = |record: &&LoadRecord| {
            let reaches = |first: &Origin| {
                *first != Origin::UNKNOWN && origin.0.wrapping_sub(first.0) < size_of(record).min(4)
            };
            record.origins.iter().any(reaches) && is_wanted(record.address)
        };
        let latest = self.loads.iter().filter(holds).max_by_key(|record| record.order)?;
        Some(Load { address: latest.address, size: size_of(latest) })
    }
}
