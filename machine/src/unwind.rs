//! Presents the guest's registers and stack to the loader's unwinder.

use cpu::Slot;
use cpu::ir::Width;
use loader::{Registers, StackMemory};
use shadow::layout::PAGE;
use shadow::{Guest, Memory};

pub struct GuestStack<'a>(pub &'a Memory);

impl StackMemory for GuestStack<'_> {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        // A coroutine's first frame has no caller, and a fault just above its stack would slow every malloc.
        if address.is_multiple_of(PAGE) && !self.0.mappings.at(address)?.is_readable() {
            return None;
        }
        self.0.read(address, Width::W64).ok()
    }

    fn is_live(&self, address: u64) -> bool {
        self.0.first_undefined(address, 8).is_none()
    }

    fn is_code(&self, address: u64) -> bool {
        self.0.mappings.at(address).is_some_and(|mapping| mapping.is_executable())
    }
}

#[inline(always)]
pub fn registers(guest: &Guest) -> Registers {
    let cpu = &guest.cpu;
    Registers { rip: cpu.rip, rsp: cpu.get(Slot::RSP), rbp: cpu.get(Slot::RBP), rbx: cpu.get(Slot::RBX) }
}
