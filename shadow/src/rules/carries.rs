//! Every value that the flags of an addition or a subtraction can take, found a bit at a time.

use super::Shadowed;
use cpu::flags::{ADJUST, CARRY, OVERFLOW, PARITY, SIGN, ZERO};
use cpu::ir::Width;

/// A set of values of the six flags: bit `n` stands for [`flags_of`]`(n)`.
#[derive(Clone, Copy)]
pub struct FlagSets(u64);

/// The flag for each bit of a number, and the numbers that have that bit.
const PLACES: [(u64, u64); 6] = [
    (CARRY, 0xaaaa_aaaa_aaaa_aaaa),
    (PARITY, 0xcccc_cccc_cccc_cccc),
    (ADJUST, 0xf0f0_f0f0_f0f0_f0f0),
    (ZERO, 0xff00_ff00_ff00_ff00),
    (SIGN, 0xffff_0000_ffff_0000),
    (OVERFLOW, 0xffff_ffff_0000_0000),
];

fn flags_of(number: u32) -> u64 {
    (0..6).map(|bit| u64::from(number >> bit & 1) * PLACES[bit].0).sum()
}

impl FlagSets {
    /// The members in which `flag` is clear, and those in which it is set, each with it cleared.
    #[inline(always)]
    fn split(self, flag: u64) -> [FlagSets; 2] {
        let bit = Self::bit_of(flag);
        [FlagSets(self.0 & !PLACES[bit].1), FlagSets((self.0 & PLACES[bit].1) >> (1 << bit))]
    }

    /// Sets a flag that is clear in every member, if `set`.
    #[inline(always)]
    fn with(self, flag: u64, set: bool) -> FlagSets {
        FlagSets(self.0 << (u32::from(set) << Self::bit_of(flag)))
    }

    #[inline(always)]
    fn bit_of(flag: u64) -> usize {
        PLACES.iter().position(|place| place.0 == flag).unwrap_or(0)
    }

    /// The members after a one has joined the result, which is then not zero.
    fn after_one(self, flips_parity: bool) -> FlagSets {
        let [nonzero, zero] = self.split(ZERO);
        let [odd, even] = FlagSets(nonzero.0 | zero.0).split(PARITY);
        FlagSets(odd.with(PARITY, flips_parity).0 | even.with(PARITY, !flips_parity).0)
    }

    /// Of `a + b + carry`, or `a - b - carry`.
    pub fn of(subtract: bool, width: Width, [a, b, carry]: [Shadowed<u64>; 3]) -> FlagSets {
        let values = |operand: Shadowed<u64>, bit: u64| {
            (operand.bits & !operand.undefined) as i64 >> bit & 1
                ..=(operand.bits | operand.undefined) as i64 >> bit & 1
        };
        let start = FlagSets(1).with(ZERO, true).with(PARITY, true);
        let mut sets = FlagSets(values(carry, 0).map(|carry| start.with(CARRY, carry != 0).0).sum());
        for bit in 0..width.bits() {
            let (a, b, is_top) = (values(a, bit), values(b, bit), bit == width.bits() - 1);
            let totals = if subtract {
                a.start() - b.end()..=a.end() - b.start()
            } else {
                a.start() + b.start()..=a.end() + b.end()
            };
            let mut next = 0;
            for (carry, members) in (0..).zip(sets.split(CARRY)).filter(|(_, members)| members.0 != 0) {
                for total in totals.clone().map(|total| if subtract { total - carry } else { total + carry })
                {
                    let (one, out) = (total & 1 != 0, total >> 1 != 0);
                    let members = if one { members.after_one(bit < 8) } else { members };
                    let members = members.with(CARRY, out).with(ADJUST, out && bit == 3);
                    next |= members.with(SIGN, is_top && one).with(OVERFLOW, is_top && out != (carry != 0)).0;
                }
            }
            sets = FlagSets(next);
        }
        sets
    }

    pub fn members(self) -> impl Iterator<Item = u64> + Clone {
        (0..64).filter(move |number| self.0 >> number & 1 != 0).map(flags_of)
    }

    /// The flags in which members differ.
    pub fn undefined(self) -> u64 {
        PLACES
            .iter()
            .filter(|place| self.0 & place.1 != 0 && self.0 & !place.1 != 0)
            .map(|place| place.0)
            .sum()
    }
}
