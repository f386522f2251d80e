//! Rearrangements that are fixed when the code is compiled.

use super::VectorBuilder;
use crate::optimiser::emit::lanes_of;
use cpu::Slot;
use cpu::ir::{Shuffle, VectorOp};
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{ConstantData, InstBuilder, Value};
use smallvec::SmallVec;

/// A byte of a slot.
pub type Byte = (Slot, usize);

impl VectorBuilder<'_, '_> {
    pub(super) fn lower_shuffle(&mut self, op: &VectorOp, shuffle: Shuffle) {
        let ([a, b, _], width) = (op.inputs, op.lane);
        let (size, lane) = (width.bytes() as usize, usize::from(op.immediate) % (16 >> width as usize));
        match shuffle {
            Shuffle::Extract if !a.is_vector() && lane == 0 => {
                let word = self.scalar(a);
                let word = self.x.truncate(word, width);
                self.give_word(word);
            }
            Shuffle::Extract if !op.dst.is_vector() => {
                let vector = self.input(a, 0, I8X16);
                let word = self.x.lane_word(vector, width, lane);
                self.give_word(word);
            }
            Shuffle::Insert if !b.is_vector() && op.bytes == 16 => self.each_part(op, |this, _| {
                let (vector, word) = (this.input(a, 0, lanes_of(width)), this.scalar(b));
                let value = this.x.narrow(word, width);
                this.x.ins().insertlane(vector, value, lane as u8)
            }),
            Shuffle::Broadcast => {
                let vector = self.input(a, 0, I8X16);
                let word = self.x.lane_word(vector, width, 0);
                let value = self.x.as_float(word).unwrap_or_else(|| self.x.narrow(word, width));
                let ty = self.x.value_type(value).by(16 / size as u32).expect("a valid vector type");
                let all = self.x.ins().splat(ty, value);
                self.each_part(op, |_, _| all);
            }
            _ => self.each_part(op, |this, part| {
                this.gather_bytes(std::array::from_fn(|at| {
                    let byte = 16 * part + at;
                    op.source(shuffle, byte / size)
                        .map(|(input, lane)| (op.inputs[input], lane * size + byte % size))
                }))
            }),
        }
    }

    /// Sixteen bytes, each from anywhere or else zero.
    pub fn gather_bytes(&mut self, bytes: [Option<Byte>; 16]) -> Value {
        const ZEROS: (Slot, usize) = (Slot::ZERO, 0);
        let chunk_of = |byte: Option<Byte>| {
            byte.filter(|byte| byte.0 != Slot::ZERO).map_or(ZEROS, |(slot, at)| (slot, at / 16))
        };
        let within = |at: usize| bytes[at].map_or(at, |byte| byte.1 % 16);
        let mut chunks = SmallVec::<[(Slot, usize); 4]>::new();
        for chunk in bytes.map(chunk_of) {
            chunks.extend((!chunks.contains(&chunk)).then_some(chunk));
        }
        let mut result = self.input(chunks[0].0, chunks[0].1, I8X16);
        if chunks.len() == 1 && (0..16).all(|at| within(at) == at) {
            return result;
        }
        // The first shuffle places two chunks, and each later one a further chunk.
        for step in 1..chunks.len().max(2) {
            let added = chunks.get(step).copied();
            let other = added.map_or(result, |(slot, part)| self.input(slot, part, I8X16));
            let mask = (0..16).map(|at| match Some(chunk_of(bytes[at])) == added {
                true => 16 + within(at) as u8,
                false => (if step == 1 { within(at) } else { at }) as u8,
            });
            let mask = self.x.cursor.func.dfg.immediates.push(ConstantData::from_iter(mask));
            result = self.x.ins().shuffle(result, other, mask);
        }
        result
    }

    /// A slot's bytes from `start` to the end of their 16, moved to the bottom.
    pub fn bytes_from(&mut self, slot: Slot, start: usize) -> Value {
        self.gather_bytes(std::array::from_fn(|at| Some((slot, start / 16 * 16 + (start + at) % 16))))
    }
}
