//! A part of a ring, as the kernel has it and as the guest sees it.
//!
//! The kernel chooses where a ring is mapped, and that is outside the guest's window. So the guest
//! gets plain memory, and the two are brought into step by copying.

use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use shadow::Memory;
use shadow::mappings::MappingKind;

use crate::address_space::MapRequest;
use crate::table::memory::mapper;
use crate::table::prelude::*;

pub(super) struct Mirror {
    host: MmapRaw,
    /// Where the guest's copy starts.
    pub start: u64,
    kind: MappingKind,
}

impl Mirror {
    pub fn map(call: &mut Syscall, request: MapRequest, kind: MappingKind) -> Result<Mirror, Detour> {
        let host = MmapOptions::new().offset(request.offset).len(request.length as usize).map_raw(request.fd);
        let host = host.map_err(|error| error.raw_os_error().unwrap_or(libc::EINVAL))?;
        let (flags, protection) = (request.flags | libc::MAP_ANONYMOUS, libc::PROT_READ | libc::PROT_WRITE);
        let plain = MapRequest { flags, protection, fd: -1, offset: 0, ..request };
        let mirror = Mirror { host, start: mapper(call).map_as(plain, kind.clone())?, kind };
        mirror.pull(&mut call.guest.memory, 0, request.length & !3)?;
        Ok(mirror)
    }

    pub fn is_mapped(&self, memory: &Memory) -> bool {
        memory.mappings.at(self.start).is_some_and(|mapping| mapping.kind == self.kind)
    }

    #[allow(unsafe_code)]
    fn host_words(&self, offset: u64, length: u64) -> Result<&[AtomicU32], Detour> {
        // SAFETY: the mapping is page-aligned and lives as long as `self`, and is only used atomically.
        let words = unsafe { std::slice::from_raw_parts(self.host.as_ptr().cast(), self.host.len() / 4) };
        words.get(offset as usize / 4..(offset + length) as usize / 4).ok_or(Detour::Error(libc::EFAULT))
    }

    pub fn host_word(&self, offset: u64) -> Result<u32, Detour> {
        Ok(self.host_words(offset, 4)?[0].load(Ordering::Acquire))
    }

    /// Copies from the kernel to the guest.
    pub fn pull(&self, memory: &mut Memory, offset: u64, length: u64) -> Result<(), Detour> {
        let mut words = self.host_words(offset, length)?.iter().zip((self.start + offset..).step_by(4));
        Ok(words.try_for_each(|(word, address)| memory.write_u32(address, word.load(Ordering::Acquire)))?)
    }

    /// Copies from the guest to the kernel.
    pub fn push(&self, memory: &Memory, offset: u64, length: u64) -> Result<(), Detour> {
        for (word, address) in self.host_words(offset, length)?.iter().zip((self.start + offset..).step_by(4))
        {
            word.store(memory.u32_at(address)?, Ordering::Release);
        }
        Ok(())
    }
}
