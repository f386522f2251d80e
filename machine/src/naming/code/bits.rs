//! The bits that a slice follows.

use cpu::Origin;

/// What is known of the bits being followed, at their positions in a register or a load.
#[derive(Clone, Copy, Debug)]
pub struct Bits {
    /// Those that can have reached the use.
    pub tested: u128,
    /// The bits whose shadow is known, and that shadow.
    pub shadow: Option<(u128, u128)>,
    pub origin: Origin,
}

pub fn low_bits(count: u32) -> u128 {
    u128::MAX.checked_shr(128 - count.min(128)).unwrap_or(0)
}

impl Bits {
    /// In an input whose bit `n + shift` was copied to bit `n`, if it is among `kept`.
    pub(super) fn copied(self, shift: i32, kept: u128) -> Self {
        let moved = |bits: u128| if shift < 0 { bits >> -shift } else { bits << shift } & kept;
        let shadow = self.shadow.map(|(known, undefined)| (moved(known), moved(undefined)));
        Self { tested: moved(self.tested), shadow, ..self }
    }

    /// In an input of `width` bits whose sign was extended.
    pub fn extended(self, width: u32) -> Self {
        let sign = u128::from(self.tested & !low_bits(width) != 0) << (width - 1);
        let low = self.copied(0, low_bits(width));
        Self { tested: low.tested | sign, ..low }
    }

    /// In an input of which the result's shadow tells nothing.
    pub(super) fn computed(self, tested: u128) -> Self {
        Self { tested, shadow: None, ..self }
    }

    /// The tested bits, without those that are known to be defined.
    pub fn suspects(self) -> u128 {
        let defined = self.shadow.map_or(0, |(known, undefined)| known & !undefined);
        Some(self.tested & !defined).filter(|&suspects| suspects != 0).unwrap_or(self.tested)
    }
}
