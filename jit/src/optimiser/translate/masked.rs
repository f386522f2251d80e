//! Masked loads and stores, gathers and scatters.
//!
//! Loads read lanes that are masked off too, and if those fault, the interpreter takes over. Stores
//! send such lanes to scratch memory, because another process may be writing their real places.

use super::Translator;
use crate::optimiser::deopt::Cause;
use crate::optimiser::emit::{Word, lanes_of, type_of};
use cpu::Slot;
use cpu::ir::BinaryOp::{Add, And, Or, ShiftLeft, Sub};
use cpu::ir::Width::{self, W8, W64};
use cpu::ir::{Gather, LaneOp, MaskedAccess, MaskedMove, UnaryOp, Upper, first_lanes};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use shadow::rules::Bits;

impl Translator<'_> {
    pub fn lower_masked_move(&mut self, op: &MaskedMove) {
        let (address, mask, size) = (self.address_in(op.address), self.bits(op.mask), op.bytes.into());
        if op.aligned {
            self.exit_unless_aligned(address, op.bytes);
        }
        let chosen = self.x.spread(mask, op.lane, op.bytes);
        // Lanes that are masked off have their shadow ignored only once that has mattered.
        let undefined = if self.escape.is_none() {
            self.require_defined_memory(address, size);
            Word::ZERO
        } else {
            self.ensure_deopt_point();
            let place = self.x.shadow_place(address);
            let shadow = self.x.load_parts(place, op.bytes);
            let shadow = self.each_with(LaneOp::And, &chosen, &shadow);
            self.x.any_set(&shadow)
        };
        if op.access == MaskedAccess::Store {
            return self.store_lanes(op, address, &chosen, undefined);
        }
        self.defer_guard(undefined);
        self.note_read(Some((address, size)));
        let place = self.x.place(address);
        let mut parts = self.x.load_parts(place, op.bytes).into_vec();
        if op.access == MaskedAccess::Load {
            parts = self.each_with(LaneOp::And, &chosen, &parts);
        }
        self.set_parts(op.data, &parts);
    }

    fn set_parts(&mut self, dst: Slot, parts: &[Value]) {
        if !dst.is_vector() {
            let word = self.x.lane_word(parts[0], W64, 0);
            return self.set(dst, word);
        }
        self.set_vector(dst, &parts.iter().copied().map(Some).collect::<Vec<_>>(), Upper::Zero);
    }

    fn lane_value(&mut self, slot: Slot, width: Width, lane: usize) -> Value {
        self.builder([slot; 3], ((lane + 1) << width as usize) as u8).lane_value(slot, width, lane)
    }

    fn each_with(&mut self, op: LaneOp, a: &[Value], b: &[Value]) -> Vec<Value> {
        a.iter().zip(b).map(|(&a, &b)| self.x.on_lanes(op, W64, a, b)).collect()
    }

    /// `address` if the lane is selected, and else `spare`.
    fn if_selected(&mut self, mask: Word, lane: usize, address: Word, spare: Word) -> Word {
        let bit =
            self.x.binary(And, if lane < 31 { Width::W32 } else { W64 }, mask, Word::constant(1 << lane));
        self.x.select(bit, address, spare)
    }

    /// `first_store` is not zero if a selected lane has undefined bits in memory.
    fn store_lanes(&mut self, op: &MaskedMove, address: Word, chosen: &[Value], first_store: Word) {
        let (mask, all) = (self.bits(op.mask), first_lanes(op.lanes()));
        self.check_deferred();
        if first_store != Word::ZERO {
            // A branch must find it loaded.
            self.bits(Slot::RSP);
            let check = |this: &mut Self| {
                let known = this.state.addressability;
                this.require_addressable(address, op.bytes.into());
                this.state.addressability = known;
            };
            self.rarely(first_store, check);
        }
        let (selected, scratch) = (self.x.with(And, mask, all), self.x.lane_scratch());
        let [start, scratch] = [address, scratch].map(|word| Word::from(self.x.wide(word)));
        // A store that faults in its last lane must not have written its first.
        let above = self.x.unary(UnaryOp::LeadingZeros, W64, selected);
        let above = self.x.with(ShiftLeft, above, op.lane as u64);
        let last = self.x.binary(Sub, W64, start.plus(64 * op.lane.bytes() - 1), above);
        let last = self.x.select(selected, last, scratch);
        let last = self.x.place(last);
        let byte = self.x.load_at(type_of(W8), last, 0);
        self.x.store_at(byte, last, 0);
        for lane in 0..op.lanes() {
            let target = self.if_selected(mask, lane, start, scratch);
            let (value, place) = (self.lane_value(op.data, op.lane, lane), self.x.place(target));
            self.x.store_at(value, place, lane as u64 * op.lane.bytes());
        }
        if first_store != Word::ZERO {
            let define = |this: &mut Self| {
                let place = this.x.shadow_place(address);
                let old = this.x.load_parts(place, op.bytes.max(16));
                let own = this.x.byte_constant(|at| if at < op.bytes { 0xff } else { 0 });
                let written = this.each_with(LaneOp::And, chosen, &[own; 4]);
                for (part, new) in (0..).zip(this.each_with(LaneOp::AndNot, &written, &old)) {
                    this.x.store_at(new, place, 16 * part);
                }
            };
            self.rarely(first_store, define);
        }
        self.commit();
    }

    pub fn lower_gather(&mut self, op: &Gather) {
        let (base, count) = (self.address_in(op.base), usize::from(op.lanes));
        let bytes = (op.lanes << op.lane as u8).max(16);
        let mask = if op.mask.is_vector() {
            self.builder([op.mask; 3], bytes).sign_mask(op.mask, op.lane, bytes)
        } else {
            self.bits(op.mask)
        };
        if op.scatter {
            // Earlier instructions must not be repeated once a lane is stored.
            self.commit();
        }
        self.ensure_deopt_point();
        self.note_read(None);
        // Lanes that are masked off read the instruction itself, which is sure to be mapped.
        let [base, harmless] = [base, Word::constant(self.pc())].map(|word| Word::from(self.x.wide(word)));
        let (mut addresses, mut undefined) = (Vec::new(), Word::ZERO);
        for lane in 0..count {
            let index = self.lane_value(op.indices, op.index_width, lane).into();
            let index = self.x.sign_extend(index, op.index_width, W64);
            let offset = self.x.with(ShiftLeft, index, op.shift.into());
            let address = self.x.binary(Add, W64, base, offset);
            let tested = self.if_selected(mask, lane, address, harmless);
            let shadow = self.x.load_shadow(tested, op.lane.bytes());
            undefined = self.x.binary(Or, op.lane, undefined, shadow);
            addresses.push(if op.scatter { address } else { tested });
        }
        let undefined = self.x.compare(IntCC::NotEqual, op.lane, undefined, Word::ZERO);
        self.exit_if(undefined, Cause::Unexpected);
        if op.scatter {
            self.scatter(op, mask, &addresses);
        } else {
            self.gather_lanes(op, mask, &addresses, bytes);
        }
        if op.mask.is_vector() {
            self.set_vector(op.mask, &[], Upper::Zero)
        } else {
            self.set(op.mask, Word::ZERO)
        }
    }

    /// After a fault the interpreter stores the earlier lanes again, to the same effect.
    fn scatter(&mut self, op: &Gather, mask: Word, addresses: &[Word]) {
        let scratch = self.x.lane_scratch();
        for (lane, &address) in addresses.iter().enumerate() {
            let target = self.if_selected(mask, lane, address, scratch);
            let (value, place) = (self.lane_value(op.data, op.lane, lane), self.x.place(target));
            self.x.store_at(value, place, 0);
        }
        self.commit();
    }

    fn gather_lanes(&mut self, op: &Gather, mask: Word, addresses: &[Word], bytes: u8) {
        // Lanes past the last are cleared, so they count as selected.
        let taken = self.x.with(Or, mask, !first_lanes(addresses.len()));
        let parts = self.x.spread(taken, op.lane, bytes).into_iter().enumerate().map(|(part, chosen)| {
            let mut builder = self.builder([op.data; 3], bytes);
            let loaded = builder.part_from_lanes(op.lane, part, addresses.len(), |this, lane| {
                let place = this.x.place(addresses[lane]);
                this.x.load_at(type_of(op.lane), place, 0)
            });
            let old = builder.input(op.data, part, lanes_of(op.lane));
            self.x.blend(op.lane, chosen, loaded, old)
        });
        let parts: Vec<_> = parts.collect();
        self.set_parts(op.data, &parts);
    }
}
