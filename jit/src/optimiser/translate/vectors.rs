//! Vector operations, loads and stores, with their shadows.

use super::shadows::Stored;
use super::{Translator, Values};
use crate::host::tables::cpu_field;
use crate::optimiser::emit::Word;
use crate::optimiser::registers::{ChunkShadow, SerialSource};
use crate::optimiser::vector::{Operand, RuleEmitter, VectorBuilder};
use cpu::ir::Width::{W8, W64};
use cpu::ir::{BinaryOp, LaneOp, Upper, VectorKind, VectorOp};
use cpu::{Cpu, Selection, Slot};
use cranelift_codegen::ir::condcodes::IntCC;
use shadow::rules::{self, Bits, Shadowed, copies, vector_origins};
use std::mem::offset_of;

type ChunkShadows = [Option<ChunkShadow>; 4];

pub fn has_inline_shadows(op: &VectorOp) -> bool {
    rules::vector::has_common_rule(op) && !(vector_origins::is_reduction(op) && op.dst.is_vector())
}

fn parts_in(bytes: u8) -> usize {
    usize::from(bytes.div_ceil(16))
}

impl<'a> Translator<'a> {
    /// The low `bytes` of a slot, without their shadow.
    fn operand(&mut self, slot: Slot, bytes: u8) -> Operand {
        if slot.is_vector() {
            Operand::of_parts((0..parts_in(bytes)).map(|part| self.chunk(slot, part)))
        } else {
            Operand::Scalar(self.bits(slot))
        }
    }

    /// For working on the low `bytes` of slots, without their shadows.
    pub fn builder(&mut self, slots: [Slot; 3], bytes: u8) -> VectorBuilder<'_, 'a> {
        let values = slots.map(|slot| self.operand(slot, bytes));
        VectorBuilder::new(&mut self.registers, slots, values)
    }

    fn chunk_shadows(&mut self, slot: Slot, bytes: u8) -> ChunkShadows {
        std::array::from_fn(|part| {
            (slot.is_vector() && part < parts_in(bytes)).then(|| self.chunk_shadow(slot, part))?
        })
    }

    fn shadowed_operand(&mut self, slot: Slot, bytes: u8) -> Shadowed<Operand> {
        let (bits, shadows) = (self.operand(slot, bytes), self.chunk_shadows(slot, bytes));
        if slot.is_vector() {
            let undefined = Operand::Parts(shadows.map(|shadow| Some(shadow?.undefined)));
            return Shadowed {
                bits,
                undefined,
                origins: Operand::Parts(shadows.map(|shadow| Some(shadow?.origins))),
            };
        }
        let value = self.read(slot);
        let origins = (value.undefined != Word::ZERO).then(|| self.origins_to_vector(value));
        Shadowed { bits, undefined: Operand::Scalar(value.undefined), origins: Operand::of_parts([origins]) }
    }

    /// Writes a new value of `bytes` to a vector, or its low eight bytes to a scalar.
    fn write_operand(
        &mut self,
        dst: Slot,
        value: Shadowed<Operand>,
        bytes: u8,
        upper: Upper,
        source: SerialSource,
    ) {
        let x = &mut self.x;
        if !dst.is_vector() {
            let (bits, undefined, origins) =
                (value.bits.low(x), value.undefined.low(x), value.origins.part(x, 0));
            let origins = origins.map_or(Word::ZERO, |origins| self.origins_to_scalar(undefined, origins));
            return self.write(dst, Shadowed { bits, undefined, origins });
        }
        let [bits, undefined, origins] = [value.bits, value.undefined, value.origins].map(|operand| {
            [0, 1, 2, 3].map(|part| (part < parts_in(bytes)).then(|| operand.part(x, part))?)
        });
        self.set_vector(dst, &bits, upper);
        if undefined != [None; 4] {
            let serial = self.next_serial(dst).plus((source == SerialSource::Selection).into());
            let shadow = |part: usize| {
                undefined[part].map(|undefined| ChunkShadow {
                    undefined,
                    origins: origins[part].unwrap_or(undefined),
                    serial,
                    source,
                })
            };
            self.set_chunk_shadows(dst, &[0, 1, 2, 3].map(shadow));
        }
    }

    pub fn lower_vector(&mut self, op: &VectorOp) {
        let inputs = op.inputs.map(|slot| self.shadowed_operand(slot, op.bytes));
        let shadows = [0, 1].map(|at| self.chunk_shadows(op.inputs[at], op.bytes));
        if copies::cancelling_size(op).is_some() && !op.inputs[..2].iter().any(|slot| slot.is_temporary()) {
            self.require_unrelated(shadows);
        }
        let mut builder = VectorBuilder::new(&mut self.registers, op.inputs, inputs.map(|input| input.bits));
        let mut result =
            Shadowed { bits: builder.compute(op), undefined: Operand::ZERO, origins: Operand::ZERO };
        self.float_comparison = builder.comparison.or(self.float_comparison);
        let is_copy = op.kind == VectorKind::Move
            && op.dst.is_vector()
            && op.inputs[0].is_vector()
            && !op.inputs[0].is_temporary();
        if is_copy || inputs.iter().all(|input| input.undefined.is_zero()) {
            self.write_operand(op.dst, result, op.bytes, op.upper, SerialSource::New);
            if is_copy {
                self.set_chunk_shadows(op.dst, &shadows[0]);
            }
            return;
        }
        self.float_comparison = None;
        let (tracks_origins, mut x) = (self.region.origins, RuleEmitter(&mut self.registers));
        result.undefined = rules::vector::common_rule(&mut x, op, inputs);
        if vector_origins::is_reduction(op) {
            let origin = if tracks_origins { x.first_origin(inputs[0], op.bytes) } else { Word::ZERO };
            let x = &mut self.x;
            let (bits, undefined) = (result.bits.low(x), result.undefined.low(x));
            let origins = x.with(BinaryOp::Multiply, origin, 1 << 32 | 1);
            return self.write(op.dst, Shadowed { bits, undefined, origins });
        }
        if tracks_origins {
            result.origins = x.origins(op, inputs, result.undefined);
        }
        let chosen = (!op.dst.is_temporary()).then(|| copies::chosen_bytes(&mut x, op, inputs)).flatten();
        let source = if chosen.is_some() { SerialSource::Selection } else { SerialSource::New };
        self.write_operand(op.dst, result, op.bytes, op.upper, source);
        if let Some(chosen) = chosen {
            self.note_selection(op, shadows, chosen);
        }
    }

    /// Speculates that two registers do not hold the very same undefined bits.
    fn require_unrelated(&mut self, [left, right]: [ChunkShadows; 2]) {
        use SerialSource::{Memory, New};
        for (a, b) in left.into_iter().zip(right).filter_map(|(a, b)| a.zip(b)) {
            let x = &mut self.x;
            let may_be_related = match (a.source, b.source) {
                (New, Memory) | (Memory, New) => continue,
                (New, New) if a.serial.distance_from(b.serial).is_some_and(|distance| distance != 0) => {
                    continue;
                }
                _ => {
                    let (is_same, either) =
                        (x.compare(IntCC::Equal, W64, a.serial, b.serial), x.or(a.serial, b.serial));
                    x.binary(BinaryOp::Or, W8, is_same, either)
                }
            };
            let both = x.on_lanes(LaneOp::And, W64, a.undefined, b.undefined);
            // Only the lowest bit of this counts, which says whether a serial number is a selection's.
            let any = x.any_set(&[both]);
            let failed = x.binary(BinaryOp::And, W8, may_be_related, any);
            self.exit_if_irregular(failed);
        }
    }

    /// As `Cpu::note_selection`. The record that it replaces may be needed by a repeat.
    fn note_selection(&mut self, op: &VectorOp, operands: [ChunkShadows; 2], chosen: [Operand; 2]) {
        self.commit();
        let record = offset_of!(Cpu, lineage.selections) + size_of::<Selection>() * op.dst.index();
        let mut fields = vec![(offset_of!(Selection, serial), self.bits(Slot::VECTOR_SERIAL).plus(1))];
        for side in 0..2 {
            fields.push((offset_of!(Selection, bytes) + 8 * side, chosen[side].low(&mut self.x)));
            for (part, shadow) in operands[side].into_iter().enumerate().take(parts_in(op.bytes)) {
                let serial = shadow
                    .filter(|_| !op.inputs[side].is_temporary())
                    .map_or(Word::ZERO, |shadow| shadow.serial);
                fields.push((offset_of!(Selection, operands) + 32 * side + 8 * part, serial));
            }
        }
        for (field, word) in fields {
            let value = self.x.wide(word);
            self.x.store_typed_field(cpu_field(record + field), value);
        }
    }

    pub fn lower_vector_load(&mut self, dst: Slot, bytes: u8, upper: Upper, address: Word) {
        let shadow = self.begin_load(address, bytes.into()).then(|| {
            let place = self.x.shadow_place(address);
            self.x.load_parts(place, bytes)
        });
        let place = self.x.place(address);
        let bits = self.x.load_parts(place, bytes);
        let origins = shadow.as_ref().map(|undefined| self.load_vector_origins(address, bytes, undefined));
        let [bits, undefined, origins] = [Some(bits), shadow, origins]
            .map(|parts| Operand::of_parts(parts.into_iter().flatten().map(Some)));
        self.write_operand(dst, Shadowed { bits, undefined, origins }, bytes, upper, SerialSource::New);
    }

    pub fn lower_vector_store(&mut self, src: Slot, bytes: u8, address: Word) {
        let value = self.shadowed_operand(src, bytes);
        let (x, is_defined) = (&mut self.x, value.undefined.is_zero());
        let mut parts = |operand: Operand, count| -> Values {
            (0..count)
                .map(|part| operand.part(x, part).unwrap_or_else(|| x.vector_constant([0; 16])))
                .collect()
        };
        let shadowed = if is_defined { 0 } else { parts_in(bytes) };
        let (bits, origins) = (parts(value.bits, parts_in(bytes)), parts(value.origins, shadowed));
        let mut undefined = parts(value.undefined, shadowed);
        if let Some(low) = undefined.first_mut().filter(|_| bytes < 16) {
            let own = x.byte_constant(|at| if at < bytes { 0xff } else { 0 });
            *low = x.on_lanes(LaneOp::And, W64, *low, own);
        }
        let value = Stored::Vector(Shadowed { bits, undefined, origins });
        if is_defined && !self.stores_irregularly() {
            self.store_defined(address, bytes.into(), |this, place| this.write_data(place, bytes, &value));
        } else {
            self.store_shadowed(address, bytes, value, false);
        }
    }
}
