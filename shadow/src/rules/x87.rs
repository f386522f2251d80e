//! The rules for x87 operations. Moves, exchanges and changes of sign keep each bit's shadow.

use cpu::x87::{C1, SIGN, UNORDERED};
use cpu::{Value, X87Value};

/// The operand that gives a result its origin.
pub fn culprit(a: X87Value, b: X87Value) -> X87Value {
    if a.undefined != 0 { a } else { b }
}

/// Arithmetic and conversions over-approximate: all or nothing.
pub fn computed(bits: u128, from: X87Value) -> X87Value {
    X87Value { bits, undefined: if from.undefined != 0 { X87Value::MASK } else { 0 }, ..from }
}

/// Exact: under an undefined condition, bits on which both sides agree stay defined.
pub fn select(holds: Value, a: X87Value, b: X87Value) -> X87Value {
    let chosen = if holds.bits != 0 { a } else { b };
    if holds.undefined == 0 {
        return chosen;
    }
    X87Value { undefined: a.undefined | b.undefined | a.bits ^ b.bits, origin: holds.origin(), ..chosen }
}

/// The undefined condition codes after `fxam`: the sign and the class are apart.
pub fn examined(number: X87Value) -> u16 {
    let codes = |bits: u128, codes: u16| if number.undefined & bits != 0 { codes } else { 0 };
    codes(SIGN, C1) | codes(!SIGN, UNORDERED)
}
