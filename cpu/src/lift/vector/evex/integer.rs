//! Integer and bitwise operations that only EVEX has, or whose lanes matter only to a mask.

use super::Lifter;
use crate::Slot;
use crate::ir::LaneOp::{self, *};
use crate::ir::VectorKind::{self, Lanes};
use crate::ir::Width::{self, *};
use crate::ir::{Extension, Shuffle};
use iced_x86::Mnemonic;

// Truth tables.
const NOT_FIRST: u8 = 0x0f;
const ALWAYS: u8 = 0xff;

impl Lifter {
    pub(super) fn lift_evex_integer(&mut self) -> bool {
        use LaneOp::{And, Or, Xor};
        use Mnemonic::*;
        let extension = VectorKind::Extension;
        match self.instruction.mnemonic() {
            Vpandd | Vandps => self.lanewise(And, W32),
            Vpandq => self.lanewise(And, W64),
            Vpandnd | Vandnps => self.lanewise(AndNot, W32),
            Vpandnq => self.lanewise(AndNot, W64),
            Vpord | Vorps => self.lanewise(Or, W32),
            Vporq => self.lanewise(Or, W64),
            Vpxord | Vxorps => self.lanewise(Xor, W32),
            Vpxorq => self.lanewise(Xor, W64),
            Vpternlogd => self.ternary_logic(W32),
            Vpternlogq => self.ternary_logic(W64),
            Vpminsq => self.lanewise(Minimum { signed: true }, W64),
            Vpminuq => self.lanewise(Minimum { signed: false }, W64),
            Vpmaxsq => self.lanewise(Maximum { signed: true }, W64),
            Vpmaxuq => self.lanewise(Maximum { signed: false }, W64),
            Vpmullq => self.lanewise(Multiply, W64),
            Vpabsq => self.with_one_source(Lanes(ApplySign), W64),
            Vpsllvw => self.lanewise(ShiftLeft, W16),
            Vpsrlvw => self.lanewise(ShiftRight, W16),
            Vpsravw => self.lanewise(ShiftRightSigned, W16),
            Vpsravq => self.lanewise(ShiftRightSigned, W64),
            Vpsraq => self.shift_lanes(ShiftRightSigned, W64),
            Vprold | Vprolvd => self.rotate_lanes(ShiftLeft, W32),
            Vprolq | Vprolvq => self.rotate_lanes(ShiftLeft, W64),
            Vprord | Vprorvd => self.rotate_lanes(ShiftRight, W32),
            Vprorq | Vprorvq => self.rotate_lanes(ShiftRight, W64),
            Vpshldw | Vpshldvw => self.shift_lane_pairs(ShiftLeft, W16),
            Vpshldd | Vpshldvd => self.shift_lane_pairs(ShiftLeft, W32),
            Vpshldq | Vpshldvq => self.shift_lane_pairs(ShiftLeft, W64),
            Vpshrdw | Vpshrdvw => self.shift_lane_pairs(ShiftRight, W16),
            Vpshrdd | Vpshrdvd => self.shift_lane_pairs(ShiftRight, W32),
            Vpshrdq | Vpshrdvq => self.shift_lane_pairs(ShiftRight, W64),
            Vpcmpb => self.compare_lanes(Lanes(Greater), W8),
            Vpcmpw => self.compare_lanes(Lanes(Greater), W16),
            Vpcmpd => self.compare_lanes(Lanes(Greater), W32),
            Vpcmpq => self.compare_lanes(Lanes(Greater), W64),
            Vpcmpub => self.compare_lanes(extension(Extension::Above), W8),
            Vpcmpuw => self.compare_lanes(extension(Extension::Above), W16),
            Vpcmpud => self.compare_lanes(extension(Extension::Above), W32),
            Vpcmpuq => self.compare_lanes(extension(Extension::Above), W64),
            Vptestmb => self.test_lanes(W8, true),
            Vptestmw => self.test_lanes(W16, true),
            Vptestmd => self.test_lanes(W32, true),
            Vptestmq => self.test_lanes(W64, true),
            Vptestnmb => self.test_lanes(W8, false),
            Vptestnmw => self.test_lanes(W16, false),
            Vptestnmd => self.test_lanes(W32, false),
            Vptestnmq => self.test_lanes(W64, false),
            Vpopcntb => self.with_one_source(extension(Extension::CountOnes), W8),
            Vpopcntw => self.with_one_source(extension(Extension::CountOnes), W16),
            Vpopcntd => self.with_one_source(extension(Extension::CountOnes), W32),
            Vpopcntq => self.with_one_source(extension(Extension::CountOnes), W64),
            Vplzcntd => self.with_one_source(extension(Extension::LeadingZeros), W32),
            Vplzcntq => self.with_one_source(extension(Extension::LeadingZeros), W64),
            Vpconflictd => self.with_one_source(extension(Extension::Conflicts), W32),
            Vpconflictq => self.with_one_source(extension(Extension::Conflicts), W64),
            Vpmultishiftqb => {
                let [positions, data] = self.sources();
                self.output_of(extension(Extension::Multishift), W8, &[data, positions]);
            }
            Vpshufbitqmb => {
                let sources = self.sources();
                let fields = self.intermediate(extension(Extension::Multishift), W8, &sources);
                // Each byte's lowest bit becomes its sign.
                let signs = self.shifted(ShiftLeft, W16, fields, 7);
                self.output_of(VectorKind::Move, W8, &[signs]);
            }
            Vdbpsadbw => {
                let [a, b] = self.sources();
                let chosen = self.intermediate(VectorKind::Shuffle(Shuffle::Choose), W32, &[b, b]);
                self.output_of(extension(Extension::QuadDifferences), W16, &[a, chosen]);
            }
            _ => return false,
        }
        true
    }

    /// Rewrites the table so that no input appears twice or needlessly. Compilers make all ones, and
    /// invert a register, with whatever the other operands hold.
    fn ternary_logic(&mut self, lane: Width) {
        let sources = self.three_sources();
        let first = sources.map(|source| sources.iter().take_while(|&&earlier| earlier != source).count());
        let entry = |row: u8| {
            let row = first.iter().fold(0, |merged, at| merged << 1 | row >> (2 - at) & 1);
            self.immediate() >> row & 1
        };
        let table = (0..8).map(|row| entry(row) << row).sum();
        let inputs = [0, 1, 2].map(|at| {
            let matters = (0..8).any(|row| entry(row) != entry(row ^ 4 >> at));
            if matters { sources[at] } else { Slot::ZERO }
        });
        self.output(self.ternary(table, lane, &inputs));
    }

    fn rotate_lanes(&mut self, shift: LaneOp, lane: Width) {
        let (source, counts) = if self.has_immediate() {
            (self.last_input(), None)
        } else {
            (self.input(1), Some(self.last_input()))
        };
        self.funnel(shift, lane, [source; 2], counts);
    }

    fn shift_lane_pairs(&mut self, shift: LaneOp, lane: Width) {
        let (pair, counts) = if self.has_immediate() {
            (self.sources(), None)
        } else {
            ([self.input(0), self.input(1)], Some(self.last_input()))
        };
        self.funnel(shift, lane, pair, counts);
    }

    /// Shifts the first of a pair, by `counts` or the immediate, and fills it from the second.
    fn funnel(&mut self, shift: LaneOp, lane: Width, [shifted, filler]: [Slot; 2], counts: Option<Slot>) {
        let opposite = if shift == ShiftLeft { ShiftRight } else { ShiftLeft };
        let parts = if let Some(counts) = counts {
            let (last, width) = (self.splat(lane, lane.bits() - 1), self.splat(lane, lane.bits()));
            let counts = self.combine(And, lane, counts, last);
            let rest = self.combine(Sub, lane, width, counts);
            [self.combine(shift, lane, shifted, counts), self.combine(opposite, lane, filler, rest)]
        } else {
            let count = u64::from(self.immediate()) % lane.bits();
            [
                self.shifted(shift, lane, shifted, count),
                self.shifted(opposite, lane, filler, lane.bits() - count),
            ]
        };
        self.output_of(Lanes(Or), lane, &parts);
    }

    /// The immediate's low bits choose among =, <, <= and false, and the next one negates.
    fn compare_lanes(&mut self, greater: VectorKind, lane: Width) {
        let ([a, b], predicate) = (self.sources(), self.immediate());
        let [a, b] = if a == b { [Slot::ZERO; 2] } else { [a, b] };
        let (test, is_opposite) = match predicate & 3 {
            0 => (self.operation(Lanes(Equal), lane, &[a, b]), false),
            1 => (self.operation(greater, lane, &[b, a]), false),
            2 => (self.operation(greater, lane, &[a, b]), true),
            _ => (self.ternary(ALWAYS, lane, &[]), true),
        };
        if is_opposite == (predicate & 4 != 0) {
            return self.output(test);
        }
        let opposite = self.in_temporary(test);
        self.output(self.ternary(NOT_FIRST, lane, &[opposite]));
    }

    fn test_lanes(&mut self, lane: Width, any: bool) {
        let [a, b] = self.sources();
        let common = if a == b { a } else { self.combine(And, lane, a, b) };
        if any {
            let none = self.combine(Equal, lane, common, Slot::ZERO);
            self.output(self.ternary(NOT_FIRST, lane, &[none]));
        } else {
            self.output_of(Lanes(Equal), lane, &[common, Slot::ZERO]);
        }
    }
}
