//! The tables through which compiled code finds other code.
//!
//! Invariant: they lie in `ENGINE_TABLES`, which is mapped as long as there is a guest, and only
//! the thread that runs the guest touches them.

use rustc_hash::FxHashMap;
use shadow::layout::ENGINE_TABLES;

/// Three words that helpers return.
pub const HELPER_RESULTS: u64 = ENGINE_TABLES.end - 32;
/// Sixteen bytes that nothing reads.
pub const SCRATCH: u64 = ENGINE_TABLES.end - 48;
/// The stub for addresses that have no code.
pub const INTERPRET: u64 = ENGINE_TABLES.end - 8;
/// Pairs of a guest address and its code, at `(address << TARGET_SHIFT) & TARGET_MASK`.
pub const TARGETS: u64 = ENGINE_TABLES.end - (2 << 20);
pub const TARGET_SHIFT: u64 = 2;
pub const TARGET_MASK: u64 = (1 << 20) - 16;
const CELLS: u64 = ENGINE_TABLES.start;

fn word(address: u64) -> *mut u64 {
    assert!(ENGINE_TABLES.contains(&address) && address.is_multiple_of(8));
    address as *mut u64
}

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

/// A word that holds the code for one guest address.
#[derive(Clone, Copy, Debug)]
pub struct Cell(u32);

impl Cell {
    pub fn address(self) -> u64 {
        CELLS + 8 * u64::from(self.0)
    }
}

#[derive(Default)]
pub struct Tables {
    cells: FxHashMap<u64, Cell>,
    /// Cells below this number hold something.
    filled: u32,
}

fn target_entry(address: u64) -> u64 {
    TARGETS + (address << TARGET_SHIFT & TARGET_MASK)
}

impl Tables {
    pub fn cell(&mut self, address: u64) -> Cell {
        let next = Cell(self.cells.len() as u32);
        *self.cells.entry(address).or_insert(next)
    }

    /// Points new cells at the stub. The first time, it also drops what earlier code left behind.
    pub fn fill(&mut self, interpret: u64) {
        if self.filled == 0 && read(INTERPRET) != 0 {
            (TARGETS..=TARGETS + TARGET_MASK)
                .step_by(16)
                .filter(|&entry| read(entry) != 0)
                .for_each(|entry| write(entry, 0));
        }
        // Empty entries name address zero, so its own entry must name another.
        if read(TARGETS) == 0 {
            write(TARGETS, u64::MAX);
        }
        write(INTERPRET, interpret);
        (self.filled..self.cells.len() as u32).for_each(|cell| write(Cell(cell).address(), interpret));
        self.filled = self.cells.len() as u32;
    }

    /// The address's cell must have been filled.
    pub fn link(&mut self, address: u64, code: u64) {
        write(self.cell(address).address(), code);
        Self::remember(address, code);
    }

    /// Lets indirect jumps to the address find its code, in place of any other in its entry.
    pub fn remember(address: u64, code: u64) {
        write(target_entry(address), address);
        write(target_entry(address) + 8, code);
    }

    pub fn unlink(&mut self, address: u64) {
        self.link(address, read(INTERPRET));
    }
}
