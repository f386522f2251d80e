//! Rearrangements across 16-byte parts that an operand controls.

use super::VectorBuilder;
use crate::optimiser::emit::lanes_of;
use crate::optimiser::emit::{Word, type_of};
use cpu::Vector;
use cpu::ir::Width::{W8, W16, W64};
use cpu::ir::{BinaryOp, LaneOp, Permutation, VectorOp};
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{InstBuilder, Value};
use shadow::rules::Bits;

impl VectorBuilder<'_, '_> {
    /// Looks up lanes in the first `tables` inputs, by the numbers in the next.
    pub(super) fn look_up_lanes(&mut self, op: &VectorOp, tables: usize) {
        let constant = self.node.lane_numbers.constant_at(self.instruction);
        match constant.filter(|_| !self.profiled(self.node.profile.irregular)) {
            Some(numbers) => self.look_up_constant(op, tables, &numbers),
            None => self.each_part(op, |this, part| this.look_up_variable(op, tables, part)),
        }
    }

    fn look_up_constant(&mut self, op: &VectorOp, tables: usize, numbers: &Vector) {
        let differences = (0..usize::from(op.bytes / 16)).map(|part| {
            let expected = self.x.vector_constant(numbers.0.as_chunks().0[part]);
            let found = self.input(op.inputs[tables], part, I8X16);
            self.x.on_lanes(LaneOp::Xor, W64, found, expected)
        });
        let differences: Vec<_> = differences.collect();
        let changed = self.x.any_set(&differences);
        self.exit_if_irregular(changed);
        let (size, lanes) = (op.lane.bytes() as usize, op.lanes());
        self.each_part(op, |this, part| {
            this.gather_bytes(std::array::from_fn(|at| {
                let number = numbers.lane(op.lane, (16 * part + at) / size) as usize;
                Some((op.inputs[number / lanes % tables], number % lanes * size + at % size))
            }))
        });
    }

    /// Searches every part of the tables, and lets each higher bit of the numbers halve the finds.
    fn look_up_variable(&mut self, op: &VectorOp, tables: usize, part: usize) -> Value {
        let (size, parts) = (op.lane.bytes() as u8, usize::from(op.bytes / 16));
        let mut places = self.input(op.inputs[tables], part, I8X16);
        if op.lane != W8 {
            let starts = self.x.shift_by(LaneOp::ShiftLeft, op.lane, places, op.lane as u64);
            let (repeated, offsets) =
                (self.x.pick_bytes(starts, |at| at / size * size), self.x.byte_constant(|at| at % size));
            places = self.x.on_lanes(LaneOp::Or, W8, repeated, offsets);
        }
        let within = self.x.with_constant(LaneOp::And, W8, places, 15);
        let mut found: Vec<_> = (0..tables * parts)
            .map(|at| {
                let table = self.input(op.inputs[at / parts], at % parts, I8X16);
                self.x.ins().x86_pshufb(table, within)
            })
            .collect();
        for bit in 0..found.len().ilog2() {
            let signs = self.x.shift_by(LaneOp::ShiftLeft, W16, places, 3 - u64::from(bit));
            let signs = self.x.cast(signs, I8X16);
            found = found.chunks(2).map(|pair| self.x.ins().blendv(signs, pair[1], pair[0])).collect();
        }
        found[0]
    }

    pub(super) fn permute(&mut self, op: &VectorOp, permutation: Permutation) {
        match permutation {
            Permutation::Pair => self.look_up_lanes(op, 2),
            Permutation::Compress => self.compress(op),
            Permutation::Expand => self.expand(op),
        }
    }

    /// Where each lane lies in scratch memory when the selected ones are packed, and then their end.
    fn packed_places(&mut self, op: &VectorOp) -> Vec<Word> {
        let (mask, mut places) = (self.scalar(op.inputs[1]), vec![self.x.lane_scratch()]);
        let start = places[0];
        for lane in 0..op.lanes() {
            let selected = self.x.with(BinaryOp::And, mask, cpu::ir::first_lanes(lane + 1));
            let count = self.x.unary(cpu::ir::UnaryOp::CountOnes, W64, selected);
            let bytes = self.x.with(BinaryOp::ShiftLeft, count, op.lane as u64);
            places.push(self.x.binary(BinaryOp::Add, W64, start, bytes));
        }
        places
    }

    /// Every lane is stored, and one that is not selected is overwritten by the next.
    fn compress(&mut self, op: &VectorOp) {
        let places = self.packed_places(op);
        for (lane, &address) in places[..op.lanes()].iter().enumerate() {
            let (value, place) = (self.lane_value(op.inputs[0], op.lane, lane), self.x.place(address));
            self.x.store_at(value, place, 0);
        }
        let (zeros, end, start) =
            (self.x.vector_constant([0; 16]), self.x.place(places[op.lanes()]), self.x.place(places[0]));
        self.x.fill(end, op.bytes.into(), zeros);
        self.each_part(op, |this, part| this.x.load_at(I8X16, start, 16 * part as u64));
    }

    fn expand(&mut self, op: &VectorOp) {
        let (places, mask) = (self.packed_places(op), self.scalar(op.inputs[1]));
        let (start, chosen) = (self.x.place(places[0]), self.x.spread(mask, op.lane, op.bytes));
        for part in 0..chosen.len() {
            let [source] = self.inputs(op, part, lanes_of(op.lane));
            self.x.store_at(source, start, 16 * part as u64);
        }
        self.each_part(op, |this, part| {
            let lanes = this.part_from_lanes(op.lane, part, op.lanes(), |this, lane| {
                let place = this.x.place(places[lane]);
                this.x.load_at(type_of(op.lane), place, 0)
            });
            this.x.on_lanes(LaneOp::And, W64, lanes, chosen[part])
        });
    }
}
