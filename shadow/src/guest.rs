//! The running thread and its memory, with the loads and stores that instructions make.

use crate::host::{Plane, Planes};
use crate::layout::{RED_ZONE, STACK_REACH, in_window};

use crate::{Fault, Load, Memory, StackMode, branch_of};
use cpu::ir::Width;
use cpu::{Cpu, Origin, Value, VectorValue};
use std::io;

pub struct Guest {
    /// The running thread. Compiled code finds it at a fixed address, so change it in place.
    pub cpu: &'static mut Cpu,
    pub memory: Memory,
    /// It only ever rises.
    pub stack_mode: StackMode,
}

/// Whether an access kept to addressable memory. One that did not is still carried out: it reads
/// defined bytes, and leaves unaddressable ones as they are in the planes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[must_use]
pub enum Access {
    Valid,
    Invalid,
}

/// A mask of the low `count` bits, for 1 to 64.
#[inline(always)]
fn low_bits(count: u64) -> u64 {
    u64::MAX >> (64 - count)
}

/// The number and the shadow of each four bytes that have undefined bits.
#[inline(always)]
fn undefined_lanes(undefined: &[u8]) -> impl Iterator<Item = (usize, u32)> {
    let (whole, rest) = undefined.as_chunks();
    let last =
        (!rest.is_empty()).then(|| rest.iter().rev().fold(0, |lane, &byte| lane << 8 | u32::from(byte)));
    whole.iter().map(|&lane| u32::from_le_bytes(lane)).chain(last).enumerate().filter(|&(_, lane)| lane != 0)
}

impl Guest {
    /// Maps the shadow planes and installs the fault handler. A process can do this once.
    pub fn new() -> io::Result<Guest> {
        if !cpu::vector::host_is_supported() {
            return Err(io::Error::other("this processor lacks AVX2, BMI2, FMA, F16C, AES-NI or PCLMULQDQ"));
        }
        let (planes, cpu) = Planes::map()?;
        Ok(Guest { cpu, memory: Memory::new(planes), stack_mode: StackMode::Ordinary })
    }

    #[inline(always)]
    fn shadow_word(&self, address: u64) -> u64 {
        u64::from_le_bytes(self.memory.planes.read(Plane::V, address))
    }

    /// The value at `address`, if it is all defined and reading it does not fault.
    #[inline(always)]
    pub fn load_defined(&self, address: u64, width: Width) -> Option<u64> {
        if !in_window(address, 8) || self.shadow_word(address) & width.mask() != 0 {
            return None;
        }
        self.memory.read(address, width).ok()
    }

    /// Stores a defined value over defined bytes. Otherwise it does nothing, and returns false.
    #[inline(always)]
    pub fn overwrite_defined(&mut self, address: u64, width: Width, bits: u64) -> bool {
        in_window(address, 8)
            && self.shadow_word(address) & width.mask() == 0
            && self.memory.planes.store(address, width, bits).is_ok()
    }

    /// Whether up to 32 bytes may be written. Rare cases may count as not.
    #[inline(always)]
    pub fn is_plainly_addressable(&self, address: u64, size: u64) -> bool {
        in_window(address, 32)
            && self.memory.a_bits(address) & low_bits(size) == 0
            && !(RED_ZONE + 1..=STACK_REACH).contains(&self.depth_below_stack_pointer(address))
    }

    /// Defines bytes that are plainly addressable, and have just been written.
    #[inline(always)]
    pub fn mark_initialised<const N: usize>(&mut self, address: u64) {
        self.memory.planes.write(Plane::V, address, [0; N]);
        if self.depth_below_stack_pointer(address) <= RED_ZONE {
            self.note_stack_used(address);
        }
    }

    /// Stores a defined value over plainly addressable bytes. Otherwise it does nothing, and returns false.
    #[inline]
    pub fn initialise(&mut self, address: u64, width: Width, bits: u64) -> bool {
        let stored = self.is_plainly_addressable(address, width.bytes())
            && self.memory.planes.store(address, width, bits).is_ok();
        match width {
            _ if !stored => {}
            Width::W8 => self.mark_initialised::<1>(address),
            Width::W16 => self.mark_initialised::<2>(address),
            Width::W32 => self.mark_initialised::<4>(address),
            Width::W64 => self.mark_initialised::<8>(address),
        }
        stored
    }

    /// Stores a defined word that the stack pointer is about to cover. False if that faults.
    #[inline(always)]
    pub fn push_defined(&mut self, address: u64, bits: u64) -> bool {
        let stored = self.memory.planes.store(address, Width::W64, bits).is_ok();
        if stored {
            self.memory.planes.write(Plane::V, address, [0; 8]);
        }
        stored
    }

    /// Stores a word that the stack pointer is about to cover.
    pub fn push(&mut self, address: u64, value: Value) -> Result<(), Fault> {
        self.memory.planes.store(address, Width::W64, value.bits)?;
        self.store_shadow(address, &value.undefined.to_le_bytes(), &VectorValue::from(value).origins);
        Ok(())
    }

    /// A bit for each of up to 64 bytes, set if the running thread may not touch it.
    #[inline(always)]
    pub fn unaddressable_bytes(&self, address: u64, size: u64) -> u64 {
        let is_plain = size <= 32 && self.is_plainly_addressable(address, size);
        if is_plain { 0 } else { self.find_unaddressable_bytes(address, size) }
    }

    #[inline(never)]
    fn find_unaddressable_bytes(&self, address: u64, size: u64) -> u64 {
        if !in_window(address, size) {
            return 0;
        }
        let floor = self.stack_floor(address).filter(|&floor| address < floor);
        let dead_stack = floor.map_or(0, |floor| low_bits((floor - address).min(size)));
        let high = if size > 32 { self.memory.a_bits(address + 32) << 32 } else { 0 };
        (self.memory.a_bits(address) & low_bits(32) | high) & low_bits(size) | dead_stack
    }

    /// The bytes that a load may not read. An aligned load that is partly addressable is valid,
    /// because optimised string code reads whole words.
    #[inline(always)]
    fn forbidden_reads(&self, address: u64, size: u64) -> u64 {
        let bad = self.unaddressable_bytes(address, size);
        let whole_word = size >= 4 && size.is_power_of_two() && address & (size - 1) == 0;
        if whole_word && bad != low_bits(size) && self.memory.partial_loads_ok { 0 } else { bad }
    }

    #[inline(always)]
    pub fn load(&mut self, address: u64, width: Width) -> Result<(Value, Access), Fault> {
        let (bits, size) = (self.memory.read(address, width)?, width.bytes());
        self.memory.adopt_others_writes(address, size);
        let undefined = self.shadow_word(address) & width.mask();
        if undefined == 0 {
            return Ok((Value::defined(bits), Access::Valid));
        }
        if self.forbidden_reads(address, size) != 0 {
            return Ok((Value::defined(bits), Access::Invalid));
        }
        let mut loaded = VectorValue { bits: bits.into(), undefined: undefined.into(), ..Default::default() };
        self.load_origins(address, &undefined.to_le_bytes()[..size as usize], &mut loaded.origins);
        Ok((loaded.low(), Access::Valid))
    }

    /// Gives each four bytes of a load their origin, as [`VectorValue`] keeps them.
    #[inline(always)]
    fn load_origins(&mut self, address: u64, undefined: &[u8], origins: &mut [Origin; 16]) {
        if self.memory.origins.enabled {
            for (lane, shadow) in undefined_lanes(undefined) {
                let first = shadow.trailing_zeros() / 8;
                origins[lane] =
                    self.origin_at(address + 4 * lane as u64 + u64::from(first)).plus(-(first as i32));
            }
            self.memory.planes.inline_mut().record_load(address, undefined.len() as u64, origins);
        }
    }

    /// The origin of one byte of a load of up to four, which is remembered as an instruction's would be.
    pub fn loaded_origin(&mut self, address: u64, size: u64, byte: usize) -> Origin {
        let (mut undefined, mut origins) = ([0; 4], [Origin::UNKNOWN; 16]);
        undefined[byte] = 0xff;
        self.load_origins(address, &undefined[..size as usize], &mut origins);
        origins[0].plus(byte as i32)
    }

    /// The loads that gave a register bits of this origin and are still remembered, latest first.
    /// Spills and arguments pass through the stack, so the last load from elsewhere is among them.
    pub fn last_loads(&self, origin: Origin) -> impl Iterator<Item = Load> + use<> {
        let state = self.memory.planes.inline();
        [state.last_load(origin, |_| true), state.last_load(origin, |address| !self.on_own_stack(address))]
            .into_iter()
            .flatten()
    }

    /// Call before compiled code runs, since mappings and the journal may have changed.
    #[inline]
    pub fn prepare_inline_state(&mut self) {
        let range =
            if self.memory.journal.is_some() { 0..u64::MAX } else { self.memory.mappings.shared_extent() };
        let state = self.memory.planes.inline_mut();
        (state.watched_start, state.watched_length) = (range.start, range.end - range.start);
    }

    /// Loads up to 64 bytes into a value that is all zeros.
    #[inline(always)]
    pub fn load_bytes(
        &mut self,
        address: u64,
        bytes: usize,
        value: &mut VectorValue,
    ) -> Result<Access, Fault> {
        let (bits, undefined) = (&mut value.bits.0[..bytes], &mut value.undefined.0[..bytes]);
        let size = bits.len() as u64;
        bits.copy_from_slice(self.memory.bytes(address, size)?);
        self.memory.adopt_others_writes(address, size);
        undefined.copy_from_slice(self.memory.shadow(address, size));
        if undefined_lanes(undefined).next().is_none() {
            return Ok(Access::Valid);
        }
        if self.forbidden_reads(address, size) != 0 {
            undefined.fill(0);
            return Ok(Access::Invalid);
        }
        self.load_origins(address, undefined, &mut value.origins);
        Ok(Access::Valid)
    }

    #[inline(always)]
    pub fn store(&mut self, address: u64, width: Width, value: Value) -> Result<Access, Fault> {
        self.memory.planes.store(address, width, value.bits)?;
        Ok(self.mark_stored(address, width, value))
    }

    /// The shadow's part of a store whose bits are in memory already.
    #[inline(always)]
    pub fn mark_stored(&mut self, address: u64, width: Width, value: Value) -> Access {
        let (undefined, origins) = (value.undefined.to_le_bytes(), VectorValue::from(value).origins);
        match width {
            Width::W8 => self.finish_store(address, &undefined[..1], &origins),
            Width::W16 => self.finish_store(address, &undefined[..2], &origins),
            Width::W32 => self.finish_store(address, &undefined[..4], &origins),
            Width::W64 => self.finish_store(address, &undefined, &origins),
        }
    }

    /// Stores the low `bytes` of a value.
    #[inline(always)]
    pub fn store_bytes(&mut self, address: u64, bytes: usize, value: &VectorValue) -> Result<Access, Fault> {
        self.memory.bytes_mut(address, bytes as u64)?.copy_from_slice(&value.bits.0[..bytes]);
        Ok(self.finish_store(address, &value.undefined.0[..bytes], &value.origins))
    }

    /// If a store of this shadow would let the outcome of a branch leave the stack, that branch's origin.
    #[inline(always)]
    pub fn escaping_branch(&self, address: u64, undefined: &[u8], origins: &[Origin]) -> Option<Origin> {
        let mut stored = undefined_lanes(undefined).map(|(lane, _)| origins[lane]);
        stored.find(|&origin| branch_of(origin).is_some()).filter(|_| !self.stack_extent().contains(&address))
    }

    /// Makes more bits of a byte undefined. If it had some, it keeps their origin.
    pub fn add_undefined_bits(&mut self, address: u64, bits: u8, origin: Origin) {
        let old = self.memory.shadowed_byte(address).undefined;
        let origin = if old == 0 { origin } else { self.origin_at(address) };
        let _ = self.finish_store(address, &[old | bits], &[origin]);
    }

    #[inline(always)]
    fn finish_store(&mut self, address: u64, undefined: &[u8], origins: &[Origin]) -> Access {
        let size = undefined.len() as u64;
        let any = |bytes: &[u8]| undefined_lanes(bytes).next().is_some();
        let (was_undefined, is_undefined) =
            (any(self.memory.planes.slice(Plane::V, address, size)), any(undefined));
        if !was_undefined && !is_undefined {
            return Access::Valid;
        }
        let bad = if was_undefined { self.unaddressable_bytes(address, size) } else { 0 };
        if self.depth_below_stack_pointer(address) <= RED_ZONE {
            self.note_red_zone_store(address, is_undefined);
        }
        self.store_shadow(address, undefined, origins);
        if is_undefined && !self.on_own_stack(address) {
            self.memory.remember_if_shared(address, size);
        }
        if bad == 0 {
            return Access::Valid;
        }
        for byte in (0..size).filter(|byte| bad >> byte & 1 != 0) {
            self.memory.planes.write(Plane::V, address + byte, [0xff]);
        }
        Access::Invalid
    }

    #[inline(always)]
    fn store_shadow(&mut self, address: u64, undefined: &[u8], origins: &[Origin]) {
        self.memory.planes.slice_mut(Plane::V, address, undefined.len() as u64).copy_from_slice(undefined);
        for (lane, shadow) in undefined_lanes(undefined) {
            let first = shadow.trailing_zeros() / 8;
            let (start, shadow) = (address + 4 * lane as u64 + u64::from(first), shadow >> (8 * first));
            let origin =
                self.memory.journal_write(start, &shadow.to_le_bytes(), origins[lane].plus(first as i32));
            self.memory.store_origin(start, origin);
            // A lane that is not aligned spills into the next word of the plane.
            let spill = 4 - start as usize % 4;
            if u64::from(shadow) >> (8 * spill) != 0 {
                self.memory.store_origin(start + spill as u64, origin.plus(spill as i32));
            }
        }
    }
}
