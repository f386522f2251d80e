//! The steps of SHA-1 and SHA-256, as FIPS 180-4 defines them and the instructions group them.

use super::Vector;
use crate::ir::{ShaStep, Width};

/// The lanes of a register, lowest first.
type Words = [u32; 4];

pub fn evaluate(step: ShaStep, immediate: u8, inputs: [&Vector; 3]) -> Vector {
    let [a, b, c] = inputs.map(|input| std::array::from_fn(|lane| input.lane(Width::W32, lane) as u32));
    let result: Words = match step {
        ShaStep::Sha1Rounds => sha1_rounds(immediate & 3, a, b),
        ShaStep::Sha1NextE => [b[0], b[1], b[2], b[3].wrapping_add(a[3].rotate_left(30))],
        ShaStep::Sha1Message1 => [a[0] ^ b[2], a[1] ^ b[3], a[2] ^ a[0], a[3] ^ a[1]],
        ShaStep::Sha1Message2 => {
            let [third, second, first] = [1, 2, 3].map(|lane| (a[lane] ^ b[lane - 1]).rotate_left(1));
            [(a[0] ^ first).rotate_left(1), third, second, first]
        }
        ShaStep::Sha256Rounds => sha256_rounds(a, b, [c[0], c[1]]),
        ShaStep::Sha256Message1 => {
            let next =
                [a[1], a[2], a[3], b[0]].map(|word| word.rotate_right(7) ^ word.rotate_right(18) ^ word >> 3);
            std::array::from_fn(|lane| a[lane].wrapping_add(next[lane]))
        }
        ShaStep::Sha256Message2 => {
            let word = |partial: u32, earlier: u32| {
                partial.wrapping_add(earlier.rotate_right(17) ^ earlier.rotate_right(19) ^ earlier >> 10)
            };
            let (first, second) = (word(a[0], b[2]), word(a[1], b[3]));
            [first, second, word(a[2], first), word(a[3], second)]
        }
    };
    Vector::from_lanes(Width::W32, 4, |lane| result[lane].into())
}

fn sum<const N: usize>(terms: [u32; N]) -> u32 {
    terms.into_iter().fold(0, u32::wrapping_add)
}

fn choice(selector: u32, ones: u32, zeros: u32) -> u32 {
    selector & ones | !selector & zeros
}

fn majority(a: u32, b: u32, c: u32) -> u32 {
    choice(a ^ b, c, a)
}

/// The first word, which is the highest, has E added to it already.
fn sha1_rounds(stage: u8, [mut d, mut c, mut b, mut a]: Words, words: Words) -> Words {
    let mut e = 0;
    for word in words.into_iter().rev() {
        let (mixed, constant) = match stage {
            0 => (choice(b, c, d), 0x5a82_7999),
            1 => (b ^ c ^ d, 0x6ed9_eba1),
            2 => (majority(b, c, d), 0x8f1b_bcdc),
            _ => (b ^ c ^ d, 0xca62_c1d6),
        };
        (a, b, c, d, e) = (sum([a.rotate_left(5), mixed, e, word, constant]), a, b.rotate_left(30), c, d);
    }
    [d, c, b, a]
}

/// The words have their round constants added already.
fn sha256_rounds(
    [mut h, mut g, mut d, mut c]: Words,
    [mut f, mut e, mut b, mut a]: Words,
    words: [u32; 2],
) -> Words {
    let sigma =
        |word: u32, counts: [u32; 3]| counts.into_iter().fold(0, |all, count| all ^ word.rotate_right(count));
    for word in words {
        let shared = sum([h, sigma(e, [6, 11, 25]), choice(e, f, g), word]);
        (e, f, g, h) = (d.wrapping_add(shared), e, f, g);
        (a, b, c, d) = (sum([shared, sigma(a, [2, 13, 22]), majority(a, b, c)]), a, b, c);
    }
    [f, e, b, a]
}
