//! Bytes as members of GF(2^8), modulo x^8 + x^4 + x^3 + x + 1.

pub const fn multiply(mut a: u8, b: u8) -> u8 {
    let (mut product, mut bit) = (0, 0);
    while bit < 8 {
        product ^= a * (b >> bit & 1);
        a = (a << 1) ^ ((a >> 7) * 0x1b);
        bit += 1;
    }
    product
}

/// Zero counts as its own inverse.
pub fn inverse(byte: u8) -> u8 {
    // The powers of 3 run through the field, and 0xf6 is the inverse of 3.
    static INVERSES: [u8; 256] = {
        let (mut table, mut power, mut inverse) = ([0; 256], 1, 1);
        while table[power as usize] == 0 {
            table[power as usize] = inverse;
            (power, inverse) = (multiply(power, 3), multiply(inverse, 0xf6));
        }
        table
    };
    INVERSES[usize::from(byte)]
}

/// The matrix's last byte is the row for the lowest bit.
pub fn transform(matrix: u64, byte: u8) -> u8 {
    matrix.to_le_bytes().iter().fold(0, |bits, row| bits << 1 | (row & byte).count_ones() as u8 & 1)
}
