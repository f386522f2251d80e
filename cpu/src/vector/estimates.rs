//! `vrcp14` and `vrsqrt14`, bit for bit. Math libraries index tables with these estimates and refine
//! them, so a merely accurate one would change the last digit of their results.
//!
//! Each is a piecewise linear function of the operand's first 16 bits. The segments were fitted to
//! the output of an AMD EPYC processor, and reproduce it for every fraction of a single.

use super::format::Format;
use super::host;
use std::sync::LazyLock;

/// The value at the start of a segment in units of 2^-19, and its fall at each of 1024 steps in
/// units of 2^-26.
type Segment = (u32, u32);

/// From 1 to 2.
#[rustfmt::skip]
const RECIPROCAL: [Segment; 64] = [
    (524274, 1009), (516204, 977), (508388, 949), (500800, 921), (493430, 893), (486286, 869),
    (479334, 843), (472588, 821), (466020, 797), (459640, 777), (453424, 755), (447380, 735),
    (441496, 717), (435766, 699), (430178, 681), (424728, 663), (419422, 647), (414242, 631),
    (409196, 617), (404262, 601), (399450, 587), (394750, 573), (390164, 561), (385674, 547),
    (381292, 535), (377008, 523), (372826, 513), (368724, 501), (364718, 491), (360794, 479),
    (356956, 469), (353198, 459), (349524, 451), (345918, 441), (342392, 433), (338928, 423),
    (335540, 415), (332218, 407), (328960, 399), (325766, 391), (322640, 385), (319562, 377),
    (316546, 369), (313590, 363), (310690, 357), (307834, 349), (305036, 343), (302288, 337),
    (299590, 331), (296938, 325), (294332, 319), (291780, 315), (289260, 309), (286786, 303),
    (284360, 299), (281966, 293), (279620, 289), (277310, 285), (275034, 279), (272806, 275),
    (270610, 271), (268446, 267), (266314, 263), (264214, 259),
];

/// From 1 to 2, and then from 2 to 4.
#[rustfmt::skip]
const RECIPROCAL_ROOT: [Segment; 64] = [
    (524265, 1001), (516257, 955), (508613, 915), (501298, 877), (494286, 841), (487559, 807),
    (481101, 775), (474897, 747), (468922, 719), (463169, 693), (457623, 669), (452276, 647),
    (447106, 625), (442106, 603), (437279, 585), (432603, 567), (428071, 549), (423683, 533),
    (419423, 517), (415288, 501), (411277, 487), (407379, 473), (403592, 461), (399907, 449),
    (396319, 437), (392827, 425), (389430, 415), (386110, 403), (382879, 393), (379734, 385),
    (376655, 375), (373658, 367), (370709, 707), (365049, 675), (359644, 647), (354468, 619),
    (349516, 595), (344759, 571), (340193, 549), (335801, 527), (331581, 509), (327515, 491),
    (323589, 473), (319805, 457), (316149, 441), (312618, 427), (309201, 413), (305899, 401),
    (302695, 389), (299587, 377), (296575, 365), (293657, 355), (290819, 345), (288062, 335),
    (285380, 325), (282776, 317), (280242, 309), (277773, 301), (275367, 293), (273022, 285),
    (270741, 279), (268509, 271), (266336, 265), (264214, 259),
];

/// Each segment in one word, with its slope in the low ten bits.
pub fn segments(root: bool) -> &'static [u32; 64] {
    static PACKED: LazyLock<[[u32; 64]; 2]> = LazyLock::new(|| {
        [RECIPROCAL, RECIPROCAL_ROOT].map(|table| table.map(|(start, slope)| start << 10 | slope))
    });
    &PACKED[usize::from(root)]
}

/// The significand of an estimate between a half and one.
fn interpolate(format: Format, root: bool, position: u64) -> u64 {
    let segment = u64::from(segments(root)[position as usize >> 10]);
    ((segment >> 10 << 7) - (segment & 1023) * (position & 1023)) >> 9 << (format.fraction_bits - 16)
}

pub fn reciprocal(format: Format, value: u64) -> u64 {
    if format.is_nan(value) {
        return format.quiet(value);
    }
    if format.is_zero(value) || format.is_infinite(value) {
        return value ^ format.infinity();
    }
    let (exponent, significand) = match format.split(value) {
        (exponent, 0) => (-exponent, 1 << format.fraction_bits),
        (exponent, fraction) => {
            (-exponent - 1, interpolate(format, false, fraction >> (format.fraction_bits - 16)))
        }
    };
    let magnitude = match 1 - format.bias - exponent {
        _ if exponent > format.bias => format.infinity(),
        ..=0 => format.power_of_two(exponent) | format.fraction(significand),
        _ if host::controls() & host::FLUSH_RESULTS != 0 => 0,
        below_normal => significand >> below_normal,
    };
    format.sign(value) | magnitude
}

pub fn reciprocal_root(format: Format, value: u64) -> u64 {
    if format.is_nan(value) || format.is_zero(value) || value == format.infinity() {
        return reciprocal(format, value);
    }
    if format.sign(value) != 0 {
        return format.indefinite();
    }
    let (exponent, fraction) = format.split(value);
    let (half, odd) = (exponent >> 1, exponent as u64 & 1);
    if fraction | odd == 0 {
        return format.power_of_two(-half);
    }
    let position = odd << 15 | fraction >> (format.fraction_bits - 15);
    format.power_of_two(-half - 1) | format.fraction(interpolate(format, true, position))
}
