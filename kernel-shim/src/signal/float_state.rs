//! The floating-point and vector part of a signal frame.

use super::frame::{store_shadowed, word_origin};
use crate::syscall::Detour;
use crate::user_memory::UserMemory;
use cpu::ir::Upper;
use cpu::{Cpu, Slot, VectorValue};
use shadow::Guest;

pub(super) fn size(_cpu: &Cpu) -> u64 {
    832
}

fn halves(area: u64, register: usize) -> [u64; 2] {
    [160, 576].map(|base| area + base + 16 * register as u64)
}

pub(super) fn save(guest: &mut Guest, area: u64) -> Result<(), Detour> {
    guest.memory.write(area, &[0; 832])?;
    guest.memory.write_u32(area + 24, guest.cpu.mxcsr())?;
    for register in 0..16 {
        let value = guest.cpu.read_vector(Slot::vector(register), 32);
        for (at, place) in [0, 16].into_iter().zip(halves(area, register)) {
            let part =
                (&value.bits.0[at..at + 16], &value.undefined.0[at..at + 16], &value.origins[at / 4..]);
            store_shadowed(&mut guest.memory, place, part)?;
        }
    }
    Ok(())
}

pub(super) fn restore(guest: &mut Guest, area: u64) -> Result<(), Detour> {
    guest.cpu.set_mxcsr(guest.memory.u32_at(area + 24)? & 0xffff);
    for register in 0..16 {
        let mut value = VectorValue::default();
        for (at, place) in [0, 16].into_iter().zip(halves(area, register)) {
            value.bits.0[at..at + 16].copy_from_slice(guest.memory.bytes(place, 16)?);
            value.undefined.0[at..at + 16].copy_from_slice(guest.memory.shadow(place, 16));
            for word in 0..4 {
                value.origins[at / 4 + word] = word_origin(&mut guest.memory, place + 4 * word as u64);
            }
        }
        guest.cpu.write_vector(Slot::vector(register), &value, 32, Upper::Zero);
    }
    Ok(())
}

pub(super) fn reset(cpu: &mut Cpu) {
    cpu.set_mxcsr(Cpu::DEFAULT_MXCSR);
}

pub(super) fn unmasked_x87_exceptions(_cpu: &Cpu) -> u32 {
    0
}
