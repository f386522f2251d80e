//! Masked loads and stores, gathers and scatters. A lane that is masked off is neither accessed nor
//! checked.

use super::Executor;
use cpu::ir::{Gather, MaskedAccess, MaskedMove, Upper, Width, first_lanes};
use cpu::{OriginPair, Value, VectorValue};
use shadow::Fault;

/// The first undefined byte of each half of a lane, where that has one.
fn first_undefined(undefined: u64, width: Width, lane: usize) -> impl Iterator<Item = (usize, usize)> {
    let halves =
        [undefined as u32, (undefined >> 32) as u32].into_iter().enumerate().filter(|half| half.1 != 0);
    halves.map(move |(half, bits)| {
        (half, lane * width.bytes() as usize + 4 * half + bits.trailing_zeros() as usize / 8)
    })
}

fn lane_of(vector: &VectorValue, width: Width, lane: usize) -> Value {
    let undefined = vector.undefined.lane(width, lane);
    let mut origins = first_undefined(undefined, width, lane).map(|(_, byte)| vector.origin_at(byte));
    let first = origins.next().unwrap_or_default();
    Value {
        bits: vector.bits.lane(width, lane),
        undefined,
        origins: OriginPair::new(first, origins.next().unwrap_or(first)),
    }
}

/// A word that holds several lanes keeps the origin of its first undefined byte.
fn set_lane(vector: &mut VectorValue, width: Width, lane: usize, value: Value) {
    vector.bits.set_lane(width, lane, value.bits);
    vector.undefined.set_lane(width, lane, value.undefined);
    for (half, byte) in first_undefined(value.undefined & width.mask(), width, lane) {
        if !(byte / 4 * 4..byte).any(|earlier| vector.undefined_at(earlier)) {
            vector.set_origin_at(byte, value.origins.halves()[half]);
        }
    }
}

fn lanes_in(mask: u64) -> impl Iterator<Item = usize> + Clone {
    (0..64 - mask.leading_zeros() as usize).filter(move |lane| mask >> lane & 1 != 0)
}

impl Executor<'_> {
    pub(super) fn run_masked_move(&mut self, op: MaskedMove) -> Result<(), Fault> {
        let (mask, all, size) = (self.guest.cpu.read(op.mask), first_lanes(op.lanes()), op.lane.bytes());
        let (selected, unknown) = (mask.bits & all, mask.undefined & all);
        let base = if selected | unknown == 0 {
            self.guest.cpu.get(op.address)
        } else {
            self.address_in(op.address)
        };
        // Compiled code tests the shadow of every lane, unless it knows better.
        self.note_memory(base, op.bytes.into());
        let place = |lane: usize| base.wrapping_add(lane as u64 * size);
        let deciding = op.access != MaskedAccess::Operand
            || lanes_in(unknown).any(|lane| self.guest.unaddressable_bytes(place(lane), size) != 0);
        if deciding {
            self.require_decided(Value { undefined: unknown, ..mask });
        }
        if op.aligned && selected != 0 && !base.is_multiple_of(op.bytes.into()) {
            return Err(Fault::Protection);
        }
        if op.access == MaskedAccess::Store {
            // Nothing is written unless every lane can be.
            let unwritable =
                lanes_in(selected).position(|lane| self.guest.memory.bytes_mut(place(lane), size).is_err());
            let data = self.guest.cpu.read_vector(op.data, op.bytes);
            return lanes_in(selected)
                .skip(unwritable.unwrap_or(0))
                .try_for_each(|lane| self.store(place(lane), op.lane, lane_of(&data, op.lane, lane)));
        }
        let mut data = VectorValue::default();
        for lane in lanes_in(selected | unknown) {
            let mut value =
                if selected >> lane & 1 != 0 { self.load(place(lane), op.lane)? } else { Value::defined(0) };
            if !deciding && unknown >> lane & 1 != 0 {
                (value.undefined, value.origins) = (op.lane.mask(), mask.origin().into());
            }
            set_lane(&mut data, op.lane, lane, value);
        }
        self.guest.cpu.write_vector(op.data, &data, op.bytes.max(16), Upper::Zero);
        Ok(())
    }

    /// Each lane's mask is cleared as it is moved, so that a fault leaves only the rest to do.
    pub(super) fn run_gather(&mut self, op: Gather) -> Result<(), Fault> {
        let (base, segment) = (self.address_in(op.base), self.address_in(op.segment));
        let [mut data, mut mask, indices] =
            [op.data, op.mask, op.indices].map(|slot| self.guest.cpu.read_vector(slot, 64));
        let done = (0..usize::from(op.lanes)).try_for_each(|lane| {
            // The part of the mask that holds the lane's bit, that bit, and what is cleared with it.
            let (width, at, bit, cleared) = match op.mask.is_vector() {
                true => (op.lane, lane, op.lane.sign_bit(), u64::MAX),
                false => (Width::W64, 0, 1 << lane, 1 << lane),
            };
            let selector = lane_of(&mask, width, at);
            self.require_decided(Value { undefined: selector.undefined & bit, ..selector });
            if selector.bits & bit != 0 {
                let index = lane_of(&indices, op.index_width, lane);
                self.require_defined(index);
                let offset = base.wrapping_add_signed(op.index_width.sign_extend(index.bits) << op.shift);
                let address = segment.wrapping_add(offset & op.address_width.mask());
                if op.scatter {
                    self.store(address, op.lane, lane_of(&data, op.lane, lane))?;
                } else {
                    set_lane(&mut data, op.lane, lane, self.load(address, op.lane)?);
                }
            }
            let left = Value {
                bits: selector.bits & !cleared,
                undefined: selector.undefined & !cleared,
                ..selector
            };
            set_lane(&mut mask, width, at, left);
            Ok(())
        });
        if done.is_ok() {
            let used = usize::from(op.lanes) << op.lane as usize;
            data.bits.0[used..].fill(0);
            data.undefined.0[used..].fill(0);
            mask = VectorValue::default();
        }
        if !op.scatter {
            self.guest.cpu.write_vector(op.data, &data, 64, Upper::Zero);
        }
        self.guest.cpu.write_vector(op.mask, &mask, 64, Upper::Zero);
        done
    }
}
