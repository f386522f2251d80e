//! The tables through which compiled code finds other code.
//!
//! Invariant: they lie in `ENGINE_TABLES`, which is mapped as long as there is a guest, and only
//! the thread that runs the guest touches them.

use super::links::DirectLinks;
use cpu::{Cpu, Slot};
use rustc_hash::FxHashMap;
use shadow::layout::{CPU, ENGINE_TABLES, INLINE_STATE, V_PLANE};

/// Three words that helpers return.
pub const HELPER_RESULTS: u64 = ENGINE_TABLES.end - 32;
/// Sixteen bytes that nothing reads.
pub const SCRATCH: u64 = ENGINE_TABLES.end - 48;
/// 1 while the host's x87 unit holds the guest's registers, else 0.
pub const X87_LENT: u64 = ENGINE_TABLES.end - 56;
/// Room for compiled code to keep three vectors in.
pub const LANE_SCRATCH: u64 = ENGINE_TABLES.end - 1024;
/// Zeros, as many as a vector has.
pub const ZEROS: u64 = ENGINE_TABLES.end - 512;
/// The routine for addresses that have no code.
pub const INTERPRET: u64 = ENGINE_TABLES.end - 8;
/// Pairs of a guest address and its code, at `(address << TARGET_SHIFT) & TARGET_MASK`.
pub const TARGETS: u64 = ENGINE_TABLES.end - (2 << 20);
pub const TARGET_SHIFT: u64 = 2;
pub const TARGET_MASK: u64 = (1 << 20) - 16;
/// Two tables, for reads and for writes. The byte for an address, modulo the span, has the bit of
/// each size of access that reaches a watched byte from there.
const WATCHED: u64 = ENGINE_TABLES.end - (16 << 20);
pub const WATCHED_SPAN: u64 = 1 << 16;
const LINK_SLOTS: u64 = ENGINE_TABLES.start;
/// The code is dropped well before the slots could reach the other tables.
const MAX_LINK_SLOTS: usize = 4 << 20;

/// The fields of a [`LinkSlot`]. This is the code for a call, a loop's back edge or a region's exit.
pub const ARRIVAL: u64 = 0;
/// The code for baseline code's other edges.
pub const CONTINUATION: u64 = 8;
/// What the address's baseline code has seen: two 32-bit counts, the first 32 scalars, and a byte.
pub const EXITS: u64 = 16;
pub const UNDEFINED_ON_ENTRY: u64 = 24;
pub const HEAT: u64 = 28;

/// The displacement from the V plane's start of a host address near it.
pub const fn displacement(address: u64) -> i32 {
    address.wrapping_sub(V_PLANE) as i32
}

pub const fn cpu_field(offset: usize) -> i32 {
    displacement(CPU + offset as u64)
}

pub const fn vector_field(slot: Slot) -> i32 {
    cpu_field(std::mem::offset_of!(Cpu, vectors) + size_of::<cpu::Vector>() * slot.index())
}

pub const fn cell_field(cell: u8) -> i32 {
    cpu_field(std::mem::offset_of!(Cpu, tag_cells) + 8 * cell as usize)
}

pub const fn inline_field(offset: usize) -> i32 {
    displacement(INLINE_STATE + offset as u64)
}

pub const USED_FROM: i32 = cpu_field(std::mem::offset_of!(Cpu, stack.used_from));

pub const fn scalar_field(slot: Slot) -> i32 {
    cpu_field(std::mem::offset_of!(Cpu, scalars) + 8 * slot.index())
}

fn word(address: u64) -> *mut u64 {
    assert!(ENGINE_TABLES.contains(&address) && address.is_multiple_of(8));
    address as *mut u64
}

#[inline(always)]
pub fn is_x87_lent() -> bool {
    read(X87_LENT) != 0
}

pub fn set_x87_lent(lent: bool) {
    write(X87_LENT, lent.into());
}

#[inline(always)]
fn read(address: u64) -> u64 {
    // SAFETY: see the invariant.
    unsafe { word(address).read() }
}

#[inline(always)]
fn write(address: u64, value: u64) {
    // SAFETY: see the invariant.
    unsafe { word(address).write(value) }
}

#[inline(always)]
pub fn set_helper_results<const N: usize>(results: [u64; N]) {
    (HELPER_RESULTS..).step_by(8).zip(results).for_each(|(address, result)| write(address, result));
}

pub fn watched_sizes(write: bool) -> u64 {
    WATCHED + WATCHED_SPAN * u64::from(write)
}

pub fn may_be_watched(address: u64, bytes: u8, write: bool) -> bool {
    let at = watched_sizes(write) + address % WATCHED_SPAN;
    read(at & !7).to_le_bytes()[at as usize % 8] & bytes != 0
}

pub fn set_watched(is_write: bool, ranges: &[std::ops::Range<u64>]) {
    let mut sizes = vec![0u8; WATCHED_SPAN as usize];
    for (range, size) in ranges.iter().flat_map(|range| (0..7).map(move |power| (range, 1u8 << power))) {
        let reaching = range.start.saturating_sub(u64::from(size) - 1)..range.end;
        reaching
            .take(WATCHED_SPAN as usize)
            .for_each(|address| sizes[(address % WATCHED_SPAN) as usize] |= size);
    }
    for (address, bytes) in (watched_sizes(is_write)..).step_by(8).zip(sizes.as_chunks().0) {
        write(address, u64::from_le_bytes(*bytes));
    }
}

/// What generated code knows of one guest address.
#[derive(Clone, Copy, Default, Debug)]
pub struct LinkSlot(u32);

impl LinkSlot {
    pub fn field(self, field: u64) -> u64 {
        LINK_SLOTS + 32 * u64::from(self.0) + field
    }

    /// The exits that baseline code has counted, and the scalars that were undefined on entry to it.
    pub fn observations(self) -> ([u32; 2], u64) {
        let exits = read(self.field(EXITS));
        ([exits as u32, (exits >> 32) as u32], read(self.field(UNDEFINED_ON_ENTRY)) & u64::from(u32::MAX))
    }

    pub fn forget_observations(self) {
        [EXITS, UNDEFINED_ON_ENTRY].into_iter().for_each(|field| write(self.field(field), 0));
    }

    /// What [`Tables::link`] was last given.
    #[inline(always)]
    pub fn code(self) -> [u64; 2] {
        let named =
            |field| Some(read(self.field(field))).filter(|&code| code != read(INTERPRET)).unwrap_or(0);
        [named(ARRIVAL), named(CONTINUATION)]
    }

    /// What [`DirectLinks`] knows one of the two fields for code by.
    fn target(self, field: u64) -> usize {
        2 * self.0 as usize + field as usize / 8
    }

    /// Zero leads to the interpreter.
    fn link(self, code: [u64; 2]) -> u64 {
        let [arrival, continuation] = code.map(|code| if code == 0 { read(INTERPRET) } else { code });
        write(self.field(ARRIVAL), arrival);
        write(self.field(CONTINUATION), continuation);
        arrival
    }
}

pub struct Tables {
    interpret: u64,
    slots: FxHashMap<u64, LinkSlot>,
    /// Present once there is memory for code.
    pub direct: Option<DirectLinks>,
}

/// A call or jump that is to lead where a field of a link slot does.
#[derive(Clone, Copy)]
pub struct Link {
    /// The address after its 32-bit distance.
    pub end: u64,
    pub slot: LinkSlot,
    pub field: u64,
}

fn target_entry(address: u64) -> u64 {
    TARGETS + (address << TARGET_SHIFT & TARGET_MASK)
}

/// Drops what earlier code left behind.
#[cold]
fn prepare(interpret: u64) {
    if read(INTERPRET) != 0 {
        let entries = (TARGETS..=TARGETS + TARGET_MASK).step_by(16);
        entries.filter(|&entry| read(entry) != 0).for_each(|entry| write(entry, 0));
    }
    // Empty entries name address zero, so its own entry must name another.
    write(TARGETS, u64::MAX);
    write(INTERPRET, interpret);
}

impl Tables {
    /// `interpret` is where addresses without code lead.
    pub fn new(interpret: u64) -> Tables {
        Tables { interpret, slots: FxHashMap::default(), direct: None }
    }

    pub fn link_slot(&mut self, address: u64) -> LinkSlot {
        let next = LinkSlot(self.slots.len() as u32);
        *self.slots.entry(address).or_insert_with(|| {
            if next.0 == 0 {
                prepare(self.interpret);
            }
            next.link([0; 2]);
            next
        })
    }

    pub fn is_full(&self) -> bool {
        self.slots.len() >= MAX_LINK_SLOTS
    }

    /// Names the address's code for arrivals and for continuations. Zero stands for none.
    pub fn link(&mut self, slot: LinkSlot, address: u64, code: [u64; 2]) {
        let (old, arrival) = (slot.code(), slot.link(code));
        for (at, field) in [ARRIVAL, CONTINUATION].into_iter().enumerate() {
            if let Some(direct) = self.direct.as_mut().filter(|_| old[at] != code[at]) {
                direct.redirect(slot.target(field), code[at]);
            }
        }
        if read(target_entry(address)) == address {
            Self::remember(address, arrival);
        }
    }

    /// Aims calls and jumps in new code, now and whenever their slots change.
    pub fn add_links(&mut self, links: impl IntoIterator<Item = Link>) {
        let direct = self.direct.as_mut().expect("there is code");
        for Link { end, slot, field } in links {
            direct.add(end, slot.target(field), slot.code()[field as usize / 8]);
        }
    }

    /// Lets indirect jumps to the address find its code, in place of any other in its entry.
    pub fn remember(address: u64, code: u64) {
        write(target_entry(address), address);
        write(target_entry(address) + 8, code);
    }
}
