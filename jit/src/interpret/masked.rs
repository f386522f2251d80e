//! Masked loads and stores, and gathers. A lane that is masked off is neither accessed nor checked.

use super::Executor;
use cpu::ir::{Gather, MaskedMove, Upper, Width};
use cpu::{Value, VectorValue};
use shadow::Fault;

fn lane_of(vector: &VectorValue, width: Width, lane: usize) -> Value {
    let first = lane * width.bytes() as usize / 4;
    let origins = cpu::OriginPair::new(vector.origins[first], vector.origins[(first + 1) % 16]);
    Value { bits: vector.bits.lane(width, lane), undefined: vector.undefined.lane(width, lane), origins }
}

/// For lanes of four or eight bytes.
fn set_lane(vector: &mut VectorValue, width: Width, lane: usize, value: Value) {
    vector.bits.set_lane(width, lane, value.bits);
    vector.undefined.set_lane(width, lane, value.undefined);
    let words = width.bytes() as usize / 4;
    vector.origins[lane * words..][..words]
        .copy_from_slice(&[value.origins.low(), value.origins.high()][..words]);
}

impl Executor<'_> {
    fn is_selected(&mut self, mask: &VectorValue, width: Width, lane: usize) -> bool {
        let mask = lane_of(mask, width, lane);
        self.require_decided(Value { undefined: mask.undefined & width.sign_bit(), ..mask });
        mask.bits & width.sign_bit() != 0
    }

    pub(super) fn run_masked_move(&mut self, op: MaskedMove) -> Result<(), Fault> {
        let (base, mask) = (self.address_in(op.address), self.guest.cpu.read_vector(op.mask, op.bytes));
        let lanes = (0..usize::from(op.bytes) >> op.lane as usize)
            .filter(|&lane| self.is_selected(&mask, op.lane, lane));
        let places: Vec<_> =
            lanes.map(|lane| (lane, base.wrapping_add(lane as u64 * op.lane.bytes()))).collect();
        if op.store {
            // Nothing is written unless every lane can be.
            let unwritable = places
                .iter()
                .position(|&(_, address)| self.guest.memory.bytes_mut(address, op.lane.bytes()).is_err());
            let data = self.guest.cpu.read_vector(op.data, op.bytes);
            return places[unwritable.unwrap_or(0)..].iter().try_for_each(|&(lane, address)| {
                self.store(address, op.lane, lane_of(&data, op.lane, lane))
            });
        }
        let mut data = VectorValue::default();
        for (lane, address) in places {
            set_lane(&mut data, op.lane, lane, self.load(address, op.lane)?);
        }
        self.guest.cpu.write_vector(op.data, &data, op.bytes, Upper::Zero);
        Ok(())
    }

    /// Each lane's mask is cleared as it is loaded, so that a fault leaves only the rest to do.
    pub(super) fn run_gather(&mut self, op: Gather) -> Result<(), Fault> {
        let base = self.address_in(op.base);
        let [mut data, mut mask, indices] =
            [op.dst, op.mask, op.indices].map(|slot| self.guest.cpu.read_vector(slot, 32));
        let done = (0..usize::from(op.lanes)).try_for_each(|lane| {
            if self.is_selected(&mask, op.lane, lane) {
                let index = lane_of(&indices, op.index_width, lane);
                self.require_defined(index);
                let address = base.wrapping_add_signed(op.index_width.sign_extend(index.bits) << op.shift);
                set_lane(&mut data, op.lane, lane, self.load(address, op.lane)?);
            }
            set_lane(&mut mask, op.lane, lane, Value::defined(0));
            Ok(())
        });
        if done.is_ok() {
            let used = usize::from(op.lanes) << op.lane as usize;
            data.bits.0[used..].fill(0);
            data.undefined.0[used..].fill(0);
            mask = VectorValue::default();
        }
        self.guest.cpu.write_vector(op.dst, &data, 32, Upper::Zero);
        self.guest.cpu.write_vector(op.mask, &mask, 32, Upper::Zero);
        done
    }
}
