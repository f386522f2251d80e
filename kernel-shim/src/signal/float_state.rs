//! The floating-point and vector part of a signal frame: an `xsave` image with Linux's marks.

use crate::user_memory::UserMemory;
use cpu::xsave::{self, Area};
use cpu::{Cpu, VectorValue};
use shadow::{Fault, Guest, Memory};

/// Bytes of the image that the hardware leaves to software.
const DESCRIPTION: u64 = 464;
const OPENING_MARK: u32 = 0x4650_5853;
const CLOSING_MARK: u32 = 0x4650_5845;

/// Guest memory from `address`, reached with its shadow but without checks, as the kernel does.
pub(super) struct Unchecked<'a> {
    pub memory: &'a mut Memory,
    pub address: u64,
}

impl Area for Unchecked<'_> {
    type Error = Fault;
    const INVALID: Fault = Fault::Protection;

    fn load(&mut self, offset: u64, bytes: usize) -> Result<VectorValue, Fault> {
        let (address, mut value) = (self.address.wrapping_add(offset), VectorValue::default());
        value.bits.0[..bytes].copy_from_slice(self.memory.bytes(address, bytes as u64)?);
        value.undefined.0[..bytes].copy_from_slice(self.memory.shadow(address, bytes as u64));
        let undefined = value.undefined;
        if undefined == cpu::vector::Vector::ZERO {
            return Ok(value);
        }
        for (lane, shadow) in undefined.0[..bytes].chunks(4).enumerate() {
            if let Some(byte) = shadow.iter().position(|&byte| byte != 0).map(|first| 4 * lane + first) {
                value.set_origin_at(byte, self.memory.origin_at(address + byte as u64));
            }
        }
        Ok(value)
    }

    fn store(&mut self, offset: u64, bytes: usize, value: &VectorValue) -> Result<(), Fault> {
        let address = self.address.wrapping_add(offset);
        match self.plain_bytes(offset, bytes) {
            Some(plain) => plain.copy_from_slice(&value.bits.0[..bytes]),
            None => self.memory.write(address, &value.bits.0[..bytes])?,
        }
        if value.undefined == cpu::vector::Vector::ZERO {
            return Ok(());
        }
        for (lane, shadow) in value.undefined.0[..bytes].chunks(4).enumerate() {
            if shadow.iter().any(|&byte| byte != 0) {
                let (word, length) = (address + 4 * lane as u64, shadow.len() as u64);
                self.memory.shadow_mut(word, length).copy_from_slice(shadow);
                self.memory.set_origin(word, length, value.origins[lane]);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn plain_bytes(&mut self, offset: u64, bytes: usize) -> Option<&mut [u8]> {
        let (address, length) = (self.address.wrapping_add(offset), bytes as u64);
        let is_defined = shadow::bytes::is_zero(self.memory.shadow(address, length));
        self.memory.bytes_mut(address, length).ok().filter(|_| is_defined)
    }
}

/// What a frame holds: the `advertised` components, and the others too once the guest uses them.
pub(super) fn components_to_save(cpu: &Cpu, advertised: u64) -> u64 {
    match xsave::in_use(cpu, xsave::ALL & !advertised) {
        0 => advertised,
        xsave::AVX => advertised | xsave::AVX,
        _ => xsave::ALL,
    }
}

/// The room that the image of `components` takes, with its closing mark.
pub(super) fn size(components: u64) -> u64 {
    xsave::size(components) + 4
}

pub(super) fn save(guest: &mut Guest, address: u64, components: u64) -> Result<(), Fault> {
    let (memory, image_size) = (&mut guest.memory, xsave::size(components));
    memory.bytes_mut(address, image_size)?.fill(0);
    memory.define(address, image_size);
    let description = [size(components) << 32 | u64::from(OPENING_MARK), components, image_size];
    memory.write_words(address + DESCRIPTION, &description)?;
    memory.write_u32(address + image_size, CLOSING_MARK)?;
    xsave::save(guest.cpu, &mut Unchecked { memory, address }, components, false)
}

/// A frame that the guest made up itself may have no image, or only that of `fxsave`.
pub(super) fn restore(guest: &mut Guest, address: u64) -> Result<(), Fault> {
    if address != 0 && guest.memory.u32_at(address.wrapping_add(DESCRIPTION))? == OPENING_MARK {
        let mut image = Unchecked { memory: &mut guest.memory, address };
        return xsave::restore(guest.cpu, &mut image, xsave::ALL, xsave::ALL);
    }
    reset(guest.cpu, xsave::ALL);
    let present = if address == 0 { 0 } else { xsave::LEGACY };
    xsave::restore_registers(guest.cpu, &mut Unchecked { memory: &mut guest.memory, address }, present, None)
}

/// The state in which a handler starts.
pub(super) fn reset(cpu: &mut Cpu, components: u64) {
    xsave::initialise(cpu, components);
    cpu.mxcsr = Cpu::DEFAULT_MXCSR;
}
