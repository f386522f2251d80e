//! Which vector registers hold the very same undefined bits.
//!
//! Each undefined value that is written to a register gets a serial number, and a move passes it on.
//! Writes of defined values do not keep the numbers up, so they count only while both sides are undefined.

use crate::Slot;

/// The result of a minimum or a maximum, some of whose bytes are certainly one operand's.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Selection {
    pub serial: u64,
    /// For each operand, the serial number of each 16 bytes.
    pub operands: [[u64; 4]; 2],
    /// For each operand, a bit for each byte that was taken from it.
    pub bytes: [u64; 2],
}

#[derive(Clone, Default)]
#[repr(C)]
pub struct Lineage {
    /// For each 16 bytes of each register. Odd numbers are those of selections.
    pub serials: [[u64; 4]; Slot::VECTOR_REGISTERS],
    /// The last selection that was computed in each register.
    pub selections: [Selection; Slot::VECTOR_REGISTERS],
}

impl Lineage {
    /// The distance between serial numbers.
    pub const STEP: u64 = 2;

    /// A bit for each byte in which two registers are equal, whatever their undefined bits are.
    pub(crate) fn equal_bytes(&self, a: usize, b: usize) -> u64 {
        let same = |left: &[u64; 4], right: &[u64; 4]| {
            (0..4).filter(|&part| left[part] == right[part]).fold(0, |all, part| all | 0xffff << (16 * part))
        };
        let selected = |result: usize, operand: usize| {
            let Selection { serial, operands, bytes } = &self.selections[result];
            let taken = [0, 1].map(|side| bytes[side] & same(&operands[side], &self.serials[operand]));
            (taken[0] | taken[1]) & same(&[*serial; 4], &self.serials[result])
        };
        same(&self.serials[a], &self.serials[b]) | selected(a, b) | selected(b, a)
    }
}
