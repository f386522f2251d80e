//! The x87 unit's registers, which MMX shares, with their shadows.

use super::{CONDITION_CODES, Class, STACK_FAULT};
use crate::{Origin, Value, VectorValue};

/// An 80-bit register. MMX sees its low 64 bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct X87Value {
    pub bits: u128,
    pub undefined: u128,
    pub origin: Origin,
}

impl X87Value {
    pub const MASK: u128 = (1 << 80) - 1;

    pub const fn defined(bits: u128) -> X87Value {
        X87Value { bits, undefined: 0, origin: Origin::UNKNOWN }
    }

    /// The low eight bytes.
    pub fn low(self) -> Value {
        Value { bits: self.bits as u64, undefined: self.undefined as u64, origins: self.origin.into() }
    }
}

impl From<Value> for X87Value {
    fn from(value: Value) -> X87Value {
        X87Value { bits: value.bits.into(), undefined: value.undefined.into(), origin: value.origin() }
    }
}

impl From<&VectorValue> for X87Value {
    /// The low ten bytes.
    fn from(value: &VectorValue) -> X87Value {
        let low = |bytes: &[u8; 64]| u128::from_le_bytes(bytes.as_chunks().0[0]) & X87Value::MASK;
        let (bits, undefined) = (low(&value.bits.0), low(&value.undefined.0));
        X87Value { bits, undefined, origin: value.origin().unwrap_or_default() }
    }
}

impl From<X87Value> for VectorValue {
    fn from(value: X87Value) -> VectorValue {
        let mut vector = VectorValue::default();
        vector.bits.0[..16].copy_from_slice(&value.bits.to_le_bytes());
        vector.undefined.0[..16].copy_from_slice(&value.undefined.to_le_bytes());
        for byte in (0..16).rev().filter(|byte| value.undefined.to_le_bytes()[*byte] != 0) {
            vector.set_origin_at(byte, value.origin);
        }
        vector
    }
}

#[derive(Clone, PartialEq, Eq, Debug)]
pub struct X87 {
    pub control: u16,
    /// The status word, with the top of the stack. [`X87::status_word`] adds its summary bits.
    pub status: u16,
    /// The condition codes that came from undefined operands.
    pub status_undefined: u16,
    pub status_origin: Origin,
    /// A bit for each of `registers` that is not empty.
    pub occupied: u8,
    /// By physical number, as MMX names them. ST(i) is at [`X87::physical`].
    pub registers: [X87Value; 8],
}

impl Default for X87 {
    fn default() -> X87 {
        let (status_origin, registers) = Default::default();
        X87 {
            control: X87::DEFAULT_CONTROL,
            status: 0,
            status_undefined: 0,
            status_origin,
            occupied: 0,
            registers,
        }
    }
}

impl X87 {
    pub const EXCEPTIONS: u16 = 0x3f;
    pub const DEFAULT_CONTROL: u16 = 0x37f;
    /// The field of the status word that numbers ST(0).
    pub const TOP: u16 = 7 << 11;
    /// The error summary and busy bits.
    const SUMMARY: u16 = 0x8080;

    pub fn top(&self) -> usize {
        usize::from(self.status >> 11 & 7)
    }

    pub fn set_top(&mut self, top: usize) {
        self.status = self.status & !X87::TOP | (top as u16 & 7) << 11;
    }

    /// The physical number of ST(`position`).
    pub fn physical(&self, position: usize) -> usize {
        (self.top() + position) % 8
    }

    /// ST(`position`), unless it is empty.
    #[inline]
    pub fn get(&self, position: u8) -> Option<X87Value> {
        let number = self.physical(position.into());
        (self.occupied >> number & 1 != 0).then_some(self.registers[number])
    }

    #[inline]
    pub fn set(&mut self, position: u8, value: X87Value) {
        let number = self.physical(position.into());
        self.registers[number] = value;
        self.occupied |= 1 << number;
    }

    #[inline]
    pub fn free(&mut self, position: u8) {
        self.occupied &= !(1 << self.physical(position.into()));
    }

    /// The flagged exceptions that the next waiting instruction raises.
    pub fn unmasked_exceptions(&self) -> u16 {
        self.status & !self.control & X87::EXCEPTIONS
    }

    /// Reserved bits read as the hardware has them.
    pub fn set_control(&mut self, control: u16) {
        self.control = control & 0x1f3f | 0x40;
    }

    pub fn status_word(&self) -> Value {
        let summary = if self.unmasked_exceptions() != 0 { X87::SUMMARY } else { 0 };
        let bits = (self.status & !X87::SUMMARY | summary).into();
        Value { bits, undefined: self.status_undefined.into(), origins: self.status_origin.into() }
    }

    pub fn set_status_word(&mut self, word: Value) {
        self.status = word.bits as u16 & !X87::SUMMARY;
        (self.status_undefined, self.status_origin) =
            (word.undefined as u16 & CONDITION_CODES, word.origin());
    }

    pub fn clear_exceptions(&mut self) {
        self.status &= !(X87::EXCEPTIONS | STACK_FAULT);
    }

    /// What `fninit` does. The registers keep their bits.
    pub fn initialise(&mut self) {
        *self = X87 { registers: self.registers, ..X87::default() };
    }

    /// Two bits a register: valid, zero, special or empty.
    pub fn tag_word(&self) -> u16 {
        let tag = |number: usize| match Class::of(self.registers[number].bits) {
            _ if self.occupied >> number & 1 == 0 => 3,
            Class::Zero => 1,
            Class::Normal => 0,
            _ => 2,
        };
        (0..8).map(|number| tag(number) << (2 * number)).sum()
    }

    pub fn set_tag_word(&mut self, tags: u16) {
        self.occupied = (0..8).map(|number| u8::from(tags >> (2 * number) & 3 != 3) << number).sum();
    }
}
