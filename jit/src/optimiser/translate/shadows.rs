//! Undefined bits and their origins, on their way to and from memory.
//!
//! This is the fast path of `Guest::load_bytes` and `Guest::store_bytes`, which the helpers call for
//! the rest: an access that is invalid or below the stack pointer, memory that is shared or traced, a
//! heap byte whose origin is not stored yet, and bits that depend on a branch.

use super::memory::InFrame;
use super::{Conditions, Translator, Values};
use crate::host::routines::Helper;
use crate::host::tables::{USED_FROM, cpu_field, inline_field};
use crate::optimiser::deopt::Cause;
use crate::optimiser::emit::{MemOperand, Word};
use cpu::ir::BinaryOp::*;
use cpu::ir::Width::{self, W8, W32, W64};
use cpu::ir::{LaneOp, UnaryOp};
use cpu::{Cpu, Slot, VectorValue};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I32X4};
use shadow::BRANCH_ORIGINS;
use shadow::inline::{self, InlineState, LoadRecord, StackOrigin};
use shadow::layout::{ORIGIN_PLANE, RED_ZONE};
use shadow::rules::{Bits, Shadowed};
use std::mem::offset_of;

pub const RED_ZONE_HAS_ORIGINS: i32 = cpu_field(offset_of!(Cpu, stack.red_zone_has_origins));

/// What a store writes.
pub enum Stored {
    /// Its shadow fits the store's width.
    Scalar(Shadowed<Word>),
    /// Each 16 bytes, with no undefined bits beyond the store's size.
    Vector(Shadowed<Values>),
}

/// Where the origin plane has the words of an access. Unless the address is a multiple of four, each four
/// bytes of the access lie in two of them.
struct OriginWords {
    lower: MemOperand,
    /// The next word, and a mask of the bytes that are in the lower one. `None` if none straddle.
    upper: Option<(MemOperand, Value)>,
    /// The address, in each lane.
    address: Value,
    /// How many bytes of the plane go with each part.
    bytes: u8,
}

impl Translator<'_> {
    /// How many defined bytes come before the first undefined one, in each half of a shadow.
    fn leading_defined(&mut self, undefined: Word) -> Word {
        let (width, x) = (self.x.width_of(undefined), &mut self.x);
        let mut of_half = |shift| {
            let half = x.with(ShiftRight, undefined, shift);
            let zeros = x.unary(UnaryOp::TrailingZeros, W32, half);
            let bytes = x.binary(ShiftRight, W32, zeros, Word::constant(3));
            let bytes = x.binary(And, W32, bytes, Word::constant(3));
            x.with(ShiftLeft, bytes, shift)
        };
        match width {
            W8 => Word::ZERO,
            W64 => {
                let [low, high] = [0, 32].map(of_half);
                x.or(low, high)
            }
            _ => of_half(0),
        }
    }

    /// A scalar's origins as a vector keeps them.
    pub fn origins_to_vector(&mut self, value: Shadowed<Word>) -> Value {
        let skipped = self.leading_defined(value.undefined);
        let [origins, skipped] = [value.origins, skipped].map(|word| self.x.vector_of_word(word));
        self.x.on_lanes(LaneOp::Sub, W32, origins, skipped)
    }

    /// The reverse, as `VectorValue::low` does it.
    pub fn origins_to_scalar(&mut self, undefined: Word, origins: Value) -> Word {
        let skipped = self.leading_defined(undefined);
        let x = &mut self.x;
        let skipped = x.vector_of_word(skipped);
        let origins = x.on_lanes(LaneOp::Add, W32, origins, skipped);
        let mut low = x.lane_word(origins, W32, 0);
        let mut high = low;
        if x.width_of(undefined) == W64 {
            let (in_low, in_high) = (x.truncate(undefined, W32), x.with(ShiftRight, undefined, 32));
            let own = x.lane_word(origins, W32, 1);
            (low, high) = (x.select(in_low, low, own), x.select(in_high, own, low));
        }
        let high = x.with(ShiftLeft, high, 32);
        x.or(low, high)
    }

    /// One of these holds if an access to undefined bits must go to the helper, whatever their origins. It
    /// may lie `allowed_depth` bytes under the stack pointer.
    fn needs_helper(
        &mut self,
        address: Word,
        bytes: u8,
        frame: Option<InFrame>,
        allowed_depth: u64,
    ) -> Conditions {
        let [start, length] =
            [offset_of!(InlineState, watched_start), offset_of!(InlineState, watched_length)]
                .map(|field| self.x.load_field(inline_field(field)));
        let offset = self.x.binary(Sub, W64, address, start);
        let mut reasons = Conditions::from_elem(self.x.below(offset, length), 1);
        if frame.is_none() {
            reasons.push(self.is_below_stack(address.plus(allowed_depth)));
        }
        for skip in (0..bytes).step_by(32).filter(|_| !frame.is_some_and(|frame| frame.is_addressable)) {
            let bits = self.load_addressability(address.plus(skip.into()));
            reasons.push(self.x.binary(And, W32, bits, Word::constant((1 << bytes.min(32)) - 1)));
        }
        reasons
    }

    /// Where the origin plane has the word that holds an address.
    fn origin_place(&mut self, address: Word) -> MemOperand {
        let (word, plane) = (self.x.with(And, address, !3), self.x.wide(Word::constant(ORIGIN_PLANE)));
        self.x.place_in(plane.into(), word)
    }

    /// Speculates that no four bytes of an access straddle two words, unless the block's have before.
    fn expect_alignment(&mut self, address: Word, bytes: u8) {
        if !self.node.profile.is_misaligned {
            let excess = self.x.binary(And, W32, address, Word::constant(u64::from(bytes.min(4)) - 1));
            let node = self.node.number;
            self.exit_if(excess, Cause::Misaligned { node });
        }
    }

    /// Call [`Translator::expect_alignment`] first.
    fn origin_words(&mut self, address: Word, bytes: u8) -> OriginWords {
        let is_misaligned = self.node.profile.is_misaligned;
        let upper = (bytes > 1 && is_misaligned).then(|| {
            let skew = self.x.binary(And, W32, address, Word::constant(3));
            let bits = self.x.binary(ShiftLeft, W32, skew, Word::constant(3));
            let mask = self.x.binary(ShiftRight, W64, Word::constant(u32::MAX.into()), bits);
            (self.origin_place(address.plus(3)), self.x.splat(W32, mask))
        });
        let plane = self.x.wide(Word::constant(ORIGIN_PLANE)).into();
        OriginWords {
            lower: if bytes < 4 || is_misaligned {
                self.origin_place(address)
            } else {
                self.x.place_in(plane, address)
            },
            upper,
            address: self.x.splat(W32, address),
            bytes: bytes.clamp(4, 16),
        }
    }

    /// `first` and the numbers after it, for the lanes of a part.
    pub fn rising(&mut self, first: Value, part: usize) -> Value {
        let offsets = self.x.byte_constant(|at| if at % 4 == 0 { 16 * part as u8 + at } else { 0 });
        self.x.on_lanes(LaneOp::Add, W32, first, offsets)
    }

    /// The origin of the red zone's byte at `depth`, and whether the helper has yet to number it.
    fn red_zone_origin(&mut self, depth: u64) -> (Word, Word) {
        let (top, frame, pc) = (self.bits(Slot::RSP), self.bits(Slot::RBP), self.pc());
        let x = &mut self.x;
        let (distance, limit) = (x.binary(Sub, W64, top, frame).plus(1 << 15), Word::constant(1 << 16));
        let is_near = x.below(distance, limit);
        let key = x.select(is_near, distance, limit).plus(pc << 17);
        let (origin, is_new) = self.stack_origin(key);
        (origin.plus(RED_ZONE - depth), is_new)
    }

    /// The origin that the helpers have left for the current instruction, and whether its key is another.
    pub fn stack_origin(&mut self, key: Word) -> (Word, Word) {
        let record = offset_of!(InlineState, stack_origins)
            + size_of::<StackOrigin>() * inline::stack_origin_index(self.pc());
        let recorded = self.x.load_field(inline_field(record + offset_of!(StackOrigin, key)));
        let origin = self.x.load_typed_field(I32, inline_field(record + offset_of!(StackOrigin, origin)));
        (origin.into(), self.x.compare(IntCC::NotEqual, W64, recorded, key))
    }

    /// The origins of each part of a load, and whether the helper must find some of them.
    fn stored_origins(
        &mut self,
        address: Word,
        bytes: u8,
        undefined: &[Value],
        depth: u64,
    ) -> (Values, Word) {
        let (words, mut missing) = (self.origin_words(address, bytes), Values::new());
        let red_zone = (depth > 0).then(|| {
            let (origin, is_new) = self.red_zone_origin(depth);
            let has_origins = self.x.load_typed_field(I8, RED_ZONE_HAS_ORIGINS).into();
            let usable = self.x.binary(Sub, W32, Word::ZERO, has_origins);
            (self.x.splat(W32, origin), self.x.splat(W32, usable), is_new)
        });
        let origins = undefined.iter().enumerate().map(|(part, &undefined)| {
            let x = &mut self.x;
            let mut load =
                |(base, offset): MemOperand| x.load_parts((base, offset + 16 * part as i32), words.bytes)[0];
            let (mut stored, upper) =
                (load(words.lower), words.upper.map(|(place, mask)| (load(place), mask)));
            if let Some((upper, mask)) = upper {
                let in_lower = x.on_lanes(LaneOp::And, W32, undefined, mask);
                let is_in_upper = x.zero_lanes(W32, in_lower);
                stored = x.blend(W32, is_in_upper, upper, stored);
            }
            if let Some((_, usable, _)) = red_zone {
                stored = x.on_lanes(LaneOp::And, W32, stored, usable);
            }
            let (is_absent, is_defined) = (x.zero_lanes(W32, stored), x.zero_lanes(W32, undefined));
            missing.push(x.on_lanes(LaneOp::And, W32, is_absent, undefined));
            let mut first = x.on_lanes(LaneOp::Add, W32, stored, words.address);
            if let Some((origin, ..)) = red_zone {
                first = x.blend(W32, is_absent, origin, first);
            }
            let origins = self.rising(first, part);
            self.x.on_lanes(LaneOp::AndNot, W32, is_defined, origins)
        });
        let origins = origins.collect();
        let is_missing = self.x.any_set(&missing);
        (origins, red_zone.map_or(is_missing, |(.., is_new)| self.x.binary(And, W8, is_missing, is_new)))
    }

    /// As `InlineState::record_load`.
    fn record_load(&mut self, address: Word, bytes: u8, origins: &[Value]) {
        let (x, counter) = (&mut self.x, inline_field(offset_of!(InlineState, last_load)));
        let number = x.load_field(counter).plus(1 << 8);
        let [whole_address, order, number] =
            [address, number.plus(bytes.into()), number].map(|word| x.wide(word));
        x.store_typed_field(counter, number);
        let product = x.binary(Multiply, W32, address, Word::constant(inline::HASH_FACTOR.into()));
        let index = x.binary(ShiftRight, W32, product, Word::constant((32 - inline::LOAD_BITS).into()));
        for (part, &origins) in (0..).zip(origins) {
            let index = x.binary(Xor, W32, index, Word::constant(part));
            let offset = x.with(ShiftLeft, index, size_of::<LoadRecord>().ilog2().into());
            let record =
                x.place_in(x.base.into(), offset.plus(inline_field(offset_of!(InlineState, loads)) as u64));
            x.store_at(whole_address, record, offset_of!(LoadRecord, address) as u64);
            x.store_at(order, record, offset_of!(LoadRecord, order) as u64);
            x.store_at(origins, record, offset_of!(LoadRecord, origins) as u64);
        }
    }

    /// Checks a load that has met undefined bits, and gives the origins of each part.
    fn load_undefined(&mut self, address: Word, bytes: u8, undefined: &[Value]) -> Values {
        // A load that straddles the stack pointer has origins of both kinds.
        let frame = self.in_frame(address).filter(|frame| frame.depth == 0 || frame.depth >= bytes.into());
        let (mut reasons, mut origins) = (self.needs_helper(address, bytes, frame, 0), Values::new());
        if self.region.origins {
            self.expect_alignment(address, bytes);
            let is_missing;
            (origins, is_missing) =
                self.stored_origins(address, bytes, undefined, frame.map_or(0, |frame| frame.depth));
            reasons.push(is_missing);
        }
        let call = |this: &mut Self| {
            let arguments = [
                address,
                Word::constant(this.pc() << 8 | u64::from(bytes)),
                this.bits(Slot::RSP),
                this.bits(Slot::RBP),
            ];
            this.x.call_helper(Helper::Load, &arguments);
            this.exit_if_helper_failed();
            let found = this.scratch_place(offset_of!(VectorValue, origins));
            (0..origins.len() as u64).map(|part| this.x.load_at(I32X4, found, 16 * part)).collect()
        };
        self.choose(&reasons, call, |this| {
            if this.region.origins {
                this.record_load(address, bytes, &origins);
            }
            origins.clone()
        })
    }

    /// A branch must find these loaded. And what is recorded must not run ahead of a report.
    fn prepare_load(&mut self) {
        _ = [Slot::RSP, Slot::RBP].map(|slot| self.bits(slot));
        self.check_deferred();
    }

    pub fn load_scalar_origins(&mut self, address: Word, width: Width, undefined: Word) -> Word {
        self.prepare_load();
        let found = |this: &mut Self| {
            let shadow = this.x.vector_of_word(undefined);
            let origins = this.load_undefined(address, width.bytes() as u8, &[shadow]);
            let pairs = origins.into_iter().map(|origins| {
                let pair = this.origins_to_scalar(undefined, origins);
                this.x.wide(pair)
            });
            pairs.collect()
        };
        let none =
            |this: &mut Self| this.region.origins.then(|| this.x.wide(Word::ZERO)).into_iter().collect();
        self.choose(&[undefined], found, none).first().map_or(Word::ZERO, |&origins| origins.into())
    }

    /// Empty if origins are not tracked.
    pub fn load_vector_origins(&mut self, address: Word, bytes: u8, undefined: &[Value]) -> Values {
        self.prepare_load();
        let (any, count) = (self.x.any_set(undefined), if self.region.origins { undefined.len() } else { 0 });
        let none =
            |this: &mut Self| undefined[..count].iter().map(|&zeros| this.x.cast(zeros, I32X4)).collect();
        self.choose(&[any], |this| this.load_undefined(address, bytes, undefined), none)
    }

    /// Where a field of the value in scratch memory lies.
    pub fn scratch_place(&mut self, offset: usize) -> MemOperand {
        let scratch = self.x.lane_scratch().plus(offset as u64);
        self.x.place(scratch)
    }

    /// Not zero if any undefined bits depend on a branch whose report is held back.
    fn depends_on_branch(&mut self, value: &Shadowed<Values>) -> Word {
        const COUNT: u32 = BRANCH_ORIGINS.end - BRANCH_ORIGINS.start;
        const { assert!(COUNT.is_power_of_two()) };
        let x = &mut self.x;
        let parts = value.undefined.iter().zip(&value.origins).map(|(&undefined, &origins)| {
            let numbers = x.with_constant(LaneOp::Sub, W32, origins, BRANCH_ORIGINS.start.into());
            let excess = x.shift_by(LaneOp::ShiftRight, W32, numbers, COUNT.ilog2().into());
            let is_branch = x.zero_lanes(W32, excess);
            x.on_lanes(LaneOp::And, W32, is_branch, undefined)
        });
        let parts: Values = parts.collect();
        x.any_set(&parts)
    }

    /// As `Guest::note_red_zone_store`: the first undefined bits there drop the origins of dead frames.
    fn give_red_zone_origins(&mut self) {
        let has_origins = self.x.load_typed_field(I8, RED_ZONE_HAS_ORIGINS).into();
        let is_first = self.x.binary(Xor, W8, has_origins, Word::constant(1));
        self.rarely(is_first, |this| {
            let top = this.bits(Slot::RSP);
            let [first, last] = [RED_ZONE, 1].map(|depth| this.origin_place(top.plus(depth.wrapping_neg())));
            let x = &mut this.x;
            let (zeros, set) = (x.vector_constant([0; 16]), x.narrow(Word::constant(1), W8));
            x.fill(first, RED_ZONE, zeros);
            x.store_bits(last, W32, Word::ZERO);
            x.store_typed_field(RED_ZONE_HAS_ORIGINS, set);
        });
    }

    /// As `Guest::note_stack_used`, if the address is in the red zone under `top`.
    fn note_red_zone_use(&mut self, address: Word, top: Word) {
        let x = &mut self.x;
        let (used_from, depth) = (x.load_field(USED_FROM), x.binary(Sub, W64, top.plus(u64::MAX), address));
        let (is_inside, is_marked) =
            (x.below(depth, Word::constant(RED_ZONE)), x.below(used_from.plus(u64::MAX), address));
        let lowest = x.select(is_marked, used_from, address);
        let used_from = x.select(is_inside, lowest, used_from);
        let used_from = x.wide(used_from);
        x.store_typed_field(USED_FROM, used_from);
    }

    /// A word of the plane that holds undefined bytes of two lanes keeps the later one's origin.
    fn store_origins(&mut self, address: Word, bytes: u8, value: &Shadowed<Values>) {
        let words = self.origin_words(address, bytes);
        for (part, (&undefined, &origins)) in value.undefined.iter().zip(&value.origins).enumerate() {
            let addresses = self.rising(words.address, part);
            let x = &mut self.x;
            let stored = x.on_lanes(LaneOp::Sub, W32, origins, addresses);
            let upper =
                words.upper.map(|(place, mask)| (place, x.on_lanes(LaneOp::AndNot, W32, mask, undefined)));
            let in_lower =
                words.upper.map_or(undefined, |(_, mask)| x.on_lanes(LaneOp::And, W32, mask, undefined));
            for ((base, offset), undefined) in upper.into_iter().chain([(words.lower, in_lower)]) {
                let (place, is_kept) = ((base, offset + 16 * part as i32), x.zero_lanes(W32, undefined));
                let old = x.load_parts(place, words.bytes)[0];
                let new = x.blend(W32, is_kept, old, stored);
                x.store_parts(place, words.bytes, &[new]);
            }
        }
    }

    pub fn write_data(&mut self, place: MemOperand, bytes: u8, value: &Stored) {
        match value {
            Stored::Scalar(value) => self.x.store_bits(place, Width::of_bytes(bytes.into()), value.bits),
            Stored::Vector(value) => {
                if bytes > 16 {
                    self.x.probe_last_byte(place, bytes.into());
                }
                self.x.store_parts(place, bytes, &value.bits);
            }
        }
    }

    /// Stores a value that may have undefined bits, or over memory that may.
    pub fn store_shadowed(&mut self, address: Word, bytes: u8, value: Stored, is_push: bool) {
        self.ensure_deopt_point();
        self.check_deferred();
        let top = self.bits(Slot::RSP);
        let frame =
            if is_push { Some(InFrame { depth: 0, is_addressable: true }) } else { self.in_frame(address) };
        let (depth, is_addressable) = frame.map_or((0, false), |frame| (frame.depth, frame.is_addressable));
        let is_undefined = match &value {
            Stored::Scalar(value) => value.undefined,
            Stored::Vector(value) if value.undefined.is_empty() => Word::ZERO,
            Stored::Vector(value) => self.x.any_set(&value.undefined),
        };
        let old = if is_addressable { Word::ZERO } else { self.x.load_shadow(address, bytes.into()) };
        let x = &mut self.x;
        let conditions = match value {
            Stored::Scalar(_) => {
                [x.binary(Or, x.width_of(old).max(x.width_of(is_undefined)), old, is_undefined), Word::ZERO]
            }
            Stored::Vector(_) => [is_undefined, old],
        };
        let with_shadow = |this: &mut Self| {
            // A function that calls no other keeps its arrays in the red zone, and indexes them.
            let may_use_red_zone = frame.is_none() && is_undefined == Word::ZERO && this.stores_irregularly();
            let allowed_depth = if may_use_red_zone { RED_ZONE } else { 0 };
            let (parts, mut reasons) =
                (this.parts_of(&value), this.needs_helper(address, bytes, frame, allowed_depth));
            let has_origins = this.region.origins && is_undefined != Word::ZERO;
            if has_origins {
                this.expect_alignment(address, bytes);
            }
            if has_origins && !is_addressable {
                reasons.push(this.depends_on_branch(&parts));
            }
            let call = |this: &mut Self| {
                let fields = [
                    offset_of!(VectorValue, bits),
                    offset_of!(VectorValue, undefined),
                    offset_of!(VectorValue, origins),
                ];
                for (field, values) in fields.into_iter().zip([&parts.bits, &parts.undefined, &parts.origins])
                {
                    let place = this.scratch_place(field);
                    this.x.store_parts(place, 16, values);
                }
                let helper = if is_push { Helper::Push } else { Helper::Store };
                this.x.call_helper(helper, &[address, Word::constant(bytes.into()), top]);
                this.exit_if_helper_failed();
            };
            this.either(&reasons, call, |this| {
                let (place, shadow) = (this.x.place(address), this.x.shadow_place(address));
                this.write_data(place, bytes, &value);
                this.x.store_parts(shadow, bytes, &parts.undefined);
                if may_use_red_zone {
                    this.note_red_zone_use(address, top);
                }
                let store_origins = |this: &mut Self| {
                    if depth > 0 {
                        this.give_red_zone_origins();
                    }
                    this.store_origins(address, bytes, &parts);
                };
                match has_origins {
                    true if is_addressable => store_origins(this),
                    true => this.rarely(is_undefined, store_origins),
                    false => {}
                }
            });
        };
        self.either(&conditions, with_shadow, |this| {
            let place = this.x.place(address);
            this.write_data(place, bytes, &value);
            if is_addressable {
                this.x.fill_shadow(address, bytes.into(), 0);
            }
        });
        self.commit();
        self.state.stack_used = self.state.stack_used.max((depth > 0).then_some(depth));
        self.state.has_red_zone_origins |= depth > 0;
        if frame.is_some() { self.state.checked.clear() } else { self.forget_memory() }
    }

    fn parts_of(&mut self, value: &Stored) -> Shadowed<Values> {
        match value {
            Stored::Scalar(value) => Shadowed {
                bits: [self.x.vector_of_word(value.bits)][..].into(),
                undefined: [self.x.vector_of_word(value.undefined)][..].into(),
                origins: [self.origins_to_vector(*value)][..].into(),
            },
            Stored::Vector(value) if value.undefined.is_empty() => {
                let zeros = Values::from_elem(self.x.vector_constant([0; 16]), value.bits.len());
                Shadowed { bits: value.bits.clone(), undefined: zeros.clone(), origins: zeros }
            }
            Stored::Vector(value) => value.clone(),
        }
    }
}
