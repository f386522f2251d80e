//! Loads and stores, with their shadow tests.
//!
//! Each access reads the V plane, then touches the data, and only then writes the V plane. So a
//! wild pointer faults before it changes anything.

use super::Lowering;
use super::emit::{Word, type_of};
use super::guard::{Extent, covers};
use super::instruction::defined;
use crate::host::helpers::Helper;
use crate::host::tables;
use crate::site::Cause;
use cpu::Slot;
use cpu::ir::BinaryOp::{self, *};
use cpu::ir::{Address, Upper, Width};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I64X2};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Type, Value};
use shadow::StackMode;
use shadow::layout::{A_PLANE, RED_ZONE, STACK_REACH};
use shadow::rules::{Bits, Shadowed, scalar};

/// Stores this far above the stack pointer are taken to be to the stack. In [`StackMode::Ordinary`]
/// they need no test.
pub const FRAME_REACH: i64 = 64 << 10;
/// One load of the A plane tells of this many bytes.
const A_BITS: u64 = 56;
/// Remembering more ranges finds little more.
const MAX_CHECKED: usize = 24;

/// A pointer and a displacement.
pub type Place = (Value, i32);

impl Lowering<'_> {
    pub fn sum(&mut self, address: Address) -> Shadowed<Word> {
        let (base, index) = (self.read(address.base), self.read(address.index));
        if base.undefined != Word::ZERO || index.undefined != Word::ZERO {
            return scalar::address(&mut self.x, address, base, index);
        }
        // Constants stay outside the sum, where they become displacements.
        let offset =
            base.bits.offset.wrapping_add(index.bits.offset << address.shift).wrapping_add(address.offset);
        let parts = (Word { offset: 0, ..base.bits }, Word { offset: 0, ..index.bits }, address.shift);
        let sum = self.last_sum.filter(|last| last.0 == parts).map(|last| last.1).unwrap_or_else(|| {
            let scaled = self.x.with(ShiftLeft, parts.1, address.shift.into());
            self.x.binary(Add, Width::W64, parts.0, scaled)
        });
        self.last_sum = Some((parts, sum));
        defined(sum.plus(offset))
    }

    /// The address of an access. The interpreter reports it if it has undefined bits.
    pub fn locate(&mut self, address: Address) -> Word {
        let sum = self.sum(address);
        self.doubt(sum.undefined);
        sum.bits
    }

    pub fn place(&mut self, address: Word) -> Place {
        // The margin is for the later parts of a wide access.
        match (address.value, i32::try_from(address.offset as i64)) {
            (Some(value), Ok(offset @ ..0x7fff_0000)) => (self.x.wide(value.into()), offset),
            _ => (self.x.wide(address), 0),
        }
    }

    /// Where a plane at a fixed distance from the data has the address.
    pub fn place_in(&mut self, plane: Word, address: Word) -> Place {
        let sum = self.x.binary(Add, Width::W64, plane, Word { offset: 0, ..address });
        self.place(sum.plus(address.offset))
    }

    pub fn shadow_place(&mut self, address: Word) -> Place {
        self.place_in(self.state.base.into(), address)
    }

    pub fn load_at(&mut self, ty: Type, (pointer, offset): Place, skip: u64) -> Value {
        self.x.ins().load(ty, MemFlagsData::new(), pointer, offset + skip as i32)
    }

    pub fn store_at(&mut self, value: Value, (pointer, offset): Place, skip: u64) {
        self.x.ins().store(MemFlagsData::new(), value, pointer, offset + skip as i32);
    }

    /// Stores a value of 16 bytes, or its first 1, 2, 4 or 8, as often as it takes to fill `size`.
    pub fn fill(&mut self, place: Place, size: u64, value: Value) {
        let unit = u64::from(self.x.value_type(value).bytes());
        for skip in (0..size).step_by(unit as usize) {
            self.store_at(value, place, skip.min(size - unit));
        }
    }

    pub fn fill_shadow(&mut self, address: Word, size: u64, byte: u8) {
        let value = if size >= 16 {
            self.vector_constant([byte; 16])
        } else {
            self.x.narrow(Word::constant(u64::from_le_bytes([byte; 8])), Width::of_bytes(1 << size.ilog2()))
        };
        let place = self.shadow_place(address);
        self.fill(place, size, value);
    }

    /// The shadow of up to eight bytes. For more, something that is zero if the shadow is.
    pub fn load_shadow(&mut self, address: Word, size: u64) -> Word {
        let place = self.shadow_place(address);
        let (ty, unit) =
            if size > 16 { (I8X16, 16) } else { (type_of(Width::of_bytes(size.min(8) as usize)), 8) };
        let mut any = self.load_at(ty, place, 0);
        for skip in (unit..size).step_by(unit as usize) {
            let part = self.load_at(ty, place, skip.min(size - unit));
            any = self.x.ins().bor(any, part);
        }
        if size > 16 { self.x.ins().vany_true(any) } else { any }.into()
    }

    fn is_checked(&self, address: Word, size: u64) -> bool {
        self.state.checked.iter().any(|&checked| covers(checked, (address, size)))
    }

    fn mark_checked(&mut self, address: Word, size: u64) {
        if self.state.checked.len() == MAX_CHECKED {
            self.state.checked.remove(0);
        }
        self.state.checked.push((address, size));
    }

    /// For after a helper may have stored undefined bits, or stored below the stack pointer.
    pub fn forget_memory(&mut self) {
        self.state.checked.clear();
        self.state.forget(Slot::STACK_LOW.into());
        self.state.addressability = None;
    }

    /// Speculates that memory is defined, and starts the site of the access to it.
    pub fn require_defined_memory(&mut self, address: Word, size: u64) {
        self.site();
        if !self.is_checked(address, size) {
            let shadow = self.load_shadow(address, size);
            self.doubt(shadow);
            self.mark_checked(address, size);
        }
    }

    pub fn fail_if_helper_did(&mut self) {
        let failed = self.helper_result(0);
        self.fail_if(failed, Cause::Unexpected);
    }

    /// What is loaded for a vector instruction goes straight to a vector register.
    fn loaded_type(&self, width: Width) -> Type {
        if self.loads_for_vector && width >= Width::W32 {
            super::vector::float_of(width)
        } else {
            type_of(width)
        }
    }

    pub fn load(&mut self, address: Word, width: Width) -> Shadowed<Word> {
        let expects_undefined = self.noted(self.node.notes.undefined_memory) && self.escape.is_none();
        if !expects_undefined || self.is_checked(address, width.bytes()) {
            self.require_defined_memory(address, width.bytes());
            self.note_read(Some((address, width.bytes())));
            let place = self.place(address);
            return defined(Word::from(match self.loads_whole && !self.loads_for_vector {
                true => self.x.load_extended(width, place.0, place.1),
                false => self.load_at(self.loaded_type(width), place, 0),
            }));
        }
        self.site();
        self.note_read(None);
        let [stack, frame] = [Slot::RSP, Slot::RBP].map(|slot| self.bits(slot));
        let (undefined, place) = (self.load_shadow(address, width.bytes()), self.place(address));
        let bits = self.load_at(type_of(width), place, 0).into();
        let resolve = |this: &mut Self| {
            this.call_helper(Helper::Load(width), &[address, Word::constant(this.pc()), stack, frame]);
            this.fail_if_helper_did();
            [this.helper_result(1)]
        };
        let [origins] = self.branch(undefined, resolve, |_| [Word::ZERO]);
        Shadowed { bits, undefined, origins: if self.region.origins { origins } else { Word::ZERO } }
    }

    /// How far below the stack pointer an address is, if it is known to be in the current frame.
    fn depth_in_frame(&mut self, address: Word) -> Option<u64> {
        let above = address.distance_from(self.state.current[Slot::RSP.index()]?)?;
        (-(RED_ZONE as i64)..FRAME_REACH).contains(&above).then(|| above.min(0).unsigned_abs())
    }

    /// Stores defined data by calling `write`, and defines the bytes.
    pub fn store_defined(&mut self, address: Word, size: u64, write: impl FnOnce(&mut Self, Place)) {
        let (checked, depth) = (self.is_checked(address, size), self.depth_in_frame(address));
        let first_store = self.noted(self.node.notes.undefined_memory) && !checked;
        if depth.is_some() {
            self.site();
            if !checked && !self.frames_are_addressable() {
                self.require_a_bits(address, size, false);
            }
        } else if first_store {
            self.require_addressable(address, size);
        } else {
            self.require_defined_memory(address, size);
        }
        self.settle_doubt();
        let place = self.place(address);
        write(self, place);
        if !checked && (depth.is_some() || first_store) {
            self.fill_shadow(address, size, 0);
            self.mark_checked(address, size);
        }
        self.state.stack_used = self.state.stack_used.max(depth.unwrap_or(0));
        if depth.is_some() { self.note_stack_written((address, size), true) } else { self.commit() }
    }

    /// Speculates that bytes are addressable and not below the stack pointer.
    pub fn require_addressable(&mut self, address: Word, size: u64) {
        self.site();
        self.require_a_bits(address, size, true);
    }

    fn frames_are_addressable(&self) -> bool {
        self.node.notes.stack_mode == StackMode::Ordinary
    }

    /// `may_be_anywhere` unless the address is known to be in the current frame.
    fn require_a_bits(&mut self, address: Word, size: u64, may_be_anywhere: bool) {
        for skip in (0..size).step_by(32) {
            let (part, size) = (address.plus(skip), size.min(32));
            let known = self.state.addressability.filter(|&(start, _)| covers((start, A_BITS), (part, size)));
            let (start, bits) = known.unwrap_or_else(|| {
                if may_be_anywhere {
                    self.require_not_below_stack(part);
                }
                (part, self.load_addressability(part))
            });
            if may_be_anywhere {
                self.state.addressability = Some((start, bits));
            }
            let mask = ((1 << size) - 1) << part.offset.wrapping_sub(start.offset);
            let forbidden = self.x.binary(
                And,
                if mask >> 32 == 0 { Width::W32 } else { Width::W64 },
                bits,
                Word::constant(mask),
            );
            self.doubt(forbidden);
        }
    }

    fn require_not_below_stack(&mut self, address: Word) {
        // The emulator's own memory is protected by its lack of a V plane.
        self.load_shadow(address, 1);
        let at = self.x.wide(address).into();
        let top = self.bits(Slot::RSP).plus(u64::MAX);
        let depth = self.x.binary(BinaryOp::Sub, Width::W64, top, at);
        let below_stack = self.x.below(depth, Word::constant(STACK_REACH + A_BITS));
        self.fail_if(below_stack, self.irregular());
    }

    /// The A bits from an address.
    fn load_addressability(&mut self, address: Word) -> Word {
        let at = self.x.wide(address).into();
        let (byte, bit) =
            (self.x.with(ShiftRight, at, 3), self.x.binary(And, Width::W32, at, Word::constant(7)));
        let plane = self.x.wide(Word::constant(A_PLANE)).into();
        let place = self.place_in(plane, byte);
        let word = self.load_at(type_of(Width::W64), place, 0).into();
        self.x.binary(ShiftRight, Width::W64, word, bit)
    }

    pub fn store_bits(&mut self, place: Place, width: Width, bits: Word) {
        let float = self.x.as_float(bits).filter(|_| self.x.width_of(bits) == width);
        let value = float.unwrap_or_else(|| self.x.narrow(bits, width));
        self.store_at(value, place, 0);
    }

    pub fn store(&mut self, address: Word, width: Width, value: Shadowed<Word>) {
        let (size, undefined) = (width.bytes(), self.x.truncate(value.undefined, width));
        let regular = !self.noted(self.node.notes.irregular) || self.escape.is_some();
        if undefined == Word::ZERO && regular {
            return self
                .store_defined(address, size, |this, place| this.store_bits(place, width, value.bits));
        }
        let helper = (Helper::Store(width), &[address, value.bits, undefined, value.origins][..]);
        self.store_carefully((address, size), undefined, helper, |this, place| {
            this.store_bits(place, width, value.bits)
        });
    }

    /// Calls the helper if the value is `undefined` or the memory is, and otherwise `write`.
    pub fn store_carefully(
        &mut self,
        (address, size): Extent,
        undefined: Word,
        (helper, arguments): (Helper, &[Word]),
        write: impl FnOnce(&mut Self, Place),
    ) {
        // The helper looks at the stack pointer.
        self.store_values(Slot::RSP.into());
        self.site();
        self.settle_doubt();
        let in_frame = self.depth_in_frame(address) == Some(0) && self.frames_are_addressable();
        let old = if in_frame { Word::ZERO } else { self.load_shadow(address, size) };
        let either = self.x.binary(Or, self.x.width_of(old).max(self.x.width_of(undefined)), old, undefined);
        let call = |this: &mut Self| {
            this.call_helper(helper, arguments);
            this.fail_if_helper_did();
            []
        };
        self.branch(either, call, |this| {
            let place = this.place(address);
            write(this, place);
            if in_frame {
                this.fill_shadow(address, size, 0);
            }
            []
        });
        self.commit();
        if in_frame { self.state.checked.clear() } else { self.forget_memory() }
    }

    /// The store of a push, which is always addressable.
    pub fn store_pushed(&mut self, address: Word, value: Shadowed<Word>) {
        self.site();
        self.settle_doubt();
        let place = self.place(address);
        self.store_bits(place, Width::W64, value.bits);
        self.fill_shadow(address, 8, 0);
        self.note_stack_written((address, 8), true);
        if value.undefined == Word::ZERO {
            return self.mark_checked(address, 8);
        }
        let call = |this: &mut Self| {
            this.call_helper(Helper::Push, &[address, value.bits, value.undefined, value.origins]);
            []
        };
        self.branch(value.undefined, call, |_| []);
        self.state.checked.clear();
    }

    /// Locked instructions on undefined bits are rare, and go to the interpreter each time.
    pub fn store_if_unchanged(
        &mut self,
        address: Word,
        width: Width,
        value: Shadowed<Word>,
        loaded: Shadowed<Word>,
    ) {
        let undefined = self.x.binary(Or, width, value.undefined, loaded.undefined);
        self.doubt(undefined);
        self.site();
        self.settle_doubt();
        let (pointer, expected, new) =
            (self.x.wide(address), self.x.narrow(loaded.bits, width), self.x.narrow(value.bits, width));
        let found = self.x.ins().atomic_cas(MemFlagsData::new(), pointer, expected, new);
        let changed = self.x.compare(IntCC::NotEqual, width, found.into(), loaded.bits);
        self.fail_if(changed, Cause::Unexpected);
        self.commit();
    }

    pub fn check_code(&mut self, offset: u16, width: Width, expected: u64) {
        self.site();
        self.note_read(None);
        let place = self.place(Word::constant(self.node.block.start + u64::from(offset)));
        let found = self.load_at(type_of(width), place, 0).into();
        let changed = self.x.compare(IntCC::NotEqual, width, found, Word::constant(expected));
        self.fail_if(changed, Cause::Unexpected);
    }

    pub fn test_watch(&mut self, address: Address, bytes: u8, write: bool) {
        self.site();
        let address = self.sum(address).bits;
        let index = self.x.binary(And, Width::W32, address, Word::constant(tables::WATCHED_SPAN - 1));
        let table =
            Word::from(self.state.base).plus(tables::displacement(tables::watched_sizes(write)) as u64);
        let entry = self.x.binary(Add, Width::W64, table, index);
        let place = self.place(entry);
        let sizes = self.load_at(type_of(Width::W8), place, 0).into();
        let is_watched = self.x.binary(And, Width::W32, sizes, Word::constant(bytes.into()));
        self.fail_if(is_watched, Cause::Planned);
    }

    pub fn require_aligned(&mut self, address: Word, bytes: u8, aligned: bool) {
        if aligned {
            let excess = self.x.binary(And, Width::W32, address, Word::constant(u64::from(bytes) - 1));
            self.fail_if(excess, Cause::Unexpected);
        }
    }

    pub fn load_vector(&mut self, dst: Slot, bytes: u8, upper: Upper, aligned: bool, address: Word) {
        self.require_aligned(address, bytes, aligned);
        self.require_defined_memory(address, bytes.into());
        self.note_read(Some((address, bytes.into())));
        let place = self.place(address);
        let parts = self.load_parts(place, bytes);
        self.set_vector(dst, &parts, upper);
    }

    /// Each 16 bytes, with zeros after fewer.
    pub fn load_parts(&mut self, place: Place, bytes: u8) -> Vec<Value> {
        if bytes < 16 {
            let word = self.load_at(self.loaded_type(Width::of_bytes(bytes.into())), place, 0);
            vec![self.vector_of_word(word.into())]
        } else {
            (0..bytes).step_by(16).map(|skip| self.load_at(I64X2, place, skip.into())).collect()
        }
    }

    pub fn store_vector(&mut self, src: Slot, bytes: u8, aligned: bool, address: Word) {
        self.require_aligned(address, bytes, aligned);
        self.store_defined(address, bytes.into(), |this, place| this.write_vector_data(src, bytes, place));
    }

    /// A store that faults in its last part must not have written its first.
    pub fn probe_last_byte(&mut self, place: Place, size: u64) {
        let last = self.load_at(type_of(Width::W8), place, size - 1);
        self.store_at(last, place, size - 1);
    }

    pub fn write_vector_data(&mut self, src: Slot, bytes: u8, place: Place) {
        if bytes < 16 {
            let (low, width) = (self.chunk(src, 0), Width::of_bytes(bytes.into()));
            let word = self.lane_word(low, width, 0);
            return self.store_bits(place, width, word);
        }
        if bytes > 16 {
            self.probe_last_byte(place, bytes.into());
        }
        for part in 0..usize::from(bytes / 16) {
            let value = self.chunk(src, part);
            self.store_at(value, place, 16 * part as u64);
        }
    }
}
