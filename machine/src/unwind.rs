//! Presents the guest's registers and stack to the loader's unwinder.

use cpu::Slot;
use cpu::ir::Width;
use loader::{Registers, StackMemory};
use shadow::Guest;
use shadow::layout::PAGE;

pub struct GuestStack<'a>(pub &'a Guest);

impl GuestStack<'_> {
    #[cold]
    fn is_readable(&self, address: u64) -> bool {
        self.0.memory.mappings.at(address).is_some_and(|mapping| mapping.is_readable())
    }

    #[cold]
    fn unaligned_word(&self, address: u64) -> Option<u64> {
        (!address.is_multiple_of(8)).then(|| self.0.memory.read(address, Width::W64).ok())?
    }
}

impl StackMemory for GuestStack<'_> {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        // A coroutine's first frame has no caller, and a fault just above its stack would slow every malloc.
        if address.is_multiple_of(PAGE) && !self.is_readable(address) {
            return None;
        }
        match self.0.memory.window(address) {
            Some((&bytes, _)) => Some(u64::from_le_bytes(bytes)),
            None => self.unaligned_word(address),
        }
    }

    /// Elsewhere than on the thread's own stack, asking for too many could fault at every malloc.
    #[inline(always)]
    fn words(&self, address: u64, count: u64) -> &[[u8; 8]] {
        let (stack, length) = (&self.0.cpu.stack, 8 * count);
        let is_own = stack.start <= address && length <= stack.end.saturating_sub(address);
        is_own.then(|| self.0.memory.bytes(address, length).ok()).flatten().unwrap_or_default().as_chunks().0
    }

    fn is_live(&self, address: u64) -> bool {
        self.0.memory.first_undefined(address, 8).is_none()
    }

    fn is_code(&self, address: u64) -> bool {
        self.0.memory.mappings.at(address).is_some_and(|mapping| mapping.is_executable())
    }
}

#[inline(always)]
pub fn registers(guest: &Guest) -> Registers {
    let cpu = &guest.cpu;
    Registers { rip: cpu.rip, rsp: cpu.get(Slot::RSP), rbp: cpu.get(Slot::RBP), rbx: cpu.get(Slot::RBX) }
}
