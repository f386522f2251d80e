//! The rules for the operations of AVX-512 and its contemporaries.

use super::lanes::undecided;
use super::vector::{all_if, lane_of};
use super::{Integers, scalar};
use cpu::flags::Test;
use cpu::ir::{Extension, Permutation, ShaStep, UnaryOp, VectorOp, Width, first_lanes};
use cpu::vector::{LOW_52_BITS, evaluate_integer, quads, rows_matched};
use cpu::{Vector, VectorValue};

pub(super) fn undefined_bits(op: &VectorOp, extension: Extension, inputs: &[VectorValue; 3]) -> Vector {
    let ([a, b, c], width, lanes) = (inputs, op.lane, op.lanes());
    let each_lane = |rule: &dyn Fn(usize) -> u64| Vector::from_lanes(width, lanes, rule);
    let (of_a, of_b) = (|lane| lane_of(a, width, lane), |lane| lane_of(b, width, lane));
    let counting =
        |count| each_lane(&|lane| scalar::unary(&mut Integers, count, width, of_a(lane)).undefined);
    match extension {
        // These four are exact.
        Extension::Spread => evaluate_integer(op, [&a.undefined; 3]),
        Extension::Ternary => each_lane(&|lane| {
            let lanes = inputs.each_ref().map(|input| lane_of(input, width, lane));
            let possible = lanes.map(|lane| [!lane.bits | lane.undefined, lane.bits | lane.undefined]);
            rows_matched(op.immediate, possible) & rows_matched(!op.immediate, possible)
        }),
        Extension::Above => {
            each_lane(&|lane| undecided(&mut Integers, Test::Below, width, of_b(lane), of_a(lane)))
        }
        Extension::Conflicts => each_lane(&|lane| {
            (0..lane)
                .map(|earlier| {
                    undecided(&mut Integers, Test::Equal, width, of_a(earlier), of_a(lane)) & 1 << earlier
                })
                .sum()
        }),
        // As exact as their scalar twins.
        Extension::CountOnes => counting(UnaryOp::CountOnes),
        Extension::LeadingZeros => counting(UnaryOp::LeadingZeros),
        // These three are exact for defined controls.
        Extension::Permute(permutation) => permutation_rule(op, permutation, inputs),
        Extension::Multishift => {
            let moved = evaluate_integer(op, [&a.undefined, &b.bits, &c.bits]);
            each_lane(&|lane| moved.lane(width, lane) | all_if(of_b(lane).undefined & 63 != 0))
        }
        Extension::Affine => each_lane(&|lane| {
            let (byte, matrix) = (of_a(lane), lane_of(b, Width::W64, lane / 8));
            (0..8).fold(0, |bits, row| {
                let (ones, unknown) = (matrix.bits >> (8 * row), matrix.undefined >> (8 * row));
                bits << 1 | u64::from((ones | unknown) & byte.undefined | unknown & byte.bits != 0)
            })
        }),
        // The rest over-approximate: all or nothing, of the parts that they read.
        Extension::Multiply52 { .. } => each_lane(&|lane| product_rule(inputs, width, lane, LOW_52_BITS)),
        Extension::GaloisMultiply => each_lane(&|lane| product_rule(inputs, width, lane, width.mask())),
        Extension::GaloisInverse => each_lane(&|lane| all_if(of_a(lane).undefined != 0)),
        Extension::ToBfloat => each_lane(&|lane| all_if(of_a(lane).undefined != 0) & Width::W16.mask()),
        Extension::DotBfloat => {
            each_lane(&|lane| all_if(inputs.iter().any(|input| input.undefined.lane(width, lane) != 0)))
        }
        Extension::QuadDifferences => {
            each_lane(&|lane| all_if(quads(lane, [&a.undefined, &b.undefined]) != [[0; 4]; 2]) & 0x3ff)
        }
        Extension::Sha(step) => {
            let undefined: u16 = (0..12)
                .map(|at| u16::from(inputs[2 - at / 4].undefined.lane(width, at % 4) != 0) << at)
                .sum();
            each_lane(&|lane| all_if(undefined & sha_sources(step)[lane] != 0))
        }
    }
}

/// A defined zero times anything is defined.
fn product_rule([a, b, _]: &[VectorValue; 3], width: Width, lane: usize, used: u64) -> u64 {
    let factors = [a, b].map(|factor| lane_of(factor, width, lane));
    let has_zero = factors.iter().any(|factor| (factor.bits | factor.undefined) & used == 0);
    all_if(!has_zero && factors.iter().any(|factor| factor.undefined & used != 0)) & used
}

fn permutation_rule(op: &VectorOp, permutation: Permutation, [a, b, c]: &[VectorValue; 3]) -> Vector {
    let (width, lanes) = (op.lane, op.lanes());
    let moved = evaluate_integer(
        op,
        [&a.undefined, if permutation == Permutation::Pair { &b.undefined } else { &b.bits }, &c.bits],
    );
    // An undefined bit of a mask can displace every later lane.
    let (mask, unknown) = (b.bits.low(), b.undefined.low() & first_lanes(lanes));
    let certain = unknown.trailing_zeros() as usize;
    Vector::from_lanes(width, lanes, |lane| {
        let is_uncertain = match permutation {
            Permutation::Pair => c.undefined.lane(width, lane) & (2 * lanes as u64 - 1) != 0,
            Permutation::Compress => {
                unknown != 0 && lane >= (mask & first_lanes(certain)).count_ones() as usize
            }
            Permutation::Expand => lane >= certain && (mask | unknown) >> lane & 1 != 0,
        };
        moved.lane(width, lane) | all_if(is_uncertain)
    })
}

/// For each lane of the result, the lanes that it is made from: a hexadecimal digit for each input.
fn sha_sources(step: ShaStep) -> [u16; 4] {
    match step {
        ShaStep::Sha1Rounds => [0xf80, 0xfc0, 0xfe0, 0xff0],
        ShaStep::Sha1NextE => [0x010, 0x020, 0x040, 0x880],
        ShaStep::Sha1Message1 => [0x140, 0x280, 0x500, 0xa00],
        ShaStep::Sha1Message2 => [0x940, 0x210, 0x420, 0x840],
        ShaStep::Sha256Rounds => [0x731, 0xf33, 0xbf1, 0xff3],
        ShaStep::Sha256Message1 => [0x300, 0x600, 0xc00, 0x810],
        ShaStep::Sha256Message2 => [0x140, 0x280, 0x540, 0xa80],
    }
}
