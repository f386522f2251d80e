//! Where the guest and its shadow planes lie. Guest addresses are host addresses.
//!
//! Compiled code does not range-check pointers. It reads an address's V plane before it writes to
//! the address, so everything that the emulator owns must have nothing mapped at `V_PLANE` above it.
//! The planes and the guards over their own shadows end below 85.3 TiB, the lowest address at which
//! Linux loads a position-independent program. `guards` deals with what lies higher.

use std::ops::Range;

pub(crate) const TIB: u64 = 1 << 40;

pub const PAGE: u64 = 4096;
/// Nothing is mapped below this, so the V plane of these addresses can hold the registers.
pub const GUEST_START: u64 = 0x1_0000;
/// The gap up to 16 TiB is wider than any displacement from a valid stack pointer.
pub const GUEST_END: u64 = 16 * TIB - (8 << 30);
/// The part of the guest's window that the replaced allocator hands out.
pub const HEAP: Range<u64> = TIB..2 * TIB;
/// The part of that for blocks of medium size. The addresses just outside it stay unused.
pub(crate) const MEDIUM_BLOCKS: Range<u64> = HEAP.end - (256 << 30)..HEAP.end - (1 << 30);

/// A byte and its shadows are used together. At a round distance they would share a cache set, a
/// way predictor's tag on AMD's processors, and the bits by which loads are matched with stores.
const SKEW: [u64; 2] = [0x12_3900, 0x45_6500];

/// Any lower would leave no room for the other planes, and any higher would put the V plane's own
/// shadow where the emulator may be loaded.
const V_BASE: u64 = 34 * TIB + TIB / 2;
/// A bit for each bit of guest memory, set if it is undefined.
pub const V_PLANE: u64 = V_BASE + SKEW[0];
/// For each four bytes, the origin of an undefined byte minus its address, or zero if the bytes
/// are still where they were created.
pub const ORIGIN_PLANE: u64 = 16 * TIB + SKEW[1];
/// A bit for each byte, set if it is unaddressable. Such bytes are all ones in the V plane too.
pub const A_PLANE: u64 = 32 * TIB;

/// The running thread's [`cpu::Cpu`], placed so that its hot fields are a byte's reach from `V_PLANE`.
pub const CPU: u64 = V_PLANE - 128;
/// Holds a [`crate::inline::InlineState`].
pub const INLINE_STATE: u64 = V_BASE;
/// Zeroed memory for the engine's tables, within a displacement's reach of `V_PLANE`.
pub const ENGINE_TABLES: Range<u64> = V_BASE - (256 << 20)..V_BASE;
/// The same, for [`crate::tags`].
pub(crate) const TAG_TABLES: Range<u64> = ENGINE_TABLES.start - (1184 << 20)..ENGINE_TABLES.start;

/// Bytes under the stack pointer that a function may use without moving it.
pub const RED_ZONE: u64 = 128;
/// Stores this far above the stack pointer are taken to be to the stack.
pub const FRAME_REACH: u64 = 64 << 10;
/// Accesses further below the stack pointer than this are not taken for stack accesses.
pub const STACK_REACH: u64 = 64 << 20;

/// The areas that the emulator maps at fixed places, and whether each is readable and writable.
/// The last holds the would-be shadows of the others.
pub(crate) const RESERVED: [(Range<u64>, bool); 5] = [
    (16 * TIB..ORIGIN_END, true),
    (A_PLANE..LAZY_MAP, true),
    (LAZY_MAP..LAZY_MAP + (4 << 30), true),
    (TAG_TABLES.start..V_END, true),
    (V_END..RESERVED_END, false),
];
pub(crate) const RESERVED_END: u64 = (V_END + V_PLANE).next_multiple_of(PAGE);
pub(crate) const PLANES: Range<u64> = ORIGIN_PLANE..V_END;
const V_END: u64 = (V_PLANE + GUEST_END + 8).next_multiple_of(PAGE);
const ORIGIN_END: u64 = (ORIGIN_PLANE + GUEST_END + 8).next_multiple_of(PAGE);
/// Two bits for each page of the planes, which say whether it has memory yet, and what it holds if not.
pub(crate) const LAZY_MAP: u64 = A_PLANE + 2 * TIB;

/// Whether `length` bytes from `address` lie in the guest's window.
#[inline(always)]
pub fn in_window(address: u64, length: u64) -> bool {
    (GUEST_START..GUEST_END).contains(&address) && length <= GUEST_END - address
}
