//! What each scalar operation computes.

use crate::ir::{BinaryOp, UnaryOp, Width};

#[inline(always)]
pub fn binary(op: BinaryOp, width: Width, a: u64, b: u64) -> u64 {
    let mask = width.mask();
    mask & match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft => a << (b & 63),
        BinaryOp::ShiftRight => (a & mask) >> (b & 63),
        BinaryOp::ShiftRightSigned => (width.sign_extend(a) >> (b & 63)) as u64,
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::MultiplyHigh => ((u128::from(a & mask) * u128::from(b & mask)) >> width.bits()) as u64,
        BinaryOp::MultiplyHighSigned => {
            ((i128::from(width.sign_extend(a)) * i128::from(width.sign_extend(b))) >> width.bits()) as u64
        }
        BinaryOp::RotateLeft => rotate_left(width, a & mask, b),
        BinaryOp::RotateRight => rotate_left(width, a & mask, b.wrapping_neg()),
        BinaryOp::Vouch => a,
        BinaryOp::Deposit | BinaryOp::Extract => crate::vector::bit_operation(op, width, a, b & mask),
        BinaryOp::Crc32 => return crate::vector::bit_operation(op, width, a, b),
    }
}

fn rotate_left(width: Width, value: u64, count: u64) -> u64 {
    let last = width.bits() - 1;
    value << (count & last) | value >> (count.wrapping_neg() & last)
}

#[inline]
pub fn unary(op: UnaryOp, width: Width, a: u64) -> u64 {
    let (a, spare) = (a & width.mask(), 64 - width.bits());
    match op {
        UnaryOp::IsZero => (a == 0).into(),
        UnaryOp::SwapBytes => a.swap_bytes() >> spare,
        UnaryOp::CountOnes => a.count_ones().into(),
        UnaryOp::LeadingZeros => u64::from(a.leading_zeros()) - spare,
        UnaryOp::TrailingZeros => u64::from(a.trailing_zeros()).min(width.bits()),
        UnaryOp::ClearLowest => a & a.wrapping_sub(1),
        UnaryOp::IsolateLowest => a & a.wrapping_neg(),
        UnaryOp::MaskToLowest => (a ^ a.wrapping_sub(1)) & width.mask(),
    }
}

/// The quotient and remainder of `high:low`, or `None` where the CPU raises a divide error.
pub fn divide(signed: bool, width: Width, high: u64, low: u64, divisor: u64) -> Option<(u64, u64)> {
    let mask = width.mask();
    let dividend = u128::from(high & mask) << width.bits() | u128::from(low & mask);
    if signed {
        let spare = 128 - 2 * width.bits();
        let (dividend, divisor) =
            ((dividend << spare) as i128 >> spare, i128::from(width.sign_extend(divisor)));
        let quotient = dividend.checked_div(divisor)?;
        let fits = i128::from(width.sign_extend(quotient as u64)) == quotient;
        fits.then(|| (quotient as u64 & mask, (dividend - quotient * divisor) as u64 & mask))
    } else {
        let divisor = u128::from(divisor & mask);
        let quotient = dividend.checked_div(divisor)?;
        (quotient <= mask.into()).then(|| (quotient as u64, (dividend - quotient * divisor) as u64))
    }
}
