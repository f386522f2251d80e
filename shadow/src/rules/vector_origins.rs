//! Where each four bytes, or *word*, of a vector operation's result get their origin.
//!
//! A word has a list of the input words that it is made from, and takes the origin of the first that
//! is undefined. Where an operand chooses the bytes, they are moved into place first.

use super::lanes::LaneRule;
use super::vector::{Vectors, has_common_rule};
use super::{Integers, Shadowed};
use cpu::ir::Width::W32;
use cpu::ir::{AesStep, Extension, LaneOp, Lookup, VectorKind, VectorOp};
use cpu::{Origin, Vector};
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Source {
    pub input: usize,
    pub word: usize,
    /// The bits of that word that count.
    pub mask: u32,
    /// What is added to its origin, since its bytes have moved within the word.
    pub distance: i32,
}

pub type Sources = SmallVec<[Source; 8]>;

/// Whether the result has the origin of the first undefined byte of `a`, wherever that is.
pub fn is_reduction(op: &VectorOp) -> bool {
    matches!(op.kind, VectorKind::SignMask | VectorKind::IsZero)
}

/// The inputs that [`sources`] refers to.
pub fn arrange<X: Vectors>(
    x: &mut X,
    op: &VectorOp,
    inputs: [Shadowed<X::Vector>; 3],
) -> [Shadowed<X::Vector>; 3] {
    let ([a, b, c], zero) = (inputs, x.constant(0));
    match op.kind {
        VectorKind::Lookup(lookup) if has_common_rule(op) => {
            let moved = Shadowed { undefined: x.apply(op, [a.undefined, b.bits, zero]), ..a };
            if lookup != Lookup::Bytes {
                return [Shadowed { origins: x.apply(op, [a.origins, b.bits, zero]), ..moved }, b, c];
            }
            let [word, distance] = [LaneRule::SourceWord, LaneRule::SourceDistance]
                .map(|rule| x.each_lane(rule, W32, op.bytes, [moved, b, c]));
            let origins = x.apply(op, [a.origins, word, zero]);
            [Shadowed { origins: x.lanewise(LaneOp::Add, W32, op.bytes, origins, distance), ..moved }, b, c]
        }
        VectorKind::BlendBySign => [
            Shadowed { undefined: x.apply(op, [a.undefined, zero, c.bits]), ..a },
            Shadowed { undefined: x.apply(op, [zero, b.undefined, c.bits]), ..b },
            c,
        ],
        _ => inputs,
    }
}

/// The sources of a word whose bytes are copies: `from` gives each one's input and byte.
fn copied(word: usize, from: impl Fn(usize) -> Option<(usize, usize)>) -> Sources {
    let mut sources = Sources::new();
    for (at, (input, byte)) in (0..4).filter_map(|at| Some((at, from(4 * word + at)?))) {
        let source = Source {
            input,
            word: byte / 4,
            mask: 0xff << (8 * (byte % 4)),
            distance: (byte % 4) as i32 - at as i32,
        };
        match sources.last_mut() {
            Some(last) if Source { mask: source.mask, ..*last } == source => last.mask |= source.mask,
            _ => sources.push(source),
        }
    }
    sources
}

/// Likeliest first.
pub fn sources(op: &VectorOp, word: usize) -> Sources {
    use LaneOp::{And, AndNot, Or, Xor};
    let (size, block) = (op.lane.bytes() as usize, word / 4 * 4);
    let whole = |input, word| Source { input, word, mask: u32::MAX, distance: 0 };
    let each = |inputs: &[usize], words: &[usize]| -> Sources {
        words.iter().flat_map(|&word| inputs.iter().map(move |&input| whole(input, word))).collect()
    };
    let lane_words = &[word, word ^ 1][..size.div_ceil(4)];
    // The words that hold a range of bytes.
    let holding = |input, start: usize, length: usize| -> Sources {
        let words = start / 4..(start + length).div_ceil(4);
        words.filter(|word| 4 * word < op.bytes.into()).map(|word| whole(input, word)).collect()
    };
    match op.kind {
        VectorKind::Move => each(&[0], &[word]),
        VectorKind::Shuffle(shuffle) => copied(word, |byte| {
            op.source(shuffle, byte / size).map(|(input, lane)| (input, lane * size + byte % size))
        }),
        VectorKind::Widen { from, .. } => {
            let from = from.bytes() as usize;
            copied(word, |byte| Some((0, byte / size * from + (byte % size).min(from - 1))))
        }
        VectorKind::Pack { .. } => holding(word % 4 / 2, 4 * block + 8 * (word % 2), 8),
        VectorKind::Lanes(And | AndNot | Or | Xor) => each(&[0, 1], &[word]),
        VectorKind::Lanes(_) => each(&[0, 1], lane_words),
        VectorKind::ShiftAll(_) => [each(&[0], lane_words), holding(1, 0, 8)].concat().into(),
        VectorKind::Lookup(_) if has_common_rule(op) => {
            [each(&[0], &[word]), each(&[1], lane_words)].concat().into()
        }
        VectorKind::BlendBySign => [each(&[0, 1], &[word]), each(&[2], lane_words)].concat().into(),
        VectorKind::Float { scalar: true, .. } if 4 * word >= size => each(&[0], &[word]),
        VectorKind::Float { op, .. } => each(if op.is_unary() { &[1] } else { &[0, 1, 2] }, lane_words),
        VectorKind::FloatFlags { .. } => [holding(0, 0, size), holding(1, 0, size)].concat().into(),
        VectorKind::Convert { to, scalar: true, .. } if 4 * word as u64 >= to.width().bytes() => {
            each(&[0], &[word])
        }
        VectorKind::Convert { from, to, .. } => {
            let [from, to] = [from, to].map(|number| number.width().bytes() as usize);
            holding(1, 4 * word / to * from, from * 4usize.div_ceil(to))
        }
        VectorKind::CarrylessMultiply => {
            let half = |input: usize| {
                holding(input, 4 * block + 8 * usize::from(op.immediate >> (4 * input) & 1), 8)
            };
            [half(0), half(1)].concat().into()
        }
        VectorKind::Aes(AesStep::InverseMix | AesStep::KeyAssist) => holding(1, 4 * block, 16),
        VectorKind::Aes(_) => [holding(0, 4 * block, 16), each(&[1], &[word])].concat().into(),
        // In the same lane, or else anywhere.
        _ => {
            let anywhere = (0..3).flat_map(|input| holding(input, 0, op.bytes.into()));
            each(&[0, 1, 2], lane_words).into_iter().chain(anywhere).collect()
        }
    }
}

/// The origins of a result with these undefined bits.
pub(super) fn of(op: &VectorOp, inputs: [Shadowed<Vector>; 3], undefined: &Vector) -> [Origin; 16] {
    let (inputs, size) = (arrange(&mut Integers, op, inputs), op.lane.bytes() as usize);
    let (bits, first_byte) =
        (inputs.each_ref().map(|input| &input.bits), |shadow: u64| shadow.trailing_zeros() as i32 / 8);
    let moved_from = |byte: usize| {
        let (input, lane) = match op.kind {
            VectorKind::Lookup(_) if !has_common_rule(op) => {
                (0, bits[1].lane(op.lane, byte / size) as usize % op.lanes())
            }
            VectorKind::Extension(Extension::Permute(how)) => {
                cpu::vector::permuted_from(op, how, bits, byte / size)?
            }
            _ => return None,
        };
        Some((input, lane * size + byte % size))
    };
    let shadow_of =
        |source: &Source| inputs[source.input].undefined.lane(W32, source.word) & u64::from(source.mask);
    let origin_of = |source: Source| {
        Origin(inputs[source.input].origins.lane(W32, source.word) as u32).plus(source.distance)
    };
    std::array::from_fn(|word| {
        let shadow = undefined.lane(W32, word);
        if shadow == 0 || 4 * word >= op.bytes.into() {
            return Origin::UNKNOWN;
        }
        let found = if is_reduction(op) {
            let mut words = (0..16).map(|word| Source { input: 0, word, mask: u32::MAX, distance: 0 });
            let first = words.find(|source| shadow_of(source) != 0);
            first.map(|source| Source {
                distance: first_byte(shadow_of(&source)) - first_byte(shadow),
                ..source
            })
        } else {
            copied(word, moved_from)
                .into_iter()
                .chain(sources(op, word))
                .find(|source| shadow_of(source) != 0)
        };
        found.map_or(Origin::UNKNOWN, origin_of)
    })
}
