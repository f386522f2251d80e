//! The host's x87 unit, on which compiled code runs the guest's x87 instructions as they are.
//!
//! Neither Rust's code nor Cranelift's uses the unit, so the guest's registers stay in it until the
//! interpreter or a hook wants them. Invariant: unless it is lent, the unit is as `fninit` leaves
//! it, but for its sticky flags.

use super::tables;
use cpu::{X87, X87Value};
use std::arch::naked_asm;

/// As `fnsave` writes it.
#[repr(C)]
#[derive(Default)]
struct Image {
    control: u32,
    status: u32,
    tags: u32,
    pointers: [u32; 4],
    stack: [[u8; 10]; 8],
}

#[unsafe(naked)]
unsafe extern "sysv64" fn restore(image: &Image) {
    naked_asm!("frstor [rdi]", "ret")
}

#[unsafe(naked)]
unsafe extern "sysv64" fn save(image: &mut Image) {
    naked_asm!("fnsave [rdi]", "ret")
}

/// Moves the guest's registers into the unit, unless they have undefined bits or could trap.
pub fn lend(x87: &X87) -> bool {
    let is_defined =
        x87.status_undefined == 0 && x87.registers.iter().all(|register| register.undefined == 0);
    if !is_defined || !x87.control & X87::EXCEPTIONS != 0 {
        return false;
    }
    let stack = std::array::from_fn(|position| {
        let bytes = x87.registers[x87.physical(position)].bits.to_le_bytes();
        std::array::from_fn(|at| bytes[at])
    });
    let [control, status, tags] = [x87.control, x87.status, x87.tag_word()].map(u32::from);
    // SAFETY: it reads the image, in which every exception is masked.
    unsafe { restore(&Image { control, status, tags, stack, ..Image::default() }) };
    tables::set_x87_lent(true);
    true
}

/// Makes `x87` exact.
#[inline(always)]
pub fn reclaim(x87: &mut X87) {
    if tables::is_x87_lent() {
        read_back(x87);
    }
}

#[inline(never)]
fn read_back(x87: &mut X87) {
    let mut image = Image::default();
    // SAFETY: it writes the image, and initialises the unit.
    unsafe { save(&mut image) };
    tables::set_x87_lent(false);
    (x87.control, x87.status) = (image.control as u16, image.status as u16);
    x87.set_tag_word(image.tags as u16);
    for (position, register) in image.stack.iter().enumerate() {
        let mut bytes = [0; 16];
        bytes[..10].copy_from_slice(register);
        x87.registers[x87.physical(position)] = X87Value::defined(u128::from_le_bytes(bytes));
    }
}
