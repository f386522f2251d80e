//! Loads and stores, with their shadow tests.
//!
//! Each access reads the V plane, then touches the data, and only then writes the V plane. So a
//! wild pointer faults before it changes anything.

use super::shadows::Stored;
use super::{Translator, defined};
use crate::blocks::Hazards;
use crate::host::tables;
use crate::optimiser::deopt::Cause;
use crate::optimiser::emit::{MemOperand, Word, float_of, type_of};
use crate::optimiser::registers::covers;
use cpu::Slot;
use cpu::ir::BinaryOp::*;
use cpu::ir::Width;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData};
use shadow::StackMode;
use shadow::layout::{A_PLANE, STACK_REACH};
use shadow::rules::{Bits, Shadowed};

/// One load of the A plane tells of this many bytes.
const A_BITS: u64 = 56;
/// Remembering more ranges finds little more.
const MAX_CHECKED: usize = 24;

/// An address that is known to be in the current frame or its red zone.
#[derive(Clone, Copy)]
pub struct InFrame {
    /// How far it is below the stack pointer.
    pub depth: u64,
    pub is_addressable: bool,
}

impl Translator<'_> {
    /// The address in a slot. The interpreter reports it if it has undefined bits.
    pub fn address_in(&mut self, slot: Slot) -> Word {
        let address = self.read(slot);
        self.defer_guard(address.undefined);
        address.bits
    }

    pub fn in_frame(&self, address: Word) -> Option<InFrame> {
        let above = address.distance_from(self.state.current[Slot::RSP.index()]?)?;
        let (depth, is_addressable) =
            (above.min(0).unsigned_abs(), self.node.stack_mode.proves_addressable(above));
        StackMode::is_in_frame(above).then_some(InFrame { depth, is_addressable })
    }

    /// Whether a load must carry its shadow and origins. If not, this has speculated that it has none.
    pub fn begin_load(&mut self, address: Word, size: u64) -> bool {
        let carries_shadow = self.plan.loads_shadows && !self.is_checked(address, size);
        if carries_shadow {
            self.ensure_deopt_point();
        } else {
            self.require_defined_memory(address, size);
        }
        self.note_read((!carries_shadow).then_some((address, size)));
        carries_shadow
    }

    pub fn load_scalar(&mut self, address: Word, width: Width) -> Shadowed<Word> {
        let shadow =
            self.begin_load(address, width.bytes()).then(|| self.x.load_shadow(address, width.bytes()));
        let (place, plan) = (self.x.place(address), self.plan);
        let bits = Word::from(match () {
            _ if plan.loads_for_vector && width >= Width::W32 => self.x.load_at(float_of(width), place, 0),
            _ if plan.loads_whole && !plan.loads_for_vector => self.x.load_extended(width, place.0, place.1),
            _ => self.x.load_at(type_of(width), place, 0),
        });
        let Some(undefined) = shadow else { return defined(bits) };
        Shadowed { bits, undefined, origins: self.load_scalar_origins(address, width, undefined) }
    }

    /// Whether the instruction has made a store that the usual code leaves for: one below the stack pointer that
    /// is not known to be there.
    pub fn stores_irregularly(&self) -> bool {
        self.profiled(self.node.profile.irregular) && self.escape.is_none()
    }

    pub fn store_scalar(&mut self, address: Word, width: Width, value: Shadowed<Word>) {
        let undefined = self.x.truncate(value.undefined, width);
        if undefined == Word::ZERO && !self.stores_irregularly() {
            self.store_defined(address, width.bytes(), |this, place| {
                this.x.store_bits(place, width, value.bits)
            });
        } else {
            self.store_shadowed(
                address,
                width.bytes() as u8,
                Stored::Scalar(Shadowed { undefined, ..value }),
                false,
            );
        }
    }

    /// The store of a push, which is always addressable.
    pub fn push_scalar(&mut self, address: Word, value: Shadowed<Word>) {
        if value.undefined != Word::ZERO {
            return self.store_shadowed(address, 8, Stored::Scalar(value), true);
        }
        self.ensure_deopt_point();
        self.check_deferred();
        let place = self.x.place(address);
        self.x.store_bits(place, Width::W64, value.bits);
        self.x.fill_shadow(address, 8, 0);
        self.note_stack_written((address, 8), true);
        self.mark_checked(address, 8);
    }

    pub fn exit_unless_aligned(&mut self, address: Word, bytes: u8) {
        let excess = self.x.binary(And, Width::W32, address, Word::constant(u64::from(bytes) - 1));
        self.exit_if(excess, Cause::Unexpected);
    }

    /// 1 if an address may be in the red zone or in dead stack, else 0.
    pub fn is_below_stack(&mut self, address: Word) -> Word {
        let (at, top) = (self.x.wide(address).into(), self.bits(Slot::RSP).plus(u64::MAX));
        let depth = self.x.binary(Sub, Width::W64, top, at);
        self.x.below(depth, Word::constant(STACK_REACH + A_BITS))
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
        self.state.ruled_out = self.state.ruled_out.without(Hazards::USED_STACK);
        self.state.addressability = None;
    }

    /// Speculates that memory is defined, and makes sure of a point for the access to it.
    pub fn require_defined_memory(&mut self, address: Word, size: u64) {
        self.ensure_deopt_point();
        if self.is_checked(address, size) {
            return;
        }
        if size > 16 && self.escape.is_none() {
            self.defer_wide_guard(address, size);
        } else {
            let deferred = self.state.deferred;
            let shadow = if size == 4 && deferred != Word::ZERO && self.x.width_of(deferred) == Width::W64 {
                let (pointer, offset) = self.x.shadow_place(address);
                self.x.load_extended(Width::W32, pointer, offset).into()
            } else {
                self.x.load_shadow(address, size)
            };
            self.defer_guard(shadow);
        }
        self.mark_checked(address, size);
    }

    /// Stores defined data by calling `write`, and defines the bytes.
    pub fn store_defined(&mut self, address: Word, size: u64, write: impl FnOnce(&mut Self, MemOperand)) {
        let (checked, frame) = (self.is_checked(address, size), self.in_frame(address));
        let first_store = self.profiled(self.node.profile.undefined_memory) && !checked;
        if let Some(frame) = frame {
            self.ensure_deopt_point();
            if !checked && !frame.is_addressable {
                self.require_a_bits(address, size, false);
            }
        } else if first_store {
            self.require_addressable(address, size);
        } else {
            self.require_defined_memory(address, size);
        }
        self.check_deferred();
        let place = self.x.place(address);
        write(self, place);
        if !checked && (frame.is_some() || first_store) {
            self.x.fill_shadow(address, size, 0);
            self.mark_checked(address, size);
        }
        self.state.stack_used =
            self.state.stack_used.max(frame.map(|frame| frame.depth).filter(|&depth| depth > 0));
        if frame.is_some() { self.note_stack_written((address, size), true) } else { self.commit() }
    }

    /// Speculates that bytes are addressable and not below the stack pointer.
    pub fn require_addressable(&mut self, address: Word, size: u64) {
        self.ensure_deopt_point();
        self.require_a_bits(address, size, true);
    }

    /// `may_be_anywhere` unless the address is known to be in the current frame.
    fn require_a_bits(&mut self, address: Word, size: u64, may_be_anywhere: bool) {
        for skip in (0..size).step_by(32) {
            let (part, size) = (address.plus(skip), (size - skip).min(32));
            let known = self.state.addressability.filter(|&(start, _)| covers((start, A_BITS), (part, size)));
            let (start, bits) = known.unwrap_or_else(|| {
                if may_be_anywhere {
                    // The emulator's own memory is protected by its lack of a V plane.
                    self.x.load_shadow(part, 1);
                    let is_below = self.is_below_stack(part);
                    self.exit_if_irregular(is_below);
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
            self.defer_guard(forbidden);
        }
    }

    /// The A bits from an address.
    pub fn load_addressability(&mut self, address: Word) -> Word {
        let at = self.x.wide(address).into();
        let (byte, bit) =
            (self.x.with(ShiftRight, at, 3), self.x.binary(And, Width::W32, at, Word::constant(7)));
        let plane = self.x.wide(Word::constant(A_PLANE)).into();
        let place = self.x.place_in(plane, byte);
        let word = self.x.load_at(type_of(Width::W64), place, 0).into();
        self.x.binary(ShiftRight, Width::W64, word, bit)
    }

    /// Zero if no other process can see the guest's stores. Its threads take turns, and so need no lock.
    pub fn shares_memory(&mut self) -> Word {
        self.x.load_field(tables::inline_field(std::mem::offset_of!(
            shadow::inline::InlineState,
            watched_length
        )))
    }

    /// Locked instructions on undefined bits are rare, and go to the interpreter each time.
    pub fn store_atomically(
        &mut self,
        address: Word,
        width: Width,
        value: Shadowed<Word>,
        loaded: Shadowed<Word>,
    ) {
        let undefined = self.x.binary(Or, width, value.undefined, loaded.undefined);
        self.defer_guard(undefined);
        self.ensure_deopt_point();
        self.check_deferred();
        let exchange = |this: &mut Self| {
            let (pointer, expected, new) =
                (this.x.wide(address), this.x.narrow(loaded.bits, width), this.x.narrow(value.bits, width));
            let found = this.x.ins().atomic_cas(MemFlagsData::new(), pointer, expected, new);
            let changed = this.x.compare(IntCC::NotEqual, width, found.into(), loaded.bits);
            this.exit_if(changed, Cause::Unexpected);
        };
        let is_shared = self.shares_memory();
        self.either(&[is_shared], exchange, |this| {
            let place = this.x.place(address);
            this.x.store_bits(place, width, value.bits);
        });
        self.commit();
    }

    pub fn compare_code(&mut self, offset: u16, width: Width, expected: u64) {
        self.ensure_deopt_point();
        self.note_read(None);
        let code = Word::constant(self.node.block.start + u64::from(offset));
        let place = self.x.place(code);
        let found = self.x.load_at(type_of(width), place, 0).into();
        let changed = self.x.compare(IntCC::NotEqual, width, found, Word::constant(expected));
        self.exit_if(changed, Cause::Unexpected);
    }

    pub fn exit_if_watched(&mut self, address: Word, bytes: u8, write: bool) {
        let index = self.x.binary(And, Width::W32, address, Word::constant(tables::WATCHED_SPAN - 1));
        let table = Word::from(self.x.base).plus(tables::displacement(tables::watched_sizes(write)) as u64);
        let entry = self.x.binary(Add, Width::W64, table, index);
        let place = self.x.place(entry);
        let sizes = self.x.load_at(type_of(Width::W8), place, 0).into();
        let is_watched = self.x.binary(And, Width::W32, sizes, Word::constant(bytes.into()));
        self.exit_if(is_watched, Cause::Planned);
    }
}
